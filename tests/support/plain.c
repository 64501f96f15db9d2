#include "plain.h"

#include <math.h>
#include <string.h>

enum { MOST_PARAMETERS = 1 << 16 };

void next_cell(tensor t, int *k, int *y, int *x)
{
    *x = (*x + 1) % t.w;
    *y = (*y + !*x) % t.h;
    *k += !*x && !*y;
}

size_t cells_of(tensor t) { return (size_t)t.w * t.h * t.c; }

tensor zeros(int w, int h, int c) { return (tensor){w, h, c, test_memory(sizeof(float) * w * h * c)}; }

tensor noise(uint64_t seed, int w, int h, int c) { return (tensor){w, h, c, random_values(seed, (size_t)w * h * c)}; }

float *cell(tensor t, int c, int y, int x) { return &t.values[(c * t.h + y) * t.w + x]; }

float value_at(tensor t, int c, int y, int x)
{
    return c < 0 || y < 0 || x < 0 || c >= t.c || y >= t.h || x >= t.w ? 0 : *cell(t, c, y, x);
}

float identity(float x) { return x; }
float logistic(float x) { return 1 / (1 + expf(-x)); }

tensor mapped(function *f, tensor t)
{
    tensor out = zeros(t.w, t.h, t.c);
    for (size_t i = 0; i < cells_of(t); i++)
        out.values[i] = f(t.values[i]);
    return out;
}

tensor plus(tensor a, tensor b)
{
    tensor out = zeros(a.w, a.h, a.c);
    for (size_t i = 0; i < cells_of(a); i++)
        out.values[i] = a.values[i] + b.values[i];
    return out;
}

tensor times(tensor a, tensor b)
{
    tensor out = zeros(a.w, a.h, a.c);
    for (size_t i = 0; i < cells_of(a); i++)
        out.values[i] = a.values[i] * b.values[i];
    return out;
}

tensor joined(tensor a, tensor b)
{
    tensor out = zeros(a.w, a.h, a.c + b.c);
    memcpy(out.values, a.values, cells_of(a) * sizeof(float));
    memcpy(out.values + cells_of(a), b.values, cells_of(b) * sizeof(float));
    return out;
}

parameter_list new_parameter_list(void)
{
    return (parameter_list){test_memory(MOST_PARAMETERS * sizeof(float)), 0, 1, 0};
}

float *draw(parameter_list *t, int count, float low, float high)
{
    float *first = t->values + t->count;
    CHECK(t->count + count <= MOST_PARAMETERS);
    while (count--)
        t->values[t->count++] = random_between(&t->state, low, high);
    return first;
}

model model_from_list(const char *cfg, parameter_list t)
{
    model m = model_of(cfg, t.values, t.count);
    return t.pjreddie ? as_pjreddies(m) : m;
}

part drawn(parameter_list *t, part shape)
{
    int fan_in = shape.channels * (shape.size ? shape.size * shape.size : 1);
    float spread = sqrtf(3.f / (float)fan_in);
    shape.biases = draw(t, shape.filters, -.5f, .5f);
    if (!shape.size)
        shape.weights = draw(t, shape.filters * fan_in, -spread, spread);
    if (shape.normalizes) {
        shape.scales = draw(t, shape.filters, .6f, 1.5f);
        shape.means = draw(t, shape.filters, -.4f, .4f);
        shape.variances = draw(t, shape.filters, .5f, 2);
    }
    if (shape.size)
        shape.weights = draw(t, shape.filters * fan_in, -spread, spread);
    return shape;
}

tensor finished(part p, tensor sums)
{
    for (EACH_CELL(sums, k, y, x)) {
        float *sum = cell(sums, k, y, x);
        if (p.normalizes)
            *sum = p.scales[k] * (*sum - p.means[k]) / sqrtf(p.variances[k] + 1e-5f);
        *sum += p.biases[k];
    }
    return mapped(p.activation ? p.activation : identity, sums);
}

tensor applied(part p, tensor in)
{
    int size = p.size ? p.size : 1, stride = p.stride ? p.stride : 1;
    in = p.size ? in : (tensor){1, 1, (int)cells_of(in), in.values};
    CHECK(in.c == p.channels);
    tensor out = zeros((in.w + 2 * p.pad - size) / stride + 1, (in.h + 2 * p.pad - size) / stride + 1, p.filters);
    for (EACH_CELL(out, k, y, x)) {
        tensor filter = {size, size, in.c, p.weights + (size_t)k * in.c * size * size};
        for (EACH_CELL(filter, c, i, j))
            *cell(out, k, y, x) +=
                *cell(filter, c, i, j) * value_at(in, c, y * stride + i - p.pad, x * stride + j - p.pad);
    }
    return finished(p, out);
}

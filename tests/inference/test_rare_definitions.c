/* The rare feed-forward layers and options, against their definitions as plain loops. */
#include "../support/plain.h"

#include <math.h>

static tensor input(void) { return noise(1, 7, 6, 5); }

static void check_output(dn_options device, const char *layers, parameter_list t, tensor wanted)
{
    tensor in = input();
    device.threads = 1;
    dn_net *net = load(model_from_list(cfg_of(in.w, in.h, in.c, "%s", layers), t), device);
    dn_shape shape = dn_net_layer(net, dn_net_info(net)->layers - 1)->output;
    const float *got = forward(net, in.values, 1);
    dn_net_free(net);
    if (shape.width != wanted.w || shape.height != wanted.h || shape.channels != wanted.c)
        FAIL("%s gives %d x %d x %d", layers, shape.width, shape.height, shape.channels);
    check_values(layers, got, wanted.values, cells_of(wanted), 1e-4);
}

static tensor deconvolved(part p, tensor in)
{
    int margin = p.size - 2 * p.pad;
    tensor out = zeros((in.w - 1) * p.stride + margin, (in.h - 1) * p.stride + margin, p.filters);
    for (EACH_CELL(in, c, y, x)) {
        tensor spray = {p.size, p.size, p.filters, p.weights + (size_t)c * p.filters * p.size * p.size};
        for (EACH_CELL(spray, k, i, j)) {
            int row = y * p.stride + i - p.pad, column = x * p.stride + j - p.pad;
            if (row >= 0 && row < out.h && column >= 0 && column < out.w)
                *cell(out, k, row, column) += *cell(in, c, y, x) * *cell(spray, k, i, j);
        }
    }
    return finished(p, out);
}

DEVICE_TEST(a_deconvolution_spreads_each_cell_over_a_window)
{
    static const int windows[][3] = {{1, 1, 0}, {2, 2, 0}, {3, 1, 1}, {3, 2, 1}, {4, 2, 1}, {2, 3, 0}, {5, 3, 4}};
    for (int i = 0; i < COUNT(windows); i++) {
        parameter_list t = new_parameter_list();
        part p =
            drawn(&t, (part){5, 3 + 3 * i, windows[i][0], windows[i][1], windows[i][2], i % 2, .activation = logistic});
        check_output(device,
                     test_text("[deconv] filters=%d size=%d stride=%d padding=%d batch_normalize=%d", p.filters, p.size,
                               p.stride, p.pad, p.normalizes),
                     t, deconvolved(p, input()));
    }
}

DEVICE_TEST(a_local_layer_has_filters_for_each_position)
{
    static const int windows[][3] = {{1, 1, 0}, {3, 1, 1}, {3, 2, 1}, {2, 2, 0}, {3, 1, 0}};
    tensor in = input();
    for (int i = 0; i < COUNT(windows); i++) {
        int size = windows[i][0], stride = windows[i][1], pad = windows[i][2], lost = pad ? 1 : size;
        parameter_list t = new_parameter_list();
        tensor out = zeros((in.w - lost) / stride + 1, (in.h - lost) / stride + 1, 4);
        tensor biases = {out.w, out.h, out.c, draw(&t, (int)cells_of(out), -1, 1)};
        for (int place = 0; place < out.w * out.h; place++)
            for (int k = 0; k < out.c; k++) {
                int y = place / out.w, x = place % out.w;
                tensor filter = {size, size, in.c, draw(&t, size * size * in.c, -.4f, .4f)};
                for (EACH_CELL(filter, c, u, v))
                    *cell(out, k, y, x) +=
                        *cell(filter, c, u, v) * value_at(in, c, y * stride + u - pad, x * stride + v - pad);
            }
        check_output(device, test_text("[local] filters=4 size=%d stride=%d pad=%d", size, stride, pad), t,
                     mapped(logistic, plus(out, biases)));
    }
}

static float centred(float x) { return 2 * x - 1; }

DEVICE_TEST(crop_takes_the_centre)
{
    tensor in = input(), out = zeros(4, 2, in.c);
    for (EACH_CELL(out, k, y, x))
        *cell(out, k, y, x) = *cell(in, k, y + 2, x + 1);
    check_output(device, "[crop] crop_width=4 crop_height=2 flip=1 noadjust=1", new_parameter_list(), out);
    check_output(device, "[crop] crop_width=4 crop_height=2", new_parameter_list(), mapped(centred, out));
}

DEVICE_TEST(implicit_gives_its_values_and_logistic_its_function)
{
    parameter_list t = new_parameter_list();
    tensor values = {1, 3, 19, draw(&t, 3 * 19, -1, 1)};
    check_output(device, "[implicit] filters=19 atoms=3", t, values);
    check_output(device, "[logistic]", new_parameter_list(), mapped(logistic, input()));
}

static float squares_of(tensor t, int first, int last, int y, int x)
{
    float sum = 0;
    for (int c = first; c <= last; c++)
        sum += powf(value_at(t, c, y, x), 2);
    return sum;
}

DEVICE_TEST(normalization_and_l2norm_divide_by_the_channels_around)
{
    tensor in = input(), out = zeros(in.w, in.h, in.c);
    for (int size = 1; size <= 12; size += size / 2 + 1) {
        for (EACH_CELL(in, k, y, x)) { /* every Darknet takes one channel's square off each sum */
            float sum =
                squares_of(in, k - (size - 1) / 2, k + size / 2, y, x) - squares_of(in, size / 2, size / 2, y, x);
            *cell(out, k, y, x) = *cell(in, k, y, x) * powf(2 + .3f * sum, -.6f);
        }
        check_output(device, test_text("[normalization] size=%d kappa=2 alpha=.3 beta=.6", size), new_parameter_list(),
                     out);
    }
    for (EACH_CELL(in, k, y, x))
        *cell(out, k, y, x) = *cell(in, k, y, x) / sqrtf(squares_of(in, 0, in.c, y, x));
    check_output(device, "[l2norm]", new_parameter_list(), out);
}

static tensor blurred(tensor in, int kind, int stride)
{
    int size = kind == 2 ? 2 : 3, pad = size - 2;
    tensor out = zeros((in.w + 2 * pad - size) / stride + 1, (in.h + 2 * pad - size) / stride + 1, in.c);
    for (EACH_CELL(out, k, y, x))
        for (int i = 0; i < size; i++)
            for (int j = 0; j < size; j++)
                *cell(out, k, y, x) += (kind == 2 ? .25f : (float)((1 + i % 2) * (1 + j % 2)) / 16) *
                                       value_at(in, k, y * stride + i - pad, x * stride + j - pad);
    return out;
}

/* The greatest of each 3 x 3 cells. */
static tensor peaks(tensor in)
{
    tensor out = mapped(identity, in);
    for (EACH_CELL(in, k, y, x))
        for (int i = y ? y - 1 : 0; i <= y + 1 && i < in.h; i++)
            for (int j = x ? x - 1 : 0; j <= x + 1 && j < in.w; j++)
                *cell(out, k, y, x) = fmaxf(*cell(out, k, y, x), *cell(in, k, i, j));
    return out;
}

DEVICE_TEST(with_antialiasing_a_blur_takes_the_stride)
{
    for (int kind = 1; kind <= 2; kind++) {
        parameter_list t = new_parameter_list();
        part p = drawn(&t, (part){5, 17, 3, 1, 1, .activation = logistic});
        check_output(device, test_text("[conv] filters=17 size=3 pad=1 stride=2 antialiasing=%d", kind), t,
                     blurred(applied(p, input()), kind, 2));
        check_output(device, test_text("[maxpool] size=3 stride=2 antialiasing=%d", kind), new_parameter_list(),
                     blurred(peaks(input()), kind, 2));
    }
}

DEVICE_TEST(a_maxpool_may_keep_only_the_peaks)
{
    tensor in = input(), out = peaks(in);
    for (size_t i = 0; i < cells_of(in); i++)
        out.values[i] *= out.values[i] == in.values[i];
    check_output(device, "[maxpool] size=3 stride=1 maxpool_zero_nonmax=1", new_parameter_list(), out);
}

DEVICE_TEST(coordconv_overwrites_three_channels)
{
    parameter_list t = new_parameter_list();
    tensor out = applied(drawn(&t, (part){5, 6, 1, .activation = logistic}), input());
    for (EACH_CELL(out, k, y, x)) {
        float u = 2.f * (float)x / (float)out.w - 1, v = 2.f * (float)y / (float)out.h - 1;
        const float coordinates[] = {u, v, hypotf(u, v)};
        *cell(out, k, y, x) = k < 3 ? coordinates[k] : *cell(out, k, y, x);
    }
    check_output(device, "[conv] filters=6 coordconv=1", t, out);
}

DEVICE_TEST(a_layer_may_use_the_weights_of_another)
{
    parameter_list t = new_parameter_list();
    part first = drawn(&t, (part){5, 5, 3, 1, 1, 1, .activation = logistic}), second = first;
    second.stride = 2;
    second.activation = tanhf;
    check_output(device,
                 "[conv] filters=5 size=3 pad=1 batch_normalize=1 "
                 "[conv] filters=5 size=3 pad=1 batch_normalize=1 stride=2 activation=tanh share_index=0",
                 t, applied(second, applied(first, input())));
}

static float sign(float x) { return x > 0 ? 1 : -1; }

/* The signs of 3 x 3 filters of 5 channels, each times its filter's mean magnitude. */
static float *binarized(float *values, int filters)
{
    enum { LENGTH = 5 * 3 * 3 };
    tensor weights = {LENGTH, 1, filters, values}, sizes = zeros(LENGTH, 1, filters);
    for (EACH_CELL(weights, k, y, x))
        for (int i = 0; i < LENGTH; i++)
            *cell(sizes, k, y, x) += fabsf(*cell(weights, k, y, i)) / LENGTH;
    return times(mapped(sign, weights), sizes).values;
}

DEVICE_TEST(layers_that_share_weights_are_binary_each_by_its_own_key)
{
    parameter_list t = new_parameter_list();
    part plain = drawn(&t, (part){5, 5, 3, 1, 1, 1, .activation = logistic}), binary = plain;
    binary.weights = binarized(plain.weights, 5);
    const char *layer = "[conv] filters=5 size=3 pad=1 batch_normalize=1";
    check_output(device, test_text("%s %s share_index=0 binary=1", layer, layer), t,
                 applied(binary, applied(plain, input())));
    check_output(device, test_text("%s binary=1 %s share_index=0", layer, layer), t,
                 applied(plain, applied(binary, input())));
}

DEVICE_TEST(binary_and_xnor_keep_only_signs)
{
    enum { FILTERS = 18 };
    parameter_list t = new_parameter_list();
    part p = drawn(&t, (part){5, FILTERS, 3, 1, 0, 1, .activation = logistic});
    p.weights = binarized(p.weights, FILTERS);
    check_output(device, "[conv] filters=18 size=3 batch_normalize=1 binary=1", t, applied(p, input()));
    check_output(device, "[conv] filters=18 size=3 batch_normalize=1 xnor=1", t, applied(p, mapped(sign, input())));

    const char *padded = "[conv] filters=18 size=3 pad=1 batch_normalize=1 xnor=1";
    tensor in = input(), framed = zeros(in.w + 2, in.h + 2, in.c);
    for (EACH_CELL(framed, k, y, x))
        *cell(framed, k, y, x) = sign(value_at(in, k, y - 1, x - 1));
    check_output(device, padded, t, applied(p, framed)); /* AlexeyAB's padding is -1, and pjreddie's 0 */
    p.pad = t.pjreddie = 1;
    check_output(device, padded, t, applied(p, mapped(sign, in)));
}

enum { AS_STORED, RELU, SOFTMAX };

static float share_of(const float weights[3], int index, int normalization)
{
    float most = fmaxf(weights[0], fmaxf(weights[1], weights[2])), shares[3], sum = 1e-4f;
    for (int i = 0; i < 3; i++)
        sum += shares[i] = normalization == RELU ? fmaxf(weights[i], .001f) : expf(weights[i] - most);
    return normalization == AS_STORED ? weights[index] : shares[index] / sum;
}

DEVICE_TEST(a_shortcut_may_weigh_its_inputs)
{
    static const char *const normalizations[] = {"none", "relu", "softmax"};
    for (int variant = 0; variant < 6; variant++) {
        int width = variant < 3 ? 1 : 5;
        parameter_list t = new_parameter_list();
        tensor in = input(), middle = mapped(tanhf, in), out = zeros(in.w, in.h, in.c);
        const tensor inputs[] = {mapped(logistic, middle), in, middle};
        const float *stored = draw(&t, 3 * width, -.5f, 2);
        for (EACH_CELL(out, k, y, x)) {
            const float weights[] = {stored[k % width], stored[width + k % width], stored[2 * width + k % width]};
            for (int i = 0; i < 3; i++)
                *cell(out, k, y, x) += share_of(weights, i, variant % 3) * *cell(inputs[i], k, y, x);
        }
        check_output(device,
                     test_text("[empty] [activation] activation=tanh [activation] activation=logistic "
                               "[shortcut] from=0,1 weights_type=%s weights_normalization=%s",
                               width > 1 ? "per_channel" : "per_feature", normalizations[variant % 3]),
                     t, out);
    }
}

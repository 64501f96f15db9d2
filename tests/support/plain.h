/* Tensors and layers as plain loops, from which a test writes a layer's definition. Parameters are drawn at random into
 * a list, in the order of a weights file, so the list then is the file. */
#ifndef TESTS_PLAIN_H
#define TESTS_PLAIN_H

#include "devices.h"

typedef struct tensor {
    int w, h, c;
    float *values; /* [c][h][w] */
} tensor;

/* The head of a loop: for (EACH_CELL(t, k, y, x)). */
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define EACH_CELL(t, k, y, x)                                                                                          \
    int k = 0, y = 0, x = 0;                                                                                           \
    k < (t).c;                                                                                                         \
    next_cell(t, &k, &y, &x)

void next_cell(tensor t, int *k, int *y, int *x);
tensor zeros(int w, int h, int c);
tensor noise(uint64_t seed, int w, int h, int c);
size_t cells_of(tensor t);
float *cell(tensor t, int c, int y, int x);
/* 0 outside the tensor. */
float value_at(tensor t, int c, int y, int x);

typedef float function(float);

float identity(float x);
float logistic(float x);
tensor mapped(function *f, tensor t);
tensor plus(tensor a, tensor b);
tensor times(tensor a, tensor b);
tensor joined(tensor a, tensor b);

typedef struct parameter_list {
    float *values;
    size_t count;
    uint64_t state;
    int pjreddie;
} parameter_list;

parameter_list new_parameter_list(void);
float *draw(parameter_list *t, int count, float low, float high);
model model_from_list(const char *cfg, parameter_list t);

/* A convolution, or with a size of 0, a connected layer. */
typedef struct part {
    int channels, filters, size, stride, pad, normalizes;
    function *activation;
    float *biases, *weights, *scales, *means, *variances;
} part;

/* Gives a part its parameters. */
part drawn(parameter_list *t, part shape);
/* The batch norm, the bias and the activation. */
tensor finished(part p, tensor sums);
tensor applied(part p, tensor in);

#endif

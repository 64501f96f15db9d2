/* Writes quantised weights as docs/formats.md describes them, without the library's own writer. */
#ifndef TESTS_QUANTIZED_H
#define TESTS_QUANTIZED_H

#include <math.h>

#include "devices.h"
#include "files.h"

static inline char *put_bytes(char *at, const void *bytes, size_t count)
{
    return (char *)memcpy(at, bytes, count) + count;
}

static inline char *put_int8_row(char *at, const float *row, int columns)
{
    float scale = 1e-20f;
    for (int i = 0; i < columns; i++)
        scale = fmaxf(scale, fabsf(row[i]) / 127);
    for (int i = 0; i < columns; i++)
        *at++ = (char)(signed char)lrintf(row[i] / scale);
    return put_bytes(at, &scale, sizeof scale);
}

/* The model with all its weights in int8, and one scale and zero point for the input of every convolution. */
static inline model quantized_model(model m, float scale, int32_t zero_point)
{
    dn_weights weights;
    dn_error error;
    CHECK_OK(dn_weights_load(&weights, write_text("float.cfg", m.cfg),
                             write_file("float.weights", m.weights, m.weights_bytes), NULL, &error));
    const uint32_t header[6] = {1, (uint32_t)weights.count};
    char *start = test_memory(32 + 16 * (size_t)weights.count + 2 * m.weights_bytes);
    char *at = put_bytes(put_bytes(start, "DNQUANT\n", 8), header, sizeof header);
    for (const dn_parameter *p = weights.items; p < weights.items + weights.count; p++) {
        const int32_t shape[] = {p->rows, p->columns};
        const float input_scale = p->role == DN_WEIGHTS ? scale : 0;
        at = put_bytes(put_bytes(put_bytes(at, shape, sizeof shape), &input_scale, 4), &zero_point, 4);
    }
    for (const dn_parameter *p = weights.items; p < weights.items + weights.count; p++)
        for (const float *row = p->values; row < p->values + (size_t)p->rows * p->columns; row += p->columns)
            at = p->role == DN_WEIGHTS ? put_int8_row(at, row, p->columns) : put_bytes(at, row, 4 * (size_t)p->columns);
    dn_weights_free(&weights);
    return (model){.cfg = m.cfg, .weights = start, .weights_bytes = (size_t)(at - start)};
}

/* Random values that fp16 holds, and so does int8 with a scale of INT8_STEP. */
#define INT8_STEP (1 / 32.f)
static inline float *random_steps(uint64_t seed, size_t count)
{
    float *values = random_values(seed, count);
    for (size_t i = 0; i < count; i++)
        values[i] = INT8_STEP * rintf(values[i] / INT8_STEP);
    return values;
}

/* The root mean square of the errors, over that of the wanted values. It is the measure for a low precision, where a
 * value near the middle of two steps may round either way, and moves all after it. */
static inline double relative_error(const float *got, const float *wanted, size_t count)
{
    double errors = 0, squares = 0;
    for (size_t i = 0; i < count; i++) {
        errors += pow((double)got[i] - wanted[i], 2);
        squares += pow(wanted[i], 2);
    }
    return sqrt(errors / squares);
}

#endif

/* What the examples that train have in common: random numbers, toy shapes, and the text of a layer. */
#ifndef TOY_H
#define TOY_H

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "darknet.h"

#define CONVOLUTION(filters, stride)                                                                                   \
    "[convolutional]\nfilters=" #filters "\nstride=" #stride "\nsize=3\npad=1\nbatch_normalize=1\nactivation=leaky\n"

enum { SQUARE, DISC, TRIANGLE, SHAPES };

/* Ends the program when a call has failed. */
static inline void check(dn_status status, const dn_error *error)
{
    if (status) {
        fprintf(stderr, "%s\n", error->message);
        exit(1);
    }
}

static inline float random_uniform(float low, float high)
{
    static uint32_t state = 1;
    state = state * 1664525 + 1013904223;
    return low + (high - low) * (float)(state >> 8) / (1 << 24);
}

static inline int random_below(int count) { return (int)random_uniform(0, (float)count) % count; }

/* x and y run from -1 to 1 across the shape's box. */
static inline int is_inside(int shape, float x, float y)
{
    float half_width = 1;
    if (shape == DISC)
        half_width = sqrtf(fmaxf(0, 1 - y * y));
    else if (shape == TRIANGLE)
        half_width = (y + 1) / 2;
    return fabsf(y) < 1 && fabsf(x) < half_width;
}

static inline void paint(const dn_image *canvas, dn_label shape, const unsigned char colour[3])
{
    for (int row = 0; row < canvas->height; row++)
        for (int column = 0; column < canvas->width; column++)
            if (is_inside(shape.class_id, ((float)column / canvas->width - shape.box.x) * 2 / shape.box.width,
                          ((float)row / canvas->height - shape.box.y) * 2 / shape.box.height))
                memcpy(canvas->pixels + 3 * (row * canvas->width + column), colour, 3);
}

/* Draws random shapes in random bright colours on a dark canvas, each in a column of its own. */
static inline void draw_shapes(const dn_image *canvas, dn_label *labels, int count)
{
    memset(canvas->pixels, random_below(60), (size_t)3 * canvas->width * canvas->height);
    for (int i = 0; i < count; i++) {
        float size = random_uniform(.2f, .45f), column = 1.f / count;
        float x = i * column + random_uniform(size / 2, column - size / 2), y = random_uniform(size / 2, 1 - size / 2);
        unsigned char colour[3];
        labels[i] = (dn_label){{x, y, size, size}, random_below(SHAPES)};
        for (int c = 0; c < 3; c++)
            colour[c] = (unsigned char)random_uniform(100, 255);
        paint(canvas, labels[i], colour);
    }
}

static inline void report(const dn_progress *progress)
{
    if (progress->iteration % 100 == 0)
        printf("iteration %4d: loss %.3f\n", progress->iteration, progress->average_loss);
}

#endif

/* A detection's mask as other tools take it: its area, COCO's run lengths, and a polygon. */
#include <stdlib.h>

#include "../../cli.h"

enum { ON_OBJECT = 255, TRACED = 1 }; /* a mask's bytes; TRACED is on the object too, below a traced edge */

typedef struct mask {
    unsigned char *pixels; /* row by row, for free() */
    int width, height;     /* the image's */
} mask;

static int compute_mask(mask *m, const frame *f, int index)
{
    dn_error error;
    *m = (mask){malloc((size_t)f->image.width * f->image.height), f->image.width, f->image.height};
    if (!m->pixels)
        return fail("out of memory");
    if (!dn_detection_mask(&f->found, index, m->width, m->height, m->pixels, &error))
        return 0;
    free(m->pixels);
    fail("%s", error.message);
    return 1;
}

static int is_on(const mask *m, int x, int y)
{
    return x >= 0 && y >= 0 && x < m->width && y < m->height && m->pixels[(size_t)y * m->width + x];
}

int print_mask_area(FILE *file, const frame *f, int index)
{
    mask m;
    size_t area = 0;
    if (compute_mask(&m, f, index))
        return 1;
    for (size_t i = 0; i < (size_t)m.width * m.height; i++)
        area += m.pixels[i] != 0;
    fprintf(file, "%zu", area);
    free(m.pixels);
    return 0;
}

int print_mask_runs(FILE *file, const frame *f, int index)
{
    mask m;
    size_t length = 0;
    if (compute_mask(&m, f, index))
        return 1;
    fprintf(file, "{\"size\":[%d,%d], \"counts\":[", m.height, m.width);
    for (int x = 0, is_object = 0; x < m.width; x++)
        for (int y = 0; y < m.height; y++, length++)
            if (is_on(&m, x, y) != is_object) {
                fprintf(file, "%zu,", length);
                is_object = !is_object;
                length = 0;
            }
    fprintf(file, "%zu]}", length);
    free(m.pixels);
    return 0;
}

static void print_vertex(FILE *file, const mask *m, int x, int y)
{
    fprintf(file, " %.6g %.6g", (double)x / m->width, (double)y / m->height);
}

/* Crack following: walks along the pixels' edges from the top left corner of a pixel with none above it, with the
 * object on the right, and prints each corner at which it turns. Marks the pixels whose top edges it has passed. */
static void trace_contour(FILE *file, mask *m, int start_x, int start_y)
{
    int x = start_x, y = start_y, dx = 1, dy = 0;
    do {
        if (dx == 1)
            m->pixels[(size_t)y * m->width + x] = TRACED;
        x += dx;
        y += dy;
        int is_right_on = is_on(m, x + (dx - dy - 1) / 2, y + (dy + dx - 1) / 2); /* of the two pixels ahead */
        int is_left_on = is_on(m, x + (dx + dy - 1) / 2, y + (dy - dx - 1) / 2);
        if (is_right_on && !is_left_on)
            continue;
        int turn = is_right_on ? -1 : 1, old_dx = dx; /* 1 is clockwise */
        dx = -turn * dy;
        dy = turn * old_dx;
        print_vertex(file, m, x, y);
    } while (x != start_x || y != start_y || dx != 1);
}

int print_mask_label(FILE *file, const frame *f, int index)
{
    mask m;
    int contours = 0, first_x = 0, first_y = 0;
    if (compute_mask(&m, f, index))
        return 1;
    for (int y = 0; y < m.height; y++)
        for (int x = 0; x < m.width; x++) {
            if (m.pixels[(size_t)y * m.width + x] != ON_OBJECT || is_on(&m, x, y - 1))
                continue;
            if (contours++) {
                print_vertex(file, &m, x, y);
            } else {
                fprintf(file, "%d", f->found.items[index].class_id);
                first_x = x;
                first_y = y;
            }
            trace_contour(file, &m, x, y);
            if (contours > 1)
                print_vertex(file, &m, first_x, first_y);
        }
    if (contours)
        fputc('\n', file);
    free(m.pixels);
    return 0;
}

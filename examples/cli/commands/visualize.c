/* darknet visualize: an image of each convolution's filters. */
#include <math.h>
#include <stdlib.h>

#include "../cli.h"

enum { SMALLEST_SIDE = 256 }; /* a smaller image is enlarged */

/* Filters that read three channels are coloured tiles in a square. Others get a row each, with a grey tile for each
 * channel. A black line runs between tiles that have more than one weight. */
typedef struct filter_grid {
    dn_image image; /* the drawing of one layer */
    int size;       /* a tile's side, in weights */
    int pitch;      /* the distance from one tile to the next, in weights */
    int zoom;       /* the side of one weight, in pixels */
    int colours;    /* the channels in a tile: 1 or 3 */
    int columns;    /* the tiles in a row */
} filter_grid;

static filter_grid lay_out(const dn_parameter *weights, int size)
{
    int channels = weights->columns / (size * size);
    filter_grid s = {.size = size, .pitch = size + (size > 1), .colours = channels == 3 ? 3 : 1};
    s.columns = channels == s.colours ? (int)ceil(sqrt(weights->rows)) : channels;
    int rows = channels == s.colours ? (weights->rows + s.columns - 1) / s.columns : weights->rows;
    int longer = s.pitch * (rows > s.columns ? rows : s.columns);
    s.zoom = (SMALLEST_SIDE + longer - 1) / longer;
    s.image = (dn_image){.width = s.columns * s.pitch * s.zoom, .height = rows * s.pitch * s.zoom, .format = DN_RGB};
    return s;
}

/* The weights from `low` to `high` run from black to white. */
static void draw_tile(const filter_grid *s, size_t tile, const float *weights, float low, float high)
{
    size_t left = tile % s->columns * s->pitch * s->zoom, top = tile / s->columns * s->pitch * s->zoom;
    for (int y = 0; y < s->size * s->zoom; y++)
        for (int x = 0; x < s->size * s->zoom; x++)
            for (int c = 0; c < 3; c++) {
                double weight = weights[(c % s->colours * s->size + y / s->zoom) * s->size + x / s->zoom];
                double shade = high > low ? (weight - low) / ((double)high - low) : .5;
                s->image.pixels[((top + y) * s->image.width + left + x) * 3 + c] = (unsigned char)lround(255 * shade);
            }
}

static void draw_filter(const filter_grid *s, const dn_parameter *weights, int filter)
{
    const float *values = weights->values + (size_t)filter * weights->columns;
    float low = *values, high = *values;
    for (int i = 0; i < weights->columns; i++) {
        low = fminf(low, values[i]);
        high = fmaxf(high, values[i]);
    }
    int tile_size = s->colours * s->size * s->size, tiles = weights->columns / tile_size;
    for (int t = 0; t < tiles; t++)
        draw_tile(s, (size_t)filter * tiles + t, values + t * tile_size, low, high);
}

static int write_filter_grid(const parameter_group *group, const char *folder, int overwrite)
{
    const dn_parameter *weights = group->arrays[DN_WEIGHTS];
    filter_grid s = lay_out(weights, group->layer->size);
    char path[MAX_PATH_BYTES];
    s.image.pixels = calloc((size_t)s.image.width * s.image.height, 3);
    if (!s.image.pixels)
        return fail("out of memory");
    for (int f = 0; f < weights->rows; f++)
        draw_filter(&s, weights, f);
    snprintf(path, sizeof path, "%s/%d.png", folder, weights->layer);
    int failed = check_drawing_path(path, overwrite) || save_drawing(&s.image, path);
    if (!failed)
        print_line(stdout, "Layer %d: %s", weights->layer, path);
    free(s.image.pixels);
    return failed;
}

int run_visualize(const arguments *args)
{
    const char *folder = args->out ? args->out : "filters";
    model m;
    int failed = open_model(&m, args, args->operands[0], args->operands[1]), written = 0;
    for (parameter_group group = {0}; !failed && next_group(&m, &group);) {
        if (!is_type(group.layer, "convolutional"))
            continue;
        if (!written)
            failed = make_folder(folder);
        if (!failed)
            failed = write_filter_grid(&group, folder, args->overwrite);
        written++;
    }
    close_model(&m);
    if (!failed && !written)
        return fail("%s has no [convolutional] layer to draw", args->operands[0]);
    return failed;
}

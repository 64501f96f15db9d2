/* Perceptual fingerprints. An image is shrunk to 32 x 32 and transformed with the DCT. Each term is weighted by its
 * frequency, as otherwise the lowest, which any two landscapes share, would outweigh the rest. Near copies are found by
 * multi-index hashing of the terms' signs, so that not every pair is compared. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "images.h"

enum { SIDE = FINGERPRINT_SIDE, TERMS = SIDE * SIDE, THUMBNAIL = 2 * SIDE };

static const double near_copy_likeness = .9;

/* -- Taking them -- */

static void transform(fingerprint *print, const unsigned char *rgb)
{
    float basis[SIDE][THUMBNAIL], rows[THUMBNAIL][SIDE] = {{0}}, terms[TERMS] = {0}, largest = 0, sum = 0;
    for (int k = 0; k < SIDE; k++)
        for (int i = 0; i < THUMBNAIL; i++)
            basis[k][i] = cosf(3.14159265f * (float)k * ((float)i + .5f) / THUMBNAIL);
    for (int i = 0; i < THUMBNAIL * THUMBNAIL; i++, rgb += 3)
        for (int across = 0; across < SIDE; across++)
            rows[i / THUMBNAIL][across] += (float)(rgb[0] + 2 * rgb[1] + rgb[2]) / 4 * basis[across][i % THUMBNAIL];
    for (int i = 0; i < TERMS; i++) {
        int down = i / SIDE, across = i % SIDE;
        for (int y = 0; y < THUMBNAIL; y++)
            terms[i] += rows[y][across] * basis[down][y];
        terms[i] *= hypotf((float)down, (float)across);
        largest = fmaxf(largest, fabsf(terms[i]));
    }
    if (largest < THUMBNAIL * THUMBNAIL / 2.f) /* no pattern reaches one step of a byte */
        return;
    for (int i = 0; i < TERMS; i++) {
        print->terms[i] = (signed char)lrintf(127 * terms[i] / largest);
        sum += (float)(print->terms[i] * print->terms[i]);
    }
    print->length = sqrtf(sum);
}

typedef struct fingerprint_job {
    fingerprint *prints;             /* receives one for each path */
    const char *const *paths;        /* of the images */
    const dn_image_options *options; /* a network's, or NULL */
} fingerprint_job;

/* Loads an image that is too dark for the default range with the range of its own samples. */
static dn_status load_at_any_depth(dn_image *image, const char *path, dn_error *error)
{
    dn_image_info info;
    dn_status status = dn_image_load(image, path, &decoding_hooks, error);
    if (status != DN_ERROR_UNSUPPORTED || dn_image_inspect(&info, path, &decoding_hooks, NULL))
        return status;
    return dn_image_load_as(image, path, &(dn_image_options){3, {0, info.sample_range[1]}, &decoding_hooks}, error);
}

static void take_fingerprint(void *context, int index)
{
    const fingerprint_job *job = context;
    fingerprint *print = &job->prints[index];
    unsigned char thumbnail[THUMBNAIL * THUMBNAIL * 3];
    dn_image image;
    dn_error error;
    print->status = job->options ? dn_image_load_as(&image, job->paths[index], job->options, &error)
                                 : load_at_any_depth(&image, job->paths[index], &error);
    if (print->status) {
        print->problem = malloc(strlen(error.message) + 1);
        if (print->problem)
            strcpy(print->problem, error.message);
        return;
    }
    shrink_image(thumbnail, THUMBNAIL, THUMBNAIL, &image);
    dn_image_free(&image);
    transform(print, thumbnail);
}

fingerprint *take_fingerprints(const char *const *paths, int count, const dn_image_options *options)
{
    fingerprint_job job = {calloc((size_t)count + 1, sizeof *job.prints), paths, options};
    if (job.prints)
        run_in_parallel(count, take_fingerprint, &job);
    else
        fail("out of memory");
    return job.prints;
}

void free_fingerprints(fingerprint *prints, int count)
{
    for (int i = 0; prints && i < count; i++)
        free(prints[i].problem);
    free(prints);
}

/* -- Comparing them -- */

/* Mirroring an image negates its terms of an odd horizontal frequency. */
double likeness(const fingerprint *a, const fingerprint *b)
{
    int even = 0, odd = 0;
    for (int i = 0; i < TERMS; i += 2) {
        even += a->terms[i] * b->terms[i];
        odd += a->terms[i + 1] * b->terms[i + 1];
    }
    return a->length > 0 && b->length > 0 ? (even + abs(odd)) / ((double)a->length * b->length) : 0;
}

enum { TABLES = 8, KEY_BITS = 16, KEYS = 1 << KEY_BITS };

/* One table's key: the signs of every eighth term, of the lower half of the vertical frequencies. */
static int key_of(const fingerprint *print, int table, int is_mirrored)
{
    int key = 0;
    for (int bit = 0; bit < KEY_BITS; bit++) {
        int term = bit * TABLES + (table + bit) % TABLES, sign = is_mirrored && term % 2 ? -1 : 1;
        key |= (sign * print->terms[term] > 0) << bit;
    }
    return key;
}

/* A hash table with chaining. Its links are indices from 1, with 0 for the end. */
typedef struct sign_table {
    int *first; /* for each key */
    int *next;  /* for each known fingerprint */
} sign_table;

/* Looks under a key, and under those that differ from it in one bit. */
static int find_in_table(const sign_table *table, int key, const fingerprint *wanted, const fingerprint *known)
{
    for (int flipped = 0; flipped <= KEY_BITS; flipped++)
        for (int link = table->first[key ^ (1 << flipped >> 1)]; link; link = table->next[link - 1])
            if (likeness(wanted, &known[link - 1]) >= near_copy_likeness)
                return link - 1;
    return -1;
}

int find_near_copies(int *copies, const fingerprint *wanted, int wanted_count, const fingerprint *known,
                     int known_count)
{
    sign_table table = {malloc(sizeof(int) * ((size_t)KEYS + known_count)), NULL};
    if (!table.first)
        return fail("out of memory");
    table.next = table.first + KEYS;
    for (int i = 0; i < wanted_count; i++)
        copies[i] = -1;
    for (int number = 0; number < TABLES; number++) {
        memset(table.first, 0, sizeof(int) * KEYS);
        for (int i = known_count - 1; i >= 0; i--)
            if (known[i].length > 0) {
                int *first = &table.first[key_of(&known[i], number, 0)];
                table.next[i] = *first;
                *first = i + 1;
            }
        for (int i = 0; i < wanted_count; i++)
            for (int is_mirrored = 0; is_mirrored < 2 && copies[i] < 0 && wanted[i].length > 0; is_mirrored++)
                copies[i] = find_in_table(&table, key_of(&wanted[i], number, is_mirrored), &wanted[i], known);
    }
    free(table.first);
    return 0;
}

/* What the command does with images besides running a network: decoding more formats, shrinking and comparing. */
#ifndef DARKNET_CLI_IMAGES_H
#define DARKNET_CLI_IMAGES_H

#include "../../cli.h"

/* -- decoder.c: the `decode` hook -- */

/* Takes JPEG files if there is libjpeg-turbo, and has an ffmpeg process decode each TIFF and WebP file. */
dn_status decode_image(void *user, dn_image_file *file, dn_error *error);
/* Hooks with that decoder, which drop the warnings. */
extern const dn_hooks decoding_hooks;

/* -- jpeg.c: libjpeg-turbo. Without it, both calls decline. They print nothing -- */

/* Decodes a JPEG for the `decode` hook, or declines it. */
void decode_jpeg(dn_image_file *file);
/* Writes a JPEG, with a comment after its JFIF header unless that is NULL. Returns 1 if it declines or fails. */
int encode_jpeg(const char *path, const dn_image *image, const char *comment);

/* -- tiff.c -- */

typedef struct tiff_layout {
    size_t width, height;           /* of the image */
    size_t tile_width, tile_height; /* 0 if it has strips */
} tiff_layout;

int is_tiff(const dn_image_file *file);
/* Returns NULL, or else names what the file has that ffmpeg cannot decode. */
const char *read_tiff_layout(tiff_layout *tiff, const dn_image_file *file);
/* Writes a copy of a tiled file whose image is its tiles, one below the other. Returns 1, unreported, on failure. */
int write_tiles_as_strips(const char *path, const dn_image_file *file, const tiff_layout *tiff);

/* -- shrink.c -- */

/* Writes an RGB or RGBA image at another size as packed RGB. Each pixel is the mean of those that it covers. */
void shrink_image(unsigned char *rgb, int width, int height, const dn_image *image);

/* -- fingerprints.c: how alike two images look -- */

enum { FINGERPRINT_SIDE = 16 };

/* The low frequencies of an image's brightness. They stay much the same under scaling, compression and exposure. */
typedef struct fingerprint {
    signed char terms[FINGERPRINT_SIDE * FINGERPRINT_SIDE]; /* of the discrete cosine transform, [down][across] */
    float length;                                           /* of the terms as a vector; 0 if blank or unreadable */
    char *problem;                                          /* why the image cannot be loaded, or NULL */
    dn_status status;                                       /* of loading it */
} fingerprint;

/* Decodes the images on all cores, with a network's options, or for NULL whatever their depth. Returns NULL, once
 * reported, if memory runs out. */
fingerprint *take_fingerprints(const char *const *paths, int count, const dn_image_options *options);
void free_fingerprints(fingerprint *prints, int count);
/* The correlation of two images, or of one with the other's mirror image if that is higher: near 1 for copies, and near
 * 0 for unrelated ones. */
double likeness(const fingerprint *a, const fingerprint *b);
/* For each of `wanted`, writes the index of a copy or near copy among `known`, or -1. */
int find_near_copies(int *copies, const fingerprint *wanted, int wanted_count, const fingerprint *known,
                     int known_count);

#endif

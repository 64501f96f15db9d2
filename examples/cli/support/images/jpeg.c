/* JPEG through libjpeg-turbo, if the build has found it: it is several times as fast as stb. A file that it does not
 * decode without a complaint is left to the library, so the same files are refused with it and without. */
#include "images.h"

#ifdef DARKNET_LIBJPEG
#include <jpeglib.h>
#include <setjmp.h>
#include <stdlib.h>
#include <string.h>

enum {
    QUALITY = 92,           /* as dn_image_save has it */
    MAX_SCANS = 100,        /* of a progressive file. Encoders write about ten */
    MAX_PIXELS = 400000000, /* the library's limit */
    MAX_PIXELS_IN_A_BYTE = 1024
};

typedef struct jpeg_errors {
    struct jpeg_error_mgr manager; /* first, so that its address is that of the whole */
    jmp_buf escape;                /* where an error or a warning leads */
} jpeg_errors;

static void give_up(j_common_ptr codec) { longjmp(((jpeg_errors *)codec->err)->escape, 1); }

static void give_up_at_warning(j_common_ptr codec, int level)
{
    if (level < 0)
        give_up(codec);
}

static void limit_scans(j_common_ptr codec)
{
    if (((j_decompress_ptr)codec)->input_scan_number > MAX_SCANS)
        give_up(codec);
}

static struct jpeg_error_mgr *catch_errors(jpeg_errors *errors)
{
    jpeg_std_error(&errors->manager);
    errors->manager.error_exit = give_up;
    errors->manager.emit_message = give_up_at_warning;
    return &errors->manager;
}

/* -- Decoding --
 * libjpeg-turbo gives the planes of Y, Cb and Cr. Its own upsampling rounds otherwise than stb's and Darknet's, by
 * enough to move a sensitive model's scores by 0.02, so that and the change to RGB are done here. The loops go in
 * blocks of a fixed length, which compilers vectorise; rows have room for the last block. */

enum { BLOCK = 16 };

typedef struct jpeg_decoder {
    struct jpeg_decompress_struct codec;
    struct jpeg_progress_mgr progress;
    jpeg_errors errors;
    jpeg_component_info chroma; /* describes both planes; the codec frees its own at the end */
    size_t stride;              /* of a row of any plane, and of the rows below */
    unsigned char *planes[3];   /* in one block, for free() */
    int16_t *rows;              /* for free(): Cb and Cr at the image's width, sums of two rows, and RGBX in two more */
} jpeg_decoder;

/* Grey, or YCbCr with chroma at the full or half the resolution each way. */
static int has_usual_layout(const struct jpeg_decompress_struct *codec)
{
    int is_usual = codec->jpeg_color_space == (codec->num_components == 1 ? JCS_GRAYSCALE : JCS_YCbCr);
    for (int c = 0; c < codec->num_components; c++) {
        int most = c || codec->num_components == 1 ? 1 : 2;
        is_usual &= codec->comp_info[c].h_samp_factor <= most && codec->comp_info[c].v_samp_factor <= most;
    }
    return is_usual;
}

static void read_planes(jpeg_decoder *d)
{
    struct jpeg_decompress_struct *codec = &d->codec;
    JSAMPROW rows[3][2 * DCTSIZE];
    for (size_t band = 0; codec->output_scanline < codec->output_height; band++) {
        for (int c = 0; c < codec->num_components; c++)
            for (size_t y = 0, height = (size_t)codec->comp_info[c].v_samp_factor * DCTSIZE; y < height; y++)
                rows[c][y] = d->planes[c] + (band * height + y) * d->stride;
        jpeg_read_raw_data(codec, (JSAMPARRAY[]){rows[0], rows[1], rows[2]}, 2 * DCTSIZE);
    }
}

/* Returns whether the planes are whole. */
static int decompress(jpeg_decoder *d, const dn_image_file *file)
{
    struct jpeg_decompress_struct *codec = &d->codec;
    codec->err = catch_errors(&d->errors);
    if (setjmp(d->errors.escape))
        return 0;
    jpeg_create_decompress(codec);
    d->progress.progress_monitor = limit_scans;
    codec->progress = &d->progress;
    jpeg_mem_src(codec, file->bytes, (unsigned long)file->size);
    jpeg_read_header(codec, TRUE);
    uint64_t pixels = (uint64_t)codec->image_width * codec->image_height;
    if (pixels > MAX_PIXELS || pixels / MAX_PIXELS_IN_A_BYTE > file->size || !has_usual_layout(codec))
        return 0;
    codec->raw_data_out = TRUE;
    codec->do_block_smoothing = FALSE;
    jpeg_start_decompress(codec);
    d->stride = ((size_t)codec->image_width / BLOCK + 4) * BLOCK;
    d->rows = calloc(5 * d->stride, sizeof *d->rows);
    size_t luma_bytes = d->stride * codec->total_iMCU_rows * codec->max_v_samp_factor * DCTSIZE;
    size_t chroma_bytes = codec->num_components == 1 ? 0 : d->stride * codec->total_iMCU_rows * DCTSIZE;
    d->planes[0] = malloc(luma_bytes + 2 * chroma_bytes);
    if (!d->planes[0] || !d->rows)
        return 0;
    d->planes[1] = d->planes[0] + luma_bytes;
    d->planes[2] = d->planes[1] + chroma_bytes;
    d->chroma = codec->comp_info[codec->num_components - 1];
    read_planes(d);
    return jpeg_finish_decompress(codec);
}

/* sums = 3 * nearer + farther: linear interpolation between two rows, times 4. */
static void blend_rows(int16_t *restrict sums, const unsigned char *restrict nearer,
                       const unsigned char *restrict farther, size_t count)
{
    for (size_t start = 0; start < count; start += BLOCK)
        for (size_t i = 0; i < BLOCK; i++)
            sums[start + i] = (int16_t)(3 * nearer[start + i] + farther[start + i]);
}

/* Interpolates in the same way between columns. The sums start with a copy of the first, and end with one of
 * the last. */
static void double_width(int16_t *restrict row, const int16_t *restrict sums, size_t count)
{
    for (size_t start = 0; start < count; start += BLOCK)
        for (size_t i = 0; i < BLOCK; i++) {
            size_t x = start + i;
            row[2 * x] = (int16_t)((int16_t)(3 * sums[x + 1] + sums[x] + 8) >> 4);
            row[2 * x + 1] = (int16_t)((int16_t)(3 * sums[x + 1] + sums[x + 2] + 8) >> 4);
        }
}

/* Gives the image's row y of a chroma plane, at the image's width. */
static void upsample_row(const jpeg_decoder *d, int plane, size_t y, int16_t *row)
{
    const size_t width = d->chroma.downsampled_width, last = d->chroma.downsampled_height - 1;
    size_t nearer = y / d->codec.max_v_samp_factor, farther = nearer;
    int16_t *sums = d->rows + 2 * d->stride;
    if (d->codec.max_v_samp_factor == 2)
        farther = y % 2 ? nearer + (nearer < last) : nearer - (nearer > 0);
    blend_rows(sums + 1, d->planes[plane] + nearer * d->stride, d->planes[plane] + farther * d->stride, width);
    sums[0] = sums[1];
    sums[width + 1] = sums[width];
    if (d->codec.max_h_samp_factor == 2)
        double_width(row, sums, width);
    else
        for (size_t x = 0; x < width; x++)
            row[x] = (int16_t)((sums[x + 1] + 2) >> 2);
}

/* (chroma - 128) * factor in sixteenths of a level, for a factor in 4096ths. */
static int16_t scale_chroma(int16_t chroma, int16_t factor)
{
    return (int16_t)((int16_t)((chroma - 128) * 256) * factor >> 16);
}

static int16_t to_level(int16_t sixteenths)
{
    int16_t level = (int16_t)(sixteenths >> 4);
    level = (int16_t)(level > 0 ? level : 0);
    return (int16_t)(level < 255 ? level : 255);
}

/* The number whose bytes in memory are these two. Vectors of such pairs interleave faster than those of bytes. */
static uint16_t byte_pair(int16_t first, int16_t second)
{
    const uint16_t one = 1;
    return (uint16_t)(*(const unsigned char *)&one ? first | second << 8 : first << 8 | second);
}

/* JFIF's conversion: R = Y + 1.402 Cr, G = Y - 0.34414 Cb - 0.71414 Cr, and B = Y + 1.772 Cb. */
static void convert_row(uint16_t *restrict rgbx, const unsigned char *restrict lumas, const int16_t *restrict cb,
                        const int16_t *restrict cr, size_t count)
{
    for (size_t start = 0; start < count; start += BLOCK)
        for (size_t i = 0; i < BLOCK; i++) {
            size_t x = start + i;
            int luma = 16 * lumas[x] + 8;
            int16_t red = to_level((int16_t)(luma + scale_chroma(cr[x], 5743)));
            int16_t green = to_level((int16_t)(luma + scale_chroma(cb[x], -1410) + scale_chroma(cr[x], -2925)));
            rgbx[2 * x] = byte_pair(red, green);
            rgbx[2 * x + 1] = byte_pair(to_level((int16_t)(luma + scale_chroma(cb[x], 7258))), 0);
        }
}

static void write_rgb_row(const jpeg_decoder *d, size_t y, unsigned char *rgb)
{
    const size_t last = d->codec.image_width - 1;
    int16_t *cb = d->rows, *cr = d->rows + d->stride;
    uint16_t *rgbx = (uint16_t *)(d->rows + 3 * d->stride);
    upsample_row(d, 1, y, cb);
    upsample_row(d, 2, y, cr);
    convert_row(rgbx, d->planes[0] + y * d->stride, cb, cr, last + 1);
    size_t x = 0;
    for (; x + 4 <= last; x += 4) { /* one move for each pixel; the next replaces its fourth byte */
        memcpy(rgb + 3 * x, rgbx + 2 * x, 4);
        memcpy(rgb + 3 * x + 3, rgbx + 2 * x + 2, 4);
        memcpy(rgb + 3 * x + 6, rgbx + 2 * x + 4, 4);
        memcpy(rgb + 3 * x + 9, rgbx + 2 * x + 6, 4);
    }
    for (; x <= last; x++)
        memcpy(rgb + 3 * x, rgbx + 2 * x, 3);
}

void decode_jpeg(dn_image_file *file)
{
    jpeg_decoder d = {0};
    if (file->channels == 3 && decompress(&d, file)) {
        const size_t width = d.codec.image_width, height = d.codec.image_height,
                     channels = (size_t)d.codec.num_components;
        unsigned char *samples = file->allocate(file, (int)width, (int)height, (int)channels, 8);
        for (size_t y = 0; samples && y < height; y++)
            if (channels == 3)
                write_rgb_row(&d, y, samples + 3 * width * y);
            else
                memcpy(samples + width * y, d.planes[0] + y * d.stride, width);
    }
    jpeg_destroy_decompress(&d.codec);
    free(d.planes[0]);
    free(d.rows);
}

/* -- Encoding -- */

typedef struct jpeg_encoder {
    struct jpeg_compress_struct codec;
    jpeg_errors errors;
} jpeg_encoder;

/* Chroma keeps its full resolution, so that thin coloured lines stay sharp. */
static int compress(jpeg_encoder *e, FILE *file, const dn_image *rgb, const char *comment)
{
    struct jpeg_compress_struct *codec = &e->codec;
    codec->err = catch_errors(&e->errors);
    if (setjmp(e->errors.escape))
        return 1;
    jpeg_create_compress(codec);
    jpeg_stdio_dest(codec, file);
    codec->image_width = (JDIMENSION)rgb->width;
    codec->image_height = (JDIMENSION)rgb->height;
    codec->input_components = 3;
    codec->in_color_space = JCS_EXT_RGB;
    jpeg_set_defaults(codec);
    jpeg_set_quality(codec, QUALITY, TRUE);
    codec->comp_info[0].h_samp_factor = codec->comp_info[0].v_samp_factor = 1;
    jpeg_start_compress(codec, TRUE);
    if (comment)
        jpeg_write_marker(codec, JPEG_COM, (const JOCTET *)comment, (unsigned)strlen(comment));
    while (codec->next_scanline < codec->image_height) {
        JSAMPROW row = rgb->pixels + (size_t)(rgb->stride ? rgb->stride : 3 * rgb->width) * codec->next_scanline;
        jpeg_write_scanlines(codec, &row, 1);
    }
    jpeg_finish_compress(codec);
    return 0;
}

int encode_jpeg(const char *path, const dn_image *image, const char *comment)
{
    jpeg_encoder e = {0};
    dn_image copy = {0};
    if (image->format != DN_RGB && dn_image_copy(&copy, image, NULL, NULL))
        return 1;
    FILE *file = fopen(path, "wb");
    int failed = !file || compress(&e, file, copy.pixels ? &copy : image, comment);
    if (file && fclose(file))
        failed = 1;
    jpeg_destroy_compress(&e.codec);
    dn_image_free(&copy);
    return failed;
}

#else
void decode_jpeg(dn_image_file *file) { (void)file; }

int encode_jpeg(const char *path, const dn_image *image, const char *comment)
{
    return (void)path, (void)image, (void)comment, 1;
}
#endif

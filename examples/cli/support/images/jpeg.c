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

typedef struct jpeg_decoder {
    struct jpeg_decompress_struct codec;
    struct jpeg_progress_mgr progress;
    jpeg_errors errors;
    unsigned char *pixels; /* packed RGB, for free() */
} jpeg_decoder;

/* Returns whether the pixels are whole. */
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
    if (pixels > MAX_PIXELS || pixels / MAX_PIXELS_IN_A_BYTE > file->size)
        return 0;
    codec->out_color_space = JCS_EXT_RGB;
    jpeg_start_decompress(codec);
    d->pixels = malloc((size_t)pixels * 3);
    if (!d->pixels)
        return 0;
    while (codec->output_scanline < codec->output_height) {
        JSAMPROW row = d->pixels + (size_t)3 * codec->output_width * codec->output_scanline;
        jpeg_read_scanlines(codec, &row, 1);
    }
    return jpeg_finish_decompress(codec);
}

/* A hook cannot decline once it has allocated, so the pixels go through memory of our own. */
void decode_jpeg(dn_image_file *file)
{
    jpeg_decoder d = {0};
    if (file->channels == 3 && decompress(&d, file)) {
        size_t width = d.codec.output_width, height = d.codec.output_height;
        void *samples = file->allocate(file, (int)width, (int)height, 3, 8);
        if (samples)
            memcpy(samples, d.pixels, 3 * width * height);
    }
    jpeg_destroy_decompress(&d.codec);
    free(d.pixels);
}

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

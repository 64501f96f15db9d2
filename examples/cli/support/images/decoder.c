/* The command's `decode` hook. TIFF and WebP are decoded by an ffmpeg process. It is told the file's format, so that no
 * file can make it open another, and it answers with a PAM image in the file's own channels and depth. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "images.h"

enum { STALL_SECONDS = 60 };

#define PAM_FORMATS "format=rgb24|rgba|rgb48be|rgba64be|gray|ya8|gray16be|ya16be"

const dn_hooks decoding_hooks = {.decode = decode_image};

typedef struct decoder {
    child *process;      /* ffmpeg */
    int idle_polls;      /* in a row, in which it has neither written nor computed */
    char messages[1024]; /* the start of what it has written to its standard error */
} decoder;

static void read_messages(decoder *d)
{
    char text[sizeof d->messages];
    for (size_t count; (count = read_child_messages(d->process, text, sizeof text)) > 0;)
        snprintf(d->messages + strlen(d->messages), sizeof d->messages - strlen(d->messages), "%.*s", (int)count, text);
}

static int keep_waiting_for_decoder(void *context)
{
    decoder *d = context;
    read_messages(d);
    d->idle_polls = is_child_busy(d->process) ? 0 : d->idle_polls + 1;
    return d->idle_polls * CHILD_POLL_MS < STALL_SECONDS * 1000;
}

static int header_number(const char *header, const char *key)
{
    const char *at = strstr(header, key);
    return at ? (int)strtol(at + strlen(key), NULL, 10) : 0;
}

/* Reads tiles that lie below each other, and puts each in its place. Those at the edges reach past the image. */
static int read_tiles(decoder *d, unsigned char *samples, size_t pixel_bytes, const tiff_layout *tiff)
{
    const size_t row_bytes = tiff->tile_width * pixel_bytes;
    unsigned char *row = malloc(row_bytes + 1);
    int failed = !row;
    for (size_t top = 0; top < tiff->height && !failed; top += tiff->tile_height)
        for (size_t left = 0; left < tiff->width && !failed; left += tiff->tile_width) {
            size_t columns = tiff->width - left < tiff->tile_width ? tiff->width - left : tiff->tile_width;
            for (size_t y = top; y < top + tiff->tile_height && !failed; y++) {
                failed = transfer_bytes(d->process, row, row_bytes, keep_waiting_for_decoder, d);
                if (!failed && y < tiff->height)
                    memcpy(samples + (y * tiff->width + left) * pixel_bytes, row, columns * pixel_bytes);
            }
        }
    free(row);
    return failed;
}

/* Returns 1, unreported, if the image is not whole. */
static int read_pam(decoder *d, dn_image_file *file, const tiff_layout *tiff)
{
    static const char end[] = "ENDHDR\n";
    char header[256] = "";
    for (size_t length = 0; !strstr(header, end); length++)
        if (length == sizeof header - 1 || transfer_bytes(d->process, header + length, 1, keep_waiting_for_decoder, d))
            return 1;
    int width = header_number(header, "WIDTH"), height = header_number(header, "HEIGHT");
    int channels = header_number(header, "DEPTH"), bytes = header_number(header, "MAXVAL") > 255 ? 2 : 1;
    if (tiff->tile_width) {
        if ((size_t)width != tiff->tile_width)
            return 1;
        width = (int)tiff->width;
        height = (int)tiff->height;
    }
    unsigned char *samples = file->allocate(file, width, height, channels, 8 * bytes);
    size_t count = (size_t)width * height * channels;
    if (!samples ||
        (tiff->tile_width ? read_tiles(d, samples, (size_t)channels * bytes, tiff)
                          : transfer_bytes(d->process, samples, count * bytes, keep_waiting_for_decoder, d)))
        return 1;
    if (bytes == 2) /* PAM is big-endian */
        for (size_t i = 0; i < count; i++)
            ((uint16_t *)(void *)samples)[i] = (uint16_t)(samples[2 * i] << 8 | samples[2 * i + 1]);
    return 0;
}

/* ffmpeg's first error that is about the pixels, without its prefix such as "[tiff @ 0x55d0] "; or NULL. */
static const char *first_error(decoder *d)
{
    static const char *const about_metadata[] = {"Exif", "EXIF", "metadata", "Geo", "repeated", NULL};
    for (char *line = d->messages, *next; *line; line = next) {
        char *end = line + strcspn(line, "\r\n");
        next = end + strspn(end, "\r\n");
        *end = 0;
        if (!has_any_phrase(line, about_metadata))
            return *line == '[' && strstr(line, "] ") ? strstr(line, "] ") + 2 : line;
    }
    return NULL;
}

/* Decodes the file at `path` into the memory of `file`. For a WebP, `tiff` is zeroed. */
static dn_status run_ffmpeg(dn_image_file *file, const char *path, const tiff_layout *tiff, dn_error *error)
{
    char input[MAX_PATH_BYTES + 8];
    const char *format = is_tiff(file) ? "TIFF" : "WebP", *codec = is_tiff(file) ? "tiff" : "webp";
    /* A TIFF's YCbCr has the full range, and a WebP's that of video. */
    const char *filter = is_tiff(file) ? "scale=in_range=full," PAM_FORMATS : PAM_FORMATS;
    snprintf(input, sizeof input, "file:%s", path);
    /* clang-format off */
    const char *const argv[] = {
        "ffmpeg", "-v", "error", "-nostdin", "-noautorotate", "-threads", "1",
        "-f", "image2", "-pattern_type", "none", "-c:v", codec, "-i", input, "-frames:v", "1",
        "-sws_flags", "accurate_rnd+full_chroma_int", "-vf", filter,
        "-filter_threads", "1", "-threads", "1", "-c:v", "pam", "-f", "image2pipe", "pipe:1", NULL};
    /* clang-format on */
    decoder d = {.process = start_child(argv, CHILD_DECODER)};
    if (!d.process) {
        snprintf(error->message, sizeof error->message,
                 "a %s image needs the program ffmpeg, which %s; install it with `" HOW_TO_INSTALL_FFMPEG "`", format,
                 errno == ENOENT ? "is not found" : "cannot be started");
        return DN_ERROR_UNSUPPORTED;
    }
    int failed = read_pam(&d, file, tiff);
    read_messages(&d);
    free_child(d.process);
    const char *cause = first_error(&d);
    if (!failed && !cause) /* after some errors, ffmpeg gives the rows that it has */
        return DN_OK;
    snprintf(error->message, sizeof error->message,
             "ffmpeg cannot decode this %s image (%.200s); copy it again, or save it as a PNG", format,
             cause ? cause : "it gave no image");
    return DN_ERROR_FORMAT;
}

/* ffmpeg decodes no tiles, so it gets a temporary copy of the file in which they are strips. */
static dn_status decode_tiles(dn_image_file *file, const tiff_layout *tiff, dn_error *error)
{
    dn_draft copy;
    dn_status status = begin_temporary_file(&copy, "darknet-tiles.tif", error);
    if (!status && write_tiles_as_strips(copy.path, file, tiff)) {
        snprintf(error->message, sizeof error->message, "its tiles need a temporary copy, and %.800s cannot be written",
                 copy.path);
        status = DN_ERROR_FILE;
    }
    if (!status)
        status = run_ffmpeg(file, copy.path, tiff, error);
    dn_draft_discard(&copy);
    return status;
}

dn_status decode_image(void *user, dn_image_file *file, dn_error *error)
{
    tiff_layout tiff = {0};
    int is_webp = file->size >= 12 && !memcmp(file->bytes, "RIFF", 4) && !memcmp(file->bytes + 8, "WEBP", 4);
    (void)user;
    if (file->size > 2 && !memcmp(file->bytes, "\xff\xd8", 2))
        decode_jpeg(file);
    if (!file->path || (!is_webp && !is_tiff(file)))
        return DN_OK;
    const char *feature = is_webp ? NULL : read_tiff_layout(&tiff, file);
    if (feature) {
        snprintf(
            error->message, sizeof error->message,
            "this TIFF has %s, which ffmpeg cannot decode; save it as a PNG, or as a TIFF of unsigned samples with "
            "LZW or no compression",
            feature);
        return DN_ERROR_UNSUPPORTED;
    }
    return tiff.tile_width ? decode_tiles(file, &tiff, error) : run_ffmpeg(file, file->path, &tiff, error);
}

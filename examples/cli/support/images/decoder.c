/* TIFF and WebP, decoded by an ffmpeg process. It is told the file's format, so that no file can make it open another,
 * and it answers with a PAM image in the file's own channels and depth. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "images.h"

enum { STALL_SECONDS = 60 };

#define PAM_FORMATS "format=rgb24|rgba|rgb48be|rgba64be|gray|ya8|gray16be|ya16be"

const dn_hooks decoding_hooks = {.decode = decode_with_ffmpeg};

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

/* Returns 1, unreported, if the image is not whole. */
static int read_pam(decoder *d, dn_image_file *file)
{
    static const char end[] = "ENDHDR\n";
    char header[256] = "";
    for (size_t length = 0; !strstr(header, end); length++)
        if (length == sizeof header - 1 || transfer_bytes(d->process, header + length, 1, keep_waiting_for_decoder, d))
            return 1;
    int width = header_number(header, "WIDTH"), height = header_number(header, "HEIGHT");
    int channels = header_number(header, "DEPTH"), bytes = header_number(header, "MAXVAL") > 255 ? 2 : 1;
    unsigned char *samples = file->allocate(file, width, height, channels, 8 * bytes);
    size_t count = (size_t)width * height * channels;
    if (!samples || transfer_bytes(d->process, samples, count * bytes, keep_waiting_for_decoder, d))
        return 1;
    if (bytes == 2) /* PAM is big-endian */
        for (size_t i = 0; i < count; i++)
            ((uint16_t *)(void *)samples)[i] = (uint16_t)(samples[2 * i] << 8 | samples[2 * i + 1]);
    return 0;
}

/* An unsigned number of a TIFF file, or 0 past its end. */
static size_t tiff_number(const dn_image_file *file, size_t offset, size_t bytes)
{
    size_t number = 0;
    for (size_t i = 0; i < bytes && offset < file->size && bytes <= file->size - offset; i++)
        number = number << 8 | file->bytes[offset + (*file->bytes == 'M' ? i : bytes - 1 - i)];
    return number;
}

/* What a TIFF file has that ffmpeg would turn into a black or a wrong image without an error; or NULL. */
static const char *unsupported_feature(const dn_image_file *file)
{
    enum { BIG_TIFF = 43, COMPRESSION = 259, TILE_WIDTH = 322, SAMPLE_FORMAT = 339, ENTRY_BYTES = 12 };
    if (tiff_number(file, 2, 2) == BIG_TIFF)
        return "the BigTIFF layout";
    size_t directory = tiff_number(file, 4, 4);
    for (size_t i = 0; i < tiff_number(file, directory, 2); i++) {
        size_t entry = directory + 2 + i * ENTRY_BYTES, tag = tiff_number(file, entry, 2);
        int is_inline = tiff_number(file, entry + 4, 4) <= 2; /* these tags hold 16-bit numbers */
        size_t value = tiff_number(file, is_inline ? entry + 8 : tiff_number(file, entry + 8, 4), 2);
        if (tag == TILE_WIDTH)
            return "tiles";
        if (tag == COMPRESSION && (value == 6 || value == 7))
            return "JPEG compression";
        if (tag == SAMPLE_FORMAT && (value == 2 || value == 3))
            return "signed or floating-point samples";
    }
    return NULL;
}

/* The name of ffmpeg's decoder for a file, or NULL. */
static const char *codec_of(const dn_image_file *file)
{
    static const char *const tiff_marks[] = {"II*\0", "MM\0*", "II+\0", "MM\0+"};
    if (!file->path || file->size < 12)
        return NULL;
    for (int i = 0; i < COUNT(tiff_marks); i++)
        if (!memcmp(file->bytes, tiff_marks[i], 4))
            return "tiff";
    return !memcmp(file->bytes, "RIFF", 4) && !memcmp(file->bytes + 8, "WEBP", 4) ? "webp" : NULL;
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

dn_status decode_with_ffmpeg(void *user, dn_image_file *file, dn_error *error)
{
    char input[MAX_PATH_BYTES + 8];
    const char *codec = codec_of(file);
    (void)user;
    if (!codec)
        return DN_OK;
    const int is_tiff = !strcmp(codec, "tiff");
    const char *format = is_tiff ? "TIFF" : "WebP";
    if (is_tiff && unsupported_feature(file)) {
        snprintf(error->message, sizeof error->message,
                 "this TIFF has %s, which ffmpeg cannot decode; save it as a PNG, or as a TIFF of unsigned samples in "
                 "strips, with LZW or no compression",
                 unsupported_feature(file));
        return DN_ERROR_UNSUPPORTED;
    }
    /* A TIFF's YCbCr has the full range, and a WebP's that of video. */
    const char *filter = is_tiff ? "scale=in_range=full," PAM_FORMATS : PAM_FORMATS;
    snprintf(input, sizeof input, "file:%s", file->path);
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
    int failed = read_pam(&d, file);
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

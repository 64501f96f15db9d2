/* TIFF and WebP, decoded by an ffmpeg process. It is told the file's format, so that no file can make it open another,
 * and it answers with a PAM image in the file's own channels and depth. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "images.h"

enum { STALL_SECONDS = 60 };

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

/* The name of ffmpeg's decoder for a file, or NULL. */
static const char *codec_of(const dn_image_file *file)
{
    if (!file->path || file->size < 12)
        return NULL;
    if (!memcmp(file->bytes, "II*\0", 4) || !memcmp(file->bytes, "MM\0*", 4))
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
    const char *format = *codec == 't' ? "TIFF" : "WebP";
    snprintf(input, sizeof input, "file:%s", file->path);
    /* clang-format off */
    const char *const argv[] = {
        "ffmpeg", "-v", "error", "-nostdin", "-noautorotate", "-threads", "1",
        "-f", "image2", "-pattern_type", "none", "-c:v", codec, "-i", input, "-frames:v", "1",
        "-sws_flags", "accurate_rnd+full_chroma_int", "-vf", "format=rgb24|rgba|rgb48be|rgba64be|gray|ya8|gray16be|ya16be",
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

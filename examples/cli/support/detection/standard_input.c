/* The input "-": an image or a video on the standard input, told apart by its first bytes. */
#include <stdlib.h>
#include <string.h>

#include "../../cli.h"

enum { HEAD_BYTES = 4096, MAX_IMAGE_MIB = 512 };

int is_standard_stream(const char *path) { return path && !strcmp(path, "-"); }

int check_stdin_is_alone(char **inputs, int count)
{
    for (int i = 0; i < count; i++)
        if (count > 1 && is_standard_stream(inputs[i]))
            return fail("`-` reads an image or a video from the standard input, and must be the only input");
    return 0;
}

/* Bytes past the input's end are zeros. */
static int starts_as_image(const unsigned char head[HEAD_BYTES])
{
    static const char *const signatures[] = {"\xff\xd8", "\x89PNG", "BM",  "GIF8", "P2", "P3",
                                             "P5",       "P6",      "II*", "II+",  "MM"};
    for (int i = 0; i < COUNT(signatures); i++)
        if (!memcmp(head, signatures[i], strlen(signatures[i])))
            return 1;
    return !memcmp(head + 8, "WEBP", 4);
}

/* Whether an MP4 or QuickTime file may have its index after its frames, where a reader of a pipe gets it too late. */
static int has_late_index(const unsigned char head[HEAD_BYTES])
{
    if (memcmp(head + 4, "ftyp", 4))
        return 0;
    for (uint64_t at = 0, size = 8; at + 8 <= HEAD_BYTES && size >= 8; at += size) {
        if (!memcmp(head + at + 4, "moov", 4))
            return 0;
        size = (uint64_t)head[at] << 24 | head[at + 1] << 16 | head[at + 2] << 8 | head[at + 3];
    }
    return 1;
}

/* Whether a file is a stream of images, as MJPEG is: the first one's header comes at least twice more. A photo's
 * thumbnails and further views have other headers. */
static int is_image_stream(const char *path)
{
    enum { HEADER_BYTES = 24, PPM_HEADER_BYTES = 11, SEARCHED_BYTES = 64 << 20 };
    FILE *file = fopen(path, "rb");
    char *bytes = file ? malloc(SEARCHED_BYTES) : NULL;
    const size_t size = bytes ? fread(bytes, 1, SEARCHED_BYTES, file) : 0;
    const size_t length = size && *bytes == 'P' ? PPM_HEADER_BYTES : HEADER_BYTES;
    int repeats = 0;
    for (size_t at = length; at + length <= size && repeats < 2; at++)
        repeats += bytes[at] == *bytes && !memcmp(bytes + at, bytes, length);
    if (file)
        fclose(file);
    free(bytes);
    return repeats == 2;
}

static int starts_with_image_path(const unsigned char head[HEAD_BYTES])
{
    char line[HEAD_BYTES + 1];
    snprintf(line, sizeof line, "%.*s", HEAD_BYTES, (const char *)head);
    line[strcspn(line, "\r\n")] = 0;
    return has_image_extension(line) && is_regular_file(line);
}

/* Writes the head and all that follows it into a temporary file. */
static int copy_to_file(stdin_source *in, const unsigned char *head, size_t count)
{
    unsigned char chunk[1 << 16];
    dn_error error;
    if (begin_temporary_file(&in->copy, "darknet-input", &error))
        return fail("the standard input needs a temporary copy: %s; TMPDIR names another folder", error.message);
    FILE *file = fopen(in->copy.path, "wb");
    if (!file)
        return fail_to_write(in->copy.path);
    in->file = in->copy.path;
    fwrite(head, 1, count, file);
    int failed = 0;
    for (uint64_t total = count; count && !failed && !ferror(file); total += count) {
        failed = read_stdin(chunk, sizeof chunk, &count);
        fwrite(chunk, 1, count, file);
        if (!failed && !in->is_video && total >> 20 >= MAX_IMAGE_MIB)
            failed = fail("the standard input: an image may have up to %d MiB here; `darknet detector demo` reads a "
                          "stream of images as a video",
                          MAX_IMAGE_MIB);
    }
    return close_written(file, in->copy.path) || failed;
}

int open_stdin_source(stdin_source *in, int is_video)
{
    unsigned char head[HEAD_BYTES] = {0};
    size_t count;
    *in = (stdin_source){0};
    if (read_stdin(head, sizeof head, &count))
        return 1;
    if (!count)
        return fail("the standard input is empty; `-` reads an image or a video from it");
    if (!is_video && starts_with_image_path(head))
        return fail("the standard input holds paths, and `-` reads an image or a video; leave `-` out");
    in->is_video = is_video || !starts_as_image(head);
    in->file = stdin_file();
    if (!in->file && in->is_video && !has_late_index(head))
        return unread_stdin(head, count);
    if (!in->file && copy_to_file(in, head, count))
        return 1;
    in->is_video = in->is_video || is_image_stream(in->file);
    return 0;
}

void close_stdin_source(stdin_source *in) { dn_draft_discard(&in->copy); }

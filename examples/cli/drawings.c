/* The images that the command draws. Each carries a mark in its metadata, by which a folder search tells it from the
 * user's own images, whatever its name and wherever it is moved. */
#include <string.h>

#include "cli.h"

#define BYTES(text) text, sizeof(text) - 1

typedef struct mark {
    const char *signature; /* the first two bytes of a file in this format */
    size_t offset;         /* of the mark in the file */
    size_t replaced;       /* how many of the file's own bytes make way for it */
    const char *bytes;     /* the mark */
    size_t length;         /* of the mark */
} mark;

static const mark marks[] = {
    /* JPEG: a comment segment after the JFIF header */
    {"\xff\xd8", 20, 0, BYTES("\xff\xfe\0\022Drawn by darknet")},
    /* PNG: a tEXt chunk after IHDR, with its CRC */
    {"\x89P", 33, 0, BYTES("\0\0\0\030tEXtComment\0Drawn by darknet\xde\x7b\xbd\xd0")},
    /* BMP: the four bytes of the header that are reserved for the application */
    {"BM", 6, 4, BYTES("DRKN")},
    /* PPM: a comment line */
    {"P6", 3, 0, BYTES("# Drawn by darknet\n")},
};

enum { HEAD_BYTES = 96 }; /* every mark ends within these */

/* Reads the start of a file, and gives the mark of its format, or NULL. */
static const mark *read_head(FILE *file, char head[HEAD_BYTES], size_t *length)
{
    *length = fread(head, 1, HEAD_BYTES, file);
    for (const mark *m = marks; m < marks + COUNT(marks); m++)
        if (*length >= m->offset + m->replaced && !memcmp(head, m->signature, 2))
            return m;
    return NULL;
}

int is_drawing(const char *path)
{
    char head[HEAD_BYTES];
    size_t length;
    file_id id;
    FILE *file = can_save_image(path) && identify_file(path, &id) ? fopen(path, "rb") : NULL;
    if (!file)
        return 0;
    const mark *m = read_head(file, head, &length);
    fclose(file);
    return m && length >= m->offset + m->length && !memcmp(head + m->offset, m->bytes, m->length);
}

int can_save_image(const char *path)
{
    static const char *const extensions[] = {".jpg", ".jpeg", ".png", ".bmp", ".ppm", NULL};
    return has_any_extension(path, extensions);
}

int save_image(const dn_image *image, const char *path)
{
    dn_error error;
    return check_output(path) || (dn_image_save(image, path, NULL, &error) && fail("%s", error.message));
}

static void copy_with_mark(FILE *from, FILE *to)
{
    char buffer[1 << 14];
    size_t length;
    const mark *m = read_head(from, buffer, &length);
    size_t start = m ? m->offset + m->replaced : 0;
    if (m) {
        fwrite(buffer, 1, m->offset, to);
        fwrite(m->bytes, 1, m->length, to);
    }
    fwrite(buffer + start, 1, length - start, to);
    while ((length = fread(buffer, 1, sizeof buffer, from)) > 0)
        fwrite(buffer, 1, length, to);
}

/* The library's message starts with the name of the temporary file, which means nothing to the user. */
static int report_for(const char *path, const char *temporary, const dn_error *error)
{
    size_t length = strlen(temporary);
    if (strncmp(error->message, temporary, length))
        return fail("%s: %s", path, error->message);
    return fail("%s%s", path, error->message + length);
}

static int write_marked(const dn_image *image, const char *path, const char *temporary)
{
    dn_error error;
    output_file out;
    if (dn_image_save(image, temporary, NULL, &error))
        return report_for(path, temporary, &error);
    FILE *plain = fopen(temporary, "rb");
    if (!plain)
        return close_written(NULL, path);
    int failed = open_output(&out, path);
    if (!failed) {
        copy_with_mark(plain, out.file);
        failed = ferror(plain) ? close_written(NULL, path) : close_output(&out);
    }
    discard_output(&out);
    fclose(plain);
    return failed;
}

int save_drawing(const dn_image *image, const char *path)
{
    dn_draft temporary;
    dn_error error;
    if (dn_draft_begin(&temporary, path, &error))
        return fail("%s", error.message);
    int is_device = !strcmp(temporary.path, path);
    int failed = is_device ? save_image(image, path) : write_marked(image, path, temporary.path);
    dn_draft_discard(&temporary);
    return failed;
}

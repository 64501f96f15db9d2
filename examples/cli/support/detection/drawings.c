/* The images that the command draws. Each carries a mark in its metadata, by which add_folder tells it from the
 * user's own images, whatever its name and wherever it is moved. */
#include <string.h>

#include "../../cli.h"

#define BYTES(text) text, sizeof(text) - 1

typedef struct mark {
    const char *signature; /* the first two bytes of a file in this format */
    long offset;           /* where the mark goes; if negative, its end's offset from the file's end */
    size_t replaced;       /* how many of the file's own bytes make way for it */
    const char *bytes;     /* the mark */
    size_t length;         /* the mark's length in bytes */
} mark;

static const mark marks[] = {
    /* JPEG: a comment segment after the JFIF header */
    {"\xff\xd8", 20, 0, BYTES("\xff\xfe\0\022Drawn by darknet")},
    /* PNG: a tEXt chunk before IEND, with its CRC */
    {"\x89P", -12, 0, BYTES("\0\0\0\030tEXtComment\0Drawn by darknet\xde\x7b\xbd\xd0")},
    /* BMP: the four bytes of the header that are reserved for the application */
    {"BM", 6, 4, BYTES("DRKN")},
    /* PPM: a comment line */
    {"P6", 3, 0, BYTES("# Drawn by darknet\n")},
};

enum { LONGEST_MARK = 64 };

/* The mark for a file's format, or NULL. Also gives the file's size. */
static const mark *mark_for(FILE *file, long *size)
{
    char signature[2];
    if (fread(signature, 1, 2, file) != 2 || fseek(file, 0, SEEK_END))
        return NULL;
    *size = ftell(file);
    for (const mark *m = marks; m < marks + COUNT(marks); m++)
        if (!memcmp(signature, m->signature, 2))
            return m;
    return NULL;
}

int is_drawing(const char *path)
{
    char bytes[LONGEST_MARK];
    long size;
    FILE *file = can_save_image(path) && is_regular_file(path) ? fopen(path, "rb") : NULL;
    if (!file)
        return 0;
    const mark *m = mark_for(file, &size);
    int is_marked = m && !fseek(file, m->offset < 0 ? size + m->offset - (long)m->length : m->offset, SEEK_SET) &&
                    fread(bytes, 1, m->length, file) == m->length && !memcmp(bytes, m->bytes, m->length);
    fclose(file);
    return is_marked;
}

int can_save_image(const char *path)
{
    static const char *const extensions[] = {".jpg", ".jpeg", ".png", ".bmp", ".ppm", NULL};
    return has_any_extension(path, extensions);
}

int check_drawing_path(const char *path, int overwrite)
{
    if (check_output(path))
        return 1;
    if (!overwrite && is_regular_file(path) && !is_drawing(path))
        return fail("%s exists and is not one of this command's drawings, so it is kept; add -overwrite to replace it",
                    path);
    return 0;
}

int save_image(const dn_image *image, const char *path)
{
    dn_error error;
    if (check_output(path))
        return 1;
    if (dn_image_save(image, path, NULL, &error))
        return fail("%s", error.message);
    return 0;
}

/* Copies the bytes from offset `start` up to `end`. Only errno tells of a failure to read. */
static int copy_range(FILE *from, FILE *to, long start, long end)
{
    char buffer[1 << 14];
    if (fseek(from, start, SEEK_SET))
        return 1;
    for (size_t left = (size_t)(end - start); left;) {
        size_t length = left < sizeof buffer ? left : sizeof buffer;
        if (fread(buffer, 1, length, from) != length)
            return 1;
        fwrite(buffer, 1, length, to);
        left -= length;
    }
    return 0;
}

static int copy_with_mark(FILE *from, FILE *to)
{
    long size;
    const mark *m = mark_for(from, &size);
    if (!m)
        return 1;
    long offset = m->offset < 0 ? size + m->offset : m->offset;
    if (copy_range(from, to, 0, offset))
        return 1;
    fwrite(m->bytes, 1, m->length, to);
    return copy_range(from, to, offset + (long)m->replaced, size);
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
        return fail_to_write(path);
    int failed = open_output(&out, path);
    if (!failed)
        failed = copy_with_mark(plain, out.file) ? fail_to_write(path) : close_output(&out);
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

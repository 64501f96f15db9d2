/* The images that the command draws. Each carries a mark in its metadata, by which add_folder tells it from the
 * user's own images, whatever its name and wherever it is moved. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "../images/images.h"

#define JPEG_COMMENT "Drawn by darknet"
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
    {"\xff\xd8", 20, 0, BYTES("\xff\xfe\0\022" JPEG_COMMENT)},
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

/* Puts the mark into an image file. Only errno tells why that fails. */
static int insert_mark(const char *path)
{
    long size = 0;
    FILE *file = fopen(path, "r+b");
    if (!file)
        return 1;
    const mark *m = mark_for(file, &size);
    long offset = !m ? 0 : m->offset < 0 ? size + m->offset : m->offset;
    size_t rest_bytes = m ? (size_t)(size - offset) - m->replaced : 0;
    char *rest = malloc(rest_bytes + 1);
    int failed = !m || !rest || fseek(file, offset + (long)m->replaced, SEEK_SET) ||
                 fread(rest, 1, rest_bytes, file) != rest_bytes || fseek(file, offset, SEEK_SET) ||
                 fwrite(m->bytes, 1, m->length, file) != m->length || fwrite(rest, 1, rest_bytes, file) != rest_bytes;
    free(rest);
    return fclose(file) || failed;
}

/* Writes a draft's file. An error's message then starts with the draft's path. If libjpeg-turbo fails, so does the
 * library, which gives the cause. */
static void write_draft(const dn_draft *draft, const dn_image *image, int is_marked, dn_error *error)
{
    int is_jpeg = has_extension(draft->path, ".jpg") || has_extension(draft->path, ".jpeg");
    if (is_jpeg && *draft->target && !encode_jpeg(draft->path, image, is_marked ? JPEG_COMMENT : NULL))
        return;
    if (!dn_image_save(image, draft->path, NULL, error) && is_marked && insert_mark(draft->path))
        snprintf(error->message, sizeof error->message, "%.800s: cannot write it: %s", draft->path, strerror(errno));
}

/* Copies a string to `*end`, and moves that past it. */
static const char *append_string(char **end, const char *text)
{
    char *start = *end;
    *end += strlen(text) + 1;
    return strcpy(start, text);
}

void encode_image(encoded_image *encoded, const dn_image *image, const char *path, int is_marked)
{
    char problem[MAX_PATH_BYTES + sizeof(dn_error)] = "";
    dn_error error = {0};
    dn_draft draft;
    if (!dn_draft_begin(&draft, path, &error))
        write_draft(&draft, image, is_marked, &error);
    if (*error.message) { /* the draft's name would mean nothing to the user */
        size_t hidden = strncmp(error.message, draft.path, strlen(draft.path)) ? 0 : strlen(draft.path);
        snprintf(problem, sizeof problem, "%s%s", hidden ? path : "", error.message + hidden);
    }
    char *end = malloc(strlen(path) + strlen(draft.path) + strlen(draft.target) + strlen(problem) + 4);
    *encoded = (encoded_image){.path = end};
    if (!end || *problem)
        dn_draft_discard(&draft);
    if (!end)
        return;
    append_string(&end, path);
    encoded->draft = append_string(&end, draft.path);
    encoded->target = append_string(&end, draft.target);
    encoded->error = append_string(&end, problem);
}

/* Moves the hidden file into a dn_draft, which is too large to keep for each of many crops. */
static void take_draft(dn_draft *draft, encoded_image *encoded)
{
    strcpy(draft->path, encoded->draft);
    strcpy(draft->target, encoded->target);
    encoded->target = "";
}

int commit_image(encoded_image *encoded, const char *path)
{
    dn_draft draft;
    dn_error error;
    if (check_output(path))
        return 1;
    if (!encoded->path || *encoded->error)
        return fail("%s", encoded->path ? encoded->error : "out of memory");
    if (strcmp(path, encoded->path))
        return copy_file(encoded->draft, path);
    take_draft(&draft, encoded);
    return dn_draft_commit(&draft, &error) ? fail("%s", error.message) : 0;
}

void discard_image(encoded_image *encoded)
{
    dn_draft draft;
    if (!encoded->path)
        return;
    take_draft(&draft, encoded);
    dn_draft_discard(&draft);
    free(encoded->path);
    encoded->path = NULL;
}

int save_drawing(const dn_image *image, const char *path)
{
    encoded_image encoded;
    encode_image(&encoded, image, path, 1);
    int failed = commit_image(&encoded, path);
    discard_image(&encoded);
    return failed;
}

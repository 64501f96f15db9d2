/* Lines of text from a file, and image paths from the standard input. The library decodes both. */
#include <stdlib.h>
#include <string.h>

#include "../cli.h"

int read_lines(dn_lines *lines, const char *path)
{
    dn_error error;
    if (dn_lines_load(lines, path, NULL, &error))
        return fail("%s", error.message);
    return 0;
}

/* The standard input is decoded a line at a time, so that each path is answered before the next is typed. Only UTF-16,
 * as after PowerShell's `>`, is read to its end first. */
typedef struct stdin_reader {
    char *bytes;     /* the last line with its line end, or all of a UTF-16 input */
    size_t length;   /* the number of bytes in use */
    size_t capacity; /* the number of bytes allocated */
    dn_lines lines;  /* decoded from the bytes */
    int next_line;   /* the index of the first of those lines that has not been taken */
    int has_failed;  /* the input is not text, or memory ran out; that has been reported */
} stdin_reader;

/* A stop signal ends the input. stdin must be unbuffered, so that the wait sees all that is left. */
static int read_byte(void) { return wait_for_stdin() ? getchar() : EOF; }

static int append_byte(stdin_reader *in, int byte)
{
    if (in->length == in->capacity) {
        size_t capacity = 2 * in->capacity + MAX_PATH_BYTES;
        char *bytes = realloc(in->bytes, capacity);
        if (!bytes)
            return fail("out of memory");
        in->bytes = bytes;
        in->capacity = capacity;
    }
    in->bytes[in->length++] = (char)byte;
    return 0;
}

static int has_utf16_mark(const stdin_reader *in)
{
    return in->length >= 2 && (!memcmp(in->bytes, "\xff\xfe", 2) || !memcmp(in->bytes, "\xfe\xff", 2));
}

/* Replaces the lines with the next ones, of which there are none at the end. Lines end in LF, CRLF or CR. */
static int read_more_lines(stdin_reader *in)
{
    dn_error error;
    int follows_cr = in->length && in->bytes[in->length - 1] == '\r';
    int byte = read_byte();
    if (follows_cr && byte == '\n')
        byte = read_byte();
    for (in->length = 0; byte != EOF; byte = read_byte()) {
        if (append_byte(in, byte))
            return 1;
        if ((byte == '\n' || byte == '\r') && !has_utf16_mark(in))
            break;
    }
    dn_lines_free(&in->lines);
    in->next_line = 0;
    if (dn_lines_load_memory(&in->lines, in->bytes, in->length, NULL, &error))
        return fail("the standard %s", error.message); /* which starts with "input:" */
    return 0;
}

/* Returns NULL at the end of the input, and after a failure. */
static const char *read_stdin_line(stdin_reader *in)
{
    if (in->next_line == in->lines.count)
        in->has_failed = read_more_lines(in);
    if (in->has_failed || in->next_line == in->lines.count)
        return NULL;
    return in->lines.items[in->next_line++];
}

/* A file that is dragged onto a terminal comes in quotes. */
static void copy_unquoted(char path[MAX_PATH_BYTES], const char *line)
{
    size_t length = strlen(line);
    if (length >= 2 && strchr("\"'", *line) && line[length - 1] == *line)
        snprintf(path, MAX_PATH_BYTES, "%.*s", (int)(length - 2), line + 1);
    else
        snprintf(path, MAX_PATH_BYTES, "%s", line);
}

int for_each_stdin_path(int prompts, int (*visit)(void *context, const char *path), void *context)
{
    stdin_reader in = {0};
    int failed = 0;
    setvbuf(stdin, NULL, _IONBF, 0);
    while (!stop_signal()) {
        char path[MAX_PATH_BYTES];
        if (prompts)
            printf("Enter Image Path: ");
        fflush(stdout);
        const char *line = read_stdin_line(&in);
        if (!line || stop_signal())
            break;
        copy_unquoted(path, line);
        if (*path)
            failed |= visit(context, fix_slashes(path));
    }
    dn_lines_free(&in.lines);
    free(in.bytes);
    return failed || in.has_failed;
}

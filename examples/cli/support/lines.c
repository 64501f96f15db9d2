/* Lines of text, from a file or the standard input, in every form that the library reads. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "../cli.h"

typedef struct reader {
    FILE *file;     /* a text file, or stdin */
    int unit;       /* the bytes in a code unit; 0 until the first is read */
    int big_endian; /* the byte order of UTF-16 or UTF-32 */
    int ahead[4];   /* bytes that were read to find the encoding */
    int held;       /* how many of those there are */
    int taken;      /* how many of those have been used */
    long last;      /* the code that ended the previous line */
} reader;

/* A signal to stop ends the standard input, which is unbuffered so that the wait sees all that is left. */
static int read_byte(reader *in)
{
    if (in->file == stdin && !wait_for_stdin())
        return EOF;
    return getc(in->file);
}

/* Tells UTF-16 and UTF-32 by a byte-order mark, as after PowerShell's `>`, or else by the zeros around a first ASCII
 * letter. It waits for no more than the first line of a person who types. */
static void find_form(reader *in)
{
    int *b = in->ahead;
    in->unit = 1;
    b[in->held++] = read_byte(in);
    if (b[0] == '\n' || b[0] == EOF)
        return;
    b[in->held++] = read_byte(in);
    in->big_endian = !b[0] || (b[0] == 0xfe && b[1] == 0xff);
    if (!in->big_endian && b[1] && !(b[0] == 0xff && b[1] == 0xfe))
        return;
    while (in->held < 4)
        b[in->held++] = read_byte(in);
    in->unit = (in->big_endian ? !b[0] && !b[1] : !b[2] && !b[3]) ? 4 : 2;
}

static long read_unit(reader *in)
{
    unsigned long code = 0;
    if (!in->unit)
        find_form(in);
    for (int i = 0; i < in->unit; i++) {
        int byte = in->taken < in->held ? in->ahead[in->taken++] : read_byte(in);
        if (byte == EOF)
            return EOF;
        code |= (unsigned long)byte << 8 * (in->big_endian ? in->unit - 1 - i : i);
    }
    return code > 0x10ffff ? '?' : (long)code;
}

/* Gives a line as UTF-8, cut to its room. Lines end in LF, CRLF or CR. Returns 0 after the last. */
static int read_line(reader *in, char *line, size_t room)
{
    long code = read_unit(in);
    size_t length = 0;
    if (code == '\n' && in->last == '\r')
        code = read_unit(in);
    for (; code != EOF && code != '\n' && code != '\r'; code = read_unit(in)) {
        if (in->unit == 2 && code >= 0xd800 && code < 0xdc00)
            code = 0x10000 + ((code & 1023) << 10 | (read_unit(in) & 1023));
        char bytes[4] = {(char)code};
        for (int i = 0, count = in->unit == 1 ? 1 : encode_letter(bytes, code); i < count && length + 1 < room; i++)
            line[length++] = bytes[i];
    }
    line[length] = 0;
    in->last = code;
    return length || code != EOF;
}

static char *skip_order_mark(char *line) { return line + (strncmp(line, "\xef\xbb\xbf", 3) ? 0 : 3); }

/* The room is for the whole file, in which two bytes may become three. */
static int read_whole_lines(reader *in, string_list *lines, const char *path)
{
    long size = fseek(in->file, 0, SEEK_END) ? -1 : ftell(in->file);
    if (size < 0 || fseek(in->file, 0, SEEK_SET))
        return fail("%s: cannot read it: %s", path, strerror(errno));
    size_t room = (size_t)size / 2 * 3 + 2;
    char *line = malloc(room);
    int failed = !line && fail("out of memory");
    while (line && !failed && read_line(in, line, room))
        failed = add_string(lines, skip_order_mark(line));
    free(line);
    return failed;
}

int read_lines(string_list *lines, const char *path)
{
    reader in = {.file = fopen(path, "rb")};
    if (!in.file)
        return fail("%s: cannot open it: %s", path, strerror(errno));
    int failed = read_whole_lines(&in, lines, path);
    fclose(in.file);
    return failed;
}

/* Pasted text also has the no-break space, the byte-order mark, the zero-width space and the ideographic space. */
const char *skip_blanks(const char *text)
{
    static const char *const blanks[] = {" ",        "\t",           "\v",           "\f",
                                         "\xc2\xa0", "\xef\xbb\xbf", "\xe2\x80\x8b", "\xe3\x80\x80"};
    for (int i = 0; i < COUNT(blanks);)
        if (strncmp(text, blanks[i], strlen(blanks[i]))) {
            i++;
        } else {
            text += strlen(blanks[i]);
            i = 0;
        }
    return text;
}

/* A dragged file comes in quotes. */
static char *clean_path(char *line)
{
    line += skip_blanks(line) - line;
    size_t length = 0;
    while (*skip_blanks(line + length))
        length = (size_t)(skip_blanks(line + length) - line) + 1;
    line[length] = 0;
    if (length < 2 || !strchr("\"'", *line) || line[length - 1] != *line)
        return line;
    line[length - 1] = 0;
    return line + 1;
}

const char *mend_slashes(char *path)
{
    char mended[MAX_PATH_BYTES];
    if (!strchr(path, '\\') || strlen(path) >= sizeof mended || file_exists(path))
        return path;
    for (char *c = strcpy(mended, path); (c = strchr(c, '\\')) != NULL;)
        *c = '/';
    return file_exists(mended) ? strcpy(path, mended) : path;
}

int for_each_image(char **paths, int count, int (*visit)(void *context, const char *path), void *context)
{
    reader in = {.file = stdin};
    int failed = 0;
    for (int i = 0; i < count; i++)
        failed |= visit(context, mend_slashes(paths[i]));
    if (count)
        return failed;
    setvbuf(stdin, NULL, _IONBF, 0);
    while (!stop_signal()) {
        char line[MAX_PATH_BYTES];
        printf("Enter Image Path: ");
        fflush(stdout);
        if (!read_line(&in, line, sizeof line) || stop_signal())
            break;
        char *path = clean_path(line);
        failed |= *path && visit(context, mend_slashes(path));
    }
    return failed;
}

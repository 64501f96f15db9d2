/* Escapes names and paths, which may hold any byte, for a terminal, JSON, CSV and C.
 * The credentials of a URL are hidden in all but C. */
#include <string.h>

#include "../cli.h"

/* The length of the well-formed UTF-8 sequence that starts with a byte above 127, or 0. */
static int utf8_length(const unsigned char *s)
{
    if (*s < 0xc2 || *s > 0xf4)
        return 0;
    /* The second byte's range excludes overlong forms, surrogates, and code points above U+10FFFF. */
    if ((*s == 0xe0 && s[1] < 0xa0) || (*s == 0xf0 && s[1] < 0x90) || (*s == 0xed && s[1] > 0x9f) ||
        (*s == 0xf4 && s[1] > 0x8f))
        return 0;
    int length = 2 + (*s >= 0xe0) + (*s >= 0xf0);
    for (int i = 1; i < length; i++)
        if (s[i] < 0x80 || s[i] > 0xbf)
            return 0;
    return length;
}

long decode_utf8(const char **text)
{
    const unsigned char *s = (const unsigned char *)*text;
    int length = *s > 127 ? utf8_length(s) : 0;
    long code = length ? *s & 127 >> length : *s;
    for (int i = 1; i < length; i++)
        code = code << 6 | (s[i] & 63);
    *text += length ? length : 1;
    return code;
}

/* Writes a code point as UTF-8, and returns the number of bytes. */
static int encode_utf8(char bytes[4], long code)
{
    int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000); /* continuation bytes */
    bytes[0] = (char)(more ? 0xff80 >> more | code >> 6 * more : code);
    for (int i = 1; i <= more; i++)
        bytes[i] = (char)(0x80 | (code >> 6 * (more - i) & 63));
    return more + 1;
}

static void print_code_point(FILE *file, long code)
{
    char bytes[4];
    fwrite(bytes, 1, (size_t)encode_utf8(bytes, code), file);
}

/* C0 controls, DEL, and the C1 controls, which terminals obey too. */
static int is_control(long code) { return code < ' ' || (code >= 0x7f && code < 0xa0); }

/* Reads text by code points, and gives *** in place of each secret of a URL. */
typedef struct text_reader {
    const char *start;   /* the text's first byte */
    const char *next;    /* the first byte not yet read */
    url_secrets secrets; /* the secret parts of the latest URL */
    const char *url_end; /* the end of the latest URL; no other URL starts before it */
    int stars;           /* how many stars of a *** are still to come */
} text_reader;

static text_reader start_reading(const char *text) { return (text_reader){text, text, .url_end = text}; }

/* Returns 0 at the end. */
static long read_code_point(text_reader *r)
{
    if (r->next > r->start && r->next >= r->url_end && !strncmp(r->next, "://", 3)) {
        r->secrets = find_url_secrets(r->next + 3, 1);
        r->url_end = r->secrets.query.end;
    }
    const text_span *spans[] = {&r->secrets.login, &r->secrets.query};
    for (int i = 0; i < COUNT(spans); i++)
        if (r->next == spans[i]->start && spans[i]->end > r->next) {
            r->next = spans[i]->end;
            r->stars = 3;
        }
    if (r->stars > 0) {
        r->stars--;
        return '*';
    }
    return *r->next ? decode_utf8(&r->next) : 0;
}

int is_plain_text(const char *text)
{
    while (*text) {
        const char *start = text;
        long code = decode_utf8(&text);
        if (is_control(code) || (code > 127 && text == start + 1))
            return 0;
    }
    return 1;
}

static long printable(long code)
{
    if (code == '\t')
        return ' ';
    return is_control(code) ? '?' : code;
}

void print_text(FILE *file, const char *text)
{
    text_reader reader = start_reading(text);
    for (long code; (code = read_code_point(&reader)) != 0;)
        print_code_point(file, printable(code));
}

void clean_text(char *clean, const char *text)
{
    text_reader reader = start_reading(text);
    for (long code; (code = read_code_point(&reader)) != 0;)
        clean += encode_utf8(clean, printable(code));
    *clean = 0;
}

/* < is escaped so that the file can stand in a page's <script>. */
void print_json_string(FILE *file, const char *text)
{
    text_reader reader = start_reading(text);
    fputc('"', file);
    for (long code; (code = read_code_point(&reader)) != 0;) {
        if (code == '"' || code == '\\')
            fputc('\\', file);
        if (is_control(code) || code == '<')
            fprintf(file, "\\u%04lx", code);
        else
            print_code_point(file, code);
    }
    fputc('"', file);
}

/* Some spreadsheets first drop blanks and control codes. */
static int looks_like_formula(const char *text)
{
    while (*text) {
        long code = decode_utf8(&text);
        if (code < 127 && strchr("=+-@\t\r\n", (int)code))
            return 1;
        if (code != ' ' && !is_control(code))
            break;
    }
    return 0;
}

/* A spreadsheet would run a formula, unless an apostrophe stands before it. */
void print_csv_string(FILE *file, const char *text)
{
    fputs(looks_like_formula(text) ? "\"'" : "\"", file);
    text_reader reader = start_reading(text);
    for (long code; (code = read_code_point(&reader)) != 0;) {
        if (code == '"')
            fputc('"', file);
        print_code_point(file, code);
    }
    fputc('"', file);
}

/* Question marks are escaped too, as two of them start a trigraph. */
void print_c_string(FILE *file, const char *text)
{
    fputc('"', file);
    for (const unsigned char *c = (const unsigned char *)text; *c; c++)
        fprintf(file, *c < ' ' || *c > '~' || strchr("\"\\?", *c) ? "\\%03o" : "%c", *c);
    fputc('"', file);
}

/* Goes through the top object of a JSON file, and has cJSON parse each member, or each element of a member's array. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "json.h"

#ifndef DARKNET_CJSON
int read_json_file(annotations *a, const char *path)
{
    (void)a;
    return fail("%s: this build cannot read JSON; install cJSON (the package libcjson-dev), and build again", path);
}
#else

enum { MAX_JSON_MIB = 2000, MAX_VALUE_MIB = 64 };

long line_at(json_file *json, const char *place)
{
    if (place < json->counted) {
        json->counted = json->text;
        json->lines = 0;
    }
    for (; json->counted < place; json->counted++)
        json->lines += *json->counted == '\n' || (*json->counted == '\r' && json->counted[1] != '\n');
    return json->lines + 1;
}

double json_number(const cJSON *value)
{
    if (cJSON_IsString(value))
        return number_in_text(value->valuestring);
    if (cJSON_IsBool(value))
        return cJSON_IsTrue(value);
    return cJSON_IsNumber(value) && isfinite(value->valuedouble) ? value->valuedouble : NAN;
}

const cJSON *json_member(const cJSON *parent, const char *key)
{
    return cJSON_IsObject(parent) ? cJSON_GetObjectItem(parent, key) : NULL;
}

int json_flag(const cJSON *parent, const char *key) { return json_number(json_member(parent, key)) > 0; }

const char *json_text(const cJSON *value, char buffer[32])
{
    if (!cJSON_IsNumber(value))
        return cJSON_GetStringValue(value);
    snprintf(buffer, 32, "%.15g", value->valuedouble);
    return buffer;
}

/* -- The text -- */

/* The library turns UTF-16 into lines of UTF-8. */
static int read_utf16(const char *path, char **text, size_t *size)
{
    dn_lines lines;
    if (read_lines(&lines, path))
        return 1;
    *size = 0;
    for (int i = 0; i < lines.count; i++)
        *size += strlen(lines.items[i]) + 1;
    char *out = *text = calloc(*size + 1, 1);
    for (int i = 0; out && i < lines.count; i++)
        out += sprintf(out, "%s\n", lines.items[i]);
    dn_lines_free(&lines);
    return *text ? 0 : fail("out of memory");
}

/* Reads a file as UTF-8, for free(), without the blanks at its end and the marks that end a file in C or DOS. */
static int read_text(const char *path, char **text, size_t *size)
{
    unsigned char mark[2];
    read_header(path, mark, sizeof mark);
    int is_utf16 = !memcmp(mark, "\xff\xfe", 2) || !memcmp(mark, "\xfe\xff", 2);
    if (is_utf16 ? read_utf16(path, text, size) : read_whole_file(path, MAX_JSON_MIB, text, size))
        return 1;
    while (*size && (unsigned char)(*text)[*size - 1] <= ' ')
        (*text)[--*size] = 0;
    return 0;
}

/* -- Syntax -- */

static const char *skip_blanks(const char *text) { return text + strspn(text, " \t\r\n"); }

/* Guesses why parsing stopped at a place. cJSON reports some errors a byte late. */
static const char *cause_at(const json_file *json, const char *place)
{
    const char *before = place > json->text ? place - 1 : place, *previous = before;
    while (previous > json->text && strchr(" \t\r\n}]", *previous))
        previous--;
    if (json->end == json->text)
        return "it is empty";
    if (strlen(json->text) < (size_t)(json->end - json->text))
        return "it holds zero bytes; if it is UTF-32, or UTF-16 without a byte-order mark, save it as UTF-8";
    if (*skip_blanks(json->text) == '<' || !strncmp(json->text, "version https://git-lfs", 23))
        return "it is a web page or a Git LFS pointer; fetch the real file";
    if (*place == '`')
        return "it stands between Markdown's fences; remove those lines";
    if (!strncmp(place, "NaN", 3) || !strncmp(place + (*place == '-'), "Infinity", 8))
        return "NaN and Infinity are no numbers in JSON; remove the entry that has one";
    if (*place == '/' || *before == '/' || *place == '#' || *before == '#')
        return "JSON has no comments; remove them";
    if (*place == '\'' || *before == '\'' || (unsigned char)*place > 127 || (unsigned char)*before > 127)
        return "a string must stand between plain double quotes, and blanks must be plain too";
    if (*place == '\\')
        return "a backslash in a string must be written twice";
    if (*previous == ',' && (strchr("}]", *place) || strchr("}]", *before)) && *place)
        return "a comma stands before a closing bracket; remove it";
    if (json->end[-1] != '}' || place + 1 >= json->end)
        return "it is cut short; copy or download it again";
    if (place + 2 - json->value_start >= MAX_VALUE_MIB << 20)
        return "an entry is over the limit of 64 MiB";
    if ((*place == '[' || *place == '{') && strchr("[:", *previous))
        return "it is nested over 1,000 deep, which is the limit";
    return "a comma, a colon, a quote or a bracket is missing or out of place";
}

/* Returns 1, so that parsing ends. */
static int reject_syntax(json_file *json, const char *place)
{
    int shown = (int)strcspn(place, "\r\n");
    add_mistake(json->annotations, json->path, line_at(json, place), "this is not valid JSON at \"%.*s\": %s",
                shown < 20 ? shown : 20, place, cause_at(json, place));
    return 1;
}

/* Moves past the next character if it is the wanted one, and returns whether it is. */
static int skip_char(json_file *json, char wanted)
{
    json->at = skip_blanks(json->at);
    if (*json->at != wanted)
        return 0;
    json->at++;
    return 1;
}

/* Returns the next value, for cJSON_Delete; or NULL, once the mistake is added. */
static cJSON *parse_value(json_file *json)
{
    const size_t limit = (size_t)MAX_VALUE_MIB << 20;
    json->value_start = json->at = skip_blanks(json->at);
    size_t left = (size_t)(json->end - json->at);
    const char *stop = json->at;
    cJSON *value = left ? cJSON_ParseWithLengthOpts(stop, left < limit ? left : limit, &stop, 0) : NULL;
    json->at = stop;
    if (!value)
        reject_syntax(json, json->at);
    return value;
}

/* -- The top object -- */

typedef struct json_readers {
    coco_file coco;       /* what the file gives as COCO */
    labelme_file labelme; /* what it gives as LabelMe */
    int has_failed;       /* a reader has reported an error, and not only added a mistake */
} json_readers;

static int visit(json_readers *r, json_file *json, const char *key, const cJSON *value)
{
    r->has_failed = visit_coco(&r->coco, json, key, value) || visit_labelme(&r->labelme, json, key, value);
    return r->has_failed;
}

static int visit_next_value(json_readers *r, json_file *json, const char *key)
{
    cJSON *value = parse_value(json);
    int failed = !value || visit(r, json, key, value);
    cJSON_Delete(value);
    return failed;
}

static int read_member_value(json_readers *r, json_file *json, const char *key)
{
    if (!skip_char(json, ':'))
        return reject_syntax(json, json->at);
    if (!skip_char(json, '['))
        return visit_next_value(r, json, key);
    if (visit(r, json, key, NULL))
        return 1;
    if (skip_char(json, ']'))
        return 0;
    do {
        if (visit_next_value(r, json, key))
            return 1;
    } while (skip_char(json, ','));
    return skip_char(json, ']') ? 0 : reject_syntax(json, json->at);
}

/* Returns 1 after a mistake of syntax, or a reader's error. */
static int read_top_object(json_readers *r, json_file *json)
{
    json->value_start = json->at;
    if (!skip_char(json, '{'))
        return reject_syntax(json, json->at);
    if (!skip_char(json, '}')) {
        do {
            if (*skip_blanks(json->at) != '"')
                return reject_syntax(json, skip_blanks(json->at));
            cJSON *key = parse_value(json);
            int failed = !key || read_member_value(r, json, key->valuestring);
            cJSON_Delete(key);
            if (failed)
                return 1;
        } while (skip_char(json, ','));
        if (!skip_char(json, '}'))
            return reject_syntax(json, json->at);
    }
    if (json->at == json->end)
        return 0;
    add_mistake(json->annotations, json->path, line_at(json, skip_blanks(json->at)),
                "more text follows the JSON's last bracket; a file holds one object, and no comments");
    return 1;
}

int read_json_file(annotations *a, const char *path)
{
    char *text = NULL;
    size_t size;
    json_readers r = {0};
    int failed = read_text(path, &text, &size);
    if (!failed) {
        json_file json = {.annotations = a, .path = path, .text = text, .end = text + size, .counted = text};
        json.at = text + (strncmp(text, "\xef\xbb\xbf", 3) ? 0 : 3);
        int is_array = skip_char(&json, '['); /* such as a file of results, which is skipped */
        if (!is_array && !read_top_object(&r, &json))
            r.has_failed = finish_coco(&r.coco, &json) || finish_labelme(&r.labelme, &json);
    }
    free_coco(&r.coco);
    free_labelme(&r.labelme);
    free(text);
    return failed || r.has_failed;
}

#endif

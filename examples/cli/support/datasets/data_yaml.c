/* The data.yaml of Ultralytics and Roboflow, parsed with libyaml. Its key `download` may hold a script, which is never
 * looked at. */
#include <stdlib.h>
#include <string.h>

#include "datasets.h"

enum { MAX_YAML_MIB = 16 };

int has_yaml_extension(const char *path) { return has_extension(path, ".yaml") || has_extension(path, ".yml"); }

int is_data_yaml(const char *path)
{
    const image_stem name = stem_of(path, 0);
    dn_lines lines;
    int has_names = 0;
    if (!has_yaml_extension(path) || !is_regular_file(path))
        return 0;
    if (is_word_in(name.text, name.length, " data "))
        return 1;
    if (dn_lines_load(&lines, path, NULL, NULL))
        return 0;
    for (int i = 0; i < lines.count; i++)
        has_names |= !strncmp(lines.items[i], "names", 5) && lines.items[i][5 + strspn(lines.items[i] + 5, " ")] == ':';
    dn_lines_free(&lines);
    return has_names;
}

void free_data_yaml(data_yaml *yaml)
{
    dn_names_free(&yaml->names);
    for (int part = 0; part < PARTS; part++)
        free_strings(&yaml->entries[part]);
}

#ifndef DARKNET_LIBYAML
int read_data_yaml(data_yaml *yaml, const char *path)
{
    *yaml = (data_yaml){0};
    return fail("%s: this build cannot read YAML; install libyaml (the package libyaml-dev), and build again", path);
}
#else
#include <yaml.h>

enum { MAX_DEPTH = 32, MAX_ANCHORS = 1000, MAX_YAML_CLASSES = 100000 };

typedef struct yaml_file {
    const char *path;         /* of the file */
    char *text;               /* its bytes */
    size_t size;              /* their number */
    yaml_document_t document; /* its nodes */
} yaml_file;

/* -- Syntax -- */

static int reject_syntax(const yaml_file *file, const yaml_parser_t *parser)
{
    const char *problem = parser->problem ? parser->problem : "out of memory", *advice = "";
    if (parser->error == YAML_READER_ERROR)
        return fail("%s: this is not valid YAML: %s at byte %zu; save it as UTF-8", file->path, problem,
                    parser->problem_offset);
    if (strstr(problem, "escape") || strstr(problem, "hexdecimal"))
        advice = "; write a Windows path with / or in single quotes";
    else if (strstr(file->text, "```"))
        advice = "; remove the lines with Markdown's fences";
    else if (strstr(file->text, "\xc2\xa0"))
        advice = "; it has no-break spaces, as from a web page, so type those blanks again";
    else if (memchr(file->text, '\t', file->size))
        advice = "; YAML allows no tabs at the start of a line, so indent with blanks";
    return fail("%s:%zu: this is not valid YAML: %s%s%s%s", file->path, parser->problem_mark.line + 1, problem,
                parser->context ? " " : "", parser->context ? parser->context : "", advice);
}

/* Goes through the events first, as the time to build a document grows with the square of its depth and its anchors. */
static int check_limits(const yaml_file *file, yaml_parser_t *parser)
{
    int depth = 0, anchors = 0;
    for (yaml_event_t event;;) {
        if (!yaml_parser_parse(parser, &event))
            return reject_syntax(file, parser);
        yaml_event_type_t type = event.type;
        size_t line = event.start_mark.line + 1;
        anchors += (type == YAML_SCALAR_EVENT && event.data.scalar.anchor) ||
                   (type == YAML_SEQUENCE_START_EVENT && event.data.sequence_start.anchor) ||
                   (type == YAML_MAPPING_START_EVENT && event.data.mapping_start.anchor);
        depth += type == YAML_SEQUENCE_START_EVENT || type == YAML_MAPPING_START_EVENT;
        depth -= type == YAML_SEQUENCE_END_EVENT || type == YAML_MAPPING_END_EVENT;
        yaml_event_delete(&event);
        if (depth > MAX_DEPTH || anchors > MAX_ANCHORS)
            return fail("%s:%zu: it is nested over %d deep or has over %d anchors, which are the limits", file->path,
                        line, MAX_DEPTH, MAX_ANCHORS);
        if (type == YAML_DOCUMENT_END_EVENT || type == YAML_STREAM_END_EVENT)
            return 0;
    }
}

static int load_document(yaml_file *file, yaml_parser_t *parser)
{
    return yaml_parser_load(parser, &file->document) ? 0 : reject_syntax(file, parser);
}

static int run_parser(yaml_file *file, int builds_document)
{
    yaml_parser_t parser;
    if (!yaml_parser_initialize(&parser))
        return fail("out of memory");
    yaml_parser_set_input_string(&parser, (const unsigned char *)file->text, file->size);
    int failed = builds_document ? load_document(file, &parser) : check_limits(file, &parser);
    yaml_parser_delete(&parser);
    return failed;
}

/* -- Nodes -- */

static yaml_node_t *node_at(yaml_file *file, int index) { return yaml_document_get_node(&file->document, index); }

/* NULL for a list or a mapping. */
static const char *text_of(const yaml_node_t *node)
{
    return node && node->type == YAML_SCALAR_NODE ? (const char *)node->data.scalar.value : NULL;
}

static int is_null(const yaml_node_t *node)
{
    const char *text = text_of(node);
    return text && (!*text || (node->data.scalar.style == YAML_PLAIN_SCALAR_STYLE &&
                               (!strcmp(text, "~") || same_letters(text, "null") || !strcmp(text, "None"))));
}

/* A whole number from 0 to a million, or else -1. */
static int count_in(const yaml_node_t *node)
{
    char *end;
    const char *text = text_of(node);
    double number = text ? strtod(text, &end) : -1;
    return text && *text && !*end && number >= 0 && number <= 1e6 && number == (int)number ? (int)number : -1;
}

/* The value of a key at the top, or NULL. Of several, the last counts, as in Python. */
static yaml_node_t *value_of(yaml_file *file, const char *key)
{
    const yaml_node_t *root = yaml_document_get_root_node(&file->document);
    yaml_node_t *value = NULL;
    if (!root || root->type != YAML_MAPPING_NODE)
        return NULL;
    for (const yaml_node_pair_t *pair = root->data.mapping.pairs.start; pair < root->data.mapping.pairs.top; pair++)
        if (text_of(node_at(file, pair->key)) && same_letters(text_of(node_at(file, pair->key)), key))
            value = node_at(file, pair->value);
    return is_null(value) ? NULL : value;
}

/* The number of a list's items, or of a mapping's pairs. */
static int length_of(const yaml_node_t *node)
{
    if (node->type == YAML_MAPPING_NODE)
        return (int)(node->data.mapping.pairs.top - node->data.mapping.pairs.start);
    return node->type == YAML_SEQUENCE_NODE ? (int)(node->data.sequence.items.top - node->data.sequence.items.start)
                                            : 0;
}

static int reject_node(const yaml_file *file, const yaml_node_t *node, const char *problem)
{
    return fail("%s:%zu: %s", file->path, node->start_mark.line + 1, problem);
}

/* -- Keys -- */

/* Fills `texts` from a list of names, or from a mapping of the classes' numbers to them. */
static int collect_names(yaml_file *file, const yaml_node_t *names, const char **texts)
{
    for (int i = 0, count = length_of(names); i < count; i++) {
        int is_list = names->type == YAML_SEQUENCE_NODE;
        const yaml_node_t *name =
            node_at(file, is_list ? names->data.sequence.items.start[i] : names->data.mapping.pairs.start[i].value);
        int id = is_list ? i : count_in(node_at(file, names->data.mapping.pairs.start[i].key));
        if (!text_of(name) || name->data.scalar.length > 1000)
            return reject_node(file, name, "a class's name must be text of up to 1,000 bytes; put it in quotes");
        if (id < 0 || id >= count || texts[id])
            return reject_node(file, name, "`names` must number its classes from 0, without gaps or repeats");
        texts[id] = text_of(name);
    }
    return 0;
}

static int read_names(data_yaml *yaml, yaml_file *file)
{
    const yaml_node_t *names = value_of(file, "names"), *nc = value_of(file, "nc");
    int count = names ? length_of(names) : count_in(nc);
    if (names && !count)
        return reject_node(file, names, "`names` must be a list, such as [cat, dog], or lines such as `0: cat`");
    if (count < 1)
        return fail("%s: it names no classes; add a line such as `names: [cat, dog]`, with a blank after the colon",
                    file->path);
    if (count > MAX_YAML_CLASSES)
        return fail("%s: it names over %d classes, which is the limit", file->path, MAX_YAML_CLASSES);
    if (names && nc && count_in(nc) != count)
        return fail("%s:%zu: `nc` is not %d, the number of names; correct one of them, or remove `nc`", file->path,
                    nc->start_mark.line + 1, count);
    const char **texts = calloc((size_t)count, sizeof *texts);
    if (!texts)
        return fail("out of memory");
    for (int i = 0; !names && i < count; i++)
        texts[i] = "";
    int failed = (names && collect_names(file, names, texts)) || make_names(&yaml->names, texts, count);
    free((void *)texts);
    return failed;
}

/* Reads a path, or a list of them. */
static int read_entries(string_list *entries, yaml_file *file, const yaml_node_t *value)
{
    enum { MAX_ENTRIES = 10000 };
    int is_list = value->type == YAML_SEQUENCE_NODE;
    for (int i = 0; i < (is_list ? length_of(value) : 1); i++) {
        const yaml_node_t *entry = is_list ? node_at(file, value->data.sequence.items.start[i]) : value;
        if (!text_of(entry) || entry->data.scalar.length >= MAX_PATH_BYTES / 2 || i == MAX_ENTRIES)
            return reject_node(file, entry, "this must be the path of a folder or a list of images, or up to 10,000");
        if (add_string(entries, text_of(entry)))
            return 1;
    }
    return 0;
}

static int read_keypoints(data_yaml *yaml, yaml_file *file)
{
    const yaml_node_t *shape = value_of(file, "kpt_shape");
    if (!shape)
        return 0;
    int is_pair = shape->type == YAML_SEQUENCE_NODE && length_of(shape) == 2;
    int points = is_pair ? count_in(node_at(file, shape->data.sequence.items.start[0])) : -1;
    int values = is_pair ? count_in(node_at(file, shape->data.sequence.items.start[1])) : -1;
    if (points < 0 || values < 2 || values > 3)
        return reject_node(file, shape, "`kpt_shape` must be the number of keypoints, and 2 or 3, such as [17, 3]");
    yaml->keypoint_values = points * values;
    return 0;
}

static int read_keys(data_yaml *yaml, yaml_file *file)
{
    static const struct {
        const char *key;
        int part;
    } part_keys[] = {{"train", TRAIN}, {"val", VALID}, {"valid", VALID}, {"validation", VALID}, {"test", TEST}};
    const char *root = text_of(value_of(file, "path"));
    snprintf(yaml->root, MAX_PATH_BYTES / 2, "%s", root ? root : "");
    for (int i = 0; i < COUNT(part_keys); i++) {
        const yaml_node_t *value = value_of(file, part_keys[i].key);
        string_list *entries = &yaml->entries[part_keys[i].part];
        if (value && !entries->count && read_entries(entries, file, value))
            return 1;
    }
    return read_names(yaml, file) || read_keypoints(yaml, file);
}

int read_data_yaml(data_yaml *yaml, const char *path)
{
    yaml_file file = {.path = path};
    *yaml = (data_yaml){0};
    protect_input(path);
    if (read_whole_file(path, MAX_YAML_MIB, &file.text, &file.size))
        return 1;
    int failed = run_parser(&file, 0) || run_parser(&file, 1);
    if (!failed) {
        failed = read_keys(yaml, &file);
        yaml_document_delete(&file.document);
    }
    free(file.text);
    return failed;
}

#endif

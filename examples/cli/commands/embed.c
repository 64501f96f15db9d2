/* darknet embed: a model as a C header, so that a program needs no files. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "../cli.h"

enum { BYTES_IN_LINE = 28, MAX_FILE_MIB = 2047 };

#define FIRST_WORDS "/* A model, written by `darknet embed`."

typedef struct header {
    FILE *file;    /* the header that is being written */
    char name[64]; /* the prefix of its identifiers */
} header;

/* What dn_net_load_memory will be given. A bare ONNX model is the first part, and has no second. */
typedef struct contents {
    const char *parts[2]; /* the cfg and the weights */
    size_t sizes[2];      /* of each part, in bytes */
    char *buffers[2];     /* the files that were read, for free() */
    dn_cfg *edited;       /* holds the first part if that is an [onnx] cfg */
} contents;

/* An [onnx] cfg must lose the keys that name files. The names were also its number of classes. */
static int edit_onnx_cfg(contents *c, int classes)
{
    char number[16];
    dn_error error;
    snprintf(number, sizeof number, "%d", classes);
    if (dn_cfg_load_memory(&c->edited, c->parts[0], c->sizes[0], NULL, &error) ||
        (dn_cfg_get(c->edited, -1, "names") && dn_cfg_set(c->edited, -1, "classes", number, &error)) ||
        dn_cfg_set(c->edited, -1, "names", NULL, &error) || dn_cfg_set(c->edited, -1, "file", NULL, &error) ||
        dn_cfg_text(c->edited, &c->parts[0], &error))
        return fail("%s", error.message);
    c->sizes[0] = strlen(c->parts[0]);
    return 0;
}

static int read_contents(contents *c, const model_files *files, int classes)
{
    const char *paths[] = {files->cfg, files->weights};
    if (!files->cfg) {
        *c = (contents){.parts = {(const char *)builtin_cfg, (const char *)builtin_weights},
                        .sizes = {(size_t)builtin_cfg_bytes, (size_t)builtin_weights_bytes}};
        return 0;
    }
    if (files->is_onnx && strcmp(files->cfg, files->onnx))
        paths[1] = files->onnx;
    for (int i = 0; i < COUNT(paths) && paths[i]; i++) {
        if (read_whole_file(paths[i], MAX_FILE_MIB, &c->buffers[i], &c->sizes[i]))
            return 1;
        c->parts[i] = c->buffers[i];
    }
    return files->is_onnx && paths[1] ? edit_onnx_cfg(c, classes) : 0;
}

/* Fails if an ONNX model needs other files, as one with external data does. */
static int check_self_contained(const contents *c, const arguments *args)
{
    dn_options options = {.width = args->width, .height = args->height};
    dn_net *net;
    dn_error error;
    if (!args->model.is_onnx)
        return 0;
    if (dn_net_load_memory(&net, c->parts[0], c->sizes[0], c->parts[1], c->sizes[1], &options, &error))
        return fail("%s would not load from a header: %s", args->model.onnx, error.message);
    dn_net_free(net);
    return 0;
}

/* A name that has "dn" as its first word could give identifiers of darknet.h, such as dn_net_load. */
static void choose_prefix(header *h, const char *path)
{
    int length;
    const char *name = stem(path, &length);
    int is_usable = isalpha((unsigned char)*name) && (strncmp(name, "dn", 2) || isalnum((unsigned char)name[2]));
    snprintf(h->name, sizeof h->name, "%s%.*s", is_usable ? "" : "model_", length, name);
    for (char *c = h->name; *c; c++)
        *c = isalnum((unsigned char)*c) ? *c : '_';
}

/* The bytes become numbers, as MSVC limits a string's length. */
static void write_array(const header *h, const char *part, const char *bytes, size_t count)
{
    fprintf(h->file, "static const unsigned char %s_%s[] = {", h->name, part);
    for (size_t i = 0; i < count; i++)
        fprintf(h->file, "%s%d,", i % BYTES_IN_LINE ? "" : "\n    ", (unsigned char)bytes[i]);
    fputs("\n};\n\n", h->file);
}

/* The list ends in NULL, as a model may have no names, and C has no empty arrays. */
static void write_names(const header *h, const dn_names *names)
{
    fprintf(h->file, "static const char *const %s_name_items[] = {\n", h->name);
    for (int i = 0; i < names->count; i++) {
        fputs("    ", h->file);
        print_c_string(h->file, names->items[i]);
        fputs(",\n", h->file);
    }
    fputs("    NULL\n};\n\n", h->file);
}

/* Writes text with the header's name in place of each @. */
static void write_code(const header *h, const char *text)
{
    for (; *text; text++)
        if (*text == '@')
            fputs(h->name, h->file);
        else
            fputc(*text, h->file);
}

static int write_header(const char *path, const contents *c, const dn_names *names)
{
    output_file out;
    if (open_output(&out, path))
        return 1;
    header h = {.file = out.file};
    choose_prefix(&h, path);
    write_code(&h, FIRST_WORDS " Include it after darknet.h, in one source file.\n"
                               " * @_load takes the place of dn_net_load, and @_names gives the class names. */\n"
                               "#ifndef @_EMBEDDED\n#define @_EMBEDDED\n\n");
    write_names(&h, names);
    write_array(&h, c->parts[1] ? "cfg" : "onnx", c->parts[0], c->sizes[0]);
    if (c->parts[1])
        write_array(&h, "weights", c->parts[1], c->sizes[1]);
    write_code(&h, "static inline const dn_names *@_names(void)\n{\n"
                   "    static const dn_names names = {@_name_items, sizeof @_name_items / sizeof(char *) - 1, NULL};\n"
                   "    return &names;\n}\n\n"
                   "static inline dn_status @_load(dn_net **net, const dn_options *options, dn_error *error)\n{\n");
    if (c->parts[1])
        write_code(&h, "    return dn_net_load_memory(net, (const char *)@_cfg, sizeof @_cfg,\n"
                       "                              @_weights, sizeof @_weights, options, error);\n");
    else
        write_code(
            &h, "    return dn_net_load_memory(net, (const char *)@_onnx, sizeof @_onnx, NULL, 0, options, error);\n");
    fputs("}\n\n#endif\n", h.file);
    return close_output(&out);
}

/* Whether the file has content that this command did not write. */
static int is_users_header(const char *path)
{
    unsigned char start[sizeof FIRST_WORDS - 1];
    int is_empty = !read_header(path, start, 1);
    read_header(path, start, sizeof start);
    return !is_empty && memcmp(start, FIRST_WORDS, sizeof start);
}

int run_embed(const arguments *args)
{
    const char *out = args->rest[0];
    if (!has_extension(out, ".h") && !has_extension(out, ".hpp"))
        return fail("usage: darknet embed [CFG WEIGHTS] MODEL.h");
    if (is_users_header(out) && !args->overwrite)
        return fail("%s exists, and is not a model that `embed` wrote; name a new file, or add -overwrite", out);
    detector d = {.args = args};
    contents c = {0};
    int failed = load_network(&d.net, args, (dn_options){0}) || load_class_names(&d, NULL) ||
                 read_contents(&c, &args->model, dn_net_info(d.net)->classes) || check_self_contained(&c, args) ||
                 write_header(out, &c, &d.names);
    free(c.buffers[0]);
    free(c.buffers[1]);
    dn_cfg_free(c.edited);
    close_detector(&d);
    return failed;
}

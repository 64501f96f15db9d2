/* darknet embed: a model as a C header, so that a program needs no files. */
#include <ctype.h>
#include <errno.h>
#include <string.h>

#include "../cli.h"

enum { BYTES_IN_LINE = 28 };

#define FIRST_WORDS "/* A model, written by `darknet embed`."

typedef struct header {
    FILE *file;    /* the header that is being written */
    char name[64]; /* the prefix of its identifiers */
} header;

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

static void write_byte(const header *h, size_t index, int byte)
{
    fprintf(h->file, "%s%d,", index % BYTES_IN_LINE ? "" : "\n    ", byte);
}

/* Copies the file, or without one, the built-in bytes. They become numbers, as MSVC limits a string's length. */
static int write_array(const header *h, const char *part, const char *path, const unsigned char *built_in, int bytes)
{
    FILE *source = path ? fopen(path, "rb") : NULL;
    if (path && !source)
        return fail("%s: cannot open it: %s", path, strerror(errno));
    fprintf(h->file, "static const unsigned char %s_%s[] = {", h->name, part);
    int failed = 0;
    if (source) {
        size_t index = 0;
        for (int byte; (byte = getc(source)) != EOF;)
            write_byte(h, index++, byte);
        if (ferror(source))
            failed = fail("%s: cannot read it", path);
        fclose(source);
    } else {
        for (int i = 0; i < bytes; i++)
            write_byte(h, (size_t)i, built_in[i]);
    }
    fputs("\n};\n\n", h->file);
    return failed;
}

static void write_names(const header *h, const dn_names *names)
{
    fprintf(h->file, "static const char *const %s_name_items[] = {\n", h->name);
    for (int i = 0; i < names->count; i++) {
        fputs("    ", h->file);
        print_c_string(h->file, names->items[i]);
        fputs(",\n", h->file);
    }
    fputs("};\n\n", h->file);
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

static int write_header(const char *path, const char *cfg, const char *weights, const dn_names *names)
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
    int failed = write_array(&h, "cfg", cfg, person_cfg, person_cfg_bytes) ||
                 write_array(&h, "weights", weights, person_weights, person_weights_bytes);
    write_code(&h, "static inline const dn_names *@_names(void)\n{\n"
                   "    static const dn_names names = {@_name_items, sizeof @_name_items / sizeof(char *), NULL};\n"
                   "    return &names;\n}\n\n"
                   "static inline dn_status @_load(dn_net **net, const dn_options *options, dn_error *error)\n{\n"
                   "    return dn_net_load_memory(net, (const char *)@_cfg, sizeof @_cfg,\n"
                   "                              @_weights, sizeof @_weights, options, error);\n}\n\n#endif\n");
    if (!failed)
        return close_output(&out);
    discard_output(&out);
    return 1;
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
    const char *out = args->operands[args->operand_count - 1];
    const char *cfg = args->operand_count > 1 ? args->operands[0] : NULL, *weights = cfg ? args->operands[1] : NULL;
    if (args->operand_count == 2 || !(has_extension(out, ".h") || has_extension(out, ".hpp")))
        return fail("usage: darknet embed [CFG WEIGHTS] MODEL.h");
    if (is_users_header(out) && !args->overwrite)
        return fail("%s exists, and is not a model that `embed` wrote; name a new file, or add -overwrite", out);
    detector d = {.args = args};
    int failed = load_network(&d.net, args, cfg, weights, (dn_options){0}) ||
                 load_class_names(&d, cfg, weights, args->names) || write_header(out, cfg, weights, &d.names);
    close_detector(&d);
    return failed;
}

/* Fits a detector's cfg to a dataset: the classes, filters, anchors and schedule. All other lines stay as they are. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "../../cli.h"

enum { LABELS_PER_ANCHOR = 10, MOST_ANCHORS = 64, USUAL_MAX = 200, MOST_CHANGES = 12 };

typedef struct tailor {
    const arguments *args;
    const cfg_settings *wanted;
    string_list lines;
    dn_net *net; /* a dry run of the cfg as it was */
    int labels, most_labels;
} tailor;

/* The lines that replace a section's own of the same keys. */
typedef struct changes {
    char lines[MOST_CHANGES][32 * MOST_ANCHORS];
    int count;
} changes;

/* Whether a line starts with a whole word, given in small letters. */
static int starts_with(const char *line, const char *word, size_t length)
{
    line = skip_blanks(line);
    for (size_t i = 0; i < length; i++)
        if (tolower((unsigned char)line[i]) != word[i])
            return 0;
    return !isalnum((unsigned char)line[length]) && line[length] != '_';
}

static int section_end(const tailor *t, int line)
{
    do
        line++;
    while (line < t->lines.count && *skip_blanks(t->lines.items[line]) != '[');
    return line;
}

static const char *option(const tailor *t, int section, const char *key, const char *usual)
{
    for (int i = section + 1, end = section_end(t, section); i < end; i++)
        if (starts_with(t->lines.items[i], key, strlen(key)) && strchr(t->lines.items[i], '='))
            return strchr(t->lines.items[i], '=') + 1;
    return usual;
}

static int number(const tailor *t, int section, const char *key, const char *usual)
{
    const char *value = skip_blanks(option(t, section, key, usual));
    return (int)strtol(value + strspn(value, "\"'"), NULL, 10);
}

static int is_section(const tailor *t, int line, const char *name)
{
    return line < t->lines.count && starts_with(skip_blanks(t->lines.items[line]) + 1, name, strlen(name));
}

static int is_head(const tailor *t, int line)
{
    return is_section(t, line, "yolo") || is_section(t, line, "gaussian_yolo") || is_section(t, line, "region");
}

static int is_filters(const tailor *t, int line)
{
    return is_section(t, line, "convolutional") || is_section(t, line, "conv");
}

static void add_change(changes *c, const char *key, double value)
{
    snprintf(c->lines[c->count++], sizeof *c->lines, "%s=%.10g", key, value);
}

static void change_schedule(const tailor *t, int section, changes *c)
{
    const cfg_settings *r = t->wanted;
    int burn_in = r->iterations < 10000 ? r->iterations / 10 : 1000, first_drop = r->iterations - r->iterations / 5;
    add_change(c, "max_batches", r->iterations);
    add_change(c, "burn_in", burn_in);
    if (option(t, section, "steps", NULL)) {
        snprintf(c->lines[c->count++], sizeof *c->lines, "steps=%d,%d", first_drop, r->iterations - r->iterations / 10);
        snprintf(c->lines[c->count++], sizeof *c->lines, "scales=.1,.1");
    }
    if (r->batch) {
        add_change(c, "batch", r->batch);
        add_change(c, "subdivisions", 1);
    }
    if (r->learning_rate > 0)
        add_change(c, "learning_rate", r->learning_rate);
    if (r->learning_rate_min > 0)
        add_change(c, "learning_rate_min", r->learning_rate_min);
    if (t->args->width)
        add_change(c, "width", t->args->width);
    if (t->args->height)
        add_change(c, "height", t->args->height);
}

/* Too few labels would give anchors that fit only them, so then the cfg's stay. */
static void change_anchors(const tailor *t, int section, dn_shape unit, changes *c)
{
    float sizes[2 * MOST_ANCHORS];
    int count = number(t, section, "num", "1");
    if (count > MOST_ANCHORS || t->labels < LABELS_PER_ANCHOR * count ||
        dn_dataset_anchors(t->wanted->train, count, (uint64_t)t->args->seed, sizes, NULL, NULL))
        return;
    char *line = c->lines[c->count++];
    for (int i = 0; i < count; i++)
        line += snprintf(line, 32, "%s%.4g,%.4g", i ? ", " : "anchors=", sizes[2 * i] * (double)unit.width,
                         sizes[2 * i + 1] * (double)unit.height);
}

static void change_head(const tailor *t, int section, int layer, changes *c)
{
    int in_cells = is_section(t, section, "region");
    add_change(c, "classes", t->wanted->classes);
    change_anchors(t, section, in_cells ? dn_net_layer(t->net, layer)->input : dn_net_info(t->net)->input, c);
    if (t->wanted->resize > 0)
        add_change(c, "resize", t->wanted->resize);
    if (t->wanted->iou_thresh > 0)
        add_change(c, "iou_thresh", t->wanted->iou_thresh);
    if (t->most_labels > USUAL_MAX)
        add_change(c, "max", t->most_labels);
}

/* The last convolution before a head gives some values for each anchor, of which each class has one. */
static void change_filters(const tailor *t, int section, int layer, changes *c)
{
    int head = section_end(t, section);
    for (layer++; head < t->lines.count && !is_head(t, head) && !is_filters(t, head); layer++)
        head = section_end(t, head);
    if (!is_head(t, head))
        return;
    int own = is_section(t, head, "gaussian_yolo") ? 9 : number(t, head, "coords", "4") + 1;
    int anchors = dn_net_layer(t->net, layer)->input.channels / (own + dn_net_info(t->net)->classes);
    add_change(c, "filters", anchors * (own + t->wanted->classes));
}

static void write_section(const tailor *t, int section, const changes *c, FILE *file)
{
    fprintf(file, "%s\n", t->lines.items[section]);
    for (int i = 0; i < c->count; i++)
        fprintf(file, "%s\n", c->lines[i]);
    for (int line = section + 1, end = section_end(t, section); line < end; line++) {
        int replaced = 0;
        for (int i = 0; i < c->count; i++)
            replaced |= starts_with(t->lines.items[line], c->lines[i], strcspn(c->lines[i], "="));
        if (!replaced)
            fprintf(file, "%s\n", t->lines.items[line]);
    }
}

static int write_cfg(const tailor *t, const char *path)
{
    static const char note[] = "# Fitted to a dataset by `darknet init`.";
    FILE *file = fopen(path, "wb");
    if (file)
        fprintf(file, "%s\n", note);
    for (int line = 0, end = section_end(t, -1); file && line < end; line++)
        if (strcmp(t->lines.items[line], note))
            fprintf(file, "%s\n", t->lines.items[line]);
    for (int section = section_end(t, -1), layer = -1; file && section < t->lines.count; layer++) {
        changes c = {.count = 0};
        if (layer < 0)
            change_schedule(t, section, &c);
        else if (is_head(t, section))
            change_head(t, section, layer, &c);
        else if (is_filters(t, section))
            change_filters(t, section, layer, &c);
        write_section(t, section, &c, file);
        section = section_end(t, section);
    }
    return close_written(file, path);
}

static int plan(dn_net **net, const char *cfg, const arguments *args)
{
    dn_error error;
    if (dn_net_load(net, cfg, NULL, &(dn_options){.width = args->width, .height = args->height, .dry_run = 1}, &error))
        return fail("%s", error.message);
    for (int i = 0; i < dn_net_info(*net)->layers; i++)
        if (is_type(dn_net_layer(*net, i), "detection"))
            return fail(
                "%s: init cannot fit YOLOv1's [detection] head to a dataset; give a cfg with [yolo] or [region] "
                "heads, or set its classes and the outputs of the layer before it by hand",
                cfg);
    return !dn_net_info(*net)->heads && fail("%s has no [yolo] or [region] head; give a detector's cfg", cfg);
}

int check_tailorable(const arguments *args, const char *cfg)
{
    dn_net *net;
    int failed = plan(&net, cfg, args);
    dn_net_free(net);
    return failed;
}

int tailor_cfg(const arguments *args, const char *cfg, const char *out, const cfg_settings *wanted)
{
    tailor t = {.args = args, .wanted = wanted};
    const dn_sample *sample;
    for (int i = 0; (sample = dn_dataset_sample(wanted->train, i)) != NULL; i++) {
        t.labels += sample->count;
        t.most_labels = sample->count > t.most_labels ? sample->count : t.most_labels;
    }
    int failed =
        plan(&t.net, cfg, args) || read_lines(&t.lines, cfg) || write_cfg(&t, out) || check_tailorable(args, out);
    dn_net_free(t.net);
    free_strings(&t.lines);
    return failed;
}

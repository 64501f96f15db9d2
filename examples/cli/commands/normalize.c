/* darknet normalize, denormalize and reset: batch norm is added, folded away or both, and the outputs stay the same. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "../cli.h"

#define EPSILON 1e-5f /* that batch norm adds to the variance */

/* -- The weights -- */

static int can_normalize(const dn_layer *layer) { return is_connected(layer) || is_convolution(layer); }

/* Makes a batch norm change nothing. */
static void make_neutral(const dn_parameter norm[3])
{
    for (int f = 0; f < norm->rows; f++) {
        norm[0].values[f] = 1;
        norm[1].values[f] = 0;
        norm[2].values[f] = 1 - EPSILON;
    }
}

static void fold_record(const record *r)
{
    int filters = r->arrays[DN_BIASES]->rows;
    size_t length = parameter_size(r->arrays[DN_WEIGHTS]) / filters; /* in [deconvolutional], of several rows */
    for (int f = 0; f < filters; f++) {
        float factor = r->arrays[DN_SCALES]->values[f] / sqrtf(r->arrays[DN_VARIANCES]->values[f] + EPSILON);
        r->arrays[DN_BIASES]->values[f] -= r->arrays[DN_MEANS]->values[f] * factor;
        for (size_t i = 0; i < length; i++)
            r->arrays[DN_WEIGHTS]->values[f * length + i] *= factor;
    }
    make_neutral(r->arrays[DN_SCALES]);
}

static int fold(const model *m, const char *cfg)
{
    for (record r = {0}; next_record(m, &r);)
        if (can_normalize(r.layer) && r.arrays[DN_SCALES]) {
            if (check_saved(&r, cfg))
                return 1;
            fold_record(&r);
        }
    return 0;
}

/* Writes a record's arrays from `item` on, with or without batch norm, and gives their end. A batch norm that is new
 * takes its values from `spare`. A convolution stores it before its weights, and a connected layer after them. */
static dn_parameter *list_record(dn_parameter *item, const record *r, int normalized, float **spare)
{
    const dn_parameter *biases = r->arrays[DN_BIASES];
    *item++ = *biases;
    if (is_connected(r->layer))
        *item++ = *r->arrays[DN_WEIGHTS];
    for (int role = DN_SCALES; role <= DN_VARIANCES && normalized; role++, *spare += biases->rows) {
        *item = *biases;
        item->role = (dn_role)role;
        item++->values = *spare;
    }
    if (normalized)
        make_neutral(item - 3);
    if (!is_connected(r->layer))
        *item++ = *r->arrays[DN_WEIGHTS];
    return item;
}

/* Saves with a batch norm in every record that can have one, or in none. */
static int save_regrouped(const model *m, int normalized, const char *path)
{
    size_t rows = 1;
    for (int i = 0; i < m->weights.count; i++)
        rows += (size_t)m->weights.items[i].rows;
    dn_parameter *items = malloc((3 * m->weights.count + 1) * sizeof *items), *item = items;
    float *values = malloc(3 * rows * sizeof *values), *spare = values;
    for (record r = {0}; items && values && next_record(m, &r);)
        if (can_normalize(r.layer) && normalized != (r.arrays[DN_SCALES] != NULL))
            item = list_record(item, &r, normalized, &spare);
        else
            for (const dn_parameter *p = r.first; p < r.end; p++)
                *item++ = *p;
    dn_weights copy = m->weights;
    copy.items = items;
    copy.count = (int)(item - items);
    int failed = items && values ? save_weights(&copy, path, 0) : fail("out of memory");
    free(items);
    free(values);
    return failed;
}

/* -- The cfg that goes with them -- */

/* A layer's batch_normalize moves to just below its heading. */
static void copy_cfg(const string_list *lines, FILE *to, const dn_net *net, int normalized)
{
    for (int i = 0, layer = -2; i < lines->count; i++) {
        const char *text = skip_blanks(lines->items[i]);
        layer += *text == '[';
        int changes = dn_net_layer(net, layer) && can_normalize(dn_net_layer(net, layer));
        if (!changes || !(sets_key(text, "batch_normalize") || sets_key(text, "cbn")))
            fprintf(to, "%s\n", lines->items[i]);
        if (*text == '[' && changes && normalized)
            fputs("batch_normalize=1\n", to);
    }
}

/* Leaves the file open, so that it replaces an earlier one only if the weights are saved too. */
static int draft_cfg(output_file *out, const char *path, const char *source, const dn_net *net, int normalized)
{
    string_list lines = {0};
    int failed = read_lines(&lines, source) || open_output(out, path);
    if (!failed) {
        copy_cfg(&lines, out->file, net, normalized);
        if (fflush(out->file) || ferror(out->file))
            failed = close_output(out);
    }
    free_strings(&lines);
    return failed;
}

static int check_fit(const arguments *args, const char *cfg, const char *weights)
{
    dn_net *net;
    dn_options options = {.width = args->width, .height = args->height, .dry_run = 1};
    dn_error error;
    if (dn_net_load(&net, cfg, weights, &options, &error))
        return fail("the new cfg does not fit the new weights: %s", error.message);
    dn_net_free(net);
    print_line(stderr, "They need another cfg, which is in %s", cfg);
    return 0;
}

/* -- The commands -- */

static int convert(const arguments *args, int normalized)
{
    const char *cfg = args->words[0], *out = args->words[2];
    char new_cfg[MAX_PATH_BYTES];
    output_file cfg_file = {0};
    model m;
    snprintf(new_cfg, sizeof new_cfg, "%s.cfg", out);
    if (check_weights_output(args, out, &args->words[1], 1) || check_output(new_cfg))
        return 1;
    if (is_regular_file(new_cfg) && !args->overwrite)
        return fail("%s exists, and the new cfg would go there; give the weights another name, or add -overwrite",
                    new_cfg);
    int failed = open_model(&m, args, cfg, args->words[1]) || (!normalized && fold(&m, cfg)) ||
                 draft_cfg(&cfg_file, new_cfg, cfg, m.net, normalized) || save_regrouped(&m, normalized, out) ||
                 close_output(&cfg_file) || check_fit(args, new_cfg, out);
    discard_output(&cfg_file);
    close_model(&m);
    return failed;
}

int run_normalize(const arguments *args) { return convert(args, 1); }
int run_denormalize(const arguments *args) { return convert(args, 0); }

int run_reset(const arguments *args)
{
    model m;
    if (check_weights_output(args, args->words[2], &args->words[1], 1))
        return 1;
    int failed = open_model(&m, args, args->words[0], args->words[1]) || fold(&m, args->words[0]) ||
                 save_weights(&m.weights, args->words[2], 0);
    close_model(&m);
    return failed;
}

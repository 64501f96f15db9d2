/* darknet normalize, denormalize and reset: batch norm is added, folded away or both, and the outputs stay the same. */
#include <stdlib.h>

#include "../cli.h"

#define EPSILON 1e-5f /* what batch norm adds to the variance */

/* -- The weights -- */

static int can_normalize(const dn_layer *layer) { return is_connected(layer) || is_convolution(layer); }

/* Sets the scales, means and variances so that scale * (x - mean) / sqrt(variance + EPSILON) = x. */
static void set_identity(const dn_parameter norm[3])
{
    for (int f = 0; f < norm->rows; f++) {
        norm[0].values[f] = 1;
        norm[1].values[f] = 0;
        norm[2].values[f] = 1 - EPSILON;
    }
}

static int fold(model *m, const char *cfg)
{
    dn_error error;
    if (dn_weights_fold_batch_norm(&m->weights, &error))
        return fail("%s: %s", cfg, error.message);
    return 0;
}

/* Writes a group's arrays from `item` on, with or without batch norm, and gives their end. A batch norm that is new
 * takes its values from `spare`. A convolution stores it before its weights, and a connected layer after them. */
static dn_parameter *append_group(dn_parameter *item, const parameter_group *group, int normalized, float **spare)
{
    const dn_parameter *biases = group->arrays[DN_BIASES];
    *item++ = *biases;
    if (is_connected(group->layer))
        *item++ = *group->arrays[DN_WEIGHTS];
    for (int role = DN_SCALES; role <= DN_VARIANCES && normalized; role++, *spare += biases->rows) {
        *item = *biases;
        item->role = (dn_role)role;
        item->values = *spare;
        item++;
    }
    if (normalized)
        set_identity(item - 3);
    if (!is_connected(group->layer))
        *item++ = *group->arrays[DN_WEIGHTS];
    return item;
}

/* Saves with a batch norm in every parameter group that can have one, or in none. */
static int save_regrouped(const model *m, int normalized, const char *path)
{
    size_t rows = 1;
    for (int i = 0; i < m->weights.count; i++)
        rows += (size_t)m->weights.items[i].rows;
    dn_parameter *items = malloc((3 * m->weights.count + 1) * sizeof *items), *item = items;
    float *values = malloc(3 * rows * sizeof *values), *spare = values;
    if (!items || !values) {
        free(items);
        free(values);
        return fail("out of memory");
    }
    for (parameter_group group = {0}; next_group(m, &group);)
        if (can_normalize(group.layer) && normalized != (group.arrays[DN_SCALES] != NULL))
            item = append_group(item, &group, normalized, &spare);
        else
            for (const dn_parameter *p = group.first; p < group.end; p++)
                *item++ = *p;
    dn_weights copy = m->weights;
    copy.items = items;
    copy.count = (int)(item - items);
    int failed = save_weights(&copy, path, 0);
    free(items);
    free(values);
    return failed;
}

/* -- The cfg for the new weights -- */

/* Turns batch norm on or off in each layer that can have it, and lends the cfg's new text. */
static int edit_cfg(dn_cfg *cfg, const dn_net *net, int normalized, const char **text)
{
    dn_error error;
    for (int layer = 0; layer < dn_net_info(net)->layers; layer++) {
        if (!can_normalize(dn_net_layer(net, layer)))
            continue;
        if (dn_cfg_set(cfg, layer, "cbn", NULL, &error) ||
            dn_cfg_set(cfg, layer, "batch_normalize", normalized ? "1" : NULL, &error))
            return fail("%s", error.message);
    }
    if (dn_cfg_text(cfg, text, &error))
        return fail("%s", error.message);
    return 0;
}

/* Leaves the file open, so that it replaces an earlier one only if the weights are saved too. */
static int draft_cfg(output_file *out, const char *path, const char *source, const dn_net *net, int normalized)
{
    dn_cfg *cfg;
    const char *text = "";
    int failed = load_cfg(&cfg, source) || edit_cfg(cfg, net, normalized, &text) || open_output(out, path);
    if (!failed) {
        fputs(text, out->file);
        if (fflush(out->file) || ferror(out->file))
            failed = close_output(out);
    }
    dn_cfg_free(cfg);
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
    const char *cfg = args->operands[0], *out = args->operands[2];
    char new_cfg[MAX_PATH_BYTES];
    output_file cfg_file = {0};
    model m;
    snprintf(new_cfg, sizeof new_cfg, "%s.cfg", out);
    if (check_weights_output(args, out, &args->operands[1], 1) || check_output(new_cfg))
        return 1;
    if (is_regular_file(new_cfg) && !args->overwrite)
        return fail("%s exists, and the new cfg would go there; give the weights another name, or add -overwrite",
                    new_cfg);
    int failed = open_model(&m, args, cfg, args->operands[1]);
    if (!failed && !normalized)
        failed = fold(&m, cfg);
    if (!failed)
        failed = draft_cfg(&cfg_file, new_cfg, cfg, m.net, normalized) || save_regrouped(&m, normalized, out) ||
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
    if (check_weights_output(args, args->operands[2], &args->operands[1], 1))
        return 1;
    int failed = open_model(&m, args, args->operands[0], args->operands[1]) || fold(&m, args->operands[0]) ||
                 save_weights(&m.weights, args->operands[2], 0);
    close_model(&m);
    return failed;
}

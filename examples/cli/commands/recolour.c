/* darknet rescale and rgbgr: the first convolution is changed to take its input in another form. */

#include "../cli.h"

static int check_not_binary(int layer, const char *path)
{
    dn_cfg *cfg;
    if (load_cfg(&cfg, path))
        return 1;
    int is_binary = dn_cfg_number(cfg, layer, "xnor") != 0 || dn_cfg_number(cfg, layer, "binary") != 0;
    dn_cfg_free(cfg);
    if (is_binary)
        return fail("%s: layer %d is xnor or binary, so it works on signs, which cannot be rescaled", path, layer);
    return 0;
}

/* w (2x - 1) = 2w x - sum(w). Batch norm sees that sum before the bias does, so there it goes into the mean. */
static int rescale(const parameter_group *group, const char *cfg)
{
    const dn_parameter *weights = group->arrays[DN_WEIGHTS];
    if (check_not_binary(weights->layer, cfg))
        return 1;
    for (int f = 0; f < weights->rows; f++) {
        float *filter = weights->values + (size_t)f * weights->columns, sum = 0;
        for (int i = 0; i < weights->columns; i++) {
            sum += filter[i];
            filter[i] *= 2;
        }
        if (group->arrays[DN_MEANS])
            group->arrays[DN_MEANS]->values[f] += sum;
        else
            group->arrays[DN_BIASES]->values[f] -= sum;
    }
    return 0;
}

static int swap_red_and_blue(const parameter_group *group, const char *cfg)
{
    const dn_parameter *weights = group->arrays[DN_WEIGHTS];
    int area = group->layer->size * group->layer->size;
    if (group->layer->input.channels != 3 || weights->columns != 3 * area)
        return fail("%s: the filters of layer %d do not each read three colours, so there are none to swap", cfg,
                    weights->layer);
    for (float *red = weights->values; red < weights->values + parameter_size(weights); red += 3 * area)
        for (int i = 0; i < area; i++) {
            float blue = red[2 * area + i];
            red[2 * area + i] = red[i];
            red[i] = blue;
        }
    return 0;
}

/* Whether rescale and rgbgr commute with this layer. [crop]'s own 2x - 1 is rescale's map, so the
 * order of those two does not matter either. */
static int commutes_with_change(const dn_layer *layer)
{
    static const char *const types[] = {"crop", "dropout", "empty", "maxpool", "local_avgpool", "avgpool", "reorg3d"};
    for (int i = 0; i < COUNT(types); i++)
        if (is_type(layer, types[i]))
            return 1;
    return 0;
}

/* All of the input must pass through the filters of layer `first`, and nothing else may. */
static int check_sole_reader(const dn_net *net, int first, const char *cfg)
{
    const dn_layer *layer;
    for (int i = 0; (layer = dn_net_layer(net, i)) != NULL; i++) {
        if (i < first && !commutes_with_change(layer))
            return fail("%s: the input passes through layer %d, a [%s], so the first [convolutional] does not read it "
                        "as it is",
                        cfg, i, layer->type);
        for (int s = 0; s < layer->source_count; s++) {
            if (layer->sources[s] < first)
                return fail("%s: layer %d, a [%s], reads the input too, so it is not enough to change layer %d", cfg, i,
                            layer->type, first);
            if (layer->sources[s] == first && is_type(layer, "convolutional"))
                return fail("%s: layer %d shares the weights of layer %d, so it would change too", cfg, i, first);
        }
    }
    return 0;
}

static int find_first_convolution(const model *m, parameter_group *group, const char *cfg)
{
    while (next_group(m, group))
        if (is_type(group->layer, "convolutional"))
            return check_sole_reader(m->net, group->first->layer, cfg) || check_saved(group, cfg);
    fail("%s has no [convolutional] layer to change", cfg);
    return 1;
}

static int change_first_convolution(const arguments *args, int (*change)(const parameter_group *group, const char *cfg))
{
    const char *cfg = args->operands[0];
    model m;
    parameter_group group = {0};
    if (check_weights_output(args, args->operands[2], &args->operands[1], 1))
        return 1;
    int failed = open_model(&m, args, cfg, args->operands[1]) || find_first_convolution(&m, &group, cfg) ||
                 change(&group, cfg) || save_weights(&m.weights, args->operands[2], 0);
    close_model(&m);
    return failed;
}

int run_rescale(const arguments *args) { return change_first_convolution(args, rescale); }
int run_rgbgr(const arguments *args) { return change_first_convolution(args, swap_red_and_blue); }

/* darknet average: the mean of several checkpoints of one network. */
#include "../cli.h"

/* The forks store the gates of [gru] and [lstm] in different orders, which only the header tells apart. */
static int gates_differ(const model *a, const model *b)
{
    for (int i = 0; i < a->weights.layers; i++)
        if (is_type(dn_net_layer(a->net, i), "gru") || is_type(dn_net_layer(a->net, i), "lstm"))
            return has_pjreddie_layout(a) != has_pjreddie_layout(b);
    return 0;
}

/* Turns the mean of `count` files into that of one more. */
static void add_to_mean(const dn_weights *mean, const dn_weights *next, int count)
{
    for (int p = 0; p < mean->count; p++) {
        float *values = mean->items[p].values;
        for (size_t i = 0; i < parameter_size(&mean->items[p]); i++)
            values[i] = (float)(((double)values[i] * count + next->items[p].values[i]) / (count + 1));
    }
}

int run_average(const arguments *args)
{
    const char *cfg = args->operands[0];
    char **files = args->operands + 2;
    model mean, next;
    if (check_weights_output(args, args->operands[1], files, args->operand_count - 2))
        return 1;
    int failed = open_model(&mean, args, cfg, files[0]);
    for (int i = 1; i < args->operand_count - 2 && !failed; i++) {
        failed = open_model(&next, args, cfg, files[i]);
        if (!failed && gates_differ(&mean, &next))
            failed = fail("%s and %s come from different forks, whose gates are in another order; average the files "
                          "of one run",
                          files[0], files[i]);
        if (!failed)
            add_to_mean(&mean.weights, &next.weights, i);
        close_model(&next);
    }
    if (!failed)
        failed = save_weights(&mean.weights, args->operands[1], 0);
    close_model(&mean);
    return failed;
}

/* darknet partial: the weights of a network's first layers, to train another from. */
#include <stdlib.h>

#include "../cli.h"

static int save_backbone(dn_weights *weights, const arguments *args)
{
    char *end;
    long layers = strtol(args->operands[3], &end, 10);
    if (*end || layers < 1 || layers > weights->layers)
        return fail("%s is not a number of layers from 1 to the %d of %s", args->operands[3], weights->layers,
                    args->operands[0]);
    if (layers > weights->loaded)
        return fail("%s fills only the first %d layers of %s, so it cannot give %ld", args->operands[1],
                    weights->loaded, args->operands[0], layers);
    weights->seen = 0;
    return save_weights(weights, args->operands[2], (int)layers);
}

/* The file may be a backbone itself, or have other classes, as long as it fills the layers that are asked for. */
int run_partial(const arguments *args)
{
    dn_options options = {.width = args->width, .height = args->height, .random_weights = 1, .hooks = &warn_on_stderr};
    dn_weights weights;
    dn_error error;
    if (check_weights_output(args, args->operands[2], &args->operands[1], 1))
        return 1;
    if (dn_weights_load(&weights, args->operands[0], args->operands[1], &options, &error))
        return fail("%s", error.message);
    int failed = save_backbone(&weights, args);
    dn_weights_free(&weights);
    return failed;
}

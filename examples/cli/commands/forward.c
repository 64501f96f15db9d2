/* darknet forward: raw tensors in and out, for comparing with other implementations. */
#include <stdlib.h>
#include <string.h>

#include "../cli.h"

/* Reads a list of layers, each given by its number or by the name of its output. */
static int parse_layers(const dn_net *net, const char *text, int *layers, int *count)
{
    while (text && *text) {
        char word[MAX_PATH_BYTES], *end;
        size_t length = strcspn(text, ",");
        snprintf(word, sizeof word, "%.*s", (int)length, text);
        long layer = strtol(word, &end, 10);
        if (end == word || *end)
            layer = dn_net_find_layer(net, word);
        if (layer < 0 || layer > 1 << 24)
            return fail("-layers takes layer numbers from 0 or names, such as -layers 3,layer_7; \"%s\" is neither",
                        word);
        layers[(*count)++] = (int)layer;
        text += length + (text[length] == ',');
    }
    return 0;
}

/* Reads a layer's output for `count` inputs. Without `time_steps`, the batch has been run already. The network holds
 * only its latest time step, so a sequence is run again for each layer. */
static dn_status read_layer(dn_net *net, int layer, const float *time_steps, int count, float *values, dn_error *error)
{
    if (!time_steps)
        return dn_net_read(net, layer, values, count, error);
    dn_net_reset(net);
    for (int i = 0; i < count; i++)
        if (dn_forward(net, time_steps + i * element_count(dn_net_info(net)->input), 1, error) ||
            dn_net_read(net, layer, values + i * element_count(dn_net_layer(net, layer)->output), 1, error))
            return error->status;
    return DN_OK;
}

static int write_layer(dn_net *net, int layer, const float *time_steps, int images, const char *folder)
{
    dn_shape output = dn_net_layer(net, layer)->output;
    const int shape[4] = {images, output.channels, output.height, output.width};
    char path[MAX_PATH_BYTES];
    dn_error error = {DN_ERROR_MEMORY, "out of memory"};
    snprintf(path, sizeof path, "%s/%d.npy", folder, layer);
    float *values = malloc(sizeof(float) * images * element_count(output));
    int failed;
    if (!values || read_layer(net, layer, time_steps, images, values, &error))
        failed = fail("%s", error.message);
    else
        failed = npy_write(path, values, shape);
    free(values);
    return failed;
}

static int check_shape(dn_net *net, const arguments *args, const int shape[4])
{
    dn_shape input = dn_net_info(net)->input;
    if (shape[1] != input.channels || shape[2] != input.height || shape[3] != input.width)
        return fail("%s: its shape is (%d, %d, %d, %d), but %s takes (N, %d, %d, %d); -width and -height change that",
                    args->operands[2], shape[0], shape[1], shape[2], shape[3], args->operands[0], input.channels,
                    input.height, input.width);
    return 0;
}

/* Finds the layers to write, and refuses a wrong file before memory is taken for it or for a network of its batch. */
static int check_arguments(const arguments *args, int *layers, int *layer_count)
{
    dn_net *net = NULL;
    int shape[4] = {0};
    if (npy_read(args->operands[2], NULL, shape) || plan_network(&net, args, args->operands[0]))
        return 1;
    int failed = parse_layers(net, args->layers, layers, layer_count) || check_shape(net, args, shape);
    dn_net_free(net);
    return failed;
}

static int forward(dn_net *net, const arguments *args, const float *inputs, const int shape[4],
                   const dn_options *options)
{
    const dn_info *info = dn_net_info(net);
    dn_error error;
    if (check_shape(net, args, shape)) /* the files may have changed */
        return 1;
    const float *time_steps = args->sequence ? inputs : NULL;
    if (!time_steps && dn_forward(net, inputs, shape[0], &error))
        return fail("%s", error.message);
    int failed = make_folder(args->operands[3]);
    for (int i = 0; i < options->keep_count && !failed; i++)
        failed = write_layer(net, options->keep[i], time_steps, shape[0], args->operands[3]);
    if (options->keep_count)
        return failed;
    for (int i = 0; i < info->layers && !failed; i++)
        if (dn_net_layer(net, i)->is_output)
            failed = write_layer(net, i, time_steps, shape[0], args->operands[3]);
    return failed;
}

int run_forward(const arguments *args)
{
    int shape[4] = {0}, *layers = calloc(args->layers ? strlen(args->layers) + 1 : 1, sizeof *layers);
    dn_options options = {.keep = layers};
    float *inputs = NULL;
    dn_net *net = NULL;
    if (!layers)
        return fail("out of memory");
    int failed = check_arguments(args, layers, &options.keep_count) || npy_read(args->operands[2], &inputs, shape);
    options.batch = args->sequence ? 1 : shape[0];
    if (!failed)
        failed = load_network(&net, args, args->operands[0], args->operands[1], options) ||
                 forward(net, args, inputs, shape, &options);
    dn_net_free(net);
    free(inputs);
    free(layers);
    return failed;
}

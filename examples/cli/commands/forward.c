/* darknet forward: raw tensors in and out, for comparing with other implementations. */
#include <stdlib.h>
#include <string.h>

#include "../cli.h"

int parse_layers(const dn_net *net, const char *text, int *layers, int *count)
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

int write_numbered_array(const char *folder, int number, const dn_array *array)
{
    char name[32], path[MAX_PATH_BYTES];
    snprintf(name, sizeof name, "%d.npy", number);
    return join_path(path, folder, name) || npy_write(path, array);
}

int write_layer(dn_net *net, int layer, const float *time_steps, int images, const char *folder)
{
    dn_shape output = dn_net_layer(net, layer)->output;
    dn_error error = {DN_ERROR_MEMORY, "out of memory"};
    size_t count = images * element_count(output);
    float *values = malloc(sizeof(float) * (count + 1));
    const dn_array array = {NULL, "float32", 4, {images, output.channels, output.height, output.width}, count, values};
    int failed;
    if (!values || read_layer(net, layer, time_steps, images, values, &error))
        failed = fail("%s", error.message);
    else
        failed = write_numbered_array(folder, layer, &array);
    free(values);
    return failed;
}

/* Reads the input's shape as [n][c][h][w], and its values as npy_read does. */
static int read_input(const char *path, float **values, int shape[4])
{
    dn_array file;
    if (npy_read(path, &file, values))
        return 1;
    if (strcmp(file.type, "float32"))
        return fail("%s: the values must be float32; save x.astype('float32')", path);
    if (file.rank < 1 || file.rank > 4)
        return fail("%s: the shape must be (images, channels, height, width)", path);
    for (int i = 0, first = file.rank % 2; i < 4; i++) /* with 1 or 3 axes, the batch size is 1 */
        shape[i] = i >= first && i - first < file.rank ? file.shape[i - first] : 1;
    return 0;
}

static int check_shape(dn_net *net, const arguments *args, const int shape[4])
{
    dn_shape input = dn_net_info(net)->input;
    if (shape[1] != input.channels || shape[2] != input.height || shape[3] != input.width)
        return fail("%s: its shape is (%d, %d, %d, %d), but %s takes (N, %d, %d, %d); -width and -height change that",
                    args->rest[0], shape[0], shape[1], shape[2], shape[3], args->model.cfg, input.channels,
                    input.height, input.width);
    return 0;
}

/* Finds the layers to write, and refuses a wrong file before memory is taken for it or for a network of its batch. */
static int check_arguments(const arguments *args, int *layers, int *layer_count)
{
    dn_net *net = NULL;
    int shape[4] = {0};
    if (read_input(args->rest[0], NULL, shape) || plan_network(&net, args, args->model.cfg))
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
    int failed = make_folder(args->rest[1]);
    for (int i = 0; i < options->keep_count && !failed; i++)
        failed = write_layer(net, options->keep[i], time_steps, shape[0], args->rest[1]);
    if (options->keep_count)
        return failed;
    for (int i = 0; i < info->layers && !failed; i++)
        if (dn_net_layer(net, i)->is_output)
            failed = write_layer(net, i, time_steps, shape[0], args->rest[1]);
    return failed;
}

static int forward_cfg(const arguments *args, int *layers)
{
    int shape[4] = {0};
    dn_options options = {.keep = layers};
    float *inputs = NULL;
    dn_net *net = NULL;
    if (args->rest_count > 2)
        return fail("%s takes one input, so give one .npy file and then the folder", args->model.cfg);
    int failed = check_arguments(args, layers, &options.keep_count) || read_input(args->rest[0], &inputs, shape);
    options.batch = args->sequence ? 1 : shape[0];
    if (!failed)
        failed = load_network(&net, args, options) || forward(net, args, inputs, shape, &options);
    dn_net_free(net);
    free(inputs);
    return failed;
}

int run_forward(const arguments *args)
{
    const char *folder = args->rest[args->rest_count - 1];
    if (has_extension(folder, ".npy") && !is_folder(folder))
        return fail("%s: the last operand must be a folder for the outputs", folder);
    int *layers = calloc(args->layers ? strlen(args->layers) + 1 : 1, sizeof *layers);
    if (!layers)
        return fail("out of memory");
    int failed = args->model.is_onnx ? forward_onnx(args, layers) : forward_cfg(args, layers);
    free(layers);
    return failed;
}

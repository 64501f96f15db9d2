/* A weights file as the weight tools see it: a series of parameter groups, one for each layer or gate. */
#include <string.h>

#include "../cli.h"

int open_model(model *m, const arguments *args, const char *cfg, const char *weights)
{
    dn_options options = {.width = args->width, .height = args->height, .hooks = &warn_on_stderr};
    dn_error error;
    *m = (model){0};
    options.random_weights = !weights;
    if (dn_weights_load(&m->weights, cfg, weights, &options, &error))
        return fail("%s", error.message);
    options.dry_run = 1;
    options.hooks = NULL; /* dn_weights_load has given the warnings */
    if (dn_net_load(&m->net, cfg, weights, &options, &error))
        return fail("%s", error.message);
    return 0;
}

void close_model(model *m)
{
    dn_weights_free(&m->weights);
    dn_net_free(m->net);
}

int check_weights_output(const arguments *args, const char *path, char **sources, int count)
{
    static const char *const other_kinds[] = {".cfg", ".data", ".names", ".txt", ".json", ".onnx", ".h", ".npy", NULL};
    int is_in_place = 0;
    for (int i = 0; i < count; i++)
        is_in_place |= same_file(path, sources[i]);
    if (is_in_place)
        return 0;
    if (check_output(path))
        return 1;
    if (has_any_extension(path, other_kinds) || has_image_extension(path) || has_video_extension(path))
        return fail("%s: `%s` writes Darknet weights, so give them a name such as new.weights", path, args->command);
    if (is_regular_file(path) && !args->overwrite)
        return fail("%s exists, and `%s` would write its output there; name a new file, or add -overwrite", path,
                    args->command);
    return 0;
}

int save_weights(const dn_weights *weights, const char *path, int layers)
{
    dn_error error;
    print_line(stderr, "Saving weights to %s", path);
    if (dn_weights_save(weights, path, layers, &error))
        return fail("%s", error.message);
    return 0;
}

size_t parameter_size(const dn_parameter *p) { return (size_t)p->rows * p->columns; }

int next_group(const model *m, parameter_group *group)
{
    const dn_parameter *p = group->end ? group->end : m->weights.items, *end = m->weights.items + m->weights.count;
    if (p == end)
        return 0;
    *group = (parameter_group){.first = p, .layer = dn_net_layer(m->net, p->layer)};
    for (; p < end && p->layer == group->first->layer && !group->arrays[p->role]; p++)
        group->arrays[p->role] = p;
    group->end = p;
    return 1;
}

int is_connected(const dn_layer *layer)
{
    return is_type(layer, "connected") || is_type(layer, "rnn") || is_type(layer, "gru") || is_type(layer, "lstm");
}

int is_convolution(const dn_layer *layer)
{
    return is_type(layer, "convolutional") || is_type(layer, "deconvolutional") || is_type(layer, "crnn") ||
           is_type(layer, "conv_lstm");
}

int has_pjreddie_layout(const model *m) { return m->weights.version[2] != 5; }

int is_type(const dn_layer *layer, const char *type) { return !strcmp(layer->type, type); }

int check_saved(const parameter_group *group, const char *cfg)
{
    for (const dn_parameter *p = group->first; p < group->end; p++)
        if (p->unsaved_rows)
            return fail("%s: the file does not hold all of layer %d, so that cannot be changed; drop its dontload, "
                        "dontloadscales or numload",
                        cfg, p->layer);
    return 0;
}

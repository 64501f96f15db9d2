/* The networks that init starts from without a cfg of the user's: the built-in detector, its backbone as a
 * classifier, or an ONNX model. */
#include <stdlib.h>
#include <string.h>

#include "init.h"

enum { BACKBONE_LAYERS = 35 }; /* the built-in model's layers that training starts from */

/* Without the comment above [net], which is about the person detector. */
static const char *built_in_cfg(void) { return strstr((const char *)person_cfg, "[net]"); }

static int write_bytes(setup_files *files, setup_file which, const void *bytes, size_t count)
{
    FILE *file = open_setup_file(files, which);
    if (!file)
        return 1;
    fwrite(bytes, 1, count, file);
    return close_written(file, files->paths[which]);
}

/* Saves the backbone with a fourth channel in its first convolution. Its weights are 0, so that the backbone starts out
 * seeing what it was trained on. */
static dn_status save_with_fourth_channel(dn_weights weights, const char *path, dn_error *error)
{
    int first = 0;
    while (weights.items[first].role != DN_WEIGHTS)
        first++;
    const dn_parameter narrow = weights.items[first];
    const int columns = narrow.columns / 3 * 4;
    dn_parameter *items = malloc(sizeof *items * (size_t)weights.count);
    float *values = calloc((size_t)narrow.rows * columns, sizeof *values);
    dn_status status = DN_ERROR_MEMORY;
    *error = (dn_error){status, "out of memory"};
    if (items && values) {
        weights.items = memcpy(items, weights.items, sizeof *items * (size_t)weights.count);
        for (size_t row = 0; row < (size_t)narrow.rows; row++)
            memcpy(values + row * columns, narrow.values + row * narrow.columns, sizeof *values * narrow.columns);
        items[first].values = values;
        items[first].columns = columns;
        status = dn_weights_save(&weights, path, BACKBONE_LAYERS, error);
    }
    free(values);
    free(items);
    return status;
}

int write_backbone(setup_files *files, int channels)
{
    const char *cfg = built_in_cfg(), *path = files->drafts[BACKBONE].path;
    dn_weights weights;
    dn_error error;
    if (write_bytes(files, CFG, cfg, strlen(cfg)) ||
        write_bytes(files, BACKBONE, person_weights, (size_t)person_weights_bytes))
        return 1;
    dn_status status = dn_weights_load(&weights, files->drafts[CFG].path, path, NULL, &error);
    weights.seen = 0;
    if (!status)
        status = channels == 4 ? save_with_fourth_channel(weights, path, &error)
                               : dn_weights_save(&weights, path, BACKBONE_LAYERS, &error);
    dn_weights_free(&weights);
    if (status)
        return fail("%s", error.message);
    choose_setup_path(files, BACKBONE);
    return 0;
}

/* The start of a layer's section in the built-in cfg. */
static const char *section_of(int layer)
{
    const char *section = built_in_cfg();
    for (int i = 0; i <= layer; i++)
        section = strstr(section + 1, "\n[") + 1;
    return section;
}

int write_classifier_cfg(setup_files *files, int side)
{
    const char *first = section_of(0), *end = section_of(BACKBONE_LAYERS);
    FILE *file = fopen(files->drafts[CFG].path, "wb");
    if (file)
        fprintf(file,
                "[net]\nwidth=%d\nheight=%d\nchannels=3\nbatch=32\nsubdivisions=1\nmax_batches=1000\n"
                "learning_rate=.03\nburn_in=100\npower=1\npolicy=sgdr\nlearning_rate_min=.0003\nmomentum=.9\n"
                "decay=.0005\nmin_ratio=1\nmax_ratio=1.3\nhue=.02\nsaturation=1.3\nexposure=1.3\n\n"
                "%.*s[avgpool]\n\n[connected]\noutput=2\nactivation=linear\n\n[softmax]\n",
                side, side, (int)(end - first), first);
    return close_written(file, files->paths[CFG]);
}

int check_convertible(const model_files *model)
{
    dn_net *net;
    dn_error error;
    if (dn_net_load(&net, model->cfg, model->weights, &(dn_options){.threads = 1, .lean = 1}, &error))
        return fail("%s", error.message);
    int failed = check_takes_images(net);
    dn_net_free(net);
    return failed;
}

int write_converted(setup_files *files, const arguments *args, const model_files *model, const cfg_settings *settings)
{
    dn_net *net;
    if (begin_setup_file(files, CFG) || begin_setup_file(files, BACKBONE) ||
        convert_model(args, model, !settings->is_classifier, files->drafts[CFG].path, files->drafts[BACKBONE].path) ||
        plan_network(&net, args, files->drafts[CFG].path))
        return 1;
    const dn_info info = *dn_net_info(net);
    dn_net_free(net);
    if (settings->is_classifier && info.heads)
        return fail("%s is a detector, but the dataset has no boxes, only a folder for each class; give a classifier",
                    model->onnx);
    if (info.input.channels != settings->channels)
        return fail("%s takes %d channels, not %d; add -channels %d, or start from another model", model->onnx,
                    info.input.channels, settings->channels, info.input.channels);
    choose_setup_path(files, BACKBONE);
    return 0;
}

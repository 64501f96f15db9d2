/* The networks that init starts from without a cfg of the user's: the built-in detector, its backbone as a
 * classifier, or an ONNX model. */
#include <stdlib.h>
#include <string.h>

#include "init.h"

enum { BACKBONE_LAYERS = 54 }; /* of the built-in model, before its neck */

static int write_bytes(setup_files *files, setup_file which, const void *bytes, size_t count)
{
    FILE *file = open_setup_file(files, which);
    if (!file)
        return 1;
    fwrite(bytes, 1, count, file);
    return close_written(file, files->paths[which]);
}

/* dn_weights_save, with a fourth channel in the first convolution. Its weights are 0, so that the network starts out
 * seeing what it was trained on. */
static dn_status save_with_fourth_channel(dn_weights weights, const char *path, int layers, dn_error *error)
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
        status = dn_weights_save(&weights, path, layers, error);
    }
    free(values);
    free(items);
    return status;
}

int write_start_weights(setup_files *files, const cfg_settings *settings)
{
    const char *path = files->drafts[BACKBONE].path;
    const int layers = settings->is_classifier ? BACKBONE_LAYERS : 0; /* 0 for all */
    dn_weights weights;
    dn_error error;
    if (write_bytes(files, CFG, builtin_cfg, (size_t)builtin_cfg_bytes) ||
        write_bytes(files, BACKBONE, builtin_weights, (size_t)builtin_weights_bytes))
        return 1;
    dn_status status = dn_weights_load(&weights, files->drafts[CFG].path, path, NULL, &error);
    weights.seen = 0;
    if (!status)
        status = settings->channels == 4 ? save_with_fourth_channel(weights, path, layers, &error)
                                         : dn_weights_save(&weights, path, layers, &error);
    dn_weights_free(&weights);
    if (status)
        return fail("%s", error.message);
    choose_setup_path(files, BACKBONE);
    return 0;
}

/* Where a layer starts in the built-in cfg: at the comment with its number. */
static const char *section_of(int layer)
{
    char comment[16];
    snprintf(comment, sizeof comment, "\n# %d\n", layer);
    return strstr((const char *)builtin_cfg, comment) + 1;
}

/* How one kind of network is fine-tuned from the built-in model. */
typedef struct recipe {
    int side; /* of the input */
    const char *learning_rate;
    const char *augmentation; /* keys of [net] */
    const char *end;          /* of the layers that are taken from the built-in cfg */
    const char *new_layers;   /* that follow those */
} recipe;

/* tailor_cfg then sets the batch, the epochs and the classes. */
static int write_cfg(setup_files *files, recipe r)
{
    const char *first = section_of(0);
    FILE *file = fopen(files->drafts[CFG].path, "wb");
    if (file)
        fprintf(file,
                "[net]\nwidth=%d\nheight=%d\nchannels=3\n\nbatch=16\nsubdivisions=1\nepochs=30\nshuffle=1\nadamw=1\n"
                "learning_rate=%s\ndecay=.05\npolicy=cosine\nburn_in_epochs=3\npower=1\nema_decay=.9995\n"
                "batch_norm_momentum=.05\n\n%s\n%.*s%s",
                r.side, r.side, r.learning_rate, r.augmentation, (int)(r.end - first), first, r.new_layers);
    return close_written(file, files->paths[CFG]);
}

/* Fine-tuning takes smaller images and gentler augmentation than the built-in model was trained with. */
int write_detector_cfg(setup_files *files)
{
    const char *augmentation =
        "hue=.015\nsaturation=1.5\nexposure=1.4\nzoom=.3\nshift=.1\nmosaic=1\nmosaic_share=.5\nmosaic_until=.8\n";
    return write_cfg(files, (recipe){320, ".0015", augmentation, (const char *)builtin_cfg + builtin_cfg_bytes, ""});
}

int write_classifier_cfg(setup_files *files, int side)
{
    const char *augmentation = "min_ratio=1\nmax_ratio=1.3\nhue=.02\nsaturation=1.3\nexposure=1.3\n";
    const char *head = "\n\n[avgpool]\n\n[connected]\noutput=2\nactivation=linear\n\n[softmax]\n";
    return write_cfg(files,
                     (recipe){side, ".001", augmentation, strstr(section_of(BACKBONE_LAYERS - 1), "\n\n"), head});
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

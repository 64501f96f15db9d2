/* Fits a cfg to a dataset: sets the keys that init chooses, and leaves a detector's heads to dn_cfg_tailor. */
#include <math.h>
#include <string.h>

#include "init.h"

/* Leaves the key as it is if the value is 0. */
static dn_status set_number(dn_cfg *cfg, int layer, const char *key, double value, dn_error *error)
{
    char text[32];
    if (value == 0)
        return DN_OK;
    snprintf(text, sizeof text, "%.10g", value);
    return dn_cfg_set(cfg, layer, key, text, error);
}

/* The classes are the outputs of the last layer that has weights. */
static dn_status set_outputs(dn_cfg *cfg, int classes, dn_error *error)
{
    int last = 0;
    for (int layer = 0; dn_cfg_type(cfg, layer); layer++)
        if (!strcmp(dn_cfg_type(cfg, layer), "convolutional") || !strcmp(dn_cfg_type(cfg, layer), "connected"))
            last = layer;
    return set_number(cfg, last, strcmp(dn_cfg_type(cfg, last), "connected") ? "filters" : "output", classes, error);
}

/* As dn_cfg_tailor does for a detector, gives a classifier a burn-in and steps that suit its iterations. */
static dn_status set_schedule(dn_cfg *cfg, int iterations, dn_error *error)
{
    char steps[32];
    int burn_in = iterations / 10;
    snprintf(steps, sizeof steps, "%d,%d", iterations - 2 * burn_in, iterations - burn_in);
    if (set_number(cfg, -1, "max_batches", iterations, error) || dn_cfg_set(cfg, -1, "epochs", NULL, error) ||
        dn_cfg_set(cfg, -1, "patience", NULL, error) ||
        (dn_cfg_number(cfg, -1, "burn_in") > burn_in && set_number(cfg, -1, "burn_in", burn_in ? burn_in : 1, error)) ||
        (dn_cfg_get(cfg, -1, "steps") &&
         (dn_cfg_set(cfg, -1, "steps", steps, error) || dn_cfg_set(cfg, -1, "scales", ".1,.1", error))))
        return error->status;
    return DN_OK;
}

/* Most of a cosine schedule's gain comes at its end, so the patience is long: a run stops early only if it has not
 * gained for half of its length. */
static dn_status set_epochs(dn_cfg *cfg, const cfg_settings *settings, dn_error *error)
{
    const double epochs =
        ceil(settings->iterations * dn_cfg_number(cfg, -1, "batch") / dn_dataset_count(settings->train));
    if (set_number(cfg, -1, "epochs", epochs, error) || set_number(cfg, -1, "patience", ceil(epochs / 2), error) ||
        set_number(cfg, -1, "burn_in_epochs", ceil(epochs / 20), error))
        return error->status;
    return DN_OK;
}

/* The size is set first, as the anchors are in its pixels. */
static int apply_settings(dn_cfg *cfg, const arguments *args, const cfg_settings *settings)
{
    const int counts_epochs =
        settings->counts_epochs && dn_cfg_get(cfg, -1, "epochs") && !dn_cfg_get(cfg, -1, "max_batches");
    dn_tailor_options options = {settings->classes, counts_epochs ? 0 : settings->iterations, (uint64_t)args->seed};
    dn_error error;
    if (set_number(cfg, -1, "width", args->width, &error) || set_number(cfg, -1, "height", args->height, &error) ||
        set_number(cfg, -1, "channels", settings->channels, &error) ||
        (*settings->sample_range && dn_cfg_set(cfg, -1, "sample_range", settings->sample_range, &error)) ||
        set_number(cfg, -1, "batch", settings->batch, &error) ||
        set_number(cfg, -1, "subdivisions", settings->batch ? 1 : 0, &error))
        return fail("%s", error.message);
    if (counts_epochs && set_epochs(cfg, settings, &error))
        return fail("%s", error.message);
    if (settings->is_classifier ? set_outputs(cfg, settings->classes, &error) ||
                                      (!counts_epochs && set_schedule(cfg, settings->iterations, &error))
                                : dn_cfg_tailor(cfg, settings->train, &options, &error) != DN_OK)
        return fail("%s", error.message);
    return 0;
}

/* `path` is a draft of init, so it is written in place. */
static int write_with_heading(dn_cfg *cfg, const char *path)
{
    static const char heading[] = "# Fitted to a dataset by `darknet init`.\n";
    const char *text;
    dn_error error;
    if (dn_cfg_text(cfg, &text, &error))
        return fail("%s", error.message);
    FILE *file = fopen(path, "wb");
    if (file)
        fprintf(file, "%s%s", strstr(text, heading) ? "" : heading, text);
    return close_written(file, path);
}

/* Tries it on an empty dataset, so that a wrong cfg is reported before all the images are decoded. */
int check_tailorable(const arguments *args, const char *path, const source_dataset *source, int *channels)
{
    dn_net *net;
    dn_cfg *cfg = NULL;
    dn_dataset *empty;
    dn_error error;
    if (plan_network(&net, args, path))
        return 1;
    int classes = dn_net_info(net)->classes, is_detector = dn_net_info(net)->heads > 0;
    *channels = dn_net_info(net)->input.channels;
    dn_net_free(net);
    if (source->format == CLASS_FOLDERS && is_detector)
        return fail("%s is a detector, but %s has no boxes, only a folder for each class; give a classifier's cfg",
                    path, source->path);
    if (source->format == CLASS_FOLDERS)
        return 0;
    if (dn_dataset_load(&empty, NULL, NULL, &error))
        return fail("%s", error.message);
    int failed = load_cfg(&cfg, path) || apply_settings(cfg, args, &(cfg_settings){.train = empty, .classes = classes});
    dn_cfg_free(cfg);
    dn_dataset_free(empty);
    return failed;
}

int tailor_cfg(const arguments *args, const char *path, const char *out, const cfg_settings *settings)
{
    dn_cfg *cfg;
    int failed = load_cfg(&cfg, path) || apply_settings(cfg, args, settings) || write_with_heading(cfg, out);
    dn_cfg_free(cfg);
    return failed;
}

/* Fits a detector's cfg to a dataset with dn_cfg_tailor, after setting the keys that init chooses itself. */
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

/* The size is set first, as the anchors are in its pixels. */
static int apply_settings(dn_cfg *cfg, const arguments *args, const cfg_settings *settings)
{
    dn_tailor_options options = {settings->classes, settings->iterations, (uint64_t)args->seed};
    dn_error error;
    if (set_number(cfg, -1, "width", args->width, &error) || set_number(cfg, -1, "height", args->height, &error) ||
        set_number(cfg, -1, "batch", settings->batch, &error) ||
        set_number(cfg, -1, "subdivisions", settings->batch ? 1 : 0, &error) ||
        set_number(cfg, -1, "learning_rate", settings->learning_rate, &error) ||
        set_number(cfg, -1, "learning_rate_min", settings->learning_rate_min, &error))
        return fail("%s", error.message);
    for (int layer = 0; dn_cfg_type(cfg, layer); layer++) {
        if (strcmp(dn_cfg_type(cfg, layer), "yolo"))
            continue;
        if (set_number(cfg, layer, "resize", settings->resize, &error) ||
            set_number(cfg, layer, "iou_thresh", settings->iou_thresh, &error))
            return fail("%s", error.message);
    }
    if (dn_cfg_tailor(cfg, settings->train, &options, &error))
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
int check_tailorable(const arguments *args, const char *path)
{
    dn_net *net;
    dn_cfg *cfg = NULL;
    dn_dataset *empty;
    dn_error error;
    if (plan_network(&net, args, path))
        return 1;
    int classes = dn_net_info(net)->classes;
    dn_net_free(net);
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

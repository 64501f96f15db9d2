/* darknet export: a model as ONNX. */
#include "../cli.h"

int run_export(const arguments *args)
{
    arguments with_model = *args;
    detector d = {.args = &with_model};
    dn_options options = {.width = args->width, .height = args->height, .batch = args->batch, .hooks = &warn_on_stderr};
    const char *cfg = args->operands[0], *weights = args->operands[1], *path = args->operands[2];
    dn_error error;
    if (!has_extension(path, ".onnx"))
        return fail("%s: the model's name must end in .onnx, and come after the cfg and the weights", path);
    with_model.model = (model_files){.cfg = cfg, .weights = weights};
    int failed = check_output(path) || plan_network(&d.net, args, cfg) || find_class_names(&d, NULL);
    options.names = d.names.count ? &d.names : NULL;
    if (!failed &&
        dn_export_onnx(path, cfg, weights, &options, args->boxes ? DN_OUTPUTS_BOXES : DN_OUTPUTS_RAW, &error))
        failed = fail("%s", error.message);
    close_detector(&d);
    return failed;
}

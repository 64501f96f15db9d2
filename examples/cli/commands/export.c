/* darknet export: a model as ONNX. */
#include "../cli.h"

int run_export(const arguments *args)
{
    dn_options options = {.width = args->width, .height = args->height, .batch = args->batch, .hooks = &warn_on_stderr};
    const char *path = args->operands[2];
    dn_error error;
    if (!has_extension(path, ".onnx"))
        return fail("%s: the model's name must end in .onnx, and come after the cfg and the weights", path);
    if (check_output(path))
        return 1;
    if (dn_export_onnx(path, args->operands[0], args->operands[1], &options,
                       args->boxes ? DN_OUTPUTS_BOXES : DN_OUTPUTS_RAW, &error))
        return fail("%s", error.message);
    return 0;
}

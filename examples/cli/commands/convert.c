/* darknet convert: an ONNX model as a cfg and weights, which can be trained. */
#include <string.h>

#include "../cli.h"

enum { CFG, WEIGHTS, NAMES, OUTPUTS };

/* OUT may have the extension of one of the files. */
static int name_outputs(char paths[OUTPUTS][MAX_PATH_BYTES], const char *out)
{
    static const char *const extensions[] = {".cfg", ".weights", ".names", NULL};
    const size_t length = has_any_extension(out, extensions) ? (size_t)(strrchr(out, '.') - out) : strlen(out);
    if (has_extension(out, ".onnx") || is_folder(out) || !*file_name(out))
        return fail("%s: after the model, give a name for the new files, such as `tiny` for tiny.cfg and tiny.weights",
                    out);
    for (int i = 0; i < OUTPUTS; i++)
        if (snprintf(paths[i], MAX_PATH_BYTES, "%.*s%s", (int)length, out, extensions[i]) >= MAX_PATH_BYTES)
            return fail("%.200s: the path is too long", out);
    return 0;
}

static int check_new_file(const arguments *args, const char *path)
{
    if (check_output(path))
        return 1;
    if (is_regular_file(path) && !args->overwrite)
        return fail("%s exists, and `convert` would write there; give another name, or add -overwrite", path);
    return 0;
}

static int write_names(const dn_names *names, int classes, const char *path)
{
    output_file out;
    if (open_output(&out, path))
        return 1;
    for (int i = 0; i < classes; i++)
        fprintf(out.file, "%s\n", names->items[i]);
    return close_output(&out);
}

int convert_model(const arguments *args, const model_files *files, int as_detector, const char *cfg,
                  const char *weights)
{
    const dn_options network = {.width = args->width, .height = args->height, .hooks = &warn_on_stderr};
    dn_error error;
    if (dn_convert_onnx(cfg, weights, files->cfg, files->weights, &(dn_convert_options){&network, as_detector}, &error))
        return fail("%s", error.message);
    return 0;
}

static int write_outputs(const arguments *args, char paths[OUTPUTS][MAX_PATH_BYTES])
{
    detector d = {.args = args};
    dn_error error;
    /* A model with fixed axes loads only at its own size, and one with dynamic axes may have none but the flags'. */
    const dn_options sized = {.width = args->width, .height = args->height, .dry_run = 1};
    if (dn_net_load(&d.net, args->model.cfg, args->model.weights, &(dn_options){.dry_run = 1}, NULL) &&
        dn_net_load(&d.net, args->model.cfg, args->model.weights, &sized, &error))
        return fail("%s", error.message);
    const dn_info *info = dn_net_info(d.net);
    const int keeps_classes = info->heads || (info->task == DN_TASK_CLASSIFY && !args->as_detector);
    int failed = keeps_classes && find_class_names(&d, NULL);
    const int has_names = d.names.count && !find_input(paths[NAMES]);
    for (int i = 0; i < NAMES + has_names && !failed; i++)
        failed = check_new_file(args, paths[i]);
    failed = failed || convert_model(args, &args->model, args->as_detector, paths[CFG], paths[WEIGHTS]) ||
             (has_names && write_names(&d.names, info->classes, paths[NAMES]));
    for (int i = 0; i < NAMES + has_names && !failed; i++)
        print_line(stdout, "Wrote %s", paths[i]);
    if (!failed && !keeps_classes)
        warning("%s: its neck and head are new, so its results mean nothing until it is trained", paths[CFG]);
    close_detector(&d);
    return failed;
}

int find_onnx_operands(model_files *files, char **operands, int count)
{
    if (find_model_files(files, operands, count))
        return 1;
    if (!files->is_onnx)
        return fail("%s is a cfg of layers, which can be trained as it is; give an ONNX model", operands[0]);
    if (count > 1 && !files->weights)
        return fail("%s holds its own weights, so leave %s out", operands[0], operands[1]);
    protect_input(files->onnx);
    protect_input(files->names);
    return 0;
}

int run_convert(const arguments *args)
{
    char paths[OUTPUTS][MAX_PATH_BYTES];
    arguments with_model = *args;
    return name_outputs(paths, args->operands[args->operand_count - 1]) ||
           find_onnx_operands(&with_model.model, args->operands, args->operand_count - 1) ||
           write_outputs(&with_model, paths);
}

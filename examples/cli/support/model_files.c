/* Which of a command's operands are its model: CFG WEIGHTS, an ONNX file, or an [onnx] cfg with or without that. */
#include <string.h>

#include "../cli.h"

/* By the tag of ir_version, with which no cfg or weights file starts; or by its name, unless it starts with the
 * version of Darknet's weights, 0.1 or 0.2. */
static int is_onnx_file(const char *path)
{
    unsigned char start[5];
    read_header(path, start, sizeof start);
    int is_weights = !memcmp(start, "\0\0\0\0", 4) && (start[4] == 1 || start[4] == 2);
    return *start == 1 << 3 || (has_extension(path, ".onnx") && !is_weights);
}

static int has_pytorch_extension(const char *path) { return has_extension(path, ".pt") || has_extension(path, ".pth"); }

/* Loads a file if it is an [onnx] cfg. A pipe is left unread, and any error is left to the network's load. */
static dn_cfg *load_onnx_cfg(const char *path)
{
    dn_cfg *cfg = NULL;
    if (!is_regular_file(path) || has_image_extension(path) || has_video_extension(path) ||
        dn_cfg_load(&cfg, path, NULL, NULL))
        return NULL;
    if (!strcmp(dn_cfg_type(cfg, -1), "onnx"))
        return cfg;
    dn_cfg_free(cfg);
    return NULL;
}

int starts_onnx_model(const char *path)
{
    if (is_onnx_file(path) || has_pytorch_extension(path))
        return 1;
    dn_cfg *cfg = load_onnx_cfg(path);
    int is_onnx_cfg = cfg != NULL;
    dn_cfg_free(cfg);
    return is_onnx_cfg;
}

/* Gives the file that a key of an [onnx] cfg names, from the working directory or else from the cfg's; or "". */
static void find_named_file(char path[MAX_PATH_BYTES], const dn_cfg *cfg, const char *cfg_path, const char *key)
{
    const char *value = dn_cfg_get(cfg, -1, key);
    snprintf(path, MAX_PATH_BYTES, "%s", value ? value : "");
    if (!value || file_exists(fix_slashes(path)))
        return;
    snprintf(path, MAX_PATH_BYTES, "%.*s%s", (int)(file_name(cfg_path) - cfg_path), cfg_path, value);
    fix_slashes(path);
}

int find_model_files(model_files *files, char **operands, int count)
{
    const char *first = operands[0], *second = count > 1 ? operands[1] : NULL;
    int is_second_onnx = second && is_onnx_file(second);
    int is_second_model =
        is_second_onnx || (second && (has_extension(second, ".weights") || has_pytorch_extension(second)));
    *files = (model_files){.cfg = first, .weights = is_second_model ? second : NULL, .is_onnx = 1};
    if (is_onnx_file(first) || has_pytorch_extension(first)) {
        snprintf(files->onnx, sizeof files->onnx, "%s", first);
        if (second && has_extension(second, ".cfg"))
            return fail("the cfg comes before the model: write %s %s", second, first);
        return 0;
    }
    dn_cfg *cfg = load_onnx_cfg(first);
    if (cfg) {
        find_named_file(files->onnx, cfg, first, "file");
        find_named_file(files->names, cfg, first, "names");
    } else {
        files->weights = second;
        files->is_onnx = is_second_onnx;
    }
    if (is_second_onnx)
        snprintf(files->onnx, sizeof files->onnx, "%s", second);
    dn_cfg_free(cfg);
    return 0;
}

/* The index of the first operand that has one of the extensions, or -1. */
static int find_operand(char **operands, int count, const char *const *extensions)
{
    for (int i = 0; i < count; i++)
        if (has_any_extension(operands[i], extensions))
            return i;
    return -1;
}

/* Moves the first operand that has one of the extensions before the others, which keep their order. */
static void move_to_front(char **operands, int count, const char *const *extensions)
{
    for (int i = find_operand(operands, count, extensions); i > 0; i--) {
        char *word = operands[i];
        operands[i] = operands[i - 1];
        operands[i - 1] = word;
    }
}

void order_model_files(char **operands, int count, int takes_data)
{
    static const char *const data[] = {".data", ".yaml", ".yml", NULL}, *const cfg[] = {".cfg", NULL};
    static const char *const weights[] = {".weights", ".onnx", NULL};
    if (find_operand(operands, count, cfg) < 0 || (find_operand(operands, count, data) >= 0) != takes_data)
        return;
    move_to_front(operands, count, weights);
    move_to_front(operands, count, cfg);
    move_to_front(operands, count, data);
}

int refuse_pytorch(const char *path)
{
    unsigned char start[2];
    dn_net *net = NULL;
    dn_error error;
    if (!has_pytorch_extension(path) || !read_header(path, start, 2) || (*start != 0x80 && memcmp(start, "PK", 2)))
        return 0; /* it is neither a pickle nor a zip archive */
    dn_status status = dn_net_load(&net, path, NULL, &(dn_options){.dry_run = 1}, &error);
    dn_net_free(net);
    return status ? fail("%s", error.message) : 0;
}

/* Loads a network on the device that the flags choose, and turns the flags into the library's options. */
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "../cli.h"

size_t element_count(dn_shape shape) { return (size_t)shape.width * shape.height * shape.channels; }

size_t mib_to_bytes(int count) { return (size_t)count > SIZE_MAX >> 20 ? SIZE_MAX : (size_t)count << 20; }

static const char *const precisions[] = {"default", "fp32", "tf32", "fp16", "bf16", "int8"}; /* as in dn_precision */

const char *device_name(const char *device, const dn_backend *backend, dn_precision precision, char name[128])
{
    snprintf(name, 128, backend || precision != DN_FP32 ? "%s in %s" : "%s", device, precisions[precision]);
    return name;
}

void ignore_gpu_flags(arguments *args)
{
#ifdef DARKNET_GPU
    (void)args;
#else
    static const char circumstance[] = "in this build, which runs on the CPU; `make GPU=1` adds the GPU";
    int names_only_gpus = args->device >= 0;
    for (int i = 0; i < args->device_count; i++)
        names_only_gpus &= args->devices[i] >= 0;
    warn_of_flags(args, " gpu_memory tune algorithm cuda_debug_sync ", circumstance);
    if (!names_only_gpus || args->no_gpu) /* choose_device refuses a GPU beside -nogpu, or beside the CPU's -1 */
        return;
    warn_of_flags(args, " i gpus ", circumstance);
    args->device = CPU_DEVICE;
    args->device_count = 0;
#endif
}

/* A GPU build uses the GPU unless a flag says otherwise. It falls back to the CPU unless -i or -gpus named a GPU. */
static int choose_device(const arguments *args, dn_options *options)
{
    int named = args->device >= 0;
    if (named && args->no_gpu)
        return fail("%s names a GPU and -nogpu forbids one; drop one of them", args->device_count ? "-gpus" : "-i");
#ifdef DARKNET_GPU
    if (named || (!args->no_gpu && args->device != CPU_DEVICE && !args->isa)) {
        options->backend = dn_cuda();
        options->device = named ? args->device : 0;
        options->fall_back = !named;
        options->memory_limit = mib_to_bytes(args->gpu_memory);
        options->debug_sync = args->debug_sync;
    }
#else
    (void)options;
    if (named)
        return fail("-gpus names GPU %d, but this darknet was built without one; run `make GPU=1`", args->device);
#endif
    return 0;
}

/* Names the user's tuning cache in the options, and makes its folder. */
static int find_tuning_cache(dn_options *options)
{
    static const char *const homes[][2] = {{"XDG_CACHE_HOME", ""}, {"LOCALAPPDATA", ""}, {"HOME", "/.cache"}};
    static char path[MAX_PATH_BYTES];
    for (int i = 0; i < COUNT(homes); i++) {
        const char *home = getenv(homes[i][0]);
        if (!home || !*home)
            continue;
        const size_t length = (size_t)snprintf(path, sizeof path, "%s%s/darknet", home, homes[i][1]);
        if (make_folder(path))
            return 1;
        snprintf(path + length, sizeof path - length, "/tuning.txt");
        options->tuning_cache = path;
        return 0;
    }
    return fail("-tune has nowhere to keep its choices; set XDG_CACHE_HOME to a folder");
}

int network_options(dn_options *options, const arguments *args)
{
    /* As in dn_isa. */
    static const char *const isas[] = {"best", "plain", "portable", "neon", "avx2", "avx512", "avx-vnni", "amx"};
    static const char *const algorithms[] = {"best", "own", "cublas", "cudnn"}; /* as in dn_algorithm */
    int isa = args->isa ? find_choice("isa", args->isa, isas, COUNT(isas)) : 0;
    int precision = args->precision ? find_choice("precision", args->precision, precisions, COUNT(precisions)) : 0;
    int algorithm = args->algorithm ? find_choice("algorithm", args->algorithm, algorithms, COUNT(algorithms)) : 0;
    if (isa < 0 || precision < 0 || algorithm < 0 || choose_device(args, options))
        return 1;
    if (args->tune && options->backend && find_tuning_cache(options))
        return 1;
    options->algorithm = (dn_algorithm)algorithm;
    options->precision = (dn_precision)precision;
    if (!options->width)
        options->width = args->width;
    if (!options->height)
        options->height = args->height;
    options->threads = args->threads;
    options->lean = args->lean;
    options->isa = (dn_isa)isa;
    options->hooks = &warn_on_stderr;
    return 0;
}

void check_precision(const arguments *args, const char *device, const dn_backend *backend, dn_precision precision)
{
    if (args->precision && strcmp(args->precision, precisions[0]) && strcmp(args->precision, precisions[precision]))
        warning("%s has no %s, so it runs in %s", backend ? device : "the CPU", args->precision, precisions[precision]);
}

int load_network(dn_net **net, const arguments *args, dn_options options)
{
    dn_error error;
    if (network_options(&options, args))
        return 1;
    dn_status status;
    if (args->model.cfg)
        status = dn_net_load(net, args->model.cfg, args->model.weights, &options, &error);
    else
        status = dn_net_load_memory(net, (const char *)builtin_cfg, (size_t)builtin_cfg_bytes, builtin_weights,
                                    (size_t)builtin_weights_bytes, &options, &error);
    if (status)
        return fail("%s", error.message);
    const dn_info *info = dn_net_info(*net);
    check_precision(args, info->device_name, info->backend, info->precision);
    return 0;
}

int check_takes_images(dn_net *net)
{
    unsigned char pixel[3] = {0};
    dn_detections found;
    dn_error error;
    if (dn_net_info(net)->task == DN_TASK_UNKNOWN &&
        dn_detect(net, &(dn_image){.pixels = pixel, .width = 1, .height = 1}, NULL, &found, &error))
        return fail("%s", error.message);
    return 0;
}

int detect_options(dn_detect_options *options, const arguments *args, double threshold, double overlap)
{
    static const char *const kinds[] = {"default", "iou", "greedynms", "diounms", "none"}; /* as in dn_nms */
    int nms = args->nms ? find_choice("nms_kind", args->nms, kinds, COUNT(kinds)) : 0;
    if (nms < 0)
        return 1;
    options->threshold = fmaxf((float)(args->threshold >= 0 ? args->threshold : threshold), FLT_MIN);
    options->overlap = fmaxf((float)(args->overlap >= 0 ? args->overlap : overlap), FLT_MIN);
    if (args->overlap < 0 && (args->model.is_onnx || overlap == 0))
        options->overlap = 0;
    options->max_detections = args->max_detections;
    options->hierarchy = fmaxf((float)args->hierarchy, FLT_MIN);
    options->nms = (dn_nms)nms;
    options->fit = args->letter_box ? DN_FIT_LETTERBOX : DN_FIT_DEFAULT;
    return 0;
}

int plan_network(dn_net **net, const arguments *args, const char *cfg)
{
    dn_options options = {.width = args->width, .height = args->height, .dry_run = 1};
    dn_error error;
    if (dn_net_load(net, cfg, NULL, &options, &error))
        return fail("%s", error.message);
    return 0;
}

int load_cfg(dn_cfg **cfg, const char *path)
{
    dn_error error;
    if (dn_cfg_load(cfg, path, NULL, &error))
        return fail("%s", error.message);
    return 0;
}

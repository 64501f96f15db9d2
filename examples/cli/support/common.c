/* What every command needs: messages, paths, and a network on the right device. */
#include <errno.h>
#include <float.h>
#include <math.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "../cli.h"

static _Thread_local struct {
    int rank, is_quiet;
    char failure[1024], warnings[HELD_BYTES]; /* the second has each between line breaks */
} voice;

void speak_as(int rank) { voice.is_quiet = (voice.rank = rank) != 0; }
int current_rank(void) { return voice.rank; }
const char *held_failure(void) { return voice.failure; }
const char *held_warnings(void) { return voice.warnings; }
void speak_up(void) { voice.is_quiet = 0; }

void release_warnings(const char *told)
{
    for (char *start = voice.warnings, *end; voice.is_quiet && *start && (end = strchr(start + 1, '\n')) != NULL;
         start = end) {
        char line[HELD_BYTES];
        snprintf(line, sizeof line, "%.*s", (int)(end + 1 - start), start);
        if (!strstr(told, line))
            print_line(stderr, "warning: rank %d: %.*s", voice.rank, (int)(end - start - 1), start + 1);
    }
    *voice.warnings = 0;
}

void show_status(const char *line)
{
    int width = voice.rank ? 0 : terminal_width();
    if (width)
        printf("\r%.*s\033[K", width - 1, line);
    fflush(stdout);
}

const char *progress_bar(char bar[64], int done, int total)
{
    int length = terminal_width() >= 110 ? 40 : 12;
    snprintf(bar, 64, "[%*s]", length, "");
    memset(bar + 1, '-', (size_t)length);
    memset(bar + 1, '#', (size_t)((long long)length * done / total));
    return bar;
}

void print_line(FILE *file, const char *format, ...)
{
    char line[2 * MAX_PATH_BYTES], clean[2 * sizeof line];
    va_list values;
    va_start(values, format);
    vsnprintf(line, sizeof line, format, values);
    va_end(values);
    clean_text(clean, line);
    fprintf(file, "%s\n", clean); /* in one piece, as another thread or program may print too */
}

static void print_message(int is_failure, const char *format, va_list values)
{
    char text[2 * MAX_PATH_BYTES];
    const char *kind = is_failure ? "darknet" : "warning";
    size_t held = strlen(voice.warnings);
    vsnprintf(text, sizeof text, format, values);
    name_flags(text);
    show_status("");
    if (!voice.is_quiet && voice.rank)
        print_line(stderr, "%s: rank %d: %s", kind, voice.rank, text);
    else if (!voice.is_quiet)
        print_line(stderr, "%s: %s", kind, text);
    else if (is_failure && !*voice.failure)
        snprintf(voice.failure, sizeof voice.failure, "%.1000s", text);
    if (!is_failure)
        snprintf(voice.warnings + held, sizeof voice.warnings - held, "%s%.1000s\n", held ? "" : "\n", text);
}

int fail(const char *format, ...)
{
    va_list values;
    va_start(values, format);
    print_message(1, format, values);
    va_end(values);
    return 1;
}

void warning(const char *format, ...)
{
    va_list values;
    va_start(values, format);
    print_message(0, format, values);
    va_end(values);
}

static void log_warning(void *user, const char *line)
{
    (void)user;
    warning("%s", line);
}

const dn_hooks warn_on_stderr = {.log = log_warning};

int has_extension(const char *path, const char *extension)
{
    const char *dot = strrchr(path, '.');
    while (dot && *extension && (*dot | 32) == *extension)
        dot++, extension++;
    return dot && !*dot && !*extension;
}

const char *stem(const char *path, int *length)
{
    path = file_name(path);
    *length = (int)strcspn(path, ".");
    return path;
}

int file_exists(const char *path)
{
    FILE *file = fopen(path, "rb");
    if (file)
        fclose(file);
    return file != NULL;
}

/* Also takes the NULL of a file that could not be opened. */
int close_written(FILE *file, const char *path)
{
    int failed = !file || ferror(file);
    failed |= file && fclose(file);
    return failed ? fail("%s: cannot write it: %s", path, strerror(errno)) : 0;
}

const char finishing_notice[] = "\nFinishing the files. Another Ctrl-C ends at once.\n";

void end_if_stopped(void)
{
    int number = stop_signal();
    if (!number)
        return;
    fflush(stdout);
    signal(number, SIG_DFL);
    raise(number);
}

size_t values_in(dn_shape shape) { return (size_t)shape.width * shape.height * shape.channels; }

size_t mebibytes(int count) { return (size_t)count > SIZE_MAX >> 20 ? SIZE_MAX : (size_t)count << 20; }

static const char *const precisions[] = {"default", "fp32", "tf32", "fp16"}; /* as in dn_precision */

const char *device_name(const char *device, const dn_backend *backend, dn_precision precision, char name[128])
{
    snprintf(name, 128, backend ? "%s in %s" : "%s", device, precisions[precision]);
    return name;
}

/* A build with the GPU uses it, unless a flag says otherwise. Only one that -i named is worth failing for. */
static int choose_device(const arguments *args, dn_options *options)
{
    int named = args->device >= 0;
    if (named && args->no_gpu)
        return fail("%s names a GPU and -nogpu forbids one; drop one of them", args->device_count ? "-gpus" : "-i");
#ifdef DARKNET_GPU
    if (named || (!args->no_gpu && args->device != -1 && !args->isa)) {
        options->backend = dn_cuda();
        options->device = named ? args->device : 0;
        options->fall_back = !named;
        options->memory_limit = mebibytes(args->gpu_memory);
        options->debug_sync = args->debug_sync;
    }
#else
    (void)options;
    if (named)
        return fail("%s names GPU %d, but this darknet was built without one; run `make GPU=1`",
                    args->device_count ? "-gpus" : "-i", args->device);
#endif
    return 0;
}

int network_options(dn_options *options, const arguments *args)
{
    static const char *const isas[] = {"best", "plain", "portable", "neon", "avx2", "avx512"}; /* as in dn_isa */
    int isa = args->isa ? choose("isa", args->isa, isas, COUNT(isas)) : 0;
    int precision = args->precision ? choose("precision", args->precision, precisions, COUNT(precisions)) : 0;
    if (isa < 0 || precision < 0 || choose_device(args, options))
        return 1;
    options->precision = (dn_precision)precision;
    options->width = options->width ? options->width : args->width;
    options->height = options->height ? options->height : args->height;
    options->threads = args->threads;
    options->lean = args->lean;
    options->isa = (dn_isa)isa;
    options->hooks = &warn_on_stderr;
    return 0;
}

void check_precision(const arguments *args, const char *device, const dn_backend *backend, dn_precision precision)
{
    if (args->precision && strcmp(args->precision, precisions[0]) && strcmp(args->precision, precisions[precision]))
        warning("%s has no %s, so it runs in fp32", backend ? device : "the CPU", args->precision);
}

int load_network(dn_net **net, const arguments *args, const char *cfg, const char *weights, dn_options options)
{
    dn_error error;
    if (network_options(&options, args))
        return 1;
    if (cfg ? dn_net_load(net, cfg, weights, &options, &error)
            : dn_net_load_memory(net, (const char *)person_cfg, (size_t)person_cfg_bytes, person_weights,
                                 (size_t)person_weights_bytes, &options, &error))
        return fail("%s", error.message);
    const dn_info *info = dn_net_info(*net);
    check_precision(args, info->device_name, info->backend, info->precision);
    return 0;
}

int detect_options(dn_detect_options *options, const arguments *args, double threshold, double overlap)
{
    static const char *const kinds[] = {"default", "iou", "greedynms", "diounms", "none"}; /* as in dn_nms */
    int nms = args->nms ? choose("nms_kind", args->nms, kinds, COUNT(kinds)) : 0;
    if (nms < 0)
        return 1;
    options->threshold = fmaxf((float)(args->threshold >= 0 ? args->threshold : threshold), FLT_MIN);
    options->overlap = fmaxf((float)(args->overlap >= 0 ? args->overlap : overlap), FLT_MIN);
    options->hierarchy = fmaxf((float)args->hierarchy, FLT_MIN);
    options->nms = (dn_nms)nms;
    options->fit = args->letter_box ? DN_FIT_LETTERBOX : DN_FIT_DEFAULT;
    return 0;
}

void *number_classes(dn_names *names, int classes)
{
    enum { NAME_BYTES = 20 };
    const char **items = malloc((sizeof *items + NAME_BYTES) * classes);
    if (!items)
        return NULL;
    char *text = (char *)(items + classes);
    for (int i = 0; i < classes; i++, text += NAME_BYTES) {
        snprintf(text, NAME_BYTES, "class %d", i);
        items[i] = text;
    }
    *names = (dn_names){items, classes, NULL};
    return (void *)items;
}

int plan_network(dn_net **net, const arguments *args, const char *cfg, const char *weights)
{
    dn_options options = {.width = args->width, .height = args->height, .dry_run = 1};
    dn_error error;
    if (dn_net_load(net, cfg, weights, &options, &error))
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

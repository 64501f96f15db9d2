/* The table of published models, their place in the cache, and their names among a command's operands. */
#include <stdlib.h>
#include <string.h>

#include "published.h"

#define PJREDDIE "https://data.pjreddie.com/files"
#define ALEXEYAB "https://github.com/AlexeyAB/darknet/releases/download"

const published published_models[] = {
    {"yolov3", "yolov3", yolov3_cfg, 0, 248007048, PJREDDIE},
    {"yolov3-tiny", "yolov3-tiny", yolov3_tiny_cfg, 0, 35434956, PJREDDIE},
    {"yolov4", "yolov4", yolov4_cfg, 0, 257717640, ALEXEYAB "/darknet_yolo_v3_optimal"},
    {"yolov4-tiny", "yolov4-tiny", yolov4_tiny_cfg, 0, 24251276, ALEXEYAB "/darknet_yolo_v4_pre"},
    {"yolov7-tiny", "yolov7-tiny", yolov7_tiny_cfg, 0, 24967560, ALEXEYAB "/yolov4"},
    {"darknet53.conv.74", "yolov3", yolov3_cfg, 74, 162482580, PJREDDIE},
    {"yolov3-tiny.conv.15", "yolov3-tiny", yolov3_tiny_cfg, 15, 30973396, NULL},
    {"yolov4.conv.137", "yolov4", yolov4_cfg, 137, 170038676, ALEXEYAB "/darknet_yolo_v3_optimal"},
    {"yolov4-tiny.conv.29", "yolov4-tiny", yolov4_tiny_cfg, 29, 19789716, ALEXEYAB "/darknet_yolo_v4_pre"},
    {"yolov7-tiny.conv.87", "yolov7-tiny", yolov7_tiny_cfg, 87, 17843092, NULL},
};
const int published_count = COUNT(published_models);

const published *find_published(const char *name)
{
    for (const published *p = published_models; p < published_models + published_count; p++)
        if (!strcmp(name, p->name))
            return p;
    return NULL;
}

/* -- The cache -- */

int cache_folder(char folder[MAX_PATH_BYTES])
{
    /* A variable of the environment, and the path below it. The Python module has the same. */
    static const char *const places[][2] = {
        {"DARKNET_CACHE", ""},
#ifdef _WIN32
        {"LOCALAPPDATA", "/darknet"},
#else
        {"XDG_CACHE_HOME", "/darknet"},
        {"HOME", "/.cache/darknet"},
#endif
    };
    for (int i = 0; i < COUNT(places); i++) {
        const char *value = getenv(places[i][0]);
        if (!value || !*value)
            continue;
        if (snprintf(folder, MAX_PATH_BYTES, "%s%s", value, places[i][1]) >= MAX_PATH_BYTES)
            return fail("the path in %s is too long", places[i][0]);
        return 0;
    }
    return fail("there is no home folder for the published models; name a folder in DARKNET_CACHE");
}

static int cached_file(char path[MAX_PATH_BYTES], const char *name, const char *extension)
{
    char folder[MAX_PATH_BYTES], file[64];
    snprintf(file, sizeof file, "%s%s", name, extension);
    return cache_folder(folder) || join_path(path, folder, file);
}

int cached_weights(char path[MAX_PATH_BYTES], const published *p)
{
    return cached_file(path, p->name, p->layers ? "" : ".weights");
}

int cached_text(char path[MAX_PATH_BYTES], const published *p, const char *extension)
{
    return cached_file(path, p->network, extension);
}

/* -- Names as operands -- */

/* The model that an operand names, or NULL. A file of that name comes first. So does a folder where the command
 * `takes_folder`, which is worth a warning if the model has been fetched. */
static const published *named_by(const arguments *args, int index, int takes_folder)
{
    char weights[MAX_PATH_BYTES];
    const published *p = index < args->operand_count ? find_published(args->operands[index]) : NULL;
    if (!p || !path_exists(p->name) || (is_folder(p->name) && !takes_folder))
        return p;
    if (is_folder(p->name) && !cached_weights(weights, p) && is_regular_file(weights))
        warning("%s is taken as a folder of images; for the model of that name, give its cfg and %s", p->name, weights);
    return NULL;
}

static int check_fetched(const char *path, const published *p)
{
    if (is_regular_file(path))
        return 0;
    return fail("%s is neither a file nor a model in the cache; `darknet get %s` downloads it (%.0f MB)", p->name,
                p->name, p->bytes / 1e6);
}

/* The operands before it move down, into the place of the command's name. */
static void insert_operand(arguments *args, int index, char *word)
{
    memmove(args->operands - 1, args->operands, sizeof *args->operands * (size_t)index);
    args->operands--;
    args->operand_count++;
    args->operands[index] = word;
}

/* Whether the operand after a model's name is the user's choice of weights for its cfg. Their number tells, unless the
 * usage goes on with optional ones. */
static int has_own_weights(const arguments *args, int index, const char *usage)
{
    int usage_words = 1;
    for (const char *c = usage; *c; c++)
        usage_words += *c == ' ';
    if (!strchr(strstr(usage, "WEIGHTS"), '['))
        return args->operand_count >= usage_words;
    const char *word = index < args->operand_count ? args->operands[index] : "";
    return has_extension(word, ".weights") || (find_published(word) && !is_folder(word));
}

int expand_published_names(arguments *args, const char *usage)
{
    static char cfg[MAX_PATH_BYTES], weights[MAX_PATH_BYTES];
    const char *in_usage = strstr(usage, "CFG");
    int at = in_usage && memchr(usage, ' ', (size_t)(in_usage - usage)); /* CFG's index: 1 after DATA or FOLDER */
    if (!in_usage || at >= args->operand_count)
        return 0;
    int takes_weights = strstr(usage, "CFG WEIGHTS") || strstr(usage, "CFG [WEIGHTS");
    int takes_folder = !at && strstr(usage, "|FOLDER");
    const published *p = named_by(args, at, takes_folder);
    if (p && p->layers)
        return fail("%s is a backbone, which training takes after a cfg; the whole detector is %s", p->name,
                    p->network);
    if (p) {
        if (cached_text(cfg, p, ".cfg") || check_fetched(cfg, p))
            return 1;
        args->operands[at] = cfg;
    }
    int is_second_a_name = at + 1 < args->operand_count && find_published(args->operands[at + 1]);
    if (!takes_weights || (is_second_a_name && starts_onnx_model(args->operands[at]))) /* which has its own weights */
        return 0;
    if (p && !has_own_weights(args, at + 1, usage))
        insert_operand(args, at + 1, weights);
    else if ((p = named_by(args, at + 1, takes_folder && !has_extension(args->operands[at], ".cfg"))) != NULL)
        args->operands[at + 1] = weights;
    return p && (cached_weights(weights, p) || check_fetched(weights, p));
}

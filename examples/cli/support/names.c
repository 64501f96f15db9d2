/* A model's class names, where neither -names nor a .data file gives them. */
#include <stdlib.h>
#include <string.h>

#include "datasets/datasets.h"

/* Gives the names file that a .data file names, if it does. A data.yaml is its own. */
static int names_in_data(char path[MAX_PATH_BYTES], const char *data_path)
{
    dn_data data;
    if (has_yaml_extension(data_path))
        return snprintf(path, MAX_PATH_BYTES, "%s", data_path) > 0;
    if (is_dataset_file(data_path) || dn_data_load(&data, data_path, NULL, NULL))
        return 0;
    const char *names = data.names ? data.names : data.labels;
    int found = names != NULL;
    if (found)
        snprintf(path, MAX_PATH_BYTES, "%s", names);
    dn_data_free(&data);
    return found;
}

int find_model_names(char path[MAX_PATH_BYTES], const char *cfg, const char *weights)
{
    char data_path[MAX_PATH_BYTES];
    const char *files[] = {cfg, weights};
    for (int i = 0; i < COUNT(files) && files[i]; i++) {
        replace_extension(path, files[i], ".names");
        if (is_regular_file(path) || is_link(path))
            return 1;
    }
    replace_extension(data_path, cfg, ".data");
    return names_in_data(path, data_path);
}

/* find_model_names for the command's model. The names that its [onnx] cfg gives come before any such file. */
static int find_own_names(char path[MAX_PATH_BYTES], const model_files *files)
{
    return !*files->names && find_model_names(path, files->cfg, files->is_onnx ? files->onnx : files->weights);
}

void adopt_model_names(arguments *args)
{
    static char path[MAX_PATH_BYTES];
    int has_default_words = !strncmp(args->command, "classifier", 10) && file_exists("data/labels.list");
    if (args->names || args->operand_count < 2 || has_default_words || names_in_data(path, args->operands[0]))
        return;
    /* Training may start from the weights of a model with other classes, so only its cfg counts. */
    if (args->model.cfg ? find_own_names(path, &args->model) : find_model_names(path, args->operands[1], NULL))
        args->names = path;
}

/* -- Guesses -- */

static int has_one_name_per_class(const char *path, int classes)
{
    dn_names names;
    int fits = !dn_names_load(&names, path, classes, NULL, NULL) && names.count == classes;
    dn_names_free(&names);
    return fits;
}

/* Darknet takes COCO's names from cfg/coco.data. They also come with the program: beside it in a checkout, and in its
 * prefix once installed. */
static int find_coco_names(char path[MAX_PATH_BYTES], const char *program_name, int classes)
{
    static const char *const locations[] = {"cfg/coco.names", "../share/darknet/cfg/coco.names"};
    char program[MAX_PATH_BYTES] = "";
    if (names_in_data(path, "cfg/coco.data") && has_one_name_per_class(path, classes))
        return 1;
    int folder = find_program(program, program_name) ? (int)(file_name(program) - program) : 0;
    for (int i = 0; i < COUNT(locations); i++)
        if (snprintf(path, MAX_PATH_BYTES, "%.*s%s", folder, program, locations[i]) < MAX_PATH_BYTES &&
            has_one_name_per_class(path, classes))
            return 1;
    return 0;
}

typedef struct names_candidates {
    char folder[MAX_PATH_BYTES]; /* the cfg's folder; empty for the working directory */
    int classes;                 /* the network's number of classes */
    int count;                   /* the number of .names files in the folder with one name for each class */
    char found[MAX_PATH_BYTES];  /* the path of the last such file */
} names_candidates;

static int consider_names(void *context, const char *name)
{
    names_candidates *candidates = context;
    char path[MAX_PATH_BYTES];
    if (has_extension(name, ".names") && !join_path(path, candidates->folder, name) &&
        has_one_name_per_class(path, candidates->classes)) {
        candidates->count++;
        strcpy(candidates->found, path);
    }
    return 0;
}

/* COCO's names, if their number fits. But if a single .names file beside the cfg fits too, that is the better guess. */
static int guess_names(char path[MAX_PATH_BYTES], const char *program, const char *cfg, int classes)
{
    names_candidates candidates = {.classes = classes};
    if (!find_coco_names(path, program, classes))
        return 0;
    parent_folder(candidates.folder, cfg);
    list_folder(*candidates.folder ? candidates.folder : ".", consider_names, &candidates);
    if (candidates.count == 1)
        strcpy(path, candidates.found);
    int is_coco = !strcmp(file_name(path), "coco.names");
    warning("%s has no names file of its own, so %s are a guess; to be sure, give -names %s", cfg,
            is_coco ? "COCO's names" : "the class names", path);
    return 1;
}

/* -- Loading -- */

/* The built-in model's classes are COCO's: the lines of coco_names. */
static void take_built_in_names(dn_names *names)
{
    enum { CLASSES = 80, NAME_BYTES = 32 };
    static char texts[CLASSES][NAME_BYTES];
    static const char *items[CLASSES];
    const char *line = (const char *)coco_names;
    for (int i = 0; i < CLASSES; i++) {
        const size_t length = strcspn(line, "\r\n");
        snprintf(texts[i], NAME_BYTES, "%.*s", (int)length, line);
        items[i] = texts[i];
        line += length + strspn(line + length, "\r\n");
    }
    *names = (dn_names){items, CLASSES, NULL};
}

/* Of a model's own names files, only the one that the cfg's .data file names can be missing. */
static int check_named_file_exists(const char *path, const char *cfg)
{
    char data_path[MAX_PATH_BYTES];
    if (path_exists(path) || is_link(path))
        return 0;
    replace_extension(data_path, cfg, ".data");
    return fail("%s: the model's class names are in %s, which does not exist; correct that line, or give -names FILE",
                data_path, path);
}

/* The library counts an output's values as classes even if the model's task is unknown. */
static int known_classes(const dn_net *net)
{
    return dn_net_info(net)->task == DN_TASK_UNKNOWN ? 0 : dn_net_info(net)->classes;
}

int borrow_model_names(dn_names *names, const dn_net *net)
{
    const dn_info *info = dn_net_info(net);
    if (!info->names || info->names->count < known_classes(net))
        return 0;
    *names = (dn_names){info->names->items, info->names->count, NULL};
    return 1;
}

int find_class_names(detector *d, const dn_data *data)
{
    const arguments *args = d->args;
    const char *cfg = args->model.cfg, *path = data ? given_names_file(args, data) : args->names;
    char found[MAX_PATH_BYTES];
    int classes = known_classes(d->net);
    if (!path && !cfg) {
        take_built_in_names(&d->names);
        return 0;
    }
    if (!path && find_own_names(found, &args->model)) {
        if (check_named_file_exists(found, cfg))
            return 1;
        path = found;
    }
    if (!path && borrow_model_names(&d->names, d->net))
        return 0;
    if (!path && data)
        path = names_file(args, data);
    if (!path && guess_names(found, args->program, args->model.is_onnx ? args->model.onnx : cfg, classes))
        path = found;
    return path ? load_names_file(&d->names, path, classes) : 0;
}

int load_class_names(detector *d, const dn_data *data)
{
    int classes = known_classes(d->net);
    if (find_class_names(d, data))
        return 1;
    if (d->names.count || !classes)
        return 0;
    warning("the %d classes have no names, so they are numbered; give -names FILE", classes);
    d->numbers = number_classes(&d->names, classes);
    if (!d->numbers)
        return fail("out of memory");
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

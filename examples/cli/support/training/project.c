/* What training and evaluation start from: a .data file or a dataset in its place, a cfg, the names and the lists,
 * all checked at once. */
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "../datasets/datasets.h"

/* What the .data file names, or else the file that Darknet would take, if it is there. */
static const char *or_default(const char *path, const char *fallback)
{
    return path || !file_exists(fallback) ? path : fallback;
}

static const char *find_training_list(const dn_data *data)
{
    return or_default(or_default(data->train, "data/train.txt"), "data/train.list");
}

int load_data_file(dn_data *data, const char *path, const dn_hooks *hooks)
{
    dn_error error;
    *data = (dn_data){.names = has_yaml_extension(path) ? path : NULL};
    if (!is_dataset_file(path) && dn_data_load(data, path, hooks, &error))
        return fail("%s", error.message);
    return 0;
}

int open_data_source(source_dataset *source, const arguments *args, findings *f)
{
    dn_names names = {0};
    int failed = open_source(source, args->operands[0], NULL, f);
    if (!failed && args->names)
        failed = load_names_file(&names, args->names, 1) || adopt_names(source, &names, args->names);
    dn_names_free(&names);
    return failed;
}

int part_for(const source_dataset *source, int wanted)
{
    if (source->format != LABEL_FILES)
        return NO_PART;
    return wanted == VALID && has_part(source, VALID) ? VALID : TRAIN;
}

const char *given_names_file(const arguments *args, const dn_data *data)
{
    if (args->names)
        return args->names;
    return data->names ? data->names : data->labels;
}

const char *names_file(const arguments *args, const dn_data *data)
{
    return or_default(given_names_file(args, data), "data/names.list");
}

const char *training_list(const dn_data *data, const char *data_path)
{
    const char *list = find_training_list(data);
    if (!list)
        fail("%s names no list of images to train on; add a line such as train=train.txt", data_path);
    return list;
}

static int take_classes(project *p, const dn_info *info)
{
    const arguments *args = p->args;
    if (p->is_detector && !info->heads)
        return fail("%s has no [yolo] or [region] head; for a classifier, use `darknet classifier train` or `valid`",
                    args->operands[1]);
    if (!p->is_detector && info->heads)
        return fail("%s is a detector; use `darknet detector train` or `map`", args->operands[1]);
    p->classes = info->classes;
    if (p->data.classes && p->data.classes != p->classes)
        warning("%s says classes=%d, but %s has %d, and the cfg counts", args->operands[0], p->data.classes,
                args->operands[1], p->classes);
    return 0;
}

/* Takes the number of classes from the cfg, without loading the network. */
static int read_cfg_classes(project *p)
{
    dn_net *net;
    if (plan_network(&net, p->args, p->args->operands[1]))
        return 1;
    int failed = take_classes(p, dn_net_info(net));
    p->is_scored_as_coco = is_type(dn_net_layer(net, dn_net_info(net)->layers - 1), "anchor_free");
    dn_net_free(net);
    return failed;
}

static int load_model(project *p)
{
    const arguments *args = p->args;
    dn_options options = {0};
    if (network_options(&options, args))
        return 1;
    int default_batch = options.backend && !args->gpu_memory ? 8 : 1;
    options.batch = args->batch ? args->batch : default_batch;
    return load_network(&p->net, args, options) || check_takes_images(p->net) || take_classes(p, dn_net_info(p->net));
}

static int load_source(project *p)
{
    findings warnings = {.is_verbose = p->args->verbose};
    if (!is_dataset_file(p->args->operands[0]))
        return 0;
    if (!p->is_detector)
        return fail("%s is a detector's dataset; for a classifier, give the .data file that `darknet init` writes",
                    p->args->operands[0]);
    p->source = calloc(1, sizeof *p->source);
    int failed = p->source ? open_data_source(p->source, p->args, &warnings) : fail("out of memory");
    dn_names own;
    if (!failed && p->net && !p->args->names && !has_yaml_extension(p->args->data) && borrow_model_names(&own, p->net))
        failed = adopt_names(p->source, &own, p->args->model.onnx);
    print_findings(&warnings);
    if (p->source)
        p->source->findings = NULL;
    return failed;
}

static int load_source_names(project *p)
{
    const dn_names *names = &p->source->names;
    if (names->count < p->classes)
        return fail("%s has %d classes, but %s has %d; give the network's names with -names, or fit a cfg to the "
                    "dataset with `darknet init`",
                    p->args->names ? p->args->names : p->source->path, names->count, p->args->operands[1], p->classes);
    return make_names(&p->names, names->items, names->count);
}

/* A model's own names file counts as given here, as adopt_model_names has made it the value of -names. */
static int load_names(project *p)
{
    const char *names = given_names_file(p->args, &p->data);
    dn_error error;
    if (p->source)
        return load_source_names(p);
    if (!names && p->net && borrow_model_names(&p->names, p->net)) {
        p->words = p->names;
        return 0;
    }
    if (p->is_detector) {
        names = names_file(p->args, &p->data);
    } else {
        const char *words = p->data.labels ? p->data.labels : or_default(names, "data/labels.list");
        if (!words)
            return fail("%s does not name the classes; add a line such as labels=labels.txt", p->args->operands[0]);
        if (dn_names_load(&p->words, words, p->classes, NULL, &error))
            return fail("%s", error.message);
        if (!names)
            names = words;
    }
    if (!names) {
        p->numbers = number_classes(&p->names, p->classes);
        return p->numbers ? 0 : fail("out of memory");
    }
    return load_names_file(&p->names, names, p->classes);
}

/* Only before training is every image opened, as an evaluation goes on past those that are unreadable. */
static dn_dataset_options dataset_options(const project *p, purpose use)
{
    return (dn_dataset_options){.classes = p->classes,
                                .words = p->is_detector ? NULL : &p->words,
                                .unlabelled = use == TO_PREDICT,
                                .unchecked = use != TO_TRAIN,
                                .hooks = &warn_on_stderr};
}

static int load_list(const project *p, dn_dataset **dataset, const char *list, purpose use)
{
    const dn_dataset_options options = dataset_options(p, use);
    dn_error error;
    if (!list)
        return 1; /* training_list has reported it */
    if (dn_dataset_load(dataset, list, &options, &error))
        return fail("%s", error.message);
    return 0;
}

static int load_source_part(const project *p, dn_dataset **dataset, int wanted, purpose use)
{
    int part = part_for(p->source, wanted);
    dn_error error;
    const char *key = wanted == TRAIN ? "train" : "val";
    if (part == TRAIN && !has_part(p->source, TRAIN))
        return fail("%s leads to no images for `%s`; add a line such as `%s: images/%s`", p->source->path, key, key,
                    key);
    if (wanted == VALID && (part == TRAIN || (part == NO_PART && use == TO_TRAIN)))
        warning("%s has no images for validation, so those to train on are evaluated; `darknet init` sets some aside",
                p->source->path);
    if (load_part(dataset, p->source, part, dataset_options(p, use), &error))
        return fail("%s", error.message);
    return 0;
}

static int load_train_list(project *p)
{
    if (p->source)
        return load_source_part(p, &p->train, TRAIN, TO_TRAIN);
    return load_list(p, &p->train, training_list(&p->data, p->args->operands[0]), TO_TRAIN);
}

static int load_valid_list(project *p, purpose use)
{
    if (p->source)
        return load_source_part(p, &p->valid, VALID, use);
    const char *data_path = p->args->operands[0], *list = p->data.valid ? p->data.valid : find_training_list(&p->data);
    if (!list)
        return fail("%s names no list of images to evaluate; add a line such as valid=valid.txt", data_path);
    if (!p->data.valid)
        warning("%s has no line valid=, so the images of %s are evaluated", data_path, list);
    if (load_list(p, &p->valid, list, use))
        return 1;
    if (!p->data.difficult || !p->is_detector || use == TO_PREDICT)
        return 0;
    if (load_list(p, &p->difficult, p->data.difficult, TO_EVALUATE))
        return 1;
    if (dn_dataset_count(p->difficult) != dn_dataset_count(p->valid))
        return fail("%s lists %d images, but %s lists %d; the two must match line by line", p->data.difficult,
                    dn_dataset_count(p->difficult), list, dn_dataset_count(p->valid));
    return 0;
}

int choose_top(const arguments *args, const dn_data *data, int default_top, int classes)
{
    int top = default_top;
    if (args->top)
        top = args->top;
    else if (data->top)
        top = data->top;
    return top < classes ? top : classes;
}

/* As in Darknet, -thresh moves only the counts of true and false positives, and never the average precision. */
static int set_evaluation_options(project *p, int default_top)
{
    const arguments *args = p->args;
    int top = choose_top(args, &p->data, default_top, p->classes);
    if (args->points == 1)
        return fail("-points 1 is too few; use 11 as VOC 2007 does, 101 as COCO does, or 0 for the exact area");
    if (detect_options(&p->detect, args, .25, 0))
        return 1;
    p->evaluate = (dn_evaluate_options){.detect = &p->detect,
                                        .iou = fmaxf((float)args->iou, FLT_MIN),
                                        .threshold = p->detect.threshold,
                                        .points = args->points,
                                        .coco = args->coco || p->is_scored_as_coco,
                                        .top = top};
    p->detect.threshold = 0;
    return 0;
}

int open_project(project *p, const arguments *args, purpose use)
{
    *p = (project){.args = args, .is_detector = !strncmp(args->command, "detector", 8)};
    if (load_data_file(&p->data, args->operands[0], &warn_on_stderr))
        return 1;
    if (use != TO_TRAIN)
        return load_model(p) || load_source(p) || load_names(p) || set_evaluation_options(p, 1) ||
               load_valid_list(p, use);
    if (load_source(p) || read_cfg_classes(p) || load_names(p) || set_evaluation_options(p, 5) || load_train_list(p))
        return 1;
    return args->evaluate ? load_valid_list(p, use) : 0;
}

void close_project(project *p)
{
    dn_dataset_free(p->train);
    dn_dataset_free(p->valid);
    dn_dataset_free(p->difficult);
    dn_net_free(p->net);
    dn_names_free(&p->names);
    dn_names_free(&p->words);
    dn_data_free(&p->data);
    free(p->numbers);
    if (p->source)
        close_source(p->source);
    free(p->source);
}

double score_of(const project *p, const dn_metrics *metrics)
{
    return p->is_scored_as_coco ? fmax(metrics->coco_ap, 0) : metrics->score;
}

void measure_for_report(project *p) { p->evaluate.coco = p->evaluate.details = 1; }

int output_folder(char folder[MAX_PATH_BYTES], const char *named, const char *fallback)
{
    snprintf(folder, MAX_PATH_BYTES, "%s", named && *named ? named : fallback);
    if (BACKSLASH_IS_SEPARATOR || !is_folder(folder))
        for (char *c = folder; (c = strchr(c, '\\')) != NULL;)
            *c = '/';
    for (size_t length = strlen(folder); length > 1 && folder[length - 1] == '/';)
        folder[--length] = 0;
    return make_folder(folder);
}

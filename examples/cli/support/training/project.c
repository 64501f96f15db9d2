/* What training and evaluation start from: a .data file, a cfg, the names and the lists, all checked at once. */
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "../../cli.h"

/* What the .data file names, or else the file that Darknet would take, if it is there. */
static const char *or_default(const char *path, const char *usual)
{
    return path || !file_exists(usual) ? path : usual;
}

static const char *find_training_list(const dn_data *data)
{
    return or_default(or_default(data->train, "data/train.txt"), "data/train.list");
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
                    args->words[1]);
    if (!p->is_detector && info->heads)
        return fail("%s is a detector; use `darknet detector train` or `map`", args->words[1]);
    p->classes = info->classes;
    if (p->data.classes && p->data.classes != p->classes)
        warning("%s says classes=%d, but %s has %d, and the cfg counts", args->words[0], p->data.classes,
                args->words[1], p->classes);
    return 0;
}

/* Takes the number of classes from the cfg, without loading the network. */
static int read_cfg_classes(project *p)
{
    dn_net *net;
    if (plan_network(&net, p->args, p->args->words[1], NULL))
        return 1;
    int failed = take_classes(p, dn_net_info(net));
    dn_net_free(net);
    return failed;
}

static int load_model(project *p)
{
    const arguments *args = p->args;
    dn_options options = {0};
    if (network_options(&options, args))
        return 1;
    options.batch = args->batch ? args->batch : options.backend && !args->gpu_memory ? 8 : 1;
    return load_network(&p->net, args, args->words[1], args->words[2], options) || take_classes(p, dn_net_info(p->net));
}

/* A model's own names file counts as given here, as adopt_model_names has made it the value of -names. */
static int load_names(project *p)
{
    const char *names = given_names_file(p->args, &p->data);
    dn_error error;
    if (p->is_detector) {
        names = names_file(p->args, &p->data);
    } else {
        const char *words = p->data.labels ? p->data.labels : or_default(names, "data/labels.list");
        if (!words)
            return fail("%s does not name the classes; add a line such as labels=labels.txt", p->args->words[0]);
        if (dn_names_load(&p->words, words, p->classes, NULL, &error))
            return fail("%s", error.message);
        if (!names)
            names = words;
    }
    if (!names) {
        p->numbers = number_classes(&p->names, p->classes);
        return p->numbers ? 0 : fail("out of memory");
    }
    protect_input(names);
    return dn_names_load(&p->names, names, p->classes, NULL, &error) && fail("%s", error.message);
}

/* Only before training is every image opened, as an evaluation goes on past those that are unreadable. */
static int load_list(const project *p, dn_dataset **dataset, const char *list, purpose aim)
{
    dn_dataset_options options = {.classes = p->classes,
                                  .words = p->is_detector ? NULL : &p->words,
                                  .unlabelled = aim == TO_PREDICT,
                                  .unchecked = aim != TO_TRAIN,
                                  .hooks = &warn_on_stderr};
    dn_error error;
    return !list || (dn_dataset_load(dataset, list, &options, &error) && fail("%s", error.message));
}

static int load_valid_list(project *p, purpose aim)
{
    const char *data_path = p->args->words[0], *list = p->data.valid ? p->data.valid : find_training_list(&p->data);
    if (!list)
        return fail("%s names no list of images to evaluate; add a line such as valid=valid.txt", data_path);
    if (!p->data.valid)
        warning("%s has no line valid=, so the images of %s are evaluated", data_path, list);
    if (load_list(p, &p->valid, list, aim))
        return 1;
    if (!p->data.difficult || !p->is_detector || aim == TO_PREDICT)
        return 0;
    if (load_list(p, &p->difficult, p->data.difficult, TO_MEASURE))
        return 1;
    if (dn_dataset_count(p->difficult) != dn_dataset_count(p->valid))
        return fail("%s lists %d pictures, but %s lists %d; the two must match line by line", p->data.difficult,
                    dn_dataset_count(p->difficult), list, dn_dataset_count(p->valid));
    return 0;
}

/* As in Darknet, -thresh moves only the counts of true and false positives, and never the average precision. */
static int settle_evaluation(project *p, int usual_top)
{
    const arguments *args = p->args;
    int top = args->top ? args->top : p->data.top ? p->data.top : usual_top;
    if (args->points == 1)
        return fail("-points 1 is too few; use 11 as VOC 2007 does, 101 as COCO does, or 0 for the exact area");
    if (detect_options(&p->detect, args, .25, .45))
        return 1;
    p->evaluate = (dn_evaluate_options){.detect = &p->detect,
                                        .iou = fmaxf((float)args->iou, FLT_MIN),
                                        .threshold = p->detect.threshold,
                                        .points = args->points,
                                        .coco = args->coco,
                                        .top = top < p->classes ? top : p->classes};
    p->detect.threshold = 0;
    return 0;
}

int open_project(project *p, const arguments *args, purpose aim)
{
    dn_error error;
    *p = (project){.args = args, .is_detector = !strncmp(args->command, "detector", 8)};
    if (dn_data_load(&p->data, args->words[0], &warn_on_stderr, &error))
        return fail("%s", error.message);
    if (aim != TO_TRAIN)
        return load_model(p) || load_names(p) || settle_evaluation(p, 1) || load_valid_list(p, aim);
    return read_cfg_classes(p) || load_names(p) || settle_evaluation(p, 5) ||
           load_list(p, &p->train, training_list(&p->data, args->words[0]), aim) ||
           (args->evaluate && load_valid_list(p, aim));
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
}

int output_folder(char folder[MAX_PATH_BYTES], const char *named, const char *usual)
{
    snprintf(folder, MAX_PATH_BYTES, "%s", named && *named ? named : usual);
    int is_as_named = is_folder(folder) && !BACKSLASH_PARTS_FOLDERS;
    for (char *c = folder; !is_as_named && (c = strchr(c, '\\')) != NULL;)
        *c = '/';
    for (size_t length = strlen(folder); length > 1 && folder[length - 1] == '/';)
        folder[--length] = 0;
    return make_folder(folder);
}

typedef struct evaluation {
    visitor *visit;
    void *user;
    int pictures, visited;
    int on_terminal, counting; /* the images are counted aloud after a second */
    double start;
} evaluation;

/* The library passes over those that it cannot read. */
static int visit_unreadable(evaluation *e, int end)
{
    for (const dn_detections nothing = {0}; e->visit && e->visited < end;)
        if (e->visit(e->user, e->visited++, NULL, &nothing))
            return 1;
    return 0;
}

static int visit_picture(void *user, int index, const dn_image *image, const dn_detections *found)
{
    evaluation *e = user;
    if (e->counting)
        show_status("");
    int failed = visit_unreadable(e, index) || (e->visit && e->visit(e->user, e->visited++, image, found));
    e->counting |= e->on_terminal && seconds_now() > e->start + 1;
    if (e->counting) {
        char line[64];
        snprintf(line, sizeof line, "Evaluating: %d of %d images", index + 1, e->pictures);
        show_status(line);
    }
    return failed || stop_signal();
}

int evaluate(const project *p, dn_net *net, visitor *visit, void *user, dn_metrics *metrics)
{
    evaluation e = {visit, user, dn_dataset_count(p->valid), .on_terminal = terminal_width(), .start = seconds_now()};
    dn_evaluate_options options = p->evaluate;
    dn_error error;
    options.difficult = p->difficult;
    options.visit = visit_picture;
    options.user = &e;
    options.ranks = ranks_of(p->args);
    e.pictures /= options.ranks ? options.ranks->count : 1;
    dn_status status = dn_evaluate(net, p->valid, &options, metrics, &error);
    show_status("");
    if (status)
        abandon_team(p->args);
    return status ? fail("%s", error.message) : visit_unreadable(&e, metrics->pictures);
}

int check_readable(const dn_metrics *metrics)
{
    return metrics->unreadable && fail("%d of the %d pictures could not be read, so nothing was found in them",
                                       metrics->unreadable, metrics->pictures);
}

/* darknet check: every problem of a dataset at once, and what it holds. */
#include <stdlib.h>
#include <string.h>

#include "../cli.h"

enum { USUAL_SIDE = 416, USUAL_STRIDE = 8 };

typedef struct audit {
    const arguments *args;     /* of the command */
    dn_data data;              /* the .data file */
    dn_names names;            /* of the classes; empty if there are none */
    dn_dataset *train, *valid; /* NULL if they are not named, or do not load */
    int classes;               /* of the cfg, the .data file or the names; 0 if none says */
    int is_classifier;         /* or else a detector */
    int width, height;         /* of the network's input */
    int stride;                /* of its finest head */
    int stopped;               /* something was found that would stop training */
    int notes;                 /* the findings that were printed */
} audit;

/* Prints a finding, with the library's options named by their flags. It is the library's log hook. */
static void note(void *user, const char *line)
{
    char text[2 * MAX_PATH_BYTES];
    ((audit *)user)->notes++;
    snprintf(text, sizeof text, "%s", line);
    name_flags(text);
    print_line(stdout, "%s", text);
}

static void stop(audit *a, const char *line)
{
    a->stopped = 1;
    note(a, line);
}

static void check_cfg(audit *a, const char *cfg)
{
    dn_hooks hooks = {.log = note, .user = a};
    dn_options options = {.width = a->args->width, .height = a->args->height, .dry_run = 1, .hooks = &hooks};
    dn_net *net;
    dn_error error;
    if (dn_net_load(&net, cfg, NULL, &options, &error)) {
        stop(a, error.message);
        return;
    }
    const dn_info *info = dn_net_info(net);
    if (a->classes && a->classes != info->classes) {
        snprintf(error.message, sizeof error.message, "%s says classes=%d, but %s has %d, and the cfg counts",
                 a->args->words[0], a->classes, cfg, info->classes);
        note(a, error.message);
    }
    a->classes = info->classes;
    a->is_classifier = !info->heads;
    a->width = a->stride = info->input.width;
    a->height = info->input.height;
    for (int i = 0; i < info->layers; i++) {
        const dn_layer *layer = dn_net_layer(net, i);
        if (layer->is_output && a->width / layer->output.width < a->stride)
            a->stride = a->width / layer->output.width;
    }
    dn_net_free(net);
}

/* Beside the words that it finds in paths, a classifier may have names to print. */
static void check_printed_names(audit *a)
{
    const char *path = names_file(a->args, &a->data);
    dn_names names = {0};
    dn_error error;
    if (path != a->data.labels && dn_names_load(&names, path, a->classes, NULL, &error))
        stop(a, error.message);
    dn_names_free(&names);
}

static void check_names(audit *a)
{
    const char *path = a->is_classifier && a->data.labels ? a->data.labels : names_file(a->args, &a->data);
    dn_error error;
    if (path && dn_names_load(&a->names, path, a->classes, NULL, &error))
        stop(a, error.message);
    if (a->is_classifier && a->data.labels)
        check_printed_names(a);
    if (!path && a->is_classifier)
        stop(a, "a classifier needs its classes named in the .data file; add a line such as labels=labels.txt");
    a->classes = a->classes ? a->classes : a->names.count;
}

/* Training goes on past an image that only decoding finds fault with, so its own way of loading gives the verdict. */
static void check_list(audit *a, dn_dataset **dataset, const char *list)
{
    dn_hooks hooks = {.log = note, .user = a};
    dn_dataset_options options = {.classes = a->classes, .hooks = &hooks, .thorough = 1};
    dn_dataset *as_in_training = NULL;
    dn_error error;
    options.words = a->is_classifier && a->names.count ? &a->names : NULL;
    options.unlabelled = a->is_classifier && !options.words;
    if (dn_dataset_load(dataset, list, &options, &error))
        stop(a, error.message);
    options.thorough = 0;
    options.hooks = NULL;
    a->stopped |= dn_dataset_mistakes(*dataset) && dn_dataset_load(&as_in_training, list, &options, NULL);
    dn_dataset_free(as_in_training);
}

/* A box under half a cell of the finest head is seldom found. */
static void check_sizes(audit *a, const dn_dataset *dataset)
{
    char line[MAX_PATH_BYTES + 200];
    const dn_sample *sample;
    for (int i = 0; !a->is_classifier && (sample = dn_dataset_sample(dataset, i)) != NULL; i++)
        for (const dn_label *l = sample->labels; l < sample->labels + sample->count; l++) {
            double width = l->box.width * (double)a->width, height = l->box.height * (double)a->height;
            if (2 * width >= a->stride && 2 * height >= a->stride)
                continue;
            snprintf(line, sizeof line,
                     "%s: the box at %.4f %.4f is too small, %.1f x %.1f pixels in a network of %d x %d; raise its "
                     "width and height, or cut the image up",
                     sample->path, l->box.x, l->box.y, width, height, a->width, a->height);
            note(a, line);
        }
}

static int add_samples(string_list *paths, const dn_dataset *dataset)
{
    for (int i = 0; i < dn_dataset_count(dataset); i++)
        if (add_string(paths, dn_dataset_sample(dataset, i)->path))
            return 1;
    return 0;
}

static int check_repeats(audit *a)
{
    char line[MAX_PATH_BYTES + 100];
    string_list paths = {0};
    int failed = add_samples(&paths, a->train) || add_samples(&paths, a->valid);
    sort_strings(paths.items, paths.count);
    for (int i = 1; i < paths.count; i++)
        if (!strcmp(paths.items[i], paths.items[i - 1])) {
            snprintf(line, sizeof line, "%s: it is listed twice; in both lists, it inflates the score", paths.items[i]);
            note(a, line);
        }
    free_strings(&paths);
    return failed;
}

static int print_counts(const audit *a)
{
    int seen_in_train = classes_in(a->train), seen_in_valid = classes_in(a->valid);
    int classes = a->classes ? a->classes : seen_in_train > seen_in_valid ? seen_in_train : seen_in_valid;
    int *train = count_by_class(a->train, classes), *valid = count_by_class(a->valid, classes);
    int failed = (!train || !valid) && fail("out of memory");
    printf("%s   train    valid\n%8d %8d  images\n", a->notes ? "\n" : "", dn_dataset_count(a->train),
           dn_dataset_count(a->valid));
    for (int i = 0; train && valid && i < classes; i++) {
        printf("%8d %8d  class %d%s", train[i], valid[i], i, i < a->names.count ? ", " : "");
        print_text(stdout, i < a->names.count ? a->names.items[i] : "");
        puts(!train[i] ? " (it cannot be learnt)" : !valid[i] && a->valid ? " (its AP will count as 0)" : "");
    }
    free(train);
    free(valid);
    return failed;
}

static int check(audit *a)
{
    const char *train = training_list(&a->data, a->args->words[0]), *valid = a->data.valid;
    a->stopped = !train;
    a->classes = a->data.classes;
    a->is_classifier = a->data.labels && !a->data.names;
    if (a->args->count > 1)
        check_cfg(a, a->args->words[1]);
    check_names(a);
    if (train)
        check_list(a, &a->train, train);
    if (valid && !(train && same_file(train, valid)))
        check_list(a, &a->valid, valid);
    else
        note(a, "there is no valid list apart from the train list, so the score will be too high; set a tenth aside");
    check_sizes(a, a->train);
    check_sizes(a, a->valid);
    if (check_class_ids(a->train) || check_class_ids(a->valid) || check_repeats(a) || print_counts(a))
        return 1;
    if (a->stopped)
        return fail("training would stop; mend the mistakes above");
    printf("\nReady to train, with %d warning%s.\n", a->notes, a->notes == 1 ? "" : "s");
    return 0;
}

int run_check(const arguments *args)
{
    audit a = {.args = args, .stride = USUAL_STRIDE};
    dn_error error;
    a.width = args->width ? args->width : USUAL_SIDE;
    a.height = args->height ? args->height : USUAL_SIDE;
    if (dn_data_load(&a.data, args->words[0], &(dn_hooks){.log = note, .user = &a}, &error))
        return fail("%s", error.message);
    int failed = check_class_count(&a.data, args->words[0]) || check(&a);
    dn_dataset_free(a.train);
    dn_dataset_free(a.valid);
    dn_names_free(&a.names);
    dn_data_free(&a.data);
    return failed;
}

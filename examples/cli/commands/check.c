/* darknet check: every problem of a dataset at once, and what it holds. */
#include <stdlib.h>
#include <string.h>

#include "../cli.h"

enum { DEFAULT_SIDE = 416, DEFAULT_STRIDE = 8 };

typedef struct dataset_check {
    const arguments *args;     /* the command line */
    dn_data data;              /* the .data file */
    dn_names names;            /* the class names; empty if there are none */
    dn_dataset *train, *valid; /* the two lists; NULL if one is not named, or does not load */
    int classes;               /* the number of classes in the cfg, the .data file or the names; 0 if none gives it */
    int is_classifier;         /* the network has no detection head */
    int width, height;         /* the size of the network's input */
    int stride;                /* the input pixels in a cell of the finest head */
    int has_error;             /* something was found that would stop training */
    int finding_count;         /* the number of errors and warnings that were printed */
} dataset_check;

/* Prints a finding, with the library's options named by their flags. It is the library's log hook. */
static void print_finding(void *user, const char *line)
{
    char text[2 * MAX_PATH_BYTES];
    ((dataset_check *)user)->finding_count++;
    snprintf(text, sizeof text, "%s", line);
    name_flags(text);
    print_line(stdout, "%s", text);
}

static void print_error(dataset_check *c, const char *line)
{
    c->has_error = 1;
    print_finding(c, line);
}

static void check_cfg(dataset_check *c, const char *cfg)
{
    dn_hooks hooks = {.log = print_finding, .user = c};
    dn_options options = {.width = c->args->width, .height = c->args->height, .dry_run = 1, .hooks = &hooks};
    dn_net *net;
    dn_error error;
    if (dn_net_load(&net, cfg, NULL, &options, &error)) {
        print_error(c, error.message);
        return;
    }
    const dn_info *info = dn_net_info(net);
    if (c->classes && c->classes != info->classes) {
        snprintf(error.message, sizeof error.message, "%s says classes=%d, but %s has %d, and the cfg counts",
                 c->args->operands[0], c->classes, cfg, info->classes);
        print_finding(c, error.message);
    }
    c->classes = info->classes;
    c->is_classifier = !info->heads;
    c->width = c->stride = info->input.width;
    c->height = info->input.height;
    for (int i = 0; i < info->layers; i++) {
        const dn_layer *layer = dn_net_layer(net, i);
        if (layer->is_output && c->width / layer->output.width < c->stride)
            c->stride = c->width / layer->output.width;
    }
    dn_net_free(net);
}

/* Beside the words that it finds in paths, a classifier may have names to print. */
static void check_printed_names(dataset_check *c)
{
    const char *path = names_file(c->args, &c->data);
    dn_names names = {0};
    dn_error error;
    if (path != c->data.labels && dn_names_load(&names, path, c->classes, NULL, &error))
        print_error(c, error.message);
    dn_names_free(&names);
}

static void check_names(dataset_check *c)
{
    const char *path = c->is_classifier && c->data.labels ? c->data.labels : names_file(c->args, &c->data);
    dn_error error;
    if (path && dn_names_load(&c->names, path, c->classes, NULL, &error))
        print_error(c, error.message);
    if (c->is_classifier && c->data.labels)
        check_printed_names(c);
    if (!path && c->is_classifier)
        print_error(c, "a classifier needs its classes named in the .data file; add a line such as labels=labels.txt");
    if (!c->classes)
        c->classes = c->names.count;
}

/* A thorough load lists every problem. Training survives some of them, such as a corrupt image, so a second load with
 * training's options decides whether it would stop. */
static void check_list(dataset_check *c, dn_dataset **dataset, const char *list)
{
    dn_hooks hooks = {.log = print_finding, .user = c};
    dn_dataset_options options = {.classes = c->classes, .hooks = &hooks, .thorough = 1};
    dn_dataset *as_in_training = NULL;
    dn_error error;
    options.words = c->is_classifier && c->names.count ? &c->names : NULL;
    options.unlabelled = c->is_classifier && !options.words;
    if (dn_dataset_load(dataset, list, &options, &error))
        print_error(c, error.message);
    options.thorough = 0;
    options.hooks = NULL;
    if (dn_dataset_mistakes(*dataset) && dn_dataset_load(&as_in_training, list, &options, NULL))
        c->has_error = 1;
    dn_dataset_free(as_in_training);
}

/* A box under half a cell of the finest head is seldom detected. */
static void check_sizes(dataset_check *c, const dn_dataset *dataset)
{
    char line[MAX_PATH_BYTES + 200];
    const dn_sample *sample;
    if (c->is_classifier)
        return;
    for (int i = 0; (sample = dn_dataset_sample(dataset, i)) != NULL; i++)
        for (const dn_label *l = sample->labels; l < sample->labels + sample->count; l++) {
            double width = l->box.width * (double)c->width, height = l->box.height * (double)c->height;
            if (2 * width >= c->stride && 2 * height >= c->stride)
                continue;
            snprintf(line, sizeof line,
                     "%s: the box at %.4f %.4f is too small, %.1f x %.1f pixels in a network of %d x %d; raise its "
                     "width and height, or cut the image up",
                     sample->path, l->box.x, l->box.y, width, height, c->width, c->height);
            print_finding(c, line);
        }
}

static int add_samples(string_list *paths, const dn_dataset *dataset)
{
    for (int i = 0; i < dn_dataset_count(dataset); i++)
        if (add_string(paths, dn_dataset_sample(dataset, i)->path))
            return 1;
    return 0;
}

static int check_duplicates(dataset_check *c)
{
    char line[MAX_PATH_BYTES + 100];
    string_list paths = {0};
    int failed = add_samples(&paths, c->train) || add_samples(&paths, c->valid);
    sort_strings(paths.items, paths.count);
    for (int i = 1; i < paths.count; i++)
        if (!strcmp(paths.items[i], paths.items[i - 1])) {
            snprintf(line, sizeof line, "%s: it is listed twice; in both lists, it inflates the score", paths.items[i]);
            print_finding(c, line);
        }
    free_strings(&paths);
    return failed;
}

static int print_counts(const dataset_check *c)
{
    int seen_in_train = classes_in(c->train), seen_in_valid = classes_in(c->valid);
    int classes = c->classes;
    if (!classes)
        classes = seen_in_train > seen_in_valid ? seen_in_train : seen_in_valid;
    int *train = count_by_class(c->train, classes), *valid = count_by_class(c->valid, classes);
    if (!train || !valid) {
        free(train);
        free(valid);
        return fail("out of memory");
    }
    printf("%s   train    valid\n%8d %8d  images\n", c->finding_count ? "\n" : "", dn_dataset_count(c->train),
           dn_dataset_count(c->valid));
    for (int i = 0; i < classes; i++) {
        printf("%8d %8d  class %d%s", train[i], valid[i], i, i < c->names.count ? ", " : "");
        print_text(stdout, i < c->names.count ? c->names.items[i] : "");
        if (!train[i])
            fputs(" (it cannot be learnt)", stdout);
        else if (!valid[i] && c->valid)
            fputs(" (its AP will count as 0)", stdout);
        putchar('\n');
    }
    free(train);
    free(valid);
    return 0;
}

static int check(dataset_check *c)
{
    const char *train = training_list(&c->data, c->args->operands[0]), *valid = c->data.valid;
    c->has_error = !train;
    c->classes = c->data.classes;
    c->is_classifier = c->data.labels && !c->data.names;
    if (c->args->operand_count > 1)
        check_cfg(c, c->args->operands[1]);
    check_names(c);
    if (train)
        check_list(c, &c->train, train);
    if (valid && !(train && same_file(train, valid)))
        check_list(c, &c->valid, valid);
    else
        print_finding(
            c, "there is no valid list apart from the train list, so the score will be too high; set a tenth aside");
    check_sizes(c, c->train);
    check_sizes(c, c->valid);
    if (check_class_ids(c->train) || check_class_ids(c->valid) || check_duplicates(c) || print_counts(c))
        return 1;
    if (c->has_error)
        return fail("training would stop; mend the mistakes above");
    printf("\nReady to train, with %d warning%s.\n", c->finding_count, c->finding_count == 1 ? "" : "s");
    return 0;
}

int run_check(const arguments *args)
{
    dataset_check c = {.args = args, .stride = DEFAULT_STRIDE};
    dn_error error;
    c.width = args->width ? args->width : DEFAULT_SIDE;
    c.height = args->height ? args->height : DEFAULT_SIDE;
    if (dn_data_load(&c.data, args->operands[0], &(dn_hooks){.log = print_finding, .user = &c}, &error))
        return fail("%s", error.message);
    int failed = check_class_count(&c.data, args->operands[0]) || check(&c);
    dn_dataset_free(c.train);
    dn_dataset_free(c.valid);
    dn_names_free(&c.names);
    dn_data_free(&c.data);
    return failed;
}

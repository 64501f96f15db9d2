/* darknet check: every problem of a dataset at once, and what it holds. */
#include <stdlib.h>
#include <string.h>

#include "../support/datasets/datasets.h"
#include "../support/images/images.h"

enum { DEFAULT_SIDE = 416, DEFAULT_STRIDE = 8, LISTED_CLASSES = 12 };

typedef struct dataset_check {
    const arguments *args;     /* the command line */
    dn_data data;              /* the .data file */
    source_dataset source;     /* a data.yaml or a COCO JSON in place of that; without one, it has no samples */
    dn_net *net;               /* a dry run of the cfg, or NULL */
    dn_names names;            /* the class names; empty if there are none */
    dn_dataset *train, *valid; /* the two lists; NULL if one is not named, or does not load */
    int classes;               /* the number of classes in the cfg, the .data file or the names; 0 if none gives it */
    int is_classifier;         /* the network has no detection head */
    int width, height;         /* the size of the network's input */
    int stride;                /* the input pixels in a cell of the finest head */
    int has_error;             /* something was found that would stop training */
    findings findings;         /* the errors and warnings */
    dn_hooks hooks;            /* add the library's warnings to those */
} dataset_check;

static void add_error(dataset_check *c, const char *line)
{
    c->has_error = 1;
    add_finding(&c->findings, "%s", line);
}

static void check_cfg(dataset_check *c, const char *cfg)
{
    dn_options options = {.width = c->args->width, .height = c->args->height, .dry_run = 1, .hooks = &c->hooks};
    dn_error error;
    if (dn_net_load(&c->net, cfg, NULL, &options, &error)) {
        add_error(c, error.message);
        return;
    }
    const dn_info *info = dn_net_info(c->net);
    if (c->classes && c->classes != info->classes)
        add_finding(&c->findings, "%s says classes=%d, but %s has %d, and the cfg counts", c->args->operands[0],
                    c->classes, cfg, info->classes);
    c->has_error |= c->source.count && c->classes < info->classes; /* some classes would have no name */
    c->classes = info->classes;
    c->is_classifier = !info->heads;
    c->width = c->stride = info->input.width;
    c->height = info->input.height;
    for (int i = 0; i < info->layers; i++) {
        const dn_layer *layer = dn_net_layer(c->net, i);
        if (layer->is_output && c->width / layer->output.width < c->stride)
            c->stride = c->width / layer->output.width;
    }
}

/* Beside the words that it finds in paths, a classifier may have names to print. */
static void check_printed_names(dataset_check *c)
{
    const char *path = names_file(c->args, &c->data);
    dn_names names = {0};
    dn_error error;
    if (path != c->data.labels && dn_names_load(&names, path, c->classes, NULL, &error))
        add_error(c, error.message);
    dn_names_free(&names);
}

static void check_names(dataset_check *c)
{
    const char *path = c->is_classifier && c->data.labels ? c->data.labels : names_file(c->args, &c->data);
    dn_error error;
    if (c->source.count)
        c->has_error |= make_names(&c->names, c->source.names.items, c->source.names.count);
    else if (path && has_yaml_extension(path))
        c->has_error |= load_names_file(&c->names, path, c->classes);
    else if (path && dn_names_load(&c->names, path, c->classes, NULL, &error))
        add_error(c, error.message);
    if (c->is_classifier && c->data.labels)
        check_printed_names(c);
    if (!path && c->is_classifier)
        add_error(c, "a classifier needs its classes named in the .data file; add a line such as labels=labels.txt");
    if (!c->classes)
        c->classes = c->names.count;
}

/* Loads a list, or for NULL a part of the source. Its images are decoded later, on all cores; so the mistakes that this
 * finds are those that would stop training. */
static void check_list(dataset_check *c, dn_dataset **dataset, const char *list, int part)
{
    dn_dataset_options options = {.classes = c->classes, .hooks = &c->hooks, .thorough = 1, .skim = 1};
    dn_error error;
    options.words = c->is_classifier && c->names.count ? &c->names : NULL;
    options.unlabelled = c->is_classifier && !options.words;
    if (list ? dn_dataset_load(dataset, list, &options, &error) : load_part(dataset, &c->source, part, options, &error))
        add_error(c, error.message);
    c->has_error |= dn_dataset_mistakes(*dataset) > 0;
}

static void check_lists(dataset_check *c)
{
    const char *train = NULL, *valid = c->data.valid;
    int has_valid = has_part(&c->source, VALID) && part_for(&c->source, VALID) == VALID;
    if (!c->source.count) {
        train = training_list(&c->data, c->args->operands[0]);
        has_valid = valid && !(train && same_file(train, valid));
        c->has_error |= !train;
    }
    if (train || c->source.count)
        check_list(c, &c->train, train, part_for(&c->source, TRAIN));
    if (has_valid)
        check_list(c, &c->valid, valid, VALID);
    else
        add_finding(
            &c->findings,
            "there is no valid list apart from the train list, so the score will be too high; set a tenth aside");
}

/* A box under half a cell of the finest head is seldom detected. */
static void check_sizes(dataset_check *c, const dn_dataset *dataset)
{
    const dn_sample *sample;
    if (c->is_classifier)
        return;
    for (int i = 0; (sample = dn_dataset_sample(dataset, i)) != NULL; i++)
        for (const dn_label *l = sample->labels; l < sample->labels + sample->count; l++) {
            double width = l->box.width * (double)c->width, height = l->box.height * (double)c->height;
            if (2 * width < c->stride || 2 * height < c->stride)
                add_finding(&c->findings,
                            "%s: the box at %.4f %.4f is too small, %.1f x %.1f pixels in a network of %d x %d; raise "
                            "its width and height, or cut the image up",
                            sample->path, l->box.x, l->box.y, width, height, c->width, c->height);
        }
}

/* -- The images of both lists -- */

/* The samples to train on, and after them those to validate. */
static const dn_sample *sample_at(const dataset_check *c, int index)
{
    int train_count = dn_dataset_count(c->train);
    return index < train_count ? dn_dataset_sample(c->train, index) : dn_dataset_sample(c->valid, index - train_count);
}

static int compare_folders(const char *a, const char *b)
{
    size_t a_length = (size_t)(file_name(a) - a), b_length = (size_t)(file_name(b) - b);
    int order = strncmp(a, b, a_length < b_length ? a_length : b_length);
    return order ? order : (a_length > b_length) - (a_length < b_length);
}

/* By folder, and then by name. */
static int compare_samples(const void *first, const void *second)
{
    const char *a = ((const dn_sample *)first)->path, *b = ((const dn_sample *)second)->path;
    return compare_folders(a, b) ? compare_folders(a, b) : strcmp(a, b);
}

/* Empty label files say that a folder of backgrounds is meant. */
static int is_unlabelled(const dn_sample *sample)
{
    char path[MAX_PATH_BYTES];
    return !sample->count && !sample->difficult_count && !sample->crowd_count &&
           dn_label_path(path, sizeof path, sample->path) != 1;
}

/* Finds paths that are listed twice, and folders without any label. */
static int check_paths(dataset_check *c, int count)
{
    char folder[MAX_PATH_BYTES];
    dn_sample *samples = malloc(sizeof *samples * ((size_t)count + 1));
    if (!samples)
        return fail("out of memory");
    for (int i = 0; i < count; i++)
        samples[i] = *sample_at(c, i);
    qsort(samples, (size_t)count, sizeof *samples, compare_samples);
    for (int i = 1; i < count; i++)
        if (!strcmp(samples[i].path, samples[i - 1].path))
            add_finding(&c->findings, "%s: it is listed twice; in both lists, it inflates the score", samples[i].path);
    for (int first = 0, end = 0; first < count && !c->is_classifier; first = end) {
        int has_labels = 0;
        for (; end < count && !compare_folders(samples[first].path, samples[end].path); end++)
            has_labels = has_labels || !is_unlabelled(&samples[end]);
        if (!has_labels && end - first > 1)
            add_finding(&c->findings,
                        "%s: none of this folder's %d images has a label, so all that they show is learnt as "
                        "background; label them, or leave them out",
                        *parent_folder(folder, samples[first].path) ? folder : "./", end - first);
    }
    free(samples);
    return 0;
}

/* Finds validation images that are also trained on under another path. */
static int check_copies(dataset_check *c, const char *const *paths, const fingerprint *prints)
{
    int train_count = dn_dataset_count(c->train), valid_count = dn_dataset_count(c->valid);
    int *copies = malloc(sizeof *copies * ((size_t)valid_count + 1));
    int failed = copies ? find_near_copies(copies, prints + train_count, valid_count, prints, train_count)
                        : fail("out of memory");
    for (int i = 0; !failed && i < valid_count; i++) {
        const char *path = paths[train_count + i], *copy = copies[i] < 0 ? path : paths[copies[i]];
        if (strcmp(path, copy))
            add_finding(&c->findings,
                        "%s: it is %s %s, which is trained on, so the score will be too high; keep both on one side",
                        path, same_contents(path, copy) ? "the same image as" : "nearly the same image as", copy);
    }
    free(copies);
    return failed;
}

/* Decodes every image as the network would. Training goes on without one that fails, but stops if the first does not
 * suit the network. */
static int check_images(dataset_check *c, int count)
{
    const char **paths = malloc(sizeof *paths * ((size_t)count + 1));
    if (!paths)
        return fail("out of memory");
    for (int i = 0; i < count; i++)
        paths[i] = sample_at(c, i)->path;
    fingerprint *prints = take_fingerprints(paths, count, c->net ? &dn_net_info(c->net)->image : NULL);
    for (int i = 0; prints && i < count; i++)
        if (prints[i].status)
            add_finding(&c->findings, "%s", prints[i].problem ? prints[i].problem : "out of memory");
    c->has_error |= prints && prints->status == DN_ERROR_UNSUPPORTED;
    int failed = !prints || check_copies(c, paths, prints);
    free_fingerprints(prints, count);
    free((void *)paths);
    return failed;
}

/* -- The classes -- */

typedef struct class_count {
    int id, train, valid; /* a class, and its labels in each list */
} class_count;

static const char *name_of(const dataset_check *c, int id) { return id < c->names.count ? c->names.items[id] : ""; }

static void check_sides(dataset_check *c, class_count count)
{
    const char *comma = *name_of(c, count.id) ? ", " : "";
    if (!count.train)
        add_finding(&c->findings, "class %d%s%s: it cannot be learnt, as no image to train on has it; add some",
                    count.id, comma, name_of(c, count.id));
    else if (!count.valid && c->valid)
        add_finding(&c->findings, "class %d%s%s: %s, as no image to validate has it; move some there", count.id, comma,
                    name_of(c, count.id), c->is_classifier ? "it is not measured" : "its AP will count as 0");
}

static int compare_counts(const void *first, const void *second)
{
    const class_count *a = first, *b = second;
    return a->train != b->train ? a->train - b->train : a->id - b->id;
}

/* Of many classes, lists the rarest and the commonest. */
static void print_counts(const dataset_check *c, class_count *counts, int classes)
{
    int is_cut = classes > LISTED_CLASSES + 1 && !c->args->verbose;
    if (is_cut)
        qsort(counts, (size_t)classes, sizeof *counts, compare_counts);
    printf("%s   train    valid\n%8d %8d  images\n", c->findings.count ? "\n" : "", dn_dataset_count(c->train),
           dn_dataset_count(c->valid));
    for (int i = 0; i < classes; i++) {
        const char *name = name_of(c, counts[i].id);
        if (!is_cut || i < LISTED_CLASSES - 1 || i == classes - 1)
            print_line(stdout, "%8d %8d  class %d%s%s", counts[i].train, counts[i].valid, counts[i].id,
                       *name ? ", " : "", name);
        else if (i == LISTED_CLASSES - 1)
            printf("%19s%d more, between those in number; -verbose lists all\n", "", classes - LISTED_CLASSES);
    }
}

/* Ends the findings, and prints the table after them. */
static int check_classes(dataset_check *c)
{
    int seen_in_train = classes_in(c->train), seen_in_valid = classes_in(c->valid);
    int classes = c->classes;
    if (!classes)
        classes = seen_in_train > seen_in_valid ? seen_in_train : seen_in_valid;
    int *train = count_by_class(c->train, classes), *valid = count_by_class(c->valid, classes);
    class_count *counts = malloc(sizeof *counts * ((size_t)classes + 1));
    int failed = train && valid && counts ? 0 : fail("out of memory");
    for (int i = 0; !failed && i < classes; i++) {
        counts[i] = (class_count){i, train[i], valid[i]};
        if (dn_dataset_count(c->train))
            check_sides(c, counts[i]);
    }
    print_findings(&c->findings);
    if (!failed)
        print_counts(c, counts, classes);
    free(counts);
    free(train);
    free(valid);
    return failed;
}

static int check(dataset_check *c)
{
    c->classes = c->source.count ? c->source.names.count : c->data.classes;
    c->is_classifier = c->data.labels && !c->data.names;
    if (c->args->operand_count > 1)
        check_cfg(c, c->args->operands[1]);
    check_names(c);
    check_lists(c);
    check_sizes(c, c->train);
    check_sizes(c, c->valid);
    int count = dn_dataset_count(c->train) + dn_dataset_count(c->valid);
    if (check_class_ids(c->train) || check_class_ids(c->valid) || check_paths(c, count) || check_images(c, count) ||
        check_classes(c))
        return 1;
    if (c->has_error)
        return fail("training would stop; mend the mistakes above");
    printf("\nReady to train, with %d warning%s.\n", c->findings.count, c->findings.count == 1 ? "" : "s");
    return 0;
}

int run_check(const arguments *args)
{
    const char *path = args->operands[0];
    dataset_check c = {
        .args = args, .stride = DEFAULT_STRIDE, .findings = {.is_result = 1, .is_verbose = args->verbose}};
    c.hooks = finding_hooks(&c.findings);
    c.width = args->width ? args->width : DEFAULT_SIDE;
    c.height = args->height ? args->height : DEFAULT_SIDE;
    int failed = load_data_file(&c.data, path, &c.hooks) || check_class_count(&c.data, path) ||
                 (is_dataset_file(path) && open_data_source(&c.source, args, &c.findings)) || check(&c);
    print_findings(&c.findings);
    dn_dataset_free(c.train);
    dn_dataset_free(c.valid);
    dn_net_free(c.net);
    close_source(&c.source);
    dn_names_free(&c.names);
    dn_data_free(&c.data);
    return failed;
}

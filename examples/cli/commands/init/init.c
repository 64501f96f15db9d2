/* darknet init: from a dataset to all that training needs. The dataset is only read. */
#include <stdlib.h>
#include <string.h>

#include "init.h"

enum {
    DECODED_IMAGES = 5000, /* in a larger dataset, only the images that seem cut short are decoded */
    BATCH = 16,            /* the batch size when there are start weights */
    SMALL_DATASET = 1000   /* training images */
};

typedef struct setup {
    const arguments *args;     /* the command line */
    const char *cfg, *weights; /* the operands CFG and WEIGHTS, or NULL */
    model_files onnx;          /* the ONNX model that stands in their place, if its `cfg` is not NULL */
    const char *out;           /* the folder to write into, as the user gave it */
    source_dataset source;     /* the dataset, with its class names */
    findings findings;         /* its mistakes and warnings */
    setup_files files;         /* the files that are written */
    dn_names numbered;         /* the class names, if the dataset has none */
    void *numbers;             /* holds the names of numbered classes, for free() */
    dn_dataset *all;           /* the images that can be read */
    dn_dataset *train;         /* the images to train on */
    cfg_settings settings;     /* what the cfg gets, with the number of classes */
    int counts[PARTS];         /* the number of images in each part of the split */
} setup;

static int prepare_output(setup *s)
{
    if (same_file(s->out, s->source.folder))
        return fail("-out %s is the folder of the images, which is only read; name another", s->out);
    return open_setup_files(&s->files, s->out, s->args->overwrite);
}

static int write_lines(setup *s, setup_file which, const char *const *lines, int count)
{
    FILE *file = open_setup_file(&s->files, which);
    if (!file)
        return 1;
    for (int i = 0; i < count; i++)
        fprintf(file, "%s\n", lines[i]);
    return close_written(file, s->files.paths[which]);
}

/* -- The classes -- */

/* The user may have written names into obj.names. They stand if there is one for each class, unless -names is given. */
static int keeps_edited_names(const setup *s, int *classes)
{
    const char *path = s->files.paths[NAMES];
    dn_names edited;
    if (s->args->names || !is_users_file(&s->files, path) || dn_names_load(&edited, path, *classes, NULL, NULL))
        return 0;
    /* A file from elsewhere says less about these labels than the dataset's own names do. */
    int fits = !s->source.names.count ||
               (edited.count == s->source.names.count && s->files.manifest.count && is_written_by_init(path));
    if (fits) {
        *classes = edited.count;
        print_line(stdout, "The class names in %s are kept", path);
    }
    dn_names_free(&edited);
    return fits;
}

static int write_names(setup *s)
{
    const dn_names *names = s->source.names.count ? &s->source.names : &s->numbered;
    int *classes = &s->settings.classes;
    *classes = names->count ? names->count : classes_in(s->all);
    if (keeps_edited_names(s, classes))
        return 0;
    if (!names->count) {
        s->numbers = number_classes(&s->numbered, *classes);
        if (!s->numbers)
            return fail("out of memory");
    }
    if (write_lines(s, NAMES, names->items, *classes))
        return 1;
    choose_setup_path(&s->files, NAMES);
    if (s->numbers)
        warning("no class names were found, so the classes are numbered; write yours into %s", s->files.paths[NAMES]);
    return 0;
}

/* -- The lists -- */

/* Images that cannot be read are left out, but a wrong label is for the user to mend. */
static int load_images(setup *s)
{
    const source_dataset *source = &s->source;
    dn_hooks hooks = finding_hooks(&s->findings);
    dn_dataset_options options = {.classes = source->names.count, .hooks = &hooks, .thorough = 1};
    dn_error error;
    options.skim = source->count > DECODED_IMAGES;
    dn_status status = load_part(&s->all, source, NO_PART, options, &error);
    print_findings(&s->findings);
    if (status)
        return fail("%s", error.message);
    int unreadable = source->count - dn_dataset_count(s->all), wrong = dn_dataset_mistakes(s->all) - unreadable;
    if (unreadable == source->count)
        return fail("%s: none of its %d images can be read", source->path, source->count);
    if (unreadable)
        warning("%d of the %d images cannot be read, and are left out", unreadable, source->count);
    if (wrong)
        return fail("%d of the labels above would stop training; mend them, and run this again", wrong);
    if (check_class_ids(s->all))
        return 1;
    if (!classes_in(s->all))
        return fail("%s: no image has a label; label them, and export the dataset again", source->path);
    return 0;
}

static void print_labels(FILE *file, const dn_label *labels, int count, const char *kind, const float *areas)
{
    for (const dn_label *l = labels; l < labels + count; l++) {
        fprintf(file, "\t%d %.7g %.7g %.7g %.7g%s", l->class_id, l->box.x, l->box.y, l->box.width, l->box.height, kind);
        if (areas && areas[l - labels] >= 0)
            fprintf(file, " area=%.7g", areas[l - labels]);
    }
}

/* Labels that training could not find from the path alone follow it on its line. */
static void print_sample(FILE *file, const setup *s, const dn_sample *sample)
{
    fputs(sample->path, file);
    if (s->source.format != LABEL_FILES || s->source.keypoint_values) {
        print_labels(file, sample->labels, sample->count, "", sample->areas);
        print_labels(file, sample->difficult, sample->difficult_count, " difficult", NULL);
        print_labels(file, sample->crowds, sample->crowd_count, " crowd", NULL);
        if (!sample->count && !sample->difficult_count && !sample->crowd_count)
            fputs("\tbackground", file);
    }
    fputc('\n', file);
}

static int write_list(setup *s, int part, const int *parts)
{
    int total = dn_dataset_count(s->all);
    for (int i = 0; i < total; i++)
        s->counts[part] += parts[i] == part;
    if (!s->counts[part])
        return 0;
    FILE *file = open_setup_file(&s->files, part);
    if (!file)
        return 1;
    for (int i = 0; i < total; i++)
        if (parts[i] == part)
            print_sample(file, s, dn_dataset_sample(s->all, i));
    if (close_written(file, s->files.paths[part]))
        return 1;
    choose_setup_path(&s->files, part);
    return 0;
}

static int write_lists(setup *s)
{
    const string_list *images = &s->source.images.paths;
    int *parts = malloc(sizeof *parts * (size_t)dn_dataset_count(s->all));
    if (!parts)
        return fail("out of memory");
    int failed = split_dataset(s->all, &s->source, s->out, parts) || write_list(s, TRAIN, parts) ||
                 write_list(s, VALID, parts) || write_list(s, TEST, parts);
    free(parts);
    if (failed || write_lines(s, IMAGES, (const char *const *)images->items, images->count))
        return 1;
    choose_setup_path(&s->files, IMAGES);
    if (!s->counts[VALID])
        warning("no image can be spared for validation, so the score will be that of the training images");
    return 0;
}

/* A path that would be cut short, as a comment or a line, is given from the .data file's own folder. */
static const char *path_for_data_file(const char *path)
{
    return strpbrk(path, "#;\r\n\1\2\3\4\5\6\7\b") ? file_name(path) : path;
}

static int write_data(setup *s)
{
    char backup_folder[MAX_PATH_BYTES];
    setup_files *files = &s->files;
    if (join_path(backup_folder, files->folder, "backup") || make_folder(backup_folder))
        return 1;
    FILE *file = open_setup_file(files, DATA);
    if (!file)
        return 1;
    fprintf(file, "classes=%d\ntrain=%s\nvalid=%s\n%s=%s\nbackup=%s\n", s->settings.classes,
            path_for_data_file(files->paths[TRAIN]), path_for_data_file(files->paths[s->counts[VALID] ? VALID : TRAIN]),
            s->settings.is_classifier ? "labels" : "names", path_for_data_file(files->paths[NAMES]),
            path_for_data_file(backup_folder));
    if (close_written(file, files->paths[DATA]))
        return 1;
    choose_setup_path(files, DATA);
    return 0;
}

/* -- The network -- */

static int larger(int a, int b) { return a > b ? a : b; }

/* 0 leaves the batch of a cfg that starts from scratch. On a small dataset, the built-in detector gains more from twice
 * as many updates than from a full batch. */
static int choose_batch(const setup *s)
{
    if (s->cfg || s->onnx.cfg)
        return s->cfg && !s->weights ? 0 : BATCH;
    if (s->settings.is_classifier)
        return 2 * BATCH;
    return s->counts[TRAIN] < SMALL_DATASET ? BATCH / 2 : BATCH;
}

/* From scratch, Darknet's rule of 2000 for each class. From start weights, 30 epochs, and more for a small or varied
 * set. A classifier's classes do not count. */
static int choose_iterations(const setup *s)
{
    int classes = s->settings.is_classifier ? 1 : s->settings.classes;
    if (s->cfg && !s->weights)
        return larger(larger(6000, 2000 * classes), s->counts[TRAIN]);
    return larger(larger(1000, 200 * classes), 30 * s->counts[TRAIN] / s->settings.batch / 100 * 100);
}

/* Writes the drafts of the cfg and the start weights, from the built-in model. */
static int write_built_in(setup *s)
{
    if (write_start_weights(&s->files, &s->settings))
        return 1;
    return s->settings.is_classifier ? write_classifier_cfg(&s->files, choose_classifier_side(&s->source))
                                     : write_detector_cfg(&s->files);
}

static int write_network(setup *s)
{
    const char *draft = s->files.drafts[CFG].path;
    dn_error error;
    if (dn_dataset_load(&s->train, s->files.drafts[TRAIN].path, &(dn_dataset_options){.unchecked = 1}, &error))
        return fail("%s", error.message);
    s->settings.train = s->train;
    s->settings.batch = choose_batch(s);
    s->settings.iterations = s->args->iterations ? s->args->iterations : choose_iterations(s);
    s->settings.counts_epochs = !s->args->iterations;
    int failed = s->cfg        ? begin_setup_file(&s->files, CFG)
                 : s->onnx.cfg ? write_converted(&s->files, s->args, &s->onnx, &s->settings)
                               : write_built_in(s);
    if (failed || tailor_cfg(s->args, s->cfg ? s->cfg : draft, draft, &s->settings))
        return 1;
    choose_setup_path(&s->files, CFG);
    return 0;
}

/* -- What to do next -- */

static void print_file(const setup *s, const char *name)
{
    char path[MAX_PATH_BYTES];
    if (!join_path(path, s->out, name))
        print_shell_path(stdout, path);
}

static void print_setup_file(const setup *s, setup_file which) { print_file(s, file_name(s->files.paths[which])); }

static void print_use(const setup *s)
{
    char default_names[MAX_PATH_BYTES];
    int is_classifier = s->settings.is_classifier;
    printf("\nThen, to %s:\n ", is_classifier ? "classify" : "detect");
    print_shell_word(stdout, s->args->program);
    fputs(is_classifier ? " classifier predict" : " detect", stdout);
    if (is_classifier)
        print_setup_file(s, DATA);
    print_setup_file(s, CFG);
    print_file(s, "backup/obj_best.weights");
    replace_extension(default_names, s->files.paths[CFG], ".names");
    if (!is_classifier && strcmp(default_names, s->files.paths[NAMES])) {
        fputs(" -names", stdout);
        print_setup_file(s, NAMES);
    }
    puts(" IMAGE");
}

static void print_commands(const setup *s)
{
    int is_classifier = s->settings.is_classifier;
    printf("%d classes; %d images to train on, %d to validate and %d to test; %d iterations.\n\nTo train:\n ",
           s->settings.classes, s->counts[TRAIN], s->counts[VALID], s->counts[TEST], s->settings.iterations);
    print_shell_word(stdout, s->args->program);
    fputs(is_classifier ? " classifier train" : " detector train", stdout);
    print_setup_file(s, DATA);
    print_setup_file(s, CFG);
    if (!s->cfg)
        print_setup_file(s, BACKBONE);
    if (s->weights)
        print_shell_word(stdout, s->weights);
    printf(" %s%s\n", is_classifier ? "-topk" : "-map", s->weights ? " -clear" : "");
    print_use(s);
}

/* Says where the labels come from, if not from label files. */
static void print_format(const setup *s)
{
    const source_dataset *source = &s->source;
    int difficult = 0, crowds = 0;
    for (int i = 0; i < source->count; i++) {
        difficult += source->samples[i].difficult_count;
        crowds += source->samples[i].crowd_count;
    }
    if (source->format == CLASS_FOLDERS)
        puts("The images have no boxes, but lie in a folder for each class, so this sets up a classifier");
    else if (source->format != LABEL_FILES)
        printf("The labels come from %s, and go into the lists\n",
               source->format == COCO_JSON ? "COCO JSON" : "each image's annotation file");
    else if (has_yaml_extension(source->path))
        print_line(stdout, "The split%s follow%s %s", s->args->names ? "" : " and the class names",
                   s->args->names ? "s" : "", source->path);
    if (difficult || crowds)
        printf("%d difficult objects and %d crowds are kept; they count neither for nor against\n", difficult, crowds);
}

/* Reads the dataset, and checks that the cfg suits it. */
static int open_dataset(setup *s)
{
    int failed = open_source(&s->source, s->args->operands[0], s->out, &s->findings);
    s->settings.is_classifier = s->source.format == CLASS_FOLDERS;
    s->settings.channels = 3;
    failed = failed || (s->cfg && check_tailorable(s->args, s->cfg, &s->source, &s->settings.channels));
    if (s->args->channels)
        s->settings.channels = s->args->channels;
    failed = failed || prepare_output(s) || name_classes_of(&s->source, s->args, s->out);
    print_findings(&s->findings);
    if (!failed)
        print_format(s);
    return failed;
}

static int set_up(setup *s)
{
    if (s->weights && !file_exists(s->weights))
        return fail("%s: there is no such file to start training from", s->weights);
    if (open_dataset(s) || load_images(s) || survey_images(&s->settings, &s->source) || write_names(s) ||
        write_lists(s) || write_network(s) || write_data(s) || commit_setup_files(&s->files))
        return 1;
    print_commands(s);
    return 0;
}

static int find_start_model(setup *s)
{
    char **operands = s->args->operands + 1;
    const int count = s->args->operand_count - 1;
    if (!count || !(starts_onnx_model(operands[0]) || starts_onnx_model(operands[count - 1]))) {
        s->cfg = count > 0 ? operands[0] : NULL;
        s->weights = count > 1 ? operands[1] : NULL;
        return 0;
    }
    return find_onnx_operands(&s->onnx, operands, count) || check_convertible(&s->onnx);
}

int run_init(const arguments *args)
{
    setup s = {.args = args, .out = args->out ? args->out : "project", .findings.is_verbose = args->verbose};
    int failed = find_start_model(&s) || set_up(&s);
    close_setup_files(&s.files);
    dn_dataset_free(s.all);
    dn_dataset_free(s.train);
    close_source(&s.source);
    free(s.numbers);
    return failed;
}

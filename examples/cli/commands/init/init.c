/* darknet init: from a folder of labelled images to all that training needs. The folder is only read. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "init.h"

enum {
    BACKBONE_LAYERS = 35,    /* the built-in model's layers that training starts from */
    BATCH = 16,              /* the batch size when there are start weights */
    LABELS_AT_FULL_RATE = 6, /* the labels in an image that the full learning rate suits */
    RATE_DECAY = 20          /* learning_rate / learning_rate_min */
};

typedef struct setup {
    const arguments *args;       /* the command line */
    const char *cfg, *weights;   /* the operands CFG and WEIGHTS, or NULL */
    const char *out;             /* the folder to write into, as the user gave it */
    char source[MAX_PATH_BYTES]; /* the absolute path of the dataset's folder */
    setup_files files;           /* the files that are written */
    string_list images;          /* the paths of all images, including unreadable ones */
    dn_names names;              /* the class names */
    void *numbers;               /* holds the names of numbered classes, for free() */
    dn_dataset *all;             /* the images that can be read */
    dn_dataset *train;           /* the images to train on */
    int classes;                 /* the number of classes */
    int counts[TEST + 1];        /* the number of images in each part of the split */
    int iterations;              /* the cfg's max_batches */
} setup;

static int prepare_output(setup *s)
{
    if (same_file(s->out, s->source))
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

static int write_bytes(setup *s, setup_file which, const void *bytes, size_t count)
{
    FILE *file = open_setup_file(&s->files, which);
    if (!file)
        return 1;
    fwrite(bytes, 1, count, file);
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
    int fits =
        !s->names.count || (edited.count == s->names.count && s->files.manifest.count && is_written_by_init(path));
    if (fits) {
        *classes = edited.count;
        print_line(stdout, "The class names in %s are kept", path);
    }
    dn_names_free(&edited);
    return fits;
}

static int write_names(setup *s)
{
    s->classes = s->names.count ? s->names.count : classes_in(s->all);
    if (keeps_edited_names(s, &s->classes))
        return 0;
    if (!s->names.count) {
        s->numbers = number_classes(&s->names, s->classes);
        if (!s->numbers)
            return fail("out of memory");
    }
    if (write_lines(s, NAMES, s->names.items, s->classes))
        return 1;
    choose_setup_path(&s->files, NAMES);
    if (s->numbers)
        warning("no class names were found, so the classes are numbered; write yours into %s", s->files.paths[NAMES]);
    return 0;
}

/* -- The lists -- */

/* A line of a list or a .data file cannot hold a line end, and the lowest codes mark a file as no text. */
static int fits_a_line(const char *path) { return !strpbrk(path, "\r\n\1\2\3\4\5\6\7\b"); }

static int is_listable_image(const char *path)
{
    if (has_image_extension(path) && !fits_a_line(path))
        warning("%s: it is left out, as a list cannot hold the control code in its path; rename it", path);
    return has_image_extension(path) && fits_a_line(path);
}

static int find_images(setup *s)
{
    const char *folder = s->args->operands[0];
    if (!is_folder(folder))
        return fail("%s is not a folder; give the one that holds your images and their labels", folder);
    if (absolute_path(s->source, folder) || add_folder(&s->images, s->source, is_listable_image, s->out))
        return 1;
    if (!s->images.count)
        return fail("%s: there are no images in this folder", folder);
    return 0;
}

/* Drops the name and the line of the draft list from the start of a message, as the user never sees that file. */
static const char *without_draft(const setup *s, const char *message)
{
    const char *draft = s->files.drafts[IMAGES].path;
    if (strncmp(message, draft, strlen(draft)))
        return message;
    message += strlen(draft);
    message += strspn(message, ":0123456789");
    return message + (*message == ' ');
}

static void log_mistake(void *user, const char *message) { warning("%s", without_draft(user, message)); }

/* Images that cannot be read are left out, but a wrong label is for the user to mend. */
static int load_images(setup *s)
{
    dn_hooks hooks = {.log = log_mistake, .user = s};
    dn_dataset_options options = {.classes = s->names.count, .hooks = &hooks, .thorough = 1};
    dn_error error;
    if (write_lines(s, IMAGES, (const char *const *)s->images.items, s->images.count))
        return 1;
    if (dn_dataset_load(&s->all, s->files.drafts[IMAGES].path, &options, &error))
        return fail("%s: %s", s->source, without_draft(s, error.message));
    int unreadable = s->images.count - dn_dataset_count(s->all), wrong = dn_dataset_mistakes(s->all) - unreadable;
    if (unreadable)
        warning("%d of the %d images cannot be read, and are left out", unreadable, s->images.count);
    if (wrong)
        return fail("%d of the labels above would stop training; mend them, and run this again", wrong);
    if (check_class_ids(s->all))
        return 1;
    if (!classes_in(s->all))
        return fail("%s: no image has a label; export them as YOLO or Darknet", s->source);
    return 0;
}

static int write_list(setup *s, setup_file part, const setup_file *parts)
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
            fprintf(file, "%s\n", dn_dataset_sample(s->all, i)->path);
    if (close_written(file, s->files.paths[part]))
        return 1;
    choose_setup_path(&s->files, part);
    return 0;
}

static int write_lists(setup *s)
{
    setup_file *parts = malloc(sizeof *parts * (size_t)dn_dataset_count(s->all));
    if (!parts)
        return fail("out of memory");
    int failed = split_dataset(s->all, s->source, s->out, parts) || write_list(s, TRAIN, parts) ||
                 write_list(s, VALID, parts) || write_list(s, TEST, parts);
    free(parts);
    if (failed)
        return 1;
    choose_setup_path(&s->files, IMAGES);
    if (!s->counts[VALID])
        warning("no image can be spared for validation, so the score will be that of the training images");
    return 0;
}

/* A path that would be cut short, as a comment or a line, is given from the .data file's own folder. */
static const char *path_for_data_file(const char *path)
{
    return strpbrk(path, "#;") || !fits_a_line(path) ? file_name(path) : path;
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
    fprintf(file, "classes=%d\ntrain=%s\nvalid=%s\nnames=%s\nbackup=%s\n", s->classes,
            path_for_data_file(files->paths[TRAIN]), path_for_data_file(files->paths[s->counts[VALID] ? VALID : TRAIN]),
            path_for_data_file(files->paths[NAMES]), path_for_data_file(backup_folder));
    if (close_written(file, files->paths[DATA]))
        return 1;
    choose_setup_path(files, DATA);
    return 0;
}

/* -- The network -- */

static int larger(int a, int b) { return a > b ? a : b; }

/* From scratch, Darknet's rule of 2000 for each class. From start weights, 30 epochs, and more for a small or varied
 * set. */
static int choose_iterations(const setup *s)
{
    if (s->cfg && !s->weights)
        return larger(larger(6000, 2000 * s->classes), s->counts[TRAIN]);
    return larger(larger(1000, 200 * s->classes), 30 * s->counts[TRAIN] / BATCH / 100 * 100);
}

/* The loss is a sum over an image's labels, so crowded images need a lower learning rate, or the box loss diverges. */
static double choose_learning_rate(const dn_dataset *train)
{
    double labels = 0;
    for (int i = 0; i < dn_dataset_count(train); i++)
        labels += dn_dataset_sample(train, i)->count;
    return .002 / fmax(1, round(labels / dn_dataset_count(train) / LABELS_AT_FULL_RATE));
}

/* Also leaves the built-in cfg in its draft, without the comment above [net], which is about the person detector. */
static int write_backbone(setup *s)
{
    const char *cfg = strstr((const char *)person_cfg, "[net]"), *path = s->files.drafts[BACKBONE].path;
    dn_weights weights;
    dn_error error;
    if (write_bytes(s, CFG, cfg, strlen(cfg)) || write_bytes(s, BACKBONE, person_weights, (size_t)person_weights_bytes))
        return 1;
    dn_status status = dn_weights_load(&weights, s->files.drafts[CFG].path, path, NULL, &error);
    weights.seen = 0;
    if (!status)
        status = dn_weights_save(&weights, path, BACKBONE_LAYERS, &error);
    dn_weights_free(&weights);
    if (status)
        return fail("%s", error.message);
    choose_setup_path(&s->files, BACKBONE);
    return 0;
}

static int write_network(setup *s)
{
    const char *draft = s->files.drafts[CFG].path;
    dn_error error;
    if (dn_dataset_load(&s->train, s->files.drafts[TRAIN].path, &(dn_dataset_options){.unchecked = 1}, &error))
        return fail("%s", error.message);
    s->iterations = s->args->iterations ? s->args->iterations : choose_iterations(s);
    cfg_settings settings = {s->train, s->classes, s->iterations, .batch = s->cfg && !s->weights ? 0 : BATCH};
    if (!s->cfg) {
        /* A short run learns faster with less change of scale, and with fewer anchors for each label. */
        settings.resize = 1.25;
        settings.iou_thresh = .5;
        settings.learning_rate = choose_learning_rate(s->train);
        settings.learning_rate_min = settings.learning_rate / RATE_DECAY;
    }
    int failed = s->cfg ? begin_setup_file(&s->files, CFG) : write_backbone(s);
    if (failed || tailor_cfg(s->args, s->cfg ? s->cfg : draft, draft, &settings))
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

static void print_commands(const setup *s)
{
    char default_names[MAX_PATH_BYTES];
    printf("%d classes; %d images to train on, %d to validate and %d to test; %d iterations.\n\nTo train:\n ",
           s->classes, s->counts[TRAIN], s->counts[VALID], s->counts[TEST], s->iterations);
    print_shell_word(stdout, s->args->program);
    fputs(" detector train", stdout);
    print_setup_file(s, DATA);
    print_setup_file(s, CFG);
    if (!s->cfg)
        print_setup_file(s, BACKBONE);
    if (s->weights)
        print_shell_word(stdout, s->weights);
    printf(" -map%s\n\nThen, to detect:\n ", s->weights ? " -clear" : "");
    print_shell_word(stdout, s->args->program);
    fputs(" detect", stdout);
    print_setup_file(s, CFG);
    print_file(s, "backup/obj_best.weights");
    replace_extension(default_names, s->files.paths[CFG], ".names");
    if (strcmp(default_names, s->files.paths[NAMES])) {
        fputs(" -names", stdout);
        print_setup_file(s, NAMES);
    }
    puts(" IMAGE");
}

static int set_up(setup *s)
{
    if (s->weights && !file_exists(s->weights))
        return fail("%s: there is no such file to start training from", s->weights);
    if (s->cfg && check_tailorable(s->args, s->cfg))
        return 1;
    if (find_images(s) || prepare_output(s) || load_dataset_names(&s->names, s->args->names, s->source, s->out) ||
        load_images(s) || write_names(s) || write_lists(s) || write_network(s) || write_data(s) ||
        commit_setup_files(&s->files))
        return 1;
    print_commands(s);
    return 0;
}

int run_init(const arguments *args)
{
    setup s = {.args = args, .out = args->out ? args->out : "project"};
    s.cfg = args->operand_count > 1 ? args->operands[1] : NULL;
    s.weights = args->operand_count > 2 ? args->operands[2] : NULL;
    int failed = set_up(&s);
    close_setup_files(&s.files);
    dn_dataset_free(s.all);
    dn_dataset_free(s.train);
    dn_names_free(&s.names);
    free(s.numbers);
    free_strings(&s.images);
    return failed;
}

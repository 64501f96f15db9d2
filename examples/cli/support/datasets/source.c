/* Opens a dataset of any format. A folder's labels are its label files if it has them, or else its JSON and XML files,
 * or else the names of its subfolders. */
#include <stdlib.h>
#include <string.h>

#include "../images/images.h"
#include "datasets.h"

int is_dataset_file(const char *path) { return has_yaml_extension(path) || has_extension(path, ".json"); }

int allocate_samples(source_dataset *d)
{
    d->samples = calloc((size_t)d->images.paths.count + 1, sizeof *d->samples);
    d->parts = calloc((size_t)d->images.paths.count + 1, sizeof *d->parts);
    return d->samples && d->parts ? 0 : fail("out of memory");
}

/* -- Opening -- */

/* A line of a list cannot hold a line end, and the lowest codes mark a file as no text. */
static int is_listable_image(const char *path)
{
    int fits = !strpbrk(path, "\r\n\1\2\3\4\5\6\7\b");
    if (has_image_extension(path) && !fits)
        warning("%s: it is left out, as a list cannot hold the control code in its path; rename it", path);
    return has_image_extension(path) && fits;
}

static int is_annotation_file(const char *path) { return has_extension(path, ".json") || has_extension(path, ".xml"); }

static int may_describe_images(const char *path)
{
    return has_extension(path, ".txt") || has_extension(path, ".csv") ||
           (is_annotation_file(path) && is_regular_file(path)) || is_data_yaml(path);
}

/* A dataset's files besides its images. */
typedef struct other_files {
    string_list annotations;           /* JSON and XML */
    string_list yaml;                  /* those that name classes */
    char label_file[MAX_PATH_BYTES];   /* a .txt file anywhere that has the name of an image; or empty */
    char other_format[MAX_PATH_BYTES]; /* a JSON, XML or CSV file that by its path holds annotations; or empty */
} other_files;

/* Whether a file is named as a.txt or a.jpg.json is for a.jpg. */
static int has_image_name(const source_dataset *d, const char *path)
{
    char name[MAX_PATH_BYTES];
    replace_extension(name, path, "");
    const image_stem wanted = listed_stem(name);
    return find_stem(d->images.stems, d->images.paths.count, &wanted) != NULL;
}

static int add_other_file(const source_dataset *d, other_files *others, const char *path)
{
    if (has_yaml_extension(path))
        return add_string(&others->yaml, path);
    if (has_extension(path, ".txt")) {
        if (!*others->label_file && has_image_name(d, path))
            snprintf(others->label_file, sizeof others->label_file, "%s", path);
        return 0;
    }
    if (!*others->other_format && (strstr(path + strlen(d->folder), "nnotation") || has_image_name(d, path)))
        snprintf(others->other_format, sizeof others->other_format, "%s", path);
    return is_annotation_file(path) && add_string(&others->annotations, path);
}

static int list_files(source_dataset *d, other_files *others, const char *excluded)
{
    string_list all = {0};
    int failed = add_folder(&d->images.paths, d->folder, is_listable_image, excluded) || index_images(&d->images) ||
                 add_folder(&all, d->folder, may_describe_images, excluded);
    for (int i = 0; i < all.count && !failed; i++)
        failed = add_other_file(d, others, all.items[i]);
    free_strings(&all);
    return failed;
}

/* The share of the images whose label file is where training looks for it. A few hundred stand for all. */
static double share_with_label_files(const string_list *images)
{
    enum { PROBES = 256 };
    char path[MAX_PATH_BYTES];
    int found = 0, tried = 0;
    for (int i = 0; i < images->count; i += images->count / PROBES + 1, tried++)
        found += dn_label_path(path, sizeof path, images->items[i]) == 1;
    return (double)found / tried;
}

/* Takes the names and the keypoints of a data.yaml, and its images unless it `may_lack` them and does. */
static int read_yaml(source_dataset *d, const char *path, const char *excluded, int may_lack)
{
    data_yaml yaml;
    int failed = read_data_yaml(&yaml, path);
    d->keypoint_values = yaml.keypoint_values;
    if (!failed && (!may_lack || has_training_images(&yaml, path))) {
        snprintf(d->path, sizeof d->path, "%s", path);
        failed = take_yaml_images(d, &yaml, path, excluded);
        d->names = yaml.names;
        yaml.names = (dn_names){0};
    }
    free_data_yaml(&yaml);
    return failed;
}

/* The YAML file that describes the whole folder: the only one, or the only data.yaml. NULL if there is none. */
static const char *choose_yaml(const string_list *files)
{
    const char *chosen = NULL;
    int count = 0;
    for (int i = 0; i < files->count; i++)
        if (files->count == 1 || same_letters(file_name(files->items[i]), "data.yaml")) {
            chosen = files->items[i];
            count++;
        }
    return count == 1 ? chosen : NULL;
}

static int take_label_files(source_dataset *d, const other_files *others, const char *excluded)
{
    const char *yaml = choose_yaml(&others->yaml);
    int found = d->images.paths.count;
    d->format = LABEL_FILES;
    if (yaml && read_yaml(d, yaml, excluded, 1))
        return 1;
    if (d->count && d->count < found)
        add_finding(d->findings, "%d of the %d images are in no part that %s names, and are left out", found - d->count,
                    found, file_name(yaml));
    if (d->count)
        return 0;
    if (allocate_samples(d))
        return 1;
    for (; d->count < found; d->count++)
        d->samples[d->count].path = d->images.paths.items[d->count];
    return 0;
}

static int read_folder(source_dataset *d, const other_files *others, const char *excluded)
{
    if (!d->images.paths.count)
        return fail("%s: there are no images in this folder%s", d->path,
                    others->annotations.count ? "; give one that holds both the annotations and the images' files"
                                              : "");
    double share = share_with_label_files(&d->images.paths);
    if (share >= .5)
        return take_label_files(d, others, excluded);
    if (read_annotation_files(d, &others->annotations))
        return 1;
    if (d->count)
        return 0;
    if (*others->label_file && share == 0)
        add_finding(d->findings,
                    "%s has an image's name; a label file must lie beside its image, or in a folder `labels` beside "
                    "`images`",
                    others->label_file);
    if (others->yaml.count || *others->label_file || share > 0)
        return take_label_files(d, others, excluded);
    if (*others->other_format)
        return fail(
            "%s: these annotations are in a format that is not read; export them as YOLO, COCO JSON, Pascal VOC "
            "XML or LabelMe, or if the folders are a classifier's classes, move such files away",
            others->other_format);
    if (read_class_folders(d))
        return 1;
    if (d->count)
        return 0;
    return fail("%s: no image has a label; export them as YOLO, COCO JSON, Pascal VOC XML or LabelMe, or for a "
                "classifier, give each class a folder",
                d->path);
}

/* The images of a COCO file lie below its folder, or as with annotations/, below the folder above. */
static int read_coco(source_dataset *d, const char *excluded)
{
    char folder[MAX_PATH_BYTES], path[MAX_PATH_BYTES], *items[] = {path};
    if (!file_exists(d->path))
        return fail("%s: cannot open it: no such file; check the path", d->path);
    if (join_path(path, d->folder, file_name(d->path)) ||
        add_folder(&d->images.paths, d->folder, is_listable_image, excluded))
        return 1;
    if (!d->images.paths.count &&
        (resolve_written_path(folder, d->folder, "..") ||
         add_folder(&d->images.paths, strcpy(d->folder, folder), is_listable_image, excluded)))
        return 1;
    if (index_images(&d->images) || read_annotation_files(d, &(string_list){items, 1}))
        return 1;
    if (d->format != COCO_JSON)
        return fail("%s: this is no COCO dataset, which has `images`, `annotations` and `categories`", d->path);
    return 0;
}

int open_source(source_dataset *d, const char *path, const char *excluded, findings *f)
{
    char parent[MAX_PATH_BYTES];
    other_files others = {0};
    *d = (source_dataset){.findings = f};
    snprintf(d->path, sizeof d->path, "%s", path);
    if (!is_folder(path) && !is_dataset_file(path))
        return fail("%s is not a folder, a data.yaml or a COCO JSON; give the one that holds your dataset", path);
    if (absolute_path(d->folder, is_folder(path) ? path : *parent_folder(parent, path) ? parent : "."))
        return 1;
    if (!is_folder(path))
        return has_yaml_extension(path) ? read_yaml(d, path, excluded, 0) : read_coco(d, excluded);
    int failed = list_files(d, &others, excluded) || read_folder(d, &others, excluded);
    free_strings(&others.annotations);
    free_strings(&others.yaml);
    return failed;
}

void close_source(source_dataset *d)
{
    free_image_index(&d->images);
    dn_names_free(&d->names);
    free(d->infos);
    free(d->samples);
    free(d->parts);
    free(d->labels);
    free(d->areas);
}

/* -- The images -- */

const dn_image_info *info_of(const source_dataset *d, int sample)
{
    return &d->infos[find_image_at(&d->images, d->samples[sample].path)];
}

static void inspect_sample(void *context, int sample)
{
    source_dataset *d = context;
    dn_image_inspect(&d->infos[find_image_at(&d->images, d->samples[sample].path)], d->samples[sample].path,
                     &decoding_hooks, NULL);
}

int inspect_samples(source_dataset *d)
{
    if (d->infos)
        return 0;
    d->infos = calloc((size_t)d->images.paths.count, sizeof *d->infos);
    if (!d->infos)
        return fail("out of memory");
    run_in_parallel(d->count, inspect_sample, d);
    return 0;
}

int has_part(const source_dataset *d, int part)
{
    for (int i = 0; i < d->count; i++)
        if (d->parts[i] >> part & 1)
            return 1;
    return 0;
}

dn_status load_part(dn_dataset **dataset, const source_dataset *d, int part, dn_dataset_options options,
                    dn_error *error)
{
    dn_sample *samples = malloc(sizeof *samples * ((size_t)d->count + 1));
    int count = 0;
    *dataset = NULL;
    *error = (dn_error){DN_ERROR_MEMORY, "out of memory"};
    for (int i = 0; samples && i < d->count; i++)
        if (part == NO_PART || d->parts[i] >> part & 1)
            samples[count++] = d->samples[i];
    options.keypoint_values = d->keypoint_values;
    dn_status status = samples ? dn_dataset_new(dataset, d->path, samples, count, &options, error) : DN_ERROR_MEMORY;
    free(samples);
    return status;
}

/* -- The classes -- */

/* Label files have only numbers, so a name that has moved means that one of the two lists is wrong. */
static void compare_names(const source_dataset *d, const dn_names *names, const char *path)
{
    for (int i = 0; i < d->names.count; i++) {
        const char *name = d->names.items[i];
        if ((i < names->count && same_letters(names->items[i], name)) || find_name(names, name) < 0)
            continue;
        add_finding(d->findings, "\"%s\" is class %d in %s, but %d in %s; the labels keep their numbers", name, i,
                    d->path, find_name(names, name), path);
        return;
    }
}

/* Finds each class's number among the names, or -1. With as many names as COCO has categories, one that is spelt
 * otherwise keeps its place, as "motorcycle" does in a list that has "motorbike". */
static void match_names(const source_dataset *d, const dn_names *names, const char *path, int *numbers)
{
    int renamed = 0, example = 0;
    for (int i = 0; i < d->names.count; i++) {
        numbers[i] = find_name(names, d->names.items[i]);
        if (numbers[i] < 0 && d->format == COCO_JSON && names->count == d->names.count &&
            find_name(&d->names, names->items[i]) < 0) {
            numbers[i] = i;
            example = renamed++ ? example : i;
        }
    }
    if (renamed)
        add_finding(d->findings, "%s lacks %d of the dataset's names, such as \"%s\", which is taken for its \"%s\"",
                    path, renamed, d->names.items[example], names->items[example]);
}

static int renumber_labels(source_dataset *d, const dn_label *labels, int count, const int *numbers, const char *path)
{
    for (dn_label *label = d->labels + (labels - d->labels); label < labels + count; label++) {
        if (numbers[label->class_id] < 0)
            return fail("%s has labels of \"%s\", but %s has no such class; add it, or spell it alike", d->path,
                        d->names.items[label->class_id], path);
        label->class_id = numbers[label->class_id];
    }
    return 0;
}

static int renumber_classes(source_dataset *d, const dn_names *names, const char *path)
{
    int *numbers = malloc(sizeof *numbers * ((size_t)d->names.count + 1)), failed = 0;
    if (!numbers)
        return fail("out of memory");
    match_names(d, names, path, numbers);
    for (const dn_sample *s = d->samples; s < d->samples + d->count && !failed; s++)
        failed = renumber_labels(d, s->labels, s->count, numbers, path) ||
                 (s->difficult && renumber_labels(d, s->difficult, s->difficult_count, numbers, path)) ||
                 (s->crowds && renumber_labels(d, s->crowds, s->crowd_count, numbers, path));
    free(numbers);
    return failed;
}

int adopt_names(source_dataset *d, const dn_names *names, const char *path)
{
    if (d->format == LABEL_FILES)
        compare_names(d, names, path);
    else if (renumber_classes(d, names, path))
        return 1;
    dn_names_free(&d->names);
    return make_names(&d->names, names->items, names->count);
}

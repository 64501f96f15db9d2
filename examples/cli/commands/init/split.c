/* Splits a dataset into training, validation and test images. An export's own split stands, whether its annotations,
 * folders or lists give it. Without a validation part, a tenth of the images is set aside, each together with its
 * augmented copies and its neighbouring frames. */
#include <stdlib.h>
#include <string.h>

#include "init.h"

typedef struct assignment {
    int listed;          /* the part that annotations or lists give the image, or NO_PART */
    int in_train_folder; /* one of its folders is named for training */
    int held_out;        /* in a group's first image: the index of a copy that is not trained on, or -1 */
    int group_size;      /* in a group's first image: the number of its images that are to be trained on */
    int group_part;      /* in a group's first image: where set_aside_tenth has put it, or NO_PART */
} assignment;

typedef struct split {
    const dn_dataset *dataset; /* all images */
    int count;                 /* the number of images */
    const char *folder;        /* the dataset's top folder */
    image_stem *stems;         /* the images' file names, sorted */
    int *parts;                /* receives each image's part */
    assignment *assignments;   /* what is known of each image */
    int *groups;               /* for each image, the first of its copies */
} split;

static const char *path_of(const split *s, int image) { return dn_dataset_sample(s->dataset, image)->path; }

static int count_part(const split *s, int part)
{
    int count = 0;
    for (int i = 0; i < s->count; i++)
        count += s->parts[i] == part;
    return count;
}

static void train_on_all(split *s)
{
    for (int i = 0; i < s->count; i++)
        s->parts[i] = TRAIN;
}

/* -- By folders -- */

static int contains(const string_list *list, const char *text)
{
    for (int i = 0; i < list->count; i++)
        if (!strcmp(list->items[i], text))
            return 1;
    return 0;
}

/* A folder such as cars_test holds test images only if there is a cars_train: test_tubes may be a class. */
static int split_by_folders(split *s)
{
    char topic[TOPIC_BYTES];
    string_list topics = {0};
    int failed = add_string(&topics, "");
    for (int i = 0; i < s->count && !failed; i++) {
        const char *name = path_of(s, i) + strlen(s->folder);
        for (int length = 0; !failed && (length = next_folder(&name, length)) > 0;)
            if (part_named(name, length, topic) == TRAIN && !contains(&topics, topic))
                failed = add_string(&topics, topic);
    }
    train_on_all(s);
    for (int i = 0; i < s->count; i++) {
        const char *name = path_of(s, i) + strlen(s->folder);
        for (int length = 0; s->parts[i] == TRAIN && (length = next_folder(&name, length)) > 0;) {
            int part = part_named(name, length, topic);
            s->assignments[i].in_train_folder |= part == TRAIN;
            if (part != NO_PART && contains(&topics, topic))
                s->parts[i] = part;
        }
    }
    if (!count_part(s, TRAIN))
        train_on_all(s);
    free_strings(&topics);
    return failed;
}

/* -- By lists -- */

/* Lists come from other machines, so a line means the image of its name whose path ends most like it. Of several, it
 * means those nearest to the list, and then those in a folder of its part. A line may also be a bare name, as in Pascal
 * VOC. Returns whether there was one. */
static int mark_listed(split *s, const char *list, const char *line, int part, int min_folders)
{
    image_stem name = listed_stem(line);
    const image_stem *first = find_stem(s->stems, s->count, &name), *end = s->stems + s->count;
    int best = -1;
    if (!first)
        return 0;
    for (int round = 0; round < 2; round++) /* round 0 finds the best match, and round 1 marks all that equal it */
        for (const image_stem *image = first; image < end && !compare_stem_texts(image, &name); image++) {
            const char *path = path_of(s, image->image);
            int folders = shared_folders(path, line);
            int similarity =
                2 * (folders * MAX_PATH_BYTES + shared_parents(path, list)) + (s->parts[image->image] == part);
            int *listed = &s->assignments[image->image].listed;
            if (folders < min_folders || similarity < best)
                continue;
            best = similarity;
            if (round == 1 && (*listed == NO_PART || *listed == TRAIN || part == VALID))
                *listed = part;
        }
    return best >= 0;
}

/* Copies the path in a line of a list: without quotes, and without a class or an annotation file after it. */
static const char *listed_path(char path[MAX_PATH_BYTES], const char *line)
{
    snprintf(path, MAX_PATH_BYTES, "%s", *line == '"' ? line + 1 : line);
    size_t length = strlen(path);
    while (length && strchr(" \t\"", path[length - 1]))
        length--;
    path[length] = 0;
    for (char *end = path; !has_image_extension(path) && (end = strpbrk(end, " \t,\"")) != NULL; end++) {
        const char separator = *end;
        *end = 0;
        if (!has_image_extension(path))
            *end = separator;
    }
    return path;
}

/* Whether at least nine in ten lines are names of the dataset's images, without any folder. */
static int lists_bare_names(const split *s, const dn_lines *lines)
{
    char path[MAX_PATH_BYTES];
    size_t total = 0, known = 0;
    for (int i = 0; i < lines->count; i++) {
        image_stem name = listed_stem(listed_path(path, lines->items[i]));
        total += *path != 0;
        known += (name.text == path || (name.text == path + 2 && *path == '.')) && find_stem(s->stems, s->count, &name);
    }
    return 10 * known >= 9 * total;
}

/* A list outside the dataset's folder may be another dataset's. So its lines must also match in their last folder,
 * unless they have none and nearly all name images of this dataset. */
static int apply_list(split *s, const char *list, int part, int is_outside)
{
    char path[MAX_PATH_BYTES];
    dn_lines lines = {0};
    int found = 0, failed = read_lines(&lines, list);
    int min_folders = is_outside && !lists_bare_names(s, &lines);
    for (int i = 0; i < lines.count; i++)
        found += mark_listed(s, list, listed_path(path, lines.items[i]), part, min_folders);
    if (found) {
        protect_input(list);
        print_line(stdout, "The split follows %s, which lists %d of the images", list, found);
    }
    dn_lines_free(&lines);
    return failed;
}

static int part_of_list(const char *path)
{
    char topic[TOPIC_BYTES];
    const image_stem name = stem_of(path, 0);
    return has_list_extension(path) ? part_named(name.text, name.length, topic) : NO_PART;
}

static int is_split_file(const char *path)
{
    return (part_of_list(path) != NO_PART || has_extension(path, ".data")) && is_regular_file(path) &&
           !is_written_by_init(path);
}

/* Darknet's guides put the lists beside the folder of the images. */
static int add_files_beside(string_list *files, const char *folder)
{
    static const char *const names[] = {"train.txt",  "valid.txt",  "val.txt",   "validation.txt",
                                        "test.txt",   "Train.txt",  "Test.txt",  "Validation.txt",
                                        "train.list", "valid.list", "test.list", "obj.data"};
    char path[RUN_PATH_BYTES];
    for (int i = 0; i < COUNT(names); i++) {
        snprintf(path, sizeof path, "%.*s%s", (int)(file_name(folder) - folder), folder, names[i]);
        if (is_split_file(path) && add_string(files, path))
            return 1;
    }
    return 0;
}

/* Darknet's guides have valid=test.txt, and then that list is for validation, if no other is. */
static int find_valid_lists(const string_list *files, string_list *names)
{
    int failed = 0;
    for (int i = 0; i < files->count && !failed; i++) {
        dn_data data;
        if (!has_extension(files->items[i], ".data") || dn_data_load(&data, files->items[i], NULL, NULL))
            continue;
        if (data.valid)
            failed = add_string(names, file_name(data.valid));
        dn_data_free(&data);
    }
    return failed;
}

static int has_valid_image(const split *s)
{
    for (int i = 0; i < s->count; i++)
        if (s->parts[i] == VALID || s->assignments[i].listed == VALID)
            return 1;
    return 0;
}

static int read_lists(split *s, const char *out)
{
    string_list files = {0}, valid_names = {0};
    int failed = add_folder(&files, s->folder, is_split_file, out), inside = files.count;
    if (!failed)
        failed = add_files_beside(&files, s->folder) || find_valid_lists(&files, &valid_names);
    for (int part = TRAIN; part <= TEST; part++) {
        int lacks_valid = !has_valid_image(s);
        for (int i = 0; i < files.count && !failed; i++) {
            if (part_of_list(files.items[i]) != part)
                continue;
            int validates = part == TEST && lacks_valid && contains(&valid_names, file_name(files.items[i]));
            failed = apply_list(s, files.items[i], validates ? VALID : part, i >= inside);
        }
    }
    free_strings(&files);
    free_strings(&valid_names);
    return failed;
}

/* An image that a list or its folder holds out is held out, unless the lists would leave nothing to train on. */
static void split_by_lists(split *s)
{
    int left_to_train = 0, listed_to_train = 0, unlisted = 0;
    for (int i = 0; i < s->count; i++) {
        listed_to_train += s->assignments[i].listed == TRAIN;
        unlisted += s->parts[i] == TRAIN && s->assignments[i].listed == NO_PART;
        left_to_train +=
            s->parts[i] == TRAIN && (s->assignments[i].listed == NO_PART || s->assignments[i].listed == TRAIN);
    }
    if (!left_to_train) {
        warning("the dataset's lists leave no image to train on, so they are not followed");
        return;
    }
    if (listed_to_train && unlisted)
        warning("%d of the images are in none of the dataset's lists; they are trained on, unless they are copies of "
                "held-out images",
                unlisted);
    for (int i = 0; i < s->count; i++)
        if (s->assignments[i].listed == VALID || s->assignments[i].listed == TEST)
            s->parts[i] = s->assignments[i].listed;
}

/* -- Copies -- */

/* A copy that the export has not assigned joins its held-out original. Two folders may well have an image of one name,
 * so that alone does not make a copy here. */
static void join_held_out_copies(split *s)
{
    int leaks = 0, example = 0, to_train = count_part(s, TRAIN);
    for (int i = 0; i < s->count; i++)
        if (s->parts[i] != TRAIN)
            s->assignments[s->groups[i]].held_out = i;
    for (int i = 0; i < s->count; i++) {
        int original = s->assignments[s->groups[i]].held_out;
        if (s->parts[i] != TRAIN || original < 0 || !strcmp(file_name(path_of(s, i)), file_name(path_of(s, original))))
            continue;
        if (s->assignments[i].in_train_folder || s->assignments[i].listed == TRAIN) {
            leaks++;
            example = i;
        } else if (to_train > 1) {
            to_train--;
            s->parts[i] = s->parts[original];
        }
    }
    if (leaks)
        warning("the dataset's own split trains on %d images whose names make them copies of held-out ones, such as %s "
                "of %s; if they are, the score will be too high",
                leaks, path_of(s, example), path_of(s, s->assignments[s->groups[example]].held_out));
}

/* Takes a group whenever less than a tenth of the images so far is set aside, counted from the last so that a small
 * dataset has one too. A group with over a third of the images is only taken if none is smaller. */
static void set_aside_tenth(split *s)
{
    int total = count_part(s, TRAIN), smallest = total, seen = 0, held = 0;
    for (int i = 0; i < s->count; i++)
        s->assignments[s->groups[i]].group_size += s->parts[i] == TRAIN;
    for (int i = 0; i < s->count; i++)
        if (s->assignments[i].group_size && s->assignments[i].group_size < smallest)
            smallest = s->assignments[i].group_size;
    for (int i = s->count - 1; smallest < total && i >= 0; i--) {
        assignment *group = &s->assignments[s->groups[i]];
        if (s->parts[i] != TRAIN)
            continue;
        if (group->group_part == NO_PART) {
            int is_small = group->group_size <= total / 3 || group->group_size == smallest;
            group->group_part = is_small && held <= seen / VALID_EVERY ? VALID : TRAIN;
            held += group->group_part == VALID ? group->group_size : 0;
            seen += group->group_size;
        }
        s->parts[i] = group->group_part;
    }
}

/* Takes the parts that the dataset itself gives. An image in several is held out, unless that goes for all. */
static void take_given_parts(split *s, const source_dataset *source)
{
    int trains_on_own_images = 0, shared = 0;
    for (int i = 0; i < source->count; i++)
        trains_on_own_images |= (source->parts[i] & (1 << TRAIN | 1 << VALID)) == 1 << TRAIN;
    for (int i = 0, sample = 0; i < s->count; i++) {
        while (strcmp(source->samples[sample].path, path_of(s, i)))
            sample++;
        int parts = source->parts[sample], *listed = &s->assignments[i].listed;
        shared += parts >> TRAIN & parts >> VALID & 1;
        if (parts >> TRAIN & 1 && (!trains_on_own_images || !(parts >> VALID & 1)))
            *listed = TRAIN;
        else if (parts)
            *listed = parts >> VALID & 1 ? VALID : TEST;
    }
    if (shared)
        warning("%s has %d images both to train on and to validate; %s", source->path, shared,
                trains_on_own_images ? "they are only validated" : "a tenth is set aside instead");
}

static int assign_images(split *s, const source_dataset *source, const char *out)
{
    for (int i = 0; i < s->count; i++)
        s->assignments[i] = (assignment){.listed = NO_PART, .held_out = -1, .group_part = NO_PART};
    take_given_parts(s, source);
    train_on_all(s);
    int has_part_folders = source->format != CLASS_FOLDERS; /* there, "train" or "test" is a class by now */
    if (!source->is_split_complete && ((has_part_folders && split_by_folders(s)) || read_lists(s, out)))
        return 1;
    split_by_lists(s);
    join_held_out_copies(s);
    if (count_part(s, VALID))
        return 0;
    if (group_frames(s->dataset, s->parts, s->groups))
        return 1;
    set_aside_tenth(s);
    return 0;
}

/* The sorted stems of a dataset, for free(); NULL, once reported, if memory runs out. */
static image_stem *index_stems(const dn_dataset *dataset)
{
    int count = dn_dataset_count(dataset);
    image_stem *stems = malloc(sizeof *stems * (size_t)count);
    if (!stems) {
        fail("out of memory");
        return NULL;
    }
    for (int i = 0; i < count; i++)
        stems[i] = stem_of(dn_dataset_sample(dataset, i)->path, i);
    sort_stems(stems, count);
    return stems;
}

int split_dataset(const dn_dataset *dataset, const source_dataset *source, const char *out, int *parts)
{
    split s = {dataset, dn_dataset_count(dataset), source->folder, index_stems(dataset), parts, NULL, NULL};
    s.groups = s.stems ? group_copies(dataset, s.stems) : NULL;
    s.assignments = calloc((size_t)s.count, sizeof *s.assignments);
    int failed = 1;
    if (s.groups && s.assignments)
        failed = assign_images(&s, source, out);
    else if (s.groups)
        fail("out of memory");
    free(s.assignments);
    free(s.groups);
    free(s.stems);
    return failed;
}

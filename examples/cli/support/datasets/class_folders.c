/* A classifier's dataset: a folder for each class, perhaps inside or around the folders of a split. Levels are counted
 * from the dataset's top folder. A class may be called "train" or "test", so a level is the split's only if all its
 * folders are named for parts, or if the one for training holds the classes' folders. */
#include <stdlib.h>
#include <string.h>

#include "datasets.h"

enum { LEFT_OUT = 1 << PARTS }; /* in place of an image's part */

typedef enum level_kind {
    NO_LEVEL,      /* no image lies so deep, or its folders are such as `images` and `masks` */
    WRAPPER_LEVEL, /* all its folders have one name */
    SPLIT_LEVEL,
    CLASS_LEVEL
} level_kind;

/* Gives the folder of an image at a level, and returns the length of its name; 0 if the image does not lie so deep. */
static int folder_at(const source_dataset *d, int image, int level, const char **name)
{
    *name = d->images.paths.items[image] + strlen(d->folder);
    int length = next_folder(name, 0);
    for (; length && level > 0; level--)
        length = next_folder(name, length);
    return length;
}

/* What the folders of a level are like. */
typedef struct level_survey {
    const char *first;        /* the name of one of them; NULL if there is none */
    int first_length;         /* of that name */
    int has_several_names;    /* and not only that one */
    int has_other_names;      /* one is not named for a part */
    int has_own_words;        /* one is not named like `images` or `masks` */
    int has_held_out;         /* one is named for validation or testing */
    int train_has_subfolders; /* one that is named for training has subfolders which are no parts */
    int other_has_subfolders; /* one that is not named for a part has those */
} level_survey;

/* Whether a folder that is not named for a part follows this one in its path. */
static int has_class_below(const char *name, int length)
{
    char topic[TOPIC_BYTES];
    while ((length = next_folder(&name, length)) > 0)
        if (part_named(name, length, topic) == NO_PART)
            return 1;
    return 0;
}

static void survey_folder(level_survey *s, const char *name, int length)
{
    char topic[TOPIC_BYTES];
    const int part = part_named(name, length, topic), has_subfolder = has_class_below(name, length);
    if (!s->first)
        *s = (level_survey){.first = name, .first_length = length};
    s->has_several_names |= length != s->first_length || strncmp(name, s->first, (size_t)length);
    s->has_other_names |= part == NO_PART;
    s->has_own_words |= !is_word_in(name, length, " image images img imgs mask masks label labels annotations gt ");
    s->has_held_out |= part == VALID || part == TEST;
    s->train_has_subfolders |= part == TRAIN && has_subfolder;
    s->other_has_subfolders |= part == NO_PART && has_subfolder;
}

static level_kind kind_of_level(const source_dataset *d, int level)
{
    level_survey s = {0};
    for (int i = 0; i < d->images.paths.count; i++) {
        const char *name;
        int length = folder_at(d, i, level, &name);
        if (length && d->parts[i] != LEFT_OUT)
            survey_folder(&s, name, length);
    }
    if (!s.first || (s.has_several_names && !s.has_own_words))
        return NO_LEVEL;
    if (!s.has_other_names || (s.train_has_subfolders && (s.has_held_out || !s.other_has_subfolders)))
        return SPLIT_LEVEL;
    return s.has_several_names ? CLASS_LEVEL : WRAPPER_LEVEL;
}

/* Gives each image the part of its folder at a level. Those in other folders there are left out. */
static void take_parts(source_dataset *d, int level)
{
    char topic[TOPIC_BYTES];
    for (int i = 0; i < d->images.paths.count; i++) {
        const char *name;
        int length = folder_at(d, i, level, &name), part = part_named(name, length, topic);
        if (length)
            d->parts[i] = (unsigned char)(part == NO_PART ? LEFT_OUT : 1 << part);
    }
}

/* A held-out part whose only folder is no class of the training images, as in test/unknown, has no labels. */
static void leave_out_if_unlabelled(source_dataset *d, int part, int class_level)
{
    const char *only = NULL, *name;
    int only_length = 0, has_train = 0;
    for (int i = 0; i < d->images.paths.count; i++) {
        int length = d->parts[i] == 1 << part ? folder_at(d, i, class_level, &name) : 0;
        if (!length)
            continue;
        if (only && (length != only_length || strncmp(name, only, (size_t)length)))
            return;
        only = name;
        only_length = length;
    }
    for (int i = 0; only && i < d->images.paths.count; i++) {
        if (d->parts[i] != 1 << TRAIN)
            continue;
        if (folder_at(d, i, class_level, &name) == only_length && !strncmp(name, only, (size_t)only_length))
            return;
        has_train = 1;
    }
    for (int i = 0; has_train && i < d->images.paths.count; i++)
        if (d->parts[i] == 1 << part)
            d->parts[i] = LEFT_OUT;
}

/* The parts of the images become those of the samples. */
static int add_samples(source_dataset *d, class_table *classes, int class_level)
{
    char name[MAX_PATH_BYTES];
    for (int i = 0; i < d->images.paths.count; i++) {
        const char *folder;
        int length = folder_at(d, i, class_level, &folder);
        if (!length || d->parts[i] == LEFT_OUT)
            continue;
        snprintf(name, sizeof name, "%.*s", length, folder);
        dn_label *label = &d->labels[d->label_count++];
        *label = (dn_label){{.5f, .5f, 1, 1}, class_id_of(classes, name, 0, d->images.paths.items[i])};
        if (label->class_id < 0)
            return 1;
        d->parts[d->count] = d->parts[i];
        d->samples[d->count++] = (dn_sample){.path = d->images.paths.items[i], .labels = label, .count = 1};
    }
    int *numbers = number_class_table(classes, &d->names);
    for (size_t i = 0; numbers && i < d->label_count; i++)
        d->labels[i].class_id = numbers[d->labels[i].class_id];
    int failed = !numbers;
    free(numbers);
    return failed;
}

/* Sets the parts of the images, and returns the level of the classes, or -1. */
static int find_levels(source_dataset *d)
{
    int class_level = -1;
    level_kind kind;
    for (int level = 0; (kind = kind_of_level(d, level)) != NO_LEVEL; level++) {
        if (kind == SPLIT_LEVEL && !d->is_split_complete) {
            take_parts(d, level);
            d->is_split_complete = 1;
        }
        if (kind == CLASS_LEVEL && class_level < 0)
            class_level = level;
    }
    return class_level;
}

int read_class_folders(source_dataset *d)
{
    if (allocate_samples(d))
        return 1;
    const int class_level = find_levels(d);
    if (class_level < 0)
        return 0;
    leave_out_if_unlabelled(d, VALID, class_level);
    leave_out_if_unlabelled(d, TEST, class_level);
    class_table classes = {0};
    d->format = CLASS_FOLDERS;
    d->labels = malloc(sizeof *d->labels * (size_t)d->images.paths.count);
    int failed = d->labels ? add_samples(d, &classes, class_level) : fail("out of memory");
    free_class_table(&classes);
    if (!failed && d->count < d->images.paths.count)
        add_finding(d->findings, "%d of the %d images are in no class's folder, and are left out",
                    d->images.paths.count - d->count, d->images.paths.count);
    return failed;
}

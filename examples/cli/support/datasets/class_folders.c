/* A classifier's dataset: a folder for each class, perhaps inside or around the folders of a split. Levels are counted
 * from the dataset's top folder. A class may be called "train" or "test", so a level is the split's only if all its
 * folders are named for parts. */
#include <stdlib.h>
#include <string.h>

#include "datasets.h"

typedef enum level_kind {
    NO_LEVEL,      /* no image lies so deep */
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

static level_kind kind_of_level(const source_dataset *d, int level)
{
    char topic[TOPIC_BYTES];
    const char *first = NULL, *name;
    int first_length = 0, is_split = 1, is_alike = 1;
    for (int i = 0; i < d->images.paths.count; i++) {
        int length = folder_at(d, i, level, &name);
        if (!length)
            continue;
        if (!first) {
            first = name;
            first_length = length;
        }
        is_alike &= length == first_length && !strncmp(name, first, (size_t)length);
        is_split &= part_named(name, length, topic) != NO_PART;
    }
    if (!first)
        return NO_LEVEL;
    if (is_split)
        return SPLIT_LEVEL;
    return is_alike ? WRAPPER_LEVEL : CLASS_LEVEL;
}

static int add_samples(source_dataset *d, class_table *classes, int class_level, int split_level)
{
    char name[MAX_PATH_BYTES], topic[TOPIC_BYTES];
    const char *folder;
    for (int i = 0; i < d->images.paths.count; i++) {
        int length = folder_at(d, i, class_level, &folder);
        if (!length)
            continue;
        snprintf(name, sizeof name, "%.*s", length, folder);
        dn_label *label = &d->labels[d->label_count++];
        *label = (dn_label){{.5f, .5f, 1, 1}, class_id_of(classes, name, 0, d->images.paths.items[i])};
        if (label->class_id < 0)
            return 1;
        length = split_level < 0 ? 0 : folder_at(d, i, split_level, &folder);
        d->parts[d->count] = (unsigned char)(length ? 1 << part_named(folder, length, topic) : 0);
        d->samples[d->count++] = (dn_sample){.path = d->images.paths.items[i], .labels = label, .count = 1};
    }
    int *numbers = number_class_table(classes, &d->names);
    for (size_t i = 0; numbers && i < d->label_count; i++)
        d->labels[i].class_id = numbers[d->labels[i].class_id];
    int failed = !numbers;
    free(numbers);
    return failed;
}

int read_class_folders(source_dataset *d)
{
    int class_level = -1, split_level = -1;
    level_kind kind;
    for (int level = 0; (kind = kind_of_level(d, level)) != NO_LEVEL; level++) {
        if (kind == SPLIT_LEVEL && split_level < 0)
            split_level = level;
        if (kind == CLASS_LEVEL && class_level < 0)
            class_level = level;
    }
    if (class_level < 0)
        return 0;
    class_table classes = {0};
    d->format = CLASS_FOLDERS;
    d->is_split_complete = 1;
    d->labels = malloc(sizeof *d->labels * (size_t)d->images.paths.count);
    int failed =
        d->labels ? allocate_samples(d) || add_samples(d, &classes, class_level, split_level) : fail("out of memory");
    free_class_table(&classes);
    if (!failed && d->count < d->images.paths.count)
        add_finding(d->findings, "%d of the %d images are in no class's folder, and are left out",
                    d->images.paths.count - d->count, d->images.paths.count);
    return failed;
}

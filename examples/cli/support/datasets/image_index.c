/* Finds the image that an annotation or a list means. Their paths are seldom right on this machine, so failing the path
 * itself, it is the image of that name whose path is most like it. */
#include <stdlib.h>
#include <string.h>

#include "datasets.h"

int index_images(image_index *index)
{
    sort_strings(index->paths.items, index->paths.count);
    free(index->stems);
    index->stems = malloc(sizeof *index->stems * ((size_t)index->paths.count + 1));
    if (!index->stems)
        return fail("out of memory");
    for (int i = 0; i < index->paths.count; i++)
        index->stems[i] = stem_of(index->paths.items[i], i);
    sort_stems(index->stems, index->paths.count);
    return 0;
}

int find_image_at(const image_index *index, const char *path)
{
    int at = lower_bound(&index->paths, path);
    return at < index->paths.count && !strcmp(index->paths.items[at], path) ? at : NO_IMAGE;
}

/* Tries the path from the holder's folder and from each folder above that, and if it has folders, from
 * images/ there. */
static int find_by_path(const image_index *index, const char *written, const char *holder)
{
    char folder[MAX_PATH_BYTES], images[MAX_PATH_BYTES], path[MAX_PATH_BYTES];
    int image = NO_IMAGE, has_folders = file_name(written) != written;
    if (strlen(holder) + strlen(written) + sizeof "/images/" > MAX_PATH_BYTES)
        return NO_IMAGE;
    parent_folder(folder, holder);
    do {
        if (!resolve_written_path(path, folder, written))
            image = find_image_at(index, path);
        if (image < 0 && has_folders && !join_path(images, folder, "images") &&
            !resolve_written_path(path, images, written))
            image = find_image_at(index, path);
        if (*folder)
            folder[strlen(folder) - 1] = 0;
        folder[file_name(folder) - folder] = 0;
    } while (image < 0 && has_folders && *folder);
    return image;
}

/* Whether the image's folder is the last word of the holder's name, as CVAT has it: images/day, instances_day.json. */
static int is_in_named_subset(const char *path, const char *holder)
{
    char parent[MAX_PATH_BYTES];
    const image_stem name = stem_of(holder, 0);
    parent_folder(parent, path);
    if (*parent)
        parent[strlen(parent) - 1] = 0;
    const char *folder = file_name(parent);
    const int start = name.length - (int)strlen(folder);
    return start > 0 && name.text[start - 1] == '_' && !strncmp(name.text + start, folder, strlen(folder));
}

/* Ranks an image of the right stem. Each term counts more than all that follow it. */
static long long similarity(const char *path, const char *written, const char *holder)
{
    const int terms[] = {shared_folders(path, written),
                         shared_parents(path, holder),
                         same_letters(file_name(path), file_name(written)),
                         shared_folders(path, holder),
                         is_in_named_subset(path, holder),
                         part_in_path(path) == part_in_path(holder),
                         2 * !strcmp(file_name(path), file_name(written)) + (strstr(path, "JPEGImages") != NULL)};
    long long sum = 0;
    for (int i = 0; i < COUNT(terms); i++)
        sum = sum * 256 + (terms[i] < 255 ? terms[i] : 255);
    return sum;
}

static int find_by_name(const image_index *index, const char *written, const char *holder)
{
    const image_stem name = listed_stem(written), *end = index->stems + index->paths.count;
    const image_stem *first = find_stem(index->stems, index->paths.count, &name);
    if (!first)
        return NO_IMAGE;
    if (first + 1 == end || compare_stem_texts(first + 1, &name))
        return first->image;
    int image = find_by_path(index, written, holder);
    if (image >= 0)
        return image;
    long long best = -1;
    for (const image_stem *stem = first; stem < end && !compare_stem_texts(stem, &name); stem++) {
        long long rank = similarity(index->paths.items[stem->image], written, holder);
        if (rank >= best)
            image = rank > best ? stem->image : SEVERAL_IMAGES;
        if (rank > best)
            best = rank;
    }
    return image;
}

/* Label Studio and other tools on the web write URLs, with %20 for a blank and perhaps with parameters. */
int find_image(const image_index *index, const char *written, const char *holder)
{
    char decoded[MAX_PATH_BYTES + 1];
    int image = find_by_name(index, written, holder);
    if (image != NO_IMAGE || !strpbrk(written, "%?"))
        return image;
    size_t length = strstr(written, "://") ? strcspn(written, "?") : strlen(written);
    decoded[percent_decode(decoded, (text_span){written, written + length})] = 0;
    return find_by_name(index, decoded, holder);
}

void free_image_index(image_index *index)
{
    free_strings(&index->paths);
    free(index->stems);
    index->stems = NULL;
}

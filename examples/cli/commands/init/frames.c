/* Recognises the frames of a video. Neighbouring frames are nearly copies, so with one in the validation set and the
 * next trained on, the score would be too high.
 *
 * A series is the images of one folder whose names agree up to their last number. Two neighbours in a series belong to
 * one shot if its name has a word such as "frame" or "mp4", or if they look alike. A wrong guess only keeps two images
 * on one side of the split. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "../../support/images/images.h"
#include "init.h"

enum {
    LONG_SERIES = 1000, /* above this, a sample of its neighbours stands for all */
    SAMPLED_PAIRS = 32
};

static const double shot_likeness = .55;

typedef struct numbered_image {
    const char *path;  /* of the image */
    int series_length; /* the bytes of the path before its number */
    double number;     /* the last in its name */
    int image;         /* its index in the dataset */
    int continues;     /* it belongs to the shot of the image before it */
} numbered_image;

/* Returns whether the name has a number. Roboflow's ending, as in _jpg.rf.HASH, does not count. */
static int read_number(numbered_image *n, const char *path, int image)
{
    const image_stem name = stem_of(path, image);
    const char *roboflow = strstr(name.text, ".rf."), *end = roboflow ? roboflow : name.text + name.length;
    while (end > name.text && !isdigit((unsigned char)end[-1]))
        end--;
    const char *start = end;
    while (start > name.text && isdigit((unsigned char)start[-1]))
        start--;
    *n = (numbered_image){path, (int)(start - path), 0, image, 0};
    for (const char *digit = start; digit < end; digit++)
        n->number = 10 * n->number + (*digit - '0');
    return start < end;
}

static int compare_series(const numbered_image *a, const numbered_image *b)
{
    int order = strncmp(a->path, b->path, (size_t)(a->series_length < b->series_length ? a : b)->series_length);
    return order ? order : a->series_length - b->series_length;
}

static int compare_numbered(const void *first, const void *second)
{
    const numbered_image *a = first, *b = second;
    int order = compare_series(a, b);
    if (order || a->number == b->number)
        return order ? order : a->image - b->image;
    return a->number < b->number ? -1 : 1;
}

static int is_named_as_video(const numbered_image *n)
{
    const char *name = file_name(n->path);
    int length = (int)(n->path + n->series_length - name);
    for (int at = gap_length(name, length); at < length; at += gap_length(name + at, length - at)) {
        int word = word_length(name + at, length - at);
        if (is_word_in(name + at, word, " frame frames video vid clip avi mov mkv webm ") ||
            (is_word_in(name + at, word, " mp ") && name[at + word] == '4'))
            return 1;
        at += word;
    }
    return 0;
}

/* Sets `continues` in a series by the looks of its images. */
static int compare_neighbours(numbered_image *series, int count)
{
    const char *paths[LONG_SERIES];
    int is_sampled = count > LONG_SERIES, taken = is_sampled ? 2 * SAMPLED_PAIRS : count, alike = 0;
    for (int i = 0; i < taken; i++)
        paths[i] = series[is_sampled ? i / 2 * (count / SAMPLED_PAIRS) + i % 2 : i].path;
    fingerprint *prints = take_fingerprints(paths, taken, NULL);
    if (!prints)
        return 1;
    for (int i = 1; is_sampled && i < taken; i += 2)
        alike += likeness(&prints[i - 1], &prints[i]) >= shot_likeness;
    for (int i = 1; i < count; i++)
        series[i].continues =
            is_sampled ? 4 * alike >= SAMPLED_PAIRS : likeness(&prints[i - 1], &prints[i]) >= shot_likeness;
    free_fingerprints(prints, taken);
    return 0;
}

static int find_shots(numbered_image *images, int count)
{
    for (int first = 0, end = 0; first < count; first = end) {
        while (end < count && !compare_series(&images[first], &images[end]))
            end++;
        if (is_named_as_video(&images[first])) {
            for (int i = first + 1; i < end; i++)
                images[i].continues = 1;
        } else if (end - first > 1 && compare_neighbours(images + first, end - first)) {
            return 1;
        }
    }
    return 0;
}

/* A shot with over a third of all images is too much to set aside, so its last tenth becomes a shot of its own. */
static void cut_long_shots(numbered_image *images, int count, int total)
{
    for (int first = 0, end = 1; first < count; first = end++) {
        while (end < count && images[end].continues)
            end++;
        if (end - first > total / 3 && end - first > 1)
            images[end - (end - first + VALID_EVERY - 1) / VALID_EVERY].continues = 0;
    }
}

/* The first image of an image's group. It shortens the path to that, as in a union-find structure. */
static int first_of_group(int *groups, int image)
{
    while (groups[image] != image)
        image = groups[image] = groups[groups[image]];
    return image;
}

int group_frames(const dn_dataset *dataset, const int *parts, int *groups)
{
    int total = 0, count = 0, frames = 0;
    numbered_image *images = malloc(sizeof *images * (size_t)dn_dataset_count(dataset));
    if (!images)
        return fail("out of memory");
    for (int i = 0; i < dn_dataset_count(dataset); i++)
        if (parts[i] == TRAIN) {
            total++;
            count += read_number(&images[count], dn_dataset_sample(dataset, i)->path, i);
        }
    qsort(images, (size_t)count, sizeof *images, compare_numbered);
    int failed = find_shots(images, count);
    cut_long_shots(images, count, total);
    for (int i = 1; i < count; i++)
        if (images[i].continues) {
            int a = first_of_group(groups, images[i - 1].image), b = first_of_group(groups, images[i].image);
            groups[a > b ? a : b] = a < b ? a : b;
            frames += images[i - 1].continues ? 1 : 2;
        }
    for (int i = 0; i < dn_dataset_count(dataset); i++)
        groups[i] = first_of_group(groups, i);
    if (frames > total / VALID_EVERY && !failed)
        printf("%d of the images seem to be frames of a video, so neighbours stay on one side of the split\n", frames);
    free(images);
    return failed;
}

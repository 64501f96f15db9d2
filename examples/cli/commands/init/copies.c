/* Recognises augmented copies of an image by their file names. A copy in the validation set of an image that is trained
 * on would inflate the score. These all have the original "img7":
 *
 *   img7_jpg.rf.HASH                          Roboflow
 *   cats_original_img7.jpg_UUID               Augmentor
 *   img7_aug3, img7-flipped, img7_rot90       a word for an augmentation, and anything after it
 *   aug_img7, aug_3_img7, Copy of img7        the same before the name
 *   img7_2, img7 (1)                          any ending, if there is an image img7
 *
 * A wrong guess only keeps two images on one side of the split. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "init.h"

static const char extensions[] = " jpg jpeg png bmp ";
static const char augmentations[] =
    " rf aug augment augmented augmentation augmentations transformed copy orig original flip flipped hflip vflip "
    "fliph "
    "flipv fliplr flipud hf vf horizontal vertical mirror mirrored rot rotate rotated rotation blur blurred noise "
    "noisy "
    "gaussian bright brighter brightened brightness dark darker darkened contrast exposure gamma hue hsv saturation "
    "jitter gray grey grayscale crop cropped shear sheared shift shifted translated zoom zoomed scale scaled resized "
    "sharpen sharpened cutout ";

typedef struct name_index {
    const image_stem *stems; /* the stems of all images, sorted */
    int count;               /* the number of stems */
} name_index;

static int is_separator(char c) { return (unsigned char)c < 128 && !isalnum((unsigned char)c); }

static int is_image_name(const name_index *index, const char *text, int length)
{
    return find_stem(index->stems, index->count, &(image_stem){text, length, 0}) != NULL;
}

static image_stem drop_start(image_stem name, int count)
{
    while (count < name.length && is_separator(name.text[count]))
        count++;
    return count < name.length ? (image_stem){name.text + count, name.length - count, name.image} : name;
}

static int count_digits(image_stem name, int from)
{
    int end = from;
    while (end < name.length && isdigit((unsigned char)name.text[end]))
        end++;
    return end - from;
}

/* Augmentor puts the folder's name and this mark before the original's whole file name. */
static image_stem drop_augmentor_prefix(image_stem name)
{
    static const char mark[] = "_original_";
    const char *at = strstr(name.text, mark);
    if (!at || at >= name.text + name.length)
        return name;
    image_stem rest = drop_start(name, (int)(at - name.text) + (int)strlen(mark));
    const char *dot = memchr(rest.text, '.', (size_t)rest.length);
    int after_dot = dot ? rest.length - (int)(dot + 1 - rest.text) : 0;
    return dot && is_word_in(dot + 1, word_length(dot + 1, after_dot), extensions) ? rest : name;
}

static image_stem drop_prefixes(const name_index *index, image_stem name)
{
    for (;;) {
        int word = word_length(name.text, name.length);
        if (!is_word_in(name.text, word, augmentations))
            return name;
        image_stem rest = drop_start(name, word + count_digits(name, word));
        if (rest.length == name.length)
            return name;
        if (is_word_in(rest.text, word_length(rest.text, rest.length), " of "))
            rest = drop_start(rest, 2);
        /* A number may be the copy's, as in aug_3_img7, or the original's, as in aug_0007. */
        image_stem after_number = drop_start(rest, count_digits(rest, 0));
        int word_after = word_length(after_number.text, after_number.length);
        if (is_image_name(index, after_number.text, after_number.length) ||
            (word_after && !is_word_in(after_number.text, word_after, augmentations) &&
             !is_word_in(after_number.text, word_after, extensions)))
            rest = after_number;
        name = rest;
    }
}

static image_stem drop_ending(const name_index *index, image_stem name)
{
    for (int end = 1; end < name.length; end++) {
        if (is_separator(name.text[end - 1]))
            continue;
        int is_after_number = isdigit((unsigned char)name.text[end - 1]) && word_length(name.text + end, 1);
        if (!is_separator(name.text[end]) && !is_after_number)
            continue;
        image_stem rest = drop_start(name, end);
        int word = word_length(rest.text, rest.length);
        if (is_word_in(rest.text, word, augmentations) || is_word_in(rest.text, word, extensions) ||
            is_image_name(index, name.text, end))
            return (image_stem){name.text, end, name.image};
    }
    return name;
}

/* Names such as cam_crop_0001 look like copies of "cam". No image has so many copies that they are much of a dataset,
 * except those that Roboflow has marked. */
static int is_plausible_group(const char *path, int size, int images)
{
    enum { MANY_COPIES = 64 };
    if (strstr(file_name(path), ".rf."))
        return 1;
    return size < images && (size <= MANY_COPIES || size <= images / 5);
}

int *group_copies(const dn_dataset *dataset, const image_stem *stems)
{
    const name_index index = {stems, dn_dataset_count(dataset)};
    image_stem *originals = malloc(sizeof *originals * (size_t)index.count);
    int *groups = originals ? malloc(sizeof *groups * (size_t)index.count) : NULL;
    if (!groups) {
        free(originals);
        fail("out of memory");
        return NULL;
    }
    for (int i = 0; i < index.count; i++)
        originals[i] = drop_ending(&index, drop_prefixes(&index, drop_augmentor_prefix(stems[i])));
    sort_stems(originals, index.count);
    for (int first = 0, end = 0; first < index.count; first = end) {
        while (end < index.count && !compare_stem_texts(&originals[first], &originals[end]))
            end++;
        int first_copy = originals[first].image;
        int is_group = is_plausible_group(dn_dataset_sample(dataset, first_copy)->path, end - first, index.count);
        for (int i = first; i < end; i++)
            groups[originals[i].image] = is_group ? first_copy : originals[i].image;
    }
    free(originals);
    return groups;
}

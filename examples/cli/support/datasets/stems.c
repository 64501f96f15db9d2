/* Finds images by their file names, and the words in such names. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "datasets.h"

image_stem stem_of(const char *path, int image)
{
    const char *name = file_name(path), *dot = strrchr(name, '.');
    return (image_stem){name, dot ? (int)(dot - name) : (int)strlen(name), image};
}

image_stem listed_stem(const char *name)
{
    image_stem stem = stem_of(name, 0);
    if (!has_image_extension(name))
        stem.length = (int)strlen(stem.text);
    return stem;
}

int compare_stem_texts(const image_stem *a, const image_stem *b)
{
    for (int i = 0; i < a->length && i < b->length; i++) {
        int difference = tolower((unsigned char)a->text[i]) - tolower((unsigned char)b->text[i]);
        if (difference)
            return difference;
    }
    return a->length - b->length;
}

static int compare_stems(const void *first, const void *second)
{
    const image_stem *a = first, *b = second;
    int order = compare_stem_texts(a, b);
    return order ? order : a->image - b->image;
}

void sort_stems(image_stem *stems, int count) { qsort(stems, (size_t)count, sizeof *stems, compare_stems); }

const image_stem *find_stem(const image_stem *stems, int count, const image_stem *wanted)
{
    int low = 0;
    for (int high = count; low < high;) {
        int middle = low + (high - low) / 2;
        if (compare_stem_texts(&stems[middle], wanted) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low < count && !compare_stem_texts(&stems[low], wanted) ? &stems[low] : NULL;
}

static int is_letter(char c) { return (unsigned char)c > 127 || isalpha((unsigned char)c); }

int word_length(const char *text, int length)
{
    int count = 0;
    while (count < length && is_letter(text[count]))
        count++;
    return count;
}

int gap_length(const char *text, int length)
{
    int count = 0;
    while (count < length && !is_letter(text[count]))
        count++;
    return count;
}

int is_word_in(const char *word, int length, const char *list)
{
    char padded[32];
    if (snprintf(padded, sizeof padded, " %.*s ", length, word) >= (int)sizeof padded ||
        word_length(word, length) < length)
        return 0;
    for (char *c = padded; *c; c++)
        *c = (char)tolower((unsigned char)*c);
    return strstr(list, padded) != NULL;
}

int same_letters(const char *a, const char *b)
{
    return !compare_stem_texts(&(image_stem){a, (int)strlen(a), 0}, &(image_stem){b, (int)strlen(b), 0});
}

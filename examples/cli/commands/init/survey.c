/* What a dataset's images ask of the network: its channels, the range of their samples, and a classifier's size. */
#include <math.h>

#include "init.h"

static int larger(int a, int b) { return a > b ? a : b; }

/* Widens the range of the colours, or from `first` = 2 that of the fourth channel. */
static void widen_range(int range[4], const dn_image_info *info, int first)
{
    if (info->sample_range[first] < range[first])
        range[first] = info->sample_range[first];
    range[first + 1] = larger(range[first + 1], info->sample_range[first + 1]);
}

static void find_sample_range(cfg_settings *settings, const source_dataset *d)
{
    int range[4] = {65535, 0, 65535, 0}, deep = 0, count = settings->channels == 4 ? 4 : 2;
    for (int i = 0; i < d->count; i++) {
        const dn_image_info *info = info_of(d, i);
        deep += info->bits == 16;
        for (int first = 0; info->bits == 16 && first < count; first += 2)
            widen_range(range, info, first);
    }
    if (!deep)
        return;
    for (int first = 0, length = 0; first < count; first += 2) {
        int is_flat = range[first] >= range[first + 1];
        length += sprintf(settings->sample_range + length, "%s%d,%d", first ? ", " : "", is_flat ? 0 : range[first],
                          is_flat ? 65535 : range[first + 1]);
    }
    printf("%d of the images have 16 bits, so the cfg keeps their range: sample_range=%s\n", deep,
           settings->sample_range);
}

static int check_channels(const source_dataset *d, int channels)
{
    int readable = 0, with_fourth = 0;
    const char *without = NULL;
    for (int i = 0; i < d->count; i++) {
        const dn_image_info *info = info_of(d, i);
        readable += info->bits != 0;
        with_fourth += info->bits && info->shape.channels % 2 == 0;
        if (!without && info->shape.channels % 2)
            without = d->samples[i].path;
    }
    if (channels == 4 && without)
        return fail(
            "channels=4 needs a fourth channel, stored as the alpha of a PNG or TIFF, but %d of the images have "
            "none, such as %s",
            readable - with_fourth, without);
    if (channels != 4 && !without)
        puts("All images have a fourth channel, which is ignored; if it is depth or infrared, add -channels 4");
    return 0;
}

int survey_images(cfg_settings *settings, source_dataset *d)
{
    if (inspect_samples(d) || check_channels(d, settings->channels))
        return 1;
    find_sample_range(settings, d);
    return 0;
}

int choose_classifier_side(const source_dataset *d)
{
    enum { STRIDE = 32, SMALLEST = 96, LARGEST = 224 };
    double sum = 0;
    for (int i = 0; i < d->count; i++)
        sum += fmin(fmin(info_of(d, i)->shape.width, info_of(d, i)->shape.height), LARGEST);
    return larger((int)ceil(sum / d->count / STRIDE) * STRIDE, SMALLEST);
}

/* tagger [LIST] learns all the classes that an image's labels name. Each has a [logistic] of its own, so unlike in a
 * softmax they do not compete. Build it with: cc -O2 -I.. tagger.c libdarknet.c -lm */
#include "scenes.h"

/* clang-format off */
static const char cfg_format[] =
    NET "learning_rate=0.01\nmax_batches=500\n"
    CONVOLUTION(16, 2) CONVOLUTION(32, 2) CONVOLUTION(32, 1)
    "[maxpool]\nsize=8\nstride=8\npadding=0\n" /* whether a feature is anywhere */
    "[connected]\noutput=%d\nactivation=linear\n"
    "[logistic]\n";
/* clang-format on */

enum { MAX_TAGS = 1000, SHOWN = 3 };

static scenes all;
static int tags = 1;

static int has_tag(int index, int tag)
{
    for (int i = 0; i < all.items[index].count; i++)
        if (all.items[index].labels[i].class_id == tag)
            return 1;
    return 0;
}

static void count_tags(void)
{
    for (const scene *s = all.items; s < all.items + all.count; s++)
        for (int i = 0; i < s->count; i++)
            if (s->labels[i].class_id >= tags)
                tags = s->labels[i].class_id + 1;
}

static void make_sample(int index, float *input, float *target)
{
    memcpy(input, all.items[index].planes, sizeof(float[VALUES]));
    for (int tag = 0; tag < tags; tag++)
        target[tag] = (float)has_tag(index, tag);
}

static double share_right(int index, const float *scores)
{
    int right = 0;
    for (int tag = 0; tag < tags; tag++)
        right += (scores[tag] > .5f) == has_tag(index, tag);
    return (double)right / tags;
}

static void print_tags(int index, const float *scores)
{
    printf("image %d:", index);
    for (int tag = 0; tag < tags; tag++)
        if (scores[tag] > .5f)
            printf(" tag %d (%.0f%%)", tag, scores[tag] * 100);
    printf("; in truth");
    for (int tag = 0; tag < tags; tag++)
        if (has_tag(index, tag))
            printf(" %d", tag);
    putchar('\n');
}

static void show_result(dn_net *net)
{
    float usual[MAX_TAGS] = {0}, scores[MAX_TAGS];
    double right = 0, baseline = 0;
    for (int i = 0; i < first_unseen(&all); i++)
        for (int tag = 0; tag < tags; tag++)
            usual[tag] += (float)has_tag(i, tag) / (float)first_unseen(&all);
    for (int i = first_unseen(&all); i < all.count; i++) {
        predict(net, all.items[i].planes, scores);
        right += share_right(i, scores) / count_unseen(&all);
        baseline += share_right(i, usual) / count_unseen(&all);
        if (i < first_unseen(&all) + SHOWN)
            print_tags(i, scores);
    }
    printf("Tags right on %d unseen images: %.3f; by each tag's usual answer: %.3f\n", count_unseen(&all), right,
           baseline);
}

int main(int argc, char **argv)
{
    char cfg[sizeof cfg_format + 16];
    dn_trainer *trainer;
    if (argc > 1)
        dn_dataset_free(read_scenes(&all, argv[1], (dn_dataset_options){.classes = MAX_TAGS}));
    else
        draw_scenes(&all, 2);
    count_tags();
    snprintf(cfg, sizeof cfg, cfg_format, tags);
    show_result(train(&trainer, cfg, &all, make_sample));
    dn_trainer_free(trainer);
    return 0;
}

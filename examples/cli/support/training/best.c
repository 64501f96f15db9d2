/* The score that a resumed run must beat to replace _best. A score holds only for the images, labels, network and
 * flags that it was measured with, so after any change of those, _best is evaluated again. */
#include <string.h>

#include "../images/images.h"

uint64_t checksum_labels(uint64_t sum, const dn_dataset *dataset)
{
    for (int i = 0; i < dn_dataset_count(dataset); i++) {
        const dn_sample *sample = dn_dataset_sample(dataset, i);
        sum = checksum_bytes(sum, &sample->count, sizeof sample->count);
        sum = checksum_bytes(sum, sample->labels, sample->count * sizeof *sample->labels);
        sum = checksum_bytes(sum, sample->difficult, sample->difficult_count * sizeof *sample->labels);
        sum = checksum_bytes(sum, sample->crowds, sample->crowd_count * sizeof *sample->labels);
    }
    return sum;
}

/* Continues a checksum over a cfg without its schedule, which users change to resume, and no score depends on. */
static int checksum_network(uint64_t *sum, const char *cfg_text)
{
    static const char *const schedule_keys[] = {"max_batches", "learning_rate", "burn_in", "steps",
                                                "scales",      "subdivisions",  "epochs",  "patience"};
    dn_cfg *cfg;
    dn_error error;
    const char *text = "";
    dn_status status = dn_cfg_load_memory(&cfg, cfg_text, strlen(cfg_text), NULL, &error);
    for (int layer = -1; dn_cfg_type(cfg, layer); layer++)
        for (int i = 0; i < COUNT(schedule_keys) && !status; i++)
            status = dn_cfg_set(cfg, layer, schedule_keys[i], NULL, &error);
    if (!status)
        status = dn_cfg_text(cfg, &text, &error);
    if (!status)
        *sum = checksum_bytes(*sum, text, strlen(text));
    dn_cfg_free(cfg);
    return status ? fail("%s", error.message) : 0;
}

/* A checksum of the validation images, their labels, and the flags that change a score. */
static uint64_t checksum_validation(const project *p)
{
    const double flags[] = {p->args->width,    p->args->height, p->evaluate.iou, p->evaluate.points,
                            p->detect.overlap, p->detect.nms,   p->detect.fit,   p->detect.hierarchy};
    uint64_t sum = checksum_bytes(CHECKSUM_START, flags, sizeof flags);
    sum = checksum_labels(checksum_labels(sum, p->valid), p->difficult);
    for (int i = 0; i < dn_dataset_count(p->valid); i++) {
        uint64_t image = checksum_file(dn_dataset_sample(p->valid, i)->path);
        sum = checksum_bytes(sum, &image, sizeof image);
    }

    return sum;
}

/* Rank 0 evaluates alone, as the others may not see its backup folder. Weights that do not load get the score -1. */
static int score_weights(const project *p, const char *path, double *score)
{
    arguments args = *p->args;
    project alone = *p;
    dn_options options = {0};
    dn_metrics metrics = {0};
    dn_net *net;
    dn_error error;
    args.group = NULL;
    alone.args = &args;
    *score = -1;
    if (network_options(&options, &args))
        return 1;
    options.hooks = &decoding_hooks; /* the trainer gives the cfg's warnings */
    if (dn_net_load(&net, args.operands[1], path, &options, &error)) {
        warning("%s; so it has no score", error.message);
        return 0;
    }
    int failed = evaluate(&alone, net, NULL, NULL, &metrics);
    *score = score_of(p, &metrics);
    dn_metrics_free(&metrics);
    dn_net_free(net);
    return failed;
}

int find_best_score(best_score *best, const project *p, const backup *b)
{
    char path[RUN_PATH_BYTES];
    best_score recorded = {.score = -1};
    int has_best = find_best_of_origin(b, path);
    if (has_best && read_best_score(b->origin, &recorded))
        return 1;
    if (!p->valid) {
        *best = recorded;
        return 0;
    }
    *best = (best_score){checksum_validation(p), has_best ? checksum_file(path) : 0, recorded.score, 0};
    if (checksum_network(&best->conditions, b->cfg_text))
        return 1;
    best->is_rescored = has_best && (best->conditions != recorded.conditions || best->weights != recorded.weights);
    return best->is_rescored ? score_weights(p, path, &best->score) : 0;
}

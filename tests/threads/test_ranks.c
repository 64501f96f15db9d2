/* Ranks, here as threads, give what one trainer or evaluation gives alone. */
#define _XOPEN_SOURCE 700
#include "../support/files.h"
#include "../support/counting_allocator.h"
#include "../support/training.h"

#include <pthread.h>

enum { MOST_RANKS = 4 };

typedef struct rank {
    dn_ranks ranks;
    struct rank_group *group;
    pthread_t thread;
    void *buffer;
    /* What it starts from. */
    model model;
    const char *checkpoint;
    const dn_dataset *dataset;
    dn_options device;
    uint64_t seed;
    /* What comes of it. */
    dn_trainer *trainer;
    dn_metrics metrics;
    dn_error error;
    int sums, early_sums; /* the second are those that the caller's thread did not wait for */
} rank;

typedef struct rank_group {
    rank ranks[MOST_RANKS];
    int count, steps; /* with -1, it does not evaluate either */
    int failing_sum;  /* from 1; 0 for none */
    int always_sums;  /* even if it has one rank */
    pthread_mutex_t lock;
    pthread_cond_t changed;
    int arrivals;
} rank_group;

static void barrier(rank_group *g)
{
    pthread_mutex_lock(&g->lock);
    int all = (g->arrivals++ / g->count + 1) * g->count;
    pthread_cond_broadcast(&g->changed);
    while (g->arrivals < all)
        pthread_cond_wait(&g->changed, &g->lock);
    pthread_mutex_unlock(&g->lock);
}

static int broadcast(void *user, int from, void *bytes, size_t count)
{
    rank *r = user;
    r->buffer = bytes;
    barrier(r->group);
    memmove(bytes, r->group->ranks[from].buffer, r->ranks.rank == from ? 0 : count);
    barrier(r->group);
    return 0;
}

static _Thread_local int is_a_caller;

static int sum(void *user, float *values, size_t count)
{
    rank *r = user;
    r->early_sums += !is_a_caller;
    if (++r->sums == r->group->failing_sum)
        return 1;
    r->buffer = values;
    barrier(r->group);
    for (int other = 1; !r->ranks.rank && other < r->ranks.count; other++)
        for (size_t i = 0; i < count; i++)
            values[i] += ((const float *)r->group->ranks[other].buffer)[i];
    barrier(r->group);
    return broadcast(user, 0, values, count * sizeof *values);
}

static void *work(void *argument)
{
    rank *r = argument;
    const dn_ranks *ranks = r->ranks.count > 1 || r->group->always_sums ? &r->ranks : NULL;
    const dn_train_options options = {&r->device, r->seed, .cache_bytes = SMALL_CACHE, .ranks = ranks};
    dn_net *net;
    is_a_caller = 1;
    int failed = r->checkpoint
                     ? dn_trainer_load(&r->trainer, "ranks.cfg", r->checkpoint, r->dataset, &options, &r->error)
                     : try_trainer(&r->trainer, r->model, r->dataset, options, &r->error);
    for (int i = 0; i < r->group->steps && !failed; i++)
        failed = dn_trainer_step(r->trainer, &r->error);
    if (!failed && r->group->steps >= 0 && !dn_trainer_net(r->trainer, &net, &r->error))
        dn_evaluate(net, r->dataset, &(dn_evaluate_options){.iou = .02f, .threshold = .01f, .coco = 1, .ranks = ranks},
                    &r->metrics, &r->error);
    return NULL;
}

static rank_group *group_of(int count, int steps, dn_options device, model m, const dn_dataset *dataset)
{
    rank_group *g = test_memory(sizeof *g);
    *g = (rank_group){
        .count = count, .steps = steps, .lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
    device.threads = 1;
    for (int i = 0; i < count; i++)
        g->ranks[i] =
            (rank){{i, count, sum, broadcast, &g->ranks[i]}, g, .model = m, .dataset = dataset, .device = device};
    return g;
}

static rank_group *run(rank_group *g)
{
    for (int i = 0; i < g->count; i++)
        CHECK(!pthread_create(&g->ranks[i].thread, NULL, work, &g->ranks[i]));
    for (int i = 0; i < g->count; i++)
        pthread_join(g->ranks[i].thread, NULL);
    return g;
}

static void free_group(rank_group *g)
{
    for (int i = 0; i < g->count; i++) {
        dn_trainer_free(g->ranks[i].trainer);
        dn_metrics_free(&g->ranks[i].metrics);
    }
}

/* All ranks hold the same bytes, which are the lone trainer's within rounding. Frees the group. */
static void check_like(rank_group *g, const rank *alone)
{
    snapshot wanted = snapshot_of(alone->trainer), first = {0};
    for (const rank *r = g->ranks; r < g->ranks + g->count; r++) {
        dn_error error = r->error;
        CHECK_OK(error.status);
        snapshot got = snapshot_of(r->trainer);
        first = first.values ? first : got;
        CHECK(!memcmp(got.values, first.values, got.count * sizeof *got.values));
        for (int i = 0; i < got.array_count; i++)
            check_values(test_text("array %d of %s", i, r->model.cfg), got.arrays[i].values, wanted.arrays[i].values,
                         length_of(got.arrays[i]), 2e-3);
        float loss = dn_trainer_progress(alone->trainer)->average_loss;
        CHECK_NEAR(dn_trainer_progress(r->trainer)->average_loss, loss, 1e-3 * loss);
    }
    free_group(g);
}

/* Its activations are smooth, so that rounding cannot tip a kink. */
static const char *detector(const char *settings)
{
    return cfg_of(16, 16, 3,
                  "%s batch=8 learning_rate=.002 max_batches=40 mosaic=1 hue=.1 resize_step=8 "
                  "[conv] filters=8 size=3 stride=2 pad=1 batch_normalize=1 activation=mish [dropout] "
                  "[conv] filters=8 size=3 stride=2 pad=1 batch_normalize=1 activation=tanh "
                  "[conv] filters=14 activation=linear [yolo] classes=2 num=2 anchors=4,4,7,6 random=1",
                  settings);
}

DEVICE_TEST(two_ranks_give_the_weights_of_two_subdivisions_for_20_steps)
{
    dn_dataset *dataset = noise_dataset(7, 20, 20);
    rank_group *alone = run(group_of(1, 20, device, (model){.cfg = detector("subdivisions=2")}, dataset));
    check_like(run(group_of(2, 20, device, (model){.cfg = detector("subdivisions=1")}, dataset)), alone->ranks);
    free_group(alone);
    dn_dataset_free(dataset);
}

TEST(ranks_share_any_subdivisions_optimiser_and_layers)
{
    const struct {
        int ranks;
        const char *cfg;
    } cases[] = {
        {4, detector("subdivisions=4 adam=1 eps=.01")},
        {2, detector("subdivisions=8 ema_alpha=.5 max_batches=6")},
        {2, replaced(detector("subdivisions=2"), "[dropout]", "[dropout]\nstopbackward=3")},
        {3, training_cfg(4, 4, "batch=6 subdivisions=3 time_steps=2 learning_rate=.02 momentum=.9",
                         "[conv] filters=3 batch_normalize=1 [conv] filters=3 batch_normalize=1 share_index=0 "
                         "[rnn] output=2 batch_normalize=1 [softmax]")},
    };
    dn_dataset *dataset = noise_dataset(7, 20, 20);
    for (int i = 0; i < COUNT(cases); i++) {
        model m = untrained_model(cases[i].cfg);
        rank_group *alone = run(group_of(1, 5, (dn_options){0}, m, dataset));
        check_like(run(group_of(cases[i].ranks, 5, (dn_options){0}, m, dataset)), alone->ranks);
        free_group(alone);
    }
    dn_dataset_free(dataset);
}

DEVICE_TEST(ranks_share_an_anchor_free_head_and_averaged_weights)
{
    dn_dataset *dataset = noise_dataset(7, 20, 20);
    const model m = untrained_model(anchor_free_cfg("eps=.1 batch_norm_momentum=.1"));
    rank_group *alone = run(group_of(1, 20, device, m, dataset));
    check_like(run(group_of(2, 20, device, m, dataset)), alone->ranks);
    free_group(alone);
    dn_dataset_free(dataset);
}

DEVICE_TEST(ranks_unfold_a_batch_norm_alike_and_keep_its_function)
{
    const model m = folded_model(training_cfg(32, 24, "batch=4 learning_rate=0 ema_decay=.9 exposure=2",
                                              "[conv] filters=19 size=3 batch_normalize=1 activation=swish "
                                              "[conv] filters=5 batch_normalize=1 [conn] output=9 [softmax]"));
    const float *input = planes_of(noise_image(9, 32, 24));
    dn_dataset *dataset = noise_dataset(7, 32, 24);
    rank_group *g = run(group_of(2, 1, device, m, dataset));
    const snapshot first = snapshot_of(g->ranks[0].trainer), second = snapshot_of(g->ranks[1].trainer);
    free_group(g);
    dn_dataset_free(dataset);
    CHECK(*array_of(first, 1, DN_MEANS).values != 0);
    CHECK(!memcmp(first.values, second.values, first.count * sizeof *first.values));
    check_values("the output", forward_once(model_of(m.cfg, first.values, first.count), device, input),
                 forward_once(m, device, input), 9, 1e-2);
}

static model large_model(void)
{
    const char *layers =
        "[conn] output=256 batch_normalize=1 [conn] output=256 [conn] output=600 [conn] output=2 [cost]";
    return untrained_model(training_cfg(2, 2, "batch=8 subdivisions=2 learning_rate=.01 momentum=.9", layers));
}

/* Only one rank can use NCCL on a machine with one GPU. */
DEVICE_TEST(a_single_rank_sums_with_itself_and_changes_nothing)
{
    char description[1024];
    dn_dataset *dataset = noise_dataset(7, 2, 2);
    rank_group *alone = run(group_of(1, 4, device, large_model(), dataset)),
               *one = group_of(1, 4, device, large_model(), dataset);
    one->always_sums = 1;
    dn_error error = run(one)->ranks->error;
    CHECK_OK(error.status);
    CHECK_OK(dn_backend_describe(device.backend, 0, description, sizeof description, &error));
    CHECK(!dn_trainer_progress(one->ranks->trainer)->link == !strstr(description, "NCCL"));
    CHECK(strstr(description, "NCCL") || one->ranks->sums > 4); /* one at the start, and some in each step */
    check_like(one, alone->ranks);
    free_group(alone);
    dn_dataset_free(dataset);
}

TEST(ranks_sum_through_the_host_if_nccl_fails_on_gpu)
{
    dn_options gpu = gpu_device();
    char description[1024];
    CHECK(!dn_backend_describe(gpu.backend, 0, description, sizeof description, NULL));
    if (!strstr(description, "NCCL"))
        skip_test("built without NCCL=1");
    dn_dataset *dataset = noise_dataset(7, 2, 2);
    rank_group *alone = run(group_of(1, 4, gpu, large_model(), dataset)),
               *one = group_of(1, 4, gpu, large_model(), dataset);
    one->always_sums = 1;
    setenv("NCCL_NET", "absent", 1);
    dn_error error = run(one)->ranks->error;
    unsetenv("NCCL_NET");
    CHECK_OK(error.status);
    CHECK(!dn_trainer_progress(one->ranks->trainer)->link && one->ranks->sums > 4);
    check_like(one, alone->ranks);
    free_group(alone);
    dn_dataset_free(dataset);
}

TEST(a_large_networks_deltas_are_summed_in_buckets_beside_the_backward_pass)
{
    model m = large_model();
    dn_dataset *dataset = noise_dataset(7, 2, 2);
    rank_group *alone = run(group_of(1, 4, (dn_options){0}, m, dataset)),
               *two = run(group_of(2, 4, (dn_options){0}, m, dataset));
    CHECK(two->ranks[1].early_sums == 4 * 3);
    check_like(two, alone->ranks);
    free_group(alone);
    dn_dataset_free(dataset);
}

TEST(a_shared_evaluation_gives_every_rank_the_metrics_of_the_whole)
{
    dn_dataset *dataset = noise_dataset(3, 20, 20);
    model m = untrained_model(detector(""));
    rank_group *alone = run(group_of(1, 0, (dn_options){0}, m, dataset)),
               *four = run(group_of(4, 0, (dn_options){0}, m, dataset));
    const dn_metrics *wanted = &alone->ranks->metrics;
    CHECK(wanted->score > 0 && wanted->false_positives > 0);
    for (const rank *r = four->ranks; r < four->ranks + 4; r++) {
        const dn_metrics *got = &r->metrics;
        CHECK(got->score == wanted->score && got->coco_ap == wanted->coco_ap && got->pictures == 3);
        CHECK(got->detections == wanted->detections && got->false_positives == wanted->false_positives);
        CHECK(got->labels == 3 && got->per_class[1].true_positives == wanted->per_class[1].true_positives);
        CHECK_NEAR(got->mean_iou, wanted->mean_iou, 1e-9);
    }
    free_group(alone);
    free_group(four);
    dn_dataset_free(dataset);
}

static void check_all_refuse(rank_group *g, dn_status status, const char *part)
{
    for (const rank *r = run(g)->ranks; r < g->ranks + g->count; r++) {
        CHECK_ERROR(r->error, status, part);
        CHECK(!r->trainer);
    }
}

TEST(ranks_that_differ_are_all_refused_at_the_start)
{
    dn_dataset *dataset = noise_dataset(7, 20, 20), *other = noise_dataset(7, 21, 20);
    const model m = {.cfg = detector("")};
    rank_group *groups[5];
    for (int i = 0; i < COUNT(groups); i++)
        groups[i] = group_of(2, 1, (dn_options){0}, m, dataset);
    groups[0]->ranks[1].model.cfg = replaced(m.cfg, "hue", "angle");
    groups[1]->ranks[1].dataset = other;
    groups[2]->ranks[1].seed = 9;
    groups[3]->ranks[1].model = untrained_model(m.cfg);
    groups[4]->ranks[1].checkpoint = "absent.weights";
    write_text("ranks.cfg", m.cfg);
    check_all_refuse(groups[0], DN_ERROR_ARGUMENT, "ranks 0 and 1 differ in their cfg");
    check_all_refuse(groups[1], DN_ERROR_ARGUMENT, "images or labels");
    check_all_refuse(groups[2], DN_ERROR_ARGUMENT, "seed");
    check_all_refuse(groups[3], DN_ERROR_ARGUMENT, "weights");
    check_all_refuse(groups[4], DN_ERROR_FILE, "rank 1: absent.weights");
    check_all_refuse(group_of(3, 1, (dn_options){0}, m, dataset), DN_ERROR_FORMAT, "use batch=9");
    dn_dataset_free(dataset);
    dn_dataset_free(other);
}

TEST(the_rank_with_the_least_memory_sets_the_subdivisions)
{
    dn_dataset *dataset = noise_dataset(7, 20, 20);
    const model m = {.cfg = replaced(detector(""), "=16\n", "=96\n")};
    rank_group *roomy = run(group_of(2, 0, (dn_options){0}, m, dataset));
    rank_group *mixed = group_of(2, 1, (dn_options){0}, m, dataset);
    mixed->ranks[1].device.memory_limit = dn_trainer_progress(roomy->ranks->trainer)->memory_bytes * 2 / 3;
    for (const rank *r = run(mixed)->ranks; r < mixed->ranks + 2; r++)
        CHECK(!r->error.status && dn_trainer_progress(r->trainer)->subdivisions > 2);
    free_group(roomy);
    free_group(mixed);
    dn_dataset_free(dataset);
}

TEST(a_checkpoint_resumes_on_any_number_of_ranks)
{
    dn_dataset *dataset = noise_dataset(7, 20, 20);
    const model m = {.cfg = detector("subdivisions=4")};
    rank_group *unbroken = run(group_of(1, 6, (dn_options){0}, m, dataset)),
               *two = run(group_of(2, 3, (dn_options){0}, m, dataset));
    dn_error error;
    write_text("ranks.cfg", m.cfg);
    CHECK(dn_trainer_save(two->ranks[1].trainer, "half.weights", DN_SAVE_CHECKPOINT, NULL) == DN_ERROR_ARGUMENT);
    CHECK_OK(dn_trainer_save(two->ranks[0].trainer, "half.weights", DN_SAVE_CHECKPOINT, &error));
    for (int count = 1; count <= 4; count *= 4) {
        rank_group *resumed = group_of(count, 3, (dn_options){0}, m, dataset);
        for (int i = 0; i < count; i++)
            resumed->ranks[i].checkpoint = "half.weights";
        check_like(run(resumed), unbroken->ranks);
    }
    free_group(unbroken);
    free_group(two);
    dn_dataset_free(dataset);
}

/* The start has one sum, and an iteration of this network three. */
TEST(a_failed_sum_leaves_the_last_iterations_weights_to_save)
{
    dn_dataset *dataset = noise_dataset(7, 20, 20);
    const model m = {.cfg = detector("")};
    rank_group *sound = run(group_of(2, 2, (dn_options){0}, m, dataset));
    snapshot wanted = snapshot_of(sound->ranks->trainer);
    for (int failing = 8; failing <= 10; failing++) {
        rank_group *g = group_of(2, 5, (dn_options){0}, m, dataset);
        dn_error error;
        g->failing_sum = failing;
        CHECK_ERROR(run(g)->ranks->error, DN_ERROR_RANKS, "rank 0 has lost touch");
        CHECK_OK(dn_trainer_save(g->ranks->trainer, "rescued.weights", DN_SAVE_CHECKPOINT, &error));
        CHECK(!memcmp(snapshot_of(g->ranks->trainer).values, wanted.values, wanted.count * sizeof(float)));
        free_group(g);
    }
    free_group(sound);
    dn_dataset_free(dataset);
}

TEST(any_allocation_of_one_ranks_start_may_fail)
{
    dn_dataset *dataset = noise_dataset(2, 8, 8);
    const model m = {.cfg = training_cfg(2, 2, "batch=2", "[conv] filters=7 batch_normalize=1 [yolo] classes=2")};
    for (int failing = 1, done = 0; !done; failing++) {
        allocation_counts counts = {.failing_call = failing};
        rank_group *g = group_of(2, -1, (dn_options){0}, m, dataset);
        g->ranks[1].device.hooks = &(dn_hooks){.allocate = allocate, .release = release, .user = &counts};
        const int has_started = run(g)->ranks->trainer != NULL;
        CHECK(has_started == (g->ranks[1].trainer != NULL));
        CHECK(g->ranks->error.status == (has_started ? DN_OK : DN_ERROR_MEMORY));
        free_group(g); /* until now, the data loader's thread may allocate */
        done = !counts.refusals;
        CHECK(counts.live == 0 && (!done || (has_started && failing > 3)));
    }
    dn_dataset_free(dataset);
}

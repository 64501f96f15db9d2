/* A trainer as a whole: what it refuses, the memory that it takes, and that it learns. */
#include "../support/files.h"
#include "../support/training.h"

#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>

static dn_error trainer_error(const char *cfg, dn_dataset *dataset)
{
    dn_trainer *trainer;
    dn_error error = {DN_OK, ""};
    dn_status status = try_trainer(&trainer, (model){.cfg = cfg}, dataset, (dn_train_options){0}, &error);
    CHECK(status == error.status && !trainer == (status != DN_OK));
    dn_trainer_free(trainer);
    dn_dataset_free(dataset);
    return error;
}

static void check_refusal(const char *settings, const char *layers, const char *word)
{
    dn_error error = trainer_error(training_cfg(4, 4, settings, layers), noise_dataset(2, 4, 4));
    if (!strstr(error.message, word))
        FAIL("%s %s gives \"%s\"", settings, layers, error.message);
}

TEST(a_cfg_that_cannot_train_is_refused_at_once)
{
    const char *classifier = "[conn] output=2 [softmax]";
    check_refusal("", "[conn] output=2", "[softmax]");
    check_refusal("batch=0", classifier, "batch");

    check_refusal("learning_rate=fast", classifier, "learning_rate");
    check_refusal("learning_rate=-1", classifier, "learning_rate");
    check_refusal("policy=steps", classifier, "steps");
    check_refusal("policy=steps steps=10,20 scales=.1", classifier, "scales");
    check_refusal("policy=step step=0", classifier, "step");
    check_refusal("", "[dropout] probability=1 [conn] output=2 [softmax]", "probability");
    check_refusal("max_batches=0", "[conv] filters=7 [yolo] classes=2", "max_batches");
    check_refusal("", "[conv] filters=7 [yolo] classes=2 counters_per_class=1,2,3", "counters_per_class");
}

TEST(a_dataset_that_does_not_fit_the_cfg_is_refused_at_once)
{
    check_refusal("", "[conv] filters=6 [yolo] classes=1", "class");
    check_refusal("", "[conn] output=1 [softmax]", "class");
    const char *cfg = training_cfg(4, 4, "", "[conn] output=2 [softmax]");
    CHECK_CONTAINS(trainer_error(cfg, load_dataset(NULL, (dn_dataset_options){0})).message, "image");
}

TEST(a_preview_needs_a_step_and_an_index_of_its_last_micro_batch)
{
    dn_dataset *dataset = noise_dataset(2, 32, 32);
    dn_trainer *trainer = trainer_on((dn_options){0}, (model){.cfg = stochastic_cfg("")}, dataset);
    dn_image image;
    dn_sample sample;
    CHECK(dn_trainer_preview(trainer, 0, &image, &sample, NULL) == DN_ERROR_ARGUMENT);
    take_steps(trainer, 1);
    CHECK(dn_trainer_preview(trainer, 2, &image, &sample, NULL) == DN_ERROR_ARGUMENT);
    CHECK(dn_trainer_preview(trainer, -1, &image, &sample, NULL) == DN_ERROR_ARGUMENT);
    dn_image_free(&image);
    dn_trainer_free(trainer);
    dn_dataset_free(dataset);
}

DEVICE_TEST(a_grey_network_trains_on_what_it_will_see_in_use)
{
    model m = untrained_model(cfg_of(6, 6, 1, "flip=0 max_crop=6 [conn] output=2 activation=linear [softmax]"));
    dn_image image = noise_image(1, 6, 6);
    dn_dataset *dataset = dataset_of(image, &(dn_label){.class_id = 1}, 1);
    dn_net *net = load(m, device);
    dn_class best;
    dn_error error;
    float loss;
    first_change(device, m, dataset, &loss);
    CHECK_OK(dn_classify(net, &image, NULL, &best, 1, &error));
    CHECK_NEAR(expf(-loss), best.class_id ? best.score : 1 - best.score, 2e-3);
    dn_net_free(net);
    dn_dataset_free(dataset);
}

TEST(a_memory_limit_raises_subdivisions_and_keeps_the_step)
{
    const char *layers = "[conv] filters=16 size=3 pad=1 [conv] filters=16 [avgpool] [conn] output=2 [softmax]";
    model m = untrained_model(training_cfg(64, 64, "batch=12", layers));
    dn_dataset *dataset = noise_dataset(1, 64, 64);
    warning_log *log = new_warning_log();
    dn_trainer *roomy = trainer_on((dn_options){0}, m, dataset);
    size_t limit = dn_trainer_progress(roomy)->memory_bytes / 2;
    dn_trainer *tight = trainer_on((dn_options){.memory_limit = limit, .hooks = &log->hooks}, m, dataset);
    const dn_progress *p = take_steps(tight, 1);
    CHECK(take_steps(roomy, 1)->subdivisions == 1 && p->subdivisions > 1 && p->subdivisions < 12);
    CHECK(p->batch == 12 && 12 % p->subdivisions == 0 && p->memory_bytes <= limit);
    CHECK_CONTAINS(log->text, "subdivisions");
    check_values("the step", snapshot_of(tight).values, snapshot_of(roomy).values, value_count(m), 1e-4);
    dn_trainer_free(tight);
    dn_trainer_free(roomy);
    CHECK(try_trainer(&tight, m, dataset, (dn_train_options){.network = &(dn_options){.memory_limit = 9999}}, NULL) ==
          DN_ERROR_MEMORY);
    dn_dataset_free(dataset);
}

/* -- Allocation -- */

typedef struct allocation_counts {
    atomic_int calls, live;
    int failing_call; /* from 1 */
} allocation_counts;

static void *allocate(void *user, size_t bytes)
{
    allocation_counts *counts = user;
    if (++counts->calls == counts->failing_call)
        return NULL;
    counts->live++;
    return malloc(bytes);
}

static void release(void *user, void *memory)
{
    ((allocation_counts *)user)->live--;
    free(memory);
}

/* Calls all that allocates, and stops at the first failure. */
static void use_everything(dn_options device, const char *weights, const char *saved, dn_error *error)
{
    dn_dataset *dataset;
    dn_trainer *trainer = NULL;
    dn_net *net;
    dn_metrics metrics = {0};
    dn_weights file = {0};
    dn_image image = {0}, added = dn_image_view((unsigned char[]){1, 2, 3}, 1, 1, 0, DN_RGB);
    dn_sample sample;
    float anchors[4];
    dn_train_options options = {.network = &device};
    device.oversubscribe = 1;
    int failed = dn_dataset_load(&dataset, "noise/list.txt", &(dn_dataset_options){.hooks = device.hooks}, error) ||
                 dn_dataset_add(dataset, &added, NULL, 0, error) ||
                 dn_dataset_anchors(dataset, 2, 0, anchors, NULL, error) ||
                 dn_trainer_load(&trainer, "all.cfg", weights, dataset, &options, error) ||
                 dn_trainer_step(trainer, error) || dn_trainer_step(trainer, error) ||
                 dn_trainer_preview(trainer, 0, &image, &sample, error) || dn_trainer_net(trainer, &net, error) ||
                 dn_evaluate(net, dataset, &(dn_evaluate_options){.coco = 1}, &metrics, error) ||
                 dn_trainer_keep_best(trainer, 1, saved, NULL, error) ||
                 dn_weights_load(&file, "all.cfg", saved, &device, error) || dn_weights_save(&file, saved, 0, error);
    CHECK(failed == (error->status != DN_OK) && !metrics.unreadable);
    dn_weights_free(&file);
    dn_metrics_free(&metrics);
    dn_image_free(&image);
    dn_trainer_free(trainer);
    dn_dataset_free(dataset);
}

/* A failure may also be tolerated, as by a cache, but then the result must be the same. */
TEST(any_allocation_of_training_may_fail)
{
    dn_error error = {DN_OK, ""};
    write_noise_dataset(3, 20, 20);
    write_text("all.cfg", stochastic_cfg(""));
    use_everything((dn_options){.threads = 2}, NULL, "first.weights", &error);
    use_everything((dn_options){.threads = 2}, "first.weights", "wanted.weights", &error);
    CHECK_OK(error.status);
    for (int failing = 1, done = 0; !done; failing++) {
        allocation_counts counts = {.failing_call = failing};
        error = (dn_error){DN_OK, ""};
        remove("got.weights");
        use_everything(
            (dn_options){.threads = 2, .hooks = &(dn_hooks){.allocate = allocate, .release = release, .user = &counts}},
            "first.weights", "got.weights", &error);
        done = counts.calls < failing;
        CHECK(counts.live == 0 && (!done || (failing > 20 && !error.status)));
        if (error.status)
            CHECK_ERROR(error, DN_ERROR_MEMORY, "memory");
        else if (!same_content(read_file("got.weights"), read_file("wanted.weights")))
            FAIL("allocation %d failed unnoticed, and changed the weights", failing);
    }
}

/* -- Learning -- */

/* One red or green square on each image. */
static dn_dataset *squares(uint64_t state, int count)
{
    dn_dataset *dataset = load_dataset(NULL, (dn_dataset_options){0});
    for (int i = 0; i < count; i++) {
        int side = 7 + random_below(&state, 4), x = random_below(&state, 24 - side),
            y = random_below(&state, 24 - side);
        dn_image image = flat_image(24, 24, 40, 40, 40);
        for (int j = 0; j < side * side; j++)
            image.pixels[((y + j / side) * 24 + x + j % side) * 3 + i % 2] = 220;
        dn_box box = {(x + side / 2.f) / 24, (y + side / 2.f) / 24, side / 24.f, side / 24.f};
        add_image(dataset, image, &(dn_label){box, i % 2}, 1);
    }
    return dataset;
}

/* Trains for 300 iterations. */
static void check_learns_squares(dn_options device, const char *settings, const char *head)
{
    const char *cfg = cfg_of(24, 24, 3,
                             "batch=8 learning_rate=.02 power=1 %s "
                             "[conv] filters=8 size=4 stride=4 batch_normalize=1 activation=leaky "
                             "[conv] filters=16 size=4 stride=2 padding=1 batch_normalize=1 activation=leaky %s",
                             settings, head);
    dn_dataset *training = squares(1, 200), *unseen = squares(2, 40);
    dn_trainer *trainer = trainer_on(device, (model){.cfg = cfg}, training);
    dn_net *net;
    dn_metrics metrics;
    dn_error error;
    CHECK(take_steps(trainer, 300)->finished);
    CHECK_OK(dn_trainer_net(trainer, &net, &error));
    CHECK_OK(dn_evaluate(net, unseen, NULL, &metrics, &error));
    CHECK_NEAR(metrics.score, 1, .15);
    dn_metrics_free(&metrics);
    dn_trainer_free(trainer);
    dn_dataset_free(training);
    dn_dataset_free(unseen);
}

FAST_DEVICE_TEST(a_detector_learns_from_nothing)
{
    check_learns_squares(device, "burn_in=10 policy=poly max_batches=300",
                         "[conv] filters=7 size=3 pad=1 activation=linear [yolo] classes=2 anchors=8,8 jitter=.1");
}

FAST_DEVICE_TEST(an_anchor_free_detector_learns_from_nothing)
{
    check_learns_squares(device, "epochs=12 burn_in_epochs=1 shuffle=1 adamw=1 policy=cosine ema_decay=.99 shift=.1",
                         "[upsample] [route] layers=0,-1 [conv] filters=16 size=3 pad=1 batch_normalize=1 "
                         "activation=leaky [anchor_free] layers=4,1 classes=2 bins=4");
}

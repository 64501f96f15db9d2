/* The learning rate of each iteration, the length of a run, and the order of its images. */
#include "../support/files.h"
#include "../support/training.h"

#include <math.h>
#include <string.h>

#define PI 3.14159265358979323846

static double sgdr(int n)
{
    int start = n > 12 ? 12 : n > 3 ? 3 : 0, cycle = n > 12 ? 27 : n > 3 ? 9 : 3;
    return .1 + .4 * (1 + cos(PI * (n - start) / cycle)) / 2;
}

static double scheduled(int schedule, int n)
{
    switch (schedule) {
    case 0: return .5;
    case 1: return .5 * (n < 5 ? pow(n / 5., 4) : 1);
    case 2: return .5 * (n >= 3 ? 2 : 1) * (n >= 7 ? .1 : 1);
    case 3: return .5 * (n < 4 ? pow(n / 4., 2) : n >= 6 ? .05 : .5);
    case 4: return .5 * pow(.7, floor(n / 3.));
    case 5: return .5 * (n < 3 ? pow(n / 3., 1.5) : pow(1 - n / 20., 1.5));
    case 6: return .5 * pow(.9, n);
    case 7: return .5 / (1 + exp(.6 * (n - 8)));
    case 8: return n < 4 ? .5 * n / 4 : .1 + .4 * (1 + cos(PI * (n - 4) / 16)) / 2;
    default: return sgdr(n);
    }
}

static dn_trainer *scheduled_trainer(const char *schedule, const dn_dataset *dataset)
{
    const char *settings = test_text("learning_rate=.5 max_batches=20 batch=4 subdivisions=2 %s", schedule);
    return trainer_on((dn_options){0}, untrained_model(training_cfg(1, 1, settings, "[conn] output=2 [cost]")),
                      dataset);
}

TEST(the_rate_follows_each_schedule_to_its_end)
{
    static const char *const schedules[] = {
        "policy=constant",
        "burn_in=5",
        "policy=steps steps=3,7 scales=2,.1",
        "policy=steps steps=2,6 scales=.5,.1 burn_in=4 power=2",
        "policy=step step=3 scale=.7",
        "policy=poly power=1.5 burn_in=3",
        "policy=exp gamma=.9",
        "policy=sigmoid gamma=.6 step=8",
        "policy=cosine burn_in=4 power=1 learning_rate_min=.1",
        "policy=sgdr sgdr_cycle=3 sgdr_mult=3 learning_rate_min=.1",
    };
    dn_dataset *dataset = noise_dataset(2, 1, 1);
    for (int i = 0; i < COUNT(schedules); i++) {
        dn_trainer *trainer = scheduled_trainer(schedules[i], dataset);
        for (int n = 1; n <= 20; n++) {
            const dn_progress *p = take_steps(trainer, 1);
            if (fabs(p->rate - scheduled(i, n)) > 1e-6)
                FAIL("with %s, rate %d is %g, not %g", schedules[i], n, p->rate, scheduled(i, n));
            CHECK(p->iteration == n && p->iterations == 20 && p->seen == 4u * n && p->finished == (n == 20));
        }
        dn_trainer_free(trainer);
    }
    dn_dataset_free(dataset);
}

TEST(a_random_rate_is_a_power_of_a_uniform_number)
{
    dn_dataset *dataset = noise_dataset(2, 1, 1);
    model m = untrained_model(training_cfg(1, 1, "policy=random power=2 max_batches=0", "[conn] output=2 [cost]"));
    dn_trainer *trainer = trainer_on((dn_options){0}, m, dataset);
    double sum = 0, squares = 0;
    for (int i = 0; i < 400; i++) {
        const dn_progress *p = take_steps(trainer, 1);
        CHECK(p->rate >= 0 && p->rate <= 1 && !p->finished);
        sum += p->rate;
        squares += p->rate * p->rate;
    }
    CHECK_NEAR(sum / 400, 1 / 3., .05);
    CHECK_NEAR(squares / 400, 1 / 5., .05);
    dn_trainer_free(trainer);
    dn_dataset_free(dataset);
}

/* -- Epochs -- */

TEST(epochs_become_iterations_unless_those_are_given)
{
    static const struct {
        const char *settings;
        int iterations, burn_in;
    } cases[] = {{"max_batches=0 epochs=40 burn_in_epochs=2", 100, 5},
                 {"max_batches=0 epochs=3 burn_in_epochs=2", 8, 0},
                 {"max_batches=0 epochs=.1", 1, 0},
                 {"max_batches=0 epochs=20 burn_in_epochs=9", 50, 5},
                 {"max_batches=0 epochs=40 burn_in_epochs=2 burn_in=30", 100, 30},
                 {"max_batches=70 epochs=40 burn_in_epochs=2", 70, 5}};
    dn_dataset *dataset = noise_dataset(10, 1, 1);
    for (int i = 0; i < COUNT(cases); i++) {
        const char *cfg = training_cfg(1, 1, test_text("%s batch=4", cases[i].settings), "[conn] output=2 [softmax]");
        dn_trainer *trainer = trainer_on((dn_options){0}, (model){.cfg = cfg}, dataset);
        const dn_progress *p = take_steps(trainer, cases[i].iterations - 1);
        CHECK(p->iterations == cases[i].iterations && p->burn_in == cases[i].burn_in && p->epoch_iterations == 2.5);
        CHECK(!p->finished && take_steps(trainer, 1)->finished);
        dn_trainer_free(trainer);
    }
    dn_dataset_free(dataset);
}

TEST(an_epoch_of_contrastive_training_has_two_examples_of_each_image)
{
    dn_dataset *dataset = noise_dataset(10, 1, 1);
    const char *cfg = training_cfg(1, 1, "max_batches=0 epochs=1 batch=4 contrastive=1", "[conn] output=2 [softmax]");
    dn_trainer *trainer = trainer_on((dn_options){0}, (model){.cfg = cfg}, dataset);
    CHECK(dn_trainer_progress(trainer)->iterations == 5);
    dn_trainer_free(trainer);
    dn_dataset_free(dataset);
}

TEST(a_trainer_that_is_fed_has_no_epochs_to_end_its_run)
{
    const model m = {.cfg = training_cfg(1, 1, "max_batches=0 epochs=3", "[conn] output=2 [softmax]")};
    dn_trainer *trainer;
    dn_error error;
    try_trainer(&trainer, m, NULL, (dn_train_options){0}, &error);
    CHECK_ERROR(error, DN_ERROR_FORMAT, "epochs", "set max_batches");
}

TEST(a_fixed_trainer_takes_a_cfg_whose_schedule_counts_epochs)
{
    dn_trainer *trainer;
    dn_error error;
    CHECK_OK(try_trainer(&trainer, random_model(anchor_free_cfg("")), NULL, (dn_train_options){.layers = 2, .fixed = 1},
                         &error));
    float *deltas = test_memory(sizeof(float) * 3 * 32 * 32);
    CHECK(feed(trainer, random_fed_batch(trainer, 1), deltas) > 0 && *deltas != 0);
    CHECK(!dn_trainer_progress(trainer)->finished);
    dn_trainer_free(trainer);
}

/* The red value of each image that a run shows, which is the image's index. */
static int *order_of(int images, int count, uint64_t seed)
{
    enum { BATCH = 3 };
    const model m = {.cfg = training_cfg(1, 1, "batch=3 shuffle=1", "[conn] output=2 [softmax]")};
    dn_dataset *dataset = load_dataset(NULL, (dn_dataset_options){0});
    int *order = test_memory(count * sizeof *order);
    dn_trainer *trainer;
    dn_error error;
    for (int i = 0; i < images; i++)
        add_image(dataset, flat_image(1, 1, i, 0, 0), &(dn_label){.class_id = i % 2}, 1);
    CHECK_OK(try_trainer(&trainer, m, dataset, (dn_train_options){.seed = seed, .cache_bytes = SMALL_CACHE}, &error));
    for (int i = 0; i < count; i++) {
        take_steps(trainer, i % BATCH == 0);
        order[i] = *preview_of(trainer, i % BATCH).image.pixels;
    }
    dn_trainer_free(trainer);
    dn_dataset_free(dataset);
    return order;
}

TEST(shuffle_shows_each_image_once_in_an_epoch_and_in_a_new_order)
{
    static const int sizes[] = {1, 2, 5, 16, 17, 70};
    for (int i = 0; i < COUNT(sizes); i++) {
        const int images = sizes[i], *order = order_of(images, 3 * images, 1);
        int *times_shown = test_memory(images * sizeof *times_shown);
        for (int j = 0; j < 3 * images; j++)
            CHECK(order[j] < images && times_shown[order[j]]++ == j / images);
        CHECK(images < 16 || memcmp(order, order + images, images * sizeof *order));
        CHECK(images < 16 || memcmp(order, order_of(images, images, 2), images * sizeof *order));
    }
}

/* The learning rate of each iteration. */
#include "../support/training.h"

#include <math.h>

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

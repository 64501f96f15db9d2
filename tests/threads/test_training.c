/* Training and evaluation on several threads. `make test-sanitize` also runs this file under TSan. */
#include "../support/training.h"

#include <pthread.h>

typedef struct worker {
    pthread_t thread;
    dn_options device;
    model m;
    const dn_dataset *dataset;
    size_t cache_bytes;
    int threads; /* that its trainer had */
    float loss;
    double score;
    dn_error error;
} worker;

/* The trainer is freed while its loader is ahead of it. */
static void *train_and_evaluate(void *argument)
{
    worker *w = argument;
    dn_train_options options = {.network = &w->device, .cache_bytes = w->cache_bytes};
    dn_trainer *trainer;
    dn_net *net;
    dn_metrics metrics = {0};
    if (try_trainer(&trainer, w->m, w->dataset, options, &w->error))
        return NULL;
    for (int i = 0; i < 4 && !w->error.status; i++)
        if (!dn_trainer_step(trainer, &w->error) && i == 2 && !dn_trainer_net(trainer, &net, &w->error)) {
            w->threads = dn_net_info(net)->threads;
            dn_evaluate(net, w->dataset, NULL, &metrics, &w->error);
        }
    w->loss = dn_trainer_progress(trainer)->loss;
    w->score = metrics.score;
    dn_metrics_free(&metrics);
    dn_trainer_free(trainer);
    return NULL;
}

FAST_DEVICE_TEST(trainers_may_share_a_dataset)
{
    dn_dataset *dataset = load_dataset(write_noise_dataset(9, 40, 36), (dn_dataset_options){0});
    worker workers[3];
    device.threads = 3;
    device.batch = 2;
    for (int i = 0; i < COUNT(workers); i++)
        workers[i] = (worker){
            .device = device, .m.cfg = stochastic_cfg("batch=8"), .dataset = dataset, .cache_bytes = (size_t)i * 9000};
    int started = 0;
    while (started < COUNT(workers) &&
           !pthread_create(&workers[started].thread, NULL, train_and_evaluate, &workers[started]))
        started++;
    for (int i = 0; i < started; i++)
        pthread_join(workers[i].thread, NULL);
    dn_dataset_free(dataset);
    for (int i = 0; i < COUNT(workers); i++) {
        dn_error error = workers[i].error;
        CHECK_OK(error.status);
        CHECK(device.backend || workers[i].threads == 3);
        CHECK(workers[i].loss > 0 && workers[i].loss == workers[0].loss && workers[i].score == workers[0].score);
    }
}

/* It has every backward algorithm, each with enough work for several threads. */
FAST_DEVICE_TEST(threads_do_not_change_a_step)
{
    const char *layers =
        "[conv] filters=24 size=3 pad=1 batch_normalize=1 activation=swish [conv] filters=24 size=3 pad=1 "
        "[conv] filters=32 [conv] filters=32 groups=32 size=3 pad=1 batch_normalize=1 [conv] filters=24 "
        "[dropout] [shortcut] from=1 [maxpool] size=3 stride=2 [upsample] [route] layers=-1,0 "
        "[avgpool] [conv] filters=48 [scale_channels] from=-3 "
        "[conv] filters=7 size=3 stride=4 activation=linear [yolo] classes=2 anchors=9,9";
    dn_dataset *dataset = noise_dataset(5, 24, 20);
    model m = untrained_model(training_cfg(24, 20, "batch=3", layers));
    device.threads = 1;
    snapshot alone = first_change(device, m, dataset, NULL);
    for (device.threads = 3; device.threads <= 7; device.threads += 2)
        check_values("the step", first_change(device, m, dataset, NULL).values, alone.values, alone.count, 1e-3);
    dn_dataset_free(dataset);
}

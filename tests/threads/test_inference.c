/* Work on several threads. `make test-sanitize` also runs this file under TSan. */
#include "../support/devices.h"

#include <pthread.h>
#include <string.h>

/* It has every algorithm but padding, each with enough work for several threads. */
static const char *busy_cfg(void)
{
    return cfg_of(48, 40, 3,
                  "[conv] filters=24 size=3 pad=1 activation=leaky [conv] filters=24 size=3 pad=1 activation=mish "
                  "[conv] filters=48 [conv] filters=48 groups=48 size=3 pad=1 [conv] filters=24 [shortcut] from=1 "
                  "[maxpool] stride=2 [upsample] [route] layers=-1,0 [softmax] spatial=1 "
                  "[conv] filters=6 size=3 stride=4 activation=linear [yolo] classes=1 anchors=9,9");
}

FAST_DEVICE_TEST(threads_do_not_change_results)
{
    static const char *const algorithms[] = {"gemm", "winograd",    "depthwise", "chained",
                                             "pool", "elementwise", "plain"};
    check_against_plain(device, busy_cfg());
    device.threads = 3;
    for (int i = 0; i < COUNT(algorithms) && !device.backend; i++)
        CHECK_CONTAINS(algorithms_of(device, busy_cfg()), algorithms[i]);
}

typedef struct worker {
    pthread_t thread;
    const dn_net *source;
    dn_net *net;
    dn_image image;
    dn_detection *wanted;
    int count, steady;
    dn_status status;
    dn_error error;
} worker;

static void detect_repeatedly(worker *w)
{
    w->steady = 1;
    for (int i = 0; i < 4 && !w->status; i++) {
        dn_detections found;
        w->status = dn_detect(w->net, &w->image, &(dn_detect_options){.threshold = .01f}, &found, &w->error);
        w->steady &= found.count == w->count && !memcmp(found.items, w->wanted, found.count * sizeof *w->wanted);
    }
}

/* Clones the source unless it was given a network, and frees what it ran. */
static void *work(void *argument)
{
    worker *w = argument;
    if (!w->net)
        w->status = dn_net_clone(&w->net, w->source, NULL, &w->error);
    detect_repeatedly(w);
    dn_net_free(w->net);
    return NULL;
}

static void check_workers(dn_options device, int source_goes_first)
{
    worker workers[8] = {0};
    dn_net *source = load(random_model(busy_cfg()), device);
    dn_error error;
    for (int i = 0; i < COUNT(workers); i++) {
        worker *w = &workers[i];
        dn_detections found;
        w->source = source;
        w->image = (dn_image){
            .pixels = (unsigned char *)random_values((uint64_t)i, 900), .width = 30, .height = 30, .format = DN_RGBA};
        CHECK_OK(dn_detect(source, &w->image, &(dn_detect_options){.threshold = .01f}, &found, &error));
        CHECK(found.count > 0);
        w->count = found.count;
        w->wanted = memcpy(test_memory(found.count * sizeof *w->wanted), found.items, found.count * sizeof *w->wanted);
        if (source_goes_first)
            CHECK_OK(dn_net_clone(&w->net, source, NULL, &error));
    }
    int started = 0;
    while (started < COUNT(workers) && !pthread_create(&workers[started].thread, NULL, work, &workers[started]))
        started++;
    if (source_goes_first)
        dn_net_free(source);
    for (int i = 0; i < started; i++)
        pthread_join(workers[i].thread, NULL);
    if (!source_goes_first)
        dn_net_free(source);
    for (int i = 0; i < COUNT(workers); i++) {
        error = workers[i].error;
        CHECK_OK(workers[i].status);
        CHECK(workers[i].steady);
    }
}

FAST_DEVICE_TEST(threads_may_clone_one_source_at_once) { check_workers(device, 0); }

FAST_DEVICE_TEST(the_last_thread_to_finish_frees_the_weights) { check_workers(device, 1); }

static int threads_granted(dn_options options)
{
    dn_net *net, *clone;
    dn_error error;
    CHECK_OK(try_load(&net, (model){.cfg = busy_cfg()}, options, &error));
    CHECK_OK(dn_net_clone(&clone, net, NULL, &error));
    const int threads = dn_net_info(net)->threads, clone_threads = dn_net_info(clone)->threads;
    dn_net_free(net);
    dn_net_free(clone);
    CHECK(clone_threads == threads);
    return threads;
}

TEST(a_network_has_no_more_threads_than_cpus_unless_it_oversubscribes)
{
    const int cpus = threads_granted((dn_options){0});
    CHECK(threads_granted((dn_options){.oversubscribe = 1}) == cpus);
    for (int threads = 1; threads <= 7; threads += 2) {
        CHECK(threads_granted((dn_options){.threads = threads}) == (threads < cpus ? threads : cpus));
        CHECK(threads_granted((dn_options){.threads = threads, .oversubscribe = 1}) == expected_threads(threads));
    }
    CHECK(threads_granted((dn_options){.threads = 1000}) == cpus);
    CHECK(threads_granted((dn_options){.threads = 1000, .oversubscribe = 1}) == expected_threads(256));
}

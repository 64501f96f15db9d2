/* Threads that share one network of the old API, which predicts in one call and gives the boxes in another. */
#define _XOPEN_SOURCE 700
#define DARKNET_LEGACY DN_LEGACY_ALEXEYAB
#define DARKNET_LEGACY_IMPLEMENTATION
#include "../support/files.h"
#include "../support/training.h"

#include <pthread.h>

enum { SIDE = 32, THREADS = 4 };

typedef struct worker {
    network *net;
    image input;
    double wanted;        /* the checksum of the input's boxes */
    float wanted_output;  /* the first value that predicting gives */
    const float *outputs; /* of its last prediction */
    int mistakes;
    pthread_t thread;
} worker;

static network *load_legacy_network(void)
{
    const model m = random_model(cfg_of(SIDE, SIDE, 3,
                                        "[conv] filters=16 size=3 pad=1 [conv] filters=6 size=8 stride=8 "
                                        "activation=linear [yolo] classes=1 anchors=9,9"));
    network *net = load_network(write_text("a.cfg", m.cfg), write_file("a.weights", m.weights, m.weights_bytes), 0);
    CHECK(net);
    return net;
}

/* Sums the boxes that the calling thread is given. */
static double fetch_checksum(network *net)
{
    int count = 0;
    double sum = 0;
    detection *found = get_network_boxes(net, 1, 1, .01f, .5f, NULL, 1, &count, 0);
    for (int i = 0; i < count; i++)
        sum += (i + 1) * (found[i].prob[0] + found[i].bbox.x);
    free_detections(found, count);
    return sum;
}

static worker new_worker(network *net, int seed)
{
    worker w = {.net = net, .input = {SIDE, SIDE, 3, planes_of(noise_image((uint64_t)seed, SIDE, SIDE))}};
    const float *outputs = network_predict_image(net, w.input);
    CHECK(outputs);
    w.wanted_output = *outputs;
    w.wanted = fetch_checksum(net);
    CHECK(w.wanted > 0);
    return w;
}

static void *predict(void *argument)
{
    worker *w = argument;
    w->outputs = network_predict_image(w->net, w->input);
    return NULL;
}

static void *fetch(void *argument)
{
    worker *w = argument;
    w->mistakes += fetch_checksum(w->net) != w->wanted;
    return NULL;
}

static void *predict_and_fetch_often(void *argument)
{
    worker *w = argument;
    for (int i = 0; i < 30; i++) {
        predict(w);
        sched_yield();
        fetch(w);
        w->mistakes += !w->outputs || *w->outputs != w->wanted_output;
    }
    return NULL;
}

static void run_on_new_thread(void *(*task)(void *), worker *w)
{
    CHECK(!pthread_create(&w->thread, NULL, task, w) && !pthread_join(w->thread, NULL));
}

TEST(threads_that_share_a_legacy_network_get_their_own_results)
{
    network *net = load_legacy_network();
    worker workers[THREADS];
    int mistakes = 0;
    for (int i = 0; i < THREADS; i++)
        workers[i] = new_worker(net, i);
    CHECK(workers[0].wanted != workers[1].wanted);
    for (int i = 1; i < THREADS; i++)
        CHECK(!pthread_create(&workers[i].thread, NULL, predict_and_fetch_often, &workers[i]));
    predict_and_fetch_often(&workers[0]);
    for (int i = 0; i < THREADS; i++) {
        if (i)
            pthread_join(workers[i].thread, NULL);
        mistakes += workers[i].mistakes;
    }
    free_network_ptr(net);
    CHECK(!mistakes);
}

TEST(a_legacy_thread_that_only_fetches_gets_the_last_predictions_boxes)
{
    network *net = load_legacy_network();
    worker first = new_worker(net, 1), second = new_worker(net, 2);
    run_on_new_thread(fetch, &second); /* predicted by this thread */
    run_on_new_thread(predict, &first);
    run_on_new_thread(fetch, &first); /* predicted by a thread that has ended */
    fetch(&second);                   /* this thread still has its own */
    free_network_ptr(net);
    CHECK(!first.mistakes && !second.mistakes);
}

TEST(short_lived_legacy_threads_reuse_one_session)
{
    network *net = load_legacy_network();
    worker w = new_worker(net, 1);
    run_on_new_thread(predict, &w);
    const float *first_outputs = w.outputs;
    for (int i = 0; i < 50; i++) {
        run_on_new_thread(predict, &w);
        CHECK(w.outputs && w.outputs == first_outputs);
    }
    free_network_ptr(net);
}

TEST(after_a_failed_legacy_prediction_there_are_no_boxes)
{
    network *net = load_legacy_network();
    worker w = new_worker(net, 1);
    darknet_set_output_stream("messages.txt");
    w.input.data = NULL;
    w.wanted = 0;
    run_on_new_thread(predict, &w);
    run_on_new_thread(fetch, &w);
    darknet_set_output_stream(NULL);
    free_network_ptr(net);
    CHECK(!w.outputs && !w.mistakes);
}

TEST(a_legacy_batch_with_other_channels_is_refused)
{
    network *net = load_legacy_network();
    image batch = new_worker(net, 1).input;
    batch.c = 1;
    darknet_set_output_stream("messages.txt");
    det_num_pair *pairs = network_predict_batch(net, batch, 1, SIDE, SIDE, .01f, .5f, NULL, 1, 0);
    darknet_set_output_stream(NULL);
    const int count = pairs->num;
    free_batch_detections(pairs, 1);
    free_network_ptr(net);
    CHECK(count == 0);
    CHECK_CONTAINS(read_file("messages.txt").bytes, "its channels");
}

TEST(legacy_nms_by_objectness_keeps_the_best_box_of_a_head_that_has_none)
{
    float scores[3][2] = {{.3f, 0}, {0, .9f}, {.5f, .4f}};
    detection dets[3];
    for (int i = 0; i < COUNT(dets); i++)
        dets[i] = (detection){.bbox = {.5f, .5f, .2f, .2f}, .classes = 2, .prob = scores[i], .objectness = 1};
    do_nms_obj(dets, COUNT(dets), 2, .45f);
    CHECK(scores[1][1] == .9f && scores[0][0] == 0 && scores[2][0] == 0);
}

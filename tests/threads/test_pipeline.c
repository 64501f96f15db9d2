/* Streams of images on many threads. `make test-sanitize` also runs this file under TSan. */
#include "../support/devices.h"

#include <string.h>

enum { frame_count = 60, side = 24 };

static const dn_detect_options detect_options = {.threshold = .05f};

static model small_detector(void)
{
    return random_model(cfg_of(32, 32, 3,
                               "[conv] filters=16 size=3 stride=2 pad=1 activation=leaky "
                               "[conv] filters=8 size=3 stride=4 activation=linear [yolo] classes=3 anchors=9,9"));
}

static dn_image random_frame(int index)
{
    dn_image image = {.width = side + index % 5, .height = side, .pixels = test_memory((size_t)(side + 4) * side * 3)};
    uint64_t state = (uint64_t)index;
    for (int i = 0; i < image.width * side * 3; i++)
        image.pixels[i] = (unsigned char)random_below(&state, 256);
    return image;
}

/* What the host's steps have seen. */
typedef struct steps {
    int next_in_order, out_of_order;
    char finished[frame_count];
} steps;

static void note_order(void *user, dn_frame *frame)
{
    steps *seen = user;
    seen->out_of_order |= frame->index != seen->next_in_order++;
}

static void note_finish(void *user, dn_frame *frame) { ((steps *)user)->finished[frame->index]++; }

static dn_frame *next_frame(dn_pipeline *pipeline, const dn_frame *frames, int count, int *put)
{
    dn_error error;
    while (*put < count && dn_pipeline_room(pipeline))
        CHECK_OK(dn_pipeline_put(pipeline, &frames[(*put)++], &error));
    return dn_pipeline_get(pipeline, 1);
}

static void check_stream(dn_options device, int batch)
{
    dn_net *net = load(small_detector(), device), *judge = load(small_detector(), device);
    dn_frame *frames = test_memory(frame_count * sizeof *frames);
    dn_error error;
    for (int i = 0; i < frame_count; i++)
        if (i % 7 == 3)
            frames[i].path = "missing.png";
        else if (i % 2)
            frames[i].image = random_frame(i);
        else
            CHECK_OK(
                dn_image_save((dn_image[]){random_frame(i)}, frames[i].path = test_text("%d.ppm", i), NULL, &error));
    steps seen = {0};
    dn_pipeline *pipeline;
    const dn_pipeline_options options = {
        .detect = &detect_options, .batch = batch, .in_order = note_order, .finish = note_finish, .user = &seen};
    CHECK_OK(dn_pipeline_new(&pipeline, net, &options, &error));
    for (int i = 0, put = 0; i < frame_count; i++) {
        const dn_frame *frame = next_frame(pipeline, frames, frame_count, &put);
        CHECK(frame && frame->index == i && seen.finished[i] == (i % 7 != 3));
        if (i % 7 == 3) {
            CHECK_CONTAINS(frame->error.message, "missing.png");
            continue;
        }
        dn_detections wanted;
        CHECK_OK(dn_detect(judge, (dn_image[]){random_frame(i)}, &detect_options, &wanted, &error));
        CHECK(!frame->error.status && wanted.count > 0 && frame->found.count == wanted.count);
        if (device.backend)
            CHECK_NEAR(frame->found.items->score, wanted.items->score, 1e-5);
        else
            CHECK(!memcmp(frame->found.items, wanted.items, wanted.count * sizeof *wanted.items));
    }
    CHECK(!dn_pipeline_get(pipeline, 1));
    dn_pipeline_free(pipeline);
    CHECK(seen.next_in_order == frame_count && !seen.out_of_order);
    dn_net_free(net);
    dn_net_free(judge);
}

FAST_DEVICE_TEST(results_keep_their_order_and_depend_on_neither_threads_nor_batch)
{
    for (device.threads = 1; device.threads <= 7; device.threads += 3) {
        device.oversubscribe = 1;
        check_stream(device, 0);
        check_stream(device, 5);
    }
}

TEST(a_full_pipeline_refuses_a_frame_and_can_be_freed_with_frames_in_it)
{
    dn_net *net = load(small_detector(), (dn_options){.threads = 3});
    const dn_frame frame = {.image = random_frame(0)};
    dn_pipeline *pipeline;
    dn_error error;
    CHECK_OK(dn_pipeline_new(&pipeline, net, NULL, &error));
    int put = 0;
    for (; dn_pipeline_room(pipeline); put++)
        CHECK_OK(dn_pipeline_put(pipeline, &frame, &error));
    CHECK(put < 100 && dn_pipeline_put(pipeline, &frame, NULL) == DN_ERROR_ARGUMENT);
    dn_pipeline_free(pipeline);
    dn_detections found;
    CHECK_OK(dn_detect(net, &frame.image, NULL, &found, &error));
    dn_net_free(net);
}

TEST(a_classifier_gives_its_top_classes_as_detections)
{
    dn_net *net = load(random_model(cfg_of(8, 8, 3, "[connected] output=9 [softmax]")), (dn_options){.threads = 2});
    const dn_frame input = {.image = random_frame(1)};
    dn_class best[3];
    dn_pipeline *pipeline;
    dn_error error;
    int put = 0;
    CHECK_OK(dn_classify(net, &input.image, NULL, best, 3, &error));
    CHECK_OK(dn_pipeline_new(&pipeline, net, &(dn_pipeline_options){.top = 3}, &error));
    const dn_frame *frame = next_frame(pipeline, &input, 1, &put);
    CHECK(frame->found.count == 3);
    for (int k = 0; k < 3; k++)
        CHECK(frame->found.items[k].class_id == best[k].class_id && frame->found.items[k].score == best[k].score);
    dn_pipeline_free(pipeline);
    dn_net_free(net);
}

static void fail_odd_frames(void *user, dn_frame *frame)
{
    if (frame->index % 2)
        frame->error = (dn_error){DN_ERROR_FILE, "the camera is gone"};
    else
        frame->image = *(const dn_image *)user;
}

TEST(a_hosts_step_loads_frames_and_its_failure_stays_with_one_frame)
{
    dn_net *net = load(small_detector(), (dn_options){.threads = 3});
    dn_image image = random_frame(0);
    const dn_frame *frames = test_memory(frame_count * sizeof *frames);
    dn_pipeline *pipeline;
    dn_error error;
    CHECK_OK(dn_pipeline_new(&pipeline, net, &(dn_pipeline_options){.load = fail_odd_frames, .user = &image}, &error));
    for (int i = 0, put = 0; i < frame_count; i++)
        CHECK(next_frame(pipeline, frames, frame_count, &put)->error.status == (i % 2 ? DN_ERROR_FILE : DN_OK));
    dn_pipeline_free(pipeline);
    dn_net_free(net);
}

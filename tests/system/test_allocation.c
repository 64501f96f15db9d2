/* A network takes its memory from the hooks, all of it while loading, and gives all of it back. project/test_header.py
 * checks that nothing in the library goes round them. */
#include "../support/devices.h"
#include "../support/counting_allocator.h"

/* Long enough that its arrays grow several times. */
static model long_detector(void)
{
    const char *layers = "[conv] filters=8 size=3 pad=1";
    for (int i = 0; i < (is_sanitized() ? 8 : 35); i++)
        layers = test_text("%s [conv] filters=8 batch_normalize=1 [shortcut] from=-2", layers);
    return random_model(cfg_of(16, 16, 3, "%s [conv] filters=6 [yolo] classes=1 anchors=4,4", layers));
}

TEST(the_hooks_supply_the_memory_that_the_info_states)
{
    allocation_counts counts = {0};
    dn_hooks hooks = {.allocate = allocate, .release = release, .user = &counts};
    model m = {.cfg = cfg_of(200, 200, 64, "[conv] filters=1024 size=3 stride=8")};
    dn_net *net = load(m, (dn_options){.hooks = &hooks}), *clone;
    hooks = (dn_hooks){0}; /* the network has a copy */
    size_t weights = dn_net_info(net)->weight_bytes, work = dn_net_info(net)->work_bytes, slack = 1 << 20;
    CHECK(weights > 2 * slack && counts.bytes >= weights + work && counts.bytes < weights + work + slack);

    dn_error error;
    counts.bytes = 0;
    CHECK_OK(dn_net_clone(&clone, net, NULL, &error));
    CHECK(counts.bytes >= work && counts.bytes < work + slack);
    dn_net_free(net);
    dn_net_free(clone);
    CHECK(counts.live == 0);

    counts.bytes = 0;
    dn_net_free(load(m, (dn_options){.hooks = &(dn_hooks){.allocate = allocate, .release = release, .user = &counts},
                                     .dry_run = 1}));
    CHECK(counts.bytes < slack && counts.live == 0);
}

DEVICE_TEST(running_allocates_nothing)
{
    allocation_counts counts = {0};
    device.hooks = &(dn_hooks){.allocate = allocate, .release = release, .user = &counts};
    dn_net *detector = load(long_detector(), device);
    dn_net *classifier = load(random_model(cfg_of(8, 8, 3, "[connected] output=5 [softmax]")), device);
    const dn_image image = {.pixels = test_memory((size_t)640 * 480 * 3), .width = 640, .height = 480};
    dn_detections found;
    dn_class best;
    dn_error error;
    int calls = counts.calls;
    CHECK_OK(dn_detect(detector, &image, &(dn_detect_options){.threshold = .01f}, &found, &error));
    CHECK_OK(dn_classify(classifier, &image, NULL, &best, 1, &error));
    forward(classifier, random_values(1, 192), 1);
    CHECK(found.count > 0 && counts.calls == calls);
    dn_net_free(detector);
    dn_net_free(classifier);
    CHECK(counts.live == 0);
}

DEVICE_TEST(any_allocation_may_fail)
{
    model m = long_detector();
    allocation_counts counts = {0};
    device.hooks = &(dn_hooks){.allocate = allocate, .release = release, .user = &counts};
    for (int failing = 1, done = 0; !done; failing++) {
        dn_net *net, *clone = NULL;
        dn_error error;
        counts = (allocation_counts){.failing_call = failing};
        dn_status status = try_load(&net, m, device, &error);
        CHECK(!status == !!net);
        if (net)
            status = dn_net_clone(&clone, net, NULL, &error);
        CHECK(!status == !!clone);
        dn_net_free(net);
        dn_net_free(clone);
        done = counts.calls < failing;
        CHECK(status == (done ? DN_OK : DN_ERROR_MEMORY) && counts.live == 0);
        if (done)
            CHECK(failing > (is_sanitized() ? 5 : 10));
        else
            CHECK_CONTAINS(error.message, "out of memory");
    }
}

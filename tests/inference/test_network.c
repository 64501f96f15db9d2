/* Loading, describing, cloning and reading a network, and the calls that are refused. */
#include "../support/devices.h"

#include <math.h>
#include <string.h>

static const char *classifier(void)
{
    return cfg_of(12, 10, 3,
                  "[conv] filters=20 size=3 pad=1 batch_normalize=1 activation=leaky [conv] filters=20 size=3 pad=1 "
                  "[shortcut] from=0 [maxpool] stride=2 [conv] filters=7 activation=linear");
}

static const char *detector(void) { return cfg_of(8, 8, 3, "[conv] filters=6 [yolo] classes=1 anchors=4,4"); }

DEVICE_TEST(files_and_memory_load_alike)
{
    model m = random_model(classifier());
    const float *input = random_values(1, 360);
    dn_net *from_files, *from_memory = load(m, device);
    dn_error error;
    CHECK_OK(dn_net_load(&from_files, write_file("alike.cfg", m.cfg, strlen(m.cfg)),
                         write_file("alike.weights", m.weights, m.weights_bytes), &device, &error));
    memset(m.weights, 0xff, m.weights_bytes); /* neither is needed any longer */
    memset((char *)m.cfg, 0, strlen(m.cfg));
    check_values("from files", forward(from_files, input, 1), forward(from_memory, input, 1), 210, 0);
    dn_net_free(from_files);
    dn_net_free(from_memory);
}

TEST(a_network_describes_itself)
{
    dn_net *net = load(random_model(classifier()), (dn_options){.batch = 2, .threads = 1, .isa = DN_ISA_PORTABLE});
    const dn_info *info = dn_net_info(net);
    CHECK(info->input.width == 12 && info->input.height == 10 && info->input.channels == 3);
    CHECK(info->batch == 2 && info->layers == 5 && info->heads == 0 && info->classes == 210 && info->threads == 1);
    CHECK(info->parameters == 20 * (4 + 27) + 20 * (1 + 180) + 7 * (1 + 20) && info->seen == 6400);
    CHECK(info->flops == 2400 * (2 * 27 + 2 * 180 + 1) + 600 * 4 + 210 * 2 * 20);
    CHECK(!strcmp(info->device_name, "portable"));

    const dn_layer *shortcut = dn_net_layer(net, 2), *pool = dn_net_layer(net, 3);
    CHECK(!strcmp(shortcut->type, "shortcut") && shortcut->source_count == 1 && shortcut->sources[0] == 0);
    CHECK(pool->size == 2 && pool->stride == 2 && pool->input.width == 12 && pool->output.width == 6);
    CHECK(!pool->is_output && dn_net_layer(net, 4)->is_output);
    CHECK(!dn_net_layer(net, 5) && !dn_net_layer(net, -1));
    dn_net_free(net);
}

TEST(a_layer_is_found_by_the_name_of_its_output)
{
    dn_net *net = load((model){.cfg = classifier()}, (dn_options){.dry_run = 1}), *clone;
    dn_error error;
    CHECK_OK(dn_net_clone(&clone, net, &(dn_options){.width = 24}, &error));
    dn_net_free(net);
    for (int i = 0; i < 5; i++) {
        CHECK(!strcmp(dn_net_layer(clone, i)->name, test_text("layer_%d", i)));
        CHECK(dn_net_find_layer(clone, test_text("layer_%d", i)) == i);
    }
    static const char *const others[] = {"layer_5", "layer_", "layer_-1", "layer_01", "layer_1 ", "0", "", NULL};
    for (int i = 0; i < COUNT(others); i++)
        CHECK(dn_net_find_layer(clone, others[i]) == -1);
    CHECK(dn_net_find_layer(NULL, "layer_0") == -1);
    dn_net_free(clone);
}

DEVICE_TEST(a_clone_takes_another_size_and_batch_and_either_may_go_first)
{
    model m = random_model(classifier());
    const dn_options changes = {.width = 22, .height = 18, .batch = 2};
    const float *input = random_values(1, (size_t)2 * 22 * 18 * 3);
    dn_options larger = device;
    larger.width = changes.width;
    larger.height = changes.height;
    const float *small = forward_once(m, device, input), *large = forward_once(m, larger, input);
    for (int source_first = 0; source_first < 2; source_first++) {
        dn_net *source = load(m, device), *clone;
        dn_error error;
        CHECK_OK(dn_net_clone(&clone, source, &changes, &error));
        CHECK(dn_net_info(clone)->batch == 2 && dn_net_info(clone)->input.width == 22);
        dn_net_free(source_first ? source : clone);
        if (source_first)
            check_values("the clone", forward(clone, input, 2), large, (size_t)11 * 9 * 7, device.backend ? 1e-4 : 0);
        else
            check_values("the source", forward(source, input, 1), small, 210, 0);
        dn_net_free(source_first ? clone : source);
    }
}

TEST(a_clone_inherits_what_it_does_not_change)
{
    dn_options options = {.width = 30, .batch = 3, .threads = 1, .keep = (const int[]){1}, .keep_count = 1};
    dn_net *source = load(random_model(classifier()), options), *clone, *second;
    dn_error error;
    CHECK_OK(dn_net_clone(&clone, source, &(dn_options){.height = 4}, &error));
    CHECK_OK(dn_net_clone(&second, clone, NULL, &error));
    dn_net_free(source);
    dn_net_free(clone);
    const dn_info *info = dn_net_info(second);
    CHECK(info->input.width == 30 && info->input.height == 4 && info->batch == 3 && info->threads == 1);
    CHECK_OK(dn_forward(second, random_values(1, 360), 1, &error));
    CHECK_OK(dn_net_read(second, 1, test_memory(2400 * sizeof(float)), 1, &error));
    dn_net_free(second);
}

#define CHECK_REFUSED(call, part)                                                                                      \
    (CHECK((call) == DN_ERROR_ARGUMENT), CHECK(error.status == DN_ERROR_ARGUMENT), CHECK_CONTAINS(error.message, part))

TEST(a_connected_layer_cannot_be_cloned_at_another_size)
{
    dn_net *source = load(random_model(cfg_of(4, 4, 3, "[connected] output=3")), (dn_options){0}), *clone = source;
    dn_error error;
    CHECK_REFUSED(dn_net_clone(&clone, source, &(dn_options){.width = 8}, &error), "fit only an input of 4 x 4");
    CHECK(!clone);
    dn_net_free(source);
}

TEST(a_connected_layer_gets_no_advice_to_use_another_size)
{
    dn_net *net;
    dn_error error;
    const model m = {.cfg = cfg_of(256, 256, 3, "[connected] output=100")};
    CHECK(try_load(&net, m, (dn_options){.memory_limit = 20 << 20}, &error) == DN_ERROR_MEMORY);
    CHECK(!strstr(error.message, "width"));
}

TEST(a_clone_takes_the_options_that_its_source_fell_back_from)
{
    const dn_options options = {.precision = DN_FP16};
    dn_net *source, *clone;
    dn_error error;
    CHECK_OK(try_load(&source, random_model(classifier()), options, &error));
    CHECK_OK(dn_net_clone(&clone, source, &options, &error));
    CHECK(dn_net_info(clone)->precision == DN_FP32);
    dn_net_free(clone);
    dn_net_free(source);
}

TEST(a_dry_run_describes_but_does_not_run)
{
    model m = random_model(classifier());
    dn_net *dry = load(m, (dn_options){.dry_run = 1}), *real = load(m, (dn_options){0});
    dn_error error;
    CHECK(dn_net_info(dry)->work_bytes == dn_net_info(real)->work_bytes);
    CHECK(dn_net_info(dry)->weight_bytes == dn_net_info(real)->weight_bytes);
    CHECK_REFUSED(dn_forward(dry, random_values(1, 360), 1, &error), "dry run");
    dn_net_free(dry);
    dn_net_free(real);
}

TEST(a_clone_keeps_the_layers_that_it_is_asked_to_or_is_refused)
{
    dn_net *source = load(random_model(classifier()), (dn_options){.keep = (const int[]){0, 1}, .keep_count = 2});
    dn_net *clone;
    dn_error error;
    static const int others[][2] = {{0, 2}, {0, 5}, {-1, 1}};
    for (int i = 0; i < COUNT(others); i++)
        CHECK(dn_net_clone(&clone, source, &(dn_options){.keep = others[i], .keep_count = 2}, NULL) && !clone);
    CHECK(dn_net_clone(&clone, source, &(dn_options){.keep_count = 2}, NULL) == DN_ERROR_ARGUMENT);
    CHECK_OK(dn_net_clone(&clone, source, &(dn_options){.keep = (const int[]){1}, .keep_count = 1}, &error));
    forward(clone, random_values(1, 360), 1);
    CHECK_OK(dn_net_read(clone, 1, test_memory(2400 * sizeof(float)), 1, &error));
    dn_net_free(clone);
    dn_net_free(source);
}

FAST_DEVICE_TEST(any_layer_can_be_kept_from_fusion_and_reuse)
{
    device.keep_count = 1;
    for (int layer = 0; layer < 4; layer++) {
        device.keep = &layer;
        check_against_plain(device, classifier());
    }
}

TEST(only_outputs_and_kept_layers_can_be_read_and_only_after_a_run)
{
    dn_net *net = load(random_model(classifier()), (dn_options){0});
    float *values = random_values(1, 2400);
    dn_error error;
    CHECK_REFUSED(dn_net_read(net, 4, values, 1, &error), "until the network has run");
    CHECK_OK(dn_forward(net, values, 1, &error));
    CHECK_REFUSED(dn_net_read(net, 0, values, 1, &error), "keep");
    CHECK_REFUSED(dn_net_read(net, 5, values, 1, &error), "one of its layers");
    CHECK_REFUSED(dn_net_read(net, 4, NULL, 1, &error), "room for values");
    dn_net_free(net);
}

TEST(a_profile_names_each_algorithm_and_keeps_the_results)
{
    dn_net *net = load(random_model(classifier()), (dn_options){0});
    dn_timing timings[5];
    float after[210];
    dn_error error;
    CHECK_REFUSED(dn_net_profile(net, timings, &error), "has run");
    const float *before = forward(net, random_values(1, 360), 1);
    CHECK_OK(dn_net_profile(net, timings, &error));
    CHECK_OK(dn_net_read(net, 4, after, 1, &error));
    check_values("after the profile", after, before, 210, 0);
    CHECK_CONTAINS("direct gemm winograd", test_text("%.4s", timings[0].algorithm)); /* by the lanes of a vector */
    CHECK_CONTAINS(timings[1].algorithm, "winograd");
    CHECK(!timings[2].algorithm && timings[2].seconds == 0);
    CHECK_CONTAINS(timings[3].algorithm, "pool");
    dn_net_free(net);
}

static void release_nothing(void *user, void *memory) { (void)user, (void)memory; }

TEST(wrong_options_are_refused)
{
    const struct {
        dn_options options;
        const char *message;
    } cases[] = {
        {{.width = -1}, "negative"},
        {{.height = -1}, "negative"},
        {{.threads = -1}, "negative"},
        {{.device = -1}, "negative"},
        {{.keep_count = 1}, "missing"},
        {{.batch = -1}, "out of range"},
        {{.batch = 4097}, "1 to 4096"},
        {{.keep = (const int[]){5}, .keep_count = 1}, "no layer 5"},
        {{.keep = (const int[]){-1}, .keep_count = 1}, "no layer -1"},
        {{.hooks = &(dn_hooks){.release = release_nothing}}, "or neither"},
    };
    for (int i = 0; i < COUNT(cases); i++) {
        dn_error error;
        dn_net *net = test_memory(1);
        CHECK_REFUSED(try_load(&net, (model){.cfg = classifier()}, cases[i].options, &error), cases[i].message);
        CHECK(!net);
        CHECK(try_load(&net, (model){.cfg = classifier()}, cases[i].options, NULL) == DN_ERROR_ARGUMENT);
    }
}

TEST(an_absent_instruction_set_is_an_error)
{
#if defined(__aarch64__) || defined(__arm__)
    const dn_options foreign = {.isa = DN_ISA_AVX2};
#else
    const dn_options foreign = {.isa = DN_ISA_NEON};
#endif
    dn_net *net;
    dn_error error;
    CHECK(try_load(&net, (model){.cfg = classifier()}, foreign, &error) == DN_ERROR_UNSUPPORTED);
    CHECK_CONTAINS(error.message, "its best is");
}

TEST(null_is_refused_or_harmless)
{
    dn_net *net;
    dn_error error;
    dn_detections found;
    CHECK_REFUSED(dn_net_load(NULL, "a.cfg", NULL, NULL, &error), "a place");
    CHECK_REFUSED(dn_net_load(&net, NULL, NULL, NULL, &error), "empty");
    CHECK_REFUSED(dn_net_load_memory(&net, NULL, 9, NULL, 0, NULL, &error), "a cfg");
    CHECK_REFUSED(dn_net_clone(&net, NULL, NULL, &error), "a source");
    CHECK_REFUSED(dn_forward(NULL, (const float[]){0}, 1, &error), "network is NULL");
    CHECK_REFUSED(dn_detect(NULL, NULL, NULL, &found, &error), "network is NULL");
    CHECK(!dn_net_info(NULL) && !dn_net_layer(NULL, 0));
    dn_net_free(NULL);
}

TEST(wrong_runs_are_refused_and_leave_the_network_usable)
{
    dn_net *net = load(random_model(detector()), (dn_options){.batch = 2});
    const dn_image image = {.pixels = test_memory(48), .width = 4, .height = 4};
    const float *input = random_values(1, 192);
    dn_detections found;
    dn_error error;
    CHECK_REFUSED(dn_forward(net, NULL, 1, &error), "input is NULL");
    CHECK_REFUSED(dn_forward(net, input, 0, &error), "1 to 2");
    CHECK_REFUSED(dn_forward(net, input, 3, &error), "1 to 2");
    CHECK_REFUSED(dn_detect(net, &image, NULL, NULL, &error), "no place");
    CHECK_REFUSED(dn_detect(net, &(dn_image){0}, NULL, &found, &error), "no pixels");
    CHECK_REFUSED(dn_detect(net, &(dn_image){.pixels = image.pixels, .width = 4, .height = 4, .stride = 11}, NULL,
                            &found, &error),
                  "stride");
    CHECK_REFUSED(
        dn_detect(net, &(dn_image){.pixels = image.pixels, .width = 4, .height = 4, .format = 9}, NULL, &found, &error),
        "dn_format");
    CHECK_REFUSED(dn_detect(net, &image, &(dn_detect_options){.threshold = 25}, &found, &error), "0 to 1");
    CHECK_REFUSED(dn_detect(net, &image, &(dn_detect_options){.overlap = NAN}, &found, &error), "0 to 1");
    CHECK_REFUSED(dn_detect(net, &image, &(dn_detect_options){.nms = 9}, &found, &error), "dn_nms");
    CHECK_REFUSED(dn_detect(net, &image, &(dn_detect_options){.fit = 9}, &found, &error), "dn_fit");
    CHECK(found.count == 0);
    CHECK_REFUSED(dn_classify(net, &image, NULL, &(dn_class){0}, 1, &error), "not a classifier");
    CHECK_OK(dn_detect(net, &image, NULL, &found, &error));
    dn_net_free(net);
}

TEST(a_classifier_refuses_what_it_cannot_do)
{
    dn_net *net = load((model){.cfg = cfg_of(1, 1, 2, "[softmax]")}, (dn_options){0});
    const dn_image image = {.pixels = test_memory(3), .width = 1, .height = 1};
    dn_class best[3];
    dn_error error;
    CHECK_REFUSED(dn_detect(net, &image, NULL, &(dn_detections){0}, &error), "can only classify");
    CHECK_REFUSED(dn_classify(net, &image, NULL, best, 3, &error), "1 to 2 classes");
    CHECK_REFUSED(dn_classify(net, &image, NULL, best, 1, &error), "use dn_forward");
    dn_net_free(net);
}

TEST(missing_weights_are_never_made_up_unasked)
{
    dn_net *net;
    dn_error error;
    const char *cfg = cfg_of(2, 2, 1, "[conv]");
    CHECK_REFUSED(dn_net_load_memory(&net, cfg, strlen(cfg), NULL, 28, NULL, &error), "random_weights");
}

TEST(a_clone_refuses_options_that_it_cannot_honour)
{
    dn_net *net = load(random_model(cfg_of(2, 2, 1, "[conv]")), (dn_options){0}), *clone;
    dn_error error;
    CHECK_REFUSED(dn_net_clone(&clone, net, &(dn_options){.device = 3}, &error), "load the model again");
    CHECK_REFUSED(dn_net_clone(&clone, net, &(dn_options){.hooks = &(dn_hooks){.user = net}}, &error), "hooks");
    CHECK_REFUSED(dn_net_clone(&clone, net, &(dn_options){.embeddings = 1}, &error), "load the model again");
    CHECK(dn_net_clone(&clone, net, &(dn_options){.memory_limit = 1}, &error) == DN_ERROR_MEMORY);
    dn_net_free(net);
}

DEVICE_TEST(the_last_inputs_can_run_again)
{
    dn_error error;
    device.batch = 2;
    dn_net *net = load(random_model(cfg_of(2, 2, 1, "[conv] filters=2")), device);
    const float *first = forward(net, random_values(1, 8), 2);
    float again[16];
    CHECK_OK(dn_forward(net, NULL, 1, &error));
    CHECK_REFUSED(dn_net_read(net, 0, again, 2, &error), "the last run had 1");
    check_values("again", forward(net, NULL, 2), first, 16, 0);
    dn_net_free(net);
}

/* What holds for every network, tried on the rare layers: the devices agree, mistakes are named, files keep their
 * bytes, training and inference are one function, and any allocation may fail. */
#include "../support/files.h"
#include "../support/counting_allocator.h"
#include "../support/rare_layers.h"

#include <math.h>

enum { SEQUENCES = 2, STEPS = 3, INPUTS = 5 * 4 * 3, OUTPUTS = 3 };

FAST_DEVICE_TEST(the_rare_layers_match_their_plain_definitions)
{
    for (int i = 0; i < COUNT(rare_layers); i++)
        if (!device.backend ||
            !(strstr(rare_layers[i], "xnor") || strstr(rare_layers[i], "nonmax"))) /* fp16 has ties */
            check_against_plain(device, cfg_of(5, 4, 3, "[conv] filters=6 activation=tanh %s", rare_layers[i]));
}

TEST(a_bad_option_of_a_rare_layer_is_named_with_its_line)
{
    static const char *const mistakes[][3] = {
        {"[deconv] size=2 padding=9", "my.cfg:5:", "too small"},
        {"[local] size=9", "my.cfg:5:", "too small"},
        {"[crop] crop_width=9", "my.cfg:6:", "larger than its input"},
        {"[crnn] size=2 pad=1", "my.cfg:7:", "must keep its size"},
        {"[crnn] pad=1 groups=4 output=4", "my.cfg:7:", "6 input channels"},
        {"[conv_lstm] pad=1 bottleneck=1 output=2", "my.cfg:7:", "output=6"},
        {"[lstm] output=16000000", "my.cfg:5:", "too many weights"},
        {"[history] history_size=0", "my.cfg:6:", "history_size"},
        {"[history] history_size=16000000", "my.cfg:5:", "too large"},
        {"[maxpool] [conv] share_index=0", "my.cfg:7:", "not [convolutional]"},
        {"[conv] filters=6 [conv] filters=5 share_index=0", "my.cfg:9:", "differ"},
        {"[maxpool] stride=2 maxpool_zero_nonmax=1", "my.cfg:7:", "stride=1"},
        {"[empty] [shortcut] from=0 weights_type=odd", "my.cfg:8:", "per_channel"},
        {"[iseg] classes=2", "my.cfg:6:", "needs 34"},
        {"[empty] [contrastive] yolo_layer=0", "my.cfg:7:", "not a head"},
        {"[detection]", "my.cfg:5:", "needs 294"},
        {"[empty] [maxpool] stride=2 [yolo] classes=1 anchors=1,1 embedding_layer=0", "my.cfg:11:", "must be 3 x 2"},
    };
    for (int i = 0; i < COUNT(mistakes); i++) {
        dn_net *net;
        dn_error error;
        const char *cfg = write_text("my.cfg", cfg_of(5, 4, 6, "%s", mistakes[i][0]));
        CHECK(dn_net_load(&net, cfg, NULL, &(dn_options){.dry_run = 1, .embeddings = 1}, &error));
        CHECK_ERROR(error, DN_ERROR_FORMAT, mistakes[i][1], mistakes[i][2]);
    }
}

static void check_same_bytes(model m, const uint32_t *header, size_t header_bytes)
{
    file_content file = {test_memory(m.weights_bytes), header_bytes + value_count(m) * sizeof(float)};
    memcpy(file.bytes, header, header_bytes);
    memcpy(file.bytes + header_bytes, m.values, file.count - header_bytes);
    dn_weights weights;
    dn_error error;
    write_file("in.weights", file.bytes, file.count);
    if (dn_weights_load(&weights, write_text("in.cfg", m.cfg), "in.weights", NULL, &error))
        FAIL("%s, in %s", error.message, m.cfg);
    CHECK_OK(dn_weights_save(&weights, "out.weights", 0, &error));
    dn_weights_free(&weights);
    if (!same_content(read_file("out.weights"), file))
        FAIL("the bytes of version %u.%u.%u changed, in %s", header[0], header[1], header[2], m.cfg);
}

/* pjreddie's [rnn] has no `hidden`. */
static int is_only_alexeyabs(int index) { return strstr(rare_layers[index], "[rnn] output=4 hidden") != NULL; }

TEST(loading_and_saving_keep_the_bytes_of_any_layer_and_header)
{
    static const uint32_t headers[][5] = {{0, 2, 5, 77, 1}, {0, 2, 0, 77, 0}, {0, 1, 0, 77}, {1001, 0, 0, 77}};
    for (int i = 0; i < COUNT(rare_layers); i++)
        for (int j = 0; j < (is_only_alexeyabs(i) ? 1 : COUNT(headers)); j++)
            check_same_bytes(random_model(rare_cfg("", i)), headers[j], j < 2 ? 20 : 16);
    for (int arrays = 3; arrays <= 4; arrays++)
        check_same_bytes(model_of(cfg_of(2, 2, 3, "[batchnorm]"), (const float[]){1, 2, 3, 4, 5, 6, 7, 8, 9, 1, 2, 3},
                                  (size_t)arrays * 3),
                         headers[4 - arrays], 20);
}

/* The mean of the samples' squared errors. */
static double loss_in_inference(dn_net *net, fed_batch fed)
{
    double sum = 0;
    for (size_t sample = 0; sample < (size_t)SEQUENCES * STEPS; sample++) {
        if (sample % STEPS == 0)
            dn_net_reset(net);
        float outputs[OUTPUTS];
        dn_error error;
        CHECK_OK(dn_forward(net, fed.inputs + sample * INPUTS, 1, &error));
        CHECK_OK(dn_net_read(net, dn_net_info(net)->layers - 2, outputs, 1, &error));
        for (int i = 0; i < OUTPUTS; i++)
            sum += pow(outputs[i] - fed.targets[sample * OUTPUTS + i], 2);
    }
    return sum / (SEQUENCES * STEPS);
}

static double loss_of_file(const char *cfg, file_content file, fed_batch fed)
{
    dn_net *net = load((model){cfg, file.bytes, file.count, NULL}, (dn_options){.isa = DN_ISA_PLAIN, .threads = 1});
    double loss = loss_in_inference(net, fed);
    dn_net_free(net);
    return loss;
}

static void check_saved_weights(dn_options device, model m)
{
    dn_trainer *trainer = trainer_on(device, m, NULL);
    dn_net *own;
    dn_error error;
    fed_batch fed = random_fed_batch(trainer, 1);
    float losses[5] = {feed(trainer, fed, NULL)};
    CHECK_OK(dn_trainer_save(trainer, "trained.weights", DN_SAVE_WEIGHTS, &error));
    CHECK_OK(dn_trainer_net(trainer, &own, &error));
    losses[1] = (float)loss_in_inference(own, fed);
    losses[2] = feed(trainer, fed, NULL);
    dn_trainer_free(trainer);

    float before = (float)loss_of_file(m.cfg, (file_content){m.weights, m.weights_bytes}, fed);
    float after = (float)loss_of_file(m.cfg, read_file("trained.weights"), fed);
    CHECK(before != after);
    check_values(m.cfg, &losses[1], &after, 1, 1e-4);
    if (!strstr(m.cfg, "batch_normalize") && !strstr(m.cfg, "[crop]")) { /* these two differ in training */
        check_values(m.cfg, &losses[0], &before, 1, 1e-4);
        check_values(m.cfg, &losses[2], &after, 1, 1e-4);
    }
}

DEVICE_TEST(what_a_trainer_loads_and_saves_runs_the_same_in_inference)
{
    for (int i = 0; i < COUNT(rare_layers); i++) {
        model m = untrained_model(rare_cfg("batch=2 time_steps=3 learning_rate=.02", i));
        if (!device.backend || i % 2)
            check_saved_weights(device, m);
        if (!is_only_alexeyabs(i) && (!device.backend || i % 2 == 0))
            check_saved_weights(device, as_pjreddies(m));
    }
}

static dn_status load_and_clone(model m, dn_options options, dn_error *error)
{
    dn_net *net, *clone = NULL;
    dn_status status = try_load(&net, m, options, error);
    if (!status)
        status = dn_net_clone(&clone, net, NULL, error);
    dn_net_free(net);
    dn_net_free(clone);
    return status;
}

static dn_status train_and_run(model m, dn_options options, dn_error *error)
{
    dn_trainer *trainer;
    dn_net *net;
    dn_status status = try_trainer(&trainer, m, NULL, (dn_train_options){.network = &options}, error);
    if (!status) {
        fed_batch fed = random_fed_batch(trainer, 1);
        status = dn_trainer_feed(trainer, fed.inputs, fed.targets, NULL, error);
    }
    if (!status)
        status = dn_trainer_net(trainer, &net, error);
    dn_trainer_free(trainer);
    return status;
}

static void fail_each_allocation(dn_status (*use)(model, dn_options, dn_error *), model m)
{
    for (int failing = 1, done = 0; !done; failing++) {
        allocation_counts counts = {.failing_call = failing};
        dn_hooks hooks = {.allocate = allocate, .release = release, .user = &counts};
        dn_error error = {DN_OK, ""};
        dn_status status = use(m, (dn_options){.threads = 1, .hooks = &hooks}, &error);
        done = counts.calls < failing;
        CHECK(counts.calls > 0);
        if (counts.live || (status != DN_OK && (done || status != DN_ERROR_MEMORY)))
            FAIL("allocation %d: status %d (%s), and %d blocks left, in %s", failing, (int)status, error.message,
                 counts.live, m.cfg);
    }
}

TEST(any_allocation_for_a_rare_layer_or_a_tree_may_fail)
{
    const char *tree = "";
    for (int i = 0; i < 300; i++)
        tree = test_text("%sclass %d\n", tree, i / 3 - 1);
    write_text("long.tree", tree);
    for (int i = 0; i <= COUNT(rare_layers); i++) {
        model m = untrained_model(i < COUNT(rare_layers)
                                      ? rare_cfg("batch=2 time_steps=3", i)
                                      : training_cfg(2, 2, "batch=2", "[conn] output=300 [softmax] tree=long.tree"));
        fail_each_allocation(load_and_clone, m);
        fail_each_allocation(train_and_run, m);
    }
}

/* Any bytes as weights: to run, to start from, and to save again. The first byte picks the cfg. */
#include "fuzz.h"
#include "../support/quantized.h"

static const char *const networks[] = {
    "[conv] filters=2 batch_normalize=1 [conv] filters=2 batch_normalize=1 [conv] filters=7 [yolo] classes=2",
    "[batchnorm] [conv] filters=2 flipped=1 [conn] output=3 batch_normalize=1 [softmax]",
    "[conv] filters=3 numload=2 xnor=1 [conv] filters=1 dontload=1 [gru] output=1 [cost]",
    "[deconv] filters=1 size=2 [conn] output=7 [detection] classes=2 side=1",
};

static const char *cfg_number(size_t index) { return training_cfg(2, 2, "", networks[index % COUNT(networks)]); }

static void run_network(model m, dn_options options)
{
    dn_net *net;
    dn_detections found;
    dn_error error;
    if (!succeeds(try_load(&net, m, options, &error), &error))
        return;
    CHECK_OK(dn_forward(net, random_values(1, 12), 1, &error));
    succeeds(dn_decode(net, 0, NULL, &found, &error), &error);
    dn_net_free(net);
}

/* A file of floats that fills all layers exactly is saved as it came. */
static void save_again(model m, dn_options options)
{
    const char *cfg = write_text("any.cfg", m.cfg), *path = write_file("any.weights", m.weights, m.weights_bytes);
    dn_weights weights;
    dn_error error;
    if (!succeeds(dn_weights_load(&weights, cfg, path, &options, &error), &error))
        return;
    CHECK_OK(dn_weights_save(&weights, "saved.weights", 0, &error));
    dn_weights_free(&weights);
    CHECK(same_content(read_file("saved.weights"), read_file(path)) || !memcmp(m.weights, "DNQUANT", 7));
}

static void train(model m, dn_options options)
{
    dn_dataset *dataset = noise_dataset(1, 2, 2);
    dn_trainer *trainer;
    dn_error error;
    dn_train_options how = {.network = &options, .clear = (int)(m.weights_bytes / 4 % 2)};
    if (succeeds(try_trainer(&trainer, m, dataset, how, &error), &error))
        succeeds(dn_trainer_step(trainer, &error), &error);
    dn_trainer_free(trainer);
    dn_dataset_free(dataset);
}

static void run(file_content input)
{
    const model m = {cfg_number((unsigned char)*input.bytes), input.bytes + 1, input.count - !!input.count, NULL};
    const dn_options options = {.threads = 1, .hooks = fuzz_hooks()};
    run_network(m, options);
    save_again(m, options);
    train(m, options);
}

TEST(any_weights_load_or_are_refused)
{
    fuzz_target target = {.run = run};
    for (int i = 0; i <= 2 * COUNT(networks); i++) {
        model m = untrained_model(cfg_number((size_t)i));
        m = i < COUNT(networks) ? m : i < 2 * COUNT(networks) ? as_pjreddies(m) : quantized_model(m, .1f, 3);
        char *seed = test_memory(m.weights_bytes + 1);
        *seed = (char)i;
        memcpy(seed + 1, m.weights, m.weights_bytes);
        add_seed(&target, seed, m.weights_bytes + 1);
    }
    fuzz(&target);
}

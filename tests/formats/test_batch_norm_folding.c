/* dn_weights_fold_batch_norm: the outputs stay, and each batch norm of a layer with weights becomes the identity. */
#include "../support/files.h"
#include "../support/rare_layers.h"

#include <math.h>

static dn_weights weights_of(model m)
{
    dn_weights weights;
    dn_error error;
    CHECK_OK(dn_weights_load(&weights, write_text("a.cfg", m.cfg), write_file("a.weights", m.weights, m.weights_bytes),
                             NULL, &error));
    return weights;
}

/* The model with its weights saved and read again. Frees the weights. */
static model saved_model(const char *cfg, dn_weights *weights)
{
    dn_error error;
    CHECK_OK(dn_weights_save(weights, "b.weights", 0, &error));
    dn_weights_free(weights);
    const file_content file = read_file("b.weights");
    return (model){cfg, file.bytes, file.count, (float *)file.bytes + 5};
}

/* The output of the third run, so that the weights on a recurrent state count too. */
static const float *third_output(model m, size_t *count)
{
    dn_net *net = load(m, (dn_options){.isa = DN_ISA_PLAIN, .threads = 1});
    const float *output = NULL;
    for (uint64_t run = 1; run <= 3; run++)
        output = forward(net, random_values(run, size_of(dn_net_info(net)->input)), 1);
    *count = size_of(dn_net_layer(net, dn_net_info(net)->layers - 1)->output);
    dn_net_free(net);
    return output;
}

static void check_folding(model m)
{
    dn_weights weights = weights_of(m);
    dn_error error;
    CHECK_OK(dn_weights_fold_batch_norm(&weights, &error));
    for (const dn_parameter *p = weights.items; p < weights.items + weights.count; p++)
        for (int i = 0; i < p->rows && p->role != DN_WEIGHTS && p->role != DN_BIASES; i++)
            if (fabsf(p->values[i] - (p->role != DN_MEANS)) > 2e-5f)
                FAIL("layer %d still has a batch norm, in %s", p->layer, m.cfg);
    size_t count;
    const float *wanted = third_output(m, &count), *got = third_output(saved_model(m.cfg, &weights), &count);
    check_values(m.cfg, got, wanted, count, 1e-4);
}

TEST(folding_keeps_the_outputs_of_every_layer_in_either_forks_layout)
{
    static const char *const layers[] = {
        "[conv] filters=5 size=3 batch_normalize=1 [conv] filters=4 [conv] filters=3 batch_normalize=1",
        "[conv] filters=4 groups=2 size=2 flipped=1 batch_normalize=1",
        "[conv] filters=5 cbn=1",
        "[conv] filters=5 binary=1 batch_normalize=1",
        "[conn] output=7 batch_normalize=1 [conn] output=2 [conn] output=3 batch_normalize=1",
        "[conv_lstm] output=4 pad=1 peephole=1 batch_normalize=1",
    };
    for (int i = 0; i < COUNT(layers) + COUNT(rare_layers); i++) {
        const char *sample = i < COUNT(layers) ? layers[i] : rare_layers[i - COUNT(layers)];
        model m = random_model(cfg_of(5, 4, 3, "[conv] filters=6 activation=tanh %s", sample));
        check_folding(m);
        if (!strstr(sample, "[rnn] output=4 hidden")) /* pjreddie's [rnn] has no `hidden` */
            check_folding(as_pjreddies(m));
    }
}

TEST(folding_follows_its_formula)
{
    const char *cfg = cfg_of(1, 1, 2, "[conv] batch_normalize=1");
    const float values[] = {/* bias */ 1,    /* scale */ -6,
                            /* mean */ 2,    /* variance */ 4 - 1e-5f,
                            /* weights */ 5, 7};
    dn_weights weights = weights_of(model_of(cfg, values, COUNT(values)));
    dn_error error;
    for (int twice = 0; twice < 2; twice++)
        CHECK_OK(dn_weights_fold_batch_norm(&weights, &error));
    check_values(cfg, saved_model(cfg, &weights).values, (const float[]){7, 1, 0, 1 - 1e-5f, -15, -21}, 6, 1e-7);
}

TEST(folding_leaves_a_batchnorm_layer_alone)
{
    model m =
        random_model(cfg_of(2, 2, 3, "[batchnorm] [conv] filters=3 [batchnorm] [conn] output=3 [batchnorm] [conv]"));
    dn_weights weights = weights_of(m);
    dn_error error;
    CHECK_OK(dn_weights_fold_batch_norm(&weights, &error));
    CHECK(!memcmp(saved_model(m.cfg, &weights).weights, m.weights, m.weights_bytes));
}

TEST(folding_refuses_a_layer_that_the_file_holds_in_part_and_changes_nothing)
{
    const char *cfg =
        cfg_of(2, 2, 3, "[conv] filters=2 batch_normalize=1 [conv] filters=2 batch_normalize=1 dontloadscales=1");
    model m = model_of(cfg, random_model(cfg).values, 2 * (4 + 3) + 2 * (1 + 2));
    dn_weights weights = weights_of(m);
    dn_error error;
    CHECK(dn_weights_fold_batch_norm(&weights, &error));
    CHECK(!memcmp(saved_model(cfg, &weights).weights, m.weights, m.weights_bytes));
    CHECK_ERROR(error, DN_ERROR_UNSUPPORTED, "layer 1", "dontloadscales");
    CHECK(dn_weights_fold_batch_norm(NULL, NULL) == DN_ERROR_ARGUMENT);
    CHECK(dn_weights_fold_batch_norm(&(dn_weights){0}, NULL) == DN_ERROR_ARGUMENT);
}

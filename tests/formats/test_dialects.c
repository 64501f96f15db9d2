/* Cfgs and weights as PyTorch's ports and small forks write them. */
#include "../support/devices.h"
#include "../support/files.h"

static const float *output_of(model m) { return forward_once(m, (dn_options){0}, random_values(1, 8 * 8 * 4)); }

static model model_with(const char *layers) { return random_model(cfg_of(8, 8, 4, "%s", layers)); }

/* The weights of the usual spelling give the same output with the other. */
static void check_same_network(const char *usual, const char *other, size_t outputs)
{
    model m = model_with(usual), respelt = m;
    respelt.cfg = cfg_of(8, 8, 4, "%s", other);
    CHECK(!memcmp(output_of(m), output_of(respelt), outputs * sizeof(float)));
}

TEST(activations_have_the_names_of_ports_too)
{
    static const char *const names[][2] = {{"swish", "silu"},       {"swish", "SiLU"},
                                           {"linear", "none"},      {"hard_swish", "h_swish"},
                                           {"logistic", "sigmoid"}, {"hard_sigmoid", "h_sigmoid"}};
    for (int i = 0; i < COUNT(names); i++)
        check_same_network(test_text("[conv] filters=2 activation=%s", names[i][0]),
                           test_text("[conv] filters=2 activation=%s", names[i][1]), 2 * 8 * 8);
}

TEST(two_strides_are_the_vertical_one_and_the_horizontal)
{
    check_same_network("[conv] filters=2 stride_y=2 stride_x=1", "[conv] filters=2 stride=2,1", 2 * 4 * 8);
    check_same_network("[maxpool] size=2 stride_y=1 stride_x=2", "[maxpool] size=2 stride=1,2", 4 * 8 * 4);
    check_same_network("[maxpool] size=2 stride_y=2 stride_x=1", "[maxpool] stride=(2,1)", 4 * 4 * 8);
    static const char *const wrong[] = {"2,0", "2,1,1", "2.5,1", "2,-1"};
    for (int i = 0; i < COUNT(wrong); i++)
        CHECK_ERROR(load_error(write_text("a.cfg", cfg_of(8, 8, 4, "[conv] stride=%s", wrong[i])), NULL),
                    DN_ERROR_FORMAT, "stride");
}

TEST(group_means_groups_unless_the_weights_were_trained_without)
{
    check_same_network("[conv] filters=4 groups=4", "[conv] filters=4 group=4", 4 * 8 * 8);
    check_same_network("[conv] filters=4", "[conv] filters=4 group=4", 4 * 8 * 8);
}

TEST(a_header_of_version_0_may_have_20_bytes)
{
    const model m = model_with("[conv] filters=2 [conv] filters=3");
    model wide = m, narrow = m;
    wide.weights = memset(memcpy(test_memory(m.weights_bytes), m.weights, m.weights_bytes), 0, 20);
    narrow.weights = (char *)wide.weights + 4;
    narrow.weights_bytes -= 4;
    check_values("wide", output_of(wide), output_of(m), 3 * 8 * 8, 0);
    check_values("narrow", output_of(narrow), output_of(m), 3 * 8 * 8, 0);

    dn_weights backbone;
    dn_error error;
    CHECK_OK(dn_weights_load(&backbone, write_text("a.cfg", m.cfg), write_file("a.conv.1", wide.weights, 20 + 4 * 10),
                             &(dn_options){.random_weights = 1}, &error));
    CHECK(backbone.loaded == 1);
    check_values("backbone", backbone.items->values, m.values, 10, 0);
    dn_weights_free(&backbone);
}

TEST(a_header_of_version_0_may_have_20_bytes_in_a_file_for_other_classes)
{
    const char *layers = "[conv] filters=4 batch_normalize=1 [conv] filters=%d activation=linear [yolo] classes=%d";
    const model m = model_with(test_text(layers, 85, 80));
    memset(m.weights, 0, 20);
    dn_weights start;
    dn_error error;
    CHECK_OK(dn_weights_load(&start, write_text("a.cfg", cfg_of(8, 8, 4, layers, 8, 3)),
                             write_file("a.weights", m.weights, m.weights_bytes), &(dn_options){.random_weights = 1},
                             &error));
    CHECK(start.loaded == 1);
    check_values("the first layer", start.items->values, m.values, 4 * (4 + 4), 0);
    dn_weights_free(&start);
}

TEST(a_misspelt_word_is_a_warning_unless_it_changes_the_network)
{
    const char *cfg = write_text("a.cfg", replaced(detector_cfg(), "num=2\n", "num=2\nnms_kind=greddynms\n"));
    warning_log *log = new_warning_log();
    dn_net *net;
    dn_error error;
    CHECK_OK(dn_net_load(&net, cfg, NULL, &(dn_options){.dry_run = 1, .hooks = &log->hooks}, &error));
    dn_net_free(net);
    CHECK_CONTAINS(log->text, "greedynms");
    CHECK_ERROR(load_error(write_text("b.cfg", replaced(detector_cfg(), "leaky", "leeky")), NULL), DN_ERROR_FORMAT,
                "leaky");
}

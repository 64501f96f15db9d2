/* What holds for any network, tried on random ones. The plain definitions run without the passes. */
#include "../support/files.h"
#include "../support/random_networks.h"
#include "../support/training.h"

static const char *random_cfg(uint64_t *state)
{
    dn_shape input = {4 + random_below(state, 11), 0, 0};
    input.height = 4 + random_below(state, 9);
    input.channels = 1 + random_below(state, 8);
    const char *layers = random_layers(state, (network_style){input, 16, 0, 96, 1, 300}, "[empty]");
    return cfg_of(input.width, input.height, input.channels, "%s", layers);
}

FAST_DEVICE_TEST(random_networks_match_the_plain_definitions)
{
    for (uint64_t seed = 1; seed <= (is_sanitized() ? 4 : 100); seed++) {
        uint64_t state = seed;
        const char *cfg = random_cfg(&state);
        int keep[2];
        for (int i = 0; i < COUNT(keep); i++)
            keep[i] = random_below(&state, 16);
        device.keep = keep;
        device.keep_count = random_below(&state, COUNT(keep) + 1);
        check_against_plain(device, cfg);
    }
}

TEST(random_networks_are_saved_as_they_were_loaded)
{
    for (uint64_t seed = 1; seed <= 40; seed++) {
        uint64_t state = seed;
        model m = having_seen(random_model(test_text("%s[conn]\noutput=2\n[cost]\n", random_cfg(&state))), 0);
        const file_content file = read_file(write_file("first.weights", m.weights, m.weights_bytes));
        dn_weights weights;
        dn_error error;
        CHECK_OK(dn_weights_load(&weights, write_text("random.cfg", m.cfg), "first.weights", NULL, &error));
        CHECK_OK(dn_weights_save(&weights, "second.weights", 0, &error));
        dn_weights_free(&weights);
        dn_trainer *trainer = trainer_on((dn_options){0}, m, NULL);
        CHECK_OK(dn_trainer_save(trainer, "third.weights", DN_SAVE_WEIGHTS, &error));
        dn_trainer_free(trainer);
        CHECK(same_content(read_file("second.weights"), file) && same_content(read_file("third.weights"), file));
    }
}

/* A network of so many ops is planned without the search for the smallest layout. */
FAST_DEVICE_TEST(a_long_run_of_idle_layers_changes_no_result)
{
    enum { IDLE = 2100 };
    static const char idle[] = "[upsample]\nstride=1\n";
    char *padding = test_memory(IDLE * strlen(idle) + 1);
    for (size_t i = 0; i < IDLE; i++)
        memcpy(padding + i * strlen(idle), idle, strlen(idle));
    for (uint64_t seed = 1; seed <= (is_sanitized() ? 1 : 6); seed++) {
        uint64_t state = seed;
        model m = random_model(random_cfg(&state)), longer = m;
        longer.cfg = test_text("%s%s", m.cfg, padding);
        dn_net *net = load(m, device), *long_net = load(longer, device);
        const float *input = random_values(seed, size_of(dn_net_info(net)->input));
        size_t count = size_of(dn_net_layer(net, dn_net_info(net)->layers - 1)->output);
        check_values(m.cfg, forward(long_net, input, 1), forward(net, input, 1), count, 1e-5);
        CHECK(dn_net_info(long_net)->work_bytes < dn_net_info(net)->work_bytes + (1 << 20) || device.backend);
        CHECK(strcmp(algorithm_of(long_net, dn_net_info(long_net)->layers - 2), "none") != 0); /* each is an op */
        dn_net_free(net);
        dn_net_free(long_net);
    }
}

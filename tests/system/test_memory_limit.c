/* The options' memory_limit, on every engine. */
#include <stdlib.h>
#include <string.h>

#include "../support/engines.h"

static dn_status plan(dn_options options, size_t *bytes, dn_error *error)
{
    dn_net *net;
    options.dry_run = 1;
    dn_status status = dn_net_load(&net, repository_path("cfg/yolov4-tiny.cfg"), NULL, &options, error);
    *bytes = status ? 0 : dn_net_info(net)->weight_bytes + dn_net_info(net)->work_bytes;
    dn_net_free(net);
    return status;
}

static int number_after(const char *text, const char *words)
{
    CHECK_CONTAINS(text, words);
    return (int)strtol(strstr(text, words) + strlen(words), NULL, 10);
}

FAST_ENGINE_TEST(just_under_its_need_a_network_turns_lean)
{
    size_t usual, lean;
    dn_error error;
    CHECK_OK(plan(engine, &usual, &error));
    engine.memory_limit = usual - 1;
    CHECK_OK(plan(engine, &lean, &error));
    CHECK(lean < usual);
}

FAST_ENGINE_TEST(the_size_that_an_error_suggests_is_the_largest_that_fits)
{
    size_t bytes;
    dn_error error;
    engine.width = engine.height = 1600;
    engine.memory_limit = (size_t)70 << 20;
    CHECK(plan(engine, &bytes, &error) == DN_ERROR_MEMORY);
    CHECK(number_after(error.message, "needs ") > 70);
    CHECK_CONTAINS(error.message, "the limit is 70 MiB");
    engine.width = number_after(error.message, "width=");
    engine.height = number_after(error.message, "height=");
    CHECK_OK(plan(engine, &bytes, &error));
    CHECK(bytes <= engine.memory_limit);
    engine.width = engine.height = engine.width + 32;
    CHECK(plan(engine, &bytes, &error) == DN_ERROR_MEMORY);
}

FAST_ENGINE_TEST(a_batch_that_is_too_large_is_told_one_that_fits)
{
    size_t bytes;
    dn_error error;
    engine.batch = 64;
    engine.memory_limit = (size_t)200 << 20;
    CHECK(plan(engine, &bytes, &error) == DN_ERROR_MEMORY);
    engine.batch = number_after(error.message, "a batch of ");
    CHECK(engine.batch > 1);
    CHECK_OK(plan(engine, &bytes, &error));
}

FAST_ENGINE_TEST(weights_over_the_limit_need_a_smaller_network)
{
    size_t bytes;
    dn_error error;
    engine.memory_limit = (size_t)10 << 20;
    CHECK(plan(engine, &bytes, &error) == DN_ERROR_MEMORY);
    CHECK_CONTAINS(error.message, "use a smaller network");
}

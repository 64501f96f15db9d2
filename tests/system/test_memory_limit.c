/* The options' memory_limit, on every device. */
#include <stdlib.h>
#include <string.h>

#include "../support/devices.h"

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

FAST_DEVICE_TEST(just_under_its_need_a_network_turns_lean)
{
    size_t usual, lean, limited;
    dn_error error;
    CHECK_OK(plan(device, &usual, &error));
    device.lean = 1;
    CHECK_OK(plan(device, &lean, &error));
    device.lean = 0;
    device.memory_limit = usual - 1;
    CHECK_OK(plan(device, &limited, &error));
    CHECK(lean < usual && limited < usual && (limited == lean || device.backend));
}

FAST_DEVICE_TEST(the_size_that_an_error_suggests_is_the_largest_that_fits)
{
    size_t bytes;
    dn_error error;
    device.width = device.height = 1600;
    device.memory_limit = (size_t)70 << 20;
    CHECK(plan(device, &bytes, &error) == DN_ERROR_MEMORY);
    CHECK(number_after(error.message, "needs ") > 70);
    CHECK_CONTAINS(error.message, "the limit is 70 MiB");
    device.width = number_after(error.message, "width=");
    device.height = number_after(error.message, "height=");
    CHECK_OK(plan(device, &bytes, &error));
    CHECK(bytes <= device.memory_limit);
    device.width = device.height = device.width + 32;
    CHECK(plan(device, &bytes, &error) == DN_ERROR_MEMORY);
}

FAST_DEVICE_TEST(a_batch_that_is_too_large_is_told_one_that_fits)
{
    size_t bytes;
    dn_error error;
    device.batch = 64;
    device.memory_limit = (size_t)200 << 20;
    CHECK(plan(device, &bytes, &error) == DN_ERROR_MEMORY);
    device.batch = number_after(error.message, "a batch of ");
    CHECK(device.batch > 1);
    CHECK_OK(plan(device, &bytes, &error));
}

FAST_DEVICE_TEST(weights_over_the_limit_need_a_smaller_network)
{
    size_t bytes;
    dn_error error;
    device.memory_limit = (size_t)10 << 20;
    CHECK(plan(device, &bytes, &error) == DN_ERROR_MEMORY);
    CHECK_CONTAINS(error.message, "use a smaller network");
}

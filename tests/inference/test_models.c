/* The networks in cfg/. Published weights fit only if the number of parameters is exactly theirs. */
#include "../support/devices.h"

#include <stdio.h>

static void remember(void *warning, const char *line) { snprintf(warning, sizeof(dn_error), "%s", line); }

TEST(the_shipped_cfgs_fit_the_published_weights_without_warnings)
{
    static const struct {
        const char *name;
        size_t parameters;
        int heads, classes;
    } models[] = {
        {"yolov2", 50983561, 1, 80},     {"yolo-voc", 50676061, 1, 20},        {"yolov3", 62001757, 3, 80},
        {"yolov3-tiny", 8858734, 2, 80}, {"yolov4", 64429405, 3, 80},          {"yolov4-tiny", 6062814, 2, 80},
        {"yolov7-tiny", 6241885, 3, 80}, {"darknet19_448", 20856776, 0, 1000},
    };
    for (int i = 0; i < COUNT(models); i++) {
        char warning[sizeof(dn_error)] = "";
        const dn_options options = {.dry_run = 1, .hooks = &(dn_hooks){.log = remember, .user = warning}};
        dn_net *net;
        dn_error error;
        CHECK_OK(dn_net_load(&net, repository_path(test_text("cfg/%s.cfg", models[i].name)), NULL, &options, &error));
        dn_info info = *dn_net_info(net);
        dn_net_free(net);
        if (*warning)
            FAIL("%s", warning);
        if (info.parameters != models[i].parameters)
            FAIL("%s has %zu parameters, not %zu", models[i].name, info.parameters, models[i].parameters);
        CHECK(info.heads == models[i].heads && info.classes == models[i].classes);
    }
}

FAST_DEVICE_TEST(whole_detectors_match_the_plain_definitions)
{
    device.width = device.height = 32;
    check_against_plain(device, shipped_cfg("yolov4-tiny"));
    check_against_plain(device, shipped_cfg("yolov7-tiny"));
}

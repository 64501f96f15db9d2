/* The WebAssembly side of index.html. `make web` builds it, with the model as `darknet embed` writes it. */
#define DARKNET_NO_STDIO
#define DARKNET_IMPLEMENTATION
#include "darknet.h"

#include "model.h"

/* Draws the boxes into a canvas's pixels, and returns a sentence about them or about a failure. */
const char *detect(unsigned char *pixels, int width, int height)
{
    static dn_net *net;
    static dn_error report;
    dn_image image = {.pixels = pixels, .width = width, .height = height, .format = DN_RGBA};
    dn_detections found;
    if ((!net && model_load(&net, NULL, &report)) || dn_detect(net, &image, NULL, &found, &report))
        return report.message;
    dn_draw(&image, &found, &(dn_draw_options){.names = model_names()}, NULL);
    snprintf(report.message, sizeof report.message, "Found %d %s.", found.count,
             found.count == 1 ? "object" : "objects");
    return report.message;
}

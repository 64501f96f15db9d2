/* Sends frames of 768 x 576 in ordinary host memory through a dn_pipeline, for throughput.py.
 *
 *     frames CFG WEIGHTS cpu|gpu rgb|nv12 COUNT
 *
 * The frames come from a ring that is larger than a processor's cache. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "darknet.h"

enum { WIDTH = 768, HEIGHT = 576, FRAME_BYTES = 3 * WIDTH * HEIGHT, RING_FRAMES = 128 };

static dn_status run(dn_pipeline *pipeline, const unsigned char *ring, dn_format format, long count, dn_error *error)
{
    for (long next = 0;;) {
        for (; next < count && dn_pipeline_room(pipeline); next++) {
            dn_frame frame = {.image =
                                  dn_image_view(ring + next % RING_FRAMES * FRAME_BYTES, WIDTH, HEIGHT, 0, format)};
            if (dn_pipeline_put(pipeline, &frame, error))
                return error->status;
        }
        const dn_frame *done = dn_pipeline_get(pipeline, 1);
        if (!done)
            return DN_OK;
        *error = done->error;
        if (error->status)
            return error->status;
    }
}

int main(int argc, char **argv)
{
    dn_options options = {0};
    dn_net *net = NULL;
    dn_pipeline *pipeline = NULL;
    dn_error error = {DN_ERROR_ARGUMENT, "usage: frames CFG WEIGHTS cpu|gpu rgb|nv12 COUNT"};
    unsigned char *ring = malloc((size_t)RING_FRAMES * FRAME_BYTES);
    uint32_t noise = 1;
    for (size_t i = 0; ring && i < FRAME_BYTES; i++)
        ring[i] = (unsigned char)((noise = noise * 1664525 + 1013904223) >> 24);
    for (size_t i = 1; ring && i < RING_FRAMES; i++)
        memcpy(ring + i * FRAME_BYTES, ring, FRAME_BYTES);
#ifdef DARKNET_GPU
    if (argc == 6 && !strcmp(argv[3], "gpu"))
        options = (dn_options){.backend = dn_cuda(), .precision = DN_FP16};
#endif
    int failed = argc != 6 || !ring || dn_net_load(&net, argv[1], argv[2], &options, &error) ||
                 dn_pipeline_new(&pipeline, net, NULL, &error) ||
                 run(pipeline, ring, strcmp(argv[4], "nv12") ? DN_RGB : DN_NV12, strtol(argv[5], NULL, 10), &error);
    if (failed)
        fprintf(stderr, "%s\n", error.message);
    dn_pipeline_free(pipeline);
    dn_net_free(net);
    free(ring);
    return failed;
}

/* camera nv12|i420|yuyv WIDTH HEIGHT CFG [WEIGHTS] tracks the objects in a camera's frames, and counts those that cross
 * the middle of the image. It reads raw frames from its standard input, where your program would ask its driver:
 *
 *     ffmpeg -f v4l2 -i /dev/video0 -s 640x480 -pix_fmt nv12 -f rawvideo - | camera nv12 640 480 yolo.cfg yolo.weights
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#ifdef _WIN32
#include <fcntl.h>
#include <io.h>
#endif

#include "darknet.h"

static dn_status process_frame(dn_net *net, dn_tracker *tracker, const dn_image *frame, dn_error *error)
{
    dn_detections found;
    const int *ids; /* one for each detection, as dn_draw takes them */
    const dn_track_info *tracks;
    /* Low scores start no track, but carry one through an occlusion. */
    if (dn_detect(net, frame, &(dn_detect_options){.threshold = .1f}, &found, error) ||
        dn_track(tracker, &found, &ids, error))
        return error->status;
    for (int i = 0, count = dn_tracker_tracks(tracker, &tracks); i < count; i++)
        if (tracks[i].ended)
            printf("object %d of class %d has gone after %d frames, at %.1f, %.1f pixels a frame\n", tracks[i].id,
                   tracks[i].class_id, tracks[i].age, tracks[i].velocity_x * (float)frame->width,
                   tracks[i].velocity_y * (float)frame->height);
    return DN_OK;
}

static dn_status watch(dn_net *net, dn_tracker *tracker, dn_format format, int width, int height, dn_error *error)
{
    size_t bytes = (size_t)width * height * (format == DN_YUYV ? 4 : 3) / 2, got = 0;
    unsigned char *buffer = malloc(bytes);
    /* The pixels are neither copied nor converted. For HD video, also set frame.matrix = DN_BT709. */
    dn_image frame = dn_image_view(buffer, width, height, 0, format);
    dn_counts counts = {0}, before = {0};
    *error = buffer ? (dn_error){DN_OK, ""} : (dn_error){DN_ERROR_MEMORY, "out of memory"};
#ifdef _WIN32
    _setmode(_fileno(stdin), _O_BINARY);
#endif
    while (buffer && (got = fread(buffer, 1, bytes, stdin)) == bytes && !process_frame(net, tracker, &frame, error)) {
        dn_tracker_counts(tracker, 0, -1, &counts);
        if (counts.in != before.in || counts.out != before.out)
            printf("%d to the right, %d to the left\n", counts.in, counts.out);
        fflush(stdout);
        before = counts;
    }
    if (got % bytes)
        *error = (dn_error){DN_ERROR_FORMAT, "the input ends inside a frame; check the format and the size"};
    free(buffer);
    return error->status;
}

int main(int argc, char **argv)
{
    static const char *const formats[] = {[DN_NV12] = "nv12", [DN_I420] = "i420", [DN_YUYV] = "yuyv"};
    static const float middle_upwards[] = {.5f, 1, .5f, 0};
    dn_net *net = NULL;
    dn_tracker *tracker = NULL;
    dn_error error = {DN_OK, "usage: camera nv12|i420|yuyv WIDTH HEIGHT CFG [WEIGHTS], with an even width and height"};
    int format = DN_YUYV, is_valid = argc == 5 || argc == 6;
    while (is_valid && strcmp(argv[1], formats[format]))
        is_valid = --format >= DN_NV12;
    long width = is_valid ? strtol(argv[2], NULL, 10) : 0, height = is_valid ? strtol(argv[3], NULL, 10) : 0;
    int failed = width < 2 || height < 2 || width > 16384 || height > 16384 || width % 2 || height % 2 ||
                 dn_net_load(&net, argv[4], argv[5], NULL, &error) || dn_tracker_new(&tracker, NULL, &error) ||
                 dn_tracker_add_region(tracker, middle_upwards, 2, &error) ||
                 watch(net, tracker, (dn_format)format, (int)width, (int)height, &error);
    if (failed)
        fprintf(stderr, "%s\n", error.message);
    dn_tracker_free(tracker);
    dn_net_free(net);
    return failed;
}

/* How ffmpeg is told of a camera, on each operating system. */
#include <string.h>

#include "../../cli.h"

#if defined(_WIN32) || defined(DARKNET_DSHOW)
const char *const camera_options[] = {"-f", "dshow", "-rtbufsize", "64M", NULL};

/* A search through ffmpeg's list of DirectShow devices. */
typedef struct device_search {
    int cameras_left; /* before the wanted one */
    int is_in_videos; /* the list is among the video devices. ffmpeg 4 has a heading for them, and later ones none */
    int is_wanted;    /* the device whose name came last */
    char *device;     /* receives ffmpeg's input */
} device_search;

/* Each device has a line with its "name", and one with an alternative name, which no other device shares. */
static void note_device(void *owner, const char *line)
{
    device_search *search = owner;
    const char *open = strchr(line, '"'), *close = strrchr(line, '"');
    if (open == close) {
        if (strstr(line, "DirectShow"))
            search->is_in_videos = strstr(line, "video devices") != NULL;
        return;
    }
    if (!strstr(line, "Alternative name \""))
        search->is_wanted = (search->is_in_videos || strstr(close, "video")) && search->cameras_left-- == 0;
    if (search->is_wanted)
        snprintf(search->device, FFMPEG_LINE_BYTES, "video=%.*s", (int)(close - open - 1), open + 1);
}

int find_camera(char device[FFMPEG_LINE_BYTES], int number, const video_limits *limits)
{
    static const char *const argv[] = {FFMPEG_COMMAND("info"), "-list_devices", "true", "-f", "dshow", "-i", "-", NULL};
    device_search search = {.cameras_left = number, .device = device};
    ffmpeg lister = {.limits = *limits, .on_info = note_device, .owner = &search};
    *device = 0;
    if (start_ffmpeg(&lister, argv, CHILD_SINK))
        return 1;
    finish_ffmpeg(&lister); /* it fails even if it has listed them */
    if (*device)
        return 0;
    return fail("there is no camera %d, as ffmpeg finds %d; -c N chooses one, from 0", number,
                number - search.cameras_left);
}

#else
#ifdef __APPLE__
#define CAMERA_NAME "%d"
/* Without -r, it may report a million frames a second. */
const char *const camera_options[] = {"-f", "avfoundation", "-framerate", "30", "-r", "30", NULL};
#else
#define CAMERA_NAME "/dev/video%d"
const char *const camera_options[] = {"-f", "v4l2", NULL};
#endif

int find_camera(char device[FFMPEG_LINE_BYTES], int number, const video_limits *limits)
{
    (void)limits;
    snprintf(device, FFMPEG_LINE_BYTES, CAMERA_NAME, number);
    return 0;
}
#endif

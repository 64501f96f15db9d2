/* The layouts in which frames pass to and from ffmpeg: those that the library reads as they are. */
#include <string.h>

#include "../../cli.h"

static const struct {
    dn_format format;
    const char *name;   /* ffmpeg's */
    const char *fourcc; /* NUT's */
} layouts[] = {{DN_I420, "yuv420p", "I420"},
               {DN_NV12, "nv12", "NV12"},
               {DN_YUYV, "yuyv422", "YUY2"},
               {DN_RGB, "rgb24", "RGB\x18"}};

/* ffmpeg picks the one that loses least. yuvj420p is yuv420p with the full range. */
const char any_pixel_format[] = "yuv420p|yuvj420p|nv12|yuyv422|rgb24";

static int layout_of(const video_format *format)
{
    int i = 0;
    while (layouts[i].format != format->layout)
        i++;
    return i;
}

const char *pixel_format_name(const video_format *format) { return layouts[layout_of(format)].name; }
const char *pixel_format_fourcc(const video_format *format) { return layouts[layout_of(format)].fourcc; }

int set_pixel_format(video_format *format, const char *fourcc)
{
    for (int i = 0; i < COUNT(layouts); i++)
        if (!strcmp(fourcc, layouts[i].fourcc)) {
            format->layout = layouts[i].format;
            return 0;
        }
    return 1;
}

const char *matrix_name(dn_colour_matrix matrix)
{
    static const char *const names[] = {"smpte170m", "bt709", "bt2020nc"}; /* as in dn_colour_matrix */
    return names[matrix];
}

void describe_colours(char *filter, size_t size, const video_format *format)
{
    if (format->layout == DN_RGB)
        snprintf(filter, size, "null");
    else
        snprintf(filter, size, "setparams=range=%s:colorspace=%s", format->full_range ? "pc" : "tv",
                 format->has_matrix ? matrix_name(format->matrix) : "unknown");
}

size_t frame_bytes(const video_format *format)
{
    size_t width = (size_t)format->width, height = (size_t)format->height, pairs = (width + 1) / 2;
    if (format->layout == DN_RGB)
        return 3 * width * height;
    return format->layout == DN_YUYV ? 4 * pairs * height : width * height + 2 * pairs * ((height + 1) / 2);
}

dn_image frame_image(const video_format *format, unsigned char *bytes)
{
    dn_image image = dn_image_view(bytes, format->width, format->height, 0, format->layout);
    image.matrix = format->matrix;
    image.full_range = format->full_range;
    image.read_only = 0;
    return image;
}

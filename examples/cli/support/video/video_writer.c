/* Sends frames to ffmpeg, which encodes them at their own times, or to ffplay, which shows them. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "../../cli.h"

#if !defined(_WIN32) && !defined(__APPLE__)
#define MAY_LACK_DISPLAY
#endif

/* How long an idle program is still waited for after a signal or the time limit. */
#define ENCODER_GRACE_SECONDS 2.0
#define WINDOW_GRACE_SECONDS 0.5

/* A unit in which the nominal frame period is whole, if one fits the 16 bits that MPEG-4 has for it. */
static int choose_ticks_per_second(const video_format *format)
{
    enum { MAX_TICKS = 60000 };
    return format->rate_frames > MAX_TICKS ? MAX_TICKS : MAX_TICKS / format->rate_frames * format->rate_frames;
}

/* Some versions of ffmpeg exit with 0 after these. */
static int note_message(void *owner, const char *line)
{
    static const char *const failures[] = {"Error writing trailer", "Error closing file", "av_interleaved_write_frame",
                                           NULL};
    video_writer *writer = owner;
    writer->has_failed |= has_any_phrase(line, failures);
    return 1;
}

void reset_encoder(video_writer *writer)
{
    writer->has_failed = 0;
    writer->encoder = (ffmpeg){.limits = writer->encoder.limits,
                               .stop_grace = ENCODER_GRACE_SECONDS,
                               .computing_is_progress = 1,
                               .on_message = note_message,
                               .owner = writer};
}

/* Players want yuv420p in the limited range, and that wants even sides. YUV keeps its matrix, and RGB gets BT.601,
 * which the file must state, as players take large frames for BT.709. Without -xerror, ffmpeg succeeds although the
 * disk is full. */
static int start_encoder(video_writer *writer, const video_format *format)
{
    /* These do not hold a timestamp for each frame, so gaps are filled with copies. */
    static const char *const constant_rate[] = {".avi", ".y4m", ".h264", ".ogv", ".mpg", ".mpeg", NULL};
    /* The default codecs of these take only a few sizes or rates. */
    static const char *const rigid[] = {".3gp", ".mpg", ".mpeg", ".ts", ".mts", NULL};
    char output[MAX_PATH_BYTES + 8], time_base[32], colours[64], filters[256];
    command_line line = {0};
    describe_colours(colours, sizeof colours, format);
    snprintf(filters, sizeof filters, "%s,%s%s", colours, format->full_range ? "scale=out_range=tv," : "",
             format->width % 2 || format->height % 2 ? "format=yuv444p,pad=ceil(iw/2)*2:ceil(ih/2)*2" : "null");
    snprintf(output, sizeof output, "file:%s", writer->draft.path);
    if (has_any_extension(writer->path, constant_rate)) {
        size_t length = strlen(filters);
        snprintf(filters + length, sizeof filters - length, ",fps=%d/%d", format->rate_frames, format->rate_seconds);
        snprintf(time_base, sizeof time_base, "%d:%d", format->rate_seconds, format->rate_frames);
    } else {
        snprintf(time_base, sizeof time_base, "1:%d", writer->ticks_per_second);
    }
    ADD_WORDS(&line, FFMPEG_COMMAND("warning"), "-xerror", "-f", "nut", "-i", "pipe:0", fps_mode_option(),
              "passthrough", "-enc_time_base", time_base, "-vf", filters, "-pix_fmt", "yuv420p", "-q:v", "3");
    if (format->layout == DN_RGB || format->has_matrix)
        ADD_WORDS(&line, "-colorspace", matrix_name(format->layout == DN_RGB ? DN_BT601 : format->matrix));
    if (has_any_extension(writer->path, rigid))
        ADD_WORDS(&line, "-c:v", "mpeg4");
    ADD_WORDS(&line, "-y", output);
    return start_ffmpeg(&writer->encoder, line.words, CHILD_FILE_WRITER);
}

int open_video_writer(video_writer *writer, const char *path, const video_format *format, const video_limits *limits)
{
    dn_error error;
    *writer = (video_writer){.path = path, .rate = (double)format->rate_frames / format->rate_seconds};
    writer->ticks_per_second = choose_ticks_per_second(format);
    writer->frame_bytes = frame_bytes(format);
    writer->encoder.limits = *limits;
    reset_encoder(writer);
    if (dn_draft_begin(&writer->draft, path, &error))
        return fail("%s", error.message);
    if (start_encoder(writer, format))
        return 1;
    writer->has_failed = nut_write_header(&writer->encoder, format, writer->ticks_per_second);
    return writer->has_failed;
}

int write_video_frame(video_writer *writer, unsigned char *pixels, double time)
{
    /* Matroska and others round times to milliseconds. Undoing that keeps a constant rate constant. */
    double nominal_time = round(time * writer->rate) / writer->rate;
    if (fabs(time - nominal_time) < 1e-3)
        time = nominal_time;
    /* Encoders refuse a timestamp that does not rise. */
    int64_t timestamp = llround(time * writer->ticks_per_second);
    if (timestamp < writer->next_timestamp)
        timestamp = writer->next_timestamp;
    writer->next_timestamp = timestamp + 1;
    writer->has_failed |= nut_write_frame(&writer->encoder, pixels, writer->frame_bytes, timestamp);
    read_ffmpeg_messages(&writer->encoder);
    return writer->has_failed;
}

static int finish_encoder(video_writer *writer, const video_sound *sound)
{
    ffmpeg *encoder = &writer->encoder;
    dn_error error;
    char problem[VIDEO_PROBLEM_BYTES];
    if (!finish_ffmpeg(encoder) && !writer->has_failed) {
        if (sound)
            add_sound(writer, sound);
        if (dn_draft_commit(&writer->draft, &error))
            return fail("%s", error.message);
        return 0;
    }
    if (encoder->outcome != WAIT_NOT_GIVEN_UP)
        return fail("%s: ffmpeg could not write it: the encoder has been stalled for %.0f seconds", writer->path,
                    encoder->idle_seconds);
    describe_failure(problem, encoder, writer->path, "ffmpeg could not write it");
    return fail("%s", problem);
}

int close_video_writer(video_writer *writer, const video_sound *sound)
{
    int has_frames = writer->next_timestamp > 0;
    int failed = has_frames || writer->has_failed ? finish_encoder(writer, sound) : 0;
    kill_ffmpeg(&writer->encoder);
    dn_draft_discard(&writer->draft);
    return failed;
}

/* The window plays at the nominal rate, so that a gap in a recording does not hold up the run. It shows live frames as
 * they come. */
void open_window(ffmpeg *window, const video_info *info, const video_limits *limits)
{
    const video_format *format = &info->format;
    char size[32], rate[32] = "1000", colours[64];
    command_line line = {0};
    snprintf(size, sizeof size, "%dx%d", format->width, format->height);
    if (!info->is_live)
        snprintf(rate, sizeof rate, "%d/%d", format->rate_frames, format->rate_seconds);
    describe_colours(colours, sizeof colours, format);
    ADD_WORDS(&line, "ffplay", "-v", "level+error", "-nostats", "-autoexit", "-window_title", "darknet", "-sync",
              "video", "-vf", colours, "-fflags", "nobuffer", "-f", "rawvideo", "-pixel_format",
              pixel_format_name(format), "-video_size", size, "-framerate", rate, "-i", "pipe:0");
#ifdef MAY_LACK_DISPLAY
    if (!getenv("DISPLAY") && !getenv("WAYLAND_DISPLAY")) {
        warning("there is no display, and so no window; -dont_show asks for none");
        return;
    }
#endif
    *window = (ffmpeg){.limits = *limits, .stop_grace = WINDOW_GRACE_SECONDS};
    window->process = start_child(line.words, CHILD_SINK);
    if (!window->process)
        warning("there is no window without the program ffplay, a part of ffmpeg; -dont_show asks for none");
}

int show_frame(ffmpeg *window, unsigned char *pixels, size_t size)
{
    if (!window->process || !ffmpeg_transfer(window, pixels, size))
        return 0;
    if (!finish_ffmpeg(window))
        return 1;
    if (window->outcome == WAIT_STALLED)
        warning("the window has taken no frame for %g seconds, so the run goes on with no window",
                window->limits.stall_seconds);
    else if (window->outcome != WAIT_STOPPED)
        warning("ffplay has failed, so there is no window%s%s", *window->first_error ? ": " : "", window->first_error);
    return 0;
}

/* Decodes a file, a stream or a camera through ffmpeg: each frame once, with its own time. */
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "../../cli.h"

#if defined(_WIN32)
#define CAMERA_FORMAT "-f", "vfwcap"
#define CAMERA_NAME "%d"
#elif defined(__APPLE__)
#define CAMERA_FORMAT "-f", "avfoundation", "-framerate", "30", "-r", "30" /* or it may report a million */
#define CAMERA_NAME "%d"
#else
#define CAMERA_FORMAT "-f", "v4l2"
#define CAMERA_NAME "/dev/video%d"
#endif

/* By default ffmpeg repeats and drops frames to make the rate constant, rounds the timestamps to that rate, and closes
 * any gap of over 10 seconds in MPEG-TS. */
#define KEEP_TIMING(reader)                                                                                            \
    fps_mode_option(&(reader)->decoder.limits), "passthrough", "-enc_time_base", "1:1000000", "-dts_delta_threshold",  \
        "3600"

/* Adds the messages that give the input's duration. */
#define DESCRIBE_INPUT "-v", "repeat+level+info", "-hide_banner", "-nostats"
/* Without -max_error_rate, ffmpeg fails on a stream that is joined long before a keyframe. */
#define TO_RAW_FRAMES(reader)                                                                                          \
    KEEP_TIMING(reader), "-max_error_rate", "1", "-an", "-sn", "-dn", "-map_metadata", "-1", "-map_chapters", "-1",    \
        "-c:v", "rawvideo", "-pix_fmt", "rgb24", "-f", "nut", "-write_index", "0", "-flush_packets", "1", "pipe:1",    \
        NULL

enum {
    LONGEST_SIDE = 16384,
    HIGHEST_RATE = 10000,   /* above it, the nominal rate is only the container's time base */
    DEFAULT_RATE = 25,      /* as in ffmpeg */
    MIN_SECONDS_TO_OPEN = 2 /* under a shorter time limit, a source still has this long for its first frame */
};

#define UNKNOWN_LENGTH "should be 18446744073709551615"

static int is_url(const char *source)
{
    static const char *const schemes[] = {"rtsp://", "rtsps://", "rtmp://", "rtmps://", "http://", "https://"};
    for (int i = 0; i < COUNT(schemes); i++)
        if (!strncmp(source, schemes[i], strlen(schemes[i])))
            return !path_exists(source);
    return 0;
}

static int is_http(const video_reader *reader)
{
    return reader->decoder.url && !strncmp(reader->decoder.url, "http", 4);
}

/* The normal end of an HTTP response that states no length gives errors: one that names UINT64_MAX as the length, and
 * an I/O error without a cause. A real break has its own message from the HTTP or TLS layer. */
static int is_normal_http_end(const video_reader *reader, const char *line)
{
    static const char *const phrases[] = {UNKNOWN_LENGTH, "Input/output error", "I/O error", NULL};
    return is_http(reader) && !reader->has_tls_error && has_any_phrase(line, phrases);
}

/* Reads ffmpeg's description of its input, "[info]   Duration: 00:01:02.50, ...". */
static void note_duration(video_reader *reader, const char *line)
{
    static const char key[] = "]   Duration:";
    char *end = strstr(line, key);
    if (!end)
        return;
    reader->stated_seconds = 0;
    for (end += strlen(key) - 1; *end == ':';)
        reader->stated_seconds = 60 * reader->stated_seconds + strtod(end + 1, &end);
}

/* ffmpeg exits with 0 after most read errors, so only its messages tell of them. */
static int note_message(void *owner, const char *line)
{
    static const char *const losses[] = {"Input/output error",
                                         "I/O error",
                                         "Connection reset by peer",
                                         "Connection timed out",
                                         "Error during demuxing",
                                         "partial file",
                                         "ended prematurely",
                                         "ends prematurely",
                                         "Failed to open segment",
                                         "invalid as first byte of an EBML number",
                                         "exceeds containing master element",
                                         "avi] Packet corrupt",
                                         "flv] Packet corrupt",
                                         "mpeg] Packet corrupt",
                                         "mj2] Packet corrupt",
                                         NULL};
    static const char *const decoding_errors[] = {"Error while decoding", "Error submitting packet to decoder",
                                                  "Decoding error", NULL};
    /* The decoder has concealed an error. Other decoder messages, such as those on metadata, lose no pixels. */
    static const char *const damage[] = {
        "corrupt decoded frame", "error while decoding MB", " damaged at ", "Error at MB", "] overread ", NULL};
    video_reader *reader = owner;
    const char *read_error = strstr(line, "webm] Read error"); /* with " at pos.", it may be between two elements */
    note_duration(reader, line);
    reader->has_unsized_response |= strstr(line, UNKNOWN_LENGTH) != NULL;
    if (has_any_phrase(line, damage))
        reader->damaged_frame = reader->frame_count + 1;
    reader->has_tls_error |= strstr(line, "[tls]") != NULL;
    if (is_normal_http_end(reader, line))
        return 0;
    if (has_any_phrase(line, losses) || (read_error && !strstr(read_error, " at pos")))
        reader->has_lost_data = 1;
    else if (reader->has_started && has_any_phrase(line, decoding_errors))
        reader->undecoded_packets++;
    else if (reader->has_started && strstr(line, "no frame!")) /* an H.264 packet with only headers */
        reader->undecoded_packets--;
    return 1;
}

static int start_on_camera(video_reader *reader, int camera)
{
    char device[32];
    snprintf(device, sizeof device, CAMERA_NAME, camera);
    snprintf(reader->name, sizeof reader->name, "the camera");
    const char *argv[] = {FFMPEG_COMMAND, CAMERA_FORMAT, "-i", device, TO_RAW_FRAMES(reader)};
    return start_ffmpeg(&reader->decoder, argv, CHILD_SOURCE);
}

/* By default ffmpeg studies five seconds of a stream before it gives the first frame. */
static int start_on_url(video_reader *reader, const char *url)
{
    static const char protocols[] = "rtsp,rtsps,rtmp,rtmps,rtp,http,https,httpproxy,tcp,udp,tls,crypto";
    hide_url_secrets(reader->name, sizeof reader->name, url);
    reader->decoder.url = url;
    const char *argv[] = {FFMPEG_COMMAND,
                          DESCRIBE_INPUT,
                          "-protocol_whitelist",
                          protocols,
                          "-analyzeduration",
                          "1000000",
                          "-i",
                          url,
                          TO_RAW_FRAMES(reader)};
    return start_ffmpeg(&reader->decoder, argv, CHILD_SOURCE);
}

/* A name such as admin:secret@camera/live is a URL without its scheme, and its secrets are hidden too. */
static int fail_for_missing_file(const char *path)
{
    char url[MAX_PATH_BYTES], shown[MAX_PATH_BYTES];
    const char *cause = strerror(errno);
    size_t colon = strcspn(path, ":/\\");
    if (path[colon] != ':' || colon == 1 || !strchr(path + colon, '@') ||
        !strncmp(path + colon, "://", 3)) /* C: is a drive */
        return fail("%s: cannot open it: %s", path, cause);
    snprintf(url, sizeof url, "://%s", path);
    hide_url_secrets(shown, sizeof shown, url);
    return fail("%s: cannot open it: %s; a URL starts with its scheme, such as rtsp://", shown + 3, cause);
}

/* After "file:", a name is no option or protocol. ffmpeg takes an image's name with a % in it, such as my%20dog.gif,
 * for a pattern that stands for other files, unless it is given the format. */
static int start_on_file(video_reader *reader, const char *path)
{
    char input[MAX_PATH_BYTES + 8];
    if (!path_exists(path))
        return fail_for_missing_file(path);
    if (is_regular_file(path))
        reader->file = path;
    snprintf(reader->name, sizeof reader->name, "%s", path);
    snprintf(input, sizeof input, "file:%s", path);
#define FROM_FILE "-protocol_whitelist", "file", "-i", input, TO_RAW_FRAMES(reader)
    const char *any[] = {FFMPEG_COMMAND, FROM_FILE};
    const char *gif[] = {FFMPEG_COMMAND, "-f", "gif", FROM_FILE};
    const char *still[] = {FFMPEG_COMMAND, "-f", "image2", "-pattern_type", "none", FROM_FILE};
    const char *const *argv = any;
    if (strchr(path, '%') && has_image_extension(path))
        argv = has_extension(path, ".gif") ? gif : still;
    return start_ffmpeg(&reader->decoder, argv, CHILD_SOURCE);
}

static int start_decoder(video_reader *reader, const char *source, int camera)
{
    if (!source)
        return start_on_camera(reader, camera);
    if (is_url(source))
        return start_on_url(reader, source);
    return start_on_file(reader, source);
}

static int fail_for_stall(const video_reader *reader)
{
    char problem[128];
    snprintf(problem, sizeof problem, "no frame has come for %g seconds (DARKNET_STALL_SECONDS sets the wait)",
             reader->decoder.limits.stall_seconds);
    return fail_with_ffmpeg_errors(&reader->decoder, reader->name, problem);
}

static int fail_for_no_frame(video_reader *reader, int is_camera)
{
    wait_outcome outcome = reader->decoder.outcome;
    finish_ffmpeg(&reader->decoder);
    if (outcome == WAIT_STALLED)
        return fail_for_stall(reader);
    if (outcome == WAIT_STOPPED)
        return fail("%s: no frame came before the %s", reader->name, stop_signal() ? "signal to stop" : "time limit");
    return fail_with_ffmpeg_errors(&reader->decoder, reader->name,
                                   is_camera ? "ffmpeg finds no video there; -c N chooses another camera"
                                             : "ffmpeg finds no video there");
}

static int allocate_image(video_reader *reader)
{
    video_format *format = &reader->format;
    if (format->width < 1 || format->height < 1 || format->width > LONGEST_SIDE || format->height > LONGEST_SIDE)
        return fail("%s: frames of %d x %d cannot be used; a side may have up to %d pixels", reader->name,
                    format->width, format->height, LONGEST_SIDE);
    if (format->rate_frames < 1 || format->rate_seconds < 1 ||
        format->rate_frames / format->rate_seconds > HIGHEST_RATE) {
        format->rate_frames = DEFAULT_RATE;
        format->rate_seconds = 1;
    }
    reader->image = (dn_image){.width = format->width, .height = format->height};
    reader->image.pixels = malloc((size_t)3 * format->width * format->height);
    if (!reader->image.pixels)
        return fail("out of memory");
    return 0;
}

int open_video_reader(video_reader *reader, const char *source, int camera, const video_limits *limits)
{
    *reader = (video_reader){.decoder = {.limits = *limits, .on_message = note_message, .owner = reader}};
    if (limits->deadline > 0)
        reader->decoder.limits.deadline = fmax(limits->deadline, seconds_now() + MIN_SECONDS_TO_OPEN);
    if (start_decoder(reader, source, camera))
        return 1;
    reader->decoder.computing_is_progress = reader->file != NULL;
    reader->nut = nut_read_header(&reader->decoder, &reader->format);
    if (!reader->nut)
        return fail_for_no_frame(reader, !source);
    /* A recording that starts between keyframes has errors before its first frame. They lose nothing. */
    read_ffmpeg_messages(&reader->decoder);
    if (allocate_image(reader))
        return 1;
    if (!read_video_frame(reader))
        return fail_for_no_frame(reader, !source);
    if (!reader->file && !reader->has_lost_data)
        *reader->decoder.first_error = *reader->decoder.last_error = 0;
    reader->decoder.limits = *limits;
    return 0;
}

int read_video_frame(video_reader *reader)
{
    double timestamp;
    size_t size = (size_t)3 * reader->image.width * reader->image.height;
    reader->has_ended = nut_read_frame(reader->nut, reader->image.pixels, size, &timestamp);
    if (reader->has_ended)
        return 0;
    if (!reader->has_started)
        reader->first_timestamp = timestamp;
    reader->has_started = 1;
    reader->frame_count++;
    reader->time = timestamp - reader->first_timestamp;
    read_ffmpeg_messages(&reader->decoder);
    return 1;
}

/* A live stream loses packets as a matter of course, so damage counts only in a file, and at the end of a download. */
static int has_damage(const video_reader *reader)
{
    enum { DECODER_LEAD = 32 }; /* the frames by which ffmpeg's messages may be ahead of its output */
    if (reader->file)
        return reader->undecoded_packets > 0 || reader->damaged_frame;
    return is_http(reader) && reader->damaged_frame && reader->frame_count - reader->damaged_frame <= DECODER_LEAD;
}

/* The margin allows for audio that goes on after the last frame. */
static int ends_before_stated_duration(const video_reader *reader)
{
    double end = reader->time + (double)reader->format.rate_seconds / reader->format.rate_frames;
    return reader->has_unsized_response && end < .9 * reader->stated_seconds - 1;
}

/* After the last frame: fails if the video was cut short or damaged. */
static int check_end(video_reader *reader)
{
    ffmpeg *decoder = &reader->decoder;
    char problem[128];
    int has_failed = finish_ffmpeg(decoder);
    if (decoder->outcome == WAIT_STOPPED || stop_signal())
        return 0;
    if (decoder->outcome == WAIT_STALLED)
        return fail_for_stall(reader);
    if (reader->file && is_truncated_video(reader->file))
        return fail("%s: the file is cut short, and its last frame is at %.2f seconds; copy or download it again",
                    reader->name, reader->time);
    if (has_failed || reader->has_lost_data || has_damage(reader) || ends_before_stated_duration(reader)) {
        snprintf(problem, sizeof problem, "the video is cut short or damaged, and its last frame is at %.2f seconds",
                 reader->time);
        return fail_with_ffmpeg_errors(decoder, reader->name, problem);
    }
    if (*decoder->first_error)
        warning("%s: ffmpeg says: %s", reader->name, decoder->first_error);
    return 0;
}

int close_video_reader(video_reader *reader)
{
    int failed = reader->has_started && reader->has_ended ? check_end(reader) : 0;
    kill_ffmpeg(&reader->decoder);
    free(reader->nut);
    free(reader->image.pixels);
    return failed;
}

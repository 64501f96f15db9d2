/* Decodes a file, a stream or a camera through ffmpeg: each frame once, with its own time. */
#include <errno.h>
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "../../cli.h"

/* For MPEG-TS and a few others, ffmpeg counts times from the start of the streams that it reads, unless it is given an
 * offset. With one, they count from the start of the file, as they must if its sound is to be added later. */
#define FILE_TIME_OFFSET "1"

enum {
    LONGEST_SIDE = 16384,
    HIGHEST_RATE = 10000,   /* above it, the nominal rate is only the container's time base */
    DEFAULT_RATE = 25,      /* as in ffmpeg */
    MIN_SECONDS_TO_OPEN = 2 /* under a shorter time limit, a source still has this long for its first frame */
};

int is_url(const char *source)
{
    static const char *const schemes[] = {"rtsp://", "rtsps://", "rtmp://", "rtmps://", "http://", "https://"};
    for (int i = 0; i < COUNT(schemes); i++)
        if (!strncmp(source, schemes[i], strlen(schemes[i])))
            return !path_exists(source);
    return 0;
}

int is_http(const video_reader *reader) { return reader->decoder.url && !strncmp(reader->decoder.url, "http", 4); }

/* -- Starting ffmpeg -- */

/* Each thread of a decoder holds a frame back. Of two such options, the later counts. */
#define LOW_LATENCY "-threads", "2"

/* By default ffmpeg studies five seconds of a stream before it gives the first frame. */
#define SHORT_PROBE "-analyzeduration", "1000000"

/* Only the most detailed level of messages shows whether an HTTP response has a length. */
static void add_url(command_line *line, video_reader *reader, const char *url)
{
    static const char protocols[] = "rtsp,rtsps,rtmp,rtmps,rtp,http,https,httpproxy,tcp,udp,tls,crypto";
    hide_url_secrets(reader->info.name, sizeof reader->info.name, url);
    reader->decoder.url = url;
    if (is_http(reader))
        ADD_WORDS(line, "-v", "repeat+level+trace");
    if (!strncmp(url, "rtsp", 4))
        ADD_WORDS(line, "-rtsp_flags", "prefer_tcp");
    ADD_WORDS(line, "-protocol_whitelist", protocols, SHORT_PROBE, LOW_LATENCY, "-i", url);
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
static void add_file(command_line *line, char url[MAX_PATH_BYTES + 8], const char *path)
{
    snprintf(url, MAX_PATH_BYTES + 8, "file:%s", path);
    if (strchr(path, '%') && has_extension(path, ".gif"))
        ADD_WORDS(line, "-f", "gif");
    else if (strchr(path, '%') && has_image_extension(path))
        ADD_WORDS(line, "-f", "image2", "-pattern_type", "none");
    ADD_WORDS(line, "-itsoffset", FILE_TIME_OFFSET, "-protocol_whitelist", "file", "-i", url);
}

/* Adds the input to the command line, and names it. `url` is room for one of the words. */
static int add_input(command_line *line, char url[MAX_PATH_BYTES + 8], video_reader *reader, const video_input *input)
{
    const char *file = is_standard_stream(input->path) ? input->stdin_file : input->path;
    snprintf(reader->info.name, sizeof reader->info.name, "%s", input->path ? input->path : "the camera");
    if (!input->path) {
        add_words(line, camera_options);
        ADD_WORDS(line, LOW_LATENCY, "-i", input->camera_name);
        return 0;
    }
    if (is_url(input->path)) {
        add_url(line, reader, input->path);
        return 0;
    }
    if (file && !path_exists(file))
        return fail_for_missing_file(file);
    reader->file = file && is_regular_file(file) ? file : NULL;
    if (input->is_live)
        ADD_WORDS(line, SHORT_PROBE, LOW_LATENCY);
    if (file)
        add_file(line, url, file);
    else
        ADD_WORDS(line, "-protocol_whitelist", "pipe", "-i", "pipe:0");
    return 0;
}

/* By default ffmpeg repeats and drops frames to make the rate constant, rounds the timestamps to that rate, and closes
 * any gap of over 10 seconds in MPEG-TS. Without -max_error_rate, it fails on a stream that is joined long before a
 * keyframe. */
static int start_decoder(video_reader *reader, const video_input *input, const video_format *like)
{
    char url[MAX_PATH_BYTES + 8], filter[128], threads[16];
    command_line line = {0};
    snprintf(threads, sizeof threads, "%d", input->threads);
    ADD_WORDS(&line, FFMPEG_COMMAND("info"), "-threads", threads);
    if (add_input(&line, url, reader, input))
        return 1;
    if (like)
        snprintf(filter, sizeof filter, "scale=%d:%d:out_range=%s,format=%s", like->width, like->height,
                 like->full_range || like->layout == DN_RGB ? "pc" : "tv", pixel_format_name(like));
    else
        snprintf(filter, sizeof filter, "format=%s", any_pixel_format);
    ADD_WORDS(&line, fps_mode_option(), "passthrough", "-enc_time_base", "1:1000000", "-dts_delta_threshold", "3600",
              "-max_error_rate", "1", "-an", "-sn", "-dn", "-map_metadata", "-1", "-map_chapters", "-1", "-vf", filter,
              "-c:v", "rawvideo", "-threads", "1", "-f", "nut", "-write_index", "0", "-avioflags", "direct",
              "-flush_packets", "1", "pipe:1");
    reader->start_time = seconds_now();
    return start_ffmpeg(&reader->decoder, line.words, CHILD_SOURCE);
}

/* -- Failures -- */

/* Writes reader->problem, with ffmpeg's errors, and returns 1. */
static PRINTF_LIKE(2) int note_problem(video_reader *reader, const char *format, ...)
{
    char problem[256];
    va_list values;
    va_start(values, format);
    vsnprintf(problem, sizeof problem, format, values);
    va_end(values);
    describe_failure(reader->problem, &reader->decoder,
                     is_standard_stream(reader->info.name) ? "the standard input" : reader->info.name, problem);
    return 1;
}

static int note_stall(video_reader *reader)
{
    return note_problem(reader, "no frame has come for %g seconds (DARKNET_STALL_SECONDS sets the wait)",
                        reader->decoder.limits.stall_seconds);
}

static int note_no_frame(video_reader *reader, int is_camera)
{
    wait_outcome outcome = reader->decoder.outcome;
    finish_ffmpeg(&reader->decoder);
    if (*reader->problem)
        return 1;
    if (outcome == WAIT_STALLED)
        return note_stall(reader);
    if (outcome == WAIT_STOPPED) {
        int is_signal = !reader->decoder.limits.should_give_up && stop_signal();
        return note_problem(reader, "no frame came before the %s", is_signal ? "signal to stop" : "time limit");
    }
    return note_problem(reader, "ffmpeg finds no video there%s", is_camera ? "; -c N chooses another camera" : "");
}

/* -- Reading -- */

static int check_format(video_reader *reader)
{
    video_format *format = &reader->info.format;
    if (format->width < 1 || format->height < 1 || format->width > LONGEST_SIDE || format->height > LONGEST_SIDE)
        return note_problem(reader, "frames of %d x %d cannot be used; a side may have up to %d pixels", format->width,
                            format->height, LONGEST_SIDE);
    if (format->rate_frames < 1 || format->rate_seconds < 1 ||
        format->rate_frames / format->rate_seconds > HIGHEST_RATE) {
        format->rate_frames = DEFAULT_RATE;
        format->rate_seconds = 1;
    }
    return 0;
}

/* ffmpeg has described its input and its output by the time of the first frame. */
static void complete_info(video_reader *reader, const video_input *input)
{
    video_info *info = &reader->info;
    info->format.matrix = reader->colours.matrix;
    info->format.has_matrix = reader->colours.has_matrix;
    info->format.full_range = reader->colours.full_range;
    info->is_file = reader->file != NULL;
    info->is_live = input->is_live || !input->path || (reader->decoder.url && !(is_http(reader) && reader->has_length));
    if (reader->file && reader->has_sound) {
        snprintf(info->sound.file, sizeof info->sound.file, "%s", reader->file);
        info->sound.lead = fmax(reader->first_timestamp - strtod(FILE_TIME_OFFSET, NULL), 0);
    }
}

static int read_first_frame(video_reader *reader, const video_input *input, const video_limits *limits,
                            const video_format *like)
{
    *reader = (video_reader){
        .decoder = {
            .limits = *limits, .on_message = note_decoder_message, .on_info = note_description, .owner = reader}};
    if (limits->deadline > 0)
        reader->decoder.limits.deadline = fmax(limits->deadline, seconds_now() + MIN_SECONDS_TO_OPEN);
    if (start_decoder(reader, input, like))
        return 1;
    reader->decoder.computing_is_progress = reader->file != NULL;
    reader->nut = nut_read_header(&reader->decoder, &reader->info.format);
    if (!reader->nut)
        return note_no_frame(reader, !input->path);
    /* A recording that starts between keyframes has errors before its first frame. They lose nothing. */
    read_ffmpeg_messages(&reader->decoder);
    if (check_format(reader))
        return 1;
    if (!read_video_frame(reader))
        return note_no_frame(reader, !input->path);
    if (!reader->file && !reader->has_lost_data)
        *reader->decoder.first_error = *reader->decoder.last_error = 0;
    complete_info(reader, input);
    return 0;
}

int open_video_reader(video_reader *reader, const video_input *input, const video_limits *limits,
                      const video_format *like)
{
    int failed = read_first_frame(reader, input, limits, like);
    return failed && fall_back_to_vsync(&reader->decoder) ? read_first_frame(reader, input, limits, like) : failed;
}

int read_video_frame(video_reader *reader)
{
    double timestamp;
    size_t size = frame_bytes(&reader->info.format);
    if (!reader->pixels)
        reader->pixels = malloc(size + sizeof(void *));
    if (!reader->pixels)
        return !note_problem(reader, "out of memory");
    if (nut_read_frame(reader->nut, reader->pixels, size, &timestamp))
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
    double end = reader->time + (double)reader->info.format.rate_seconds / reader->info.format.rate_frames;
    return reader->has_unsized_response && end < .9 * reader->stated_seconds - 1;
}

void check_video_end(video_reader *reader)
{
    ffmpeg *decoder = &reader->decoder;
    int has_failed = finish_ffmpeg(decoder);
    if (decoder->outcome == WAIT_STOPPED || *reader->problem)
        return;
    if (decoder->outcome == WAIT_STALLED) {
        note_stall(reader);
    } else if (reader->file && is_truncated_video(reader->file)) {
        *decoder->first_error = *decoder->last_error = 0;
        note_problem(reader, "the file is cut short, and its last frame is at %.2f seconds; copy or download it again",
                     reader->time);
    } else if (has_failed || reader->has_lost_data || has_damage(reader) || ends_before_stated_duration(reader)) {
        note_problem(reader, "the video is cut short or damaged, and its last frame is at %.2f seconds", reader->time);
    }
}

void close_video_reader(video_reader *reader)
{
    kill_ffmpeg(&reader->decoder);
    free(reader->nut);
    free(reader->pixels);
    reader->nut = NULL;
    reader->pixels = NULL;
}

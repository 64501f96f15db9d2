/* A running ffmpeg or ffplay. Its messages come through a pipe, and never reach the terminal as they are. Every wait
 * for it ends at a signal, at the time limit, or when it has stalled. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "../../cli.h"

enum { DEFAULT_STALL_SECONDS = 20, SMALLEST_PIPE_BYTES = 1 << 14 };

int read_video_limits(video_limits *limits, const arguments *args)
{
    const char *setting = getenv("DARKNET_STALL_SECONDS");
    char *end;
    limits->deadline = args->time_limit > 0 ? seconds_now() + args->time_limit : 0;
    limits->stall_seconds = DEFAULT_STALL_SECONDS;
    if (!setting || !*setting)
        return 0;
    limits->stall_seconds = strtod(setting, &end);
    if (*end || !(limits->stall_seconds > 0))
        return fail("DARKNET_STALL_SECONDS=%s is not a number of seconds above 0", setting);
    return 0;
}

int should_stop(const video_limits *limits)
{
    if (limits->should_give_up)
        return limits->should_give_up(limits->context);
    return stop_signal() || (limits->deadline > 0 && seconds_now() > limits->deadline);
}

void add_words(command_line *line, const char *const *words)
{
    while (*words && line->count < COUNT(line->words) - 1)
        line->words[line->count++] = *words++;
}

int has_any_phrase(const char *line, const char *const *phrases)
{
    while (*phrases && !strstr(line, *phrases))
        phrases++;
    return *phrases != NULL;
}

/* Returns whether the line had the phrase. */
static int remove_phrase(char *line, const char *phrase)
{
    char *start = strstr(line, phrase);
    if (start)
        memmove(start, start + strlen(phrase), strlen(start) - strlen(phrase) + 1);
    return start != NULL;
}

/* Removes the level from a line's leading tags, and returns it; or LEVEL_NONE. What follows it may be a file's text. */
static message_level remove_level(char *line)
{
    static const char *const tags[] = {"[trace] ",   "[debug] ", "[verbose] ", "[info] ",
                                       "[warning] ", "[error] ", "[fatal] ",   "[panic] "};
    for (char *tag = line; *tag == '[' && strstr(tag, "] "); tag = strstr(tag, "] ") + 2)
        for (int i = 0; i < COUNT(tags); i++)
            if (!strncmp(tag, tags[i], strlen(tags[i])) && remove_phrase(tag, tags[i]))
                return i < 4 ? LEVEL_INFO : i == 4 ? LEVEL_WARNING : LEVEL_ERROR;
    return LEVEL_NONE;
}

/* Turns "[h264 @ 0x55d0] [error] no frame!" into "[h264] no frame!". A line without a level continues a message. */
static void take_message(ffmpeg *f, char *line)
{
    message_level level = remove_level(line);
    for (char *address, *end; (address = strstr(line, " @ ")) != NULL && (end = strchr(address, ']')) != NULL;)
        memmove(address, end, strlen(end) + 1);
    if (level != LEVEL_NONE)
        f->level = level;
    if (f->level == LEVEL_INFO && f->on_info)
        f->on_info(f->owner, line);
    if (f->level == LEVEL_INFO || (f->on_message && !f->on_message(f->owner, line)) || level != LEVEL_ERROR)
        return;
    if (f->url) {
        remove_phrase(line, f->url); /* our own message names the source */
        mask_url_fragments(line, f->url);
        line += strspn(line, ": ");
    }
    if (!*f->first_error)
        strcpy(f->first_error, line);
    else if (strcmp(f->first_error, line))
        strcpy(f->last_error, line);
}

/* The end of an overlong line is dropped. */
size_t read_ffmpeg_messages(ffmpeg *f)
{
    char text[4096];
    size_t total = 0;
    for (size_t count; (count = read_child_messages(f->process, text, sizeof text)) > 0; total += count) {
        for (size_t i = 0; i < count; i++) {
            if (text[i] == '\n') {
                f->line[f->line_length] = 0;
                f->line_length = 0;
                take_message(f, f->line);
            } else if (text[i] != '\r' && f->line_length < FFMPEG_LINE_BYTES - 1) {
                f->line[f->line_length++] = text[i];
            }
        }
    }
    return total;
}

/* Idle time is counted in polls and not by the clock, so that Ctrl-Z or a suspended machine is no stall. Nor is it one
 * if the program has filled the pipe of its messages, and so has waited for us. */
static int keep_waiting_for_ffmpeg(void *context)
{
    ffmpeg *f = context;
    int was_blocked = read_ffmpeg_messages(f) >= SMALLEST_PIPE_BYTES;
    if (f->computing_is_progress && is_child_busy(f->process))
        f->idle_seconds = 0;
    else if (!was_blocked)
        f->idle_seconds += CHILD_POLL_MS * 1e-3;
    if (should_stop(&f->limits) && f->idle_seconds >= f->stop_grace)
        f->outcome = WAIT_STOPPED;
    else if (f->idle_seconds >= f->limits.stall_seconds)
        f->outcome = WAIT_STALLED;
    return f->outcome == WAIT_NOT_GIVEN_UP;
}

int start_ffmpeg(ffmpeg *f, const char *const *argv, child_role role)
{
    f->process = start_child(argv, role);
    if (f->process)
        return 0;
    return fail("video needs the program ffmpeg, which cannot be started: %s; install it with `" HOW_TO_INSTALL_FFMPEG
                "`, or from ffmpeg.org",
                strerror(errno));
}

int ffmpeg_transfer(ffmpeg *f, void *bytes, size_t count)
{
    if (f->outcome != WAIT_NOT_GIVEN_UP || transfer_bytes(f->process, bytes, count, keep_waiting_for_ffmpeg, f))
        return 1;
    f->idle_seconds = 0;
    return 0;
}

void kill_ffmpeg(ffmpeg *f)
{
    free_child(f->process);
    f->process = NULL;
}

int finish_ffmpeg(ffmpeg *f)
{
    if (!f->process)
        return 0;
    int failed = f->outcome != WAIT_NOT_GIVEN_UP || wait_for_child(f->process, keep_waiting_for_ffmpeg, f);
    read_ffmpeg_messages(f);
    kill_ffmpeg(f);
    return failed;
}

/* -fps_mode came with ffmpeg 5.1, and -vsync went with 9. */
static int has_fps_mode = 1;

const char *fps_mode_option(void) { return has_fps_mode ? "-fps_mode" : "-vsync"; }

int fall_back_to_vsync(const ffmpeg *f)
{
    if (!has_fps_mode || !strstr(f->first_error, "Unrecognized option 'fps_mode'"))
        return 0;
    has_fps_mode = 0;
    return 1;
}

void describe_failure(char text[VIDEO_PROBLEM_BYTES], const ffmpeg *f, const char *name, const char *problem)
{
    snprintf(text, VIDEO_PROBLEM_BYTES, "%s: %s%s%s%s%s", name, problem, *f->first_error ? "; ffmpeg says: " : "",
             f->first_error, *f->last_error ? "; " : "", f->last_error);
}

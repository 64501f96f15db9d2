/* A video's frames, read on a thread of their own. A file's reader waits for room in a short queue. A live source's
 * never waits: its newest frame replaces the one that has not been taken, and after a break it connects again. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "../../cli.h"
#include "../system/mutex.h"

enum { MAX_QUEUED_FRAMES = 8, MAX_QUEUED_BYTES = 64 << 20, RECONNECT_PAUSE_MS = 500 };

struct video_source {
    video_input input;   /* what is read */
    video_limits limits; /* the run's */
    video_info info;     /* of the first connection */
    task *thread;        /* runs read_frames */
    long long taken;     /* the frames that next_frame has given */
    int was_read_out;    /* next_frame has met the end */

    /* The thread's own, until it has ended. */
    video_reader reader;               /* the current connection */
    char problem[VIDEO_PROBLEM_BYTES]; /* why the last connection that gave frames was not whole; or empty */
    long long frame_count;             /* of all connections */
    double time_offset;                /* of the current connection's first frame */
    double last_time, last_arrival;    /* the newest frame's time, and seconds_now() when it came */
    double first_arrival;              /* seconds_now() when the current connection's first frame came */
    uint64_t first_frame;              /* that frame's checksum, if the source is live */
    uint64_t content;    /* a checksum of that and of the number of frames, of the last connection that has ended */
    double give_up_time; /* while it reconnects, a seconds_now(); else 0 */
    int is_paced;        /* a connection has sent its frames no faster than a camera does */
    int has_given_up;    /* on reconnecting */

    mutex guard;          /* guards the fields below */
    condition changed;    /* signalled when they change */
    frame *first, *last;  /* the queue */
    int queued;           /* the frames in it */
    unsigned char *spare; /* a buffer that is not in use, which starts with a pointer to the next; or NULL */
    int has_ended;        /* no more frames will come */
    int is_cancelled;     /* the thread should end */
};

/* -- The queue. These are called with the lock held -- */

static void keep_buffer(video_source *s, frame *f)
{
    if (!f->buffer)
        return;
    memcpy(f->buffer, &s->spare, sizeof s->spare);
    s->spare = f->buffer;
    f->buffer = f->image.pixels = NULL;
}

static unsigned char *take_buffer(video_source *s)
{
    unsigned char *buffer = s->spare;
    if (buffer)
        memcpy(&s->spare, buffer, sizeof s->spare);
    return buffer;
}

static frame *dequeue(video_source *s)
{
    frame *f = s->first;
    s->first = f->next;
    s->queued--;
    return f;
}

/* The first frame is never dropped, as times count from it. */
static void enqueue(video_source *s, frame *f)
{
    if (s->info.is_live && s->queued && s->last->number > 1) {
        keep_buffer(s, s->last);
        *s->last = *f;
        free(f);
        return;
    }
    if (s->queued++)
        s->last->next = f;
    else
        s->first = f;
    s->last = f;
}

static int is_full(const video_source *s)
{
    return !s->info.is_live &&
           (s->queued == MAX_QUEUED_FRAMES || s->queued * frame_bytes(&s->info.format) > MAX_QUEUED_BYTES);
}

/* -- The thread -- */

static int should_give_up(void *context)
{
    video_source *s = context;
    lock(&s->guard);
    int is_cancelled = s->is_cancelled;
    unlock(&s->guard);
    return is_cancelled || (s->give_up_time > 0 && seconds_now() > s->give_up_time);
}

/* Queues the reader's frame, and gives it another buffer. Returns 0 if the thread should end. */
static int pass_frame(video_source *s)
{
    video_reader *reader = &s->reader;
    const video_format *format = &reader->info.format;
    frame *f = calloc(1, sizeof *f);
    if (!f) {
        snprintf(s->problem, sizeof s->problem, "out of memory");
        return 0;
    }
    s->last_time = s->time_offset + reader->time;
    s->last_arrival = seconds_now();
    *f = (frame){.path = s->info.name, .number = ++s->frame_count, .time = s->last_time, .is_live = s->info.is_live};
    f->rate = (double)s->info.format.rate_frames / s->info.format.rate_seconds;
    f->buffer = reader->pixels;
    f->image = frame_image(format, f->buffer);
    lock(&s->guard);
    enqueue(s, f);
    wake_all(&s->changed);
    while (is_full(s) && !s->is_cancelled)
        sleep_on(&s->changed, &s->guard);
    reader->pixels = take_buffer(s);
    int goes_on = !s->is_cancelled;
    unlock(&s->guard);
    return goes_on;
}

/* Whether the frames came about as fast as they play. The first second's come at once, as ffmpeg studies them. */
static int was_paced(const video_source *s)
{
    double seconds = s->last_arrival - s->first_arrival;
    return s->reader.time >= .5 && s->last_arrival - s->reader.start_time > .75 * s->reader.time &&
           seconds > .75 * (s->reader.time - 1.5);
}

/* Tells a break from the end of a recording, which a new connection would only play again. A recording ends at its
 * stated duration, or comes over HTTP faster than it plays, or is just what the connection before it gave. */
static int has_broken(video_source *s)
{
    const video_reader *reader = &s->reader;
    const double stated = reader->stated_seconds;
    const uint64_t earlier_content = s->content;
    s->content = checksum_bytes(s->first_frame, &reader->frame_count, sizeof reader->frame_count);
    if (!reader->info.is_live || (s->input.path && !is_url(s->input.path)) || s->content == earlier_content)
        return 0;
    if (stated > 0 && !*s->problem && fabs(reader->time - stated) < .1 * stated + 1)
        return 0;
    s->is_paced |= !is_http(reader) || reader->decoder.outcome == WAIT_STALLED || was_paced(s);
    return s->is_paced;
}

/* Returns whether a new connection has given a frame. */
static int reconnect(video_source *s)
{
    const video_limits limits = s->reader.decoder.limits;
    int is_connected = 0;
    warning("%s: the stream has broken off at %.2f seconds; reconnecting for up to %g seconds", s->info.name,
            s->last_time, s->input.reconnect_seconds);
    s->give_up_time = seconds_now() + s->input.reconnect_seconds;
    while (!is_connected && !should_give_up(s)) {
        close_video_reader(&s->reader);
        is_connected = !open_video_reader(&s->reader, &s->input, &limits, &s->info.format);
        lock(&s->guard);
        if (!is_connected && !s->is_cancelled)
            sleep_at_most(&s->changed, &s->guard, RECONNECT_PAUSE_MS);
        unlock(&s->guard);
    }
    s->give_up_time = 0;
    s->has_given_up = !is_connected;
    s->time_offset = s->last_time + seconds_now() - s->last_arrival;
    if (is_connected)
        *s->problem = 0;
    return is_connected;
}

/* Returns whether the connection was read to its end. */
static int read_connection(video_source *s)
{
    s->first_arrival = seconds_now();
    if (s->info.is_live)
        s->first_frame = checksum_bytes(CHECKSUM_START, s->reader.pixels, frame_bytes(&s->reader.info.format));
    while (pass_frame(s))
        if (!read_video_frame(&s->reader)) {
            check_video_end(&s->reader);
            strcpy(s->problem, s->reader.problem);
            return s->reader.decoder.outcome != WAIT_STOPPED;
        }
    return 0;
}

static void read_frames(void *context)
{
    video_source *s = context;
    while (read_connection(s) && s->input.reconnect_seconds > 0 && has_broken(s) && reconnect(s))
        continue;
    lock(&s->guard);
    s->has_ended = 1;
    wake_all(&s->changed);
    unlock(&s->guard);
}

/* -- For the main thread -- */

int open_video_source(video_source **source, const video_input *input, const video_limits *limits)
{
    video_source *s = *source = malloc(sizeof *s);
    if (!s)
        return fail("out of memory");
    *s = (video_source){*input, *limits, .guard = MUTEX_INITIALIZER, .changed = CONDITION_INITIALIZER};
    if (!input->path && find_camera(s->input.camera_name, input->camera, limits))
        return 1;
    if (open_video_reader(&s->reader, &s->input, limits, NULL))
        return *s->reader.problem ? fail("%s", s->reader.problem) : 1;
    s->info = s->reader.info;
    s->reader.decoder.limits.should_give_up = should_give_up;
    s->reader.decoder.limits.context = s;
    s->thread = start_thread_task(read_frames, s);
    return s->thread ? 0 : fail("%s: there is no thread to read it", s->info.name);
}

const video_info *video_source_info(const video_source *s) { return &s->info; }

frame *next_frame(video_source *s, int waits)
{
    lock(&s->guard);
    while (waits && !s->queued && !s->has_ended && !(s->taken && should_stop(&s->limits)))
        sleep_at_most(&s->changed, &s->guard, CHILD_POLL_MS);
    frame *f = s->queued ? dequeue(s) : NULL;
    s->was_read_out = waits && !f && s->has_ended;
    if (f)
        wake_all(&s->changed);
    unlock(&s->guard);
    if (f)
        f->dropped = f->number - ++s->taken;
    return f;
}

void release_pixels(video_source *s, frame *f)
{
    lock(&s->guard);
    keep_buffer(s, f);
    unlock(&s->guard);
}

static int report_ending(const video_source *s)
{
    char ending[128] = "";
    if (s->has_given_up)
        snprintf(ending, sizeof ending, "it did not come back within %g seconds (-reconnect_sec sets the wait)",
                 s->input.reconnect_seconds);
    if (*s->problem)
        return fail("%s%s%s", s->problem, *ending ? "; " : "", ending);
    if (*ending)
        warning("%s: the stream has ended, and %s", s->info.name, ending);
    else if (*s->reader.decoder.first_error)
        warning("%s: ffmpeg says: %s", s->info.name, s->reader.decoder.first_error);
    return 0;
}

int close_video_source(video_source *s)
{
    if (!s)
        return 0;
    lock(&s->guard);
    s->is_cancelled = 1;
    wake_all(&s->changed);
    unlock(&s->guard);
    finish_task(s->thread);
    int failed = s->was_read_out && !stop_signal() && report_ending(s);
    close_video_reader(&s->reader);
    while (s->queued)
        free_frame(dequeue(s));
    while (s->spare)
        free(take_buffer(s));
    free(s);
    return failed;
}

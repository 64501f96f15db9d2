/* Detection in the frames of one video, stream or camera, with the output lines of AlexeyAB's `detector demo`. */
#include <string.h>

#include "../../cli.h"

enum { MAX_BYTES_IN_PIPELINE = 512 << 20, MAX_FRAMES_IN_PIPELINE = 256 };

typedef struct video_run {
    video_job *job;          /* what all the videos share */
    const arguments *args;   /* the flags */
    const char *name;        /* of the source, within -crops_dir */
    const char *drawn_path;  /* the drawn video, or NULL */
    video_source *source;    /* gives the frames */
    video_info info;         /* the source's */
    frame_pipeline pipeline; /* detects, tracks, draws and encodes */
    video_writer writer;     /* writes drawn_path */
    ffmpeg window;           /* has no process if there is no window */
    int is_seen;             /* the frames go to a video, a window or images, so they are worth drawing */
    int has_ended;           /* the last frame has been written */
    long long put_count;     /* the frames that were taken from the source */
    long long frame_count;   /* the frames that were written, including the current one */
    frame *previous;         /* the frame that was written last, without its pixels; or NULL */
    double start_time;       /* seconds_now() when the first frame came */
    double previous_time;    /* seconds_now() when the previous frame was printed */
} video_run;

/* -- On the pipeline's threads -- */

static void track_frame(void *context, frame *f) { track_objects(((video_run *)context)->job->tracking, f); }

/* A frame without boxes is not marked as a drawing, and so can be labelled or trained on. */
static void draw_and_encode(void *context, frame *f)
{
    const video_run *run = context;
    const tracking *t = run->job->tracking;
    const detector *d = run->job->detector;
    char path[2 * MAX_PATH_BYTES];
    if (run->args->crops_dir && !f->is_skipped)
        encode_crops(f, d, run->name);
    if (run->is_seen && !run->args->dont_draw)
        draw_frame(d, t ? &t->names : &d->names, f);
    if (run->is_seen && !run->args->dont_draw && run->args->region_count)
        draw_regions(t, f);
    if (run->args->prefix) {
        snprintf(path, sizeof path, "%.4096s_%08lld.jpg", run->args->prefix, f->number);
        encode_image(&f->drawing, &f->image, path, !run->args->dont_draw);
    }
}

/* -- Each frame, in order -- */

/* Gives a skipped frame what was found in the one before it. */
static void inherit_results(video_run *run, frame *f)
{
    frame *previous = run->previous;
    f->found = previous->found;
    f->is_oriented = previous->is_oriented;
    f->ids = previous->ids;
    f->counts = previous->counts;
    f->count_entries = previous->count_entries;
    previous->found = (dn_detections){0};
    previous->ids = NULL;
    previous->counts = NULL;
    draw_and_encode(run, f);
}

static int print_frame(video_run *run, const frame *f)
{
    double now = seconds_now();
    fputs("Objects:\n\n", stdout);
    int failed = print_objects(run->job->detector, f);
    print_frame_counts(&run->job->counts);
    printf("\nFPS:%.1f \t AVG_FPS:%.1f", 1 / (now - run->previous_time),
           (double)run->frame_count / (now - run->start_time));
    if (f->is_live)
        printf(" \t DROPPED:%lld", f->dropped);
    putchar('\n');
    run->previous_time = now;
    return failed || fflush(stdout);
}

static int write_frame(video_run *run, frame *f)
{
    video_job *job = run->job;
    if (f->error.status)
        return fail("%s", f->error.message);
    if (f->is_skipped)
        inherit_results(run, f);
    else
        warn_of_truncation(&f->found);
    run->frame_count++;
    count_objects(&job->counts, f);
    if (!run->args->quiet && print_frame(run, f))
        return 1;
    for (int i = 0; i < RESULT_FILES; i++)
        if (add_results(&job->results[i], f))
            return 1;
    if (run->drawn_path && write_video_frame(&run->writer, f->buffer, f->time))
        return 1;
    job->is_window_closed = show_frame(&run->window, f->buffer, frame_bytes(&run->info.format));
    if (run->args->crops_dir && !f->is_skipped && commit_crops(f, run->args->overwrite))
        return 1;
    if (!run->args->prefix)
        return 0;
    const char *path = f->drawing.path ? f->drawing.path : run->args->prefix;
    return check_drawing_path(path, run->args->overwrite) || commit_image(&f->drawing, path);
}

/* -- The loop -- */

/* A live frame must not wait behind others, so it has the network and all its threads to itself. So has a frame whose
 * layers are to be timed. */
static int has_room(const video_run *run)
{
    const frame_pipeline *p = &run->pipeline;
    if (run->info.is_live || run->args->benchmark_layers)
        return !p->count;
    return dn_pipeline_room(p->pipeline) && p->count < MAX_FRAMES_IN_PIPELINE &&
           p->count * frame_bytes(&run->info.format) < MAX_BYTES_IN_PIPELINE;
}

/* Puts in the frames that have come. If it `may_wait` and the pipeline is empty, it waits for one. */
static int fill_pipeline(video_run *run, int may_wait)
{
    for (frame *f; has_room(run) && (f = next_frame(run->source, may_wait && !run->pipeline.count)) != NULL;) {
        f->is_skipped = run->put_count++ % (run->args->skip + 1) != 0;
        if (put_frame(&run->pipeline, f))
            return 1;
    }
    return 0;
}

static int process_frames(video_run *run)
{
    const video_job *job = run->job;
    run->start_time = run->previous_time = seconds_now();
    do {
        if (fill_pipeline(run, 1))
            return 1;
        frame *f = take_frame(&run->pipeline);
        if (!f) {
            run->has_ended = !should_stop(&job->limits);
            break;
        }
        int failed = fill_pipeline(run, 0) || write_frame(run, f);
        release_pixels(run->source, f);
        free_frame(run->previous);
        run->previous = f;
        if (failed)
            return 1;
    } while (!job->is_window_closed && !should_stop(&job->limits));
    return 0;
}

/* The outputs are opened only once a frame has come, so that earlier results stay if none does. */
static int start_run(video_run *run, const video_input *input)
{
    video_job *job = run->job;
    const video_format *format = &run->info.format;
    if (open_video_source(&run->source, input, &job->limits))
        return 1;
    run->info = *video_source_info(run->source);
    if (job->tracking && start_tracking(job->tracking, format))
        return 1;
    if (run->drawn_path && open_video_writer(&run->writer, run->drawn_path, format, &job->limits))
        return 1;
    if (open_video_results(job))
        return 1;
    if (!run->args->dont_show && !run->args->prefix)
        open_window(&run->window, &run->info, &job->limits);
    run->is_seen = run->drawn_path || run->window.process || run->args->prefix;
    job->counts.last_id = 0;
    const frame_steps steps = {job->tracking ? track_frame : NULL, draw_and_encode, run, .is_sequence = 1};
    return open_pipeline(&run->pipeline, job->detector, &steps);
}

static int finish_drawn_video(video_run *run, int is_whole)
{
    video_sound sound = run->info.sound;
    if (run->previous && !is_whole)
        sound.seconds = run->previous->time + 1 / run->previous->rate;
    return close_video_writer(&run->writer, *sound.file && !run->args->no_sound ? &sound : NULL);
}

static void print_summary(video_run *run, int failed)
{
    const frame *last = run->previous;
    print_region_counts(run->job->detector, last);
    report_if_empty(&run->job->counts, run->info.name);
    if (run->args->quiet)
        return;
    if (last->is_live)
        print_line(stdout, "%lld frames were searched, and %lld dropped to keep up", run->frame_count, last->dropped);
    if (!failed && run->drawn_path && terminal_width())
        print_line(stdout, "%lld frames, drawn into %s", run->frame_count, run->drawn_path);
}

int detect_in_video(video_job *job, const video_input *input, const char *name, const char *drawn_path)
{
    video_run run = {.job = job, .args = job->detector->args, .name = name, .drawn_path = drawn_path};
    int failed = start_run(&run, input) || process_frames(&run);
    close_pipeline(&run.pipeline);
    if (!failed && run.args->benchmark_layers)
        failed = print_profile(job->detector->net, 1, 0);
    failed |= close_video_source(run.source);
    failed |= finish_drawn_video(&run, run.has_ended && !failed);
    if (run.frame_count)
        print_summary(&run, failed);
    finish_ffmpeg(&run.window);
    free_frame(run.previous);
    job->has_frames |= run.frame_count > 0;
    job->was_file = run.info.is_file;
    return failed;
}

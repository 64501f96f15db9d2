/* Detection in the frames of a video, a stream or a camera, with the output lines of AlexeyAB's `detector demo`. */
#include <string.h>

#include "../font/font.h"

enum { RESULT_FILES = 2 }; /* those of -out and -json_file_output */

typedef struct video_run {
    detector *detector;                     /* the model */
    const arguments *args;                  /* the flags */
    const char *result_paths[RESULT_FILES]; /* the JSON or CSV files; each may be NULL */
    const char *video_path;                 /* the path of the drawn video, or NULL */
    video_limits limits;                    /* the time limits of the run and of each wait */
    video_reader reader;                    /* the source */
    dn_tracker *tracker;                    /* NULL without -track */
    result_file results[RESULT_FILES];      /* the files at result_paths */
    video_writer writer;                    /* writes video_path */
    ffmpeg window;                          /* has no process if there is no window */
    int is_window_closed;                   /* the user has closed the window, which ends the run */
    frame frame;                            /* the current frame */
    int frame_count;                        /* the frames so far, including the current one */
    double start_time;                      /* seconds_now() when the first frame came */
    double previous_time;                   /* seconds_now() when the previous frame was printed */
} video_run;

/* -- Checking the flags -- */

/* Whether two paths would be one file, which need not exist yet. */
static int is_same_output(const char *a, const char *b)
{
    char folder_a[MAX_PATH_BYTES], folder_b[MAX_PATH_BYTES];
    snprintf(folder_a, sizeof folder_a, "%.*s.", (int)(file_name(a) - a), a);
    snprintf(folder_b, sizeof folder_b, "%.*s.", (int)(file_name(b) - b), b);
    return same_file(a, b) || (!strcmp(file_name(a), file_name(b)) && same_file(folder_a, folder_b));
}

static int check_unsupported_flags(const arguments *args)
{
    if (args->port > 0)
        return fail("-mjpeg_port: this Darknet serves no video; drop the flag, and write the drawn video with "
                    "-out_filename or its frames with -prefix");
    if (args->out_dir)
        return fail("-out_dir is for images; -out_filename names the drawn video, and -prefix writes its frames");
    if (args->labels_dir || args->save_labels)
        return fail("%s is for images; write the frames with -prefix NAME -dont_draw, and then label those",
                    args->labels_dir ? "-labels_dir" : "-save_labels");
    return 0;
}

/* Sets the paths of the outputs, and checks that they replace neither an input nor each other. */
static int choose_outputs(video_run *run, const char *default_video)
{
    const arguments *args = run->args;
    run->video_path = args->out_video ? args->out_video : default_video;
    run->result_paths[0] = args->out_json;
    if (args->out && has_video_extension(args->out)) {
        if (args->out_video)
            return fail("-out and -out_filename both name the drawn video; drop one of them");
        run->video_path = args->out;
    } else if (args->out && has_image_extension(args->out)) {
        return fail("-out %s: a video gives a video, JSON or CSV; -prefix writes its frames as images", args->out);
    } else {
        run->result_paths[1] = args->out;
    }
    if (run->video_path && !has_video_extension(run->video_path))
        return fail("%s: a video's name must end in .mp4, .mkv, .avi or the like", run->video_path);
    const char *paths[] = {run->video_path, run->result_paths[0], run->result_paths[1]};
    for (int i = 0; i < COUNT(paths); i++) {
        if (paths[i] && check_output(paths[i]))
            return 1;
        for (int j = 0; j < i; j++)
            if (paths[i] && paths[j] && is_same_output(paths[i], paths[j]))
                return fail("%s: two outputs would replace each other; name another for one of them", paths[i]);
    }
    return 0;
}

/* -- Each frame -- */

static int detect_and_track(video_run *run)
{
    dn_error error;
    if (detect_objects(run->detector, &run->frame))
        return 1;
    if (run->tracker && dn_track(run->tracker, &run->frame.found, &run->frame.ids, &error))
        return fail("%s", error.message);
    return 0;
}

static int print_frame(video_run *run)
{
    double now = seconds_now();
    fputs("Objects:\n\n", stdout);
    int failed = print_objects(run->detector, &run->frame);
    printf("\nFPS:%.1f \t AVG_FPS:%.1f\n", 1 / (now - run->previous_time), run->frame_count / (now - run->start_time));
    run->previous_time = now;
    return failed || fflush(stdout);
}

/* A frame without boxes is not marked as a drawing, and so can be labelled or trained on. */
static int save_frame(const video_run *run)
{
    char path[MAX_PATH_BYTES];
    if (snprintf(path, sizeof path, "%s_%08d.jpg", run->args->prefix, run->frame_count) >= MAX_PATH_BYTES)
        return fail("-prefix %s: the path is too long", run->args->prefix);
    return run->args->dont_draw ? save_image(&run->frame.image, path) : save_drawing(&run->frame.image, path);
}

static int process_frame(video_run *run)
{
    frame *f = &run->frame;
    const dn_names *names = &run->detector->names;
    int is_skipped = run->frame_count++ % (run->args->skip + 1) != 0;
    f->time = run->reader.time;
    if ((!is_skipped && detect_and_track(run)) || print_frame(run))
        return 1;
    for (int i = 0; i < RESULT_FILES; i++)
        if (add_results(&run->results[i], f, names))
            return 1;
    if (!run->args->dont_draw)
        draw_detections(&f->image, &f->found, names, f->ids);
    if (run->video_path && write_video_frame(&run->writer, &f->image, f->time))
        return 1;
    run->is_window_closed = show_frame(&run->window, &f->image);
    return run->args->prefix ? save_frame(run) : 0;
}

/* -- The run -- */

/* The outputs are opened only once a frame has come, so that earlier results stay if none does. */
static int start_run(video_run *run, const char *source)
{
    const arguments *args = run->args;
    const video_format *format = &run->reader.format;
    dn_error error;
    if (args->track && dn_tracker_new(&run->tracker, NULL, &error))
        return fail("%s", error.message);
    catch_stop_signals(finishing_notice);
    if (read_video_limits(&run->limits, args) ||
        open_video_reader(&run->reader, source, args->camera < 0 ? 0 : args->camera, &run->limits))
        return 1;
    if (run->video_path && open_video_writer(&run->writer, run->video_path, format, &run->limits))
        return 1;
    for (int i = 0; i < RESULT_FILES; i++)
        if (open_results(&run->results[i], run->result_paths[i], dn_net_info(run->detector->net)))
            return 1;
    if (!args->dont_show && !args->prefix)
        open_window(&run->window, format, &run->limits);
    return 0;
}

static int process_frames(video_run *run)
{
    video_reader *reader = &run->reader;
    run->frame = (frame){.path = reader->name, .image = reader->image};
    run->frame.rate = (double)reader->format.rate_frames / reader->format.rate_seconds;
    run->start_time = run->previous_time = seconds_now();
    do {
        if (process_frame(run))
            return 1;
    } while (!run->is_window_closed && !should_stop(&run->limits) && read_video_frame(reader));
    return run->args->benchmark_layers ? print_profile(run->detector->net, 1, 0) : 0;
}

int detect_in_video(detector *d, const char *video, const char *default_output)
{
    video_run run = {.detector = d, .args = d->args};
    if (check_unsupported_flags(run.args) || choose_outputs(&run, default_output))
        return 1;
    int failed = start_run(&run, video) || process_frames(&run);
    failed |= close_video_reader(&run.reader);
    for (int i = 0; i < RESULT_FILES; i++)
        failed |= close_results(&run.results[i]);
    failed |= close_video_writer(&run.writer);
    if (!failed && run.video_path && terminal_width())
        print_line(stdout, "%d frames, drawn into %s", run.frame_count, run.video_path);
    finish_ffmpeg(&run.window);
    dn_tracker_free(run.tracker);
    /* A signal is the normal way to end a camera or a stream, but interrupts a file. */
    if (!failed && run.reader.file)
        end_if_stopped();
    return failed;
}

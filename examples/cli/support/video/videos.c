/* Detection in all the videos of a call: their flags, and the names of their outputs. */
#include <string.h>

#include "../../cli.h"

static const char default_video[] = "predictions.mp4", default_folder[] = "predictions";

/* -- The outputs -- */

/* Whether two paths would be one file, which need not exist yet. */
static int is_same_output(const char *a, const char *b)
{
    char folder_a[MAX_PATH_BYTES], folder_b[MAX_PATH_BYTES];
    snprintf(folder_a, sizeof folder_a, "%.*s.", (int)(file_name(a) - a), a);
    snprintf(folder_b, sizeof folder_b, "%.*s.", (int)(file_name(b) - b), b);
    return same_file(a, b) || (!strcmp(file_name(a), file_name(b)) && same_file(folder_a, folder_b));
}

static int check_flags(const arguments *args)
{
    int names_video = args->out_video || (args->out && has_video_extension(args->out));
    if (args->port > 0)
        return fail("-mjpeg_port: this Darknet serves no video; drop the flag, and write the drawn video with "
                    "-out_filename or its frames with -prefix");
    if (args->rest_count > 1 && (names_video || args->prefix))
        return fail("%s is for one video; several are drawn into -out_dir", args->prefix ? "-prefix"
                                                                            : args->out_video
                                                                                ? "-out_filename"
                                                                                : "-out with a video's name");
    if (args->out_dir && (names_video || args->dont_draw))
        return fail("-out_dir names a folder for the drawn videos, %s; drop one of them",
                    names_video ? "and another flag names the video" : "which -dont_draw forbids");
    return 0;
}

/* Sets the paths of the results, and gives that of the drawn video if there is only one. Checks that they replace
 * neither an input nor each other. */
static int choose_outputs(video_job *job, const char **drawn_path)
{
    const arguments *args = job->detector->args;
    if (args->out_video)
        *drawn_path = args->out_video;
    job->result_paths[0] = args->out_json;
    if (args->out && has_video_extension(args->out)) {
        if (args->out_video)
            return fail("-out and -out_filename both name the drawn video; drop one of them");
        *drawn_path = args->out;
    } else if (args->out && has_image_extension(args->out)) {
        return fail("-out %s: a video gives a video, JSON or CSV; -prefix writes its frames as images", args->out);
    } else {
        job->result_paths[1] = args->out;
    }
    if (*drawn_path && !has_video_extension(*drawn_path))
        return fail("%s: a video's name must end in .mp4, .mkv, .avi or the like", *drawn_path);
    const char *paths[] = {*drawn_path, job->result_paths[0], job->result_paths[1]};
    for (int i = 0; i < COUNT(paths); i++) {
        if (paths[i] && check_output(paths[i]))
            return 1;
        for (int j = 0; j < i; j++)
            if (paths[i] && paths[j] && is_same_output(paths[i], paths[j]))
                return fail("%s: two outputs would replace each other; name another for one of them", paths[i]);
    }
    return 0;
}

int open_video_results(video_job *job)
{
    for (int i = 0; i < RESULT_FILES && !job->has_opened_results; i++) {
        job->cannot_write = open_results(&job->results[i], job->result_paths[i], &job->counts);
        job->results[i].names_videos = job->detector->args->rest_count > 1;
        if (job->cannot_write)
            return 1;
    }
    job->has_opened_results = 1;
    return 0;
}

/* The name under which an input's outputs go into a folder. That of a URL has none of its secrets. */
static void name_input(char name[MAX_PATH_BYTES], const arguments *args, int index)
{
    const char *path = args->rest_count ? args->rest[index] : NULL;
    if (!path || is_standard_stream(path))
        snprintf(name, MAX_PATH_BYTES, "%s", path ? "stdin" : "camera");
    else if (is_url(path))
        snprintf(name, MAX_PATH_BYTES, "stream%d", index + 1);
    else
        snprintf(name, MAX_PATH_BYTES, "%s", path + common_folder_length(args->rest, args->rest_count));
}

/* A drawn video has no mark, so only -overwrite replaces one in a folder. */
static int draw_into_folder(video_job *job, const video_input *input, const char *name, const char *folder)
{
    char with_extension[MAX_PATH_BYTES + 4], path[MAX_PATH_BYTES];
    snprintf(with_extension, sizeof with_extension, "%s%s", name, has_video_extension(name) ? "" : ".mp4");
    if (path_in_folder(path, folder, with_extension, name) || check_replaceable(path, job->detector->args->overwrite))
        return 1;
    int failed = detect_in_video(job, input, name, path);
    return register_output(path, name) || failed;
}

/* -- The videos -- */

static int has_to_end(const video_job *job)
{
    int has_lost_results = job->cannot_write;
    for (int i = 0; i < RESULT_FILES; i++)
        has_lost_results |= job->results[i].path && !job->results[i].file;
    return has_lost_results || job->is_window_closed || should_stop(&job->limits);
}

/* A camera or a stream may never end, so it is drawn into a file only on request. */
static int is_recording(const arguments *args)
{
    return args->rest_count && !args->live && (is_video_input(args->rest[0]) || is_standard_stream(args->rest[0]));
}

static int detect_in_each(video_job *job, const char *stdin_file, int draws_by_default)
{
    const arguments *args = job->detector->args;
    const int count = args->rest_count;
    const char *folder = args->out_dir, *drawn_path = NULL;
    if (draws_by_default && !args->dont_draw && !folder && count > 1)
        folder = default_folder;
    if (draws_by_default && !args->dont_draw && !folder && is_recording(args))
        drawn_path = default_video;
    if (choose_outputs(job, &drawn_path) || read_video_limits(&job->limits, args))
        return 1;
    if ((is_standard_stream(args->out) || is_standard_stream(args->out_json)) && !take_stdout())
        return fail_to_write("the standard output");
    catch_stop_signals(finishing_notice);
    int failed = 0;
    for (int i = 0; i == 0 || (i < count && !has_to_end(job)); i++) {
        char name[MAX_PATH_BYTES];
        const video_input input = {.path = count ? args->rest[i] : NULL,
                                   .stdin_file = stdin_file,
                                   .camera = args->camera < 0 ? 0 : args->camera,
                                   .threads = args->threads && args->threads < useful_threads() ? args->threads
                                                                                                : useful_threads(),
                                   .is_live = args->live,
                                   .reconnect_seconds = args->reconnect_seconds};
        name_input(name, args, i);
        if (count > 1 && !args->quiet)
            print_line(stdout, "Video: %s", input.path);
        failed |= folder ? draw_into_folder(job, &input, name, folder) : detect_in_video(job, &input, name, drawn_path);
    }
    return failed;
}

int detect_in_videos(detector *d, const char *stdin_file, int draws_by_default, int *is_interrupted)
{
    const arguments *args = d->args;
    tracking tracks = {0};
    video_job job = {.detector = d, .tracking = args->track || args->region_count ? &tracks : NULL};
    int failed = check_flags(args) || open_counts(&job.counts, d) || (job.tracking && open_tracking(&tracks, d)) ||
                 detect_in_each(&job, stdin_file, draws_by_default);
    if (job.has_frames)
        print_total_counts(&job.counts);
    for (int i = 0; i < RESULT_FILES; i++)
        failed |= close_results(&job.results[i]);
    close_tracking(&tracks);
    close_counts(&job.counts);
    *is_interrupted = !failed && job.was_file;
    return failed;
}

/* Runs a model on the images that the inputs stand for. Several ranks take the images in turn, each through a pipeline
 * of its own, and send their detections to rank 0. */
#include <stdlib.h>
#include <string.h>

#include "../../cli.h"

enum { ROUND_FRAMES = 16 }; /* that rank 0 gathers from all ranks, to draw them side by side */

/* -- The inputs -- */

static int fail_for_no_images(const char *folder)
{
    string_list videos = {0};
    if (!add_folder(&videos, folder, is_video_input, NULL) && videos.count)
        fail("%s: there are no images in this folder; its videos must be named, as in %s", folder, videos.items[0]);
    else
        fail("%s: there are no images in this folder", folder);
    free_strings(&videos);
    return 1;
}

static int add_input(string_list *paths, char *input)
{
    int before = paths->count;
    const char *path = fix_slashes(input);
    if (is_standard_stream(path) || !is_folder(path))
        return has_list_extension(path) ? add_list(paths, path) : add_string(paths, path);
    if (add_folder(paths, path, has_image_extension, NULL))
        return 1;
    return paths->count == before ? fail_for_no_images(path) : 0;
}

int add_inputs(inference *job, char **inputs, int count)
{
    int failed = 0;
    for (int i = 0; i < count; i++)
        failed |= add_input(&job->paths, inputs[i]);
    for (int i = 0; i < job->paths.count; i++)
        protect_input(job->paths.items[i]);
    return failed;
}

int broadcast_paths(const arguments *args, string_list *paths)
{
    int count = paths->count, failed = broadcast_bytes(args, 0, &count, sizeof count);
    for (int i = 0; args->group && i < count && !failed; i++) {
        char path[MAX_PATH_BYTES] = "";
        if (!is_worker(args))
            snprintf(path, sizeof path, "%s", paths->items[i]);
        failed = broadcast_bytes(args, 0, path, sizeof path);
        if (!failed && is_worker(args))
            failed = add_string(paths, path);
    }
    if (failed)
        abort_ranks(args);
    return failed;
}

static frame *new_image(const inference *job, const char *path)
{
    frame *f = new_frame();
    if (f) {
        f->path = path;
        f->file = job->stdin_file ? job->stdin_file : path;
    }
    return f;
}

static int put_image(inference *job, const char *path)
{
    frame *f = new_image(job, path);
    return !f || put_frame(&job->pipeline, f);
}

/* -- Results -- */

int report_inference(const detector *d, const frame *f)
{
    if (f->error.status && is_video_input(f->path))
        return fail("%s: videos cannot be mixed with images, or stand in a list; name them in a call of their own",
                    f->path);
    if (f->error.status && f->file != f->path && !strncmp(f->error.message, f->file, strlen(f->file)))
        return fail("the standard input%s", f->error.message + strlen(f->file));
    if (f->error.status)
        return fail("%s", f->error.message);
    warn_of_truncation(&f->found);
    if (!d->args->quiet) {
        print_text(stdout, f->path);
        printf(": Predicted in %f milli-seconds.\n", f->seconds * 1e3);
    }
    return 0;
}

static int visit_and_free(const inference *job, frame *f)
{
    int failed = job->visit && job->visit(job->steps.context, f);
    if (job->visit && !failed && job->detector->args->benchmark_layers)
        failed = print_profile(job->detector->net, 1, 0);
    free_frame(f);
    return failed;
}

/* Fills the pipeline with every `stride`-th path from `*next` on, and takes the oldest result. NULL after a failure.
 * Layers are timed on the network itself, which gets the images that come alone. */
static frame *next_result(inference *job, int *next, int stride)
{
    frame_pipeline *p = &job->pipeline;
    int is_timed = job->detector->args->benchmark_layers;
    for (; *next < job->paths.count && dn_pipeline_room(p->pipeline) && !(is_timed && p->count); *next += stride)
        if (put_image(job, job->paths.items[*next]))
            return NULL;
    return take_frame(p);
}

/* -- On several ranks -- */

/* What a rank sends ahead of an image's detections. */
typedef struct result_header {
    int width, height;   /* of the image */
    dn_detections found; /* its pointers serve only ranks that are threads */
    double seconds;      /* as in the frame */
    dn_error error;      /* as in the frame */
} result_header;

/* Between processes, sends the boxes and the keypoints of `found`, which rank 0 copies into its frame. */
static int send_detections(const arguments *args, int from, dn_detections found, frame *f)
{
    const size_t item_bytes = found.count * sizeof *found.items;
    const size_t point_bytes = (size_t)found.count * found.keypoint_count * sizeof *found.keypoints;
    char *bytes = malloc(item_bytes + point_bytes + 1);
    if (!bytes)
        return fail("out of memory");
    if (from == ranks_of(args)->rank && item_bytes)
        memcpy(bytes, found.items, item_bytes);
    if (from == ranks_of(args)->rank && point_bytes)
        memcpy(bytes + item_bytes, found.keypoints, point_bytes);
    int failed = broadcast_bytes(args, from, bytes, item_bytes + point_bytes);
    found.items = (const void *)bytes;
    found.keypoints = found.keypoints ? (const void *)(bytes + item_bytes) : NULL;
    if (!failed && !is_worker(args) && !f->error.status)
        dn_detections_copy(&f->found, &found, NULL, &f->error);
    free(bytes);
    return failed;
}

/* Sends the result in the frame of rank `from` into rank 0's frame. A thread hands over its detections as they are. */
static int send_result(const arguments *args, int from, frame *f)
{
    const int are_threads = args->group->barrier != NULL;
    result_header header = {f->image.width, f->image.height, f->found, f->seconds, f->error};
    if (are_threads)
        f->found = (dn_detections){0};
    if (broadcast_bytes(args, from, &header, sizeof header))
        return 1;
    if (!is_worker(args)) {
        f->image = (dn_image){.width = header.width, .height = header.height};
        f->seconds = header.seconds;
        f->error = header.error;
        if (are_threads)
            f->found = header.found;
    }
    return are_threads ? 0 : send_detections(args, from, header.found, f);
}

/* Consecutive results, of any ranks. */
typedef struct round_of_frames {
    const inference *job;        /* their steps */
    frame *frames[ROUND_FRAMES]; /* in order */
} round_of_frames;

/* Rank 0's pipeline has finished its own frames. Those of other ranks come without pixels. */
static void finish_sent_frame(void *context, int index)
{
    const round_of_frames *r = context;
    frame *f = r->frames[index];
    if (!f->error.status && !f->image.pixels &&
        !dn_image_load_as(&f->image, f->file, &dn_net_info(r->job->detector->net)->image, &f->error))
        r->job->steps.finish(r->job->steps.context, f);
}

/* The result of image `index`, which only rank 0 and the image's own rank have in full. NULL after a failure. */
static frame *gather_result(inference *job, int index, int *next)
{
    const arguments *args = job->detector->args;
    const dn_ranks *ranks = ranks_of(args);
    int owner = index % ranks->count;
    frame *f = owner == ranks->rank ? next_result(job, next, ranks->count) : new_image(job, job->paths.items[index]);
    if (!f || (owner != 0 && send_result(args, owner, f))) {
        free_frame(f);
        return NULL;
    }
    f->is_oriented = job->pipeline.is_oriented;
    return f;
}

static int infer_on_ranks(inference *job)
{
    const arguments *args = job->detector->args;
    int failures = 0, is_broken = 0, done = 0;
    for (int next = ranks_of(args)->rank;
         done < job->paths.count && !is_broken && (is_worker(args) || !stop_signal());) {
        round_of_frames r = {job, {0}};
        int count = 0;
        while (count < (args->benchmark_layers ? 1 : ROUND_FRAMES) && done < job->paths.count && !is_broken) {
            r.frames[count] = gather_result(job, done++, &next);
            is_broken = !r.frames[count];
            count += !is_broken;
        }
        if (job->steps.finish)
            run_in_parallel(count, finish_sent_frame, &r);
        for (int i = 0; i < count; i++)
            failures += visit_and_free(job, r.frames[i]);
    }
    if (is_broken || done < job->paths.count)
        abort_ranks(args);
    return failures + is_broken;
}

int infer_on_worker(const detector *d)
{
    inference job = {.detector = d};
    unmute_rank();
    if (!d->args->group->barrier) /* an MPI process must live until rank 0 has finished its files */
        catch_stop_signals("");
    int failures = infer_all(&job);
    free_strings(&job.paths);
    return failures > 0;
}

/* -- The loops -- */

static int infer_alone(inference *job)
{
    int failures = 0;
    for (int done = 0, next = 0; done < job->paths.count && !stop_signal(); done++) {
        frame *f = next_result(job, &next, 1);
        if (!f)
            return failures + 1;
        failures += visit_and_free(job, f);
    }
    return failures;
}

int infer_all(inference *job)
{
    const arguments *args = job->detector->args;
    int failures = broadcast_paths(args, &job->paths);
    if (failures || !job->paths.count)
        return failures;
    failures = open_pipeline(&job->pipeline, job->detector, &job->steps);
    if (failures)
        abort_ranks(args);
    else
        failures = ranks_of(args) ? infer_on_ranks(job) : infer_alone(job);
    close_pipeline(&job->pipeline);
    return failures;
}

static int infer_stdin_path(void *context, const char *path)
{
    inference *job = context;
    protect_input(path);
    return put_image(job, path) || visit_and_free(job, take_frame(&job->pipeline));
}

int infer_stdin_paths(inference *job)
{
    int failed = open_pipeline(&job->pipeline, job->detector, &job->steps) ||
                 for_each_stdin_path(!job->detector->args->quiet, infer_stdin_path, job);
    close_pipeline(&job->pipeline);
    return failed;
}

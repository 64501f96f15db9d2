/* Detection in images: one, many, or those that the standard input names. */
#include <string.h>

#include "../../cli.h"

static const char default_drawing[] = "predictions.jpg", default_folder[] = "predictions";

typedef struct image_run {
    inference job;                /* the model, and the images' paths unless they come from the standard input */
    const arguments *args;        /* the flags */
    size_t common_length;         /* the length of the folder prefix that all paths share */
    result_file results;          /* the JSON or CSV file of -out */
    class_counts counts;          /* of the objects */
    char drawing[MAX_PATH_BYTES]; /* the one file into which each image is drawn in turn, or empty */
    int defers_drawing;           /* `drawing` is written only after the last image */
    dn_image last_drawing;        /* the newest drawn image, while drawing is deferred */
    const char *folder;           /* where each image is drawn under its own name, or NULL */
    int image_count;              /* images so far, unreadable ones included */
    int reported_count;           /* of those, the ones that have a result */
    int shows_progress;           /* there are several images, and a terminal */
    double start;                 /* seconds_now() before the first image */
} image_run;

/* -- What is written for each image -- */

/* The name under which an image's outputs go into a folder. It keeps the subfolders in which the inputs differ. */
static const char *relative_name(const image_run *run, const char *path)
{
    if (run->job.stdin_file)
        return "stdin";
    return run->job.paths.count ? path + run->common_length : file_name(path);
}

/* Runs on all cores. */
static void draw_and_encode(void *context, frame *f)
{
    const image_run *run = context;
    const detector *d = run->job.detector;
    if (run->args->crops_dir)
        encode_crops(f, d, relative_name(run, f->path));
    if (!run->args->dont_draw)
        draw_frame(d, &d->names, f);
    if (run->folder)
        encode_drawing(f, run->folder, relative_name(run, f->path));
}

static int save_single_drawing(image_run *run, const dn_image *image)
{
    if (!*run->drawing)
        return 0;
    if (!strcmp(run->drawing, default_drawing) && find_input(default_drawing)) { /* the standard input has named it */
        warning("%s is one of the images, so nothing more is drawn into it; -out_dir draws them all", default_drawing);
        *run->drawing = 0;
        return 0;
    }
    /* A PPM file that -out names usually goes to a program, and simple readers take no comment, so it gets no mark. */
    if (has_extension(run->drawing, ".ppm"))
        return save_image(image, run->drawing);
    return save_drawing(image, run->drawing);
}

static int write_drawings(image_run *run, frame *f)
{
    int failed = 0;
    existing_file policy = run->folder == default_folder ? KEEP_A_COPY : REFUSE;
    if (run->args->overwrite)
        policy = REPLACE;
    if (run->folder)
        failed = commit_drawing(f, policy);
    if (run->defers_drawing) {
        dn_image_free(&run->last_drawing);
        run->last_drawing = f->image;
        f->image = (dn_image){0};
    } else {
        failed |= save_single_drawing(run, &f->image);
    }
    return failed;
}

static int write_outputs(image_run *run, frame *f)
{
    const arguments *args = run->args;
    count_objects(&run->counts, f);
    int failed = !args->quiet && print_objects(run->job.detector, f);
    if (!args->quiet)
        print_frame_counts(&run->counts);
    if (args->crops_dir)
        failed |= commit_crops(f, args->overwrite);
    if (args->save_labels)
        failed |= label_in_dataset(f, args->overwrite);
    if (args->labels_dir)
        failed |= label_into_folder(f, args->labels_dir, relative_name(run, f->path), args->overwrite);
    failed |= add_results(&run->results, f);
    if (!args->dont_draw)
        failed |= write_drawings(run, f);
    return failed;
}

/* -- The loops -- */

static void show_progress(const image_run *run)
{
    char bar[64], line[160];
    int done = run->image_count, total = run->job.paths.count;
    snprintf(line, sizeof line, "%s %d/%d  %.1f images a second", progress_bar(bar, done, total), done, total,
             done / (seconds_now() - run->start));
    show_status(done < total && !stop_signal() ? line : "");
}

static int report_image(void *context, frame *f)
{
    image_run *run = context;
    run->image_count++;
    run->reported_count += !f->error.status;
    if (run->shows_progress)
        show_status("");
    int failed = report_inference(run->job.detector, f) || write_outputs(run, f);
    if (run->job.paths.count < 2 && !f->error.status)
        report_if_empty(&run->counts, run->job.stdin_file ? "the image" : f->path);
    if (run->shows_progress)
        show_progress(run);
    return failed;
}

static int detect_in_stdin_paths(image_run *run)
{
    run->defers_drawing = is_regular_file(run->drawing) && !is_drawing(run->drawing) && !run->args->overwrite;
    if (run->defers_drawing)
        warning(
            "%s may be one of the images to come, so it is replaced only after the last; -overwrite does so at once",
            run->drawing);
    int failed = infer_stdin_paths(&run->job);
    if (!run->image_count && !stop_signal() && run->results.path && is_regular_file(run->results.path))
        return fail("no image was named, so %s still holds the results of an earlier run", run->results.path);
    return failed;
}

static int detect_in_paths(image_run *run)
{
    int is_group = run->job.paths.count > 1;
    run->defers_drawing |= is_group;
    run->shows_progress = is_group && !run->args->quiet && terminal_width();
    run->start = seconds_now();
    int failures = infer_all(&run->job);
    if (run->shows_progress)
        print_line(stdout, "%d images in %.1f s%s%s", run->image_count - failures, seconds_now() - run->start,
                   run->folder ? ", drawn into " : "", run->folder ? run->folder : "");
    if (is_group && run->reported_count)
        report_if_empty(&run->counts, "any image");
    return failures > 0;
}

/* -- Set-up -- */

/* -out names the results as in AlexeyAB's Darknet, or the drawing as in pjreddie's, which adds .jpg. */
static int is_drawing_name(const char *out)
{
    return can_save_image(out) || (!strchr(file_name(out), '.') && !is_results_path(out));
}

static int set_drawing_path(image_run *run, const char *out)
{
    if (run->args->dont_draw)
        return fail("-out %s names a drawing, which -dont_draw forbids; for results, end the name in .json or .csv",
                    out);
    if (run->job.paths.count > 1 || !*file_name(out))
        return fail("-out %s names a single drawing; for a folder of them use -out_dir, and for results, end the name "
                    "in .json or .csv",
                    out);
    if (snprintf(run->drawing, sizeof run->drawing, "%s%s", out, can_save_image(out) ? "" : ".jpg") >= MAX_PATH_BYTES)
        return fail("%.200s...: the path is too long", out);
    return check_output(run->drawing);
}

/* Several images are drawn into a folder. Darknet's predictions.jpg gets the last image that was named by itself. */
static int choose_default_drawings(image_run *run, char **inputs, int count)
{
    int has_group = 0;
    for (int i = 0; i < count; i++)
        has_group |= is_folder(inputs[i]) || has_list_extension(inputs[i]);
    if (has_group || count > 1)
        run->folder = default_folder;
    if (has_group || (run->folder && find_input(default_drawing)))
        return 0;
    if (find_input(default_drawing))
        return fail("%s: the drawing would replace this input; name another with -out, or add -dont_draw",
                    default_drawing);
    strcpy(run->drawing, default_drawing);
    return 0;
}

static int prepare_outputs(image_run *run, char **inputs, int count)
{
    const arguments *args = run->args;
    const char *out = args->out;
    if (args->out_dir && args->dont_draw)
        return fail("-out_dir names a folder for drawings, which -dont_draw forbids; drop one of them");
    if (args->save_labels && run->job.stdin_file)
        return fail("-save_labels writes beside an image's file, and the standard input has none; use -labels_dir");
    run->folder = args->out_dir;
    if (!args->dont_draw || args->crops_dir)
        run->job.steps.finish = draw_and_encode;
    if (out && is_drawing_name(out))
        return set_drawing_path(run, out);
    if (out && !is_results_path(out))
        return fail("-out %s: the name must end in .json, .jsonl or .csv, or for a drawing in .jpg, .png, .bmp or .ppm",
                    out);
    if (!args->dont_draw && !args->out_dir && choose_default_drawings(run, inputs, count))
        return 1;
    return open_results(&run->results, out, &run->counts);
}

static int detect_in_all(image_run *run, char **inputs, int count)
{
    int failed = add_inputs(&run->job, inputs, count);
    run->common_length = common_folder_length(run->job.paths.items, run->job.paths.count);
    if (open_counts(&run->counts, run->job.detector) || prepare_outputs(run, inputs, count)) {
        broadcast_paths(run->args, &(string_list){0});
        return 1;
    }
    catch_stop_signals(finishing_notice);
    if (!count)
        failed = detect_in_stdin_paths(run);
    failed |= detect_in_paths(run);
    if (run->last_drawing.pixels)
        failed |= save_single_drawing(run, &run->last_drawing);
    if (run->reported_count > !run->args->quiet)
        print_total_counts(&run->counts);
    return close_results(&run->results) || failed;
}

int detect_in_images(detector *d, char **inputs, int count, const char *stdin_file)
{
    image_run run = {.args = d->args};
    run.job = (inference){.detector = d, .steps.context = &run, .visit = report_image, .stdin_file = stdin_file};
    int failed = detect_in_all(&run, inputs, count);
    dn_image_free(&run.last_drawing);
    close_counts(&run.counts);
    free_strings(&run.job.paths);
    return failed;
}

/* Detection in images: one, many, or those that the standard input names. */
#include <string.h>

#include "../font/font.h"

static const char default_drawing[] = "predictions.jpg", default_folder[] = "predictions";

typedef struct image_run {
    detector *detector;           /* the model */
    const arguments *args;        /* the flags */
    string_list paths;            /* the images' paths; empty if they come from the standard input */
    size_t common_length;         /* the length of the folder prefix that all paths share */
    result_file results;          /* the JSON or CSV file of -out */
    char drawing[MAX_PATH_BYTES]; /* the one file into which each image is drawn in turn, or empty */
    int defers_drawing;           /* `drawing` is written only after the last image */
    dn_image last_drawing;        /* the newest drawn image, while drawing is deferred */
    const char *folder;           /* where each image is drawn under its own name, or NULL */
    int image_count;              /* images so far, unreadable ones included */
    double start;                 /* seconds_now() before the first image */
} image_run;

/* -- What is written for each image -- */

/* The name under which an image's outputs go into a folder. It keeps the subfolders in which the inputs differ. */
static const char *relative_name(const image_run *run, const char *path)
{
    return run->paths.count ? path + run->common_length : file_name(path);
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
    draw_detections(&f->image, &f->found, &run->detector->names, NULL);
    int failed = 0;
    existing_file policy = run->folder == default_folder ? KEEP_A_COPY : REFUSE;
    if (run->args->overwrite)
        policy = REPLACE;
    if (run->folder)
        failed = draw_into_folder(f, run->folder, relative_name(run, f->path), policy);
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
    int failed = print_objects(run->detector, f);
    if (args->save_labels)
        failed |= label_in_dataset(f, args->overwrite);
    if (args->labels_dir)
        failed |= label_into_folder(f, args->labels_dir, relative_name(run, f->path), args->overwrite);
    failed |= add_results(&run->results, f, &run->detector->names);
    if (!args->dont_draw)
        failed |= write_drawings(run, f);
    return failed;
}

/* -- The loops -- */

static int report_result(image_run *run, inference *result)
{
    run->image_count++;
    if (result->error.status && has_video_extension(result->frame.path))
        return fail("%s: a video must be the only input", result->frame.path);
    if (result->error.status)
        return fail("%s", result->error.message);
    if (run->paths.count > 1)
        show_status("");
    warn_of_truncation(&result->frame.found);
    print_text(stdout, result->frame.path);
    printf(": Predicted in %f milli-seconds.\n", result->seconds * 1e3);
    if (write_outputs(run, &result->frame))
        return 1;
    return run->args->benchmark_layers ? print_profile(run->detector->net, 1, 0) : 0;
}

static int detect_in_stdin_path(void *context, const char *path)
{
    image_run *run = context;
    inference result = {.frame.path = path};
    protect_input(path);
    infer_one(run->detector, &result);
    int failed = report_result(run, &result);
    dn_image_free(&result.frame.image);
    return failed;
}

static int detect_in_stdin_paths(image_run *run)
{
    run->defers_drawing = is_regular_file(run->drawing) && !is_drawing(run->drawing) && !run->args->overwrite;
    if (run->defers_drawing)
        warning(
            "%s may be one of the images to come, so it is replaced only after the last; -overwrite does so at once",
            run->drawing);
    int failed = for_each_image(NULL, 0, detect_in_stdin_path, run);
    if (run->last_drawing.pixels)
        failed |= save_single_drawing(run, &run->last_drawing);
    dn_image_free(&run->last_drawing);
    if (!run->image_count && !stop_signal() && run->results.path && is_regular_file(run->results.path))
        return fail("no image was named, so %s still holds the results of an earlier run", run->results.path);
    return failed;
}

static int report_with_progress(void *context, inference *result)
{
    image_run *run = context;
    char bar[64], line[160];
    int failed = report_result(run, result), image_count = run->image_count, total = run->paths.count;
    snprintf(line, sizeof line, "%s %d/%d  %.1f images a second", progress_bar(bar, image_count, total), image_count,
             total, image_count / (seconds_now() - run->start));
    if (total > 1)
        show_status(image_count < total && !stop_signal() ? line : "");
    return failed;
}

static int detect_in_paths(image_run *run)
{
    int draws = !run->args->dont_draw;
    run->start = seconds_now();
    int failures = infer_all(run->detector, &run->paths, draws, report_with_progress, run);
    if (run->paths.count > 1 && terminal_width())
        print_line(stdout, "%d images in %.1f s%s%s", run->image_count - failures, seconds_now() - run->start,
                   run->folder ? ", drawn into " : "", run->folder ? run->folder : "");
    return failures > 0;
}

/* -- Set-up -- */

static int add_input(string_list *paths, char *input)
{
    int before = paths->count;
    const char *path = fix_slashes(input);
    if (!is_folder(path))
        return has_list_extension(path) ? add_list(paths, path) : add_string(paths, path);
    if (add_folder(paths, path, has_image_extension, NULL))
        return 1;
    if (paths->count == before)
        return fail("%s: there are no images in this folder", path);
    return 0;
}

static size_t common_folder_length(const string_list *paths)
{
    if (!paths->count)
        return 0;
    const char *first = paths->items[0];
    size_t length = (size_t)(file_name(first) - first);
    for (int i = 1; i < paths->count; i++)
        while (length && (strncmp(first, paths->items[i], length) || !strchr("/\\", first[length - 1])))
            length--;
    return length;
}

/* -out names the results as in AlexeyAB's Darknet, or the drawing as in pjreddie's, which adds .jpg. */
static int is_drawing_name(const char *out)
{
    return can_save_image(out) || (!strchr(file_name(out), '.') && !is_pipe_or_device(out));
}

static int set_drawing_path(image_run *run, const char *out)
{
    if (run->args->dont_draw)
        return fail("-out %s names a drawing, which -dont_draw forbids; for results, end the name in .json or .csv",
                    out);
    if (run->paths.count > 1 || !*file_name(out))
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
    run->folder = args->out_dir;
    if (out && is_drawing_name(out))
        return set_drawing_path(run, out);
    if (out && !is_results_path(out))
        return fail("-out %s: the name must end in .json or .csv, or for a drawing in .jpg, .png, .bmp or .ppm", out);
    if (!args->dont_draw && !args->out_dir && choose_default_drawings(run, inputs, count))
        return 1;
    return open_results(&run->results, out, dn_net_info(run->detector->net));
}

int detect_in_images(detector *d, char **inputs, int count)
{
    image_run run = {.detector = d, .args = d->args};
    int failed = 0;
    for (int i = 0; i < count; i++)
        failed |= add_input(&run.paths, inputs[i]);
    for (int i = 0; i < run.paths.count; i++)
        protect_input(run.paths.items[i]);
    run.common_length = common_folder_length(&run.paths);

    if (prepare_outputs(&run, inputs, count)) {
        free_strings(&run.paths);
        broadcast_paths(d->args, &run.paths);
        return 1;
    }
    catch_stop_signals(finishing_notice);
    if (!count)
        failed = detect_in_stdin_paths(&run);
    failed |= detect_in_paths(&run);
    failed |= close_results(&run.results);
    free_strings(&run.paths);
    end_if_stopped();
    return failed;
}

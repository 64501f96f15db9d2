/* Detection in pictures: one, many, or those that the standard input names. */
#include <string.h>

#include "cli.h"

typedef struct job {
    detector *detector;
    const arguments *args;
    result_file results;
    char drawing[MAX_PATH_BYTES]; /* where every picture is drawn in its turn, or empty */
    const char *folder;           /* where each is drawn under its own name, or NULL */
    string_list paths;
    size_t shared; /* the length of the folders that all the paths start with */
    int done;
    double start;
} job;

/* -- What is written for each picture -- */

static int can_be_saved(const char *path)
{
    return has_extension(path, ".jpg") || has_extension(path, ".jpeg") || has_extension(path, ".png") ||
           has_extension(path, ".bmp") || has_extension(path, ".ppm");
}

/* Makes a place for a picture's output. It keeps the folders in which the inputs differ, so no two get the same. */
static int place_in(const job *j, const char *folder, const char *picture, char path[MAX_PATH_BYTES])
{
    char parent[MAX_PATH_BYTES];
    const char *own = j->paths.count ? picture + j->shared : file_name(picture);
    if (join_path(path, folder, own + strspn(own, "/\\")))
        return 1;
    for (char *c = path + strlen(folder); *c; c++)
        if (*c == ':' || (c[0] == '.' && c[1] == '.' && (c[2] == '/' || c[2] == '\\')))
            *c = '_';
    snprintf(parent, sizeof parent, "%.*s", (int)(file_name(path) - path), path);
    return !is_folder(parent) && make_folder(parent);
}

static int save_picture(const dn_image *image, const char *path)
{
    dn_error error;
    return dn_image_save(image, path, NULL, &error) && fail("%s", error.message);
}

static int draw_into_folder(const job *j, const frame *f)
{
    char place[MAX_PATH_BYTES], path[MAX_PATH_BYTES + 4];
    if (place_in(j, j->folder, f->path, place))
        return 1;
    snprintf(path, sizeof path, "%s%s", place, can_be_saved(place) ? "" : ".jpg");
    if (same_file(path, f->path))
        return fail("%s: the drawing would replace the picture; give -out_dir another folder", path);
    return save_picture(&f->image, path);
}

static int label_into_folder(const job *j, const frame *f)
{
    char place[MAX_PATH_BYTES], path[MAX_PATH_BYTES];
    if (place_in(j, j->args->labels_dir, f->path, place))
        return 1;
    sibling(path, place, ".txt");
    if (file_exists(path) && !j->args->overwrite)
        return fail("%s exists, and is kept; give -labels_dir another folder, or add -overwrite", path);
    return write_labels(path, f);
}

/* Beside the picture; for the folders of VOC and COCO, in their `labels` tree. */
static int replace_labels(const frame *f)
{
    static const char *const folders[] = {"/JPEGImages/", "/images/train2014/", "/images/val2014/",
                                          "/images/train2017/", "/images/val2017/"};
    char beside[MAX_PATH_BYTES], path[2 * MAX_PATH_BYTES];
    sibling(beside, f->path, ".txt");
    snprintf(path, sizeof path, "%s", beside);
    for (int i = 0; i < COUNT(folders); i++) {
        const char *folder = strstr(beside, folders[i]);
        if (folder)
            snprintf(path, sizeof path, "%.*s/labels%s", (int)(folder - beside), beside, strchr(folder + 1, '/'));
    }
    return write_labels(path, f);
}

static int report(job *j, frame *f)
{
    int failed = print_objects(j->detector, f);
    failed |= j->args->save_labels && replace_labels(f);
    failed |= j->args->labels_dir && label_into_folder(j, f);
    failed |= add_results(&j->results, f, &j->detector->names);
    dn_draw(&f->image, &f->found, &(dn_draw_options){.names = &j->detector->names}, NULL);
    failed |= j->folder && draw_into_folder(j, f);
    return (*j->drawing && save_picture(&f->image, j->drawing)) || failed;
}

/* -- The loops -- */

static int report_search(job *j, search *s)
{
    if (s->error.status && is_video(s->frame.path))
        return fail("%s: a video must be the only input", s->frame.path);
    if (s->error.status)
        return fail("%s", s->error.message);
    if (j->paths.count > 1)
        show_status("");
    warn_of_truncation(&s->frame.found);
    print_text(stdout, s->frame.path);
    printf(": Predicted in %f milli-seconds.\n", s->seconds * 1e3);
    return report(j, &s->frame) || (j->args->benchmark_layers && print_profile(j->detector->net, 1, 0));
}

static int detect_at_once(void *context, const char *path)
{
    search s = {.frame.path = path};
    search_at_once(((job *)context)->detector, &s);
    int failed = report_search(context, &s);
    dn_image_free(&s.frame.image);
    return failed;
}

static int report_with_progress(void *context, search *s)
{
    job *j = context;
    char bar[64], line[160];
    int failed = report_search(j, s), done = ++j->done, total = j->paths.count;
    snprintf(line, sizeof line, "%s %d/%d  %.1f pictures a second", progress_bar(bar, done, total), done, total,
             done / (seconds_now() - j->start));
    if (total > 1)
        show_status(done < total ? line : "");
    return failed;
}

static int detect_in_turn(job *j)
{
    j->start = seconds_now();
    int failures = search_in_turn(j->detector, &j->paths, *j->drawing || j->folder, report_with_progress, j);
    if (j->done > 1 && terminal_width())
        print_line(stdout, "%d pictures in %.1f s%s%s", j->done - failures, seconds_now() - j->start,
                   j->folder ? ", drawn into " : "", j->folder ? j->folder : "");
    return failures > 0;
}

/* -- The start -- */

/* -out names the results as in AlexeyAB's Darknet, or the drawn picture as in pjreddie's. Returns the results' path. */
static const char *settle_outputs(job *j, char **inputs, int count)
{
    const arguments *args = j->args;
    const char *out = args->out ? args->out : "predictions";
    int bare = !strchr(file_name(out), '.') && strncmp(out, "/dev/", 5), draws = bare || can_be_saved(out);
    int named = args->out && draws, has_group = 0;
    for (int i = 0; i < count; i++)
        has_group |= is_folder(inputs[i]) || is_list(inputs[i]);
    if (!args->dont_draw)
        j->folder = args->out_dir ? args->out_dir : has_group || (count > 1 && !named) ? "predictions" : NULL;
    if (!args->dont_draw && (named || !(has_group || args->out_dir)))
        snprintf(j->drawing, sizeof j->drawing, "%s%s", draws ? out : "predictions.jpg", bare ? ".jpg" : "");
    return draws ? NULL : out;
}

static int add_input(job *j, char *input)
{
    int before = j->paths.count;
    const char *path = mend_slashes(input);
    if (!is_folder(path))
        return is_list(path) ? add_list(&j->paths, path) : add_string(&j->paths, path);
    return add_folder(&j->paths, path, is_picture, j->folder) ||
           (j->paths.count == before && fail("%s: there are no pictures in this folder", path));
}

static size_t shared_folders(const string_list *paths)
{
    const char *first = paths->items[0];
    size_t length = (size_t)(file_name(first) - first);
    for (int i = 1; i < paths->count; i++)
        while (length && (strncmp(first, paths->items[i], length) || !strchr("/\\", first[length - 1])))
            length--;
    return length;
}

int detect_in_pictures(detector *d, char **inputs, int count)
{
    job j = {.detector = d, .args = d->args};
    if (open_results(&j.results, settle_outputs(&j, inputs, count))) {
        share_paths(d->args, &j.paths);
        return 1;
    }
    int failed = !count && for_each_picture(NULL, 0, detect_at_once, &j);
    for (int i = 0; i < count; i++)
        failed |= add_input(&j, inputs[i]);
    j.shared = j.paths.count ? shared_folders(&j.paths) : 0;
    failed |= detect_in_turn(&j);
    free_strings(&j.paths);
    return close_results(&j.results) | failed;
}

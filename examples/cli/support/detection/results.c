/* Darknet's -out result.json, with the same white space but always valid JSON; or the same as CSV. */
#include <string.h>

#include "../../cli.h"

/* As in Darknet, scores up to 0.005 are left out, whatever the threshold. */
static int is_listed(const dn_detection *d, const dn_names *names)
{
    return d->score > .005f && is_shown(names, d->class_id);
}

/* Prints the members for what a detection has besides its box. Points are fractions of the image, as the box is. */
static int json_extras(FILE *file, const frame *f, int index)
{
    if (f->is_oriented) {
        float corners[8];
        dn_detection_corners(&f->found.items[index], f->image.width, f->image.height, corners);
        fprintf(file, ", \"angle\":%f, \"corners\":[", f->found.items[index].angle);
        for (int i = 0; i < 8; i += 2)
            fprintf(file, "{\"x\":%f, \"y\":%f}%s", (double)corners[i] / f->image.width,
                    (double)corners[i + 1] / f->image.height, i < 6 ? ", " : "]");
    }
    for (int k = 0; k < f->found.keypoint_count; k++) {
        dn_keypoint point = f->found.keypoints[(size_t)index * f->found.keypoint_count + k];
        fprintf(file, ", %s{\"x\":%f, \"y\":%f, \"confidence\":%f}%s", k ? "" : "\"keypoints\":[", point.x, point.y,
                point.score, k + 1 < f->found.keypoint_count ? "" : "]");
    }
    if (!f->found.masks)
        return 0;
    fputs(", \"segmentation\":", file);
    if (!print_mask_runs(file, f, index))
        return 0;
    fputs("null", file);
    return 1;
}

static int json_frame(FILE *file, int number, const frame *f, const dn_names *names)
{
    int failed = 0;
    fprintf(file, "%s{\n \"frame_id\":%d, \n ", number > 1 ? ", \n" : "", number);
    if (f->rate > 0) {
        fprintf(file, "\"time\":%f, \n \"frame_rate\":%f", f->time, f->rate);
    } else {
        fputs("\"filename\":", file);
        print_json_string(file, f->path);
    }
    fputs(", \n \"objects\": [ \n", file);
    for (int i = 0, written = 0; i < f->found.count; i++) {
        dn_detection d = f->found.items[i];
        if (!is_listed(&d, names))
            continue;
        fprintf(file, "%s  {\"class_id\":%d, \"name\":", written++ ? ", \n" : "", d.class_id);
        print_json_string(file, names->items[d.class_id]);
        if (f->ids)
            fprintf(file, ", \"track_id\":%d", f->ids[i]);
        fprintf(file,
                ", \"relative_coordinates\":{\"center_x\":%f, \"center_y\":%f, \"width\":%f, \"height\":%f}, "
                "\"confidence\":%f",
                d.box.x, d.box.y, d.box.width, d.box.height, d.score);
        failed |= json_extras(file, f, i);
        fputc('}', file);
    }
    fputs("\n ] \n}", file);
    return failed;
}

static void csv_header(FILE *file, const dn_info *model)
{
    fputs("frame_id,filename,class_id,name,confidence,left,top,width,height,track_id", file);
    if (model->task == DN_TASK_OBB)
        fputs(",angle", file);
    if (model->task == DN_TASK_SEGMENT)
        fputs(",mask_area", file);
    for (int k = 0; k < model->keypoints; k++)
        fprintf(file, ",x%d,y%d,confidence%d", k, k, k);
    fputc('\n', file);
}

/* Prints the columns after track_id. With tiles, those of masks and keypoints are empty. */
static int csv_extras(FILE *file, const frame *f, int index, const dn_info *model)
{
    if (model->task == DN_TASK_OBB)
        fprintf(file, ",%f", f->found.items[index].angle);
    for (int k = 0; k < f->found.keypoint_count; k++) {
        dn_keypoint point = f->found.keypoints[(size_t)index * f->found.keypoint_count + k];
        fprintf(file, ",%.1f,%.1f,%f", (double)point.x * f->image.width, (double)point.y * f->image.height,
                point.score);
    }
    for (int k = f->found.keypoint_count; k < model->keypoints; k++)
        fputs(",,,", file);
    if (model->task == DN_TASK_SEGMENT)
        fputc(',', file);
    return f->found.masks && print_mask_area(file, f, index);
}

static int csv_frame(FILE *file, int number, const frame *f, const dn_names *names, const dn_info *model)
{
    int failed = 0;
    double width = f->image.width, height = f->image.height;
    for (int i = 0; i < f->found.count; i++) {
        dn_detection d = f->found.items[i];
        if (!is_listed(&d, names))
            continue;
        fprintf(file, "%d,", number);
        print_csv_string(file, f->path);
        fprintf(file, ",%d,", d.class_id);
        print_csv_string(file, names->items[d.class_id]);
        fprintf(file, ",%f,%.1f,%.1f,%.1f,%.1f,", d.score, (d.box.x - d.box.width / 2) * width,
                (d.box.y - d.box.height / 2) * height, d.box.width * width, d.box.height * height);
        if (f->ids)
            fprintf(file, "%d", f->ids[i]);
        failed |= csv_extras(file, f, i, model);
        fputc('\n', file);
    }
    return failed;
}

int is_results_path(const char *path)
{
    return has_extension(path, ".json") || has_extension(path, ".csv") || is_pipe_or_device(path);
}

int open_results(result_file *r, const char *path, const dn_info *model)
{
    if (!path)
        return 0;
    if (!is_results_path(path) && strchr(file_name(path), '.'))
        return fail("%s: the name of a results file must end in .json or .csv", path);
    *r = (result_file){.path = path, .is_csv = has_extension(path, ".csv"), .model = model};
    if (open_output(&r->output, path))
        return 1;
    r->file = r->output.file;
    if (r->is_csv)
        csv_header(r->file, model);
    else
        fputs("[\n", r->file);
    return 0;
}

/* Gives a CSV file its final name and goes on appending to it, so that a long run can be followed with `tail -f`. Where
 * possible, the file stays open meanwhile, as another run may put its own under that name at any moment. */
static int publish(result_file *r)
{
    FILE *same = CAN_RENAME_OPEN_FILE ? fopen(r->output.draft.path, "ab") : NULL;
    r->file = NULL;
    if (close_output(&r->output)) {
        if (same)
            fclose(same);
        return 1;
    }
    r->file = same ? same : fopen(r->path, "ab");
    return r->file ? 0 : fail_to_write(r->path);
}

static int close_file(result_file *r)
{
    int failed = r->output.file ? close_output(&r->output) : close_written(r->file, r->path);
    r->file = NULL;
    return failed;
}

int add_results(result_file *r, const frame *f, const dn_names *names)
{
    if (!r->file)
        return 0;
    r->frames++;
    int failed =
        r->is_csv ? csv_frame(r->file, r->frames, f, names, r->model) : json_frame(r->file, r->frames, f, names);
    if (fflush(r->file) || ferror(r->file))
        return close_file(r);
    if (r->is_csv && r->frames == 1 && !is_pipe_or_device(r->path))
        failed |= publish(r);
    return failed;
}

int close_results(result_file *r)
{
    if (!r->file)
        return 0;
    if (!r->frames && !is_pipe_or_device(r->path) && is_regular_file(r->path)) {
        discard_output(&r->output);
        r->file = NULL;
        return 0;
    }
    if (!r->is_csv)
        fputs("\n]", r->file);
    return close_file(r);
}

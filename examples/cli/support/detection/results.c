/* Darknet's -out result.json, with the same white space but always valid JSON; or the same as JSON lines or CSV. */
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

static void json_counts(FILE *file, const class_counts *counts, const char *separator)
{
    const dn_names *names = &counts->detector->names;
    fprintf(file, "%s\"counts\":{", separator);
    for (int i = 0, written = 0; i < names->count; i++)
        if (counts->in_frame[i]) {
            fputs(written++ ? ", " : "", file);
            print_json_string(file, names->items[i]);
            fprintf(file, ":%lld", counts->in_frame[i]);
        }
    fputc('}', file);
}

/* Each region's totals open an object, which its classes' counts then follow in a list. */
static void json_regions(FILE *file, const frame *f, const detector *d, const char *separator)
{
    for (int i = 0; i < f->count_entries; i++) {
        const region_counts *entry = &f->counts[i];
        int is_zone = d->args->regions[entry->region].is_zone;
        if (entry->class_id < 0) {
            fprintf(file, "%s%s{\"kind\":\"%s\"", i ? "]}, " : separator, i ? "" : "\"regions\":[",
                    is_zone ? "zone" : "line");
        } else {
            fprintf(file, "%s{\"class_id\":%d, \"name\":", entry[-1].class_id < 0 ? "" : ", ", entry->class_id);
            print_json_string(file, d->names.items[entry->class_id]);
        }
        fprintf(file, ", \"in\":%d, \"out\":%d", entry->counts.in, entry->counts.out);
        if (is_zone)
            fprintf(file, ", \"inside\":%d", entry->counts.inside);
        fputs(entry->class_id < 0 ? ", \"classes\":[" : "}", file);
    }
    fputs(f->count_entries ? "]}]" : "", file);
}

/* A video's frame has its own number, and an image that of its result. */
static long long frame_id(const result_file *r, const frame *f) { return f->number ? f->number : r->frames; }

static int json_frame(const result_file *r, const frame *f)
{
    FILE *file = r->file;
    const dn_names *names = &r->counts->detector->names;
    const int is_line = r->format == JSON_LINES;
    const char *separator = is_line ? ", " : ", \n ";
    int failed = 0;
    fprintf(file, "%s\"frame_id\":%lld", is_line ? "{" : r->frames > 1 ? ", \n{\n " : "{\n ", frame_id(r, f));
    if (!f->number || r->names_videos) {
        fprintf(file, "%s\"filename\":", separator);
        print_json_string(file, f->path);
    }
    if (f->number)
        fprintf(file, "%s\"time\":%f%s\"frame_rate\":%f", separator, f->time, separator, f->rate);
    if (f->is_live)
        fprintf(file, "%s\"dropped\":%lld", separator, f->dropped);
    if (r->counts->in_frame)
        json_counts(file, r->counts, separator);
    json_regions(file, f, r->counts->detector, separator);
    fprintf(file, "%s\"objects\": [%s", separator, is_line ? "" : " \n");
    for (int i = 0, written = 0; i < f->found.count; i++) {
        dn_detection d = f->found.items[i];
        if (!is_listed(&d, names))
            continue;
        fprintf(file, "%s%s{\"class_id\":%d, \"name\":", written ? separator : "",
                is_line   ? ""
                : written ? " "
                          : "  ",
                d.class_id);
        written++;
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
    fputs(is_line ? "]}\n" : "\n ] \n}", file);
    return failed;
}

static void csv_header(FILE *file, const detector *d)
{
    const dn_info *model = dn_net_info(d->net);
    fputs("frame_id,filename,class_id,name,confidence,left,top,width,height,track_id", file);
    if (model->task == DN_TASK_OBB)
        fputs(",angle", file);
    if (model->task == DN_TASK_SEGMENT)
        fputs(",mask_area", file);
    for (int k = 0; k < model->keypoints; k++)
        fprintf(file, ",x%d,y%d,confidence%d", k, k, k);
    for (int n = 1; n <= d->args->region_count; n++)
        if (d->args->regions[n - 1].is_zone)
            fprintf(file, ",zone%d_in,zone%d_out,zone%d_inside", n, n, n);
        else
            fprintf(file, ",line%d_in,line%d_out", n, n);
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

static void csv_regions(FILE *file, const frame *f, const arguments *args)
{
    for (int i = 0; i < f->count_entries; i++) {
        const region_counts *entry = &f->counts[i];
        if (entry->class_id < 0)
            fprintf(file, ",%d,%d", entry->counts.in, entry->counts.out);
        if (entry->class_id < 0 && args->regions[entry->region].is_zone)
            fprintf(file, ",%d", entry->counts.inside);
    }
}

static int csv_frame(const result_file *r, const frame *f)
{
    FILE *file = r->file;
    const detector *model = r->counts->detector;
    const dn_names *names = &model->names;
    int failed = 0;
    double width = f->image.width, height = f->image.height;
    for (int i = 0; i < f->found.count; i++) {
        dn_detection d = f->found.items[i];
        if (!is_listed(&d, names))
            continue;
        fprintf(file, "%lld,", frame_id(r, f));
        print_csv_string(file, f->path);
        fprintf(file, ",%d,", d.class_id);
        print_csv_string(file, names->items[d.class_id]);
        fprintf(file, ",%f,%.1f,%.1f,%.1f,%.1f,", d.score, (d.box.x - d.box.width / 2) * width,
                (d.box.y - d.box.height / 2) * height, d.box.width * width, d.box.height * height);
        if (f->ids)
            fprintf(file, "%d", f->ids[i]);
        failed |= csv_extras(file, f, i, dn_net_info(model->net));
        csv_regions(file, f, model->args);
        fputc('\n', file);
    }
    return failed;
}

static int is_stream(const char *path) { return is_standard_stream(path) || is_pipe_or_device(path); }

int is_results_path(const char *path)
{
    static const char *const extensions[] = {".json", ".jsonl", ".csv", NULL};
    return has_any_extension(path, extensions) || is_stream(path);
}

int open_results(result_file *r, const char *path, const class_counts *counts)
{
    if (!path)
        return 0;
    if (!is_results_path(path) && strchr(file_name(path), '.'))
        return fail("%s: the name of a results file must end in .json, .jsonl or .csv", path);
    *r = (result_file){.path = path, .format = has_extension(path, ".csv") ? CSV : JSON_ARRAY, .counts = counts};
    if (is_standard_stream(path) || has_extension(path, ".jsonl"))
        r->format = JSON_LINES;
    if (is_standard_stream(path)) {
        r->file = take_stdout();
        return r->file ? 0 : fail_to_write("the standard output");
    }
    if (open_output(&r->output, path))
        return 1;
    r->file = r->output.file;
    if (r->format == CSV)
        csv_header(r->file, counts->detector);
    else if (r->format == JSON_ARRAY)
        fputs("[\n", r->file);
    return 0;
}

/* Gives a file its final name and goes on appending to it, so that a long run can be followed with `tail -f`. Where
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
    int failed = r->output.file ? close_output(&r->output)
                                : close_written(r->file, is_standard_stream(r->path) ? "the standard output" : r->path);
    r->file = NULL;
    return failed;
}

int add_results(result_file *r, const frame *f)
{
    if (!r->file)
        return 0;
    r->frames++;
    int failed = r->format == CSV ? csv_frame(r, f) : json_frame(r, f);
    if (fflush(r->file) || ferror(r->file))
        return close_file(r);
    if (r->format != JSON_ARRAY && r->frames == 1 && !is_stream(r->path))
        failed |= publish(r);
    return failed;
}

int close_results(result_file *r)
{
    if (!r->file)
        return 0;
    if (!r->frames && !is_stream(r->path) && is_regular_file(r->path)) {
        discard_output(&r->output);
        r->file = NULL;
        return 0;
    }
    if (r->format == JSON_ARRAY)
        fputs("\n]", r->file);
    return close_file(r);
}

/* A run's history: a CSV beside the checkpoints, and the chart that is drawn from it. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "../../cli.h"

enum { CHART_WIDTH = 1000, CHART_HEIGHT = 600, CHART_SECONDS = 10 };

static const char heading[] = "iteration,loss,average_loss,rate,score\n";

static int add_point(history *h, dn_chart_point point)
{
    if (h->count == h->capacity) {
        dn_chart_point *points = realloc(h->points, sizeof *points * (2 * (size_t)h->capacity + 1024));
        if (!points)
            return fail("out of memory");
        h->points = points;
        h->capacity = 2 * h->capacity + 1024;
    }
    h->points[h->count++] = point;
    return 0;
}

/* Returns 0 unless the line is a whole row. */
static int read_row(const char *line, dn_chart_point *point)
{
    double values[5];
    for (int i = 0; i < COUNT(values); i++) {
        char *end;
        double value = strtod(line, &end);
        values[i] = end == line ? -1 : value;
        if (*end != (i < COUNT(values) - 1 ? ',' : '\n'))
            return 0;
        line = end + 1;
    }
    *point = (dn_chart_point){(int)fmin(fmax(values[0], 0), 2e9), (float)values[2], (float)values[4]};
    return point->iteration;
}

/* Drops the rows after the checkpoint's iteration, which the run will write again, and an incomplete last row. */
static int keep_rows(history *h, int last_iteration)
{
    char line[256];
    dn_chart_point point = {0};
    long end = fgets(line, sizeof line, h->file) && !strcmp(line, heading) ? ftell(h->file) : 0;
    while (end && fgets(line, sizeof line, h->file) && read_row(line, &point) && point.iteration <= last_iteration) {
        if (add_point(h, point))
            return 1;
        end = ftell(h->file);
    }
    if (!feof(h->file) && point.iteration <= last_iteration && keep_foreign_file(h->path))
        return 1;
    if (fseek(h->file, end, SEEK_SET) || truncate_file(h->file) || fputs(end ? "" : heading, h->file) < 0 ||
        fflush(h->file))
        return fail_to_write(h->path);
    return 0;
}

int has_history(const char *prefix)
{
    char path[RUN_PATH_BYTES];
    unsigned char start[sizeof heading];
    return read_header(run_path(path, prefix, ".csv"), start, sizeof start);
}

int choose_chart_paths(chart_paths *charts, const char *prefix, const char *chart)
{
    const char *name = file_name(prefix);
    snprintf(charts->paths[0], RUN_PATH_BYTES, "%.*schart_%s.png", (int)(name - prefix), prefix, name);
    if (chart) {
        snprintf(charts->paths[1], RUN_PATH_BYTES, "%s", chart);
        charts->count = 2;
    } else {
        snprintf(charts->paths[1], RUN_PATH_BYTES, "chart_%s.png", name);
        snprintf(charts->paths[2], RUN_PATH_BYTES, "chart.png");
        charts->count = 3;
    }
    for (int i = 0; i < charts->count; i++)
        if (check_output(charts->paths[i]))
            return 1;
    return 0;
}

/* A PNG of the chart's size. Its width and height are big-endian, from byte 16 on. */
static int is_chart(const char *path)
{
    static const unsigned char size[] = {0, 0, CHART_WIDTH >> 8,  CHART_WIDTH & 255,
                                         0, 0, CHART_HEIGHT >> 8, CHART_HEIGHT & 255};
    unsigned char header[24];
    return read_header(path, header, sizeof header) && !memcmp(header + 1, "PNG", 3) &&
           !memcmp(header + 16, size, sizeof size);
}

int open_history(history *h, const char *prefix, const dn_progress *progress)
{
    h->iterations = progress->iterations;
    h->next_drawing = seconds_now() + CHART_SECONDS;
    for (int i = 0; i < h->charts.count; i++)
        if (is_regular_file(h->charts.paths[i]) && !is_chart(h->charts.paths[i]) &&
            keep_foreign_file(h->charts.paths[i]))
            return 1;
    run_path(h->path, prefix, ".csv");
    h->file = fopen(h->path, is_regular_file(h->path) ? "r+b" : "w+b");
    return h->file ? keep_rows(h, progress->iteration) : fail_to_write(h->path);
}

/* Writes the chart to one path, and copies that to the others, which is quicker than compressing it again. */
static void save_chart(history *h, const dn_image *image)
{
    const char *saved = NULL;
    for (int i = 0; i < h->charts.count; i++) {
        char *path = h->charts.paths[i];
        if (!*path)
            continue;
        if (saved ? copy_file(saved, path) : save_drawing(image, path)) {
            h->chart_failed = 1;
            warning("training goes on, with no chart at %s", path);
            *path = 0;
        } else if (!saved) {
            saved = path;
        }
    }
}

/* A chart is not worth stopping for, so its failure counts only at the end. */
static void draw_chart(history *h)
{
    if (!h->count)
        return;
    dn_image image = {.pixels = malloc((size_t)3 * CHART_WIDTH * CHART_HEIGHT), CHART_WIDTH, CHART_HEIGHT};
    if (image.pixels) {
        dn_draw_chart(&image, h->points, h->count, h->iterations ? h->iterations : h->points[h->count - 1].iteration,
                      NULL);
        save_chart(h, &image);
    } else {
        h->chart_failed = fail("out of memory for the chart");
    }
    free(image.pixels);
    h->next_drawing = seconds_now() + CHART_SECONDS;
}

int record_iteration(history *h, const dn_progress *p)
{
    fprintf(h->file, "%d,%g,%g,%g,\n", p->iteration, p->loss, p->average_loss, p->rate);
    if (fflush(h->file))
        return fail_to_write(h->path);
    if (seconds_now() > h->next_drawing)
        draw_chart(h);
    return add_point(h, (dn_chart_point){p->iteration, p->average_loss, -1});
}

int record_score(history *h, double score)
{
    h->points[h->count - 1].score = (float)score;
    if (fseek(h->file, -1, SEEK_END) || fprintf(h->file, "%f\n", score) < 0 || fflush(h->file))
        return fail_to_write(h->path);
    return 0;
}

int close_history(history *h)
{
    draw_chart(h);
    free(h->points);
    if (h->file && close_written(h->file, h->path))
        return 1;
    return h->chart_failed;
}

/* Writes a report's file. The page needs no other file, and its policy forbids it to load any. */
#include "report.h"

static int is_page(const char *path) { return has_extension(path, ".html") || has_extension(path, ".htm"); }

static int check_report_path(const char *path)
{
    char folder[MAX_PATH_BYTES];
    if (!is_page(path) && !has_extension(path, ".json") && !is_pipe_or_device(path))
        return fail("-out %s: a report's name must end in .html or .json", path);
    if (*parent_folder(folder, path) && !is_folder(folder))
        return fail("-out %s: there is no folder %s; make it, or name another", path, folder);
    return check_output(path);
}

static int print_page(FILE *file, const report *r)
{
    fprintf(file,
            "<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n"
            "<meta http-equiv=\"Content-Security-Policy\" "
            "content=\"default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'unsafe-inline'\">\n"
            "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
            "<title>Evaluation</title>\n<style>\n%s</style>\n"
            "<noscript>This page draws its figures with JavaScript.</noscript>\n<main></main>\n"
            "<script id=\"figures\" type=\"application/json\">\n",
            (const char *)report_css);
    int failed = print_figures(file, r, 1);
    fprintf(file, "</script>\n<script>\n%s</script>\n</html>\n", (const char *)report_js);
    return failed;
}

int write_report(const report *r, const char *path)
{
    output_file out;
    if (open_output(&out, path))
        return 1;
    int failed = (is_page(path) ? print_page(out.file, r) : print_figures(out.file, r, 0)) || close_output(&out);
    discard_output(&out);
    return failed;
}

int open_for_report(project *p, const arguments *args)
{
    *p = (project){0};
    if (args->out && !is_worker(args) && check_report_path(args->out))
        return 1;
    if (open_project(p, args, TO_EVALUATE))
        return 1;
    if (args->out)
        measure_for_report(p);
    return 0;
}

int write_requested_report(const project *p, const dn_metrics *metrics)
{
    const arguments *args = p->args;
    fflush(stdout); /* the report may go there too */
    const char *weights = args->model.is_onnx ? args->model.onnx : args->model.weights;
    return args->out && write_report(&(report){p, metrics, weights, p->net}, args->out);
}

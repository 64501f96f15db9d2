/* What a run notes about itself beside its checkpoints: in PREFIX.run its command and the score of _best, and in
 * PREFIX.run.cfg its cfg. A later run needs them to print the command that resumes this one. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "../../cli.h"

void print_launch(FILE *file, const arguments *args, const char *command)
{
    if (args->team && !args->team->meeting)
        fprintf(file, " mpirun -n %d --bind-to none", args->team->ranks.count);
    print_shell_word(file, args->program);
    fprintf(file, " %s", command);
    print_shell_word(file, args->words[0]);
}

int write_run_record(const char *prefix, const arguments *args, const best_score *best)
{
    char path[RUN_PATH_BYTES], folder[MAX_PATH_BYTES];
    output_file out;
    if (absolute_path(folder, ".") || open_output(&out, run_path(path, prefix, ".run")))
        return 1;
    fprintf(out.file, "directory=%s\ncommand=", is_plain_text(folder) ? folder : "");
    print_launch(out.file, args, args->command);
    fputs("\nflags=", out.file);
    repeat_flags(out.file, args, "clear");
    fprintf(out.file, "\nbest=%" PRIx64 " %" PRIx64 " %.17g\n", best->conditions, best->weights, best->score);
    return close_output(&out);
}

int write_run_cfg(const char *prefix, const string_list *cfg)
{
    char path[RUN_PATH_BYTES];
    output_file out;
    if (open_output(&out, run_path(path, prefix, ".run.cfg")))
        return 1;
    for (int i = 0; i < cfg->count; i++)
        fprintf(out.file, "%s\n", cfg->items[i]);
    return close_output(&out);
}

/* A file that is not there has no lines. */
static int read_run_file(string_list *lines, const char *prefix, const char *suffix)
{
    char path[RUN_PATH_BYTES];
    return is_regular_file(run_path(path, prefix, suffix)) && read_lines(lines, path);
}

/* The rest of the line that starts with the key, or an empty text. */
static const char *value_of(const string_list *lines, const char *key)
{
    for (int i = 0; i < lines->count; i++)
        if (!strncmp(lines->items[i], key, strlen(key)))
            return lines->items[i] + strlen(key);
    return "";
}

int read_best_score(const char *prefix, best_score *best)
{
    string_list lines = {0};
    char *end;
    int failed = read_run_file(&lines, prefix, ".run");
    best->conditions = strtoull(value_of(&lines, "best="), &end, 16);
    best->weights = strtoull(end, &end, 16);
    best->score = best->weights ? strtod(end, NULL) : -1;
    free_strings(&lines);
    return failed;
}

static int same_lines(const string_list *a, const string_list *b)
{
    for (int i = 0; i < a->count && i < b->count; i++)
        if (strcmp(a->items[i], b->items[i]))
            return 0;
    return a->count == b->count;
}

static void print_path(const char *path, int as_absolute)
{
    char absolute[MAX_PATH_BYTES];
    print_shell_path(stderr, as_absolute && !absolute_path(absolute, path) ? absolute : path);
}

int print_earlier_command(const char *prefix, const char *weights, const arguments *args, const string_list *cfg)
{
    char path[RUN_PATH_BYTES];
    string_list record = {0}, earlier_cfg = {0};
    int failed = read_run_file(&record, prefix, ".run") || read_run_file(&earlier_cfg, prefix, ".run.cfg");
    const char *directory = value_of(&record, "directory="), *command = value_of(&record, "command=");
    int is_elsewhere = is_folder(directory) && !same_file(directory, ".");
    fputc(' ', stderr);
    if (is_elsewhere) {
        fputs(" cd", stderr);
        print_shell_word(stderr, directory);
        fputs(" &&", stderr);
    }
    if (*command)
        print_text(stderr, command);
    else
        print_launch(stderr, args, args->command);
    if (earlier_cfg.count && !same_lines(&earlier_cfg, cfg))
        print_path(run_path(path, prefix, ".run.cfg"), is_elsewhere);
    else
        print_path(args->words[1], is_elsewhere);
    print_path(weights, is_elsewhere);
    print_text(stderr, value_of(&record, "flags="));
    if (!*command && is_regular_file(run_path(path, prefix, "_best.weights")))
        fputs(" -map", stderr);
    fputc('\n', stderr);
    free_strings(&record);
    free_strings(&earlier_cfg);
    return failed;
}

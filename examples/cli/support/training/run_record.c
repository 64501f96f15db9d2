/* What a run notes about itself beside its checkpoints: in PREFIX.run its command and the score of _best, and in
 * PREFIX.run.cfg its cfg. A later run needs them to print the command that resumes this one. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "../../cli.h"

void print_launch(FILE *file, const arguments *args, const char *command)
{
    if (args->group && !args->group->barrier)
        fprintf(file, " mpirun -n %d --bind-to none", args->group->ranks.count);
    print_shell_word(file, args->program);
    fprintf(file, " %s", command);
    print_shell_word(file, args->operands[0]);
}

int write_run_record(const char *prefix, const arguments *args, const best_score *best)
{
    char path[RUN_PATH_BYTES], folder[MAX_PATH_BYTES];
    output_file out;
    if (absolute_path(folder, ".") || open_output(&out, run_path(path, prefix, ".run")))
        return 1;
    const char *guard = folder[strlen(folder) - 1] == ' ' ? "/" : ""; /* read_lines would drop a final blank */
    fprintf(out.file, "directory=%s%s\ncommand=", is_plain_text(folder) ? folder : "",
            is_plain_text(folder) ? guard : "");
    print_launch(out.file, args, args->command);
    fputs("\nflags=", out.file);
    repeat_flags(out.file, args, "clear");
    fprintf(out.file, "\nbest=%" PRIx64 " %" PRIx64 " %.17g\n", best->conditions, best->weights, best->score);
    return close_output(&out);
}

int write_run_cfg(const char *prefix, const char *cfg_text)
{
    char path[RUN_PATH_BYTES];
    output_file out;
    if (open_output(&out, run_path(path, prefix, ".run.cfg")))
        return 1;
    fputs(cfg_text, out.file);
    return close_output(&out);
}

/* Leaves the lines empty if there is no PREFIX.run. */
static int read_run_record(dn_lines *lines, const char *prefix)
{
    char path[RUN_PATH_BYTES];
    if (!is_regular_file(run_path(path, prefix, ".run")))
        return 0;
    return read_lines(lines, path);
}

/* The rest of the line that starts with the key, or an empty text. */
static const char *value_of(const dn_lines *lines, const char *key)
{
    for (int i = 0; i < lines->count; i++)
        if (!strncmp(lines->items[i], key, strlen(key)))
            return lines->items[i] + strlen(key);
    return "";
}

int read_best_score(const char *prefix, best_score *best)
{
    dn_lines lines = {0};
    char *end;
    int failed = read_run_record(&lines, prefix);
    best->conditions = strtoull(value_of(&lines, "best="), &end, 16);
    best->weights = strtoull(end, &end, 16);
    best->score = best->weights ? strtod(end, NULL) : -1;
    dn_lines_free(&lines);
    return failed;
}

static void print_path(const char *path, int as_absolute)
{
    char absolute[MAX_PATH_BYTES];
    print_shell_path(stderr, as_absolute && !absolute_path(absolute, path) ? absolute : path);
}

int print_earlier_command(const char *prefix, const char *weights, const arguments *args, const char *cfg_text)
{
    char path[RUN_PATH_BYTES];
    dn_lines record = {0};
    int failed = read_run_record(&record, prefix);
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
    uint64_t earlier_cfg = checksum_file(run_path(path, prefix, ".run.cfg"));
    if (earlier_cfg && earlier_cfg != checksum_bytes(CHECKSUM_START, cfg_text, strlen(cfg_text)))
        print_path(path, is_elsewhere);
    else
        print_path(args->operands[1], is_elsewhere);
    print_path(weights, is_elsewhere);
    print_text(stderr, value_of(&record, "flags="));
    if (!*command && is_regular_file(run_path(path, prefix, "_best.weights")))
        fputs(" -map", stderr);
    fputc('\n', stderr);
    dn_lines_free(&record);
    return failed;
}

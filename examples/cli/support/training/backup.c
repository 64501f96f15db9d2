/* A training run owns the files with its prefix in the backup folder. Before it starts, those of an earlier run move
 * into a subfolder, as do later checkpoints of its own.
 *
 * The files are gathered in the folder PREFIX.moving, which one rename then turns into PREFIX_runN. If the process
 * dies before that, the next run moves them back, so a run is never left in two places. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "../../cli.h"

static const char *const record_suffixes[] = {".csv", ".csv.previous", ".run", ".run.cfg", ".report.html"};

static int move(const char *from, const char *to)
{
    if (rename(from, to))
        return fail("%s: cannot move it to %s: %s", from, to, strerror(errno));
    return 0;
}

/* The folder of an earlier run: PREFIX_runN. */
static const char *subfolder_path(char path[RUN_PATH_BYTES], const backup *b, int number)
{
    snprintf(path, RUN_PATH_BYTES, "%s_run%d", b->prefix, number);
    return path;
}

/* -- Opening -- */

static int move_back(void *context, const char *name)
{
    const backup *b = context;
    char from[MAX_PATH_BYTES], to[MAX_PATH_BYTES];
    if (join_path(from, b->staging, name) || join_path(to, b->folder, name))
        return 1;
    if (same_contents(from, to)) /* it was copied, not moved */
        return remove(from) ? fail_to_write(from) : 0;
    return is_regular_file(to) ? 0 : move(from, to);
}

/* The emptied folder goes too, where the C library can remove one; otherwise the next move uses it. */
static int undo_move(backup *b)
{
    int failed = is_folder(b->staging) ? list_folder(b->staging, move_back, b) : 0;
    remove(b->staging);
    return failed;
}

static int lock_prefix(backup *b)
{
    char path[RUN_PATH_BYTES];
    lock_result result = take_lock(&b->lock, run_path(path, b->prefix, ".lock"));
    if (result == LOCK_BUSY)
        fail("%s_*.weights: another training run is writing these files; stop it, or give this one another cfg name "
             "or another backup= folder",
             b->prefix);
    return result != LOCK_TAKEN;
}

/* Finds the files of the run that wrote the start weights: beside them, or else under this prefix. */
static void find_origin(backup *b, const char *weights)
{
    char path[RUN_PATH_BYTES];
    const checkpoint *last = find_checkpoint(&b->checkpoints, "_last.weights");
    b->start = read_checkpoint(weights);
    for (int i = 0; i < b->checkpoints.count; i++)
        if (same_file(weights, run_path(path, b->prefix, b->checkpoints.items[i].suffix)))
            b->own_start = &b->checkpoints.items[i];
    if (!b->own_start && *b->start.suffix) {
        snprintf(b->origin, sizeof b->origin, "%.*s", (int)(checkpoint_suffix(weights) - weights), weights);
        if (is_regular_file(run_path(path, b->origin, ".csv")) ||
            is_regular_file(run_path(path, b->origin, "_best.weights")))
            return;
    }
    int is_copy_of_own = last && last->run && last->run == b->start.run;
    snprintf(b->origin, sizeof b->origin, "%s", b->own_start || is_copy_of_own ? b->prefix : "");
}

static int load_cfg_text(backup *b, const char *path)
{
    dn_error error;
    if (dn_cfg_load(&b->cfg, path, NULL, &error) || dn_cfg_text(b->cfg, &b->cfg_text, &error))
        return fail("%s", error.message);
    return 0;
}

/* The same command, given again, names start weights that its first run has moved aside. */
static int check_start_not_moved(const backup *b, const char *weights)
{
    char folder[MAX_PATH_BYTES], subfolder[RUN_PATH_BYTES], moved[MAX_PATH_BYTES];
    int count = 0;
    if (path_exists(weights) || !same_file(*parent_folder(folder, weights) ? folder : ".", b->folder))
        return 0;
    while (is_folder(subfolder_path(subfolder, b, count + 1)))
        count++;
    for (int number = count; number > 0; number--) {
        if (join_path(moved, subfolder_path(subfolder, b, number), file_name(weights)))
            return 1;
        if (is_regular_file(moved))
            return fail("%s has been moved to %s with the other files of its run; give that path", weights, moved);
    }
    return 0;
}

int open_backup(backup *b, const arguments *args, const char *folder)
{
    int length;
    const char *cfg_name = stem(args->operands[1], &length);
    char name[MAX_PATH_BYTES], path[RUN_PATH_BYTES];
    b->args = args;
    snprintf(name, sizeof name, "%.*s", length, cfg_name);
    if (output_folder(b->folder, folder, "backup") || join_path(b->prefix, b->folder, name))
        return 1;
    run_path(b->staging, b->prefix, ".moving");
    if (check_output(run_path(path, b->prefix, ".csv")) || check_output(run_path(path, b->prefix, ".run")) ||
        check_output(run_path(path, b->prefix, ".report.html")) || load_cfg_text(b, args->operands[1]) ||
        lock_prefix(b) || undo_move(b) || list_checkpoints(&b->checkpoints, b->folder, b->prefix))
        return 1;
    remove_abandoned_checkpoints(b->folder);
    if (args->operand_count > 2 && check_start_not_moved(b, args->operands[2]))
        return 1;
    if (args->operand_count > 2 && !args->clear)
        find_origin(b, args->operands[2]);
    return 0;
}

void close_backup(backup *b)
{
    if (*b->lock.path)
        remove_abandoned_checkpoints(b->folder);
    release_lock(&b->lock);
    free(b->checkpoints.items);
    dn_cfg_free(b->cfg);
}

int find_best_of_origin(const backup *b, char path[RUN_PATH_BYTES])
{
    if (!*b->origin || !b->start.seen || !is_regular_file(run_path(path, b->origin, "_best.weights")))
        return 0;
    checkpoint best = read_checkpoint(path);
    return !are_of_different_runs(&best, &b->start);
}

/* -- What belongs to the earlier run -- */

static int has_suffix(const checkpoint *c, const char *suffix) { return !strcmp(c->suffix, suffix); }
static int is_numbered(const checkpoint *c) { return c->suffix[1] >= '0' && c->suffix[1] <= '9'; }

/* _ema has no optimizer state, and a copy such as _best.1.weights is never written again. */
static int is_resumable(const checkpoint *c)
{
    return !has_suffix(c, "_ema.weights") && !strcmp(strchr(c->suffix, '.'), ".weights");
}

static int holds_another_run(const backup *b)
{
    for (int i = 0; i < b->checkpoints.count; i++)
        if (is_resumable(&b->checkpoints.items[i]) && are_of_different_runs(&b->checkpoints.items[i], &b->start))
            return 1;
    return 0;
}

/* A later _best does not count, as only a better one replaces it. */
static int holds_later_checkpoint(const backup *b)
{
    for (int i = 0; i < b->checkpoints.count; i++) {
        const checkpoint *c = &b->checkpoints.items[i];
        if (is_resumable(c) && !has_suffix(c, "_best.weights") && c->seen > b->start.seen)
            return 1;
    }
    return 0;
}

/* The checkpoint to resume the earlier run from: the furthest of the run that wrote _last. NULL if there is none. */
static const checkpoint *newest_checkpoint(const backup *b)
{
    const checkpoint *last = find_checkpoint(&b->checkpoints, "_last.weights");
    if (last == b->own_start)
        last = NULL;
    const checkpoint *newest = last;
    for (int i = 0; i < b->checkpoints.count; i++) {
        const checkpoint *c = &b->checkpoints.items[i];
        if (!is_resumable(c) || c == b->own_start || (last && are_of_different_runs(c, last)))
            continue;
        if (!newest || c->seen > newest->seen)
            newest = c;
    }
    return newest;
}

/* -- Moving it aside -- */

typedef enum transfer { MOVE, COPY } transfer; /* COPY is for a file that both runs need */

static int stage_file(const backup *b, const char *path, transfer how)
{
    char to[MAX_PATH_BYTES];
    if (!is_regular_file(path))
        return 0;
    if (join_path(to, b->staging, file_name(path)))
        return 1;
    return how == COPY ? copy_file(path, to) : move(path, to);
}

static int stage_checkpoint(const backup *b, const checkpoint *c, transfer how)
{
    static const char *const companions[] = {"", ".state", ".draft", ".state.draft", ".previous"};
    char weights[RUN_PATH_BYTES], path[RUN_PATH_BYTES];
    run_path(weights, b->prefix, c->suffix);
    for (int i = 0; i < COUNT(companions); i++)
        if (stage_file(b, run_path(path, weights, companions[i]), how))
            return 1;
    return 0;
}

/* A run that goes back to an older checkpoint of its own keeps the numbered ones up to there, its _best and its CSV. */
static int stage_run(const backup *b)
{
    char path[RUN_PATH_BYTES];
    int continues = !strcmp(b->origin, b->prefix);
    /* Without a record, runs may have shared the prefix, and then the CSV is the latest one's. */
    int keeps_csv = continues && !(holds_another_run(b) && is_regular_file(run_path(path, b->prefix, ".run")));
    for (int i = 0; i < b->checkpoints.count; i++) {
        const checkpoint *c = &b->checkpoints.items[i];
        int is_own = continues && !are_of_different_runs(c, &b->start);
        if (is_own && b->own_start && is_numbered(c) && c->seen <= b->start.seen)
            continue;
        if (stage_checkpoint(b, c, is_own && (c == b->own_start || has_suffix(c, "_best.weights")) ? COPY : MOVE))
            return 1;
    }
    for (int i = 0; i < COUNT(record_suffixes); i++) {
        run_path(path, b->prefix, record_suffixes[i]);
        if (stage_file(b, path, keeps_csv || find_input(path) ? COPY : MOVE))
            return 1;
    }
    return 0;
}

/* A run that kept no chart beside its checkpoints has one where it was drawn. */
static int stage_chart(const backup *b, const chart_paths *charts)
{
    char to[MAX_PATH_BYTES];
    if (is_regular_file(charts->paths[0]))
        return stage_file(b, charts->paths[0], MOVE);
    for (int i = 1; i < charts->count; i++)
        if (is_regular_file(charts->paths[i]))
            return join_path(to, b->staging, file_name(charts->paths[0])) || copy_file(charts->paths[i], to);
    return 0;
}

static int remove_moved_charts(const char *subfolder, const chart_paths *charts)
{
    char moved[MAX_PATH_BYTES];
    if (join_path(moved, subfolder, file_name(charts->paths[0])))
        return 1;
    for (int i = 1; i < charts->count; i++)
        if (same_contents(moved, charts->paths[i]) && !is_link(charts->paths[i]))
            remove(charts->paths[i]);
    return 0;
}

static int report_move(const backup *b, const char *subfolder)
{
    char prefix[MAX_PATH_BYTES], weights[RUN_PATH_BYTES];
    const checkpoint *newest = newest_checkpoint(b), *final = find_checkpoint(&b->checkpoints, "_final.weights");
    if (join_path(prefix, subfolder, file_name(b->prefix)))
        return 1;
    print_line(stderr, "The files of the earlier run are now in %s.", subfolder);
    if (!newest)
        return 0;
    if (final && final->seen == newest->seen)
        fputs("That run has finished. To resume it, raise max_batches in its cfg, and run:\n", stderr);
    else
        fputs("To resume that run:\n", stderr);
    return print_earlier_command(prefix, run_path(weights, prefix, newest->suffix), b->args, b->cfg_text);
}

static int move_run_aside(backup *b, const chart_paths *charts)
{
    char subfolder[RUN_PATH_BYTES];
    int number = 0;
    do
        subfolder_path(subfolder, b, ++number);
    while (is_folder(subfolder) || is_regular_file(subfolder));
    if (make_folder(b->staging) || stage_run(b) || stage_chart(b, charts) || move(b->staging, subfolder)) {
        undo_move(b);
        return 1;
    }
    return report_move(b, subfolder) || remove_moved_charts(subfolder, charts);
}

/* -- Starting -- */

/* The other run's own files stay as they are, so the same command can be given again. */
static int copy_from_origin(const backup *b)
{
    char from[RUN_PATH_BYTES], to[RUN_PATH_BYTES];
    run_path(to, b->prefix, "_best.weights");
    if (find_best_of_origin(b, from) && (copy_state(from, to) || copy_file(from, to)))
        return 1;
    if (is_regular_file(to) && is_regular_file(run_path(from, b->origin, ".report.html")) &&
        copy_file(from, run_path(to, b->prefix, ".report.html")))
        return 1;
    if (!is_regular_file(run_path(from, b->origin, ".csv")))
        return 0;
    return copy_file(from, run_path(to, b->prefix, ".csv"));
}

int keep_checkpoint(const backup *b, const char *suffix)
{
    char path[RUN_PATH_BYTES], copy[MAX_PATH_BYTES];
    if (!is_regular_file(run_path(path, b->prefix, suffix)))
        return 0;
    if (keep_copy(path, copy) || copy_state(path, copy))
        return 1;
    print_line(stderr, "A copy of the present %s is kept as %s.", path, copy);
    return 0;
}

int claim_backup(backup *b, int resumes, const chart_paths *charts)
{
    if (!resumes) {
        *b->origin = 0;
        b->own_start = NULL;
    }
    if (b->own_start && !holds_another_run(b) && !holds_later_checkpoint(b))
        return keep_checkpoint(b, "_final.weights");
    if ((b->checkpoints.count || has_history(b->prefix)) && move_run_aside(b, charts))
        return 1;
    if (*b->origin && strcmp(b->origin, b->prefix))
        return copy_from_origin(b);
    return 0;
}

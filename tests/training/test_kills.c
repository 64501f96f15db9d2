/* A run is killed again and again, while it trains or saves, and resumed. */
#define _XOPEN_SOURCE 700
#include "../support/files.h"
#include "../support/training.h"

#include <signal.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { KILLS = 200 };

typedef struct run {
    dn_dataset *dataset;
    const char *last, *best;
    int complaints;
} run;

static void count_complaint(void *user, const char *line)
{
    ((run *)user)->complaints += strstr(line, ".weights") != NULL;
}

/* Fails unless the checkpoint, if there is one, opens with its state. */
static dn_trainer *resume(run *r, const char *path)
{
    const dn_options network = {.threads = 1, .hooks = &(dn_hooks){.log = count_complaint, .user = r}};
    const dn_train_options options = {.network = &network, .seed = 5, .cache_bytes = SMALL_CACHE};
    dn_trainer *trainer;
    dn_error error;
    CHECK_OK(dn_trainer_load(&trainer, "killed.cfg", access(path, F_OK) ? NULL : path, r->dataset, &options, &error));
    CHECK(!r->complaints);
    return trainer;
}

static int iteration_of(run *r, const char *path)
{
    dn_trainer *trainer = resume(r, path);
    int iteration = dn_trainer_progress(trainer)->iteration;
    dn_trainer_free(trainer);
    return iteration;
}

/* The score rises on the whole, but not in every iteration. */
static int advance(run *r, dn_trainer *trainer, int until)
{
    const dn_progress *progress = dn_trainer_progress(trainer);
    int failed = 0;
    while (!failed && progress->iteration < until)
        failed =
            dn_trainer_step(trainer, NULL) ||
            dn_trainer_keep_best(trainer, progress->iteration + progress->iteration * 7 % 5, r->best, NULL, NULL) ||
            dn_trainer_save(trainer, r->last, DN_SAVE_CHECKPOINT, NULL);
    return !failed && !r->complaints;
}

static double seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static void finish(run *r, int iterations)
{
    dn_trainer *trainer = resume(r, r->last);
    CHECK(advance(r, trainer, iterations));
    dn_trainer_free(trainer);
}

static int to_parent[2];

static void train_for_ever(const void *context)
{
    run r = *(const run *)context;
    dn_trainer *trainer = resume(&r, r.last);
    CHECK(write(to_parent[1], "!", 1) == 1 && advance(&r, trainer, 1 << 20));
}

/* The wait begins when the child has resumed. */
static void kill_after(const run *r, double wait)
{
    char word;
    int status;
    CHECK(!pipe(to_parent));
    pid_t child = fork();
    CHECK(child >= 0);
    if (!child)
        _exit(!passes(train_for_ever, r));
    CHECK(!close(to_parent[1]) && read(to_parent[0], &word, 1) == 1 && !close(to_parent[0]));
    nanosleep(&(struct timespec){(time_t)wait, (long)((wait - (double)(time_t)wait) * 1e9)}, NULL);
    CHECK(!kill(child, SIGKILL) && waitpid(child, &status, 0) == child && WIFSIGNALED(status));
    /* The next child would be killed while it waits for a lock that this one has left. */
    remove(test_text("%s.saving", r->last));
    remove(test_text("%s.saving", r->best));
}

TEST(after_200_kills_a_run_ends_with_the_unbroken_ones_bytes)
{
    run killed = {noise_dataset(5, 8, 8), "last.weights", "best.weights", 0};
    run unbroken = {killed.dataset, "unbroken_last.weights", "unbroken_best.weights", 0};
    uint64_t state = 1;
    write_text("killed.cfg", cfg_of(8, 8, 3,
                                    "batch=2 adam=1 max_batches=1000000 hue=.1 [conv] filters=4 stride=4 "
                                    "batch_normalize=1 [dropout] [conv] filters=7 [yolo] classes=2 anchors=3,3"));
    double start = seconds();
    finish(&unbroken, 8);
    double lap = (seconds() - start) / 8;
    for (int i = 0; i < KILLS; i++) {
        kill_after(&killed, random_between(&state, 0, 2) * lap);
        iteration_of(&killed, killed.best);
    }
    int end = iteration_of(&killed, killed.last) + 10;
    CHECK(end > 20);
    finish(&killed, end);
    finish(&unbroken, end);
    dn_dataset_free(killed.dataset);
    static const char *const files[] = {"last.weights", "last.weights.state", "best.weights", "best.weights.state"};
    for (int i = 0; i < COUNT(files); i++)
        CHECK(same_content(read_file(files[i]), read_file(test_text("unbroken_%s", files[i]))));
}

/* The first kill falls between the last two renames. The next save fails, and the one after it is killed before the
 * weights are renamed into place. */
TEST(a_state_that_missed_its_rename_survives_the_next_failed_save)
{
    run r = {noise_dataset(2, 8, 8), "gap.weights", "gap_best.weights", 0};
    write_text("killed.cfg", stochastic_cfg(""));
    finish(&r, 1);
    file_content older = read_file("gap.weights.state");
    dn_trainer *trainer = resume(&r, r.last);
    CHECK(advance(&r, trainer, 2) && !rename("gap.weights.state", "gap.weights.state.draft"));
    write_file("gap.weights.state", older.bytes, older.count);
    CHECK(iteration_of(&r, r.last) == 2 && !mkfifo("gap.weights.draft", 0600));
    take_steps(trainer, 1);
    CHECK(dn_trainer_save(trainer, r.last, DN_SAVE_CHECKPOINT, NULL) == DN_ERROR_FILE);
    CHECK(iteration_of(&r, r.last) == 2);
    write_text("gap.weights.draft", "newer weights");
    write_text("gap.weights.state.draft", "their state");
    CHECK(iteration_of(&r, r.last) == 2);
    dn_trainer_free(trainer);
    dn_dataset_free(r.dataset);
}

/* While the save waits for its lock, a folder comes to stand where the earlier state should be renamed to. */
TEST(a_state_that_still_cannot_be_renamed_survives_a_failed_save)
{
    run r = {noise_dataset(2, 8, 8), "held.weights", "held_best.weights", 0};
    write_text("killed.cfg", stochastic_cfg(""));
    dn_trainer *trainer = resume(&r, r.last);
    CHECK(advance(&r, trainer, 1) && !rename("held.weights.state", "held.weights.state.draft"));
    CHECK(!mkfifo("held.weights.draft", 0600));
    write_text("held.weights.saving", "");
    pid_t child = fork();
    if (!child) {
        nanosleep(&(struct timespec){.tv_nsec = 200000000}, NULL);
        _exit(mkdir("held.weights.state", 0700) || unlink("held.weights.saving"));
    }
    CHECK(dn_trainer_save(trainer, r.last, DN_SAVE_CHECKPOINT, NULL) == DN_ERROR_FILE);
    CHECK(waitpid(child, NULL, 0) == child && !rmdir("held.weights.state"));
    CHECK(iteration_of(&r, r.last) == 1);
    dn_trainer_free(trainer);
    dn_dataset_free(r.dataset);
}

TEST(a_save_takes_over_the_lock_of_a_process_that_was_killed)
{
    run r = {noise_dataset(2, 8, 8), "last.weights", "best.weights", 0};
    write_text("killed.cfg", stochastic_cfg(""));
    write_text("last.weights.saving", "");
    finish(&r, 1);
    CHECK(iteration_of(&r, r.last) == 1 && access("last.weights.saving", F_OK));
    dn_dataset_free(r.dataset);
}

/* Several threads or processes save to the same paths at once. */
#define _XOPEN_SOURCE 700
#include "../support/saves.h"

#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

enum { WRITERS = 3, ROUNDS = 6, SAVES_PER_ROUND = 3 };

typedef struct writer {
    saver *saver;
    file_content files[SAVE_KINDS + 1]; /* what it saves when it is alone */
    pthread_t thread;
    pid_t process;
    const struct writer *all; /* the array of WRITERS that holds it */
    dn_error error;           /* its first failure */
} writer;

/* Whether a file is the whole of what one of the writers saves. May run on any thread. */
static int is_whole(const writer *writers, int kind)
{
    char bytes[1 << 16];
    FILE *file = fopen(saved_paths[kind], "rb");
    if (!file)
        return 0;
    const file_content found = {bytes, fread(bytes, 1, sizeof bytes, file)};
    fclose(file);
    for (int i = 0; i < WRITERS; i++)
        if (same_content(found, writers[i].files[kind]))
            return 1;
    return 0;
}

static void *save_and_read(void *argument)
{
    writer *w = argument;
    for (int kind = 0; kind < SAVE_KINDS; kind++)
        for (int i = 0; i < SAVES_PER_ROUND && !w->error.status; i++)
            if (!save(w->saver, kind, &w->error) && !is_whole(w->all, kind))
                w->error = (dn_error){DN_ERROR_FORMAT, "a partial file was seen"};
    return NULL;
}

static void run_in_threads(writer *writers)
{
    for (int i = 0; i < WRITERS; i++)
        CHECK(!pthread_create(&writers[i].thread, NULL, save_and_read, &writers[i]));
    for (int i = 0; i < WRITERS; i++)
        pthread_join(writers[i].thread, NULL);
    for (int i = 0; i < WRITERS; i++)
        if (writers[i].error.status)
            FAIL("%s", writers[i].error.message);
}

/* The children have the same addresses and start at the same time, which must not give their drafts one name. */
static void run_in_processes(writer *writers)
{
    int failures = 0;
    for (int i = 0; i < WRITERS; i++) {
        writers[i].process = fork();
        CHECK(writers[i].process >= 0);
        if (!writers[i].process) {
            save_and_read(&writers[i]);
            _exit(writers[i].error.status);
        }
    }
    for (int i = 0, status; i < WRITERS; i++)
        failures += waitpid(writers[i].process, &status, 0) < 0 || status;
    CHECK(!failures);
}

static void check_parallel_saves(void (*run)(writer *writers))
{
    writer writers[WRITERS] = {0};
    for (int i = 0; i < WRITERS; i++) {
        writers[i].saver = new_saver(1 + i);
        writers[i].all = writers;
        for (int kind = 0; kind <= SAVE_KINDS; kind++)
            writers[i].files[kind] = read_file(saved_paths[kind]);
    }
    for (int round = 0; round < ROUNDS; round++) {
        run(writers);
        const file_content weights = read_file(saved_paths[0]), state = read_file(saved_paths[SAVE_KINDS]);
        int matches = 0;
        for (int i = 0; i < WRITERS; i++)
            matches += same_content(weights, writers[i].files[0]) && same_content(state, writers[i].files[SAVE_KINDS]);
        CHECK(matches == 1 && count_files("out") == COUNT(saved_paths));
    }
    for (int i = 0; i < WRITERS; i++)
        free_saver(writers[i].saver);
}

TEST(threads_that_save_to_one_path_leave_whole_files_and_a_matching_state) { check_parallel_saves(run_in_threads); }

TEST(processes_that_save_to_one_path_leave_whole_files_and_a_matching_state) { check_parallel_saves(run_in_processes); }

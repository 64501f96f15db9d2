/* A command on several ranks: the processes that MPI started, or a thread for each of -gpus. Only rank 0
 * writes and prints; the others are workers. */
#include <stdlib.h>
#include <string.h>

#include "../../cli.h"

enum { MESSAGE_BYTES = 1024 };

int is_worker(const arguments *args) { return args->group && args->group->ranks.rank; }
const dn_ranks *ranks_of(const arguments *args) { return args->group ? &args->group->ranks : NULL; }

void abort_ranks(const arguments *args)
{
    if (args->group)
        args->group->is_broken = 1;
    if (args->group && args->group->barrier) /* at once, as freeing a GPU's memory may wait for the others' sums */
        cancel_barrier(args->group->barrier);
}

int broadcast_bytes(const arguments *args, int from, void *bytes, size_t count)
{
    const dn_ranks *ranks = ranks_of(args);
    const int was_broken = ranks && args->group->is_broken;
    if (!ranks || !count || (!was_broken && !ranks->broadcast(ranks->user, from, bytes, count)))
        return 0;
    abort_ranks(args);
    if (was_broken || ranks->rank != 0)
        return 1;
    return fail("the other ranks are out of reach; one may have died");
}

/* Each worker prints the warnings that it has held and that rank 0 has not printed. */
static int print_own_warnings(const arguments *args)
{
    char printed[HELD_BYTES] = "";
    snprintf(printed, sizeof printed, "%s", held_warnings());
    if (broadcast_bytes(args, 0, printed, sizeof printed))
        return 1;
    release_warnings(printed);
    return 0;
}

int any_failed(const arguments *args, int failed)
{
    int any = 0;
    if (!args->group)
        return failed;
    if (print_own_warnings(args))
        return 1;
    for (int from = 0; from < args->group->ranks.count; from++) {
        char message[MESSAGE_BYTES] = "";
        if (failed)
            snprintf(message, sizeof message, "%.1000s", *held_failure() ? held_failure() : "it has failed");
        if (broadcast_bytes(args, from, message, sizeof message))
            return 1;
        if (*message && !any && from && !is_worker(args))
            fail("rank %d: %s", from, message);
        any |= *message != 0;
    }
    return any;
}

/* -- Threads, which sum through the host's memory -- */

typedef struct rank_thread {
    rank_group group;                  /* this rank's view of the others */
    arguments args;                    /* the command's, with this rank's group and device */
    int (*run)(const arguments *args); /* the command */
    struct rank_thread *all;           /* the array of all ranks */
    void *buffer;                      /* this rank's buffer in a sum or a broadcast */
    task *thread;                      /* NULL for rank 0, which has the main thread */
    int status;                        /* the command's exit status on this rank */
} rank_thread;

static int wait_for_ranks(rank_thread *self)
{
    if (barrier_wait(self->group.barrier))
        self->group.is_broken = 1;
    return self->group.is_broken;
}

/* All-reduce: each rank sums one slice of all the buffers, in a fixed order, and copies the sum back into all. */
static int all_reduce_in_memory(void *user, float *values, size_t count)
{
    rank_thread *self = user, *all = self->all;
    const size_t ranks = (size_t)self->group.ranks.count, rank = (size_t)self->group.ranks.rank;
    const size_t start = count / ranks * rank, length = rank + 1 < ranks ? count / ranks : count - start;
    self->buffer = values;
    if (wait_for_ranks(self))
        return 1;
    float *sums = (float *)all[0].buffer + start;
    for (size_t other = 1; other < ranks; other++)
        for (size_t i = 0; i < length; i++)
            sums[i] += ((const float *)all[other].buffer)[start + i];
    for (size_t other = 1; other < ranks; other++)
        memcpy((float *)all[other].buffer + start, sums, length * sizeof *sums);
    return wait_for_ranks(self);
}

static int broadcast_in_memory(void *user, int from, void *bytes, size_t count)
{
    rank_thread *self = user;
    self->buffer = bytes;
    if (wait_for_ranks(self))
        return 1;
    if (self->group.ranks.rank != from)
        memcpy(bytes, self->all[from].buffer, count);
    return wait_for_ranks(self);
}

/* A rank that returns cancels the barrier, so that no other waits for it. */
static void run_rank(void *context)
{
    rank_thread *self = context;
    set_current_rank(self->group.ranks.rank);
    self->status = self->run(&self->args);
    cancel_barrier(self->group.barrier);
}

static int run_in_threads(const arguments *args, int (*run)(const arguments *args))
{
    rank_thread *all = calloc((size_t)args->device_count, sizeof *all);
    barrier *shared_barrier = new_barrier(args->device_count);
    if (!all || !shared_barrier) {
        free(all);
        free(shared_barrier);
        return fail("out of memory");
    }
    int failed = 0;
    for (int rank = args->device_count - 1; rank >= 0 && !failed; rank--) {
        rank_thread *self = &all[rank];
        *self = (rank_thread){.args = *args, .run = run, .all = all};
        self->group = (rank_group){{rank, args->device_count, all_reduce_in_memory, broadcast_in_memory, self},
                                   .barrier = shared_barrier};
        self->args.group = &self->group;
        self->args.device = args->devices[rank];
        if (rank == 0)
            continue;
        self->thread = start_thread_task(run_rank, self);
        if (!self->thread)
            failed = fail("there is no thread for each of -gpus");
    }
    if (!failed)
        run_rank(all);
    else
        cancel_barrier(shared_barrier);
    int status = failed ? 1 : all->status;
    for (int rank = 1; rank < args->device_count; rank++) {
        finish_task(all[rank].thread);
        if (!status)
            status = all[rank].status;
    }
    free(shared_barrier);
    free(all);
    return status;
}

int run_on_ranks(const arguments *args, int (*run)(const arguments *args), int is_shared)
{
    arguments alone = *args;
    alone.group = NULL;
    if (is_shared && launcher_problem(args) && run != run_train) /* training refuses to start */
        warning("%s", launcher_problem(args));
    if (!is_shared && is_worker(args))
        return 0;
    if (!is_shared && (args->group || args->device_count > 1))
        warning("`%s` is not shared out, so only the first %s runs it", args->command, args->group ? "rank" : "GPU");
    if (!is_shared)
        return run(&alone);
    if (args->group || args->device_count < 2)
        return run(args);
    return run_in_threads(args, run);
}

/* A command on several ranks: the processes that MPI started, or a thread for each of -gpus. Rank 0 leads, and alone
 * writes and prints; the others follow. */
#include <stdlib.h>
#include <string.h>

#include "../../cli.h"

enum { MESSAGE_BYTES = 1024 };

int is_follower(const arguments *args) { return args->team && args->team->ranks.rank; }
const dn_ranks *ranks_of(const arguments *args) { return args->team ? &args->team->ranks : NULL; }

void abandon_team(const arguments *args)
{
    if (args->team)
        args->team->is_broken = 1;
    if (args->team && args->team->meeting) /* at once, as freeing a GPU's memory may wait for the others' sums */
        end_meeting(args->team->meeting);
}

int share_bytes(const arguments *args, int from, void *bytes, size_t count)
{
    const dn_ranks *ranks = ranks_of(args);
    const int was_broken = ranks && args->team->is_broken;
    if (!ranks || !count || (!was_broken && !ranks->broadcast(ranks->user, from, bytes, count)))
        return 0;
    abandon_team(args);
    return was_broken || ranks->rank ? 1 : fail("the other ranks are out of reach; one may have died");
}

static int compare_warnings(const arguments *args)
{
    char told[HELD_BYTES] = "";
    snprintf(told, sizeof told, "%s", held_warnings());
    if (share_bytes(args, 0, told, sizeof told))
        return 1;
    release_warnings(told);
    return 0;
}

int any_failed(const arguments *args, int failed)
{
    int any = 0;
    if (!args->team)
        return failed;
    if (compare_warnings(args))
        return 1;
    for (int from = 0; from < args->team->ranks.count; from++) {
        char message[MESSAGE_BYTES] = "";
        if (failed)
            snprintf(message, sizeof message, "%.1000s", *held_failure() ? held_failure() : "it has failed");
        if (share_bytes(args, from, message, sizeof message))
            return 1;
        if (*message && !any && from && !is_follower(args))
            fail("rank %d: %s", from, message);
        any |= *message != 0;
    }
    return any;
}

/* -- Threads, which sum through the host's memory -- */

typedef struct member {
    team team;                         /* this rank's view of the others */
    arguments args;                    /* the command's, with this rank's team and device */
    int (*run)(const arguments *args); /* the command */
    struct member *first;              /* the array of all ranks */
    void *offer;                       /* this rank's buffer in a sum or a broadcast */
    task *thread;                      /* NULL for rank 0, which has the main thread */
    int status;                        /* that the command returned */
} member;

static int meet_the_others(member *m) { return m->team.is_broken |= meet(m->team.meeting); }

/* Each adds up a slice of all the offers, always in one order, and gives it back to all. */
static int sum_in_memory(void *user, float *values, size_t count)
{
    member *m = user, *all = m->first;
    const size_t ranks = (size_t)m->team.ranks.count, rank = (size_t)m->team.ranks.rank;
    const size_t start = count / ranks * rank, length = rank + 1 < ranks ? count / ranks : count - start;
    m->offer = values;
    if (meet_the_others(m))
        return 1;
    float *sums = (float *)all[0].offer + start;
    for (size_t other = 1; other < ranks; other++)
        for (size_t i = 0; i < length; i++)
            sums[i] += ((const float *)all[other].offer)[start + i];
    for (size_t other = 1; other < ranks; other++)
        memcpy((float *)all[other].offer + start, sums, length * sizeof *sums);
    return meet_the_others(m);
}

static int broadcast_in_memory(void *user, int from, void *bytes, size_t count)
{
    member *m = user;
    m->offer = bytes;
    if (meet_the_others(m))
        return 1;
    if (m->team.ranks.rank != from)
        memcpy(bytes, m->first[from].offer, count);
    return meet_the_others(m);
}

/* Whoever leaves ends the meeting, so that nobody waits for it. */
static void take_part(void *context)
{
    member *m = context;
    speak_as(m->team.ranks.rank);
    m->status = m->run(&m->args);
    end_meeting(m->team.meeting);
}

static int run_in_threads(const arguments *args, int (*run)(const arguments *args))
{
    member *all = calloc((size_t)args->device_count, sizeof *all);
    meeting *place = new_meeting(args->device_count);
    int failed = (!all || !place) && fail("out of memory");
    for (int rank = args->device_count - 1; rank >= 0 && !failed; rank--) {
        member *m = &all[rank];
        *m = (member){.args = *args, .run = run, .first = all};
        m->team = (team){{rank, args->device_count, sum_in_memory, broadcast_in_memory, m}, .meeting = place};
        m->args.team = &m->team;
        m->args.device = args->devices[rank];
        m->thread = rank ? start_thread_task(take_part, m) : NULL;
        failed = rank && !m->thread && fail("there is no thread for each of -gpus");
    }
    if (!failed)
        take_part(all);
    else if (place)
        end_meeting(place);
    int status = failed ? 1 : all->status;
    for (int rank = 1; all && rank < args->device_count; rank++) {
        finish_task(all[rank].thread);
        status = status ? status : all[rank].status;
    }
    free(place);
    free(all);
    return status;
}

int run_on_ranks(const arguments *args, int (*run)(const arguments *args), int is_shared)
{
    arguments alone = *args;
    alone.team = NULL;
    if (is_shared && launcher_problem(args) && run != run_train) /* which refuses */
        warning("%s", launcher_problem(args));
    if (!is_shared && is_follower(args))
        return 0;
    if (!is_shared && (args->team || args->device_count > 1))
        warning("`%s` is not shared out, so only the first %s runs it", args->command, args->team ? "rank" : "GPU");
    return !is_shared ? run(&alone) : args->team || args->device_count < 2 ? run(args) : run_in_threads(args, run);
}

/* Ranks that are MPI's processes. Without MPI=1, every process is alone. */
#define _GNU_SOURCE
#define _DARWIN_C_SOURCE
#include <stdlib.h>

#include "../../cli.h"

/* The number of processes that Open MPI, MPICH or Slurm with PMI-2 has started; 1 without such a launcher. */
static long launched_processes(void)
{
    const char *count = getenv("OMPI_COMM_WORLD_SIZE") ? getenv("OMPI_COMM_WORLD_SIZE") : getenv("PMI_SIZE");
    return count ? strtol(count, NULL, 10) : 1;
}

const char *launcher_problem(const arguments *args)
{
    if (launched_processes() > 1 && !args->group)
        return "this darknet was built without MPI, so its processes may overwrite each other; run `make MPI=1`";
    return NULL;
}

#ifdef DARKNET_MPI
#include <mpi.h>
#include <sched.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { LARGEST_MESSAGE = 1 << 28 }; /* MPI counts in ints */

static rank_group world;
static int local_size = 1; /* the number of ranks on this machine */
static int local_rank;     /* this rank's index among the ranks on this machine */

/* Polls a request. A blocking call would spin on a core that the backward pass needs, and never return once a rank has
 * died. The launcher then sends a signal, and rank 0 has about a second to save. The others wait for that. */
static int await(MPI_Request *request)
{
    const double start = seconds_now(), timeout = world.ranks.rank ? 20 : .5;
    for (int done = 0; MPI_Test(request, &done, MPI_STATUS_IGNORE) == MPI_SUCCESS;) {
        double waited = seconds_now() - start;
        if (done || (is_about_to_be_killed() && waited > timeout))
            return !done;
        if (waited > 1e-4)
            nanosleep(&(struct timespec){0, (long)(waited < .016 ? waited / 32 * 1e9 : 5e5)}, NULL);
    }
    return 1;
}

static int chunk_size(size_t count) { return count < LARGEST_MESSAGE ? (int)count : LARGEST_MESSAGE; }

static int all_reduce(void *user, float *values, size_t count)
{
    MPI_Request request;
    (void)user;
    for (size_t done = 0; done < count; done += LARGEST_MESSAGE)
        if (MPI_Iallreduce(MPI_IN_PLACE, values + done, chunk_size(count - done), MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD,
                           &request) ||
            await(&request))
            return world.is_broken = 1;
    return 0;
}

static int broadcast(void *user, int from, void *bytes, size_t count)
{
    MPI_Request request;
    (void)user;
    for (size_t done = 0; done < count; done += LARGEST_MESSAGE)
        if (MPI_Ibcast((char *)bytes + done, chunk_size(count - done), MPI_BYTE, from, MPI_COMM_WORLD, &request) ||
            await(&request))
            return world.is_broken = 1;
    return 0;
}

int join_mpi(rank_group **joined)
{
    int level;
    MPI_Comm machine;
    if (launched_processes() < 2 && !getenv("PMIX_RANK"))
        return 0;
    if (MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &level) || level < MPI_THREAD_SERIALIZED)
        return fail("this MPI cannot start, or takes no calls from a second thread; use Open MPI");
    world.ranks = (dn_ranks){.sum = all_reduce, .broadcast = broadcast};
    MPI_Comm_rank(MPI_COMM_WORLD, &world.ranks.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &world.ranks.count);
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine);
    MPI_Comm_rank(machine, &local_rank);
    MPI_Comm_size(machine, &local_size);
    MPI_Comm_free(&machine);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    set_current_rank(world.ranks.rank);
    *joined = world.ranks.count > 1 ? &world : NULL;
    return 0;
}

/* Assigns the GPUs round-robin. Querying a GPU creates a context on it, so this counts down from the local rank. */
static int local_gpu(void)
{
#ifdef DARKNET_GPU
    for (int gpus = local_rank + 1; gpus; gpus--) {
        char text[32];
        dn_backend_describe(dn_cuda(), gpus - 1, text, sizeof text,
                            NULL); /* a wrong cuDNN fails, even with a good GPU */
        if (!strstr(text, ": none\n"))
            return local_rank % gpus;
    }
#endif
    return ANY_DEVICE;
}

static void check_binding(int threads)
{
#ifdef __linux__
    cpu_set_t allowed;
    if (!sched_getaffinity(0, sizeof allowed, &allowed) && CPU_COUNT(&allowed) < threads)
        warning("each rank may use only %d of its %d cores; add --bind-to none to mpirun", CPU_COUNT(&allowed),
                threads);
#endif
    (void)threads;
}

void assign_cores_and_gpu(arguments *args)
{
    long cores = sysconf(_SC_NPROCESSORS_ONLN);
    if (!args->group)
        return;
    if (!args->threads)
        args->threads = cores > local_size ? (int)(cores / local_size) : 1;
    if (args->device_count)
        args->device = args->devices[local_rank % args->device_count];
    if (args->device == ANY_DEVICE && !args->no_gpu && !args->isa)
        args->device = local_gpu();
    check_binding(args->threads);
}

/* The first rank to fail would have the launcher end the others, so all wait until rank 0 has said why. */
int leave_mpi(int status)
{
    if (world.is_broken)
        MPI_Abort(MPI_COMM_WORLD, status ? status : 1);
    if (world.ranks.count)
        MPI_Finalize();
    return world.ranks.rank ? 0 : status;
}

#else
int join_mpi(rank_group **joined)
{
    (void)joined;
    return 0;
}
void assign_cores_and_gpu(arguments *args) { (void)args; }
int leave_mpi(int status) { return status; }
#endif

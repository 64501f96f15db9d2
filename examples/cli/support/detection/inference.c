/* Detection in many images: each is loaded while the network runs on the one before it. Several ranks take one image
 * each in every round, and then send their detections to rank 0. */
#include <stdlib.h>
#include <string.h>

#include "../../cli.h"

static void load(const dn_image_options *options, inference *result)
{
    dn_image_load_as(&result->frame.image, result->frame.path, options, &result->error);
}

static void detect_loaded(detector *d, inference *result)
{
    double start = seconds_now();
    dn_net_reset(d->net); /* clears recurrent state, as the images are unrelated */
    if (!result->error.status)
        dn_detect(d->net, &result->frame.image, &d->options, &result->frame.found, &result->error);
    result->seconds = seconds_now() - start;
}

void infer_one(detector *d, inference *result)
{
    load(&dn_net_info(d->net)->image, result);
    result->frame.is_oriented = dn_net_info(d->net)->task == DN_TASK_OBB;
    detect_loaded(d, result);
}

int broadcast_paths(const arguments *args, string_list *paths)
{
    int count = paths->count, failed = broadcast_bytes(args, 0, &count, sizeof count);
    for (int i = 0; args->group && i < count && !failed; i++) {
        char path[MAX_PATH_BYTES] = "";
        if (!is_worker(args))
            snprintf(path, sizeof path, "%s", paths->items[i]);
        failed = broadcast_bytes(args, 0, path, sizeof path);
        if (!failed && is_worker(args))
            failed = add_string(paths, path);
    }
    if (failed)
        abort_ranks(args);
    return failed;
}

/* Broadcasts the result of rank `from` into `result`. Its detections then lie in `*items`, for free(). */
static int broadcast_inference(const arguments *args, int from, inference *result, dn_detection **items)
{
    inference theirs = *result;
    if (broadcast_bytes(args, from, &theirs, sizeof theirs))
        return 1;
    size_t bytes = theirs.frame.found.count * sizeof **items;
    *items = malloc(bytes + 1);
    if (!*items) {
        abort_ranks(args);
        return fail("out of memory");
    }
    if (from == ranks_of(args)->rank && bytes)
        memcpy(*items, result->frame.found.items, bytes);
    result->seconds = theirs.seconds;
    if (!result->error.status)
        result->error = theirs.error;
    result->frame.found =
        (dn_detections){.items = *items, .count = theirs.frame.found.count, .truncated = theirs.frame.found.truncated};
    if (!result->frame.image.pixels) {
        result->frame.image.width = theirs.frame.image.width;
        result->frame.image.height = theirs.frame.image.height;
    }
    return broadcast_bytes(args, from, *items, bytes);
}

/* Loads this rank's next image on another thread. */
typedef struct prefetcher {
    const string_list *paths; /* the paths of all the images */
    int index;                /* the index of the image that is being loaded */
    int stride;               /* from that index to the next one that this rank loads */
    inference inference;      /* receives the image */
    task *loader;             /* the loading thread; NULL after the last image */
    dn_image_options options; /* the network's */
} prefetcher;

static void load_next(void *context) { load(&((prefetcher *)context)->options, &((prefetcher *)context)->inference); }

static void prefetch(prefetcher *next)
{
    next->index += next->stride;
    next->inference = (inference){0};
    next->loader = NULL;
    if (next->index >= next->paths->count)
        return;
    next->inference.frame.path = next->paths->items[next->index];
    next->loader = start_task(load_next, next);
}

static inference take_next(prefetcher *next)
{
    finish_task(next->loader);
    inference loaded = next->inference;
    prefetch(next);
    return loaded;
}

int infer_all(detector *d, string_list *paths, int draws, int (*visit)(void *context, inference *result), void *context)
{
    const dn_ranks *ranks = ranks_of(d->args);
    int rank = ranks ? ranks->rank : 0, count = ranks ? ranks->count : 1;
    int stride = draws ? 1 : count; /* to draw, rank 0 loads the other ranks' images too */
    int lost_ranks = broadcast_paths(d->args, paths), failures = lost_ranks;
    prefetcher next = {paths, rank - stride, stride, .options = dn_net_info(d->net)->image};
    inference own = {0};
    prefetch(&next);
    for (int i = 0; i < paths->count && !lost_ranks; i++) {
        if (rank == 0 && stop_signal()) {
            abort_ranks(d->args);
            break;
        }
        int owner = i % count;
        dn_detection *items = NULL;
        if (owner == 0 && i + rank < paths->count) { /* a round starts */
            own = take_next(&next);
            detect_loaded(d, &own);
        }
        inference result = {.frame.path = paths->items[i]};
        if (owner == rank)
            result = own;
        else if (draws)
            result = take_next(&next);
        if (owner != 0)
            lost_ranks = broadcast_inference(d->args, owner, &result, &items);
        result.frame.is_oriented = dn_net_info(d->net)->task == DN_TASK_OBB;
        if (lost_ranks || (visit && visit(context, &result)))
            failures++;
        dn_image_free(&result.frame.image);
        free(items);
    }
    finish_task(next.loader);
    dn_image_free(&next.inference.frame.image);
    return failures;
}

int infer_on_worker(detector *d)
{
    string_list paths = {0};
    unmute_rank();
    if (!d->args->group->barrier) /* an MPI process must live until rank 0 has finished its files */
        catch_stop_signals("");
    int failures = infer_all(d, &paths, 0, NULL, NULL);
    free_strings(&paths);
    return failures > 0;
}

/* Detection in many images: each is loaded while the network runs on the one before it. Several ranks take one image
 * each in every round, and then send their detections to rank 0. */
#include <stdlib.h>
#include <string.h>

#include "../../cli.h"

static void load(void *context)
{
    inference *s = context;
    dn_image_load(&s->frame.image, s->frame.path, &warn_on_stderr, &s->error);
}

static void detect_loaded(detector *d, inference *s)
{
    double start = seconds_now();
    dn_net_reset(d->net); /* separate images are no sequence */
    if (!s->error.status)
        dn_detect(d->net, &s->frame.image, &d->options, &s->frame.found, &s->error);
    s->seconds = seconds_now() - start;
}

void infer_one(detector *d, inference *s)
{
    load(s);
    detect_loaded(d, s);
}

int share_paths(const arguments *args, string_list *paths)
{
    int count = paths->count, failed = share_bytes(args, 0, &count, sizeof count);
    for (int i = 0; args->team && i < count && !failed; i++) {
        char path[MAX_PATH_BYTES] = "";
        if (!is_follower(args))
            snprintf(path, sizeof path, "%s", paths->items[i]);
        failed = share_bytes(args, 0, path, sizeof path) || (is_follower(args) && add_string(paths, path));
    }
    if (failed)
        abandon_team(args);
    return failed;
}

/* Gives every rank the inference of one, whose detections lie in `*items`, for free(). */
static int share_inference(const arguments *args, int from, inference *s, dn_detection **items)
{
    inference theirs = *s;
    if (share_bytes(args, from, &theirs, sizeof theirs))
        return 1;
    size_t bytes = theirs.frame.found.count * sizeof **items;
    if (!(*items = malloc(bytes + 1))) {
        abandon_team(args);
        return fail("out of memory");
    }
    if (from == ranks_of(args)->rank && bytes)
        memcpy(*items, s->frame.found.items, bytes);
    s->seconds = theirs.seconds;
    s->error = s->error.status ? s->error : theirs.error;
    s->frame.found = (dn_detections){*items, theirs.frame.found.count, theirs.frame.found.truncated};
    if (!s->frame.image.pixels) {
        s->frame.image.width = theirs.frame.image.width;
        s->frame.image.height = theirs.frame.image.height;
    }
    return share_bytes(args, from, *items, bytes);
}

/* The next image that this rank loads. */
typedef struct lookahead {
    const string_list *paths; /* of all the images */
    int index;                /* of the one that is being loaded */
    int step;                 /* from that index to the next one that this rank loads */
    inference inference;      /* receives the image */
    task *loader;             /* NULL after the last image */
} lookahead;

static void look_ahead(lookahead *next)
{
    next->index += next->step;
    next->inference =
        (inference){.frame.path = next->index < next->paths->count ? next->paths->items[next->index] : NULL};
    next->loader = next->inference.frame.path ? start_task(load, &next->inference) : NULL;
}

static inference take_next(lookahead *next)
{
    finish_task(next->loader);
    inference loaded = next->inference;
    look_ahead(next);
    return loaded;
}

int infer_all(detector *d, string_list *paths, int draws, int (*visit)(void *context, inference *s), void *context)
{
    const dn_ranks *ranks = ranks_of(d->args);
    int rank = ranks ? ranks->rank : 0, count = ranks ? ranks->count : 1, step = draws ? 1 : count;
    int is_lost = share_paths(d->args, paths), failures = is_lost;
    lookahead next = {paths, rank - step, step, .loader = NULL};
    inference own = {0};
    look_ahead(&next);
    for (int i = 0; i < paths->count && !is_lost; i++) {
        if (rank == 0 && stop_signal()) {
            abandon_team(d->args);
            break;
        }
        int owner = i % count;
        dn_detection *items = NULL;
        if (!owner && i + rank < paths->count) {
            own = take_next(&next);
            detect_loaded(d, &own);
        }
        inference s = owner == rank ? own : draws ? take_next(&next) : (inference){.frame.path = paths->items[i]};
        is_lost = owner && share_inference(d->args, owner, &s, &items);
        failures += is_lost || (visit && visit(context, &s));
        dn_image_free(&s.frame.image);
        free(items);
    }
    finish_task(next.loader);
    dn_image_free(&next.inference.frame.image);
    return failures;
}

int infer_for_leader(detector *d)
{
    string_list paths = {0};
    speak_up();
    if (!d->args->team->meeting) /* an MPI process must live until rank 0 has finished its files */
        catch_stop_signals("");
    int failures = infer_all(d, &paths, 0, NULL, NULL);
    free_strings(&paths);
    return failures > 0;
}

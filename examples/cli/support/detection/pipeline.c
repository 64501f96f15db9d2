/* The command's frames in the library's pipeline, which loads, detects and draws on all cores and keeps their order. */
#include <stdlib.h>

#include "../../cli.h"

frame *new_frame(void)
{
    frame *f = calloc(1, sizeof *f);
    if (!f)
        fail("out of memory");
    return f;
}

void free_frame(frame *f)
{
    if (!f)
        return;
    discard_image(&f->drawing);
    for (int i = 0; i < f->crop_count; i++)
        discard_image(&f->crops[i]);
    dn_image_free(&f->image);
    dn_detections_free(&f->found);
    free(f->crops);
    free(f->buffer);
    free(f->ids);
    free(f->counts);
    free(f);
}

/* Moves the image and the detections into the command's frame. */
static void run_in_order(void *user, dn_frame *theirs)
{
    const frame_pipeline *p = user;
    frame *f = theirs->user;
    f->image = theirs->image;
    f->found = theirs->found;
    f->seconds = theirs->seconds;
    f->error = theirs->error;
    f->is_oriented = p->is_oriented;
    theirs->image = (dn_image){0};
    theirs->found = (dn_detections){0};
    if (p->steps.in_order && !f->error.status)
        p->steps.in_order(p->steps.context, f);
}

static void run_finish(void *user, dn_frame *theirs)
{
    const frame_pipeline *p = user;
    frame *f = theirs->user;
    if (p->steps.finish && !f->error.status)
        p->steps.finish(p->steps.context, f);
}

int open_pipeline(frame_pipeline *p, const detector *d, const frame_steps *steps)
{
    dn_error error;
    const dn_pipeline_options options = {.detect = &d->options,
                                         .top = steps->top,
                                         .batch = d->args->batch,
                                         .sequence = steps->is_sequence,
                                         .in_order = run_in_order,
                                         .finish = run_finish,
                                         .user = p};
    *p = (frame_pipeline){.steps = *steps, .is_oriented = dn_net_info(d->net)->task == DN_TASK_OBB};
    keep_freed_memory();
    dn_net_reset(d->net);
    if (dn_pipeline_new(&p->pipeline, d->net, &options, &error))
        return fail("%s", error.message);
    return 0;
}

int put_frame(frame_pipeline *p, frame *f)
{
    dn_error error;
    if (!f->is_skipped &&
        dn_pipeline_put(p->pipeline, &(dn_frame){.path = f->file, .image = f->image, .user = f}, &error)) {
        free_frame(f);
        return fail("%s", error.message);
    }
    f->next = NULL;
    if (p->count++)
        p->last->next = f;
    else
        p->first = f;
    p->last = f;
    return 0;
}

static frame *remove_first(frame_pipeline *p)
{
    frame *f = p->first;
    p->first = f->next;
    p->count--;
    return f;
}

frame *take_frame(frame_pipeline *p)
{
    if (!p->count)
        return NULL;
    if (!p->first->is_skipped)
        dn_pipeline_get(p->pipeline, 1);
    return remove_first(p);
}

void close_pipeline(frame_pipeline *p)
{
    dn_pipeline_free(p->pipeline);
    p->pipeline = NULL;
    while (p->count)
        free_frame(remove_first(p));
}

/* Runs dn_evaluate on a project's validation set, with a progress line and a callback for each image. */
#include "../../cli.h"

typedef struct evaluation {
    visitor *visit;     /* the caller's callback, or NULL */
    void *user;         /* passed to visit */
    int image_count;    /* this rank's share of the validation set */
    int visited;        /* the index of the next image to pass to visit */
    int on_terminal;    /* the standard output can show a status line */
    int shows_progress; /* the status line is shown, as the evaluation has taken over a second */
    double start;       /* seconds_now() before the first image */
} evaluation;

/* dn_evaluate skips unreadable images. This passes those before index `end` to the callback, without an image. */
static int visit_unreadable(evaluation *e, int end)
{
    const dn_detections nothing = {0};
    if (!e->visit)
        return 0;
    while (e->visited < end)
        if (e->visit(e->user, e->visited++, NULL, &nothing))
            return 1;
    return 0;
}

static int visit_image(void *user, int index, const dn_image *image, const dn_detections *found)
{
    evaluation *e = user;
    if (e->shows_progress)
        show_status("");
    int failed = visit_unreadable(e, index);
    if (!failed && e->visit)
        failed = e->visit(e->user, e->visited++, image, found);
    e->shows_progress |= e->on_terminal && seconds_now() > e->start + 1;
    if (e->shows_progress) {
        char line[64];
        snprintf(line, sizeof line, "Evaluating: %d of %d images", index + 1, e->image_count);
        show_status(line);
    }
    return failed || stop_signal();
}

int evaluate(const project *p, dn_net *net, visitor *visit, void *user, dn_metrics *metrics)
{
    evaluation e = {visit, user, dn_dataset_count(p->valid), .on_terminal = terminal_width(), .start = seconds_now()};
    dn_evaluate_options options = p->evaluate;
    dn_error error;
    options.difficult = p->difficult;
    options.visit = visit_image;
    options.user = &e;
    options.ranks = ranks_of(p->args);
    if (options.ranks)
        e.image_count /= options.ranks->count;
    dn_status status = dn_evaluate(net, p->valid, &options, metrics, &error);
    show_status("");
    if (status) {
        abort_ranks(p->args);
        return fail("%s", error.message);
    }
    return visit_unreadable(&e, metrics->pictures);
}

int check_readable(const dn_metrics *metrics)
{
    if (metrics->unreadable)
        return fail("%d of the %d images could not be read, so nothing was found in them", metrics->unreadable,
                    metrics->pictures);
    return 0;
}

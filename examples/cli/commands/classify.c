/* darknet classify and classifier predict, with the output of AlexeyAB's Darknet. */
#include <stdlib.h>

#include "../support/datasets/datasets.h"

typedef struct classifier {
    detector model;              /* the network and its names */
    dn_classify_options options; /* from the flags */
    dn_class *best;              /* receives an image's `top` best classes */
    int top;                     /* how many classes are printed */
} classifier;

static int classify_image(void *context, const char *path)
{
    classifier *c = context;
    dn_image image;
    dn_error error;
    if (dn_image_load_as(&image, path, &dn_net_info(c->model.net)->image, &error))
        return fail("%s", error.message);
    dn_net_reset(c->model.net); /* clears recurrent state, as the images are unrelated */
    double start = seconds_now();
    dn_status status = dn_classify(c->model.net, &image, &c->options, c->best, c->top, &error);
    dn_image_free(&image);
    if (status)
        return fail("%s", error.message);
    print_text(stdout, path);
    printf(": Predicted in %f milli-seconds.\n", (seconds_now() - start) * 1e3);
    for (int i = 0; i < c->top; i++) {
        print_text(stdout, c->model.names.items[c->best[i].class_id]);
        printf(": %f\n", c->best[i].score);
    }
    return c->model.args->benchmark_layers ? print_profile(c->model.net, 1, 0) : 0;
}

/* With a .data file, as in Darknet, the classes must have names. */
static int name_classes(detector *d, const dn_data *data)
{
    if (!data)
        return load_class_names(d, NULL);
    const char *names = given_names_file(d->args, data);
    if (!names && borrow_model_names(&d->names, d->net))
        return 0;
    if (!names && file_exists("data/labels.list"))
        names = "data/labels.list";
    if (!names)
        return fail("%s does not name the classes; add a line such as names=obj.names", d->args->data);
    return load_names_file(&d->names, names, dn_net_info(d->net)->classes);
}

/* `data` may be NULL. */
static int classify(classifier *c, const dn_data *data)
{
    const arguments *args = c->model.args;
    if (load_network(&c->model.net, args, (dn_options){0}) || check_takes_images(c->model.net))
        return 1;
    const dn_info *info = dn_net_info(c->model.net);
    if (info->heads)
        return fail("%s is a detector; use `darknet %s`", args->model.cfg, data ? "detector test" : "detect");
    if (name_classes(&c->model, data))
        return 1;
    c->options.fit = args->letter_box ? DN_FIT_LETTERBOX : DN_FIT_DEFAULT;
    c->top = data ? choose_top(args, data, 1, info->classes) : choose_top(args, &(dn_data){0}, 5, info->classes);
    c->best = malloc(sizeof *c->best * c->top);
    if (!c->best)
        return fail("out of memory");
    return for_each_image(args->rest, args->rest_count, classify_image, c);
}

static int run_classifier(const arguments *args, const dn_data *data)
{
    classifier c = {.model.args = args};
    int failed = classify(&c, data);
    free(c.best);
    close_detector(&c.model);
    return failed;
}

int run_classify(const arguments *args) { return run_classifier(args, NULL); }

int run_classifier_predict(const arguments *args)
{
    dn_data data;
    dn_error error;
    if (dn_data_load(&data, args->data, &warn_on_stderr, &error))
        return fail("%s", error.message);
    int failed = run_classifier(args, &data);
    dn_data_free(&data);
    return failed;
}

/* darknet classifier predict, with the output of AlexeyAB's Darknet. */
#include <stdlib.h>

#include "../cli.h"

typedef struct classifier {
    dn_net *net;
    dn_names names;
    dn_classify_options options;
    dn_class *best;
    int top, profile;
} classifier;

static int classify_image(void *context, const char *path)
{
    classifier *c = context;
    dn_image image;
    dn_error error;
    if (dn_image_load(&image, path, &warn_on_stderr, &error))
        return fail("%s", error.message);
    dn_net_reset(c->net); /* separate images are no sequence */
    double start = seconds_now();
    dn_status status = dn_classify(c->net, &image, &c->options, c->best, c->top, &error);
    dn_image_free(&image);
    if (status)
        return fail("%s", error.message);
    print_text(stdout, path);
    printf(": Predicted in %f milli-seconds.\n", (seconds_now() - start) * 1e3);
    for (int i = 0; i < c->top; i++) {
        print_text(stdout, c->names.items[c->best[i].class_id]);
        printf(": %f\n", c->best[i].score);
    }
    return c->profile && print_profile(c->net, 1, 0);
}

static int classify(classifier *c, const arguments *args, const dn_data *data)
{
    const char *names = given_names_file(args, data);
    dn_error error;
    if (!names && file_exists("data/labels.list"))
        names = "data/labels.list";
    if (!names)
        return fail("%s does not name the classes; add a line such as names=obj.names", args->words[0]);
    if (load_network(&c->net, args, args->words[1], args->words[2], (dn_options){0}))
        return 1;
    const dn_info *info = dn_net_info(c->net);
    if (info->heads)
        return fail("%s is a detector; use `darknet detector test`", args->words[1]);
    if (dn_names_load(&c->names, names, info->classes, NULL, &error))
        return fail("%s", error.message);
    c->options.fit = args->letter_box ? DN_FIT_LETTERBOX : DN_FIT_DEFAULT;
    c->top = args->top ? args->top : data->top ? data->top : 1;
    c->top = c->top < info->classes ? c->top : info->classes;
    c->best = malloc(sizeof *c->best * c->top);
    return c->best ? for_each_image(args->words + 3, args->count - 3, classify_image, c) : fail("out of memory");
}

int run_classifier_predict(const arguments *args)
{
    classifier c = {.profile = args->benchmark_layers};
    dn_data data;
    dn_error error;
    int failed = dn_data_load(&data, args->words[0], &warn_on_stderr, &error) ? fail("%s", error.message)
                                                                              : classify(&c, args, &data);
    free(c.best);
    dn_names_free(&c.names);
    dn_net_free(c.net);
    dn_data_free(&data);
    return failed;
}

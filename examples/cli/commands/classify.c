/* darknet classifier predict, with the output of AlexeyAB's Darknet. */
#include <stdlib.h>

#include "../cli.h"

typedef struct classifier {
    dn_net *net;                 /* the loaded model */
    dn_names names;              /* at least one name for each class */
    dn_classify_options options; /* from the flags */
    dn_class *best;              /* receives an image's `top` best classes */
    int top;                     /* how many classes are printed */
    int profile;                 /* -benchmark_layers was given */
} classifier;

static int classify_image(void *context, const char *path)
{
    classifier *c = context;
    dn_image image;
    dn_error error;
    if (dn_image_load_as(&image, path, &dn_net_info(c->net)->image, &error))
        return fail("%s", error.message);
    dn_net_reset(c->net); /* clears recurrent state, as the images are unrelated */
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
    return c->profile ? print_profile(c->net, 1, 0) : 0;
}

static int classify(classifier *c, const arguments *args, const dn_data *data)
{
    const char *names = given_names_file(args, data);
    dn_error error;
    if (!names && file_exists("data/labels.list"))
        names = "data/labels.list";
    if (!names)
        return fail("%s does not name the classes; add a line such as names=obj.names", args->operands[0]);
    if (load_network(&c->net, args, args->operands[1], args->operands[2], (dn_options){0}))
        return 1;
    const dn_info *info = dn_net_info(c->net);
    if (info->heads)
        return fail("%s is a detector; use `darknet detector test`", args->operands[1]);
    if (dn_names_load(&c->names, names, info->classes, NULL, &error))
        return fail("%s", error.message);
    c->options.fit = args->letter_box ? DN_FIT_LETTERBOX : DN_FIT_DEFAULT;
    c->top = choose_top(args, data, 1, info->classes);
    c->best = malloc(sizeof *c->best * c->top);
    if (!c->best)
        return fail("out of memory");
    return for_each_image(args->operands + 3, args->operand_count - 3, classify_image, c);
}

int run_classifier_predict(const arguments *args)
{
    classifier c = {.profile = args->benchmark_layers};
    dn_data data;
    dn_error error;
    if (dn_data_load(&data, args->operands[0], &warn_on_stderr, &error))
        return fail("%s", error.message);
    int failed = classify(&c, args, &data);
    free(c.best);
    dn_names_free(&c.names);
    dn_net_free(c.net);
    dn_data_free(&data);
    return failed;
}

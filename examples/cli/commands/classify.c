/* darknet classify and classifier predict, with the output of AlexeyAB's Darknet. */
#include "../support/datasets/datasets.h"

typedef struct classifier {
    detector model;      /* the network and its names */
    inference job;       /* the images */
    stdin_source input;  /* the image "-" */
    class_counts counts; /* not kept; the results need them for the model */
    result_file results; /* the file of -out */
} classifier;

/* Each of the best classes comes as a detection around the whole image. */
static int report_image(void *context, frame *f)
{
    classifier *c = context;
    if (report_inference(&c->model, f))
        return 1;
    for (int i = 0; i < f->found.count && !c->model.args->quiet; i++) {
        print_text(stdout, c->model.names.items[f->found.items[i].class_id]);
        printf(": %f\n", f->found.items[i].score);
    }
    return add_results(&c->results, f);
}

static int classify_inputs(classifier *c)
{
    const arguments *args = c->model.args;
    if (check_stdin_is_alone(args->rest, args->rest_count))
        return 1;
    catch_stop_signals(finishing_notice);
    if (args->rest_count && is_standard_stream(args->rest[0]) && open_stdin_source(&c->input, 0))
        return 1;
    if (c->input.is_video)
        return fail("the standard input is no JPEG, PNG, BMP, GIF, PPM, TIFF or WebP image");
    c->job.stdin_file = c->input.file;
    c->counts.detector = &c->model;
    int failed = add_inputs(&c->job, args->rest, args->rest_count);
    if (open_results(&c->results, args->out, &c->counts))
        return 1;
    failed |= args->rest_count ? infer_all(&c->job) > 0 : infer_stdin_paths(&c->job);
    return close_results(&c->results) || failed;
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
    c->model.options.fit = args->letter_box ? DN_FIT_LETTERBOX : DN_FIT_DEFAULT;
    int top = data ? choose_top(args, data, 1, info->classes) : choose_top(args, &(dn_data){0}, 5, info->classes);
    c->job = (inference){.detector = &c->model, .steps = {.context = c, .top = top}, .visit = report_image};
    return classify_inputs(c);
}

static int run_classifier(const arguments *args, const dn_data *data)
{
    classifier c = {.model.args = args};
    int failed = classify(&c, data);
    free_strings(&c.job.paths);
    close_stdin_source(&c.input);
    close_detector(&c.model);
    end_if_stopped();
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

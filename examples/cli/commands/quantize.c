/* darknet quantize: a model in int8, and what that costs in accuracy. */
#include "../cli.h"

enum { MAX_CALIBRATION_IMAGES = 128, MAX_EVALUATION_IMAGES = 300, FEW_IMAGES = 20 };

static int find_images(string_list *images, const char *path)
{
    if (!is_folder(path) && !has_list_extension(path))
        return fail("%s: this should be a folder of images, or a list of them such as train.txt", path);
    if (is_folder(path) ? add_folder(images, path, has_image_extension, NULL) : add_list(images, path))
        return 1;
    if (!images->count)
        return fail("%s has no images", path);
    if (images->count < FEW_IMAGES)
        warning("%s has only %d image%s; 50 or more give better ranges", path, images->count,
                images->count == 1 ? "" : "s");
    for (int i = 0; i < images->count; i++)
        protect_input(images->items[i]);
    return 0;
}

static int check_quantized_output(const arguments *args, const char *path)
{
    if (!args->model.is_onnx)
        return check_weights_output(args, path, NULL, 0);
    if (!has_extension(path, ".onnx"))
        return fail("%s: a quantised ONNX model is ONNX too, so give it a name such as int8.onnx", path);
    if (check_output(path))
        return 1;
    if (is_regular_file(path) && !args->overwrite)
        return fail("%s exists; name a new file, or add -overwrite", path);
    return 0;
}

/* Item i of `count` that are evenly spaced among the images. With `late`, the image before the next such item. */
static const char *spaced_image(const string_list *images, int i, int count, int late)
{
    return images->items[(long long)(i + late) * images->count / count - late];
}

static void print_report(const dn_quantize_report *r, const char *path, int images)
{
    print_line(stdout, "%s: %.3g MB, calibrated on %d image%s", path, (double)r->bytes / 1e6, images,
               images == 1 ? "" : "s");
    printf("%d of %d convolutions are int8, with %.1f%% of the multiplications; %d left in float for accuracy\n",
           r->quantized, r->convolutions, 100 * r->quantized_share, r->sensitive);
    printf("%.4f%% of the activations lie beyond their range, and saturate\n", 100 * r->clipped);
    printf("Scores and boxes deviate from the float model's by %.3f\n", r->deviation);
}

static int measure_map(dn_metrics *metrics, const char *cfg, const char *weights, const dn_options *options,
                       const dn_dataset *dataset, dn_error *error)
{
    dn_net *net;
    int failed = dn_net_load(&net, cfg, weights, options, error) || !dn_net_info(net)->heads ||
                 dn_evaluate(net, dataset, &(dn_evaluate_options){.coco = 1}, metrics, error);
    dn_net_free(net);
    return failed;
}

/* If the images have label files, prints a detector's mAP in float and in int8. The model is written by now, so labels
 * that cannot be used are only a warning. */
static void compare_map(const arguments *args, const string_list *images, const char *path, dn_options options)
{
    const int wanted = images->count < MAX_EVALUATION_IMAGES ? images->count : MAX_EVALUATION_IMAGES;
    dn_sample samples[MAX_EVALUATION_IMAGES] = {{0}};
    char label_path[MAX_PATH_BYTES];
    int count = 0;
    for (int i = 0; i < wanted; i++)
        if (dn_label_path(label_path, sizeof label_path, spaced_image(images, i, wanted, 1)) == 1)
            samples[count++].path = spaced_image(images, i, wanted, 1);
    if (!count) {
        puts("The images have no label files; `darknet detector map` measures the accuracy on some that have");
        return;
    }
    const model_files *model = &args->model;
    const int has_cfg = !model->is_onnx || !same_file(model->cfg, model->onnx);
    dn_dataset *dataset;
    dn_metrics before = {0}, after = {0};
    dn_error error = {DN_OK, ""};
    if (!dn_dataset_new(&dataset, args->rest[0], samples, count, &(dn_dataset_options){.hooks = options.hooks},
                        &error) &&
        !measure_map(&before, model->cfg, model->weights, &options, dataset, &error) &&
        !measure_map(&after, has_cfg ? model->cfg : path, has_cfg ? path : NULL, &options, dataset, &error))
        printf("On %d labelled images, mAP@0.50 goes from %.4f to %.4f, and COCO's AP from %.4f to %.4f\n", count,
               before.score, after.score, before.coco_ap, after.coco_ap);
    if (error.status)
        warning("the mAP was not measured: %s", error.message);
    dn_metrics_free(&before);
    dn_metrics_free(&after);
    dn_dataset_free(dataset);
}

static int quantize(const arguments *args, const string_list *images, const char *path)
{
    const dn_options network = {
        .width = args->width, .height = args->height, .threads = args->threads, .hooks = &warn_on_stderr};
    const dn_quantize_options options = {.network = &network, .tolerance = (float)args->tolerance};
    const int count = images->count < MAX_CALIBRATION_IMAGES ? images->count : MAX_CALIBRATION_IMAGES;
    const char *chosen[MAX_CALIBRATION_IMAGES];
    dn_quantize_report report;
    dn_error error;
    for (int i = 0; i < count; i++)
        chosen[i] = spaced_image(images, i, count, 0);
    if (dn_quantize(path, args->model.cfg, args->model.weights, chosen, count, &options, &report, &error))
        return fail("%s", error.message);
    print_report(&report, path, count);
    fflush(stdout);
    compare_map(args, images, path, network);
    return 0;
}

int run_quantize(const arguments *args)
{
    string_list images = {0};
    int failed = find_images(&images, args->rest[0]) || check_quantized_output(args, args->rest[1]) ||
                 quantize(args, &images, args->rest[1]);
    free_strings(&images);
    return failed;
}

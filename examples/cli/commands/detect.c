/* darknet detect, detector test and detector demo: which model, and which images or video. */
#include "../cli.h"

static int is_input(const char *path)
{
    return has_image_extension(path) || has_video_extension(path) || is_folder(path);
}

/* A cfg and weights may have any names, so it is the inputs that are recognised. */
int starts_with_model(char **operands, int count)
{
    if (count && !is_input(operands[0]) && starts_onnx_model(operands[0]))
        return 1;
    if (count < 2)
        return count && (has_extension(operands[0], ".cfg") || has_extension(operands[0], ".weights"));
    return !is_input(operands[0]) &&
           !(has_list_extension(operands[0]) && (is_input(operands[1]) || has_list_extension(operands[1])));
}

static int check_flags(const arguments *args, int is_video_run)
{
    const char *image_flag = first_flag_given(args, " out_dir labels_dir save_labels ");
    const char *video_flag = first_flag_given(args, " track out_filename json_file_output prefix ");
    if (is_video_run && image_flag)
        return fail("-%s is for images; a video's outputs are -out, -out_filename and -prefix", image_flag);
    if (!is_video_run && video_flag)
        return fail("-%s is for one video alone, or a camera (-c 0); the outputs for images are -out and -out_dir",
                    video_flag);
    return 0;
}

static int detect_in_inputs(detector *d, char **inputs, int count)
{
    int is_camera = d->args->camera >= 0 && !count;
    int is_video_file = count == 1 && has_video_extension(inputs[0]) && !is_folder(inputs[0]);
    if (is_worker(d->args))
        return infer_on_worker(d);
    int failed = check_flags(d->args, is_camera || is_video_file);
    if (!failed && !is_camera && !is_video_file)
        return detect_in_images(d, inputs, count);
    if (broadcast_paths(d->args, &(string_list){0}) || failed) /* the workers have nothing to do */
        return 1;
    if (is_camera)
        return detect_in_video(d, NULL, NULL);
    return detect_in_video(d, inputs[0], d->args->dont_draw ? NULL : "predictions.mp4");
}

static int detect_in_demo_source(detector *d, char **inputs, int count)
{
    return detect_in_video(d, count ? inputs[0] : NULL, NULL);
}

int run_detect(const arguments *args)
{
    detector d = {.args = args};
    int failed = any_failed(args, open_detector(&d, NULL, .24)) || detect_in_inputs(&d, args->rest, args->rest_count);
    close_detector(&d);
    return failed;
}

static int run_with_data(const arguments *args, int (*run)(detector *d, char **inputs, int count))
{
    dn_data data;
    detector d = {.args = args};
    int failed = load_data_file(&data, args->data, &warn_on_stderr) || open_detector(&d, &data, .25);
    failed = any_failed(args, failed) || run(&d, args->rest, args->rest_count);
    close_detector(&d);
    dn_data_free(&data);
    return failed;
}

int run_detector_test(const arguments *args) { return run_with_data(args, detect_in_inputs); }
int run_detector_demo(const arguments *args) { return run_with_data(args, detect_in_demo_source); }

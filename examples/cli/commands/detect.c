/* darknet detect, detector test and detector demo: which model, and which images or video. */
#include <string.h>

#include "../cli.h"

static int is_video(const char *path) { return is_url(path) || (is_video_input(path) && !is_folder(path)); }

static int is_input(const char *path)
{
    return has_image_extension(path) || is_video(path) || is_folder(path) || is_standard_stream(path);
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
    const char *image_flag = first_flag_given(args, " labels_dir save_labels ");
    const char *video_flag =
        first_flag_given(args, " track count_line count_zone live out_filename json_file_output prefix ");
    if (is_video_run && image_flag)
        return fail("-%s is for images; write a video's frames with -prefix NAME -dont_draw, and then label those",
                    image_flag);
    if (!is_video_run && video_flag)
        return fail("-%s is for videos alone, or a camera (-c 0); the outputs for images are -out and -out_dir",
                    video_flag);
    if (!is_video_run)
        warn_of_flags(args, " c s time_limit_sec reconnect_sec no_sound ", "on images");
    return 0;
}

/* An animation states its looping in an extension block, which follows the header and the palette. */
static void warn_if_animated(const char *path, const char *name)
{
    static const char looping[] = "NETSCAPE2.0";
    unsigned char head[1024];
    read_header(path, head, sizeof head);
    for (size_t at = 0; !memcmp(head, "GIF8", 4) && at + sizeof looping < sizeof head; at++)
        if (!memcmp(head + at, looping, sizeof looping - 1))
            warning("%s is an animation, and only its first frame is searched; `darknet detector demo` reads them all",
                    name);
}

/* `detector demo` takes any input for a video, and draws into no file unless it is asked to. */
static int detect_in_inputs(detector *d, int is_demo)
{
    const arguments *args = d->args;
    char **inputs = args->rest;
    int count = args->rest_count, failed = check_stdin_is_alone(inputs, count), videos = 0;
    stdin_source input = {0};
    if (is_worker(args))
        return infer_on_worker(d);
    if (!failed && count && is_standard_stream(inputs[0])) {
        catch_stop_signals(finishing_notice);
        failed = open_stdin_source(&input, is_demo);
    }
    for (int i = 0; i < count; i++)
        videos += is_video(inputs[i]);
    int is_video_run = is_demo || input.is_video || (count ? videos == count : args->camera >= 0);
    int is_interrupted = 1;
    failed = failed || check_flags(args, is_video_run);
    if (!failed && !is_video_run && count == 1)
        warn_if_animated(input.file ? input.file : inputs[0], input.file ? "the standard input" : inputs[0]);
    if (!failed && !is_video_run)
        failed = detect_in_images(d, inputs, count, input.file);
    else if (broadcast_paths(args, &(string_list){0}) || failed) /* the workers have nothing to do */
        failed = 1;
    else
        failed = detect_in_videos(d, input.file, !is_demo, &is_interrupted);
    close_stdin_source(&input);
    if (is_interrupted)
        end_if_stopped();
    return failed;
}

int run_detect(const arguments *args)
{
    detector d = {.args = args};
    int failed = any_failed(args, open_detector(&d, NULL, .24)) || detect_in_inputs(&d, 0);
    close_detector(&d);
    return failed;
}

static int run_with_data(const arguments *args, int is_demo)
{
    dn_data data;
    detector d = {.args = args};
    int failed = load_data_file(&data, args->data, &warn_on_stderr) || open_detector(&d, &data, .25);
    failed = any_failed(args, failed) || detect_in_inputs(&d, is_demo);
    close_detector(&d);
    dn_data_free(&data);
    return failed;
}

int run_detector_test(const arguments *args) { return run_with_data(args, 0); }
int run_detector_demo(const arguments *args) { return run_with_data(args, 1); }

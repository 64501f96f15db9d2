/* darknet detect, detector test and detector demo: which model, and which images or video. */
#include "../cli.h"

static int is_input(const char *path) { return is_picture(path) || is_video(path) || is_folder(path); }

/* Whether the words start with CFG WEIGHTS. Either may have any name, so it is the inputs that are recognised. */
static int names_model(char **words, int count)
{
    if (count < 2)
        return count && (has_extension(words[0], ".cfg") || has_extension(words[0], ".weights"));
    return !is_input(words[0]) && !(is_list(words[0]) && (is_input(words[1]) || is_list(words[1])));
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

static int detect_in(detector *d, char **inputs, int count)
{
    int is_camera = d->args->camera >= 0 && !count;
    int is_clip = count == 1 && is_video(inputs[0]) && !is_folder(inputs[0]);
    if (is_follower(d->args))
        return infer_for_leader(d);
    int failed = check_flags(d->args, is_camera || is_clip);
    if (!failed && !is_camera && !is_clip)
        return detect_in_images(d, inputs, count);
    if (share_paths(d->args, &(string_list){0}) || failed) /* the followers have nothing to do */
        return 1;
    if (is_camera)
        return detect_in_video(d, NULL, NULL);
    return detect_in_video(d, inputs[0], d->args->dont_draw ? NULL : "predictions.mp4");
}

static int watch(detector *d, char **inputs, int count) { return detect_in_video(d, count ? inputs[0] : NULL, NULL); }

int run_detect(const arguments *args)
{
    char **words = args->words;
    int own = names_model(words, args->count), first = own ? 2 : 0;
    if (args->count < first)
        return fail(
            "usage: darknet detect CFG WEIGHTS [INPUT...]; without both files, the built-in model finds people");
    detector d = {.args = args};
    int failed = any_failed(args, open_detector(&d, own ? words[0] : NULL, own ? words[1] : NULL, args->names, .24)) ||
                 detect_in(&d, words + first, args->count - first);
    close_detector(&d);
    return failed;
}

static int run_with_data(const arguments *args, int (*run)(detector *d, char **inputs, int count))
{
    dn_data data;
    dn_error error;
    detector d = {.args = args};
    int failed = dn_data_load(&data, args->words[0], &warn_on_stderr, &error)
                     ? fail("%s", error.message)
                     : open_detector(&d, args->words[1], args->words[2], names_file(args, &data), .25);
    failed = any_failed(args, failed) || run(&d, args->words + 3, args->count - 3);
    close_detector(&d);
    dn_data_free(&data);
    return failed;
}

int run_detector_test(const arguments *args) { return run_with_data(args, detect_in); }
int run_detector_demo(const arguments *args) { return run_with_data(args, watch); }

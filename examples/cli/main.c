/* The darknet command: finds the command that the first words name, and runs it. */
#include <limits.h>
#include <string.h>

#include "cli.h"

static int run_help(const arguments *args);

typedef struct command {
    const char *name;                  /* one or two words */
    const char *usage;                 /* its arguments; DATA, OUT and MODEL also tell protect_arguments their roles */
    int least, most;                   /* how many arguments it takes */
    int (*run)(const arguments *args); /* returns the exit status */
    const char *meaning;               /* a sentence for the help */
    const char *example;               /* arguments for the help */
    const char *flags;                 /* that it takes, each between blanks; any other output flag is refused */
} command;

/* Flags that several commands take, each between blanks. Those that take -gpus share their work out among ranks. */
#define RUNNING " width height threads lean isa i nogpu precision gpu_memory "
#define MEASURING " thresh nms nms_kind hier letter_box names batch "
#define FINDING " thresh nms nms_kind hier letter_box names out ext_output dont_draw tile tile_overlap "
#define IMAGES " gpus out_dir labels_dir overwrite save_labels benchmark_layers "
#define VIDEO " track c s out_filename json_file_output prefix time_limit_sec dont_show "
#define TRAINING " gpus map topk map_epochs clear saveweights show_imgs chart seed cache "

/* clang-format off */
static const command commands[] = {
    {"detect", "[CFG WEIGHTS] [IMAGE|FOLDER|LIST...|VIDEO]", 0, INT_MAX, run_detect,
     "Finds objects and draws them; without a model, people. Without images, reads their paths from the input.",
     "photo.jpg -thresh 0.4", FINDING IMAGES VIDEO RUNNING},
    {"init", "FOLDER [CFG [WEIGHTS]]", 1, 3, run_init,
     "Writes all that training needs for a folder of labelled images, and prints the command that trains.",
     "my_images -out my_detector", " out names iterations width height seed overwrite "},
    {"check", "DATA [CFG]", 1, 2, run_check,
     "Lists every problem of a dataset, and counts its classes.",
     "obj.data obj.cfg", " names width height "},
    {"embed", "[CFG WEIGHTS] MODEL.h", 1, 3, run_embed,
     "Writes a model as a C header, for a program that needs no files.",
     "obj.cfg obj.weights model.h -names obj.names", " names overwrite "},
    {"detector test", "DATA CFG WEIGHTS [IMAGE|FOLDER|LIST...]", 3, INT_MAX, run_detector_test,
     "Does as `detect` does, with the class names of a .data file.",
     "obj.data obj.cfg backup/obj_best.weights photos -out result.csv", FINDING IMAGES VIDEO RUNNING},
    {"detector demo", "DATA CFG WEIGHTS [VIDEO|URL]", 3, 4, run_detector_demo,
     "Finds objects in a video, a stream or a camera, and shows them in a window. Needs ffmpeg.",
     "obj.data obj.cfg backup/obj_best.weights clip.mp4 -track -out_filename drawn.mp4", FINDING VIDEO RUNNING},
    {"detector train", "DATA CFG [WEIGHTS]", 2, 3, run_train,
     "Trains from nothing, a backbone or another model, or resumes from a checkpoint.",
     "obj.data obj.cfg backbone.weights -map", " coco " TRAINING RUNNING},
    {"detector map", "DATA CFG WEIGHTS", 3, 3, run_map,
     "Measures the mean average precision on the valid list.",
     "obj.data obj.cfg backup/obj_best.weights -coco", MEASURING "iou_thresh points coco gpus " RUNNING},
    {"detector valid", "DATA CFG WEIGHTS", 3, 3, run_detector_valid,
     "Writes what is found in the valid list, for the tools of VOC, COCO or ImageNet.",
     "obj.data obj.cfg backup/obj_best.weights", MEASURING "out " RUNNING},
    {"detector recall", "DATA CFG WEIGHTS", 3, 3, run_recall,
     "Measures how many labels of the valid list any box covers, whatever its class.",
     "obj.data obj.cfg backup/obj_best.weights", MEASURING "iou_thresh " RUNNING},
    {"detector calc_anchors", "DATA", 1, 1, run_calc_anchors,
     "Finds anchors that fit the labels of the train list.",
     "obj.data -num_of_clusters 6 -width 416 -height 416", " num_of_clusters width height seed show overwrite "},
    {"classifier predict", "DATA CFG WEIGHTS [IMAGE...]", 3, INT_MAX, run_classifier_predict,
     "Prints an image's likeliest classes.",
     "pets.data pets.cfg pets.weights photo.jpg -t 3", " t names letter_box benchmark_layers " RUNNING},
    {"classifier train", "DATA CFG [WEIGHTS]", 2, 3, run_train,
     "Trains a classifier, as `detector train` does a detector.",
     "pets.data pets.cfg -topk", TRAINING RUNNING},
    {"classifier valid", "DATA CFG WEIGHTS", 3, 3, run_classifier_valid,
     "Measures the top-1 and top-N accuracy on the valid list.",
     "pets.data pets.cfg pets.weights", " t batch letter_box " RUNNING},
    {"partial", "CFG WEIGHTS OUT N", 4, 4, run_partial,
     "Writes the weights of the first N layers, as a backbone to train from.",
     "cfg/yolov4-tiny.cfg yolov4-tiny.weights yolov4-tiny.conv.29 29", " overwrite "},
    {"average", "CFG OUT WEIGHTS...", 3, INT_MAX, run_average,
     "Writes the mean of several checkpoints.",
     "obj.cfg mean.weights backup/obj_1000.weights backup/obj_2000.weights", " overwrite "},
    {"normalize", "CFG WEIGHTS OUT", 3, 3, run_normalize,
     "Gives every layer a batch norm that changes nothing. The cfg for that goes into OUT.cfg.",
     "obj.cfg obj.weights new.weights", " overwrite "},
    {"denormalize", "CFG WEIGHTS OUT", 3, 3, run_denormalize,
     "Folds batch norm into the weights. The cfg without it goes into OUT.cfg.",
     "obj.cfg obj.weights new.weights", " overwrite "},
    {"reset", "CFG WEIGHTS OUT", 3, 3, run_reset,
     "Folds batch norm into the weights, and leaves one that changes nothing.",
     "obj.cfg obj.weights new.weights", " overwrite "},
    {"rescale", "CFG WEIGHTS OUT", 3, 3, run_rescale,
     "Makes a model that takes values from -1 to 1 take them from 0 to 1.",
     "obj.cfg obj.weights new.weights", " overwrite "},
    {"rgbgr", "CFG WEIGHTS OUT", 3, 3, run_rgbgr,
     "Makes a model that takes BGR take RGB, or the other way.",
     "obj.cfg obj.weights new.weights", " overwrite "},
    {"statistics", "CFG WEIGHTS", 2, 2, run_statistics,
     "Prints the size, mean and variance of each layer's parameters.",
     "obj.cfg obj.weights", ""},
    {"visualize", "CFG WEIGHTS", 2, 2, run_visualize,
     "Draws each convolution's filters into filters/LAYER.png.",
     "obj.cfg obj.weights -out filters", " out overwrite "},
    {"info", "CFG [WEIGHTS]", 1, 2, run_info,
     "Prints the layers, the arithmetic and the memory needed.",
     "cfg/yolov4-tiny.cfg -width 320 -height 320", " batch " RUNNING},
    {"ops", "CFG", 1, 1, run_ops,
     "Counts the arithmetic of the convolutional, connected and recurrent layers.",
     "cfg/yolov4-tiny.cfg", " width height "},
    {"bench", "CFG [WEIGHTS]", 1, 2, run_bench,
     "Times the forward pass, and detection in a 768 x 576 frame.",
     "cfg/yolov4-tiny.cfg -threads 1", " batch seconds benchmark_layers " RUNNING},
    {"speed", "CFG [N]", 1, 2, run_speed,
     "Times N forward passes, by default 1000.",
     "cfg/yolov4-tiny.cfg 100", RUNNING},
    {"forward", "CFG WEIGHTS INPUT.npy FOLDER", 4, 4, run_forward,
     "Runs float32 inputs, and writes each output layer to FOLDER/LAYER.npy.",
     "obj.cfg obj.weights input.npy outputs -layers 0,5", " layers sequence " RUNNING},
    {"export", "CFG WEIGHTS MODEL.onnx", 3, 3, run_export,
     "Writes the model as ONNX, for other runtimes.",
     "obj.cfg obj.weights obj.onnx -boxes", " boxes width height batch "},
    {"version", "", 0, 0, run_version,
     "Prints the versions of darknet.h, the driver, CUDA and cuDNN, and names any mismatch.",
     "", " i "},
    {"help", "[COMMAND]", 0, INT_MAX, run_help,
     "Lists the commands and flags, or explains one command.",
     "detector train", ""},
};
/* clang-format on */

static int list_commands(void)
{
    puts("Usage: darknet COMMAND [FLAGS]\n\nCommands:");
    for (const command *c = commands; c < commands + COUNT(commands); c++)
        printf("  %s %s\n      %s\n", c->name, c->usage, c->meaning);
    puts("\nFlags, with their defaults:");
    print_flags(NULL);
    puts("\nExample: darknet detect photo.jpg\n`darknet help COMMAND` explains one command, with an example.");
    return 0;
}

/* Writes the first words as a name of as many words as this command's. Returns their count. */
static int name_like(const command *c, const arguments *args, char *name, size_t size)
{
    int two = strchr(c->name, ' ') && args->count > 1;
    snprintf(name, size, "%s%s%s", args->words[0], two ? " " : "", two ? args->words[1] : "");
    return 1 + two;
}

/* The command that the first words name; NULL, once reported, if there is none. */
static const command *find_command(const arguments *args)
{
    const command *nearest = commands;
    char name[64];
    int least = INT_MAX, best_rank = INT_MAX;
    for (const command *c = commands; c < commands + COUNT(commands); c++) {
        name_like(c, args, name, sizeof name);
        int same_family = !strncmp(c->name, name, strlen(args->words[0]) + 1) && strcmp(c->name, name);
        int distance = dn_edit_distance(name, c->name), rank = same_family ? distance : 100 * distance;
        if (rank < best_rank) {
            best_rank = rank;
            least = same_family ? 1 : distance;
            nearest = c;
        }
    }
    name_like(nearest, args, name, sizeof name);
    if (2 * least > (int)strlen(name))
        fail("`%s` is not a command; `darknet help` lists them", args->words[0]);
    else if (least)
        fail("`%s` is not a command; the nearest is `%s`", name, nearest->name);
    return least ? NULL : nearest;
}

static int run_help(const arguments *args)
{
    int is_family = args->count == 1 && (!strcmp(args->words[0], "detector") || !strcmp(args->words[0], "classifier"));
    if (!args->count || is_family)
        return list_commands();
    const command *c = find_command(args);
    if (!c)
        return 1;
    printf("Usage: darknet %s %s\n\n%s\n%s", c->name, c->usage, c->meaning,
           *c->flags ? "\nFlags, with their defaults:\n" : "");
    print_flags(c->flags);
    printf("\nExample: darknet %s %s\n", c->name, c->example);
    return 0;
}

/* Every argument is an input, except the one that the usage calls OUT or MODEL. */
static void protect_arguments(const command *c, const arguments *args)
{
    int output = -1;
    if (strstr(c->usage, "CFG OUT"))
        output = 1;
    else if (strstr(c->usage, "WEIGHTS OUT"))
        output = 2;
    else if (strstr(c->usage, "MODEL."))
        output = args->count - 1;
    for (int i = 0; i < args->count; i++)
        if (i != output)
            protect_input(args->words[i]);
    if (!strncmp(c->usage, "DATA", 4))
        protect_data_file(args->words[0]);
    protect_input(args->names);
    protect_input("/dev/stdin");
}

static int run_command(arguments *args)
{
    const command *c = find_command(args);
    if (!c)
        return 1;
    int words = strchr(c->name, ' ') ? 2 : 1;
    args->command = c->name;
    args->words += words;
    args->count -= words;
    if (args->count < c->least || args->count > c->most)
        return fail("usage: darknet %s %s", c->name, c->usage);
    if (check_output_flags(args, c->flags))
        return 1;
    if (!strncmp(c->usage, "DATA", 4))
        adopt_model_names(args);
    protect_arguments(c, args);
    return run_on_ranks(args, c->run, strstr(c->flags, " gpus ") != NULL);
}

static int run_arguments(arguments *args)
{
    if (args->version || args->help || !args->count)
        return is_follower(args) ? 0 : args->version ? run_version(args) : run_help(args);
    return run_command(args);
}

int main(int argc, char **argv)
{
    arguments args;
    team *processes = NULL;
    survive_size_limit();
    if (join_mpi(&processes))
        return 1;
    int failed = parse_arguments(&args, argc, argv);
    args.team = processes;
    divide_machine(&args);
    failed = any_failed(&args, failed) ? 1 : run_arguments(&args);
    return leave_mpi(fflush(stdout) || ferror(stdout) ? fail("cannot write the output") : failed);
}

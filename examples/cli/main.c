/* The darknet command: finds the command that the first words name, and runs it. */
#include <limits.h>
#include <string.h>

#include "support/font/font.h"
#include "support/published.h"

static int run_help(const arguments *args);

/* What a command takes where its usage says CFG. */
typedef enum model_kind {
    NO_MODEL,
    LAYERS,         /* only a cfg of layers, which the command finds among its operands itself */
    MODEL,          /* CFG WEIGHTS, or an ONNX model in their place */
    OPTIONAL_MODEL, /* a MODEL, or nothing for the built-in one */
    MODEL_OR_CFG    /* a MODEL, or a cfg of layers without weights */
} model_kind;

typedef struct command {
    const char *name;                  /* one or two words */
    const char *usage;                 /* its operands; DATA, OUT and MODEL also tell run_command their roles */
    int min, max;                      /* the range of its number of operands, without those of a MODEL */
    int (*run)(const arguments *args); /* returns the exit status */
    model_kind model;                  /* what it takes as a model */
    const char *help;                  /* a sentence for the help */
    const char *example;               /* example arguments for the help */
    const char *flags;                 /* the flags that it takes, between blanks; other output flags are refused */
} command;

/* Flags that several commands take, each between blanks. Those that take -gpus divide their work among ranks. */
#define RUNTIME_FLAGS " width height threads lean isa i nogpu precision gpu_memory tune algorithm cuda_debug_sync "
#define SCORING_FLAGS " thresh nms nms_kind max_detections hier letter_box names verbose "
#define EVALUATION_FLAGS SCORING_FLAGS "batch "
#define WEIGHT_TOOL_FLAGS " width height overwrite "
#define DETECTION_FLAGS                                                                                                \
    " thresh nms nms_kind max_detections hier letter_box names font out ext_output dont_draw tile tile_overlap "       \
    "agnostic_nms classes skipclasses count quiet crops_dir overwrite no_labels line_width batch "
#define IMAGE_FLAGS " gpus out_dir labels_dir save_labels benchmark_layers "
#define VIDEO_FLAGS                                                                                                    \
    " track count_line count_zone c s out_filename json_file_output prefix time_limit_sec dont_show live "             \
    "reconnect_sec no_sound "
#define CLASSIFYING_FLAGS " t names letter_box benchmark_layers out quiet batch "
#define TRAINING_FLAGS                                                                                                 \
    " gpus map topk map_epochs clear saveweights show_imgs font chart seed cache teacher teacher_weights "

/* clang-format off */
static const command commands[] = {
    {"detect", "[CFG WEIGHTS] [IMAGE|FOLDER|LIST...|VIDEO|URL...|-]", 0, INT_MAX, run_detect, OPTIONAL_MODEL,
     "Detects objects and draws them; without a model, COCO's 80 classes. - reads an image or a video from the standard input, and no input reads paths from it.",
     "photo.jpg -thresh 0.4", DETECTION_FLAGS IMAGE_FLAGS VIDEO_FLAGS RUNTIME_FLAGS},
    {"classify", "CFG WEIGHTS [IMAGE|FOLDER|LIST...|-]", 0, INT_MAX, run_classify, MODEL,
     "Prints an image's five likeliest classes.",
     "yolo11n-cls.onnx photo.jpg -t 3", CLASSIFYING_FLAGS RUNTIME_FLAGS},
    {"get", "[NAME...]", 0, INT_MAX, run_get, NO_MODEL,
     "Downloads published weights, whose NAME then stands for CFG WEIGHTS. Without a name, lists them. Needs curl.",
     "yolov4-tiny", " overwrite "},
    {"init", "FOLDER [CFG [WEIGHTS]|MODEL]", 1, 3, run_init, NO_MODEL,
     "Writes all that training needs for a dataset (YOLO, COCO, VOC, LabelMe or class folders), and prints the command that trains.",
     "my_images -out my_detector", " out names iterations width height channels seed overwrite verbose "},
    {"check", "DATA [CFG]", 1, 2, run_check, LAYERS,
     "Lists every problem of a dataset, and counts its classes.",
     "obj.data obj.cfg", " names width height verbose "},
    {"embed", "[CFG WEIGHTS] MODEL.h", 1, 1, run_embed, OPTIONAL_MODEL,
     "Writes a model as a C header, for a program that needs no files.",
     "obj.cfg obj.weights model.h -names obj.names", " names width height overwrite "},
    {"detector test", "DATA CFG WEIGHTS [IMAGE|FOLDER|LIST...]", 1, INT_MAX, run_detector_test, MODEL,
     "The same as `detect`, with the class names of a .data file.",
     "obj.data obj.cfg backup/obj_best.weights  images -out result.csv", DETECTION_FLAGS IMAGE_FLAGS VIDEO_FLAGS RUNTIME_FLAGS},
    {"detector demo", "DATA CFG WEIGHTS [VIDEO|URL|-]", 1, 2, run_detector_demo, MODEL,
     "Detects objects in a video, a stream or a camera, and shows them in a window. Needs ffmpeg.",
     "obj.data obj.cfg backup/obj_best.weights clip.mp4 -track -out_filename drawn.mp4", DETECTION_FLAGS VIDEO_FLAGS RUNTIME_FLAGS},
    {"detector train", "DATA CFG [WEIGHTS]", 2, 3, run_train, LAYERS,
     "Trains from scratch, a backbone or another model, or resumes from a checkpoint.",
     "obj.data obj.cfg backbone.weights -map", " coco iou_thresh points " SCORING_FLAGS TRAINING_FLAGS RUNTIME_FLAGS},
    {"detector map", "DATA CFG WEIGHTS", 1, 1, run_map, MODEL,
     "Measures the mean average precision on the valid list. -out writes a report, as HTML or JSON.",
     "obj.data obj.cfg backup/obj_best.weights -coco -out report.html", EVALUATION_FLAGS "out font iou_thresh points coco gpus " RUNTIME_FLAGS},
    {"detector valid", "DATA CFG WEIGHTS", 1, 1, run_detector_valid, MODEL,
     "Writes the detections in the valid list, for the tools of VOC, COCO or ImageNet.",
     "obj.data obj.cfg backup/obj_best.weights", EVALUATION_FLAGS "out " RUNTIME_FLAGS},
    {"detector recall", "DATA CFG WEIGHTS", 1, 1, run_recall, MODEL,
     "Measures how many labels of the valid list any box covers, whatever its class.",
     "obj.data obj.cfg backup/obj_best.weights", EVALUATION_FLAGS "iou_thresh " RUNTIME_FLAGS},
    {"detector calc_anchors", "DATA", 1, 1, run_calc_anchors, NO_MODEL,
     "Finds anchors that fit the labels of the train list.",
     "obj.data -num_of_clusters 6 -width 416 -height 416", " num_of_clusters width height seed show overwrite "},
    {"classifier predict", "DATA CFG WEIGHTS [IMAGE|FOLDER|LIST...|-]", 1, INT_MAX, run_classifier_predict, MODEL,
     "Prints an image's likeliest classes.",
     "pets.data pets.cfg pets.weights photo.jpg -t 3", CLASSIFYING_FLAGS RUNTIME_FLAGS},
    {"classifier train", "DATA CFG [WEIGHTS]", 2, 3, run_train, LAYERS,
     "Trains a classifier, as `detector train` does a detector.",
     "pets.data pets.cfg -topk", " t names letter_box " TRAINING_FLAGS RUNTIME_FLAGS},
    {"classifier valid", "DATA CFG WEIGHTS", 1, 1, run_classifier_valid, MODEL,
     "Measures the top-1 and top-N accuracy on the valid list. -out writes a report, as HTML or JSON.",
     "pets.data pets.cfg pets.weights", " t out names font batch letter_box " RUNTIME_FLAGS},
    {"partial", "CFG WEIGHTS OUT N", 4, 4, run_partial, LAYERS,
     "Writes the weights of the first N layers, as a backbone to train from.",
     "cfg/yolov4-tiny.cfg yolov4-tiny.weights yolov4-tiny.conv.29 29", WEIGHT_TOOL_FLAGS},
    {"average", "CFG OUT WEIGHTS...", 3, INT_MAX, run_average, LAYERS,
     "Writes the mean of several checkpoints.",
     "obj.cfg mean.weights backup/obj_1000.weights backup/obj_2000.weights", WEIGHT_TOOL_FLAGS},
    {"normalize", "CFG WEIGHTS OUT", 3, 3, run_normalize, LAYERS,
     "Gives every layer an identity batch norm. The cfg for that goes into OUT.cfg.",
     "obj.cfg obj.weights new.weights", WEIGHT_TOOL_FLAGS},
    {"denormalize", "CFG WEIGHTS OUT", 3, 3, run_denormalize, LAYERS,
     "Folds batch norm into the weights. The cfg without it goes into OUT.cfg.",
     "obj.cfg obj.weights new.weights", WEIGHT_TOOL_FLAGS},
    {"reset", "CFG WEIGHTS OUT", 3, 3, run_reset, LAYERS,
     "Folds batch norm into the weights, and leaves an identity batch norm in its place.",
     "obj.cfg obj.weights new.weights", WEIGHT_TOOL_FLAGS},
    {"rescale", "CFG WEIGHTS OUT", 3, 3, run_rescale, LAYERS,
     "Makes a model that takes values from -1 to 1 take them from 0 to 1.",
     "obj.cfg obj.weights new.weights", WEIGHT_TOOL_FLAGS},
    {"rgbgr", "CFG WEIGHTS OUT", 3, 3, run_rgbgr, LAYERS,
     "Makes a model that takes BGR take RGB, or the other way.",
     "obj.cfg obj.weights new.weights", WEIGHT_TOOL_FLAGS},
    {"statistics", "CFG WEIGHTS", 2, 2, run_statistics, LAYERS,
     "Prints the size, mean and variance of each layer's parameters.",
     "obj.cfg obj.weights", " width height "},
    {"visualize", "CFG WEIGHTS", 2, 2, run_visualize, LAYERS,
     "Draws each convolution's filters into filters/LAYER.png.",
     "obj.cfg obj.weights -out filters", " out " WEIGHT_TOOL_FLAGS},
    {"info", "CFG [WEIGHTS]", 0, 0, run_info, MODEL_OR_CFG,
     "Prints the layers, the FLOPs and the memory needed.",
     "cfg/yolov4-tiny.cfg -width 320 -height 320", " batch " RUNTIME_FLAGS},
    {"ops", "CFG", 0, 0, run_ops, MODEL_OR_CFG,
     "Counts the FLOPs of the convolutional, connected and recurrent layers.",
     "cfg/yolov4-tiny.cfg", " width height "},
    {"bench", "CFG [WEIGHTS]", 0, 0, run_bench, MODEL_OR_CFG,
     "Times the forward pass, and detection in a 768 x 576 frame.",
     "cfg/yolov4-tiny.cfg -threads 1", " batch seconds thresh benchmark_layers " RUNTIME_FLAGS},
    {"speed", "CFG [N]", 0, 1, run_speed, MODEL_OR_CFG,
     "Times N forward passes, by default 1000.",
     "cfg/yolov4-tiny.cfg 100", RUNTIME_FLAGS},
    {"forward", "CFG WEIGHTS INPUT.npy FOLDER", 2, INT_MAX, run_forward, MODEL,
     "Runs raw inputs, and writes each output layer to FOLDER/LAYER.npy. ONNX takes a file for each input, and gives 0.npy, 1.npy and so on.",
     "obj.cfg obj.weights input.npy outputs -layers 0,5", " layers sequence " RUNTIME_FLAGS},
    {"export", "CFG WEIGHTS MODEL.onnx", 3, 3, run_export, LAYERS,
     "Writes the model as ONNX, with its class names, for other runtimes.",
     "obj.cfg obj.weights obj.onnx -boxes", " boxes names width height batch "},
    {"convert", "[CFG] MODEL NAME", 2, 3, run_convert, NO_MODEL,
     "Writes an ONNX model as NAME.cfg and NAME.weights, which can be trained. One without metadata needs its [onnx] cfg.",
     "yolo11n.onnx tiny", " detector names width height overwrite "},
    {"quantize", "CFG WEIGHTS IMAGES OUT", 2, 2, run_quantize, MODEL,
     "Calibrates a model on a folder or a list of images, and writes it in int8: smaller and faster.",
     "obj.cfg obj.weights train.txt obj-int8.weights", " tolerance width height threads overwrite "},
    {"version", "", 0, 0, run_version, NO_MODEL,
     "Prints the versions of darknet.h, the driver, CUDA and cuDNN, and names any mismatch.",
     "", " i "},
    {"help", "[COMMAND]", 0, INT_MAX, run_help, NO_MODEL,
     "Lists the commands and flags, or explains one command.",
     "detector train", ""},
};
/* clang-format on */

static const char model_help[] = "MODEL.onnx, alone or after an [onnx] cfg, may stand for CFG WEIGHTS";

static int list_commands(void)
{
    puts("Usage: darknet COMMAND [FLAGS]\n\nCommands:");
    for (const command *c = commands; c < commands + COUNT(commands); c++)
        printf("  %s %s\n      %s\n", c->name, c->usage, c->help);
    printf("\nWherever a model is run, %s.\n\nFlags, with their defaults:\n", model_help);
    print_flags(NULL);
    puts("\nExample: darknet detect photo.jpg\n`darknet help COMMAND` explains one command, with an example.");
    return 0;
}

/* Joins as many of the first operands as the command's name has words. */
static void join_command_name(const command *c, const arguments *args, char *name, size_t size)
{
    if (strchr(c->name, ' ') && args->operand_count > 1)
        snprintf(name, size, "%s %s", args->operands[0], args->operands[1]);
    else
        snprintf(name, size, "%s", args->operands[0]);
}

/* The command that the first operands name. Returns NULL after reporting an unknown one, with the nearest match. */
static const command *find_command(const arguments *args)
{
    enum { OTHER_FAMILY_PENALTY = 100 };
    const command *nearest = commands;
    char name[64];
    int nearest_cost = INT_MAX, nearest_distance = INT_MAX;
    for (const command *c = commands; c < commands + COUNT(commands); c++) {
        join_command_name(c, args, name, sizeof name);
        int distance = dn_edit_distance(name, c->name);
        if (is_spelling_of(name, c->name))
            return c;
        /* After a correct first word, such as `detector`, the hint is a command of that family. */
        int same_family = !strncmp(c->name, name, strlen(args->operands[0]) + 1);
        int cost = same_family ? distance : OTHER_FAMILY_PENALTY * distance;
        if (cost < nearest_cost) {
            nearest_cost = cost;
            nearest_distance = same_family ? 1 : distance;
            nearest = c;
        }
    }
    join_command_name(nearest, args, name, sizeof name);
    if (2 * nearest_distance > (int)strlen(name))
        fail("`%s` is not a command; `darknet help` lists them", args->operands[0]);
    else
        fail("`%s` is not a command; the nearest is `%s`", name, nearest->name);
    return NULL;
}

static int run_help(const arguments *args)
{
    int is_family = args->operand_count == 1 &&
                    (!strcmp(args->operands[0], "detector") || !strcmp(args->operands[0], "classifier"));
    if (!args->operand_count || is_family)
        return list_commands();
    const command *c = find_command(args);
    if (!c)
        return 1;
    printf("Usage: darknet %s %s\n\n%s\n", c->name, c->usage, c->help);
    if (c->model >= MODEL)
        printf("%s.\n", model_help);
    if (*c->flags)
        puts("\nFlags, with their defaults:");
    print_flags(c->flags);
    printf("\nExample: darknet %s %s\n", c->name, c->example);
    return 0;
}

static int fail_with_usage(const command *c)
{
    if (c->model >= MODEL)
        return fail("usage: darknet %s %s; %s", c->name, c->usage, model_help);
    return fail("usage: darknet %s %s", c->name, c->usage);
}

/* The index of the operand that the usage calls OUT, MODEL.h or MODEL.onnx, or of convert's NAME; or -1. */
static int find_output(const command *c, const arguments *args)
{
    if (strstr(c->usage, "MODEL.") || strstr(c->usage, "IMAGES OUT") || c->run == run_convert)
        return args->operand_count - 1;
    if (strstr(c->usage, "CFG OUT"))
        return 1;
    return strstr(c->usage, "WEIGHTS OUT") ? 2 : -1;
}

/* A command that reads or changes a cfg's layers refuses ONNX, and all refuse PyTorch's files. */
static int check_model_formats(const command *c, const arguments *args)
{
    int needs_layers = c->model == LAYERS, output = find_output(c, args);
    for (int i = 0; i < args->operand_count; i++) {
        const char *path = args->operands[i];
        if (refuse_pytorch(path))
            return 1;
        if (needs_layers && (i != output || !i) && is_regular_file(path) && !has_extension(path, ".pt") &&
            starts_onnx_model(path))
            return fail("%s: `%s` needs a Darknet cfg and weights; `darknet convert` writes those for an ONNX model",
                        path, c->name);
    }
    return 0;
}

/* Sets the data, the model and the rest, and checks the number of operands. */
static int divide_operands(const command *c, arguments *args)
{
    int first = !strncmp(c->usage, "DATA", 4) && args->operand_count, taken = 0;
    int count = args->operand_count - first - (strstr(c->usage, "MODEL.") != NULL), has_model = c->model >= MODEL;
    char **operands = args->operands + first;
    model_files *files = &args->model;
    if (c->model == OPTIONAL_MODEL)
        has_model = c->run == run_detect ? starts_with_model(operands, count) : count > 0;
    if (has_model) {
        if (count < 1)
            return fail_with_usage(c);
        if (find_model_files(files, operands, count))
            return 1;
        if (c->run == run_speed && !files->is_onnx)
            files->weights = NULL; /* that is N */
        if (!files->weights && !files->is_onnx && c->model != MODEL_OR_CFG)
            return fail_with_usage(c);
        taken = files->weights ? 2 : 1;
    }
    args->data = first ? args->operands[0] : NULL;
    args->rest = operands + taken;
    args->rest_count = args->operand_count - first - taken;
    if (args->operand_count - taken < c->min || args->operand_count - taken > c->max)
        return fail_with_usage(c);
    return 0;
}

/* Every argument is an input, except the output. */
static void protect_arguments(const command *c, const arguments *args)
{
    for (int i = 0; i < args->operand_count; i++)
        if (i != find_output(c, args))
            protect_input(args->operands[i]);
    if (args->data)
        protect_data_file(args->data);
    protect_input(args->model.onnx);
    protect_input(args->model.names);
    protect_input(args->names);
    protect_input(args->teacher);
    protect_input(args->teacher_weights);
    protect_input("/dev/stdin");
}

/* Whether a command has a CFG, and no operand whose role only its place can tell, such as an output. */
static int takes_files_in_any_order(const command *c)
{
    return strstr(c->usage, "CFG") && !strstr(c->usage, "OUT") && !strstr(c->usage, "MODEL");
}

static int run_command(arguments *args)
{
    const command *c = find_command(args);
    if (!c)
        return 1;
    int words = strchr(c->name, ' ') ? 2 : 1;
    args->command = c->name;
    args->operands += words;
    args->operand_count -= words;
    if (takes_files_in_any_order(c))
        order_model_files(args->operands, args->operand_count, !strncmp(c->usage, "DATA", 4));
    if (expand_published_names(args, c->usage) || check_model_formats(c, args) || divide_operands(c, args))
        return 1;
    if (check_output_flags(args, c->flags) || (!is_worker(args) && prefer_font(args->font)))
        return 1;
    if (args->data)
        adopt_model_names(args);
    protect_arguments(c, args);
    if (start_log(args))
        return 1;
    warn_of_unused_flags(args, c->flags);
    ignore_gpu_flags(args);
    return run_on_ranks(args, c->run, strstr(c->flags, " gpus ") != NULL);
}

static int run_arguments(arguments *args)
{
    if (args->operand_count && !args->version && !args->help)
        return run_command(args);
    if (is_worker(args))
        return 0;
    return args->version ? run_version(args) : run_help(args);
}

int main(int argc, char **argv)
{
    arguments args;
    rank_group *processes = NULL;
    ignore_file_size_signal();
    if (join_mpi(&processes))
        return 1;
    int failed = parse_arguments(&args, argc, argv);
    args.group = processes;
    assign_cores_and_gpu(&args);
    int status = any_failed(&args, failed) ? 1 : run_arguments(&args);
    if (fflush(stdout) || ferror(stdout))
        status = fail("cannot write the output");
    return leave_mpi(status);
}

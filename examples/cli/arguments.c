/* The flags. They may stand anywhere, with one dash or two, and a value may follow a blank or an equals sign. Letter
 * case, dashes and underscores within a name do not matter. */
#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "cli.h"

typedef enum flag_kind { SWITCH, INTEGER, REAL, TEXT } flag_kind;

#define NOWHERE ((size_t)-1) /* for a flag that has no field in `arguments` */
#define AT(field) offsetof(arguments, field)

typedef struct flag {
    const char *name;  /* the flag without its dash */
    const char *value; /* what the help calls its value; empty for a switch */
    flag_kind kind;    /* the type of its value */
    size_t offset;     /* the offset of its field in `arguments`, or NOWHERE */
    double min, max;   /* the range of a numeric value, both included */
    const char *help;  /* the flag's line in the help; NULL hides the flag there */
} flag;

/* clang-format off */
static const flag flags[] = {
    {"thresh", "T", REAL, AT(threshold), 0, 1, "report scores above T (0.25; detect 0.24; valid and recall 0.001)"},
    {"nms", "T", REAL, AT(overlap), 0, 1, "NMS: drop a box that overlaps a better one by more than T (0.45; valid 0.6; recall 0.4; ONNX, [anchor_free]: its own)"},
    {"max_detections", "N", INTEGER, AT(max_detections), 1, 1e9, "keep only the N best of an image (all; ONNX: its own limit)"},
    {"nms_kind", "KIND", TEXT, AT(nms), 0, 0, "iou, greedynms, diounms or none (as in the cfg)"},
    {"agnostic_nms", "", SWITCH, AT(agnostic), 0, 0, "NMS: a box also drops those of other classes"},
    {"classes", "NAME,...", TEXT, AT(classes), 0, 0, "keep only these classes, by name, number or range, such as 5-8"},
    {"skipclasses", "NAME,...", TEXT, AT(skipped_classes), 0, 0, "leave out these classes, by name, number or range"},
    {"hier", "T", REAL, AT(hierarchy), 0, 1, "with a tree of classes, name the deepest that is likelier than T (0.5)"},
    {"letter_box", "", SWITCH, AT(letter_box), 0, 0, "keep the image's aspect instead of stretching or cropping it"},
    {"names", "FILE", TEXT, AT(names), 0, 0, "the class names: one on each line, or a data.yaml"},
    {"font", "FILE", TEXT, AT(font), 0, 0, "the font for names that are not ASCII (one of the system's)"},
    {"out", "FILE", TEXT, AT(out), 0, 0, "a JSON, JSONL or CSV file, - for JSON lines on the output, or the drawn image or video. map: the report. init, visualize: the folder"},
    {"out_dir", "FOLDER", TEXT, AT(out_dir), 0, 0, "draw each image or video into this folder (for several, predictions)"},
    {"labels_dir", "FOLDER", TEXT, AT(labels_dir), 0, 0, "write a YOLO label file for each image into this folder"},
    {"crops_dir", "FOLDER", TEXT, AT(crops_dir), 0, 0, "save each object as FOLDER/CLASS/NAME_1.jpg"},
    {"count", "", SWITCH, AT(count), 0, 0, "also count the objects of each class"},
    {"quiet", "", SWITCH, AT(quiet), 0, 0, "print no objects, times or progress"},
    {"log", "FILE", TEXT, AT(log), 0, 0, "append the printed lines to this file instead, with a copy of warnings and errors"},
    {"overwrite", "", SWITCH, AT(overwrite), 0, 0, "replace existing labels, weights, projects and other files of yours"},
    {"dont_draw", "", SWITCH, AT(dont_draw), 0, 0, "write no drawn images; in a video, draw no boxes"},
    {"dontdraw_bbox", "", SWITCH, AT(dont_draw), 0, 0, NULL},
    {"no_labels", "", SWITCH, AT(no_labels), 0, 0, "draw boxes without their names and scores"},
    {"line_width", "N", INTEGER, AT(line_width), 1, 1e3, "draw lines of N pixels (by the image's size)"},
    {"tile", "N", INTEGER, AT(tile), 16, 65536, "also detect in squares of N pixels, for small objects in large images"},
    {"tile_overlap", "T", REAL, AT(tile_overlap), 0, 1, "the overlap of neighbouring tiles, as a fraction of their side (0.2)"},
    {"track", "", SWITCH, AT(track), 0, 0, "video: give each object an id that it keeps"},
    {"count_line", "X,Y,X,Y", TEXT, NOWHERE, 0, 0, "video: track, and count crossings of this line, in fractions or pixels; repeatable"},
    {"count_zone", "X,Y,...", TEXT, NOWHERE, 0, 0, "video: track, and count the objects in this polygon; repeatable"},
    {"c", "N", INTEGER, AT(camera), 0, 1e3, "video: watch camera N (0)"},
    {"s", "N", INTEGER, AT(skip), 0, 1e6, "video: skip N frames after each detection; they keep its boxes (0)"},
    {"out_filename", "FILE", TEXT, AT(out_video), 0, 0, "video: write the drawn video"},
    {"json_file_output", "FILE", TEXT, AT(out_json), 0, 0, "video: write JSON for each frame"},
    {"prefix", "NAME", TEXT, AT(prefix), 0, 0, "video: write each drawn frame as NAME_00000001.jpg, and open no window"},
    {"time_limit_sec", "S", REAL, AT(time_limit), 0, 1e9, "video: stop after S seconds"},
    {"live", "", SWITCH, AT(live), 0, 0, "video: drop frames of a pipe to keep up, as for a camera"},
    {"reconnect_sec", "S", REAL, AT(reconnect_seconds), 0, 1e9, "video: try for S seconds to reconnect to a live source that breaks off (30)"},
    {"no_sound", "", SWITCH, AT(no_sound), 0, 0, "video: leave the sound out of the drawn video"},
    {"dont_show", "", SWITCH, AT(dont_show), 0, 0, "video: open no window"},
    {"avgframes", "N", INTEGER, NOWHERE, 0, 1e3, NULL},
    {"iterations", "N", INTEGER, AT(iterations), 1, 1e9, "init: the iterations to train for (by the number of images and classes)"},
    {"channels", "N", INTEGER, AT(channels), 3, 4, "init: 4 to train on a fourth channel, such as depth (as in the cfg)"},
    {"verbose", "", SWITCH, AT(verbose), 0, 0, "init, check: list every mistake and every class"},
    {"ext_output", "", SWITCH, AT(ext_output), 0, 0, "also print each box, in pixels"},
    {"save_labels", "", SWITCH, AT(save_labels), 0, 0, "write each image's label file where training reads it"},
    {"t", "N", INTEGER, AT(top), 0, 1e9, "print the N best classes (the .data file's `top`, or 1)"},
    {"width", "N", INTEGER, AT(width), 1, 65536, "the width of the network's input (as in the cfg)"},
    {"height", "N", INTEGER, AT(height), 1, 65536, "the height of the network's input (as in the cfg)"},
    {"batch", "N", INTEGER, AT(batch), 1, 4096, "the batch size for inference (1; on a GPU, up to 16 to detect and 8 to evaluate)"},
    {"map", "", SWITCH, AT(evaluate), 0, 0, "train: evaluate every few epochs, and keep the best weights"},
    {"topk", "", SWITCH, AT(evaluate), 0, 0, "train: the same as -map, under its name for classifiers"},
    {"map_epochs", "N", INTEGER, AT(epochs), 1, 1e6, "train: evaluate every N epochs (4; a classifier 2)"},
    {"clear", "", SWITCH, AT(clear), 0, 0, "train: start at iteration 0, whatever the weights have seen"},
    {"saveweights", "N", INTEGER, AT(save_every), 1, 1e9, "train: keep a numbered checkpoint every N iterations"},
    {"show_imgs", "", SWITCH, AT(show_images), 0, 0, "train: write the first augmented images as aug_*.jpg"},
    {"chart", "FILE", TEXT, AT(chart), 0, 0, "train: where to draw the loss and the score (chart.png)"},
    {"teacher", "MODEL", TEXT, AT(teacher), 0, 0, "train: also learn from this ONNX model or cfg (knowledge distillation)"},
    {"teacher_weights", "FILE", TEXT, AT(teacher_weights), 0, 0, "train: the weights, or the ONNX model, of the teacher's cfg"},
    {"seed", "N", INTEGER, AT(seed), 0, 2147483647, "train, calc_anchors, init: the random seed (0)"},
    {"cache", "MB", INTEGER, AT(cache), 0, 1e9, "train: memory for decoded images (1024, and half of a GPU's free memory)"},
    {"iou_thresh", "T", REAL, AT(iou), 0, 1, "map, recall: a box must overlap a label by more than T (0.5)"},
    {"points", "N", INTEGER, AT(points), 0, 1e6, "map: average the precision at N recalls (0: the exact area)"},
    {"coco", "", SWITCH, AT(coco), 0, 0, "map: also print COCO's twelve figures"},
    {"num_of_clusters", "N", INTEGER, AT(clusters), 1, 1e3, "calc_anchors: the number of anchors (5)"},
    {"show", "", SWITCH, AT(show), 0, 0, "calc_anchors: draw the labels' sizes and the anchors into cloud.png"},
    {"seconds", "S", REAL, AT(seconds), 0, 1e6, "bench: how long each measurement takes (1)"},
    {"layers", "I,J", TEXT, AT(layers), 0, 0, "forward: the layers to write (the outputs)"},
    {"sequence", "", SWITCH, AT(sequence), 0, 0, "forward: the inputs are the time steps of one sequence, not a batch"},
    {"boxes", "", SWITCH, AT(boxes), 0, 0, "export: decode boxes and scores in the model"},
    {"detector", "", SWITCH, AT(as_detector), 0, 0, "convert: take a classifier as the backbone of a new detector"},
    {"tolerance", "T", REAL, AT(tolerance), 1e-4, 1, "quantize: layers stay in float until the deviation is T (0.15)"},
    {"benchmark_layers", "", SWITCH, AT(benchmark_layers), 0, 0, "print each layer's time, speed and algorithm"},
    {"threads", "N", INTEGER, AT(threads), 1, 1e6, "the most threads to use (one for each CPU)"},
    {"lean", "", SWITCH, AT(lean), 0, 0, "take the least memory, at some cost in speed"},
    {"isa", "NAME", TEXT, AT(isa), 0, 0, "amx, avx512, avx-vnni, avx2, neon, portable or plain (the best that the CPU has)"},
    {"i", "N", INTEGER, AT(device), -1, 1e3, "use GPU number N, or fail"},
    {"gpus", "A,B,...", INTEGER, AT(device), -1, 1e3, "divide the work among these GPUs; -1 stands for the CPU"},
    {"nogpu", "", SWITCH, AT(no_gpu), 0, 0, "use the CPU"},
    {"precision", "NAME", TEXT, AT(precision), 0, 0, "fp32, on a GPU tf32 or fp16, on a CPU bf16; int8 for a quantised model"},
    {"tune", "", SWITCH, AT(tune), 0, 0, "time the GPU's algorithms on this card, and cache the choices"},
    {"algorithm", "NAME", TEXT, AT(algorithm), 0, 0, "on the GPU, use only these kernels: own, cublas or cudnn (best)"},
    {"gpu_memory", "MB", INTEGER, AT(gpu_memory), 1, 1e9, "the GPU memory limit, not counting the CUDA context"},
    {"cuda_debug_sync", "", SWITCH, AT(debug_sync), 0, 0, "wait for each layer on the GPU, so that an error names it"},
    {"mjpeg_port", "N", INTEGER, AT(port), -1, 65535, NULL},
    {"avg", "N", INTEGER, NOWHERE, 0, 1e3, NULL},
    {"nocolour", "", SWITCH, NOWHERE, 0, 0, NULL},
    {"colour", "", SWITCH, NOWHERE, 0, 0, NULL},
    {"trace", "", SWITCH, NOWHERE, 0, 0, NULL},
    {"benchmark", "", SWITCH, NOWHERE, 0, 0, NULL},
    {"heatmaps", "", SWITCH, NOWHERE, 0, 0, NULL},
    {"random", "", SWITCH, NOWHERE, 0, 0, NULL},
    {"help", "", SWITCH, AT(help), 0, 0, NULL},
    {"h", "", SWITCH, AT(help), 0, 0, NULL},
    {"version", "", SWITCH, AT(version), 0, 0, NULL},
};

/* hank-ai's other names for flags, and the flags that they stand for. */
static const char *const aliases[][2] = {
    {"camera", "c"}, {"color", "colour"}, {"heatmap", "heatmaps"}, {"nocolor", "nocolour"}, {"noshow", "dont_show"},
    {"show_details", "verbose"}, {"threshold", "thresh"},
};
/* hank-ai's flags that may lack their dash after `detector`, as they may there. */
static const char dashless_flags[] = " verbose trace colour nocolour dont_show clear map thresh saveweights show "
                                     "num_of_clusters width height skipclasses ";

/* Flags that every command honours, if only by never opening a window or a GPU. ranks.c warns of an unused -gpus. */
static const char common_flags[] = " log dont_show nogpu gpus ";
/* Flags that ask for a file, or say what goes into one. A command whose row in main.c lacks one refuses it. */
static const char file_output_flags[] = " out out_dir labels_dir save_labels out_filename json_file_output prefix "
                                        "crops_dir count_line count_zone chart show_imgs saveweights show layers boxes ";
/* Flags that ask for more lines. Scripts for the other Darknets pass them to any command, so they only get a warning. */
static const char printing_flags[] = " ext_output benchmark_layers coco count ";

/* The fields of the library's option structs, and the flags that set them. */
static const char *const option_flags[][2] = {
    {"batch", "-batch"}, {"cache_bytes", "-cache"}, {"clear", "-clear"}, {"debug_sync", "-cuda_debug_sync"},
    {"device", "-i"}, {"height", "-height"}, {"hierarchy", "-hier"}, {"iou", "-iou_thresh"}, {"isa", "-isa"},
    {"keep", "-layers"}, {"lean", "-lean"}, {"memory_limit", "-gpu_memory"}, {"overlap", "-nms"},
    {"points", "-points"}, {"precision", "-precision"}, {"seed", "-seed"}, {"threads", "-threads"},
    {"threshold", "-thresh"}, {"tile", "-tile"}, {"tile_overlap", "-tile_overlap"}, {"width", "-width"},
    {"algorithm", "-algorithm"},
};

/* Flags of the other Darknets that are accepted and have no effect on any command, and why. */
static const char *const ignored_flags[][2] = {
    {"avg", "frames are not averaged"},
    {"avgframes", "frames are not averaged"},
    {"benchmark", "run `darknet bench CFG`, or add -benchmark_layers"},
    {"colour", "the output is always plain text"},
    {"heatmaps", "`darknet forward` writes the outputs of the heads"},
    {"mjpeg_port", "nothing is served, and the chart is only written to a file"},
    {"nocolour", "the output is always plain text"},
    {"random", "images are taken in their order"},
    {"trace", "-benchmark_layers shows what each layer runs, and `darknet info CFG` the network"},
};

/* Flags of the other Darknets that are refused, and what to do instead. */
static const char *const replaced_flags[][2] = {
    {"json_port", "-json_file_output writes the same to a file or a named pipe"},
    {"http_post_host", "-json_file_output and -prefix write the boxes and the frames, for another program to send"},
    {"w", "a camera gives its own size; -width sets the network's"},
    {"fps", "a camera gives its own rate; -s N skips frames"},
    {"fullscreen", "press F in the window"},
};

/* Commands of the other Darknets: the first word of a two-word command, the names between blanks, and what to do. */
static const char *const replaced_commands[][3] = {
    {"", " yolo coco ", "`darknet detect` and the `darknet detector` commands take YOLOv1 too"},
    {"", " cifar ", "`darknet classifier train` and `darknet classifier valid` take lists of its images"},
    {"", " cfglayers ", "run `darknet info CFG`"},
    {"", " imtest test ", "`darknet detector train -show_imgs` writes augmented images, and `darknet detector test` detects"},
    {"", " oneoff oneoff2 ", "`darknet partial` cuts weights, and training can start from a model with other classes"},
    {"", " art ", "see the program examples/art.c"},
    {"", " captcha ", "see the program examples/captcha.c"},
    {"", " go ", "see the program examples/go.c"},
    {"", " isegmenter ", "see the program examples/isegmenter.c"},
    {"", " lsd ", "see the program examples/lsd.c"},
    {"", " nightmare ", "see the program examples/nightmare.c"},
    {"", " regressor ", "see the program examples/regressor.c"},
    {"", " rnn ", "see the program examples/writer.c"},
    {"", " segmenter ", "see the program examples/segmenter.c"},
    {"", " super ", "see the program examples/super.c"},
    {"", " tag ", "see the program examples/tagger.c"},
    {"", " 3d attention compare dice mkimg vid voxel writing ", "nothing replaces it"},
    {"detector", " valid2 ", "`darknet detector valid` does the same without the mirrored pass"},
    {"detector", " draw ", "nothing replaces it"},
    {"classifier", " test label try csv ", "`darknet classifier predict` takes images, or their paths on its input"},
    {"classifier", " valid10 validmulti validcrop validfull ", "`darknet classifier valid` measures on one view of each image"},
    {"classifier", " demo gun threat ", "nothing replaces it"},
};
/* clang-format on */

_Static_assert(COUNT(flags) <= MAX_FLAGS, "arguments.given needs an element for each flag");

static int is_in_list(const flag *f, const char *list)
{
    char word[64];
    snprintf(word, sizeof word, " %s ", f->name);
    return strstr(list, word) != NULL;
}

void print_flags(const char *list)
{
    for (const flag *f = flags; f < flags + COUNT(flags); f++)
        if (f->help && (!list || is_in_list(f, list)))
            printf("  -%s %-*s %s\n", f->name, 20 - (int)strlen(f->name), f->value, f->help);
}

int find_choice(const char *flag_name, const char *word, const char *const *choices, int count)
{
    char list[256] = "";
    for (int i = 0; i < count; i++) {
        if (!strcmp(word, choices[i]))
            return i;
        snprintf(list + strlen(list), sizeof list - strlen(list), "%s%s", i ? ", " : "", choices[i]);
    }
    fail("-%s %s is not known; use one of %s", flag_name, word, list);
    return -1;
}

/* Parses a flag's numeric value into `field`, which may be NULL. A decimal comma is accepted. */
static int set_number(const flag *f, const char *value, void *field)
{
    char text[64], *end;
    snprintf(text, sizeof text, "%s", strlen(value) < sizeof text ? value : "");
    if (f->kind == REAL && strchr(text, ','))
        *strchr(text, ',') = '.';
    double number = strtod(text, &end);
    if (!*text || *end || !(number >= f->min && number <= f->max) || (f->kind == INTEGER && number != floor(number)))
        return fail("-%s %s is not %s from %.0f to %.0f%s", f->name, value,
                    f->kind == INTEGER ? "a whole number" : "a number", f->min, f->max,
                    f->max == 1 && number > 1 ? "; write 50% as 0.5" : "");
    if (field && f->kind == INTEGER)
        *(int *)field = (int)number;
    else if (field)
        *(double *)field = number;
    return 0;
}

int is_spelling_of(const char *word, const char *name)
{
    for (;; word++, name++) {
        word += strspn(word, "-_");
        name += strspn(name, "-_");
        if (tolower((unsigned char)*word) != *name)
            return 0;
        if (!*name)
            return 1;
    }
}

/* The flag that a word names, before any equals sign; or NULL. */
static const flag *match_flag(const char *word)
{
    char name[64];
    snprintf(name, sizeof name, "%.*s", (int)strcspn(word, "="), word);
    for (int i = 0; i < COUNT(aliases); i++)
        if (is_spelling_of(name, aliases[i][0]))
            snprintf(name, sizeof name, "%s", aliases[i][1]);
    for (const flag *f = flags; f < flags + COUNT(flags); f++)
        if (is_spelling_of(name, f->name))
            return f;
    return NULL;
}

/* Reports a word that starts with a dash and is no flag, and returns 1. */
static int fail_for_unknown_flag(const char *word)
{
    char name[64];
    const char *bare = word + (word[1] == '-' ? 2 : 1);
    snprintf(name, sizeof name, "%.*s", (int)strcspn(bare, "="), bare);
    for (char *c = name; *c; c++)
        *c = (char)(*c == '-' ? '_' : tolower((unsigned char)*c));
    for (int i = 0; i < COUNT(replaced_flags); i++)
        if (is_spelling_of(name, replaced_flags[i][0]))
            return fail("%s is not a flag of this Darknet; %s", word, replaced_flags[i][1]);
    const flag *nearest = flags;
    for (const flag *f = flags; f < flags + COUNT(flags); f++)
        if (dn_edit_distance(name, f->name) < dn_edit_distance(name, nearest->name))
            nearest = f;
    if (file_exists(word))
        return fail("%s is not a flag; to name the file, write ./%s", word, word);
    if (2 * dn_edit_distance(name, nearest->name) <= (int)strlen(name))
        return fail("%s is not a flag; did you mean -%s?", word, nearest->name);
    return fail("%s is not a flag; `darknet help` lists them", word);
}

void repeat_flags(FILE *file, const arguments *args, const char *excluded)
{
    for (char **word = args->operands + args->operand_count; *word; word++) {
        const flag *f = match_flag(*word);
        if (strcmp(f->name, excluded))
            print_shell_word(file, *word);
        if (f->kind != SWITCH && !strchr(*word, '='))
            print_shell_word(file, *++word);
    }
}

const char *first_flag_given(const arguments *args, const char *list)
{
    for (int i = 0; i < COUNT(flags); i++)
        if (args->given[i] && is_in_list(&flags[i], list))
            return flags[i].name;
    return NULL;
}

int check_output_flags(const arguments *args, const char *accepted)
{
    for (const flag *f = flags; f < flags + COUNT(flags); f++)
        if (args->given[f - flags] && !is_in_list(f, accepted) && is_in_list(f, file_output_flags))
            return fail("`%s` has no output for -%s; `darknet help %s` lists its flags", args->command, f->name,
                        args->command);
    return 0;
}

/* Why a flag has no effect on any command, or NULL. */
static const char *reason_to_ignore(const flag *f)
{
    for (int i = 0; i < COUNT(ignored_flags); i++)
        if (!strcmp(f->name, ignored_flags[i][0]))
            return ignored_flags[i][1];
    return NULL;
}

void warn_of_unused_flags(arguments *args, const char *accepted)
{
    for (const flag *f = flags; f < flags + COUNT(flags); f++) {
        if (!args->given[f - flags] || is_in_list(f, accepted) || is_in_list(f, common_flags))
            continue;
        if (reason_to_ignore(f))
            warning("-%s has no effect: %s", f->name, reason_to_ignore(f));
        else if (is_in_list(f, printing_flags))
            warning("-%s adds nothing to what `%s` prints", f->name, args->command);
        else
            warning("-%s has no effect on `%s`", f->name, args->command);
        args->given[f - flags] = 0;
    }
}

void warn_of_flags(const arguments *args, const char *list, const char *circumstance)
{
    for (const flag *f = flags; f < flags + COUNT(flags); f++)
        if (args->given[f - flags] && is_in_list(f, list))
            warning("-%s has no effect %s", f->name, circumstance);
}

void name_flags(char *message)
{
    for (int i = 0; i < COUNT(option_flags); i++) {
        char phrase[64];
        size_t length = (size_t)snprintf(phrase, sizeof phrase, "the option `%s`", option_flags[i][0]);
        size_t flag_length = strlen(option_flags[i][1]); /* always less than the phrase's */
        for (char *at = message; (at = strstr(at, phrase)) != NULL;) {
            memmove(at + flag_length, at + length, strlen(at + length) + 1);
            memcpy(at, option_flags[i][1], flag_length);
        }
    }
}

static int set_devices(const flag *f, const char *list, arguments *args)
{
    args->device_count = 0;
    for (const char *item = list; item; item = strchr(item, ',') ? strchr(item, ',') + 1 : NULL) {
        char number[16];
        snprintf(number, sizeof number, "%.*s", (int)strcspn(item, ","), item);
        if (args->device_count == MAX_DEVICES)
            return fail("-gpus: one process takes at most %d; for more, use MPI", MAX_DEVICES);
        if (set_number(f, number, &args->devices[args->device_count++]))
            return 1;
    }
    args->device = args->devices[0];
    return 0;
}

static int add_region(const flag *f, const char *points, arguments *args)
{
    if (args->region_count == MAX_REGIONS)
        return fail("-%s: a run counts in at most %d lines and zones", f->name, MAX_REGIONS);
    args->regions[args->region_count++] = (region_flag){!strcmp(f->name, "count_zone"), points};
    return 0;
}

/* Appends argv[index] to the operands, by moving it before the flags that precede it. */
static void take_operand(arguments *args, char **argv, int index)
{
    char *word = argv[index];
    for (; index > args->operand_count + 1; index--)
        argv[index] = argv[index - 1];
    args->operands[args->operand_count++] = word;
}

/* Fails if the newest operand completes a name in replaced_commands. This comes first, as such a command's flags may
 * be unknown too. */
static int check_not_replaced(const arguments *args)
{
    int before = args->operand_count - 1 - !strcmp(args->operands[0], "help");
    if (before != 0 && before != 1)
        return 0;
    const char *name = args->operands[args->operand_count - 1],
               *family = before ? args->operands[args->operand_count - 2] : "";
    char word[64];
    snprintf(word, sizeof word, " %s ", name);
    for (int i = 0; i < COUNT(replaced_commands); i++)
        if (!strcmp(family, replaced_commands[i][0]) && strstr(replaced_commands[i][1], word))
            return fail("`%s%s%s` is not a command of this Darknet; %s", family, before ? " " : "", name,
                        replaced_commands[i][2]);
    return 0;
}

/* -h asks for help here, but `-h N` sets the camera's height in pjreddie's Darknet. */
static int check_not_height(const flag *f, const char *next)
{
    if (!strcmp(f->name, "h") && next && *next && !next[strspn(next, "0123456789")])
        return fail("-h %s is not a flag of this Darknet; a camera gives its own size; -height sets the network's",
                    next);
    return 0;
}

static int check_single_output(const flag *f, const char *earlier, const char *value)
{
    if (earlier && strcmp(earlier, value) && is_in_list(f, file_output_flags))
        return fail("-%s is given twice, as %s and as %s; it takes one value", f->name, earlier, value);
    return 0;
}

/* `value` is NULL for a switch. */
static int set_flag(arguments *args, const flag *f, const char *value)
{
    void *field = f->offset == NOWHERE ? NULL : (char *)args + f->offset;
    args->given[f - flags] = 1;
    if (!strcmp(f->name, "gpus"))
        return set_devices(f, value, args);
    if (is_in_list(f, " count_line count_zone "))
        return add_region(f, value, args);
    if (f->kind == INTEGER || f->kind == REAL)
        return set_number(f, value, field);
    if (!field)
        return 0;
    if (f->kind == SWITCH) {
        *(int *)field = 1;
        return 0;
    }
    if (check_single_output(f, *(const char **)field, value))
        return 1;
    *(const char **)field = value;
    return 0;
}

/* A file of the same name comes first, and so does the command `detector map`. */
static int is_dashless_flag(const arguments *args, const char *word)
{
    const flag *f = match_flag(word);
    if (!f || !is_in_list(f, dashless_flags) || !args->operand_count || !is_spelling_of(args->operands[0], "detector"))
        return 0;
    return !path_exists(word) && (args->operand_count > 1 || strcmp(f->name, "map") != 0);
}

int parse_arguments(arguments *args, int argc, char **argv)
{
    *args = (arguments){.program = argv[0], .operands = argv + 1, .threshold = -1, .overlap = -1, .seconds = 1};
    args->device = ANY_DEVICE;
    args->iou = args->hierarchy = .5;
    args->cache = args->camera = -1;
    args->tile_overlap = .2;
    args->reconnect_seconds = 30;
    for (int i = 1; i < argc; i++) {
        if ((argv[i][0] != '-' || !argv[i][1]) && !is_dashless_flag(args, argv[i])) {
            take_operand(args, argv, i);
            if (check_not_replaced(args))
                return 1;
            continue;
        }
        const flag *f = match_flag(argv[i]);
        if (!f)
            return fail_for_unknown_flag(argv[i]);
        const char *value = strchr(argv[i], '=') ? strchr(argv[i], '=') + 1 : NULL;
        if (check_not_height(f, value ? value : argv[i + 1]))
            return 1;
        if (f->kind == SWITCH && value)
            return fail("-%s takes no value", f->name);
        if (f->kind != SWITCH && !value)
            value = argv[++i];
        if (f->kind != SWITCH && (!value || !*value))
            return fail("-%s needs a value: -%s %s", f->name, f->name, f->value);
        if (set_flag(args, f, value))
            return 1;
    }
    return 0;
}

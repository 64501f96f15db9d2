/* What the files of the darknet command share. main.c finds the command, arguments.c parses its flags, commands/ has a
 * file for each command or family, and support/ has what several of them use.
 *
 * Unless its comment says otherwise, a function that can fail prints the error itself and returns 1; success is 0. */
#ifndef DARKNET_CLI_H
#define DARKNET_CLI_H

#include <stdio.h>

#include "darknet.h"

#define COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define MAX_PATH_BYTES 4096

#ifdef _WIN32
#define BACKSLASH_IS_SEPARATOR 1
#define CAN_RENAME_OPEN_FILE 0
#else
#define BACKSLASH_IS_SEPARATOR 0 /* a file name may contain one */
#define CAN_RENAME_OPEN_FILE 1
#endif

#if defined(__GNUC__) && !defined(__MINGW32__)
#define PRINTF_LIKE(index) __attribute__((format(printf, index, (index) + 1)))
#else
#define PRINTF_LIKE(index)
#endif

/* -- The built-in model: embed_files.c makes these of files in cfg/, each with a zero after its last byte -- */

extern const unsigned char builtin_cfg[], builtin_weights[], coco_names[];
extern const int builtin_cfg_bytes, builtin_weights_bytes;

/* -- arguments.c: the command line -- */

enum { MAX_DEVICES = 64, MAX_REGIONS = 32, MAX_FLAGS = 128 };
enum { ANY_DEVICE = -2, CPU_DEVICE = -1 }; /* values of arguments.device; GPUs count from 0 */

/* One rank's view of the threads or processes that run the command together. */
typedef struct rank_group {
    dn_ranks ranks;          /* this rank, the number of ranks, and their collectives */
    int is_broken;           /* a rank has failed or left, so no collective can complete */
    struct barrier *barrier; /* synchronizes ranks that are threads; NULL for MPI's processes */
} rank_group;

/* The files of the model that a command runs. */
typedef struct model_files {
    const char *cfg, *weights;  /* as dn_net_load takes them; both are NULL for the built-in model */
    int is_onnx;                /* the model is ONNX, with or without a cfg */
    char onnx[MAX_PATH_BYTES];  /* the ONNX file, given or named by the cfg; or empty */
    char names[MAX_PATH_BYTES]; /* the names file that an [onnx] cfg names, or empty */
} model_files;

/* A line or a zone in which tracked objects are counted. */
typedef struct region_flag {
    int is_zone;        /* it is a -count_zone, and not a -count_line */
    const char *points; /* the flag's value */
} region_flag;

/* The command line. A flag that was not given is 0 or NULL, unless its comment names a default. */
typedef struct arguments {
    rank_group *group;   /* the ranks that run the command; NULL if it runs alone */
    const char *program; /* argv[0] */
    const char *command; /* the command's name, such as "detector test" */
    char **operands;     /* the arguments after the command's name that are not flags; the flags follow them */
    int operand_count;   /* the number of operands */
    int help, version;   /* -help, -version */
    const char *data;    /* the operand that the usage calls DATA, or NULL */
    char **rest;         /* the operands after DATA and the model */
    int rest_count;      /* their number */
    /* The model, and where it runs */
    model_files model;                      /* CFG WEIGHTS, or what stands for them */
    const char *names;                      /* -names */
    int width, height, batch;               /* -width, -height, -batch */
    int threads, lean;                      /* -threads, -lean */
    const char *isa, *precision;            /* -isa, -precision */
    int device;                             /* -i, or the first of -gpus; default ANY_DEVICE */
    int devices[MAX_DEVICES], device_count; /* -gpus */
    int no_gpu, gpu_memory, debug_sync;     /* -nogpu, -gpu_memory, -cuda_debug_sync */
    const char *algorithm;                  /* -algorithm */
    int tune;                               /* -tune */

    /* Detection and evaluation */
    double threshold, overlap;   /* -thresh, -nms; default -1 */
    const char *nms;             /* -nms_kind */
    double hierarchy, iou;       /* -hier, -iou_thresh; default 0.5 */
    int letter_box, top;         /* -letter_box, -t */
    int max_detections;          /* -max_detections */
    const char *classes;         /* -classes */
    const char *skipped_classes; /* -skipclasses */
    int agnostic;                /* -agnostic_nms */
    int tile;                    /* -tile */
    double tile_overlap;         /* -tile_overlap; default 0.2 */
    int points, coco;            /* -points, -coco */

    /* Outputs */
    const char *out, *out_dir, *labels_dir; /* -out, -out_dir, -labels_dir */
    int save_labels, dont_draw, overwrite;  /* -save_labels, -dont_draw, -overwrite */
    int ext_output, benchmark_layers;       /* -ext_output, -benchmark_layers */
    int verbose, quiet, count;              /* -verbose, -quiet, -count */
    const char *crops_dir;                  /* -crops_dir */
    int no_labels, line_width;              /* -no_labels, -line_width */
    const char *log;                        /* -log */
    const char *font;                       /* -font */

    /* Video */
    int camera;                       /* -c; default -1 */
    int skip, track, dont_show;       /* -s, -track, -dont_show */
    double time_limit;                /* -time_limit_sec */
    const char *out_video, *out_json; /* -out_filename, -json_file_output */
    const char *prefix;               /* -prefix */
    int live, no_sound;               /* -live, -no_sound */
    double reconnect_seconds;         /* -reconnect_sec; default 30 */
    region_flag regions[MAX_REGIONS]; /* each -count_line and -count_zone */
    int region_count;                 /* of those */
    int port;                         /* -mjpeg_port */

    /* Training and init */
    int evaluate, epochs;                  /* -map or -topk, -map_epochs */
    int clear, seed, iterations;           /* -clear, -seed, -iterations */
    int show_images, save_every;           /* -show_imgs, -saveweights */
    int cache;                             /* -cache; default -1 */
    int channels;                          /* -channels */
    const char *chart;                     /* -chart */
    const char *teacher, *teacher_weights; /* -teacher, -teacher_weights */

    /* Tools */
    int clusters, show;  /* -num_of_clusters, -show */
    double seconds;      /* -seconds; default 1 */
    double tolerance;    /* -tolerance */
    const char *layers;  /* -layers */
    int sequence, boxes; /* -sequence, -boxes */
    int as_detector;     /* -detector */

    char given[MAX_FLAGS]; /* for each row of the table in arguments.c, whether that flag was given */
} arguments;

/* Reorders argv, and keeps pointers into it. */
int parse_arguments(arguments *args, int argc, char **argv);
/* Prints the help for the flags in a list such as " out names ", or for NULL, for all flags. */
void print_flags(const char *list);
/* The name of a flag that was given and is in a list such as " out names ", or NULL. */
const char *first_flag_given(const arguments *args, const char *list);
/* Fails if an output flag was given that is not among those that the command accepts. */
int check_output_flags(const arguments *args, const char *accepted);
/* Warns of each flag that the command does not accept, which from then on counts as not given. */
void warn_of_unused_flags(arguments *args, const char *accepted);
/* Warns that each given flag of a list has no effect in a circumstance such as "on images". */
void warn_of_flags(const arguments *args, const char *list, const char *circumstance);
/* Whether a word is a lower-case name, apart from letter case, dashes and underscores. */
int is_spelling_of(const char *word, const char *name);
/* Rewrites a message of the library for the command's users: "the option `clear`" becomes "-clear". fail and warning
 * do so themselves. */
void name_flags(char *message);
/* Prints the flags that were given, quoted for a shell, without the switch named `excluded`. */
void repeat_flags(FILE *file, const arguments *args, const char *excluded);
/* The index of a flag's value among the choices. Returns -1 after reporting an unknown value. */
int find_choice(const char *flag_name, const char *word, const char *const *choices, int count);

/* -- support/messages.c: errors, warnings and the status line -- */

/* Hooks that print the library's warnings, and decode the command's image formats. */
extern const dn_hooks warn_on_stderr;

/* Prints an error, and returns 1. */
PRINTF_LIKE(1) int fail(const char *format, ...);
PRINTF_LIKE(1) void warning(const char *format, ...);
/* Leads the standard output to the end of the file that -log names, and from then on copies messages there. */
int start_log(const arguments *args);
/* Prints a line that has names or paths in it, escaped as by print_text, and a line feed. */
PRINTF_LIKE(2) void print_line(FILE *file, const char *format, ...);
/* On a terminal, shows a line until the next call replaces it. An empty line clears it for other output. */
void show_status(const char *line);
/* Writes and returns a bar such as [####--------], as wide as suits the terminal. */
const char *progress_bar(char bar[64], int done, int total);

/* A worker rank starts muted, since rank 0 loads the same files and prints the same messages. While muted, it holds its
 * first error and its warnings. Once it has work of its own it is unmuted, and its messages carry its rank. */
enum { HELD_BYTES = 4096 };
/* Sets the calling thread's rank, and mutes it unless that is 0. */
void set_current_rank(int rank);
/* The calling thread's rank. */
int current_rank(void);
const char *held_failure(void);
const char *held_warnings(void);
/* A muted rank prints its held warnings, except those in rank 0's held_warnings(), `printed`. Then it forgets them. */
void release_warnings(const char *printed);
void unmute_rank(void);

/* -- support/text.c: escaping of names and paths, which may hold any byte -- */

/* Moves past one character, and returns its code point. A byte that is not UTF-8 is taken as Latin-1. */
long decode_utf8(const char **text);
/* Whether the text is UTF-8 without control codes. */
int is_plain_text(const char *text);
/* Prints text for a terminal: as UTF-8, without control codes or the secrets of URLs. */
void print_text(FILE *file, const char *text);
/* Writes what print_text would print into a buffer of twice the text's size. */
void clean_text(char *clean, const char *text);
/* Each prints a string in its format, with the quotes. */
void print_json_string(FILE *file, const char *text);
void print_csv_string(FILE *file, const char *text);
void print_c_string(FILE *file, const char *text);

/* -- support/paths.c: the parts and kinds of paths, and the files in a folder or a list -- */

typedef struct string_list {
    char **items; /* copies of the strings, which free_strings releases */
    int count;    /* the number of strings */
} string_list;

/* `extension` is in lower case, with its dot. The path's may be in any case. */
int has_extension(const char *path, const char *extension);
/* `extensions` ends in NULL. */
int has_any_extension(const char *path, const char *const *extensions);
/* Each goes by the extension alone. A list is a text file of image paths. */
int has_image_extension(const char *path);
int has_video_extension(const char *path);
/* Also takes the extensions of videos that are read but never written. */
int is_video_input(const char *path);
int has_list_extension(const char *path);
/* Whether the path can be opened for reading. */
int file_exists(const char *path);
int is_absolute_path(const char *path);
/* The part of a path after its last slash or backslash. */
const char *file_name(const char *path);
/* Writes and returns the part of a path before file_name, which is empty or ends in a separator. */
const char *parent_folder(char folder[MAX_PATH_BYTES], const char *path);
/* Returns file_name, and sets its length up to the first dot, where Darknet cuts it. */
const char *stem(const char *path, int *length);
int join_path(char result[MAX_PATH_BYTES], const char *folder, const char *name);
void replace_extension(char result[MAX_PATH_BYTES], const char *path, const char *extension);
/* Turns backslashes into slashes in place, if the file exists only under that path. Returns the path. */
const char *fix_slashes(char *path);
/* Makes room for one more item in an array, for free(), that has grown only through this call. Returns the array; or
 * NULL, once reported, and then the old one still stands. */
void *grow_array(void *items, int count, size_t item_bytes);
int add_string(string_list *list, const char *text);
/* Adds the wanted files of a folder and its subfolders, sorted, except those in the folder `excluded`, which may be
 * NULL. The command's own drawings are left out, unless there is nothing else. */
int add_folder(string_list *strings, const char *folder, int (*wanted)(const char *path), const char *excluded);
/* Adds the paths of an image list, resolved as for a dataset. */
int add_list(string_list *strings, const char *list);
void sort_strings(char **items, int count);
/* Binary search: the first index in a sorted list whose item is not less than the text. */
int lower_bound(const string_list *sorted, const char *text);
void free_strings(string_list *strings);

/* -- support/lines.c: text from a file or the standard input -- */

/* dn_lines_load, with its error reported. */
int read_lines(dn_lines *lines, const char *path);
/* Calls `visit` for the path on each line of the standard input. It goes on after a visit fails. */
int for_each_stdin_path(int prompts, int (*visit)(void *context, const char *path), void *context);

/* -- support/outputs.c: no output replaces an input, and none is ever seen half written -- */

/* Registers a file that this run reads. main.c registers the operands, -names, a redirected standard input and the
 * files that a .data file names; add_list registers its list. NULL, folders and missing files are ignored. Only for the
 * main thread. On a worker rank, which writes nothing, no file is registered or found. */
void protect_input(const char *path);
/* Registers a dataset's images. */
void protect_dataset(const dn_dataset *dataset);
/* Registers a .data file and the files that it names. */
void protect_data_file(const char *path);
/* The path under which this file was registered as an input, or NULL. */
const char *find_input(const char *path);
/* Fails if the path leads to an input. */
int check_output(const char *path);
/* Registers a file that this run has written for the input `source`. */
int register_output(const char *path, const char *source);
/* The input for which this run has written the file, or NULL. */
const char *output_source(const char *path);

/* A file that is written under a hidden name, and renamed when it is complete. */
typedef struct output_file {
    const char *path; /* the final name */
    FILE *file;       /* the stream to write to; NULL unless it is open */
    dn_draft draft;   /* the hidden file */
} output_file;

/* Includes check_output. After a success, close_output or discard_output must follow. */
int open_output(output_file *out, const char *path);
/* Gives the file its final name, unless a write has failed. */
int close_output(output_file *out);
/* Leaves the earlier file as it was. Accepts a zeroed, failed or closed output. */
void discard_output(output_file *out);
/* Reports errno as the reason why the file cannot be written, and returns 1. */
int fail_to_write(const char *path);
/* Closes a stream, and fails if any write to it has failed. NULL stands for a failed fopen. */
int close_written(FILE *file, const char *path);

/* -- support/file_contents.c: checksums and copies of whole files -- */

#define CHECKSUM_START 0xcbf29ce484222325u

/* Continues a checksum, which begins as CHECKSUM_START. */
uint64_t checksum_bytes(uint64_t sum, const void *bytes, size_t count);
/* Returns 0 unless the path is a regular file that can be read. */
uint64_t checksum_file(const char *path);
int same_contents(const char *a, const char *b);
/* Reads a file's first bytes, with 0 for missing ones. Returns whether it is a regular file of at least `count`. */
int read_header(const char *path, unsigned char *bytes, size_t count);
/* Reads a file of up to so many MiB, for free(), with a zero after its last byte. */
int read_whole_file(const char *path, int max_mib, char **bytes, size_t *size);
/* The copy is atomic, and replaces no input. */
int copy_file(const char *from, const char *to);
/* Puts a number before the extension: obj.cfg becomes obj.1.cfg. */
void numbered_path(char result[MAX_PATH_BYTES], const char *path, int number);
/* Copies a file to the first free numbered path, unless one of them has its contents already. Writes that path. */
int keep_copy(const char *path, char copy[MAX_PATH_BYTES]);
/* keep_copy with a warning, for a file that the command is about to replace and may not have written. */
int keep_foreign_file(const char *path);

/* -- support/model_files.c: the operands that are a model -- */

/* Whether a file can only be the start of an ONNX model: it is one, an [onnx] cfg, or has PyTorch's extension. */
int starts_onnx_model(const char *path);
/* Takes the first one or two of `count` operands. After a cfg of layers, any second one is its weights. */
int find_model_files(model_files *files, char **operands, int count);
/* Moves the .data file, if the command `takes_data`, the .cfg and any .weights or .onnx to the front of the operands,
 * in that order. Unless the first two are there, and no .data file is in excess, the operands stay as they are. */
void order_model_files(char **operands, int count, int takes_data);
/* Fails, with the command that exports it, if a file is a PyTorch model. */
int refuse_pytorch(const char *path);

/* -- support/network.c: a network and its options, from the flags -- */

/* In a build without GPU code, warns of the flags for a GPU, and chooses the CPU in place of -i and -gpus. */
void ignore_gpu_flags(arguments *args);
/* Completes the options from the flags, and picks the device. */
int network_options(dn_options *options, const arguments *args);
/* Warns if the device lacks the precision that the flags ask for. */
void check_precision(const arguments *args, const char *device, const dn_backend *backend, dn_precision precision);
/* Loads the command's model. Includes network_options and check_precision. */
int load_network(dn_net **net, const arguments *args, dn_options options);
/* Fails, with advice on what to write, if an ONNX model does not say how it takes images. */
int check_takes_images(dn_net *net);
/* Loads a cfg as a dry run at -width and -height, without printing its warnings. */
int plan_network(dn_net **net, const arguments *args, const char *cfg);
/* dn_cfg_load, with its error reported and without its warnings. */
int load_cfg(dn_cfg **cfg, const char *path);
/* Fills the options from the flags. `threshold` and `overlap` are the command's defaults for -thresh and -nms. An
 * overlap of 0 leaves it to the model, and an ONNX model always keeps its own. */
int detect_options(dn_detect_options *options, const arguments *args, double threshold, double overlap);
/* Writes and returns a name such as "avx2", or a GPU's name with the precision. */
const char *device_name(const char *device, const dn_backend *backend, dn_precision precision, char name[128]);
size_t element_count(dn_shape shape);
/* Converts MiB to bytes, up to SIZE_MAX. */
size_t mib_to_bytes(int count);

/* -- support/weights.c: what the weight tools share -- */

typedef struct model {
    dn_weights weights; /* the parameters, to read and to change */
    dn_net *net;        /* a dry run, which describes the layers */
} model;

/* The parameters of a layer, or of one gate of a recurrent layer. */
typedef struct parameter_group {
    const dn_layer *layer;                        /* the layer that owns them */
    const dn_parameter *first, *end;              /* their range in dn_weights.items */
    const dn_parameter *arrays[DN_VARIANCES + 1]; /* indexed by dn_role; NULL for a role that the group lacks */
} parameter_group;

/* Without weights, takes random ones. Whether or not this fails, close_model must follow. */
int open_model(model *m, const arguments *args, const char *cfg, const char *weights);
void close_model(model *m);
/* Fails unless the path is new, one of the weights files `sources`, or allowed by -overwrite. */
int check_weights_output(const arguments *args, const char *path, char **sources, int count);
/* dn_weights_save, with Darknet's line "Saving weights to". */
int save_weights(const dn_weights *weights, const char *path, int layers);
size_t parameter_size(const dn_parameter *p);
/* Moves to the next group, or from a zeroed one to the first. Returns 0 after the last. */
int next_group(const model *m, parameter_group *group);
/* Fails if the file leaves out a part of the group, so that a change to it would be lost. */
int check_saved(const parameter_group *group, const char *cfg);
/* Whether the file has the layout of pjreddie's Darknet, and not of AlexeyAB's. */
int has_pjreddie_layout(const model *m);
int is_type(const dn_layer *layer, const char *type);
/* Whether the layer is [connected], or a recurrent layer made of connected ones. */
int is_connected(const dn_layer *layer);
/* Whether the layer is a convolution, or a recurrent layer made of convolutions. */
int is_convolution(const dn_layer *layer);

/* -- support/npy.c: NumPy files -- */

enum { SHAPE_TEXT_BYTES = 16 * DN_MAX_RANK };

/* Describes a file, under its path as the name. Unless `values` is NULL, also reads those as floats, which are for
 * free() even after a failure. */
int npy_read(const char *path, dn_array *array, float **values);
/* Converts the values to the array's type. */
int npy_write(const char *path, const dn_array *array);
/* Whether values of one type may stand for another: it is the same, or both are floats. */
int npy_type_fits(const char *given, const char *wanted);
/* Writes and returns a shape as Python does, such as "(1, 3, 4, 4)". */
const char *shape_text(char text[SHAPE_TEXT_BYTES], const dn_array *array);

#include "support/system/system.h"
#include "support/detection/detection.h"
#include "support/training/training.h"
#include "support/video/video.h"

/* -- support/names.c: class names that neither -names nor a .data file gives -- */

/* Finds a model's own names file: NAME.names beside its cfg or its weights, which may be NULL, or the one that the
 * cfg's NAME.data gives, even if that is missing. Returns whether there is one. */
int find_model_names(char path[MAX_PATH_BYTES], const char *cfg, const char *weights);
/* For a command that takes DATA CFG: if nothing names the classes, sets -names to the model's own file. */
void adopt_model_names(arguments *args);
/* Names the classes of a loaded network: from the first of -names, the .data file, the model's own file, its metadata,
 * Darknet's default and a guess. `data` may be NULL. If none of them gives names, there are none. */
int find_class_names(detector *d, const dn_data *data);
/* find_class_names, which falls back to numbers with a warning. */
int load_class_names(detector *d, const dn_data *data);
/* Lends the names that an ONNX model has in its metadata or its cfg. Returns whether it has one for each class. */
int borrow_model_names(dn_names *names, const dn_net *net);
/* Names the classes "class 0" and so on. Returns what to free() afterwards, or NULL if memory runs out. */
void *number_classes(dn_names *names, int classes);

/* -- commands/: each run_ function returns the exit status -- */

/* Runs the network's last inputs again for `seconds`, and prints each layer's median time. In bench.c. */
int print_profile(dn_net *net, int images, double seconds);
/* Prints the lines of `detector map`. In map.c. */
void print_map(const project *p, const dn_metrics *metrics);
/* Whether the operands of `detect` start with a model. In detect.c. */
int starts_with_model(char **operands, int count);
/* Reads -layers: numbers, or the names of outputs. This and the next two are in forward.c. */
int parse_layers(const dn_net *net, const char *text, int *layers, int *count);
/* Writes FOLDER/NUMBER.npy. */
int write_numbered_array(const char *folder, int number, const dn_array *array);
/* Writes a layer's output for the last run, or if there are `time_steps`, for a run of those. */
int write_layer(dn_net *net, int layer, const float *time_steps, int images, const char *folder);
/* run_forward for an ONNX model. `layers` has room for -layers. In forward_onnx.c. */
int forward_onnx(const arguments *args, int *layers);

int run_detect(const arguments *args);
int run_classify(const arguments *args);
int run_detector_test(const arguments *args);
int run_detector_demo(const arguments *args);
int run_get(const arguments *args);
int run_init(const arguments *args);
int run_check(const arguments *args);
int run_embed(const arguments *args);
int run_classifier_predict(const arguments *args);
int run_train(const arguments *args);
int run_map(const arguments *args);
int run_detector_valid(const arguments *args);
int run_recall(const arguments *args);
int run_calc_anchors(const arguments *args);
int run_classifier_valid(const arguments *args);
int run_partial(const arguments *args);
int run_average(const arguments *args);
int run_normalize(const arguments *args);
int run_denormalize(const arguments *args);
int run_reset(const arguments *args);
int run_rescale(const arguments *args);
int run_rgbgr(const arguments *args);
int run_statistics(const arguments *args);
int run_visualize(const arguments *args);
int run_info(const arguments *args);
int run_ops(const arguments *args);
int run_bench(const arguments *args);
int run_speed(const arguments *args);
int run_forward(const arguments *args);
int run_export(const arguments *args);
int run_convert(const arguments *args);
/* dn_convert_onnx, with -width and -height. */
int convert_model(const arguments *args, const model_files *files, int as_detector, const char *cfg,
                  const char *weights);
/* Takes one or two operands as an ONNX model, after any [onnx] cfg, and protects its files. */
int find_onnx_operands(model_files *files, char **operands, int count);
int run_quantize(const arguments *args);
int run_version(const arguments *args);

#endif

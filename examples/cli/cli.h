/* What the files of the darknet command share. Functions that can fail report it themselves, and return 1. */
#ifndef DARKNET_CLI_H
#define DARKNET_CLI_H

#include <stdio.h>

#include "darknet.h"

#define COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define MAX_PATH_BYTES 4096

#ifdef _WIN32
#define BACKSLASH_PARTS_FOLDERS 1
#define CAN_RENAME_OPEN_FILE 0
#else
#define BACKSLASH_PARTS_FOLDERS 0 /* it may be a letter of a name */
#define CAN_RENAME_OPEN_FILE 1
#endif

#if defined(__GNUC__) && !defined(__MINGW32__)
#define PRINTF_LIKE(place) __attribute__((format(printf, place, (place) + 1)))
#else
#define PRINTF_LIKE(place)
#endif

/* -- The built-in model: the build makes these of cfg/person.*, each with a zero after its last byte -- */

extern const unsigned char person_cfg[], person_names[], person_weights[];
extern const int person_cfg_bytes, person_weights_bytes;

/* -- arguments.c -- */

enum { MAX_DEVICES = 64, MAX_FLAGS = 128 };

/* This rank's view of those that run the command together. */
typedef struct team {
    dn_ranks ranks;
    int is_broken;           /* the ranks are no longer in step */
    struct meeting *meeting; /* of threads; NULL for MPI's processes */
} team;

/* The command line. A flag that was not given is 0 or NULL, unless its comment names a default. */
typedef struct arguments {
    team *team;          /* NULL for a command that runs alone */
    const char *program; /* argv[0] */
    const char *command; /* its name, such as "detector test" */
    char **words;        /* the arguments after the command's name, without the flags, which follow them */
    int count;           /* of those arguments */
    int help, version;   /* -help, -version */

    /* The model, and where it runs */
    const char *names;                      /* -names */
    int width, height, batch;               /* -width, -height, -batch */
    int threads, lean;                      /* -threads, -lean */
    const char *isa, *precision;            /* -isa, -precision */
    int device;                             /* -i, or the first of -gpus; default -2 */
    int devices[MAX_DEVICES], device_count; /* -gpus */
    int no_gpu, gpu_memory, debug_sync;     /* -nogpu, -gpu_memory, -cuda_debug_sync */

    /* Detection and evaluation */
    double threshold, overlap; /* -thresh, -nms; default -1 */
    const char *nms;           /* -nms_kind */
    double hierarchy, iou;     /* -hier, -iou_thresh; default 0.5 */
    int letter_box, top;       /* -letter_box, -t */
    int tile;                  /* -tile */
    double tile_overlap;       /* -tile_overlap; default 0.2 */
    int points, coco;          /* -points, -coco */

    /* Outputs */
    const char *out, *out_dir, *labels_dir; /* -out, -out_dir, -labels_dir */
    int save_labels, dont_draw, overwrite;  /* -save_labels, -dont_draw, -overwrite */
    int ext_output, benchmark_layers;       /* -ext_output, -benchmark_layers */

    /* Video */
    int camera;                       /* -c; default -1 */
    int skip, track, dont_show;       /* -s, -track, -dont_show */
    double time_limit;                /* -time_limit_sec */
    const char *out_video, *out_json; /* -out_filename, -json_file_output */
    const char *prefix;               /* -prefix */
    int port;                         /* -mjpeg_port */

    /* Training and init */
    int evaluate, epochs;          /* -map or -topk, -map_epochs */
    int clear, seed, iterations;   /* -clear, -seed, -iterations */
    int show_pictures, save_every; /* -show_imgs, -saveweights */
    int cache;                     /* -cache; default -1 */
    const char *chart;             /* -chart */

    /* Tools */
    int clusters, show;  /* -num_of_clusters, -show */
    double seconds;      /* -seconds; default 1 */
    const char *layers;  /* -layers */
    int sequence, boxes; /* -sequence, -boxes */

    char given[MAX_FLAGS]; /* for each row of the table in arguments.c, whether that flag was given */
} arguments;

int parse_arguments(arguments *args, int argc, char **argv);
/* Describes the flags whose names stand in the list, between blanks; for NULL, all. */
void print_flags(const char *list);
/* The name of a flag that was given and stands in the list, between blanks; or NULL. */
const char *first_flag_given(const arguments *args, const char *list);
/* Fails if an output flag was given that is not among those that the command accepts. */
int check_output_flags(const arguments *args, const char *accepted);
/* Rewrites a message of the library for the command's users: "the option `clear`" becomes "-clear". fail and warning
 * do so themselves. */
void name_flags(char *message);
/* Repeats the flags that were given, but for one, as a shell would take them. */
void repeat_flags(FILE *file, const arguments *args, const char *but);
/* The place of a flag's word among the choices; -1, once reported, if it is not there. */
int choose(const char *flag, const char *word, const char *const *choices, int count);

/* -- text.c: names and paths, of any bytes, on their way out -- */

/* Whether it is UTF-8 without control codes. */
int is_plain_text(const char *text);
/* For a terminal: as UTF-8, and without control codes. */
void print_text(FILE *file, const char *text);
/* The same, into a place of twice the text's size. */
void clean_text(char *clean, const char *text);
/* These three add the quotes. */
void print_json_string(FILE *file, const char *text);
void print_csv_string(FILE *file, const char *text);
void print_c_string(FILE *file, const char *text);

/* -- outputs.c: no output replaces an input, and none is ever seen half written -- */

/* Notes a file that this run reads. main.c notes the command's arguments, -names, a redirected standard input and the
 * files that a .data file names; add_list notes its list. Takes NULL, folders and missing files, and ignores them.
 * For the main thread. On a rank other than 0, which writes nothing, the functions of this group do nothing. */
void protect_input(const char *path);
void protect_dataset(const dn_dataset *dataset); /* its images */
void protect_data_file(const char *path);        /* and the files that it names */
/* The path under which this file was noted, or NULL. */
const char *find_input(const char *path);
/* Fails if the path leads to a file that was noted. */
int check_output(const char *path);
/* Notes a file that this run has written for the input `source`, which output_source then gives; or else NULL. */
int note_output(const char *path, const char *source);
const char *output_source(const char *path);

/* A file that is written under a hidden name, and takes its place when it is whole. */
typedef struct output_file {
    const char *path; /* the final name */
    FILE *file;       /* to write to; NULL unless it is open */
    dn_draft draft;   /* the hidden file */
} output_file;

/* Includes check_output. After a success, one of the next two must follow. */
int open_output(output_file *out, const char *path);
/* Puts the file in its place, unless a write has failed. */
int close_output(output_file *out);
/* Leaves the earlier file as it was. Accepts a zeroed, failed or closed output. */
void discard_output(output_file *out);

/* -- drawings.c -- */

/* Whether the extension names a format that can be written. */
int can_save_image(const char *path);
/* dn_image_save after check_output. */
int save_image(const dn_image *image, const char *path);
/* Like save_image, and marks the file so that add_folder passes over it. Use it for every image that is no photo:
 * detections, drawn video frames, augmented samples and charts. */
int save_drawing(const dn_image *image, const char *path);
/* Whether save_drawing wrote this file. */
int is_drawing(const char *path);
/* For a name that the user did not choose: check_output, and without -overwrite, only a drawing may be replaced. */
int check_drawing_path(const char *path, int overwrite);

/* -- folders.c -- */

/* What all the paths and links of one file share. */
typedef struct file_id {
    uint64_t volume; /* the device that holds it */
    uint64_t number; /* its inode, or Windows' file index */
} file_id;

/* Returns whether the path leads to a regular file, and then gives its identity. */
int identify_file(const char *path, file_id *id);
int is_regular_file(const char *path);
/* A device, a pipe, or the name of an open file such as /dev/stdout: what can only be written in place. */
int is_pipe_or_device(const char *path);
/* Waits until the standard input has a byte or has ended. Returns 0 instead after a signal to stop. */
int wait_for_stdin(void);

/* Makes a folder and its parents, and proves that files can be written there. */
int make_folder(const char *path);
int is_folder(const char *path);
int is_link(const char *path);
int same_file(const char *a, const char *b);
/* Of a file or folder that exists. */
int absolute_path(char result[MAX_PATH_BYTES], const char *path);
/* Whether a program's file is found, as a shell finds it. Gives its path, past any links. */
int find_program(char result[MAX_PATH_BYTES], const char *name);
/* Visits each name in a folder, but for hidden ones. A failure stops nothing. */
int list_folder(const char *path, int (*visit)(void *context, const char *name), void *context);

/* -- ranks.c and mpi.c: a command on several GPUs or machines -- */

/* If a launcher has started this process among others, gives their team. */
int join_mpi(team **joined);
/* Unless flags say otherwise, gives this rank its part of the machine's cores and GPUs. */
void divide_machine(arguments *args);
/* Gives the complaint if there are such others, and this build cannot join them; or else NULL. */
const char *launcher_problem(const arguments *args);
/* Returns the status to exit with. */
int leave_mpi(int status);
/* A command that is not shared runs on rank 0 alone. */
int run_on_ranks(const arguments *args, int (*run)(const arguments *args), int is_shared);
const dn_ranks *ranks_of(const arguments *args);
int is_follower(const arguments *args);
/* Every rank calls these two, in the same order. The first gives all the bytes of one. */
int share_bytes(const arguments *args, int from, void *bytes, size_t count);
int any_failed(const arguments *args, int failed);
/* After a failure that the others know nothing of. They are ended with this command. */
void abandon_team(const arguments *args);

/* -- paths.c: what a path is, and the files that it stands for -- */

typedef struct string_list {
    char **items;
    int count;
} string_list;

int is_picture(const char *path);                                       /* by the extension, as are the next two */
int has_any_extension(const char *path, const char *const *extensions); /* they end in NULL */
int is_video(const char *path);
int is_list(const char *path);
const char *file_name(const char *path);
int join_path(char result[MAX_PATH_BYTES], const char *folder, const char *name);
/* The path with another extension. */
void sibling(char result[MAX_PATH_BYTES], const char *path, const char *extension);
int add_string(string_list *set, const char *text);
/* Adds the wanted files of a folder and all below it, in order, except those in the folder `but`, which may be NULL.
 * The command's own drawings are left out, unless there is nothing else. */
int add_folder(string_list *set, const char *folder, int (*wanted)(const char *path), const char *but);
int add_list(string_list *set, const char *list);
void sort_strings(char **items, int count);
void free_strings(string_list *set);

/* -- common.c -- */

extern const dn_hooks warn_on_stderr;
PRINTF_LIKE(1) int fail(const char *format, ...);
PRINTF_LIKE(1) void warning(const char *format, ...);
/* A follower starts out quiet, as rank 0 says the same: its thread only holds its first failure, and its warnings.
 * Once it has work of its own, it speaks up, under its rank. */
enum { HELD_BYTES = 4096 };
void speak_as(int rank);
int current_rank(void); /* of the calling thread */
const char *held_failure(void);
const char *held_warnings(void);
void release_warnings(const char *told); /* a quiet follower prints those that rank 0 has not told */
void speak_up(void);
/* Prints a line that has names or paths in it, as print_text does, and ends it. */
PRINTF_LIKE(2) void print_line(FILE *file, const char *format, ...);
/* On a terminal, shows a line until the next replaces it. An empty one makes way for other output. */
void show_status(const char *line);
/* Gives a bar such as [####--------], as wide as suits the terminal. */
const char *progress_bar(char bar[64], int done, int total);
int has_extension(const char *path, const char *extension);
/* Gives the file's name without its folders, and its length up to the first dot, as Darknet cuts it. */
const char *stem(const char *path, int *length);
int file_exists(const char *path);
int close_written(FILE *file, const char *path);
/* For catch_stop_signals, in a command that keeps its results so far. */
extern const char finishing_notice[];
/* Once those are saved: if a signal to stop has come, the program ends by it, so that a shell's loop ends too. */
void end_if_stopped(void);
size_t values_in(dn_shape shape);
/* In bytes, or as many as there can be. */
size_t mebibytes(int count);
/* Such as "avx2", or a card's name and the precision. */
const char *device_name(const char *device, const dn_backend *backend, dn_precision precision, char name[128]);
/* Completes the options from the flags, and picks the device. */
int network_options(dn_options *options, const arguments *args);
/* Warns if the device lacks the precision that the flags ask for. */
void check_precision(const arguments *args, const char *device, const dn_backend *backend, dn_precision precision);
/* Does both, and loads; without a cfg, the built-in model. */
int load_network(dn_net **net, const arguments *args, const char *cfg, const char *weights, dn_options options);
int plan_network(dn_net **net, const arguments *args, const char *cfg, const char *weights);
int load_cfg(dn_cfg **cfg, const char *path);
/* Fills the options from the flags. The two numbers are the command's defaults. */
int detect_options(dn_detect_options *options, const arguments *args, double threshold, double overlap);
/* Calls the classes by their numbers. Returns what to free() afterwards, or NULL for want of memory. */
void *number_classes(dn_names *names, int classes);

/* -- lines.c: text from a file or the standard input -- */

/* Adds the lines of a text file, as UTF-8. */
int read_lines(dn_lines *lines, const char *path);
/* Turns backslashes into slashes, if only that finds the file. */
const char *mend_slashes(char *path);
/* Calls `visit` for each path, or without any, for each line of the standard input. A failure stops nothing. */
int for_each_image(char **paths, int count, int (*visit)(void *context, const char *path), void *context);

/* -- detector.c: a detection model, and its lines of output -- */

typedef struct detector {
    const arguments *args;     /* the flags */
    dn_net *net;               /* the loaded model */
    dn_names names;            /* at least one for each class */
    void *numbers;             /* holds the names if the classes are numbered */
    dn_detect_options options; /* from the flags */
} detector;

/* What was found in an image, or in a frame of a video. */
typedef struct frame {
    const char *path;
    dn_image image;
    dn_detections found;
    const int *ids;    /* NULL without tracking */
    double time, rate; /* in seconds, and in frames a second; both 0 for an image */
} frame;

/* Without a cfg, takes the built-in model; without names, looks for some. Whether or not this fails, close_detector
 * must follow. */
int open_detector(detector *d, const char *cfg, const char *weights, const char *names, double threshold);
void close_detector(detector *d);
int is_shown(const dn_names *names, int class_id);
void warn_of_truncation(const dn_detections *found);
int find_objects(detector *d, frame *f);
int print_objects(const detector *d, const frame *f);
/* Writes a label file, with the best class of each box. */
int write_labels(const char *path, const frame *f);

/* -- names.c: class names that neither -names nor a .data file gives -- */

/* A model's own names file: the .names namesake of its cfg or of its weights, which may be NULL, or the one that the
 * cfg's .data namesake gives. Returns whether there is one. */
int find_model_names(char path[MAX_PATH_BYTES], const char *cfg, const char *weights);
/* For a command that takes DATA CFG: if nothing names the classes, sets -names to the model's own file. */
void adopt_model_names(arguments *args);
/* Names the classes of a loaded network: from `path`, or else from the model's own file, by a guess or by number. */
int load_class_names(detector *d, const char *cfg, const char *weights, const char *path);

/* -- results.c: Darknet's -out result.json, or the same as CSV -- */

/* JSON takes the place of an earlier file when it is closed. CSV does so with its first frame, and then grows. */
typedef struct result_file {
    const char *path;   /* the final name, or NULL */
    FILE *file;         /* to write to; NULL unless it is open */
    output_file output; /* open until the file has its final name */
    int is_csv;         /* or else JSON */
    int frames;         /* added so far */
} result_file;

/* Whether the path ends in .json or .csv, or is a pipe or a device. */
int names_results(const char *path);
/* Without a path, nothing is written. Refuses an input, and any other extension. */
int open_results(result_file *r, const char *path);
/* A file that has failed is closed, and takes no more. */
int add_results(result_file *r, const frame *f, const dn_names *names);
/* If no frame was added, an earlier file stays as it is. */
int close_results(result_file *r);

/* -- inference.c: images that are loaded ahead, and shared out among the ranks -- */

typedef struct inference {
    frame frame;    /* rank 0 has the pixels of another rank's image only if it draws */
    double seconds; /* that detection took */
    dn_error error; /* of loading or of detection */
} inference;

/* Loads an image and detects on this rank. A failure is only noted in the error. */
void infer_one(detector *d, inference *s);
/* Gives the followers rank 0's paths, of which there may be none. */
int share_paths(const arguments *args, string_list *paths);
/* Shares the paths, and on rank 0 hands each result to `visit`, in order, until a signal to stop. Returns how many
 * visits failed. */
int infer_all(detector *d, string_list *paths, int draws, int (*visit)(void *context, inference *s), void *context);
int infer_for_leader(detector *d);

/* -- image_files.c: an image's own outputs. `name` is its path within the folder -- */

int draw_into_folder(const frame *f, const char *folder, const char *name, int overwrite);
int label_into_folder(const frame *f, const char *folder, const char *name, int overwrite);
/* Where training will look for them. */
int label_in_dataset(const frame *f, int overwrite);

/* -- images.c and video.c -- */

/* Takes files, folders and lists; without any, paths from the standard input. */
int detect_in_images(detector *d, char **inputs, int count);
/* Without a video, watches a camera. `usual_output` is the video to write unless a flag names one, and may be NULL. */
int detect_in_video(detector *d, const char *video, const char *usual_output);

/* -- npy.c: NumPy files of float32 -- */

/* Gives the values, for free(), and the shape as [n][c][h][w]. Without a place for values, only checks the file. */
int npy_read(const char *path, float **values, int shape[4]);
int npy_write(const char *path, const float *values, const int shape[4]);

/* -- bench.c -- */

/* Runs the network's last inputs again for so long, and prints each layer's median time. */
int print_profile(dn_net *net, int images, double seconds);

/* -- records.c: what the weight tools start from -- */

typedef struct model {
    dn_weights weights;
    dn_net *net; /* a dry run, which describes the layers */
} model;

/* The arrays of a layer, or of one part of a recurrent layer. */
typedef struct record {
    const dn_layer *layer;
    const dn_parameter *first, *end;
    const dn_parameter *arrays[DN_VARIANCES + 1]; /* by role; NULL for those that it lacks */
} record;

/* Without weights, makes some up. Whether or not this fails, close_model must follow. */
int open_model(model *m, const arguments *args, const char *cfg, const char *weights);
void close_model(model *m);
/* Fails unless the path is new, one of the weights files `sources`, or allowed by -overwrite. */
int check_weights_output(const arguments *args, const char *path, char **sources, int count);
int save_weights(const dn_weights *weights, const char *path, int layers);
size_t parameter_size(const dn_parameter *p);
/* Moves to the next record, or from a zeroed one to the first. Returns 0 after the last. */
int next_record(const model *m, record *r);
/* Fails if the file leaves out a part of the record, to which a change would be lost. */
int check_saved(const record *r, const char *cfg);
int is_pjreddies(const model *m);
int is_type(const dn_layer *layer, const char *type);
/* These two include the layers that are made of such parts. */
int is_connected(const dn_layer *layer);
int is_convolution(const dn_layer *layer);

#include "support/system/system.h"
#include "support/training/training.h"
#include "support/video/video.h"

/* -- The commands -- */

int run_detect(const arguments *args);
int run_detector_test(const arguments *args);
int run_detector_demo(const arguments *args);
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
int run_version(const arguments *args);

#endif

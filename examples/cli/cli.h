/* What the files of the darknet command share. Functions that can fail report it themselves, and return 1. */
#ifndef DARKNET_CLI_H
#define DARKNET_CLI_H

#include <stdio.h>

#include "darknet.h"

#define COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define MAX_PATH_BYTES 4096

#if defined(__GNUC__) && !defined(__MINGW32__)
#define PRINTF_LIKE __attribute__((format(printf, 1, 2)))
#else
#define PRINTF_LIKE
#endif

/* -- arguments.c -- */

typedef struct arguments {
    const char *program;
    char **words; /* those that are no flags; a command sees only the ones after its name */
    int count;
    int help, version;
    double threshold, overlap, seconds;
    int width, height, batch, threads, top, gpu_memory;
    int device, no_gpu; /* the device is -2 unless -i names one */
    int letter_box, ext_output, save_labels, benchmark_layers, boxes, lean, debug_sync;
    const char *isa, *precision, *nms, *out, *names, *layers;
} arguments;

int parse_arguments(arguments *args, int argc, char **argv);
void print_flags(void);
/* The place of a flag's word among the choices; -1, once reported, if it is not there. */
int choose(const char *flag, const char *word, const char *const *choices, int count);
/* How many letters must change to turn one word into the other. */
int edit_distance(const char *a, const char *b);

/* -- common.c -- */

extern const dn_hooks warn_on_stderr;
PRINTF_LIKE int fail(const char *format, ...);
/* Prints text from a file or a path, without its control codes. */
void print_text(FILE *file, const char *text);
double seconds_now(void);
int has_extension(const char *path, const char *extension);
int file_exists(const char *path);
int close_written(FILE *file, const char *path);
/* Such as "avx2", or a card's name and the precision. */
const char *device_name(const dn_info *info, char name[128]);
/* Completes the options from the flags, picks the device and loads. */
int load_network(dn_net **net, const arguments *args, const char *cfg, const char *weights, dn_options options);
/* Calls `visit` for each path, or without any, for each line of the standard input. A failure stops nothing. */
int for_each_picture(char **paths, int count, int (*visit)(void *context, const char *path), void *context);

/* -- json.c: Darknet's -out result.json -- */

void json_begin(FILE *file);
void json_frame(FILE *file, int number, const char *path, const dn_detections *found, const dn_names *names);
void json_end(FILE *file);

/* -- npy.c: NumPy files of float32 -- */

/* Gives the values, for free(), and the shape as [n][c][h][w]. */
int npy_read(const char *path, float **values, int shape[4]);
int npy_write(const char *path, const float *values, const int shape[4]);

/* -- bench.c -- */

/* Runs the network's last inputs again for so long, and prints each layer's median time. */
int print_profile(dn_net *net, int pictures, double seconds);

/* -- The commands -- */

int run_detect(const arguments *args);
int run_detector_test(const arguments *args);
int run_classifier_predict(const arguments *args);
int run_info(const arguments *args);
int run_bench(const arguments *args);
int run_forward(const arguments *args);
int run_export(const arguments *args);
int run_version(const arguments *args);

#endif

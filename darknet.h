/* darknet.h - Darknet (YOLO) networks in one C header. MIT licence or public domain; see the end of the file.
 *
 * Runs and trains the .cfg and .weights files of Darknet's pjreddie, AlexeyAB and hank-ai lines. C99, and valid C++.
 * Needs libc, libm and threads. The instruction set is chosen at run time, so `cc -O2 app.c -lm` gives full speed.
 *
 * SET-UP
 *
 * In one source file of your program:
 *
 *     #define STB_IMAGE_IMPLEMENTATION
 *     #include "stb_image.h"              // optional: reads JPEG, PNG, BMP, GIF and TGA
 *     #define STB_IMAGE_WRITE_IMPLEMENTATION
 *     #include "stb_image_write.h"        // optional: writes JPEG, PNG and BMP
 *     #define DARKNET_IMPLEMENTATION
 *     #include "darknet.h"
 *
 * Everywhere else, include darknet.h alone. Without stb, pixels in memory and PPM files still work.
 *
 * DETECTING
 *
 *     dn_net *net;
 *     dn_image image = {0};
 *     dn_detections found = {0};
 *     dn_error error;
 *     if (dn_net_load(&net, "yolo.cfg", "yolo.weights", NULL, &error) ||
 *         dn_image_load(&image, "dog.jpg", NULL, &error) ||
 *         dn_detect(net, &image, NULL, &found, &error))
 *         fprintf(stderr, "%s\n", error.message);
 *     for (int i = 0; i < found.count; i++) {
 *         dn_detection d = found.items[i];                  // its box is a centre and a size, as fractions
 *         printf("class %d: %.2f, left %.0f\n", d.class_id, d.score, (d.box.x - d.box.width / 2) * image.width);
 *     }
 *     dn_image_free(&image);
 *     dn_net_free(net);
 *
 * A camera's frame needs no loading: (dn_image){pixels, width, height, stride, DN_BGR}. dn_names_load gives the
 * classes' names, and dn_draw draws what was found. For a GPU, compile darknet_cuda.cu too, and load the network with
 * &(dn_options){.backend = dn_cuda()}.
 *
 * TRAINING
 *
 *     dn_dataset *dataset;
 *     dn_trainer *trainer = NULL;
 *     int failed = dn_dataset_load(&dataset, "train.txt", NULL, &error) ||
 *                  dn_trainer_load(&trainer, "yolo.cfg", "backbone.conv.29", dataset, NULL, &error);
 *     while (!failed && !dn_trainer_progress(trainer)->finished)
 *         failed = dn_trainer_step(trainer, &error);
 *     if (failed || dn_trainer_save(trainer, "yolo.weights", DN_SAVE_WEIGHTS, &error))
 *         fprintf(stderr, "%s\n", error.message);
 *     dn_trainer_free(trainer);
 *     dn_dataset_free(dataset);
 *
 * RULES
 *
 * Names      dn_THING_word makes, frees or asks about a thing. dn_VERB is a job that is done with things.
 * Failure    A call that can fail returns a dn_status, which is zero on success. If not, it explains itself in its last
 *            argument, which may be NULL. The library never prints, exits or keeps state outside its objects.
 *            Only the old functions of DARKNET_LEGACY do what their callers expect: they print, and keep settings.
 * Ownership  What a _load, _new or _clone gives you is yours, and so is any struct whose `memory` a call has set. It
 *            goes to the matching _free, which also accepts what a failed call left. All else is lent by an object,
 *            until the next call that changes that object. What you pass in is copied, unless its comment says so.
 * Options    In a struct of options, zero means default, and a NULL struct means all defaults. Where a number's
 *            default is not 0, FLT_MIN is as good as 0.
 * Growth     Structs gain fields only at their end, so initialise them with zeros and by name. That changes the second
 *            number of DN_VERSION, and a program must be compiled again before it links such a library.
 * Threads    One thread at a time may use an object, unless all of them pass it as const. Give each thread a
 *            dn_net_clone, with its share of the `threads`: clones share the weights. Hooks run on any thread.
 * Memory     A network takes all its memory when it loads. Running it allocates nothing, except for tiles, and that a
 *            GPU records its graph again when it rescales an fp16 tensor. stb takes its own from malloc.
 * Files      Paths are UTF-8. A file is replaced only by a whole one. docs/limits.md has the limits on sizes.
 *
 * SWITCHES, defined before the implementation
 *
 *     DARKNET_NO_TRAINING  leaves out the trainer with its kernels, and datasets, evaluation, anchors and charts
 *     DARKNET_NO_ONNX      leaves out dn_export_onnx
 *     DARKNET_NO_AVX512    leaves out one instruction set's kernels, as do DARKNET_NO_AVX2, DARKNET_NO_NEON and
 *                          DARKNET_NO_PORTABLE. A CPU that can run none of the rest gets the slow DN_ISA_PLAIN
 *     DARKNET_NO_THREADS   everything runs on the calling thread
 *     DARKNET_NO_STDIO     for a machine without a system: no files, threads or clock. Of stdio, it needs snprintf
 *     DARKNET_SELF         the name under which this file can include itself, if you renamed it: "yolo.h"
 *     DARKNET_GPU          darknet_cuda.cu is linked in, so DARKNET_LEGACY's functions try the GPU first
 *     DARKNET_API          stands before every public function, for example __declspec(dllexport)
 *     DARKNET_LEGACY       adds the old libdarknet's functions: DN_LEGACY_ALEXEYAB, _PJREDDIE or _HANK. Define it
 *                          wherever they are used. With DARKNET_LEGACY_IMPLEMENTATION, they are compiled apart
 *
 * CONTENTS
 *
 * Search for "== Name". A section uses only those above it.
 *
 *     For users          API
 *     For backends       Basics, Activations, Contract, Tensors, Boxes, Head decoding, Op definitions, Preprocessing
 *     Foundations        Platform, Memory, Thread pool, Files, Text
 *     CPU inference      Kernel table, CPU algorithms, CPU backend
 *     The graph          Graph, Passes, Planner, Filter loading, Network
 *     The cfg front end  Cfg reader, Cfg options, Layers, Head layers, Layer table, Weights file, Cfg front end,
 *                        Parameters, Cfg editor
 *     Using a network    Images, Drawing, NMS, Detection, Classification, Tracking, Data files
 *     ONNX               ONNX export
 *     Training           Training contract, Training definitions, Augmentation definitions, Losses,
 *                        Training kernel table, CPU training, Backward pass, Charts, Datasets, Anchors, Tailoring,
 *                        Ranks, Evaluation, Augmentation, Data loader, Schedule, Trainer set-up, Iterations,
 *                        Checkpoints, Trainer
 *     The forks' ABI     Legacy API, Legacy
 *     Appendix           Vector vocabulary, Inference kernels, Training kernels
 */
#ifndef DN__KERNELS /* set only while the last section is included again, once per instruction set */

/* == API ==============================================================================================================
 * All that a program may use. Names with two underscores, further down, are private. */

#ifndef DARKNET_H
#define DARKNET_H

#include <stddef.h>
#include <stdint.h>

#define DN_VERSION "0.2.0"

#ifndef DARKNET_API
#define DARKNET_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

DARKNET_API const char *dn_version(void); /* the DN_VERSION that the library was compiled with, for bindings */

/* -- Errors and hooks -- */

typedef enum dn_status {
    DN_OK,
    DN_ERROR_ARGUMENT,    /* the call itself is wrong */
    DN_ERROR_FILE,        /* a file cannot be opened, read or written */
    DN_ERROR_FORMAT,      /* a file's content is wrong */
    DN_ERROR_UNSUPPORTED, /* valid, but beyond this build or this machine */
    DN_ERROR_MEMORY,      /* on the host or on the device */
    DN_ERROR_DEVICE,      /* the GPU is absent or has failed */
    DN_ERROR_DIVERGED,    /* training has reached NaN or infinity */
    DN_ERROR_RANKS,       /* the other ranks of a shared job are out of reach */
    DN_ERROR_STOPPED      /* the should_stop hook asked for it */
} dn_status;

typedef struct dn_error {
    dn_status status;
    char message[1020]; /* one line: the file, the line, the cause and the fix */
} dn_error;

/* The library's only ways into its host. Objects keep a copy, and clones their source's. */
typedef struct dn_hooks {
    void *(*allocate)(void *user, size_t bytes); /* default malloc. May return NULL; any alignment will do */
    void (*release)(void *user, void *memory);   /* default free. Set both or neither */
    void (*log)(void *user, const char *line);   /* receives warnings; by default they are dropped */
    void *user;                                  /* passed to each hook */
    /* Polled between images by dn_dataset_load, dn_evaluate and tiled detection, and between the rounds of
     * dn_dataset_anchors, on the calling thread. If it returns nonzero, the call fails with DN_ERROR_STOPPED. */
    int (*should_stop)(void *user);
} dn_hooks;

/* -- Atomic file output -- */

/* A file that is written under a temporary name and then renamed, so that readers see the old file or the whole new
 * one. Every save of the library works this way. Any number of threads and processes may write to one target. */
typedef struct dn_draft {
    char path[4096];   /* write here: a new hidden file beside the target, with the target's extension */
    char target[4096]; /* the file that the draft replaces, past any links; empty if no rename is pending */
} dn_draft;

/* Creates the empty draft. For a device or a pipe, draft->path is `path` itself. A read-only target is an error. */
DARKNET_API dn_status dn_draft_begin(dn_draft *draft, const char *path, dn_error *error);
/* Renames the draft, which you have closed, and gives it the target's permissions. On failure it is removed. */
DARKNET_API dn_status dn_draft_commit(dn_draft *draft, dn_error *error);
/* Removes the draft. Does nothing to one that is zeroed, has failed or was committed. */
DARKNET_API void dn_draft_discard(dn_draft *draft);

/* -- Pictures -- */

typedef struct dn_shape {
    int width, height, channels;
} dn_shape;

typedef enum dn_format { DN_RGB, DN_BGR, DN_RGBA, DN_BGRA, DN_GREY } dn_format; /* a byte each; alpha is ignored */

typedef struct dn_image {
    unsigned char *pixels; /* the top row first */
    int width, height;
    int stride; /* bytes from a row to the next; 0 if the rows are packed. Never negative */
    dn_format format;
    void *memory; /* what dn_image_free releases; NULL when the pixels are yours */
} dn_image;

/* Loads a picture as DN_RGB, turned upright by its EXIF orientation. */
DARKNET_API dn_status dn_image_load(dn_image *image, const char *path, const dn_hooks *hooks, dn_error *error);
DARKNET_API dn_status dn_image_load_memory(dn_image *image, const void *file, size_t bytes, const dn_hooks *hooks,
                                           dn_error *error);
/* The path's extension chooses the format: .jpg, .png, .bmp or .ppm. If this fails, a file that was there stays. */
DARKNET_API dn_status dn_image_save(const dn_image *image, const char *path, const dn_hooks *hooks, dn_error *error);
DARKNET_API void dn_image_free(dn_image *image);
/* Stretches a picture, as detection does, to planes of floats from 0 to 1, as dn_forward takes them: 1 or 3. */
DARKNET_API dn_status dn_image_to_planes(const dn_image *image, dn_shape shape, float *planes, dn_error *error);
/* The other way, with values clipped. The picture is for dn_image_free. */
DARKNET_API dn_status dn_image_from_planes(dn_image *image, dn_shape shape, const float *planes, const dn_hooks *hooks,
                                           dn_error *error);

/* -- Networks -- */

typedef struct dn_net dn_net;
typedef struct dn_backend dn_backend;

/* The GPU backend. It exists when darknet_cuda.cu is linked in. */
DARKNET_API const dn_backend *dn_cuda(void);
/* Writes some lines on a backend, or for NULL on the CPU: the device, and the versions that were compiled and loaded.
 * If they do not go together, the lines are still written, and the error gives the fix. */
DARKNET_API dn_status dn_backend_describe(const dn_backend *backend, int device, char *text, size_t size,
                                          dn_error *error);

typedef enum dn_isa {
    DN_ISA_BEST,
    DN_ISA_PLAIN, /* no vectors, no fusion: each op as it is defined. Slow; the judge of the others */
    DN_ISA_PORTABLE,
    DN_ISA_NEON,
    DN_ISA_AVX2,
    DN_ISA_AVX512
} dn_isa;

/* Of the GPU's tensors and weights; sums are always in fp32, and so is everything on the CPU. */
typedef enum dn_precision {
    DN_PRECISION_DEFAULT, /* fp32; on tensor cores fp16, if darknet_cuda.cu is compiled with DARKNET_HALF */
    DN_FP32,
    DN_TF32, /* stored as fp32, multiplied with 11 bits; on a card without it, fp32 */
    DN_FP16  /* a tensor that overflows is rescaled; the call in which it first does takes a few runs */
} dn_precision;

typedef struct dn_options {
    int width, height;   /* of the network's input; default: as in the cfg */
    int batch;           /* the most pictures in one call; default 1, whatever the cfg says */
    int threads;         /* the most to use; default: one for each CPU that the process may use */
    int lean;            /* for small devices: take the least memory to work in, at some cost in speed */
    size_t memory_limit; /* a hard one, on dn_info's weight_bytes and work_bytes together; near it, `lean` sets in */
    const dn_hooks *hooks;

    const dn_backend *backend; /* default: the CPU */
    dn_isa isa;                /* one that this CPU lacks is an error */
    int device;                /* which GPU */
    dn_precision precision;
    int fall_back;  /* if the GPU cannot be used, log why and run on the CPU */
    int debug_sync; /* wait for each layer on the GPU, so that an error names the right one. Slow */

    const int *keep; /* layers that dn_net_read can read afterwards, besides the outputs */
    int keep_count;
    int embeddings;     /* also run the heads' embedding_layer, for dn_net_embedding */
    int random_weights; /* accept NULL for the weights, and make some up: for timing */
    int dry_run;        /* plan only: the network can be described but not run, and takes almost no memory */
    int oversubscribe;  /* start as many as `threads` even on fewer CPUs: slow, but it shows how a larger machine splits
                           the work */
} dn_options;

/* The weights must fit the cfg exactly. They may be NULL for a dry run. */
DARKNET_API dn_status dn_net_load(dn_net **net, const char *cfg, const char *weights, const dn_options *options,
                                  dn_error *error);
/* The same from the two files' contents, which are not needed afterwards. */
DARKNET_API dn_status dn_net_load_memory(dn_net **net, const char *cfg, size_t cfg_bytes, const void *weights,
                                         size_t weights_bytes, const dn_options *options, dn_error *error);
/* Makes another network over the same weights, for another thread, size or batch. The options may change the width,
 * height, batch, threads and memory_limit, and ask for lean; all default to the source's. Any other change is an
 * error. Either network may be freed first. */
DARKNET_API dn_status dn_net_clone(dn_net **net, const dn_net *source, const dn_options *options, dn_error *error);
DARKNET_API void dn_net_free(dn_net *net);

typedef struct dn_info {
    dn_shape input;
    int batch;
    int layers;
    int heads;   /* detection heads; 0 in a classifier */
    int classes; /* of the heads, or else the number of output values */
    int threads;
    const char *device_name; /* the instruction set, or the card's name */
    double flops;            /* for one picture, counted as Darknet does */
    size_t parameters;       /* floats in the weights file */
    size_t weight_bytes;     /* memory that clones share */
    size_t work_bytes;       /* memory that each clone needs for itself; on a GPU, all the rest above a bare context */
    uint64_t seen;           /* pictures that the weights were trained on */
    const dn_backend *backend; /* NULL for the CPU */
    dn_precision precision;
    int states;         /* tensors that recurrent layers carry from one run to the next */
    int embedding_size; /* 0 unless the options asked for embeddings, and the cfg has them */
} dn_info;

typedef struct dn_layer {
    const char *type; /* the section's name in the cfg, such as "convolutional" */
    dn_shape input, output;
    int size, stride, groups; /* 0 where the layer has none */
    const int *sources;       /* the layers that it names in `layers` or `from` */
    int source_count;
    double flops;
    int is_output;    /* it feeds a detection head, or ends a network that has none */
    const char *name; /* of its output. A cfg's layers are "layer_0" and so on, as in dn_export_onnx */
} dn_layer;

DARKNET_API const dn_info *dn_net_info(const dn_net *net);
DARKNET_API const dn_layer *dn_net_layer(const dn_net *net, int index); /* NULL past the last */
/* The index of the layer whose output has this name, for dn_net_read; or -1. */
DARKNET_API int dn_net_find_layer(const dn_net *net, const char *name);

/* Runs `count` inputs, each of [channels][height][width] floats. A picture's values are byte / 255, in RGB order.
 * NULL runs the last inputs again, which times the network without the copy. */
DARKNET_API dn_status dn_forward(dn_net *net, const float *inputs, int count, dn_error *error);
/* Copies out what an output layer or a kept one gave for the first `count` inputs of the last run:
 * [count][channels][height][width] floats. */
DARKNET_API dn_status dn_net_read(dn_net *net, int layer, float *values, int count, dn_error *error);

/* In a recurrent network, each input of a batch is a sequence of its own, and each run its next step. This starts
 * them all anew. */
DARKNET_API void dn_net_reset(dn_net *net);

typedef struct dn_timing {
    double seconds;
    const char *algorithm; /* NULL if the layer needs no work of its own: it is part of another, or a view */
} dn_timing;

/* Runs the last inputs again, and times each layer. Fills one dn_timing for each. */
DARKNET_API dn_status dn_net_profile(dn_net *net, dn_timing *timings, dn_error *error);

typedef enum dn_outputs {
    DN_OUTPUTS_RAW,  /* "layer_N" for each output layer, as dn_net_read gives it */
    DN_OUTPUTS_BOXES /* "boxes", [batch][box][4] as in dn_box, and "scores", [batch][box][class], before suppression */
} dn_outputs;

/* Writes a model as ONNX, with one "input" as dn_forward takes it. Of the options, the size, batch, kept layers and
 * hooks count. If this fails, a file that was at `path` stays as it was. */
DARKNET_API dn_status dn_export_onnx(const char *path, const char *cfg, const char *weights, const dn_options *options,
                                     dn_outputs outputs, dn_error *error);

/* -- Detection and classification -- */

typedef enum dn_fit {
    DN_FIT_DEFAULT,   /* detectors stretch, unless the cfg says letter_box=1; classifiers crop */
    DN_FIT_STRETCH,   /* to the network's size */
    DN_FIT_LETTERBOX, /* keep the aspect, and fill the rest with grey */
    DN_FIT_CROP       /* keep the aspect, and take the centre */
} dn_fit;

/* Non-maximum suppression: how much two boxes of one class overlap. d is the distance of their centres, over the
 * diagonal of the rectangle around both. */
typedef enum dn_nms {
    DN_NMS_DEFAULT, /* as the cfg's last head says */
    DN_NMS_IOU,
    DN_NMS_GREEDY, /* IoU - (d^2)^0.6, which a cfg calls greedynms */
    DN_NMS_DIOU,   /* IoU - (d^2)^beta_nms */
    DN_NMS_NONE
} dn_nms;

typedef struct dn_detect_options {
    float threshold; /* scores must lie above it; default 0.25, so for none use FLT_MIN */
    float overlap;   /* a box that overlaps a better one by more is dropped; default 0.45 */
    dn_nms nms;
    dn_fit fit;
    float hierarchy; /* with a tree of classes, a box gets the deepest that is likelier than this; default 0.5 */
    /* Above 0, the picture is also searched in overlapping squares of so many pixels, for objects that are too small
     * in the whole. Boxes that their edges cut are joined. Such a call may allocate, and gives no embeddings. */
    int tile;
    float tile_overlap; /* as a fraction of a tile; default 0.2 */
} dn_detect_options;

typedef struct dn_box {
    float x, y, width, height; /* centre and size, as fractions of the picture; not clipped to it */
} dn_box;

typedef struct dn_detection {
    dn_box box;
    float score;
    int class_id;
    int box_id;       /* a box that scores in several classes gives several detections with one box_id */
    float objectness; /* how sure the head is that the box holds anything; the score includes it */
} dn_detection;

typedef struct dn_detections {
    const dn_detection *items; /* the best first; the network lends them until it next runs or decodes */
    int count;
    int truncated; /* over 131,072 candidates passed the threshold, so only the best of them were considered */
} dn_detections;

/* Resizes, runs, decodes and suppresses. After a failure, `found` is empty. */
DARKNET_API dn_status dn_detect(dn_net *net, const dn_image *image, const dn_detect_options *options,
                                dn_detections *found, dn_error *error);
/* The same for `count` pictures of any sizes, up to the network's batch. Fills found[0] to found[count - 1]. */
DARKNET_API dn_status dn_detect_batch(dn_net *net, const dn_image *images, int count, const dn_detect_options *options,
                                      dn_detections *found, dn_error *error);

/* For inputs that you prepared yourself: the detections in input `index` of the last run, as fractions of the input.
 * Of the options, the fit and the tiles do not count. */
DARKNET_API dn_status dn_decode(dn_net *net, int index, const dn_detect_options *options, dn_detections *found,
                                dn_error *error);

/* Lends the embedding_size values that describe a detection in picture `index` of the last run, until the next such. */
DARKNET_API dn_status dn_net_embedding(dn_net *net, int index, const dn_detection *detection, const float **values,
                                       dn_error *error);

typedef struct dn_class {
    int class_id;
    float score;
} dn_class;

typedef struct dn_classify_options {
    dn_fit fit;
} dn_classify_options;

/* Gives the `count` best classes, the best first. */
DARKNET_API dn_status dn_classify(dn_net *net, const dn_image *image, const dn_classify_options *options,
                                  dn_class *best, int count, dn_error *error);

/* -- Tracking -- */

typedef struct dn_tracker dn_tracker;

typedef struct dn_track_options {
    int patience;    /* the frames for which an object may go unseen and keep its id; default 30 */
    float least_iou; /* of a box with where its object was expected; default 0.1 */
    const dn_hooks *hooks;
} dn_track_options;

DARKNET_API dn_status dn_tracker_new(dn_tracker **tracker, const dn_track_options *options, dn_error *error);
/* Takes the detections of one camera's next frame, even if there are none, and lends an id for each, from 1. An object
 * never changes its class. */
DARKNET_API dn_status dn_track(dn_tracker *tracker, const dn_detections *found, const int **ids, dn_error *error);
DARKNET_API void dn_tracker_free(dn_tracker *tracker);

/* -- Text, names and .data files -- */

/* A text file as the library reads all: UTF-16 after a byte-order mark, and otherwise bytes, with any line ends. */
typedef struct dn_lines {
    const char *const *items; /* in UTF-8 if the file was Unicode, and without the blanks around them */
    int count;
    void *memory; /* what dn_lines_free releases */
} dn_lines;

DARKNET_API dn_status dn_lines_load(dn_lines *lines, const char *path, const dn_hooks *hooks, dn_error *error);
DARKNET_API dn_status dn_lines_load_memory(dn_lines *lines, const void *text, size_t bytes, const dn_hooks *hooks,
                                           dn_error *error);
DARKNET_API void dn_lines_free(dn_lines *lines);
/* The Levenshtein distance of two words, in any letter case, from which "did you mean" hints are made. */
DARKNET_API int dn_edit_distance(const char *a, const char *b);

typedef struct dn_names {
    const char *const *items; /* one for each line of the file */
    int count;
    void *memory;
} dn_names;

/* A file with fewer names than `classes` is an error. */
DARKNET_API dn_status dn_names_load(dn_names *names, const char *path, int classes, const dn_hooks *hooks,
                                    dn_error *error);
DARKNET_API void dn_names_free(dn_names *names);

/* A .data file. What it leaves out is 0 or NULL. Its paths are resolved: from the working directory if the file is
 * found there, else from the folder of the .data file. */
typedef struct dn_data {
    int classes;
    int top;                      /* the classes that a classifier may name */
    int saveweights, savelast;    /* iterations from one numbered checkpoint to the next, and between the others */
    const char *names, *labels;   /* files of the classes' names, and of a classifier's words for them */
    const char *train, *valid;    /* lists of pictures */
    const char *difficult;        /* a list like `valid`, whose labels count neither for nor against */
    const char *backup, *results; /* folders for checkpoints, and for result files */
    const char *eval, *map;       /* the form of those, such as "coco", and a file that renumbers their classes */
    void *memory;
} dn_data;

DARKNET_API dn_status dn_data_load(dn_data *data, const char *path, const dn_hooks *hooks, dn_error *error);
DARKNET_API void dn_data_free(dn_data *data);

/* -- Drawing -- */

typedef struct dn_draw_options {
    const dn_names *names; /* without them, labels give class numbers */
    const int *ids;        /* as dn_track gives them: each label then has its id, and each id a colour */
} dn_draw_options;

/* Draws boxes and labels into the picture. A negative score is not shown. */
DARKNET_API dn_status dn_draw(dn_image *image, const dn_detections *found, const dn_draw_options *options,
                              dn_error *error);

typedef struct dn_chart_point {
    int iteration;
    float loss, score; /* either is negative where there is none */
} dn_chart_point;

/* Fills the picture with a chart of a training run of so many iterations. 1000 x 600 suits it. */
DARKNET_API dn_status dn_draw_chart(dn_image *image, const dn_chart_point *points, int count, int iterations,
                                    dn_error *error);

/* -- Reading and editing a cfg -- */

/* A cfg's text, and what it sets. Layers are numbered from 0, and -1 is [net]. Keys may be in any letter case. */
typedef struct dn_cfg dn_cfg;

/* Checks each section and value by itself, but not whether the layers fit together. */
DARKNET_API dn_status dn_cfg_load(dn_cfg **cfg, const char *path, const dn_hooks *hooks, dn_error *error);
DARKNET_API dn_status dn_cfg_load_memory(dn_cfg **cfg, const char *text, size_t bytes, const dn_hooks *hooks,
                                         dn_error *error);
DARKNET_API void dn_cfg_free(dn_cfg *cfg);
/* A layer's kind, as in dn_layer, or "net". NULL past the last. */
DARKNET_API const char *dn_cfg_type(const dn_cfg *cfg, int layer);
/* The value that a layer gives a key, or NULL if it leaves the key out. */
DARKNET_API const char *dn_cfg_get(const dn_cfg *cfg, int layer, const char *key);
/* That value, or else the key's default, as a number. 0 if it is none. */
DARKNET_API double dn_cfg_number(const dn_cfg *cfg, int layer, const char *key);
/* Sets a key that the layer knows, or with a NULL value removes it. Comments and all other lines stay as they are. */
DARKNET_API dn_status dn_cfg_set(dn_cfg *cfg, int layer, const char *key, const char *value, dn_error *error);
/* Lends the edited text, as UTF-8 with LF line ends, until the next such call. */
DARKNET_API dn_status dn_cfg_text(dn_cfg *cfg, const char **text, dn_error *error);
DARKNET_API dn_status dn_cfg_save(dn_cfg *cfg, const char *path, dn_error *error);

/* -- Weights -- */

typedef enum dn_role { DN_BIASES, DN_WEIGHTS, DN_SCALES, DN_MEANS, DN_VARIANCES } dn_role;

typedef struct dn_parameter {
    float *values; /* a row for each filter */
    int rows, columns;
    int layer;
    dn_role role;
    int transposed;   /* in the file; `values` never are */
    int unsaved_rows; /* the file leaves out so many at the end, as with dontload=1 */
} dn_parameter;

/* What a weights file holds, to read and to change. */
typedef struct dn_weights {
    const dn_parameter *items; /* in the file's order */
    int count;
    int layers, loaded; /* in the cfg; of those, how many come before the first that the file did not fill */
    uint64_t seen;
    int version[3];  /* of the header, which tells the forks' layouts apart: 0.2.0 is pjreddie's, 0.2.5 AlexeyAB's */
    int narrow_seen; /* the header counts in 32 bits */
    void *memory;
} dn_weights;

/* Of the options, the size, the hooks and `random_weights` count. With the last, `path` may be NULL, a backbone or a
 * model with other classes: layers that it does not fill get their initial values, and a warning names them. */
DARKNET_API dn_status dn_weights_load(dn_weights *weights, const char *cfg, const char *path, const dn_options *options,
                                      dn_error *error);
/* Writes the first `layers`, or for 0 all, as they were read; you may pass a copy with other items. If this fails, a
 * file that was at `path` stays as it was. */
DARKNET_API dn_status dn_weights_save(const dn_weights *weights, const char *path, int layers, dn_error *error);
/* Folds each batch norm into the weights and biases of its layer, and leaves it as the identity, so that the outputs
 * stay the same. A [batchnorm] layer stays as it is. */
DARKNET_API dn_status dn_weights_fold_batch_norm(dn_weights *weights, dn_error *error);
DARKNET_API void dn_weights_free(dn_weights *weights);

/* -- Datasets -- */

typedef struct dn_dataset dn_dataset;

typedef struct dn_label {
    dn_box box; /* a classifier ignores it */
    int class_id;
} dn_label;

typedef struct dn_sample {
    const char *path; /* NULL for a picture from memory */
    const dn_label *labels;
    int count;
} dn_sample;

typedef struct dn_dataset_options {
    int classes;           /* a label with a higher class is an error; default: no limit */
    const dn_names *words; /* for a classifier: each class's word in the paths of its pictures */
    int unlabelled;        /* look for no labels */
    int unchecked;         /* do not open the pictures; dn_evaluate goes on past those that are unreadable */
    int thorough;          /* decode every picture, log every mistake and warning, and go on without what is wrong */
    const dn_hooks *hooks;
} dn_dataset_options;

/* Reads a list of pictures and their label files, and checks them all. The error gives the first mistake and their
 * number, and the log the others. A NULL list gives an empty dataset. */
DARKNET_API dn_status dn_dataset_load(dn_dataset **dataset, const char *list, const dn_dataset_options *options,
                                      dn_error *error);
/* Gives the label file that dn_dataset_load reads for an image, and returns 1. If there is none, gives the path where a
 * new one belongs and returns 0: in the dataset's labels/ tree if it has one, else beside the image. Returns -1 if the
 * path does not fit into `size` bytes. */
DARKNET_API int dn_label_path(char *path, size_t size, const char *image);
/* Copies a picture and its labels in. Not while a trainer uses the dataset. */
DARKNET_API dn_status dn_dataset_add(dn_dataset *dataset, const dn_image *image, const dn_label *labels, int count,
                                     dn_error *error);
DARKNET_API void dn_dataset_free(dn_dataset *dataset);
DARKNET_API int dn_dataset_count(const dn_dataset *dataset);
DARKNET_API int dn_dataset_mistakes(const dn_dataset *dataset); /* that a thorough load went past */
DARKNET_API const dn_sample *dn_dataset_sample(const dn_dataset *dataset, int index); /* NULL past the last */

/* Finds `count` sizes that fit the labels, by k-means. Writes as many widths and heights, as fractions of a picture and
 * the smallest first, and the mean IoU of a label with its nearest. `mean_iou` may be NULL. */
DARKNET_API dn_status dn_dataset_anchors(const dn_dataset *dataset, int count, uint64_t seed, float *anchors,
                                         float *mean_iou, dn_error *error);

typedef struct dn_tailor_options {
    int classes;    /* default: one more than the dataset's highest */
    int iterations; /* sets max_batches, and the burn_in and steps that suit it; default: the cfg's schedule stays */
    uint64_t seed;  /* for the anchors */
} dn_tailor_options;

/* Fits a detector's cfg to a dataset: each head's classes, anchors and `max`, and the filters before it. The anchors
 * are for the size that the cfg has now; with fewer than ten labels for each, the cfg's own stay. */
DARKNET_API dn_status dn_cfg_tailor(dn_cfg *cfg, const dn_dataset *dataset, const dn_tailor_options *options,
                                    dn_error *error);

/* -- Ranks -- */

/* Threads or processes that share a training run or an evaluation. All make the same calls in the same order, and so
 * call these two in the same order: one at a time, though not always on the caller's thread. They return 0 on success.
 * If a step or an evaluation fails on one rank, make them fail on the others, which would wait for it. */
typedef struct dn_ranks {
    int rank, count;                                     /* the first is from 0 */
    int (*sum)(void *user, float *values, size_t count); /* over the ranks, in place, with the same bytes for all */
    int (*broadcast)(void *user, int from, void *bytes, size_t count); /* gives all the bytes of rank `from` */
    void *user;
} dn_ranks;

/* -- Evaluation -- */

typedef struct dn_evaluate_options {
    const dn_detect_options *detect; /* here its threshold defaults to 0.005. A classifier takes only the fit */
    float iou;                       /* a detection must overlap a label by more; default 0.5 */
    float threshold;                 /* only higher scores count as true and false positives; default 0.25 */
    int points;                      /* average the precision at so many recalls; default: the exact area */
    int coco;                        /* also measure as COCO does */
    int top;                         /* for a classifier's top_score; default 1 */
    const dn_dataset *difficult;     /* for each picture, objects that count neither for nor against */
    /* Sees each picture in turn. A classifier's detections are its `top` classes. Anything but 0 ends the evaluation,
     * with the metrics of the pictures so far. */
    int (*visit)(void *user, int index, const dn_image *image, const dn_detections *found);
    void *user;
    const dn_ranks *ranks; /* each judges, and visits, a stretch of the pictures; all get the metrics of the whole */
} dn_evaluate_options;

typedef struct dn_class_metrics {
    double average_precision;
    int labels, true_positives, false_positives;
} dn_class_metrics;

typedef struct dn_metrics {
    double score;     /* Darknet's mAP, over all classes; of a classifier, the share of pictures that it gets right */
    double top_score; /* of a classifier: the share whose class is among the `top` */
    double coco_ap, coco_ap50, coco_ap75;
    int pictures, unreadable; /* the second kind is logged, and counts as giving no detections */
    int detections, labels, true_positives, false_positives;
    double mean_iou; /* of the true and false positives, with the false ones as 0 */
    const dn_class_metrics *per_class;
    int classes;
    void *memory;
} dn_metrics;

/* Runs as many pictures at a time as the network's batch. A recurrent network sees them in turn, so give it 1. The
 * metrics are for dn_metrics_free. */
DARKNET_API dn_status dn_evaluate(dn_net *net, const dn_dataset *dataset, const dn_evaluate_options *options,
                                  dn_metrics *metrics, dn_error *error);
DARKNET_API void dn_metrics_free(dn_metrics *metrics);

/* -- Training -- */

typedef struct dn_trainer dn_trainer;

typedef struct dn_train_options {
    /* The device, size, threads, precision, memory_limit and hooks. Its batch is that of dn_trainer_net, by default
     * up to 8 on a GPU; training takes its own from the cfg, and raises `subdivisions` until that fits the memory. */
    const dn_options *network;
    uint64_t seed;      /* for all that is random; default: a resumed run's own, or else 0 */
    int clear;          /* start at iteration 0, whatever the weights have seen */
    size_t cache_bytes; /* for decoded pictures; default 1 GiB, or on a GPU half of what training leaves free */
    int layers;         /* above 0, the network ends after so many, in a [cost] of type sse instead of its own losses */
    int fixed; /* nothing learns, and all layers act as outside training, on the network's batch: for input deltas */
    /* Each takes its share of the subdivisions, and all hold the same weights. Only rank 0 can save a checkpoint.
     * Loading fails on all or on none. */
    const dn_ranks *ranks;
} dn_train_options;

/* What one head, softmax or cost made of the last iteration. */
typedef struct dn_loss {
    int layer;
    const char *kind;     /* of a head, the loss of its boxes: "mse", "iou", "giou", "diou" or "ciou"; or else NULL */
    float normalizers[3]; /* a head's, for the box, the objectness and the classes */
    float loss, box_loss; /* for each picture; the second is a part of the first */
    float mean_iou;       /* of the slots that had a label to learn, */
    int positives;        /* and their number */
} dn_loss;

typedef struct dn_progress {
    int iteration, iterations; /* those done, and max_batches; a classifier with 0 never finishes */
    int finished;
    int burn_in;
    int batch, subdivisions; /* pictures in an iteration, and the passes that they take on all ranks */
    int width, height;       /* of the last iteration */
    uint64_t seen, seed;
    float loss, average_loss, rate; /* as Darknet reports them */
    const dn_loss *losses;
    int loss_count;
    int averaging;                   /* a running mean of the weights exists, as the cfg sets ema_alpha */
    double best_score;               /* that dn_trainer_keep_best has met; -1 before the first */
    double seconds, waiting_seconds; /* that the last iteration took, and of those, that it waited for pictures */
    const char *device_name;
    const dn_backend *backend;
    dn_precision precision;
    size_t memory_bytes, cached_bytes; /* that training and evaluation took at the start; that pictures take by now */
    int unreadable;                    /* pictures that were logged and left out */
    dn_shape input;                    /* what dn_trainer_feed takes for each sample, */
    int targets;                       /* and the values that it must be taught */
    int time_steps;                    /* samples in a sequence. `batch` counts samples */
    const char *link;                  /* what sums the ranks' deltas, if their own function does not: "NCCL" */
} dn_progress;

/* `weights` may be NULL, a backbone, a model with other classes, or a checkpoint to resume from. The dataset must
 * outlive the trainer; without one, use dn_trainer_feed. */
DARKNET_API dn_status dn_trainer_load(dn_trainer **trainer, const char *cfg, const char *weights,
                                      const dn_dataset *dataset, const dn_train_options *options, dn_error *error);
DARKNET_API dn_status dn_trainer_load_memory(dn_trainer **trainer, const char *cfg, size_t cfg_bytes,
                                             const void *weights, size_t weights_bytes, const dn_dataset *dataset,
                                             const dn_train_options *options, dn_error *error);
DARKNET_API void dn_trainer_free(dn_trainer *trainer);
DARKNET_API const dn_progress *dn_trainer_progress(const dn_trainer *trainer);

/* One iteration. After a failure there are no more, but the weights can still be saved, unless they diverged or the
 * device failed: no bad checkpoint replaces a good one. */
DARKNET_API dn_status dn_trainer_step(dn_trainer *trainer, dn_error *error);
/* The same on values of your own, for a trainer without a dataset: a batch of inputs as dn_forward takes them, and
 * of targets as dn_net_read would give them, both in the order [sequence][step]. Each sequence starts with a clear
 * state. A `fixed` trainer writes `input_deltas`, each sample's target - output carried back to its input; otherwise
 * pass NULL.
 */
DARKNET_API dn_status dn_trainer_feed(dn_trainer *trainer, const float *inputs, const float *targets,
                                      float *input_deltas, dn_error *error);

typedef enum dn_save {
    DN_SAVE_CHECKPOINT, /* the weights, and in PATH.state all else that a resumed run needs to equal an unbroken one */
    DN_SAVE_WEIGHTS,
    DN_SAVE_AVERAGE /* the running mean of the weights */
} dn_save;

/* If this fails or is cut short, a whole checkpoint remains: the old one or the new. */
DARKNET_API dn_status dn_trainer_save(dn_trainer *trainer, const char *path, dn_save what, dn_error *error);
/* Saves a checkpoint unless the run has had a higher score, which in a resumed run includes that of its checkpoint at
 * `path`. Weights there that another run left are moved to PATH.previous. `saved` may be NULL. */
DARKNET_API dn_status dn_trainer_keep_best(dn_trainer *trainer, double score, const char *path, int *saved,
                                           dn_error *error);
/* Replaces the run's best score, or with -1 forgets it: for when the validation set has changed. dn_trainer_keep_best
 * then takes the checkpoint at its path for this run's, and ignores the score that was saved with it. */
DARKNET_API void dn_trainer_set_best_score(dn_trainer *trainer, double score);
/* These two lend the weights as they are now, until the next step. Do not free them. */
DARKNET_API dn_status dn_trainer_net(dn_trainer *trainer, dn_net **net, dn_error *error);
DARKNET_API dn_status dn_trainer_weights(dn_trainer *trainer, const dn_weights **weights, dn_error *error);
/* Gives a picture of the last pass as the network saw it, for dn_image_free, and its labels until the next step. The
 * index is below batch / subdivisions. */
DARKNET_API dn_status dn_trainer_preview(dn_trainer *trainer, int index, dn_image *image, dn_sample *sample,
                                         dn_error *error);

#ifdef __cplusplus
}
#endif
#endif /* DARKNET_H */

#if (defined(DARKNET_IMPLEMENTATION) || defined(DN__BACKEND)) && !defined(DN__CONTRACT)
/* == Basics ===========================================================================================================
 * Errors, small arithmetic and random numbers. From here to Preprocessing, all is compiled by darknet_cuda.cu too, and
 * what is marked DN__MATH runs on either processor. Uses: API. */

#include <float.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#ifdef __CUDACC__
#define DN__MATH static inline __host__ __device__
#else
#define DN__MATH static inline
#endif

#if defined(__GNUC__) && !defined(__MINGW32__)
#define DN__PRINTF(text, first) __attribute__((format(printf, text, first)))
#else
#define DN__PRINTF(text, first)
#endif

/* tcc stores 16 bytes for a function that returns a struct of 12, so no function does. */
#ifdef __TINYC__
#define DN__EVEN_WORDS int unused;
#else
#define DN__EVEN_WORDS
#endif

/* For rare paths that would otherwise be inlined at every use. */
#if defined(__CUDACC__)
#define DN__COLD static __host__ __device__ __noinline__
#elif defined(__GNUC__) && !defined(__TINYC__)
#define DN__COLD static __attribute__((noinline, unused))
#else
#define DN__COLD static inline
#endif

/* C99 has no anonymous unions, but every compiler does. */
#if defined(__GNUC__) && !defined(__cplusplus)
#define DN__ANONYMOUS __extension__
#else
#define DN__ANONYMOUS
#endif

#define DN__COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))

/* Leaves the function when a call fails. */
#define DN__TRY(call)                                                                                                  \
    do {                                                                                                               \
        dn_status dn__status = (call);                                                                                 \
        if (dn__status)                                                                                                \
            return dn__status;                                                                                         \
    } while (0)

/* -- Errors -- */

/* The length of the UTF-8 character that starts a text; 0 for a control code, or for a byte that starts none. */
static inline int dn__printable_bytes(const char *text)
{
    static const uint32_t least[] = {' ', 0xa0, 0x800, 0x10000};
    const unsigned char *b = (const unsigned char *)text;
    int more = (*b >= 0xc0) + (*b >= 0xe0) + (*b >= 0xf0);
    uint32_t code = more ? *b & 0x7f >> more : *b;
    for (int i = 1; i <= more; i++) {
        if (b[i] >> 6 != 2)
            return 0;
        code = code << 6 | (b[i] & 63);
    }
    return code >= least[more] && code <= (more ? 0x10ffffu : '~') && code >> 11 != 0xd800 >> 11 ? more + 1 : 0;
}

/* Fills in an error, and returns its status. Whatever paths and files hold, it is UTF-8 without control codes. */
DN__PRINTF(3, 4) static inline dn_status dn__fail(dn_error *error, dn_status status, const char *format, ...)
{
    if (!error)
        return status;
    char message[sizeof error->message]; /* apart, so that the old message can be an argument */
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    for (char *c = message; *c; c += dn__printable_bytes(c))
        *c = dn__printable_bytes(c) ? *c : '?';
    memcpy(error->message, message, strlen(message) + 1);
    error->status = status;
    return status;
}

/* -- Numbers -- */

DN__MATH int dn__min(int a, int b) { return a < b ? a : b; }
DN__MATH int dn__max(int a, int b) { return a > b ? a : b; }
DN__MATH int dn__clamp(int x, int low, int high) { return dn__min(dn__max(x, low), high); }
DN__MATH int dn__ceil_div(int a, int b) { return (a + b - 1) / b; }
DN__MATH size_t dn__round_up(size_t a, size_t b) { return (a + b - 1) / b * b; }
DN__MATH float dn__minf(float a, float b) { return a < b ? a : b; }
DN__MATH float dn__maxf(float a, float b) { return a > b ? a : b; }
/* Clamps to the range from 0 to 1. */
DN__MATH float dn__saturate(float x) { return dn__minf(dn__maxf(x, 0), 1); }
/* Linear interpolation: `low` at a fraction of 0, and `high` at 1. */
DN__MATH float dn__lerp(float low, float high, float fraction) { return low + (high - low) * fraction; }

DN__MATH uint32_t dn__float_bits(float x)
{
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

/* Neither NaN nor infinity. It looks at the bits, as -ffast-math would remove any other test. */
DN__MATH int dn__is_finite(float x) { return (dn__float_bits(x) & 0x7f800000) != 0x7f800000; }

/* Cuts `total` items into `parts` nearly equal ranges, and gives the start of range `i`. With i == parts, gives the
 * total. */
DN__MATH int dn__split_point(int total, int i, int parts) { return (int)((int64_t)total * i / parts); }

/* Reads a little-endian 32-bit number. */
DN__MATH uint32_t dn__little32(const unsigned char *b)
{
    return b[0] | (uint32_t)b[1] << 8 | (uint32_t)b[2] << 16 | (uint32_t)b[3] << 24;
}

/* -- Chance -- */

/* SplitMix64's output function. Our random numbers are hashes of an index, so they need no shared state. */
DN__MATH uint64_t dn__hash64(uint64_t index)
{
    uint64_t x = (index + 1) * 0x9e3779b97f4a7c15u;
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9u;
    x = (x ^ x >> 27) * 0x94d049bb133111ebu;
    return x ^ x >> 31;
}

/* A random number for an index, uniform in [-1, 1). */
DN__MATH float dn__random(uint64_t index) { return (float)(int)(dn__hash64(index) >> 40) / (1 << 23) - 1; }

/* A stream of random numbers, from its seed. */
typedef uint64_t dn__rng;

/* The next random number, uniform in [low, high). */
DN__MATH float dn__uniform(dn__rng *rng, float low, float high)
{
    return dn__lerp(low, high, (dn__random(++*rng) + 1) / 2);
}

/* The next random integer, from 0 to count - 1. */
DN__MATH int dn__random_below(dn__rng *rng, int count) { return (int)(dn__hash64(++*rng) % (uint64_t)count); }
DN__MATH int dn__coin_flip(dn__rng *rng) { return dn__random_below(rng, 2); }

/* A random factor from 1 to `most`, or with equal probability its reciprocal, as Darknet's rand_scale. */
DN__MATH float dn__random_scale(dn__rng *rng, float most)
{
    float factor = dn__uniform(rng, 1, most);
    return dn__coin_flip(rng) ? factor : 1 / factor;
}

/* Adds `count` 32-bit words to a running checksum. Each word is hashed with its index, so that a swap changes the sum.
 */
DN__MATH uint64_t dn__checksum(uint64_t sum, const void *words, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        uint32_t bits;
        memcpy(&bits, (const char *)words + i * sizeof bits, sizeof bits);
        sum += dn__hash64((uint64_t)i << 32 | bits);
    }
    return dn__hash64(sum);
}

/* == Activations ======================================================================================================
 * An activation is a name in the enum, a row of the table, and a case each for its value and its derivative. The
 * compiler names a case that is missing, and the tests go through the table. Uses: Basics. */

typedef enum dn__activation {
    DN__LINEAR,
    DN__LEAKY,
    DN__RELU,
    DN__RELIE,
    DN__LOGISTIC,
    DN__SWISH,
    DN__MISH,
    DN__RELU6,
    DN__TANH,
    DN__LOGGY,
    DN__GELU,
    DN__RAMP,
    DN__ELU,
    DN__SELU,
    DN__HARD_MISH,
    DN__HARDTAN,
    DN__LHTAN,
    DN__PLSE,
    DN__STAIR,
    DN__SIGN /* 1 above 0, or else -1; it learns as if it were DN__HARDTAN */
} dn__activation;

/* Three of a cfg's activations work across the channels of a pixel: y = t(x) / (1e-4 + the sum of t). This is t. */
typedef enum dn__channel_normalization {
    DN__NORMALIZE_NONE,
    DN__NORMALIZE_RELU,         /* max(x, 0) */
    DN__NORMALIZE_EXP,          /* e^x */
    DN__NORMALIZE_EXP_MINUS_MAX /* e^(x - the pixel's maximum) */
} dn__channel_normalization;

/* A row of the table of activations. */
typedef struct dn__activation_type {
    const char *name; /* in a cfg; empty if it has none */
    dn__activation activation;
    dn__channel_normalization normalization; /* unless DN__NORMALIZE_NONE, the name stands for this instead */
    const char *meaning;                     /* for docs/cfg.md */
    const char *onnx;                        /* its export, in reverse Polish notation; empty for LeakyRelu */
} dn__activation_type;

/* NULL past the last. */
static inline const dn__activation_type *dn__activation_type_at(int index)
{
    /* clang-format off */
    static const dn__activation_type types[] = {
        {"linear", DN__LINEAR, DN__NORMALIZE_NONE, "x", "x"},
        {"leaky", DN__LEAKY, DN__NORMALIZE_NONE, "max(x, 0.1 x)", ""},
        {"relu", DN__RELU, DN__NORMALIZE_NONE, "max(x, 0)", "x Relu"},
        {"relie", DN__RELIE, DN__NORMALIZE_NONE, "max(x, 0.01 x)", ""},
        {"logistic", DN__LOGISTIC, DN__NORMALIZE_NONE, "1 / (1 + e^-x)", "x Sigmoid"},
        {"swish", DN__SWISH, DN__NORMALIZE_NONE, "x logistic(x)", "x x Sigmoid Mul"},
        {"mish", DN__MISH, DN__NORMALIZE_NONE, "x tanh(ln(1 + e^x))", "x x Softplus Tanh Mul"},
        {"relu6", DN__RELU6, DN__NORMALIZE_NONE, "min(max(x, 0), 6)", "x 0 6 Clip"},
        {"tanh", DN__TANH, DN__NORMALIZE_NONE, "tanh(x)", "x Tanh"},
        {"loggy", DN__LOGGY, DN__NORMALIZE_NONE, "2 logistic(x) - 1", "x .5 Mul Tanh"},
        {"gelu", DN__GELU, DN__NORMALIZE_NONE, "0.5 x (1 + tanh(0.797885 x + 0.035677 x^3))",
         "x x Mul .035677 Mul .797885 Add x Mul Tanh 1 Add x Mul .5 Mul"},
        {"ramp", DN__RAMP, DN__NORMALIZE_NONE, "max(x, 0) + 0.1 x", "x Relu x .1 Mul Add"},
        {"elu", DN__ELU, DN__NORMALIZE_NONE, "x from 0 up; e^x - 1 below", "x Elu"},
        {"selu", DN__SELU, DN__NORMALIZE_NONE, "1.0507 x from 0 up; 1.0507 * 1.6732 (e^x - 1) below", "x Selu"},
        {"hard_mish", DN__HARD_MISH, DN__NORMALIZE_NONE,
         "x above 0; x^2 / 2 + x down to -2; 0 below", "x -2 0 Clip .5 Mul 1 Add x Mul"},
        {"hardtan", DN__HARDTAN, DN__NORMALIZE_NONE, "min(max(x, -1), 1)", "x -1 1 Clip"},
        {"lhtan", DN__LHTAN, DN__NORMALIZE_NONE,
         "0.999 min(max(x, 0), 1) + 0.001 x", "x 0 1 Clip .999 Mul x .001 Mul Add"},
        {"plse", DN__PLSE, DN__NORMALIZE_NONE,
         "0.115 min(max(x, -4), 4) + 0.01 x + 0.5", "x -4 4 Clip .115 Mul x .01 Mul Add .5 Add"},
        {"stair", DN__STAIR, DN__NORMALIZE_NONE, "floor(x / 2), plus x - floor(x) where floor(x) is odd",
         "x x .5 Mul Floor 2 Mul Sub 1 Sub Relu x .5 Mul Floor Add"},
        {"normalize_channels", DN__LINEAR, DN__NORMALIZE_RELU,
         "max(x, 0) / (0.0001 + the sum of that over the pixel's channels)", ""},
        {"normalize_channels_softmax", DN__LINEAR, DN__NORMALIZE_EXP,
         "e^x / (0.0001 + the sum of that over the pixel's channels)", ""},
        {"normalize_channels_softmax_maxval", DN__LINEAR, DN__NORMALIZE_EXP_MINUS_MAX, 
         "The same, after the pixel's greatest value is subtracted from x", ""},
        {"revleaky", DN__LEAKY, DN__NORMALIZE_NONE, "The same as leaky", ""},
        {"", DN__SIGN, DN__NORMALIZE_NONE, "", "x Sign Relu 2 Mul 1 Sub"},
    };
    /* clang-format on */
    return index < DN__COUNT(types) ? &types[index] : NULL;
}

DN__MATH float dn__logistic(float x) { return 1 / (1 + expf(x < -80 ? 80 : -x)); }

/* x tanh(ln(1 + e^x)), with one exponential. */
DN__MATH float dn__mish(float x)
{
    float e = expf(x > 20 ? 20 : x), n = e * (e + 2);
    return x * (n / (n + 2));
}

/* Darknet's stair activation: flat from each even integer, and with a slope of 1 from each odd one. */
DN__MATH float dn__stair(float x)
{
    float whole = floorf(x), half = floorf(x / 2);
    return whole == 2 * half ? half : x - whole + half;
}

/* For the leaky ReLU family, max(x, slope * x), gives the slope, from 0 to 1. For other activations, gives -1. */
DN__MATH float dn__negative_slope(dn__activation activation)
{
    switch (activation) {
    case DN__LINEAR: return 1;
    case DN__LEAKY: return .1f;
    case DN__RELIE: return .01f;
    case DN__RELU: return 0;
    default: return -1;
    }
}

DN__MATH float dn__activate(dn__activation activation, float x)
{
    switch (activation) {
    case DN__LINEAR:
    case DN__LEAKY:
    case DN__RELU:
    case DN__RELIE: break;
    case DN__LOGISTIC: return dn__logistic(x);
    case DN__SWISH: return x * dn__logistic(x);
    case DN__MISH: return dn__mish(x);
    case DN__RELU6: return dn__minf(dn__maxf(x, 0), 6);
    case DN__TANH: return tanhf(x);
    case DN__LOGGY: return 2 * dn__logistic(x) - 1;
    case DN__GELU: return .5f * x * (1 + tanhf(.797885f * x + .035677f * x * x * x));
    case DN__RAMP: return dn__maxf(x, 0) + .1f * x;
    case DN__ELU: return x >= 0 ? x : expf(x) - 1;
    case DN__SELU: return 1.0507f * (x >= 0 ? x : 1.6732f * (expf(x) - 1));
    case DN__HARD_MISH: return x > 0 ? x : x > -2 ? x * x / 2 + x : 0;
    case DN__HARDTAN: return dn__minf(dn__maxf(x, -1), 1);
    case DN__LHTAN: return x < 0 ? .001f * x : x > 1 ? 1 + .001f * (x - 1) : x;
    case DN__PLSE: return x < -4 ? .01f * (x + 4) : x > 4 ? 1 + .01f * (x - 4) : x / 8 + .5f;
    case DN__STAIR: return dn__stair(x);
    case DN__SIGN: return x > 0 ? 1.f : -1.f;
    }
    return x > 0 ? x : dn__negative_slope(activation) * x;
}

/* The derivative of dn__activate by x. */
DN__MATH float dn__activation_derivative(dn__activation activation, float x)
{
    float y = dn__activate(activation, x), t;
    switch (activation) {
    case DN__LINEAR:
    case DN__LEAKY:
    case DN__RELU:
    case DN__RELIE: break;
    case DN__LOGISTIC: return y * (1 - y);
    case DN__SWISH: return y + dn__logistic(x) * (1 - y);
    case DN__MISH: t = tanhf(logf(1 + expf(dn__minf(x, 20)))); return t + (x - y * t) * dn__logistic(x);
    case DN__RELU6: return x > 0 && x < 6 ? 1.f : 0.f;
    case DN__TANH: return 1 - y * y;
    case DN__LOGGY: return (1 - y * y) / 2;
    case DN__GELU:
        t = tanhf(.797885f * x + .035677f * x * x * x);
        return .5f * (1 + t) + .5f * x * (1 - t * t) * (.797885f + .107031f * x * x);
    case DN__RAMP: return x > 0 ? 1.1f : .1f;
    case DN__ELU: return x >= 0 ? 1 : y + 1;
    case DN__SELU: return x >= 0 ? 1.0507f : y + 1.0507f * 1.6732f;
    case DN__HARD_MISH: return x > 0 ? 1 : x > -2 ? x + 1 : 0;
    case DN__SIGN:
    case DN__HARDTAN: return x > -1 && x < 1 ? 1.f : 0.f;
    case DN__LHTAN: return x > 0 && x < 1 ? 1 : .001f;
    case DN__PLSE: return x < -4 || x > 4 ? .01f : .125f;
    case DN__STAIR: return floorf(x) == 2 * floorf(x / 2) ? 0.f : 1.f;
    }
    return x > 0 ? 1 : dn__negative_slope(activation);
}

/* == Contract =========================================================================================================
 * What a backend is given, a plan of ops over tensors, and the table of functions that it gives back. Uses:
 * Activations. */

#define DN__CONTRACT 5 /* rises with every change to this section, so that two files that do not match say so */

/* The type of a tensor's elements. One plan may mix them. */
typedef enum dn__type { DN__F32, DN__F16, DN__BF16, DN__I8, DN__I32 } dn__type;

/* A batch of feature maps, [n][c][h][w], with the channels in blocks of 2^block_shift. The three strides express NCHW
 * (blocks of one), the CPU's [n][block][h][w][lane] and the GPU's NHWC alike, and a range of whole blocks is again a
 * tensor. Lanes past the last channel hold finite junk: a writer may fill them, and no result may depend on them. */
typedef struct dn__tensor {
    void *data;      /* in the device's memory */
    int c, h, w;     /* channels, height and width. An operand that an op does not have has 0 channels */
    int block_shift; /* log2 of the channels in a block */
    size_t image_stride, block_stride, pixel_stride; /* in elements */
    int storage;                                     /* an id that views of the same memory share */
    dn__type type;                                   /* of the elements */
    float scale;      /* in all types but DN__F32, value = scale * (element - zero_point) */
    int zero_point;   /* 0 unless the type is DN__I8 */
    int *range_flags; /* on a GPU, where kernels note that an fp16 tensor needs another scale */
    const char *name; /* for messages; in the host's memory */
} dn__tensor;

/* A sliding window along one axis: tap t of output i reads input i * stride + t * dilation - pad. */
typedef struct dn__window {
    int size;     /* the number of taps, which is the kernel size */
    int stride;   /* from one output to the next */
    int dilation; /* from one tap to the next */
    int pad;      /* before the first input. The output's length implies the padding after the last */
} dn__window;

/* -- Heads -- */

typedef enum dn__head_kind { DN__HEAD_YOLO, DN__HEAD_GAUSSIAN_YOLO, DN__HEAD_REGION, DN__HEAD_YOLOV1 } dn__head_kind;

/* How an anchor-based head encodes a box. Its channels are x, y, width, height, objectness and the classes; in a
 * Gaussian head, each of the first four is followed by its uncertainty. */
typedef struct dn__anchor_encoding {
    int new_coords;      /* the layer before has applied the logistic, and a size is anchor * 4 * output^2 */
    int linear_sizes;    /* with new_coords: a size is anchor * 4 * output */
    int softmax;         /* the classes share a softmax, instead of having a logistic each */
    float scale_xy;      /* widens the range of the centre around its cell */
    float centre_offset; /* from the predicted point to the centre, in box sizes: 0, or 0.5 and -0.5 for a corner */
} dn__anchor_encoding;

/* A detection head: how a tensor's channels encode boxes. The section Head decoding is its interface. */
typedef struct dn__head {
    dn__head_kind kind;
    int classes;
    int boxes_per_cell;         /* predictions in each cell of the grid */
    int channels_per_box;       /* consecutive channels of each prediction, of which the classes come last */
    dn__anchor_encoding anchor; /* only the anchor-based kinds read it */
} dn__head;

/* A class in a WordTree, YOLO9000's hierarchy of classes. The fields are class indices, held as floats because the
 * table reaches the device in a tensor. */
typedef struct dn__tree_node {
    float parent;        /* -1 for a root */
    float first_sibling; /* siblings are consecutive, and share a softmax */
    float siblings;      /* their number, with this class */
    float first_child;   /* -1 for a leaf */
} dn__tree_node;

/* -- Ops -- */

/* Every layer of every front end lowers to these. With x = src[0] and y = dst, the comments say what each computes, and
 * name the member of dn__op's union that holds its parameters. Op definitions has the exact meaning. */
typedef enum dn__op_kind {
    DN__OP_CONV,        /* conv: y = residual_activation(activation(x * weights + bias) + src[1]); src[1] is optional */
    DN__OP_BATCH_NORM,  /* batch_norm: y = activation(batch norm of x) + src[1]. For inference it is folded into a
                           convolution */
    DN__OP_DROPOUT,     /* dropout: zeroes random values. For inference it is removed */
    DN__OP_DROPBLOCK,   /* dropout: zeroes a random square in each channel. For inference it is removed */
    DN__OP_ACTIVATE,    /* y = activation(x) */
    DN__OP_ADD,         /* add: y = activation(alpha * x + beta * src[1]) where the two overlap, and elsewhere of x */
    DN__OP_MULTIPLY,    /* y = activation(x * src[1]), with src[1] broadcast along its axes of length 1 */
    DN__OP_SCALE,       /* scale: y = factor * x */
    DN__OP_POWER,       /* power: y = (x + offset)^exponent */
    DN__OP_CAST,        /* y = x, in another type */
    DN__OP_POOL,        /* pool: the maximum, or scale times the mean, of each window */
    DN__OP_CHANNEL_MAX, /* channel c of y is the maximum of x's channels c, c + y.c, c + 2 y.c and so on */
    DN__OP_CHANNEL_SUM, /* channel_sum: scale times the sum over a window that slides along the channels */
    DN__OP_UPSAMPLE,    /* upsample: nearest-neighbour enlargement, times scale */
    DN__OP_COPY,        /* copy: writes a range of y's channels. Slices, concatenations and reshapes are made of it */
    DN__OP_PERMUTE,     /* permute: moves the values, as in a space-to-depth */
    DN__OP_SOFTMAX,     /* softmax: of inverse_temperature * x. src[1] is the tree of classes, if it has one */
    DN__OP_NORMALIZE_CHANNELS, /* normalize_channels: y = t(x) / (1e-4 + the sum of t over the pixel's channels) */
    DN__OP_HEAD,               /* head: a detection head's activations. src[1] is the tree of classes, if it has one */
    DN__OP_FILL,               /* fill: y = value. It has no input */
    DN__OP_COORDINATES, /* CoordConv's channels: x and y from -1 to 1, and the distance from the centre. It has no input
                         */
    DN__OP_UNFOLD,      /* unfold: im2col. Channel c * taps + t of y is scale * (what tap t reads in channel c, or 0) +
                           offset */
    DN__OP_FOLD,        /* unfold: col2im. Each such channel of x, times scale, is added where its tap reads */

    /* The ops of the backward pass. A delta is Darknet's word for the negative gradient of the loss, summed over the
     * images. Each has the parameters of its forward op. */
    DN__OP_LOSS,                 /* loss: y = the delta of x. src[1] is the tree of classes, if it has one */
    DN__OP_CONV_WEIGHT_GRADIENT, /* adds to the deltas of a convolution's weights, from its input x and its output's
                                    delta src[2]. No dst */
    /* In the rest, x is the delta of the forward op's output, and y = the delta of one of its operands + src[1], which
     * is optional. src[2] is the tensor of the forward pass that the comment names. */
    DN__OP_BATCH_NORM_BACKWARD,        /* the input. It also adds to the deltas of the scales and biases */
    DN__OP_ACTIVATE_BACKWARD,          /* the input */
    DN__OP_ADD_BACKWARD_FIRST,         /* the second operand, for its shape */
    DN__OP_ADD_BACKWARD_SECOND,        /* none */
    DN__OP_MULTIPLY_BACKWARD_GATE,     /* the first operand; y is the delta of the second, which was broadcast */
    DN__OP_POOL_BACKWARD,              /* the input of a max pool, and none for a mean */
    DN__OP_CHANNEL_MAX_BACKWARD,       /* the input */
    DN__OP_COPY_BACKWARD,              /* none */
    DN__OP_NORMALIZE_CHANNELS_BACKWARD /* the input for DN__NORMALIZE_RELU, and otherwise the output */
} dn__op_kind;

/* The two backward modes give the delta of a convolution's input. They read its weights with filters and channels
 * swapped. */
typedef enum dn__conv_mode {
    DN__CONV_FORWARD,
    DN__CONV_BACKWARD_FLIPPED, /* an ordinary convolution with the taps reversed; for a forward one that keeps the size
                                */
    DN__CONV_BACKWARD_TRANSPOSED /* a transposed convolution: tap t of input i adds to output dn__tap_input(i, t) */
} dn__conv_mode;

/* In training, the fields named _offset index the arrays of the dn__train_state, or are -1 where the op has no such
 * parameter. */
typedef struct dn__conv_params {
    dn__conv_mode mode;
    int filters;                        /* the output's channels */
    int groups;                         /* each group of filters reads its own share of the input's channels */
    dn__activation residual_activation; /* applied last, after the residual src[1] is added */
    int64_t weights_offset, biases_offset;
} dn__conv_params;

/* Which statistics a batch norm uses in training. */
typedef enum dn__batch_norm_mode {
    DN__BATCH_NORM_BATCH,       /* those of the micro-batch */
    DN__BATCH_NORM_CROSS_BATCH, /* those of the iteration's micro-batches so far: YOLOv4's CmBN */
    DN__BATCH_NORM_FROZEN       /* the running ones, which stay as they are */
} dn__batch_norm_mode;

#define DN__BATCH_NORM_EPSILON 1e-5f /* added to the variance */

typedef struct dn__batch_norm_params {
    dn__batch_norm_mode mode;
    int64_t scales_offset; /* the running means and then the running variances follow the scales */
    int64_t biases_offset;
    int64_t statistics_offset; /* into the deltas, of the batch's means and then its variances */
} dn__batch_norm_params;

typedef struct dn__dropout_params {
    float probability;    /* that a value is zeroed */
    int block_size;       /* DropBlock: the square's side in cells, or 0 */
    float block_fraction; /* DropBlock: the side as a fraction of the tensor's shorter one, if block_size is 0 */
} dn__dropout_params;

typedef enum dn__pool_mode { DN__POOL_MAX, DN__POOL_MEAN } dn__pool_mode;

typedef struct dn__pool_params {
    dn__pool_mode mode;
    float scale; /* a factor on a mean */
} dn__pool_params;

typedef struct dn__channel_sum_params {
    int size, before; /* output channel c sums the `size` input channels from c - before on */
    float scale;
} dn__channel_sum_params;

typedef struct dn__copy_params {
    int src_channel, dst_channel; /* the first to read, and the first to write */
    int channels;                 /* of dst, that it writes */
} dn__copy_params;

typedef enum dn__permutation {
    DN__PERMUTE_REORG,           /* YOLOv2's space-to-depth */
    DN__PERMUTE_REORG_REVERSE,   /* [reorg] with reverse=1 */
    DN__PERMUTE_REORG3D,         /* a true space-to-depth */
    DN__PERMUTE_REORG3D_REVERSE, /* [reorg3d] with reverse=1 */
    DN__PERMUTE_CHW_TO_HWC,
    DN__PERMUTE_HWC_TO_CHW,
    DN__PERMUTE_YOLOV1_TO_GRID, /* YOLOv1's vector as a head's grid, in which every box of a cell has that cell's
                                   classes */
    DN__PERMUTE_GRID_TO_YOLOV1
} dn__permutation;

typedef struct dn__permute_params {
    dn__permutation kind;
    int stride;                  /* a reorg's block size */
    int boxes_per_cell, classes; /* of YOLOv1's grid */
} dn__permute_params;

/* The sets of values, called rows, that each have a softmax of their own. */
typedef enum dn__softmax_axis {
    DN__SOFTMAX_FLAT,     /* `groups` equal ranges of the tensor in CHW order */
    DN__SOFTMAX_CHANNELS, /* the channels of each pixel */
    DN__SOFTMAX_TREE      /* each set of siblings in a tree of classes */
} dn__softmax_axis;

typedef struct dn__softmax_params {
    dn__softmax_axis axis;
    int groups; /* for DN__SOFTMAX_FLAT */
    float inverse_temperature;
} dn__softmax_params;

typedef struct dn__unfold_params {
    float scale, offset;
    int random_position; /* in training: a 1x1 window crops at a random position, instead of by its padding */
    int random_flip;     /* such a crop mirrors half of the images */
} dn__unfold_params;

typedef enum dn__loss_kind {
    DN__LOSS_ELEMENTWISE, /* each value against its target */
    DN__LOSS_HEAD,        /* a detection head's, against the labels */
    DN__LOSS_CONTRASTIVE, /* between the embeddings of pairs of labels */
    DN__LOSS_INSTANCES    /* [iseg]'s, for instance segmentation */
} dn__loss_kind;

typedef struct dn__loss_params {
    dn__loss_kind kind;
    int index;                               /* of its dn__loss_config and its dn__loss_stats */
    dn__head head;                           /* for DN__LOSS_HEAD */
    int embeddings_per_cell, embedding_size; /* for DN__LOSS_CONTRASTIVE */
    int mask_channels; /* for DN__LOSS_INSTANCES: those before the embedding's, one for each class */
} dn__loss_params;

#define DN__MAX_SRC 3

/* One operation of a plan. */
typedef struct dn__op {
    dn__op_kind kind;
    dn__tensor src[DN__MAX_SRC]; /* the operands, as dn__op_kind describes them */
    dn__tensor dst;              /* the result, which overlaps no operand */
    dn__window x, y;             /* of a convolution, a pool, an unfold or a fold; in other ops, a single tap */
    dn__activation activation;   /* where dn__op_kind names one; in other ops, DN__LINEAR */
    DN__ANONYMOUS union {
        dn__conv_params conv;
        dn__batch_norm_params batch_norm;
        dn__dropout_params dropout;
        struct {
            float alpha, beta;
        } add;
        struct {
            float factor;
        } scale;
        struct {
            float offset, exponent;
        } power;
        dn__pool_params pool;
        dn__channel_sum_params channel_sum;
        struct {
            int factor;
            float scale;
        } upsample;
        dn__copy_params copy;
        dn__permute_params permute;
        dn__softmax_params softmax;
        dn__channel_normalization normalize_channels;
        dn__head head;
        struct {
            float value;
        } fill;
        dn__unfold_params unfold;
        dn__loss_params loss;
    };
    int layer;           /* of the model, that it comes from */
    int time_step;       /* in the training of a recurrent network, which is unrolled; otherwise 0 */
    int feeds_only_next; /* nothing reads dst but the next op, as its src[0] */

    /* Set by the backend's `choose`. */
    int algorithm;           /* the backend's own number for it */
    char algorithm_name[32]; /* for profiles */
    int fused_with_next;     /* it runs as one with the next op, so dst gets no memory. Needs feeds_only_next */
    int weight_layout;       /* the backend's own number for how the algorithm packs its weights */
    size_t weight_bytes;     /* Plans of all sizes share the weights, so these two may not depend on the size */
    /* Set by the planner. */
    void *weights;      /* weight_bytes for the packed weights */
    int shares_weights; /* they are those of an earlier time step's op, so they need no packing again */
} dn__op;

#define DN__MAX_BOXES_PER_CELL 32
#define DN__MAX_ANCHORS 128

/* A detection head of a plan, with the tensors that it decodes. */
typedef struct dn__grid {
    dn__head head;
    dn__tensor raw;            /* the head's input, before any of its activations */
    dn__tensor extras;         /* more values for each box, such as an embedding; 0 channels if there are none */
    int first_box_id;          /* boxes are numbered through all heads, as [cell][box] */
    const dn__tree_node *tree; /* a hierarchy of classes, on the device; or NULL */
    float tree_threshold;      /* a box gets the deepest class of the tree that is likelier than this */
    float anchors[DN__MAX_BOXES_PER_CELL]
                 [2]; /* of an anchor-based head: widths and heights, as fractions of the input */
} dn__grid;

/* Where a resized image lies on the network's input, in the input's pixels: stretched over all of it, inside it as a
 * letterbox, or beyond it as a centre crop. */
typedef struct dn__image_rect {
    int left, top, width, height;
    int repeat_edges; /* pad with the image's edge pixels instead of grey */
} dn__image_rect;

/* -- Losses -- */

/* The elementwise losses. */
typedef enum dn__cost {
    DN__COST_SSE,
    DN__COST_MASKED_SSE,
    DN__COST_SMOOTH_L1,
    DN__COST_L1,
    DN__COST_SEGMENTATION,
    DN__COST_WGAN,
    DN__COST_CROSS_ENTROPY,
    DN__COST_BINARY_CROSS_ENTROPY
} dn__cost;

/* How a predicted box is compared with a label. */
typedef enum dn__box_metric { DN__MSE, DN__IOU, DN__GIOU, DN__DIOU, DN__CIOU } dn__box_metric;

/* The hyperparameters of one loss. docs/cfg.md explains the keys that are named here. */
typedef struct dn__loss_config {
    float scale;           /* a factor on the whole delta: delta_normalizer, or a cost's scale */
    float max_delta;       /* clips a box's delta; FLT_MAX for no limit */
    float no_object_scale; /* a factor on the delta where there is no object */
    /* Elementwise losses. */
    dn__cost cost;
    float min_error; /* smaller errors give no delta */
    /* Anchor-based heads. */
    dn__box_metric box_loss;     /* iou_loss */
    dn__box_metric anchor_match; /* iou_thresh_kind: how an anchor is compared with a label */
    float ignore_thresh;         /* a box with a higher IoU with some label is not trained as background */
    float truth_thresh;          /* a box with a higher IoU with some label is trained on that label */
    float anchor_thresh;         /* iou_thresh: an anchor that matches a label better is assigned to it too */
    float label_smoothing;       /* label_smooth_eps */
    float box_scale, object_scale, class_scale; /* factors on the three parts of the delta */
    float uncertainty_scale;                    /* uc_normalizer: a factor on the deltas of a Gaussian head's sigmas */
    int objectness_smooth;                      /* the objectness target is the IoU instead of 1 */
    int focal;                                  /* focal loss for the classes */
    int rescore;                                /* objectness_smooth, as [region] and [detection] have it */
    int bias_match;                             /* [region]: assign labels by anchor, not by predicted size */
    int classfix;                               /* [region]: what ignored boxes are trained on */
    int forced, random;                /* [detection]: assign labels to a cell's boxes by size, or at random early on */
    int class_weights_offset;          /* into the training state's class_weights, or -1 */
    int anchor_count;                  /* of all heads together */
    int mask[DN__MAX_BOXES_PER_CELL];  /* the anchor of each box in a cell */
    float anchors[DN__MAX_ANCHORS][2]; /* widths and heights, in pixels of the input; for [region], in cells */
    /* The contrastive loss. */
    float temperature;      /* divides the cosine similarities */
    float negatives_weight; /* of all negative pairs together, in positive pairs */
} dn__loss_config;

/* -- Plans -- */

typedef void dn__task(void *context, int task, int thread);

/* One network at one input size and batch size, and the state of the backend that runs it. */
typedef struct dn__plan {
    dn_options options; /* with the defaults filled in */
    dn__op *ops;        /* in the order in which they run */
    int op_count;
    dn__grid *grids; /* the detection heads */
    int grid_count;
    dn__tensor input;                                /* NCHW floats */
    int max_candidates;                              /* the most detections that `decode` may write for an image */
    int storage_count;                               /* a bound on the tensors' `storage` ids */
    const struct dn__train_state *train;             /* in the host's memory; NULL for inference */
    int time_steps;                                  /* that a training plan is unrolled over; 0 for inference */
    void *(*arena_alloc)(void *arena, size_t bytes); /* zeroed host memory that lasts as long as the plan, or NULL */
    void *arena;                                     /* its first argument */
    struct dn__pool *pool;                           /* the host's threads; ready after `open` */
    void (*parallel_for)(struct dn__pool *pool, int tasks, dn__task *task, void *context);
    void (*on_progress)(void *context, int ops); /* if set, `run` tells it how many ops it has done or queued */
    void *progress_context;                      /* its first argument */

    /* Set by the backend's `open`. */
    void *state;     /* the backend's own */
    char device[96]; /* the card's or the instruction set's name */
    dn_precision precision;
    int block_shift;    /* of the tensors that the backend lays out */
    uint64_t device_id; /* differs from that of any other GPU */
    int threads;        /* the most that the backend can use; then lowered to those that the pool has */
    size_t free_bytes;  /* on the device, or all of the host's memory; 0 if it is not known */
    /* Set by its `choose`. */
    size_t scratch_bytes;  /* of the workspace that its algorithms need */
    size_t overhead_bytes; /* that it takes for itself, besides what `allocate` gives */
    void *scratch;         /* the workspace, which the planner provides */
} dn__plan;

/* A backend. The functions stand in the order of their first call. `write`, `preprocess` and `run` may return before
 * the device has finished, though not before they have read the caller's memory; `wait` and `decode` wait for it. */
struct dn_backend {
    int contract; /* the DN__CONTRACT that it was compiled with */
    /* As dn_backend_describe. */
    dn_status (*describe)(int device, char *text, size_t size, dn_error *error);
    /* Opens the device, and fills in its part of the plan. */
    dn_status (*open)(dn__plan *plan, dn_error *error);
    /* Fills in the strides of a tensor that has a shape, a type and a block_shift. By the plan's precision, it may turn
     * DN__F32 into a narrower type. Returns the bytes for one image. */
    size_t (*lay_out)(const dn__plan *plan, dn__tensor *tensor);
    /* Picks an algorithm for each op. The tensors have shapes and strides, but no data yet. */
    dn_status (*choose)(dn__plan *plan, dn_error *error);
    dn_status (*allocate)(dn__plan *plan, size_t bytes, void **memory, dn_error *error);
    /* Called once every tensor, the weights and the workspace have their addresses. */
    dn_status (*attach)(dn__plan *plan, dn_error *error);
    /* Packs filters [first, first + count) of a convolution, given as [filter][channel][y][x] with batch norm folded
     * in. `first` is a multiple of DN__FILTER_BATCH. Several threads call this at once, in any order. */
    dn_status (*pack_filters)(dn__plan *plan, const dn__op *op, int first, int count, const float *weights,
                              const float *biases, dn_error *error);
    /* Called once all weights are packed. */
    dn_status (*prepare)(dn__plan *plan, dn_error *error);
    /* Fills the input from NCHW floats. */
    dn_status (*write)(dn__plan *plan, const float *inputs, int images, dn_error *error);
    /* Fills item `index` of the input by resizing an image. */
    dn_status (*preprocess)(dn__plan *plan, int index, const dn_image *image, const dn__image_rect *rect,
                            dn_error *error);
    /* Runs the ops. Given `seconds`, it also waits for each op, and notes its time there. */
    dn_status (*run)(dn__plan *plan, int images, double *seconds, dn_error *error);
    dn_status (*wait)(dn__plan *plan, dn_error *error);
    /* Copies a tensor out as NCHW floats. */
    dn_status (*read)(dn__plan *plan, const dn__tensor *tensor, int images, float *planes, dn_error *error);
    /* For images [first, first + images): counts the candidates that score above the threshold, and writes up to
     * max_candidates of each image's, in any order, at found + image * max_candidates. */
    dn_status (*decode)(dn__plan *plan, int first, int images, float threshold, dn_detection *found, int *counts,
                        dn_error *error);
    /* Copies bytes to the device, or zeros if `from` is NULL. It may return once it has read them. */
    dn_status (*upload)(dn__plan *plan, void *to, const void *from, size_t bytes, dn_error *error);
    /* Copies bytes from the device, and waits for them. */
    dn_status (*download)(dn__plan *plan, void *to, const void *from, size_t bytes, dn_error *error);
    void (*release)(dn__plan *plan, void *memory); /* also memory that another plan of the same model allocated */
    void (*close)(dn__plan *plan);                 /* also after a failed `open` */
    const struct dn__training_backend *training;   /* NULL if it only does inference */
};

#define DN__FILTER_BATCH 32

/* == Tensors ==========================================================================================================
 * Reading and writing single values of a tensor, in any layout and type. Uses: Contract. */

/* The values of one image. */
DN__MATH int dn__size(const dn__tensor *t) { return t->c * t->h * t->w; }
/* The blocks of channels, of which the last may be partial. */
DN__MATH int dn__blocks(const dn__tensor *t) { return dn__ceil_div(t->c, 1 << t->block_shift); }

/* The index of an element in the tensor's data. `pixel` is y * w + x. */
DN__MATH size_t dn__offset(const dn__tensor *t, int n, int c, int pixel)
{
    return n * t->image_stride + (c >> t->block_shift) * t->block_stride + pixel * t->pixel_stride +
           (c & ((1 << t->block_shift) - 1));
}

DN__MATH size_t dn__type_bytes(dn__type type)
{
    switch (type) {
    case DN__I8: return 1;
    case DN__F16:
    case DN__BF16: return 2;
    case DN__F32:
    case DN__I32: break;
    }
    return 4;
}

/* IEEE binary16 has a sign, 5 bits of exponent with a bias of 15, and 10 bits of mantissa. */
DN__MATH float dn__from_f16(uint16_t bits)
{
    int exponent = bits >> 10 & 31, mantissa = bits & 1023;
    float magnitude = exponent ? ldexpf((float)(1024 + mantissa), exponent - 25) : ldexpf((float)mantissa, -24);
    if (exponent == 31)
        magnitude = mantissa ? NAN : INFINITY;
    return bits >> 15 ? -magnitude : magnitude;
}

/* Rounds to the nearest, with ties to even. */
DN__MATH uint16_t dn__to_f16(float value)
{
    uint32_t bits = dn__float_bits(value), sign = bits >> 16 & 0x8000;
    int exponent = dn__max((int)(bits >> 23 & 255) - 127, -14); /* subnormals share the smallest */
    if (exponent > 15)
        return (uint16_t)(sign | ((bits & 0x7fffffff) > 0x7f800000 ? 0x7e00 : 0x7c00));
    /* The rounded mantissa has its leading 1, which carries into the exponent's field. */
    return (uint16_t)(sign | (uint32_t)(((exponent + 14) << 10) + (int)rintf(ldexpf(fabsf(value), 10 - exponent))));
}

/* bfloat16 is the upper half of a float. */
DN__MATH float dn__from_bf16(uint16_t bits)
{
    uint32_t wide = (uint32_t)bits << 16;
    float value;
    memcpy(&value, &wide, sizeof value);
    return value;
}

/* Rounds to the nearest, with ties to even. */
DN__MATH uint16_t dn__to_bf16(float value)
{
    uint32_t bits = dn__float_bits(value);
    if ((bits & 0x7fffffff) > 0x7f800000)
        return 0x7fc0; /* NaN, which rounding could turn into infinity or 0 */
    return (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

/* The value of an element of any type. */
DN__COLD float dn__load_element(const dn__tensor *t, size_t offset)
{
    switch (t->type) {
    case DN__F16: return t->scale * dn__from_f16(((const uint16_t *)t->data)[offset]);
    case DN__BF16: return t->scale * dn__from_bf16(((const uint16_t *)t->data)[offset]);
    case DN__I8: return t->scale * (float)(((const int8_t *)t->data)[offset] - t->zero_point);
    case DN__I32: return t->scale * (float)((const int32_t *)t->data)[offset];
    case DN__F32: break;
    }
    return ((const float *)t->data)[offset];
}

/* Stores a value as an element of any type. Integers round to the nearest and saturate, as in ONNX's QuantizeLinear. */
DN__COLD void dn__store_element(const dn__tensor *t, size_t offset, float value)
{
    const float largest_i32 = 2147483520.f; /* the last float below 2^31 */
    float element = value / t->scale, whole = rintf(element) + (float)t->zero_point;
    switch (t->type) {
    case DN__F16: ((uint16_t *)t->data)[offset] = dn__to_f16(element); break;
    case DN__BF16: ((uint16_t *)t->data)[offset] = dn__to_bf16(element); break;
    case DN__I8: ((int8_t *)t->data)[offset] = (int8_t)dn__minf(dn__maxf(whole, -128), 127); break;
    case DN__I32: ((int32_t *)t->data)[offset] = (int32_t)dn__minf(dn__maxf(whole, -2147483648.f), largest_i32); break;
    case DN__F32: ((float *)t->data)[offset] = value; break;
    }
}

/* How the definitions reach memory. A backend may define both macros before it includes this file. */
#ifndef DN__LOAD
#define DN__LOAD(t, offset) ((t)->type == DN__F32 ? ((const float *)(t)->data)[offset] : dn__load_element(t, offset))
#define DN__STORE(t, offset, value)                                                                                    \
    ((t)->type == DN__F32 ? (void)(((float *)(t)->data)[offset] = (value)) : dn__store_element(t, offset, value))
#endif

/* Loads one value. `pixel` is y * w + x. */
DN__MATH float dn__get(const dn__tensor *t, int n, int c, int pixel) { return DN__LOAD(t, dn__offset(t, n, c, pixel)); }

/* Stores one value. Whoever writes the last channel also clears the lanes after it. */
DN__MATH void dn__put(const dn__tensor *t, int n, int c, int pixel, float value)
{
    size_t offset = dn__offset(t, n, c, pixel);
    DN__STORE(t, offset, value);
    if (c == t->c - 1)
        for (int lane = 1; (c + lane) & ((1 << t->block_shift) - 1); lane++)
            DN__STORE(t, offset + lane, 0);
}

/* A value by its index in Darknet's order, which is CHW: index = (c * h + y) * w + x. */
DN__MATH float dn__get_flat(const dn__tensor *t, int n, int index)
{
    return dn__get(t, n, index / (t->h * t->w), index % (t->h * t->w));
}

/* The tree of classes that a softmax, a head or a loss has as its second operand, or NULL. */
DN__MATH const dn__tree_node *dn__tree_of(const dn__op *op)
{
    return op->src[1].c ? (const dn__tree_node *)op->src[1].data : NULL;
}

/* == Boxes ============================================================================================================
 * The geometry of boxes, which are a centre and a size: intersections, IoU and its kin. Uses: Basics. */

DN__MATH dn_box dn__box(float x, float y, float width, float height)
{
    dn_box box = {x, y, width, height};
    return box;
}

DN__MATH dn_box dn__box_from_edges(float left, float top, float right, float bottom)
{
    return dn__box((left + right) / 2, (top + bottom) / 2, right - left, bottom - top);
}

/* The intersection of two boxes. If they do not overlap, a side is negative. */
DN__MATH dn_box dn__clip_box(dn_box box, dn_box bounds)
{
    return dn__box_from_edges(dn__maxf(box.x - box.width / 2, bounds.x - bounds.width / 2),
                              dn__maxf(box.y - box.height / 2, bounds.y - bounds.height / 2),
                              dn__minf(box.x + box.width / 2, bounds.x + bounds.width / 2),
                              dn__minf(box.y + box.height / 2, bounds.y + bounds.height / 2));
}

/* Intersection over union. */
DN__MATH float dn__iou(dn_box a, dn_box b)
{
    float width = dn__minf(a.x + a.width / 2, b.x + b.width / 2) - dn__maxf(a.x - a.width / 2, b.x - b.width / 2);
    float height = dn__minf(a.y + a.height / 2, b.y + b.height / 2) - dn__maxf(a.y - a.height / 2, b.y - b.height / 2);
    if (width <= 0 || height <= 0)
        return 0;
    return width * height / (a.width * a.height + b.width * b.height - width * height);
}

/* DIoU's penalty: the squared distance of the centres, over the squared diagonal of the rectangle that encloses both.
 */
DN__MATH float dn__diou_penalty(dn_box a, dn_box b)
{
    float width = dn__maxf(a.x + a.width / 2, b.x + b.width / 2) - dn__minf(a.x - a.width / 2, b.x - b.width / 2);
    float height = dn__maxf(a.y + a.height / 2, b.y + b.height / 2) - dn__minf(a.y - a.height / 2, b.y - b.height / 2);
    float diagonal = width * width + height * height;
    return diagonal > 0 ? ((a.x - b.x) * (a.x - b.x) + (a.y - b.y) * (a.y - b.y)) / diagonal : 0;
}

/* How two boxes lie along one axis. */
typedef struct dn__axis_overlap {
    float overlap;                   /* the length of their intersection; negative for a gap */
    float span;                      /* the length of the interval that encloses both */
    float low_outside, high_outside; /* 1 if that edge of the first box lies outside the second, else 0 */
    float low_inside, high_inside;   /* 1 if it lies inside the second's edge, else 0 */
} dn__axis_overlap;

DN__MATH dn__axis_overlap dn__axis_overlap_of(float centre, float size, float other_centre, float other_size)
{
    float low = centre - size / 2, high = centre + size / 2;
    float other_low = other_centre - other_size / 2, other_high = other_centre + other_size / 2;
    dn__axis_overlap axis = {dn__minf(high, other_high) - dn__maxf(low, other_low),
                             dn__maxf(high, other_high) - dn__minf(low, other_low),
                             (float)(low < other_low),
                             (float)(high > other_high),
                             (float)(low > other_low),
                             (float)(high < other_high)};
    return axis;
}

/* == Head decoding ====================================================================================================
 * How a head's channels become boxes. Backends and detection know a head only through dn__head_cutoff and
 * dn__is_below_cutoff, dn__decode_box, dn__detection_of, dn__extras_per_box and dn__head_at, and training through
 * dn__head_loss_at. Only these, and the layer that describes the head, know of anchors and objectness. Uses: Tensors,
 * Boxes. */

/* The logarithm of the sum of e^value, over `count` channels of a pixel. */
DN__MATH float dn__log_sum_exp(const dn__tensor *t, int n, int first, int count, int pixel)
{
    float most = -FLT_MAX, sum = 0;
    for (int c = first; c < first + count; c++)
        most = dn__maxf(most, dn__get(t, n, c, pixel));
    for (int c = first; c < first + count; c++)
        sum += expf(dn__get(t, n, c, pixel) - most);
    return most + logf(sum);
}

/* A class's softmax probability among its siblings in a tree. The classes' logits start at channel `first`. */
DN__MATH float dn__sibling_probability(const dn__tree_node *tree, int class_id, const dn__tensor *t, int n, int first,
                                       int pixel)
{
    const dn__tree_node *node = &tree[class_id];
    return expf(dn__get(t, n, first + class_id, pixel) -
                dn__log_sum_exp(t, n, first + (int)node->first_sibling, (int)node->siblings, pixel));
}

/* Of a box's channels, the one after the coordinates and before the classes. */
DN__MATH int dn__objectness_channel(const dn__head *head) { return head->channels_per_box - head->classes - 1; }

/* Applies an anchor-based head's activation to one channel of a box: a logistic, widened by scale_xy for x and y, and
 * none for the width and height. Classes that share a softmax are not defined here. */
DN__MATH float dn__anchor_output(const dn__head *head, int channel, float raw)
{
    int spacing =
        head->kind == DN__HEAD_GAUSSIAN_YOLO ? 2 : 1; /* there, each coordinate is followed by its uncertainty */
    if (channel == 2 * spacing || channel == 3 * spacing)
        return raw;
    float value = head->anchor.new_coords ? raw : dn__logistic(raw);
    return channel == 0 || channel == spacing ? value * head->anchor.scale_xy - (head->anchor.scale_xy - 1) / 2 : value;
}

/* One output of DN__OP_HEAD: the head's input after its activations, as Darknet's layer gives it. */
DN__MATH float dn__head_at(const dn__op *op, int n, int c, int pixel)
{
    const dn__head *head = &op->head;
    int channel = c % head->channels_per_box, first_class = head->channels_per_box - head->classes;
    float raw = dn__get(&op->src[0], n, c, pixel);
    if (op->src[1].c && channel >= first_class)
        return dn__sibling_probability(dn__tree_of(op), channel - first_class, &op->src[0], n,
                                       c - channel + first_class, pixel);
    if (head->anchor.softmax && channel >= first_class)
        return expf(raw - dn__log_sum_exp(&op->src[0], n, c - channel + first_class, head->classes, pixel));
    return dn__anchor_output(head, channel, raw);
}

/* One decoded box, from which dn__detection_of makes a detection for each class. */
typedef struct dn__decoded_box {
    int n, pixel;           /* the image and the cell */
    int first_channel;      /* of the box's own */
    float confidence;       /* the factor that its class scores share */
    float log_sum_exp;      /* of its class logits, if they share a softmax */
    int tree_class;         /* its one class, if the classes form a tree */
    dn_detection detection; /* without a class or a score */
} dn__decoded_box;

/* One channel of a box, after the head's activation. */
DN__MATH float dn__box_output(const dn__grid *grid, const dn__decoded_box *decoded, int channel)
{
    return dn__anchor_output(&grid->head, channel,
                             dn__get(&grid->raw, decoded->n, decoded->first_channel + channel, decoded->pixel));
}

/* The factor on an anchor's width or height that a network's output encodes: e^output, or with new_coords 4 output^2.
 */
DN__MATH float dn__anchor_factor(const dn__head *head, float output)
{
    return head->anchor.new_coords ? 4 * output * (head->anchor.linear_sizes ? 1 : output) : expf(output);
}

/* Walks a tree of classes from the likeliest root to the likeliest child, for as long as the product of their
 * probabilities stays above the tree_threshold. Returns the last class that does, or else the root. */
DN__MATH int dn__best_tree_class(const dn__grid *grid, int n, int first_channel, int pixel)
{
    int deepest = -1;
    float probability = 1;
    for (int first = 0; first >= 0; first = (int)grid->tree[deepest].first_child) {
        int best = first;
        for (int c = first; c < first + (int)grid->tree[first].siblings; c++)
            if (dn__get(&grid->raw, n, first_channel + c, pixel) > dn__get(&grid->raw, n, first_channel + best, pixel))
                best = c;
        probability *= dn__sibling_probability(grid->tree, best, &grid->raw, n, first_channel, pixel);
        if (!(probability > grid->tree_threshold))
            return deepest < 0 ? best : deepest;
        deepest = best;
    }
    return deepest;
}

/* Nearly every box fails the threshold, so decoding first compares one raw value with a cutoff. This is the cutoff for
 * a threshold, with a margin for rounding. */
DN__MATH float dn__head_cutoff(const dn__head *head, float threshold)
{
    if (head->kind == DN__HEAD_YOLOV1)
        return -FLT_MAX;
    return (head->anchor.new_coords ? threshold : logf(threshold / (1.001f - threshold))) - .01f;
}

/* Whether box `index` of a cell is certain to fail the threshold that the cutoff was made for. */
DN__MATH int dn__is_below_cutoff(const dn__grid *grid, int n, int pixel, int index, float cutoff)
{
    const dn__head *head = &grid->head;
    return dn__get(&grid->raw, n, index * head->channels_per_box + dn__objectness_channel(head), pixel) < cutoff;
}

/* Decodes box `index` of a cell. Returns 0 if no class of it can score above the threshold, or if it is not finite.
 *   x = (column + logistic(tx)) / grid width;  width = anchor width * e^tw
 * YOLOv1's class values can exceed 1, so its objectness is no bound on its scores. */
DN__MATH int dn__decode_box(const dn__grid *grid, int n, int pixel, int index, float threshold,
                            dn__decoded_box *decoded)
{
    const dn__head *head = &grid->head;
    int spacing = head->kind == DN__HEAD_GAUSSIAN_YOLO ? 2 : 1, objectness = dn__objectness_channel(head);
    decoded->n = n;
    decoded->pixel = pixel;
    decoded->first_channel = index * head->channels_per_box;
    decoded->confidence = dn__box_output(grid, decoded, objectness);
    if (!(decoded->confidence > threshold) && head->kind != DN__HEAD_YOLOV1)
        return 0;

    dn_box *box = &decoded->detection.box;
    int row = pixel / grid->raw.w, column = pixel % grid->raw.w;
    float width = dn__box_output(grid, decoded, 2 * spacing), height = dn__box_output(grid, decoded, 3 * spacing);
    box->width = grid->anchors[index][0] * dn__anchor_factor(head, width);
    box->height = grid->anchors[index][1] * dn__anchor_factor(head, height);
    box->x = ((float)column + dn__box_output(grid, decoded, 0)) / (float)grid->raw.w +
             head->anchor.centre_offset * box->width;
    box->y = ((float)row + dn__box_output(grid, decoded, spacing)) / (float)grid->raw.h +
             head->anchor.centre_offset * box->height;
    decoded->detection.objectness = decoded->confidence;
    decoded->detection.box_id = grid->first_box_id + pixel * head->boxes_per_cell + index;
    if (head->kind == DN__HEAD_GAUSSIAN_YOLO) {
        float uncertainty = 0;
        for (int channel = 1; channel < 8; channel += 2)
            uncertainty += dn__box_output(grid, decoded, channel) / 4;
        decoded->confidence *= 1 - uncertainty;
    }
    int classes = decoded->first_channel + objectness + 1;
    decoded->tree_class = grid->tree ? dn__best_tree_class(grid, n, classes, pixel) : 0;
    decoded->log_sum_exp =
        head->anchor.softmax && !grid->tree ? dn__log_sum_exp(&grid->raw, n, classes, head->classes, pixel) : 0;
    return dn__is_finite(box->x + box->y + box->width + box->height);
}

/* The detection that a decoded box gives for one class: its score is the box's confidence times the class's
 * probability. */
DN__MATH dn_detection dn__detection_of(const dn__grid *grid, const dn__decoded_box *decoded, int class_id)
{
    const dn__head *head = &grid->head;
    int channel = head->channels_per_box - head->classes + class_id;
    float raw = dn__get(&grid->raw, decoded->n, decoded->first_channel + channel, decoded->pixel);
    dn_detection detection = decoded->detection;
    detection.class_id = class_id;
    detection.score = decoded->confidence * (grid->tree             ? (float)(class_id == decoded->tree_class)
                                             : head->anchor.softmax ? expf(raw - decoded->log_sum_exp)
                                                                    : dn__anchor_output(head, channel, raw));
    return detection;
}

/* The number of extra values that each of a grid's boxes has. Those of box `index` are consecutive channels of
 * `extras`, from index times this on. */
DN__MATH int dn__extras_per_box(const dn__grid *grid) { return grid->extras.c / grid->head.boxes_per_cell; }

/* == Op definitions ===================================================================================================
 * What every op of inference computes, one value at a time. This is each backend's reference algorithm, and the judge
 * of the fast ones. Uses: Head decoding. */

/* The input coordinate that a tap of an output's window reads. It may lie in the padding. */
DN__MATH int dn__tap_input(const dn__window *window, int output, int tap)
{
    return output * window->stride + tap * window->dilation - window->pad;
}

/* The inverse of dn__tap_input: the output whose tap reads an input coordinate. Negative if there is none. */
DN__MATH int dn__tap_output(const dn__window *window, int input, int tap)
{
    int start = input - tap * window->dilation + window->pad;
    return start % window->stride ? -1 : start / window->stride;
}

/* The weights in one filter of a convolution. */
DN__MATH int dn__fan_in(const dn__op *op) { return op->src[0].c / op->conv.groups * op->y.size * op->x.size; }

/* The index of a convolution's weight among the training state's parameters. `channel` counts within the filter's
 * group. A backward convolution reads the forward one's weights with filters and channels swapped. */
DN__MATH int64_t dn__weight_index(const dn__op *op, int filter, int channel, int tap)
{
    int taps = op->x.size * op->y.size, reads = op->src[0].c / op->conv.groups, filters = op->dst.c / op->conv.groups;
    if (op->conv.mode == DN__CONV_FORWARD)
        return op->conv.weights_offset + ((int64_t)filter * reads + channel) * taps + tap;
    return op->conv.weights_offset +
           (((int64_t)filter / filters * reads + channel) * filters + filter % filters) * taps +
           (op->conv.mode == DN__CONV_BACKWARD_FLIPPED ? taps - 1 - tap : tap);
}

/* One output of a convolution with its fused epilogue. The weights are unpacked: the biases, then
 * [filter][channel][y][x]. */
DN__MATH float dn__conv_at(const dn__op *op, int n, int filter, int y, int x)
{
    const dn__tensor *in = &op->src[0];
    const float *biases = (const float *)op->weights, *weight = biases + op->dst.c + (size_t)filter * dn__fan_in(op);
    int channels = in->c / op->conv.groups, first = filter / (op->dst.c / op->conv.groups) * channels;
    int transposed = op->conv.mode == DN__CONV_BACKWARD_TRANSPOSED;
    float sum = 0;
    for (int c = first; c < first + channels; c++)
        for (int i = 0; i < op->y.size; i++)
            for (int j = 0; j < op->x.size; j++, weight++) {
                int row = transposed ? dn__tap_output(&op->y, y, i) : dn__tap_input(&op->y, y, i);
                int column = transposed ? dn__tap_output(&op->x, x, j) : dn__tap_input(&op->x, x, j);
                if (row >= 0 && row < in->h && column >= 0 && column < in->w)
                    sum += *weight * dn__get(in, n, c, row * in->w + column);
            }
    sum = dn__activate(op->activation, sum + biases[filter]);
    if (op->src[1].c)
        sum += dn__get(&op->src[1], n, filter, y * op->dst.w + x);
    return dn__activate(op->conv.residual_activation, sum);
}

/* Darknet's shortcut between unequal sizes pairs every k-th cell of the larger side with a cell of the smaller. Gives
 * the coordinate in the other tensor that is paired with `i`, or -1. */
DN__MATH int dn__shortcut_index(int i, int length, int other_length)
{
    if (other_length >= length)
        return i * (other_length / length);
    int step = length / other_length;
    return i % step == 0 && i / step < other_length ? i / step : -1;
}

/* One output of DN__OP_ADD, before its activation. Where the second operand has no value, the first passes unscaled. */
DN__MATH float dn__add_at(const dn__op *op, int n, int c, int y, int x)
{
    const dn__tensor *other = &op->src[1];
    int row = dn__shortcut_index(y, op->src[0].h, other->h), column = dn__shortcut_index(x, op->src[0].w, other->w);
    float value = dn__get(&op->src[0], n, c, y * op->src[0].w + x);
    if (c >= other->c || row < 0 || column < 0)
        return value;
    return op->add.alpha * value + op->add.beta * dn__get(other, n, c, row * other->w + column);
}

/* One output of DN__OP_POOL. Cells outside the input are left out of the maximum and of the mean, not taken as zero. */
DN__MATH float dn__pool_at(const dn__op *op, int n, int c, int y, int x)
{
    const dn__tensor *in = &op->src[0];
    float most = -FLT_MAX, sum = 0;
    int top = dn__max(dn__tap_input(&op->y, y, 0), 0), bottom = dn__min(dn__tap_input(&op->y, y, op->y.size), in->h);
    int left = dn__max(dn__tap_input(&op->x, x, 0), 0), right = dn__min(dn__tap_input(&op->x, x, op->x.size), in->w);
    for (int row = top; row < bottom; row++)
        for (int column = left; column < right; column++) {
            float value = dn__get(in, n, c, row * in->w + column);
            most = dn__maxf(most, value);
            sum += value;
        }
    return op->pool.mode == DN__POOL_MAX ? most : op->pool.scale * sum / (float)((bottom - top) * (right - left));
}

DN__MATH float dn__channel_max_at(const dn__op *op, int n, int c, int pixel)
{
    float most = -FLT_MAX;
    for (; c < op->src[0].c; c += op->dst.c)
        most = dn__maxf(most, dn__get(&op->src[0], n, c, pixel));
    return most;
}

/* A reorg pairs a tensor of w x h x c with one of ws x hs x c/s^2. Maps a CHW index in the former to that in the
 * latter. */
DN__MATH int dn__depth_to_space_index(int index, int w, int h, int c, int s)
{
    int x = index % w, y = index / w % h, k = index / w / h, planes = c / (s * s), part = k / planes;
    return (k % planes * h * s + y * s + part / s) * w * s + x * s + part % s;
}

/* The inverse of dn__depth_to_space_index. */
DN__MATH int dn__space_to_depth_index(int index, int w, int h, int c, int s)
{
    int x = index % (w * s), y = index / (w * s) % (h * s), k = index / (w * s) / (h * s), part = y % s * s + x % s;
    return ((part * (c / (s * s)) + k) * h + y / s) * w + x / s;
}

/* YOLOv1's output vector holds the classes of all cells, then the confidences of all boxes, then their coordinates.
 * Maps a CHW index in a head's grid, where a box's channels are x, y, width, height, confidence and the classes, to
 * that vector. */
DN__MATH int dn__yolov1_vector_index(const dn__permute_params *grid, int cells, int index)
{
    int channels_per_box = 5 + grid->classes, cell = index % cells, channel = index / cells % channels_per_box;
    int box = cell * grid->boxes_per_cell + index / cells / channels_per_box;
    if (channel > 4)
        return cell * grid->classes + channel - 5;
    if (channel == 4)
        return cells * grid->classes + box;
    return cells * (grid->classes + grid->boxes_per_cell) + box * 4 + channel;
}

/* The inverse of dn__yolov1_vector_index. A cell's classes are taken from its first box. */
DN__MATH int dn__yolov1_grid_index(const dn__permute_params *grid, int cells, int index)
{
    int confidence = index - cells * grid->classes, coordinate = confidence - cells * grid->boxes_per_cell;
    if (confidence < 0)
        return (5 + index % grid->classes) * cells + index / grid->classes;
    int box = coordinate < 0 ? confidence : coordinate / 4, channel = coordinate < 0 ? 4 : coordinate % 4;
    return (box % grid->boxes_per_cell * (5 + grid->classes) + channel) * cells + box / grid->boxes_per_cell;
}

/* The CHW index in the input from which output `index` of DN__OP_PERMUTE comes. [reorg] uses its input's shape where
 * its output's would be right, and [reorg3d] does the same in reverse. Trained weights depend on both. */
DN__MATH int dn__permuted(const dn__op *op, int index)
{
    const dn__tensor *in = &op->src[0], *out = &op->dst;
    int s = op->permute.stride, pixels = in->h * in->w;
    switch (op->permute.kind) {
    case DN__PERMUTE_REORG: return dn__depth_to_space_index(index, in->w, in->h, in->c, s);
    case DN__PERMUTE_REORG_REVERSE: return dn__space_to_depth_index(index, in->w, in->h, in->c, s);
    case DN__PERMUTE_REORG3D: return dn__depth_to_space_index(index, out->w, out->h, out->c, s);
    case DN__PERMUTE_REORG3D_REVERSE: return dn__space_to_depth_index(index, out->w, out->h, out->c, s);
    case DN__PERMUTE_YOLOV1_TO_GRID: return dn__yolov1_vector_index(&op->permute, out->h * out->w, index);
    case DN__PERMUTE_GRID_TO_YOLOV1: return dn__yolov1_grid_index(&op->permute, pixels, index);
    case DN__PERMUTE_CHW_TO_HWC: return index % in->c * pixels + index / in->c;
    case DN__PERMUTE_HWC_TO_CHW: return index % pixels * in->c + index / pixels;
    }
    return 0;
}

/* One output of DN__OP_COPY. Between different shapes it copies in CHW order, and past the end of its input gives
 * zeros. */
DN__MATH float dn__copy_at(const dn__op *op, int n, int c, int pixel)
{
    int pixels = op->dst.h * op->dst.w, source = c - op->copy.dst_channel + op->copy.src_channel;
    if (op->src[0].h * op->src[0].w == pixels)
        return source < op->src[0].c ? dn__get(&op->src[0], n, source, pixel) : 0;
    int index = op->copy.src_channel * op->src[0].h * op->src[0].w + (c - op->copy.dst_channel) * pixels + pixel;
    return index < dn__size(&op->src[0]) ? dn__get_flat(&op->src[0], n, index) : 0;
}

DN__MATH float dn__coordinate_at(const dn__op *op, int c, int y, int x)
{
    float horizontal = 2 * (float)x / (float)op->dst.w - 1, vertical = 2 * (float)y / (float)op->dst.h - 1;
    if (c == 2)
        return hypotf(horizontal, vertical);
    return c == 0 ? horizontal : vertical;
}

/* One output of DN__OP_UNFOLD (im2col). The windows are arguments, as a random crop moves them for each image. */
DN__MATH float dn__unfold_at(const dn__op *op, const dn__window *down, const dn__window *across, int n, int c, int y,
                             int x)
{
    int row = dn__tap_input(down, y, c / across->size % down->size),
        column = dn__tap_input(across, x, c % across->size);
    int inside = row >= 0 && row < op->src[0].h && column >= 0 && column < op->src[0].w;
    return (inside ? op->unfold.scale *
                         dn__get(&op->src[0], n, c / (down->size * across->size), row * op->src[0].w + column)
                   : 0) +
           op->unfold.offset;
}

/* One output of DN__OP_FOLD (col2im), the adjoint of dn__unfold_at. */
DN__MATH float dn__fold_at(const dn__op *op, const dn__window *down, const dn__window *across, int n, int c, int y,
                           int x)
{
    float sum = 0;
    for (int i = 0; i < down->size; i++) {
        int row = dn__tap_output(down, y, i);
        for (int j = 0; row >= 0 && row < op->src[0].h && j < across->size; j++) {
            int column = dn__tap_output(across, x, j);
            if (column >= 0 && column < op->src[0].w)
                sum += dn__get(&op->src[0], n, (c * down->size + i) * across->size + j, row * op->src[0].w + column);
        }
    }
    return op->unfold.scale * sum;
}

DN__MATH float dn__channel_sum_at(const dn__op *op, int n, int c, int pixel)
{
    float sum = 0;
    for (int k = dn__max(c - op->channel_sum.before, 0);
         k < dn__min(c - op->channel_sum.before + op->channel_sum.size, op->src[0].c); k++)
        sum += dn__get(&op->src[0], n, k, pixel);
    return op->channel_sum.scale * sum;
}

/* One output value of any inference op that does not work on whole rows: see dn__row_count for those. */
DN__MATH float dn__op_at(const dn__op *op, int n, int c, int y, int x)
{
    const dn__tensor *in = &op->src[0], *gate = &op->src[1];
    int pixel = y * op->dst.w + x;
    switch (op->kind) {
    case DN__OP_CONV: return dn__conv_at(op, n, c, y, x);
    case DN__OP_ACTIVATE: return dn__activate(op->activation, dn__get(in, n, c, pixel));
    case DN__OP_ADD: return dn__activate(op->activation, dn__add_at(op, n, c, y, x));
    case DN__OP_MULTIPLY:
        return dn__activate(op->activation, dn__get(in, n, c, pixel) * dn__get(gate, n, gate->c > 1 ? c : 0,
                                                                               gate->h * gate->w > 1 ? pixel : 0));
    case DN__OP_SCALE: return op->scale.factor * dn__get(in, n, c, pixel);
    case DN__OP_POWER: return powf(dn__maxf(dn__get(in, n, c, pixel) + op->power.offset, 1e-20f), op->power.exponent);
    case DN__OP_CAST: return dn__get(in, n, c, pixel);
    case DN__OP_POOL: return dn__pool_at(op, n, c, y, x);
    case DN__OP_CHANNEL_MAX: return dn__channel_max_at(op, n, c, pixel);
    case DN__OP_CHANNEL_SUM: return dn__channel_sum_at(op, n, c, pixel);
    case DN__OP_UPSAMPLE:
        return op->upsample.scale * dn__get(in, n, c, y / op->upsample.factor * in->w + x / op->upsample.factor);
    case DN__OP_COPY: return dn__copy_at(op, n, c, pixel);
    case DN__OP_PERMUTE: return dn__get_flat(in, n, dn__permuted(op, c * op->dst.h * op->dst.w + pixel));
    case DN__OP_HEAD: return dn__head_at(op, n, c, pixel);
    case DN__OP_FILL: return op->fill.value;
    case DN__OP_COORDINATES: return dn__coordinate_at(op, c, y, x);
    case DN__OP_UNFOLD: return dn__unfold_at(op, &op->y, &op->x, n, c, y, x);
    case DN__OP_FOLD: return dn__fold_at(op, &op->y, &op->x, n, c, y, x);
    default: return NAN; /* an op without a definition */
    }
}

/* An op writes channels [dn__first_channel, dn__end_channel) of dst, which only for a copy are not all. */
DN__MATH int dn__first_channel(const dn__op *op) { return op->kind == DN__OP_COPY ? op->copy.dst_channel : 0; }

DN__MATH int dn__end_channel(const dn__op *op)
{
    return op->kind == DN__OP_COPY ? op->copy.dst_channel + op->copy.channels : op->dst.c;
}

/* Whether each block of an op's output comes, lane by lane, from one block of each operand, so that it vectorises. */
DN__MATH int dn__is_blockwise(const dn__op *op)
{
    const dn__tensor *in = &op->src[0], *other = &op->src[1];
    int lanes = 1 << op->dst.block_shift;
    if (in->block_shift != op->dst.block_shift)
        return 0;
    switch (op->kind) {
    case DN__OP_ADD: return other->h == in->h && other->w == in->w && (other->c >= in->c || other->c % lanes == 0);
    case DN__OP_MULTIPLY: return other->c == in->c;
    case DN__OP_COPY: /* a partial last block is overwritten by the copy that comes next */
        return in->h == op->dst.h && in->w == op->dst.w && (op->copy.src_channel | op->copy.dst_channel) % lanes == 0 &&
               op->copy.src_channel + op->copy.channels <= in->c;
    case DN__OP_ACTIVATE:
    case DN__OP_SCALE:
    case DN__OP_UPSAMPLE: return 1;
    default: return 0;
    }
}

/* A softmax and a normalisation of channels divide each row of values by its sum, and are defined a row at a time, by
 * dn__softmax_row. This gives an image's rows, or 0 for any other op. */
DN__MATH int dn__row_count(const dn__op *op)
{
    const dn__tensor *in = &op->src[0];
    if (op->kind == DN__OP_NORMALIZE_CHANNELS)
        return in->h * in->w;
    if (op->kind != DN__OP_SOFTMAX)
        return 0;
    if (op->softmax.axis == DN__SOFTMAX_TREE)
        return dn__size(in); /* one for each class, of which only those of first siblings are not empty */
    return op->softmax.axis == DN__SOFTMAX_FLAT ? op->softmax.groups : in->h * in->w;
}

/* One value of a row before it is divided by the row's sum. */
DN__MATH float dn__softmax_term(const dn__op *op, float value, float shift)
{
    if (op->kind == DN__OP_SOFTMAX)
        return expf(op->softmax.inverse_temperature * (value - shift));
    return op->normalize_channels == DN__NORMALIZE_RELU ? dn__maxf(value, 0) : expf(value - shift);
}

/* Writes one row of DN__OP_SOFTMAX or DN__OP_NORMALIZE_CHANNELS. */
DN__MATH void dn__softmax_row(const dn__op *op, int n, int row)
{
    const dn__tensor *in = &op->src[0];
    const dn__tree_node *tree = dn__tree_of(op);
    int is_softmax = op->kind == DN__OP_SOFTMAX, pixels = in->h * in->w, length = dn__size(in) / dn__row_count(op);
    int is_contiguous = is_softmax && op->softmax.axis != DN__SOFTMAX_CHANNELS;
    int first = is_contiguous ? row * length : row, stride = is_contiguous ? 1 : pixels;
    float shift = -FLT_MAX, sum = is_softmax ? 0 : 1e-4f;
    if (tree)
        length = (int)tree[row].first_sibling == row ? (int)tree[row].siblings : 0;
    for (int i = 0; i < length; i++)
        shift = dn__maxf(shift, dn__get_flat(in, n, first + i * stride));
    if (!is_softmax && op->normalize_channels == DN__NORMALIZE_EXP)
        shift = dn__maxf(shift - 60, 0); /* as good as subtracting nothing, but it cannot overflow */
    for (int i = 0; i < length; i++)
        sum += dn__softmax_term(op, dn__get_flat(in, n, first + i * stride), shift);
    for (int i = 0, index = first; i < length; i++, index += stride)
        dn__put(&op->dst, n, index / pixels, index % pixels,
                dn__softmax_term(op, dn__get_flat(in, n, index), shift) / sum);
}

/* == Preprocessing ====================================================================================================
 * How an image's bytes become the network's input, one pixel at a time. Uses: Tensors. */

/* The bytes of one pixel. */
DN__MATH int dn__pixel_bytes(dn_format format)
{
    return format == DN_GREY ? 1 : format == DN_RGBA || format == DN_BGRA ? 4 : 3;
}

/* The bytes from one row of an image to the next. */
DN__MATH size_t dn__row_bytes(const dn_image *image)
{
    return image->stride ? (size_t)image->stride : (size_t)image->width * dn__pixel_bytes(image->format);
}

/* Where red (0), green (1) or blue (2) lies in a pixel. */
DN__MATH int dn__colour_byte(dn_format format, int colour)
{
    return format == DN_GREY ? 0 : format == DN_BGR || format == DN_BGRA ? 2 - colour : colour;
}

/* The grey value of a colour, by BT.601. */
DN__MATH float dn__luma(float red, float green, float blue) { return .299f * red + .587f * green + .114f * blue; }

/* The two source pixels along one axis between which bilinear resizing interpolates. */
typedef struct dn__bilinear_tap {
    int low, high;  /* their coordinates */
    float fraction; /* the weight of `high` */
    DN__EVEN_WORDS
} dn__bilinear_tap;

/* The source pixels for coordinate `i` of a resized axis. Darknet aligns the corner pixels of both sizes
 * (align_corners). */
DN__MATH dn__bilinear_tap dn__bilinear_tap_at(int i, int length, int source_length)
{
    float step = length > 1 ? (float)(source_length - 1) / (float)(length - 1) : 0;
    float position = (float)dn__clamp(i, 0, length - 1) * step;
    dn__bilinear_tap tap;
    tap.low = dn__min((int)position, source_length - 1);
    tap.high = dn__min(tap.low + 1, source_length - 1);
    tap.fraction = position - (float)tap.low;
    return tap;
}

/* Writes one pixel of the network's input, in RGB or grey and from 0 to 1, by resizing an image bilinearly into `rect`.
 */
DN__MATH void dn__preprocess_at(const dn__tensor *input, int n, const dn_image *image, const dn__image_rect *rect,
                                int y, int x)
{
    float rgb[3] = {.5f, .5f, .5f};
    int row = y - rect->top, column = x - rect->left, bytes = dn__pixel_bytes(image->format);
    if (rect->repeat_edges || (row >= 0 && row < rect->height && column >= 0 && column < rect->width)) {
        dn__bilinear_tap down = dn__bilinear_tap_at(row, rect->height, image->height);
        dn__bilinear_tap across = dn__bilinear_tap_at(column, rect->width, image->width);
        size_t left = (size_t)across.low * bytes, right = (size_t)across.high * bytes;
        for (int c = 0; c < 3; c++) {
            const unsigned char *colour = image->pixels + dn__colour_byte(image->format, c);
            const unsigned char *upper = colour + down.low * dn__row_bytes(image);
            const unsigned char *lower = colour + down.high * dn__row_bytes(image);
            rgb[c] = dn__lerp(dn__lerp(upper[left], lower[left], down.fraction),
                              dn__lerp(upper[right], lower[right], down.fraction), across.fraction) *
                     (1.f / 255);
        }
    }
    float *out = (float *)input->data + dn__offset(input, n, 0, y * input->w + x);
    if (input->c == 1)
        out[0] = dn__luma(rgb[0], rgb[1], rgb[2]);
    else
        for (int c = 0; c < 3; c++)
            out[c * input->block_stride] = rgb[c];
}

#endif /* DN__CONTRACT */

#if defined(DARKNET_IMPLEMENTATION) && !defined(DN__IMPLEMENTED)
/* == Platform =========================================================================================================
 * Every difference between compilers, processors and systems, apart from the vector vocabulary. The host may have
 * chosen a strict standard and included system headers before us, so nothing here needs a feature macro. Uses: Basics.
 * */

#include <errno.h>
#include <limits.h>
#include <stdlib.h>

DARKNET_API const char *dn_version(void) { return DN_VERSION; }

#if (defined(__x86_64__) || defined(__i386__) || defined(_M_X64)) && (defined(__GNUC__) || defined(_MSC_VER)) &&       \
    !defined(__TINYC__)
#define DN__X86
#include <immintrin.h>
#ifdef _MSC_VER
#include <intrin.h>
#else
#include <cpuid.h>
#endif
#if defined(_MSC_VER) && defined(__clang__) /* its immintrin.h leaves out what the command line did not ask for */
/* clang-format off */
#include <smmintrin.h>
#include <avxintrin.h>
#include <avx2intrin.h>
#include <fmaintrin.h>
#include <avx512fintrin.h>
/* clang-format on */
#endif
#elif defined(__aarch64__) || defined(_M_ARM64)
#define DN__ARM64
#include <arm_neon.h>
#endif

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define DN__SANITIZED
#elif defined(__has_feature)
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer) || __has_feature(memory_sanitizer)
#define DN__SANITIZED
#endif
#endif

#if !defined(DARKNET_NO_THREADS) &&                                                                                    \
    (defined(DARKNET_NO_STDIO) || defined(__TINYC__) || (defined(__wasm__) && !defined(__EMSCRIPTEN_PTHREADS__)))
#define DARKNET_NO_THREADS
#endif

#if defined(DARKNET_NO_STDIO)
#elif defined(_WIN32)
#include <windows.h>
#else
#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>
#ifndef DARKNET_NO_THREADS
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#endif
#ifdef __linux__
#include <sys/mman.h>
#endif
#if defined(__APPLE__) && !defined(_SC_NPROCESSORS_ONLN)
#define _SC_NPROCESSORS_ONLN 58 /* hidden by _POSIX_C_SOURCE */
#endif
#endif

/* -- The processor -- */

#ifdef DN__X86
static void dn__cpuid(unsigned leaf, unsigned registers[4])
{
#ifdef _MSC_VER
    __cpuidex((int *)registers, (int)leaf, 0);
#else
    __cpuid_count(leaf, 0, registers[0], registers[1], registers[2], registers[3]);
#endif
}

/* The register files that the system saves for a thread. */
static unsigned dn__saved_registers(void)
{
#if defined(_MSC_VER) && !defined(__clang__)
    return (unsigned)_xgetbv(0);
#else
    unsigned low, high;
    __asm__("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
    return low;
#endif
}
#endif

/* Features of the processor that a table of kernels may need. */
enum {
    DN__CPU_AVX2 = 1 << 0, /* with FMA */
    DN__CPU_AVX512F = 1 << 1,
    DN__CPU_NEON = 1 << 2
};

/* The features that the processor has, and whose registers the system saves. */
static unsigned dn__cpu_features(void)
{
    unsigned features = 0;
#if defined(DN__X86)
    const unsigned fma_xsave_avx = 1u << 12 | 1u << 27 | 1u << 28, avx2 = 1u << 5, avx512f = 1u << 16;
    const unsigned ymm_state = 0x06, zmm_state = 0xe6;
    unsigned leaves[4], basic[4], extended[4];
    dn__cpuid(0, leaves);
    dn__cpuid(1, basic);
    if (leaves[0] < 7 || (basic[2] & fma_xsave_avx) != fma_xsave_avx)
        return 0;
    dn__cpuid(7, extended);
    unsigned saved = dn__saved_registers();
    if (extended[1] & avx2 && (saved & ymm_state) == ymm_state)
        features |= DN__CPU_AVX2;
    if (extended[1] & avx512f && (saved & zmm_state) == zmm_state)
        features |= DN__CPU_AVX512F;
#elif defined(DN__ARM64)
    features |= DN__CPU_NEON;
#endif
    return features;
}

/* The size of one core's second-level cache. */
static size_t dn__cache_bytes(void)
{
#ifdef DN__X86
    unsigned registers[4];
    dn__cpuid(0x80000006, registers);
    return (size_t)dn__clamp((int)(registers[2] >> 16), 256, 2048) << 10;
#else
    return 512 << 10;
#endif
}

/* Subnormal numbers can cost x86 a hundred cycles each, so our work flushes them to zero. Returns the old mode. */
static unsigned dn__flush_subnormals(void)
{
#if defined(DN__X86) && (defined(__SSE2__) || defined(_M_X64))
    unsigned mode = _mm_getcsr();
    _mm_setcsr(mode | 0x8040);
    return mode;
#else
    return 0;
#endif
}

static void dn__restore_float_mode(unsigned mode)
{
#if defined(DN__X86) && (defined(__SSE2__) || defined(_M_X64))
    _mm_setcsr(mode);
#else
    (void)mode;
#endif
}

/* -- Time, memory and files -- */

#define DN__MAX_PATH 4096

#ifdef _WIN32
#define DN__BACKSLASH_SEPARATES 1
#else
#define DN__BACKSLASH_SEPARATES 0 /* it may be a letter of a file's name */
#endif

#ifdef EDQUOT
#define DN__OVER_QUOTA EDQUOT
#else
#define DN__OVER_QUOTA INT_MIN
#endif

#ifdef DARKNET_NO_STDIO
static double dn__seconds(void) { return 0; }
static void dn__prefer_huge_pages(char *memory, size_t bytes) { (void)memory, (void)bytes; }
static FILE *dn__fopen(const char *path, int writing)
{
    return (void)path, (void)writing, errno = ENOSYS, (FILE *)NULL;
}
static int dn__fread(FILE *file, void *into, size_t bytes) { return (void)file, (void)into, (void)bytes, ENOSYS; }
static int dn__fwrite(FILE *file, const void *from, size_t bytes) { return (void)file, (void)from, (void)bytes, 0; }
static int dn__fclose(FILE *file) { return (void)file, 0; }
static void dn__remove_file(const char *path) { (void)path; }
static int dn__sync_file(const char *path) { return (void)path, ENOSYS; }
static int dn__replace_file(const char *from, const char *to) { return (void)from, (void)to, ENOSYS; }
static int dn__create_file(const char *path) { return (void)path, ENOSYS; }
static int dn__is_stream(const char *path) { return (void)path, 0; }
static int dn__is_folder(const char *path) { return (void)path, 0; }
static inline int dn__is_same_file(const char *a, const char *b) { return (void)a, (void)b, 0; }
static int dn__is_read_only(const char *path) { return (void)path, 0; }
static int dn__follow_links(char path[DN__MAX_PATH]) { return (void)path, 0; }
static void dn__copy_permissions(const char *from, const char *to, int writable)
{
    (void)from, (void)to, (void)writable;
}
static inline void dn__sleep_ms(int milliseconds) { (void)milliseconds; }
static int64_t dn__seek(FILE *file, int64_t offset, int origin) { return (void)file, (void)offset, (void)origin, -1; }
static size_t dn__machine_bytes(void) { return 0; }

#else
static double dn__seconds(void)
{
#if defined(_WIN32)
    LARGE_INTEGER count, rate;
    QueryPerformanceCounter(&count);
    QueryPerformanceFrequency(&rate);
    return (double)count.QuadPart / (double)rate.QuadPart;
#elif defined(CLOCK_MONOTONIC)
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
#else
    struct timeval now;
    gettimeofday(&now, NULL);
    return (double)now.tv_sec + 1e-6 * (double)now.tv_usec;
#endif
}

#if defined(__linux__) && !defined(MADV_HUGEPAGE) && !defined(__cplusplus)
int madvise(void *, size_t, int); /* hidden by -std=c99 */
#endif

/* Huge pages spare a large block most of its page faults and TLB misses. A small one may go mostly unused. */
static void dn__prefer_huge_pages(char *memory, size_t bytes)
{
#ifdef __linux__
    const size_t page = 2 << 20, skip = (0 - (uintptr_t)memory) % page;
    if (bytes >= 4 * page)
        madvise(memory + skip, (bytes - skip) / page * page, 14 /* MADV_HUGEPAGE */);
#else
    (void)memory, (void)bytes;
#endif
}

static inline void dn__sleep_ms(int milliseconds)
{
#ifdef _WIN32
    Sleep((DWORD)milliseconds);
#else
    poll(NULL, 0, milliseconds);
#endif
}

#ifdef _WIN32
/* Converts a UTF-8 path for Windows' wide functions. One that is invalid or too long becomes empty, which they refuse.
 */
static const wchar_t *dn__wide_path(wchar_t wide[DN__MAX_PATH], const char *path)
{
    if (!MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, path, -1, wide, DN__MAX_PATH))
        wide[0] = 0;
    return wide;
}

static int dn__has_attribute(const char *path, DWORD attribute)
{
    wchar_t wide[DN__MAX_PATH];
    DWORD attributes = GetFileAttributesW(dn__wide_path(wide, path));
    return attributes != INVALID_FILE_ATTRIBUTES && attributes & attribute;
}

static int dn__is_folder(const char *path) { return dn__has_attribute(path, FILE_ATTRIBUTE_DIRECTORY); }
static int dn__is_read_only(const char *path) { return dn__has_attribute(path, FILE_ATTRIBUTE_READONLY); }
static int dn__follow_links(char path[DN__MAX_PATH]) { return (void)path, 0; }
/* Another spelling needs no test, as Windows refuses to replace a file that we have open. */
static inline int dn__is_same_file(const char *a, const char *b) { return !lstrcmpiA(a, b); }

static int dn__is_stream(const char *path)
{
    return !lstrcmpiA(path, "NUL") || !lstrcmpiA(path, "CON") || !strncmp(path, "\\\\.\\", 4);
}

/* A new file inherits its folder's permissions, as the old one did. */
static void dn__copy_permissions(const char *from, const char *to, int writable)
{
    (void)from, (void)to, (void)writable;
}

#else
#if !defined(__cplusplus) && !defined(AT_FDCWD)
ssize_t readlink(const char *, char *, size_t); /* hidden by -std=c99, as AT_FDCWD is */
#endif

/* A device or a pipe. Opening one may wait for ever. */
static int dn__is_device(const char *path)
{
    struct stat facts;
    return !stat(path, &facts) && !S_ISREG(facts.st_mode) && !S_ISDIR(facts.st_mode);
}

static int dn__is_folder(const char *path)
{
    struct stat facts;
    return !stat(path, &facts) && S_ISDIR(facts.st_mode);
}

static inline int dn__is_same_file(const char *a, const char *b)
{
    struct stat first, second;
    return !stat(a, &first) && !stat(b, &second) && first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

static int dn__is_read_only(const char *path) { return access(path, W_OK) && errno == EACCES; }

/* What can only be written in place: a device, a pipe, or a name for an open file descriptor, such as /dev/stdout. */
static int dn__is_stream(const char *path)
{
    return dn__is_device(path) || !strncmp(path, "/dev/std", 8) || !strncmp(path, "/dev/fd/", 8) ||
           !strncmp(path, "/proc/self/fd/", 14);
}

/* Replaces the path of a symbolic link by that of its file, which need not exist. Returns 0, or an errno. */
static int dn__follow_links(char path[DN__MAX_PATH])
{
    for (int depth = 0; depth < 40; depth++) {
        char link[DN__MAX_PATH];
        ssize_t length = readlink(path, link, sizeof link);
        if (length <= 0)
            return 0;
        const char *slash = strrchr(path, '/');
        size_t folder = slash && *link != '/' ? (size_t)(slash + 1 - path) : 0;
        if (folder + length >= DN__MAX_PATH)
            return ENAMETOOLONG;
        memcpy(path + folder, link, (size_t)length);
        path[folder + length] = 0;
    }
    return ELOOP;
}

/* Copies the mode, and the owner and group as far as this process may. `writable` adds the owner's write permission. */
static void dn__copy_permissions(const char *from, const char *to, int writable)
{
#ifdef __wasi__
    (void)from, (void)to, (void)writable;
#else
    struct stat facts;
    char link[1];
    if (readlink(from, link, sizeof link) > 0 || stat(from, &facts)) /* a link that is replaced passes nothing on */
        return;
    if (chown(to, facts.st_uid, facts.st_gid) && chown(to, getuid(), facts.st_gid))
        facts.st_mode &= ~070u | facts.st_mode << 3; /* another group gets no more than everyone had */
    chmod(to, (facts.st_mode & 0777) | (writable ? S_IWUSR : 0));
#endif
}
#endif

/* Creates an empty file, atomically. Returns 0, EEXIST if there is one already, or another errno. */
static int dn__create_file(const char *path)
{
#ifdef _WIN32
    wchar_t wide[DN__MAX_PATH];
    HANDLE file = CreateFileW(dn__wide_path(wide, path), GENERIC_WRITE, 0, NULL, CREATE_NEW, 0, NULL);
    if (file != INVALID_HANDLE_VALUE)
        return CloseHandle(file), 0;
    switch (GetLastError()) {
    case ERROR_FILE_EXISTS: return EEXIST;
    case ERROR_PATH_NOT_FOUND: return ENOENT;
    case ERROR_DISK_FULL: return ENOSPC;
    default: return EACCES;
    }
#else
    int file = open(path, O_WRONLY | O_CREAT | O_EXCL, 0666);
    return file < 0 ? errno : (close(file), 0);
#endif
}

static FILE *dn__fopen(const char *path, int writing)
{
#ifdef _WIN32
    wchar_t wide[DN__MAX_PATH];
    if (dn__is_folder(path))
        return errno = EISDIR, (FILE *)NULL;
    if (*dn__wide_path(wide, path))
        return _wfopen(wide, writing ? L"wb" : L"rb");
#else
    if (dn__is_device(path))
        return errno = ENODEV, (FILE *)NULL;
#endif
    return fopen(path, writing ? "wb" : "rb");
}

/* Returns 0, an errno, or EOF if the file ends early. */
static int dn__fread(FILE *file, void *into, size_t bytes)
{
    return fread(into, 1, bytes, file) == bytes ? 0 : ferror(file) && errno ? errno : EOF;
}

/* These two say whether they succeeded. */
static int dn__fwrite(FILE *file, const void *from, size_t bytes) { return fwrite(from, 1, bytes, file) == bytes; }
static int dn__fclose(FILE *file) { return !fclose(file); }

static void dn__remove_file(const char *path)
{
#ifdef _WIN32
    wchar_t wide[DN__MAX_PATH];
    DeleteFileW(dn__wide_path(wide, path));
#else
    remove(path);
#endif
}

/* Waits until a file is on the disk, where the system can tell. These two return 0, or an errno. */
static int dn__sync_file(const char *path)
{
#ifdef _WIN32
    wchar_t wide[DN__MAX_PATH];
    HANDLE file = CreateFileW(dn__wide_path(wide, path), GENERIC_WRITE, 0, NULL, OPEN_EXISTING, 0, NULL);
    if (file == INVALID_HANDLE_VALUE)
        return 0;
    int failure = !FlushFileBuffers(file) && GetLastError() == ERROR_DISK_FULL ? ENOSPC : 0;
    CloseHandle(file);
#else
    int file = open(path, O_WRONLY);
    if (file < 0)
        return 0;
    int failure = fsync(file) && (errno == EIO || errno == ENOSPC || errno == DN__OVER_QUOTA) ? errno : 0;
#ifdef F_FULLFSYNC
    fcntl(file, F_FULLFSYNC); /* macOS's fsync leaves the data in the drive's cache */
#endif
    close(file);
#endif
    return failure;
}

/* Puts a file in another's place, in one step. */
static int dn__replace_file(const char *from, const char *to)
{
#ifdef _WIN32
    wchar_t wide[2][DN__MAX_PATH];
    /* A reader, a virus scanner or another rename may hold the target for a moment, so try for about two seconds. */
    for (int wait_ms = 1; wait_ms <= 1024; wait_ms *= 2) {
        if (MoveFileExW(dn__wide_path(wide[0], from), dn__wide_path(wide[1], to),
                        MOVEFILE_REPLACE_EXISTING | MOVEFILE_WRITE_THROUGH))
            return 0;
        if (GetLastError() == ERROR_FILE_NOT_FOUND || GetLastError() == ERROR_PATH_NOT_FOUND)
            return ENOENT;
        dn__sleep_ms(wait_ms);
    }
    return EACCES;
#else
    return dn__is_device(to) ? ENODEV : rename(from, to) ? errno : 0;
#endif
}

/* Returns the new position, or -1. */
static int64_t dn__seek(FILE *file, int64_t offset, int origin)
{
#ifdef _WIN32
    return _fseeki64(file, offset, origin) ? -1 : _ftelli64(file);
#else
    return offset != (long)offset || fseek(file, (long)offset, origin) ? -1 : ftell(file);
#endif
}

#ifndef _WIN32
/* Reads the start of a small system file. One that is missing reads as empty. */
static const char *dn__system_file(const char *path, char *text, size_t size)
{
    FILE *file = fopen(path, "r");
    text[file ? fread(text, 1, size - 1, file) : 0] = 0;
    if (file)
        fclose(file);
    return text;
}
#endif

/* The memory of the machine, or of our container. 0 if it is not known. */
static size_t dn__machine_bytes(void)
{
#ifdef _WIN32
    MEMORYSTATUSEX status;
    status.dwLength = sizeof status;
    double bytes = GlobalMemoryStatusEx(&status) ? (double)status.ullTotalPhys : 0;
#else
    static const char limits[][48] = {"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"};
    double bytes = 0;
#ifdef _SC_PHYS_PAGES
    bytes = fmax((double)sysconf(_SC_PHYS_PAGES), 0) * (double)sysconf(_SC_PAGESIZE);
#endif
    for (int i = 0; i < DN__COUNT(limits); i++) {
        char text[32];
        double limit = (double)strtoull(dn__system_file(limits[i], text, sizeof text), NULL, 10);
        bytes = limit > 0 && limit < bytes ? limit : bytes;
    }
#endif
    return (size_t)fmin(bytes, (double)(SIZE_MAX / 2));
}
#endif /* DARKNET_NO_STDIO */

/* -- Threads -- */

#if defined(DARKNET_NO_THREADS)
static int dn__atomic_get(int *at) { return *at; }
static int dn__atomic_add(int *at, int amount) { return (*at += amount) - amount; }
#elif defined(__GNUC__)
static int dn__atomic_get(int *at) { return __atomic_load_n(at, __ATOMIC_SEQ_CST); }
static int dn__atomic_add(int *at, int amount) { return __atomic_fetch_add(at, amount, __ATOMIC_SEQ_CST); }
#else
static int dn__atomic_get(int *at) { return (int)InterlockedOr((volatile LONG *)at, 0); }
static int dn__atomic_add(int *at, int amount) { return (int)InterlockedExchangeAdd((volatile LONG *)at, amount); }
#endif

static void dn__pause(void)
{
#if defined(DN__X86) && (defined(__SSE2__) || defined(_M_X64))
    _mm_pause();
#endif
}

/* A thread runs `main(argument)`. A signal is a lock and a condition to wait on. */
#if defined(DARKNET_NO_THREADS)
typedef int dn__thread_handle;
typedef int dn__signal;
#elif defined(_WIN32)
typedef HANDLE dn__thread_handle;
typedef struct dn__signal {
    SRWLOCK lock;
    CONDITION_VARIABLE changed;
} dn__signal;
#else
typedef pthread_t dn__thread_handle;
typedef struct dn__signal {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    long process; /* the id of the process that opened it */
} dn__signal;
#endif

typedef struct dn__thread {
    dn__thread_handle handle;
    void (*main)(void *);
    void *argument;
    long process; /* on POSIX, the id of the process that started it */
} dn__thread;

#if defined(DARKNET_NO_THREADS)
static int dn__thread_start(dn__thread *thread) { return (void)thread, 0; }
static void dn__thread_join(dn__thread *thread) { (void)thread; }
static int dn__lost_in_fork(const dn__thread *thread) { return (void)thread, 0; }
static void dn__thread_yield(void) {}
static int dn__signal_open(dn__signal *signal) { return (void)signal, 0; }
static void dn__signal_close(dn__signal *signal) { (void)signal; }
static void dn__signal_wake(dn__signal *signal) { (void)signal; }
static void dn__signal_wait(dn__signal *signal, int *word, int old) { (void)signal, (void)word, (void)old; }
static int dn__cpu_count(void) { return 1; }

#elif defined(_WIN32)
static DWORD WINAPI dn__thread_entry(void *thread)
{
    ((dn__thread *)thread)->main(((dn__thread *)thread)->argument);
    return 0;
}

static int dn__thread_start(dn__thread *thread)
{
    thread->handle = CreateThread(NULL, 0, dn__thread_entry, thread, 0, NULL);
    return thread->handle != NULL;
}

static void dn__thread_join(dn__thread *thread)
{
    WaitForSingleObject(thread->handle, INFINITE);
    CloseHandle(thread->handle);
}

static int dn__lost_in_fork(const dn__thread *thread) { return (void)thread, 0; }
static void dn__thread_yield(void) { SwitchToThread(); }
static void dn__signal_close(dn__signal *signal) { (void)signal; }

static int dn__signal_open(dn__signal *signal)
{
    InitializeSRWLock(&signal->lock);
    InitializeConditionVariable(&signal->changed);
    return 1;
}

static void dn__signal_wake(dn__signal *signal)
{
    AcquireSRWLockExclusive(&signal->lock);
    WakeAllConditionVariable(&signal->changed);
    ReleaseSRWLockExclusive(&signal->lock);
}

static void dn__signal_wait(dn__signal *signal, int *word, int old)
{
    AcquireSRWLockExclusive(&signal->lock);
    while (dn__atomic_get(word) == old)
        SleepConditionVariableSRW(&signal->changed, &signal->lock, INFINITE, 0);
    ReleaseSRWLockExclusive(&signal->lock);
}

static int dn__cpu_count(void)
{
    SYSTEM_INFO system;
    GetSystemInfo(&system);
    return (int)system.dwNumberOfProcessors;
}

#else
static void *dn__thread_entry(void *thread)
{
    ((dn__thread *)thread)->main(((dn__thread *)thread)->argument);
    return NULL;
}

#if defined(SIG_SETMASK) && (defined(CLOCK_MONOTONIC) || !defined(__linux__))
typedef sigset_t dn__sigset;
#define DN__SIG_SETMASK SIG_SETMASK
#else /* Linux's declarations, which -std=c99 hides */
#ifdef SIG_SETMASK
typedef sigset_t dn__sigset;
#else
typedef struct dn__sigset {
    uint64_t bits[16];
} dn__sigset;
int sigfillset(dn__sigset *set);
int sigdelset(dn__sigset *set, int number);
#endif
int pthread_sigmask(int how, const dn__sigset *set, dn__sigset *old);
#ifdef __mips__
#define DN__SIG_SETMASK 3
#else
#define DN__SIG_SETMASK 2
#endif
#endif

/* The new thread blocks every signal but those of its own faults, so that the host's threads receive them. */
static int dn__thread_start(dn__thread *thread)
{
    static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL};
    dn__sigset blocked, old;
    sigfillset(&blocked);
    for (int i = 0; i < DN__COUNT(faults); i++)
        sigdelset(&blocked, faults[i]);
    thread->process = getpid();
    int is_masked = !pthread_sigmask(DN__SIG_SETMASK, &blocked, &old);
    int started = !pthread_create(&thread->handle, NULL, dn__thread_entry, thread);
    if (is_masked)
        pthread_sigmask(DN__SIG_SETMASK, &old, NULL);
    return started;
}

/* A forked child has a copy of our objects, but none of their threads, and their locks may be held for ever. So in a
 * child, joining a thread and using a dn__signal do nothing, and the caller's thread does all the work. */
static int dn__lost_in_fork(const dn__thread *thread) { return thread->process != getpid(); }

static void dn__thread_join(dn__thread *thread)
{
    if (!dn__lost_in_fork(thread))
        pthread_join(thread->handle, NULL);
}

static void dn__thread_yield(void) { sched_yield(); }

static int dn__signal_open(dn__signal *signal)
{
    signal->process = getpid();
    if (pthread_mutex_init(&signal->lock, NULL))
        return 0;
    if (!pthread_cond_init(&signal->changed, NULL))
        return 1;
    pthread_mutex_destroy(&signal->lock);
    return 0;
}

static void dn__signal_close(dn__signal *signal)
{
    if (signal->process != getpid())
        return;
    pthread_cond_destroy(&signal->changed);
    pthread_mutex_destroy(&signal->lock);
}

static void dn__signal_wake(dn__signal *signal)
{
    if (signal->process != getpid())
        return;
    pthread_mutex_lock(&signal->lock);
    pthread_cond_broadcast(&signal->changed);
    pthread_mutex_unlock(&signal->lock);
}

/* Sleeps until a word that changes before each wake is no longer `old`. */
static void dn__signal_wait(dn__signal *signal, int *word, int old)
{
    pthread_mutex_lock(&signal->lock);
    while (dn__atomic_get(word) == old)
        pthread_cond_wait(&signal->changed, &signal->lock);
    pthread_mutex_unlock(&signal->lock);
}

/* On Linux, an affinity mask or a container's quota may leave us fewer than the machine has. */
static int dn__cpu_count(void)
{
    char text[4096], *rest;
    int count = (int)sysconf(_SC_NPROCESSORS_ONLN), allowed = 0;
    const char *mask = strstr(dn__system_file("/proc/self/status", text, sizeof text), "Cpus_allowed:");
    for (const char *c = mask ? strchr(mask, ':') : ""; *c && *c != '\n'; c++)
        for (int bits = *c >= 'a' ? *c - 'a' + 10 : *c >= '0' && *c <= '9' ? *c - '0' : 0; bits; bits >>= 1)
            allowed += bits & 1;
    if (allowed)
        count = dn__min(count, allowed);

    long quota = strtol(dn__system_file("/sys/fs/cgroup/cpu.max", text, sizeof text), &rest, 10);
    long period = strtol(rest, NULL, 10);
    if (!*text) {
        quota = strtol(dn__system_file("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", text, sizeof text), NULL, 10);
        period = strtol(dn__system_file("/sys/fs/cgroup/cpu/cpu.cfs_period_us", text, sizeof text), NULL, 10);
    }
    if (quota > 0 && period > 0 && quota / period < count)
        count = (int)((quota + period - 1) / period);
    return dn__max(count, 1);
}
#endif

/* == Memory ===========================================================================================================
 * Aligned blocks from the host's allocator, and arenas of them, so that a failed load has one thing to free. Also the
 * host's other hooks. Uses: Platform. */

#define DN__ALIGNMENT 64

/* Stands just before each block, so that a block can be freed by its address alone. */
typedef struct dn__block {
    void *start;
    void (*release)(void *user, void *memory);
    void *user;
    void *next; /* a block that is freed with this one */
} dn__block;

/* Sizes stop growing at this one, which is never granted, instead of wrapping round. */
#define DN__TOO_MUCH (SIZE_MAX / 2)

static size_t dn__array_bytes(uint64_t count, size_t item_bytes)
{
    return item_bytes && count >= DN__TOO_MUCH / item_bytes ? DN__TOO_MUCH : (size_t)count * item_bytes;
}

static size_t dn__add_bytes(uint64_t a, uint64_t b)
{
    return a >= DN__TOO_MUCH || b >= DN__TOO_MUCH - a ? DN__TOO_MUCH : (size_t)(a + b);
}

static dn_status dn__out_of_memory(dn_error *error, size_t bytes)
{
    return dn__fail(error, DN_ERROR_MEMORY, "out of memory: could not get %llu KiB more",
                    (unsigned long long)(bytes / 1024 + 1));
}

static void *dn__allocate(const dn_hooks *hooks, size_t bytes)
{
    const size_t extra = sizeof(dn__block) + DN__ALIGNMENT;
    int hooked = hooks && hooks->allocate && hooks->release;
    size_t machine = !hooked && bytes > 256 << 20 ? dn__machine_bytes() : 0; /* Linux would grant more, and then kill */
    if (bytes >= DN__TOO_MUCH || (machine && bytes > machine))
        return NULL;
    char *start = (char *)(hooked ? hooks->allocate(hooks->user, bytes + extra) : malloc(bytes + extra));
    if (!start)
        return NULL;
    if (!hooked)
        dn__prefer_huge_pages(start, bytes);
    char *memory = start + extra - (uintptr_t)(start + extra) % DN__ALIGNMENT;
    dn__block *block = (dn__block *)(void *)memory - 1;
    block->start = start;
    block->release = hooked ? hooks->release : NULL;
    block->user = hooked ? hooks->user : NULL;
    block->next = NULL;
    return memory;
}

/* Frees a block and those that follow it. */
static void dn__release(void *memory)
{
    while (memory) {
        dn__block block = ((dn__block *)memory)[-1];
        memory = block.next;
        if (block.release)
            block.release(block.user, block.start);
        else
            free(block.start);
    }
}

/* Hands out zeroed memory. dn__release(arena.blocks) frees all of it. */
typedef struct dn__arena {
    const dn_hooks *hooks;
    void *blocks;
    char *spare;
    size_t spare_bytes;
} dn__arena;

#define DN__NEW(arena, type, count) ((type *)dn__take(arena, dn__array_bytes((uint64_t)(count), sizeof(type))))

static dn__arena dn__arena_on(const dn_hooks *hooks)
{
    dn__arena arena = {hooks, NULL, NULL, 0};
    return arena;
}

static void *dn__take(dn__arena *arena, size_t bytes)
{
#ifdef DN__SANITIZED
    const size_t least = 0; /* each part is a block, whose bounds are then checked, and which a test can deny */
#else
    const size_t least = 16 << 10;
#endif
    bytes = dn__round_up(dn__add_bytes(bytes, !bytes), 16);
    if (bytes > arena->spare_bytes) {
        size_t size = bytes > least ? bytes : least;
        char *block = (char *)dn__allocate(arena->hooks, size);
        if (!block)
            return NULL;
        ((dn__block *)(void *)block)[-1].next = arena->blocks;
        arena->blocks = arena->spare = block;
        arena->spare_bytes = size;
    }
    arena->spare += bytes;
    arena->spare_bytes -= bytes;
    return memset(arena->spare - bytes, 0, bytes);
}

static char *dn__copy_text(dn__arena *arena, const char *text)
{
    char *copy = DN__NEW(arena, char, strlen(text) + 1);
    return copy ? (char *)memcpy(copy, text, strlen(text) + 1) : NULL;
}

/* Makes room for one more item in an array that grew only through this call. Returns the array, or NULL. */
static void *dn__grow(dn__arena *arena, void *items, int count, size_t item_bytes)
{
    if (count && (count < 16 || count & (count - 1)))
        return items;
    void *larger = count < 1 << 30 ? dn__take(arena, dn__array_bytes(count ? 2 * count : 16, item_bytes)) : NULL;
    return larger && count ? memcpy(larger, items, count * item_bytes) : larger;
}

/* The same for a block of its own, with room for `*room` items. After a failure, the old block still stands. */
static void *dn__enlarge(const dn_hooks *hooks, void *items, int count, int *room, size_t item_bytes)
{
    if (count < *room)
        return items;
    size_t more = 2 * (size_t)count + 64;
    void *larger = more < INT_MAX / item_bytes ? dn__allocate(hooks, more * item_bytes) : NULL;
    if (!larger)
        return NULL;
    if (count)
        memcpy(larger, items, count * item_bytes);
    dn__release(items);
    *room = (int)more;
    return larger;
}

static dn_status dn__poll_stop(const dn_hooks *hooks, dn_error *error)
{
    if (hooks && hooks->should_stop && hooks->should_stop(hooks->user))
        return dn__fail(error, DN_ERROR_STOPPED, "the call was stopped by the should_stop hook");
    return DN_OK;
}

static void dn__log(const dn_hooks *hooks, const dn_error *warning)
{
    if (hooks && hooks->log)
        hooks->log(hooks->user, warning->message);
}

DN__PRINTF(2, 3) static void dn__note(const dn_hooks *hooks, const char *format, ...)
{
    dn_error note;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(note.message, sizeof note.message, format, arguments);
    va_end(arguments);
    dn__fail(&note, DN_OK, "%s", note.message);
    dn__log(hooks, &note);
}

/* == Thread pool ======================================================================================================
 * A parallel for over numbered tasks, on all threads including the caller's. Each thread starts on its own range of the
 * tasks, so that it meets the same rows in layer after layer, and then steals from the others. The caller never waits
 * for a thread that is asleep or has no core. Uses: Memory, Contract. */

#define DN__SPIN_SECONDS 1e-3 /* longer than the gaps between layers; after it, an idle thread sleeps */
#define DN__MAX_THREADS 256

typedef struct dn__worker {
    struct dn__pool *pool;
    dn__thread thread;
    int next, end;                 /* of its stretch */
    char apart[2 * DN__ALIGNMENT]; /* keeps the counters of two workers out of one cache line */
} dn__worker;

typedef struct dn__pool {
    dn__worker *workers;
    int threads;
    dn__task *task; /* NULL tells the workers to end */
    void *context;
    int round; /* odd while tasks are on offer */
    int busy, asleep;
    int has_signal;
    dn__signal signal;
} dn__pool;

static void dn__pool_work(dn__pool *pool, int thread)
{
    unsigned mode = dn__flush_subnormals();
    for (int i = 0; i < pool->threads; i++) {
        dn__worker *owner = &pool->workers[(thread + i) % pool->threads];
        while (dn__atomic_get(&owner->next) < owner->end) {
            int task = dn__atomic_add(&owner->next, 1);
            if (task < owner->end)
                pool->task(pool->context, task, thread);
        }
    }
    dn__restore_float_mode(mode);
}

static void dn__pool_sleep(dn__pool *pool, int round)
{
    dn__atomic_add(&pool->asleep, 1);
    dn__signal_wait(&pool->signal, &pool->round, round);
    dn__atomic_add(&pool->asleep, -1);
}

static void dn__pool_await_round(dn__pool *pool, int old)
{
    double deadline = 0;
    for (int spins = 1; dn__atomic_get(&pool->round) == old; spins++) {
        dn__pause();
        if (spins % 256)
            continue;
        dn__thread_yield();
        double now = dn__seconds();
        if (spins == 256)
            deadline = now + DN__SPIN_SECONDS;
        if (now > deadline)
            dn__pool_sleep(pool, old);
    }
}

static void dn__worker_main(void *argument)
{
    dn__worker *worker = (dn__worker *)argument;
    dn__pool *pool = worker->pool;
    dn__pool_sleep(pool, 0); /* Linux often starts a thread on its creator's core, but wakes it on an idle one */
    for (int round = 0, ending = 0; !ending;) {
        dn__pool_await_round(pool, round);
        round = dn__atomic_get(&pool->round);
        if (!(round & 1))
            continue;
        dn__atomic_add(&pool->busy, 1);
        if (dn__atomic_get(&pool->round) == round) { /* still on offer, and now it cannot change under us */
            ending = !pool->task;
            if (!ending)
                dn__pool_work(pool, (int)(worker - pool->workers));
        }
        dn__atomic_add(&pool->busy, -1);
    }
}

static void dn__pool_offer(dn__pool *pool, dn__task *task, void *context)
{
    pool->task = task;
    pool->context = context;
    dn__atomic_add(&pool->round, 1);
    if (dn__atomic_get(&pool->asleep))
        dn__signal_wake(&pool->signal);
}

static void dn__pool_run(dn__pool *pool, int tasks, dn__task *task, void *context)
{
    if (tasks == 1 || pool->threads == 1) {
        unsigned mode = dn__flush_subnormals();
        for (int i = 0; i < tasks; i++)
            task(context, i, 0);
        dn__restore_float_mode(mode);
        return;
    }
    for (int i = 0; i < pool->threads; i++) {
        pool->workers[i].next = (int)((int64_t)tasks * i / pool->threads);
        pool->workers[i].end = (int)((int64_t)tasks * (i + 1) / pool->threads);
    }
    dn__pool_offer(pool, task, context);
    dn__pool_work(pool, 0);
    dn__atomic_add(&pool->round, 1);
    for (unsigned spins = 1; dn__atomic_get(&pool->busy); spins++) {
        dn__pause();
        if (spins % 256)
            continue;
        if (dn__lost_in_fork(&pool->workers[1].thread))
            pool->busy = 0;
        dn__thread_yield();
    }
}

/* A thread that cannot start leaves the pool smaller. Fails only for want of memory. */
static int dn__pool_open(dn__pool *pool, int threads, dn__arena *arena)
{
    pool->workers = DN__NEW(arena, dn__worker, threads);
    if (!pool->workers)
        return 0;
    pool->has_signal = threads > 1 && dn__signal_open(&pool->signal);
    for (pool->threads = 1; pool->has_signal && pool->threads < threads; pool->threads++) {
        dn__worker *worker = &pool->workers[pool->threads];
        worker->pool = pool;
        worker->thread.main = dn__worker_main;
        worker->thread.argument = worker;
        if (!dn__thread_start(&worker->thread))
            break;
    }
    for (int i = 0; i < 1000 && dn__atomic_get(&pool->asleep) < pool->threads - 1; i++)
        dn__thread_yield();
    return 1;
}

static void dn__pool_close(dn__pool *pool)
{
    if (!pool->has_signal)
        return;
    dn__pool_offer(pool, NULL, NULL);
    for (int i = 1; i < pool->threads; i++)
        dn__thread_join(&pool->workers[i].thread);
    dn__signal_close(&pool->signal);
}

/* == Files ============================================================================================================
 * Reading from a path or from memory alike, writing atomically with every failure noticed, and telling what a wrong
 * file really is. Uses: Memory. */

static dn_status dn__file_error(dn_error *error, const char *path, const char *action, int code)
{
    /* Not strerror, which follows the host's locale and is not safe on threads. */
    const char *cause = code == ENOENT || code == ENOTDIR  ? "no such file or folder; check the path"
                        : code == EACCES || code == EPERM  ? "permission denied"
                        : code == EISDIR                   ? "it is a folder; name a file in it"
                        : code == ENOSPC                   ? "the disk is full"
                        : code == DN__OVER_QUOTA           ? "the disk quota is used up"
                        : code == EFBIG                    ? "it is too large for this disk or user"
                        : code == ENODEV || code == ESPIPE ? "it is a pipe or a device; name a file"
                        : code == EMFILE || code == ENFILE ? "too many files are open"
                        : code == EROFS                    ? "the disk is read-only"
                        : code == ENAMETOOLONG             ? "the name is too long"
                        : code == ENOSYS                   ? "this build has no files; load from memory"
                                                           : NULL;
    if (cause)
        return dn__fail(error, DN_ERROR_FILE, "%.800s: cannot %s: %s", path, action, cause);
    return dn__fail(error, DN_ERROR_FILE, "%.800s: cannot %s: system error %d", path, action, code);
}

typedef struct dn__source {
    const char *name;
    FILE *file;                  /* or else */
    const unsigned char *memory; /* the whole content */
    uint64_t size;
    unsigned char start[512]; /* its first bytes, then zeros */
    int tickets, served;      /* threads take turns at the file */
} dn__source;

static dn__source dn__source_in_memory(const char *name, const void *memory, size_t bytes)
{
    dn__source source = {name, NULL, (const unsigned char *)memory, bytes, {0}, 0, 0};
    if (bytes)
        memcpy(source.start, memory, bytes < sizeof source.start ? bytes : sizeof source.start);
    return source;
}

/* Close it whatever this returns. */
static dn_status dn__source_open(dn__source *source, const char *path, dn_error *error)
{
    *source = dn__source_in_memory(path, NULL, 0);
    if (!path || !*path)
        return dn__fail(error, DN_ERROR_ARGUMENT, "a file's path is empty");
    source->file = dn__fopen(path, 0);
    if (!source->file)
        return dn__file_error(error, path, "open it", errno);
    int failure = dn__fread(source->file, source->start, sizeof source->start);
    if (failure && failure != EOF)
        return dn__file_error(error, path, "read it", failure);
    int64_t size = dn__seek(source->file, 0, SEEK_END);
    source->size = (uint64_t)size;
    return size < 0 ? dn__file_error(error, path, "read it", errno) : DN_OK;
}

static void dn__source_close(dn__source *source)
{
    if (source->file)
        dn__fclose(source->file);
    source->file = NULL;
}

static dn_status dn__source_read(dn__source *source, uint64_t offset, void *into, size_t bytes, dn_error *error)
{
    if (bytes && source->memory)
        memcpy(into, source->memory + offset, bytes);
    if (!bytes || source->memory)
        return DN_OK;
    for (int ticket = dn__atomic_add(&source->tickets, 1); dn__atomic_get(&source->served) != ticket;)
        dn__thread_yield();
    int failure = dn__seek(source->file, (int64_t)offset, SEEK_SET) >= 0 ? dn__fread(source->file, into, bytes)
                  : errno                                                ? errno
                                                                         : EIO;
    dn__atomic_add(&source->served, 1);
    if (failure == EOF)
        return dn__fail(error, DN_ERROR_FILE, "%s: it shrank while being read", source->name);
    return failure ? dn__file_error(error, source->name, "read it", failure) : DN_OK;
}

/* Gives the whole content, for as long as the arena and the source's own memory live. */
static dn_status dn__source_whole(dn__source *source, int most_mib, dn__arena *arena, const unsigned char **bytes,
                                  dn_error *error)
{
    if (source->size > (uint64_t)most_mib << 20)
        return dn__fail(error, DN_ERROR_FORMAT,
                        "%s: it has %llu MiB, and the limit for such a file is %d MiB; check that it is the right one",
                        source->name, (unsigned long long)((source->size - 1) >> 20) + 1, most_mib);
    *bytes = source->memory;
    if (*bytes)
        return DN_OK;
    unsigned char *copy = DN__NEW(arena, unsigned char, source->size);
    if (!copy)
        return dn__out_of_memory(error, (size_t)source->size);
    *bytes = copy;
    return dn__source_read(source, 0, copy, (size_t)source->size, error);
}

/* A number of so many bytes. */
static uint32_t dn__unit_at(const unsigned char *bytes, int unit, int big_endian)
{
    uint32_t code = 0;
    for (int i = 0; i < unit; i++)
        code = code << 8 | bytes[big_endian ? i : unit - 1 - i];
    return code;
}

static int dn__starts_with(const dn__source *source, int offset, const char *magic)
{
    return !memcmp(source->start + offset, magic, strlen(magic));
}

static int dn__looks_like_weights(const dn__source *source)
{
    const unsigned char *b = source->start;
    return source->size >= 16 && dn__little32(b) == 0 && dn__little32(b + 4) - 1 < 9 && dn__little32(b + 8) < 100;
}

static int dn__looks_like_text(const dn__source *source)
{
    for (size_t i = 0; i < sizeof source->start && i < source->size; i++)
        if (source->start[i] < '\t')
            return 0;
    return 1;
}

/* Names what a file is, if it is of a kind that users pass by mistake. */
static const char *dn__identify(const dn__source *source)
{
    static const struct {
        int offset;
        char magic[24], name[96];
    } kinds[] = {
        {0, "version https://git-lfs", "a Git LFS pointer; run `git lfs pull` to fetch the real file"},
        {0, "<!DOCTYPE", "an HTML page; the download failed, so fetch the raw file"},
        {0, "<!doctype", "an HTML page; the download failed, so fetch the raw file"},
        {0, "<html", "an HTML page; the download failed, so fetch the raw file"},
        {0, "<HTML", "an HTML page; the download failed, so fetch the raw file"},
        {0, "<?xml", "an XML document"},
        {0, "{\\rtf", "an RTF document; save it as plain text"},
        {0, "PK\3\4", "a ZIP archive or a PyTorch model"},
        {0, "\x1f\x8b\x08", "a gzip archive; unpack it first"},
        {0, "\x89HDF", "an HDF5 (Keras) model"},
        {0, "%PDF", "a PDF document"},
        {0, "\xff\xd8\xff", "a JPEG picture"},
        {0, "\x89PNG", "a PNG picture"},
        {0, "GIF8", "a GIF picture"},
        {0, "II*", "a TIFF picture"},
        {4, "jP  \r\n", "a JPEG 2000 picture"},
        {4, "JXL \r\n", "a JPEG XL picture"},
        {8, "WEBP", "a WebP picture"},
        {4, "ftyphei", "a HEIC picture"},
        {4, "ftypmif1", "a HEIC picture"},
        {4, "ftypavi", "an AVIF picture"},
        {4, "ftyp", "an MP4 or QuickTime video"},
        {8, "AVI ", "an AVI video"},
    };
    if (!source->size)
        return "empty";
    int blank = 0;
    while (blank < 256 && source->start[blank] && strchr(" \t\r\n\xef\xbb\xbf", source->start[blank]))
        blank++;
    for (int i = 0; i < DN__COUNT(kinds); i++) /* a magic word further in can be a part of a text by chance */
        if (dn__starts_with(source, kinds[i].magic[0] == '<' ? blank : kinds[i].offset, kinds[i].magic) &&
            !(kinds[i].offset && dn__looks_like_text(source)))
            return kinds[i].name;
    if (!memcmp(source->start, "MM\0*", 4))
        return "a TIFF picture";
    return dn__looks_like_weights(source) ? "a weights file; check the order of the arguments" : NULL;
}

/* One that we may not open counts, so that reading it says why. */
static int dn__file_exists(const char *path)
{
    FILE *file = dn__fopen(path, 0);
    if (file)
        dn__fclose(file);
    return file || errno == EACCES || errno == EMFILE || errno == ENFILE;
}

/* The length of a path without its file name. */
static int dn__folder_length(const char *path)
{
    int length = (int)strlen(path);
    while (length && path[length - 1] != '/' && !(DN__BACKSLASH_SEPARATES && path[length - 1] == '\\'))
        length--;
    return length;
}

/* Whether a backslash escapes the next character, as in a shell (My\ Drive), rather than ending a Windows folder's
 * name. Before punctuation it may do either, and the path's other separators decide. */
static int dn__is_escape(const char *path, const char *c)
{
    return c[0] == '\\' && (c[1] == ' ' || (c[1] && strchr("()[]&'", c[1]) && strchr(path, '/')));
}

/* Resolves a path that the file `holder` gives. It tries the path as it stands; then without its shell escapes and with
 * its other backslashes as slashes; then the latter from the holder's folder. If none exists, only the escapes are
 * dropped. Returns NULL only for want of memory. */
static const char *dn__resolve_path(const char *path, const char *holder, dn__arena *arena)
{
    if (dn__file_exists(path))
        return path;
    size_t folder = (size_t)dn__folder_length(holder), length = 0;
    char *unescaped = DN__NEW(arena, char, strlen(path) + 1), *joined = DN__NEW(arena, char, folder + strlen(path) + 1);
    if (!unescaped || !joined)
        return NULL;
    memcpy(joined, holder, folder);
    for (const char *c = path; *c; c++) {
        if (dn__is_escape(path, c))
            continue;
        unescaped[length] = *c;
        joined[folder + length++] = (char)(*c == '\\' ? '/' : *c);
    }
    if (dn__file_exists(joined + folder))
        return joined + folder;
    return dn__file_exists(joined) ? joined : unescaped;
}

/* The length of a path without its extension. */
static int dn__stem_length(const char *path)
{
    const char *dot = strrchr(path, '.');
    return (int)(dot && !strpbrk(dot, "/\\") ? (size_t)(dot - path) : strlen(path));
}

/* Appends an ending to a path. Returns 0 if the result is too long. */
static int dn__path_with(char longer[DN__MAX_PATH], const char *path, const char *ending)
{
    return snprintf(longer, DN__MAX_PATH, "%s%s", path, ending) < DN__MAX_PATH;
}

/* -- Atomic output -- */

/* Creates FOLDER/.draft-RANDOM.EXTENSION beside the target. Returns 0, or an errno. */
static int dn__create_draft(dn_draft *draft)
{
    const char *target = draft->target, *extension = target + dn__stem_length(target);
    dn__rng rng = (uint64_t)(dn__seconds() * 1e9) ^ (uintptr_t)draft;
    int failure = EEXIST;
    for (int attempt = 0; attempt < 100 && failure == EEXIST; attempt++) {
        if (snprintf(draft->path, sizeof draft->path, "%.*s.draft-%08x%s", dn__folder_length(target), target,
                     (unsigned)dn__random_below(&rng, INT_MAX),
                     strlen(extension) < 16 ? extension : "") >= DN__MAX_PATH)
            return ENAMETOOLONG;
        failure = dn__create_file(draft->path);
    }
    return failure;
}

/* dn_draft_begin, but it returns 0 or an errno, and may replace a symbolic link instead of the link's file. */
static int dn__draft_begin(dn_draft *draft, const char *path, int replaces_link)
{
    *draft->path = *draft->target = 0;
    if (dn__is_stream(path))
        return dn__path_with(draft->path, path, "") ? 0 : ENAMETOOLONG;
    int failure = dn__path_with(draft->target, path, "") ? dn__follow_links(draft->target) : ENAMETOOLONG;
    if (!failure && dn__is_folder(path))
        failure = EISDIR;
    if (!failure && replaces_link && strcmp(draft->target, path))
        dn__path_with(draft->target, path, "");
    else if (!failure && dn__is_read_only(path))
        failure = EACCES;
    if (!failure)
        failure = dn__create_draft(draft);
    if (failure)
        *draft->path = *draft->target = 0;
    else
        dn__copy_permissions(draft->target, draft->path, 1);
    return failure;
}

DARKNET_API void dn_draft_discard(dn_draft *draft)
{
    if (!draft || !*draft->target)
        return;
    dn__remove_file(draft->path);
    *draft->target = 0;
}

/* Renames a closed draft to `path`, with its target's permissions, or else removes it. Returns 0, or an errno. */
static int dn__draft_rename(dn_draft *draft, const char *path)
{
    if (!*draft->target)
        return 0;
    dn__copy_permissions(draft->target, draft->path, 0);
    int failure = dn__replace_file(draft->path, path);
    if (failure)
        dn__remove_file(draft->path);
    *draft->target = 0;
    return failure;
}

DARKNET_API dn_status dn_draft_begin(dn_draft *draft, const char *path, dn_error *error)
{
    if (draft)
        *draft->path = *draft->target = 0;
    if (!draft || !path || !*path)
        return dn__fail(error, DN_ERROR_ARGUMENT, "dn_draft_begin needs a place for the draft, and a path");
    int failure = dn__draft_begin(draft, path, 0);
    return failure ? dn__file_error(error, path, "write it", failure) : DN_OK;
}

/* Only a draft that replaces a file waits for the disk: a power cut could otherwise lose both. */
DARKNET_API dn_status dn_draft_commit(dn_draft *draft, dn_error *error)
{
    char target[DN__MAX_PATH];
    if (!draft)
        return dn__fail(error, DN_ERROR_ARGUMENT, "dn_draft_commit needs a draft");
    dn__path_with(target, draft->target, "");
    int failure = dn__file_exists(target) ? dn__sync_file(draft->path) : 0;
    if (failure)
        dn_draft_discard(draft);
    else
        failure = dn__draft_rename(draft, target);
    return failure ? dn__file_error(error, target, "write it", failure) : DN_OK;
}

/* A draft that the library is writing. The first failure sticks, and closing reports it. */
typedef struct dn__sink {
    const char *path; /* as the caller gave it, for messages */
    dn_draft draft;
    FILE *file;     /* NULL once closed */
    uint64_t size;  /* bytes written so far */
    int failure;    /* the first errno, or 0 */
    int skips_sync; /* do not wait for the disk, as the file is cheap to make again */
} dn__sink;

static void dn__sink_check(dn__sink *sink, int succeeded)
{
    if (!succeeded && !sink->failure)
        sink->failure = errno ? errno : EIO;
}

/* A symbolic link at the path is replaced: it often leads into a cache or to a shared model, which must not change. */
static void dn__sink_open(dn__sink *sink, const char *path)
{
    memset(sink, 0, sizeof *sink);
    sink->path = path;
    sink->failure = dn__is_stream(path) ? ENODEV : dn__draft_begin(&sink->draft, path, 1);
    sink->file = sink->failure ? NULL : dn__fopen(sink->draft.path, 1);
    dn__sink_check(sink, sink->file != NULL);
}

static void dn__sink_write(dn__sink *sink, const void *bytes, size_t count)
{
    dn__sink_check(sink, sink->failure || dn__fwrite(sink->file, bytes, count));
    sink->size += count;
}

/* Leaves the draft whole on the disk, or removes it. `status` says how the writing went otherwise. */
static dn_status dn__sink_close(dn__sink *sink, dn_status status, dn_error *error)
{
    dn__sink_check(sink, !sink->file || dn__fclose(sink->file));
    if (sink->file && !status && !sink->failure && !sink->skips_sync)
        sink->failure = dn__sync_file(sink->draft.path);
    sink->file = NULL;
    if (!status && sink->failure)
        status = dn__file_error(error, sink->path, "write it", sink->failure);
    if (status)
        dn_draft_discard(&sink->draft);
    return status;
}

/* Closes the sink, and renames its draft to its target. */
static dn_status dn__sink_commit(dn__sink *sink, dn_status status, dn_error *error)
{
    DN__TRY(dn__sink_close(sink, status, error));
    int failure = dn__draft_rename(&sink->draft, sink->draft.target);
    return failure ? dn__file_error(error, sink->path, "write it", failure) : DN_OK;
}

/* == Text =============================================================================================================
 * The one reader of text files, and words and numbers without the locale. Uses: Files. */

#define DN__MAX_TEXT_MIB 16
#define DN__MAX_LIST_MIB 1024
#define DN__MAX_NUMBER (1 << 24) /* floats hold every whole number up to it */

typedef struct dn__text {
    const char *name;
    char *rest; /* UTF-8 */
    int line;   /* the number of the line that was last taken */
} dn__text;

static char *dn__put_utf8(char *out, uint32_t code)
{
    int more = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
    *out++ = (char)(more ? 0xff80u >> more | code >> 6 * more : code);
    while (more--)
        *out++ = (char)(0x80 | (code >> 6 * more & 63));
    return out;
}

/* Converts UTF-16 to UTF-8, and returns the end of that. */
static char *dn__from_utf16(char *out, const unsigned char *bytes, size_t size, int big_endian)
{
    for (size_t i = 0; i + 2 <= size; i += 2) {
        uint32_t code = dn__unit_at(bytes + i, 2, big_endian);
        if (code >= 0xd800 && code < 0xdc00 && i + 4 <= size) { /* a surrogate pair */
            i += 2;
            code = 0x10000 + ((code & 1023) << 10 | (dn__unit_at(bytes + i, 2, big_endian) & 1023));
        }
        out = dn__put_utf8(out, code);
    }
    return out;
}

/* Reads a whole text file. After a byte-order mark it is UTF-16, and otherwise its bytes pass through. `what` completes
 * "this should be ...". A large file that does not start as text is refused before it is read. */
static dn_status dn__text_read(dn__text *text, dn__source *source, const char *what, int most_mib, dn__arena *arena,
                               dn_error *error)
{
    const unsigned char *bytes = NULL;
    const char *kind = dn__identify(source),
               *advice = "; if it is UTF-32, or UTF-16 without a byte-order mark, save it as UTF-8";
    int big_endian = dn__starts_with(source, 0, "\xfe\xff"),
        is_utf16 = big_endian || dn__starts_with(source, 0, "\xff\xfe");
    if (kind)
        return dn__fail(error, DN_ERROR_FORMAT, "%s: this should be %s, but it is %s", source->name, what, kind);
    if (source->size > 1 << 20 && !is_utf16 && !dn__looks_like_text(source))
        return dn__fail(error, DN_ERROR_FORMAT, "%s: this should be %s, but it is not text%s", source->name, what,
                        advice);
    DN__TRY(dn__source_whole(source, most_mib, arena, &bytes, error));
    size_t size = (size_t)source->size;
    char *start = DN__NEW(arena, char, (is_utf16 ? size / 2 * 3 : size) + 1);
    if (!start)
        return dn__out_of_memory(error, size);
    if (is_utf16)
        size = (size_t)(dn__from_utf16(start, bytes, size, big_endian) - start);
    else
        memcpy(start, bytes, size);
    while (size && (!start[size - 1] || start[size - 1] == 0x1a)) /* the end of a C string, or of a DOS file */
        start[--size] = 0;
    for (size_t i = 0; i < size; i++)
        if ((unsigned char)start[i] < '\t')
            return dn__fail(error, DN_ERROR_FORMAT, "%s: this should be %s, but byte %llu is not text%s", source->name,
                            what, (unsigned long long)i, advice);
    text->name = source->name;
    text->rest = start + (strncmp(start, "\xef\xbb\xbf", 3) ? 0 : 3);
    text->line = 0;
    return DN_OK;
}

static dn_status dn__text_load(dn__text *text, const char *path, const char *what, int most_mib, dn__arena *arena,
                               dn_error *error)
{
    dn__source source;
    dn_status status = dn__source_open(&source, path, error);
    if (!status)
        status = dn__text_read(text, &source, what, most_mib, arena, error);
    dn__source_close(&source);
    return status;
}

/* The length of the blank at the start of a string, or 0. Besides ASCII's, these come with pasted text: the no-break
 * space, the byte-order mark, the zero-width space and the ideographic space. */
static int dn__blank(const char *s)
{
    if (*s == ' ' || (*s >= '\t' && *s <= '\r'))
        return 1;
    if (!strncmp(s, "\xc2\xa0", 2))
        return 2;
    return !strncmp(s, "\xef\xbb\xbf", 3) || !strncmp(s, "\xe2\x80\x8b", 3) || !strncmp(s, "\xe3\x80\x80", 3) ? 3 : 0;
}

static size_t dn__blanks(const char *s)
{
    size_t length = 0;
    while (dn__blank(s + length))
        length += dn__blank(s + length);
    return length;
}

static char *dn__trim(char *s)
{
    s += dn__blanks(s);
    char *end = s;
    for (char *c = s; *c; c += dn__blanks(c))
        end = ++c;
    *end = 0;
    return s;
}

/* Takes the next line, without its end, which is LF, CRLF or CR. Returns NULL after the last. */
static char *dn__text_raw_line(dn__text *text)
{
    char *line = text->rest, *end = line + strcspn(line, "\r\n"), *next = end + strspn(end, "\r");
    if (!*line)
        return NULL;
    if (*next == '\n')
        text->rest = next + 1;
    else
        text->rest = *end ? end + 1 : end;
    text->line++;
    *end = 0;
    return line;
}

/* Takes the next line, without the blanks around it. Returns NULL after the last. */
static char *dn__text_line(dn__text *text)
{
    char *line = dn__text_raw_line(text);
    return line ? dn__trim(line) : NULL;
}

static dn_status dn__read_lines(dn_lines *lines, dn__source *source, dn__arena *arena, dn_error *error)
{
    dn__text text = {source->name, NULL, 0};
    const char **items = NULL;
    if (source->size)
        DN__TRY(dn__text_read(&text, source, "text", DN__MAX_LIST_MIB, arena, error));
    for (char *line; text.rest && (line = dn__text_line(&text)) != NULL;) {
        items = (const char **)dn__grow(arena, (void *)items, lines->count, sizeof *items);
        if (!items)
            return dn__out_of_memory(error, lines->count * sizeof *items);
        items[lines->count++] = line;
    }
    lines->items = items;
    return DN_OK;
}

/* Reads from a source, if opening it has given the `status` DN_OK, and closes it. */
static dn_status dn__lines_load(dn_lines *lines, dn__source *source, dn_status status, const dn_hooks *hooks,
                                dn_error *error)
{
    dn__arena arena = dn__arena_on(hooks);
    if (!lines)
        status = dn__fail(error, DN_ERROR_ARGUMENT, "there is no place for the lines");
    else
        memset(lines, 0, sizeof *lines);
    if (!status) {
        status = dn__read_lines(lines, source, &arena, error);
        lines->memory = arena.blocks;
    }
    if (status)
        dn_lines_free(lines);
    dn__source_close(source);
    return status;
}

DARKNET_API dn_status dn_lines_load(dn_lines *lines, const char *path, const dn_hooks *hooks, dn_error *error)
{
    dn__source source;
    return dn__lines_load(lines, &source, dn__source_open(&source, path, error), hooks, error);
}

DARKNET_API dn_status dn_lines_load_memory(dn_lines *lines, const void *text, size_t bytes, const dn_hooks *hooks,
                                           dn_error *error)
{
    dn__source source = dn__source_in_memory("input", text, text ? bytes : 0);
    return dn__lines_load(lines, &source, DN_OK, hooks, error);
}

DARKNET_API void dn_lines_free(dn_lines *lines)
{
    if (!lines)
        return;
    dn__release(lines->memory);
    memset(lines, 0, sizeof *lines);
}

/* Cuts a line at `#`, `;` or `//`. Where values are paths, these must start a word, and `//` does not count. */
static char *dn__cut_comment(char *line, int has_paths)
{
    for (char *c = line; *c; c++) {
        int starts_word = c == line || c[-1] == ' ' || c[-1] == '\t';
        if (has_paths ? starts_word && strchr("#;", *c) : strchr("#;", *c) || (starts_word && !strncmp(c, "//", 2))) {
            *c = 0;
            break;
        }
    }
    return dn__trim(line);
}

static char *dn__unquote(char *s)
{
    size_t length = strlen(s);
    if (length < 2 || (*s != '"' && *s != '\'') || s[length - 1] != *s)
        return s;
    s[length - 1] = 0;
    return s + 1;
}

static int dn__lower(int c) { return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c; }
static int dn__is_digit(int c) { return c >= '0' && c <= '9'; }

/* A list of words is written "one|two|three". Returns the word after the first, or NULL. */
static const char *dn__next_word(const char *words)
{
    const char *bar = strchr(words, '|');
    return bar ? bar + 1 : NULL;
}

/* Compares with the first of some words, in any letter case. */
static int dn__same_word(const char *word, const char *words)
{
    while (*word && *word != '|' && dn__lower(*word) == dn__lower(*words))
        word++, words++;
    return !*word && (!*words || *words == '|');
}

static int dn__word_index(const char *word, const char *words)
{
    for (int i = 0; words; words = dn__next_word(words), i++)
        if (dn__same_word(word, words))
            return i;
    return -1;
}

/* Finds the known word that is nearest to a misspelt one. */
typedef struct dn__guess {
    const char *word;
    int distance;
    char hint[80]; /* "; did you mean ...?", or empty */
} dn__guess;

static dn__guess dn__guess_for(const char *word)
{
    dn__guess guess = {word, 2 + (int)(strlen(word) > 4) + (int)(strlen(word) > 10), {0}};
    return guess;
}

/* The Levenshtein distance from a word to the first `length` letters of another, in any letter case. Letters of the
 * other after its 63rd do not count. */
static int dn__edit_distance(const char *word, const char *other, size_t length)
{
    int row[64], last = length < 64 ? (int)length : 63;
    for (int j = 0; j <= last; j++)
        row[j] = j;
    for (const char *c = word; *c; c++) {
        int diagonal = row[0]++;
        for (int j = 1; j <= last; j++) {
            int replaced = diagonal + (dn__lower(*c) != dn__lower(other[j - 1]));
            diagonal = row[j];
            row[j] = dn__min(replaced, dn__min(row[j], row[j - 1]) + 1);
        }
    }
    return row[last];
}

DARKNET_API int dn_edit_distance(const char *a, const char *b)
{
    return a && b ? dn__edit_distance(a, b, strlen(b)) : INT_MAX;
}

/* Takes the nearest of a list of words for the guess, if it is nearer than all so far. */
static void dn__guess_among(dn__guess *guess, const char *words)
{
    for (; words && strlen(guess->word) < 40; words = dn__next_word(words)) {
        int length = (int)strcspn(words, "|"), distance = dn__edit_distance(guess->word, words, (size_t)length);
        if (distance < guess->distance) {
            guess->distance = distance;
            snprintf(guess->hint, sizeof guess->hint, "; did you mean %.*s?", length, words);
        }
    }
}

/* Reads a decimal number, and returns what follows it, or NULL. `points` holds the marks that may start a fraction. */
static const char *dn__scan_number(const char *s, const char *points, double *number)
{
    int negative = *s == '-', digits = 0, exponent = 0;
    double value = 0;
    s += *s == '-' || *s == '+';
    for (int fraction = 0; dn__is_digit(*s) || (!fraction && *s && strchr(points, *s)); s++) {
        if (!dn__is_digit(*s)) {
            fraction = 1;
        } else if (value < 1e18) {
            value = value * 10 + (*s - '0');
            exponent -= fraction;
            digits++;
        } else {
            exponent += !fraction;
        }
    }
    if (dn__lower(*s) == 'e' && dn__is_digit(s[1 + (s[1] == '-' || s[1] == '+')])) {
        int sign = s[1] == '-' ? -1 : 1, power = 0;
        for (s += 1 + !dn__is_digit(s[1]); dn__is_digit(*s); s++)
            power = dn__min(power * 10 + (*s - '0'), 999);
        exponent += sign * power;
    }
    exponent = dn__clamp(exponent, -200, 200);
    value = exponent < 0 ? value / pow(10, -exponent) : value * pow(10, exponent);
    *number = negative ? -value : value;
    return digits && value <= FLT_MAX ? s : NULL;
}

/* Advice for text that should be numbers, if it holds one of a word processor's dashes; or else "". */
static const char *dn__dash_advice(const char *text)
{
    return strstr(text, "\xe2\x88\x92") || strstr(text, "\xe2\x80\x93") ? "; type its minus sign as a plain hyphen, -"
                                                                        : "";
}

/* A value that is one number, with a decimal point or comma. */
static int dn__parse_number(const char *s, double *number)
{
    s = dn__scan_number(s, ".,", number);
    return s && !*s;
}

static int dn__is_whole(double number) { return number == floor(number) && fabs(number) <= INT_MAX; }

/* Reads numbers parted by commas or blanks, keeping the first `room`. Returns their count, or -1. */
static int dn__parse_list(const char *s, double *numbers, int room)
{
    for (int count = 0;; count++) {
        while (dn__blank(s) || (*s && strchr(",[]()", *s)))
            s += dn__max(dn__blank(s), 1);
        if (!*s)
            return count;
        double number;
        s = dn__scan_number(s, ".", &number);
        if (!s || (*s && !dn__blank(s) && !strchr(",])", *s)))
            return -1;
        if (count < room)
            numbers[count] = number;
    }
}

/* Warns once for each subject, and for no more than a screenful of them. */
typedef struct dn__warnings {
    const dn_hooks *hooks;
    const char *subjects[32];
    int count;
} dn__warnings;

static void dn__warn(dn__warnings *warnings, const char *subject, const dn_error *warning)
{
    if (!warnings || warnings->count == DN__COUNT(warnings->subjects))
        return;
    for (int i = 0; i < warnings->count; i++)
        if (dn__same_word(subject, warnings->subjects[i]))
            return;
    warnings->subjects[warnings->count++] = subject;
    dn__log(warnings->hooks, warning);
}

/* == Kernel table =====================================================================================================
 * The SIMD kernels know arrays, not networks. They are written once, at the end of this file, which includes itself
 * here for each instruction set. Each job has a table of its own: this is that of inference. A "vector" is `lanes`
 * floats: one pixel of one block of channels. Uses: Platform, Op definitions. */

/* out[vector][row] = leaky(start + sum over k of in[k][row] * weights[k][vector]), for one or two vectors. */
typedef struct dn__product {
    const float *in; /* [block][row][lane]: `blocks` whole ones, then `ragged` ones of `tail` lanes each */
    size_t in_step;  /* from block to block */
    int blocks, ragged, tail;
    int planar;           /* `in` is [k][row] instead, with `blocks` values of k */
    const float *weights; /* [k][vector][lane] */
    const float *biases;  /* the start; NULL for zero */
    int accumulate;       /* start from `out` instead */
    float leak;
    float *out;
    size_t out_step; /* from vector to vector */
    int rows, vectors;
    size_t ahead;        /* this far beyond each input lies one that is needed soon */
    const char *warming; /* memory to fetch meanwhile, a line per block of each tile. The kernel advances it */
    size_t warming_step;
} dn__product;

/* A window that slides over one block of channels. */
typedef struct dn__slide {
    const float *in; /* at row in_top */
    int in_top, h, w;
    dn__window x, y;
    float *out; /* at row `top` */
    int top, bottom, out_w;
} dn__slide;

/* A row of Winograd tiles, in one block of channels. A tile gives m x m outputs, by way of one position per input. */
typedef struct dn__tiles {
    int m, stride, count;
    float *plane; /* the pixels, h x w of them */
    int h, w, top, left;
    float *positions; /* [position][tile] */
    size_t position_step;
} dn__tiles;

#define DN__MAX_LANES 16
#define DN__MAX_TILE 6     /* m */
#define DN__STRIDED_TILE 4 /* the only m at a stride of 2 */
#define DN__TILE_RUN 8     /* the most tiles times their stride in one call of winograd_in */
#define DN__TILE_SPAN(m, stride) (((m)-1) * (stride) + 3) /* the inputs along one side */
#define DN__MAX_SPAN DN__TILE_SPAN(DN__STRIDED_TILE, 2)

/* The fp32 kernels of inference, for one instruction set. The section Inference kernels describes each. */
typedef struct dn__kernels {
    const char *name;
    dn_isa isa;
    unsigned features; /* the DN__CPU_ bits that they need */
    int shift;         /* log2 of the floats in a vector */
    int tile_rows;     /* of the GEMM's register tile, which is two vectors wide */
    void (*product)(dn__product *gemm);
    void (*gather)(const dn__slide *window, int tap, int first_pixel, int pixels);
    void (*gather_plane)(const dn__slide *window, int tap, int first_pixel, int pixels);
    void (*depthwise)(const dn__slide *window, const float *weights, const float *biases, float slope);
    void (*pool)(const dn__slide *window, int mean, float scale, float *row);
    void (*winograd_in)(const dn__tiles *tiles, float *columns);
    void (*winograd_weights)(int m, int stride, int row, const float *filters, int vectors, float *out,
                             size_t out_step);
    void (*winograd_out)(const dn__tiles *tiles, const float *biases, float slope);
    void (*activate)(float *out, const float *in, size_t vectors, dn__activation activation);
    void (*add)(float *out, const float *a, const float *b, size_t vectors, float alpha, float beta);
    void (*multiply)(float *out, const float *a, const float *b, size_t vectors, int b_repeats);
    void (*repeat)(float *out, const float *in, int vectors, int times, float scale);
    void (*blend_bytes)(float *out, const unsigned char *low, const unsigned char *high, float fraction, int count);
} dn__kernels;

/* Winograd's F(m, 3) evaluates at 0, at the first (m + 1) / 2 of these pairs of points, and for even m at infinity.
 * Fewer multiplications remain, (m + 2)^2 for 9 m^2, for errors of about 1e-5 of the values' size. At a stride of 2,
 * the outer taps meet only even inputs, which is F(m, 2), and the middle tap the odd ones, as they are: (2 m + 1)^2. */
static const float dn__winograd_points[3] = {1, 2, .5f};

typedef struct dn__winograd_basis {
    float all[3];       /* the product of x^2 - p^2 over the points, as coefficients of 1, x^2, x^4 below a leading 1 */
    float others[3][2]; /* the same without each point in turn */
    float scale[3];     /* 1 / (2 p^2 others(p^2)), which completes each point's Lagrange polynomial */
} dn__winograd_basis;

static const dn__winograd_basis dn__winograd_bases[3] = {
    {{-1, 0, 0}, {{0, 0}, {0, 0}, {0, 0}}, {1 / 2.f, 0, 0}},
    {{4, -5, 0}, {{-4, 0}, {-1, 0}, {0, 0}}, {-1 / 6.f, 1 / 24.f, 0}},
    {{-1, 5.25f, -5.25f}, {{1, -4.25f}, {.25f, -1.25f}, {4, -5}}, {-2 / 9.f, 1 / 90.f, 32 / 45.f}},
};

static const float dn__zeros[DN__MAX_LANES] = {0};

/* A tile's sums stay in registers only if its loops are unrolled and its size is a constant after inlining. With a
 * sanitizer's checks in every copy, that would take many minutes to compile. */
#if defined(DN__SANITIZED)
#define DN__UNROLL
#elif defined(__clang__)
#define DN__UNROLL _Pragma("clang loop unroll(full)")
#elif defined(__GNUC__) && __GNUC__ >= 8
#define DN__UNROLL _Pragma("GCC unroll 32")
#else
#define DN__UNROLL
#endif

#if (defined(__GNUC__) || defined(__clang__)) && !defined(__TINYC__)
#define DN__GNU
#define DN__KERNEL static DN__TARGET
#define DN__INLINE static inline __attribute__((always_inline)) DN__TARGET
#define dn__prefetch(at) __builtin_prefetch(at)
#define dn__prefetch_far(at) __builtin_prefetch(at, 0, 2)
#else
#define DN__KERNEL static
#ifdef _MSC_VER
#define DN__INLINE static __forceinline
#else
#define DN__INLINE static inline
#endif
#define dn__prefetch(at) (void)(at)
#define dn__prefetch_far(at) (void)(at)
#endif

#ifndef DARKNET_SELF
#define DARKNET_SELF "darknet.h" /* not __FILE__, which is relative to the compiler's folder */
#endif

/* The instruction sets that are compiled in. */
#if defined(DN__X86) && !defined(DARKNET_NO_AVX512)
#define DN__WITH_AVX512
#endif
#if defined(DN__X86) && !defined(DARKNET_NO_AVX2)
#define DN__WITH_AVX2
#endif
#if defined(DN__ARM64) && !defined(DARKNET_NO_NEON)
#define DN__WITH_NEON
#endif
#ifndef DARKNET_NO_PORTABLE
#define DN__WITH_PORTABLE
#endif

/* The values of DN__KERNEL_JOB, which says whose kernels an inclusion compiles. */
#define DN__INFERENCE_JOB 1
#define DN__TRAINING_JOB 2

/* The values of DN__KERNELS, which says for which instruction set. */
#define DN__FOR_EACH_ISA 1
#define DN__FOR_PORTABLE 2
#define DN__FOR_NEON 3
#define DN__FOR_AVX2 4
#define DN__FOR_AVX512 5

#define DN__KERNEL_JOB DN__INFERENCE_JOB
#define DN__KERNELS DN__FOR_EACH_ISA
#include DARKNET_SELF

/* The fastest first. */
static const dn__kernels *const dn__inference_tables[] = {
#ifdef DN__WITH_AVX512
    &dn__inference_table_avx512,
#endif
#ifdef DN__WITH_AVX2
    &dn__inference_table_avx2,
#endif
#ifdef DN__WITH_NEON
    &dn__inference_table_neon,
#endif
#ifdef DN__WITH_PORTABLE
    &dn__inference_table_portable,
#endif
    NULL,
};

/* The kernels of an instruction set, or for DN_ISA_BEST the fastest that this processor runs. NULL if there are none.
 */
static const dn__kernels *dn__kernels_for(dn_isa isa)
{
    unsigned features = dn__cpu_features();
    for (const dn__kernels *const *table = dn__inference_tables; *table; table++)
        if ((isa == DN_ISA_BEST || isa == (*table)->isa) && ((*table)->features & features) == (*table)->features)
            return *table;
    return NULL;
}

static const char *dn__kernels_name(const dn__kernels *kernels) { return kernels ? kernels->name : "plain"; }

/* == CPU algorithms ===================================================================================================
 * Tensors are [n][block][h][w][lane], with a block of channels as wide as a vector. An algorithm computes a region of
 * an op's output on one thread, and owns the packing of its weights. The order of every sum depends on the shapes
 * alone, so results do not change with the threads or the batch. Uses: Kernel table. */

/* The rows of one picture's tensor that are at hand: all of them, or a strip. */
typedef struct dn__rows {
    float *data;
    size_t block_step, row_step;
    int top;
} dn__rows;

typedef struct dn__region {
    int n, top, bottom;
    int share, shares; /* of those rows, in units of the algorithm's choosing */
    int first_block, last_block;
    dn__rows in, other, saved, out;
    float *scratch;
    int warm; /* the scratch is as this thread left it, after other blocks of the same share */
} dn__region;

/* How some rows of an op's output can be divided: into shares of its units, and groups of its blocks. */
typedef struct dn__division {
    int units;      /* rows, pixels or tiles */
    int shares;     /* at least so many, to fit the scratch */
    int grain;      /* blocks are dealt out in multiples of this */
    size_t scratch; /* floats, for these rows or fewer */
    /* Rough costs: of the work itself, and of what each share and each group repeats. */
    double cycles, share_cycles, group_cycles;
    int stays_warm; /* a thread repeats nothing for further groups of the same share */
} dn__division;

#define DN__MAX_CHAIN 6

/* What is settled for each op. */
typedef struct dn__step {
    dn__division division;
    int shares, groups;  /* as it is dealt out */
    int strip_rows;      /* in a chain: the most rows of its output at a time */
    size_t strip_offset; /* and their place in the scratch */
} dn__step;

typedef struct dn__cpu {
    const dn__kernels *kernels; /* NULL for DN_ISA_PLAIN */
    int lanes;
    size_t cache_floats; /* of the second level */
    int lean;
    dn__step *steps;
    int dealt_for;         /* the number of pictures */
    size_t scratch_floats; /* for each thread; a first cache line says which share the rest holds */
    size_t common_floats;  /* after those, for the sums that threads hand to each other */
    const struct dn__algorithm *const *algorithms;
    float (*op_at)(const struct dn__cpu *cpu, const dn__op *op, int n, int c, int y, int x);
    const struct dn__training_kernels *training_kernels;
    const struct dn__train_state *train;
} dn__cpu;

/* A layout of a convolution's weights. Algorithms among which the input's size decides must have the same one, as plans
 * of all sizes share the packed weights. */
typedef struct dn__packing {
    int layout; /* for dn__op's weight_layout */
    size_t (*floats)(const dn__cpu *cpu, const dn__op *op);
    /* Packs filters [first, first + count). `weights` points to the first's, in the order of dn__weight_index. `biases`
     * may be NULL for zeros. */
    void (*pack)(const dn__cpu *cpu, const dn__op *op, int first, int count, const float *weights, const float *biases);
} dn__packing;

enum { DN__UNPACKED_LAYOUT = 1, DN__PANEL_LAYOUT };

/* One way to compute some kinds of op. */
typedef struct dn__algorithm {
    const char *name;  /* for profiles */
    int needs_kernels; /* and fp32 tensors */
    int on_strips;     /* it can read and write a few rows at a time, and so be part of a fused chain */
    int (*willing)(const dn__cpu *cpu, const dn__op *op);
    /* How so many rows of the output can be split into tasks, and at what cost. */
    dn__division (*divide)(const dn__cpu *cpu, const dn__op *op, int rows);
    /* Computes one task on the calling thread. */
    void (*run)(const dn__cpu *cpu, const dn__op *op, const dn__region *region);
    const dn__packing *packing; /* NULL unless it has weights */
    /* Instead of `run`, for an algorithm that sums over the whole batch and starts its own tasks; and the floats that
     * those tasks share. */
    void (*run_all)(const dn__plan *plan, const dn__op *op);
    size_t (*common_floats)(const dn__plan *plan, const dn__op *op);
} dn__algorithm;

/* What a thread's scratch holds. */
typedef struct dn__held {
    int op, share;
} dn__held;

static dn__held *dn__held_by(const dn__plan *plan, int thread)
{
    return (dn__held *)(void *)((float *)plan->scratch + thread * ((const dn__cpu *)plan->state)->scratch_floats);
}

static float *dn__scratch_of(const dn__plan *plan, int thread)
{
    return (float *)(void *)dn__held_by(plan, thread) + DN__MAX_LANES;
}

static float *dn__row(const dn__rows *rows, int block, int y)
{
    return rows->data + block * rows->block_step + (y - rows->top) * rows->row_step;
}

static dn__rows dn__rows_of(const dn__tensor *t, int n)
{
    dn__rows rows = {t->data ? (float *)t->data + n * t->image_stride : NULL, t->block_stride, t->w * t->pixel_stride,
                     0};
    return rows;
}

static dn__region dn__whole_region(const dn__op *op, int n, float *scratch)
{
    dn__region region = {n,
                         0,
                         op->dst.h,
                         0,
                         1,
                         0,
                         dn__blocks(&op->dst),
                         dn__rows_of(&op->src[0], n),
                         dn__rows_of(&op->src[1], n),
                         dn__rows_of(&op->src[2], n),
                         dn__rows_of(&op->dst, n),
                         scratch,
                         0};
    return region;
}

static int dn__share_top(const dn__region *r, int end)
{
    return r->top + dn__split_point(r->bottom - r->top, r->share + end, r->shares);
}

/* Arrays that are walked side by side must not lie a power of two apart, or they evict each other. */
static size_t dn__staggered(size_t floats) { return dn__round_up(floats, 32) + 16; }

static dn__slide dn__slide_of(const dn__op *op, const dn__region *r, int block)
{
    dn__slide slide = {
        dn__row(&r->in, block, r->in.top), r->in.top, op->src[0].h, op->src[0].w, op->x, op->y, NULL, 0, 0, 0};
    slide.top = dn__share_top(r, 0);
    slide.bottom = dn__share_top(r, 1);
    slide.out_w = op->dst.w;
    return slide;
}

/* For algorithms that work row by row, at about `cycles` for each vector of the output. */
static dn__division dn__divide_rows(const dn__op *op, int rows, double cycles, size_t scratch)
{
    cycles *= (double)rows * op->dst.w * dn__blocks(&op->dst);
    /* Groups cost a little, as the next op will want its rows from one core's cache. */
    dn__division division = {rows, 1, 1, scratch, cycles, 50. * dn__blocks(&op->dst), cycles / 20, 0};
    return division;
}

/* -- Convolution: weights --
 * The filters are packed once, in panels of one or two vectors: [panel][input block][tap][input lane][filter]. The
 * biases come first. Every algorithm and size uses the same packing, which is no larger than the file's; only a
 * transposed convolution has its taps before its blocks. */

typedef struct dn__panel {
    int vectors;
    int first_block, channels; /* of the input, that its filters read */
    float *biases, *weights;
} dn__panel;

static int dn__is_depthwise(const dn__op *op)
{
    return op->kind == DN__OP_CONV && op->conv.groups == op->src[0].c && op->conv.groups == op->dst.c;
}
static int dn__taps(const dn__op *op) { return op->x.size * op->y.size; }

static int dn__panel_vectors(const dn__cpu *cpu, const dn__op *op)
{
    return op->conv.groups == 1 || op->dst.c / op->conv.groups % (2 * cpu->lanes) == 0 ? 2 : 1;
}

/* The floats of a panel's weights, for each of its filters. Groups that do not fill whole vectors share a panel, with
 * zeros where a filter does not read a channel. */
static size_t dn__panel_depth(const dn__cpu *cpu, const dn__op *op)
{
    int lanes = cpu->lanes, reads = op->src[0].c / op->conv.groups, filters = op->dst.c / op->conv.groups;
    int groups = filters % lanes == 0 ? 1 : lanes % filters == 0 ? lanes / filters : (lanes - 1) / filters + 2;
    int64_t span = (int64_t)groups * reads;
    span += span % lanes || (filters % lanes && lanes % filters) ? lanes - 1 : 0; /* it may start inside a block */
    return (size_t)dn__taps(op) * (dn__is_depthwise(op)  ? 1
                                   : span < op->src[0].c ? (size_t)span
                                                         : (size_t)op->src[0].c);
}

static dn__panel dn__panel_at(const dn__cpu *cpu, const dn__op *op, int block)
{
    int lanes = cpu->lanes, blocks = dn__blocks(&op->dst);
    int reads = op->src[0].c / op->conv.groups, filters = op->dst.c / op->conv.groups;
    dn__panel panel;
    panel.vectors = dn__is_depthwise(op) ? 1 : dn__min(dn__panel_vectors(cpu, op), blocks - block);
    int last_filter = dn__min((block + panel.vectors) * lanes, op->dst.c) - 1;
    panel.first_block = block * lanes / filters * reads / lanes;
    panel.channels = (last_filter / filters + 1) * reads - panel.first_block * lanes;
    panel.biases = (float *)op->weights + (size_t)block * lanes;
    panel.weights = (float *)op->weights + dn__round_up((size_t)blocks * lanes, DN__MAX_LANES) +
                    (size_t)block * lanes * dn__panel_depth(cpu, op);
    return panel;
}

static size_t dn__packed_floats(const dn__cpu *cpu, const dn__op *op)
{

    size_t filters = (size_t)dn__blocks(&op->dst) * cpu->lanes;
    return dn__round_up(filters, DN__MAX_LANES) + filters * dn__panel_depth(cpu, op);
}

/* Walks a panel beside the same filters in the file's order, which `file` holds from the panel's first weight on.
 * It fills the panel, or if that holds sums, adds them to `deltas`, which is laid out like `file`. */
static void dn__walk_panel(const dn__cpu *cpu, const dn__op *op, int first, const float *file, float *deltas)
{
    dn__panel panel = dn__panel_at(cpu, op, first / cpu->lanes);
    int lanes = cpu->lanes, taps = dn__taps(op), reads = op->src[0].c / op->conv.groups,
        depthwise = dn__is_depthwise(op);
    int width = panel.vectors * lanes, filters = dn__min(width, op->dst.c - first);
    int channels = depthwise ? 1 : panel.channels, by_tap = op->conv.mode == DN__CONV_BACKWARD_TRANSPOSED;
    int64_t origin = dn__weight_index(op, first, 0, 0), channel_step = dn__weight_index(op, first, 1, 0) - origin;
    int tap_direction = op->conv.mode == DN__CONV_BACKWARD_FLIPPED ? -1 : 1;
    for (int block = 0; block < channels; block += lanes) /* outermost, so that the scattered side stays in L1 */
        for (int f = 0; f < filters; f++) {
            int start = op->conv.groups == 1 || depthwise
                            ? 0
                            : (first + f) / (op->dst.c / op->conv.groups) * reads - panel.first_block * lanes;
            int low = dn__max(block, start), count = dn__min(block + lanes, start + reads) - low;
            size_t tap_step = (size_t)(by_tap ? channels : dn__min(lanes, channels - block)) * width;
            float *packed = panel.weights + ((size_t)block * (by_tap ? 1 : taps) + low - block) * width + f;
            int64_t at = dn__weight_index(op, first + f, low - start, 0) - origin;
            for (int tap = 0; tap < taps; tap++, at += tap_direction) {
                for (ptrdiff_t c = 0; file && c < count; c++)
                    packed[tap * tap_step + c * width] = file[at + c * channel_step];
                for (ptrdiff_t c = 0; deltas && c < count; c++)
                    deltas[at + c * channel_step] += packed[tap * tap_step + c * width];
            }
        }
}

/* Packs the panel that starts at filter `first`. Returns its width. */
static int dn__pack_panel(const dn__cpu *cpu, const dn__op *op, int first, const float *weights, const float *biases)
{
    dn__panel panel = dn__panel_at(cpu, op, first / cpu->lanes);
    int width = panel.vectors * cpu->lanes, filters = dn__min(width, op->dst.c - first);
    memset(panel.biases, 0, width * sizeof(float));
    if (biases)
        memcpy(panel.biases, biases, filters * sizeof(float));
    if (filters < width || op->conv.groups > 1)
        memset(panel.weights, 0, width * dn__panel_depth(cpu, op) * sizeof(float));
    dn__walk_panel(cpu, op, first, weights, NULL);
    return width;
}

static void dn__pack_panels(const dn__cpu *cpu, const dn__op *op, int first, int count, const float *weights,
                            const float *biases)
{
    for (int f = 0; f < count;) {
        int64_t offset = dn__weight_index(op, first + f, 0, 0) - dn__weight_index(op, first, 0, 0);
        f += dn__pack_panel(cpu, op, first + f, weights + offset, biases ? biases + f : NULL);
    }
}

static const dn__packing dn__panel_packing = {DN__PANEL_LAYOUT, dn__packed_floats, dn__pack_panels};

/* Kernels apply a leaky activation in registers. */
static float dn__kernel_leak(const dn__op *op)
{
    return dn__negative_slope(op->activation) < 0 ? 1 : dn__negative_slope(op->activation);
}

/* The rest of a convolution, on some pixels that a kernel has just written. */
static void dn__finish(const dn__cpu *cpu, const dn__op *op, const dn__region *r, int block, int y, int x, int pixels)
{
    size_t skip = (size_t)x * cpu->lanes;
    float *out = dn__row(&r->out, block, y) + skip;
    if (dn__negative_slope(op->activation) < 0)
        cpu->kernels->activate(out, out, pixels, op->activation);
    if (op->src[1].c)
        cpu->kernels->add(out, out, dn__row(&r->other, block, y) + skip, pixels, 1, 1);
    cpu->kernels->activate(out, out, pixels, op->conv.residual_activation);
}

/* -- Convolution: depthwise -- */

static int dn__depthwise_willing(const dn__cpu *cpu, const dn__op *op) { return (void)cpu, dn__is_depthwise(op); }

static dn__division dn__depthwise_divide(const dn__cpu *cpu, const dn__op *op, int rows)
{
    return (void)cpu, dn__divide_rows(op, rows, 2 + dn__taps(op) / 2., 0);
}

static void dn__depthwise_run(const dn__cpu *cpu, const dn__op *op, const dn__region *r)
{
    dn__panel panel = dn__panel_at(cpu, op, r->first_block);
    dn__slide slide = dn__slide_of(op, r, r->first_block);
    for (int block = r->first_block; block < r->last_block; block++) {
        slide.in = dn__row(&r->in, block, r->in.top);
        slide.out = dn__row(&r->out, block, slide.top);
        cpu->kernels->depthwise(&slide, panel.weights, panel.biases, dn__kernel_leak(op));
        dn__finish(cpu, op, r, block, slide.top, 0, (slide.bottom - slide.top) * op->dst.w);
        panel.biases += cpu->lanes;
        panel.weights += (size_t)cpu->lanes * dn__taps(op);
    }
}

static const dn__algorithm dn__depthwise_algorithm = {
    "depthwise", 1, 1, dn__depthwise_willing, dn__depthwise_divide, dn__depthwise_run, &dn__panel_packing, NULL, NULL};

/* -- Convolution: as a matrix product --
 * Pixels times filters, over slices of the depth such that a panel's slice stays in L1 and the pixels' slice in L2.
 * A 1x1 convolution reads its input in place; any other gathers the slice first, tap by tap. */

#define DN__SLICE_FLOATS 4096 /* half of the smallest L1 */

static int dn__is_pointwise(const dn__op *op)
{
    return dn__taps(op) == 1 && op->x.stride * op->y.stride == 1 && !op->x.pad && !op->y.pad &&
           op->src[0].block_shift == op->dst.block_shift;
}

static int dn__product_willing(const dn__cpu *cpu, const dn__op *op) { return (void)cpu, op->kind == DN__OP_CONV; }

/* The depth is counted in units of one tap of one block. */
static int dn__slice_units(const dn__cpu *cpu) { return DN__SLICE_FLOATS / (2 * cpu->lanes * cpu->lanes); }

static dn__division dn__product_divide(const dn__cpu *cpu, const dn__op *op, int rows)
{
    int pixels = rows * op->dst.w, blocks = dn__blocks(&op->dst),
        planar = op->src[0].block_shift != op->dst.block_shift;
    int units = dn__min(dn__blocks(&op->src[0]) * dn__taps(op), dn__slice_units(cpu));
    size_t depth = planar ? (size_t)dn__fan_in(op) : (size_t)units * cpu->lanes;
    size_t fitting = cpu->cache_floats * 3 / 8 / depth;
    int most = dn__min(dn__clamp((int)fitting, 2 * cpu->kernels->tile_rows, 768), pixels);
    dn__division division;
    division.shares = dn__ceil_div(pixels, most);
    division.units = pixels;
    division.grain = dn__panel_vectors(cpu, op);
    division.scratch = dn__is_pointwise(op) ? 0 : depth * (most + 2 * DN__MAX_LANES);
    division.cycles = (double)pixels * blocks * (2 + (double)dn__panel_depth(cpu, op) / 2);
    division.share_cycles = (double)dn__panel_depth(cpu, op) * blocks * cpu->lanes / 4;
    division.group_cycles = (double)pixels * dn__fan_in(op) / op->conv.groups * (dn__is_pointwise(op) ? .25 : .4);
    division.stays_warm = 0;
    return division;
}

/* Points the product at units [first, last) of a panel's depth. */
static void dn__product_input(const dn__cpu *cpu, const dn__op *op, const dn__region *r, const dn__panel *panel,
                              int first, int last, int first_pixel, dn__product *p)
{
    int taps = dn__taps(op), whole = dn__clamp(panel->channels / cpu->lanes * taps, first, last);
    p->blocks = whole - first;
    p->ragged = last - whole;
    p->tail = panel->channels % cpu->lanes;
    p->ahead = (size_t)cpu->kernels->tile_rows * cpu->lanes;
    if (dn__is_pointwise(op)) {
        p->in = dn__row(&r->in, panel->first_block + first, r->top) + (size_t)first_pixel * cpu->lanes;
        p->in_step = r->in.block_step;
        return;
    }
    dn__slide slide = dn__slide_of(op, r, 0);
    slide.top = r->top;
    p->planar = op->src[0].block_shift != op->dst.block_shift;
    p->in = slide.out = r->scratch;
    p->in_step = p->planar ? dn__round_up(p->rows, cpu->lanes) + cpu->lanes : (size_t)(p->rows | 1) * cpu->lanes;
    if (p->planar) {
        p->blocks = (last - first) * op->src[0].c;
        p->ragged = 0;
    }
    for (int i = 0; i < p->blocks + p->ragged; i++, slide.out += p->in_step) {
        int block = p->planar ? i % op->src[0].c : panel->first_block + (first + i) / taps;
        slide.in = dn__row(&r->in, block, r->in.top);
        if (p->planar)
            cpu->kernels->gather_plane(&slide, first + i / op->src[0].c, first_pixel, p->rows);
        else
            cpu->kernels->gather(&slide, (first + i) % taps, first_pixel, p->rows);
    }
}

/* Blocks [block, end) of the output, whose panels all read the same channels. */
static void dn__product_panels(const dn__cpu *cpu, const dn__op *op, const dn__region *r, int block, int end)
{
    int lanes = cpu->lanes, taps = dn__taps(op), pixels = (r->bottom - r->top) * op->dst.w;
    int first_pixel = dn__split_point(pixels, r->share, r->shares);
    dn__panel panel = dn__panel_at(cpu, op, block);
    int units = dn__ceil_div(panel.channels, lanes) * taps;
    int slices = op->src[0].block_shift != op->dst.block_shift ? 1 : dn__ceil_div(units, dn__slice_units(cpu));
    size_t block_floats = lanes * dn__panel_depth(cpu, op), done = 0;
    dn__product p;
    memset(&p, 0, sizeof p);
    p.rows = dn__split_point(pixels, r->share + 1, r->shares) - first_pixel;
    p.out_step = r->out.block_step;
    for (int slice = 0; slice < slices; slice++) {
        dn__product_input(cpu, op, r, &panel, dn__split_point(units, slice, slices),
                          dn__split_point(units, slice + 1, slices), first_pixel, &p);
        size_t depth = p.planar ? (size_t)p.blocks : (size_t)p.blocks * lanes + (size_t)p.ragged * p.tail;
        p.accumulate = slice > 0;
        p.leak = slice == slices - 1 ? dn__kernel_leak(op) : 1;
        p.warming_step = 64;
        for (int b = block; b < end; b += p.vectors) {
            p.vectors = dn__min(panel.vectors, end - b);
            p.biases = panel.biases + (size_t)(b - block) * lanes;
            p.weights = panel.weights + (b - block) * block_floats + done * p.vectors * lanes;
            p.out = dn__row(&r->out, b, r->top) + (size_t)first_pixel * lanes;
            p.warming = (const char *)(b + p.vectors < end || slice == slices - 1
                                           ? p.weights + p.vectors * block_floats
                                           : panel.weights + (done + depth) * panel.vectors * lanes);
            cpu->kernels->product(&p);
            for (int v = 0; slice == slices - 1 && v < p.vectors; v++)
                dn__finish(cpu, op, r, b + v, r->top, first_pixel, p.rows);
        }
        done += depth;
    }
}

static void dn__product_run(const dn__cpu *cpu, const dn__op *op, const dn__region *r)
{
    int filters = op->dst.c / op->conv.groups, alike = filters % cpu->lanes ? 1 : filters / cpu->lanes;
    for (int block = r->first_block, end; block < r->last_block; block = end) {
        end = op->conv.groups == 1 ? r->last_block : dn__min((block / alike + 1) * alike, r->last_block);
        dn__product_panels(cpu, op, r, block, end);
    }
}

static const dn__algorithm dn__gemm_algorithm = {
    "gemm", 1, 1, dn__product_willing, dn__product_divide, dn__product_run, &dn__panel_packing, NULL, NULL};

/* -- Convolution: Winograd --
 * Tiles of the input are transformed, multiplied with transformed filters position by position, and transformed back.
 * The filters are transformed on the fly, a slice at a time, in the cache. That costs about five more tiles, and in
 * return they cross the memory bus at a quarter of the size or less, and are never stored enlarged. */

static int dn__winograd_tiles(const dn__op *op, int m)
{
    return dn__ceil_div(op->dst.h, m) * dn__ceil_div(op->dst.w, m);
}

/* The most tiles in a share: what fits the cache, but enough to repay the filters' transform. */
static int dn__winograd_share(const dn__cpu *cpu, const dn__op *op, int m)
{
    size_t n = (size_t)DN__TILE_SPAN(m, op->x.stride), tile_floats = n * n * (dn__blocks(&op->src[0]) + 2) * cpu->lanes;
    return dn__clamp((int)(cpu->cache_floats * 3 / 4 / tile_floats), cpu->lean ? 12 : 54, 96);
}

/* Without the scratch. A share transforms the filters, and a group the inputs. */
static dn__division dn__winograd_costs(const dn__cpu *cpu, const dn__op *op, int m)
{
    double n = DN__TILE_SPAN(m, op->x.stride), positions = n * n, filters = (double)op->src[0].c * dn__blocks(&op->dst);
    dn__division division = {dn__winograd_tiles(op, m), 0, 2, 0, 0, 0, 0, 1};
    division.shares = dn__ceil_div(division.units, dn__winograd_share(cpu, op, m));
    division.cycles = positions * division.units * (filters / 2 + 4 * dn__blocks(&op->dst));
    division.share_cycles = (m + 2) * (m + 2) * filters * 2.5 * cpu->lanes / 8;
    division.group_cycles = positions * division.units * 5 * dn__blocks(&op->src[0]);
    return division;
}

/* The cheapest tile size, or 0 if the matrix product is cheaper still. */
static int dn__winograd_size(const dn__cpu *cpu, const dn__op *op)
{
    double least =
        (double)op->dst.h * op->dst.w * 9 * (op->src[0].c * dn__blocks(&op->dst) / 2. + 2 * dn__blocks(&op->src[0]));
    int best = 0, strided = op->x.stride > 1, largest = strided ? DN__STRIDED_TILE : DN__MAX_TILE;
    for (int m = strided ? largest : 2; m <= largest; m += m == 2 ? 2 : 1) {
        dn__division costs = dn__winograd_costs(cpu, op, m);
        double cycles = costs.cycles + costs.shares * costs.share_cycles + costs.group_cycles;
        best = cycles < least ? m : best;
        least = cycles < least ? cycles : least;
    }
    return best;
}

static int dn__winograd_willing(const dn__cpu *cpu, const dn__op *op)
{
    return op->kind == DN__OP_CONV && op->conv.groups == 1 && op->src[0].block_shift == op->dst.block_shift &&
           op->x.size == 3 && op->y.size == 3 && op->x.stride <= 2 && op->y.stride == op->x.stride &&
           op->x.dilation * op->y.dilation == 1 && dn__winograd_size(cpu, op);
}

/* One share's places in the scratch, and the steps from position to position. */
typedef struct dn__winograd {
    int m, stride, first_tile, tiles, slice_blocks;
    size_t inputs_step, filters_step, sums_step;
    size_t inputs, filters, sums, end; /* [position][block][tile], [column][channel][2], [position][2][tile] */
} dn__winograd;

static dn__winograd dn__winograd_layout(const dn__cpu *cpu, const dn__op *op, int m, int first_tile, int tiles)
{
    size_t lanes = (size_t)cpu->lanes, n = (size_t)DN__TILE_SPAN(m, op->x.stride);
    dn__winograd w;
    w.m = m;
    w.stride = op->x.stride;
    w.first_tile = first_tile;
    w.tiles = tiles;
    w.slice_blocks = 128 / cpu->lanes;
    w.inputs_step = dn__staggered(lanes * tiles * dn__blocks(&op->src[0]));
    w.filters_step = dn__staggered(lanes * 2 * lanes * w.slice_blocks);
    w.sums_step = dn__staggered(lanes * 2 * tiles);
    w.inputs = dn__staggered(lanes * n * (DN__TILE_RUN * m + 2)); /* after winograd_in's columns */
    w.filters = w.inputs + n * n * w.inputs_step;
    w.sums = w.filters + (m + 2) * w.filters_step;
    w.end = w.sums + n * n * w.sums_step;
    return w;
}

static dn__division dn__winograd_divide(const dn__cpu *cpu, const dn__op *op, int rows)
{
    int m = dn__winograd_size(cpu, op);
    dn__division division = dn__winograd_costs(cpu, op, m);
    (void)rows; /* always all of them */
    division.scratch = dn__winograd_layout(cpu, op, m, 0, dn__ceil_div(division.units, division.shares)).end;
    return division;
}

/* The tiles from number `i` of the share to the end of their row, or the first `most` of them. */
static dn__tiles dn__winograd_row(const dn__op *op, const dn__winograd *w, int i, int most)
{
    int across = dn__ceil_div(op->dst.w, w->m), tile = w->first_tile + i;
    dn__tiles tiles = {w->m, w->stride, 0, NULL, 0, 0, tile / across * w->m, tile % across * w->m, NULL, 0};
    tiles.count = dn__min(dn__min(across - tile % across, w->tiles - i), most);
    return tiles;
}

static void dn__winograd_inputs(const dn__cpu *cpu, const dn__op *op, const dn__region *r, const dn__winograd *w)
{
    for (int block = 0; block < dn__blocks(&op->src[0]); block++)
        for (int i = 0; i < w->tiles;) {
            dn__tiles tiles = dn__winograd_row(op, w, i, DN__TILE_RUN / w->stride);
            tiles.plane = dn__row(&r->in, block, 0);
            tiles.h = op->src[0].h;
            tiles.w = op->src[0].w;
            tiles.top = dn__tap_input(&op->y, tiles.top, 0);
            tiles.left = dn__tap_input(&op->x, tiles.left, 0);
            tiles.positions = r->scratch + w->inputs + ((size_t)block * w->tiles + i) * cpu->lanes;
            tiles.position_step = w->inputs_step;
            cpu->kernels->winograd_in(&tiles, r->scratch);
            i += tiles.count;
        }
}

/* Adds input blocks [first, last) to a panel's sums. Along each side, positions from m + 1 on have the same filters. */
static void dn__winograd_slice(const dn__cpu *cpu, const dn__region *r, const dn__winograd *w, const dn__panel *panel,
                               int first, int last)
{
    int lanes = cpu->lanes, n = DN__TILE_SPAN(w->m, w->stride);
    int channels = dn__min(last * lanes, panel->channels) - first * lanes;
    size_t block_floats = (size_t)lanes * lanes * panel->vectors;
    const float *filters = panel->weights + first * block_floats * 9;
    dn__product p;
    memset(&p, 0, sizeof p);
    p.in_step = p.out_step = (size_t)w->tiles * lanes;
    p.blocks = channels / lanes;
    p.tail = channels % lanes;
    p.ragged = p.tail > 0;
    p.accumulate = first > 0;
    p.leak = 1;
    p.rows = w->tiles;
    p.vectors = panel->vectors;
    p.ahead = w->inputs_step;
    p.warming = (const char *)(filters + (size_t)channels * lanes * panel->vectors * 9);
    p.warming_step =
        dn__min(64, 1 + 9 * 4 * lanes * lanes * p.vectors / (n * n * dn__ceil_div(p.rows, cpu->kernels->tile_rows)));
    for (int row = 0; row < n; row++) {
        for (int b = 0; row <= w->m + 1 && b < p.blocks + p.ragged; b++)
            cpu->kernels->winograd_weights(w->m, w->stride, row, filters + b * block_floats * 9,
                                           (b < p.blocks ? lanes : p.tail) * p.vectors,
                                           r->scratch + w->filters + b * block_floats, w->filters_step);
        for (int column = 0; column < n; column++) {
            p.in = r->scratch + w->inputs + (row * n + column) * w->inputs_step + first * p.in_step;
            p.weights = r->scratch + w->filters + dn__min(column, w->m + 1) * w->filters_step;
            p.out = r->scratch + w->sums + (row * n + column) * w->sums_step;
            cpu->kernels->product(&p);
        }
    }
}

static void dn__winograd_outputs(const dn__cpu *cpu, const dn__op *op, const dn__region *r, const dn__winograd *w,
                                 int block, int vector)
{
    for (int i = 0; i < w->tiles;) {
        dn__tiles tiles = dn__winograd_row(op, w, i, w->tiles);
        tiles.plane = dn__row(&r->out, block, 0);
        tiles.h = op->dst.h;
        tiles.w = op->dst.w;
        tiles.positions = r->scratch + w->sums + ((size_t)vector * w->tiles + i) * cpu->lanes;
        tiles.position_step = w->sums_step;
        cpu->kernels->winograd_out(&tiles, (const float *)op->weights + (size_t)block * cpu->lanes,
                                   dn__kernel_leak(op));
        for (int y = tiles.top; y < dn__min(tiles.top + w->m, tiles.h); y++)
            dn__finish(cpu, op, r, block, y, tiles.left, dn__min(tiles.count * w->m, tiles.w - tiles.left));
        i += tiles.count;
    }
}

static void dn__winograd_run(const dn__cpu *cpu, const dn__op *op, const dn__region *r)
{
    int m = dn__winograd_size(cpu, op), tiles = dn__winograd_tiles(op, m), blocks = dn__blocks(&op->src[0]);
    int first_tile = dn__split_point(tiles, r->share, r->shares);
    dn__winograd w =
        dn__winograd_layout(cpu, op, m, first_tile, dn__split_point(tiles, r->share + 1, r->shares) - first_tile);
    if (!r->warm)
        dn__winograd_inputs(cpu, op, r, &w);
    for (int block = r->first_block; block < r->last_block; block += 2) {
        dn__panel panel = dn__panel_at(cpu, op, block);
        for (int first = 0; first < blocks; first += w.slice_blocks)
            dn__winograd_slice(cpu, r, &w, &panel, first, dn__min(first + w.slice_blocks, blocks));
        for (int v = 0; v < panel.vectors; v++)
            dn__winograd_outputs(cpu, op, r, &w, block + v, v);
    }
}

static const dn__algorithm dn__winograd_algorithm = {
    "winograd", 1, 0, dn__winograd_willing, dn__winograd_divide, dn__winograd_run, &dn__panel_packing, NULL, NULL};

/* -- The other ops -- */

static int dn__pool_willing(const dn__cpu *cpu, const dn__op *op) { return (void)cpu, op->kind == DN__OP_POOL; }

static dn__division dn__pool_divide(const dn__cpu *cpu, const dn__op *op, int rows)
{
    return dn__divide_rows(op, rows, 4. + op->y.size * op->x.stride + op->x.size, (size_t)op->src[0].w * cpu->lanes);
}

static void dn__pool_op_run(const dn__cpu *cpu, const dn__op *op, const dn__region *r)
{
    for (int block = r->first_block; block < r->last_block; block++) {
        dn__slide slide = dn__slide_of(op, r, block);
        slide.out = dn__row(&r->out, block, slide.top);
        cpu->kernels->pool(&slide, op->pool.mode == DN__POOL_MEAN, op->pool.scale, r->scratch);
    }
}

static const dn__algorithm dn__pooling_algorithm = {
    "pool", 1, 1, dn__pool_willing, dn__pool_divide, dn__pool_op_run, NULL, NULL, NULL};

static int dn__vectors_willing(const dn__cpu *cpu, const dn__op *op) { return (void)cpu, dn__is_blockwise(op); }

static dn__division dn__vectors_divide(const dn__cpu *cpu, const dn__op *op, int rows)
{
    return (void)cpu, dn__divide_rows(op, rows, 4, 0);
}

/* Runs the ops for which dn__is_blockwise holds, a block of channels at a time. */
static void dn__vectors_run(const dn__cpu *cpu, const dn__op *op, const dn__region *r)
{
    const dn__kernels *k = cpu->kernels;
    int top = dn__share_top(r, 0), bottom = dn__share_top(r, 1), one_gate = op->src[1].h * op->src[1].w == 1;
    int first = dn__max(r->first_block, dn__first_channel(op) / cpu->lanes);
    int last = dn__min(r->last_block, dn__ceil_div(dn__end_channel(op), cpu->lanes));
    int src_offset = op->kind == DN__OP_COPY ? (op->copy.src_channel - op->copy.dst_channel) / cpu->lanes : 0;
    size_t vectors = (size_t)(bottom - top) * op->dst.w;
    for (int block = first; block < last; block++) {
        float *out = dn__row(&r->out, block, top);
        if (op->kind == DN__OP_UPSAMPLE) {
            for (int y = top; y < bottom; y++)
                k->repeat(dn__row(&r->out, block, y), dn__row(&r->in, block, y / op->upsample.factor), op->src[0].w,
                          op->upsample.factor, op->upsample.scale);
            continue;
        }
        const float *in = dn__row(&r->in, block + src_offset, top);
        if (op->kind == DN__OP_SCALE)
            k->repeat(out, in, (int)vectors, 1, op->scale.factor);
        else if (op->kind == DN__OP_MULTIPLY)
            k->multiply(out, in, dn__row(&r->other, block, one_gate ? 0 : top), vectors, one_gate);
        else if (op->kind == DN__OP_ADD && block < dn__blocks(&op->src[1]))
            k->add(out, in, dn__row(&r->other, block, top), vectors, op->add.alpha, op->add.beta);
        else
            memcpy(out, in, vectors * cpu->lanes * sizeof(float));
        k->activate(out, out, vectors, op->activation);
    }
}

static const dn__algorithm dn__elementwise_algorithm = {
    "elementwise", 1, 0, dn__vectors_willing, dn__vectors_divide, dn__vectors_run, NULL, NULL, NULL};

static int dn__pad_willing(const dn__cpu *cpu, const dn__op *op)
{
    return (void)cpu, op->kind == DN__OP_UNFOLD && !op->unfold.random_position && dn__taps(op) == 1 &&
                          op->unfold.scale == 1 && op->unfold.offset == 0;
}

static void dn__pad_run(const dn__cpu *cpu, const dn__op *op, const dn__region *r)
{
    for (int block = r->first_block; block < r->last_block; block++) {
        dn__slide slide = dn__slide_of(op, r, block);
        slide.out = dn__row(&r->out, block, slide.top);
        cpu->kernels->gather(&slide, 0, 0, (slide.bottom - slide.top) * op->dst.w);
    }
}

static const dn__algorithm dn__pad_algorithm = {"pad", 1,    0,   dn__pad_willing, dn__vectors_divide, dn__pad_run,
                                                NULL,  NULL, NULL};

/* -- The reference algorithm --
 * It runs any op on any type, by the op's definition, a value at a time. */

static size_t dn__unpacked_floats(const dn__cpu *cpu, const dn__op *op)
{
    return (void)cpu, (size_t)op->dst.c * (dn__fan_in(op) + 1);
}

/* Copies filters as dn__conv_at reads them: all biases, then [filter][channel][tap]. */
static void dn__copy_filters(const dn__cpu *cpu, const dn__op *op, int first, int count, const float *weights,
                             const float *biases)
{
    float *packed = (float *)op->weights;
    int fan_in = dn__fan_in(op), taps = dn__taps(op);
    (void)cpu;
    for (int f = first; f < first + count; f++) {
        packed[f] = biases ? biases[f - first] : 0;
        for (int k = 0; k < fan_in; k++)
            packed[op->dst.c + (size_t)f * fan_in + k] =
                weights[dn__weight_index(op, f, k / taps, k % taps) - dn__weight_index(op, first, 0, 0)];
    }
}

static const dn__packing dn__no_packing = {DN__UNPACKED_LAYOUT, dn__unpacked_floats, dn__copy_filters};

static int dn__plain_willing(const dn__cpu *cpu, const dn__op *op) { return (void)cpu, (void)op, 1; }

static dn__division dn__plain_divide(const dn__cpu *cpu, const dn__op *op, int rows)
{
    dn__division division = dn__divide_rows(op, rows, 30. * cpu->lanes * (op->weight_bytes ? dn__fan_in(op) : 1), 0);
    if (dn__row_count(op)) {
        division.units = dn__row_count(op);
        division.grain = dn__blocks(&op->dst);
    }
    return division;
}

static void dn__plain_run(const dn__cpu *cpu, const dn__op *op, const dn__region *r)
{
    if (dn__row_count(op)) {
        int end = dn__split_point(dn__row_count(op), r->share + 1, r->shares);
        for (int row = dn__split_point(dn__row_count(op), r->share, r->shares); row < end; row++)
            dn__softmax_row(op, r->n, row);
        return;
    }
    int first = dn__max(r->first_block * cpu->lanes, dn__first_channel(op)), bottom = dn__share_top(r, 1);
    int last = dn__min(r->last_block * cpu->lanes, dn__end_channel(op));
    for (int y = dn__share_top(r, 0); y < bottom; y++)
        for (int c = first; c < last; c++)
            for (int x = 0; x < op->dst.w; x++)
                dn__put(&op->dst, r->n, c, y * op->dst.w + x, cpu->op_at(cpu, op, r->n, c, y, x));
}

static const dn__algorithm dn__reference_algorithm = {
    "plain", 0, 0, dn__plain_willing, dn__plain_divide, dn__plain_run, &dn__no_packing, NULL, NULL};

/* == CPU backend ======================================================================================================
 * Each op takes the first algorithm that supports it, from a list that ends in the reference one. The executor splits
 * an op into tasks for the threads, or runs a fused chain of ops over strips of rows that stay in the cache. Uses: CPU
 * algorithms, Thread pool, Preprocessing. */

/* The fastest first. */
static const dn__algorithm *const dn__inference_algorithms[] = {
    &dn__depthwise_algorithm,   &dn__winograd_algorithm, &dn__gemm_algorithm,      &dn__pooling_algorithm,
    &dn__elementwise_algorithm, &dn__pad_algorithm,      &dn__reference_algorithm,
};

/* The pictures that an op sees, of so many. */
static int dn__images_of(const dn__op *op, int images)
{
    return op->dst.w > 1 && op->dst.image_stride == op->dst.pixel_stride ? 1 : images;
}

/* The index of the first algorithm that can run an op. The last one runs any. */
static int dn__algorithm_for(const dn__cpu *cpu, const dn__op *op)
{
    int has_kernels = cpu->kernels && op->dst.type == DN__F32;
    for (int i = 0; i < DN__MAX_SRC; i++)
        has_kernels &= op->src[i].type == DN__F32;
    int index = 0;
    while ((cpu->algorithms[index]->needs_kernels && !has_kernels) || !cpu->algorithms[index]->willing(cpu, op))
        index++;
    return index;
}

static dn_status dn__cpu_store(dn__plan *plan, const dn__op *op, int first, int count, const float *weights,
                               const float *biases, dn_error *error)
{
    const dn__cpu *cpu = (const dn__cpu *)plan->state;
    cpu->algorithms[op->algorithm]->packing->pack(cpu, op, first, count, weights, biases);
    return (void)error, DN_OK;
}

/* -- Chains --
 * Ops with few sums for each value, such as expand, depthwise and project, are bound by the traffic of the tensors
 * between them. In a chain those tensors exist only as strips of rows in each thread's scratch. */

static int dn__reach(const dn__window *window) { return (window->size - 1) * window->dilation + 1; }

/* Gives each op of a chain its rows for a strip of `rows` at the chain's end. Returns the floats that they take. */
static size_t dn__chain_strips(const dn__cpu *cpu, const dn__op *ops, dn__step *steps, int length, int rows)
{
    size_t floats = 0;
    steps[length - 1].strip_rows = rows;
    for (int i = length - 2; i >= 0; i--) {
        const dn__tensor *out = &ops[i].dst;
        rows = dn__min((rows - 1) * ops[i + 1].y.stride + dn__reach(&ops[i + 1].y), out->h);
        steps[i].strip_rows = rows;
        steps[i].strip_offset = floats;
        floats += dn__blocks(out) * dn__staggered((size_t)rows * out->w * cpu->lanes);
    }
    return floats;
}

/* Whether one more op is worth adding to a chain of `length`. */
static int dn__chain_extends(const dn__plan *plan, const dn__op *ops, dn__step *steps, int length)
{
    const dn__cpu *cpu = (const dn__cpu *)plan->state;
    const dn__op *last = &ops[length - 1], *next = &ops[length];
    if (plan->train || length == DN__MAX_CHAIN || !last->feeds_only_next ||
        !cpu->algorithms[last->algorithm]->on_strips || !cpu->algorithms[next->algorithm]->on_strips)
        return 0;
    size_t weights = 0, between = (size_t)dn__blocks(&last->dst) * cpu->lanes * last->dst.h * last->dst.w;
    int light = next->kind == DN__OP_POOL || dn__is_depthwise(next) || (last->weight_bytes && dn__is_depthwise(last));
    if (!light && between < 2 * cpu->cache_floats * plan->threads)
        return 0;

    /* Where two threads' bands meet, both compute the rows that the windows share. */
    int band = dn__ceil_div(next->dst.h, dn__ceil_div(plan->threads, plan->options.batch));
    double alone = 0, chained = 0;
    dn__chain_strips(cpu, ops, steps, length + 1, band);
    for (int i = length; i >= 0; i--) {
        weights += ops[i].weight_bytes / sizeof(float);
        alone += steps[i].division.cycles * plan->options.batch / plan->threads;
        chained += steps[i].division.cycles * steps[i].strip_rows / ops[i].dst.h *
                   dn__max(plan->options.batch / plan->threads, 1);
    }
    return chained < alone * 1.25 + 4000. * length && weights < cpu->cache_floats / 2 &&
           dn__chain_strips(cpu, ops, steps, length + 1, 1) < cpu->cache_floats;
}

/* Settles the chain that starts at an op, which may be of that op alone. Returns its length. */
static int dn__chain_settle(dn__plan *plan, int first)
{
    dn__cpu *cpu = (dn__cpu *)plan->state;
    dn__op *ops = plan->ops + first;
    dn__step *steps = cpu->steps + first;
    int length = 1;
    while (first + length < plan->op_count && dn__chain_extends(plan, ops, steps, length))
        ops[length++ - 1].fused_with_next = 1;

    int rows = ops[length - 1].dst.h;
    while (rows > 1 && dn__chain_strips(cpu, ops, steps, length, rows) > cpu->cache_floats / 3)
        rows--;
    size_t strips = dn__chain_strips(cpu, ops, steps, length, rows);
    steps[length - 1].strip_offset = strips; /* where the algorithms' own scratch starts */
    for (int i = 0; i < length; i++) {
        size_t floats = strips + cpu->algorithms[ops[i].algorithm]->divide(cpu, &ops[i], steps[i].strip_rows).scratch;
        cpu->scratch_floats = floats > cpu->scratch_floats ? floats : cpu->scratch_floats;
    }
    return length;
}

/* -- The executor -- */

/* An op or a chain, dealt out as tasks: pictures x shares x groups of blocks. */
typedef struct dn__job {
    const dn__plan *plan;
    int first, length;
    int shares, groups;
    double *seconds; /* when profiling a chain: what each op takes on the calling thread */
} dn__job;

static void dn__op_task(void *context, int task, int thread)
{
    const dn__job *job = (const dn__job *)context;
    const dn__cpu *cpu = (const dn__cpu *)job->plan->state;
    const dn__op *op = &job->plan->ops[job->first];
    dn__held *held = dn__held_by(job->plan, thread);
    int share = task / job->groups, group = task % job->groups, grain = cpu->steps[job->first].division.grain;
    dn__region r = dn__whole_region(op, share / job->shares, dn__scratch_of(job->plan, thread));
    int grains = dn__ceil_div(r.last_block, grain);
    r.share = share % job->shares;
    r.shares = job->shares;
    r.first_block = dn__split_point(grains, group, job->groups) * grain;
    r.last_block = dn__min(dn__split_point(grains, group + 1, job->groups) * grain, r.last_block);
    r.warm = held->op == job->first && held->share == share;
    held->op = job->first;
    held->share = share;
    cpu->algorithms[op->algorithm]->run(cpu, op, &r);
}

/* Moves a strip down to start at row `top`, keeping the rows from there to `bottom`. */
static void dn__strip_advance(dn__rows *strip, int blocks, int top, int bottom)
{
    for (int block = 0; top > strip->top && bottom > top && block < blocks; block++)
        memmove(dn__row(strip, block, strip->top), dn__row(strip, block, top),
                (bottom - top) * strip->row_step * sizeof(float));
    strip->top = top;
}

/* From the rows that a chain's op `start` is to make, finds those that each one before it must add, and the first that
 * is still needed. Returns the first op that has new rows to make. */
static int dn__trace_rows(const dn__op *ops, dn__region *regions, int start, int *needed)
{
    for (; start > 0 && regions[start].top < regions[start].bottom; start--) {
        const dn__window *y = &ops[start].y;
        dn__region *before = &regions[start - 1];
        needed[start - 1] = dn__clamp(dn__tap_input(y, regions[start].top, 0), 0, ops[start].src[0].h);
        before->top = dn__max(before->bottom, needed[start - 1]);
        before->bottom =
            dn__clamp(dn__tap_input(y, regions[start].bottom - 1, y->size - 1) + 1, before->top, ops[start].src[0].h);
    }
    return start;
}

/* One band of the chain's output rows, strip by strip. */
static void dn__chain_task(void *context, int task, int thread)
{
    const dn__job *job = (const dn__job *)context;
    const dn__cpu *cpu = (const dn__cpu *)job->plan->state;
    const dn__op *ops = job->plan->ops + job->first;
    const dn__step *steps = cpu->steps + job->first;
    int last = job->length - 1, band = task % job->shares, needed[DN__MAX_CHAIN];
    float *scratch = dn__scratch_of(job->plan, thread);
    dn__region regions[DN__MAX_CHAIN];
    for (int i = 0; i <= last; i++) {
        regions[i] = dn__whole_region(&ops[i], task / job->shares, scratch + steps[last].strip_offset);
        regions[i].bottom = 0;
        if (i < last) {
            regions[i].out.data = scratch + steps[i].strip_offset;
            regions[i].out.block_step = dn__staggered(steps[i].strip_rows * regions[i].out.row_step);
        }
    }
    int top = dn__split_point(ops[last].dst.h, band, job->shares);
    int rows = dn__split_point(ops[last].dst.h, band + 1, job->shares) - top;
    for (int strip = 0, strips = dn__ceil_div(rows, steps[last].strip_rows); strip < strips; strip++) {
        regions[last].top = top + dn__split_point(rows, strip, strips);
        regions[last].bottom = top + dn__split_point(rows, strip + 1, strips);
        for (int i = dn__trace_rows(ops, regions, last, needed); i <= last; i++) {
            dn__region *r = &regions[i];
            if (i < last)
                dn__strip_advance(&r->out, r->last_block, needed[i], r->top);
            if (i > 0)
                r->in = regions[i - 1].out;
            const dn__algorithm *algorithm = cpu->algorithms[ops[i].algorithm];
            r->shares = r->top < r->bottom ? algorithm->divide(cpu, &ops[i], r->bottom - r->top).shares : 0;
            double begin = job->seconds ? dn__seconds() : 0;
            for (r->share = 0; r->share < r->shares; r->share++)
                algorithm->run(cpu, &ops[i], r);
            if (job->seconds && !thread)
                job->seconds[i] += dn__seconds() - begin;
        }
    }
}

/* When the last thread would finish, in cycles. Cores run unevenly, so some idle for a part of a task at the end. */
static double dn__finishing_time(const dn__division *d, int grains, int images, int threads, int shares, int groups)
{
    double part = (double)dn__ceil_div(d->units, shares) / d->units,
           width = (double)dn__ceil_div(grains, groups) / grains;
    double tasks = (double)images * shares * groups, rounds = ceil(tasks / threads);
    double task = 400 + (d->cycles * part + d->share_cycles) * width, warming = rounds;
    if (d->stays_warm)
        warming = fmin(rounds, ceil(rounds / groups) + (fmod(rounds, groups) != 0 && fmod(groups, rounds) != 0));
    return rounds * task + warming * d->group_cycles * part + (tasks > 1 && threads > 1 ? 3000 + .4 * task : 0);
}

/* Tries ever finer shares and groups. */
static void dn__deal(const dn__op *op, dn__step *step, int images, int threads)
{
    const dn__division *d = &step->division;
    int grains = dn__ceil_div(dn__blocks(&op->dst), d->grain), most = dn__min(d->units, d->shares + 8 * threads);
    double least = DBL_MAX;
    for (int shares = d->shares; shares <= most; shares += shares % threads || shares < 2 * threads ? 1 : threads)
        for (int groups = 1; groups < 2 * grains; groups *= 2) {
            double time = dn__finishing_time(d, grains, images, threads, shares, dn__min(groups, grains));
            if (time < least) {
                least = time;
                step->shares = shares;
                step->groups = dn__min(groups, grains);
            }
        }
}

/* Runs the op or chain that starts at `first`. Returns its length. */
static int dn__cpu_run_from(dn__plan *plan, int first, int images, double *seconds)
{
    dn__cpu *cpu = (dn__cpu *)plan->state;
    int threads = plan->threads;
    dn__job job = {plan, first, 1, cpu->steps[first].shares, cpu->steps[first].groups, seconds};
    while (plan->ops[first + job.length - 1].fused_with_next)
        job.length++;
    if (cpu->algorithms[plan->ops[first].algorithm]->run_all) {
        cpu->algorithms[plan->ops[first].algorithm]->run_all(plan, &plan->ops[first]);
        return 1;
    }
    if (job.length == 1) {
        dn__pool_run(plan->pool, dn__images_of(&plan->ops[first], images) * job.shares * job.groups, dn__op_task, &job);
        return 1;
    }
    /* A band for each thread, or several where they are tall enough to make little of the rows that they repeat. */
    int rows = plan->ops[first + job.length - 1].dst.h, each = images % threads ? dn__ceil_div(threads, images) : 1;
    job.shares = dn__min(each * (threads > 1 ? dn__clamp(rows / (20 * each), 1, 4) : 1), rows);
    dn__pool_run(plan->pool, images * job.shares, dn__chain_task, &job);
    return job.length;
}

/* Divides a chain's time among its ops, as they took it on one thread. */
static void dn__apportion(double *seconds, int length, double total)
{
    double sum = 0;
    for (int i = 0; i < length; i++)
        sum += seconds[i];
    for (int i = 0; i < length; i++)
        seconds[i] = total * (sum > 0 ? seconds[i] / sum : 1. / length);
}

static dn_status dn__cpu_run(dn__plan *plan, int images, double *seconds, dn_error *error)
{
    dn__cpu *cpu = (dn__cpu *)plan->state;
    (void)error;
    for (int i = 0; i < plan->op_count && cpu->dealt_for != images; i++)
        dn__deal(&plan->ops[i], &cpu->steps[i], dn__images_of(&plan->ops[i], images), plan->threads);
    cpu->dealt_for = images;
    for (int thread = 0; thread < plan->threads; thread++)
        dn__held_by(plan, thread)->op = -1;
    if (seconds)
        memset(seconds, 0, plan->op_count * sizeof *seconds);
    for (int i = 0, length; i < plan->op_count; i += length) {
        double begin = seconds ? dn__seconds() : 0;
        length = dn__cpu_run_from(plan, i, images, seconds ? seconds + i : NULL);
        if (seconds)
            dn__apportion(seconds + i, length, dn__seconds() - begin);
        if (plan->on_progress)
            plan->on_progress(plan->progress_context, i + length);
    }
    return DN_OK;
}

/* -- Images in, values and boxes out -- */

#define DN__BLEND_FLOATS (16 << 10) /* the widest source row that is resized with vectors */

static size_t dn__colour_step(const dn__tensor *input) { return (size_t)input->w + DN__MAX_LANES; }

typedef struct dn__placing {
    const dn__plan *plan;
    int index, bands;
    const dn_image *image;
    const dn__image_rect *at;
} dn__placing;

/* Resizes across, from a source row that is already blended down. */
static void dn__place_row(const dn__tensor *input, float *out, const float *row, const dn__bilinear_tap *across,
                          int count, dn_format format)
{
    const float *red = row + dn__colour_byte(format, 0), *green = row + dn__colour_byte(format, 1);
    const float *blue = row + dn__colour_byte(format, 2);
    size_t plane = input->block_stride;
    for (int x = 0, grey = input->c == 1; x < count; x++) {
        dn__bilinear_tap s = across[x];
        float r = dn__lerp(red[s.low], red[s.high], s.fraction), g = dn__lerp(green[s.low], green[s.high], s.fraction);
        float b = dn__lerp(blue[s.low], blue[s.high], s.fraction);
        if (grey) {
            out[x] = dn__luma(r, g, b);
        } else {
            out[x] = r;
            out[x + plane] = g;
            out[x + 2 * plane] = b;
        }
    }
}

static void dn__place_task(void *context, int band, int thread)
{
    const dn__placing *job = (const dn__placing *)context;
    const dn__kernels *kernels = ((const dn__cpu *)job->plan->state)->kernels;
    const dn__tensor *input = &job->plan->input;
    const dn_image *image = job->image;
    const dn__image_rect *at = job->at;
    int bytes = dn__pixel_bytes(image->format);
    int left = dn__max(at->left, 0), right = dn__min(at->left + at->width, input->w);
    int fast = kernels && image->width <= DN__BLEND_FLOATS / bytes;
    float *row = dn__scratch_of(job->plan, thread);
    dn__bilinear_tap *across = (dn__bilinear_tap *)(void *)(row + DN__BLEND_FLOATS);
    for (int x = left; x < right; x++) {
        across[x] = dn__bilinear_tap_at(x - at->left, at->width, image->width);
        across[x].low *= bytes;
        across[x].high *= bytes;
    }
    for (int y = dn__split_point(input->h, band, job->bands); y < dn__split_point(input->h, band + 1, job->bands);
         y++) {
        int inside = fast && y >= at->top && y < at->top + at->height;
        for (int x = 0; x < (inside ? left : input->w); x++)
            dn__preprocess_at(input, job->index, image, at, y, x);
        if (!inside)
            continue;
        dn__bilinear_tap down = dn__bilinear_tap_at(y - at->top, at->height, image->height);
        kernels->blend_bytes(row, image->pixels + down.low * dn__row_bytes(image),
                             image->pixels + down.high * dn__row_bytes(image), down.fraction, image->width * bytes);
        dn__place_row(input, (float *)input->data + dn__offset(input, job->index, 0, y * input->w + left), row,
                      across + left, right - left, image->format);
        for (int x = right; x < input->w; x++)
            dn__preprocess_at(input, job->index, image, at, y, x);
    }
}

static dn_status dn__cpu_place(dn__plan *plan, int index, const dn_image *image, const dn__image_rect *at,
                               dn_error *error)
{
    dn__placing job = {plan, index, plan->threads == 1 ? 1 : 4 * plan->threads, image, at};
    (void)error;
    dn__pool_run(plan->pool, job.bands, dn__place_task, &job);
    return DN_OK;
}

/* Between a tensor and the caller's planes, in bands of pixels like those that the ops deal out. */
typedef struct dn__transfer {
    const dn__tensor *tensor;
    const float *from;
    float *to;
    int bands;
} dn__transfer;

static void dn__transfer_task(void *context, int task, int thread)
{
    const dn__transfer *job = (const dn__transfer *)context;
    const dn__tensor *t = job->tensor;
    int n = task / job->bands, pixels = t->h * t->w, first = dn__split_point(pixels, task % job->bands, job->bands);
    int count = dn__split_point(pixels, task % job->bands + 1, job->bands) - first;
    (void)thread;
    for (int c = 0; c < t->c; c++) {
        size_t offset = dn__offset(t, n, c, first);
        size_t plane = ((size_t)n * t->c + c) * pixels + first;
        if (job->from)
            memcpy((float *)t->data + offset, job->from + plane, count * sizeof(float));
        else if (t->type == DN__F32)
            for (int i = 0; i < count; i++)
                job->to[plane + i] = ((const float *)t->data)[offset + i * t->pixel_stride];
        else
            for (int i = 0; i < count; i++)
                job->to[plane + i] = dn__load_element(t, offset + i * t->pixel_stride);
    }
}

static dn_status dn__cpu_transfer(dn__plan *plan, const dn__tensor *tensor, int images, const float *from, float *to)
{
    dn__transfer job = {tensor, from, to, dn__size(tensor) < 16384 ? 1 : plan->threads};
    dn__pool_run(plan->pool, images * job.bands, dn__transfer_task, &job);
    return DN_OK;
}

static dn_status dn__cpu_write(dn__plan *plan, const float *inputs, int images, dn_error *error)
{
    return (void)error, dn__cpu_transfer(plan, &plan->input, images, inputs, NULL);
}

static dn_status dn__cpu_read(dn__plan *plan, const dn__tensor *tensor, int images, float *planes, dn_error *error)
{
    return (void)error, dn__cpu_transfer(plan, tensor, images, NULL, planes);
}

/* Adds one grid's detections to the `count` that a picture has. */
static int dn__decode_grid(const dn__grid *grid, int n, float threshold, dn_detection *found, int count, int capacity)
{
    const dn__head *head = &grid->head;
    const float cutoff = dn__head_cutoff(head, threshold);
    for (int index = 0; index < head->boxes_per_cell; index++)
        for (int pixel = 0; pixel < grid->raw.h * grid->raw.w; pixel++) {
            dn__decoded_box slot;
            if (dn__is_below_cutoff(grid, n, pixel, index, cutoff) ||
                !dn__decode_box(grid, n, pixel, index, threshold, &slot))
                continue;
            for (int c = 0; c < head->classes; c++) {
                dn_detection detection = dn__detection_of(grid, &slot, c);
                if (detection.score > threshold && count++ < capacity)
                    found[count - 1] = detection;
            }
        }
    return count;
}

static dn_status dn__cpu_decode(dn__plan *plan, int first, int images, float threshold, dn_detection *found,
                                int *counts, dn_error *error)
{
    (void)error;
    for (int n = first; n < first + images; n++) {
        counts[n] = 0;
        for (int i = 0; i < plan->grid_count; i++)
            counts[n] = dn__decode_grid(&plan->grids[i], n, threshold, found + (size_t)n * plan->max_candidates,
                                        counts[n], plan->max_candidates);
    }
    return DN_OK;
}

/* -- Setting up -- */

static dn_status dn__cpu_describe(int device, char *text, size_t size, dn_error *error)
{
    (void)device, (void)error;
    snprintf(text, size, "CPU: %s, threads: %d\n", dn__kernels_name(dn__kernels_for(DN_ISA_BEST)), dn__cpu_count());
    return DN_OK;
}

static float dn__inference_op_at(const dn__cpu *cpu, const dn__op *op, int n, int c, int y, int x)
{
    return (void)cpu, dn__op_at(op, n, c, y, x);
}

static dn_status dn__cpu_open(dn__plan *plan, dn_error *error)
{
    const dn_options *options = &plan->options;
    const dn__kernels *kernels = dn__kernels_for(options->isa);
    if (!kernels && options->isa != DN_ISA_PLAIN && options->isa != DN_ISA_BEST)
        return dn__fail(error, DN_ERROR_UNSUPPORTED,
                        "this processor, or this build, lacks the instruction set that was asked for; its best is %s",
                        dn__kernels_name(dn__kernels_for(DN_ISA_BEST)));
    dn__cpu *cpu = (dn__cpu *)plan->arena_alloc(plan->arena, sizeof *cpu);
    if (!cpu)
        return dn__out_of_memory(error, sizeof *cpu);
    plan->state = cpu;
    plan->block_shift = kernels ? kernels->shift : 0;
    snprintf(plan->device, sizeof plan->device, "%s", dn__kernels_name(kernels));

    cpu->kernels = kernels;
    cpu->lean = options->lean;
    cpu->algorithms = dn__inference_algorithms;
    cpu->op_at = dn__inference_op_at;
    cpu->lanes = 1 << plan->block_shift;
    cpu->cache_floats = (options->lean ? 256 << 10 : dn__cache_bytes()) / sizeof(float);
    plan->threads = DN__MAX_THREADS;
    plan->free_bytes = dn__machine_bytes();
    plan->precision = DN_FP32;
    return DN_OK;
}

static size_t dn__cpu_lay_out(const dn__plan *plan, dn__tensor *tensor)
{
    size_t floats = (size_t)tensor->h * tensor->w << tensor->block_shift;
    tensor->pixel_stride = (size_t)1 << tensor->block_shift;
    tensor->block_stride = floats >= 256 && floats % 128 == 0 ? floats + 112 : floats; /* as in dn__staggered */
    tensor->image_stride = tensor->block_stride * dn__blocks(tensor);
    return (void)plan, tensor->image_stride * dn__type_bytes(tensor->type);
}

static dn_status dn__cpu_choose(dn__plan *plan, dn_error *error)
{
    dn__cpu *cpu = (dn__cpu *)plan->state;
    cpu->steps = (dn__step *)plan->arena_alloc(plan->arena, plan->op_count * sizeof(dn__step));
    if (!cpu->steps)
        return dn__out_of_memory(error, plan->op_count * sizeof(dn__step));
    for (int i = 0; i < plan->op_count; i++) {
        dn__op *op = &plan->ops[i];
        op->algorithm = dn__algorithm_for(cpu, op);
        const dn__algorithm *algorithm = cpu->algorithms[op->algorithm];
        size_t common = algorithm->common_floats ? algorithm->common_floats(plan, op) : 0;
        cpu->common_floats = common > cpu->common_floats ? common : cpu->common_floats;
        if (op->kind == DN__OP_CONV) {
            op->weight_layout = algorithm->packing->layout;
            op->weight_bytes = algorithm->packing->floats(cpu, op) * sizeof(float);
        }
        cpu->steps[i].division = algorithm->divide(cpu, op, op->dst.h);
    }
    cpu->scratch_floats +=
        DN__BLEND_FLOATS + sizeof(dn__bilinear_tap) / sizeof(float) * dn__colour_step(&plan->input); /* for resizing */
    for (int i = 0; i < plan->op_count;)
        i += dn__chain_settle(plan, i);
    for (dn__op *op = plan->ops; op < plan->ops + plan->op_count; op++) {
        const dn__algorithm *algorithm = cpu->algorithms[op->algorithm];
        if (algorithm == &dn__winograd_algorithm)
            snprintf(op->algorithm_name, sizeof op->algorithm_name, "winograd F(%d,%d)", dn__winograd_size(cpu, op),
                     4 - op->x.stride);
        else
            snprintf(op->algorithm_name, sizeof op->algorithm_name, "%s%s", algorithm->name,
                     op->fused_with_next ? ", chained" : "");
    }
    cpu->scratch_floats = dn__round_up(cpu->scratch_floats + DN__MAX_LANES, 1024);
    plan->scratch_bytes =
        dn__array_bytes((uint64_t)cpu->scratch_floats * plan->threads + cpu->common_floats, sizeof(float));
    return DN_OK;
}

static dn_status dn__cpu_allocate(dn__plan *plan, size_t bytes, void **memory, dn_error *error)
{
    *memory = dn__allocate(plan->options.hooks, bytes);
    return *memory ? DN_OK : dn__out_of_memory(error, bytes);
}

static dn_status dn__cpu_copy(dn__plan *plan, void *to, const void *from, size_t bytes, dn_error *error)
{
    if (!from)
        memset(to, 0, bytes);
    else if (to != from)
        memcpy(to, from, bytes);
    return (void)plan, (void)error, DN_OK;
}

static dn_status dn__cpu_nothing(dn__plan *plan, dn_error *error) { return (void)plan, (void)error, DN_OK; }
static void dn__cpu_release(dn__plan *plan, void *memory) { (void)plan, dn__release(memory); }

static void dn__cpu_close(dn__plan *plan) { (void)plan; }

static const dn_backend dn__cpu_backend = {
    DN__CONTRACT,     dn__cpu_describe, dn__cpu_open,    dn__cpu_lay_out, dn__cpu_choose,
    dn__cpu_allocate, dn__cpu_nothing,  dn__cpu_store,   dn__cpu_nothing, dn__cpu_write,
    dn__cpu_place,    dn__cpu_run,      dn__cpu_nothing, dn__cpu_read,    dn__cpu_decode,
    dn__cpu_copy,     dn__cpu_copy,     dn__cpu_release, dn__cpu_close,   NULL,
};

/* == Graph ============================================================================================================
 * A network at one input size: values, the nodes that compute them, and parameters. A front end builds it through the
 * functions here, and nothing here knows a file format. Errors stick: after one, these functions go on returning
 * harmless things, so a front end needs no checks of its calls. Uses: Text, Op definitions. */

#define DN__MAX_SIDE 65536
#define DN__MAX_OPS (1 << 18)    /* in training, of all the steps of a sequence, forward and back */
#define DN__MAX_VALUES (1 << 30) /* in one picture's tensor, and in one array of parameters */

typedef int dn__value; /* an index into the graph's variables */
enum { DN__NO_VALUE, DN__INPUT };

typedef struct dn__variable {
    dn__tensor tensor;
    int kept;          /* it can be read after a run */
    int planar;        /* planes of floats that the host fills: the input, a state or a table */
    const void *table; /* its content, which is the same for all pictures */
    /* For the passes. */
    int readers, last_reader, last_writer;
    dn__value parent; /* it is a view of this one's channels, from `channel` on */
    int channel;
    /* For the planner. */
    int born, dies, stage;
    size_t offset, bytes;
    dn__value next_placed;
} dn__variable;

typedef struct dn__parameter {
    dn_role role;
    int layer;
    int rows, row_length; /* a row for each filter */
    int stored_rows;      /* those that the file holds */
    int transposed;       /* in the file */
    uint64_t offset;      /* in floats, after the header */
    float mean, spread;   /* of its initial values */
    int binary;           /* a filter acts as its signs, times its mean size */
} dn__parameter;

/* Parameters are referred to by index, with 0 for none. */
typedef struct dn__node {
    dn__op op;
    dn__value src[DN__MAX_SRC], dst;
    int weights, biases;
    int scales, shifts;   /* of a batch norm; the means and variances follow the scales */
    int blocks, straight; /* no delta passes back through it; its delta passes back unchanged */
    int removed;
} dn__node;

/* The values that a grid is bound to. */
typedef struct dn__grid_source {
    int layer; /* of its head */
    dn__value in, tree, embedding;
} dn__grid_source;

/* What a recurrent layer hands from one step to the next. In training, only `out` exists. */
typedef struct dn__carry {
    dn__value in, out;
} dn__carry;

typedef struct dn__graph {
    const struct dn__description *description;
    const dn__tree_node *class_tree;
    dn__variable *variables;
    dn__node *nodes;
    dn__parameter *parameters;
    dn__grid *grids;
    int variable_count, node_count, parameter_count, grid_count;
    dn_layer *layers;
    dn__value *outputs;    /* of each layer */
    int *first_parameters; /* likewise, or 0 */
    dn__grid_source *grid_sources;
    dn__carry *carries;
    int carry_count;
    int follows_fork; /* its layout or its meaning depends on the dialect's fork */
    int layer_count;
    int boxes; /* that the heads predict */
    uint64_t floats;
    int letterbox;
    dn_nms nms;
    float beta_nms;
    /* If it is built for training. */
    dn__loss_config *loss_configs;
    float *class_weights;
    int loss_count, class_weight_count;
    int64_t statistic_floats;
} dn__graph;

struct dn__builder;

/* A model as its front end has read it, without the weights. */
typedef struct dn__description {
    const struct dn__front_end *front_end;
    const void *content; /* the front end's own, such as a parsed cfg. Threads share it, so building never changes it */
    const char *name;    /* of its file, for messages */
} dn__description;

/* The file from which a front end reads a model's parameters. It is open only while the model loads. */
typedef struct dn__weights {
    dn__source *source;    /* NULL for random values */
    uint64_t header_bytes; /* before the parameter whose offset is 0 */
    uint64_t seen;         /* the images that they were trained on, or 0 */
} dn__weights;

/* A format of models, such as Darknet's cfg and weights. Nothing from Graph to Network knows any other side of it. */
typedef struct dn__front_end {
    /* Builds the graph for an input of this size, where 0 means the model's own. It starts with dn__begin_graph. */
    void (*build)(struct dn__builder *b, int width, int height);
    /* Writes where a layer, or for -1 the input, stands in the model's file, as the start of a message. */
    void (*locate)(const dn__description *description, int layer, char *text, size_t size);
    /* Reads rows [first, first + count) of a parameter as floats. `spare` has room for `count` more. Several threads
     * call this at once. */
    dn_status (*read_parameter)(const dn__weights *weights, const dn__parameter *parameter, int first, int count,
                                float *values, float *spare, dn_error *error);
    /* Adds what the model's structure depends on to a checksum, by which ranks and checkpoints compare models. */
    uint64_t (*checksum)(const dn__description *description, uint64_t sum);
} dn__front_end;

/* A graph while a front end builds it. */
typedef struct dn__builder {
    dn__graph *graph;
    dn__arena *arena; /* that the graph's arrays come from */
    const dn__description *description;
    int layer;              /* that is being built; -1 for the input */
    dn__value previous;     /* the output of the layer before */
    dn__warnings *warnings; /* NULL if they have been given already */
    dn_status status;       /* of the first error. After it, the builder's functions do nothing */
    dn_error *error;        /* that error's message; may be NULL */
    int size_matters;       /* another input size might mend the error */
    int next_parameter; /* above 0, a layer that shares weights is given this parameter again instead of a new one */
    int recalled, remembered; /* the recurrent states that have been read and written at this time step */
    int trains;               /* the layers add their losses, and are built again for each time step */
    int step, steps;          /* the time step that is being built, and their number */
    int cut;                  /* above 0, the only loss is a squared error after so many layers */
} dn__builder;

static dn__builder dn__builder_on(const dn__description *description, dn__graph *graph, dn__arena *arena,
                                  dn_error *error)
{
    dn__builder b;
    memset(&b, 0, sizeof b);
    b.graph = graph;
    b.arena = arena;
    b.description = description;
    b.layer = -1;
    b.error = error;
    b.steps = 1;
    return b;
}

/* Records an error in the current layer, unless there has been one. Returns DN__NO_VALUE, for the caller to pass on. */
DN__PRINTF(2, 3) static dn__value dn__build_error(dn__builder *b, const char *format, ...)
{
    char where[sizeof b->error->message], cause[600];
    if (b->status)
        return DN__NO_VALUE;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    b->description->front_end->locate(b->description, b->layer, where, sizeof where);
    b->status = dn__fail(b->error, DN_ERROR_FORMAT, "%s %s", where, cause);
    return DN__NO_VALUE;
}

/* Returns a longer copy of an array, with a new item at its end; on failure, NULL. */
static void *dn__append(dn__builder *b, void *items, int count, size_t item_bytes)
{
    void *longer = b->status ? NULL : dn__grow(b->arena, items, count, item_bytes);
    if (!longer && !b->status)
        b->status = dn__out_of_memory(b->error, 2 * item_bytes * count);
    return longer;
}

/* -- Values, parameters and nodes -- */

static dn__tensor dn__shape(const dn__builder *b, dn__value value) { return b->graph->variables[value].tensor; }

static dn__value dn__new_value(dn__builder *b, int64_t c, int64_t h, int64_t w)
{
    dn__graph *graph = b->graph;
    if (h < 1 || w < 1) {
        b->size_matters |= !b->status;
        return dn__build_error(b, "its input is too small to leave any output");
    }
    if (h > DN__MAX_SIDE || w > DN__MAX_SIDE || c > DN__MAX_NUMBER || (c + 15) / 16 * 16 * h * w > DN__MAX_VALUES)
        return dn__build_error(b, "%lld x %lld x %lld is too large; the limits are %d a side and %d values",
                               (long long)w, (long long)h, (long long)c, DN__MAX_SIDE, DN__MAX_VALUES);
    void *variables = dn__append(b, graph->variables, graph->variable_count, sizeof(dn__variable));
    if (!variables)
        return DN__NO_VALUE;
    graph->variables = (dn__variable *)variables;
    dn__tensor *tensor = &graph->variables[graph->variable_count].tensor;
    tensor->c = (int)c;
    tensor->h = (int)h;
    tensor->w = (int)w;
    tensor->scale = 1;
    tensor->name = b->layer < 0 ? "input" : graph->layers[b->layer].name;
    return graph->variable_count++;
}

/* Declares a parameter of the current layer, whose file holds the first `stored_rows` of its rows, just after those of
 * the parameter before. Returns its index, or 0 after an error. Weights get He's initialisation. */
static int dn__add_parameter(dn__builder *b, dn_role role, int rows, double row_length, int stored_rows)
{
    dn__graph *graph = b->graph;
    if (rows * row_length > DN__MAX_VALUES)
        return dn__build_error(b, "it has too many weights; the limit is %d", DN__MAX_VALUES);
    void *parameters = dn__append(b, graph->parameters, graph->parameter_count, sizeof(dn__parameter));
    if (!parameters)
        return 0;
    graph->parameters = (dn__parameter *)parameters;
    dn__parameter *parameter = &graph->parameters[graph->parameter_count];
    parameter->role = role;
    parameter->layer = b->layer;
    parameter->rows = rows;
    parameter->row_length = (int)row_length;
    parameter->stored_rows = stored_rows;
    parameter->offset = graph->floats;
    parameter->mean = role == DN_SCALES ? 1.f : 0.f;
    parameter->spread = role == DN_WEIGHTS ? sqrtf(2 / (float)row_length) : 0;
    if (b->layer >= 0 && !graph->first_parameters[b->layer])
        graph->first_parameters[b->layer] = graph->parameter_count;
    graph->floats += (uint64_t)stored_rows * parameter->row_length;
    return graph->parameter_count++;
}

/* A node of one input, whose parameters change nothing until the caller sets them. */
static dn__node dn__node_of(dn__op_kind kind, dn__value in)
{
    const dn__window single_tap = {1, 1, 1, 0};
    dn__node node;
    memset(&node, 0, sizeof node);
    node.src[0] = in;
    node.op.kind = kind;
    node.op.x = node.op.y = single_tap;
    switch (kind) {
    case DN__OP_CONV: node.op.conv.groups = 1; break;
    case DN__OP_ADD: node.op.add.alpha = node.op.add.beta = 1; break;
    case DN__OP_POOL: node.op.pool.scale = 1; break;
    case DN__OP_UNFOLD:
    case DN__OP_FOLD: node.op.unfold.scale = 1; break;
    default: break;
    }
    return node;
}

/* Adds a node that writes `out`, and returns that. */
static dn__value dn__emit(dn__builder *b, dn__node node, dn__value out)
{
    dn__graph *graph = b->graph;
    if (graph->node_count == DN__MAX_OPS)
        return dn__build_error(b, "the network needs over %d operations; use fewer %s", DN__MAX_OPS,
                               b->steps > 1 ? "time_steps" : "layers");
    void *nodes = dn__append(b, graph->nodes, graph->node_count, sizeof node);
    if (!nodes)
        return DN__NO_VALUE;
    node.dst = out;
    node.op.layer = dn__max(b->layer, 0);
    node.op.time_step = b->step;
    if (node.op.kind == DN__OP_CONV)
        node.op.conv.filters = dn__shape(b, out).c;
    graph->nodes = (dn__node *)nodes;
    graph->nodes[graph->node_count++] = node;
    return out;
}

/* The same, with an output of the input's shape. */
static dn__value dn__emit_alike(dn__builder *b, dn__node node)
{
    dn__tensor in = dn__shape(b, node.src[0]);
    return dn__emit(b, node, dn__new_value(b, in.c, in.h, in.w));
}

static dn__value dn__copy(dn__builder *b, dn__value in, int from, dn__value out, int to, int count)
{
    dn__node node = dn__node_of(DN__OP_COPY, in);
    node.op.copy.src_channel = from;
    node.op.copy.dst_channel = to;
    node.op.copy.channels = count;
    return dn__emit(b, node, out);
}

static dn__value dn__block_deltas(dn__builder *b, dn__value in)
{
    dn__node node = dn__node_of(DN__OP_COPY, in);
    node.op.copy.channels = dn__shape(b, in).c;
    node.blocks = 1;
    return dn__emit_alike(b, node);
}

static dn__value dn__activated(dn__builder *b, dn__value in, dn__activation activation)
{
    dn__node node = dn__node_of(DN__OP_ACTIVATE, in);
    node.op.activation = activation;
    return activation == DN__LINEAR ? in : dn__emit_alike(b, node);
}

/* -- Arithmetic, from which layers are composed -- */

static dn__value dn__constant(dn__builder *b, float value, int c, int h, int w)
{
    dn__node node = dn__node_of(DN__OP_FILL, DN__NO_VALUE);
    node.op.fill.value = value;
    return dn__emit(b, node, dn__new_value(b, c, h, w));
}

/* x + factor y */
static dn__value dn__sum(dn__builder *b, dn__value x, float factor, dn__value y)
{
    dn__node node = dn__node_of(DN__OP_ADD, x);
    node.src[1] = y;
    node.op.add.beta = factor;
    return dn__emit_alike(b, node);
}

static dn__value dn__plus(dn__builder *b, dn__value x, float number)
{
    dn__tensor shape = dn__shape(b, x);
    return dn__sum(b, x, 1, dn__constant(b, number, shape.c, shape.h, shape.w));
}

/* `y` may have one channel, or one pixel. */
static dn__value dn__times(dn__builder *b, dn__value x, dn__value y)
{
    dn__node node = dn__node_of(DN__OP_MULTIPLY, x);
    node.src[1] = y;
    return dn__emit_alike(b, node);
}

static dn__value dn__scaled(dn__builder *b, dn__value x, float factor)
{
    dn__node node = dn__node_of(DN__OP_SCALE, x);
    node.op.scale.factor = factor;
    return dn__emit_alike(b, node);
}

/* (x + offset)^exponent */
static dn__value dn__power(dn__builder *b, dn__value x, float offset, float exponent)
{
    dn__node node = dn__node_of(DN__OP_POWER, x);
    node.op.power.exponent = exponent;
    node.op.power.offset = offset;
    return dn__emit_alike(b, node);
}

/* Channel k of the `channels` is the sum of `size` from k - before on, times a factor. */
static dn__value dn__band(dn__builder *b, dn__value x, int channels, int size, int before, float factor)
{
    dn__node node = dn__node_of(DN__OP_CHANNEL_SUM, x);
    node.op.channel_sum.size = size;
    node.op.channel_sum.before = before;
    node.op.channel_sum.scale = factor;
    return dn__emit(b, node, dn__new_value(b, channels, dn__shape(b, x).h, dn__shape(b, x).w));
}

/* The values from channel `from` on, in Darknet's order, in another shape. */
static dn__value dn__reshaped(dn__builder *b, dn__value x, int from, int64_t c, int h, int w)
{
    dn__tensor shape = dn__shape(b, x);
    if (!from && shape.c == c && shape.h == h && shape.w == w)
        return x;
    return dn__copy(b, x, from, dn__new_value(b, c, h, w), 0, (int)c);
}

static dn__value dn__flattened(dn__builder *b, dn__value x)
{
    dn__tensor shape = dn__shape(b, x);
    return dn__reshaped(b, x, 0, dn__size(&shape), 1, 1);
}

static dn__value dn__slice(dn__builder *b, dn__value x, int from, int count)
{
    return dn__reshaped(b, x, from, count, dn__shape(b, x).h, dn__shape(b, x).w);
}

static dn__value dn__joined(dn__builder *b, dn__value x, dn__value y)
{
    dn__tensor first = dn__shape(b, x), second = dn__shape(b, y);
    dn__value out = dn__new_value(b, (int64_t)first.c + second.c, first.h, first.w);
    dn__copy(b, x, 0, out, 0, first.c);
    return dn__copy(b, y, 0, out, first.c, second.c);
}

/* Applies a permutation that keeps the shape. */
static dn__value dn__rearranged(dn__builder *b, dn__value in, dn__permutation kind)
{
    dn__node node = dn__node_of(DN__OP_PERMUTE, in);
    node.op.permute.kind = kind;
    return dn__emit_alike(b, node);
}

/* x in another type, whose elements stand for scale * (element - zero_point). */
static inline dn__value dn__cast(dn__builder *b, dn__value x, dn__type type, float scale, int zero_point)
{
    dn__value out = dn__emit_alike(b, dn__node_of(DN__OP_CAST, x));
    if (out) {
        dn__tensor *tensor = &b->graph->variables[out].tensor;
        tensor->type = type;
        tensor->scale = scale;
        tensor->zero_point = zero_point;
    }
    return out;
}

static dn__node dn__window_node(dn__op_kind kind, dn__value in, dn__window down, dn__window across)
{
    dn__node node = dn__node_of(kind, in);
    node.op.y = down;
    node.op.x = across;
    return node;
}

/* With so many zeros on each side. */
static dn__value dn__padded(dn__builder *b, dn__value x, int padding)
{
    const dn__window point = {1, 1, 1, padding};
    dn__tensor shape = dn__shape(b, x);
    if (!padding)
        return x;
    return dn__emit(b, dn__window_node(DN__OP_UNFOLD, x, point, point),
                    dn__new_value(b, shape.c, shape.h + 2 * (int64_t)padding, shape.w + 2 * (int64_t)padding));
}

/* A parameter of one column as a value, with a row in each channel. As the weights of a convolution over ones, it is
 * loaded, packed and learnt like any others. */
static dn__value dn__learned(dn__builder *b, int parameter, int h, int w)
{
    dn__node node = dn__node_of(DN__OP_CONV, dn__constant(b, 1, 1, h, w));
    node.weights = parameter;
    return dn__emit(b, node, dn__new_value(b, b->graph->parameters[parameter].rows, h, w));
}

/* -- Trees, states and losses -- */

static dn__value dn__planar_value(dn__builder *b, int64_t c, int h, int w, const void *table)
{
    dn__value value = dn__new_value(b, c, h, w);
    if (value) {
        b->graph->variables[value].planar = 1;
        b->graph->variables[value].table = table;
    }
    return value;
}

/* Gives what the layer will dn__remember at this step, as it was at the last: zeros at first. A layer remembers its
 * states in the order in which it recalled them. */
static dn__value dn__recall(dn__builder *b, int64_t c, int h, int w)
{
    dn__graph *graph = b->graph;
    if (b->step)
        return graph->carries[b->recalled++].out;
    void *carries = dn__append(b, graph->carries, graph->carry_count, sizeof(dn__carry));
    if (!carries)
        return DN__NO_VALUE;
    graph->carries = (dn__carry *)carries;
    dn__value in = graph->carries[graph->carry_count++].in =
        b->trains ? DN__NO_VALUE : dn__planar_value(b, c, h, w, NULL);
    return b->trains ? dn__constant(b, 0, (int)fmin((double)c, INT_MAX), h, w)
                     : dn__copy(b, in, 0, dn__new_value(b, c, h, w), 0, (int)c);
}

static dn__value dn__remember(dn__builder *b, dn__value state)
{
    if (b->status)
        return DN__NO_VALUE;
    b->graph->variables[state].kept |= !b->trains;
    return b->graph->carries[b->remembered++].out = state;
}

static dn__loss_config dn__criterion_of(dn__cost cost)
{
    dn__loss_config config;
    memset(&config, 0, sizeof config);
    config.cost = cost;
    config.scale = 1;
    config.class_weights_offset = -1;
    return config;
}

static void dn__emit_loss(dn__builder *b, dn__node node, const dn__loss_config *config)
{
    dn__graph *graph = b->graph;
    void *criteria = dn__append(b, graph->loss_configs, graph->loss_count, sizeof *config);
    if (!criteria)
        return;
    node.op.loss.index = graph->loss_count++;
    graph->loss_configs = (dn__loss_config *)criteria;
    graph->loss_configs[node.op.loss.index] = *config;
    dn__emit_alike(b, node);
}

/* Notes a window in the layer's description, and counts `flops` for each value of `out`. */
static dn__value dn__describe(dn__builder *b, const dn__op *op, dn__value out, double flops)
{
    dn_layer *layer = &b->graph->layers[b->layer];
    dn__tensor shape = dn__shape(b, out);
    layer->size = op->x.size;
    layer->stride = op->x.stride;
    layer->groups = op->kind == DN__OP_CONV ? op->conv.groups : 1;
    layer->flops += flops * dn__size(&shape);
    return out;
}

/* The outputs of a window along an axis, with `padding` over both sides together. */
static int64_t dn__slid(int length, int64_t padding, const dn__window *window)
{
    return length + padding < window->size ? 0 : (length + padding - window->size) / window->stride + 1;
}

/* -- Building a whole graph -- */

/* Starts an empty graph of so many layers, which the front end then names. Its first value must be the input, from
 * dn__planar_value. Returns 0 after an error. */
static int dn__begin_graph(dn__builder *b, int layer_count)
{
    dn__graph *graph = b->graph;
    memset(graph, 0, sizeof *graph);
    graph->description = b->description;
    graph->beta_nms = .6f;
    graph->layer_count = layer_count;
    graph->layers = DN__NEW(b->arena, dn_layer, layer_count);
    graph->outputs = DN__NEW(b->arena, dn__value, layer_count);
    graph->first_parameters = DN__NEW(b->arena, int, layer_count);
    graph->grid_sources = DN__NEW(b->arena, dn__grid_source, layer_count);
    if (!graph->layers || !graph->outputs || !graph->first_parameters || !graph->grid_sources)
        b->status = dn__out_of_memory(b->error, layer_count * sizeof(dn_layer));
    b->layer = -1;
    dn__new_value(b, 1, 1, 1);                /* DN__NO_VALUE */
    dn__add_parameter(b, DN_BIASES, 0, 0, 0); /* index 0, which stands for no parameter */
    return !b->status;
}

/* The current time step's input, copied into the backend's layout. This must be a graph's first node. */
static dn__value dn__read_input(dn__builder *b)
{
    dn__tensor input = dn__shape(b, DN__INPUT);
    int channels = input.c / b->steps;
    return dn__copy(b, DN__INPUT, b->step * channels, dn__new_value(b, channels, input.h, input.w), 0, channels);
}

/* Registers a detection head that decodes the values of `source`. */
static void dn__add_grid(dn__builder *b, dn__grid *grid, dn__grid_source source)
{
    dn__graph *graph = b->graph;
    dn__tensor raw = dn__shape(b, source.in);
    if (graph->boxes + (double)dn__size(&raw) > DN__MAX_VALUES)
        dn__build_error(b, "the heads predict too many boxes");
    void *grids = dn__append(b, graph->grids, graph->grid_count, sizeof *grid);
    if (!grids)
        return;
    grid->first_box_id = graph->boxes;
    graph->boxes += raw.h * raw.w * grid->head.boxes_per_cell;
    graph->grids = (dn__grid *)grids;
    graph->grids[graph->grid_count] = *grid;
    graph->grid_sources[graph->grid_count++] = source;
}

static void dn__tell_shape(dn_shape *shape, dn__tensor tensor)
{
    const dn_shape told = {tensor.w, tensor.h, tensor.c};
    *shape = told;
}

/* Has the front end build the graph. A width or height of 0 is the model's own. */
static dn_status dn__build(dn__builder *b, int width, int height)
{
    b->description->front_end->build(b, width, height);
    return b->status;
}

static int dn__builds_at(const dn__builder *failed, int side)
{
    dn__graph graph;
    dn__arena arena = dn__arena_on(failed->arena->hooks);
    dn__builder b = dn__builder_on(failed->description, &graph, &arena, NULL);
    int builds = side > 0 && !dn__build(&b, side, side);
    dn__release(arena.blocks);
    return builds;
}

/* After an error that the input's size may have caused, looks for multiples of 32 that work. */
static void dn__suggest_sizes(const dn__builder *b)
{
    dn__tensor input = dn__shape(b, DN__INPUT);
    int across = !dn__builds_at(b, input.w), side = across ? input.w : input.h, below = 0, above = 0;
    for (int i = 0; i < 8; i++) {
        int lower = (side - 1) / 32 * 32 - 32 * i, higher = side / 32 * 32 + 32 * (i + 1);
        below = !below && dn__builds_at(b, lower) ? lower : below;
        above = !above && dn__builds_at(b, higher) ? higher : above;
    }
    char nearest[40], other[60] = "";
    if (across && !dn__builds_at(b, input.h))
        snprintf(other, sizeof other, "; the height of %d needs such a change too", input.h);
    snprintf(nearest, sizeof nearest, below && above ? "%d or %d" : "%d", below ? below : above, above);
    if (below || above)
        dn__fail(b->error, b->status, "%s; this network cannot take a %s of %d, so use %s%s", b->error->message,
                 across ? "width" : "height", side, nearest, other);
}

/* == Passes ===========================================================================================================
 * Graph optimisation: dead code elimination, operator fusion, and turning copies into views. Uses: Graph. */

/* Removes the nodes that nothing needs, and counts the readers and writers of the rest. */
static void dn__prune(dn__graph *graph)
{
    dn__variable *variables = graph->variables;
    for (int v = 0; v < graph->variable_count; v++) {
        variables[v].readers = variables[v].kept;
        variables[v].last_reader = variables[v].last_writer = -1;
    }
    for (int i = graph->node_count - 1; i >= 0; i--) {
        dn__node *node = &graph->nodes[i];
        dn__op_kind kind = node->op.kind;
        node->removed |= !variables[node->dst].readers && kind != DN__OP_LOSS && kind != DN__OP_CONV_WEIGHT_GRADIENT &&
                         kind != DN__OP_BATCH_NORM_BACKWARD;
        if (node->removed)
            continue;
        variables[node->dst].last_writer = dn__max(variables[node->dst].last_writer, i);
        for (int j = 0; j < DN__MAX_SRC; j++) {
            dn__variable *operand = &variables[node->src[j]];
            operand->readers++;
            operand->last_reader = dn__max(operand->last_reader, i);
        }
    }
}

/* `parent` serves here to rename a dropout's output as its input. */
static dn__value dn__renamed(const dn__graph *graph, dn__value value)
{
    return graph->variables[value].parent ? graph->variables[value].parent : value;
}

static void dn__remove_dropout(dn__graph *graph)
{
    dn__variable *variables = graph->variables;
    for (int i = 0; i < graph->node_count; i++) {
        dn__node *node = &graph->nodes[i];
        node->src[0] = dn__renamed(graph, node->src[0]);
        node->src[1] = dn__renamed(graph, node->src[1]);
        node->removed = node->op.kind == DN__OP_DROPOUT || node->op.kind == DN__OP_DROPBLOCK;
        if (node->removed)
            variables[node->dst].parent = node->src[0];
    }
    for (int i = 0; i < graph->layer_count; i++)
        graph->outputs[i] = dn__renamed(graph, graph->outputs[i]);
    for (dn__grid_source *source = graph->grid_sources; source < graph->grid_sources + graph->grid_count; source++) {
        source->in = dn__renamed(graph, source->in);
        source->embedding = dn__renamed(graph, source->embedding);
    }
}

static int dn__same_shape(const dn__tensor *a, const dn__tensor *b)
{
    return a->c == b->c && a->h == b->h && a->w == b->w;
}

/* Whether an op has an epilogue that adds a residual. */
static int dn__takes_residual(dn__op_kind kind) { return kind == DN__OP_CONV || kind == DN__OP_BATCH_NORM; }

/* The slot in a node's epilogue for an activation that follows it, or NULL. */
static dn__activation *dn__epilogue_activation(dn__node *node)
{
    switch (node->op.kind) {
    case DN__OP_CONV: return node->src[1] ? &node->op.conv.residual_activation : &node->op.activation;
    case DN__OP_BATCH_NORM: return node->src[1] ? NULL : &node->op.activation;
    case DN__OP_ADD:
    case DN__OP_MULTIPLY: return &node->op.activation;
    default: return NULL;
    }
}

/* Fuses `next`, the only reader of its output, into node `index` if it can: a batch norm into a convolution's weights,
 * and unless `only_fold` is set, an activation or a residual add into the epilogue. Returns whether it did. */
static int dn__absorb(dn__graph *graph, int index, const dn__node *next, int only_fold)
{
    dn__node *node = &graph->nodes[index];
    dn__op *op = &node->op;
    if (graph->variables[node->dst].tensor.type != DN__F32) /* its rounding is a part of the model */
        return 0;
    if (next->op.kind == DN__OP_BATCH_NORM && op->kind == DN__OP_CONV && !node->scales &&
        op->activation == DN__LINEAR && !node->src[1]) {
        node->scales = next->scales;
        node->shifts = next->shifts;
        return 1;
    }
    if (only_fold || (next->straight && op->kind == DN__OP_BATCH_NORM))
        return 0;
    dn__activation *activation = dn__epilogue_activation(node);
    if (next->op.kind == DN__OP_ACTIVATE && activation && *activation == DN__LINEAR) {
        *activation = next->op.activation;
        return 1;
    }
    if (next->op.kind != DN__OP_ADD || next->op.add.alpha != 1 || next->op.add.beta != 1 ||
        !dn__takes_residual(op->kind) || node->src[1])
        return 0;
    dn__value residual = next->src[0] == node->dst ? next->src[1] : next->src[0];
    if (!dn__same_shape(&graph->variables[residual].tensor, &graph->variables[node->dst].tensor) ||
        graph->variables[residual].last_writer > index)
        return 0;
    node->src[1] = residual;
    return 1;
}

static void dn__absorb_readers(dn__graph *graph, int index, int only_fold)
{
    for (dn__node *node = &graph->nodes[index]; !node->removed;) {
        const dn__variable *out = &graph->variables[node->dst];
        if (out->readers != 1 || out->kept || !dn__absorb(graph, index, &graph->nodes[out->last_reader], only_fold))
            break;
        graph->nodes[out->last_reader].removed = 1;
        node->dst = graph->nodes[out->last_reader].dst;
        graph->variables[node->dst].last_writer = index;
    }
}

/* Folds batch norm, activation and shortcut into the convolution before them. A batch norm with none before it becomes
 * a depthwise convolution whose weights are all 1. */
static void dn__fuse(dn__graph *graph, int only_fold)
{
    for (int i = 0; i < graph->node_count; i++) {
        dn__node *node = &graph->nodes[i];
        if (node->op.kind == DN__OP_BATCH_NORM && !node->removed) {
            node->op.kind = DN__OP_CONV;
            node->op.conv = dn__node_of(DN__OP_CONV, DN__NO_VALUE).op.conv;
            node->op.conv.groups = node->op.conv.filters = graph->variables[node->dst].tensor.c;
        }
        dn__absorb_readers(graph, i, only_fold);
    }
}

/* The window size of a max pool that has a stride of 1 and keeps the shape, as in SPP. For any other node, 0. */
static int dn__centred_pool(const dn__graph *graph, const dn__node *node)
{
    const dn__op *op = &node->op;
    if (node->removed || op->kind != DN__OP_POOL || op->pool.mode != DN__POOL_MAX || op->x.stride != 1 ||
        op->y.stride != 1)
        return 0;
    int keeps_shape = dn__same_shape(&graph->variables[node->src[0]].tensor, &graph->variables[node->dst].tensor);
    return keeps_shape && op->x.size == 2 * op->x.pad + 1 ? op->x.size : 0;
}

/* A pyramid of such pools over one tensor, 5, 9 and 13 say, is a chain of small ones: 5, 5 and 5. */
static void dn__cascade_pools(dn__graph *graph)
{
    for (dn__node *node = graph->nodes + graph->node_count - 1; node > graph->nodes; node--) {
        int size = dn__centred_pool(graph, node), smaller = size ? dn__centred_pool(graph, node - 1) : 0;
        if (!smaller || smaller >= size || node[-1].src[0] != node->src[0])
            continue;
        node->src[0] = node[-1].dst;
        node->op.x.size = node->op.y.size = size - smaller + 1;
        node->op.x.pad = node->op.y.pad = (size - smaller) / 2;
    }
}

/* A picture's few channels would waste most of a block, so a dense convolution reads their planes directly. */
static void dn__read_planes(dn__graph *graph)
{
    dn__value copy = graph->nodes[0].dst;
    for (int i = 1; i < graph->node_count; i++) {
        dn__node *node = &graph->nodes[i];
        if (node->src[0] == copy && node->op.kind == DN__OP_CONV && node->op.conv.groups == 1 &&
            node->op.conv.filters > 1 && graph->variables[DN__INPUT].tensor.c <= 4 &&
            graph->nodes[0].op.copy.channels == graph->variables[DN__INPUT].tensor.c)
            node->src[0] = DN__INPUT;
    }
}

/* A copy of whole blocks need not happen: a slice can be a view of its source, and a part of a route can be born
 * inside it. A part that ends in a ragged block must end its parent too. */
static void dn__make_views(dn__graph *graph, int block)
{
    for (int i = 0; i < graph->node_count; i++) {
        dn__node *node = &graph->nodes[i];
        const dn__op *op = &node->op;
        dn__variable *in = &graph->variables[node->src[0]], *out = &graph->variables[node->dst];
        if (node->removed || op->kind != DN__OP_COPY || in->planar || in->tensor.type != DN__F32 ||
            out->tensor.type != DN__F32 || (op->copy.src_channel | op->copy.dst_channel) % block ||
            in->tensor.h != out->tensor.h || in->tensor.w != out->tensor.w)
            continue;
        int ragged = op->copy.channels % block;
        if (op->copy.channels == out->tensor.c && op->copy.src_channel + op->copy.channels <= in->tensor.c &&
            (!ragged || op->copy.src_channel + op->copy.channels == in->tensor.c)) {
            out->parent = node->src[0];
            out->channel = op->copy.src_channel;
        } else if (op->copy.channels == in->tensor.c && !in->parent &&
                   (!ragged || op->copy.dst_channel + op->copy.channels == out->tensor.c)) {
            in->parent = node->dst;
            in->channel = op->copy.dst_channel;
        } else {
            continue;
        }
        node->removed = 1;
    }
}

/* For a graph that only runs. */
static void dn__optimize(dn__graph *graph, const dn_options *options, int only_fold)
{
    dn__remove_dropout(graph);
    for (int i = 0; i < graph->layer_count; i++)
        graph->variables[graph->outputs[i]].kept |= graph->layers[i].is_output;
    for (int i = 0; i < options->keep_count; i++)
        graph->variables[graph->outputs[options->keep[i]]].kept = 1;
    for (const dn__grid_source *source = graph->grid_sources; source < graph->grid_sources + graph->grid_count;
         source++) {
        graph->variables[source->in].kept = 1;
        graph->variables[source->embedding].kept |= options->embeddings && source->embedding;
    }
    dn__prune(graph);
    dn__fuse(graph, only_fold);
    if (!only_fold)
        dn__cascade_pools(graph);
    dn__read_planes(graph);
}

/* Comes last. With a block of 0 there are no views. */
static void dn__tighten(dn__graph *graph, int block)
{
    dn__prune(graph);
    if (block)
        dn__make_views(graph, block);

    int count = 0;
    for (int i = 0; i < graph->node_count; i++)
        if (!graph->nodes[i].removed)
            graph->nodes[count++] = graph->nodes[i];
    graph->node_count = count;
}

/* == Planner ==========================================================================================================
 * Makes a backend's plan of a graph, and assigns every tensor an offset in one block of memory. Tensors whose lifetimes
 * never overlap share memory. Uses: Passes. */

#define DN__TENSOR_ALIGNMENT 256
#define DN__SEARCHED_OPS 2000 /* above all published networks in training, unless they unroll a sequence */

/* The variable whose memory a value lies in, and the channel at which it starts there. */
static dn__variable *dn__root(const dn__graph *graph, dn__value value, int *channel)
{
    dn__variable *variable = &graph->variables[value];
    for (*channel = 0; variable->parent; variable = &graph->variables[variable->parent])
        *channel += variable->channel;
    return variable;
}

/* Without memory, the tensor has its steps but no data. */
static dn__tensor dn__bind(const dn__graph *graph, dn__value value, char *memory)
{
    int channel;
    const dn__variable *root = dn__root(graph, value, &channel);
    dn__tensor tensor = root->tensor;
    tensor.c = value ? graph->variables[value].tensor.c : 0;
    if (memory && root->born <= root->dies)
        tensor.data = memory + root->offset + dn__offset(&tensor, 0, channel, 0) * dn__type_bytes(tensor.type);
    return tensor;
}

static void dn__bind_plan(const dn__graph *graph, dn__plan *plan, char *memory)
{
    plan->input = dn__bind(graph, DN__INPUT, memory);
    if (plan->time_steps) { /* the graph has the time steps as more channels, but they are filled image by image */
        plan->input.c /= plan->time_steps;
        plan->input.image_stride /= plan->time_steps;
    }
    for (int i = 0; i < graph->node_count; i++) {
        const dn__node *node = &graph->nodes[i];
        for (int j = 0; j < DN__MAX_SRC; j++)
            plan->ops[i].src[j] = dn__bind(graph, node->src[j], memory);
        plan->ops[i].dst = dn__bind(graph, node->dst, memory);
    }
    for (int i = 0; i < graph->grid_count; i++) {
        const dn__grid_source *source = &graph->grid_sources[i];
        plan->grids[i].raw = dn__bind(graph, source->in, memory);
        plan->grids[i].extras = dn__bind(graph, plan->options.embeddings ? source->embedding : DN__NO_VALUE, memory);

        plan->grids[i].tree = source->tree ? (const dn__tree_node *)dn__bind(graph, source->tree, memory).data : NULL;
    }
}

/* Gives every variable its layout and bytes, and the plan its ops. */
static dn_status dn__make_plan(dn__graph *graph, const dn_backend *backend, dn__plan *plan, dn__arena *arena,
                               dn_error *error)
{
    for (int v = DN__INPUT; v < graph->variable_count; v++) {
        dn__variable *variable = &graph->variables[v];
        dn__tensor *tensor = &variable->tensor;
        tensor->storage = v;
        if (variable->planar) {
            tensor->pixel_stride = 1;
            tensor->block_stride = (size_t)tensor->h * tensor->w;
            tensor->image_stride = tensor->block_stride * tensor->c;
            variable->bytes = tensor->image_stride * sizeof(float);
        } else {
            tensor->block_shift = plan->block_shift;
            variable->bytes = backend->lay_out(plan, tensor);
        }
        if ((tensor->c + 16.) * tensor->h * tensor->w * sizeof(float) * plan->options.batch > (double)(SIZE_MAX / 4))
            return dn__fail(error, DN_ERROR_MEMORY, "the network is too large for this machine; use a smaller batch");
        variable->bytes =
            dn__round_up(variable->bytes * (variable->table ? 1 : plan->options.batch), DN__TENSOR_ALIGNMENT);
    }
    plan->storage_count = graph->variable_count;
    plan->grids = graph->grids;
    plan->grid_count = graph->grid_count;
    plan->op_count = graph->node_count;
    plan->ops = DN__NEW(arena, dn__op, graph->node_count);
    if (!plan->ops)
        return dn__out_of_memory(error, graph->node_count * sizeof(dn__op));
    for (int i = 0; i < graph->node_count; i++) {
        const dn__node *node = &graph->nodes[i];
        const dn__variable *out = &graph->variables[node->dst];
        plan->ops[i] = node->op;
        plan->ops[i].feeds_only_next = i + 1 < graph->node_count && node[1].src[0] == node->dst && out->readers == 1 &&
                                       !out->parent && node->op.kind != DN__OP_COPY;
    }
    dn__bind_plan(graph, plan, NULL);
    return backend->choose(plan, error);
}

static void dn__live(const dn__graph *graph, dn__value value, int from, int until)
{
    int channel;
    dn__variable *root = dn__root(graph, value, &channel);
    if (value) {
        root->born = dn__min(root->born, from);
        root->dies = dn__max(root->dies, until);
    }
}

/* Time is counted in ops, and ops that are joined happen at once. */
static void dn__find_lives(dn__graph *graph, const dn__plan *plan)
{
    for (int v = 0; v < graph->variable_count; v++) {
        graph->variables[v].born = INT_MAX;
        graph->variables[v].dies = -1;
    }
    for (int i = 0, now = 0; i < graph->node_count; now += !plan->ops[i++].fused_with_next) {
        if (!i || !plan->ops[i - 1].fused_with_next)
            dn__live(graph, graph->nodes[i].src[0], now, now);
        dn__live(graph, graph->nodes[i].src[1], now, now);
        dn__live(graph, graph->nodes[i].src[2], now, now);
        if (!plan->ops[i].fused_with_next)
            dn__live(graph, graph->nodes[i].dst, now, now);
    }
    for (int v = 0; v < graph->variable_count; v++)
        if (graph->variables[v].kept || graph->variables[v].planar)
            dn__live(graph, v, graph->variables[v].planar ? 0 : INT_MAX, INT_MAX);
}

/* The largest goes first, each into the lowest gap that is free for its whole life. Returns the bytes in all. */
static uint64_t dn__place_variables(dn__graph *graph)
{
    dn__variable *variables = graph->variables, *list = &variables[DN__NO_VALUE]; /* the placed ones, by offset */
    uint64_t total = 0;
    for (size_t bytes = SIZE_MAX, smaller = 0; bytes; bytes = smaller, smaller = 0)
        for (dn__value v = DN__INPUT; v < graph->variable_count; v++) {
            dn__variable *variable = &variables[v], *before = list;
            if (variable->bytes < bytes && variable->bytes > smaller)
                smaller = variable->bytes;
            if (variable->bytes != bytes || variable->born > variable->dies)
                continue;
            uint64_t offset = 0;
            for (dn__value o = list->next_placed; o && variables[o].offset < offset + bytes;
                 o = variables[o].next_placed)
                if (variables[o].born <= variable->dies && variable->born <= variables[o].dies &&
                    (uint64_t)variables[o].offset + variables[o].bytes > offset)
                    offset = (uint64_t)variables[o].offset + variables[o].bytes;
            while (before->next_placed && variables[before->next_placed].offset < offset)
                before = &variables[before->next_placed];
            variable->offset = (size_t)offset;
            variable->next_placed = before->next_placed;
            before->next_placed = v;
            total = offset + bytes > total ? offset + bytes : total;
        }
    return total;
}

/* Gives a variable the place of one of its size that is dead, or else a new one. */
static void dn__take_over(dn__variable *variables, dn__variable *variable, uint64_t *total)
{
    dn__value *link = &variables[DN__NO_VALUE].next_placed;
    while (*link && (variables[*link].bytes != variable->bytes || variables[*link].dies >= variable->born))
        link = &variables[*link].next_placed;
    variable->offset = *link ? variables[*link].offset : (size_t)*total;
    *total += *link ? 0 : variable->bytes;
    *link = *link ? variables[*link].next_placed : DN__NO_VALUE;
}

/* The search above grows with the square of the ops, which would be minutes for a long sequence. This one goes through
 * them once, with a list of the places that are given up. It wastes little where a few sizes repeat. */
static uint64_t dn__place_in_turn(dn__graph *graph, const dn__plan *plan)
{
    enum { unplaced, placed, given_up };
    dn__variable *variables = graph->variables;
    uint64_t total = 0;
    for (dn__variable *variable = variables + DN__INPUT; variable < variables + graph->variable_count; variable++)
        if (variable->dies == INT_MAX) {
            dn__take_over(variables, variable, &total);
            variable->stage = given_up;
        }
    for (int i = 0, now = 0, channel; i < graph->node_count; now += !plan->ops[i++].fused_with_next) {
        const dn__node *node = &graph->nodes[i];
        const dn__value operands[] = {node->src[0], node->src[1], node->src[2], node->dst};
        for (int j = 0; j < DN__COUNT(operands); j++) {
            dn__variable *root = dn__root(graph, operands[j], &channel);
            if (root->stage == unplaced && root->born == now) {
                dn__take_over(variables, root, &total);
                root->stage = placed;
            }
            if (root->stage != placed || root->dies != now)
                continue;
            root->stage = given_up;
            root->next_placed = variables[DN__NO_VALUE].next_placed;
            variables[DN__NO_VALUE].next_placed = (dn__value)(root - variables);
        }
    }
    return total;
}

/* Whether two ops are the same convolution at different time steps, and pack the same weights in the same way. */
static int dn__packs_alike(const dn__op *a, const dn__op *b)
{
    return a->kind == DN__OP_CONV && b->kind == DN__OP_CONV && a->conv.weights_offset == b->conv.weights_offset &&
           a->conv.mode == b->conv.mode && a->weight_bytes == b->weight_bytes && a->weight_layout == b->weight_layout &&
           a->algorithm == b->algorithm && a->src[0].block_shift == b->src[0].block_shift &&
           !memcmp(&a->x, &b->x, sizeof a->x) && !memcmp(&a->y, &b->y, sizeof a->y);
}

/* Gives each op its place in the block of weights, which the steps of a sequence share. Returns that block's bytes. */
static uint64_t dn__place_weights(dn__plan *plan, char *memory)
{
    uint64_t total = 0;
    for (dn__op *op = plan->ops; op < plan->ops + plan->op_count; op++) {
        int earlier = plan->time_steps > 1 && op->weight_bytes ? (int)(op - plan->ops) - 1 : -1;
        while (earlier >= 0 && !dn__packs_alike(&plan->ops[earlier], op))
            earlier--;
        op->shares_weights = earlier >= 0;
        op->weights = earlier >= 0 ? plan->ops[earlier].weights : memory ? memory + total : NULL;
        total += earlier >= 0 ? 0 : dn__round_up(op->weight_bytes, DN__TENSOR_ALIGNMENT);
    }
    return total;
}

/* == Filter loading ===================================================================================================
 * Reads a convolution's weights through the front end, a few filters at a time, and folds batch norm into them. Uses:
 * Graph. */

/* Multiplies a row by a factor. Returns whether all of it is finite. */
static int dn__scale_row(float *row, size_t length, float factor)
{
    enum { run = 16 }; /* a fixed count, which compilers turn into vectors even at -O2 */
    int finite = 1;
    size_t i = 0;
    for (; i + run <= length; i += run)
        for (int j = 0; j < run; j++)
            finite &= dn__is_finite(row[i + j] *= factor);
    for (; i < length; i++)
        finite &= dn__is_finite(row[i] *= factor);
    return finite;
}

static void dn__binarize(float *signs, const float *row, size_t length)
{
    float size = 0;
    for (size_t i = 0; i < length; i++)
        size += fabsf(row[i]) / (float)length;
    for (size_t i = 0; i < length; i++)
        signs[i] = row[i] > 0 ? size : -size;
}

static dn_status dn__unsound(const dn__weights *weights, int filter, int layer, dn_error *error)
{
    return dn__fail(
        error, DN_ERROR_FORMAT,
        "%s: filter %d of layer %d holds NaN, infinity or a negative variance; if training diverged, use an "
        "earlier checkpoint, and otherwise the cfg that it was trained with",
        weights->source ? weights->source->name : "weights", filter, layer);
}

/* A run of one convolution's filters, with batch norm folded in. */
typedef struct dn__filters {
    int first, count;
    float *weights, *biases;
} dn__filters;

/* How many filters to read at a time: about what a cache holds. */
static int dn__filter_run(const dn__graph *graph, const dn__node *node)
{
    const dn__parameter *p = &graph->parameters[node->weights];
    int runs = dn__max((64 << 10) / DN__FILTER_BATCH / dn__max(p->row_length, 1), 1);
    return p->transposed ? node->op.conv.filters : dn__min(runs * DN__FILTER_BATCH, node->op.conv.filters);
}

/* The floats that dn__read_filters needs as its buffer, for any node. */
static size_t dn__filter_buffer(const dn__graph *graph)
{
    size_t most = 0;
    for (int i = 0; i < graph->node_count; i++) {
        const dn__node *node = &graph->nodes[i];
        if (node->op.kind != DN__OP_CONV)
            continue;
        size_t floats = dn__filter_run(graph, node) * ((size_t)graph->parameters[node->weights].row_length + 6);
        most = floats > most ? floats : most;
    }
    return most;
}

static dn_status dn__read_filters(const dn__weights *weights, const dn__graph *graph, const dn__node *node, int first,
                                  float *buffer, dn__filters *filters, dn_error *error)
{
    int count = dn__min(dn__filter_run(graph, node), node->op.conv.filters - first);
    size_t length = (size_t)dn__max(graph->parameters[node->weights].row_length, 1);
    float *biases = buffer, *shifts = biases + count, *scales = shifts + count, *means = scales + count;
    float *variances = means + count, *rows = variances + count;
    const int indices[] = {node->biases, node->shifts, node->scales, node->scales + 1, node->scales + 2};
    if (node->weights)
        DN__TRY(graph->description->front_end->read_parameter(weights, &graph->parameters[node->weights], first, count,
                                                              rows, biases, error));
    memset(biases, 0, count * sizeof(float));
    for (int i = !node->biases; i < (node->scales ? DN__COUNT(indices) : 1); i++)
        DN__TRY(graph->description->front_end->read_parameter(weights, &graph->parameters[indices[i]], first, count,
                                                              buffer + (size_t)i * count, NULL, error));

    for (int f = 0; f < count; f++) {
        float factor = 1;
        int sound = !node->scales || (dn__is_finite(variances[f]) && variances[f] > -DN__BATCH_NORM_EPSILON);
        if (node->scales && sound) {
            factor = scales[f] / sqrtf(variances[f] + DN__BATCH_NORM_EPSILON);
            biases[f] = (biases[f] - means[f]) * factor + shifts[f];
        }
        if (!node->weights)
            rows[f] = 1;
        if (graph->parameters[node->weights].binary)
            dn__binarize(rows + f * length, rows + f * length, length);
        if (!sound || !dn__scale_row(rows + f * length, length, factor) || !dn__is_finite(biases[f]))
            return dn__unsound(weights, first + f, node->op.layer, error);
    }
    dn__filters result = {first, count, rows, biases};
    *filters = result;
    return DN_OK;
}

/* == Network ==========================================================================================================
 * A model is a description and its packed weights, on a backend. A network is a plan over a model, with memory to run
 * in; its clones are other plans over the same model. Uses: CPU backend, Planner, Filter loading. */

#define DN__MAX_BATCH 4096
#define DN__MAX_CANDIDATES (1 << 17)

typedef struct dn__model {
    dn__arena arena;
    int users;
    dn_hooks hooks;
    dn_options options;
    dn__description description;
    uint64_t seen;
    void *weights;
} dn__model;

struct dn_net {
    dn__arena arena;
    dn__model *model;
    const dn_backend *backend;
    dn__graph graph;
    dn__plan plan;
    dn__pool pool;
    dn_info info;
    char *memory; /* on the device: the tensors, then the backend's scratch */
    size_t tensor_bytes;
    void *results;          /* on the host: a detector's detections and suppression's table, or a classifier's scores */
    int *counts;            /* of each picture's detections */
    double *seconds;        /* of each op */
    int inputs, images;     /* that are in place, and that the last run had */
    float *spare;           /* on the host: room for a state of the whole batch, or for a pixel of embeddings */
    dn_detection *gathered; /* from tiles */
    int gathered_count, gathered_room;
    int carrying; /* the inputs of the last run, whose states the next one takes; -1 to clear all */
};

static dn_status dn__check_options(const dn_options *options, dn_error *error)
{
    if (options->width < 0 || options->height < 0 || options->threads < 0 || options->device < 0 ||
        options->keep_count < 0 || (options->keep_count && !options->keep))
        return dn__fail(error, DN_ERROR_ARGUMENT, "an option is negative or missing; use 0 for a default");
    if (options->batch < 0 || options->batch > DN__MAX_BATCH)
        return dn__fail(error, DN_ERROR_ARGUMENT, "a batch of %d is out of range; use 1 to %d", options->batch,
                        DN__MAX_BATCH);
    if ((unsigned)options->precision > DN_FP16)
        return dn__fail(error, DN_ERROR_ARGUMENT, "the precision is not a dn_precision");
    if (options->hooks && !options->hooks->allocate != !options->hooks->release)
        return dn__fail(error, DN_ERROR_ARGUMENT, "the hooks need both `allocate` and `release`, or neither");
    if (options->backend && options->backend->contract != DN__CONTRACT)
        return dn__fail(error, DN_ERROR_ARGUMENT,
                        "darknet_cuda.cu was compiled with another version of darknet.h; compile it again");
    return DN_OK;
}

/* Makes a model that its front end has yet to describe. */
static dn_status dn__model_new(dn__model **out, const dn_options *options, dn_error *error)
{
    dn__arena arena = dn__arena_on(options->hooks);
    dn__model *model = *out = DN__NEW(&arena, dn__model, 1);
    if (!model)
        return dn__out_of_memory(error, sizeof *model);
    if (options->hooks)
        model->hooks = *options->hooks;
    model->users = 1;
    model->arena = arena;
    model->options = *options;
    model->options.hooks = model->arena.hooks = &model->hooks;
    int *keep = DN__NEW(&model->arena, int, options->keep_count);
    if (!keep)
        return dn__out_of_memory(error, options->keep_count * sizeof *keep);
    for (int i = 0; i < options->keep_count; i++)
        keep[i] = options->keep[i];
    model->options.keep = keep;
    return DN_OK;
}

static dn_status dn__model_build(const dn__model *model, const dn_options *options, dn__graph *graph, dn__arena *arena,
                                 dn__warnings *warnings, dn_error *error)
{
    dn__builder b = dn__builder_on(&model->description, graph, arena, error);
    b.warnings = warnings;
    dn_status status = dn__build(&b, options->width, options->height);
    if (status && error && b.size_matters)
        dn__suggest_sizes(&b);
    for (int i = 0; !status && i < options->keep_count; i++)
        if (options->keep[i] < 0 || options->keep[i] >= graph->layer_count)
            return dn__fail(error, DN_ERROR_ARGUMENT, "%s has no layer %d; its layers are 0 to %d",
                            model->description.name, options->keep[i], graph->layer_count - 1);
    return status;
}

static dn_status dn__net_new(dn_net **out, const dn_hooks *hooks, dn_error *error)
{
    dn__arena arena = dn__arena_on(hooks);
    dn_net *net = *out = DN__NEW(&arena, dn_net, 1);
    if (!net)
        return dn__out_of_memory(error, sizeof *net);
    net->arena = arena;
    return DN_OK;
}

static int dn__output_layer(const dn__graph *graph)
{
    int layer = graph->layer_count - 1;
    while (!graph->layers[layer].is_output)
        layer--;
    return layer;
}

static size_t dn__result_bytes(const dn_net *net)
{
    const dn_info *info = &net->info;
    return info->heads ? dn__array_bytes(net->plan.max_candidates, info->batch * sizeof(dn_detection) + 2 * sizeof(int))
                       : dn__array_bytes((uint64_t)info->batch * info->classes, sizeof(float));
}

static void *dn__take_for_backend(void *arena, size_t bytes) { return dn__take((dn__arena *)arena, bytes); }

static dn_status dn__net_open(dn_net *net, const dn_options *options, dn_error *error)
{
    dn__plan *plan = &net->plan;
    dn_error cause = {DN_OK, ""};
    plan->options = *options;
    plan->options.batch = dn__max(options->batch, 1);
    plan->arena_alloc = dn__take_for_backend;
    plan->arena = &net->arena;
    plan->parallel_for = dn__pool_run;
    plan->pool = &net->pool;
    if (options->backend)
        net->backend = options->backend;
    else if (!net->backend)
        net->backend = &dn__cpu_backend;
    dn_status status = net->backend->open(plan, &cause);
    if (!status || !options->backend || !options->fall_back || net->model->weights)
        return status ? dn__fail(error, status, "%s", cause.message) : DN_OK;

    dn__note(options->hooks, "running on the CPU, as %s", cause.message);
    net->backend->close(plan);
    net->backend = &dn__cpu_backend;
    plan->state = NULL;
    plan->options.backend = NULL;
    plan->options.memory_limit = plan->free_bytes = 0; /* both were the card's */
    return net->backend->open(plan, error);
}

static int dn__thread_count(const dn_options *options)
{
    int wanted = options->threads ? options->threads : dn__cpu_count();
    return dn__min(options->oversubscribe ? wanted : dn__min(wanted, dn__cpu_count()), DN__MAX_THREADS);
}

/* All but the memory. */
static void dn__fill_info(dn_net *net)
{
    const dn__graph *graph = &net->graph;
    const dn__plan *plan = &net->plan;
    dn_info *info = &net->info;
    dn__tell_shape(&info->input, graph->variables[DN__INPUT].tensor);
    info->batch = plan->options.batch;
    info->backend = plan->options.backend;
    info->precision = plan->precision;
    info->layers = graph->layer_count;
    info->heads = graph->grid_count;
    info->classes = info->heads ? graph->grids[0].head.classes
                                : dn__size(&graph->variables[graph->outputs[dn__output_layer(graph)]].tensor);
    info->threads = plan->threads;
    info->device_name = plan->device;
    info->parameters = (size_t)graph->floats;
    info->seen = net->model->seen;
    info->states = graph->carry_count;
    for (int g = 0; g < graph->grid_count && plan->options.embeddings && !info->embedding_size; g++)
        if (graph->grid_sources[g].embedding)
            info->embedding_size =
                graph->variables[graph->grid_sources[g].embedding].tensor.c / graph->grids[g].head.boxes_per_cell;
    for (int i = 0; i < graph->layer_count; i++)
        info->flops += graph->layers[i].flops;
}

/* Plans the network's graph, and so knows what memory it needs. */
static dn_status dn__net_plan(dn_net *net, const dn_options *options, dn_error *error)
{
    dn__graph *graph = &net->graph;
    dn__plan *plan = &net->plan;
    dn_info *info = &net->info;
    DN__TRY(dn__net_open(net, options, error));
    int threads = dn__min(dn__thread_count(options), plan->threads);
    if (!dn__pool_open(&net->pool, threads, &net->arena))
        return dn__out_of_memory(error, threads * sizeof(dn__worker));
    plan->threads = net->pool.threads;
    int plain = options->isa == DN_ISA_PLAIN && !plan->options.backend;
    if (!plan->train)
        dn__optimize(graph, options, plain);
    dn__tighten(graph, plain ? 0 : 1 << plan->block_shift);

    dn__fill_info(net);
    plan->max_candidates = (int)fmin((double)graph->boxes * info->classes, DN__MAX_CANDIDATES);

    DN__TRY(dn__make_plan(graph, net->backend, plan, &net->arena, error));
    dn__find_lives(graph, plan);
    uint64_t tensor_bytes =
        plan->op_count > DN__SEARCHED_OPS ? dn__place_in_turn(graph, plan) : dn__place_variables(graph);
    uint64_t weight_bytes = dn__place_weights(plan, NULL);
    info->work_bytes = dn__add_bytes(dn__add_bytes(tensor_bytes, plan->scratch_bytes),
                                     info->backend ? plan->overhead_bytes : dn__result_bytes(net));
    if (dn__add_bytes(info->work_bytes, weight_bytes) == DN__TOO_MUCH)
        return dn__fail(error, DN_ERROR_MEMORY, "%s: the network is too large for this machine",
                        net->model->description.name);
    net->tensor_bytes = (size_t)tensor_bytes;
    info->weight_bytes = (size_t)weight_bytes;
    return DN_OK;
}

static dn_status dn__net_over(dn_net **out, dn__model *model, dn_error *error)
{
    DN__TRY(dn__net_new(out, &model->hooks, error));
    (*out)->model = model;
    dn__atomic_add(&model->users, 1);
    return DN_OK;
}

/* Another plan over a model. */
static dn_status dn__net_derive(dn_net **out, dn__model *model, const dn_options *options, dn_error *error)
{
    DN__TRY(dn__net_over(out, model, error));
    DN__TRY(dn__model_build(model, options, &(*out)->graph, &(*out)->arena, NULL, error));
    return dn__net_plan(*out, options, error);
}

static size_t dn__needed_bytes(const dn_net *net) { return net->info.weight_bytes + net->info.work_bytes; }

/* What the limit and the device leave for the weights and the work together. */
static size_t dn__room_bytes(const dn_net *net)
{
    const dn__plan *plan = &net->plan;
    size_t limit = plan->options.memory_limit ? plan->options.memory_limit : SIZE_MAX;
    size_t spare = plan->free_bytes + (net->model->weights ? net->info.weight_bytes : 0);
    return plan->free_bytes && !plan->options.dry_run && spare < limit ? spare : limit;
}

static int dn__would_fit(const dn_net *net, const dn_options *options)
{
    dn_net *trial = NULL;
    int fits = !dn__net_derive(&trial, net->model, options, NULL) && dn__needed_bytes(trial) <= dn__room_bytes(net);
    dn_net_free(trial);
    return fits;
}

/* Finds a batch that fits, or else the largest size, in steps of 32 and of the same aspect. */
static void dn__advise_on_memory(const dn_net *net, char *advice, size_t size)
{
    dn_options options = net->plan.options;
    dn_shape input = net->info.input;
    snprintf(advice, size, "even its smallest size is too much, so use a smaller network%s",
             net->info.backend && net->info.precision != DN_FP16 ? " or fp16" : "");
    for (int batch = options.batch; batch > 1;) {
        options.batch = batch = batch * 3 / 4;
        if (dn__would_fit(net, &options)) {
            snprintf(advice, size, "a batch of %d would fit", batch);
            return;
        }
    }
    for (int low = 0, high = dn__ceil_div(input.width, 32); high - low > 1;) {
        int middle = (low + high) / 2;
        options.width = 32 * middle;
        options.height = 32 * dn__max((int)((int64_t)middle * input.height / input.width), 1);
        *(dn__would_fit(net, &options) ? &low : &high) = middle;
        if (low == middle)
            snprintf(advice, size, "width=%d and height=%d would fit%s", options.width, options.height,
                     net->info.batch > 1 ? ", at a batch of 1" : "");
    }
}

/* Replaces a planned network that needs too much by a lean one, if that is enough. */
static dn_status dn__net_fit_memory(dn_net **net, dn_error *error)
{
    if (dn__needed_bytes(*net) > dn__room_bytes(*net) && !(*net)->plan.options.lean) {
        dn_net *lean = NULL;
        dn_options options = (*net)->plan.options;
        options.lean = 1;
        dn_status status = dn__net_derive(&lean, (*net)->model, &options, error);
        dn_net_free(*net);
        *net = lean;
        DN__TRY(status);
    }
    const dn__plan *plan = &(*net)->plan;
    if (dn__needed_bytes(*net) <= dn__room_bytes(*net))
        return DN_OK;
    char advice[100], limit[48] = "", spare[48] = "";
    dn__advise_on_memory(*net, advice, sizeof advice);
    if (plan->options.memory_limit)
        snprintf(limit, sizeof limit, "the limit is %llu MiB", (unsigned long long)plan->options.memory_limit >> 20);
    if (plan->free_bytes)
        snprintf(spare, sizeof spare, "%s%llu MiB are %s", *limit ? " and " : "",
                 (unsigned long long)plan->free_bytes >> 20, plan->options.backend ? "free" : "installed");
    return dn__fail(error, DN_ERROR_MEMORY, "%s needs %llu MiB on %s, but %s%s; %s", (*net)->model->description.name,
                    ((unsigned long long)dn__needed_bytes(*net) >> 20) + 1, plan->device, limit, spare, advice);
}

#define DN__LOADING_FLOATS (2 << 20) /* of all the buffers together, unless one alone needs more */

/* Each loader takes an equal stretch of the weights, through a buffer of its own. */
typedef struct dn__loading {
    dn_net *net;
    const dn__weights *weights;
    int loaders;
    size_t buffer_floats;
    float *buffers;
    dn_error *errors;
} dn__loading;

static void dn__load_task(void *context, int loader, int thread)
{
    const dn__loading *job = (const dn__loading *)context;
    dn__plan *plan = &job->net->plan;
    const dn__graph *graph = &job->net->graph;
    dn_error *error = &job->errors[loader];
    double before = 0, stretch = (double)job->net->info.weight_bytes / job->loaders;
    (void)thread;
    for (int i = 0; i < plan->op_count; before += (double)plan->ops[i++].weight_bytes) {
        const dn__op *op = &plan->ops[i];
        for (int first = 0; op->kind == DN__OP_CONV && first < op->conv.filters;
             first += dn__filter_run(graph, &graph->nodes[i])) {
            dn__filters filters;
            if ((int)((before + (double)op->weight_bytes * first / op->conv.filters) / stretch) == loader &&
                (dn__read_filters(job->weights, graph, &graph->nodes[i], first,
                                  job->buffers + loader * job->buffer_floats, &filters, error) ||
                 job->net->backend->pack_filters(plan, op, first, filters.count, filters.weights, filters.biases,
                                                 error)))
                return;
        }
    }
}

static dn_status dn__net_store_weights(dn_net *net, const dn__weights *weights, dn_error *error)
{
    dn__arena arena = dn__arena_on(&net->model->hooks);
    dn__loading job = {net, weights, 0, dn__filter_buffer(&net->graph) + 1, NULL, NULL};
    job.loaders =
        net->plan.options.lean ? 1 : dn__clamp((int)(DN__LOADING_FLOATS / job.buffer_floats), 1, net->plan.threads);
    job.errors = DN__NEW(&arena, dn_error, job.loaders);
    job.buffers = DN__NEW(&arena, float, job.buffer_floats *job.loaders);
    dn_status status =
        job.errors && job.buffers ? DN_OK : dn__out_of_memory(error, job.buffer_floats * job.loaders * sizeof(float));
    if (!status)
        dn__pool_run(&net->pool, job.loaders, dn__load_task, &job);
    for (int i = 0; !status && i < job.loaders; i++)
        status = job.errors[i].status ? dn__fail(error, job.errors[i].status, "%s", job.errors[i].message) : DN_OK;
    dn__release(arena.blocks);
    return status;
}

static dn_status dn__upload_tables(dn_net *net, char *memory, dn_error *error)
{
    for (dn__value v = DN__INPUT; v < net->graph.variable_count; v++) {
        const dn__tensor tensor = dn__bind(&net->graph, v, memory);
        if (net->graph.variables[v].table)
            DN__TRY(net->backend->upload(&net->plan, tensor.data, net->graph.variables[v].table,
                                         dn__size(&tensor) * sizeof(float), error));
    }
    return DN_OK;
}

static size_t dn__spare_floats(const dn_net *net)
{
    const dn__graph *graph = &net->graph;
    double most = 0;
    for (int i = 0; i < graph->carry_count; i++)
        most = fmax(most, (double)dn__size(&graph->variables[graph->carries[i].in].tensor) * net->info.batch);
    for (int g = 0; g < graph->grid_count; g++)
        most = fmax(most, graph->variables[graph->grid_sources[g].embedding].tensor.c);
    return (size_t)most;
}

/* Takes the memory that was planned. The first network of a model also loads the weights. */
static dn_status dn__net_commit(dn_net *net, const dn__weights *weights, dn_error *error)
{
    dn__plan *plan = &net->plan;
    dn__model *model = net->model;
    void *memory = NULL;
    if (plan->options.dry_run)
        return DN_OK;
    if (weights)
        DN__TRY(net->backend->allocate(plan, net->info.weight_bytes, &model->weights, error));
    DN__TRY(net->backend->allocate(plan, net->tensor_bytes + plan->scratch_bytes, &memory, error));
    net->memory = (char *)memory;
    net->results = dn__allocate(&model->hooks, dn__result_bytes(net));
    net->counts = DN__NEW(&net->arena, int, net->info.batch);
    net->seconds = DN__NEW(&net->arena, double, plan->op_count);
    net->spare = DN__NEW(&net->arena, float, dn__spare_floats(net));
    net->carrying = -1;
    if (!net->results || !net->counts || !net->seconds || !net->spare)
        return dn__out_of_memory(error, dn__result_bytes(net));
    plan->scratch = net->memory + net->tensor_bytes;
    dn__place_weights(plan, (char *)model->weights);
    dn__bind_plan(&net->graph, plan, net->memory);
    DN__TRY(net->backend->attach(plan, error));
    DN__TRY(dn__upload_tables(net, net->memory, error));
    if (weights)
        DN__TRY(dn__net_store_weights(net, weights, error));
    return net->backend->prepare(plan, error);
}

/* A failed call leaves NULL. */
static dn_status dn__net_finish(dn_net **net, dn_status status)
{
    if (status) {
        dn_net_free(*net);
        *net = NULL;
    }
    return status;
}

/* Makes a network and its model, which a front end then describes and builds. `options` may be NULL. */
static dn_status dn__net_begin_load(dn_net **out, const dn_options *options, dn_error *error)
{
    dn_options defaults;
    memset(&defaults, 0, sizeof defaults);
    options = options ? options : &defaults;
    DN__TRY(dn__check_options(options, error));
    DN__TRY(dn__net_new(out, options->hooks, error));
    DN__TRY(dn__model_new(&(*out)->model, options, error));
    (*out)->arena.hooks = &(*out)->model->hooks;
    return DN_OK;
}

/* Takes a network whose graph is built the rest of the way: plans it, gives it its memory, and packs its weights. */
static dn_status dn__net_end_load(dn_net **net, const dn__weights *weights, dn_error *error)
{
    DN__TRY(dn__net_plan(*net, &(*net)->model->options, error));
    DN__TRY(dn__net_fit_memory(net, error));
    return dn__net_commit(*net, weights, error);
}

/* A [connected] layer's filters span its input, so they fit one size only. */
static dn_status dn__check_same_filters(const dn_net *net, const dn_net *source, dn_error *error)
{
    const dn__plan *plan = &net->plan, *old = &source->plan;
    for (int i = 0, j = 0; i < plan->op_count; i++) {
        const dn__op *op = &plan->ops[i];
        if (op->kind != DN__OP_CONV)
            continue;
        while (j < old->op_count && old->ops[j].kind != DN__OP_CONV)
            j++;
        const dn__op *was = &old->ops[j++];
        if (j > old->op_count || op->src[0].c != was->src[0].c || op->dst.c != was->dst.c ||
            op->x.size != was->x.size || op->y.size != was->y.size || op->weight_layout != was->weight_layout)
            return dn__fail(error, DN_ERROR_ARGUMENT, "%s: the weights of layer %d fit only an input of %d x %d",
                            net->model->description.name, op->layer, source->info.input.width,
                            source->info.input.height);
    }
    return DN_OK;
}

/* Whether dn_net_read can read each of the layers that some options keep. */
static int dn__keeps_all(const dn_net *net, const dn_options *options)
{
    for (int i = 0; i < options->keep_count; i++)
        if (!dn_net_layer(net, options->keep[i]) || !net->graph.variables[net->graph.outputs[options->keep[i]]].kept)
            return 0;
    return 1;
}

static dn_status dn__net_clone(dn_net **out, const dn_net *source, const dn_options *changes, dn_error *error)
{
    dn_options options = source->plan.options;
    if (changes) {
        DN__TRY(dn__check_options(changes, error));
        options.width = changes->width ? changes->width : options.width;
        options.height = changes->height ? changes->height : options.height;
        options.batch = changes->batch ? changes->batch : options.batch;
        options.threads = changes->threads ? changes->threads : options.threads;
        options.lean |= changes->lean;
        options.oversubscribe |= changes->oversubscribe;
        options.memory_limit = changes->memory_limit ? changes->memory_limit : options.memory_limit;
        if ((changes->backend && changes->backend != options.backend) ||
            (changes->device && changes->device != options.device) || (changes->isa && changes->isa != options.isa) ||
            (changes->precision && changes->precision != source->info.precision) || !dn__keeps_all(source, changes) ||
            (changes->dry_run && !options.dry_run) || (changes->embeddings && !options.embeddings) ||
            (changes->debug_sync && !options.debug_sync) ||
            (changes->hooks && memcmp(changes->hooks, options.hooks, sizeof *options.hooks) != 0))
            return dn__fail(
                error, DN_ERROR_ARGUMENT,
                "a clone has its source's device, instruction set, precision, hooks and kept layers; load the "
                "model again for others");
    }
    DN__TRY(dn__check_options(&options, error));
    DN__TRY(dn__net_derive(out, source->model, &options, error));
    DN__TRY(dn__check_same_filters(*out, source, error));
    DN__TRY(dn__net_fit_memory(out, error));
    return dn__net_commit(*out, NULL, error);
}

DARKNET_API dn_status dn_net_clone(dn_net **net, const dn_net *source, const dn_options *options, dn_error *error)
{
    if (net)
        *net = NULL;
    if (!net || !source)
        return dn__fail(error, DN_ERROR_ARGUMENT, "dn_net_clone needs a source and a place for the clone");
    return dn__net_finish(net, dn__net_clone(net, source, options, error));
}

DARKNET_API void dn_net_free(dn_net *net)
{
    if (!net)
        return;
    dn__model *model = net->model && dn__atomic_add(&net->model->users, -1) == 1 ? net->model : NULL;
    const dn_backend *backend = net->backend;
    if (net->memory)
        backend->release(&net->plan, net->memory);
    if (model && model->weights)
        backend->release(&net->plan, model->weights);
    if (backend)
        backend->close(&net->plan);
    dn__pool_close(&net->pool);
    dn__release(net->results);
    dn__release(net->gathered);
    dn__release(net->arena.blocks);
    if (model)
        dn__release(model->arena.blocks);
}

DARKNET_API dn_status dn_backend_describe(const dn_backend *backend, int device, char *text, size_t size,
                                          dn_error *error)
{
    dn_options options;
    memset(&options, 0, sizeof options);
    options.backend = backend;
    options.device = device;
    if (!text || !size)
        return dn__fail(error, DN_ERROR_ARGUMENT, "dn_backend_describe needs room for the text");
    *text = 0;
    DN__TRY(dn__check_options(&options, error));
    return (backend ? backend : &dn__cpu_backend)->describe(device, text, size, error);
}

DARKNET_API const dn_info *dn_net_info(const dn_net *net) { return net ? &net->info : NULL; }

DARKNET_API const dn_layer *dn_net_layer(const dn_net *net, int index)
{
    return net && index >= 0 && index < net->graph.layer_count ? &net->graph.layers[index] : NULL;
}

DARKNET_API int dn_net_find_layer(const dn_net *net, const char *name)
{
    for (int i = 0; net && name && i < net->graph.layer_count; i++)
        if (!strcmp(net->graph.layers[i].name, name))
            return i;
    return -1;
}

/* What every run checks first. */
static dn_status dn__net_begin(dn_net *net, const void *inputs, int count, dn_error *error)
{
    if (!net || !inputs)
        return dn__fail(error, DN_ERROR_ARGUMENT, "the %s is NULL", net ? "input" : "network");
    if (!net->memory)
        return dn__fail(error, DN_ERROR_ARGUMENT, "the network was loaded as a dry run, so it cannot run");
    if (count < 1 || count > net->info.batch)
        return dn__fail(error, DN_ERROR_ARGUMENT,
                        "%d inputs are out of range: the network takes 1 to %d; load it with "
                        "a larger `batch` for more",
                        count, net->info.batch);
    net->inputs = net->images = 0;
    return DN_OK;
}

/* States pass through the host between runs, so that a backend may repeat a run without taking a step. */
static dn_status dn__carry_states(dn_net *net, dn_error *error)
{
    const dn__graph *graph = &net->graph;
    for (int i = 0; i < graph->carry_count; i++) {
        const dn__carry *carry = &graph->carries[i];
        dn__tensor in = dn__bind(graph, carry->in, net->memory), out = dn__bind(graph, carry->out, net->memory);
        size_t bytes = in.image_stride * sizeof(float) * (net->carrying < 0 ? net->info.batch : net->carrying);
        if (net->carrying > 0)
            DN__TRY(net->backend->read(&net->plan, &out, net->carrying, net->spare, error));
        DN__TRY(net->backend->upload(&net->plan, in.data, net->carrying < 0 ? NULL : net->spare, bytes, error));
    }
    return DN_OK;
}

DARKNET_API void dn_net_reset(dn_net *net)
{
    if (net)
        net->carrying = -1;
}

static dn_status dn__net_run(dn_net *net, int count, dn_error *error)
{
    DN__TRY(dn__carry_states(net, error));
    DN__TRY(net->backend->run(&net->plan, count, NULL, error));
    net->images = net->carrying = count;
    net->inputs = dn__max(net->inputs, count);
    return DN_OK;
}

DARKNET_API dn_status dn_forward(dn_net *net, const float *inputs, int count, dn_error *error)
{
    if (inputs || !net || count < 1 || count > net->inputs) {
        DN__TRY(dn__net_begin(net, inputs, count, error));
        DN__TRY(net->backend->write(&net->plan, inputs, count, error));
    }
    DN__TRY(dn__net_run(net, count, error));
    return net->backend->wait(&net->plan, error);
}

DARKNET_API dn_status dn_net_read(dn_net *net, int layer, float *values, int count, dn_error *error)
{
    if (!values || !dn_net_layer(net, layer))
        return dn__fail(error, DN_ERROR_ARGUMENT, "dn_net_read needs a network, one of its layers and room for values");
    if (!net->graph.variables[net->graph.outputs[layer]].kept)
        return dn__fail(error, DN_ERROR_ARGUMENT, "layer %d is not an output; list it in the options' `keep`", layer);
    if (!net->images)
        return dn__fail(error, DN_ERROR_ARGUMENT, "there is nothing to read until the network has run");
    if (count < 1 || count > net->images)
        return dn__fail(error, DN_ERROR_ARGUMENT, "%d inputs are out of range: the last run had %d", count,
                        net->images);
    dn__tensor tensor = dn__bind(&net->graph, net->graph.outputs[layer], net->memory);
    return net->backend->read(&net->plan, &tensor, count, values, error);
}

DARKNET_API dn_status dn_net_profile(dn_net *net, dn_timing *timings, dn_error *error)
{
    if (!net || !timings || !net->images)
        return dn__fail(error, DN_ERROR_ARGUMENT, "dn_net_profile needs a network that has run, and room for timings");
    memset(timings, 0, sizeof *timings * net->info.layers);
    DN__TRY(net->backend->run(&net->plan, net->images, net->seconds, error));
    DN__TRY(net->backend->wait(&net->plan, error));
    for (int i = 0; i < net->plan.op_count; i++) {
        const dn__op *op = &net->plan.ops[i];
        timings[op->layer].seconds += net->seconds[i];
        if (op->kind == DN__OP_CONV || !timings[op->layer].algorithm)
            timings[op->layer].algorithm = op->algorithm_name;
    }
    return DN_OK;
}

/* == Cfg reader =======================================================================================================
 * Splits a cfg into sections and entries, and checks each entry against its key's declaration. A key is declared once:
 * its default, the "did you mean" hints and docs/cfg.md all come from there. Uses: Text, Contract. */

#define DN__MAX_LAYERS 20000
#define DN__MAX_ENTRIES 256 /* in one section */
#define DN__MAX_DEPTH 256   /* of a tree of classes */

enum {
    /* What a value looks like. */
    DN__POSITIVE, /* 1 to DN__MAX_NUMBER */
    DN__NATURAL,  /* 0 to DN__MAX_NUMBER; also switches */
    DN__INTEGER,
    DN__REAL,
    DN__LIST,
    DN__WORD, /* one of those in `fallback`, of which the first is the default */
    DN__ACTIVATION,
    DN__PATH,
    DN__FORM = 15,
    /* And when it matters, if not always. */
    DN__TRAINING = 16,   /* a bad value is only a warning when running */
    DN__IGNORED = 32,    /* earns a warning; with the above, only when training, and not at its default */
    DN__UNSUPPORTED = 64 /* anything but the default is refused, as the results would be wrong */
};

typedef struct dn__key {
    const char *name;
    int type;
    const char *fallback; /* the default, or words for one that the layer works out; empty for none */
    const char *meaning;
} dn__key;

typedef struct dn__keys {
    const dn__key *items;
    int count;
} dn__keys;

/* clang-format off */
#define DN__KEYS(array) {array, DN__COUNT(array)}
#define DN__NO_KEYS {NULL, 0}
/* clang-format on */

typedef struct dn__entry {
    const char *name, *value;
    int line;
} dn__entry;

typedef struct dn__section {
    const char *name;
    int line;
    dn__entry *entries;
    int entry_count;
    dn__keys keys[3];    /* its own, its family's and any layer's */
    dn__tree_node *tree; /* from the file that its `tree` names */
    int twig_count;
} dn__section;

/* What the weights' header tells about their layout. */
typedef struct dn__dialect {
    int pjreddie;
    int transposed; /* [connected] weights, in the oldest files */
    int whole;      /* as we save them: with what the cfg's dontload and numload leave out */
    int upright;    /* as we hold them: whatever the cfg's flipped says */
} dn__dialect;

typedef struct dn__cfg {
    const char *name;
    dn__section *sections; /* [net], then the layers */
    int section_count;
    int trains; /* it was read for training */
    dn__dialect dialect;
} dn__cfg;

static const dn__activation_type *dn__activation_named(const char *name)
{
    const dn__activation_type *type;
    for (int i = 0; (type = dn__activation_type_at(i)) != NULL && !dn__same_word(name, type->name);)
        i++;
    return type;
}

/* As a list of words. */
static const char *dn__activation_names(char *names, size_t size)
{
    *names = 0;
    for (int i = 0; dn__activation_type_at(i); i++)
        if (*dn__activation_type_at(i)->name)
            snprintf(names + strlen(names), size - strlen(names), "%s%s", i ? "|" : "",
                     dn__activation_type_at(i)->name);
    return names;
}

static const dn__entry *dn__find_entry(const dn__section *section, const char *name)
{
    for (int i = 0; i < section->entry_count; i++)
        if (dn__same_word(section->entries[i].name, name))
            return &section->entries[i];
    return NULL;
}

static const dn__key *dn__find_key(const dn__section *section, const char *name)
{
    for (int table = 0; table < DN__COUNT(section->keys); table++)
        for (int i = 0; i < section->keys[table].count; i++)
            if (dn__same_word(name, section->keys[table].items[i].name))
                return &section->keys[table].items[i];
    return NULL;
}

/* Adds a `key = value` line to a section of a cfg or a .data file. */
static dn_status dn__read_entry(const dn__text *text, char *line, const char *marks, dn__section *section,
                                dn__arena *arena, dn__warnings *warnings, dn_error *error)
{
    char *mark = strpbrk(line, marks);
    const char *value = mark ? dn__unquote(dn__trim(mark + 1)) : "";
    if (mark)
        *mark = 0;
    dn__entry entry = {dn__trim(line), value, text->line};
    const dn__entry *earlier = dn__find_entry(section, entry.name);
    dn_error warning;
    if (earlier || !*value) {
        if (earlier)
            dn__fail(&warning, DN_OK, "%s:%d: %.60s is given twice; the first, on line %d, wins", text->name,
                     text->line, entry.name, earlier->line);
        else
            dn__fail(&warning, DN_OK, "%s:%d: \"%.60s\" sets nothing and is skipped; write key=value", text->name,
                     text->line, entry.name);
        dn__warn(warnings, entry.name, &warning);
        return DN_OK;
    }
    if (section->entry_count == DN__MAX_ENTRIES)
        return dn__fail(error, DN_ERROR_FORMAT, "%s:%d: over %d keys in one section", text->name, text->line,
                        DN__MAX_ENTRIES);
    section->entries = (dn__entry *)dn__grow(arena, section->entries, section->entry_count, sizeof entry);
    if (!section->entries)
        return dn__out_of_memory(error, sizeof entry);
    section->entries[section->entry_count++] = entry;
    return DN_OK;
}

static dn_status dn__read_heading(dn__cfg *cfg, const dn__text *text, char *line, dn__arena *arena, dn_error *error)
{
    char *end = strchr(line, ']');
    if (!end)
        return dn__fail(error, DN_ERROR_FORMAT, "%s:%d: %.60s lacks its closing ]", text->name, text->line, line);
    if (strpbrk(end, "=["))
        return dn__fail(error, DN_ERROR_FORMAT, "%s:%d: more follows the ]; start a new line for it", text->name,
                        text->line);
    if (cfg->section_count > DN__MAX_LAYERS)
        return dn__fail(error, DN_ERROR_FORMAT, "%s:%d: over %d layers", text->name, text->line, DN__MAX_LAYERS);
    cfg->sections = (dn__section *)dn__grow(arena, cfg->sections, cfg->section_count, sizeof(dn__section));
    if (!cfg->sections)
        return dn__out_of_memory(error, sizeof(dn__section));
    *end = 0;
    cfg->sections[cfg->section_count].name = dn__trim(line + 1);
    cfg->sections[cfg->section_count++].line = text->line;
    return DN_OK;
}

static dn_status dn__read_cfg(dn__cfg *cfg, dn__source *source, dn__arena *arena, dn__warnings *warnings,
                              dn_error *error)
{
    dn__text text;
    const char *name = cfg->name = dn__copy_text(arena, source->name);
    if (!name)
        return dn__out_of_memory(error, 1);
    DN__TRY(dn__text_read(&text, source, "a cfg", DN__MAX_TEXT_MIB, arena, error));
    for (char *line; (line = dn__text_line(&text)) != NULL;) {
        line = dn__cut_comment(line, 0);
        if (*line == '[')
            DN__TRY(dn__read_heading(cfg, &text, line, arena, error));
        else if (*line && cfg->section_count)
            DN__TRY(dn__read_entry(&text, line, "=", &cfg->sections[cfg->section_count - 1], arena, warnings, error));
        else if (*line)
            return dn__fail(error, DN_ERROR_FORMAT, "%s:%d: a cfg starts with [net], not with \"%.60s\"%s", name,
                            text.line, line,
                            strstr(line, "classes") || strstr(line, "train")
                                ? "; this looks like a .data file, so check the order of the arguments"
                                : "");
    }
    if (cfg->section_count < 2)
        return dn__fail(error, DN_ERROR_FORMAT, "%s: there are no layers; a cfg is [net], then a section for each",
                        name);
    return DN_OK;
}

/* Says what is wrong with a value, or returns 0. */
static int dn__value_problem(const dn__key *key, const char *value, char *problem, size_t size)
{
    int form = key->type & DN__FORM;
    double number = 0;
    if (form == DN__WORD || form == DN__ACTIVATION) {
        char names[360];
        const char *words = form == DN__WORD ? key->fallback : dn__activation_names(names, sizeof names);
        if (dn__word_index(value, words) >= 0)
            return 0;
        dn__guess guess = dn__guess_for(value);
        dn__guess_among(&guess, words);
        return snprintf(problem, size, "is not known%s%s", *guess.hint ? guess.hint : "; use one of ",
                        *guess.hint ? "" : words);
    }
    if (form == DN__LIST)
        return dn__parse_list(value, NULL, 0) < 1 &&
               snprintf(problem, size, "is not a list of numbers, such as 1,2,3%s", dn__dash_advice(value));
    if (form == DN__PATH)
        return 0;
    if (!dn__parse_number(value, &number))
        return snprintf(problem, size, "is not a number%s", dn__dash_advice(value));
    if (form != DN__REAL && (!dn__is_whole(number) || (number != 0 && strchr(value, ','))))
        return snprintf(problem, size, "is not a whole number; write it with digits only");
    int least = form == DN__POSITIVE, bounded = form == DN__POSITIVE || form == DN__NATURAL;
    return bounded && (number < least || number > DN__MAX_NUMBER) &&
           snprintf(problem, size, "is not between %d and %d", least, DN__MAX_NUMBER);
}

static int dn__is_default(const dn__key *key, const char *value)
{
    double given, fallback;
    return dn__same_word(value, key->fallback) ||
           (dn__parse_number(value, &given) && dn__parse_number(key->fallback, &fallback) && given == fallback);
}

static dn_status dn__check_entry(const dn__cfg *cfg, const dn__section *section, const dn__entry *entry,
                                 dn__warnings *warnings, dn_error *error)
{
    const dn__key *key = dn__find_key(section, entry->name);
    dn_status status = DN_OK;
    char problem[400];
    if (!key) {
        dn__guess guess = dn__guess_for(entry->name);
        for (int table = 0; table < DN__COUNT(section->keys); table++)
            for (int i = 0; i < section->keys[table].count; i++)
                dn__guess_among(&guess, section->keys[table].items[i].name);
        snprintf(problem, sizeof problem, "is skipped, as the key is not known%s", guess.hint);
    } else if (key->type & DN__IGNORED &&
               (!(key->type & DN__TRAINING) || (cfg->trains && !dn__is_default(key, entry->value)))) {
        snprintf(problem, sizeof problem, "has no effect here");
    } else if (dn__value_problem(key, entry->value, problem, sizeof problem)) {
        status = key->type & DN__TRAINING && !cfg->trains ? DN_OK : DN_ERROR_FORMAT;
    } else if (key->type & DN__UNSUPPORTED && !dn__is_default(key, entry->value)) {
        status = DN_ERROR_UNSUPPORTED;
        snprintf(problem, sizeof problem, "is not supported by darknet.h " DN_VERSION);
    } else {
        return DN_OK;
    }
    dn_error warning;
    dn__fail(status ? error : &warning, status, "%s:%d: [%s] %.60s=%.60s %s", cfg->name, entry->line, section->name,
             entry->name, entry->value, problem);
    if (!status)
        dn__warn(warnings, entry->name, &warning);
    return status;
}

/* Each line is a name and the number of its parent's line, from 0, or -1. A run with one parent is a run of siblings.
 */
static dn_status dn__read_twigs(dn__section *section, dn__text *text, dn__arena *arena, dn_error *error)
{
    for (char *line; (line = dn__text_line(text)) != NULL;) {
        const char *word = line + strlen(line);
        int index = section->twig_count;
        double parent;
        while (word > line && !dn__blank(word - 1))
            word--;
        if (!*line)
            continue;
        if (word == line || !dn__parse_number(word, &parent) || !dn__is_whole(parent) || parent < -1 || parent >= index)
            return dn__fail(error, DN_ERROR_FORMAT,
                            "%s:%d: write a name, and then its parent: -1, or an earlier class, counted from 0",
                            text->name, text->line);
        for (int depth = 1, above = (int)parent; above >= 0; above = (int)section->tree[above].parent)
            if (++depth > DN__MAX_DEPTH)
                return dn__fail(error, DN_ERROR_FORMAT, "%s:%d: the tree is over %d classes deep; check the parents",
                                text->name, text->line, DN__MAX_DEPTH);
        dn__tree_node *tree = section->tree = (dn__tree_node *)dn__grow(arena, section->tree, index, sizeof *tree);
        if (!tree)
            return dn__out_of_memory(error, index * sizeof *tree);
        dn__tree_node node = {(float)parent,
                              index && tree[index - 1].parent == parent ? tree[index - 1].first_sibling : (float)index,
                              0, -1};
        tree[section->twig_count++] = node;
        tree[(int)node.first_sibling].siblings++;
        if (parent >= 0)
            tree[(int)parent].first_child = node.first_sibling;
    }
    for (int i = 0; i < section->twig_count; i++)
        section->tree[i].siblings = section->tree[(int)section->tree[i].first_sibling].siblings;
    return DN_OK;
}

/* The file is sought as Darknet does, then from the cfg's folder, and last by its bare name there. */
static dn_status dn__read_tree(const dn__cfg *cfg, dn__section *section, dn__arena *arena, dn_error *error)
{
    const dn__entry *entry = dn__find_key(section, "tree") ? dn__find_entry(section, "tree") : NULL;
    if (!entry)
        return DN_OK;
    const char *path = dn__resolve_path(entry->value, cfg->name, arena), *slash = strrchr(entry->value, '/');
    const char *bare = path && slash && !dn__file_exists(path) ? dn__resolve_path(slash + 1, cfg->name, arena) : path;
    dn__text text;
    dn_error cause;
    if (!bare)
        return dn__out_of_memory(error, strlen(entry->value));
    if (dn__text_load(&text, dn__file_exists(bare) ? bare : path, "a tree of classes", DN__MAX_TEXT_MIB, arena, &cause))
        return dn__fail(error, cause.status, "%s:%d: [%s] tree: %s", cfg->name, entry->line, section->name,
                        cause.message);
    return dn__read_twigs(section, &text, arena, error);
}

/* == Cfg options ======================================================================================================
 * What a layer calls to read its section's options, to declare the arrays of its weights file, and to blame a line.
 * Uses: Cfg reader, Graph. */

static const dn__cfg *dn__cfg_of(const dn__builder *b) { return (const dn__cfg *)b->description->content; }

/* The section of the builder's layer, or for layer -1, [net]. */
static const dn__section *dn__section_of(const dn__builder *b) { return &dn__cfg_of(b)->sections[b->layer + 1]; }

/* Makes the builder read the options of another layer, or for -1 those of [net]. Returns the builder. */
static dn__builder *dn__turn_to(dn__builder *b, int layer)
{
    b->layer = layer;
    return b;
}

/* Blames a key of a section, or with a key that is not there, its heading. */
DN__PRINTF(4, 5)
static dn__value dn__reject_in(dn__builder *b, const dn__section *section, const char *key, const char *format, ...)
{
    char cause[600];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    const dn__entry *entry = dn__find_entry(section, key);
    if (!b->status)
        b->status = dn__fail(b->error, DN_ERROR_FORMAT, "%s:%d: [%s] %s%s%s", b->description->name,
                             entry ? entry->line : section->line, section->name, key, *key ? ": " : "", cause);
    return DN__NO_VALUE;
}

#define dn__reject(b, ...) dn__reject_in(b, dn__section_of(b), __VA_ARGS__)
#define dn__reject_size(b, ...) ((b)->size_matters |= !(b)->status, dn__reject(b, __VA_ARGS__))

/* -- Options -- */

static int dn__has(const dn__builder *b, const char *key) { return dn__find_entry(dn__section_of(b), key) != NULL; }

static const char *dn__option(const dn__builder *b, const char *key)
{
    const dn__entry *entry = dn__find_entry(dn__section_of(b), key);
    return entry ? entry->value : dn__find_key(dn__section_of(b), key)->fallback;
}

static double dn__number(const dn__builder *b, const char *key)
{
    double number;
    return dn__parse_number(dn__option(b, key), &number) ? number : 0;
}

/* A key of training may hold any number, unless the network trains. */
static int dn__int(const dn__builder *b, const char *key)
{
    return (int)fmin(fmax(dn__number(b, key), -INT_MAX), INT_MAX);
}
static float dn__real(const dn__builder *b, const char *key) { return (float)dn__number(b, key); }
static int dn__int_or(const dn__builder *b, const char *key, int otherwise)
{
    return dn__has(b, key) ? dn__int(b, key) : otherwise;
}

/* For a key that only some of the layers that share a function declare. */
static int dn__switch(const dn__builder *b, const char *key)
{
    return dn__find_key(dn__section_of(b), key) ? dn__int(b, key) : 0;
}

/* A number that must be at least `least`, and below `limit`. */
static float dn__real_in(dn__builder *b, const char *key, float least, float limit)
{
    float number = dn__real(b, key);
    if (number < least || number >= limit)
        dn__reject(b, key, "%.60s is out of range: it must be %s %g", dn__option(b, key),
                   number < least ? "at least" : "below", number < least ? least : limit);
    return number;
}

/* The place of a word among those declared. */
static int dn__choice(const dn__builder *b, const char *key)
{
    return dn__has(b, key) ? dn__word_index(dn__option(b, key), dn__find_key(dn__section_of(b), key)->fallback) : 0;
}

/* Whether a key whose value is one of some words has this one, given or by default. */
static int dn__is_word(const dn__builder *b, const char *key, const char *word)
{
    return dn__same_word(word, dn__option(b, key));
}

static int dn__list(dn__builder *b, const char *key, double *numbers, int room)
{
    int count = dn__has(b, key) ? dn__parse_list(dn__option(b, key), numbers, room) : 0;
    return count <= room ? count : dn__reject(b, key, "%d numbers are too many; the limit is %d", count, room);
}

#define DN__MAX_SOURCES 64

/* Reads a list of earlier layers, and gives their outputs. Returns their count, which is at least 1. */
static int dn__sources(dn__builder *b, const char *key, dn__value *values, int room)
{
    double numbers[DN__MAX_SOURCES];
    int count = dn__list(b, key, numbers, room), *layers = DN__NEW(b->arena, int, count);
    values[0] = DN__NO_VALUE;
    if (!layers && !b->status)
        b->status = dn__out_of_memory(b->error, sizeof numbers);
    if (!b->layer)
        dn__reject(b, key, "this is the first layer, so there is none to name");
    if (!count)
        dn__reject(b, key, "it is missing; name an earlier layer, as in %s=-1", key);
    for (int i = 0; i < count && !b->status; i++) {
        if (!dn__is_whole(numbers[i]) || numbers[i] < -b->layer || numbers[i] >= b->layer) {
            dn__reject(b, key, "%.60s is out of range: this is layer %d, so use -1 to -%d, or 0 to %d",
                       dn__option(b, key), b->layer, b->layer, b->layer - 1);
            break;
        }
        layers[i] = (int)numbers[i] + (numbers[i] < 0 ? b->layer : 0);
        values[i] = b->graph->outputs[layers[i]];
    }
    if (b->status)
        return 1;
    b->graph->layers[b->layer].sources = layers;
    return b->graph->layers[b->layer].source_count = count;
}

/* -- Parameters -- */

static int dn__reuse_parameter(dn__builder *b, dn_role role, int rows, double row_length)
{
    const dn__graph *graph = b->graph;
    int index = b->next_parameter++;
    const dn__parameter *p = &graph->parameters[index < graph->parameter_count ? index : 0];
    if (p->role != role || p->rows != rows || p->row_length != row_length)
        return dn__reject(b, "share_index",
                          "that layer's filters, size, input channels or batch_normalize differ from this one's");
    return index;
}

/* Declares the next array of the weights file, which holds `stored_rows` of its rows unless the layer has dontload=1. A
 * layer that shares its weights gets the earlier array instead. */
static int dn__new_parameter(dn__builder *b, dn_role role, int rows, double row_length, int stored_rows)
{
    if (b->next_parameter)
        return dn__reuse_parameter(b, role, rows, row_length);
    if (dn__cfg_of(b)->dialect.whole)
        stored_rows = rows;
    else if (dn__int(b, "dontload"))
        stored_rows = 0;
    return dn__add_parameter(b, role, rows, row_length, stored_rows);
}

static int dn__is_pjreddie(dn__builder *b)
{
    b->graph->follows_fork = 1;
    return dn__cfg_of(b)->dialect.pjreddie;
}

/* A batch norm's scales, means and variances. */
static int dn__new_statistics(dn__builder *b, int rows, int stored_rows)
{
    stored_rows = dn__int(b, "dontloadscales") ? 0 : stored_rows;
    int scales = dn__new_parameter(b, DN_SCALES, rows, 1, stored_rows);
    dn__new_parameter(b, DN_MEANS, rows, 1, stored_rows);
    dn__new_parameter(b, DN_VARIANCES, rows, 1, stored_rows);
    return scales;
}

/* -- Ops that options choose -- */

static dn__value dn__normalize(dn__builder *b, dn__value in, int scales, int shifts)
{
    dn__node node = dn__node_of(DN__OP_BATCH_NORM, in);
    node.op.batch_norm.mode = b->trains && (dn__switch(b, "cbn") || dn__switch(b, "batch_normalize") == 2)
                                  ? DN__BATCH_NORM_CROSS_BATCH
                                  : DN__BATCH_NORM_BATCH;
    node.scales = scales;
    node.shifts = shifts;
    return dn__emit_alike(b, node);
}

/* Applies the activation that a key names. */
static dn__value dn__activated_by(dn__builder *b, dn__value in, const char *key)
{
    const dn__activation_type *type = dn__activation_named(dn__option(b, key));
    if (type->normalization == DN__NORMALIZE_NONE)
        return dn__activated(b, in, type->activation);
    dn__node node = dn__node_of(DN__OP_NORMALIZE_CHANNELS, in);
    node.op.normalize_channels = type->normalization;
    return dn__emit_alike(b, node);
}

static dn__value dn__activation_of(dn__builder *b, dn__value in) { return dn__activated_by(b, in, "activation"); }

/* The section's tree, if it has one. */
static dn__value dn__tree(dn__builder *b, int classes)
{
    if (!dn__has(b, "tree"))
        return DN__NO_VALUE;
    if (dn__section_of(b)->twig_count != classes)
        return dn__reject(b, "tree", "it has %d classes, but the layer has %d", dn__section_of(b)->twig_count, classes);
    return dn__planar_value(b, classes, 1, sizeof(dn__tree_node) / sizeof(float), dn__section_of(b)->tree);
}

/* In training, judges a node's input: by its variant, its head and the tree that may be its other operand. */
static void dn__add_loss(dn__builder *b, dn__node node, const dn__loss_config *config)
{
    if (b->trains && !b->cut && !dn__int(b, "onlyforward"))
        dn__emit_loss(b, node, config);
}

/* == Layers ===========================================================================================================
 * A layer is its keys, one build function and one row in Layer table. The function reads its options, declares its
 * parameters in the order of the weights file, and emits ops. Uses: Cfg options. */

/* clang-format off */
static const dn__key dn__net_keys[] = {
    {"width", DN__NATURAL, "0", "Of the input, in pixels"},
    {"height", DN__NATURAL, "0", "Of the input, in pixels"},
    {"channels", DN__NATURAL, "0", "Of the input: 3 for colour, 1 for grey"},
    {"inputs", DN__NATURAL, "0", "The length of a flat input, instead of the three above"},
    {"letter_box", DN__NATURAL, "0", "Keep a picture's aspect and pad it with grey, instead of stretching it"},
    {"batch", DN__POSITIVE | DN__TRAINING, "1", "Pictures for each update"},
    {"subdivisions", DN__POSITIVE | DN__TRAINING, "1", "The parts in which a batch passes through the network"},
    {"time_steps", DN__POSITIVE | DN__TRAINING, "1", "The length of a sequence"},
    {"max_batches", DN__INTEGER | DN__TRAINING, "0", "The iteration at which training ends"},
    {"learning_rate", DN__REAL | DN__TRAINING, ".001", "The rate that `policy` starts from"},
    {"momentum", DN__REAL | DN__TRAINING, ".9", "The share of the last step that the next one keeps"},
    {"decay", DN__REAL | DN__TRAINING, ".0001", "Weight decay; it spares biases and scales"},
    {"adam", DN__NATURAL | DN__TRAINING, "0", "Use Adam instead of SGD"},
    {"B1", DN__REAL | DN__TRAINING, ".9", "Adam's memory of the gradient"},
    {"B2", DN__REAL | DN__TRAINING, ".999", "Adam's memory of the squared gradient"},
    {"eps", DN__REAL | DN__TRAINING, ".000001", "Added to Adam's divisor"},
    {"policy", DN__WORD | DN__TRAINING, "constant|steps|step|poly|exp|sigmoid|random|sgdr", "How the rate changes"},
    {"burn_in", DN__NATURAL | DN__TRAINING, "0", "Iterations over which the rate rises from zero"},
    {"power", DN__REAL | DN__TRAINING, "4", "The exponent of the burn-in, and of `poly` and `random`"},
    {"steps", DN__LIST | DN__TRAINING, "", "`steps`: the iterations at which the rate changes"},
    {"scales", DN__LIST | DN__TRAINING, "", "`steps`: the factor at each of them"},
    {"step", DN__INTEGER | DN__TRAINING, "1", "`step`: the iterations between changes; `sigmoid`: its midpoint"},
    {"scale", DN__REAL | DN__TRAINING, "1", "`step`: the factor at each change"},
    {"gamma", DN__REAL | DN__TRAINING, "1", "`exp`: the factor at each iteration; `sigmoid`: its steepness"},
    {"learning_rate_min", DN__REAL | DN__TRAINING, ".00001", "`sgdr`: the rate at the end of a cycle"},
    {"sgdr_cycle", DN__INTEGER | DN__TRAINING, "max_batches", "`sgdr`: the length of the first cycle"},
    {"sgdr_mult", DN__INTEGER | DN__TRAINING, "2", "`sgdr`: each cycle is so many times longer than the last"},
    {"ema_alpha", DN__REAL | DN__TRAINING, "0", "The memory of a running mean of the weights; 0 for none"},
    {"hue", DN__REAL | DN__TRAINING, "0", "The largest random shift of hue, as a fraction of the circle"},
    {"saturation", DN__REAL | DN__TRAINING, "1", "The largest random factor on saturation, up or down"},
    {"exposure", DN__REAL | DN__TRAINING, "1", "The largest random factor on brightness, up or down"},
    {"flip", DN__NATURAL | DN__TRAINING, "1", "Mirror half of the pictures"},
    {"blur", DN__NATURAL | DN__TRAINING, "0", "1 blurs backgrounds at random; more is a kernel size for the whole"},
    {"gaussian_noise", DN__NATURAL | DN__TRAINING, "0", "The deviation of random noise, in byte values"},
    {"mixup", DN__NATURAL | DN__TRAINING, "0", "Blend two pictures"},
    {"cutmix", DN__NATURAL | DN__TRAINING, "0", "Classifiers: paste a part of one picture into another"},
    {"mosaic", DN__NATURAL | DN__TRAINING, "0", "Join parts of four pictures"},
    {"mosaic_bound", DN__NATURAL | DN__TRAINING, "0", "Clip boxes to their quarter of a mosaic"},
    {"resize_step", DN__POSITIVE | DN__TRAINING, "32", "The sizes that a head's `random` draws are multiples of this"},
    {"angle", DN__REAL | DN__TRAINING, "0", "Classifiers: the largest random rotation, in degrees"},
    {"aspect", DN__REAL | DN__TRAINING, "1", "Classifiers: the largest random stretch"},
    {"min_crop", DN__NATURAL | DN__TRAINING, "width", "Classifiers: the least length of the shorter side"},
    {"max_crop", DN__NATURAL | DN__TRAINING, "2 * width", "Classifiers: the greatest length of the shorter side"},
    {"min_ratio", DN__REAL | DN__TRAINING, "min_crop / width", "Classifiers: `min_crop` as a ratio"},
    {"max_ratio", DN__REAL | DN__TRAINING, "max_crop / width", "Classifiers: `max_crop` as a ratio"},
    {"center", DN__NATURAL | DN__TRAINING, "0", "Classifiers: always crop the centre"},
    {"random", DN__NATURAL | DN__TRAINING, "0", "Classifiers: vary the input size"},
    {"label_smooth_eps", DN__REAL | DN__TRAINING, "0", "Classifiers: the share of a target that goes to the others"},
    {"clip", DN__REAL | DN__TRAINING, "0", "Every layer's `clip`"},
    {"notruth", DN__NATURAL | DN__TRAINING | DN__IGNORED, "0", "Train without labels"},
    {"track", DN__NATURAL | DN__TRAINING, "0", "Train on runs of consecutive frames"},
    {"augment_speed", DN__NATURAL | DN__TRAINING, "2", "The largest step between such frames"},
    {"sequential_subdivisions", DN__NATURAL | DN__TRAINING | DN__IGNORED, "subdivisions", "Parts that continue one sequence"},
    {"seq_scales", DN__LIST | DN__TRAINING | DN__IGNORED, "", "Factors on `sequential_subdivisions` at each of `steps`"},
    {"contrastive", DN__NATURAL | DN__TRAINING, "0", "Load each picture twice, for a contrastive loss"},
    {"contrastive_jit_flip", DN__NATURAL | DN__TRAINING, "0", "The two copies differ in jitter and mirroring"},
    {"contrastive_color", DN__NATURAL | DN__TRAINING, "0", "The two copies differ in colour"},
    {"unsupervised", DN__NATURAL | DN__TRAINING, "0", "Each picture is its own class"},
    {"loss_scale", DN__REAL | DN__IGNORED, "1", "A factor on the loss, for half precision"},
    {"dynamic_minibatch", DN__NATURAL | DN__IGNORED, "0", "Larger parts at small `random` sizes"},
    {"try_fix_nan", DN__NATURAL | DN__IGNORED, "0", "Replaces values that are not finite"},
    {"adversarial_lr", DN__REAL | DN__IGNORED, "0", "Self-adversarial training"},
    {"attention", DN__NATURAL | DN__IGNORED, "0", "Shows where self-adversarial training looks"},
    {"weights_reject_freq", DN__NATURAL | DN__IGNORED, "0", "Resets similar filters"},
    {"equidistant_point", DN__NATURAL | DN__IGNORED, "0", "Rejects doubtful labels from this iteration on"},
    {"badlabels_rejection_percentage", DN__REAL | DN__IGNORED, "0", "Rejects this share of the labels"},
    {"num_sigmas_reject_badlabels", DN__REAL | DN__IGNORED, "0", "Rejects labels with a loss this unusual"},
    {"optimized_memory", DN__NATURAL | DN__IGNORED, "0", "Memory is always planned"},
    {"workspace_size_limit_MB", DN__NATURAL | DN__IGNORED, "1024", "Workspaces are planned with the rest"},
    {"use_cuda_graph", DN__NATURAL | DN__IGNORED, "0", "The GPU backend decides"},
    {"max_chart_loss", DN__REAL | DN__IGNORED, "20", "The top of the loss chart"},
    {"show_receptive_field", DN__NATURAL | DN__IGNORED, "0", "Prints each layer's field of view"},
};

static const dn__key dn__any_layer_keys[] = {
    {"dontload", DN__NATURAL, "0", "The weights file does not hold this layer, which keeps its initial values"},
    {"dontloadscales", DN__NATURAL, "0", "The weights file does not hold this layer's batch norm"},
    {"learning_rate", DN__REAL | DN__TRAINING, "1", "A factor on this layer's rate"},
    {"stopbackward", DN__NATURAL | DN__TRAINING, "0", "Freezes all earlier layers; above 1, until that iteration"},
    {"onlyforward", DN__NATURAL | DN__TRAINING, "0", "No gradient passes back through this layer"},
    {"dont_update", DN__NATURAL | DN__TRAINING, "0", "No update until this iteration"},
    {"burnin_update", DN__NATURAL | DN__TRAINING, "0", "No update until so many times `burn_in`"},
    {"train_only_bn", DN__NATURAL | DN__TRAINING, "0", "Up to this layer, only batch norm statistics change"},
    {"clip", DN__REAL | DN__TRAINING, "0", "Keeps the weights within plus and minus this; 0 for no limit"},
    {"dontsave", DN__NATURAL | DN__TRAINING | DN__IGNORED, "0", "Leave this layer out of saved weights"},
    {"truth", DN__NATURAL | DN__TRAINING | DN__IGNORED, "0", "This layer's output is the target of later ones"},
    {"smooth", DN__REAL | DN__TRAINING | DN__IGNORED, "0", "Label smoothing in a cost"},
};
/* clang-format on */

/* [net] gives the input, with the steps of a sequence as more channels. */
static void dn__build_net(dn__builder *b, int width, int height)
{
    int channels = dn__int(b, "channels");
    width = width ? width : dn__int(b, "width");
    height = height ? height : dn__int(b, "height");
    if (!(width && height && channels) && dn__int(b, "inputs")) {
        width = height = 1;
        channels = dn__int(b, "inputs");
    }
    if (!width || !height || !channels)
        dn__reject(b,
                   !width    ? "width"
                   : !height ? "height"
                             : "channels",
                   "it is missing or 0; the input needs a width, a height and channels, such as 416, 416 and 3");
    b->graph->letterbox = dn__int(b, "letter_box");
    dn__planar_value(b, (int64_t)channels * b->steps, height, width, NULL);
}

/* -- Layers with weights -- */

/* clang-format off */
static const dn__key dn__convolutional_keys[] = {
    {"filters", DN__POSITIVE, "1", "Output channels"},
    {"size", DN__POSITIVE, "1", "The side of the window"},
    {"stride", DN__POSITIVE, "1", "The step of the window"},
    {"stride_x", DN__INTEGER, "stride", "The step across"},
    {"stride_y", DN__INTEGER, "stride", "The step down"},
    {"dilation", DN__POSITIVE, "1", "The distance between taps; it multiplies the padding too"},
    {"pad", DN__NATURAL, "0", "A switch: pad each side with size / 2 zeros"},
    {"padding", DN__NATURAL, "0", "Zeros on each side, if `pad` is off"},
    {"groups", DN__POSITIVE, "1", "Each of so many groups of filters reads its own share of the channels"},
    {"batch_normalize", DN__NATURAL, "0", "Normalise before the bias and the activation"},
    {"cbn", DN__NATURAL, "0", "The same, with statistics pooled over the subdivisions"},
    {"activation", DN__ACTIVATION, "logistic", "Applied last"},
    {"flipped", DN__NATURAL, "0", "The file holds the weights transposed"},
    {"numload", DN__NATURAL, "filters", "The file holds only so many filters"},
    {"antialiasing", DN__NATURAL, "0", "A blur takes the stride: 3 x 3, or for the value 2, 2 x 2"},
    {"share_index", DN__INTEGER, "", "Use the weights of this layer, numbered as in a route"},
    {"binary", DN__NATURAL, "0", "Only the weights' signs count, times their filter's mean size"},
    {"xnor", DN__NATURAL, "0", "So do the inputs'. Padding counts as -1, or in pjreddie's weights as 0"},
    {"coordconv", DN__NATURAL, "0", "Three channels become coordinates"},
    {"bin_output", DN__NATURAL | DN__IGNORED, "0", "A hint for `xnor`"},
    {"sway", DN__NATURAL | DN__IGNORED, "0", "Ties filters to turned copies in training"},
    {"rotate", DN__NATURAL | DN__IGNORED, "0", "Ties filters to rotated copies in training"},
    {"stretch", DN__NATURAL | DN__IGNORED, "0", "Ties filters to stretched copies in training"},
    {"stretch_sway", DN__NATURAL | DN__IGNORED, "0", "Both `stretch` and `sway`"},
    {"angle", DN__REAL | DN__IGNORED, "15", "The angle of `sway`"},
    {"assisted_excitation", DN__NATURAL | DN__IGNORED, "0", "Raises outputs inside the labels early in training"},
    {"grad_centr", DN__NATURAL | DN__IGNORED, "0", "Centres the gradients"},
    {"reverse", DN__REAL | DN__IGNORED, "0", "Inverts small gradients"},
    {"dot", DN__REAL | DN__IGNORED, "0", "Unused in every Darknet"},
    {"stream", DN__INTEGER | DN__IGNORED, "-1", "A CUDA stream to run on"},
    {"wait_stream", DN__INTEGER | DN__IGNORED, "-1", "A CUDA stream to wait for"},
};
/* clang-format on */

#define DN__MAX_WINDOW 32768 /* so that the backends can multiply two sides or steps as ints */

/* Completes a window that has its size and dilation. */
static void dn__read_strides(dn__builder *b, dn__op *op)
{
    op->x.stride = dn__switch(b, "stride_x") > 0 ? dn__int(b, "stride_x") : dn__int(b, "stride");
    op->y.stride = dn__switch(b, "stride_y") > 0 ? dn__int(b, "stride_y") : dn__int(b, "stride");
    int stride = dn__max(op->x.stride, op->y.stride), most = DN__MAX_WINDOW / op->x.dilation;
    if (stride > most || op->x.size > most)
        dn__reject(b, stride > most ? "stride" : "size", "%d is over the limit of %d",
                   stride > most ? stride : op->x.size, most);
}

/* A convolution's node, without its input and its parameters. */
static dn__node dn__read_window(dn__builder *b)
{
    dn__node node = dn__node_of(DN__OP_CONV, DN__NO_VALUE);
    int size = dn__int(b, "size"), padding = dn__int(b, "pad") ? size / 2 : dn__int(b, "padding");
    int dilation = size > 1 ? dn__max(dn__switch(b, "dilation"), 1) : 1;
    if ((int64_t)dilation * dn__max(size, padding) > DN__MAX_SIDE) {
        dn__reject(b, "size", "the window or its padding is wider than the limit of %d", DN__MAX_SIDE);
        return node;
    }
    dn__window window = {size, 1, dilation, padding * dilation};
    node.op.x = node.op.y = window;
    node.op.conv.groups = dn__switch(b, "xnor") && !dn__is_pjreddie(b) ? 1 : dn__max(dn__switch(b, "groups"), 1);
    dn__read_strides(b, &node.op);
    return node;
}

/* Declares a convolution's parameters, in the order of the file. */
static dn__node dn__with_filters(dn__builder *b, dn__node node, int64_t channels, int filters)
{
    int groups = node.op.conv.groups,
        stored = dn__switch(b, "numload") ? dn__min(dn__int(b, "numload"), filters) : filters;
    if (channels % groups || filters % groups)
        dn__reject(b, "groups", "%d must divide both the %d input channels and the %d filters", groups, (int)channels,
                   filters);
    node.op.conv.filters = filters;
    node.biases = dn__new_parameter(b, DN_BIASES, filters, 1, stored);
    if (dn__int(b, "batch_normalize") || dn__switch(b, "cbn"))
        node.scales = dn__new_statistics(b, filters, stored);
    node.weights =
        dn__new_parameter(b, DN_WEIGHTS, filters, (double)channels / groups * node.op.x.size * node.op.y.size, stored);
    b->graph->parameters[node.weights].transposed |= dn__switch(b, "flipped") && !dn__cfg_of(b)->dialect.upright;
    b->graph->parameters[node.weights].binary |= dn__switch(b, "binary") || dn__switch(b, "xnor");
    return node;
}

/* The same for a convolution whose window is its whole input. In the file, its batch norm follows the weights. */
static dn__node dn__with_connections(dn__builder *b, int inputs, int outputs)
{
    dn__node node = dn__node_of(DN__OP_CONV, DN__NO_VALUE);
    node.op.conv.filters = outputs;
    node.biases = dn__new_parameter(b, DN_BIASES, outputs, 1, outputs);
    node.weights = dn__new_parameter(b, DN_WEIGHTS, outputs, inputs, outputs);
    if (dn__int(b, "batch_normalize"))
        node.scales = dn__new_statistics(b, outputs, outputs);
    b->graph->parameters[node.weights].transposed = dn__cfg_of(b)->dialect.transposed;
    return node;
}

/* With xnor, pjreddie's padding counts as 0 and AlexeyAB's as -1, the sign of 0. */
static void dn__read_signs(dn__builder *b, dn__node *node)
{
    int padding = dn__is_pjreddie(b) ? 0 : node->op.x.pad;
    node->src[0] = dn__activated(b, dn__padded(b, node->src[0], padding), DN__SIGN);
    node->op.x.pad = node->op.y.pad -= padding;
}

/* Applies either kind, without an activation. Under a batch norm, the biases are added after it. The output's size
 * ignores the dilation, as in Darknet. */
static dn__value dn__convolve(dn__builder *b, dn__node node, dn__value in)
{
    const dn__op *op = &node.op;
    dn__tensor shape = dn__shape(b, in);
    int scales = node.scales, biases = node.biases;
    dn__value out =
        dn__new_value(b, op->conv.filters, dn__slid(shape.h, 2 * (int64_t)(op->y.pad / op->y.dilation), &op->y),
                      dn__slid(shape.w, 2 * (int64_t)(op->x.pad / op->x.dilation), &op->x));
    if (dn__find_key(dn__section_of(b), "size")) /* Darknet counts no arithmetic for connections */
        dn__describe(b, op, out, 2. * b->graph->parameters[node.weights].row_length);
    node.src[0] = in;
    node.scales = 0;
    node.biases = scales ? 0 : biases;
    if (dn__switch(b, "xnor"))
        dn__read_signs(b, &node);
    dn__emit(b, node, out);
    return scales ? dn__normalize(b, out, scales, biases) : out;
}

static dn__value dn__mean_of_fours(dn__builder *b, dn__value in, int down, int across)
{
    const dn__window y = {2, down, 1, 0}, x = {2, across, 1, 0};
    dn__tensor shape = dn__shape(b, in);
    dn__node node = dn__window_node(DN__OP_POOL, in, y, x);
    node.op.pool.mode = DN__POOL_MEAN;
    return dn__emit(b, node, dn__new_value(b, shape.c, dn__slid(shape.h, 0, &y), dn__slid(shape.w, 0, &x)));
}

/* With antialiasing, takes an op's strides from it, and returns them. */
static dn__op dn__take_strides(dn__builder *b, dn__op *op)
{
    dn__op strided = *op;
    if (dn__switch(b, "antialiasing"))
        op->x.stride = op->y.stride = 1;
    return strided;
}

/* The blur of 1, 2, 1 is a mean of fours, twice over. */
static dn__value dn__antialiased(dn__builder *b, dn__value in, const dn__op *strided)
{
    int kind = dn__switch(b, "antialiasing");
    if (!kind)
        return in;
    in = kind == 2 ? in : dn__mean_of_fours(b, dn__padded(b, in, 1), 1, 1);
    return dn__mean_of_fours(b, in, strided->y.stride, strided->x.stride);
}

static dn__value dn__with_places(dn__builder *b, dn__value in)
{
    dn__tensor shape = dn__shape(b, in);
    dn__node node = dn__node_of(DN__OP_COORDINATES, DN__NO_VALUE);
    dn__value places = dn__emit(b, node, dn__new_value(b, dn__min(shape.c, 3), shape.h, shape.w));
    return shape.c > 3 ? dn__joined(b, places, dn__slice(b, in, 3, shape.c - 3)) : places;
}

/* The first parameter of the layer whose weights this one uses, or 0. */
static int dn__shared_parameter(dn__builder *b)
{
    dn__value ignored;
    if (!dn__has(b, "share_index") || !dn__sources(b, "share_index", &ignored, 1) || b->status)
        return 0;
    int source = b->graph->layers[b->layer].sources[0];
    if (strcmp(b->graph->layers[source].type, "convolutional") != 0)
        return dn__reject(b, "share_index", "layer %d is not [convolutional]", source);
    return b->graph->first_parameters[b->layer] = b->graph->first_parameters[source];
}

static dn__value dn__build_convolutional(dn__builder *b)
{
    int own = b->next_parameter, shared = dn__shared_parameter(b);
    b->next_parameter = shared ? shared : own;
    dn__node node = dn__with_filters(b, dn__read_window(b), dn__shape(b, b->previous).c, dn__int(b, "filters"));
    b->next_parameter = shared ? own : b->next_parameter;
    dn__op strided = dn__take_strides(b, &node.op);
    dn__value out = dn__antialiased(b, dn__activation_of(b, dn__convolve(b, node, b->previous)), &strided);
    return dn__int(b, "coordconv") ? dn__with_places(b, out) : out;
}

/* clang-format off */
static const dn__key dn__deconvolutional_keys[] = {
    {"filters", DN__POSITIVE, "1", "Output channels"},
    {"size", DN__POSITIVE, "1", "The side of the window, in the output"},
    {"stride", DN__POSITIVE, "1", "The step of the window"},
    {"pad", DN__NATURAL, "0", "A switch: cut size / 2 cells from each side of the output"},
    {"padding", DN__NATURAL, "0", "The cells to cut from each side, if `pad` is off"},
    {"batch_normalize", DN__NATURAL, "0", "Normalise before the bias and the activation"},
    {"activation", DN__ACTIVATION, "logistic", "Applied last"},
};
/* clang-format on */

/* Each pixel gives a whole window for each filter, and the windows are added up where they overlap. */
static dn__value dn__build_deconvolutional(dn__builder *b)
{
    dn__tensor in = dn__shape(b, b->previous);
    dn__window window = dn__read_window(b).op.x;
    dn__node node = dn__node_of(DN__OP_CONV, b->previous);
    int filters = dn__int(b, "filters"), biases = dn__new_parameter(b, DN_BIASES, filters, 1, filters);
    int scales = dn__int(b, "batch_normalize") ? dn__new_statistics(b, filters, filters) : 0;
    dn__value windows = dn__new_value(b, (int64_t)filters * window.size * window.size, in.h, in.w);
    int rows = dn__shape(b, windows).c, margin = window.size - window.stride - 2 * window.pad;
    node.weights = dn__new_parameter(b, DN_WEIGHTS, rows, in.c, rows);
    b->graph->parameters[node.weights].transposed = !dn__cfg_of(b)->dialect.upright;
    b->graph->parameters[node.weights].spread =
        sqrtf(2.f / (float)in.c) / (float)dn__ceil_div(window.size, window.stride);
    dn__node fold = dn__window_node(DN__OP_FOLD, dn__emit(b, node, windows), window, window);
    dn__describe(b, &fold.op, windows, 2. * in.c);
    dn__value out = dn__emit(
        b, fold,
        dn__new_value(b, filters, (int64_t)in.h * window.stride + margin, (int64_t)in.w * window.stride + margin));
    dn__tensor shape = dn__shape(b, out);
    return dn__activation_of(b, scales ? dn__normalize(b, out, scales, biases)
                                       : dn__sum(b, out, 1, dn__learned(b, biases, shape.h, shape.w)));
}

static const dn__key dn__local_keys[] = {
    {"filters", DN__POSITIVE, "1", "Output channels"},
    {"size", DN__POSITIVE, "1", "The side of the window"},
    {"stride", DN__POSITIVE, "1", "The step of the window"},
    {"pad", DN__NATURAL, "0", "Zeros on each side; with any, the output is the input's size over the stride"},
    {"activation", DN__ACTIVATION, "logistic", "Applied last"},
};

/* All windows lie side by side as channels, and each is one group of a convolution. */
static dn__value dn__build_local(dn__builder *b)
{
    dn__tensor in = dn__shape(b, b->previous);
    const dn__window window = {dn__int(b, "size"), 1, 1, dn__min(dn__int(b, "pad"), DN__MAX_SIDE)};
    dn__node unfold = dn__window_node(DN__OP_UNFOLD, b->previous, window, window);
    dn__read_strides(b, &unfold.op);
    int64_t padding = window.pad ? window.size - 1 : 0, taps = b->status ? 1 : (int64_t)window.size * window.size;
    dn__value windows = dn__emit(
        b, unfold,
        dn__new_value(b, in.c * taps, dn__slid(in.h, padding, &unfold.op.y), dn__slid(in.w, padding, &unfold.op.x)));
    dn__tensor shape = dn__shape(b, windows);
    dn__node node = dn__node_of(DN__OP_CONV, dn__flattened(b, dn__rearranged(b, windows, DN__PERMUTE_CHW_TO_HWC)));
    int filters = dn__int(b, "filters");
    dn__value flat = dn__new_value(b, (int64_t)filters * shape.h * shape.w, 1, 1);
    int rows = dn__shape(b, flat).c, biases = dn__new_parameter(b, DN_BIASES, rows, 1, rows);
    node.weights = dn__new_parameter(b, DN_WEIGHTS, rows, shape.c, rows);
    node.op.conv.groups = shape.h * shape.w;
    dn__value out = dn__reshaped(b, dn__emit(b, node, flat), 0, filters, shape.h, shape.w);
    out = dn__describe(b, &unfold.op, dn__rearranged(b, out, DN__PERMUTE_HWC_TO_CHW), 2. * shape.c);
    return dn__activation_of(
        b, dn__sum(b, out, 1, dn__reshaped(b, dn__learned(b, biases, 1, 1), 0, filters, shape.h, shape.w)));
}

static const dn__key dn__implicit_keys[] = {
    {"filters", DN__POSITIVE, "128", "Output channels"},
    {"atoms", DN__POSITIVE, "1", "The output's height; its width is 1"},
    {"mean", DN__REAL | DN__TRAINING, "0", "Of the initial values"},
    {"std", DN__REAL | DN__TRAINING, ".2", "They lie within so much of the mean"},
};

/* Learned values, as channels of one pixel. */
static dn__value dn__new_learned(dn__builder *b, int64_t count, float mean, float spread)
{
    int rows = (int)fmin((double)count, DN__MAX_VALUES), parameter = dn__new_parameter(b, DN_WEIGHTS, rows, 1, rows);
    b->graph->parameters[parameter].mean = mean;
    b->graph->parameters[parameter].spread = spread;
    return dn__learned(b, parameter, 1, 1);
}

static dn__value dn__build_implicit(dn__builder *b)
{
    int filters = dn__int(b, "filters"), atoms = dn__int(b, "atoms");
    return dn__reshaped(b, dn__new_learned(b, (int64_t)filters * atoms, dn__real(b, "mean"), dn__real(b, "std")), 0,
                        filters, atoms, 1);
}

static const dn__key dn__connected_keys[] = {
    {"output", DN__POSITIVE, "1", "Output values"},
    {"batch_normalize", DN__NATURAL, "0", "Normalise before the bias and the activation"},
    {"activation", DN__ACTIVATION, "logistic", "Applied last"},
};

/* Training flattens the input first, which makes one matrix product of the whole batch. */
static dn__value dn__build_connected(dn__builder *b)
{
    dn__value in = b->trains ? dn__flattened(b, b->previous) : b->previous;
    dn__tensor shape = dn__shape(b, in);
    dn__node node = dn__with_connections(b, dn__size(&shape), dn__int(b, "output"));
    node.op.x.size = shape.w;
    node.op.y.size = shape.h;
    return dn__activation_of(b, dn__convolve(b, node, in));
}

static dn__value dn__build_batchnorm(dn__builder *b)
{
    int channels = dn__shape(b, b->previous).c;
    int biases = dn__new_parameter(b, DN_BIASES, channels, 1, dn__cfg_of(b)->dialect.pjreddie ? 0 : channels);
    return dn__normalize(b, b->previous, dn__new_statistics(b, channels, channels), biases);
}

/* -- Recurrent layers --
 * Their parts are whole connected or convolutional layers, each with its own biases and batch norm. */

/* clang-format off */
static const dn__key dn__recurrent_window_keys[] = {
    {"size", DN__POSITIVE, "3", "The side of each part's window"},
    {"stride", DN__POSITIVE, "1", "The step of the parts that read the input"},
    {"dilation", DN__POSITIVE, "1", "The distance between taps"},
    {"pad", DN__NATURAL, "0", "A switch: pad each side with size / 2 zeros. The state must keep its size"},
    {"padding", DN__NATURAL, "0", "Zeros on each side, if `pad` is off"},
    {"groups", DN__POSITIVE, "1", "As in [convolutional]"},
    {"xnor", DN__NATURAL, "0", "As in [convolutional]"},
};

static const dn__key dn__rnn_keys[] = {
    {"output", DN__POSITIVE, "1", "Output values or channels"},
    {"hidden", DN__POSITIVE, "output", "Those of the state. pjreddie's [rnn] ignores it"},
    {"output_filters", DN__POSITIVE, "output", "pjreddie's [crnn] has this instead, and a padded window of 3 x 3"},
    {"hidden_filters", DN__POSITIVE, "hidden", "Likewise"},
    {"activation", DN__ACTIVATION, "logistic", "Of each of the three parts"},
    {"logistic", DN__NATURAL, "0", "The part that reads the state ends in logistic instead, or for 2, in loggy"},
    {"shortcut", DN__NATURAL, "0", "Add the old state to the new"},
    {"batch_normalize", DN__NATURAL, "0", "In each part"},
};

static const dn__key dn__lstm_keys[] = {
    {"output", DN__POSITIVE, "1", "Output values"},
    {"batch_normalize", DN__NATURAL, "0", "In each part"},
};

static const dn__key dn__gru_keys[] = {
    {"tanh", DN__NATURAL, "0", "The new value passes through tanh instead of logistic"},
};

static const dn__key dn__conv_lstm_keys[] = {
    {"output", DN__POSITIVE, "1", "Output channels"},
    {"batch_normalize", DN__NATURAL, "0", "In each part"},
    {"activation", DN__ACTIVATION, "linear", "Of each part"},
    {"lstm_activation", DN__ACTIVATION, "tanh", "Of the new value, the cell and the bottleneck"},
    {"peephole", DN__NATURAL, "0", "The gates also read the cell"},
    {"bottleneck", DN__NATURAL, "0", "One part reads the state joined with the input, and the gates read only that"},
    {"state_constrain", DN__POSITIVE, "32 * time_steps", "The cell is kept within plus and minus this"},
    {"shortcut", DN__NATURAL | DN__UNSUPPORTED, "0", "Adds a gate to the output"},
    {"time_normalizer", DN__REAL | DN__TRAINING | DN__IGNORED, "1", "A factor on the gradient that goes back in time"},
};
/* clang-format on */

static int dn__has_windows(const dn__builder *b) { return dn__find_key(dn__section_of(b), "size") != NULL; }

static dn__value dn__recurrent_input(dn__builder *b)
{
    return dn__has_windows(b) ? b->previous : dn__flattened(b, b->previous);
}

/* Only the parts that read the input have a stride. */
static dn__node dn__new_part(dn__builder *b, int64_t channels, int outputs, int reads_input)
{
    const dn__window padded = {3, 1, 1, 1};
    if (!dn__has_windows(b))
        return dn__with_connections(b, (int)channels, outputs);
    dn__node node = dn__read_window(b);
    if (dn__has(b, "output_filters") || dn__has(b, "hidden_filters"))
        node.op.x = node.op.y = padded;
    if (!reads_input)
        node.op.x.stride = node.op.y.stride = 1;
    if (2 * node.op.x.pad != (node.op.x.size - 1) * node.op.x.dilation)
        dn__reject(b, "pad", "the state must keep its size; use an odd size, and pad=1");
    return dn__with_filters(b, node, channels, outputs);
}

static dn__value dn__apply_part(dn__builder *b, dn__node part, dn__value in)
{
    dn__value out = dn__convolve(b, part, in);
    return dn__find_key(dn__section_of(b), "activation") ? dn__activation_of(b, out) : out;
}

static dn__value dn__recall_alike(dn__builder *b, dn__value like)
{
    dn__tensor shape = dn__shape(b, like);
    return dn__recall(b, shape.c, shape.h, shape.w);
}

static dn__value dn__build_rnn(dn__builder *b)
{
    dn__value x = dn__recurrent_input(b);
    int outputs = dn__int_or(b, "output_filters", dn__int(b, "output")), logistic = dn__int(b, "logistic");
    int hidden = dn__int_or(b, "hidden_filters", dn__int_or(b, "hidden", outputs));
    hidden = hidden != outputs && !dn__has_windows(b) && dn__is_pjreddie(b) ? outputs : hidden;
    dn__node in = dn__new_part(b, dn__shape(b, x).c, hidden, 1);
    dn__node self = dn__new_part(b, hidden, hidden, 0);
    dn__node out = dn__new_part(b, hidden, outputs, 0);

    dn__value news = dn__apply_part(b, in, x), old = dn__recall_alike(b, news);
    dn__value echo = logistic ? dn__activated(b, dn__convolve(b, self, old), logistic == 2 ? DN__LOGGY : DN__LOGISTIC)
                              : dn__apply_part(b, self, old);
    dn__value state = dn__sum(b, news, 1, echo);
    return dn__apply_part(b, out, dn__remember(b, dn__int(b, "shortcut") ? dn__sum(b, state, 1, old) : state));
}

/* Declares a part for each of some gates, which are digits in the order of the file. */
static void dn__new_gates(dn__builder *b, dn__node *parts, const char *order, int channels, int reads_input)
{
    for (; *order; order++)
        parts[*order - '0'] = dn__new_part(b, channels, dn__int(b, "output"), reads_input);
}

static dn__value dn__plus_part(dn__builder *b, dn__value sum, dn__node part, dn__value in)
{
    return part.weights ? dn__sum(b, sum, 1, dn__apply_part(b, part, in)) : sum;
}

static dn__value dn__build_gru(dn__builder *b)
{
    enum { update, reset, fresh };
    dn__node on_input[3], on_state[3];
    dn__value x = dn__recurrent_input(b), gates[2];
    int outputs = dn__int(b, "output");
    for (int i = 0; i < 2; i++) {
        int reads_input = i == dn__is_pjreddie(b);
        dn__new_gates(b, reads_input ? on_input : on_state, "012", reads_input ? dn__shape(b, x).c : outputs,
                      reads_input);
    }
    dn__value old = dn__recall(b, outputs, 1, 1);
    for (int i = update; i <= reset; i++)
        gates[i] =
            dn__activated(b, dn__plus_part(b, dn__apply_part(b, on_input[i], x), on_state[i], old), DN__LOGISTIC);
    dn__value value = dn__apply_part(b, on_input[fresh], x);
    value = dn__plus_part(b, value, on_state[fresh], dn__times(b, gates[reset], old));
    value = dn__activated(b, value, dn__int(b, "tanh") ? DN__TANH : DN__LOGISTIC);
    return dn__remember(b, dn__sum(b, value, 1, dn__times(b, gates[update], dn__sum(b, old, -1, value))));
}

static dn__value dn__squashed(dn__builder *b, dn__value x)
{
    return dn__has_windows(b) ? dn__activated_by(b, x, "lstm_activation") : dn__activated(b, x, DN__TANH);
}

static dn__value dn__constrained(dn__builder *b, dn__value cell)
{
    dn__builder net = *b;
    float limit =
        (float)dn__int_or(b, "state_constrain", 32 * dn__max(dn__int(dn__turn_to(&net, -1), "time_steps"), 1));
    return dn__has_windows(b) ? dn__scaled(b, dn__activated(b, dn__scaled(b, cell, 1 / limit), DN__HARDTAN), limit)
                              : cell;
}

/* Also [conv_lstm]. */
static dn__value dn__build_lstm(dn__builder *b)
{
    enum { forget, input, fresh, output };
    dn__node on_cell[4], on_state[4], on_input[4], neck = dn__node_of(DN__OP_CONV, DN__NO_VALUE);
    dn__value x = dn__recurrent_input(b), gates[4];
    dn__tensor in = dn__shape(b, x);
    const char *order = !dn__has_windows(b) && dn__is_pjreddie(b) ? "1032" : "0123";
    int outputs = dn__int(b, "output"), narrows = dn__switch(b, "bottleneck"),
        stride = dn__max(dn__switch(b, "stride"), 1);
    memset(on_cell, 0, sizeof on_cell);
    memset(on_state, 0, sizeof on_state);
    if (narrows && (in.c != outputs || stride > 1))
        return dn__reject(b, "bottleneck", "it needs stride=1, and output=%d, like the layer before", in.c);
    dn__new_gates(b, on_cell, dn__switch(b, "peephole") ? "013" : "", outputs, 0);
    neck = narrows ? dn__new_part(b, 2 * (int64_t)outputs, outputs, 0) : neck;
    dn__new_gates(b, on_state, narrows ? "" : order, outputs, 0);
    dn__new_gates(b, on_input, order, in.c, 1);

    dn__value state = dn__recall(b, outputs, dn__ceil_div(in.h, stride), dn__ceil_div(in.w, stride));
    dn__value cell = dn__recall_alike(b, state);
    x = narrows ? dn__squashed(b, dn__apply_part(b, neck, dn__joined(b, state, x))) : x;
    for (int i = forget; i <= output; i++)
        gates[i] = dn__plus_part(b, dn__apply_part(b, on_input[i], x), on_state[i], state);
    for (int i = forget; i <= input; i++)
        gates[i] = dn__activated(b, dn__plus_part(b, gates[i], on_cell[i], cell), DN__LOGISTIC);
    dn__value kept = dn__times(b, gates[forget], cell);
    cell = dn__sum(b, kept, 1, dn__times(b, gates[input], dn__squashed(b, gates[fresh])));
    gates[output] = dn__activated(b, dn__plus_part(b, gates[output], on_cell[output], cell), DN__LOGISTIC);
    state = dn__remember(b, dn__times(b, gates[output], dn__squashed(b, cell)));
    dn__remember(b, dn__constrained(b, cell));
    return state;
}

static const dn__key dn__history_keys[] = {
    {"history_size", DN__POSITIVE, "4", "The steps to keep"},
};

static dn__value dn__build_history(dn__builder *b)
{
    dn__tensor in = dn__shape(b, b->previous);
    int64_t older = (int64_t)in.c * (dn__int(b, "history_size") - 1);
    if (!older)
        return b->previous;
    dn__value out = dn__joined(b, b->previous, dn__recall(b, older, in.h, in.w));
    dn__remember(b, dn__slice(b, out, 0, (int)older));
    return out;
}

/* -- Pooling and resizing -- */

static const dn__key dn__pool_keys[] = {
    {"stride", DN__POSITIVE, "1", "The step of the window"},
    {"stride_x", DN__INTEGER, "stride", "The step across"},
    {"stride_y", DN__INTEGER, "stride", "The step down"},
    {"size", DN__POSITIVE, "stride", "The side of the window"},
    {"padding", DN__NATURAL, "size - 1", "Over both sides together, with the smaller half at the top and left"},
};

/* Zeroes the pooled cells that are greater than the input was there. */
static dn__value dn__only_maxima(dn__builder *b, dn__value pooled)
{
    dn__tensor in = dn__shape(b, b->previous), out = dn__shape(b, pooled);
    if (in.h != out.h || in.w != out.w)
        return dn__reject(b, "maxpool_zero_nonmax", "it needs a pool that keeps the size; use stride=1");
    dn__value beaten = dn__activated(b, dn__sum(b, pooled, -1, b->previous), DN__SIGN);
    return dn__times(b, pooled, dn__block_deltas(b, dn__activated(b, dn__scaled(b, beaten, -1), DN__RELU)));
}

static dn__value dn__pool_windows(dn__builder *b, dn__pool_mode mode)
{
    dn__tensor in = dn__shape(b, b->previous);
    dn__node node = dn__node_of(DN__OP_POOL, b->previous);
    dn__window *x = &node.op.x, *y = &node.op.y;
    int size = dn__int_or(b, "size", dn__int(b, "stride")), padding = dn__int_or(b, "padding", size - 1);
    node.op.pool.mode = mode;
    x->size = y->size = size;
    x->pad = y->pad = padding / 2;
    dn__read_strides(b, &node.op);
    dn__op strided = dn__take_strides(b, &node.op);
    int64_t h = dn__slid(in.h, padding, y), w = dn__slid(in.w, padding, x);
    if (x->pad >= size || (h - 1) * y->stride - y->pad >= in.h || (w - 1) * x->stride - x->pad >= in.w)
        return dn__reject(b, "padding", "%d leaves a window outside the input; use at most %d", padding, 2 * size - 2);
    dn__value out = dn__emit(b, node, dn__describe(b, &node.op, dn__new_value(b, in.c, h, w), (double)size * size));
    return dn__antialiased(b, dn__switch(b, "maxpool_zero_nonmax") ? dn__only_maxima(b, out) : out, &strided);
}

static const dn__key dn__maxpool_keys[] = {
    {"maxpool_depth", DN__NATURAL, "0", "Take the maximum over channels instead"},
    {"out_channels", DN__POSITIVE, "1", "With `maxpool_depth`: channel k goes to output k modulo this"},
    {"antialiasing", DN__NATURAL, "0", "A blur takes the stride: 3 x 3, or for the value 2, 2 x 2"},
    {"maxpool_zero_nonmax", DN__NATURAL, "0", "Keep only the cells that are a maximum"},
};

static dn__value dn__build_maxpool(dn__builder *b)
{
    if (!dn__int(b, "maxpool_depth"))
        return dn__pool_windows(b, DN__POOL_MAX);
    dn__tensor in = dn__shape(b, b->previous);
    dn__node node = dn__node_of(DN__OP_CHANNEL_MAX, b->previous);
    int channels = dn__int(b, "out_channels");
    if (channels > in.c)
        return dn__reject(b, "out_channels", "%d is more than the %d input channels", channels, in.c);
    return dn__emit(b, node, dn__new_value(b, channels, in.h, in.w));
}

static dn__value dn__build_local_avgpool(dn__builder *b) { return dn__pool_windows(b, DN__POOL_MEAN); }

static dn__value dn__build_avgpool(dn__builder *b)
{
    dn__tensor in = dn__shape(b, b->previous);
    dn__node node = dn__node_of(DN__OP_POOL, b->previous);
    node.op.pool.mode = DN__POOL_MEAN;
    node.op.x.size = in.w;
    node.op.y.size = in.h;
    return dn__emit(b, node, dn__new_value(b, in.c, 1, 1));
}

static const dn__key dn__upsample_keys[] = {
    {"stride", DN__INTEGER, "2", "Each cell becomes stride x stride cells; if negative, such blocks are summed"},
    {"scale", DN__REAL, "1", "A factor on the output"},
};

static dn__value dn__build_upsample(dn__builder *b)
{
    dn__tensor in = dn__shape(b, b->previous);
    int stride = dn__int(b, "stride"), side = abs(stride);
    if (!stride)
        return dn__reject(b, "stride", "it cannot be 0; use 2 to double the size");
    b->graph->layers[b->layer].stride = stride;
    if (stride > 0) {
        dn__node node = dn__node_of(DN__OP_UPSAMPLE, b->previous);
        node.op.upsample.factor = stride;
        node.op.upsample.scale = dn__real(b, "scale");
        return dn__emit(b, node, dn__new_value(b, in.c, (int64_t)in.h * side, (int64_t)in.w * side));
    }
    const dn__window block = {side, side, 1, 0};
    dn__node node = dn__window_node(DN__OP_POOL, b->previous, block, block);
    node.op.pool.mode = DN__POOL_MEAN;
    node.op.pool.scale = dn__real(b, "scale") * ((float)side * (float)side); /* which makes the mean a sum */
    return dn__emit(b, node, dn__new_value(b, in.c, in.h / side, in.w / side));
}

/* clang-format off */
static const dn__key dn__crop_keys[] = {
    {"crop_width", DN__POSITIVE, "1", "Of the output"},
    {"crop_height", DN__POSITIVE, "1", "Of the output"},
    {"noadjust", DN__NATURAL, "0", "Leave the values as they are, instead of making each 2 x - 1"},
    {"flip", DN__NATURAL | DN__TRAINING, "0", "Mirror half of the pictures"},
    {"angle", DN__REAL | DN__TRAINING | DN__IGNORED, "0", "Set it in [net] instead"},
    {"saturation", DN__REAL | DN__TRAINING | DN__IGNORED, "1", "Set it in [net] instead"},
    {"exposure", DN__REAL | DN__TRAINING | DN__IGNORED, "1", "Set it in [net] instead"},
    {"shift", DN__REAL | DN__TRAINING | DN__IGNORED, "0", "A random offset on each colour"},
};
/* clang-format on */

static dn__value dn__build_crop(dn__builder *b)
{
    dn__tensor in = dn__shape(b, b->previous);
    int w = dn__int(b, "crop_width"), h = dn__int(b, "crop_height"), adjusts = !dn__int(b, "noadjust");
    if (w > in.w || h > in.h)
        return dn__reject_size(b, w > in.w ? "crop_width" : "crop_height",
                               "%d x %d is larger than its input of %d x %d", w, h, in.w, in.h);
    const dn__window down = {1, 1, 1, (h - in.h) / 2}, across = {1, 1, 1, (w - in.w) / 2};
    dn__node node = dn__window_node(DN__OP_UNFOLD, b->previous, down, across);
    node.op.unfold.scale = adjusts ? 2.f : 1.f;
    node.op.unfold.offset = adjusts ? -1.f : 0.f;
    node.op.unfold.random_position = b->trains;
    node.op.unfold.random_flip = dn__int(b, "flip");
    return dn__emit(b, node, dn__new_value(b, in.c, h, w));
}

static const dn__key dn__space_to_depth_keys[] = {
    {"stride", DN__POSITIVE, "1", "Each block of stride x stride cells becomes channels"},
    {"reverse", DN__NATURAL, "0", "From channels to cells instead"},
};

/* Builds [reorg] or [reorg3d], given the layer's permutation and the one that it has with reverse=1. */
static dn__value dn__space_to_depth(dn__builder *b, dn__permutation forward, dn__permutation backward)
{
    dn__tensor in = dn__shape(b, b->previous);
    dn__node node = dn__node_of(DN__OP_PERMUTE, b->previous);
    int reverse = dn__int(b, "reverse") != 0;
    int64_t s = b->graph->layers[b->layer].stride = node.op.permute.stride = dn__int(b, "stride");
    node.op.permute.kind = reverse ? backward : forward;
    if ((reverse || forward == DN__PERMUTE_REORG) && in.c % (s * s))
        return dn__reject(b, "stride", "its square must divide the %d input channels", in.c);
    if (node.op.permute.kind == DN__PERMUTE_REORG3D_REVERSE && in.c / (s * s) % (s * s))
        return dn__reject(b, "stride", "in reverse, its fourth power must divide the %d input channels", in.c);
    if (reverse)
        return dn__emit(b, node, dn__new_value(b, in.c / (s * s), in.h * s, in.w * s));
    if (in.h % s || in.w % s)
        return dn__reject_size(b, "stride", "%d does not divide its input of %d x %d", (int)s, in.w, in.h);
    return dn__emit(b, node, dn__new_value(b, in.c * s * s, in.h / s, in.w / s));
}

static const dn__key dn__reorg_keys[] = {
    {"flatten", DN__NATURAL, "0", "Instead, reorder the values as [row][column][channel]"},
    {"extra", DN__NATURAL, "0", "Instead, flatten the input and add so many zeros"},
};

static dn__value dn__build_reorg(dn__builder *b)
{
    dn__tensor in = dn__shape(b, b->previous);
    int length = dn__size(&in) + dn__int(b, "extra");
    if (dn__int(b, "extra"))
        return dn__copy(b, b->previous, 0, dn__new_value(b, length, 1, 1), 0, length);
    if (!dn__int(b, "flatten"))
        return dn__space_to_depth(b, DN__PERMUTE_REORG, DN__PERMUTE_REORG_REVERSE);
    return dn__rearranged(b, b->previous, dn__int(b, "reverse") ? DN__PERMUTE_HWC_TO_CHW : DN__PERMUTE_CHW_TO_HWC);
}

static dn__value dn__build_reorg3d(dn__builder *b)
{
    return dn__space_to_depth(b, DN__PERMUTE_REORG3D, DN__PERMUTE_REORG3D_REVERSE);
}

/* -- Layers that join others -- */

static const dn__key dn__route_keys[] = {
    {"layers", DN__LIST, "", "The layers to join: from 0 at the top, or negative to count back from this one"},
    {"groups", DN__POSITIVE, "1", "Cut each of them into so many equal runs of channels"},
    {"group_id", DN__NATURAL, "0", "The run to take from each"},
    {"stream", DN__INTEGER | DN__IGNORED, "-1", "A CUDA stream to run on"},
    {"wait_stream", DN__INTEGER | DN__IGNORED, "-1", "A CUDA stream to wait for"},
};

/* Layers of unequal sizes can be joined as one flat run of values, for a next layer that takes such a run. */
static int dn__next_is_flat(const dn__builder *b)
{
    return b->layer + 2 == dn__cfg_of(b)->section_count ||
           dn__word_index(dn__section_of(b)[1].name, "connected|conn|softmax|soft|dropout|cost") >= 0;
}

static dn__value dn__build_route(dn__builder *b)
{
    dn__value parts[DN__MAX_SOURCES];
    int count = dn__sources(b, "layers", parts, DN__MAX_SOURCES), flat = 0;
    int groups = dn__int(b, "groups"), group = dn__int(b, "group_id");
    dn__tensor first = dn__shape(b, parts[0]);
    int64_t channels = 0, values = 0;
    if (group >= groups)
        return dn__reject(b, "group_id", "%d is out of range: with groups=%d, use 0 to %d", group, groups, groups - 1);
    for (int i = 0; i < count && !b->status; i++) {
        dn__tensor part = dn__shape(b, parts[i]);
        const int *sources = b->graph->layers[b->layer].sources;
        if (part.c % groups)
            return dn__reject(b, "groups", "%d does not divide the %d channels of layer %d", groups, part.c,
                              sources[i]);
        flat |= part.h != first.h || part.w != first.w;
        if (flat && !dn__next_is_flat(b))
            return dn__reject_size(b, "layers", "layer %d is %d x %d, but layer %d is %d x %d", sources[0], first.w,
                                   first.h, sources[i], part.w, part.h);
        channels += part.c / groups;
        values += dn__size(&part) / groups;
    }
    if (b->status || (count == 1 && groups == 1))
        return parts[0];
    dn__value out = flat ? dn__new_value(b, values, 1, 1) : dn__new_value(b, channels, first.h, first.w);
    for (int i = 0, to = 0; i < count && !b->status; i++) {
        dn__tensor part = dn__shape(b, parts[i]);
        int length = (flat ? dn__size(&part) : part.c) / groups;
        dn__copy(b, parts[i], group * (part.c / groups), out, to, length);
        to += length;
    }
    return out;
}

static const dn__key dn__shortcut_keys[] = {
    {"from", DN__LIST, "", "The layers to add to the previous one, numbered as in a route"},
    {"activation", DN__ACTIVATION, "linear", "Applied to the sum"},
    {"alpha", DN__REAL, "1", "A factor on the previous layer, where the two overlap"},
    {"beta", DN__REAL, "1", "A factor on the others"},
    {"weights_type", DN__WORD, "none|per_feature|per_layer|per_channel", "Learned factors"},
    {"weights_normalization", DN__WORD, "none|relu|avg_relu|softmax", "Makes those sum to 1"},
};

/* The learned factors of so many terms, with a channel for each, and a pixel for each channel that has its own. */
static dn__value dn__shortcut_weights(dn__builder *b, int terms, int each)
{
    const float least = .001f;
    dn__value weights = dn__reshaped(b, dn__new_learned(b, (int64_t)terms * each, 1, 0), 0, terms, each, 1);
    if (dn__is_word(b, "weights_normalization", "none"))
        return weights;
    dn__node node = dn__node_of(DN__OP_NORMALIZE_CHANNELS, weights);
    if (dn__is_word(b, "weights_normalization", "softmax")) {
        node.op.normalize_channels = DN__NORMALIZE_EXP_MINUS_MAX;
    } else {
        node.op.normalize_channels = DN__NORMALIZE_RELU;
        node.src[0] = dn__plus(b, dn__activated(b, dn__plus(b, weights, -least), DN__RELU), least);
    }
    return dn__emit_alike(b, node);
}

static dn__value dn__weighted(dn__builder *b, dn__value term, dn__value weights, int index)
{
    if (!weights)
        return term;
    int channels = dn__min(dn__shape(b, term).c, dn__shape(b, b->previous).c);
    dn__value gate = dn__shape(b, weights).h > 1
                         ? dn__reshaped(b, weights, index, channels, 1, 1)
                         : dn__band(b, dn__slice(b, weights, index, 1), channels, channels, channels - 1, 1);
    return dn__times(b, dn__slice(b, term, 0, channels), gate);
}

static dn__value dn__build_shortcut(dn__builder *b)
{
    dn__value others[DN__MAX_SOURCES];
    dn__tensor in = dn__shape(b, b->previous);
    int count = dn__sources(b, "from", others, DN__MAX_SOURCES);
    dn__value weights = DN__NO_VALUE;
    if (!dn__is_word(b, "weights_type", "none"))
        weights = dn__shortcut_weights(b, count + 1, dn__is_word(b, "weights_type", "per_channel") ? in.c : 1);
    dn__value sum = dn__weighted(b, b->previous, weights, 0);
    for (int i = 0; i < count; i++) {
        dn__node node = dn__node_of(DN__OP_ADD, sum);
        node.src[1] = dn__weighted(b, others[i], weights, i + 1);
        node.op.add.alpha = i ? 1 : dn__real(b, "alpha");
        node.op.add.beta = dn__real(b, "beta");
        sum = dn__emit_alike(b, node);
        b->graph->layers[b->layer].flops += dn__size(&in);
    }
    return dn__activation_of(b, sum);
}

static const dn__key dn__gate_keys[] = {
    {"from", DN__LIST, "", "The layer that the previous one multiplies, numbered as in a route"},
    {"activation", DN__ACTIVATION, "linear", "Applied to the product"},
};

/* Multiplies `from` by the previous layer, which has a value for each channel, each pixel, or both. */
static dn__value dn__gate(dn__builder *b, int per_channel, int per_pixel)
{
    dn__node node = dn__node_of(DN__OP_MULTIPLY, DN__NO_VALUE);
    dn__sources(b, "from", &node.src[0], 1);
    node.src[1] = b->previous;
    dn__tensor in = dn__shape(b, node.src[0]), gate = dn__shape(b, node.src[1]);
    int c = per_channel ? in.c : 1, h = per_pixel ? in.h : 1, w = per_pixel ? in.w : 1;
    if (gate.c != c || gate.h != h || gate.w != w)
        return dn__reject_size(b, "from", "for that layer, the previous one must be %d x %d x %d, not %d x %d x %d", w,
                               h, c, gate.w, gate.h, gate.c);
    return dn__activation_of(b, dn__emit_alike(b, node));
}

static const dn__key dn__scale_channels_keys[] = {
    {"scale_wh", DN__NATURAL, "0", "The previous layer has a factor for each pixel instead"},
};

static dn__value dn__build_scale_channels(dn__builder *b)
{
    return dn__gate(b, !dn__int(b, "scale_wh"), dn__int(b, "scale_wh"));
}

static dn__value dn__build_sam(dn__builder *b) { return dn__gate(b, 1, 1); }

/* -- Layers that keep their input's shape -- */

static const dn__key dn__activation_keys[] = {
    {"activation", DN__ACTIVATION, "linear", "The function to apply"},
};

static dn__value dn__build_activation(dn__builder *b) { return dn__activation_of(b, b->previous); }
static dn__value dn__build_identity(dn__builder *b) { return b->previous; }

static const dn__key dn__normalization_keys[] = {
    {"size", DN__POSITIVE, "5", "The channels in the window"},
    {"alpha", DN__REAL, ".0001", "A factor on their sum of squares"},
    {"beta", DN__REAL, ".75", "The exponent"},
    {"kappa", DN__REAL, "1", "Added to the sum"},
};

/* Darknet leaves the square of channel size / 2 out of every sum, and trained weights depend on that. */
static dn__value dn__build_normalization(dn__builder *b)
{
    int size = dn__int(b, "size"), channels = dn__shape(b, b->previous).c;
    dn__value squares = dn__times(b, b->previous, b->previous);
    dn__value sums = dn__band(b, squares, channels, size, (size - 1) / 2, dn__real(b, "alpha"));
    if (size / 2 < channels)
        sums = dn__sum(
            b, sums, -1,
            dn__band(b, dn__slice(b, squares, size / 2, 1), channels, channels, channels - 1, dn__real(b, "alpha")));
    return dn__times(b, b->previous, dn__power(b, sums, dn__real(b, "kappa"), -dn__real(b, "beta")));
}

static dn__value dn__build_l2norm(dn__builder *b)
{
    dn__value sums = dn__band(b, dn__times(b, b->previous, b->previous), 1, dn__shape(b, b->previous).c, 0, 1);
    return dn__times(b, b->previous, dn__power(b, sums, 1e-12f, -.5f));
}

static const dn__key dn__dropout_keys[] = {
    {"probability", DN__REAL | DN__TRAINING, ".2", "That a value is zeroed"},
    {"dropblock", DN__NATURAL | DN__TRAINING, "0", "Zero a square in each channel instead"},
    {"dropblock_size_rel", DN__REAL | DN__TRAINING, "0", "The square's side, as a fraction"},
    {"dropblock_size_abs", DN__NATURAL | DN__TRAINING, "7", "The square's side, in cells"},
};

static dn__value dn__build_dropout(dn__builder *b)
{
    dn__node node = dn__node_of(dn__int(b, "dropblock") ? DN__OP_DROPBLOCK : DN__OP_DROPOUT, b->previous);
    dn__dropout_params *dropout = &node.op.dropout;
    dropout->probability = b->trains ? dn__real_in(b, "probability", 0, 1) : 0;
    dropout->block_fraction = dn__real(b, "dropblock_size_rel");
    if (dropout->block_fraction <= 0 || dn__has(b, "dropblock_size_abs"))
        dropout->block_size = dn__int(b, "dropblock_size_abs");
    return dn__emit_alike(b, node);
}

static const dn__key dn__softmax_keys[] = {
    {"groups", DN__POSITIVE, "1", "Cut the flattened input into so many runs, each with its own softmax"},
    {"temperature", DN__REAL, "1", "Divides the input"},
    {"spatial", DN__NATURAL, "0", "A softmax over the channels of each pixel instead"},
    {"noloss", DN__NATURAL | DN__TRAINING, "0", "Give no cross-entropy loss"},
    {"tree", DN__PATH, "", "A hierarchy of classes"},
};

static dn__value dn__build_softmax(dn__builder *b)
{
    dn__tensor in = dn__shape(b, b->previous);
    dn__node node = dn__node_of(DN__OP_SOFTMAX, b->previous);
    if (dn__real(b, "temperature") < 1e-30f)
        return dn__reject(b, "temperature", "it must be above 0");
    dn__softmax_params *softmax = &node.op.softmax;
    softmax->inverse_temperature = 1 / dn__real(b, "temperature");
    softmax->groups = dn__int(b, "groups");
    node.straight = 1; /* Darknet's losses have its derivative built in */
    node.src[1] = dn__tree(b, dn__size(&in));
    if (node.src[1])
        softmax->axis = DN__SOFTMAX_TREE;
    else
        softmax->axis = dn__int(b, "spatial") ? DN__SOFTMAX_CHANNELS : DN__SOFTMAX_FLAT;
    if (softmax->axis == DN__SOFTMAX_FLAT && dn__size(&in) % softmax->groups)
        return dn__reject(b, "groups", "%d does not divide the %d input values", softmax->groups, dn__size(&in));
    dn__node loss = dn__node_of(DN__OP_LOSS, dn__emit_alike(b, node));
    dn__loss_config entropy = dn__criterion_of(DN__COST_CROSS_ENTROPY);
    loss.src[1] = node.src[1];
    if (!dn__int(b, "noloss"))
        dn__add_loss(b, loss, &entropy);
    return loss.src[0];
}

static dn__value dn__build_logistic(dn__builder *b)
{
    dn__node node = dn__node_of(DN__OP_ACTIVATE, b->previous);
    dn__loss_config entropy = dn__criterion_of(DN__COST_BINARY_CROSS_ENTROPY);
    node.op.activation = DN__LOGISTIC;
    node.straight = !b->cut;
    node = dn__node_of(DN__OP_LOSS, dn__emit_alike(b, node));
    dn__add_loss(b, node, &entropy);
    return node.src[0];
}

static const dn__key dn__iseg_keys[] = {
    {"classes", DN__POSITIVE, "20", "The first channels, which pass through a logistic and say where each class is"},
    {"ids", DN__POSITIVE, "32", "The others, which tell instances apart"},
};

static dn__value dn__build_iseg(dn__builder *b)
{
    dn__node loss = dn__node_of(DN__OP_LOSS, b->previous);
    dn__loss_config config = dn__criterion_of(DN__COST_SSE);
    int classes = loss.op.loss.mask_channels = dn__int(b, "classes"), channels = dn__shape(b, b->previous).c;
    if (channels != classes + dn__int(b, "ids"))
        return dn__reject(b, "classes", "its input has %d channels, but needs %d, which is classes + ids", channels,
                          classes + dn__int(b, "ids"));
    loss.op.loss.kind = DN__LOSS_INSTANCES;
    dn__add_loss(b, loss, &config);
    dn__value masks = dn__activated(b, dn__slice(b, b->previous, 0, classes), DN__LOGISTIC);
    return dn__joined(b, masks, dn__slice(b, b->previous, classes, channels - classes));
}

static const dn__key dn__cost_keys[] = {
    {"type", DN__WORD | DN__TRAINING, "sse|masked|smooth|L1|seg|wgan", "The loss"},
    {"scale", DN__REAL | DN__TRAINING, "1", "A factor on its gradient"},
    {"ratio", DN__REAL | DN__TRAINING | DN__IGNORED, "0", "The share of the smallest errors that give no gradient"},
    {"noobj", DN__REAL | DN__TRAINING, "1", "`seg`: a factor where the target is 0"},
    {"thresh", DN__REAL | DN__TRAINING, "0", "Errors below it give no gradient"},
};

static dn__value dn__build_cost(dn__builder *b)
{
    static const dn__cost costs[] = {DN__COST_SSE, DN__COST_MASKED_SSE,   DN__COST_SMOOTH_L1,
                                     DN__COST_L1,  DN__COST_SEGMENTATION, DN__COST_WGAN}; /* as `type` lists them */
    dn__loss_config config = dn__criterion_of(costs[dn__max(dn__choice(b, "type"), 0)]);
    config.scale = dn__real(b, "scale");
    config.no_object_scale = dn__real(b, "noobj");
    config.min_error = dn__real(b, "thresh");
    dn__node loss = dn__node_of(DN__OP_LOSS, b->previous);
    for (int i = 0; i < b->graph->node_count && config.cost == DN__COST_MASKED_SSE; i++)
        if (b->graph->nodes[i].dst == b->previous && b->graph->nodes[i].op.kind == DN__OP_SOFTMAX)
            loss.src[1] = b->graph->nodes[i].src[1]; /* its tree masks the runs of siblings that have no true class */
    dn__add_loss(b, loss, &config);
    return b->previous;
}

/* == Head layers ======================================================================================================
 * The layers that predict boxes, and the one that trains their embeddings. Such a layer only describes its head and its
 * loss; the boxes are decoded from its input. Uses: Cfg options. */

/* clang-format off */
static const dn__key dn__yolo_family_keys[] = {
    {"classes", DN__POSITIVE, "20", "The same in every head"},
    {"anchors", DN__LIST, "", "Width and height pairs, in pixels of the input, for all the heads together"},
    {"num", DN__POSITIVE, "1", "The number of those pairs"},
    {"mask", DN__LIST, "all", "The pairs that this head uses, from 0"},
    {"scale_x_y", DN__REAL, "1", "Widens the range of a centre around its cell"},
    {"nms_kind", DN__WORD, "default|greedynms|diounms|cornersnms", "How boxes suppress others; the last head's wins"},
    {"beta_nms", DN__REAL, ".6", "`diounms`: the exponent of the distance"},
    {"max", DN__POSITIVE | DN__TRAINING, "200", "The most labels to learn in an image. Unless it is given, it rises to fit the dataset"},
    {"jitter", DN__REAL | DN__TRAINING, ".2", "The largest random crop or margin on each side, as a fraction"},
    {"resize", DN__REAL | DN__TRAINING, "1", "The largest random zoom"},
    {"random", DN__REAL | DN__TRAINING, "0", "Vary the input size by up to this factor; 1 means 1.4"},
    {"ignore_thresh", DN__REAL | DN__TRAINING, ".5", "A box that overlaps a label by more is not punished"},
    {"truth_thresh", DN__REAL | DN__TRAINING, "1", "A box that overlaps a label by more learns that label"},
    {"iou_thresh", DN__REAL | DN__TRAINING, "1", "Other anchors that fit a label better than this learn it too"},
    {"iou_thresh_kind", DN__WORD | DN__TRAINING, "iou|giou|diou|ciou", "How that fit is measured"},
    {"iou_loss", DN__WORD | DN__TRAINING, "mse|iou|giou|diou|ciou", "The loss of the box"},
    {"iou_normalizer", DN__REAL | DN__TRAINING, ".75", "A factor on the box's gradient"},
    {"obj_normalizer", DN__REAL | DN__TRAINING, "1", "A factor on the objectness's gradient"},
    {"cls_normalizer", DN__REAL | DN__TRAINING, "1", "A factor on the true class's, with `counters_per_class` only"},
    {"delta_normalizer", DN__REAL | DN__TRAINING, "1", "A factor on the whole gradient"},
    {"max_delta", DN__REAL | DN__TRAINING, "", "A limit on the box's gradient, and on class weights"},
    {"objectness_smooth", DN__NATURAL | DN__TRAINING, "0", "Objectness aims at the box's IoU"},
    {"label_smooth_eps", DN__REAL | DN__TRAINING, "0", "Class targets move this far towards each other"},
    {"counters_per_class", DN__LIST | DN__TRAINING, "", "The labels of each class; rarer ones weigh more"},
    {"map", DN__PATH | DN__TRAINING | DN__IGNORED, "", "A file that renumbers the labels' classes"},
};

static const dn__key dn__yolo_keys[] = {
    {"new_coords", DN__NATURAL, "0", "The layer before ends in a logistic, and a size is 4 x value^2 x anchor"},
    {"focal_loss", DN__NATURAL | DN__TRAINING, "0", "Easy classes weigh less"},
    {"show_details", DN__NATURAL | DN__IGNORED, "1", "Prints the parts of the loss"},
    {"embedding_layer", DN__INTEGER, "", "A layer with a vector for each box, for dn_net_embedding; numbered as in a route"},
    {"track_history_size", DN__NATURAL | DN__IGNORED, "5", "Tracking: the frames to remember"},
    {"sim_thresh", DN__REAL | DN__IGNORED, ".8", "Tracking: the similarity that makes a match"},
    {"dets_for_track", DN__NATURAL | DN__IGNORED, "1", "Tracking: the sightings that start a track"},
    {"dets_for_show", DN__NATURAL | DN__IGNORED, "1", "Tracking: the sightings before it is shown"},
    {"track_ciou_norm", DN__REAL | DN__IGNORED, ".01", "Tracking: the weight of overlap in a match"},
};

static const dn__key dn__gaussian_yolo_keys[] = {
    {"yolo_point", DN__WORD, "center|left_top|right_bottom", "The point of the box that is predicted"},
    {"uc_normalizer", DN__REAL | DN__TRAINING, "1", "A factor on the uncertainties' gradient"},
};

static const dn__key dn__early_head_keys[] = {
    {"max", DN__POSITIVE | DN__TRAINING, "200", "The most labels to learn in an image. Unless it is given, it rises to fit the dataset"},
    {"jitter", DN__REAL | DN__TRAINING, ".2", "The largest random crop or margin on each side, as a fraction"},
    {"resize", DN__REAL | DN__TRAINING, "1", "The largest random zoom"},
    {"rescore", DN__NATURAL | DN__TRAINING, "0", "Objectness aims at the box's IoU"},
    {"coord_scale", DN__REAL | DN__TRAINING, "1", "A factor on the box's gradient"},
    {"object_scale", DN__REAL | DN__TRAINING, "1", "A factor on the objectness's, where there is an object"},
    {"noobject_scale", DN__REAL | DN__TRAINING, "1", "And where there is none"},
    {"class_scale", DN__REAL | DN__TRAINING, "1", "A factor on the classes'"},
};

static const dn__key dn__region_keys[] = {
    {"classes", DN__POSITIVE, "20", "The same in every head"},
    {"anchors", DN__LIST, "", "Width and height pairs, in cells of this layer's grid"},
    {"num", DN__POSITIVE, "1", "The number of those pairs"},
    {"coords", DN__POSITIVE, "4", "Values before the objectness; at least 4"},
    {"softmax", DN__NATURAL, "0", "Classes compete in a softmax; otherwise each is a logistic"},
    {"random", DN__REAL | DN__TRAINING, "0", "Vary the input size by up to this factor; 1 means 1.4"},
    {"thresh", DN__REAL | DN__TRAINING, ".5", "A box that overlaps a label by more is not punished"},
    {"bias_match", DN__NATURAL | DN__TRAINING, "0", "A label goes to the best anchor, not the best predicted size"},
    {"classfix", DN__INTEGER | DN__TRAINING, "0", "1 and 2 train classes on ignored boxes; -1 aims them at their IoU"},
    {"mask_scale", DN__REAL | DN__TRAINING | DN__IGNORED, "1", "A factor on that of the values after the first 4 `coords`"},
    {"focal_loss", DN__NATURAL | DN__TRAINING, "0", "Easy classes weigh less"},
    {"map", DN__PATH | DN__TRAINING | DN__IGNORED, "", "A file that renumbers the labels' classes"},
    {"tree", DN__PATH, "", "A hierarchy of classes"},
    {"background", DN__NATURAL | DN__UNSUPPORTED, "0", "The objectness is a background class"},
    {"absolute", DN__NATURAL | DN__IGNORED, "0", "Unused in every Darknet"},
    {"log", DN__NATURAL | DN__IGNORED, "0", "Unused in every Darknet"},
    {"sqrt", DN__NATURAL | DN__IGNORED, "0", "Unused in every Darknet"},
};
/* clang-format on */

/* Picks the head's anchors, which the cfg gives in units of which the input has `across` x `down`. */
static void dn__read_anchors(dn__builder *b, dn__grid *grid, dn__loss_config *config, int across, int down)
{
    double anchors[2 * DN__MAX_ANCHORS], mask[DN__MAX_BOXES_PER_CELL];
    int pairs = dn__list(b, "anchors", anchors, DN__COUNT(anchors)) / 2, num = dn__int(b, "num");
    int listed = grid->head.kind == DN__HEAD_REGION ? 0 : dn__list(b, "mask", mask, DN__COUNT(mask));
    int known = dn__max(num, pairs);
    config->anchor_count = dn__min(known, DN__MAX_ANCHORS);
    for (int i = 0; i < 2 * config->anchor_count; i++)
        config->anchors[i / 2][i % 2] = i < 2 * pairs ? (float)anchors[i] : .5f;
    grid->head.boxes_per_cell = listed ? listed : num;
    if (grid->head.boxes_per_cell > DN__MAX_BOXES_PER_CELL)
        dn__reject(b, "num", "a head can use at most %d anchors", DN__MAX_BOXES_PER_CELL);
    for (int slot = 0; slot < grid->head.boxes_per_cell && !b->status; slot++) {
        double index = listed ? mask[slot] : slot;
        if (!dn__is_whole(index) || index < 0 || index >= known) {
            dn__reject(b, "mask", "%.60s is out of range: there are %d anchors, so use 0 to %d", dn__option(b, "mask"),
                       known, known - 1);
            break;
        }
        const float *pair = config->anchors[config->mask[slot] = dn__min((int)index, DN__MAX_ANCHORS - 1)];
        if (pair[0] < 0 || pair[1] < 0)
            dn__reject(b, "anchors", "pair %d is negative; each is a width and a height", (int)index);
        grid->anchors[slot][0] = pair[0] / (float)across;
        grid->anchors[slot][1] = pair[1] / (float)down;
    }
    if (pairs != num && !b->status) {
        dn_error warning;
        dn__fail(&warning, DN_OK, "%s:%d: [%s] has num=%d but %d pairs of anchors%s", b->description->name,
                 dn__section_of(b)->line, dn__section_of(b)->name, num, pairs,
                 pairs < num ? "; the missing ones are 0.5 x 0.5" : "");
        dn__warn(b->warnings, "anchors", &warning);
    }
}

/* The commonest mistake of all is a head whose classes do not match the filters before it. */
static void dn__check_head(dn__builder *b, const dn__head *head, dn__value in)
{
    const dn__graph *graph = b->graph;
    int channels = dn__shape(b, in).c, fixed = head->channels_per_box - head->classes;
    long long needed = (long long)head->boxes_per_cell * head->channels_per_box;
    if (graph->grid_count && graph->grids[0].head.classes != head->classes)
        dn__reject(b, "classes", "%d, but the head on line %d has %d; every head needs the same number", head->classes,
                   dn__cfg_of(b)->sections[graph->grid_sources[0].layer + 1].line, graph->grids[0].head.classes);
    else if (channels != needed && dn__find_key(dn__section_of(b) - 1, "filters"))
        dn__reject_in(b, dn__section_of(b) - 1, "filters",
                      "%d does not fit the [%s] on line %d; set filters=%lld, which is %d anchors x (%d classes + %d)",
                      channels, dn__section_of(b)->name, dn__section_of(b)->line, needed, head->boxes_per_cell,
                      head->classes, fixed);
    else if (channels != needed)
        dn__reject(b, "classes", "its input has %d channels, but needs %lld, which is %d anchors x (%d classes + %d)",
                   channels, needed, head->boxes_per_cell, head->classes, fixed);
}

static dn__grid dn__grid_of(const dn__builder *b, dn__head_kind kind, int coordinates)
{
    dn__grid grid;
    memset(&grid, 0, sizeof grid);
    grid.head.kind = kind;
    grid.head.classes = dn__int(b, "classes");
    grid.head.channels_per_box = coordinates + 1 + grid.head.classes;
    grid.head.anchor.scale_xy = 1;
    return grid;
}

/* A layer with a vector for each slot of each cell of a grid. */
static dn__value dn__embeddings(dn__builder *b, const char *key, dn__value value, dn__tensor grid, int slots)
{
    dn__tensor shape = dn__shape(b, value);
    if (shape.h != grid.h || shape.w != grid.w || shape.c % slots)
        return dn__reject(b, key,
                          "the embeddings are %d x %d x %d, but must be %d x %d like the head, with a multiple of its "
                          "%d anchors as channels",
                          shape.w, shape.h, shape.c, grid.w, grid.h, slots);
    return value;
}

/* Boxes are decoded from the head's input, so its own op runs only if something reads it. */
static dn__value dn__add_head(dn__builder *b, dn__value value, dn__grid *grid, const dn__loss_config *config)
{
    dn__graph *graph = b->graph;
    dn__tensor in = dn__shape(b, value);
    dn__grid_source source = {b->layer, value, DN__NO_VALUE, DN__NO_VALUE};
    dn__check_head(b, &grid->head, value);
    if (grid->head.kind == DN__HEAD_REGION)
        source.tree = dn__tree(b, grid->head.classes);
    if (grid->head.kind == DN__HEAD_YOLO && dn__has(b, "embedding_layer") &&
        dn__sources(b, "embedding_layer", &source.embedding, 1) && !b->status)
        dn__embeddings(b, "embedding_layer", source.embedding, in, grid->head.boxes_per_cell);
    if (!b->layer)
        dn__reject(b, "", "a head cannot be the first layer");
    dn__add_grid(b, grid, source);
    if (b->status)
        return DN__NO_VALUE;
    graph->layers[b->layer - 1].is_output = 1;
    dn__node node = dn__node_of(DN__OP_HEAD, value), loss = dn__node_of(DN__OP_LOSS, value);
    node.src[1] = loss.src[1] = source.tree;
    node.op.head = loss.op.loss.head = grid->head;
    loss.op.loss.kind = DN__LOSS_HEAD;
    dn__add_loss(b, loss, config);
    return dn__emit_alike(b, node);
}

/* Rarer classes weigh more. */
static void dn__read_class_weights(dn__builder *b, int classes, dn__loss_config *config)
{
    dn__graph *graph = b->graph;
    const char *list = dn__option(b, "counters_per_class");
    if (dn__parse_list(list, NULL, 0) != classes) {
        dn__reject(b, "counters_per_class",
                   "it has %d numbers, but there are %d classes; give each class its count of labels",
                   dn__parse_list(list, NULL, 0), classes);
        return;
    }
    double *counts = DN__NEW(b->arena, double, classes), most = 1;
    if (!counts && !b->status)
        b->status = dn__out_of_memory(b->error, classes * sizeof *counts);
    for (int c = 0, count = b->status ? 0 : dn__parse_list(list, counts, classes); c < count; c++)
        most = fmax(most, counts[c]);
    config->class_weights_offset = graph->class_weight_count;
    for (int c = 0; c < classes; c++) {
        void *weights = dn__append(b, graph->class_weights, graph->class_weight_count, sizeof(float));
        if (!weights)
            return;
        graph->class_weights = (float *)weights;
        graph->class_weights[graph->class_weight_count++] = (float)fmin(most / fmax(counts[c], 1), config->max_delta);
    }
}

static void dn__read_yolo_rules(dn__builder *b, int classes, dn__loss_config *config)
{
    config->scale = dn__real(b, "delta_normalizer");
    static const dn__box_metric box_losses[] = {DN__MSE, DN__IOU, DN__GIOU, DN__DIOU,
                                                DN__CIOU};                           /* as iou_loss lists them */
    static const dn__box_metric matches[] = {DN__IOU, DN__GIOU, DN__DIOU, DN__CIOU}; /* as iou_thresh_kind does */
    config->box_loss = box_losses[dn__choice(b, "iou_loss")];
    config->anchor_match = matches[dn__choice(b, "iou_thresh_kind")];
    config->ignore_thresh = dn__real(b, "ignore_thresh");
    config->truth_thresh = dn__real(b, "truth_thresh");
    config->anchor_thresh = dn__real(b, "iou_thresh");
    config->max_delta = dn__has(b, "max_delta") ? dn__real_in(b, "max_delta", 0, FLT_MAX) : FLT_MAX;
    config->label_smoothing = dn__real_in(b, "label_smooth_eps", 0, 1);
    config->box_scale = dn__real(b, "iou_normalizer");
    config->object_scale = dn__real(b, "obj_normalizer");
    config->class_scale = dn__real(b, "cls_normalizer");
    config->objectness_smooth = dn__int(b, "objectness_smooth");
    if (dn__has(b, "counters_per_class"))
        dn__read_class_weights(b, classes, config);
}

static dn__value dn__add_yolo_head(dn__builder *b, dn__grid *grid, dn__loss_config *config)
{
    static const dn_nms kinds[] = {DN_NMS_IOU, DN_NMS_GREEDY, DN_NMS_DIOU, DN_NMS_IOU};
    dn__tensor input = dn__shape(b, DN__INPUT);
    dn__read_anchors(b, grid, config, input.w, input.h);
    if (b->trains)
        dn__read_yolo_rules(b, grid->head.classes, config);
    grid->head.anchor.scale_xy = dn__real(b, "scale_x_y");
    b->graph->nms = kinds[dn__choice(b, "nms_kind")];
    b->graph->beta_nms = dn__real(b, "beta_nms");
    return dn__add_head(b, b->previous, grid, config);
}

static dn__value dn__build_yolo(dn__builder *b)
{
    dn__grid grid = dn__grid_of(b, DN__HEAD_YOLO, 4);
    dn__loss_config config = dn__criterion_of(DN__COST_SSE);
    grid.head.anchor.new_coords = dn__int(b, "new_coords");
    config.focal = dn__int(b, "focal_loss");
    return dn__add_yolo_head(b, &grid, &config);
}

static dn__value dn__build_gaussian_yolo(dn__builder *b)
{
    static const float corners[] = {0, .5f, -.5f};
    dn__grid grid = dn__grid_of(b, DN__HEAD_GAUSSIAN_YOLO, 8);
    dn__loss_config config = dn__criterion_of(DN__COST_SSE);
    grid.head.anchor.centre_offset = corners[dn__choice(b, "yolo_point")];
    config.uncertainty_scale = dn__real(b, "uc_normalizer");
    return dn__add_yolo_head(b, &grid, &config);
}

/* What [region] and [detection] share. */
static void dn__read_scales(dn__builder *b, dn__loss_config *config)
{
    config->box_scale = dn__real(b, "coord_scale");
    config->object_scale = dn__real(b, "object_scale");
    config->no_object_scale = dn__real(b, "noobject_scale");
    config->class_scale = dn__real(b, "class_scale");
    config->rescore = dn__int(b, "rescore");
    b->graph->nms = DN_NMS_IOU;
}

static dn__value dn__build_region(dn__builder *b)
{
    dn__tensor in = dn__shape(b, b->previous);
    dn__grid grid = dn__grid_of(b, DN__HEAD_REGION, dn__int(b, "coords"));
    dn__loss_config config = dn__criterion_of(DN__COST_SSE);
    if (dn__int(b, "coords") < 4)
        return dn__reject(b, "coords", "a box needs at least 4");
    dn__read_anchors(b, &grid, &config, in.w, in.h);
    grid.head.anchor.softmax = dn__int(b, "softmax");
    config.ignore_thresh = dn__real(b, "thresh");
    config.focal = dn__int(b, "focal_loss");
    config.bias_match = dn__int(b, "bias_match");
    config.classfix = dn__int(b, "classfix");
    dn__read_scales(b, &config);
    return dn__add_head(b, b->previous, &grid, &config);
}

/* clang-format off */
static const dn__key dn__detection_keys[] = {
    {"classes", DN__POSITIVE, "1", "For each cell"},
    {"side", DN__POSITIVE, "7", "Of the grid"},
    {"num", DN__POSITIVE, "1", "Boxes for each cell"},
    {"coords", DN__POSITIVE, "4", "Values for each box; always 4"},
    {"softmax", DN__NATURAL, "0", "A cell's classes compete in a softmax"},
    {"sqrt", DN__NATURAL, "0", "The sizes are given as their square roots"},
    {"forced", DN__NATURAL | DN__TRAINING, "0", "The second box learns the small labels, and the first the others"},
    {"random", DN__NATURAL | DN__TRAINING, "0", "For the first 64,000 pictures, a random box learns each label"},
    {"reorg", DN__NATURAL | DN__IGNORED, "0", "Unused in every Darknet"},
};
/* clang-format on */

static dn__value dn__build_detection(dn__builder *b)
{
    dn__tensor in = dn__shape(b, b->previous), input = dn__shape(b, DN__INPUT);
    dn__grid grid = dn__grid_of(b, DN__HEAD_YOLOV1, 4);
    dn__loss_config config = dn__criterion_of(DN__COST_SSE);
    int side = dn__int(b, "side"), slots = grid.head.boxes_per_cell = dn__int(b, "num");
    double needed = (double)side * side * (5. * slots + grid.head.classes);
    if (dn__int(b, "coords") != 4 || slots > DN__MAX_BOXES_PER_CELL)
        return dn__reject(b, slots > DN__MAX_BOXES_PER_CELL ? "num" : "coords",
                          "a cell has at most %d boxes, of 4 coords each", DN__MAX_BOXES_PER_CELL);
    if (dn__size(&in) != needed)
        return dn__reject(b, "classes",
                          "its input has %d values, but needs %.0f, which is side x side x (5 num + classes); set the "
                          "output before it to that",
                          dn__size(&in), needed);
    grid.head.anchor.new_coords = 1; /* no logistic, and with anchors of a quarter, a size is its output's square */
    grid.head.anchor.linear_sizes = !dn__int(b, "sqrt");
    grid.head.anchor.softmax = dn__int(b, "softmax");
    for (int slot = 0; slot < slots; slot++)
        grid.anchors[slot][0] = grid.anchors[slot][1] = .25f;
    config.anchors[0][0] = (float)input.w / 4;
    config.anchors[0][1] = (float)input.h / 4;
    config.forced = dn__int(b, "forced");
    config.random = dn__int(b, "random");
    dn__read_scales(b, &config);

    dn__node node = dn__node_of(DN__OP_PERMUTE, b->previous);
    node.op.permute.kind = DN__PERMUTE_YOLOV1_TO_GRID;
    node.op.permute.boxes_per_cell = slots;
    node.op.permute.classes = grid.head.classes;
    node.src[0] =
        dn__add_head(b, dn__emit(b, node, dn__new_value(b, (int64_t)slots * grid.head.channels_per_box, side, side)),
                     &grid, &config);
    node.op.permute.kind = DN__PERMUTE_GRID_TO_YOLOV1;
    return dn__emit(b, node, dn__new_value(b, in.c, in.h, in.w));
}

/* clang-format off */
static const dn__key dn__contrastive_keys[] = {
    {"yolo_layer", DN__INTEGER, "", "The head whose boxes the input has embeddings for; without it, one for the picture"},
    {"temperature", DN__REAL | DN__TRAINING, "1", "Divides the similarities"},
    {"cls_normalizer", DN__REAL | DN__TRAINING, "1", "A factor on the gradient"},
    {"max_delta", DN__REAL | DN__TRAINING, "", "A limit on it"},
    {"contrastive_neg_max", DN__REAL | DN__TRAINING, "3", "All other objects together weigh as much as so many matches"},
    {"classes", DN__POSITIVE | DN__TRAINING, "1000", "Not needed, as the labels have the classes"},
};
/* clang-format on */

static dn__value dn__build_contrastive(dn__builder *b)
{
    const dn__graph *graph = b->graph;
    dn__node loss = dn__node_of(DN__OP_LOSS, b->previous);
    dn__loss_config config = dn__criterion_of(DN__COST_SSE);
    dn__value ignored;
    int g = graph->grid_count - 1, *slots = &loss.op.loss.embeddings_per_cell;
    *slots = 1;
    if (dn__has(b, "yolo_layer") && dn__sources(b, "yolo_layer", &ignored, 1) && !b->status) {
        while (g >= 0 && graph->grid_sources[g].layer != graph->layers[b->layer].sources[0])
            g--;
        if (g < 0)
            return dn__reject(b, "yolo_layer", "layer %d is not a head", graph->layers[b->layer].sources[0]);
        *slots = config.anchor_count = graph->grids[g].head.boxes_per_cell;
        dn__embeddings(b, "yolo_layer", b->previous, dn__shape(b, graph->grid_sources[g].in), *slots);
    }
    for (int slot = 0; slot < config.anchor_count; slot++) {
        config.anchors[config.mask[slot] = slot][0] =
            graph->grids[g].anchors[slot][0] * (float)dn__shape(b, DN__INPUT).w;
        config.anchors[slot][1] = graph->grids[g].anchors[slot][1] * (float)dn__shape(b, DN__INPUT).h;
    }
    loss.op.loss.kind = DN__LOSS_CONTRASTIVE;
    loss.op.loss.embedding_size = dn__shape(b, b->previous).c / *slots;
    config.temperature = dn__maxf(dn__real(b, "temperature"), .05f);
    config.scale = dn__real(b, "cls_normalizer");
    config.max_delta = dn__has(b, "max_delta") ? dn__real(b, "max_delta") : FLT_MAX;
    config.negatives_weight = dn__real(b, "contrastive_neg_max");
    dn__add_loss(b, loss, &config);
    return b->previous;
}

/* == Layer table ======================================================================================================
 * Names every kind of layer, checks a cfg against those, and builds its graph layer by layer. Uses: Layers, Head
 * layers. */

typedef struct dn__layer_type {
    const char *name, *alias;
    dn__value (*build)(dn__builder *b);
    dn__keys keys, family_keys;
    const char *meaning;
} dn__layer_type;

/* clang-format off */
static const dn__layer_type dn__layer_types[] = {
    {"convolutional", "conv", dn__build_convolutional, DN__KEYS(dn__convolutional_keys), DN__NO_KEYS,
     "Slides filters over its input."},
    {"connected", "conn", dn__build_connected, DN__KEYS(dn__connected_keys), DN__NO_KEYS,
     "Each output weighs every input value. It ties the network to one input size."},
    {"deconvolutional", "deconv", dn__build_deconvolutional, DN__KEYS(dn__deconvolutional_keys), DN__NO_KEYS,
     "The transpose of a convolution: each side becomes (side - 1) x stride + size - 2 x padding."},
    {"local", "", dn__build_local, DN__KEYS(dn__local_keys), DN__NO_KEYS,
     "A convolution with other weights and biases at each place. It ties the network to one input size."},
    {"implicit", "", dn__build_implicit, DN__KEYS(dn__implicit_keys), DN__NO_KEYS,
     "Ignores its input, and gives values that it has learnt."},
    {"rnn", "", dn__build_rnn, DN__KEYS(dn__rnn_keys), DN__NO_KEYS,
     "state = In(input) + Self(state), and output = Out(state), where each part is a connected layer."},
    {"crnn", "", dn__build_rnn, DN__KEYS(dn__rnn_keys), DN__KEYS(dn__recurrent_window_keys),
     "The same with convolutions."},
    {"gru", "", dn__build_gru, DN__KEYS(dn__gru_keys), DN__KEYS(dn__lstm_keys),
     "A gated recurrent unit, of six connected layers."},
    {"lstm", "", dn__build_lstm, DN__NO_KEYS, DN__KEYS(dn__lstm_keys),
     "A long short-term memory, of eight connected layers."},
    {"conv_lstm", "", dn__build_lstm, DN__KEYS(dn__conv_lstm_keys), DN__KEYS(dn__recurrent_window_keys),
     "The same with convolutions."},
    {"history", "", dn__build_history, DN__KEYS(dn__history_keys), DN__NO_KEYS,
     "Joins the channels of its latest inputs, the newest first."},
    {"batchnorm", "", dn__build_batchnorm, DN__NO_KEYS, DN__NO_KEYS,
     "Normalises each channel, then scales and shifts it."},
    {"maxpool", "max", dn__build_maxpool, DN__KEYS(dn__maxpool_keys), DN__KEYS(dn__pool_keys),
     "The greatest value in each window. Cells outside the input are left out."},
    {"local_avgpool", "local_avg", dn__build_local_avgpool, DN__NO_KEYS, DN__KEYS(dn__pool_keys),
     "The mean of each window. Cells outside the input are left out."},
    {"avgpool", "avg", dn__build_avgpool, DN__NO_KEYS, DN__NO_KEYS,
     "The mean of each whole channel."},
    {"upsample", "", dn__build_upsample, DN__KEYS(dn__upsample_keys), DN__NO_KEYS,
     "Enlarges by repeating cells."},
    {"crop", "", dn__build_crop, DN__KEYS(dn__crop_keys), DN__NO_KEYS,
     "Cuts out the centre, or in training a random part."},
    {"reorg", "", dn__build_reorg, DN__KEYS(dn__reorg_keys), DN__KEYS(dn__space_to_depth_keys),
     "Trades size for channels, in the peculiar order of YOLOv2."},
    {"reorg3d", "", dn__build_reorg3d, DN__NO_KEYS, DN__KEYS(dn__space_to_depth_keys),
     "Trades size for channels: a true space-to-depth."},
    {"route", "", dn__build_route, DN__KEYS(dn__route_keys), DN__NO_KEYS,
     "Joins the channels of earlier layers, and ignores the previous one unless it is listed."},
    {"shortcut", "", dn__build_shortcut, DN__KEYS(dn__shortcut_keys), DN__NO_KEYS,
     "Adds earlier layers to the previous one, in the channels both have. Of unequal sizes, the larger is sampled."},
    {"scale_channels", "", dn__build_scale_channels, DN__KEYS(dn__scale_channels_keys), DN__KEYS(dn__gate_keys),
     "Multiplies each channel of an earlier layer by one value of the previous layer."},
    {"sam", "", dn__build_sam, DN__NO_KEYS, DN__KEYS(dn__gate_keys),
     "Multiplies an earlier layer by the previous one, value by value."},
    {"activation", "", dn__build_activation, DN__KEYS(dn__activation_keys), DN__NO_KEYS,
     "An activation on its own."},
    {"normalization", "lrn", dn__build_normalization, DN__KEYS(dn__normalization_keys), DN__NO_KEYS,
     "Divides by (kappa + alpha x the sum of squares of the channels around, less that of channel size / 2)^beta."},
    {"l2norm", "", dn__build_l2norm, DN__NO_KEYS, DN__NO_KEYS,
     "Divides each pixel's channels by their length."},
    {"empty", "silence", dn__build_identity, DN__NO_KEYS, DN__NO_KEYS,
     "Passes its input on."},
    {"dropout", "", dn__build_dropout, DN__KEYS(dn__dropout_keys), DN__NO_KEYS,
     "Zeroes random values in training, and otherwise passes its input on."},
    {"softmax", "soft", dn__build_softmax, DN__KEYS(dn__softmax_keys), DN__NO_KEYS,
     "Turns values into probabilities."},
    {"logistic", "", dn__build_logistic, DN__NO_KEYS, DN__NO_KEYS,
     "Turns each value into a probability of its own, with a cross-entropy loss."},
    {"iseg", "", dn__build_iseg, DN__KEYS(dn__iseg_keys), DN__NO_KEYS,
     "A loss for instance segmentation. Its targets are a mask for each class, then each pixel's instance, 1 to 32."},
    {"contrastive", "", dn__build_contrastive, DN__KEYS(dn__contrastive_keys), DN__NO_KEYS,
     "A loss that makes the embeddings of one object alike, and others unlike. It passes its input on."},
    {"cost", "", dn__build_cost, DN__KEYS(dn__cost_keys), DN__NO_KEYS,
     "A loss in training, and otherwise passes its input on."},
    {"yolo", "", dn__build_yolo, DN__KEYS(dn__yolo_keys), DN__KEYS(dn__yolo_family_keys),
     "The detection head of YOLOv3 and later. The layer before needs (classes + 5) filters for each entry of `mask`."},
    {"Gaussian_yolo", "", dn__build_gaussian_yolo, DN__KEYS(dn__gaussian_yolo_keys), DN__KEYS(dn__yolo_family_keys),
     "A yolo head whose scores fall with the box's doubt. It needs (classes + 9) filters for each entry of `mask`."},
    {"region", "", dn__build_region, DN__KEYS(dn__region_keys), DN__KEYS(dn__early_head_keys),
     "The detection head of YOLOv2. The layer before needs num x (coords + 1 + classes) filters."},
    {"detection", "", dn__build_detection, DN__KEYS(dn__detection_keys), DN__KEYS(dn__early_head_keys),
     "The detection head of YOLOv1. The layer before needs side x side x (5 x num + classes) outputs."},
};
/* clang-format on */

static const dn__layer_type *dn__layer_type_of(const dn__section *section)
{
    for (int i = 0; i < DN__COUNT(dn__layer_types) && *section->name; i++)
        if (dn__same_word(section->name, dn__layer_types[i].name) ||
            dn__same_word(section->name, dn__layer_types[i].alias))
            return &dn__layer_types[i];
    return NULL;
}

static dn_status dn__unknown_section(const dn__cfg *cfg, const dn__section *section, dn_error *error)
{
    dn__guess guess = dn__guess_for(section->name);
    for (int i = 0; i < DN__COUNT(dn__layer_types); i++)
        dn__guess_among(&guess, dn__layer_types[i].name);
    return dn__fail(error, DN_ERROR_FORMAT, "%s:%d: [%.60s] is not a kind of layer%s", cfg->name, section->line,
                    section->name, *guess.hint ? guess.hint : "; docs/cfg.md lists them");
}

/* Gives each section its keys, and checks every entry. Afterwards the cfg is only read. */
static dn_status dn__check_cfg(dn__cfg *cfg, dn__arena *arena, dn__warnings *warnings, dn_error *error)
{
    const dn__keys net_keys = DN__KEYS(dn__net_keys), any_layer_keys = DN__KEYS(dn__any_layer_keys);
    if (dn__word_index(cfg->sections[0].name, "net|network") < 0)
        return dn__fail(error, DN_ERROR_FORMAT, "%s:%d: a cfg starts with [net], not with [%.60s]", cfg->name,
                        cfg->sections[0].line, cfg->sections[0].name);
    cfg->sections[0].keys[0] = net_keys;
    for (int i = 0; i < cfg->section_count; i++) {
        dn__section *section = &cfg->sections[i];
        const dn__layer_type *type = dn__layer_type_of(section);
        if (i && !type)
            return dn__unknown_section(cfg, section, error);
        if (i) {
            section->keys[0] = type->keys;
            section->keys[1] = type->family_keys;
            section->keys[2] = any_layer_keys;
        }
        for (int j = 0; j < section->entry_count; j++)
            DN__TRY(dn__check_entry(cfg, section, &section->entries[j], warnings, error));
        DN__TRY(dn__read_tree(cfg, section, arena, error));
    }
    return DN_OK;
}

static void dn__build_layer(dn__builder *b)
{
    const dn__loss_config squares = dn__criterion_of(DN__COST_SSE);
    const dn__layer_type *type = dn__layer_type_of(dn__section_of(b));
    dn_layer *layer = &b->graph->layers[b->layer];
    layer->type = type->name;
    dn__tell_shape(&layer->input, dn__shape(b, b->previous));
    b->previous = type->build(b);
    if (b->trains && dn__int(b, "onlyforward"))
        b->previous = dn__block_deltas(b, b->previous);
    if (b->layer + 1 == b->cut)
        dn__emit_loss(b, dn__node_of(DN__OP_LOSS, b->previous), &squares);
    b->graph->outputs[b->layer] = b->previous;
    dn__tell_shape(&layer->output, dn__shape(b, b->previous));
}

/* Builds all layers for one time step. Later steps use the first one's parameters. */
static void dn__build_step(dn__builder *b)
{
    dn__graph *graph = b->graph;
    b->previous = dn__read_input(dn__turn_to(b, -1));
    b->next_parameter = b->step > 0;
    b->recalled = b->remembered = graph->grid_count = graph->boxes = 0;
    for (int layer = 0; layer < graph->layer_count && !b->status; layer++)
        dn__build_layer(dn__turn_to(b, layer));
}

/* A cfg's layers have only numbers, so their names are "layer_0" and so on. */
static void dn__name_layers(dn__builder *b)
{
    enum { name_bytes = 20 };
    char *names = DN__NEW(b->arena, char, b->graph->layer_count *name_bytes);
    if (!names)
        b->status = dn__out_of_memory(b->error, (size_t)b->graph->layer_count * name_bytes);
    for (int i = 0; names && i < b->graph->layer_count; i++, names += name_bytes) {
        snprintf(names, name_bytes, "layer_%d", i);
        b->graph->layers[i].name = names;
    }
}

/* The front end's `build`. Without heads, the output is the last layer that is not a [cost]. */
static void dn__build_cfg(dn__builder *b, int width, int height)
{
    dn__graph *graph = b->graph;
    int last = dn__cfg_of(b)->section_count - 2;
    if (dn__begin_graph(b, last + 1))
        dn__name_layers(b);
    if (!b->status)
        dn__build_net(b, width, height);
    for (b->step = 0; b->step < b->steps && !b->status; b->step++)
        dn__build_step(b);
    if (b->status)
        return;
    while (last > 0 && !strcmp(graph->layers[last].type, "cost"))
        last--;
    if (!graph->grid_count) {
        graph->layers[last].is_output = 1;
        graph->class_tree = dn__cfg_of(b)->sections[last + 1].tree;
    }
}

/* == Weights file =====================================================================================================
 * Darknet's weights file is a header and bare floats, so its length is the only check that it belongs to a cfg. Uses:
 * Cfg reader, Graph. */

static dn_status dn__read_header(dn__weights *weights, dn__dialect *dialect, dn_error *error)
{
    const dn__source *source = weights->source;
    const unsigned char *b = source->start;
    const char *kind = dn__looks_like_weights(source) ? NULL : dn__identify(source);
    if (!kind && dn__looks_like_text(source))
        kind = memchr(b, '=', sizeof source->start) ? "text, such as a cfg; check the order of the arguments" : "text";
    if (!kind && source->size < 16)
        kind = "shorter than a header";
    if (kind)
        return dn__fail(error, DN_ERROR_FORMAT, "%s: this should be weights, but it is %s", source->name, kind);

    uint32_t major = dn__little32(b), minor = dn__little32(b + 4), revision = dn__little32(b + 8);
    dialect->pjreddie = revision != 5;
    dialect->transposed = major > 1000 || minor > 1000;
    /* pjreddie's 32-bit builds claim the wide count but write the narrow one, and a float then stands in its top. */
    int wide = !dialect->transposed && major * 10 + minor >= 2 && source->size >= 20 &&
               (revision || dn__little32(b + 16) < 1 << 16);
    weights->header_bytes = wide ? 20 : 16;
    weights->seen = dn__little32(b + 12) | (wide ? (uint64_t)dn__little32(b + 16) << 32 : 0);
    return DN_OK;
}

static uint64_t dn__expected_bytes(const dn__weights *weights, const dn__graph *graph)
{
    return weights->header_bytes + graph->floats * sizeof(float);
}

/* The rows that a parameter has for each class: it feeds a head, or belongs to a classifier's last weights. */
static int dn__rows_per_class(const dn__graph *graph, const dn__parameter *p)
{
    for (int g = 0; g < graph->grid_count; g++)
        if (p->layer == graph->grid_sources[g].layer - 1)
            return graph->grids[g].head.kind == DN__HEAD_YOLOV1
                       ? p->rows / (5 * graph->grids[g].head.boxes_per_cell + graph->grids[g].head.classes)
                       : graph->grids[g].head.boxes_per_cell;
    return !graph->grid_count && p->layer == graph->parameters[graph->parameter_count - 1].layer;
}

static int dn__own_classes(const dn__graph *graph)
{
    return graph->grid_count ? graph->grids[0].head.classes : graph->parameters[graph->parameter_count - 1].rows;
}

/* The number of classes with which the cfg would fit the file, or 0. */
static long long dn__classes_that_fit(const dn__weights *weights, const dn__graph *graph)
{
    long long per_class = 0, surplus = (long long)weights->source->size - (long long)dn__expected_bytes(weights, graph);
    for (int i = 1; i < graph->parameter_count; i++)
        per_class += 4LL * dn__rows_per_class(graph, &graph->parameters[i]) * graph->parameters[i].row_length;
    long long classes = per_class && surplus % per_class == 0 ? dn__own_classes(graph) + surplus / per_class : 0;
    return classes > 0 ? classes : 0;
}

/* The parameter in or before which a file ends, or else the last. */
static const dn__parameter *dn__end_of_file(const dn__weights *weights, const dn__graph *graph, int *between_layers)
{
    const dn__parameter *p = graph->parameters, *last = p + graph->parameter_count - 1;
    uint64_t size = weights->source->size;
    while (p < last && weights->header_bytes + p[1].offset * sizeof(float) <= size)
        p++;
    *between_layers = p->rows && p[-1].layer != p->layer && weights->header_bytes + p->offset * sizeof(float) == size;
    return p;
}

static dn_status dn__length_error(const dn__weights *weights, const dn__graph *graph, const dn__cfg *cfg,
                                  dn_error *error)
{
    unsigned long long size = weights->source->size, expected = dn__expected_bytes(weights, graph);
    int between_layers;
    const dn__parameter *p = dn__end_of_file(weights, graph, &between_layers);
    const dn__parameter *last = &graph->parameters[graph->parameter_count - 1];
    long long classes = dn__classes_that_fit(weights, graph);
    char advice[160];
    if (classes && graph->grid_count)
        snprintf(advice, sizeof advice, "it would fit with classes=%lld, and filters to match before each head",
                 classes);
    else if (classes)
        snprintf(advice, sizeof advice, "it would fit with %lld classes as the outputs of layer %d", classes,
                 last->layer);
    else
        snprintf(advice, sizeof advice, "%s",
                 size > expected  ? "use the cfg that it was trained with"
                 : between_layers ? "it is a backbone (.conv.N) to start training from, not a trained model"
                                  : "download it again, or use the cfg that it was trained with");
    return dn__fail(error, DN_ERROR_FORMAT, "%s: it has %llu bytes, but %s needs %llu: it %s layer %d (line %d); %s",
                    weights->source->name, size, cfg->name, expected,
                    size > expected  ? "goes on after"
                    : between_layers ? "ends before"
                                     : "ends inside",
                    dn__max(p->layer, 0), cfg->sections[p->layer + 1].line, advice);
}

/* Reads rows [first, first + count) of a parameter. Those that the file lacks get values that keep the outputs in
 * range. `spare` has room for `count` floats. */
static dn_status dn__read_rows(const dn__weights *weights, const dn__parameter *p, int first, int count, float *values,
                               float *spare, dn_error *error)
{
    size_t length = (size_t)p->row_length;
    size_t stored = weights->source ? (size_t)dn__clamp(p->stored_rows - first, 0, count) : 0;
    uint64_t start = weights->header_bytes + p->offset * sizeof(float);
    for (size_t i = stored * length; i < count * length; i++)
        values[i] = p->role == DN_VARIANCES
                        ? 1
                        : p->mean + 1.58f * p->spread * dn__random(((uint64_t)p->layer << 32) + first * length + i);
    if (!p->transposed)
        return dn__source_read(weights->source, start + (uint64_t)first * length * sizeof(float), values,
                               stored * length * sizeof(float), error);
    for (size_t k = 0; k < length; k++) {
        DN__TRY(dn__source_read(weights->source, start + ((uint64_t)k * p->stored_rows + first) * sizeof(float), spare,
                                stored * sizeof(float), error));
        for (size_t row = 0; row < stored; row++)
            values[row * length + k] = spare[row];
    }
    return DN_OK;
}

/* == Cfg front end ====================================================================================================
 * Joins a cfg and its weights file into a front end, and loads a network through it. Uses: Layer table, Weights file,
 * Network. */

/* The front end's `locate`. */
static void dn__locate_in_cfg(const dn__description *description, int layer, char *text, size_t size)
{
    const dn__section *section = &((const dn__cfg *)description->content)->sections[layer + 1];
    snprintf(text, size, "%s:%d: [%s]", description->name, section->line, section->name);
}

static uint64_t dn__text_checksum(uint64_t sum, const char *text)
{
    for (; *text; text++)
        sum = dn__hash64(sum + (unsigned char)dn__lower(*text));
    return dn__hash64(sum);
}

/* The front end's `checksum`. Comments, blanks and letter case do not count. */
static uint64_t dn__checksum_cfg(const dn__description *description, uint64_t sum)
{
    const dn__cfg *cfg = (const dn__cfg *)description->content;
    for (const dn__section *section = cfg->sections; section < cfg->sections + cfg->section_count; section++) {
        sum = dn__text_checksum(sum, section->name);
        for (int i = 0; i < section->entry_count; i++)
            sum = dn__text_checksum(dn__text_checksum(sum, section->entries[i].name), section->entries[i].value);
    }
    return sum;
}

static const dn__front_end dn__cfg_front_end = {dn__build_cfg, dn__locate_in_cfg, dn__read_rows, dn__checksum_cfg};

/* The cfg of a network that came from one. Only its loading may change it. */
static dn__cfg *dn__net_cfg(const dn_net *net) { return (dn__cfg *)net->model->description.content; }

/* A model's cfg and its weights file, which may be left out. */
typedef struct dn__files {
    dn__source cfg, source; /* the second is the weights file */
    dn__weights weights;    /* its `source` is NULL if there is none */
    int may_mismatch;       /* weights that do not fit the cfg are no error, as only the layers that fit are wanted */
} dn__files;

/* Opens both files. Close them, whatever this returns. */
static dn_status dn__files_open(dn__files *files, const char *cfg, const char *weights, dn_error *error)
{
    memset(files, 0, sizeof *files);
    files->weights.source = weights ? &files->source : NULL;
    DN__TRY(dn__source_open(&files->cfg, cfg, error));
    return weights ? dn__source_open(&files->source, weights, error) : DN_OK;
}

static void dn__files_in_memory(dn__files *files, const char *cfg, size_t cfg_bytes, const void *weights,
                                size_t weights_bytes)
{
    memset(files, 0, sizeof *files);
    files->cfg = dn__source_in_memory("cfg", cfg, cfg_bytes);
    files->source = dn__source_in_memory("weights", weights, weights ? weights_bytes : 0);
    files->weights.source = weights ? &files->source : NULL;
}

static dn_status dn__files_close(dn__files *files, dn_status status)
{
    dn__source_close(&files->cfg);
    dn__source_close(&files->source);
    return status;
}

/* Builds the graph in the dialect that fits the length of the weights file. The header only hints at the dialect, since
 * any Darknet that saves a file stamps its own version on it. */
static dn_status dn__build_in_dialect(dn_net *net, dn__files *files, dn__warnings *warnings, dn_error *error)
{
    dn__model *model = net->model;
    dn__cfg *cfg = dn__net_cfg(net);
    dn__weights *weights = &files->weights;
    if (weights->source)
        DN__TRY(dn__read_header(weights, &cfg->dialect, error));
    model->seen = weights->seen;
    DN__TRY(dn__model_build(model, &model->options, &net->graph, &net->arena, warnings, error));
    if (!weights->source || dn__expected_bytes(weights, &net->graph) == weights->source->size)
        return DN_OK;

    const dn__graph hinted_graph = net->graph;
    const dn__dialect hinted = cfg->dialect;
    for (int attempt = 0; attempt < 3; attempt++) { /* the other fork; whole; and both */
        cfg->dialect.pjreddie = attempt == 1 ? hinted.pjreddie : !hinted.pjreddie;
        cfg->dialect.whole = attempt > 0;
        dn_status status = dn__model_build(model, &model->options, &net->graph, &net->arena, NULL, NULL);
        if (status == DN_ERROR_MEMORY)
            return dn__out_of_memory(error, sizeof net->graph);
        if (!status && dn__expected_bytes(weights, &net->graph) == weights->source->size)
            return DN_OK;
    }
    net->graph = hinted_graph;
    cfg->dialect = hinted;
    return files->may_mismatch ? DN_OK : dn__length_error(weights, &net->graph, cfg, error);
}

/* Reads and checks the cfg, and makes a network as far as its graph. With `trains`, the keys of training are checked
 * too. */
static dn_status dn__net_build(dn_net **out, dn__files *files, int trains, const dn_options *options, dn_error *error)
{
    DN__TRY(dn__net_begin_load(out, options, error));
    dn__model *model = (*out)->model;
    dn__warnings warnings = {&model->hooks, {NULL}, 0};
    if (!files->weights.source && !model->options.random_weights && !model->options.dry_run)
        return dn__fail(error, DN_ERROR_ARGUMENT,
                        "the weights are NULL; to time a network without any, set `random_weights`");
    dn__cfg *cfg = DN__NEW(&model->arena, dn__cfg, 1);
    if (!cfg)
        return dn__out_of_memory(error, sizeof *cfg);
    cfg->trains = trains;
    DN__TRY(dn__read_cfg(cfg, &files->cfg, &model->arena, &warnings, error));
    DN__TRY(dn__check_cfg(cfg, &model->arena, &warnings, error));
    const dn__description description = {&dn__cfg_front_end, cfg, cfg->name};
    model->description = description;
    return dn__build_in_dialect(*out, files, &warnings, error);
}

static dn_status dn__net_load(dn_net **net, dn__files *files, const dn_options *options, dn_error *error)
{
    DN__TRY(dn__net_build(net, files, 0, options, error));
    return dn__net_end_load(net, &files->weights, error);
}

DARKNET_API dn_status dn_net_load(dn_net **net, const char *cfg, const char *weights, const dn_options *options,
                                  dn_error *error)
{
    if (!net)
        return dn__fail(error, DN_ERROR_ARGUMENT, "dn_net_load needs a place for the network");
    *net = NULL;
    dn__files files;
    dn_status status = dn__files_open(&files, cfg, weights, error);
    if (!status)
        status = dn__net_load(net, &files, options, error);
    return dn__net_finish(net, dn__files_close(&files, status));
}

DARKNET_API dn_status dn_net_load_memory(dn_net **net, const char *cfg, size_t cfg_bytes, const void *weights,
                                         size_t weights_bytes, const dn_options *options, dn_error *error)
{
    if (net)
        *net = NULL;
    if (!net || !cfg)
        return dn__fail(error, DN_ERROR_ARGUMENT, "dn_net_load_memory needs a cfg and a place for the network");
    dn__files files;
    dn__files_in_memory(&files, cfg, cfg_bytes, weights, weights_bytes);
    return dn__net_finish(net, dn__net_load(net, &files, options, error));
}

/* == Parameters =======================================================================================================
 * All of a model's parameters at once, as the weights file has them: to start training from, to change and to save.
 * Uses: Cfg front end. */

#define DN__OBJECT_PRIOR (-4.5f) /* the logit of 1% */

/* A head that starts by seeing an object in every other slot unlearns that by bending the layers before it, and
 * training is unsteady from then on. So its objectness starts low, unless its loss is flat there, as region's and
 * new_coords' are. */
static void dn__expect_few_objects(float *biases, int rows, const dn__head *head)
{
    int is_steep = (head->kind == DN__HEAD_YOLO || head->kind == DN__HEAD_GAUSSIAN_YOLO) && !head->anchor.new_coords;
    if (!is_steep || rows != head->boxes_per_cell * head->channels_per_box)
        return;
    for (int row = dn__objectness_channel(head); row < rows; row += head->channels_per_box)
        biases[row] = DN__OBJECT_PRIOR;
}

static void dn__initialize(float *values, const dn__graph *graph, const dn__parameter *p, uint64_t seed)
{
    uint64_t first = dn__hash64(dn__hash64(seed) + p->offset + ((uint64_t)p->layer << 40));
    for (size_t i = 0; i < (size_t)p->rows * p->row_length; i++)
        values[i] = p->mean + p->spread * dn__random(first + i);
    for (int g = 0; p->role == DN_BIASES && g < graph->grid_count; g++)
        if (p->layer == graph->grid_sources[g].layer - 1)
            dn__expect_few_objects(values, p->rows, &graph->grids[g].head);
}

/* The first row that holds what no training could have left, or -1. */
static int dn__unsound_row(const dn_parameter *p)
{
    for (size_t i = 0; i < (size_t)p->rows * p->columns; i++)
        if (!dn__is_finite(p->values[i]) || (p->role == DN_VARIANCES && p->values[i] <= -DN__BATCH_NORM_EPSILON))
            return (int)(i / p->columns);
    return -1;
}

/* The values lie in one block, in the file's order. */
static dn_status dn__weights_new(dn_weights *out, const dn__graph *graph, const dn_hooks *hooks, dn_error *error)
{
    size_t head = dn__round_up(graph->parameter_count * sizeof(dn_parameter), DN__ALIGNMENT);
    size_t bytes = head;
    for (const dn__parameter *p = graph->parameters + 1; p < graph->parameters + graph->parameter_count; p++)
        bytes = dn__add_bytes(bytes, (uint64_t)p->rows * p->row_length * sizeof(float));
    out->memory = dn__allocate(hooks, bytes);
    if (!out->memory)
        return dn__out_of_memory(error, bytes);
    dn_parameter *items = (dn_parameter *)out->memory;
    float *values = (float *)(void *)((char *)out->memory + head);
    for (const dn__parameter *p = graph->parameters + 1; p < graph->parameters + graph->parameter_count; p++) {
        dn_parameter item = {values,  p->rows,       p->row_length,           p->layer,
                             p->role, p->transposed, p->rows - p->stored_rows};
        items[out->count++] = item;
        values += (size_t)p->rows * p->row_length;
    }
    out->items = items;
    out->loaded = out->layers = graph->layer_count;
    out->version[1] = 2;
    out->version[2] = 5;
    return DN_OK;
}

/* How a file that is not the cfg's own may still fill some layers. */
typedef struct dn__match {
    long long classes; /* it has so many instead, so only the layers that depend on them do not fit; or else */
    int end;           /* the first layer that it does not hold whole */
    int is_certain;    /* otherwise nothing but sound batch norms shows how far it belongs to this cfg */
} dn__match;

static dn__match dn__match_file(const dn__weights *weights, const dn__graph *graph)
{
    dn__match match = {0, weights->source ? graph->layer_count : 0, 1};
    if (!weights->source || dn__expected_bytes(weights, graph) == weights->source->size)
        return match;
    int between_layers, layer = dn__end_of_file(weights, graph, &between_layers)->layer;
    match.classes = between_layers && !weights->seen ? 0 : dn__classes_that_fit(weights, graph);
    match.is_certain = match.classes || between_layers;
    if (!match.classes && weights->source->size < dn__expected_bytes(weights, graph))
        match.end = dn__max(layer, 0);
    return match;
}

static int dn__fills(const dn__match *match, const dn__graph *graph, const dn__parameter *p)
{
    return p->layer < match->end && !(match->classes && dn__rows_per_class(graph, p));
}

/* Reads what the match allows, and ends an uncertain one after its last sound batch norm. The first proves nothing
 * about any weights, as it stands before them. */
static dn_status dn__read_matching(const dn_weights *out, const dn__weights *weights, const dn__graph *graph,
                                   dn__match *match, float *spare, dn_error *error)
{
    long long shift = 0;
    int proved = 0, normalized = -1, norms = 0;
    for (int i = 0; i < out->count && out->items[i].layer < match->end; i++) {
        dn__parameter p = graph->parameters[i + 1];
        p.offset += (uint64_t)shift;
        proved = p.layer > normalized && norms > 1 ? normalized + 1 : proved;
        if (!dn__fills(match, graph, &p)) {
            shift += (match->classes - dn__own_classes(graph)) * dn__rows_per_class(graph, &p) * p.row_length;
            continue;
        }
        DN__TRY(dn__read_rows(weights, &p, 0, p.stored_rows, out->items[i].values, spare, error));
        int row = dn__unsound_row(&out->items[i]);
        if (row >= 0) {
            match->end = proved;
            return match->is_certain ? dn__unsound(weights, row, p.layer, error) : DN_OK;
        }
        normalized = p.role == DN_VARIANCES ? p.layer : normalized;
        norms += p.role == DN_VARIANCES;
    }
    match->end = match->is_certain ? match->end : norms > 1 ? normalized + 1 : 0;
    return DN_OK;
}

static void dn__report_match(const dn_weights *out, const dn__weights *weights, const dn__graph *graph,
                             const dn__match *match, const dn_hooks *hooks)
{
    char layers[120] = "";
    for (int i = 1, last = -1; match->classes && i < graph->parameter_count; i++)
        if (!dn__fills(match, graph, &graph->parameters[i]) && graph->parameters[i].layer != last)
            snprintf(layers + strlen(layers), sizeof layers - strlen(layers), "%s%d", *layers ? ", " : "",
                     last = graph->parameters[i].layer);
    if (match->classes)
        dn__note(hooks, "%s: it has %lld classes instead of %d, so all layers are loaded but %s, which start afresh",
                 weights->source->name, match->classes, dn__own_classes(graph), layers);
    else
        dn__note(hooks, "%s: %slayers 0 to %d are loaded, and %d to %d start afresh", weights->source->name,
                 match->is_certain ? "" : "it is cut short or for another cfg, so only ", out->loaded - 1, out->loaded,
                 out->layers - 1);
}

/* For a network that is built. Free `out` whatever this returns. */
static dn_status dn__read_parameters(dn_weights *out, dn_net *net, const dn__weights *weights, uint64_t seed,
                                     dn_error *error)
{
    const dn__graph *graph = &net->graph;
    dn__match match = dn__match_file(weights, graph);
    int rows = 0;
    DN__TRY(dn__weights_new(out, graph, &net->model->hooks, error));
    for (int i = 0; i < out->count; i++) {
        rows = dn__max(rows, out->items[i].rows);
        if (graph->parameters[i + 1].stored_rows < out->items[i].rows)
            dn__initialize(out->items[i].values, graph, &graph->parameters[i + 1], seed);
    }
    float *spare = DN__NEW(&net->arena, float, rows);
    if (!spare)
        return dn__out_of_memory(error, rows * sizeof *spare);
    DN__TRY(dn__read_matching(out, weights, graph, &match, spare, error));
    if (weights->source && !match.end)
        return dn__length_error(weights, graph, dn__net_cfg(net), error);
    for (int i = out->count - 1; i >= 0; i--)
        if (!dn__fills(&match, graph, &graph->parameters[i + 1])) {
            dn__initialize(out->items[i].values, graph, &graph->parameters[i + 1], seed);
            out->loaded = weights->source ? out->items[i].layer : 0;
        }
    int is_own = weights->source && dn__expected_bytes(weights, graph) == weights->source->size;
    out->seen = is_own ? weights->seen : 0;
    out->narrow_seen = weights->header_bytes == 16;
    for (size_t i = 0; weights->source && i < 3; i++)
        out->version[i] = (int)dn__little32(weights->source->start + 4 * i);
    if (weights->source && out->loaded < out->layers)
        dn__report_match(out, weights, graph, &match, &net->model->hooks);
    return DN_OK;
}

DARKNET_API dn_status dn_weights_load(dn_weights *weights, const char *cfg, const char *path, const dn_options *options,
                                      dn_error *error)
{
    if (!weights)
        return dn__fail(error, DN_ERROR_ARGUMENT, "dn_weights_load needs a place for the weights");
    memset(weights, 0, sizeof *weights);
    dn_net *net = NULL;
    dn__files files;
    dn_status status = dn__files_open(&files, cfg, path, error);
    files.may_mismatch = options && options->random_weights;
    if (!status)
        status = dn__net_build(&net, &files, 0, options, error);
    if (!status)
        status = dn__read_parameters(weights, net, &files.weights, 0, error);
    dn__files_close(&files, status);
    dn_net_free(net);
    if (status)
        dn_weights_free(weights);
    return status;
}

static void dn__write_weights(dn__sink *sink, const dn_weights *weights, int layers)
{
    const uint32_t seen[2] = {(uint32_t)weights->seen, (uint32_t)(weights->seen >> 32)};
    dn__sink_write(sink, weights->version, sizeof weights->version);
    dn__sink_write(sink, seen, weights->narrow_seen ? sizeof *seen : sizeof seen);
    for (int i = 0; i < weights->count && (!layers || weights->items[i].layer < layers); i++) {
        const dn_parameter *p = &weights->items[i];
        size_t rows = (size_t)dn__max(p->rows - p->unsaved_rows, 0), floats = rows * p->columns;
        if (!p->transposed)
            dn__sink_write(sink, p->values, floats * sizeof(float));
        for (size_t k = 0; p->transposed && k < floats; k++)
            dn__sink_write(sink, &p->values[k % rows * p->columns + k / rows], sizeof(float));
    }
}

DARKNET_API dn_status dn_weights_save(const dn_weights *weights, const char *path, int layers, dn_error *error)
{
    if (!weights || !weights->items || !path || !*path)
        return dn__fail(error, DN_ERROR_ARGUMENT, "dn_weights_save needs loaded weights and a path");
    if (layers < 0 || layers > weights->layers)
        return dn__fail(error, DN_ERROR_ARGUMENT, "%s: %d layers are out of range; the network has %d", path, layers,
                        weights->layers);
    dn__sink sink;
    dn__sink_open(&sink, path);
    dn__write_weights(&sink, weights, layers);
    return dn__sink_commit(&sink, DN_OK, error);
}

DARKNET_API void dn_weights_free(dn_weights *weights)
{
    if (!weights)
        return;
    dn__release(weights->memory);
    memset(weights, 0, sizeof *weights);
}

/* Folds the batch norm `norm`, which is its scales, means and variances, into a layer's weights and biases:
 *   factor = scale / sqrt(variance + epsilon);  weight *= factor;  bias -= mean * factor */
static void dn__fold_batch_norm(const dn_parameter *weights, const dn_parameter *biases, const dn_parameter norm[3])
{
    size_t length = (size_t)weights->rows * weights->columns / biases->rows; /* in [deconvolutional], several rows */
    for (int f = 0; f < biases->rows; f++) {
        float factor = norm[0].values[f] / sqrtf(norm[2].values[f] + DN__BATCH_NORM_EPSILON);
        biases->values[f] -= norm[1].values[f] * factor;
        dn__scale_row(weights->values + f * length, length, factor);
        norm[0].values[f] = 1;
        norm[1].values[f] = 0;
        norm[2].values[f] = 1 - DN__BATCH_NORM_EPSILON;
    }
}

/* If array `i` holds the scales of a batch norm that follows a convolution or a connected layer, finds that layer's
 * biases and weights. A file has them as biases, batch norm, weights; or for a connected layer as biases, weights,
 * batch norm. */
static int dn__find_normalized(const dn_weights *all, int i, const dn_parameter **weights, const dn_parameter **biases)
{
    const dn_parameter *scales = &all->items[i];
    if (scales->role != DN_SCALES || i < 1 || i + 3 > all->count)
        return 0;
    int is_connected = i >= 2 && scales[-1].role == DN_WEIGHTS;
    *biases = is_connected ? scales - 2 : scales - 1;
    *weights = is_connected ? scales - 1 : scales + 3;
    return *weights < all->items + all->count && (*weights)->role == DN_WEIGHTS && (*weights)->layer == scales->layer;
}

DARKNET_API dn_status dn_weights_fold_batch_norm(dn_weights *weights, dn_error *error)
{
    const dn_parameter *filters, *biases;
    if (!weights || !weights->items)
        return dn__fail(error, DN_ERROR_ARGUMENT, "dn_weights_fold_batch_norm needs loaded weights");
    for (int i = 0; i < weights->count; i++)
        if (dn__find_normalized(weights, i, &filters, &biases) &&
            (filters->unsaved_rows || weights->items[i].unsaved_rows))
            return dn__fail(
                error, DN_ERROR_UNSUPPORTED,
                "the weights file does not hold all of layer %d, so that cannot be changed; drop its dontload, "
                "dontloadscales or numload from the cfg",
                filters->layer);
    for (int i = 0; i < weights->count; i++)
        if (dn__find_normalized(weights, i, &filters, &biases))
            dn__fold_batch_norm(filters, biases, &weights->items[i]);
    return DN_OK;
}

/* == Cfg editor =======================================================================================================
 * Reads and changes a cfg's keys. Changes go into the parsed sections, and the text is written from those and the
 * original lines, so that comments and layout survive. Uses: Layer table. */

/* A line of the original text. */
typedef struct dn__cfg_line {
    const char *text;
    int is_edited; /* its key has a new value, or was removed */
} dn__cfg_line;

struct dn_cfg {
    dn__arena arena;
    dn_hooks hooks;
    dn__cfg parsed;      /* with the changes. A new entry has line 0, and a removed one a NULL value */
    dn__cfg_line *lines; /* lines[0] is line 1 */
    int line_count;
    char *text; /* that dn_cfg_text has lent: a block of its own, or NULL */
};

static dn_status dn__cfg_open(dn_cfg **out, dn__source *source, const dn_hooks *hooks, dn_error *error)
{
    dn__arena arena = dn__arena_on(hooks);
    dn__warnings warnings = {hooks, {NULL}, 0};
    dn__text text;
    dn_cfg *cfg = *out = DN__NEW(&arena, dn_cfg, 1);
    if (!cfg)
        return dn__out_of_memory(error, sizeof *cfg);
    if (hooks)
        cfg->hooks = *hooks;
    cfg->arena = arena;
    cfg->arena.hooks = &cfg->hooks;
    DN__TRY(dn__read_cfg(&cfg->parsed, source, &cfg->arena, &warnings, error));
    DN__TRY(dn__check_cfg(&cfg->parsed, &cfg->arena, &warnings, error));
    DN__TRY(
        dn__text_read(&text, source, "a cfg", DN__MAX_TEXT_MIB, &cfg->arena, error)); /* parsing has cut up its copy */
    for (char *line; (line = dn__text_raw_line(&text)) != NULL;) {
        cfg->lines = (dn__cfg_line *)dn__grow(&cfg->arena, cfg->lines, cfg->line_count, sizeof *cfg->lines);
        if (!cfg->lines)
            return dn__out_of_memory(error, cfg->line_count * sizeof *cfg->lines);
        cfg->lines[cfg->line_count++].text = line;
    }
    return DN_OK;
}

/* Reads from a source, if opening it has given the `status` DN_OK, and closes it. */
static dn_status dn__cfg_load(dn_cfg **out, dn__source *source, dn_status status, const dn_hooks *hooks,
                              dn_error *error)
{
    dn_cfg *cfg = NULL;
    if (!status)
        status = out ? dn__cfg_open(&cfg, source, hooks, error)
                     : dn__fail(error, DN_ERROR_ARGUMENT, "there is no place for the cfg");
    dn__source_close(source);
    if (status)
        dn_cfg_free(cfg);
    if (out)
        *out = status ? NULL : cfg;
    return status;
}

DARKNET_API dn_status dn_cfg_load(dn_cfg **cfg, const char *path, const dn_hooks *hooks, dn_error *error)
{
    dn__source source;
    return dn__cfg_load(cfg, &source, dn__source_open(&source, path, error), hooks, error);
}

DARKNET_API dn_status dn_cfg_load_memory(dn_cfg **cfg, const char *text, size_t bytes, const dn_hooks *hooks,
                                         dn_error *error)
{
    dn__source source = dn__source_in_memory("cfg", text, text ? bytes : 0);
    return dn__cfg_load(cfg, &source, DN_OK, hooks, error);
}

DARKNET_API void dn_cfg_free(dn_cfg *cfg)
{
    if (!cfg)
        return;
    dn__release(cfg->text);
    dn__release(cfg->arena.blocks);
}

/* NULL if there is no such layer. */
static dn__section *dn__layer_section(const dn_cfg *cfg, int layer)
{
    return cfg && layer >= -1 && layer < cfg->parsed.section_count - 1 ? &cfg->parsed.sections[layer + 1] : NULL;
}

DARKNET_API const char *dn_cfg_type(const dn_cfg *cfg, int layer)
{
    const dn__section *section = dn__layer_section(cfg, layer);
    if (!section)
        return NULL;
    return layer < 0 ? "net" : dn__layer_type_of(section)->name;
}

DARKNET_API const char *dn_cfg_get(const dn_cfg *cfg, int layer, const char *key)
{
    const dn__section *section = dn__layer_section(cfg, layer);
    const dn__entry *entry = section && key ? dn__find_entry(section, key) : NULL;
    return entry ? entry->value : NULL;
}

DARKNET_API double dn_cfg_number(const dn_cfg *cfg, int layer, const char *key)
{
    const dn__section *section = dn__layer_section(cfg, layer);
    const dn__key *declared = section && key ? dn__find_key(section, key) : NULL;
    const char *value = dn_cfg_get(cfg, layer, key);
    double number;
    if (!value && declared)
        value = declared->fallback;
    return value && dn__parse_number(value, &number) ? number : 0;
}

DARKNET_API dn_status dn_cfg_set(dn_cfg *cfg, int layer, const char *key, const char *value, dn_error *error)
{
    dn__section *section = dn__layer_section(cfg, layer);
    char problem[400] = "must be one line, without a comment";
    if (!section || !key)
        return dn__fail(error, DN_ERROR_ARGUMENT, "dn_cfg_set needs a cfg, one of its layers or -1, and a key");
    const dn__key *declared = dn__find_key(section, key);
    dn__entry *entry = (dn__entry *)dn__find_entry(section, key);
    if (!entry && !value)
        return DN_OK;
    if (value && !declared)
        return dn__fail(error, DN_ERROR_ARGUMENT, "%s:%d: [%s] has no key %.60s", cfg->parsed.name, section->line,
                        section->name, key);
    if (value && (!*value || strpbrk(value, "\r\n#;") || dn__value_problem(declared, value, problem, sizeof problem)))
        return dn__fail(error, DN_ERROR_ARGUMENT, "%s:%d: [%s] %s=%.60s %s", cfg->parsed.name, section->line,
                        section->name, key, value, problem);
    const char *copy = value ? dn__copy_text(&cfg->arena, value) : NULL;
    void *entries =
        entry ? section->entries : dn__grow(&cfg->arena, section->entries, section->entry_count, sizeof *entry);
    if (!entries || (value && !copy))
        return dn__out_of_memory(error, sizeof *entry);
    section->entries = (dn__entry *)entries;
    if (!entry) {
        entry = &section->entries[section->entry_count++];
        entry->name = declared->name;
    }
    entry->value = copy;
    if (entry->line)
        cfg->lines[entry->line - 1].is_edited = 1;
    return DN_OK;
}

/* Text that is being joined. With NULL for `start`, it is only measured. */
typedef struct dn__text_buffer {
    char *start;
    size_t length;
} dn__text_buffer;

static void dn__append_text(dn__text_buffer *buffer, const char *text)
{
    if (buffer->start)
        memcpy(buffer->start + buffer->length, text, strlen(text) + 1);
    buffer->length += strlen(text);
}

static void dn__append_entry(dn__text_buffer *buffer, const dn__entry *entry, const char *comment)
{
    const char *const parts[] = {entry->name, "=", entry->value, *comment ? " " : "", comment, "\n"};
    for (int i = 0; entry->value && i < DN__COUNT(parts); i++)
        dn__append_text(buffer, parts[i]);
}

/* The entry whose key a line of a section sets, if that key was edited; or else NULL. */
static const dn__entry *dn__edited_entry(const dn_cfg *cfg, const dn__section *section, const char *line)
{
    char key[64];
    snprintf(key, sizeof key, "%.*s", (int)strcspn(line, "="), line);
    const dn__entry *entry = strchr(line, '=') ? dn__find_entry(section, dn__trim(key)) : NULL;
    return entry && entry->line && cfg->lines[entry->line - 1].is_edited ? entry : NULL;
}

/* An edited key keeps its line and the comment there, and loses its duplicates. New keys follow their section's
 * heading. */
static void dn__write_cfg(const dn_cfg *cfg, dn__text_buffer *buffer)
{
    const dn__section *section = NULL, *next = cfg->parsed.sections, *end = next + cfg->parsed.section_count;
    for (int number = 1; number <= cfg->line_count; number++) {
        const char *line = cfg->lines[number - 1].text;
        const dn__entry *edited = section ? dn__edited_entry(cfg, section, line) : NULL;
        if (!edited) {
            dn__append_text(buffer, line);
            dn__append_text(buffer, "\n");
        } else if (edited->line == number) {
            dn__append_entry(buffer, edited, line + strcspn(line, "#;"));
        }
        if (next == end || next->line != number)
            continue;
        section = next++;
        for (int i = 0; i < section->entry_count; i++)
            if (!section->entries[i].line)
                dn__append_entry(buffer, &section->entries[i], "");
    }
}

DARKNET_API dn_status dn_cfg_text(dn_cfg *cfg, const char **text, dn_error *error)
{
    dn__text_buffer measured = {NULL, 0};
    if (!cfg || !text)
        return dn__fail(error, DN_ERROR_ARGUMENT, "dn_cfg_text needs a cfg, and a place for the text");
    dn__write_cfg(cfg, &measured);
    dn__release(cfg->text);
    dn__text_buffer buffer = {(char *)dn__allocate(&cfg->hooks, measured.length + 1), 0};
    *text = cfg->text = buffer.start;
    if (!buffer.start)
        return dn__out_of_memory(error, measured.length);
    dn__write_cfg(cfg, &buffer);
    return DN_OK;
}

DARKNET_API dn_status dn_cfg_save(dn_cfg *cfg, const char *path, dn_error *error)
{
    const char *text;
    dn__sink sink;
    if (!path || !*path)
        return dn__fail(error, DN_ERROR_ARGUMENT, "dn_cfg_save needs a path");
    DN__TRY(dn_cfg_text(cfg, &text, error));
    dn__sink_open(&sink, path);
    dn__sink_write(&sink, text, strlen(text));
    return dn__sink_commit(&sink, DN_OK, error);
}

/* == Images ===========================================================================================================
 * Loading and saving. PPM and PGM are our own; the other formats go through the host's stb, if it was included before
 * us. Uses: Text, Preprocessing. */

#define DN__MAX_PIXELS 400000000
#define DN__MAX_PICTURE_MIB 2000 /* stb counts bytes in an int */

typedef struct dn__rectangle {
    int left, top, right, bottom;
} dn__rectangle;

static dn_status dn__check_image(const dn_image *image, dn_error *error)
{
    if (!image || !image->pixels || image->width < 1 || image->height < 1)
        return dn__fail(error, DN_ERROR_ARGUMENT, "the picture has no pixels");
    if ((unsigned)image->format > DN_GREY)
        return dn__fail(error, DN_ERROR_ARGUMENT, "the picture's format is not a dn_format");
    if ((int64_t)image->width * image->height > DN__MAX_PIXELS)
        return dn__fail(error, DN_ERROR_ARGUMENT, "the picture has over %d pixels", DN__MAX_PIXELS);
    if (image->stride && image->stride < image->width * dn__pixel_bytes(image->format))
        return dn__fail(error, DN_ERROR_ARGUMENT,
                        "a stride of %d bytes is less than a row of the picture, which has %d", image->stride,
                        image->width * dn__pixel_bytes(image->format));
    return DN_OK;
}

static dn_status dn__check_picture_size(const char *name, int64_t width, int64_t height, dn_error *error)
{
    if (width < 1 || height < 1 || width * height > DN__MAX_PIXELS)
        return dn__fail(error, DN_ERROR_FORMAT, "%s: it is %lld x %lld, and a picture must have 1 to %d pixels", name,
                        (long long)width, (long long)height, DN__MAX_PIXELS);
    return DN_OK;
}

static dn_status dn__image_new(dn_image *image, int width, int height, const dn_hooks *hooks, dn_error *error)
{
    size_t bytes = (size_t)width * height * 3;
    image->memory = image->pixels = (unsigned char *)dn__allocate(hooks, bytes);
    if (!image->memory)
        return dn__out_of_memory(error, bytes);
    image->width = width;
    image->height = height;
    image->stride = width * 3;
    image->format = DN_RGB;
    return DN_OK;
}

static dn_status dn__copy_as_rgb(dn_image *rgb, const dn_image *image, int flips, const dn_hooks *hooks,
                                 dn_error *error)
{
    DN__TRY(dn__image_new(rgb, image->width, image->height, hooks, error));
    unsigned char *out = rgb->pixels;
    for (int y = 0; y < image->height; y++) {
        const unsigned char *pixel = image->pixels + (flips ? image->height - 1 - y : y) * dn__row_bytes(image);
        for (int x = 0; x < image->width; x++, pixel += dn__pixel_bytes(image->format))
            for (int c = 0; c < 3; c++)
                *out++ = pixel[dn__colour_byte(image->format, c)];
    }
    return DN_OK;
}

static dn_status dn__cut_short(const char *name, dn_error *error)
{
    return dn__fail(error, DN_ERROR_FORMAT, "%s: the picture is cut short; copy or download it again", name);
}

/* Cameras with 10 to 14 bits often save their samples unscaled in 16. Reduced to bytes those are nearly black, and the
 * file does not say what their white is. A dark image that was widened from 8 bits has only multiples of 257. */
typedef struct dn__sample_range {
    unsigned highest;  /* of the 16-bit samples so far */
    int needs_16_bits; /* one of them is no multiple of 257 */
} dn__sample_range;

static void dn__add_to_range(dn__sample_range *range, unsigned sample)
{
    range->highest = sample > range->highest ? sample : range->highest;
    range->needs_16_bits |= sample % 257 != 0;
}

static dn_status dn__check_sample_range(const char *name, dn__sample_range range, dn_error *error)
{
    if (range.needs_16_bits && range.highest < 1 << 14)
        return dn__fail(error, DN_ERROR_UNSUPPORTED,
                        "%s: its 16-bit samples reach only %u of 65535, so it would come out nearly black; scale the "
                        "camera's range to all 16 bits, or to 8",
                        name, range.highest);
    return DN_OK;
}

/* -- PPM and PGM -- */

typedef struct dn__bytes {
    const unsigned char *at, *end;
    int ran_out; /* something tried to read past the end */
} dn__bytes;

/* Reads a number in text, and the blank after it. Returns -1 if there is none. */
static int dn__pnm_number(dn__bytes *in)
{
    int number = -1;
    for (int comment = 0; in->at < in->end && (comment || *in->at <= ' ' || *in->at == '#'); in->at++)
        comment = *in->at == '#' || (comment && *in->at != '\n' && *in->at != '\r');
    for (; in->at < in->end && dn__is_digit(*in->at); in->at++)
        number = dn__min(dn__max(number, 0), DN__MAX_NUMBER) * 10 + (*in->at - '0');
    in->at += in->at < in->end;
    return number;
}

static dn_status dn__load_pnm(dn_image *image, const char *name, dn__bytes in, const dn_hooks *hooks, dn_error *error)
{
    int channels = in.at[1] == '3' || in.at[1] == '6' ? 3 : 1, in_text = in.at[1] < '5';
    in.at += 2;
    int width = dn__pnm_number(&in), height = dn__pnm_number(&in), white = dn__pnm_number(&in);
    if (width < 0 || height < 0 || white < 1 || white > 65535)
        return dn__fail(error, DN_ERROR_FORMAT, "%s: its PPM header is damaged; save the picture again", name);
    DN__TRY(dn__check_picture_size(name, width, height, error));
    size_t samples = (size_t)width * height * channels, bytes = white > 255 && !in_text ? 2 : 1;
    if ((size_t)(in.end - in.at) / bytes < samples)
        return dn__cut_short(name, error);
    DN__TRY(dn__image_new(image, width, height, hooks, error));
    if (channels == 3 && white == 255 && !in_text) {
        memcpy(image->pixels, in.at, samples);
        return DN_OK;
    }
    unsigned char *out = image->pixels;
    dn__sample_range range = {0, 0};
    for (size_t i = 0; i < samples; i++) {
        int value = in_text ? dn__pnm_number(&in) : (int)dn__unit_at(in.at + i * bytes, (int)bytes, 1);
        if (value < 0)
            return dn__cut_short(name, error);
        for (int copy = 0; copy < 3 / channels; copy++)
            *out++ = (unsigned char)((dn__min(value, white) * 255 + white / 2) / white);
        dn__add_to_range(&range, (unsigned)value);
    }
    return white == 65535 ? dn__check_sample_range(name, range, error) : DN_OK;
}

/* -- Through stb_image -- */

#ifdef STBI_INCLUDE_STB_IMAGE_H
/* The orientation in an EXIF block, which is a small TIFF file: 1 to 8. */
static int dn__tiff_orientation(const unsigned char *tiff, size_t size)
{
    int big_endian = size >= 8 && tiff[0] == 'M';
    size_t at = size >= 8 ? dn__unit_at(tiff + 4, 4, big_endian) : size;
    if (size < 8 || at > size - 2)
        return 1;
    uint32_t entries = dn__unit_at(tiff + at, 2, big_endian);
    for (at += 2; entries && size - at >= 12; entries--, at += 12)
        if (dn__unit_at(tiff + at, 2, big_endian) == 0x112) {
            int is_long = dn__unit_at(tiff + at + 2, 2, big_endian) == 4;
            uint32_t orientation = dn__unit_at(tiff + at + 8, is_long ? 4 : 2, big_endian);
            return orientation >= 1 && orientation <= 8 ? (int)orientation : 1;
        }
    return 1;
}

/* Looks through a JPEG's segments or a PNG's chunks for EXIF. */
static int dn__orientation(const unsigned char *file, size_t size)
{
    int jpeg = size > 8 && file[0] == 0xff, png = size > 8 && file[0] == 0x89;
    for (size_t at = 2, length; jpeg && size - at > 10 && file[at] == 0xff && file[at + 1] != 0xda; at += length) {
        length = file[at + 1] == 0xff ? 1 : 2 + dn__unit_at(file + at + 2, 2, 1);
        if (length > size - at)
            break;
        if (file[at + 1] == 0xe1 && length > 10 && !memcmp(file + at + 4, "Exif", 5))
            return dn__tiff_orientation(file + at + 10, length - 10);
    }
    for (size_t at = 8, length; png && size - at > 12; at += length + 12) {
        length = dn__unit_at(file + at, 4, 1);
        if (length > size - at - 12)
            break;
        if (!memcmp(file + at + 4, "eXIf", 4))
            return dn__tiff_orientation(file + at + 8, length);
    }
    return 1;
}

/* stb_image before 2.28 writes past its arrays when a damaged JPEG has a Huffman table of over 256 codes. */
static int dn__has_overlong_table(const unsigned char *file, size_t size)
{
    for (size_t at = 2; size > 2 && file[0] == 0xff && at + 4 < size; at++) {
        int marker = file[at] == 0xff ? file[at + 1] : 0;
        if (marker == 0xd9)
            break;
        if (marker < 0xc0 || marker == 0xff || (marker >= 0xd0 && marker <= 0xd8))
            continue; /* it starts no segment */
        size_t end = at + 2 + dn__unit_at(file + at + 2, 2, 1);
        for (size_t table = at + 4, codes = 0; marker == 0xc4 && table < end; table += 17 + codes) {
            codes = 0;
            for (size_t i = table + 1; i <= table + 16 && i < size; i++)
                codes += file[i];
            if (codes > 256)
                return 1;
        }
        at = end - 1;
    }
    return 0;
}

/* Copies a decoded picture upright. `flipped` says that its rows are also in reverse. */
static void dn__turn_upright(dn_image *image, const unsigned char *pixels, int orientation, int flipped)
{
    int sideways = orientation > 4, mirrored = orientation == 2 || orientation == 3 || orientation > 6;
    int width = sideways ? image->height : image->width, height = sideways ? image->width : image->height;
    int upside_down = (orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7) != flipped;
    ptrdiff_t across = mirrored ? -3 : 3, down = (upside_down ? -3 : 3) * (ptrdiff_t)width;
    pixels += ((upside_down ? (size_t)(height - 1) * width : 0) + (mirrored ? width - 1 : 0)) * 3;
    for (int y = 0; y < image->height; y++) {
        const unsigned char *from = pixels + y * (sideways ? across : down);
        unsigned char *to = image->pixels + (size_t)y * image->stride;
        if (!sideways && !mirrored)
            memcpy(to, from, (size_t)image->stride);
        for (ptrdiff_t x = 0; (sideways || mirrored) && x < image->width; x++)
            memcpy(to + 3 * x, from + x * (sideways ? down : across), 3);
    }
}

/* The host may have called stbi_set_flip_vertically_on_load, which cannot be read back. So decode a picture that is
 * darker at the top, in the first of three formats that its build of stb has. */
static int dn__stb_flips(void)
{
    static const char pgm[] = "P5 1 2 255 \0\xff";
    static const char png[] = "\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\1\0\0\0\2\x08\0\0\0\0----"
                              "\0\0\0\x0fIDAT\x78\1\1\4\0\xfb\xff\0\0\0\xff--------\0\0\0\0IEND----";
    static const char jpeg[] =
        "\xff\xd8\xff\xdb\0\x43\0" /* 64 quantisers, a frame of 1 x 9, two codes, two blocks */
        "@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@"
        "\xff\xc0\0\x0b\x08\0\x09\0\1\1\1\x11\0"
        "\xff\xc4\0\x26\0\1\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\2\x10\1\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0"
        "\xff\xda\0\x08\1\1\0\0\x3f\0\x06\xff\xd9";
    const char *const probes[] = {pgm, png, jpeg};
    const int sizes[] = {sizeof pgm - 1, sizeof png - 1, sizeof jpeg - 1};
    for (int i = 0; i < DN__COUNT(probes); i++) {
        int width, height, channels;
        stbi_uc *pixels = stbi_load_from_memory((const stbi_uc *)probes[i], sizes[i], &width, &height, &channels, 1);
        int flips = pixels && pixels[0] > pixels[height - 1];
        if (pixels) {
            stbi_image_free(pixels);
            return flips;
        }
    }
    return 0;
}

/* stb pads a file that is cut short with zeros, so it reads through these callbacks, which notice a read at the end. */
static int dn__stb_read(void *user, char *into, int wanted)
{
    dn__bytes *in = (dn__bytes *)user;
    int count = in->end - in->at < wanted ? (int)(in->end - in->at) : wanted;
    in->ran_out |= wanted && !count;
    memcpy(into, in->at, (size_t)count);
    in->at += count;
    return count;
}

static void dn__stb_skip(void *user, int count)
{
    dn__bytes *in = (dn__bytes *)user;
    in->at += count < 0 ? 0 : in->end - in->at < count ? in->end - in->at : count;
}

static int dn__stb_at_end(void *user) { return ((dn__bytes *)user)->at == ((dn__bytes *)user)->end; }

/* By its first bytes, so that a video or an archive is refused before it is read. */
static dn_status dn__check_format(const dn__source *source, dn_error *error)
{
    int width, height, channels,
        size = (int)(source->size < sizeof source->start ? source->size : sizeof source->start);
    const char *kind = dn__identify(source);
    if (dn__starts_with(source, 0, "\xff\xd8") || dn__starts_with(source, 1, "PNG") ||
        dn__starts_with(source, 0, "GIF8") || (dn__starts_with(source, 0, "BM") && !dn__looks_like_text(source)) ||
        stbi_info_from_memory(source->start, size, &width, &height, &channels))
        return DN_OK;
    return dn__fail(error, kind && strstr(kind, "picture") ? DN_ERROR_UNSUPPORTED : DN_ERROR_FORMAT,
                    "%s: this should be a JPEG, PNG, BMP, GIF, TGA or PPM picture, but it is %s%s", source->name,
                    kind                          ? kind
                    : dn__looks_like_text(source) ? "text"
                                                  : "none of them",
                    kind && strstr(kind, "picture") ? "; convert it" : "");
}

/* What can be told before stb takes memory for the pixels. */
static dn_status dn__check_content(const char *name, const unsigned char *file, int size, dn_error *error)
{
    const int densest = 8 * 1032; /* pixels in a byte: one bit each, deflated as far as that goes */
    int width, height, channels;
    if (dn__has_overlong_table(file, (size_t)size))
        return dn__fail(error, DN_ERROR_FORMAT, "%s: the JPEG is damaged; copy or download it again", name);
    if (!stbi_info_from_memory(file, size, &width, &height, &channels))
        return DN_OK;
    int64_t rows = height < 0 ? -(int64_t)height : height;
    DN__TRY(dn__check_picture_size(name, width, rows, error));
    int is_raw_tga = size > 18 && file[1] == 0 && (file[2] == 2 || file[2] == 3); /* whose last row comes in one read */
    if (is_raw_tga && 18 + file[0] + width * rows * ((file[16] + 7) / 8) > size)
        return dn__cut_short(name, error);
    return width * rows > (1 << 22) + (int64_t)densest * size ? dn__cut_short(name, error) : DN_OK;
}

static dn_status dn__load_with_stb(dn_image *image, const dn__source *source, dn__bytes in, const dn_hooks *hooks,
                                   dn_error *error)
{
    const stbi_io_callbacks callbacks = {dn__stb_read, dn__stb_skip, dn__stb_at_end};
    int width, height, channels, size = (int)(in.end - in.at), orientation = dn__orientation(in.at, (size_t)size);
    DN__TRY(dn__check_content(source->name, in.at, size, error));
    int flipped = dn__stb_flips();
    dn__sample_range range = {0, 0};
    int is_recognised = stbi_info_from_memory(in.at, size, &width, &height, &channels);
    stbi_uc *pixels;
    errno = 0;
    if (stbi_is_16_bit_from_memory(in.at, size)) {
        stbi_us *samples = stbi_load_16_from_callbacks(&callbacks, &in, &width, &height, &channels, 3);
        pixels = (stbi_uc *)samples; /* narrowed in place */
        for (size_t i = 0; samples && i < (size_t)width * height * 3; i++) {
            dn__add_to_range(&range, samples[i]);
            pixels[i] = (stbi_uc)(samples[i] >> 8);
        }
    } else {
        pixels = stbi_load_from_callbacks(&callbacks, &in, &width, &height, &channels, 3);
    }
    const char *kind = dn__identify(source), *reason = stbi_failure_reason();
    dn_status status;
    if (!pixels && !is_recognised && kind && !in.ran_out)
        status = dn__fail(error, DN_ERROR_UNSUPPORTED,
                          "%s: it starts as %s, but is damaged, or of a format that this program left out of "
                          "stb_image with STBI_ONLY_ or STBI_NO_",
                          source->name, kind);
    else if (in.ran_out)
        status = dn__cut_short(source->name, error);
    else if (!pixels)
        status = dn__fail(error, errno == ENOMEM ? DN_ERROR_MEMORY : DN_ERROR_FORMAT,
                          "%s: stb_image cannot decode it (%s); save the picture again as a plain JPEG or PNG",
                          source->name, reason && *reason ? reason : "damaged");
    else
        status = dn__check_sample_range(source->name, range, error);
    if (!status)
        status = dn__image_new(image, orientation > 4 ? height : width, orientation > 4 ? width : height, hooks, error);
    if (!status)
        dn__turn_upright(image, pixels, orientation, flipped);
    if (pixels)
        stbi_image_free(pixels);
    return status;
}
#else
static dn_status dn__check_format(const dn__source *source, dn_error *error)
{
    return dn__fail(error, DN_ERROR_UNSUPPORTED,
                    "%s: it is %s, and only PPM can be read without stb; before darknet.h's implementation, add "
                    "#define STB_IMAGE_IMPLEMENTATION and #include \"stb_image.h\"",
                    source->name, dn__identify(source) ? dn__identify(source) : "not PPM");
}

static dn_status dn__load_with_stb(dn_image *image, const dn__source *source, dn__bytes in, const dn_hooks *hooks,
                                   dn_error *error)
{
    return (void)image, (void)in, (void)hooks, dn__check_format(source, error);
}
#endif

static dn_status dn__image_load(dn_image *image, dn__source *source, const dn_hooks *hooks, dn_error *error)
{
    if (!source->size)
        return dn__fail(error, DN_ERROR_FORMAT, "%s: this should be a picture, but it is empty", source->name);
    int is_pnm = source->start[0] == 'P' && source->start[1] && strchr("2356", source->start[1]);
    if (!is_pnm)
        DN__TRY(dn__check_format(source, error));
    dn__arena arena = dn__arena_on(hooks);
    dn__bytes in = {NULL, NULL, 0};
    dn_status status = dn__source_whole(source, DN__MAX_PICTURE_MIB, &arena, &in.at, error);
    if (!status) {
        in.end = in.at + source->size;
        status = is_pnm ? dn__load_pnm(image, source->name, in, hooks, error)
                        : dn__load_with_stb(image, source, in, hooks, error);
    }
    dn__release(arena.blocks);
    if (status)
        dn_image_free(image);
    return status;
}

DARKNET_API dn_status dn_image_load(dn_image *image, const char *path, const dn_hooks *hooks, dn_error *error)
{
    if (!image)
        return dn__fail(error, DN_ERROR_ARGUMENT, "dn_image_load needs a place for the picture");
    memset(image, 0, sizeof *image);
    dn__source source;
    dn_status status = dn__source_open(&source, path, error);
    if (!status)
        status = dn__image_load(image, &source, hooks, error);
    dn__source_close(&source);
    return status;
}

DARKNET_API dn_status dn_image_load_memory(dn_image *image, const void *file, size_t bytes, const dn_hooks *hooks,
                                           dn_error *error)
{
    if (image)
        memset(image, 0, sizeof *image);
    if (!image || !file)
        return dn__fail(error, DN_ERROR_ARGUMENT, "dn_image_load_memory needs a file and a place for the picture");
    dn__source source = dn__source_in_memory("picture", file, bytes);
    return dn__image_load(image, &source, hooks, error);
}

DARKNET_API void dn_image_free(dn_image *image)
{
    if (!image)
        return;
    dn__release(image->memory);
    memset(image, 0, sizeof *image);
}

/* -- As planes of floats -- */

static dn_status dn__check_planes(dn_shape shape, const float *planes, dn_error *error)
{
    if (!planes || (shape.channels != 1 && shape.channels != 3) || shape.width < 1 || shape.height < 1 ||
        (int64_t)shape.width * shape.height > DN__MAX_PIXELS)
        return dn__fail(error, DN_ERROR_ARGUMENT, "a picture needs 1 or 3 planes, of 1 to %d pixels", DN__MAX_PIXELS);
    return DN_OK;
}

DARKNET_API dn_status dn_image_to_planes(const dn_image *image, dn_shape shape, float *planes, dn_error *error)
{
    DN__TRY(dn__check_image(image, error));
    DN__TRY(dn__check_planes(shape, planes, error));
    dn__tensor tensor;
    memset(&tensor, 0, sizeof tensor);
    tensor.data = planes;
    tensor.c = shape.channels;
    tensor.h = shape.height;
    tensor.w = shape.width;
    tensor.block_stride = (size_t)shape.width * shape.height;
    tensor.pixel_stride = 1;
    const dn__image_rect whole = {0, 0, shape.width, shape.height, 0};
    for (int y = 0; y < shape.height; y++)
        for (int x = 0; x < shape.width; x++)
            dn__preprocess_at(&tensor, 0, image, &whole, y, x);
    return DN_OK;
}

DARKNET_API dn_status dn_image_from_planes(dn_image *image, dn_shape shape, const float *planes, const dn_hooks *hooks,
                                           dn_error *error)
{
    if (!image)
        return dn__fail(error, DN_ERROR_ARGUMENT, "dn_image_from_planes needs a place for the picture");
    memset(image, 0, sizeof *image);
    DN__TRY(dn__check_planes(shape, planes, error));
    DN__TRY(dn__image_new(image, shape.width, shape.height, hooks, error));
    for (size_t i = 0, pixels = (size_t)shape.width * shape.height; i < 3 * pixels; i++)
        image->pixels[i] = (unsigned char)lrintf(255 * dn__saturate(planes[i % 3 % shape.channels * pixels + i / 3]));
    return DN_OK;
}

/* -- Saving -- */

static const char dn__picture_extensions[] = "ppm|png|bmp|jpg|jpeg";

#ifdef INCLUDE_STB_IMAGE_WRITE_H
#define DN__WRITABLE_EXTENSIONS 5

static void dn__stb_write(void *sink, void *bytes, int count)
{
    dn__sink_write((dn__sink *)sink, bytes, (size_t)count);
}
static void dn__stb_keep_last(void *last, void *bytes, int count)
{
    if (count > 0)
        *(unsigned char *)last = ((unsigned char *)bytes)[count - 1];
}

/* The host may have called stbi_flip_vertically_on_write. A BMP ends with its top row, which is black here. */
static int dn__stb_flips_on_write(void)
{
    const unsigned char rows[8] = {0, 0, 0, 0, 255, 255, 255, 255};
    unsigned char last = 0;
    stbi_write_bmp_to_func(dn__stb_keep_last, &last, 4, 2, 1, rows);
    return last != 0;
}

static int dn__write_with_stb(dn__sink *sink, const dn_image *rgb, int extension)
{
    if (extension == 1)
        return stbi_write_png_to_func(dn__stb_write, sink, rgb->width, rgb->height, 3, rgb->pixels, rgb->stride);
    if (extension == 2)
        return stbi_write_bmp_to_func(dn__stb_write, sink, rgb->width, rgb->height, 3, rgb->pixels);
    return stbi_write_jpg_to_func(dn__stb_write, sink, rgb->width, rgb->height, 3, rgb->pixels, 92);
}
#else
#define DN__WRITABLE_EXTENSIONS 1
static int dn__stb_flips_on_write(void) { return 0; }
static int dn__write_with_stb(dn__sink *sink, const dn_image *rgb, int extension)
{
    return (void)sink, (void)rgb, (void)extension, 0;
}
#endif

DARKNET_API dn_status dn_image_save(const dn_image *image, const char *path, const dn_hooks *hooks, dn_error *error)
{
    DN__TRY(dn__check_image(image, error));
    const char *dot = path ? strrchr(path, '.') : NULL;
    int extension = dot ? dn__word_index(dot + 1, dn__picture_extensions) : -1;
    if (extension < 0)
        return dn__fail(error, DN_ERROR_ARGUMENT, "%s: end the name with .jpg, .png, .bmp or .ppm",
                        path ? path : "NULL");
    if (extension >= DN__WRITABLE_EXTENSIONS)
        return dn__fail(error, DN_ERROR_UNSUPPORTED,
                        "%s: only PPM can be written without stb; before darknet.h's implementation, add "
                        "#define STB_IMAGE_WRITE_IMPLEMENTATION and #include \"stb_image_write.h\"",
                        path);
    if (extension > 2 && dn__max(image->width, image->height) > 65535)
        return dn__fail(error, DN_ERROR_UNSUPPORTED, "%s: a JPEG has at most 65535 pixels a side; use .png", path);

    dn_image rgb = {NULL, 0, 0, 0, DN_RGB, NULL};
    int encoded = 1;
    DN__TRY(dn__copy_as_rgb(&rgb, image, extension && dn__stb_flips_on_write(), hooks, error));
    dn__sink sink;
    dn__sink_open(&sink, path);
    if (extension) {
        encoded = dn__write_with_stb(&sink, &rgb, extension);
    } else {
        char header[40];
        dn__sink_write(&sink, header,
                       (size_t)snprintf(header, sizeof header, "P6\n%d %d\n255\n", rgb.width, rgb.height));
        dn__sink_write(&sink, rgb.pixels, (size_t)rgb.stride * rgb.height);
    }
    dn__release(rgb.memory);
    sink.skips_sync = !dn__file_exists(path);
    return dn__sink_commit(&sink, encoded ? DN_OK : dn__out_of_memory(error, (size_t)rgb.stride * rgb.height), error);
}

/* == Drawing ==========================================================================================================
 * Boxes and their labels, with text in a font of pen strokes, which is smooth at any size. Uses: Images. */

/* The glyphs from ' ' to '~', each ended by '|'. A stroke is a run of points, and a point two digits: x from 0 to 4,
 * then y, with 0 the top of a capital, 2 that of a small letter, 6 the baseline and 8 the end of a tail. */
/* clang-format off */
static const char dn__font[] =
    "|0004 0606|0001 2021|1016 3036 0242 0444|41110213334435 3505 2026|0640 0010110100 3545463635|"
    "46121120310405162644|0001|10010516|00111506|2125 0244 0442|2125 0343|151607|0333|0606|0630|"
    "102031352616050110|112026 1636|01103041420646|01103041423323 334445361605|36300444|400003324345361605|"
    "30100105163645443303|004016|103041423313020110 1304051636454433|16364541301001021343|0202 0606|1212 151607|"
    "410345|0242 0444|014305|01103041422324 2626|3432221314 1444413010010516 1636|"
    "062046 1434|060030414233 0333444536 3606|4130100105163645|00304145360600|40000646 0333|400006 0333|"
    "41301001051636454323|0006 4046 0343|0020 1016 0626|3035261605|0006 4004 1346|000646|0600234046|06004640|"
    "103041453616050110|06003041423303|103041453616050110 2447|06003041423303 2346|413010010213334445361605|"
    "0040 2026|000516364540|002640|0016223640|0046 4006|002340 2326|00400646|20000626|0036|00202606|022042|0747|0011|"
    "12324346 441405163645|0006 0312324345361605|4332120305163645|4046 4332120305163645|04444332120305163646|"
    "30201116 0232|4247381808 4332120305163645|0006 0312324346|0206 0000|12170818 1010|0006 3204 1336|000516|"
    "0602 03122326 23324346|0602 0312324346|123243453616050312|0208 0312324345361605|4248 4332120305163645|"
    "0206 04132232|42120314344536 3606|10152636 0232|0205163645 4246|022642|0216233642|0246 4206|0226 42261808|"
    "02420646|20111203141526|0007|00111223141506|03123443|";
/* clang-format on */

static void dn__paint(dn_image *image, int x, int y, const unsigned char rgb[3], float cover)
{
    unsigned char *pixel = image->pixels + y * dn__row_bytes(image) + (size_t)x * dn__pixel_bytes(image->format);
    for (int c = 0; c < (image->format == DN_GREY ? 1 : 3); c++) {
        unsigned char *byte = pixel + dn__colour_byte(image->format, c);
        float colour = image->format == DN_GREY ? dn__luma(rgb[0], rgb[1], rgb[2]) : (float)rgb[c];
        *byte = (unsigned char)lrintf(dn__lerp(*byte, colour, cover));
    }
}

static void dn__fill(dn_image *image, int left, int top, int right, int bottom, const unsigned char rgb[3])
{
    for (int y = dn__max(top, 0); y < dn__min(bottom, image->height); y++)
        for (int x = dn__max(left, 0); x < dn__min(right, image->width); x++)
            dn__paint(image, x, y, rgb, 1);
}

static const char *dn__glyph(char letter)
{
    const char *glyph = dn__font;
    for (int i = ' '; i < letter; i++)
        glyph = dn__next_word(glyph);
    return glyph;
}

/* In units of the font, with the gap after it. */
static int dn__glyph_width(const char *glyph)
{
    int width = *glyph == '|';
    for (; *glyph != '|'; glyph += *glyph == ' ' ? 1 : 2)
        width = *glyph == ' ' ? width : dn__max(width, *glyph - '0');
    return width + 2;
}

/* From a point to the nearest stroke. */
static float dn__glyph_distance(const char *glyph, float x, float y)
{
    float least = FLT_MAX;
    for (; *glyph != '|'; glyph += *glyph == ' ' ? 1 : 2) {
        if (*glyph == ' ' || !dn__is_digit(glyph[2]))
            continue;
        float across = x - (float)(glyph[0] - '0'), down = y - (float)(glyph[1] - '0');
        float dx = (float)(glyph[2] - glyph[0]), dy = (float)(glyph[3] - glyph[1]);
        float along = dn__minf(dn__maxf((across * dx + down * dy) / dn__maxf(dx * dx + dy * dy, 1), 0), 1);
        least =
            dn__minf(least, (across - along * dx) * (across - along * dx) + (down - along * dy) * (down - along * dy));
    }
    return sqrtf(least);
}

static dn__rectangle dn__text_size(const char *text, float unit)
{
    int width = 1;
    for (; *text; text++)
        width += dn__glyph_width(dn__glyph(*text));
    dn__rectangle size = {0, 0, (int)ceilf((float)width * unit), (int)ceilf(10.5f * unit)};
    return size;
}

/* Writes printable ASCII into the rectangle that dn__text_size gave, with `unit` pixels to a unit of the font. */
static void dn__write_text(dn_image *image, const char *text, dn__rectangle at, float unit, const unsigned char rgb[3])
{
    float pen = dn__maxf(.48f * unit, .6f), top = floorf((float)at.top + 1.6f * unit);
    for (float left = (float)at.left + 1.5f * unit; *text; text++) {
        const char *glyph = dn__glyph(*text);
        int start = (int)left, right = dn__min(start + (int)(6 * unit), dn__min(at.right, image->width));
        for (int y = dn__max(at.top, 0); y < dn__min(at.bottom, image->height); y++)
            for (int x = dn__max(start - (int)unit - 1, 0); x < right; x++) {
                float distance = unit * dn__glyph_distance(glyph, (float)(x - start) / unit, ((float)y - top) / unit);
                if (distance < pen + .5f)
                    dn__paint(image, x, y, rgb, dn__minf(pen + .5f - distance, 1));
            }
        left += (float)dn__glyph_width(glyph) * unit;
    }
}

/* Light colours, so that black text reads on them, with hues a golden angle apart. */
static void dn__class_colour(int class_id, unsigned char rgb[3])
{
    for (int c = 0; c < 3; c++) {
        float turn = fmodf((float)(class_id & 1023) * .618034f + .12f + (float)(3 - c) / 3, 1);
        rgb[c] = (unsigned char)(90 + 165 * dn__minf(dn__maxf(fabsf(6 * turn - 3) - 1, 0), 1));
    }
}

static dn__rectangle dn__box_pixels(const dn_image *image, dn_box box)
{
    float edges[4] = {box.x - box.width / 2, box.y - box.height / 2, box.x + box.width / 2, box.y + box.height / 2};
    int pixels[4];
    for (int i = 0; i < 4; i++)
        pixels[i] = (int)lrintf(dn__minf(dn__maxf(edges[i], 0), 1) * (float)(i % 2 ? image->height : image->width));
    dn__rectangle rectangle = {pixels[0], pixels[1], pixels[2], pixels[3]};
    return rectangle;
}

static const char *dn__name_of(const dn_names *names, int class_id)
{
    return names && class_id >= 0 && class_id < names->count ? names->items[class_id] : "";
}

/* Accented Latin letters lose their accents. A name in another script gives way to its class's number. */
static void dn__label_text(char *text, size_t size, const char *name, const dn_detection *detection, int id)
{
    static const char latin[] = "AAAAAAACEEEEIIIIDNOOOOOxOUUUUYPsaaaaaaaceeeeiiiidnooooo/ouuuuypy";
    size_t length = 0;
    for (const unsigned char *c = (const unsigned char *)name; *c && length < size - 32; c++) {
        if (*c == 0xc3 && c[1] >> 6 == 2) {
            text[length++] = latin[*++c & 63];
        } else if (*c <= '~') {
            text[length++] = (char)dn__max(*c, ' ');
        } else {
            length = 0;
            break;
        }
    }
    if (!length)
        length = (size_t)snprintf(text, size, "class %d", detection->class_id);
    text[length] = 0;
    if (id)
        length += (size_t)snprintf(text + length, size - length, " #%d", id);
    if (!(detection->score < 0))
        snprintf(text + length, size - length, " %d%%", (int)lrintf(dn__minf(dn__maxf(detection->score, 0), 1) * 100));
}

/* Tries above the box, then inside its top, downwards, and last below it, for a place that hides no other label. */
static dn__rectangle dn__label_place(const dn_image *image, dn__rectangle box, dn__rectangle size,
                                     const dn__rectangle *taken, int taken_count)
{
    dn__rectangle best = size;
    double least = DBL_MAX;
    for (int i = 0; i < 12 && least > 0; i++) {
        int top = i < 10 ? dn__min(box.top + (i / 2 - 1) * size.bottom, box.bottom) : box.bottom;
        dn__rectangle at;
        at.left = dn__max(dn__min(i % 2 ? box.right - size.right : box.left, image->width - size.right), 0);
        at.top = dn__max(dn__min(top, image->height - size.bottom), 0);
        at.right = at.left + size.right;
        at.bottom = at.top + size.bottom;
        double hidden = 0;
        for (int j = 0; j < taken_count; j++)
            hidden += (double)dn__max(dn__min(at.right, taken[j].right) - dn__max(at.left, taken[j].left), 0) *
                      dn__max(dn__min(at.bottom, taken[j].bottom) - dn__max(at.top, taken[j].top), 0);
        if (hidden < least) {
            least = hidden;
            best = at;
        }
    }
    return best;
}

/* As in Darknet, a class whose name starts with dont_show is not drawn. */
DARKNET_API dn_status dn_draw(dn_image *image, const dn_detections *found, const dn_draw_options *options,
                              dn_error *error)
{
    DN__TRY(dn__check_image(image, error));
    if (!found)
        return dn__fail(error, DN_ERROR_ARGUMENT, "dn_draw needs detections");
    const dn_names *names = options ? options->names : NULL;
    const int *ids = options ? options->ids : NULL;
    const unsigned char black[3] = {0, 0, 0};
    float unit = dn__maxf(sqrtf((float)image->width * (float)image->height) / 340, 1.34f);
    unsigned char colour[3];
    for (int i = found->count - 1, line = (int)(unit + .5f); i >= 0; i--) {
        dn__rectangle r = dn__box_pixels(image, found->items[i].box);
        if (!strncmp(dn__name_of(names, found->items[i].class_id), "dont_show", 9))
            continue;
        dn__class_colour(ids ? ids[i] : found->items[i].class_id, colour);
        dn__fill(image, r.left, r.top, r.right, r.top + line, colour);
        dn__fill(image, r.left, r.bottom - line, r.right, r.bottom, colour);
        dn__fill(image, r.left, r.top, r.left + line, r.bottom, colour);
        dn__fill(image, r.right - line, r.top, r.right, r.bottom, colour);
    }
    dn__rectangle taken[256]; /* the best boxes get labels; more would bury the picture */
    for (int i = 0, labels = 0; i < found->count && labels < DN__COUNT(taken); i++) {
        const char *name = dn__name_of(names, found->items[i].class_id);
        char text[80];
        if (!strncmp(name, "dont_show", 9))
            continue;
        dn__label_text(text, sizeof text, name, &found->items[i], ids ? ids[i] : 0);
        dn__rectangle at = dn__label_place(image, dn__box_pixels(image, found->items[i].box), dn__text_size(text, unit),
                                           taken, labels);
        taken[labels++] = at;
        dn__class_colour(ids ? ids[i] : found->items[i].class_id, colour);
        dn__fill(image, at.left, at.top, at.right, at.bottom, colour);
        dn__write_text(image, text, at, unit, black);
    }
    return DN_OK;
}

/* == NMS ==============================================================================================================
 * Greedy non-maximum suppression: sorts detections, and drops those that a better one of their class overlaps. A box
 * can only be suppressed by one of a like size, nearby. So in a crowd, the kept boxes go into a spatial hash, by the
 * power of two above each side, and by the cell of that size in which their centre lies. Uses: Boxes. */

/* A total order, so that the result does not depend on the order in which a backend found them. */
static int dn__comes_first(const dn_detection *a, const dn_detection *b, int by_class)
{
    if (by_class && a->class_id != b->class_id)
        return a->class_id < b->class_id;
    if (a->score != b->score)
        return a->score > b->score;
    return a->box_id != b->box_id ? a->box_id < b->box_id : a->class_id < b->class_id;
}

/* Defines name(items, count, by_class). It is a heapsort, as qsort may allocate. */
#define DN__DEFINE_SORT(name, item, comes_before)                                                                      \
    static void name(item items[], int count, int by_class)                                                            \
    {                                                                                                                  \
        for (int start = count / 2, end = count; end > 1;) {                                                           \
            item sinking = start ? items[--start] : items[--end];                                                      \
            if (end < count)                                                                                           \
                items[end] = items[0];                                                                                 \
            int at = start;                                                                                            \
            for (int child = 0; at < end / 2; at = child) {                                                            \
                child = 2 * at + 1;                                                                                    \
                child += child + 1 < end && comes_before(&items[child], &items[child + 1], by_class);                  \
                if (!comes_before(&sinking, &items[child], by_class))                                                  \
                    break;                                                                                             \
                items[at] = items[child];                                                                              \
            }                                                                                                          \
            items[at] = sinking;                                                                                       \
        }                                                                                                              \
    }

DN__DEFINE_SORT(dn__sort_detections, dn_detection, dn__comes_first)

#define DN__CROWD 256 /* below it, comparing with all is faster */
#define DN__NEAR_CELLS 64

typedef struct dn__sieve {
    dn_detection *kept; /* of one class */
    int count;
    float overlap, beta; /* a beta of 0 means plain IoU */
    int buckets;         /* 0 for no table */
    int *first, *next;   /* in a bucket, counted from 1 */
} dn__sieve;

static int dn__level_of(double size)
{
    int level;
    return frexp(size, &level), level;
}

static uint32_t dn__cell_key(int level, double place)
{
    uint64_t bits;
    double cell = floor(place) + .5;
    memcpy(&bits, &cell, sizeof bits);
    return (uint32_t)dn__hash64(bits + (uint64_t)level);
}

static int *dn__bucket_of(const dn__sieve *sieve, uint32_t across, uint32_t down)
{
    return &sieve->first[(uint64_t)(uint32_t)(across + 3 * down) * (uint32_t)sieve->buckets >> 32];
}

/* The cells along one axis in which a rival can lie. Returns their count, or 0 if they are too many. */
static int dn__cells_near(double centre, double size, double overlap, uint32_t keys[DN__NEAR_CELLS])
{
    int count = 0;
    for (int level = dn__level_of(size * overlap * .99); level <= dn__level_of(size / overlap * 1.01); level++) {
        double reach = (ldexp(size, -level) + 1) / 2, start = floor(ldexp(centre, -level) - reach);
        double cells = floor(ldexp(centre, -level) + reach) - start + 1;
        if (count + cells > DN__NEAR_CELLS)
            return 0;
        for (int i = 0; i < (int)cells; i++)
            keys[count++] = dn__cell_key(level, start + i);
    }
    return count;
}

static int dn__beats(const dn__sieve *sieve, int index, dn_box box)
{
    dn_box better = sieve->kept[index].box;
    float iou = dn__iou(box, better);
    return iou > sieve->overlap &&
           (!sieve->beta || iou - powf(dn__diou_penalty(box, better), sieve->beta) > sieve->overlap);
}

static int dn__is_beaten(const dn__sieve *sieve, dn_box box)
{
    uint32_t across[DN__NEAR_CELLS], down[DN__NEAR_CELLS];
    if (box.width <= 0 || box.height <= 0)
        return 0;
    int columns = sieve->count < DN__CROWD ? 0 : dn__cells_near(box.x, box.width, sieve->overlap, across);
    int cells = columns ? columns * dn__cells_near(box.y, box.height, sieve->overlap, down) : 0;
    for (int cell = 0; cell < cells; cell++)
        for (int i = *dn__bucket_of(sieve, across[cell % columns], down[cell / columns]); i; i = sieve->next[i - 1])
            if (dn__beats(sieve, i - 1, box))
                return 1;
    for (int i = sieve->count - 1; !cells && i >= 0; i--)
        if (dn__beats(sieve, i, box))
            return 1;
    return 0;
}

static void dn__keep(dn__sieve *sieve, dn_detection detection)
{
    sieve->kept[sieve->count++] = detection;
    if (!sieve->buckets)
        return;
    dn_box box = detection.box;
    int across = dn__level_of(box.width), down = dn__level_of(box.height);
    int *first =
        dn__bucket_of(sieve, dn__cell_key(across, ldexp(box.x, -across)), dn__cell_key(down, ldexp(box.y, -down)));
    sieve->next[sieve->count - 1] = *first;
    *first = sieve->count;
}

/* Keeps each detection that no better one of its class overlaps too much. The table has two ints for each. */
static int dn__suppress(dn_detection *items, int count, float overlap, float beta, int *table)
{
    int kept = 0;
    dn__sort_detections(items, count, 1);
    for (int first = 0, end = 0; first < count; first = end) {
        while (end < count && items[end].class_id == items[first].class_id)
            end++;
        dn__sieve sieve = {items + kept, 0, overlap, beta, end - first > DN__CROWD ? end - first : 0, table,
                           table + count};
        memset(table, 0, sieve.buckets * sizeof *table);
        for (int i = first; i < end; i++)
            if (!dn__is_beaten(&sieve, items[i].box))
                dn__keep(&sieve, items[i]);
        kept += sieve.count;
    }
    return kept;
}

/* == Detection ========================================================================================================
 * From images to boxes: preprocess, run, decode and NMS. Uses: Network, Images, NMS. */

static dn__image_rect dn__placement_of(const dn__tensor *input, const dn_image *image, dn_fit fit)
{
    dn__image_rect at = {0, 0, input->w, input->h, fit == DN_FIT_CROP};
    int64_t width = image->width, height = image->height;
    int wider = input->w * height < input->h * width; /* than the input */
    if (fit == DN_FIT_LETTERBOX ? wider : fit == DN_FIT_CROP && !wider)
        at.height = (int)fmin(fmax(floor((double)(height * input->w) / (double)width), 1), DN__MAX_VALUES);
    else if (fit != DN_FIT_STRETCH)
        at.width = (int)fmin(fmax(floor((double)(width * input->h) / (double)height), 1), DN__MAX_VALUES);
    at.left = (input->w - at.width) / 2;
    at.top = (input->h - at.height) / 2;
    return at;
}

static dn_status dn__run_images(dn_net *net, const dn_image *images, int count, dn_fit fit, dn_error *error)
{
    int channels = net->info.input.channels;
    if (channels != 1 && channels != 3)
        return dn__fail(error, DN_ERROR_ARGUMENT, "%s takes %d channels, and a picture has 1 or 3; use dn_forward",
                        net->model->description.name, channels);
    if ((unsigned)fit > DN_FIT_CROP)
        return dn__fail(error, DN_ERROR_ARGUMENT, "the fit is not a dn_fit");
    for (int i = 0; i < count; i++)
        DN__TRY(dn__check_image(&images[i], error));
    for (int i = 0; i < count; i++) {
        dn__image_rect at = dn__placement_of(&net->plan.input, &images[i], fit);
        DN__TRY(net->backend->preprocess(&net->plan, i, &images[i], &at, error));
    }
    return dn__net_run(net, count, error);
}

/* With too many candidates, halves its way to a threshold that nearly fills the room. */
static dn_status dn__decode_best(dn_net *net, int n, float low, dn_error *error)
{
    dn__plan *plan = &net->plan;
    float high = 1;
    for (int step = 0, *count = &net->counts[n]; step < 26; step++) {
        /* Ties may leave no such threshold. Then they all go, unless they are all there is. */
        float threshold = step < 24 ? (low + high) / 2 : step == 24 ? high : low;
        DN__TRY(net->backend->decode(plan, n, 1, threshold, (dn_detection *)net->results, net->counts, error));
        if (*count <= plan->max_candidates && *count >= (step < 24 ? plan->max_candidates / 2 : 1))
            break;
        *(*count > plan->max_candidates ? &low : &high) = threshold;
    }
    net->counts[n] = dn__min(net->counts[n], plan->max_candidates);
    return DN_OK;
}

/* From fractions of the input to fractions of the picture. The margin is not rounded as the placement's was, which
 * leaves up to half a pixel, as in Darknet. */
static void dn__unplace(dn_detection *items, int count, const dn__tensor *input, dn__image_rect at)
{
    float across = (float)input->w / (float)at.width, down = (float)input->h / (float)at.height;
    for (int i = 0; i < count && (across != 1 || down != 1); i++) {
        dn_box *box = &items[i].box;
        box->x = (box->x - .5f) * across + .5f;
        box->y = (box->y - .5f) * down + .5f;
        box->width *= across;
        box->height *= down;
    }
}

/* Fills in the defaults. */
static dn_status dn__settle_detect_options(const dn_net *net, const dn_detect_options *given,
                                           dn_detect_options *options, dn_error *error)
{
    memset(options, 0, sizeof *options);
    if (given)
        *options = *given;
    if (!net->info.heads)
        return dn__fail(error, DN_ERROR_ARGUMENT, "%s has no [yolo] or [region] head, so it can only classify",
                        net->model->description.name);
    if (!dn__is_finite(options->threshold + options->overlap) || options->threshold < 0 || options->threshold > 1 ||
        options->overlap < 0 || options->overlap > 1)
        return dn__fail(error, DN_ERROR_ARGUMENT, "the threshold and the overlap must be from 0 to 1: 0.5 for 50%%");
    if ((options->tile && options->tile < 16) || !(options->tile_overlap >= 0 && options->tile_overlap <= .9f))
        return dn__fail(error, DN_ERROR_ARGUMENT, "a tile must have 16 pixels a side or more, and overlap by 0 to 0.9");
    options->tile_overlap = options->tile_overlap ? options->tile_overlap : .2f;
    if ((unsigned)options->nms > DN_NMS_NONE)
        return dn__fail(error, DN_ERROR_ARGUMENT, "the kind of suppression is not a dn_nms");
    options->threshold = options->threshold ? options->threshold : .25f;
    options->overlap = options->overlap ? options->overlap : .45f;
    options->nms = options->nms ? options->nms : net->graph.nms;
    options->fit = options->fit ? options->fit : net->graph.letterbox ? DN_FIT_LETTERBOX : DN_FIT_STRETCH;
    return DN_OK;
}

static float dn__nms_beta(const dn_net *net, const dn_detect_options *options)
{
    return options->nms == DN_NMS_IOU ? 0 : options->nms == DN_NMS_GREEDY ? .6f : net->graph.beta_nms;
}

/* For inputs [first, first + count) of the last run. Without the pictures, the boxes are those in the input. */
static dn_status dn__decode(dn_net *net, int first, int count, const dn_image *images, const dn_detect_options *options,
                            dn_detections *found, dn_error *error)
{
    dn__plan *plan = &net->plan;
    int *table = (int *)(void *)((dn_detection *)net->results + (size_t)net->info.batch * plan->max_candidates);
    for (int g = 0; g < plan->grid_count; g++)
        plan->grids[g].tree_threshold = options->hierarchy ? options->hierarchy : .5f;
    DN__TRY(
        net->backend->decode(plan, first, count, options->threshold, (dn_detection *)net->results, net->counts, error));
    for (int n = first; n < first + count; n++, found++) {
        dn_detection *items = (dn_detection *)net->results + (size_t)n * plan->max_candidates;
        found->truncated = net->counts[n] > plan->max_candidates;
        if (found->truncated)
            DN__TRY(dn__decode_best(net, n, options->threshold, error));
        int kept = net->counts[n];
        if (images)
            dn__unplace(items, kept, &plan->input, dn__placement_of(&plan->input, &images[n], options->fit));
        if (options->nms != DN_NMS_NONE)
            kept = dn__suppress(items, kept, options->overlap, dn__nms_beta(net, options), table);
        dn__sort_detections(items, kept, 0);
        found->items = items;
        found->count = kept;
    }
    return DN_OK;
}

static dn_status dn__detect(dn_net *net, const dn_image *images, int count, const dn_detect_options *options,
                            dn_detections *found, dn_error *error)
{
    DN__TRY(dn__run_images(net, images, count, options->fit, error));
    return dn__decode(net, 0, count, images, options, found, error);
}

/* -- Tiles --
 * While they are gathered, the pieces of objects that a tile's edge has cut have negative scores. */

#define DN__TILES_AT_ONCE 16

static dn_status dn__gather_detection(dn_net *net, dn_detection detection, dn_error *error)
{
    void *items =
        dn__enlarge(&net->model->hooks, net->gathered, net->gathered_count, &net->gathered_room, sizeof detection);
    if (!items)
        return dn__out_of_memory(error, net->gathered_count * sizeof detection);
    net->gathered = (dn_detection *)items;
    net->gathered[net->gathered_count++] = detection;
    return DN_OK;
}

/* Tile number `index`, counted row by row, or for -1 the whole picture. Returns 0 past the last. */
static int dn__tile_at(const dn_image *image, const dn_detect_options *options, int index, dn__rectangle *at)
{
    const int lengths[2] = {image->width, image->height};
    int starts[2] = {0, 0}, sides[2] = {image->width, image->height};
    for (int axis = 0; axis < 2 && index >= 0; axis++) {
        sides[axis] = dn__min(options->tile, lengths[axis]);
        int step = dn__max((int)((float)sides[axis] * (1 - options->tile_overlap)), 1),
            slack = lengths[axis] - sides[axis];
        int tiles = dn__ceil_div(slack, step) + 1;
        starts[axis] = dn__split_point(slack, index % tiles, dn__max(tiles - 1, 1));
        index /= tiles;
    }
    const dn__rectangle tile = {starts[0], starts[1], starts[0] + sides[0], starts[1] + sides[1]};
    *at = tile;
    return index < 0 || (!index && options->tile < dn__max(image->width, image->height));
}

static dn_status dn__gather_tile(dn_net *net, const dn_image *image, dn__rectangle at, int index,
                                 const dn_detections *found, dn_error *error)
{
    const float margin = .02f, width = (float)(at.right - at.left), height = (float)(at.bottom - at.top);
    for (int i = 0; i < found->count; i++) {
        dn_detection d = found->items[i];
        dn_box box = d.box;
        int is_cut = (at.left && box.x - box.width / 2 < margin) || (at.top && box.y - box.height / 2 < margin) ||
                     (at.right < image->width && box.x + box.width / 2 > 1 - margin) ||
                     (at.bottom < image->height && box.y + box.height / 2 > 1 - margin);
        d.box = dn__box(((float)at.left + box.x * width) / (float)image->width,
                        ((float)at.top + box.y * height) / (float)image->height,
                        box.width * width / (float)image->width, box.height * height / (float)image->height);
        d.score = is_cut ? -d.score : d.score;
        d.box_id = (int)(((int64_t)(index + 1) * net->graph.boxes + d.box_id) % INT_MAX);
        DN__TRY(dn__gather_detection(net, d, error));
    }
    return DN_OK;
}

/* Two pieces are of one object if they meet, and agree along one axis. */
static int dn__join_pieces(dn_detection *kept, const dn_detection *piece)
{
    dn_box a = kept->box, b = piece->box;
    dn__axis_overlap x = dn__axis_overlap_of(a.x, a.width, b.x, b.width),
                     y = dn__axis_overlap_of(a.y, a.height, b.y, b.height);
    if (x.overlap <= 0 || y.overlap <= 0 || (x.overlap < .6f * x.span && y.overlap < .6f * y.span))
        return 0;
    float left = dn__minf(a.x - a.width / 2, b.x - b.width / 2), top = dn__minf(a.y - a.height / 2, b.y - b.height / 2);
    kept->box = dn__box_from_edges(left, top, left + x.span, top + y.span);
    kept->score = dn__minf(kept->score, piece->score);
    return 1;
}

static int dn__lies_within(dn_box piece, dn_box whole)
{
    float across = dn__axis_overlap_of(piece.x, piece.width, whole.x, whole.width).overlap;
    return across > 0 && across * dn__axis_overlap_of(piece.y, piece.height, whole.y, whole.height).overlap >
                             .6f * piece.width * piece.height;
}

/* Drops the pieces of objects that were also seen whole, and joins the others. Returns the count that remains. */
static int dn__mend_cuts(dn_detection *items, int count)
{
    int kept = 0;
    dn__sort_detections(items, count, 1); /* in each class, the whole ones come first */
    for (int i = 0, first = 0; i < count; i++) {
        dn_detection piece = items[i];
        int is_known = 0;
        first = kept && items[kept - 1].class_id == piece.class_id ? first : kept;
        for (int j = first; piece.score < 0 && !is_known && j < kept; j++) {
            is_known = items[j].score > 0 && dn__lies_within(piece.box, items[j].box);
            if (items[j].score < 0 && dn__join_pieces(&piece, &items[j]))
                items[j--] = items[--kept];
        }
        if (!is_known)
            items[kept++] = piece;
    }
    for (int i = 0; i < kept; i++)
        items[i].score = fabsf(items[i].score);
    return kept;
}

/* Adds one picture's detections to those gathered, and gives their count. */
static dn_status dn__detect_in_tiles(dn_net *net, const dn_image *image, const dn_detect_options *options,
                                     dn_detections *result, dn_error *error)
{
    int start = net->gathered_count, most = dn__min(net->info.batch, DN__TILES_AT_ONCE);
    DN__TRY(dn__check_image(image, error));
    for (int first = -1, count = most; count == most; first += count) {
        dn__rectangle at[DN__TILES_AT_ONCE];
        dn_image tiles[DN__TILES_AT_ONCE];
        dn_detections found[DN__TILES_AT_ONCE];
        for (count = 0; count < most && dn__tile_at(image, options, first + count, &at[count]); count++) {
            const dn_image tile = {image->pixels + at[count].top * dn__row_bytes(image) +
                                       (size_t)at[count].left * dn__pixel_bytes(image->format),
                                   at[count].right - at[count].left,
                                   at[count].bottom - at[count].top,
                                   (int)dn__row_bytes(image),
                                   image->format,
                                   NULL};
            tiles[count] = tile;
        }
        DN__TRY(dn__poll_stop(&net->model->hooks, error));
        dn_net_reset(net);
        if (count)
            DN__TRY(dn__detect(net, tiles, count, options, found, error));
        for (int i = 0; i < count; i++) {
            result->truncated |= found[i].truncated;
            DN__TRY(dn__gather_tile(net, image, at[i], first + i, &found[i], error));
        }
    }
    if (net->gathered_count == start)
        return DN_OK;
    dn_detection *items = net->gathered + start;
    size_t table_bytes = dn__array_bytes(net->gathered_count - start, 2 * sizeof(int));
    int *table = (int *)dn__allocate(&net->model->hooks, table_bytes);
    if (!table)
        return dn__out_of_memory(error, table_bytes);
    result->count = dn__mend_cuts(items, net->gathered_count - start);
    if (options->nms != DN_NMS_NONE)
        result->count = dn__suppress(items, result->count, options->overlap, dn__nms_beta(net, options), table);
    dn__release(table);
    dn__sort_detections(items, result->count, 0);
    net->gathered_count = start + result->count;
    return DN_OK;
}

/* -- The calls -- */

DARKNET_API dn_status dn_detect_batch(dn_net *net, const dn_image *images, int count, const dn_detect_options *options,
                                      dn_detections *found, dn_error *error)
{
    dn_detect_options settled;
    if (!found)
        return dn__fail(error, DN_ERROR_ARGUMENT, "there is no place for the detections");
    memset(found, 0, sizeof *found * (size_t)dn__max(count, 0));
    DN__TRY(dn__net_begin(net, images, count, error));
    DN__TRY(dn__settle_detect_options(net, options, &settled, error));
    if (!settled.tile)
        return dn__detect(net, images, count, &settled, found, error);
    dn_status status = DN_OK;
    net->gathered_count = 0;
    for (int n = 0; n < count && !status; n++)
        status = dn__detect_in_tiles(net, &images[n], &settled, &found[n], error);
    for (int n = 0, start = 0; n < count; start += found[n++].count)
        found[n].items = found[n].count ? net->gathered + start : NULL;
    net->images = 0; /* its tensors hold only the last tiles */
    if (status)
        memset(found, 0, sizeof *found * (size_t)count);
    return status;
}

DARKNET_API dn_status dn_detect(dn_net *net, const dn_image *image, const dn_detect_options *options,
                                dn_detections *found, dn_error *error)
{
    return dn_detect_batch(net, image, 1, options, found, error);
}

DARKNET_API dn_status dn_decode(dn_net *net, int index, const dn_detect_options *options, dn_detections *found,
                                dn_error *error)
{
    dn_detect_options settled;
    if (found)
        memset(found, 0, sizeof *found);
    if (!net || !found || index < 0 || index >= net->images)
        return dn__fail(error, DN_ERROR_ARGUMENT,
                        "dn_decode needs an input of the network's last run, and a place for the detections");
    DN__TRY(dn__settle_detect_options(net, options, &settled, error));
    return dn__decode(net, index, 1, NULL, &settled, found, error);
}

DARKNET_API dn_status dn_net_embedding(dn_net *net, int index, const dn_detection *detection, const float **values,
                                       dn_error *error)
{
    if (!net || !detection || !values || index < 0 || index >= net->images || detection->box_id < 0 ||
        detection->box_id >= net->graph.boxes)
        return dn__fail(error, DN_ERROR_ARGUMENT,
                        "dn_net_embedding needs a detection of the last run, and a place for the values");
    const dn__graph *graph = &net->graph;
    int g = graph->grid_count - 1;
    while (graph->grids[g].first_box_id > detection->box_id)
        g--;
    int slots = graph->grids[g].head.boxes_per_cell, box = detection->box_id - graph->grids[g].first_box_id;
    dn__tensor pixel = graph->grids[g].extras;
    if (!net->info.embedding_size || dn__extras_per_box(&graph->grids[g]) != net->info.embedding_size)
        return dn__fail(error, DN_ERROR_ARGUMENT,
                        "%s: embeddings need the option `embeddings`, and in each head an embedding_layer with as many "
                        "values for a box",
                        net->model->description.name);
    pixel.data = (char *)pixel.data + dn__offset(&pixel, index, 0, box / slots) * dn__type_bytes(pixel.type);
    pixel.h = pixel.w = 1;
    *values = net->spare + (size_t)(box % slots) * net->info.embedding_size;
    return net->backend->read(&net->plan, &pixel, 1, net->spare, error);
}

/* == Classification ===================================================================================================
 * From images to their likeliest classes. Uses: Detection. */

/* A leaf's probability is the product along its path, and only leaves compete. */
static void dn__score_leaves(const dn__tree_node *tree, float *scores, int classes)
{
    for (int c = 0; c < classes; c++)
        scores[c] *= tree[c].parent < 0 ? 1 : scores[(int)tree[c].parent];
    for (int c = 0; c < classes; c++)
        scores[c] = tree[c].first_child < 0 ? scores[c] : 0;
}

/* Leaves each picture's scores in the network's results. */
static dn_status dn__classify(dn_net *net, const dn_image *images, int count, dn_fit fit, dn_error *error)
{
    float *scores = (float *)net->results;
    DN__TRY(dn__run_images(net, images, count, fit ? fit : DN_FIT_CROP, error));
    DN__TRY(net->backend->wait(&net->plan, error));
    DN__TRY(dn_net_read(net, dn__output_layer(&net->graph), scores, count, error));
    for (int n = 0; net->graph.class_tree && n < count; n++)
        dn__score_leaves(net->graph.class_tree, scores + (size_t)n * net->info.classes, net->info.classes);
    return DN_OK;
}

static void dn__best_classes(const float *scores, int classes, dn_class *best, int count)
{
    for (int id = 0; id < classes; id++) {
        dn_class entry = {id, scores[id]};
        int at = dn__min(id, count);
        for (; at > 0 && best[at - 1].score < entry.score; at--)
            if (at < count)
                best[at] = best[at - 1];
        if (at < count)
            best[at] = entry;
    }
}

DARKNET_API dn_status dn_classify(dn_net *net, const dn_image *image, const dn_classify_options *options,
                                  dn_class *best, int count, dn_error *error)
{
    DN__TRY(dn__net_begin(net, image, 1, error));
    if (net->info.heads)
        return dn__fail(error, DN_ERROR_ARGUMENT, "%s is a detector, not a classifier", net->model->description.name);
    if (!best || count < 1 || count > net->info.classes)
        return dn__fail(error, DN_ERROR_ARGUMENT, "ask for 1 to %d classes, with room for them", net->info.classes);
    DN__TRY(dn__classify(net, image, 1, options ? options->fit : DN_FIT_DEFAULT, error));
    dn__best_classes((const float *)net->results, net->info.classes, best, count);
    return DN_OK;
}

/* == Tracking =========================================================================================================
 * An IoU tracker with a constant-velocity model. Detections and tracks of one class are matched greedily, the most
 * alike first; a detection that is left over starts a new track. Uses: Memory, Boxes. */

typedef struct dn__object {
    dn_box box; /* as last seen */
    float speed[2];
    int id, class_id, sightings;
    int unseen;  /* frames since then */
    int suitor;  /* in a round of pairing: the detection that is most like it, */
    float offer; /* and how much; 0 for none */
} dn__object;

struct dn_tracker {
    dn_track_options options;
    dn_hooks hooks;
    dn__object *objects;
    int *ids;
    int count, room, id_room, last_id;
};

DARKNET_API dn_status dn_tracker_new(dn_tracker **tracker, const dn_track_options *options, dn_error *error)
{
    static const dn_track_options defaults = {0, 0, NULL};
    options = options ? options : &defaults;
    if (tracker)
        *tracker = NULL;
    if (!tracker || options->patience < 0 || !(options->least_iou >= 0 && options->least_iou <= 1))
        return dn__fail(
            error, DN_ERROR_ARGUMENT,
            "dn_tracker_new needs a place for the tracker, a patience of 0 or more, and a least_iou from 0 to 1");
    dn_tracker *t = *tracker = (dn_tracker *)dn__allocate(options->hooks, sizeof *t);
    if (!t)
        return dn__out_of_memory(error, sizeof *t);
    memset(t, 0, sizeof *t);
    t->hooks = options->hooks ? *options->hooks : t->hooks;
    t->options.patience = options->patience ? options->patience : 30;
    t->options.least_iou = options->least_iou ? options->least_iou : .1f;
    return DN_OK;
}

/* An object may also have stopped. */
static float dn__resemblance(const dn__object *object, dn_box box)
{
    dn_box expected = object->box;
    expected.x += object->speed[0] * (float)object->unseen;
    expected.y += object->speed[1] * (float)object->unseen;
    return dn__maxf(dn__iou(expected, box), dn__iou(object->box, box) / 2);
}

/* A detection turns to the object that is most like it, of those not yet seen in this frame, and rather a recent one.
 */
static void dn__propose(dn_tracker *tracker, const dn_detections *found, int index)
{
    const dn_detection *detection = &found->items[index];
    dn__object *best = NULL;
    float most = 0;
    for (int i = 0; i < tracker->count; i++) {
        dn__object *object = &tracker->objects[i];
        float fit =
            object->unseen && object->class_id == detection->class_id ? dn__resemblance(object, detection->box) : 0;
        float rank = fit > tracker->options.least_iou ? fit * (object->unseen == 1 ? 1 : .5f) : 0;
        best = rank > most ? object : best;
        most = dn__maxf(most, rank);
    }
    if (best && most > best->offer) {
        best->suitor = index;
        best->offer = most;
    }
}

/* Returns the object's id. */
static int dn__sight(dn__object *object, const dn_detection *detection)
{
    const float moves[2] = {detection->box.x - object->box.x, detection->box.y - object->box.y};
    for (int axis = 0; axis < 2; axis++)
        object->speed[axis] = dn__lerp(object->speed[axis], moves[axis] / (float)object->unseen,
                                       1 / (float)dn__max(object->sightings, 1));
    object->box = detection->box;
    object->sightings = dn__min(object->sightings + 1, 3);
    object->unseen = 0;
    object->offer = 0;
    return object->id;
}

/* In each round, every object takes its best suitor, and the others try again. */
static void dn__pair_up(dn_tracker *tracker, const dn_detections *found)
{
    for (int pairs = 1; pairs;) {
        pairs = 0;
        for (int i = 0; i < found->count; i++)
            if (!tracker->ids[i])
                dn__propose(tracker, found, i);
        for (int i = 0; i < tracker->count; i++) {
            dn__object *object = &tracker->objects[i];
            pairs += object->offer > 0;
            if (object->offer > 0)
                tracker->ids[object->suitor] = dn__sight(object, &found->items[object->suitor]);
        }
    }
}

static dn_status dn__add_object(dn_tracker *tracker, const dn_detection *detection, int *id, dn_error *error)
{
    const dn__object fresh = {detection->box, {0, 0}, tracker->last_id % INT_MAX + 1, detection->class_id, 1, 0, 0, 0};
    void *objects = dn__enlarge(&tracker->hooks, tracker->objects, tracker->count, &tracker->room, sizeof fresh);
    if (!objects)
        return dn__out_of_memory(error, tracker->count * sizeof fresh);
    tracker->objects = (dn__object *)objects;
    tracker->objects[tracker->count++] = fresh;
    *id = tracker->last_id = fresh.id;
    return DN_OK;
}

DARKNET_API dn_status dn_track(dn_tracker *tracker, const dn_detections *found, const int **ids, dn_error *error)
{
    if (!tracker || !found || !ids)
        return dn__fail(error, DN_ERROR_ARGUMENT, "dn_track needs a tracker, detections and a place for the ids");
    int kept = 0;
    for (int i = 0; i < tracker->count; i++)
        if (tracker->objects[i].unseen++ <= tracker->options.patience)
            tracker->objects[kept++] = tracker->objects[i];
    tracker->count = kept;
    for (int i = 0; i < found->count; i++) {
        void *room = dn__enlarge(&tracker->hooks, tracker->ids, i, &tracker->id_room, sizeof *tracker->ids);
        if (!room)
            return dn__out_of_memory(error, i * sizeof *tracker->ids);
        tracker->ids = (int *)room;
        tracker->ids[i] = 0;
    }
    dn__pair_up(tracker, found);
    for (int i = 0; i < found->count; i++)
        if (!tracker->ids[i])
            DN__TRY(dn__add_object(tracker, &found->items[i], &tracker->ids[i], error));
    *ids = tracker->ids;
    return DN_OK;
}

DARKNET_API void dn_tracker_free(dn_tracker *tracker)
{
    if (!tracker)
        return;
    dn__release(tracker->objects);
    dn__release(tracker->ids);
    dn__release(tracker);
}

/* == Data files =======================================================================================================
 * The .names and .data files that go with a model. Uses: Cfg reader. */

static int dn__sets_key(const char *line, const char *key)
{
    size_t length = strlen(key);
    return !strncmp(line, key, length) && line[length + dn__blanks(line + length)] == '=';
}

/* Blank lines count as names, as in Darknet, unless the others are just enough without them. */
static dn_status dn__read_names(dn_names *names, const char *path, int classes, dn__arena *arena, dn_error *error)
{
    dn__text text;
    const char **items = NULL;
    int count = 0, named = 0;
    DN__TRY(dn__text_load(&text, path, "a list of names", DN__MAX_TEXT_MIB, arena, error));
    const char *extension = path + dn__stem_length(path);
    for (char *line; (line = dn__text_line(&text)) != NULL; count++) {
        items = (const char **)dn__grow(arena, (void *)items, count, sizeof *items);
        if (!items)
            return dn__out_of_memory(error, count * sizeof *items);
        if (dn__word_index(line, "[net]|[network]") >= 0 || dn__sets_key(line, "classes") ||
            dn__sets_key(line, "names"))
            return dn__fail(error, DN_ERROR_FORMAT,
                            "%s:%d: this should be a list of names, but %.40s looks like a %s; name the .names file",
                            path, text.line, line, *line == '[' ? "cfg" : ".data file");
        if (!strncmp(line, "names:", 6) || !strncmp(line, "nc:", 3) ||
            dn__word_index(extension, ".yaml|.yml|.json") >= 0)
            return dn__fail(error, DN_ERROR_FORMAT,
                            "%s:%d: this should be a list of names, but it is %s; write each class's name alone on "
                            "a line of a .names file",
                            path, text.line, dn__same_word(extension, ".json") ? "JSON" : "YAML");
        items[count] = line;
        named += *line != 0;
    }
    while (count && !*items[count - 1])
        count--;
    for (int i = 0; i < count; i++)
        if (*items[i] || named < classes || (named > classes && classes))
            items[names->count++] = items[i];
    names->items = items;
    if (names->count < classes)
        return dn__fail(error, DN_ERROR_FORMAT,
                        "%s: it has %d names, but the network has %d classes; give each class "
                        "a line",
                        path, names->count, classes);
    return DN_OK;
}

DARKNET_API dn_status dn_names_load(dn_names *names, const char *path, int classes, const dn_hooks *hooks,
                                    dn_error *error)
{
    if (!names)
        return dn__fail(error, DN_ERROR_ARGUMENT, "dn_names_load needs a place for the names");
    memset(names, 0, sizeof *names);
    dn__arena arena = dn__arena_on(hooks);
    dn_status status = dn__read_names(names, path, classes, &arena, error);
    names->memory = arena.blocks;
    if (status)
        dn_names_free(names);
    return status;
}

DARKNET_API void dn_names_free(dn_names *names)
{
    if (!names)
        return;
    dn__release(names->memory);
    memset(names, 0, sizeof *names);
}

static dn_status dn__read_data_entry(dn_data *data, const char *path, const dn__entry *entry, dn__arena *arena,
                                     dn__warnings *warnings, dn_error *error)
{
    static const char keys[] = "classes|top|saveweights|savelast|"
                               "names|labels|train|valid|backup|results|map|difficult|eval|leaves|tree|tag|test";
    int *numbers[] = {&data->classes, &data->top, &data->saveweights, &data->savelast};
    const char **paths[] = {&data->names,  &data->labels,  &data->train, &data->valid,
                            &data->backup, &data->results, &data->map,   &data->difficult};
    int index = dn__word_index(entry->name, keys), path_index = index - DN__COUNT(numbers);
    dn_error warning;
    double number;
    if (index < 0) {
        dn__guess guess = dn__guess_for(entry->name);
        dn__guess_among(&guess, keys);
        dn__fail(&warning, DN_OK, "%s:%d: %.60s is skipped, as the key is not known%s", path, entry->line, entry->name,
                 guess.hint);
        dn__warn(warnings, entry->name, &warning);
    } else if (path_index < 0) {
        const char *rest = dn__scan_number(entry->value, ".", &number);
        if (rest && strchr("#;", *rest) && dn__is_whole(number) && number >= 1) {
            *numbers[index] = (int)number;
            return DN_OK;
        }
        DN__TRY(dn__fail(index < 2 ? error : &warning, index < 2 ? DN_ERROR_FORMAT : DN_OK,
                         "%s:%d: %s=%.60s is not a whole number above 0", path, entry->line, entry->name,
                         entry->value));
        dn__warn(warnings, entry->name, &warning);
    } else if (path_index < DN__COUNT(paths)) {
        *paths[path_index] = dn__resolve_path(entry->value, path, arena);
        if (!*paths[path_index])
            return dn__out_of_memory(error, strlen(path));
    } else if (path_index == DN__COUNT(paths)) {
        data->eval = entry->value;
    }
    return DN_OK;
}

static dn_status dn__read_data(dn_data *data, const char *path, dn__arena *arena, dn_error *error)
{
    dn__text text;
    dn__section section;
    dn__warnings warnings = {arena->hooks, {NULL}, 0};
    memset(&section, 0, sizeof section);
    DN__TRY(dn__text_load(&text, path, "a .data file", DN__MAX_TEXT_MIB, arena, error));
    for (char *line; (line = dn__text_line(&text)) != NULL;) {
        line = dn__cut_comment(line, 1);
        if (*line == '[')
            return dn__fail(error, DN_ERROR_FORMAT,
                            "%s:%d: this should be a .data file, but %.40s looks like a cfg; "
                            "check the order of the arguments",
                            path, text.line, line);
        if (*line)
            DN__TRY(dn__read_entry(&text, line, "=:", &section, arena, &warnings, error));
    }
    if (!section.entry_count)
        return dn__fail(error, DN_ERROR_FORMAT, "%s: this should be a .data file, with lines such as names=obj.names",
                        path);
    for (int i = 0; i < section.entry_count; i++)
        DN__TRY(dn__read_data_entry(data, path, &section.entries[i], arena, &warnings, error));
    return DN_OK;
}

DARKNET_API dn_status dn_data_load(dn_data *data, const char *path, const dn_hooks *hooks, dn_error *error)
{
    if (!data)
        return dn__fail(error, DN_ERROR_ARGUMENT, "dn_data_load needs a place for the data");
    memset(data, 0, sizeof *data);
    dn__arena arena = dn__arena_on(hooks);
    dn_status status = dn__read_data(data, path, &arena, error);
    data->memory = arena.blocks;
    if (status)
        dn_data_free(data);
    return status;
}

DARKNET_API void dn_data_free(dn_data *data)
{
    if (!data)
        return;
    dn__release(data->memory);
    memset(data, 0, sizeof *data);
}

#ifndef DARKNET_NO_ONNX
/* == ONNX export ======================================================================================================
 * Writes a graph as an ONNX model, in operator set 13, which nearly every runtime reads. ONNX is a protocol buffer:
 * each field is a number and a type, then an integer or a run of bytes with its length. Uses: Cfg front end. */

/* A message small enough to build in memory. */
typedef struct dn__message {
    unsigned char bytes[1536];
    size_t size;
} dn__message;

static void dn__put_varint(dn__message *m, uint64_t value)
{
    for (; value > 127; value >>= 7)
        m->bytes[m->size++] = (unsigned char)(value | 128);
    m->bytes[m->size++] = (unsigned char)value;
}

static void dn__put_int(dn__message *m, int field, int64_t value)
{
    dn__put_varint(m, (uint64_t)field << 3);
    dn__put_varint(m, (uint64_t)value);
}

/* Without bytes, only their length: they follow the message. */
static void dn__put_bytes(dn__message *m, int field, const void *bytes, size_t size)
{
    dn__put_varint(m, (uint64_t)field << 3 | 2);
    dn__put_varint(m, size);
    if (bytes) {
        memcpy(m->bytes + m->size, bytes, size);
        m->size += size;
    }
}

static void dn__put_string(dn__message *m, int field, const char *text) { dn__put_bytes(m, field, text, strlen(text)); }

/* Tensors are known by numbers: 0 is the input, and -1 an operand that is left out. */
typedef int dn__name;

static void dn__put_name(dn__message *m, int field, dn__name name)
{
    char text[16] = "";
    if (name >= 0)
        snprintf(text, sizeof text, name ? "t%d" : "input", name);
    dn__put_string(m, field, text);
}

typedef struct dn__exporter {
    dn__sink sink;
    const dn__graph *graph;
    const dn__weights *weights;
    float *buffer;
    dn__name *names;                 /* of each of the graph's values */
    dn__name parts[DN__MAX_SOURCES]; /* of the route that is being joined */
    dn__name last_name;
    int part_count, batch;
    dn__message node; /* the attributes of the next node */
} dn__exporter;

/* Writes a field of the graph. `more` bytes of it are still to come. */
static void dn__onnx_field(dn__exporter *x, int field, const dn__message *m, size_t more)
{
    dn__message head;
    head.size = 0;
    dn__put_bytes(&head, field, NULL, m->size + more);
    dn__sink_write(&x->sink, head.bytes, head.size);
    dn__sink_write(&x->sink, m->bytes, m->size);
}

enum { DN__ONNX_FLOAT = 1, DN__ONNX_INT64 = 7 };

/* Starts a constant. The caller writes its values. */
static dn__name dn__onnx_constant(dn__exporter *x, int type, const int *shape, int rank)
{
    dn__message m;
    size_t bytes = type == DN__ONNX_FLOAT ? 4 : 8;
    m.size = 0;
    for (int i = 0; i < rank; bytes *= (size_t)shape[i++])
        dn__put_int(&m, 1, shape[i]);
    dn__put_int(&m, 2, type);
    dn__put_name(&m, 8, ++x->last_name);
    dn__put_bytes(&m, 9, NULL, bytes);
    dn__onnx_field(x, 5, &m, bytes);
    return x->last_name;
}

static void dn__onnx_put_float(dn__exporter *x, float value) { dn__sink_write(&x->sink, &value, sizeof value); }
static void dn__onnx_put_index(dn__exporter *x, int64_t value) { dn__sink_write(&x->sink, &value, sizeof value); }

static dn__name dn__onnx_scalar(dn__exporter *x, float value)
{
    dn__name name = dn__onnx_constant(x, DN__ONNX_FLOAT, NULL, 0);
    dn__onnx_put_float(x, value);
    return name;
}

/* A constant of `count` ints, which follow. */
static dn__name dn__onnx_ints(dn__exporter *x, int count, ...)
{
    dn__name name = dn__onnx_constant(x, DN__ONNX_INT64, &count, 1);
    va_list values;
    va_start(values, count);
    while (count--)
        dn__onnx_put_index(x, va_arg(values, int));
    va_end(values);
    return name;
}

static void dn__onnx_attribute(dn__exporter *x, dn__message *value, const char *name, int type)
{
    dn__put_string(value, 1, name);
    dn__put_int(value, 20, type);
    dn__put_bytes(&x->node, 5, value->bytes, value->size);
}

/* Gives the next node a list of `count` ints, or with a count of 0, a single one. */
static void dn__onnx_set(dn__exporter *x, const char *name, int count, ...)
{
    dn__message value;
    va_list values;
    value.size = 0;
    va_start(values, count);
    for (int i = 0; i < dn__max(count, 1); i++)
        dn__put_int(&value, count ? 8 : 3, va_arg(values, int));
    va_end(values);
    dn__onnx_attribute(x, &value, name, count ? 7 : 2);
}

static void dn__onnx_set_word(dn__exporter *x, const char *name, const char *word)
{
    dn__message value;
    value.size = 0;
    dn__put_string(&value, 4, word);
    dn__onnx_attribute(x, &value, name, 3);
}

/* Without a name for its output, that gets the next number. */
static dn__name dn__onnx_node(dn__exporter *x, const char *type, const dn__name *inputs, int count, const char *output)
{
    for (int i = 0; i < count; i++)
        dn__put_name(&x->node, 1, inputs[i]);
    if (output)
        dn__put_string(&x->node, 2, output);
    else
        dn__put_name(&x->node, 2, ++x->last_name);
    dn__put_string(&x->node, 4, type);
    dn__onnx_field(x, 1, &x->node, 0);
    x->node.size = 0;
    return x->last_name;
}

static dn__name dn__onnx_unary(dn__exporter *x, const char *type, dn__name a)
{
    return dn__onnx_node(x, type, &a, 1, NULL);
}

static dn__name dn__onnx_binary(dn__exporter *x, const char *type, dn__name a, dn__name b)
{
    const dn__name inputs[] = {a, b};
    return dn__onnx_node(x, type, inputs, 2, NULL);
}

static dn__name dn__onnx_scaled(dn__exporter *x, dn__name a, float factor)
{
    return factor == 1 ? a : dn__onnx_binary(x, "Mul", a, dn__onnx_scalar(x, factor));
}

static dn__name dn__onnx_reshaped(dn__exporter *x, dn__name a, int c, int h, int w)
{
    return dn__onnx_binary(x, "Reshape", a, dn__onnx_ints(x, 4, 0, c, h, w));
}

static dn__name dn__onnx_slice(dn__exporter *x, dn__name a, int axis, int first, int count, int step)
{
    dn__name inputs[5] = {a, 0, 0, 0, 0};
    const int bounds[] = {first, first + (count - 1) * step + 1, axis, step};
    for (int i = 0; i < 4; i++)
        inputs[i + 1] = dn__onnx_ints(x, 1, bounds[i]);
    return dn__onnx_node(x, "Slice", inputs, 5, NULL);
}

static dn__name dn__onnx_gather(dn__exporter *x, dn__name a, int axis, dn__name indices)
{
    dn__onnx_set(x, "axis", 0, axis);
    return dn__onnx_binary(x, "Gather", a, indices);
}

static dn__name dn__onnx_joined(dn__exporter *x, const dn__name *parts, int count, int axis)
{
    if (count == 1)
        return parts[0];
    dn__onnx_set(x, "axis", 0, axis);
    return dn__onnx_node(x, "Concat", parts, count, NULL);
}

/* Works out a formula in reverse Polish notation, of "x", numbers and those of ONNX's operators that need no attribute.
 */
static dn__name dn__onnx_formula(dn__exporter *x, const char *formula, dn__name argument)
{
    dn__name stack[8];
    int depth = 0;
    for (char word[16]; *formula; formula += strlen(word) + (formula[strlen(word)] == ' ')) {
        double number;
        snprintf(word, sizeof word, "%.*s", (int)strcspn(formula, " "), formula);
        if (!strcmp(word, "x") || dn__parse_number(word, &number)) {
            stack[depth++] = *word == 'x' ? argument : dn__onnx_scalar(x, (float)number);
            continue;
        }
        int operands = !strcmp(word, "Clip")                                            ? 3
                       : dn__word_index(word, "Add|Sub|Mul|Div|Pow|Min|Max|PRelu") >= 0 ? 2
                                                                                        : 1;
        depth -= operands;
        stack[depth] = dn__onnx_node(x, word, stack + depth, operands, NULL);
        depth++;
    }
    return stack[0];
}

static dn__name dn__onnx_activate(dn__exporter *x, dn__activation activation, dn__name a)
{
    int index = 0;
    while (dn__activation_type_at(index)->activation != activation)
        index++;
    if (*dn__activation_type_at(index)->onnx)
        return dn__onnx_formula(x, dn__activation_type_at(index)->onnx, a);
    dn__message value;
    float slope = dn__negative_slope(activation);
    value.bytes[0] = 2 << 3 | 5; /* field 2, of four bytes */
    memcpy(value.bytes + 1, &slope, sizeof slope);
    value.size = 1 + sizeof slope;
    dn__onnx_attribute(x, &value, "alpha", 1);
    return dn__onnx_unary(x, "LeakyRelu", a);
}

/* The padding after an axis that gives Darknet's number of outputs, or else the least that gives more. */
static int dn__onnx_end_pad(const dn__window *window, int length, int outputs)
{
    int needed = dn__tap_input(window, outputs - 1, window->size - 1) + 1 - length;
    return window->pad >= needed && window->pad < needed + window->stride ? window->pad : dn__max(needed, 0);
}

static dn__name dn__onnx_windowed(dn__exporter *x, const char *type, const dn__op *op, const dn__name *inputs,
                                  int count)
{
    int bottom = dn__onnx_end_pad(&op->y, op->src[0].h, op->dst.h),
        right = dn__onnx_end_pad(&op->x, op->src[0].w, op->dst.w);
    dn__onnx_set(x, "kernel_shape", 2, op->y.size, op->x.size);
    dn__onnx_set(x, "strides", 2, op->y.stride, op->x.stride);
    dn__onnx_set(x, "pads", 4, op->y.pad, op->x.pad, bottom, right);
    dn__name out = dn__onnx_node(x, type, inputs, count, NULL);
    if (dn__tap_input(&op->y, op->dst.h, op->y.size - 1) < op->src[0].h + bottom)
        out = dn__onnx_slice(x, out, 2, 0, op->dst.h, 1);
    if (dn__tap_input(&op->x, op->dst.w, op->x.size - 1) < op->src[0].w + right)
        out = dn__onnx_slice(x, out, 3, 0, op->dst.w, 1);
    return out;
}

/* The filters are read twice: for their weights, and for their biases. */
static dn_status dn__onnx_convolve(dn__exporter *x, const dn__node *node, const dn__op *op, dn__name *out,
                                   dn_error *error)
{
    const int shape[] = {op->dst.c, op->src[0].c / op->conv.groups, op->y.size, op->x.size};
    dn__name inputs[3] = {x->names[node->src[0]], 0, 0};
    for (int biases = 0; biases < 2; biases++) {
        dn__filters filters = {0, 0, NULL, NULL};
        inputs[1 + biases] = dn__onnx_constant(x, DN__ONNX_FLOAT, shape, biases ? 1 : 4);
        for (int first = 0; first < op->dst.c; first += filters.count) {
            DN__TRY(dn__read_filters(x->weights, x->graph, node, first, x->buffer, &filters, error));
            dn__sink_write(&x->sink, biases ? filters.biases : filters.weights,
                           sizeof(float) * filters.count * (biases ? 1 : dn__fan_in(op)));
        }
    }
    dn__onnx_set(x, "group", 0, op->conv.groups);
    dn__onnx_set(x, "dilations", 2, op->y.dilation, op->x.dilation);
    *out = dn__onnx_windowed(x, "Conv", op, inputs, 3);
    return DN_OK;
}

/* Between unequal shapes: in + mask ((alpha - 1) in + beta other), with `other` gathered along each axis. */
static dn__name dn__onnx_add(dn__exporter *x, const dn__op *op, dn__name in, dn__name other)
{
    const int lengths[] = {op->src[0].c, op->src[0].h, op->src[0].w},
              others[] = {op->src[1].c, op->src[1].h, op->src[1].w};
    if (dn__same_shape(&op->src[0], &op->src[1])) {
        in = dn__onnx_scaled(x, in, op->add.alpha);
        return dn__onnx_binary(x, "Add", in, dn__onnx_scaled(x, other, op->add.beta));
    }
    for (int axis = 0; axis < 3; axis++) {
        if (lengths[axis] == others[axis])
            continue;
        dn__name indices = dn__onnx_constant(x, DN__ONNX_INT64, &lengths[axis], 1);
        for (int i = 0; i < lengths[axis]; i++)
            dn__onnx_put_index(
                x, dn__clamp(axis ? dn__shortcut_index(i, lengths[axis], others[axis]) : i, 0, others[axis] - 1));
        other = dn__onnx_gather(x, other, axis + 1, indices);
    }
    other = dn__onnx_scaled(x, other, op->add.beta);
    if (op->add.alpha != 1)
        other = dn__onnx_binary(x, "Add", other, dn__onnx_scaled(x, in, op->add.alpha - 1));
    for (int axis = 0; axis < 3; axis++) {
        const int shape[] = {lengths[axis], 1, 1};
        if (lengths[axis] <= others[axis])
            continue;
        dn__name mask = dn__onnx_constant(x, DN__ONNX_FLOAT, shape, 3 - axis);
        for (int i = 0; i < lengths[axis]; i++)
            dn__onnx_put_float(x,
                               (float)(axis ? dn__shortcut_index(i, lengths[axis], others[axis]) >= 0 : i < others[0]));
        other = dn__onnx_binary(x, "Mul", other, mask);
    }
    return dn__onnx_binary(x, "Add", in, other);
}

static dn__name dn__onnx_pool(dn__exporter *x, const dn__op *op, dn__name in)
{
    if (op->pool.mode == DN__POOL_MAX)
        return dn__onnx_windowed(x, "MaxPool", op, &in, 1);
    return dn__onnx_scaled(x, dn__onnx_windowed(x, "AveragePool", op, &in, 1), op->pool.scale);
}

/* Gathers the channels into [k][output channel], and takes the maximum over k. */
static dn__name dn__onnx_channel_max(dn__exporter *x, const dn__op *op, dn__name in)
{
    const int shape[] = {dn__ceil_div(op->src[0].c, op->dst.c), op->dst.c};
    dn__name indices = dn__onnx_constant(x, DN__ONNX_INT64, shape, 2);
    for (int i = 0; i < shape[0] * shape[1]; i++)
        dn__onnx_put_index(x, i < op->src[0].c ? i : i % op->dst.c);
    in = dn__onnx_gather(x, in, 1, indices);
    dn__onnx_set(x, "axes", 1, 1);
    dn__onnx_set(x, "keepdims", 0, 0);
    return dn__onnx_unary(x, "ReduceMax", in);
}

static dn__name dn__onnx_upsample(dn__exporter *x, const dn__op *op, dn__name in)
{
    const int rank = 4;
    const dn__name inputs[] = {in, -1, dn__onnx_constant(x, DN__ONNX_FLOAT, &rank, 1)};
    for (int axis = 0; axis < rank; axis++)
        dn__onnx_put_float(x, axis < 2 ? 1 : (float)op->upsample.factor);
    dn__onnx_set_word(x, "mode", "nearest");
    dn__onnx_set_word(x, "nearest_mode", "floor");
    dn__onnx_set_word(x, "coordinate_transformation_mode", "asymmetric");
    return dn__onnx_scaled(x, dn__onnx_node(x, "Resize", inputs, 3, NULL), op->upsample.scale);
}

/* The copies into one value follow each other, and the last joins them. */
static dn__name dn__onnx_copy(dn__exporter *x, const dn__op *op, dn__name part)
{
    int flat = op->dst.h != op->src[0].h || op->dst.w != op->src[0].w,
        length = flat ? dn__size(&op->src[0]) : op->src[0].c;
    int from = op->copy.src_channel * (flat ? op->src[0].h * op->src[0].w : 1),
        count = op->copy.channels * (flat ? op->dst.h * op->dst.w : 1);
    if (flat)
        part = dn__onnx_reshaped(x, part, length, 1, 1);
    if (count < length)
        part = dn__onnx_slice(x, part, 1, from, count, 1);
    if (count > length)
        part = dn__onnx_binary(x, "Pad", part, dn__onnx_ints(x, 8, 0, 0, 0, 0, 0, count - length, 0, 0));
    if (count != op->copy.channels)
        part = dn__onnx_reshaped(x, part, op->copy.channels, op->dst.h, op->dst.w);
    x->part_count = op->copy.dst_channel ? x->part_count : 0;
    x->parts[x->part_count++] = part;
    return op->copy.dst_channel + op->copy.channels < op->dst.c ? part : dn__onnx_joined(x, x->parts, x->part_count, 1);
}

/* DN__OP_FILL or DN__OP_COORDINATES, as a constant that is expanded to the whole batch. */
static dn__name dn__onnx_fill(dn__exporter *x, const dn__op *op)
{
    const int shape[] = {op->dst.c, op->dst.h, op->dst.w}, pixels = op->dst.h * op->dst.w;
    dn__name values;
    if (op->kind == DN__OP_FILL) {
        values = dn__onnx_scalar(x, op->fill.value);
    } else {
        values = dn__onnx_constant(x, DN__ONNX_FLOAT, shape, 3);
        for (int i = 0; i < dn__size(&op->dst); i++)
            dn__onnx_put_float(x, dn__coordinate_at(op, i / pixels, i % pixels / op->dst.w, i % op->dst.w));
    }
    return dn__onnx_binary(x, "Expand", values, dn__onnx_ints(x, 4, x->batch, shape[0], shape[1], shape[2]));
}

/* Either is a depthwise convolution, the second a transposed one, in which each filter picks one tap. */
static dn__name dn__onnx_fold(dn__exporter *x, const dn__op *op, dn__name in)
{
    int unfolds = op->kind == DN__OP_UNFOLD, taps = op->x.size * op->y.size,
        channels = unfolds ? op->src[0].c : op->dst.c;
    const int shape[] = {channels * taps, 1, op->y.size, op->x.size};
    dn__op cropped = *op;
    if (op->x.pad < 0 || op->y.pad < 0) {
        in = dn__onnx_slice(x, dn__onnx_slice(x, in, 2, -op->y.pad, op->dst.h, 1), 3, -op->x.pad, op->dst.w, 1);
        cropped.src[0] = op->dst;
        cropped.x.pad = cropped.y.pad = 0;
    }
    const dn__name inputs[] = {in, dn__onnx_constant(x, DN__ONNX_FLOAT, shape, 4)};
    for (int64_t i = 0; i < (int64_t)channels * taps * taps; i++)
        dn__onnx_put_float(x, i % taps == i / taps % taps ? op->unfold.scale : 0);
    dn__onnx_set(x, "group", 0, channels);
    if (unfolds) {
        in = dn__onnx_windowed(x, "Conv", &cropped, inputs, 2);
        return op->unfold.offset == 0 ? in : dn__onnx_binary(x, "Add", in, dn__onnx_scalar(x, op->unfold.offset));
    }
    dn__onnx_set(x, "strides", 2, op->y.stride, op->x.stride);
    dn__onnx_set(x, "pads", 4, op->y.pad, op->x.pad, op->y.pad, op->x.pad);
    return dn__onnx_node(x, "ConvTranspose", inputs, 2, NULL);
}

static dn__name dn__onnx_band(dn__exporter *x, const dn__op *op, dn__name in)
{
    const int shape[] = {op->dst.c, op->src[0].c, 1, 1};
    dn__name weights = dn__onnx_constant(x, DN__ONNX_FLOAT, shape, 4);
    for (int c = 0; c < op->dst.c; c++)
        for (int k = op->channel_sum.before - c; k < op->channel_sum.before - c + op->src[0].c; k++)
            dn__onnx_put_float(x, k >= 0 && k < op->channel_sum.size ? op->channel_sum.scale : 0);
    return dn__onnx_binary(x, "Conv", in, weights);
}

static dn__name dn__onnx_permute(dn__exporter *x, const dn__op *op, dn__name in)
{
    const int shape[] = {op->dst.c, op->dst.h, op->dst.w};
    dn__name indices = dn__onnx_constant(x, DN__ONNX_INT64, shape, 3);
    for (int i = 0; i < dn__size(&op->dst); i++)
        dn__onnx_put_index(x, dn__permuted(op, i));
    return dn__onnx_gather(x, dn__onnx_unary(x, "Flatten", in), 1, indices);
}

static dn__name dn__onnx_softmax(dn__exporter *x, const dn__op *op, dn__name in)
{
    int flat = op->softmax.axis == DN__SOFTMAX_FLAT;
    if (flat)
        in = dn__onnx_reshaped(x, in, 1, op->softmax.groups, -1);
    in = dn__onnx_scaled(x, in, op->softmax.inverse_temperature);
    dn__onnx_set(x, "axis", 0, flat ? 3 : 1);
    in = dn__onnx_unary(x, "Softmax", in);
    return flat ? dn__onnx_reshaped(x, in, op->dst.c, op->dst.h, op->dst.w) : in;
}

static dn__name dn__onnx_normalize_channels(dn__exporter *x, const dn__op *op, dn__name in)
{
    if (op->normalize_channels == DN__NORMALIZE_EXP_MINUS_MAX) {
        dn__onnx_set(x, "axes", 1, 1);
        in = dn__onnx_binary(x, "Sub", in, dn__onnx_unary(x, "ReduceMax", in));
    }
    in = dn__onnx_unary(x, op->normalize_channels == DN__NORMALIZE_RELU ? "Relu" : "Exp", in);
    dn__name sum = dn__onnx_binary(x, "ReduceSum", in, dn__onnx_ints(x, 1, 1));
    return dn__onnx_binary(x, "Div", in, dn__onnx_formula(x, "x 1e-4 Add", sum));
}

static dn_status dn__onnx_op(dn__exporter *x, const dn__node *node, dn_error *error)
{
    const dn__variable *variables = x->graph->variables;
    dn__op op = node->op;
    dn__name in = x->names[node->src[0]], other = x->names[node->src[1]], *out = &x->names[node->dst];
    op.src[0] = variables[node->src[0]].tensor;
    op.src[1] = variables[node->src[1]].tensor;
    op.dst = variables[node->dst].tensor;
    switch (op.kind) {
    case DN__OP_CONV: return dn__onnx_convolve(x, node, &op, out, error);
    case DN__OP_ACTIVATE: *out = dn__onnx_activate(x, op.activation, in); break;
    case DN__OP_ADD: *out = dn__onnx_add(x, &op, in, other); break;
    case DN__OP_MULTIPLY: *out = dn__onnx_binary(x, "Mul", in, other); break;
    case DN__OP_POOL: *out = dn__onnx_pool(x, &op, in); break;
    case DN__OP_UPSAMPLE: *out = dn__onnx_upsample(x, &op, in); break;
    case DN__OP_COPY: *out = dn__onnx_copy(x, &op, in); break;
    case DN__OP_PERMUTE: *out = dn__onnx_permute(x, &op, in); break;
    case DN__OP_SOFTMAX: *out = dn__onnx_softmax(x, &op, in); break;
    case DN__OP_SCALE: *out = dn__onnx_scaled(x, in, op.scale.factor); break;
    case DN__OP_CHANNEL_MAX: *out = dn__onnx_channel_max(x, &op, in); break;
    case DN__OP_NORMALIZE_CHANNELS: *out = dn__onnx_normalize_channels(x, &op, in); break;
    case DN__OP_COORDINATES:
    case DN__OP_FILL: *out = dn__onnx_fill(x, &op); break;
    case DN__OP_UNFOLD:
    case DN__OP_FOLD: *out = dn__onnx_fold(x, &op, in); break;
    case DN__OP_CHANNEL_SUM: *out = dn__onnx_band(x, &op, in); break;
    case DN__OP_POWER:
        in = dn__onnx_binary(x, "Add", in, dn__onnx_scalar(x, op.power.offset));
        *out = dn__onnx_binary(x, "Pow", in, dn__onnx_scalar(x, op.power.exponent));
        break;
    case DN__OP_HEAD:
        return dn__fail(
            error, DN_ERROR_UNSUPPORTED,
            "layer %d is a head whose own output is used, which cannot be exported; use the layer before it", op.layer);
    default: return dn__fail(error, DN_ERROR_UNSUPPORTED, "layer %d has an op that cannot be exported", op.layer);
    }
    return DN_OK;
}

/* Declares an input (field 11) or an output (12), of the batch and `rank` more axes. */
static void dn__onnx_declare(dn__exporter *x, int field, const char *name, const int *shape, int rank)
{
    dn__message axes, outer, inner;
    axes.size = 0;
    for (int i = -1; i < rank; i++) {
        inner.size = 0;
        dn__put_int(&inner, 1, i < 0 ? x->batch : shape[i]);
        dn__put_bytes(&axes, 1, inner.bytes, inner.size);
    }
    inner.size = outer.size = 0;
    dn__put_int(&inner, 1, DN__ONNX_FLOAT);
    dn__put_bytes(&inner, 2, axes.bytes, axes.size);
    dn__put_bytes(&outer, 1, inner.bytes, inner.size);
    inner.size = 0;
    dn__put_string(&inner, 1, name);
    dn__put_bytes(&inner, 2, outer.bytes, outer.size);
    dn__onnx_field(x, field, &inner, 0);
}

static void dn__onnx_output(dn__exporter *x, const char *name, dn__name value, const int *shape, int rank)
{
    dn__onnx_node(x, "Identity", &value, 1, name);
    dn__onnx_declare(x, 12, name, shape, rank);
}

/* For each box of a grid, a pair: the centre of its cell less the reach of scale_x_y, or else its anchor. */
static dn__name dn__onnx_box_pairs(dn__exporter *x, const dn__grid *grid, const dn__tensor *in, int anchors)
{
    const int slots = grid->head.boxes_per_cell, shape[] = {in->h * in->w * slots, 2};
    const float reach = (grid->head.anchor.scale_xy - 1) / 2;
    dn__name name = dn__onnx_constant(x, DN__ONNX_FLOAT, shape, 2);
    for (int i = 0; i < shape[0]; i++) {
        int row = i / slots / in->w, column = i / slots % in->w;
        dn__onnx_put_float(x, anchors ? grid->anchors[i % slots][0] : ((float)column - reach) / (float)in->w);
        dn__onnx_put_float(x, anchors ? grid->anchors[i % slots][1] : ((float)row - reach) / (float)in->h);
    }
    return name;
}

/* dn__decode_box and dn__detection_of, for a whole grid. */
static void dn__onnx_decode(dn__exporter *x, int index, dn__name *boxes, dn__name *scores)
{
    const dn__grid *grid = &x->graph->grids[index];
    const dn__head *head = &grid->head;
    dn__value value = x->graph->grid_sources[index].in;
    const dn__tensor *in = &x->graph->variables[value].tensor;
    const char *logistic = head->anchor.new_coords ? "x" : "x Sigmoid";
    const int stretch = head->kind == DN__HEAD_GAUSSIAN_YOLO ? 2 : 1, objectness = dn__objectness_channel(head),
              two = 2;
    dn__onnx_set(x, "perm", 4, 0, 2, 3, 1);
    dn__name raw = dn__onnx_unary(x, "Transpose", x->names[value]), box[2];
    raw = dn__onnx_binary(x, "Reshape", raw, dn__onnx_ints(x, 3, 0, -1, head->channels_per_box));

    dn__name cell = dn__onnx_constant(x, DN__ONNX_FLOAT, &two, 1);
    dn__onnx_put_float(x, head->anchor.scale_xy / (float)in->w);
    dn__onnx_put_float(x, head->anchor.scale_xy / (float)in->h);
    box[0] = dn__onnx_binary(x, "Mul", dn__onnx_formula(x, logistic, dn__onnx_slice(x, raw, 2, 0, 2, stretch)), cell);
    box[0] = dn__onnx_binary(x, "Add", box[0], dn__onnx_box_pairs(x, grid, in, 0));
    box[1] = dn__onnx_slice(x, raw, 2, 2 * stretch, 2, stretch);
    box[1] = dn__onnx_formula(x,
                              head->anchor.linear_sizes ? "x 4 Mul"
                              : head->anchor.new_coords ? "x x Mul 4 Mul"
                                                        : "x Exp",
                              box[1]);
    box[1] = dn__onnx_binary(x, "Mul", box[1], dn__onnx_box_pairs(x, grid, in, 1));
    if (head->anchor.centre_offset != 0)
        box[0] = dn__onnx_binary(x, "Add", box[0], dn__onnx_scaled(x, box[1], head->anchor.centre_offset));
    *boxes = dn__onnx_joined(x, box, 2, 2);

    dn__name confidence = dn__onnx_formula(x, logistic, dn__onnx_slice(x, raw, 2, objectness, 1, 1));
    if (head->kind == DN__HEAD_GAUSSIAN_YOLO) {
        dn__name certainties = dn__onnx_formula(x, "1 x Sigmoid Sub", dn__onnx_slice(x, raw, 2, 1, 4, 2));
        dn__onnx_set(x, "axes", 1, 2);
        confidence = dn__onnx_binary(x, "Mul", confidence, dn__onnx_unary(x, "ReduceMean", certainties));
    }
    dn__name classes = dn__onnx_slice(x, raw, 2, objectness + 1, head->classes, 1);
    *scores = dn__onnx_binary(x, "Mul", confidence,
                              dn__onnx_formula(x, head->anchor.softmax ? "x Softmax" : logistic, classes));
}

static void dn__onnx_outputs(dn__exporter *x, const dn_options *options, int decoded)
{
    const dn__graph *graph = x->graph;
    dn__name boxes[2] = {0, 0}, scores[2] = {0, 0};
    for (int i = 0; decoded && i < graph->grid_count; i++) {
        dn__onnx_decode(x, i, &boxes[i > 0], &scores[i > 0]);
        boxes[0] = dn__onnx_joined(x, boxes, 1 + (i > 0), 1);
        scores[0] = dn__onnx_joined(x, scores, 1 + (i > 0), 1);
    }
    if (decoded) {
        const int box_shape[] = {graph->boxes, 4}, score_shape[] = {graph->boxes, graph->grids[0].head.classes};
        dn__onnx_output(x, "boxes", boxes[0], box_shape, 2);
        dn__onnx_output(x, "scores", scores[0], score_shape, 2);
    }
    for (int layer = 0; layer < graph->layer_count; layer++) {
        const dn_shape *output = &graph->layers[layer].output;
        const int shape[] = {output->channels, output->height, output->width};
        int wanted = graph->layers[layer].is_output && !decoded;
        for (int i = 0; i < options->keep_count; i++)
            wanted |= options->keep[i] == layer;
        if (wanted)
            dn__onnx_output(x, graph->layers[layer].name, x->names[graph->outputs[layer]], shape, 3);
    }
}

static void dn__sink_seek(dn__sink *sink, uint64_t offset)
{
    dn__sink_check(sink, sink->failure || dn__seek(sink->file, (int64_t)offset, SEEK_SET) >= 0);
}

/* The graph is the model's last field. Its length is known only at the end, so it gets five bytes, the most that it
 * can need. */
static dn_status dn__onnx_model(dn__exporter *x, const dn_options *options, int decoded, dn_error *error)
{
    const dn__tensor *input = &x->graph->variables[DN__INPUT].tensor;
    const int shape[] = {input->c, input->h, input->w};
    unsigned char length[5] = {0};
    dn__message head, inner;
    head.size = inner.size = 0;
    dn__put_int(&head, 1, 7); /* the version of the format */
    dn__put_string(&head, 2, "darknet.h");
    dn__put_string(&head, 3, DN_VERSION);
    dn__put_int(&inner, 2, 13);
    dn__put_bytes(&head, 8, inner.bytes, inner.size);
    dn__put_varint(&head, 7 << 3 | 2);
    inner.size = 0;
    dn__put_string(&inner, 2, "darknet");
    dn__sink_write(&x->sink, head.bytes, head.size);
    dn__sink_write(&x->sink, length, sizeof length);
    dn__sink_write(&x->sink, inner.bytes, inner.size);

    dn__onnx_declare(x, 11, "input", shape, 3);
    for (int i = 0; i < x->graph->node_count && !x->sink.failure; i++)
        DN__TRY(dn__onnx_op(x, &x->graph->nodes[i], error));
    dn__onnx_outputs(x, options, decoded);

    if (x->sink.size > INT32_MAX)
        return dn__fail(error, DN_ERROR_UNSUPPORTED, "%s: the model is over ONNX's limit of 2 GiB", x->sink.path);
    for (int i = 0; i < 5; i++)
        length[i] = (unsigned char)(((x->sink.size - head.size - sizeof length) >> 7 * i & 127) | (i < 4 ? 128 : 0));
    dn__sink_seek(&x->sink, head.size);
    dn__sink_write(&x->sink, length, sizeof length);
    return DN_OK;
}

/* `net` has a graph, but no plan. */
static dn_status dn__export(dn_net *net, const dn__weights *weights, const char *path, int decoded, dn_error *error)
{
    const dn_options *options = &net->model->options;
    if (decoded && !net->graph.grid_count)
        return dn__fail(error, DN_ERROR_ARGUMENT, "%s has no [yolo] or [region] head, so it has no boxes to decode",
                        net->model->description.name);
    dn__optimize(&net->graph, options, 1);
    dn__tighten(&net->graph, 0);
    for (const dn__variable *v = net->graph.variables + DN__INPUT + 1;
         v < net->graph.variables + net->graph.variable_count; v++)
        if (v->planar && (v->readers || decoded))
            return dn__fail(error, DN_ERROR_UNSUPPORTED, "%s: a network with %s cannot be exported",
                            net->model->description.name, v->table ? "a tree of classes" : "recurrent layers");
    dn__exporter *x = DN__NEW(&net->arena, dn__exporter, 1);
    dn__name *names = DN__NEW(&net->arena, dn__name, net->graph.variable_count);
    float *buffer = DN__NEW(&net->arena, float, dn__filter_buffer(&net->graph));
    if (!x || !names || !buffer)
        return dn__out_of_memory(error, dn__filter_buffer(&net->graph) * sizeof(float));
    x->graph = &net->graph;
    x->weights = weights;
    x->buffer = buffer;
    x->names = names;
    x->batch = dn__max(options->batch, 1);
    dn__sink_open(&x->sink, path);
    return dn__sink_commit(&x->sink, dn__onnx_model(x, options, decoded, error), error);
}

DARKNET_API dn_status dn_export_onnx(const char *path, const char *cfg, const char *weights, const dn_options *options,
                                     dn_outputs outputs, dn_error *error)
{
    if (!path || (unsigned)outputs > DN_OUTPUTS_BOXES)
        return dn__fail(error, DN_ERROR_ARGUMENT, "dn_export_onnx needs a path and a dn_outputs");
    if ((cfg && dn__is_same_file(path, cfg)) || (weights && dn__is_same_file(path, weights)))
        return dn__fail(error, DN_ERROR_ARGUMENT, "%s: the export would replace the model's own file; name another",
                        path);
    dn_net *net = NULL;
    dn__files files;
    dn_status status = dn__files_open(&files, cfg, weights, error);
    if (!status)
        status = dn__net_build(&net, &files, 0, options, error);
    if (!status)
        status = dn__export(net, &files.weights, path, outputs == DN_OUTPUTS_BOXES, error);
    dn_net_free(net);
    return dn__files_close(&files, status);
}

#endif /* DARKNET_NO_ONNX */
#endif /* DARKNET_IMPLEMENTATION */

#if defined(DN__CONTRACT) && !defined(DARKNET_NO_TRAINING) && !defined(DN__TRAINING_CONTRACT)
#define DN__TRAINING_CONTRACT
/* == Training contract ================================================================================================
 * What a backend is given to train, and the functions that it adds. From here to Losses, all is compiled by
 * darknet_cuda.cu too. Throughout training, a delta is Darknet's word for the negative gradient of the loss, summed
 * over the images. Uses: Contract. */

/* The sums from which a loss is reported. No gradient depends on them. */
typedef struct dn__loss_stats {
    float errors;     /* the loss; of a head, the squared deltas of objectness and classes */
    float box_errors; /* the squared deltas of the boxes */
    float iou_loss;   /* 1 - IoU, or 1 - GIoU, over the positives */
    float iou;        /* over the positives */
    float positives;  /* the number of boxes that were assigned a label */
} dn__loss_stats;

/* One source image, warped into a rectangle of the network's input. A mosaic has four patches, and mixup two. */
typedef struct dn__patch {
    const unsigned char *pixels;     /* RGB, in packed rows */
    int width, height;               /* of the source */
    int left, top, right, bottom;    /* the rectangle of the input that it covers */
    float affine[2][3];              /* from the input's (x, y, 1) to the source's x and y */
    float fill[3];                   /* the colour outside the source */
    float hue, saturation, exposure; /* HSV jitter: a shift in turns, and two factors */
    float opacity;                   /* over the earlier patches: 1, or 0.5 for mixup */
} dn__patch;

/* How one training image is made of its sources. The host draws it, and the backend renders it. */
typedef struct dn__augmentation {
    dn__patch patches[4];
    int patch_count;
    int label_count;           /* of the augmented image */
    int blur;                  /* the side of a Gaussian kernel, or 0 */
    int blurs_background_only; /* the labels' boxes stay sharp */
    float noise;               /* the standard deviation of Gaussian noise, or 0 */
    uint64_t seed;             /* for the noise, dropout and random crops */
} dn__augmentation;

typedef enum dn__ema_action { DN__EMA_NONE, DN__EMA_START, DN__EMA_UPDATE, DN__EMA_APPLY } dn__ema_action;

/* What changes from one micro-batch to the next. It lies in the device's memory, so that a CUDA graph can be replayed.
 */
typedef struct dn__step_params {
    int iteration;        /* from 1 */
    int micro_batch;      /* from 0, within this rank's part of the iteration */
    int seen;             /* images trained on so far, counted up to a million */
    float dropblock_ramp; /* from 0 to 1 over the run; it scales DropBlock's size and probability */
    float learning_rate;
    float bias_corrections[2]; /* Adam's 1 / (1 - beta1^t) and 1 / (1 - beta2^t) */
    dn__ema_action ema;        /* what this update does with the moving average of the weights */
    float damping;             /* a factor on the deltas and the momentum, below 1 after a gradient spike */
} dn__step_params;

#define DN__PARAM_CHUNK_FLOATS 8192

/* Consecutive parameters with the same optimiser settings: one task of the update. */
typedef struct dn__param_chunk {
    int64_t first;       /* an index into the training state's arrays */
    int count;           /* at most DN__PARAM_CHUNK_FLOATS */
    int first_iteration; /* they are frozen before it */
    float rate_factor;   /* on the learning rate */
    float decay;         /* the weight decay */
    float clip;          /* a limit on their magnitude, or 0 */
} dn__param_chunk;

/* What a training run keeps on the device, whatever its plan. Every pointer leads to the device, and none ever changes.
 * An iteration's batch is split into micro-batches, Darknet's subdivisions, whose deltas accumulate. */
typedef struct dn__train_state {
    float *values;  /* the parameters in fp32, in the order of the weights file */
    float *deltas;  /* their accumulated deltas, on top of the momentum; then the batch norms' batch statistics */
    float *adam[2]; /* Adam's first and second moments, or NULL for SGD */
    float *ema;     /* the exponential moving average of `values`, or NULL */
    const dn__param_chunk *chunks; /* all trainable parameters */
    int chunk_count;
    int batch;      /* images in an iteration */
    int sequences;  /* in a micro-batch. The ops see this as their batch size */
    int time_steps; /* in a sequence, and 1 unless the network is recurrent. Each has its own copy of the ops */
    float momentum; /* SGD's */
    float betas[2], epsilon; /* Adam's */
    float ema_alpha;         /* the share of the moving average that an update keeps */

    const dn__loss_config *loss_configs; /* [loss] */
    const float *class_weights;          /* of the losses that weigh their classes */
    dn__loss_stats *loss_stats;          /* [micro-batch][loss] */
    int loss_count;                      /* over all time steps */

    const dn__step_params *params;
    const dn__augmentation *augmentations; /* [image] of the micro-batch */
    const dn_label *labels;                /* [image][max_labels] */
    const int *identities; /* [image][max_labels]: equal for two views of one object, for the contrastive loss */
    const float *targets;  /* [image][output value], for the elementwise losses */
    int max_labels;
    float *blur_buffer; /* as large as the input, or NULL if nothing is blurred */
    int rank;           /* in data-parallel training; 0 otherwise */
} dn__train_state;

/* An all-reduce from device to device, such as NCCL's, where each rank has a GPU of its own. The communicator outlasts
 * the plans that use it. */
typedef struct dn__collective {
    const char *name;
    dn_status (*open)(void **communicator, dn__plan *plan, const dn_ranks *ranks, dn_error *error);
    /* Queues a sum over the ranks behind the plan's work so far. It overlaps the work that follows. */
    dn_status (*all_reduce)(void *communicator, dn__plan *plan, float *values, size_t count, dn_error *error);
    /* Waits for the sums. Every rank must have queued its own. */
    dn_status (*wait)(void *communicator, dn__plan *plan, dn_error *error);
    /* Aborts the sums that have not ended; also after a failed `open`. Unless it is urgent, it waits a while for the
     * other ranks to do the same. */
    void (*close)(void *communicator, dn__plan *plan, int is_urgent);
} dn__collective;

/* What a backend adds to train. A plan that trains is opened, chosen and attached like any other, in memory that may
 * have served an earlier one, with its workspace and its ops' weights zeroed. pack_weights stands for pack_filters, and
 * `prepare` must leave the training state as it is. Each micro-batch is then `upload`, `augment` and `run`, which runs
 * the forward and the backward ops. After an iteration's micro-batches come `update`, pack_weights, `wait` and
 * `download`. */
typedef struct dn__training_backend {
    /* Packs each convolution's weights from the training state's values. */
    dn_status (*pack_weights)(dn__plan *plan, dn_error *error);
    /* Renders images [first, first + count) of the input from their augmentations. */
    dn_status (*augment)(dn__plan *plan, int first, int count, dn_error *error);
    /* The optimiser's step, for all parameters. */
    dn_status (*update)(dn__plan *plan, dn_error *error);
    const dn__collective *collective; /* NULL if ranks sum through the host */
} dn__training_backend;

/* == Training definitions =============================================================================================
 * What the ops of training compute, and how a parameter is updated: one value at a time, for both backends. Uses:
 * Training contract, Op definitions. */

/* The index in the micro-batch of the image that an op sees as number n. Images lie as [sequence][time step]. */
DN__MATH size_t dn__image_index(const dn__op *op, const dn__train_state *train, int n)
{
    return (size_t)n * train->time_steps + op->time_step;
}

/* -- Convolution -- */

/* The convolution whose weights a DN__OP_CONV_WEIGHT_GRADIENT trains, with the delta of its output in the place of its
 * output. */
DN__MATH dn__op dn__forward_conv(const dn__op *op)
{
    dn__op conv = *op;
    conv.kind = DN__OP_CONV;
    conv.dst = op->src[2];
    conv.src[2].c = 0;
    return conv;
}

/* One image's part of a weight's delta: the sum over the pixels of the output's delta times the input that the tap
 * read. For a tap of -1, gives that of the filter's bias. `conv` is from dn__forward_conv. */
DN__MATH float dn__weight_gradient_at(const dn__op *conv, int n, int filter, int channel, int tap)
{
    const dn__tensor *in = &conv->src[0], *delta = &conv->dst;
    float sum = 0;
    channel += filter / (delta->c / conv->conv.groups) * (in->c / conv->conv.groups);
    for (int pixel = 0; pixel < delta->h * delta->w; pixel++) {
        int row = dn__tap_input(&conv->y, pixel / delta->w, tap / conv->x.size);
        int column = dn__tap_input(&conv->x, pixel % delta->w, tap % conv->x.size);
        if (tap < 0)
            sum += dn__get(delta, n, filter, pixel);
        else if (row >= 0 && row < in->h && column >= 0 && column < in->w)
            sum += dn__get(delta, n, filter, pixel) * dn__get(in, n, channel, row * in->w + column);
    }
    return sum;
}

/* -- Batch norm --
 * A backend sums over each channel, hands the sums to one of the two functions that settle it, and then maps values. */

#define DN__BATCH_NORM_MOMENTUM .01f /* the weight of a pass in the rolling statistics */

/* Records a channel's mean and variance over the `count` values of this micro-batch, and updates the running
 * statistics: running = lerp(running, batch, DN__BATCH_NORM_MOMENTUM), with Bessel's correction for the variance Cross
 * mini-batch normalisation (CmBN) first merges them with those of the iteration's earlier micro-batches. */
DN__MATH void dn__batch_norm_set_statistics(const dn__op *op, const dn__train_state *train, int c, float mean,
                                            float variance, float count)
{
    float *batch = train->deltas + op->batch_norm.statistics_offset + c,
          *running = train->values + op->batch_norm.scales_offset + op->dst.c + c;
    if (op->batch_norm.mode == DN__BATCH_NORM_CROSS_BATCH && train->params->micro_batch) {
        float weight = 1 / (float)(train->params->micro_batch + 1), difference = mean - batch[0];
        variance = (1 - weight) * (batch[op->dst.c] + weight * difference * difference) + weight * variance;
        mean = batch[0] + weight * difference;
    }
    batch[0] = mean;
    batch[op->dst.c] = variance;
    int is_new = running[0] == 0 && running[op->dst.c] == 0 && !train->rank; /* and so has nothing to keep */
    float weight = is_new ? 1 : DN__BATCH_NORM_MOMENTUM;
    running[0] = dn__lerp(running[0], mean, weight);
    running[op->dst.c] = dn__lerp(running[op->dst.c], variance * count / dn__maxf(count - 1, 1), weight);
}

/* One channel of a batch norm: y = factor * (x - mean) + bias. */
typedef struct dn__batch_norm_channel {
    float mean;
    float inverse_std; /* 1 / sqrt(variance + epsilon) */
    float factor;      /* the learned scale (gamma) times inverse_std */
    float bias;        /* the learned shift (beta) */
} dn__batch_norm_channel;

/* A channel's coefficients, from the batch statistics, or from the running ones if the batch norm is frozen. */
DN__MATH dn__batch_norm_channel dn__batch_norm_channel_of(const dn__op *op, const dn__train_state *train, int c)
{
    const float *means = op->batch_norm.mode == DN__BATCH_NORM_FROZEN
                             ? train->values + op->batch_norm.scales_offset + op->dst.c
                             : train->deltas + op->batch_norm.statistics_offset;
    dn__batch_norm_channel norm;
    norm.mean = means[c];
    norm.inverse_std = 1 / sqrtf(means[op->dst.c + c] + DN__BATCH_NORM_EPSILON);
    norm.factor = train->values[op->batch_norm.scales_offset + c] * norm.inverse_std;
    norm.bias = train->values[op->batch_norm.biases_offset + c];
    return norm;
}

/* One channel of a batch norm's backward pass. With g = the output's delta times the activation's derivative,
 *   delta of x = factor * g + variance_term * (x - mean) + mean_term */
typedef struct dn__batch_norm_terms {
    float variance_term; /* through the batch variance: -factor * inverse_std^2 * mean of g (x - mean) */
    float mean_term;     /* through the batch mean: -factor * mean of g */
} dn__batch_norm_terms;

/* From a channel's sums of g and of g (x - mean) over `count` values, adds the deltas of its scale and bias, and gives
 * the terms of its input's delta. A frozen batch norm learns nothing, and its statistics do not depend on x. */
DN__MATH dn__batch_norm_terms dn__batch_norm_backward_terms(const dn__op *op, const dn__train_state *train, int c,
                                                            float sum_g, float sum_g_centred, float count)
{
    dn__batch_norm_channel norm = dn__batch_norm_channel_of(op, train, c);
    dn__batch_norm_terms terms = {0, 0};
    if (op->batch_norm.mode == DN__BATCH_NORM_FROZEN)
        return terms;
    train->deltas[op->batch_norm.biases_offset + c] += sum_g;
    train->deltas[op->batch_norm.scales_offset + c] += sum_g_centred * norm.inverse_std;
    terms.variance_term = -norm.factor * norm.inverse_std * norm.inverse_std * sum_g_centred / count;
    terms.mean_term = -norm.factor * sum_g / count;
    return terms;
}

/* -- Dropout and crops -- */

/* The seed of one image's random mask in one layer. The backward pass draws the same mask again. */
DN__MATH uint32_t dn__dropout_key(const dn__op *op, const dn__train_state *train, int n)
{
    return (uint32_t)dn__hash64(train->augmentations[dn__image_index(op, train, n)].seed +
                                ((uint64_t)(op->layer + 1) << 40));
}

/* A random number from 0 to 1 for value `index`, counted [pixel][channel]. It hashes in 32 bits, which SIMD can
 * multiply. */
DN__MATH float dn__dropout_draw(uint32_t key, uint32_t index)
{
    uint32_t x = (index ^ key) * 0x9e3779b1u;
    x = (x ^ x >> 15) * 0x85ebca77u + key;
    x = (x ^ x >> 13) * 0xc2b2ae3du;
    return (float)(int32_t)(x >> 8) / (1 << 24);
}

/* Inverted dropout: 0 with the given probability, and otherwise the factor that keeps the mean. */
DN__MATH float dn__dropout_factor(uint32_t key, uint32_t index, float probability)
{
    return probability > dn__dropout_draw(key, index) ? 0 : 1 / (1 - probability);
}

/* DropBlock: a channel loses one random square, so often that the op's probability is the share of values dropped.
 * Gives 0 inside the square, and elsewhere the factor that keeps the mean. Size and probability grow over the run. */
DN__MATH float dn__dropblock_factor(const dn__op *op, const dn__train_state *train, int n, int c, int y, int x)
{
    float ramp = train->params->dropblock_ramp, h = (float)op->dst.h, w = (float)op->dst.w;
    float wanted = op->dropout.block_size ? (float)op->dropout.block_size : op->dropout.block_fraction * dn__minf(h, w);
    float side = dn__minf(dn__maxf(floorf(wanted * ramp), 1), dn__maxf(dn__minf(h, w) - 1, 1));
    float area = side * side / (h * w), chance = dn__minf(op->dropout.probability * ramp / area, 1);
    uint64_t random_index = (uint64_t)dn__dropout_key(op, train, n) << 32 | (uint32_t)c * 3;
    float top = floorf((dn__random(random_index) + 1) / 2 * (h - side + 1));
    float left = floorf((dn__random(random_index + 1) + 1) / 2 * (w - side + 1));
    int dropped = (dn__random(random_index + 2) + 1) / 2 < chance && (float)y >= top && (float)y < top + side &&
                  (float)x >= left && (float)x < left + side;
    return dropped ? 0 : 1 / (1 - chance * area);
}

/* One output of a random crop (an unfold) or of its backward pass (a fold). Each image gets its own offset and flip. */
DN__MATH float dn__random_crop_at(const dn__op *op, const dn__train_state *train, int n, int c, int y, int x)
{
    const dn__tensor *whole = op->kind == DN__OP_UNFOLD ? &op->src[0] : &op->dst,
                     *part = op->kind == DN__OP_UNFOLD ? &op->dst : &op->src[0];
    uint64_t draw = dn__hash64(dn__dropout_key(op, train, n));
    dn__window down = op->y, across = op->x;
    down.pad = -(int)((draw >> 1 & 0x7fffffff) % (uint64_t)(whole->h - part->h + 1));
    across.pad = -(int)((draw >> 32) % (uint64_t)(whole->w - part->w + 1));
    if (op->unfold.random_flip && draw & 1) {
        across.stride = -1;
        across.pad -= part->w - 1;
    }
    return op->kind == DN__OP_UNFOLD ? dn__unfold_at(op, &down, &across, n, c, y, x)
                                     : dn__fold_at(op, &down, &across, n, c, y, x);
}

/* -- The way back through the other ops -- */

/* Whether input cell (y, x) is the first maximum in the pooling window of output (i, j). */
DN__MATH int dn__is_window_argmax(const dn__op *op, int n, int c, int y, int x, int i, int j)
{
    const dn__tensor *in = &op->src[2];
    int bottom = dn__min(dn__tap_input(&op->y, i, op->y.size), in->h),
        right = dn__min(dn__tap_input(&op->x, j, op->x.size), in->w);
    float own = dn__get(in, n, c, y * in->w + x);
    for (int row = dn__max(dn__tap_input(&op->y, i, 0), 0); row < bottom; row++)
        for (int column = dn__max(dn__tap_input(&op->x, j, 0), 0); column < right; column++) {
            float value = dn__get(in, n, c, row * in->w + column);
            if (value > own || (value == own && row * in->w + column < y * in->w + x))
                return 0;
        }
    return 1;
}

/* The taps of an output's window that lie inside an input of `length`. */
DN__MATH int dn__window_cells(const dn__window *window, int output, int length)
{
    return dn__min(dn__tap_input(window, output, window->size), length) - dn__max(dn__tap_input(window, output, 0), 0);
}

/* The first output whose window reaches an input; the last is (input + pad) / stride. */
DN__MATH int dn__first_window(const dn__window *window, int input)
{
    return dn__ceil_div(dn__max(input + window->pad - window->size + 1, 0), window->stride);
}

/* The delta of one input of a pool: the sum over the windows that hold it. A mean spreads its delta evenly, and a
 * maximum gives it to the cell that won. */
DN__MATH float dn__pool_backward_at(const dn__op *op, int n, int c, int y, int x)
{
    const dn__tensor *delta = &op->src[0], *out = &op->dst;
    float sum = 0;
    for (int i = dn__first_window(&op->y, y); i <= dn__min((y + op->y.pad) / op->y.stride, delta->h - 1); i++)
        for (int j = dn__first_window(&op->x, x); j <= dn__min((x + op->x.pad) / op->x.stride, delta->w - 1); j++) {
            float weight;
            if (op->pool.mode == DN__POOL_MAX)
                weight = (float)dn__is_window_argmax(op, n, c, y, x, i, j);
            else
                weight =
                    op->pool.scale / (float)(dn__window_cells(&op->y, i, out->h) * dn__window_cells(&op->x, j, out->w));
            sum += dn__get(delta, n, c, i * delta->w + j) * weight;
        }
    return sum;
}

/* The delta of one input of DN__OP_CHANNEL_MAX: its output's if it was the first maximum, and otherwise 0. */
DN__MATH float dn__channel_max_backward_at(const dn__op *op, int n, int c, int pixel)
{
    const dn__tensor *delta = &op->src[0], *input = &op->src[2];
    int best = c % delta->c;
    for (int k = best; k < input->c; k += delta->c)
        if (dn__get(input, n, k, pixel) > dn__get(input, n, best, pixel))
            best = k;
    return best == c ? dn__get(delta, n, c % delta->c, pixel) : 0;
}

/* The delta of either operand of DN__OP_ADD. dn__shortcut_index pairs the cells of unequal sizes, as in the forward
 * pass. */
DN__MATH float dn__add_backward_at(const dn__op *op, int n, int c, int y, int x)
{
    const dn__tensor *delta = &op->src[0], *addend = op->kind == DN__OP_ADD_BACKWARD_FIRST ? &op->src[2] : &op->dst;
    if (op->kind == DN__OP_ADD_BACKWARD_FIRST) {
        int meets = c < addend->c && dn__shortcut_index(y, delta->h, addend->h) >= 0 &&
                    dn__shortcut_index(x, delta->w, addend->w) >= 0;
        return (meets ? op->add.alpha : 1) * dn__get(delta, n, c, y * delta->w + x);
    }
    int row = dn__shortcut_index(y, addend->h, delta->h), column = dn__shortcut_index(x, addend->w, delta->w);
    return c < delta->c && row >= 0 && column >= 0 ? op->add.beta * dn__get(delta, n, c, row * delta->w + column) : 0;
}

/* The delta of a broadcast multiplier: the output's delta times the other operand, summed over the broadcast axes. */
DN__MATH float dn__gate_backward_at(const dn__op *op, int n, int c, int pixel)
{
    int channels = op->src[0].c / op->dst.c, pixels = op->src[0].h * op->src[0].w / (op->dst.h * op->dst.w);
    float sum = 0;
    for (int k = c; k < c + channels; k++)
        for (int p = pixel; p < pixel + pixels; p++)
            sum += dn__get(&op->src[0], n, k, p) * dn__get(&op->src[2], n, k, p);
    return sum;
}

/* The delta of one input of DN__OP_COPY: that of the output to which it went, or 0 if it was not copied. */
DN__MATH float dn__copy_backward_at(const dn__op *op, int n, int c, int pixel)
{
    const dn__tensor *delta = &op->src[0];
    int pixels = delta->h * delta->w, index = (c - op->copy.src_channel) * op->dst.h * op->dst.w + pixel;
    if (index < 0 || index >= op->copy.channels * pixels)
        return 0;
    return dn__get_flat(delta, n, op->copy.dst_channel * pixels + index);
}

/* The backward pass of y = t(x) / S, with S = 1e-4 + the sum of t over the pixel's channels, and d the output's delta:
 *   t = exp:   delta = y * (d - sum of y d)
 *   t = ReLU:  delta = (d - sum of t d / S) / S where x > 0 */
DN__MATH float dn__normalize_channels_backward_at(const dn__op *op, int n, int c, int pixel)
{
    float value = dn__get(&op->src[2], n, c, pixel), sum = 1e-4f, weighted = 0;
    for (int k = 0; k < op->dst.c; k++) {
        float term = dn__maxf(dn__get(&op->src[2], n, k, pixel), 0);
        sum += term;
        weighted += term * dn__get(&op->src[0], n, k, pixel);
    }
    if (op->normalize_channels != DN__NORMALIZE_RELU)
        return value * (dn__get(&op->src[0], n, c, pixel) - weighted);
    return value > 0 ? (dn__get(&op->src[0], n, c, pixel) - weighted / sum) / sum : 0;
}

/* dn__op_at for a plan that trains. It covers the ops that need no sum over the batch: not the batch norms, DN__OP_LOSS
 * or DN__OP_CONV_WEIGHT_GRADIENT. A backward op adds src[1], the delta that its operand already has from other readers.
 */
DN__MATH float dn__training_op_at(const dn__op *op, const dn__train_state *train, int n, int c, int y, int x)
{
    int pixel = y * op->dst.w + x;
    float value;
    switch (op->kind) {
    case DN__OP_UNFOLD:
    case DN__OP_FOLD:
        return op->unfold.random_position ? dn__random_crop_at(op, train, n, c, y, x) : dn__op_at(op, n, c, y, x);
    case DN__OP_DROPOUT:
        return dn__get(&op->src[0], n, c, pixel) * dn__dropout_factor(dn__dropout_key(op, train, n),
                                                                      (uint32_t)(pixel * op->dst.c + c),
                                                                      op->dropout.probability);
    case DN__OP_DROPBLOCK: return dn__get(&op->src[0], n, c, pixel) * dn__dropblock_factor(op, train, n, c, y, x);
    case DN__OP_CHANNEL_MAX_BACKWARD: value = dn__channel_max_backward_at(op, n, c, pixel); break;
    case DN__OP_ACTIVATE_BACKWARD:
        value = dn__get(&op->src[0], n, c, pixel) *
                dn__activation_derivative(op->activation, dn__get(&op->src[2], n, c, pixel));
        break;
    case DN__OP_ADD_BACKWARD_FIRST:
    case DN__OP_ADD_BACKWARD_SECOND: value = dn__add_backward_at(op, n, c, y, x); break;
    case DN__OP_MULTIPLY_BACKWARD_GATE: value = dn__gate_backward_at(op, n, c, pixel); break;
    case DN__OP_POOL_BACKWARD: value = dn__pool_backward_at(op, n, c, y, x); break;
    case DN__OP_COPY_BACKWARD: value = dn__copy_backward_at(op, n, c, pixel); break;
    case DN__OP_NORMALIZE_CHANNELS_BACKWARD: value = dn__normalize_channels_backward_at(op, n, c, pixel); break;
    default: return dn__op_at(op, n, c, y, x);
    }
    return op->src[1].c ? value + dn__get(&op->src[1], n, c, pixel) : value;
}

/* -- The optimiser -- */

/* The optimiser's step for parameter i. As in Darknet, one array holds both the accumulated delta and SGD's momentum.
 *   delta -= decay * batch * value
 *   SGD:   value += rate / batch * delta, and momentum * delta is what the next iteration accumulates onto
 *   Adam:  value += rate * m_hat / (sqrt(v_hat) + epsilon)
 * Then it clips the value, and updates the exponential moving average. */
DN__MATH void dn__update_at(const dn__train_state *train, const dn__step_params *params, const dn__param_chunk *chunk,
                            int64_t i)
{
    float value = train->values[i], rate = params->learning_rate * chunk->rate_factor, delta = train->deltas[i];
    delta = (dn__is_finite(delta) ? params->damping * delta : 0) - chunk->decay * (float)train->batch * value;
    if (params->iteration < chunk->first_iteration) {
        delta = 0;
    } else if (train->adam[0]) {
        float mean = train->adam[0][i] = dn__lerp(delta, train->adam[0][i], train->betas[0]);
        float square = train->adam[1][i] = dn__lerp(delta * delta, train->adam[1][i], train->betas[1]);
        value +=
            rate * mean * params->bias_corrections[0] / (sqrtf(square * params->bias_corrections[1]) + train->epsilon);
        delta = 0;
    } else {
        value += rate / (float)train->batch * delta;
    }
    if (chunk->clip > 0)
        value = dn__minf(dn__maxf(value, -chunk->clip), chunk->clip);
    if (params->ema)
        train->ema[i] = params->ema == DN__EMA_START ? value : dn__lerp(value, train->ema[i], train->ema_alpha);
    train->values[i] = params->ema == DN__EMA_APPLY ? train->ema[i] : value;
    train->deltas[i] = delta * train->momentum;
}

/* == Augmentation definitions =========================================================================================
 * How a training image is rendered from its dn__augmentation, one pixel at a time, for both backends. Uses: Training
 * contract, Preprocessing. */

/* Colour jitter of one pixel: converts to HSV, shifts the hue, scales the saturation and the value, and converts back.
 */
DN__MATH void dn__jitter_hsv(const dn__patch *patch, float rgb[3])
{
    float r = rgb[0], g = rgb[1], b = rgb[2], brightest = dn__maxf(r, dn__maxf(g, b));
    float range = brightest - dn__minf(r, dn__minf(g, b)), safe = dn__maxf(range, 1e-10f);
    float sextant = r == brightest ? (g - b) / safe : g == brightest ? 2 + (b - r) / safe : 4 + (r - g) / safe;
    float value = dn__minf(brightest * patch->exposure, 1);
    float chroma = value * dn__minf(range * patch->saturation / dn__maxf(brightest, 1e-10f), 1);
    for (int c = 0; c < 3; c++) {
        float turns = (sextant - 2 * (float)c) / 6 + patch->hue; /* from this colour's own hue */
        rgb[c] = value - chroma * dn__saturate(6 * fabsf(turns - floorf(turns + .5f)) - 1);
    }
}

/* Samples a patch's source bilinearly at pixel (y, x) of the network's input, before any colour jitter. */
DN__MATH void dn__sample_patch(const dn__patch *patch, int y, int x, float rgb[3])
{
    float source_x = patch->affine[0][0] * (float)x + (patch->affine[0][1] * (float)y + patch->affine[0][2]);
    float source_y = patch->affine[1][0] * (float)x + (patch->affine[1][1] * (float)y + patch->affine[1][2]);
    float right = (float)patch->width - 1, bottom = (float)patch->height - 1;
    int inside = source_x >= -.5f && source_x <= right + .5f && source_y >= -.5f && source_y <= bottom + .5f;
    source_x = dn__minf(dn__maxf(source_x, 0), right);
    source_y = dn__minf(dn__maxf(source_y, 0), bottom);
    int column = (int)source_x, row = (int)source_y, next = column + 1 < patch->width ? 3 : 0;
    const unsigned char *upper = patch->pixels + ((size_t)row * patch->width + column) * 3;
    const unsigned char *lower = upper + (row + 1 < patch->height ? (size_t)patch->width * 3 : 0);
    for (int c = 0; c < 3; c++)
        rgb[c] = inside ? dn__lerp(dn__lerp(upper[c], lower[c], source_y - (float)row),
                                   dn__lerp(upper[c + next], lower[c + next], source_y - (float)row),
                                   source_x - (float)column) *
                              (1.f / 255)
                        : patch->fill[c];
}

/* Adds Gaussian noise to value `index` of an image, by the Box-Muller transform. */
DN__MATH float dn__add_noise(const dn__augmentation *augmentation, int index, float value)
{
    if (augmentation->noise <= 0)
        return value;
    uint64_t random_index = augmentation->seed + 2 * (uint64_t)index;
    float normal =
        sqrtf(-2 * logf((1 - dn__random(random_index)) / 2)) * cosf(3.14159265f * dn__random(random_index + 1));
    return dn__saturate(value + augmentation->noise * normal);
}

/* Stores a pixel of the input, in RGB or grey. It adds the noise too, unless a blur follows, which then does that. */
DN__MATH void dn__store_augmented_pixel(const dn__tensor *input, const dn__augmentation *augmentation, int n, int pixel,
                                        float rgb[3])
{
    float *planes = (float *)input->data + n * input->image_stride;
    rgb[0] = input->c == 1 ? dn__luma(rgb[0], rgb[1], rgb[2]) : rgb[0];
    for (int c = 0; c < 3; c++) {
        int index = c * input->h * input->w + pixel;
        if (c < input->c)
            planes[index] = augmentation->blur ? rgb[c] : dn__add_noise(augmentation, index, rgb[c]);
    }
}

/* Renders one pixel of a training image: blends the patches that cover it, each with its colour jitter. */
DN__MATH void dn__augment_at(const dn__tensor *input, const dn__augmentation *augmentation, int n, int y, int x)
{
    float rgb[3] = {0, 0, 0}, colour[3];
    for (const dn__patch *patch = augmentation->patches; patch < augmentation->patches + augmentation->patch_count;
         patch++) {
        if (x < patch->left || x >= patch->right || y < patch->top || y >= patch->bottom)
            continue;
        dn__sample_patch(patch, y, x, colour);
        dn__jitter_hsv(patch, colour);
        for (int c = 0; c < 3; c++)
            rgb[c] = dn__lerp(rgb[c], colour[c], patch->opacity);
    }
    dn__store_augmented_pixel(input, augmentation, n, y * input->w + x, rgb);
}

/* One pixel of a separable Gaussian blur. All images are blurred horizontally into the blur_buffer, and then vertically
 * back into the input, where the noise is added. */
DN__MATH void dn__blur_at(const dn__tensor *input, const dn__train_state *train, int is_vertical, int n, int y, int x)
{
    const dn__augmentation *augmentation = &train->augmentations[n];
    const dn_label *labels = train->labels + (size_t)n * train->max_labels;
    float *planes = (float *)input->data + n * input->image_stride,
          *buffer = train->blur_buffer + n * input->image_stride;
    int radius = augmentation->blur / 2, position = is_vertical ? y : x, last = (is_vertical ? input->h : input->w) - 1,
        is_in_label = 0;
    float sigma = .3f * (float)(radius - 1) + .8f, sums[3] = {0, 0, 0}, total = 0;
    for (int i = 0; is_vertical && augmentation->blurs_background_only && i < augmentation->label_count; i++)
        is_in_label |= fabsf(((float)x + .5f) / (float)input->w - labels[i].box.x) < labels[i].box.width / 2 &&
                       fabsf(((float)y + .5f) / (float)input->h - labels[i].box.y) < labels[i].box.height / 2;
    for (int i = -radius; augmentation->blur && !is_in_label && i <= radius; i++) {
        int neighbour = dn__clamp(position + i, 0, last),
            pixel = is_vertical ? neighbour * input->w + x : y * input->w + neighbour;
        float weight = expf((float)(i * i) / (-2 * sigma * sigma));
        total += weight;
        for (int c = 0; c < 3; c++)
            sums[c] += c < input->c ? weight * (is_vertical ? buffer : planes)[c * input->block_stride + pixel] : 0;
    }
    for (int c = 0; c < 3; c++) {
        int index = (c * input->h + y) * input->w + x;
        if (augmentation->blur && c < input->c)
            (is_vertical ? planes : buffer)[index] =
                is_vertical ? dn__add_noise(augmentation, index, is_in_label ? planes[index] : sums[c] / total)
                            : sums[c] / total;
    }
}

/* == Losses ===========================================================================================================
 * Darknet's losses are defined by their deltas, of which several are not the gradient of anything; published cfgs are
 * tuned to them as they are. Uses: Training definitions. */

/* -- How boxes fit -- */

/* The difference of two boxes' aspect angles, from which CIoU's term v = 4 / pi^2 * difference^2 is made. */
DN__MATH float dn__aspect_difference(dn_box a, dn_box b)
{
    return atanf(b.width / b.height) - atanf(a.width / a.height);
}

#define DN__CIOU_SCALE .405284735f /* 4 / pi^2 */

/* IoU, GIoU, DIoU or CIoU of two boxes, as Darknet computes them. Its DIoU raises the penalty to the power 0.6. */
DN__MATH float dn__box_similarity(dn__box_metric metric, dn_box a, dn_box b)
{
    float iou = dn__iou(a, b);
    if (metric == DN__GIOU) {
        float enclosing = dn__axis_overlap_of(a.x, a.width, b.x, b.width).span *
                          dn__axis_overlap_of(a.y, a.height, b.y, b.height).span;
        return enclosing > 0 ? iou - 1 + (a.width * a.height + b.width * b.height) / (1 + iou) / enclosing : iou;
    }
    if (metric == DN__DIOU)
        return iou - powf(dn__diou_penalty(a, b), .6f);
    if (metric != DN__CIOU)
        return iou;
    float aspect = DN__CIOU_SCALE * dn__aspect_difference(a, b) * dn__aspect_difference(a, b);
    return iou - dn__diou_penalty(a, b) - aspect * aspect / (1 - iou + aspect + 1e-6f);
}

/* The gradient of IoU, GIoU, DIoU or CIoU by a box's x, y, width and height, as Darknet has it: the parts for the sizes
 * are twice the true derivative, and the terms for the diagonal and the aspect are its own. */
DN__MATH void dn__box_similarity_gradient(dn__box_metric metric, dn_box box, dn_box label, float gradient[4])
{
    const dn__axis_overlap axes[2] = {dn__axis_overlap_of(box.x, box.width, label.x, label.width),
                                      dn__axis_overlap_of(box.y, box.height, label.y, label.height)};
    const float offsets[2] = {label.x - box.x, label.y - box.y}, cross_sizes[2] = {box.height, box.width};
    float intersection = axes[0].overlap * axes[1].overlap, enclosing = axes[0].span * axes[1].span;
    float union_area = box.width * box.height + label.width * label.height - intersection;
    float diagonal = axes[0].span * axes[0].span + axes[1].span * axes[1].span;
    float distance = offsets[0] * offsets[0] + offsets[1] * offsets[1];
    int has_iou_term = union_area > 0 && (metric == DN__IOU || (axes[0].overlap > 0 && axes[1].overlap > 0));
    for (int i = 0; i < 2; i++) {
        const dn__axis_overlap *axis = &axes[i], *cross = &axes[1 - i];
        float edges[2]; /* how the fit grows as the low edge, and the high one, move outwards */
        for (int high = 0; high < 2; high++) {
            float d_intersection = cross->overlap * (high ? axis->high_inside : axis->low_inside);
            float d_union = cross_sizes[i] - d_intersection;
            float d_enclosing = cross->span * (high ? axis->high_outside : axis->low_outside);
            edges[high] =
                has_iou_term ? (union_area * d_intersection - intersection * d_union) / (union_area * union_area) : 0;
            if (metric == DN__GIOU && enclosing > 0)
                edges[high] += (enclosing * d_union - union_area * d_enclosing) / (enclosing * enclosing);
        }
        gradient[i] = edges[1] - edges[0];
        gradient[2 + i] = edges[1] + edges[0];
        if ((metric == DN__DIOU || metric == DN__CIOU) && diagonal > 0) {
            float diagonal_term = axis->span * distance / (diagonal * diagonal);
            gradient[i] += 2 * offsets[i] / diagonal - 2 * diagonal_term * (axis->high_outside - axis->low_outside);
            gradient[2 + i] += diagonal_term * (axis->high_outside + axis->low_outside);
        }
    }
    if (metric == DN__CIOU) {
        float difference = dn__aspect_difference(box, label), aspect = DN__CIOU_SCALE * difference * difference;
        float aspect_term = aspect / (1 - intersection / union_area + aspect + 1e-6f) * 2 * DN__CIOU_SCALE * difference;
        gradient[2] += aspect_term * box.height;
        gradient[3] -= aspect_term * box.width;
    }
}

/* -- One slot of a head -- */

#define DN__MAX_TRUE_CLASSES 8 /* the most true ones that a slot learns at once */

/* One predicted box of an anchor-based head, and its delta as the loss builds it. */
typedef struct dn__anchor_loss {
    const dn__op *op;
    const dn__loss_config *config;
    const float *class_weights; /* or NULL */
    int n, pixel, index;        /* the image, the cell, and the box in that cell */
    float grid_size[2];         /* columns and rows */
    float cell[2];              /* the cell's column and row */
    float anchor_units[2];      /* the image's width and height in the anchors' unit, which is pixels or cells */
    float outputs[4];           /* x, y, width and height after the head's activation */
    float objectness;           /* after the head's activation */
    float log_sum_exp;          /* of the class logits, if they share a softmax */
    dn_box box;                 /* decoded, in fractions of the image */

    float box_delta[4];
    float uncertainty_delta[4]; /* of a Gaussian head's sigmas */
    float object_delta;
    /* A class that is not among the true ones has the delta class_scale * (negative_target - probability). */
    float class_scale, negative_target;
    int true_count; /* 0 if the box has no label, and then its classes have no deltas */
    int true_classes[DN__MAX_TRUE_CLASSES];
    float true_deltas[DN__MAX_TRUE_CLASSES];
} dn__anchor_loss;

/* A channel of box `index` in the same cell, before the head's activation. */
DN__MATH float dn__raw_prediction(const dn__anchor_loss *p, int index, int channel)
{
    return dn__get(&p->op->src[0], p->n, index * p->op->loss.head.channels_per_box + channel, p->pixel);
}

/* A channel of the box, after the head's activation. */
DN__MATH float dn__prediction(const dn__anchor_loss *p, int channel)
{
    return dn__anchor_output(&p->op->loss.head, channel, dn__raw_prediction(p, p->index, channel));
}

/* The box's probability of a class: among its siblings in a tree, by a softmax, or by a logistic. */
DN__MATH float dn__class_probability(const dn__anchor_loss *p, int class_id)
{
    int channel = p->op->loss.head.channels_per_box - p->op->loss.head.classes + class_id;
    if (p->op->src[1].c)
        return dn__sibling_probability(dn__tree_of(p->op), class_id, &p->op->src[0], p->n,
                                       p->index * p->op->loss.head.channels_per_box + channel - class_id, p->pixel);
    return p->op->loss.head.anchor.softmax ? expf(dn__raw_prediction(p, p->index, channel) - p->log_sum_exp)
                                           : dn__prediction(p, channel);
}

/* An anchor's size in fractions of the image, as a box at the origin. */
DN__MATH dn_box dn__anchor_box(const dn__anchor_loss *p, int anchor)
{
    return dn__box(0, 0, p->config->anchors[anchor][0] / p->anchor_units[0],
                   p->config->anchors[anchor][1] / p->anchor_units[1]);
}

/* Fills in the box's outputs and decodes them. `input` is the network's, whose pixels most anchors are measured in. */
DN__MATH void dn__decode_prediction(dn__anchor_loss *p, const dn__tensor *input)
{
    const dn__head *head = &p->op->loss.head;
    const dn__tensor *in = &p->op->src[0], *anchor_frame = head->kind == DN__HEAD_REGION ? in : input;
    int objectness = dn__objectness_channel(head), row = p->pixel / in->w;
    p->grid_size[0] = (float)in->w;
    p->grid_size[1] = (float)in->h;
    p->cell[0] = (float)(p->pixel - row * in->w);
    p->cell[1] = (float)row;
    p->anchor_units[0] = (float)anchor_frame->w;
    p->anchor_units[1] = (float)anchor_frame->h;
    for (int i = 0; i < 4; i++)
        p->outputs[i] = dn__prediction(p, head->kind == DN__HEAD_GAUSSIAN_YOLO ? 2 * i : i);
    p->objectness = dn__prediction(p, objectness);
    if (head->anchor.softmax && !p->op->src[1].c)
        p->log_sum_exp =
            dn__log_sum_exp(in, p->n, p->index * head->channels_per_box + objectness + 1, head->classes, p->pixel);
    p->box = dn__anchor_box(p, p->config->mask[p->index]);
    p->box.width *= dn__anchor_factor(head, p->outputs[2]);
    p->box.height *= dn__anchor_factor(head, p->outputs[3]);
    p->box.x = (p->cell[0] + p->outputs[0]) / p->grid_size[0] + head->anchor.centre_offset * p->box.width;
    p->box.y = (p->cell[1] + p->outputs[1]) / p->grid_size[1] + head->anchor.centre_offset * p->box.height;
}

/* The regression errors: the x, y, width and height outputs that would encode a label exactly, less the predicted ones.
 */
DN__MATH void dn__box_errors(const dn__anchor_loss *p, dn_box label, float errors[4])
{
    const dn__head *head = &p->op->loss.head;
    dn_box anchor = dn__anchor_box(p, p->config->mask[p->index]);
    const float centres[2] = {label.x - head->anchor.centre_offset * label.width,
                              label.y - head->anchor.centre_offset * label.height};
    const float ratios[2] = {label.width / anchor.width, label.height / anchor.height};
    for (int i = 0; i < 2; i++) {
        errors[i] = centres[i] * p->grid_size[i] - p->cell[i] - p->outputs[i];
        errors[2 + i] = (head->anchor.linear_sizes ? ratios[i] / 4
                         : head->anchor.new_coords ? sqrtf(ratios[i] / 4)
                                                   : logf(ratios[i])) -
                        p->outputs[2 + i];
    }
}

/* Whether a label's centre, or the corner that the head predicts, lies in the box's cell. */
DN__MATH int dn__in_cell(const dn__anchor_loss *p, dn_box label)
{
    const dn__tensor *in = &p->op->src[0];
    int column = dn__clamp((int)((label.x - p->op->loss.head.anchor.centre_offset * label.width) * p->grid_size[0]), 0,
                           in->w - 1);
    int row = dn__clamp((int)((label.y - p->op->loss.head.anchor.centre_offset * label.height) * p->grid_size[1]), 0,
                        in->h - 1);
    return row * in->w + column == p->pixel;
}

/* Marks a class as true for the box, and sets its delta. */
DN__MATH void dn__set_true_class(dn__anchor_loss *p, int class_id, float delta)
{
    int i = 0;
    while (i < p->true_count && p->true_classes[i] != class_id)
        i++;
    if (i == DN__MAX_TRUE_CLASSES)
        return;
    p->true_count = dn__max(p->true_count, i + 1);
    p->true_classes[i] = class_id;
    p->true_deltas[i] = delta;
}

/* Makes one class the box's only true one: delta = target - probability, with label smoothing or a focal loss's factor.
 * `weight` multiplies the true class's delta, and `scale` those of all classes. */
DN__MATH void dn__set_only_true_class(dn__anchor_loss *p, int class_id, float weight, float scale)
{
    float output = dn__class_probability(p, class_id), q = output + 1e-15f;
    p->true_count = 0;
    p->negative_target = p->config->focal ? 0 : p->config->label_smoothing / 2;
    p->class_scale = p->config->focal ? scale * .5f * (1 - q) * (1 - q - 2 * q * logf(q)) : scale;
    dn__set_true_class(p, class_id,
                       (p->config->focal ? 1 : weight) * p->class_scale * (1 - p->negative_target - output));
}

/* The delta of one class. In a tree, only the true class, its ancestors and their siblings have one. */
DN__MATH float dn__class_delta(const dn__anchor_loss *p, int class_id)
{
    const dn__tree_node *tree = dn__tree_of(p->op);
    for (int i = 0; i < p->true_count; i++)
        if (p->true_classes[i] == class_id)
            return p->true_deltas[i];
    for (int c = p->true_classes[0]; tree && p->true_count && c >= 0; c = (int)tree[c].parent)
        if (tree[c].first_sibling == tree[class_id].first_sibling)
            return p->class_scale * ((float)(c == class_id) - dn__class_probability(p, class_id));
    return p->true_count && !tree ? p->class_scale * (p->negative_target - dn__class_probability(p, class_id)) : 0;
}

/* Adds a box that was assigned a label to the reported statistics. */
DN__MATH void dn__count_positive(const dn__anchor_loss *p, dn_box label, dn__loss_stats *stats)
{
    stats->positives++;
    stats->iou += dn__iou(p->box, label);
    stats->iou_loss += 1 - dn__box_similarity(p->config->box_loss == DN__GIOU ? DN__GIOU : DN__IOU, p->box, label);
}

/* -- yolo and Gaussian_yolo -- */

/* The weight that counters_per_class gives a label's class, or 1. */
DN__MATH float dn__class_weight(const dn__anchor_loss *p, const dn_label *label)
{
    return p->class_weights ? p->class_weights[label->class_id] : 1;
}

/* Adds a label's class to the box's true classes. A box may be assigned labels of several classes. */
DN__MATH void dn__yolo_class_loss(dn__anchor_loss *p, const dn_label *label)
{
    float weight = dn__class_weight(p, label);
    if (p->true_count)
        dn__set_true_class(p, label->class_id,
                           weight * (1 - p->config->label_smoothing / 2 - dn__class_probability(p, label->class_id)));
    else
        dn__set_only_true_class(p, label->class_id, p->class_weights ? weight * p->config->class_scale : 1, 1);
}

/* Clips a delta to plus or minus `most`. One that is not finite becomes 0. */
DN__MATH float dn__clip_delta(float delta, float most)
{
    return dn__is_finite(delta) ? dn__minf(dn__maxf(delta, -most), most) : 0;
}

/* Adds the box regression delta for one label, weighted by 2 - its area so that small objects count more: of the
 * squared error, of an IoU loss, or in Gaussian YOLOv3 of the negative log likelihood, which also trains the sigmas. */
DN__MATH void dn__yolo_box_loss(dn__anchor_loss *p, const dn_label *label)
{
    const dn__loss_config *config = p->config;
    int gaussian = p->op->loss.head.kind == DN__HEAD_GAUSSIAN_YOLO, is_mse = config->box_loss == DN__MSE;
    float errors[4], gradient[4], size_weight = 2 - label->box.width * label->box.height;
    float scale = dn__class_weight(p, label) * config->box_scale;
    dn__box_errors(p, label->box, errors);
    dn__box_similarity_gradient(config->box_loss, p->box, label->box, gradient);
    for (int i = 0; i < 4; i++) {
        float delta = size_weight * errors[i];
        if (gaussian) {
            float sigma = dn__prediction(p, 2 * i + 1), z = errors[i] / sigma;
            float density = expf(-z * z / 2) / (2.50662827f * (sigma + .3f));
            float nll_weight = size_weight / 2 * density / (density + 1e-9f);
            delta = nll_weight * z / sigma;
            p->uncertainty_delta[i] += dn__clip_delta(
                config->uncertainty_scale * nll_weight * (z * z / sigma - 1 / (sigma + .3f)), config->max_delta);
        }
        if (!is_mse)
            delta = gradient[i] * (i < 2 || p->op->loss.head.anchor.new_coords ? 1 : expf(p->outputs[i]));
        p->box_delta[i] += dn__clip_delta(scale * delta, is_mse && !gaussian ? FLT_MAX : config->max_delta);
    }
}

/* Label assignment: whether this box's anchor is the best of all heads' for a label's size, or fits it above
 * iou_thresh. */
DN__MATH int dn__anchor_matches(const dn__anchor_loss *p, dn_box label)
{
    const dn__loss_config *config = p->config;
    dn_box size = dn__box(0, 0, label.width, label.height);
    int own = config->mask[p->index], best = 0;
    for (int anchor = 1; anchor < config->anchor_count; anchor++)
        best = dn__iou(dn__anchor_box(p, anchor), size) > dn__iou(dn__anchor_box(p, best), size) ? anchor : best;
    return best == own || (config->anchor_thresh < 1 && dn__box_similarity(config->anchor_match, dn__anchor_box(p, own),
                                                                           size) > config->anchor_thresh);
}

/* For the label that the predicted box overlaps most, by `iou`: above ignore_thresh a box that is sure of some class is
 * no longer trained as background, and above truth_thresh it is trained on that label. */
DN__MATH void dn__yolo_overlap_loss(dn__anchor_loss *p, const dn_label *nearest, float iou)
{
    const dn__loss_config *config = p->config;
    int gaussian = p->op->loss.head.kind == DN__HEAD_GAUSSIAN_YOLO, smooth = config->objectness_smooth, has_class = 0;
    for (int c = 0; iou > config->ignore_thresh && !has_class && c < p->op->loss.head.classes; c++)
        has_class = dn__class_probability(p, c) > .25f;
    if (has_class)
        p->object_delta = smooth ? config->object_scale * ((gaussian ? iou * iou : iou) - p->objectness) : 0;
    if (has_class && smooth && gaussian)
        dn__yolo_class_loss(p, nearest);
    if (iou <= config->truth_thresh)
        return;
    p->object_delta = config->object_scale * ((smooth ? iou * iou : 1) - p->objectness);
    dn__yolo_class_loss(p, nearest);
    if (smooth)
        dn__set_true_class(p, nearest->class_id,
                           dn__class_weight(p, nearest) * (iou * iou - dn__class_probability(p, nearest->class_id)));
    dn__yolo_box_loss(p, nearest);
}

/* The deltas of one box of [yolo] or [Gaussian_yolo]. It starts as background, and becomes a positive for each label of
 * its cell that its anchor matches. With several classes, its box delta is their mean. `nearest` is the label with the
 * highest IoU, which is `iou`. */
DN__MATH void dn__yolo_loss(dn__anchor_loss *p, const dn_label *labels, int count, int nearest, float iou,
                            dn__loss_stats *stats)
{
    const dn__loss_config *config = p->config;
    int gaussian = p->op->loss.head.kind == DN__HEAD_GAUSSIAN_YOLO, positive_classes = 0;
    p->object_delta = -config->object_scale * p->objectness;
    if (iou > 0)
        dn__yolo_overlap_loss(p, &labels[nearest], iou);
    for (const dn_label *label = labels; label < labels + count; label++) {
        if (!dn__in_cell(p, label->box) || !dn__anchor_matches(p, label->box))
            continue;
        if (!config->objectness_smooth || gaussian || p->object_delta == 0)
            p->object_delta = dn__class_weight(p, label) * config->object_scale * (1 - p->objectness);
        dn__yolo_class_loss(p, label);
        dn__yolo_box_loss(p, label);
        dn__count_positive(p, label->box, stats);
    }
    if (!p->true_count || p->object_delta == 0 || !(gaussian || config->anchor_thresh < 1))
        return;
    for (int c = 0; c < p->op->loss.head.classes; c++)
        positive_classes += dn__class_delta(p, c) > 0;
    for (int i = 0; i < 4; i++) {
        p->box_delta[i] /= (float)dn__max(positive_classes, 1);
        p->uncertainty_delta[i] /= (float)dn__max(positive_classes, 1);
    }
}

/* -- region -- */

/* Sets the box delta of the squared error. That of x and y passes back through their logistic. */
DN__MATH void dn__region_box_loss(dn__anchor_loss *p, dn_box label, float scale)
{
    dn__box_errors(p, label, p->box_delta);
    for (int i = 0; i < 4; i++)
        p->box_delta[i] *= i < 2 ? scale * p->outputs[i] * (1 - p->outputs[i]) : scale;
}

/* Label assignment of YOLOv2: the box of this cell whose size, or with bias_match whose anchor, has the best IoU with a
 * label's. */
DN__MATH int dn__region_best_box(const dn__anchor_loss *p, dn_box label)
{
    float best_iou = 0;
    int best = 0;
    for (int index = 0; index < p->op->loss.head.boxes_per_cell; index++) {
        dn_box size = dn__anchor_box(p, index);
        size.width *= p->config->bias_match ? 1 : expf(dn__raw_prediction(p, index, 2));
        size.height *= p->config->bias_match ? 1 : expf(dn__raw_prediction(p, index, 3));
        float iou = dn__iou(size, dn__box(0, 0, label.width, label.height));
        best = iou > best_iou ? index : best;
        best_iou = dn__maxf(best_iou, iou);
    }
    return best;
}

/* The deltas of one box of YOLOv2's [region]. It is background unless its IoU with the `nearest` label passes the
 * threshold, or it is the best box for a label of its cell. While `warming_up`, every box is also drawn to its anchor.
 */
DN__MATH void dn__region_loss(dn__anchor_loss *p, const dn_label *labels, int count, int nearest, float iou,
                              int warming_up, dn__loss_stats *stats)
{
    const dn__loss_config *config = p->config;
    float slope = p->objectness * (1 - p->objectness);
    p->object_delta = config->no_object_scale * ((config->classfix == -1 ? iou : 0) - p->objectness) * slope;
    if (config->classfix != -1 && iou > dn__maxf(config->ignore_thresh, 0)) {
        p->object_delta = 0;
        if (config->classfix > 0)
            dn__set_only_true_class(p, labels[nearest].class_id, 1,
                                    config->class_scale * (config->classfix == 2 ? p->objectness : 1));
    }
    dn_box anchor = dn__anchor_box(p, p->index);
    anchor.x = (p->cell[0] + .5f) / p->grid_size[0];
    anchor.y = (p->cell[1] + .5f) / p->grid_size[1];
    if (warming_up)
        dn__region_box_loss(p, anchor, .01f);
    for (const dn_label *label = labels; label < labels + count; label++) {
        if (!dn__in_cell(p, label->box) || dn__region_best_box(p, label->box) != p->index)
            continue;
        dn__region_box_loss(p, label->box, config->box_scale);
        p->object_delta =
            config->object_scale * ((config->rescore ? dn__iou(p->box, label->box) : 1) - p->objectness) * slope;
        dn__set_only_true_class(p, label->class_id, 1, config->class_scale);
        dn__count_positive(p, label->box, stats);
    }
}

/* -- detection -- */

/* Label assignment of YOLOv1: the box of this cell that overlaps a label most, or if none does, the nearest to it. */
DN__MATH int dn__yolov1_best_box(dn__anchor_loss p, const dn__tensor *input, dn_box label)
{
    float best_fit = -FLT_MAX;
    int best = 0;
    for (p.index = 0; p.index < p.op->loss.head.boxes_per_cell; p.index++) {
        dn__decode_prediction(&p, input);
        float iou = dn__iou(p.box, label);
        float fit = iou > 0 ? iou
                            : -hypotf(hypotf(p.box.x - label.x, p.box.y - label.y),
                                      hypotf(p.box.width - label.width, p.box.height - label.height));
        best = fit > best_fit ? p.index : best;
        best_fit = dn__maxf(best_fit, fit);
    }
    return best;
}

/* The deltas of one box of YOLOv1's [detection]. A cell learns only its first label, and its first box carries the
 * cell's classes. `random_box` is -1, or a random number that picks the responsible box. */
DN__MATH void dn__yolov1_loss(dn__anchor_loss *p, const dn__tensor *input, const dn_label *labels, int count,
                              int random_box, dn__loss_stats *stats)
{
    const dn__loss_config *config = p->config;
    const dn_label *label = labels;
    int boxes = p->op->loss.head.boxes_per_cell;
    p->object_delta = -config->no_object_scale * p->objectness;
    while (label < labels + count && !dn__in_cell(p, label->box))
        label++;
    if (label == labels + count)
        return;
    if (!p->index)
        dn__set_only_true_class(p, label->class_id, 1, config->class_scale);
    int responsible = random_box >= 0  ? random_box % boxes
                      : config->forced ? label->box.width * label->box.height < .1f && boxes > 1
                                       : dn__yolov1_best_box(*p, input, label->box);
    if (responsible != p->index)
        return;
    p->object_delta = config->object_scale * ((config->rescore ? dn__iou(p->box, label->box) : 1) - p->objectness);
    dn__box_errors(p, label->box, p->box_delta);
    for (int i = 0; i < 4; i++)
        p->box_delta[i] *= config->box_scale;
    dn__count_positive(p, label->box, stats);
}

/* -- contrastive --
 * Each label has the embedding of its cell and its best anchor. Pairs of them are drawn together if they show one
 * object, and otherwise pushed apart, by a logistic loss on their cosine. */

#define DN__CONTRAST_IMAGES 8 /* so many pictures of a detector's pass are compared with each other */

/* The embedding that stands for a label, counted [cell][box]: that of the label's cell and its best anchor. */
DN__MATH int dn__embedding_item(const dn__op *op, const dn__loss_config *config, const dn__tensor *input, dn_box label)
{
    dn_box size = dn__box(0, 0, label.width * (float)input->w, label.height * (float)input->h);
    float best_iou = 0;
    int best = 0, row = dn__clamp((int)(label.y * (float)op->src[0].h), 0, op->src[0].h - 1);
    for (int index = 0; index < op->loss.embeddings_per_cell; index++) {
        const float *anchor = config->anchors[config->mask[index]];
        float iou = dn__iou(size, dn__box(0, 0, anchor[0], anchor[1]));
        best = iou > best_iou ? index : best;
        best_iou = dn__maxf(best_iou, iou);
    }
    return (row * op->src[0].w + dn__clamp((int)(label.x * (float)op->src[0].w), 0, op->src[0].w - 1)) *
               op->loss.embeddings_per_cell +
           best;
}

/* One component of embedding `item` in image n. */
DN__MATH float dn__embedding_at(const dn__op *op, int n, int item, int component)
{
    return dn__get(&op->src[0], n, item % op->loss.embeddings_per_cell * op->loss.embedding_size + component,
                   item / op->loss.embeddings_per_cell);
}

/* The dot product of embedding `item` in image n with embedding `other` in image m. */
DN__MATH float dn__embedding_dot(const dn__op *op, int n, int item, int m, int other)
{
    float sum = 0;
    for (int component = 0; component < op->loss.embedding_size; component++)
        sum += dn__embedding_at(op, n, item, component) * dn__embedding_at(op, m, other, component);
    return sum;
}

#define DN__EMBEDDING_CHUNK 32

/* Compares one label's embedding with those of all other labels in its group of images. A pair's loss is
 *   -log logistic(sign * logit_scale * (cosine - 0.5)), with sign = 1 for the same object and -1 for another.
 * Adds the deltas of DN__EMBEDDING_CHUNK components, and returns the label's half of the pairs' loss. */
DN__MATH float dn__contrastive_pairs(const dn__op *op, const dn__train_state *train, const dn__tensor *input, int n,
                                     int item, int identity, int first_component, float deltas[DN__EMBEDDING_CHUNK])
{
    const dn__loss_config *config = &train->loss_configs[op->loss.index];
    int span = config->anchor_count ? DN__CONTRAST_IMAGES : train->sequences, first = n / span * span, labels = 0;
    int end = dn__min(first + span, train->sequences),
        components = dn__min(op->loss.embedding_size - first_component, DN__EMBEDDING_CHUNK);
    float length = sqrtf(dn__embedding_dot(op, n, item, n, item) + 1e-12f), logit_scale = 5 / config->temperature,
          loss = 0;
    for (int m = first; m < end; m++)
        labels += train->augmentations[dn__image_index(op, train, m)].label_count;
    for (int m = first; m < end; m++) {
        size_t index = dn__image_index(op, train, m), at = index * train->max_labels;
        for (int i = 0; i < train->augmentations[index].label_count; i++) {
            int other = dn__embedding_item(op, config, input, train->labels[at + i].box),
                same = train->identities[at + i] == identity;
            if (m == n && other == item)
                continue;
            float other_length = sqrtf(dn__embedding_dot(op, m, other, m, other) + 1e-12f);
            float cosine = dn__embedding_dot(op, n, item, m, other) / (length * other_length), sign = same ? 1.f : -1.f;
            float p_correct = dn__logistic(sign * logit_scale * (cosine - .5f)),
                  weight = same ? 1 : dn__minf(config->negatives_weight / (float)labels, 1);
            float d_cosine = weight * sign * logit_scale * (1 - p_correct) / length;
            loss -= weight * logf(p_correct) / 2;
            for (int k = 0; k < components; k++)
                deltas[k] += d_cosine * (dn__embedding_at(op, m, other, first_component + k) / other_length -
                                         cosine * dn__embedding_at(op, n, item, first_component + k) / length);
        }
    }
    return loss;
}

/* Writes the delta of one embedding, which is 0 unless it stands for a label. */
DN__MATH void dn__contrastive_loss_at(const dn__op *op, const dn__train_state *train, const dn__tensor *input, int n,
                                      int item, dn__loss_stats *stats)
{
    const dn__loss_config *config = &train->loss_configs[op->loss.index];
    size_t index = dn__image_index(op, train, n), at = index * train->max_labels;
    for (int first = 0; first < op->loss.embedding_size; first += DN__EMBEDDING_CHUNK) {
        float deltas[DN__EMBEDDING_CHUNK] = {0}, loss = 0;
        for (int i = 0; i < train->augmentations[index].label_count; i++)
            if (dn__embedding_item(op, config, input, train->labels[at + i].box) == item)
                loss += dn__contrastive_pairs(op, train, input, n, item, train->identities[at + i], first, deltas);
        stats->errors += first ? 0 : loss;
        for (int k = 0; k < dn__min(op->loss.embedding_size - first, DN__EMBEDDING_CHUNK); k++)
            dn__put(&op->dst, n, item % op->loss.embeddings_per_cell * op->loss.embedding_size + first + k,
                    item / op->loss.embeddings_per_cell, dn__clip_delta(config->scale * deltas[k], config->max_delta));
    }
}

/* -- iseg -- */

#define DN__MAX_INSTANCES 32

/* Writes one channel's delta for [iseg]. A class channel has a logistic loss against its mask. The target after the
 * masks numbers each pixel's instance from 1, and an embedding channel takes a small fixed step towards the mean of the
 * pixel's own instance, and away from the means of the others. */
DN__MATH void dn__instance_loss_at(const dn__op *op, const dn__train_state *train, int n, int c, dn__loss_stats *stats)
{
    int pixels = op->src[0].h * op->src[0].w, is_class = c < op->loss.mask_channels;
    const float *targets = train->targets + dn__image_index(op, train, n) * dn__size(&op->src[0]) +
                           (size_t)dn__min(c, op->loss.mask_channels) * pixels;
    float sums[DN__MAX_INSTANCES] = {0}, counts[DN__MAX_INSTANCES] = {0};
    for (int pixel = 0; pixel < pixels; pixel++)
        if (!is_class && targets[pixel] >= 1 && targets[pixel] <= DN__MAX_INSTANCES) {
            sums[(int)targets[pixel] - 1] += dn__get(&op->src[0], n, c, pixel);
            counts[(int)targets[pixel] - 1]++;
        }
    for (int pixel = 0; pixel < pixels; pixel++) {
        float output = dn__get(&op->src[0], n, c, pixel),
              delta = is_class ? targets[pixel] - dn__logistic(output) : -.001f * output;
        for (int i = 0; !is_class && targets[pixel] >= 1 && i < DN__MAX_INSTANCES; i++)
            delta += !counts[i]                                                             ? 0
                     : (sums[i] / counts[i] < output) == (targets[pixel] == (float)(i + 1)) ? -.001f
                                                                                            : .001f;
        stats->errors += delta * delta;
        dn__put(&op->dst, n, c, pixel, delta);
    }
}

/* -- The op -- */

/* The delta of one of a box's channels, once its loss is complete. */
DN__MATH float dn__channel_delta(const dn__anchor_loss *p, int channel)
{
    const dn__head *head = &p->op->loss.head;
    int objectness = dn__objectness_channel(head);
    if (channel > objectness)
        return dn__class_delta(p, channel - objectness - 1);
    if (channel == objectness)
        return p->object_delta;
    if (head->kind == DN__HEAD_GAUSSIAN_YOLO)
        return channel % 2 ? p->uncertainty_delta[channel / 2] : p->box_delta[channel / 2];
    return channel < 4 ? p->box_delta[channel] : 0;
}

/* A head's loss: writes the deltas of one box, where `item` counts [cell][box]. Each box looks through its image's
 * labels for those that are assigned to it, so all boxes can run in parallel. */
DN__MATH void dn__head_loss_at(const dn__op *op, const dn__train_state *train, const dn__tensor *input, int n, int item,
                               dn__loss_stats *stats)
{
    const int region_warm_up = 12800, yolov1_random_assignment = 64000; /* in images seen */
    const dn__head *head = &op->loss.head;
    const dn__augmentation *augmentation = &train->augmentations[dn__image_index(op, train, n)];
    const dn_label *labels = train->labels + dn__image_index(op, train, n) * train->max_labels;
    int count = augmentation->label_count, seen = train->params->seen, nearest = 0;
    float best_iou = 0;
    dn__anchor_loss p;
    memset(&p, 0, sizeof p);
    p.op = op;
    p.config = &train->loss_configs[op->loss.index];
    p.class_weights = p.config->class_weights_offset < 0 ? NULL : train->class_weights + p.config->class_weights_offset;
    p.n = n;
    p.pixel = item / head->boxes_per_cell;
    p.index = item % head->boxes_per_cell;
    dn__decode_prediction(&p, input);
    for (int i = 0; i < count; i++) {
        float iou = dn__iou(p.box, labels[i].box);
        if (iou > best_iou) {
            nearest = i;
            best_iou = iou;
        }
    }
    if (head->kind == DN__HEAD_REGION) {
        dn__region_loss(&p, labels, count, nearest, best_iou, seen < region_warm_up, stats);
    } else if (head->kind == DN__HEAD_YOLOV1) {
        int random_box = -1;
        if (p.config->random && seen < yolov1_random_assignment)
            random_box = (int)(dn__hash64(augmentation->seed - (uint64_t)p.pixel) >> 40);
        dn__yolov1_loss(&p, input, labels, count, random_box, stats);
    } else {
        dn__yolo_loss(&p, labels, count, nearest, best_iou, stats);
    }

    for (int channel = 0; channel < head->channels_per_box; channel++) {
        float delta = dn__channel_delta(&p, channel);
        if (channel < dn__objectness_channel(head))
            stats->box_errors += delta * delta;
        else
            stats->errors += delta * delta;
        dn__put(&op->dst, n, p.index * head->channels_per_box + channel, p.pixel, p.config->scale * delta);
    }
}

/* Writes the delta of one value, which for most costs is target - output. Under a softmax or a logistic that is already
 * the cross-entropy's delta of the logit. */
DN__MATH void dn__elementwise_loss_at(const dn__op *op, const dn__train_state *train, int n, int index,
                                      dn__loss_stats *stats)
{
    const dn__loss_config *config = &train->loss_configs[op->loss.index];
    const dn__tree_node *node = op->src[1].c ? dn__tree_of(op) + index : NULL;
    const float *targets = train->targets + dn__image_index(op, train, n) * dn__size(&op->src[0]);
    float output = dn__get_flat(&op->src[0], n, index), target = targets[index], true_siblings = node ? 0.f : 1.f;
    for (int i = 0; node && i < (int)node->siblings; i++) /* a run without a true class learns nothing */
        true_siblings += targets[(int)node->first_sibling + i];
    float delta = config->cost == DN__COST_MASKED_SSE && target == -1234 ? 0 : target - true_siblings * output,
          size = fabsf(delta);
    float error = delta * delta;
    if (config->cost == DN__COST_CROSS_ENTROPY) {
        const float smallest = op->src[0].type == DN__F16 ? 6e-8f : FLT_MIN; /* that the tensor tells from 0 */
        error = target != 0 ? -logf(output < smallest ? smallest : output) : 0;
    } else if (config->cost == DN__COST_BINARY_CROSS_ENTROPY) {
        error = -target * logf(output + 1e-7f) - (1 - target) * logf(1 - output + 1e-7f);
    } else if (config->cost == DN__COST_WGAN) {
        error = target != 0 ? -output : output;
        delta = target > 0 ? 1.f : -1.f;
    } else if (config->cost == DN__COST_L1 || (config->cost == DN__COST_SMOOTH_L1 && size >= 1)) {
        error = config->cost == DN__COST_L1 ? size : 2 * size - 1;
        delta = delta > 0 ? 1.f : -1.f;
    } else if (config->cost == DN__COST_SEGMENTATION && target == 0) {
        delta *= config->no_object_scale;
    }
    stats->errors += error;
    int pixels = op->src[0].h * op->src[0].w;
    dn__put(&op->dst, n, index / pixels, index % pixels, fabsf(delta) < config->min_error ? 0 : config->scale * delta);
}

/* A loss is computed as independent items, in any order, by dn__loss_at. This gives their number for each image. */
DN__MATH int dn__loss_items(const dn__op *op)
{
    const dn__tensor *in = &op->src[0];
    switch (op->loss.kind) {
    case DN__LOSS_HEAD: return in->h * in->w * op->loss.head.boxes_per_cell;
    case DN__LOSS_CONTRASTIVE: return in->h * in->w * op->loss.embeddings_per_cell;
    case DN__LOSS_INSTANCES: return in->c;
    case DN__LOSS_ELEMENTWISE: break;
    }
    return dn__size(in);
}

/* Writes the delta of one item of image n, and adds its part of the reported loss to `stats`. `input` is the network's.
 */
DN__MATH void dn__loss_at(const dn__op *op, const dn__train_state *train, const dn__tensor *input, int n, int item,
                          dn__loss_stats *stats)
{
    if (op->loss.kind == DN__LOSS_HEAD)
        dn__head_loss_at(op, train, input, n, item, stats);
    else if (op->loss.kind == DN__LOSS_CONTRASTIVE)
        dn__contrastive_loss_at(op, train, input, n, item, stats);
    else if (op->loss.kind == DN__LOSS_INSTANCES)
        dn__instance_loss_at(op, train, n, item, stats);
    else
        dn__elementwise_loss_at(op, train, n, item, stats);
}

#endif /* DN__TRAINING_CONTRACT */

#if defined(DARKNET_IMPLEMENTATION) && !defined(DN__IMPLEMENTED)
#define DN__IMPLEMENTED
#ifndef DARKNET_NO_TRAINING
/* == Training kernel table ============================================================================================
 * The SIMD kernels that only training needs, for each instruction set. Uses: Kernel table, Training definitions. */

/* sums[channel][vector] += the sum over a rectangle of pixels of in[pixel][channel] * delta[vector][pixel] */
typedef struct dn__outer {
    const float *in;
    size_t pixel_step, row_step, channel_step; /* of `in`, which is read up to a multiple of 8 channels */
    const float *delta;
    size_t delta_row_step, delta_step; /* the second from vector to vector */
    int rows, columns;
    int channels, vectors; /* with 0 channels, the two are multiplied lane by lane */
    float *sums;
} dn__outer;

/* One block of a batch norm's channels, as in dn__batch_norm_channel and dn__batch_norm_terms. */
typedef struct dn__norms {
    float mean[DN__MAX_LANES], factor[DN__MAX_LANES], bias[DN__MAX_LANES], tilt[DN__MAX_LANES], lift[DN__MAX_LANES];
} dn__norms;

/* A run of vectors x on its way through a batch norm and a leaky activation; with a delta, on its way back. */
typedef struct dn__norming {
    const dn__norms *norms;
    const float *x, *delta, *other;
    float *out;
    int vectors;
    float leak;
} dn__norming;

/* The fp32 kernels that training needs besides those of inference. The section Training kernels describes each. */
typedef struct dn__training_kernels {
    dn_isa isa;
    void (*outer)(const dn__outer *outer);
    void (*scatter)(const dn__slide *window, int tap, int first_pixel, int pixels, const float *factors);
    void (*pool_back)(const dn__slide *window, const float *delta, float *out, int mean, float scale);
    void (*moments)(const dn__norming *run, float sums[2][DN__MAX_LANES]);
    void (*normalize)(const dn__norming *run);
    void (*slopes)(float *out, const float *delta, const float *x, size_t vectors, dn__activation activation);
    void (*drop)(float *out, const float *in, int vectors, uint32_t key, uint32_t index, uint32_t step, float chance);
    void (*recolour)(float *rgb, size_t plane_step, int count, const dn__patch *patch);
} dn__training_kernels;

#define DN__KERNEL_JOB DN__TRAINING_JOB
#define DN__KERNELS DN__FOR_EACH_ISA
#include DARKNET_SELF

/* The fastest first. */
static const dn__training_kernels *const dn__training_tables[] = {
#ifdef DN__WITH_AVX512
    &dn__training_table_avx512,
#endif
#ifdef DN__WITH_AVX2
    &dn__training_table_avx2,
#endif
#ifdef DN__WITH_NEON
    &dn__training_table_neon,
#endif
#ifdef DN__WITH_PORTABLE
    &dn__training_table_portable,
#endif
    NULL,
};

/* The training kernels that go with those of inference. NULL for NULL. */
static const dn__training_kernels *dn__training_kernels_for(const dn__kernels *kernels)
{
    const dn__training_kernels *const *table = dn__training_tables;
    while (*table && !(kernels && (*table)->isa == kernels->isa))
        table++;
    return *table;
}

/* == CPU training =====================================================================================================
 * The algorithms that only training needs, and the backend that has them. Those that sum over the whole batch start
 * their own tasks, and hand partial sums on through the shared scratch, to be added in an order that depends only on
 * the number of threads. Uses: CPU backend, Training kernel table, Augmentation definitions, Losses. */

static float *dn__common_scratch(const dn__plan *plan)
{
    return (float *)plan->scratch + plan->threads * ((const dn__cpu *)plan->state)->scratch_floats;
}

static float *dn__vector_at(const dn__tensor *t, int n, int block, int pixel)
{
    return t->c ? (float *)t->data + n * t->image_stride + block * t->block_stride + pixel * t->pixel_stride : NULL;
}

/* In training, tensors of one pixel lie as [block][n][lane]. An op that treats its pixels alike then sees them as one
 * picture, with a pixel for each of the batch, and a connected layer becomes one matrix product. */
static int dn__lies_in_row(const dn__tensor *t) { return t->block_shift && t->h * t->w == 1; }

/* Whether an op treats every pixel alike, and by itself. */
static int dn__is_per_pixel(const dn__op *op)
{
    switch (op->kind) {
    case DN__OP_CONV: return dn__is_pointwise(op);
    case DN__OP_CONV_WEIGHT_GRADIENT: {
        const dn__op conv = dn__forward_conv(op);
        return dn__is_pointwise(&conv);
    }
    case DN__OP_BATCH_NORM:
    case DN__OP_BATCH_NORM_BACKWARD:
    case DN__OP_ACTIVATE_BACKWARD: return 1;
    default: return dn__is_blockwise(op);
    }
}

/* If all of an op's tensors have the batch in a row, makes the op see one image with a pixel for each of the batch. */
static void dn__line_up(const dn__plan *plan, dn__op *op)
{
    dn__tensor *tensors[] = {&op->src[0], &op->src[1], &op->src[2], &op->dst};
    if (!dn__is_per_pixel(op))
        return;
    for (int i = 0; i < DN__COUNT(tensors); i++)
        if (tensors[i]->c && !dn__lies_in_row(tensors[i]))
            return;
    for (int i = 0; i < DN__COUNT(tensors); i++)
        tensors[i]->w = plan->options.batch;
}

/* An op on its way through the pool. */
typedef struct dn__effort {
    const dn__plan *plan;
    const dn__cpu *cpu;
    const dn__op *op;
} dn__effort;

static void dn__make_effort(const dn__plan *plan, const dn__op *op, int tasks, dn__task *task)
{
    dn__effort effort = {plan, (const dn__cpu *)plan->state, op};
    dn__pool_run(plan->pool, tasks, task, &effort);
}

/* -- Deltas that are spread over windows --
 * Windows overlap, so a task takes whole planes. It starts each row only when a window first reaches it. */

#define DN__STRIP_PIXELS 168 /* two blocks of so many, and one of the other operand, stay in L1 */

static dn__division dn__divide_planes(const dn__op *op, double cycles, int grain, size_t scratch)
{
    dn__division division = {1, 1, grain, scratch, cycles * op->src[0].h * op->src[0].w * dn__blocks(&op->dst),
                             0, 0, 0};
    return division;
}

/* Starts the rows of a block from `top` on, as far as the windows of row `y` reach. Returns the first that remains. */
static int dn__start_rows(const dn__op *op, const dn__region *r, int block, int top, int y)
{
    int bottom =
        y + 1 < op->src[0].h ? dn__clamp(dn__tap_input(&op->y, y, op->y.size - 1) + 1, top, op->dst.h) : op->dst.h;
    size_t bytes = (bottom - top) * r->out.row_step * sizeof(float);
    if (op->src[1].c)
        memcpy(dn__row(&r->out, block, top), dn__row(&r->other, block, top), bytes);
    else
        memset(dn__row(&r->out, block, top), 0, bytes);
    return bottom;
}

static dn__slide dn__slide_back(const dn__op *op)
{
    dn__slide slide = {NULL, 0, op->dst.h, op->dst.w, op->x, op->y, NULL, 0, 0, op->src[0].w};
    return slide;
}

static int dn__transposed_willing(const dn__cpu *cpu, const dn__op *op)
{
    return (void)cpu, op->kind == DN__OP_CONV && op->conv.mode == DN__CONV_BACKWARD_TRANSPOSED;
}

static dn__division dn__transposed_divide(const dn__cpu *cpu, const dn__op *op, int rows)
{
    (void)rows;
    return dn__divide_planes(op, (double)dn__panel_depth(cpu, op) / 2 + 2 * dn__taps(op), dn__panel_vectors(cpu, op),
                             (size_t)2 * DN__STRIP_PIXELS * cpu->lanes);
}

/* Tap by tap, multiplies some pixels with a panel, and adds the products where they belong. */
static void dn__transposed_strip(const dn__cpu *cpu, const dn__op *op, const dn__region *r, int block, int first,
                                 int pixels)
{
    dn__panel panel = dn__panel_at(cpu, op, block);
    dn__slide slide = dn__slide_back(op);
    int lanes = cpu->lanes, depthwise = dn__is_depthwise(op);
    dn__product p;
    memset(&p, 0, sizeof p);
    p.in = dn__row(&r->in, panel.first_block, 0) + (size_t)first * lanes;
    p.in_step = r->in.block_step;
    p.blocks = panel.channels / lanes;
    p.tail = panel.channels % lanes;
    p.ragged = p.tail > 0;
    p.leak = 1;
    p.out = r->scratch;
    p.out_step = (size_t)pixels * lanes;
    p.rows = pixels;
    p.vectors = panel.vectors;
    for (int tap = 0; tap < dn__taps(op); tap++) {
        p.weights = panel.weights + (size_t)tap * (depthwise ? 1 : panel.channels) * panel.vectors * lanes;
        p.warming = (const char *)p.weights;
        if (!depthwise)
            cpu->kernels->product(&p);
        for (int v = 0; v < panel.vectors; v++) {
            slide.in = depthwise ? p.in : p.out + v * p.out_step;
            slide.out = dn__row(&r->out, block + v, 0);
            cpu->training_kernels->scatter(&slide, tap, first, pixels, depthwise ? p.weights : NULL);
        }
    }
}

static void dn__transposed_run(const dn__cpu *cpu, const dn__op *op, const dn__region *r)
{
    int pixels = op->src[0].h * op->src[0].w, strips = dn__ceil_div(pixels, DN__STRIP_PIXELS);
    for (int block = r->first_block, vectors; block < r->last_block; block += vectors) {
        vectors = dn__panel_at(cpu, op, block).vectors;
        for (int strip = 0, top = 0, bottom = 0; strip < strips; strip++, top = bottom) {
            int first = dn__split_point(pixels, strip, strips), end = dn__split_point(pixels, strip + 1, strips);
            for (int v = 0; v < vectors; v++)
                bottom = dn__start_rows(op, r, block + v, top, (end - 1) / op->src[0].w);
            dn__transposed_strip(cpu, op, r, block, first, end - first);
        }
    }
}

static const dn__algorithm dn__transposed_algorithm = {
    "transposed",       1,    0,   dn__transposed_willing, dn__transposed_divide, dn__transposed_run,
    &dn__panel_packing, NULL, NULL};

static int dn__unpool_willing(const dn__cpu *cpu, const dn__op *op)
{
    return (void)cpu, op->kind == DN__OP_POOL_BACKWARD;
}

static dn__division dn__unpool_divide(const dn__cpu *cpu, const dn__op *op, int rows)
{
    return (void)cpu, (void)rows, dn__divide_planes(op, 6. * op->x.size * op->y.size, 1, 0);
}

static void dn__unpool_run(const dn__cpu *cpu, const dn__op *op, const dn__region *r)
{
    dn__slide slide = dn__slide_back(op);
    for (int block = r->first_block; block < r->last_block; block++) {
        slide.in = dn__vector_at(&op->src[2], r->n, block, 0);
        slide.top = 0;
        for (int started = 0; slide.top < op->src[0].h; slide.top++) {
            started = dn__start_rows(op, r, block, started, slide.top);
            cpu->training_kernels->pool_back(&slide, dn__row(&r->in, block, slide.top), dn__row(&r->out, block, 0),
                                             op->pool.mode == DN__POOL_MEAN, op->pool.scale);
        }
    }
}

static const dn__algorithm dn__pool_backward_algorithm = {
    "pool backward", 1, 0, dn__unpool_willing, dn__unpool_divide, dn__unpool_run, NULL, NULL, NULL};

/* -- Deltas that go block by block -- */

static int dn__deltas_willing(const dn__cpu *cpu, const dn__op *op)
{
    const dn__copy_params *copy = &op->copy;
    switch (op->kind) {
    case DN__OP_COPY_BACKWARD:
        return op->src[0].h == op->dst.h && op->src[0].w == op->dst.w &&
               copy->src_channel + copy->channels <= op->dst.c &&
               (copy->src_channel | copy->dst_channel | copy->channels) % cpu->lanes == 0;
    case DN__OP_MULTIPLY_BACKWARD_GATE: return op->dst.c == op->src[0].c;
    case DN__OP_ACTIVATE_BACKWARD:
    case DN__OP_DROPOUT: return 1;
    default: return 0;
    }
}

static void dn__deltas_run(const dn__cpu *cpu, const dn__op *op, const dn__region *r)
{
    const dn__kernels *k = cpu->kernels;
    int lanes = cpu->lanes, top = dn__share_top(r, 0), first = top * op->dst.w;
    int vectors = (dn__share_top(r, 1) - top) * op->dst.w;
    for (int block = r->first_block; block < r->last_block; block++) {
        const float *in = NULL; /* stays so for a block that a copy did not read */
        int channel = block * lanes;
        if (op->kind != DN__OP_COPY_BACKWARD)
            in = dn__vector_at(&op->src[0], r->n, block, first);
        else if (channel >= op->copy.src_channel && channel < op->copy.src_channel + op->copy.channels)
            in = dn__vector_at(&op->src[0], r->n, (channel - op->copy.src_channel + op->copy.dst_channel) / lanes,
                               first);
        const float *saved = dn__vector_at(&op->src[2], r->n, block, first);
        const float *other = dn__vector_at(&op->src[1], r->n, block, first);
        float *out = dn__row(&r->out, block, top);
        if (op->kind == DN__OP_DROPOUT) {
            cpu->training_kernels->drop(out, in, vectors, dn__dropout_key(op, cpu->train, r->n),
                                        (uint32_t)(first * op->dst.c + channel), (uint32_t)op->dst.c,
                                        op->dropout.probability);
        } else if (op->kind == DN__OP_ACTIVATE_BACKWARD) {
            cpu->training_kernels->slopes(out, in, saved, vectors, op->activation);
        } else if (op->kind == DN__OP_MULTIPLY_BACKWARD_GATE) {
            dn__outer gate = {saved, (size_t)lanes, 0, 1, in, 0, 0, 1, op->src[0].h * op->src[0].w, 0, 1, out};
            memset(out, 0, lanes * sizeof(float));
            cpu->training_kernels->outer(&gate);
        } else if (!in && !other) {
            memset(out, 0, (size_t)vectors * lanes * sizeof(float));
        }
        const float *own = op->kind == DN__OP_COPY_BACKWARD ? in : out;
        if (own && other)
            k->add(out, own, other, vectors, 1, 1);
        else if (own || other)
            k->activate(out, own ? own : other, vectors, DN__LINEAR);
    }
}

static const dn__algorithm dn__elementwise_backward_algorithm = {
    "elementwise backward", 1, 0, dn__deltas_willing, dn__vectors_divide, dn__deltas_run, NULL, NULL, NULL};

/* -- The deltas of a convolution's weights --
 * A task sums some panels, over some blocks of the input and a part of the batch, into that part's own copy of the
 * packed weights. Then the parts are added up, and unpacked. */

typedef struct dn__tiling {
    int strip_rows, strips;    /* of the output; the second in a picture */
    int out_blocks, in_blocks; /* of one task */
    int out_groups, in_groups, parts;
} dn__tiling;

static dn__tiling dn__learn_tiling(const dn__plan *plan, const dn__op *op)
{
    const dn__cpu *cpu = (const dn__cpu *)plan->state;
    int lanes = cpu->lanes, blocks = dn__blocks(&op->dst);
    int reads = dn__ceil_div((int)(dn__panel_depth(cpu, op) / dn__taps(op)), lanes);
    dn__tiling t;
    t.strips = dn__ceil_div(op->dst.h, dn__max((DN__STRIP_PIXELS + 8) / op->dst.w, 1));
    t.strip_rows = dn__ceil_div(op->dst.h, t.strips);
    t.out_groups = dn__ceil_div(blocks, dn__is_depthwise(op) ? 2 : 128 / lanes);
    t.out_blocks = (int)dn__round_up(dn__ceil_div(blocks, t.out_groups), 2);
    t.out_groups = dn__ceil_div(blocks, t.out_blocks);
    size_t block_floats = (size_t)dn__taps(op) * lanes * lanes * t.out_blocks;
    t.in_groups = dn__ceil_div(reads, dn__max((int)(cpu->cache_floats / 3 / block_floats), 1));
    t.in_blocks = dn__ceil_div(reads, t.in_groups);
    t.parts = plan->threads == 1 ? 1 : dn__ceil_div(4 * plan->threads, t.out_groups * t.in_groups);
    t.parts = dn__min(t.parts, dn__images_of(op, plan->options.batch) * t.strips);
    return t;
}

static int dn__learn_willing(const dn__cpu *cpu, const dn__op *op)
{
    return (void)cpu, op->kind == DN__OP_CONV_WEIGHT_GRADIENT;
}

/* From planes, a strip's taps are gathered first: so many floats for each. */
static size_t dn__gathered_step(const dn__op *op)
{
    return dn__staggered((size_t)DN__STRIP_PIXELS + op->dst.w + DN__MAX_LANES);
}

static dn__division dn__learn_divide(const dn__cpu *cpu, const dn__op *op, int rows)
{
    const dn__op conv = dn__forward_conv(op);
    int is_planar = conv.src[0].block_shift != conv.dst.block_shift;
    return (void)cpu, dn__divide_rows(op, rows, 1, is_planar ? (dn__fan_in(&conv) + 8) * dn__gathered_step(&conv) : 0);
}

static size_t dn__learn_common(const dn__plan *plan, const dn__op *op)
{
    const dn__cpu *cpu = (const dn__cpu *)plan->state;
    const dn__op conv = dn__forward_conv(op);
    return cpu->kernels ? dn__learn_tiling(plan, &conv).parts * dn__packed_floats(cpu, &conv) : 0;
}

/* The outputs [range[0], range[1]) of `length`, narrowed to those whose tap lies inside the input. */
static void dn__narrow_to_tap(const dn__window *window, int tap, int length, int range[2])
{
    int start = dn__tap_input(window, 0, tap);
    range[0] = dn__max(range[0], dn__ceil_div(dn__max(-start, 0), window->stride));
    range[1] = dn__min(range[1], dn__ceil_div(dn__max(length - start, 0), window->stride));
}

/* Adds a strip of rows to a panel's sums for one block of the input, which is counted from the panel's first. */
static void dn__learn_block(const dn__cpu *cpu, const dn__op *op, const dn__region *r, const dn__panel *panel,
                            int out_block, int block)
{
    int lanes = cpu->lanes, depthwise = dn__is_depthwise(op), width = panel->vectors * lanes;
    dn__outer o = {NULL,
                   (size_t)op->x.stride * lanes,
                   op->y.stride * r->in.row_step,
                   1,
                   NULL,
                   r->out.row_step,
                   r->out.block_step,
                   0,
                   0,
                   0,
                   panel->vectors,
                   NULL};
    o.channels = depthwise ? 0 : dn__min(lanes, panel->channels - block * lanes);
    for (int tap = 0; tap < dn__taps(op); tap++) {
        int down = tap / op->x.size, across = tap % op->x.size, rows[2] = {r->top, r->bottom}, xs[2] = {0, op->dst.w};
        dn__narrow_to_tap(&op->y, down, op->src[0].h, rows);
        dn__narrow_to_tap(&op->x, across, op->src[0].w, xs);
        if (rows[0] >= rows[1] || xs[0] >= xs[1])
            continue;
        o.rows = dn__is_pointwise(op) ? 1 : rows[1] - rows[0];
        o.columns = (xs[1] - xs[0]) * (dn__is_pointwise(op) ? rows[1] - rows[0] : 1);
        o.in = dn__row(&r->in, panel->first_block + block, dn__tap_input(&op->y, rows[0], down)) +
               (size_t)dn__tap_input(&op->x, xs[0], across) * lanes;
        o.delta = dn__row(&r->out, out_block, rows[0]) + (size_t)xs[0] * lanes;
        o.sums = panel->weights + ((size_t)block * lanes * dn__taps(op) + (size_t)tap * dn__max(o.channels, 1)) * width;
        cpu->training_kernels->outer(&o);
    }
}

static void dn__gather_planes(const dn__cpu *cpu, const dn__op *op, const dn__region *r)
{
    dn__slide slide = dn__slide_of(op, r, 0);
    for (int k = 0; k < dn__fan_in(op); k++) {
        slide.in = dn__row(&r->in, k % op->src[0].c, 0);
        slide.out = r->scratch + k * dn__gathered_step(op);
        cpu->kernels->gather_plane(&slide, k / op->src[0].c, 0, (r->bottom - r->top) * op->dst.w);
    }
}

static void dn__learn_biases(const dn__cpu *cpu, const float *delta, int pixels, float *biases)
{
    static const dn__norms none = {{0}, {0}, {0}, {0}, {0}};
    dn__norming run = {&none, delta, NULL, NULL, NULL, pixels, 1};
    float sums[2][DN__MAX_LANES];
    cpu->training_kernels->moments(&run, sums);
    cpu->kernels->add(biases, biases, sums[0], 1, 1, 1);
}

/* Adds a strip to the sums of a task that has input blocks [first, last). The first strip clears them. */
static void dn__learn_strip(const dn__cpu *cpu, const dn__op *op, const dn__region *r, int first, int last)
{
    int lanes = cpu->lanes, planar = op->src[0].block_shift != op->dst.block_shift,
        pixels = (r->bottom - r->top) * op->dst.w;
    if (planar)
        dn__gather_planes(cpu, op, r);
    for (int block = r->first_block, vectors; block < r->last_block; block += vectors) {
        dn__panel panel = dn__panel_at(cpu, op, block);
        int channels = dn__is_depthwise(op) ? 1 : panel.channels,
            count = dn__min(last * lanes, channels) - first * lanes;
        size_t channel_floats = (size_t)dn__taps(op) * panel.vectors * lanes;
        vectors = panel.vectors;
        if (!r->warm && count > 0)
            memset(panel.weights + channel_floats * first * lanes, 0, channel_floats * count * sizeof(float));
        if (!r->warm && !first)
            memset(panel.biases, 0, (size_t)vectors * lanes * sizeof(float));
        for (int v = 0; !first && op->conv.biases_offset >= 0 && v < vectors; v++)
            dn__learn_biases(cpu, dn__row(&r->out, block + v, r->top), pixels, panel.biases + (size_t)v * lanes);
        dn__outer planes = {r->scratch,
                            1,
                            0,
                            dn__gathered_step(op),
                            dn__row(&r->out, block, r->top),
                            0,
                            r->out.block_step,
                            1,
                            pixels,
                            dn__fan_in(op),
                            vectors,
                            panel.weights};
        if (planar)
            cpu->training_kernels->outer(&planes);
        for (int b = first; !planar && b < last && b * lanes < channels; b++)
            dn__learn_block(cpu, op, r, &panel, block, b);
    }
}

static void dn__learn_task(void *context, int task, int thread)
{
    const dn__effort *e = (const dn__effort *)context;
    const dn__tiling t = dn__learn_tiling(e->plan, e->op);
    int part = task / (t.in_groups * t.out_groups), first = task % t.in_groups * t.in_blocks;
    int strips = dn__images_of(e->op, e->plan->options.batch) * t.strips,
        start = dn__split_point(strips, part, t.parts);
    dn__op op = *e->op;
    op.weights = dn__common_scratch(e->plan) + part * dn__packed_floats(e->cpu, &op);
    for (int strip = start; strip < dn__split_point(strips, part + 1, t.parts); strip++) {
        dn__region r = dn__whole_region(&op, strip / t.strips, dn__scratch_of(e->plan, thread));
        r.top = dn__split_point(op.dst.h, strip % t.strips, t.strips);
        r.bottom = dn__split_point(op.dst.h, strip % t.strips + 1, t.strips);
        r.first_block = task / t.in_groups % t.out_groups * t.out_blocks;
        r.last_block = dn__min(r.first_block + t.out_blocks, r.last_block);
        r.warm = strip > start;
        dn__learn_strip(e->cpu, &op, &r, first, first + t.in_blocks);
    }
}

/* For a pair of blocks. */
static void dn__unpack_task(void *context, int task, int thread)
{
    const dn__effort *e = (const dn__effort *)context;
    const dn__cpu *cpu = e->cpu;
    dn__op op = *e->op;
    int lanes = cpu->lanes, parts = dn__learn_tiling(e->plan, &op).parts;
    (void)thread;
    op.weights = dn__common_scratch(e->plan);
    for (int block = 2 * task, vectors; block < dn__min(2 * task + 2, dn__blocks(&op.dst)); block += vectors) {
        dn__panel panel = dn__panel_at(cpu, &op, block);
        size_t depth = (size_t)dn__taps(&op) * (dn__is_depthwise(&op) ? 1 : panel.channels);
        vectors = panel.vectors;
        for (int part = 1; part < parts; part++) {
            size_t apart = part * dn__packed_floats(cpu, &op);
            cpu->kernels->add(panel.weights, panel.weights, panel.weights + apart, depth * vectors, 1, 1);
            cpu->kernels->add(panel.biases, panel.biases, panel.biases + apart, vectors, 1, 1);
        }
        dn__walk_panel(cpu, &op, block * lanes, NULL, cpu->train->deltas + dn__weight_index(&op, block * lanes, 0, 0));
        for (int f = 0; op.conv.biases_offset >= 0 && f < dn__min(vectors * lanes, op.dst.c - block * lanes); f++)
            cpu->train->deltas[op.conv.biases_offset + (int64_t)block * lanes + f] += panel.biases[f];
    }
}

static void dn__plain_learn_task(void *context, int filter, int thread)
{
    const dn__effort *e = (const dn__effort *)context;
    const dn__op *op = e->op;
    float *deltas = e->cpu->train->deltas;
    (void)thread;
    for (int n = 0; n < e->plan->options.batch; n++) {
        for (int k = 0; k < dn__fan_in(op); k++)
            deltas[dn__weight_index(op, filter, 0, k)] +=
                dn__weight_gradient_at(op, n, filter, k / dn__taps(op), k % dn__taps(op));
        if (op->conv.biases_offset >= 0)
            deltas[op->conv.biases_offset + filter] += dn__weight_gradient_at(op, n, filter, 0, -1);
    }
}

static void dn__learn_all(const dn__plan *plan, const dn__op *op)
{
    const dn__op conv = dn__forward_conv(op);
    if (!((const dn__cpu *)plan->state)->kernels) {
        dn__make_effort(plan, &conv, conv.dst.c, dn__plain_learn_task);
        return;
    }
    dn__tiling t = dn__learn_tiling(plan, &conv);
    dn__make_effort(plan, &conv, t.parts * t.out_groups * t.in_groups, dn__learn_task);
    dn__make_effort(plan, &conv, dn__ceil_div(dn__blocks(&conv.dst), 2), dn__unpack_task);
}

static const dn__algorithm dn__weight_gradient_algorithm = {
    "weight gradient", 0, 0, dn__learn_willing, dn__learn_divide, NULL, NULL, dn__learn_all, dn__learn_common};

/* -- Batch norm --
 * Forwards and back, it sums over pieces of each block, settles the block, and maps the pieces. */

#define DN__PIECE_PIXELS 2048
#define DN__NORM_RUN 128 /* vectors that pass through the scratch at a time, where the activation is not leaky */

/* In the common scratch, each block has its dn__norms, and then these for each piece. */
typedef float dn__piece_sums[2][DN__MAX_LANES];

static int dn__pieces(const dn__plan *plan, const dn__op *op)
{
    return dn__images_of(op, plan->options.batch) * dn__ceil_div(op->dst.h * op->dst.w, DN__PIECE_PIXELS);
}

static size_t dn__norm_block_floats(const dn__plan *plan, const dn__op *op)
{
    return (sizeof(dn__norms) + dn__pieces(plan, op) * sizeof(dn__piece_sums)) / sizeof(float);
}

static dn__norms *dn__norms_of(const dn__effort *e, int block)
{
    return (dn__norms *)(void *)(dn__common_scratch(e->plan) + block * dn__norm_block_floats(e->plan, e->op));
}

static int dn__norm_willing(const dn__cpu *cpu, const dn__op *op)
{
    return (void)cpu, op->kind == DN__OP_BATCH_NORM || op->kind == DN__OP_BATCH_NORM_BACKWARD;
}

static dn__division dn__norm_divide(const dn__cpu *cpu, const dn__op *op, int rows)
{
    return dn__divide_rows(op, rows, 1, (size_t)DN__NORM_RUN * cpu->lanes);
}

static size_t dn__norm_common(const dn__plan *plan, const dn__op *op)
{
    return dn__blocks(&op->dst) * dn__norm_block_floats(plan, op);
}

/* Sums a run, or with no room for sums, maps it. This is what the two kernels do, for any activation. */
static void dn__plain_norm_run(const dn__op *op, const dn__norming *run, dn__piece_sums *sums)
{
    const dn__norms *norms = run->norms;
    for (int i = 0; i < run->vectors; i++) {
        float d = run->x[i] - norms->mean[0], z = norms->factor[0] * d + norms->bias[0];
        float g = run->delta ? run->delta[i] * dn__activation_derivative(op->activation, z) : d;
        float value =
            run->delta ? norms->factor[0] * g + norms->tilt[0] * d + norms->lift[0] : dn__activate(op->activation, z);
        if (sums) {
            (*sums)[0][0] += g;
            (*sums)[1][0] += g * d;
        } else {
            run->out[i] = run->other ? value + run->other[i] : value;
        }
    }
}

static void dn__norm_run(const dn__cpu *cpu, const dn__op *op, dn__norming run, dn__piece_sums *sums, float *scratch)
{
    const dn__kernels *k = cpu->kernels;
    int curved = dn__negative_slope(op->activation) < 0;
    dn__norming line = {run.norms, run.x, NULL, NULL, scratch, run.vectors, 1};
    dn__piece_sums more;
    if (curved && (run.delta || !sums))
        cpu->training_kernels->normalize(&line);
    if (curved && run.delta) {
        cpu->training_kernels->slopes(scratch, run.delta, scratch, run.vectors, op->activation);
        run.delta = scratch;
    }
    if (sums) {
        cpu->training_kernels->moments(&run, more);
        for (int i = 0; i < 2; i++)
            k->add((*sums)[i], (*sums)[i], more[i], 1, 1, 1);
    } else if (curved && !run.delta) {
        k->activate(run.other ? scratch : run.out, scratch, run.vectors, op->activation);
        if (run.other)
            k->add(run.out, scratch, run.other, run.vectors, 1, 1);
    } else {
        cpu->training_kernels->normalize(&run);
    }
}

static void dn__norm_piece(const dn__effort *e, int block, int piece, int summing, int thread)
{
    const dn__op *op = e->op;
    int back = op->kind == DN__OP_BATCH_NORM_BACKWARD, pixels = op->dst.h * op->dst.w;
    int each = dn__ceil_div(pixels, DN__PIECE_PIXELS), n = piece / each,
        end = dn__split_point(pixels, piece % each + 1, each);
    dn__norms *norms = dn__norms_of(e, block);
    dn__piece_sums *sums = summing ? (dn__piece_sums *)(void *)(norms + 1) + piece : NULL;
    if (sums)
        memset(sums, 0, sizeof *sums);
    for (int first = dn__split_point(pixels, piece % each, each); first < end; first += DN__NORM_RUN) {
        dn__norming run = {norms,
                           dn__vector_at(back ? &op->src[2] : &op->src[0], n, block, first),
                           back ? dn__vector_at(&op->src[0], n, block, first) : NULL,
                           dn__vector_at(&op->src[1], n, block, first),
                           dn__vector_at(&op->dst, n, block, first),
                           dn__min(DN__NORM_RUN, end - first),
                           dn__kernel_leak(op)};
        if (e->cpu->kernels)
            dn__norm_run(e->cpu, op, run, sums, dn__scratch_of(e->plan, thread));
        else
            dn__plain_norm_run(op, &run, sums);
    }
}

static void dn__fetch_norms(const dn__effort *e, int block)
{
    dn__norms *norms = dn__norms_of(e, block);
    memset(norms, 0, sizeof *norms);
    for (int i = 0, c = block * e->cpu->lanes; i < e->cpu->lanes && c < e->op->dst.c; i++, c++) {
        dn__batch_norm_channel norm = dn__batch_norm_channel_of(e->op, e->cpu->train, c);
        norms->mean[i] = norm.mean;
        norms->factor[i] = norm.factor;
        norms->bias[i] = norm.bias;
    }
}

/* Forwards, the sums are taken about one of the values, so that a large mean cannot drown a small variance. */
static void dn__begin_norm_task(void *context, int block, int thread)
{
    const dn__effort *e = (const dn__effort *)context;
    const dn__tensor *in = &e->op->src[0];
    (void)thread;
    dn__fetch_norms(e, block);
    if (e->op->kind == DN__OP_BATCH_NORM && e->op->batch_norm.mode != DN__BATCH_NORM_FROZEN)
        memcpy(dn__norms_of(e, block)->mean, dn__vector_at(in, 0, block, in->h / 2 * in->w + in->w / 2),
               e->cpu->lanes * sizeof(float));
}

static void dn__settle_norm_task(void *context, int block, int thread)
{
    const dn__effort *e = (const dn__effort *)context;
    const dn__op *op = e->op;
    dn__norms *norms = dn__norms_of(e, block);
    dn__piece_sums *pieces = (dn__piece_sums *)(void *)(norms + 1);
    double count = (double)dn__images_of(op, e->plan->options.batch) * op->dst.h * op->dst.w;
    (void)thread;
    for (int i = 0, c = block * e->cpu->lanes; i < e->cpu->lanes && c < op->dst.c; i++, c++) {
        double sum = 0, moment = 0;
        for (int piece = dn__pieces(e->plan, op) - 1; piece >= 0; piece--) {
            sum += pieces[piece][0][i];
            moment += pieces[piece][1][i];
        }
        if (op->kind == DN__OP_BATCH_NORM) {
            dn__batch_norm_set_statistics(op, e->cpu->train, c, (float)(norms->mean[i] + sum / count),
                                          (float)fabs((moment - sum * sum / count) / count), (float)count);
        } else {
            dn__batch_norm_terms back =
                dn__batch_norm_backward_terms(op, e->cpu->train, c, (float)sum, (float)moment, (float)count);
            norms->tilt[i] = back.variance_term;
            norms->lift[i] = back.mean_term;
        }
    }
    if (op->kind == DN__OP_BATCH_NORM)
        dn__fetch_norms(e, block);
}

static void dn__sum_piece_task(void *context, int task, int thread)
{
    const dn__effort *e = (const dn__effort *)context;
    dn__norm_piece(e, task % dn__blocks(&e->op->dst), task / dn__blocks(&e->op->dst), 1, thread);
}

static void dn__map_piece_task(void *context, int task, int thread)
{
    const dn__effort *e = (const dn__effort *)context;
    dn__norm_piece(e, task % dn__blocks(&e->op->dst), task / dn__blocks(&e->op->dst), 0, thread);
}

static void dn__norm_all(const dn__plan *plan, const dn__op *op)
{
    int blocks = dn__blocks(&op->dst), tasks = blocks * dn__pieces(plan, op);
    dn__make_effort(plan, op, blocks, dn__begin_norm_task);
    if (op->batch_norm.mode != DN__BATCH_NORM_FROZEN) {
        dn__make_effort(plan, op, tasks, dn__sum_piece_task);
        dn__make_effort(plan, op, blocks, dn__settle_norm_task);
    }
    dn__make_effort(plan, op, tasks, dn__map_piece_task);
}

static const dn__algorithm dn__batch_norm_algorithm = {
    "batch norm", 0, 0, dn__norm_willing, dn__norm_divide, NULL, NULL, dn__norm_all, dn__norm_common};

/* -- Losses -- */

#define DN__LOSS_PARTS 4 /* of a picture */

static int dn__loss_willing(const dn__cpu *cpu, const dn__op *op) { return (void)cpu, op->kind == DN__OP_LOSS; }

static size_t dn__loss_common(const dn__plan *plan, const dn__op *op)
{
    return (void)op, (size_t)plan->options.batch * DN__LOSS_PARTS * sizeof(dn__loss_stats) / sizeof(float);
}

static void dn__loss_task(void *context, int task, int thread)
{
    const dn__effort *e = (const dn__effort *)context;
    int items = dn__loss_items(e->op), end = dn__split_point(items, task % DN__LOSS_PARTS + 1, DN__LOSS_PARTS);
    dn__loss_stats stats = {0, 0, 0, 0, 0};
    (void)thread;
    for (int item = dn__split_point(items, task % DN__LOSS_PARTS, DN__LOSS_PARTS); item < end; item++)
        dn__loss_at(e->op, e->cpu->train, &e->plan->input, task / DN__LOSS_PARTS, item, &stats);
    ((dn__loss_stats *)(void *)dn__common_scratch(e->plan))[task] = stats;
}

static void dn__loss_all(const dn__plan *plan, const dn__op *op)
{
    const dn__train_state *train = plan->train;
    const dn__loss_stats *parts = (const dn__loss_stats *)(void *)dn__common_scratch(plan);
    dn__loss_stats *total = &train->loss_stats[train->params->micro_batch * train->loss_count + op->loss.index];
    dn__make_effort(plan, op, plan->options.batch * DN__LOSS_PARTS, dn__loss_task);
    *total = parts[0];
    for (int i = 1; i < plan->options.batch * DN__LOSS_PARTS; i++) {
        total->errors += parts[i].errors;
        total->box_errors += parts[i].box_errors;
        total->iou_loss += parts[i].iou_loss;
        total->iou += parts[i].iou;
        total->positives += parts[i].positives;
    }
}

static const dn__algorithm dn__loss_algorithm = {
    "loss", 0, 0, dn__loss_willing, dn__vectors_divide, NULL, NULL, dn__loss_all, dn__loss_common};

/* -- Around the passes -- */

/* For DN__FILTER_BATCH filters. */
static void dn__pack_task(void *context, int task, int thread)
{
    const dn__effort *e = (const dn__effort *)context;
    const dn__op *op = e->op;
    const float *values = e->cpu->train->values,
                *biases = op->conv.biases_offset < 0 ? NULL : values + op->conv.biases_offset;
    int first = task * DN__FILTER_BATCH, count = dn__min(DN__FILTER_BATCH, op->dst.c - first);
    (void)thread;
    e->cpu->algorithms[op->algorithm]->packing->pack(
        e->cpu, op, first, count, values + dn__weight_index(op, first, 0, 0), biases ? biases + first : NULL);
}

static dn_status dn__cpu_pack(dn__plan *plan, dn_error *error)
{
    for (const dn__op *op = plan->ops; op < plan->ops + plan->op_count; op++)
        if (op->kind == DN__OP_CONV && !op->shares_weights)
            dn__make_effort(plan, op, dn__ceil_div(op->dst.c, DN__FILTER_BATCH), dn__pack_task);
    return (void)error, DN_OK;
}

/* A patch that is not turned draws a whole row from two of its source's, which are blended first. */
static void dn__sample_row(const dn__kernels *kernels, const dn__patch *patch, int y, float *colours, size_t step,
                           float *row)
{
    float down = patch->affine[1][1] * (float)y + patch->affine[1][2], right = (float)patch->width - 1, rgb[3];
    int upper = (int)dn__minf(dn__maxf(down, 0), (float)patch->height), bytes = 3 * patch->width;
    int straight = patch->affine[0][1] == 0 && patch->affine[1][0] == 0 && down >= 0 && upper < patch->height - 1 &&
                   bytes <= DN__BLEND_FLOATS;
    if (straight)
        kernels->blend_bytes(row, patch->pixels + (size_t)upper * bytes, patch->pixels + (size_t)(upper + 1) * bytes,
                             down - (float)upper, bytes);
    for (int x = patch->left; x < patch->right; x++, colours++) {
        float across = patch->affine[0][0] * (float)x + patch->affine[0][2];
        if (straight && across >= 0 && across < right) {
            const float *left = row + (ptrdiff_t)(int)across * 3, fraction = across - (float)(int)across;
            colours[0] = dn__lerp(left[0], left[3], fraction);
            colours[step] = dn__lerp(left[1], left[4], fraction);
            colours[2 * step] = dn__lerp(left[2], left[5], fraction);
            continue;
        }
        dn__sample_patch(patch, y, x, rgb);
        for (int c = 0; c < 3; c++)
            colours[c * step] = rgb[c];
    }
}

static void dn__compose_row(const dn__cpu *cpu, const dn__tensor *input, const dn__augmentation *augmentation, int n,
                            int y, float *scratch)
{
    size_t step = dn__colour_step(input);
    float *canvas = scratch + DN__BLEND_FLOATS, *colours = canvas + 3 * step;
    for (const dn__patch *patch = augmentation->patches; patch < augmentation->patches + augmentation->patch_count;
         patch++) {
        int count = y >= patch->top && y < patch->bottom ? patch->right - patch->left : 0;
        if (count <= 0)
            continue;
        dn__sample_row(cpu->kernels, patch, y, colours, step, scratch);
        for (int c = 0; c < 3; c++)
            memset(colours + c * step + count, 0, DN__MAX_LANES * sizeof(float));
        cpu->training_kernels->recolour(colours, step, count, patch);
        for (int c = 0; c < 3; c++) {
            float *to = canvas + c * step + patch->left, *from = colours + c * step;
            for (int x = 0; patch->opacity < 1 && x < count; x++)
                from[x] = dn__lerp(to[x], from[x], patch->opacity);
            memcpy(to, from, count * sizeof(float));
        }
    }
    int is_done = input->c == 3 && augmentation->noise <= 0;
    for (int c = 0; is_done && c < 3; c++)
        memcpy((float *)input->data + dn__offset(input, n, c, y * input->w), canvas + c * step,
               input->w * sizeof(float));
    for (int x = 0; !is_done && x < input->w; x++) {
        float rgb[3] = {canvas[x], canvas[step + x], canvas[2 * step + x]};
        dn__store_augmented_pixel(input, augmentation, n, y * input->w + x, rgb);
    }
}

typedef enum dn__augment_stage { DN__RENDER_PATCHES, DN__BLUR_HORIZONTALLY, DN__BLUR_VERTICALLY } dn__augment_stage;

/* One stage of rendering some images of the input, with a task for each row. */
typedef struct dn__composing {
    const dn__plan *plan;
    int first; /* image */
    dn__augment_stage stage;
} dn__composing;

/* For a row of a picture. */
static void dn__compose_task(void *context, int task, int thread)
{
    const dn__composing *job = (const dn__composing *)context;
    const dn__tensor *input = &job->plan->input;
    const dn__train_state *train = job->plan->train;
    int n = job->first + task / input->h, y = task % input->h;
    const dn__cpu *cpu = (const dn__cpu *)job->plan->state;
    const dn__augmentation *augmentation = &train->augmentations[n];
    if (job->stage != DN__RENDER_PATCHES) {
        for (int x = 0; augmentation->blur && x < input->w; x++)
            dn__blur_at(input, train, job->stage == DN__BLUR_VERTICALLY, n, y, x);
    } else if (cpu->kernels) {
        dn__compose_row(cpu, input, augmentation, n, y, dn__scratch_of(job->plan, thread));
    } else {
        for (int x = 0; x < input->w; x++)
            dn__augment_at(input, augmentation, n, y, x);
    }
}

static dn_status dn__cpu_compose(dn__plan *plan, int first, int count, dn_error *error)
{
    static const dn__augment_stage stages[] = {DN__RENDER_PATCHES, DN__BLUR_HORIZONTALLY, DN__BLUR_VERTICALLY};
    for (int i = 0; i < (plan->train->blur_buffer ? DN__COUNT(stages) : 1); i++) {
        dn__composing job = {plan, first, stages[i]};
        dn__pool_run(plan->pool, count * plan->input.h, dn__compose_task, &job);
    }
    return (void)error, DN_OK;
}

static void dn__update_task(void *context, int task, int thread)
{
    const dn__train_state train = *((const dn__effort *)context)->cpu->train;
    const dn__step_params params = *train.params;
    const dn__param_chunk stretch = train.chunks[task];
    (void)thread;
    for (int64_t i = stretch.first; i < stretch.first + stretch.count; i++)
        dn__update_at(&train, &params, &stretch, i);
}

static dn_status dn__cpu_update(dn__plan *plan, dn_error *error)
{
    dn__make_effort(plan, NULL, plan->train->chunk_count, dn__update_task);
    return (void)error, DN_OK;
}

/* -- The backend -- */

/* The fastest first. */
static const dn__algorithm *const dn__training_algorithms[] = {
    &dn__weight_gradient_algorithm,
    &dn__batch_norm_algorithm,
    &dn__loss_algorithm,
    &dn__transposed_algorithm,
    &dn__depthwise_algorithm,
    &dn__winograd_algorithm,
    &dn__gemm_algorithm,
    &dn__pooling_algorithm,
    &dn__pool_backward_algorithm,
    &dn__elementwise_algorithm,
    &dn__pad_algorithm,
    &dn__elementwise_backward_algorithm,
    &dn__reference_algorithm,
};

static float dn__cpu_training_op_at(const dn__cpu *cpu, const dn__op *op, int n, int c, int y, int x)
{
    return dn__training_op_at(op, cpu->train, n, c, y, x);
}

static dn_status dn__cpu_training_open(dn__plan *plan, dn_error *error)
{
    DN__TRY(dn__cpu_open(plan, error));
    dn__cpu *cpu = (dn__cpu *)plan->state;
    cpu->algorithms = dn__training_algorithms;
    cpu->op_at = dn__cpu_training_op_at;
    cpu->training_kernels = dn__training_kernels_for(cpu->kernels);
    cpu->train = plan->train;
    return DN_OK;
}

/* As for inference, but for the tensors of one pixel that dn__lies_in_row describes. */
static size_t dn__cpu_training_lay_out(const dn__plan *plan, dn__tensor *tensor)
{
    size_t bytes = dn__cpu_lay_out(plan, tensor), batch = (size_t)plan->options.batch;
    if (!dn__lies_in_row(tensor))
        return bytes;
    tensor->image_stride = tensor->pixel_stride;
    tensor->block_stride = tensor->pixel_stride * (batch | 1); /* odd, so that blocks do not evict each other */
    return dn__round_up(tensor->block_stride * dn__blocks(tensor), batch) / batch * sizeof(float);
}

/* The planner binds the ops' tensors anew before `choose` and before `attach`, so both go through this. */
static dn_status dn__cpu_training_attach(dn__plan *plan, dn_error *error)
{
    for (int i = 0; i < plan->op_count; i++)
        dn__line_up(plan, &plan->ops[i]);
    return (void)error, DN_OK;
}

static dn_status dn__cpu_training_choose(dn__plan *plan, dn_error *error)
{
    ((dn__cpu *)plan->state)->scratch_floats =
        3 * dn__colour_step(&plan->input); /* that dn__compose_row needs beyond resizing */
    DN__TRY(dn__cpu_training_attach(plan, error));
    return dn__cpu_choose(plan, error);
}

static const dn__training_backend dn__cpu_training = {dn__cpu_pack, dn__cpu_compose, dn__cpu_update, NULL};

/* It stands apart from dn__cpu_backend, so that a linker can drop it from a program that never trains. */
static const dn_backend dn__cpu_training_backend = {
    DN__CONTRACT,
    dn__cpu_describe,
    dn__cpu_training_open,
    dn__cpu_training_lay_out,
    dn__cpu_training_choose,
    dn__cpu_allocate,
    dn__cpu_training_attach,
    dn__cpu_store,
    dn__cpu_nothing,
    dn__cpu_write,
    dn__cpu_place,
    dn__cpu_run,
    dn__cpu_nothing,
    dn__cpu_read,
    dn__cpu_decode,
    dn__cpu_copy,
    dn__cpu_copy,
    dn__cpu_release,
    dn__cpu_close,
    &dn__cpu_training,
};

/* == Backward pass ====================================================================================================
 * Reverse-mode differentiation of a graph with losses: from the last node to the first, each passes the delta of its
 * output on to its operands. A delta is a value like any other, written once, so the passes and the planner need know
 * nothing more. Uses: Passes. */

typedef struct dn__backward {
    dn__builder *b;
    dn__value *deltas; /* of each forward value: the sum so far, if there is one */
    char *wanted;      /* whether a parameter that learns lies behind it */
    int frozen;        /* the last layer that does not learn */
} dn__backward;

static void dn__add_delta(dn__backward *back, dn__value operand, dn__value delta)
{
    dn__node sum = dn__node_of(DN__OP_ADD, delta);
    sum.src[1] = back->deltas[operand];
    if (back->wanted[operand])
        back->deltas[operand] = sum.src[1] ? dn__emit_alike(back->b, sum) : delta;
}

/* Whether a backward op can add src[1] to its result, which spares a separate DN__OP_ADD. */
static int dn__adds_to_sum(dn__op_kind kind)
{
    switch (kind) {
    case DN__OP_CONV:
    case DN__OP_BATCH_NORM_BACKWARD:
    case DN__OP_ACTIVATE_BACKWARD:
    case DN__OP_ADD_BACKWARD_FIRST:
    case DN__OP_ADD_BACKWARD_SECOND:
    case DN__OP_MULTIPLY_BACKWARD_GATE:
    case DN__OP_POOL_BACKWARD:
    case DN__OP_CHANNEL_MAX_BACKWARD:
    case DN__OP_COPY_BACKWARD:
    case DN__OP_NORMALIZE_CHANNELS_BACKWARD: return 1;
    default: return 0;
    }
}

/* Emits a node that gives an operand's delta. */
static void dn__pass_back(dn__backward *back, dn__node node, dn__value operand)
{
    dn__tensor shape = dn__shape(back->b, operand);
    if (!back->wanted[operand] && node.op.kind != DN__OP_BATCH_NORM_BACKWARD)
        return;
    if (dn__adds_to_sum(node.op.kind)) {
        node.src[1] = back->deltas[operand];
        back->deltas[operand] = DN__NO_VALUE;
    }
    dn__add_delta(back, operand, dn__emit(back->b, node, dn__new_value(back->b, shape.c, shape.h, shape.w)));
}

/* A forward node's options, as another kind of node. */
static dn__node dn__turned(const dn__node *node, dn__op_kind kind, dn__value in, dn__value saved)
{
    dn__node turned = dn__node_of(kind, in);
    turned.op = node->op;
    turned.op.kind = kind;
    turned.src[2] = saved;
    return turned;
}

static int64_t dn__parameter_place(const dn__graph *graph, int index)
{
    return index ? (int64_t)graph->parameters[index].offset : -1;
}

static int dn__keeps_size(const dn__window *window)
{
    return window->stride == 1 && 2 * window->pad == (window->size - 1) * window->dilation;
}

static void dn__convolve_back(dn__backward *back, const dn__node *node, dn__value delta)
{
    dn__node turned = dn__turned(node, DN__OP_CONV, delta, DN__NO_VALUE);
    dn__node learn = dn__turned(node, DN__OP_CONV_WEIGHT_GRADIENT, node->src[0], delta);
    learn.op.conv.weights_offset = dn__parameter_place(back->b->graph, node->weights);
    if (node->op.layer > back->frozen)
        dn__emit(back->b, learn, DN__NO_VALUE);
    turned.op.conv.mode = dn__keeps_size(&node->op.x) && dn__keeps_size(&node->op.y) ? DN__CONV_BACKWARD_FLIPPED
                                                                                     : DN__CONV_BACKWARD_TRANSPOSED;
    turned.op.conv.biases_offset = -1;
    dn__pass_back(back, turned, node->src[0]);
}

static void dn__add_back(dn__backward *back, const dn__node *node, dn__value delta)
{
    dn__tensor in = dn__shape(back->b, node->src[0]), other = dn__shape(back->b, node->src[1]);
    if (node->op.add.alpha == 1)
        dn__add_delta(back, node->src[0], delta);
    else
        dn__pass_back(back, dn__turned(node, DN__OP_ADD_BACKWARD_FIRST, delta, node->src[1]), node->src[0]);
    if (node->op.add.beta == 1 && dn__same_shape(&in, &other))
        dn__add_delta(back, node->src[1], delta);
    else
        dn__pass_back(back, dn__turned(node, DN__OP_ADD_BACKWARD_SECOND, delta, DN__NO_VALUE), node->src[1]);
}

static void dn__multiply_back(dn__backward *back, const dn__node *node, dn__value delta)
{
    dn__tensor in = dn__shape(back->b, node->src[0]), other = dn__shape(back->b, node->src[1]);
    dn__node product = dn__node_of(DN__OP_MULTIPLY, delta);
    product.src[1] = node->src[1];
    dn__pass_back(back, product, node->src[0]);
    product.src[1] = node->src[0];
    dn__pass_back(back,
                  dn__same_shape(&in, &other) ? product
                                              : dn__turned(node, DN__OP_MULTIPLY_BACKWARD_GATE, delta, node->src[0]),
                  node->src[1]);
}

/* The delta of a whole part of a route is a slice of the route's, and so mostly a view. */
static void dn__copy_back(dn__backward *back, const dn__node *node, dn__value delta)
{
    dn__tensor in = dn__shape(back->b, node->src[0]), out = dn__shape(back->b, node->dst);
    const dn__copy_params *copy = &node->op.copy;
    int is_whole = in.h == out.h && in.w == out.w && copy->channels == in.c && !copy->src_channel;
    dn__node turned = dn__turned(node, is_whole ? DN__OP_COPY : DN__OP_COPY_BACKWARD, delta, DN__NO_VALUE);
    if (is_whole) {
        turned.op.copy.src_channel = copy->dst_channel;
        turned.op.copy.dst_channel = 0;
    }
    dn__pass_back(back, turned, node->src[0]);
}

static dn__permutation dn__undoing(dn__permutation permutation)
{
    switch (permutation) {
    case DN__PERMUTE_REORG: return DN__PERMUTE_REORG3D_REVERSE;
    case DN__PERMUTE_REORG3D_REVERSE: return DN__PERMUTE_REORG;
    case DN__PERMUTE_REORG3D: return DN__PERMUTE_REORG_REVERSE;
    case DN__PERMUTE_REORG_REVERSE: return DN__PERMUTE_REORG3D;
    case DN__PERMUTE_YOLOV1_TO_GRID:
        return DN__PERMUTE_GRID_TO_YOLOV1; /* only the loss reads it, and teaches first slots */
    case DN__PERMUTE_CHW_TO_HWC: return DN__PERMUTE_HWC_TO_CHW;
    case DN__PERMUTE_HWC_TO_CHW: return DN__PERMUTE_CHW_TO_HWC;
    case DN__PERMUTE_GRID_TO_YOLOV1: break;
    }
    return DN__PERMUTE_YOLOV1_TO_GRID;
}

static void dn__node_back(dn__backward *back, const dn__node *node, dn__value delta)
{
    const dn__op *op = &node->op;
    dn__node turned = dn__turned(node, op->kind, delta, DN__NO_VALUE);
    switch (op->kind) {
    case DN__OP_CONV: dn__convolve_back(back, node, delta); return;
    case DN__OP_ADD: dn__add_back(back, node, delta); return;
    case DN__OP_MULTIPLY: dn__multiply_back(back, node, delta); return;
    case DN__OP_COPY: dn__copy_back(back, node, delta); return;
    case DN__OP_BATCH_NORM:
        dn__add_delta(back, node->src[1], delta);
        turned = dn__turned(node, DN__OP_BATCH_NORM_BACKWARD, delta, node->src[0]);
        break;
    case DN__OP_ACTIVATE: turned = dn__turned(node, DN__OP_ACTIVATE_BACKWARD, delta, node->src[0]); break;
    case DN__OP_POOL:
        turned =
            dn__turned(node, DN__OP_POOL_BACKWARD, delta, op->pool.mode == DN__POOL_MAX ? node->src[0] : DN__NO_VALUE);
        break;
    case DN__OP_CHANNEL_MAX: turned = dn__turned(node, DN__OP_CHANNEL_MAX_BACKWARD, delta, node->src[0]); break;
    case DN__OP_UPSAMPLE: { /* the sum of each block, as a scaled mean */
        const dn__window block = {op->upsample.factor, op->upsample.factor, 1, 0};
        turned = dn__window_node(DN__OP_POOL, delta, block, block);
        turned.op.pool.mode = DN__POOL_MEAN;
        turned.op.pool.scale = op->upsample.scale * ((float)block.size * (float)block.size);
        break;
    }
    case DN__OP_PERMUTE: turned.op.permute.kind = dn__undoing(op->permute.kind); break;
    case DN__OP_UNFOLD:
    case DN__OP_FOLD:
        turned.op.kind = op->kind == DN__OP_FOLD ? DN__OP_UNFOLD : DN__OP_FOLD;
        turned.op.unfold.offset = 0;
        break;
    case DN__OP_CHANNEL_SUM: turned.op.channel_sum.before = op->channel_sum.size - 1 - op->channel_sum.before; break;
    case DN__OP_POWER:
        turned = dn__node_of(DN__OP_MULTIPLY, dn__scaled(back->b, delta, op->power.exponent));
        turned.src[1] = dn__power(back->b, node->src[0], op->power.offset, op->power.exponent - 1);
        break;
    case DN__OP_NORMALIZE_CHANNELS:
        turned = dn__turned(node, DN__OP_NORMALIZE_CHANNELS_BACKWARD, delta,
                            op->normalize_channels == DN__NORMALIZE_RELU ? node->src[0] : node->dst);
        break;
    case DN__OP_SCALE:
    case DN__OP_DROPOUT:
    case DN__OP_DROPBLOCK: break; /* each is its own backward op */
    case DN__OP_COORDINATES:
    case DN__OP_HEAD:
    case DN__OP_FILL: return;
    default: dn__build_error(back->b, "this layer cannot be trained, as one of its ops has no way back"); return;
    }
    dn__pass_back(back, turned, node->src[0]);
}

/* Layers before `settled` behave as they do outside training. Binary weights act through a copy after all the values,
 * and each batch norm's statistics lie after all the deltas. */
static void dn__ready_forward(dn__graph *graph, int settled, int only_fold)
{
    dn__prune(graph);
    for (int i = 0; i < graph->node_count; i++) {
        dn__node *node = &graph->nodes[i];
        dn__op *op = &node->op;
        int is_frozen = op->layer < settled;
        if (op->kind == DN__OP_CONV) {
            op->conv.weights_offset = dn__parameter_place(graph, node->weights);
            if (graph->parameters[node->weights].binary)
                op->conv.weights_offset += (int64_t)graph->floats;
            op->conv.biases_offset = dn__parameter_place(graph, node->biases);
        } else if (op->kind == DN__OP_BATCH_NORM) {
            op->batch_norm.scales_offset = dn__parameter_place(graph, node->scales);
            op->batch_norm.biases_offset = dn__parameter_place(graph, node->shifts);
            op->batch_norm.statistics_offset = (int64_t)graph->floats + graph->statistic_floats;
            graph->statistic_floats += 2 * (int64_t)graph->variables[node->dst].tensor.c;
            if (is_frozen)
                op->batch_norm.mode = DN__BATCH_NORM_FROZEN;
            dn__absorb_readers(graph, i, only_fold);
        } else if (is_frozen && (op->kind == DN__OP_DROPOUT || op->kind == DN__OP_DROPBLOCK)) {
            op->dropout.probability = 0;
        } else if (is_frozen && op->kind == DN__OP_UNFOLD) {
            op->unfold.random_position = 0;
        }
    }
    if (!only_fold)
        dn__cascade_pools(graph);
}

/* The graph must be built in the whole dialect. Only layers after `frozen` learn. Given a place for the input's delta,
 * it carries the deltas all the way back. */
static dn_status dn__differentiate(dn__builder *b, int settled, int frozen, int only_fold, dn__value *input_delta)
{
    dn__graph *graph = b->graph;
    dn__value input = graph->nodes[0].dst;
    dn__backward back = {b, DN__NEW(b->arena, dn__value, graph->variable_count),
                         DN__NEW(b->arena, char, graph->variable_count), frozen};
    if (!back.deltas || !back.wanted)
        return dn__out_of_memory(b->error, graph->variable_count * sizeof(dn__value));
    dn__ready_forward(graph, settled, only_fold);
    if (!input_delta)
        dn__read_planes(graph);
    dn__prune(graph);
    back.wanted[input] = (char)(input_delta != NULL);
    for (const dn__node *node = graph->nodes; node < graph->nodes + graph->node_count; node++)
        if (!node->removed && !node->blocks &&
            (back.wanted[node->src[0]] || back.wanted[node->src[1]] ||
             (node->op.layer > frozen && (node->weights || node->scales))))
            back.wanted[node->dst] = 1;
    for (int i = graph->node_count - 1; i > 0 && !b->status; i--) {
        const dn__node node = graph->nodes[i];
        dn__value delta = node.removed ? DN__NO_VALUE : node.op.kind == DN__OP_LOSS ? node.dst : back.deltas[node.dst];
        b->layer = node.op.layer;
        b->step = node.op.time_step;
        if (delta && (node.op.kind == DN__OP_LOSS || node.straight))
            dn__add_delta(&back, node.src[0], delta);
        else if (delta)
            dn__node_back(&back, &node, delta);
    }
    if (input_delta) {
        dn__tensor shape = dn__shape(b, input);
        *input_delta = back.deltas[input] ? back.deltas[input] : dn__constant(b, 0, shape.c, shape.h, shape.w);
        graph->variables[*input_delta].kept = 1;
    }
    graph->grid_count = 0; /* no boxes are decoded */
    return b->status;
}

/* == Charts ===========================================================================================================
 * A training run's loss and score over its iterations. Uses: Drawing. */

typedef struct dn__chart {
    dn_image *image;
    dn__rectangle plot;
    float unit;      /* of the font */
    float low, high; /* the logarithms of the losses at the bottom and the top */
    int iterations;
} dn__chart;

static const unsigned char dn__ink[3] = {60, 60, 60}, dn__rule[3] = {226, 226, 226};
static const unsigned char dn__loss_ink[3] = {30, 100, 200}, dn__score_ink[3] = {214, 70, 40};

/* `align` is 0 for text that starts at x, 1 for centred text and 2 for text that ends there. */
static void dn__caption(const dn__chart *chart, const char *text, float x, float y, int align, const unsigned char *rgb)
{
    dn__rectangle at = dn__text_size(text, chart->unit);
    at.left = (int)x - align * at.right / 2;
    at.top = (int)y - at.bottom / 2;
    at.right += at.left;
    at.bottom += at.top;
    dn__write_text(chart->image, text, at, chart->unit, rgb);
}

static void dn__stroke(const dn__chart *chart, const float from[2], const float to[2], float radius,
                       const unsigned char *rgb)
{
    float dx = to[0] - from[0], dy = to[1] - from[1], length = dn__maxf(dx * dx + dy * dy, 1e-6f);
    int left = dn__max((int)(dn__minf(from[0], to[0]) - radius), 0),
        top = dn__max((int)(dn__minf(from[1], to[1]) - radius), 0);
    int right = dn__min((int)(dn__maxf(from[0], to[0]) + radius) + 2, chart->image->width);
    int bottom = dn__min((int)(dn__maxf(from[1], to[1]) + radius) + 2, chart->image->height);
    for (int y = top; y < bottom; y++)
        for (int x = left; x < right; x++) {
            float across = (float)x - from[0], down = (float)y - from[1];
            float along = dn__saturate((across * dx + down * dy) / length);
            float cover = radius + .5f - hypotf(across - along * dx, down - along * dy);
            if (cover > 0)
                dn__paint(chart->image, x, y, rgb, dn__minf(cover, 1));
        }
}

static float dn__chart_x(const dn__chart *chart, double iteration)
{
    return dn__lerp((float)chart->plot.left, (float)chart->plot.right,
                    dn__saturate((float)(iteration / chart->iterations)));
}

static float dn__chart_y(const dn__chart *chart, float height)
{
    return dn__lerp((float)chart->plot.bottom, (float)chart->plot.top, dn__saturate(height));
}

static void dn__chart_axes(const dn__chart *chart)
{
    const dn__rectangle plot = chart->plot;
    double step = pow(10, floor(log10(fmax(chart->iterations / 2., 1))));
    char text[32];
    step *= chart->iterations > 10 * step ? 2 : chart->iterations < 4 * step && step > 1 ? .5 : 1;
    for (int i = 0; i * step <= chart->iterations; i++) {
        float x = dn__chart_x(chart, i * step);
        snprintf(text, sizeof text, "%d", (int)(i * step));
        dn__fill(chart->image, (int)x, plot.top, (int)x + 1, plot.bottom, dn__rule);
        dn__caption(chart, text, x, (float)plot.bottom + 8 * chart->unit, 1, dn__ink);
    }
    for (int percent = 0; percent <= 100; percent += 10) {
        snprintf(text, sizeof text, "%d%%", percent);
        dn__caption(chart, text, (float)plot.right + chart->unit, dn__chart_y(chart, (float)percent / 100), 0,
                    dn__score_ink);
    }
    for (int mark = 3 * (int)chart->low; mark <= 3 * (int)chart->high; mark++) { /* 1, 2 and 5 in each decade */
        static const int digits[] = {1, 2, 5};
        int decade = (mark + 300) / 3 - 100, digit = digits[mark - 3 * decade];
        float y = dn__chart_y(chart, ((float)decade + log10f((float)digit) - chart->low) / (chart->high - chart->low));
        if (decade < 0)
            snprintf(text, sizeof text, "0.%.*s%d", dn__min(-decade - 1, 8), "00000000", digit);
        else
            snprintf(text, sizeof text, "%d", digit * (int)powf(10, (float)decade));
        dn__fill(chart->image, plot.left, (int)y, plot.right + 1, (int)y + 1, dn__rule);
        dn__caption(chart, text, (float)plot.left - chart->unit, y, 2, dn__loss_ink);
    }
}

/* Draws the scores, or else the losses. Returns the last one, or -1. */
static float dn__chart_curve(const dn__chart *chart, const dn_chart_point *points, int count, int scores)
{
    const unsigned char *rgb = scores ? dn__score_ink : dn__loss_ink;
    float last = -1, from[2] = {0, 0};
    for (const dn_chart_point *point = points; count > 0 && point < points + count; point++) {
        float value = scores ? point->score : point->loss;
        if (!dn__is_finite(value) || value < 0)
            continue;
        float height = scores ? value : (log10f(dn__maxf(value, FLT_MIN)) - chart->low) / (chart->high - chart->low);
        const float to[2] = {dn__chart_x(chart, point->iteration), dn__chart_y(chart, height)};
        dn__stroke(chart, last < 0 ? to : from, to, .5f * chart->unit, rgb);
        if (scores)
            dn__stroke(chart, to, to, 2 * chart->unit, rgb);
        memcpy(from, to, sizeof from);
        last = value;
    }
    return last;
}

/* The loss has a logarithmic scale, as it falls by orders of magnitude. */
DARKNET_API dn_status dn_draw_chart(dn_image *image, const dn_chart_point *points, int count, int iterations,
                                    dn_error *error)
{
    const unsigned char paper[3] = {255, 255, 255};
    DN__TRY(dn__check_image(image, error));
    float unit = dn__maxf((float)dn__min(image->width, image->height) / 400, 1), least = 1e7f, most = 1e-5f;
    dn__rectangle plot = {(int)(50 * unit), (int)(24 * unit), image->width - (int)(36 * unit),
                          image->height - (int)(20 * unit)};
    dn__chart chart = {image, plot, unit, 0, 0, dn__max(iterations, 1)};
    count = points ? count : 0;
    for (int i = 0; i < count; i++) {
        least = points[i].loss > 0 ? dn__minf(least, points[i].loss) : least;
        most = points[i].loss > 0 ? dn__maxf(most, points[i].loss) : most;
        chart.iterations = dn__max(chart.iterations, points[i].iteration);
    }
    chart.low = floorf(log10f(dn__minf(dn__maxf(dn__minf(least, most), 1e-5f), 1e6f)));
    chart.high = dn__maxf(ceilf(log10f(dn__minf(most, 1e7f))), chart.low + 1);
    dn__fill(image, 0, 0, image->width, image->height, paper);
    dn__chart_axes(&chart);

    char text[48];
    int loss = (int)(dn__minf(dn__chart_curve(&chart, points, count, 0), 1e6f) * 1000);
    int score = (int)lrintf(dn__minf(dn__chart_curve(&chart, points, count, 1), 1) * 1000);
    snprintf(text, sizeof text, "loss %d.%03d", loss / 1000, loss % 1000); /* %f would follow the host's locale */
    dn__caption(&chart, loss < 0 ? "loss" : text, (float)plot.left, 10 * unit, 0, dn__loss_ink);
    snprintf(text, sizeof text, "score %d.%d%%", score / 10, score % 10);
    dn__caption(&chart, score < 0 ? "" : text, (float)plot.right, 10 * unit, 2, dn__score_ink);
    return DN_OK;
}

/* == Datasets =========================================================================================================
 * Lists of images and their labels. Everything that can be checked without decoding an image is checked when the list
 * is loaded. Uses: Network, Images. */

#define DN__LOGGED_MISTAKES 20
#define DN__MAX_LABELS 100000 /* in one picture */

typedef struct dn__example {
    dn_sample sample;
    dn_image image; /* if it came from memory */
} dn__example;

struct dn_dataset {
    dn__arena arena;
    dn_hooks hooks;
    const char *name;
    dn__example *examples;
    int count, classes, mistakes, label_count;
    int most_labels;   /* in a picture */
    uint64_t checksum; /* of the labels, and of the pixels or the files' lengths */
};

/* A list being loaded. */
typedef struct dn__survey {
    dn_dataset *dataset;
    const dn_dataset_options *options;
    dn__arena scratch; /* for one picture */
    dn__warnings warnings;
    dn_label *labels;
    int label_count, label_files, mistakes;
    dn_error first_mistake, first_missing;
} dn__survey;

/* Notes a failure and lets the survey go on, unless memory has run out. */
static dn_status dn__note_mistake(dn__survey *survey, const dn_error *mistake, dn_error *error)
{
    if (mistake->status == DN_ERROR_MEMORY)
        return dn__fail(error, mistake->status, "%s", mistake->message);
    if (survey->options->thorough)
        survey->dataset->mistakes++;
    else if (!survey->mistakes++)
        survey->first_mistake = *mistake;
    if (survey->mistakes != 1 && survey->mistakes <= DN__LOGGED_MISTAKES)
        dn__log(&survey->dataset->hooks, mistake);
    return DN_OK;
}

static void dn__note_doubt(dn__survey *survey, const char *subject, const dn_error *doubt)
{
    if (survey->options->thorough)
        dn__log(&survey->dataset->hooks, doubt);
    else
        dn__warn(&survey->warnings, subject, doubt);
}

static dn_status dn__add_example(dn_dataset *dataset, const char *path, const dn_label *labels, int count,
                                 dn_error *error)
{
    if (count > INT_MAX - dataset->label_count)
        return dn__fail(error, DN_ERROR_UNSUPPORTED, "%s: it has over %d labels; split it", dataset->name, INT_MAX);
    void *examples = dn__grow(&dataset->arena, dataset->examples, dataset->count, sizeof(dn__example));
    dn_label *copies = DN__NEW(&dataset->arena, dn_label, count);
    const char *name = path ? dn__copy_text(&dataset->arena, path) : NULL;
    if (!examples || !copies || (path && !name))
        return dn__out_of_memory(error, dataset->count * sizeof(dn__example));
    dn_sample sample = {name, copies, count};
    if (count)
        memcpy(copies, labels, count * sizeof *labels);
    dataset->examples = (dn__example *)examples;
    dataset->examples[dataset->count++].sample = sample;
    dataset->label_count += count;
    dataset->most_labels = dn__max(dataset->most_labels, count);
    dataset->checksum = dn__checksum(dataset->checksum, copies, count * sizeof *copies / 4);
    return DN_OK;
}

/* -- Labels -- */

/* Says what is wrong with a label, or returns 0. */
static int dn__label_problem(double class_id, dn_box box, int classes, char *problem, size_t size)
{
    dn_box inside = dn__clip_box(box, dn__box(.5f, .5f, 1, 1));
    if (!dn__is_whole(class_id) || class_id < 0)
        return snprintf(problem, size, "the class must be a whole number, from 0");
    if (classes && class_id >= classes)
        return snprintf(problem, size, "class %d is out of range: there are %d, so use 0 to %d%s", (int)class_id,
                        classes, classes - 1, class_id == classes ? "; if they are counted from 1, subtract 1" : "");
    if (!dn__is_finite(box.x + box.y + box.width + box.height) || box.width < 0 || box.height < 0)
        return snprintf(problem, size, "the box's size is negative, or no number; give its centre, width and height");
    if (dn__maxf(dn__maxf(box.x, box.y), dn__maxf(box.width, box.height)) > 2)
        return snprintf(problem, size, "the box seems to be in pixels; divide by the picture's width and height");
    return (inside.width < 0 || inside.height < 0) &&
           snprintf(problem, size, "the box lies outside the picture; give its centre and size as fractions, 0 to 1");
}

/* Takes five numbers of a label file. */
static dn_status dn__take_label(dn__survey *survey, const dn__text *text, const double *numbers, dn_error *error)
{
    const float slack = 1e-3f; /* for rounding */
    dn_label label = {dn__box((float)numbers[1], (float)numbers[2], (float)numbers[3], (float)numbers[4]), 0};
    dn_box inside = dn__clip_box(label.box, dn__box(.5f, .5f, 1, 1));
    char problem[160];
    dn_error note;
    if (dn__label_problem(numbers[0], label.box, survey->options->classes, problem, sizeof problem)) {
        dn__fail(&note, DN_ERROR_FORMAT, "%s:%d: %s", text->name, text->line, problem);
        return dn__note_mistake(survey, &note, error);
    }
    if (inside.width <= 0 || inside.height <= 0) {
        dn__fail(&note, DN_OK, "%s:%d: the box has no area; all such boxes are skipped", text->name, text->line);
        dn__note_doubt(survey, "area", &note);
        return DN_OK;
    }
    if (inside.width < label.box.width - slack || inside.height < label.box.height - slack) {
        dn__fail(&note, DN_OK, "%s:%d: the box reaches outside its picture; all such boxes are clipped", text->name,
                 text->line);
        dn__note_doubt(survey, "outside", &note);
        label.box = inside;
    }
    label.class_id = (int)numbers[0];
    survey->labels = (dn_label *)dn__grow(&survey->scratch, survey->labels, survey->label_count, sizeof label);
    if (!survey->labels)
        return dn__out_of_memory(error, survey->label_count * sizeof label);
    survey->labels[survey->label_count++] = label;
    return DN_OK;
}

/* A semicolon before a number parts columns. Commas do too, unless something else does and there is no point. */
static char *dn__tidy_label_line(char *line)
{
    for (char *c = line; *c && *c != '#'; c++)
        if (*c == ';' && c > line && dn__is_digit(c[-1]) && dn__is_digit(c[1 + dn__blanks(c + 1)]))
            *c = ' ';
    line = dn__cut_comment(line, 0);
    int decimal_commas = !strchr(line, '.') && strpbrk(line, " \t");
    for (char *c = line; decimal_commas && *c; c++)
        if (*c == ',' && dn__is_digit(c[1]))
            *c = '.';
    return line;
}

/* A line is a label, perhaps with a score after it, or several labels. */
static dn_status dn__read_label_line(dn__survey *survey, const dn__text *text, const char *line, dn_error *error)
{
    int count = dn__parse_list(line, NULL, 0);
    int labels = count == 6 ? 1 : count % 5 ? 0 : dn__min(count / 5, DN__MAX_LABELS + 1);
    double one[6], *numbers = labels > 1 ? DN__NEW(&survey->scratch, double, 5 * labels) : one;
    if (!numbers)
        return dn__out_of_memory(error, count * sizeof *numbers);
    dn_error mistake;
    dn__parse_list(line, numbers, count == 6 ? 6 : 5 * labels);
    if (count == 6 && (numbers[5] < 0 || numbers[5] > 1)) {
        dn__fail(&mistake, DN_ERROR_FORMAT,
                 "%s:%d: the sixth number is not a score from 0 to 1. If it is an angle, export upright boxes instead; "
                 "otherwise remove that column",
                 text->name, text->line);
        return dn__note_mistake(survey, &mistake, error);
    }
    for (int i = 1; i < labels; i++)
        labels = dn__is_whole(numbers[5 * (size_t)i]) ? labels : 0;
    for (int i = 0; i < labels; i++)
        DN__TRY(dn__take_label(survey, text, &numbers[5 * (size_t)i], error));
    if (labels || !count)
        return DN_OK;
    dn__fail(&mistake, DN_ERROR_FORMAT, "%s:%d: \"%.40s\" %s; a label is five numbers: class, x, y, width and height",
             text->name, text->line, line,
             count < 0   ? "is not all numbers"
             : count < 5 ? "is too short"
                         : "seems to be a polygon, so export boxes instead");
    return dn__note_mistake(survey, &mistake, error);
}

static dn_status dn__read_labels(dn__survey *survey, const char *path, dn_error *error)
{
    dn__source source;
    dn__text text = {path, NULL, 0};
    dn_error mistake;
    int failed =
        dn__source_open(&source, path, &mistake) ||
        (source.size && dn__text_read(&text, &source, "a label file", DN__MAX_TEXT_MIB, &survey->scratch, &mistake));
    dn__source_close(&source);
    survey->label_files++;
    if (failed)
        return dn__note_mistake(survey, &mistake, error);
    for (char *line; survey->label_count <= DN__MAX_LABELS && text.rest && (line = dn__text_line(&text)) != NULL;)
        DN__TRY(dn__read_label_line(survey, &text, dn__tidy_label_line(line), error));
    if (survey->label_count <= DN__MAX_LABELS)
        return DN_OK;
    survey->label_count = 0;
    dn__fail(&mistake, DN_ERROR_FORMAT, "%s:%d: a picture can have at most %d labels; cut it into parts", path,
             text.line, DN__MAX_LABELS);
    return dn__note_mistake(survey, &mistake, error);
}

/* The length of a word for a folder of pictures that starts here, or 0. */
static size_t dn__pictures_word(const char *s)
{
    static const char words[][12] = {"jpegimages", "images", "raw"};
    for (int i = 0; i < DN__COUNT(words); i++) {
        size_t length = 0;
        while (words[i][length] && dn__lower(s[length]) == words[i][length])
            length++;
        if (!words[i][length])
            return length;
    }
    return 0;
}

/* The place for a picture's labels that comes after `*at`, which starts at -1: first beside it, then with each word
 * for pictures in its path as "labels", from the last to the first. Returns 0 after the last. */
static int dn__next_label_path(const char *picture, int *at, char path[DN__MAX_PATH])
{
    int stem = dn__stem_length(picture), word = 0;
    int beside = *at < 0;
    for (*at = beside ? stem : *at - 1; !beside && *at >= 0 && !(word = (int)dn__pictures_word(picture + *at));)
        --*at;
    return *at >= 0 && snprintf(path, DN__MAX_PATH, "%.*s%s%.*s.txt", *at, picture, beside ? "" : "labels",
                                dn__max(stem - *at - word, 0), picture + *at + word) < DN__MAX_PATH;
}

/* Looks for a label file at a path from dn__next_label_path, also as .TXT and in Labels/. If there is none, the path is
 * left as it was. */
static int dn__label_file_exists(char path[DN__MAX_PATH], int word_offset)
{
    char *extension = path + strlen(path) - 3, letter = path[word_offset];
    for (int spelling = 0; spelling < (letter == 'l' ? 3 : 2); spelling++) {
        memcpy(extension, spelling == 1 ? "TXT" : "txt", 3);
        path[word_offset] = (char)(spelling == 2 ? 'L' : letter);
        if (dn__file_exists(path))
            return 1;
    }
    memcpy(extension, "txt", 3);
    path[word_offset] = letter;
    return 0;
}

/* Whether a path from dn__next_label_path lies in a labels/ tree that exists, in either letter case, or that VOC and
 * COCO have by convention. Leaves the path in the tree's spelling. */
static int dn__in_labels_tree(char path[DN__MAX_PATH], int word_offset, const char *image)
{
    const char *word = image + word_offset;
    char *end = path + word_offset + strcspn(path + word_offset, "/\\"), separator = *end;
    if (!separator) /* the word is in the file's name, or this is the place beside the image */
        return 0;
    *end = 0;
    path[word_offset] = dn__is_folder(path) ? 'l' : 'L';
    int exists = dn__is_folder(path);
    *end = separator;
    if (exists)
        return 1;
    path[word_offset] = 'l';
    return !strncmp(word, "JPEGImages/", 11) || !strncmp(word, "images/train201", 15) ||
           !strncmp(word, "images/val201", 13);
}

DARKNET_API int dn_label_path(char *path, size_t size, const char *image)
{
    char candidate[DN__MAX_PATH], best[DN__MAX_PATH] = "";
    int exists = 0, in_tree = 0;
    for (int at = -1; path && image && !exists && dn__next_label_path(image, &at, candidate);) {
        exists = dn__label_file_exists(candidate, at);
        int is_first_tree = !exists && !in_tree && dn__in_labels_tree(candidate, at, image);
        if (exists || is_first_tree || !*best)
            dn__path_with(best, candidate, "");
        in_tree |= is_first_tree;
    }
    return *best && (size_t)snprintf(path, size, "%s", best) < size ? exists : -1;
}

static dn_status dn__find_labels(dn__survey *survey, const char *picture, dn_error *error)
{
    char path[DN__MAX_PATH], tried[700] = "";
    for (int at = -1; dn__next_label_path(picture, &at, path);) {
        if (dn__label_file_exists(path, at))
            return dn__read_labels(survey, path, error);
        snprintf(tried + strlen(tried), sizeof tried - strlen(tried), "%s%.300s", *tried ? " and " : "", path);
    }
    if (survey->options->thorough)
        dn__note(&survey->dataset->hooks, "%s: it has no label file, and counts as background", picture);
    if (!survey->first_missing.status)
        dn__fail(&survey->first_missing, DN_ERROR_FILE, "for %s, the places tried were %s", picture, tried);
    return DN_OK;
}

static int dn__is_letter_or_digit(int c)
{
    return dn__is_digit(c) || (dn__lower(c) >= 'a' && dn__lower(c) <= 'z') || c & 128;
}

/* How surely a word at this place of a path names the picture's class. Best is the whole name of the file or its
 * folder, then a word of its own, then a part of one; of two alike, the later and then the longer. */
static size_t dn__class_evidence(const char *path, const char *stem_end, const char *at, size_t length)
{
    const char *end = at + length, *part_end = end - 1 + strcspn(end - 1, "/\\");
    int is_word =
        (at == path || !dn__is_letter_or_digit((unsigned char)at[-1])) && !dn__is_letter_or_digit((unsigned char)*end);
    int is_name = (at == path || strchr("/\\", at[-1])) &&
                  (end == stem_end || (end == part_end && *end && !strpbrk(end + 1, "/\\")));
    size_t place =
        is_name && end != stem_end ? DN__MAX_PATH - 1 : (size_t)(part_end - path); /* a folder before 3/7.png */
    return end > stem_end ? 0 : (((size_t)is_word + is_name) * DN__MAX_PATH + place) * DN__MAX_PATH + length;
}

static dn_status dn__find_class(dn__survey *survey, const char *picture, dn_error *error)
{
    const dn_names *words = survey->options->words;
    const char *stem_end = picture + dn__stem_length(picture);
    size_t best = 0, second = 0;
    dn_label label = {dn__box(.5f, .5f, 1, 1), -1};
    for (int id = 0; id < words->count; id++)
        for (const char *at = picture; *words->items[id] && (at = strstr(at, words->items[id])) != NULL; at++) {
            size_t evidence = dn__class_evidence(picture, stem_end, at, strlen(words->items[id]));
            size_t loser = evidence > best ? best : evidence;
            second = id != label.class_id && loser > second ? loser : second;
            label.class_id = evidence > best ? id : label.class_id;
            best = evidence > best ? evidence : best;
        }
    if (best && best == second) {
        dn_error doubt;
        dn__fail(&doubt, DN_OK,
                 "%s: its name holds several classes' labels, and %.60s is taken; give each class a folder", picture,
                 words->items[label.class_id]);
        dn__note_doubt(survey, "several", &doubt);
    }
    if (label.class_id < 0 || (survey->options->classes && label.class_id >= survey->options->classes)) {
        dn_error mistake;
        dn__fail(&mistake, DN_ERROR_FORMAT, "%s: %s", picture,
                 label.class_id < 0
                     ? "no class's label is a part of this path; put one in the name of the file or its folder"
                     : "its label comes after the network's last class; give the network more outputs");
        return dn__note_mistake(survey, &mistake, error);
    }
    survey->labels = DN__NEW(&survey->scratch, dn_label, 1);
    if (!survey->labels)
        return dn__out_of_memory(error, sizeof label);
    survey->labels[survey->label_count++] = label;
    survey->label_files++;
    return DN_OK;
}

/* -- Lists -- */

/* A JPEG or PNG that ends as it should is taken on trust, unless it is to be `decoded`. */
static dn_status dn__check_picture(dn_dataset *dataset, const char *path, int decoded, dn_error *error)
{
    dn__source source;
    dn_image image = {NULL, 0, 0, 0, DN_RGB, NULL};
    unsigned char end[8] = {0};
    dn_status status = dn__source_open(&source, path, error);
    if (!status && source.size > sizeof end)
        status = dn__source_read(&source, source.size - sizeof end, end, sizeof end, error);
    int whole = (dn__starts_with(&source, 0, "\xff\xd8\xff") && !memcmp(end + 6, "\xff\xd9", 2)) ||
                (dn__starts_with(&source, 0, "\x89PNG") && !memcmp(end, "IEND", 4));
    if (!status && (decoded || !whole))
        status = dn__image_load(&image, &source, &dataset->hooks, error);
    dataset->checksum += source.size;
    dn__source_close(&source);
    dn_image_free(&image);
    return status;
}

static dn_status dn__survey_picture(dn__survey *survey, const dn__text *list, const char *line, dn_error *error)
{
    dn_dataset *dataset = survey->dataset;
    const char *path = dn__resolve_path(line, list->name, &survey->scratch);
    dn_error mistake;
    survey->labels = NULL;
    survey->label_count = 0;
    if (!path)
        return dn__out_of_memory(error, strlen(line));
    if (!survey->options->unchecked &&
        dn__check_picture(dataset, path, !dataset->count || survey->options->thorough, &mistake)) {
        dn__fail(&mistake, mistake.status, "%s:%d: %s", list->name, list->line, mistake.message);
        return dn__note_mistake(survey, &mistake, error);
    }
    if (!survey->options->unlabelled)
        DN__TRY(survey->options->words ? dn__find_class(survey, path, error) : dn__find_labels(survey, path, error));
    return dn__add_example(dataset, path, survey->labels, survey->label_count, error);
}

static dn_status dn__conclude_survey(const dn__survey *survey, dn_error *error)
{
    const dn_dataset *dataset = survey->dataset;
    const dn_error *first = &survey->first_mistake;
    if (survey->mistakes > 1)
        return dn__fail(error, first->status, "%.800s (the first of %d mistakes in %s)", first->message,
                        survey->mistakes, dataset->name);
    if (survey->mistakes)
        return dn__fail(error, first->status, "%s", first->message);
    if (!dataset->count && !dataset->mistakes)
        return dn__fail(error, DN_ERROR_FORMAT, "%s: it lists no pictures; give each one's path a line", dataset->name);
    if (survey->options->unlabelled || !survey->first_missing.status ||
        (survey->options->thorough && survey->label_files))
        return DN_OK;
    if (!survey->label_files)
        return dn__fail(error, DN_ERROR_FILE, "%s: none of its pictures has a label file; %s", dataset->name,
                        survey->first_missing.message);
    dn__note(&dataset->hooks, "%s: %d of its %d pictures have no label file, and count as background; %s",
             dataset->name, dataset->count - survey->label_files, dataset->count, survey->first_missing.message);
    return DN_OK;
}

static dn_status dn__read_list(dn_dataset *dataset, const char *path, const dn_dataset_options *options,
                               dn__arena *arena, dn_error *error)
{
    dn__survey survey;
    dn__text list;
    dataset->name = dn__copy_text(&dataset->arena, path);
    if (!dataset->name)
        return dn__out_of_memory(error, strlen(path));
    memset(&survey, 0, sizeof survey);
    survey.dataset = dataset;
    survey.options = options;
    survey.warnings.hooks = &dataset->hooks;
    DN__TRY(dn__text_load(&list, path, "a list of pictures", DN__MAX_LIST_MIB, arena, error));
    for (char *line; (line = dn__text_line(&list)) != NULL;) {
        if (!*line || (*line == '#' && !dn__file_exists(line)))
            continue;
        DN__TRY(dn__poll_stop(&dataset->hooks, error));
        survey.scratch = dn__arena_on(&dataset->hooks);
        dn_status status = dn__survey_picture(&survey, &list, dn__unquote(line), error);
        dn__release(survey.scratch.blocks);
        DN__TRY(status);
    }
    return dn__conclude_survey(&survey, error);
}

DARKNET_API dn_status dn_dataset_load(dn_dataset **dataset, const char *list, const dn_dataset_options *options,
                                      dn_error *error)
{
    static const dn_dataset_options defaults = {0, NULL, 0, 0, 0, NULL};
    options = options ? options : &defaults;
    if (dataset)
        *dataset = NULL;
    if (!dataset || options->classes < 0)
        return dn__fail(error, DN_ERROR_ARGUMENT,
                        "dn_dataset_load needs a place for the dataset, and 0 or more classes");
    dn__arena own = dn__arena_on(options->hooks), scratch = own;
    dn_dataset *d = DN__NEW(&own, dn_dataset, 1);
    if (!d)
        return dn__out_of_memory(error, sizeof *d);
    if (options->hooks)
        d->hooks = *options->hooks;
    d->arena = own;
    d->arena.hooks = &d->hooks;
    d->name = "the dataset";
    d->classes = options->classes;
    dn_status status = list ? dn__read_list(d, list, options, &scratch, error) : DN_OK;
    dn__release(scratch.blocks);
    if (status)
        dn_dataset_free(d);
    else
        *dataset = d;
    return status;
}

DARKNET_API dn_status dn_dataset_add(dn_dataset *dataset, const dn_image *image, const dn_label *labels, int count,
                                     dn_error *error)
{
    char problem[160];
    if (!dataset || count < 0 || count > DN__MAX_LABELS || (count && !labels))
        return dn__fail(error, DN_ERROR_ARGUMENT,
                        "dn_dataset_add needs a dataset, and as many labels as the count says, from 0 to %d",
                        DN__MAX_LABELS);
    DN__TRY(dn__check_image(image, error));
    for (int i = 0; i < count; i++)
        if (dn__label_problem(labels[i].class_id, labels[i].box, dataset->classes, problem, sizeof problem))
            return dn__fail(error, DN_ERROR_ARGUMENT, "label %d of picture %d: %s", i, dataset->count, problem);
    dn_image copy = {NULL, 0, 0, 0, DN_RGB, NULL};
    DN__TRY(dn__copy_as_rgb(&copy, image, 0, &dataset->hooks, error));
    dataset->checksum = dn__checksum(dataset->checksum, copy.pixels, (size_t)copy.stride * copy.height / 4);
    dn_status status = dn__add_example(dataset, NULL, labels, count, error);
    if (status)
        dn_image_free(&copy);
    else
        dataset->examples[dataset->count - 1].image = copy;
    return status;
}

DARKNET_API void dn_dataset_free(dn_dataset *dataset)
{
    for (int i = 0; dataset && i < dataset->count; i++)
        dn_image_free(&dataset->examples[i].image);
    if (dataset)
        dn__release(dataset->arena.blocks);
}

DARKNET_API int dn_dataset_count(const dn_dataset *dataset) { return dataset ? dataset->count : 0; }
DARKNET_API int dn_dataset_mistakes(const dn_dataset *dataset) { return dataset ? dataset->mistakes : 0; }

DARKNET_API const dn_sample *dn_dataset_sample(const dn_dataset *dataset, int index)
{
    return index >= 0 && index < dn_dataset_count(dataset) ? &dataset->examples[index].sample : NULL;
}

/* Gives a picture for dn_image_free, which leaves the pixels of one from memory alone. */
static dn_status dn__dataset_picture(const dn_dataset *dataset, int index, dn_image *image, const dn_hooks *hooks,
                                     dn_error *error)
{
    const dn__example *example = &dataset->examples[index];
    *image = example->image;
    image->memory = NULL;
    return example->sample.path ? dn_image_load(image, example->sample.path, hooks, error) : DN_OK;
}

/* A dataset may have been loaded without a limit on its classes, or for another network. */
static dn_status dn__check_dataset(const dn_dataset *dataset, const dn_net *net, int classes, dn_error *error)
{
    int channels = net->graph.variables[DN__INPUT].tensor.c;
    if (!dn_dataset_count(dataset))
        return dn__fail(error, DN_ERROR_ARGUMENT, "the dataset has no pictures");
    if (channels != 1 && channels != 3)
        return dn__fail(error, DN_ERROR_ARGUMENT, "%s takes %d channels, and a picture has 1 or 3",
                        net->model->description.name, channels);
    for (const dn__example *example = dataset->examples; example < dataset->examples + dataset->count; example++)
        for (int i = 0; i < example->sample.count; i++)
            if (example->sample.labels[i].class_id >= classes)
                return dn__fail(error, DN_ERROR_FORMAT, "%s: it has a label of class %d, but %s has only 0 to %d",
                                example->sample.path ? example->sample.path : dataset->name,
                                example->sample.labels[i].class_id, net->model->description.name, classes - 1);
    return DN_OK;
}

/* == Anchors ==========================================================================================================
 * The sizes that fit a dataset's labels best, by k-means with the IoU as its measure, as in YOLOv2. Uses: Datasets. */

static int dn__nearest_anchor(dn_box size, const dn_box *anchors, int count, float *iou)
{
    int best = 0;
    *iou = 0;
    for (int i = 0; i < count; i++) {
        float fit = dn__iou(size, anchors[i]);
        best = fit > *iou ? i : best;
        *iou = dn__maxf(*iou, fit);
    }
    return best;
}

/* As in k-means++, each next anchor is a size that those so far are likely to fit badly. */
static void dn__seed_anchors(const dn_box *sizes, int total, dn_box *anchors, int count, dn__rng *rng)
{
    for (int k = 0; k < count; k++) {
        float iou, sum = 0;
        anchors[k] = sizes[0];
        for (int i = 0; i < total; i++) {
            dn__nearest_anchor(sizes[i], anchors, k, &iou);
            float weight = (1 - iou) * (1 - iou);
            if (dn__uniform(rng, 0, sum += weight) < weight)
                anchors[k] = sizes[i];
        }
    }
}

/* Lloyd's algorithm: moves each anchor to the mean of the sizes that are nearest to it, until none moves. */
static dn_status dn__settle_anchors(const dn_box *sizes, int total, dn_box *anchors, int count, double *mean_iou,
                                    const dn_hooks *hooks, dn_error *error)
{
    double fit = 0;
    for (int round = 0, moved = 1; moved && round < 1000; round++) {
        DN__TRY(dn__poll_stop(hooks, error));
        double sums[DN__MAX_ANCHORS][3] = {{0}};
        fit = moved = 0;
        for (int i = 0; i < total; i++) {
            float iou;
            double *sum = sums[dn__nearest_anchor(sizes[i], anchors, count, &iou)];
            sum[0] += sizes[i].width;
            sum[1] += sizes[i].height;
            sum[2]++;
            fit += iou;
        }
        for (int k = 0; k < count; k++) {
            dn_box mean = sums[k][2] ? dn__box(0, 0, (float)(sums[k][0] / sums[k][2]), (float)(sums[k][1] / sums[k][2]))
                                     : anchors[k];
            moved |= mean.width != anchors[k].width || mean.height != anchors[k].height;
            anchors[k] = mean;
        }
    }
    *mean_iou = fit / total;
    return DN_OK;
}

static void dn__write_anchors(const dn_box *found, int count, float *anchors)
{
    for (int k = 0; k < count; k++) {
        size_t rank = 0;
        for (int other = 0; other < count; other++) {
            double excess = (double)found[k].width * found[k].height - (double)found[other].width * found[other].height;
            rank += other != k && (excess > 0 || (excess == 0 && other < k));
        }
        anchors[2 * rank] = found[k].width;
        anchors[2 * rank + 1] = found[k].height;
    }
}

DARKNET_API dn_status dn_dataset_anchors(const dn_dataset *dataset, int count, uint64_t seed, float *anchors,
                                         float *mean_iou, dn_error *error)
{
    if (!dataset || !anchors || count < 1 || count > DN__MAX_ANCHORS)
        return dn__fail(error, DN_ERROR_ARGUMENT, "ask a dataset for 1 to %d anchors, with room for them",
                        DN__MAX_ANCHORS);
    int total = dataset->label_count;
    if (total < count)
        return dn__fail(error, DN_ERROR_ARGUMENT, "%s: %d labels are too few for %d anchors", dataset->name, total,
                        count);
    dn_box found[DN__MAX_ANCHORS],
        *sizes = (dn_box *)dn__allocate(&dataset->hooks, dn__array_bytes(total, sizeof *sizes)), *size = sizes;
    if (!sizes)
        return dn__out_of_memory(error, total * sizeof *sizes);
    for (const dn__example *example = dataset->examples; example < dataset->examples + dataset->count; example++)
        for (int i = 0; i < example->sample.count; i++)
            *size++ = dn__box(0, 0, example->sample.labels[i].box.width, example->sample.labels[i].box.height);

    dn__rng rng = dn__hash64(seed);
    double best = -1;
    dn_status status = DN_OK;
    for (int tries = dn__clamp(500000 / total, 1, 10); tries && !status; tries--) {
        dn__seed_anchors(sizes, total, found, count, &rng);
        double fit = -1;
        status = dn__settle_anchors(sizes, total, found, count, &fit, &dataset->hooks, error);
        if (fit > best)
            dn__write_anchors(found, count, anchors);
        best = fmax(best, fit);
    }
    dn__release(sizes);
    if (mean_iou)
        *mean_iou = (float)best;
    return status;
}

/* == Tailoring ========================================================================================================
 * Fits a detector's cfg to a dataset. Uses: Cfg editor, Cfg front end, Anchors. */

#define DN__LABELS_PER_ANCHOR 10 /* with fewer, the anchors would fit only those labels */

static dn_status dn__cfg_set_int(dn_cfg *cfg, int layer, const char *key, long long value, dn_error *error)
{
    char text[24];
    snprintf(text, sizeof text, "%lld", value);
    return dn_cfg_set(cfg, layer, key, text, error);
}

/* The burn-in is a tenth of a short run, and the rate drops to a tenth at 80% and again at 90%, as AlexeyAB advises. */
static dn_status dn__tailor_schedule(dn_cfg *cfg, int iterations, dn_error *error)
{
    char steps[32];
    DN__TRY(dn__cfg_set_int(cfg, -1, "max_batches", iterations, error));
    DN__TRY(dn__cfg_set_int(cfg, -1, "burn_in", dn__min(iterations / 10, 1000), error));
    if (!dn_cfg_get(cfg, -1, "steps"))
        return DN_OK;
    snprintf(steps, sizeof steps, "%d,%d", iterations - iterations / 5, iterations - iterations / 10);
    DN__TRY(dn_cfg_set(cfg, -1, "steps", steps, error));
    return dn_cfg_set(cfg, -1, "scales", ".1,.1", error);
}

/* Writes a size with four significant digits, and no more than six decimals. %g would follow the host's locale. */
static int dn__print_size(char *text, size_t room, double size)
{
    int decimals = dn__clamp(3 - (int)floor(log10(fmax(size, 1e-6))), 0, 6);
    long long unit = llround(pow(10, decimals)), digits = llround(size * (double)unit);
    for (; decimals && digits % 10 == 0; decimals--, unit /= 10)
        digits /= 10;
    if (!decimals)
        return snprintf(text, room, "%lld", digits);
    return snprintf(text, room, "%lld.%0*lld", digits / unit, decimals, digits % unit);
}

/* Anchors that k-means has found, which heads with the same `num` share. */
typedef struct dn__anchor_set {
    int count;
    float sizes[2 * DN__MAX_ANCHORS]; /* widths and heights, as fractions of an image */
} dn__anchor_set;

/* Sets a head's anchors, in units of which an image has frame.width x frame.height. */
static dn_status dn__tailor_anchors(dn_cfg *cfg, int layer, dn_shape frame, const dn_dataset *dataset, uint64_t seed,
                                    dn__anchor_set *anchors, dn_error *error)
{
    char text[2 * DN__MAX_ANCHORS * 16];
    int count = (int)dn_cfg_number(cfg, layer, "num"), length = 0;
    if (count > DN__MAX_ANCHORS || dataset->label_count < DN__LABELS_PER_ANCHOR * count)
        return DN_OK;
    if (anchors->count != count)
        DN__TRY(dn_dataset_anchors(dataset, count, seed, anchors->sizes, NULL, error));
    anchors->count = count;
    for (int i = 0; i < 2 * count; i++) {
        if (i)
            length += snprintf(text + length, sizeof text - length, i % 2 ? "," : ", ");
        length += dn__print_size(text + length, sizeof text - length,
                                 anchors->sizes[i] * (double)(i % 2 ? frame.height : frame.width));
    }
    return dn_cfg_set(cfg, layer, "anchors", text, error);
}

/* `graph` is that of the cfg before any change. */
static dn_status dn__tailor_heads(dn_cfg *cfg, const dn__graph *graph, const dn_dataset *dataset, int classes,
                                  uint64_t seed, dn_error *error)
{
    dn__anchor_set anchors = {0, {0}};
    if (!graph->grid_count)
        return dn__fail(error, DN_ERROR_FORMAT, "%s has no [yolo] or [region] head; give a detector's cfg",
                        cfg->parsed.name);
    for (int g = 0; g < graph->grid_count; g++)
        if (graph->grids[g].head.kind == DN__HEAD_YOLOV1)
            return dn__fail(error, DN_ERROR_UNSUPPORTED,
                            "%s: YOLOv1's [detection] head cannot be fitted to a dataset; give a cfg with [yolo] or "
                            "[region] heads, or set its classes and the outputs of the layer before it by hand",
                            cfg->parsed.name);
    for (int g = 0; g < graph->grid_count; g++) {
        const dn__head *head = &graph->grids[g].head;
        int layer = graph->grid_sources[g].layer, conv = layer - 1;
        while (conv >= 0 && strcmp(graph->layers[conv].type, "convolutional") != 0)
            conv--;
        long long filters = (long long)head->boxes_per_cell * (head->channels_per_box - head->classes + classes);
        DN__TRY(dn__cfg_set_int(cfg, conv, "filters", filters, error));
        DN__TRY(dn__cfg_set_int(cfg, layer, "classes", classes, error));
        DN__TRY(dn__tailor_anchors(cfg, layer, graph->layers[head->kind == DN__HEAD_REGION ? layer : 0].input, dataset,
                                   seed, &anchors, error));
        if (dataset->most_labels > dn_cfg_number(cfg, layer, "max"))
            DN__TRY(dn__cfg_set_int(cfg, layer, "max", dataset->most_labels, error));
    }
    return DN_OK;
}

/* Builds the graph of a cfg as it is now, which checks that its layers fit together. Free `net` whatever this returns.
 */
static dn_status dn__build_edited(dn_net **net, dn_cfg *cfg, dn_error *error)
{
    const char *text;
    dn__files files;
    dn_options options;
    dn_hooks quiet = cfg->hooks; /* its warnings were given when it was loaded */
    quiet.log = NULL;
    memset(&options, 0, sizeof options);
    options.dry_run = 1;
    options.hooks = &quiet;
    DN__TRY(dn_cfg_text(cfg, &text, error));
    dn__files_in_memory(&files, text, strlen(text), NULL, 0);
    files.cfg.name = cfg->parsed.name;
    return dn__net_build(net, &files, 0, &options, error);
}

DARKNET_API dn_status dn_cfg_tailor(dn_cfg *cfg, const dn_dataset *dataset, const dn_tailor_options *options,
                                    dn_error *error)
{
    static const dn_tailor_options defaults = {0, 0, 0};
    options = options ? options : &defaults;
    if (!cfg || !dataset || options->classes < 0 || options->iterations < 0)
        return dn__fail(error, DN_ERROR_ARGUMENT,
                        "dn_cfg_tailor needs a cfg and a dataset, and no option may be negative");
    int highest_class = 0;
    for (int i = 0; i < dataset->count; i++)
        for (int k = 0; k < dataset->examples[i].sample.count; k++)
            highest_class = dn__max(highest_class, dataset->examples[i].sample.labels[k].class_id);
    int classes = options->classes ? options->classes : dn__min(highest_class, DN__MAX_NUMBER) + 1;
    dn_net *before = NULL, *after = NULL;
    dn_status status = dn__build_edited(&before, cfg, error);
    if (!status)
        status = dn__tailor_heads(cfg, &before->graph, dataset, classes, options->seed, error);
    if (!status && options->iterations)
        status = dn__tailor_schedule(cfg, options->iterations, error);
    if (!status)
        status = dn__build_edited(&after, cfg, error);
    dn_net_free(before);
    dn_net_free(after);
    return status;
}

/* == Ranks ============================================================================================================
 * Data parallelism over the host's two collectives: the ranks agree at the start, and all-reduce the deltas of a
 * backward pass while it goes on. Uses: Network, Training contract. */

static dn_status dn__settle_ranks(dn_ranks *ranks, const dn_ranks *given, dn_error *error)
{
    const dn_ranks alone = {0, 1, NULL, NULL, NULL};
    *ranks = alone;
    if (given && (given->rank < 0 || given->rank >= given->count || !given->sum || !given->broadcast))
        return dn__fail(error, DN_ERROR_ARGUMENT, "the ranks need both functions, and a rank from 0 to count - 1");
    *ranks = given ? *given : alone;
    return DN_OK;
}

static dn_status dn__check_reach(const dn_ranks *ranks, int failed, dn_error *error)
{
    return failed ? dn__fail(error, DN_ERROR_RANKS,
                             "rank %d has lost touch with the others, of which one may have died", ranks->rank)
                  : DN_OK;
}

static dn_status dn__broadcast(const dn_ranks *ranks, int from, void *bytes, size_t count, dn_error *error)
{
    return dn__check_reach(ranks, count && ranks->broadcast && ranks->broadcast(ranks->user, from, bytes, count),
                           error);
}

static dn_status dn__sum_over(const dn_ranks *ranks, float *values, size_t count, dn_error *error)
{
    return dn__check_reach(ranks, count && ranks->sum && ranks->sum(ranks->user, values, count), error);
}

/* -- Agreeing -- */

/* What a rank says of itself. */
typedef struct dn__vote {
    dn_error outcome;
    uint64_t facts[4]; /* checksums */
    int need;
    uint64_t card; /* 0 for the CPU */
    int sharers;   /* of that card, as the vote shows */
} dn__vote;

/* Gives every rank the first failure of any, or else the first difference; and the greatest need, and its sharers.
 * `subjects` names the facts. */
static dn_status dn__agree(const dn_ranks *ranks, dn__vote *own, const char *subjects, dn_error *error)
{
    dn__vote first = *own;
    dn_error failure = {DN_OK, ""}, difference = failure;
    int need = own->need, sharers = 0;
    for (int from = 0; from < ranks->count; from++) {
        dn__vote vote = *own;
        DN__TRY(dn__broadcast(ranks, from, &vote, sizeof vote, error));
        first = from ? first : vote;
        need = dn__max(need, vote.need);
        sharers += from == ranks->rank || (vote.card && vote.card == own->card);
        if (vote.outcome.status && !failure.status && from)
            dn__fail(&vote.outcome, vote.outcome.status, "rank %d: %.1000s", from, vote.outcome.message);
        failure = failure.status ? failure : vote.outcome;
        const char *subject = subjects;
        for (int i = 0; subject && !difference.status; i++, subject = dn__next_word(subject))
            if (vote.facts[i] != first.facts[i])
                dn__fail(&difference, DN_ERROR_ARGUMENT,
                         "ranks 0 and %d differ in their %.*s; give every rank the same files and options", from,
                         (int)strcspn(subject, "|"), subject);
    }
    own->need = need;
    own->sharers = sharers;
    failure = failure.status ? failure : difference;
    return failure.status ? dn__fail(error, failure.status, "%s", failure.message) : DN_OK;
}

/* A checksum of a network's structure and input size. */
static uint64_t dn__cfg_checksum(const dn_net *net)
{
    const dn__description *description = &net->model->description;
    return description->front_end->checksum(description,
                                            (uint64_t)net->info.input.width << 32 | (uint32_t)net->info.input.height);
}

/* -- Summing --
 * The deltas are cut into buckets, from the last layer's to the first's, and each is summed as soon as the ops that add
 * to it have finished: on the CPU by a thread of its own, and on GPUs by their link. Without a link, a GPU's deltas
 * pass through the host once its whole pass has ended. */

#define DN__BUCKETS 16
#define DN__LEAST_BUCKET (1 << 16) /* floats */

typedef struct dn__exchange {
    dn_ranks ranks;
    dn_net *pass;
    size_t floats, bucket_floats;
    float *staging;                /* a bucket, for a GPU */
    int buckets, ops[DN__BUCKETS]; /* that must have finished before each */
    int ready, is_abandoned;       /* the first counts buckets */
    dn_error failure;
    dn__thread thread;
    dn__signal signal;
    int has_signal, is_running;
    void *link;
} dn__exchange;

static dn_status dn__exchange_open(dn__exchange *x, size_t floats, int on_device, dn__arena *arena, dn_error *error)
{
    x->floats = floats;
    x->buckets = (int)fmin(fmax((double)floats / DN__LEAST_BUCKET, 1), DN__BUCKETS);
    x->bucket_floats = (floats + x->buckets - 1) / x->buckets;
    x->has_signal = !on_device && dn__signal_open(&x->signal);
    x->staging = on_device ? DN__NEW(arena, float, x->bucket_floats) : NULL;
    return on_device && !x->staging ? dn__out_of_memory(error, x->bucket_floats * sizeof(float)) : DN_OK;
}

/* The all-reduce of a network's GPU backend, or NULL. */
static const dn__collective *dn__collective_of(const dn_net *net)
{
    return net->backend->training ? net->backend->training->collective : NULL;
}

static void dn__exchange_unlink(dn__exchange *x, dn_net *net, int is_urgent)
{
    if (x->link)
        net->backend->training->collective->close(x->link, &net->plan, is_urgent);
    x->link = NULL;
}

/* Opens a link if every rank can, and no two have the same device. `net` must last as long as the link. */
static dn_status dn__exchange_link(dn__exchange *x, dn_net *net, int sharers, dn_error *error)
{
    const dn__collective *linking = dn__collective_of(net);
    float objections = (float)(!linking || sharers > 1);
    dn__vote vote = {{DN_OK, ""}, {0}, 0, 0, 0};
    dn_error failure;
    DN__TRY(dn__sum_over(&x->ranks, &objections, 1, error));
    if (objections > 0 || !linking)
        return DN_OK;
    linking->open(&x->link, &net->plan, &x->ranks, &vote.outcome);
    if (!dn__agree(&x->ranks, &vote, NULL, &failure))
        return DN_OK;
    dn__exchange_unlink(x, net, 0);
    DN__TRY(dn__sum_over(&x->ranks, &objections, 1, error)); /* which fails if it is the host that has lost touch */
    dn__note(&net->model->hooks, "%s; the ranks sum through the host instead", failure.message);
    return DN_OK;
}

static void dn__exchange_close(dn__exchange *x, dn_net *net)
{
    dn__exchange_unlink(x, net, 0);
    if (x->has_signal)
        dn__signal_close(&x->signal);
}

static size_t dn__bucket_start(const dn__exchange *x, int bucket)
{
    return bucket + 1 < x->buckets ? x->floats - (bucket + 1) * x->bucket_floats : 0;
}

static dn_status dn__sum_bucket(dn__exchange *x, int bucket, dn_error *error)
{
    dn__plan *plan = &x->pass->plan;
    size_t start = dn__bucket_start(x, bucket), count = dn__bucket_start(x, bucket - 1) - start;
    float *deltas = plan->train->deltas + start;
    if (x->link)
        return x->pass->backend->training->collective->all_reduce(x->link, plan, deltas, count, error);
    if (x->staging)
        DN__TRY(x->pass->backend->download(plan, x->staging, deltas, count * sizeof *deltas, error));
    DN__TRY(dn__sum_over(&x->ranks, x->staging ? x->staging : deltas, count, error));
    return x->staging ? x->pass->backend->upload(plan, deltas, x->staging, count * sizeof *deltas, error) : DN_OK;
}

static void dn__exchange_main(void *context)
{
    dn__exchange *x = (dn__exchange *)context;
    for (int bucket = 0; bucket < x->buckets; bucket++) {
        if (dn__atomic_get(&x->ready) == bucket)
            dn__signal_wait(&x->signal, &x->ready, bucket);
        if (dn__atomic_get(&x->is_abandoned) || dn__sum_bucket(x, bucket, &x->failure))
            return;
    }
}

static void dn__exchange_reached(void *listener, int ops)
{
    dn__exchange *x = (dn__exchange *)listener;
    for (int bucket = dn__atomic_get(&x->ready); bucket < x->buckets && x->ops[bucket] <= ops; bucket++) {
        dn__atomic_add(&x->ready, 1);
        if (x->is_running)
            dn__signal_wake(&x->signal);
        if (x->link && !x->is_abandoned && !x->failure.status)
            dn__sum_bucket(x, bucket, &x->failure);
    }
}

/* The end of the range of parameter deltas that an op adds to, or 0 if it adds to none. */
static int64_t dn__learning_end(const dn__op *op)
{
    int64_t end, biases_end;
    if (op->kind == DN__OP_CONV_WEIGHT_GRADIENT) {
        end = op->conv.weights_offset + (int64_t)op->conv.filters * dn__fan_in(op);
        biases_end = op->conv.biases_offset + op->conv.filters;
    } else if (op->kind == DN__OP_BATCH_NORM_BACKWARD) {
        end = op->batch_norm.scales_offset + op->dst.c;
        biases_end = op->batch_norm.biases_offset + op->dst.c;
    } else {
        return 0;
    }
    return end > biases_end ? end : biases_end;
}

/* Runs an iteration's last pass, and leaves every rank with the sum of the deltas of all; a link, with that queued. */
static dn_status dn__run_and_sum(dn__exchange *x, dn_net *pass, dn_error *error)
{
    dn__plan *plan = &pass->plan;
    float nothing = 0;
    if (x->link) /* the ranks meet first, as one that still allocates could wait for ever on another's sum */
        DN__TRY(dn__sum_over(&x->ranks, &nothing, 1, error));
    x->pass = pass;
    x->ready = x->is_abandoned = 0;
    x->failure.status = DN_OK;
    for (int bucket = 0; bucket < x->buckets; bucket++) {
        int *ops = &x->ops[bucket];
        for (*ops = plan->op_count;
             *ops && dn__learning_end(&plan->ops[*ops - 1]) <= (int64_t)dn__bucket_start(x, bucket);)
            --*ops;
    }
    x->thread.main = dn__exchange_main;
    x->thread.argument = plan->progress_context = x;
    x->is_running = x->has_signal && x->buckets > 1 && dn__thread_start(&x->thread);
    plan->on_progress = x->link || x->is_running ? dn__exchange_reached : NULL;
    dn_status status = pass->backend->run(plan, plan->train->sequences, NULL, error);
    plan->on_progress = NULL;
    dn__atomic_add(&x->is_abandoned, status != DN_OK);
    dn__exchange_reached(x, plan->op_count);
    if (x->is_running)
        dn__thread_join(&x->thread);
    else if (!x->link)
        dn__exchange_main(x);
    return status || !x->failure.status ? status : dn__fail(error, x->failure.status, "%s", x->failure.message);
}

/* == Evaluation =======================================================================================================
 * The mAP of a detector, and the top-k accuracy of a classifier. Whether a detection is a true positive depends only on
 * the better ones in its own image, so each image is matched as it comes, and only the outcomes are kept. Uses:
 * Datasets, Classification, Ranks. */

#define DN__COCO_LEVELS 10      /* of IoU, from 0.5 to 0.95 */
#define DN__COCO_DETECTIONS 100 /* the most of one class in a picture */

/* An untrained detector gives a detection for nearly every box and class. To bound the memory, an image's best
 * DN__RANKED detections are ranked, and DN__RANKED_PER_LABEL more for each of its labels. */
#define DN__RANKED 4096
#define DN__RANKED_PER_LABEL 64

/* The bits of a verdict. The first says that it is right by Darknet's rule, and the next ten, by COCO's. */
enum { DN__RIGHT = 1, DN__COCO_RIGHT = 2, DN__COCO_COUNTS = DN__COCO_RIGHT << DN__COCO_LEVELS };

typedef struct dn__verdict {
    float score;
    int class_id, order, bits;
} dn__verdict;

typedef struct dn__evaluation {
    dn_net *net;
    const dn_dataset *dataset;
    dn_evaluate_options options;
    dn_ranks ranks;
    dn_detect_options detect;
    dn_metrics *metrics;
    dn_class_metrics *classes;
    dn__arena arena;
    dn__pool own_pool, *pool; /* a GPU's network has few threads */
    dn__verdict *verdicts;
    int verdict_count, verdict_room;
    int *taken, *counts; /* in one picture: the bits with which each label was taken; the detections of each class */
    dn_class *best;
    dn_detection *guesses; /* the same as `best`, for the visitor */
    int has_ended;
    /* The pictures that are decoded at once. */
    int first, room;
    dn_image *images;
    dn_error *errors;
    dn_detections *found;
} dn__evaluation;

/* The label of a detection's class that it overlaps most, of those not taken with this bit; -1 if there is none. */
static int dn__nearest_label(const dn_sample *sample, const dn_detection *detection, const int *taken, int bit,
                             float *iou)
{
    int best = -1;
    *iou = 0;
    for (int i = 0; i < sample->count; i++) {
        if (sample->labels[i].class_id != detection->class_id || (bit && taken[i] & bit))
            continue;
        float fit = dn__iou(detection->box, sample->labels[i].box);
        best = fit > *iou ? i : best;
        *iou = dn__maxf(*iou, fit);
    }
    return best;
}

/* COCO lets a detection fall back on the best label that is still free. */
static int dn__coco_bits(dn__evaluation *e, const dn_sample *sample, const dn_detection *detection)
{
    int bits = e->options.coco && e->counts[detection->class_id]++ < DN__COCO_DETECTIONS ? DN__COCO_COUNTS : 0;
    for (int level = 0; bits && level < DN__COCO_LEVELS; level++) {
        float iou;
        int bit = DN__COCO_RIGHT << level, label = dn__nearest_label(sample, detection, e->taken, bit, &iou);
        if (iou >= .5 + .05 * level) {
            e->taken[label] |= bit;
            bits |= bit;
        }
    }
    return bits;
}

static dn_status dn__add_verdict(dn__evaluation *e, dn__verdict verdict, dn_error *error)
{
    void *verdicts = dn__enlarge(e->arena.hooks, e->verdicts, e->verdict_count, &e->verdict_room, sizeof verdict);
    if (!verdicts)
        return dn__out_of_memory(error, e->verdict_count * sizeof verdict);
    e->verdicts = (dn__verdict *)verdicts;
    e->verdicts[e->verdict_count++] = verdict;
    return DN_OK;
}

static dn_status dn__judge_detections(dn__evaluation *e, int index, const dn_detections *found, dn_error *error)
{
    const dn_sample *sample = dn_dataset_sample(e->dataset, index),
                    *hard = dn_dataset_sample(e->options.difficult, index);
    memset(e->taken, 0, sample->count * sizeof *e->taken);
    memset(e->counts, 0, e->metrics->classes * sizeof *e->counts);
    for (int i = 0; i < found->count; i++) {
        const dn_detection *detection = &found->items[i];
        float iou, excuse = 0;
        int label = dn__nearest_label(sample, detection, NULL, 0, &iou);
        if (hard && iou <= e->options.iou)
            dn__nearest_label(hard, detection, NULL, 0, &excuse);
        if (excuse > e->options.iou)
            continue;
        int right = iou > e->options.iou && !(e->taken[label] & DN__RIGHT);
        dn__verdict verdict = {detection->score, detection->class_id, e->verdict_count,
                               right | dn__coco_bits(e, sample, detection)};
        if (right)
            e->taken[label] |= DN__RIGHT;
        if (detection->score > e->options.threshold) {
            ++*(right ? &e->classes[verdict.class_id].true_positives : &e->classes[verdict.class_id].false_positives);
            e->metrics->mean_iou += right ? iou : 0;
        }
        e->metrics->detections += e->metrics->detections < INT_MAX;
        if (i < DN__RANKED + DN__RANKED_PER_LABEL * sample->count)
            DN__TRY(dn__add_verdict(e, verdict, error));
    }
    return DN_OK;
}

static dn_detections dn__judge_classes(dn__evaluation *e, int index, const float *scores)
{
    const dn_sample *sample = dn_dataset_sample(e->dataset, index);
    dn_detections found = {e->guesses, e->options.top, 0};
    int rank = found.count;
    dn__best_classes(scores, e->metrics->classes, e->best, found.count);
    for (int k = found.count - 1; k >= 0; k--) {
        dn_detection guess = {dn__box(.5f, .5f, 1, 1), e->best[k].score, e->best[k].class_id, 0, 1};
        e->guesses[k] = guess;
        for (int i = 0; i < sample->count; i++)
            rank = sample->labels[i].class_id == guess.class_id ? k : rank;
    }
    ++*(rank ? &e->classes[e->best->class_id].false_positives : &e->classes[e->best->class_id].true_positives);
    e->metrics->top_score += rank < found.count;
    return found;
}

/* Of one class's verdicts that have the bits `counted`, best first. With 0 points, the exact area. */
static double dn__average_precision(const dn__verdict *verdicts, int count, int counted, int bit, int labels,
                                    int points)
{
    double sum = 0, precision = 0, step = 1. / dn__max(points - 1, 1);
    int rank = 0, hits = 0, point = points - 1;
    for (int i = 0; i < count; i++) {
        rank += (verdicts[i].bits & counted) == counted;
        hits += (verdicts[i].bits & bit) != 0;
    }
    while (point > 0 && point * step > (double)hits / dn__max(labels, 1))
        point--;
    for (int i = count - 1; hits; i--) {
        if (verdicts[i].bits & bit) {
            precision = fmax(precision, (double)hits-- / rank);
            for (; point >= 0 && (!hits || point * step > (double)hits / labels); point--)
                sum += precision / points;
            sum += points ? 0 : precision / labels;
        }
        rank -= (verdicts[i].bits & counted) == counted;
    }
    return sum;
}

static int dn__counts_before(const dn__verdict *a, const dn__verdict *b, int by_class)
{
    if (by_class && a->class_id != b->class_id)
        return a->class_id < b->class_id;
    return a->score != b->score ? a->score > b->score : a->order < b->order;
}

DN__DEFINE_SORT(dn__sort_verdicts, dn__verdict, dn__counts_before)

static void dn__sum_up_precision(dn__evaluation *e)
{
    dn_metrics *m = e->metrics;
    int labelled = 0;
    dn__sort_verdicts(e->verdicts, e->verdict_count, 1);
    for (int c = 0; c < m->classes; c++)
        labelled += e->classes[c].labels > 0;
    for (int first = 0, end = 0; first < e->verdict_count; first = end) {
        const dn__verdict *verdicts = &e->verdicts[first];
        dn_class_metrics *own = &e->classes[verdicts->class_id];
        while (end < e->verdict_count && e->verdicts[end].class_id == verdicts->class_id)
            end++;
        own->average_precision =
            dn__average_precision(verdicts, end - first, 0, DN__RIGHT, own->labels, e->options.points);
        m->score += own->average_precision / m->classes;
        for (int level = 0; e->options.coco && own->labels && level < DN__COCO_LEVELS; level++) {
            double share = dn__average_precision(verdicts, end - first, DN__COCO_COUNTS, DN__COCO_RIGHT << level,
                                                 own->labels, 101) /
                           labelled;
            m->coco_ap += share / DN__COCO_LEVELS;
            m->coco_ap50 += level == 0 ? share : 0;
            m->coco_ap75 += level == 5 ? share : 0;
        }
    }
}

static void dn__sum_up(dn__evaluation *e)
{
    dn_metrics *m = e->metrics;
    for (const dn_class_metrics *own = e->classes; own < e->classes + m->classes; own++) {
        m->labels += own->labels;
        m->true_positives += own->true_positives;
        m->false_positives += own->false_positives;
    }
    m->mean_iou /= dn__max(m->true_positives + m->false_positives, 1);
    m->top_score /= dn__max(m->pictures, 1);
    if (e->net->info.heads)
        dn__sum_up_precision(e);
    else
        m->score = (double)m->true_positives / dn__max(m->pictures, 1);
}

/* Judges the decoded pictures from number `at` on. The network takes a blank in place of one that is unreadable. */
static dn_status dn__evaluate_batch(dn__evaluation *e, int at, int count, dn_error *error)
{
    dn_net *net = e->net;
    DN__TRY(dn__poll_stop(&net->model->hooks, error));
    DN__TRY(dn__net_begin(net, e->images, count, error));
    DN__TRY(net->info.heads ? dn_detect_batch(net, e->images + at, count, &e->detect, e->found, error)
                            : dn__classify(net, e->images + at, count, e->detect.fit, error));
    for (int i = 0; i < count && !e->has_ended; i++) {
        int index = e->first + at + i;
        const dn_sample *sample = dn_dataset_sample(e->dataset, index);
        e->metrics->pictures++;
        for (int k = 0; k < sample->count; k++)
            e->classes[sample->labels[k].class_id].labels++;
        if (e->errors[at + i].status) {
            e->metrics->unreadable++;
            dn__log(&net->model->hooks, &e->errors[at + i]);
            continue;
        }
        if (net->info.heads)
            DN__TRY(dn__judge_detections(e, index, &e->found[i], error));
        else
            e->found[i] = dn__judge_classes(e, index, (const float *)net->results + (size_t)i * net->info.classes);
        e->has_ended = e->options.visit && e->options.visit(e->options.user, index, &e->images[at + i], &e->found[i]);
    }
    return DN_OK;
}

static void dn__decode_task(void *context, int task, int thread)
{
    static const unsigned char black = 0;
    const dn_image blank = {(unsigned char *)&black, 1, 1, 0, DN_GREY, NULL};
    dn__evaluation *e = (dn__evaluation *)context;
    (void)thread;
    e->errors[task].status = DN_OK;
    if (dn__dataset_picture(e->dataset, e->first + task, &e->images[task], &e->net->model->hooks, &e->errors[task]))
        e->images[task] = blank;
}

static dn_status dn__evaluate_all(dn__evaluation *e, dn_error *error)
{
    dn_status status = DN_OK;
    int batch = e->net->info.batch, end = dn__split_point(e->dataset->count, e->ranks.rank + 1, e->ranks.count);
    e->first = dn__split_point(e->dataset->count, e->ranks.rank, e->ranks.count);
    for (; !status && !e->has_ended && e->first < end; e->first += e->room) {
        int count = dn__min(e->room, end - e->first);
        dn__pool_run(e->pool, count, dn__decode_task, e);
        for (int i = 0; i < count && !status; i++)
            status = e->errors[i].status == DN_ERROR_MEMORY
                         ? dn__fail(error, DN_ERROR_MEMORY, "%s", e->errors[i].message)
                         : DN_OK;
        for (int at = 0; at < count && !status && !e->has_ended; at += batch)
            status = dn__evaluate_batch(e, at, dn__min(batch, count - at), error);
        for (int i = 0; i < count; i++)
            dn_image_free(&e->images[i]);
    }
    return status;
}

/* What one rank has judged. */
typedef struct dn__share {
    dn_metrics metrics;
    int verdict_count;
    dn_class_metrics *classes;
    dn__verdict *verdicts;
} dn__share;

static dn_status dn__take_share(dn__evaluation *e, int from, const dn__share *own, dn_error *error)
{
    dn__share share = *own;
    dn_metrics *m = e->metrics;
    DN__TRY(dn__broadcast(&e->ranks, from, &share, offsetof(dn__share, classes), error));
    if (from != e->ranks.rank) {
        share.classes = DN__NEW(&e->arena, dn_class_metrics, m->classes);
        share.verdicts = DN__NEW(&e->arena, dn__verdict, share.verdict_count);
    }
    if (!share.classes || (share.verdict_count && !share.verdicts))
        return dn__out_of_memory(error, share.verdict_count * sizeof(dn__verdict));
    DN__TRY(dn__broadcast(&e->ranks, from, share.classes, m->classes * sizeof *share.classes, error));
    DN__TRY(dn__broadcast(&e->ranks, from, share.verdicts, share.verdict_count * sizeof *share.verdicts, error));
    m->pictures += share.metrics.pictures;
    m->unreadable += share.metrics.unreadable;
    m->detections += dn__min(share.metrics.detections, INT_MAX - m->detections);
    m->mean_iou += share.metrics.mean_iou;
    m->top_score += share.metrics.top_score;
    for (int c = 0; c < m->classes; c++) {
        e->classes[c].labels += share.classes[c].labels;
        e->classes[c].true_positives += share.classes[c].true_positives;
        e->classes[c].false_positives += share.classes[c].false_positives;
    }
    for (int i = 0; i < share.verdict_count; i++) {
        share.verdicts[i].order = e->verdict_count;
        DN__TRY(dn__add_verdict(e, share.verdicts[i], error));
    }
    return DN_OK;
}

/* Starts afresh, and adds the shares of all ranks in the order of the pictures. */
static dn_status dn__gather_shares(dn__evaluation *e, dn_error *error)
{
    dn_metrics *m = e->metrics;
    const dn__share own = {*m, e->verdict_count, DN__NEW(&e->arena, dn_class_metrics, m->classes), e->verdicts};
    if (!own.classes)
        return dn__out_of_memory(error, m->classes * sizeof *own.classes);
    memcpy(own.classes, e->classes, m->classes * sizeof *own.classes);
    memset(e->classes, 0, m->classes * sizeof *own.classes);
    m->mean_iou = m->top_score = m->pictures = m->unreadable = m->detections = 0;
    e->verdicts = NULL;
    e->verdict_count = e->verdict_room = 0;
    dn_status status = DN_OK;
    for (int from = 0; from < e->ranks.count && !status; from++)
        status = dn__take_share(e, from, &own, error);
    dn__release(own.verdicts);
    return status;
}

static dn_status dn__settle_evaluation(dn__evaluation *e, dn_error *error)
{
    dn_evaluate_options *options = &e->options;
    DN__TRY(dn__check_dataset(e->dataset, e->net, e->net->info.classes, error));
    if (!(options->iou >= 0 && options->iou <= 1 && options->threshold >= 0 && options->threshold <= 1) ||
        options->points < 0 || options->points == 1 || options->top < 0)
        return dn__fail(error, DN_ERROR_ARGUMENT,
                        "the IoU and the threshold must be from 0 to 1, and the points 0, or 2 or more");
    if (options->difficult && options->difficult->count != e->dataset->count)
        return dn__fail(error, DN_ERROR_ARGUMENT, "%s has %d pictures, but must match the %d of %s line by line",
                        options->difficult->name, options->difficult->count, e->dataset->count, e->dataset->name);
    if (options->detect)
        e->detect = *options->detect;
    e->detect.threshold = e->detect.threshold ? e->detect.threshold : .005f;
    options->iou = options->iou ? options->iou : .5f;
    options->threshold = options->threshold ? options->threshold : .25f;
    options->top = dn__clamp(options->top, 1, e->net->info.classes);
    return DN_OK;
}

static dn_status dn__open_evaluation(dn__evaluation *e, dn_error *error)
{
    const dn_info *info = &e->net->info;
    size_t bytes = info->classes * sizeof *e->classes;
    e->arena = dn__arena_on(&e->net->model->hooks);
    e->pool = info->backend ? &e->own_pool : &e->net->pool;
    if (info->backend && !dn__pool_open(e->pool, dn__thread_count(&e->net->plan.options), &e->arena))
        return dn__out_of_memory(error, sizeof(dn__worker));
    e->room = (int)dn__round_up(e->pool->threads, info->batch);
    e->images = DN__NEW(&e->arena, dn_image, e->room);
    e->errors = DN__NEW(&e->arena, dn_error, e->room);
    e->found = DN__NEW(&e->arena, dn_detections, info->batch);
    e->taken = DN__NEW(&e->arena, int, e->dataset->most_labels);
    e->counts = DN__NEW(&e->arena, int, info->classes);
    e->best = DN__NEW(&e->arena, dn_class, e->options.top);
    e->guesses = DN__NEW(&e->arena, dn_detection, e->options.top);
    e->metrics->memory = dn__allocate(e->arena.hooks, bytes);
    if (!e->images || !e->errors || !e->found || !e->taken || !e->counts || !e->best || !e->guesses ||
        !e->metrics->memory)
        return dn__out_of_memory(error, bytes);
    e->metrics->per_class = e->classes = (dn_class_metrics *)memset(e->metrics->memory, 0, bytes);
    e->metrics->classes = info->classes;
    return DN_OK;
}

DARKNET_API dn_status dn_evaluate(dn_net *net, const dn_dataset *dataset, const dn_evaluate_options *options,
                                  dn_metrics *metrics, dn_error *error)
{
    dn__evaluation e;
    if (metrics)
        memset(metrics, 0, sizeof *metrics);
    if (!net || !metrics)
        return dn__fail(error, DN_ERROR_ARGUMENT, "dn_evaluate needs a network, and a place for the metrics");
    memset(&e, 0, sizeof e);
    e.net = net;
    e.dataset = dataset;
    e.metrics = metrics;
    if (options)
        e.options = *options;
    DN__TRY(dn__settle_ranks(&e.ranks, e.options.ranks, error));
    dn__vote vote = {{DN_OK, ""}, {dn__cfg_checksum(net), dataset ? dataset->checksum : 0}, 0, 0, 0};
    if (!dn__settle_evaluation(&e, &vote.outcome))
        dn__open_evaluation(&e, &vote.outcome);
    dn_net_reset(net);
    dn_status status = dn__agree(&e.ranks, &vote, "cfg|pictures or labels to evaluate", error);
    if (!status)
        status = dn__evaluate_all(&e, error);
    if (!status && e.ranks.count > 1)
        status = dn__gather_shares(&e, error);
    if (status)
        dn_metrics_free(metrics);
    else
        dn__sum_up(&e);
    dn__pool_close(&e.own_pool);
    dn__release(e.verdicts);
    dn__release(e.arena.blocks);
    return status;
}

DARKNET_API void dn_metrics_free(dn_metrics *metrics)
{
    if (!metrics)
        return;
    dn__release(metrics->memory);
    memset(metrics, 0, sizeof *metrics);
}

/* == Augmentation =====================================================================================================
 * Draws the random augmentation of each image that training sees, and transforms the labels to match; the backend
 * renders it. All is a function of the seed and the image's index in the run, so there is no other random state. Uses:
 * Datasets, Cfg options, Training contract. */

/* The cfg's options, and the input's present size. */
typedef struct dn__variety {
    int detects, letterbox, flip, blur, noise, mixup, cutmix, mosaic, mosaic_bound, centre;
    float hue, saturation, exposure, jitter, resize, angle, aspect, smoothing;
    float crops[2]; /* the least and the greatest shorter side, over the input's width */
    int width, height, classes, most_labels;
    /* So many pictures in a row are views of one, or with a speed, frames of one film. They may differ in these ways.
     */
    int views, speed, views_move, views_recolour, unsupervised;
    const dn__tree_node *tree; /* of a classifier */
} dn__variety;

/* A decoded picture. One that is much larger than the input is held smaller, by a whole factor. */
typedef struct dn__photo {
    dn_image image; /* without pixels, if they are only on the device */
    const unsigned char *on_device;
    int width, height, shrunk_by; /* the first two as it came; 0 until it is decoded */
    float mean[3];
    int unreadable;
} dn__photo;

typedef enum dn__mix { DN__UNMIXED, DN__MIXUP, DN__CUTMIX, DN__MOSAIC } dn__mix;

/* One picture for the network: which of the dataset's go into it, and then its recipe and labels. */
typedef struct dn__dish {
    dn__rng rng, tints;
    dn__mix mix;
    int count, indices[4];
    dn__photo photos[4];
    dn__augmentation *recipe;
    dn_label *labels;
    int *identities;
    float *targets;
    int labels_met;
} dn__dish;

/* `b` is at [net]. Jitter and zoom come from the last head. */
static void dn__read_variety(dn__builder *b, int last_head, const dn_dataset *dataset, dn__variety *v)
{
    static const char crops[2][2][12] = {{"min_crop", "min_ratio"}, {"max_crop", "max_ratio"}};
    v->detects = last_head >= 0;
    v->letterbox = dn__int(b, "letter_box");
    v->flip = dn__int(b, "flip");
    v->blur = dn__int(b, "blur");
    v->noise = dn__min(dn__int(b, "gaussian_noise"), 127);
    v->mixup = dn__int(b, "mixup");
    v->cutmix = dn__int(b, "cutmix") && !v->detects;
    v->mosaic = dn__int(b, "mosaic");
    v->mosaic_bound = dn__int(b, "mosaic_bound");
    v->centre = dn__int(b, "center");
    v->hue = dn__real(b, "hue");
    v->saturation = dn__real_in(b, "saturation", .01f, 100);
    v->exposure = dn__real_in(b, "exposure", .01f, 100);
    v->angle = dn__real(b, "angle") * 3.14159265f / 180;
    v->aspect = dn__real_in(b, "aspect", .01f, 100);
    v->smoothing = dn__real_in(b, "label_smooth_eps", 0, 1);
    v->most_labels = 4;
    v->speed = dn__int(b, "track") ? dn__max(dn__int(b, "augment_speed"), 1) : 0;
    v->views = v->speed ? dn__int(b, "time_steps") : dn__int(b, "contrastive") ? 2 : 1;
    v->views_move = !v->speed && (!v->detects || dn__int(b, "contrastive_jit_flip"));
    v->views_recolour = !v->speed && (!v->detects || dn__int(b, "contrastive_color"));
    v->unsupervised = dn__int(b, "unsupervised");
    for (int i = 0; i < 2; i++)
        v->crops[i] = dn__int(b, crops[i][0]) ? (float)dn__int(b, crops[i][0]) / (float)dn__max(dn__int(b, "width"), 1)
                      : dn__has(b, crops[i][1]) ? dn__real_in(b, crops[i][1], .01f, 100)
                                                : (float)(i + 1);
    if (!v->detects)
        return;
    v->most_labels = dn__int(dn__turn_to(b, last_head), "max");
    if (!dn__has(b, "max") && dataset && dataset->most_labels > v->most_labels)
        v->most_labels = 4 * dataset->most_labels; /* a mosaic shows four images */
    v->jitter = dn__real_in(b, "jitter", 0, 1);
    v->resize = dn__real_in(b, "resize", .01f, 100);
}

/* Pictures are drawn with replacement. If the cfg mixes them, half of the dishes are mixed. */
static void dn__order_dish(dn__dish *dish, const dn__variety *v, uint64_t seed, uint64_t place, int pictures)
{
    dn__rng *rng = &dish->rng;
    uint64_t view = place % (uint64_t)v->views;
    *rng = dn__hash64(dn__hash64(seed) + place - view);
    dish->mix = !dn__coin_flip(rng)                               ? DN__UNMIXED
                : v->mosaic && (!v->cutmix || dn__coin_flip(rng)) ? DN__MOSAIC
                : v->cutmix                                       ? DN__CUTMIX
                : v->mixup                                        ? DN__MIXUP
                                                                  : DN__UNMIXED;
    dish->count = dish->mix == DN__MOSAIC ? 4 : dish->mix ? 2 : 1;
    uint64_t later = v->speed ? view * (uint64_t)(1 + dn__random_below(rng, v->speed)) : 0;
    for (int i = 0; i < dish->count; i++)
        dish->indices[i] = (int)(((uint64_t)dn__random_below(rng, pictures) + later) % (uint64_t)pictures);
    dish->tints = dn__hash64(~*rng + (v->views_recolour ? view : 0));
    *rng = v->views_move && view ? dn__hash64(*rng - view) : *rng;
}

/* Gives the patches their rectangles and colours. */
static void dn__lay_patches(dn__dish *dish, const dn__variety *v)
{
    dn__rng *rng = &dish->rng;
    int cut_x = (int)((float)v->width * dn__uniform(rng, .2f, .8f)),
        cut_y = (int)((float)v->height * dn__uniform(rng, .2f, .8f));
    for (int i = 0; i < dish->count; i++) {
        dn__patch *patch = &dish->recipe->patches[i];
        patch->width = dish->photos[i].image.width;
        patch->height = dish->photos[i].image.height;
        patch->right = v->width;
        patch->bottom = v->height;
        patch->opacity = dish->mix == DN__MIXUP && i ? .5f : 1;
        patch->hue = dn__uniform(&dish->tints, -v->hue, v->hue);
        patch->saturation = dn__random_scale(&dish->tints, v->saturation);
        patch->exposure = dn__random_scale(&dish->tints, v->exposure);
        if (dish->mix == DN__MOSAIC) {
            *(i % 2 ? &patch->left : &patch->right) = cut_x;
            *(i / 2 ? &patch->top : &patch->bottom) = cut_y;
        } else if (dish->mix == DN__CUTMIX && i) {
            int width = (int)((float)v->width * dn__uniform(rng, .3f, .8f));
            int height = (int)((float)v->height * dn__uniform(rng, .3f, .8f));
            patch->right = (patch->left = dn__random_below(rng, v->width - width + 1)) + width;
            patch->bottom = (patch->top = dn__random_below(rng, v->height - height + 1)) + height;
        }
    }
}

/* Sets a patch's map along one axis from one between places, where pixel i is the stretch from i to i + 1 and the
 * source has the size in which it came. */
static void dn__set_map(dn__patch *patch, const dn__photo *photo, int axis, float by_x, float by_y, float origin)
{
    float shrink = 1 / (float)photo->shrunk_by;
    patch->affine[axis][0] = by_x * shrink;
    patch->affine[axis][1] = by_y * shrink;
    patch->affine[axis][2] = (origin + (by_x + by_y) / 2) * shrink - .5f;
}

/* -- Detectors -- */

/* One axis of a detector's patch. A margin cuts into the source, or if it is negative, extends it. */
typedef struct dn__crop {
    float source, input, margins[2];
    float shift; /* of the stretched source, against the input */
    int mirrored;
} dn__crop;

static float dn__crop_scale(const dn__crop *crop)
{
    return dn__maxf(crop->source - crop->margins[0] - crop->margins[1], crop->source / 10) / crop->input;
}

static void dn__roll_crops(dn__rng *rng, const dn__variety *v, dn__crop crops[2])
{
    float zoom = dn__maxf(v->resize, 1 / v->resize), most = v->resize < 1 ? 0 : (1 - 1 / zoom) / 2;
    float wider = crops[0].source * crops[1].input / (crops[1].source * crops[0].input); /* than the input */
    for (int side = 0; side < 2; side++) {
        float inwards = dn__uniform(rng, (1 - zoom) / 2, most);
        for (int axis = 0; axis < 2; axis++) {
            float length = crops[axis].source, reach = floorf(length * v->jitter);
            float bars = v->letterbox ? dn__maxf((axis ? wider : 1 / wider) - 1, 0) / 2 : 0;
            crops[axis].margins[side] = truncf(dn__uniform(rng, -reach, reach)) + truncf(length * (inwards - bars));
        }
    }
    crops[0].mirrored = v->flip && dn__coin_flip(rng);
}

/* A quarter of a mosaic shows the opposite corner of its picture, less what is only fill there. */
static void dn__show_corner(dn__crop *crop, int is_second, int cut, int merges)
{
    float *corner = &crop->margins[!is_second], *far_side = &crop->margins[is_second];
    float room = is_second ? (float)cut : crop->input - (float)cut;
    if (merges) {
        *corner += *far_side;
        *far_side = 0;
    }
    float hidden = room - dn__minf(dn__maxf(-*corner * crop->input / crop->source, 0), room);
    crop->shift = is_second ? -hidden : hidden;
}

/* Moves a centre and a size from the source to the input, all as fractions, and cuts off what the crop does. */
static void dn__crop_extent(const dn__crop *crop, float *centre, float *size)
{
    float edges[2];
    for (int i = 0; i < 2; i++) {
        float edge = ((crop->mirrored ? 1 - *centre : *centre) + ((float)i - .5f) * *size) * crop->source;
        edges[i] =
            dn__saturate((edge - crop->margins[0]) / dn__crop_scale(crop) / crop->input) - crop->shift / crop->input;
    }
    *centre = (edges[0] + edges[1]) / 2;
    *size = edges[1] - edges[0];
}

/* Labels end up shuffled, and if they are too many, a fair sample. */
static void dn__serve_label(dn__dish *dish, const dn__variety *v, dn_label label, int identity)
{
    int place = (int)(dn__hash64(dish->recipe->seed - (uint64_t)dish->labels_met) % (uint64_t)(dish->labels_met + 1));
    int *count = &dish->recipe->label_count;
    dish->labels_met++;
    if (*count < v->most_labels) {
        dish->labels[*count] = dish->labels[place];
        dish->identities[*count] = dish->identities[place];
        ++*count;
    }
    if (place < v->most_labels) {
        dish->labels[place] = label;
        dish->identities[place] = identity;
    }
}

static void dn__crop_labels(dn__dish *dish, const dn__variety *v, const dn__patch *patch, const dn__crop crops[2],
                            const dn_sample *sample)
{
    float w = (float)v->width, h = (float)v->height;
    dn_box bounds = dish->mix == DN__MOSAIC && v->mosaic_bound
                        ? dn__box_from_edges((float)patch->left / w, (float)patch->top / h, (float)patch->right / w,
                                             (float)patch->bottom / h)
                        : dn__box(.5f, .5f, 1, 1);
    for (int i = 0; i < sample->count; i++) {
        dn_label label = sample->labels[i];
        dn__crop_extent(&crops[0], &label.box.x, &label.box.width);
        dn__crop_extent(&crops[1], &label.box.y, &label.box.height);
        label.box = dn__clip_box(label.box, bounds);
        if (label.box.width * w >= 1 && label.box.height * h >= 1 &&
            (dish->mix != DN__MOSAIC || (label.box.width < 1 && label.box.height < 1)))
            dn__serve_label(
                dish, v, label,
                (int)(dn__hash64((uint64_t)dish->indices[patch - dish->recipe->patches] << 32 | (uint32_t)i) >> 33));
    }
}

static void dn__crop_patch(dn__dish *dish, const dn__variety *v, int i, const dn_sample *sample)
{
    const dn__photo *photo = &dish->photos[i];
    dn__patch *patch = &dish->recipe->patches[i];
    dn__crop crops[2] = {{(float)photo->width, (float)v->width, {0, 0}, 0, 0},
                         {(float)photo->height, (float)v->height, {0, 0}, 0, 0}};
    dn__roll_crops(&dish->rng, v, crops);
    if (dish->mix == DN__MOSAIC) {
        int merges = dn__coin_flip(&dish->rng);
        dn__show_corner(&crops[0], i % 2, i % 2 ? patch->left : patch->right, merges);
        dn__show_corner(&crops[1], i / 2, i / 2 ? patch->top : patch->bottom, merges);
    }
    for (int axis = 0; axis < 2; axis++) {
        const dn__crop *crop = &crops[axis];
        float scale = dn__crop_scale(crop), origin = crop->margins[0] + crop->shift * scale;
        scale *= crop->mirrored ? -1.f : 1.f;
        dn__set_map(patch, photo, axis, axis ? 0 : scale, axis ? scale : 0,
                    crop->mirrored ? crop->source - origin : origin);
    }
    memcpy(patch->fill, photo->mean, sizeof patch->fill);
    dn__crop_labels(dish, v, patch, crops, sample);
}

/* A third are sharp, and a third have a blurred background. The rest follow the cfg, within what the labels bear. */
static void dn__blur_detection(dn__dish *dish, const dn__variety *v)
{
    dn__augmentation *augmentation = dish->recipe;
    int mode = v->blur ? dn__random_below(&dish->rng, 3) : 0, kernel = mode == 2 ? v->blur : mode;
    augmentation->blurs_background_only = kernel == 1;
    for (int i = 0; i < augmentation->label_count; i++) {
        dn_box box = dish->labels[i].box;
        kernel = dn__min(kernel, (int)dn__minf(box.width * (float)v->width, box.height * (float)v->height) / 8);
    }
    augmentation->blur = augmentation->blurs_background_only ? 17 : kernel > 1 ? dn__min(kernel, 255) | 1 : 0;
    augmentation->noise = dn__coin_flip(&dish->rng) ? (float)v->noise / 255 : 0;
}

/* -- Classifiers -- */

/* Stretches, scales and turns the source about a point near its centre. */
static void dn__turn_patch(dn__dish *dish, const dn__variety *v, int i)
{
    dn__rng *rng = &dish->rng;
    const dn__photo *photo = &dish->photos[i];
    const float source[2] = {(float)photo->width, (float)photo->height}, input[2] = {(float)v->width, (float)v->height};
    const float stretches[2] = {dn__random_scale(rng, v->aspect), 1};
    float side = dn__maxf(roundf(input[0] * dn__uniform(rng, v->crops[0], v->crops[1])), 1);
    float scale = side / dn__minf(source[0] * stretches[0], source[1]), angle = dn__uniform(rng, -v->angle, v->angle);
    float mirror = v->flip && dn__coin_flip(rng) ? -1.f : 1.f, centre[2];
    for (int axis = 0; axis < 2; axis++) {
        float slack = v->centre ? 0 : dn__maxf(source[axis] * stretches[axis] * scale - input[axis], 0) / 2;
        centre[axis] = input[axis] / 2 + dn__uniform(rng, -slack, slack);
    }
    for (int axis = 0; axis < 2; axis++) {
        float by_x = mirror * (axis ? sinf(angle) : cosf(angle)) / (scale * stretches[axis]);
        float by_y = (axis ? cosf(angle) : -sinf(angle)) / (scale * stretches[axis]);
        dn__set_map(&dish->recipe->patches[i], photo, axis, by_x, by_y,
                    source[axis] / 2 - by_x * centre[0] - by_y * centre[1]);
    }
}

/* Each patch's classes, and their ancestors in a tree, count by the share of the input that it shows. */
static void dn__set_targets(dn__dish *dish, const dn__variety *v, const dn_dataset *dataset)
{
    float least = v->smoothing / (float)dn__max(v->classes - 1, 1), rest = 1;
    for (int c = 0; c < v->classes; c++)
        dish->targets[c] = least;
    for (int i = dish->count - 1; i >= 0; i--) {
        const dn__patch *patch = &dish->recipe->patches[i];
        const dn_sample *sample = dn_dataset_sample(dataset, dish->indices[i]);
        float area = (float)(patch->right - patch->left) * (float)(patch->bottom - patch->top);
        float share = i ? patch->opacity * area / ((float)v->width * (float)v->height) : rest;
        rest -= share;
        for (int k = 0; k < sample->count; k++) {
            for (int c = sample->labels[k].class_id; c >= 0; c = v->tree ? (int)v->tree[c].parent : -1)
                dish->targets[c] += share * (1 - v->smoothing - least);
            dn__serve_label(dish, v, sample->labels[k],
                            v->unsupervised ? dish->indices[i] : sample->labels[k].class_id);
        }
    }
}

/* Needs the dish's photos, and leaves the patches without their pixels. */
static void dn__write_recipe(dn__dish *dish, const dn__variety *v, const dn_dataset *dataset)
{
    memset(dish->recipe, 0, sizeof *dish->recipe);
    dish->recipe->patch_count = dish->count;
    dish->recipe->seed = dn__hash64(++dish->rng);
    dish->labels_met = 0;
    dn__lay_patches(dish, v);
    for (int i = 0; i < dish->count; i++)
        if (v->detects)
            dn__crop_patch(dish, v, i, dn_dataset_sample(dataset, dish->indices[i]));
        else
            dn__turn_patch(dish, v, i);
    if (v->detects) {
        dn__blur_detection(dish, v);
        return;
    }
    dn__set_targets(dish, v, dataset);
    if (v->blur && !dn__random_below(&dish->rng, 4))
        dish->recipe->blur = v->blur == 1 ? 15 : dn__min(v->blur, 255) | 1;
}

/* == Data loader ======================================================================================================
 * Decodes the images of the next micro-batch on threads of its own, while this one runs. Decoded images are cached, on
 * the GPU first, until the cache is full. None is ever evicted: they are sampled uniformly, with no epochs, so any is
 * as good as another. Uses: Augmentation. */

#define DN__DETAIL 6 /* a photo has at most so many times the pixels that the network can use */
#define DN__SHELF_BYTES (64 << 20)

typedef struct dn__loader {
    const dn_dataset *dataset;
    const dn_hooks *hooks;
    dn__arena *arena;
    dn__photo *photos; /* those that are kept, for each of the dataset's */
    int kept, unreadable;
    size_t most_pixels;

    dn__dish *dishes; /* of the next pass */
    dn_error *errors; /* for each of their photos */
    int count;
    dn__pool pool;
    dn__thread thread;
    int is_running;

    size_t host_room, device_room, kept_bytes;
    void **shelves; /* blocks of the device's memory */
    int shelf_count;
    size_t shelf_bytes, shelf_used; /* of the last */
} dn__loader;

static size_t dn__photo_bytes(const dn__photo *photo) { return (size_t)photo->image.width * photo->image.height * 3; }

/* Each pixel is the mean of a square. */
static void dn__shrink(dn_image *shrunk, const dn_image *image, int factor)
{
    unsigned char *out = shrunk->pixels;
    for (int top = 0; top < image->height; top += factor)
        for (int left = 0; left < image->width; left += factor, out += 3) {
            int rows = dn__min(factor, image->height - top), columns = dn__min(factor, image->width - left);
            uint64_t sums[3] = {0, 0, 0}, count = (uint64_t)rows * columns;
            for (int y = top; y < top + rows; y++) {
                const unsigned char *in = image->pixels + y * dn__row_bytes(image) + (size_t)left * 3;
                for (int x = 0; x < columns; x++, in += 3)
                    for (int c = 0; c < 3; c++)
                        sums[c] += in[c];
            }
            for (int c = 0; c < 3; c++)
                out[c] = (unsigned char)((double)sums[c] / (double)count + .5);
        }
}

static dn_status dn__develop(const dn__loader *loader, int index, dn__photo *photo, dn_error *error)
{
    dn_image image;
    unsigned char mean[3];
    dn_image speck = {mean, 1, 1, 0, DN_RGB, NULL};
    memset(photo, 0, sizeof *photo);
    DN__TRY(dn__dataset_picture(loader->dataset, index, &image, loader->hooks, error));
    int factor = 1, width = image.width, height = image.height;
    while ((size_t)dn__ceil_div(width, factor) * dn__ceil_div(height, factor) > loader->most_pixels)
        factor++;
    photo->image = image;
    if (factor > 1) {
        dn_status status = dn__image_new(&photo->image, dn__ceil_div(width, factor), dn__ceil_div(height, factor),
                                         loader->hooks, error);
        if (!status)
            dn__shrink(&photo->image, &image, factor);
        dn_image_free(&image);
        DN__TRY(status);
    }
    dn__shrink(&speck, &photo->image, dn__max(width, height));
    for (int c = 0; c < 3; c++)
        photo->mean[c] = (float)mean[c] / 255;
    photo->width = width;
    photo->height = height;
    photo->shrunk_by = factor;
    return DN_OK;
}

/* Fetches one photo of one dish. The next picture stands in for one that is known to be unreadable. */
static void dn__fetch_task(void *context, int task, int thread)
{
    const dn__loader *loader = (const dn__loader *)context;
    dn__dish *dish = &loader->dishes[task / 4];
    int *index = &dish->indices[task % 4];
    (void)thread;
    loader->errors[task].status = DN_OK;
    if (task % 4 >= dish->count)
        return;
    while (loader->photos[*index].unreadable)
        *index = (*index + 1) % loader->dataset->count;
    dish->photos[task % 4] = loader->photos[*index];
    dish->photos[task % 4].image.memory = NULL;
    if (!loader->photos[*index].width)
        dn__develop(loader, *index, &dish->photos[task % 4], &loader->errors[task]);
}

static void dn__loader_main(void *context)
{
    dn__loader *loader = (dn__loader *)context;
    dn__pool_run(&loader->pool, 4 * loader->count, dn__fetch_task, loader);
}

/* Frees the photos of the last pass that were not kept. */
static void dn__clear_dishes(dn__loader *loader)
{
    for (int i = 0; loader->dishes && i < 4 * loader->count; i++)
        dn_image_free(&loader->dishes[i / 4].photos[i % 4].image);
}

/* Starts on the pass whose first picture has this place in the run. */
static void dn__loader_start(dn__loader *loader, const dn__variety *v, uint64_t seed, uint64_t place)
{
    int misses = 0;
    dn__clear_dishes(loader);
    for (dn__dish *dish = loader->dishes; dish < loader->dishes + loader->count; dish++) {
        dn__order_dish(dish, v, seed, place++, loader->dataset->count);
        for (int i = 0; i < dish->count; i++)
            misses += !loader->photos[dish->indices[i]].width;
    }
    loader->thread.main = dn__loader_main;
    loader->thread.argument = loader;
    loader->is_running = misses && dn__thread_start(&loader->thread);
    for (int task = 0; !loader->is_running && task < 4 * loader->count; task++)
        dn__fetch_task(loader, task, 0);
}

static void dn__loader_join(dn__loader *loader)
{
    if (loader->is_running)
        dn__thread_join(&loader->thread);
    loader->is_running = 0;
}

/* Room on the device for a photo, or NULL. The cache is a luxury, so a failure only ends its growth. */
static unsigned char *dn__shelve(dn__loader *loader, dn_net *net, size_t bytes)
{
    bytes = dn__round_up(bytes, DN__TENSOR_ALIGNMENT);
    if (loader->shelf_used + bytes > loader->shelf_bytes) {
        double likely =
            fmin((double)bytes * (loader->dataset->count - loader->kept), fmax(DN__SHELF_BYTES, (double)bytes));
        size_t size = (size_t)fmin(likely, (double)loader->device_room);
        if (size < bytes)
            return NULL;
        void **shelves =
            (void **)dn__grow(loader->arena, (void *)loader->shelves, loader->shelf_count, sizeof *shelves);
        loader->shelves = shelves ? shelves : loader->shelves;
        if (!shelves || net->backend->allocate(&net->plan, size, &shelves[loader->shelf_count], NULL)) {
            loader->device_room = 0;
            return NULL;
        }
        loader->shelf_count++;
        loader->device_room -= loader->shelf_bytes = size;
        loader->shelf_used = 0;
    }
    loader->shelf_used += bytes;
    return (unsigned char *)loader->shelves[loader->shelf_count - 1] + loader->shelf_used - bytes;
}

static dn_status dn__keep_photo(dn__loader *loader, dn_net *net, int index, dn__photo *photo, dn_error *error)
{
    if (loader->photos[index].width)
        return DN_OK;
    size_t bytes = dn__photo_bytes(photo), cost = photo->image.memory ? bytes : 0;
    unsigned char *shelf = dn__shelve(loader, net, bytes);
    if (!shelf && cost > loader->host_room)
        return DN_OK;
    if (shelf) {
        DN__TRY(net->backend->upload(&net->plan, shelf, photo->image.pixels, bytes, error));
        dn__release(photo->image.memory);
        photo->image.memory = photo->image.pixels = NULL;
        photo->on_device = shelf;
    }
    loader->host_room -= shelf ? 0 : cost;
    loader->kept_bytes += shelf ? bytes : cost;
    loader->kept++;
    loader->photos[index] = *photo;
    photo->image.memory = NULL;
    return DN_OK;
}

/* A picture that has become unreadable is logged and replaced, unless so many have that a disk must be gone. */
static dn_status dn__replace_photo(dn__loader *loader, int task, dn_error *error)
{
    dn_error *cause = &loader->errors[task];
    dn__photo *photo = &loader->photos[loader->dishes[task / 4].indices[task % 4]];
    if (cause->status == DN_ERROR_MEMORY)
        return dn__fail(error, cause->status, "%s", cause->message);
    if (!photo->unreadable && ++loader->unreadable > loader->dataset->count / 2)
        return dn__fail(error, cause->status, "%.800s; over half of the pictures in %s have become unreadable",
                        cause->message, loader->dataset->name);
    if (!photo->unreadable && loader->unreadable <= DN__LOGGED_MISTAKES)
        dn__note(loader->hooks, "%.900s; training goes on without it", cause->message);
    photo->unreadable = 1;
    dn__fetch_task(loader, task, 0);
    return DN_OK;
}

/* Waits until every dish has its photos. */
static dn_status dn__loader_finish(dn__loader *loader, dn_net *net, dn_error *error)
{
    if (loader->is_running && dn__lost_in_fork(&loader->thread))
        return dn__fail(error, DN_ERROR_ARGUMENT,
                        "the trainer was loaded before a fork; load it again in this process");
    dn__loader_join(loader);
    for (int task = 0; task < 4 * loader->count; task++) {
        dn__dish *dish = &loader->dishes[task / 4];
        while (loader->errors[task].status)
            DN__TRY(dn__replace_photo(loader, task, error));
        if (task % 4 < dish->count)
            DN__TRY(dn__keep_photo(loader, net, dish->indices[task % 4], &dish->photos[task % 4], error));
    }
    return DN_OK;
}

static dn_status dn__loader_open(dn__loader *loader, int count, int threads, dn_error *error)
{
    loader->photos = DN__NEW(loader->arena, dn__photo, loader->dataset->count);
    loader->dishes = DN__NEW(loader->arena, dn__dish, count);
    loader->errors = DN__NEW(loader->arena, dn_error, 4 * count);
    loader->count = count;
    if (!loader->photos || !loader->dishes || !loader->errors || !dn__pool_open(&loader->pool, threads, loader->arena))
        return dn__out_of_memory(error, loader->dataset->count * sizeof(dn__photo));
    return DN_OK;
}

static void dn__loader_close(dn__loader *loader, dn_net *net)
{
    dn__loader_join(loader);
    dn__pool_close(&loader->pool);
    dn__clear_dishes(loader);
    for (int i = 0; loader->photos && i < loader->dataset->count; i++)
        dn__release(loader->photos[i].image.memory);
    for (int i = 0; i < loader->shelf_count; i++)
        net->backend->release(&net->plan, loader->shelves[i]);
}

/* == Schedule =========================================================================================================
 * What the cfg says about each iteration: the learning rate, the input's size, and which layers are frozen. Uses: Cfg
 * options, Training contract. */

#define DN__MAX_STEPS 64

typedef enum dn__policy {
    DN__CONSTANT,
    DN__STEPS,
    DN__STEP,
    DN__POLY,
    DN__EXP,
    DN__SIGMOID,
    DN__RANDOM,
    DN__SGDR
} dn__policy;

typedef struct dn__schedule {
    dn__policy policy;
    int iterations, burn_in, step, step_count, cycle, cycle_factor;
    double rate, least_rate, power, scale, gamma, steps[DN__MAX_STEPS], scales[DN__MAX_STEPS];
    int width, height, size_step;
    float size_factor; /* 0 for one size; for a classifier, negative */
    int *stops;        /* for each layer, the iteration until which it stops the backward pass */
    int layer_count, last_statistics_only;
} dn__schedule;

/* What a plan is made for. */
typedef struct dn__phase {
    int width, height;
    int stop; /* the layer at which the backward pass ends, or -1 */
    DN__EVEN_WORDS
} dn__phase;

static void dn__read_policy(dn__builder *b, dn__schedule *s)
{
    s->policy = (dn__policy)dn__choice(b, "policy");
    s->iterations = dn__max(dn__int(b, "max_batches"), 0);
    s->burn_in = dn__int(b, "burn_in");
    s->rate = dn__real_in(b, "learning_rate", 0, FLT_MAX);
    s->least_rate = dn__number(b, "learning_rate_min");
    s->power = dn__number(b, "power");
    s->scale = dn__number(b, "scale");
    s->gamma = dn__number(b, "gamma");
    s->step = s->policy == DN__STEP ? (int)dn__real_in(b, "step", 1, FLT_MAX) : dn__int(b, "step");
    s->cycle = dn__int_or(b, "sgdr_cycle", s->iterations);
    s->cycle_factor = dn__max(dn__int(b, "sgdr_mult"), 1);
    s->step_count = dn__list(b, "steps", s->steps, DN__MAX_STEPS);
    int scale_count = dn__list(b, "scales", s->scales, DN__MAX_STEPS);
    if (s->policy == DN__STEPS && (!s->step_count || scale_count < s->step_count))
        dn__reject(b, s->step_count ? "scales" : "steps",
                   "policy=steps needs a scale for each step, as in steps=4800,5400 and scales=.1,.1");
    if (s->policy == DN__STEPS && scale_count > s->step_count && s->scales[0] == 0)
        dn__reject(b, "scales", "in a list, write decimals with a point, as in scales=.1,.1");
    if (s->policy == DN__SGDR && s->cycle < 1)
        dn__reject(b, "sgdr_cycle", "policy=sgdr needs it, or max_batches, to be above 0");
}

/* `b` is at [net] of a graph that is built. */
static void dn__read_schedule(dn__builder *b, int last_head, dn__schedule *s)
{
    dn__read_policy(b, s);
    if (!s->iterations && (last_head >= 0 || s->policy == DN__POLY))
        dn__reject(b, "max_batches",
                   "it is missing or 0; set it to the number of iterations, such as 2000 for each class");
    s->width = dn__shape(b, DN__INPUT).w;
    s->height = dn__shape(b, DN__INPUT).h;
    s->size_step = dn__int(b, "resize_step");
    s->size_factor =
        last_head < 0 ? -(float)dn__int(b, "random") : dn__real_in(dn__turn_to(b, last_head), "random", 0, 16);
    s->size_factor = s->size_factor == 1 ? 1.4f : s->size_factor;
    s->last_statistics_only = -1;
    s->layer_count = b->graph->layer_count;
    for (int layer = 0; layer < s->layer_count; layer++) {
        int until = dn__int(dn__turn_to(b, layer), "stopbackward");
        s->stops[layer] = until == 1 ? INT_MAX : until;
        s->last_statistics_only = dn__int(b, "train_only_bn") ? layer : s->last_statistics_only;
    }
}

/* Iterations are counted from 1. */
static double dn__rate_at(const dn__schedule *s, int iteration, uint64_t seed)
{
    double rate = s->rate, n = iteration, cycle = s->cycle;
    if (iteration < s->burn_in)
        return rate * pow(n / s->burn_in, s->power);
    switch (s->policy) {
    case DN__STEPS:
        for (int i = 0; i < s->step_count && s->steps[i] <= n; i++)
            rate *= s->scales[i];
        return rate;
    case DN__STEP: return rate * pow(s->scale, floor(n / s->step));
    case DN__POLY: return rate * pow(fmax(1 - n / s->iterations, 0), s->power);
    case DN__EXP: return rate * pow(s->gamma, n);
    case DN__SIGMOID: return rate / (1 + exp(s->gamma * (n - s->step)));
    case DN__RANDOM: return rate * pow((dn__random(~dn__hash64(seed) + (uint64_t)iteration) + 1.) / 2, s->power);
    case DN__SGDR:
        while (n > cycle) {
            n -= cycle;
            cycle *= s->cycle_factor;
        }
        return s->least_rate + (rate - s->least_rate) * (1 + cos(3.14159265358979 * n / cycle)) / 2;
    default: return rate;
    }
}

/* The running mean starts half way, and replaces the weights 1000 iterations before the end, if that is later. */
static dn__ema_action dn__averaging_at(const dn__schedule *s, int iteration, int has_begun)
{
    int start = s->iterations / 2, end = s->iterations - 1000 > start ? s->iterations - 1000 : INT_MAX;
    return iteration < start || iteration > end ? DN__EMA_NONE
           : !has_begun                         ? DN__EMA_START
           : iteration == end                   ? DN__EMA_APPLY
                                                : DN__EMA_UPDATE;
}

static int dn__stop_at(const dn__schedule *s, int iteration)
{
    int layer = s->layer_count - 1;
    while (layer >= 0 && iteration >= s->stops[layer])
        layer--;
    return layer;
}

/* A detector draws a size every 10 iterations, and takes the largest at the start and for the last 100. A classifier
 * draws one every 40. */
static dn__phase dn__phase_at(const dn__schedule *s, int iteration, uint64_t seed)
{
    int period = s->size_factor < 0 ? 40 : 10, first = (iteration - 1) / period * period;
    dn__rng rng = dn__hash64(~dn__hash64(seed) - (uint64_t)first);
    dn__phase phase = {s->width, s->height, dn__stop_at(s, iteration)};
    if (s->size_factor < 0)
        phase.width = phase.height = first ? 128 + 32 * dn__random_below(&rng, 11) : 448;
    if (s->size_factor <= 0)
        return phase;
    float most = dn__maxf(s->size_factor, 1 / s->size_factor), step = (float)s->size_step;
    float factor = !first || s->iterations - first < 100 ? most : dn__random_scale(&rng, most);
    int width = (int)(dn__minf(roundf(factor * (float)s->width / step + 1) * step, DN__MAX_NUMBER));
    int height = (int)(dn__minf(roundf(factor * (float)s->height / step + 1) * step, DN__MAX_NUMBER));
    if (factor >= 1 || (width <= s->width && height <= s->height)) {
        phase.width = width;
        phase.height = height;
    }
    return phase;
}

/* The first iteration that updates a layer; `b` is at that layer. */
static int dn__first_update(const dn__builder *b, const dn__schedule *s)
{
    double first = fmax(dn__int(b, "dont_update") + 1., (double)dn__int(b, "burnin_update") * s->burn_in);
    for (int layer = b->layer + 1; layer < s->layer_count; layer++)
        first = fmax(first, s->stops[layer]);
    return b->layer <= s->last_statistics_only ? INT_MAX : (int)fmin(first, INT_MAX);
}

/* == Trainer set-up ===================================================================================================
 * A trainer holds the training state, and two networks over one model: the training network, which is planned anew in
 * the same memory whenever the input size or the frozen layers change, and an inference network for evaluation. All
 * memory is taken before the first iteration. Uses: CPU training, Backward pass, Parameters, Ranks, Data loader,
 * Schedule. */

#define DN__CARD_RESERVE (64 << 20) /* of a GPU's free memory, for what its driver takes as we go */
#define DN__LINK_RESERVE 2e9        /* and for a link to other GPUs: NCCL's users report 0.5 to 1.6 GB */

struct dn_trainer {
    dn__arena arena;
    dn_options options;
    dn_progress progress;
    dn_error failure;
    dn__schedule schedule;
    dn__variety variety;
    dn__loader loader;
    int adam;
    int cut, fixed;    /* the options `layers` and `fixed` */
    int pictures;      /* in a pass: its sequences times their steps */
    int updates;       /* that the optimiser remembers */
    float energies[2]; /* of the heads' deltas: the last iteration's sum of squares, and the usual one */
    uint64_t run;      /* a checksum of all that the run started from */
    int has_resumed, has_met_best;

    dn_net *net, *pass;
    dn__phase phase, largest; /* the first as it was asked for */
    char *pass_memory, *course_memory;
    size_t pass_bytes, spare, room; /* the second is what the device has, and the third our part of that */

    dn_weights weights;
    size_t floats, statistic_floats;
    float *signs; /* room for the largest binary weights, if there are any */
    dn__value input_delta;
    int weights_at, net_at; /* the iterations that those two reflect */

    dn__train_state course;
    dn__train_state mirror; /* what goes to the device and comes back, as it lies on the host */
    size_t feed_bytes;      /* of the lesson, the labels and the targets, which lie together */
    unsigned char *landing; /* on a GPU, for photos that are not kept there */
    size_t landing_bytes;
    int class_weight_count;
    dn_loss *losses;
    const char **sources; /* of each picture of the last pass */

    dn_ranks ranks;
    dn__exchange exchange;
    float *rolling[2]; /* with other ranks: all means and variances after the last iteration, and room for the next */
    size_t rolling_floats;
};

/* Of an iteration's subdivisions, each rank runs so many in a row. */
static int dn__own_passes(const dn_trainer *t) { return t->progress.subdivisions / t->ranks.count; }

/* The place in the run of the first picture of one of those. The one after the last is the next iteration's first. */
static uint64_t dn__place_of(const dn_trainer *t, int pass)
{
    int passes = dn__own_passes(t);
    return t->progress.seen + (uint64_t)(pass / passes) * t->progress.batch +
           (uint64_t)(t->ranks.rank * passes + pass % passes) * t->pictures;
}

static float *dn__host_values(const dn_trainer *t) { return t->weights.count ? t->weights.items->values : NULL; }

static dn_status dn__upload(dn_trainer *t, const void *to, const void *from, size_t bytes, dn_error *error)
{
    return bytes ? t->pass->backend->upload(&t->pass->plan, (void *)to, from, bytes, error) : DN_OK;
}

static dn_status dn__download(dn_trainer *t, void *to, const void *from, size_t bytes, dn_error *error)
{
    dn_net *net = t->pass ? t->pass : t->net; /* a failure may have left no pass */
    return bytes ? net->backend->download(&net->plan, to, from, bytes, error) : DN_OK;
}

/* -- Passes -- */

/* Pictures give a detector labels, and a classifier a target for each output. */
static void dn__check_losses(const dn_trainer *t, dn__builder *b)
{
    const dn__graph *graph = b->graph;
    if (graph->floats != t->floats)
        dn__reject(dn__turn_to(b, -1), "", "its weights fit only one size of input");
    if (!graph->loss_count || (!graph->floats && !t->fixed))
        dn__reject(dn__turn_to(b, graph->layer_count - 1), "", "%s",
                   !graph->loss_count ? "the network has no loss to learn from; end it with [yolo], [softmax] or [cost]"
                                      : "the network has no weights to train");
    for (const dn__node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        int size = dn__size(&graph->variables[node->src[0]].tensor);
        if (node->op.kind == DN__OP_LOSS &&
            (node->op.loss.kind == DN__LOSS_ELEMENTWISE || node->op.loss.kind == DN__LOSS_INSTANCES) &&
            (t->variety.detects || size != t->variety.classes))
            dn__reject(dn__turn_to(b, node->op.layer), "",
                       "there are no targets for its %d values; remove it, or set onlyforward=1 or noloss=1", size);
    }
}

static dn_status dn__plan_pass(dn_trainer *t, dn_net **out, dn__phase phase, int lean, dn_error *error)
{
    dn__model *model = t->net->model;
    dn_options options = t->options;
    options.batch = t->course.sequences;
    options.lean |= lean;
    DN__TRY(dn__net_over(out, model, error));
    dn__builder b = dn__builder_on(&model->description, &(*out)->graph, &(*out)->arena, error);
    b.trains = 1;
    b.steps = t->course.time_steps;
    b.cut = t->cut;
    DN__TRY(dn__build(&b, phase.width, phase.height));
    dn__check_losses(t, &b);
    DN__TRY(b.status);
    int settled = t->fixed ? INT_MAX : phase.stop;
    DN__TRY(dn__differentiate(&b, settled, dn__max(settled, t->schedule.last_statistics_only),
                              options.isa == DN_ISA_PLAIN && !options.backend, t->fixed ? &t->input_delta : NULL));
    (*out)->plan.train = &t->course;
    (*out)->plan.time_steps = t->course.time_steps;
    (*out)->backend = options.backend ? options.backend : &dn__cpu_training_backend;
    return dn__net_plan(*out, &options, error);
}

static size_t dn__pass_bytes(const dn_net *pass)
{
    return pass->tensor_bytes + pass->info.weight_bytes + pass->plan.scratch_bytes;
}

/* A size that the network cannot take, or that is past the memory even when lean, gives way to the cfg's own. */
static dn_status dn__plan_fitting_pass(dn_trainer *t, dn_net **out, dn__phase phase, dn_error *error)
{
    dn_status status = DN_OK;
    phase.width = dn__min(phase.width, t->largest.width);
    phase.height = dn__min(phase.height, t->largest.height);
    for (int attempt = 0; attempt < 4; attempt++) {
        phase.width = attempt < 2 ? phase.width : t->schedule.width;
        phase.height = attempt < 2 ? phase.height : t->schedule.height;
        status = dn__plan_pass(t, out, phase, attempt % 2, error);
        if (!status && dn__pass_bytes(*out) > t->pass_bytes)
            status = dn__fail(error, DN_ERROR_UNSUPPORTED, "%s: a pass needs more memory than was planned for it",
                              t->net->model->description.name);
        if (dn__net_finish(out, status) != DN_ERROR_FORMAT && status != DN_ERROR_UNSUPPORTED)
            break;
    }
    return status;
}

/* The plan that was in use has finished its work, and is freed first so that two never hold the device at once. */
static dn_status dn__enter_phase(dn_trainer *t, dn__phase phase, dn_error *error)
{
    dn_net_free(t->pass);
    t->pass = NULL;
    DN__TRY(dn__plan_fitting_pass(t, &t->pass, phase, error));
    dn_net *pass = t->pass;
    char *weights = t->pass_memory + pass->tensor_bytes;
    t->phase = phase;
    t->variety.width = pass->info.input.width;
    t->variety.height = pass->info.input.height;
    pass->plan.scratch = weights + pass->info.weight_bytes;
    dn__place_weights(&pass->plan, weights);
    dn__bind_plan(&pass->graph, &pass->plan, t->pass_memory);
    DN__TRY(pass->backend->attach(&pass->plan, error));
    DN__TRY(dn__upload_tables(pass, t->pass_memory, error));
    return dn__upload(t, weights, NULL, pass->info.weight_bytes + pass->plan.scratch_bytes, error);
}

/* Binary weights are rare, so their copies are made on the host. */
static dn_status dn__pack(dn_trainer *t, dn_error *error)
{
    for (int i = 0; t->signs && i < t->weights.count; i++) {
        const dn__parameter *p = &t->net->graph.parameters[i + 1];
        size_t length = (size_t)p->row_length, bytes = p->binary ? p->rows * length * sizeof(float) : 0;
        DN__TRY(dn__download(t, t->signs, t->course.values + p->offset, bytes, error));
        for (int row = 0; p->binary && row < p->rows; row++)
            dn__binarize(t->signs + row * length, t->signs + row * length, length);
        DN__TRY(dn__upload(t, t->course.values + t->floats + p->offset, t->signs, bytes, error));
    }
    return t->pass->backend->training->pack_weights(&t->pass->plan, error);
}

/* The course's values must be in place. */
static dn_status dn__ready_pass(dn_trainer *t, dn_error *error)
{
    DN__TRY(dn__pack(t, error));
    return t->pass->backend->prepare(&t->pass->plan, error);
}

/* -- Memory -- */

/* Deals out a block of memory; with a null one, only measures. */
typedef struct dn__carver {
    char *memory;
    size_t used;
} dn__carver;

#define DN__CARVE(carver, type, count) ((type *)dn__carve(carver, dn__array_bytes((uint64_t)(count), sizeof(type))))

static void *dn__carve(dn__carver *carver, size_t bytes)
{
    size_t start = carver->used;
    carver->used = dn__add_bytes(start, dn__round_up(bytes, DN__TENSOR_ALIGNMENT));
    return carver->memory && bytes ? carver->memory + start : NULL;
}

/* The parts of a course that the host has a mirror of, and that depend on the pictures in a pass. */
static void dn__carve_feed(dn_trainer *t, dn__carver *carver, dn__train_state *train)
{
    size_t start = carver->used;
    uint64_t pictures = (uint64_t)t->pictures;
    train->params = DN__CARVE(carver, dn__step_params, 1);
    train->labels = DN__CARVE(carver, dn_label, pictures * t->course.max_labels);
    train->identities = DN__CARVE(carver, int, pictures * t->course.max_labels);
    train->targets = DN__CARVE(carver, float, t->variety.detects ? 0 : pictures * t->variety.classes);
    t->feed_bytes = carver->used - start;
    train->augmentations = DN__CARVE(carver, dn__augmentation, pictures);
    train->loss_stats = DN__CARVE(carver, dn__loss_stats, (uint64_t)t->progress.subdivisions * t->course.loss_count);
}

static size_t dn__carve_course(dn_trainer *t, char *memory)
{
    dn__carver carver = {memory, 0};
    dn__train_state *train = &t->course;
    uint64_t input_floats = (uint64_t)t->largest.width * t->largest.height * t->net->info.input.channels;
    train->values = t->options.backend || t->signs ? DN__CARVE(&carver, float, t->signs ? 2 * t->floats : t->floats)
                                                   : dn__host_values(t);
    train->deltas = DN__CARVE(&carver, float, t->floats + t->statistic_floats);
    for (int i = 0; i < 2; i++)
        train->adam[i] = DN__CARVE(&carver, float, t->adam ? t->floats : 0);
    train->ema = DN__CARVE(&carver, float, train->ema_alpha > 0 ? t->floats : 0);
    train->chunks = DN__CARVE(&carver, dn__param_chunk, train->chunk_count);
    train->loss_configs = DN__CARVE(&carver, dn__loss_config, train->loss_count);
    train->class_weights = DN__CARVE(&carver, float, t->class_weight_count);
    dn__carve_feed(t, &carver, train);
    train->blur_buffer = DN__CARVE(&carver, float, t->variety.blur ? t->pictures *input_floats : 0);
    t->landing_bytes =
        t->options.backend && t->loader.dataset ? 4 * dn__round_up(3 * t->loader.most_pixels, DN__TENSOR_ALIGNMENT) : 0;
    t->landing = DN__CARVE(&carver, unsigned char, t->landing_bytes);
    return carver.used;
}

/* Raises the bytes of a pass to what this phase needs. */
static dn_status dn__measure_pass(dn_trainer *t, dn__phase phase, size_t *overhead, dn_error *error)
{
    dn_net *pass = NULL;
    dn_status status = dn__plan_pass(t, &pass, phase, 0, error);
    if (!status) {
        t->pass_bytes = dn__pass_bytes(pass) > t->pass_bytes ? dn__pass_bytes(pass) : t->pass_bytes;
        *overhead = pass->plan.overhead_bytes > *overhead ? pass->plan.overhead_bytes : *overhead;
        t->course.loss_count = pass->graph.loss_count;
        t->statistic_floats = (size_t)pass->graph.statistic_floats;
        t->class_weight_count = pass->graph.class_weight_count;
    }
    dn_net_free(pass);
    return status;
}

/* Plans the evaluation, and measures the cfg's own size and the largest that the network can take, with as many layers
 * learning as ever will. */
static dn_status dn__measure_all(dn_trainer *t, int evaluated_at_once, dn_error *error)
{
    const dn__schedule *s = &t->schedule;
    const dn__phase own = {s->width, s->height, dn__stop_at(s, s->iterations ? s->iterations : INT_MAX - 1)};
    dn_net *net = NULL;
    size_t overhead = 0;
    t->options.batch = evaluated_at_once                            ? evaluated_at_once
                       : t->options.backend && !t->net->info.states ? dn__min(t->pictures, 8)
                                                                    : 1;
    DN__TRY(dn__net_finish(&net, dn__net_derive(&net, t->net->model, &t->options, error)));
    dn_net_free(t->net);
    t->net = net;
    t->pass_bytes = 0;
    DN__TRY(dn__measure_pass(t, own, &overhead, error));

    dn_status status = DN_ERROR_FORMAT;
    t->largest = dn__phase_at(s, 1, 0);
    t->largest.stop = own.stop;
    while (t->largest.width > own.width && t->largest.height > own.height &&
           (status = dn__measure_pass(t, t->largest, &overhead, error)) == DN_ERROR_FORMAT) {
        t->largest.width -= s->size_step;
        t->largest.height -= s->size_step;
    }
    if (status && status != DN_ERROR_FORMAT)
        return status;
    t->largest = status ? own : t->largest;
    float reach = t->variety.detects ? 1 : dn__maxf(dn__maxf(t->variety.crops[0], t->variety.crops[1]), 1);
    t->loader.most_pixels =
        (size_t)fmin((double)DN__DETAIL * t->largest.width * t->largest.height * reach * reach, DN__MAX_PIXELS);
    t->progress.memory_bytes =
        dn__add_bytes(dn__add_bytes(dn__add_bytes(t->pass_bytes, overhead), dn__carve_course(t, NULL)),
                      dn__add_bytes(dn__needed_bytes(net), t->options.backend ? 0 : t->floats * sizeof(float)));
    return DN_OK;
}

static void dn__settle_room(dn_trainer *t, size_t spare)
{
    t->spare = spare;
    t->room = t->options.memory_limit && (!spare || t->options.memory_limit < spare) ? t->options.memory_limit : spare;
    t->room = t->room ? t->room : DN__TOO_MUCH - 1;
}

/* The first plan decides between the GPU and the CPU, and learns how much memory there is. */
static dn_status dn__find_room(dn_trainer *t, dn_error *error)
{
    DN__TRY(dn__net_plan(t->net, &t->net->model->options, error));
    if (t->net->plan.options.backend && !t->net->backend->training)
        return dn__fail(error, DN_ERROR_UNSUPPORTED,
                        "darknet_cuda.cu was compiled with DARKNET_NO_TRAINING; compile it again without");
    size_t bytes = t->net->plan.free_bytes;
    t->options = t->net->plan.options;
    t->options.fall_back = t->options.dry_run = 0;
    int linked = t->ranks.count > 1 && dn__collective_of(t->net);
    double reserve = fmin(DN__CARD_RESERVE, (double)bytes / 2) + linked * fmin(DN__LINK_RESERVE, (double)bytes / 4);
    dn__settle_room(t, t->options.backend ? bytes - (size_t)reserve : bytes / 4 * 3);
    return DN_OK;
}

/* Lean plans are the first resort, as they do not change what is learnt. */
static dn_status dn__measure_fitting(dn_trainer *t, dn_error *error)
{
    const dn_options *own = &t->net->model->options;
    t->options.lean = own->lean;
    DN__TRY(dn__measure_all(t, own->batch, error));
    if (t->progress.memory_bytes <= t->room || own->lean)
        return DN_OK;
    t->options.lean = 1;
    return dn__measure_all(t, own->batch, error);
}

/* The subdivisions rise among the divisors of the batch, so that the batch stays as it is, and the ranks' shares equal.
 */
static dn_status dn__fit_subdivisions(dn_trainer *t, dn_error *error)
{
    dn_progress *p = &t->progress;
    const char *name = t->net->model->description.name;
    int asked = 0, sequences = p->batch / t->course.time_steps;
    unsigned long long first_need = 0;
    if (sequences % t->ranks.count)
        return dn__fail(error, DN_ERROR_FORMAT, "%s: %d ranks cannot share a batch of %d evenly; use batch=%d", name,
                        t->ranks.count, sequences, (int)dn__round_up(sequences, t->ranks.count));
    for (;; p->subdivisions++) {
        t->course.sequences = sequences / p->subdivisions;
        t->pictures = t->course.sequences * t->course.time_steps;
        if (sequences % p->subdivisions || p->subdivisions % t->ranks.count || t->course.sequences > DN__MAX_BATCH)
            continue;
        asked = asked ? asked : p->subdivisions;
        dn_status status = dn__measure_fitting(t, error);
        if (status == DN_ERROR_UNSUPPORTED && t->course.sequences > 1) /* a tensor is too large for the backend */
            continue;
        DN__TRY(status);
        first_need = first_need ? first_need : (p->memory_bytes >> 20) + 1;
        if (p->memory_bytes <= t->room)
            break;
        if (t->course.sequences == 1)
            return dn__fail(
                error, DN_ERROR_MEMORY,
                "%s needs %llu MiB to train on %s, even with subdivisions=%d, but there is room for %llu MiB; "
                "use a smaller width and height%s, or a smaller network",
                name, (unsigned long long)(p->memory_bytes >> 20) + 1, t->net->info.device_name, p->subdivisions,
                (unsigned long long)t->room >> 20, t->schedule.size_factor ? ", random=0" : "");
    }
    if (p->subdivisions > asked)
        dn__note(t->options.hooks,
                 "%s: subdivisions=%d needs %llu MiB, and there is room for %llu MiB, so it is raised to %d", name,
                 asked, first_need, (unsigned long long)t->room >> 20, p->subdivisions);
    return DN_OK;
}

/* For one of several ranks on a card. */
static dn_status dn__share_room(dn_trainer *t, int sharers, dn_error *error)
{
    dn__settle_room(t, t->spare / sharers);
    return dn__fit_subdivisions(t, error);
}

/* -- Setting up -- */

/* Cuts the parameters that learn into stretches; without room for those, only counts them. */
static int dn__cut_stretches(const dn_trainer *t, dn__builder *b, dn__param_chunk *stretches)
{
    float decay = dn__real(dn__turn_to(b, -1), "decay"), clip = dn__real(b, "clip");
    int count = 0;
    for (const dn_parameter *p = t->weights.items; p < t->weights.items + t->weights.count; p++) {
        if (p->role == DN_MEANS || p->role == DN_VARIANCES)
            continue;
        dn__turn_to(b, p->layer);
        dn__param_chunk stretch = {p->values - dn__host_values(t),
                                   0,
                                   t->cut && p->layer >= t->cut ? INT_MAX : dn__first_update(b, &t->schedule),
                                   dn__real(b, "learning_rate"),
                                   p->role == DN_WEIGHTS || t->adam ? decay : 0,
                                   0};
        stretch.clip = p->role != DN_WEIGHTS ? 0 : dn__has(b, "clip") ? dn__real(b, "clip") : clip;
        for (int left = p->rows * p->columns; left; left -= stretch.count, stretch.first += stretch.count, count++) {
            stretch.count = dn__min(left, DN__PARAM_CHUNK_FLOATS);
            if (stretches)
                stretches[count] = stretch;
        }
    }
    return count;
}

#define dn__advise(b, format, ...) dn__note((b)->arena->hooks, "%s: " format, (b)->description->name, __VA_ARGS__)

static void dn__read_batch(dn_trainer *t, dn__builder *b)
{
    dn_progress *p = &t->progress;
    int batch = t->fixed ? t->options.batch : dn__int(b, "batch");
    p->time_steps = t->course.time_steps = t->fixed ? 1 : dn__int(b, "time_steps");
    p->subdivisions = t->fixed ? 1 : dn__min(dn__int(b, "subdivisions"), batch);
    if ((double)b->graph->node_count * p->time_steps > DN__MAX_OPS)
        p->time_steps = 1 + dn__reject(b, "time_steps", "a pass would need over %d operations; use fewer", DN__MAX_OPS);
    if ((double)batch * p->time_steps > DN__MAX_NUMBER)
        p->time_steps = 1 + dn__reject(b, "time_steps", "times the batch, it must not exceed %d", DN__MAX_NUMBER);
    p->batch = t->course.batch = batch / p->subdivisions * p->subdivisions * p->time_steps;
    if (p->batch == 1 && !t->fixed)
        dn__advise(b, "batch=%d is for detecting, and trains badly; try batch=64", p->batch);
    if (batch % p->subdivisions)
        dn__advise(b, "subdivisions=%d does not divide batch=%d, so the batch is %d", p->subdivisions, batch,
                   p->batch / p->time_steps);
}

/* Mistakes that would let a run go on to its end, and waste it. */
static dn_status dn__check_lessons(const dn_trainer *t, dn__builder *b)
{
    const dn__schedule *s = &t->schedule;
    const dn_dataset *dataset = t->loader.dataset;
    if (s->iterations && s->burn_in >= s->iterations && !t->fixed)
        dn__advise(b, "burn_in=%d lasts beyond max_batches=%d, so the rate stays low; try a tenth of the run",
                   s->burn_in, s->iterations);
    if (!dataset)
        return t->variety.detects ? dn__fail(b->error, DN_ERROR_ARGUMENT, "%s is a detector, so it needs a dataset",
                                             b->description->name)
                                  : DN_OK;
    if (t->fixed || t->cut)
        return dn__fail(b->error, DN_ERROR_ARGUMENT,
                        "a trainer that is `fixed` or ends after some `layers` takes no dataset; feed it");
    if (t->variety.detects && dataset->most_labels > t->variety.most_labels)
        dn__advise(
            b,
            "a picture has %d labels, but max=%d, so the others are learnt as background; raise `max` in the last head",
            dataset->most_labels, t->variety.most_labels);
    if (!dataset->most_labels)
        dn__advise(b, "no picture in %s has a label, so there is only background to learn", dataset->name);
    return dn__check_dataset(dataset, t->net, t->variety.classes, b->error);
}

/* Settles what the network is taught: labels by its heads, or else so many targets. Returns its last head, or -1. */
static int dn__read_aim(dn_trainer *t, const dn__graph *graph)
{
    const dn_shape *end = t->cut ? &graph->layers[t->cut - 1].output : NULL;
    t->variety.classes = end ? end->width * end->height * end->channels : t->net->info.classes;
    t->variety.tree = t->net->graph.class_tree;
    t->progress.input = t->net->info.input;
    t->progress.targets = graph->grid_count && !end ? 0 : t->variety.classes;
    return graph->grid_count && !end ? graph->grid_sources[graph->grid_count - 1].layer : -1;
}

static dn_status dn__read_training_options(dn_trainer *t, dn__builder *b)
{
    const dn__graph *graph = b->graph;
    dn__train_state *train = &t->course;
    if (t->cut < 0 || t->cut > graph->layer_count)
        return dn__fail(b->error, DN_ERROR_ARGUMENT, "%s cannot end after %d layers, as it has %d",
                        b->description->name, t->cut, graph->layer_count);
    if (t->fixed && t->ranks.sum)
        return dn__fail(b->error, DN_ERROR_ARGUMENT, "a `fixed` trainer learns nothing, so it takes no ranks");
    int last_head = dn__read_aim(t, graph);
    t->schedule.stops = DN__NEW(b->arena, int, graph->layer_count);
    if (!t->schedule.stops)
        return dn__out_of_memory(b->error, graph->layer_count * sizeof(int));
    dn__read_batch(t, b);
    train->momentum = dn__real_in(b, "momentum", 0, 1);
    train->betas[0] = dn__real_in(b, "B1", 0, 1);
    train->betas[1] = dn__real_in(b, "B2", 0, 1);
    train->epsilon = dn__maxf(dn__real(b, "eps"), 1e-30f);
    train->ema_alpha = dn__real_in(b, "ema_alpha", 0, 1);
    dn__read_variety(b, last_head, t->loader.dataset, &t->variety);
    dn__read_schedule(dn__turn_to(b, -1), last_head, &t->schedule);
    DN__TRY(b->status);
    DN__TRY(dn__check_lessons(t, b));
    t->schedule.size_factor = t->loader.dataset ? t->schedule.size_factor : 0;
    t->schedule.iterations = t->fixed ? 0 : t->schedule.iterations;
    train->max_labels = t->variety.most_labels =
        dn__clamp(4 * (t->loader.dataset ? t->loader.dataset->most_labels : 0), 1, t->variety.most_labels);
    train->chunk_count = dn__cut_stretches(t, b, NULL);
    t->progress.iterations = t->schedule.iterations;
    t->progress.burn_in = t->schedule.burn_in;
    return b->status;
}

static dn_status dn__take_start(dn_trainer *t, const dn__weights *file, const dn_train_options *options,
                                dn_error *error)
{
    dn_progress *p = &t->progress;
    uint64_t iteration = options->clear || t->fixed ? 0 : t->weights.seen / (uint64_t)p->batch;
    if (iteration >= (uint64_t)(p->iterations ? p->iterations : INT_MAX))
        return dn__fail(
            error, DN_ERROR_ARGUMENT,
            "%s: it has seen %llu pictures, which is iteration %llu, and max_batches is %d; to start afresh "
            "from these weights, use the option `clear`, or to go on, raise max_batches",
            file->source->name, (unsigned long long)t->weights.seen, (unsigned long long)iteration, p->iterations);
    t->weights_at = t->net_at = p->iteration = (int)iteration;
    t->run = options->seed + dn__cfg_checksum(t->net) + (t->loader.dataset ? t->loader.dataset->checksum : 0);
    t->run = dn__checksum(t->run, dn__host_values(t), t->floats);
    t->weights.seen = p->seen = iteration * (uint64_t)p->batch;
    p->seed = options->seed;
    p->best_score = p->average_loss = -1;
    /* A new batch norm that is frozen would never get a variance. */
    int settled = t->fixed ? INT_MAX : dn__stop_at(&t->schedule, p->iteration + 1);
    for (const dn_parameter *item = t->weights.items; item < t->weights.items + t->weights.count; item++)
        for (int c = 0; item->role == DN_VARIANCES && item->layer < settled && c < item->rows; c++)
            item->values[c] = item->layer >= t->weights.loaded && item->values[c] == 0 ? 1 : item->values[c];
    return DN_OK;
}

/* As if from a file. */
static dn_status dn__with_own_weights(dn_trainer *t, dn_status (*use)(dn_net *, const dn__weights *, dn_error *),
                                      dn_error *error)
{
    dn__source source = dn__source_in_memory("the trained weights", dn__host_values(t), t->floats * sizeof(float));
    const dn__weights weights = {&source, 0, 0};
    t->net->info.seen = t->net->model->seen = t->weights.seen;
    return use(t->net, &weights, error);
}

static dn_status dn__take_memory(dn_trainer *t, dn_error *error)
{
    dn__plan *plan = &t->net->plan;
    dn__carver mirror = {NULL, 0};
    void *memory = NULL;
    DN__TRY(dn__with_own_weights(t, dn__net_commit, error));
    DN__TRY(t->net->backend->allocate(plan, dn__carve_course(t, NULL), &memory, error));
    dn__carve_course(t, t->course_memory = (char *)memory);
    DN__TRY(t->net->backend->allocate(plan, t->pass_bytes, &memory, error));
    t->pass_memory = (char *)memory;
    DN__TRY(t->net->backend->wait(plan, error)); /* the pass will not queue behind this network */

    dn__carve_feed(t, &mirror, &t->mirror);
    mirror.memory = DN__NEW(&t->arena, char, mirror.used);
    t->losses = DN__NEW(&t->arena, dn_loss, t->course.loss_count);
    t->sources = DN__NEW(&t->arena, const char *, t->pictures);
    if (!mirror.memory || !t->losses || !t->sources)
        return dn__out_of_memory(error, mirror.used);
    mirror.used = 0;
    dn__carve_feed(t, &mirror, &t->mirror);
    return DN_OK;
}

static dn_status dn__open_loader(dn_trainer *t, size_t cache_bytes, dn_error *error)
{
    dn__loader *loader = &t->loader;
    if (!loader->dataset)
        return DN_OK;
    size_t spare = (t->room - t->progress.memory_bytes) / 2;
    loader->device_room = !t->options.backend ? 0 : cache_bytes && cache_bytes < spare ? cache_bytes : spare;
    loader->host_room = cache_bytes ? cache_bytes - loader->device_room : (size_t)1 << 30;
    if (!t->options.backend && (!cache_bytes || t->options.memory_limit) && spare < loader->host_room)
        loader->host_room = spare;
    DN__TRY(dn__loader_open(loader, t->pictures, dn__thread_count(&t->options), error));
    for (size_t n = 0; n < (size_t)t->pictures; n++) {
        loader->dishes[n].recipe = (dn__augmentation *)t->mirror.augmentations + n;
        loader->dishes[n].labels = (dn_label *)t->mirror.labels + n * t->course.max_labels;
        loader->dishes[n].identities = (int *)t->mirror.identities + n * t->course.max_labels;
        loader->dishes[n].targets = t->variety.detects ? NULL : (float *)t->mirror.targets + n * t->variety.classes;
    }
    return DN_OK;
}

static const char *dn__box_metric_name(dn__box_metric metric)
{
    switch (metric) {
    case DN__IOU: return "iou";
    case DN__GIOU: return "giou";
    case DN__DIOU: return "diou";
    case DN__CIOU: return "ciou";
    case DN__MSE: break;
    }
    return "mse";
}

static void dn__name_losses(dn_trainer *t)
{
    const dn__plan *plan = &t->pass->plan;
    for (const dn__op *op = plan->ops; op < plan->ops + plan->op_count; op++) {
        if (op->kind != DN__OP_LOSS)
            continue;
        const dn__loss_config *config = &t->pass->graph.loss_configs[op->loss.index];
        dn_loss loss = {op->layer,
                        op->loss.kind == DN__LOSS_HEAD ? dn__box_metric_name(config->box_loss) : NULL,
                        {config->box_scale, config->object_scale, config->class_scale},
                        0,
                        0,
                        0,
                        0};
        t->losses[op->loss.index] = loss;
    }
    t->progress.losses = t->losses;
    t->progress.loss_count = t->course.loss_count / t->course.time_steps;
}

/* The optimiser's arrays; NULL for those that the cfg does not need. */
static float *dn__optimizer_array(const dn__train_state *train, int index)
{
    return index == 0 ? train->deltas : index < 3 ? train->adam[index - 1] : train->ema;
}

static dn_status dn__clear_optimizer(dn_trainer *t, dn_error *error)
{
    for (int i = 0; i < 4; i++)
        if (dn__optimizer_array(&t->course, i))
            DN__TRY(dn__upload(t, dn__optimizer_array(&t->course, i), NULL, t->floats * sizeof(float), error));
    return DN_OK;
}

static dn_status dn__fill_course(dn_trainer *t, dn__builder *b, dn_error *error)
{
    const dn__train_state *train = &t->course;
    const dn__graph *graph = &t->pass->graph;
    dn__param_chunk *stretches = DN__NEW(&t->arena, dn__param_chunk, train->chunk_count);
    if (!stretches)
        return dn__out_of_memory(error, train->chunk_count * sizeof *stretches);
    dn__cut_stretches(t, b, stretches);
    DN__TRY(dn__upload(t, train->chunks, stretches, train->chunk_count * sizeof *stretches, error));
    DN__TRY(
        dn__upload(t, train->loss_configs, graph->loss_configs, train->loss_count * sizeof(dn__loss_config), error));
    DN__TRY(dn__upload(t, train->class_weights, graph->class_weights, t->class_weight_count * sizeof(float), error));
    DN__TRY(dn__upload(t, train->values, dn__host_values(t), t->floats * sizeof(float), error));
    DN__TRY(dn__upload(t, train->deltas + t->floats, NULL, t->statistic_floats * sizeof(float), error));
    return dn__clear_optimizer(t, error);
}

/* They will be saved whole, and as AlexeyAB's unless the other fork's header says something about them. */
static dn_status dn__adopt_weights(dn_trainer *t, dn_error *error)
{
    const dn__graph *graph = &t->net->graph;
    const int version[3] = {0, 2, graph->follows_fork && dn__net_cfg(t->net)->dialect.pjreddie ? 0 : 5};
    size_t binary_floats = 0;
    memcpy(t->weights.version, version, sizeof version);
    t->weights.narrow_seen = 0;
    for (dn_parameter *p = (dn_parameter *)t->weights.memory; p < t->weights.items + t->weights.count; p++) {
        size_t floats = graph->parameters[p - t->weights.items + 1].binary ? (size_t)p->rows * p->columns : 0;
        binary_floats = floats > binary_floats ? floats : binary_floats;
        p->transposed &= strstr(graph->layers[p->layer].type, "convolutional") != NULL;
        p->unsaved_rows = 0;
    }
    t->signs = binary_floats ? DN__NEW(&t->arena, float, binary_floats) : NULL;
    return binary_floats && !t->signs ? dn__out_of_memory(error, binary_floats * sizeof(float)) : DN_OK;
}

static size_t dn__weights_floats(const dn_weights *weights)
{
    const dn_parameter *last = weights->count ? &weights->items[weights->count - 1] : NULL;
    return last ? (size_t)(last->values - weights->items->values) + (size_t)last->rows * last->columns : 0;
}

/* As far as the number of subdivisions that this rank needs. */
static dn_status dn__trainer_plan(dn_trainer *t, dn__files *files, const dn_train_options *options, dn_error *error)
{
    files->may_mismatch = t->options.random_weights = 1;
    DN__TRY(dn__net_build(&t->net, files, 1, &t->options, error));
    dn__model *model = t->net->model;
    const dn__dialect own = {dn__net_cfg(t->net)->dialect.pjreddie, 0, 1, 1};
    t->loader.hooks = t->arena.hooks = &model->hooks;
    t->loader.arena = &t->arena;
    DN__TRY(dn__read_parameters(&t->weights, t->net, &files->weights, options->seed, error));
    t->floats = dn__weights_floats(&t->weights);
    dn__net_cfg(t->net)->dialect = own;
    DN__TRY(dn__find_room(t, error));
    DN__TRY(dn__adopt_weights(t, error));

    dn__builder b = dn__builder_on(&model->description, &t->net->graph, &t->arena, error);
    t->adam = dn__int(&b, "adam");
    t->course.rank = t->ranks.rank;
    DN__TRY(dn__read_training_options(t, &b));
    DN__TRY(dn__take_start(t, &files->weights, options, error));
    return dn__fit_subdivisions(t, error);
}

/* All the rest but the saved state of the optimiser, and the first pictures. */
static dn_status dn__trainer_open(dn_trainer *t, int subdivisions, const dn_train_options *options, dn_error *error)
{
    const dn__model *model = t->net->model;
    dn__builder b = dn__builder_on(&model->description, NULL, &t->arena, error);
    if (subdivisions > t->progress.subdivisions) {
        t->progress.subdivisions = subdivisions;
        DN__TRY(dn__fit_subdivisions(t, error));
    }
    DN__TRY(dn__take_memory(t, error));
    DN__TRY(dn__open_loader(t, options->cache_bytes, error));
    DN__TRY(dn__enter_phase(t, dn__phase_at(&t->schedule, t->progress.iteration + 1, options->seed), error));
    DN__TRY(dn__fill_course(t, &b, error));
    dn__name_losses(t);
    t->progress.width = t->variety.width;
    t->progress.height = t->variety.height;
    t->progress.device_name = t->net->info.device_name;
    t->progress.backend = t->net->info.backend;
    t->progress.precision = t->net->info.precision;
    return dn__ready_pass(t, error);
}

/* == Iterations =======================================================================================================
 * The training step: feeds the micro-batches, updates the weights, and reports the loss. Uses: Trainer set-up. */

/* -- With other ranks --
 * They end each iteration as one trainer would that ran all their passes in turn. The deltas hold the momentum too, so
 * only rank 0 keeps them from one iteration to the next. */

static dn_status dn__clear_momentum(dn_trainer *t, dn_error *error)
{
    return dn__upload(t, t->course.deltas, NULL, t->floats * sizeof(float), error);
}

/* Copies all means and variances from the course to the host, or back. */
static dn_status dn__move_rolling(dn_trainer *t, float *rolling, int back, dn_error *error)
{
    for (const dn_parameter *p = t->weights.items; p < t->weights.items + t->weights.count; p++) {
        float *means = t->course.values + (p->values - dn__host_values(t));
        size_t floats = p->role == DN_MEANS ? 2 * (size_t)p->rows : 0;
        DN__TRY(back ? dn__upload(t, means, rolling, floats * sizeof *means, error)
                     : dn__download(t, rolling, means, floats * sizeof *means, error));
        rolling += floats;
    }
    return DN_OK;
}

static dn_status dn__join_ranks(dn_trainer *t, dn_error *error)
{
    for (int i = 0; i < t->weights.count; i++)
        t->rolling_floats += t->weights.items[i].role == DN_MEANS ? 2 * (size_t)t->weights.items[i].rows : 0;
    for (int i = 0; i < 2; i++)
        if ((t->rolling[i] = DN__NEW(&t->arena, float, t->rolling_floats)) == NULL)
            return dn__out_of_memory(error, t->rolling_floats * sizeof(float));
    t->exchange.ranks = t->ranks;
    DN__TRY(dn__exchange_open(&t->exchange, t->floats, t->options.backend != NULL, &t->arena, error));
    DN__TRY(dn__move_rolling(t, t->rolling[0], 0, error));
    return t->ranks.rank ? dn__clear_momentum(t, error) : DN_OK;
}

/* The share of a batch norm's rolling statistics that outlasts one rank's passes. */
static float dn__retention(const dn_trainer *t, const dn_parameter *means)
{
    const dn__plan *plan = &t->pass->plan;
    int64_t scales_at = means->values - means->rows - dn__host_values(t);
    int uses = 0;
    for (const dn__op *op = plan->ops; op < plan->ops + plan->op_count; op++)
        uses += op->kind == DN__OP_BATCH_NORM && op->batch_norm.mode != DN__BATCH_NORM_FROZEN &&
                op->batch_norm.scales_offset == scales_at;
    return (float)pow(1. - DN__BATCH_NORM_MOMENTUM, (double)uses * dn__own_passes(t));
}

/* A rank's part of a rolling statistic is what its passes added, faded by those of the later ranks. */
static dn_status dn__sum_rolling(dn_trainer *t, dn_error *error)
{
    float *before = t->rolling[0], *part = t->rolling[1];
    DN__TRY(dn__move_rolling(t, part, 0, error));
    for (const dn_parameter *p = t->weights.items; p < t->weights.items + t->weights.count; p++) {
        if (p->role != DN_MEANS)
            continue;
        float kept = dn__retention(t, p), fading = powf(kept, (float)(t->ranks.count - 1 - t->ranks.rank));
        for (int i = 0; i < 2 * p->rows; i++)
            part[i] = fading * (part[i] - (t->ranks.rank ? kept * before[i] : 0));
        before += 2 * (size_t)p->rows;
        part += 2 * (size_t)p->rows;
    }
    DN__TRY(dn__sum_over(&t->ranks, t->rolling[1], t->rolling_floats, error));
    return dn__move_rolling(t, t->rolling[1], 1, error);
}

/* Gives the mirror the tallies of every pass. */
static dn_status dn__gather_tallies(dn_trainer *t, dn_error *error)
{
    size_t own = (size_t)dn__own_passes(t) * t->course.loss_count, bytes = own * sizeof(dn__loss_stats);
    memset(t->mirror.loss_stats, 0, bytes * t->ranks.count);
    DN__TRY(dn__download(t, t->mirror.loss_stats + t->ranks.rank * own, t->course.loss_stats, bytes, error));
    return dn__sum_over(&t->ranks, (float *)t->mirror.loss_stats, bytes * t->ranks.count / sizeof(float), error);
}

/* All that can fail for want of the others comes before the update. So without the momentum, which is now mixed with
 * parts of sums, the last iteration's weights can still be saved. */
static dn_status dn__sum_the_rest(dn_trainer *t, dn_status status, dn_error *error)
{
    status = status ? status : dn__sum_rolling(t, error);
    status = status ? status : dn__gather_tallies(t, error);
    if (!status && t->exchange.link)
        status = t->net->backend->training->collective->wait(t->exchange.link, &t->net->plan, error);
    if (status)
        dn__exchange_unlink(&t->exchange, t->net, 1); /* the launcher leaves little time to save */
    if (status && !dn__move_rolling(t, t->rolling[0], 1, NULL))
        dn__clear_momentum(t, NULL);
    if (!status)
        memcpy(t->rolling[0], t->rolling[1], t->rolling_floats * sizeof(float));
    return status;
}

/* -- An iteration -- */

static dn_status dn__compose(dn_trainer *t, int first, int end, dn_error *error)
{
    DN__TRY(dn__upload(t, t->course.augmentations + first, t->mirror.augmentations + first,
                       (end - first) * sizeof(dn__augmentation), error));
    return t->pass->backend->training->augment(&t->pass->plan, first, end - first, error);
}

static size_t dn__landing_bytes(const dn_trainer *t, const dn__photo *photo)
{
    return t->landing && !photo->on_device ? dn__round_up(dn__photo_bytes(photo), DN__TENSOR_ALIGNMENT) : 0;
}

/* Gives the patches their pixels. Whenever the landing is full, the pictures so far are composed. */
static dn_status dn__serve_dishes(dn_trainer *t, dn_error *error)
{
    size_t used = 0;
    int first = 0;
    for (int n = 0; n < t->pictures; n++) {
        dn__dish *dish = &t->loader.dishes[n];
        size_t wanted = used;
        for (int i = 0; i < dish->count; i++)
            wanted += dn__landing_bytes(t, &dish->photos[i]);
        if (wanted > t->landing_bytes) {
            DN__TRY(dn__compose(t, first, n, error));
            first = n;
            used = 0;
        }
        for (int i = 0; i < dish->count; i++) {
            const dn__photo *photo = &dish->photos[i];
            size_t bytes = dn__landing_bytes(t, photo);
            const unsigned char *pixels = bytes              ? t->landing + used
                                          : photo->on_device ? photo->on_device
                                                             : photo->image.pixels;
            DN__TRY(dn__upload(t, pixels, photo->image.pixels, bytes ? dn__photo_bytes(photo) : 0, error));
            dish->recipe->patches[i].pixels = pixels;
            used += bytes;
        }
    }
    return dn__compose(t, first, t->pictures, error);
}

/* What the caller gives instead of a dataset. */
typedef struct dn__meal {
    const float *inputs, *targets;
    float *input_deltas;
} dn__meal;

/* Also starts on the next pass, whose first picture has this place in the run. */
static dn_status dn__serve_pictures(dn_trainer *t, uint64_t next_place, dn_error *error)
{
    double start = dn__seconds();
    DN__TRY(dn__loader_finish(&t->loader, t->pass, error));
    t->progress.waiting_seconds += dn__seconds() - start;
    for (int n = 0; n < t->pictures; n++) {
        dn__write_recipe(&t->loader.dishes[n], &t->variety, t->loader.dataset);
        t->sources[n] = dn_dataset_sample(t->loader.dataset, t->loader.dishes[n].indices[0])->path;
    }
    DN__TRY(dn__upload(t, t->course.params, t->mirror.params, t->feed_bytes, error));
    DN__TRY(dn__serve_dishes(t, error));
    dn__loader_start(&t->loader, &t->variety, t->progress.seed, next_place);
    return DN_OK;
}

static dn_status dn__serve_meal(dn_trainer *t, const dn__meal *meal, uint64_t place, dn_error *error)
{
    size_t first = (size_t)(place - t->progress.seen), targets = (size_t)t->variety.classes;
    memcpy((float *)t->mirror.targets, meal->targets + first * targets, t->pictures * targets * sizeof(float));
    for (int n = 0; n < t->pictures; n++)
        ((dn__augmentation *)t->mirror.augmentations)[n].seed = dn__hash64(dn__hash64(t->progress.seed) + place++);
    DN__TRY(dn__upload(t, t->course.params, t->mirror.params, t->feed_bytes, error));
    DN__TRY(
        dn__upload(t, t->course.augmentations, t->mirror.augmentations, t->pictures * sizeof(dn__augmentation), error));
    return t->pass->backend->write(&t->pass->plan, meal->inputs + first * t->pass->plan.input.image_stride, t->pictures,
                                   error);
}

static dn_status dn__run_pass(dn_trainer *t, dn__step_params *params, const dn__meal *meal, dn_error *error)
{
    dn_net *pass = t->pass;
    uint64_t place = dn__place_of(t, params->micro_batch);
    size_t first = (size_t)(place - t->progress.seen);
    params->seen = (int)fmin((double)place + t->pictures, 1e6);
    DN__TRY(meal ? dn__serve_meal(t, meal, place, error)
                 : dn__serve_pictures(t, dn__place_of(t, params->micro_batch + 1), error));
    DN__TRY(t->ranks.sum && params->micro_batch + 1 == dn__own_passes(t)
                ? dn__run_and_sum(&t->exchange, pass, error)
                : pass->backend->run(&pass->plan, t->course.sequences, NULL, error));
    if (!meal || !meal->input_deltas)
        return DN_OK;
    dn__tensor delta = dn__bind(&pass->graph, t->input_delta, t->pass_memory);
    return pass->backend->read(&pass->plan, &delta, t->pictures, meal->input_deltas + first * dn__size(&delta), error);
}

#define DN__LEAP 2 /* times the usual energy of a detector's deltas */

/* Published rates lie near the edge of stability. When a detector's deltas leap, the momentum would repeat the leap
 * for many iterations, and Darknet's IoU losses then run away. So the next update is damped by as much. */
static float dn__damping(const dn_trainer *t)
{
    const int settling = 20; /* updates before the usual size is known */
    return t->variety.detects && t->updates >= settling && t->energies[0] > DN__LEAP * t->energies[1]
               ? t->energies[1] / t->energies[0]
               : 1;
}

static void dn__note_energy(dn_trainer *t)
{
    float *last = &t->energies[0], *usual = &t->energies[1];
    *last = 0;
    for (int i = 0; i < t->progress.subdivisions * t->course.loss_count; i++)
        *last += t->mirror.loss_stats[i].errors + t->mirror.loss_stats[i].box_errors;
    *usual = *usual > 0 ? dn__lerp(*usual, dn__minf(*last, DN__LEAP * *usual), .1f) : *last;
}

static dn__step_params *dn__begin_lesson(dn_trainer *t)
{
    const dn_progress *p = &t->progress;
    dn__step_params *params = (dn__step_params *)t->mirror.params;
    params->iteration = p->iteration + 1;
    params->damping = dn__damping(t);
    params->dropblock_ramp = p->iterations ? dn__minf((float)params->iteration / (.85f * (float)p->iterations), 1) : 1;
    params->learning_rate = (float)dn__rate_at(&t->schedule, params->iteration, p->seed);
    for (int i = 0; i < 2; i++)
        params->bias_corrections[i] = (float)(1 / (1 - pow(t->course.betas[i], t->updates + 1.)));
    params->ema = t->course.ema ? dn__averaging_at(&t->schedule, params->iteration, p->averaging) : DN__EMA_NONE;
    return params;
}

/* Darknet reports the mean of the losses. A head with an IoU loss counts its boxes by their mean misfit. */
static void dn__report_losses(dn_trainer *t)
{
    dn_progress *p = &t->progress;
    p->loss = 0;
    for (int i = 0; i < p->loss_count; i++) {
        const dn__loss_config *config = &t->pass->graph.loss_configs[i];
        int by_fit = config->box_loss != DN__MSE && !strcmp(t->pass->graph.layers[t->losses[i].layer].type, "yolo");
        float errors = 0, box_errors = 0, iou = 0, positives = 0;
        for (int pass = 0; pass < p->subdivisions * p->time_steps; pass++) { /* a step counts as a pass */
            const dn__loss_stats *stats = &t->mirror.loss_stats[pass * p->loss_count + i];
            errors += by_fit ? config->object_scale * stats->errors : stats->errors;
            box_errors +=
                by_fit ? config->box_scale * stats->iou_loss / dn__maxf(stats->positives, 1) : stats->box_errors;
            iou += stats->iou;
            positives += stats->positives;
        }
        t->losses[i].loss = (errors + box_errors) / (float)p->batch;
        t->losses[i].box_loss = box_errors / (float)p->batch;
        t->losses[i].mean_iou = iou / dn__maxf(positives, 1);
        t->losses[i].positives = (int)positives;
        p->loss += t->losses[i].loss / (float)p->loss_count;
    }
    p->average_loss = t->updates ? dn__lerp(p->average_loss, p->loss, .1f) : p->loss;
}

static dn_status dn__diverged(const dn_trainer *t, const char *what, int iteration, dn_error *error)
{
    int is_unlimited = 0;
    for (int i = 0; t->variety.detects && i < t->progress.loss_count; i++)
        is_unlimited |= t->pass->graph.loss_configs[i].max_delta == FLT_MAX;
    return dn__fail(
        error, DN_ERROR_DIVERGED,
        "%s: %s NaN or infinity at iteration %d; try a lower learning_rate, a longer burn_in or a larger batch%s",
        t->net->model->description.name, what, iteration, is_unlimited ? ", and max_delta=5 in each [yolo]" : "");
}

static dn_status dn__iterate(dn_trainer *t, const dn__meal *meal, dn_error *error)
{
    dn_progress *p = &t->progress;
    dn__phase phase = dn__phase_at(&t->schedule, p->iteration + 1, p->seed);
    if (memcmp(&phase, &t->phase, sizeof phase) != 0) {
        DN__TRY(dn__enter_phase(t, phase, error));
        DN__TRY(dn__ready_pass(t, error));
    }
    const dn_backend *backend = t->pass->backend;
    dn__step_params *params = dn__begin_lesson(t);
    dn_status status = DN_OK;
    for (params->micro_batch = 0; params->micro_batch < dn__own_passes(t) && !status; params->micro_batch++)
        status = dn__run_pass(t, params, meal, error);
    DN__TRY(t->ranks.sum ? dn__sum_the_rest(t, status, error) : status);
    if (!t->fixed) {
        DN__TRY(backend->training->update(&t->pass->plan, error));
        DN__TRY(dn__pack(t, error));
    }
    if (t->ranks.rank)
        DN__TRY(dn__clear_momentum(t, error));
    DN__TRY(backend->wait(&t->pass->plan, error));
    if (!t->ranks.sum)
        DN__TRY(dn__gather_tallies(t, error));
    dn__report_losses(t);
    dn__note_energy(t);
    if (!dn__is_finite(p->loss))
        return dn__diverged(t, "the loss became", params->iteration, error);
    t->updates++;
    p->iteration++;
    p->finished = p->iterations && p->iteration >= p->iterations;
    p->seen += (uint64_t)p->batch;
    p->rate = params->learning_rate;
    p->averaging |= params->ema != DN__EMA_NONE;
    p->width = t->variety.width;
    p->height = t->variety.height;
    p->cached_bytes = t->loader.kept_bytes;
    p->unreadable = t->loader.unreadable;
    return DN_OK;
}

/* What every call on a trainer checks first. Some failures of a step leave the weights as sound as before it. */
static dn_status dn__check_trainer(const dn_trainer *t, const void *argument, dn_error *error)
{
    if (!t || !argument)
        return dn__fail(error, DN_ERROR_ARGUMENT, "%s is NULL", t ? "an argument" : "the trainer");
    dn_status status = t->failure.status;
    return status == DN_ERROR_DIVERGED || status == DN_ERROR_DEVICE ? dn__fail(error, status, "%s", t->failure.message)
                                                                    : DN_OK;
}

static dn_status dn__trainer_step(dn_trainer *t, const dn__meal *meal, dn_error *error)
{
    double start = dn__seconds();
    dn_error failure;
    DN__TRY(dn__check_trainer(t, t, error));
    if (!meal == !t->loader.dataset || (meal && meal->input_deltas && !t->fixed))
        return dn__fail(error, DN_ERROR_ARGUMENT,
                        "a trainer with a dataset takes dn_trainer_step, and one without, dn_trainer_feed; only a "
                        "`fixed` one gives input deltas");
    t->progress.waiting_seconds = 0;
    if (!t->failure.status && dn__iterate(t, meal, &failure))
        t->failure = failure;
    t->progress.seconds = dn__seconds() - start;
    return t->failure.status ? dn__fail(error, t->failure.status, "%s", t->failure.message) : DN_OK;
}

DARKNET_API dn_status dn_trainer_step(dn_trainer *trainer, dn_error *error)
{
    return dn__trainer_step(trainer, NULL, error);
}

DARKNET_API dn_status dn_trainer_feed(dn_trainer *trainer, const float *inputs, const float *targets,
                                      float *input_deltas, dn_error *error)
{
    const dn__meal meal = {inputs, targets, input_deltas};
    DN__TRY(dn__check_trainer(trainer, inputs ? targets : NULL, error));
    return dn__trainer_step(trainer, &meal, error);
}

/* -- What it has learnt -- */

static dn_status dn__fetch_weights(dn_trainer *t, dn_error *error)
{
    if (t->weights_at == t->progress.iteration)
        return DN_OK;
    DN__TRY(dn__download(t, dn__host_values(t), t->course.values, t->floats * sizeof(float), error));
    for (int i = 0; i < t->weights.count; i++)
        if (dn__unsound_row(&t->weights.items[i]) >= 0)
            return dn__diverged(t, "the weights hold", t->progress.iteration, error);
    t->weights.seen = t->progress.seen;
    t->weights_at = t->progress.iteration;
    return DN_OK;
}

DARKNET_API dn_status dn_trainer_weights(dn_trainer *trainer, const dn_weights **weights, dn_error *error)
{
    DN__TRY(dn__check_trainer(trainer, (const void *)weights, error));
    *weights = &trainer->weights;
    return dn__fetch_weights(trainer, error);
}

DARKNET_API dn_status dn_trainer_net(dn_trainer *trainer, dn_net **net, dn_error *error)
{
    DN__TRY(dn__check_trainer(trainer, (const void *)net, error));
    DN__TRY(dn__fetch_weights(trainer, error));
    if (trainer->net_at != trainer->progress.iteration) {
        DN__TRY(dn__with_own_weights(trainer, dn__net_store_weights, error));
        DN__TRY(trainer->net->backend->wait(&trainer->net->plan, error));
    }
    trainer->net_at = trainer->progress.iteration;
    *net = trainer->net;
    return DN_OK;
}

DARKNET_API dn_status dn_trainer_preview(dn_trainer *trainer, int index, dn_image *image, dn_sample *sample,
                                         dn_error *error)
{
    if (image)
        memset(image, 0, sizeof *image);
    DN__TRY(dn__check_trainer(trainer, image, error));
    if (index < 0 || index >= trainer->pictures || !trainer->mirror.augmentations->patch_count ||
        trainer->failure.status)
        return dn__fail(error, DN_ERROR_ARGUMENT, "after a step, there are pictures 0 to %d to preview",
                        trainer->pictures - 1);
    const dn__tensor *input = &trainer->pass->plan.input;
    const dn_shape shape = {input->w, input->h, input->c};
    size_t bytes = input->image_stride * sizeof(float);
    float *planes = (float *)dn__allocate(trainer->options.hooks, bytes);
    dn_status status = planes ? dn__download(trainer, planes, (char *)input->data + index * bytes, bytes, error)
                              : dn__out_of_memory(error, bytes);
    if (!status)
        status = dn_image_from_planes(image, shape, planes, trainer->options.hooks, error);
    dn__release(planes);
    const dn_sample shown = {trainer->sources[index], trainer->loader.dishes[index].labels,
                             trainer->mirror.augmentations[index].label_count};
    if (sample)
        *sample = shown;
    return status;
}

/* == Checkpoints ======================================================================================================
 * A checkpoint is a weights file as Darknet has it, and PATH.state beside it: a dn__state, then each of the optimiser's
 * arrays that it lists, as long as the weights, then a checksum of it all. All is little-endian. Uses: Iterations. */

#define DN__STATE_VERSION 1
#define DN__CHUNK_FLOATS (1 << 18)

typedef struct dn__state {
    char magic[8];
    uint32_t version;
    uint32_t arrays;                 /* a bit each for the momentum, Adam's two and the running mean */
    uint64_t floats, seen, checksum; /* of the weights that it belongs to */
    uint64_t seed, run;
    double best_score;
    float average_loss, energies[2];
    int32_t updates, batch, unused;
} dn__state;

static const char dn__state_magic[] = "dnstate\n";

/* The host's weights must be up to date. */
static dn__state dn__state_of(const dn_trainer *t)
{
    const dn_progress *p = &t->progress;
    dn__state state = {{0},
                       DN__STATE_VERSION,
                       0,
                       t->floats,
                       p->seen,
                       dn__checksum(0, dn__host_values(t), t->floats),
                       p->seed,
                       t->run,
                       p->best_score,
                       p->average_loss,
                       {t->energies[0], t->energies[1]},
                       t->updates,
                       p->batch,
                       0};
    memcpy(state.magic, dn__state_magic, sizeof state.magic);
    state.arrays = 1 | (t->course.adam[0] ? 6 : 0) | (p->averaging ? 8 : 0);
    return state;
}

/* Moves the arrays to a sink or from a source, a chunk at a time, and sums them. */
static dn_status dn__move_arrays(dn_trainer *t, uint32_t arrays, dn__sink *sink, dn__source *source, uint64_t *sum,
                                 dn_error *error)
{
    float *chunk = (float *)dn__allocate(t->options.hooks, DN__CHUNK_FLOATS * sizeof *chunk);
    dn_status status = chunk ? DN_OK : dn__out_of_memory(error, DN__CHUNK_FLOATS * sizeof *chunk);
    uint64_t offset = sizeof(dn__state);
    for (int i = 0; i < 4; i++)
        for (size_t first = 0; arrays >> i & 1 && !status && first < t->floats; first += DN__CHUNK_FLOATS) {
            size_t count = t->floats - first < DN__CHUNK_FLOATS ? t->floats - first : DN__CHUNK_FLOATS;
            size_t bytes = count * sizeof *chunk;
            float *array = dn__optimizer_array(&t->course, i);
            status = sink ? dn__download(t, chunk, array + first, bytes, error)
                          : dn__source_read(source, offset, chunk, bytes, error);
            if (status)
                break;
            if (sink)
                dn__sink_write(sink, chunk, bytes);
            else if (array)
                status = dn__upload(t, array + first, chunk, bytes, error);
            *sum = dn__checksum(*sum, chunk, count);
            offset += bytes;
        }
    dn__release(chunk);
    return status;
}

static uint64_t dn__state_checksum(const dn__state *state) { return dn__checksum(0, state, sizeof *state / 4); }

static dn_status dn__write_state(dn_trainer *t, dn__sink *sink, dn_error *error)
{
    const dn__state state = dn__state_of(t);
    uint64_t sum = dn__state_checksum(&state);
    dn__sink_write(sink, &state, sizeof state);
    DN__TRY(dn__move_arrays(t, state.arrays, sink, NULL, &sum, error));
    dn__sink_write(sink, &sum, sizeof sum);
    return DN_OK;
}

/* Says whether there is a state file of any version. Close the source whatever this returns. */
static int dn__open_state(dn__source *source, char path[DN__MAX_PATH], const char *weights, int draft, dn__state *state)
{
    int opened =
        !dn__source_open(source, dn__path_with(path, weights, draft ? ".state.draft" : ".state") ? path : "", NULL);
    memcpy(state, source->start, sizeof *state);
    return opened && dn__starts_with(source, 0, dn__state_magic);
}

/* Takes a lock that is held for a few renames, by creating its file. One that outlasts the wait was left by a process
 * that was killed, and is taken over. Removing the file releases it. */
static void dn__take_brief_lock(const char *path)
{
    for (int waited_ms = 0; waited_ms < 3000 && dn__create_file(path) == EEXIST; waited_ms += 2)
        dn__sleep_ms(2);
}

/* Renames the two whole drafts of a checkpoint so that a kill at any point leaves weights with their own state:
 *   1. the weights to PATH.draft, then the state to PATH.state.draft
 *   2. PATH.draft to PATH, then PATH.state.draft to PATH.state
 * So a PATH.state.draft without a PATH.draft belongs to the weights in place. Resuming reads it, and the next save
 * first completes its rename. Returns 0, or an errno. */
static int dn__commit_checkpoint(const char *path, dn_draft *weights, dn_draft *state)
{
    char state_path[DN__MAX_PATH], next_weights[DN__MAX_PATH], next_state[DN__MAX_PATH], lock[DN__MAX_PATH];
    if (!dn__path_with(state_path, path, ".state") || !dn__path_with(next_weights, path, ".draft") ||
        !dn__path_with(next_state, path, ".state.draft") || !dn__path_with(lock, path, ".saving"))
        return ENAMETOOLONG;
    dn__take_brief_lock(lock);
    dn__source source;
    dn__state header;
    int has_pending_state = dn__open_state(&source, next_state, path, 1, &header);
    dn__source_close(&source);
    if (dn__file_exists(next_weights))
        dn__remove_file(next_state);
    else if (has_pending_state)
        dn__replace_file(next_state, state_path);

    int failure = dn__draft_rename(weights, next_weights);
    if (!failure)
        failure = dn__draft_rename(state, next_state);
    if (!failure)
        failure = dn__replace_file(next_weights, path);
    if (failure) {
        dn__remove_file(next_state);
        dn__remove_file(next_weights);
    } else {
        failure = dn__replace_file(next_state, state_path);
    }
    dn__remove_file(lock);
    return failure;
}

static dn_status dn__save_checkpoint(dn_trainer *t, const char *path, dn_error *error)
{
    char state_path[DN__MAX_PATH];
    dn__sink weights, state;
    if (!dn__path_with(state_path, path, ".state"))
        return dn__file_error(error, path, "write it", ENAMETOOLONG);
    dn__sink_open(&weights, path);
    dn__write_weights(&weights, &t->weights, 0);
    DN__TRY(dn__sink_close(&weights, DN_OK, error));
    dn__sink_open(&state, state_path);
    dn_status status = dn__sink_close(&state, dn__write_state(t, &state, error), error);
    int failure = status ? 0 : dn__commit_checkpoint(path, &weights.draft, &state.draft);
    dn_draft_discard(&weights.draft);
    dn_draft_discard(&state.draft);
    return failure ? dn__file_error(error, path, "write it", failure) : status;
}

/* The running mean has the place of all parameters but the rolling statistics. */
static dn_status dn__save_average(dn_trainer *t, const char *path, dn_error *error)
{
    dn_weights average;
    memset(&average, 0, sizeof average);
    if (!t->progress.averaging)
        return dn__fail(error, DN_ERROR_ARGUMENT, "%s: there is no running mean; with ema_alpha, it starts half way",
                        path);
    dn_status status = dn__weights_new(&average, &t->net->graph, t->options.hooks, error);
    for (int i = 0; !status && i < average.count; i++) {
        const dn_parameter *own = &t->weights.items[i];
        const float *array = own->role == DN_MEANS || own->role == DN_VARIANCES ? t->course.values : t->course.ema;
        ((dn_parameter *)average.memory)[i].transposed = own->transposed;
        status = dn__download(t, average.items[i].values, array + (own->values - dn__host_values(t)),
                              (size_t)own->rows * own->columns * sizeof(float), error);
    }
    average.seen = t->progress.seen;
    memcpy(average.version, t->weights.version, sizeof average.version);
    status = status ? status : dn_weights_save(&average, path, 0, error);
    dn_weights_free(&average);
    return status;
}

DARKNET_API dn_status dn_trainer_save(dn_trainer *trainer, const char *path, dn_save what, dn_error *error)
{
    DN__TRY(dn__check_trainer(trainer, path, error));
    if ((unsigned)what > DN_SAVE_AVERAGE || !*path)
        return dn__fail(error, DN_ERROR_ARGUMENT, "dn_trainer_save needs a path and a dn_save");
    if (what == DN_SAVE_CHECKPOINT && trainer->ranks.rank)
        return dn__fail(error, DN_ERROR_ARGUMENT, "%s: only rank 0 has the momentum, and so can save a checkpoint",
                        path);
    DN__TRY(dn__fetch_weights(trainer, error));
    if (what == DN_SAVE_WEIGHTS)
        return dn_weights_save(&trainer->weights, path, 0, error);
    return what == DN_SAVE_AVERAGE ? dn__save_average(trainer, path, error) : dn__save_checkpoint(trainer, path, error);
}

/* Renames a checkpoint and its state to PATH.previous, or if that is taken to PATH.previous2 and so on. Returns 0, or
 * an errno. */
static int dn__move_aside(const char *path, char new_path[DN__MAX_PATH])
{
    char ending[32] = ".previous", state[2][DN__MAX_PATH];
    for (int number = 2; dn__path_with(new_path, path, ending) && dn__file_exists(new_path); number++)
        snprintf(ending, sizeof ending, ".previous%d", number);
    if (!dn__path_with(state[0], path, ".state") || !dn__path_with(state[1], new_path, ".state"))
        return ENAMETOOLONG;
    int failure = dn__replace_file(path, new_path);
    return failure || !dn__file_exists(state[0]) ? failure : dn__replace_file(state[0], state[1]);
}

/* Takes the score of the run's own best checkpoint. Any other weights at its path are moved aside. */
static dn_status dn__meet_best(dn_trainer *t, const char *path, dn_error *error)
{
    char other_path[DN__MAX_PATH];
    int is_own = !dn__file_exists(path);
    int draft_counts = !dn__path_with(other_path, path, ".draft") || !dn__file_exists(other_path);
    for (int draft = 0, files = is_own ? 0 : 1 + draft_counts; draft < files; draft++) {
        dn__source source;
        dn__state state;
        int matches = dn__open_state(&source, other_path, path, draft, &state) && state.version == DN__STATE_VERSION &&
                      state.run == t->run;
        if (matches && t->has_resumed)
            t->progress.best_score = fmax(t->progress.best_score, state.best_score);
        is_own |= matches;
        dn__source_close(&source);
    }
    if (is_own)
        return DN_OK;
    int failure = dn__move_aside(path, other_path);
    if (failure)
        return dn__file_error(error, other_path, "write it", failure);
    dn__note(t->options.hooks, "%s is not known to be this run's, so it is now %s", path, other_path);
    t->progress.best_score = -1;
    return DN_OK;
}

DARKNET_API dn_status dn_trainer_keep_best(dn_trainer *trainer, double score, const char *path, int *saved,
                                           dn_error *error)
{
    if (saved)
        *saved = 0;
    DN__TRY(dn__check_trainer(trainer, path, error));
    double *best = &trainer->progress.best_score;
    if (!trainer->has_met_best && !trainer->ranks.rank)
        DN__TRY(dn__meet_best(trainer, path, error));
    trainer->has_met_best = 1;
    double before = *best;
    if (!(score >= before))
        return DN_OK;
    *best = score;
    dn_status status = dn_trainer_save(trainer, path, DN_SAVE_CHECKPOINT, error);
    *best = status ? before : score;
    if (saved)
        *saved = !status;
    return status;
}

DARKNET_API void dn_trainer_set_best_score(dn_trainer *trainer, double score)
{
    if (!trainer)
        return;
    trainer->progress.best_score = score >= 0 ? score : -1;
    trainer->has_met_best = 1;
}

/* Takes a state that belongs to the weights, and then sets `taken`. */
static dn_status dn__take_state(dn_trainer *t, dn__source *source, const dn__state *state, int *taken, dn_error *error)
{
    const dn__state own = dn__state_of(t);
    uint64_t sum = dn__state_checksum(state), stored_sum, bytes = sizeof own;
    if (state->version > DN__STATE_VERSION)
        return dn__fail(
            error, DN_ERROR_UNSUPPORTED,
            "%s: it is of version %u, from a newer darknet.h; use that, or remove the file to resume without "
            "the optimiser's state",
            source->name, (unsigned)state->version);
    for (int i = 0; i < 4; i++)
        bytes += (state->arrays >> i & 1) * own.floats * sizeof(float);
    if (state->floats != own.floats || state->checksum != own.checksum || (state->arrays & 7) != (own.arrays & 7) ||
        state->updates < 0 || state->updates == INT_MAX || source->size != bytes + sizeof sum)
        return DN_OK;
    DN__TRY(dn__source_read(source, bytes, &stored_sum, sizeof stored_sum, error));
    DN__TRY(dn__move_arrays(t, state->arrays, NULL, source, &sum, error));
    if (sum != stored_sum)
        return dn__clear_optimizer(t, error);
    if (state->batch != own.batch)
        dn__note(t->options.hooks,
                 "%s: the batch was %d and is now %d, so the same number of pictures is now iteration %d", source->name,
                 (int)state->batch, own.batch, t->progress.iteration);
    *taken = t->has_resumed = 1;
    t->run = state->run;
    t->updates = state->updates;
    memcpy(t->energies, state->energies, sizeof t->energies);
    t->progress.seed = own.seed ? own.seed : state->seed;
    t->progress.best_score = state->best_score;
    t->progress.average_loss = state->average_loss;
    t->progress.averaging = state->arrays & 8 && t->course.ema;
    return DN_OK;
}

static dn_status dn__resume(dn_trainer *t, const char *weights, dn_error *error)
{
    char path[DN__MAX_PATH];
    int taken = 0, exists = 0;
    for (int draft = 0; draft < 2 && !taken; draft++) {
        dn__source source;
        dn__state state;
        dn_status status = dn__open_state(&source, path, weights, draft, &state)
                               ? dn__take_state(t, &source, &state, &taken, error)
                               : DN_OK;
        exists |= source.file && !draft;
        dn__source_close(&source);
        DN__TRY(status);
    }
    if (!taken)
        dn__note(t->options.hooks,
                 "%s.state %s, so the run goes on from iteration %d with the optimiser's state afresh", weights,
                 exists ? "is damaged, or for other weights or another optimiser" : "is not there",
                 t->progress.iteration);
    return DN_OK;
}

/* == Trainer ==========================================================================================================
 * Loading and freeing a trainer: all ranks plan, agree, take their memory and resume, or none does. Uses: Checkpoints.
 * */

static dn_status dn__trainer_new(dn_trainer **out, const dn_dataset *dataset, const dn_train_options *options,
                                 const dn_ranks *ranks, dn_error *error)
{
    dn__arena arena = dn__arena_on(options->network ? options->network->hooks : NULL);
    dn_trainer *t = *out = DN__NEW(&arena, dn_trainer, 1);
    if (!t)
        return dn__out_of_memory(error, sizeof *t);
    t->arena = arena;
    t->ranks = *ranks;
    t->loader.dataset = dataset;
    t->cut = options->layers;
    t->fixed = options->fixed;
    if (options->network)
        t->options = *options->network;
    return DN_OK;
}

/* Ranks compare what they start from: when each has planned, when it knows its share of a card, and when it is ready.
 */
static dn_status dn__vote_on_start(const dn_ranks *ranks, const dn_trainer *t, dn__vote *vote, dn_error *error)
{
    if (!vote->outcome.status && ranks->sum) {
        const uint64_t start[] = {t->progress.seed, t->progress.seen, (uint64_t)t->updates};
        vote->facts[0] = dn__cfg_checksum(t->net);
        vote->facts[1] = t->loader.dataset ? t->loader.dataset->checksum : 0;
        vote->facts[2] = dn__checksum(0, start, sizeof start / 4);
        vote->facts[3] = dn__checksum(0, dn__host_values(t), t->floats);
        vote->need = t->progress.subdivisions;
        vote->card = t->options.backend ? t->net->plan.device_id : 0;
    }
    return dn__agree(ranks, vote, "cfg|pictures or labels|seed, iteration or .state file|weights", error);
}

/* `opened` says how opening the files went. */
static dn_status dn__trainer_load(dn_trainer **out, const dn_error *opened, dn__files *files, const dn_dataset *dataset,
                                  const dn_train_options *options, dn_error *error)
{
    static const dn_train_options defaults = {NULL, 0, 0, 0, 0, 0, NULL};
    dn_trainer *t = NULL;
    dn_ranks ranks;
    dn__vote vote = {*opened, {0}, 0, 0, 0};
    dn_error *own = &vote.outcome;
    options = options ? options : &defaults;
    DN__TRY(dn__settle_ranks(&ranks, options->ranks, error));
    if (!own->status && !dn__trainer_new(&t, dataset, options, &ranks, own))
        own->status = dn__trainer_plan(t, files, options, own);
    dn_status status = dn__vote_on_start(&ranks, t, &vote, error);
    if (!status) {
        own->status = vote.sharers > 1 ? dn__share_room(t, vote.sharers, own) : DN_OK;
        status = dn__vote_on_start(&ranks, t, &vote, error);
    }
    if (!status) {
        own->status = dn__trainer_open(t, vote.need, options, own);
        if (!own->status && files->source.file && t->progress.iteration)
            own->status = dn__resume(t, files->source.name, own);
        if (!own->status && ranks.sum)
            own->status = dn__join_ranks(t, own);
        status = dn__vote_on_start(&ranks, t, &vote, error);
    }
    if (!status && ranks.sum && (status = dn__exchange_link(&t->exchange, t->net, vote.sharers, error)) == DN_OK)
        t->progress.link = t->exchange.link ? t->net->backend->training->collective->name : NULL;
    if (status)
        dn_trainer_free(t);
    else if (dataset)
        dn__loader_start(&t->loader, &t->variety, t->progress.seed, dn__place_of(t, 0));
    *out = status ? NULL : t;
    return status;
}

DARKNET_API dn_status dn_trainer_load(dn_trainer **trainer, const char *cfg, const char *weights,
                                      const dn_dataset *dataset, const dn_train_options *options, dn_error *error)
{
    if (!trainer)
        return dn__fail(error, DN_ERROR_ARGUMENT, "dn_trainer_load needs a place for the trainer");
    *trainer = NULL;
    dn__files files;
    dn_error opened = {DN_OK, ""};
    dn__files_open(&files, cfg, weights, &opened);
    return dn__files_close(&files, dn__trainer_load(trainer, &opened, &files, dataset, options, error));
}

DARKNET_API dn_status dn_trainer_load_memory(dn_trainer **trainer, const char *cfg, size_t cfg_bytes,
                                             const void *weights, size_t weights_bytes, const dn_dataset *dataset,
                                             const dn_train_options *options, dn_error *error)
{
    const dn_error opened = {DN_OK, ""};
    if (trainer)
        *trainer = NULL;
    if (!trainer || !cfg)
        return dn__fail(error, DN_ERROR_ARGUMENT, "dn_trainer_load_memory needs a cfg and a place for the trainer");
    dn__files files;
    dn__files_in_memory(&files, cfg, cfg_bytes, weights, weights_bytes);
    return dn__trainer_load(trainer, &opened, &files, dataset, options, error);
}

DARKNET_API void dn_trainer_free(dn_trainer *trainer)
{
    if (!trainer)
        return;
    dn_net *net = trainer->net;
    dn__exchange_close(&trainer->exchange, net);
    dn_net_free(trainer->pass);
    dn__loader_close(&trainer->loader, net);
    if (trainer->pass_memory)
        net->backend->release(&net->plan, trainer->pass_memory);
    if (trainer->course_memory)
        net->backend->release(&net->plan, trainer->course_memory);
    dn_weights_free(&trainer->weights);
    dn_net_free(net);
    dn__release(trainer->arena.blocks);
}

DARKNET_API const dn_progress *dn_trainer_progress(const dn_trainer *trainer)
{
    return trainer ? &trainer->progress : NULL;
}

#endif /* DARKNET_NO_TRAINING */
#endif /* DARKNET_IMPLEMENTATION */

#if defined(DARKNET_LEGACY) && !defined(DN_LEGACY_ALEXEYAB)
/* == Legacy API =======================================================================================================
 * The functions that the forks' darknet.py files bind, for programs that were written against libdarknet.so. Their
 * `detection` structs differ, so DARKNET_LEGACY names a fork. Uses: API. */

#define DN_LEGACY_ALEXEYAB 1
#define DN_LEGACY_PJREDDIE 2
#define DN_LEGACY_HANK 3
#define DN__FORK (DARKNET_LEGACY + 0 ? DARKNET_LEGACY + 0 : DN_LEGACY_ALEXEYAB)

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct network network;

typedef struct box {
    float x, y, w, h;
} box;

typedef struct image {
    int w, h, c;
    float *data; /* planes */
} image;

typedef struct metadata {
    int classes;
    char **names;
} metadata;

typedef struct detection {
    box bbox;
    int classes;
#if DN__FORK != DN_LEGACY_PJREDDIE
    int best_class_idx;
#endif
    float *prob, *mask;
    float objectness;
    int sort_class;
#if DN__FORK == DN_LEGACY_HANK
    float sort_score;
#endif
#if DN__FORK != DN_LEGACY_PJREDDIE
    float *uc;
    int points;
    float *embeddings;
    int embedding_size;
    float sim;
    int track_id;
#endif
} detection;

typedef struct det_num_pair {
    int num;
    detection *dets;
} det_num_pair;

#if DN__FORK == DN_LEGACY_PJREDDIE
#define DN__AND_LETTER
#else
#define DN__AND_LETTER , int letter
#endif

/* What fails says why on the standard error, and returns NULL, or an image without data. */
DARKNET_API network *load_network(const char *cfg, const char *weights, int clear);
DARKNET_API network *load_network_custom(const char *cfg, const char *weights, int clear, int batch);
DARKNET_API void free_network_ptr(network *net);
DARKNET_API int network_width(network *net);
DARKNET_API int network_height(network *net);
DARKNET_API void reset_rnn(network *net);
/* These give a classifier's scores, or the raw values that feed a detector's last head. */
DARKNET_API float *network_predict(network *net, float *input);
DARKNET_API float *network_predict_ptr(network *net, float *input);
DARKNET_API float *network_predict_image(network *net, image im);
DARKNET_API float *network_predict_image_letterbox(network *net, image im);
DARKNET_API det_num_pair *network_predict_batch(network *net, image im, int batch, int w, int h, float thresh,
                                                float hier, int *map, int relative, int letter);
DARKNET_API detection *get_network_boxes(network *net, int w, int h, float thresh, float hier, int *map, int relative,
                                         int *num DN__AND_LETTER);
DARKNET_API detection *make_network_boxes(network *net, float thresh, int *num);
DARKNET_API void free_detections(detection *dets, int count);
DARKNET_API void free_batch_detections(det_num_pair *pairs, int count);
DARKNET_API void do_nms_sort(detection *dets, int count, int classes, float thresh);
DARKNET_API void do_nms_obj(detection *dets, int count, int classes, float thresh);
DARKNET_API void diounms_sort(detection *dets, int count, int classes, float thresh, int kind, float beta);
DARKNET_API image make_image(int w, int h, int c);
DARKNET_API void free_image(image im);
DARKNET_API void copy_image_from_bytes(image im, const char *bytes);
DARKNET_API image load_image_color(const char *path, int w, int h);
DARKNET_API image load_image_v2(const char *path, int w, int h, int channels);
DARKNET_API image resize_image(image im, int w, int h);
DARKNET_API image letterbox_image(image im, int w, int h);
DARKNET_API void rgbgr_image(image im);
DARKNET_API metadata get_metadata(const char *path);
DARKNET_API void free_ptrs(void **items, int count);
DARKNET_API void cuda_set_device(int index);
DARKNET_API void init_cpu(void);
DARKNET_API void darknet_network_dimensions(network *net, int *w, int *h, int *c);
DARKNET_API const char *darknet_version_string(void);
DARKNET_API const char *darknet_version_short(void);
DARKNET_API void darknet_show_version_info(void);
DARKNET_API void darknet_set_verbose(bool verbose);
DARKNET_API void darknet_set_output_stream(const char *path);
DARKNET_API void darknet_add_skipped_class(network *net, int class_id);
DARKNET_API void darknet_del_skipped_class(network *net, int class_id);
DARKNET_API void darknet_clear_skipped_classes(network *net);

#ifdef __cplusplus
}
#endif
#endif /* DARKNET_LEGACY */

#if defined(DARKNET_LEGACY) && (defined(DARKNET_IMPLEMENTATION) || defined(DARKNET_LEGACY_IMPLEMENTATION)) &&          \
    !defined(DN__LEGACY_IMPLEMENTED)
#define DN__LEGACY_IMPLEMENTED
/* == Legacy ===========================================================================================================
 * Written on the public API alone. Unlike the rest, it prints, and has settings that hold for the whole process, as its
 * callers expect. With DARKNET_GPU defined, it tries the GPU first. Uses: API, Legacy API. */

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static struct {
    int device, is_verbose;
    FILE *stream;
} dn__legacy;

/* -- Threads --
 * The old API predicts in one call and fetches the boxes in another, and scripts share a network between threads. So
 * each thread predicts in a session of its own, which passes to a new thread once its owner has ended. */

#if defined(DARKNET_NO_THREADS) || defined(__TINYC__) || (defined(__wasm__) && !defined(__EMSCRIPTEN_PTHREADS__))
typedef int dn__legacy_lock, dn__legacy_thread;
static void dn__legacy_lock_open(dn__legacy_lock *lock) { (void)lock; }
static void dn__legacy_acquire(dn__legacy_lock *lock) { (void)lock; }
static void dn__legacy_release(dn__legacy_lock *lock) { (void)lock; }
static dn__legacy_thread dn__legacy_hold_thread(void) { return 1; }
static void dn__legacy_drop_thread(dn__legacy_thread thread) { (void)thread; }
static int dn__legacy_is_caller(dn__legacy_thread thread) { return thread; }
static int dn__legacy_has_ended(dn__legacy_thread thread) { return !thread; }

#elif defined(_WIN32)
#include <windows.h>

typedef SRWLOCK dn__legacy_lock;
typedef HANDLE dn__legacy_thread;
static void dn__legacy_lock_open(dn__legacy_lock *lock) { InitializeSRWLock(lock); }
static void dn__legacy_acquire(dn__legacy_lock *lock) { AcquireSRWLockExclusive(lock); }
static void dn__legacy_release(dn__legacy_lock *lock) { ReleaseSRWLockExclusive(lock); }
static dn__legacy_thread dn__legacy_hold_thread(void)
{
    return OpenThread(SYNCHRONIZE | THREAD_QUERY_INFORMATION, FALSE, GetCurrentThreadId());
}
static void dn__legacy_drop_thread(dn__legacy_thread thread) { CloseHandle(thread); }
static int dn__legacy_is_caller(dn__legacy_thread thread) { return GetThreadId(thread) == GetCurrentThreadId(); }
static int dn__legacy_has_ended(dn__legacy_thread thread) { return WaitForSingleObject(thread, 0) == WAIT_OBJECT_0; }

#else
#include <pthread.h>

typedef pthread_mutex_t dn__legacy_lock;
static void dn__legacy_lock_open(dn__legacy_lock *lock) { pthread_mutex_init(lock, NULL); }
static void dn__legacy_acquire(dn__legacy_lock *lock) { pthread_mutex_lock(lock); }
static void dn__legacy_release(dn__legacy_lock *lock) { pthread_mutex_unlock(lock); }

/* A thread is known by a reference count: 1 for the thread itself while it lives, and 2 for each session that it owns.
 */
typedef int *dn__legacy_thread;
static pthread_key_t dn__legacy_key;
static int dn__legacy_has_key;

static void dn__legacy_unreference(dn__legacy_thread thread, int amount)
{
    if (!__atomic_sub_fetch(thread, amount, __ATOMIC_SEQ_CST))
        free(thread);
}

static void dn__legacy_end_thread(void *thread) { dn__legacy_unreference((dn__legacy_thread)thread, 1); }
static void dn__legacy_drop_thread(dn__legacy_thread thread) { dn__legacy_unreference(thread, 2); }
static void dn__legacy_make_key(void)
{
    dn__legacy_has_key = !pthread_key_create(&dn__legacy_key, dn__legacy_end_thread);
}

/* After dlclose, a thread that ends must not call into this library. */
__attribute__((destructor)) static void dn__legacy_delete_key(void)
{
    if (dn__legacy_has_key)
        pthread_key_delete(dn__legacy_key);
}

/* Gives a reference to the calling thread, or NULL. */
static dn__legacy_thread dn__legacy_hold_thread(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (pthread_once(&once, dn__legacy_make_key) || !dn__legacy_has_key)
        return NULL;
    dn__legacy_thread thread = (dn__legacy_thread)pthread_getspecific(dn__legacy_key);
    if (!thread) {
        thread = (dn__legacy_thread)malloc(sizeof *thread);
        if (!thread || pthread_setspecific(dn__legacy_key, thread)) {
            free(thread);
            return NULL;
        }
        *thread = 1;
    }
    __atomic_add_fetch(thread, 2, __ATOMIC_SEQ_CST);
    return thread;
}

static int dn__legacy_is_caller(dn__legacy_thread thread) { return thread == pthread_getspecific(dn__legacy_key); }
static int dn__legacy_has_ended(dn__legacy_thread thread) { return __atomic_load_n(thread, __ATOMIC_SEQ_CST) % 2 == 0; }
#endif

/* One thread's last prediction. */
typedef struct dn__legacy_session {
    dn_net *net;             /* the loaded network in the first session, and a clone of it in the others */
    dn__legacy_thread owner; /* 0 until a thread predicts in it */
    int inputs;              /* in that prediction; 0 if there is none */
    float *outputs;          /* the values of the output layer */
    struct dn__legacy_session *next;
} dn__legacy_session;

struct network {
    dn_info info;
    int output_layer;           /* whose values network_predict returns */
    char *skipped;              /* a flag for each class */
    dn__legacy_lock lock;       /* held while a thread predicts or decodes */
    dn__legacy_session first;   /* the head of the list */
    dn__legacy_session *latest; /* that of the last prediction by any thread; may be NULL */
};

static void dn__legacy_say(void *user, const char *line)
{
    FILE *stream = dn__legacy.stream ? dn__legacy.stream : stderr;
    fprintf(stream, "darknet: %s\n", line);
    fflush(stream);
    (void)user;
}

static const dn_hooks dn__legacy_hooks = {NULL, NULL, dn__legacy_say, NULL, NULL};

static int dn__legacy_failed(dn_status status, const dn_error *error)
{
    if (status)
        dn__legacy_say(NULL, error->message);
    return status != DN_OK;
}

static void *dn__legacy_new(double count, size_t item_bytes)
{
    void *memory = count >= 0 && count * (double)item_bytes < (double)(SIZE_MAX / 2)
                       ? calloc((size_t)count + 1, item_bytes)
                       : NULL;
    if (!memory)
        dn__legacy_say(NULL, "out of memory, or a size is negative");
    return memory;
}

/* -- Settings -- */

DARKNET_API void cuda_set_device(int index) { dn__legacy.device = index; }
DARKNET_API void init_cpu(void) {}
DARKNET_API const char *darknet_version_string(void) { return "darknet.h " DN_VERSION; }
DARKNET_API const char *darknet_version_short(void) { return dn_version(); }
DARKNET_API void darknet_set_verbose(bool verbose) { dn__legacy.is_verbose = verbose; }

static const dn_backend *dn__legacy_backend(void)
{
#ifdef DARKNET_GPU
    return dn__legacy.device < 0 ? NULL : dn_cuda();
#else
    return NULL;
#endif
}

DARKNET_API void darknet_show_version_info(void)
{
    char text[1024];
    dn_backend_describe(dn__legacy_backend(), dn__legacy_backend() ? dn__legacy.device : 0, text, sizeof text, NULL);
    fprintf(dn__legacy.stream ? dn__legacy.stream : stdout, "%s\n%s", darknet_version_string(), text);
    fflush(dn__legacy.stream ? dn__legacy.stream : stdout);
}

DARKNET_API void darknet_set_output_stream(const char *path)
{
    if (dn__legacy.stream)
        fclose(dn__legacy.stream);
    dn__legacy.stream = path && *path ? fopen(path, "a") : NULL;
    if (path && *path && !dn__legacy.stream)
        dn__legacy_say(NULL, "the output stream's file cannot be opened, so messages stay here");
}

/* -- Pictures -- */

DARKNET_API image make_image(int w, int h, int c)
{
    image none = {0, 0, 0, NULL},
          im = {w, h, c, (float *)dn__legacy_new(w < 0 || h < 0 ? -1 : (double)w * h * c, sizeof(float))};
    return im.data ? im : none;
}

DARKNET_API void free_image(image im) { free(im.data); }

DARKNET_API void copy_image_from_bytes(image im, const char *bytes)
{
    size_t pixels = (size_t)im.w * im.h;
    for (int c = 0; im.data && bytes && c < im.c; c++)
        for (size_t i = 0; i < pixels; i++)
            im.data[c * pixels + i] = (float)(unsigned char)bytes[i * im.c + c] / 255;
}

DARKNET_API image load_image_v2(const char *path, int w, int h, int channels)
{
    image im = {0, 0, 0, NULL};
    dn_image picture;
    dn_error error;
    if (dn__legacy_failed(dn_image_load(&picture, path, NULL, &error), &error))
        return im;
    const dn_shape shape = {w && h ? w : picture.width, w && h ? h : picture.height, channels == 1 ? 1 : 3};
    im = make_image(shape.width, shape.height, shape.channels);
    if (im.data)
        dn__legacy_failed(dn_image_to_planes(&picture, shape, im.data, &error), &error);
    dn_image_free(&picture);
    return im;
}

DARKNET_API image load_image_color(const char *path, int w, int h) { return load_image_v2(path, w, h, 3); }

DARKNET_API void rgbgr_image(image im)
{
    for (size_t i = 0, pixels = (size_t)im.w * im.h; im.c >= 3 && i < pixels; i++) {
        float red = im.data[i];
        im.data[i] = im.data[2 * pixels + i];
        im.data[2 * pixels + i] = red;
    }
}

/* Darknet's resize, into the centre of another image. */
static void dn__legacy_paste(image to, image from, int w, int h)
{
    float across = w > 1 ? (float)(from.w - 1) / (float)(w - 1) : 0,
          down = h > 1 ? (float)(from.h - 1) / (float)(h - 1) : 0;
    for (size_t c = 0; from.data && from.w > 0 && from.h > 0 && c < (size_t)to.c; c++)
        for (int y = 0; y < h; y++) {
            int row = (int)fminf((float)y * down, (float)(from.h - 1));
            const float *upper = from.data + (c * from.h + row) * from.w,
                        *lower = upper + (row + 1 < from.h ? from.w : 0);
            float *out = to.data + (c * to.h + (to.h - h) / 2 + y) * to.w + (to.w - w) / 2,
                  dy = (float)y * down - (float)row;
            for (int x = 0; x < w; x++) {
                int left = (int)((float)x * across), right = left + 1 < from.w ? left + 1 : (left = from.w - 1);
                float first = upper[left] + (lower[left] - upper[left]) * dy,
                      second = upper[right] + (lower[right] - upper[right]) * dy;
                out[x] = first + (second - first) * ((float)x * across - (float)left);
            }
        }
}

/* The size of a picture in a letterbox. */
static image dn__legacy_inner(int picture_w, int picture_h, int w, int h)
{
    image inner = {w, h, 0, NULL};
    if (picture_w > 0 && (int64_t)w * picture_h < (int64_t)h * picture_w)
        inner.h = (int)fmax((double)picture_h * w / picture_w, 1);
    else if (picture_h > 0)
        inner.w = (int)fmax((double)picture_w * h / picture_h, 1);
    return inner;
}

DARKNET_API image resize_image(image im, int w, int h)
{
    image resized = make_image(w, h, im.c);
    dn__legacy_paste(resized, im, resized.w, resized.h);
    return resized;
}

DARKNET_API image letterbox_image(image im, int w, int h)
{
    image boxed = make_image(w, h, im.c);
    image inner = dn__legacy_inner(im.w, im.h, w, h);
    for (size_t i = 0; i < (size_t)boxed.w * boxed.h * boxed.c; i++)
        boxed.data[i] = .5f;
    if (boxed.w && boxed.h)
        dn__legacy_paste(boxed, im, inner.w, inner.h);
    return boxed;
}

/* -- Names -- */

DARKNET_API void free_ptrs(void **items, int count)
{
    for (int i = 0; items && i < count; i++)
        free(items[i]);
    free((void *)items);
}

DARKNET_API metadata get_metadata(const char *path)
{
    metadata meta = {0, NULL};
    dn_names names = {NULL, 0, NULL};
    dn_data data;
    dn_error error;
    if (!dn__legacy_failed(dn_data_load(&data, path, &dn__legacy_hooks, &error), &error) &&
        !dn__legacy_failed(dn_names_load(&names, data.names ? data.names : data.labels, data.classes, NULL, &error),
                           &error))
        meta.names = (char **)dn__legacy_new(names.count, sizeof *meta.names);
    for (int count = data.classes ? data.classes : names.count; meta.names && meta.classes < count; meta.classes++) {
        size_t length = strlen(names.items[meta.classes]);
        char *name = (char *)dn__legacy_new((double)length, 1);
        if (!name)
            break;
        meta.names[meta.classes] = (char *)memcpy(name, names.items[meta.classes], length + 1);
    }
    dn_names_free(&names);
    dn_data_free(&data);
    return meta;
}

/* -- Networks -- */

static void dn__legacy_close_session(dn__legacy_session *session)
{
    if (session->owner)
        dn__legacy_drop_thread(session->owner);
    dn_net_free(session->net);
    free(session->outputs);
}

/* The session that the calling thread owns, or NULL. The lock must be held. */
static dn__legacy_session *dn__legacy_own_session(network *net)
{
    dn__legacy_session *session = &net->first;
    while (session && !(session->owner && dn__legacy_is_caller(session->owner)))
        session = session->next;
    return session;
}

/* The session whose boxes the calling thread gets: its own, or if it has never predicted, that of the last thread that
 * has. The lock must be held. */
static dn__legacy_session *dn__legacy_session_to_read(network *net)
{
    dn__legacy_session *own = dn__legacy_own_session(net);
    return own ? own : net->latest;
}

/* Gives the calling thread a session: its own, one whose owner has ended, or a new one. NULL after a failure, which it
 * has reported. The lock must be held. */
static dn__legacy_session *dn__legacy_session_to_run(network *net)
{
    dn__legacy_session *session = dn__legacy_own_session(net), **link = &net->first.next;
    dn_error error;
    if (session)
        return session;
    for (session = &net->first; session && session->owner && !dn__legacy_has_ended(session->owner); session = *link)
        link = &session->next;
    if (!session && (session = *link = (dn__legacy_session *)dn__legacy_new(1, sizeof *session)) == NULL)
        return NULL;
    if (!session->net && dn__legacy_failed(dn_net_clone(&session->net, net->first.net, NULL, &error), &error))
        return NULL;
    const dn_shape *shape = &dn_net_layer(session->net, net->output_layer)->output;
    if (!session->outputs)
        session->outputs = (float *)dn__legacy_new(
            (double)shape->width * shape->height * shape->channels * net->info.batch, sizeof(float));
    if (session->owner)
        dn__legacy_drop_thread(session->owner);
    session->owner = dn__legacy_hold_thread();
    session->inputs = 0;
    return session->outputs ? session : NULL;
}

DARKNET_API void free_network_ptr(network *net)
{
    if (!net)
        return;
    dn__legacy_close_session(&net->first);
    for (dn__legacy_session *session = net->first.next, *next; session; session = next) {
        next = session->next;
        dn__legacy_close_session(session);
        free(session);
    }
    free(net->skipped);
    free(net);
}

DARKNET_API network *load_network_custom(const char *cfg, const char *weights, int clear, int batch)
{
    network *net = (network *)dn__legacy_new(1, sizeof *net);
    dn_options options;
    dn_error error;
    memset(&options, 0, sizeof options);
    options.batch = batch > 0 ? batch : 1;
    options.backend = dn__legacy_backend();
    options.device = options.backend ? dn__legacy.device : 0;
    options.hooks = &dn__legacy_hooks;
    options.random_weights = options.fall_back = options.embeddings = 1;
    (void)clear; /* it matters only to training */
    if (!net ||
        dn__legacy_failed(dn_net_load(&net->first.net, cfg, weights && *weights ? weights : NULL, &options, &error),
                          &error)) {
        free_network_ptr(net);
        return NULL;
    }
    dn__legacy_lock_open(&net->lock);
    net->latest = &net->first;
    net->info = *dn_net_info(net->first.net);
    for (int layer = 0; layer < net->info.layers; layer++)
        if (dn_net_layer(net->first.net, layer)->is_output)
            net->output_layer = layer;
    net->skipped = (char *)dn__legacy_new(net->info.classes, 1);
    if (!net->skipped) {
        free_network_ptr(net);
        return NULL;
    }
    snprintf(error.message, sizeof error.message, "%.800s: %d layers, on %.100s", cfg, net->info.layers,
             net->info.device_name);
    if (dn__legacy.is_verbose)
        dn__legacy_say(NULL, error.message);
    return net;
}

DARKNET_API network *load_network(const char *cfg, const char *weights, int clear)
{
    return load_network_custom(cfg, weights, clear, 1);
}
DARKNET_API int network_width(network *net) { return net ? net->info.input.width : 0; }
DARKNET_API int network_height(network *net) { return net ? net->info.input.height : 0; }
DARKNET_API void reset_rnn(network *net)
{
    if (!net)
        return;
    dn__legacy_acquire(&net->lock);
    const dn__legacy_session *session = dn__legacy_session_to_read(net);
    dn_net_reset(session ? session->net : NULL);
    dn__legacy_release(&net->lock);
}

DARKNET_API void darknet_network_dimensions(network *net, int *w, int *h, int *c)
{
    if (w)
        *w = network_width(net);
    if (h)
        *h = network_height(net);
    if (c)
        *c = net ? net->info.input.channels : 0;
}

static void dn__legacy_skip(network *net, int class_id, char skips)
{
    if (net && class_id >= 0 && class_id < net->info.classes)
        net->skipped[class_id] = skips;
}

DARKNET_API void darknet_add_skipped_class(network *net, int class_id) { dn__legacy_skip(net, class_id, 1); }
DARKNET_API void darknet_del_skipped_class(network *net, int class_id) { dn__legacy_skip(net, class_id, 0); }

DARKNET_API void darknet_clear_skipped_classes(network *net)
{
    if (net)
        memset(net->skipped, 0, (size_t)net->info.classes);
}

static float *dn__legacy_run(network *net, const float *inputs, int count)
{
    dn_error error;
    float *outputs = NULL;
    if (!net) {
        dn__legacy_say(NULL, "the network is NULL, as its load failed");
        return NULL;
    }
    if (!inputs)
        dn__legacy_say(NULL, "the image is empty, or its channels or its size are not the network's");
    dn__legacy_acquire(&net->lock);
    dn__legacy_session *session = dn__legacy_session_to_run(net);
    if (session && inputs && !dn__legacy_failed(dn_forward(session->net, inputs, count, &error), &error) &&
        !dn__legacy_failed(dn_net_read(session->net, net->output_layer, session->outputs, count, &error), &error))
        outputs = session->outputs;
    if (session)
        session->inputs = outputs ? count : 0;
    net->latest = session; /* after a failure, no thread may take another's boxes for its own */
    dn__legacy_release(&net->lock);
    return outputs;
}

/* The forks' scripts load every picture in colour, also for a grey network. */
static float *dn__legacy_run_image(network *net, image im, image (*fit)(image, int, int))
{
    const int to_grey = net && net->info.input.channels == 1 && im.c == 3;
    if (!net || !im.data || (im.c != net->info.input.channels && !to_grey))
        return dn__legacy_run(net, NULL, 1);
    if (im.w == network_width(net) && im.h == network_height(net) && !to_grey)
        return dn__legacy_run(net, im.data, 1);
    image input = fit(im, network_width(net), network_height(net));
    for (size_t i = 0, plane = (size_t)input.w * input.h; to_grey && i < plane; i++)
        input.data[i] = .299f * input.data[i] + .587f * input.data[plane + i] + .114f * input.data[2 * plane + i];
    float *outputs = dn__legacy_run(net, input.data, 1);
    free_image(input);
    return outputs;
}

DARKNET_API float *network_predict(network *net, float *input)
{
    return dn__legacy_run(net, input, net ? net->info.batch : 1);
}
DARKNET_API float *network_predict_ptr(network *net, float *input) { return network_predict(net, input); }
DARKNET_API float *network_predict_image_letterbox(network *net, image im)
{
    return dn__legacy_run_image(net, im, letterbox_image);
}

DARKNET_API float *network_predict_image(network *net, image im)
{
    return dn__legacy_run_image(net, im, DN__FORK == DN_LEGACY_PJREDDIE ? letterbox_image : resize_image);
}

/* -- Boxes -- */

DARKNET_API void free_detections(detection *dets, int count)
{
    for (int i = 0; dets && i < count; i++) {
        free(dets[i].prob);
#if DN__FORK != DN_LEGACY_PJREDDIE
        free(dets[i].embeddings);
#endif
    }
    free(dets);
}

DARKNET_API void free_batch_detections(det_num_pair *pairs, int count)
{
    for (int i = 0; pairs && i < count; i++)
        free_detections(pairs[i].dets, pairs[i].num);
    free(pairs);
}

/* How to decode, and to what. */
typedef struct dn__legacy_request {
    int w, h;
    float thresh, hier;
    int relative, letter;
} dn__legacy_request;

/* Starts a box from its best detection. Returns 0 for want of memory. */
static int dn__legacy_box(const network *net, dn_net *source, int index, const dn_detection *best,
                          const dn__legacy_request *request, detection *det)
{
    dn_shape input = net->info.input;
    image inner = dn__legacy_inner(request->w, request->h, input.width, input.height);
    float across = request->letter ? (float)input.width / (float)inner.w : 1;
    float down = request->letter ? (float)input.height / (float)inner.h : 1;
    float w = request->relative ? 1 : (float)request->w, h = request->relative ? 1 : (float)request->h;
    const box bbox = {((best->box.x - .5f) * across + .5f) * w, ((best->box.y - .5f) * down + .5f) * h,
                      best->box.width * across * w, best->box.height * down * h};
    det->bbox = bbox;
    det->classes = net->info.classes;
    det->objectness = best->objectness;
    det->prob = (float *)dn__legacy_new(det->classes, sizeof(float));
#if DN__FORK != DN_LEGACY_PJREDDIE
    const float *values;
    det->best_class_idx = best->class_id;
    if (det->prob && net->info.embedding_size && !dn_net_embedding(source, index, best, &values, NULL))
        det->embeddings = (float *)dn__legacy_new(net->info.embedding_size, sizeof(float));
    if (det->embeddings)
        memcpy(det->embeddings, values, (det->embedding_size = net->info.embedding_size) * sizeof(float));
#endif
    return (void)source, (void)index, det->prob != NULL;
}

static int dn__legacy_by_box(const void *first, const void *second)
{
    const dn_detection *a = (const dn_detection *)first, *b = (const dn_detection *)second;
    return a->box_id != b->box_id ? a->box_id - b->box_id : (a->score < b->score) - (a->score > b->score);
}

/* One entry for each box that scores in any class, in the order of the heads and their cells. */
static det_num_pair dn__legacy_boxes(network *net, int index, const dn__legacy_request *request)
{
    const dn_detect_options options = {
        fmaxf(request->thresh, FLT_MIN), 0, DN_NMS_NONE, DN_FIT_DEFAULT, fmaxf(request->hier, FLT_MIN), 0, 0};
    dn_detections found = {NULL, 0, 0};
    dn_error error;
    if (net)
        dn__legacy_acquire(&net->lock);
    const dn__legacy_session *session = net ? dn__legacy_session_to_read(net) : NULL;
    if (session && index < session->inputs)
        dn__legacy_failed(dn_decode(session->net, index, &options, &found, &error), &error);
    dn_detection *items = (dn_detection *)dn__legacy_new(found.count, sizeof *items);
    det_num_pair pair = {0, items ? (detection *)dn__legacy_new(found.count, sizeof(detection)) : NULL};
    int count = 0;
    for (int i = 0; pair.dets && i < found.count; i++)
        if (!net->skipped[found.items[i].class_id])
            items[count++] = found.items[i];
    if (count)
        qsort(items, (size_t)count, sizeof *items, dn__legacy_by_box);
    for (int i = 0; i < count; i++) {
        if (!i || items[i].box_id != items[i - 1].box_id) {
            if (!dn__legacy_box(net, session->net, index, &items[i], request, &pair.dets[pair.num]))
                break;
            pair.num++;
        }
        pair.dets[pair.num - 1].prob[items[i].class_id] = items[i].score;
    }
    if (net)
        dn__legacy_release(&net->lock);
    free(items);
    return pair;
}

DARKNET_API detection *get_network_boxes(network *net, int w, int h, float thresh, float hier, int *map, int relative,
                                         int *num DN__AND_LETTER)
{
#if DN__FORK == DN_LEGACY_PJREDDIE
    const int letter = 1;
#endif
    const dn__legacy_request request = {w, h, thresh, hier, relative, letter};
    det_num_pair pair = dn__legacy_boxes(net, 0, &request);
    if (num)
        *num = pair.num;
    return (void)map, pair.dets;
}

DARKNET_API detection *make_network_boxes(network *net, float thresh, int *num)
{
    const dn__legacy_request request = {1, 1, thresh, .5f, 1, 0};
    det_num_pair pair = dn__legacy_boxes(net, 0, &request);
    if (num)
        *num = pair.num;
    return pair.dets;
}

DARKNET_API det_num_pair *network_predict_batch(network *net, image im, int batch, int w, int h, float thresh,
                                                float hier, int *map, int relative, int letter)
{
    const dn__legacy_request request = {w, h, thresh, hier, relative, letter};
    det_num_pair *pairs = (det_num_pair *)dn__legacy_new(batch, sizeof *pairs);
    dn__legacy_run(net, im.w == network_width(net) && im.h == network_height(net) ? im.data : NULL, batch);
    for (int n = 0; pairs && n < batch; n++)
        pairs[n] = dn__legacy_boxes(net, n, &request);
    return (void)map, pairs;
}

/* -- Suppression -- */

/* The IoU, less a power of how remote the centres are. */
static float dn__legacy_overlap(box a, box b, float beta)
{
    float across = fminf(a.x + a.w / 2, b.x + b.w / 2) - fmaxf(a.x - a.w / 2, b.x - b.w / 2);
    float down = fminf(a.y + a.h / 2, b.y + b.h / 2) - fmaxf(a.y - a.h / 2, b.y - b.h / 2);
    if (across <= 0 || down <= 0)
        return 0;
    float remoteness = hypotf(a.x - b.x, a.y - b.y) / hypotf(a.w + b.w - across, a.h + b.h - down);
    return across * down / (a.w * a.h + b.w * b.h - across * down) - (beta ? powf(remoteness, 2 * beta) : 0);
}

static float *dn__legacy_score(detection *det)
{
    return det->sort_class < 0 ? &det->objectness : &det->prob[det->sort_class];
}

static int dn__legacy_by_score(const void *first, const void *second)
{
    float a = *dn__legacy_score((detection *)first), b = *dn__legacy_score((detection *)second);
    return (a < b) - (a > b);
}

/* Zeroes the scores in one class, or for -1 the whole boxes, that a better box overlaps. */
static void dn__legacy_suppress(detection *dets, int count, int class_id, float thresh, float beta)
{
    int scoring = 0;
    for (int i = 0; dets && i < count; i++) {
        dets[i].sort_class = class_id;
        scoring += (class_id < dets[i].classes) && *dn__legacy_score(&dets[i]) > 0;
    }
    if (scoring > 1)
        qsort(dets, (size_t)count, sizeof *dets, dn__legacy_by_score);
    for (int i = 0; i < scoring; i++)
        for (int j = i + 1; (j < scoring) && *dn__legacy_score(&dets[i]) > 0; j++) {
            if (dn__legacy_overlap(dets[i].bbox, dets[j].bbox, beta) <= thresh)
                continue;
            *dn__legacy_score(&dets[j]) = 0;
            if (class_id < 0)
                memset(dets[j].prob, 0, (size_t)dets[j].classes * sizeof(float));
        }
}

DARKNET_API void diounms_sort(detection *dets, int count, int classes, float thresh, int kind, float beta)
{
    for (int c = 0; c < classes; c++)
        dn__legacy_suppress(dets, count, c, thresh, kind == 1 ? .6f : kind == 2 ? beta : 0);
}

DARKNET_API void do_nms_sort(detection *dets, int count, int classes, float thresh)
{
    diounms_sort(dets, count, classes, thresh, 0, 0);
}

DARKNET_API void do_nms_obj(detection *dets, int count, int classes, float thresh)
{
    (void)classes;
    dn__legacy_suppress(dets, count, -1, thresh, 0);
}

#endif /* DARKNET_LEGACY_IMPLEMENTATION */

#elif DN__KERNELS == DN__FOR_EACH_ISA
/* == Instruction sets =================================================================================================
 * Compiles one job's kernels, by including this file again for each instruction set. Uses: Kernel table. */

#undef DN__KERNELS
#if defined(DN__GNU) && !defined(__clang__) && !defined(__OPTIMIZE__)
#pragma GCC push_options
#pragma GCC optimize("O2") /* a host that builds at -O0 still gets usable kernels */
#endif
#ifdef DN__WITH_PORTABLE
#define DN__KERNELS DN__FOR_PORTABLE
#include DARKNET_SELF
#endif
#ifdef DN__WITH_NEON
#define DN__KERNELS DN__FOR_NEON
#include DARKNET_SELF
#endif
#ifdef DN__WITH_AVX2
#define DN__KERNELS DN__FOR_AVX2
#include DARKNET_SELF
#endif
#ifdef DN__WITH_AVX512
#define DN__KERNELS DN__FOR_AVX512
#include DARKNET_SELF
#endif
#if defined(DN__GNU) && !defined(__clang__) && !defined(__OPTIMIZE__)
#pragma GCC pop_options
#endif
#undef DN__KERNEL_JOB

#else /* DN__KERNELS */
/* == Vector vocabulary ================================================================================================
 * The rest of this file is included once for each job and instruction set. These macros are the only place with
 * intrinsics; the kernels are ordinary loops over them. Uses: Kernel table. */

#if DN__KERNELS == DN__FOR_AVX512
#define DN__ISA(name) name##_avx512
#define DN__NAME "avx512"
#define DN__ISA_ID DN_ISA_AVX512
#define DN__FEATURES (DN__CPU_AVX2 | DN__CPU_AVX512F)
#define DN__TARGET __attribute__((target("avx512f,avx2,fma")))
#define DN__SHIFT 4
#define DN__ROWS 12 /* 12 x 2 sums, 2 weights and 1 input take 27 of the 32 registers */
#define dn__vec __m512
#define dn__load _mm512_loadu_ps
#define dn__store _mm512_storeu_ps
#define dn__splat _mm512_set1_ps
#define dn__add _mm512_add_ps
#define dn__sub _mm512_sub_ps
#define dn__mul _mm512_mul_ps
#define dn__div _mm512_div_ps
#define dn__fma _mm512_fmadd_ps
/* The masked forms, as the plain ones make g++ 12 warn about its own header. */
#define dn__greater(a, b) _mm512_maskz_max_ps(0xffff, a, b)
#define dn__lesser(a, b) _mm512_maskz_min_ps(0xffff, a, b)
#define dn__if_above(a, b, yes, no) _mm512_mask_blend_ps(_mm512_cmp_ps_mask(a, b, _CMP_GT_OQ), no, yes)
#define dn__nearest(a) _mm512_maskz_roundscale_ps((__mmask16)-1, a, 8)
#define dn__ldexp(a, n) _mm512_maskz_scalef_ps(0xffff, a, n)
#define dn__evens(a, b)                                                                                                \
    _mm512_permutex2var_ps(a, _mm512_set_epi32(30, 28, 26, 24, 22, 20, 18, 16, 14, 12, 10, 8, 6, 4, 2, 0), b)
#define dn__load_bytes(at)                                                                                             \
    _mm512_maskz_cvtepi32_ps(0xffff, _mm512_maskz_cvtepu8_epi32(0xffff, _mm_loadu_si128((const __m128i *)(at))))

#elif DN__KERNELS == DN__FOR_AVX2
#define DN__ISA(name) name##_avx2
#define DN__NAME "avx2"
#define DN__ISA_ID DN_ISA_AVX2
#define DN__FEATURES DN__CPU_AVX2
#define DN__TARGET __attribute__((target("avx2,fma")))
#define DN__SHIFT 3
#define DN__ROWS 6 /* 6 x 2 sums, 2 weights and 1 input take 15 of the 16 registers */
#define dn__vec __m256
#define dn__load _mm256_loadu_ps
#define dn__store _mm256_storeu_ps
#define dn__splat _mm256_set1_ps
#define dn__add _mm256_add_ps
#define dn__sub _mm256_sub_ps
#define dn__mul _mm256_mul_ps
#define dn__div _mm256_div_ps
#define dn__fma _mm256_fmadd_ps
#define dn__greater _mm256_max_ps
#define dn__lesser _mm256_min_ps
#define dn__if_above(a, b, yes, no) _mm256_blendv_ps(no, yes, _mm256_cmp_ps(a, b, _CMP_GT_OQ))
#define dn__nearest(a) _mm256_round_ps(a, 8)
#define dn__ldexp(a, n)                                                                                                \
    _mm256_castsi256_ps(_mm256_add_epi32(_mm256_castps_si256(a), _mm256_slli_epi32(_mm256_cvtps_epi32(n), 23)))
#define dn__evens(a, b) _mm256_castpd_ps(_mm256_permute4x64_pd(_mm256_castps_pd(_mm256_shuffle_ps(a, b, 0x88)), 0xd8))
#define dn__load_bytes(at) _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)(at))))

#elif DN__KERNELS == DN__FOR_NEON
#define DN__ISA(name) name##_neon
#define DN__NAME "neon"
#define DN__ISA_ID DN_ISA_NEON
#define DN__FEATURES DN__CPU_NEON
#define DN__TARGET
#define DN__SHIFT 2
#define DN__ROWS 8 /* 8 x 2 sums, 2 weights and 8 inputs, which compilers like to load ahead, take 26 of 32 */
#define dn__vec float32x4_t
#define dn__load vld1q_f32
#define dn__store vst1q_f32
#define dn__splat vdupq_n_f32
#define dn__add vaddq_f32
#define dn__sub vsubq_f32
#define dn__mul vmulq_f32
#define dn__div vdivq_f32
#define dn__fma(a, b, c) vfmaq_f32(c, a, b)
#define dn__greater vmaxq_f32
#define dn__lesser vminq_f32
#define dn__if_above(a, b, yes, no) vbslq_f32(vcgtq_f32(a, b), yes, no)
#define dn__nearest vrndnq_f32
#define dn__ldexp(a, n) vreinterpretq_f32_s32(vaddq_s32(vreinterpretq_s32_f32(a), vshlq_n_s32(vcvtq_s32_f32(n), 23)))
#define dn__evens vuzp1q_f32
#define dn__load_bytes(at) vcvtq_f32_u32(vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(dn__little32(at))))))

#else
#define DN__ISA(name) name##_portable
#define DN__NAME "portable"
#define DN__ISA_ID DN_ISA_PORTABLE
#define DN__FEATURES 0
#define DN__TARGET
#define DN__ROWS 6
#define dn__vec dn__portable
#define dn__add(a, b) ((a) + (b))
#define dn__sub(a, b) ((a) - (b))
#define dn__mul(a, b) ((a) * (b))
#define dn__div(a, b) ((a) / (b))
#define dn__fma(a, b, c) ((a) * (b) + (c))
#if defined(DN__GNU) && (defined(__clang__) || __GNUC__ >= 9) && (!defined(__i386__) || defined(__SSE2__))
/* The compiler's own vectors, which become SSE2, 32-bit NEON, WebAssembly SIMD or four scalars. */
#define DN__SHIFT 2
#define dn__load(at) dn__four_at(at)
#define dn__store(at, a) (*(dn__unaligned *)(at) = (a))
#define dn__splat(x) dn__four(x, x, x, x)
#define dn__greater(a, b) dn__where((a) > (b), a, b)
#define dn__lesser(a, b) dn__where((a) < (b), a, b)
#define dn__if_above(a, b, yes, no) dn__where((a) > (b), yes, no)
#define dn__nearest(a) __builtin_convertvector(__builtin_convertvector((a) + 128.5f, dn__ints) - 128, dn__portable)
#define dn__ldexp(a, n) (dn__portable)((dn__bits)(a) + ((dn__bits) __builtin_convertvector(n, dn__ints) << 23))
#define dn__evens(a, b) dn__four((a)[0], (a)[2], (b)[0], (b)[2])
#define dn__load_bytes(at) dn__four((at)[0], (at)[1], (at)[2], (at)[3])

#if DN__KERNEL_JOB == DN__INFERENCE_JOB /* the first inclusion */
typedef float dn__portable __attribute__((vector_size(16)));
typedef float dn__unaligned __attribute__((vector_size(16), aligned(4), may_alias));
typedef int32_t dn__ints __attribute__((vector_size(16)));
typedef uint32_t dn__bits __attribute__((vector_size(16)));

DN__INLINE dn__portable dn__four_at(const float *at) { return *(const dn__unaligned *)at; }

DN__INLINE dn__portable dn__four(float a, float b, float c, float d)
{
    dn__portable four = {a, b, c, d};
    return four;
}

DN__INLINE dn__portable dn__where(dn__ints mask, dn__portable a, dn__portable b)
{
    return (dn__portable)((mask & (dn__ints)a) | (~mask & (dn__ints)b));
}
#endif
#else
#define DN__SHIFT 0
#undef dn__vec
#define dn__vec float
#define dn__load(at) (*(at))
#define dn__store(at, a) (*(at) = (a))
#define dn__splat(x) ((float)(x))
#define dn__greater dn__maxf
#define dn__lesser dn__minf
#define dn__if_above(a, b, yes, no) ((a) > (b) ? (yes) : (no))
#define dn__nearest(a) floorf((a) + .5f)
#define dn__ldexp(a, n) ldexpf(a, (int)(n))
#define dn__evens(a, b) ((void)(b), (a))
#define dn__load_bytes(at) ((float)*(at))
#endif
#endif

/* Each inclusion's functions get the suffix of its instruction set. */
#ifndef DN__LANES
#define DN__LANES (1 << DN__SHIFT)
#define dn__leaky DN__ISA(dn__leaky)
#define dn__exp DN__ISA(dn__exp)
#define dn__sigmoid DN__ISA(dn__sigmoid)
#define dn__curve DN__ISA(dn__curve)
#define dn__curves DN__ISA(dn__curves)
#define dn__activate_vectors DN__ISA(dn__activate_vectors)
#define dn__add_vectors DN__ISA(dn__add_vectors)
#define dn__multiply_vectors DN__ISA(dn__multiply_vectors)
#define dn__repeat_vectors DN__ISA(dn__repeat_vectors)
#define dn__blend_bytes DN__ISA(dn__blend_bytes)
#define dn__tile_step DN__ISA(dn__tile_step)
#define dn__product_tiles DN__ISA(dn__product_tiles)
#define dn__product_shape DN__ISA(dn__product_shape)
#define dn__product_rows DN__ISA(dn__product_rows)
#define dn__product_planes DN__ISA(dn__product_planes)
#define dn__multiply_matrices DN__ISA(dn__multiply_matrices)
#define dn__gather DN__ISA(dn__gather)
#define dn__gather_plane DN__ISA(dn__gather_plane)
#define dn__depthwise_tiles DN__ISA(dn__depthwise_tiles)
#define dn__depthwise_shape DN__ISA(dn__depthwise_shape)
#define dn__depthwise DN__ISA(dn__depthwise)
#define dn__pool_rows DN__ISA(dn__pool_rows)
#define dn__pool_vectors DN__ISA(dn__pool_vectors)
#define dn__polynomial DN__ISA(dn__polynomial)
#define dn__spread_inputs DN__ISA(dn__spread_inputs)
#define dn__collect_sums DN__ISA(dn__collect_sums)
#define dn__winograd_in_sized DN__ISA(dn__winograd_in_sized)
#define dn__winograd_weights_sized DN__ISA(dn__winograd_weights_sized)
#define dn__winograd_out_sized DN__ISA(dn__winograd_out_sized)
#define dn__winograd_in DN__ISA(dn__winograd_in)
#define dn__winograd_weights DN__ISA(dn__winograd_weights)
#define dn__winograd_out DN__ISA(dn__winograd_out)
#define dn__outer_tile DN__ISA(dn__outer_tile)
#define dn__outer_lanes DN__ISA(dn__outer_lanes)
#define dn__outer_product DN__ISA(dn__outer_product)
#define dn__scatter DN__ISA(dn__scatter)
#define dn__pool_back DN__ISA(dn__pool_back)
#define dn__leaky_delta DN__ISA(dn__leaky_delta)
#define dn__moments DN__ISA(dn__moments)
#define dn__normalize_vectors DN__ISA(dn__normalize_vectors)
#define dn__curve_slope DN__ISA(dn__curve_slope)
#define dn__curve_slopes DN__ISA(dn__curve_slopes)
#define dn__slopes DN__ISA(dn__slopes)
#define dn__drop DN__ISA(dn__drop)
#define dn__recolour_vectors DN__ISA(dn__recolour_vectors)
#endif

#if DN__KERNEL_JOB == DN__INFERENCE_JOB
/* == Inference kernels ================================================================================================
 * The fp32 kernels of dn__kernels: activations, the GEMM micro-kernel, im2col, depthwise convolution, pooling and the
 * Winograd transforms. Uses: Vector vocabulary. */

/* -- Value by value -- */

DN__INLINE dn__vec dn__leaky(dn__vec x, dn__vec slope) { return dn__greater(dn__mul(x, slope), x); }

/* e^x = 2^n e^r, with |r| <= ln(2) / 2 and six terms of the series. Within 4e-6, for x from -80 to 80. */
DN__INLINE dn__vec dn__exp(dn__vec x, float most)
{
    x = dn__lesser(dn__greater(x, dn__splat(-80)), dn__splat(most));
    dn__vec n = dn__nearest(dn__mul(x, dn__splat(1.44269504f))), r = dn__fma(n, dn__splat(-.693147181f), x);
    dn__vec sum = dn__fma(r, dn__splat(1 / 120.f), dn__splat(1 / 24.f));
    sum = dn__fma(r, dn__fma(r, sum, dn__splat(1 / 6.f)), dn__splat(.5f));
    sum = dn__fma(r, dn__fma(r, sum, dn__splat(1)), dn__splat(1));
    return dn__ldexp(sum, n);
}

/* scale * logistic(x) */
DN__INLINE dn__vec dn__sigmoid(dn__vec scale, dn__vec x)
{
    return dn__div(scale, dn__add(dn__splat(1), dn__exp(dn__sub(dn__splat(0), x), 80)));
}

DN__INLINE dn__vec dn__curve(dn__activation activation, dn__vec x)
{
    if (activation == DN__LOGISTIC)
        return dn__sigmoid(dn__splat(1), x);
    if (activation == DN__SWISH)
        return dn__sigmoid(x, x);
    if (activation == DN__RELU6)
        return dn__lesser(dn__greater(x, dn__splat(0)), dn__splat(6));
    dn__vec e = dn__exp(x, 20), n = dn__mul(e, dn__add(e, dn__splat(2)));
    return dn__mul(x, dn__div(n, dn__add(n, dn__splat(2))));
}

DN__INLINE void dn__curves(float *out, const float *in, size_t floats, dn__activation activation)
{
    for (size_t i = 0; i < floats; i += DN__LANES)
        dn__store(out + i, dn__curve(activation, dn__load(in + i)));
}

DN__KERNEL void dn__activate_vectors(float *out, const float *in, size_t vectors, dn__activation activation)
{
    size_t floats = vectors * DN__LANES;
    if (activation == DN__LINEAR && out == in)
        return;
    switch (activation) {
    case DN__LOGISTIC: dn__curves(out, in, floats, DN__LOGISTIC); return;
    case DN__SWISH: dn__curves(out, in, floats, DN__SWISH); return;
    case DN__MISH: dn__curves(out, in, floats, DN__MISH); return;
    case DN__RELU6: dn__curves(out, in, floats, DN__RELU6); return;
    default: break;
    }
    float slope = dn__negative_slope(activation);
    for (size_t i = 0; slope >= 0 && i < floats; i += DN__LANES)
        dn__store(out + i, dn__leaky(dn__load(in + i), dn__splat(slope)));
    for (size_t i = 0; slope < 0 && i < floats; i++)
        out[i] = dn__activate(activation, in[i]);
}

DN__KERNEL void dn__add_vectors(float *out, const float *a, const float *b, size_t vectors, float alpha, float beta)
{
    for (size_t i = 0; i < vectors * DN__LANES; i += DN__LANES)
        dn__store(out + i, dn__fma(dn__splat(alpha), dn__load(a + i), dn__mul(dn__splat(beta), dn__load(b + i))));
}

DN__KERNEL void dn__multiply_vectors(float *out, const float *a, const float *b, size_t vectors, int b_repeats)
{
    for (size_t i = 0; i < vectors * DN__LANES; i += DN__LANES)
        dn__store(out + i, dn__mul(dn__load(a + i), dn__load(b + (b_repeats ? 0 : i))));
}

DN__KERNEL void dn__repeat_vectors(float *out, const float *in, int vectors, int times, float scale)
{
    for (int i = 0; i < vectors; i++, in += DN__LANES)
        for (int j = 0; j < times; j++, out += DN__LANES)
            dn__store(out, dn__mul(dn__splat(scale), dn__load(in)));
}

/* Also brings the bytes to the range 0 to 1. */
DN__KERNEL void dn__blend_bytes(float *out, const unsigned char *low, const unsigned char *high, float fraction,
                                int count)
{
    float of_low = (1 - fraction) / 255, of_high = fraction / 255;
    int i = 0;
    for (; i + DN__LANES <= count; i += DN__LANES)
        dn__store(out + i, dn__fma(dn__load_bytes(low + i), dn__splat(of_low),
                                   dn__mul(dn__load_bytes(high + i), dn__splat(of_high))));
    for (; i < count; i++)
        out[i] = (float)low[i] * of_low + (float)high[i] * of_high;
}

/* -- The matrix product -- */

DN__INLINE void dn__tile_step(dn__vec sums[][2], const float *in, const float *weights, int rows, int vectors,
                              int row_step)
{
    dn__vec first = dn__load(weights), second = dn__load(weights + (vectors - 1) * DN__LANES);
    DN__UNROLL
    for (int r = 0; r < rows; r++) {
        dn__vec x = dn__splat(in[r * row_step]);
        sums[r][0] = dn__fma(x, first, sums[r][0]);
        if (vectors == 2)
            sums[r][1] = dn__fma(x, second, sums[r][1]);
    }
}

/* `count` tiles of rows x vectors sums, from row `first` on. */
DN__INLINE void dn__product_tiles(dn__product *p, int first, int count, int rows, int vectors, int planar)
{
    const int row_step = planar ? 1 : DN__LANES, width = vectors * DN__LANES;
    const int run = DN__LANES < 4 || DN__ROWS > 8 ? 1 : 4; /* unrolled, a tall tile makes gcc spill its sums */
    const size_t in_step = p->in_step, out_step = p->out_step;
    for (; count--; first += rows) {
        dn__vec sums[12][2];
        const float *in = p->in + (size_t)first * row_step, *weights = p->weights;
        float *out = p->out + (size_t)first * DN__LANES;
        DN__UNROLL
        for (int v = 0; v < vectors; v++) {
            dn__vec bias = dn__load(p->biases ? p->biases + v * DN__LANES : dn__zeros);
            DN__UNROLL
            for (int r = 0; r < rows; r++)
                sums[r][v] = bias;
        }
        if (p->accumulate) {
            DN__UNROLL
            for (int i = 0; i < rows * vectors; i++)
                sums[i % rows][i / rows] = dn__load(out + i / rows * out_step + i % rows * DN__LANES);
        }

        const char *warming = p->warming;
        for (int block = p->blocks; block; block--, in += in_step) {
            if (planar) {
                dn__tile_step(sums, in, weights, rows, vectors, row_step);
                weights += width;
                continue;
            }
            dn__prefetch_far(warming);
            warming += p->warming_step;
            for (int k = 0; k < DN__LANES; k += run) {
                DN__UNROLL
                for (int i = 0; i < rows * run; i += 16)
                    dn__prefetch(in + p->ahead + k * rows + i);
                DN__UNROLL
                for (int i = 0; i < run; i++, weights += width)
                    dn__tile_step(sums, in + k + i, weights, rows, vectors, row_step);
            }
        }
        p->warming = warming;
        for (int block = planar ? 0 : p->ragged; block; block--, in += in_step)
            for (int k = 0; k < p->tail; k++, weights += width)
                dn__tile_step(sums, in + k, weights, rows, vectors, row_step);

        if (p->leak != 1) {
            dn__vec slope = dn__splat(p->leak);
            DN__UNROLL
            for (int i = 0; i < rows * vectors; i++)
                sums[i % rows][i / rows] = dn__leaky(sums[i % rows][i / rows], slope);
        }
        DN__UNROLL
        for (int i = 0; i < rows * vectors; i++)
            dn__store(out + i / rows * out_step + i % rows * DN__LANES, sums[i % rows][i / rows]);
    }
}

DN__INLINE void dn__product_shape(dn__product *p, int first, int count, int rows)
{
    if (p->vectors == 1)
        dn__product_tiles(p, first, count, rows, 1, 0);
    else if (rows <= DN__ROWS)
        dn__product_tiles(p, first, count, rows, 2, 0);
}

DN__KERNEL void dn__product_rows(dn__product *p, int first, int count, int rows)
{
    switch (count ? rows : 0) {
    case 1: dn__product_shape(p, first, count, 1); break;
    case 2: dn__product_shape(p, first, count, 2); break;
    case 3: dn__product_shape(p, first, count, 3); break;
    case 4: dn__product_shape(p, first, count, 4); break;
    case 5: dn__product_shape(p, first, count, 5); break;
    case 6: dn__product_shape(p, first, count, 6); break;
    case 7: dn__product_shape(p, first, count, 7); break;
    case 8: dn__product_shape(p, first, count, 8); break;
    case 9: dn__product_shape(p, first, count, 9); break;
    case 10: dn__product_shape(p, first, count, 10); break;
    case 11: dn__product_shape(p, first, count, 11); break;
    case 12: dn__product_shape(p, first, count, 12); break;
    default: break;
    }
}

/* Planes are multiplied in one go, so a last tile can overlap the one before it. */
DN__INLINE void dn__product_planes(dn__product *p, int rows, int vectors)
{
    for (int last = 0; last < 2 && p->rows >= rows; last++)
        dn__product_tiles(p, last ? p->rows - rows : 0, last ? p->rows % rows > 0 : p->rows / rows, rows, vectors, 1);
    if (p->rows < rows)
        dn__product_tiles(p, 0, p->rows, 1, vectors, 1);
}

/* The rows are cut into tiles of nearly equal height, since a low one would wait on its few sums. */
DN__KERNEL void dn__multiply_matrices(dn__product *p)
{
    if (p->planar && p->vectors == 1) {
        dn__product_planes(p, 12, 1);
    } else if (p->planar) {
        dn__product_planes(p, DN__ROWS, 2);
    } else {
        int tiles = dn__ceil_div(p->rows, p->vectors == 1 ? 12 : DN__ROWS), rows = p->rows / tiles,
            taller = p->rows % tiles;
        dn__product_rows(p, 0, taller, rows + 1);
        dn__product_rows(p, taller * (rows + 1), tiles - taller, rows);
    }
}

/* Copies what one tap reads for some output pixels, which are counted from the start of row `top`. */
DN__KERNEL void dn__gather(const dn__slide *s, int tap, int first_pixel, int pixels)
{
    const int stride = s->x.stride, w = s->w, tap_row = tap / s->x.size, tap_column = tap % s->x.size;
    float *out = s->out;
    for (int y = s->top + first_pixel / s->out_w, x = first_pixel % s->out_w; pixels; y++, x = 0) {
        int row = dn__tap_input(&s->y, y, tap_row), column = dn__tap_input(&s->x, x, tap_column);
        int count = dn__min(pixels, s->out_w - x), inside = row >= 0 && row < s->h ? w : 0;
        const float *in = s->in + (size_t)(inside ? row - s->in_top : 0) * w * DN__LANES;
        for (pixels -= count; count--; column += stride, out += DN__LANES)
            dn__store(out, dn__load((unsigned)column < (unsigned)inside ? in + (size_t)column * DN__LANES : dn__zeros));
    }
}

/* The same from a plane, a float for each pixel. Whole vectors run on into the neighbouring rows, and up to a vector
 * past the end of `out`; what belongs to the padding is cleared afterwards. */
DN__KERNEL void dn__gather_plane(const dn__slide *s, int tap, int first_pixel, int pixels)
{
    const int stride = s->x.stride, w = s->w, size = s->h * w, tap_row = tap / s->x.size, tap_column = tap % s->x.size;
    const float *in = s->in;
    float *out = s->out;
    for (int y = s->top + first_pixel / s->out_w, x = first_pixel % s->out_w; pixels; y++, x = 0) {
        int row = dn__tap_input(&s->y, y, tap_row), column = dn__tap_input(&s->x, x, tap_column);
        int count = dn__min(pixels, s->out_w - x), inside = row >= 0 && row < s->h ? w : 0, i = 0;
        int at = inside ? row * w + column : -1,
            whole = stride <= 2 && at >= 0 && at + stride * (count + DN__LANES) <= size ? count : 0;
        for (; stride == 1 && i < whole; i += DN__LANES)
            dn__store(out + i, dn__load(in + at + i));
        for (; stride == 2 && i < whole; i += DN__LANES)
            dn__store(out + i, dn__evens(dn__load(in + at + 2 * i), dn__load(in + at + 2 * i + DN__LANES)));
        for (; i < count; i++)
            out[i] = (unsigned)(column + i * stride) < (unsigned)inside ? in[at + i * stride] : 0;
        for (i = 0; i < count && column + i * stride < 0; i++)
            out[i] = 0;
        for (i = count - 1; i >= 0 && column + i * stride >= w; i--)
            out[i] = 0;
        out += count;
        pixels -= count;
    }
}

/* -- Depthwise convolution and pooling -- */

/* Tiles of `width` outputs along each row; the last one overlaps its neighbour. Each input is loaded once for each
 * row of taps, and only the outer size / 2 of them can lie in the padding. */
DN__INLINE void dn__depthwise_tiles(const dn__slide *slide, const float *weights, const float *biases, float slope,
                                    int size, int stride, int width)
{
    const dn__slide s = *slide;
    const int span = (width - 1) * stride + size;
    for (int y = s.top; y < s.bottom; y++) {
        int row = y * s.y.stride - s.y.pad, first = dn__max(-row, 0), last = dn__min(s.h - row, s.y.size);
        for (int next = 0; next < s.out_w; next += width) {
            int x = dn__min(next, s.out_w - width), column = x * stride - s.x.pad;
            dn__vec sums[10];
            DN__UNROLL
            for (int i = 0; i < width; i++)
                sums[i] = dn__load(biases);
            for (int tap_row = first; tap_row < last; tap_row++) {
                const float *in = s.in + ((ptrdiff_t)(row + tap_row - s.in_top) * s.w + column) * DN__LANES;
                const float *taps = weights + tap_row * size * DN__LANES;
                DN__UNROLL
                for (int j = 0; j < span; j++) {
                    if (j < size / 2 ? column + j < 0 : j >= span - size / 2 && column + j >= s.w)
                        continue;
                    dn__vec value = dn__load(in + j * DN__LANES);
                    DN__UNROLL
                    for (int tap = 0; tap < size; tap++)
                        if (j >= tap && (j - tap) % stride == 0 && (j - tap) / stride < width)
                            sums[(j - tap) / stride] =
                                dn__fma(value, dn__load(taps + tap * DN__LANES), sums[(j - tap) / stride]);
                }
            }
            float *out = s.out + ((size_t)(y - s.top) * s.out_w + x) * DN__LANES;
            DN__UNROLL
            for (int i = 0; i < width; i++)
                dn__store(out + i * DN__LANES, dn__leaky(sums[i], dn__splat(slope)));
        }
    }
}

DN__INLINE void dn__depthwise_shape(const dn__slide *s, const float *weights, const float *biases, float slope,
                                    int size, int stride)
{
    if (s->out_w >= 10 && dn__round_up(s->out_w, 10) * 6 <= dn__round_up(s->out_w, 7) * 7)
        dn__depthwise_tiles(s, weights, biases, slope, size, stride, 10);
    else
        dn__depthwise_tiles(s, weights, biases, slope, size, stride, 7);
}

DN__KERNEL void dn__depthwise(const dn__slide *s, const float *weights, const float *biases, float slope)
{
    int size = s->x.size, stride = s->x.stride;
    int usual = s->out_w >= 7 && stride <= 2 && s->x.dilation * s->y.dilation == 1 && s->x.pad <= size / 2;
    switch (usual ? size * 10 + stride : 0) {
    case 31: dn__depthwise_shape(s, weights, biases, slope, 3, 1); return;
    case 32: dn__depthwise_shape(s, weights, biases, slope, 3, 2); return;
    case 51: dn__depthwise_shape(s, weights, biases, slope, 5, 1); return;
    case 52: dn__depthwise_shape(s, weights, biases, slope, 5, 2); return;
    default: break;
    }
    float *out = s->out;
    for (int y = s->top; y < s->bottom; y++)
        for (int x = 0; x < s->out_w; x++, out += DN__LANES) {
            dn__vec sum = dn__load(biases);
            for (int i = 0; i < s->y.size; i++) {
                int row = dn__tap_input(&s->y, y, i);
                for (int j = 0; row >= 0 && row < s->h && j < size; j++) {
                    int column = dn__tap_input(&s->x, x, j);
                    if (column >= 0 && column < s->w)
                        sum = dn__fma(dn__load(s->in + ((size_t)(row - s->in_top) * s->w + column) * DN__LANES),
                                      dn__load(weights + ((size_t)i * size + j) * DN__LANES), sum);
                }
            }
            dn__store(out, dn__leaky(sum, dn__splat(slope)));
        }
}

/* A window's rows are reduced into `row`, then its columns: 2 size steps for each output instead of size^2. */
DN__INLINE void dn__pool_rows(const dn__slide *slide, int mean, float scale, float *row)
{
    const dn__slide s = *slide;
    const size_t row_floats = (size_t)s.w * DN__LANES;
    float *out = s.out;
    for (int y = s.top; y < s.bottom; y++) {
        int top = dn__max(dn__tap_input(&s.y, y, 0), 0), bottom = dn__min(dn__tap_input(&s.y, y, s.y.size), s.h);
        const float *reduced = s.in + (top - s.in_top) * row_floats, *in = reduced;
        for (int i = top + 1; i < bottom; i++, reduced = row) {
            in += row_floats;
            for (size_t j = 0; j < row_floats; j += DN__LANES)
                dn__store(row + j, mean ? dn__add(dn__load(reduced + j), dn__load(in + j))
                                        : dn__greater(dn__load(reduced + j), dn__load(in + j)));
        }
        for (int x = 0; x < s.out_w; x++, out += DN__LANES) {
            int left = dn__max(dn__tap_input(&s.x, x, 0), 0), right = dn__min(dn__tap_input(&s.x, x, s.x.size), s.w);
            dn__vec value = dn__load(reduced + (size_t)left * DN__LANES);
            for (size_t j = (size_t)(left + 1) * DN__LANES; j < (size_t)right * DN__LANES; j += DN__LANES)
                value = mean ? dn__add(value, dn__load(reduced + j)) : dn__greater(value, dn__load(reduced + j));
            dn__store(out, mean ? dn__mul(value, dn__splat(scale / (float)((bottom - top) * (right - left)))) : value);
        }
    }
}

DN__KERNEL void dn__pool_vectors(const dn__slide *slide, int mean, float scale, float *row)
{
    if (mean)
        dn__pool_rows(slide, 1, scale, row);
    else
        dn__pool_rows(slide, 0, scale, row);
}

/* -- Winograd transforms --
 * The positions along an axis stand for the points 0, +p, -p, ... and infinity. The two points of a pair share the
 * even and the odd half of their work. At a stride of 2, the odd inputs follow in the place of infinity. */

/* d[degree step] + the sum of coefficients[j] d[j step] */
DN__INLINE dn__vec dn__polynomial(const dn__vec *d, int step, const float *coefficients, int degree)
{
    dn__vec sum = d[degree * step];
    DN__UNROLL
    for (int j = 0; j < degree; j++)
        sum = dn__fma(dn__splat(coefficients[j]), d[j * step], sum);
    return sum;
}

/* From one side's inputs to as many positions. */
DN__INLINE void dn__spread_inputs(int m, int stride, const dn__vec *d, float *out, size_t step)
{
    const int pairs = (m + 1) / 2;
    const dn__winograd_basis *basis = &dn__winograd_bases[pairs - 1];
    dn__store(out, dn__polynomial(d, 2 * stride, basis->all, pairs));
    DN__UNROLL
    for (int i = 0; i < pairs; i++) {
        dn__vec even = dn__polynomial(d + 2 * stride, 2 * stride, basis->others[i], pairs - 1);
        dn__vec odd = dn__polynomial(d + stride, 2 * stride, basis->others[i], pairs - 1);
        dn__store(out += step, i ? dn__fma(dn__splat(dn__winograd_points[i]), odd, even) : dn__add(even, odd));
        dn__store(out += step, i ? dn__fma(dn__splat(-dn__winograd_points[i]), odd, even) : dn__sub(even, odd));
    }
    if (stride == 2) {
        DN__UNROLL
        for (int k = 0; k < m; k++)
            dn__store(out += step, d[2 * k + 1]);
    } else if (m % 2 == 0) {
        dn__store(out + step, dn__polynomial(d + 1, 2, basis->all, pairs));
    }
}

/* From one side's positions to m outputs. */
DN__INLINE void dn__collect_sums(int m, int stride, const float *in, size_t step, dn__vec *outputs)
{
    const int pairs = (m + 1) / 2;
    const dn__winograd_basis *basis = &dn__winograd_bases[pairs - 1];
    outputs[0] = dn__mul(dn__splat(1 / basis->all[0]), dn__load(in));
    DN__UNROLL
    for (int i = 0; i < pairs; i++, in += 2 * step) {
        dn__vec plus = dn__load(in + step), minus = dn__load(in + 2 * step);
        dn__vec halves[2] = {dn__add(plus, minus), dn__sub(plus, minus)};
        float factor = basis->scale[i];
        DN__UNROLL
        for (int k = 0; k < m; k++, factor *= dn__winograd_points[i])
            outputs[k] = i || !k ? dn__fma(dn__splat(factor), halves[k % 2], outputs[k])
                                 : dn__mul(dn__splat(factor), halves[k % 2]);
    }
    if (stride == 2) {
        DN__UNROLL
        for (int k = 0; k < m; k++)
            outputs[k] = dn__add(outputs[k], dn__load(in += step));
    } else if (m % 2 == 0) {
        outputs[m - 1] = dn__add(outputs[m - 1], dn__load(in + step));
    }
}

/* Neighbouring tiles share columns, so all columns are transformed first. */
DN__INLINE void dn__winograd_in_sized(const dn__tiles *tiles, float *columns, int m, int stride)
{
    const dn__tiles t = *tiles;
    const int n = DN__TILE_SPAN(m, stride), whole = t.top >= 0 && t.top + n <= t.h;
    const ptrdiff_t row_step = (ptrdiff_t)t.w * DN__LANES;
    dn__vec d[DN__MAX_SPAN];
    for (int j = 0; j < DN__TILE_SPAN(t.count * m, stride); j++) {
        int x = t.left + j, inside = x >= 0 && x < t.w ? t.h : 0;
        ptrdiff_t at = t.top * row_step + (ptrdiff_t)x * DN__LANES;
        if (whole && inside) {
            DN__UNROLL
            for (int i = 0; i < n; i++)
                d[i] = dn__load(t.plane + at + i * row_step);
        } else {
            DN__UNROLL
            for (int i = 0; i < n; i++)
                d[i] = dn__load((unsigned)(t.top + i) < (unsigned)inside ? t.plane + (at + i * row_step) : dn__zeros);
        }
        dn__spread_inputs(m, stride, d, columns + (size_t)j * n * DN__LANES, DN__LANES);
    }
    for (int i = 0; i < n; i++)
        for (size_t tile = 0; tile < (size_t)t.count; tile++) {
            DN__UNROLL
            for (int j = 0; j < n; j++)
                d[j] = dn__load(columns + ((tile * m * stride + j) * n + i) * DN__LANES);
            dn__spread_inputs(m, stride, d, t.positions + i * n * t.position_step + tile * DN__LANES, t.position_step);
        }
}

/* One row of m + 2 positions, for filters that are stored [tap][vector]. The points evaluate a polynomial whose linear
 * term is tap number `stride`. The other tap stands alone in the last position, and at stride 1 is the square's. */
DN__INLINE void dn__winograd_weights_sized(int row, const float *filters, int vectors, float *out, size_t out_step,
                                           int m, int stride)
{
    const size_t step = (size_t)vectors * DN__LANES;
    const int pairs = (m + 1) / 2, finite = row > 0 && row <= 2 * pairs, alone = 3 - stride;
    const float point = finite ? dn__winograd_points[(row - 1) / 2] : 0;
    const dn__vec p = dn__splat(row % 2 ? point : -point);
    filters += row > 2 * pairs ? 3 * step * alone : 0;
    for (const float *end = filters + step; filters < end; filters += DN__LANES, out += DN__LANES) {
        dn__vec g[3];
        DN__UNROLL
        for (int j = 0; j < 3; j++)
            g[j] = dn__load(filters + j * step);
        if (finite) {
            DN__UNROLL
            for (int j = 0; j < 3; j++) {
                dn__vec last = dn__load(filters + (6 + j) * step);
                g[j] = dn__fma(p, stride == 2 ? last : dn__fma(p, last, dn__load(filters + (3 + j) * step)), g[j]);
            }
        }
        dn__store(out, g[0]);
        DN__UNROLL
        for (int i = 0; i < pairs; i++) {
            float q = dn__winograd_points[i];
            dn__vec even = stride == 2 ? g[0] : i ? dn__fma(dn__splat(q * q), g[2], g[0]) : dn__add(g[2], g[0]);
            dn__vec odd = g[stride];
            dn__store(out + (2 * i + 1) * out_step, i ? dn__fma(dn__splat(q), odd, even) : dn__add(even, odd));
            dn__store(out + (2 * i + 2) * out_step, i ? dn__fma(dn__splat(-q), odd, even) : dn__sub(even, odd));
        }
        if (m % 2 == 0)
            dn__store(out + (m + 1) * out_step, g[alone]);
    }
}

DN__INLINE void dn__winograd_out_sized(const dn__tiles *tiles, const float *biases, float slope, int m, int stride)
{
    const dn__tiles t = *tiles;
    const int n = DN__TILE_SPAN(m, stride), rows = dn__min(m, t.h - t.top);
    dn__vec half[DN__MAX_TILE][DN__MAX_SPAN], outputs[DN__MAX_TILE];
    for (int tile = 0, x = t.left; tile < t.count; tile++, x += m) {
        for (int j = 0; j < n; j++) {
            dn__collect_sums(m, stride, t.positions + j * t.position_step + (size_t)tile * DN__LANES,
                             n * t.position_step, outputs);
            DN__UNROLL
            for (int i = 0; i < m; i++)
                half[i][j] = outputs[i];
        }
        for (int i = 0; i < rows; i++) {
            float *out = t.plane + ((size_t)(t.top + i) * t.w + x) * DN__LANES;
            dn__collect_sums(m, stride, (const float *)half[i], DN__LANES, outputs);
            DN__UNROLL
            for (int j = 0; j < m; j++)
                if (x + j < t.w)
                    dn__store(out + j * DN__LANES, dn__leaky(dn__add(outputs[j], dn__load(biases)), dn__splat(slope)));
        }
    }
}

DN__KERNEL void dn__winograd_in(const dn__tiles *tiles, float *columns)
{
    switch (tiles->stride == 1 ? tiles->m : 0) {
    case 0: dn__winograd_in_sized(tiles, columns, DN__STRIDED_TILE, 2); break;
    case 2: dn__winograd_in_sized(tiles, columns, 2, 1); break;
    case 4: dn__winograd_in_sized(tiles, columns, 4, 1); break;
    case 5: dn__winograd_in_sized(tiles, columns, 5, 1); break;
    default: dn__winograd_in_sized(tiles, columns, 6, 1); break;
    }
}

DN__KERNEL void dn__winograd_weights(int m, int stride, int row, const float *filters, int vectors, float *out,
                                     size_t out_step)
{
    switch (stride == 1 ? m : 0) {
    case 0: dn__winograd_weights_sized(row, filters, vectors, out, out_step, DN__STRIDED_TILE, 2); break;
    case 2: dn__winograd_weights_sized(row, filters, vectors, out, out_step, 2, 1); break;
    case 4: dn__winograd_weights_sized(row, filters, vectors, out, out_step, 4, 1); break;
    case 5: dn__winograd_weights_sized(row, filters, vectors, out, out_step, 5, 1); break;
    default: dn__winograd_weights_sized(row, filters, vectors, out, out_step, 6, 1); break;
    }
}

DN__KERNEL void dn__winograd_out(const dn__tiles *tiles, const float *biases, float slope)
{
    switch (tiles->stride == 1 ? tiles->m : 0) {
    case 0: dn__winograd_out_sized(tiles, biases, slope, DN__STRIDED_TILE, 2); break;
    case 2: dn__winograd_out_sized(tiles, biases, slope, 2, 1); break;
    case 4: dn__winograd_out_sized(tiles, biases, slope, 4, 1); break;
    case 5: dn__winograd_out_sized(tiles, biases, slope, 5, 1); break;
    default: dn__winograd_out_sized(tiles, biases, slope, 6, 1); break;
    }
}

static const dn__kernels DN__ISA(dn__inference_table) = {
    DN__NAME,           DN__ISA_ID,
    DN__FEATURES,       DN__SHIFT,
    DN__ROWS,           dn__multiply_matrices,
    dn__gather,         dn__gather_plane,
    dn__depthwise,      dn__pool_vectors,
    dn__winograd_in,    dn__winograd_weights,
    dn__winograd_out,   dn__activate_vectors,
    dn__add_vectors,    dn__multiply_vectors,
    dn__repeat_vectors, dn__blend_bytes,
};

#elif DN__KERNEL_JOB == DN__TRAINING_JOB
/* == Training kernels =================================================================================================
 * The fp32 kernels of dn__training_kernels: weight gradients, batch norm, the backward ops and colour jitter. Uses:
 * Inference kernels, Training kernel table. */

#define DN__OUTER_CHANNELS (DN__LANES == 16 ? 8 : DN__LANES == 1 ? 1 : 4)

DN__INLINE void dn__outer_tile(const dn__outer *o, int first, int vectors, size_t channel_step)
{
    const size_t pixel_step = o->pixel_step, delta_step = o->delta_step;
    dn__vec sums[DN__OUTER_CHANNELS][2];
    DN__UNROLL
    for (int i = 0; i < 2 * DN__OUTER_CHANNELS; i++)
        sums[i / 2][i % 2] = dn__splat(0);
    for (int y = 0; y < o->rows; y++) {
        const float *in = o->in + y * o->row_step + first * channel_step, *delta = o->delta + y * o->delta_row_step;
        for (int x = o->columns; x; x--, in += pixel_step, delta += DN__LANES) {
            dn__vec left = dn__load(delta), right = dn__load(delta + (vectors - 1) * delta_step);
            DN__UNROLL
            for (int c = 0; c < DN__OUTER_CHANNELS; c++) {
                dn__vec value = dn__splat(in[c * channel_step]);
                sums[c][0] = dn__fma(value, left, sums[c][0]);
                if (vectors == 2)
                    sums[c][1] = dn__fma(value, right, sums[c][1]);
            }
        }
    }
    float *out = o->sums + (size_t)first * vectors * DN__LANES;
    const int count = (o->channels - first) * vectors;
    DN__UNROLL
    for (int i = 0; i < DN__OUTER_CHANNELS * vectors; i++, out += DN__LANES)
        if (i < count)
            dn__store(out, dn__add(dn__load(out), sums[i / vectors][i % vectors]));
}

DN__INLINE void dn__outer_lanes(const dn__outer *o)
{
    dn__vec sums[4] = {dn__load(o->sums), dn__splat(0), dn__splat(0), dn__splat(0)};
    for (int y = 0; y < o->rows; y++) {
        const float *in = o->in + y * o->row_step, *delta = o->delta + y * o->delta_row_step;
        int x = o->columns;
        for (; x >= 4; x -= 4) {
            DN__UNROLL
            for (int i = 0; i < 4; i++, in += o->pixel_step, delta += DN__LANES)
                sums[i] = dn__fma(dn__load(in), dn__load(delta), sums[i]);
        }
        for (; x; x--, in += o->pixel_step, delta += DN__LANES)
            sums[0] = dn__fma(dn__load(in), dn__load(delta), sums[0]);
    }
    dn__store(o->sums, dn__add(dn__add(sums[0], sums[1]), dn__add(sums[2], sums[3])));
}

DN__KERNEL void dn__outer_product(const dn__outer *o)
{
    if (!o->channels)
        dn__outer_lanes(o);
    for (int first = 0; first < o->channels; first += DN__OUTER_CHANNELS) {
        if (o->channel_step == 1 && o->vectors == 2)
            dn__outer_tile(o, first, 2, 1);
        else if (o->channel_step == 1)
            dn__outer_tile(o, first, 1, 1);
        else if (o->vectors == 2)
            dn__outer_tile(o, first, 2, o->channel_step);
        else
            dn__outer_tile(o, first, 1, o->channel_step);
    }
}

/* The reverse of a gather: adds vectors from `in`, times the factors, where a tap reads in the plane `out`. */
DN__KERNEL void dn__scatter(const dn__slide *s, int tap, int first_pixel, int pixels, const float *factors)
{
    const int stride = s->x.stride, w = s->w, tap_row = tap / s->x.size, tap_column = tap % s->x.size;
    const dn__vec factor = factors ? dn__load(factors) : dn__splat(1);
    const float *in = s->in;
    for (int y = first_pixel / s->out_w, x = first_pixel % s->out_w; pixels; y++, x = 0) {
        int row = dn__tap_input(&s->y, y, tap_row), column = dn__tap_input(&s->x, x, tap_column);
        int count = dn__min(pixels, s->out_w - x), inside = row >= 0 && row < s->h ? w : 0;
        float *out = s->out + (size_t)(inside ? row : 0) * w * DN__LANES;
        for (pixels -= count; count--; column += stride, in += DN__LANES)
            if ((unsigned)column < (unsigned)inside)
                dn__store(out + (size_t)column * DN__LANES,
                          dn__fma(dn__load(in), factor, dn__load(out + (size_t)column * DN__LANES)));
    }
}

/* Adds the deltas of the outputs in row `top` to the plane `out`: evenly, or to each window's first maximum. */
DN__KERNEL void dn__pool_back(const dn__slide *slide, const float *delta, float *out, int mean, float scale)
{
    const dn__slide s = *slide;
    const dn__vec zero = dn__splat(0);
    const size_t row_floats = (size_t)s.w * DN__LANES, top = dn__max(dn__tap_input(&s.y, s.top, 0), 0) * row_floats;
    const int rows = dn__window_cells(&s.y, s.top, s.h);
    for (int x = 0; x < s.out_w; x++, delta += DN__LANES) {
        const int columns = dn__window_cells(&s.x, x, s.w);
        const size_t first = top + (size_t)dn__max(dn__tap_input(&s.x, x, 0), 0) * DN__LANES,
                     end = first + rows * row_floats;
        dn__vec rest = dn__mul(dn__load(delta), dn__splat(mean ? scale / (float)(rows * columns) : 1));
        dn__vec most = dn__splat(-FLT_MAX);
        for (size_t row = first; !mean && row < end; row += row_floats)
            for (size_t at = row; at < row + (size_t)columns * DN__LANES; at += DN__LANES)
                most = dn__greater(most, dn__load(s.in + at));
        for (size_t row = first; row < end; row += row_floats)
            for (size_t at = row; at < row + (size_t)columns * DN__LANES; at += DN__LANES) {
                dn__vec share = mean ? rest : dn__if_above(most, dn__load(s.in + at), zero, rest);
                rest = mean ? rest : dn__sub(rest, share);
                dn__store(out + at, dn__add(dn__load(out + at), share));
            }
    }
}

DN__INLINE dn__vec dn__leaky_delta(dn__vec delta, dn__vec x, dn__vec slope)
{
    return dn__if_above(x, dn__splat(0), delta, dn__mul(delta, slope));
}

/* With d = x - mean: the sums of d and d^2, or on the way back, of g and g d. */
DN__KERNEL void dn__moments(const dn__norming *run, float sums[2][DN__MAX_LANES])
{
    const dn__vec mean = dn__load(run->norms->mean), factor = dn__load(run->norms->factor);
    const dn__vec bias = dn__load(run->norms->bias), slope = dn__splat(run->leak);
    const float *x = run->x, *delta = run->delta;
    dn__vec first = dn__splat(0), second = first;
    for (size_t i = 0; i < (size_t)run->vectors * DN__LANES; i += DN__LANES) {
        dn__vec d = dn__sub(dn__load(x + i), mean);
        dn__vec g = delta ? dn__leaky_delta(dn__load(delta + i), dn__fma(d, factor, bias), slope) : d;
        first = dn__add(first, g);
        second = dn__add(second, dn__mul(g, d));
    }
    dn__store(sums[0], first);
    dn__store(sums[1], second);
}

DN__KERNEL void dn__normalize_vectors(const dn__norming *run)
{
    const dn__norming r = *run;
    const dn__vec mean = dn__load(r.norms->mean), factor = dn__load(r.norms->factor), bias = dn__load(r.norms->bias);
    const dn__vec tilt = dn__load(r.norms->tilt), lift = dn__load(r.norms->lift), slope = dn__splat(r.leak);
    for (size_t i = 0; i < (size_t)r.vectors * DN__LANES; i += DN__LANES) {
        dn__vec d = dn__sub(dn__load(r.x + i), mean), z = dn__fma(d, factor, bias);
        dn__vec value = r.delta
                            ? dn__fma(dn__leaky_delta(dn__load(r.delta + i), z, slope), factor, dn__fma(d, tilt, lift))
                            : dn__leaky(z, slope);
        dn__store(r.out + i, r.other ? dn__add(value, dn__load(r.other + i)) : value);
    }
}

DN__INLINE dn__vec dn__curve_slope(dn__activation activation, dn__vec x)
{
    const dn__vec zero = dn__splat(0), one = dn__splat(1), two = dn__splat(2);
    if (activation == DN__RELU6)
        return dn__if_above(x, zero, dn__if_above(dn__splat(6), x, one, zero), zero);
    if (activation == DN__MISH) { /* with n = e (e + 2), it is (n (n + 2) + 4 x e (e + 1)) / (n + 2)^2 */
        dn__vec e = dn__exp(x, 20), n = dn__mul(e, dn__add(e, two)), m = dn__add(n, two);
        return dn__div(dn__fma(n, m, dn__mul(dn__mul(dn__splat(4), x), dn__fma(e, e, e))), dn__mul(m, m));
    }
    dn__vec s = dn__sigmoid(one, x), slope = dn__mul(s, dn__sub(one, s));
    return activation == DN__SWISH ? dn__fma(x, slope, s) : slope;
}

DN__INLINE void dn__curve_slopes(float *out, const float *delta, const float *x, size_t floats,
                                 dn__activation activation)
{
    for (size_t i = 0; i < floats; i += DN__LANES)
        dn__store(out + i, dn__mul(dn__load(delta + i), dn__curve_slope(activation, dn__load(x + i))));
}

DN__KERNEL void dn__slopes(float *out, const float *delta, const float *x, size_t vectors, dn__activation activation)
{
    size_t floats = vectors * DN__LANES;
    switch (activation) {
    case DN__LOGISTIC: dn__curve_slopes(out, delta, x, floats, DN__LOGISTIC); return;
    case DN__SWISH: dn__curve_slopes(out, delta, x, floats, DN__SWISH); return;
    case DN__MISH: dn__curve_slopes(out, delta, x, floats, DN__MISH); return;
    case DN__RELU6: dn__curve_slopes(out, delta, x, floats, DN__RELU6); return;
    default: break;
    }
    float slope = dn__negative_slope(activation);
    for (size_t i = 0; slope >= 0 && i < floats; i += DN__LANES)
        dn__store(out + i, dn__leaky_delta(dn__load(delta + i), dn__load(x + i), dn__splat(slope)));
    for (size_t i = 0; slope < 0 && i < floats; i++)
        out[i] = delta[i] * dn__activation_derivative(activation, x[i]);
}

/* The vocabulary has no integers, but compilers make vectors of the hashing. */
DN__KERNEL void dn__drop(float *out, const float *in, int vectors, uint32_t key, uint32_t index, uint32_t step,
                         float chance)
{
    for (const dn__vec factor = dn__splat(1 / (1 - chance)); vectors--;
         in += DN__LANES, out += DN__LANES, index += step) {
        float draws[DN__LANES];
        for (uint32_t i = 0; i < DN__LANES; i++)
            draws[i] = dn__dropout_draw(key, index + i);
        dn__store(out, dn__if_above(dn__splat(chance), dn__load(draws), dn__splat(0), dn__mul(dn__load(in), factor)));
    }
}

/* As dn__jitter_hsv, on three planes that are padded to whole vectors. */
DN__KERNEL void dn__recolour_vectors(float *rgb, size_t plane_step, int count, const dn__patch *patch)
{
    const dn__vec zero = dn__splat(0), one = dn__splat(1), tiny = dn__splat(1e-10f);
    const float hue = patch->hue - floorf(patch->hue);
    for (const float *end = rgb + count; rgb < end; rgb += DN__LANES) {
        dn__vec r = dn__load(rgb), g = dn__load(rgb + plane_step), b = dn__load(rgb + 2 * plane_step);
        dn__vec most = dn__greater(r, dn__greater(g, b)), range = dn__sub(most, dn__lesser(r, dn__lesser(g, b)));
        dn__vec lead = dn__if_above(most, g, dn__fma(dn__splat(4), range, dn__sub(r, g)),
                                    dn__fma(dn__splat(2), range, dn__sub(b, r)));
        dn__vec sextant = dn__div(dn__if_above(most, r, lead, dn__sub(g, b)), dn__greater(range, tiny));
        dn__vec value = dn__lesser(dn__mul(most, dn__splat(patch->exposure)), one);
        dn__vec chroma = dn__mul(
            value, dn__lesser(dn__div(dn__mul(range, dn__splat(patch->saturation)), dn__greater(most, tiny)), one));
        for (int c = 0; c < 3; c++) {
            dn__vec turns = dn__fma(sextant, dn__splat(1 / 6.f), dn__splat(hue - (float)c / 3));
            dn__vec off = dn__sub(turns, dn__nearest(turns));
            dn__vec share = dn__fma(dn__greater(off, dn__sub(zero, off)), dn__splat(6), dn__splat(-1));
            dn__store(rgb + c * plane_step, dn__sub(value, dn__mul(chroma, dn__lesser(dn__greater(share, zero), one))));
        }
    }
}

static const dn__training_kernels DN__ISA(dn__training_table) = {
    DN__ISA_ID, dn__outer_product, dn__scatter,          dn__pool_back, dn__moments, dn__normalize_vectors,
    dn__slopes, dn__drop,          dn__recolour_vectors,
};
#endif /* DN__KERNEL_JOB */

#undef DN__KERNELS
#undef DN__ISA
#undef DN__NAME
#undef DN__ISA_ID
#undef DN__FEATURES
#undef DN__TARGET
#undef DN__SHIFT
#undef DN__ROWS
#undef dn__vec
#undef dn__load
#undef dn__store
#undef dn__splat
#undef dn__add
#undef dn__sub
#undef dn__mul
#undef dn__div
#undef dn__fma
#undef dn__greater
#undef dn__lesser
#undef dn__if_above
#undef dn__nearest
#undef dn__ldexp
#undef dn__evens
#undef dn__load_bytes
#endif /* DN__KERNELS */

/* Choose the licence that suits you: MIT, or the public domain by way of the Unlicense. LICENSE has both texts.
 *
 * This is free and unencumbered software released into the public domain. Anyone is free to copy, modify, publish,
 * use, compile, sell, or distribute it, for any purpose and by any means. It is provided "as is", without warranty
 * of any kind. */

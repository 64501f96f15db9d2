/* Detection in images: the model, the loop over the images, and the outputs. Included by cli.h. */
#ifndef DARKNET_CLI_DETECTION_H
#define DARKNET_CLI_DETECTION_H

/* -- detector.c: a detection model, and its printed lines -- */

typedef struct detector {
    const arguments *args;     /* the command line */
    dn_net *net;               /* the loaded model */
    dn_names names;            /* at least one name for each class */
    void *numbers;             /* holds the names if the classes are numbered, for free() */
    dn_detect_options options; /* from the flags */
} detector;

/* An image or a frame of a video, with its detections. */
typedef struct frame {
    const char *path;    /* the image's or the video's name, for the outputs */
    dn_image image;      /* the pixels and their size */
    dn_detections found; /* the detections */
    int is_oriented;     /* the boxes have angles */
    const int *ids;      /* each detection's track id; NULL without -track */
    double time;         /* seconds since the video's first frame; 0 for an image */
    double rate;         /* the video's nominal frames a second; 0 for an image */
} frame;

/* Loads the command's model and its names. `data` may be NULL, and `threshold` is the default of -thresh for a cfg of
 * layers. Whether or not this fails, close_detector must follow. */
int open_detector(detector *d, const dn_data *data, double threshold);
void close_detector(detector *d);
/* As in Darknet, a class whose name starts with "dont_show" is left out of the outputs. */
int is_shown(const dn_names *names, int class_id);
void warn_of_truncation(const dn_detections *found);
/* Fills f->found from f->image. */
int detect_objects(detector *d, frame *f);
int print_objects(const detector *d, const frame *f);
/* Writes a label file in Ultralytics' format for the model's task, with the best class of each box. */
int write_labels(const char *path, const frame *f);
/* The upright box around a detection, which may be oriented. */
dn_box enclosing_box(const dn_detection *object, const dn_image *image);

/* -- masks.c: the mask of a frame's detection `index` -- */

/* Prints the number of its pixels. */
int print_mask_area(FILE *file, const frame *f, int index);
/* Prints COCO's uncompressed RLE as JSON: run lengths down the columns, of which the first is off the object. */
int print_mask_runs(FILE *file, const frame *f, int index);
/* Prints a line of a label file: the class and one polygon, in which a cut of no width leads to each further part or
 * hole. An empty mask gives no line. */
int print_mask_label(FILE *file, const frame *f, int index);

/* -- drawings.c: images that the command writes -- */

/* Whether the extension names a format that can be written. */
int can_save_image(const char *path);
/* dn_image_save after check_output. */
int save_image(const dn_image *image, const char *path);
/* Like save_image, and marks the file so that add_folder skips it. Use it for every image that must not be taken for
 * data: drawn detections and video frames, augmented samples and charts. */
int save_drawing(const dn_image *image, const char *path);
/* Whether save_drawing wrote this file. */
int is_drawing(const char *path);
/* For a name that the user did not choose: check_output, and without -overwrite, only a drawing may be replaced. */
int check_drawing_path(const char *path, int overwrite);

/* -- results.c: Darknet's -out result.json, or the same as CSV -- */

/* JSON replaces an earlier file when it is closed. CSV does so with its first frame, and then grows. */
typedef struct result_file {
    const char *path;     /* the final name, or NULL */
    FILE *file;           /* the stream to write to; NULL unless it is open */
    output_file output;   /* open until the file has its final name */
    int is_csv;           /* the format is CSV, and not JSON */
    const dn_info *model; /* its task decides the CSV's last columns */
    int frames;           /* the number of frames added so far */
} result_file;

/* Whether the path ends in .json or .csv, or is a pipe or a device. */
int is_results_path(const char *path);
/* Without a path, nothing is written. Refuses an input, and any other extension. */
int open_results(result_file *r, const char *path, const dn_info *model);
/* After a failed write the file is closed, and further frames are ignored. */
int add_results(result_file *r, const frame *f, const dn_names *names);
/* If no frame was added, an earlier file stays as it is. */
int close_results(result_file *r);

/* -- inference.c: images that are prefetched, and divided among the ranks -- */

typedef struct inference {
    frame frame;    /* the result. Rank 0 has the pixels of another rank's image only if it draws */
    double seconds; /* the time that detection took */
    dn_error error; /* why loading or detection failed; its status is DN_OK otherwise */
} inference;

/* Loads an image and detects on this rank. A failure is not printed, only stored in result->error. */
void infer_one(detector *d, inference *result);
/* Gives the workers rank 0's paths, of which there may be none. */
int broadcast_paths(const arguments *args, string_list *paths);
/* Broadcasts the paths and detects in them, until a stop signal. On rank 0, hands each result to `visit`, in order.
 * Returns how many visits failed. */
int infer_all(detector *d, string_list *paths, int draws, int (*visit)(void *context, inference *result),
              void *context);
/* A worker's side of infer_all. */
int infer_on_worker(detector *d);

/* -- image_files.c: the outputs of one image. `name` is the image's path within the output folder -- */

/* What happens to a file in a drawing's way that is neither an input nor an earlier drawing. */
typedef enum existing_file { REFUSE, KEEP_A_COPY, REPLACE } existing_file;

int draw_into_folder(const frame *f, const char *folder, const char *name, existing_file policy);
int label_into_folder(const frame *f, const char *folder, const char *name, int overwrite);
/* Writes the label file where training will look for it. */
int label_in_dataset(const frame *f, int overwrite);

/* -- images.c: detection in all the inputs -- */

/* Takes files, folders and lists; without any, paths from the standard input. */
int detect_in_images(detector *d, char **inputs, int count);

#endif

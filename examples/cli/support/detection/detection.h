/* Detection in images: the model, the pipeline, and the outputs. Included by cli.h. */
#ifndef DARKNET_CLI_DETECTION_H
#define DARKNET_CLI_DETECTION_H

/* -- drawings.c: images that the command writes -- */

/* Whether the extension names a format that can be written. */
int can_save_image(const char *path);
/* dn_image_save after check_output. */
int save_image(const dn_image *image, const char *path);
/* Like save_image, and marks the file so that add_folder skips it. Use it for every image that must not be taken for
 * data: drawn detections and video frames, augmented samples and charts. */
int save_drawing(const dn_image *image, const char *path);
/* Whether this file is marked as a drawing. */
int is_drawing(const char *path);
/* For a name that the user did not choose: check_output, and without -overwrite, only a drawing may be replaced. */
int check_drawing_path(const char *path, int overwrite);

/* An image that any thread has encoded into a hidden file, to which the main thread then gives its name. */
typedef struct encoded_image {
    char *path;                 /* that it was encoded for; holds the other strings too. NULL if memory ran out */
    const char *draft, *target; /* as in dn_draft */
    const char *error;          /* why it could not be encoded, or empty */
} encoded_image;

/* Replaces nothing and prints nothing. discard_image must follow. */
void encode_image(encoded_image *encoded, const dn_image *image, const char *path, int is_marked);
/* Includes check_output, and reports a failure to encode. `path` may differ from the one that it was encoded for. */
int commit_image(encoded_image *encoded, const char *path);
/* Accepts a zeroed or committed image. */
void discard_image(encoded_image *encoded);

/* -- detector.c: a detection model, and its printed lines -- */

typedef struct detector {
    const arguments *args;     /* the command line */
    dn_net *net;               /* the loaded model */
    dn_names names;            /* at least one name for each class */
    void *numbers;             /* holds the names if the classes are numbered, for free() */
    dn_detect_options options; /* from the flags */
    float threshold;           /* of what is reported; to track, that of the options is lower */
    int *classes;              /* those of -classes, for free() */
} detector;

/* The counts of a -count_line or a -count_zone. */
typedef struct region_counts {
    int region;       /* its index among those flags */
    int class_id;     /* -1 for all the classes */
    dn_counts counts; /* as the tracker gives them */
} region_counts;

/* An image or a frame of a video, with its detections. It owns all but `path` and `file`. */
typedef struct frame {
    struct frame *next;  /* in a queue */
    const char *path;    /* the image's or the video's name, for the outputs */
    const char *file;    /* the file to load, unless the image has pixels */
    dn_image image;      /* the pixels and their size */
    dn_detections found; /* the detections */
    int is_oriented;     /* the boxes have angles */
    double seconds;      /* the time that the network took */
    dn_error error;      /* why loading or detection failed; its status is DN_OK otherwise */

    encoded_image drawing; /* on its way to a file */
    encoded_image *crops;  /* each on its way to a file */
    int crop_count;        /* of those */

    /* Of a video's frame. */
    unsigned char *buffer; /* holds the pixels, for free() */
    long long number;      /* in the video, from 1; 0 for an image */
    double time;           /* seconds since the video's first frame */
    double rate;           /* the video's nominal frames a second */
    int is_live;           /* frames of its source may be dropped */
    long long dropped;     /* how many were before this one */
    int is_skipped;        /* by -s: the network does not see it */
    int *ids;              /* each detection's track id, for free(); NULL without -track */
    region_counts *counts; /* up to this frame, for free(): for each region, that of all classes and then each one's */
    int count_entries;     /* of those */
} frame;

/* Loads the command's model and its names. `data` may be NULL, and `threshold` is the default of -thresh for a cfg of
 * layers. Whether or not this fails, close_detector must follow. */
int open_detector(detector *d, const dn_data *data, double threshold);
void close_detector(detector *d);
/* Whether a class appears in the outputs. As in Darknet, one whose name starts with "dont_show" does not, and nor does
 * one past the last name. */
int is_shown(const dn_names *names, int class_id);
void warn_of_truncation(const dn_detections *found);
/* Draws a frame's detections into its image, as the flags say. For any thread. */
void draw_frame(const detector *d, const dn_names *names, frame *f);
int print_objects(const detector *d, const frame *f);
/* Writes a label file in Ultralytics' format for the model's task, with the best class of each box. */
int write_labels(const char *path, const frame *f);
/* The upright box around a detection, which may be oriented. */
dn_box enclosing_box(const dn_detection *object, const dn_image *image);

/* -- counts.c: how many objects of each class there are. Classes that have one name count as one -- */

typedef struct class_counts {
    const detector *detector; /* the names and the flags */
    int *namesakes;           /* with -count: for each class, the first that has its name */
    long long *in_frame;      /* with -count: each class's objects in the latest frame */
    long long *totals;        /* with -count: in all the frames. A tracked object counts once */
    int last_id;              /* the highest track id in the totals; to be zeroed for each video */
    int has_objects;          /* a frame had one since report_if_empty */
} class_counts;

/* Whether or not this fails, close_counts must follow. */
int open_counts(class_counts *counts, const detector *d);
void count_objects(class_counts *counts, const frame *f);
/* With -count, prints the line of the latest frame. */
void print_frame_counts(const class_counts *counts);
/* With -count, prints the line of all the frames. */
void print_total_counts(const class_counts *counts);
/* Says so if no frame since the last call had an object. `where` names those frames. */
void report_if_empty(class_counts *counts, const char *where);
void close_counts(class_counts *counts);

/* -- masks.c: the mask of a frame's detection `index` -- */

/* Prints the number of its pixels. */
int print_mask_area(FILE *file, const frame *f, int index);
/* Prints COCO's uncompressed RLE as JSON: run lengths down the columns, of which the first is off the object. */
int print_mask_runs(FILE *file, const frame *f, int index);
/* Prints a line of a label file: the class and one polygon, in which a cut of no width leads to each further part or
 * hole. An empty mask gives no line. */
int print_mask_label(FILE *file, const frame *f, int index);

/* -- results.c: Darknet's -out result.json, or the same as JSON lines or CSV -- */

typedef enum result_format { JSON_ARRAY, JSON_LINES, CSV } result_format;

/* A JSON array replaces an earlier file when it is closed. The others do so with their first frame, and then grow. */
typedef struct result_file {
    const char *path;           /* the final name, or NULL */
    FILE *file;                 /* the stream to write to; NULL unless it is open */
    output_file output;         /* open until the file has its final name */
    result_format format;       /* by the path's extension */
    const class_counts *counts; /* those of the frame that is being added; and through them, the model */
    int names_videos;           /* there are several, so each frame has its video's name */
    long long frames;           /* the number of frames added so far */
} result_file;

/* Whether the path is "-", ends in .json, .jsonl or .csv, or is a pipe or a device. */
int is_results_path(const char *path);
/* Without a path, nothing is written. For "-", all else that is printed from now on goes to the standard error. Refuses
 * an input, and any other extension. */
int open_results(result_file *r, const char *path, const class_counts *counts);
/* After a failed write the file is closed, and further frames are ignored. */
int add_results(result_file *r, const frame *f);
/* If no frame was added, an earlier file stays as it is. */
int close_results(result_file *r);

/* -- pipeline.c: frames on their way through a dn_pipeline -- */

/* The command's own steps, as in dn_pipeline_options. Neither may print or use outputs.c. Either may be NULL. */
typedef struct frame_steps {
    void (*in_order)(void *context, frame *f); /* to track */
    void (*finish)(void *context, frame *f);   /* to draw and encode */
    void *context;                             /* passed to both */
    int is_sequence;                           /* the frames are those of one video */
    int top;                                   /* the classes that a classifier gives */
} frame_steps;

typedef struct frame_pipeline {
    dn_pipeline *pipeline; /* does the work */
    frame_steps steps;     /* for the frames that have not failed */
    int is_oriented;       /* the model's boxes have angles */
    frame *first, *last;   /* the queue of the frames that were put in and not yet taken out */
    int count;             /* of those */
} frame_pipeline;

/* Returns a zeroed frame for free_frame; or NULL, once reported. */
frame *new_frame(void);
/* Accepts NULL. */
void free_frame(frame *f);
/* Whether or not this fails, close_pipeline must follow. */
int open_pipeline(frame_pipeline *p, const detector *d, const frame_steps *steps);
/* Takes over a frame, if dn_pipeline_room allows one. A frame that is skipped only keeps its place in the order. */
int put_frame(frame_pipeline *p, frame *f);
/* Waits for the oldest frame, and gives it for free_frame. NULL if there is none. */
frame *take_frame(frame_pipeline *p);
/* Drops the frames that are left. */
void close_pipeline(frame_pipeline *p);

/* -- standard_input.c: the input "-" -- */

typedef struct stdin_source {
    int is_video;     /* by its first bytes, it is no image */
    const char *file; /* a path that leads to its bytes; NULL for a video that is read as it comes */
    dn_draft copy;    /* the temporary file, if `file` is one */
} stdin_source;

/* Whether the path is "-". Accepts NULL. */
int is_standard_stream(const char *path);
/* Fails if "-" is one of several inputs. */
int check_stdin_is_alone(char **inputs, int count);
/* Reads enough to tell an image from a video, unless `is_video` says so. Whether or not this fails, close_stdin_source
 * must follow. */
int open_stdin_source(stdin_source *in, int is_video);
void close_stdin_source(stdin_source *in);

/* -- inference.c: the images that the inputs stand for, through the pipelines of all ranks -- */

/* Rank 0 gets each result in order, failed ones too. It has the pixels if there is a `finish` step. */
typedef int visit_frame(void *context, frame *f);

typedef struct inference {
    const detector *detector; /* the model */
    frame_steps steps;        /* the `finish` step and its context are also for `visit` */
    visit_frame *visit;       /* NULL on a worker */
    string_list paths;        /* the images */
    const char *stdin_file;   /* holds the image whose path is "-" */
    frame_pipeline pipeline;  /* this rank's */
} inference;

/* Adds images, folders and lists to the paths, and protects them. It goes on after one fails. */
int add_inputs(inference *job, char **inputs, int count);
/* Gives the workers rank 0's paths, of which there may be none. */
int broadcast_paths(const arguments *args, string_list *paths);
/* Broadcasts the paths and runs them, until a stop signal. Returns how many visits failed. */
int infer_all(inference *job);
/* Runs each path that the standard input gives, on this rank alone, before it reads the next. */
int infer_stdin_paths(inference *job);
/* A worker's side of infer_all. */
int infer_on_worker(const detector *d);
/* Reports a frame's error, or unless -quiet is given, prints Darknet's line with its time. */
int report_inference(const detector *d, const frame *f);

/* -- image_files.c: the outputs of one input. `name` is the input's path within the output folder -- */

/* What happens to a file in a drawing's way that is neither an input nor an earlier drawing. */
typedef enum existing_file { REFUSE, KEEP_A_COPY, REPLACE } existing_file;

/* The length of the folder prefix that all the paths share. What follows it is each one's `name`. */
size_t common_folder_length(char *const *paths, int count);
/* Makes the subfolders, and gives a path that this run has written for no other input than `source`. */
int path_in_folder(char path[MAX_PATH_BYTES], const char *folder, const char *name, const char *source);
/* For a file that is not marked as ours: check_output, and one from before this run needs -overwrite. */
int check_replaceable(const char *path, int overwrite);
/* Each encode_ function is for any thread. Its commit_ function follows on the main thread, in the frames' order. */
void encode_drawing(frame *f, const char *folder, const char *name);
int commit_drawing(frame *f, existing_file policy);
/* Into -crops_dir, as CLASS/NAME_1.jpg and so on. */
void encode_crops(frame *f, const detector *d, const char *name);
int commit_crops(frame *f, int overwrite);
int label_into_folder(const frame *f, const char *folder, const char *name, int overwrite);
/* Writes the label file where training will look for it. */
int label_in_dataset(const frame *f, int overwrite);

/* -- images.c: detection in all the images -- */

/* Takes files, folders and lists; without any, paths from the standard input. `stdin_file` holds the image "-". */
int detect_in_images(detector *d, char **inputs, int count, const char *stdin_file);

#endif

/* What the files of `darknet init` share. */
#ifndef DARKNET_CLI_INIT_H
#define DARKNET_CLI_INIT_H

#include "../../cli.h"

/* -- setup_files.c: the files that init writes, and which of them it may replace -- */

/* TRAIN, VALID and TEST are also the parts of a split. */
typedef enum setup_file { TRAIN, VALID, TEST, IMAGES, NAMES, CFG, BACKBONE, DATA, SETUP_FILES } setup_file;

typedef struct setup_files {
    char folder[MAX_PATH_BYTES];             /* absolute, so that training works from any directory */
    char paths[SETUP_FILES][MAX_PATH_BYTES]; /* each file's usual path, until choose_setup_path gives it another */
    dn_draft drafts[SETUP_FILES];            /* the new contents; zeroed for a file that is not needed */
    dn_lines manifest;                       /* the checksum and the name of each file that init has written here */
    int lacks_manifest; /* the folder holds an earlier set-up, but no record of what init wrote there */
} setup_files;

/* Without `overwrite`, fails if the folder holds a set-up. Whether or not this fails, close_setup_files must follow. */
int open_setup_files(setup_files *files, const char *folder, int overwrite);
/* Whether the file exists, and init did not write it or it has been edited since. */
int is_users_file(const setup_files *files, const char *path);
/* Creates the empty draft of a file. */
int begin_setup_file(setup_files *files, setup_file which);
/* Creates the draft and opens it; NULL, once reported, on failure. */
FILE *open_setup_file(setup_files *files, setup_file which);
/* For a complete draft. If a user's file or an input has the usual path, gives the draft a numbered one. */
void choose_setup_path(setup_files *files, setup_file which);
/* Puts all drafts in their places, and removes the lists of an earlier set-up that this one does not have. */
int commit_setup_files(setup_files *files);
void close_setup_files(setup_files *files);
/* Whether a file in any folder is part of an earlier set-up, and so no part of a dataset. */
int is_written_by_init(const char *path);

/* -- tailor.c: fits a detector's cfg to the dataset -- */

/* What init sets in a cfg. Fields from `batch` on keep the cfg's value if they are 0. */
typedef struct cfg_settings {
    const dn_dataset *train;  /* gives the anchors, and the most labels in an image */
    int classes;              /* the key `classes` of each head */
    int iterations;           /* the key `max_batches` of [net] */
    int batch;                /* the key `batch` of [net]; it also sets subdivisions=1 */
    double learning_rate;     /* the key `learning_rate` of [net] */
    double learning_rate_min; /* the key `learning_rate_min` of [net] */
    double resize;            /* the key `resize` of each head */
    double iou_thresh;        /* the key `iou_thresh` of each head */
} cfg_settings;

/* Fails unless tailor_cfg could fit this cfg to a dataset. */
int check_tailorable(const arguments *args, const char *path);
/* Writes the cfg at `path` to `out`, which may be the same file, with the settings and with -width and -height. */
int tailor_cfg(const arguments *args, const char *path, const char *out, const cfg_settings *settings);

/* -- dataset_names.c: the class names that come with a dataset -- */

/* Loads the names file `given`, or for NULL the one that the dataset has. Without any, leaves the names empty. */
int load_dataset_names(dn_names *names, const char *given, const char *folder, const char *out);

/* -- stems.c: images by their file names -- */

typedef struct image_stem {
    const char *text; /* the file name within the image's path; not terminated */
    int length;       /* the bytes of the name before its extension */
    int image;        /* the index in the dataset */
} image_stem;

/* The file name without its folders and its extension. */
image_stem stem_of(const char *path, int image);
/* Ignores the letter case. */
int compare_stem_texts(const image_stem *a, const image_stem *b);
/* By text, then by image. */
void sort_stems(image_stem *stems, int count);
/* The sorted stems of a dataset, for free(); NULL, once reported, if memory runs out. */
image_stem *index_stems(const dn_dataset *dataset);
/* The first of the sorted stems that has the wanted text, or NULL. */
const image_stem *find_stem(const image_stem *stems, int count, const image_stem *wanted);
/* A word is a run of letters, of any script. word_length and gap_length give the length of the word, or of the gap
 * between words, that starts at `text`, looking at no more than `length` bytes. */
int word_length(const char *text, int length);
int gap_length(const char *text, int length);
/* Whether the word is in a list of lower-case words, each between blanks. Ignores the letter case. */
int is_word_in(const char *word, int length, const char *list);

/* -- copies.c: augmented copies of an image -- */

/* For each image, the index of the first image with the same original, for free(); NULL, once reported, if memory runs
 * out. `stems` is the dataset's index. */
int *group_copies(const dn_dataset *dataset, const image_stem *stems);

/* -- split.c: training, validation and test images -- */

/* Gives each image its part: TRAIN, VALID or TEST. The images lie below `folder`; the folder `out` is skipped. */
int split_dataset(const dn_dataset *dataset, const char *folder, const char *out, setup_file *parts);

#endif

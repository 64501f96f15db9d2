/* What the files of `darknet init` share. */
#ifndef DARKNET_CLI_INIT_H
#define DARKNET_CLI_INIT_H

#include "../../support/datasets/datasets.h"

/* -- setup_files.c: the files that init writes, and which of them it may replace -- */

/* The list of a part of the split, by that part's number, or one of these. */
typedef int setup_file;
enum { IMAGES = PARTS, NAMES, CFG, BACKBONE, DATA, SETUP_FILES };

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

/* -- tailor.c: fits a cfg to the dataset -- */

/* What init sets in a cfg. Fields from `batch` on keep the cfg's value if they are 0. */
typedef struct cfg_settings {
    const dn_dataset *train; /* gives the anchors, and the most labels in an image */
    int is_classifier;       /* the cfg has no heads */
    int classes;             /* the key `classes` of each head, or a classifier's outputs */
    int channels;            /* the key `channels` of [net] */
    char sample_range[32];   /* the key `sample_range` of [net]; empty to leave it */
    int iterations;          /* the key `max_batches` of [net] */
    int counts_epochs;       /* a cfg that has `epochs` gets the iterations as those, and may stop early */
    int batch;               /* the key `batch` of [net]; it also sets subdivisions=1 */
} cfg_settings;

/* Fails unless tailor_cfg could fit this cfg to the dataset. Gives the channels of its input. */
int check_tailorable(const arguments *args, const char *path, const source_dataset *source, int *channels);
/* Writes the cfg at `path` to `out`, which may be the same file, with the settings and with -width and -height. */
int tailor_cfg(const arguments *args, const char *path, const char *out, const cfg_settings *settings);

/* -- survey.c: what the images ask of the network -- */

/* Checks the images against the settings' channels, and sets the sample_range. */
int survey_images(cfg_settings *settings, source_dataset *d);
/* The width and height for the built-in classifier. The images must have been surveyed. */
int choose_classifier_side(const source_dataset *d);

/* -- backbone.c: the networks to start from -- */

/* Fails unless an ONNX model loads, and says how it takes images. */
int check_convertible(const model_files *model);
/* Writes the drafts of the cfg and the start weights, from an ONNX model. */
int write_converted(setup_files *files, const arguments *args, const model_files *model, const cfg_settings *settings);
/* Writes the draft of the start weights from the built-in model: all of it, or for a classifier its backbone. It uses
 * the cfg's draft, which one of the next two must then fill. */
int write_start_weights(setup_files *files, const cfg_settings *settings);
int write_detector_cfg(setup_files *files);
int write_classifier_cfg(setup_files *files, int side);

/* -- dataset_names.c: the class names that come with a dataset -- */

/* Gives the dataset the names of -names, or else those of its own names files, if it has any. `out` is skipped. */
int name_classes_of(source_dataset *d, const arguments *args, const char *out);

/* -- copies.c: augmented copies of an image -- */

/* For each image, the index of the first image with the same original, for free(); NULL, once reported, if memory runs
 * out. `stems` is the dataset's index. */
int *group_copies(const dn_dataset *dataset, const image_stem *stems);

/* -- frames.c: the frames of a video -- */

enum { VALID_EVERY = 10 }; /* one image in so many is set aside */

/* Joins the groups of neighbouring frames, among the images whose part is TRAIN. `groups` is as from group_copies. */
int group_frames(const dn_dataset *dataset, const int *parts, int *groups);

/* -- split.c: training, validation and test images -- */

/* Gives each image its part: TRAIN, VALID or TEST. The dataset has the source's samples in their order, but for those
 * that are unreadable. The folder `out` is skipped. */
int split_dataset(const dn_dataset *dataset, const source_dataset *source, const char *out, int *parts);

#endif

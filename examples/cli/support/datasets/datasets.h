/* Datasets as other tools save them: data.yaml, COCO JSON, Pascal VOC XML, LabelMe, and a folder for each class. */
#ifndef DARKNET_CLI_DATASETS_H
#define DARKNET_CLI_DATASETS_H

#include "../../cli.h"

/* -- findings.c: mistakes and warnings, grouped by their kind so that they fit a screen -- */

enum { FINDING_KINDS = 12, FINDING_EXAMPLES = 3, FINDING_KEY_BYTES = 25 };

typedef struct finding_kind {
    char key[FINDING_KEY_BYTES]; /* the last letters of its messages */
    string_list examples;        /* its first messages */
    int count;                   /* the number of its messages */
} finding_kind;

typedef struct findings {
    int is_result;                     /* they go to the standard output, and are no warnings */
    int is_verbose;                    /* every message is printed */
    int count;                         /* the number of messages, including those that were printed */
    finding_kind kinds[FINDING_KINDS]; /* those not yet printed; the last kind takes all further ones */
} findings;

/* Messages are of one kind if they end alike, so end each with its fix and not with a name. */
PRINTF_LIKE(2) void add_finding(findings *f, const char *format, ...);
/* Hooks that add the library's warnings as findings, and decode the command's image formats. */
dn_hooks finding_hooks(findings *f);
/* Prints the findings so far, and frees them. */
void print_findings(findings *f);

/* -- stems.c: file names and their words -- */

typedef struct image_stem {
    const char *text; /* the file name within the image's path; not terminated */
    int length;       /* the bytes of the name before its extension */
    int image;        /* the image's index */
} image_stem;

/* The file name without its folders and its extension. */
image_stem stem_of(const char *path, int image);
/* The stem of an image that a list or an annotation names, with or without its extension. */
image_stem listed_stem(const char *name);
/* Ignores the letter case. */
int compare_stem_texts(const image_stem *a, const image_stem *b);
/* By text, then by image. */
void sort_stems(image_stem *stems, int count);
/* The first of the sorted stems that has the wanted text, or NULL. */
const image_stem *find_stem(const image_stem *stems, int count, const image_stem *wanted);
/* A word is a run of letters, of any script. word_length and gap_length give the length of the word, or of the gap
 * between words, that starts at `text`, looking at no more than `length` bytes. */
int word_length(const char *text, int length);
int gap_length(const char *text, int length);
/* Whether the word is in a list of lower-case words, each between blanks. Ignores the letter case. */
int is_word_in(const char *word, int length, const char *list);
/* Whether two texts are equal but for the case of ASCII letters. */
int same_letters(const char *a, const char *b);

/* -- folder_names.c: what the folders of a path say -- */

enum { NO_PART = -1, TRAIN, VALID, TEST, PARTS }; /* of a split */
enum { TOPIC_BYTES = 256 };

/* The part that the name of a folder or a file stands for, or NO_PART. `topic` gets the words that are neither about
 * the split nor usual in any dataset: none of obj_Validation_data or val2017, and "VisDroneDET" of VisDrone-DET-val. */
int part_named(const char *name, int length, char topic[TOPIC_BYTES]);
/* The part that a file's name stands for, or else the last of its folders that stands for one; or NO_PART. */
int part_in_path(const char *path);
/* Moves `name` to the next folder of a path, and gives the length of its name; 0 at the file's name. */
int next_folder(const char **name, int previous_length);
/* The number of folders in which two paths end alike, up to the starts of their file names. */
int shared_folders(const char *a, const char *b);
/* The number of folders with which two paths start alike. */
int shared_parents(const char *a, const char *b);
/* Joins a folder and a path that may be absolute or from Windows, and removes each . and .. without following links. */
int resolve_written_path(char result[MAX_PATH_BYTES], const char *folder, const char *written);

/* -- image_index.c: the image that an annotation or a list means -- */

typedef struct image_index {
    string_list paths; /* absolute and sorted */
    image_stem *stems; /* those of the paths, sorted */
} image_index;

enum { NO_IMAGE = -1, SEVERAL_IMAGES = -2 };

/* Call once `paths` is complete. */
int index_images(image_index *index);
/* The image at this very path, or NO_IMAGE. */
int find_image_at(const image_index *index, const char *path);
/* The image that the file `holder` means by `written`, which may be a path of another machine or a bare name. */
int find_image(const image_index *index, const char *written, const char *holder);
void free_image_index(image_index *index);

/* -- classes.c: class names -- */

typedef struct class_entry {
    char *name;  /* UTF-8, on one line */
    double rank; /* the classes are numbered by this, and then by name */
    int id;      /* in the order of first mention */
} class_entry;

/* The names that annotations mention. */
typedef struct class_table {
    class_entry *entries; /* sorted by name, until number_class_table */
    int count;            /* the number of entries */
} class_table;

/* Gives a name's id, and adds it if it is new. Returns -1 after reporting a name in `file` that cannot be used. */
int class_id_of(class_table *table, const char *name, double rank, const char *file);
/* Makes the names in their final order. Returns the number of each id, for free(); NULL, once reported, on failure. */
int *number_class_table(class_table *table, dn_names *names);
void free_class_table(class_table *table);
/* Copies texts into names for dn_names_free. Each becomes one line, and an empty one gets its number. */
int make_names(dn_names *names, const char *const *texts, int count);
/* The index of a name, in the same letter case if possible; or -1. */
int find_name(const dn_names *names, const char *name);
/* dn_names_load with its error reported, which also takes a data.yaml. */
int load_names_file(dn_names *names, const char *path, int classes);

/* -- source.c: a dataset of any format -- */

typedef enum label_format { LABEL_FILES, COCO_JSON, IMAGE_ANNOTATIONS, CLASS_FOLDERS } label_format;

typedef struct source_dataset {
    char path[MAX_PATH_BYTES];   /* the folder or the file that describes it */
    char folder[MAX_PATH_BYTES]; /* the absolute path of its top folder */
    label_format format;         /* IMAGE_ANNOTATIONS is VOC or LabelMe */
    image_index images;          /* all that were found */
    dn_image_info *infos;        /* for each of `images`; zeroed for one that is not inspected, or is unreadable */
    dn_sample *samples;          /* those images that belong to it; with LABEL_FILES, without their labels */
    unsigned char *parts;        /* for each sample, a bit for each part that the dataset puts it in */
    int count;                   /* the number of samples */
    int is_split_complete;       /* `parts` is all there is to know, and no folder or list adds to it */
    dn_names names;              /* empty if the dataset has none */
    int keypoint_values;         /* as in dn_dataset_options */
    dn_label *labels;            /* holds the labels of all samples */
    size_t label_count;          /* the room in `labels` that is in use */
    float *areas;                /* holds their areas */
    findings *findings;          /* receives the warnings */
} source_dataset;

/* Whether a path is that of a data.yaml or a COCO JSON, which can stand in place of a .data file. */
int is_dataset_file(const char *path);
/* Reads a folder, a data.yaml or a COCO JSON. The folder `excluded`, which may be NULL, is skipped. Whether or not this
 * fails, close_source must follow. */
int open_source(source_dataset *d, const char *path, const char *excluded, findings *f);
void close_source(source_dataset *d);
/* Takes the memory for a sample of each image. */
int allocate_samples(source_dataset *d);
/* Fills in the infos of the samples' images, unless that has been done. */
int inspect_samples(source_dataset *d);
/* The info of a sample's image. */
const dn_image_info *info_of(const source_dataset *d, int sample);
/* Numbers the classes as in the names from the file `path`, which then become the dataset's. Label files have only
 * numbers, so those stay. */
int adopt_names(source_dataset *d, const dn_names *names, const char *path);
/* Whether any sample is in the part. */
int has_part(const source_dataset *d, int part);
/* dn_dataset_new for the samples of a part, or for NO_PART all. */
dn_status load_part(dn_dataset **dataset, const source_dataset *d, int part, dn_dataset_options options,
                    dn_error *error);

/* -- data_yaml.c: Ultralytics and Roboflow -- */

typedef struct data_yaml {
    dn_names names;             /* `names`, or as many numbered classes as `nc` */
    char root[MAX_PATH_BYTES];  /* `path` */
    string_list entries[PARTS]; /* the folders and lists of `train`, `val` and `test`, as they are written */
    int keypoint_values;        /* the product of `kpt_shape` */
} data_yaml;

int has_yaml_extension(const char *path);
/* Whether a file seems to be YAML that names classes. It is not parsed for that. */
int is_data_yaml(const char *path);
/* Whether or not this fails, free_data_yaml must follow. */
int read_data_yaml(data_yaml *yaml, const char *path);
void free_data_yaml(data_yaml *yaml);

/* -- yaml_images.c: the images that a data.yaml names -- */

/* Whether the first folder or list to train on exists. */
int has_training_images(const data_yaml *yaml, const char *path);
/* Replaces the dataset's images by those of the YAML file at `path`, and makes their samples. */
int take_yaml_images(source_dataset *d, const data_yaml *yaml, const char *path, const char *excluded);

/* -- annotation_files.c, class_folders.c: each makes the samples and the names of a dataset that has its images -- */

/* Of the JSON and XML files, those of other kinds are skipped. If all are, there are no samples. */
int read_annotation_files(source_dataset *d, const string_list *files);
/* If the images do not lie in two or more class folders, there are no samples. */
int read_class_folders(source_dataset *d);

#endif

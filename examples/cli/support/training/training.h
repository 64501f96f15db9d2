/* Datasets and training runs as the command uses them. Included by cli.h. */
#ifndef DARKNET_CLI_TRAINING_H
#define DARKNET_CLI_TRAINING_H

/* -- project.c: what the commands that take DATA CFG [WEIGHTS] start from -- */

typedef struct project {
    const arguments *args;        /* of the command */
    int is_detector;              /* or else a classifier */
    int classes;                  /* of the cfg */
    dn_data data;                 /* the .data file */
    dn_names names;               /* of the classes, to print and draw */
    dn_names words;               /* that a classifier finds in the images' paths */
    void *numbers;                /* holds the names of numbered classes, for free() */
    dn_net *net;                  /* NULL for training, as a trainer has its own */
    dn_dataset *train, *valid;    /* NULL unless the purpose needs them */
    dn_dataset *difficult;        /* labels of the valid images that count neither way, or NULL */
    dn_detect_options detect;     /* for evaluation */
    dn_evaluate_options evaluate; /* from the flags */
} project;

typedef enum purpose { TO_TRAIN, TO_MEASURE, TO_PREDICT } purpose; /* the last needs no labels */

/* Loads and checks all that the purpose needs. Whether or not that fails, close_project must follow. */
int open_project(project *p, const arguments *args, purpose aim);
void close_project(project *p);
/* The file of class names that -names or else a .data file gives, or NULL. */
const char *given_names_file(const arguments *args, const dn_data *data);
/* given_names_file, or else Darknet's default data/names.list if it exists, or NULL. */
const char *names_file(const arguments *args, const dn_data *data);
/* The list of images to train on; NULL, once reported, if there is none. */
const char *training_list(const dn_data *data, const char *data_path);
/* Makes the folder that a .data file names, or else the usual one, and gives its path with plain slashes. */
int output_folder(char folder[MAX_PATH_BYTES], const char *named, const char *usual);
/* `image` is NULL for a file that cannot be read. */
typedef int visitor(void *user, int index, const dn_image *image, const dn_detections *found);
/* Runs the valid list, or this rank's share of it, through `visit`, which may be NULL, and fills the metrics. A signal
 * to stop cuts it short. */
int evaluate(const project *p, dn_net *net, visitor *visit, void *user, dn_metrics *metrics);
/* Fails if images were unreadable. */
int check_readable(const dn_metrics *metrics);

/* -- anchors.c -- */

/* Without a cfg, nothing else bounds the classes. These fail if a .data file or a label has more than can be meant. */
int check_class_count(const dn_data *data, const char *data_path);
int check_class_ids(const dn_dataset *dataset);
/* One more than the highest class of any label. */
int classes_in(const dn_dataset *dataset);
/* Gives the number of labels in each class, for free(), or NULL for want of memory. No label's class may be higher. */
int *count_by_class(const dn_dataset *dataset, int classes);

/* -- map.c -- */

void print_map(const project *p, const dn_metrics *metrics);

/* -- contents.c: whole files -- */

#define CHECKSUM_START 0xcbf29ce484222325u

/* Continues a checksum, which begins as CHECKSUM_START. */
uint64_t checksum_bytes(uint64_t sum, const void *bytes, size_t count);
/* 0 unless it is a regular file that can be read. */
uint64_t checksum_file(const char *path);
int same_contents(const char *a, const char *b);
/* Returns whether it is a regular file of at least `count` bytes. Missing bytes are 0. */
int read_header(const char *path, unsigned char *bytes, size_t count);
/* The copy appears whole, and replaces no input. */
int copy_file(const char *from, const char *to);
/* Puts a number before the extension: obj.cfg becomes obj.1.cfg. */
void numbered_path(char result[MAX_PATH_BYTES], const char *path, int number);
/* Copies a file to the first free numbered path, unless one of them has its contents already. Gives that path. */
int keep_copy(const char *path, char copy[MAX_PATH_BYTES]);
/* keep_copy with a warning, for a file that training is about to replace and did not write. */
int keep_foreign_file(const char *path);

/* -- checkpoints.c: checkpoints on disk -- */

enum { SUFFIX_BYTES = 40, RUN_PATH_BYTES = MAX_PATH_BYTES + 64 };

typedef struct checkpoint {
    char suffix[SUFFIX_BYTES]; /* its name after the run's prefix, such as "_last.weights"; empty for other names */
    uint64_t seen;             /* the images that it has been trained on */
    uint64_t run;              /* identifies the run that wrote it; 0 without a .state file */
} checkpoint;

typedef struct checkpoint_list {
    checkpoint *items; /* for free() */
    int count;         /* of the items */
} checkpoint_list;

/* Joins a run's prefix, such as backup/obj, and a suffix. Returns `path`. */
const char *run_path(char path[RUN_PATH_BYTES], const char *prefix, const char *suffix);
/* Where the suffix starts, or NULL if no run would give a file this name. */
const char *checkpoint_suffix(const char *path);
/* What cannot be read is 0. */
checkpoint read_checkpoint(const char *path);
/* Only if both have a .state file that says so. */
int are_of_different_runs(const checkpoint *a, const checkpoint *b);
int list_checkpoints(checkpoint_list *list, const char *folder, const char *prefix);
const checkpoint *find_checkpoint(const checkpoint_list *list, const char *suffix);
/* Copies the .state file of the weights `from`, if they have one. */
int copy_state(const char *from, const char *to);

/* -- lock.c: a lock that ends with its process -- */

typedef struct file_lock {
    char path[RUN_PATH_BYTES]; /* of the lock file; empty unless the lock is held */
    intptr_t handle;           /* of the open file */
} file_lock;

typedef enum lock_result { LOCK_TAKEN, LOCK_BUSY, LOCK_FAILED } lock_result; /* only LOCK_FAILED has been reported */

/* Does not wait. */
lock_result take_lock(file_lock *lock, const char *path);
/* Removes the lock file. Accepts a zeroed lock. */
void release_lock(file_lock *lock);

/* -- history.c: a run's CSV and its chart -- */

typedef struct chart_paths {
    char paths[3][RUN_PATH_BYTES]; /* the chart in the backup folder, then its copies; an unwritable one is emptied */
    int count;                     /* of the paths */
} chart_paths;

typedef struct history {
    char path[RUN_PATH_BYTES]; /* of the CSV */
    FILE *file;                /* the CSV; NULL unless it is open */
    chart_paths charts;        /* where the chart goes */
    int chart_failed;          /* one of those could not be written */
    dn_chart_point *points;    /* one for each row */
    int count, capacity;       /* of the points */
    int iterations;            /* max_batches, or 0 */
    double next_drawing;       /* the earliest time at which the chart is drawn again */
} history;

/* `chart` is the value of -chart, or NULL. Fails if a chart would replace an input. */
int choose_chart_paths(chart_paths *charts, const char *prefix, const char *chart);
/* Whether a CSV with this prefix holds more than its heading. */
int has_history(const char *prefix);
/* Keeps the rows of the CSV up to the present iteration. The charts must have been chosen. */
int open_history(history *h, const char *prefix, const dn_progress *progress);
int record_iteration(history *h, const dn_progress *progress);
/* Adds a score to the last row. */
int record_score(history *h, double score);
/* Draws the chart a last time, and fails if that ever did. */
int close_history(history *h);

/* -- backup.c: the files of a run, and of earlier ones with its prefix -- */

typedef struct backup {
    const arguments *args;        /* of the training command */
    char folder[MAX_PATH_BYTES];  /* the backup folder */
    char prefix[MAX_PATH_BYTES];  /* of the run's files: backup/yolov4 */
    char staging[RUN_PATH_BYTES]; /* the folder that gathers an earlier run's files */
    file_lock lock;               /* keeps other processes off the prefix */
    dn_cfg *cfg;                  /* owns cfg_text */
    const char *cfg_text;         /* this run's cfg, as UTF-8 with LF line ends */
    checkpoint_list checkpoints;  /* that had the prefix when the folder was opened */
    checkpoint start;             /* the start weights; zeroed without any, and with -clear */
    const checkpoint *own_start;  /* the start weights among `checkpoints`, or NULL */
    char origin[MAX_PATH_BYTES];  /* the prefix of the run that wrote the start weights; empty if it is not known */
} backup;

/* Makes the folder, which is `backup` for NULL, and locks the prefix. Changes no run's files. Whether or not this
 * fails, close_backup must follow. */
int open_backup(backup *b, const arguments *args, const char *folder);
/* Moves aside what is not this run's, and says how to resume that. Brings in the CSV and _best of a resumed run. */
int claim_backup(backup *b, int resumes, const chart_paths *charts);
/* Returns whether the run that wrote the start weights has a _best, and then gives its path. */
int find_origins_best(const backup *b, char path[RUN_PATH_BYTES]);
/* Makes a numbered copy of a checkpoint that the run may replace, if there is one, and says so. */
int keep_checkpoint(const backup *b, const char *suffix);
void close_backup(backup *b);

/* -- best.c: the score of _best -- */

typedef struct best_score {
    uint64_t conditions; /* a checksum of the validation set, the cfg and the flags that it was measured with */
    uint64_t weights;    /* the checksum of _best; 0 if there is none */
    double score;        /* -1 if there is none */
    int is_rescored;     /* no recorded score held, so this process has measured it */
} best_score;

/* Takes the recorded score of the _best that belongs to the start weights, or evaluates it again. Writes nothing. */
int find_best_score(best_score *best, const project *p, const backup *b);
/* Continues a checksum over the labels of a dataset, which may be NULL. */
uint64_t checksum_labels(uint64_t sum, const dn_dataset *dataset);

/* -- run_record.c: PREFIX.run and PREFIX.run.cfg -- */

int write_run_record(const char *prefix, const arguments *args, const best_score *best);
int write_run_cfg(const char *prefix, const char *cfg_text);
int read_best_score(const char *prefix, best_score *best);
/* Prints a command up to its .data file, as a shell would take it. */
void print_launch(FILE *file, const arguments *args, const char *command);
/* Prints the command that resumes the run at `prefix`. What it has not recorded is taken from the present run. */
int print_earlier_command(const char *prefix, const char *weights, const arguments *args, const char *cfg_text);

/* -- progress.c: a bar on a terminal, and Darknet's lines elsewhere -- */

typedef struct reporter {
    const project *project;      /* what is trained */
    const dn_progress *progress; /* the trainer's */
    int on_terminal;             /* the standard output can show a bar */
    int first_iteration;         /* that this process finished */
    double first_time;           /* when it finished that iteration */
    double next_bar;             /* the earliest time at which the bar is drawn again */
    double score;                /* of the last evaluation; -1 before the first */
} reporter;

void report_start(const reporter *r, const char *prefix);
void report_iteration(reporter *r, int next_evaluation);
void report_evaluation(reporter *r, const dn_metrics *metrics, int is_best);
void report_saving(const reporter *r, const char *path);
void report_end(const reporter *r, const char *prefix);

#endif

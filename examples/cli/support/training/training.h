/* Datasets and training runs as the command uses them. Included by cli.h. */
#ifndef DARKNET_CLI_TRAINING_H
#define DARKNET_CLI_TRAINING_H

/* -- ranks.c and mpi.c: a command on several GPUs or machines. Ranks other than 0 are workers -- */

/* If an MPI launcher has started this process among others, initializes MPI and sets their group. */
int join_mpi(rank_group **joined);
/* Gives this MPI rank its share of the machine's cores and GPUs, unless flags choose them. */
void assign_cores_and_gpu(arguments *args);
/* The message to print if a launcher has started several processes and this build has no MPI; or else NULL. */
const char *launcher_problem(const arguments *args);
/* Returns the status to exit with. */
int leave_mpi(int status);
/* Runs a command on every rank if `is_shared`, and otherwise on rank 0 alone. */
int run_on_ranks(const arguments *args, int (*run)(const arguments *args), int is_shared);
/* NULL if the command runs alone. */
const dn_ranks *ranks_of(const arguments *args);
int is_worker(const arguments *args);
/* A collective, which every rank must call: gives all ranks the bytes of rank `from`. */
int broadcast_bytes(const arguments *args, int from, void *bytes, size_t count);
/* A collective: whether `failed` is set on any rank. Rank 0 prints the error of a worker that failed alone. */
int any_failed(const arguments *args, int failed);
/* Call after a failure that the other ranks do not know of. Their collectives fail, or they end with this process. */
void abort_ranks(const arguments *args);

/* -- project.c: what the commands that take DATA CFG [WEIGHTS] start from -- */

typedef struct project {
    const arguments *args;         /* the command line */
    int is_detector;               /* the network is a detector, and not a classifier */
    int is_scored_as_coco;         /* training keeps the best AP at IoUs from 0.5 to 0.95, as [anchor_free] does */
    int classes;                   /* the cfg's number of classes */
    dn_data data;                  /* the .data file */
    struct source_dataset *source; /* a data.yaml or a COCO JSON in place of that, or NULL */
    dn_names names;                /* the class names, to print and draw */
    dn_names words;                /* a classifier's word for each class, as it occurs in the images' paths */
    void *numbers;                 /* holds the names of numbered classes, for free() */
    dn_net *net;                   /* the loaded model; NULL for training, as a trainer has its own */
    dn_dataset *train, *valid;     /* the two lists; NULL unless the purpose needs them */
    dn_dataset *difficult;         /* labels of the valid images that count neither way, or NULL */
    dn_detect_options detect;      /* how an evaluation detects */
    dn_evaluate_options evaluate;  /* how an evaluation scores, from the flags */
} project;

typedef enum purpose { TO_TRAIN, TO_EVALUATE, TO_PREDICT } purpose; /* TO_PREDICT needs no labels */

/* Loads and checks all that the purpose needs. Whether or not that fails, close_project must follow. */
int open_project(project *p, const arguments *args, purpose use);
void close_project(project *p);
/* The score by which training chooses _best, and stops early. */
double score_of(const project *p, const dn_metrics *metrics);
/* dn_data_load with its error reported. For a data.yaml or a COCO JSON, gives only what names its classes. */
int load_data_file(dn_data *data, const char *path, const dn_hooks *hooks);
/* Reads the data.yaml or the COCO JSON that is the command's DATA, and numbers its classes as -names does. Whether or
 * not this fails, close_source must follow. */
struct findings;
int open_data_source(struct source_dataset *source, const arguments *args, struct findings *f);
/* The part of such a dataset that stands for the train or the valid list: TRAIN, VALID, or for all NO_PART. */
int part_for(const struct source_dataset *source, int wanted);
/* The file of class names that -names or else a .data file gives, or NULL. */
const char *given_names_file(const arguments *args, const dn_data *data);
/* given_names_file, or else Darknet's default data/names.list if it exists, or NULL. */
const char *names_file(const arguments *args, const dn_data *data);
/* The list of images to train on; NULL, once reported, if there is none. */
const char *training_list(const dn_data *data, const char *data_path);
/* The N of a classifier's top N: from -t, the .data file or the default, and at most `classes`. */
int choose_top(const arguments *args, const dn_data *data, int default_top, int classes);
/* Makes the folder that a .data file names, or else the default one, and writes its path with plain slashes. */
int output_folder(char folder[MAX_PATH_BYTES], const char *named, const char *fallback);
/* Makes the evaluations measure all that a report shows. */
void measure_for_report(project *p);

/* -- evaluation.c: a run over the validation set -- */

/* Sees each image's detections. `image` is NULL for a file that cannot be read. Nonzero ends the evaluation. */
typedef int visitor(void *user, int index, const dn_image *image, const dn_detections *found);
/* Runs the valid list, or this rank's share of it, through `visit`, which may be NULL, and fills the metrics. A stop
 * signal cuts it short. */
int evaluate(const project *p, dn_net *net, visitor *visit, void *user, dn_metrics *metrics);
/* Fails if images were unreadable. */
int check_readable(const dn_metrics *metrics);

/* -- class_counts.c: the classes of a dataset -- */

/* Without a cfg, nothing else bounds the classes. Each fails if it finds over a million. */
int check_class_count(const dn_data *data, const char *data_path);
int check_class_ids(const dn_dataset *dataset);
/* One more than the highest class of any label. */
int classes_in(const dn_dataset *dataset);
/* Gives the number of labels in each class, for free(), or NULL if memory runs out. No label's class may be higher. */
int *count_by_class(const dn_dataset *dataset, int classes);

/* -- checkpoints.c: checkpoints on disk -- */

enum { SUFFIX_BYTES = 40, RUN_PATH_BYTES = MAX_PATH_BYTES + 64 };

typedef struct checkpoint {
    char suffix[SUFFIX_BYTES]; /* its name after the run's prefix, such as "_last.weights"; empty for other names */
    uint64_t seen;             /* the images that it has been trained on */
    uint64_t run;              /* identifies the run that wrote it; 0 without a .state file */
} checkpoint;

typedef struct checkpoint_list {
    checkpoint *items; /* the checkpoints, for free() */
    int count;         /* the number of checkpoints */
} checkpoint_list;

/* Joins a run's prefix, such as backup/obj, and a suffix. Returns `path`. */
const char *run_path(char path[RUN_PATH_BYTES], const char *prefix, const char *suffix);
/* Where the suffix starts, or NULL if no run would give a file this name. */
const char *checkpoint_suffix(const char *path);
/* Reads the headers of a checkpoint and its .state file. A field that cannot be read is 0. */
checkpoint read_checkpoint(const char *path);
/* True only if both have a .state file, and those name different runs. */
int are_of_different_runs(const checkpoint *a, const checkpoint *b);
int list_checkpoints(checkpoint_list *list, const char *folder, const char *prefix);
const checkpoint *find_checkpoint(const checkpoint_list *list, const char *suffix);
/* Copies the .state file of the weights `from`, if they have one. */
int copy_state(const char *from, const char *to);

/* -- history.c: a run's CSV and its chart -- */

typedef struct chart_paths {
    char paths[3][RUN_PATH_BYTES]; /* the chart in the backup folder, then its copies; an unwritable one is emptied */
    int count;                     /* the number of paths */
} chart_paths;

typedef struct history {
    char path[RUN_PATH_BYTES]; /* the path of the CSV */
    FILE *file;                /* the CSV; NULL unless it is open */
    chart_paths charts;        /* where the chart goes */
    int chart_failed;          /* a chart could not be written */
    dn_chart_point *points;    /* a point for each row of the CSV */
    int count, capacity;       /* the points in use, and allocated */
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
/* Draws the chart a last time, and fails if any chart could not be written. */
int close_history(history *h);

/* -- backup.c: the files of a run, and of earlier ones with its prefix -- */

typedef struct backup {
    const arguments *args;        /* the training command's command line */
    char folder[MAX_PATH_BYTES];  /* the backup folder */
    char prefix[MAX_PATH_BYTES];  /* the start of the run's file names, such as backup/yolov4 */
    char staging[RUN_PATH_BYTES]; /* the folder that gathers an earlier run's files */
    file_lock lock;               /* keeps other processes off the prefix */
    dn_cfg *cfg;                  /* owns cfg_text */
    const char *cfg_text;         /* this run's cfg, as UTF-8 with LF line ends */
    checkpoint_list checkpoints;  /* the checkpoints that had the prefix when the folder was opened */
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
int find_best_of_origin(const backup *b, char path[RUN_PATH_BYTES]);
/* Makes a numbered copy of a checkpoint that the run may replace, if there is one, and says so. */
int keep_checkpoint(const backup *b, const char *suffix);
void close_backup(backup *b);

/* -- best.c: the score of _best -- */

typedef struct best_score {
    uint64_t conditions; /* a checksum of the validation set, the cfg and the flags that it was measured with */
    uint64_t weights;    /* the checksum of _best; 0 if there is none */
    double score;        /* the score of _best; -1 if there is none */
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
    const dn_progress *progress; /* lent by the trainer */
    int on_terminal;             /* the standard output can show a bar */
    int first_iteration;         /* the first iteration that this process finished */
    double first_time;           /* seconds_now() after first_iteration */
    double next_bar;             /* the earliest time at which the bar is drawn again */
    double score;                /* the score of the last evaluation; -1 before the first */
} reporter;

void report_start(const reporter *r, const char *prefix);
void report_iteration(reporter *r, int next_evaluation);
void report_evaluation(reporter *r, const dn_metrics *metrics, int is_best);
void report_saving(const reporter *r, const char *path);
void report_end(const reporter *r, const char *prefix);

/* -- teacher.c: knowledge distillation -- */

typedef struct teacher {
    arguments args; /* the command line, with the teacher as its model */
    detector model; /* its network, which is NULL without -teacher, and its names */
    int *classes;   /* for each of its classes, the dataset's or -1 */
} teacher;

/* Loads any teacher on the student's device. Whether or not that fails, close_teacher must follow. */
int open_teacher(teacher *t, const project *p, const dn_options *student);
void close_teacher(teacher *t);

#endif

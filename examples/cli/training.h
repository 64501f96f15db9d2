/* Datasets and training runs as the command uses them. Included by cli.h. */
#ifndef DARKNET_CLI_TRAINING_H
#define DARKNET_CLI_TRAINING_H

/* -- tailor.c: fits a detector's cfg to a dataset -- */

typedef struct recipe {
    const dn_dataset *train;
    int classes, iterations;
    int batch;                 /* 0 keeps the cfg's, */
    double learning_rate;      /* as here, */
    double resize, iou_thresh; /* and for each head, here */
} recipe;

/* Fails unless the cfg is a sound detector's. */
int check_tailorable(const arguments *args, const char *cfg);
/* The two paths may be the same. */
int tailor_cfg(const arguments *args, const char *cfg, const char *out, const recipe *wanted);

/* -- project.c: what the commands that take DATA CFG [WEIGHTS] start from -- */

typedef struct project {
    const arguments *args;
    int is_detector, classes;
    dn_data data;
    dn_names names, words; /* a classifier finds its words in the pictures' paths */
    void *numbers;
    dn_net *net; /* a trainer has its own */
    dn_dataset *train, *valid, *difficult;
    dn_detect_options detect;
    dn_evaluate_options evaluate;
} project;

typedef enum purpose { TO_TRAIN, TO_MEASURE, TO_PREDICT } purpose; /* the last needs no labels */

/* Loads and checks all that the purpose needs. Whether or not that fails, close_project must follow. */
int open_project(project *p, const arguments *args, purpose aim);
void close_project(project *p);
/* The file of class names that the flags or a .data file give, or Darknet's usual one, or NULL. */
const char *names_file(const arguments *args, const dn_data *data);
/* The list of pictures to train on; NULL, once reported, if there is none. */
const char *training_list(const dn_data *data, const char *data_path);
/* Makes the folder that a .data file names, or else the usual one, and gives its path with plain slashes. */
int output_folder(char folder[MAX_PATH_BYTES], const char *named, const char *usual);
/* The image of an unreadable picture is NULL. */
typedef int visitor(void *user, int index, const dn_image *image, const dn_detections *found);
/* Runs the valid list, or this rank's share of it, through `visit`, which may be NULL, and fills the metrics. A signal
 * to stop cuts it short. */
int evaluate(const project *p, dn_net *net, visitor *visit, void *user, dn_metrics *metrics);
/* Fails if pictures were unreadable. */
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

/* -- history.c: a run's CSV and its chart -- */

typedef struct history {
    char path[MAX_PATH_BYTES], chart_copy[MAX_PATH_BYTES];
    const char *chart; /* NULL once it has proved unwritable */
    int chart_failed;
    FILE *file;
    dn_chart_point *points;
    int count, capacity, iterations;
    double next_drawing;
} history;

/* Keeps the rows that an earlier run wrote up to this progress; a fresh start moves them aside. `prefix` is that of the
 * checkpoints. */
int open_history(history *h, const char *prefix, const char *chart, const dn_progress *progress);
int record_iteration(history *h, const dn_progress *progress);
/* Adds a score to the last row. */
int record_score(history *h, double score);
/* Draws the chart a last time, and fails if that ever did. */
int close_history(history *h);

/* -- progress.c: a bar on a terminal, and Darknet's lines elsewhere -- */

typedef struct reporter {
    const project *project;
    const dn_progress *progress;
    int on_terminal;
    int first_iteration; /* that this process finished, */
    double first_time;   /* and when */
    double next_bar;
    double score; /* of the last evaluation; -1 before the first */
} reporter;

void report_start(const reporter *r, const char *prefix);
void report_iteration(reporter *r, int next_evaluation);
void report_evaluation(reporter *r, const dn_metrics *metrics, int is_best);
void report_saving(const reporter *r, const char *path);
void report_end(const reporter *r, const char *prefix);

#endif

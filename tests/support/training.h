/* What the tests of training share: generated images, short calls for a trainer, and the judges of a gradient. */
#ifndef TESTS_TRAINING_H
#define TESTS_TRAINING_H

#include "devices.h"

enum { SMALL_CACHE = 1 << 18 }; /* the devices' allocator fills all that it gives, which takes time */

dn_image flat_image(int width, int height, int red, int green, int blue);
dn_image noise_image(uint64_t seed, int width, int height);
/* The image as dn_forward takes it. */
float *planes_of(dn_image image);

/* A dataset that starts with one image. */
dn_dataset *dataset_of(dn_image image, const dn_label *labels, int count);
void add_image(dn_dataset *dataset, dn_image image, const dn_label *labels, int count);
/* Images of noise with one box each, whose classes are 0 and 1 in turn. */
dn_dataset *noise_dataset(int count, int width, int height);
/* Makes the folders on a file's path, as write_image does too. */
void make_folders(const char *path);
const char *write_image(const char *path, dn_image image);
/* Writes images of noise, "noise/N.ppm", with their labels and a list, and returns the list's path. */
const char *write_noise_dataset(int count, int width, int height);
dn_dataset *load_dataset(const char *list, dn_dataset_options options);

/* A small detector of 2 classes, 32 pixels wide, that uses all that is random or has a memory. */
const char *stochastic_cfg(const char *settings);
/* The same with the modern recipe, attention and an [anchor_free] head. */
const char *anchor_free_cfg(const char *settings);

/* Like cfg_of, with three channels. Unless `settings` say otherwise, an image of the network's size is not changed,
 * and a step adds the negative gradient for one image to the weights. */
const char *training_cfg(int width, int height, const char *settings, const char *layers);
/* A random_model, or a copy of any, whose weights have seen so many images. */
model untrained_model(const char *cfg);
model having_seen(model m, uint64_t images);
/* An untrained_model whose batch norms only scale and shift, as after folding or conversion. */
model folded_model(const char *cfg);
size_t value_count(model m);

dn_status try_trainer(dn_trainer **trainer, model m, const dn_dataset *dataset, dn_train_options options,
                      dn_error *error);
/* With one thread, unless the device asks for more, which it gets on any number of cores. */
dn_trainer *trainer_on(dn_options device, model m, const dn_dataset *dataset);
int threads_of(dn_trainer *trainer);
const dn_progress *take_steps(dn_trainer *trainer, int count);

typedef struct preview {
    dn_image image; /* packed RGB, which lasts until the test ends */
    dn_sample sample;
} preview;

preview preview_of(dn_trainer *trainer, int index);

/* A copy of a trainer's weights. */
typedef struct snapshot {
    float *values; /* in the order of a weights file */
    size_t count;
    dn_parameter *arrays; /* these point into `values` */
    int array_count;
} snapshot;

snapshot snapshot_of(dn_trainer *trainer);
size_t length_of(dn_parameter array);
int is_statistic(dn_parameter array);
dn_parameter array_of(snapshot s, int layer, dn_role role);
/* What the first step adds to the weights. `loss` may be NULL. */
snapshot first_change(dn_options device, model m, const dn_dataset *dataset, float *loss);

void check_same_change(const char *what, snapshot got, snapshot wanted);
/* Compares the first step's loss and its change of each array with those on DN_ISA_PLAIN. */
void check_step_against_plain(dn_options device, model m, const dn_dataset *dataset);

typedef double loss_function(const void *context);

typedef struct slope_test {
    loss_function *loss;
    const void *context;
    float *values;        /* that the loss depends on; they are moved, and put back */
    const float *descent; /* the claimed negative gradient */
    size_t count;
} slope_test;

/* Finite differences. These give NULL if the gradient is right; the second tries each array of a step's change. */
const char *slope_mistake(slope_test test, double loss);
const char *gradient_mistake(loss_function *function, const void *context, model m, snapshot change, double loss);

typedef struct fed_batch {
    float *inputs, *targets;
} fed_batch;

fed_batch random_fed_batch(dn_trainer *trainer, uint64_t seed);
/* Returns the loss. */
float feed(dn_trainer *trainer, fed_batch fed, float *input_deltas);
snapshot fed_change(dn_options device, model m, fed_batch fed, float *loss);
dn_trainer *fixed_trainer(dn_options device, model m, int batch);

typedef struct file_content {
    char *bytes;
    size_t count;
} file_content;

file_content read_file(const char *path);
int same_content(file_content a, file_content b);

#endif

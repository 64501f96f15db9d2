/* For the tests of file output: one of each kind of file that the library saves, in the folder "out". */
#ifndef TESTS_SAVES_H
#define TESTS_SAVES_H

#include <dirent.h>

#include "files.h"
#include "counting_allocator.h"
#include "training.h"

/* A path for each kind of save, and then the state that goes with the checkpoint. */
static const char *const saved_paths[] = {"out/a.weights", "out/b.weights", "out/c.weights",      "out/d.png",
                                          "out/e.ppm",     "out/f.onnx",    "out/a.weights.state"};
enum { SAVE_KINDS = COUNT(saved_paths) - 1 };

typedef struct saver {
    dn_dataset *dataset;
    dn_trainer *trainer;
    dn_image image;           /* differs from one iteration to the next */
    allocation_counts counts; /* the memory of the saves that take hooks */
} saver;

/* May run on any thread. */
static inline dn_status save(saver *s, int kind, dn_error *error)
{
    const dn_hooks hooks = counting_hooks(&s->counts);
    if (kind < 3)
        return dn_trainer_save(s->trainer, saved_paths[kind], (dn_save)kind, error);
    if (kind < 5)
        return dn_image_save(&s->image, saved_paths[kind], &hooks, error);
    return dn_export_onnx(saved_paths[kind], "saver.cfg", NULL, &(dn_options){.random_weights = 1, .hooks = &hooks},
                          DN_OUTPUTS_RAW, error);
}

static inline void save_every_kind(saver *s)
{
    dn_error error;
    for (int kind = 0; kind < SAVE_KINDS; kind++)
        CHECK_OK(save(s, kind, &error));
}

static inline void advance_saver(saver *s, int steps)
{
    s->image = noise_image((uint64_t)take_steps(s->trainer, steps)->iteration, 50, 40);
}

/* Trains for 1 to 3 steps, and saves every kind. */
static inline saver *new_saver(int steps)
{
    saver *s = test_memory(sizeof *s);
    const char *cfg = stochastic_cfg("max_batches=3 adam=1");
    write_text("saver.cfg", cfg);
    s->dataset = noise_dataset(2, 8, 8);
    s->trainer = trainer_on((dn_options){0}, (model){.cfg = cfg}, s->dataset);
    advance_saver(s, steps);
    make_folder("out");
    save_every_kind(s);
    return s;
}

static inline void free_saver(saver *s)
{
    dn_trainer_free(s->trainer);
    dn_dataset_free(s->dataset);
    CHECK(s->counts.live == 0);
}

/* Hidden files count, as drafts are hidden. */
static inline int count_files(const char *path)
{
    DIR *folder = opendir(path);
    int count = 0;
    CHECK(folder);
    for (const struct dirent *entry; (entry = readdir(folder)) != NULL;)
        count += strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
    closedir(folder);
    return count;
}

#endif

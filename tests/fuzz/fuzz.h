/* A fuzz target is a test that hands `fuzz` a function and some seeds. In `make test` it gets the seeds and a few
 * hundred damaged copies of them, the same in every run. In `make fuzz`, libFuzzer drives it. */
#ifndef TESTS_FUZZ_H
#define TESTS_FUZZ_H

#include "../support/files.h"
#include "../support/training.h"

typedef struct fuzz_target {
    void (*run)(file_content input); /* the input ends in a zero that is not counted, and may be changed */
    /* Optional, for half of the changes. Returns the new count. */
    size_t (*mutate)(char *bytes, size_t count, size_t room, uint64_t state);
    file_content seeds[96];
    int seed_count;
} fuzz_target;

void add_seed(fuzz_target *target, const void *bytes, size_t count);
void add_text_seed(fuzz_target *target, const char *text);
/* A text, and the same in other encodings and line ends. */
void add_text_seeds(fuzz_target *target, const char *text);
void fuzz(const fuzz_target *target);

/* For the library's calls. They refuse large blocks, and a run must give back all that it took. */
const dn_hooks *fuzz_hooks(void);
/* Checks that a failure explains itself in one line of text. Returns whether the call succeeded. */
int succeeds(dn_status status, const dn_error *error);
/* Changes a text so that no path in it leads out of the scratch folder. */
file_content confined(file_content text);

#endif

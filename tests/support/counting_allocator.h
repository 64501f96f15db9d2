/* An allocator that counts its calls and bytes, and can fail one call, or all that are too large. */
#ifndef TESTS_COUNTING_ALLOCATOR_H
#define TESTS_COUNTING_ALLOCATOR_H

#include <stdlib.h>

#include "harness.h"

#ifdef __GNUC__
#define ADD_TO(counter, amount) __atomic_add_fetch(&(counter), amount, __ATOMIC_RELAXED)
#else
#define ADD_TO(counter, amount) ((counter) += (amount)) /* without threads */
#endif

typedef struct allocation_counts {
    int calls, live;
    int failing_call;   /* from 1; 0 for none */
    size_t most_bytes;  /* in one call; 0 for any */
    size_t bytes, held; /* in all calls so far, and in those that are live */
    int refusals;
} allocation_counts;

/* Each block follows its size. */
static inline void *allocate(void *user, size_t bytes)
{
    allocation_counts *counts = user;
    int refused =
        ADD_TO(counts->calls, 1) == counts->failing_call || (counts->most_bytes && bytes > counts->most_bytes);
    size_t *block = refused ? NULL : malloc(sizeof *block + bytes);
    if (!block)
        return ADD_TO(counts->refusals, 1), NULL;
    ADD_TO(counts->live, 1);
    ADD_TO(counts->bytes, bytes);
    ADD_TO(counts->held, *block = bytes);
    return block + 1;
}

static inline void release(void *user, void *memory)
{
    allocation_counts *counts = user;
    size_t *block = (size_t *)memory - 1;
    ADD_TO(counts->live, -1);
    ADD_TO(counts->held, 0 - *block);
    free(block);
}

static inline dn_hooks counting_hooks(allocation_counts *counts)
{
    return (dn_hooks){.allocate = allocate, .release = release, .user = counts};
}

#endif

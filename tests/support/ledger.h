/* An allocator that keeps books, and can fail one call, or all that are too large. */
#ifndef TESTS_LEDGER_H
#define TESTS_LEDGER_H

#include <stdlib.h>

#include "harness.h"

#ifdef __GNUC__
#define ENTER(account, amount) __atomic_add_fetch(&(account), amount, __ATOMIC_RELAXED)
#else
#define ENTER(account, amount) ((account) += (amount)) /* without threads */
#endif

typedef struct ledger {
    int calls, live;
    int failing_call;   /* from 1; 0 for none */
    size_t most_bytes;  /* in one call; 0 for any */
    size_t bytes, held; /* in all calls so far, and in those that are live */
    int refusals;
} ledger;

/* Each block follows its size. */
static inline void *allocate(void *user, size_t bytes)
{
    ledger *books = user;
    int refused = ENTER(books->calls, 1) == books->failing_call || (books->most_bytes && bytes > books->most_bytes);
    size_t *block = refused ? NULL : malloc(sizeof *block + bytes);
    if (!block)
        return ENTER(books->refusals, 1), NULL;
    ENTER(books->live, 1);
    ENTER(books->bytes, bytes);
    ENTER(books->held, *block = bytes);
    return block + 1;
}

static inline void release(void *user, void *memory)
{
    ledger *books = user;
    size_t *block = (size_t *)memory - 1;
    ENTER(books->live, -1);
    ENTER(books->held, 0 - *block);
    free(block);
}

static inline dn_hooks ledger_hooks(ledger *books)
{
    return (dn_hooks){.allocate = allocate, .release = release, .user = books};
}

#endif

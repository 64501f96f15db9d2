/* Hands the GPU backend a plan of a test's own ops, without a front end. */
#ifndef TESTS_GPU_PLANS_H
#define TESTS_GPU_PLANS_H

#define DN__BACKEND
#include "../support/devices.h"

enum { IMAGES = 2, MAX_OPS = 16, MAX_TENSORS = (DN__MAX_SRC + 1) * MAX_OPS };

typedef struct test_plan {
    const dn_backend *backend;
    dn__plan plan;
    dn__op ops[MAX_OPS];
    void *allocations[MAX_TENSORS + MAX_OPS + 1]; /* on the GPU */
    int allocation_count;
} test_plan;

static inline void *allocate_zeroed(void *arena, size_t bytes)
{
    (void)arena;
    return test_memory(bytes);
}

static inline void run_in_turn(struct dn__thread_pool *pool, int tasks, dn__task *task, void *context)
{
    (void)pool;
    for (int i = 0; i < tasks; i++)
        task(context, i, 0);
}

static inline void *allocate_on_gpu(test_plan *t, size_t bytes)
{
    dn_error error;
    CHECK_OK(t->backend->allocate(&t->plan, bytes, &t->allocations[t->allocation_count], &error));
    return t->allocations[t->allocation_count++];
}

/* Opens a plan for IMAGES images, with no ops yet. Its tensors' storage ids must be below MAX_TENSORS. */
static inline void open_plan(test_plan *t, dn_options device)
{
    static const dn_hooks no_hooks;
    dn_error error;
    *t = (test_plan){.plan = {.options = device, .arena_alloc = allocate_zeroed, .parallel_for = run_in_turn}};
    t->backend = t->plan.options.backend;
    t->plan.options.batch = IMAGES;
    t->plan.options.hooks = &no_hooks;
    t->plan.ops = t->ops;
    t->plan.storage_count = MAX_TENSORS;
    CHECK_OK(t->backend->open(&t->plan, &error));
}

/* Chooses the ops' algorithms, and gives them their memory. After this, the plan can upload. */
static inline void attach_plan(test_plan *t)
{
    dn_error error;
    CHECK_OK(t->backend->choose(&t->plan, &error));
    t->plan.scratch = allocate_on_gpu(t, t->plan.scratch_bytes);
    for (dn__op *op = t->ops; op < t->ops + t->plan.op_count; op++)
        if (op->weight_bytes)
            op->weights = allocate_on_gpu(t, op->weight_bytes);
    CHECK_OK(t->backend->attach(&t->plan, &error));
}

static inline void run_plan(test_plan *t)
{
    dn_error error;
    CHECK_OK(t->backend->run(&t->plan, IMAGES, NULL, &error));
    CHECK_OK(t->backend->wait(&t->plan, &error));
}

static inline void close_plan(test_plan *t)
{
    for (int i = 0; i < t->allocation_count; i++)
        t->backend->release(&t->plan, t->allocations[i]);
    t->backend->close(&t->plan);
}

#endif

/* What the numeric tests share: devices to run on, random networks, and the comparison with the plain definitions.
 * A device is a dn_options that names an instruction set or the GPU. */
#ifndef TESTS_DEVICES_H
#define TESTS_DEVICES_H

#include "harness.h"

#define TEST_ON(name, suffix, device)                                                                                  \
    TEST(name##_on_##suffix) { name(device); }

/* One test for each fast device, which skips where that is absent. Its body finds the options in `device`. */
#define FAST_DEVICE_TEST(name)                                                                                         \
    static void name(dn_options device);                                                                               \
    TEST_ON(name, portable, cpu_device(DN_ISA_PORTABLE))                                                               \
    TEST_ON(name, neon, cpu_device(DN_ISA_NEON))                                                                       \
    TEST_ON(name, avx2, cpu_device(DN_ISA_AVX2))                                                                       \
    TEST_ON(name, avx512, cpu_device(DN_ISA_AVX512))                                                                   \
    TEST_ON(name, gpu, gpu_device())                                                                                   \
    static void name(dn_options device)

/* The same for a test with a judge of its own, which the plain definitions must satisfy too. */
#define DEVICE_TEST(name)                                                                                              \
    static void name(dn_options device);                                                                               \
    TEST_ON(name, plain, cpu_device(DN_ISA_PLAIN))                                                                     \
    FAST_DEVICE_TEST(name)

/* Their allocator gives odd addresses full of NaN, so that a read of unwritten memory shows in the results. */
dn_options cpu_device(dn_isa isa);
dn_options gpu_device(void);
/* These skip the test on a card without int8 if that is asked for, and in a build without the library of that name. */
dn_options gpu_in(dn_precision precision);
dn_options gpu_forcing(dn_algorithm algorithm, const char *name);
size_t free_gpu_bytes(void);
/* Under compute-sanitizer, which takes memory of its own, and minutes over a large network. */
int is_sanitized(void);

/* Seeded random numbers: from 0 to count - 1, and from low to high. */
int random_below(uint64_t *state, int count);
float random_between(uint64_t *state, float low, float high);
float *random_values(uint64_t seed, size_t count);

/* A cfg with the given input, from layers in which a space stands for a line break. */
__attribute__((format(printf, 4, 5))) const char *cfg_of(int width, int height, int channels, const char *layers, ...);

/* The name of each activation that works value by value, from the table in docs/cfg.md; NULL past the last. */
const char *activation_name(int index);

/* The text of a network in cfg/. Under compute-sanitizer, its layers have 16 filters. */
const char *shipped_cfg(const char *name);

typedef struct model {
    const char *cfg;
    void *weights; /* the whole file */
    size_t weights_bytes;
    float *values; /* what follows its header */
} model;

model model_of(const char *cfg, const float *values, size_t count);
/* Weights that keep each layer's values near 1, with biases and batch norms that matter. */
model random_model(const char *cfg);
/* Stamps the header, in place, with the version that pjreddie's Darknet writes. */
model as_pjreddies(model m);
dn_status try_load(dn_net **net, model m, dn_options options, dn_error *error);
/* Loads with as many threads as the options name, on any number of cores, and checks that the network really has those
 * threads, the backend, the instruction set and the precision that were asked for. */
dn_net *load(model m, dn_options options);
/* The threads that a CPU network should have when it asks for `wanted`: 1 on a platform without threads. */
int expected_threads(int wanted);

/* The algorithm of a layer, from dn_net_profile, or "none" if it is fused into another. The network must have run. */
const char *algorithm_of(dn_net *net, int layer);
/* The algorithms of all layers, each followed by a semicolon, as in "gemm, chained;pool;". */
const char *algorithms_of(dn_options device, const char *cfg);

size_t size_of(dn_shape shape);
/* The values of the last layer, for `count` inputs. */
float *forward(dn_net *net, const float *inputs, int count);
float *forward_once(model m, dn_options options, const float *input);

/* No value may be further off than `tolerance` times the root mean square of the wanted ones. */
void check_values(const char *what, const float *got, const float *wanted, size_t count, double tolerance);

/* Compares the outputs and the layers in device.keep with DN_ISA_PLAIN, at several batches and thread counts. On the
 * CPU, those must also agree with each other to the bit, except for one that is `lean`. On the GPU, tf32 and fp16
 * are compared too. */
void check_against_plain(dn_options device, const char *cfg);
/* check_against_plain for a test of one CPU algorithm. On a CPU, algorithms_of must contain `algorithms`. */
void check_algorithm(dn_options device, const char *algorithms, const char *cfg);

#endif

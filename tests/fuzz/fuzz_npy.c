/* Any bytes as a .npy file, for the command's reader. One that loads is written, and loads again as the same. */
#include "fuzz.h"

#include <stdlib.h>

/* From npy_reader.c. */
extern int npy_complaints;
int npy_read(const char *path, dn_array *array, float **values);
int npy_write(const char *path, const dn_array *array);

static void run(file_content input)
{
    float *values, *again = NULL;
    dn_array first, second;
    npy_complaints = 0;
    int failed = npy_read(write_file("any.npy", input.bytes, input.count), &first, &values), same = 1;
    if (!failed) {
        size_t bytes = sizeof *values * first.count;
        same = bytes && !npy_write("again.npy", &first) && !npy_read("again.npy", &second, &again) &&
               first.type == second.type && !memcmp(first.shape, second.shape, sizeof first.shape);
        if (same && !strcmp(first.type, "float32"))
            same = !memcmp(values, input.bytes + input.count - bytes, bytes);
        if (same && strcmp(first.type, "bool"))
            same = !memcmp(values, again, bytes);
    }
    free(values);
    free(again);
    CHECK(same && npy_complaints == failed);
}

TEST(any_npy_loads_or_is_refused)
{
    static const char second_version[] = "\x93NUMPY\2\0\x3a\0\0\0"
                                         "{'descr': '<f4', 'fortran_order': False, 'shape': (2,), }\nabcdefgh";
    fuzz_target target = {.run = run};
    CHECK(!npy_write("seed.npy", &(dn_array){NULL, "float32", 4, {1, 3, 2, 2}, 12, random_values(1, 12)}));
    file_content seed = read_file("seed.npy");
    add_seed(&target, seed.bytes, seed.count);
    add_seed(&target, second_version, sizeof second_version - 1);
    fuzz(&target);
}

/* NumPy's .npy: a magic word, a version, the length of a header, the header as a Python dict, then the values. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "../cli.h"

enum { MAX_DIMENSION = 1 << 24, MAX_VALUES = 500000000 }; /* so that the file's length fits 31 bits */

static const char magic[] = "\x93NUMPY";

/* Reads a tuple such as "(1, 3, 4, 4)". Returns the number of axes, or 0 unless there are 1 to 4 of a usable size. */
static int parse_dimensions(const char *at, int dimensions[4])
{
    int axes = 0;
    for (at++; *(at += strspn(at, " ")) != ')'; axes++) {
        char *end;
        long dimension = strtol(at, &end, 10);
        at = end + strspn(end, "L "); /* Python 2 marks its long numbers */
        if (axes == 4 || dimension < 1 || dimension > MAX_DIMENSION || (*at != ',' && *at != ')'))
            return 0;
        dimensions[axes] = (int)dimension;
        at += *at == ',';
    }
    return axes;
}

static int read_shape(FILE *file, const char *path, int shape[4])
{
    unsigned char start[12] = {0};
    char header[1024] = "";
    int valid = fread(start, 1, 10, file) == 10 && !memcmp(start, magic, 6);
    valid = valid && (start[6] == 1 || fread(start + 10, 1, 2, file) == 2); /* later versions have a longer length */
    size_t length = start[8] | (size_t)start[9] << 8 | (size_t)(start[10] | start[11]) << 16;
    if (!valid || length >= sizeof header || fread(header, 1, length, file) != length || !strchr(header, '('))
        return fail("%s: this should be a .npy file; write it with numpy.save", path);
    if (!strstr(header, "'<f4'") || strstr(header, "True"))
        return fail("%s: the values must be float32 in C order; save numpy.ascontiguousarray(x, 'float32')", path);

    int dimensions[4], axes = parse_dimensions(strchr(header, '('), dimensions);
    if (!axes)
        return fail("%s: the shape must be (images, channels, height, width), each from 1 to %d", path, MAX_DIMENSION);
    for (int i = 0, first = axes % 2; i < 4; i++) /* with 1 or 3 axes, the batch size is 1 */
        shape[i] = i >= first && i - first < axes ? dimensions[i - first] : 1;
    return 0;
}

/* The count is a double, in which the product of four dimensions cannot overflow. */
static int read_values(FILE *file, const char *path, float **values, const int shape[4])
{
    double count = (double)shape[0] * shape[1] * shape[2] * shape[3];
    if (count > MAX_VALUES)
        return fail("%s: its shape has %.0f values, and the limit is %d; split it up", path, count, MAX_VALUES);
    long start = ftell(file), end = fseek(file, 0, SEEK_END) ? -1 : ftell(file);
    if (start < 0 || (double)(end - start) != count * sizeof(float) || fseek(file, start, SEEK_SET))
        return fail("%s: its length does not fit its shape; save it again", path);
    if (!values)
        return 0;
    *values = malloc((size_t)count * sizeof(float));
    if (*values && fread(*values, sizeof(float), (size_t)count, file) == (size_t)count)
        return 0;
    fail("%s: cannot read it: %s", path, strerror(errno));
    free(*values);
    *values = NULL;
    return 1;
}

int npy_read(const char *path, float **values, int shape[4])
{
    FILE *file = fopen(path, "rb");
    if (values)
        *values = NULL;
    if (!file)
        return fail("%s: cannot open it: %s", path, strerror(errno));
    int failed = read_shape(file, path, shape) || read_values(file, path, values, shape);
    fclose(file);
    return failed;
}

int npy_write(const char *path, const float *values, const int shape[4])
{
    enum { header_bytes = 118 }; /* so that the values start at byte 128 */
    char header[header_bytes];
    snprintf(header, sizeof header, "{'descr': '<f4', 'fortran_order': False, 'shape': (%d, %d, %d, %d), }", shape[0],
             shape[1], shape[2], shape[3]);
    output_file out;
    if (open_output(&out, path))
        return 1;
    fprintf(out.file, "%s%c%c%c%c%-*s\n", magic, 1, 0, header_bytes, 0, header_bytes - 1, header);
    fwrite(values, sizeof(float), (size_t)shape[0] * shape[1] * shape[2] * shape[3], out.file);
    return close_output(&out);
}

/* NumPy's .npy: a magic word, a version, the length of a header, the header as a Python dict, then the values. */
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "../cli.h"

enum { MAX_DIMENSION = 1 << 24, MAX_VALUES = 500000000, CHUNK_VALUES = 1024 };

static const char magic[] = "\x93NUMPY";

/* -- Types. Values are little-endian -- */

typedef struct npy_type {
    const char *name; /* as in dn_array */
    char kind;        /* NumPy's letter: f, i, u or b */
    int bytes;        /* of one value */
} npy_type;

static const npy_type types[] = {{"float32", 'f', 4}, {"float16", 'f', 2}, {"float64", 'f', 8}, {"int8", 'i', 1},
                                 {"int16", 'i', 2},   {"int32", 'i', 4},   {"int64", 'i', 8},   {"uint8", 'u', 1},
                                 {"uint16", 'u', 2},  {"uint32", 'u', 4},  {"uint64", 'u', 8},  {"bool", 'b', 1}};

/* float32 stands for the types that NumPy lacks, such as bfloat16. */
static const npy_type *type_named(const char *name)
{
    for (int i = 0; i < COUNT(types); i++)
        if (!strcmp(name, types[i].name))
            return &types[i];
    return types;
}

int npy_type_fits(const char *given, const char *wanted)
{
    return !strcmp(given, wanted) || (type_named(given)->kind == 'f' && type_named(wanted)->kind == 'f');
}

static float from_half(unsigned bits)
{
    int exponent = (int)(bits >> 10 & 31), fraction = (int)(bits & 1023);
    float size = exponent ? ldexpf((float)(1024 + fraction), exponent - 25) : ldexpf((float)fraction, -24);
    if (exponent == 31)
        size = fraction ? NAN : INFINITY;
    return bits >> 15 ? -size : size;
}

/* Rounds to the nearest, and ties to even. A fraction that rounds up to 1 carries into the exponent. */
static unsigned to_half(float value)
{
    unsigned sign = signbit(value) ? 0x8000 : 0;
    float size = fabsf(value);
    if (!(size < 65520))
        return sign | (isnan(value) ? 0x7e00 : 0x7c00);
    int exponent = size < 0x1p-14f ? -14 : ilogbf(size);
    return sign | (((unsigned)(exponent + 14) << 10) + (unsigned)rintf(ldexpf(size, 10 - exponent)));
}

/* Returns whether the value is a whole number that a float cannot hold. */
static int decode_value(const npy_type *type, const unsigned char *bytes, float *value)
{
    int is_negative = type->kind == 'i' && bytes[type->bytes - 1] >> 7;
    uint64_t bits = is_negative ? UINT64_MAX : 0;
    for (int i = type->bytes; i--;)
        bits = bits << 8 | bytes[i];
    if (type->kind != 'f') {
        uint64_t size = is_negative ? 0 - bits : bits;
        *value = is_negative ? -(float)size : (float)size;
        return (float)size >= 0x1p64f || (uint64_t)(float)size != size;
    }
    if (type->bytes == 2) {
        *value = from_half((unsigned)bits);
    } else if (type->bytes == 4) {
        memcpy(value, &(uint32_t){(uint32_t)bits}, sizeof *value);
    } else {
        double wide;
        memcpy(&wide, &bits, sizeof wide);
        *value = (float)wide;
    }
    return 0;
}

/* The value's bits in a type. An integer saturates at 64 bits, and NaN becomes 0. */
static uint64_t encode_value(const npy_type *type, const float *value)
{
    uint64_t wide;
    uint32_t narrow;
    if (type->kind == 'b')
        return *value != 0;
    if (type->kind == 'u' && *value >= 0x1p63f)
        return *value >= 0x1p64f ? UINT64_MAX : (uint64_t)*value;
    if (type->kind != 'f' && *value >= 0x1p63f)
        return INT64_MAX;
    if (type->kind != 'f')
        return isnan(*value) ? 0 : (uint64_t)(int64_t)fmaxf(*value, -0x1p63f);
    if (type->bytes == 2)
        return to_half(*value);
    memcpy(&narrow, value, sizeof narrow);
    memcpy(&wide, &(double){*value}, sizeof wide);
    return type->bytes == 4 ? narrow : wide;
}

/* -- Reading -- */

/* Reads a tuple such as "(1, 3, 4, 4)". Returns whether it has at most DN_MAX_RANK axes, all of a usable size. */
static int parse_shape(const char *at, dn_array *array)
{
    for (at++; *(at += strspn(at, " ")) != ')'; array->rank++) {
        char *end;
        long dimension = strtol(at, &end, 10);
        at = end + strspn(end, "L "); /* Python 2 marks its long numbers */
        if (array->rank == DN_MAX_RANK || dimension < 1 || dimension > MAX_DIMENSION || (*at != ',' && *at != ')'))
            return 0;
        array->shape[array->rank] = (int)dimension;
        at += *at == ',';
    }
    return 1;
}

/* Writes and returns a type's code with its quotes, such as '<f4'. */
static const char *type_code(char code[16], const npy_type *type)
{
    snprintf(code, 16, "'%c%c%c'", type->bytes == 1 ? '|' : '<', type->kind, '0' + type->bytes);
    return code;
}

static int read_description(FILE *file, const char *path, dn_array *array)
{
    unsigned char start[12] = {0};
    char header[1024] = "", code[16];
    int valid = fread(start, 1, 10, file) == 10 && !memcmp(start, magic, 6);
    valid = valid && (start[6] == 1 || fread(start + 10, 1, 2, file) == 2); /* later versions have a longer length */
    size_t length = start[8] | (size_t)start[9] << 8 | (size_t)(start[10] | start[11]) << 16;
    if (!valid || length >= sizeof header || fread(header, 1, length, file) != length || !strchr(header, '('))
        return fail("%s: this should be a .npy file; write it with numpy.save", path);
    for (int i = 0; i < COUNT(types); i++)
        if (strstr(header, type_code(code, &types[i])))
            array->type = types[i].name;
    if (!array->type)
        return fail("%s: the values must be little-endian floats, integers or bools; save x.astype('float32')", path);
    if (strstr(header, "True"))
        return fail("%s: the values are in Fortran order; save numpy.ascontiguousarray(x)", path);
    if (!parse_shape(strchr(header, '('), array))
        return fail("%s: the shape must have at most %d axes, each from 1 to %d", path, DN_MAX_RANK, MAX_DIMENSION);
    return 0;
}

/* The count is a double, in which the product of the dimensions cannot overflow. */
static int count_values(FILE *file, const char *path, dn_array *array)
{
    double count = 1;
    for (int i = 0; i < array->rank; i++)
        count *= array->shape[i];
    if (count > MAX_VALUES)
        return fail("%s: its shape has %.0f values, and the limit is %d; split it up", path, count, MAX_VALUES);
    long start = ftell(file), end = fseek(file, 0, SEEK_END) ? -1 : ftell(file);
    if (start < 0 || (double)(end - start) != count * type_named(array->type)->bytes || fseek(file, start, SEEK_SET))
        return fail("%s: its length does not fit its shape; save it again", path);
    array->count = (size_t)count;
    return 0;
}

static int read_values(FILE *file, const char *path, const dn_array *array, float *values)
{
    const npy_type *type = type_named(array->type);
    unsigned char chunk[CHUNK_VALUES * sizeof(uint64_t)];
    for (size_t done = 0, count; done < array->count; done += count) {
        count = array->count - done < CHUNK_VALUES ? array->count - done : CHUNK_VALUES;
        if (fread(chunk, (size_t)type->bytes, count, file) != count)
            return fail("%s: cannot read it: %s", path, strerror(errno));
        for (size_t i = 0; i < count; i++)
            if (decode_value(type, chunk + i * type->bytes, &values[done + i]))
                return fail("%s: value %zu is too large, as models run in floats; integers up to 16777216 are exact",
                            path, done + i);
    }
    return 0;
}

int npy_read(const char *path, dn_array *array, float **values)
{
    FILE *file = fopen(path, "rb");
    *array = (dn_array){.name = path};
    if (values)
        *values = NULL;
    if (!file)
        return fail("%s: cannot open it: %s", path, strerror(errno));
    int failed = read_description(file, path, array) || count_values(file, path, array);
    if (!failed && values) {
        array->values = *values = calloc(array->count + 1, sizeof **values);
        failed = *values ? read_values(file, path, array, *values) : fail("out of memory");
    }
    fclose(file);
    return failed;
}

/* -- Writing -- */

const char *shape_text(char text[SHAPE_TEXT_BYTES], const dn_array *array)
{
    int length = snprintf(text, SHAPE_TEXT_BYTES, "(");
    for (int i = 0; i < array->rank; i++)
        length += snprintf(text + length, (size_t)(SHAPE_TEXT_BYTES - length), "%s%d", i ? ", " : "", array->shape[i]);
    snprintf(text + length, (size_t)(SHAPE_TEXT_BYTES - length), "%s)", array->rank == 1 ? "," : "");
    return text;
}

int npy_write(const char *path, const dn_array *array)
{
    const npy_type *type = type_named(array->type);
    char header[256], code[16], shape[SHAPE_TEXT_BYTES];
    unsigned char chunk[CHUNK_VALUES * sizeof(uint64_t)];
    int length = snprintf(header, sizeof header, "{'descr': %s, 'fortran_order': False, 'shape': %s, }",
                          type_code(code, type), shape_text(shape, array));
    int header_bytes = length < 118 ? 118 : 182; /* so that the values start at a multiple of 64 */
    output_file out;
    if (open_output(&out, path))
        return 1;
    fprintf(out.file, "%s%c%c%c%c%-*s\n", magic, 1, 0, header_bytes, 0, header_bytes - 1, header);
    for (size_t i = 0, filled = 0; i < array->count; i++) {
        uint64_t bits = encode_value(type, &array->values[i]);
        for (int byte = 0; byte < type->bytes; byte++)
            chunk[filled++] = (unsigned char)(bits >> 8 * byte);
        if (filled == sizeof chunk || i + 1 == array->count) {
            fwrite(chunk, 1, filled, out.file);
            filled = 0;
        }
    }
    return close_output(&out);
}

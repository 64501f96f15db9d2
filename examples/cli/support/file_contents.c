/* Whole files: their checksums, and copies of them. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "../cli.h"

enum { CHUNK_BYTES = 1 << 14 };

/* FNV-1a, of 64 bits. */
uint64_t checksum_bytes(uint64_t sum, const void *bytes, size_t count)
{
    for (size_t i = 0; i < count; i++)
        sum = (sum ^ ((const unsigned char *)bytes)[i]) * 0x100000001b3u;
    return sum;
}

uint64_t checksum_file(const char *path)
{
    unsigned char chunk[CHUNK_BYTES];
    FILE *file = is_regular_file(path) ? fopen(path, "rb") : NULL;
    if (!file)
        return 0;
    uint64_t sum = CHECKSUM_START;
    while (!feof(file) && !ferror(file))
        sum = checksum_bytes(sum, chunk, fread(chunk, 1, sizeof chunk, file));
    if (ferror(file))
        sum = 0;
    fclose(file);
    return sum;
}

int same_contents(const char *a, const char *b)
{
    uint64_t sum = checksum_file(a);
    return sum && sum == checksum_file(b);
}

int read_whole_file(const char *path, int max_mib, char **bytes, size_t *size)
{
    FILE *file = is_regular_file(path) || !path_exists(path) ? fopen(path, "rb") : NULL;
    *bytes = NULL;
    if (!file)
        return fail("%s: cannot open it: %s", path,
                    is_regular_file(path) || !path_exists(path) ? strerror(errno) : "it is not a file");
    int64_t length = file_size(file);
    int is_too_large = length > (int64_t)max_mib << 20;
    *size = (size_t)length;
    *bytes = length < 0 || is_too_large ? NULL : calloc(*size + 1, 1);
    int failed = !*bytes || seek_file(file, 0) || fread(*bytes, 1, *size, file) != *size;
    if (is_too_large)
        fail("%s: it has over %d MiB, which is the limit for such a file", path, max_mib);
    else if (failed)
        fail("%s: cannot read it: %s", path, strerror(errno));
    fclose(file);
    if (failed) {
        free(*bytes);
        *bytes = NULL;
    }
    return failed;
}

int read_header(const char *path, unsigned char *bytes, size_t count)
{
    FILE *file = is_regular_file(path) ? fopen(path, "rb") : NULL;
    memset(bytes, 0, count);
    if (!file)
        return 0;
    size_t got = fread(bytes, 1, count, file);
    fclose(file);
    return got == count;
}

int copy_file(const char *from, const char *to)
{
    unsigned char chunk[CHUNK_BYTES];
    output_file copy;
    if (same_file(from, to))
        return 0;
    FILE *source = fopen(from, "rb");
    if (!source)
        return fail("%s: cannot open it: %s", from, strerror(errno));
    int failed = open_output(&copy, to);
    while (!failed && !feof(source) && !ferror(source) && !ferror(copy.file))
        fwrite(chunk, 1, fread(chunk, 1, sizeof chunk, source), copy.file);
    if (ferror(source))
        failed = fail("%s: cannot read it: %s", from, strerror(errno));
    if (!failed)
        failed = close_output(&copy);
    discard_output(&copy);
    fclose(source);
    return failed;
}

void numbered_path(char result[MAX_PATH_BYTES], const char *path, int number)
{
    char extension[64];
    const char *dot = strrchr(file_name(path), '.');
    snprintf(extension, sizeof extension, ".%d%s", number, dot ? dot : "");
    replace_extension(result, path, extension);
}

int keep_copy(const char *path, char copy[MAX_PATH_BYTES])
{
    int number = 0;
    do
        numbered_path(copy, path, ++number);
    while (is_regular_file(copy) && !same_contents(path, copy));
    if (is_regular_file(copy))
        return 0;
    return copy_file(path, copy);
}

int keep_foreign_file(const char *path)
{
    char copy[MAX_PATH_BYTES];
    if (keep_copy(path, copy))
        return 1;
    warning("%s may be a file of yours, so a copy is kept as %s", path, copy);
    return 0;
}

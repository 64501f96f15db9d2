/* A build step of the Makefile and of CMakeLists.txt, which prints nvcc's -gencode options.
 *
 *   gpu_architectures NVCC
 *
 * NVCC is the compiler's command, as a shell takes it. The options give machine code for the GPUs in this machine or,
 * if nvcc supports none of them, for each major architecture; and PTX of the newest of those, for later GPUs. */
#define _POSIX_C_SOURCE 200809L
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef _WIN32
#define popen _popen
#define pclose _pclose
#endif

/* Architectures are numbered as in sm_86, which is compute capability 8.6. */
enum { ARCHITECTURE_LIMIT = 1000, HOPPER = 90 };
static const int major_architectures[] = {50, 60, 70, 75, 80, 90, 100, 120};

/* Runs a command, and returns what it has printed, until the next call. */
static const char *output_of(const char *program, const char *arguments)
{
    static char text[1 << 18];
    snprintf(text, sizeof text, "%s %s 2>&1", program, arguments);
    FILE *output = popen(text, "r");
    size_t length = 0;
    if (output) {
        length = fread(text, 1, sizeof text - 1, output);
        pclose(output);
    }
    text[length] = 0;
    return text;
}

/* Sets found[86] for each line that is the prefix and then "86" or "8.6". Other lines, such as errors, are ignored. */
static void parse_architectures(const char *text, const char *prefix, char found[ARCHITECTURE_LIMIT])
{
    for (const char *line = text; *line; line += strcspn(line, "\n"), line += strspn(line, "\n")) {
        if (strncmp(line, prefix, strlen(prefix)))
            continue;
        char *end;
        long number = strtol(line + strlen(prefix), &end, 10);
        if (*end == '.')
            number = 10 * number + strtol(end + 1, &end, 10);
        if (number > 0 && number < ARCHITECTURE_LIMIT && strchr("\r\n", *end))
            found[number] = 1;
    }
}

int main(int argc, char **argv)
{
    char supported[ARCHITECTURE_LIMIT] = {0}, wanted[ARCHITECTURE_LIMIT] = {0};
    if (argc != 2) {
        fputs("usage: gpu_architectures NVCC\n", stderr);
        return 1;
    }
    parse_architectures(output_of(argv[1], "--list-gpu-code"), "sm_", supported);
    parse_architectures(output_of("nvidia-smi", "--query-gpu=compute_cap --format=csv,noheader"), "", wanted);
    int has_supported_gpu = 0;
    for (int i = 0; i < ARCHITECTURE_LIMIT; i++)
        has_supported_gpu |= wanted[i] && supported[i];
    if (!has_supported_gpu)
        for (size_t i = 0; i < sizeof major_architectures / sizeof *major_architectures; i++)
            wanted[major_architectures[i]] = 1;

    /* CUDA 12 brought sm_90a, which adds the H100's own matrix instructions. */
    int has_90a = strstr(output_of(argv[1], "--help"), "sm_90a") != NULL;
    int newest = 0;
    for (int i = 0; i < ARCHITECTURE_LIMIT; i++) {
        if (!wanted[i] || !supported[i])
            continue;
        const char *suffix = i == HOPPER && has_90a ? "a" : "";
        printf("-gencode=arch=compute_%d%s,code=sm_%d%s ", i, suffix, i, suffix);
        newest = i;
    }
    if (!newest) {
        fprintf(stderr, "`%s --list-gpu-code` names no GPU architecture; name a working nvcc, or set ARCH\n", argv[1]);
        return 1;
    }
    printf("-gencode=arch=compute_%d,code=compute_%d\n", newest, newest);
    return 0;
}

/* A build step of the Makefile and of CMakeLists.txt, which prints nvcc's -gencode options.
 *
 *   gpu_architectures NVCC [DEVICE_TREE]
 *
 * NVCC is the compiler's command, as a shell takes it. The options give machine code for the GPUs in this machine or,
 * if nvcc supports none of them, for each major architecture; and PTX of the oldest and the newest of those, for other
 * GPUs. A Jetson may have no nvidia-smi, so its chip is read from DEVICE_TREE, which is the kernel's by default. */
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

/* Code for a desktop GPU does not run on a Jetson's, so on Arm those count too. 6.1 adds dp4a, for int8. */
static const int major_architectures[] = {50, 60, 61,  70, 75, 80, 90, 100, 120,
#ifdef __aarch64__
                                          72, 87, 101, 110
#endif
};

/* Nano, TX2, Xavier, Orin and Thor, which CUDA 13 renumbered. */
static const struct {
    const char *chip;
    int architecture;
} jetsons[] = {{"nvidia,tegra210", 53}, {"nvidia,tegra186", 62},  {"nvidia,tegra194", 72},
               {"nvidia,tegra234", 87}, {"nvidia,tegra264", 101}, {"nvidia,tegra264", 110}};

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

/* Sets found[87] if a device tree's list of compatible chips, which end in null bytes, names an Orin; and so on. */
static void find_jetson(const char *path, char found[ARCHITECTURE_LIMIT])
{
    char chips[1024] = "";
    FILE *file = fopen(path, "rb");
    if (!file)
        return;
    const size_t length = fread(chips, 1, sizeof chips - 1, file);
    fclose(file);
    for (const char *chip = chips; chip < chips + length; chip += strlen(chip) + 1)
        for (size_t i = 0; i < sizeof jetsons / sizeof *jetsons; i++)
            if (!strcmp(chip, jetsons[i].chip))
                found[jetsons[i].architecture] = 1;
}

/* The oldest architecture in a set, or ARCHITECTURE_LIMIT if it is empty. */
static int oldest_of(const char set[ARCHITECTURE_LIMIT])
{
    int i = 0;
    while (i < ARCHITECTURE_LIMIT && !set[i])
        i++;
    return i;
}

int main(int argc, char **argv)
{
    char supported[ARCHITECTURE_LIMIT] = {0}, wanted[ARCHITECTURE_LIMIT] = {0};
    if (argc != 2 && argc != 3) {
        fputs("usage: gpu_architectures NVCC [DEVICE_TREE]\n", stderr);
        return 1;
    }
    parse_architectures(output_of(argv[1], "--list-gpu-code"), "sm_", supported);
    parse_architectures(output_of("nvidia-smi", "--query-gpu=compute_cap --format=csv,noheader"), "", wanted);
    find_jetson(argc == 3 ? argv[2] : "/proc/device-tree/compatible", wanted);
    if (wanted[53] || wanted[62]) {
        fputs("the Jetson Nano and TX2 stop at CUDA 10.2, and the GPU needs 11.4; build without GPU=1\n", stderr);
        return 1;
    }
    if (oldest_of(supported) == ARCHITECTURE_LIMIT) {
        fprintf(stderr, "`%s --list-gpu-code` names no GPU architecture; name a working nvcc, or set ARCH\n", argv[1]);
        return 1;
    }
    int has_supported_gpu = 0;
    for (int i = 0; i < ARCHITECTURE_LIMIT; i++)
        has_supported_gpu |= wanted[i] && supported[i];
    const int oldest_gpu = oldest_of(wanted);
    if (oldest_gpu < oldest_of(supported)) {
        fprintf(stderr, "%s has no code for this machine's GPU of compute capability %d.%d; that needs CUDA %d%s\n",
                argv[1], oldest_gpu / 10, oldest_gpu % 10, oldest_gpu < 50 ? 11 : 12,
                has_supported_gpu ? "" : ". Install it and name its nvcc, or set ARCH to build for another machine");
        if (!has_supported_gpu)
            return 1;
    }
    if (!has_supported_gpu)
        for (size_t i = 0; i < sizeof major_architectures / sizeof *major_architectures; i++)
            wanted[major_architectures[i]] = 1;

    /* CUDA 12 brought sm_90a, which adds the H100's own matrix instructions. */
    int has_90a = strstr(output_of(argv[1], "--help"), "sm_90a") != NULL;
    int oldest = 0, newest = 0;
    for (int i = 0; i < ARCHITECTURE_LIMIT; i++) {
        if (!wanted[i] || !supported[i])
            continue;
        const char *suffix = i == HOPPER && has_90a ? "a" : "";
        printf("-gencode=arch=compute_%d%s,code=sm_%d%s ", i, suffix, i, suffix);
        oldest = oldest ? oldest : i;
        newest = i;
    }
    if (oldest != newest)
        printf("-gencode=arch=compute_%d,code=compute_%d ", oldest, oldest);
    printf("-gencode=arch=compute_%d,code=compute_%d\n", newest, newest);
    return 0;
}

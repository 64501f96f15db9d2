/* A build step of the Makefile and of CMakeLists.txt, which compiles the built-in model into the command.
 *
 *   embed_files OUT.c FILE...
 *
 * The file cfg/builtin.cfg becomes `const unsigned char builtin_cfg[]`, with a zero after its last byte, and
 * `const int builtin_cfg_bytes`. The bytes are written as numbers, as MSVC limits the length of a string. */
#include <ctype.h>
#include <stdio.h>

enum { BYTES_PER_LINE = 32 };

/* The file's name without its folders, as a C identifier. */
static void make_identifier(char *identifier, size_t size, const char *path)
{
    const char *name = path;
    for (const char *c = path; *c; c++)
        if (*c == '/' || *c == '\\')
            name = c + 1;
    snprintf(identifier, size, "%s", name);
    for (char *c = identifier; *c; c++)
        if (!isalnum((unsigned char)*c))
            *c = '_';
}

/* Returns 1 if the file cannot be read. */
static int write_array(FILE *out, const char *path)
{
    char name[256];
    int count = 0;
    FILE *file = fopen(path, "rb");
    if (!file)
        return 1;
    make_identifier(name, sizeof name, path);
    fprintf(out, "const unsigned char %s[] = {", name);
    for (int byte; (byte = getc(file)) != EOF; count++)
        fprintf(out, "%s%d,", count % BYTES_PER_LINE ? "" : "\n", byte);
    fprintf(out, "0};\nconst int %s_bytes = %d;\n", name, count);
    int failed = ferror(file);
    fclose(file);
    return failed;
}

int main(int argc, char **argv)
{
    if (argc < 3) {
        fputs("usage: embed_files OUT.c FILE...\n", stderr);
        return 1;
    }
    FILE *out = fopen(argv[1], "w");
    if (!out) {
        perror(argv[1]);
        return 1;
    }
    const char *failed_path = NULL;
    for (int i = 2; i < argc && !failed_path; i++)
        if (write_array(out, argv[i]))
            failed_path = argv[i];
    int write_failed = ferror(out);
    if (fclose(out) || write_failed)
        failed_path = argv[1];
    if (!failed_path)
        return 0;
    perror(failed_path);
    remove(argv[1]);
    return 1;
}

/* The command's .npy code on its own, with stand-ins for the rest of the command. */
#include "../../examples/cli/support/npy.c" /* NOLINT(bugprone-suspicious-include) */

int npy_complaints;

int fail(const char *format, ...) { return npy_complaints += *format != 0, 1; }

int open_output(output_file *out, const char *path)
{
    out->file = fopen(path, "wb");
    return !out->file;
}

int close_output(output_file *out) { return fclose(out->file) != 0; }

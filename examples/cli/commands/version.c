/* darknet version: what this build is, and what it finds on this machine. */
#include "../cli.h"

int run_version(const arguments *args)
{
    char text[1024];
    dn_error error;
    dn_status status = dn_backend_describe(NULL, 0, text, sizeof text, &error);
    printf("darknet.h %s\n%s", DN_VERSION, text);
#ifdef DARKNET_GPU
    status = dn_backend_describe(dn_cuda(), args->device > 0 ? args->device : 0, text, sizeof text, &error);
    fputs(text, stdout);
#else
    puts("GPU: not compiled in; `make GPU=1` adds it");
#endif
    if (status)
        printf("Problem: %s\n", error.message);
    return status && args->device >= 0;
}

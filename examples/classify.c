/* classify CFG WEIGHTS NAMES IMAGE prints the five likeliest classes. Build it with: cc -O2 classify.c -lm */
#define STB_IMAGE_IMPLEMENTATION
#include "stb_image.h"
#define DARKNET_IMPLEMENTATION
#include "darknet.h"

int main(int argc, char **argv)
{
    dn_net *net = NULL;
    dn_names names = {NULL, 0, NULL};
    static dn_image image;
    dn_error error = {DN_OK, "usage: classify CFG WEIGHTS NAMES IMAGE"};
    dn_class best[5];
    int failed = argc != 5 || dn_net_load(&net, argv[1], argv[2], NULL, &error);
    int classes = failed ? 0 : dn_net_info(net)->classes, count = classes < 5 ? classes : 5;
    if (!failed)
        failed = dn_names_load(&names, argv[3], classes, NULL, &error) ||
                 dn_image_load(&image, argv[4], NULL, &error) || dn_classify(net, &image, NULL, best, count, &error);
    if (failed)
        fprintf(stderr, "%s\n", error.message);
    else
        for (int i = 0; i < count; i++)
            printf("%s: %.1f%%\n", names.items[best[i].class_id], best[i].score * 100);
    dn_image_free(&image);
    dn_names_free(&names);
    dn_net_free(net);
    return failed;
}

/* tailor CFG LIST OUT fits a detector's cfg to the labels of a list of images, and writes it as the new file OUT. */
#include <stdio.h>

#include "darknet.h"

static void print_heads(const dn_cfg *cfg)
{
    for (int layer = 0; dn_cfg_type(cfg, layer); layer++) {
        const char *anchors = dn_cfg_get(cfg, layer, "anchors");
        if (anchors)
            printf("layer %d: %g classes, anchors %s\n", layer, dn_cfg_number(cfg, layer, "classes"), anchors);
    }
}

int main(int argc, char **argv)
{
    FILE *existing = argc == 4 ? fopen(argv[3], "rb") : NULL;
    if (existing) {
        fclose(existing);
        fprintf(stderr, "%s exists; name a new file\n", argv[3]);
        return 1;
    }

    dn_cfg *cfg = NULL;
    dn_dataset *dataset = NULL;
    dn_error error = {DN_OK, "usage: tailor CFG LIST OUT"};
    int failed = argc != 4 || dn_cfg_load(&cfg, argv[1], NULL, &error) ||
                 dn_dataset_load(&dataset, argv[2], NULL, &error) || dn_cfg_tailor(cfg, dataset, NULL, &error) ||
                 dn_cfg_save(cfg, argv[3], &error);
    if (failed)
        fprintf(stderr, "%s\n", error.message);
    else
        print_heads(cfg);
    dn_dataset_free(dataset);
    dn_cfg_free(cfg);
    return failed;
}

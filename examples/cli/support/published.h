/* The published models that `darknet get` downloads, and the cache in which their names find them. */
#ifndef DARKNET_CLI_PUBLISHED_H
#define DARKNET_CLI_PUBLISHED_H

#include "../cli.h"

/* embed_files.c makes these of the files in cfg/, each with a zero after its last byte. */
extern const unsigned char yolov3_cfg[], yolov3_tiny_cfg[], yolov4_cfg[], yolov4_tiny_cfg[], yolov7_tiny_cfg[];

/* A detector of COCO's classes, or a backbone for one. */
typedef struct published {
    const char *name;         /* what a command takes in place of its files */
    const char *network;      /* the detector's name, which is the stem of its cfg */
    const unsigned char *cfg; /* that cfg's text */
    int layers;               /* of a backbone; 0 for the whole detector */
    int bytes;                /* of the weights file */
    const char *folder_url;   /* where its maker publishes it; NULL for a backbone that is cut from the detector */
} published;

extern const published published_models[];
extern const int published_count;

/* Returns NULL, unreported, for any other name. */
const published *find_published(const char *name);
int cache_folder(char folder[MAX_PATH_BYTES]);
/* The path in the cache of a model's weights. */
int cached_weights(char path[MAX_PATH_BYTES], const published *p);
/* The path in the cache of its network's ".cfg" or ".names". */
int cached_text(char path[MAX_PATH_BYTES], const published *p, const char *extension);
/* Replaces the names of published models among the operands by their files, where the usage has CFG and WEIGHTS. Fails
 * with the command that fetches one that is not in the cache. Call it once, after the operands have moved past the
 * command's name. */
int expand_published_names(arguments *args, const char *usage);

#endif

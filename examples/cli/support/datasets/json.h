/* JSON annotation files, which are parsed with cJSON one member or array element at a time. A whole COCO file as one
 * tree would take ten times its size. */
#ifndef DARKNET_CLI_JSON_H
#define DARKNET_CLI_JSON_H

#include "annotations.h"

#ifdef DARKNET_CJSON
#include <cjson/cJSON.h>

/* -- json.c -- */

typedef struct json_file {
    annotations *annotations; /* receives what is read */
    const char *path;         /* of the file */
    const char *text;         /* its content as UTF-8, with a zero after it */
    const char *end;          /* of the text */
    const char *at;           /* the next byte to parse */
    const char *value_start;  /* the first byte of the value that was parsed last */
    const char *counted;      /* how far the lines have been counted */
    long lines;               /* the line ends before `counted` */
} json_file;

/* The line of a place in the text. */
long line_at(json_file *json, const char *place);
/* A number, also if it is written as a string, or a boolean as 0 or 1. Anything else gives NaN. */
double json_number(const cJSON *value);
const cJSON *json_member(const cJSON *parent, const char *key);
/* Whether a member is true, or a number above 0. */
int json_flag(const cJSON *parent, const char *key);
/* A string, or a number as text in the buffer; or else NULL. */
const char *json_text(const cJSON *value, char buffer[32]);

/* -- coco.c and labelme.c. Each visitor gets every member of the file's top object. Of an array, it gets NULL and then
 * each element. A finisher does nothing to a file of another format -- */

typedef struct coco_file {
    struct coco_image *images;        /* in the file's order */
    struct coco_category *categories; /* in the file's order */
    struct coco_object *objects;      /* in the file's order */
    string_list texts;                /* holds the names of the images and the categories */
    int image_count, category_count, object_count;
    int has_images, has_annotations; /* the file has those arrays */
    int other_annotations;           /* the number of captions and panoptic entries */
} coco_file;

int visit_coco(coco_file *coco, json_file *json, const char *key, const cJSON *value);
int finish_coco(coco_file *coco, json_file *json);
void free_coco(coco_file *coco);

typedef struct labelme_file {
    struct labelme_shape *shapes;    /* in the file's order */
    string_list labels;              /* of the shapes */
    int has_shapes;                  /* the file has that array */
    char image_path[MAX_PATH_BYTES]; /* `imagePath` */
    annotated_image size;            /* `imageWidth` and `imageHeight` */
} labelme_file;

int visit_labelme(labelme_file *labelme, json_file *json, const char *key, const cJSON *value);
int finish_labelme(labelme_file *labelme, json_file *json);
void free_labelme(labelme_file *labelme);

#endif
#endif

/* What the readers of annotation files share. Each reader adds images and objects in pixels, and annotations.c turns
 * those into samples. */
#ifndef DARKNET_CLI_ANNOTATIONS_H
#define DARKNET_CLI_ANNOTATIONS_H

#include "datasets.h"

/* -- geometry.c: the box around a shape -- */

typedef struct bounds {
    double left, top, right, bottom; /* in pixels; without any point, right is less than left */
} bounds;

extern const bounds no_bounds;

int has_points(bounds b);
void add_point(bounds *b, double x, double y);
/* The bounds of a box that is turned about its centre. */
bounds rotated_bounds(bounds b, double radians);
/* Moves a box from an image's stored pixels to the upright image. Both are in fractions. */
dn_box upright_box(dn_box box, int orientation);

/* -- annotations.c: the images and objects so far -- */

typedef enum object_kind { ORDINARY_OBJECT, DIFFICULT_OBJECT, CROWD_OBJECT, OBJECT_KINDS } object_kind;
typedef enum object_shape { BOX_SHAPE, POLYGON_SHAPE, ROTATED_SHAPE, KEYPOINT_SHAPE, OBJECT_SHAPES } object_shape;

typedef struct object {
    bounds box;
    float area;         /* in pixels, or -1 */
    int image;          /* in the dataset's image index */
    int class_id;       /* in the class table */
    object_kind kind;   /* whether it is trained on */
    object_shape shape; /* what the file gave */
    int counts_from_1;  /* left and top are the numbers of pixels, as in VOC */
} object;

typedef struct annotated_image {
    const char *file;     /* the annotation file that describes it; NULL if none does */
    double width, height; /* as that file gives them, or 0 */
    int parts;            /* as in source_dataset */
} annotated_image;

typedef struct annotations {
    source_dataset *dataset;                /* has the images and the findings, and receives the samples */
    annotated_image *images;                /* for each in the dataset's index */
    class_table classes;                    /* the names so far */
    object *objects;                        /* of all images */
    int object_count;                       /* the number of objects */
    int file_count;                         /* the files that were recognised as annotations */
    int mistakes;                           /* the number that the user must mend */
    char first_mistake[2 * MAX_PATH_BYTES]; /* becomes the error, and is not among the findings */
    int skipped_shapes;                     /* the points and lines, which have no box */
} annotations;

/* Adds a mistake, which fails the dataset once all files are read. Line 0 stands for the whole file. Returns 0, so that
 * reading goes on. */
PRINTF_LIKE(4) int add_mistake(annotations *a, const char *file, long line, const char *format, ...);
/* Reports the result of find_image, if it is no image. Returns whether it is one. */
int check_found(annotations *a, int image, const char *file, const char *written);
/* For a file that describes one image: gives it the objects from number `first` on. The image has the file's own name,
 * or failing that the `written` one. */
void finish_image_file(annotations *a, const char *file, const char *written, annotated_image size, int first);
int add_object(annotations *a, object o);
/* Reads a number that may have blanks around it and a decimal comma. Returns NaN if the text is anything else. */
double number_in_text(const char *text);
/* Makes the dataset's samples and names. */
int make_samples(annotations *a);

/* -- The formats. A file of another kind adds nothing. Without its parser, each fails and names the package -- */

int read_voc_file(annotations *a, const char *path);
/* COCO or LabelMe. */
int read_json_file(annotations *a, const char *path);

#endif

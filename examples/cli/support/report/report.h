/* The report of an evaluation: its figures as JSON, alone or inside a page that draws them. */
#ifndef DARKNET_CLI_REPORT_H
#define DARKNET_CLI_REPORT_H

#include "../../cli.h"

/* embed_files.c makes these of report.css and report.js. */
extern const unsigned char report_css[], report_js[];

typedef struct report {
    const project *project;    /* the validation set and the names */
    const dn_metrics *metrics; /* with COCO's figures and the details */
    const char *weights;       /* the path of the weights that were evaluated */
    dn_net *net;               /* tells how the images are loaded */
} report;

/* -- report.c -- */

/* Writes a page, or for a path that does not end in .html, JSON. */
int write_report(const report *r, const char *path);
/* open_project for a command whose -out asks for a report. Fails at once if that could not be written. */
int open_for_report(project *p, const arguments *args);
/* Writes the report that -out asks for, if it does. */
int write_requested_report(const project *p, const dn_metrics *metrics);

/* -- figures.c -- */

/* Prints the figures as a JSON object. That for a page has the worst images' pixels, and no list of all images. */
int print_figures(FILE *file, const report *r, int is_for_page);

/* -- thumbnail.c -- */

/* Prints an image as a JSON string that is the data URL of a JPEG with sides of at most so many pixels. */
int print_thumbnail(FILE *file, const dn_image *image, int longest_side);

#endif

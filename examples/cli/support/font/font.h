/* Class names in any script, drawn with stb_truetype and a given or a system font. */
#ifndef DARKNET_CLI_FONT_H
#define DARKNET_CLI_FONT_H

#include "../../cli.h"

/* -- font.c -- */

/* Makes the font file at `path` the first that is tried. Does nothing for NULL. */
int prefer_font(const char *path);
/* dn_draw with the fonts. For any thread. */
void draw_detections(dn_image *image, const dn_detections *found, dn_draw_options options);

/* -- shaping.c -- */

enum { MAX_NAME_GLYPHS = 64 };

/* Turns a name into the code points to draw from left to right, and returns their number. A longer name is cut. */
int shape_name(long codes[MAX_NAME_GLYPHS], const char *name);

#endif

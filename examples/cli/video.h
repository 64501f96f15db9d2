/* Video input and output, through ffmpeg. Included by cli.h. */
#ifndef DARKNET_CLI_VIDEO_H
#define DARKNET_CLI_VIDEO_H

/* -- ffmpeg.c: frames from ffmpeg, and to it or to ffplay -- */

typedef struct footage {
    child decoder;
    const char *name;
    dn_image image;
    unsigned char *planes;
    int rate[2];         /* so many frames in so many seconds */
    int pixel_aspect[2]; /* a width to a height; 0 to 1 if it is not known */
} footage;

/* Without a name, opens the camera. Whether or not this fails, close_footage must follow. */
int open_footage(footage *f, const char *name, int camera);
/* Fills the image. Returns 0 after the last frame. */
int next_frame(footage *f);
/* Fails if the footage was read to its end, and ffmpeg did. */
int close_footage(footage *f);
int start_encoder(child *encoder, const footage *f, const char *path);
/* Only warns if there can be no window. */
void start_window(child *window, const footage *f);
/* Returns 1, unreported, if the program has ended. */
int send_frame(child *c, const dn_image *image);

#endif

/* Video input and output, through ffmpeg. Included by cli.h. */
#ifndef DARKNET_CLI_VIDEO_H
#define DARKNET_CLI_VIDEO_H

/* -- credentials.c: the secrets of a URL. text.c hides them in every message and name -- */

typedef struct text_span {
    const char *start; /* the first byte */
    const char *end;   /* past the last byte */
} text_span;

typedef struct url_secrets {
    text_span login; /* user:password; may be empty */
    text_span query; /* the parameters, up to the URL's end; may be empty */
} url_secrets;

/* Takes the text after "://", which is the rest of a URL, or of a message with a URL in it. */
url_secrets find_url_secrets(const char *authority, int is_in_message);
/* Copies a URL, with *** for each secret. */
void hide_url_secrets(char *shown, size_t size, const char *url);
/* For another program's message, which may quote any piece of the URL, as it is or percent-decoded. */
void mask_url_fragments(char *message, const char *url);

/* -- ffmpeg.c: a running ffmpeg or ffplay, its messages, and how long it is waited for -- */

/* The time limits of a whole run. */
typedef struct video_limits {
    double deadline;      /* the seconds_now() of -time_limit_sec, or 0 */
    double stall_seconds; /* how long a program may make no progress */
} video_limits;

/* The time limit counts from this call. */
int read_video_limits(video_limits *limits, const arguments *args);
/* Whether the time is up, or a signal has asked the run to stop. */
int should_stop(const video_limits *limits);

typedef enum wait_outcome {
    WAIT_NOT_GIVEN_UP,
    WAIT_STOPPED, /* by a signal or the time limit */
    WAIT_STALLED  /* after stall_seconds */
} wait_outcome;

enum { FFMPEG_LINE_BYTES = 1024 };

/* The owner sets the fields up to `owner`, and zeroes the rest. */
typedef struct ffmpeg {
    video_limits limits;       /* the run's time limits */
    double stop_grace;         /* replaces stall_seconds once the run should stop */
    int computing_is_progress; /* a program that is slow, as an encoder may be, has not stalled */
    const char *url;           /* the URL whose secrets are masked in the messages, or NULL */
    int (*on_message)(void *owner, const char *line); /* gets each message; returns 0 to drop it. May be NULL */
    void *owner;                                      /* passed to on_message */
    child *process;                                   /* the running program, or NULL */
    double idle_seconds;                              /* the time spent waiting since its last progress */
    wait_outcome outcome;                             /* whether a wait was given up, and why */
    int line_length;                                  /* the bytes of `line` that are in use */
    char line[FFMPEG_LINE_BYTES];                     /* the message that is being read */
    char first_error[FFMPEG_LINE_BYTES];              /* usually the cause; empty if there was none */
    char last_error[FFMPEG_LINE_BYTES]; /* usually the consequence; empty unless it differs from the first */
} ffmpeg;

/* How each command line of ffmpeg starts. Every message gets a line of its own, with its level. */
#define FFMPEG_COMMAND "ffmpeg", "-nostdin", "-v", "repeat+level+warning"

/* Reports a missing program, with how to install it. */
int start_ffmpeg(ffmpeg *f, const char *const *argv, child_role role);
/* The name of the option that takes "passthrough" or "cfr" in the installed ffmpeg. */
const char *fps_mode_option(const video_limits *limits);
/* Reads or writes all the bytes. Returns 1, unreported, if the program has ended or the wait was given up. */
int ffmpeg_transfer(ffmpeg *f, void *bytes, size_t count);
void read_ffmpeg_messages(ffmpeg *f);
/* Closes the pipe, and waits for the exit unless a wait was given up. Returns 1, unreported, unless the program has
 * succeeded. Without a program, returns 0. */
int finish_ffmpeg(ffmpeg *f);
void kill_ffmpeg(ffmpeg *f);
/* Reports "name: problem", with the program's own errors. */
int fail_with_ffmpeg_errors(const ffmpeg *f, const char *name, const char *problem);
/* Whether the line has any of the phrases, which end in NULL. */
int has_any_phrase(const char *line, const char *const *phrases);

/* -- nut.c: raw frames with their timestamps, to and from ffmpeg. Failures are not reported -- */

typedef struct video_format {
    int width, height; /* in pixels */
    int rate_frames;   /* the nominal frame rate is rate_frames / rate_seconds; both are 0 if it is unknown */
    int rate_seconds;  /* the denominator of the frame rate */
    int aspect_width;  /* a pixel's shape is aspect_width : aspect_height; both are 0 if it is unknown */
    int aspect_height; /* the denominator of the pixel aspect ratio */
} video_format;

typedef struct nut_reader nut_reader;

/* Reads the headers of a stream of raw frames. Returns a reader for free(), or NULL. */
nut_reader *nut_read_header(ffmpeg *source, video_format *format);
/* Reads a frame of exactly `size` bytes, and gives its time in seconds. Fails at the end of the stream. */
int nut_read_frame(nut_reader *reader, void *pixels, size_t size, double *time);
/* For RGB frames whose timestamps count ticks. */
int nut_write_header(ffmpeg *sink, const video_format *format, int ticks_per_second);
int nut_write_frame(ffmpeg *sink, void *pixels, size_t size, int64_t timestamp);

/* -- truncation.c: video files that are cut short -- */

/* Whether a regular file ends before its container says it does. An unknown container counts as whole. */
int is_truncated_video(const char *path);

/* -- video_reader.c: the frames of a file, a stream or a camera -- */

typedef struct video_reader {
    char name[MAX_PATH_BYTES]; /* for messages and results: without credentials */
    const char *file;          /* the path if the source is a regular file, or else NULL */
    ffmpeg decoder;            /* gives the frames */
    nut_reader *nut;           /* parses the decoder's output */
    video_format format;       /* the first frame's, to whose size later ones are scaled; it has a rate */
    dn_image image;            /* the current frame */
    double time;               /* the current frame's time, in seconds since the first */
    double first_timestamp;    /* the first frame's timestamp, in seconds */
    int has_ended;             /* a read has failed */
    int has_started;           /* the first frame has come */
    int undecoded_packets;     /* packets with a frame that failed to decode, since the first frame */
    int has_tls_error;         /* ffmpeg has reported a TLS error */
    int has_lost_data;         /* ffmpeg has reported a cut or a failed read */
    int frame_count;           /* the frames read so far */
    int damaged_frame;         /* the frame, from 1, that was next when the decoder last reported damage; or 0 */
    int has_unsized_response;  /* an HTTP response without a length has ended, which looks the same if it was cut */
    double stated_seconds;     /* the duration in the header of a URL's video; 0 if it has none */
} video_reader;

/* Without a source, opens the camera. Succeeds only once the first frame is in reader->image. Whether or not this
 * fails, close_video_reader must follow. */
int open_video_reader(video_reader *reader, const char *source, int camera, const video_limits *limits);
/* Returns 0 after the last frame, and when the wait for one is given up. */
int read_video_frame(video_reader *reader);
/* Fails if the source has stalled, or was read to its end and proved cut or damaged. */
int close_video_reader(video_reader *reader);

/* -- video_writer.c: frames to a video file, or to a window -- */

typedef struct video_writer {
    const char *path;       /* the final name */
    dn_draft draft;         /* the file that the encoder writes */
    ffmpeg encoder;         /* takes the frames */
    double rate;            /* the nominal frames a second */
    int ticks_per_second;   /* the unit of the timestamps */
    int64_t next_timestamp; /* the lowest timestamp that the next frame may have */
    int has_failed;         /* the draft is not whole */
} video_writer;

/* Whether or not this fails, close_video_writer must follow. */
int open_video_writer(video_writer *writer, const char *path, const video_format *format, const video_limits *limits);
/* A failure is reported by close_video_writer. */
int write_video_frame(video_writer *writer, const dn_image *image, double time);
/* Replaces the file at the path if the new one is whole and has a frame. Accepts a zeroed writer. */
int close_video_writer(video_writer *writer);

/* Only warns if there can be no window. */
void open_window(ffmpeg *window, const video_format *format, const video_limits *limits);
/* Returns whether the user has closed the window. One that fails or stalls is closed with a warning. */
int show_frame(ffmpeg *window, const dn_image *image);

/* -- video.c: detection in a video -- */

/* Without a video, opens a camera. `default_output` is the video to write unless a flag names one, and may be NULL. */
int detect_in_video(detector *d, const char *video, const char *default_output);

#endif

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
/* Turns each %XX into its byte. Returns the number of bytes, of which there are at most MAX_PATH_BYTES. */
int percent_decode(char *decoded, text_span span);
/* For another program's message, which may quote any piece of the URL, as it is or percent-decoded. */
void mask_url_fragments(char *message, const char *url);

/* -- ffmpeg.c: a running ffmpeg or ffplay, its messages, and how long it is waited for -- */

/* The time limits of a whole run. */
typedef struct video_limits {
    double deadline;      /* the seconds_now() of -time_limit_sec, or 0 */
    double stall_seconds; /* how long a program may make no progress */
    /* On another thread than the main one, stands for the signals and the deadline; else NULL. */
    int (*should_give_up)(void *context);
    void *context; /* passed to should_give_up */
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

typedef enum message_level { LEVEL_NONE, LEVEL_INFO, LEVEL_WARNING, LEVEL_ERROR } message_level;

enum { FFMPEG_LINE_BYTES = 1024, VIDEO_PROBLEM_BYTES = MAX_PATH_BYTES + 3 * FFMPEG_LINE_BYTES };

/* The owner sets the fields up to `owner`, and zeroes the rest. */
typedef struct ffmpeg {
    video_limits limits;       /* the run's time limits */
    double stop_grace;         /* replaces stall_seconds once the run should stop */
    int computing_is_progress; /* a program that is slow, as an encoder may be, has not stalled */
    const char *url;           /* the URL whose secrets are masked in the messages, or NULL */
    int (*on_message)(void *owner, const char *line); /* gets warnings and errors, or is NULL; 0 drops one */
    void (*on_info)(void *owner, const char *line);   /* gets the other messages, or is NULL */
    void *owner;                                      /* passed to both */
    child *process;                                   /* the running program, or NULL */
    double idle_seconds;                              /* the time spent waiting since its last progress */
    wait_outcome outcome;                             /* whether a wait was given up, and why */
    message_level level;                              /* of the last message */
    int line_length;                                  /* the bytes of `line` that are in use */
    char line[FFMPEG_LINE_BYTES];                     /* the message that is being read */
    char first_error[FFMPEG_LINE_BYTES];              /* usually the cause; empty if there was none */
    char last_error[FFMPEG_LINE_BYTES]; /* usually the consequence; empty unless it differs from the first */
} ffmpeg;

typedef struct command_line {
    const char *words[96]; /* followed by NULL */
    int count;             /* of those */
} command_line;

/* `words` ends in NULL. */
void add_words(command_line *line, const char *const *words);
#define ADD_WORDS(line, ...) add_words(line, (const char *const[]){__VA_ARGS__, NULL})

/* How each command line of ffmpeg starts. Every message from `level` up gets a line of its own, with its level. */
#define FFMPEG_COMMAND(level) "ffmpeg", "-nostdin", "-hide_banner", "-nostats", "-v", ("repeat+level+" level)

/* Reports a missing program, with how to install it. */
int start_ffmpeg(ffmpeg *f, const char *const *argv, child_role role);
/* The name of ffmpeg's option that takes "passthrough". */
const char *fps_mode_option(void);
/* Returns whether the program has ended because it is too old for that name. From then on, the older name is given. */
int fall_back_to_vsync(const ffmpeg *f);
/* Reads or writes all the bytes. Returns 1, unreported, if the program has ended or the wait was given up. */
int ffmpeg_transfer(ffmpeg *f, void *bytes, size_t count);
/* Returns the number of their bytes. */
size_t read_ffmpeg_messages(ffmpeg *f);
/* Closes the pipe, and waits for the exit unless a wait was given up. Returns 1, unreported, unless the program has
 * succeeded. Without a program, returns 0. */
int finish_ffmpeg(ffmpeg *f);
void kill_ffmpeg(ffmpeg *f);
/* Writes "name: problem", with the program's own errors. */
void describe_failure(char text[VIDEO_PROBLEM_BYTES], const ffmpeg *f, const char *name, const char *problem);
/* Whether the line has any of the phrases, which end in NULL. */
int has_any_phrase(const char *line, const char *const *phrases);

/* -- pixel_formats.c: how the bytes of a frame lie -- */

typedef struct video_format {
    int width, height;       /* in pixels */
    int rate_frames;         /* the nominal frame rate is rate_frames / rate_seconds; both are 0 if it is unknown */
    int rate_seconds;        /* the denominator of the frame rate */
    int aspect_width;        /* a pixel's shape is aspect_width : aspect_height; both are 0 if it is unknown */
    int aspect_height;       /* the denominator of the pixel aspect ratio */
    dn_format layout;        /* DN_I420, DN_NV12, DN_YUYV or DN_RGB, with packed rows */
    dn_colour_matrix matrix; /* of YUV; BT.601 unless the source says otherwise, as in ffmpeg */
    int has_matrix;          /* the source has said */
    int full_range;          /* of YUV */
} video_format;

/* The names of all the layouts, as ffmpeg's filter `format` takes them. */
extern const char any_pixel_format[];
/* Each gives ffmpeg's name. */
const char *pixel_format_name(const video_format *format);
const char *matrix_name(dn_colour_matrix matrix);
const char *pixel_format_fourcc(const video_format *format);
/* Sets the layout. Returns 1, unreported, if it is none of ours. */
int set_pixel_format(video_format *format, const char *fourcc);
/* Writes a filter that tells ffmpeg the matrix and the range, which raw frames do not carry. */
void describe_colours(char *filter, size_t size, const video_format *format);
size_t frame_bytes(const video_format *format);
dn_image frame_image(const video_format *format, unsigned char *bytes);

/* -- nut.c: raw frames with their timestamps, to and from ffmpeg. Failures are not reported -- */

typedef struct nut_reader nut_reader;

/* Reads the headers of a stream of raw frames. Returns a reader for free(), or NULL. */
nut_reader *nut_read_header(ffmpeg *source, video_format *format);
/* Reads a frame of exactly `size` bytes, and gives its time in seconds. Fails at the end of the stream. */
int nut_read_frame(nut_reader *reader, void *pixels, size_t size, double *time);
/* For frames whose timestamps count ticks. */
int nut_write_header(ffmpeg *sink, const video_format *format, int ticks_per_second);
int nut_write_frame(ffmpeg *sink, void *pixels, size_t size, int64_t timestamp);

/* -- truncation.c: video files that are cut short -- */

/* Whether a regular file ends before its container says it does. An unknown container counts as whole. */
int is_truncated_video(const char *path);

/* -- camera.c -- */

/* ffmpeg's options before a camera's name. They end in NULL. */
extern const char *const camera_options[];
/* Writes ffmpeg's name for a camera. */
int find_camera(char device[FFMPEG_LINE_BYTES], int number, const video_limits *limits);

/* -- video_reader.c: one connection to a file, a stream or a camera -- */

typedef struct video_input {
    const char *path;                    /* a file, a pipe, a URL or "-"; NULL for the camera */
    const char *stdin_file;              /* holds the video "-"; NULL if that is read as it comes */
    int camera;                          /* its number */
    char camera_name[FFMPEG_LINE_BYTES]; /* from find_camera */
    int threads; /* for decoding a file. By default ffmpeg takes more than there are CPUs, which costs time */
    int is_live; /* whatever it is */
    double reconnect_seconds; /* how long to try after a break */
} video_input;

/* Where a drawn video's sound comes from. */
typedef struct video_sound {
    char file[MAX_PATH_BYTES]; /* the source; empty unless it is a regular file with sound */
    double lead;               /* the seconds from its start to its first frame */
    double seconds;            /* how much is wanted from then on; 0 for all */
} video_sound;

typedef struct video_info {
    char name[MAX_PATH_BYTES]; /* for messages and results: without credentials */
    video_format format;       /* the first frame's, to whose size later ones are scaled; it has a rate */
    video_sound sound;         /* if any */
    int is_file;               /* it is a regular file */
    int is_live;               /* a camera, RTSP, RTMP, HTTP without a length, or any input with -live */
} video_info;

typedef struct video_reader {
    video_info info;        /* complete once the first frame has come */
    const char *file;       /* the path if the source is a regular file, or else NULL */
    ffmpeg decoder;         /* gives the frames */
    nut_reader *nut;        /* parses the decoder's output */
    unsigned char *pixels;  /* the current frame, and room for a pointer. Its owner may swap it, or take it */
    double time;            /* the current frame's time, in seconds since the first */
    double first_timestamp; /* the first frame's timestamp, in seconds */
    double start_time;      /* seconds_now() when the decoder was started */
    int has_started;        /* the first frame has come */
    long long frame_count;  /* the frames read so far */
    char problem[VIDEO_PROBLEM_BYTES]; /* why it has failed, for the owner to report; or empty */

    /* From ffmpeg's messages. */
    int is_describing_output; /* it has described the input */
    video_format colours;     /* the matrix and the range of its output */
    int has_sound;            /* the input has */
    double stated_seconds;    /* the duration in the input's header; 0 if it has none */
    int has_response;         /* the HTTP response with the video has begun */
    int is_in_response;       /* and no other has since */
    int has_length;           /* that response states one */
    int has_unsized_response; /* an HTTP response without a length has ended, which looks the same if it was cut */
    int has_tls_error;        /* it has reported a TLS error */
    int has_lost_data;        /* it has reported a cut or a failed read */
    int undecoded_packets;    /* packets with a frame that failed to decode, since the first frame */
    long long damaged_frame;  /* the frame, from 1, that was next when the decoder last reported damage; or 0 */
} video_reader;

int is_url(const char *source);
int is_http(const video_reader *reader);
/* Succeeds only once the first frame is in reader->pixels. Frames get the size and the layout of `like`, unless that is
 * NULL. A failure is left in reader->problem, or if that is empty, has been reported. close_video_reader
 * must follow. */
int open_video_reader(video_reader *reader, const video_input *input, const video_limits *limits,
                      const video_format *like);
/* Returns 0 after the last frame, and when the wait for one is given up. */
int read_video_frame(video_reader *reader);
/* After the last frame: writes reader->problem if the source has stalled, or has proved cut or damaged. */
void check_video_end(video_reader *reader);
void close_video_reader(video_reader *reader);

/* -- decoder_messages.c: the `on_info` and the `on_message` of a video_reader's decoder -- */

void note_description(void *owner, const char *line);
int note_decoder_message(void *owner, const char *line);

/* -- video_source.c: the frames of a file, all of them, or the newest of a live source -- */

typedef struct video_source video_source;

/* Succeeds only once the first frame has come. Whether or not this fails, close_video_source must follow. */
int open_video_source(video_source **source, const video_input *input, const video_limits *limits);
const video_info *video_source_info(const video_source *source);
/* Gives a frame for free_frame. NULL if none has come; if it `waits`, only at the end, or when the run should stop. */
frame *next_frame(video_source *source, int waits);
/* Takes back the memory of a frame's pixels, for a later frame. */
void release_pixels(video_source *source, frame *f);
/* Fails if the source was read to its end, and had stalled or proved cut or damaged. Accepts NULL. */
int close_video_source(video_source *source);

/* -- video_writer.c: frames to a video file, or to a window -- */

typedef struct video_writer {
    const char *path;       /* the final name */
    dn_draft draft;         /* the file that the encoder writes */
    ffmpeg encoder;         /* takes the frames */
    size_t frame_bytes;     /* of each */
    double rate;            /* the nominal frames a second */
    int ticks_per_second;   /* the unit of the timestamps */
    int64_t next_timestamp; /* the lowest timestamp that the next frame may have */
    int has_failed;         /* the file that ffmpeg writes is not whole */
} video_writer;

/* Whether or not this fails, close_video_writer must follow. */
int open_video_writer(video_writer *writer, const char *path, const video_format *format, const video_limits *limits);
/* A failure is reported by close_video_writer. */
int write_video_frame(video_writer *writer, unsigned char *pixels, double time);
/* Replaces the file at the path if the new one is whole and has a frame. `sound` may be NULL, and the writer zeroed. */
int close_video_writer(video_writer *writer, const video_sound *sound);
/* Readies the writer for a new ffmpeg process. */
void reset_encoder(video_writer *writer);

/* Only warns if there can be no window. */
void open_window(ffmpeg *window, const video_info *info, const video_limits *limits);
/* Returns whether the user has closed the window. One that fails or stalls is closed with a warning. */
int show_frame(ffmpeg *window, unsigned char *pixels, size_t size);

/* -- sound.c -- */

/* Replaces the draft of a writer whose encoder has finished by one with the sound. Only warns if it cannot. */
void add_sound(video_writer *writer, const video_sound *sound);

/* -- tracking.c: ids, and counting across lines and in zones -- */

enum { MAX_REGION_POINTS = 256 };

typedef struct region {
    float given[2 * MAX_REGION_POINTS];  /* the x and the y of each point, as in the flag */
    int is_in_pixels;                    /* and not in fractions */
    float points[2 * MAX_REGION_POINTS]; /* as fractions of the current video's frames */
    int point_count;                     /* 2 for a line */
} region;

typedef struct tracking {
    const detector *detector; /* the model and the flags */
    dn_tracker *tracker;      /* of the current video */
    dn_names names;           /* the model's, and "dont_show" for weak detections that no track has taken */
    region *regions;          /* one for each -count_line and -count_zone */
    float score_shift;        /* added to the scores that the tracker sees, if the threshold is too low for it */
    char *is_class_tracked;   /* for each class, whether one of its objects has had an id */
    int tracked_classes;      /* of those that have */
} tracking;

/* Reads the regions, and lowers the detector's own threshold. Whether or not this fails, close_tracking must follow. */
int open_tracking(tracking *t, detector *d);
/* Starts anew for a video. */
int start_tracking(tracking *t, const video_format *format);
/* Sets a frame's ids and counts, or its error. For any thread, with one frame after another. */
void track_objects(tracking *t, frame *f);
/* For any thread. */
void draw_regions(const tracking *t, frame *f);
void print_region_counts(const detector *d, const frame *f);
/* Accepts a zeroed one. */
void close_tracking(tracking *t);

/* -- videos.c: detection in all the videos of a call -- */

enum { RESULT_FILES = 2 }; /* those of -out and -json_file_output */

typedef struct video_job {
    const detector *detector;               /* the model and the flags */
    tracking *tracking;                     /* NULL without -track */
    video_limits limits;                    /* of the whole call, and of each wait */
    class_counts counts;                    /* of the objects */
    const char *result_paths[RESULT_FILES]; /* the JSON or CSV files; each may be NULL */
    result_file results[RESULT_FILES];      /* the files at result_paths */
    int has_opened_results;                 /* as the first frame has come */
    int cannot_write;                       /* one of them could not be opened */
    int has_frames;                         /* a frame has been written */
    int was_file;                           /* the last video was a regular file */
    int is_window_closed;                   /* the user has closed the window, which ends the call */
} video_job;

/* Takes the command's inputs, or without any, a camera. `stdin_file` is as in video_input. Tells whether a stop signal
 * should end the program: that is the normal way to end a camera or a stream, but it interrupts a file. */
int detect_in_videos(detector *d, const char *stdin_file, int draws_by_default, int *is_interrupted);
/* Opens the results, unless an earlier video has. */
int open_video_results(video_job *job);

/* -- video.c: detection in one video -- */

/* `name` is the input's within an output folder. `drawn_path` may be NULL. */
int detect_in_video(video_job *job, const video_input *input, const char *name, const char *drawn_path);

#endif

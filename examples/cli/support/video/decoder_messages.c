/* What ffmpeg's messages tell of a video that it decodes, as neither its frames nor its exit status do. */
#include <stdlib.h>
#include <string.h>

#include "../../cli.h"

#define UNKNOWN_LENGTH "should be 18446744073709551615"

/* -- Descriptions -- */

static int starts_with(const char *line, const char *start) { return !strncmp(line, start, strlen(start)); }

/* Reads "00:01:02.50", or "N/A" as 0. */
static double parse_duration(const char *text)
{
    char *end;
    double seconds = strtod(text, &end);
    while (*end == ':')
        seconds = 60 * seconds + strtod(end + 1, &end);
    return seconds;
}

/* Reads what follows a pixel format, such as "(pc, bt709/unknown/unknown, progressive)". The matrix stands before a
 * slash, or alone if the primaries and the transfer function have its name. */
static void note_colours(video_format *format, const char *description)
{
    static const struct {
        const char *name;
        dn_colour_matrix matrix;
    } matrices[] = {{"bt709", DN_BT709},   {"smpte240m", DN_BT709}, {"bt2020", DN_BT2020},
                    {"bt470bg", DN_BT601}, {"smpte170m", DN_BT601}, {"fcc", DN_BT601}};
    const char *name = strstr(description, "), ");
    if (!name)
        return;
    format->full_range = starts_with(name + 3, "yuvj");
    const char *item = name + 3 + strcspn(name + 3, "(,");
    for (int has_items = *item == '('; has_items; has_items = *item == ',') {
        item += 1 + (item[1] == ' ');
        format->full_range |= starts_with(item, "pc");
        for (int i = 0; i < COUNT(matrices); i++)
            if (starts_with(item, matrices[i].name)) {
                format->matrix = matrices[i].matrix;
                format->has_matrix = 1;
            }
        item += strcspn(item, ",)");
    }
}

/* Reads a line of an HTTP response's head. Only the first response that is no redirection or challenge counts. */
static void note_header(video_reader *reader, const char *header)
{
    char name[32];
    snprintf(name, sizeof name, "%.*s", (int)strcspn(header, ":"), header);
    if (starts_with(header, "HTTP/") && strchr(header, ' ')) {
        reader->is_in_response = !reader->has_response && strchr(header, ' ')[1] == '2';
        reader->has_response |= reader->is_in_response;
    } else if (reader->is_in_response && !dn_edit_distance(name, "Content-Length")) {
        reader->has_length = 1;
    } else if (reader->is_in_response && !dn_edit_distance(name, "Content-Range")) {
        reader->has_length |= !strstr(header, "/*");
    }
}

void note_description(void *owner, const char *line)
{
    video_reader *reader = owner;
    const char *header = strstr(line, "] header='"), *video = strstr(line, ": Video: rawvideo");
    if (reader->has_started)
        return;
    if (reader->is_describing_output) /* a decoder's thread can write into such a line, which has no text of the file */
        note_decoder_message(reader, line);
    if (header && *line == '[')
        note_header(reader, header + strlen("] header='"));
    else if (starts_with(line, "Input #0, hls") || starts_with(line, "Input #0, dash"))
        reader->has_length = 1; /* its segments are files */
    else if (starts_with(line, "  Duration:"))
        reader->stated_seconds = parse_duration(line + strlen("  Duration:"));
    else if (starts_with(line, "Output #0"))
        reader->is_describing_output = 1;
    else if (video && reader->is_describing_output)
        note_colours(&reader->colours, video);
    else if (strstr(line, ": Audio: ") && (line[0] == ':' || starts_with(line + strspn(line, " "), "Stream #0")))
        reader->has_sound = 1;
}

/* -- Warnings and errors -- */

/* The normal end of an HTTP response that states no length gives errors: one that names UINT64_MAX as the length, and
 * an I/O error without a cause. A real break has its own message from the HTTP or TLS layer. */
static int is_normal_http_end(const video_reader *reader, const char *line)
{
    static const char *const phrases[] = {UNKNOWN_LENGTH, "Input/output error", "I/O error", NULL};
    return is_http(reader) && !reader->has_tls_error && has_any_phrase(line, phrases);
}

/* ffmpeg exits with 0 after most read errors, so only its messages tell of them. */
int note_decoder_message(void *owner, const char *line)
{
    static const char *const losses[] = {"Input/output error",
                                         "I/O error",
                                         "Connection reset by peer",
                                         "Connection timed out",
                                         "Error during demuxing",
                                         "partial file",
                                         "ended prematurely",
                                         "ends prematurely",
                                         "Failed to open segment",
                                         "invalid as first byte of an EBML number",
                                         "exceeds containing master element",
                                         "avi] Packet corrupt",
                                         "flv] Packet corrupt",
                                         "mpeg] Packet corrupt",
                                         "mj2] Packet corrupt",
                                         NULL};
    static const char *const decoding_errors[] = {"Error while decoding", "Error submitting packet to decoder",
                                                  "Decoding error", NULL};
    /* The decoder has concealed an error. Other decoder messages, such as those on metadata, lose no pixels. */
    static const char *const damage[] = {
        "corrupt decoded frame", "error while decoding MB", " damaged at ", "Error at MB", "] overread ", NULL};
    video_reader *reader = owner;
    const char *read_error = strstr(line, "webm] Read error"); /* with " at pos.", it may be between two elements */
    reader->has_unsized_response |= strstr(line, UNKNOWN_LENGTH) != NULL;
    if (has_any_phrase(line, damage))
        reader->damaged_frame = reader->frame_count + 1;
    reader->has_tls_error |= strstr(line, "[tls]") != NULL;
    if (is_normal_http_end(reader, line))
        return 0;
    if (has_any_phrase(line, losses) || (read_error && !strstr(read_error, " at pos")))
        reader->has_lost_data = 1;
    else if (reader->has_started && has_any_phrase(line, decoding_errors))
        reader->undecoded_packets++;
    else if (reader->has_started && strstr(line, "no frame!")) /* an H.264 packet with only headers */
        reader->undecoded_packets--;
    return 1;
}

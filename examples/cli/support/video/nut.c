/* The NUT container (https://ffmpeg.org/~michael/nut.txt), version 3, for one stream of raw frames. It is the format
 * that ffmpeg pipes in both directions with any pixel layout and an exact timestamp for each frame. Names follow the
 * specification. */
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "../../cli.h"

#define MAIN_STARTCODE 0x4E4D7A561F5F04ADull
#define STREAM_STARTCODE 0x4E5311405BF2F9DBull
#define SYNCPOINT_STARTCODE 0x4E4BE4ADEECA4569ull
#define INFO_STARTCODE 0x4E49AB68B596BA78ull

static const char file_id_string[] = "nut/multimedia container";

enum {
    FLAG_KEY = 1,
    FLAG_CODED_PTS = 8,
    FLAG_STREAM_ID = 16,
    FLAG_SIZE_MSB = 32,
    FLAG_CHECKSUM = 64,
    FLAG_RESERVED = 128,
    FLAG_HEADER_IDX = 1024,
    FLAG_MATCH_TIME = 2048,
    FLAG_CODED = 4096
};

enum { MAX_ELISION_HEADERS = 128, MAX_STRING_BYTES = 255, CHECKSUM_BYTES = 4 };

/* -- Reading -- */

/* The defaults that a frame's first byte stands for. */
typedef struct frame_code {
    uint64_t flags;          /* which fields the frame's header has */
    uint64_t size_mul;       /* the frame has size_lsb + size_mul * size_msb bytes */
    uint64_t size_lsb;       /* the part of the size that is not coded */
    uint64_t reserved_count; /* the number of fields to skip */
    uint64_t header_idx;     /* the elision header */
    int64_t pts_delta;       /* from the previous frame, if no timestamp is coded */
} frame_code;

typedef struct nut_string {
    size_t length;                    /* 0 for a string that was too long to keep */
    char bytes[MAX_STRING_BYTES + 1]; /* the text, followed by a zero */
} nut_string;

struct nut_reader {
    ffmpeg *source;                                  /* the process whose output is read */
    video_format *format;                            /* filled by the headers */
    int has_failed;                                  /* all further reads give zeros */
    uint64_t position;                               /* bytes read so far */
    double time_base;                                /* seconds in a unit of the timestamps */
    int msb_pts_shift;                               /* the bits of a timestamp in its short form */
    int64_t last_pts;                                /* the timestamp of the latest frame or syncpoint */
    frame_code codes[256];                           /* by a frame's first byte */
    nut_string elision_headers[MAX_ELISION_HEADERS]; /* first bytes that a small frame leaves out */
};

static unsigned get_byte(nut_reader *r)
{
    unsigned char byte = 0;
    if (!r->has_failed)
        r->has_failed = ffmpeg_transfer(r->source, &byte, 1);
    r->position++;
    return r->has_failed ? 0 : byte;
}

static void skip_bytes(nut_reader *r, uint64_t count)
{
    for (; count > 0 && !r->has_failed; count--)
        get_byte(r);
}

/* Seven bits in each byte, the highest first. The top bit says that more follow. */
static uint64_t get_unsigned(nut_reader *r)
{
    uint64_t value = 0;
    unsigned byte;
    do {
        byte = get_byte(r);
        value = value << 7 | (byte & 127);
    } while (byte & 128);
    return value;
}

/* Coded in the order 0, 1, -1, 2, -2. */
static int64_t get_signed(nut_reader *r)
{
    uint64_t value = get_unsigned(r) + 1;
    return value & 1 ? -(int64_t)(value >> 1) : (int64_t)(value >> 1);
}

static int get_int(nut_reader *r)
{
    uint64_t value = get_unsigned(r);
    return value > INT_MAX ? INT_MAX : (int)value;
}

static void skip_numbers(nut_reader *r, uint64_t count)
{
    for (; count > 0 && !r->has_failed; count--)
        get_unsigned(r);
}

static nut_string get_string(nut_reader *r)
{
    nut_string string = {0};
    uint64_t length = get_unsigned(r);
    if (length > MAX_STRING_BYTES)
        skip_bytes(r, length);
    else
        while (string.length < length)
            string.bytes[string.length++] = (char)get_byte(r);
    return string;
}

/* The table comes in runs. Fields that a run leaves out keep their values, but for size_lsb and reserved_count. */
static void read_frame_codes(nut_reader *r)
{
    frame_code code = {.size_mul = 1};
    for (int i = 0; i < COUNT(r->codes) && !r->has_failed;) {
        code.flags = get_unsigned(r);
        uint64_t fields = get_unsigned(r);
        if (fields > 0)
            code.pts_delta = get_signed(r);
        if (fields > 1)
            code.size_mul = get_unsigned(r);
        skip_numbers(r, fields > 2); /* stream_id */
        code.size_lsb = fields > 3 ? get_unsigned(r) : 0;
        code.reserved_count = fields > 4 ? get_unsigned(r) : 0;
        uint64_t count = fields > 5 ? get_unsigned(r) : code.size_mul - code.size_lsb;
        skip_numbers(r, fields > 6); /* match_time_delta */
        if (fields > 7)
            code.header_idx = get_unsigned(r);
        skip_numbers(r, fields > 8 ? fields - 8 : 0);
        for (; count > 0 && i < COUNT(r->codes); i++) {
            if (i == 'N') /* starts a startcode */
                continue;
            r->codes[i] = code;
            code.size_lsb++;
            count--;
        }
    }
}

static void read_main_header(nut_reader *r)
{
    uint64_t version = get_unsigned(r), stream_count = get_unsigned(r);
    skip_numbers(r, 1); /* max_distance */
    uint64_t time_base_count = get_unsigned(r), numerator = get_unsigned(r), denominator = get_unsigned(r);
    if (version != 3 || stream_count != 1 || time_base_count != 1 || denominator == 0) {
        r->has_failed = 1;
        return;
    }
    r->time_base = (double)numerator / (double)denominator;
    read_frame_codes(r);
    for (int i = 1, count = get_int(r); i <= count && i < MAX_ELISION_HEADERS; i++)
        r->elision_headers[i] = get_string(r);
}

static void read_stream_header(nut_reader *r)
{
    skip_numbers(r, 2); /* stream_id, stream_class */
    int is_unknown = set_pixel_format(r->format, get_string(r).bytes);
    r->has_failed |= is_unknown;
    skip_numbers(r, 1); /* time_base_id */
    r->msb_pts_shift = get_int(r) & 31;
    skip_numbers(r, 3); /* max_pts_distance, decode_delay, stream_flags */
    get_string(r);      /* codec_specific_data */
    r->format->width = get_int(r);
    r->format->height = get_int(r);
    r->format->aspect_width = get_int(r);
    r->format->aspect_height = get_int(r);
}

/* ffmpeg stores the frame rate as the text "r_frame_rate" = "30000/1001". */
static void read_info(nut_reader *r)
{
    skip_numbers(r, 4); /* stream_id_plus1, chapter_id, chapter_start, chapter_len */
    for (int count = get_int(r); count > 0; count--) {
        nut_string name = get_string(r);
        if (get_signed(r) != -1) /* the value is no text */
            return;
        nut_string value = get_string(r);
        char *slash = strchr(value.bytes, '/');
        if (slash && !strcmp(name.bytes, "r_frame_rate")) {
            r->format->rate_frames = (int)strtol(value.bytes, NULL, 10);
            r->format->rate_seconds = (int)strtol(slash + 1, NULL, 10);
        }
    }
}

/* Reads a packet whose first byte, 'N', has been read. Returns its startcode. */
static uint64_t read_packet(nut_reader *r)
{
    uint64_t startcode = 'N';
    for (int i = 1; i < 8; i++)
        startcode = startcode << 8 | get_byte(r);
    uint64_t length = get_unsigned(r);
    if (length > 4096)
        skip_bytes(r, CHECKSUM_BYTES);
    uint64_t end = r->position + length;
    if (startcode == MAIN_STARTCODE)
        read_main_header(r);
    else if (startcode == STREAM_STARTCODE)
        read_stream_header(r);
    else if (startcode == INFO_STARTCODE)
        read_info(r);
    else if (startcode == SYNCPOINT_STARTCODE)
        r->last_pts = (int64_t)get_unsigned(r);
    r->has_failed |= r->position > end;
    skip_bytes(r, end - r->position);
    return startcode;
}

nut_reader *nut_read_header(ffmpeg *source, video_format *format)
{
    nut_reader *r = calloc(1, sizeof *r);
    if (!r)
        return NULL;
    r->source = source;
    r->format = format;
    for (size_t i = 0; i < sizeof file_id_string; i++)
        if (get_byte(r) != (unsigned char)file_id_string[i])
            r->has_failed = 1;
    while (get_byte(r) == 'N')
        if (read_packet(r) == SYNCPOINT_STARTCODE && !r->has_failed) /* one precedes the first frame */
            return r;
    free(r);
    return NULL;
}

/* A small value gives the low bits of the timestamp that is nearest to the last. */
static int64_t get_pts(nut_reader *r)
{
    uint64_t coded = get_unsigned(r), range = (uint64_t)1 << r->msb_pts_shift;
    if (coded >= range)
        return (int64_t)(coded - range);
    uint64_t min = (uint64_t)r->last_pts - (range - 1) / 2;
    return (int64_t)(min + ((coded - min) & (range - 1)));
}

int nut_read_frame(nut_reader *r, void *pixels, size_t size, double *time)
{
    unsigned first_byte;
    while ((first_byte = get_byte(r)) == 'N')
        read_packet(r);
    frame_code code = r->codes[first_byte];
    if (code.flags & FLAG_CODED)
        code.flags ^= get_unsigned(r);
    skip_numbers(r, (code.flags & FLAG_STREAM_ID) != 0);
    r->last_pts = code.flags & FLAG_CODED_PTS ? get_pts(r) : r->last_pts + code.pts_delta;
    uint64_t size_msb = code.flags & FLAG_SIZE_MSB ? get_unsigned(r) : 0;
    skip_numbers(r, (code.flags & FLAG_MATCH_TIME) != 0);
    if (code.flags & FLAG_HEADER_IDX)
        code.header_idx = get_unsigned(r);
    skip_numbers(r, code.flags & FLAG_RESERVED ? get_unsigned(r) : code.reserved_count);
    if (code.flags & FLAG_CHECKSUM)
        skip_bytes(r, CHECKSUM_BYTES);
    if (r->has_failed || code.size_lsb + code.size_mul * size_msb != size || code.header_idx >= MAX_ELISION_HEADERS)
        return 1;
    const nut_string *elided = &r->elision_headers[size > 4096 ? 0 : code.header_idx];
    if (elided->length > size)
        return 1;
    memcpy(pixels, elided->bytes, elided->length);
    *time = (double)r->last_pts * r->time_base;
    return ffmpeg_transfer(r->source, (char *)pixels + elided->length, size - elided->length);
}

/* -- Writing -- */

typedef struct nut_buffer {
    size_t length;            /* the number of bytes in use */
    unsigned char bytes[256]; /* enough for all the headers */
} nut_buffer;

static void put_bytes(nut_buffer *b, const void *bytes, size_t count)
{
    memcpy(b->bytes + b->length, bytes, count);
    b->length += count;
}

static void put_big_endian(nut_buffer *b, uint64_t value, int bytes)
{
    while (bytes-- > 0)
        b->bytes[b->length++] = (unsigned char)(value >> 8 * bytes);
}

static void put_unsigned(nut_buffer *b, uint64_t value)
{
    for (int shift = 63; shift > 0; shift -= 7)
        if (value >> shift)
            put_big_endian(b, value >> shift | 128, 1);
    put_big_endian(b, value & 127, 1);
}

static void put_numbers(nut_buffer *b, const int *values, int count)
{
    for (int i = 0; i < count; i++)
        put_unsigned(b, (uint64_t)values[i]);
}

static void put_string(nut_buffer *b, const char *text)
{
    put_unsigned(b, strlen(text));
    put_bytes(b, text, strlen(text));
}

/* CRC-32 with the polynomial 0x04C11DB7, the highest bit first, from 0. */
static void put_with_checksum(nut_buffer *b, const nut_buffer *content)
{
    uint32_t crc = 0;
    for (size_t i = 0; i < content->length; i++) {
        crc ^= (uint32_t)content->bytes[i] << 24;
        for (int bit = 0; bit < 8; bit++)
            crc = crc << 1 ^ (crc >> 31 ? 0x04C11DB7u : 0);
    }
    put_bytes(b, content->bytes, content->length);
    put_big_endian(b, crc, CHECKSUM_BYTES);
}

static void put_packet(nut_buffer *b, uint64_t startcode, const nut_buffer *content)
{
    put_big_endian(b, startcode, 8);
    put_unsigned(b, content->length + CHECKSUM_BYTES);
    put_with_checksum(b, content);
}

static void put_main_header(nut_buffer *b, int ticks_per_second)
{
    nut_buffer header = {0};
    /* version, stream_count, max_distance, time_base_count, and the time base */
    put_numbers(&header, (int[]){3, 1, 32767, 1, 1, ticks_per_second}, 6);
    /* One run of frame codes: flags, fields, pts_delta, size_mul, stream_id, size_lsb, reserved_count, count */
    put_numbers(&header, (int[]){FLAG_KEY | FLAG_SIZE_MSB | FLAG_CHECKSUM, 6, 0, 1, 0, 0, 0, 255}, 8);
    put_unsigned(&header, 0); /* no elision headers */
    put_packet(b, MAIN_STARTCODE, &header);
}

static void put_stream_header(nut_buffer *b, const video_format *format)
{
    nut_buffer header = {0};
    put_numbers(&header, (int[]){0, 0}, 2); /* stream_id, and the class "video" */
    put_string(&header, pixel_format_fourcc(format));
    /* time_base_id, msb_pts_shift, max_pts_distance, decode_delay, stream_flags, no codec_specific_data */
    put_numbers(&header, (int[]){0, 14, 1, 0, 0, 0}, 6);
    put_numbers(&header, (int[]){format->width, format->height, format->aspect_width, format->aspect_height}, 4);
    put_unsigned(&header, 0); /* colorspace_type */
    put_packet(b, STREAM_STARTCODE, &header);
}

static void put_frame_rate(nut_buffer *b, const video_format *format)
{
    nut_buffer info = {0};
    char rate[32];
    snprintf(rate, sizeof rate, "%d/%d", format->rate_frames, format->rate_seconds);
    put_numbers(&info, (int[]){1, 0, 0, 0, 1}, 5); /* stream_id_plus1, chapter_id, chapter_start, chapter_len, count */
    put_string(&info, "r_frame_rate");
    put_unsigned(&info, 2); /* -1, for a text */
    put_string(&info, rate);
    put_packet(b, INFO_STARTCODE, &info);
}

int nut_write_header(ffmpeg *sink, const video_format *format, int ticks_per_second)
{
    nut_buffer b = {0};
    put_bytes(&b, file_id_string, sizeof file_id_string);
    put_main_header(&b, ticks_per_second);
    put_stream_header(&b, format);
    put_frame_rate(&b, format);
    return ffmpeg_transfer(sink, b.bytes, b.length);
}

/* Each frame follows a syncpoint, and takes its timestamp. */
int nut_write_frame(ffmpeg *sink, void *pixels, size_t size, int64_t timestamp)
{
    nut_buffer b = {0}, syncpoint = {0}, header = {0};
    put_unsigned(&syncpoint, (uint64_t)timestamp);
    put_unsigned(&syncpoint, 0); /* back_ptr_div16 */
    put_packet(&b, SYNCPOINT_STARTCODE, &syncpoint);
    put_big_endian(&header, 0, 1); /* frame_code */
    put_unsigned(&header, size);
    put_with_checksum(&b, &header);
    return ffmpeg_transfer(sink, b.bytes, b.length) || ffmpeg_transfer(sink, pixels, size);
}

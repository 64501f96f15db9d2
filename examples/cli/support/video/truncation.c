/* Tells from its container whether a video file is cut short. ffmpeg takes most cuts for the end of the video, and
 * succeeds without a word if the cut falls between two frames or in the audio. */
#include <string.h>

#include "../../cli.h"

typedef struct video_file {
    FILE *file;   /* open for reading */
    int64_t size; /* in bytes */
} video_file;

/* Whether all the bytes are there. */
static int read_at(const video_file *v, int64_t offset, void *bytes, size_t count)
{
    return offset >= 0 && !seek_file(v->file, offset) && fread(bytes, 1, count, v->file) == count;
}

static int has_at(const video_file *v, int64_t offset, const char *signature)
{
    char bytes[16];
    return read_at(v, offset, bytes, strlen(signature)) && !memcmp(bytes, signature, strlen(signature));
}

/* Integers outside the file are read as 0. */
static uint64_t big_endian_at(const video_file *v, int64_t offset, int count)
{
    unsigned char bytes[8];
    uint64_t value = 0;
    if (read_at(v, offset, bytes, (size_t)count))
        for (int i = 0; i < count; i++)
            value = value << 8 | bytes[i];
    return value;
}

static uint64_t little_endian_at(const video_file *v, int64_t offset, int count)
{
    uint64_t value = 0;
    while (count-- > 0)
        value = value << 8 | big_endian_at(v, offset + count, 1);
    return value;
}

static int passes_end(const video_file *v, int64_t offset, uint64_t length)
{
    return offset > v->size || length > (uint64_t)(v->size - offset);
}

/* MP4 and QuickTime: boxes with a size and a type. Some cameras append data that is no box. */
static int is_truncated_mp4(const video_file *v)
{
    for (int64_t box = 0;;) {
        uint64_t length = big_endian_at(v, box, 4);
        if (length == 1)
            length = big_endian_at(v, box + 8, 8);
        if (length < 8) /* 0 stands for the rest of the file */
            return 0;
        if (passes_end(v, box, length))
            return has_at(v, box + 4, "mdat") || has_at(v, box + 4, "moof") || has_at(v, box + 4, "moov");
        box += (int64_t)length;
    }
}

/* Reads an EBML size, whose leading zeros give its length, and moves past it. One that is unknown gives 0. */
static uint64_t read_ebml_size(const video_file *v, int64_t *offset)
{
    int length = 1;
    for (uint64_t first = big_endian_at(v, *offset, 1); length < 8 && !(first & 256 >> length);)
        length++;
    uint64_t unknown = ((uint64_t)1 << 7 * length) - 1, size = big_endian_at(v, *offset, length) & unknown;
    *offset += length;
    return size == unknown ? 0 : size;
}

/* Matroska and WebM: a header, and a Segment with its size. */
static int is_truncated_matroska(const video_file *v)
{
    int64_t offset = 4;
    uint64_t header_size = read_ebml_size(v, &offset);
    offset += (int64_t)header_size;
    if (!has_at(v, offset, "\x18\x53\x80\x67"))
        return 0;
    offset += 4;
    uint64_t segment_size = read_ebml_size(v, &offset);
    return passes_end(v, offset, segment_size);
}

/* AVI: RIFF chunks with their sizes. A writer that cannot seek leaves the size at all ones. */
static int is_truncated_avi(const video_file *v)
{
    for (int64_t chunk = 0; has_at(v, chunk, "RIFF");) {
        uint64_t length = little_endian_at(v, chunk + 4, 4);
        if (length != UINT32_MAX && passes_end(v, chunk + 8, length))
            return 1;
        chunk += (int64_t)(8 + length + length % 2);
    }
    return 0;
}

/* ASF (WMV): a Header Object and a Data Object, each with a GUID and a size. */
static int is_truncated_asf(const video_file *v)
{
    int64_t data = (int64_t)little_endian_at(v, 16, 4);
    return passes_end(v, data, little_endian_at(v, data + 16, 8));
}

/* FLV: each tag has a header of 11 bytes with the size of its data, and is followed by its whole size. */
static int is_truncated_flv(const video_file *v)
{
    int64_t length = (int64_t)big_endian_at(v, v->size - 4, 4);
    return (int64_t)big_endian_at(v, v->size - 4 - length + 1, 3) + 11 != length;
}

/* Ogg: pages with a header of 27 bytes, whose last counts the segment sizes that follow it. */
static int is_truncated_ogg(const video_file *v)
{
    int64_t page = 0;
    while (has_at(v, page, "OggS")) {
        unsigned char sizes[255];
        int count = (int)big_endian_at(v, page + 26, 1);
        if (!read_at(v, page + 27, sizes, (size_t)count))
            return 1;
        page += 27 + count;
        for (int i = 0; i < count; i++)
            page += sizes[i];
    }
    return page > v->size;
}

/* GIF: blocks up to a trailer. Each ends in sub-blocks with a size byte, the last of which is empty. */
static int is_truncated_gif(const video_file *v)
{
    enum { EXTENSION = 0x21, IMAGE = 0x2c, HAS_PALETTE = 0x80 };
    uint64_t flags = big_endian_at(v, 10, 1), kind;
    int64_t offset = 13 + (flags & HAS_PALETTE ? 6 << (flags & 7) : 0);
    while ((kind = big_endian_at(v, offset, 1)) == EXTENSION || kind == IMAGE) {
        flags = kind == IMAGE ? big_endian_at(v, offset + 9, 1) : 0;
        offset += (kind == IMAGE ? 11 : 2) + (flags & HAS_PALETTE ? 6 << (flags & 7) : 0);
        for (uint64_t length; (length = big_endian_at(v, offset++, 1)) != 0;)
            offset += (int64_t)length;
    }
    return offset > v->size; /* some writers leave out the trailer */
}

/* YUV4MPEG2: a line of header, and frames of one size that each start with a line "FRAME". */
static int is_truncated_y4m(const video_file *v)
{
    int64_t starts[2], offset = 0;
    int found = 0, matched = 0;
    seek_file(v->file, 0);
    for (int byte; found < COUNT(starts) && (byte = getc(v->file)) != EOF; offset++) {
        matched = byte == "FRAME\n"[matched] ? matched + 1 : byte == 'F';
        if (matched == 6) {
            starts[found++] = offset - 5;
            matched = 0;
        }
    }
    return found == COUNT(starts) && (v->size - starts[0]) % (starts[1] - starts[0]) != 0;
}

static int has_sync_bytes(const video_file *v, int64_t offset, int packet_size, int count)
{
    while (count > 0 && big_endian_at(v, offset + (int64_t)(count - 1) * packet_size, 1) == 0x47)
        count--;
    return count == 0;
}

/* MPEG-TS has no length, so only a cut within a packet shows. A packet has 188 bytes from its sync byte on. M2TS puts 4
 * more before it, and DVB 16 after it. A recording may start in the middle of one. */
static int is_truncated_ts(const video_file *v)
{
    static const int packet_sizes[] = {188, 192, 204};
    for (int i = 0; i < COUNT(packet_sizes); i++) {
        int size = packet_sizes[i];
        int64_t last = v->size - (size == 192 ? 188 : size);
        for (int start = 0; start < size; start++)
            if (has_sync_bytes(v, start, size, 5))
                return !has_sync_bytes(v, last - size, size, 2);
    }
    return 0;
}

static int is_truncated(const video_file *v, const char *path)
{
    if (has_at(v, 4, "ftyp") || has_at(v, 4, "moov") || has_at(v, 4, "wide") || has_at(v, 4, "mdat"))
        return is_truncated_mp4(v);
    if (has_at(v, 0, "\x1a\x45\xdf\xa3"))
        return is_truncated_matroska(v);
    if (has_at(v, 0, "RIFF"))
        return is_truncated_avi(v);
    if (has_at(v, 0, "\x30\x26\xb2\x75"))
        return is_truncated_asf(v);
    if (has_at(v, 0, "FLV"))
        return is_truncated_flv(v);
    if (has_at(v, 0, "OggS"))
        return is_truncated_ogg(v);
    if (has_at(v, 0, "GIF8"))
        return is_truncated_gif(v);
    if (has_at(v, 0, "YUV4MPEG2"))
        return is_truncated_y4m(v);
    if (has_at(v, 0, "\x47") || has_any_extension(path, (const char *[]){".ts", ".mts", ".m2ts", NULL}))
        return is_truncated_ts(v);
    return 0;
}

int is_truncated_video(const char *path)
{
    video_file v = {.file = fopen(path, "rb")};
    if (!v.file)
        return 0;
    v.size = file_size(v.file);
    int result = v.size > 0 && is_truncated(&v, path);
    fclose(v.file);
    return result;
}

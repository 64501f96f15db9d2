/* The few tags of a TIFF file that must be known before ffmpeg gets it, as it turns some files into a black or a wrong
 * image without an error. Only the first directory counts. */
#include <string.h>

#include "images.h"

enum {
    IMAGE_WIDTH = 256,
    IMAGE_LENGTH = 257,
    COMPRESSION = 259,
    PHOTOMETRIC = 262,
    STRIP_OFFSETS = 273,
    ROWS_PER_STRIP = 278,
    STRIP_BYTE_COUNTS = 279,
    TILE_WIDTH = 322,
    TILE_LENGTH = 323,
    TILE_OFFSETS = 324,
    TILE_BYTE_COUNTS = 325,
    SAMPLE_FORMAT = 339
};

/* An entry is a tag and a type of 2 bytes each, a count of 4, and 4 bytes that hold the values or their offset. */
enum { ENTRY_BYTES = 12, SHORT_TYPE = 3, LONG_TYPE = 4 };

int is_tiff(const dn_image_file *file)
{
    static const char *const marks[] = {"II*\0", "MM\0*", "II+\0", "MM\0+"};
    for (int i = 0; file->size >= 8 && i < COUNT(marks); i++)
        if (!memcmp(file->bytes, marks[i], 4))
            return 1;
    return 0;
}

/* An unsigned number of the file, or 0 past its end. */
static size_t number_at(const dn_image_file *file, size_t offset, size_t bytes)
{
    size_t number = 0;
    for (size_t i = 0; i < bytes && offset < file->size && bytes <= file->size - offset; i++)
        number = number << 8 | file->bytes[offset + (*file->bytes == 'M' ? i : bytes - 1 - i)];
    return number;
}

/* The offset of a tag's entry, or 0. */
static size_t entry_of(const dn_image_file *file, size_t tag)
{
    size_t directory = number_at(file, 4, 4), entry = directory + 2;
    for (size_t left = number_at(file, directory, 2); left && entry + ENTRY_BYTES <= file->size; left--) {
        if (number_at(file, entry, 2) == tag)
            return entry;
        entry += ENTRY_BYTES;
    }
    return 0;
}

/* A tag's first value, or 0. */
static size_t value_of(const dn_image_file *file, size_t tag)
{
    size_t entry = entry_of(file, tag), bytes = number_at(file, entry + 2, 2) == SHORT_TYPE ? 2 : 4;
    int is_inline = number_at(file, entry + 4, 4) <= 4 / bytes;
    return entry ? number_at(file, is_inline ? entry + 8 : number_at(file, entry + 8, 4), bytes) : 0;
}

static size_t tile_count(const tiff_layout *tiff)
{
    return ((tiff->width - 1) / tiff->tile_width + 1) * ((tiff->height - 1) / tiff->tile_height + 1);
}

const char *read_tiff_layout(tiff_layout *tiff, const dn_image_file *file)
{
    enum { BIG_TIFF = 43, OLD_JPEG = 6, JPEG = 7, SIGNED = 2, FLOATING = 3, YCBCR = 6, MAX_SIDE = 1 << 16 };
    *tiff = (tiff_layout){value_of(file, IMAGE_WIDTH), value_of(file, IMAGE_LENGTH), value_of(file, TILE_WIDTH),
                          value_of(file, TILE_LENGTH)};
    if (number_at(file, 2, 2) == BIG_TIFF)
        return "the BigTIFF layout";
    if (value_of(file, COMPRESSION) == OLD_JPEG || value_of(file, COMPRESSION) == JPEG)
        return "JPEG compression";
    if (value_of(file, SAMPLE_FORMAT) == SIGNED || value_of(file, SAMPLE_FORMAT) == FLOATING)
        return "signed or floating-point samples";
    if (!entry_of(file, TILE_WIDTH))
        return NULL;
    const size_t sides[] = {tiff->width, tiff->height, tiff->tile_width, tiff->tile_height};
    for (int i = 0; i < COUNT(sides); i++)
        if (sides[i] < 1 || sides[i] > MAX_SIDE)
            return "tiles, and a side of 0 or over 65,536 pixels";
    return value_of(file, PHOTOMETRIC) == YCBCR ? "tiles in YCbCr" : NULL;
}

static void write_number(FILE *out, const dn_image_file *file, size_t number, int bytes)
{
    for (int i = 0; i < bytes; i++)
        putc((int)(number >> 8 * (*file->bytes == 'M' ? bytes - 1 - i : i) & 255), out);
}

/* The tag of a tiled file whose entry a file in strips has under `tag`; 0 for none. */
static size_t tiled_tag(size_t tag)
{
    switch (tag) {
    case STRIP_OFFSETS: return TILE_OFFSETS;
    case ROWS_PER_STRIP: return TILE_LENGTH;
    case STRIP_BYTE_COUNTS: return TILE_BYTE_COUNTS;
    default: return tag >= TILE_WIDTH && tag <= TILE_BYTE_COUNTS ? 0 : tag;
    }
}

/* Writes the directory's entries for strips, in the order of their tags, and returns their number. Those after
 * SAMPLE_FORMAT do not describe the pixels. */
static size_t write_entries(FILE *out, const dn_image_file *file, const tiff_layout *tiff)
{
    size_t count = 0;
    for (size_t tag = IMAGE_WIDTH; tag <= SAMPLE_FORMAT; tag++) {
        size_t entry = tiled_tag(tag) ? entry_of(file, tiled_tag(tag)) : 0;
        if (!entry)
            continue;
        count++;
        write_number(out, file, tag, 2);
        if (tag > IMAGE_LENGTH) {
            fwrite(file->bytes + entry + 2, 1, ENTRY_BYTES - 2, out);
            continue;
        }
        write_number(out, file, LONG_TYPE, 2);
        write_number(out, file, 1, 4);
        write_number(out, file, tag == IMAGE_WIDTH ? tiff->tile_width : tile_count(tiff) * tiff->tile_height, 4);
    }
    return count;
}

/* A tile is compressed just as a strip of its width is, so only the directory changes. */
int write_tiles_as_strips(const char *path, const dn_image_file *file, const tiff_layout *tiff)
{
    const int64_t directory = (int64_t)number_at(file, 4, 4);
    FILE *out = fopen(path, "wb");
    if (!out)
        return 1;
    fwrite(file->bytes, 1, file->size, out);
    int failed = seek_file(out, directory + 2);
    size_t count = write_entries(out, file, tiff);
    write_number(out, file, 0, 4); /* no directory follows */
    failed |= seek_file(out, directory);
    write_number(out, file, count, 2);
    failed |= ferror(out);
    return fclose(out) || failed;
}

/* Any bytes as an image's EXIF block, which never lose the image, and as the segments or chunks that hold one. */
#include "fuzz.h"

static file_content jpeg, png;

static int brightness(const dn_image *image)
{
    int sum = 0;
    for (int i = 0; i < image->height * image->stride; i++)
        sum += image->pixels[i];
    return sum;
}

/* The brightness of an image with more bytes put into it, or -1. */
static int load_with(file_content original, size_t at, const char *head, size_t head_bytes, file_content block,
                     size_t tail_bytes)
{
    size_t added = head_bytes + block.count + tail_bytes;
    char *bytes = memcpy(test_memory(original.count + added), original.bytes, at);
    memcpy(bytes + at, head, head_bytes);
    memcpy(bytes + at + head_bytes, block.bytes, block.count);
    memcpy(bytes + at + added, original.bytes + at, original.count - at);
    dn_image image;
    dn_error error;
    int sum = succeeds(dn_image_load_memory(&image, bytes, original.count + added, fuzz_hooks(), &error), &error)
                  ? brightness(&image)
                  : -1;
    dn_image_free(&image);
    return sum;
}

static void run(file_content input)
{
    const file_content nothing = {"", 0};
    char segment[] = "\xff\xe1--Exif\0", chunk[] = "\0\0--eXIf";
    segment[2] = (char)((input.count + 8) >> 8);
    segment[3] = (char)(input.count + 8);
    chunk[2] = (char)(input.count >> 8);
    chunk[3] = (char)input.count;
    CHECK(load_with(jpeg, 2, segment, 10, input, 0) == load_with(jpeg, 2, "", 0, nothing, 0));
    CHECK(load_with(png, 33, chunk, 8, input, 4) == load_with(png, 33, "", 0, nothing, 0));
    load_with(jpeg, 2, "", 0, input, 0);
    load_with(png, 33, "", 0, input, 0);
}

#define LITTLE "II*\0\x08\0\0\0\2\0\0\1\3\0\1\0\0\0\6\0\0\0\x12\1\3\0\1\0\0\0\6\0\0\0\0\0\0\0"
#define BIG "MM\0*\0\0\0\x08\0\1\1\x12\0\4\0\0\0\1\0\0\0\7\0\0\0\0"
#define ADD_SEED(literal) add_seed(&target, literal, sizeof literal - 1)

TEST(any_exif_keeps_the_image)
{
    fuzz_target target = {.run = run};
    jpeg = read_file(write_image("plain.jpg", noise_image(1, 3, 2)));
    png = read_file(write_image("plain.png", noise_image(1, 3, 2)));
    ADD_SEED(LITTLE);
    ADD_SEED(BIG);
    ADD_SEED("\xff\xfe\0\4hi\xff\xff\xe1\0\x22"
             "Exif\0\0" BIG);
    ADD_SEED("\0\0\0\x26"
             "eXIf" LITTLE "----");
    fuzz(&target);
}

/* The limits of docs/limits.md: past each comes a clear refusal, before any large allocation. `make bench-scale` also
 * runs each of these tests under a cap on memory and time. */
#include "../support/files.h"
#include "../support/counting_allocator.h"
#include "../support/training.h"

static allocation_counts counts;
static const dn_hooks hooks = {.allocate = allocate, .release = release, .user = &counts};

/* That the calls since the last check have asked for less than so much, and given it back. */
static void check_allocated_under(size_t most_mib)
{
    allocation_counts seen = counts;
    counts = (allocation_counts){0};
    CHECK(seen.bytes < most_mib << 20 && !seen.live && !seen.refusals);
}

/* A file that starts with some bytes over and over, and takes no room on the disk for the rest. */
static const char *write_huge(const char *name, const char *start, long mib)
{
    FILE *file = fopen(name, "wb");
    CHECK(file);
    for (int i = 0; i < 512; i++)
        fputs(start, file);
    CHECK(!fseek(file, (mib << 20) - 1, SEEK_SET) && fputc(0, file) == 0 && !fclose(file));
    return name;
}

static const char *repeated(const char *first, const char *part, size_t count)
{
    char *text = memcpy(test_memory(strlen(first) + count * strlen(part) + 1), first, strlen(first));
    for (size_t i = 0, length = strlen(part), start = strlen(first); i < count; i++)
        memcpy(text + start + i * length, part, length);
    return text;
}

static dn_error cfg_error(const char *cfg, int dry_run)
{
    dn_net *net;
    dn_error error = {DN_OK, ""};
    try_load(&net, (model){.cfg = cfg}, (dn_options){.threads = 1, .hooks = &hooks, .dry_run = dry_run}, &error);
    dn_net_free(net);
    return error;
}

static dn_error list_error(const char *list)
{
    dn_dataset *dataset;
    dn_error error = {DN_OK, ""};
    dn_dataset_load(&dataset, list, &(dn_dataset_options){.hooks = &hooks}, &error);
    dn_dataset_free(dataset);
    return error;
}

static dn_error image_error(const char *path)
{
    dn_image image;
    dn_error error = {DN_OK, ""};
    dn_image_load(&image, path, &hooks, &error);
    dn_image_free(&image);
    return error;
}

TEST(a_file_that_is_too_large_is_not_read)
{
    dn_net *net;
    dn_names names;
    dn_data data;
    dn_error errors[3];
    const char *text = write_huge("huge.txt", "[net]\n", 17);
    dn_net_load(&net, text, NULL, &(dn_options){.hooks = &hooks, .dry_run = 1}, &errors[0]);
    dn_names_load(&names, text, 0, &hooks, &errors[1]);
    dn_data_load(&data, text, &hooks, &errors[2]);
    for (int i = 0; i < COUNT(errors); i++)
        CHECK_ERROR(errors[i], DN_ERROR_FORMAT, "huge.txt", "17 MiB", "limit", "16 MiB");
    CHECK_ERROR(list_error(write_huge("huge.txt", "a.jpg\n", 1025)), DN_ERROR_FORMAT, "huge.txt", "1024 MiB");
    CHECK_ERROR(image_error(write_huge("huge.txt", "\xff\xd8\xff", 2001)), DN_ERROR_FORMAT, "huge.txt", "2000 MiB");
    CHECK(!remove("huge.txt"));
    check_allocated_under(1);
}

TEST(a_large_file_of_another_kind_is_not_read)
{
    dn_net *net;
    dn_error error;
    const char *path = write_huge("other.bin", "abc\1def", 900);
    CHECK_ERROR(list_error(path), DN_ERROR_FORMAT, "other.bin", "not text");
    CHECK_ERROR(image_error(path), DN_ERROR_FORMAT, "other.bin", "none of them");
    dn_net_load(&net, write_text("heads.cfg", detector_cfg()), path, &(dn_options){.hooks = &hooks}, &error);
    CHECK_ERROR(error, DN_ERROR_FORMAT, "other.bin", "943718400 bytes");
    CHECK(!remove(path));
    check_allocated_under(1);
}

TEST(an_image_has_at_most_400_megapixels_and_no_more_than_its_bytes_can_hold)
{
    file_content png = read_file(write_image("small.png", flat_image(2, 2, 0, 0, 0)));
    memcpy(png.bytes + 16, "\0\0\x46\x50\0\0\x46\x50", 8);
    CHECK_ERROR(image_error(write_file("bomb.png", png.bytes, png.count)), DN_ERROR_FORMAT, "bomb.png", "cut short");
    CHECK_ERROR(image_error(write_text("wide.ppm", "P6 20001 20000 255 ")), DN_ERROR_FORMAT, "20001 x 20000",
                "400000000");
    CHECK_ERROR(image_error(write_text("wide.ppm", "P6 20000 20000 255 ")), DN_ERROR_FORMAT, "cut short");
    check_allocated_under(1);
}

TEST(a_network_has_at_most_20000_layers)
{
    const char *net = cfg_of(1, 1, 1, "%s", "");
    CHECK(!cfg_error(repeated(net, "[empty]\n", 20000), 1).status);
    counts = (allocation_counts){0};
    CHECK_ERROR(cfg_error(repeated(net, "[empty]\n", 1000000), 0), DN_ERROR_FORMAT, "cfg:20006", "20000 layers");
    check_allocated_under(20);
}

TEST(a_tensor_has_at_most_65536_a_side_and_a_billion_values)
{
    CHECK(!cfg_error(cfg_of(65536, 1024, 16, "[maxpool]"), 1).status || sizeof(size_t) < 8);
    CHECK_ERROR(cfg_error(cfg_of(65537, 1, 1, "[maxpool]"), 0), DN_ERROR_FORMAT, "cfg:1", "65536 a side");
    CHECK_ERROR(cfg_error(cfg_of(8192, 8192, 3, "[conv] filters=17"), 0), DN_ERROR_FORMAT, "cfg:5", "1073741824");
    CHECK_ERROR(cfg_error(cfg_of(64, 64, 64, "[conn] output=4097"), 0), DN_ERROR_FORMAT, "cfg:5", "too many weights");
    check_allocated_under(1);
}

TEST(a_network_beyond_the_machines_memory_is_refused)
{
    dn_trainer *trainer;
    dn_error error;
    const char *cfg = repeated(cfg_of(1, 1, 32768, "%s", ""), "[conn]\noutput=32768\n[cost]\n", 2000); /* 8 TiB */
    CHECK_ERROR(cfg_error(cfg, 0), DN_ERROR_MEMORY, "cfg");
    try_trainer(&trainer, (model){.cfg = cfg}, NULL, (dn_train_options){0}, &error);
    CHECK_ERROR(error, DN_ERROR_MEMORY, "memory");
    check_allocated_under(40);
}

TEST(a_sequence_unrolls_to_at_most_262144_operations)
{
    const model m = {.cfg = cfg_of(1, 1, 1, "time_steps=1000000 [lstm] [cost]")};
    dn_trainer *trainer;
    dn_error error;
    try_trainer(&trainer, m, NULL, (dn_train_options){.network = &(dn_options){.threads = 1, .hooks = &hooks}}, &error);
    CHECK_ERROR(error, DN_ERROR_FORMAT, "cfg:5", "262144", "time_steps");
    check_allocated_under(1);
}

TEST(a_tree_is_at_most_256_classes_deep)
{
    const char *chain = "";
    for (int i = 0; i < 256; i++)
        chain = test_text("%sclass %d\n", chain, i - 1);
    write_text("deep.tree", chain);
    CHECK(!cfg_error(cfg_of(1, 1, 256, "[softmax] tree=deep.tree"), 0).status);
    write_text("deep.tree", test_text("%sleaf 255\n", chain));
    CHECK_ERROR(cfg_error(cfg_of(1, 1, 257, "[softmax] tree=deep.tree"), 0), DN_ERROR_FORMAT, "deep.tree:257", "256");
    check_allocated_under(1);
}

TEST(an_image_has_at_most_100000_labels)
{
    const char *list = write_text("crowd.list", write_image("crowd.ppm", flat_image(1, 1, 0, 0, 0)));
    write_text("crowd.txt", repeated("", "0 .5 .5 1 1\n", 100000));
    CHECK(!list_error(list).status);
    write_text("crowd.txt", repeated("", "0 .5 .5 1 1\n", 200000));
    CHECK_ERROR(list_error(list), DN_ERROR_FORMAT, "crowd.txt:100001", "100000 labels");
    write_text("crowd.txt", repeated("", "0 .5 .5 1 1 ", 200000));
    CHECK_ERROR(list_error(list), DN_ERROR_FORMAT, "crowd.txt:1:", "100000 labels");
    check_allocated_under(50);
}

TEST(a_path_that_is_too_long_leaves_room_for_the_cause)
{
    CHECK_ERROR(image_error(repeated("", "a", 5000)), DN_ERROR_FILE, "aaa: cannot open it: the name is too long");
    check_allocated_under(1);
}

TEST(an_error_is_utf8_without_control_codes)
{
    CHECK_ERROR(
        image_error("a\x1b[2J\x7f\xc2\x9b\x9b\xe7\x8c\xab\xe7\x8c \xed\xa0\x80\xc0\xaf\xf4\x90\x80\x80\xc3\xa9"),
        DN_ERROR_FILE, "a?[2J????\xe7\x8c\xab?? ?????????\xc3\xa9: ");
    counts = (allocation_counts){0};
}

/* The one reader of text files, dn_lines, and the edit distance behind the "did you mean" hints. */
#include "../support/counting_allocator.h"
#include "../support/files.h"
#include "../support/training.h"

/* The lines, each followed by a bar. Frees them. */
static const char *joined(dn_lines *lines)
{
    const char *text = "";
    for (int i = 0; i < lines->count; i++)
        text = test_text("%s%s|", text, lines->items[i]);
    dn_lines_free(lines);
    CHECK(!lines->count && !lines->items && !lines->memory);
    return text;
}

/* Also checks that the file and its bytes in memory read alike. */
static const char *lines_in(const char *path)
{
    const file_content file = read_file(path);
    dn_lines from_file, from_memory;
    dn_error error;
    CHECK_OK(dn_lines_load(&from_file, path, NULL, &error));
    CHECK_OK(dn_lines_load_memory(&from_memory, file.bytes, file.count, NULL, &error));
    memset(file.bytes, 0, file.count);
    const char *text = joined(&from_file);
    CHECK_TEXT(joined(&from_memory), text);
    return text;
}

static dn_error lines_error(const char *path)
{
    dn_lines lines;
    dn_error error;
    CHECK(dn_lines_load(&lines, path, NULL, &error) && !lines.count && !lines.memory);
    return error;
}

TEST(lines_read_the_same_in_every_encoding_and_line_end)
{
    const char *text = "two words\nvoil\xc3\xa0\n\xe7\x8a\xac\n\xf0\x9f\x90\x95\n# no comment; \"quoted\"\n";
    for (int form = 0; form < TEXT_FORMS;
         form++) { /* form 3 ends in a line of blanks, and form 4 doubles each newline */
        const char *wanted = test_text("%s%s", replaced(text, "\n", form == 4 ? "||" : "|"), form == 3 ? "|" : "");
        CHECK_TEXT(lines_in(write_in_form("a.txt", text, form)), wanted);
    }
}

TEST(blank_lines_count_and_other_bytes_pass_through)
{
    CHECK_TEXT(lines_in(write_text("a.txt", "\n a \n\t\n\nb")), "|a|||b|");
    CHECK_TEXT(lines_in(write_text("a.txt", "caf\xe9\n\x81\x40")), "caf\xe9|\x81\x40|");
    CHECK_TEXT(lines_in(write_text("a.txt", "\xef\xbb\xbf")), "");
    CHECK_TEXT(lines_in(write_text("a.txt", "\xff\xfe")), "");
}

TEST(empty_text_has_no_lines)
{
    dn_lines lines;
    dn_error error;
    CHECK_TEXT(lines_in(write_text("a.txt", "")), "");
    CHECK_OK(dn_lines_load_memory(&lines, NULL, 0, NULL, &error));
    CHECK_TEXT(joined(&lines), "");
    dn_lines_free(NULL);
}

TEST(what_is_not_text_has_no_lines)
{
    CHECK_ERROR(lines_error("absent.txt"), DN_ERROR_FILE, "absent.txt", "no such file");
    CHECK_ERROR(lines_error(write_image("a.png", noise_image(1, 2, 2))), DN_ERROR_FORMAT, "a.png", "PNG");
    CHECK_ERROR(lines_error(write_file("a.txt", "ab\0cd", 5)), DN_ERROR_FORMAT, "a.txt", "byte 2");
    CHECK(dn_lines_load(NULL, "a.txt", NULL, NULL) == DN_ERROR_ARGUMENT);
    CHECK(dn_lines_load_memory(NULL, "a", 1, NULL, NULL) == DN_ERROR_ARGUMENT);
}

static dn_error list_error(const char *list)
{
    dn_dataset *dataset;
    dn_error error;
    CHECK(dn_dataset_load(&dataset, list, NULL, &error));
    return error;
}

TEST(every_reader_refuses_utf32_and_unmarked_utf16_with_the_fix)
{
    write_image("a.ppm", noise_image(1, 2, 2));
    for (int form = 0; form < REFUSED_FORMS; form++) {
        dn_error errors[8];
        dn_names names;
        dn_data data;
        dn_cfg *cfg;
        errors[0] = lines_error(write_in_refused_form("a.txt", "cat\ndog\n", form));
        CHECK(dn_names_load(&names, "a.txt", 2, NULL, &errors[1]));
        CHECK(dn_data_load(&data, write_in_refused_form("a.txt", "classes=2\n", form), NULL, &errors[2]));
        errors[3] = load_error(write_in_refused_form("a.txt", detector_cfg(), form), NULL);
        CHECK(dn_cfg_load(&cfg, "a.txt", NULL, &errors[4]));
        errors[5] = list_error(write_in_refused_form("a.txt", "a.ppm\n", form));
        write_in_refused_form("a.txt", "0 .5 .5 1 1\n", form); /* the labels of a.ppm */
        errors[6] = list_error(write_text("list.txt", "a.ppm\n"));
        write_in_refused_form("a.txt", "cat -1\ndog -1\n", form);
        errors[7] = load_error(write_text("a.cfg", cfg_of(1, 1, 2, "[softmax] tree=a.txt")), NULL);
        for (int i = 0; i < COUNT(errors); i++)
            CHECK_ERROR(errors[i], DN_ERROR_FORMAT, "a.txt", "save it as UTF-8");
    }
}

TEST(a_label_with_a_unicode_minus_sign_is_refused_with_the_fix)
{
    write_text("a.txt", "0 .5 .5 1 1\n0 5e\xe2\x88\x92"
                        "1 .5 1 1\n");
    CHECK_ERROR(list_error(write_text("list.txt", write_image("a.ppm", noise_image(1, 2, 2)))), DN_ERROR_FORMAT,
                "a.txt:2", "plain hyphen");
}

TEST(any_allocation_for_lines_may_fail)
{
    enum { LINES = 40000 };
    char *text = memset(test_memory(LINES + 1), '\n', LINES);
    write_text("a.txt", text);
    for (int failing = 1, done = 0; !done; failing++) {
        allocation_counts counts = {.failing_call = failing};
        const dn_hooks hooks = counting_hooks(&counts);
        dn_lines lines;
        const dn_status status = dn_lines_load(&lines, "a.txt", &hooks, NULL);
        done = !counts.refusals;
        CHECK(status == (done ? DN_OK : DN_ERROR_MEMORY) && lines.count == (done ? LINES : 0));
        CHECK(!done || failing > 2);
        dn_lines_free(&lines);
        CHECK(!counts.live);
    }
}

/* -- The edit distance -- */

/* The recursive definition, which takes exponential time. */
static int levenshtein(const char *a, const char *b) /* NOLINT(misc-no-recursion) */
{
    if (!*a || !*b)
        return (int)(strlen(a) + strlen(b));
    if (*a == *b)
        return levenshtein(a + 1, b + 1);
    const int costs[] = {levenshtein(a + 1, b), levenshtein(a, b + 1), levenshtein(a + 1, b + 1)};
    int least = costs[0];
    for (int i = 1; i < COUNT(costs); i++)
        if (costs[i] < least)
            least = costs[i];
    return 1 + least;
}

TEST(the_edit_distance_follows_its_definition_in_any_letter_case)
{
    uint64_t state = 1;
    for (int round = 0; round < 500; round++) {
        char words[2][8] = {"", ""};
        for (int w = 0; w < 2; w++)
            for (int length = random_below(&state, 7), i = 0; i < length; i++)
                words[w][i] = "ab|_"[random_below(&state, 4)];
        CHECK(dn_edit_distance(words[0], words[1]) == levenshtein(words[0], words[1]));
    }
    CHECK(dn_edit_distance("kitten", "SITTING") == 3 && dn_edit_distance("Thresh", "tHRESH") == 0);
    CHECK(dn_edit_distance(NULL, "a") > 1000 && dn_edit_distance("a", NULL) > 1000);
}

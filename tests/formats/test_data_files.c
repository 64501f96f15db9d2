/* The .names and .data files. */

#include "../support/files.h"

/* The names, each followed by a bar. */
static const char *names_in(const char *path, int classes)
{
    dn_names names;
    dn_error error;
    const char *joined = "";
    CHECK_OK(dn_names_load(&names, path, classes, NULL, &error));
    for (int i = 0; i < names.count; i++)
        joined = test_text("%s%s|", joined, names.items[i]);
    dn_names_free(&names);
    return joined;
}

static dn_error names_error(const char *text, int classes)
{
    dn_names names;
    dn_error error;
    CHECK(dn_names_load(&names, write_text("my.names", text), classes, NULL, &error));
    CHECK(!names.count && !names.memory);
    return error;
}

static dn_error data_error(const char *text)
{
    dn_data data;
    dn_error error;
    CHECK(dn_data_load(&data, write_text("my.data", text), NULL, &error));
    CHECK(!data.classes && !data.memory);
    return error;
}

static const char *names_path_in(const char *path, const char *text)
{
    dn_data data;
    dn_error error;
    CHECK_OK(dn_data_load(&data, write_text(path, text), NULL, &error));
    const char *names = test_text("%s", data.names ? data.names : "");
    dn_data_free(&data);
    return names;
}

TEST(names_read_the_same_in_every_encoding_and_line_end)
{
    const char *text = "traffic light\nvoil\xc3\xa0\n\xe7\x8a\xac\n\xf0\x9f\x90\x95\n\"12\" pipe\"\na\tb\n#1; C#\n";
    for (int form = 0; form < TEXT_FORMS; form++)
        CHECK_TEXT(names_in(write_in_form("my.names", text, form), 7), replaced(text, "\n", "|"));
    CHECK_TEXT(names_in(write_wide("my.names", "\xe4\xb8\x80\n", 2, 0, 1), 1), "\xe4\xb8\x80|");
}

TEST(half_of_a_surrogate_pair_does_not_take_the_line_end_after_it)
{
    static const unsigned char utf16[] = {0xff, 0xfe, 'a', 0, 0x3d, 0xd8, '\n', 0, 'b', 0};
    CHECK_TEXT(names_in(write_file("my.names", utf16, sizeof utf16), 2), "a\xef\xbf\xbd|b|");
}

TEST(a_blank_name_keeps_its_class_where_the_count_needs_it)
{
    CHECK_TEXT(names_in(write_text("my.names", "cat\n\ndog\n\n"), 3), "cat||dog|");
    CHECK_TEXT(names_in("my.names", 2), "cat|dog|");
}

TEST(more_names_than_classes_are_fine_and_fewer_give_both_counts)
{
    CHECK_TEXT(names_in(write_text("my.names", "a\nb\nc\n"), 2), "a|b|c|");
    CHECK_ERROR(names_error("a\nb\n\n\n", 3), DN_ERROR_FORMAT, "my.names", "2 names", "3 classes");
}

TEST(names_that_resemble_other_files_are_names)
{
    CHECK_TEXT(names_in(write_text("my.names", "shelftype\n"), 1), "shelftype|");
    CHECK_TEXT(names_in(write_text("my.names", "cat\ndog\nAVI logo\n"), 3), "cat|dog|AVI logo|");
    CHECK_TEXT(names_in(write_text("my.names", "net\nclasses\nx=1\n[a]\n"), 4), "net|classes|x=1|[a]|");
}

TEST(another_file_in_place_of_names_is_identified)
{
    CHECK_ERROR(names_error("", 1), DN_ERROR_FORMAT, "my.names", "empty");
    CHECK_ERROR(names_error("<!doctype html>\n", 1), DN_ERROR_FORMAT, "my.names", "HTML page");
    CHECK_ERROR(names_error(detector_cfg(), 2), DN_ERROR_FORMAT, "my.names:1:", "a cfg");
    CHECK_ERROR(names_error("train = a.txt\nclasses = 2\n", 2), DN_ERROR_FORMAT, "my.names:2:", ".data file");
}

TEST(a_data_file_reads_the_same_in_every_encoding_and_line_end)
{
    const char *text = "Classes = 3 # a, b\n; top=9\ntop=2\nNAMES: \xe7\x8a\xac [1].names\ntrain=\"my list.txt\"\n"
                       "valid = C:\\sets\\a#1.txt ; old\nlabels=a=b\nbackup=not/yet/\n";
    for (int form = 0; form < TEXT_FORMS; form++) {
        warning_log *log = new_warning_log();
        dn_data data;
        dn_error error;
        CHECK_OK(dn_data_load(&data, write_in_form("my.data", text, form), &log->hooks, &error));
        CHECK(data.classes == 3 && data.top == 2 && !log->count);
        CHECK_TEXT(data.names, "\xe7\x8a\xac [1].names");
        CHECK_TEXT(data.train, "my list.txt");
        CHECK_TEXT(data.valid, "C:\\sets\\a#1.txt");
        CHECK_TEXT(data.labels, "a=b");
        CHECK_TEXT(data.backup, "not/yet/");
        dn_data_free(&data);
    }
}

TEST(a_data_path_is_tried_from_the_working_directory_and_then_from_its_file)
{
    CHECK(make_folder("project") && make_folder("project/lists"));
    write_text("project/lists/only.names", "a\n");
    write_text("project/both.names", "a\n");
    write_text("both.names", "a\n");
    CHECK_TEXT(names_path_in("project/my.data", "names=both.names"), "both.names");
    CHECK_TEXT(names_path_in("project/my.data", "names=lists/only.names"), "project/lists/only.names");
    CHECK_TEXT(names_path_in("project/my.data", "names=lists\\only.names"), "project/lists/only.names");
#ifndef _WIN32 /* where it stands as it is */
    CHECK_TEXT(names_path_in("project/my.data", "names=project\\both.names"), "project/both.names");
#endif
    CHECK_TEXT(names_path_in("project/my.data", "names=absent.names"), "absent.names");
}

TEST(a_data_file_warns_of_unknown_and_repeated_keys)
{
    warning_log *log = new_warning_log();
    dn_data data;
    dn_error error;
    CHECK_OK(dn_data_load(&data, write_text("my.data", "classes=2\nclasses=3\nclasses=4\nname=a\neval=coco\n"),
                          &log->hooks, &error));
    CHECK(data.classes == 2 && !data.names && log->count == 2);
    dn_data_free(&data);
    CHECK_CONTAINS(log->text, "my.data:2: classes is given twice");
    CHECK_CONTAINS(log->text, "my.data:4: name is skipped, as the key is not known; did you mean names?");
}

TEST(a_wrong_data_file_is_named_with_its_line)
{
    static const char *const counts[] = {"two", "0", "-1", "2.5", "1e30"};
    for (int i = 0; i < COUNT(counts); i++)
        CHECK_ERROR(data_error(test_text("top=1\nclasses=%s\n", counts[i])), DN_ERROR_FORMAT,
                    "my.data:2:", "whole number");
    CHECK_ERROR(data_error(detector_cfg()), DN_ERROR_FORMAT, "my.data:1:", "looks like a cfg");
    CHECK_ERROR(data_error("cat\ndog\n"), DN_ERROR_FORMAT, "my.data", "names=obj.names");
    CHECK_ERROR(data_error(""), DN_ERROR_FORMAT, "my.data", "empty");
}

TEST(yaml_and_json_are_not_lists_of_names)
{
    dn_names names;
    dn_error error;
    CHECK_ERROR(names_error("path: ../pets\nnames:\n  0: cat\n  1: dog\n", 2), DN_ERROR_FORMAT, "my.names:2", "YAML");
    CHECK_ERROR(names_error("nc: 2\nnames: [cat, dog]\n", 2), DN_ERROR_FORMAT, "my.names:1", "YAML");
    dn_names_load(&names, write_text("data.yml", "- cat\n- dog\n"), 2, NULL, &error);
    CHECK_ERROR(error, DN_ERROR_FORMAT, "data.yml", "YAML");
    dn_names_load(&names, write_text("data.JSON", "{\n\"0\": \"cat\"\n}\n"), 2, NULL, &error);
    CHECK_ERROR(error, DN_ERROR_FORMAT, "data.JSON", "it is JSON");
    CHECK_TEXT(names_in(write_text("my.names", "names\nsign: stop\n"), 2), "names|sign: stop|");
}

TEST(a_folder_is_found_beside_its_data_file)
{
    dn_data data;
    dn_error error;
    CHECK(make_folder("project") && make_folder("project/saves"));
    CHECK_OK(dn_data_load(&data, write_text("project/my.data", "classes=1\nbackup=saves\n"), NULL, &error));
    CHECK_TEXT(data.backup, "project/saves");
    dn_data_free(&data);
}

TEST(millions_of_lines_may_end_in_a_bare_cr)
{
    enum { lines = 4000000 };
    char *blank = memset(test_memory(lines + 1), '\r', lines);
    const dn_error error = data_error(test_text("top=1%sclasses=two", blank));
    CHECK_ERROR(error, DN_ERROR_FORMAT, "my.data:4000001:");
}

TEST(a_backslash_before_a_blank_is_an_escape_whether_or_not_the_path_exists)
{
    const char *text = "names = My\\ Drive/a\\ \\(1\\).names\n";
    CHECK_TEXT(names_path_in("my.data", text), "My Drive/a (1).names");
    CHECK(make_folder("set") && make_folder("set/My Drive") && make_folder("set/(old)"));
    write_text("set/My Drive/a (1).names", "cat\n");
    CHECK_TEXT(names_path_in("set/my.data", text), "set/My Drive/a (1).names");
    write_text("set/(old)/a.names", "cat\n");
    CHECK_TEXT(replaced(test_text("\\%s", names_path_in("my.data", "names = set\\(old)\\a.names\n")), "\\", "/"),
               "/set/(old)/a.names");
}

/* dn_cfg: reading a cfg's keys, changing them, and writing the text with its comments and layout. */
#include "../support/counting_allocator.h"
#include "../support/files.h"
#include "../support/training.h"

static const char commented[] = "# A small network\n"
                                "[Network]\n"
                                "width = 8   # at least\n"
                                "height=8\n"
                                "channels=3\n"
                                "\n"
                                "[conv] ; filters=1\n"
                                "#filters=2\n"
                                "FILTERS=4\n"
                                "  activation = \"leaky\"\n"
                                "colour=red\n"
                                "\n"
                                "[max]\n"
                                "size=2 ; twice\n"
                                "stride=2\n"
                                "size=3\n"
                                "# the end\n";

static dn_cfg *open_cfg(const char *text)
{
    dn_cfg *cfg;
    dn_error error;
    CHECK_OK(dn_cfg_load_memory(&cfg, text, strlen(text), NULL, &error));
    return cfg;
}

static const char *text_of(dn_cfg *cfg)
{
    const char *text;
    dn_error error;
    CHECK_OK(dn_cfg_text(cfg, &text, &error));
    return test_text("%s", text);
}

static void set(dn_cfg *cfg, int layer, const char *key, const char *value)
{
    dn_error error;
    CHECK_OK(dn_cfg_set(cfg, layer, key, value, &error));
}

/* The text after one change, which must also be what a reader of that text gets. */
static const char *after_setting(const char *text, int layer, const char *key, const char *value)
{
    dn_cfg *cfg = open_cfg(text);
    set(cfg, layer, key, value);
    const char *edited = text_of(cfg);
    dn_cfg *reread = open_cfg(edited);
    for (int i = 0; i < 2; i++) {
        const char *got = dn_cfg_get(i ? reread : cfg, layer, key);
        if (value ? !is_text(got, value) : got != NULL)
            FAIL("%s is %s in:\n%s", key, got ? got : "absent", edited);
    }
    dn_cfg_free(reread);
    dn_cfg_free(cfg);
    return edited;
}

TEST(a_list_of_two_is_no_number_with_a_decimal_comma)
{
    dn_cfg *cfg = open_cfg("[net]\nmomentum=0,5\n[yolo]\nanchors=8,8\n");
    CHECK(dn_cfg_number(cfg, -1, "momentum") == .5 && dn_cfg_number(cfg, 0, "anchors") == 0);
    dn_cfg_free(cfg);
}

TEST(a_cfg_gives_its_types_values_and_defaults)
{
    dn_cfg *cfg = open_cfg(commented);
    CHECK_TEXT(dn_cfg_type(cfg, -1), "net");
    CHECK_TEXT(dn_cfg_type(cfg, 0), "convolutional");
    CHECK_TEXT(dn_cfg_type(cfg, 1), "maxpool");
    CHECK(!dn_cfg_type(cfg, 2) && !dn_cfg_type(cfg, -2));
    CHECK_TEXT(dn_cfg_get(cfg, -1, "WIDTH"), "8");
    CHECK_TEXT(dn_cfg_get(cfg, 0, "activation"), "leaky");
    CHECK_TEXT(dn_cfg_get(cfg, 0, "colour"), "red");
    CHECK(!dn_cfg_get(cfg, 0, "size") && !dn_cfg_get(cfg, 2, "size") && !dn_cfg_get(cfg, 0, NULL));
    CHECK(dn_cfg_number(cfg, 0, "filters") == 4 && dn_cfg_number(cfg, 1, "size") == 2);
    CHECK(dn_cfg_number(cfg, 0, "size") == 1 && dn_cfg_number(cfg, -1, "momentum") == .9);
    CHECK(!dn_cfg_number(cfg, 0, "activation") && !dn_cfg_number(cfg, 0, "nothing") && !dn_cfg_number(cfg, 2, "size"));
    dn_cfg_free(cfg);
}

TEST(an_unchanged_cfg_keeps_its_text_as_utf8_with_lf)
{
    static const int forms[] = {0, 1, 2, 5, 6, 7, 8, 9}; /* those of write_in_form that add no blanks */
    const char *text = test_text("# \xe7\x8a\xac\n%s", commented);
    for (int i = 0; i < COUNT(forms); i++) {
        dn_cfg *cfg;
        dn_error error;
        CHECK_OK(dn_cfg_load(&cfg, write_in_form("a.cfg", text, forms[i]), NULL, &error));
        CHECK_OK(dn_cfg_save(cfg, "a.cfg", &error));
        dn_cfg_free(cfg);
        CHECK_TEXT(read_file("a.cfg").bytes, text);
    }
}

TEST(a_changed_key_keeps_its_line_and_comment_and_all_other_lines_stay)
{
    CHECK_TEXT(after_setting(commented, -1, "width", "16"), replaced(commented, "width = 8   #", "width=16 #"));
    CHECK_TEXT(after_setting(commented, 0, "filters", "5"), replaced(commented, "FILTERS=4", "FILTERS=5"));
    CHECK_CONTAINS(after_setting(commented, 0, "activation", "mish"), "activation=mish\ncolour=red\n");
}

TEST(a_changed_key_keeps_any_kind_of_comment)
{
    static const char *const comments[] = {"# a=b; c", "; a # b", "// a=b"};
    for (int i = 0; i < COUNT(comments); i++) {
        const char *text = replaced(commented, "height=8", test_text("height=8 %s", comments[i]));
        CHECK_TEXT(after_setting(text, -1, "height", "9"), replaced(text, "height=8", "height=9"));
    }
}

TEST(a_key_is_changed_among_any_blanks)
{
    after_setting(replaced(commented, "stride=2", test_text("%100s=2", "stride")), 1, "stride", "3");
    after_setting(replaced(commented, "stride=2", test_text("%-100s=2", "stride")), 1, "stride", "3");
    after_setting(replaced(commented, "stride=2", "\xc2\xa0stride\t=2"), 1, "stride", "3");
    after_setting(replaced(commented, "stride=2", "stride="), 1, "stride", "3");
}

TEST(a_new_key_follows_its_heading)
{
    CHECK_TEXT(after_setting(commented, 0, "SIZE", "3"), replaced(commented, "; filters=1\n", "; filters=1\nsize=3\n"));
    CHECK_TEXT(after_setting("[net]\n[conv]", 0, "pad", "1"), "[net]\n[conv]\npad=1\n");
}

TEST(a_key_that_is_changed_or_removed_loses_its_duplicates)
{
    const char *once = replaced(commented, "size=3\n", "");
    CHECK_TEXT(after_setting(commented, 1, "size", "5"), replaced(once, "size=2", "size=5"));
    CHECK_TEXT(after_setting(commented, 1, "size", NULL), replaced(once, "size=2 ; twice\n", ""));
    CHECK_CONTAINS(after_setting(commented, 1, "stride", "1"), "size=2 ; twice\nstride=1\nsize=3\n");
}

TEST(any_key_can_be_removed_and_set_again)
{
    CHECK_TEXT(after_setting(commented, 0, "colour", NULL), replaced(commented, "colour=red\n", ""));
    CHECK_TEXT(after_setting(commented, 0, "size", NULL), commented);
    dn_cfg *cfg = open_cfg(commented);
    set(cfg, 0, "filters", NULL);
    CHECK(dn_cfg_number(cfg, 0, "filters") == 1);
    set(cfg, 0, "filters", "4");
    set(cfg, 0, "pad", "1");
    set(cfg, 0, "pad", NULL);
    CHECK_TEXT(text_of(cfg), commented);
    set(cfg, 0, "pad", "1");
    set(cfg, 0, "pad", dn_cfg_get(cfg, 0, "filters")); /* a value that the cfg has lent */
    CHECK_TEXT(text_of(cfg), replaced(commented, "; filters=1\n", "; filters=1\npad=4\n"));
    dn_cfg_free(cfg);
}

TEST(a_bad_key_or_value_is_refused_and_changes_nothing)
{
    static const char *const cases[][3] = {
        {"filters", "many", "not a number"}, {"filters", "2.5", "whole number"},  {"filters", "0", "filters=0"},
        {"activation", "leeky", "leaky"},    {"filters", "", "one line"},         {"filters", "2\n[conv]", "one line"},
        {"filters", "2 # two", "comment"},   {"colour", "blue", "no key colour"}, {"width", "8", "no key width"},
    };
    dn_cfg *cfg = open_cfg(commented);
    dn_error error;
    for (int i = 0; i < COUNT(cases); i++) {
        CHECK(dn_cfg_set(cfg, 0, cases[i][0], cases[i][1], &error));
        CHECK_ERROR(error, DN_ERROR_ARGUMENT, "cfg:7:", cases[i][2]);
    }
    CHECK(dn_cfg_set(cfg, 2, "size", "1", NULL) == DN_ERROR_ARGUMENT);
    CHECK(dn_cfg_set(cfg, -2, "size", "1", NULL) == DN_ERROR_ARGUMENT);
    CHECK(dn_cfg_set(cfg, 0, NULL, "1", NULL) == DN_ERROR_ARGUMENT);
    CHECK_TEXT(text_of(cfg), commented);
    dn_cfg_free(cfg);
}

/* A path is the one kind of value that may be any text. */
TEST(a_path_is_refused_if_it_would_read_back_as_a_comment)
{
    static const char *const paths[] = {"a #b", "a;b", "a //b", "//a"};
    dn_cfg *cfg = open_cfg("[net]\n[softmax]\n");
    for (int i = 0; i < COUNT(paths); i++)
        CHECK(dn_cfg_set(cfg, 0, "tree", paths[i], NULL) == DN_ERROR_ARGUMENT);
    dn_cfg_free(cfg);
    CHECK(make_folder("my trees"));
    after_setting("[net]\n[softmax]\n", 0, "tree", write_text("my trees//a=b.tree", "cat -1\n"));
}

TEST(loading_checks_each_section_but_not_whether_the_layers_fit)
{
    warning_log *log = new_warning_log();
    dn_cfg *cfg;
    dn_error error;
    CHECK(dn_cfg_load(&cfg, write_text("a.cfg", replaced(commented, "[max]", "[maxpol]")), NULL, &error) && !cfg);
    CHECK_ERROR(error, DN_ERROR_FORMAT, "a.cfg:13:", "maxpool?");
    CHECK(dn_cfg_load(&cfg, write_text("a.cfg", replaced(commented, "=4", "=four")), NULL, &error) && !cfg);
    CHECK_ERROR(error, DN_ERROR_FORMAT, "a.cfg:9:", "not a number");
    CHECK_OK(dn_cfg_load(&cfg, write_text("a.cfg", test_text("%s[yolo]\n", commented)), &log->hooks, &error));
    dn_cfg_free(cfg);
    CHECK(log->count == 2);
    CHECK_CONTAINS(log->text, "colour");
    CHECK_CONTAINS(log->text, "size is given twice");
}

TEST(the_cfg_editor_refuses_null_and_missing_files)
{
    dn_cfg *cfg;
    const char *text;
    CHECK(dn_cfg_load(&cfg, "absent.cfg", NULL, NULL) == DN_ERROR_FILE && !cfg);
    CHECK(dn_cfg_load(&cfg, NULL, NULL, NULL) == DN_ERROR_ARGUMENT && !cfg);
    CHECK(dn_cfg_load_memory(&cfg, NULL, 9, NULL, NULL) && !cfg);
    CHECK(dn_cfg_load_memory(NULL, commented, strlen(commented), NULL, NULL) == DN_ERROR_ARGUMENT);
    CHECK(!dn_cfg_type(NULL, 0) && !dn_cfg_get(NULL, 0, "size") && !dn_cfg_number(NULL, 0, "size"));
    CHECK(dn_cfg_set(NULL, 0, "size", "1", NULL) && dn_cfg_text(NULL, &text, NULL) && dn_cfg_save(NULL, "a.cfg", NULL));
    dn_cfg_free(NULL);
    cfg = open_cfg(commented);
    CHECK(dn_cfg_text(cfg, NULL, NULL) == DN_ERROR_ARGUMENT && dn_cfg_save(cfg, NULL, NULL) == DN_ERROR_ARGUMENT);
    CHECK(dn_cfg_save(cfg, "absent/a.cfg", NULL) == DN_ERROR_FILE);
    dn_cfg_free(cfg);
}

/* Sets two keys in every layer. After a failure it tries once more, as the cfg must still be whole. */
static dn_status edit_every_layer(const char *from, const char *to, const dn_hooks *hooks)
{
    static const char *const keys[] = {"filters", "size"};
    dn_cfg *cfg;
    dn_error error;
    const dn_status loading = dn_cfg_load(&cfg, from, hooks, &error);
    if (loading)
        return loading;
    for (int layer = 0; dn_cfg_type(cfg, layer); layer++)
        for (int i = 0; i < COUNT(keys); i++)
            if (dn_cfg_set(cfg, layer, keys[i], "3", &error) == DN_ERROR_MEMORY)
                set(cfg, layer, keys[i], "3");
    if (dn_cfg_save(cfg, to, &error) == DN_ERROR_MEMORY)
        CHECK_OK(dn_cfg_save(cfg, to, &error));
    dn_cfg_free(cfg);
    return DN_OK;
}

TEST(any_allocation_of_the_cfg_editor_may_fail)
{
    const char *text = "[net]\n";
    for (int i = 0; i < 9; i++) /* long enough for the edits to take new memory */
        text = replaced(text, i ? "[conv]\n" : "[net]\n",
                        i ? "[conv]\nfilters=1\n[conv]\n" : "[net]\n[conv]\n[conv]\n[conv]\n");
    CHECK(!edit_every_layer(write_text("a.cfg", text), "wanted.cfg", NULL));
    for (int failing = 1, done = 0; !done; failing++) {
        allocation_counts counts = {.failing_call = failing};
        const dn_hooks hooks = counting_hooks(&counts);
        remove("got.cfg");
        const dn_status status = edit_every_layer("a.cfg", "got.cfg", &hooks);
        done = !counts.refusals;
        CHECK(!counts.live && (!done || (!status && failing > 3)));
        CHECK(status ? status == DN_ERROR_MEMORY : same_content(read_file("got.cfg"), read_file("wanted.cfg")));
    }
}

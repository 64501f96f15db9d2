/* Cfgs as users write them: the same network from every spelling, and for every mistake its line and its fix. */
#include <ctype.h>

#include "../support/files.h"

/* What the network, with the library's own random weights, finds in an image. */
static dn_detections detections_of(const char *cfg, warning_log *log)
{
    unsigned char pixels[20 * 20 * 3];
    dn_net *net;
    dn_detections found;
    dn_error error;
    for (int i = 0; i < COUNT(pixels); i++)
        pixels[i] = (unsigned char)(i * 37);
    CHECK_OK(
        dn_net_load(&net, cfg, NULL, &(dn_options){.threads = 1, .random_weights = 1, .hooks = &log->hooks}, &error));
    CHECK(dn_net_info(net)->batch == 1);
    CHECK_OK(dn_detect(net, &(dn_image){.pixels = pixels, .width = 20, .height = 20},
                       &(dn_detect_options){.threshold = .01f}, &found, &error));
    size_t bytes = found.count * sizeof *found.items;
    found.items = memcpy(test_memory(bytes), found.items, bytes);
    dn_net_free(net);
    return found;
}

static const char *check_same_as_clean(const char *cfg, int warnings)
{
    warning_log *log = new_warning_log();
    dn_detections clean = detections_of(write_text("clean.cfg", detector_cfg()), log), found = detections_of(cfg, log);
    if (found.count != clean.count || memcmp(found.items, clean.items, clean.count * sizeof *clean.items))
        FAIL("%s gives other detections", cfg);
    if (log->count != warnings)
        FAIL("%s gives %d warnings, not %d: %s", cfg, log->count, warnings, log->text);
    CHECK(clean.count > 4);
    return log->text;
}

static const char *edited(const char *old, const char *replacement)
{
    return write_text("my.cfg", replaced(detector_cfg(), old, replacement));
}

static dn_error error_after(const char *old, const char *replacement)
{
    return load_error(edited(old, replacement), NULL);
}

TEST(a_cfg_reads_the_same_in_every_encoding_and_line_end)
{
    for (int form = 0; form < TEXT_FORMS; form++)
        check_same_as_clean(write_in_form(test_text("form-%d.cfg", form), detector_cfg(), form), 0);
}

TEST(a_cfg_error_counts_lines_in_every_encoding_and_line_end)
{
    const char *text = replaced(detector_cfg(), "leaky", "leeky");
    for (int form = 0; form < TEXT_FORMS; form++)
        CHECK_ERROR(load_error(write_in_form("my.cfg", text, form), NULL), DN_ERROR_FORMAT,
                    form == 4 ? "my.cfg:21:" : "my.cfg:11:");
}

TEST(comments_and_spellings_leave_a_cfg_the_same)
{
    static const char *const edits[][2] = {
        {"\n", " # see a, b = [c]\n"},
        {"\n", ";1,2\n"},
        {"\n", " // note\n"},
        {"[net]", "# \xe7\x8a\xac\n; b=1\n[network]"},
        {"[convolutional]", "[ conv ]"},
        {"=", " \t= "},
        {"=leaky", "=\"leaky\""},
        {"1.25", "1,25"},
        {"1.25", "125e-2"},
        {"0.002", "0,002"},
        {"filters=4", "filters=4.0"},
        {"layers=-1,0", "layers=5, -6,"},
        {"10.5,14, 23,27", "10.5,14  23,27"},
        {"10.5,14, 23,27", "[(10.5, 14), (23, 27)]"},
        {"channels=3", "channels=3\nbatch=64\nsubdivisions=16"},
    };
    for (int i = 0; i < COUNT(edits); i++)
        check_same_as_clean(write_text(test_text("edit-%d.cfg", i), replaced(detector_cfg(), edits[i][0], edits[i][1])),
                            0);
}

TEST(a_unicode_minus_sign_or_dash_is_refused_with_its_fix)
{
    static const char *const signs[] = {"\xe2\x88\x92", "\xe2\x80\x93"};
    for (int i = 0; i < COUNT(signs); i++) {
        CHECK_ERROR(error_after("layers=-3", test_text("layers=%s3", signs[i])), DN_ERROR_FORMAT,
                    "my.cfg:25:", "plain hyphen");
        CHECK_ERROR(error_after("[upsample]\nstride=2", test_text("[upsample]\nstride=%s2", signs[i])), DN_ERROR_FORMAT,
                    "my.cfg:27:", "plain hyphen");
    }
}

TEST(a_cfg_may_be_in_capitals_and_at_any_path)
{
    char *text = test_text("%s", detector_cfg());
    for (char *c = text; *c; c++)
        *c = (char)toupper(*c);
    check_same_as_clean(write_text("my [v1.2] $(model) %s \xe7\x8a\xac.CFG", text), 0);
}

TEST(a_cfg_in_memory_needs_no_final_zero_and_may_have_one)
{
    for (size_t zero = 0; zero < 2; zero++) {
        size_t bytes = strlen(detector_cfg()) + zero;
        dn_net *net;
        dn_error error;
        CHECK_OK(dn_net_load_memory(&net, memcpy(test_memory(bytes), detector_cfg(), bytes), bytes, NULL, 0,
                                    &(dn_options){.dry_run = 1}, &error));
        CHECK(dn_net_info(net)->layers == 9 && dn_net_info(net)->parameters == DETECTOR_FLOATS);
        dn_net_free(net);
    }
}

TEST(an_unknown_key_warns_once_with_the_nearest_one)
{
    const char *text = check_same_as_clean(edited("activation=linear", "activation=linear\nbatch_normalise=1"), 1);
    CHECK_CONTAINS(text, "my.cfg:18: [convolutional] batch_normalise");
    CHECK_CONTAINS(text, "did you mean batch_normalize?");
}

TEST(a_key_given_twice_warns_once_and_the_first_wins)
{
    CHECK_CONTAINS(check_same_as_clean(edited("classes=2", "classes=2\nCLASSES=80"), 1),
                   "my.cfg:22: CLASSES is given twice; the first, on line 21, wins");
}

TEST(lines_that_change_nothing_warn_once)
{
    CHECK_CONTAINS(check_same_as_clean(edited("num=2", "num=2\nshow_details=0"), 1),
                   "my.cfg:23: [yolo] show_details=0 has no effect");
    CHECK_CONTAINS(check_same_as_clean(edited("num=2", "num=2\nrandom 1"), 1), "my.cfg:23: \"random 1\" sets nothing");
    CHECK_CONTAINS(check_same_as_clean(edited("0.002", "fast"), 1),
                   "my.cfg:5: [net] learning_rate=fast is not a number");
    CHECK_CONTAINS(check_same_as_clean(edited("num=2", "num=3"), 1), "my.cfg:18: [yolo] has num=3 but 2 pairs");
}

TEST(wrong_filters_before_a_head_give_the_line_and_the_right_value)
{
    CHECK_ERROR(error_after("filters=14", "filters=255"), DN_ERROR_FORMAT, "my.cfg:31:", "line 33", "set filters=14");
    CHECK_ERROR(error_after("classes=2", "classes=5"), DN_ERROR_FORMAT, "my.cfg:16:", "set filters=10");
    CHECK_ERROR(error_after("[yolo]", "[Gaussian_yolo]"), DN_ERROR_FORMAT, "my.cfg:16:", "set filters=11");
    CHECK_ERROR(error_after("[yolo]\nmask=1", "[region]"), DN_ERROR_FORMAT, "my.cfg:16:", "set filters=14");
}

TEST(classes_changed_in_one_head_name_both_heads)
{
    CHECK_ERROR(error_after("num=2\nclasses=2", "num=2\nclasses=80"), DN_ERROR_FORMAT, "my.cfg:37:", "classes: 80",
                "line 18 has 2");
}

TEST(a_size_that_the_routes_cannot_take_gives_the_nearest_that_work)
{
    CHECK_ERROR(error_after("width=64", "width=300"), DN_ERROR_FORMAT, "my.cfg:29:", "width of 300", "288 or 320");
    CHECK_ERROR(error_after("height=64", "height=300"), DN_ERROR_FORMAT, "height of 300", "288 or 320");
    CHECK_ERROR(error_after("=64", "=300"), DN_ERROR_FORMAT, "width of 300", "288 or 320", "height of 300");
    CHECK(!strstr(error_after("width=64", "width=300").message, "height"));
    CHECK(!error_after("=64", "=288").status && !error_after("=64", "=320").status);
}

TEST(a_misspelt_word_gives_the_nearest_known_one)
{
    CHECK_ERROR(error_after("[maxpool]", "[maxpol]"), DN_ERROR_FORMAT, "my.cfg:12:", "did you mean maxpool?");
    CHECK_ERROR(error_after("leaky", "leakey"), DN_ERROR_FORMAT, "my.cfg:11:", "did you mean leaky?");
    CHECK_ERROR(error_after("leaky", "squash"), DN_ERROR_FORMAT, "my.cfg:11:", "logistic", "hardtan");
}

TEST(a_route_or_mask_out_of_range_gives_the_range)
{
    CHECK_ERROR(error_after("layers=-3", "layers=-5"), DN_ERROR_FORMAT, "my.cfg:25:", "-1 to -4, or 0 to 3");
    CHECK_ERROR(error_after("layers=-3", "layers=4"), DN_ERROR_FORMAT, "my.cfg:25:", "-1 to -4, or 0 to 3");
    CHECK_ERROR(error_after("layers=-3", ""), DN_ERROR_FORMAT, "my.cfg:24:", "layers", "missing");
    CHECK_ERROR(error_after("mask=0,1", "mask=1,2"), DN_ERROR_FORMAT, "my.cfg:34:", "0 to 1");
    CHECK_ERROR(error_after("layers=-3", "layers=-3\ngroups=2\ngroup_id=2"), DN_ERROR_FORMAT, "my.cfg:27:", "0 to 1");
}

TEST(a_broken_cfg_line_is_named)
{
    CHECK_ERROR(error_after("[maxpool]", "[maxpool"), DN_ERROR_FORMAT, "my.cfg:12:", "closing ]");
    CHECK_ERROR(error_after("[maxpool]\n", "[maxpool] "), DN_ERROR_FORMAT, "my.cfg:12:", "new line");
    CHECK_ERROR(error_after("[net]\n", ""), DN_ERROR_FORMAT, "my.cfg:1:", "starts with [net]");
    CHECK_ERROR(error_after("width=64\n", ""), DN_ERROR_FORMAT, "my.cfg:1:", "width", "missing");
    CHECK_ERROR(error_after("filters=4", "filters=1,024"), DN_ERROR_FORMAT, "my.cfg:7:", "whole number");
    CHECK_ERROR(error_after("filters=7", "filters=(classes+5)*1"), DN_ERROR_FORMAT, "my.cfg:16:", "not a number");
    CHECK_ERROR(error_after("filters=4", "filters=4\ngroups=2"), DN_ERROR_FORMAT, "my.cfg:8:", "3 input channels");
    CHECK_ERROR(error_after("size=2", "size=65536"), DN_ERROR_FORMAT, "my.cfg:13:", "limit");
    CHECK_ERROR(error_after("stride=16", "stride=65536"), DN_ERROR_FORMAT, "my.cfg:9:", "limit");
    CHECK_ERROR(error_after("23,27", "23,-27"), DN_ERROR_FORMAT, "my.cfg:20:", "anchors", "negative");
}

TEST(what_is_not_supported_is_refused_by_name)
{
    CHECK_ERROR(error_after("[maxpool]", "[conv_lstm]\nshortcut=1"), DN_ERROR_UNSUPPORTED, "my.cfg:13:", "shortcut");
    CHECK_ERROR(error_after("[maxpool]", "[region]\nbackground=1"), DN_ERROR_UNSUPPORTED, "my.cfg:13:", "background");
    check_same_as_clean(edited("pad=1", "pad=1\nxnor=0"), 0);
}

TEST(another_file_in_place_of_a_cfg_is_identified)
{
    static const char *const files[][2] = {
        {"", "empty"},
        {"\n\n<!DOCTYPE html>\n<html>", "HTML page"},
        {"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"},
        {"{\\rtf1\\ansi [net]", "plain text"},
        {"classes=2\nnames=obj.names\n", ".data file"},
        {"[net]\nwidth=32\n", "no layers"},
    };
    for (int i = 0; i < COUNT(files); i++)
        CHECK_ERROR(load_error(write_text("my.cfg", files[i][0]), NULL), DN_ERROR_FORMAT, "my.cfg", files[i][1]);
    CHECK_ERROR(load_error("absent.cfg", NULL), DN_ERROR_FILE, "absent.cfg", "no such file");
    CHECK_ERROR(load_error(".", NULL), DN_ERROR_FILE, "folder");
    CHECK_ERROR(load_error("", NULL), DN_ERROR_ARGUMENT, "empty");
}

TEST(a_cfg_cannot_send_control_codes_to_the_terminal)
{
    CHECK_ERROR(error_after("leaky", "\x1b[2Jx"), DN_ERROR_FORMAT, "activation=?[2Jx");
}

TEST(impossible_numbers_in_a_cfg_are_errors)
{
    static const char *const keys[] = {"width=64", "channels=3", "filters=4", "size=3", "stride=16",
                                       "size=2",   "stride=2",   "classes=2", "num=2"};
    static const char *const values[] = {"0",    "-1",    "2147483647", "-2147483648", "4294967297",
                                         "1e38", "1e999", "nan",        "2.5"};
    for (int i = 0; i < COUNT(keys); i++)
        for (int j = 0; j < COUNT(values); j++) {
            const char *line = test_text("%.*s=%s", (int)strcspn(keys[i], "="), keys[i], values[j]);
            CHECK_ERROR(error_after(keys[i], line), DN_ERROR_FORMAT, "my.cfg:");
        }
}

/* Each is planned or refused; the sanitizers judge the arithmetic on the way. */
TEST(extreme_numbers_in_any_layer_are_planned_or_refused)
{
    static const char *const layers[] = {
        "[conv]\nfilters=@",
        "[conv]\nsize=@\npad=1",
        "[conv]\nsize=3\npadding=@",
        "[conv]\nsize=3\ndilation=@",
        "[conv]\nstride_x=@\nstride_y=@",
        "[conv]\nfilters=@\ngroups=@",
        "[conv]\nnumload=@",
        "[connected]\noutput=@",
        "[maxpool]\nsize=@",
        "[maxpool]\nstride=@",
        "[maxpool]\nsize=@\npadding=@",
        "[local_avgpool]\nstride_x=@",
        "[maxpool]\nmaxpool_depth=1\nout_channels=@",
        "[upsample]\nstride=@",
        "[reorg]\nstride=@",
        "[reorg]\nextra=@",
        "[reorg3d]\nstride=@\nreverse=1",
        "[route]\nlayers=@",
        "[route]\nlayers=0\ngroups=@\ngroup_id=@",
        "[shortcut]\nfrom=@",
        "[sam]\nfrom=@",
        "[softmax]\ngroups=@",
        "[softmax]\ntemperature=@",
        "[yolo]\nmask=@",
        "[yolo]\nnum=@\nclasses=@",
        "[region]\ncoords=@\nclasses=@",
        "[region]\ncoords=4\nclasses=11\nclassfix=@",
        "[conv]\nstopbackward=@\n[dropout]\ndropblock=@",
    };
    static const char *const values[] = {"0",          "-1",          "4096", "65536", "16777216",
                                         "2147483647", "-2147483647", "1e38", "-3e38"};
    for (int i = 0; i < COUNT(layers); i++)
        for (int j = 0; j < COUNT(values); j++) {
            const char *text = test_text("[net]\nwidth=8\nheight=8\nchannels=3\n[conv]\nfilters=16\n%s\n",
                                         replaced(layers[i], "@", values[j]));
            dn_net *net;
            dn_error error;
            dn_status status =
                dn_net_load(&net, write_text("my.cfg", text), NULL, &(dn_options){.threads = 1, .dry_run = 1}, &error);
            if (status == DN_ERROR_MEMORY && sizeof(size_t) < 8)
                CHECK_CONTAINS(error.message, "too large for this machine");
            else if (status)
                CHECK_ERROR(error, DN_ERROR_FORMAT, "my.cfg:");
            dn_net_free(net);
        }
}

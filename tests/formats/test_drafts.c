/* Atomic output: the drafts of the public API, and what every save does to permissions, links and other files. */
#define _XOPEN_SOURCE 700
#include "../support/files.h"
#include "../support/saves.h"

#include <sys/stat.h>
#include <unistd.h>

static mode_t mode_of(const char *path)
{
    struct stat facts;
    CHECK(!stat(path, &facts));
    return facts.st_mode & 0777;
}

static int is_link(const char *path)
{
    struct stat facts;
    return !lstat(path, &facts) && S_ISLNK(facts.st_mode);
}

static void write_through_draft(const char *path, const char *text)
{
    dn_draft draft;
    dn_error error;
    CHECK_OK(dn_draft_begin(&draft, path, &error));
    write_text(draft.path, text);
    CHECK_OK(dn_draft_commit(&draft, &error));
}

TEST(a_draft_replaces_its_target_only_when_it_is_committed)
{
    dn_draft first, second;
    dn_error error;
    make_folder("out");
    write_text("out/a.json", "old");
    CHECK_OK(dn_draft_begin(&first, "out/a.json", &error));
    CHECK_OK(dn_draft_begin(&second, "out/a.json", &error));
    CHECK(strcmp(first.path, second.path) != 0 && !strncmp(first.path, "out/.", 5));
    CHECK_TEXT(strrchr(first.path, '.'), ".json");
    write_text(first.path, "first");
    write_text(second.path, "second");
    dn_draft_discard(&second);
    CHECK_TEXT(read_file("out/a.json").bytes, "old");
    CHECK_OK(dn_draft_commit(&first, &error));
    dn_draft_discard(&first);
    dn_draft_discard(&(dn_draft){0});
    CHECK_TEXT(read_file("out/a.json").bytes, "first");
    CHECK(count_files("out") == 1);
}

TEST(a_draft_that_fails_leaves_nothing)
{
    dn_draft draft;
    dn_error error;
    make_folder("out");
    CHECK(dn_draft_begin(&draft, "", &error) == DN_ERROR_ARGUMENT);
    dn_draft_begin(&draft, "absent/a.txt", &error);
    CHECK_ERROR(error, DN_ERROR_FILE, "absent/a.txt");
    dn_draft_begin(&draft, "out", &error);
    CHECK_ERROR(error, DN_ERROR_FILE, "out", "folder");
    CHECK(!symlink("loop", "loop") && dn_draft_begin(&draft, "loop", NULL) == DN_ERROR_FILE);
    dn_draft_discard(&draft);

    CHECK_OK(dn_draft_begin(&draft, "out/a.txt", &error));
    make_folders("out/a.txt/in/the/way");
    dn_draft_commit(&draft, &error);
    CHECK_ERROR(error, DN_ERROR_FILE, "out/a.txt");
    CHECK(count_files("out") == 1);
}

TEST(a_draft_of_a_device_or_a_pipe_is_the_path_itself)
{
    static const char *const paths[] = {"/dev/null", "/dev/stdout", "pipe"};
    CHECK(!mkfifo("pipe", 0600));
    for (int i = 0; i < COUNT(paths); i++) {
        dn_draft draft;
        dn_error error;
        CHECK_OK(dn_draft_begin(&draft, paths[i], &error));
        CHECK_TEXT(draft.path, paths[i]);
        CHECK(!*draft.target);
        CHECK_OK(dn_draft_commit(&draft, &error));
    }
    CHECK(count_files(".") == 1);
}

TEST(a_draft_follows_symbolic_links_even_to_a_file_that_does_not_exist_yet)
{
    make_folder("links");
    make_folder("store");
    CHECK(!symlink("../store/a.txt", "links/near") && !symlink("links/near", "far"));
    write_through_draft("far", "first");
    write_through_draft("far", "second");
    CHECK(is_link("far") && is_link("links/near") && count_files("store") == 1 && count_files("links") == 1);
    CHECK_TEXT(read_file("store/a.txt").bytes, "second");
}

TEST(a_draft_of_a_private_file_is_private_from_the_start)
{
    dn_draft draft;
    dn_error error;
    CHECK(!chmod(write_text("a.txt", "old"), 0600));
    CHECK_OK(dn_draft_begin(&draft, "a.txt", &error));
    CHECK(mode_of(draft.path) == 0600);
    CHECK_OK(dn_draft_commit(&draft, &error));
    CHECK(mode_of("a.txt") == 0600);
}

TEST(every_save_keeps_a_files_permissions_and_gives_a_new_file_the_usual_ones)
{
    static const mode_t modes[] = {0600, 0664, 0755};
    const mode_t usual = mode_of(write_text("usual", ""));
    saver *s = new_saver(1);
    for (int kind = 0; kind <= SAVE_KINDS; kind++)
        CHECK(mode_of(saved_paths[kind]) == usual);
    for (int i = 0; i < COUNT(modes); i++) {
        for (int kind = 0; kind <= SAVE_KINDS; kind++)
            CHECK(!chmod(saved_paths[kind], modes[i]));
        save_every_kind(s);
        for (int kind = 0; kind <= SAVE_KINDS; kind++)
            CHECK(mode_of(saved_paths[kind]) == modes[i]);
    }
    CHECK(count_files("out") == COUNT(saved_paths));
    free_saver(s);
}

TEST(a_save_by_the_superuser_keeps_the_owner)
{
    struct stat facts;
    if (chown(write_text("a.txt", "old"), 1234, 5678))
        skip_test("only the superuser can give a file away");
    write_through_draft("a.txt", "new");
    CHECK(!stat("a.txt", &facts) && facts.st_uid == 1234 && facts.st_gid == 5678);
}

/* Such a link often leads into a cache, whose files are read-only. The new file must not inherit that. */
TEST(every_save_replaces_a_symbolic_link_by_a_writable_file)
{
    saver *s = new_saver(1);
    CHECK(!chmod(write_text("cached", "shared"), 0444));
    for (int kind = 0; kind <= SAVE_KINDS; kind++)
        CHECK(!remove(saved_paths[kind]) && !symlink("../cached", saved_paths[kind]));
    save_every_kind(s);
    free_saver(s);
    CHECK_TEXT(read_file("cached").bytes, "shared");
    for (int kind = 0; kind <= SAVE_KINDS; kind++)
        CHECK(!is_link(saved_paths[kind]) && mode_of(saved_paths[kind]) & S_IWUSR);
}

TEST(an_export_refuses_to_replace_its_own_cfg_or_weights)
{
    static const char *const paths[] = {"a.cfg", "./a.weights", "hard", "soft"};
    const model m = random_model(detector_cfg());
    write_text("a.cfg", m.cfg);
    const file_content weights = read_file(write_file("a.weights", m.weights, m.weights_bytes));
    CHECK(!link("a.weights", "hard") && !symlink("a.cfg", "soft"));
    for (int i = 0; i < COUNT(paths); i++) {
        dn_error error = {DN_OK, ""};
        dn_export_onnx(paths[i], "a.cfg", "a.weights", NULL, DN_OUTPUTS_RAW, &error);
        CHECK_ERROR(error, DN_ERROR_ARGUMENT, paths[i], "own file");
    }
    CHECK(same_content(read_file("a.weights"), weights));
    CHECK_TEXT(read_file("a.cfg").bytes, m.cfg);
}

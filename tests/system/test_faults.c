/* Faults of the system: memory, disks and threads. Each fault gives an error or is tolerated, nothing leaks, and no old
 * file is lost. system/test_allocation.c and training/test_trainer.c deny memory to loading and training, and
 * training/test_checkpoints.c loses images. */
#define _GNU_SOURCE
#include "../support/files.h"
#include "../support/saves.h"

#include <pthread.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

/* -- Memory -- */

static dn_status use_small_files(const dn_hooks *hooks, dn_error *error)
{
    dn_data data = {0};
    dn_names names = {0};
    dn_image image = {0}, grey = {0};
    dn_dataset *dataset = NULL;
    (void)(dn_data_load(&data, "set/obj.data", hooks, error) || dn_names_load(&names, data.names, 2, hooks, error) ||
           dn_dataset_load(&dataset, data.train, &(dn_dataset_options){.words = &names, .hooks = hooks}, error) ||
           dn_image_load(&image, dn_dataset_sample(dataset, 0)->path, hooks, error) ||
           dn_image_from_planes(&grey, (dn_shape){2, 2, 1}, (float[4]){0}, hooks, error) ||
           dn_image_save(&image, "copy.jpg", hooks, error));
    dn_data_free(&data);
    dn_names_free(&names);
    dn_image_free(&image);
    dn_image_free(&grey);
    dn_dataset_free(dataset);
    return error->status;
}

static dn_status detect_and_export(const dn_hooks *hooks, dn_error *error)
{
    const dn_options options = {.threads = 1, .random_weights = 1, .hooks = hooks};
    const dn_image image = noise_image(1, 100, 70);
    dn_net *net = NULL;
    dn_tracker *tracker = NULL;
    dn_detections found;
    const int *ids;
    (void)(dn_net_load(&net, "set/heads.cfg", NULL, &options, error) ||
           dn_detect(net, &image, &(dn_detect_options){.threshold = .01f, .tile = 64}, &found, error) ||
           dn_tracker_new(&tracker, &(dn_track_options){.hooks = hooks}, error) ||
           dn_track(tracker, &found, &ids, error) ||
           dn_export_onnx("heads.onnx", "set/heads.cfg", NULL, &options, DN_OUTPUTS_BOXES, error));
    dn_tracker_free(tracker);
    dn_net_free(net);
    return error->status;
}

static dn_status feed_a_sequence(const dn_hooks *hooks, dn_error *error)
{
    const dn_train_options options = {.network = &(dn_options){.threads = 1, .hooks = hooks}};
    dn_trainer *trainer;
    (void)(dn_trainer_load(&trainer, "set/rare.cfg", NULL, NULL, &options, error) ||
           dn_trainer_feed(trainer, (float[2]){1, 2}, (float[4]){1, 0, 0, 1}, NULL, error) ||
           dn_trainer_save(trainer, "mean.weights", DN_SAVE_AVERAGE, error));
    dn_trainer_free(trainer);
    return error->status;
}

static dn_status distil_and_export(const dn_hooks *hooks, dn_error *error)
{
    const dn_options options = {.threads = 1, .random_weights = 1, .hooks = hooks};
    dn_train_options training = {.network = &options};
    dn_dataset *dataset = noise_dataset(2, 8, 8);
    dn_trainer *trainer = NULL;
    (void)(dn_net_load(&training.teacher, "set/heads.cfg", NULL, &options, error) ||
           dn_trainer_load(&trainer, "set/student.cfg", NULL, dataset, &training, error) ||
           dn_trainer_step(trainer, error) || dn_trainer_save(trainer, "student.weights", DN_SAVE_CHECKPOINT, error) ||
           dn_export_onnx("student.onnx", "set/student.cfg", "student.weights", &options, DN_OUTPUTS_BOXES, error));
    dn_trainer_free(trainer);
    dn_net_free(training.teacher);
    dn_dataset_free(dataset);
    return error->status;
}

static void write_set(void)
{
    write_image("set/cat/1.png", noise_image(1, 4, 4));
    write_text("set/list.txt", "cat/1.png\n");
    write_text("set/obj.names", "cat\ndog\n");
    write_text("set/obj.data", "names=obj.names\ntrain=list.txt\n");
    write_text("set/classes.tree", "cat -1\ndog -1\n");
    write_text("set/heads.cfg", detector_cfg());
    write_text("set/student.cfg", anchor_free_cfg(""));
    write_text("set/rare.cfg",
               cfg_of(1, 1, 1,
                      "time_steps=2 max_batches=2 ema_alpha=.5 [rnn] output=2 [conv] filters=2 binary=1 "
                      "[softmax] tree=data/classes.tree"));
}

TEST(any_allocation_of_the_other_calls_may_fail)
{
    dn_status (*const jobs[])(const dn_hooks *, dn_error *) = {use_small_files, detect_and_export, feed_a_sequence,
                                                               distil_and_export};
    write_set();
    for (int i = 0; i < COUNT(jobs); i++)
        for (int failing = 1, done = 0; !done; failing++) {
            allocation_counts counts = {.failing_call = failing};
            dn_error error = {DN_OK, ""};
            dn_status status = jobs[i](&(dn_hooks){.allocate = allocate, .release = release, .user = &counts}, &error);
            done = !counts.refusals;
            if (counts.live || status != (done ? DN_OK : DN_ERROR_MEMORY) || (done && failing < 4))
                FAIL("job %d, allocation %d: %d blocks are left, after \"%s\"", i, failing, counts.live, error.message);
        }
}

/* -- Disks -- */

/* `hinder` is called with 1 before the save, and with 0 after it. Returns whether the save failed. */
static int fails_harmlessly(saver *s, int kind, void (*hinder)(int on), const char *cause)
{
    const file_content old = read_file(saved_paths[kind]), old_state = read_file(saved_paths[SAVE_KINDS]);
    dn_error error = {DN_OK, ""};
    hinder(1);
    dn_status status = save(s, kind, &error);
    hinder(0);
    CHECK(count_files("out") == COUNT(saved_paths));
    if (!status)
        return 0;
    CHECK_ERROR(error, DN_ERROR_FILE, saved_paths[kind], cause);
    CHECK(same_content(read_file(saved_paths[kind]), old) &&
          same_content(read_file(saved_paths[SAVE_KINDS]), old_state));
    return 1;
}

static rlim_t room_on_disk;

static void limit_files(int on)
{
    struct rlimit limit;
    CHECK(!getrlimit(RLIMIT_FSIZE, &limit));
    limit.rlim_cur = on ? room_on_disk : limit.rlim_max;
    signal(SIGXFSZ, on ? SIG_IGN : SIG_DFL);
    CHECK(!setrlimit(RLIMIT_FSIZE, &limit));
}

TEST(a_disk_may_fill_up_at_any_point_of_a_save)
{
    saver *s = new_saver(1);
    advance_saver(s, 1);
    for (int kind = 0; kind < SAVE_KINDS; kind++) {
        for (room_on_disk = 0; fails_harmlessly(s, kind, limit_files, "too large");)
            room_on_disk += 97;
        CHECK(room_on_disk >= read_file(saved_paths[kind ? kind : SAVE_KINDS]).count);
    }
    free_saver(s);
}

/* No file is closed to the superuser, who therefore becomes nobody for a while. The saved user ID stays 0. */
static void restrict_folder(int on, mode_t mode)
{
    static int has_become_nobody;
    if (has_become_nobody)
        CHECK(!seteuid(0) && !setuid(0));
    CHECK(!chmod(".", 0755) && !chmod("out", on ? mode : 0755) && !chmod("saver.cfg", 0644));
    has_become_nobody = on && getuid() == 0;
    if (has_become_nobody && (setreuid(65534, 0) || seteuid(65534)))
        skip_test("the superuser cannot give up its rights here");
}

static void withdraw_rights(int on) { restrict_folder(on, 0555); }

static void protect_files(int on)
{
    if (!on)
        restrict_folder(0, 0);
    for (int i = 0; i < COUNT(saved_paths); i++)
        CHECK(!chmod(saved_paths[i], on ? 0444 : 0644));
    if (on)
        restrict_folder(1, 0777);
}

TEST(a_read_only_file_is_not_replaced_even_in_a_writable_folder)
{
    saver *s = new_saver(1);
    dn_draft draft;
    dn_error error = {DN_OK, ""};
    advance_saver(s, 1);
    for (int kind = 0; kind < SAVE_KINDS; kind++)
        CHECK(fails_harmlessly(s, kind, protect_files, "permission denied"));
    protect_files(1);
    dn_draft_begin(&draft, saved_paths[0], &error);
    protect_files(0);
    free_saver(s);
    CHECK_ERROR(error, DN_ERROR_FILE, saved_paths[0], "permission denied");
}

TEST(a_read_only_folder_refuses_every_save)
{
    saver *s = new_saver(1);
    advance_saver(s, 1);
    for (int kind = 0; kind < SAVE_KINDS; kind++)
        CHECK(fails_harmlessly(s, kind, withdraw_rights, "permission denied"));
    free_saver(s);
}

TEST(a_label_file_that_may_not_be_read_is_no_background)
{
    dn_dataset *dataset;
    dn_error error = {DN_OK, ""};
    const char *list = write_noise_dataset(2, 4, 4);
    make_folder("out");
    write_text("saver.cfg", "");
    CHECK(!chmod("noise", 0755) && !chmod("noise/1.txt", 0));
    withdraw_rights(1);
    dn_dataset_load(&dataset, list, NULL, &error);
    withdraw_rights(0);
    CHECK(!remove("noise/1.txt"));
    CHECK_ERROR(error, DN_ERROR_FILE, "noise/1.txt", "permission denied");
}

TEST(a_pipe_is_neither_waited_for_nor_replaced)
{
    dn_image image = noise_image(1, 2, 2), loaded;
    dn_error error;
    struct stat facts;
    CHECK(!mkfifo("pipe.png", 0600));
    dn_image_load(&loaded, "pipe.png", NULL, &error);
    CHECK_ERROR(error, DN_ERROR_FILE, "pipe.png", "a pipe");
    CHECK(dn_image_save(&image, "pipe.png", NULL, NULL) == DN_ERROR_FILE);
    CHECK(!stat("pipe.png", &facts) && S_ISFIFO(facts.st_mode));
}

/* -- Threads -- */

#ifdef __GLIBC__
static snapshot trained_on(int threads, int *granted)
{
    dn_dataset *dataset = load_dataset(write_noise_dataset(4, 30, 30), (dn_dataset_options){0});
    dn_trainer *trainer = trainer_on((dn_options){.threads = threads}, (model){.cfg = stochastic_cfg("")}, dataset);
    dn_net *net;
    dn_metrics metrics;
    dn_error error;
    take_steps(trainer, 3);
    CHECK_OK(dn_trainer_net(trainer, &net, &error));
    CHECK_OK(dn_evaluate(net, dataset, NULL, &metrics, &error));
    CHECK(metrics.pictures == 4);
    *granted = dn_net_info(net)->threads;
    snapshot weights = snapshot_of(trainer);
    dn_metrics_free(&metrics);
    dn_trainer_free(trainer);
    dn_dataset_free(dataset);
    return weights;
}

static void match_one_thread(const void *wanted)
{
    int granted;
    snapshot got = trained_on(4, &granted);
    CHECK(granted == 1 && !memcmp(got.values, ((const snapshot *)wanted)->values, got.count * sizeof(float)));
}

/* No thread can have a stack of half the address space. */
TEST(without_threads_the_caller_does_all_the_work)
{
    pthread_attr_t usual, impossible;
    int granted;
    trained_on(4, &granted);
    CHECK(granted == 4);
    snapshot wanted = trained_on(1, &granted);
    CHECK(!pthread_getattr_default_np(&usual) && !pthread_attr_init(&impossible));
    CHECK(!pthread_attr_setstacksize(&impossible, SIZE_MAX / 2 + 1) && !pthread_setattr_default_np(&impossible));
    int passed = passes(match_one_thread, &wanted);
    CHECK(!pthread_setattr_default_np(&usual) && !pthread_attr_destroy(&usual) && !pthread_attr_destroy(&impossible));
    CHECK(passed);
}
#endif

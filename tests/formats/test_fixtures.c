/* Each folder of tests/fixtures/ is a version of the checkpoint's format, as the release that had it wrote it. They
 * never change. N.weights and its state are a run's with seed 7 after N updates, at a best score of 0.625. The next
 * number's weights and mean.weights are what DN_SAVE_WEIGHTS and DN_SAVE_AVERAGE give after one more. */
#include "../support/files.h"
#include "../support/training.h"

enum { VERSIONS = 2 };

static const int updates[VERSIONS + 1] = {[1] = 4, [2] = 20};

static const char *fixture(int version, const char *name)
{
    return repository_path(test_text("tests/fixtures/%d/%s", version, name));
}

/* Of the checkpoint, or of so many updates later. */
static const char *weights_of(int version, int later)
{
    return fixture(version, test_text("%d.weights", updates[version] + later));
}

static void feed_next_batch(dn_trainer *trainer)
{
    float inputs[4 * 48], targets[4 * 2];
    for (int i = 0; i < COUNT(inputs); i++)
        inputs[i] = targets[i % COUNT(targets)] =
            (float)((i * i + 5 * dn_trainer_progress(trainer)->iteration) % 13) / 13;
    feed(trainer, (fed_batch){inputs, targets}, NULL);
}

static void check_saves_like(dn_trainer *trainer, dn_save what, const char *wanted_path)
{
    dn_error error;
    CHECK_OK(dn_trainer_save(trainer, "now.weights", what, &error));
    file_content got = read_file("now.weights"), wanted = read_file(wanted_path);
    CHECK(got.count == wanted.count && !memcmp(got.bytes, wanted.bytes, 20));
    check_values(wanted_path, (float *)(got.bytes + 20), (float *)(wanted.bytes + 20), got.count / 4 - 5, 1e-4);
}

DEVICE_TEST(a_checkpoint_of_every_version_resumes_whole)
{
    for (int version = 1; version <= VERSIONS; version++) {
        warning_log *log = new_warning_log();
        dn_trainer *trainer;
        dn_error error;
        device.hooks = &log->hooks;
        CHECK_OK(dn_trainer_load(&trainer, fixture(version, "net.cfg"), weights_of(version, 0), NULL,
                                 &(dn_train_options){.network = &device}, &error));
        const dn_progress *p = dn_trainer_progress(trainer);
        CHECK(!log->count && p->iteration == updates[version] && p->seed == 7 && p->best_score == .625);
        CHECK(version == 1 ? p->averaging : p->best_iteration == 15);
        feed_next_batch(trainer);
        check_saves_like(trainer, DN_SAVE_WEIGHTS, weights_of(version, 1));
        check_saves_like(trainer, DN_SAVE_AVERAGE, fixture(version, "mean.weights"));
        dn_trainer_free(trainer);
    }
}

/* If this fails, the format has changed: raise its version, and add a folder for it. */
TEST(each_version_is_still_what_is_written_for_its_cfg)
{
    for (int version = 1; version <= VERSIONS; version++) {
        const char *weights = weights_of(version, 0);
        dn_trainer *trainer;
        dn_error error;
        CHECK_OK(dn_trainer_load(&trainer, fixture(version, "net.cfg"), weights, NULL, NULL, &error));
        CHECK_OK(dn_trainer_save(trainer, "again.weights", DN_SAVE_CHECKPOINT, &error));
        dn_trainer_free(trainer);
        CHECK(same_content(read_file("again.weights"), read_file(weights)));
        CHECK(same_content(read_file("again.weights.state"), read_file(test_text("%s.state", weights))));
    }
}

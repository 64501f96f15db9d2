/* Any bytes as the state beside a checkpoint. A damaged one is never taken, and a forged one does no harm. */
#include "../support/state_file.h"
#include "fuzz.h"

static file_content true_states[2]; /* of SGD in version 1, and of Adam with averaged weights in version 2 */

static void count_warning(void *user, const char *line) { *(int *)user += strstr(line, ".state") != NULL; }

static const char *small_cfg(int adam)
{
    const char *settings =
        test_text("batch=2 learning_rate=.01 max_batches=4 %s", adam ? "adam=1 ema_decay=.5" : "ema_alpha=.5");
    return write_text("small.cfg", training_cfg(2, 2, settings, "[conv] filters=7 [yolo] classes=2 anchors=1,1"));
}

/* Says whether the run took the state without a word. */
static int resumes(int adam, file_content state)
{
    int warnings = 0;
    const dn_hooks hooks = {.log = count_warning, .user = &warnings};
    const dn_train_options options = {.network = &(dn_options){.threads = 1, .hooks = &hooks}};
    dn_dataset *dataset = noise_dataset(1, 2, 2);
    dn_trainer *trainer;
    dn_error error;
    write_file(test_text("%d.weights.state", adam), state.bytes, state.count);
    int loaded = succeeds(
        dn_trainer_load(&trainer, small_cfg(adam), test_text("%d.weights", adam), dataset, &options, &error), &error);
    if (loaded)
        succeeds(dn_trainer_step(trainer, &error), &error);
    dn_trainer_free(trainer);
    dn_dataset_free(dataset);
    return loaded && !warnings;
}

static void run(file_content input)
{
    int adam = input.count > true_states[0].count + 16;
    CHECK(resumes(adam, input) == same_content(input, true_states[adam]));
    if (forge_state_checksum(input))
        resumes(adam, input);
}

TEST(any_training_state_is_taken_whole_or_not_at_all)
{
    fuzz_target target = {.run = run};
    dn_dataset *dataset = noise_dataset(1, 2, 2);
    for (int adam = 0; adam < 2; adam++) {
        dn_trainer *trainer = trainer_on((dn_options){0}, (model){.cfg = read_file(small_cfg(adam)).bytes}, dataset);
        dn_error error;
        take_steps(trainer, 2);
        CHECK_OK(dn_trainer_save(trainer, test_text("%d.weights", adam), DN_SAVE_CHECKPOINT, &error));
        dn_trainer_free(trainer);
        true_states[adam] = read_file(test_text("%d.weights.state", adam));
        add_seed(&target, true_states[adam].bytes, true_states[adam].count);
    }
    dn_dataset_free(dataset);
    fuzz(&target);
}

/* Our side of the training benchmark: train_worker CFG WEIGHTS LIST THREADS. It prints a line after its first step,
 * and then a number for each request on its input: "step SECONDS" gives a median in milliseconds, "weights PATH" writes
 * those, and "memory -" gives its peak. */
#include "worker.h"

#include "darknet.h"

static dn_trainer *trainer;
static dn_error error;

static double step(void)
{
    double start = milliseconds();
    require(!dn_trainer_step(trainer, &error), error.message);
    return milliseconds() - start;
}

static double write_weights(const char *path)
{
    require(!dn_trainer_save(trainer, path, DN_SAVE_WEIGHTS, &error), error.message);
    return 0;
}

int main(int argc, char **argv)
{
    require(argc == 5, "usage: train_worker CFG WEIGHTS LIST THREADS");
    dn_options options = {.threads = (int)strtol(argv[4], NULL, 10), .oversubscribe = 1};
    dn_dataset *dataset;
    require(!dn_dataset_load(&dataset, argv[3], NULL, &error) &&
                !dn_trainer_load(&trainer, argv[1], argv[2], dataset, &(dn_train_options){.network = &options}, &error),
            error.message);
    require(dn_trainer_progress(trainer)->subdivisions == 1, "the batch does not fit into memory");
    step();
    printf("%s\n", dn_trainer_progress(trainer)->device_name);
    fflush(stdout);

    for (char line[MAX_PATH]; fgets(line, sizeof line, stdin) && strchr(line, ' '); fflush(stdout)) {
        line[strcspn(line, "\n")] = 0;
        const char *argument = strchr(line, ' ') + 1;
        printf("%f\n", *line == 's'   ? median(step, strtod(argument, NULL))
                       : *line == 'w' ? write_weights(argument)
                                      : peak_memory());
    }
    dn_trainer_free(trainer);
    dn_dataset_free(dataset);
    return 0;
}

/* The library in its host's process: signals, fork, and the hook that stops long calls. */
#define _XOPEN_SOURCE 700
#define DARKNET_LEGACY DN_LEGACY_ALEXEYAB /* threads/test_legacy.c has the implementation */
#include "../support/files.h"
#include "../support/counting_allocator.h"
#include "../support/training.h"

#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

enum { SIDE = 64 };

/* It has enough work for several threads. */
static model threaded_model(void)
{
    return random_model(cfg_of(SIDE, SIDE, 3,
                               "[conv] filters=32 size=3 pad=1 [conv] filters=32 size=3 pad=1 "
                               "[conv] filters=6 size=8 stride=8 activation=linear"));
}

/* It caches no image, so its loader always has a thread running. */
static dn_trainer *threaded_trainer(const dn_dataset *dataset)
{
    const dn_train_options options = {.network = &(dn_options){.threads = 3, .oversubscribe = 1}, .cache_bytes = 1};
    dn_trainer *trainer;
    dn_error error;
    CHECK_OK(try_trainer(&trainer, (model){.cfg = stochastic_cfg("")}, dataset, options, &error));
    take_steps(trainer, 1);
    return trainer;
}

/* -- Signals -- */

static volatile sig_atomic_t signals_handled;

static void count_signal(int number) { signals_handled += number > 0; }

/* A signal that this thread blocks stays pending, unless one of the library's threads takes it. */
TEST(worker_threads_leave_signals_to_the_host)
{
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP, SIGALRM, SIGCHLD, SIGUSR1};
    dn_net *net = load(threaded_model(), (dn_options){.threads = 3});
    dn_dataset *dataset = load_dataset(write_noise_dataset(4, 30, 30), (dn_dataset_options){0});
    dn_trainer *trainer = threaded_trainer(dataset);
    CHECK(dn_net_info(net)->threads == 3 && threads_of(trainer) == 3);
    for (int i = 0; i < COUNT(numbers); i++) {
        struct sigaction action = {.sa_handler = count_signal}, old_action;
        sigset_t one, old_mask;
        signals_handled = 0;
        CHECK(!sigemptyset(&one) && !sigaddset(&one, numbers[i]) && !sigaction(numbers[i], &action, &old_action));
        CHECK(!pthread_sigmask(SIG_BLOCK, &one, &old_mask) && !kill(getpid(), numbers[i]));
        take_steps(trainer, 1);
        poll(NULL, 0, 10);
        const int taken_by_workers = signals_handled;
        CHECK(!pthread_sigmask(SIG_SETMASK, &old_mask, NULL) && !sigaction(numbers[i], &old_action, NULL));
        CHECK(!taken_by_workers && signals_handled == 1 && !sigismember(&old_mask, numbers[i]));
    }
    dn_trainer_free(trainer);
    dn_dataset_free(dataset);
    dn_net_free(net);
}

/* -- Fork -- */

/* A child that hangs is ended by an alarm. */
static void check_in_child(void (*part)(const void *context), const void *context)
{
    int status;
    fflush(stdout);
    const pid_t child = fork();
    CHECK(child >= 0);
    if (!child) {
        alarm(30);
        const int passed = passes(part, context);
        fflush(stdout);
        _exit(!passed);
    }
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

typedef struct inference {
    dn_net *net;
    network *legacy_net;
    float *input;
    const float *wanted; /* the first values of the output */
} inference;

static void run_and_free(const void *context)
{
    const inference *job = context;
    for (int i = 0; i < 2; i++)
        check_values("the output", forward(job->net, job->input, 1), job->wanted, 64, 0);
    dn_net_free(job->net);
}

/* Right after a run the workers spin, and later they sleep. */
TEST(a_forked_child_can_run_and_free_a_network)
{
    inference job = {.net = load(threaded_model(), (dn_options){.threads = 3})};
    job.input = planes_of(noise_image(1, SIDE, SIDE));
    for (int wait_ms = 0; wait_ms <= 100; wait_ms += 50) {
        job.wanted = forward(job.net, job.input, 1);
        poll(NULL, 0, wait_ms);
        check_in_child(run_and_free, &job);
    }
    run_and_free(&job);
}

static void run_and_free_legacy(const void *context)
{
    const inference *job = context;
    const float *outputs = network_predict(job->legacy_net, job->input);
    CHECK(outputs);
    check_values("the output", outputs, job->wanted, 64, 1e-4);
    free_network_ptr(job->legacy_net);
}

TEST(a_forked_child_can_run_and_free_a_legacy_network)
{
    const model m = threaded_model();
    inference job = {.input = planes_of(noise_image(1, SIDE, SIDE))};
    job.wanted = forward_once(m, (dn_options){0}, job.input);
    cuda_set_device(-1); /* CUDA does not survive a fork */
    job.legacy_net = load_network(write_text("a.cfg", m.cfg), write_file("a.weights", m.weights, m.weights_bytes), 0);
    CHECK(job.legacy_net && network_predict(job.legacy_net, job.input));
    poll(NULL, 0, 100);
    check_in_child(run_and_free_legacy, &job);
    run_and_free_legacy(&job);
}

static void step_save_and_free(const void *context)
{
    dn_trainer *trainer = *(dn_trainer *const *)context;
    dn_error error = {DN_OK, ""};
    dn_trainer_step(trainer, &error);
    CHECK_ERROR(error, DN_ERROR_ARGUMENT, "fork");
    CHECK_OK(dn_trainer_save(trainer, "child.weights", DN_SAVE_WEIGHTS, &error));
    dn_trainer_free(trainer);
}

TEST(a_forked_child_can_save_and_free_a_trainer_whose_loader_is_lost)
{
    dn_dataset *dataset = load_dataset(write_noise_dataset(4, 30, 30), (dn_dataset_options){0});
    dn_trainer *trainer = threaded_trainer(dataset);
    dn_error error;
    CHECK_OK(dn_trainer_save(trainer, "parent.weights", DN_SAVE_WEIGHTS, &error));
    poll(NULL, 0, 100);
    check_in_child(step_save_and_free, &trainer);
    CHECK(same_content(read_file("child.weights"), read_file("parent.weights")));
    take_steps(trainer, 1);
    dn_trainer_free(trainer);
    dn_dataset_free(dataset);
}

/* -- The should_stop hook -- */

typedef struct stopper {
    allocation_counts counts; /* first, as the allocator gets the same `user` */
    int polls;                /* so far */
    int stopping_poll;        /* from 1; 0 for none */
} stopper;

static int stop_at_one_poll(void *user)
{
    stopper *s = user;
    return ++s->polls == s->stopping_poll;
}

typedef struct long_calls {
    const dn_hooks *hooks;
    dn_dataset *dataset;
    dn_net *net;
} long_calls;

/* Each makes one long call, and gives a number that sums up its result. */
typedef dn_status long_call(const long_calls *c, double *result, dn_error *error);

static dn_status load_list(const long_calls *c, double *result, dn_error *error)
{
    dn_dataset *dataset;
    dn_status status = dn_dataset_load(&dataset, "noise/list.txt", &(dn_dataset_options){.hooks = c->hooks}, error);
    *result = status ? 0 : dn_dataset_count(dataset);
    dn_dataset_free(dataset);
    return status;
}

static dn_status evaluate(const long_calls *c, double *result, dn_error *error)
{
    dn_metrics metrics;
    dn_status status = dn_evaluate(c->net, c->dataset, NULL, &metrics, error);
    *result = metrics.detections;
    dn_metrics_free(&metrics);
    return status;
}

static dn_status detect_in_tiles(const long_calls *c, double *result, dn_error *error)
{
    const dn_image input = noise_image(1, 150, 100);
    dn_detections found;
    dn_status status = dn_detect(c->net, &input, &(dn_detect_options){.threshold = .01f, .tile = 64}, &found, error);
    CHECK(!status || !found.count);
    *result = found.count;
    return status;
}

static dn_status find_anchors(const long_calls *c, double *result, dn_error *error)
{
    float anchors[4] = {0};
    dn_status status = dn_dataset_anchors(c->dataset, 2, 1, anchors, NULL, error);
    *result = anchors[0] + anchors[3];
    return status;
}

TEST(a_long_call_stops_at_any_poll_leaks_nothing_and_can_be_repeated)
{
    long_call *const calls[] = {load_list, evaluate, detect_in_tiles, find_anchors};
    stopper s = {0};
    const dn_hooks hooks = {.allocate = allocate, .release = release, .user = &s, .should_stop = stop_at_one_poll};
    const long_calls c = {&hooks, load_dataset(write_noise_dataset(5, 30, 30), (dn_dataset_options){.hooks = &hooks}),
                          load(random_model(detector_cfg()), (dn_options){.threads = 2, .hooks = &hooks})};
    for (int i = 0; i < COUNT(calls); i++) {
        double wanted, result;
        dn_error error;
        s.polls = s.stopping_poll = 0;
        CHECK_OK(calls[i](&c, &wanted, &error));
        const int polls = s.polls, live_blocks = s.counts.live;
        CHECK(polls >= 5 && wanted > 0);
        for (s.stopping_poll = 1; s.stopping_poll <= polls; s.stopping_poll++) {
            s.polls = 0;
            CHECK(calls[i](&c, &result, &error) == DN_ERROR_STOPPED && s.polls == s.stopping_poll);
            CHECK(s.counts.live == live_blocks);
            CHECK_OK(calls[i](&c, &result, &error));
            CHECK(result == wanted);
        }
    }
    dn_net_free(c.net);
    dn_dataset_free(c.dataset);
    CHECK(!s.counts.live);
}

TEST(the_library_has_the_headers_version) { CHECK(!strcmp(dn_version(), DN_VERSION)); }

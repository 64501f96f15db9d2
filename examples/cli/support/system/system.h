/* The operating system as the command uses it: files, the clock, signals, threads and processes.
 * Included by cli.h. */
#ifndef DARKNET_CLI_SYSTEM_H
#define DARKNET_CLI_SYSTEM_H

/* -- folders.c: files and folders -- */

/* The identity of a file, which all its paths and links share. */
typedef struct file_id {
    uint64_t volume; /* the device that holds the file */
    uint64_t number; /* its inode, or Windows' file index */
} file_id;

/* Returns whether the path leads to a regular file, and then writes its identity. */
int identify_file(const char *path, file_id *id);
int is_regular_file(const char *path);
/* A device, a pipe, or the name of an open file such as /dev/stdout: what can only be written in place. */
int is_pipe_or_device(const char *path);
int is_folder(const char *path);
int is_link(const char *path);
int same_file(const char *a, const char *b);
/* Waits until the standard input has a byte or has ended, and returns 1. Returns 0 after a stop signal. */
int wait_for_stdin(void);
/* Makes a folder and its parents. Returns 0 or an errno, unreported. For any thread. */
int create_folders(const char *path);
/* Makes a folder and its parents, and checks that files can be written there. */
int make_folder(const char *path);
/* Resolves the path of a file or folder that exists. */
int absolute_path(char result[MAX_PATH_BYTES], const char *path);
/* Looks for a program as a shell does. Returns whether it is found, and then writes its resolved path. */
int find_program(char result[MAX_PATH_BYTES], const char *name);
/* Visits each name in a folder, except hidden ones. It goes on after a visit fails. */
int list_folder(const char *path, int (*visit)(void *context, const char *name), void *context);
/* Removes the drafts of weights and states that killed processes have left in a folder. */
void remove_abandoned_checkpoints(char *folder);

/* -- lock.c: a file lock that ends with its process -- */

typedef struct file_lock {
    char path[MAX_PATH_BYTES + 64]; /* the lock file; empty unless the lock is held */
    intptr_t handle;                /* the descriptor or handle of the open lock file */
} file_lock;

typedef enum lock_result { LOCK_TAKEN, LOCK_BUSY, LOCK_FAILED } lock_result; /* only LOCK_FAILED has been reported */

/* Does not wait. */
lock_result take_lock(file_lock *lock, const char *path);
/* Waits while another process holds the lock. Returns LOCK_BUSY after a stop signal. */
lock_result wait_for_lock(file_lock *lock, const char *path);
/* Removes the lock file. Accepts a zeroed lock. */
void release_lock(file_lock *lock);

/* -- system.c: the clock, large files, memory, the terminal and signals -- */

/* A monotonic clock. */
double seconds_now(void);
/* Drops all from the file's position on. A failure is not reported, and sets errno. */
int truncate_file(FILE *file);
/* fseek from the start, for files of any size. */
int seek_file(FILE *file, int64_t offset);
/* Moves to the file's end, and returns its size, or -1 on failure. */
int64_t file_size(FILE *file);
/* Whether anything has this path. Unlike file_exists, it does not open a named pipe. Sets errno if not. */
int path_exists(const char *path);
/* The columns of the standard output; 0 unless it is a terminal that can redraw a line. */
int terminal_width(void);
/* Prints a blank and a word, in quotes if a shell would need them. */
void print_shell_word(FILE *file, const char *word);
/* print_shell_word, with ./ before a path that could be taken for a flag. */
void print_shell_path(FILE *file, const char *path);
/* From now on, blocks of the size of an image stay in the process once they are freed. */
void keep_freed_memory(void);
/* From now on, passing the limit on a file's size makes the write fail, and does not end the program. */
void ignore_file_size_signal(void);
/* From now on, a stop signal (SIGINT, SIGTERM, SIGHUP or SIGPIPE) only sets stop_signal(). Ctrl-C prints the text, and
 * a second Ctrl-C ends the program. */
void catch_stop_signals(const char *text);
/* The text for catch_stop_signals in a command that keeps its results so far. */
extern const char finishing_notice[];
/* The first stop signal that came, or 0. */
int stop_signal(void);
/* Whether a stop signal came from the parent process. If that is an MPI launcher, SIGKILL follows. */
int is_about_to_be_killed(void);
/* Call once the results are saved. If a stop signal has come, raises it again, so that a shell's loop ends too. */
void end_if_stopped(void);

/* -- streams.c: the standard input and output as carriers of data -- */

/* Returns a stream for the standard output, always the same, and leads stdout to the standard error. On failure,
 * NULL and errno. */
FILE *take_stdout(void);
/* Leads stdout to the end of a file, a line at a time. Call it before any output. A failure only sets errno. */
int append_stdout(const char *path);
/* Reads `size` bytes, or fewer at the end. Fails after a stop signal. */
int read_stdin(unsigned char *bytes, size_t size, size_t *count);
/* If the standard input is a file, rewinds it and returns a path by which it can be opened; else NULL. */
const char *stdin_file(void);
/* Puts up to 64 KiB back, once, so that a child reads the standard input from its start. */
int unread_stdin(const unsigned char *bytes, size_t count);
/* Creates a file that only this user can read in the temporary folder, for dn_draft_discard. Prints nothing. */
dn_status begin_temporary_file(dn_draft *draft, const char *name, dn_error *error);

/* -- threads.c: work on another thread -- */

typedef struct task task;

/* Does the work on a new thread. If none can be started, returns NULL without doing it. */
task *start_thread_task(void (*work)(void *context), void *context);
/* Waits for the work, and frees the task. Accepts NULL. */
void finish_task(task *t);
/* Lets the work run until the program ends. The task is never freed. */
void detach_task(task *t);
/* One for each CPU, up to 16. */
int useful_threads(void);
/* Does the work for each index from 0 to count - 1, on a thread for each CPU. */
void run_in_parallel(int count, void (*work)(void *context, int index), void *context);

/* -- barrier.c: threads that wait for each other -- */

typedef struct barrier barrier;

/* Returns a barrier for free(), or NULL if memory runs out. */
barrier *new_barrier(int thread_count);
/* Waits for all the other threads. Returns 1, unreported, if the barrier is cancelled first. */
int barrier_wait(barrier *b);
void cancel_barrier(barrier *b);

/* -- process.c: child processes -- */

#if defined(_WIN32)
#define HOW_TO_INSTALL_FFMPEG "winget install ffmpeg"
#elif defined(__APPLE__)
#define HOW_TO_INSTALL_FFMPEG "brew install ffmpeg"
#else
#define HOW_TO_INSTALL_FFMPEG "sudo apt install ffmpeg"
#endif

typedef struct child child;

typedef enum child_role {
    CHILD_SOURCE,      /* we read its standard output, and it may read our standard input */
    CHILD_DECODER,     /* a source that soon ends by itself, so it has no watchdog and SIGPIPE stays as it is */
    CHILD_SINK,        /* we write to its standard input */
    CHILD_FILE_WRITER, /* a sink that finishes its file even if a service manager sends SIGTERM to every process */
    CHILD_REMUXER /* finishes its file as a writer does, but from other files, of which our standard input may be one */
} child_role;

/* Called after each CHILD_POLL_MS that a child has kept us waiting. Returns 0 to give up. */
typedef int keep_waiting(void *context);
enum { CHILD_POLL_MS = 50 };

/* Starts a program of the PATH. No shell sees argv, which ends in NULL. On failure, returns NULL and sets errno.
 * From now on, writing to a closed pipe is only an error, except with a CHILD_DECODER. Any thread may call this. */
child *start_child(const char *const *argv, child_role role);
/* Reads all the bytes from a source, or writes them to a sink. Returns 1, unreported, if the pipe closes or the wait is
 * given up. */
int transfer_bytes(child *c, void *bytes, size_t count, keep_waiting *should_wait, void *context);
/* Takes what the child has written to its standard error, without waiting. Returns the number of bytes. */
size_t read_child_messages(child *c, char *text, size_t size);
/* Whether the child has used the CPU since the last call. */
int is_child_busy(child *c);
/* Closes the data pipe and waits for the exit. Returns 1, unreported, if the child fails or the wait is given up. */
int wait_for_child(child *c, keep_waiting *should_wait, void *context);
/* Kills the child if it still runs, and all that it has started. Accepts NULL. */
void free_child(child *c);

#endif

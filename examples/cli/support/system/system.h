/* The operating system as the command uses it: the clock, signals, threads and child processes. Included by cli.h. */
#ifndef DARKNET_CLI_SYSTEM_H
#define DARKNET_CLI_SYSTEM_H

/* -- system.c: the clock, the terminal and signals -- */

double seconds_now(void);
/* Drops all from the file's position on. Only errno tells of a failure. */
int cut_file(FILE *file);
/* fseek and ftell for files of any size. The second moves to the end, and returns -1 on failure. */
int seek_file(FILE *file, int64_t offset);
int64_t file_size(FILE *file);
/* Whether anything has this path. Unlike file_exists, it does not open a named pipe. Sets errno if not. */
int path_exists(const char *path);
/* Of the standard output; 0 unless it is a terminal that can redraw a line. */
int terminal_width(void);
/* Prints a blank and a word, in quotes if a shell would need them. */
void print_shell_word(FILE *file, const char *word);
/* The same, and so that it cannot be taken for a flag. */
void print_shell_path(FILE *file, const char *path);
/* From now on, passing the limit on a file's size is an error to report, and not the end of the program. */
void survive_size_limit(void);
/* From now on, a signal to stop is only noted. Ctrl-C prints the text, and a second one ends the program. */
void catch_stop_signals(const char *text);
int stop_signal(void); /* the first that came, or 0 */
/* One came from the parent. If that is a launcher, SIGKILL follows. */
int is_about_to_be_killed(void);

/* -- threads.c and meeting.c: threads -- */

typedef struct task task;

/* Does the work on another thread, or if there is none to be had, at once. */
task *start_task(void (*work)(void *context), void *context);
/* The same, but without a thread it returns NULL. */
task *start_thread_task(void (*work)(void *context), void *context);
void finish_task(task *t);

typedef struct meeting meeting;

/* Of so many threads, for free(); NULL for want of memory. */
meeting *new_meeting(int members);
/* Waits for all the others. Returns 1 instead once the meeting has ended. */
int meet(meeting *m);
void end_meeting(meeting *m);

/* -- process.c: child processes -- */

typedef struct child child;

typedef enum child_role {
    CHILD_SOURCE,     /* we read its standard output */
    CHILD_SINK,       /* we write to its standard input */
    CHILD_FILE_WRITER /* a sink that finishes its file even if a service manager sends SIGTERM to every process */
} child_role;

/* Called after each CHILD_POLL_MS that a child has kept us waiting. Returns 0 to give up. */
typedef int keep_waiting(void *context);
enum { CHILD_POLL_MS = 50 };

/* Starts a program of the PATH. No shell sees the words, which end in NULL. On failure, returns NULL and sets errno.
 * From now on, writing to a closed pipe is only an error. */
child *start_child(const char *const *words, child_role role);
/* Reads all the bytes from a source, or writes them to a sink. Returns 1, unreported, if the pipe closes or the wait is
 * given up. */
int transfer_bytes(child *c, void *bytes, size_t count, keep_waiting *should_wait, void *context);
/* Takes what the child has written to its standard error, without waiting. Returns the number of bytes. */
size_t read_child_messages(child *c, char *text, size_t size);
/* Whether it has been computing since the last call. */
int is_child_busy(child *c);
/* Closes the data pipe and waits for the exit. Returns 1, unreported, if the child fails or the wait is given up. */
int wait_for_child(child *c, keep_waiting *should_wait, void *context);
/* Kills the child if it still runs, and all that it has started. Accepts NULL. */
void free_child(child *c);

#endif

/* The operating system as the command uses it: the clock, signals, threads and child processes. Included by cli.h. */
#ifndef DARKNET_CLI_SYSTEM_H
#define DARKNET_CLI_SYSTEM_H

/* -- system.c: the clock, the terminal and signals -- */

double seconds_now(void);
/* Drops all from the file's position on. Only errno tells of a failure. */
int cut_file(FILE *file);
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

/* -- process.c and meeting.c: threads, and other programs -- */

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

typedef struct child {
    FILE *pipe; /* NULL unless it runs */
    intptr_t process;
} child;

/* Starts a program of the PATH, without a shell, and with a pipe to its input or else from its output. The words end in
 * NULL. Only errno tells of a failure. From now on, writing to a closed pipe is only an error. */
int start_child(child *c, const char *const *words, int to_input);
/* Closes the pipe and waits. Returns 0 if the program succeeded, or if there is none. */
int finish_child(child *c);
void kill_child(child *c);

#endif

/* Who is whose child, according to /proc. */
#pragma once

#include <sys/types.h>

/* The process that a user means by "the command": `pid`, unless that is a shell that has set no trap for
 * `signal` and only waits for a child. */
pid_t family_main_process(pid_t pid, int signal);

/* Sends SIGKILL to every child of the calling process. */
void family_kill_children(void);

/* Signals, as users and images name them. */
#pragma once

/* As kill(1) takes it: a number, or a name such as TERM, SIGKILL or SIGRTMIN+3. -1 if it is none.
 */
int signal_of_name(const char *text);

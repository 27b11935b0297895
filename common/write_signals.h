/* Keeps a write to the caller's own pipe or file from ending the caller with SIGPIPE or SIGXFSZ. */
#pragma once

#include <errno.h>
#include <pthread.h>
#include <signal.h>

/* Blocks them in this thread, and returns those that it did not block already. */
static inline sigset_t write_signals_hold(void)
{
	sigset_t held, before;

	sigemptyset(&held);
	sigaddset(&held, SIGPIPE);
	sigaddset(&held, SIGXFSZ);
	pthread_sigmask(SIG_BLOCK, &held, &before);
	if (sigismember(&before, SIGPIPE))
		sigdelset(&held, SIGPIPE);
	if (sigismember(&before, SIGXFSZ))
		sigdelset(&held, SIGXFSZ);
	return held;
}

/* Discards those that were raised meanwhile; the write's errno says the same. */
static inline void write_signals_release(const sigset_t *held)
{
	int saved = errno;

	while (sigtimedwait(held, NULL, &(struct timespec){0}) > 0)
		;
	pthread_sigmask(SIG_UNBLOCK, held, NULL);
	errno = saved;
}

#define AUTO_WRITE_SIGNALS __attribute__((cleanup(write_signals_release)))

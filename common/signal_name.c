/* Turns a signal's name into its number, which is the same in a guest as on its host. */
#include "common/signal_name.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>

/* As glibc and Docker count them. */
#define FIRST_REAL_TIME 34
#define LAST_REAL_TIME 64

/* `base` plus the whole of `text`, which may be empty. */
static int add_number(int base, const char *text)
{
	char *end;
	long number = strtol(text, &end, 10);

	return *end || number < -base || number > LAST_REAL_TIME - base ? -1 : base + (int)number;
}

int signal_of_name(const char *text)
{
	const char *name = text + (strncasecmp(text, "SIG", strlen("SIG")) ? 0 : strlen("SIG"));

	if (*text >= '0' && *text <= '9')
		return add_number(0, text);
	if (!strncasecmp(name, "RTMIN", strlen("RTMIN")))
		return add_number(FIRST_REAL_TIME, name + strlen("RTMIN"));
	if (!strncasecmp(name, "RTMAX", strlen("RTMAX")))
		return add_number(LAST_REAL_TIME, name + strlen("RTMAX"));
	for (int signal = 1; signal < FIRST_REAL_TIME; signal++) {
		if (sigabbrev_np(signal) && !strcasecmp(name, sigabbrev_np(signal)))
			return signal;
	}
	return -1;
}

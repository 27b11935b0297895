/* Finds out from the kernel's log which processes were killed because memory ran out. */
#include <string.h>
#include <sys/klog.h>

#include "init/init.h"

#define READ_ALL 3
#define LOG_BYTES (64 * KIB)
#define VICTIM "ut of memory: Killed process "

bool oom_is_to_blame(pid_t pid, bool signalled)
{
	AUTO_FREE char *log = calloc(1, LOG_BYTES + 1);

	if (!log || klogctl(READ_ALL, log, LOG_BYTES) < 0)
		return false;
	for (const char *line = log; (line = strstr(line, VICTIM));) {
		line += strlen(VICTIM);
		long victim = strtol(line, NULL, 10);

		/* A shell passes on the status of a child, which started after it. */
		if (signalled ? victim == pid : victim > pid)
			return true;
	}
	return false;
}

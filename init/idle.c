/* Whether anyone in a quiet guest is waiting for an answer, or owes one. The host cannot see that.
 */
#include <stdio.h>
#include <string.h>

#include "init/init.h"
#include "init/session.h"

/* States in /proc/net/tcp. */
#define ESTABLISHED "01"
#define SYN_SENT "02"
#define FIN_WAIT1 "04"
#define LOOPBACK_SUFFIX "7F"
#define V4_DIGITS 8

/* Addresses are in hexadecimal, by little-endian words. */
static bool is_outside(const char *local, const char *remote)
{
	size_t length = strlen(remote);
	bool is_v4 = length == V4_DIGITS || !strncmp(remote, "0000000000000000FFFF0000", 24);

	return strcmp(local, remote) != 0 &&
	       !(is_v4 && !strcmp(remote + length - 2, LOOPBACK_SUFFIX));
}

static bool has_outside_connection(const char *table)
{
	char line[256], local[33], remote[33], state[3];
	FILE *file = fopen(table, "re");
	bool found = false;

	while (file && !found && fgets(line, sizeof(line), file)) {
		found = sscanf(line, "%*s %32[0-9A-F]:%*s %32[0-9A-F]:%*s %2s", local, remote,
			       state) == 3 &&
			(!strcmp(state, ESTABLISHED) || !strcmp(state, SYN_SENT) ||
			 !strcmp(state, FIN_WAIT1)) &&
			is_outside(local, remote);
	}
	if (file)
		fclose(file);
	return found;
}

void idle_report(void)
{
	uint32_t client_count;

	if (session_all_waiting(&client_count) && !has_outside_connection("/proc/net/tcp") &&
	    !has_outside_connection("/proc/net/tcp6"))
		frame_put_u32(link_out(), LINK_IDLE, client_count);
}

/* Tells the keeper of the TCP ports on which the guest's programs start to listen. */
#include <stdio.h>
#include <string.h>

#include "init/init.h"

#define LOOK_INTERVAL_NS (2 * NS_PER_S)
/* In /proc/net/tcp. */
#define LISTEN_STATE 0x0a
#define HOST_INTERNAL_DIGITS "0200007F"
/* From here on the kernel chooses them, for programs that tell their clients in other ways. */
#define FIRST_EPHEMERAL_PORT 32768

static uint8_t told[FIRST_EPHEMERAL_PORT / 8];

static void look_in(const char *table)
{
	char line[256], address[33], port_digits[5], state_digits[3];
	FILE *file = fopen(table, "re");

	while (file && fgets(line, sizeof(line), file)) {
		if (sscanf(line, "%*s %32[0-9A-F]:%4s %*s %2s", address, port_digits,
			   state_digits) != 3)
			continue;
		/* Listeners come first, and the rest takes the kernel long to list. */
		if (strtoul(state_digits, NULL, 16) != LISTEN_STATE)
			break;
		unsigned long port = strtoul(port_digits, NULL, 16);

		if (port >= FIRST_EPHEMERAL_PORT || told[port / 8] >> port % 8 & 1 ||
		    !strcmp(address, HOST_INTERNAL_DIGITS))
			continue;
		told[port / 8] |= (uint8_t)(1 << port % 8);
		frame_put_u32(link_out(), LINK_LISTENING, (uint32_t)port);
		link_flush();
	}
	if (file)
		fclose(file);
}

static void look(void *timer)
{
	look_in("/proc/net/tcp");
	look_in("/proc/net/tcp6");
	loop_timer_start(&init_loop, timer, LOOK_INTERVAL_NS);
}

void listeners_watch(void)
{
	static struct loop_timer timer = {.expired = look, .context = &timer};

	loop_timer_start(&init_loop, &timer, LOOK_INTERVAL_NS);
}

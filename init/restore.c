/* Fits a machine that has been restored to its new keeper, before that lets any command in. */
#include <string.h>

#include "init/init.h"
#include "init/reconnect.h"
#include "init/session.h"

static void set_clock(const char *text)
{
	uint64_t time_ns = strtoull(text ? text : "", NULL, 10);
	struct timespec time = {(time_t)(time_ns / NS_PER_S), (long)(time_ns % NS_PER_S)};

	if (time_ns)
		clock_settime(CLOCK_REALTIME, &time);
}

void restore_take_over(void)
{
	const char *how = setup_get("restored", 0);
	uint64_t started_ns = now_ns();
	struct error err;

	set_clock(setup_get("time", 0));
	bool ready = system_reconfigure(&err) == 0 && host_ports_listen(&err) == 0;

	shares_remount();
	network_restored();
	session_drop_clients(how && !strcmp(how, "resumed"));
	link_report_ready(started_ns, started_ns, ready ? NULL : &err);
}

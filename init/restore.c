/* Fits a machine that has been restored to its new keeper, before that lets any command in. */
#include <string.h>

#include "init/init.h"
#include "init/reconnect.h"
#include "init/session.h"

void restore_take_over(void)
{
	const char *how = setup_get("restored", 0);
	uint64_t started_ns = now_ns();
	struct error err;

	clock_take_from_setup();
	bool ready = system_reconfigure(&err) == 0 && host_ports_listen(&err) == 0;

	shares_remount();
	network_restored();
	session_drop_clients(how && !strcmp(how, "resumed"));
	link_report_ready(started_ns, started_ns, ready ? NULL : &err);
}

/* Obeys the keeper, and fits a restored machine to its new one before that lets a command in. */
#include <string.h>

#include "init/init.h"
#include "init/reconnect.h"
#include "init/session.h"

static void obey(struct frame *frame)
{
	if (frame->type == LINK_SHUT_DOWN) {
		shutdown_begin(reader_u32(&frame->payload));
	} else if (frame->type == LINK_FORWARD) {
		uint32_t ticket = reader_u32(&frame->payload);

		ports_forward(ticket, reader_u16(&frame->payload));
	} else if (frame->type == LINK_HOST_CHANGES) {
		shares_nudge(frame->payload);
	} else if (frame->type == LINK_ASK_IDLE) {
		idle_report();
	} else if (frame->type == LINK_SET_TIME) {
		uint64_t host_ns = reader_u64(&frame->payload);

		clock_correct(host_ns, reader_u64(&frame->payload));
	}
}

static void take_over_restored(void)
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

const struct link_handlers orders = {obey, take_over_restored, session_log_all};

/* Lists and signals the guest's sessions. */
#include <string.h>

#include "sandbox/client/handle.h"

static unsigned public_flags(uint32_t flags)
{
	return (flags & AGENT_TTY ? TINYVM_ON_TERMINAL : 0U) |
	       (flags & AGENT_DETACHED ? TINYVM_IS_DETACHED : 0U) |
	       (flags & AGENT_MAIN ? TINYVM_IS_MAIN : 0U) |
	       (flags & AGENT_ENDED ? TINYVM_HAS_ENDED : 0U);
}

/* Returns 1 if `each` has ended the listing. */
static int report_session(struct reader fields, tinyvm_session_fn *each, void *context,
			  struct error *err)
{
	tinyvm_session session = {.id = reader_u32(&fields)};

	session.pid = reader_u32(&fields);
	session.flags = public_flags(reader_u32(&fields));
	session.client_count = reader_u32(&fields);
	session.status = (int)(reader_u32(&fields) & 0xff);
	session.started_ns = reader_u64(&fields);
	size_t claimed = reader_u32(&fields), argc = MIN(claimed, fields.size_bytes + 1);
	AUTO_FREE const char **argv = calloc(argc + 1, sizeof(*argv));

	if (!argv)
		return error_set(err, ENOMEM, "out of memory");
	for (size_t i = 0; i < argc; i++)
		argv[i] = reader_string(&fields);
	session.argv = argv;
	return fields.failed ? agent_call_garbled("a session that is cut short", err)
			     : each(context, &session) != 0;
}

int tinyvm_sessions(tinyvm *vm, tinyvm_session_fn *each, void *context, struct error *err)
{
	AUTO_AGENT_CALL struct agent_call call = {0};
	AUTO_BUF struct buf request = {0};
	struct frame frame;

	frame_put(&request, AGENT_LIST_SESSIONS, NULL, 0);
	if (agent_call_begin(&call, vm, &request, 0, err) < 0)
		return -1;
	for (size_t count = 0; count <= AGENT_MAX_SESSIONS; count++) {
		int found = agent_call_next(&call, AGENT_SESSION, &frame, err);
		int ended = found > 0 ? report_session(frame.payload, each, context, err) : 0;

		if (found <= 0 || ended)
			return found < 0 || ended < 0 ? -1 : 0;
	}
	return agent_call_garbled("more sessions than it can have", err);
}

int tinyvm_signal(tinyvm *vm, uint32_t session, int signal, struct error *err)
{
	AUTO_AGENT_CALL struct agent_call call = {0};
	AUTO_BUF struct buf request = {0};
	size_t begun = frame_begin(&request, AGENT_SIGNAL_SESSION);

	buf_put_u32(&request, session);
	buf_put_u32(&request, (uint32_t)signal);
	frame_end(&request, begun);
	return agent_call_begin(&call, vm, &request, 0, err) < 0
		       ? -1
		       : agent_call_await_done(&call, err);
}

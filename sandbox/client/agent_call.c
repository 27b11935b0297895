/* Asks the agent one question on a connection of its own, and reads the frames that answer it. */
#include <poll.h>

#include "common/io.h"
#include "sandbox/client/handle.h"

int agent_call_begin(struct agent_call *call, tinyvm *vm, const struct buf *frame,
		     uint64_t timeout_ms, struct error *err)
{
	*call = (struct agent_call){.vm = vm,
				    .fd = -1,
				    .patience_ns = timeout_ms ? timeout_ms * NS_PER_MS
							      : AGENT_PATIENCE_NS};
	if (buf_size(frame) > FRAME_MAX_BYTES)
		return error_set(err, ENAMETOOLONG, "a name or a path is too long for the guest");
	if (run_join(vm, &call->run, err) < 0 || (call->fd = request_agent(vm, frame, err)) < 0) {
		if (err->code == ENOENT)
			err->code = ESRCH;
		return -1;
	}
	run_follow_peer(vm, call->fd, &call->run);
	return io_set_nonblocking(call->fd) < 0 ? error_sys(err, "cannot wait for the guest") : 0;
}

void agent_call_end(struct agent_call *call)
{
	if (call->vm)
		close_fd(&call->fd);
	buf_free(&call->in);
}

int agent_call_garbled(const char *what, struct error *err)
{
	return error_set(err, EPROTO, "the guest's agent broke the protocol: it sent %s", what);
}

static int take_refusal(const struct agent_call *call, struct frame *frame, struct error *err)
{
	agent_take_error(&frame->payload, 0, err);
	/* Only an agent of the first release gives no code, and it knows none of these calls. */
	if (!err->code)
		return error_set(
			err, ENOTSUP,
			"the guest of sandbox '%s' was booted by an older tinyvm, whose agent lacks this call; stop it and start it again",
			call->vm->store.name);
	return error_prefix(err, "in sandbox '%s'", call->vm->store.name);
}

/* Of the frame that has begun. No more is read, since a stream follows the answer to DIAL. */
static size_t missing_bytes(const struct buf *in)
{
	struct reader header = {.data = buf_data(in), .size_bytes = buf_size(in)};
	size_t payload_bytes = buf_size(in) < FRAME_HEADER_BYTES ? 0 : reader_u32(&header);

	return FRAME_HEADER_BYTES + payload_bytes - buf_size(in);
}

int agent_call_poll(struct agent_call *call, struct frame *frame, uint64_t deadline_ns,
		    struct error *err)
{
	int found;

	while (!(found = frame_next(&call->in, FRAME_MAX_BYTES, frame, err))) {
		ssize_t got = buf_read(&call->in, call->fd, missing_bytes(&call->in));

		if (!got || (got < 0 && errno != EAGAIN))
			return run_explain_loss(call->vm, call->run, err);
		if (got < 0 && io_wait(call->fd, POLLIN, deadline_ns) < 0)
			return errno == ETIMEDOUT ? 0 : error_sys(err, "cannot wait for the guest");
	}
	if (found < 0)
		return error_prefix(err, "the guest's agent broke the protocol");
	return frame->type == AGENT_ERROR ? take_refusal(call, frame, err) : 1;
}

static int report_stall(const struct agent_call *call, struct error *err)
{
	return error_set(err, ETIMEDOUT, "the guest of sandbox '%s' does not answer",
			 call->vm->store.name);
}

int agent_call_next(struct agent_call *call, uint16_t type, struct frame *frame, struct error *err)
{
	/* Frames of a later release are skipped, and win no time. */
	for (uint64_t deadline_ns = now_ns() + call->patience_ns;;) {
		int found = agent_call_poll(call, frame, deadline_ns, err);

		if (found < 0)
			return -1;
		if (found && (frame->type == AGENT_DONE || frame->type == type))
			return frame->type != AGENT_DONE;
		if (!found || now_ns() >= deadline_ns)
			return report_stall(call, err);
	}
}

int agent_call_await_done(struct agent_call *call, struct error *err)
{
	struct frame frame;

	return agent_call_next(call, AGENT_DONE, &frame, err);
}

int agent_call_send(struct agent_call *call, struct buf *out, struct error *err)
{
	if (out->failed)
		return error_set(err, ENOMEM, "out of memory");
	while (buf_send(out, call->fd) == 0) {
		if (!buf_size(out))
			return 0;
		if (io_wait(call->fd, POLLOUT, now_ns() + call->patience_ns) < 0)
			return report_stall(call, err);
	}
	/* An agent that gives up says why before it closes. */
	return agent_call_await_done(call, err) < 0
		       ? -1
		       : agent_call_garbled("its answer too soon", err);
}

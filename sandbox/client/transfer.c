/* Opens and closes a connection for what the agent sends or takes in bulk. */
#include "sandbox/client/handle.h"

static void report_progress(struct tree_copy *copy)
{
	const struct transfer *transfer = CONTAINER_OF(copy, struct transfer, copy);

	if (transfer->progress)
		transfer->progress(transfer->context, copy->entries, copy->bytes);
}

int transfer_begin(tinyvm *vm, struct transfer *transfer, uint16_t type, const char *guest_path,
		   const char *source_name, struct error *err)
{
	AUTO_BUF struct buf frame = {0};
	size_t begun = frame_begin(&frame, type);

	buf_put_string(&frame, guest_path);
	buf_put_string(&frame, source_name);
	frame_end(&frame, begun);
	int fd = run_join(vm, &transfer->run, err) < 0 ? -1 : request_agent(vm, &frame, err);

	transfer->copy = (struct tree_copy){fd, &transfer->in, AGENT_PATIENCE_NS, report_progress,
					    .owner = (uid_t)-1};
	if (fd < 0)
		return -1;
	run_follow_peer(vm, fd, &transfer->run);
	return 0;
}

int transfer_end(tinyvm *vm, struct transfer *transfer, bool succeeded, struct error *err)
{
	bool connected = transfer->copy.fd >= 0;

	close_fd(&transfer->copy.fd);
	buf_free(&transfer->in);
	if (succeeded)
		return (int)MIN(transfer->copy.skipped, INT_MAX);
	if (connected && err->code == ECONNRESET)
		return run_explain_loss(vm, transfer->run, err);
	return transfer->copy.peer_failed ? error_prefix(err, "in sandbox '%s'", vm->store.name)
					  : -1;
}

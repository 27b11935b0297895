/* What the agent sends or takes in bulk: file trees, and the kernel's log. */
#include <stdio.h>
#include <string.h>

#include "common/tree.h"
#include "common/write_signals.h"
#include "sandbox/client/handle.h"

#define MAX_KERNEL_LOG_BYTES (16 * MIB)

struct transfer {
	struct tree_copy copy;
	struct buf in;
	unsigned run;
	tinyvm_progress_fn *progress;
	void *context;
};

static void report_progress(struct tree_copy *copy)
{
	const struct transfer *transfer = CONTAINER_OF(copy, struct transfer, copy);

	if (transfer->progress)
		transfer->progress(transfer->context, copy->entries, copy->bytes);
}

static int begin(tinyvm *vm, struct transfer *transfer, uint16_t type, const char *guest_path,
		 const char *source_path, struct error *err)
{
	AUTO_BUF struct buf frame = {0};
	size_t begun = frame_begin(&frame, type);

	buf_put_string(&frame, guest_path);
	buf_put_string(&frame, source_path);
	frame_end(&frame, begun);
	int fd = run_join(vm, &transfer->run, err) < 0 ? -1 : request_agent(vm, &frame, err);

	transfer->copy = (struct tree_copy){fd, &transfer->in, AGENT_PATIENCE_NS, report_progress,
					    .owner = (uid_t)-1};
	if (fd < 0)
		return -1;
	run_follow_peer(vm, fd, &transfer->run);
	return 0;
}

static int end(tinyvm *vm, struct transfer *transfer, bool succeeded, struct error *err)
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

static int await_receipt(struct tree_copy *copy, struct error *err)
{
	struct frame frame;

	if (tree_next_frame(copy, &frame, err) < 0)
		return -1;
	return frame.type == TREE_END
		       ? 0
		       : error_set(err, EPROTO, "the guest's agent did not confirm the copy");
}

int tinyvm_copy_in(tinyvm *vm, const char *host_path, const char *guest_path,
		   tinyvm_progress_fn *progress, void *context, struct error *err)
{
	struct transfer transfer = {.progress = progress, .context = context};
	const char *slash = strrchr(host_path, '/');
	char path[PATH_MAX];

	if (context_path(vm->context, host_path, path, err) < 0)
		return -1;
	/* The guest needs the last name only, and has no business with the rest. */
	while (slash && slash > host_path && !slash[strspn(slash, "/")])
		slash = memrchr(host_path, '/', (size_t)(slash - host_path));
	return end(vm, &transfer,
		   begin(vm, &transfer, AGENT_PUT, guest_path, slash ? slash + 1 : host_path,
			 err) == 0 &&
			   tree_send(&transfer.copy, path, err) == 0 &&
			   await_receipt(&transfer.copy, err) == 0,
		   err);
}

int tinyvm_copy_out(tinyvm *vm, const char *guest_path, const char *host_path,
		    tinyvm_progress_fn *progress, void *context, struct error *err)
{
	AUTO_WRITE_SIGNALS sigset_t held = write_signals_hold();
	struct transfer transfer = {.progress = progress, .context = context};
	char path[PATH_MAX];

	if (context_path(vm->context, host_path, path, err) < 0)
		return -1;
	return end(vm, &transfer,
		   begin(vm, &transfer, AGENT_GET, guest_path, "", err) == 0 &&
			   tree_receive(&transfer.copy, path, guest_path, err) == 0,
		   err);
}

static int read_kernel_log(struct tree_copy *copy, struct buf *log, struct error *err)
{
	struct frame frame;

	while (tree_next_frame(copy, &frame, err) == 0) {
		if (frame.type != TREE_DATA || buf_size(log) > MAX_KERNEL_LOG_BYTES) {
			buf_put_u8(log, '\0');
			return log->failed ? error_set(err, ENOMEM, "out of memory") : 0;
		}
		buf_put(log, frame.payload.data, frame.payload.size_bytes);
	}
	return -1;
}

tinyvm_record *tinyvm_initcalls(tinyvm *vm, struct error *err)
{
	AUTO_RECORD struct record calls = {0};
	AUTO_BUF struct buf log = {0};
	struct transfer transfer = {0};

	if (end(vm, &transfer,
		begin(vm, &transfer, AGENT_KERNEL_LOG, "", "", err) == 0 &&
			read_kernel_log(&transfer.copy, &log, err) == 0,
		err) < 0)
		return NULL;
	/* "initcall NAME+0x0/0x20 returned 0 after 12 usecs" */
	for (char *rest = (char *)buf_data(&log), *line; (line = strsep(&rest, "\n"));) {
		const char *call = strstr(line, "] initcall "),
			   *after = call ? strstr(call, " after ") : NULL;
		char key[96] = "initcall.";

		if (after && sscanf(call, "] initcall %64[A-Za-z0-9_]", key + strlen(key)) == 1)
			record_add_number(&calls, key,
					  strtoull(after + strlen(" after "), NULL, 10));
	}
	return answer_take(&calls, err);
}

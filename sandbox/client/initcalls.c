/* Reads the times of the kernel's initcalls from the guest's log. */
#include "common/initcalls.h"
#include "sandbox/client/handle.h"

static int read_kernel_log(struct tree_copy *copy, struct buf *log, struct error *err)
{
	struct frame frame;

	while (tree_next_frame(copy, &frame, err) == 0) {
		if (frame.type != TREE_DATA || buf_size(log) > INITCALLS_MAX_LOG_BYTES)
			return log->failed ? error_set(err, ENOMEM, "out of memory") : 0;
		buf_put(log, frame.payload.data, frame.payload.size_bytes);
	}
	return -1;
}

tinyvm_record *tinyvm_initcalls(tinyvm *vm, struct error *err)
{
	AUTO_RECORD struct record calls = {0};
	AUTO_BUF struct buf log = {0};
	struct transfer transfer = {0};

	if (transfer_end(vm, &transfer,
			 transfer_begin(vm, &transfer, AGENT_KERNEL_LOG, "", "", err) == 0 &&
				 read_kernel_log(&transfer.copy, &log, err) == 0,
			 err) < 0)
		return NULL;
	initcalls_parse(&log, &calls);
	return answer_take(&calls, err);
}

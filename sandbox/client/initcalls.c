/* Reads the times of the kernel's initcalls from the guest's log. */
#include <stdio.h>
#include <string.h>

#include "sandbox/client/handle.h"

#define MAX_KERNEL_LOG_BYTES (16 * MIB)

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

	if (transfer_end(vm, &transfer,
			 transfer_begin(vm, &transfer, AGENT_KERNEL_LOG, "", "", err) == 0 &&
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

/* Serves the FILE_ frames, in a child of init whose CHILD_FD is the connection. */
#pragma once

#include "common/io.h"
#include "init/init.h"

/* Sends all of `out`, which it leaves empty. */
static inline int files_flush(struct buf *out, struct error *err)
{
	if (out->failed || io_send_all(CHILD_FD, buf_data(out), buf_size(out)) < 0)
		return error_sys(err, "cannot answer the host");
	buf_consume(out, SIZE_MAX);
	return 0;
}

/* file_watch.c. It returns only when it fails, or when the host has left. */
int file_watch(const struct file_request *request, struct buf *out, struct error *err);

/* files.c. `in` holds what has been read behind the request. What is left in `out` is yet to be
 * sent. */
int files_serve(const struct frame *frame, struct buf *in, struct buf *out, struct error *err);

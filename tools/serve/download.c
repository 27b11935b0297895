/* GET /files. */
#include "tools/serve/transfer.h"

struct download {
	struct account account;
	struct transfer transfer;
};

static void end_download(void *state)
{
	struct download *download = state;

	transfer_end(&download->transfer, &(struct error){0});
	account_close(&download->account);
}

static int fill_contents(struct request *request, struct error *err)
{
	struct transfer *transfer = &((struct download *)request->state)->transfer;

	if (transfer->path && buf_read(&request->out, transfer->fd, 64 * KIB) > 0)
		return 0;
	return transfer_end(transfer, err) < 0 ? -1 : 1;
}

int serve_download(struct request *request, struct error *err)
{
	struct download *download = request_keep(request, sizeof(*download), end_download, err);

	if (!download || account_open_for_file(request, &download->account, err) < 0 ||
	    transfer_begin(&download->transfer, request, &download->account,
			   request_argument(request, "path"), false, err) < 0)
		return -1;
	/* The first bytes show that the file can be read, while the status can still say otherwise.
	 */
	int is_empty = fill_contents(request, err);

	if (is_empty < 0)
		return -1;
	return reply_stream(request, MHD_HTTP_OK, "application/octet-stream",
			    is_empty ? 0 : MHD_SIZE_UNKNOWN, fill_contents, err);
}

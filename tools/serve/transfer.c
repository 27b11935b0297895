/* Runs the read or the write of a file beside its request. */
#include "tools/serve/transfer.h"

static void *run(void *context)
{
	struct transfer *transfer = context;
	struct error err;
	int64_t result =
		transfer->writes
			? tinyvm_file_write_fd(transfer->vm, transfer->path, transfer->thread_fd,
					       TINYVM_FILE_PARENTS, 0, transfer->config, &err)
			: tinyvm_file_read_fd(transfer->vm, transfer->path, UINT64_MAX,
					      transfer->thread_fd, transfer->config, &err);

	if (result < 0)
		transfer->failure = err;
	shutdown(transfer->thread_fd, SHUT_RDWR);
	close(transfer->thread_fd);
	return NULL;
}

int transfer_begin(struct transfer *transfer, struct request *request, struct account *account,
		   const char *path, bool writes, struct error *err)
{
	AUTO_FREE char *whole = account_path(request, account, path, err);
	int fds[2];

	if (!whole)
		return -1;
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds) < 0)
		return error_sys(err, "cannot start a transfer");
	*transfer = (struct transfer){fds[0],	       whole,  request->vm,
				      account->config, writes, .thread_fd = fds[1]};
	if (pthread_create(&transfer->thread, NULL, run, transfer) == 0) {
		whole = NULL;
		return 0;
	}
	close(fds[0]);
	close(fds[1]);
	transfer->path = NULL;
	return error_set(err, EAGAIN, "too many transfers are under way");
}

int transfer_end(struct transfer *transfer, struct error *err)
{
	if (!transfer->path)
		return 0;
	shutdown(transfer->fd, SHUT_RDWR);
	close(transfer->fd);
	pthread_join(transfer->thread, NULL);
	free(transfer->path);
	transfer->path = NULL;
	*err = transfer->failure;
	return err->code ? -1 : 0;
}

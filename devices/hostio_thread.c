/* File I/O with plain system calls on a worker thread, for hosts that refuse io_uring. */
#include "devices/hostio.h"

#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>

#include "common/io.h"

/* Operations go to the worker and come back as pointers on a socket, which is their only lock. */
struct thread_io {
	struct hostio io;
	struct loop *loop;
	int files[HOSTIO_MAX_FILES];
	int loop_end, worker_end;
	pthread_t worker;
	bool started;
	size_t in_flight;
};

static ssize_t perform(int fd, const struct hostio_op *op)
{
	off_t offset = (off_t)op->offset;

	switch (op->kind) {
	case HOSTIO_READ:
		return preadv(fd, op->data.parts, (int)op->data.count, offset);
	case HOSTIO_WRITE:
		return pwritev(fd, op->data.parts, (int)op->data.count, offset);
	case HOSTIO_SYNC:
		return fdatasync(fd);
	default:
		return fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset,
				 (off_t)op->data.size_bytes);
	}
}

static struct hostio_op *receive_op(int fd, int flags)
{
	void *op;
	ssize_t got;

	do
		got = recv(fd, &op, sizeof(op), flags);
	while (got < 0 && errno == EINTR);
	return got == sizeof(op) ? op : NULL;
}

static void send_op(int fd, void *op)
{
	io_send_all(fd, &op, sizeof(op));
}

static void *work(void *context)
{
	struct thread_io *thread = context;
	struct hostio_op *op;

	while ((op = receive_op(thread->worker_end, 0))) {
		ssize_t result = perform(thread->files[op->file], op);

		op->result = result < 0 ? -errno : result;
		send_op(thread->worker_end, op);
	}
	return NULL;
}

static void thread_submit(struct hostio *io, struct hostio_op *op)
{
	struct thread_io *thread = CONTAINER_OF(io, struct thread_io, io);
	/* Started at first use, so that it inherits the process's confinement. */
	int failure = thread->started ? 0 : pthread_create(&thread->worker, NULL, work, thread);

	thread->started = !failure;
	thread->in_flight++;
	op->result = -failure;
	send_op(failure ? thread->worker_end : thread->loop_end, op);
}

static void thread_run(struct hostio *io, bool drain)
{
	struct thread_io *thread = CONTAINER_OF(io, struct thread_io, io);
	struct hostio_op *op;

	while (thread->in_flight && (op = receive_op(thread->loop_end, drain ? 0 : MSG_DONTWAIT))) {
		thread->in_flight--;
		op->done(op);
	}
}

static void on_completions(void *context, uint32_t events)
{
	(void)events;
	thread_run(context, false);
}

static void thread_destroy(struct hostio *io)
{
	struct thread_io *thread = CONTAINER_OF(io, struct thread_io, io);

	loop_close(thread->loop, &thread->loop_end);
	if (thread->started)
		pthread_join(thread->worker, NULL);
	close_fd(&thread->worker_end);
	free(thread);
}

struct hostio *hostio_thread_create(struct loop *loop, const int *files, size_t file_count,
				    struct error *err)
{
	struct thread_io *thread = calloc(1, sizeof(*thread));
	int ends[2];

	if (!thread || socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0) {
		error_sys(err, "cannot set up disk I/O");
		free(thread);
		return NULL;
	}
	thread->io = (struct hostio){thread_submit, thread_run, thread_destroy};
	thread->loop = loop;
	thread->loop_end = ends[0];
	thread->worker_end = ends[1];
	memcpy(thread->files, files, file_count * sizeof(*files));
	if (loop_watch(loop, thread->loop_end, EPOLLIN, on_completions, &thread->io) < 0) {
		error_sys(err, "cannot set up disk I/O");
		thread_destroy(&thread->io);
		return NULL;
	}
	return &thread->io;
}

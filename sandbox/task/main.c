/* tinyvm-task: makes one of the library's blocking calls for an embedder, and reports the result.
 */
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>

#include "common/io.h"
#include "sandbox/client/handle.h"
#include "sandbox/client/task_proto.h"

#define PROGRESS_INTERVAL_NS (100 * NS_PER_MS)

static struct {
	uint64_t entries, bytes;
	uint64_t told_ns;
} progress;

static void put_progress(struct buf *out)
{
	size_t begun = frame_begin(out, TASK_PROGRESS);

	buf_put_u64(out, progress.entries);
	buf_put_u64(out, progress.bytes);
	frame_end(out, begun);
}

/* A caller that is not reading misses some reports, and does not hold up the copy. */
static void on_progress(void *context, uint64_t entries, uint64_t bytes)
{
	AUTO_BUF struct buf frame = {0};

	(void)context;
	progress.entries = entries;
	progress.bytes = bytes;
	if (now_ns() - progress.told_ns < PROGRESS_INTERVAL_NS)
		return;
	progress.told_ns = now_ns();
	put_progress(&frame);
	send(TASK_SOCKET_FD, buf_data(&frame), buf_size(&frame), MSG_DONTWAIT | MSG_NOSIGNAL);
}

static void *exit_with_caller(void *context)
{
	(void)context;
	io_wait(TASK_SOCKET_FD, POLLRDHUP, 0);
	_exit(EXIT_SUCCESS);
}

static int64_t make_call(tinyvm *vm, enum task_call call, const struct record *request,
			 struct error *err)
{
	const char *host_path = record_text(request, "host_path"),
		   *guest_path = record_text(request, "guest_path");
	AUTO_CONFIG tinyvm_config config = {0};

	record_add_group(&config.values, request, "setting.");
	switch (call) {
	case TASK_STOP:
		return tinyvm_stop(vm, (unsigned)record_number(request, "grace_ms"), err);
	case TASK_SNAPSHOT:
		return tinyvm_snapshot(vm, record_text(request, "snapshot"), err);
	case TASK_HIBERNATE:
		return tinyvm_hibernate(vm, err);
	case TASK_COPY_IN:
		return tinyvm_copy_in(vm, host_path, guest_path, on_progress, NULL, err);
	case TASK_COPY_OUT:
		return tinyvm_copy_out(vm, guest_path, host_path, on_progress, NULL, err);
	case TASK_READ:
		return tinyvm_file_read_fd(vm, guest_path, record_number(request, "max_bytes"),
					   TASK_FILE_FD, &config, err);
	case TASK_WRITE:
		return tinyvm_file_write_fd(vm, guest_path, TASK_FILE_FD,
					    (unsigned)record_number(request, "flags"),
					    (unsigned)record_number(request, "mode"), &config, err);
	}
	return error_set(err, ENOTSUP, "tinyvm-task is from an older release than the library");
}

static int64_t serve(struct error *err)
{
	AUTO_RECORD struct record request = {0};
	AUTO_BUF struct buf in = {0};
	struct frame frame;
	pthread_t thread;

	if (frame_receive(TASK_SOCKET_FD, &in, KEEPER_MAX_FRAME_BYTES, 0, &frame, err) < 0)
		return -1;
	record_add_all(&request, "", frame.payload);
	enum task_call call = (enum task_call)record_number(&request, "call");

	if (call >= TASK_COPY_IN && (errno = pthread_create(&thread, NULL, exit_with_caller, NULL)))
		return error_sys(err, "cannot start tinyvm-task");
	/* Not tinyvm_open: a sandbox that has gone meanwhile is for the call itself to explain. */
	tinyvm_context *context = tinyvm_context_new(record_text(&request, "home"), err);
	tinyvm *vm = context ? handle_new(context, err) : NULL;

	if (!vm)
		return -1;
	vm->store = store_sibling(&vm->store, record_text(&request, "name"), false);
	return make_call(vm, call, &request, err);
}

int main(void)
{
	AUTO_BUF struct buf out = {0};
	char line[ERROR_LINE_BYTES];
	struct error err;

	if (getsockopt(TASK_SOCKET_FD, SOL_SOCKET, SO_TYPE, &(int){0}, &(socklen_t){sizeof(int)}) <
	    0) {
		fputs("tinyvm-task is started by libtinyvm, not by hand\n", stderr);
		return EXIT_FAILURE;
	}
	/* Our parent reaps this first process at once, and is left with no child to look after. */
	if (fork())
		return EXIT_SUCCESS;
	setsid();
	signal(SIGXFSZ, SIG_IGN);
	int64_t result = serve(&err);

	/* Whoever reads the other end of a pipe sees its end no later than the result. */
	close(TASK_FILE_FD);
	put_progress(&out);
	size_t begun = frame_begin(&out, result < 0 ? TASK_FAILED : TASK_DONE);

	if (result < 0)
		buf_put_string(&out, error_encode(&err, line));
	else
		buf_put_u64(&out, (uint64_t)result);
	frame_end(&out, begun);
	io_send_all(TASK_SOCKET_FD, buf_data(&out), buf_size(&out));
	return EXIT_SUCCESS;
}

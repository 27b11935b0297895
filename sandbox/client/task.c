/* Has tinyvm-task make a slow call, so that the caller's event loop need not wait for it. */
#include <poll.h>
#include <sys/socket.h>

#include "common/io.h"
#include "common/spawn.h"
#include "sandbox/client/handle.h"
#include "sandbox/client/task_proto.h"
#include "sandbox/settings/install.h"

struct tinyvm_task {
	int fd;
	struct buf in;
	uint64_t entries, bytes;
	bool is_done;
	int64_t result; /* -1 after a failure */
	struct error failure;
};

static int start_helper(tinyvm_task *task, const struct buf *frame, int file_fd, struct error *err)
{
	char prefix[PATH_MAX];
	int ends[2];

	if (install_prefix(prefix, err) < 0)
		return -1;
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
		return error_sys(err, "cannot start tinyvm-task");
	AUTO_CLOSE int theirs = ends[1];
	const int fds[] = {-1, -1, -1, [TASK_SOCKET_FD] = theirs, [TASK_FILE_FD] = file_fd};

	task->fd = ends[0];
	pid_t pid = spawn_helper(prefix, (const char *[]){"tinyvm-task", NULL}, fds,
				 ARRAY_SIZE(fds), err);

	/* This first process forks the one that does the work, and exits. */
	spawn_reap(pid);
	close_fd(&theirs);
	if (pid >= 0 && (io_send_all(task->fd, buf_data(frame), buf_size(frame)) < 0 ||
			 io_set_nonblocking(task->fd) < 0))
		return error_sys(err, "cannot start tinyvm-task");
	return pid < 0 ? -1 : 0;
}

/* `request` has the call's arguments. */
static tinyvm_task *begin(tinyvm *vm, enum task_call call, struct record *request, int file_fd,
			  struct error *err)
{
	AUTO_BUF struct buf frame = {0};
	unsigned run;

	/* So that the handle too hears how the run ends. */
	if (run_join(vm, &run, err) < 0)
		return NULL;
	record_add_number(request, "call", call);
	record_add(request, RECORD_TEXT, "home", vm->store.home);
	record_add(request, RECORD_TEXT, "name", vm->store.name);
	frame_put(&frame, TASK_REQUEST, buf_data(&request->entries), buf_size(&request->entries));
	tinyvm_task *task = request->entries.failed || frame.failed ? NULL : malloc(sizeof(*task));

	if (!task) {
		error_set(err, ENOMEM, "out of memory");
		return NULL;
	}
	*task = (tinyvm_task){.fd = -1};
	if (start_helper(task, &frame, file_fd, err) == 0)
		return task;
	tinyvm_task_close(task);
	return NULL;
}

tinyvm_task *tinyvm_begin_stop(tinyvm *vm, unsigned grace_ms, struct error *err)
{
	AUTO_RECORD struct record request = {0};

	record_add_number(&request, "grace_ms", grace_ms);
	return begin(vm, TASK_STOP, &request, -1, err);
}

tinyvm_task *tinyvm_begin_snapshot(tinyvm *vm, const char *name, struct error *err)
{
	AUTO_RECORD struct record request = {0};

	record_add(&request, RECORD_TEXT, "snapshot", name);
	return name_check(name, "snapshot", err) < 0 ? NULL
						     : begin(vm, TASK_SNAPSHOT, &request, -1, err);
}

tinyvm_task *tinyvm_begin_hibernate(tinyvm *vm, struct error *err)
{
	AUTO_RECORD struct record request = {0};

	return begin(vm, TASK_HIBERNATE, &request, -1, err);
}

static tinyvm_task *begin_copy(tinyvm *vm, enum task_call call, const char *host_path,
			       const char *guest_path, struct error *err)
{
	AUTO_RECORD struct record request = {0};
	char path[PATH_MAX];

	if (context_absolute_path(vm->context, host_path, path, err) < 0)
		return NULL;
	record_add(&request, RECORD_TEXT, "host_path", path);
	record_add(&request, RECORD_TEXT, "guest_path", guest_path);
	return begin(vm, call, &request, -1, err);
}

tinyvm_task *tinyvm_begin_copy_in(tinyvm *vm, const char *host_path, const char *guest_path,
				  struct error *err)
{
	return begin_copy(vm, TASK_COPY_IN, host_path, guest_path, err);
}

tinyvm_task *tinyvm_begin_copy_out(tinyvm *vm, const char *guest_path, const char *host_path,
				   struct error *err)
{
	return begin_copy(vm, TASK_COPY_OUT, host_path, guest_path, err);
}

static tinyvm_task *begin_file(tinyvm *vm, enum task_call call, struct record *request,
			       const char *path, int fd, const tinyvm_config *config,
			       struct error *err)
{
	/* The helper would take it for /dev/null, and so empty the file. */
	if (fd < 0) {
		error_set(err, EBADF, "%d is not a descriptor", fd);
		return NULL;
	}
	record_add(request, RECORD_TEXT, "guest_path", path);
	if (config)
		record_add_all(request, "setting.", record_reader(&config->values));
	return begin(vm, call, request, fd, err);
}

tinyvm_task *tinyvm_begin_file_read_fd(tinyvm *vm, const char *path, uint64_t max_bytes, int fd,
				       const tinyvm_config *config, struct error *err)
{
	AUTO_RECORD struct record request = {0};

	record_add_number(&request, "max_bytes", max_bytes);
	return begin_file(vm, TASK_READ, &request, path, fd, config, err);
}

tinyvm_task *tinyvm_begin_file_write_fd(tinyvm *vm, const char *path, int fd, unsigned flags,
					unsigned mode, const tinyvm_config *config,
					struct error *err)
{
	AUTO_RECORD struct record request = {0};

	record_add_number(&request, "flags", flags);
	record_add_number(&request, "mode", mode);
	return begin_file(vm, TASK_WRITE, &request, path, fd, config, err);
}

static void take_frame(tinyvm_task *task, struct frame *frame)
{
	if (frame->type == TASK_PROGRESS) {
		task->entries = reader_u64(&frame->payload);
		task->bytes = reader_u64(&frame->payload);
		return;
	}
	task->is_done = true;
	task->result = frame->type == TASK_DONE
			       ? (int64_t)reader_u64(&frame->payload)
			       : error_decode(&task->failure, reader_string(&frame->payload), EIO);
}

int tinyvm_task_wait(tinyvm_task *task, int timeout_ms, struct error *err)
{
	struct frame frame;

	for (uint64_t deadline_ns = deadline_after(timeout_ms); !task->is_done;) {
		if (frame_next(&task->in, FRAME_MAX_BYTES, &frame, err) > 0) {
			take_frame(task, &frame);
			continue;
		}
		ssize_t got = buf_read(&task->in, task->fd, 4 * KIB);

		if (!got || (got < 0 && errno != EAGAIN)) {
			task->is_done = true;
			task->result =
				error_set(&task->failure, EIO, "tinyvm-task crashed or was killed");
		} else if (got < 0 && io_wait(task->fd, POLLIN, deadline_ns) < 0) {
			return errno == ETIMEDOUT ? 0
						  : error_sys(err, "cannot wait for tinyvm-task");
		}
	}
	if (task->result < 0)
		*err = task->failure;
	return task->result < 0 ? -1 : 1;
}

int64_t tinyvm_task_result(const tinyvm_task *task)
{
	return task->result;
}

void tinyvm_task_progress(const tinyvm_task *task, uint64_t *entries, uint64_t *bytes)
{
	*entries = task->entries;
	*bytes = task->bytes;
}

int tinyvm_task_fd(const tinyvm_task *task)
{
	return task->fd;
}

void tinyvm_task_close(tinyvm_task *task)
{
	if (!task)
		return;
	/* Closing would not be enough, since a child of the caller's may have a copy. */
	if (task->fd >= 0)
		shutdown(task->fd, SHUT_RDWR);
	close_fd(&task->fd);
	buf_free(&task->in);
	free(task);
}

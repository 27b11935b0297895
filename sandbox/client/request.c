/* Sends the keeper a line, on a connection of its own, and turns a refusal into an error. */
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#include "common/io.h"
#include "common/refusals.h"
#include "sandbox/client/handle.h"

#define RETRY_NS (5 * NS_PER_MS)

static int report_not_running(const tinyvm *vm, struct error *err)
{
	const char *name = vm->store.name;

	if (store_is_lent(&vm->store)) {
		store_report_held(&vm->store, store_holder(&vm->store), err);
		err->code = ESRCH;
		return -1;
	}
	if (store_has(&vm->store, STORE_MANIFEST)) {
		error_set(err, ESRCH, "sandbox '%s' is hibernated; resume it", name);
		return error_for_command(err, "`tinyvm resume %s` brings it back", name);
	}
	if (store_has(&vm->store, STORE_SETTINGS)) {
		error_set(err, ESRCH, "sandbox '%s' is not running; start it", name);
		return error_for_command(err, "`tinyvm start %s` starts it", name);
	}
	return error_set(err, ENOENT, "sandbox '%s' has ended and is gone", name);
}

static int connect_keeper(const tinyvm *vm, bool awaits_preparation, struct error *err)
{
	const char *name = vm->store.name,
		   *socket = vm->is_visit ? STORE_VISIT_SOCKET : STORE_SOCKET;
	char path[PATH_MAX];

	for (uint64_t deadline_ns = now_ns() + KEEPER_PATIENCE_NS;;) {
		AUTO_CLOSE int dir_fd =
			open(store_path(&vm->store, "", path), O_PATH | O_DIRECTORY | O_CLOEXEC);
		int fd = dir_fd < 0 ? -1 : store_socket(dir_fd, socket, false, 0);

		if (fd >= 0)
			return fd;
		if ((errno != ENOENT && errno != ECONNREFUSED) || now_ns() > deadline_ns)
			return error_sys(err, "cannot reach sandbox '%s'", name);
		enum holder holder = store_holder(&vm->store);

		if (holder == HELD_BY_NOBODY || holder == HELD_TO_EXPORT || holder == HELD_TO_COPY)
			return report_not_running(vm, err);
		if (holder == HELD_TO_PREPARE && !awaits_preparation)
			return error_set(err, EINPROGRESS, "sandbox '%s' is starting", name);
		if (holder == HELD_TO_PREPARE)
			deadline_ns = now_ns() + KEEPER_PATIENCE_NS;
		/* Otherwise a keeper is just starting or just ending, or a small change is made. */
		nanosleep(&(struct timespec){.tv_nsec = RETRY_NS}, NULL);
	}
}

int request_open(tinyvm *vm, const char *line, struct error *err)
{
	int fd = connect_keeper(vm, strcmp(line, REQUEST_INSPECT) != 0, err);

	/* If the keeper has just gone, reading the answer finds that out. */
	if (fd >= 0)
		io_send_all(fd, line, strlen(line));
	return fd;
}

int request_check_answer(tinyvm *vm, const char *answer, struct error *err)
{
	const char *name = vm->store.name;

	if (!strncmp(answer, "OK", 2))
		return 0;
	if (strncmp(answer, "ERR ", strlen("ERR ")) != 0)
		return error_set(err, EPROTO, "sandbox '%s' gave a garbled answer", name);
	const char *refusal = answer + strlen("ERR ");

	if (!strcmp(refusal, REFUSAL_PAUSED)) {
		error_set(err, EBUSY, "sandbox '%s' is paused; resume it", name);
		return error_for_command(err, "`tinyvm resume %s` lets it go on", name);
	}
	if (!strcmp(refusal, REFUSAL_STOPPING))
		return error_set(err, ESRCH, "sandbox '%s' is stopping", name);
	if (!strcmp(refusal, REFUSAL_UNKNOWN_VERB))
		return error_set(
			err, ENOTSUP,
			"sandbox '%s' was started by an older tinyvm, which lacks this call; stop it and start it again",
			name);
	error_decode(err, refusal, strcmp(refusal, REFUSAL_TOO_MANY) ? ECONNREFUSED : EMFILE);
	return error_prefix(err, "sandbox '%s'", name);
}

/* 0 if the socket closed first. */
static int read_answer(int fd, char answer[LINE_MAX_BYTES], uint64_t deadline_ns)
{
	for (size_t length = 0; length < LINE_MAX_BYTES;) {
		if (io_wait(fd, POLLIN, deadline_ns) < 0)
			return -1;
		ssize_t got =
			recv(fd, answer + length, LINE_MAX_BYTES - length, MSG_PEEK | MSG_DONTWAIT);
		char *newline = got > 0 ? memchr(answer + length, '\n', (size_t)got) : NULL;

		if (got <= 0 ||
		    (got = recv(fd, answer + length,
				newline ? (size_t)(newline - answer) + 1 - length : (size_t)got,
				MSG_DONTWAIT)) <= 0)
			return 0;
		if (newline) {
			*newline = '\0';
			return 1;
		}
		length += (size_t)got;
	}
	errno = EPROTO;
	return -1;
}

int request(tinyvm *vm, const char *line, char answer[LINE_MAX_BYTES], struct error *err)
{
	/*
	 * A keeper that ends closes on its clients. One that is killed may do so before it closes
	 * its listener, so that only the third try learns what became of it.
	 */
	for (int tries = 0; tries < 3; tries++) {
		AUTO_CLOSE int fd = request_open(vm, line, err);
		int found = fd < 0 ? -1 : read_answer(fd, answer, now_ns() + KEEPER_PATIENCE_NS);

		if (found < 0)
			return fd < 0 ? -1
				      : error_sys(err, "sandbox '%s' does not answer",
						  vm->store.name);
		if (found)
			return request_check_answer(vm, answer, err) < 0 ? -1 : take_fd(&fd);
	}
	return error_set(err, ECONNRESET, "sandbox '%s' closed the connection", vm->store.name);
}

int request_save(tinyvm *vm, const char *line, struct error *err)
{
	char answer[LINE_MAX_BYTES];
	AUTO_CLOSE int fd = request_open(vm, line, err);

	if (fd < 0)
		return -1;
	if (read_answer(fd, answer, 0) <= 0)
		return error_set(err, ECONNRESET, "sandbox '%s' ended while it was being saved",
				 vm->store.name);
	return request_check_answer(vm, answer, err);
}

int request_order(tinyvm *vm, const char *line, struct error *err)
{
	char answer[LINE_MAX_BYTES];
	AUTO_CLOSE int fd = request(vm, line, answer, err);

	return fd < 0 ? -1 : 0;
}

int tinyvm_connect(tinyvm *vm, uint32_t port, struct error *err)
{
	char line[32], answer[LINE_MAX_BYTES];

	snprintf(line, sizeof(line), "CONNECT %u\n", port);
	return request(vm, line, answer, err);
}

int request_agent(tinyvm *vm, const struct buf *frame, struct error *err)
{
	if (frame->failed)
		return error_set(err, ENOMEM, "out of memory");
	int fd = tinyvm_connect(vm, AGENT_PORT, err);

	if (fd < 0)
		return -1;
	pthread_mutex_lock(&vm->lock);
	vm->agent_connects++;
	pthread_mutex_unlock(&vm->lock);
	/* If the guest has just gone, reading finds that out, and why. */
	io_send_all(fd, buf_data(frame), buf_size(frame));
	return fd;
}

/* Orders to a running sandbox, each on a connection of its own. */
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#include "common/agent_proto.h"
#include "common/io.h"
#include "sandbox/client/handle.h"
#include "sandbox/state/saved_machine.h"

#define RETRY_NS (5 * NS_PER_MS)

static int connect_keeper(const tinyvm *vm, struct error *err)
{
	const char *name = vm->store.name;
	char path[PATH_MAX];

	for (uint64_t deadline_ns = now_ns() + KEEPER_PATIENCE_NS;;) {
		AUTO_CLOSE int dir_fd =
			open(store_path(&vm->store, "", path), O_PATH | O_DIRECTORY | O_CLOEXEC);
		int fd = dir_fd < 0 ? -1 : store_socket(dir_fd, STORE_SOCKET, false, 0);

		if (fd >= 0)
			return fd;
		if ((errno != ENOENT && errno != ECONNREFUSED) || now_ns() > deadline_ns)
			return error_sys(err, "cannot reach sandbox '%s'", name);
		/* Locked, with no socket: its keeper is just starting, or just ending. */
		if (!store_is_locked(&vm->store))
			break;
		nanosleep(&(struct timespec){.tv_nsec = RETRY_NS}, NULL);
	}
	if (store_has(&vm->store, STORE_MANIFEST))
		return error_set(err, ESRCH,
				 "sandbox '%s' is hibernated; `tinyvm resume %s` brings it back",
				 name, name);
	if (store_has(&vm->store, STORE_SETTINGS))
		return error_set(err, ESRCH,
				 "sandbox '%s' is not running; `tinyvm start %s` starts it", name,
				 name);
	return error_set(err, ENOENT, "sandbox '%s' has ended and is gone", name);
}

int request_open(tinyvm *vm, const char *line, struct error *err)
{
	int fd = connect_keeper(vm, err);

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
	if (!strcmp(answer, "ERR the sandbox is paused"))
		return error_set(err, EBUSY,
				 "sandbox '%s' is paused; `tinyvm resume %s` lets it go on", name,
				 name);
	if (!strcmp(answer, "ERR the sandbox is stopping"))
		return error_set(err, ESRCH, "sandbox '%s' is stopping", name);
	if (strncmp(answer, "ERR ", 4) != 0)
		return error_set(err, EPROTO, "sandbox '%s' gave a garbled answer", name);
	char *reason;
	long code = strtol(answer + 4, &reason, 10);

	if (code > 0 && code <= INT_MAX && *reason == ' ')
		return error_set(err, (int)code, "sandbox '%s':%s", name, reason);
	/* The public verbs' refusals have no code. */
	return error_set(err, strstr(answer, "too many connections") ? EMFILE : ECONNREFUSED,
			 "sandbox '%s': %s", name, answer + 4);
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

static int order(tinyvm *vm, const char *line, struct error *err)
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

int tinyvm_pause(tinyvm *vm, struct error *err)
{
	return order(vm, "PAUSE\n", err);
}

int tinyvm_resume(tinyvm *vm, struct error *err)
{
	tinyvm_config changes = {0};

	if (order(vm, "RESUME\n", err) == 0)
		return 0;
	if (err->code != ESRCH || !store_has(&vm->store, STORE_MANIFEST))
		return -1;
	int result = tinyvm_config_set(&changes, "detach", "true", err) < 0
			     ? -1
			     : tinyvm_start(vm, &changes, 0, err);

	record_clear(&changes.values);
	/* Someone else was quicker. */
	return result < 0 && err->code == EBUSY ? order(vm, "RESUME\n", err) : result;
}

/* Someone else may have started the sandbox since the run that the handle last heard of. */
static int catch_up(tinyvm *vm, struct error *err)
{
	unsigned run;

	return tinyvm_wait(vm, TINYVM_ENDED, 0, err) > 0 ? watch_join(vm, &run, err) : 0;
}

int tinyvm_hibernate(tinyvm *vm, struct error *err)
{
	if (catch_up(vm, err) < 0)
		return -1;
	if (request_save(vm, "HIBERNATE\n", err) < 0)
		return err->code == ESRCH && store_has(&vm->store, STORE_MANIFEST) ? 0 : -1;
	return tinyvm_wait(vm, TINYVM_GONE, -1, err) < 0 ? -1 : 0;
}

/* Sends an order that may end the VM. Returns 1 once it has ended, 0 if it runs on. */
static int order_end(tinyvm *vm, const char *line, struct error *err)
{
	char answer[LINE_MAX_BYTES];
	int ended = tinyvm_wait(vm, TINYVM_ENDED, 0, err);

	if (ended)
		return ended > 0 || err->code == ENOENT ? 1 : -1;
	AUTO_CLOSE int fd = request(vm, line, answer, err);

	if (fd < 0 && err->code != ESRCH && err->code != ENOENT)
		return -1;
	if (fd >= 0 && strcmp(answer, "OK stopping") != 0)
		return 0;
	return tinyvm_wait(vm, TINYVM_ENDED, -1, err);
}

int tinyvm_stop(tinyvm *vm, unsigned grace_ms, struct error *err)
{
	char line[32];

	snprintf(line, sizeof(line), "STOP %u\n", grace_ms);
	return catch_up(vm, err) < 0 || order_end(vm, line, err) < 0 ? -1 : 0;
}

static int discard_hibernation(tinyvm *vm, struct error *err)
{
	AUTO_RECORD tinyvm_record outcome = {0};
	struct claim claim;

	if (store_claim(&vm->store, false, &claim, err) < 0)
		return -1;
	record_add(&outcome, RECORD_TEXT, "reason", "killed");
	record_add(&outcome, RECORD_TEXT, "message", "the sandbox was killed");
	record_add_number(&outcome, "ended", clock_ns(CLOCK_REALTIME) / NS_PER_S);
	int result = saved_discard(claim.dir_fd, err) < 0
			     ? -1
			     : store_write_record(claim.dir_fd, STORE_OUTCOME, &outcome, err);

	store_release(&claim);
	return result;
}

int tinyvm_kill(tinyvm *vm, struct error *err)
{
	if (catch_up(vm, err) < 0 || order_end(vm, "KILL\n", err) < 0)
		return -1;
	return store_has(&vm->store, STORE_MANIFEST) ? discard_hibernation(vm, err) : 0;
}

int tinyvm_release(tinyvm *vm, struct error *err)
{
	char line[32];

	pthread_mutex_lock(&vm->lock);
	snprintf(line, sizeof(line), "RELEASE %zu\n", vm->agent_connects - vm->commands_running);
	pthread_mutex_unlock(&vm->lock);
	return order_end(vm, line, err);
}

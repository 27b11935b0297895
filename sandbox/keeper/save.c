/*
 * Saves the machine. The monitor writes its state, memory and disk, as of one instant, to files
 * that are made here. A child then syncs and hashes them, so that the keeper's loop never waits for
 * the disk. For a snapshot the machine runs on meanwhile.
 */
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#include "common/io.h"
#include "common/layer.h"
#include "sandbox/images/base_copies.h"
#include "sandbox/keeper/keeper.h"

#define MEMORY_MAGIC "TVMMEMRY"
#define MEMORY_VERSION 1

static const char *const file_names[] = {[MONITOR_SAVE_STATE] = STORE_STATE,
					 [MONITOR_SAVE_MEMORY] = STORE_MEMORY,
					 [MONITOR_SAVE_FROZEN] = STORE_FROZEN};

static struct {
	enum saved_kind kind;
	int client_fd, dir_fd;
	int fds[MONITOR_SAVE_FDS];
	size_t fd_count;
	struct record manifest;
	/* While a child seals a hibernation: its pid, and the socket on which it says how that
	 * went. */
	pid_t sealer_pid;
	int sealer_fd;
} save = {.client_fd = -1, .dir_fd = -1, .sealer_fd = -1};

/* `err` is NULL for success. */
static void answer(int fd, const struct error *err)
{
	char line[ERROR_LINE_BYTES];
	AUTO_BUF struct buf out = {0};

	if (err)
		buf_printf(&out, "ERR %s\n", error_encode(err, line));
	else
		buf_printf(&out, "OK\n");
	buf_send(&out, fd);
}

static void release(void)
{
	while (save.fd_count)
		close_fd(&save.fds[--save.fd_count]);
	close_fd(&save.client_fd);
	close_fd(&save.dir_fd);
	record_clear(&save.manifest);
}

static void fail(const struct error *err)
{
	struct error cause;

	/* On a full disk, the guest needs the space back before it runs again. */
	for (size_t i = 0; i < save.fd_count; i++) {
		if (ftruncate(save.fds[i], 0) < 0)
			break;
	}
	if (save.kind == SAVED_HIBERNATION && saved_discard(keeper.claim.dir_fd, &cause) < 0)
		machine_halt("failed", &cause);
	answer(save.client_fd, err);
	release();
}

static int check_allowed(struct error *err)
{
	uint64_t ignored;

	if (keeper_is_bare())
		return error_set(err, ENOTSUP,
				 "a machine from `boot` has no agent, and cannot be saved");
	if (save.kind == SAVED_HIBERNATION && !keeper.persistent)
		return error_set(
			err, EINVAL,
			"it keeps no disk, so it cannot hibernate; make a snapshot, or run it with --name and without --rm");
	if (save.kind == SAVED_FORK && keeper.spec.net_mode == NET_TAP)
		return error_set(
			err, EINVAL,
			"clones cannot share its TAP device; make a snapshot, and run it with another --net tap:NAME");
	if (storage_check_image(storage_image(&ignored), err) < 0)
		return -1;
	return storage_describe_disks(&save.manifest, err);
}

static int format_memory(int fd)
{
	uint64_t size_bytes = keeper.spec.memory_bytes;
	AUTO_BUF struct buf header = {0};

	buf_put(&header, MEMORY_MAGIC, strlen(MEMORY_MAGIC));
	buf_put_u32(&header, MEMORY_VERSION);
	buf_put_u64(&header, size_bytes);
	if (header.failed || io_pwrite_all(fd, buf_data(&header), buf_size(&header), 0) < 0)
		return -1;
	return ftruncate(fd, (off_t)(MONITOR_MEMORY_OFFSET + size_bytes));
}

static int create_files(const char *directory, struct error *err)
{
	bool has_frozen = save.kind != SAVED_HIBERNATION;
	struct store place =
		has_frozen ? store_sibling(&keeper.store, directory, true) : keeper.store;
	char path[PATH_MAX];
	uint64_t disk_bytes;

	if (has_frozen && (*directory != '.' || !name_is_valid(directory + 1)))
		return error_set(err, EINVAL, "that is no directory for a new snapshot");
	save.dir_fd = open(store_path(&place, "", path), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	for (size_t i = 0; i < (has_frozen ? MONITOR_SAVE_FDS : MONITOR_SAVE_FROZEN); i++) {
		save.fds[i] = openat(save.dir_fd, file_names[i],
				     O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
		save.fd_count += save.fds[i] >= 0;
		if (save.fds[i] < 0 || (i == MONITOR_SAVE_MEMORY && format_memory(save.fds[i]) < 0))
			return error_sys(err, "cannot save it in %s", keeper.store.home);
	}
	storage_image(&disk_bytes);
	return has_frozen ? layer_format(save.fds[MONITOR_SAVE_FROZEN], disk_bytes, err) : 0;
}

static int tell_monitor(struct error *err)
{
	struct monitor_message message = {.type = MONITOR_SAVE};

	if (io_send_message(monitor.fd, &message, sizeof(message), save.fds, save.fd_count) < 0)
		return error_sys(err, "cannot reach tinyvm-monitor");
	return 0;
}

void save_begin(enum saved_kind kind, const char *directory, int client_fd)
{
	struct error err;

	save.kind = kind;
	save.client_fd = client_fd;
	if (check_allowed(&err) < 0 || create_files(directory, &err) < 0 || tell_monitor(&err) < 0)
		fail(&err);
	else
		machine_raise(EVENT_SAVE);
}

static void describe(struct record *manifest)
{
	AUTO_CONFIG tinyvm_config kept = {0};

	record_add(manifest, RECORD_TEXT, "sandbox", keeper.store.name);
	record_add_number(manifest, "created", clock_ns(CLOCK_REALTIME) / NS_PER_S);
	guest_save(manifest);
	config_copy(&kept, &keeper.config, TINYVM_STORED);
	record_add_all(manifest, "settings.", record_reader(&kept.values));
}

/* In a child, which must not keep the keeper's lock or sockets open. */
static void seal_snapshot(void)
{
	enum {
		CLIENT,
		DIRECTORY,
		IMAGE,
		COUNT
	};
	bool is_kept = keeper.persistent || keeper.start == START_CLONE;
	uint64_t ignored;
	struct error err;

	if (dup2(save.client_fd, CLIENT) < 0 || dup2(save.dir_fd, DIRECTORY) < 0 ||
	    dup2(storage_image(&ignored), IMAGE) < 0)
		_exit(EXIT_FAILURE);
	closefrom(COUNT);
	bool done = (is_kept ? base_adopt(IMAGE, DIRECTORY, STORE_BASE, &err)
			     : base_link(&keeper.store, IMAGE, DIRECTORY, NULL, &err)) == 0 &&
		    storage_check_image(IMAGE, &err) == 0 &&
		    saved_seal(DIRECTORY, save.kind, &save.manifest, &err) == 0;

	answer(CLIENT, done ? NULL : &err);
	_exit(EXIT_SUCCESS);
}

static int finish_snapshot(struct error *err)
{
	pid_t pid = egress_save(save.dir_fd) < 0 ? -1 : fork();

	if (!pid)
		seal_snapshot();
	return pid < 0 ? error_sys(err, "cannot save it in %s", keeper.store.home) : 0;
}

/* In a child. It keeps the sandbox's lock, so that no start can overtake it if the keeper dies. */
static void seal_hibernation(int report_fd)
{
	enum {
		REPORT,
		DIRECTORY,
		LOCK,
		COUNT
	};
	char line[ERROR_LINE_BYTES];
	struct error err;

	if (dup2(report_fd, REPORT) < 0 || dup2(save.dir_fd, DIRECTORY) < 0 ||
	    dup2(keeper.claim.lock_fd, LOCK) < 0)
		_exit(EXIT_FAILURE);
	closefrom(COUNT);
	if (saved_seal(DIRECTORY, save.kind, &save.manifest, &err) == 0)
		err = (struct error){0};
	error_encode(&err, line);
	send(REPORT, line, strlen(line), MSG_NOSIGNAL);
	_exit(EXIT_SUCCESS);
}

static void end_in_hibernation(void)
{
	const char *name = keeper.store.name;
	struct error end;

	link_hang_up();
	answer(save.client_fd, NULL);
	release();
	error_set(&end, ECONNRESET, "sandbox '%s' was hibernated; resume it and attach to go on",
		  name);
	error_for_command(&end, "`tinyvm resume %s`, then `tinyvm attach %s`, goes on", name, name);
	machine_halt("hibernated", &end);
}

static void give_up(const struct error *err)
{
	fail(err);
	machine_raise(EVENT_SAVE_ENDED);
}

static void on_sealed(void *context, uint32_t events)
{
	char line[ERROR_LINE_BYTES] = "";
	ssize_t got = recv(save.sealer_fd, line, sizeof(line) - 1, MSG_DONTWAIT);
	struct error err;

	(void)context;
	(void)events;
	if (got < 0 && errno == EAGAIN)
		return;
	loop_close(&keeper.loop, &save.sealer_fd);
	error_decode(&err, got > 0 ? line : "the process that stores it was killed", EIO);
	/* Whoever asked for a stop meanwhile is owed a clean disk. */
	if (!err.code && machine_is_stopping())
		error_set(&err, ESRCH, "it is stopping");
	if (err.code)
		give_up(&err);
	else
		end_in_hibernation();
}

static int begin_sealing_hibernation(struct error *err)
{
	int ends[2];

	if (machine_is_stopping())
		return error_set(err, ESRCH, "it is stopping");
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
		return error_sys(err, "cannot save it in %s", keeper.store.home);
	AUTO_CLOSE int theirs = ends[1];

	save.sealer_fd = ends[0];
	save.sealer_pid =
		loop_watch(&keeper.loop, ends[0], EPOLLIN, on_sealed, NULL) < 0 ? -1 : fork();
	if (!save.sealer_pid)
		seal_hibernation(theirs);
	if (save.sealer_pid > 0)
		return 0;
	error_sys(err, "cannot save it in %s", keeper.store.home);
	loop_close(&keeper.loop, &save.sealer_fd);
	return -1;
}

void save_written(int failure)
{
	bool hibernating = save.kind == SAVED_HIBERNATION;
	struct error err;

	if (save.client_fd < 0 || save.sealer_fd >= 0)
		return;
	link_catch_up();
	describe(&save.manifest);
	errno = failure;
	if (failure)
		error_sys(&err, "cannot save it in %s", keeper.store.home);
	if (failure ||
	    (hibernating ? begin_sealing_hibernation(&err) : finish_snapshot(&err)) < 0) {
		give_up(&err);
	} else if (!hibernating) {
		release();
		machine_raise(EVENT_SAVE_ENDED);
	}
}

/* The socket closes when the child has gone. Until then its pid cannot have passed to another. */
static void kill_sealer(void)
{
	if (poll(&(struct pollfd){save.sealer_fd, POLLRDHUP, 0}, 1, 0) == 0)
		kill(save.sealer_pid, SIGKILL);
	io_wait(save.sealer_fd, POLLRDHUP, 0);
	loop_close(&keeper.loop, &save.sealer_fd);
}

void save_abandon(void)
{
	struct error err;

	if (save.sealer_fd >= 0)
		kill_sealer();
	if (save.client_fd < 0)
		return;
	error_set(&err, ECONNRESET, "it ended while it was being saved: %s",
		  keeper.cause.code ? keeper.cause.text : keeper.reason);
	fail(&err);
}

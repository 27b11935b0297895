/*
 * Saves the machine. The monitor holds it still and writes its state, memory and disk to files that
 * are made here. For a snapshot it then runs on, while a child syncs and hashes them.
 */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#include "common/io.h"
#include "common/layer.h"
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
	tinyvm_record manifest;
} save;

/* `err` is NULL for success. */
static void answer(int fd, const struct error *err)
{
	char line[448] = "OK\n";

	if (err)
		snprintf(line, sizeof(line), "ERR %d %.400s\n", err->code, err->text);
	send(fd, line, strlen(line), MSG_DONTWAIT | MSG_NOSIGNAL);
}

static void release(void)
{
	while (save.fd_count)
		close_fd(&save.fds[--save.fd_count]);
	close_fd(&save.client_fd);
	close_fd(&save.dir_fd);
	record_clear(&save.manifest);
	keeper.saving = false;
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
		life_end("failed", &cause);
	answer(save.client_fd, err);
	release();
}

static int check_allowed(struct error *err)
{
	if (keeper.bare)
		return error_set(err, ENOTSUP,
				 "a machine from `boot` has no agent, and cannot be saved");
	if (save.kind == SAVED_HIBERNATION && !keeper.persistent)
		return error_set(
			err, EINVAL,
			"it keeps no disk, so it cannot hibernate; make a snapshot, or run it with --name and without --rm");
	if (save.kind == SAVED_FORK && network_is_tap())
		return error_set(
			err, EINVAL,
			"clones cannot share its TAP device; make a snapshot, and run it with another --net tap:NAME");
	return storage_describe_disks(&save.manifest, err);
}

static int format_memory(int fd)
{
	uint64_t size_bytes = tinyvm_config_number(&keeper.config, "mem");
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
	struct store place = keeper.store;
	char path[PATH_MAX];
	uint64_t disk_bytes;

	if (has_frozen && (*directory != '.' || !name_is_valid(directory + 1)))
		return error_set(err, EINVAL, "that is no directory for a new snapshot");
	if (has_frozen)
		snprintf(place.name, sizeof(place.name), "%s", directory);
	place.is_snapshot = has_frozen;
	save.dir_fd = open(store_path(&place, "", path), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	for (size_t i = 0; i < (has_frozen ? MONITOR_SAVE_FDS : MONITOR_SAVE_FROZEN); i++) {
		save.fds[i] = openat(save.dir_fd, file_names[i],
				     O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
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

	if (io_send_message(keeper.monitor_fd, &message, sizeof(message), save.fds, save.fd_count) <
	    0)
		return error_sys(err, "cannot reach tinyvm-monitor");
	return 0;
}

void save_begin(enum saved_kind kind, const char *directory, int client_fd)
{
	struct error err;

	save.kind = kind;
	save.client_fd = client_fd;
	save.dir_fd = -1;
	keeper.saving = true;
	if (check_allowed(&err) < 0 || create_files(directory, &err) < 0 || tell_monitor(&err) < 0)
		fail(&err);
}

static void describe(tinyvm_record *manifest)
{
	tinyvm_config kept = {0};

	record_add(manifest, RECORD_TEXT, "sandbox", keeper.store.name);
	record_add_number(manifest, "created", clock_ns(CLOCK_REALTIME) / NS_PER_S);
	guest_save(manifest);
	config_merge(&kept, &keeper.config, TINYVM_STORED);
	record_add_all(manifest, "settings.", record_reader(&kept.values));
	record_clear(&kept.values);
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
	bool is_kept = keeper.persistent || keeper.cloned;
	uint64_t ignored;
	struct error err;

	if (dup2(save.client_fd, CLIENT) < 0 || dup2(save.dir_fd, DIRECTORY) < 0 ||
	    dup2(storage_image(&ignored), IMAGE) < 0)
		_exit(EXIT_FAILURE);
	closefrom(COUNT);
	bool done = (is_kept ? base_adopt(IMAGE, DIRECTORY, STORE_BASE, &err)
			     : base_link(&keeper.store, IMAGE, DIRECTORY, &err)) == 0 &&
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

static int finish_hibernation(struct error *err)
{
	const char *name = keeper.store.name;

	if (keeper.state != RUNNING)
		return error_set(err, ESRCH, "it is stopping");
	if (saved_seal(save.dir_fd, save.kind, &save.manifest, err) < 0)
		return -1;
	guest_hang_up();
	answer(save.client_fd, NULL);
	error_set(
		err, ECONNRESET,
		"sandbox '%s' was hibernated; `tinyvm resume %s`, then `tinyvm attach %s`, goes on",
		name, name, name);
	life_end("hibernated", err);
	return 0;
}

void save_written(int failure)
{
	bool hibernating = save.kind == SAVED_HIBERNATION;
	struct error err;

	if (!keeper.saving)
		return;
	guest_catch_up();
	describe(&save.manifest);
	errno = failure;
	int result = failure	   ? error_sys(&err, "cannot save it in %s", keeper.store.home)
		     : hibernating ? finish_hibernation(&err)
				   : finish_snapshot(&err);

	if (result < 0)
		fail(&err);
	else
		release();
	if (!keeper.reason)
		monitor_send((struct monitor_message){.type = MONITOR_GO_ON}, -1);
	control_state_changed();
}

void save_abandon(void)
{
	struct error err;

	error_set(&err, ECONNRESET, "it ended while it was being saved: %s",
		  keeper.cause.code ? keeper.cause.text : keeper.reason);
	if (keeper.saving)
		fail(&err);
}

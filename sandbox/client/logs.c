/* Reads a sandbox's log across its rotation, from its start or from a cursor, and follows it. */
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/stat.h>

#include "common/io.h"
#include "sandbox/client/handle.h"
#include "sandbox/state/journal.h"

#define FOLLOW_INTERVAL_MS 200

/* A cursor has the time of a file's first entry, which survives its renaming, and an offset in it.
 */
#define CURSOR_FORMAT "%" PRIx64 "-%" PRIx64

struct tinyvm_log {
	struct store store;
	int dir_fd;
	int news_fd;		    /* inotify, once someone waits; or -1 */
	struct journal_reader file; /* its descriptor is -1 until there is one */
	int next_fd;		    /* the file that follows it, once that is known; or -1 */
	bool has_gap;
	bool gives_sizes; /* a reader that was written before there were any does not expect them */
	tinyvm_event entry;
	char cursor[40];
};

static int open_file(const tinyvm_log *log, const char *name)
{
	return openat(log->dir_fd, name, O_RDONLY | O_CLOEXEC);
}

static bool same_file(int a_fd, int b_fd)
{
	struct stat a, b;

	return fstat(a_fd, &a) == 0 && fstat(b_fd, &b) == 0 && a.st_ino == b.st_ino;
}

static void watch_descriptor(const tinyvm_log *log, int fd, uint32_t events)
{
	char path[48];

	snprintf(path, sizeof(path), "/proc/thread-self/fd/%d", fd);
	if (log->news_fd >= 0 && fd >= 0)
		inotify_add_watch(log->news_fd, path, events);
}

/* Until a new file has given an entry, the place stays at the end of the one before. */
static void note_place(tinyvm_log *log)
{
	if (log->file.first_ns)
		snprintf(log->cursor, sizeof(log->cursor), CURSOR_FORMAT, log->file.first_ns,
			 log->file.offset);
}

static void switch_to(tinyvm_log *log, int fd)
{
	close_fd(&log->file.fd);
	buf_free(&log->file.in);
	log->file = (struct journal_reader){.fd = fd};
	watch_descriptor(log, fd, IN_MODIFY);
}

/*
 * Opens the file that follows ours, if ours is no longer the one that is written. If ours is not
 * the old one either, it has been rotated away, and others may have been too.
 */
static int find_next_file(tinyvm_log *log, struct error *err)
{
	AUTO_CLOSE int current_fd = open_file(log, STORE_LOG);

	if (current_fd < 0 && errno != ENOENT)
		return error_sys(err, "cannot read the log of sandbox '%s'", log->store.name);
	if (same_file(log->file.fd, current_fd))
		return 0;
	AUTO_CLOSE int old_fd = open_file(log, STORE_OLD_LOG);
	bool old_is_next = old_fd >= 0 && !same_file(log->file.fd, old_fd);

	log->next_fd = take_fd(old_is_next ? &old_fd : &current_fd);
	log->has_gap |= old_is_next && log->file.fd >= 0;
	return 0;
}

/* 1 with the next entry, or 0 if there is none yet. */
static int next_entry(tinyvm_log *log, uint64_t *time_ns, struct error *err)
{
	for (;;) {
		int found =
			log->file.fd < 0 ? 0 : journal_next(&log->file, time_ns, &log->entry, err);

		if (found > 0 && log->entry.type == TINYVM_RESIZED && !log->gives_sizes)
			continue;
		if (found)
			return found;
		if (log->next_fd < 0) {
			/* Ours is read once more afterwards, since it may have grown meanwhile. */
			if (find_next_file(log, err) < 0)
				return -1;
			if (log->next_fd < 0)
				return 0;
		} else if (log->has_gap) {
			log->has_gap = false;
			log->entry = (tinyvm_event){.type = TINYVM_SKIPPED, .data = ""};
			*time_ns = clock_ns(CLOCK_REALTIME);
			return 1;
		} else {
			note_place(log);
			switch_to(log, take_fd(&log->next_fd));
		}
	}
}

/* Reads up to the cursor, so that no offset can land within an entry. 1 if it is in this file. */
static int seek_in_file(tinyvm_log *log, const char *name, uint64_t first_ns, uint64_t offset,
			struct error *err)
{
	struct journal_reader *file = &log->file;
	uint64_t time_ns;
	int found;

	switch_to(log, open_file(log, name));
	if (file->fd < 0)
		return 0;
	do
		found = journal_next(file, &time_ns, &log->entry, err);
	while (found > 0 && file->first_ns == first_ns && file->offset < offset);
	if (found < 0 || file->first_ns != first_ns)
		return MIN(found, 0);
	return file->offset == offset
		       ? 1
		       : error_set(err, EINVAL, "the cursor is not one of this log's");
}

static int seek(tinyvm_log *log, const char *cursor, struct error *err)
{
	char *dash, *end = NULL;
	uint64_t first_ns = strtoull(cursor, &dash, 16);
	uint64_t offset = *dash == '-' ? strtoull(dash + 1, &end, 16) : 0;

	if (!end || *end)
		return error_set(err, EINVAL, "'%.80s' is not a cursor", cursor);
	if (!first_ns)
		return 0;
	/* The newer file first: a rotation meanwhile then moves ours to where we look next. */
	int found = seek_in_file(log, STORE_LOG, first_ns, offset, err);

	if (!found)
		found = seek_in_file(log, STORE_OLD_LOG, first_ns, offset, err);
	if (!found) {
		switch_to(log, -1);
		log->has_gap = true;
	}
	snprintf(log->cursor, sizeof(log->cursor), CURSOR_FORMAT, first_ns, offset);
	return MIN(found, 0);
}

tinyvm_log *tinyvm_log_open(tinyvm *vm, const char *cursor, struct error *err)
{
	tinyvm_log *log = malloc(sizeof(*log));
	char path[PATH_MAX];

	if (!log) {
		error_set(err, ENOMEM, "out of memory");
		return NULL;
	}
	*log = (tinyvm_log){
		.store = vm->store, .news_fd = -1, .file.fd = -1, .next_fd = -1, .cursor = "0-0"};
	log->dir_fd = open(store_path(&vm->store, "", path), O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (log->dir_fd < 0)
		error_sys(err, "cannot read the log of sandbox '%s'", vm->store.name);
	else if (!cursor || seek(log, cursor, err) == 0)
		return log;
	tinyvm_log_close(log);
	return NULL;
}

void tinyvm_log_close(tinyvm_log *log)
{
	if (!log)
		return;
	switch_to(log, -1);
	close_fd(&log->next_fd);
	close_fd(&log->news_fd);
	close_fd(&log->dir_fd);
	free(log);
}

const char *tinyvm_log_cursor(tinyvm_log *log)
{
	note_place(log);
	return log->cursor;
}

int tinyvm_log_fd(tinyvm_log *log, struct error *err)
{
	if (log->news_fd >= 0)
		return log->news_fd;
	log->news_fd = inotify_init1(IN_CLOEXEC | IN_NONBLOCK);
	if (log->news_fd < 0)
		return error_set(
			err, errno,
			"cannot follow the log: %s; raise the sysctl fs.inotify.max_user_instances",
			strerror(errno));
	/* Not IN_MODIFY for the directory, where the disk is written too. */
	watch_descriptor(log, log->dir_fd, IN_CREATE | IN_MOVED_TO | IN_DELETE);
	watch_descriptor(log, log->file.fd, IN_MODIFY);
	return log->news_fd;
}

int tinyvm_log_read(tinyvm_log *log, uint64_t *time_ns, const tinyvm_event **entry, int timeout_ms,
		    struct error *err)
{
	char news[4 * KIB];

	*entry = &log->entry;
	if (timeout_ms && tinyvm_log_fd(log, err) < 0)
		return -1;
	int found = next_entry(log, time_ns, err);

	for (uint64_t deadline_ns = deadline_after(timeout_ms); !found;) {
		/* In this order, whatever comes too late for the read leaves the descriptor
		 * readable. */
		while (log->news_fd >= 0 && read(log->news_fd, news, sizeof(news)) > 0)
			;
		bool was_deleted = store_was_deleted(log->dir_fd);

		if ((found = next_entry(log, time_ns, err)))
			break;
		if (was_deleted)
			return error_set(err, ENOENT, "sandbox '%s' has ended and is gone",
					 log->store.name);
		if (!timeout_ms || io_wait(log->news_fd, POLLIN, deadline_ns) < 0)
			break;
	}
	return found;
}

int logs_read_all(tinyvm *vm, unsigned flags, tinyvm_log_fn *each, void *context, struct error *err)
{
	tinyvm_log *log = tinyvm_log_open(vm, NULL, err);
	uint64_t time_ns;
	int found = 0;

	if (!log)
		return err->code == ENOENT ? 0 : -1;
	log->gives_sizes = flags & LOG_WITH_SIZES;
	for (bool ended = !(flags & LOG_FOLLOW); (found = next_entry(log, &time_ns, err)) >= 0;) {
		if (found ? each(context, time_ns, &log->entry) : ended)
			break;
		if (!found && flags & LOG_WITH_PAUSES &&
		    each(context, clock_ns(CLOCK_REALTIME), NULL))
			break;
		if (!found)
			ended = tinyvm_wait(vm, TINYVM_ENDED, FOLLOW_INTERVAL_MS, err) != 0;
	}
	tinyvm_log_close(log);
	return MIN(found, 0);
}

int tinyvm_logs(tinyvm *vm, int follow, tinyvm_log_fn *each, void *context, struct error *err)
{
	return logs_read_all(vm, follow ? LOG_FOLLOW : 0, each, context, err);
}

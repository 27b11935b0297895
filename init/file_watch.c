/* Reports the changes in a directory, or in a whole tree, with inotify. */
#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/stat.h>

#include "init/files.h"

#define EVENTS \
	(IN_CREATE | IN_MODIFY | IN_ATTRIB | IN_DELETE | IN_MOVED_FROM | IN_MOVED_TO | \
	 IN_ONLYDIR | IN_EXCL_UNLINK)

/* Paths start at the watched directory, which is this process's working directory. */
struct watched {
	int id;
	char *path;
};

static struct {
	int fd, top_id;
	dev_t device;
	bool is_recursive;
	struct buf directories; /* of struct watched */
	struct buf *out;
} watch;

static struct watched *directory_at(size_t index)
{
	return index < buf_size(&watch.directories) / sizeof(struct watched)
		       ? (struct watched *)buf_data(&watch.directories) + index
		       : NULL;
}

static struct watched *find_directory(int id)
{
	struct watched *each;

	for (size_t i = 0; (each = directory_at(i)) && each->id != id;)
		i++;
	return each;
}

static void forget(struct watched *directory)
{
	free(directory->path);
	watch.directories.end -= sizeof(*directory);
	memmove(directory, watch.directories.memory + watch.directories.end, sizeof(*directory));
}

static void report(enum file_change change, bool is_directory, const char *path)
{
	size_t begun = frame_begin(watch.out, AGENT_FILE_CHANGE);

	buf_put_u8(watch.out, (uint8_t)change);
	buf_put_u8(watch.out, is_directory);
	buf_put_string(watch.out, path);
	frame_end(watch.out, begun);
}

static bool join_path(char path[PATH_MAX], const char *directory, const char *name)
{
	return snprintf(path, PATH_MAX, "%s%s%s", directory, *directory && *name ? "/" : "", name) <
	       PATH_MAX;
}

/* Returns its id, or 0 for a directory that has just gone or that the user may not read. */
static int add_directory(const char *path, struct error *err)
{
	struct watched added = {
		inotify_add_watch(watch.fd, *path ? path : ".", EVENTS | IN_DONT_FOLLOW), NULL};

	if (added.id < 0 && errno == ENOSPC)
		return error_set(
			err, ENOSPC,
			"there are too many directories to watch; raise the guest's fs.inotify.max_user_watches");
	if (added.id < 0)
		return 0;
	if (find_directory(added.id))
		forget(find_directory(added.id));
	added.path = strdup(path);
	buf_put(&watch.directories, &added, sizeof(added));
	return added.path && !watch.directories.failed ? added.id
						       : error_set(err, ENOMEM, "out of memory");
}

/* What a new directory got before it was watched is reported as created, perhaps twice. */
/* NOLINTNEXTLINE(misc-no-recursion): each level makes the path longer, and paths are bounded */
static int add_subdirectories(const char *top, bool is_new, struct error *err)
{
	AUTO_FREE char *path = malloc(PATH_MAX);
	DIR *dir = path ? opendir(*top ? top : ".") : NULL;
	const struct dirent *entry;
	struct stat info;
	int result = 0;

	while (dir && result >= 0 && (entry = readdir(dir))) {
		if (!strcmp(entry->d_name, ".") || !strcmp(entry->d_name, "..") ||
		    !join_path(path, top, entry->d_name) || lstat(path, &info) < 0)
			continue;
		if (is_new)
			report(CHANGE_CREATED, S_ISDIR(info.st_mode), path);
		if (S_ISDIR(info.st_mode) && info.st_dev == watch.device &&
		    (result = add_directory(path, err)) > 0)
			result = add_subdirectories(path, is_new, err);
	}
	if (dir)
		closedir(dir);
	return MIN(result, 0);
}

/* A tree that is moved away would go on reporting under its old name. */
static void drop_tree(const char *top)
{
	size_t length = strlen(top);
	struct watched *each;

	for (size_t i = 0; (each = directory_at(i));) {
		if (strncmp(each->path, top, length) != 0 || !strchr("/", each->path[length])) {
			i++;
			continue;
		}
		inotify_rm_watch(watch.fd, each->id);
		forget(each);
	}
}

static int follow_directory(uint32_t mask, const char *path, struct error *err)
{
	if (mask & IN_MOVED_FROM)
		drop_tree(path);
	int id = mask & (IN_CREATE | IN_MOVED_TO) ? add_directory(path, err) : 0;

	return id > 0 ? add_subdirectories(path, mask & IN_CREATE, err) : id;
}

static int take_event(const struct inotify_event *event, struct error *err)
{
	static const uint32_t masks[] = {
		[CHANGE_CREATED] = IN_CREATE,	       [CHANGE_WRITTEN] = IN_MODIFY,
		[CHANGE_ATTRIBUTES] = IN_ATTRIB,       [CHANGE_REMOVED] = IN_DELETE,
		[CHANGE_RENAMED_FROM] = IN_MOVED_FROM, [CHANGE_RENAMED_TO] = IN_MOVED_TO,
	};
	struct watched *directory = find_directory(event->wd);
	bool is_directory = event->mask & IN_ISDIR;
	char path[PATH_MAX];

	/* Directories may have been made among the lost changes. */
	if (event->mask & IN_Q_OVERFLOW) {
		report(CHANGE_OVERFLOW, true, "");
		return watch.is_recursive ? add_subdirectories("", false, err) : 0;
	}
	if (directory && event->mask & IN_IGNORED)
		forget(directory);
	/* A subdirectory's own changes are reported by its parent too. */
	else if (directory && (event->len || event->wd == watch.top_id) &&
		 join_path(path, directory->path, event->len ? event->name : "")) {
		for (size_t change = 0; change < ARRAY_SIZE(masks); change++) {
			if (event->mask & masks[change])
				report((enum file_change)change, is_directory, path);
		}
		if (watch.is_recursive && is_directory && event->len)
			return follow_directory(event->mask, path, err);
	}
	return 0;
}

static int take_events(struct error *err)
{
	static _Alignas(struct inotify_event) char events[16 * KIB];
	ssize_t got = read(watch.fd, events, sizeof(events));

	for (ssize_t at = 0; at < got;) {
		const struct inotify_event *event = (const struct inotify_event *)(events + at);

		if (take_event(event, err) < 0)
			return -1;
		at += (ssize_t)(sizeof(*event) + event->len);
	}
	return files_flush(watch.out, err);
}

/*
 * inotify tells of a directory's removal only once nobody is in it, and this process is. So it
 * watches the parent too, and then looks whether the directory still has a name.
 */
static int watch_parent(void)
{
	int fd = inotify_init1(IN_NONBLOCK);

	inotify_add_watch(fd, "..", IN_DELETE | IN_MOVED_FROM | IN_MOVED_TO);
	return fd;
}

int file_watch(const struct file_request *request, struct buf *out, struct error *err)
{
	struct stat top;

	watch.out = out;
	watch.is_recursive = request->flags & FILE_RECURSIVE;
	watch.fd = inotify_init1(IN_NONBLOCK);
	if (watch.fd < 0 && errno == ENOSYS)
		return error_set(err, ENOTSUP, "its kernel has no inotify; use the default kernel");
	if (watch.fd < 0 || chdir(request->path) < 0 || stat(".", &top) < 0 ||
	    access(".", R_OK) < 0)
		return error_sys(err, "cannot watch %s", request->path);
	watch.device = top.st_dev;
	struct pollfd fds[] = {
		{CHILD_FD, POLLRDHUP, 0}, {watch.fd, POLLIN, 0}, {watch_parent(), POLLIN, 0}};

	if ((watch.top_id = add_directory("", err)) < 0 ||
	    (watch.is_recursive && add_subdirectories("", false, err) < 0))
		return -1;
	frame_put(out, AGENT_DONE, NULL, 0);
	while (take_events(err) == 0) {
		char ignored[4 * KIB];

		if (poll(fds, ARRAY_SIZE(fds), -1) < 0 || fds[0].revents)
			return 0;
		/* The changes inside it come first. */
		if (!fds[1].revents && read(fds[2].fd, ignored, sizeof(ignored)) > 0 &&
		    (stat(".", &top) < 0 || !top.st_nlink))
			return error_set(err, ENOENT, "%s has been removed", request->path);
	}
	return -1;
}

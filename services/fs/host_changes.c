/* Watches the host's directories, and reports the changes that are not the guest's own. */
#include "services/fs/host_changes.h"

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/inotify.h>

#include "services/fs/place.h"
#include "services/fs/request.h"

#define NAME_EVENTS (IN_CREATE | IN_DELETE | IN_MOVE)
#define WATCHED_EVENTS (NAME_EVENTS | IN_MODIFY | IN_ATTRIB | IN_EXCL_UNLINK | IN_ONLYDIR)
/* An editor saves a file in several steps, and the guest should hear of them once. */
#define GATHER_NS (20 * NS_PER_MS)
/* Watch descriptors only count up, so a guest that keeps making directories ends here. */
#define MAX_WATCHES_EVER (64 * FS_MAX_WATCHES)

static uint64_t hash_name(const struct fs_node *directory, const char *name)
{
	uint64_t hash = directory->id;

	for (; *name; name++)
		hash = (hash ^ (uint8_t)*name) * UINT64_C(0x100000001b3);
	return hash;
}

/* False if it was there already. */
static bool add_once(struct buf *hashes, uint64_t hash)
{
	if (buf_size(hashes) && memmem(buf_data(hashes), buf_size(hashes), &hash, sizeof(hash)))
		return false;
	buf_put(hashes, &hash, sizeof(hash));
	return true;
}

/* A change to a shadow brings no event, and must not hide a later one of the host's. */
static void expire_own_changes(struct fs_host_changes *changes)
{
	if (now_ns() > changes->own_changes_end_ns)
		buf_consume(&changes->own_changes, SIZE_MAX);
	if (!buf_size(&changes->own_changes))
		changes->own_changes_end_ns = now_ns() + NS_PER_S;
}

void fs_host_changes_ignore(struct fs_server *server, const struct fs_node *directory,
			    const char *name)
{
	if (!directory || !directory->is_watched)
		return;
	expire_own_changes(&server->host_changes);
	add_once(&server->host_changes.own_changes, hash_name(directory, name));
}

static void send_report(const struct fs_server *server, struct buf *report)
{
	/* If the keeper is behind, the guest is paused or swamped, and loses these. */
	if (buf_size(report) &&
	    write(server->host_changes.report_fd, buf_data(report), buf_size(report)) < 0)
		buf_free(report);
	buf_consume(report, SIZE_MAX);
}

/* False if the guest is not to know of it. */
static bool report_path(struct fs_server *server, const struct fs_node *directory, const char *name,
			struct buf *report)
{
	struct fs_place place;

	if (fs_place_find(server, directory, name, 0, &place) < 0 || fs_place_is_hidden(&place) ||
	    strlen(place.path) >= PATH_MAX)
		return false;
	if (buf_size(report) + PATH_MAX + 8 > FS_MAX_REPORT_BYTES)
		send_report(server, report);
	buf_printf(report, "%td/%s", place.share - server->shares, place.path);
	buf_put_u8(report, '\0');
	return true;
}

static struct fs_node *watched_node(struct fs_server *server, int watch)
{
	const struct buf *ids = &server->host_changes.node_ids;
	uint64_t id;

	if (watch < 0 || (size_t)watch >= buf_size(ids) / sizeof(id))
		return NULL;
	memcpy(&id, buf_data(ids) + (size_t)watch * sizeof(id), sizeof(id));
	return fs_find_node(server, id);
}

static void take_event(struct fs_server *server, const struct inotify_event *event,
		       struct buf *report)
{
	struct fs_host_changes *changes = &server->host_changes;
	struct fs_node *directory = watched_node(server, event->wd);

	if (event->mask & IN_IGNORED) {
		changes->watch_count -= changes->watch_count > 0;
		if (directory)
			directory->is_watched = false;
	} else if (!directory) {
		inotify_rm_watch(changes->inotify_fd, event->wd);
	} else if (event->len &&
		   add_once(&changes->own_changes, hash_name(directory, event->name))) {
		/* A name that has come or gone is also a change of its directory. */
		if (report_path(server, directory, event->name, report) &&
		    event->mask & NAME_EVENTS &&
		    add_once(&changes->own_changes, hash_name(directory, "")))
			report_path(server, directory, NULL, report);
	}
}

static void report_changes(struct fs_server *server)
{
	struct fs_host_changes *changes = &server->host_changes;
	_Alignas(struct inotify_event) char events[16 * KIB];
	AUTO_BUF struct buf report = {0};

	expire_own_changes(changes);
	/* The kernel's queue holds no more than this many reads, unless the host keeps adding. */
	for (int reads = 0; reads < 256; reads++) {
		ssize_t size = read(changes->inotify_fd, events, sizeof(events));

		if (size <= 0)
			break;
		for (const char *at = events; at < events + size;) {
			const struct inotify_event *event = (const void *)at;

			take_event(server, event, &report);
			at += sizeof(*event) + event->len;
		}
	}
	buf_consume(&changes->own_changes, SIZE_MAX);
	send_report(server, &report);
}

static void *run_watcher(void *context)
{
	struct fs_server *server = context;

	for (;;) {
		poll(&(struct pollfd){server->host_changes.inotify_fd, POLLIN, 0}, 1, -1);
		nanosleep(&(struct timespec){.tv_nsec = GATHER_NS}, NULL);
		pthread_mutex_lock(&server->lock);
		report_changes(server);
		pthread_mutex_unlock(&server->lock);
	}
	return NULL;
}

/* Without it, the share works as ever, and the guest's watchers have to poll. */
static bool start_watcher(struct fs_server *server)
{
	struct fs_host_changes *changes = &server->host_changes;
	pthread_t thread;

	changes->inotify_fd = inotify_init1(IN_CLOEXEC | IN_NONBLOCK);
	if (changes->inotify_fd >= 0 && pthread_create(&thread, NULL, run_watcher, server) == 0)
		return true;
	changes->report_fd = -1;
	return false;
}

/* These hold most of a project's directories, and nobody edits them. */
static bool is_worth_watching(const struct fs_node *node)
{
	for (; node->parent; node = node->parent) {
		if (!strcmp(node->name, ".git") || !strcmp(node->name, "node_modules"))
			return false;
	}
	return node->share;
}

void fs_host_changes_watch(struct fs_server *server, struct fs_node *node)
{
	struct fs_host_changes *changes = &server->host_changes;
	struct fs_place place;
	char path[32];

	if (changes->report_fd < 0 || !S_ISDIR(node->type) || node->is_watched ||
	    changes->watch_count >= FS_MAX_WATCHES || !is_worth_watching(node) ||
	    (changes->inotify_fd < 0 && !start_watcher(server)) ||
	    fs_place_find(server, node, NULL, 1, &place) < 0)
		return;
	AUTO_CLOSE int fd = fs_place_open(&place, O_PATH | O_DIRECTORY, 0);

	snprintf(path, sizeof(path), "%s%d", server->has_true_owners ? "" : "/proc/self/fd/", fd);
	int watch = inotify_add_watch(changes->inotify_fd, path, WATCHED_EVENTS);

	if (watch < 0 || watch >= MAX_WATCHES_EVER)
		return;
	size_t at = (size_t)watch * sizeof(node->id);

	changes->watch_count += at >= buf_size(&changes->node_ids);
	while (at >= buf_size(&changes->node_ids) && !changes->node_ids.failed)
		buf_put_u64(&changes->node_ids, 0);
	if (!changes->node_ids.failed)
		memcpy(buf_data(&changes->node_ids) + at, &node->id, sizeof(node->id));
	node->is_watched = true;
}

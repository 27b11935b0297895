/* Names, finds, adds and evicts templates. */
#include "sandbox/state/templates.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#define DRAFT_SUFFIX ".new"
#define DRAFT_NAME_BYTES 80
/* A template takes at most one part in so many of the free room, which is the sandboxes' first. */
#define ROOM_SHARE 8
/*
 * A finished template has this time of modification, which any write replaces. Hashing the file
 * instead would take longer than the boot that it saves.
 */
#define FINISHED_TIME_S 1000000000

void template_name(struct template_file *entry, const struct store *home, uint64_t memory_bytes,
		   const struct buf *shape)
{
	*entry = (struct template_file){home, .dir_fd = -1, .draft_fd = -1};
	snprintf(entry->name, sizeof(entry->name), "%" PRIu64 "M-%016" PRIx64, memory_bytes / MIB,
		 (uint64_t)XXH3_64bits(buf_data(shape), buf_size(shape)));
}

static const char *path_of(const struct store *home, const char *name, char path[PATH_MAX])
{
	snprintf(path, PATH_MAX, "%.*s/" STORE_TEMPLATES "/%.64s", CONTEXT_MAX_HOME_BYTES,
		 home->home, name);
	return path;
}

static bool is_finished(const struct stat *info)
{
	return S_ISREG(info->st_mode) && info->st_mtim.tv_sec == FINISHED_TIME_S;
}

/* The time of access says when it was last used. */
static int mark_used(int fd, struct timespec modified)
{
	return futimens(fd, (struct timespec[]){{.tv_nsec = UTIME_NOW}, modified});
}

int template_open(const struct template_file *entry)
{
	char path[PATH_MAX];
	AUTO_CLOSE int fd =
		open(path_of(entry->home, entry->name, path), O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	struct stat info;

	if (fd < 0 || fstat(fd, &info) < 0 || !is_finished(&info))
		return -1;
	mark_used(fd, (struct timespec){.tv_nsec = UTIME_OMIT});
	return take_fd(&fd);
}

void template_discard(const struct template_file *entry)
{
	char path[PATH_MAX];

	unlink(path_of(entry->home, entry->name, path));
}

static const char *draft_name(const struct template_file *entry, char name[DRAFT_NAME_BYTES])
{
	snprintf(name, DRAFT_NAME_BYTES, "%s" DRAFT_SUFFIX, entry->name);
	return name;
}

/* Returns its descriptor, or -1 with errno. */
static int lock_draft(int dir_fd, const char *name, int flags)
{
	AUTO_CLOSE int fd = openat(dir_fd, name, flags | O_RDWR | O_NOFOLLOW | O_CLOEXEC, 0600);
	struct stat opened, named;

	if (fd < 0)
		return -1;
	/* Between the open and the lock, its maker may have given it its final name. */
	if (flock(fd, LOCK_EX | LOCK_NB) == 0 && fstat(fd, &opened) == 0 &&
	    fstatat(dir_fd, name, &named, 0) == 0 && opened.st_ino == named.st_ino)
		return take_fd(&fd);
	errno = errno == ENOLCK ? ENOLCK : EBUSY;
	return -1;
}

static int open_draft(struct template_file *entry, uint64_t expected_bytes)
{
	char name[DRAFT_NAME_BYTES];
	struct statvfs disk;
	struct stat info;

	if (fstatvfs(entry->dir_fd, &disk) < 0)
		return -1;
	errno = ENOSPC;
	if ((uint64_t)disk.f_bavail * disk.f_frsize / ROOM_SHARE < expected_bytes)
		return -1;
	entry->draft_fd = lock_draft(entry->dir_fd, draft_name(entry, name), O_CREAT);
	if (entry->draft_fd < 0)
		return -1;
	if (fstatat(entry->dir_fd, entry->name, &info, 0) < 0 || !is_finished(&info))
		return ftruncate(entry->draft_fd, 0);
	errno = EEXIST;
	return -1;
}

int template_claim(struct template_file *entry, uint64_t expected_bytes, struct error *err)
{
	entry->dir_fd = store_open_area(entry->home, STORE_TEMPLATES, err);
	if (entry->dir_fd < 0)
		return -1;
	if (open_draft(entry, expected_bytes) == 0)
		return 0;
	error_sys(err, "cannot keep a template in %s", entry->home->home);
	template_abandon(entry);
	return -1;
}

void template_abandon(struct template_file *entry)
{
	char name[DRAFT_NAME_BYTES];

	if (entry->draft_fd >= 0)
		unlinkat(entry->dir_fd, draft_name(entry, name), 0);
	close_fd(&entry->draft_fd);
	close_fd(&entry->dir_fd);
}

/* What NFS has renamed to .nfs* goes by itself. */
static const char *next_file(DIR *dir)
{
	const struct dirent *found;

	while (dir && (found = readdir(dir))) {
		if (found->d_name[0] != '.')
			return found->d_name;
	}
	return NULL;
}

struct census {
	uint64_t count, size_bytes, oldest_ns;
	char oldest[NAME_MAX + 1];
};

/* It deletes the drafts of makers that have died, and does not count the others. */
static struct census take_census(int dir_fd)
{
	DIR *dir = fdopendir(openat(dir_fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
	struct census census = {.oldest_ns = UINT64_MAX};
	struct stat info;

	for (const char *name; (name = next_file(dir));) {
		if (strstr(name, DRAFT_SUFFIX)) {
			AUTO_CLOSE int fd = lock_draft(dir_fd, name, 0);

			if (fd >= 0)
				unlinkat(dir_fd, name, 0);
			continue;
		}
		if (fstatat(dir_fd, name, &info, AT_SYMLINK_NOFOLLOW) < 0 || !S_ISREG(info.st_mode))
			continue;
		uint64_t used_ns =
			(uint64_t)info.st_atim.tv_sec * NS_PER_S + (uint64_t)info.st_atim.tv_nsec;

		census.count++;
		census.size_bytes += (uint64_t)info.st_blocks * S_BLKSIZE;
		if (used_ns < census.oldest_ns)
			snprintf(census.oldest, sizeof(census.oldest), "%s", name);
		census.oldest_ns = MIN(census.oldest_ns, used_ns);
	}
	if (dir)
		closedir(dir);
	return census;
}

static void evict(int dir_fd)
{
	struct census census;

	do
		census = take_census(dir_fd);
	while ((census.count > TEMPLATES_MAX_COUNT || census.size_bytes > TEMPLATES_MAX_BYTES) &&
	       (unlinkat(dir_fd, census.oldest, 0) == 0 || errno == ENOENT));
}

/* It need not outlast a crash, but on NFS only a sync tells whether the writes have worked. */
int template_commit(struct template_file *entry, struct error *err)
{
	char name[DRAFT_NAME_BYTES];
	int dir_fd = entry->dir_fd, result = 0;

	if (fdatasync(entry->draft_fd) < 0 ||
	    mark_used(entry->draft_fd, (struct timespec){.tv_sec = FINISHED_TIME_S}) < 0 ||
	    renameat(dir_fd, draft_name(entry, name), dir_fd, entry->name) < 0) {
		result = error_sys(err, "cannot keep a template in %s", entry->home->home);
	} else {
		close_fd(&entry->draft_fd);
		evict(dir_fd);
	}
	template_abandon(entry);
	return result;
}

void templates_empty(const struct store *home, struct record *removed)
{
	char path[PATH_MAX];
	DIR *dir = opendir(path_of(home, "", path));

	/* A maker whose draft goes cannot commit it. */
	for (const char *name; (name = next_file(dir));) {
		snprintf(path, sizeof(path), STORE_TEMPLATES "/%s", name);
		if (unlinkat(dirfd(dir), name, 0) == 0)
			record_add(removed, RECORD_ITEM, "removed", path);
	}
	if (dir)
		closedir(dir);
}

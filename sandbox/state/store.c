/* Finds, locks, writes and deletes sandboxes' directories. */
#include "sandbox/state/store.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "common/dir.h"
#include "common/io.h"

#define LOCK_FILE "lock"
#define RECORD_MAGIC "TVMSTATE"
#define RECORD_MAGIC_BYTES 8
#define RECORD_VERSION 1
#define MAX_RECORD_BYTES (16 * MIB)
#define RESERVED_BYTES (4 * KIB)
#define PASSING_NAME_BYTES 80
#define BRIEF_PATIENCE_NS (60 * NS_PER_S)
#define RETRY_NS (5 * NS_PER_MS)
#define DIRECTORY_FLAGS (O_RDONLY | O_DIRECTORY | O_CLOEXEC)

struct store store_sibling(const struct store *home, const char *name, bool is_snapshot)
{
	struct store store = *home;

	snprintf(store.name, sizeof(store.name), "%.*s", NAME_MAX_BYTES, name);
	store.is_snapshot = is_snapshot;
	return store;
}

static const char *area_of(const struct store *store)
{
	return store->is_snapshot ? STORE_SNAPSHOTS : STORE_SANDBOXES;
}

const char *store_path(const struct store *store, const char *file, char path[PATH_MAX])
{
	snprintf(path, PATH_MAX, "%.*s/%s/%s%s%.64s", CONTEXT_MAX_HOME_BYTES, store->home,
		 area_of(store), store->name, *file ? "/" : "", file);
	return path;
}

static int has_valid_name(const struct dirent *entry)
{
	return name_is_valid(entry->d_name);
}

static int by_bytes(const struct dirent **a, const struct dirent **b)
{
	return strcmp((*a)->d_name, (*b)->d_name);
}

int store_list(const struct store *area, struct record *names, struct error *err)
{
	struct store top = store_sibling(area, "", area->is_snapshot);
	struct dirent **entries = NULL;
	char path[PATH_MAX];
	int count = scandir(store_path(&top, "", path), &entries, has_valid_name, by_bytes);

	if (count < 0 && errno != ENOENT)
		return error_sys(err, "cannot list %s", path);
	for (int i = 0; i < count; i++) {
		record_add(names, RECORD_ITEM, "name", entries[i]->d_name);
		free(entries[i]);
	}
	free(entries);
	return 0;
}

int store_report_missing(const struct store *store, struct error *err)
{
	error_set(err, ENOENT, "there is no %s named '%s'",
		  store->is_snapshot ? "snapshot" : "sandbox", store->name);
	return error_for_command(err, "`tinyvm %sls` lists them",
				 store->is_snapshot ? "snapshot " : "");
}

int store_open(const struct store *store, struct error *err)
{
	char path[PATH_MAX];
	int fd = open(store_path(store, "", path), DIRECTORY_FLAGS);

	if (fd < 0)
		return errno == ENOENT ? store_report_missing(store, err)
				       : error_sys(err, "cannot open %s", path);
	return fd;
}

int store_open_area(const struct store *store, const char *area, struct error *err)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%.*s/%.64s/", CONTEXT_MAX_HOME_BYTES, store->home, area);
	int fd = open(path, DIRECTORY_FLAGS), cause = 0;

	for (char *slash = path; fd < 0 && (slash = strchr(slash + 1, '/'));) {
		*slash = '\0';
		if (mkdir(path, 0700) < 0 && errno != EEXIST && !cause)
			cause = errno;
		*slash = '/';
	}
	if (fd < 0 && (fd = open(path, DIRECTORY_FLAGS)) < 0)
		return error_set(
			err, cause ? cause : errno,
			"cannot keep state in %s: %s; set TINYVM_HOME to a directory of your own",
			store->home, strerror(cause ? cause : errno));
	return fd;
}

/* 1 if it is ours; 0 if it was deleted under us. */
static int try_claim(int area_fd, const char *name, bool create, enum holder holder,
		     struct claim *claim)
{
	struct flock range = {.l_type = F_WRLCK, .l_len = holder};
	struct stat info, named;

	bool made = create && mkdirat(area_fd, name, 0700) == 0;

	if (create && !made && errno != EEXIST)
		return -1;
	claim->dir_fd = openat(area_fd, name, DIRECTORY_FLAGS | O_NOFOLLOW);
	if (claim->dir_fd >= 0)
		claim->lock_fd =
			openat(claim->dir_fd, LOCK_FILE, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
	if (claim->lock_fd < 0) {
		int cause = errno;

		if (made)
			unlinkat(area_fd, name, AT_REMOVEDIR);
		errno = cause;
		return create && errno == ENOENT ? 0 : -1;
	}
	if (fcntl(claim->lock_fd, F_OFD_SETLK, &range) < 0 || fstat(claim->lock_fd, &info) < 0)
		return -1;
	/* By its name, because on NFS a file that is deleted while open keeps a link. */
	return fstatat(claim->dir_fd, LOCK_FILE, &named, 0) == 0 && named.st_ino == info.st_ino;
}

static int claim_once(const struct store *store, bool create, enum holder holder,
		      struct claim *claim, struct error *err)
{
	AUTO_CLOSE int area_fd = store_open_area(store, area_of(store), err);
	int result = 0;

	*claim = (struct claim){-1, -1};
	if (area_fd < 0)
		return -1;
	for (int tries = 0; !result && tries < 100; tries++) {
		result = try_claim(area_fd, store->name, create, holder, claim);
		if (result <= 0)
			store_release(claim);
	}
	if (result > 0)
		return 0;
	if (errno == EAGAIN || (errno == EACCES && store_is_locked(store)))
		return error_set(err, EBUSY, "it is locked");
	if ((errno == ENOENT || !result) && !create)
		return store_report_missing(store, err);
	return error_sys(err, "cannot set up '%s' in %s/%s", store->name, store->home,
			 area_of(store));
}

static int claim_patiently(const struct store *store, bool create, enum holder holder,
			   struct claim *claim, struct error *err)
{
	uint64_t deadline_ns = now_ns() + BRIEF_PATIENCE_NS;

	while (claim_once(store, create, holder, claim, err) < 0) {
		if (err->code != EBUSY)
			return -1;
		enum holder other = store_holder(store);

		if ((other != HELD_BRIEFLY && other != HELD_BY_NOBODY) || now_ns() > deadline_ns)
			return store_report_held(store, other, err);
		nanosleep(&(struct timespec){.tv_nsec = RETRY_NS}, NULL);
	}
	return 0;
}

int store_claim(const struct store *store, bool create, struct claim *claim, struct error *err)
{
	return claim_patiently(store, create, HELD_BY_KEEPER, claim, err);
}

int store_claim_as(const struct store *store, enum holder holder, struct claim *claim,
		   struct error *err)
{
	return claim_patiently(store, false, holder, claim, err);
}

/* Every range has the first byte, so the lock is never free in between. */
void store_change_holder(const struct claim *claim, enum holder holder)
{
	fcntl(claim->lock_fd, F_OFD_SETLK, &(struct flock){.l_type = F_WRLCK, .l_len = holder});
	if (holder != HELD_BY_KEEPER)
		fcntl(claim->lock_fd, F_OFD_SETLK,
		      &(struct flock){.l_type = F_UNLCK, .l_start = holder});
}

void store_release(struct claim *claim)
{
	int saved = errno;

	/* A child that another thread is starting may share the descriptor for a moment. */
	if (claim->lock_fd >= 0)
		fcntl(claim->lock_fd, F_OFD_SETLK, &(struct flock){.l_type = F_UNLCK});
	close_fd(&claim->lock_fd);
	close_fd(&claim->dir_fd);
	errno = saved;
}

int store_empty(const struct claim *claim, struct error *err)
{
	/* The settings go first, and for good: without them, what is left is only debris. */
	if (unlinkat(claim->dir_fd, STORE_SETTINGS, 0) == 0)
		fsync(claim->dir_fd);
	DIR *dir = fdopendir(openat(claim->dir_fd, ".", DIRECTORY_FLAGS));
	const struct dirent *entry;
	int result = dir ? 0 : error_sys(err, "cannot list the sandbox's directory");

	while (dir && (entry = readdir(dir))) {
		const char *name = entry->d_name;

		/* What NFS has renamed to .nfs* goes by itself, when its last user closes it. */
		if (strcmp(name, ".") != 0 && strcmp(name, "..") != 0 &&
		    strncmp(name, ".nfs", strlen(".nfs")) != 0 && strcmp(name, LOCK_FILE) != 0 &&
		    dir_delete(claim->dir_fd, name) < 0)
			result = error_sys(err, "cannot delete the sandbox's %s", name);
	}
	if (dir)
		closedir(dir);
	return result;
}

int store_delete(const struct store *store, struct claim *claim, struct error *err)
{
	char path[PATH_MAX];
	int result = store_empty(claim, err);

	unlinkat(claim->dir_fd, LOCK_FILE, 0);
	store_release(claim);
	/* It fails if someone has already claimed the name again. */
	rmdir(store_path(store, "", path));
	return result;
}

enum holder store_holder(const struct store *store)
{
	char path[PATH_MAX];
	struct flock found = {.l_type = F_WRLCK};
	int saved = errno;
	AUTO_CLOSE int fd = open(store_path(store, LOCK_FILE, path), O_RDONLY | O_CLOEXEC);
	bool locked = fd >= 0 && fcntl(fd, F_OFD_GETLK, &found) == 0 && found.l_type != F_UNLCK;

	errno = saved;
	if (!locked)
		return HELD_BY_NOBODY;
	return found.l_len < HELD_BY_NOBODY ? (enum holder)found.l_len : HELD_BY_KEEPER;
}

int store_report_held(const struct store *store, enum holder holder, struct error *err)
{
	const char *name = store->name;

	if (holder == HELD_BY_KEEPER || holder == HELD_TO_PREPARE)
		return error_set(err, EBUSY, "sandbox '%s' is already running", name);
	return error_set(err, EBUSY, "sandbox '%s' is %s; wait for that to finish", name,
			 holder == HELD_TO_EXPORT ? "being exported"
			 : holder == HELD_TO_COPY ? "stopped, and is having files copied"
						  : "being changed or removed");
}

bool store_is_lent(const struct store *store)
{
	enum holder holder = store_holder(store);

	return holder == HELD_TO_EXPORT || holder == HELD_TO_COPY;
}

bool store_is_locked(const struct store *store)
{
	return store_holder(store) != HELD_BY_NOBODY;
}

bool store_exists(const struct store *store)
{
	return store_has(store, STORE_SETTINGS) || store_is_locked(store);
}

bool store_was_deleted(int dir_fd)
{
	return faccessat(dir_fd, LOCK_FILE, F_OK, 0) < 0;
}

bool store_has(const struct store *store, const char *file)
{
	char path[PATH_MAX];

	return access(store_path(store, file, path), F_OK) == 0;
}

/* It is not truncated, since its block may have been reserved. */
static int open_passing(int dir_fd, const char *file, char passing[PASSING_NAME_BYTES])
{
	snprintf(passing, PASSING_NAME_BYTES, "%.64s.new", file);
	return openat(dir_fd, passing, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
}

void store_reserve_record(int dir_fd, const char *file)
{
	char passing[PASSING_NAME_BYTES];
	AUTO_CLOSE int fd = open_passing(dir_fd, file, passing);

	posix_fallocate(fd, 0, RESERVED_BYTES);
}

int store_write_record(int dir_fd, const char *file, const struct record *record, struct error *err)
{
	char passing[PASSING_NAME_BYTES];
	AUTO_CLOSE int fd = open_passing(dir_fd, file, passing);
	AUTO_BUF struct buf bytes = {0};

	buf_put(&bytes, RECORD_MAGIC, RECORD_MAGIC_BYTES);
	buf_put_u32(&bytes, RECORD_VERSION);
	buf_put_u32(&bytes, (uint32_t)buf_size(&record->entries));
	buf_put(&bytes, buf_data(&record->entries), buf_size(&record->entries));
	if (fd >= 0 && !bytes.failed && !record->entries.failed &&
	    io_write_all(fd, buf_data(&bytes), buf_size(&bytes)) == 0 &&
	    ftruncate(fd, (off_t)buf_size(&bytes)) == 0 && fsync(fd) == 0 &&
	    renameat(dir_fd, passing, dir_fd, file) == 0 && fsync(dir_fd) == 0)
		return 0;
	error_sys(err, "cannot store the sandbox's %s", file);
	unlinkat(dir_fd, passing, 0);
	return -1;
}

static int read_record(int dir_fd, const char *path, struct record *record, struct error *err)
{
	AUTO_BUF struct buf bytes = {0};

	if (io_read_file(dir_fd, path, MAX_RECORD_BYTES, &bytes) < 0)
		return error_sys(err, "cannot read %s", path);
	struct reader fields = {.data = buf_data(&bytes), .size_bytes = buf_size(&bytes)};
	const char *magic = reader_bytes(&fields, RECORD_MAGIC_BYTES);
	uint32_t version = reader_u32(&fields), size_bytes = reader_u32(&fields);
	bool ours = !fields.failed && !memcmp(magic, RECORD_MAGIC, RECORD_MAGIC_BYTES);

	if (ours && version != RECORD_VERSION)
		return error_set(err, ENOTSUP, "%s has format version %u; use a newer tinyvm", path,
				 version);
	if (!ours || size_bytes != fields.size_bytes || !record_add_all(record, "", fields))
		return error_set(err, EINVAL, "%s is damaged", path);
	return 0;
}

int store_read_record_at(int dir_fd, const char *file, struct record *record)
{
	return read_record(dir_fd, file, record, &(struct error){0});
}

int store_read_record(const struct store *store, const char *file, struct record *record,
		      struct error *err)
{
	char path[PATH_MAX];

	if (read_record(AT_FDCWD, store_path(store, file, path), record, err) == 0)
		return 0;
	if (err->code != EINVAL)
		return -1;
	error_set(err, EINVAL, "%s is damaged; restore it, or remove '%s'", path, store->name);
	return error_for_command(err, "restore it, or `tinyvm %srm %s`",
				 store->is_snapshot ? "snapshot " : "", store->name);
}

int store_socket(int dir_fd, const char *file, bool listening, int type_flags)
{
	struct sockaddr_un address = {.sun_family = AF_UNIX};
	AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | type_flags, 0);

	/* The directory's own path may be too long for a socket's address. */
	snprintf(address.sun_path, sizeof(address.sun_path), "/proc/thread-self/fd/%d/%.64s",
		 dir_fd, file);
	if (fd < 0)
		return -1;
	if (listening && (bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0 ||
			  listen(fd, SOMAXCONN) < 0))
		return -1;
	while (!listening && connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0) {
		if (errno != EINTR)
			return -1;
	}
	return take_fd(&fd);
}

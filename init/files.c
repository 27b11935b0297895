/* Describes, lists, makes, renames, removes, reads and writes files, with a command's rights. */
#include "init/files.h"

#include <dirent.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "init/process.h"

#define MAX_DEPTH 256
#define NO_REPLACE 1 /* RENAME_NOREPLACE, which musl lacks */

/* Appends FILE_INFO, under the name `shown`. Sets errno. */
static int describe(struct buf *out, int dir_fd, const char *path, const char *shown, bool follow)
{
	char target[PATH_MAX] = "";
	struct stat info;

	if (fstatat(dir_fd, path, &info, follow ? 0 : AT_SYMLINK_NOFOLLOW) < 0 ||
	    (S_ISLNK(info.st_mode) && readlinkat(dir_fd, path, target, sizeof(target) - 1) < 0))
		return -1;
	size_t begun = frame_begin(out, AGENT_FILE_INFO);

	buf_put_string(out, shown);
	buf_put_string(out, target);
	buf_put_u32(out, info.st_mode);
	buf_put_u32(out, info.st_uid);
	buf_put_u32(out, info.st_gid);
	buf_put_u64(out, (uint64_t)info.st_size);
	buf_put_u64(out, (uint64_t)info.st_mtim.tv_sec);
	buf_put_u32(out, (uint32_t)info.st_mtim.tv_nsec);
	frame_end(out, begun);
	return 0;
}

/* Cuts the path before its last part, and returns that part. Trailing slashes do not count. */
static const char *split_path(const char *path, char parent[PATH_MAX], char name[NAME_MAX + 1])
{
	size_t end = strlen(path), start;

	while (end && path[end - 1] == '/')
		end--;
	for (start = end; start && path[start - 1] != '/';)
		start--;
	snprintf(parent, PATH_MAX, "%.*s", (int)start, path);
	snprintf(name, NAME_MAX + 1, "%.*s", (int)(end - start), path + start);
	return name;
}

static int stat_file(const struct file_request *request, struct buf *out, struct error *err)
{
	char parent[PATH_MAX], name[NAME_MAX + 1];

	if (describe(out, AT_FDCWD, request->path, split_path(request->path, parent, name),
		     request->flags & FILE_FOLLOW) < 0)
		return error_sys(err, "%s", request->path);
	return 0;
}

static int list_directory(const char *path, struct buf *out, struct error *err)
{
	DIR *dir = opendir(path);
	const struct dirent *entry;

	while (dir && (errno = 0, entry = readdir(dir))) {
		const char *name = entry->d_name;

		if (!strcmp(name, ".") || !strcmp(name, ".."))
			continue;
		/* One that has just been removed is simply not listed. */
		if (describe(out, dirfd(dir), name, name, false) < 0 && errno != ENOENT)
			return error_sys(err, "%s/%s", path, name);
		if (buf_size(out) >= FRAME_DATA_BYTES && files_flush(out, err) < 0)
			return -1;
	}
	return !dir || errno ? error_sys(err, "cannot list %s", path) : 0;
}

static int make_directory(const struct file_request *request, struct error *err)
{
	int result = request->flags & FILE_PARENTS ? make_directories(request->path)
						   : mkdir(request->path, 0777);

	return result < 0 ? error_sys(err, "cannot make %s", request->path) : 0;
}

static int rename_file(const struct file_request *request, struct error *err)
{
	if (syscall(SYS_renameat2, AT_FDCWD, request->path, AT_FDCWD, request->new_path,
		    request->flags & FILE_NO_REPLACE ? NO_REPLACE : 0) < 0)
		return error_sys(err, "cannot rename %s to %s", request->path, request->new_path);
	return 0;
}

static struct error *removal_error;

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *place)
{
	(void)info;
	(void)kind;
	(void)place;
	if (remove(path) == 0)
		return 0;
	error_sys(removal_error, "cannot remove %s", path);
	return 1;
}

/* As rm(1) does, it leaves alone "/", and a directory that is named by "." or "..". */
static bool is_off_limits(const char *path)
{
	char parent[PATH_MAX], name[NAME_MAX + 1];

	split_path(path, parent, name);
	return (*path && !*name) || !strcmp(name, ".") || !strcmp(name, "..");
}

static int remove_file(const struct file_request *request, struct error *err)
{
	const char *path = request->path;
	char parent[PATH_MAX], name[NAME_MAX + 1], whole[PATH_MAX + NAME_MAX];

	if (is_off_limits(path))
		return error_set(err, EINVAL,
				 "%s will not be removed; name a directory by its own name", path);
	/* Without a trailing slash, which would have a link followed. */
	split_path(path, parent, name);
	snprintf(whole, sizeof(whole), "%s%s", parent, name);
	removal_error = err;
	int result = request->flags & FILE_RECURSIVE ? nftw(whole, remove_entry, MAX_DEPTH,
							    FTW_DEPTH | FTW_PHYS | FTW_MOUNT)
						     : remove(whole);

	return result < 0 ? error_sys(err, "cannot remove %s", path) : -result;
}

/* It never waits for a pipe or a device, and refuses them. */
static int open_regular(const char *path, int flags, mode_t mode, struct error *err)
{
	AUTO_CLOSE int fd = open(path, flags | O_NONBLOCK | O_NOCTTY, mode);
	struct stat info = {0};

	if ((fd < 0 && errno != ENXIO) || (fd >= 0 && fstat(fd, &info) < 0))
		return error_sys(err, "cannot open %s", path);
	if (!S_ISREG(info.st_mode))
		return error_set(err, S_ISDIR(info.st_mode) ? EISDIR : EINVAL,
				 "%s is not a regular file", path);
	return take_fd(&fd);
}

static int send_file(const char *path, struct buf *out, struct error *err)
{
	static char data[FRAME_DATA_BYTES - FRAME_HEADER_BYTES];
	AUTO_CLOSE int fd = open_regular(path, O_RDONLY, 0, err);
	ssize_t got;

	if (fd < 0)
		return -1;
	while ((got = read(fd, data, sizeof(data))) > 0) {
		frame_put(out, TREE_DATA, data, (size_t)got);
		if (files_flush(out, err) < 0)
			return -1;
	}
	return got < 0 ? error_sys(err, "cannot read %s", path) : 0;
}

static int open_for_writing(const struct file_request *request, struct error *err)
{
	int flags = O_WRONLY | O_CREAT | (request->flags & FILE_NO_REPLACE ? O_EXCL : 0) |
		    (request->flags & FILE_APPEND ? O_APPEND : 0);
	char parent[PATH_MAX], name[NAME_MAX + 1];
	mode_t mode = request->mode & 07777;

	split_path(request->path, parent, name);
	if (request->flags & FILE_PARENTS && *parent && make_directories(parent) < 0)
		return error_sys(err, "cannot make %s", parent);
	AUTO_CLOSE int fd = open_regular(request->path, flags, mode ? mode : 0666, err);

	/* The mode first: if it cannot be set, the old contents are still there. */
	if (fd >= 0 &&
	    ((mode && fchmod(fd, mode) < 0) || (!(flags & O_APPEND) && ftruncate(fd, 0) < 0)))
		return error_sys(err, "cannot write %s", request->path);
	return take_fd(&fd);
}

static int receive_file(const struct file_request *request, struct buf *in, struct error *err)
{
	AUTO_CLOSE int fd = open_for_writing(request, err);
	struct frame frame;

	if (fd < 0)
		return -1;
	do {
		if (frame_receive(CHILD_FD, in, FRAME_MAX_BYTES, 0, &frame, err) < 0)
			return -1;
		if (frame.type != TREE_DATA)
			return error_set(err, EPROTO, "the agent was sent a file without its end");
		if (io_write_all(fd, frame.payload.data, frame.payload.size_bytes) < 0)
			return error_sys(err, "cannot write %s", request->path);
	} while (frame.payload.size_bytes);
	/* A share reports a write that has failed only now. */
	return close(take_fd(&fd)) < 0 ? error_sys(err, "cannot write %s", request->path) : 0;
}

/* Takes a command's rights, and goes where a command would start. */
static int enter(const struct file_request *request, struct error *err)
{
	bool needs_directory =
		*request->path != '/' || (*request->new_path && *request->new_path != '/');
	struct user user;

	if (user_find(request->user, &user, err) < 0) {
		err->code = EINVAL; /* ENOENT is for the file */
		return -1;
	}
	const char *workdir = setup_or(request->workdir, "workdir", user.home);

	if (user_become(&user, err) < 0)
		return -1;
	if (needs_directory && chdir(workdir) < 0)
		return error_sys(err, "the working directory %s", workdir);
	return 0;
}

static int parse(struct reader fields, struct file_request *request, struct error *err)
{
	request->user = reader_string(&fields);
	request->workdir = reader_string(&fields);
	request->path = reader_string(&fields);
	request->new_path = reader_string(&fields);
	request->flags = reader_u32(&fields);
	request->mode = reader_u32(&fields);
	if (fields.failed)
		return error_set(err, EPROTO, "the agent was sent a garbled request");
	/* Cut to fit, it would name another file. */
	for (const char *part = request->path; *part; part += strspn(part, "/")) {
		size_t length = strcspn(part, "/");

		if (length > NAME_MAX || (size_t)(part - request->path) + length >= PATH_MAX)
			return error_set(err, ENAMETOOLONG, "%.200s... is too long", request->path);
		part += length;
	}
	return 0;
}

int files_serve(const struct frame *frame, struct buf *in, struct buf *out, struct error *err)
{
	AUTO_BUF struct buf copy = {0};
	struct file_request request;

	/* The frame lies in `in`, which a write goes on filling. */
	buf_put(&copy, frame->payload.data, frame->payload.size_bytes);
	if (parse((struct reader){.data = buf_data(&copy), .size_bytes = buf_size(&copy)}, &request,
		  err) < 0 ||
	    enter(&request, err) < 0)
		return -1;
	switch (frame->type) {
	case FILE_STAT:
		return stat_file(&request, out, err);
	case FILE_LIST:
		return list_directory(request.path, out, err);
	case FILE_MKDIR:
		return make_directory(&request, err);
	case FILE_RENAME:
		return rename_file(&request, err);
	case FILE_REMOVE:
		return remove_file(&request, err);
	case FILE_READ:
		return send_file(request.path, out, err);
	case FILE_WRITE:
		return receive_file(&request, in, err);
	default:
		return file_watch(&request, out, err);
	}
}

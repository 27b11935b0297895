/* Builds FUSE requests for the tests. */
#include "tests/services/fs/client.h"

#include "services/fs/options.h"

#define FIRST_FD 100

struct fuse_client fuse;
static char folder[64];

void fuse_host(const char *command)
{
	if (system(command) != 0)
		fail_msg("failed: %s", command);
}

void fuse_restart(const char *option, ...)
{
	char *arguments[24] = {"--share", "/project", "--share-ro", "/readonly"};
	size_t count = 4;
	struct error err;
	va_list more;

	va_start(more, option);
	for (; option; option = va_arg(more, const char *))
		arguments[count++] = (char *)option;
	va_end(more);
	if (fuse.server)
		fs_server_free(fuse.server);
	fuse = (struct fuse_client){.server = fs_server_new(&err), .uid = 1000, .pid = 1};
	assert_int_equal(fs_options_apply(fuse.server, arguments, FIRST_FD, &err), 0);
}

int fuse_setup(void **state)
{
	static const char *const shares[] = {"share", "readonly"};

	(void)state;
	umask(0);
	strcpy(folder, "/tmp/fs_test.XXXXXX");
	assert_non_null(mkdtemp(folder));
	assert_int_equal(chdir(folder), 0);
	fuse_host("mkdir share readonly && echo secret >canary");
	for (int i = 0; i < 2; i++) {
		AUTO_CLOSE int fd = open(shares[i], O_PATH);

		assert_int_equal(dup2(fd, FIRST_FD + i), FIRST_FD + i);
	}
	fuse_restart(NULL);
	return 0;
}

int fuse_teardown(void **state)
{
	char command[200];

	(void)state;
	fs_server_free(fuse.server);
	fuse.server = NULL;
	snprintf(command, sizeof(command), "chmod -R u+rwx %s; rm -rf %s", folder, folder);
	return chdir("/") || system(command);
}

int fuse_call(uint32_t opcode, uint64_t node, const void *in, size_t in_bytes, const char *name,
	      const char *second_name)
{
	struct fuse_in_header header = {0, opcode, 7, node, fuse.uid, 100, .pid = fuse.pid};
	uint8_t reply[sizeof(struct fuse_out_header) + sizeof(fuse.reply)];
	AUTO_BUF struct buf request = {0};
	struct fuse_out_header out;
	size_t size;

	buf_put(&request, &header, sizeof(header));
	buf_put(&request, in, in_bytes);
	if (name)
		buf_put_string(&request, name);
	if (second_name)
		buf_put_string(&request, second_name);
	size = fs_server_handle(fuse.server, buf_data(&request), buf_size(&request), reply,
				sizeof(reply));
	memcpy(&out, reply, sizeof(out));
	assert_int_equal(out.len, size);
	assert_int_equal(out.unique, header.unique);
	fuse.reply_bytes = size - sizeof(out);
	memset(&fuse.reply, 0, sizeof(fuse.reply));
	memcpy(&fuse.reply, reply + sizeof(out), fuse.reply_bytes);
	return out.error;
}

/* Looks up all but the last name, which *path is left at. Returns 0 if that fails. */
static uint64_t parent_of(const char **path)
{
	uint64_t node = FUSE_ROOT_ID;

	for (const char *slash; (slash = strchr(*path, '/')); *path = slash + 1) {
		char name[NAME_MAX + 1];

		snprintf(name, sizeof(name), "%.*s", (int)(slash - *path), *path);
		fuse_call(FUSE_LOOKUP, node, NULL, 0, name, NULL);
		node = fuse.reply.entry.nodeid;
	}
	return node;
}

static int call_at(uint32_t opcode, const char *path, const void *in, size_t in_bytes,
		   const char *second_name)
{
	uint64_t parent = parent_of(&path);

	return fuse_call(opcode, parent, in, in_bytes, path, second_name);
}

int fuse_lookup(const char *path)
{
	return call_at(FUSE_LOOKUP, path, NULL, 0, NULL);
}

uint64_t fuse_node(const char *path)
{
	assert_int_equal(fuse_lookup(path), 0);
	return fuse.reply.entry.nodeid;
}

int fuse_getattr(uint64_t node)
{
	struct fuse_getattr_in in = {0};

	return fuse_call(FUSE_GETATTR, node, &in, sizeof(in), NULL, NULL);
}

int fuse_setattr(uint64_t node, struct fuse_setattr_in in)
{
	return fuse_call(FUSE_SETATTR, node, &in, sizeof(in), NULL, NULL);
}

int fuse_open(uint64_t node, int flags)
{
	struct fuse_open_in in = {.flags = (uint32_t)flags};

	return fuse_call(flags & O_DIRECTORY ? FUSE_OPENDIR : FUSE_OPEN, node, &in, sizeof(in),
			 NULL, NULL);
}

int fuse_release(uint64_t fh)
{
	struct fuse_release_in in = {.fh = fh};

	return fuse_call(FUSE_RELEASE, 0, &in, sizeof(in), NULL, NULL);
}

int fuse_read(uint64_t fh)
{
	struct fuse_read_in in = {.fh = fh, .size = 1000};

	return fuse_call(FUSE_READ, 0, &in, sizeof(in), NULL, NULL);
}

int fuse_write(uint64_t fh, int flags, const char *text)
{
	struct fuse_write_in in = {.fh = fh, .size = strlen(text), .flags = (uint32_t)flags};

	return fuse_call(FUSE_WRITE, 0, &in, sizeof(in), text, NULL);
}

int fuse_create(const char *path, int flags, mode_t mode)
{
	struct fuse_create_in in = {.flags = (uint32_t)flags, .mode = mode};

	return call_at(FUSE_CREATE, path, &in, sizeof(in), NULL);
}

int fuse_make(const char *path, mode_t mode)
{
	struct fuse_mkdir_in dir = {.mode = mode};
	struct fuse_mknod_in other = {.mode = mode};

	return S_ISDIR(mode) ? call_at(FUSE_MKDIR, path, &dir, sizeof(dir), NULL)
			     : call_at(FUSE_MKNOD, path, &other, sizeof(other), NULL);
}

int fuse_symlink(const char *target, const char *path)
{
	return call_at(FUSE_SYMLINK, path, NULL, 0, target);
}

int fuse_link(const char *old_path, const char *path)
{
	int result = fuse_lookup(old_path);
	struct fuse_link_in in = {fuse.reply.entry.nodeid};

	return result < 0 ? result : call_at(FUSE_LINK, path, &in, sizeof(in), NULL);
}

int fuse_rename(const char *from, const char *to, unsigned flags)
{
	struct fuse_rename2_in in = {.newdir = parent_of(&to), .flags = flags};

	return call_at(FUSE_RENAME2, from, &in, sizeof(in), to);
}

int fuse_remove(const char *path, uint32_t opcode)
{
	return call_at(opcode, path, NULL, 0, NULL);
}

int fuse_count_entries(uint64_t node, uint64_t fh)
{
	struct fuse_read_in in = {.fh = fh, .size = sizeof(fuse.reply)};
	int count = 0;

	do {
		int result = fuse_call(FUSE_READDIRPLUS, node, &in, sizeof(in), NULL, NULL);

		if (result < 0)
			return result;
		for (size_t at = 0; at < fuse.reply_bytes;) {
			const struct fuse_direntplus *entry = (void *)(fuse.reply.bytes + at);

			count += entry->dirent.namelen > 2 || entry->dirent.name[0] != '.';
			in.offset = entry->dirent.off;
			at += FUSE_DIRENTPLUS_SIZE(entry);
		}
	} while (fuse.reply_bytes);
	return count;
}

int fuse_list(const char *path)
{
	uint64_t node = fuse_node(path), fh;
	int count;

	assert_int_equal(fuse_open(node, O_DIRECTORY), 0);
	fh = fuse.reply.open.fh;
	count = fuse_count_entries(node, fh);
	assert_int_equal(fuse_release(fh), 0);
	return count;
}

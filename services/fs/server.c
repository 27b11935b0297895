/* Sets the server up, checks the shape of each request, and hands it to its operation. */
#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <sys/random.h>
#include <sys/vfs.h>

#include "services/fs/cache.h"
#include "services/fs/handles.h"
#include "services/fs/owners.h"
#include "services/fs/place.h"
#include "services/fs/recorder.h"
#include "services/fs/shadows.h"
#include "services/fs/worktrees.h"

#define FIRST_SHARE_ID (FUSE_ROOT_ID + 1)
/* Linux 5.4, the first with virtio-fs. No structure used here has changed size since. */
#define OLDEST_MINOR_VERSION 31
/* Not that of the headers, so that the guest gets the same server wherever this was built. */
#define NEWEST_MINOR_VERSION 37
/* The part of the request that every version has. */
#define INIT_IN_BYTES (offsetof(struct fuse_init_in, flags) + sizeof(uint32_t))

struct fs_server *fs_server_new(struct error *err)
{
	struct fs_server *server = calloc(1, sizeof(*server));
	uint64_t seeds[3];

	if (!server || getrandom(seeds, sizeof(seeds), GRND_INSECURE) != sizeof(seeds)) {
		error_format_errno(err, "cannot set up the file server");
		free(server);
		return NULL;
	}
	server->root = (struct fs_node){.id = FUSE_ROOT_ID, .type = S_IFDIR};
	server->nodes.ids = (struct fs_ids){.limit = FS_MAX_NODES, .serial = seeds[0]};
	server->nodes.hash_seed = seeds[1];
	server->handles = (struct fs_ids){.limit = FS_MAX_HANDLES, .serial = seeds[2]};
	server->handover_fd = server->shadows_fd = server->checkpoint.fd = -1;
	server->host_changes.report_fd = server->host_changes.inotify_fd = -1;
	pthread_mutex_init(&server->lock, NULL);
	server->own_fds = open("/proc/self/fd", O_PATH | O_DIRECTORY | O_CLOEXEC);
	server->worktree_lock_fd = server->own_fds < 0 ? -1 : fs_worktree_lock_create();
	if (server->own_fds < 0)
		error_format_errno(err, "sharing directories needs /proc mounted");
	else if (server->worktree_lock_fd < 0)
		error_format_errno(err, "cannot set up the file server");
	else if (fs_rules_init(&server->rules, err) == 0)
		return server;
	fs_server_free(server);
	return NULL;
}

static void forget_everything(struct fs_server *server)
{
	fs_handles_clear(server);
	fs_nodes_clear(&server->nodes);
	for (size_t i = 0; i < server->share_count; i++) {
		server->shares[i].top.handles = NULL;
		server->shares[i].top.children = 0;
	}
}

void fs_server_free(struct fs_server *server)
{
	forget_everything(server);
	for (size_t i = 0; i < server->share_count; i++) {
		close_fd(&server->shares[i].shadow_fd);
		free(server->shares[i].shadow_root);
	}
	checkpoint_free(&server->checkpoint);
	buf_free(&server->touched);
	fs_rules_destroy(&server->rules);
	close_fd(&server->own_fds);
	close_fd(&server->worktree_lock_fd);
	free(server);
}

int fs_server_add_share(struct fs_server *server, int fd, const char *host_path, bool read_only,
			enum fs_guards guards, struct error *err)
{
	struct fs_share *share = &server->shares[server->share_count];
	struct statfs fs;
	struct stat st;

	if (server->share_count == FS_MAX_SHARES)
		return error_set(err, E2BIG, "cannot share %s: the limit is %d shares", host_path,
				 FS_MAX_SHARES);
	if (fstat(fd, &st) < 0 || fstatfs(fd, &fs) < 0)
		return error_sys(err, "cannot share %s", host_path);
	if (!S_ISDIR(st.st_mode))
		return error_set(err, ENOTDIR, "cannot share %s: it is not a directory", host_path);
	if (fs.f_type == PROC_SUPER_MAGIC)
		return error_set(err, EINVAL, "cannot share %s: it is part of /proc", host_path);
	*share = (struct fs_share){
		.fd = fd,
		.host_path = host_path,
		.device = st.st_dev,
		.read_only = read_only,
		.match = fs_match_share(&server->rules, host_path),
		.top.id = FIRST_SHARE_ID + server->share_count++,
		.top.share = share,
		.top.type = S_IFDIR,
	};
	share->match.guards = guards;
	fs_shadow_open(server, share);
	if (asprintf(&share->shadow_root, CHECKPOINT_SHADOWS "%s", host_path) < 0) {
		share->shadow_root = NULL;
		return error_sys(err, "cannot share %s", host_path);
	}
	return 0;
}

struct fs_node *fs_find_node(struct fs_server *server, uint64_t id)
{
	if (id == FUSE_ROOT_ID)
		return &server->root;
	if (id - FIRST_SHARE_ID < server->share_count)
		return &server->shares[id - FIRST_SHARE_ID].top;
	return fs_ids_find(&server->nodes.ids, id);
}

int fs_check_name(const char *name)
{
	if (!*name || strchr(name, '/') || !strcmp(name, ".") || !strcmp(name, ".."))
		return -EINVAL;
	return strlen(name) > NAME_MAX ? -ENAMETOOLONG : 0;
}

int fs_take_name(struct fs_request *request, const char **name)
{
	*name = reader_string(&request->rest);
	return fs_check_name(*name);
}

/* Nothing that is agreed here is stored, since a restored guest does not ask again. */
static int op_init(struct fs_request *request)
{
	const struct fuse_init_in *in = &request->in.init;
	struct fuse_init_out out = {
		.major = FUSE_KERNEL_VERSION,
		.minor = MIN(in->minor, NEWEST_MINOR_VERSION),
		.max_readahead = in->max_readahead,
		/* The host's kernel drops set-ID bits, which spares the guest asking about them. */
		.flags = in->flags &
			 (FUSE_ASYNC_READ | FUSE_ATOMIC_O_TRUNC | FUSE_BIG_WRITES |
			  FUSE_AUTO_INVAL_DATA | FUSE_DO_READDIRPLUS | FUSE_ASYNC_DIO |
			  FUSE_PARALLEL_DIROPS | FUSE_MAX_PAGES | FUSE_HANDLE_KILLPRIV_V2),
		.max_write = FS_MAX_DATA_BYTES,
		.max_pages = FS_MAX_DATA_BYTES / 4096,
		.time_gran = 1,
	};

	if (in->major != FUSE_KERNEL_VERSION || in->minor < OLDEST_MINOR_VERSION)
		return -EPROTO;
	forget_everything(request->server);
	return fs_reply(request, &out, sizeof(out));
}

static int op_destroy(struct fs_request *request)
{
	forget_everything(request->server);
	return 0;
}

static int forget(struct fs_server *server, uint64_t id, uint64_t lookups)
{
	struct fs_node *node = fs_ids_find(&server->nodes.ids, id);

	if (node)
		fs_node_forget(&server->nodes, node, lookups);
	return 0;
}

static int op_forget(struct fs_request *request)
{
	return forget(request->server, request->header.nodeid, request->in.forget.nlookup);
}

static int op_batch_forget(struct fs_request *request)
{
	for (uint32_t i = 0; i < request->in.batch_forget.count && !request->rest.failed; i++) {
		uint64_t id = reader_u64(&request->rest);

		forget(request->server, id, reader_u64(&request->rest));
	}
	return 0;
}

enum {
	NODE = 1,    /* works on the header's node, for the header's user */
	NAME = 2,    /* and on a name in it */
	HANDLE = 4,  /* works on a handle alone */
	CHANGE = 8,  /* changes what it works on */
	OWNERS = 16, /* exists only with true owners */
};

#define IN(name) sizeof(struct fuse_##name##_in)
#define OUT(name) sizeof(struct fuse_##name##_out)

/* The rest get ENOSYS, after which the guest stops asking: flush among them. */
static const struct operation {
	int (*run)(struct fs_request *request);
	unsigned needs;
	size_t in_bytes, out_bytes;
} operations[] = {
	[FUSE_INIT] = {op_init, 0, INIT_IN_BYTES, OUT(init)},
	[FUSE_DESTROY] = {op_destroy, 0, 0, 0},
	[FUSE_FORGET] = {op_forget, 0, IN(forget), 0},
	[FUSE_BATCH_FORGET] = {op_batch_forget, 0, IN(batch_forget), 0},
	[FUSE_LOOKUP] = {fs_op_lookup, NODE | NAME, 0, OUT(entry)},
	[FUSE_GETATTR] = {fs_op_getattr, NODE, IN(getattr), OUT(attr)},
	[FUSE_SETATTR] = {fs_op_setattr, NODE | CHANGE, IN(setattr), OUT(attr)},
	[FUSE_READLINK] = {fs_op_readlink, NODE, 0, 1},
	[FUSE_STATFS] = {fs_op_statfs, NODE, 0, OUT(statfs)},
	[FUSE_MKNOD] = {fs_op_mknod, NODE | NAME | CHANGE, IN(mknod), OUT(entry)},
	[FUSE_MKDIR] = {fs_op_mkdir, NODE | NAME | CHANGE, IN(mkdir), OUT(entry)},
	[FUSE_SYMLINK] = {fs_op_symlink, NODE | NAME | CHANGE, 0, OUT(entry)},
	[FUSE_LINK] = {fs_op_link, NODE | NAME | CHANGE, IN(link), OUT(entry)},
	[FUSE_UNLINK] = {fs_op_remove, NODE | NAME | CHANGE, 0, 0},
	[FUSE_RMDIR] = {fs_op_remove, NODE | NAME | CHANGE, 0, 0},
	[FUSE_RENAME] = {fs_op_rename, NODE | NAME | CHANGE, IN(rename), 0},
	[FUSE_RENAME2] = {fs_op_rename, NODE | NAME | CHANGE, IN(rename2), 0},
	[FUSE_OPEN] = {fs_op_open, NODE, IN(open), OUT(open)},
	[FUSE_CREATE] = {fs_op_create, NODE | NAME | CHANGE, IN(create), OUT(entry) + OUT(open)},
	[FUSE_READ] = {fs_op_read, HANDLE, IN(read), 0},
	[FUSE_WRITE] = {fs_op_write, HANDLE | CHANGE, IN(write), OUT(write)},
	[FUSE_FSYNC] = {fs_op_fsync, HANDLE, IN(fsync), 0},
	[FUSE_FALLOCATE] = {fs_op_fallocate, HANDLE | CHANGE, IN(fallocate), 0},
	[FUSE_LSEEK] = {fs_op_lseek, HANDLE, IN(lseek), OUT(lseek)},
	[FUSE_RELEASE] = {fs_op_release, HANDLE, IN(release), 0},
	[FUSE_GETXATTR] = {fs_op_getxattr, OWNERS | NODE, IN(getxattr), 0},
	[FUSE_LISTXATTR] = {fs_op_listxattr, OWNERS | NODE, IN(getxattr), 0},
	[FUSE_SETXATTR] = {fs_op_setxattr, OWNERS | NODE | CHANGE, FUSE_COMPAT_SETXATTR_IN_SIZE, 0},
	[FUSE_REMOVEXATTR] = {fs_op_removexattr, OWNERS | NODE | CHANGE, 0, 0},
	[FUSE_OPENDIR] = {fs_op_opendir, NODE, IN(open), OUT(open)},
	[FUSE_READDIR] = {fs_op_readdir, NODE, IN(read), 0},
	[FUSE_READDIRPLUS] = {fs_op_readdir, NODE, IN(read), 0},
	[FUSE_FSYNCDIR] = {fs_op_fsync, HANDLE, IN(fsync), 0},
	[FUSE_RELEASEDIR] = {fs_op_release, HANDLE, IN(release), 0},
};

/*
 * Guest root expects to pass permission checks: its tar fills directories that have no write bit.
 * The host user cannot, but owns the file, so the owner's bits are lent for one more try.
 */
static int retry_as_root(struct fs_request *request, const struct operation *operation)
{
	struct fs_place place;
	struct stat st;
	AUTO_CLOSE int fd = fs_node_pin(request->server, request->node, &place, &st);
	mode_t lent;
	int result;

	if (fd < 0 || fs_place_check_change(&place, st.st_mode) < 0)
		return -EACCES;
	lent = S_ISDIR(st.st_mode) ? S_IRWXU : S_ISREG(st.st_mode) ? S_IRUSR | S_IWUSR : 0;
	if ((st.st_mode & lent) == lent ||
	    fs_chmod(request->server, fd, fs_safe_mode(st.st_mode, st.st_mode | lent)) < 0)
		return -EACCES;
	result = operation->run(request);
	fs_chmod(request->server, fd, fs_safe_mode(st.st_mode, st.st_mode));
	return result;
}

static int run_on_node(struct fs_request *request, const struct operation *operation)
{
	struct reader rest;
	int result;

	request->node = fs_find_node(request->server, request->header.nodeid);
	if (!request->node)
		return -ESTALE;
	result = operation->needs & NAME ? fs_take_name(request, &request->name) : 0;
	if (result < 0)
		return result;
	request->now_ns = now_ns();
	fs_cache_note_caller(request);
	fs_host_changes_watch(request->server, request->node);

	/* The extra lookup keeps the node alive, whatever becomes of its children. */
	request->node->lookups++;
	rest = request->rest;
	result = operation->run(request);
	/* A change of attributes would have its mode undone, and the guest would cache the loan. */
	if (result == -EACCES && request->header.uid == 0 && operation->run != fs_op_setattr) {
		request->rest = rest;
		result = retry_as_root(request, operation);
	}
	if (result == 0 && operation->needs & CHANGE && request->name)
		fs_host_changes_ignore(request->server, request->node, request->name);
	else if (result == 0 && operation->needs & CHANGE && !fs_is_nudge(request))
		fs_host_changes_ignore(request->server, request->node->parent, request->node->name);
	fs_node_forget(&request->server->nodes, request->node, 1);
	return result;
}

static int dispatch(struct fs_request *request)
{
	const void *header = reader_bytes(&request->rest, sizeof(request->header));
	const struct operation *operation;
	const void *in;

	if (!header)
		return -EINVAL;
	memcpy(&request->header, header, sizeof(request->header));
	if (request->header.opcode >= ARRAY_SIZE(operations) ||
	    !operations[request->header.opcode].run)
		return -ENOSYS;
	operation = &operations[request->header.opcode];
	if (operation->needs & OWNERS && !request->server->has_true_owners)
		return -ENOSYS;
	in = reader_bytes(&request->rest, operation->in_bytes);
	if (!in || request->room_bytes < operation->out_bytes)
		return -EINVAL;
	memcpy(&request->in, in, operation->in_bytes);
	if (operation->needs & NODE)
		return run_on_node(request, operation);
	if (operation->needs & HANDLE) {
		request->handle = fs_ids_find(&request->server->handles, request->in.fh);
		if (!request->handle)
			return -ESTALE;
		if (operation->needs & CHANGE)
			fs_host_changes_ignore(request->server, request->handle->node->parent,
					       request->handle->node->name);
	}
	return operation->run(request);
}

size_t fs_server_handle(struct fs_server *server, const void *request_data, size_t request_bytes,
			void *reply, size_t reply_room_bytes)
{
	struct fuse_out_header header = {.len = sizeof(header)};
	bool answered = reply_room_bytes >= sizeof(header);
	uint8_t *body = answered ? (uint8_t *)reply + sizeof(header) : reply;
	struct fs_request request = {
		.server = server,
		.rest = {.data = request_data, .size_bytes = request_bytes},
		.out = body,
		.room_bytes = answered ? reply_room_bytes - sizeof(header) : 0,
	};

	server->hold_until_ns = 0;
	server->due_sync.fd = -1;
	header.error = dispatch(&request);
	if (header.error == FS_NEEDS_SHADOW)
		header.error = -EPERM;
	fs_record_settle(server);
	if (!answered)
		return 0;
	header.unique = request.header.unique;
	if (header.error == 0)
		header.len += (uint32_t)(request.out - body);
	memcpy(reply, &header, sizeof(header));
	return header.len;
}

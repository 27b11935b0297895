/*
 * Operations that list directories. The guest caches no listing: a fresh one shows the host's
 * changes, and brings the attributes that would otherwise take a request for each file.
 */
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>

#include "services/fs/handles.h"
#include "services/fs/place.h"
#include "services/fs/request.h"
#include "services/fs/shadows.h"

/* Entries read from the host and not yet sent, since seeking back to them is slow. */
struct fs_listing {
	uint64_t offset; /* at which the guest will ask for the next */
	size_t next, end;
	bool moved, exhausted;
	_Alignas(struct dirent64) char entries[4096];
};

int fs_op_opendir(struct fs_request *request)
{
	struct fuse_open_out out = {0};
	AUTO_CLOSE int fd = -1;
	struct fs_handle *handle;
	struct fs_place place;
	struct stat st;
	int result;

	if (!request->node->share)
		return fs_reply(request, &out, sizeof(out));
	result = fs_place_find(request->server, request->node, NULL, 0, &place);
	if (result < 0)
		return result;
	fd = fs_place_open(&place, O_RDONLY | O_DIRECTORY, 0);
	if (fd < 0)
		return fd == -ENOENT ? -ESTALE : fd;
	if (fstat(fd, &st) < 0 || !fs_node_can_be(request->node, &st))
		return -ESTALE;
	handle = fs_handle_add(request->server, request->node, &fd, &st, -EISDIR);
	if (!handle)
		return -ENFILE;
	handle->listing = calloc(1, sizeof(*handle->listing));
	if (!handle->listing) {
		fs_handle_close(request->server, handle);
		return -ENOMEM;
	}
	out.fh = handle->id;
	return fs_reply(request, &out, sizeof(out));
}

/* Adds an entry if it fits. Its attributes go too if they are wanted and dir_fd has them. */
static bool put_entry(struct fs_request *request, struct fuse_dirent *dirent, const char *name,
		      int dir_fd)
{
	bool plus = request->header.opcode == FUSE_READDIRPLUS;
	struct fuse_entry_out entry = {0};
	size_t size, padding;
	struct stat st;

	dirent->namelen = (uint32_t)strlen(name);
	size = FUSE_DIRENT_SIZE(dirent);
	padding = size - FUSE_NAME_OFFSET - dirent->namelen;
	if (size + (plus ? sizeof(entry) : 0) > request->room_bytes)
		return false;
	if (plus && dir_fd >= 0 && fstatat(dir_fd, name, &st, AT_SYMLINK_NOFOLLOW) == 0 &&
	    fs_enter(request, name, &st, &entry))
		dirent->ino = entry.attr.ino;
	if (plus)
		fs_reply(request, &entry, sizeof(entry));
	fs_reply(request, dirent, FUSE_NAME_OFFSET);
	fs_reply(request, name, dirent->namelen);
	fs_reply(request, &(uint64_t){0}, padding);
	return true;
}

static int list_shares(struct fs_request *request)
{
	for (uint64_t i = request->in.read.offset; i < request->server->share_count; i++) {
		struct fuse_dirent dirent = {request->server->shares[i].top.id, i + 1, 0, DT_DIR};
		char name[24];

		snprintf(name, sizeof(name), "%u", (unsigned)i);
		if (!put_entry(request, &dirent, name, -1))
			break;
	}
	return 0;
}

static bool put_host_entry(struct fs_request *request, const struct dirent64 *host,
			   struct fs_match match)
{
	struct fuse_dirent dirent = {host->d_ino, (uint64_t)host->d_off, 0, host->d_type};
	const struct fs_rules *rules = &request->server->rules;

	if (!strcmp(host->d_name, ".") || !strcmp(host->d_name, ".."))
		return put_entry(request, &dirent, host->d_name, -1);
	if (rules->hides)
		fs_match_descend(rules, &match, host->d_name);
	return match.hidden || put_entry(request, &dirent, host->d_name, request->handle->fd);
}

static int list(struct fs_request *request, const struct fs_match *match)
{
	struct fs_listing *listing = request->handle->listing;
	const uint8_t *start = request->out;

	for (;;) {
		const struct dirent64 *host;

		if (listing->next == listing->end) {
			ssize_t size = getdents64(request->handle->fd, listing->entries,
						  sizeof(listing->entries));

			listing->exhausted = size == 0;
			/* Entries already in the reply have had their lookups counted. */
			if (size <= 0)
				return request->out == start ? fs_result(size) : 0;
			listing->next = 0;
			listing->end = (size_t)size;
		}
		host = (const void *)(listing->entries + listing->next);
		if (!put_host_entry(request, host, *match))
			return request->out == start ? -EINVAL : 0;
		listing->next += host->d_reclen;
		listing->offset = (uint64_t)host->d_off;
	}
}

static int note_child(void *context, const struct fs_place *child)
{
	struct buf *names = context;

	if (!fs_place_is_hidden(child))
		buf_put_string(names, child->name);
	return names->failed ? -ENOMEM : 0;
}

/* The names of both sides are gathered at the start, and an offset is a place among them. */
static int list_with_shadows(struct fs_request *request, const struct fs_place *place)
{
	struct buf *names = &request->handle->merged_names;
	uint64_t at = request->in.read.offset;
	int result = 0;

	if (!at || !buf_size(names)) {
		buf_free(names);
		buf_put(names, ".\0..", sizeof(".\0.."));
		result = fs_shadow_each_child(place, note_child, names);
	}
	while (result == 0 && at < buf_size(names)) {
		const char *name = (const char *)buf_data(names) + at;
		bool is_dot = !strcmp(name, ".") || !strcmp(name, "..");
		struct stat st = {.st_ino = FUSE_ROOT_ID, .st_mode = S_IFDIR};
		struct fs_place child;

		at += strlen(name) + 1;
		/* The guest may have made the offset up, and so the name too. */
		if (!is_dot &&
		    (fs_check_name(name) < 0 ||
		     fs_place_find(request->server, request->node, name, 0, &child) < 0 ||
		     fs_place_is_hidden(&child) || fs_place_stat(&child, &st) < 0))
			continue;
		struct fuse_dirent dirent = {st.st_ino, at, 0, IFTODT(st.st_mode)};
		AUTO_CLOSE int dir_fd = is_dot ? -1 : fs_place_open_parent(&child);

		if (!put_entry(request, &dirent, name, dir_fd))
			break;
	}
	return result;
}

int fs_op_readdir(struct fs_request *request)
{
	const struct fuse_read_in *in = &request->in.read;
	AUTO_CLOSE int pinned = -1;
	struct fs_listing *listing;
	struct fs_place place;
	struct fs_match match;
	struct stat st;

	request->room_bytes = MIN(request->room_bytes, in->size);
	if (!request->node->share)
		return list_shares(request);
	request->handle = fs_ids_find(&request->server->handles, in->fh);
	if (!request->handle || request->handle->node != request->node)
		return -ESTALE;
	listing = request->handle->listing;
	if (!listing)
		return -ENOTDIR;
	if (listing->exhausted && in->offset && in->offset == listing->offset)
		return 0;

	/* The host may have moved the directory out of the share, or to where it is hidden. */
	pinned = fs_node_pin(request->server, request->node, &place, &st);
	if (pinned < 0)
		return pinned == -ESTALE ? -ENOENT : pinned;
	/* The two ways count offsets differently, so a listing ends in the way that it began. */
	if (in->offset && listing->moved ? buf_size(&request->handle->merged_names) > 0
					 : fs_shadow_has_entry(&place)) {
		listing->moved = true;
		listing->exhausted = false;
		return list_with_shadows(request, &place);
	}
	buf_free(&request->handle->merged_names);
	if (in->offset != listing->offset || in->offset == 0) {
		if ((listing->moved || in->offset) &&
		    lseek(request->handle->fd, (off_t)in->offset, SEEK_SET) < 0)
			return -errno;
		listing->offset = in->offset;
		listing->next = listing->end;
	}
	listing->moved = true;
	listing->exhausted = false;
	match = fs_place_match(&place);
	return list(request, &match);
}

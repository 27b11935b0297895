/* Passes the paths that the guest changes to the checkpoint. */
#include "services/fs/recorder.h"

#include <fcntl.h>
#include <string.h>

#include "common/dir.h"
#include "services/fs/handles.h"

/* An entry that the request in hand may change. */
struct touched {
	struct checkpoint_entry *entry;
	struct fs_share *share;
	bool is_shadow;
};

static bool is_recorded(const struct fs_place *place)
{
	return place->server->checkpoint.fd >= 0 && place->share->match.guards == FS_GUARDS_SHADOW;
}

static const char *root_of(const struct fs_place *place)
{
	return place->is_shadow ? place->share->shadow_root : place->share->host_path;
}

static const char *name_of(const struct fs_place *place)
{
	return *place->name ? place->name : ".";
}

static int touch(const struct fs_place *place, struct checkpoint_entry *entry)
{
	struct touched touched = {entry, place->share, place->is_shadow};

	buf_put(&place->server->touched, &touched, sizeof(touched));
	return place->server->touched.failed ? -ENOMEM : 0;
}

/* Then the stamp is behind, and says nothing of the host. */
static bool is_being_written(const struct fs_place *place)
{
	const struct fs_node *node = place->directory ? fs_node_child(&place->server->nodes,
								      place->directory, place->name)
						      : NULL;

	for (const struct fs_handle *each = node ? node->handles : NULL; each; each = each->next) {
		if (each->writes)
			return true;
	}
	return false;
}

int fs_record(const struct fs_place *place)
{
	struct checkpoint *checkpoint = &place->server->checkpoint;

	if (!is_recorded(place))
		return 0;
	AUTO_CLOSE int dir_fd = fs_place_open_parent(place);
	struct checkpoint_entry *entry = checkpoint_find(checkpoint, root_of(place), place->path);

	if (dir_fd < 0 && dir_fd != -ENOENT && dir_fd != -ESTALE)
		return dir_fd;
	if (!entry)
		entry = checkpoint_save(checkpoint, root_of(place), place->path, dir_fd,
					name_of(place));
	else if (entry->stamp_after != checkpoint_stamp(dir_fd, name_of(place)) &&
		 !is_being_written(place))
		entry->flags |= CHECKPOINT_HOST_EDITED;
	if (!entry)
		return errno == E2BIG ? 0 : -errno;
	return touch(place, entry);
}

int fs_record_node(struct fs_server *server, const struct fs_node *node)
{
	struct fs_place place;

	if (server->checkpoint.fd < 0 || fs_place_find(server, node, NULL, 1, &place) < 0)
		return 0;
	return fs_record(&place);
}

struct move {
	const struct fs_place *from, *to;
};

static int record_child(void *context, int dir_fd, const char *name)
{
	const struct move *move = context;
	struct fs_place from, to;
	AUTO_FREE char *from_path = fs_place_child(move->from, name, &from);
	AUTO_FREE char *to_path = move->to ? fs_place_child(move->to, name, &to) : NULL;

	(void)dir_fd;
	if (!from_path || (move->to && !to_path))
		return -ENOMEM;
	return fs_record_tree(&from, move->to ? &to : NULL);
}

int fs_record_tree(const struct fs_place *place, const struct fs_place *to)
{
	if (!is_recorded(place))
		return 0;
	AUTO_CLOSE int fd = fs_place_open(place, O_PATH | O_DIRECTORY, 0);
	int result = fs_record(place) ?: to ? fs_record(to) : 0;

	if (result < 0 || fd < 0)
		return result;
	return dir_each(fd, ".", record_child, &(struct move){place, to});
}

void fs_record_close(struct fs_server *server, const struct fs_node *node)
{
	struct fs_place place;

	if (server->checkpoint.fd < 0 || fs_place_find(server, node, NULL, 0, &place) < 0 ||
	    !is_recorded(&place))
		return;
	struct checkpoint_entry *entry =
		checkpoint_find(&server->checkpoint, root_of(&place), place.path);

	if (entry)
		touch(&place, entry);
}

static void stamp(struct fs_server *server, const struct touched *touched)
{
	/* Opening a place cuts its path for a moment, so it is given a copy. */
	AUTO_FREE char *path = strdup(touched->entry->path);

	if (!path)
		return;
	struct fs_place place = {server, touched->share, path, basename(path),
				 .is_shadow = touched->is_shadow};
	AUTO_CLOSE int dir_fd = fs_place_open_parent(&place);

	touched->entry->stamp_after = checkpoint_stamp(dir_fd, name_of(&place));
	/* If this fails, an undo takes the guest's change for the user's, and asks. */
	checkpoint_update(&server->checkpoint, touched->entry);
}

void fs_record_settle(struct fs_server *server)
{
	struct touched touched;

	for (; buf_size(&server->touched); buf_consume(&server->touched, sizeof(touched))) {
		memcpy(&touched, buf_data(&server->touched), sizeof(touched));
		stamp(server, &touched);
	}
	server->touched.failed = false;
}

void fs_record_finish(struct fs_server *server)
{
	for (uint32_t slot = 0; slot < server->handles.used; slot++) {
		const struct fs_handle *handle = server->handles.slots[slot].object;

		if (handle && handle->writes)
			fs_record_close(server, handle->node);
	}
	fs_record_settle(server);
	if (server->checkpoint.count)
		fdatasync(server->checkpoint.fd);
}

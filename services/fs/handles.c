/* Keeps the table of handles, and each node's list of them. */
#include "services/fs/handles.h"

struct fs_handle *fs_handle_add(struct fs_server *server, struct fs_node *node, int *fd,
				const struct stat *st, int change_verdict)
{
	struct fs_handle *handle = malloc(sizeof(*handle));
	uint64_t id = handle ? fs_ids_add(&server->handles, handle) : 0;

	if (!id) {
		free(handle);
		return NULL;
	}
	*handle = (struct fs_handle){
		.id = id,
		.fd = take_fd(fd),
		.device = st->st_dev,
		.inode = st->st_ino,
		.change_verdict = change_verdict,
		.node = node,
		.next = node->handles,
	};
	node->handles = handle;
	return handle;
}

static void free_handle(void *object)
{
	struct fs_handle *handle = object;

	close_fd(&handle->fd);
	free(handle->listing);
	buf_free(&handle->merged_names);
	free(handle);
}

void fs_handle_close(struct fs_server *server, struct fs_handle *handle)
{
	struct fs_handle **link = &handle->node->handles;

	while (*link != handle)
		link = &(*link)->next;
	*link = handle->next;
	fs_node_forget(&server->nodes, handle->node, 0);
	fs_ids_remove(&server->handles, handle->id);
	free_handle(handle);
}

void fs_handles_clear(struct fs_server *server)
{
	fs_ids_clear(&server->handles, free_handle);
}

bool fs_node_can_be(const struct fs_node *node, const struct stat *st)
{
	const struct fs_handle *open = node->handles;

	return node->type == (st->st_mode & S_IFMT) &&
	       (!open || (open->device == st->st_dev && open->inode == st->st_ino));
}

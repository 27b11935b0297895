/* Remembers which node stands for each socket or FIFO that has several names. */
#include "services/fs/endpoints.h"

static struct fs_endpoint *find(struct fs_server *server, const struct stat *st)
{
	size_t count =
		fs_is_endpoint(st->st_mode) ? MIN(server->endpoint_count, FS_MAX_ENDPOINTS) : 0;

	for (size_t i = 0; i < count; i++) {
		if (server->endpoints[i].inode == st->st_ino &&
		    server->endpoints[i].device == st->st_dev)
			return &server->endpoints[i];
	}
	return NULL;
}

void fs_endpoint_note_link(struct fs_server *server, const struct fs_node *node,
			   const struct stat *st)
{
	struct fs_endpoint *endpoint = find(server, st);

	if (!endpoint && fs_is_endpoint(st->st_mode))
		endpoint = &server->endpoints[server->endpoint_count++ % FS_MAX_ENDPOINTS];
	if (endpoint)
		*endpoint = (struct fs_endpoint){node->id, st->st_dev, st->st_ino};
}

void fs_endpoint_note_new(struct fs_server *server, const struct stat *st)
{
	struct fs_endpoint *endpoint = find(server, st);

	if (endpoint)
		*endpoint = (struct fs_endpoint){0};
}

void fs_endpoint_follow(struct fs_server *server, struct fs_node *parent, const char *name,
			const struct stat *st)
{
	struct fs_nodes *nodes = &server->nodes;
	const struct fs_endpoint *endpoint = find(server, st);
	struct fs_node *node = endpoint ? fs_ids_find(&nodes->ids, endpoint->node_id) : NULL;
	struct fs_node *other = node ? fs_node_child(nodes, parent, name) : NULL;

	if (!node || node == other || node->share != parent->share || node->children ||
	    node->type != (st->st_mode & S_IFMT))
		return;
	fs_node_detach(nodes, other);
	fs_node_detach(nodes, node);
	fs_node_attach(nodes, node, parent, name);
	node->unlinked = false;
}

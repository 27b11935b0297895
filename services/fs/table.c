/* Writes the table of nodes and handles, and builds both again from it. */
#include "services/fs/table.h"

#include <fcntl.h>

#include "services/fs/cache.h"
#include "services/fs/handles.h"

#define HANDLE_RECORD_BYTES 41
#define MAX_NODE_RECORD_BYTES (29 + NAME_MAX + 1)
#define END_OF_LIST 0

/* The guest looks a closed file or a link up again by itself, and nothing is mounted on one. */
static bool is_worth_saving(const struct fs_node *node)
{
	return node && node->parent &&
	       (node->handles || !(S_ISREG(node->type) || S_ISLNK(node->type)));
}

void fs_table_save(const struct fs_server *server, struct buf *table)
{
	size_t limit = buf_size(table) + FS_MAX_TABLE_BYTES - MAX_NODE_RECORD_BYTES -
		       (size_t)(FS_MAX_HANDLES + 1) * HANDLE_RECORD_BYTES;

	for (uint32_t slot = 0; slot < server->nodes.ids.used && buf_size(table) < limit; slot++) {
		const struct fs_node *node = server->nodes.ids.slots[slot].object;

		if (!is_worth_saving(node))
			continue;
		buf_put_u64(table, node->id);
		buf_put_u64(table, node->parent->id);
		buf_put_u64(table, node->lookups);
		buf_put_u32(table, node->type);
		buf_put_u8(table, (uint8_t)(node->share - server->shares));
		buf_put_string(table, node->name);
	}
	buf_put_u64(table, END_OF_LIST);
	for (uint32_t slot = 0; slot < server->handles.used; slot++) {
		const struct fs_handle *handle = server->handles.slots[slot].object;
		struct stat st;

		if (!handle || fstat(handle->fd, &st) < 0)
			continue;
		buf_put_u64(table, handle->id);
		buf_put_u64(table, handle->node->id);
		buf_put_u8(table, (uint8_t)(fcntl(handle->fd, F_GETFL) & O_ACCMODE));
		buf_put_u64(table, st.st_ino);
		buf_put_u64(table, (uint64_t)st.st_size);
		buf_put_u64(table, timespec_ns(st.st_mtim));
	}
	buf_put_u64(table, END_OF_LIST);
}

struct node_record {
	uint64_t id, parent_id, lookups;
	uint32_t type;
	uint8_t share;
	const char *name;
};

static bool read_node(struct reader *table, struct node_record *record)
{
	record->id = reader_u64(table);
	if (record->id == END_OF_LIST)
		return false;
	record->parent_id = reader_u64(table);
	record->lookups = reader_u64(table);
	record->type = reader_u32(table);
	record->share = reader_u8(table);
	record->name = reader_string(table);
	return !table->failed;
}

static void make_node(struct fs_server *server, const struct node_record *record)
{
	struct fs_node *node =
		record->share < server->share_count && fs_ids_plan(&server->nodes.ids, record->id)
			? fs_node_new(&server->nodes, &server->shares[record->share])
			: NULL;

	if (node) {
		node->lookups = record->lookups;
		node->type = record->type & S_IFMT;
	}
}

static void name_node(struct fs_server *server, const struct node_record *record)
{
	struct fs_node *node = fs_ids_find(&server->nodes.ids, record->id);
	struct fs_node *parent = fs_find_node(server, record->parent_id);

	if (node && !node->parent && parent && parent->share == node->share &&
	    fs_check_name(record->name) == 0 &&
	    !fs_node_child(&server->nodes, parent, record->name)) {
		fs_node_attach(&server->nodes, node, parent, record->name);
		fs_cache_note_name(node);
	}
}

/* By a request, to meet every rule; and as root, since a file may be open against its mode. */
static struct fs_handle *open_as(struct fs_server *server, uint64_t id, const struct fs_node *node,
				 uint32_t access_mode)
{
	struct {
		struct fuse_in_header header;
		struct fuse_open_in in;
	} request = {{.opcode = S_ISDIR(node->type) ? FUSE_OPENDIR : FUSE_OPEN, .nodeid = node->id},
		     {.flags = access_mode}};
	uint8_t reply[sizeof(struct fuse_out_header) + sizeof(struct fuse_open_out)];

	if (!fs_ids_plan(&server->handles, id))
		return NULL;
	fs_server_handle(server, &request, sizeof(request), reply, sizeof(reply));
	/* Where writing is no longer allowed, reads go on and each write gets the refusal. */
	if (!fs_ids_find(&server->handles, id)) {
		request.in.flags = O_RDONLY;
		fs_server_handle(server, &request, sizeof(request), reply, sizeof(reply));
	}
	return fs_ids_find(&server->handles, id);
}

static void restore_handle(struct fs_server *server, uint64_t id, struct reader *table)
{
	struct fs_node *node = fs_find_node(server, reader_u64(table));
	uint32_t access_mode = reader_u8(table) & O_ACCMODE;
	uint64_t inode = reader_u64(table), size_bytes = reader_u64(table);
	uint64_t then_ns = reader_u64(table);
	struct fs_handle *handle;
	struct stat st;

	if (!node || table->failed)
		return;
	node->lookups++;
	handle = open_as(server, id, node, access_mode);
	/* A faithful copy of a file will do, but a listing's offsets suit one directory only. */
	if (handle && handle->inode != inode &&
	    (handle->listing || fstat(handle->fd, &st) < 0 || (uint64_t)st.st_size != size_bytes ||
	     timespec_ns(st.st_mtim) != then_ns)) {
		fs_handle_close(server, handle);
		handle = NULL;
	}
	/* The pages that the guest has of the old file must not mix with another's. */
	if (!handle && S_ISREG(node->type))
		fs_node_detach(&server->nodes, node);
	fs_node_forget(&server->nodes, node, 1);
}

void fs_table_restore(struct fs_server *server, struct reader table)
{
	uint64_t node_serial = server->nodes.ids.serial, handle_serial = server->handles.serial, id;
	struct node_record record;

	for (struct reader nodes = table; read_node(&nodes, &record);)
		make_node(server, &record);
	while (read_node(&table, &record))
		name_node(server, &record);
	for (uint32_t slot = 0; slot < server->nodes.ids.used; slot++) {
		if (server->nodes.ids.slots[slot].object)
			fs_host_changes_watch(server, server->nodes.ids.slots[slot].object);
	}
	for (size_t i = 0; i < server->share_count; i++)
		fs_host_changes_watch(server, &server->shares[i].top);
	while ((id = reader_u64(&table)) != END_OF_LIST)
		restore_handle(server, id, &table);
	for (uint32_t slot = 0; slot < server->handles.used; slot++) {
		const struct fs_handle *handle = server->handles.slots[slot].object;

		if (handle)
			fs_cache_note_restore(handle->node);
	}
	/* The guest still holds ids that were not saved, and no new one may repeat them. */
	server->nodes.ids.serial = node_serial;
	server->handles.serial = handle_serial;
}

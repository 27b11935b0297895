/* Notices a shared directory's replacement, and passes the server's state on through a file. */
#include "services/fs/handover.h"

#include <stdio.h>

#include "common/io.h"
#include "common/monitor_proto.h"
#include "contracts/share_path.h"
#include "services/fs/handles.h"
#include "services/fs/table.h"

/* For each share. */
#define LOOK_INTERVAL_NS (10 * NS_PER_MS)

static void warn_once(struct fs_share *share, const struct stat *found, const char *trouble)
{
	struct error warning;

	if (share->refused_inode == found->st_ino)
		return;
	share->refused_inode = found->st_ino;
	error_set(&warning, ESTALE, "the shared directory %s has been replaced, %s",
		  share->host_path, trouble);
	fputs(MONITOR_WARNING, stderr);
	error_print(&warning);
}

/* A new server finds open files by their names, so these would be lost. */
static bool has_nameless_files(const struct fs_server *server, uint64_t replaced_shares)
{
	for (uint32_t slot = 0; slot < server->handles.used; slot++) {
		const struct fs_handle *handle = server->handles.slots[slot].object;
		const struct fs_node *node = handle ? handle->node : NULL;

		if (node && S_ISREG(node->type) && !node->parent &&
		    !(replaced_shares >> (node->share - server->shares) & 1))
			return true;
	}
	return false;
}

bool fs_handover_is_due(struct fs_server *server)
{
	uint64_t replaced_shares = 0;
	struct fs_share *replaced = NULL;
	struct stat found, replacement = {0};

	if (server->handover_fd < 0 || now_ns() < server->next_look_ns)
		return false;
	server->next_look_ns = now_ns() + server->share_count * LOOK_INTERVAL_NS;
	for (size_t i = 0; i < server->share_count; i++) {
		struct fs_share *share = &server->shares[i];
		AUTO_CLOSE int new_fd = -1;
		enum share_fate fate = share_fate_of(share->fd, share->host_path, &found, &new_fd);

		if (fate == SHARE_USURPED)
			warn_once(
				share, &found,
				"by a link, a file, a mount or another user's directory, which the guest does not get; stop the sandbox and start it again to share that");
		if (fate != SHARE_REPLACED)
			continue;
		replaced_shares |= UINT64_C(1) << i;
		replaced = share;
		replacement = found;
	}
	if (!replaced || !has_nameless_files(server, replaced_shares))
		return replaced;
	warn_once(
		replaced, &replacement,
		"and the guest gets the new one once it has closed the removed files of its other shares");
	return false;
}

int fs_handover_write(const struct fs_server *server, const struct buf *unanswered)
{
	AUTO_BUF struct buf table = {0};

	fs_table_save(server, &table);
	struct fs_frame frame = {(uint32_t)buf_size(&table), FS_RESTORE_TABLE};

	errno = ENOMEM;
	if (table.failed || io_write_all(server->handover_fd, &frame, sizeof(frame)) < 0 ||
	    io_write_all(server->handover_fd, buf_data(&table), buf_size(&table)) < 0)
		return -1;
	return io_write_all(server->handover_fd, buf_data(unanswered), buf_size(unanswered));
}

int fs_handover_read(const struct fs_server *server, struct buf *stream)
{
	int fd = server->handover_fd;
	ssize_t got = 0;

	if (fd < 0 || lseek(fd, 0, SEEK_CUR) == 0)
		return 0;
	lseek(fd, 0, SEEK_SET);
	while ((got = buf_read(stream, fd, MIB)) > 0)
		;
	return got < 0 || lseek(fd, 0, SEEK_SET) < 0 ? -1 : ftruncate(fd, 0);
}

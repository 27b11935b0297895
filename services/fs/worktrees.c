/* Decides where the guest sees a worktree's lock, and makes the file that it sees. */
#include "services/fs/worktrees.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>

#include "common/io.h"

/* git gives this as the reason when it refuses to remove or move the worktree. */
static const char reason[] = "this worktree belongs to the host\n";

int fs_worktree_lock_create(void)
{
	AUTO_CLOSE int fd = memfd_create("locked", MFD_CLOEXEC | MFD_ALLOW_SEALING);

	if (fd < 0 || io_write_all(fd, reason, strlen(reason)) < 0 || fchmod(fd, 0444) < 0 ||
	    fcntl(fd, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK) < 0)
		return -1;
	return take_fd(&fd);
}

static bool has_file(int dir_fd, const char *name)
{
	struct stat st;

	return fstatat(dir_fd, name, &st, AT_SYMLINK_NOFOLLOW) == 0 && S_ISREG(st.st_mode);
}

/* A repository may have any name, so a worktree is known by its files (gitrepository-layout(5)). */
bool fs_worktree_lock_is_at(const struct fs_place *place)
{
	const struct fs_node *worktree = place->directory;
	const struct fs_node *worktrees = worktree ? worktree->parent : NULL;

	if (strcmp(place->name, "locked") != 0 || !worktrees || !worktrees->name ||
	    strcmp(worktrees->name, "worktrees") != 0 || worktree->is_guests_own ||
	    place->is_shadow)
		return false;
	AUTO_CLOSE int dir_fd = fs_place_open_parent(place);

	return dir_fd >= 0 && has_file(dir_fd, "gitdir") && has_file(dir_fd, "commondir");
}

#include "services/fs/jail.h"

#include <linux/capability.h>

#include "common/mount_api.h"
#include "services/fs/owners_syscalls.h"

int fs_jail_enter(struct fs_server *server, struct confinement *confinement, struct error *err)
{
	/* From a mount of its own, ".." leads nowhere. It stays the working directory. */
	close(server->own_fds);
	server->own_fds = tree_clone(AT_FDCWD, "/proc/self/fd", 0);
	if (server->own_fds < 0 || fchdir(server->shares[0].fd) < 0 || chroot(".") < 0 ||
	    fchdir(server->own_fds) < 0)
		return error_sys(err, "--true-owners cannot shut the server into its share");
	confinement->filter = &syscall_filter;
	confinement->capabilities = 1U << CAP_CHOWN | 1U << CAP_DAC_OVERRIDE | 1U << CAP_FOWNER |
				    1U << CAP_FSETID | 1U << CAP_SETFCAP;
	return 0;
}

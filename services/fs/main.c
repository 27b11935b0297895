/* tinyvm-fs: confines itself to the shared directories, and serves them until the VM is gone. */
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>

#include "services/fs/jail.h"
#include "services/fs/options.h"
#include "services/fs/serve.h"
#include "services/fs/syscalls.h"

static int confine_to_shares(struct fs_server *server, struct error *err)
{
	struct confine_limit limit = {RLIMIT_NOFILE, FS_MAX_HANDLES + FS_RESERVED_FDS};
	struct confine_path paths[FS_MAX_SHARES + 1];
	struct confinement confinement = {
		.name = FS_PROGRAM,
		.filter = &syscall_filter,
		.paths = paths,
		.path_count = server->share_count,
		.limits = &limit,
		.limit_count = 1,
	};
	struct rlimit now;

	if (getrlimit(RLIMIT_NOFILE, &now) < 0)
		return error_sys(err, "cannot read the limit on open files");
	limit.value = MIN(limit.value, now.rlim_max);
	if (limit.value < 2 * FS_RESERVED_FDS)
		return error_set(err, EMFILE, "sharing needs `ulimit -Hn` to be at least %d",
				 2 * FS_RESERVED_FDS);
	server->handles.limit = (uint32_t)(limit.value - FS_RESERVED_FDS);
	for (size_t i = 0; i < server->share_count; i++)
		paths[i] = (struct confine_path){.fd = server->shares[i].fd,
						 .writable = !server->shares[i].read_only};
	if (server->shadows_fd >= 0)
		paths[confinement.path_count++] =
			(struct confine_path){.fd = server->shadows_fd, .writable = true};
	if (server->has_true_owners && fs_jail_enter(server, &confinement, err) < 0)
		return -1;
	return confine(&confinement, err);
}

int main(int argc, char **argv)
{
	struct error err;
	struct fs_server *server = fs_server_new(&err);

	umask(0);
	/* A write past `ulimit -f` should fail in the guest, not end the server. */
	signal(SIGXFSZ, SIG_IGN);
	bool is_ready =
		server &&
		fs_options_apply(server, argv + MIN(argc, 1), FS_FIRST_SHARE_FD, &err) == 0 &&
		confine_to_shares(server, &err) == 0;
	int result = is_ready ? fs_serve(server, FS_SOCKET_FD, &err) : -1;

	if (result >= 0)
		return result ? FS_HANDOVER_STATUS : EXIT_SUCCESS;
	error_prefix(&err, FS_PROGRAM);
	error_print(&err);
	return EXIT_FAILURE;
}

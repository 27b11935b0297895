/* Opens the shared directories, and starts tinyvm-fs on them. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "common/fs_proto.h"
#include "contracts/fs_rules.h"
#include "contracts/share_path.h"
#include "sandbox/keeper/keeper.h"
#include "sandbox/settings/share_links.h"

static bool replace_server(int wait_status);

/* What starts a server is kept, in case a directory is replaced and another server is needed. */
static struct child server = {.replace = replace_server};
static struct buf arguments;
static int server_fds[1 + FS_MAX_SHARES + 4]; /* its socket, the shares, and those of its options */
static size_t server_fd_count;
static bool has_project;

static void add_literal_rule(struct buf *words, const char *option, const char *share,
			     const char *path)
{
	const char *rest = path_beneath(share, path);

	if (!rest || !*rest)
		return;
	buf_put_string(words, option);
	fs_put_literal(words, rest);
	buf_put_u8(words, '\0');
}

static void guard_path(struct buf *words, const char *option, const char *share, const char *path)
{
	char place[2 * PATH_MAX];

	if (*path != '/')
		return;
	if (realpath(path, place))
		add_literal_rule(words, option, share, place);
	for (size_t done = 0; path_next_link(path, &done, place);)
		add_literal_rule(words, "--protect", share, place);
}

/* A guest that could change these, or a link to one, could choose what the next VM is given. */
static void guard_own_files(struct buf *words, const char *share)
{
	const struct spec *spec = &keeper.spec;
	char path[PATH_MAX];

	guard_path(words, "--hide", share, keeper.store.home);
	guard_path(words, "--protect", share, spec->image ? spec->image : "");
	guard_path(words, "--protect", share, spec->kernel);
	for (size_t i = 0; i < spec->disks.count; i++) {
		const char *disk = spec->disks.items[i];

		snprintf(path, sizeof(path), "%.*s", (int)disk_split(disk).path_length, disk);
		guard_path(words, "--protect", share, path);
	}
	for (size_t i = 0; i < spec->cas.count; i++)
		guard_path(words, "--protect", share, spec->cas.items[i]);
}

/* A directory of the home that is there for guests. */
static bool is_login(const char *home, const char *path)
{
	const char *rest = path_beneath(home, path);

	return rest && !strncmp(rest, "/" STORE_LOGINS "/", strlen("/" STORE_LOGINS "/"));
}

/* Returns the directory's descriptor. */
static int add_share(struct buf *words, const char *text, struct error *err)
{
	struct share share = share_split(text);
	char home[PATH_MAX], given[PATH_MAX], path[PATH_MAX];

	share_host_directory(text, given);
	AUTO_CLOSE int fd =
		realpath(given, path) ? open(path, O_PATH | O_DIRECTORY | O_CLOEXEC) : -1;

	if (fd < 0)
		return error_set(err, errno, "cannot share %s: %s; give a directory that exists",
				 given, strerror(errno));
	bool is_own = realpath(keeper.store.home, home) && path_beneath(home, path);
	bool is_project = share_is_of_project(text, keeper.spec.project);

	if (is_own && !is_login(home, path))
		return error_set(err, EINVAL, "%s is tinyvm's own, and cannot be shared", path);
	if (share_check_links(text, keeper.spec.shares, err) < 0)
		return -1;
	if (keeper.spec.true_owners && (geteuid() || keeper.spec.shares.count > 1 ||
					share.read_only || is_project || keeper.spec.shadow.count))
		return error_set(
			err, EINVAL,
			"--true-owners needs root, and one writable --share that is no project and has no shadows");
	buf_put_string(words, keeper.spec.true_owners ? "--share-true"
			      : share.read_only	      ? "--share-ro"
			      : is_project	      ? "--share-project"
			      : is_own		      ? "--share-open"
						      : "--share");
	has_project |= is_project;
	buf_put_string(words, path);
	guard_own_files(words, path);
	return take_fd(&fd);
}

static int start_server(struct error *err)
{
	return child_start(&server, FS_PROGRAM, &arguments, server_fds, server_fd_count, err);
}

/* The server is not believed about which directories are new, or whether they may be shared. */
static bool replace_server(int wait_status)
{
	struct reader words = {.data = buf_data(&arguments), .size_bytes = buf_size(&arguments)};
	int *share_fd = &server_fds[1];
	struct error err;

	if (!WIFEXITED(wait_status) || WEXITSTATUS(wait_status) != FS_HANDOVER_STATUS) {
		/* The device may be waiting for an answer, and could not be stopped. */
		close_fd(&server_fds[0]);
		return false;
	}
	while (words.size_bytes) {
		const char *option = reader_string(&words), *path = reader_string(&words);
		int new_fd;

		if (strncmp(option, "--share", strlen("--share")) != 0)
			continue;
		if (share_fate_of(*share_fd, path, &(struct stat){0}, &new_fd) == SHARE_REPLACED) {
			close(*share_fd);
			*share_fd = new_fd;
			events_remark(
				"the shared directory %s has been replaced, and the guest has the new one",
				path);
		}
		share_fd++;
	}
	if (start_server(&err) < 0)
		machine_halt("failed", &err);
	return true;
}

/* Takes a descriptor, or fails for -1. */
static int add_descriptor(const char *option, int fd)
{
	char number[16];

	snprintf(number, sizeof(number), "%zu", FS_SOCKET_FD + server_fd_count);
	put_pair(&arguments, option, number);
	return server_fds[server_fd_count++] = fd;
}

static int add_own_files(struct error *err)
{
	char number[24];

	/* A server inside a chroot cannot see that its directory was replaced. */
	if (!keeper.spec.true_owners &&
	    add_descriptor("--handover", memfd_create("handover", MFD_CLOEXEC)) < 0)
		return error_sys(err, "cannot start " FS_PROGRAM);
	if (add_descriptor("--changes", project_open_changes(err)) < 0 ||
	    ((has_project || keeper.spec.shadow.count) &&
	     add_descriptor("--shadows", project_open_shadows(err)) < 0))
		return -1;
	/* A throwaway leaves nothing behind to undo with. */
	if (!has_project || !keeper.persistent || !keeper.spec.checkpoint_bytes)
		return 0;
	snprintf(number, sizeof(number), "%" PRIu64, keeper.spec.checkpoint_bytes);
	put_pair(&arguments, "--checkpoint-bytes", number);
	return add_descriptor("--checkpoint", project_open_checkpoint(err)) < 0 ? -1 : 0;
}

int shares_attach(struct launch *launch, struct error *err)
{
	struct texts shares = keeper.spec.shares;
	int ends[2];

	launch->config.fs_fd = -1;
	if (keeper_is_bare() || !shares.count)
		return 0;
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
		return error_sys(err, "cannot start " FS_PROGRAM);
	launch->config.fs_fd = launch_add_fd(launch, ends[0]);
	server_fds[server_fd_count++] = ends[1];
	/* The last rule wins, so none of these can lift those on tinyvm's own files. */
	put_pairs(&arguments, "--hide", keeper.spec.hide);
	put_pairs(&arguments, "--shadow", keeper.spec.shadow);
	put_pairs(&arguments, "--protect", keeper.spec.protect);
	put_pairs(&arguments, "--unprotect", keeper.spec.unprotect);
	for (size_t i = 0; i < MIN(shares.count, FS_MAX_SHARES); i++) {
		if ((server_fds[server_fd_count++] = add_share(&arguments, shares.items[i], err)) <
		    0)
			return -1;
	}
	return add_own_files(err) < 0 ? -1 : start_server(err);
}

void shares_describe(struct buf *setup)
{
	for (size_t i = 0; i < keeper.spec.shares.count; i++) {
		struct share share = share_split(keeper.spec.shares.items[i]);

		buf_put_string(setup, "share");
		buf_printf(setup, "%s%.*s",
			   share.read_only ? "ro:" : "rw:", (int)share.guest_length, share.guest);
		buf_put_u8(setup, '\0');
	}
}

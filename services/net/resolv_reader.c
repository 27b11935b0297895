/* Both ends of the exchange with the child that reads /etc/resolv.conf. */
#include "services/net/resolv_reader.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "common/io.h"
#include "contracts/guest_net.h"
#include "services/net/resolv_reader_syscalls.h"

#define RESOLV_CONF_MAX_BYTES MIB

static int child_main(int fd)
{
	const struct confinement confinement = {
		.name = "tinyvm-net (resolv.conf reader)",
		.filter = &syscall_filter,
		.paths = &(struct confine_path){.path = "/"},
		.path_count = 1,
	};
	struct error err;
	char request;

	if (confine(&confinement, &err) < 0) {
		fprintf(stderr, "%s: %s\n", confinement.name, err.text);
		return 1;
	}
	while (read(fd, &request, 1) == 1) {
		AUTO_BUF struct buf text = {0};
		int result =
			io_read_file(AT_FDCWD, "/etc/resolv.conf", RESOLV_CONF_MAX_BYTES, &text);
		struct resolvers resolvers =
			resolv_conf_parse(result < 0 ? NULL : (char *)buf_data(&text));

		if (io_write_all(fd, &resolvers, sizeof(resolvers)) < 0)
			break;
	}
	return 0;
}

int resolv_reader_start(struct resolv_reader *reader, struct error *err)
{
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
		return error_sys(err, "cannot make a socket for the reader of resolv.conf");
	AUTO_CLOSE int ours = ends[0];
	AUTO_CLOSE int theirs = ends[1];

	reader->pid = fork();
	if (reader->pid < 0)
		return error_sys(err, "cannot start the reader of resolv.conf");
	if (!reader->pid) {
		/* It was made last, so this closes the guest's socket, the broker's, and `ours`. */
		for (int fd = GUEST_NET_FRAME_FD; fd < theirs; fd++)
			close(fd);
		_exit(child_main(theirs));
	}
	reader->fd = take_fd(&ours);
	return 0;
}

void resolv_reader_stop(struct resolv_reader *reader)
{
	close_fd(&reader->fd);
	waitpid(reader->pid, NULL, 0);
}

struct resolvers resolv_reader_get(const struct resolv_reader *reader)
{
	struct resolvers resolvers;

	if (io_send_all(reader->fd, "", 1) < 0 ||
	    read(reader->fd, &resolvers, sizeof(resolvers)) != sizeof(resolvers))
		return (struct resolvers){0};
	return resolvers;
}

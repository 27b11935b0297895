/*
 * On a network that a user has defined, Docker's name server is on the namespace's loopback.
 * guest/resolver.c has that address in the guest, and this passes its datagrams on.
 */
#include <arpa/inet.h>
#include <fcntl.h>
#include <pthread.h>

#include "common/io.h"
#include "tools/runtime/runtime.h"

static int guest_fd = -1, server_fd = -1;

static void *pass_questions(void *unused)
{
	AUTO_BUF struct buf in = {0};
	struct frame frame;

	while (frame_receive(guest_fd, &in, RESOLVER_MAX_BYTES, 0, &frame, &(struct error){0}) == 0)
		send(server_fd, frame.payload.data, frame.payload.size_bytes, 0);
	return unused;
}

static void *pass_answers(void *unused)
{
	for (char answer[RESOLVER_MAX_BYTES];;) {
		AUTO_BUF struct buf out = {0};
		ssize_t got = recv(server_fd, answer, sizeof(answer), 0);

		frame_put(&out, POD_DATAGRAM, answer, (size_t)MAX(got, 0));
		if (io_send_all(guest_fd, buf_data(&out), buf_size(&out)) < 0)
			return unused;
	}
}

/* Its port there is any, to which a firewall rule leads from 53. */
static bool has_server(void)
{
	AUTO_BUF struct buf sockets = {0};
	char local[16];

	snprintf(local, sizeof(local), ": %08X:", htonl(RESOLVER_ADDRESS));
	return io_read_file(AT_FDCWD, "/proc/self/net/udp", MIB, &sockets) == 0 &&
	       strstr((const char *)buf_data(&sockets), local);
}

int resolver_forward(tinyvm *vm, struct error *err)
{
	struct sockaddr_in server = {AF_INET, htons(RESOLVER_PORT), {htonl(RESOLVER_ADDRESS)}, {0}};
	pthread_t thread;

	if (!has_server())
		return 0;
	AUTO_COMMAND tinyvm_command *command =
		tinyvm_exec(vm, (const char *[]){POD_PROGRAM, "resolver", NULL}, NULL, err);

	if (!command || tinyvm_command_finish(command, -1, -1, err) < 0 ||
	    (guest_fd = tinyvm_connect(vm, RESOLVER_VSOCK_PORT, err)) < 0)
		return error_prefix(err, "the guest cannot reach the engine's name server");
	server_fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	if (connect(server_fd, (struct sockaddr *)&server, sizeof(server)) < 0 ||
	    fcntl(guest_fd, F_SETFL, 0) < 0 ||
	    (errno = pthread_create(&thread, NULL, pass_questions, NULL)) ||
	    (errno = pthread_create(&thread, NULL, pass_answers, NULL)))
		return error_sys(err, "cannot reach the engine's name server");
	return 0;
}

/*
 * Takes the address of Docker's name server, and passes questions to the host. They all leave from
 * one socket there, so each gets an id of ours, by which its answer finds the way back.
 */
#include <arpa/inet.h>
#include <poll.h>

/* After the C library's sockets. */
#include <linux/vm_sockets.h>

#include "common/io.h"
#include "tools/runtime/guest/pod.h"

static struct question {
	struct sockaddr_in asker;
	uint16_t id;
} questions[4096];

static void pass_question(int udp_fd, int host_fd)
{
	static uint16_t count;
	struct question *question = &questions[count % ARRAY_SIZE(questions)];
	uint16_t message[RESOLVER_MAX_BYTES / sizeof(uint16_t)];
	AUTO_BUF struct buf out = {0};
	ssize_t got = recvfrom(udp_fd, message, sizeof(message), 0, (void *)&question->asker,
			       &(socklen_t){sizeof(question->asker)});

	if (got < (ssize_t)sizeof(question->id))
		return;
	question->id = message[0];
	message[0] = count++;
	frame_put(&out, POD_DATAGRAM, message, (size_t)got);
	io_send_all(host_fd, buf_data(&out), buf_size(&out));
}

static void pass_answer(int udp_fd, struct reader answer)
{
	const struct question *question = &questions[reader_u16(&answer) % ARRAY_SIZE(questions)];
	AUTO_BUF struct buf out = {0};

	if (answer.failed)
		return;
	buf_put(&out, &question->id, sizeof(question->id));
	buf_put(&out, answer.data, answer.size_bytes);
	sendto(udp_fd, buf_data(&out), buf_size(&out), 0, (const void *)&question->asker,
	       sizeof(question->asker));
}

int resolver_serve(void)
{
	struct sockaddr_in address = {
		AF_INET, htons(RESOLVER_PORT), {htonl(RESOLVER_ADDRESS)}, {0}};
	struct sockaddr_vm for_host = {
		.svm_family = AF_VSOCK, .svm_port = RESOLVER_VSOCK_PORT, .svm_cid = VMADDR_CID_ANY};
	AUTO_CLOSE int udp_fd = socket(AF_INET, SOCK_DGRAM, 0),
		       listen_fd = socket(AF_VSOCK, SOCK_STREAM, 0);
	AUTO_BUF struct buf in = {0};
	struct frame frame;

	if (bind(udp_fd, (void *)&address, sizeof(address)) < 0 ||
	    bind(listen_fd, (void *)&for_host, sizeof(for_host)) < 0 || listen(listen_fd, 1) < 0 ||
	    daemon(false, false) < 0)
		return EXIT_FAILURE;
	AUTO_CLOSE int host_fd = accept(listen_fd, NULL, NULL);
	struct pollfd fds[] = {{udp_fd, POLLIN, 0}, {host_fd, POLLIN, 0}};

	while (poll(fds, ARRAY_SIZE(fds), -1) > 0) {
		if (fds[0].revents)
			pass_question(udp_fd, host_fd);
		if (fds[1].revents && buf_read(&in, host_fd, RESOLVER_MAX_BYTES) <= 0)
			break;
		while (frame_next(&in, RESOLVER_MAX_BYTES, &frame, &(struct error){0}) > 0)
			pass_answer(udp_fd, frame.payload);
	}
	return EXIT_FAILURE;
}

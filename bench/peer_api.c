/* Sends requests to another monitor, and waits for its answers. */
#include "bench/peer_api.h"

#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "common/io.h"

static FILE *peer;

int peer_connect(const char *path, struct error *err)
{
	struct sockaddr_un address = {.sun_family = AF_UNIX};
	AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);

	snprintf(address.sun_path, sizeof(address.sun_path), "%s", path);
	if (fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0 ||
	    !(peer = fdopen(take_fd(&fd), "r")))
		return error_sys(err, "cannot connect to %s", path);
	return 0;
}

/* Sends the request, and reads lines until one holds `done` or `failed`. */
static int ask_peer(const char *request, const char *done, const char *failed, struct error *err)
{
	char line[1024];

	if (io_send_all(fileno(peer), request, strlen(request)) < 0)
		return error_sys(err, "cannot write to the monitor");
	while (fgets(line, sizeof(line), peer) && !strstr(line, failed)) {
		if (strstr(line, done))
			return 0;
	}
	return error_set(err, EPROTO, "the monitor did not carry out %s", request);
}

int peer_ask_qemu(const char *request, struct error *err)
{
	return ask_peer(request, "\"return\"", "\"error\"", err);
}

int peer_ask_firecracker(const char *target, const char *body, struct error *err)
{
	char request[512];

	snprintf(request, sizeof(request), "%s HTTP/1.1\r\nContent-Length: %zu\r\n\r\n%s", target,
		 strlen(body), body);
	return ask_peer(request, "HTTP/1.1 204", "HTTP/1.1 4", err);
}

int peer_pause_firecracker(bool paused, struct error *err)
{
	return peer_ask_firecracker(
		"PATCH /vm", paused ? "{\"state\":\"Paused\"}" : "{\"state\":\"Resumed\"}", err);
}

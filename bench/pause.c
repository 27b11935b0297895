/*
 * Prints the median microseconds of a pause, and of a resume.
 *
 *   pause tinyvm NAME            through libtinyvm
 *   pause qemu SOCKET            through QMP
 *   pause firecracker SOCKET     through its HTTP API
 */
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "common/error.h"
#include "common/io.h"
#include "sandbox/tinyvm.h"
#include "tools/bench/stats.h"

#define ROUNDS 100
/* Long enough for the guest to be back where it was, and for nothing to overlap. */
#define REST_US 5000

static tinyvm *vm;
static FILE *peer;

static int connect_peer(const char *path, struct error *err)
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

static int ask_qemu(const char *request, struct error *err)
{
	return ask_peer(request, "\"return\"", "\"error\"", err);
}

static int pause_qemu(bool paused, struct error *err)
{
	return ask_qemu(paused ? "{\"execute\":\"stop\"}\n" : "{\"execute\":\"cont\"}\n", err);
}

static int pause_firecracker(bool paused, struct error *err)
{
	const char *body = paused ? "{\"state\":\"Paused\"}" : "{\"state\":\"Resumed\"}";
	char request[128];

	snprintf(request, sizeof(request), "PATCH /vm HTTP/1.1\r\nContent-Length: %zu\r\n\r\n%s",
		 strlen(body), body);
	return ask_peer(request, "HTTP/1.1 204", "HTTP/1.1 4", err);
}

static int pause_tinyvm(bool paused, struct error *err)
{
	return paused ? tinyvm_pause(vm, err) : tinyvm_resume(vm, err);
}

static int measure(int (*set_paused)(bool paused, struct error *err), struct error *err)
{
	double samples[2][ROUNDS];

	for (size_t i = 0; i < 2 * ROUNDS; i++) {
		usleep(REST_US);
		uint64_t started_ns = now_ns();

		if (set_paused(i % 2 == 0, err) < 0)
			return -1;
		samples[i % 2][i / 2] = (double)(now_ns() - started_ns) / 1e3;
	}
	printf("%.0f %.0f\n", stats_summarize(samples[0], ROUNDS).median,
	       stats_summarize(samples[1], ROUNDS).median);
	return 0;
}

static int run(int argc, char **argv, struct error *err)
{
	const char *kind = argc == 3 ? argv[1] : "";

	if (!strcmp(kind, "tinyvm"))
		return (vm = tinyvm_open(argv[2], err)) ? measure(pause_tinyvm, err) : -1;
	if (!strcmp(kind, "firecracker"))
		return connect_peer(argv[2], err) < 0 ? -1 : measure(pause_firecracker, err);
	if (strcmp(kind, "qemu") != 0)
		return error_set(err, EINVAL, "usage: pause tinyvm NAME | qemu|firecracker SOCKET");
	if (connect_peer(argv[2], err) < 0 ||
	    ask_qemu("{\"execute\":\"qmp_capabilities\"}\n", err) < 0)
		return -1;
	return measure(pause_qemu, err);
}

int main(int argc, char **argv)
{
	struct error err;

	if (run(argc, argv, &err) == 0)
		return EXIT_SUCCESS;
	fprintf(stderr, "pause: %s\n", err.text);
	return EXIT_FAILURE;
}

/*
 * Prints the median microseconds of a pause, and of a resume.
 *
 *   pause tinyvm NAME     through libtinyvm
 *   pause qemu SOCKET     through QMP
 */
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "common/io.h"
#include "sandbox/api.h"
#include "tools/bench/stats.h"

#define ROUNDS 100
/* Long enough for the guest to be back where it was, and for nothing to overlap. */
#define REST_US 5000

static tinyvm *vm;
static FILE *qmp;

static int qmp_execute(const char *command, struct error *err)
{
	char line[1024];
	int length = snprintf(line, sizeof(line), "{\"execute\":\"%s\"}\n", command);

	if (io_send_all(fileno(qmp), line, (size_t)length) < 0)
		return error_sys(err, "cannot write to QEMU");
	while (fgets(line, sizeof(line), qmp) && !strstr(line, "\"error\"")) {
		if (strstr(line, "\"return\""))
			return 0;
	}
	return error_set(err, EPROTO, "QEMU did not carry out %s", command);
}

static int qmp_connect(const char *path, struct error *err)
{
	struct sockaddr_un address = {.sun_family = AF_UNIX};
	AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);

	snprintf(address.sun_path, sizeof(address.sun_path), "%s", path);
	if (fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0 ||
	    !(qmp = fdopen(take_fd(&fd), "r")))
		return error_sys(err, "cannot connect to %s", path);
	return qmp_execute("qmp_capabilities", err);
}

static int set_paused(bool paused, struct error *err)
{
	if (qmp)
		return qmp_execute(paused ? "stop" : "cont", err);
	return paused ? tinyvm_pause(vm, err) : tinyvm_resume(vm, err);
}

static int run(int argc, char **argv, struct error *err)
{
	double samples[2][ROUNDS];

	if (argc != 3)
		return error_set(err, EINVAL, "usage: pause tinyvm NAME | pause qemu SOCKET");
	if (!strcmp(argv[1], "qemu") ? qmp_connect(argv[2], err) < 0
				     : !(vm = tinyvm_open(argv[2], err)))
		return -1;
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

int main(int argc, char **argv)
{
	struct error err;

	if (run(argc, argv, &err) == 0)
		return EXIT_SUCCESS;
	fprintf(stderr, "pause: %s\n", err.text);
	return EXIT_FAILURE;
}

/*
 * Prints the median microseconds of a pause, and of a resume.
 *
 *   pause tinyvm NAME            through libtinyvm
 *   pause qemu SOCKET            through QMP
 *   pause firecracker SOCKET     through its HTTP API
 */
#include <stdio.h>
#include <string.h>

#include "bench/peer_api.h"
#include "sandbox/tinyvm.h"
#include "tools/bench/stats.h"

#define ROUNDS 100
/* Long enough for the guest to be back where it was, and for nothing to overlap. */
#define REST_US 5000

static tinyvm *vm;

static int pause_qemu(bool paused, struct error *err)
{
	return peer_ask_qemu(paused ? "{\"execute\":\"stop\"}\n" : "{\"execute\":\"cont\"}\n", err);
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
		return peer_connect(argv[2], err) < 0 ? -1 : measure(peer_pause_firecracker, err);
	if (strcmp(kind, "qemu") != 0)
		return error_set(err, EINVAL, "usage: pause tinyvm NAME | qemu|firecracker SOCKET");
	if (peer_connect(argv[2], err) < 0 ||
	    peer_ask_qemu("{\"execute\":\"qmp_capabilities\"}\n", err) < 0)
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

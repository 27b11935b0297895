/* tinyvm-tar: confines itself, makes one copy, and reports how that went. */
#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "common/confine.h"
#include "common/io.h"
#include "services/tar/syscalls.h"
#include "services/tar/tar.h"

/* Room for the largest windows that xz and zstd choose by themselves, and for millions of names. */
#define MAX_MEMORY_BYTES (2 * GIB)
#define AGENT_PATIENCE_NS (600 * NS_PER_S)

int main(int argc, char **argv)
{
	static const struct confine_limit limit = {RLIMIT_DATA, MAX_MEMORY_BYTES};
	bool packs = argc == 3 && !strcmp(argv[1], "pack");
	AUTO_BUF struct buf in = {0};
	struct tree_copy copy = {TAR_AGENT_FD, &in, .idle_ns = AGENT_PATIENCE_NS};
	struct tar_report report = {0};
	struct error err;

	if (!packs && (argc != 2 || strcmp(argv[1], "unpack") != 0)) {
		fputs("tinyvm-tar is started by libtinyvm, not by hand\n", stderr);
		return EXIT_FAILURE;
	}
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	if (confine(&(struct confinement){"tinyvm-tar", &syscall_filter, .limits = &limit,
					  .limit_count = 1},
		    &err) == 0 &&
	    (packs ? tar_pack(&copy, argv[2], &err) : tar_unpack(&copy, &err)) == 0)
		err = (struct error){0};
	report.skipped = copy.skipped;
	report.peer_failed = copy.peer_failed;
	error_encode(&err, report.error);
	io_send_all(TAR_REPORT_FD, &report, sizeof(report));
	return err.code ? EXIT_FAILURE : EXIT_SUCCESS;
}

/* Reads the request, and reports progress from a timer, which is also how it is cancelled. */
#include <fcntl.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/time.h>

#include "common/io.h"
#include "services/import/import.h"

#define REPORT_INTERVAL_US 100000

struct job job;

static void on_alarm(int number)
{
	struct import_report report = {job.stage, job.done_bytes, job.total_bytes, {0}};
	int saved = errno;

	(void)number;
	if (send(IMPORT_REPORT_FD, &report, sizeof(report), MSG_DONTWAIT | MSG_NOSIGNAL) < 0 &&
	    errno != EAGAIN)
		_exit(EXIT_FAILURE);
	errno = saved;
}

int job_start(struct error *err)
{
	static const struct itimerval often = {{0, REPORT_INTERVAL_US}, {0, REPORT_INTERVAL_US}};
	static const struct sigaction action = {.sa_handler = on_alarm, .sa_flags = SA_RESTART};
	off_t size_bytes = lseek(IMPORT_REQUEST_FD, 0, SEEK_END);
	struct buf *entries = &job.request.entries;
	struct record_entry entry;

	if (size_bytes <= 0 || !buf_reserve(entries, (size_t)size_bytes) ||
	    io_pread_all(IMPORT_REQUEST_FD, entries->memory, (size_t)size_bytes, 0) < 0)
		return error_set(err, EINVAL, "tinyvm-import is started by tinyvm, not by hand");
	entries->end = (size_t)size_bytes;
	for (struct reader all = record_reader(&job.request); record_next(&all, &entry);) {
		if (entry.kind == RECORD_ITEM)
			putenv((char *)entry.value);
	}
	job.disk_bytes = record_number(&job.request, "disk-size");
	job.stage = *record_text(&job.request, "reference") ? IMPORT_DOWNLOADING : IMPORT_UNPACKING;
	for (int fd = IMPORT_REPORT_FD; fd <= IMPORT_WORK_FD; fd++)
		fcntl(fd, F_SETFD, FD_CLOEXEC);
	signal(SIGXFSZ, SIG_IGN);
	if (sigaction(SIGALRM, &action, NULL) < 0 || setitimer(ITIMER_REAL, &often, NULL) < 0)
		return error_sys(err, "cannot set a timer");
	return 0;
}

void job_end(const struct error *err)
{
	struct import_report report = {.stage = IMPORT_ENDED};

	error_encode(err, report.error);
	io_send_all(IMPORT_REPORT_FD, &report, sizeof(report));
}

int job_charge(uint64_t *count, uint64_t size_bytes, struct error *err)
{
	bool whole = job.disk_bytes % GIB == 0;

	if (size_bytes > job.disk_bytes - *count)
		return error_set(err, EFBIG,
				 "it expands past the limit of %" PRIu64
				 "%c; if that is meant, give a larger --disk-size",
				 job.disk_bytes / (whole ? GIB : MIB), whole ? 'G' : 'M');
	*count += size_bytes;
	return 0;
}

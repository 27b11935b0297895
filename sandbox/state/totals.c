/* The file of totals: a mark and the numbers, in one sector, so that a write of it is never torn.
 */
#include "sandbox/state/totals.h"

#include <fcntl.h>
#include <string.h>

#include "common/io.h"

#define MARK "TVMSUM01"

struct file {
	char mark[8];
	struct totals totals;
};

struct totals totals_read(int dir_fd)
{
	AUTO_CLOSE int fd = openat(dir_fd, STORE_TOTALS, O_RDONLY | O_CLOEXEC);
	struct file file;

	if (fd < 0 || io_pread_all(fd, &file, sizeof(file), 0) < 0 ||
	    memcmp(file.mark, MARK, sizeof(file.mark)) != 0)
		return (struct totals){0};
	return file.totals;
}

int totals_write(int dir_fd, const struct totals *totals)
{
	AUTO_CLOSE int fd = openat(dir_fd, STORE_TOTALS, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
	struct file file = {.totals = *totals};

	memcpy(file.mark, MARK, sizeof(file.mark));
	return fd < 0 ? -1 : io_pwrite_all(fd, &file, sizeof(file), 0);
}

void totals_describe(const struct totals *totals, struct record *facts)
{
	static const char *const keys[TOTAL_COUNT] = {
		"stats.disk_read_bytes",    "stats.disk_written_bytes", "stats.disk_operations",
		"stats.net_received_bytes", "stats.net_sent_bytes",	"stats.cpu_ns",
		"stats.running_ns",	    "stats.memory_mib_ms"};

	for (size_t i = 0; i < TOTAL_COUNT; i++)
		record_add_number(facts, keys[i], totals->values[i]);
}

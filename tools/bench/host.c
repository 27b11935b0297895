/* Records what a figure depends on: the machine and the clock. */
#include <fcntl.h>
#include <string.h>
#include <sys/sysinfo.h>
#include <sys/utsname.h>

#include "common/io.h"
#include "tools/bench/bench.h"

/* Linux gives an arm64 CPU no name, but this register says who made it and which it is. */
#define ARM_CPU_ID_PATH "/sys/devices/system/cpu/cpu0/regs/identification/midr_el1"

/* Adds what stands after `start` and before one of `ends` in a file, or "unknown". */
static void add_from_file(struct record *host, const char *key, const char *path, const char *start,
			  const char *ends)
{
	AUTO_BUF struct buf text = {0};
	const char *found = io_read_file(AT_FDCWD, path, 16 * MIB, &text) == 0 && buf_size(&text)
				    ? strstr((const char *)buf_data(&text), start)
				    : NULL;
	const char *value = found ? found + strlen(start) : "unknown";

	record_add_text(host, key, "%.*s", (int)strcspn(value, ends), value);
}

void host_describe(struct record *host)
{
	const char *lab = getenv("TINYVM_LAB");
	struct utsname names = {0};
	struct sysinfo info = {0};
	time_t now = time(NULL);
	char date[32];
	struct tm utc;

	uname(&names);
	sysinfo(&info);
	strftime(date, sizeof(date), "%FT%TZ", gmtime_r(&now, &utc));
	record_add(host, RECORD_TEXT, "clock",
		   !lab			       ? "real time"
		   : strcmp(lab, "clock") != 0 ? "emulated wall time"
					       : "lab clock");
	record_add(host, RECORD_TEXT, "date", date);
	record_add(host, RECORD_TEXT, "tinyvm_version", tinyvm_version());
	if (access(ARM_CPU_ID_PATH, R_OK) == 0)
		add_from_file(host, "host_cpu", ARM_CPU_ID_PATH, "", "\n");
	else
		add_from_file(host, "host_cpu", "/proc/cpuinfo", "model name\t: ", "\n");
	record_add_number(host, "host_cpus", (uint64_t)get_nprocs());
	record_add_number(host, "host_memory_bytes", (uint64_t)info.totalram * info.mem_unit);
	record_add_text(host, "host_kernel", "%s %s", names.sysname, names.release);
	add_from_file(host, "host_huge_pages", "/sys/kernel/mm/transparent_hugepage/enabled", "[",
		      "]");
}

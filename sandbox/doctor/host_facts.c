/* Describes the host for a bug report. It names no user and no machine. */
#include <fcntl.h>
#include <string.h>
#include <sys/sysinfo.h>
#include <sys/utsname.h>

#include "common/io.h"
#include "sandbox/doctor/doctor.h"

#define MAX_FILE_BYTES (4 * MIB)

/* Appends the value on the first line that starts with the key, without quotes; or "unknown". */
static void put_field(struct buf *out, const char *path, const char *key)
{
	AUTO_BUF struct buf file = {0};
	char *rest = io_read_file(AT_FDCWD, path, MAX_FILE_BYTES, &file) < 0
			     ? NULL
			     : (char *)buf_data(&file);

	for (char *line; (line = strsep(&rest, "\n"));) {
		if (strncmp(line, key, strlen(key)) != 0)
			continue;
		line += strlen(key);
		line += strspn(line, " \t:=\"");
		buf_printf(out, "%.*s", (int)strcspn(line, "\""), line);
		return;
	}
	buf_printf(out, "unknown");
}

static void report_text(struct record *checks, const char *name, struct buf *text)
{
	doctor_report(checks, name, DOCTOR_OK, text->failed ? "" : (const char *)buf_data(text));
	buf_free(text);
}

void doctor_describe_host(struct record *checks)
{
	struct buf text = {0};
	struct utsname kernel = {0};
	struct sysinfo memory = {0};

	uname(&kernel);
	sysinfo(&memory);
	doctor_report(checks, "version", DOCTOR_OK, tinyvm_version());

	put_field(&text, "/etc/os-release", "PRETTY_NAME");
	buf_printf(&text, ", Linux %s, %s", kernel.release, kernel.machine);
	report_text(checks, "system", &text);

#ifdef __aarch64__
	buf_printf(&text, "implementer ");
	put_field(&text, "/proc/cpuinfo", "CPU implementer");
	buf_printf(&text, ", part ");
	put_field(&text, "/proc/cpuinfo", "CPU part");
#else
	put_field(&text, "/proc/cpuinfo", "model name");
#endif
	buf_printf(&text, "; %d online, %ju MiB, %ld-byte pages, clock source ", get_nprocs(),
		   (uintmax_t)memory.totalram * memory.mem_unit / MIB, sysconf(_SC_PAGESIZE));
	put_field(&text, "/sys/devices/system/clocksource/clocksource0/current_clocksource", "");
	report_text(checks, "cpu", &text);
}

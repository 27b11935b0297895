/* Records what a figure depends on: the machine, the clock and the guest's kernel. */
#include <fcntl.h>
#include <openssl/evp.h>
#include <string.h>
#include <sys/sysinfo.h>
#include <sys/utsname.h>

#include "common/io.h"
#include "tools/bench/bench.h"

#define MAX_KERNEL_BYTES (4 * GIB)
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

static int hash_kernel(struct series *series, struct error *err)
{
	AUTO_BUF struct buf kernel = {0};
	unsigned char digest[32];

	if (io_read_file(AT_FDCWD, series->kernel, MAX_KERNEL_BYTES, &kernel) < 0)
		return error_sys(err, "cannot read the kernel %s", series->kernel);
	if (!EVP_Digest(buf_data(&kernel), buf_size(&kernel), digest, NULL, EVP_sha256(), NULL))
		return error_set(err, EIO, "OpenSSL cannot hash the kernel %s", series->kernel);
	for (size_t i = 0; i < sizeof(digest); i++)
		snprintf(series->kernel_sha256 + 2 * i, 3, "%02x", digest[i]);
	return 0;
}

int host_hash_kernels(struct bench *bench, struct error *err)
{
	for (size_t i = 0; i < bench->series_count; i++) {
		struct series *series = &bench->series[i];
		const struct series *same = bench->series;

		while (strcmp(same->kernel, series->kernel) != 0)
			same++;
		if (same != series)
			memcpy(series->kernel_sha256, same->kernel_sha256,
			       sizeof(series->kernel_sha256));
		else if (series->config && hash_kernel(series, err) < 0)
			return -1;
	}
	return 0;
}

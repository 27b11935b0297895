/*
 * Tells from a kernel's configuration why it did not boot. The file beside a kernel may be out of
 * date, so it only ever explains a failure, and refuses nothing.
 */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "common/io.h"
#include "sandbox/images/kernel_files.h"

#define MAX_CONFIG_BYTES (4 * MIB)

enum {
	FOR_AGENT = 1 << 0,
	FOR_DISK = 1 << 1,
	ONLY_X86 = 1 << 2,
};

static const struct need {
	const char *option, *alternative;
	unsigned flags;
} needs[] = {
	{"KVM_GUEST", NULL, FOR_AGENT | FOR_DISK | ONLY_X86},
	{"BLK_DEV_INITRD", NULL, FOR_AGENT},
	{"BINFMT_ELF", NULL, FOR_AGENT | FOR_DISK},
	{"VIRTIO_MMIO", NULL, FOR_AGENT | FOR_DISK},
	{"ACPI", "VIRTIO_MMIO_CMDLINE_DEVICES", FOR_AGENT | FOR_DISK | ONLY_X86},
	{"VIRTIO_BLK", NULL, FOR_AGENT | FOR_DISK},
	{"VIRTIO_VSOCKETS", NULL, FOR_AGENT},
	{"EXT4_FS", NULL, FOR_AGENT},
	{"DEVTMPFS", NULL, FOR_AGENT},
	{"PROC_FS", NULL, FOR_AGENT},
	{"TMPFS", NULL, FOR_AGENT},
	{"UNIX98_PTYS", NULL, FOR_AGENT},
	{"EPOLL", NULL, FOR_AGENT},
	{"SIGNALFD", NULL, FOR_AGENT},
};

/* As distributions, Firecracker's downloads and a kernel's tree have it. */
static bool read_config(const char *kernel, struct buf *config)
{
	const char *name = strrchr(kernel, '/') + 1;
	const char *const places[][2] = {{"config", strchrnul(name, '-')},
					 {name, ".config"},
					 {".config", ""},
					 {"../../../.config", ""}};
	bool is_in_tree = strstr(kernel, "/arch/");
	char path[2 * PATH_MAX];

	for (size_t i = 0; i < ARRAY_SIZE(places) - !is_in_tree; i++) {
		snprintf(path, sizeof(path), "%.*s%s%s", (int)(name - kernel), kernel, places[i][0],
			 places[i][1]);
		buf_free(config);
		buf_put_u8(config, '\n');
		if (io_read_file(AT_FDCWD, path, MAX_CONFIG_BYTES, config) == 0 &&
		    !config->failed && strstr((const char *)buf_data(config), "\nCONFIG_"))
			return true;
	}
	return false;
}

/* 'y', 'm' or 0. */
static char value_of(const struct buf *config, const char *option)
{
	char start[64];
	int length = snprintf(start, sizeof(start), "\nCONFIG_%s=", option ? option : "");
	const char *line = strstr((const char *)buf_data(config), start);

	return line && line[length] != 'n' ? line[length] : '\0';
}

void kernel_list_lacking(const char *kernel, enum kernel_use use, struct buf *list)
{
	AUTO_BUF struct buf config = {0};

	if (!read_config(kernel, &config))
		return;
	for (const struct need *need = needs; need < needs + ARRAY_SIZE(needs); need++) {
		char value = value_of(&config, need->option);

		if (!(need->flags & (use == KERNEL_MOUNTS_DISK ? FOR_DISK : FOR_AGENT)) ||
		    (need->flags & ONLY_X86 && !value_of(&config, "X86")) || value == 'y' ||
		    (value && use == KERNEL_RUNS_AGENT_WITH_MODULES) ||
		    value_of(&config, need->alternative))
			continue;
		buf_printf(list, "%sCONFIG_%s%s", buf_size(list) ? ", " : "", need->option,
			   value ? " (a module)" : "");
		if (need->alternative)
			buf_printf(list, " or CONFIG_%s", need->alternative);
	}
}

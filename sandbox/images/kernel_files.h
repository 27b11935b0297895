/* What belongs with a kernel of the user's own: its modules and its configuration. */
#pragma once

#include <limits.h>

#include "common/buf.h"
#include "common/error.h"

/* kernel_modules.c */

/*
 * Finds the directory that has the kernel's modules.dep: in `given` unless that is NULL, and else
 * where a distribution keeps it. Returns 1, or 0 if none was given and there is none.
 */
int kernel_find_modules(const char *kernel, const char *given, char directory[PATH_MAX],
			struct error *err);
/*
 * Appends a cpio archive with the named modules and those that they need, as init loads them. A
 * name that is not in modules.dep is built in or absent, and is skipped. `names` ends with NULL.
 */
int kernel_pack_modules(const char *directory, const char *const *names, struct buf *archive,
			struct error *err);

/* kernel_config.c */

enum kernel_use {
	KERNEL_RUNS_AGENT,
	KERNEL_RUNS_AGENT_WITH_MODULES,
	KERNEL_MOUNTS_DISK, /* by itself, with no initramfs */
};

/* Lists the options that it lacks for that use, if a configuration lies beside it. */
void kernel_list_lacking(const char *kernel, enum kernel_use use, struct buf *list);

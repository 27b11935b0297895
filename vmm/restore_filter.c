/* Gives the second seccomp filter a name, since every generated one has the same. */
#include "vmm/restore_filter.h"

#include "vmm/restore_syscalls.h"

const struct confine_filter *const restore_filter = &syscall_filter;

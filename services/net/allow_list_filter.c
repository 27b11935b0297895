/* Gives the second seccomp filter a name, since every generated one has the same. */
#include "services/net/allow_list_filter.h"

#include "services/net/allow_list_syscalls.h"

const struct confine_filter *const allow_list_filter = &syscall_filter;

/* The seccomp filter of tinyvm-monitor while it restores a machine. */
#pragma once

#include "common/confine.h"

extern const struct confine_filter *const restore_filter;

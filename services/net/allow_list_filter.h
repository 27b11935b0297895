/* The seccomp filter of tinyvm-net under an allow-list, which lets it make no socket. */
#pragma once

#include "common/confine.h"

extern const struct confine_filter *const allow_list_filter;

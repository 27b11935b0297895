/* Reads the times of initcalls from what a kernel prints with initcall_debug. */
#pragma once

#include "common/record.h"

#define INITCALLS_MAX_LOG_BYTES (16 * MIB)
#define INITCALLS_PREFIX "initcall."

/* Adds "initcall.NAME" in microseconds. Functions of the same name are added up. */
void initcalls_parse(const struct buf *log, struct record *calls);

/* Reads the "NAME=VALUE" strings that come from the library's caller. */
#pragma once

#include "common/buf.h"
#include "common/error.h"

/* Reads fd to its end. */
int values_read(struct buf *values, int fd, struct error *err);
/* NULL if the name is missing or its value is empty. Points into `values`. */
const char *values_find(const struct buf *values, const char *name);

/* The public header as our own code sees it, with tinyvm_error being the project's struct error. */
#pragma once

#include "common/error.h"

#define TINYVM_ERROR_DEFINED
typedef struct error tinyvm_error;

#include "sandbox/tinyvm.h"

_Static_assert(sizeof(struct error) == sizeof(int) + 1024, "as the public header declares it");

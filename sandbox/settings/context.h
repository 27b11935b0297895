/* What the library would otherwise take from its caller's process. NULL stands for that process. */
#pragma once

#include <limits.h>

#include "common/error.h"
#include "sandbox/tinyvm.h"

/* Leaves room in PATH_MAX for any file beneath the home. */
#define CONTEXT_MAX_HOME_BYTES (PATH_MAX - 256)

/* The absolute path of the state directory. Creates nothing. */
int context_home(const tinyvm_context *context, char home[PATH_MAX], struct error *err);
/* The working directory, with its links resolved. */
int context_directory(const tinyvm_context *context, char directory[PATH_MAX], struct error *err);
/* `path`, behind the working directory if it is relative. */
int context_absolute_path(const tinyvm_context *context, const char *path, char absolute[PATH_MAX],
			  struct error *err);
/* The same, but a path for the process itself stays as it was typed, as errors should quote it. */
int context_path(const tinyvm_context *context, const char *path, char usable[PATH_MAX],
		 struct error *err);

/* NULL if it is not set. */
const char *context_variable(const tinyvm_context *context, const char *name);
/* NAME=VALUE for each, up to a NULL. */
char *const *context_environment(const tinyvm_context *context);
/* The value of the secret that a NAME@HOST binds, or NULL if it is not set or is empty. */
const char *context_secret(const tinyvm_context *context, const char *binding);

bool context_refuses_host(const tinyvm_context *context);

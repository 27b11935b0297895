/* Finds where tinyvm's other programs and files are installed. */
#pragma once

#include <limits.h>

#include "sandbox/settings/context.h"

/* The directory that holds libexec/tinyvm and share/tinyvm. */
int install_prefix(char prefix[PATH_MAX], struct error *err);
/*
 * Looks for FOLDER/NAME, with the ending, in the user's ~/.config/tinyvm and then among the files
 * that tinyvm ships. Returns 1 if it is there, and 0 if not.
 */
int install_find_file(const tinyvm_context *context, const char *folder, const char *name,
		      const char *ending, char path[PATH_MAX], struct error *err);

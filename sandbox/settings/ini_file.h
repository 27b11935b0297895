/* Reads settings from an INI file, as people type it. */
#pragma once

#include "common/error.h"

/* Takes one setting. `base_dir` is the file's own directory, at which relative paths start. */
typedef int ini_setting_fn(void *context, const char *key, const char *text, const char *base_dir,
			   struct error *err);

/* `path` is absolute. An error names the file and the line. */
int ini_file_read(const char *path, bool is_included, ini_setting_fn *take, void *context,
		  struct error *err);

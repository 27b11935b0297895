/* Reads the file that `firecracker --config-file` takes, as settings of a bare machine. */
#pragma once

#include "sandbox/settings/ini_file.h"

/*
 * `take` gets no base directory: as under Firecracker, relative paths start at the working one. An
 * error names the file and the field.
 */
int firecracker_file_read(const char *path, ini_setting_fn *take, void *context, struct error *err);

/* Folds a file name so that the spellings a case-insensitive file system confuses compare equal. */
#pragma once

#include <stddef.h>

/* Never lengthens a name: `folded` needs length + 1 bytes. */
void fs_fold_name(const char *name, size_t length, char *folded);

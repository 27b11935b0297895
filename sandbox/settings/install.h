/* Finds where tinyvm's other programs and files are installed. */
#pragma once

#include <limits.h>

#include "common/error.h"

/* The directory that holds libexec/tinyvm and share/tinyvm. */
int install_prefix(char prefix[PATH_MAX], struct error *err);

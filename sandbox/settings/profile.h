/* Profiles: INI files of settings that lie beneath the user's own. */
#pragma once

#include "sandbox/settings/config.h"

/*
 * Puts the config's profile, or else the one named like `program`, beneath its settings. Afterwards
 * "profile" is set only if one was used. `program` may be NULL.
 */
int profile_apply(tinyvm_config *config, const char *program, struct error *err);

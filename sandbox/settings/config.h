/* A config: the settings that were given, checked and in canonical form, as text. */
#pragma once

#include "sandbox/settings/options.h"

struct config_progress {
	tinyvm_image_progress_fn *report; /* or NULL */
	void *context;
};

/* Zero-initialise it, and set the context. */
struct tinyvm_config {
	const tinyvm_context *context;
	struct record values;
	struct record
		cleared; /* the keys that were given an empty value, which a merge clears too */
	struct record choices; /* what a project's sandbox is to remember, once it is resolved */
	struct config_progress progress;
	unsigned include_depth;
	bool is_resolved; /* by tinyvm_config_resolve */
};

/* Leaves it empty, and in its context. */
void config_clear(tinyvm_config *config);
#define AUTO_CONFIG __attribute__((cleanup(config_clear)))

static inline const tinyvm_context *config_context(const tinyvm_config *config)
{
	return config ? config->context : NULL;
}

/* As tinyvm_config_set, for a value of our own making, which no context refuses. */
int config_put(tinyvm_config *config, const struct option_entry *setting, const char *text,
	       struct error *err);
int config_put_format(tinyvm_config *config, const struct option_entry *setting, struct error *err,
		      const char *format, ...) PRINTF_LIKE(4);
/* Likewise for all the settings in an INI file. After a failure the config is as it was. */
int config_read_file(tinyvm_config *config, const char *path, struct error *err);
/* Adds a value that is canonical already, without a check. */
void config_append(tinyvm_config *config, const struct option_entry *setting, const char *text);
void config_remove(tinyvm_config *config, const struct option_entry *setting);

/* For merging and comparing settings. To use them, parse a spec. `config` may be NULL in these. */
const char *config_item(const tinyvm_config *config, const struct option_entry *setting,
			size_t index);
bool config_has_item(const tinyvm_config *config, const struct option_entry *setting,
		     const char *text);
/* Whether it was given an empty value. It may have been given others since. */
bool config_was_cleared(const tinyvm_config *config, const struct option_entry *setting);
/* The first value, else the default, else NULL. */
const char *config_text(const tinyvm_config *config, const struct option_entry *setting);
uint64_t config_number(const tinyvm_config *config, const struct option_entry *setting);
/* Whether the two have the same values for it, be they given or the default. */
bool config_same(const tinyvm_config *a, const tinyvm_config *b,
		 const struct option_entry *setting);

/* Makes `to`, which is empty, the same as `from`. `from` may be NULL. */
int config_duplicate(tinyvm_config *to, const tinyvm_config *from, struct error *err);
/* Copies the settings that have all of `flags`. Each replaces what `to` had for its key. */
void config_copy(tinyvm_config *to, const tinyvm_config *from, unsigned flags);
/* Turns a sandbox's stored settings into those of its next start. */
void config_restart(tinyvm_config *stored, const tinyvm_config *changes, bool replace);

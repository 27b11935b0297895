/* Settings: the table of options, and checked values for them. */
#pragma once

#include "common/record.h"
#include "sandbox/settings/values.h"

struct tinyvm_config {
	tinyvm_record values; /* only what was set, in canonical form */
	unsigned include_depth;
};

struct option_entry {
	tinyvm_option option;
	value_parser *parse;
	size_t max_count; /* of a list; 0 for no limit */
};

/* options.c */
const struct option_entry *option_find(const char *name);
/* The name among `candidates`, which ends at NULL, that `word` most likely meant. */
const char *nearest_name(const char *word, const char *(*candidate)(size_t index, void *context),
			 void *context);
/* Fails with the nearest valid key. */
const struct option_entry *option_require(const char *name, struct error *err);

/* config.c */
int config_set_at(tinyvm_config *config, const char *key, const char *text, const char *base_dir,
		  struct error *err);
/* The first value, else the default, else NULL. */
const char *config_text(const tinyvm_config *config, const char *key);
/* Copies the settings that have all of `flags`. Each replaces what `to` had for its key. */
void config_merge(tinyvm_config *to, const tinyvm_config *from, unsigned flags);
/* Turns a sandbox's stored settings into those of its next start. */
void config_restart(tinyvm_config *stored, const tinyvm_config *changes, bool replace);
/* For `tinyvm allow`. Fails if there is no allow-list. */
int config_add_rule(tinyvm_config *config, const char *sandbox, const char *rule,
		    struct error *err);

/* ini.c */
int config_read_ini(tinyvm_config *config, const char *path, struct error *err);

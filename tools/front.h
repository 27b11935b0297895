/* What the programs on top of libtinyvm share. They reach it only through its public header. */
#pragma once

#include <stdio.h>
#include <string.h>

#include "common/error.h"
#include "sandbox/tinyvm.h"

static inline void close_vm(tinyvm **vm)
{
	tinyvm_close(*vm);
}

static inline void free_answer(tinyvm_record **answer)
{
	tinyvm_record_free(*answer);
}

static inline void free_settings(tinyvm_config **config)
{
	tinyvm_config_free(*config);
}

static inline void close_command(tinyvm_command **command)
{
	tinyvm_command_close(*command);
}

#define AUTO_COMMAND __attribute__((cleanup(close_command)))
#define AUTO_SETTINGS __attribute__((cleanup(free_settings)))
#define AUTO_VM __attribute__((cleanup(close_vm)))
#define AUTO_ANSWER __attribute__((cleanup(free_answer)))

/* The first value, or "". `answer` may be NULL. */
static inline const char *answer_text(const tinyvm_record *answer, const char *key)
{
	const char *text = answer ? tinyvm_record_get(answer, key, 0) : NULL;

	return text ? text : "";
}

/* The first value, or 0. */
static inline uint64_t answer_number(const tinyvm_record *answer, const char *key)
{
	return strtoull(answer_text(answer, key), NULL, 10);
}

/* The first value, else the default, else NULL. */
static inline const char *setting_text(const tinyvm_config *config, const char *key)
{
	const char *text = tinyvm_config_get(config, key, 0);

	return text ? text : tinyvm_option_named(key)->fallback;
}

/* The error as a user of the command should read it. */
static inline const char *error_for_user(const struct error *err, char text[ERROR_LINE_BYTES])
{
	const char *hint = tinyvm_error_command_hint(err);

	snprintf(text, ERROR_LINE_BYTES, "%.*s%s%s", (int)tinyvm_error_message_length(err),
		 err->text, *hint ? "; " : "", hint);
	return text;
}

/* Such a setting is applied before the others, which beat it wherever they stand. */
static inline bool setting_is_file(const char *key)
{
	return !strcmp(key, "config") || !strcmp(key, "firecracker-config");
}

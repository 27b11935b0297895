/* What the files behind tinyvm_doctor share. Each check adds one row to `checks`. */
#pragma once

#include <stdio.h>

#include "sandbox/settings/answer.h"

enum doctor_level {
	DOCTOR_OK,
	DOCTOR_WARNING,
	DOCTOR_ERROR,
};

static inline void doctor_report(struct record *checks, const char *name, enum doctor_level level,
				 const char *detail)
{
	static const char *const levels[] = {"ok", "warning", "error"};
	char key[64];

	snprintf(key, sizeof(key), "%s.level", name);
	record_add(checks, RECORD_TEXT, key, levels[level]);
	snprintf(key, sizeof(key), "%s.detail", name);
	record_add(checks, RECORD_TEXT, key, detail);
}

/* host_facts.c: the rows that say which host this is. */
void doctor_describe_host(struct record *checks);

/* trials.c: the rows that take a guest. `image` is the shipped BusyBox, or NULL if none can
 * boot. */
void doctor_run_trials(struct record *checks, const char *image, bool full);

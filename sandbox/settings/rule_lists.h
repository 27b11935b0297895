/* Lists of rules, which @NAME stands for: the user's own, and those that tinyvm ships. */
#pragma once

#include "common/record.h"
#include "sandbox/settings/context.h"

/* The one list that is no file. */
#define RULE_LIST_PACKAGES "@packages"

/* Adds the list's rules to `rules`, or the text itself if it is a rule. Every key is "rule". */
int rule_list_expand(const tinyvm_context *context, const char *text, struct record *rules,
		     struct error *err);

/*
 * Decides which paths are hidden or protected. The patterns form one automaton that reads a path a
 * name at a time, so a walk over a tree pays for each name once.
 */
#pragma once

#include <limits.h>

#include "common/error.h"

/* Over all patterns: one step for each name in a pattern, and one for its end. */
#define FS_MAX_STEPS 576

enum fs_rule_kind {
	FS_HIDE,
	FS_PROTECT,
	FS_UNPROTECT,
};

struct fs_step {
	enum {
		FS_STEP_LITERAL,
		FS_STEP_GLOB,
		FS_STEP_ANY_DEPTH,
		FS_STEP_END,
	} type;
	enum fs_rule_kind kind;
	char *text;
};

struct fs_step_set {
	uint64_t words[FS_MAX_STEPS / 64];
};

struct fs_rules {
	struct fs_step steps[FS_MAX_STEPS];
	unsigned step_count;
	struct fs_step_set floating; /* first steps that are tried in every directory */
	struct fs_step_set anchored; /* first steps that are tried at the top of a share */
	bool hides;
};

/* What the rules make of one path. A verdict also holds for everything beneath it. */
struct fs_match {
	struct fs_step_set pending; /* steps that patterns already begun try on the next name */
	unsigned deciding_step;	    /* the end of the last protect or unprotect pattern matched */
	bool hidden, protected;
};

/* Starts with the default protections. Destroy the rules even if this fails. */
int fs_rules_init(struct fs_rules *rules, struct error *err);
void fs_rules_destroy(struct fs_rules *rules);
int fs_rules_add(struct fs_rules *rules, enum fs_rule_kind kind, const char *pattern,
		 struct error *err);

/* The match for the top of a share, which is itself neither hidden nor protected. */
struct fs_match fs_match_share(const struct fs_rules *rules, const char *host_path);
/* Moves a match down by a relative path. */
void fs_match_descend(const struct fs_rules *rules, struct fs_match *match, const char *path);

/*
 * Whether the guest may add, change or remove an entry of this type (S_IFMT bits) here. A symbolic
 * link may not stand part of the way along a protected path, where it would supply the rest.
 */
bool fs_match_allows(const struct fs_rules *rules, const struct fs_match *match, unsigned type);

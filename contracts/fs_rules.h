/*
 * Decides which paths are hidden, protected or shadowed. The patterns form one automaton that reads
 * a path a name at a time, so a walk over a tree pays for each name once.
 */
#pragma once

#include <limits.h>

#include "common/buf.h"
#include "common/error.h"

/* Over all patterns: one step for each name in a pattern, and one for its end. */
#define FS_MAX_STEPS 640

enum fs_rule_kind {
	FS_HIDE,
	FS_PROTECT,
	FS_UNPROTECT,
	FS_SHADOW,
	/* The defaults, whose effect depends on the share. */
	FS_GUARD,
	FS_GUARD_ENTRY,	  /* in a project, it lets a directory pass */
	FS_GUARD_PROJECT, /* it applies only in a project */
};

enum fs_guards {
	FS_GUARDS_PROTECT,
	FS_GUARDS_SHADOW, /* in a project */
	FS_GUARDS_OFF,	  /* in a directory that is only for guests */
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
	struct fs_step_set floating;   /* first steps that are tried in every directory */
	struct fs_step_set anchored;   /* first steps that are tried at the top of a share */
	struct fs_step_set git_passes; /* those of the defaults that let git's files through */
	bool hides;
};

/* What the rules make of one path. A verdict also holds for everything beneath it. */
struct fs_match {
	struct fs_step_set pending; /* steps that patterns already begun try on the next name */
	unsigned deciding_step;	    /* the end of the last pattern matched that is not a hide */
	enum fs_guards guards;	    /* of the share */
	bool hidden, protected, shadowed;
};

/* Starts with the default protections. Destroy the rules even if this fails. */
int fs_rules_init(struct fs_rules *rules, struct error *err);
void fs_rules_destroy(struct fs_rules *rules);
int fs_rules_add(struct fs_rules *rules, enum fs_rule_kind kind, const char *pattern,
		 struct error *err);

/* Appends a path as the pattern that has no wildcards, without a NUL. */
void fs_put_literal(struct buf *pattern, const char *path);

/* The match for the top of a share, which is itself neither hidden nor protected. */
struct fs_match fs_match_share(const struct fs_rules *rules, const char *host_path);
/* Moves a match down by a relative path. */
void fs_match_descend(const struct fs_rules *rules, struct fs_match *match, const char *path);

/*
 * Whether the guest may add, change or remove an entry of this type (S_IFMT bits) here. A symbolic
 * link may not stand part of the way along a protected path, where it would supply the rest.
 */
bool fs_match_allows(const struct fs_rules *rules, const struct fs_match *match, unsigned type);
/* Whether such a change is to stay in the sandbox. The same goes for links as above. */
bool fs_match_shadows(const struct fs_rules *rules, const struct fs_match *match, unsigned type);

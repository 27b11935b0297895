/*
 * A saved machine: a snapshot, or a hibernated sandbox. Its manifest is written last, and vouches
 * for the other files. docs/formats.md specifies them.
 */
#pragma once

#include "sandbox/settings/config.h"
#include "sandbox/state/store.h"

enum saved_kind {
	SAVED_SNAPSHOT,
	SAVED_FORK, /* a snapshot of which only the disk outlasts its clones' start */
	SAVED_HIBERNATION,
};

/* Syncs the files in the directory, and writes `manifest` with their sizes and hashes added. */
int saved_seal(int dir_fd, enum saved_kind kind, struct record *manifest, struct error *err);

/* Keeps snapshots from being replaced or removed until the descriptor is closed. */
int saved_lock(const struct store *store, int flock_operation, struct error *err);
/* Fills in the manifest and the settings, each of which starts empty. */
int saved_read(const struct store *store, struct record *manifest, tinyvm_config *settings,
	       struct error *err);
/* Checks every file's size and the small files' contents; with `whole`, the large ones' too. */
int saved_check(const struct store *store, const struct record *manifest, bool whole,
		struct error *err);
/* Puts the snapshot's or the sandbox's name in front of an error. Returns -1. */
int saved_blame(const struct store *store, struct error *err);

/* Makes a hibernated sandbox a stopped one, for good. */
int saved_discard(int dir_fd, struct error *err);

/* saved_settings.c */

/* Turns a snapshot's settings into those of a clone that was given these. */
int saved_settings_clone(tinyvm_config *settings, const tinyvm_config *given, struct error *err);
/* Fails if a machine that was saved with the first cannot go on with the second. */
int saved_settings_check(const tinyvm_config *saved, const tinyvm_config *wanted,
			 struct error *err);

/*
 * The snapshots' directories. A snapshot is made in a draft, whose name starts with a dot, and
 * takes its own name in one step. A draft that nobody has locked is debris.
 */
#pragma once

#include "sandbox/state/store.h"

/* Makes and locks an empty draft in the same home. */
int snapshot_store_draft(const struct store *home, struct store *draft, struct claim *claim,
			 struct error *err);
/* Gives the draft its name. Any snapshot that had the name is left as the draft. */
int snapshot_store_publish(const struct store *draft, const char *name, struct error *err);
/* Turns a snapshot into debris. */
int snapshot_store_withdraw(const struct store *snapshot, struct error *err);
/* Deletes the debris, and lists it under "removed" unless that is NULL. */
void snapshot_store_collect(const struct store *home, struct record *removed);

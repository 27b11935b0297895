/*
 * The state directory, which docs/formats.md lays out.
 *
 * Whoever changes a sandbox's directory holds its lock. A sandbox exists while that lock is held
 * or its settings are stored; any other directory is debris.
 */
#pragma once

#include <limits.h>

#include "common/record.h"
#include "contracts/checkpoint.h"
#include "sandbox/settings/values.h"

#define STORE_SANDBOXES "sandboxes"
#define STORE_SNAPSHOTS "snapshots"
#define STORE_BASES "bases"
#define STORE_TEMPLATES "templates"
#define STORE_LOGINS "logins"
#define STORE_PACKAGE_HOSTS "package-hosts"
#define STORE_LISTENERS "listeners"
#define STORE_SCRATCH "scratch"

/* In a sandbox's directory. */
#define STORE_SOCKET "control.sock"
#define STORE_VISIT_SOCKET \
	"visit.sock" /* in its place, while a stopped sandbox runs for a copy \
		      */
#define STORE_SETTINGS "settings"
#define STORE_CHOICES "choices"
#define STORE_CHECKPOINTS "checkpoints"
#define STORE_SHADOWS CHECKPOINT_SHADOWS
#define STORE_PULLED "pulled"
#define STORE_UNFILLED "unfilled"
#define STORE_OUTCOME "outcome"
#define STORE_TOTALS "totals"
#define STORE_BASE "base.img"
#define STORE_FROZEN "frozen"
#define STORE_LAYER "layer"
#define STORE_BROKER "broker"
#define STORE_LOG "log"
#define STORE_OLD_LOG "log.old"
/* In a snapshot's too, and in a sandbox's while it is hibernated. */
#define STORE_MANIFEST "manifest"
#define STORE_STATE "state"
#define STORE_MEMORY "memory"
/* And a session's number: how much of its output a client had when the sandbox was hibernated. */
#define STORE_OFFSET_PREFIX "offset-"

struct store {
	char home[PATH_MAX];
	char name[NAME_MAX_BYTES + 1];
	bool is_snapshot;
};

/*
 * What a sandbox's lock is held for. Each value is the length of the range that is locked, so
 * others can ask the kernel: nothing has to be written, and nothing goes stale.
 */
enum holder {
	HELD_BY_KEEPER = 0, /* the whole file, as the first release locks it for every purpose */
	HELD_BRIEFLY = 1,
	HELD_TO_PREPARE = 2, /* by a keeper that is copying its image, or checking its memory */
	HELD_TO_EXPORT = 3,
	HELD_TO_COPY = 4,
	HELD_BY_NOBODY,
};

/* A locked sandbox directory. */
struct claim {
	int dir_fd, lock_fd;
};

/* Another directory in the same home. */
struct store store_sibling(const struct store *home, const char *name, bool is_snapshot);
/* Adds the names of the directories that lie beside this one to `names`, under "name", sorted. */
int store_list(const struct store *area, struct record *names, struct error *err);
/* The sandbox's directory, or a file in it. */
const char *store_path(const struct store *store, const char *file, char path[PATH_MAX]);
/* Opens the sandbox's directory, without its lock. */
int store_open(const struct store *store, struct error *err);
/* Opens, making it if need be, a directory of the home. Returns the descriptor. */
int store_open_area(const struct store *store, const char *area, struct error *err);

/* Fails with EBUSY if it is locked and, without `create`, with ENOENT if it is not there. */
int store_claim(const struct store *store, bool create, struct claim *claim, struct error *err);
/* The same for one that exists. Both wait for a holder that is brief. */
int store_claim_as(const struct store *store, enum holder holder, struct claim *claim,
		   struct error *err);
void store_change_holder(const struct claim *claim, enum holder holder);
void store_release(struct claim *claim);
/* Deletes all but the lock. */
int store_empty(const struct claim *claim, struct error *err);
/* Deletes the directory, and releases it. */
int store_delete(const struct store *store, struct claim *claim, struct error *err);

/* Fails with ENOENT, saying that there is no sandbox or snapshot of this name. Returns -1. */
int store_report_missing(const struct store *store, struct error *err);
bool store_exists(const struct store *store);
/* Whether a sandbox's directory that is still open has been deleted. */
bool store_was_deleted(int dir_fd);
enum holder store_holder(const struct store *store);
/* Fails with EBUSY, saying what this holder is doing. Returns -1. */
int store_report_held(const struct store *store, enum holder holder, struct error *err);
/* Whether it is stopped, and held for an export or a copy. */
bool store_is_lent(const struct store *store);
bool store_is_locked(const struct store *store);
bool store_has(const struct store *store, const char *file);

/* Replaces the file whole or not at all, and syncs it. */
int store_write_record(int dir_fd, const char *file, const struct record *record,
		       struct error *err);
/* Sets aside the room for a record of one block, so that it can be written on a full disk. */
void store_reserve_record(int dir_fd, const char *file);
int store_read_record(const struct store *store, const char *file, struct record *record,
		      struct error *err);
/* The same for a cache, whose failures need no words. */
int store_read_record_at(int dir_fd, const char *file, struct record *record);

/* Connects a new socket to the directory's socket of that name, or binds it. Sets errno. */
int store_socket(int dir_fd, const char *file, bool listening, int type_flags);

/* store_fs.c: what the home's file system must be able to do. */

/* Fails, naming TINYVM_HOME, if a sparse file in this directory would take up its whole size. */
int store_check_holes(const struct store *store, int dir_fd, struct error *err);
/* Whether reading a hole of a mapped file takes room there, as on tmpfs. */
bool store_holes_take_room(int dir_fd);
/* A file with no name, on the file system of the sandbox whose directory this is. */
int store_open_scratch(const struct store *store, int dir_fd, struct error *err);

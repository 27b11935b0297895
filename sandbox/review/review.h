/*
 * What a guest has done to a project: showing it, undoing it, and fetching it. This is the folder's
 * map: each file calls only those that stand above it here. All that a guest wrote is hostile.
 */
#pragma once

#include "sandbox/project/project.h"
#include "sandbox/state/checkpoints.h"

struct listener {
	tinyvm_difference_fn *each; /* or NULL */
	void *context;
};

static inline void listener_tell(const struct listener *listener, tinyvm_difference_type type,
				 unsigned flags, const char *path)
{
	if (listener->each)
		listener->each(listener->context, &(tinyvm_difference){type, flags, path});
}

/* changes.c: the checkpoints of a live project, beside its files as they are now. */

struct root {
	char name[sizeof(CHECKPOINT_SHADOWS) + PATH_MAX]; /* as a checkpoint has it */
	int fd; /* -1 if it is gone, or not the sandbox's */
	bool is_shadows, is_project;
};

/* One path, over all the runs that are looked at. */
struct change {
	const struct root *root;
	const struct checkpoint_entry *before; /* the oldest */
	int checkpoint_fd;		       /* that holds its data */
	size_t age;			       /* of that checkpoint; 0 is the newest */
	uint64_t stamp_after;
	unsigned flags;	 /* of a tinyvm_difference */
	mode_t mode_now; /* 0 if nothing is there */
	bool differs;
};

struct changes {
	struct checkpoint checkpoints[CHECKPOINTS_KEPT + 2];
	size_t checkpoint_count;
	struct root roots[8];
	size_t root_count;
	struct change *list; /* by root and path, so a directory comes before what it holds */
	size_t count;
	uint64_t began_ns;
	bool is_incomplete;
};

/* `runs` is as for tinyvm_diff. Free the result with changes_free. */
struct changes *changes_load(const tinyvm *vm, const struct spec *spec, unsigned runs,
			     struct error *err);
void changes_free(struct changes **changes);
#define AUTO_CHANGES __attribute__((cleanup(changes_free)))
/* Fills in each change's mode_now, differs and flags. */
void changes_compare(struct changes *changes);
const struct change *changes_find(const struct changes *changes, const struct root *root,
				  const char *path);
/* The directory that holds it, or -1 with errno. */
int change_open_parent(const struct change *change, const char **name);
/* Makes `name`, which is free, what the path was. Not for directories. Sets errno. */
int change_make_old(const struct change *change, int dir_fd, const char *name);
void change_tell(const struct change *change, const struct listener *listener);
/* Whether it is a git's index, which git rewrites even when it only looks. */
bool change_is_index(const struct checkpoint_entry *entry);

/* live_diff.c */

int live_diff(const tinyvm *vm, const struct spec *spec, unsigned runs, unsigned flags,
	      const struct listener *listener, int patch_fd, struct error *err);

/* undo.c. The caller holds the sandbox's lock, whose directory is `dir_fd`. */

int undo_changes(struct changes *changes, int dir_fd, const struct spec *spec, unsigned flags,
		 const struct listener *listener, struct error *err);

/* guest_work.c: what there is in a private copy. */

/* A commit of the guest's, and what its branch on the host is called after tinyvm/NAME. */
struct tip {
	char id[GIT_ID_BYTES];
	const char *ending;
};

struct work {
	struct branch_base base;
	struct host_call git; /* for the host's repository */
	struct buf answer;    /* what the rest points into */
	struct buf excluded;  /* pathspecs for what is hidden */
	struct tip *tips; /* the first is HEAD, with any uncommitted changes as one more commit */
	size_t tip_count; /* 0 if the guest has removed a submodule */
	const char *head, *tree;
	size_t lfs_count; /* of the LFS objects that the host lacks */
};

/* `work` starts zeroed, and stays where it is until work_free. */
int work_ask(tinyvm *guest, const struct spec *spec, const char *base, struct work *work,
	     struct error *err);
void work_free(struct work *work);
#define AUTO_WORK __attribute__((cleanup(work_free)))
/* Whether a branch, a tag or a reflog of the host's leads to it. */
bool work_is_on_host(const struct work *work, const char *id);
/* Whether the guest's files are those that the host's working tree has now. */
bool work_matches_host(const struct work *work);
/* Checks the tips' objects, and stores them where `git` has its objects. */
int work_fetch(tinyvm *guest, const struct work *work, const struct host_call *git,
	       struct error *err);

/* A call of git whose new objects go to a scratch directory, and not into the repository. */
struct quarantine {
	struct scratch scratch;
	struct buf variables;
	struct host_call git;
};

int quarantine_begin(const struct work *work, struct quarantine *quarantine, struct error *err);
void quarantine_end(struct quarantine *quarantine);
#define AUTO_QUARANTINE __attribute__((cleanup(quarantine_end)))

/* pull.c */

int pull_work(tinyvm *vm, const struct spec *spec, struct record *pulled, struct error *err);
/* Fails with ENOTEMPTY if the guest has work that the host does not. */
int pull_check_done(tinyvm *vm, const struct spec *spec, struct error *err);

/* branch_diff.c */

int branch_diff(tinyvm *vm, const struct spec *spec, const struct listener *listener, int patch_fd,
		struct error *err);

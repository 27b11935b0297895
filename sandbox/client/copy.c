/* Copies trees and archives into and out of a sandbox, whether it runs or is stopped. */
#include <string.h>

#include "common/write_signals.h"
#include "sandbox/client/handle.h"
#include "sandbox/settings/share_links.h"

/* Someone may start the sandbox just as we do, and then stop it before we have asked. */
#define TRIES 3

struct job {
	bool is_inward;
	const char *guest_path;
	const char *host_path; /* as it was given; NULL for an archive */
	char whole_path[PATH_MAX];
	int archive_fd;
	tinyvm_progress_fn *progress;
	void *context;
	bool has_begun;
};

/* The guest needs the last name only, and has no business with the rest. */
static const char *last_name(const char *path, char name[NAME_MAX + 1])
{
	size_t length;
	const char *last = tree_last_name(path, &length);

	return tree_take_name(name, last, length) ? name : ".";
}

static int move_bytes(tinyvm *vm, const struct job *job, struct transfer *transfer,
		      struct error *err)
{
	struct tree_copy *copy = &transfer->copy;
	char name[NAME_MAX + 1];

	if (!job->host_path)
		return tar_run(vm, transfer, job->archive_fd,
			       job->is_inward ? NULL : last_name(job->guest_path, name), err);
	if (!job->is_inward)
		return tree_receive(copy, job->whole_path, job->guest_path, err);
	copy->reads_streams = true;
	return tree_send(copy, job->whole_path, err) < 0 ? -1 : tree_receive_end(copy, err);
}

static int copy_while_running(tinyvm *vm, struct job *job, struct error *err)
{
	AUTO_WRITE_SIGNALS sigset_t held = write_signals_hold();
	struct transfer transfer = {.progress = job->progress, .context = job->context};
	char name[NAME_MAX + 1];
	const char *source_name = job->host_path ? last_name(job->host_path, name) : ".";

	job->has_begun =
		transfer_begin(vm, &transfer, job->is_inward ? AGENT_PUT : AGENT_GET,
			       job->guest_path, job->is_inward ? source_name : "", err) == 0;
	return transfer_end(vm, &transfer,
			    job->has_begun && move_bytes(vm, job, &transfer, err) == 0, err);
}

/* The host never parses a file system that a guest wrote, so it takes a guest to reach the files.
 */
static int copy_while_stopped(const tinyvm *stopped, struct job *job, struct error *err)
{
	AUTO_HANDLE tinyvm *vm = tinyvm_open_in(stopped->context, stopped->store.name, err);
	struct error ignored;

	if (!vm || launch_visit(vm, err) < 0)
		return -1;
	int skipped = copy_while_running(vm, job, err);

	return tinyvm_stop(vm, 0, skipped < 0 ? &ignored : err) < 0 ? -1 : skipped;
}

/* A guest can make links in its shares, which would then choose what is read or written. */
static int check_links(tinyvm *vm, const char *path, struct error *err)
{
	AUTO_RECORD struct record facts = {0};
	AUTO_CONFIG tinyvm_config settings = {0};
	AUTO_SPEC struct spec spec = {0};
	char link[2 * PATH_MAX];

	if (!path_next_link(path, &(size_t){0}, link))
		return 0;
	if (inventory_describe(vm, &facts, err) < 0)
		return -1;
	record_add_group(&settings.values, &facts, "settings.");
	if (spec_parse(&spec, &settings, err) < 0)
		return -1;
	if (!path_has_shared_link(path, spec.shares, link))
		return 0;
	return error_set(
		err, ELOOP,
		"%.400s is a link in a share, which the guest may have made; name what it leads to",
		link);
}

static int copy(tinyvm *vm, struct job *job, struct error *err)
{
	if (job->host_path &&
	    (context_path(vm->context, job->host_path, job->whole_path, err) < 0 ||
	     check_links(vm, job->whole_path, err) < 0))
		return -1;
	for (int tries = 1;; tries++) {
		int result = copy_while_running(vm, job, err);

		/* One that is hibernated, stopping or held by another has said so. */
		if (job->has_begun || err->code != ESRCH || store_has(&vm->store, STORE_MANIFEST) ||
		    store_is_locked(&vm->store))
			return result;
		result = copy_while_stopped(vm, job, err);
		if (job->has_begun || err->code != EBUSY || store_is_lent(&vm->store) ||
		    tries == TRIES)
			return result;
	}
}

int tinyvm_copy_in(tinyvm *vm, const char *host_path, const char *guest_path,
		   tinyvm_progress_fn *progress, void *context, struct error *err)
{
	return copy(vm,
		    &(struct job){true, guest_path, host_path, .progress = progress,
				  .context = context},
		    err);
}

int tinyvm_copy_out(tinyvm *vm, const char *guest_path, const char *host_path,
		    tinyvm_progress_fn *progress, void *context, struct error *err)
{
	return copy(vm,
		    &(struct job){false, guest_path, host_path, .progress = progress,
				  .context = context},
		    err);
}

int tinyvm_copy_in_tar(tinyvm *vm, int fd, const char *guest_directory, struct error *err)
{
	return copy(vm, &(struct job){true, guest_directory, .archive_fd = fd}, err);
}

int tinyvm_copy_out_tar(tinyvm *vm, const char *guest_path, int fd, struct error *err)
{
	return copy(vm, &(struct job){false, guest_path, .archive_fd = fd}, err);
}

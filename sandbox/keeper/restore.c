/* Starts a sandbox from a snapshot, or from its own hibernation, in place of a boot. */
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>

#include "sandbox/keeper/keeper.h"
#include "sandbox/settings/share_links.h"

static int lock_fd = -1;

/* A boot numbers its sessions anew. */
static void forget_offsets(void)
{
	DIR *dir = fdopendir(openat(keeper.claim.dir_fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC));

	for (const struct dirent *entry; dir && (entry = readdir(dir));) {
		if (!strncmp(entry->d_name, STORE_OFFSET_PREFIX, strlen(STORE_OFFSET_PREFIX)))
			unlinkat(keeper.claim.dir_fd, entry->d_name, 0);
	}
	if (dir)
		closedir(dir);
}

/* The parent's guest could write in shares that the clone no longer has. */
static int clone_settings(tinyvm_config *saved, struct error *err)
{
	AUTO_SPEC struct spec parent = {0}, clone = {0};

	if (spec_parse(&parent, saved, err) < 0 ||
	    saved_settings_clone(saved, &keeper.config, err) < 0 ||
	    spec_parse(&clone, saved, err) < 0)
		return -1;
	for (size_t i = 0; i < clone.shares.count; i++) {
		if (share_check_links(clone.shares.items[i], parent.shares, err) < 0)
			return -1;
	}
	return 0;
}

static int take_settings(tinyvm_config *saved, struct error *err)
{
	if (keeper.start != START_CLONE)
		return saved_settings_check(saved, &keeper.config, err);
	if (clone_settings(saved, err) < 0)
		return -1;
	config_clear(&keeper.config);
	config_copy(&keeper.config, saved, 0);
	/* A fork's snapshot has no name of the user's. */
	if (*keeper.origin.name == '.' &&
	    config_put(&keeper.config, SETTING(from), record_text(&keeper.manifest, "sandbox"),
		       err) < 0)
		return -1;
	return spec_parse(&keeper.spec, &keeper.config, err);
}

int restore_prepare(struct error *err)
{
	AUTO_CONFIG tinyvm_config saved = {0};

	if (keeper.start == START_NEW && keeper.spec.from) {
		keeper.start = START_CLONE;
		keeper.origin = store_sibling(&keeper.store, keeper.spec.from, true);
		if ((lock_fd = saved_lock(&keeper.origin, LOCK_SH, err)) < 0)
			return -1;
	} else if (keeper.start == START_AGAIN && store_has(&keeper.store, STORE_MANIFEST)) {
		keeper.start = START_RESUME;
		keeper.origin = keeper.store;
		store_change_holder(&keeper.claim, HELD_TO_PREPARE);
	} else if (keeper.start == START_AGAIN) {
		forget_offsets();
		return saved_discard(keeper.claim.dir_fd, err);
	} else {
		return 0;
	}
	/* A hibernation is about to be deleted, so all of its memory must be known to be good. */
	if (saved_read(&keeper.origin, &keeper.manifest, &saved, err) < 0 ||
	    saved_check(&keeper.origin, &keeper.manifest, keeper.start == START_RESUME, err) < 0)
		return -1;
	return take_settings(&saved, err) < 0 ? saved_blame(&keeper.origin, err) : 0;
}

static int add_file(struct launch *launch, const char *file, struct error *err)
{
	char path[PATH_MAX];
	int fd = open(store_path(&keeper.origin, file, path), O_RDONLY | O_CLOEXEC);

	return fd < 0 ? error_sys(err, "cannot read %s", path) : launch_add_fd(launch, fd);
}

static int check_disks(struct error *err)
{
	AUTO_RECORD struct record now = {0};
	const char *found;

	if (storage_describe_disks(&now, err) < 0)
		return -1;
	for (size_t i = 0; (found = record_get(&now, "disk", i)); i++) {
		const char *saved = record_get(&keeper.manifest, "disk", i);

		if (!saved || strcmp(saved, found) != 0)
			return error_set(
				err, ESTALE,
				"--disk %s has changed since the machine was saved; put the old one back, with its time",
				keeper.spec.disks.items[i]);
	}
	return 0;
}

int restore_attach(struct launch *launch, struct error *err)
{
	AUTO_CLOSE int held_fd = take_fd(&lock_fd);
	struct monitor_config *config = &launch->config;

	if (!keeper_is_restore())
		return 0;
	if (check_disks(err) < 0)
		return saved_blame(&keeper.origin, err);
	config->holds_writes = keeper.start == START_RESUME;
	if ((config->state_fd = add_file(launch, STORE_STATE, err)) < 0 ||
	    (config->memory_fd = add_file(launch, STORE_MEMORY, err)) < 0)
		return -1;
	return 0;
}

void restore_go_on(void)
{
	static bool done;
	struct error err;

	if (done || !(keeper_is_restore() || keeper.is_warm) || !state_is_starting(keeper.state))
		return;
	done = true;
	/* Every helper has to be up before the hibernation can be given up for it. */
	if (keeper.start == START_RESUME && egress_await_start(&err) < 0) {
		machine_halt("failed", &err);
		return;
	}
	guest_restore(&keeper.manifest);
	monitor_order(MONITOR_GO_ON);
}

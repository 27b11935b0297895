/*
 * Keeps this server's sandboxes and snapshots. A client's names are only keys of these tables, so
 * it can reach no other sandbox or snapshot of the user's.
 */
#include <pthread.h>
#include <string.h>
#include <sys/random.h>

#include "tools/mcp/mcp.h"

#define MAX_SANDBOXES 8
#define MAX_SNAPSHOTS 16
#define NAME_BYTES 64
#define STOP_GRACE_MS 1000

struct slot {
	char name[NAME_BYTES]; /* "" if it is free */
	struct mcp_sandbox *sandbox;
};

static const tinyvm_config *policy;
static uint32_t server_id;
/* The first is the main one. */
static struct slot sandboxes[MAX_SANDBOXES] = {{MCP_MAIN_SANDBOX, NULL}}, snapshots[MAX_SNAPSHOTS];
/* Whoever changes the tables holds both locks. Only `changing` is held for long. */
static pthread_mutex_t changing = PTHREAD_MUTEX_INITIALIZER, tables = PTHREAD_MUTEX_INITIALIZER;

static void unlock(pthread_mutex_t **lock)
{
	pthread_mutex_unlock(*lock);
}

/* NOLINTBEGIN(bugprone-macro-parentheses): it is a declaration */
#define HOLD(lock) \
	__attribute__((cleanup(unlock), unused)) pthread_mutex_t *held_##lock = \
		(pthread_mutex_lock(&(lock)), &(lock))
/* NOLINTEND(bugprone-macro-parentheses) */

void mcp_set_policy(const tinyvm_config *given)
{
	policy = given;
	if (getrandom(&server_id, sizeof(server_id), 0) < 0)
		server_id = (uint32_t)getpid();
}

tinyvm_config *mcp_new_config(struct error *err)
{
	tinyvm_config *config = tinyvm_config_new(err);

	if (config && tinyvm_config_merge(config, policy, err) == 0)
		return config;
	tinyvm_config_free(config);
	return NULL;
}

static struct slot *find(struct slot *table, size_t count, const char *name)
{
	for (size_t i = 0; i < count; i++) {
		if (!strcmp(table[i].name, name))
			return &table[i];
	}
	return NULL;
}

/* The slot of that name, or else a free one. */
static struct slot *find_room(struct slot *table, size_t count, const char *name, struct error *err)
{
	struct slot *slot =
		find(table, count, name) ? find(table, count, name) : find(table, count, "");

	if (!*name || strlen(name) >= NAME_BYTES) {
		error_set(err, EINVAL, "a name has from 1 to %d bytes", NAME_BYTES - 1);
		return NULL;
	}
	if (!slot && table == snapshots)
		error_set(err, ENOSPC,
			  "there are %zu snapshots already; use one of their names again", count);
	else if (!slot)
		error_set(err, ENOSPC, "there are %zu sandboxes already; remove one", count);
	return slot;
}

static struct slot *find_used(struct slot *table, size_t count, const char *name, struct error *err)
{
	struct slot *slot = *name ? find(table, count, name) : NULL;
	AUTO_BUF struct buf known = {0};

	if (slot)
		return slot;
	for (size_t i = 0; i < count; i++) {
		if (*table[i].name)
			buf_printf(&known, " '%s'", table[i].name);
	}
	error_set(err, ENOENT, "there is no %s '%.80s'; there are:%s",
		  table == snapshots ? "snapshot" : "sandbox", name,
		  buf_size(&known) ? (const char *)buf_data(&known) : " none");
	return NULL;
}

static const char *stored_name(const struct slot *snapshot, char text[NAME_BYTES])
{
	snprintf(text, NAME_BYTES, "mcp-%08x-%td", server_id, snapshot - snapshots);
	return text;
}

void mcp_sandbox_let_go(struct mcp_sandbox **sandbox)
{
	if (*sandbox && __atomic_sub_fetch(&(*sandbox)->users, 1, __ATOMIC_ACQ_REL) == 0) {
		tinyvm_close((*sandbox)->vm);
		free(*sandbox);
	}
}

/* Takes the handle, which may be NULL with a name of "". What was there is ended. */
static int fill(struct slot *slot, const char *name, tinyvm *vm, struct error *err)
{
	struct mcp_sandbox *sandbox = vm ? malloc(sizeof(*sandbox)) : NULL;

	if (vm && !sandbox) {
		tinyvm_close(vm);
		return error_set(err, ENOMEM, "out of memory");
	}
	AUTO_SANDBOX struct mcp_sandbox *old = slot->sandbox;

	if (sandbox)
		*sandbox = (struct mcp_sandbox){vm, 1};
	pthread_mutex_lock(&tables);
	slot->sandbox = sandbox;
	snprintf(slot->name, sizeof(slot->name), "%s", name);
	pthread_mutex_unlock(&tables);
	if (old && tinyvm_wait(old->vm, TINYVM_ENDED, 0, &(struct error){0}) == 0)
		tinyvm_kill(old->vm, &(struct error){0});
	return 0;
}

static bool keeps_disk(void)
{
	return (tinyvm_config_get(policy, "name", 0) ||
		tinyvm_config_number(policy, "per-project")) &&
	       !tinyvm_config_number(policy, "rm");
}

/* A client starts its server anew each time, so a --name that exists is this same sandbox. */
static tinyvm *start_main(struct error *err)
{
	tinyvm *vm = tinyvm_create(policy, 0, err);

	if (vm || err->code != EEXIST || !keeps_disk() || !tinyvm_config_get(policy, "name", 0))
		return vm;
	vm = tinyvm_open(tinyvm_config_get(policy, "name", 0), err);
	if (vm && tinyvm_start(vm, policy, TINYVM_REPLACE_SETTINGS, err) == 0)
		return vm;
	tinyvm_close(vm);
	return NULL;
}

static bool is_running(const struct mcp_sandbox *sandbox)
{
	return sandbox && tinyvm_wait(sandbox->vm, TINYVM_ENDED, 0, &(struct error){0}) == 0;
}

/* NULL, with no error, for the main one if it has yet to boot. */
static struct mcp_sandbox *take_if_there(const char *name, struct error *err)
{
	HOLD(tables);
	struct slot *slot = find_used(sandboxes, MAX_SANDBOXES, name, err);

	if (slot && slot->sandbox)
		__atomic_add_fetch(&slot->sandbox->users, 1, __ATOMIC_RELAXED);
	return slot ? slot->sandbox : NULL;
}

static int boot_main(struct error *err)
{
	HOLD(changing);

	if (sandboxes->sandbox)
		return 0;
	tinyvm *vm = start_main(err);

	return vm ? fill(sandboxes, MCP_MAIN_SANDBOX, vm, err) : -1;
}

/* The caller learns of it, and the next one gets a new boot. */
static void forget_main(const struct mcp_sandbox *ended, struct error *err)
{
	HOLD(changing);

	if (sandboxes->sandbox == ended)
		fill(sandboxes, MCP_MAIN_SANDBOX, NULL, err);
	AUTO_ANSWER tinyvm_record *outcome = tinyvm_outcome(ended->vm, err);

	error_set(err, ESRCH, "the sandbox has ended (%s); the next call boots it %s",
		  answer_text(outcome, "message"),
		  keeps_disk() ? "again" : "anew, without its files");
}

struct mcp_sandbox *mcp_sandbox_take(const char *name, struct error *err)
{
	bool is_main = !name || !*name || !strcmp(name, MCP_MAIN_SANDBOX);
	struct mcp_sandbox *sandbox;

	while (!(sandbox = take_if_there(is_main ? MCP_MAIN_SANDBOX : name, err))) {
		if (!is_main || boot_main(err) < 0)
			return NULL;
	}
	if (!is_main || is_running(sandbox))
		return sandbox;
	forget_main(sandbox, err);
	mcp_sandbox_let_go(&sandbox);
	return NULL;
}

int mcp_sandbox_save(const char *name, const char *snapshot, struct error *err)
{
	AUTO_SANDBOX struct mcp_sandbox *sandbox = mcp_sandbox_take(name, err);
	HOLD(changing);
	struct slot *slot = sandbox ? find_room(snapshots, MAX_SNAPSHOTS, snapshot, err) : NULL;
	char stored[NAME_BYTES];

	if (!slot || tinyvm_snapshot(sandbox->vm, stored_name(slot, stored), err) < 0)
		return -1;
	return fill(slot, snapshot, NULL, err);
}

static int copy_setting(tinyvm_config *config, const char *key, struct error *err)
{
	const char *value;

	for (size_t i = 0; (value = tinyvm_config_get(policy, key, i)); i++) {
		if (tinyvm_config_set(config, key, value, err) < 0)
			return -1;
	}
	return 0;
}

/* What a clone does not inherit. Only the main sandbox may write to the shares. */
static int fill_clone_config(tinyvm_config *config, bool is_main, struct error *err)
{
	if (!config || copy_setting(config, "cgroup", err) < 0 ||
	    copy_setting(config, "host-port", err) < 0)
		return -1;
	return is_main ? copy_setting(config, "share", err) : 0;
}

int mcp_sandbox_restore(const char *name, const char *snapshot, struct error *err)
{
	HOLD(changing);
	const char *target = name && *name ? name : MCP_MAIN_SANDBOX, *ports;
	const struct slot *saved = find_used(snapshots, MAX_SNAPSHOTS, snapshot, err);
	struct slot *slot = saved ? find_room(sandboxes, MAX_SANDBOXES, target, err) : NULL;
	char stored[NAME_BYTES];

	if (!slot)
		return -1;
	if (slot == sandboxes && keeps_disk())
		return error_set(err, EPERM,
				 "the user keeps the disk of sandbox '" MCP_MAIN_SANDBOX
				 "', so it is not replaced; give another sandbox's name");
	AUTO_SETTINGS tinyvm_config *config = tinyvm_config_new(err);

	if (fill_clone_config(config, slot == sandboxes, err) < 0 ||
	    tinyvm_config_set(config, "from", stored_name(saved, stored), err) < 0)
		return -1;
	tinyvm *vm = tinyvm_create(config, 0, err);

	if (!vm || fill(slot, target, vm, err) < 0)
		return -1;
	/* Only now has the old sandbox given them up. */
	for (size_t i = 0; slot == sandboxes && (ports = tinyvm_config_get(policy, "publish", i));
	     i++) {
		AUTO_ANSWER tinyvm_record *published = tinyvm_publish(vm, ports, err);

		if (!published)
			return error_prefix(err, "it was restored, but");
	}
	return 0;
}

int mcp_sandbox_fork(const char *name, const char *new_name, struct error *err)
{
	AUTO_SANDBOX struct mcp_sandbox *sandbox = mcp_sandbox_take(name, err);
	HOLD(changing);
	struct slot *slot = sandbox ? find_room(sandboxes, MAX_SANDBOXES, new_name, err) : NULL;
	tinyvm *clone;

	if (!slot)
		return -1;
	if (*slot->name)
		return error_set(err, EEXIST,
				 "there is a sandbox '%s' already; choose another name", new_name);
	AUTO_SETTINGS tinyvm_config *config = tinyvm_config_new(err);

	if (fill_clone_config(config, false, err) < 0 ||
	    tinyvm_fork(sandbox->vm, NULL, 1, config, &clone, err) < 0)
		return -1;
	return fill(slot, new_name, clone, err);
}

int mcp_sandbox_remove(const char *name, struct error *err)
{
	HOLD(changing);
	struct slot *slot = find_used(sandboxes, MAX_SANDBOXES, name, err);

	if (slot == sandboxes)
		return error_set(err, EPERM,
				 "sandbox '" MCP_MAIN_SANDBOX "' stays until the server ends");
	return slot ? fill(slot, "", NULL, err) : -1;
}

/* The other sandboxes stop when this process, their owner, is gone. */
int mcp_sandboxes_end(bool waits, struct error *err)
{
	char stored[NAME_BYTES];

	/* For good: a snapshot that is being made is waited for, and no other is begun. */
	pthread_mutex_lock(&changing);
	for (const struct slot *slot = snapshots; slot < snapshots + MAX_SNAPSHOTS; slot++) {
		if (*slot->name)
			tinyvm_snapshot_remove(stored_name(slot, stored), err);
	}
	if (!waits || !is_running(sandboxes->sandbox))
		return 0;
	tinyvm *vm = sandboxes->sandbox->vm;

	/* Others may have joined a project's sandbox. */
	if (tinyvm_config_number(policy, "per-project"))
		return tinyvm_origin_of(vm) == TINYVM_JOINED ? 0 : MIN(tinyvm_release(vm, err), 0);
	return tinyvm_stop(vm, keeps_disk() ? STOP_GRACE_MS : 0, err);
}

/* Gets `run` its sandbox: a new one, or with `per-project` the one that this directory already has.
 */
#include <string.h>

#include "tools/tinyvm/cli.h"

#define MAX_LABEL_BYTES 20
#define TRIES 5

static void put_label(struct buf *name, const char *text)
{
	for (size_t i = 0; i < MAX_LABEL_BYTES && text[i]; i++)
		buf_printf(name, "%c", name_is_valid((char[]){'a', text[i], '\0'}) ? text[i] : '_');
}

static int name_after_directory(const struct invocation *call, struct error *err)
{
	AUTO_FREE char *cwd = realpath(".", NULL);
	AUTO_BUF struct buf name = {0};

	if (!cwd)
		return error_sys(err, "cannot tell the working directory");
	put_label(&name,
		  call->has_profile ? tinyvm_config_get(call->config, "profile", 0) : "project");
	buf_printf(&name, "-");
	put_label(&name, strrchr(cwd, '/') + 1);
	buf_printf(&name, "-%010" PRIx64, text_hash(cwd) >> 24);
	return tinyvm_config_set(call->config, "name", (const char *)buf_data(&name), err);
}

static bool same_setting(const tinyvm_config *wanted, const tinyvm_record *facts,
			 const tinyvm_option *option)
{
	char key[64];

	snprintf(key, sizeof(key), "settings.%s", option->name);
	for (size_t i = 0;; i++) {
		const char *ours = tinyvm_config_get(wanted, option->name, i),
			   *theirs = tinyvm_record_get(facts, key, i);

		ours = ours || i ? ours : option->fallback;
		theirs = theirs || i ? theirs : option->fallback;
		if (!ours || !theirs || strcmp(ours, theirs) != 0)
			return !ours && !theirs;
	}
}

/* Of the sandbox's own settings; each command brings its user, directory and environment. */
static void list_differences(const tinyvm_config *wanted, const tinyvm_record *facts,
			     struct buf *list)
{
	const tinyvm_option *option;

	for (size_t i = 0; (option = tinyvm_option_at(i)); i++) {
		if ((option->flags & (TINYVM_STORED | TINYVM_FOR_RUN | TINYVM_FOR_EXEC)) ==
			    (TINYVM_STORED | TINYVM_FOR_RUN) &&
		    !same_setting(wanted, facts, option))
			buf_printf(list, "%s--%s", buf_size(list) ? ", " : "", option->name);
	}
}

/* 1 if the sandbox is now ours to use, 0 if its state changed under us. */
static int reuse(struct invocation *call, tinyvm *vm, struct error *err)
{
	AUTO_ANSWER tinyvm_record *facts = tinyvm_inspect(vm, err);
	AUTO_BUF struct buf differences = {0}, remark = {0};
	const char *name = tinyvm_name(vm), *state = facts ? record_text(facts, "state") : "";

	if (!facts)
		return err->code == ENOENT ? 0 : -1;
	if (!strcmp(state, "stopping"))
		return tinyvm_wait(vm, TINYVM_ENDED, -1, err) < 0 && err->code != ENOENT ? -1 : 0;
	if (config_text(call->config, "image") &&
	    !same_setting(call->config, facts, &option_find("image")->option))
		return error_set(
			err, EEXIST,
			"this directory's sandbox %s differs in its image, which was %s; add --rm for a throwaway, or `tinyvm rm %s` to begin again",
			name, record_text(facts, "settings.image"), name);
	list_differences(call->config, facts, &differences);
	if (strcmp(state, "stopped") != 0 && buf_size(&differences))
		return error_set(
			err, EBUSY,
			"this directory's sandbox %s is %s, and differs in %s; stop it first, or add --rm for a throwaway",
			name, state, buf_data(&differences));
	if (strcmp(state, "stopped") != 0 && strcmp(state, "hibernated") != 0) {
		call->joined = true;
		profile_announce(call, name, " (joined)");
		return 1;
	}
	if (tinyvm_start(vm, call->config,
			 TINYVM_NO_WAIT | TINYVM_OWN_BOOT | TINYVM_REPLACE_SETTINGS, err) < 0)
		return err->code == EBUSY ? 0 : -1;
	buf_printf(&remark,
		   buf_size(&differences) ? " (kept, and now differs in %s)" : " (kept%.0s)",
		   buf_size(&differences) ? (char *)buf_data(&differences) : "");
	profile_announce(call, name, (const char *)buf_data(&remark));
	return 1;
}

static tinyvm *create(struct invocation *call, struct error *err)
{
	tinyvm *vm = profile_add_mirrors(call->config, err) < 0
			     ? NULL
			     : tinyvm_create(call->config, TINYVM_NO_WAIT | TINYVM_OWN_BOOT, err);

	call->created = vm;
	if (vm)
		profile_announce(call, tinyvm_name(vm), "");
	return vm;
}

tinyvm *project_sandbox(struct invocation *call, struct error *err)
{
	const tinyvm_config *config = call->config;

	if (!tinyvm_config_number(config, "per-project") || tinyvm_config_number(config, "rm"))
		return create(call, err);
	if (!tinyvm_config_get(config, "name", 0) && name_after_directory(call, err) < 0)
		return NULL;
	/* Another run in this directory may be creating, starting or stopping it just now. */
	for (int tries = 0; tries < TRIES; tries++) {
		tinyvm *vm = tinyvm_open(tinyvm_config_get(config, "name", 0), err);

		if (!vm && (err->code != ENOENT || (vm = create(call, err)) || err->code != EEXIST))
			return vm;
		int result = vm ? reuse(call, vm, err) : 0;

		if (result > 0)
			return vm;
		tinyvm_close(vm);
		if (result < 0)
			return NULL;
	}
	error_set(err, EBUSY, "this directory's sandbox keeps starting and stopping; try again");
	return NULL;
}

/* What the page's buttons do. */
#include "tools/serve/web/web.h"

#define STOP_GRACE_MS 10000
#define SHELL_PATIENCE_MS 60000

static int reply_if_done(struct request *request, int result, struct error *err)
{
	return result < 0 ? -1 : reply_empty(request, err);
}

static const char *required_text(const struct request *request, const char *key, struct error *err)
{
	const char *text = member_text(request->body, key);

	if (text && *text)
		return text;
	error_set(err, EINVAL, "the %s is missing", key);
	return NULL;
}

/* What the page starts goes on without the server. */
static tinyvm_config *detached_config(struct error *err)
{
	tinyvm_config *config = tinyvm_config_new(err);

	if (!config || tinyvm_config_set(config, "detach", "true", err) == 0)
		return config;
	tinyvm_config_free(config);
	return NULL;
}

/* The page names stored images and snapshots, and never a file. */
int page_create(struct request *request, struct error *err)
{
	bool is_snapshot = member_is_true(request->body, "is_snapshot");
	const char *name = required_text(request, "name", err);
	const char *source = name ? required_text(request, "source", err) : NULL;
	AUTO_SETTINGS tinyvm_config *ordered =
		source ? tinyvm_config_new_in(server.tenant_context, err) : NULL;
	AUTO_SETTINGS tinyvm_config *config = ordered ? detached_config(err) : NULL;

	if (!config ||
	    tinyvm_config_set(ordered, is_snapshot ? "from" : "image", source, err) < 0 ||
	    tinyvm_config_set(ordered, "name", name, err) < 0 ||
	    (!is_snapshot && tinyvm_config_merge(config, server.policy, err) < 0) ||
	    tinyvm_config_merge(config, ordered, err) < 0)
		return -1;
	AUTO_VM tinyvm *vm = tinyvm_create(config, 0, err);

	return vm ? reply_empty(request, err) : -1;
}

int page_pause(struct request *request, struct error *err)
{
	return reply_if_done(request, tinyvm_pause(request->vm, err), err);
}

int page_resume(struct request *request, struct error *err)
{
	return reply_if_done(request, tinyvm_resume(request->vm, err), err);
}

int page_stop(struct request *request, struct error *err)
{
	return reply_if_done(request, tinyvm_stop(request->vm, STOP_GRACE_MS, err), err);
}

int page_start(struct request *request, struct error *err)
{
	AUTO_JSON json_t *lease = lease_find(request->name, err);
	AUTO_SETTINGS tinyvm_config *config = detached_config(err);

	if (lease)
		return reply_if_done(request, sandbox_resume(request->name, err), err);
	return reply_if_done(request, config ? tinyvm_start(request->vm, config, 0, err) : -1, err);
}

int page_fork(struct request *request, struct error *err)
{
	const char *name = required_text(request, "name", err);
	AUTO_SETTINGS tinyvm_config *config = name ? detached_config(err) : NULL;
	tinyvm *clone;

	if (!config || tinyvm_fork(request->vm, &name, 1, config, &clone, err) < 0)
		return -1;
	tinyvm_close(clone);
	return reply_empty(request, err);
}

int page_snapshot(struct request *request, struct error *err)
{
	const char *name = required_text(request, "name", err);

	if (name && strchr(name, '/'))
		return error_set(err, EINVAL, "a snapshot's name has no slash");
	return reply_if_done(request, name ? tinyvm_snapshot(request->vm, name, err) : -1, err);
}

/* Without "discards", work that was not pulled keeps the sandbox. It is stopped first, so that the
 * work is on its disk. */
int page_remove(struct request *request, struct error *err)
{
	bool discards = member_is_true(request->body, "discards");
	AUTO_JSON json_t *lease = lease_find(request->name, err);

	/* If it goes on running, the next call says so. */
	tinyvm_stop(request->vm, 0, err);
	/* One that keeps no disk has gone already. */
	if ((discards ? tinyvm_discard : tinyvm_remove)(request->vm, err) < 0 &&
	    err->code != ENOENT)
		return -1;
	if (lease)
		lease_drop(request->name);
	return reply_empty(request, err);
}

/* The guest chose the name, so no click may open an address of the host's own. */
int page_allow(struct request *request, struct error *err)
{
	const char *rule = required_text(request, "rule", err);
	AUTO_VM tinyvm *vm =
		rule ? tinyvm_open_in(server.tenant_context, request->name, err) : NULL;

	return reply_if_done(request, vm ? tinyvm_allow(vm, rule, err) : -1, err);
}

int page_shell(struct request *request, struct error *err)
{
	AUTO_SETTINGS tinyvm_config *config = detached_config(err);
	const tinyvm_event *event = NULL;

	if (!config || tinyvm_config_set(config, "tty", "true", err) < 0 ||
	    tinyvm_config_set(config, "env", "TERM=xterm-256color", err) < 0)
		return -1;
	AUTO_COMMAND tinyvm_command *shell = tinyvm_exec(request->vm, NULL, config, err);
	int found = shell ? tinyvm_command_read(shell, &event, SHELL_PATIENCE_MS, err) : -1;

	if (found <= 0)
		return found < 0 ? -1 : error_set(err, ETIMEDOUT, "the guest does not answer");
	if (event->type != TINYVM_STARTED)
		return error_set(err, EPROTO, "the shell did not start: %s",
				 tinyvm_command_error(shell) ? tinyvm_command_error(shell)->text
							     : "it has ended");
	return reply_json(request, MHD_HTTP_CREATED,
			  json_pack("{sI}", "id", (json_int_t)event->session), err);
}

/* Turns the settings that depend on this host and this directory into plain ones. */
#include <string.h>

#include "sandbox/project/project.h"
#include "sandbox/settings/profile.h"

static bool is_bound(const tinyvm_config *config, const char *binding)
{
	const char *other;

	for (size_t i = 0; (other = config_item(config, SETTING(secrets), i)); i++) {
		if (!strncmp(other, binding, strcspn(binding, "@") + 1))
			return true;
	}
	return false;
}

/* A secret that the user has bound to other hosts stays with those. */
static int add_secrets_that_are_set(tinyvm_config *config, struct texts bindings, struct error *err)
{
	for (size_t i = 0; i < bindings.count; i++) {
		const char *binding = bindings.items[i];

		if (!is_bound(config, binding) && context_secret(config->context, binding) &&
		    config_put(config, SETTING(secrets), binding, err) < 0)
			return -1;
	}
	return 0;
}

static int resolve(tinyvm_config *config, const char *program, struct error *err)
{
	AUTO_SPEC struct spec spec = {0};

	if (config->is_resolved)
		return 0;
	if (profile_apply(config, program, err) < 0 || spec_parse(&spec, config, err) < 0 ||
	    (spec.workspace && workspace_add(config, err) < 0) ||
	    (spec.git_identity && host_tools_add_git_identity(config, err) < 0) ||
	    add_secrets_that_are_set(config, spec.secrets_if_set, err) < 0)
		return -1;
	config->is_resolved = true;
	return 0;
}

int resolve_copy(tinyvm_config *resolved, const tinyvm_config *config, struct error *err)
{
	return config_duplicate(resolved, config, err) < 0 ? -1 : resolve(resolved, NULL, err);
}

int tinyvm_config_resolve(tinyvm_config *config, const char *program, struct error *err)
{
	AUTO_CONFIG tinyvm_config resolved = {0};

	if (config_duplicate(&resolved, config, err) < 0 || resolve(&resolved, program, err) < 0)
		return -1;
	config_clear(config);
	*config = resolved;
	resolved = (tinyvm_config){0};
	return 0;
}

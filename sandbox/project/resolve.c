/* Turns the settings that depend on this host and this directory into plain ones. */
#include "sandbox/project/project.h"
#include "sandbox/settings/profile.h"

/* A secret that the user has bound to other hosts, now or in an earlier run, stays with those. */
static int add_secrets_that_are_set(tinyvm_config *config, struct error *err)
{
	AUTO_SPEC struct spec spec = {0};

	if (spec_parse(&spec, config, err) < 0)
		return -1;
	config_remove(config, SETTING(secrets_if_set));
	for (size_t i = 0; i < spec.secrets_if_set.count; i++) {
		const char *binding = spec.secrets_if_set.items[i];
		bool is_bound = remembered_binding(&config->values, binding);

		if (!is_bound)
			binding = remembered_binding(&config->choices, binding) ?: binding;
		config_append(config, SETTING(secrets_if_set), binding);
		if (!is_bound && context_secret(config->context, binding) &&
		    config_put(config, SETTING(secrets), binding, err) < 0)
			return -1;
	}
	return 0;
}

/* Puts the profile, and what the project's sandbox remembers, beneath the user's settings. */
static int add_lower_settings(tinyvm_config *config, const char *program, struct error *err)
{
	AUTO_CONFIG tinyvm_config own = {0};

	if (config_duplicate(&own, config, err) < 0 || profile_apply(config, program, err) < 0)
		return -1;
	if ((config_number(config, SETTING(workspace)) || config_number(config, SETTING(branch))) &&
	    (workspace_anchor_patterns(config, err) < 0 ||
	     workspace_anchor_patterns(&own, err) < 0))
		return -1;
	return per_project_is_wanted(config) ? remembered_apply(config, &own, program, err) : 0;
}

static int resolve(tinyvm_config *config, const char *program, struct error *err)
{
	AUTO_SPEC struct spec spec = {0};

	if (config->is_resolved)
		return 0;
	if (add_lower_settings(config, program, err) < 0 || spec_parse(&spec, config, err) < 0 ||
	    ((spec.workspace || spec.branch) && workspace_add(config, &spec, err) < 0) ||
	    (spec.shared_login && login_add(config, &spec, err) < 0))
		return -1;
	for (size_t i = 0; i < spec.endpoints.count; i++) {
		if (endpoint_apply(config, spec.endpoints.items[i], err) < 0)
			return -1;
	}
	if (add_secrets_that_are_set(config, err) < 0 || git_settings_add(config, &spec, err) < 0)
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

/* Finds a profile, and puts its settings beneath the user's own. */
#include "sandbox/settings/profile.h"

#include <string.h>

#include "sandbox/settings/install.h"

/* Someone who names a network mode wants that mode, not the profile's limits on top of it. */
static void yield_to_network_mode(tinyvm_config *merged, const struct spec *own)
{
	if (!spec_has(own, SETTING(net)))
		return;
	if (!spec_has(own, SETTING(allow_list))) {
		config_remove(merged, SETTING(allow));
		config_remove(merged, SETTING(allow_mirrors));
		config_remove(merged, SETTING(allow_list));
	}
	if (own->net_mode != NET_PUBLIC)
		config_remove(merged, SETTING(secrets_if_set));
}

static const char *choose_name(const tinyvm_config *config, const struct spec *own,
			       const char *program)
{
	if (own->profile)
		return own->profile;
	/*
	 * A snapshot has the settings of the profile that it was made with. A tenant must not reach
	 * the host by the name of a program.
	 */
	if (!program || own->from || context_refuses_host(config->context))
		return NULL;
	return name_is_valid(basename(program)) ? basename(program) : NULL;
}

int profile_apply(tinyvm_config *config, const char *program, struct error *err)
{
	AUTO_CONFIG tinyvm_config merged = {.context = config->context};
	AUTO_SPEC struct spec own = {0};
	char path[PATH_MAX];

	if (spec_parse(&own, config, err) < 0)
		return -1;
	const char *name = choose_name(config, &own, program);

	if (!name || !strcmp(name, "none")) {
		config_remove(config, SETTING(profile));
		return 0;
	}
	int found = install_find_file(config->context, "profiles", name, ".ini", path, err);

	if (!found && own.profile)
		return error_set(
			err, ENOENT,
			"there is no profile '%s'; write one as ~/.config/tinyvm/profiles/%s.ini",
			name, name);
	if (found <= 0)
		return found;
	if (config_read_file(&merged, path, err) < 0 ||
	    tinyvm_config_merge(&merged, config, err) < 0 ||
	    config_put(&merged, SETTING(profile), name, err) < 0)
		return -1;
	yield_to_network_mode(&merged, &own);
	config_clear(config);
	return config_duplicate(config, &merged, err);
}

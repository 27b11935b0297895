/* Lets a gateway that the user's environment names stand in for a provider's own host. */
#include <stdio.h>
#include <string.h>

#include "contracts/rule.h"
#include "sandbox/project/project.h"

#define SCHEME "https://"
/* HOST:PORT, and its NUL. */
#define SERVER_BYTES (RULE_NAME_BYTES + sizeof(":65535"))

/* A secret can only be brokered to a name, over TLS. The URL may hold a password, so is not quoted.
 */
static int find_server(const char *variable, const char *url, char server[SERVER_BYTES],
		       struct error *err)
{
	bool is_https = !strncasecmp(url, SCHEME, strlen(SCHEME));
	const char *authority = is_https ? url + strlen(SCHEME) : "";
	size_t length = strcspn(authority, "/?#");
	struct rule rule;

	snprintf(server, SERVER_BYTES, "%.*s", (int)length, authority);
	if (length >= SERVER_BYTES || rule_parse(&rule, server, &(struct error){0}) < 0 ||
	    !*rule.name || rule.wildcard || !strcmp(rule.name, "localhost"))
		return error_set(
			err, EINVAL,
			"$%s is not https://NAME[:PORT][/PATH] of another machine, so keys cannot be brokered for it; unset it, or give the guest a URL of its own with --env %s=URL",
			variable, variable);
	snprintf(server, SERVER_BYTES, "%s:%u", rule.name, rule.port ? rule.port : RULE_PORT_HTTPS);
	return 0;
}

/* The value that the settings give one of the guest's variables, or NULL. */
static const char *find_variable(const tinyvm_config *config, const char *variable)
{
	const char *pair, *value = NULL;
	size_t length = strlen(variable);

	for (size_t i = 0; (pair = config_item(config, SETTING(env), i)); i++) {
		if (!strncmp(pair, variable, length) && pair[length] == '=')
			value = pair + length + 1;
	}
	return value;
}

/* Each "secret-if-set" for the provider goes to `server` instead, or nowhere if that is NULL. */
static int move_secrets(tinyvm_config *config, struct texts bindings, const struct rule *provider,
			const char *server, struct error *err)
{
	struct rule_binding binding;

	config_remove(config, SETTING(secrets_if_set));
	for (size_t i = 0; i < bindings.count; i++) {
		if (rule_parse_binding(&binding, bindings.items[i], err) < 0)
			return -1;
		if (!rule_binding_matches(&binding, provider->name, provider->port))
			config_append(config, SETTING(secrets_if_set), bindings.items[i]);
		else if (server && config_put_format(config, SETTING(secrets_if_set), err, "%s@%s",
						     binding.variable, server) < 0)
			return -1;
	}
	return 0;
}

static bool is_allowed(struct texts rules, const struct rule *provider)
{
	struct rule rule;

	for (size_t i = 0; i < rules.count; i++) {
		if (rule_parse(&rule, rules.items[i], &(struct error){0}) == 0 &&
		    rule_matches_name(&rule, provider->name) &&
		    rule_matches_port(&rule, provider->port))
			return true;
	}
	return false;
}

int endpoint_apply(tinyvm_config *config, const char *text, struct error *err)
{
	AUTO_SPEC struct spec spec = {0};
	struct rule_binding endpoint;
	char server[SERVER_BYTES];

	if (rule_parse_binding(&endpoint, text, err) < 0 || spec_parse(&spec, config, err) < 0)
		return -1;
	const struct rule *provider = &endpoint.hosts[0];
	const char *url = context_variable(config->context, endpoint.variable);
	const char *guests_url = find_variable(config, endpoint.variable);

	if (!url || !*url || spec.net_mode != NET_PUBLIC)
		return 0;
	/* The user has taken over. The keys are still the gateway's, and not for the provider. */
	if (guests_url && (strcmp(guests_url, url) != 0 ||
			   find_server(endpoint.variable, url, server, &(struct error){0}) < 0))
		return move_secrets(config, spec.secrets_if_set, provider, NULL, err);
	if (find_server(endpoint.variable, url, server, err) < 0 ||
	    (!guests_url &&
	     config_put_format(config, SETTING(env), err, "%s=%s", endpoint.variable, url) < 0) ||
	    (is_allowed(spec.allow, provider) &&
	     config_put(config, SETTING(allow), server, err) < 0))
		return -1;
	return move_secrets(config, spec.secrets_if_set, provider, server, err);
}

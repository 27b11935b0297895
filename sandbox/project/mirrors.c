/* Finds the hosts that package tools use: this host's mirrors, and those of an image. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "common/io.h"
#include "contracts/rule.h"
#include "sandbox/project/project.h"
#include "sandbox/settings/install.h"
#include "sandbox/settings/rules.h"

#define MAX_SCRIPT_BYTES (64 * KIB)
#define MAX_IMAGE_HOSTS 64
#define RULE_KEY "rule"

static int find_script(const char *name, char path[PATH_MAX + 64], struct error *err)
{
	char prefix[PATH_MAX];

	if (install_prefix(prefix, err) < 0)
		return -1;
	snprintf(path, PATH_MAX + 64, "%s/libexec/tinyvm/%.32s", prefix, name);
	return 0;
}

int mirrors_add_hosts(tinyvm_config *config, struct record *advice, struct error *err)
{
	AUTO_BUF struct buf output = {0};
	char script[PATH_MAX + 64];
	struct error refusal;

	if (find_script("host-mirrors", script, err) < 0 ||
	    host_run(&(struct host_call){config->context, "/", {0}, 0, 0},
		     (const char *[]){script, NULL}, &output, err) < 0)
		return -1;
	/* Each line is a key, a space and a value. */
	for (char *rest = (char *)buf_data(&output), *line; (line = strsep(&rest, "\n"));) {
		const struct option_entry *setting = option_find(strsep(&line, " "));

		if (setting && line && config_put(config, setting, line, &refusal) < 0) {
			error_prefix(&refusal, "a package mirror is not allowed");
			project_advise(advice, &refusal);
		}
	}
	return 0;
}

/* Only a plain name will do: an image does not get to open addresses, or a whole domain. */
static void take_url(const char *url, struct record *rules)
{
	bool is_plain = !strncmp(url, "http://", strlen("http://"));
	char server[RULE_NAME_BYTES + sizeof(":65535")];
	struct rule rule;

	if (!is_plain && strncmp(url, "https://", strlen("https://")) != 0)
		return;
	url = strstr(url, "//") + 2;
	const char *login_end = memrchr(url, '@', strcspn(url, "/"));

	url = login_end ? login_end + 1 : url;
	snprintf(server, sizeof(server), "%.*s", (int)strcspn(url, "/"), url);
	if (rule_parse(&rule, server, &(struct error){0}) < 0 || !*rule.name || rule.wildcard ||
	    record_get(rules, RULE_KEY, MAX_IMAGE_HOSTS - 1))
		return;
	snprintf(server, sizeof(server), "%s:%u", rule.name,
		 rule.port
			 ?: is_plain ? RULE_PORT_HTTP
				     : RULE_PORT_HTTPS);
	if (!rules_key_includes(rules, RULE_KEY, server))
		record_add(rules, RECORD_ITEM, RULE_KEY, server);
}

/* In a guest of its own, with no network and no share, in which nothing else has run. */
static int ask_image(const tinyvm_config *config, struct record *rules, struct error *err)
{
	AUTO_CONFIG tinyvm_config own = {.context = config->context};
	AUTO_BUF struct buf script = {0}, output = {0};
	char path[PATH_MAX + 64];

	if (find_script("package-urls", path, err) < 0)
		return -1;
	if (io_read_file(AT_FDCWD, path, MAX_SCRIPT_BYTES, &script) < 0)
		return error_sys(err, "cannot read %s", path);
	config_append(&own, SETTING(image), config_text(config, SETTING(image)));
	config_append(&own, SETTING(boot_timeout_ms),
		      config_text(config, SETTING(boot_timeout_ms)));
	config_append(&own, SETTING(memory_bytes), "512M");
	config_append(&own, SETTING(net), "none");
	config_append(&own, SETTING(start_mode), "cold");
	AUTO_HANDLE tinyvm *vm = launch_new(&own, 0, err);
	struct guest_script asking = {"package-urls", (const char *)buf_data(&script), "/", NULL};

	/* An image without a shell has no package tools either. */
	if (!vm || (guest_script_run(vm, &asking, &output, err) < 0 && err->code != EREMOTEIO))
		return -1;
	for (char *rest = (char *)buf_data(&output), *line; (line = strsep(&rest, "\n"));)
		take_url(line, rules);
	return tinyvm_kill(vm, err);
}

int mirrors_add_images(tinyvm_config *config, const struct option_entry *setting, struct error *err)
{
	const char *image = config_text(config, SETTING(image)), *rule;
	AUTO_RECORD struct record rules = {0};
	struct store home = {0};
	char name[24];

	if (!image || context_home(config->context, home.home, err) < 0)
		return image ? -1 : 0;
	/* If it cannot be read, the start says why. */
	uint64_t mark = renewal_mark_of(&home, image);

	if (!mark)
		return 0;
	AUTO_CLOSE int cache_fd = store_open_area(&home, STORE_PACKAGE_HOSTS, err);

	snprintf(name, sizeof(name), "%016" PRIx64, mark);
	if (store_read_record_at(cache_fd, name, &rules) < 0) {
		record_clear(&rules);
		if (ask_image(config, &rules, err) < 0)
			return -1;
		store_write_record(cache_fd, name, &rules, &(struct error){0});
	}
	for (size_t i = 0; (rule = record_get(&rules, RULE_KEY, i)); i++) {
		if (config_has_item(config, setting, rule))
			continue;
		if (config_put(config, setting, rule, err) < 0)
			return -1;
		if (setting == SETTING(allow))
			record_add(&config->choices, RECORD_ITEM, setting->option.name, rule);
	}
	return 0;
}

/* What a project's settings come to: with what its sandbox remembers, and with a gateway. */
#include <sys/stat.h>

#include "sandbox/project/project.h"
#include "sandbox/settings/rules.h"
#include "tests/support/check.h"

#define PROFILE_PATH "config/tinyvm/profiles/agent.ini"
#define PROFILE \
	"[sandbox]\nname = box\nper-project = true\nworkspace = true\nhide = *.pem\n" \
	"allow = api.test\nsecret-if-set = KEY@api.test\nendpoint = URL@api.test\n"

static tinyvm_context *context;
static struct store store;
static tinyvm_config stored; /* the sandbox's settings, as its keeper would keep them */

static void set_variable(const char *name, const char *value)
{
	assert_ok(tinyvm_context_set_variable(context, name, value, &check_err));
}

static void setup(void)
{
	static const char *const folders[] = {"config", "config/tinyvm",  "config/tinyvm/profiles",
					      "home",	"home/sandboxes", "home/sandboxes/box"};

	for (size_t i = 0; i < ARRAY_SIZE(folders); i++)
		assert_int_equal(mkdir(folders[i], 0700), 0);
	file_put(PROFILE_PATH, PROFILE);
	store = (struct store){.name = "box"};
	snprintf(store.home, sizeof(store.home), "%s", scratch_path("home"));
	context = tinyvm_context_new(store.home, &check_err);
	assert_non_null(context);
	assert_ok(tinyvm_context_set_directory(context, scratch_path("config"), &check_err));
	set_variable("XDG_CONFIG_HOME", scratch_path("config"));
	set_variable("KEY", "made-up");
}

static void teardown(void)
{
	config_clear(&stored);
	tinyvm_context_free(context);
}

static void store_settings(void)
{
	AUTO_CLOSE int dir_fd = open("home/sandboxes/box", O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	assert_ok(store_write_record(dir_fd, STORE_SETTINGS, &stored.values, &check_err));
}

/* `options` are KEY=VALUE, separated by spaces. */
static int run(const char *options)
{
	AUTO_CONFIG tinyvm_config config = {.context = context};
	AUTO_FREE char *copy = strdup(options);
	char *rest = copy;

	for (char *value; (value = strsep(&rest, " ")) && *value;) {
		const char *key = strsep(&value, "=");

		assert_ok(tinyvm_config_set(&config, key, value, &check_err));
	}
	if (tinyvm_config_resolve(&config, "agent", &check_err) < 0)
		return -1;
	config_restart(&stored, &config, true);
	store_settings();
	return remembered_store(&store, &config, &check_err);
}

/* Lasts until the next call. */
static const char *values_of(const char *key)
{
	static char text[1000];
	const char *value;
	size_t length = 0;

	*text = '\0';
	for (size_t i = 0; (value = tinyvm_config_get(&stored, key, i)); i++)
		length += (size_t)snprintf(text + length, sizeof(text) - length, i ? " %s" : "%s",
					   value);
	return text;
}

static void expect(const char *options, const char *key, const char *values)
{
	assert_ok(run(options));
	assert_string_equal(values_of(key), values);
}

TEST(patterns_add_up_until_they_are_cleared)
{
	expect("hide=.env protect=Makefile", "hide", "*.pem .env");
	expect("", "hide", "*.pem .env");
	expect("hide=keys hide=.env", "hide", "*.pem .env keys");
	expect("hide= hide=other", "hide", "other");
	expect("", "protect", "Makefile");
	expect("forget=true", "protect", "");
	expect("", "hide", "*.pem");
}

TEST(the_users_rules_come_back_but_not_one_that_has_left_the_profile_or_been_denied)
{
	file_put(PROFILE_PATH, PROFILE "allow = old.test\n");
	expect("allow=a.test allow=b.test", "allow", "api.test old.test a.test b.test");
	file_put(PROFILE_PATH, PROFILE);
	expect("allow=b.test", "allow", "api.test a.test b.test");
	assert_ok(rules_remove(&stored, "box", "a.test", &check_err));
	store_settings();
	expect("", "allow", "api.test b.test");
	expect("allow=", "allow", "");
	expect("allow=c.test", "allow", "c.test");
	expect("forget=true", "allow", "api.test");
}

TEST(a_port_gives_way_to_a_new_one_with_the_same_number_on_either_side)
{
	expect("publish=80:80 publish=0:81 publish=82:82", "publish", "80:80 0:81 82:82");
	expect("publish=90:80 publish=82:92 publish=0:93", "publish", "0:81 90:80 82:92 0:93");
	expect("", "publish", "0:81 90:80 82:92 0:93");
	expect("publish=", "publish", "");
	expect("", "publish", "");
}

TEST(no_network_is_remembered_and_an_open_one_is_not)
{
	expect("net=none", "secret", "");
	expect("", "net", "none");
	expect("allow-list=true", "allow", "api.test");
	expect("net=public", "allow-list", "");
	expect("", "allow", "api.test");
}

TEST(a_key_stays_with_the_host_that_the_user_chose_and_other_secrets_are_not_given_again)
{
	set_variable("OTHER", "made-up");
	expect("", "secret", "KEY@api.test");
	expect("secret=KEY@own.test secret=OTHER@own.test", "secret",
	       "KEY@own.test OTHER@own.test");
	expect("", "secret", "KEY@own.test");
	expect("", "secret", "KEY@own.test");
	expect("forget=true", "secret", "KEY@api.test");
}

TEST(a_sandbox_of_the_first_release_keeps_its_limits)
{
	assert_ok(tinyvm_config_set(&stored, "hide", ".env", &check_err));
	assert_ok(tinyvm_config_set(&stored, "net", "none", &check_err));
	store_settings();
	expect("", "hide", ".env *.pem");
	assert_string_equal(values_of("net"), "none");
}

static void assert_within(const tinyvm_config *part, const tinyvm_config *whole,
			  const struct option_entry *setting)
{
	const char *value;

	for (size_t i = 0; (value = config_item(part, setting, i)); i++)
		assert_string_equal(config_has_item(whole, setting, value) ? "" : value, "");
}

TEST(a_run_without_options_never_gives_more_than_the_last)
{
	static const char *const choices[] = {
		"hide=.env",	   "protect=ci",      "unprotect=.git", "allow=a.test",
		"allow=",	   "net=none",	      "publish=80:80",	"publish=",
		"workspace=false", "workspace=true",  "secret-if-set=", "secret=KEY@a.test",
		"host-port=5432",  "allow-list=true", "forget=true"};
	const struct option_entry *const grants[] = {SETTING(allow),	 SETTING(publish),
						     SETTING(shares),	 SETTING(secrets),
						     SETTING(unprotect), SETTING(host_ports)};
	char options[100];

	FOR_SEEDS (scaled(100, 2000)) {
		AUTO_CONFIG tinyvm_config last = {0};

		snprintf(options, sizeof(options), "%s %s",
			 choices[random_below(ARRAY_SIZE(choices))],
			 choices[random_below(ARRAY_SIZE(choices))]);
		assert_ok(run(options));
		config_copy(&last, &stored, 0);
		assert_ok(run(""));
		for (size_t i = 0; i < ARRAY_SIZE(grants); i++)
			assert_within(&stored, &last, grants[i]);
		assert_within(&last, &stored, SETTING(hide));
		assert_within(&last, &stored, SETTING(protect));
		assert_within(&last, &stored, SETTING(net));
	}
}

TEST(a_gateway_gets_the_providers_key_and_rule)
{
	set_variable("URL", "HTTPS://Gateway.test:8443/v1?a=b");
	expect("secret-if-set=KEY2@else.test", "secret-if-set",
	       "KEY@gateway.test:8443 KEY2@else.test");
	assert_string_equal(values_of("secret"), "KEY@gateway.test:8443");
	assert_string_equal(values_of("allow"), "api.test gateway.test:8443");
	assert_string_equal(values_of("env"), "URL=HTTPS://Gateway.test:8443/v1?a=b");
	expect("env=URL", "secret", "KEY@gateway.test:8443");
	expect("net=public", "allow", "");
	set_variable("URL", "");
	expect("", "secret", "KEY@api.test");
	assert_string_equal(values_of("allow"), "api.test");
}

TEST(a_gateway_that_cannot_be_brokered_stops_the_run_and_its_key_goes_nowhere)
{
	static const char *const urls[] = {"http://gateway.test",
					   "https://localhost:4000",
					   "https://10.0.0.1:443",
					   "https://me:password@gateway.test",
					   "https://*.test",
					   "https://a.test,b.test",
					   "https://",
					   "gateway.test"};

	for (size_t i = 0; i < ARRAY_SIZE(urls); i++) {
		set_variable("URL", urls[i]);
		assert_fails(run(""), "$URL is not https://");
		assert_null(strstr(check_err.text, "password"));
		expect("env=URL=http://host.internal:4000", "secret", "");
		expect("env=URL", "secret", "");
	}
}

int main(void)
{
	return check_run(setup, teardown);
}

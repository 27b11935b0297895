/* Contexts: what a config takes from one, what one refuses, and how configs are merged. */
#include "sandbox/settings/config.h"
#include "tests/support/check.h"

static tinyvm_context *context;
static tinyvm_config *config;

static void setup(void)
{
	context = tinyvm_context_new(scratch_path("home"), &check_err);
	config = tinyvm_config_new_in(context, &check_err);
	assert_non_null(config);
}

static void teardown(void)
{
	tinyvm_config_free(config);
	tinyvm_context_free(context);
}

static int set(const char *key, const char *value)
{
	return tinyvm_config_set(config, key, value, &check_err);
}

TEST(a_config_takes_nothing_from_the_process)
{
	setenv("OURS", "process", 1);
	setenv("THEIRS", "process", 1);
	assert_ok(tinyvm_context_set_variable(context, "THEIRS", "first", &check_err));
	assert_ok(tinyvm_context_set_variable(context, "HOME", "/tenant", &check_err));
	assert_ok(tinyvm_context_set_variable(context, "THEIRS", "tenant", &check_err));
	assert_ok(set("env", "OURS"));
	assert_ok(set("env", "THEIRS"));
	assert_string_equal(tinyvm_config_get(config, "env", 0), "THEIRS=tenant");
	assert_null(context_secret(context, "OURS@api.test"));
	assert_ok(set("kernel", "~/vmlinux"));
	assert_string_equal(tinyvm_config_get(config, "kernel", 0), "/tenant/vmlinux");
	assert_fails(set("image", "root.img"), "no working directory");
	assert_ok(tinyvm_context_set_directory(context, "/usr/../etc", &check_err));
	assert_ok(set("image", "root.img"));
	assert_string_equal(tinyvm_config_get(config, "image", 0), "/etc/root.img");
	assert_ok(tinyvm_context_set_variable(context, "THEIRS", NULL, &check_err));
	assert_null(context_variable(context, "THEIRS"));
	assert_null(tinyvm_context_new("relative", &check_err));
}

TEST(a_tenant_is_refused_what_reaches_the_host_and_keeps_the_rest)
{
	static const char *const refused[][2] = {
		{"share", "/:/host"},	     {"disk", "/dev/sda"},
		{"image", "/etc/root.img"},  {"kernel", "~/k"},
		{"env", "AWS_KEY"},	     {"secret", "KEY@evil.test"},
		{"publish", "80"},	     {"host-port", "22"},
		{"net", "tap:eth0"},	     {"allow", "127.0.0.1:22"},
		{"config", "/etc/x"},	     {"profile", "claude"},
		{"workspace", "true"},	     {"protect", ""},
		{"console", "/tmp/x"},	     {"removed-allow", ""},
		{"cgroup", "/sys/fs/cgroup"}};
	static const char *const taken[][2] = {{"image", "node:22"},	{"kernel", "min"},
					       {"env", "A=b"},		{"net", "none"},
					       {"allow", "*.api.test"}, {"mem", "2G"}};

	tinyvm_context_refuse_host(context);
	for (size_t i = 0; i < ARRAY_SIZE(refused); i++) {
		assert_fails(set(refused[i][0], refused[i][1]), "would reach the host");
		assert_int_equal(check_err.code, EPERM);
	}
	assert_int_equal(buf_size(&config->values.entries), 0);
	for (size_t i = 0; i < ARRAY_SIZE(taken); i++)
		assert_ok(set(taken[i][0], taken[i][1]));
	assert_ok(tinyvm_config_resolve(config, "claude", &check_err));
	assert_null(tinyvm_config_get(config, "profile", 0));
}

TEST(every_option_that_can_be_refused_is_marked_in_the_table)
{
	static const char *const samples[] = {"/etc/passwd", "/a:/b", "NAME", "tap:x",
					      "10.0.0.1:80"};
	const tinyvm_option *option;

	tinyvm_context_refuse_host(context);
	for (size_t i = 0; (option = tinyvm_option_at(i)); i++) {
		bool is_refused = false;

		for (size_t j = 0; j < ARRAY_SIZE(samples); j++)
			is_refused |= set(option->name, samples[j]) < 0 && check_err.code == EPERM;
		assert_string_equal(is_refused ? option->name : "",
				    option->flags & (TINYVM_REACHES_HOST | TINYVM_MAY_REACH_HOST)
					    ? option->name
					    : "");
	}
}

TEST(a_merge_gives_what_setting_one_after_the_other_would)
{
	static const char *const steps[][2] = {{"mem", "1G"},
					       {"mem", "2G"},
					       {"mem", ""},
					       {"env", "A=1"},
					       {"env", "B=2"},
					       {"env", ""},
					       {"allow", "a.test"},
					       {"allow", ""},
					       {"allow-list", "no"},
					       {"allow-list", ""},
					       {"no-tty", "true"},
					       {"tty", "true"},
					       {"allow-mirrors", "true"}};

	FOR_SEEDS (300) {
		AUTO_CONFIG tinyvm_config whole = {0}, beneath = {0}, over = {0};
		const struct option_entry *setting;

		for (uint32_t i = 0, split = random_below(8); i < 12; i++) {
			const char *const *step = steps[random_below(ARRAY_SIZE(steps))];

			assert_ok(tinyvm_config_set(&whole, step[0], step[1], &check_err));
			assert_ok(tinyvm_config_set(i < split ? &beneath : &over, step[0], step[1],
						    &check_err));
		}
		assert_ok(tinyvm_config_merge(&beneath, &over, &check_err));
		for (size_t i = 0; (setting = option_at(i)); i++)
			assert_true(config_same(&whole, &beneath, setting));
	}
}

TEST(a_spec_has_defaults_and_lists_and_outlives_its_config)
{
	AUTO_SPEC struct spec spec = {0};

	assert_ok(set("env", "A=1"));
	assert_ok(set("net", "tap:tap7"));
	assert_ok(set("allow", "a.test"));
	assert_ok(set("env", "B=2"));
	assert_ok(set("timeout", "1.5s"));
	assert_ok(spec_parse(&spec, config, &check_err));
	config_clear(config);
	assert_true(spec.memory_bytes == GIB && spec.timeout_ms == 1500 && spec.allow_list &&
		    !spec.rm);
	assert_true(spec.env.count == 2 && spec.allow.count == 1 && !spec.shares.count &&
		    !spec.name);
	assert_string_equal(spec.env.items[1], "B=2");
	assert_string_equal(spec.tap_name, "tap7");
	assert_true(spec_has(&spec, SETTING(net)) && !spec_has(&spec, SETTING(cpus)));
	record_add(&config->values, RECORD_LITERAL, "cpus", "many");
	assert_fails(spec_parse(&spec, config, &check_err), "cpus is damaged");
}

int main(void)
{
	return check_run(setup, teardown);
}

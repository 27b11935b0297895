/* The option table, and the forms that its values take. */
#include "sandbox/settings/config.h"
#include "tests/support/check.h"

static tinyvm_config config;

static void teardown(void)
{
	config_clear(&config);
}

static int set(const char *key, const char *value)
{
	return tinyvm_config_set(&config, key, value, &check_err);
}

TEST(every_option_has_help_a_name_and_letter_of_its_own_and_a_valid_default)
{
	const tinyvm_option *option;

	for (size_t i = 0; (option = tinyvm_option_at(i)); i++) {
		assert_true(option->help && *option->help);
		assert_ptr_equal(&option_find(option->name)->option, option);
		for (size_t j = 0; option->letter && j < i; j++)
			assert_int_not_equal(tinyvm_option_at(j)->letter, option->letter);
		if (option->fallback)
			assert_ok(set(option->name, option->fallback));
		if (!option->argument)
			assert_ok(set(option->name, "true"));
	}
}

TEST(numbers_are_read_with_their_units)
{
	static const struct {
		const char *key, *text;
		uint64_t number;
	} cases[] = {
		{"mem", "64M", 64 * MIB},
		{"memory", "1.5 GiB", 1536 * MIB},
		{"mem", "65537k", 65 * MIB},
		{"mem", "64gb", 64 * GIB},
		{"cpus", "032", 32},
		{"timeout", "90", 90000},
		{"timeout", "1.5h", 5400000},
		{"timeout", "0.0001s", 1},
		{"timeout", "5m", 300000},
		{"tty", "Yes", 1},
		{"tty", "off", 0},
		{"tty-size", "50x132", 50 << 16 | 132},
		{"detach-keys", "ctrl-],q", 0x711d},
		{"detach-keys", "none", 0},
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		assert_ok(set(cases[i].key, cases[i].text));
		assert_int_equal(tinyvm_config_number(&config, cases[i].key), cases[i].number);
	}
}

TEST(a_bad_value_is_refused_with_the_way_out_and_changes_nothing)
{
	static const char *const refused[][3] = {
		{"mem", "512", "needs a unit"},
		{"mem", "1,5G", "not a size"},
		{"mem", "-1G", "not a size"},
		{"mem", "63M", "64M to 64G"},
		{"mem", "18446744073709551617G", "64M to 64G"},
		{"cpus", "0", "1 to 32"},
		{"cpus", "2x", "1 to 32"},
		{"cpus", "18446744073709551617", "1 to 32"},
		{"timeout", "1h30m", "as in 30s"},
		{"timeout", "99999d", "as in 30s"},
		{"host-port", "65536", "1 to 65535"},
		{"tty", "true yes", "true or false"},
		{"tty-size", "0x80", "ROWSxCOLUMNS"},
		{"name", "..", "a name is"},
		{"name", "a/b", "a name is"},
		{"name", "-a", "a name is"},
		{"net", "host", "public, none or tap"},
		{"net", "tap:a%d", "network device"},
		{"ip", "192.0.2.2", "a prefix"},
		{"ip", "192.0.2.2/33", "a prefix"},
		{"workdir", "src", "absolute"},
		{"env", "=x", "NAME=VALUE"},
		{"env", "FOO = bar", "NAME=VALUE"},
		{"env", "FOO bar", "NAME=VALUE"},
		{"share", "dir", "HOST_DIR:GUEST_DIR"},
		{"share", "dir:relative", "HOST_DIR:GUEST_DIR"},
		{"share", "dir:/:ro", "other than /"},
		{"publish", "80:0", "GUEST_PORT"},
		{"publish", "localhost:80:80", "GUEST_PORT"},
		{"publish", "65536:80", "GUEST_PORT"},
		{"cmdline", "a\nb", "one line"},
		{"detach-keys", "ctrl-p,", "four keys"},
		{"detach-keys", "a,b,c,d,e", "four keys"},
		{"disk", ":ro", "name a file"},
		{"share", "dir", "HOST_DIR:GUEST_DIR"},
		{"share", "dir:/", "HOST_DIR:GUEST_DIR"},
		{"publish", "80:0", "GUEST_PORT"},
		{"cpu", "1", "did you mean 'cpus'"},
		{"timout", "1", "did you mean 'timeout'"},
	};

	for (size_t i = 0; i < ARRAY_SIZE(refused); i++)
		assert_fails(set(refused[i][0], refused[i][1]), refused[i][2]);
	assert_int_equal(buf_size(&config.values.entries), 0);
}

TEST(a_list_appends_up_to_its_cap_and_an_empty_value_clears_it)
{
	for (int i = 0; i < 8; i++)
		assert_ok(set("disk", i ? tinyvm_config_get(&config, "disk", 0) : "/a"));
	assert_fails(set("disk", "/b"), "at most 8 times");
	assert_ok(set("disk", ""));
	assert_null(tinyvm_config_get(&config, "disk", 0));
}

TEST(a_variable_without_a_value_is_passed_on_only_if_it_is_set)
{
	setenv("PRESENT", "a=b", 1);
	unsetenv("ABSENT");
	assert_ok(set("env", "ABSENT"));
	assert_ok(set("env", "PRESENT"));
	assert_string_equal(tinyvm_config_get(&config, "env", 0), "PRESENT=a=b");
}

TEST(paths_become_absolute_and_names_stay_names)
{
	setenv("HOME", "/home/me", 1);
	assert_ok(set("image", "alpine:3.19"));
	assert_string_equal(tinyvm_config_get(&config, "image", 0), "alpine:3.19");
	assert_ok(set("image", "root.img"));
	assert_string_equal(tinyvm_config_get(&config, "image", 0), scratch_path("root.img"));
	assert_ok(set("kernel", "~/vmlinux"));
	assert_string_equal(tinyvm_config_get(&config, "kernel", 0), "/home/me/vmlinux");
}

TEST(a_merge_takes_only_the_flagged_settings_and_replaces_whole_lists)
{
	tinyvm_config kept = {0};

	assert_ok(tinyvm_config_set(&kept, "env", "OLD=1", &check_err));
	assert_ok(set("env", "NEW=1"));
	assert_ok(set("timeout", "1s"));
	config_copy(&kept, &config, TINYVM_STORED);
	assert_string_equal(tinyvm_config_get(&kept, "env", 0), "NEW=1");
	assert_null(tinyvm_config_get(&kept, "timeout", 0));
	config_clear(&kept);
}

int main(void)
{
	return check_run(NULL, teardown);
}

/* What a clone inherits from its snapshot's settings. */
#include "sandbox/state/saved_machine.h"
#include "tests/support/check.h"

static tinyvm_config saved, given;

static void teardown(void)
{
	config_clear(&saved);
	config_clear(&given);
}

static void set(tinyvm_config *config, const char *key, const char *value)
{
	assert_ok(tinyvm_config_set(config, key, value, &check_err));
}

static void expect(const char *key, const char *values)
{
	AUTO_BUF struct buf found = {0};
	const char *value;

	for (size_t i = 0; (value = tinyvm_config_get(&saved, key, i)); i++)
		buf_printf(&found, "%s%s", i ? " " : "", value);
	assert_string_equal(buf_size(&found) ? (char *)buf_data(&found) : "", values);
}

TEST(it_has_neither_the_name_nor_the_ports_of_its_parent)
{
	set(&saved, "name", "parent");
	set(&saved, "publish", "8080:80");
	set(&saved, "host-port", "5432");
	set(&saved, "user", "agent");
	set(&given, "host-port", "6379");
	assert_ok(saved_settings_clone(&saved, &given, &check_err));
	expect("name", "");
	expect("publish", "");
	expect("host-port", "6379");
	expect("user", "agent");
}

TEST(lists_are_added_to_so_that_nothing_hidden_comes_to_light)
{
	set(&saved, "hide", ".env");
	set(&given, "hide", "*.key");
	set(&given, "hide", ".env");
	assert_ok(saved_settings_clone(&saved, &given, &check_err));
	expect("hide", ".env *.key");
}

TEST(shares_keep_their_order_and_are_read_only_unless_given_again)
{
	set(&saved, "share", "/a:/one");
	set(&saved, "share", "/b:/two:rw");
	set(&saved, "share", "/c:/three:ro");
	set(&saved, "share", "/d:/four");
	set(&given, "share", "/y:/four");
	set(&given, "share", "/x:/three");
	assert_ok(saved_settings_clone(&saved, &given, &check_err));
	expect("share", "/a:/one:ro /b:/two:ro /x:/three /y:/four");
}

TEST(a_tap_device_can_change_but_not_the_kind_of_network)
{
	set(&saved, "net", "tap:one");
	set(&given, "net", "tap:two");
	assert_ok(saved_settings_clone(&saved, &given, &check_err));
	expect("net", "tap:two");
	set(&given, "net", "public");
	assert_fails(saved_settings_clone(&saved, &given, &check_err), "--net, which is tap:two");
}

TEST(a_hibernated_sandbox_cannot_lose_a_share)
{
	set(&saved, "share", "/a:/one");
	assert_fails(saved_settings_check(&saved, &given, &check_err), "--share");
}

int main(void)
{
	return check_run(NULL, teardown);
}

/* Firecracker's configuration files, as settings. */
#include "sandbox/settings/config.h"
#include "tests/support/check.h"

#define KERNEL "'boot-source': {'kernel_image_path': '/k'}"
#define DRIVE "'drive_id': 'a', 'path_on_host': '/a', 'is_root_device': true"
#define MACHINE "'machine-config': {'vcpu_count': 1, 'mem_size_mib': 128"
#define INTERFACE "'iface_id': 'eth0', 'host_dev_name': 'tap0'"

static tinyvm_config config;

static void forget(void)
{
	config_clear(&config);
}

/* Single quotes stand for double ones. */
static int load(const char *text)
{
	AUTO_FREE char *json = strdup(text);

	assert_non_null(json);
	for (char *quote = json; (quote = strchr(quote, '\''));)
		*quote = '"';
	file_put("vm.json", json);
	forget();
	return tinyvm_config_set(&config, "firecracker-config", "vm.json", &check_err);
}

static const char *get(const char *key, size_t index)
{
	const char *value = tinyvm_config_get(&config, key, index);

	return value ? value : "unset";
}

TEST(every_field_that_can_be_honoured_becomes_a_setting)
{
	assert_ok(load(
		"{'boot-source': {'kernel_image_path': 'min', 'initrd_path': '/i', 'boot_args': 'a=b -- c'},"
		" 'drives': [{'drive_id': 'data', 'path_on_host': '/d:ro', 'is_root_device': false},"
		"  {" DRIVE
		", 'is_read_only': true, 'partuuid': '12-01', 'cache_type': 'Writeback',"
		"   'io_engine': 'Async', 'rate_limiter': {'ops': null}, 'socket': null}],"
		" 'machine-config': {'vcpu_count': 2, 'mem_size_mib': 1024, 'smt': false, 'huge_pages': 'None'},"
		" 'network-interfaces': [{" INTERFACE ", 'guest_mac': '06:00:AC:10:00:02'}],"
		" 'vsock': {'guest_cid': 77, 'uds_path': 'none'}, 'balloon': null, 'pmem': []}"));
	assert_string_equal(get("kernel", 0), scratch_path("min"));
	assert_string_equal(get("initrd", 0), "/i");
	assert_string_equal(get("replace-cmdline", 0), "a=b pci=off root=PARTUUID=12-01 ro -- c");
	assert_string_equal(get("disk", 0), "/a:ro");
	assert_string_equal(get("disk", 1), "/d:ro:rw");
	assert_string_equal(get("cpus", 0), "2");
	assert_string_equal(get("mem", 0), "1G");
	assert_string_equal(get("net", 0), "tap:tap0");
	assert_string_equal(get("mac", 0), "06:00:AC:10:00:02");
	assert_string_equal(get("vsock", 0), scratch_path("none"));
	assert_string_equal(get("vsock-cid", 0), "77");
}

TEST(what_is_left_out_is_as_under_firecracker)
{
	assert_ok(load("\xef\xbb\xbf{\r\n" KERNEL ",\r\n'drives': [{" DRIVE "}]}\r\n"));
	assert_contains(get("replace-cmdline", 0), "reboot=k panic=1 nomodule");
	assert_contains(get("replace-cmdline", 0), " root=/dev/vda rw");
	assert_string_equal(get("mem", 0), "128M");
	assert_string_equal(get("vsock", 0), "none");
	assert_string_equal(get("net", 0), "unset");
}

TEST(a_field_that_cannot_be_honoured_or_is_wrong_is_named)
{
	static const char *const cases[][2] = {
		{"{" KERNEL ", 'balloon': {'amount_mib': 0}}", "balloon cannot be honoured"},
		{"{" KERNEL ", 'entropy': {}}", "entropy cannot be honoured"},
		{"{" KERNEL ", 'cpu-config': 'file'}", "cpu-config cannot be honoured"},
		{"{" KERNEL ", 'pmem': [{}]}", "pmem cannot be honoured"},
		{"{" KERNEL ", " MACHINE ", 'smt': true}}", "machine-config.smt cannot"},
		{"{" KERNEL ", " MACHINE ", 'huge_pages': '2M'}}",
		 "machine-config.huge_pages cannot"},
		{"{" KERNEL ", " MACHINE ", 'cpu_template': 'T2'}}",
		 "machine-config.cpu_template cannot"},
		{"{" KERNEL ", 'drives': [{" DRIVE ", 'rate_limiter': {'ops': {}}}]}",
		 "drives[0].rate_limiter cannot"},
		{"{" KERNEL ", 'drives': [{" DRIVE "}, {" DRIVE "}]}", "drives[1].is_root_device"},
		{"{" KERNEL ", 'drives': [7]}", "drives[0] must be an object"},
		{"{" KERNEL ", 'network-interfaces': [{" INTERFACE "}, {}]}",
		 "network-interfaces[1] cannot"},
		{"{" KERNEL ", 'network-interfaces': [{" INTERFACE ", 'guest_mac': '1'}]}",
		 "network-interfaces[0].guest_mac"},
		{"{" KERNEL ", 'vsock': {'guest_cid': 2, 'uds_path': 'v'}}", "vsock.guest_cid"},
		{"{" KERNEL ", 'machine-config': {'vcpu_count': '2', 'mem_size_mib': 128}}",
		 "vcpu_count must be a whole number"},
		{"{" KERNEL ", 'machine-config': {'vcpu_count': 1, 'mem_size_mib': 8}}",
		 "machine-config.mem_size_mib"},
		{"{" KERNEL ", 'machine_config': {}}", "did you mean machine-config?"},
		{"{'boot-source': {'kernel_image_path': ''}}",
		 "boot-source.kernel_image_path is empty"},
		{"{}", "boot-source is missing"},
		{"[]", "it must be an object"},
		{"{" KERNEL ",\n}", "line 2 is not JSON"},
		{"{" KERNEL ", " KERNEL "}", "duplicate"},
		{"", "is empty"},
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		assert_fails(load(cases[i][0]), cases[i][1]);
		assert_contains(check_err.text, "vm.json");
		assert_int_equal(buf_size(&config.values.entries), 0);
	}
	file_put_bytes("vm.json", "\xff\xfe{\0}\0", 6);
	assert_fails(tinyvm_config_set(&config, "firecracker-config", "vm.json", &check_err),
		     "save it as UTF-8");
}

int main(void)
{
	return check_run(NULL, forget);
}

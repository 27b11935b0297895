/* An INI file as people type it reads the same as a clean one, or says what is wrong and where. */
#include <sys/stat.h>

#include "sandbox/settings/config.h"
#include "tests/support/check.h"

#define HEAD "[sandbox]\n"
#define NO_BREAK "\xc2\xa0"

static tinyvm_config config;

static void teardown(void)
{
	config_clear(&config);
}

static int read_text(const char *text)
{
	unlink("vm.ini"); /* ext4 writes a file out when it is truncated, which is slow */
	file_put("vm.ini", text);
	return tinyvm_config_set(&config, "config", "vm.ini", &check_err);
}

static const char *get(const char *key, size_t index)
{
	const char *value = tinyvm_config_get(&config, key, index);

	return value ? value : "(unset)";
}

static void expect_read_as(const char *key, const char *typed, const char *expected)
{
	AUTO_BUF struct buf text = {0};

	teardown();
	buf_printf(&text, HEAD "%s =%s\n", key, typed);
	assert_ok(read_text((char *)buf_data(&text)));
	assert_string_equal(get(key, 0), expected);
}

TEST(every_way_of_typing_it_reads_the_same)
{
	static const char *const texts[] = {
		HEAD "cpus = 2\nhost-port = 80\n",
		"\xef\xbb\xbf[sandbox]\r\ncpus = 2\r\nhost-port = 80\r\n",
		"[sandbox]\rcpus=2\rhost-port=80",
		"  [ Sandbox ] ; mine\n\tCPUs : 2\n\n    Host_Port = 80  \n",
		HEAD "cpus = \"2\" # two\n--host-port = '80'\t; web\n",
		"# cpus = 3\n" HEAD "; cpus = 4\ncpus = 1\ncpus = 2\n" HEAD "host-port = 80\n",
		HEAD NO_BREAK "cpus" NO_BREAK "=" NO_BREAK "\"2\"\nhost-port = 80" NO_BREAK
			      "# web\n",
		HEAD "cpus = 2\n\f\n\fhost-port = 80\v\n",
	};

	for (size_t i = 0; i < ARRAY_SIZE(texts); i++) {
		teardown();
		assert_ok(read_text(texts[i]));
		assert_string_equal(get("cpus", 0), "2");
		assert_string_equal(get("host-port", 0), "80");
		assert_string_equal(get("host-port", 1), "(unset)");
	}
}

TEST(quotes_keep_blanks_and_comment_signs)
{
	expect_read_as("env", " \"A= b ; c # d \" # comment", "A= b ; c # d ");
	expect_read_as("env", " A='say \"hi\" #1'", "A=say \"hi\" #1");
	expect_read_as("env", " A=it's#1;2 # isn't it", "A=it's#1;2");
	expect_read_as("env", " A=Лога 👩", "A=Лога 👩");
	expect_read_as("env", " # nothing", "(unset)");
}

TEST(quotes_inside_a_value_are_part_of_it)
{
	expect_read_as("cmdline", " dyndbg=\"file a.c +p\"", "dyndbg=\"file a.c +p\"");
	expect_read_as("cmdline", " quiet a=\"b ; c\" ; comment", "quiet a=\"b ; c\"");
	expect_read_as("cmdline", " \"a b\" \"c #d\"", "\"a b\" \"c #d\"");
}

TEST(a_long_value_is_kept_whole_and_a_long_comment_stays_one)
{
	AUTO_BUF struct buf text = {0};

	for (int width = 150; width < 100000; width += width < 250 ? 1 : 40000) {
		teardown();
		buf_free(&text);
		buf_printf(&text, HEAD "# %0*d cpus = 3\nenv = A=%0*d\nmem = 2G\n", width, 0, width,
			   0);
		assert_ok(read_text((char *)buf_data(&text)));
		assert_int_equal(strlen(get("env", 0)), width + 2);
		assert_string_equal(get("cpus", 0), "(unset)");
		assert_string_equal(get("mem", 0), "2G");
	}
	buf_printf(&text, "oops\n");
	assert_fails(read_text((char *)buf_data(&text)), "vm.ini:5: ");
}

TEST(a_mistake_is_named_with_file_and_line_and_nothing_is_applied)
{
	static const char *const cases[][2] = {
		{HEAD "cpus = 2\r\n\r\nmemroy = 1G\n",
		 "vm.ini:4: unknown key 'memroy'; did you mean 'mem'?"},
		{HEAD "cpus = 2\nmem = 512\n", "vm.ini:3: mem '512': a size needs a unit"},
		{HEAD "cpus = 2\ntty\nmem = 1\n", "vm.ini:3: expected"},
		{HEAD "cpus = 2\n\vtty", "vm.ini:3: expected"},
		{HEAD "env = \"A=b\n", "vm.ini:2: the quote is not closed"},
		{HEAD "env = A=“b”\n", "vm.ini:2: write straight quotes"},
		{HEAD "hide = ‘.env’\n", "vm.ini:2: write straight quotes"},
		{"cpus = 2\n", "vm.ini:1: put a line with [sandbox]"},
		{"[vm]\ncpus = 2\n", "vm.ini:2: unknown section [vm]"},
		{"[sandbox\ncpus = 2\n", "vm.ini:1: expected"},
		{"[sandbox] net = none\n", "vm.ini:1: expected"},
		{HEAD "cpus = 2\nconfig = vm.ini\n", "include each other"},
	};

	assert_ok(read_text(HEAD "cpus = 8\n"));
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		assert_fails(read_text(cases[i][0]), cases[i][1]);
		assert_string_equal(get("cpus", 0), "8");
	}
}

TEST(what_is_not_a_text_file_is_refused)
{
	file_put_bytes("wide.ini", "\xff\xfe[\0s\0", 6);
	assert_fails(tinyvm_config_set(&config, "config", "wide.ini", &check_err),
		     "save it as UTF-8");
	assert_fails(tinyvm_config_set(&config, "config", "none.ini", &check_err), "No such file");
	assert_fails(tinyvm_config_set(&config, "config", ".", &check_err), "Is a directory");
	assert_ok(read_text(""));
}

TEST(paths_are_relative_to_the_file_that_names_them)
{
	assert_int_equal(mkdir("sub", 0700), 0);
	file_put("sub/more.ini", HEAD "disk = b.img\n");
	assert_ok(read_text(HEAD "config = sub/more.ini\ndisk = ./a.img:ro\n"));
	assert_string_equal(get("disk", 0), scratch_path("sub/b.img"));
	assert_string_equal(get("disk", 1), scratch_path("a.img:ro"));
}

TEST(noise_is_read_or_refused_with_a_line)
{
	static const char *const words[] = {
		"env",	"cmdline",	"A",	  "=", "=",  ":",  "\"", "'", " ",
		"\t",	"\f",		"#",	  ";", "\n", "\r", "[",	 "]", NO_BREAK,
		"\xc2", "\xef\xbb\xbf", "\nenv=", "-"};

	FOR_SEEDS (1500) {
		AUTO_BUF struct buf text = {0};

		teardown();
		buf_printf(&text, HEAD "cmdline=");
		for (unsigned count = random_below(12); count; count--)
			buf_printf(&text, "%s", words[random_below(ARRAY_SIZE(words))]);
		if (read_text((char *)buf_data(&text)) < 0)
			assert_contains(check_err.text, "vm.ini:");
	}
}

int main(void)
{
	return check_run(NULL, teardown);
}

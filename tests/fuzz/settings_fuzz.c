/* Settings as people type them: INI files, each option's value, share patterns and proxies. */
#include <sys/stat.h>

#include "contracts/fs_rules.h"
#include "sandbox/settings/config.h"
#include "services/broker/proxy.h"
#include "tests/fuzz/fuzz.h"

enum kind {
	INI,
	OPTION,
	PATTERN,
	PROXY,
	KIND_COUNT
};

static size_t option_count;

/* A file may include itself, and no other file of this host. */
int __real_io_read_file(int dir_fd, const char *path, size_t max_bytes, struct buf *out);
int __wrap_io_read_file(int dir_fd, const char *path, size_t max_bytes, struct buf *out)
{
	errno = ENOENT;
	return strcmp(path, "/i") ? -1 : __real_io_read_file(dir_fd, "i", max_bytes, out);
}

/* What is stored is taken again at the next start, and then stays as it is. */
static void require_stable(const tinyvm_config *config)
{
	struct record_entry entry;

	for (struct reader all = record_reader(&config->values); record_next(&all, &entry);) {
		tinyvm_config again = {0};

		REQUIRE_OK(tinyvm_config_set(&again, entry.key, entry.value, &fuzz_err));
		REQUIRE(!strcmp(record_text(&again.values, entry.key), entry.value));
		config_clear(&again);
	}
}

static void set(const char *key, const char *value)
{
	tinyvm_config config = {0};

	if (fuzz_may_fail(tinyvm_config_set(&config, key, value, &fuzz_err)) < 0)
		REQUIRE(!buf_size(&config.values.entries));
	require_stable(&config);
	config_clear(&config);
}

static void match_pattern(uint8_t kind, const char *pattern, const char *path)
{
	static struct fs_rules rules;

	REQUIRE_OK(fs_rules_init(&rules, &fuzz_err));
	if (fuzz_may_fail(fs_rules_add(&rules, kind % 3, pattern, &fuzz_err)) == 0) {
		struct fs_match match = fs_match_share(&rules, "/home/project");

		fs_match_descend(&rules, &match, path);
		REQUIRE(!match.hidden || !fs_match_allows(&rules, &match, S_IFREG));
	}
	fs_rules_destroy(&rules);
}

static void choose_proxy(const char *url, const char *exceptions)
{
	static const struct destination destinations[] = {{"a.b.test", 443, true}, {"[::]", 80}};
	AUTO_BUF struct buf values = {0};
	struct proxies proxies = {0};

	buf_printf(&values, "https_proxy=%s%chttp_proxy=%s%cno_proxy=%s%c", url, 0, url, 0,
		   exceptions, 0);
	if (fuzz_may_fail(proxies_load(&proxies, &values, &fuzz_err)) < 0)
		return;
	REQUIRE(!strpbrk(proxies.https.host, " \r\n") && !strpbrk(proxies.https.token, " \r\n"));
	for (size_t i = 0; i < ARRAY_SIZE(destinations); i++)
		proxies_choose(&proxies, &destinations[i]);
}

/* An input is a kind, a choice, and then one text or two with a NUL between them. */
void fuzz_run(struct reader *input)
{
	enum kind kind = reader_u8(input) % KIND_COUNT;
	uint8_t choice = reader_u8(input);
	AUTO_FREE char *text = fuzz_text(*input);
	struct reader file = *input;

	reader_string(input);
	AUTO_FREE char *second = fuzz_text(*input);

	if (kind == INI) {
		close(fuzz_file("i", file));
		set("config", "/i");
	} else if (kind == OPTION) {
		set(tinyvm_option_at(choice % option_count)->name, text);
	} else if (kind == PATTERN) {
		match_pattern(choice, text, second);
	} else {
		choose_proxy(text, second);
	}
}

void fuzz_set_up(void)
{
	static const char *const values[] = {
		"1.5G",
		"30s",
		"yes",
		"4",
		"~/a:/b:ro",
		"A=b",
		"KEY@a.test,b.c",
		"*.a.test:8080",
		"[::1]/64:80",
		"192.0.2.1/24",
		"192.0.2.1",
		"127.0.0.1:0:80",
		"tap:a",
		"24x80",
		"ctrl-p,ctrl-q",
	};

	setenv("HOME", "/home", 1);
	for (const tinyvm_option *option; (option = tinyvm_option_at(option_count));
	     option_count++) {
		for (size_t i = 0; i < ARRAY_SIZE(values); i++) {
			tinyvm_config config = {0};

			if (tinyvm_config_set(&config, option->name, values[i], &fuzz_err) < 0)
				continue;
			config_clear(&config);
			buf_printf(&fuzz_draft, "%c%c%s", OPTION, (int)option_count, values[i]);
			fuzz_seed();
		}
	}
	FUZZ_DRAFT(
		"\0\0\xef\xbb\xbf[sandbox] ; a\r\nmem = 1G # b\n  env: A=\"b c\"\n--allow='a.b'\n");
	fuzz_seed();
	FUZZ_DRAFT("\0\0[sandbox]\nconfig=i\n");
	fuzz_seed();
	FUZZ_DRAFT("\2\0/a/**/[b-c]*.key\0a/.GIT/hooks/b\xe2\x80\x8c.key");
	fuzz_seed();
	FUZZ_DRAFT("\3\0http://user:p%41ss@[::1]:3128/\0.b.test:443, 10.0.0.0/8,*");
	fuzz_seed();
}

/*
 * Reads settings from an INI file, as people type it.
 *
 * inih finds the sections and keys. It splits long lines, joins indented ones and knows nothing of
 * quotes, so it is fed each line trimmed and cut to fit, and values are taken from the whole line.
 */
#include "sandbox/settings/ini_file.h"

#include <ctype.h>
#include <fcntl.h>
#include <ini.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "common/io.h"

#define MAX_FILE_BYTES (4 * MIB)
#define UTF8_BOM "\xef\xbb\xbf"
#define NO_BREAK_SPACE "\xc2\xa0"

struct ini {
	ini_setting_fn *take;
	void *context;
	const char *base_dir;
	char *rest, *line;
	int line_number;
	bool failed;
	struct error *err;
};

/* Whatever inih takes for indentation must be among these. */
static size_t blank_length(const char *text)
{
	return *text && strchr(" \t\f\v", *text) ? 1 : strncmp(text, NO_BREAK_SPACE, 2) ? 0 : 2;
}

static char *skip_blanks(char *text)
{
	while (blank_length(text))
		text += blank_length(text);
	return text;
}

static bool starts_comment(const char *text)
{
	return *text == '#' || *text == ';';
}

static char *trim(char *text)
{
	text = skip_blanks(text);
	char *end = text;

	for (char *at = text; *at; at += MAX(blank_length(at), 1)) {
		if (!blank_length(at))
			end = at + 1;
	}
	*end = '\0';
	return text;
}

static char *next_line(char *out, int room, void *context)
{
	struct ini *ini = context;
	size_t length = strcspn(ini->rest, "\r\n");
	char *line = ini->rest;

	if (!*line || ini->failed)
		return NULL;
	ini->rest +=
		length + (line[length] == '\r' && line[length + 1] == '\n' ? 2 : !!line[length]);
	line[length] = '\0';
	ini->line = trim(line);
	ini->line_number++;
	char *bracket = *ini->line == '[' ? strchr(ini->line, ']') : NULL;
	const char *after = bracket ? skip_blanks(bracket + 1) : "";

	/* inih would ignore a setting behind a section's name, but refuses an unclosed one. */
	snprintf(out, (size_t)room - 1, "%s", *after && !starts_comment(after) ? "[" : ini->line);
	return out;
}

static bool is_quote(char byte)
{
	return byte == '"' || byte == '\'';
}

static char *closing_quote(char *open)
{
	return is_quote(*open) ? strchr(open + 1, *open) : NULL;
}

/* A comment starts after a blank. Quotes hide one if they start a word or follow '='. */
static void cut_comment(char *text)
{
	for (char *at = text; *at; at++) {
		char *close = at == text || at[-1] == '=' ? closing_quote(at) : NULL;

		if (blank_length(at)) {
			char *word = skip_blanks(at);

			if (starts_comment(word)) {
				*at = '\0';
				return;
			}
			close = closing_quote(word);
			at = word - 1;
		}
		if (close)
			at = close;
	}
}

/* Removes a comment, and the quotes round the text or round what follows a variable's NAME=. */
static int clean_value(char **value, bool is_variable, struct error *err)
{
	cut_comment(*value);
	char *open = *value = trim(*value), *equals = strchr(open, '=');

	if (is_variable && equals && !is_quote(*open))
		open = equals + 1;
	char *close = closing_quote(open);

	if (!strncmp(open, "“", strlen("“")) || !strncmp(open, "‘", strlen("‘")))
		return error_set(err, EINVAL, "write straight quotes, not curly ones");
	if (!close && is_quote(*open))
		return error_set(err, EINVAL, "the quote is not closed");
	if (close && !close[1]) {
		*close = '\0';
		memmove(open, open + 1, (size_t)(close - open));
	}
	return 0;
}

static int apply(struct ini *ini, const char *section, char *line)
{
	char name[64];
	size_t key_length = strcspn(line, "=:");
	char *value = line + key_length + 1;

	snprintf(name, sizeof(name), "%s", section);
	if (!*name)
		return error_set(ini->err, EINVAL, "put a line with [sandbox] before the settings");
	if (strcasecmp(trim(name), "sandbox") != 0)
		return error_set(ini->err, EINVAL, "unknown section [%s]; did you mean [sandbox]?",
				 section);
	line[key_length] = '\0';
	char *key = trim(line + strspn(line, "-"));

	for (char *at = key; *at; at++)
		*at = *at == '_' ? '-' : (char)tolower((unsigned char)*at);
	if (clean_value(&value, !strcmp(key, "env"), ini->err) < 0)
		return -1;
	return ini->take(ini->context, key, value, ini->base_dir, ini->err);
}

static int on_setting(void *context, const char *section, const char *key, const char *cut_value)
{
	struct ini *ini = context;

	(void)key;
	(void)cut_value;
	ini->failed = apply(ini, section, ini->line) < 0;
	return !ini->failed;
}

int ini_file_read(const char *path, bool is_included, ini_setting_fn *take, void *context,
		  struct error *err)
{
	AUTO_BUF struct buf text = {0};
	char base_dir[PATH_MAX];
	struct ini ini = {take, context, base_dir, .err = err};

	if (io_read_file(AT_FDCWD, path, MAX_FILE_BYTES, &text) < 0)
		return error_sys(err, "cannot read config file %s", path);
	snprintf(base_dir, sizeof(base_dir), "%.*s", (int)(strrchr(path, '/') - path), path);
	ini.rest = (char *)buf_data(&text);
	if (strlen(ini.rest) != buf_size(&text))
		return error_set(err, EINVAL,
				 "config file %s is UTF-16, or not text; save it as UTF-8", path);
	if (!strncmp(ini.rest, UTF8_BOM, strlen(UTF8_BOM)))
		ini.rest += strlen(UTF8_BOM);
	int bad_line = ini_parse_stream(next_line, &ini, on_setting, &ini);

	if (!bad_line)
		return 0;
	if (!ini.failed || bad_line != ini.line_number)
		error_set(err, EINVAL,
			  bad_line < 0 ? "out of memory"
				       : "expected [sandbox], KEY = VALUE or a comment");
	/* A circle of files is named once, and not at each of its turns. */
	return err->code == ELOOP && is_included ? -1 : error_prefix(err, "%s:%d", path, bad_line);
}

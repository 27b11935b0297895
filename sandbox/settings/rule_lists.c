/* Reads a list of rules: one a line, with comments after #. */
#include "sandbox/settings/rule_lists.h"

#include <fcntl.h>
#include <string.h>

#include "common/io.h"
#include "contracts/rule.h"
#include "sandbox/settings/install.h"
#include "sandbox/settings/values.h"

#define MAX_LIST_BYTES (256 * KIB)
#define UTF8_BOM "\xef\xbb\xbf"
#define BLANKS " \t\r"

static int read_list(const char *path, struct record *rules, struct error *err)
{
	AUTO_BUF struct buf text = {0};
	struct rule rule;

	if (io_read_file(AT_FDCWD, path, MAX_LIST_BYTES, &text) < 0)
		return error_sys(err, "cannot read %s", path);
	char *rest = (char *)buf_data(&text), *line;

	if (strlen(rest) != buf_size(&text))
		return error_set(err, EINVAL, "%s is UTF-16, or not text; save it as UTF-8", path);
	rest += strncmp(rest, UTF8_BOM, strlen(UTF8_BOM)) ? 0 : strlen(UTF8_BOM);
	for (int number = 1; (line = strsep(&rest, "\n")); number++) {
		line[strcspn(line, "#")] = '\0';
		for (const char *word; (word = strtok_r(line, BLANKS, &line));) {
			if (rule_parse(&rule, word, err) < 0)
				return error_prefix(err, "%s:%d", path, number);
			record_add(rules, RECORD_ITEM, "rule", word);
		}
	}
	return 0;
}

int rule_list_expand(const tinyvm_context *context, const char *text, struct record *rules,
		     struct error *err)
{
	char path[PATH_MAX];

	if (*text != '@') {
		record_add(rules, RECORD_ITEM, "rule", text);
		return 0;
	}
	if (context_refuses_host(context))
		return error_set(err, EPERM,
				 "a list is a file of the host's, which is not allowed here");
	if (!strcmp(text, RULE_LIST_PACKAGES))
		return error_set(
			err, EINVAL,
			"@packages depends on an image; give it as --allow when you run one");
	int found = name_check(text + 1, "list", err) < 0
			    ? -1
			    : install_find_file(context, "lists", text + 1, "", path, err);

	if (!found)
		return error_set(err, ENOENT,
				 "there is no list %s; write one as ~/.config/tinyvm/lists/%s",
				 text, text + 1);
	return found < 0 ? -1 : read_list(path, rules, err);
}

/* Finds the project that a directory belongs to, and the name of that project's sandbox. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "common/io.h"
#include "sandbox/project/project.h"
#include "sandbox/settings/share_links.h"

#define MAX_LABEL_BYTES 20

void project_put_label(struct buf *name, const char *text)
{
	for (size_t i = 0; i < MAX_LABEL_BYTES && text[i]; i++)
		buf_printf(name, "%c", name_is_valid((char[]){'a', text[i], '\0'}) ? text[i] : '_');
}

void project_put_suffix(struct buf *name, const char *directory)
{
	buf_printf(name, "-");
	project_put_label(name, basename(directory));
	buf_printf(name, "-%010" PRIx64, text_hash(directory) >> 24);
}

int project_find_sandboxes(const tinyvm_context *context, const char *directory,
			   struct record *found, struct error *err)
{
	AUTO_BUF struct buf suffix = {0};
	struct record_entry entry;

	project_put_suffix(&suffix, directory);
	if (suffix.failed)
		return error_set(err, ENOMEM, "out of memory");
	tinyvm_record *names = tinyvm_list_in(context, err);

	if (!names)
		return -1;
	for (struct reader all = record_reader(&names->record); record_next(&all, &entry);) {
		size_t length = strlen(entry.value);

		if (length > buf_size(&suffix) && !strcmp(entry.value + length - buf_size(&suffix),
							  (const char *)buf_data(&suffix)))
			record_add(found, RECORD_ITEM, "name", entry.value);
	}
	tinyvm_record_free(names);
	return 0;
}

bool project_holds_home(const tinyvm_context *context, const char *directory)
{
	const char *variable = context_variable(context, "HOME");
	char home[PATH_MAX];

	return !strcmp(directory, "/") ||
	       (variable && realpath(variable, home) && path_beneath(directory, home));
}

/* A submodule is of no use without the repository around it. */
static bool is_top(const char *directory, uid_t *owner)
{
	char path[PATH_MAX + sizeof("/.git")];
	AUTO_BUF struct buf link = {0};
	struct stat info;

	snprintf(path, sizeof(path), "%s/.git", directory);
	if (lstat(path, &info) < 0)
		return false;
	*owner = info.st_uid;
	return !S_ISREG(info.st_mode) || io_read_file(AT_FDCWD, path, PATH_MAX, &link) < 0 ||
	       !strstr((const char *)buf_data(&link), "/modules/");
}

int project_directory(const tinyvm_context *context, char directory[PATH_MAX], struct error *err)
{
	AUTO_RECORD struct record own = {0};
	char top[PATH_MAX];
	uid_t owner = 0;

	if (context_directory(context, directory, err) < 0)
		return -1;
	memcpy(top, directory, PATH_MAX);
	while (!is_top(top, &owner)) {
		*strrchr(top, '/') = '\0';
		if (!*top || project_holds_home(context, top))
			return 0;
	}
	if (!strcmp(top, directory) || owner != geteuid())
		return 0;
	/* A sandbox that has only this directory must not be given all that is around it. */
	if (project_find_sandboxes(context, directory, &own, err) < 0)
		return -1;
	if (!record_get(&own, "name", 0))
		memcpy(directory, top, PATH_MAX);
	return 0;
}

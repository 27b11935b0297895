/* Measures what takes room in the state directory. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "common/dir.h"
#include "sandbox/client/handle.h"
#include "sandbox/images/image_store.h"

struct survey {
	tinyvm_usage_fn *each;
	void *context;
	const char *kind;
};

static void tell(const struct survey *survey, const char *kind, const char *name,
		 uint64_t size_bytes)
{
	if (size_bytes)
		survey->each(survey->context, kind, name, size_bytes);
}

static int measure_whole(void *context, int dir_fd, const char *name)
{
	const struct survey *survey = context;

	tell(survey, survey->kind, name, dir_stored_bytes(dir_fd, name, false));
	return 0;
}

/* Its image is counted where that is kept. A snapshot's layer counts for the snapshot. */
static int measure_machine(void *context, int dir_fd, const char *name)
{
	const struct survey *survey = context;
	AUTO_CLOSE int fd = openat(dir_fd, name, O_PATH | O_DIRECTORY | O_CLOEXEC);
	uint64_t checkpoint_bytes = dir_stored_bytes(fd, STORE_CHECKPOINTS, false);
	uint64_t size_bytes = dir_stored_bytes(dir_fd, name, true);

	if (!strcmp(survey->kind, "snapshot") && !dir_stored_bytes(fd, STORE_FROZEN, true))
		size_bytes += dir_stored_bytes(fd, STORE_FROZEN, false);
	tell(survey, survey->kind, name, size_bytes - MIN(checkpoint_bytes, size_bytes));
	tell(survey, "checkpoints", name, checkpoint_bytes);
	return 0;
}

int tinyvm_usage(const tinyvm_context *context, tinyvm_usage_fn *each, void *each_context,
		 struct error *err)
{
	static const struct {
		const char *area, *kind;
		dir_entry_fn *measure;
	} areas[] = {
		{STORE_SANDBOXES, "sandbox", measure_machine},
		{STORE_SNAPSHOTS, "snapshot", measure_machine},
		{STORE_IMAGES, "image", measure_whole},
		{STORE_BASES, "image-copy", measure_whole},
		{STORE_TEMPLATES, "template", measure_whole},
		{STORE_LOGINS, "login", measure_whole},
		{STORE_SCRATCH, "scratch", measure_whole},
	};
	char home[PATH_MAX], path[PATH_MAX + 32];

	if (context_home(context, home, err) < 0)
		return -1;
	for (size_t i = 0; i < ARRAY_SIZE(areas); i++) {
		snprintf(path, sizeof(path), "%s/%s/", home, areas[i].area);
		errno = -dir_each(AT_FDCWD, path, areas[i].measure,
				  &(struct survey){each, each_context, areas[i].kind});
		if (errno && errno != ENOENT)
			return error_sys(err, "cannot list %s", path);
	}
	return 0;
}

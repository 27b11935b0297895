/* Starts the server as a keeper would for a project. */
#include "tests/services/fs/project.h"

#include "common/dir.h"
#include "sandbox/state/checkpoints.h"
#include "services/fs/options.h"
#include "services/fs/recorder.h"

#define SHARE_FD 100

static int shadows_fd = -1, checkpoint_fd = -1;
static char project[PATH_MAX], home[PATH_MAX];
static tinyvm_context *context;
static tinyvm *box;

static void end_run(void)
{
	fs_record_finish(fuse.server);
	fuse_restart(NULL);
	close_fd(&shadows_fd);
	close_fd(&checkpoint_fd);
}

void project_run(const char *option, const char *value)
{
	AUTO_CLOSE int box_fd = dir_make_beneath(AT_FDCWD, "home/sandboxes/box", 0700);
	AUTO_CLOSE int dir_fd = openat(box_fd, ".", O_RDONLY);
	AUTO_RECORD struct record settings = {0};
	char share[PATH_MAX + 16], shadows[16], checkpoint[16];
	struct error err;

	end_run();
	assert_non_null(realpath("share", project));
	snprintf(share, sizeof(share), "%s:/workspace", project);
	record_add(&settings, RECORD_TEXT, "project", project);
	record_add(&settings, RECORD_ITEM, "share", share);
	if (faccessat(dir_fd, STORE_SETTINGS, F_OK, 0) < 0)
		assert_int_equal(store_write_record(dir_fd, STORE_SETTINGS, &settings, &err), 0);
	snprintf(shadows, sizeof(shadows), "%d",
		 shadows_fd = dir_make_beneath(dir_fd, STORE_SHADOWS, 0700));
	snprintf(checkpoint, sizeof(checkpoint), "%d",
		 checkpoint_fd = checkpoints_begin(dir_fd, GIB, false, &err));
	char *arguments[] = {"--share-project",
			     project,
			     "--shadows",
			     shadows,
			     "--checkpoint",
			     checkpoint,
			     "--checkpoint-bytes",
			     "1000000000",
			     (char *)option,
			     (char *)value,
			     NULL};

	fs_server_free(fuse.server);
	fuse.server = fs_server_new(&err);
	assert_int_equal(fs_options_apply(fuse.server, arguments, SHARE_FD, &err), 0);
}

tinyvm *project_stop(void)
{
	struct error err;

	end_run();
	if (!box && realpath("home", home) && (context = tinyvm_context_new(home, &err)))
		box = tinyvm_open_in(context, "box", &err);
	assert_non_null(box);
	return box;
}

int project_teardown(void **state)
{
	end_run();
	tinyvm_close(box);
	tinyvm_context_free(context);
	box = NULL;
	context = NULL;
	return fuse_teardown(state);
}

int guest_put(const char *path, const char *text)
{
	bool is_there = fuse_lookup(path) == 0;
	int result = is_there ? fuse_open(fuse.reply.entry.nodeid, O_WRONLY | O_TRUNC)
			      : fuse_create(path, O_WRONLY, 0644);
	uint64_t fh = is_there ? fuse.reply.open.fh : fuse.reply.created.fh;

	return result ?: fuse_write(fh, 0, text) ?: fuse_release(fh);
}

const char *guest_text(const char *path)
{
	static char text[sizeof(fuse.reply.bytes)];

	if (fuse_lookup(path) < 0 || fuse_open(fuse.reply.entry.nodeid, O_RDONLY) < 0)
		return NULL;
	uint64_t fh = fuse.reply.open.fh;

	assert_int_equal(fuse_read(fh), 0);
	memcpy(text, fuse.reply.bytes, sizeof(text));
	assert_int_equal(fuse_release(fh), 0);
	return text;
}

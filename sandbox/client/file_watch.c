/* Follows the changes in a directory of the guest. */
#include <string.h>

#include "sandbox/client/handle.h"

_Static_assert((int)TINYVM_CHANGE_OVERFLOW == CHANGE_OVERFLOW,
	       "both list the changes in one order");

struct tinyvm_watch {
	struct agent_call call;
	tinyvm_change change;
	struct error end; /* once its code is set, every read fails with it */
};

tinyvm_watch *tinyvm_file_watch(tinyvm *vm, const char *path, unsigned flags,
				const tinyvm_config *config, struct error *err)
{
	struct file_request fields = {.path = path, .flags = flags};
	tinyvm_watch *watch = calloc(1, sizeof(*watch));

	if (!watch)
		error_set(err, ENOMEM, "out of memory");
	else if (files_begin(&watch->call, vm, FILE_WATCH, fields, config, err) == 0 &&
		 agent_call_await_done(&watch->call, err) == 0)
		return watch;
	tinyvm_watch_close(watch);
	return NULL;
}

void tinyvm_watch_close(tinyvm_watch *watch)
{
	if (watch)
		agent_call_end(&watch->call);
	free(watch);
}

int tinyvm_watch_fd(const tinyvm_watch *watch)
{
	return watch->call.fd;
}

static bool stays_beneath(const char *path)
{
	size_t length = strlen(path);

	return *path != '/' && strcmp(path, "..") != 0 && strncmp(path, "../", 3) != 0 &&
	       !strstr(path, "/../") && (length < 3 || strcmp(path + length - 3, "/..") != 0);
}

static int read_change(tinyvm_watch *watch, uint64_t deadline_ns, struct error *err)
{
	struct frame frame;
	struct reader *fields = &frame.payload;
	int found = agent_call_poll(&watch->call, &frame, deadline_ns, err);

	if (found <= 0)
		return found;
	watch->change.type = reader_u8(fields);
	watch->change.is_directory = reader_u8(fields) != 0;
	watch->change.path = reader_string(fields);
	if (frame.type != AGENT_FILE_CHANGE || fields->failed || !stays_beneath(watch->change.path))
		return agent_call_garbled("a garbled change", err);
	return 1;
}

int tinyvm_watch_read(tinyvm_watch *watch, const tinyvm_change **change, int timeout_ms,
		      struct error *err)
{
	int result =
		watch->end.code ? -1 : read_change(watch, deadline_after(timeout_ms), &watch->end);

	*change = &watch->change;
	if (result < 0)
		*err = watch->end;
	return result;
}

/* Tells the owner and other watchers what happens, and writes the log. */
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/queue.h>
#include <sys/socket.h>

#include "sandbox/keeper/keeper.h"
#include "sandbox/state/announce.h"

/* So few that all events together fit in a socket's buffer, and a watcher can never stall us. */
#define MAX_WARNINGS 32
#define PROGRESS_INTERVAL_NS (200 * NS_PER_MS)
/* A smaller image is copied too soon for anyone to wonder. */
#define PROGRESS_MIN_BYTES (64 * MIB)

struct watcher {
	int fd;
	void (*left)(void);
	LIST_ENTRY(watcher) in_all;
};

static LIST_HEAD(, watcher) watchers;
static struct buf history;

static void on_watcher(void *context, uint32_t events)
{
	struct watcher *watcher = context;
	void (*left)(void) = watcher->left;

	(void)events;
	LIST_REMOVE(watcher, in_all);
	loop_close(&keeper.loop, &watcher->fd);
	free(watcher);
	if (left)
		left();
}

static void tell(const struct watcher *watcher, const struct buf *frames)
{
	if (buf_size(frames))
		send(watcher->fd, buf_data(frames), buf_size(frames), MSG_DONTWAIT | MSG_NOSIGNAL);
}

void events_add_watcher(int fd, struct buf *greeting, void (*left)(void))
{
	struct watcher *watcher = malloc(sizeof(*watcher));

	if (!watcher || loop_watch(&keeper.loop, fd, EPOLLRDHUP, on_watcher, watcher) < 0) {
		free(watcher);
		close(fd);
	} else {
		*watcher = (struct watcher){.fd = fd, .left = left};
		LIST_INSERT_HEAD(&watchers, watcher, in_all);
		buf_put(greeting, buf_data(&history), buf_size(&history));
		tell(watcher, greeting);
	}
	buf_free(greeting);
}

void events_send(uint16_t type, const struct record *record)
{
	AUTO_BUF struct buf frame = {0};

	frame_put(&frame, type, record ? buf_data(&record->entries) : NULL,
		  record ? buf_size(&record->entries) : 0);
	if (type != KEEPER_WARNING && type != KEEPER_PROGRESS)
		buf_put(&history, buf_data(&frame), buf_size(&frame));
	for (const struct watcher *each = LIST_FIRST(&watchers); each;
	     each = LIST_NEXT(each, in_all))
		tell(each, &frame);
}

bool events_progress(uint64_t done_bytes, uint64_t total_bytes)
{
	static uint64_t due_ns;
	AUTO_RECORD struct record told = {0};
	int unread_bytes = 0;

	if (now_ns() < due_ns)
		return true;
	due_ns = now_ns() + PROGRESS_INTERVAL_NS;
	record_add_number(&told, "done", done_bytes);
	record_add_number(&told, "total", total_bytes);
	/* An owner that is not reading must keep room for the events that matter. */
	if (*record_text(&keeper.request, "progress") && total_bytes >= PROGRESS_MIN_BYTES &&
	    ioctl(KEEPER_OWNER_FD, TIOCOUTQ, &unread_bytes) == 0 && !unread_bytes)
		events_send(KEEPER_PROGRESS, &told);
	return poll(&(struct pollfd){KEEPER_OWNER_FD, POLLRDHUP, 0}, 1, 0) <= 0;
}

static void warn_watchers(const struct error *warning)
{
	AUTO_RECORD struct record told = {0};
	char line[ERROR_LINE_BYTES];

	record_add(&told, RECORD_TEXT, "text", warning->text);
	record_add(&told, RECORD_TEXT, KEEPER_ERROR_KEY, error_encode(warning, line));
	events_send(KEEPER_WARNING, &told);
}

/* Says in the log, once there is room again, what it lacks. */
static int note_lost_entries(size_t *count, struct error *err)
{
	char text[80];
	int length =
		snprintf(text, sizeof(text),
			 "%zu entries are missing here, since they could not be written", *count);

	if (journal_append(&keeper.journal, JOURNAL_REMARK,
			   (struct reader){.data = (uint8_t *)text, .size_bytes = (size_t)length},
			   err) < 0)
		return -1;
	*count = 0;
	return 0;
}

void events_log(uint16_t type, struct reader payload)
{
	static size_t lost_count;
	static bool warned;
	struct error err;

	if (keeper.journal.dir_fd < 0 ||
	    ((!lost_count || note_lost_entries(&lost_count, &err) == 0) &&
	     journal_append(&keeper.journal, type, payload, &err) == 0))
		return;
	lost_count++;
	if (!warned)
		warn_watchers(&err);
	warned = true;
}

void events_remark(const char *format, ...)
{
	char text[ERROR_TEXT_BYTES];
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	events_log(JOURNAL_REMARK,
		   (struct reader){.data = (uint8_t *)text, .size_bytes = strlen(text)});
}

void events_warn(const struct error *warning)
{
	static unsigned count;

	if (count == MAX_WARNINGS)
		return;
	count++;
	events_remark("%s", warning->text);
	warn_watchers(warning);
}

void events_announce(const char *state)
{
	static const char *last = "";

	/* A start that is refused changes nothing, and neither does a copy into a stopped sandbox.
	 */
	if (!keeper.started_ns || keeper.start == START_VISIT || !strcmp(state, last))
		return;
	last = state;
	announce_state(&keeper.store, state);
}

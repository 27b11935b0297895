/* Watches directories, for a client that streams the changes or for one that polls. */
#include <poll.h>
#include <pthread.h>

#include "tools/serve/serve.h"

#define MAX_WATCHERS 256
#define MAX_EVENTS 4096
/* When the table is full, a watcher that has not been polled for this long makes room. */
#define FORGOTTEN_NS (600 * NS_PER_S)

struct watcher {
	json_t *id; /* NULL if the slot is free */
	tinyvm *vm;
	tinyvm_watch *watch;
	json_t *directory; /* only if the client wants each event's entry */
	uint64_t polled_ns;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct watcher watchers[MAX_WATCHERS];

static int open_watch(struct request *request, struct watcher *watcher, struct error *err)
{
	AUTO_ACCOUNT struct account account = {0};

	if (account_open(request, NULL, &account, err) < 0)
		return -1;
	AUTO_FREE char *path =
		account_path(request, &account, member_text(request->body, "path"), err);
	unsigned flags = member_is_true(request->body, "recursive") ? TINYVM_FILE_RECURSIVE : 0;

	if (!path ||
	    !(watcher->watch = tinyvm_file_watch(request->vm, path, flags, account.config, err)))
		return -1;
	if (member_is_true(request->body, "includeEntry"))
		watcher->directory = json_of_text(path);
	return 0;
}

/* Of a file that is still there. */
static void add_entry(struct request *request, const json_t *directory, json_t *event)
{
	AUTO_ACCOUNT struct account account = {0};
	struct error ignored;

	if (!directory || account_open(request, NULL, &account, &ignored) < 0)
		return;
	AUTO_JSON json_t *joined =
		json_sprintf("%s/%s", json_string_value(directory), member_text(event, "name"));
	AUTO_FREE char *path = account_path(request, &account, json_string_value(joined), &ignored);
	AUTO_FREE tinyvm_file_info *file =
		path ? tinyvm_file_stat(request->vm, path, 0, account.config, &ignored) : NULL;

	if (file)
		json_object_set_new(event, "entry", account_entry(request, &account, path, file));
}

/* 1 and *event, or 0 if none is waiting. */
static int next_event(tinyvm_watch *watch, json_t **event, struct error *err)
{
	static const char *const types[] = {[TINYVM_CHANGE_CREATED] = "EVENT_TYPE_CREATE",
					    [TINYVM_CHANGE_WRITTEN] = "EVENT_TYPE_WRITE",
					    [TINYVM_CHANGE_ATTRIBUTES] = "EVENT_TYPE_CHMOD",
					    [TINYVM_CHANGE_REMOVED] = "EVENT_TYPE_REMOVE",
					    [TINYVM_CHANGE_RENAMED_FROM] = "EVENT_TYPE_RENAME",
					    [TINYVM_CHANGE_RENAMED_TO] = "EVENT_TYPE_CREATE"};
	const tinyvm_change *change;
	int found = tinyvm_watch_read(watch, &change, 0, err);

	if (found <= 0)
		return found;
	if (change->type >= ARRAY_SIZE(types))
		return error_set(err, EOVERFLOW, "changes were lost; list the directory again");
	*event = json_pack("{soss}", "name", json_of_text(*change->path ? change->path : "."),
			   "type", types[change->type]);
	return 1;
}

static void clear(void *state)
{
	struct watcher *watcher = state;

	tinyvm_watch_close(watcher->watch);
	tinyvm_close(watcher->vm);
	json_decref(watcher->id);
	json_decref(watcher->directory);
	*watcher = (struct watcher){0};
}

static int fill_changes(struct request *request, struct error *err)
{
	const struct watcher *watcher = request->state;
	tinyvm_watch *watch = watcher->watch;
	json_t *event = NULL;
	int found = next_event(watch, &event, err);

	if (found > 0) {
		add_entry(request, watcher->directory, event);
		wire_put_envelope(&request->out, false, json_pack("{so}", "filesystem", event));
	}
	if (!found && !(found = request_wait(request, tinyvm_watch_fd(watch), POLLIN, err)))
		wire_put_envelope(&request->out, false, json_pack("{s{}}", "keepalive"));
	return found < 0 ? -1 : 0;
}

int serve_watch(struct request *request, struct error *err)
{
	struct watcher *watcher = request_keep(request, sizeof(*watcher), clear, err);

	if (!watcher || open_watch(request, watcher, err) < 0)
		return -1;
	wire_put_envelope(&request->out, false, json_pack("{s{}}", "start"));
	return reply_stream(request, MHD_HTTP_OK, "application/connect+json", MHD_SIZE_UNKNOWN,
			    fill_changes, err);
}

static struct watcher *find_room(void)
{
	struct watcher *room = NULL;

	for (struct watcher *each = watchers; each < watchers + MAX_WATCHERS; each++) {
		AUTO_JSON json_t *lease =
			each->id ? lease_find(tinyvm_name(each->vm), &(struct error){0}) : NULL;

		if (!lease || (!room && each->polled_ns + FORGOTTEN_NS < now_ns() &&
			       watchers[MAX_WATCHERS - 1].id)) {
			clear(each);
			room = room ? room : each;
		}
	}
	return room;
}

int serve_watcher_create(struct request *request, struct error *err)
{
	struct watcher made = {0};
	AUTO_JSON json_t *id = random_text("w", 8);

	if (open_watch(request, &made, err) < 0)
		return -1;
	pthread_mutex_lock(&lock);
	struct watcher *watcher = id ? find_room() : NULL;

	if (watcher) {
		*watcher = (struct watcher){json_incref(id), request->vm, made.watch,
					    made.directory, now_ns()};
		request->vm = NULL;
	}
	pthread_mutex_unlock(&lock);
	if (watcher)
		return reply_json(request, MHD_HTTP_OK, json_pack("{sO}", "watcherId", id), err);
	clear(&made);
	return error_set(err, EAGAIN, "there are %d watchers already", MAX_WATCHERS);
}

static struct watcher *find_watcher(const struct request *request, struct error *err)
{
	for (struct watcher *each = watchers; each < watchers + MAX_WATCHERS; each++) {
		if (json_equal(each->id, json_object_get(request->body, "watcherId")) &&
		    !strcmp(tinyvm_name(each->vm), request->name))
			return each;
	}
	error_set(err, ENOENT, "the watcher was not found; watch the directory again");
	return NULL;
}

int serve_watcher_read(struct request *request, struct error *err)
{
	AUTO_JSON json_t *events = json_array();
	json_t *event = NULL;
	int found = -1;

	pthread_mutex_lock(&lock);
	struct watcher *watcher = find_watcher(request, err);

	while (watcher && json_array_size(events) < MAX_EVENTS &&
	       (found = next_event(watcher->watch, &event, err)) > 0)
		json_array_append_new(events, event);
	AUTO_JSON json_t *directory = watcher ? json_incref(watcher->directory) : NULL;

	if (watcher)
		watcher->polled_ns = now_ns();
	pthread_mutex_unlock(&lock);
	for (size_t i = 0; i < json_array_size(events); i++)
		add_entry(request, directory, json_array_get(events, i));
	if (found < 0 && (!json_array_size(events) || err->code == EOVERFLOW))
		return -1;
	return reply_json(request, MHD_HTTP_OK, json_pack("{sO}", "events", events), err);
}

int serve_watcher_remove(struct request *request, struct error *err)
{
	pthread_mutex_lock(&lock);
	struct watcher *watcher = find_watcher(request, err);

	if (watcher)
		clear(watcher);
	pthread_mutex_unlock(&lock);
	return watcher ? reply_json(request, MHD_HTTP_OK, json_object(), err) : -1;
}

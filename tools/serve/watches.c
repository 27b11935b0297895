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
	uint64_t polled_ns;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct watcher watchers[MAX_WATCHERS];

static tinyvm_watch *open_watch(struct request *request, struct error *err)
{
	AUTO_ACCOUNT struct account account = {0};

	if (account_open(request, NULL, &account, err) < 0)
		return NULL;
	AUTO_FREE char *path =
		account_path(request, &account, member_text(request->body, "path"), err);
	unsigned flags = member_is_true(request->body, "recursive") ? TINYVM_FILE_RECURSIVE : 0;

	return path ? tinyvm_file_watch(request->vm, path, flags, account.config, err) : NULL;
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

static void end_stream(void *state)
{
	tinyvm_watch_close(*(tinyvm_watch **)state);
}

static int fill_changes(struct request *request, struct error *err)
{
	tinyvm_watch *watch = *(tinyvm_watch **)request->state;
	json_t *event = NULL;
	int found = next_event(watch, &event, err);

	if (found > 0)
		wire_put_envelope(&request->out, false, json_pack("{so}", "filesystem", event));
	if (!found && !(found = request_wait(request, tinyvm_watch_fd(watch), POLLIN, err)))
		wire_put_envelope(&request->out, false, json_pack("{s{}}", "keepalive"));
	return found < 0 ? -1 : 0;
}

int serve_watch(struct request *request, struct error *err)
{
	tinyvm_watch **watch = request_keep(request, sizeof(tinyvm_watch *), end_stream, err);

	if (!watch || !(*watch = open_watch(request, err)))
		return -1;
	wire_put_envelope(&request->out, false, json_pack("{s{}}", "start"));
	return reply_stream(request, MHD_HTTP_OK, "application/connect+json", MHD_SIZE_UNKNOWN,
			    fill_changes, err);
}

static void clear(struct watcher *watcher)
{
	tinyvm_watch_close(watcher->watch);
	tinyvm_close(watcher->vm);
	json_decref(watcher->id);
	*watcher = (struct watcher){0};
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
	tinyvm_watch *watch = open_watch(request, err);
	AUTO_JSON json_t *id = random_text("w", 8);

	if (!watch)
		return -1;
	pthread_mutex_lock(&lock);
	struct watcher *watcher = id ? find_room() : NULL;

	if (watcher) {
		*watcher = (struct watcher){json_incref(id), request->vm, watch, now_ns()};
		request->vm = NULL;
	}
	pthread_mutex_unlock(&lock);
	if (watcher)
		return reply_json(request, MHD_HTTP_OK, json_pack("{sO}", "watcherId", id), err);
	tinyvm_watch_close(watch);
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
	if (watcher)
		watcher->polled_ns = now_ns();
	pthread_mutex_unlock(&lock);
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

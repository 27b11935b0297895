/* The lists of a sandbox's page. Each has a bound, since the guest decides how long it is. */
#include <fcntl.h>

#include "common/io.h"
#include "tools/serve/web/web.h"

#define MAX_SESSIONS 100
#define MAX_ENTRIES 500
#define MAX_FILES 2000
#define MAX_PATCH_BYTES MIB
#define MAX_TABLE_BYTES (4 * MIB)

/* A NUL would end the text, so it becomes a space. */
static json_t *text_of_bytes(const void *data, size_t size_bytes)
{
	AUTO_FREE char *text = calloc(size_bytes + 1, 1);
	const char *bytes = data;

	for (size_t i = 0; text && i < size_bytes; i++)
		text[i] = (char)(bytes[i] ? bytes[i] : ' ');
	return text ? json_of_text(text) : NULL;
}

static int add_session(void *sessions, const tinyvm_session *session)
{
	json_t *argv = json_array();

	for (size_t i = 0; session->argv[i]; i++)
		json_array_append_new(argv, json_of_text(session->argv[i]));
	json_array_append_new(sessions,
			      json_pack("{sIsosb}", "id", (json_int_t)session->id, "argv", argv,
					"has_ended", !!(session->flags & TINYVM_HAS_ENDED)));
	return json_array_size(sessions) == MAX_SESSIONS;
}

int page_sessions(struct request *request, struct error *err)
{
	AUTO_JSON json_t *sessions = json_array();

	if (tinyvm_sessions(request->vm, add_session, sessions, err) < 0)
		return -1;
	return reply_json(request, MHD_HTTP_OK, json_incref(sessions), err);
}

static void add_entry(json_t *entries, uint64_t time_ns, const tinyvm_event *entry)
{
	static const char *const kinds[] = {[TINYVM_STARTED] = "started",
					    [TINYVM_EXITED] = "exited",
					    [TINYVM_NETWORK] = "network"};

	if (entry->type >= ARRAY_SIZE(kinds) || !kinds[entry->type])
		return;
	json_array_append_new(entries,
			      json_pack("{sssIsIsiso}", "kind", kinds[entry->type], "time_ms",
					(json_int_t)(time_ns / NS_PER_MS), "session",
					(json_int_t)entry->session, "status", entry->status, "text",
					text_of_bytes(entry->data, entry->size)));
}

/* Commands and the network's decisions, from a cursor on. */
int page_record(struct request *request, struct error *err)
{
	tinyvm_log *log = tinyvm_log_open(request->vm, request_argument(request, "cursor"), err);
	AUTO_JSON json_t *entries = json_array();
	const tinyvm_event *entry;
	uint64_t time_ns;
	int found = log ? 1 : -1;

	while (found > 0 && json_array_size(entries) < MAX_ENTRIES) {
		found = tinyvm_log_read(log, &time_ns, &entry, 0, err);
		if (found > 0)
			add_entry(entries, time_ns, entry);
	}
	if (found >= 0)
		found = reply_json(request, MHD_HTTP_OK,
				   json_pack("{sOsssb}", "entries", entries, "cursor",
					     tinyvm_log_cursor(log), "has_more", found),
				   err);
	tinyvm_log_close(log);
	return found;
}

struct changes {
	json_t *listed;
	json_int_t ignored_count, unlisted_count;
	bool has_unrecorded;
};

static void add_difference(void *context, const tinyvm_difference *difference)
{
	static const char *const types[] = {"added", "modified", "deleted", "committed"};
	struct changes *changes = context;
	unsigned flags = difference->flags;
	bool is_notable = flags & (TINYVM_OF_SHADOW | TINYVM_NOT_SAVED | TINYVM_EDITED_SINCE);

	changes->has_unrecorded |= difference->type == TINYVM_UNRECORDED;
	if (difference->type > TINYVM_COMMITTED || flags & TINYVM_OF_DIRECTORY)
		return;
	if (flags & (TINYVM_IGNORED | TINYVM_OF_GIT) && !is_notable)
		changes->ignored_count++;
	else if (json_array_size(changes->listed) == MAX_FILES)
		changes->unlisted_count++;
	else
		json_array_append_new(changes->listed,
				      json_pack("{sssosbsbsb}", "type", types[difference->type],
						"path", json_of_text(difference->path), "is_shadow",
						!!(flags & TINYVM_OF_SHADOW), "is_unsaved",
						!!(flags & TINYVM_NOT_SAVED), "is_edited_since",
						!!(flags & TINYVM_EDITED_SINCE)));
}

/* To compare a private copy is to boot it, which only its owner may do. */
static int check_may_compare(struct request *request, struct error *err)
{
	if (link_role(request->link) == ROLE_OWNER || sandbox_is_running(request->vm))
		return 0;
	return error_set(err, EPERM, "a link shows changes only while the sandbox runs");
}

int page_changes(struct request *request, struct error *err)
{
	AUTO_JSON json_t *listed = json_array();
	struct changes changes = {.listed = listed};
	AUTO_CLOSE int patch_fd = openat(stored_fd, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
	AUTO_FREE char *patch = malloc(MAX_PATCH_BYTES);

	if (patch_fd < 0 || !patch)
		return error_sys(err, "cannot make the patch");
	if (check_may_compare(request, err) < 0 ||
	    tinyvm_diff(request->vm, 1, TINYVM_FIND_IGNORED, add_difference, &changes, patch_fd,
			err) < 0)
		return -1;
	ssize_t patch_bytes = pread(patch_fd, patch, MAX_PATCH_BYTES, 0);

	if (patch_bytes < 0)
		return error_sys(err, "cannot read the patch");
	/* clang-format off */
	return reply_json(request, MHD_HTTP_OK, json_pack("{sO so sI sb}",
		"differences", listed,
		"patch", text_of_bytes(patch, (size_t)patch_bytes),
		"ignored_count", changes.ignored_count,
		"is_partial", changes.unlisted_count || changes.has_unrecorded || patch_bytes == MAX_PATCH_BYTES), err);
	/* clang-format on */
}

int page_ports(struct request *request, struct error *err)
{
	static const char *const tables[] = {"/proc/net/tcp", "/proc/net/tcp6"};
	AUTO_JSON json_t *ports = json_array();

	for (size_t i = 0; i < ARRAY_SIZE(tables); i++) {
		size_t size_bytes;
		AUTO_FREE char *table = tinyvm_file_read(request->vm, tables[i], MAX_TABLE_BYTES,
							 &size_bytes, NULL, err);

		/* A kernel may lack either. */
		if (!table && err->code != ENOENT)
			return -1;
		ports_add_listening(table, ports);
	}
	return reply_json(request, MHD_HTTP_OK, json_incref(ports), err);
}

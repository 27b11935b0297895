/* Commands and terminals. Each is a session of the guest's, so the server remembers none. */
#include <inttypes.h>
#include <poll.h>
#include <signal.h>

#include "tools/serve/serve.h"

/* An offset past all output. */
#define FROM_NOW_ON "1000000000000000000"
#define MAX_LISTED 4096

static void end_stream(void *state)
{
	close_command(state);
}

static void put_event(struct request *request, const char *kind, json_t *fields)
{
	wire_put_envelope(&request->out, false, json_pack("{s{so}}", "event", kind, fields));
}

/* 1 and *event, or 0 after a quiet while. */
static int next_event(struct request *request, tinyvm_command *command, const tinyvm_event **event,
		      struct error *err)
{
	for (;;) {
		int found = tinyvm_command_read(command, event, 0, err);

		if (found)
			return found;
		int is_ready = request_wait(request, tinyvm_command_fd(command), POLLIN, err);

		if (is_ready <= 0)
			return is_ready;
	}
}

/* Reads on to an event of that type, and fails if the command ends first. */
static const tinyvm_event *await(struct request *request, tinyvm_command *command,
				 tinyvm_event_type type, struct error *err)
{
	const tinyvm_event *event = NULL;

	for (;;) {
		int found = next_event(request, command, &event, err);

		if (found < 0 || (found && event->type == type))
			return found < 0 ? NULL : event;
		if (!found || event->type != TINYVM_EXITED)
			continue;
		if (type == TINYVM_DETACHED)
			return event;
		if (tinyvm_command_error(command))
			*err = *tinyvm_command_error(command);
		else
			error_set(err, ENOENT, "the process has ended");
		return NULL;
	}
}

static int put_end(struct request *request, const tinyvm_event *event, struct error *err)
{
	if (event->flags & TINYVM_TIMED_OUT)
		return error_set(err, ETIMEDOUT, "the command's time is up");
	json_t *status = event->signal ? json_sprintf("signal: %d", event->signal)
				       : json_sprintf("exit status %d", event->status);
	json_t *end = json_pack("{sisbso}", "exitCode", event->signal ? -1 : event->status,
				"exited", !event->signal, "status", status);

	if (event->status)
		json_object_set(end, "error", status);
	put_event(request, "end", end);
	return 1;
}

struct stream {
	tinyvm_command *command;
	bool has_terminal;
};

static int fill_events(struct request *request, struct error *err)
{
	const struct stream *stream = request->state;
	const tinyvm_event *event = NULL;
	int found = next_event(request, stream->command, &event, err);

	if (!found)
		put_event(request, "keepalive", json_object());
	if (found <= 0)
		return found;
	if (event->type == TINYVM_EXITED)
		return put_end(request, event, err);
	if (event->type == TINYVM_SKIPPED)
		return error_set(err, EOVERFLOW,
				 "output was lost, since this client fell behind; connect again");
	if (event->type != TINYVM_STDOUT && event->type != TINYVM_STDERR)
		return 0;
	const char *name = event->type == TINYVM_STDOUT ? "stdout" : "stderr";

	put_event(request, "data",
		  json_pack("{so}", stream->has_terminal ? "pty" : name,
			    wire_encode_bytes(event->data, event->size)));
	return 0;
}

/* Takes the command, which is NULL if it could not be had. */
static int stream_command(struct request *request, tinyvm_command *command, struct error *err)
{
	struct stream *stream =
		command ? request_keep(request, sizeof(*stream), end_stream, err) : NULL;

	if (!stream) {
		tinyvm_command_close(command);
		return -1;
	}
	stream->command = command;
	const tinyvm_event *started = await(request, command, TINYVM_STARTED, err);

	if (!started)
		return -1;
	stream->has_terminal = started->flags & TINYVM_ON_TERMINAL;
	put_event(request, "start", json_pack("{sI}", "pid", (json_int_t)started->pid));
	return reply_stream(request, MHD_HTTP_OK, "application/connect+json", MHD_SIZE_UNKNOWN,
			    fill_events, err);
}

static int set_window(tinyvm_config *config, const json_t *body, struct error *err)
{
	const json_t *size = json_object_get(json_object_get(body, "pty"), "size");
	char text[48];

	snprintf(text, sizeof(text), "%" PRId64 "x%" PRId64, member_number(size, "rows"),
		 member_number(size, "cols"));
	return size ? tinyvm_config_set(config, "tty-size", text, err) : 0;
}

/* As at E2B, the time-out of the request is that of the command. */
static int set_up(struct request *request, struct account *account, struct error *err)
{
	const json_t *process = json_object_get(request->body, "process");
	const char *directory = member_text(process, "cwd");
	AUTO_JSON json_t *variables = json_copy(json_object_get(request->lease, "env"));
	char timeout[32];

	if (account_open(request, NULL, account, err) < 0)
		return -1;
	tinyvm_config *config = account->config;

	if (directory && *directory) {
		AUTO_FREE char *path = account_path(request, account, directory, err);

		if (!path || tinyvm_config_set(config, "workdir", path, err) < 0)
			return -1;
	}
	snprintf(timeout, sizeof(timeout), "%" PRIu64 "ms",
		 (request->deadline_ns - request->began_ns) / NS_PER_MS);
	json_object_update(variables, json_object_get(process, "envs"));
	if ((request->deadline_ns && tinyvm_config_set(config, "timeout", timeout, err) < 0) ||
	    order_set_variables(config, variables, err) < 0 ||
	    set_window(config, request->body, err) < 0 ||
	    tinyvm_config_set(config, "tty",
			      json_object_get(request->body, "pty") ? "true" : "false", err) < 0)
		return -1;
	return tinyvm_config_set(config, "keep-running", "true", err);
}

int serve_start(struct request *request, struct error *err)
{
	const json_t *process = json_object_get(request->body, "process");
	const json_t *arguments = json_object_get(process, "args");
	size_t count = json_array_size(arguments);
	AUTO_FREE const char **argv = calloc(count + 2, sizeof(*argv));
	AUTO_ACCOUNT struct account account = {0};

	if (!argv)
		return error_set(err, ENOMEM, "out of memory");
	for (size_t i = 0; i <= count; i++) {
		argv[i] = i ? json_string_value(json_array_get(arguments, i - 1))
			    : member_text(process, "cmd");
		if (!argv[i])
			return error_set(err, EINVAL, "cmd and args must be strings");
	}
	if (set_up(request, &account, err) < 0)
		return -1;
	tinyvm_command *command = tinyvm_exec(request->vm, argv, account.config, err);

	if (command && !json_object_get(request->body, "pty") &&
	    member_is_false(request->body, "stdin"))
		tinyvm_command_close_stdin(command, err);
	if (stream_command(request, command, err) == 0)
		return 0;
	/* To a client, "not found" would mean the sandbox. */
	if (err->code == ENOENT)
		err->code = EINVAL;
	return -1;
}

static int add_process(void *processes, const tinyvm_session *session)
{
	json_t *arguments = json_array();

	for (size_t i = 1; session->argv[0] && session->argv[i]; i++)
		json_array_append_new(arguments, json_of_text(session->argv[i]));
	AUTO_JSON json_t *process = json_pack(
		"{sIs{soso}}", "pid", (json_int_t)session->pid, "config", "cmd",
		json_of_text(session->argv[0] ? session->argv[0] : ""), "args", arguments);

	if (!(session->flags & TINYVM_HAS_ENDED))
		json_array_append(processes, process);
	return json_array_size(processes) == MAX_LISTED;
}

int serve_processes(struct request *request, struct error *err)
{
	AUTO_JSON json_t *processes = json_array();

	if (tinyvm_sessions(request->vm, add_process, processes, err) < 0)
		return -1;
	return reply_json(request, MHD_HTTP_OK, json_pack("{sO}", "processes", processes), err);
}

struct search {
	int64_t pid;
	uint32_t session;
};

static int note_session(void *context, const tinyvm_session *session)
{
	struct search *search = context;

	if (session->pid == search->pid && !(session->flags & TINYVM_HAS_ENDED))
		search->session = session->id;
	return search->session != 0;
}

/* The session of the process that the request selects, or 0. */
static uint32_t find_session(struct request *request, struct error *err)
{
	const json_t *selector = json_object_get(request->body, "process");
	struct search search = {member_number(selector, "pid"), 0};

	if (member_text(selector, "tag"))
		error_set(err, ENOSYS, "selecting a process by its tag is not implemented");
	else if (tinyvm_sessions(request->vm, note_session, &search, err) >= 0 && !search.session)
		error_set(err, ENOENT, "process with pid %" PRId64 " not found", search.pid);
	return search.session;
}

/* The terminal takes the request's size, if that has one. */
static tinyvm_command *join(struct request *request, struct error *err)
{
	uint32_t session = find_session(request, err);
	AUTO_SETTINGS tinyvm_config *config =
		session ? tinyvm_config_new_in(server.tenant_context, err) : NULL;

	if (!config || tinyvm_config_set(config, "offset", FROM_NOW_ON, err) < 0 ||
	    set_window(config, request->body, err) < 0)
		return NULL;
	return tinyvm_attach(request->vm, session, config, err);
}

/* The same, for a request that only sends. The guest must have greeted it before it may leave. */
static tinyvm_command *visit(struct request *request, struct error *err)
{
	tinyvm_command *command = join(request, err);

	if (!command || await(request, command, TINYVM_STARTED, err))
		return command;
	tinyvm_command_close(command);
	return NULL;
}

/* The guest has taken all that was sent once it has let go. */
static int leave(struct request *request, tinyvm_command *command, struct error *err)
{
	if (!command || tinyvm_command_detach(command, err) < 0 ||
	    !await(request, command, TINYVM_DETACHED, err))
		return -1;
	return reply_json(request, MHD_HTTP_OK, json_object(), err);
}

int serve_attach(struct request *request, struct error *err)
{
	return stream_command(request, join(request, err), err);
}

int serve_resize(struct request *request, struct error *err)
{
	AUTO_COMMAND tinyvm_command *command = visit(request, err);

	return leave(request, command, err);
}

int serve_close_stdin(struct request *request, struct error *err)
{
	AUTO_COMMAND tinyvm_command *command = visit(request, err);

	if (!command || tinyvm_command_close_stdin(command, err) < 0)
		return -1;
	return leave(request, command, err);
}

int serve_input(struct request *request, struct error *err)
{
	const json_t *input = json_object_get(request->body, "input");
	const char *text = member_text(input, member_text(input, "pty") ? "pty" : "stdin");
	AUTO_BUF struct buf bytes = {0};

	if (wire_decode_bytes(text ? text : "", &bytes, err) < 0)
		return -1;
	AUTO_COMMAND tinyvm_command *command = visit(request, err);

	while (command && buf_size(&bytes)) {
		ssize_t taken =
			tinyvm_command_write(command, buf_data(&bytes), buf_size(&bytes), err);

		if (taken < 0)
			return -1;
		buf_consume(&bytes, (size_t)taken);
		if (buf_size(&bytes) && !await(request, command, TINYVM_WRITABLE, err))
			return -1;
	}
	return leave(request, command, err);
}

int serve_signal(struct request *request, struct error *err)
{
	const char *name = member_text(request->body, "signal");
	int64_t number = member_number(request->body, "signal");

	if (name && !strcmp(name, "SIGNAL_SIGKILL"))
		number = SIGKILL;
	if (name && !strcmp(name, "SIGNAL_SIGTERM"))
		number = SIGTERM;
	if (number != SIGKILL && number != SIGTERM)
		return error_set(err, EINVAL,
				 "the signal must be SIGNAL_SIGTERM or SIGNAL_SIGKILL");
	uint32_t session = find_session(request, err);

	if (!session || tinyvm_signal(request->vm, session, (int)number, err) < 0)
		return -1;
	return reply_json(request, MHD_HTTP_OK, json_object(), err);
}

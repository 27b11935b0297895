/*
 * logs: shows what ran. Output is reduced to plain lines behind a margin, so that a guest can
 * neither drive the reader's terminal nor pass its output off as a command or a status.
 */
#include <string.h>

#include "common/io.h"
#include "tools/tinyvm/cli.h"

#define MAX_LINE_BYTES (16 * KIB)
#define ESCAPE '\033'

struct view {
	uint32_t only_session; /* or 0 */
	bool raw, network, json;
	bool is_in_raw_line;
	uint64_t since_ns;
	uint64_t line_count, skipped_lines; /* of those since then */
	/* The line of output that is being gathered. */
	struct buf line;
	tinyvm_event source;
	uint64_t time_ns;
	enum {
		TEXT,
		AFTER_RETURN,
		AFTER_ESCAPE,
		IN_SEQUENCE,
		IN_STRING
	} state;
};

/* Counts a line, and says whether it is among those that were asked for. */
static bool wants_line(struct view *view, uint64_t time_ns)
{
	return time_ns >= view->since_ns && view->line_count++ >= view->skipped_lines;
}

/* The members that every line has. */
static json_t *begin_json(uint64_t time_ns, uint32_t session, const char *type)
{
	time_t seconds = (time_t)(time_ns / NS_PER_S);
	char date[32] = "";

	strftime(date, sizeof(date), "%FT%T", gmtime_r(&seconds, &(struct tm){0}));
	return json_pack("{so sI ss}", "time",
			 json_sprintf("%s.%03uZ", date, (unsigned)(time_ns / NS_PER_MS % 1000)),
			 "session", (json_int_t)session, "type", type);
}

static void print_json_text(uint64_t time_ns, uint32_t session, const char *type, const char *text)
{
	json_t *line = begin_json(time_ns, session, type);

	json_object_set_new(line, "text", json_of_text(text ? text : ""));
	print_json_line(line);
}

static void print_time(uint64_t time_ns)
{
	time_t seconds = (time_t)(time_ns / NS_PER_S);
	char date[32] = "";

	/* localtime() would look at the zone's file again for every line. */
	strftime(date, sizeof(date), "%F %T", localtime_r(&seconds, &(struct tm){0}));
	printf("%s ", date);
}

static void print_margin(uint64_t time_ns, uint32_t session, char mark)
{
	print_time(time_ns);
	if (session)
		printf("[%u] %c ", session, mark);
	else
		fputs("tinyvm: ", stdout);
}

static void print_line(struct view *view)
{
	bool is_stderr = view->source.type == TINYVM_STDERR;
	char *text = (char *)buf_data(&view->line);

	if (view->json) {
		AUTO_FREE char *copy = strndup(text ? text : "", buf_size(&view->line));

		print_json_text(view->time_ns, view->source.session,
				is_stderr ? "stderr" : "stdout", copy);
		return;
	}
	print_margin(view->time_ns, view->source.session, is_stderr ? '!' : '|');
	print_lines_safely(text, buf_size(&view->line));
	putchar('\n');
}

static void end_line(struct view *view)
{
	if (wants_line(view, view->time_ns))
		print_line(view);
	buf_consume(&view->line, SIZE_MAX);
	view->state = TEXT;
}

static void take_byte(struct view *view, char byte)
{
	if (byte == '\n' || buf_size(&view->line) == MAX_LINE_BYTES)
		end_line(view);
	if (byte == ESCAPE) {
		view->state = AFTER_ESCAPE;
	} else if (view->state == AFTER_ESCAPE && (byte < ' ' || byte > '/')) {
		view->state = byte == '['		     ? IN_SEQUENCE
			      : byte && strchr("]P_^", byte) ? IN_STRING
							     : TEXT;
	} else if (view->state == IN_SEQUENCE || view->state == IN_STRING) {
		if (view->state == IN_SEQUENCE ? byte >= '@' : byte == '\a')
			view->state = TEXT;
	} else if (byte == '\r') {
		view->state = AFTER_RETURN;
	} else if (byte != '\n' && view->state != AFTER_ESCAPE) {
		/* What a bare return would have painted over gets a line of its own. */
		if (view->state == AFTER_RETURN && buf_size(&view->line))
			end_line(view);
		view->state = TEXT;
		buf_put_u8(&view->line, (uint8_t)byte);
	}
}

static void print_arguments(const tinyvm_event *entry)
{
	for (size_t at = 0, length; at < entry->size; at += length + 1) {
		length = strnlen(entry->data + at, entry->size - at);
		AUTO_FREE char *word = strndup(entry->data + at, length);

		fputs(at ? " " : "", stdout);
		print_word(word ? word : "");
	}
	puts(entry->size ? "" : "(a shell)");
}

static void print_remark(uint64_t time_ns, const tinyvm_event *entry)
{
	AUTO_FREE char *text = strndup(entry->data, entry->size);

	print_margin(time_ns, entry->session, entry->type == TINYVM_STARTED ? '$' : '=');
	if (entry->type == TINYVM_STARTED) {
		print_arguments(entry);
		return;
	}
	if (entry->type == TINYVM_SKIPPED && !entry->session)
		printf("the log was rotated, and some entries may be missing here");
	else if (entry->type == TINYVM_SKIPPED)
		printf("%zu bytes of output left out", entry->size);
	else if (entry->type == TINYVM_EXITED)
		printf("exit %d%s%s%s", entry->status,
		       entry->flags & TINYVM_TIMED_OUT ? ", timed out" : "",
		       entry->flags & TINYVM_OUT_OF_MEMORY ? ", out of memory" : "",
		       entry->size ? ": " : "");
	print_safely(text ? text : "");
	putchar('\n');
}

static void print_json_remark(uint64_t time_ns, const tinyvm_event *entry)
{
	AUTO_FREE char *text =
		strndup(entry->data, entry->type == TINYVM_SKIPPED ? 0 : entry->size);
	json_t *line = begin_json(time_ns, entry->session,
				  entry->type == TINYVM_STARTED	  ? "started"
				  : entry->type == TINYVM_EXITED  ? "exited"
				  : entry->type == TINYVM_SKIPPED ? "skipped"
								  : "remark");
	struct reader words = {.data = (const uint8_t *)entry->data, .size_bytes = entry->size};

	if (entry->type == TINYVM_STARTED) {
		json_t *command = json_array();

		while (words.size_bytes && !words.failed)
			json_array_append_new(command, json_of_text(reader_string(&words)));
		json_object_set_new(line, "command", command);
	} else if (entry->type == TINYVM_SKIPPED) {
		json_object_set_new(line, "bytes",
				    json_integer((json_int_t)MIN(entry->size, INT64_MAX)));
	} else {
		json_object_set_new(line, "text", json_of_text(text ? text : ""));
	}
	if (entry->type == TINYVM_EXITED)
		json_object_set_new(line, "status", json_integer(entry->status));
	print_json_line(line);
}

/* The entry starts with the broker's own time, in another form. */
static int print_decision(struct view *view, uint64_t time_ns, const tinyvm_event *entry)
{
	AUTO_FREE char *line = strndup(entry->data, entry->size);
	const char *space = line ? strchr(line, ' ') : NULL;

	if (!wants_line(view, time_ns))
		return 0;
	if (view->json) {
		print_json_text(time_ns, 0, "network", space ? space + 1 : "");
	} else {
		print_time(time_ns);
		print_safely(space ? space + 1 : "");
		putchar('\n');
	}
	return fflush(stdout) == EOF;
}

static int print_raw(struct view *view, uint64_t time_ns, const tinyvm_event *entry)
{
	const char *data = entry->data, *end = data + entry->size;

	if (time_ns < view->since_ns || !entry->size)
		return 0;
	while (data < end && view->line_count < view->skipped_lines) {
		const char *newline = memchr(data, '\n', (size_t)(end - data));

		view->line_count += newline != NULL;
		data = newline ? newline + 1 : end;
	}
	view->is_in_raw_line = end[-1] != '\n';
	return io_write_all(entry->type == TINYVM_STDOUT ? STDOUT_FILENO : STDERR_FILENO, data,
			    (size_t)(end - data)) < 0;
}

/* Some views leave tinyvm's own remarks out, but must not hide that entries are missing. */
static void warn_of_gap(const tinyvm_event *entry)
{
	AUTO_FREE char *text = strndup(entry->data, entry->size);

	say("%s", text ? text : "the log is damaged");
}

static int show_entry(void *context, uint64_t time_ns, const tinyvm_event *entry)
{
	struct view *view = context;
	bool is_output =
		entry->session && (entry->type == TINYVM_STDOUT || entry->type == TINYVM_STDERR);

	if (entry->type == TINYVM_RESIZED)
		return 0;
	if (entry->flags & TINYVM_MARKS_GAP && view->skipped_lines != UINT64_MAX &&
	    (view->raw || view->network || view->only_session))
		warn_of_gap(entry);
	if ((view->only_session && entry->session != view->only_session) ||
	    view->network != (entry->type == TINYVM_NETWORK))
		return 0;
	if (view->network)
		return print_decision(view, time_ns, entry);
	if (view->raw)
		return is_output && print_raw(view, time_ns, entry);
	if (entry->session != view->source.session || entry->type != view->source.type) {
		if (buf_size(&view->line))
			end_line(view);
		view->state = TEXT;
	}
	view->source = *entry;
	view->time_ns = time_ns;
	for (size_t i = 0; is_output && i < entry->size; i++)
		take_byte(view, entry->data[i]);
	if (!is_output && wants_line(view, time_ns))
		(view->json ? print_json_remark : print_remark)(time_ns, entry);
	return fflush(stdout) == EOF;
}

static int parse_since(const struct invocation *call, uint64_t *since_ns, struct error *err)
{
	static const char *const forms[] = {"%F %T", "%F %R", "%FT%T", "%FT%R", "%F", "%T", "%R"};
	const char *text = record_get(&call->own, "since", 0);
	uint64_t now = clock_ns(CLOCK_REALTIME);

	for (size_t i = 0; text && i < ARRAY_SIZE(forms); i++) {
		struct tm time = {0};

		localtime_r(&(time_t){(time_t)(now / NS_PER_S)}, &time);
		time.tm_hour = time.tm_min = time.tm_sec = 0;
		time.tm_isdst = -1;
		const char *end = strptime(text, forms[i], &time);

		if (end && !*end) {
			*since_ns = (uint64_t)MAX(mktime(&time), 0) * NS_PER_S;
			return 0;
		}
	}
	if (!text)
		return 0;
	if (!*text || tinyvm_config_set(call->config, "timeout", text, err) < 0)
		return error_set(
			err, EINVAL,
			"--since '%.80s' is not a time; write it as in 2h, 09:30 or '2026-03-01 09:30'",
			text);
	*since_ns = now - MIN(tinyvm_config_number(call->config, "timeout") * NS_PER_MS, now);
	return 0;
}

static int show_all(tinyvm *vm, struct view *view, unsigned flags, struct error *err)
{
	int result =
		tinyvm_logs_with(vm, flags | (view->raw || view->network ? 0 : TINYVM_LOG_RENDER),
				 show_entry, view, err);

	if (buf_size(&view->line))
		end_line(view);
	buf_free(&view->line);
	return result;
}

/* By reading it all once, and showing none of it. */
static int skip_to_tail(tinyvm *vm, struct view *view, uint64_t tail_lines, struct error *err)
{
	struct view counting = *view;

	counting.skipped_lines = UINT64_MAX;
	if (show_all(vm, &counting, 0, err) < 0)
		return -1;
	uint64_t line_count = counting.line_count + counting.is_in_raw_line;

	view->skipped_lines = line_count - MIN(tail_lines, line_count);
	return 0;
}

int run_logs(struct invocation *call, struct error *err)
{
	struct view view = {.raw = args_has(call, "raw"),
			    .network = args_has(call, "net"),
			    .json = args_has(call, "json")};
	bool is_cast = args_has(call, "asciicast");
	uint64_t tail_lines = 0;

	if (parse_session(call->operands[1], &view.only_session, err) < 0 ||
	    parse_since(call, &view.since_ns, err) < 0 ||
	    args_count(call, "tail", 0, &tail_lines, err) < 0)
		return -1;
	if (view.raw && view.json)
		return error_set(err, EINVAL, "--raw and --json are two forms; choose one");
	if (is_cast && (view.raw || view.json || view.network || view.since_ns ||
			args_has(call, "tail") || args_has(call, "follow")))
		return error_set(err, EINVAL,
				 "--asciicast records one whole session; give no other option");
	if (view.network && (view.raw || view.only_session))
		say("%s has no effect with --net", view.raw ? "--raw" : "a session's number");
	if (view.network)
		view.only_session = 0;
	AUTO_VM tinyvm *vm = tinyvm_open(call->operands[0], err);

	if (!vm || (args_has(call, "tail") && skip_to_tail(vm, &view, tail_lines, err) < 0))
		return -1;
	return is_cast ? asciicast_print(vm, view.only_session, err)
		       : show_all(vm, &view, args_has(call, "follow") ? TINYVM_LOG_FOLLOW : 0, err);
}

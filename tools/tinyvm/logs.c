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
	bool raw, network;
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

static void end_line(struct view *view)
{
	char *text = (char *)buf_data(&view->line);

	print_margin(view->time_ns, view->source.session,
		     view->source.type == TINYVM_STDERR ? '!' : '|');
	for (size_t at = 0, length; at < buf_size(&view->line); at += length + 1) {
		const char *tab = memchr(text + at, '\t', buf_size(&view->line) - at);

		length = tab ? (size_t)(tab - text) - at : buf_size(&view->line) - at;
		text_make_printable(text + at, length);
	}
	if (text)
		fwrite(text, 1, buf_size(&view->line), stdout);
	putchar('\n');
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

/* The entry starts with the broker's own time, in another form. */
static int print_decision(uint64_t time_ns, const tinyvm_event *entry)
{
	AUTO_FREE char *line = strndup(entry->data, entry->size);
	const char *space = line ? strchr(line, ' ') : NULL;

	print_time(time_ns);
	print_safely(space ? space + 1 : "");
	return putchar('\n') == EOF || fflush(stdout) == EOF;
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

	if (entry->flags & TINYVM_MARKS_GAP && (view->raw || view->network || view->only_session))
		warn_of_gap(entry);
	if ((view->only_session && entry->session != view->only_session) ||
	    view->network != (entry->type == TINYVM_NETWORK))
		return 0;
	if (view->network)
		return print_decision(time_ns, entry);
	if (view->raw)
		return is_output &&
		       io_write_all(entry->type == TINYVM_STDOUT ? STDOUT_FILENO : STDERR_FILENO,
				    entry->data, entry->size) < 0;
	if (entry->session != view->source.session || entry->type != view->source.type) {
		if (buf_size(&view->line))
			end_line(view);
		view->state = TEXT;
	}
	view->source = *entry;
	view->time_ns = time_ns;
	for (size_t i = 0; is_output && i < entry->size; i++)
		take_byte(view, entry->data[i]);
	if (!is_output)
		print_remark(time_ns, entry);
	return fflush(stdout) == EOF;
}

int run_logs(struct invocation *call, struct error *err)
{
	struct view view = {.raw = args_has(call, "raw"), .network = args_has(call, "net")};

	if (parse_session(call->operands[1], &view.only_session, err) < 0)
		return -1;
	if (view.network && (view.raw || view.only_session))
		say("%s has no effect with --net", view.raw ? "--raw" : "a session's number");
	if (view.network)
		view.only_session = 0;
	AUTO_VM tinyvm *vm = tinyvm_open(call->operands[0], err);
	int result = vm ? tinyvm_logs(vm, args_has(call, "follow"), show_entry, &view, err) : -1;

	if (buf_size(&view.line))
		end_line(&view);
	buf_free(&view.line);
	return result;
}

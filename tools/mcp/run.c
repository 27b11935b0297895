/* The tool `run`: one command, with a bound on its time and on what is kept of its output. */
#include <poll.h>
#include <string.h>

#include "tools/mcp/mcp.h"

#define DEFAULT_TIMEOUT_MS 120000
#define MAX_TIMEOUT_S (7 * 24 * 3600)
#define HEAD_BYTES (8 * KIB)
#define TAIL_BYTES (24 * KIB)
#define IN_BEST_SHELL "command -v bash >/dev/null && exec bash -c \"$0\"; exec sh -c \"$0\""

struct excerpt {
	struct buf head, tail;
	uint64_t dropped_bytes;
};

struct output {
	struct excerpt out, err;
};

static void free_output(struct output *output)
{
	struct buf *all[] = {&output->out.head, &output->out.tail, &output->err.head,
			     &output->err.tail};

	for (size_t i = 0; i < ARRAY_SIZE(all); i++)
		buf_free(all[i]);
}

static void keep(struct excerpt *excerpt, const char *data, size_t size_bytes)
{
	size_t head_bytes = MIN(size_bytes, HEAD_BYTES - buf_size(&excerpt->head));

	buf_put(&excerpt->head, data, head_bytes);
	buf_put(&excerpt->tail, data + head_bytes, size_bytes - head_bytes);
	size_t excess_bytes = buf_size(&excerpt->tail) - MIN(buf_size(&excerpt->tail), TAIL_BYTES);

	buf_consume(&excerpt->tail, excess_bytes);
	excerpt->dropped_bytes += excess_bytes;
}

static void begin_line(struct buf *text)
{
	if (buf_size(text) && buf_data(text)[buf_size(text) - 1] != '\n')
		buf_put_u8(text, '\n');
}

static void put_excerpt(struct buf *text, const struct excerpt *excerpt)
{
	buf_put(text, buf_data(&excerpt->head), buf_size(&excerpt->head));
	if (excerpt->dropped_bytes)
		buf_printf(text, "\n[%" PRIu64 " bytes left out]\n", excerpt->dropped_bytes);
	buf_put(text, buf_data(&excerpt->tail), buf_size(&excerpt->tail));
}

static void report(struct mcp_call *call, const struct output *output, const tinyvm_event *end,
		   uint64_t timeout_ms)
{
	struct buf *text = &call->text;

	put_excerpt(text, &output->out);
	if (buf_size(&output->err.head)) {
		begin_line(text);
		buf_printf(text, "[stderr]\n");
		put_excerpt(text, &output->err);
	}
	call->has_failed = end->status;
	if (!end->status) {
		buf_printf(text, "%s", buf_size(text) ? "" : "[no output]");
		return;
	}
	begin_line(text);
	buf_printf(text, "[exit status %d", end->status);
	if (end->flags & TINYVM_TIMED_OUT)
		buf_printf(text, ": timed out after %g s", (double)timeout_ms / 1e3);
	else if (end->flags & TINYVM_OUT_OF_MEMORY)
		buf_printf(text, ": the sandbox ran out of memory");
	else if (end->size)
		buf_printf(text, ": %.*s", (int)end->size, end->data);
	buf_printf(text, "]");
}

/* Sends what it takes of the rest of the input, and then its end. Afterwards `data` is NULL. */
static int feed(tinyvm_command *command, struct reader *input, struct error *err)
{
	if (!input->data)
		return 0;
	ssize_t taken = input->size_bytes
				? tinyvm_command_write(command, input->data, input->size_bytes, err)
				: 0;

	if (taken < 0)
		return -1;
	reader_bytes(input, (size_t)taken);
	if (input->size_bytes)
		return 0;
	input->data = NULL;
	return tinyvm_command_close_stdin(command, err);
}

static int follow(struct mcp_call *call, tinyvm_command *command, uint64_t timeout_ms,
		  struct error *err)
{
	const json_t *given = json_object_get(call->arguments, "stdin");
	struct reader input = {
		(const uint8_t *)(mcp_text(call, "stdin") ? mcp_text(call, "stdin") : ""),
		.size_bytes = json_string_length(given)};
	__attribute__((cleanup(free_output))) struct output output = {0};
	const tinyvm_event *event;

	for (;;) {
		/* A command that has ended takes no more, and its last events tell why. */
		feed(command, &input, err);
		int got = tinyvm_command_read(command, &event, 0, err);
		struct pollfd fds[] = {{call->cancel_fd, POLLIN, 0},
				       {tinyvm_command_fd(command), POLLIN, 0}};

		if (got < 0)
			return -1;
		if (poll(fds, ARRAY_SIZE(fds), got ? 0 : -1) > 0 && fds[0].revents)
			return error_set(err, ECANCELED, "it was cancelled");
		if (got && (event->type == TINYVM_STDOUT || event->type == TINYVM_STDERR))
			keep(event->type == TINYVM_STDOUT ? &output.out : &output.err, event->data,
			     event->size);
		if (got && event->type == TINYVM_EXITED) {
			report(call, &output, event, timeout_ms);
			return 0;
		}
		if (got && event->type == TINYVM_DETACHED) {
			buf_printf(&call->text, "It runs in the background.");
			return 0;
		}
	}
}

/* The user's --timeout is the default, and the most. Otherwise a background command has none. */
static uint64_t choose_timeout(const struct mcp_call *call, const tinyvm_config *policy,
			       bool is_background)
{
	uint64_t limit_ms = tinyvm_config_number(policy, "timeout");
	uint64_t wanted_ms =
		MIN(mcp_count(call, "timeout_seconds"), (uint64_t)MAX_TIMEOUT_S) * 1000;

	if (limit_ms)
		return wanted_ms ? MIN(wanted_ms, limit_ms) : limit_ms;
	return wanted_ms || is_background ? wanted_ms : DEFAULT_TIMEOUT_MS;
}

static int run_with(struct mcp_call *call, tinyvm_config *config, struct error *err)
{
	bool is_background = json_is_true(json_object_get(call->arguments, "background"));
	uint64_t timeout_ms = choose_timeout(call, config, is_background);
	const char *argv[] = {"/bin/sh", "-c", IN_BEST_SHELL, mcp_text(call, "command"), NULL};
	const char *workdir = mcp_text(call, "workdir");
	char timeout[32];

	if (is_background && mcp_text(call, "stdin") && *mcp_text(call, "stdin"))
		return error_set(err, EINVAL,
				 "a background command has no stdin; have it read a file");
	snprintf(timeout, sizeof(timeout), "%" PRIu64 "ms", timeout_ms);
	if (tinyvm_config_set(config, "timeout", timeout, err) < 0 ||
	    tinyvm_config_set(config, "detach", is_background ? "true" : "false", err) < 0 ||
	    (workdir && *workdir && tinyvm_config_set(config, "workdir", workdir, err) < 0))
		return -1;
	AUTO_SANDBOX struct mcp_sandbox *sandbox = mcp_sandbox_take(mcp_text(call, "sandbox"), err);
	tinyvm_command *command = sandbox ? tinyvm_exec(sandbox->vm, argv, config, err) : NULL;
	int result = command ? follow(call, command, timeout_ms, err) : -1;

	tinyvm_command_close(command);
	return result;
}

int mcp_run(struct mcp_call *call, struct error *err)
{
	AUTO_SETTINGS tinyvm_config *config = mcp_new_config(err);

	return config ? run_with(call, config, err) : -1;
}

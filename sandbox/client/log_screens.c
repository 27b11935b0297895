/* Reads a log as its sessions' readers saw it: each full-screen session passes through a terminal.
 */
#include <signal.h>
#include <string.h>
#include <sys/socket.h>

#include "common/io.h"
#include "common/spawn.h"
#include "contracts/screen_proto.h"
#include "sandbox/client/handle.h"
#include "sandbox/settings/install.h"

/* Any more at once are read as plain text. */
#define MAX_TERMINALS 16
#define PATIENCE_NS (30 * NS_PER_S)
#define FAILURE_REMARK "a screen could not be rendered here, and goes on as plain text"

struct terminal {
	uint32_t session; /* 0 if this one is free */
	uint8_t size[4];  /* as TINYVM_RESIZED has it; or zeros */
	pid_t pid;	  /* of its tinyvm-screen; 0 until the session moves its cursor */
	int fd;
};

struct rendering {
	tinyvm_log_fn *each;
	void *context;
	int verdict; /* the first result of `each` that was not 0 */
	struct terminal terminals[MAX_TERMINALS];
};

static void pass_on(struct rendering *rendering, uint64_t time_ns, const tinyvm_event *entry)
{
	if (!rendering->verdict)
		rendering->verdict = rendering->each(rendering->context, time_ns, entry);
}

static void release(struct terminal *terminal)
{
	if (terminal->pid) {
		close_fd(&terminal->fd);
		kill(terminal->pid, SIGKILL);
		spawn_reap(terminal->pid);
	}
	*terminal = (struct terminal){0};
}

static void give_up(struct rendering *rendering, struct terminal *terminal, uint64_t time_ns)
{
	release(terminal);
	pass_on(rendering, time_ns,
		&(tinyvm_event){TINYVM_STDERR, .data = FAILURE_REMARK,
				.size = strlen(FAILURE_REMARK)});
}

static void ask(struct rendering *rendering, struct terminal *terminal, enum screen_frame type,
		uint64_t time_ns, const void *data, size_t size_bytes)
{
	AUTO_BUF struct buf out = {0}, in = {0};
	size_t begun = frame_begin(&out, type);
	struct frame frame;

	if (!terminal->pid)
		return;
	buf_put_u64(&out, time_ns);
	buf_put(&out, data, size_bytes);
	frame_end(&out, begun);
	if (out.failed || io_send_all(terminal->fd, buf_data(&out), buf_size(&out)) < 0 ||
	    frame_receive(terminal->fd, &in, SCREEN_MAX_ANSWER_BYTES, now_ns() + PATIENCE_NS,
			  &frame, &(struct error){0}) < 0) {
		give_up(rendering, terminal, time_ns);
		return;
	}
	while (frame.payload.size_bytes && !frame.payload.failed) {
		uint64_t shown_ns = reader_u64(&frame.payload);

		buf_consume(&out, SIZE_MAX);
		buf_printf(&out, "%s\n", reader_string(&frame.payload));
		pass_on(rendering, shown_ns,
			&(tinyvm_event){TINYVM_STDOUT, terminal->session,
					(const char *)buf_data(&out), .size = buf_size(&out)});
	}
}

static void start(struct rendering *rendering, struct terminal *terminal, uint64_t time_ns)
{
	char prefix[PATH_MAX];
	struct error ignored;
	int ends[2];

	if (install_prefix(prefix, &ignored) < 0 ||
	    socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0) {
		give_up(rendering, terminal, time_ns);
		return;
	}
	AUTO_CLOSE int ours = ends[0];
	AUTO_CLOSE int theirs = ends[1];
	pid_t pid = spawn_helper(prefix, (const char *[]){SCREEN_PROGRAM, NULL},
				 (int[]){-1, -1, -1, theirs}, SCREEN_FD + 1, &ignored);

	if (pid < 0) {
		give_up(rendering, terminal, time_ns);
		return;
	}
	close_fd(&theirs);
	terminal->pid = pid;
	terminal->fd = take_fd(&ours);
	if (terminal->size[0] || terminal->size[1])
		ask(rendering, terminal, SCREEN_RESIZE, time_ns, terminal->size,
		    sizeof(terminal->size));
}

/* Whether it has a control sequence that leaves the line, or switches to the other screen. */
static bool moves_about(const char *data, size_t size_bytes)
{
	for (const char *end = data + size_bytes, *at = data;
	     (at = memmem(at, (size_t)(end - at), "\033[", 2));) {
		const char *start = at += 2;

		while (at < end && *at >= '0' && *at <= '?')
			at++;
		if (at < end && ((*at && strchr("ABFHfd", *at)) ||
				 (at - start == 5 && !memcmp(start, "?1049", 5))))
			return true;
	}
	return false;
}

static struct terminal *find(struct rendering *rendering, uint32_t session)
{
	for (size_t i = 0; i < MAX_TERMINALS; i++) {
		if (rendering->terminals[i].session == session)
			return &rendering->terminals[i];
	}
	return NULL;
}

static void finish(struct rendering *rendering, struct terminal *terminal, uint64_t time_ns)
{
	ask(rendering, terminal, SCREEN_END, time_ns, NULL, 0);
	release(terminal);
}

static int take_entry(void *context, uint64_t time_ns, const tinyvm_event *entry)
{
	struct rendering *rendering = context;
	struct terminal *terminal =
		entry && entry->session ? find(rendering, entry->session) : NULL;

	/* The log has no more for now, so what is on the screens has been there long enough. */
	for (size_t i = 0; !entry && i < MAX_TERMINALS; i++)
		ask(rendering, &rendering->terminals[i], SCREEN_OUTPUT, time_ns, NULL, 0);
	if (!entry)
		return rendering->verdict;
	if (terminal && (entry->type == TINYVM_STARTED || entry->type == TINYVM_EXITED)) {
		finish(rendering, terminal, time_ns);
		terminal = NULL;
	}
	if (!terminal && (entry->flags & TINYVM_ON_TERMINAL || entry->type == TINYVM_RESIZED) &&
	    (terminal = find(rendering, 0)))
		terminal->session = entry->session;
	if (terminal && entry->type == TINYVM_RESIZED &&
	    memcmp(terminal->size, entry->data, sizeof(terminal->size)) != 0) {
		memcpy(terminal->size, entry->data, sizeof(terminal->size));
		ask(rendering, terminal, SCREEN_RESIZE, time_ns, entry->data, entry->size);
	}
	if (terminal && entry->type == TINYVM_STDOUT && !terminal->pid &&
	    moves_about(entry->data, entry->size))
		start(rendering, terminal, time_ns);
	if (terminal && entry->type == TINYVM_STDOUT && terminal->pid)
		ask(rendering, terminal, SCREEN_OUTPUT, time_ns, entry->data, entry->size);
	else
		pass_on(rendering, time_ns, entry);
	return rendering->verdict;
}

int tinyvm_logs_with(tinyvm *vm, unsigned flags, tinyvm_log_fn *each, void *context,
		     struct error *err)
{
	struct rendering rendering = {.each = each, .context = context};
	unsigned reading = LOG_WITH_SIZES | (flags & TINYVM_LOG_FOLLOW ? LOG_FOLLOW : 0);

	if (!(flags & TINYVM_LOG_RENDER))
		return logs_read_all(vm, reading, each, context, err);
	int result = logs_read_all(vm, reading | LOG_WITH_PAUSES, take_entry, &rendering, err);

	for (size_t i = 0; i < MAX_TERMINALS; i++)
		finish(&rendering, &rendering.terminals[i], 0);
	return result;
}

/* boot: a bare machine, with its serial port on our stdin and stdout. */
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>

#include "common/initcalls.h"
#include "common/io.h"
#include "tools/tinyvm/cli.h"
#include "tools/tinyvm/terminal.h"

struct console {
	int fd;
	bool stdin_open;
	uint64_t deadline_ns;
	struct buf input, output;
	struct key_watch keys;
	struct buf *log; /* gets a copy of the output, unless it is NULL */
};

/* Each returns false when the machine should stop. */
static bool move_output(struct console *console)
{
	struct buf *output = &console->output;

	if (!buf_size(output) && buf_read(output, console->fd, FRAME_DATA_BYTES) <= 0) {
		console->fd = -1;
		return true;
	}
	ssize_t done = terminal_write(STDOUT_FILENO, buf_data(output), buf_size(output),
				      console->deadline_ns);

	terminal_note_output(buf_data(output), (size_t)MAX(done, 0));
	if (console->log && buf_size(console->log) < INITCALLS_MAX_LOG_BYTES)
		buf_put(console->log, buf_data(output), (size_t)MAX(done, 0));
	buf_consume(output, (size_t)MAX(done, 0));
	return done >= 0;
}

static bool read_input(struct console *console)
{
	AUTO_BUF struct buf typed = {0};
	ssize_t got = buf_read(&typed, STDIN_FILENO, 4 * KIB);

	console->stdin_open = got > 0 || (got < 0 && errno == EAGAIN);
	return !key_watch_scan(&console->keys, buf_data(&typed), buf_size(&typed), &console->input);
}

/* Fills in the ending only if it is we who end the run. */
static void relay_console(struct console *console, tinyvm *vm, struct ending *ending)
{
	struct error ignored;

	while (!ending->reason) {
		bool ended = tinyvm_wait(vm, TINYVM_ENDED, 0, &ignored),
		     backlog = buf_size(&console->input);
		bool has_output = buf_size(&console->output);
		struct pollfd fds[] = {
			{console->fd, POLLIN | (backlog ? POLLOUT : 0), 0},
			{console->stdin_open && !backlog ? STDIN_FILENO : -1, POLLIN, 0},
			{tinyvm_fd(vm, &ignored), POLLIN, 0}};
		uint64_t wake_ns =
			console->keys.release_ns ? console->keys.release_ns : console->deadline_ns;

		terminal_poll(fds, ARRAY_SIZE(fds), ended || has_output ? 1 : wake_ns);
		report_warnings(vm);
		has_output |= fds[0].revents & ~POLLOUT;
		if (ended && !has_output)
			return;
		int signal = has_output && !move_output(console) ? SIGPIPE : terminal_next_signal();

		if (signal && signal != SIGWINCH)
			*ending = (struct ending){STATUS_SIGNAL_BASE + signal, "interrupted",
						  .signal = signal};
		else if (console->deadline_ns && now_ns() >= console->deadline_ns)
			*ending = (struct ending){STATUS_TIMED_OUT, .reason = "timeout"};
		else if (fds[1].revents && !read_input(console))
			*ending = (struct ending){.reason = "stopped"};
		if (console->keys.release_ns && now_ns() >= console->keys.release_ns)
			key_watch_release(&console->keys, &console->input);
		if (buf_send(&console->input, console->fd) < 0)
			buf_free(&console->input);
	}
}

/* What to say if the machine ends before the moment that was to stop it, or NULL if there is none.
 */
static const char *if_missed(const tinyvm_config *config)
{
	if (tinyvm_config_get(config, "until-console", 0))
		return "the text of --until-console did not appear";
	if (tinyvm_config_get(config, "until-port", 0))
		return "the port of --until-port did not accept";
	return tinyvm_config_number(config, "until-marker") ? "no boot marker was written" : NULL;
}

/* For a bare machine, powering off and rebooting are the ordinary ways to finish. */
static void judge(const tinyvm_config *config, tinyvm *vm, struct ending *ending)
{
	static const char *const ordinary[] = {"halt", "reboot", "stopped"};
	AUTO_ANSWER tinyvm_record *outcome = tinyvm_outcome(vm, &ending->text);

	if (!outcome)
		return;
	if (if_missed(config) && !tinyvm_record_get(outcome, "time.boot_marker", 0)) {
		error_set(&ending->text, ECONNRESET, "%s: %s", if_missed(config),
			  answer_text(outcome, "message"));
		return;
	}
	for (size_t i = 0; i < ARRAY_SIZE(ordinary); i++) {
		if (!strcmp(answer_text(outcome, "reason"), ordinary[i]))
			*ending = (struct ending){.reason = ordinary[i]};
	}
	if (!ending->reason)
		error_set(&ending->text, (int)answer_number(outcome, "code"), "%s",
			  answer_text(outcome, "message"));
}

int run_boot(struct invocation *call, struct error *err)
{
	uint64_t timeout_ms = tinyvm_config_number(call->config, "timeout");
	bool wants_initcalls = tinyvm_config_number(call->config, "initcalls");
	struct ending ending = {.status = -1};
	AUTO_RECORD struct record initcalls = {0};
	AUTO_BUF struct buf log = {0};

	if ((call->operand_count &&
	     tinyvm_config_set(call->config, "image", call->operands[0], err) < 0) ||
	    timeline_prepare(call->config, err) < 0 || report_prepare(call, err) < 0)
		return -1;
	AUTO_VM tinyvm *vm =
		tinyvm_create(call->config, TINYVM_BARE | TINYVM_NO_WAIT, &ending.text);

	if (!vm)
		return report_ending(call, NULL, &ending, NULL);
	struct console console = {tinyvm_console_fd(vm), tinyvm_console_fd(vm) >= 0,
				  .deadline_ns = timeout_ms ? now_ns() + timeout_ms * NS_PER_MS : 0,
				  .log = wants_initcalls ? &log : NULL};

	terminal_catch_signals();
	if (console.stdin_open && isatty(STDIN_FILENO) && isatty(STDOUT_FILENO)) {
		console.keys.keys = tinyvm_config_number(call->config, "detach-keys");
		if (console.keys.keys)
			say("%s stops the machine", setting_text(call->config, "detach-keys"));
		terminal_enter_raw();
	}
	relay_console(&console, vm, &ending);
	terminal_restore();
	terminal_release_signals();
	buf_free(&console.input);
	buf_free(&console.output);
	buf_free(&console.keys.held);
	if (!ending.reason)
		judge(call->config, vm, &ending);
	else if (tinyvm_stop(vm, 0, err) < 0)
		say_error(err);
	const char *console_file = tinyvm_config_get(call->config, "console", 0);
	struct stat info;

	if (wants_initcalls && console_file && stat(console_file, &info) == 0 &&
	    S_ISREG(info.st_mode))
		io_read_file(AT_FDCWD, console_file, INITCALLS_MAX_LOG_BYTES, &log);
	initcalls_parse(&log, &initcalls);
	if (wants_initcalls && !buf_size(&initcalls.entries))
		say("the console has no initcalls; the kernel needs CONFIG_PRINTK and console=ttyS0");
	return report_ending(call, vm, &ending, &initcalls);
}

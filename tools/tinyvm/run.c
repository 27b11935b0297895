/* run, exec and attach: the subcommands that end in a command's session. */
#include <string.h>

#include "tools/tinyvm/cli.h"
#include "tools/tinyvm/terminal.h"

/* Adds NAME=VALUE unless the user has set NAME. */
static int add_default_variable(tinyvm_config *config, const char *pair, struct error *err)
{
	const char *own;

	for (size_t i = 0; (own = tinyvm_config_get(config, "env", i)); i++) {
		if (!strncmp(own, pair, strcspn(pair, "=") + 1))
			return 0;
	}
	return tinyvm_config_set(config, "env", pair, err);
}

/* The terminal is ours, but an image knows best which locales it has. */
static int pass_on(tinyvm_config *config, const char *pair, bool has_terminal, struct error *err)
{
	if (has_terminal && (!strncmp(pair, "TERM=", 5) || !strncmp(pair, "COLORTERM=", 10)))
		return add_default_variable(config, pair, err);
	if (!strncmp(pair, "LANG=", 5) || !strncmp(pair, "LC_", 3))
		return tinyvm_config_set(config, "fallback-env", pair, err);
	return 0;
}

static int copy_window(tinyvm_config *config, struct error *err)
{
	struct winsize window;
	char text[16];

	if (tinyvm_config_get(config, "tty-size", 0) || !terminal_window(&window))
		return 0;
	snprintf(text, sizeof(text), "%ux%u", window.ws_row, window.ws_col);
	return tinyvm_config_set(config, "tty-size", text, err);
}

/* What a command takes from where it is typed. None of it is stored with the sandbox. */
static int add_surroundings(tinyvm_config *config, struct error *err)
{
	bool interactive = !tinyvm_config_number(config, "detach") && isatty(STDIN_FILENO) &&
			   isatty(STDOUT_FILENO);

	if (interactive && !tinyvm_config_get(config, "tty", 0) &&
	    tinyvm_config_set(config, "tty", "true", err) < 0)
		return -1;
	bool has_terminal = tinyvm_config_number(config, "tty");

	for (char **pair = environ; *pair; pair++) {
		if (strchr(*pair, '=') && pass_on(config, *pair, has_terminal, err) < 0)
			return -1;
	}
	return has_terminal ? copy_window(config, err) : 0;
}

static void follow(struct invocation *call, tinyvm *vm, tinyvm_command *command,
		   struct ending *ending)
{
	if (command)
		stream_command(call, vm, command, ending);
	tinyvm_command_close(command);
	if (ending->reason && !strcmp(ending->reason, "detached") &&
	    !tinyvm_config_number(call->config, "detach"))
		error_set(&ending->text, 0, "detached; `tinyvm attach %s %u` comes back",
			  tinyvm_name(vm), ending->session);
}

struct search {
	char *const *argv;
	uint32_t found;
};

static int match_session(void *context, const tinyvm_session *session)
{
	const unsigned left = TINYVM_ON_TERMINAL | TINYVM_IS_DETACHED;
	struct search *search = context;
	size_t i = 0;

	while (search->argv[i] && session->argv[i] && !strcmp(search->argv[i], session->argv[i]))
		i++;
	if (!search->argv[i] && !session->argv[i] && !session->client_count &&
	    (session->flags & (left | TINYVM_HAS_ENDED)) == left)
		search->found = session->id;
	return 0;
}

/* The session in which an earlier terminal has left this very command; or 0. */
static uint32_t find_left_session(const struct invocation *call, tinyvm *vm)
{
	struct search search = {call->command, 0};

	if (tinyvm_origin_of(vm) == TINYVM_JOINED &&
	    tinyvm_config_number(call->config, "detach-on-hangup") &&
	    tinyvm_config_number(call->config, "tty") &&
	    !tinyvm_config_number(call->config, "detach"))
		tinyvm_sessions(vm, match_session, &search, &(struct error){0});
	return search.found;
}

static void execute(struct invocation *call, tinyvm *vm, struct ending *ending)
{
	terminal_catch_signals();
	if (add_surroundings(call->config, &ending->text) < 0)
		return;
	needless_check_terminal(call);
	uint32_t session = find_left_session(call, vm);

	call->is_attaching = session;
	if (session)
		say("attaching to session %u, which is still running this command", session);
	follow(call, vm,
	       session ? tinyvm_attach(vm, session, call->config, &ending->text)
		       : tinyvm_exec(vm, (const char *const *)call->command, call->config,
				     &ending->text),
	       ending);
}

/* A sandbox that could not do what it was made for goes again, so that the same command can be
 * retried. */
static void finish_detached(tinyvm *vm, struct ending *ending)
{
	tinyvm_origin origin = tinyvm_origin_of(vm);
	struct error ignored;

	if (ending->status == 0)
		puts(tinyvm_name(vm));
	else if (origin != TINYVM_JOINED && tinyvm_stop(vm, 0, &ignored) == 0 &&
		 origin == TINYVM_CREATED)
		tinyvm_discard(vm, &ignored);
}

static void finish_attached(tinyvm *vm, struct ending *ending)
{
	bool cut_short = !ending->reason || !strcmp(ending->reason, "interrupted") ||
			 !strcmp(ending->reason, "timeout");
	struct error err;

	terminal_release_signals();
	/* If it has been started again since, that run is someone else's. */
	if (tinyvm_wait(vm, TINYVM_ENDED, 0, &err) > 0)
		return;
	int stopped = cut_short ? tinyvm_stop(vm, 0, &err) + 1 : tinyvm_release(vm, &err);

	if (stopped < 0 || (cut_short && !stopped)) {
		say_error(&err);
		/* What the command wrote may not have reached the disk. */
		if (!ending->status)
			ending->status = STATUS_FAILED;
	} else if (!stopped && strcmp(ending->reason, "detached") != 0) {
		say("sandbox '%s' has other commands running, and stops with the last of them",
		    tinyvm_name(vm));
	}
}

static void describe_origin(tinyvm *vm, struct buf *line)
{
	struct error ignored;
	const char *key;
	size_t count = 0;

	if (tinyvm_origin_of(vm) == TINYVM_JOINED)
		buf_printf(line, " (joined)");
	if (tinyvm_origin_of(vm) != TINYVM_REUSED)
		return;
	AUTO_ANSWER tinyvm_record *outcome = tinyvm_outcome(vm, &ignored);

	buf_printf(line, " (kept");
	for (; outcome && (key = tinyvm_record_get(outcome, "changed", count)); count++)
		buf_printf(line, count ? ", --%s" : ", and now differs in --%s", key);
	buf_printf(line, ")");
}

static void announce_profile(const tinyvm_config *config, tinyvm *vm)
{
	const char *profile = tinyvm_config_get(config, "profile", 0), *secret;
	AUTO_BUF struct buf line = {0};

	if (!profile)
		return;
	buf_printf(&line, "profile %s: sandbox %s", profile, tinyvm_name(vm));
	describe_origin(vm, &line);
	if (tinyvm_config_get(config, "project", 0))
		buf_printf(&line, ", %s%s is /workspace",
			   tinyvm_config_number(config, "branch") ? "a copy of " : "",
			   tinyvm_config_get(config, "project", 0));
	buf_printf(&line, ", network: %s",
		   tinyvm_config_number(config, "allow-list") ? "allow-list"
							      : setting_text(config, "net"));
	for (size_t i = 0; (secret = tinyvm_config_get(config, "secret", i)); i++)
		buf_printf(&line, ", %.*s stays on the host", (int)strcspn(secret, "@"), secret);
	say("%s (--profile none turns it off)", buf_data(&line));
}

static int prepare_run(struct invocation *call, struct error *err)
{
	tinyvm_config *config = call->config;

	if (tinyvm_config_resolve(config, call->command[0], err) < 0)
		return -1;
	if (call->operand_count && tinyvm_config_set(config, "image", call->operands[0], err) < 0)
		return -1;
	if (!tinyvm_config_get(config, "image", 0) && !tinyvm_config_get(config, "from", 0))
		return error_set(err, EINVAL, "no image was given; usage: tinyvm run %s",
				 call->subcommand->usage);
	if (timeline_prepare(config, err) < 0)
		return -1;
	if (tinyvm_config_number(config, "detach") && tinyvm_config_get(config, "timeline", 0))
		return error_set(err, EINVAL,
				 "--timeline runs to the VM's end, so it cannot go with --detach");
	progress_begin(false);
	tinyvm_config_set_progress(config, progress_show, NULL);
	return report_prepare(call, err);
}

int run_run(struct invocation *call, struct error *err)
{
	tinyvm_config *config = call->config;
	struct ending ending = {.status = -1};
	AUTO_RECORD struct record initcalls = {0};

	if (prepare_run(call, err) < 0)
		return -1;
	bool detach = tinyvm_config_number(config, "detach");
	AUTO_VM tinyvm *vm = tinyvm_create(config, TINYVM_NO_WAIT | TINYVM_OWN_BOOT, &ending.text);

	progress_end();
	if (!vm)
		return report_ending(call, NULL, &ending, NULL);
	report_warnings(vm);
	announce_profile(config, vm);
	AUTO_FREE const char **argv =
		tinyvm_image_command(vm, (const char *const *)call->command, config, &ending.text);

	if (!argv)
		return report_ending(call, vm, &ending, NULL);
	call->command = (char **)argv;
	if (tinyvm_config_get(config, "publish", 0))
		access_report_ports(vm);
	bool has_command = !detach || call->command[0] || tinyvm_config_number(config, "tty");

	if (!has_command && needless_check_no_command(call, &ending.text) < 0) {
		finish_detached(vm, &ending);
		return report_ending(call, NULL, &ending, NULL);
	}
	if (detach && tinyvm_wait(vm, TINYVM_READY, -1, &ending.text) < 0)
		return report_ending(call, vm, &ending, NULL);
	if (has_command)
		execute(call, vm, &ending);
	else
		ending = (struct ending){.reason = "detached"};
	if (ending.reason && tinyvm_config_number(config, "initcalls"))
		timeline_ask_initcalls(vm, &initcalls);
	if (detach)
		finish_detached(vm, &ending);
	else if (tinyvm_origin_of(vm) != TINYVM_JOINED)
		finish_attached(vm, &ending);
	if (!detach && ending.reason && strcmp(ending.reason, "detached") != 0)
		review_summarize(call, vm);
	return report_ending(call, vm, &ending, &initcalls);
}

int run_exec(struct invocation *call, struct error *err)
{
	struct ending ending = {.status = -1};

	if (report_prepare(call, err) < 0)
		return -1;
	AUTO_VM tinyvm *vm = tinyvm_open(call->operands[0], &ending.text);

	if (vm)
		execute(call, vm, &ending);
	if (ending.status == 0 && tinyvm_config_number(call->config, "detach"))
		printf("%u\n", ending.session);
	return report_ending(call, vm, &ending, NULL);
}

int parse_session(const char *text, uint32_t *session, struct error *err)
{
	char *end = NULL;
	unsigned long number = text ? strtoul(text, &end, 10) : 0;

	*session = (uint32_t)number;
	if (text && (*text < '1' || *text > '9' || *end || number > UINT32_MAX))
		return error_set(
			err, EINVAL,
			"'%.80s' is not a session's number; `tinyvm ps` and `tinyvm logs` show them",
			text);
	return 0;
}

int run_attach(struct invocation *call, struct error *err)
{
	struct ending ending = {.status = -1};
	uint32_t session;

	if (parse_session(call->operands[1], &session, err) < 0 ||
	    copy_window(call->config, err) < 0)
		return -1;
	AUTO_VM tinyvm *vm = tinyvm_open(call->operands[0], err);

	if (!vm)
		return -1;
	terminal_catch_signals();
	call->is_attaching = true;
	follow(call, vm, tinyvm_attach(vm, session, call->config, &ending.text), &ending);
	return report_ending(call, vm, &ending, NULL);
}

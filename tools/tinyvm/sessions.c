/* ps and signal. */
#include <signal.h>
#include <string.h>

#include "common/signal_name.h"
#include "tools/tinyvm/cli.h"

static void print_row(const tinyvm_session *session)
{
	char age[SIZE_TEXT_BYTES], state[16];

	if (session->flags & TINYVM_HAS_ENDED)
		snprintf(state, sizeof(state), "exit %d", session->status);
	else
		snprintf(state, sizeof(state), "%s",
			 session->client_count ? "attached" : "detached");
	printf("%7u  %7u  %-8s  %5s  %-3s ", session->id, session->pid, state,
	       age_text(session->started_ns / NS_PER_S, age),
	       session->flags & TINYVM_ON_TERMINAL ? "yes" : "no");
	for (const char *const *word = session->argv; *word; word++) {
		putchar(' ');
		print_word(*word);
	}
	puts(*session->argv ? "" : " (a shell)");
}

/* The heading waits for the first row, so that a failure prints none. `session` may be NULL. */
static int print_heading_and_row(void *has_heading, const tinyvm_session *session)
{
	if (!*(bool *)has_heading)
		puts("SESSION      PID  STATE     SINCE  TTY  COMMAND");
	*(bool *)has_heading = true;
	if (session)
		print_row(session);
	return 0;
}

static int add_to_json(void *list, const tinyvm_session *session)
{
	bool has_ended = session->flags & TINYVM_HAS_ENDED;
	json_t *argv = json_array();

	for (const char *const *word = session->argv; *word; word++)
		json_array_append_new(argv, json_of_text(*word));
	return json_array_append_new(
		list, json_pack("{sI sI sb sb sb sb sI so sI so}", "session",
				(json_int_t)session->id, "pid", (json_int_t)session->pid, "running",
				!has_ended, "main", !!(session->flags & TINYVM_IS_MAIN), "detached",
				!!(session->flags & TINYVM_IS_DETACHED), "tty",
				!!(session->flags & TINYVM_ON_TERMINAL), "clients",
				(json_int_t)session->client_count, "status",
				has_ended ? json_integer(session->status) : json_null(), "started",
				(json_int_t)(session->started_ns / NS_PER_S), "command", argv));
}

int run_ps(struct invocation *call, struct error *err)
{
	AUTO_VM tinyvm *vm = tinyvm_open(call->operands[0], err);
	json_auto_t *list = json_array();
	bool has_heading = false;

	if (!vm)
		return -1;
	if (args_has(call, "json"))
		return tinyvm_sessions(vm, add_to_json, list, err) < 0
			       ? -1
			       : print_json_value(list, err);
	if (tinyvm_sessions(vm, print_heading_and_row, &has_heading, err) < 0)
		return -1;
	return print_heading_and_row(&has_heading, NULL);
}

int run_signal(struct invocation *call, struct error *err)
{
	int signal = call->operands[2] ? signal_of_name(call->operands[2]) : SIGTERM;
	uint32_t session;

	if (signal < 0)
		return error_set(err, EINVAL,
				 "'%.80s' is not a signal; give one as in TERM, SIGKILL or 9",
				 call->operands[2]);
	if (parse_session(call->operands[1], &session, err) < 0)
		return -1;
	AUTO_VM tinyvm *vm = tinyvm_open(call->operands[0], err);

	return vm ? tinyvm_signal(vm, session, signal, err) : -1;
}

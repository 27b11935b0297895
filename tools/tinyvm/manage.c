/* The subcommands that change a sandbox's state, or wait for it to change. */
#include <string.h>

#include "tools/tinyvm/cli.h"

#define STOP_TRIES 3

typedef int action_fn(const struct invocation *call, tinyvm *vm, struct error *err);

static int refuse_all(const struct invocation *call, size_t index, struct error *err)
{
	const char *name = call->operands[index];
	char text[ERROR_LINE_BYTES];

	if (call->subcommand->run == run_kill && index && !name[strspn(name, "0123456789")])
		error_for_command(err, "to end a session, use `tinyvm signal %s %s`",
				  call->operands[index - 1], name);
	say("nothing was done, since %s", error_for_user(err, text));
	return STATUS_FAILED;
}

/* A mistyped name may mean that the others are not what was meant either, so all are checked first.
 */
static int for_each_name(const struct invocation *call, action_fn *action, struct error *err)
{
	int status = 0;

	for (size_t i = 0; call->operand_count > 1 && i < call->operand_count; i++) {
		AUTO_VM tinyvm *vm = tinyvm_open(call->operands[i], err);

		if (!vm)
			return refuse_all(call, i, err);
	}
	for (size_t i = 0; i < call->operand_count; i++) {
		AUTO_VM tinyvm *vm = tinyvm_open(call->operands[i], err);
		int result = vm ? action(call, vm, err) : -1;

		if (vm && result == 0)
			report_warnings(vm);
		if (result < 0) {
			say_error(err);
			status = STATUS_FAILED;
		}
	}
	return status;
}

int for_each_operand(const struct invocation *call,
		     tinyvm_record *(*inspect)(const char *name, struct error *err),
		     int (*action)(const char *name, struct error *err), struct error *err)
{
	int status = 0;

	/* One that is there but damaged is for the action to deal with. */
	for (size_t i = 0; call->operand_count > 1 && i < call->operand_count; i++) {
		AUTO_ANSWER tinyvm_record *facts = inspect(call->operands[i], err);

		if (!facts && err->code == ENOENT)
			return refuse_all(call, i, err);
	}
	for (size_t i = 0; i < call->operand_count; i++) {
		if (action(call->operands[i], err) < 0) {
			say_error(err);
			status = STATUS_FAILED;
		}
	}
	return status;
}

static int pause_one(const struct invocation *call, tinyvm *vm, struct error *err)
{
	(void)call;
	return tinyvm_pause(vm, err);
}

static int resume_one(const struct invocation *call, tinyvm *vm, struct error *err)
{
	(void)call;
	return tinyvm_resume(vm, err);
}

static int hibernate_one(const struct invocation *call, tinyvm *vm, struct error *err)
{
	(void)call;
	return tinyvm_hibernate(vm, err);
}

static int kill_one(const struct invocation *call, tinyvm *vm, struct error *err)
{
	(void)call;
	return tinyvm_kill(vm, err);
}

/* Fails if the sandbox has ended in any way but the one that was asked for. */
static int check_orderly(tinyvm *vm, struct error *err)
{
	AUTO_ANSWER tinyvm_record *outcome = tinyvm_outcome(vm, err);

	if (!outcome)
		return err->code == ENOENT ? 0 : -1;
	if (answer_number(outcome, "code"))
		return error_set(err, EIO, "sandbox '%s': %s", tinyvm_name(vm),
				 answer_text(outcome, "message"));
	return 0;
}

static bool has_hibernated(tinyvm *vm)
{
	struct error ignored;
	AUTO_ANSWER tinyvm_record *outcome = tinyvm_outcome(vm, &ignored);

	return !strcmp(answer_text(outcome, "reason"), "hibernated");
}

static int stop_one(const struct invocation *call, tinyvm *vm, struct error *err)
{
	unsigned grace_ms = (unsigned)MIN(tinyvm_config_number(call->config, "grace"), UINT32_MAX);
	int tries = 0;

	/* Only a guest that runs can make its disk clean, and another may hibernate it meanwhile.
	 */
	do {
		if (tinyvm_wait(vm, TINYVM_ENDED, 0, err) > 0 && tinyvm_resume(vm, err) < 0)
			return err->code == ESRCH || err->code == ENOENT ? 0 : -1;
		if (tinyvm_stop(vm, grace_ms, err) < 0)
			return -1;
	} while (has_hibernated(vm) && ++tries < STOP_TRIES);
	return check_orderly(vm, err);
}

static int start_one(const struct invocation *call, tinyvm *vm, struct error *err)
{
	if (tinyvm_config_set(call->config, "detach", "true", err) < 0)
		return -1;
	return tinyvm_start(vm, call->config, 0, err);
}

static int remove_one(const struct invocation *call, tinyvm *vm, struct error *err)
{
	bool is_forced = args_has(call, "force");

	if (is_forced && tinyvm_kill(vm, err) < 0)
		return -1;
	/* One that keeps no disk went with the kill. */
	return (is_forced ? tinyvm_discard : tinyvm_remove)(vm, err) < 0 && err->code != ENOENT ? -1
												: 0;
}

int run_pause(struct invocation *call, struct error *err)
{
	return for_each_name(call, pause_one, err);
}

int run_resume(struct invocation *call, struct error *err)
{
	return for_each_name(call, resume_one, err);
}

int run_hibernate(struct invocation *call, struct error *err)
{
	return for_each_name(call, hibernate_one, err);
}

int run_kill(struct invocation *call, struct error *err)
{
	return for_each_name(call, kill_one, err);
}

int run_stop(struct invocation *call, struct error *err)
{
	return for_each_name(call, stop_one, err);
}

int run_start(struct invocation *call, struct error *err)
{
	return for_each_name(call, start_one, err);
}

int run_rm(struct invocation *call, struct error *err)
{
	return for_each_name(call, remove_one, err);
}

int run_wait(struct invocation *call, struct error *err)
{
	AUTO_VM tinyvm *vm = tinyvm_open(call->operands[0], err);

	if (!vm)
		return -1;
	if (tinyvm_wait(vm, TINYVM_MAIN_ENDED, -1, err) < 0)
		return check_orderly(vm, err);
	AUTO_ANSWER tinyvm_record *outcome = tinyvm_outcome(vm, err);

	return outcome ? (int)answer_number(outcome, "main_status") : -1;
}

int run_prune(struct invocation *call, struct error *err)
{
	AUTO_ANSWER tinyvm_record *result = tinyvm_prune(err);
	const char *removed, *name;

	(void)call;
	for (size_t i = 0; result && (removed = tinyvm_record_get(result, "removed", i)); i++) {
		fputs("removed ", stdout);
		print_safely(removed);
		putchar('\n');
	}
	for (size_t i = 0; result && (name = tinyvm_record_get(result, "orphaned", i)); i++)
		say("the project of sandbox '%s' is gone; `tinyvm rm %s` deletes the sandbox", name,
		    name);
	return result ? 0 : -1;
}

/* Tells the user, and --status-file, how a run ended. */
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "common/io.h"
#include "tools/tinyvm/cli.h"

static int open_output(const struct invocation *call, const char *key, int flags, struct error *err)
{
	const char *path = tinyvm_config_get(call->config, key, 0);
	int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC | O_NOCTTY | flags, 0666);

	return fd < 0 ? error_sys(err, "--%s: cannot write %s", key, path) : fd;
}

/* NULL for a subcommand that does not take it, although a config file may have set it. */
static const char *wanted(const struct invocation *call, const char *key)
{
	return tinyvm_option_named(key)->flags & call->subcommand->settings
		       ? tinyvm_config_get(call->config, key, 0)
		       : NULL;
}

int report_prepare(const struct invocation *call, struct error *err)
{
	static const char *const keys[] = {"status-file", "timeline"};

	for (size_t i = 0; i < ARRAY_SIZE(keys); i++) {
		const char *path = wanted(call, keys[i]);

		struct stat info;

		if (path && *path == '/' && stat(path, &info) == 0 && S_ISDIR(info.st_mode))
			return error_set(err, EISDIR, "--%s: %s is a directory; name a file",
					 keys[i], path);
		if (!path || !strcmp(path, "-") || access(path, W_OK) == 0)
			continue;
		AUTO_CLOSE int fd = open_output(call, keys[i], O_EXCL, err);

		if (fd < 0)
			return -1;
		unlink(path);
	}
	return 0;
}

static int write_json(const struct invocation *call, const char *key, const struct record *record)
{
	struct error err;
	AUTO_FREE char *json = record_to_json(record, &err);
	AUTO_CLOSE int fd = json ? open_output(call, key, O_TRUNC, &err) : -1;

	if (fd >= 0 && io_write_all(fd, json, strlen(json)) == 0 && io_write_all(fd, "\n", 1) == 0)
		return 0;
	if (fd >= 0)
		error_sys(&err, "--%s: cannot write it", key);
	say_error(&err);
	return -1;
}

void report_warnings(tinyvm *vm)
{
	char text[ERROR_LINE_BYTES];
	struct error warning;

	/* The terminal may be raw. */
	while (tinyvm_next_warning(vm, &warning))
		fprintf(stderr, "tinyvm: %s%s\n", error_for_user(&warning, text),
			isatty(STDERR_FILENO) ? "\r" : "");
}

static void explain(const struct invocation *call, const tinyvm_record *outcome,
		    struct ending *ending)
{
	const char *line, *reason = answer_text(outcome, "reason");
	bool died_in_boot = !ending->reason && !*answer_text(outcome, "time.agent_ready");

	if (ending->out_of_memory)
		error_set(
			&ending->text, ENOMEM,
			"the guest ran out of its %s of memory and killed the command; raise it with --mem",
			answer_text(outcome, "mem"));
	else if (ending->reason && !strcmp(ending->reason, "timeout"))
		error_set(&ending->text, ETIMEDOUT, "timed out%s%s",
			  setting_text(call->config, "timeout") ? " after " : "",
			  setting_text(call->config, "timeout")
				  ? setting_text(call->config, "timeout")
				  : "");
	if (ending->text.text[0])
		say_error(&ending->text);
	else if (call->subcommand->run == run_run && !strcmp(reason, "killed") &&
		 answer_number(outcome, "code") && !*answer_text(outcome, "unsynced"))
		say("%s", answer_text(outcome, "message"));
	/* init's own refusals are complete in themselves. */
	for (size_t i = 0; outcome && died_in_boot && ending->text.code != EINVAL &&
			   (line = tinyvm_record_get(outcome, "console", i));
	     i++)
		fprintf(stderr, "%s  | %s\n", i ? "" : "The last lines of its console:\n", line);
}

static int write_status(const struct invocation *call, const tinyvm_record *outcome,
			const struct ending *ending)
{
	const char *vm_reason = answer_text(outcome, "reason");
	char text[ERROR_LINE_BYTES];
	AUTO_RECORD struct record status = {0};

	record_add(&status, RECORD_TEXT, "reason",
		   ending->reason				   ? ending->reason
		   : *vm_reason && ending->text.code == ECONNRESET ? vm_reason
								   : "failed");
	record_add_number(&status, "status", (uint64_t)ending->status);
	record_add_number(&status, "signal", (uint64_t)ending->signal);
	record_add_switch(&status, "out_of_memory", ending->out_of_memory);
	record_add(&status, RECORD_TEXT, "message", error_for_user(&ending->text, text));
	return write_json(call, "status-file", &status);
}

int report_ending(const struct invocation *call, tinyvm *vm, struct ending *ending,
		  const struct record *initcalls)
{
	const char *timeline = wanted(call, "timeline");
	bool owns_vm = call->subcommand->run == run_run || call->subcommand->run == run_boot;
	AUTO_RECORD struct record phases = {0};
	struct error ignored;
	int failed = 0;

	if (vm && timeline && tinyvm_wait(vm, TINYVM_ENDED, 0, &ignored) > 0)
		tinyvm_wait(vm, TINYVM_GONE, -1, &ignored);
	AUTO_ANSWER tinyvm_record *outcome =
		vm && (owns_vm || ending->status) ? tinyvm_outcome(vm, &ignored) : NULL;

	if (ending->status < 0)
		ending->status = STATUS_FAILED;
	if (vm)
		report_warnings(vm);
	explain(call, outcome, ending);
	if (outcome && call->subcommand->run == run_run)
		access_report_denials(call, vm, outcome);
	if (timeline && *answer_text(outcome, "time.vm_created")) {
		timeline_report(call, outcome, initcalls, strcmp(timeline, "-") ? &phases : NULL);
		failed |= strcmp(timeline, "-") ? write_json(call, "timeline", &phases) : 0;
	}
	if (wanted(call, "status-file"))
		failed |= write_status(call, outcome, ending);
	return failed ? STATUS_FAILED : ending->status;
}

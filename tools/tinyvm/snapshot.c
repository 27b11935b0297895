/* fork, and the subcommands of `snapshot`. */
#include <string.h>

#include "tools/tinyvm/cli.h"

int run_fork(struct invocation *call, struct error *err)
{
	size_t count = call->operand_count - 1;
	AUTO_VM tinyvm *vm = tinyvm_open(call->operands[0], err);
	AUTO_FREE tinyvm **clones = calloc(count, sizeof(tinyvm *));

	if (!clones)
		return error_set(err, ENOMEM, "out of memory");
	if (!vm || tinyvm_config_set(call->config, "detach", "true", err) < 0 ||
	    tinyvm_fork(vm, (const char *const *)call->operands + 1, count, call->config, clones,
			err) < 0)
		return -1;
	for (size_t i = 0; i < count; i++) {
		puts(tinyvm_name(clones[i]));
		access_report_ports(clones[i]);
		report_warnings(clones[i]);
		tinyvm_close(clones[i]);
	}
	return 0;
}

int run_snapshot_create(struct invocation *call, struct error *err)
{
	AUTO_VM tinyvm *vm = tinyvm_open(call->operands[0], err);

	return vm ? tinyvm_snapshot(vm, call->operands[1], err) : -1;
}

static void print_row(const tinyvm_record *facts)
{
	char stored[SIZE_TEXT_BYTES], date[24] = "-";
	time_t created = (time_t)answer_number(facts, "created");
	const struct tm *day = created ? localtime(&created) : NULL;

	if (day)
		strftime(date, sizeof(date), "%F %T", day);
	printf("%-19s  %4.4s  %6.12s  %7s  ", date, answer_text(facts, "settings.cpus"),
	       answer_text(facts, "settings.mem"),
	       size_text(answer_number(facts, "memory_bytes") + answer_number(facts, "disk_bytes"),
			 stored));
	print_safely(created ? answer_text(facts, "sandbox") : "(unreadable)");
	putchar('\n');
}

int run_snapshot_ls(struct invocation *call, struct error *err)
{
	static const struct listing listing = {
		tinyvm_snapshot_list, tinyvm_snapshot_inspect,
		"CREATED              CPUS  MEMORY   STORED  SANDBOX", print_row, NULL};

	return show_list(call, &listing, err);
}

int run_snapshot_inspect(struct invocation *call, struct error *err)
{
	AUTO_ANSWER tinyvm_record *facts = tinyvm_snapshot_inspect(call->operands[0], err);

	return show_facts(call, facts, err);
}

int run_snapshot_verify(struct invocation *call, struct error *err)
{
	return for_each_operand(call, tinyvm_snapshot_inspect, tinyvm_snapshot_verify, err);
}

int run_snapshot_rm(struct invocation *call, struct error *err)
{
	return for_each_operand(call, tinyvm_snapshot_inspect, tinyvm_snapshot_remove, err);
}

/* The subcommands of `image`. */
#include <signal.h>
#include <string.h>

#include "tools/tinyvm/cli.h"

static volatile sig_atomic_t caught_signal;

static void on_signal(int number)
{
	caught_signal = number;
}

/* A signal cancels the work, which then cleans up after itself. */
static void begin_work(const struct invocation *call)
{
	static const int signals[] = {SIGINT, SIGTERM, SIGHUP};

	for (size_t i = 0; i < ARRAY_SIZE(signals); i++) {
		if (signal(signals[i], on_signal) == SIG_IGN)
			signal(signals[i], SIG_IGN);
	}
	progress_begin(args_has(call, "quiet"));
}

static int end_work(int result)
{
	progress_end();
	/* So that a shell's loop ends too. */
	if (caught_signal && result < 0) {
		signal(caught_signal, SIG_DFL);
		raise(caught_signal);
	}
	return result;
}

static int show_progress(void *context, const char *stage, uint64_t done_bytes,
			 uint64_t total_bytes)
{
	progress_show(context, stage, done_bytes, total_bytes);
	return caught_signal;
}

static int print_name(tinyvm_record *facts)
{
	if (end_work(facts ? 0 : -1) < 0)
		return -1;
	puts(answer_text(facts, "name"));
	tinyvm_record_free(facts);
	return 0;
}

int run_image_import(struct invocation *call, struct error *err)
{
	begin_work(call);
	return print_name(tinyvm_image_import(call->operands[0], call->operands[1], call->config,
					      show_progress, NULL, err));
}

int run_image_pull(struct invocation *call, struct error *err)
{
	begin_work(call);
	return print_name(tinyvm_image_pull(call->operands[0], call->operands[1], call->config,
					    show_progress, NULL, err));
}

int run_image_export(struct invocation *call, struct error *err)
{
	AUTO_VM tinyvm *vm = tinyvm_open(call->operands[0], err);

	if (!vm)
		return -1;
	begin_work(call);
	return end_work(tinyvm_image_export(vm, call->operands[1], show_progress, NULL, err));
}

static void print_row(const tinyvm_record *facts)
{
	char stored[SIZE_TEXT_BYTES], disk[SIZE_TEXT_BYTES], date[16] = "-";
	time_t created = (time_t)answer_number(facts, "created");
	const struct tm *day = created ? localtime(&created) : NULL;

	if (day)
		strftime(date, sizeof(date), "%F", day);
	printf("%7s  %7s  %-10s  %-6s  ", size_text(answer_number(facts, "stored_bytes"), stored),
	       size_text(answer_number(facts, "disk_bytes"), disk), date,
	       strcmp(answer_text(facts, "in_use"), "true") ? "no" : "yes");
	print_safely(created ? answer_text(facts, "source") : facts ? "(shipped)" : "(unreadable)");
	putchar('\n');
}

int run_image_ls(struct invocation *call, struct error *err)
{
	static const struct listing listing = {tinyvm_image_list, tinyvm_image_inspect,
					       " STORED     DISK  CREATED     IN USE  SOURCE",
					       print_row, NULL};

	return show_list(call, &listing, err);
}

int run_image_inspect(struct invocation *call, struct error *err)
{
	AUTO_ANSWER tinyvm_record *facts = tinyvm_image_inspect(call->operands[0], err);

	return show_facts(call, facts, err);
}

int run_image_rm(struct invocation *call, struct error *err)
{
	return for_each_operand(call, tinyvm_image_inspect, tinyvm_image_remove, err);
}

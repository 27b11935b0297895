/* --timeline: every phase of a run on one clock, with what it cost. */
#include <string.h>

#include "common/initcalls.h"
#include "tools/tinyvm/cli.h"

#define SLOWEST_INITCALLS 25

static const char *const phases[] = {
	"vm_created",
	"kernel_loaded",
	"first_instruction",
	"boot_marker",
	"init",
	"root_mounted",
	"agent_ready",
	"command_started",
	"status_returned",
	"last_process_gone",
};

struct initcall {
	const char *name;
	uint64_t duration_us;
};

static const char *clock_name(void)
{
	const char *lab = getenv("TINYVM_LAB");

	return !lab ? "real time" : strcmp(lab, "clock") ? "emulated wall time" : "lab clock";
}

static void print_label(const char *key, int width)
{
	fputs("  ", stderr);
	for (; *key || width > 0; width--, key += !!*key)
		fputc(!*key || *key == '_' ? ' ' : *key, stderr);
}

static void report_phases(const struct invocation *call, const tinyvm_record *outcome,
			  struct record *json)
{
	uint64_t previous_ns = 0;
	char key[64];

	if (json)
		record_add_number(json, "phases_ns.process_start", 0);
	else
		fprintf(stderr, "Timeline, in ms of %s:\n  %-20s %9.3f\n", clock_name(),
			"process start", 0.0);
	for (size_t i = 0; i < ARRAY_SIZE(phases); i++) {
		snprintf(key, sizeof(key), "time.%s", phases[i]);
		uint64_t at_ns = answer_number(outcome, key);

		if (at_ns < call->started_ns)
			continue;
		at_ns -= call->started_ns;
		snprintf(key, sizeof(key), "phases_ns.%s", phases[i]);
		if (json) {
			record_add_number(json, key, at_ns);
			continue;
		}
		print_label(phases[i], 20);
		fprintf(stderr, " %9.3f %+9.3f\n", (double)at_ns / 1e6,
			((double)at_ns - (double)previous_ns) / 1e6);
		previous_ns = at_ns;
	}
}

static void report_group(const tinyvm_record *outcome, const char *prefix, const char *title,
			 struct record *json)
{
	const char *key, *value;

	for (size_t i = 0; (key = tinyvm_record_entry(outcome, i, &value)); i++) {
		if (strncmp(key, prefix, strlen(prefix)) != 0)
			continue;
		if (json) {
			record_add(json, RECORD_LITERAL, key, value);
			continue;
		}
		fputs(title, stderr);
		title = "";
		print_label(key + strlen(prefix), 26);
		fprintf(stderr, " %13s\n", value);
	}
}

static int slowest_first(const void *left, const void *right)
{
	const struct initcall *a = left, *b = right;

	return (a->duration_us < b->duration_us) - (a->duration_us > b->duration_us);
}

static void report_initcalls(const struct record *initcalls, struct record *json)
{
	AUTO_BUF struct buf list = {0};
	struct record_entry entry;
	char key[128];

	for (struct reader all = record_reader(initcalls); record_next(&all, &entry);) {
		struct initcall call = {entry.key + strlen(INITCALLS_PREFIX),
					strtoull(entry.value, NULL, 10)};

		buf_put(&list, &call, sizeof(call));
	}
	struct initcall *calls = (struct initcall *)buf_data(&list);
	size_t count = buf_size(&list) / sizeof(*calls);

	if (!calls)
		return;
	qsort(calls, count, sizeof(*calls), slowest_first);
	if (!json)
		fprintf(stderr, "The slowest of %zu initcalls, in ms:\n", count);
	for (size_t i = 0; i < count; i++) {
		snprintf(key, sizeof(key), "initcalls_us.%s", calls[i].name);
		if (json)
			record_add_number(json, key, calls[i].duration_us);
		else if (i < SLOWEST_INITCALLS)
			fprintf(stderr, "  %-32s %7.3f\n", calls[i].name,
				(double)calls[i].duration_us / 1e3);
	}
}

int timeline_prepare(tinyvm_config *config, struct error *err)
{
	if (!tinyvm_config_number(config, "initcalls") || tinyvm_config_get(config, "timeline", 0))
		return 0;
	return tinyvm_config_set(config, "timeline", "-", err);
}

void timeline_ask_initcalls(tinyvm *vm, struct record *initcalls)
{
	struct error err;
	AUTO_ANSWER tinyvm_record *answer = tinyvm_initcalls(vm, &err);
	const char *key, *value;

	if (!answer)
		say_error(&err);
	for (size_t i = 0; answer && (key = tinyvm_record_entry(answer, i, &value)); i++)
		record_add(initcalls, RECORD_LITERAL, key, value);
}

static void report_text(const tinyvm_record *outcome, const char *key, const char *title,
			struct record *json)
{
	AUTO_FREE char *text = strdup(answer_text(outcome, key));

	if (!text || !*text)
		return;
	if (json) {
		record_add(json, RECORD_TEXT, key, text);
		return;
	}
	text_make_printable(text, strlen(text));
	fprintf(stderr, "%s: %s\n", title, text);
}

void timeline_report(const struct invocation *call, const tinyvm_record *outcome,
		     const struct record *initcalls, struct record *json)
{
	if (json) {
		record_add(json, RECORD_TEXT, "clock", clock_name());
		record_add_number(json, "origin_ns", call->started_ns);
	}
	report_phases(call, outcome, json);
	report_text(outcome, "start", "Start", json);
	report_text(outcome, "cmdline", "The kernel's command line", json);
	report_group(outcome, "counters.", "KVM's counters:\n", json);
	report_group(outcome, "usage.", "The host's processes:\n", json);
	if (initcalls)
		report_initcalls(initcalls, json);
}

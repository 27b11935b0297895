/* ls, inspect and doctor: records, as tables or as JSON. */
#include <string.h>

#include "tools/tinyvm/cli.h"

/* In the heading of `ls`. */
#define IMAGE_COLUMNS 32

const char *size_text(uint64_t size_bytes, char text[SIZE_TEXT_BYTES])
{
	bool large = size_bytes >= GIB;

	snprintf(text, SIZE_TEXT_BYTES, "%.1f%c", (double)size_bytes / (double)(large ? GIB : MIB),
		 large ? 'G' : 'M');
	return text;
}

tinyvm_record *inspect_sandbox(const char *name, struct error *err)
{
	AUTO_VM tinyvm *vm = tinyvm_open(name, err);

	return vm ? tinyvm_inspect(vm, err) : NULL;
}

const char *age_text(uint64_t since_s, char text[SIZE_TEXT_BYTES])
{
	static const struct {
		uint64_t seconds;
		char letter;
	} units[] = {{86400, 'd'}, {3600, 'h'}, {60, 'm'}, {1, 's'}};
	uint64_t now_s = clock_ns(CLOCK_REALTIME) / NS_PER_S, age_s = now_s - MIN(since_s, now_s);
	size_t unit = 0;

	/* The largest unit of which it is at least two. */
	while (unit < ARRAY_SIZE(units) - 1 && age_s < 2 * units[unit].seconds)
		unit++;
	snprintf(text, SIZE_TEXT_BYTES, "%u%c", (unsigned)(age_s / units[unit].seconds),
		 units[unit].letter);
	return since_s ? text : "-";
}

static void print_row(const tinyvm_record *facts)
{
	const char *image = answer_text(facts, "settings.image");
	const char *project = answer_text(facts, "project");
	char age[SIZE_TEXT_BYTES], size[SIZE_TEXT_BYTES];

	printf("%-10s  %5s  %4s  %6s  %8" PRIu64 "  ",
	       facts ? answer_text(facts, "state") : "unknown",
	       age_text(MAX(answer_number(facts, "started"), answer_number(facts, "ended")), age),
	       answer_text(facts, "settings.cpus"), answer_text(facts, "settings.mem"),
	       answer_number(facts, "sessions"));
	print_safely(image);
	printf("%*s  %7s%s", (int)(IMAGE_COLUMNS - MIN(strlen(image), IMAGE_COLUMNS)), "",
	       size_text(answer_number(facts, "stored_bytes"), size), *project ? "  " : "");
	print_safely(project);
	putchar('\n');
}

/* `failure` says why there are no facts, if there are none. */
static int add_to_json(json_t *list, const char *name, const tinyvm_record *facts,
		       struct error *failure)
{
	AUTO_FREE char *text = facts ? tinyvm_record_json(facts, failure) : NULL;
	json_t *item = text ? json_loads(text, 0, NULL)
			    : json_pack("{so ss ss}", "name", json_of_text(name), "state",
					"unknown", "message", failure->text);

	return json_array_append_new(list, item) < 0 ? error_set(failure, ENOMEM, "out of memory")
						     : 0;
}

int show_list(const struct invocation *call, const struct listing *listing, struct error *err)
{
	AUTO_ANSWER tinyvm_record *all = listing->list(err);
	AUTO_RECORD struct record names = {0};
	bool json = args_has(call, "json"), quiet = !json && args_has(call, "quiet");
	json_auto_t *list = json_array();
	size_t name_width = strlen("NAME");
	const char *name;

	if (!all)
		return -1;
	for (size_t i = 0; (name = tinyvm_record_get(all, "name", i)); i++) {
		if (!listing->is_wanted || listing->is_wanted(call, name))
			record_add(&names, RECORD_ITEM, "name", name);
	}
	if (json && args_has(call, "quiet"))
		say("--quiet has no effect with --json");
	for (size_t i = 0; (name = record_get(&names, "name", i)); i++) {
		name_width = MAX(name_width, strlen(name));
		if (quiet)
			puts(name);
	}
	if (!json && !quiet)
		printf("%-*s  %s\n", (int)name_width, "NAME", listing->heading);
	for (size_t i = 0; !quiet && (name = record_get(&names, "name", i)); i++) {
		AUTO_ANSWER tinyvm_record *facts = listing->inspect(name, err);

		/* What has just gone is left out. What cannot be read is still listed. */
		if (!facts && err->code == ENOENT)
			continue;
		if (!facts)
			say_error(err);
		if (json && add_to_json(list, name, facts, err) < 0)
			return -1;
		if (!json) {
			printf("%-*s  ", (int)name_width, name);
			listing->print_row(facts);
		}
	}
	return json ? print_json_value(list, err) : 0;
}

/* `wanted` is KEY=VALUE, or KEY for any value. Of two labels with one key, the later counts. */
static bool has_label(const tinyvm_record *facts, const char *wanted)
{
	size_t key_length = strcspn(wanted, "=");
	const char *label;
	bool is_met = false;

	for (size_t i = 0; (label = tinyvm_record_get(facts, "settings.label", i)); i++) {
		if (!strncmp(label, wanted, key_length) && label[key_length] == '=')
			is_met = !wanted[key_length] || !strcmp(label, wanted);
	}
	return is_met;
}

static bool has_labels(const struct invocation *call, const char *name)
{
	AUTO_ANSWER tinyvm_record *facts =
		args_has(call, "label") ? inspect_sandbox(name, &(struct error){0}) : NULL;
	const char *wanted;

	for (size_t i = 0; (wanted = record_get(&call->own, "label", i)); i++) {
		if (!facts || !has_label(facts, wanted))
			return false;
	}
	return true;
}

int run_ls(struct invocation *call, struct error *err)
{
	static const struct listing listing = {
		tinyvm_list, inspect_sandbox,
		"STATE       SINCE  CPUS  MEMORY  SESSIONS  IMAGE                                SIZE  PROJECT",
		print_row, has_labels};

	return show_list(call, &listing, err);
}

int show_facts(const struct invocation *call, const tinyvm_record *facts, struct error *err)
{
	const char *key, *value;

	if (!facts || args_has(call, "json"))
		return facts ? print_json(facts, err) : -1;
	for (size_t i = 0; (key = tinyvm_record_entry(facts, i, &value)); i++) {
		time_t seconds = (time_t)strtoull(value, NULL, 10);
		char date[32];

		if ((!strcmp(key, "started") || !strcmp(key, "ended") || !strcmp(key, "created")) &&
		    localtime(&seconds) &&
		    strftime(date, sizeof(date), "%F %T", localtime(&seconds)))
			value = date;
		printf("%-22s ", key);
		print_safely(value);
		putchar('\n');
	}
	return 0;
}

int run_inspect(struct invocation *call, struct error *err)
{
	AUTO_ANSWER tinyvm_record *facts = inspect_sandbox(call->operands[0], err);

	return show_facts(call, facts, err);
}

int run_doctor(struct invocation *call, struct error *err)
{
	AUTO_ANSWER tinyvm_record *checks =
		args_has(call, "full") ? tinyvm_doctor_full(err) : tinyvm_doctor(err);
	const char *key, *level, *detail;
	int status = 0;

	if (!checks || (args_has(call, "json") && print_json(checks, err) < 0))
		return -1;
	for (size_t i = 0; (key = tinyvm_record_entry(checks, i, &level)) &&
			   tinyvm_record_entry(checks, i + 1, &detail);
	     i += 2) {
		if (!strcmp(level, "error"))
			status = STATUS_FAILED;
		if (args_has(call, "json"))
			continue;
		printf("%-7s  %-10.*s  ", level, (int)strcspn(key, "."), key);
		print_safely(detail);
		putchar('\n');
	}
	return status;
}

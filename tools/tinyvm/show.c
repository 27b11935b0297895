/* ls, inspect and doctor: records, as tables or as JSON. */
#include <string.h>

#include "tools/tinyvm/cli.h"

const char *size_text(uint64_t size_bytes, char text[SIZE_TEXT_BYTES])
{
	bool large = size_bytes >= GIB;

	snprintf(text, SIZE_TEXT_BYTES, "%.1f%c", (double)size_bytes / (double)(large ? GIB : MIB),
		 large ? 'G' : 'M');
	return text;
}

static tinyvm_record *inspect_sandbox(const char *name, struct error *err)
{
	AUTO_VM tinyvm *vm = tinyvm_open(name, err);

	return vm ? tinyvm_inspect(vm, err) : NULL;
}

/* What cannot be read is still listed. NULL if it has just gone. */
static tinyvm_record *describe(const struct listing *listing, const char *name, struct error *err)
{
	tinyvm_record *facts = listing->inspect(name, err);
	AUTO_RECORD tinyvm_record broken = {0};

	if (facts || err->code == ENOENT)
		return facts;
	say("%s", err->text);
	record_add(&broken, RECORD_TEXT, "name", name);
	record_add(&broken, RECORD_TEXT, "state", "unknown");
	record_add(&broken, RECORD_TEXT, "message", err->text);
	return record_export(&broken, err);
}

static void print_row(const tinyvm_record *facts, int name_width)
{
	uint64_t now = clock_ns(CLOCK_REALTIME) / NS_PER_S;
	uint64_t since = MAX(record_number(facts, "started"), record_number(facts, "ended"));
	uint64_t age = now - MIN(since, now);
	uint64_t unit = age < 120 ? 1 : age < 7200 ? 60 : age < 172800 ? 3600 : 86400;
	char text[32] = "-";

	if (since)
		snprintf(text, sizeof(text), "%" PRIu64 "%c", age / unit,
			 unit == 1	? 's'
			 : unit == 60	? 'm'
			 : unit == 3600 ? 'h'
					: 'd');
	printf("%-*s  %-10s  %5s  %4s  %6s  %8" PRIu64 "  ", name_width, record_text(facts, "name"),
	       record_text(facts, "state"), text, record_text(facts, "settings.cpus"),
	       record_text(facts, "settings.mem"), record_number(facts, "sessions"));
	print_safely(record_text(facts, "settings.image"));
	putchar('\n');
}

int show_list(const struct invocation *call, const struct listing *listing, struct error *err)
{
	AUTO_ANSWER tinyvm_record *names = listing->list(err);
	bool json = args_has(call, "json"), quiet = !json && args_has(call, "quiet");
	size_t name_width = strlen("NAME"), shown = 0;
	const char *name;

	if (!names)
		return -1;
	for (size_t i = 0; (name = tinyvm_record_get(names, "name", i)); i++)
		name_width = MAX(name_width, strlen(name));
	if (json)
		putchar('[');
	else if (!quiet)
		printf("%-*s  %s\n", (int)name_width, "NAME", listing->heading);
	for (size_t i = 0; (name = tinyvm_record_get(names, "name", i)); i++) {
		AUTO_ANSWER tinyvm_record *facts = quiet ? NULL : describe(listing, name, err);
		AUTO_FREE char *text = facts && json ? tinyvm_record_json(facts, err) : NULL;

		if (quiet)
			puts(name);
		else if (text)
			printf("%s%s", shown++ ? ", " : "", text);
		else if (facts && json)
			return -1;
		else if (facts)
			listing->print_row(facts, (int)name_width);
	}
	if (json)
		puts("]");
	return 0;
}

int run_ls(struct invocation *call, struct error *err)
{
	static const struct listing listing = {tinyvm_list, inspect_sandbox,
					       "STATE       SINCE  CPUS  MEMORY  SESSIONS  IMAGE",
					       print_row};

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

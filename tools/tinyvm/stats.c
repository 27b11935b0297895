/* stats and events: what sandboxes use, and when their states change. */
#include <string.h>

#include "tools/tinyvm/cli.h"

/* Rates are taken over so long. */
#define SAMPLE_NS NS_PER_S
#define PREFIX "stats."

struct row {
	const char *name;
	tinyvm_record *first, *second;
};

static const struct {
	const char *key, *heading;
} flows[] = {{PREFIX "disk_read_bytes", "DISK READ"},
	     {PREFIX "disk_written_bytes", "DISK WRITTEN"},
	     {PREFIX "net_received_bytes", "RECEIVED"},
	     {PREFIX "net_sent_bytes", "SENT"}};

/* Each second. */
static double rate_of(const struct row *row, const char *key)
{
	double after = (double)answer_number(row->second, key),
	       before = (double)answer_number(row->first, key);
	double time_ns = (double)answer_number(row->second, PREFIX "running_ns") -
			 (double)answer_number(row->first, PREFIX "running_ns");

	return time_ns > 0 && after > before ? (after - before) * 1e9 / time_ns : 0;
}

static json_t *row_json(const struct row *row)
{
	json_t *totals = json_object(), *rates = json_object();
	const char *key, *value;

	for (size_t i = 0; (key = tinyvm_record_entry(row->second, i, &value)); i++) {
		if (strncmp(key, PREFIX, strlen(PREFIX)) != 0 ||
		    !strcmp(key, PREFIX "memory_bytes"))
			continue;
		json_object_set_new(totals, key + strlen(PREFIX),
				    json_integer(strtoll(value, NULL, 10)));
		json_object_set_new(rates, key + strlen(PREFIX),
				    json_integer((json_int_t)rate_of(row, key)));
	}
	return json_pack("{ss ss sI sI so so}", "name", row->name, "state",
			 answer_text(row->second, "state"), "memory_bytes",
			 (json_int_t)answer_number(row->second, PREFIX "memory_bytes"),
			 "stored_bytes", (json_int_t)answer_number(row->second, "stored_bytes"),
			 "totals", totals, "per_second", rates);
}

static void print_row(const struct row *row, int name_width)
{
	char text[SIZE_TEXT_BYTES], rate[SIZE_TEXT_BYTES];

	printf("%-*s  %-10s  %4.0f%%  %8.1fs  %7s", name_width, row->name,
	       answer_text(row->second, "state"), rate_of(row, PREFIX "cpu_ns") / 1e7,
	       (double)answer_number(row->second, PREFIX "cpu_ns") / 1e9,
	       size_text(answer_number(row->second, PREFIX "memory_bytes"), text));
	for (size_t i = 0; i < ARRAY_SIZE(flows); i++)
		printf("  %7s %7s/s", size_text(answer_number(row->second, flows[i].key), text),
		       size_text((uint64_t)rate_of(row, flows[i].key), rate));
	putchar('\n');
}

static int print_rows(const struct invocation *call, const struct row *rows, size_t count,
		      struct error *err)
{
	json_auto_t *list = json_array();
	int name_width = (int)strlen("NAME");

	for (size_t i = 0; i < count; i++) {
		name_width = MAX(name_width, (int)strlen(rows[i].name));
		if (rows[i].second)
			json_array_append_new(list, row_json(&rows[i]));
	}
	if (args_has(call, "json"))
		return print_json_value(list, err);
	printf("%-*s  STATE         CPU   CPU TIME   MEMORY", name_width, "NAME");
	for (size_t i = 0; i < ARRAY_SIZE(flows); i++)
		printf("  %17s", flows[i].heading);
	putchar('\n');
	for (size_t i = 0; i < count; i++) {
		if (rows[i].second)
			print_row(&rows[i], name_width);
	}
	return 0;
}

/* A sandbox that was not named may go meanwhile. */
static int sample(const struct invocation *call, struct row *rows, size_t count, struct error *err)
{
	bool is_any_live = false;

	for (size_t i = 0; i < count; i++) {
		if (!(rows[i].first = inspect_sandbox(rows[i].name, err)) && call->operand_count)
			return -1;
		is_any_live |= answer_number(rows[i].first, PREFIX "memory_bytes") > 0;
	}
	if (is_any_live)
		nanosleep(&(struct timespec){.tv_sec = SAMPLE_NS / NS_PER_S}, NULL);
	for (size_t i = 0; i < count; i++) {
		if (!(rows[i].second = inspect_sandbox(rows[i].name, err)) &&
		    (call->operand_count || err->code != ENOENT))
			return -1;
	}
	return 0;
}

int run_stats(struct invocation *call, struct error *err)
{
	AUTO_ANSWER tinyvm_record *all = tinyvm_list(err);
	size_t count = call->operand_count;

	if (!all)
		return -1;
	while (!call->operand_count && tinyvm_record_get(all, "name", count))
		count++;
	AUTO_FREE struct row *rows = calloc(count + 1, sizeof(*rows));

	if (!rows)
		return error_set(err, ENOMEM, "out of memory");
	for (size_t i = 0; i < count; i++)
		rows[i].name =
			call->operand_count ? call->operands[i] : tinyvm_record_get(all, "name", i);
	int result = sample(call, rows, count, err) < 0 ? -1 : print_rows(call, rows, count, err);

	for (size_t i = 0; i < count; i++) {
		tinyvm_record_free(rows[i].first);
		tinyvm_record_free(rows[i].second);
	}
	return result;
}

static int print_change(const tinyvm_state_change *change, struct error *err)
{
	json_auto_t *line =
		json_pack("{sI so so}", "time_ns", (json_int_t)change->time_ns, "name",
			  json_of_text(change->name), "state", json_of_text(change->state));

	if (json_dumpf(line, stdout, JSON_ENSURE_ASCII) < 0 || putchar('\n') == EOF ||
	    fflush(stdout) == EOF)
		return error_sys(err, "cannot write to stdout");
	return 0;
}

int run_events(struct invocation *call, struct error *err)
{
	tinyvm_listener *listener = tinyvm_listen(NULL, err);
	const tinyvm_state_change *change;

	(void)call;
	while (listener && tinyvm_listener_read(listener, &change, -1, err) > 0 &&
	       print_change(change, err) == 0)
		;
	tinyvm_listener_close(listener);
	return -1;
}

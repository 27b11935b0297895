/* df: what takes space in the state directory, the largest first. */
#include <limits.h>
#include <string.h>

#include "tools/tinyvm/cli.h"

struct row {
	char kind[16], name[NAME_MAX + 1];
	uint64_t size_bytes;
};

static void add_row(void *rows, const char *kind, const char *name, uint64_t size_bytes)
{
	struct row row = {.size_bytes = size_bytes};

	snprintf(row.kind, sizeof(row.kind), "%s", kind);
	snprintf(row.name, sizeof(row.name), "%s", name);
	buf_put(rows, &row, sizeof(row));
}

static int largest_first(const void *left, const void *right)
{
	const struct row *a = left, *b = right;

	return (a->size_bytes < b->size_bytes) - (a->size_bytes > b->size_bytes);
}

static int print_as_json(const struct row *rows, size_t count, struct error *err)
{
	json_auto_t *list = json_array();

	for (size_t i = 0; i < count; i++)
		json_array_append_new(list, json_pack("{ss so sI}", "kind", rows[i].kind, "name",
						      json_of_text(rows[i].name), "bytes",
						      (json_int_t)rows[i].size_bytes));
	return print_json_value(list, err);
}

int run_df(struct invocation *call, struct error *err)
{
	AUTO_BUF struct buf all = {0};
	char size[SIZE_TEXT_BYTES];
	uint64_t total_bytes = 0;

	if (tinyvm_usage(NULL, add_row, &all, err) < 0)
		return -1;
	struct row *rows = (struct row *)(void *)buf_data(&all);
	size_t count = buf_size(&all) / sizeof(*rows);

	if (count)
		qsort(rows, count, sizeof(*rows), largest_first);
	if (args_has(call, "json"))
		return print_as_json(rows, count, err);
	puts("   SIZE  KIND         NAME");
	for (size_t i = 0; i < count; i++) {
		printf("%7s  %-11s  ", size_text(rows[i].size_bytes, size), rows[i].kind);
		print_safely(rows[i].name);
		putchar('\n');
		total_bytes += rows[i].size_bytes;
	}
	printf("%7s  in all\n", size_text(total_bytes, size));
	return 0;
}

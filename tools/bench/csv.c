/* The report for a spreadsheet or a data frame: one row for each run, complete in itself. */
#include <math.h>

#include "tools/bench/bench.h"
#include "tools/bench/escape.h"

static void put_text(struct buf *out, const char *text)
{
	buf_printf(out, ",");
	escape_csv(out, text);
}

static void put_setting(struct buf *out, const struct series *series, const char *key)
{
	buf_printf(out, ",");
	if (series->config)
		buf_printf(out, "%" PRIu64, tinyvm_config_number(series->config, key));
}

/* A series that failed has one row, with no figures. */
static void put_row(struct buf *out, const struct bench *bench, const struct series *series,
		    size_t round)
{
	AUTO_BUF struct buf command = {0};
	struct record_entry fact;

	escape_csv(out, series->label);
	buf_printf(out, ",%zu", round + 1);
	for (size_t i = 0; i < MEASURE_COUNT; i++) {
		double value = series->samples[round].values[i];

		buf_printf(out, ",");
		if (!series->failure.code && !isnan(value))
			buf_printf(out, "%.0f", value);
	}
	buf_printf(out, ",%zu", series->concurrency);
	put_setting(out, series, "cpus");
	put_setting(out, series, "mem");
	put_text(out, series->kernel);
	put_text(out, series->kernel_sha256);
	escape_shell(&command, &series->words);
	out->failed |= command.failed;
	put_text(out, command.failed ? "" : (const char *)buf_data(&command));
	put_text(out, series->failure.text);
	for (struct reader all = record_reader(&bench->host); record_next(&all, &fact);) {
		if (fact.kind == RECORD_LITERAL)
			buf_printf(out, ",%s", fact.value);
		else
			put_text(out, fact.value);
	}
	buf_printf(out, "\n");
}

void report_csv(const struct bench *bench, struct buf *out)
{
	struct record_entry fact;

	buf_printf(out, "label,run");
	for (size_t i = 0; i < MEASURE_COUNT; i++)
		buf_printf(out, ",%s", measure_names[i].key);
	buf_printf(out, ",concurrency,cpus,memory_bytes,kernel,kernel_sha256,command,error");
	for (struct reader all = record_reader(&bench->host); record_next(&all, &fact);)
		buf_printf(out, ",%s", fact.key);
	buf_printf(out, "\n");
	for (size_t i = 0; i < bench->series_count; i++) {
		const struct series *series = &bench->series[i];

		for (size_t round = 0; round < (series->failure.code ? 1 : bench->rounds_done);
		     round++)
			put_row(out, bench, series, round);
	}
}

/* The report for a program: every statistic and every sample. */
#include <math.h>
#include <string.h>

#include "tools/bench/bench.h"

#define FORMAT_VERSION 1
#define RATIO_DECIMALS 4

static void put_text(struct buf *out, const char *before, const char *text)
{
	buf_printf(out, "%s", before);
	json_put_string(out, text, strlen(text));
}

static void put_number(struct buf *out, const char *before, double value, int decimals)
{
	if (isfinite(value))
		buf_printf(out, "%s%.*f", before, decimals, value);
	else
		buf_printf(out, "%snull", before);
}

/* Leaves the object open. */
static void put_summary(struct buf *out, const struct summary *summary, int decimals)
{
	put_number(out, "{\"median\": ", summary->median, decimals);
	put_number(out, ", \"ci95_low\": ", summary->low, decimals);
	put_number(out, ", \"ci95_high\": ", summary->high, decimals);
	put_number(out, ", \"p95\": ", summary->p95, decimals);
	put_number(out, ", \"p99\": ", summary->p99, decimals);
	put_number(out, ", \"min\": ", summary->min, decimals);
	put_number(out, ", \"max\": ", summary->max, decimals);
	put_number(out, ", \"mean\": ", summary->mean, decimals);
}

static void put_measures(struct buf *out, const struct series *series, size_t rounds)
{
	const char *separator = "";

	buf_printf(out, ",\n      \"measures\": {");
	for (size_t i = 0; i < MEASURE_COUNT; i++) {
		if (!series->summaries[i].count)
			continue;
		buf_printf(out, "%s\n        \"%s\": ", separator, measure_names[i].key);
		put_summary(out, &series->summaries[i], 0);
		for (size_t round = 0; round < rounds; round++)
			put_number(out, round ? ", " : ", \"samples\": [",
				   series->samples[round].values[i], 0);
		buf_printf(out, "]}");
		separator = ",";
	}
	buf_printf(out, "\n      }");
}

static void put_series(struct buf *out, const struct bench *bench, const struct series *series)
{
	const char *word;

	put_text(out, "\n    {\n      \"label\": ", series->label);
	for (size_t i = 0; (word = tinyvm_record_get(&series->words, "word", i)); i++)
		put_text(out, i ? ", " : ",\n      \"command\": [", word);
	buf_printf(out, "],\n      \"concurrency\": %zu", series->concurrency);
	if (series->config) {
		buf_printf(out, ",\n      \"cpus\": %" PRIu64 ",\n      \"memory_bytes\": %" PRIu64,
			   tinyvm_config_number(series->config, "cpus"),
			   tinyvm_config_number(series->config, "mem"));
		put_text(out, ",\n      \"kernel\": ", series->kernel);
		put_text(out, ",\n      \"kernel_sha256\": ", series->kernel_sha256);
	}
	if (series->failure.code)
		put_text(out, ",\n      \"error\": ", series->failure.text);
	if (series->ratio.count) {
		buf_printf(out, ",\n      \"ratio\": ");
		put_summary(out, &series->ratio, RATIO_DECIMALS);
		buf_printf(out, ", \"to_series\": %td}", series->baseline - bench->series);
	}
	put_measures(out, series, bench->rounds_done);
	buf_printf(out, "\n    }");
}

void report_json(const struct bench *bench, struct buf *out)
{
	struct record_entry fact;

	buf_printf(out, "{\n  \"format\": \"tinyvm-bench\",\n  \"version\": %d", FORMAT_VERSION);
	for (struct reader all = record_reader(&bench->host); record_next(&all, &fact);) {
		buf_printf(out, ",\n  \"%s\": ", fact.key);
		if (fact.kind == RECORD_LITERAL)
			buf_printf(out, "%s", fact.value);
		else
			put_text(out, "", fact.value);
	}
	buf_printf(out, ",\n  \"runs\": %zu,\n  \"warmups\": %zu,\n  \"series\": [",
		   bench->rounds_done, bench->request.warmups);
	for (size_t i = 0; i < bench->series_count; i++) {
		buf_printf(out, "%s", i ? "," : "");
		put_series(out, bench, &bench->series[i]);
	}
	buf_printf(out, "\n  ]\n}\n");
}

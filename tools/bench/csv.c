/* The report for a spreadsheet or a data frame: a row for each run or each VM, complete in itself.
 */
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

static void put_figure(struct buf *out, const struct series *series, double value)
{
	buf_printf(out, ",");
	if (!series->failure.code && !isnan(value))
		buf_printf(out, "%.0f", value);
}

static void put_context_heading(struct buf *out, const struct bench *bench)
{
	struct record_entry fact;

	buf_printf(out, ",concurrency,cpus,memory_bytes,kernel,kernel_sha256,command,error");
	for (struct reader all = record_reader(&bench->host); record_next(&all, &fact);)
		buf_printf(out, ",%s", fact.key);
	buf_printf(out, ",count,rate,cmdline,initrd,initrd_sha256,image,image_sha256\n");
}

static void put_file(struct buf *out, const struct hashed_file *file)
{
	put_text(out, file->path);
	put_text(out, file->sha256);
}

/* The rest of a row, which is the same throughout a series. */
static void put_context(struct buf *out, const struct bench *bench, const struct series *series)
{
	AUTO_BUF struct buf command = {0};
	struct record_entry fact;

	buf_printf(out, ",%zu", series->concurrency);
	put_setting(out, series, "cpus");
	put_setting(out, series, "mem");
	put_file(out, &series->files[FILE_KERNEL]);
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
	buf_printf(out, ",%zu,", series->count);
	if (series->rate > 0)
		buf_printf(out, "%g", series->rate);
	put_text(out, series->cmdline ? series->cmdline : "");
	put_file(out, &series->files[FILE_INITRD]);
	put_file(out, &series->files[FILE_IMAGE]);
	buf_printf(out, "\n");
}

/* In both, a series that failed has one row, with no figures. */

void report_csv(const struct bench *bench, struct buf *out)
{
	buf_printf(out, "label,run");
	for (size_t i = 0; i < MEASURE_COUNT; i++)
		buf_printf(out, ",%s", measure_names[i].key);
	put_context_heading(out, bench);
	for (const struct series *series = bench->series;
	     series < bench->series + bench->series_count; series++) {
		for (size_t round = 0; round < (series->failure.code ? 1 : bench->rounds_done);
		     round++) {
			escape_csv(out, series->label);
			buf_printf(out, ",%zu", round + 1);
			for (size_t i = 0; i < MEASURE_COUNT; i++)
				put_figure(out, series, series->samples[round].values[i]);
			put_context(out, bench, series);
		}
	}
}

void report_vm_csv(const struct bench *bench, struct buf *out)
{
	buf_printf(out, "label,run,vm");
	for (size_t i = 0; i < VM_MEASURE_COUNT; i++)
		buf_printf(out, ",%s", vm_measure_names[i].key);
	put_context_heading(out, bench);
	for (const struct series *series = bench->series;
	     series < bench->series + bench->series_count; series++) {
		size_t count = series->failure.code ? 1 : bench->rounds_done * series->count;

		for (size_t vm = 0; vm < count; vm++) {
			escape_csv(out, series->label);
			buf_printf(out, ",%zu,%zu", vm / series->count + 1, vm % series->count + 1);
			for (size_t i = 0; i < VM_MEASURE_COUNT; i++)
				put_figure(out, series, series->vms[vm].values[i]);
			put_context(out, bench, series);
		}
	}
}

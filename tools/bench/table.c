/* The report for a person: one row for each series, then the phases. */
#include <math.h>
#include <string.h>

#include "tools/bench/bench.h"

#define MAX_LABEL_COLUMNS 48
#define PHASE_COLUMNS 6
#define INITCALL_ROWS 15

static void put_ms(struct buf *out, double ns)
{
	if (isnan(ns))
		buf_printf(out, " %10s", "-");
	else
		buf_printf(out, " %10.2f", ns / 1e6);
}

static void put_interval(struct buf *out, const struct summary *summary, double unit, int width)
{
	char text[64] = "-";

	if (!isnan(summary->low))
		snprintf(text, sizeof(text), "%.2f to %.2f", summary->low / unit,
			 summary->high / unit);
	buf_printf(out, " %*s", width, text);
}

static bool is_any_paced(const struct bench *bench)
{
	bool is_paced = false;

	for (size_t i = 0; i < bench->series_count; i++)
		is_paced |= series_is_paced(&bench->series[i]);
	return is_paced;
}

static void put_row(struct buf *out, const struct bench *bench, size_t index, int width,
		    bool of_vms)
{
	const struct series *series = &bench->series[index];
	const struct summary *summary = of_vms ? &series->vm_summaries[series_vm_headline(series)]
					       : &series->summaries[series->headline];
	bool has_ratio = series->ratio.count && of_vms == is_any_paced(bench);

	buf_printf(out, "%2zu %-*s", index + 1, width, series->label);
	if (series->failure.code) {
		buf_printf(out, " failed: %s\n", series->failure.text);
		return;
	}
	put_ms(out, summary->median);
	put_interval(out, summary, 1e6, 20);
	put_ms(out, summary->p95);
	put_ms(out, summary->p99);
	if (has_ratio)
		buf_printf(out, "  %.2f x #%td", series->ratio.median,
			   series->baseline - bench->series + 1);
	if (has_ratio && !isnan(series->ratio.low))
		buf_printf(out, " (%.2f to %.2f)", series->ratio.low, series->ratio.high);
	buf_printf(out, "\n");
}

static void put_measure(struct buf *out, const struct series *series, size_t count,
			enum measure measure)
{
	bool measured = false;

	for (size_t i = 0; i < count; i++)
		measured |= series[i].summaries[measure].count > 0;
	if (!measured)
		return;
	buf_printf(out, "   %-18s", measure_names[measure].title);
	for (size_t i = 0; i < count; i++) {
		double median = series[i].summaries[measure].median;

		if (measure > MEASURE_LAST_PHASE && !isnan(median))
			buf_printf(out, " %10.0f", median);
		else
			put_ms(out, median);
	}
	buf_printf(out, "\n");
}

static void put_phases(struct buf *out, const struct bench *bench, size_t first)
{
	size_t count = MIN(bench->series_count - first, PHASE_COLUMNS);
	const struct series *series = &bench->series[first];
	char heading[32];

	buf_printf(out, "\n   %-18s", "Medians");
	for (size_t i = 0; i < count; i++) {
		snprintf(heading, sizeof(heading), "#%zu", first + i + 1);
		buf_printf(out, " %10s", heading);
	}
	buf_printf(out, "\n");
	for (enum measure phase = MEASURE_FIRST_PHASE; phase <= MEASURE_LAST_PHASE; phase++)
		put_measure(out, series, count, phase);
	put_measure(out, series, count, MEASURE_EXIT);
	put_measure(out, series, count, MEASURE_GONE);
	put_measure(out, series, count, MEASURE_VM_EXITS);
	put_measure(out, series, count, MEASURE_PAGE_FAULTS);
}

static void put_kernels(struct buf *out, const struct bench *bench)
{
	for (size_t i = 0; i < bench->series_count; i++) {
		const char *hash = bench->series[i].files[FILE_KERNEL].sha256;
		size_t same = 0;

		while (strcmp(bench->series[same].files[FILE_KERNEL].sha256, hash) != 0)
			same++;
		if (same == i && *hash)
			buf_printf(out, "Kernel of #%zu: SHA-256 %s\n", i + 1, hash);
	}
}

static void put_initcalls(struct buf *out, const struct bench *bench, size_t index)
{
	const struct series *series = &bench->series[index];
	struct initcall_change top[INITCALL_ROWS];
	size_t count = initcalls_rank(series, top, ARRAY_SIZE(top));

	if (count && series->baseline)
		buf_printf(
			out,
			"\n   Initcalls of #%zu against #%td, in us\n   %-32s %10s %10s %10s %22s\n",
			index + 1, series->baseline - bench->series + 1, "", "before", "after",
			"change", "95% interval");
	else if (count)
		buf_printf(out, "\n   The slowest initcalls of #%zu, in us\n", index + 1);
	for (size_t i = 0; i < count; i++) {
		buf_printf(out, "   %-32s", top[i].name);
		if (series->baseline) {
			buf_printf(out, " %10.0f %10.0f %+10.0f", top[i].before, top[i].after,
				   top[i].change.median);
			put_interval(out, &top[i].change, 1, 22);
		} else {
			buf_printf(out, " %10.0f", top[i].after);
		}
		buf_printf(out, "\n");
	}
}

static void put_rows(struct buf *out, const struct bench *bench, int width, bool of_vms)
{
	bool has_ratios = bench->series_count > 1 && of_vms == is_any_paced(bench);

	buf_printf(out, "%s\n   %*s %10s %20s %10s %10s%s\n",
		   of_vms ? "\nEach VM, from its own start:" : "", width, "", "median",
		   "95% interval", "p95", "p99", has_ratios ? "  ratio" : "");
	for (size_t i = 0; i < bench->series_count; i++)
		put_row(out, bench, i, width, of_vms);
}

void report_table(const struct bench *bench, struct buf *out)
{
	const struct record *host = &bench->host;
	size_t most_vms = 0;
	int width = 0;

	for (size_t i = 0; i < bench->series_count; i++) {
		width = MAX(width, (int)strnlen(bench->series[i].label, MAX_LABEL_COLUMNS));
		most_vms = MAX(most_vms, bench->series[i].count);
	}
	buf_printf(out, "Spawn to %s, in ms of %s; runs: %zu, after %zu to warm up\n",
		   measure_names[bench->series[0].headline].title, record_text(host, "clock"),
		   bench->rounds_done, bench->request.warmups);
	if (bench->request.boot && bench->request.rival_count && !bench->request.until_console)
		buf_printf(out, "Another program is timed, and compared, to its exit.\n");
	if (!is_any_paced(bench))
		put_rows(out, bench, width, false);
	if (is_any_paced(bench) || most_vms > 1)
		put_rows(out, bench, width, true);
	for (size_t first = 0; first < bench->series_count; first += PHASE_COLUMNS)
		put_phases(out, bench, first);
	for (size_t i = 0; i < bench->series_count; i++)
		put_initcalls(out, bench, i);
	buf_printf(out, "\nHost: %s x %s, %s, huge pages %s\n", record_text(host, "host_cpus"),
		   record_text(host, "host_cpu"), record_text(host, "host_kernel"),
		   record_text(host, "host_huge_pages"));
	put_kernels(out, bench);
}

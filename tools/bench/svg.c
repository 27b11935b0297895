/* The report as a picture: the series side by side, the first one's phases, and each one's spread.
 */
#include <math.h>
#include <string.h>

#include "tools/bench/canvas.h"

#define ROW 26
#define BAR 16
#define HISTOGRAM_HEIGHT 26
#define BINS 49
#define INITCALL_ROWS 20

/* The stretch of a run that ends at `measure`. */
struct stretch {
	enum measure measure;
	const char *title, *colour;
};

static const struct stretch stretches[] = {
	{MEASURE_PROCESS_START, "start the program", HOST},
	{MEASURE_VM_CREATED, "create the VM", HOST},
	{MEASURE_KERNEL_LOADED, "load the kernel", HOST},
	{MEASURE_FIRST_INSTRUCTION, "enter the guest", HOST},
	{MEASURE_BOOT_MARKER, "boot to the marker", GUEST},
	{MEASURE_INIT, "boot the kernel", GUEST},
	{MEASURE_ROOT_MOUNTED, "mount the root", USER},
	{MEASURE_AGENT_READY, "set up the guest", USER},
	{MEASURE_COMMAND_STARTED, "start the command", USER},
	{MEASURE_STATUS_RETURNED, "run it", USER},
	{MEASURE_EXIT, "exit", HOST},
	{MEASURE_GONE, "tear down, after the exit", AFTER},
};

static double median_ms(const struct series *series, enum measure measure)
{
	return series->summaries[measure].median / 1e6;
}

/* At least three significant digits. */
static int decimals(double value)
{
	return value < 10 ? 2 : value < 100 ? 1 : 0;
}

/* Draws a grid behind `rows` rows, at round times, and returns the pixels in a millisecond. */
static double grid(struct canvas *canvas, double longest_ms, size_t rows)
{
	double scale = PLOT_WIDTH / longest_ms, step = canvas_round_step(longest_ms);
	double height = (double)rows * ROW + 4;
	char tick[32];

	canvas->y += 12;
	for (int i = 0; i * step <= longest_ms; i++) {
		double x = PLOT_LEFT + i * step * scale;

		snprintf(tick, sizeof(tick), "%g%s", i * step, i ? "" : " ms");
		canvas_box(canvas, x, canvas->y - 4, 1, height, "#e6e8eb");
		canvas_text(canvas, x, canvas->y + height + 10,
			    "text-anchor=\"middle\" font-size=\"11\" fill=\"" FAINT "\"", tick,
			    sizeof(tick));
	}
	return scale;
}

static void draw_total(struct canvas *canvas, const struct series *series, double scale)
{
	double total = median_ms(series, series->headline), y = canvas->y;
	double set_up = fmin(fmax(median_ms(series, MEASURE_FIRST_INSTRUCTION), 0), total);
	char figure[64];

	canvas_row_label(canvas, y + 13, series->label);
	canvas->y += ROW;
	if (series->failure.code) {
		canvas_text(canvas, PLOT_LEFT + 6, y + 13, "fill=\"" FAINT "\"", "failed", 8);
		return;
	}
	canvas_box(canvas, PLOT_LEFT, y, total * scale, BAR, GUEST);
	canvas_box(canvas, PLOT_LEFT, y, set_up * scale, BAR, HOST);
	int used = snprintf(figure, sizeof(figure), "%.*f ms", decimals(total), total);

	if (series->ratio.count)
		snprintf(figure + used, sizeof(figure) - (size_t)used, " (%.*f×)",
			 decimals(series->ratio.median), series->ratio.median);
	canvas_text(canvas, PLOT_LEFT + total * scale + 8, y + 13,
		    series->baseline ? "" : "font-weight=\"bold\"", figure, sizeof(figure));
}

static void draw_totals(struct canvas *canvas, const struct bench *bench)
{
	double longest = 0;

	for (size_t i = 0; i < bench->series_count; i++)
		longest = fmax(longest, median_ms(&bench->series[i], bench->series[i].headline));
	canvas_heading(canvas, "The median run");
	if (!bench->request.no_phases) {
		canvas_legend_item(canvas, PLOT_LEFT, HOST, "before the first guest instruction");
		canvas_legend_item(canvas, PLOT_LEFT + 250, GUEST, "from then on");
	}
	double scale = grid(canvas, longest, bench->series_count);

	for (size_t i = 0; i < bench->series_count; i++)
		draw_total(canvas, &bench->series[i], scale);
	canvas->y += 14;
}

static void draw_phases(struct canvas *canvas, const struct series *series)
{
	char words[BENCH_TEXT_BYTES + 32];
	double longest = 0, from = 0;
	size_t rows = 0;

	for (size_t i = 0; i < ARRAY_SIZE(stretches); i++) {
		longest = fmax(longest, median_ms(series, stretches[i].measure));
		rows += series->summaries[stretches[i].measure].count > 0;
	}
	snprintf(words, sizeof(words), "Where the time goes: %s", series->label);
	canvas_heading(canvas, words);
	canvas->y += 20;
	canvas_legend_item(canvas, PLOT_LEFT, HOST, "host");
	canvas_legend_item(canvas, PLOT_LEFT + 70, GUEST, "guest kernel");
	canvas_legend_item(canvas, PLOT_LEFT + 190, USER, "guest's init and command");
	double scale = grid(canvas, longest, rows);

	for (size_t i = 0; i < ARRAY_SIZE(stretches); i++) {
		/* Medians of different runs need not be in order. */
		double to = fmax(median_ms(series, stretches[i].measure), from);

		if (!series->summaries[stretches[i].measure].count)
			continue;
		canvas_row_label(canvas, canvas->y + 13, stretches[i].title);
		canvas_box(canvas, PLOT_LEFT + from * scale, canvas->y,
			   fmax((to - from) * scale, 1), BAR, stretches[i].colour);
		snprintf(words, sizeof(words), "%.*f ms", decimals(to - from), to - from);
		canvas_text(canvas, PLOT_LEFT + to * scale + 8, canvas->y + 13, "", words,
			    sizeof(words));
		canvas->y += ROW;
		from = to;
	}
	canvas->y += 14;
}

static void draw_histogram(struct canvas *canvas, const struct series *series, size_t rounds)
{
	bool of_vms = series_is_paced(series);
	enum vm_measure vm_measure = series_vm_headline(series);
	const struct summary *summary =
		of_vms ? &series->vm_summaries[vm_measure] : &series->summaries[series->headline];
	double range = fmax(summary->max - summary->min, 1), base = canvas->y + HISTOGRAM_HEIGHT;
	double bin_width = (double)PLOT_WIDTH / BINS, scale = (PLOT_WIDTH - bin_width) / range;
	double left = PLOT_LEFT + bin_width / 2, counts[BINS] = {0}, tallest = 2;
	const char *small = "font-size=\"11\" fill=\"" FAINT "\"";
	char words[64];

	for (size_t i = 0; i < rounds * (of_vms ? series->count : 1); i++) {
		double offset = (of_vms ? series->vms[i].values[vm_measure]
					: series->samples[i].values[series->headline]) -
				summary->min;

		tallest = fmax(tallest, ++counts[lround(offset / range * (BINS - 1))]);
	}
	canvas_row_label(canvas, base - 6, series->label);
	if (!isnan(summary->low))
		canvas_box(canvas, left + (summary->low - summary->min) * scale, canvas->y,
			   (summary->high - summary->low) * scale, HISTOGRAM_HEIGHT, "#dcebf5");
	for (size_t i = 0; i < BINS; i++) {
		double height = counts[i] / tallest * HISTOGRAM_HEIGHT;

		if (height > 0)
			canvas_box(canvas, PLOT_LEFT + (double)i * bin_width + 1,
				   base - fmax(height, 2), bin_width - 2, fmax(height, 2), GUEST);
	}
	canvas_box(canvas, PLOT_LEFT, base, PLOT_WIDTH, 1, AFTER);
	canvas_box(canvas, left + (summary->median - summary->min) * scale - 1, canvas->y - 2, 2,
		   HISTOGRAM_HEIGHT + 6, INK);
	snprintf(words, sizeof(words), "%.2f ms", summary->min / 1e6);
	canvas_text(canvas, PLOT_LEFT, base + 14, small, words, sizeof(words));
	snprintf(words, sizeof(words), "%.2f ms", summary->max / 1e6);
	canvas_text(canvas, PLOT_LEFT + PLOT_WIDTH, base + 14,
		    "text-anchor=\"end\" font-size=\"11\" fill=\"" FAINT "\"", words,
		    sizeof(words));
	snprintf(words, sizeof(words), "p95 %.2f ms", summary->p95 / 1e6);
	canvas_text(canvas, PLOT_LEFT + PLOT_WIDTH + 16, base - 14, small, words, sizeof(words));
	snprintf(words, sizeof(words), "p99 %.2f ms", summary->p99 / 1e6);
	canvas_text(canvas, PLOT_LEFT + PLOT_WIDTH + 16, base, small, words, sizeof(words));
	canvas->y += HISTOGRAM_HEIGHT + 26;
}

static void draw_spread(struct canvas *canvas, const struct bench *bench)
{
	canvas_heading(canvas, "Every run, from the fastest to the slowest of its series");
	canvas->y += 20;
	canvas_legend_item(canvas, PLOT_LEFT, GUEST, "runs");
	canvas_legend_item(canvas, PLOT_LEFT + 70, INK, "median");
	canvas_legend_item(canvas, PLOT_LEFT + 160, "#dcebf5", "its 95% confidence interval");
	canvas->y += 14;
	for (size_t i = 0; i < bench->series_count; i++) {
		if (!bench->series[i].failure.code)
			draw_histogram(canvas, &bench->series[i], bench->rounds_done);
	}
}

static void draw_initcall(struct canvas *canvas, const struct initcall_change *call,
			  bool is_compared, double scale)
{
	double change = call->change.median, longer = fmax(call->before, call->after);
	bool is_sure = call->change.low > 0 || call->change.high < 0;
	char words[64];

	canvas_row_label(canvas, canvas->y + 13, call->name);
	if (is_compared) {
		canvas_box(canvas, PLOT_LEFT, canvas->y, call->before / 1e3 * scale, BAR / 2.0,
			   AFTER);
		canvas_box(canvas, PLOT_LEFT, canvas->y + BAR / 2.0,
			   fmax(call->after / 1e3 * scale, 1), BAR / 2.0,
			   !is_sure	? GUEST
			   : change < 0 ? USER
					: WORSE);
	} else {
		canvas_box(canvas, PLOT_LEFT, canvas->y, call->after / 1e3 * scale, BAR, GUEST);
	}
	snprintf(words, sizeof(words), is_compared ? "%+.3f ms" : "%.3f ms",
		 (is_compared ? change : call->after) / 1e3);
	canvas_text(canvas, PLOT_LEFT + longer / 1e3 * scale + 8, canvas->y + 13, "", words,
		    sizeof(words));
	canvas->y += ROW;
}

static void draw_initcalls(struct canvas *canvas, const struct series *series)
{
	struct initcall_change top[INITCALL_ROWS];
	size_t count = initcalls_rank(series, top, ARRAY_SIZE(top));
	char words[2 * BENCH_TEXT_BYTES];
	double longest_us = 1;

	if (!count)
		return;
	snprintf(words, sizeof(words), "%s: %s",
		 series->baseline ? "The initcalls that changed most" : "The slowest initcalls",
		 series->label);
	canvas_heading(canvas, words);
	if (series->baseline) {
		canvas->y += 20;
		canvas_legend_item(canvas, PLOT_LEFT, USER, "faster");
		canvas_legend_item(canvas, PLOT_LEFT + 70, WORSE, "slower");
		canvas_legend_item(canvas, PLOT_LEFT + 145, GUEST, "not sure");
		canvas_legend_item(canvas, PLOT_LEFT + 230, AFTER, series->baseline->label);
	}
	for (size_t i = 0; i < count; i++)
		longest_us = fmax(longest_us, fmax(top[i].before, top[i].after));
	double scale = grid(canvas, longest_us / 1e3, count);

	for (size_t i = 0; i < count; i++)
		draw_initcall(canvas, &top[i], series->baseline, scale);
	canvas->y += 14;
}

void report_svg(const struct bench *bench, struct buf *out)
{
	struct canvas canvas = {0};

	canvas_begin(&canvas, bench);
	if (bench->series_count > 1)
		draw_totals(&canvas, bench);
	for (size_t i = bench->series_count > 1; i < bench->series_count; i++)
		draw_initcalls(&canvas, &bench->series[i]);
	if (bench->series[0].summaries[MEASURE_VM_CREATED].count)
		draw_phases(&canvas, &bench->series[0]);
	draw_spread(&canvas, bench);
	canvas_end(&canvas, bench, out);
}

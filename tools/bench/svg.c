/* The report as a picture: the series side by side, the first one's phases, and each one's spread.
 */
#include <math.h>
#include <string.h>

#include "tools/bench/bench.h"
#include "tools/bench/escape.h"

#define WIDTH 880
#define MARGIN 24
#define PLOT_LEFT 220
#define PLOT_WIDTH 490
#define LABEL_CHARACTERS 28
#define ROW 26
#define BAR 16
#define HISTOGRAM_HEIGHT 26
#define BINS 49

/* From Okabe and Ito's palette, which the colour-blind can tell apart. */
#define HOST "#e69f00"
#define GUEST "#0072b2"
#define USER "#009e73"
#define AFTER "#c9ced6"
#define INK "#1f2328"
#define FAINT "#656d76"

struct canvas {
	struct buf body;
	double y;
};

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

static void text(struct canvas *canvas, double x, double y, const char *style, const char *words,
		 size_t max_characters)
{
	buf_printf(&canvas->body, "<text x=\"%.1f\" y=\"%.1f\" %s>", x, y, style);
	escape_xml(&canvas->body, words, max_characters);
	buf_printf(&canvas->body, "</text>\n");
}

static void box(struct canvas *canvas, double x, double y, double width, double height,
		const char *colour)
{
	buf_printf(&canvas->body,
		   "<rect x=\"%.1f\" y=\"%.1f\" width=\"%.1f\" height=\"%.1f\" fill=\"%s\"/>\n", x,
		   y, width, height, colour);
}

static void note(struct canvas *canvas, const char *words)
{
	text(canvas, MARGIN, canvas->y += 18, "font-size=\"12\" fill=\"" FAINT "\"", words, 130);
}

static void heading(struct canvas *canvas, const char *title)
{
	text(canvas, MARGIN, canvas->y += 38, "font-size=\"15\" font-weight=\"bold\"", title, 90);
}

static void row_label(struct canvas *canvas, double y, const char *label)
{
	text(canvas, PLOT_LEFT - 10, y, "text-anchor=\"end\"", label, LABEL_CHARACTERS);
}

static void legend_item(struct canvas *canvas, double x, const char *colour, const char *words)
{
	box(canvas, x, canvas->y - 10, 11, 11, colour);
	text(canvas, x + 16, canvas->y, "font-size=\"12\" fill=\"" FAINT "\"", words, 60);
}

/* Draws a grid behind `rows` rows, at round times, and returns the pixels in a millisecond. */
static double grid(struct canvas *canvas, double longest_ms, size_t rows)
{
	double scale = PLOT_WIDTH / longest_ms, step = pow(10, floor(log10(longest_ms / 5)));
	double height = (double)rows * ROW + 4;
	char tick[32];

	step *= longest_ms / step > 35	 ? 10
		: longest_ms / step > 14 ? 5
		: longest_ms / step > 7	 ? 2
					 : 1;
	canvas->y += 12;
	for (int i = 0; i * step <= longest_ms; i++) {
		double x = PLOT_LEFT + i * step * scale;

		snprintf(tick, sizeof(tick), "%g%s", i * step, i ? "" : " ms");
		box(canvas, x, canvas->y - 4, 1, height, "#e6e8eb");
		text(canvas, x, canvas->y + height + 10,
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

	row_label(canvas, y + 13, series->label);
	canvas->y += ROW;
	if (series->failure.code) {
		text(canvas, PLOT_LEFT + 6, y + 13, "fill=\"" FAINT "\"", "failed", 8);
		return;
	}
	box(canvas, PLOT_LEFT, y, total * scale, BAR, GUEST);
	box(canvas, PLOT_LEFT, y, set_up * scale, BAR, HOST);
	int used = snprintf(figure, sizeof(figure), "%.*f ms", decimals(total), total);

	if (series->ratio.count)
		snprintf(figure + used, sizeof(figure) - (size_t)used, " (%.*f×)",
			 decimals(series->ratio.median), series->ratio.median);
	text(canvas, PLOT_LEFT + total * scale + 8, y + 13,
	     series->baseline ? "" : "font-weight=\"bold\"", figure, sizeof(figure));
}

static void draw_totals(struct canvas *canvas, const struct bench *bench)
{
	double longest = 0;

	for (size_t i = 0; i < bench->series_count; i++)
		longest = fmax(longest, median_ms(&bench->series[i], bench->series[i].headline));
	heading(canvas, "The median run");
	if (!bench->request.no_phases) {
		legend_item(canvas, PLOT_LEFT, HOST, "before the first guest instruction");
		legend_item(canvas, PLOT_LEFT + 250, GUEST, "from then on");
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
	heading(canvas, words);
	canvas->y += 20;
	legend_item(canvas, PLOT_LEFT, HOST, "host");
	legend_item(canvas, PLOT_LEFT + 70, GUEST, "guest kernel");
	legend_item(canvas, PLOT_LEFT + 190, USER, "guest's init and command");
	double scale = grid(canvas, longest, rows);

	for (size_t i = 0; i < ARRAY_SIZE(stretches); i++) {
		/* Medians of different runs need not be in order. */
		double to = fmax(median_ms(series, stretches[i].measure), from);

		if (!series->summaries[stretches[i].measure].count)
			continue;
		row_label(canvas, canvas->y + 13, stretches[i].title);
		box(canvas, PLOT_LEFT + from * scale, canvas->y, fmax((to - from) * scale, 1), BAR,
		    stretches[i].colour);
		snprintf(words, sizeof(words), "%.*f ms", decimals(to - from), to - from);
		text(canvas, PLOT_LEFT + to * scale + 8, canvas->y + 13, "", words, sizeof(words));
		canvas->y += ROW;
		from = to;
	}
	canvas->y += 14;
}

static void draw_histogram(struct canvas *canvas, const struct series *series, size_t rounds)
{
	const struct summary *summary = &series->summaries[series->headline];
	double range = fmax(summary->max - summary->min, 1), base = canvas->y + HISTOGRAM_HEIGHT;
	double bin_width = (double)PLOT_WIDTH / BINS, scale = (PLOT_WIDTH - bin_width) / range;
	double left = PLOT_LEFT + bin_width / 2, counts[BINS] = {0}, tallest = 2;
	const char *small = "font-size=\"11\" fill=\"" FAINT "\"";
	char words[64];

	for (size_t i = 0; i < rounds; i++) {
		double offset = series->samples[i].values[series->headline] - summary->min;

		tallest = fmax(tallest, ++counts[lround(offset / range * (BINS - 1))]);
	}
	row_label(canvas, base - 6, series->label);
	if (!isnan(summary->low))
		box(canvas, left + (summary->low - summary->min) * scale, canvas->y,
		    (summary->high - summary->low) * scale, HISTOGRAM_HEIGHT, "#dcebf5");
	for (size_t i = 0; i < BINS; i++) {
		double height = counts[i] / tallest * HISTOGRAM_HEIGHT;

		if (height > 0)
			box(canvas, PLOT_LEFT + (double)i * bin_width + 1, base - fmax(height, 2),
			    bin_width - 2, fmax(height, 2), GUEST);
	}
	box(canvas, PLOT_LEFT, base, PLOT_WIDTH, 1, AFTER);
	box(canvas, left + (summary->median - summary->min) * scale - 1, canvas->y - 2, 2,
	    HISTOGRAM_HEIGHT + 6, INK);
	snprintf(words, sizeof(words), "%.2f ms", summary->min / 1e6);
	text(canvas, PLOT_LEFT, base + 14, small, words, sizeof(words));
	snprintf(words, sizeof(words), "%.2f ms", summary->max / 1e6);
	text(canvas, PLOT_LEFT + PLOT_WIDTH, base + 14,
	     "text-anchor=\"end\" font-size=\"11\" fill=\"" FAINT "\"", words, sizeof(words));
	snprintf(words, sizeof(words), "p95 %.2f ms", summary->p95 / 1e6);
	text(canvas, PLOT_LEFT + PLOT_WIDTH + 16, base - 14, small, words, sizeof(words));
	snprintf(words, sizeof(words), "p99 %.2f ms", summary->p99 / 1e6);
	text(canvas, PLOT_LEFT + PLOT_WIDTH + 16, base, small, words, sizeof(words));
	canvas->y += HISTOGRAM_HEIGHT + 26;
}

static void draw_spread(struct canvas *canvas, const struct bench *bench)
{
	heading(canvas, "Every run, from the fastest to the slowest of its series");
	canvas->y += 20;
	legend_item(canvas, PLOT_LEFT, GUEST, "runs");
	legend_item(canvas, PLOT_LEFT + 70, INK, "median");
	legend_item(canvas, PLOT_LEFT + 160, "#dcebf5", "its 95% confidence interval");
	canvas->y += 14;
	for (size_t i = 0; i < bench->series_count; i++) {
		if (!bench->series[i].failure.code)
			draw_histogram(canvas, &bench->series[i], bench->rounds_done);
	}
}

static void draw_title(struct canvas *canvas, const struct bench *bench)
{
	const struct record *host = &bench->host;
	const char *clock = record_text(host, "clock");
	char words[BENCH_TEXT_BYTES];

	snprintf(words, sizeof(words), "Spawn to %s, in %s",
		 measure_names[bench->series[0].headline].title,
		 strcmp(clock, "lab clock") ? clock : "lab clock time");
	text(canvas, MARGIN, canvas->y += 38, "font-size=\"20\" font-weight=\"bold\"", words, 80);
	canvas->y += 4;
	if (!strcmp(clock, "lab clock"))
		note(canvas,
		     "The lab clock is a model, one instruction a nanosecond on one CPU. It is not hardware time.");
	snprintf(words, sizeof(words), "Runs: %zu. Host: %s × %s, %s.%s%.12s", bench->rounds_done,
		 record_text(host, "host_cpus"), record_text(host, "host_cpu"),
		 record_text(host, "host_kernel"), bench->series[0].config ? " Guest kernel: " : "",
		 bench->series[0].kernel_sha256);
	note(canvas, words);
}

void report_svg(const struct bench *bench, struct buf *out)
{
	struct canvas canvas = {0};

	draw_title(&canvas, bench);
	if (bench->series_count > 1)
		draw_totals(&canvas, bench);
	if (bench->series[0].summaries[MEASURE_VM_CREATED].count)
		draw_phases(&canvas, &bench->series[0]);
	draw_spread(&canvas, bench);
	buf_printf(out,
		   "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%.0f\" "
		   "viewBox=\"0 0 %d %.0f\" font-family=\"Helvetica, Arial, sans-serif\" "
		   "font-size=\"13\" fill=\"" INK "\">\n<title>tinyvm bench</title>\n"
		   "<rect width=\"100%%\" height=\"100%%\" fill=\"#fff\"/>\n",
		   WIDTH, canvas.y + 8, WIDTH, canvas.y + 8);
	buf_put(out, buf_data(&canvas.body), buf_size(&canvas.body));
	buf_printf(out, "</svg>\n");
	out->failed |= canvas.body.failed;
	buf_free(&canvas.body);
}

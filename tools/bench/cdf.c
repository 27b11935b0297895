/* The cumulative distribution of every VM's time, as a picture: one rising line for each series. */
#include <math.h>

#include "tools/bench/canvas.h"

#define LEFT 80
#define RIGHT (WIDTH - 40)
#define HEIGHT 340
/* More steps than this cannot be told apart. */
#define MAX_STEPS 1000
#define SMALL "font-size=\"11\" fill=\"" FAINT "\""

static const char *const colours[] = {GUEST, HOST, USER, WORSE, "#cc79a7", "#56b4e9", INK};
static const char *const dashes[] = {"none", "7 4", "2 3"};

static const struct summary *summary_of(const struct series *series)
{
	return &series->vm_summaries[series_vm_headline(series)];
}

static void draw_axes(struct canvas *canvas, double longest_ms)
{
	double step = canvas_round_step(longest_ms), bottom = canvas->y + HEIGHT;
	char words[32];

	for (int percent = 0; percent <= 100; percent += 25) {
		double y = bottom - HEIGHT * percent / 100.0;

		snprintf(words, sizeof(words), "%d%%", percent);
		canvas_box(canvas, LEFT, y, RIGHT - LEFT, 1, "#e6e8eb");
		canvas_text(canvas, LEFT - 8, y + 4, "text-anchor=\"end\" " SMALL, words,
			    sizeof(words));
	}
	for (int i = 0; i * step <= longest_ms; i++) {
		double x = LEFT + i * step / longest_ms * (RIGHT - LEFT);

		snprintf(words, sizeof(words), "%g%s", i * step, i ? "" : " ms");
		canvas_box(canvas, x, canvas->y, 1, HEIGHT, "#e6e8eb");
		canvas_text(canvas, x, bottom + 16, "text-anchor=\"middle\" " SMALL, words,
			    sizeof(words));
	}
}

/* The path's data come next. */
static void begin_line(struct canvas *canvas, size_t index)
{
	buf_printf(
		&canvas->body,
		"<path fill=\"none\" stroke-width=\"2\" stroke=\"%s\" stroke-dasharray=\"%s\" d=\"",
		colours[index % ARRAY_SIZE(colours)],
		dashes[index / ARRAY_SIZE(colours) % ARRAY_SIZE(dashes)]);
}

static void draw_line(struct canvas *canvas, const struct bench *bench, size_t index,
		      double longest_ms)
{
	const struct series *series = &bench->series[index];
	AUTO_FREE double *times =
		measures_of_vms(series, bench->rounds_done, series_vm_headline(series));
	double scale = (RIGHT - LEFT) / longest_ms / 1e6, bottom = canvas->y + HEIGHT;

	canvas->body.failed |= !times;
	if (!times || !summary_of(series)->count)
		return;
	size_t count = stats_summarize(times, bench->rounds_done * series->count).count;
	size_t steps = MIN(count, (size_t)MAX_STEPS);

	begin_line(canvas, index);
	buf_printf(&canvas->body, "M%.1f %.1f", LEFT + times[0] * scale, bottom);
	for (size_t step = 1; step <= steps; step++) {
		size_t done = step * count / steps;

		buf_printf(&canvas->body, "H%.1fV%.1f", LEFT + times[done - 1] * scale,
			   bottom - HEIGHT * (double)done / (double)count);
	}
	buf_printf(&canvas->body, "\"/>\n");
}

static void draw_legend(struct canvas *canvas, const struct series *series, size_t index)
{
	const struct summary *summary = summary_of(series);
	char words[128] = "failed";

	canvas->y += 20;
	begin_line(canvas, index);
	buf_printf(&canvas->body, "M%d %.1fh28\"/>\n", LEFT, canvas->y - 4);
	canvas_text(canvas, LEFT + 36, canvas->y, "", series->label, 60);
	if (summary->count)
		snprintf(words, sizeof(words), "%zu VMs; median %.1f ms, p99 %.1f ms",
			 summary->count, summary->median / 1e6, summary->p99 / 1e6);
	canvas_text(canvas, RIGHT, canvas->y, "text-anchor=\"end\" " SMALL, words, sizeof(words));
}

void report_cdf(const struct bench *bench, struct buf *out)
{
	struct canvas canvas = {0};
	double longest_ms = 0.001;

	for (size_t i = 0; i < bench->series_count; i++)
		longest_ms = fmax(longest_ms, 1.03 * summary_of(&bench->series[i])->max / 1e6);
	canvas_begin(&canvas, bench);
	canvas_heading(&canvas, "The share of VMs that took at most this long");
	canvas.y += 18;
	draw_axes(&canvas, longest_ms);
	for (size_t i = 0; i < bench->series_count; i++)
		draw_line(&canvas, bench, i, longest_ms);
	canvas.y += HEIGHT + 24;
	for (size_t i = 0; i < bench->series_count; i++)
		draw_legend(&canvas, &bench->series[i], i);
	canvas.y += 12;
	canvas_end(&canvas, bench, out);
}

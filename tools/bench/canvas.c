/* Writes the elements of an SVG page. */
#include "tools/bench/canvas.h"

#include <math.h>
#include <string.h>

#include "tools/bench/escape.h"

#define LABEL_CHARACTERS 28

void canvas_text(struct canvas *canvas, double x, double y, const char *style, const char *words,
		 size_t max_characters)
{
	buf_printf(&canvas->body, "<text x=\"%.1f\" y=\"%.1f\" %s>", x, y, style);
	escape_xml(&canvas->body, words, max_characters);
	buf_printf(&canvas->body, "</text>\n");
}

void canvas_box(struct canvas *canvas, double x, double y, double width, double height,
		const char *colour)
{
	buf_printf(&canvas->body,
		   "<rect x=\"%.1f\" y=\"%.1f\" width=\"%.1f\" height=\"%.1f\" fill=\"%s\"/>\n", x,
		   y, width, height, colour);
}

static void canvas_note(struct canvas *canvas, const char *words)
{
	canvas_text(canvas, MARGIN, canvas->y += 18, "font-size=\"12\" fill=\"" FAINT "\"", words,
		    130);
}

void canvas_heading(struct canvas *canvas, const char *title)
{
	canvas_text(canvas, MARGIN, canvas->y += 38, "font-size=\"15\" font-weight=\"bold\"", title,
		    90);
}

void canvas_row_label(struct canvas *canvas, double y, const char *label)
{
	canvas_text(canvas, PLOT_LEFT - 10, y, "text-anchor=\"end\"", label, LABEL_CHARACTERS);
}

void canvas_legend_item(struct canvas *canvas, double x, const char *colour, const char *words)
{
	canvas_box(canvas, x, canvas->y - 10, 11, 11, colour);
	canvas_text(canvas, x + 16, canvas->y, "font-size=\"12\" fill=\"" FAINT "\"", words, 90);
}

double canvas_round_step(double length)
{
	double step = pow(10, floor(log10(length / 5))), count = length / step;

	return step * (count > 35 ? 10 : count > 14 ? 5 : count > 7 ? 2 : 1);
}

void canvas_begin(struct canvas *canvas, const struct bench *bench)
{
	const struct record *host = &bench->host;
	const char *clock = record_text(host, "clock");
	const char *kernel_hash = bench->series[0].files[FILE_KERNEL].sha256;
	char words[BENCH_TEXT_BYTES];

	snprintf(words, sizeof(words), "Spawn to %s, in %s",
		 measure_names[bench->series[0].headline].title,
		 strcmp(clock, "lab clock") ? clock : "lab clock time");
	canvas_text(canvas, MARGIN, canvas->y += 38, "font-size=\"20\" font-weight=\"bold\"", words,
		    80);
	canvas->y += 4;
	if (!strcmp(clock, "lab clock"))
		canvas_note(
			canvas,
			"The lab clock is a model, one instruction a nanosecond on one CPU. It is not hardware time.");
	snprintf(words, sizeof(words), "Runs: %zu. Host: %s × %s, %s.%s%.12s", bench->rounds_done,
		 record_text(host, "host_cpus"), record_text(host, "host_cpu"),
		 record_text(host, "host_kernel"), *kernel_hash ? " Guest kernel: " : "",
		 kernel_hash);
	canvas_note(canvas, words);
}

static void describe(struct buf *out, const char *key, const char *value)
{
	if (!value || !*value)
		return;
	buf_printf(out, "%s: ", key);
	escape_xml(out, value, SIZE_MAX);
	buf_printf(out, "\n");
}

void canvas_end(struct canvas *canvas, const struct bench *bench, struct buf *out)
{
	buf_printf(out,
		   "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%.0f\" "
		   "viewBox=\"0 0 %d %.0f\" font-family=\"Helvetica, Arial, sans-serif\" "
		   "font-size=\"13\" fill=\"" INK "\">\n<title>tinyvm bench</title>\n<desc>\n",
		   WIDTH, canvas->y + 8, WIDTH, canvas->y + 8);
	for (size_t i = 0; i < bench->series_count; i++) {
		const struct series *series = &bench->series[i];

		describe(out, "series", series->label);
		describe(out, "cmdline", series->cmdline);
		for (size_t kind = 0; kind < FILE_KIND_COUNT; kind++)
			describe(out, file_keys[kind], series->files[kind].sha256);
	}
	buf_printf(out, "</desc>\n<rect width=\"100%%\" height=\"100%%\" fill=\"#fff\"/>\n");
	buf_put(out, buf_data(&canvas->body), buf_size(&canvas->body));
	buf_printf(out, "</svg>\n");
	out->failed |= canvas->body.failed;
	buf_free(&canvas->body);
}

/* What the pictures share: an SVG page that grows downwards. */
#pragma once

#include "tools/bench/bench.h"

#define WIDTH 880
#define MARGIN 24
#define PLOT_LEFT 220
#define PLOT_WIDTH 490

/* From Okabe and Ito's palette, which the colour-blind can tell apart. */
#define HOST "#e69f00"
#define GUEST "#0072b2"
#define USER "#009e73"
#define WORSE "#d55e00"
#define AFTER "#c9ced6"
#define INK "#1f2328"
#define FAINT "#656d76"

/* Zero-initialise it. */
struct canvas {
	struct buf body;
	double y; /* how far down it is drawn */
};

/* Draws the title, with the clock and the host. */
void canvas_begin(struct canvas *canvas, const struct bench *bench);
/* Appends the whole file to `out`, with what each series ran as its description. Frees the canvas.
 */
void canvas_end(struct canvas *canvas, const struct bench *bench, struct buf *out);

/* `style` is attributes, and `words` is any text. */
void canvas_text(struct canvas *canvas, double x, double y, const char *style, const char *words,
		 size_t max_characters);
void canvas_box(struct canvas *canvas, double x, double y, double width, double height,
		const char *colour);
void canvas_heading(struct canvas *canvas, const char *title);
void canvas_row_label(struct canvas *canvas, double y, const char *label);
void canvas_legend_item(struct canvas *canvas, double x, const char *colour, const char *words);
/* A round distance between the ticks of an axis of that length. */
double canvas_round_step(double length);

/* Shows how far the work on an image is: in place on a terminal, and otherwise a line now and then.
 */
#include <string.h>

#include "tools/tinyvm/cli.h"

#define TERMINAL_INTERVAL_NS (200 * NS_PER_MS)
#define LOG_INTERVAL_NS (10 * NS_PER_S)

static struct {
	uint64_t shown_ns;
	bool is_quiet, is_on_terminal, has_shown;
} progress;

void progress_begin(bool is_quiet)
{
	progress.is_quiet = is_quiet;
	progress.shown_ns = now_ns();
}

int progress_show(void *context, const char *stage, uint64_t done_bytes, uint64_t total_bytes)
{
	char done[SIZE_TEXT_BYTES], total[SIZE_TEXT_BYTES];
	/* Nobody asked for this work, so it is announced at once. */
	bool is_copy = !strcmp(stage, "copying");

	(void)context;
	progress.is_on_terminal = isatty(STDERR_FILENO);
	if (progress.is_quiet ||
	    ((progress.has_shown || !is_copy) &&
	     now_ns() - progress.shown_ns <
		     (progress.is_on_terminal ? TERMINAL_INTERVAL_NS : LOG_INTERVAL_NS)))
		return 0;
	progress.shown_ns = now_ns();
	progress.has_shown = true;
	fprintf(stderr, progress.is_on_terminal ? "\r%s: %s%s%s\033[K" : "%s: %s%s%s\n",
		is_copy ? "tinyvm: copying the image, once for all its named sandboxes" : stage,
		size_text(done_bytes, done), total_bytes ? " of " : "",
		total_bytes ? size_text(total_bytes, total) : "");
	return 0;
}

void progress_end(void)
{
	if (progress.has_shown && progress.is_on_terminal)
		fputs("\r\033[K", stderr);
}

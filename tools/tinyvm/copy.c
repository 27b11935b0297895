/* cp: copies into or out of a sandbox. */
#include <string.h>

#include "tools/tinyvm/cli.h"

#define PROGRESS_INTERVAL_NS (200 * NS_PER_MS)

struct progress {
	uint64_t shown_ns;
	bool shown;
};

static void show_progress(void *context, uint64_t entries, uint64_t bytes)
{
	struct progress *progress = context;

	if (now_ns() - progress->shown_ns < PROGRESS_INTERVAL_NS)
		return;
	*progress = (struct progress){now_ns(), true};
	fprintf(stderr, "\rcopying: %" PRIu64 " files, %.1f MiB\033[K", entries,
		(double)bytes / (double)MIB);
}

/* As scp has it: a colon before any slash makes it NAME:PATH. Returns the path, or NULL. */
static const char *guest_path(const char *operand)
{
	const char *end = operand + strcspn(operand, ":/");

	return *end != ':' ? NULL : end[1] ? end + 1 : ".";
}

static int copy_archive(tinyvm *vm, const char *from_guest, const char *to_guest, struct error *err)
{
	if (isatty(from_guest ? STDOUT_FILENO : STDIN_FILENO))
		return error_set(
			err, EINVAL,
			"- stands for a tar archive, and %s is a terminal; use a pipe, or /dev/%s for plain bytes",
			from_guest ? "stdout" : "stdin", from_guest ? "stdout" : "stdin");
	return from_guest ? tinyvm_copy_out_tar(vm, from_guest, STDOUT_FILENO, err)
			  : tinyvm_copy_in_tar(vm, STDIN_FILENO, to_guest, err);
}

int run_cp(struct invocation *call, struct error *err)
{
	const char *source = call->operands[0], *destination = call->operands[1];
	const char *from_guest = guest_path(source), *to_guest = guest_path(destination);
	tinyvm_progress_fn *report = isatty(STDERR_FILENO) ? show_progress : NULL;
	struct progress progress = {.shown_ns = now_ns()};

	if (!from_guest == !to_guest)
		return error_set(
			err, EINVAL,
			"exactly one of SOURCE and DEST must be NAME:PATH; write a local name that has a colon as ./a:b");
	const char *operand = from_guest ? source : destination;
	AUTO_FREE char *name = strndup(operand, strcspn(operand, ":"));
	AUTO_VM tinyvm *vm = name && !strcmp(name, ".") ? tinyvm_open_project(NULL, err)
							: tinyvm_open(name ? name : "", err);

	if (!vm)
		return -1;
	int skipped = !strcmp(from_guest ? destination : source, "-")
			      ? copy_archive(vm, from_guest, to_guest, err)
		      : from_guest
			      ? tinyvm_copy_out(vm, from_guest, destination, report, &progress, err)
			      : tinyvm_copy_in(vm, source, to_guest, report, &progress, err);

	if (progress.shown)
		fputs("\r\033[K", stderr);
	if (skipped > 0)
		say("left out %d devices, sockets or pipes", skipped);
	return MIN(skipped, 0);
}

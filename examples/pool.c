/*
 * A service that keeps a pool of booted sandboxes, on one thread and one poll().
 *
 *   pool SIZE [KEY VALUE]... <jobs
 *
 * Each line of stdin is a shell command. It gets a sandbox that nothing has used, which is then
 * replaced. As each job ends, its number, status and output are printed.
 */
#include <errno.h>
#include <poll.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tinyvm.h>
#include <unistd.h>

#define MAX_SLOTS 64
/* A guest that floods us must not starve the others. */
#define EVENTS_PER_TURN 16

struct slot {
	tinyvm *vm;
	tinyvm_command *command; /* NULL until it has a job */
	unsigned job;
	size_t output_bytes;
	char output[65536]; /* what does not fit is dropped */
};

static struct slot slots[MAX_SLOTS];
static tinyvm_config *config;
static tinyvm_error err;
static char input[65536];
static size_t input_bytes;
static bool input_ended;

static int replace(struct slot *slot)
{
	tinyvm_command_close(slot->command);
	tinyvm_close(slot->vm);
	*slot = (struct slot){.vm = tinyvm_create(config, TINYVM_NO_WAIT, &err)};
	return slot->vm ? 0 : -1;
}

static int start_job(struct slot *slot)
{
	static unsigned jobs;
	char *end = memchr(input, '\n', input_bytes);

	if (!end)
		return 0;
	*end++ = '\0';
	slot->job = ++jobs;
	slot->command =
		tinyvm_exec(slot->vm, (const char *[]){"sh", "-c", input, NULL}, config, &err);
	input_bytes -= (size_t)(end - input);
	memmove(input, end, input_bytes);
	return slot->command ? tinyvm_command_close_stdin(slot->command, &err) : -1;
}

/* 1 if there may be more to do at once. */
static int follow_job(struct slot *slot)
{
	for (int turn = 0; turn < EVENTS_PER_TURN; turn++) {
		const tinyvm_event *event;
		int got = tinyvm_command_read(slot->command, &event, 0, &err);

		if (!got)
			return 0;
		if (got < 0) {
			/* A job that wrecks its sandbox fails alone. */
			printf("job %u: %s\n", slot->job, err.text);
		} else if (event->type == TINYVM_EXITED) {
			printf("job %u: exit %d\n", slot->job, event->status);
		} else {
			size_t room = sizeof(slot->output) - slot->output_bytes;
			size_t size = event->size < room ? event->size : room;

			if (event->type == TINYVM_STDOUT || event->type == TINYVM_STDERR) {
				memcpy(slot->output + slot->output_bytes, event->data, size);
				slot->output_bytes += size;
			}
			continue;
		}
		fwrite(slot->output, 1, slot->output_bytes, stdout);
		fflush(stdout);
		return replace(slot) < 0 ? -1 : 1;
	}
	return 1;
}

/* Does what can be done without waiting. 1 if there may be more. */
static int advance(struct slot *slot)
{
	if (slot->command)
		return follow_job(slot);
	int ready = tinyvm_wait(slot->vm, TINYVM_READY, 0, &err);

	if (ready <= 0)
		return ready;
	if (tinyvm_wait(slot->vm, TINYVM_ENDED, 0, &err))
		return replace(slot) < 0 ? -1 : 1;
	return start_job(slot) < 0 ? -1 : slot->command != NULL;
}

static void read_input(void)
{
	ssize_t got = read(STDIN_FILENO, input + input_bytes, sizeof(input) - input_bytes);

	input_ended = !got || (got < 0 && errno != EINTR && errno != EAGAIN);
	input_bytes += got > 0 ? (size_t)got : 0;
}

static int serve(size_t size)
{
	for (;;) {
		struct pollfd fds[MAX_SLOTS + 1];
		bool hurry = false, working = false;

		for (size_t i = 0; i < size; i++) {
			struct slot *slot = &slots[i];
			int more = slot->vm ? advance(slot) : replace(slot);

			if (more < 0)
				return -1;
			hurry |= more;
			working |= slot->command != NULL;
			fds[i] = (struct pollfd){slot->command ? tinyvm_command_fd(slot->command)
							       : tinyvm_fd(slot->vm, &err),
						 POLLIN, 0};
		}
		bool job_waits = memchr(input, '\n', input_bytes);

		if (input_ended && !job_waits && !working)
			return 0;
		fds[size] =
			(struct pollfd){input_ended || job_waits ? -1 : STDIN_FILENO, POLLIN, 0};
		if (poll(fds, size + 1, hurry ? 0 : -1) > 0 && fds[size].revents)
			read_input();
	}
}

int main(int argc, char **argv)
{
	size_t size = argc % 2 ? 0 : strtoul(argv[1], NULL, 10);

	if (size < 1 || size > MAX_SLOTS) {
		fprintf(stderr, "usage: pool SIZE [KEY VALUE]... <jobs; SIZE is 1 to %d\n",
			MAX_SLOTS);
		return EXIT_FAILURE;
	}
	config = tinyvm_config_new(&err);
	int result = config ? tinyvm_config_set(config, "image", "busybox", &err) : -1;

	for (int i = 2; i < argc && !result; i += 2)
		result = tinyvm_config_set(config, argv[i], argv[i + 1], &err);
	if (result < 0 || serve(size) < 0) {
		fprintf(stderr, "pool: %s\n", err.text);
		return EXIT_FAILURE;
	}
	if (input_bytes)
		fputs("pool: a line is too long, or has no end\n", stderr);
	/* The sandboxes end with the process that owns them. */
	return input_bytes ? EXIT_FAILURE : EXIT_SUCCESS;
}

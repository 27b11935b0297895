/* Keeps the end of the serial console, to explain a guest's death, and copies it to --console. */
#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>

#include "common/io.h"
#include "sandbox/keeper/keeper.h"

#define TAIL_BYTES (8 * KIB)
#define TAIL_LINES 30
#define MAX_FILE_BYTES (16 * MIB)
#define PANIC_PREFIX "Kernel panic - not syncing: "

static int console_fd = -1, file_fd = -1;
static size_t file_bytes;
static bool file_is_new;
static struct buf tail;

/* Not before the guest has run, so that a refused start changes no file. A pipe has no size. */
static int empty_file(void)
{
	return file_bytes || ftruncate(file_fd, 0) == 0 || errno == EINVAL ? 0 : -1;
}

static void copy_to_file(const uint8_t *data, size_t size_bytes)
{
	struct error err = {0};
	size_t kept = MIN(size_bytes, MAX_FILE_BYTES - file_bytes);

	if (empty_file() < 0 || io_write_all(file_fd, data, kept) < 0)
		error_sys(&err, "cannot write the console file");
	else if (kept < size_bytes)
		error_set(&err, EFBIG, "the console file has reached 16 MiB, and gets no more");
	file_bytes += kept;
	if (err.code) {
		events_warn(&err);
		close_fd(&file_fd);
	}
}

static bool read_some(void)
{
	ssize_t got = buf_read(&tail, console_fd, TAIL_BYTES);

	if (got <= 0) {
		if (!got || errno != EAGAIN)
			loop_close(&keeper.loop, &console_fd);
		return false;
	}
	if (file_fd >= 0)
		copy_to_file(tail.memory + tail.end - got, (size_t)got);
	buf_consume(&tail, buf_size(&tail) - MIN(buf_size(&tail), TAIL_BYTES));
	return true;
}

static void on_output(void *context, uint32_t events)
{
	(void)context;
	(void)events;
	read_some();
}

int console_attach(struct launch *launch, struct error *err)
{
	const char *path = keeper.spec.console;
	int ends[2] = {-1, KEEPER_CONSOLE_FD};

	if (path) {
		file_is_new = access(path, F_OK) < 0;
		file_fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC | O_NOCTTY | O_NONBLOCK, 0666);
		if (file_fd < 0)
			return error_sys(err, "cannot write the console to %s", path);
	}
	if (path || !keeper_is_bare()) {
		if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends) < 0 ||
		    loop_watch(&keeper.loop, ends[0], EPOLLIN, on_output, NULL) < 0)
			return error_sys(err, "cannot set up the console");
	} else if (io_set_nonblocking(ends[1]) < 0) {
		return error_sys(err, "cannot set up the console");
	}
	console_fd = ends[0];
	launch->config.console_fd = launch_add_fd(launch, ends[1]);
	return 0;
}

struct console_words console_finish(void)
{
	struct console_words said = {"", ""};
	const char *lines[TAIL_LINES];
	size_t count = 0;

	/* Bounded, since only a monitor that has been taken over could still be writing. */
	for (int reads = 0; reads < 128 && console_fd >= 0 && read_some();)
		reads++;
	if (file_fd >= 0 && record_number(&keeper.facts, "time.first_instruction"))
		empty_file();
	else if (file_fd >= 0 && file_is_new && !file_bytes)
		unlink(keeper.spec.console);
	close_fd(&file_fd);
	buf_put_u8(&tail, '\n');
	for (char *line = (char *)buf_data(&tail), *end;
	     line && (end = memchr(line, '\n', (size_t)((char *)tail.memory + tail.end - line)));
	     line = end + 1) {
		size_t length = (size_t)(end - line) - (end > line && end[-1] == '\r');

		text_make_printable(line, length);
		line[length] = '\0';
		if (strstr(line, PANIC_PREFIX))
			said.panic = strstr(line, PANIC_PREFIX) + strlen(PANIC_PREFIX);
		if (!strncmp(line, AGENT_GIVES_UP, strlen(AGENT_GIVES_UP)))
			said.by_init = line + strlen(AGENT_GIVES_UP);
		if (length)
			lines[count++ % TAIL_LINES] = line;
	}
	for (size_t i = count - MIN(count, TAIL_LINES); i < count; i++)
		record_add(&keeper.facts, RECORD_ITEM, "console", lines[i % TAIL_LINES]);
	return said;
}

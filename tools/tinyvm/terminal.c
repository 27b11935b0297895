/* Signals, raw mode and the detach keys. */
#include "tools/tinyvm/terminal.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <termios.h>

#include "common/io.h"
#include "common/term_modes.h"

#define KEY_PATIENCE_NS NS_PER_S
/* Attributes, and the two extended ways of reporting keys, which have no mode number. */
#define UNDO_THE_REST "\033[m\033[<u\033[>4m"

static const int caught[] = {SIGINT,  SIGTERM,	SIGHUP,	 SIGQUIT, SIGUSR1,
			     SIGUSR2, SIGWINCH, SIGPIPE, SIGALRM};
static volatile sig_atomic_t noted[NSIG];
static sigset_t open_mask, closed_mask;

static struct termios saved;
static bool is_raw;
static struct term_modes modes;

static void note_signal(int signal)
{
	noted[signal] = 1;
	/* In case it came just before a write that will block. */
	if (signal != SIGALRM)
		alarm(1);
}

void terminal_catch_signals(void)
{
	sigprocmask(SIG_BLOCK, NULL, &open_mask);
	closed_mask = open_mask;
	for (size_t i = 0; i < ARRAY_SIZE(caught); i++) {
		struct sigaction action = {.sa_handler = note_signal}, before;

		sigaction(caught[i], &action, &before);
		/* nohup means it. */
		if (caught[i] == SIGHUP && before.sa_handler == SIG_IGN)
			sigaction(SIGHUP, &before, NULL);
		sigdelset(&open_mask, caught[i]);
		sigaddset(&closed_mask, caught[i]);
	}
	signal(SIGXFSZ, SIG_IGN);
	sigprocmask(SIG_SETMASK, &closed_mask, NULL);
}

void terminal_release_signals(void)
{
	sigprocmask(SIG_SETMASK, &open_mask, NULL);
	signal(SIGINT, SIG_DFL);
	signal(SIGTERM, SIG_DFL);
	alarm(0);
}

int terminal_next_signal(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(caught); i++) {
		if (noted[caught[i]] && caught[i] != SIGALRM && caught[i] != SIGPIPE) {
			noted[caught[i]] = 0;
			return caught[i];
		}
	}
	return 0;
}

void terminal_poll(struct pollfd *fds, size_t count, uint64_t deadline_ns)
{
	uint64_t now = now_ns(), left_ns = MAX(deadline_ns, now) - now;
	struct timespec left = {(time_t)(left_ns / NS_PER_S), (long)(left_ns % NS_PER_S)};

	/* ppoll takes no signal when a descriptor is ready, which under a flood is always. */
	if (ppoll(fds, count, deadline_ns ? &left : NULL, &open_mask) > 0) {
		sigprocmask(SIG_SETMASK, &open_mask, NULL);
		sigprocmask(SIG_SETMASK, &closed_mask, NULL);
	}
}

ssize_t terminal_write(int fd, const void *data, size_t size_bytes, uint64_t deadline_ns)
{
	if (deadline_ns)
		alarm(1);
	sigprocmask(SIG_SETMASK, &open_mask, NULL);
	ssize_t done = write(fd, data, size_bytes);
	int cause = errno;

	sigprocmask(SIG_SETMASK, &closed_mask, NULL);
	if (done < 0 && cause == EAGAIN)
		terminal_poll(&(struct pollfd){fd, POLLOUT, 0}, 1, deadline_ns);
	errno = cause;
	return done < 0 && (cause == EAGAIN || cause == EINTR) ? 0 : done;
}

bool terminal_window(struct winsize *window)
{
	for (int fd = 0; fd <= STDERR_FILENO; fd++) {
		if (ioctl(fd, TIOCGWINSZ, window) == 0 && window->ws_row && window->ws_col)
			return true;
	}
	return false;
}

bool terminal_enter_raw(void)
{
	if (is_raw || tcgetattr(STDIN_FILENO, &saved) < 0)
		return is_raw;
	struct termios raw = saved;

	cfmakeraw(&raw);
	is_raw = tcsetattr(STDIN_FILENO, TCSANOW, &raw) == 0;
	return is_raw;
}

void terminal_note_output(const void *data, size_t size_bytes)
{
	term_modes_scan(&modes, data, size_bytes);
}

void terminal_restore(void)
{
	AUTO_BUF struct buf undo = {0};

	term_modes_undo(&modes, &undo);
	if (buf_size(&undo) && isatty(STDOUT_FILENO)) {
		buf_printf(&undo, UNDO_THE_REST);
		terminal_write(STDOUT_FILENO, buf_data(&undo), buf_size(&undo),
			       now_ns() + NS_PER_S);
	}
	modes = (struct term_modes){0};
	if (is_raw)
		tcsetattr(STDIN_FILENO, TCSANOW, &saved);
	is_raw = false;
}

/* How many bytes at `typed` are the key: itself, or a control key in kitty's or xterm's report. */
static size_t key_length(uint8_t key, const uint8_t *typed, size_t size_bytes)
{
	unsigned letter = key | (key <= 26 ? 0x60U : 0x40U);
	char reports[2][16];

	if (*typed == key)
		return 1;
	snprintf(reports[0], sizeof(reports[0]), "\033[%u;5u", letter);
	snprintf(reports[1], sizeof(reports[1]), "\033[27;5;%u~", letter);
	for (size_t i = 0; key < ' ' && i < ARRAY_SIZE(reports); i++) {
		if (strlen(reports[i]) <= size_bytes &&
		    !memcmp(typed, reports[i], strlen(reports[i])))
			return strlen(reports[i]);
	}
	return 0;
}

void key_watch_release(struct key_watch *watch, struct buf *out)
{
	buf_put(out, buf_data(&watch->held), buf_size(&watch->held));
	buf_free(&watch->held);
	watch->matched = 0;
	watch->release_ns = 0;
}

/* Passes on held keys, at least one, until those that are left could still be a beginning. */
static void fall_back(struct key_watch *watch, struct buf *out)
{
	struct buf *held = &watch->held;
	uint64_t rest = watch->keys;

	while (--watch->matched && !held->failed) {
		size_t length = key_length((uint8_t)rest, buf_data(held), buf_size(held));

		buf_put(out, buf_data(held), length);
		buf_consume(held, length);
		rest >>= 8;
		if (!((rest ^ watch->keys) << (64 - 8 * watch->matched)))
			return;
	}
	key_watch_release(watch, out);
}

bool key_watch_scan(struct key_watch *watch, const uint8_t *typed, size_t size_bytes,
		    struct buf *out)
{
	for (size_t at = 0; at < size_bytes;) {
		size_t length = watch->keys
					? key_length((uint8_t)(watch->keys >> 8 * watch->matched),
						     typed + at, size_bytes - at)
					: 0;

		if (!length && watch->matched) {
			fall_back(watch, out);
			continue;
		}
		buf_put(length ? &watch->held : out, typed + at, MAX(length, 1));
		at += MAX(length, 1);
		if (length && !(watch->keys >> 8 * ++watch->matched))
			return true;
		if (length)
			watch->release_ns = now_ns() + KEY_PATIENCE_NS;
	}
	return false;
}

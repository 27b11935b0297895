/* Takes the policy as KEY=VALUE arguments from tinyvm(1), then reads a message from each line of
 * stdin. */
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>

#include "common/agent_proto.h"
#include "common/io.h"
#include "tools/mcp/mcp.h"

#define MAX_CALLS 32

/* It guards the calls. A write to stdout has its own, since a client that does not read blocks it.
 */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER, writing = PTHREAD_MUTEX_INITIALIZER;
static struct mcp_call *calls[MAX_CALLS];
static int call_ended_fd;

/* Takes the message. */
static void send_message(json_t *message)
{
	AUTO_FREE char *text = json_dumps(message, JSON_COMPACT);

	json_decref(message);
	pthread_mutex_lock(&writing);
	if (text && io_write_all(STDOUT_FILENO, text, strlen(text)) == 0)
		io_write_all(STDOUT_FILENO, "\n", 1);
	pthread_mutex_unlock(&writing);
}

static void *run_call(void *context)
{
	struct mcp_call **place = context, *call = *place;
	struct error err;
	int result = call->tool->run(call, &err);
	json_t *answer = mcp_answer_call(call, result < 0 ? &err : NULL);

	/* A call that was cancelled gets no answer. */
	if (poll(&(struct pollfd){call->cancel_fd, POLLIN, 0}, 1, 0) > 0)
		json_decref(answer);
	else
		send_message(answer);
	pthread_mutex_lock(&lock);
	*place = NULL;
	mcp_call_free(call);
	pthread_mutex_unlock(&lock);
	eventfd_write(call_ended_fd, 1);
	return NULL;
}

static void begin_call(struct mcp_call *call)
{
	struct mcp_call **place = calls;
	struct error err;
	pthread_t thread;

	pthread_mutex_lock(&lock);
	while (place < calls + MAX_CALLS && *place)
		place++;
	call->cancel_fd = eventfd(0, EFD_CLOEXEC);
	bool has_begun = place < calls + MAX_CALLS && call->cancel_fd >= 0;

	if (has_begun) {
		*place = call;
		has_begun = !pthread_create(&thread, NULL, run_call, place);
		*place = has_begun ? call : NULL;
	}
	pthread_mutex_unlock(&lock);
	if (has_begun) {
		pthread_detach(thread);
		return;
	}
	error_set(&err, EBUSY, "too many calls are running; wait for one to end");
	send_message(mcp_answer_call(call, &err));
	mcp_call_free(call);
}

/* Returns how many calls are running. `id` may be NULL. */
static size_t cancel(const json_t *id)
{
	size_t count = 0;

	pthread_mutex_lock(&lock);
	for (size_t i = 0; i < MAX_CALLS; i++) {
		count += calls[i] != NULL;
		if (calls[i] && json_equal(calls[i]->id, id))
			eventfd_write(calls[i]->cancel_fd, 1);
	}
	pthread_mutex_unlock(&lock);
	return count;
}

static void take_line(const char *line, size_t size_bytes)
{
	if (!size_bytes || (size_bytes == 1 && *line == '\r'))
		return;
	struct mcp_reaction reaction = mcp_take_message(line, size_bytes);

	if (reaction.answer)
		send_message(reaction.answer);
	if (reaction.call)
		begin_call(reaction.call);
	cancel(reaction.cancelled_id);
	json_decref(reaction.cancelled_id);
}

struct input {
	struct buf pending;
	bool is_skipping; /* the rest of a line that was too long */
};

/* False at its end. */
static bool read_input(struct input *in)
{
	struct buf *pending = &in->pending;
	size_t searched = buf_size(pending);
	ssize_t got = buf_read(pending, STDIN_FILENO, 64 * KIB);
	const uint8_t *end;

	if (got < 0 && errno == EAGAIN)
		return true;
	if (got <= 0)
		buf_put_u8(pending, '\n');
	while (buf_size(pending) &&
	       (end = memchr(buf_data(pending) + searched, '\n', buf_size(pending) - searched))) {
		size_t length = (size_t)(end - buf_data(pending));

		if (!in->is_skipping)
			take_line((const char *)buf_data(pending), length);
		buf_consume(pending, length + 1);
		in->is_skipping = false;
		searched = 0;
	}
	if (buf_size(pending) > MCP_MAX_MESSAGE_BYTES) {
		if (!in->is_skipping)
			send_message(mcp_refuse_oversized());
		in->is_skipping = true;
		buf_free(pending);
	}
	return got > 0;
}

/* Goes on until stdin has ended and every call is answered. Returns 0, or the signal that ended it.
 */
static int serve(int signal_fd)
{
	struct input in = {0};
	struct signalfd_siginfo info = {0};
	bool is_open = true;

	while (!info.ssi_signo && (is_open || cancel(NULL))) {
		struct pollfd fds[] = {{is_open ? STDIN_FILENO : -1, POLLIN, 0},
				       {signal_fd, POLLIN, 0},
				       {call_ended_fd, POLLIN, 0},
				       {STDOUT_FILENO, 0, 0}};

		poll(fds, ARRAY_SIZE(fds), -1);
		if (fds[0].revents)
			is_open = read_input(&in);
		if (fds[2].revents)
			eventfd_read(call_ended_fd, &(eventfd_t){0});
		/* Nobody is left to read an answer. */
		if ((fds[1].revents && read(signal_fd, &info, sizeof(info)) < 0) ||
		    (fds[3].revents && (is_open || cancel(NULL))))
			info.ssi_signo = SIGPIPE;
	}
	buf_free(&in.pending);
	return (int)info.ssi_signo;
}

static int read_policy(tinyvm_config *policy, char **words, struct error *err)
{
	for (; *words; words++) {
		char *value = *words, *key = strsep(&value, "=");

		if (tinyvm_config_set(policy, key, value, err) < 0)
			return -1;
	}
	if (tinyvm_config_resolve(policy, NULL, err) < 0)
		return -1;
	if (!tinyvm_config_get(policy, "image", 0) && !tinyvm_config_get(policy, "from", 0))
		return error_set(err, EINVAL,
				 "no image was given; usage: tinyvm mcp [OPTIONS] IMAGE");
	if (tinyvm_config_set(policy, "detach", "false", err) < 0)
		return -1;
	return tinyvm_config_set(policy, "tty", "false", err);
}

/* So that a mistake shows when the client starts the server, and not at a call much later. */
static int check_source(const tinyvm_config *policy, struct error *err)
{
	const char *snapshot = tinyvm_config_get(policy, "from", 0);
	AUTO_ANSWER tinyvm_record *facts =
		snapshot ? tinyvm_snapshot_inspect(snapshot, err)
			 : tinyvm_image_inspect(tinyvm_config_get(policy, "image", 0), err);

	return facts ? 0 : -1;
}

static int run(char **words, struct error *err)
{
	tinyvm_config *policy = tinyvm_config_new(err);
	sigset_t signals;

	if (!policy || read_policy(policy, words, err) < 0 || check_source(policy, err) < 0)
		return -1;
	mcp_set_policy(policy);
	sigemptyset(&signals);
	sigaddset(&signals, SIGINT);
	sigaddset(&signals, SIGTERM);
	sigaddset(&signals, SIGHUP);
	sigaddset(&signals, SIGPIPE);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	int signal_fd = signalfd(-1, &signals, SFD_CLOEXEC);

	call_ended_fd = eventfd(0, EFD_CLOEXEC);
	if (signal_fd < 0 || call_ended_fd < 0)
		return error_sys(err, "cannot start the server");
	/* Its first use would otherwise come in several threads at once. */
	json_object_seed(0);
	int signal = serve(signal_fd);

	if (mcp_sandboxes_end(!signal, err) < 0)
		return -1;
	return signal ? STATUS_SIGNAL_BASE + signal : 0;
}

int main(int argc, char **argv)
{
	char text[ERROR_LINE_BYTES];
	struct error err;
	int status = run(argv + MIN(argc, 1), &err);

	if (status < 0)
		fprintf(stderr, "tinyvm: %s\n", error_for_user(&err, text));
	/* Calls may still be running in their threads. */
	_exit(status < 0 ? STATUS_FAILED : status);
}

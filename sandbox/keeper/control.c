/* The control socket: reads each client's first line, and answers it or hands the client on. */
#include <stdio.h>
#include <string.h>
#include <sys/queue.h>
#include <sys/socket.h>

#include "common/io.h"
#include "sandbox/keeper/keeper.h"

#define MAX_LINE_BYTES 320
#define LINE_PATIENCE_NS (60 * NS_PER_S)
#define ACCEPT_RETRY_NS (100 * NS_PER_MS)

struct client {
	int fd;
	char line[MAX_LINE_BYTES + 1];
	size_t line_bytes;
	const struct verb *verb; /* once the line is whole */
	uint32_t argument;
	const char *word;
	bool asked; /* its order has gone to the monitor */
	struct buf out;
	struct loop_timer patience;
	TAILQ_ENTRY(client) in_all;
};

struct verb {
	const char *name;
	enum {
		NOTHING,
		NUMBER,
		WORD
	} takes;
	/* False if the client has to wait for a change of state, and be served again. */
	bool (*serve)(struct client *client);
};

static TAILQ_HEAD(, client) clients = TAILQ_HEAD_INITIALIZER(clients);
static int listener_fd = -1;
static struct loop_timer accept_retry;

static const char *state_name(void)
{
	if (keeper.state == RUNNING)
		return keeper.paused ? "paused" : keeper.asleep ? "idle" : "running";
	return keeper.state == BOOTING ? "booting" : "stopping";
}

static bool answer_state(struct client *client)
{
	buf_printf(&client->out, "OK %s\n", state_name());
	return true;
}

static bool refuse_state(struct client *client)
{
	buf_printf(&client->out, "ERR the sandbox is %s\n",
		   keeper.state == RUNNING ? "paused" : state_name());
	return true;
}

static bool refuse(struct client *client, const struct error *err)
{
	buf_printf(&client->out, "ERR %d %.400s\n", err->code, err->text);
	return true;
}

static bool serve_connect(struct client *client)
{
	if (keeper.state == BOOTING || keeper.saving)
		return false;
	if (keeper.state != RUNNING || keeper.pause_wanted)
		return refuse_state(client);
	keeper.agent_connects += client->argument == AGENT_PORT;
	loop_unwatch(&keeper.loop, client->fd);
	monitor_send((struct monitor_message){MONITOR_CONNECT, .guest_port = client->argument},
		     client->fd);
	return true;
}

static bool serve_pause_or_resume(struct client *client)
{
	bool pause = !strcmp(client->verb->name, "PAUSE");

	if (keeper.state > RUNNING)
		return refuse_state(client);
	/* One change at a time, so that each client is told of its own. */
	if (keeper.state == BOOTING || keeper.saving || keeper.paused != keeper.pause_wanted)
		return false;
	idle_interrupt();
	if (keeper.paused == pause || client->asked)
		return answer_state(client);
	client->asked = true;
	life_set_paused(pause);
	return false;
}

static bool serve_inspect(struct client *client)
{
	AUTO_RECORD tinyvm_record facts = {0};
	const char *main_status = tinyvm_record_get(&keeper.facts, "main_status", 0);

	record_add(&facts, RECORD_TEXT, "state", state_name());
	record_add(&facts, RECORD_LITERAL, "persistent", keeper.persistent ? "true" : "false");
	record_add_number(&facts, "started", keeper.started_ns / NS_PER_S);
	record_add_number(&facts, "sessions", keeper.sessions);
	if (main_status)
		record_add(&facts, RECORD_LITERAL, "main_status", main_status);
	children_describe(&facts);
	ports_describe(&facts);
	record_add_all(&facts, "settings.", record_reader(&keeper.config.values));
	answer_state(client);
	frame_put(&client->out, KEEPER_FACTS, buf_data(&facts.entries), buf_size(&facts.entries));
	return true;
}

static bool serve_watch(struct client *client)
{
	answer_state(client);
	loop_unwatch(&keeper.loop, client->fd);
	events_add_watcher(take_fd(&client->fd), &client->out);
	return true;
}

static bool serve_stop(struct client *client)
{
	/* Only a guest that runs can make its disk clean. */
	if (resume_is_under_way())
		return false;
	life_stop(client->argument);
	return answer_state(client);
}

static bool serve_kill(struct client *client)
{
	life_end("killed", NULL);
	return answer_state(client);
}

static bool serve_release(struct client *client)
{
	/* The guest's count of sessions is believed only if the host may have started another. */
	bool alone = client->argument >= keeper.agent_connects;

	guest_catch_up();
	keeper.owned = false;
	keeper.stops_when_idle = true;
	if (alone || keeper.sessions <= keeper.inherited)
		life_stop(alone && !keeper.needs_sync ? 0 : AGENT_KILL_DELAY_MS);
	return answer_state(client);
}

static bool serve_allow(struct client *client)
{
	struct error err;

	if (keeper.state != RUNNING)
		return keeper.state != BOOTING && refuse_state(client);
	return egress_allow(client->word, &err) < 0 ? refuse(client, &err) : answer_state(client);
}

static bool serve_publish(struct client *client)
{
	struct error err;

	if (keeper.state > RUNNING)
		return refuse_state(client);
	if (keeper.bare)
		error_set(&err, ENOTSUP, "it has no agent");
	const char *url = keeper.bare ? NULL : ports_publish(client->word, &err);

	if (!url)
		return refuse(client, &err);
	buf_printf(&client->out, "OK %.400s\n", url);
	return true;
}

static bool serve_save(struct client *client)
{
	const char *verb = client->verb->name;

	if (keeper.state > RUNNING)
		return refuse_state(client);
	if (keeper.state == BOOTING || keeper.saving)
		return false;
	loop_unwatch(&keeper.loop, client->fd);
	save_begin(!strcmp(verb, "SAVE")   ? SAVED_SNAPSHOT
		   : !strcmp(verb, "FORK") ? SAVED_FORK
					   : SAVED_HIBERNATION,
		   client->word, take_fd(&client->fd));
	return true;
}

static const struct verb verbs[] = {
	{"CONNECT", NUMBER, serve_connect},
	{"PAUSE", NOTHING, serve_pause_or_resume},
	{"RESUME", NOTHING, serve_pause_or_resume},
	{"STATUS", NOTHING, answer_state},
	{"INSPECT", NOTHING, serve_inspect},
	{"WATCH", NOTHING, serve_watch},
	{"STOP", NUMBER, serve_stop},
	{"KILL", NOTHING, serve_kill},
	{"RELEASE", NUMBER, serve_release},
	{"ALLOW", WORD, serve_allow},
	{"PUBLISH", WORD, serve_publish},
	{"SAVE", WORD, serve_save},
	{"FORK", WORD, serve_save},
	{"HIBERNATE", NOTHING, serve_save},
};

static void drop(void *context)
{
	struct client *client = context;

	TAILQ_REMOVE(&clients, client, in_all);
	loop_timer_stop(&keeper.loop, &client->patience);
	loop_close(&keeper.loop, &client->fd);
	buf_free(&client->out);
	free(client);
}

static void on_client(void *context, uint32_t events);

static void send_answer(struct client *client)
{
	client->verb = NULL;
	if (buf_send(&client->out, client->fd) < 0 || !buf_size(&client->out) ||
	    loop_watch(&keeper.loop, client->fd, EPOLLOUT, on_client, client) < 0)
		drop(client);
}

/* Serving one client can change the state that others wait for, and so call this again. */
void control_state_changed(void)
{
	static bool serving, again;

	again = true;
	if (serving)
		return;
	for (serving = true; again;) {
		again = false;
		for (struct client *client = TAILQ_FIRST(&clients), *next; client; client = next) {
			next = TAILQ_NEXT(client, in_all);
			if (client->verb && client->verb->serve(client))
				send_answer(client);
		}
	}
	serving = false;
}

static const struct verb *parse_line(struct client *client)
{
	char *rest = NULL, *end;
	const char *name = strtok_r(client->line, " \r\n", &rest),
		   *word = strtok_r(NULL, " \r\n", &rest);
	unsigned long long number = strtoull(word ? word : "", &end, 10);
	bool is_number = word && *word >= '0' && *word <= '9' && !*end && number <= UINT32_MAX;

	client->argument = (uint32_t)number;
	client->word = word;
	if (!name || strtok_r(NULL, " \r\n", &rest))
		return NULL;
	for (size_t i = 0; i < ARRAY_SIZE(verbs); i++) {
		if (!strcasecmp(name, verbs[i].name) &&
		    (verbs[i].takes == NUMBER ? is_number : !word == (verbs[i].takes == NOTHING)))
			return &verbs[i];
	}
	return NULL;
}

/* Takes nothing past the newline: what follows a CONNECT is the guest's. */
static void read_line(struct client *client)
{
	char *room = client->line + client->line_bytes;
	ssize_t got = recv(client->fd, room, MAX_LINE_BYTES - client->line_bytes, MSG_PEEK);
	const char *newline = got > 0 ? memchr(room, '\n', (size_t)got) : NULL;

	if (got > 0)
		got = recv(client->fd, room, newline ? (size_t)(newline - room) + 1 : (size_t)got,
			   0);
	if (got < 0 && errno == EAGAIN)
		return;
	client->line_bytes += (size_t)MAX(got, 0);
	client->line[client->line_bytes] = '\0';
	if (got > 0 && !newline && client->line_bytes < MAX_LINE_BYTES)
		return;
	client->verb =
		newline && strlen(client->line) == client->line_bytes ? parse_line(client) : NULL;
	if (!client->verb) {
		buf_printf(&client->out,
			   "ERR expected a line with CONNECT <port>, PAUSE, RESUME or STATUS\n");
		send_answer(client);
		return;
	}
	loop_timer_stop(&keeper.loop, &client->patience);
	loop_unwatch(&keeper.loop, client->fd);
	control_state_changed();
}

static void on_client(void *context, uint32_t events)
{
	struct client *client = context;

	(void)events;
	if (buf_size(&client->out))
		send_answer(client);
	else
		read_line(client);
}

static void on_listener(void *context, uint32_t events)
{
	struct client *client = calloc(1, sizeof(*client));
	int fd = client ? accept4(listener_fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK) : -1;

	(void)context;
	(void)events;
	if (fd < 0) {
		/* Out of descriptors or memory: clients wait in the backlog, and we do not spin. */
		if (errno != EAGAIN) {
			loop_unwatch(&keeper.loop, listener_fd);
			loop_timer_start(&keeper.loop, &accept_retry, ACCEPT_RETRY_NS);
		}
		free(client);
		return;
	}
	*client = (struct client){fd, .patience = {.expired = drop, .context = client}};
	TAILQ_INSERT_TAIL(&clients, client, in_all);
	loop_timer_start(&keeper.loop, &client->patience, LINE_PATIENCE_NS);
	if (loop_watch(&keeper.loop, fd, EPOLLIN, on_client, client) < 0)
		drop(client);
	else
		read_line(client);
}

static void on_accept_retry(void *context)
{
	loop_watch(&keeper.loop, listener_fd, EPOLLIN, on_listener, context);
}

int control_listen(struct error *err)
{
	/* We hold the lock, so a socket that is already there is stale. */
	if (keeper.restarted)
		unlinkat(keeper.claim.dir_fd, STORE_SOCKET, 0);
	accept_retry.expired = on_accept_retry;
	listener_fd = store_socket(keeper.claim.dir_fd, STORE_SOCKET, true, SOCK_NONBLOCK);
	if (listener_fd < 0 ||
	    loop_watch(&keeper.loop, listener_fd, EPOLLIN, on_listener, NULL) < 0)
		return error_sys(err, "cannot make the control socket in %s", keeper.store.home);
	return 0;
}

void control_close(void)
{
	if (listener_fd >= 0)
		unlinkat(keeper.claim.dir_fd, STORE_SOCKET, 0);
	loop_close(&keeper.loop, &listener_fd);
	control_state_changed();
}

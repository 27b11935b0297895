/* The control socket: reads each client's first line, and answers it or hands the client on. */
#include <stdio.h>
#include <string.h>
#include <sys/queue.h>
#include <sys/socket.h>

#include "common/io.h"
#include "common/refusals.h"
#include "sandbox/keeper/keeper.h"

#define MAX_LINE_BYTES 320
#define LINE_PATIENCE_NS (60 * NS_PER_S)
#define ACCEPT_RETRY_NS (100 * NS_PER_MS)
#define ALWAYS EVENT_COUNT

struct client {
	int fd;
	char line[MAX_LINE_BYTES + 1];
	size_t line_bytes;
	const struct verb *verb; /* once the line is whole */
	uint32_t argument;
	const char *word;
	bool has_asked; /* the pause, or its end, that is under way is this client's */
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
	/* The order that the table must accept first, or ALWAYS. */
	enum event event;
	/* False if the client has to wait for a change of state, and be served again. */
	bool (*serve)(struct client *client);
};

static TAILQ_HEAD(, client) clients = TAILQ_HEAD_INITIALIZER(clients);
static int listener_fd = -1, users_listener_fd = -1;
static struct loop_timer accept_retry;

static bool answer_state(struct client *client)
{
	buf_printf(&client->out, "OK %s\n", idle_state_name());
	return true;
}

static bool refuse(struct client *client, const struct error *err)
{
	char line[ERROR_LINE_BYTES];

	buf_printf(&client->out, "ERR %s\n", error_encode(err, line));
	return true;
}

static bool serve_connect(struct client *client)
{
	keeper.agent_connects += client->argument == AGENT_PORT;
	loop_unwatch(&keeper.loop, client->fd);
	monitor_send((struct monitor_message){MONITOR_CONNECT, .guest_port = client->argument},
		     client->fd);
	return true;
}

static bool serve_pause_or_resume(struct client *client)
{
	idle_interrupt();
	if (client->has_asked || machine_judge(client->verb->event) == VERDICT_ACCEPT)
		return answer_state(client);
	client->has_asked = true;
	machine_raise(client->verb->event);
	return false;
}

static bool serve_inspect(struct client *client)
{
	AUTO_RECORD struct record facts = {0};
	const char *main_status = record_get(&keeper.facts, "main_status", 0);

	record_add(&facts, RECORD_TEXT, "state", idle_state_name());
	record_add_switch(&facts, "persistent", keeper.persistent);
	record_add_number(&facts, "started", keeper.started_ns / NS_PER_S);
	record_add(&facts, RECORD_TEXT, "start", keeper_start_name());
	record_add_number(&facts, "sessions", keeper.sessions);
	if (main_status)
		record_add(&facts, RECORD_LITERAL, "main_status", main_status);
	guest_describe(&facts);
	egress_list_denied(&facts);
	metering_describe(&facts);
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
	events_add_watcher(take_fd(&client->fd), &client->out, NULL);
	return true;
}

static bool serve_stop(struct client *client)
{
	machine_stop(EVENT_STOP, client->argument);
	return answer_state(client);
}

static bool serve_kill(struct client *client)
{
	machine_halt("killed", NULL);
	return answer_state(client);
}

static bool serve_release(struct client *client)
{
	/* The guest's count of sessions is believed only if the host may have started another. */
	bool alone = client->argument >= keeper.agent_connects;

	link_catch_up();
	keeper.lifetime = UNTIL_LAST_SESSION_ENDS;
	if (alone || keeper.sessions <= keeper.inherited)
		machine_stop(EVENT_ABANDON, alone && !keeper.needs_sync ? 0 : AGENT_KILL_DELAY_MS);
	return answer_state(client);
}

static bool serve_allow(struct client *client)
{
	struct error err;

	return egress_allow(client->word, &err) < 0 ? refuse(client, &err) : answer_state(client);
}

static bool serve_deny(struct client *client)
{
	struct error err;

	return egress_deny(client->word, &err) < 0 ? refuse(client, &err) : answer_state(client);
}

static bool serve_publish(struct client *client)
{
	struct error err;

	if (keeper_is_bare())
		error_set(&err, ENOTSUP, "it has no agent");
	const char *url = keeper_is_bare() ? NULL : ports_publish(client->word, &err);

	if (!url)
		return refuse(client, &err);
	buf_printf(&client->out, "OK %.400s\n", url);
	return true;
}

static bool serve_save(struct client *client)
{
	const char *verb = client->verb->name;

	loop_unwatch(&keeper.loop, client->fd);
	save_begin(!strcmp(verb, "SAVE")   ? SAVED_SNAPSHOT
		   : !strcmp(verb, "FORK") ? SAVED_FORK
					   : SAVED_HIBERNATION,
		   client->word, take_fd(&client->fd));
	return true;
}

static const struct verb verbs[] = {
	{"CONNECT", NUMBER, EVENT_CONNECT, serve_connect},
	{"PAUSE", NOTHING, EVENT_PAUSE, serve_pause_or_resume},
	{"RESUME", NOTHING, EVENT_UNPAUSE, serve_pause_or_resume},
	{"STATUS", NOTHING, ALWAYS, answer_state},
	{"INSPECT", NOTHING, ALWAYS, serve_inspect},
	{"WATCH", NOTHING, ALWAYS, serve_watch},
	/* A stop that has to wait is remembered, so its client need not. */
	{"STOP", NUMBER, ALWAYS, serve_stop},
	{"KILL", NOTHING, ALWAYS, serve_kill},
	{"RELEASE", NUMBER, ALWAYS, serve_release},
	{"ALLOW", WORD, EVENT_CHANGE_RULES, serve_allow},
	{"DENY", WORD, EVENT_CHANGE_RULES, serve_deny},
	{"PUBLISH", WORD, EVENT_PUBLISH, serve_publish},
	{"SAVE", WORD, EVENT_SAVE, serve_save},
	{"FORK", WORD, EVENT_SAVE, serve_save},
	{"HIBERNATE", NOTHING, EVENT_SAVE, serve_save},
};

/* False if the client has to wait. */
static bool serve(struct client *client)
{
	enum event event = client->verb->event;
	enum verdict verdict = event == ALWAYS ? VERDICT_ACCEPT : machine_judge(event);

	if (verdict != VERDICT_REFUSE)
		return verdict != VERDICT_WAIT && client->verb->serve(client);
	buf_printf(&client->out, "ERR %s\n",
		   state_is_paused(keeper.state) ? REFUSAL_PAUSED : REFUSAL_STOPPING);
	return true;
}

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
void control_serve_waiting(void)
{
	static bool serving, again;

	again = true;
	if (serving)
		return;
	for (serving = true; again;) {
		again = false;
		for (struct client *client = TAILQ_FIRST(&clients), *next; client; client = next) {
			next = TAILQ_NEXT(client, in_all);
			if (client->verb && serve(client))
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
		buf_printf(&client->out, "ERR " REFUSAL_UNKNOWN_VERB "\n");
		send_answer(client);
		return;
	}
	loop_timer_stop(&keeper.loop, &client->patience);
	loop_unwatch(&keeper.loop, client->fd);
	control_serve_waiting();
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
	const int *listener = context;
	struct client *client = calloc(1, sizeof(*client));
	int fd = client ? accept4(*listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK) : -1;

	(void)events;
	if (fd < 0) {
		/* Out of descriptors or memory: clients wait in the backlog, and we do not spin. */
		if (errno != EAGAIN) {
			loop_unwatch(&keeper.loop, *listener);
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

static int watch_listeners(void)
{
	if (users_listener_fd >= 0 && loop_watch(&keeper.loop, users_listener_fd, EPOLLIN,
						 on_listener, &users_listener_fd) < 0)
		return -1;
	return loop_watch(&keeper.loop, listener_fd, EPOLLIN, on_listener, &listener_fd);
}

static void on_accept_retry(void *context)
{
	(void)context;
	watch_listeners();
}

static const char *socket_name(void)
{
	return keeper.start == START_VISIT ? STORE_VISIT_SOCKET : STORE_SOCKET;
}

int control_listen(struct error *err)
{
	/* We hold the lock, so a socket that is already there is stale. */
	if (keeper_is_restart()) {
		unlinkat(keeper.claim.dir_fd, STORE_VISIT_SOCKET, 0);
		unlinkat(keeper.claim.dir_fd, socket_name(), 0);
	}
	if (vsock_socket_is_wanted() && (users_listener_fd = vsock_socket_listen(err)) < 0)
		return -1;
	accept_retry.expired = on_accept_retry;
	listener_fd = store_socket(keeper.claim.dir_fd, socket_name(), true, SOCK_NONBLOCK);
	if (listener_fd < 0 || watch_listeners() < 0)
		return error_sys(err, "cannot make the control socket in %s", keeper.store.home);
	if (keeper.start != START_VISIT)
		store_change_holder(&keeper.claim, HELD_BY_KEEPER);
	return 0;
}

void control_close(void)
{
	if (listener_fd >= 0)
		unlinkat(keeper.claim.dir_fd, socket_name(), 0);
	loop_close(&keeper.loop, &listener_fd);
	vsock_socket_remove();
	loop_close(&keeper.loop, &users_listener_fd);
	control_serve_waiting();
}

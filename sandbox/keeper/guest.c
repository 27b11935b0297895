/* Answers the connections that the guest makes, and talks to its agent over the link. */
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/timerfd.h>

#include "common/io.h"
#include "sandbox/keeper/keeper.h"

#define SEED_BYTES 32
#define RELEASED_GRACE_MS 2000
#define ACKNOWLEDGE_BYTES (4 * KIB)

static struct {
	int fd;
	bool was_opened;
	struct buf in, out;
	uint64_t taken_bytes, acknowledged_bytes; /* in whole frames */
	uint32_t main_session, last_session;
	uint32_t last_inherited; /* a clone's sessions up to this one are its parent's */
	bool main_ended;
} link_state = {.fd = -1};
static int clock_change_fd = -1, pause_fd = -1;

void setup_put(struct buf *setup, const char *key, const char *value)
{
	if (!value)
		return;
	buf_put_string(setup, key);
	buf_put_string(setup, value);
}

static void on_link(void *context, uint32_t events);

static void flush_link(void)
{
	if (buf_send(&link_state.out, link_state.fd) < 0)
		buf_free(&link_state.out);
	loop_watch(&keeper.loop, link_state.fd,
		   EPOLLIN | (buf_size(&link_state.out) ? EPOLLOUT : 0), on_link, NULL);
}

static void send_time(uint64_t question)
{
	/* A guest that is not reading has no use for it. */
	if (link_state.fd < 0 || buf_size(&link_state.out) || keeper.pause_wanted)
		return;
	size_t begun = frame_begin(&link_state.out, LINK_SET_TIME);

	buf_put_u64(&link_state.out, clock_ns(CLOCK_REALTIME));
	buf_put_u64(&link_state.out, question);
	frame_end(&link_state.out, begun);
	flush_link();
}

/* The kernel cancels such a timer when the wall clock is set, and when the host wakes from sleep.
 */
static void on_clock_change(void *context, uint32_t events)
{
	static const struct itimerspec never = {.it_value.tv_sec = INT64_MAX / NS_PER_S};

	(void)context;
	timerfd_settime(clock_change_fd, TFD_TIMER_ABSTIME | TFD_TIMER_CANCEL_ON_SET, &never, NULL);
	if (events)
		send_time(0);
}

void guest_resumed(void)
{
	send_time(0);
	if (pause_fd >= 0)
		send(pause_fd, "OK\n", 3, MSG_DONTWAIT | MSG_NOSIGNAL);
	close_fd(&pause_fd);
}

void guest_ask_idle(void)
{
	if (link_state.fd < 0 || buf_size(&link_state.out))
		return;
	frame_put(&link_state.out, LINK_ASK_IDLE, NULL, 0);
	flush_link();
}

void guest_shut_down(uint64_t grace_ms)
{
	idle_interrupt();
	frame_put_u32(&link_state.out, LINK_SHUT_DOWN, (uint32_t)MIN(grace_ms, UINT32_MAX));
	flush_link();
}

void guest_forward(uint32_t ticket, uint16_t port)
{
	size_t begun = frame_begin(&link_state.out, LINK_FORWARD);

	idle_interrupt();
	buf_put_u32(&link_state.out, ticket);
	buf_put_u16(&link_state.out, port);
	frame_end(&link_state.out, begun);
	flush_link();
}

static void on_ready(struct reader *payload)
{
	uint64_t now = now_ns(), init_age = reader_u64(payload), mount_age = reader_u64(payload);

	if (keeper.state != BOOTING)
		return;
	if (keeper.cloned) {
		keeper.inherited = keeper.sessions;
		link_state.last_inherited = link_state.last_session;
	}
	record_add_number(&keeper.facts, "time.init", now - MIN(init_age, now));
	record_add_number(&keeper.facts, "time.root_mounted", now - MIN(mount_age, now));
	record_add_number(&keeper.facts, "time.agent_ready", now);
	life_ready();
}

static void end_main(uint64_t status)
{
	AUTO_RECORD tinyvm_record ended = {0};

	link_state.main_ended = true;
	record_add_number(&ended, "main_status", status & 0xff);
	record_add_all(&keeper.facts, "", record_reader(&ended));
	events_send(KEEPER_MILESTONE + TINYVM_MAIN_ENDED, &ended);
}

static void on_session_frame(uint16_t type, struct reader payload)
{
	events_log(type, payload);
	idle_interrupt();
	uint32_t session = reader_u32(&payload), status_or_flags = reader_u32(&payload);

	if (type == LINK_SESSION_STARTED) {
		keeper.sessions++;
		link_state.last_session = session;
		/* A clone's own main command takes the place of its parent's. */
		if (status_or_flags & AGENT_MAIN &&
		    link_state.main_session <= link_state.last_inherited)
			link_state.main_session = session;
	}
	if (type != LINK_SESSION_ENDED)
		return;
	if (session && session == link_state.main_session && !link_state.main_ended)
		end_main(status_or_flags);
	keeper.sessions -= keeper.sessions > 0;
	keeper.inherited -= keeper.inherited && session <= link_state.last_inherited;
	/* In order, so that the last client gets all of its output. */
	if (keeper.sessions <= keeper.inherited && keeper.stops_when_idle)
		life_stop(RELEASED_GRACE_MS);
}

void guest_save(tinyvm_record *manifest)
{
	record_add_number(manifest, "link_bytes", link_state.taken_bytes);
	record_add_number(manifest, "sessions", keeper.sessions);
	record_add_number(manifest, "last_session", link_state.last_session);
	record_add_number(manifest, "main_session", link_state.main_session);
	if (link_state.main_ended)
		record_add_number(manifest, "main_status",
				  record_number(&keeper.facts, "main_status"));
}

void guest_restore(const tinyvm_record *manifest)
{
	keeper.sessions = record_number(manifest, "sessions");
	link_state.last_session = (uint32_t)record_number(manifest, "last_session");
	link_state.main_session = (uint32_t)record_number(manifest, "main_session");
	if (!keeper.cloned)
		keeper.agent_connects += keeper.sessions;
	if (!keeper.cloned && tinyvm_record_get(manifest, "main_status", 0))
		end_main(record_number(manifest, "main_status"));
}

void guest_hang_up(void)
{
	loop_close(&keeper.loop, &link_state.fd);
}

static void on_frame(struct frame *frame)
{
	struct error err;

	if (frame->type == LINK_READY) {
		on_ready(&frame->payload);
	} else if (frame->type >= LINK_SESSION_STARTED && frame->type <= LINK_SESSION_ENDED) {
		on_session_frame(frame->type, frame->payload);
	} else if (frame->type == LINK_IDLE) {
		idle_confirmed(reader_u32(&frame->payload));
	} else if (frame->type == LINK_ASK_TIME) {
		send_time(reader_u64(&frame->payload));
	} else if (frame->type == LINK_DOWN) {
		life_end("stopped", NULL);
	} else if (frame->type == AGENT_ERROR) {
		reader_u32(&frame->payload);
		error_set(&err, EINVAL, "%s", reader_string(&frame->payload));
		life_end("failed", &err);
	}
}

/* The agent keeps what it has sent, for a restore, until it hears that we have it. */
static void acknowledge(void)
{
	if (link_state.fd < 0 || buf_size(&link_state.out) ||
	    link_state.taken_bytes - link_state.acknowledged_bytes < ACKNOWLEDGE_BYTES)
		return;
	size_t begun = frame_begin(&link_state.out, LINK_TAKEN);

	link_state.acknowledged_bytes = link_state.taken_bytes;
	buf_put_u64(&link_state.out, link_state.taken_bytes);
	frame_end(&link_state.out, begun);
	flush_link();
}

static bool read_link(void)
{
	ssize_t got = buf_read(&link_state.in, link_state.fd, FRAME_MAX_BYTES);
	struct frame frame;
	struct error err;
	int found;

	/* It closes when init dies, and the monitor then says how the guest ended. */
	if (!got || (got < 0 && errno != EAGAIN))
		loop_close(&keeper.loop, &link_state.fd);
	while ((found = frame_next(&link_state.in, FRAME_MAX_BYTES, &frame, &err)) > 0) {
		link_state.taken_bytes += FRAME_HEADER_BYTES + frame.payload.size_bytes;
		on_frame(&frame);
	}
	if (found < 0) {
		error_prefix(&err, "the guest's agent broke the protocol");
		life_end("failed", &err);
		loop_close(&keeper.loop, &link_state.fd);
	}
	acknowledge();
	return got > 0 && found >= 0;
}

static void on_link(void *context, uint32_t events)
{
	(void)context;
	if (events & EPOLLOUT)
		flush_link();
	read_link();
}

void guest_catch_up(void)
{
	/* More than the socket holds, and still not for ever. */
	for (int reads = 0; reads < 16 && link_state.fd >= 0 && read_link();)
		reads++;
}

/* The agent takes the last value of a variable, and the first user and directory. */
static void describe_image(struct buf *out, const char *key)
{
	struct record_entry entry;

	for (struct reader all = record_reader(&keeper.label); record_next(&all, &entry);) {
		if (!strcmp(entry.key, key))
			setup_put(out, key, entry.value);
	}
}

static void describe_restore(struct buf *setup)
{
	setup_put(setup, "restored", keeper.cloned ? "clone" : "resumed");
	setup_put(setup, "link-bytes", record_text(&keeper.manifest, "link_bytes"));
}

static int queue_setup(struct buf *out)
{
	static const char *const passed_on[] = {"env", "user", "workdir", "host-port"};
	struct error err;
	uint8_t seed[SEED_BYTES];
	char seed_text[2 * SEED_BYTES + 1], time[24];
	const char *value;

	if (getrandom(seed, sizeof(seed), 0) != sizeof(seed))
		return -1;
	for (size_t i = 0; i < 2 * sizeof(seed); i++)
		seed_text[i] = "0123456789abcdef"[seed[i / 2] >> (i % 2 * 4) & 0xf];
	seed_text[2 * SEED_BYTES] = '\0';
	size_t begun = frame_begin(out, LINK_SETUP);

	setup_put(out, "hostname", keeper.store.name);
	setup_put(out, "seed", seed_text);
	snprintf(time, sizeof(time), "%" PRIu64, clock_ns(CLOCK_REALTIME));
	setup_put(out, "time", time);
	network_describe(out);
	shares_describe(out);
	storage_describe(out);
	describe_image(out, "env");
	for (size_t i = 0; (value = tinyvm_config_get(&keeper.config, "added-env", i)); i++)
		setup_put(out, "env", value);
	if (egress_describe(out, &err) < 0) {
		life_end("failed", &err);
		return -1;
	}
	for (size_t i = 0; i < ARRAY_SIZE(passed_on); i++) {
		for (size_t j = 0; (value = tinyvm_config_get(&keeper.config, passed_on[i], j));
		     j++)
			setup_put(out, passed_on[i], value);
	}
	describe_image(out, "user");
	describe_image(out, "workdir");
	if (tinyvm_config_number(&keeper.config, "guest-pause"))
		setup_put(out, "guest-pause", "true");
	if (keeper.restored)
		describe_restore(out);
	frame_end(out, begun);
	return 0;
}

/* Returns the monitor's end of a new pair, and stores ours. */
static int open_pair(int *own_fd)
{
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends) < 0)
		return -1;
	*own_fd = ends[0];
	return ends[1];
}

/* Once only. */
static int open_link(void)
{
	bool first = !link_state.was_opened;

	link_state.was_opened = true;
	if (!first || queue_setup(&link_state.out) < 0)
		return -1;
	int fd = open_pair(&link_state.fd);

	resume_link_opened();
	flush_link();
	clock_change_fd = timerfd_create(CLOCK_REALTIME, TFD_CLOEXEC | TFD_NONBLOCK);
	if (loop_watch(&keeper.loop, clock_change_fd, EPOLLIN, on_clock_change, NULL) == 0)
		on_clock_change(NULL, 0);
	return fd;
}

static int open_pause(void)
{
	if (!tinyvm_config_number(&keeper.config, "guest-pause") || keeper.state != RUNNING ||
	    pause_fd >= 0)
		return -1;
	events_remark("the guest asked for a pause");
	life_set_paused(true);
	return open_pair(&pause_fd);
}

static int open_if_ready(void)
{
	AUTO_CLOSE int own_fd = -1;

	return keeper.state == BOOTING ? -1 : open_pair(&own_fd);
}

/* The connection need not be complete: the monitor waits for it as it would for room to write. */
static int open_host_port(uint32_t port)
{
	struct sockaddr_in address = {AF_INET, htons((uint16_t)port),
				      .sin_addr = {htonl(INADDR_LOOPBACK)}};
	const char *offered;

	for (size_t i = 0; (offered = tinyvm_config_get(&keeper.config, "host-port", i)); i++) {
		if (strtoul(offered, NULL, 10) != port)
			continue;
		AUTO_CLOSE int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

		setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
		if (connect(fd, (struct sockaddr *)&address, sizeof(address)) == 0 ||
		    errno == EINPROGRESS)
			return take_fd(&fd);
		break;
	}
	return -1;
}

static int open_port(uint32_t port, uint32_t guest_port)
{
	char name[32];

	if (!keeper.bare && port == AGENT_LINK_PORT)
		return guest_port <= AGENT_LAST_ROOT_PORT ? open_link() : -1;
	if (!keeper.bare && port == AGENT_PAUSE_PORT)
		return open_pause();
	if (!keeper.bare && port == AGENT_READY_PORT)
		return open_if_ready();
	if (!keeper.bare && port >= AGENT_HOST_PORT_BASE &&
	    port - AGENT_HOST_PORT_BASE <= UINT16_MAX)
		return open_host_port(port - AGENT_HOST_PORT_BASE);
	if (!keeper.bare && port >= AGENT_TICKET_PORT_BASE &&
	    port - AGENT_TICKET_PORT_BASE <= UINT16_MAX)
		return ports_redeem(port - AGENT_TICKET_PORT_BASE);
	snprintf(name, sizeof(name), STORE_SOCKET "_%u", port);
	return store_socket(keeper.claim.dir_fd, name, false, SOCK_NONBLOCK);
}

void guest_dial(uint32_t host_port, uint32_t guest_port)
{
	AUTO_CLOSE int fd = open_port(host_port, guest_port);

	monitor_send((struct monitor_message){MONITOR_DIAL_ANSWER, host_port, guest_port, 0}, fd);
}

/*
 * The keeper: its control socket, the agent's link, the console, and a monitor that was taken over.
 * The keeper is written to live once, so the link and the listener last from input to input.
 */
#include <poll.h>
#include <sys/socket.h>

#include "common/io.h"
#include "sandbox/keeper/keeper.h"
#include "tests/fuzz/fuzz.h"

#define MAX_TURNS 1000

enum step {
	CLIENT_WRITES,
	CLIENT_LEAVES,
	AGENT_FRAME,
	MONITOR_MESSAGE,
	MONITOR_ENDS,
	CONSOLE,
	STEP_COUNT
};

static int monitor_fd, link_fd, console_fd, clients[3] = {-1, -1, -1};

/* No process starts. The fuzzer is the monitor. */
int __wrap_child_start(struct child *child, const char *program, const struct buf *words,
		       const int *fds, size_t fd_count, struct error *err)
{
	(void)words;
	(void)err;
	REQUIRE(fd_count == 1);
	child->name = program;
	child->stderr_fd = -1;
	monitor_fd = dup(fds[0]);
	return 0;
}

/* No port is bound. */
const char *__wrap_ports_publish(const char *text, struct error *err)
{
	return publication_parse(text, &(struct publication){0}, err) < 0 ? NULL : "url";
}

/* The real one keeps every event for later watchers. */
void __wrap_events_send(uint16_t type, const struct record *record)
{
	AUTO_RECORD struct record copy = {0};

	(void)type;
	REQUIRE(!record || record_add_all(&copy, "", record_reader(record)));
}

static void settle(void)
{
	for (int turns = 0; poll(&(struct pollfd){keeper.loop.epoll_fd, POLLIN, 0}, 1, 0);
	     turns++) {
		REQUIRE(turns < MAX_TURNS);
		loop_run_once(&keeper.loop, 0);
	}
	fuzz_drain(monitor_fd);
	fuzz_drain(link_fd);
}

static void write_as_client(struct reader *input, int *fd)
{
	if (*fd < 0)
		*fd = store_socket(keeper.claim.dir_fd, STORE_SOCKET, false, SOCK_NONBLOCK);
	REQUIRE(*fd >= 0);
	fuzz_send(*fd, fuzz_piece(input));
}

static void write_as_agent(struct reader *input)
{
	AUTO_BUF struct buf frame = {0};
	struct reader payload = fuzz_piece(input);

	frame_put(&frame, reader_u8(input), payload.data, payload.size_bytes);
	fuzz_send(link_fd, (struct reader){buf_data(&frame), buf_size(&frame), false});
}

static void write_as_monitor(struct reader *input, bool ends)
{
	struct monitor_ended ended = {.message.type = MONITOR_ENDED};
	struct reader bytes = fuzz_piece(input);

	if (ends) {
		ended.reason = reader_u8(input);
		memcpy(ended.counters, bytes.data, MIN(bytes.size_bytes, sizeof(ended.counters)));
	} else {
		memcpy(&ended.message, bytes.data, MIN(bytes.size_bytes, sizeof(ended.message)));
	}
	fuzz_send(monitor_fd, (struct reader){(uint8_t *)&ended,
					      ends ? sizeof(ended) : sizeof(ended.message), false});
}

static void take_step(struct reader *input)
{
	uint8_t choice = reader_u8(input);
	int *client = &clients[choice / STEP_COUNT % ARRAY_SIZE(clients)];
	enum step step = choice % STEP_COUNT;

	if (step == CLIENT_WRITES)
		write_as_client(input, client);
	else if (step == CLIENT_LEAVES)
		close_fd(client);
	else if (step == AGENT_FRAME)
		write_as_agent(input);
	else if (step == CONSOLE)
		fuzz_send(console_fd, fuzz_piece(input));
	else
		write_as_monitor(input, step == MONITOR_ENDS);
	settle();
}

static void check_last_words(void)
{
	struct console_words said = console_finish();
	const char *line;

	REQUIRE(fuzz_is_printable(said.panic, strlen(said.panic)));
	REQUIRE(fuzz_is_printable(said.by_init, strlen(said.by_init)));
	REQUIRE(fuzz_is_printable(keeper.cause.text, strlen(keeper.cause.text)));
	for (size_t i = 0; (line = record_get(&keeper.facts, "console", i)); i++)
		REQUIRE(fuzz_is_printable(line, strlen(line)));
}

void fuzz_run(struct reader *input)
{
	uint8_t start = reader_u8(input);

	lifecycle_init(-1);
	keeper.needs_sync = start & 2;
	keeper.lifetime = UNTIL_OWNER_LEAVES;
	keeper.sessions = keeper.agent_connects = 0;
	machine_raise(EVENT_BOOT_BEGAN);
	if (start & 1)
		machine_raise(EVENT_READY);
	while (keeper.state != STATE_ENDED && fuzz_has_more(input))
		take_step(input);
	machine_raise(EVENT_HALTED);
	machine_halt("killed", NULL);
	for (size_t i = 0; i < ARRAY_SIZE(clients); i++)
		close_fd(&clients[i]);
	save_abandon();
	dial_end_pause();
	settle();
	if (start & 4)
		check_last_words();
	record_clear(&keeper.facts);
}

static void seed_inputs(void)
{
	static const char *const lines[] = {
		"CONNECT 1\nmore", "PAUSE\n",	  "RESUME\r\n", "status\n",	  "INSPECT\n",
		"WATCH\n",	   "STOP 10\n",	  "KILL\n",	"SAVE .a\n",	  "HIBERNATE\n",
		"RELEASE 0\n",	   "ALLOW a.b\n", "DENY a.b\n", "PUBLISH 0:80\n",
	};

	for (size_t i = 0; i < ARRAY_SIZE(lines); i++) {
		buf_put_u8(&fuzz_draft, i % 2);
		fuzz_draft_piece(CLIENT_WRITES, lines[i], strlen(lines[i]));
		FUZZ_DRAFT_PIECE(AGENT_FRAME, "0123456789abcdef");
		buf_put_u8(&fuzz_draft, LINK_READY);
		fuzz_draft_piece(MONITOR_MESSAGE, &(uint32_t){MONITOR_PAUSED}, sizeof(uint32_t));
		fuzz_seed();
	}
	buf_put_u8(&fuzz_draft, 5);
	for (int type = LINK_SESSION_STARTED; type <= LINK_SESSION_ENDED; type++) {
		FUZZ_DRAFT_PIECE(AGENT_FRAME, "\1\0\0\0\4\0\0\0text\0");
		buf_put_u8(&fuzz_draft, type);
	}
	fuzz_draft_piece(MONITOR_MESSAGE, (uint32_t[]){MONITOR_DIAL, AGENT_PAUSE_PORT}, 8);
	FUZZ_DRAFT_PIECE(CONSOLE, "Kernel panic - not syncing: \033[0m\r\n");
	FUZZ_DRAFT_PIECE(MONITOR_ENDS, "exits 12\n");
	buf_put_u8(&fuzz_draft, MONITOR_END_PANIC);
	fuzz_seed();
}

void fuzz_set_up(void)
{
	struct monitor_message answer;
	struct launch launch = {0};

	keeper.store = (struct store){".", "box"};
	keeper.claim.dir_fd = open(".", O_RDONLY | O_DIRECTORY);
	REQUIRE_OK(tinyvm_config_set(&keeper.config, "guest-pause", "true", &fuzz_err));
	REQUIRE_OK(spec_parse(&keeper.spec, &keeper.config, &fuzz_err));
	REQUIRE_OK(loop_init(&keeper.loop, &fuzz_err));
	REQUIRE_OK(monitor_spawn(monitor_take_report, &fuzz_err));
	REQUIRE_OK(control_listen(&fuzz_err));
	REQUIRE_OK(console_attach(&launch, &fuzz_err));
	console_fd = launch.fds[0];
	dial_answer(AGENT_LINK_PORT, 1);
	link_fd = -1;
	io_receive_message(monitor_fd, &answer, sizeof(answer), &link_fd, &(size_t){1}, 0);
	REQUIRE(link_fd >= 0);
	seed_inputs();
}

/*
 * Prints the median microseconds of a create and of a command: each through libtinyvm, and then
 * through `tinyvm serve` on a connection that stays open.
 *
 *   serve PORT SETTINGS IMAGE      with the server's key in TINYVM_API_KEY
 */
#include <arpa/inet.h>
#include <http_parser.h>

#include "common/io.h"
#include "common/json.h"
#include "tools/bench/stats.h"
#include "tools/front.h"

#define ROUNDS 15
/* Long enough for nothing to overlap. */
#define REST_US 200000

enum {
	LIBRARY_CREATE,
	SERVER_CREATE,
	LIBRARY_COMMAND,
	SERVER_COMMAND,
	MEASURE_COUNT
};

static double samples[MEASURE_COUNT][ROUNDS];
static int server_fd;
static struct buf answer;
static bool has_answer;

static int on_body(http_parser *parser, const char *data, size_t size_bytes)
{
	(void)parser;
	buf_put(&answer, data, size_bytes);
	return 0;
}

static int on_end(http_parser *parser)
{
	(void)parser;
	has_answer = true;
	return 0;
}

/* `head` is the request's first line and its headers. The body that comes back is in `answer`. */
static int ask(const char *head, const char *body, size_t body_bytes, struct error *err)
{
	static const http_parser_settings settings = {.on_body = on_body,
						      .on_message_complete = on_end};
	AUTO_BUF struct buf out = {0};
	http_parser parser;
	char piece[4096];

	buf_printf(&out, "%sHost: localhost\r\nX-API-Key: %s\r\nContent-Length: %zu\r\n\r\n", head,
		   getenv("TINYVM_API_KEY"), body_bytes);
	buf_put(&out, body, body_bytes);
	buf_free(&answer);
	has_answer = false;
	http_parser_init(&parser, HTTP_RESPONSE);
	io_send_all(server_fd, buf_data(&out), buf_size(&out));
	while (!has_answer) {
		ssize_t got = read(server_fd, piece, sizeof(piece));

		if (got <= 0)
			return error_set(err, EPIPE, "the server has gone");
		http_parser_execute(&parser, &settings, piece, (size_t)got);
	}
	return parser.status_code < 300
		       ? 0
		       : error_set(err, EPROTO, "the server answered %u", parser.status_code);
}

static uint64_t begin(void)
{
	usleep(REST_US);
	return now_ns();
}

static double microseconds_since(uint64_t began_ns)
{
	return (double)(now_ns() - began_ns) / 1e3;
}

static int run_true(tinyvm *vm, struct error *err)
{
	tinyvm_command *command = tinyvm_exec(vm, (const char *[]){"/bin/true", NULL}, NULL, err);
	int status = command ? tinyvm_command_finish(command, -1, -1, err) : -1;

	tinyvm_command_close(command);
	return status > 0 ? error_set(err, EIO, "true has failed") : status;
}

/* Both ways time a sandbox's second command, since the first touches new pages. */
static int through_library(const tinyvm_config *config, size_t round, struct error *err)
{
	uint64_t began_ns = begin();
	AUTO_VM tinyvm *vm = tinyvm_create(config, 0, err);

	samples[LIBRARY_CREATE][round] = microseconds_since(began_ns);
	for (int i = 0; vm && i < 2; i++) {
		began_ns = begin();
		if (run_true(vm, err) < 0)
			return -1;
		samples[LIBRARY_COMMAND][round] = microseconds_since(began_ns);
	}
	return !vm || tinyvm_kill(vm, err) < 0 ? -1 : tinyvm_remove(vm, err);
}

static int through_server(size_t round, struct error *err)
{
	static const char order[] = "{\"templateID\":\"base\"}";
	static const char start[] =
		"\0\0\0\0\x2d{\"process\":{\"cmd\":\"/bin/true\"},\"stdin\":false}";
	static const char success[] = "exit status 0";
	char head[256], id[64];
	uint64_t began_ns = begin();

	if (ask("POST /sandboxes HTTP/1.1\r\n", order, strlen(order), err) < 0)
		return -1;
	samples[SERVER_CREATE][round] = microseconds_since(began_ns);
	json_t *made = json_loadb((const char *)buf_data(&answer), buf_size(&answer), 0, NULL);

	snprintf(id, sizeof(id), "%s", json_string_value(json_object_get(made, "sandboxID")));
	snprintf(
		head, sizeof(head),
		"POST /process.Process/Start HTTP/1.1\r\nE2b-Sandbox-Id: %s\r\nX-Access-Token: %s\r\n",
		id, json_string_value(json_object_get(made, "envdAccessToken")));
	json_decref(made);
	for (int i = 0; i < 2; i++) {
		began_ns = begin();
		if (ask(head, start, sizeof(start) - 1, err) < 0)
			return -1;
		samples[SERVER_COMMAND][round] = microseconds_since(began_ns);
		if (!memmem(buf_data(&answer), buf_size(&answer), success, strlen(success)))
			return error_set(err, EIO, "true has failed behind the server");
	}
	snprintf(head, sizeof(head), "DELETE /sandboxes/%s HTTP/1.1\r\n", id);
	return ask(head, "", 0, err);
}

static int run(int argc, char **argv, struct error *err)
{
	if (argc != 4 || !getenv("TINYVM_API_KEY"))
		return error_set(err, EINVAL, "usage: serve PORT SETTINGS IMAGE");
	struct sockaddr_in address = {.sin_family = AF_INET,
				      .sin_port = htons((uint16_t)strtoul(argv[1], NULL, 10)),
				      .sin_addr = {htonl(INADDR_LOOPBACK)}};
	AUTO_SETTINGS tinyvm_config *config = tinyvm_config_new(err);

	if (!config || tinyvm_config_set(config, "config", argv[2], err) < 0 ||
	    tinyvm_config_set(config, "image", argv[3], err) < 0 ||
	    tinyvm_config_set(config, "name", "direct", err) < 0 ||
	    tinyvm_config_set(config, "detach", "true", err) < 0)
		return -1;
	server_fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
	if (server_fd < 0 || connect(server_fd, (struct sockaddr *)&address, sizeof(address)) < 0)
		return error_sys(err, "cannot reach the server");
	for (size_t round = 0; round < ROUNDS; round++) {
		if (through_library(config, round, err) < 0 || through_server(round, err) < 0)
			return -1;
	}
	for (size_t i = 0; i < MEASURE_COUNT; i++)
		printf("%.0f ", stats_summarize(samples[i], ROUNDS).median);
	putchar('\n');
	return 0;
}

int main(int argc, char **argv)
{
	struct error err;

	if (run(argc, argv, &err) == 0)
		return EXIT_SUCCESS;
	fprintf(stderr, "serve: %s\n", err.text);
	return EXIT_FAILURE;
}

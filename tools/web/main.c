/* `tinyvm web`: starts the server if need be, makes a ticket, and hands its URL to a browser. */
#include <fcntl.h>
#include <getopt.h>
#include <limits.h>
#include <spawn.h>
#include <sys/file.h>
#include <sys/wait.h>

#include "common/agent_proto.h"
#include "common/io.h"
#include "tools/serve/web/links.h"

#define TICKET_LIFETIME_S 900
#define START_PATIENCE_NS (120 * NS_PER_S)
#define START_POLL_US 20000
#define LOG "log"

static const char usage[] =
	"Usage: tinyvm web [OPTIONS] [NAME]\n\n"
	"Watch and steer sandboxes in a browser. It starts `tinyvm serve` if that is not running.\n\n"
	"      --listen ADDR:PORT        Where a server that it starts listens (default: 127.0.0.1:49980)\n"
	"      --no-browser              Only print the URL, which signs in once within 15 minutes\n"
	"      --stop                    End the server. Its sandboxes go on\n";

struct options {
	const char *address, *name;
	bool opens_browser, stops;
};

/* 1 if it has shown the help. */
static int read_options(int argc, char **argv, struct options *options, struct error *err)
{
	static const struct option known[] = {{"listen", 1, NULL, 'l'},
					      {"no-browser", 0, NULL, 'n'},
					      {"stop", 0, NULL, 's'},
					      {"help", 0, NULL, 'h'},
					      {NULL, 0, NULL, 0}};

	for (int letter; (letter = getopt_long(argc, argv, ":h", known, NULL)) != -1;) {
		if (letter == 'l')
			options->address = optarg;
		else if (letter == 'n')
			options->opens_browser = false;
		else if (letter == 's')
			options->stops = true;
		else if (letter == 'h')
			return fputs(usage, stdout) < 0 ? error_sys(err, "cannot write") : 1;
		else
			return error_set(err, EINVAL, "%.40s %s; see `tinyvm web --help`",
					 argv[optind - 1],
					 letter == ':' ? "needs a value" : "is no option");
	}
	options->name = argv[optind];
	return argc - optind > 1 ? error_set(err, EINVAL, "web takes at most one name") : 0;
}

static bool server_is_running(void)
{
	return flock(stored_fd, LOCK_SH | LOCK_NB) < 0 || flock(stored_fd, LOCK_UN) < 0;
}

/* In a session of its own, with its stderr in `log_fd`. */
static pid_t start_apart(const char *const *argv, int log_fd, struct error *err)
{
	posix_spawn_file_actions_t actions;
	posix_spawnattr_t attributes;
	pid_t pid;

	posix_spawnattr_init(&attributes);
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
	posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
	posix_spawn_file_actions_adddup2(&actions, log_fd, STDERR_FILENO);
	errno = posix_spawnp(&pid, argv[0], &actions, &attributes, (char **)argv, environ);
	if (errno)
		pid = error_sys(err, "cannot start %s", argv[0]);
	posix_spawn_file_actions_destroy(&actions);
	posix_spawnattr_destroy(&attributes);
	return pid;
}

static pid_t start_server(const char *prefix, const char *address, struct error *err)
{
	AUTO_CLOSE int log_fd =
		openat(stored_fd, LOG, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
	char path[PATH_MAX + 64];

	if (log_fd < 0)
		return error_sys(err, "cannot make the server's log");
	stored_remove(STORED_ADDRESS, ".json");
	snprintf(path, sizeof(path), "%s/libexec/tinyvm/tinyvm-serve", prefix);
	return start_apart((const char *[]){path, address ? "--listen" : NULL, address, NULL},
			   log_fd, err);
}

static void report_log(struct error *err)
{
	static const char speaker[] = "tinyvm: ";
	AUTO_BUF struct buf log = {0};
	const char *said = io_read_file(stored_fd, LOG, 4 * KIB, &log) == 0 && buf_size(&log)
				   ? strstr((const char *)buf_data(&log), speaker)
				   : NULL;

	said = said ? said + strlen(speaker) : "it gave no reason";
	error_set(err, EIO, "the server did not start: %.*s", (int)strcspn(said, "\n"), said);
}

/* `child` is the server if this process has started it, and otherwise 0. */
static json_t *await_address(pid_t child, struct error *err)
{
	for (uint64_t end_ns = now_ns() + START_PATIENCE_NS; now_ns() < end_ns;
	     usleep(START_POLL_US)) {
		json_t *address = stored_read(STORED_ADDRESS, ".json", err);

		if (address)
			return address;
		if (child && waitpid(child, NULL, WNOHANG) == child) {
			report_log(err);
			return NULL;
		}
	}
	error_set(err, ETIMEDOUT, "the server is running, but does not listen yet");
	return NULL;
}

static int stop_server(struct error *err)
{
	if (!server_is_running())
		return 0;
	AUTO_JSON json_t *address = await_address(0, err);
	pid_t pid = (pid_t)member_number(address, "pid");

	if (!address)
		return -1;
	if (pid <= 0 || kill(pid, SIGTERM) < 0 || flock(stored_fd, LOCK_SH) < 0)
		return error_sys(err, "cannot end the server");
	return 0;
}

static void open_browser(const char *url)
{
	const char *browser = getenv("BROWSER");
	AUTO_CLOSE int quiet_fd = open("/dev/null", O_WRONLY | O_CLOEXEC);
	struct error err;

	if (start_apart((const char *[]){browser && *browser ? browser : "xdg-open", url, NULL},
			quiet_fd, &err) < 0)
		fprintf(stderr, "tinyvm: %s; open the URL yourself\n", err.text);
}

static int open_page(const struct options *options, const char *name, struct error *err)
{
	AUTO_FREE char *prefix = tinyvm_prefix(err);
	char text[PATH_MAX + 512];

	if (!prefix)
		return -1;
	snprintf(text, sizeof(text), "%s/share/tinyvm/page/main.js", prefix);
	if (access(text, R_OK) < 0)
		return error_set(err, ENOENT,
				 "this build has no web page; run `make web`, which needs Node.js");
	pid_t child = server_is_running() ? 0 : start_server(prefix, options->address, err);
	AUTO_JSON json_t *address = child < 0 ? NULL : await_address(child, err);
	AUTO_JSON json_t *ticket = json_pack("{ss}", "role", "ticket");
	AUTO_JSON json_t *token = address ? link_make(ticket, TICKET_LIFETIME_S, err) : NULL;

	if (!token)
		return -1;
	if (child)
		fputs("tinyvm: the server has started; `tinyvm web --stop` ends it\n", stderr);
	snprintf(text, sizeof(text), "%s/#key=%s%s%s", member_text(address, "url"),
		 json_string_value(token), *name ? "&sandbox=" : "", name);
	puts(text);
	if (options->opens_browser)
		open_browser(text);
	return 0;
}

static int run(int argc, char **argv, struct error *err)
{
	struct options options = {.opens_browser = true};
	int result = read_options(argc, argv, &options, err);
	AUTO_FREE char *home = result ? NULL : tinyvm_home(err);

	if (!home || stored_open(home, err) < 0)
		return result > 0 ? 0 : -1;
	if (options.stops)
		return stop_server(err);
	if (!options.name)
		return open_page(&options, "", err);
	AUTO_VM tinyvm *vm = strcmp(options.name, ".") ? tinyvm_open(options.name, err)
						       : tinyvm_open_project(NULL, err);

	return vm ? open_page(&options, tinyvm_name(vm), err) : -1;
}

int main(int argc, char **argv)
{
	char text[ERROR_LINE_BYTES];
	struct error err;

	if (run(argc, argv, &err) == 0)
		return 0;
	fprintf(stderr, "tinyvm: %s\n", error_for_user(&err, text));
	return STATUS_FAILED;
}

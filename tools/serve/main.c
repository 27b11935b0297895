/* Reads the options, takes the server's directory, listens, and keeps the deadlines. */
#include <getopt.h>
#include <limits.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/resource.h>

#include "common/agent_proto.h"
#include "tools/serve/web/web.h"

#define TICK_US 250000
#define KEY_RANDOM_BYTES 20
#define MIN_KEY_BYTES 20

struct server server;

static const char usage[] =
	"Usage: tinyvm serve [OPTIONS]\n\n"
	"Serve sandboxes over HTTP, to the E2B SDKs and to the web page.\n\n"
	"      --listen ADDR:PORT        Where to listen; port 0 is any free one (default: 127.0.0.1:49980)\n"
	"      --template NAME           The snapshot or image that clients get as `base`\n"
	"      --user USER               Run commands as this user, if not as the image's own\n"
	"      --config FILE             Settings of `run` for sandboxes that boot an image (repeatable)\n"
	"      --web-url URL             The page's address, if a proxy or a name stands before it\n"
	"      --preview-url URL         Previews are at subdomains of this one (default: of localhost)\n"
	"      --max-sandboxes N         The most that it holds, paused ones included (default: 100)\n"
	"      --max-memory MIB          The most memory for all running guests (default: the host's)\n"
	"      --max-connections N       The most that are open at once (default: 512)\n"
	"      --max-upload MIB          The largest body for a file or a port (default: 4096)\n";

static int read_count(const char *option, uint64_t *count, struct error *err)
{
	char *end;

	*count = strtoull(optarg, &end, 10);
	if (*end || !*count || *count > INT_MAX)
		return error_set(err, EINVAL, "--%s takes a whole number from 1, not '%.40s'",
				 option, optarg);
	return 0;
}

static int read_url(const char *option, const char **url, struct error *err)
{
	*url = optarg;
	if (!address_tidy_url(optarg))
		return error_set(
			err, EINVAL,
			"--%s takes a URL without a path, such as https://example.com, not '%.80s'",
			option, optarg);
	return 0;
}

/* 1 if it has shown the help. */
static int read_options(int argc, char **argv, const char **address, struct error *err)
{
	static const struct option options[] = {{"listen", 1, NULL, 'l'},
						{"template", 1, NULL, 't'},
						{"user", 1, NULL, 'u'},
						{"config", 1, NULL, 'c'},
						{"web-url", 1, NULL, 'w'},
						{"preview-url", 1, NULL, 'p'},
						{"max-sandboxes", 1, NULL, 's'},
						{"max-memory", 1, NULL, 'm'},
						{"max-connections", 1, NULL, 'n'},
						{"max-upload", 1, NULL, 'b'},
						{"help", 0, NULL, 'h'},
						{NULL, 0, NULL, 0}};
	uint64_t upload_mib = 4096;
	int letter, index = 0, result = 0;

	server.max_sandboxes = 100;
	server.max_connections = 512;
	server.max_memory_mib = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)getpagesize() / MIB;
	while (!result && (letter = getopt_long(argc, argv, ":h", options, &index)) != -1) {
		if (letter == 'l')
			*address = optarg;
		else if (letter == 't')
			server.base_template = optarg;
		else if (letter == 'u')
			server.user = optarg;
		else if (letter == 'c')
			result = tinyvm_config_set(server.policy, "config", optarg, err);
		else if (letter == 'w')
			result = read_url(options[index].name, &server.web_url, err);
		else if (letter == 'p')
			result = read_url(options[index].name, &server.preview_url, err);
		else if (letter == 's')
			result = read_count(options[index].name, &server.max_sandboxes, err);
		else if (letter == 'm')
			result = read_count(options[index].name, &server.max_memory_mib, err);
		else if (letter == 'n')
			result = read_count(options[index].name, &server.max_connections, err);
		else if (letter == 'b')
			result = read_count(options[index].name, &upload_mib, err);
		else if (letter == 'h')
			result = fputs(usage, stdout) < 0 ? error_sys(err, "cannot write") : 1;
		else
			result = error_set(err, EINVAL, "%.40s %s; see `tinyvm serve --help`",
					   argv[optind - 1],
					   letter == ':' ? "needs a value" : "is no option");
	}
	server.max_upload_bytes = upload_mib * MIB;
	if (!result && optind < argc)
		return error_set(err, EINVAL,
				 "serve takes only options; give an image as --template");
	return result;
}

/* Clients' settings go through a context of their own, which refuses the host. */
static int open_home(struct error *err)
{
	AUTO_FREE char *home = tinyvm_home(err);

	if (!home || !(server.tenant_context = tinyvm_context_new(home, err)))
		return -1;
	tinyvm_context_refuse_host(server.tenant_context);
	if (stored_open(home, err) < 0)
		return -1;
	if (flock(stored_fd, LOCK_EX | LOCK_NB) < 0)
		return error_set(
			err, EBUSY,
			"another server uses %s; stop it, or set TINYVM_HOME to another place",
			home);
	stored_remove(STORED_ADDRESS, ".json");
	return 0;
}

/* 1 if the key is the server's own. Keepers must not inherit one from the environment. */
static int take_key(struct error *err)
{
	static json_t *stored;
	const char *given = getenv("TINYVM_API_KEY");

	if (given) {
		if (strlen(given) < MIN_KEY_BYTES || strncmp(given, "e2b_", 4) != 0 ||
		    given[4 + strspn(given + 4, "0123456789abcdef")])
			return error_set(
				err, EINVAL,
				"TINYVM_API_KEY must be e2b_ and at least 16 digits of 0-9a-f");
		server.key = strdup(given);
		unsetenv("TINYVM_API_KEY");
		return server.key ? 0 : error_set(err, ENOMEM, "out of memory");
	}
	stored = stored_read("key", ".json", err);
	if (!stored && err->code == ENOENT) {
		stored = json_pack("{so}", "key", random_text("e2b_", KEY_RANDOM_BYTES));
		if (stored_write("key", ".json", stored, true, err) < 0)
			return -1;
	}
	server.key = member_text(stored, "key");
	if (!server.key || strlen(server.key) < MIN_KEY_BYTES)
		return error_set(err, EIO,
				 "cannot read serve/key.json; delete it to get a new key");
	return 1;
}

static int listen_at(const char *address, struct error *err)
{
	const char *colon = strrchr(address, ':');
	bool has_brackets = colon && *address == '[' && colon[-1] == ']';
	struct addrinfo *found, hints = {.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
	char host[NI_MAXHOST];

	if (!colon || !colon[1] || strtoul(colon + 1, NULL, 10) > UINT16_MAX)
		return error_set(err, EINVAL, "--listen takes ADDR:PORT, not '%.80s'", address);
	snprintf(host, sizeof(host), "%.*s", (int)(colon - address) - 2 * has_brackets,
		 address + has_brackets);
	int why = getaddrinfo(host, colon + 1, &hints, &found);

	if (why)
		return error_set(err, EINVAL, "cannot listen at %.80s: %s", address,
				 gai_strerror(why));
	AUTO_CLOSE int fd = socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	bool listens =
		fd >= 0 && setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0 &&
		setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) == 0 &&
		bind(fd, found->ai_addr, found->ai_addrlen) == 0 && listen(fd, SOMAXCONN) == 0;

	if (!listens)
		error_sys(err, "cannot listen at %.80s", address);
	freeaddrinfo(found);
	return listens ? take_fd(&fd) : -1;
}

/* A server that listens everywhere is reached at the loopback. */
static void find_url(int listen_fd)
{
	static char url[NI_MAXHOST + 64];
	struct sockaddr_storage address = {0};
	socklen_t size_bytes = sizeof(address);
	char host[NI_MAXHOST] = "", port[NI_MAXSERV] = "";

	getsockname(listen_fd, (struct sockaddr *)&address, &size_bytes);
	getnameinfo((struct sockaddr *)&address, size_bytes, host, sizeof(host), port, sizeof(port),
		    NI_NUMERICHOST | NI_NUMERICSERV);
	if (!strcmp(host, "0.0.0.0") || !strcmp(host, "::"))
		snprintf(host, sizeof(host), "%s", *host == '0' ? "127.0.0.1" : "::1");
	snprintf(url, sizeof(url), strchr(host, ':') ? "http://[%s]:%s" : "http://%s:%s", host,
		 port);
	server.url = url;
}

/* To `tinyvm web`, and to whoever started it. */
static int announce(bool shows_key, struct error *err)
{
	AUTO_JSON json_t *address = json_pack(
		"{sssi}", "url", server.web_url ? server.web_url : server.url, "pid", getpid());

	if (stored_write(STORED_ADDRESS, ".json", address, false, err) < 0)
		return -1;
	printf("export E2B_API_URL='%s'\nexport E2B_SANDBOX_URL='%s'\nexport E2B_API_KEY=%s\n",
	       server.url, server.url, shows_key ? server.key : "$TINYVM_API_KEY");
	fflush(stdout);
	return 0;
}

/* So that a mistake shows at the start, and not at the first request. */
static int check_template(struct error *err)
{
	AUTO_JSON json_t *template =
		server.base_template ? template_find("base", err) : json_null();

	return template ? 0 : -1;
}

static int run(int argc, char **argv, struct error *err)
{
	const char *address = "127.0.0.1:49980";
	struct rlimit files;

	/* Its first use would otherwise come in several threads at once. */
	json_object_seed(0);
	server.policy = tinyvm_config_new(err);
	int result = server.policy ? read_options(argc, argv, &address, err) : -1;

	if (result)
		return MIN(result, 0);
	if (open_home(err) < 0 || check_template(err) < 0)
		return -1;
	int has_own_key = take_key(err), listen_fd = has_own_key < 0 ? -1 : listen_at(address, err);

	if (getrlimit(RLIMIT_NOFILE, &files) == 0)
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
	signal(SIGPIPE, SIG_IGN);
	if (listen_fd < 0)
		return -1;
	find_url(listen_fd);
	if (leases_load(err) < 0 || sandboxes_reconcile(err) < 0 ||
	    http_start(listen_fd, err) < 0 || announce(has_own_key, err) < 0)
		return -1;
	/* All that matters is on disk, so any signal may end it. */
	for (;;) {
		sandboxes_expire();
		usleep(TICK_US);
	}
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

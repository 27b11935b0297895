/* runc's command line. One table serves every command. */
#include <getopt.h>

#include "tools/runtime/runtime.h"

struct arguments arguments = {
	.root = "/run/tinyvm-runtime", .log_format = "text", .bundle = ".", .format = "table"};

static const char usage[] =
	"Usage: tinyvm-runtime [--root DIR] [--log FILE] [--log-format text|json] [--systemd-cgroup] COMMAND\n\n"
	"Run OCI containers in microVMs. It has runc's command line, and needs root.\n\n"
	"  create [--bundle DIR] [--console-socket PATH] [--pid-file FILE] ID\n"
	"  start ID\n"
	"  run [--detach] [the options of create] ID\n"
	"  exec [--detach] [--console-socket PATH] [--pid-file FILE] --process FILE ID\n"
	"  exec [--tty] [--cwd DIR] [--user UID[:GID]] [--env NAME=VALUE]... ID COMMAND...\n"
	"  kill [--all] ID [SIGNAL]\n"
	"  delete [--force] ID\n"
	"  state ID\n"
	"  pause ID\n"
	"  resume ID\n"
	"  ps [--format table|json] ID\n"
	"  list [--format table|json] [--quiet]\n"
	"  features\n";

enum {
	ROOT = 256,
	LOG,
	LOG_FORMAT,
	SYSTEMD,
	CONSOLE_SOCKET,
	PID_FILE,
	CWD,
	FORMAT,
	PRESERVE_FDS,
	NO_EFFECT
};

static const struct option options[] = {
	{"root", 1, NULL, ROOT},
	{"log", 1, NULL, LOG},
	{"log-format", 1, NULL, LOG_FORMAT},
	{"systemd-cgroup", 0, NULL, SYSTEMD},
	{"bundle", 1, NULL, 'b'},
	{"console-socket", 1, NULL, CONSOLE_SOCKET},
	{"pid-file", 1, NULL, PID_FILE},
	{"process", 1, NULL, 'p'},
	{"detach", 0, NULL, 'd'},
	{"force", 0, NULL, 'f'},
	{"format", 1, NULL, FORMAT},
	{"all", 0, NULL, 'a'},
	{"quiet", 0, NULL, 'q'},
	{"tty", 0, NULL, 't'},
	{"cwd", 1, NULL, CWD},
	{"user", 1, NULL, 'u'},
	{"env", 1, NULL, 'e'},
	{"preserve-fds", 1, NULL, PRESERVE_FDS},
	/* These are about the host's kernel, which a container never sees. */
	{"no-pivot", 0, NULL, NO_EFFECT},
	{"no-new-keyring", 0, NULL, NO_EFFECT},
	{"debug", 0, NULL, NO_EFFECT},
	{"version", 0, NULL, 'v'},
	{"help", 0, NULL, 'h'},
	{NULL, 0, NULL, 0},
};

static bool take_plain(int key)
{
	const struct {
		int key;
		const char **text;
		bool *is_on;
	} places[] = {
		{ROOT, &arguments.root, NULL},
		{LOG, &arguments.log, NULL},
		{LOG_FORMAT, &arguments.log_format, NULL},
		{'b', &arguments.bundle, NULL},
		{CONSOLE_SOCKET, &arguments.console_socket, NULL},
		{PID_FILE, &arguments.pid_file, NULL},
		{'p', &arguments.process_file, NULL},
		{FORMAT, &arguments.format, NULL},
		{CWD, &arguments.cwd, NULL},
		{'u', &arguments.user, NULL},
		{SYSTEMD, NULL, &arguments.uses_systemd},
		{'d', NULL, &arguments.detaches},
		{'f', NULL, &arguments.forces},
		{'a', NULL, &arguments.is_for_all},
		{'q', NULL, &arguments.is_quiet},
		{'t', NULL, &arguments.has_terminal},
	};

	for (size_t i = 0; i < ARRAY_SIZE(places); i++) {
		if (places[i].key != key)
			continue;
		if (places[i].text)
			*places[i].text = optarg;
		else
			*places[i].is_on = true;
		return true;
	}
	return key == NO_EFFECT;
}

/* Up to the next word that is no option. */
static int read_options(int argc, char **argv, struct error *err)
{
	const char *command = arguments.command;
	bool lists = command && (!strcmp(command, "ps") || !strcmp(command, "list"));

	for (int key; (key = getopt_long(argc, argv, lists ? "+:f:qh" : "+:b:p:dfatu:e:vh", options,
					 NULL)) != -1;) {
		if (take_plain(lists && key == 'f' ? FORMAT : key) ||
		    (key == PRESERVE_FDS && !strcmp(optarg, "0")))
			continue;
		if (key == 'e' &&
		    json_array_append_new(arguments.variables, json_of_text(optarg)) == 0)
			continue;
		if (key == 'h' || key == 'v')
			return printf("%s", key == 'h' ? usage
						       : "tinyvm-runtime version " TINYVM_VERSION
							 "\nspec: 1.2.0\n") > 0;
		if (key == PRESERVE_FDS)
			return error_set(
				err, ENOTSUP,
				"--preserve-fds cannot be honoured, since a descriptor cannot enter a VM");
		return error_set(err, EINVAL, "%.40s %s; see tinyvm-runtime --help",
				 argv[optind - 1], key == ':' ? "needs a value" : "is no option");
	}
	return 0;
}

int arguments_read(int argc, char **argv, struct error *err)
{
	arguments.variables = json_array();
	int result = read_options(argc, argv, err);

	if (result || optind == argc)
		return result
			       ?: error_set(err, EINVAL,
					    "give a command; see tinyvm-runtime --help");
	arguments.command = argv[optind++];
	if ((result = read_options(argc, argv, err)))
		return result;
	arguments.id = optind < argc ? argv[optind++] : NULL;
	if (strcmp(arguments.command, "exec") != 0)
		result = read_options(argc, argv, err);
	else if (optind < argc && !strcmp(argv[optind], "--"))
		optind++;
	arguments.rest = argv + optind;
	return result;
}

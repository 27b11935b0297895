/* tinyvm-broker: takes its settings, confines itself, and serves the keeper and tinyvm-net. */
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <nss.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "services/broker/connection.h"
#include "services/broker/public.h"
#include "services/broker/query.h"
#include "services/broker/syscalls.h"
#include "services/broker/trust.h"
#include "services/broker/values.h"

/* Its two sides, the end on its way to tinyvm-net, and a socket of the resolver's. */
#define FDS_PER_CONNECTION 4
#define MEMORY_MAX_BYTES (2 * GIB)

static int take_option(struct broker *broker, const char *name, const char *value,
		       struct error *err)
{
	if (value && strcmp(name, "--allow") == 0)
		return allow_list_add(&broker->allow_list, value, err);
	if (value && strcmp(name, "--secret") == 0)
		return secrets_add(&broker->secrets, value, &broker->values, broker->state.seed,
				   err);
	if (value && strcmp(name, "--ca") == 0)
		return trust_read_file(&broker->tls.trusted_pem, value, err);
	return error_set(err, EINVAL, "tinyvm-broker has no option '%s' of that form", name);
}

static int take_options(struct broker *broker, char **words, struct error *err)
{
	/* It counts only in first place, so that no rule can have been taken before it. */
	if (*words && strcmp(*words, "--public") == 0) {
		broker->allow_list.public_mode = true;
		words++;
	}
	for (; *words; words += 2) {
		if (take_option(broker, words[0], words[1], err) < 0)
			return -1;
	}
	return 0;
}

static int confine_broker(struct error *err)
{
	char resolv_conf[PATH_MAX];
	/* Landlock holds inodes, and the resolver's files get replaced, so it takes their folders.
	 */
	const struct confine_path paths[] = {
		{.path = "/etc"},
		{.path = realpath("/etc/resolv.conf", resolv_conf) ? dirname(resolv_conf) : "/etc"},
	};
	const struct confine_limit limits[] = {
		{RLIMIT_NOFILE, FDS_PER_CONNECTION * BROKER_MAX_CONNECTIONS + 16},
		{RLIMIT_DATA, MEMORY_MAX_BYTES},
	};
	const struct confinement confinement = {
		.name = "tinyvm-broker",
		.filter = &syscall_filter,
		.paths = paths,
		.path_count = ARRAY_SIZE(paths),
		.limits = limits,
		.limit_count = ARRAY_SIZE(limits),
		.may_connect_tcp = true,
	};

	/* Other name services are plug-ins or daemons, and neither can be reached from here on. */
	__nss_configure_lookup("hosts", "files dns");
	tzset();
	return confine(&confinement, err);
}

static int start(struct broker *broker, char **words, struct error *err)
{
	AUTO_CLOSE int values_fd = BROKER_VALUES_FD;

	closefrom(BROKER_STATE_FD + 1);
	/* OpenSSL writes without MSG_NOSIGNAL. A full state file is an error like any other. */
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	if (prctl(PR_SET_DUMPABLE, 0L, 0L, 0L, 0L) < 0)
		return error_sys(err, "cannot keep the broker's memory private");
	if (values_read(&broker->values, values_fd, err) < 0 ||
	    state_open(&broker->state, BROKER_STATE_FD, err) < 0 ||
	    take_options(broker, words, err) < 0 ||
	    proxies_load(&broker->proxies, &broker->values, err) < 0 || public_start(err) < 0)
		return -1;
	/* Its configuration may load providers, which confinement rules out. */
	if (!OPENSSL_init_ssl(OPENSSL_INIT_LOAD_CONFIG | OPENSSL_INIT_NO_ATEXIT, NULL))
		return error_set(err, EIO, "cannot set up OpenSSL");
	if (broker->secrets.count &&
	    (trust_read_host(&broker->tls.trusted_pem, err) < 0 ||
	     authority_open(&broker->tls.authority, &broker->state, err) < 0))
		return -1;
	return confine_broker(err);
}

static int announce(struct broker *broker, struct error *err)
{
	char variable[RULE_VARIABLE_BYTES + SECRET_LOOKALIKE_BYTES];
	AUTO_BUF struct buf pem = {0};

	for (size_t i = 0; i < broker->secrets.count; i++) {
		const struct secret *secret = &broker->secrets.list[i];

		snprintf(variable, sizeof(variable), "%s=%s", secret->binding.variable,
			 *secret->lookalike ? secret->lookalike : secret->placeholder);
		report_send(&broker->report, BROKER_ENV, variable);
	}
	if (broker->secrets.count) {
		authority_export(&broker->tls.authority, &pem);
		if (pem.failed)
			return error_set(err, ENOMEM, "cannot write out the sandbox's CA");
		report_send(&broker->report, BROKER_CA, (const char *)buf_data(&pem));
	}
	report_send(&broker->report, BROKER_OK, "");
	return 0;
}

static void report_error(struct broker *broker, const struct error *err)
{
	char line[ERROR_LINE_BYTES];

	report_send(&broker->report, BROKER_ERROR, error_encode(err, line));
}

static int change_rules(struct broker *broker, char kind, const char *rule, struct error *err)
{
	if (kind == BROKER_ALLOW)
		return allow_list_add(&broker->allow_list, rule, err);
	if (kind != BROKER_DENY)
		return error_set(err, EPROTO, "the broker does not know that request");
	if (allow_list_remove(&broker->allow_list, rule, err) < 0)
		return -1;
	connections_cut_denied(broker);
	return 0;
}

/* This and the next return false once their socket has closed. */
static bool serve_keeper(struct broker *broker)
{
	char message[BROKER_MESSAGE_MAX_BYTES + 1] = "";
	struct error err;

	if (recv(BROKER_CONTROL_FD, message, BROKER_MESSAGE_MAX_BYTES, 0) <= 0)
		return false;
	if (change_rules(broker, message[0], message + 1, &err) == 0)
		report_send(&broker->report, BROKER_OK, "");
	else
		report_error(broker, &err);
	return true;
}

static bool serve_net(struct broker *broker)
{
	struct broker_query query;

	if (recv(broker->net_fd, &query, sizeof(query), MSG_TRUNC) != sizeof(query))
		return false;
	query_answer(broker, &query);
	return true;
}

static void serve(struct broker *broker)
{
	struct pollfd watches[] = {{BROKER_CONTROL_FD, POLLIN, 0}, {broker->net_fd, POLLIN, 0}};

	while (poll(watches, ARRAY_SIZE(watches), -1) > 0) {
		if ((watches[0].revents && !serve_keeper(broker)) ||
		    (watches[1].revents && !serve_net(broker)))
			return;
	}
}

/* Makes it blocking, since an answer must not be lost to a full socket. */
static int take_socket(int fd)
{
	struct stat status;

	return fstat(fd, &status) < 0 || !S_ISSOCK(status.st_mode) ? -1 : fcntl(fd, F_SETFL, 0);
}

int main(int argc, char **argv)
{
	static struct broker broker;
	struct error err;

	broker.net_fd = BROKER_NET_FD;
	broker.report.fd = BROKER_CONTROL_FD;
	broker.allow_list.is_public = public_includes;
	if (!argc || take_socket(BROKER_CONTROL_FD) < 0 || take_socket(BROKER_NET_FD) < 0) {
		fprintf(stderr, "tinyvm-broker: tinyvm starts this program\n");
		return 1;
	}
	if (start(&broker, argv + 1, &err) < 0 || announce(&broker, &err) < 0) {
		report_error(&broker, &err);
		return 1;
	}
	serve(&broker);
	report_flush(&broker.report);
	/* exit() would run the libraries' destructors under threads that still use them. */
	_exit(0);
}

/* Starts tinyvm-broker, passes rules to it, and takes its decisions for the log. */
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "common/io.h"
#include "contracts/broker_proto.h"
#include "sandbox/images/sparse_copy.h"
#include "sandbox/keeper/keeper.h"
#include "sandbox/settings/rules.h"

#define PATIENCE_NS (30 * NS_PER_S)
#define MAX_CA_BYTES MIB
#define MAX_SETUP_BYTES (2 * MIB)
#define CERTIFICATE_BEGIN "-----BEGIN CERTIFICATE-----"
#define CERTIFICATE_END "-----END CERTIFICATE-----"

static struct child broker;
static int control_fd = -1, state_fd = -1;
static bool started;
static struct buf guest_setup; /* placeholders and CAs */
static size_t hint_count;
static struct record hints;

/* A "secret-if-set" that has no value now. It stays in the settings, for a later start. */
static bool is_absent(const char *binding)
{
	const char *absent;
	size_t i = 0;

	while ((absent = record_get(&keeper.request, "absent-secret", i++)) &&
	       strcmp(absent, binding) != 0)
		;
	return absent;
}

const char *egress_net_option(void)
{
	if (keeper.spec.allow_list)
		return "--allow-list";
	return keeper.spec.secrets.count ? "--secrets" : NULL;
}

static void announce(const char *key, const char *rule)
{
	AUTO_RECORD struct record facts = {0};

	record_add(&facts, RECORD_ITEM, key, rule);
	events_send(KEEPER_FACTS, &facts);
}

static void take_hint(const char *rule)
{
	record_add(&hints, RECORD_ITEM, "denied", rule);
	announce("denied", rule);
}

void egress_list_denied(struct record *facts)
{
	record_add_all(facts, "", record_reader(&hints));
}

/* Returns the kind of the message, 0 if none is waiting, and -1 once the broker has gone. */
static int take_message(struct error *said)
{
	char message[BROKER_MESSAGE_MAX_BYTES + 1] = "";
	ssize_t got = recv(control_fd, message, BROKER_MESSAGE_MAX_BYTES, MSG_DONTWAIT);
	const char *text = message + 1;
	struct rule rule;

	if (got < 0 && errno == EAGAIN)
		return 0;
	if (got <= 0) {
		loop_close(&keeper.loop, &control_fd);
		return error_set(said, EIO, "tinyvm-broker has ended");
	}
	if (*message == BROKER_LOG)
		events_log(JOURNAL_NETWORK, (struct reader){.data = (const uint8_t *)text,
							    .size_bytes = strlen(text)});
	else if (*message == BROKER_HINT && rule_parse(&rule, text, said) == 0 &&
		 hint_count++ < BROKER_MAX_HINTS)
		take_hint(text);
	else if ((*message == BROKER_ENV || *message == BROKER_CA) && !started &&
		 buf_size(&guest_setup) < MAX_SETUP_BYTES)
		put_pair(&guest_setup, *message == BROKER_ENV ? "env" : "ca", text);
	else if (*message == BROKER_ERROR)
		error_decode_untrusted(said, text, EINVAL);
	return (uint8_t)*message;
}

/* Blocks for the broker's next OK or ERROR. */
static int await_answer(struct error *err)
{
	for (uint64_t deadline_ns = now_ns() + PATIENCE_NS; now_ns() < deadline_ns;) {
		int kind = take_message(err);

		if (kind < 0 || kind == BROKER_OK || kind == BROKER_ERROR)
			return kind == BROKER_OK ? 0 : -1;
		if (!kind)
			io_wait(control_fd, POLLIN, deadline_ns);
	}
	return error_set(err, ETIMEDOUT, "tinyvm-broker does not answer");
}

static void on_message(void *context, uint32_t events)
{
	struct error said;
	int kind = take_message(&said);

	(void)context;
	(void)events;
	if (kind == BROKER_ERROR)
		machine_halt("failed", &said);
	started |= kind == BROKER_OK;
}

/* Only the certificates go to the guest: the same file may hold a private key. Sets errno. */
static int read_certificates(const char *path, struct buf *certificates)
{
	AUTO_BUF struct buf pem = {0};

	if (io_read_file(AT_FDCWD, path, MAX_CA_BYTES, &pem) < 0)
		return -1;
	const char *begin, *end = (const char *)buf_data(&pem);

	while ((begin = strstr(end, CERTIFICATE_BEGIN)) && (end = strstr(begin, CERTIFICATE_END)))
		buf_printf(certificates, "%.*s" CERTIFICATE_END "\n", (int)(end - begin), begin);
	return 0;
}

static int add_ca_file(const char *path, struct error *err)
{
	AUTO_BUF struct buf certificates = {0};

	if (read_certificates(path, &certificates) < 0)
		return error_sys(err, "--ca: cannot read %s", path);
	if (!buf_size(&certificates))
		return error_set(err, EINVAL, "--ca: %s holds no certificate; give one in PEM form",
				 path);
	put_pair(&guest_setup, "ca", (const char *)buf_data(&certificates));
	return 0;
}

/* For an image that has no CAs of its own. */
static void add_host_cas(struct buf *setup)
{
	const char *const places[] = {
		record_text(&keeper.request, "ca-bundle"), "/etc/ssl/certs/ca-certificates.crt",
		"/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", "/etc/ssl/ca-bundle.pem"};
	AUTO_BUF struct buf certificates = {0};

	for (size_t i = 0; i < ARRAY_SIZE(places) && !buf_size(&certificates); i++)
		read_certificates(places[i], &certificates);
	if (buf_size(&certificates))
		put_pair(setup, "host-cas", (const char *)buf_data(&certificates));
}

/* A clone's programs remember their parent's placeholders, CA and stand-in addresses. */
static int open_state(struct error *err)
{
	char path[PATH_MAX];
	AUTO_CLOSE int parents_fd =
		keeper.start == START_CLONE
			? open(store_path(&keeper.origin, STORE_BROKER, path), O_RDONLY | O_CLOEXEC)
			: -1;

	state_fd = keeper.persistent ? openat(keeper.claim.dir_fd, STORE_BROKER,
					      O_RDWR | O_CREAT | O_CLOEXEC, 0600)
				     : memfd_create("broker", MFD_CLOEXEC);
	if (state_fd < 0 || (parents_fd >= 0 &&
			     (copy_sparse(parents_fd, state_fd, NULL) < 0 || fsync(state_fd) < 0)))
		return error_sys(err, "cannot keep the broker's state");
	return 0;
}

int egress_save(int dir_fd)
{
	char path[48];

	if (state_fd < 0)
		return 0;
	/* Opened anew, so that the broker's position in it stays as it is. */
	snprintf(path, sizeof(path), "/proc/self/fd/%d", state_fd);
	AUTO_CLOSE int from_fd = open(path, O_RDONLY | O_CLOEXEC);
	AUTO_CLOSE int to_fd =
		openat(dir_fd, STORE_BROKER, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

	return from_fd < 0 || to_fd < 0 ? -1 : copy_sparse(from_fd, to_fd, NULL);
}

static void put_rules(struct buf *words)
{
	AUTO_RECORD struct record rules = {0};
	struct record_entry entry;

	if (!keeper.spec.allow_list)
		buf_put_string(words, "--public");
	rules_list(&keeper.config, &rules);
	for (struct reader all = record_reader(&rules); record_next(&all, &entry);)
		put_pair(words, "--allow", entry.value);
	words->failed |= rules.entries.failed;
}

static int start_broker(int net_fd, struct error *err)
{
	const char *bundle = record_text(&keeper.request, "ca-bundle");
	AUTO_CLOSE int values_fd = KEEPER_VALUES_FD;
	AUTO_BUF struct buf words = {0};
	int ends[2];

	if (open_state(err) < 0)
		return -1;
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0 ||
	    loop_watch(&keeper.loop, ends[0], EPOLLIN, on_message, NULL) < 0)
		return error_sys(err, "cannot start tinyvm-broker");
	AUTO_CLOSE int theirs = ends[1];

	control_fd = ends[0];
	put_rules(&words);
	for (size_t i = 0; i < keeper.spec.secrets.count; i++) {
		if (!is_absent(keeper.spec.secrets.items[i]))
			put_pair(&words, "--secret", keeper.spec.secrets.items[i]);
	}
	put_pairs(&words, "--ca", keeper.spec.cas);
	if (*bundle && keeper.spec.secrets.count)
		put_pair(&words, "--ca", bundle);
	return child_start(&broker, "tinyvm-broker", &words,
			   (int[]){theirs, net_fd, values_fd, state_fd}, 4, err);
}

int egress_attach(int *net_fd, struct error *err)
{
	int ends[2];

	for (size_t i = 0; i < keeper.spec.cas.count; i++) {
		if (add_ca_file(keeper.spec.cas.items[i], err) < 0)
			return -1;
	}
	if (!egress_net_option())
		return 0;
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
		return error_sys(err, "cannot start tinyvm-broker");
	AUTO_CLOSE int theirs = ends[1];

	*net_fd = ends[0];
	return start_broker(theirs, err);
}

/* It has had all of the guest's boot in which to start. */
int egress_await_start(struct error *err)
{
	if (!started && egress_net_option() && await_answer(err) < 0)
		return -1;
	started = true;
	return 0;
}

int egress_describe(struct buf *setup, struct error *err)
{
	if (egress_await_start(err) < 0)
		return -1;
	buf_put(setup, buf_data(&guest_setup), buf_size(&guest_setup));
	if ((keeper.spec.secrets.count || keeper.spec.cas.count) && !keeper_is_restore())
		add_host_cas(setup);
	return 0;
}

static int tell_broker(enum broker_message order, const char *rule, struct error *err)
{
	AUTO_BUF struct buf message = {0};

	buf_printf(&message, "%c%s", order, rule);
	if (io_send_message(control_fd, buf_data(&message), buf_size(&message), NULL, 0) < 0)
		return error_sys(err, "cannot reach tinyvm-broker");
	return await_answer(err);
}

/* The broker is told first, so that a full disk cannot keep a host from being denied. */
static int change_rules(rules_change_fn *change, enum broker_message order, const char *rule,
			struct error *err)
{
	AUTO_CONFIG tinyvm_config changed = {0};

	if (config_duplicate(&changed, &keeper.config, err) < 0 ||
	    change(&changed, keeper.store.name, rule, err) < 0 ||
	    tell_broker(order, rule, err) < 0 || spec_parse(&keeper.spec, &changed, err) < 0)
		return -1;
	config_clear(&keeper.config);
	keeper.config = changed;
	changed = (tinyvm_config){0};
	events_remark("%s was %s the allow-list", rule,
		      order == BROKER_ALLOW ? "added to" : "taken off");
	if (keeper.persistent && storage_store_settings(err) < 0)
		return error_prefix(err, "the change holds only until the sandbox stops");
	return 0;
}

int egress_allow(const char *rule, struct error *err)
{
	static size_t announced;

	if (change_rules(rules_add, BROKER_ALLOW, rule, err) < 0)
		return -1;
	if (announced++ < BROKER_MAX_HINTS)
		announce("allowed", rule);
	return 0;
}

int egress_deny(const char *rule, struct error *err)
{
	return change_rules(rules_remove, BROKER_DENY, rule, err);
}

void egress_finish(void)
{
	struct error ignored;

	/* It then sends its last lines and exits. */
	if (control_fd >= 0 && shutdown(control_fd, SHUT_WR) == 0)
		await_answer(&ignored);
}

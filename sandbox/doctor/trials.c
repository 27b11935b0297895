/* Tries this host with real guests, through the library's public calls. They leave nothing behind.
 */
#include <fcntl.h>
#include <limits.h>
#include <netinet/in.h>
#include <poll.h>
#include <sched.h>
#include <string.h>
#include <sys/socket.h>

#include "common/io.h"
#include "sandbox/doctor/doctor.h"

#define ANSWER_BYTES 256
#define PAUSE_S 3
#define HTTP_PATIENCE_NS (60 * NS_PER_S)
/* Two vCPUs that take turns use one CPU's time. */
#define PARALLEL_PERCENT 130

struct trials {
	tinyvm *guest, *clone;
	const char *image;
	char folder[PATH_MAX / 2]; /* that is shared, or "" */
	char answer[ANSWER_BYTES]; /* the start of the last command's output */
	/* A trial that passes says what it saw, and may lower its level to a warning. */
	char detail[ANSWER_BYTES];
	enum doctor_level level;
};

typedef int trial_fn(struct trials *trials, struct error *err);

#define describe(trials, ...) snprintf((trials)->detail, sizeof((trials)->detail), __VA_ARGS__)

/* For a boot, and for each command. The lab's CPU is far slower than any real one. */
static const char *patience(void)
{
	return getenv("TINYVM_LAB") ? "10m" : "60s";
}

/* `pairs` are keys and values, up to a NULL. */
static tinyvm_config *make_config(const char *const *pairs, struct error *err)
{
	tinyvm_config *config = tinyvm_config_new(err);

	for (; config && *pairs; pairs += 2) {
		if (tinyvm_config_set(config, pairs[0], pairs[1], err) < 0) {
			tinyvm_config_free(config);
			return NULL;
		}
	}
	return config;
}

static void free_config(tinyvm_config **config)
{
	tinyvm_config_free(*config);
}

#define AUTO_CONFIG __attribute__((cleanup(free_config)))

static void end_guest(tinyvm **vm)
{
	struct error ignored;

	if (*vm) {
		tinyvm_kill(*vm, &ignored);
		tinyvm_close(*vm);
	}
	*vm = NULL;
}

/* In place of the guests that the earlier trials had, with one more setting. */
static int boot(struct trials *trials, const char *key, const char *value, struct error *err)
{
	AUTO_CONFIG tinyvm_config *config =
		make_config((const char *[]){"image", trials->image, "mem", "128M", "boot-timeout",
					     patience(), "start", "cold", key, value, NULL},
			    err);

	end_guest(&trials->clone);
	end_guest(&trials->guest);
	trials->guest = config ? tinyvm_create(config, 0, err) : NULL;
	return trials->guest ? 0 : -1;
}

/* Runs a shell script, which must succeed, and keeps the start of its output as the answer. */
static int ask(struct trials *trials, tinyvm *vm, const char *script, struct error *err)
{
	AUTO_CONFIG tinyvm_config *config =
		make_config((const char *[]){"timeout", patience(), NULL}, err);
	tinyvm_command *command =
		config ? tinyvm_exec(vm, (const char *[]){"sh", "-ec", script, NULL}, config, err)
		       : NULL;
	const tinyvm_event *event;
	size_t length = 0;
	int status = -1;

	trials->answer[0] = '\0';
	while (command && status < 0 && tinyvm_command_read(command, &event, -1, err) > 0) {
		if (event->type == TINYVM_EXITED)
			status = event->status;
		if (event->type != TINYVM_STDOUT && event->type != TINYVM_STDERR)
			continue;
		size_t taken = MIN(event->size, ANSWER_BYTES - 1 - length);

		memcpy(trials->answer + length, event->data, taken);
		trials->answer[length += taken] = '\0';
	}
	if (command)
		tinyvm_command_close(command);
	if (status > 0)
		return error_set(err, EIO, "`%s` ended with status %d in the guest: %s", script,
				 status, trials->answer);
	return status;
}

static int expect(struct trials *trials, tinyvm *vm, const char *script, const char *wanted,
		  struct error *err)
{
	if (ask(trials, vm, script, err) < 0)
		return -1;
	if (!strstr(trials->answer, wanted))
		return error_set(err, EIO, "`%s` printed '%s' in the guest, without '%s'", script,
				 trials->answer, wanted);
	return 0;
}

static int try_boot(struct trials *trials, struct error *err)
{
	describe(trials, "a guest with two vCPUs booted and ran a command");
	if (boot(trials, "cpus", "2", err) < 0)
		return -1;
	return expect(trials, trials->guest,
		      "echo disk >/note; sync; echo memory >/dev/shm/note; nproc", "2\n", err);
}

static int try_restore(struct trials *trials, struct error *err)
{
	describe(trials, "it was saved, and came back with its memory and disk");
	if (tinyvm_fork(trials->guest, NULL, 1, NULL, &trials->clone, err) < 0)
		return -1;
	return expect(trials, trials->clone, "cat /dev/shm/note /note", "memory\ndisk\n", err);
}

/* The CPU time of the guest's monitor, all threads together. */
static int monitor_clock(tinyvm *vm, clockid_t *clock, struct error *err)
{
	tinyvm_record *facts = tinyvm_inspect(vm, err);

	if (!facts)
		return -1;
	errno = clock_getcpuclockid((pid_t)record_number(&facts->record, "pids.monitor"), clock);
	int result = errno ? error_sys(err, "cannot read the monitor's CPU time") : 0;

	tinyvm_record_free(facts);
	return result;
}

static int try_parallel(struct trials *trials, struct error *err)
{
	static const char pass_data[] =
		"[ \"$(taskset 1 cat /bin/busybox | taskset 2 md5sum)\" = \"$(md5sum </bin/busybox)\" ]";
	static const char spin[] =
		"for cpu in 1 2; do taskset $cpu timeout 2 sh -c 'while :; do :; done' & done; wait";
	cpu_set_t allowed;
	clockid_t clock;

	if (ask(trials, trials->guest, pass_data, err) < 0 ||
	    monitor_clock(trials->guest, &clock, err) < 0)
		return -1;
	if (sched_getaffinity(0, sizeof(allowed), &allowed) == 0 && CPU_COUNT(&allowed) < 2) {
		trials->level = DOCTOR_WARNING;
		describe(trials, "two vCPUs passed data, but took turns: tinyvm has one CPU here");
		return 0;
	}
	uint64_t started_ns = now_ns(), cpu_ns = clock_ns(clock);

	if (ask(trials, trials->guest, spin, err) < 0)
		return -1;
	uint64_t percent = (clock_ns(clock) - cpu_ns) * 100 / (now_ns() - started_ns);

	trials->level = percent < PARALLEL_PERCENT ? DOCTOR_WARNING : DOCTOR_OK;
	describe(trials, "two vCPUs passed data, and kept %.1f CPUs busy%s", (double)percent / 100,
		 trials->level ? "; try again when the host is idle" : " at once");
	return 0;
}

/*
 * The guest reads its clocks at some point while the host waits for the answer. So a slow host
 * widens the range that they may be in, and cannot make them fall outside it.
 */
static int check_clocks(struct trials *trials, tinyvm *vm, const char *when, struct error *err)
{
	static const char script[] = "date +%s; cut -d' ' -f1 /proc/uptime | tr -d .; sleep 1; "
				     "cut -d' ' -f1 /proc/uptime | tr -d .";
	uint64_t earliest_s = clock_ns(CLOCK_REALTIME) / NS_PER_S, started_ns = now_ns();

	if (ask(trials, vm, script, err) < 0)
		return -1;
	uint64_t latest_s = clock_ns(CLOCK_REALTIME) / NS_PER_S;
	uint64_t host_ms = (now_ns() - started_ns) / NS_PER_MS;
	char *rest;
	uint64_t date_s = strtoull(trials->answer, &rest, 10);
	uint64_t before_ms = strtoull(rest, &rest, 10) * 10,
		 after_ms = strtoull(rest, NULL, 10) * 10;

	if (date_s + 1 < earliest_s || date_s > latest_s + 1)
		return error_set(err, EIO, "%s, the guest's date is %+" PRId64 " s from the host's",
				 when, (int64_t)(date_s - earliest_s));
	if (after_ms < before_ms + 990 || after_ms > before_ms + host_ms + 20)
		return error_set(err, EIO,
				 "%s, a sleep of 1 s took %" PRId64
				 " ms by the guest's clock and at most %" PRIu64
				 " ms by the host's",
				 when, (int64_t)(after_ms - before_ms), host_ms);
	return 0;
}

static int try_clocks(struct trials *trials, struct error *err)
{
	struct timespec left = {.tv_sec = PAUSE_S};

	if (tinyvm_pause(trials->guest, err) < 0)
		return -1;
	while (nanosleep(&left, &left) < 0 && errno == EINTR)
		;
	if (tinyvm_resume(trials->guest, err) < 0 ||
	    check_clocks(trials, trials->guest, "after a pause", err) < 0 ||
	    check_clocks(trials, trials->clone, "after a restore", err) < 0 ||
	    ask(trials, trials->clone, "cat /sys/devices/system/clocksource/*0/current_clocksource",
		err) < 0)
		return -1;
	describe(trials, "the guest's %.*s kept time across a pause and a restore",
		 (int)MIN(strcspn(trials->answer, "\n"), 40), trials->answer);
	return 0;
}

static int try_network(struct trials *trials, struct error *err)
{
	describe(trials, "tinyvm-net answered the guest; nothing was sent beyond this host");
	/* With a count, it would wait only a second, in which tinyvm-net has to start. */
	return expect(trials, trials->guest, "arping -f -w60 -I eth0 10.0.2.2",
		      "reply from 10.0.2.2", err);
}

static const char *shared_file(const struct trials *trials, char path[PATH_MAX])
{
	snprintf(path, PATH_MAX, "%s/index.html", trials->folder);
	return path;
}

static int try_share(struct trials *trials, struct error *err)
{
	const char *top = getenv("TMPDIR");
	AUTO_BUF struct buf text = {0};
	char path[PATH_MAX];

	describe(trials, "the guest wrote a file in a shared directory, and read it back");
	snprintf(trials->folder, sizeof(trials->folder), "%s/tinyvm-doctor-XXXXXX",
		 top && *top ? top : "/tmp");
	if (!mkdtemp(trials->folder)) {
		error_sys(err, "cannot make %s", trials->folder);
		trials->folder[0] = '\0';
		return -1;
	}
	snprintf(path, sizeof(path), "%s:/shared", trials->folder);
	if (boot(trials, "share", path, err) < 0 ||
	    expect(trials, trials->guest, "echo shared >/shared/index.html; cat /shared/index.html",
		   "shared\n", err) < 0)
		return -1;
	if (io_read_file(AT_FDCWD, shared_file(trials, path), KIB, &text) < 0 ||
	    strcmp((const char *)buf_data(&text), "shared\n") != 0)
		return error_set(err, EIO, "what the guest wrote did not reach %s", path);
	return 0;
}

static int fetch_page(uint16_t port, struct buf *page)
{
	static const char request[] = "GET / HTTP/1.0\r\n\r\n";
	struct sockaddr_in address = {AF_INET, htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
	AUTO_CLOSE int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
	uint64_t deadline_ns = now_ns() + HTTP_PATIENCE_NS;
	ssize_t got = 1;

	if (fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0 ||
	    io_send_all(fd, request, strlen(request)) < 0)
		return -1;
	while (got > 0 && buf_size(page) < 4 * KIB)
		got = io_wait(fd, POLLIN, deadline_ns) < 0 ? -1 : buf_read(page, fd, KIB);
	return got < 0 ? -1 : 0;
}

static int try_port(struct trials *trials, struct error *err)
{
	AUTO_BUF struct buf page = {0};

	describe(trials, "a web server in the guest answered on a published port");
	if (ask(trials, trials->guest, "echo served >/tmp/index.html; httpd -p 80 -h /tmp", err) <
	    0)
		return -1;
	tinyvm_record *published = tinyvm_publish(trials->guest, "0:80", err);

	if (!published)
		return -1;
	const char *colon = strrchr(record_text(&published->record, "url"), ':');
	uint16_t port = colon ? (uint16_t)strtoul(colon + 1, NULL, 10) : 0;

	tinyvm_record_free(published);
	if (fetch_page(port, &page) < 0)
		return error_sys(err, "no answer on port %u of 127.0.0.1", port);
	if (!buf_size(&page) ||
	    !memmem(buf_data(&page), buf_size(&page), "served\n", strlen("served\n")))
		return error_set(err, EIO,
				 "the guest's page did not arrive on port %u of 127.0.0.1", port);
	return 0;
}

/* The broker gives a listed name a stand-in address, and asks no resolver. */
static int try_allow_list(struct trials *trials, struct error *err)
{
	describe(trials, "tinyvm-broker knew a listed name, and refused another");
	if (boot(trials, "allow", "listed.invalid", err) < 0)
		return -1;
	return expect(trials, trials->guest,
		      "until nslookup -type=a listed.invalid >/tmp/answer; do :; done; "
		      "nslookup -type=a other.invalid >/dev/null 2>&1 || cat /tmp/answer",
		      "198.18.", err);
}

static const struct {
	const char *name;
	trial_fn *run;
	bool only_in_full;
	bool is_needed; /* the trials after it use its guest */
} all_trials[] = {
	{"boot", try_boot, .is_needed = true},
	{"restore", try_restore, .is_needed = true},
	{"parallel", try_parallel, .only_in_full = true},
	{"clocks", try_clocks, .only_in_full = true},
	{"network", try_network, .only_in_full = true},
	{"port", try_port, .only_in_full = true},
	{"share", try_share, .only_in_full = true},
	{"allow_list", try_allow_list, .only_in_full = true},
};

void doctor_run_trials(struct record *checks, const char *image, bool full)
{
	struct trials trials = {.image = image};
	bool can_run = image;
	char path[PATH_MAX];
	struct error err;

	for (size_t i = 0; i < ARRAY_SIZE(all_trials); i++) {
		const char *name = all_trials[i].name;

		trials.level = DOCTOR_OK;
		if (all_trials[i].only_in_full && !full)
			continue;
		if (!can_run) {
			doctor_report(checks, name, DOCTOR_ERROR,
				      "not tried, because of an error above");
		} else if (all_trials[i].run(&trials, &err) == 0) {
			doctor_report(checks, name, trials.level, trials.detail);
		} else {
			doctor_report(checks, name, DOCTOR_ERROR, err.text);
			can_run = !all_trials[i].is_needed;
		}
	}
	end_guest(&trials.clone);
	end_guest(&trials.guest);
	if (*trials.folder) {
		unlink(shared_file(&trials, path));
		rmdir(trials.folder);
	}
}

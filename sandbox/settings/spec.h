/*
 * The spec: every setting as a typed field, parsed once from a config. Each field has a row in
 * options.c, which gives its key, its form and its default.
 */
#pragma once

#include "common/agent_proto.h"
#include "common/record.h"
#include "sandbox/tinyvm.h"

struct texts {
	const char **items;
	size_t count;
};

enum net_mode {
	NET_PUBLIC,
	NET_NONE,
	NET_TAP,
};

enum start_mode {
	START_MODE_AUTO,
	START_MODE_COLD,
	START_MODE_WARM,
};

/* A text is NULL, and a number 0, if the setting has neither a value nor a default. */
struct spec {
	/* The machine. */
	const char *name, *image, *from, *kernel, *initrd, *modules, *cmdline, *replace_cmdline;
	const char *cgroup, *vsock;
	uint64_t cpus, memory_bytes, disk_bytes, boot_timeout_ms, idle_pause_ms, vsock_cid;
	uint64_t start_mode; /* an enum start_mode */
	struct texts disks, shares, hide, shadow, protect, unprotect, labels;
	bool rm, guest_pause, true_owners;

	/* Its limits; each is 0 if there is none. */
	uint64_t lifetime_ms, disk_quota_bytes, disk_rate, disk_iops, net_rate, cpu_percent;

	/* Its network. */
	const char *net, *ip, *gateway, *mac;
	struct texts dns, publish, host_ports, secrets, cas;
	struct texts allow, added_allow, removed_allow; /* rules.h joins them */
	bool allow_list;

	/* A command. */
	const char *user, *workdir, *entrypoint;
	struct texts env, added_env, fallback_env;
	uint64_t window; /* the rows times 65536, plus the columns */
	uint64_t timeout_ms, offset;
	bool tty, detach, read_only, pid1, detach_on_hangup, keep_running;

	/* Measuring. */
	const char *console, *timeline, *dump_dtb, *until_console, *until_port;
	bool initcalls, until_marker;

	/* A project. */
	const char *profile, *project, *git_excludes, *login_variable, *set_up;
	uint64_t checkpoint_bytes;
	struct texts secrets_if_set, endpoints, branch_bases, login_files;
	bool workspace, branch, per_project, forget, git_identity, allow_mirrors, allow_packages;
	bool shared_login;

	/* An import. */
	const char *tag;
	bool insecure;

	/* Worked out from `net`. */
	enum net_mode net_mode;
	const char *tap_name;

	/* What the fields point into. */
	struct record given;
	const char **items;
};

struct option_entry;

/* `spec` starts zeroed or parsed, and is replaced. `config` may be NULL, and may change later. */
int spec_parse(struct spec *spec, const tinyvm_config *config, struct error *err);
void spec_free(struct spec *spec);
#define AUTO_SPEC __attribute__((cleanup(spec_free)))

/* Whether the setting was given, rather than left to its default. */
bool spec_has(const struct spec *spec, const struct option_entry *setting);

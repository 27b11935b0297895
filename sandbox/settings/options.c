/* The one table behind the command's options, the INI keys, --help and the manual. */
#include <string.h>

#include "common/agent_proto.h"
#include "common/fs_proto.h"
#include "common/monitor_proto.h"
#include "sandbox/settings/config.h"

#define RUN TINYVM_FOR_RUN
#define EXEC TINYVM_FOR_EXEC
#define ATTACH TINYVM_FOR_ATTACH
#define BOOT TINYVM_FOR_BOOT
#define START TINYVM_FOR_START
#define STOP TINYVM_FOR_STOP
#define IMPORT TINYVM_FOR_IMPORT
#define PULL TINYVM_FOR_PULL
#define FORK TINYVM_FOR_FORK
#define LIST TINYVM_REPEATABLE
#define KEPT TINYVM_STORED
#define MAX_NAME_BYTES 32

/* clang-format off */
static const struct option_entry options[] = {
	{{"image", 0, "IMAGE", KEPT,
	  .help = "The root image; on the command line it is an argument"}, .parse = value_image},
	{{"from", 0, "SNAPSHOT", RUN | KEPT,
	  .help = "Restore this snapshot, in place of booting an image"}, .parse = value_name},
	{{"cpus", 0, "N", RUN | BOOT | START | KEPT,
	  .help = "Virtual CPUs, 1 to 32", "1"}, .parse = value_cpus},
	{{"mem", 'm', "SIZE", RUN | BOOT | START | KEPT,
	  .help = "Memory, 64M to 64G", "1G", "memory"}, .parse = value_memory},
	{{"env", 'e', "NAME[=VALUE]", RUN | FORK | EXEC | LIST | KEPT,
	  .help = "Set a variable; without a value, pass on your own"}, .parse = value_env},
	{{"fallback-env", 0, "NAME=VALUE", LIST,
	  .help = "A command's variable, unless its sandbox or image has one"}, .parse = value_env},
	{{"workdir", 'w', "DIR", RUN | FORK | EXEC | KEPT,
	  .help = "Working directory, if not the user's home"}, .parse = value_workdir},
	{{"user", 'u', "USER[:GROUP]", RUN | FORK | EXEC | KEPT,
	  .help = "Run as this user of the image, or this number, if not as root"}, .parse = value_line},
	{{"entrypoint", 0, "PROGRAM|none", RUN,
	  .help = "Run this in place of the image's entry point and default command"}, .parse = value_line},
	{{"tty", 't', NULL, RUN | EXEC,
	  .help = "Use a terminal; the default when stdin and stdout both are one"}, .parse = value_switch},
	{{"no-tty", 'T', NULL, RUN | EXEC,
	  .help = "Use pipes"}, .parse = value_switch},
	{{"tty-size", 0, "ROWSxCOLUMNS", RUN | EXEC | ATTACH,
	  .help = "The terminal's size, when there is none to copy", "24x80"}, .parse = value_window},
	{{"interactive", 'i', NULL, RUN | EXEC,
	  .help = "Accepted for habit's sake; stdin is always forwarded"}, .parse = value_switch},
	{{"timeout", 0, "DURATION", RUN | EXEC | BOOT,
	  .help = "End the command after this long, with status 124"}, .parse = value_duration},
	{{"name", 0, "NAME", RUN | BOOT | KEPT,
	  .help = "Name the sandbox; it then keeps its disk until `rm`"}, .parse = value_name},
	{{"detach", 'd', NULL, RUN | EXEC,
	  .help = "Return at once, and leave it running"}, .parse = value_switch},
	{{"detach-keys", 0, "KEYS", RUN | EXEC | ATTACH | BOOT,
	  .help = "Keys that leave the terminal, or none", "ctrl-p,ctrl-q"}, .parse = value_keys},
	{{"read-only", 0, NULL, ATTACH,
	  .help = "Watch without typing, signalling or resizing"}, .parse = value_switch},
	{{"offset", 0, "BYTES", ATTACH,
	  .help = "Go on from this byte of the command's output"}, .parse = value_offset},
	{{"rm", 0, NULL, RUN | FORK,
	  .help = "Leave nothing behind, even with a name"}, .parse = value_switch},
	{{"disk", 0, "FILE[:ro]", RUN | BOOT | LIST | KEPT,
	  .help = "One more raw disk, written in place; up to 8"},
	 .parse = value_disk, MONITOR_MAX_DISKS - 1},
	{{"disk-size", 0, "SIZE", RUN | START | IMPORT | PULL | KEPT,
	  .help = "The size that the root file system grows to; a new image's is 16G"}, .parse = value_disk_size},
	{{"tag", 0, "TAG", IMPORT,
	  .help = "Which image to take from a source that has several"}, .parse = value_line},
	{{"insecure", 0, NULL, PULL,
	  .help = "Accept plain HTTP, or a certificate that cannot be checked"}, .parse = value_switch},
	{{"share", 'v', "HOST_DIR:GUEST_DIR[:ro]", RUN | FORK | LIST | KEPT,
	  .help = "Share a directory, live"}, .parse = value_share, FS_MAX_SHARES},
	{{"hide", 0, "PATTERN", RUN | LIST | KEPT,
	  .help = "Paths in the shares that the guest cannot see"}, .parse = value_line},
	{{"protect", 0, "PATTERN", RUN | LIST | KEPT,
	  .help = "Paths in the shares that it cannot change"}, .parse = value_line},
	{{"unprotect", 0, "PATTERN", RUN | LIST | KEPT,
	  .help = "Paths that it may change after all"}, .parse = value_line},
	{{"net", 0, "MODE", RUN | BOOT | START | KEPT,
	  .help = "public, none or tap:NAME; none for `boot` and the min kernel", "public"},
	 .parse = value_net},
	{{"allow", 0, "RULE", RUN | FORK | LIST | KEPT,
	  .help = "Reach only these: HOST[:PORT], *.DOMAIN or ADDRESS[/BITS]:PORT"}, .parse = value_rule},
	{{"allow-list", 0, NULL, RUN | KEPT,
	  .help = "Deny all that is not allowed; any --allow, even an empty one, turns it on"},
	 .parse = value_switch},
	{{"added-allow", 0, "RULE", LIST | KEPT,
	  .help = "Rules from `tinyvm allow` and --allow-mirrors"}, .parse = value_rule},
	{{"added-env", 0, "NAME=VALUE", LIST | KEPT,
	  .help = "Variables from --allow-mirrors"}, .parse = value_env},
	{{"secret", 0, "NAME@HOST[,HOST...]", RUN | LIST | KEPT,
	  .help = "Give the guest a placeholder for $NAME, which works at those hosts only"},
	 .parse = value_secret},
	{{"ca", 0, "FILE", RUN | LIST | KEPT,
	  .help = "One more CA to trust, in the guest and for secrets' hosts"}, .parse = value_path},
	{{"publish", 'p', "[ADDR:]HOST_PORT:GUEST_PORT", RUN | FORK | START | LIST | KEPT,
	  .help = "Reach a port of the guest from 127.0.0.1; host port 0 is any free one"},
	 .parse = value_publish, MAX_PUBLISHED_PORTS},
	{{"ip", 0, "ADDRESS/BITS", RUN | KEPT,
	  .help = "With tap:, the guest's address"}, .parse = value_address_with_prefix},
	{{"gateway", 0, "ADDRESS", RUN | KEPT,
	  .help = "With tap:, its default route"}, .parse = value_address},
	{{"dns", 0, "ADDRESS", RUN | LIST | KEPT,
	  .help = "With tap:, its name server"}, .parse = value_address},
	{{"host-port", 0, "PORT", RUN | FORK | LIST | KEPT,
	  .help = "Offer this port of the host's loopback as host.internal:PORT"},
	 .parse = value_port, AGENT_MAX_HOST_PORTS},
	{{"guest-pause", 0, NULL, RUN | KEPT,
	  .help = "Let the guest pause itself with /run/tinyvm/pause"}, .parse = value_switch},
	{{"idle-pause", 0, "DURATION", RUN | START | FORK | KEPT,
	  .help = "When it has been idle this long, pause and give its memory back; wake on use"},
	 .parse = value_duration},
	{{"cgroup", 0, "DIR", RUN | FORK | BOOT | START,
	  .help = "Put the VM's processes in this cgroup v2 directory"}, .parse = value_path},
	{{"kernel", 0, "FILE|NAME", RUN | BOOT | START | KEPT,
	  .help = "An ELF vmlinux, a bzImage, an arm64 Image, or a shipped kernel: default, min or containers", "default"},
	 .parse = value_kernel},
	{{"initrd", 0, "FILE", BOOT,
	  .help = "An initramfs"}, .parse = value_path},
	{{"cmdline", 0, "TEXT", RUN | BOOT | KEPT,
	  .help = "More arguments for the kernel"}, .parse = value_line},
	{{"console", 0, "FILE", RUN | BOOT | START,
	  .help = "Write the serial console here, up to 16 MiB"}, .parse = value_path},
	{{"boot-timeout", 0, "DURATION", RUN | FORK | START | KEPT,
	  .help = "Give up on a guest that is not ready after this long", "60s"}, .parse = value_duration},
	{{"grace", 0, "DURATION", STOP,
	  .help = "From SIGTERM to SIGKILL", "10s"}, .parse = value_duration},
	{{"timeline", 0, "FILE", RUN | BOOT | TINYVM_VALUE_OPTIONAL,
	  .help = "Show each phase's time on stderr, or write JSON to FILE"}, .parse = value_output},
	{{"initcalls", 0, NULL, RUN,
	  .help = "Add the kernel's initcalls to the timeline; it slows the boot"}, .parse = value_switch},
	{{"until-marker", 0, NULL, BOOT,
	  .help = "Stop the machine when the guest writes the boot marker"}, .parse = value_switch},
	{{"dump-dtb", 0, "FILE", BOOT,
	  .help = "On arm64, write the machine's device tree here and do not run it"}, .parse = value_path},
	{{"status-file", 0, "FILE", RUN | EXEC | BOOT,
	  .help = "Write JSON that says how it ended"}, .parse = value_path},
	{{"profile", 0, "NAME|none", RUN,
	  .help = "Start from this profile, not the one named like the command"}, .parse = value_name},
	{{"workspace", 0, NULL, RUN,
	  .help = "Share the current directory as /workspace, and work there"}, .parse = value_switch},
	{{"per-project", 0, NULL, RUN,
	  .help = "Keep one sandbox for the current directory, and join it"}, .parse = value_switch},
	{{"git-identity", 0, NULL, RUN,
	  .help = "Commit with your own git name and email"}, .parse = value_switch},
	{{"allow-mirrors", 0, NULL, RUN,
	  .help = "Allow the package mirrors that this host's apt, npm and pip use"}, .parse = value_switch},
	{{"secret-if-set", 0, "NAME@HOST[,HOST...]", RUN | LIST,
	  .help = "As --secret, but only if $NAME is set"}, .parse = value_secret},
	{{"config", 0, "FILE", RUN | EXEC | BOOT | LIST,
	  .help = "Read settings from an INI file; options beat it"}, .parse = value_path},
};
/* clang-format on */

const tinyvm_option *tinyvm_option_at(size_t index)
{
	return index < ARRAY_SIZE(options) ? &options[index].option : NULL;
}

const struct option_entry *option_find(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(options); i++) {
		const tinyvm_option *option = &options[i].option;

		if (!strcmp(name, option->name) || (option->alias && !strcmp(name, option->alias)))
			return &options[i];
	}
	return NULL;
}

/* Levenshtein's, over the first MAX_NAME_BYTES of each. */
static size_t edit_distance(const char *a, const char *b)
{
	size_t row[MAX_NAME_BYTES + 1], width = strnlen(b, MAX_NAME_BYTES);

	for (size_t j = 0; j <= MAX_NAME_BYTES; j++)
		row[j] = j;
	for (size_t i = 0; i < MAX_NAME_BYTES && a[i]; i++) {
		size_t diagonal = row[0]++;

		for (size_t j = 0; j < width; j++) {
			size_t best = MIN(MIN(row[j], row[j + 1]) + 1, diagonal + (a[i] != b[j]));

			diagonal = row[j + 1];
			row[j + 1] = best;
		}
	}
	return row[width];
}

const char *nearest_name(const char *word, const char *(*candidate)(size_t index, void *context),
			 void *context)
{
	const char *best = NULL, *name;
	size_t best_distance = SIZE_MAX;

	for (size_t i = 0; (name = candidate(i, context)); i++) {
		bool related = strstr(word, name) == word || strstr(name, word) == name;
		size_t distance = MIN(2 * edit_distance(word, name), related ? 3 : SIZE_MAX);

		if (*name && distance < best_distance) {
			best = name;
			best_distance = distance;
		}
	}
	return best;
}

static const char *option_name(size_t index, void *context)
{
	(void)context;
	return index < ARRAY_SIZE(options) ? options[index].option.name : NULL;
}

const struct option_entry *option_require(const char *name, struct error *err)
{
	const struct option_entry *entry = option_find(name);

	if (!entry)
		error_set(err, EINVAL, "unknown key '%.80s'; did you mean '%s'?", name,
			  nearest_name(name, option_name, NULL));
	return entry;
}

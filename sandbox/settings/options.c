/* The one table behind the command's options, the INI keys, --help and the manual. */
#include "sandbox/settings/options.h"

#include <string.h>

#include "common/agent_proto.h"
#include "common/fs_proto.h"
#include "common/monitor_proto.h"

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
#define HOST TINYVM_REACHES_HOST
#define MAX_LABELS 64
#define MAY_BE_HOST TINYVM_MAY_REACH_HOST

/* clang-format off */
#define FIELD(field) .offset = offsetof(struct spec, field), .type = _Generic((struct spec){0}.field, \
	const char *: FIELD_TEXT, uint64_t: FIELD_NUMBER, bool: FIELD_SWITCH, struct texts: FIELD_LIST)

static const struct option_entry options[] = {
	{{"image", 0, "IMAGE", KEPT | MAY_BE_HOST,
	  .help = "The root image; on the command line it is an argument"},
	 .parse = value_image, FIELD(image)},
	{{"from", 0, "SNAPSHOT", RUN | KEPT,
	  .help = "Restore this snapshot, in place of booting an image"},
	 .parse = value_name, FIELD(from)},
	{{"cpus", 0, "N", RUN | BOOT | START | KEPT,
	  .help = "Virtual CPUs, 1 to 32", "1"},
	 .parse = value_cpus, FIELD(cpus)},
	{{"mem", 'm', "SIZE", RUN | BOOT | START | KEPT,
	  .help = "Memory, 64M to 64G", "1G", "memory"},
	 .parse = value_memory, FIELD(memory_bytes)},
	{{"env", 'e', "NAME[=VALUE]", RUN | FORK | EXEC | LIST | KEPT | MAY_BE_HOST,
	  .help = "Set a variable; without a value, pass on your own"},
	 .parse = value_env, FIELD(env)},
	{{"fallback-env", 0, "NAME=VALUE", LIST | MAY_BE_HOST,
	  .help = "A command's variable, unless its sandbox or image has one"},
	 .parse = value_env, FIELD(fallback_env)},
	{{"workdir", 'w', "DIR", RUN | FORK | EXEC | KEPT,
	  .help = "Working directory, if not the user's home"},
	 .parse = value_workdir, FIELD(workdir)},
	{{"user", 'u', "USER[:GROUP]", RUN | FORK | EXEC | KEPT,
	  .help = "Run as this user of the image, or this number, if not as root"},
	 .parse = value_line, FIELD(user)},
	{{"entrypoint", 0, "PROGRAM|none", RUN,
	  .help = "Run this in place of the image's entry point and default command"},
	 .parse = value_line, FIELD(entrypoint)},
	{{"pid1", 0, NULL, RUN | EXEC,
	  .help = "Make the command process 1 of a namespace of its own, as in a container"},
	 .parse = value_switch, FIELD(pid1)},
	{{"tty", 't', NULL, RUN | EXEC,
	  .help = "Use a terminal; the default when stdin and stdout both are one"},
	 .parse = value_switch, FIELD(tty)},
	{{"no-tty", 'T', NULL, RUN | EXEC,
	  .help = "Use pipes"},
	 .parse = value_switch},
	{{"tty-size", 0, "ROWSxCOLUMNS", RUN | EXEC | ATTACH,
	  .help = "The terminal's size, when there is none to copy", "24x80"},
	 .parse = value_window, FIELD(window)},
	{{"interactive", 'i', NULL, RUN | EXEC,
	  .help = "Accepted for habit's sake; stdin is always forwarded"},
	 .parse = value_switch},
	{{"timeout", 0, "DURATION", RUN | EXEC | BOOT,
	  .help = "End the command and all that it started after this long, with status 124"},
	 .parse = value_duration, FIELD(timeout_ms)},
	{{"name", 0, "NAME", RUN | BOOT | KEPT,
	  .help = "Name the sandbox; it then keeps its disk until `rm`"},
	 .parse = value_name, FIELD(name)},
	{{"detach", 'd', NULL, RUN | EXEC,
	  .help = "Return at once, and leave it running"},
	 .parse = value_switch, FIELD(detach)},
	{{"detach-keys", 0, "KEYS", RUN | EXEC | ATTACH | BOOT,
	  .help = "Keys that leave the terminal, or none", "ctrl-p,ctrl-q"},
	 .parse = value_keys},
	{{"detach-on-hangup", 0, NULL, RUN | EXEC,
	  .help = "Leave the command running if its terminal is closed; the same run attaches again"},
	 .parse = value_switch, FIELD(detach_on_hangup)},
	{{"keep-running", 0, NULL, EXEC,
	  .help = "Leave the command running if this client dies"},
	 .parse = value_switch, FIELD(keep_running)},
	{{"read-only", 0, NULL, ATTACH,
	  .help = "Watch without typing, signalling or resizing"},
	 .parse = value_switch, FIELD(read_only)},
	{{"offset", 0, "BYTES", ATTACH,
	  .help = "Go on from this byte of the command's output"},
	 .parse = value_offset, FIELD(offset)},
	{{"rm", 0, NULL, RUN | FORK,
	  .help = "Leave nothing behind, even with a name"},
	 .parse = value_switch, FIELD(rm)},
	{{"disk", 0, "FILE[:ro]", RUN | BOOT | LIST | KEPT | HOST,
	  .help = "One more raw disk, written in place; up to 8"},
	 .parse = value_disk, .max_count = MONITOR_MAX_DISKS - 1, FIELD(disks)},
	{{"disk-size", 0, "SIZE", RUN | START | IMPORT | PULL | KEPT,
	  .help = "The size that the root file system grows to; a new image's is 16G"},
	 .parse = value_disk_size, FIELD(disk_bytes)},
	{{"tag", 0, "TAG", IMPORT,
	  .help = "Which image to take from a source that has several"},
	 .parse = value_line, FIELD(tag)},
	{{"insecure", 0, NULL, PULL,
	  .help = "Accept plain HTTP, or a certificate that cannot be checked"},
	 .parse = value_switch, FIELD(insecure)},
	{{"share", 'v', "HOST_DIR:GUEST_DIR[:ro]", RUN | FORK | LIST | KEPT | HOST,
	  .help = "Share a directory, live"},
	 .parse = value_share, .max_count = FS_MAX_SHARES, FIELD(shares)},
	{{"true-owners", 0, NULL, RUN | KEPT | HOST,
	  .help = "As root: the one share has the host's owners, set-ID bits and attributes, and no default guards"},
	 .parse = value_switch, FIELD(true_owners)},
	{{"hide", 0, "PATTERN", RUN | LIST | KEPT | HOST,
	  .help = "Paths in the shares that the guest cannot see"},
	 .parse = value_line, FIELD(hide)},
	{{"shadow", 0, "PATTERN", RUN | LIST | KEPT | HOST,
	  .help = "Paths in the shares whose changes stay in the sandbox"},
	 .parse = value_line, FIELD(shadow)},
	{{"protect", 0, "PATTERN", RUN | LIST | KEPT | HOST,
	  .help = "Paths in the shares that it cannot change"},
	 .parse = value_line, FIELD(protect)},
	{{"unprotect", 0, "PATTERN", RUN | LIST | KEPT | HOST,
	  .help = "Paths that it may change after all"},
	 .parse = value_line, FIELD(unprotect)},
	{{"net", 0, "MODE", RUN | BOOT | START | KEPT | MAY_BE_HOST,
	  .help = "public, none or tap:NAME; none for `boot` and the min kernel", "public"},
	 .parse = value_net, FIELD(net)},
	{{"allow", 0, "RULE", RUN | FORK | LIST | KEPT | MAY_BE_HOST,
	  .help = "Reach only these: HOST[:PORT], *.DOMAIN, ADDRESS[/BITS]:PORT or @LIST"},
	 .parse = value_rule, FIELD(allow)},
	{{"allow-list", 0, NULL, RUN | KEPT,
	  .help = "Deny all that is not allowed; any --allow, even an empty one, turns it on"},
	 .parse = value_switch, FIELD(allow_list)},
	{{"added-allow", 0, "RULE", LIST | KEPT | MAY_BE_HOST,
	  .help = "Rules from `tinyvm allow` and --allow-mirrors"},
	 .parse = value_rule, FIELD(added_allow)},
	{{"removed-allow", 0, "RULE", LIST | KEPT | HOST,
	  .help = "Rules that `tinyvm deny` has taken off the list"},
	 .parse = value_rule, FIELD(removed_allow)},
	{{"added-env", 0, "NAME=VALUE", LIST | KEPT | MAY_BE_HOST,
	  .help = "Variables from --allow-mirrors"},
	 .parse = value_env, FIELD(added_env)},
	{{"secret", 0, "NAME@HOST[,HOST...]", RUN | LIST | KEPT | HOST,
	  .help = "Give the guest a placeholder for $NAME, which works at those hosts only"},
	 .parse = value_secret, FIELD(secrets)},
	{{"ca", 0, "FILE", RUN | LIST | KEPT | HOST,
	  .help = "One more CA to trust, in the guest and for secrets' hosts"},
	 .parse = value_path, FIELD(cas)},
	{{"publish", 'p', "[ADDR:]HOST_PORT:GUEST_PORT", RUN | FORK | START | LIST | KEPT | HOST,
	  .help = "Reach a port of the guest from localhost; host port 0 is any free one"},
	 .parse = value_publish, .max_count = MAX_PUBLISHED_PORTS, FIELD(publish)},
	{{"ip", 0, "ADDRESS/BITS", RUN | KEPT,
	  .help = "With tap:, the guest's address"},
	 .parse = value_address_with_prefix, FIELD(ip)},
	{{"gateway", 0, "ADDRESS", RUN | KEPT,
	  .help = "With tap:, its default route"},
	 .parse = value_address, FIELD(gateway)},
	{{"dns", 0, "ADDRESS", RUN | LIST | KEPT,
	  .help = "With tap:, its name server"},
	 .parse = value_address, FIELD(dns)},
	{{"host-port", 0, "PORT", RUN | FORK | LIST | KEPT | HOST,
	  .help = "Offer this port of the host's loopback as host.internal:PORT"},
	 .parse = value_port, .max_count = AGENT_MAX_HOST_PORTS, FIELD(host_ports)},
	{{"guest-pause", 0, NULL, RUN | KEPT,
	  .help = "Let the guest pause itself with /run/tinyvm/pause"},
	 .parse = value_switch, FIELD(guest_pause)},
	{{"idle-pause", 0, "DURATION", RUN | START | FORK | KEPT,
	  .help = "When it has been idle this long, pause and give its memory back; wake on use"},
	 .parse = value_duration, FIELD(idle_pause_ms)},
	{{"label", 0, "KEY=VALUE", RUN | FORK | LIST | KEPT,
	  .help = "A note of your own that stays with the sandbox, for `ls --label`"},
	 .parse = value_label, .max_count = MAX_LABELS, FIELD(labels)},
	{{"lifetime", 0, "DURATION", RUN | FORK | START | KEPT,
	  .help = "Stop the sandbox this long after each start, whoever uses it"},
	 .parse = value_duration, FIELD(lifetime_ms)},
	{{"disk-quota", 0, "SIZE", RUN | FORK | START | KEPT,
	  .help = "The most that it may add to its root disk; past that, writes fail"},
	 .parse = value_disk_size, FIELD(disk_quota_bytes)},
	{{"disk-rate", 0, "SIZE", RUN | FORK | START | KEPT,
	  .help = "The most that its disks read and write in a second"},
	 .parse = value_rate, FIELD(disk_rate)},
	{{"disk-iops", 0, "N", RUN | FORK | START | KEPT,
	  .help = "The most requests that its disks take in a second"},
	 .parse = value_operations, FIELD(disk_iops)},
	{{"net-rate", 0, "SIZE", RUN | FORK | START | KEPT,
	  .help = "The most that its network device moves in a second, each way"},
	 .parse = value_rate, FIELD(net_rate)},
	{{"cpu-share", 0, "N%", RUN | FORK | START | KEPT,
	  .help = "The most CPU time that its vCPUs get together; 100% is one CPU"},
	 .parse = value_cpu_share, FIELD(cpu_percent)},
	{{"cgroup", 0, "DIR", RUN | FORK | BOOT | START | HOST,
	  .help = "Put the VM's processes in this cgroup v2 directory"},
	 .parse = value_path, FIELD(cgroup)},
	{{"kernel", 0, "FILE|NAME", RUN | BOOT | START | KEPT | MAY_BE_HOST,
	  .help = "An ELF vmlinux, a bzImage, an arm64 Image, or a shipped kernel: default, min or containers", "default"},
	 .parse = value_kernel, FIELD(kernel)},
	{{"start", 0, "auto|cold|warm", RUN | START | KEPT,
	  .help = "Boot the kernel, or restore a template of one; auto is warm if there is a template", "auto"},
	 .parse = value_start_mode, FIELD(start_mode)},
	{{"initrd", 0, "FILE", RUN | BOOT | KEPT | HOST,
	  .help = "An initramfs; `run` unpacks it beneath its own"},
	 .parse = value_path, FIELD(initrd)},
	{{"modules", 0, "DIR", RUN | START | KEPT | HOST,
	  .help = "That kernel's lib/modules/VERSION, if it is not where a distribution keeps it"},
	 .parse = value_path, FIELD(modules)},
	{{"cmdline", 0, "TEXT", RUN | BOOT | KEPT,
	  .help = "More arguments for the kernel"},
	 .parse = value_line, FIELD(cmdline)},
	{{"replace-cmdline", 0, "TEXT", RUN | BOOT | KEPT,
	  .help = "The kernel's arguments, in place of all of tinyvm's but the devices' addresses"},
	 .parse = value_line, FIELD(replace_cmdline)},
	{{"mac", 0, "ADDRESS", BOOT,
	  .help = "The network device's hardware address"},
	 .parse = value_mac, FIELD(mac)},
	{{"vsock", 0, "PATH|none", BOOT | HOST,
	  .help = "Offer vsock at this Unix socket, as Firecracker does; or have no such device"},
	 .parse = value_vsock, FIELD(vsock)},
	{{"vsock-cid", 0, "N", BOOT,
	  .help = "The guest's vsock address", "3"},
	 .parse = value_cid, FIELD(vsock_cid)},
	{{"console", 0, "FILE", RUN | BOOT | START | HOST,
	  .help = "Write the serial console here, up to 16 MiB"},
	 .parse = value_path, FIELD(console)},
	{{"boot-timeout", 0, "DURATION", RUN | FORK | START | KEPT,
	  .help = "Give up on a guest that is not ready after this long", "60s"},
	 .parse = value_duration, FIELD(boot_timeout_ms)},
	{{"grace", 0, "DURATION", STOP,
	  .help = "From SIGTERM to SIGKILL", "10s"},
	 .parse = value_duration},
	{{"timeline", 0, "FILE", RUN | BOOT | TINYVM_VALUE_OPTIONAL | HOST,
	  .help = "Show each phase's time on stderr, or write JSON to FILE"},
	 .parse = value_output, FIELD(timeline)},
	{{"initcalls", 0, NULL, RUN | BOOT,
	  .help = "Add the kernel's initcalls to the timeline; it slows the boot"},
	 .parse = value_switch, FIELD(initcalls)},
	{{"until-marker", 0, NULL, BOOT,
	  .help = "Stop the machine when the guest writes the boot marker"},
	 .parse = value_switch, FIELD(until_marker)},
	{{"until-console", 0, "TEXT", BOOT,
	  .help = "Stop it when this appears on the console, and time that as the marker"},
	 .parse = value_console_text, FIELD(until_console)},
	{{"until-port", 0, "[ADDRESS:]PORT", BOOT | HOST,
	  .help = "Stop it when this TCP port of the guest accepts, and time that as the marker"},
	 .parse = value_guest_port, FIELD(until_port)},
	{{"dump-dtb", 0, "FILE", BOOT | HOST,
	  .help = "On arm64, write the machine's device tree here and do not run it"},
	 .parse = value_path, FIELD(dump_dtb)},
	{{"status-file", 0, "FILE", RUN | EXEC | BOOT | HOST,
	  .help = "Write JSON that says how it ended"},
	 .parse = value_path},
	{{"profile", 0, "NAME|none", RUN | HOST,
	  .help = "Start from this profile, not the one named like the command"},
	 .parse = value_name, FIELD(profile)},
	{{"workspace", 0, NULL, RUN | HOST,
	  .help = "Share the current project as /workspace, and work there"},
	 .parse = value_switch, FIELD(workspace)},
	{{"branch", 0, NULL, RUN | HOST,
	  .help = "Work on a private copy of the repository, uncommitted changes included"},
	 .parse = value_switch, FIELD(branch)},
	{{"checkpoint", 0, "SIZE|none", RUN | KEPT | HOST,
	  .help = "The most that a run saves of the project's files, for `undo`", "4G"},
	 .parse = value_checkpoint, FIELD(checkpoint_bytes)},
	{{"project", 0, "DIR", KEPT | HOST,
	  .help = "The directory that --workspace or --branch has chosen"},
	 .parse = value_path, FIELD(project)},
	{{"branch-base", 0, "'COMMIT PATH'", LIST | KEPT | HOST,
	  .help = "Where the repository and each submodule stood when --branch copied them"},
	 .parse = value_line, FIELD(branch_bases)},
	{{"git-excludes", 0, "FILE", KEPT | HOST,
	  .help = "The global excludes that --git-identity has found"},
	 .parse = value_path, FIELD(git_excludes)},
	{{"per-project", 0, NULL, RUN | HOST,
	  .help = "Keep one sandbox for the current project, and join it"},
	 .parse = value_switch, FIELD(per_project)},
	{{"forget", 0, NULL, RUN | HOST,
	  .help = "With --per-project, do not bring back the options of earlier runs"},
	 .parse = value_switch, FIELD(forget)},
	{{"git-identity", 0, NULL, RUN | HOST,
	  .help = "Commit with your own git name, email, excludes and LFS settings"},
	 .parse = value_switch, FIELD(git_identity)},
	{{"allow-mirrors", 0, NULL, RUN | HOST,
	  .help = "Allow the package mirrors that this host's apt, npm and pip use, and @packages"},
	 .parse = value_switch, FIELD(allow_mirrors)},
	{{"allow-packages", 0, NULL, HOST,
	  .help = "What --allow @packages sets, until the image has been asked"},
	 .parse = value_switch, FIELD(allow_packages)},
	{{"shared-login", 0, NULL, RUN | HOST,
	  .help = "Keep the agent's login in one place for all projects that ask for it"},
	 .parse = value_switch, FIELD(shared_login)},
	{{"login-variable", 0, "NAME", RUN | HOST,
	  .help = "For --shared-login, the variable that tells the agent where that place is"},
	 .parse = value_line, FIELD(login_variable)},
	{{"login-file", 0, "PATH", RUN | LIST | HOST,
	  .help = "For --shared-login, a file or tree of yours to copy there at each start"},
	 .parse = value_path, FIELD(login_files)},
	{{"set-up", 0, "SCRIPT", RUN | HOST,
	  .help = "A shell command to run in the guest at each start, before yours"},
	 .parse = value_line, FIELD(set_up)},
	{{"secret-if-set", 0, "NAME@HOST[,HOST...]", RUN | LIST | KEPT | HOST,
	  .help = "As --secret, but only if $NAME is set"},
	 .parse = value_secret, FIELD(secrets_if_set)},
	{{"endpoint", 0, "NAME@HOST", RUN | LIST | HOST,
	  .help = "If $NAME is a gateway's URL, pass it on, and give it HOST's rule and keys"},
	 .parse = value_endpoint, FIELD(endpoints)},
	{{"firecracker-config", 0, "FILE", BOOT | HOST,
	  .help = "Boot the machine that this file describes to Firecracker; options beat it"},
	 .parse = value_path},
	{{"config", 0, "FILE", RUN | EXEC | BOOT | LIST | HOST,
	  .help = "Read settings from an INI file; options beat it"},
	 .parse = value_path},
};
/* clang-format on */

const struct option_entry *option_at(size_t index)
{
	return index < ARRAY_SIZE(options) ? &options[index] : NULL;
}

const tinyvm_option *tinyvm_option_at(size_t index)
{
	return index < ARRAY_SIZE(options) ? &options[index].option : NULL;
}

const struct option_entry *option_of_field(size_t offset)
{
	for (size_t i = 0; i < ARRAY_SIZE(options); i++) {
		if (options[i].type != FIELD_NONE && options[i].offset == offset)
			return &options[i];
	}
	return NULL;
}

const struct option_entry *option_find(const char *key)
{
	for (size_t i = 0; i < ARRAY_SIZE(options); i++) {
		const tinyvm_option *option = &options[i].option;

		if (!strcmp(key, option->name) || (option->alias && !strcmp(key, option->alias)))
			return &options[i];
	}
	return NULL;
}

static const char *option_name(size_t index, void *context)
{
	(void)context;
	return index < ARRAY_SIZE(options) ? options[index].option.name : NULL;
}

const struct option_entry *option_require(const char *key, struct error *err)
{
	const struct option_entry *entry = option_find(key);
	const char *nearest = entry ? NULL : text_nearest(key, option_name, NULL);

	if (nearest)
		error_set(err, EINVAL, "unknown key '%.80s'; did you mean '%s'?", key, nearest);
	else if (!entry)
		error_set(err, EINVAL,
			  "unknown key '%.80s'; the keys are the long options of tinyvm(1)", key);
	return entry;
}

const tinyvm_option *tinyvm_option_named(const char *key)
{
	const struct option_entry *setting = option_find(key);

	return setting ? &setting->option : NULL;
}

int option_parse_number(const struct option_entry *setting, const char *text, uint64_t *number,
			struct error *err)
{
	struct value value = {.text = text};
	int result = setting->parse(&value, err);

	buf_free(&value.canonical);
	*number = result < 0 ? 0 : value.number;
	return result;
}

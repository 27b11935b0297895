/* The table of subcommands. */
#include "tools/tinyvm/cli.h"

static const struct own_option json[] = {{0, "json", NULL, "Print JSON"}, {0}};
static const struct own_option ls_options[] = {
	{0, "json", NULL, "Print JSON"}, {'q', "quiet", NULL, "Print only names"}, {0}};
static const struct own_option sandbox_ls_options[] = {
	{0, "json", NULL, "Print JSON"},
	{'q', "quiet", NULL, "Print only names"},
	{0, "label", "KEY[=VALUE]", "List only those that have this label; repeat it for more"},
	{0}};
static const struct own_option rm_options[] = {
	{'f', "force", NULL, "Kill it first if it is running, and drop work that was not pulled"},
	{0}};
static const struct own_option logs_options[] = {
	{'f', "follow", NULL, "Go on until the sandbox stops"},
	{0, "net", NULL, "Show the allow-list's decisions instead"},
	{0, "raw", NULL, "Print only the output, byte for byte, on stdout and stderr"},
	{0, "since", "TIME",
	 "Start at a time such as '2026-03-01 09:30', or so long ago, as in 2h"},
	{'n', "tail", "N", "Start at the last N lines"},
	{0, "json", NULL, "Print each line as a JSON object"},
	{0, "asciicast", NULL,
	 "Print a terminal's session as a recording for asciinema; by default the last"},
	{0}};
static const struct own_option diff_options[] = {
	{0, "stat", NULL, "List the files, without their contents"},
	{0, "all", NULL, "Treat the files that git ignores like the others"},
	{0, "runs", "N", "Go back over the last N runs that changed anything, not only the last"},
	{0, "json", NULL, "List every path, as JSON"},
	{0}};
static const struct own_option undo_options[] = {
	{'f', "force", NULL, "Overwrite your own later edits without asking"},
	{0, "keep-edits", NULL, "Leave the files that you have edited since, and undo the rest"},
	{0, "runs", "N", "Go back over the last N runs that changed anything, not only the last"},
	{0}};
static const struct own_option doctor_options[] = {
	{0, "full", NULL,
	 "Also try parallel vCPUs, clocks, a port and a share, and describe the host for a bug report"},
	{0, "json", NULL, "Print JSON"},
	{0}};
static const struct own_option quiet[] = {{'q', "quiet", NULL, "Show no progress"}, {0}};

/* clang-format off */
static const struct subcommand image_members[] = {
	{"image import", "[OPTIONS] SOURCE NAME", "Make an image from a directory, a tarball, a `docker save` archive or an OCI layout; - is stdin",
	 .run = run_image_import, 2, 2, TINYVM_FOR_IMPORT, .own_options = quiet},
	{"image pull", "[OPTIONS] REFERENCE [NAME]", "Make an image from one in a registry",
	 .run = run_image_pull, 1, 2, TINYVM_FOR_PULL, .own_options = quiet},
	{"image export", "[OPTIONS] NAME FILE", "Write a stopped sandbox's disk as an image file",
	 .run = run_image_export, 2, 2, .own_options = quiet, .names = NAMES_FIRST},
	{"image ls", "[OPTIONS]", "List images",
	 .run = run_image_ls, .own_options = ls_options},
	{"image inspect", "[OPTIONS] IMAGE", "Show an image's size, source and defaults",
	 .run = run_image_inspect, 1, 1, .own_options = json},
	{"image rm", "IMAGE...", "Delete an image that nothing uses",
	 .run = run_image_rm, 1, SIZE_MAX},
	{0},
};

static const struct subcommand snapshot_members[] = {
	{"snapshot create", "NAME SNAPSHOT", "Save a sandbox's memory and disk, in place of any snapshot of that name",
	 .run = run_snapshot_create, 2, 2, .names = NAMES_FIRST},
	{"snapshot ls", "[OPTIONS]", "List snapshots",
	 .run = run_snapshot_ls, .own_options = ls_options},
	{"snapshot inspect", "[OPTIONS] SNAPSHOT", "Show a snapshot's origin, size and settings",
	 .run = run_snapshot_inspect, 1, 1, .own_options = json},
	{"snapshot verify", "SNAPSHOT...", "Check a snapshot's state, memory and disk layer against their hashes",
	 .run = run_snapshot_verify, 1, SIZE_MAX},
	{"snapshot rm", "SNAPSHOT...", "Delete a snapshot; what was made from it is unharmed",
	 .run = run_snapshot_rm, 1, SIZE_MAX},
	{0},
};

static const struct subcommand subcommands[] = {
	{"run", "[OPTIONS] IMAGE [-- COMMAND...]", "Boot an image or restore a snapshot, run a command, and exit with its status",
	 .run = run_run, 0, 1, TINYVM_FOR_RUN, true},
	{"exec", "[OPTIONS] NAME [-- COMMAND...]", "Run another command in a running sandbox",
	 .run = run_exec, 1, 1, TINYVM_FOR_EXEC, true, .names = NAMES_FIRST | NAMES_OPTIONAL},
	{"attach", "[OPTIONS] NAME [SESSION]", "Join a running command, from its recent output on",
	 .run = run_attach, 1, 2, TINYVM_FOR_ATTACH, .names = NAMES_FIRST | NAMES_OPTIONAL},
	{"ps", "[OPTIONS] NAME", "List a running sandbox's sessions",
	 .run = run_ps, 1, 1, .own_options = json, .names = NAMES_FIRST | NAMES_OPTIONAL},
	{"signal", "NAME SESSION [SIGNAL]", "Send a session's process group a signal; TERM by default",
	 .run = run_signal, 2, 3, .names = NAMES_FIRST},
	{"logs", "[OPTIONS] NAME [SESSION]", "Show each command with its time, output and status",
	 .run = run_logs, 1, 2, .own_options = logs_options, .names = NAMES_FIRST | NAMES_OPTIONAL},
	{"diff", "[OPTIONS] NAME", "Show what the guest has changed in the project",
	 .run = run_diff, 1, 1, .own_options = diff_options, .names = NAMES_FIRST | NAMES_OPTIONAL},
	{"undo", "[OPTIONS] NAME", "Put a live project back as it was before the last run, or undo",
	 .run = run_undo, 1, 1, .own_options = undo_options, .names = NAMES_FIRST | NAMES_OPTIONAL},
	{"pull", "[OPTIONS] NAME...", "Bring a --branch sandbox's work to the host's branch tinyvm/NAME",
	 .run = run_pull, 1, SIZE_MAX, .own_options = json},
	{"cp", "SOURCE DEST", "Copy a file or a tree; one side is NAME:PATH, and the other may be - for a tar stream",
	 .run = run_cp, 2, 2},
	{"allow", "NAME RULE...", "Add to a sandbox's allow-list",
	 .run = run_allow, 2, SIZE_MAX, .names = NAMES_FIRST},
	{"deny", "NAME RULE...", "Take rules off a sandbox's allow-list, and cut the connections that they allowed",
	 .run = run_deny, 2, SIZE_MAX, .names = NAMES_FIRST},
	{"port", "NAME [[HOST_PORT:]GUEST_PORT]", "Publish a port of a running sandbox and print its URL, or list them",
	 .run = run_port, 1, 2, .names = NAMES_FIRST | NAMES_OPTIONAL},
	{"ls", "[OPTIONS]", "List sandboxes",
	 .run = run_ls, .own_options = sandbox_ls_options},
	{"stats", "[OPTIONS] [NAME...]", "Show the CPU, memory, disk and network that sandboxes use: now, and in total",
	 .run = run_stats, 0, SIZE_MAX, .own_options = json, .names = NAMES_ALL},
	{"events", "", "Print a line of JSON for each change of any sandbox's state, until interrupted",
	 .run = run_events},
	{"inspect", "[OPTIONS] NAME", "Show a sandbox's state, settings and processes",
	 .run = run_inspect, 1, 1, .own_options = json, .names = NAMES_FIRST | NAMES_OPTIONAL},
	{"wait", "NAME", "Wait for the command that `run` started, or else for the sandbox to stop",
	 .run = run_wait, 1, 1, .names = NAMES_FIRST | NAMES_OPTIONAL},
	{"pause", "NAME...", "Stop every vCPU and device",
	 .run = run_pause, 1, SIZE_MAX, .names = NAMES_ALL | NAMES_OPTIONAL},
	{"resume", "NAME...", "Let a paused or hibernated sandbox go on",
	 .run = run_resume, 1, SIZE_MAX, .names = NAMES_ALL | NAMES_OPTIONAL},
	{"hibernate", "NAME...", "Save a named sandbox and end its processes, until `resume`",
	 .run = run_hibernate, 1, SIZE_MAX, .names = NAMES_ALL | NAMES_OPTIONAL},
	{"stop", "[OPTIONS] NAME...", "Shut down in order, leaving the disks clean",
	 .run = run_stop, 1, SIZE_MAX, TINYVM_FOR_STOP, .names = NAMES_ALL | NAMES_OPTIONAL},
	{"kill", "NAME...", "Cut the power",
	 .run = run_kill, 1, SIZE_MAX, .names = NAMES_ALL},
	{"start", "[OPTIONS] NAME...", "Boot a stopped sandbox, in the background",
	 .run = run_start, 1, SIZE_MAX, TINYVM_FOR_START, .names = NAMES_ALL | NAMES_OPTIONAL},
	{"rm", "[OPTIONS] NAME...", "Delete a sandbox and its disk",
	 .run = run_rm, 1, SIZE_MAX, .own_options = rm_options, .names = NAMES_ALL},
	{"fork", "[OPTIONS] NAME NEW...", "Start copies of a running sandbox, in the background",
	 .run = run_fork, 2, SIZE_MAX, TINYVM_FOR_FORK, .names = NAMES_FIRST},
	{"snapshot", "COMMAND ...", "Create, list, inspect, verify and delete snapshots, for `run --from`",
	 .members = snapshot_members},
	{"image", "COMMAND ...", "Import, pull, export, list, inspect and delete images",
	 .members = image_members},
	{"df", "[OPTIONS]", "Show what takes space in the state directory",
	 .run = run_df, .own_options = json},
	{"prune", "", "Delete what crashes left behind, unused copies of images, and templates",
	 .run = run_prune},
	{"boot", "[OPTIONS] [IMAGE]", "Boot any kernel on a bare machine, with its console on the terminal",
	 .run = run_boot, 0, 1, TINYVM_FOR_BOOT},
	{"mcp", "[OPTIONS] IMAGE", "Serve a sandbox to an agent, over the Model Context Protocol on stdin and stdout",
	 .run = run_mcp, 0, 1, TINYVM_FOR_RUN},
	{"serve", "[OPTIONS]", "Serve sandboxes over HTTP, to the E2B SDKs and to the web page",
	 .run = NULL},
	{"web", "[OPTIONS] [NAME]", "Watch and steer sandboxes in a browser",
	 .run = NULL},
	{"bench", "[OPTIONS] ...", "Time repeated boots, with statistics",
	 .run = NULL},
	{"doctor", "[OPTIONS]", "Boot, save and restore a guest, and say how to mend what this host cannot do",
	 .run = run_doctor, .own_options = doctor_options},
};
/* clang-format on */

const struct subcommand *subcommand_at(size_t index)
{
	return index < ARRAY_SIZE(subcommands) ? &subcommands[index] : NULL;
}

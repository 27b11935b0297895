/* Puts stand-ins, and with them the VM, into the engine's cgroup. It needs cgroup v2. */
#include <fcntl.h>
#include <inttypes.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "common/io.h"
#include "tools/runtime/runtime.h"

#define TOP "/sys/fs/cgroup"
#define PATIENCE_NS (30 * NS_PER_S)
#define POLL_US 1000

static int set(const char *group, const char *file, const char *text)
{
	char path[PATH_MAX + NAME_MAX];

	snprintf(path, sizeof(path), "%s/%s", group, file);
	AUTO_CLOSE int fd = open(path, O_WRONLY | O_CLOEXEC);

	return fd < 0 ? -1 : io_write_all(fd, text, strlen(text));
}

static int join(const char *group, pid_t pid, struct error *err)
{
	char text[16];

	snprintf(text, sizeof(text), "%d", pid);
	return set(group, "cgroup.procs", text) < 0
		       ? error_sys(err, "cannot join the cgroup %s", group)
		       : 0;
}

/* One that the host lacks fails only the settings that need it. */
static void pass_controllers_down(const char *group)
{
	static const char *const controllers[] = {"+cpu", "+cpuset", "+memory", "+pids", "+io"};

	for (size_t i = 0; i < ARRAY_SIZE(controllers); i++)
		set(group, "cgroup.subtree_control", controllers[i]);
}

static int make_directly(const char *wanted, pid_t pid, char group[PATH_MAX], struct error *err)
{
	snprintf(group, PATH_MAX, TOP "/%s", wanted + (*wanted == '/'));
	if (strstr(group, "/.."))
		return error_set(err, EINVAL, "linux.cgroupsPath must not have ..");
	for (char *slash = group + strlen(TOP); slash; slash = strchr(slash + 1, '/')) {
		*slash = '\0';
		mkdir(group, 0755);
		pass_controllers_down(group);
		*slash = '/';
	}
	return mkdir(group, 0755) < 0 && errno != EEXIST
		       ? error_sys(err, "cannot make the cgroup %s", group)
		       : join(group, pid, err);
}

/* The two settings that weigh a cgroup against its siblings have to be the scope's own. */
static int start_scope(const char *unit, const char *slice, pid_t pid, const json_t *settings,
		       struct error *err)
{
	AUTO_JSON json_t *argv = json_array();
	char number[16];

	snprintf(number, sizeof(number), "%d", pid);
	/* clang-format off */
	const char *const words[] = {
		"busctl", "call", "--quiet", "org.freedesktop.systemd1", "/org/freedesktop/systemd1",
		"org.freedesktop.systemd1.Manager", "StartTransientUnit", "ssa(sv)a(sa(sv))", unit, "replace", "6",
		"Slice", "s", slice,
		"Delegate", "b", "true",
		"PIDs", "au", "1", number,
		"CollectMode", "s", "inactive-or-failed",
		"CPUWeight", "t", member_text(settings, "cpu.weight") ?: "100",
		"MemoryLow", "t", member_text(settings, "memory.low") ?: "0",
		"0",
	};
	/* clang-format on */

	for (size_t i = 0; i < ARRAY_SIZE(words); i++)
		json_array_append_new(argv, json_of_text(words[i]));
	return program_run("/usr/bin/busctl", argv, NULL, "", 0, err);
}

/* systemd answers before it has moved the process. */
static int await_scope(const char *unit, pid_t pid, char scope[PATH_MAX], struct error *err)
{
	char path[32];

	snprintf(path, sizeof(path), "/proc/%d/cgroup", pid);
	for (uint64_t end_ns = now_ns() + PATIENCE_NS; now_ns() < end_ns; usleep(POLL_US)) {
		AUTO_BUF struct buf text = {0};
		const char *line = io_read_file(AT_FDCWD, path, PATH_MAX, &text) < 0
					   ? NULL
					   : strstr((char *)buf_data(&text), "0::");

		if (line && strstr(line, unit))
			return snprintf(scope, PATH_MAX, TOP "%.*s", (int)strcspn(line + 3, "\n"),
					line + 3) < 0;
	}
	return error_set(err, ETIMEDOUT, "systemd has not started %s", unit);
}

/* The path is SLICE:PREFIX:NAME. A reload rewrites a scope's settings, but not those beneath it. */
static int make_by_systemd(const char *wanted, pid_t pid, const json_t *settings,
			   char group[PATH_MAX], struct error *err)
{
	AUTO_FREE char *copy = strdup(wanted);
	char *name = copy, *slice = strsep(&name, ":"), *prefix = strsep(&name, ":");
	char unit[NAME_MAX], scope[PATH_MAX];

	if (!name)
		return error_set(
			err, EINVAL,
			"with --systemd-cgroup, linux.cgroupsPath must be SLICE:PREFIX:NAME");
	snprintf(unit, sizeof(unit), "%s-%s.scope", prefix, name);
	if (start_scope(unit, *slice ? slice : "system.slice", pid, settings, err) < 0 ||
	    await_scope(unit, pid, scope, err) < 0)
		return -1;
	if (snprintf(group, PATH_MAX, "%s/container", scope) >= PATH_MAX || mkdir(group, 0755) < 0)
		return error_sys(err, "cannot make a cgroup in %s", scope);
	if (join(group, pid, err) < 0)
		return -1;
	pass_controllers_down(scope);
	return 0;
}

/* Memory is limited by the VM's size, and pids in the guest. */
static json_t *settings_of(const json_t *resources)
{
	int64_t shares = json_integer_value(spec_at(resources, "cpu.shares"));
	int64_t quota = json_integer_value(spec_at(resources, "cpu.quota"));
	int64_t period = json_integer_value(spec_at(resources, "cpu.period"));
	int64_t reservation = json_integer_value(spec_at(resources, "memory.reservation"));
	json_t *settings = json_object();

	/* Shares go from 2 to 262,144, and weights from 1 to 10,000. */
	if (shares > 1)
		json_object_set_new(
			settings, "cpu.weight",
			json_sprintf("%" PRId64, 1 + (MIN(shares, 262144) - 2) * 9999 / 262142));
	if (quota > 0)
		json_object_set_new(
			settings, "cpu.max",
			json_sprintf("%" PRId64 " %" PRId64, quota, period ? period : 100000));
	if (reservation > 0)
		json_object_set_new(settings, "memory.low", json_sprintf("%" PRId64, reservation));
	json_object_set(settings, "cpuset.cpus", spec_at(resources, "cpu.cpus"));
	json_object_set(settings, "cpuset.mems", spec_at(resources, "cpu.mems"));
	json_object_update(settings, spec_at(resources, "unified"));
	return settings;
}

int cgroup_join(const json_t *state, pid_t pid, struct error *err)
{
	return join(member_text(state, "cgroup"), pid, err);
}

int cgroup_make(json_t *state, const json_t *spec, pid_t pid, struct error *err)
{
	const char *wanted = json_string_value(spec_at(spec, "linux.cgroupsPath")), *file;
	AUTO_JSON json_t *settings = settings_of(spec_at(spec, "linux.resources"));
	char own[PATH_MAX], group[PATH_MAX];
	struct statfs top;
	json_t *value;

	if (statfs(TOP, &top) < 0 || top.f_type != CGROUP2_SUPER_MAGIC)
		return error_set(err, ENOTSUP, "it needs cgroup v2 at " TOP);
	snprintf(own, sizeof(own), arguments.uses_systemd ? ":tinyvm:%s" : "/tinyvm-%s",
		 member_text(state, "id"));
	wanted = wanted && *wanted ? wanted : own;
	if ((arguments.uses_systemd ? make_by_systemd(wanted, pid, settings, group, err)
				    : make_directly(wanted, pid, group, err)) < 0)
		return -1;
	json_object_set_new(state, "cgroup", json_of_text(group));
	if (state_store(state, err) < 0)
		return -1;
	json_object_foreach (settings, file, value) {
		if (strchr(file, '/') || set(group, file, json_string_value(value)) < 0)
			return error_sys(err, "linux.resources cannot set %s in %s", file, group);
	}
	return 0;
}

/* Another container may have been given the same one, so nothing in it is killed. */
void cgroup_remove(const json_t *state)
{
	const char *group = member_text(state, "cgroup");

	for (uint64_t end_ns = now_ns() + PATIENCE_NS / 10;
	     group && rmdir(group) < 0 && errno == EBUSY && now_ns() < end_ns;)
		usleep(POLL_US);
}

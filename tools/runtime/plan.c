/* Turns a container's namespaces and mounts into the guest's steps. */
#include <inttypes.h>
#include <sched.h>
#include <stdarg.h>
#include <sys/mount.h>

#include "tools/runtime/runtime.h"

void plan_add(struct buf *plan, enum step step, const char *types, ...)
{
	size_t begun = frame_begin(plan, step);
	va_list fields;

	va_start(fields, types);
	for (; *types; types++) {
		if (*types == 's') {
			const char *text = va_arg(fields, const char *);

			buf_put_string(plan, text ? text : "");
			continue;
		}
		uint64_t number =
			*types == 'q' ? va_arg(fields, uint64_t) : va_arg(fields, unsigned);

		buf_put(plan, &number, (size_t)1 << strcspn("bhwq", (char[]){*types, '\0'}));
	}
	va_end(fields);
	frame_end(plan, begun);
}

static bool joins(const json_t *spec, const char *namespace)
{
	return json_string_length(json_object_get(spec_namespace(spec, namespace), "path"));
}

static void plan_score(struct buf *plan, const json_t *process)
{
	char text[24];

	snprintf(text, sizeof(text), "%" PRId64, member_number(process, "oomScoreAdj"));
	plan_add(plan, STEP_WRITE, "ss", "/proc/self/oom_score_adj", text);
}

/* A pod's ipc and uts namespaces are the guest's first ones, as its network's is. */
static int plan_namespaces(struct buf *plan, const json_t *state, const json_t *spec,
			   struct error *err)
{
	int64_t max_pids = json_integer_value(spec_at(spec, "linux.resources.pids.limit"));
	const char *id = member_text(state, "id"), *key;
	char path[PATH_MAX], text[24];
	json_t *value;

	plan_add(plan, STEP_IDENTITY, "ssb", id, joins(spec, "pid") ? spec_pod(spec) : "", false);
	snprintf(path, sizeof(path), POD_GROUPS "/%s/pids.max", id);
	/* The kernel takes no more. */
	snprintf(text, sizeof(text), "%" PRId64, MIN(max_pids, 1 << 22));
	if (max_pids > 0)
		plan_add(plan, STEP_WRITE, "ss", path, text);
	plan_add(plan, STEP_UNSHARE, "w",
		 CLONE_NEWNS | CLONE_NEWCGROUP |
			 (spec_pod(spec) && !joins(spec, "ipc") ? CLONE_NEWIPC : 0) |
			 (spec_pod(spec) && !joins(spec, "uts") ? CLONE_NEWUTS : 0));
	plan_add(plan, STEP_NAMES, "ss", member_text(spec, "hostname"),
		 member_text(spec, "domainname"));
	plan_score(plan, spec_at(spec, "process"));
	json_object_foreach (spec_at(spec, "linux.sysctl"), key, value) {
		if (strstr(key, "..") || strchr(key, '/'))
			return error_set(err, EINVAL, "linux.sysctl has the bad name %s", key);
		snprintf(path, sizeof(path), "/proc/sys/%s", key);
		for (char *dot; (dot = strchr(path, '.'));)
			*dot = '/';
		plan_add(plan, STEP_WRITE, "ss", path, json_string_value(value));
	}
	return 0;
}

struct planner {
	struct buf *plan;
	const json_t *state, *spec;
	json_t *mounts;
};

/* The guest's path for a file of the host's, which may be given from the bundle. */
static int share(struct planner *planner, const char *source, bool is_root, uint64_t flags,
		 char path[PATH_MAX], struct error *err)
{
	snprintf(path, PATH_MAX, "%s/%s",
		 *source == '/' ? "" : member_text(planner->state, "bundle"),
		 source + (*source == '/'));
	const char *slot = mounts_open(planner->mounts, path, member_text(planner->state, "id"),
				       is_root, flags, err);

	if (slot)
		snprintf(path, PATH_MAX, POD_SHARE "/%s", slot);
	return slot ? 0 : -1;
}

/* The options that are no flags go to the file system. */
static int read_options(const json_t *options, uint64_t *flags, struct buf *rest, struct error *err)
{
	for (size_t i = 0; i < json_array_size(options); i++) {
		const char *option = json_string_value(json_array_get(options, i));
		const struct named *flag = named_find(mount_flag_names, option);

		if (flag)
			*flags = flag->value >> 63 ? *flags & flag->value : *flags | flag->value;
		else if (strstr(option, "shared") || strstr(option, "idmap"))
			return error_set(err, ENOTSUP,
					 "mounts[].options: %s cannot be honoured in a VM", option);
		else
			buf_printf(rest, "%s%s", buf_size(rest) ? "," : "", option);
	}
	return 0;
}

static int plan_mount(struct planner *planner, const json_t *mount, struct error *err)
{
	const char *source = member_text(mount, "source"), *type = member_text(mount, "type");
	const char *destination = member_text(mount, "destination");
	char target[PATH_MAX], path[PATH_MAX] = "/dev/shm";
	AUTO_BUF struct buf options = {0};
	uint64_t flags = type && !strcmp(type, "bind") ? MS_BIND : 0;

	if (read_options(json_object_get(mount, "options"), &flags, &options, err) < 0)
		return -1;
	if (!destination || !(flags & MS_BIND ? source : type))
		return error_set(
			err, EINVAL,
			"each of mounts needs a destination, and a type or a source to bind");
	snprintf(target, sizeof(target), "/%s", destination + (*destination == '/'));
	if (!(flags & MS_BIND)) {
		plan_add(planner->plan, STEP_MOUNT, "sssqs", target, source ? source : type,
			 strcmp(type, "cgroup") ? type : "cgroup2", flags & ~(uint64_t)MS_SLAVE,
			 buf_data(&options));
		return 0;
	}
	/* Engines make a tmpfs for it on the host. The guest's own is shared in the same way, and
	 * is faster. */
	if (strcmp(target, "/dev/shm") != 0 && share(planner, source, false, flags, path, err) < 0)
		return -1;
	plan_add(planner->plan, STEP_BIND, "ssq", target, path, flags);
	return 0;
}

static void plan_paths(struct buf *plan, enum step step, const json_t *paths)
{
	for (size_t i = 0; i < json_array_size(paths); i++)
		plan_add(plan, step, "s", json_string_value(json_array_get(paths, i)));
}

static int plan_pivot(struct buf *plan, const json_t *spec, struct error *err)
{
	static const struct named kinds[] = {{"", 0},
					     {"private", 0},
					     {"rprivate", 0},
					     {"slave", 0},
					     {"rslave", 0},
					     {"unbindable", MS_UNBINDABLE},
					     {"runbindable", MS_UNBINDABLE | MS_REC},
					     {NULL, 0}};
	const char *name = json_string_value(spec_at(spec, "linux.rootfsPropagation"));
	const struct named *kind = named_find(kinds, name ? name : "");

	if (!kind)
		return error_set(err, ENOTSUP,
				 "linux.rootfsPropagation %s cannot be honoured in a VM", name);
	plan_add(plan, STEP_PIVOT, "bw", json_is_true(spec_at(spec, "root.readonly")),
		 (unsigned)kind->value);
	return 0;
}

int plan_container(struct buf *plan, const json_t *state, const json_t *spec, json_t *mounts,
		   struct error *err)
{
	struct planner planner = {plan, state, spec, mounts};
	const json_t *process = spec_at(spec, "process"), *wanted = spec_at(spec, "mounts");
	char root[PATH_MAX];

	if (plan_namespaces(plan, state, spec, err) < 0 ||
	    share(&planner, json_string_value(spec_at(spec, "root.path")), true, MS_REC, root,
		  err) < 0)
		return -1;
	plan_add(plan, STEP_ROOT, "s", root);
	for (size_t i = 0; i < json_array_size(wanted); i++) {
		if (plan_mount(&planner, json_array_get(wanted, i), err) < 0)
			return -1;
	}
	plan_add(plan, STEP_DEVICES, "");
	plan_add(plan, STEP_DIRECTORY, "s", member_text(process, "cwd"));
	plan_stdio(plan, process);
	plan_paths(plan, STEP_READ_ONLY, spec_at(spec, "linux.readonlyPaths"));
	plan_paths(plan, STEP_MASK, spec_at(spec, "linux.maskedPaths"));
	return plan_pivot(plan, spec, err) < 0 ? -1 : plan_process(plan, spec, process, err);
}

int plan_exec(struct buf *plan, const json_t *state, const json_t *spec, const json_t *process,
	      struct error *err)
{
	plan_add(plan, STEP_IDENTITY, "ssb", member_text(state, "id"), member_text(state, "id"),
		 true);
	plan_score(plan, spec_at(process, "oomScoreAdj") ? process : spec_at(spec, "process"));
	plan_add(plan, STEP_ENTER, "");
	plan_add(plan, STEP_DIRECTORY, "s", member_text(process, "cwd"));
	plan_stdio(plan, process);
	return plan_process(plan, spec, process, err);
}

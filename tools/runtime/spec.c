/* Reads config.json, and holds it against the list of fields that can be honoured. */
#include <fcntl.h>
#include <inttypes.h>

#include "common/io.h"
#include "tools/runtime/runtime.h"

#define MAX_SPEC_BYTES (8 * MIB)
#define CRI "io.kubernetes.cri."
/* What the guest's kernel and init take, and the steps in which sizes go, since each has a
 * template. */
#define GUEST_OWN_MIB 32
#define SIZE_STEP_MIB 16
#define MIN_SIZE_MIB 64
#define MAX_DEFAULT_CPUS 4
#define MAX_CPUS 32

#define HOOK(name) \
	"hooks." name "[]:o", "hooks." name "[].path:s", "hooks." name "[].args[]:s", \
		"hooks." name "[].env[]:s", "hooks." name "[].timeout:n"
#define RESOURCE "linux.resources."
#define CALL "linux.seccomp.syscalls[]."

/* PATH:TYPE, where the type is s, n for a number, b, or o for an object. Parents are implied. */
/* clang-format off */
static const char *const fields[] = {
	"ociVersion:s", "hostname:s", "domainname:s", "annotations.*:s", "root.path:s", "root.readonly:b",
	"mounts[].destination:s", "mounts[].source:s", "mounts[].type:s", "mounts[].options[]:s",
	HOOK("prestart"), HOOK("createRuntime"), HOOK("poststart"), HOOK("poststop"),
	"process.terminal:b", "process.consoleSize.height:n", "process.consoleSize.width:n", "process.cwd:s",
	"process.env[]:s", "process.args[]:s", "process.noNewPrivileges:b", "process.oomScoreAdj:n",
	"process.rlimits[].type:s", "process.rlimits[].soft:n", "process.rlimits[].hard:n",
	"process.user.uid:n", "process.user.gid:n", "process.user.umask:n", "process.user.additionalGids[]:n",
	"process.user.username:s", "process.capabilities.bounding[]:s", "process.capabilities.effective[]:s",
	"process.capabilities.permitted[]:s", "process.capabilities.inheritable[]:s", "process.capabilities.ambient[]:s",
	"linux.namespaces[].type:s", "linux.namespaces[].path:s", "linux.sysctl.*:s", "linux.cgroupsPath:s",
	"linux.rootfsPropagation:s", "linux.maskedPaths[]:s", "linux.readonlyPaths[]:s",
	RESOURCE "devices[].allow:b", RESOURCE "devices[].type:s", RESOURCE "devices[].major:n",
	RESOURCE "devices[].minor:n", RESOURCE "devices[].access:s",
	RESOURCE "memory.limit:n", RESOURCE "memory.swap:n", RESOURCE "memory.reservation:n",
	RESOURCE "cpu.shares:n", RESOURCE "cpu.quota:n", RESOURCE "cpu.period:n", RESOURCE "cpu.cpus:s",
	RESOURCE "cpu.mems:s", RESOURCE "pids.limit:n", RESOURCE "hugepageLimits[].pageSize:s", RESOURCE "unified.*:s",
	"linux.seccomp.defaultAction:s", "linux.seccomp.defaultErrnoRet:n", "linux.seccomp.architectures[]:s",
	"linux.seccomp.flags[]:s", CALL "names[]:s", CALL "action:s", CALL "errnoRet:n", CALL "args[].index:n",
	CALL "args[].value:n", CALL "args[].valueTwo:n", CALL "args[].op:s",
};
/* clang-format on */

/* A letter of the table's, 'a' for an array, 'm' for an object with any keys, or 0. */
static char type_of(const char *path)
{
	size_t length = strlen(path);

	for (size_t i = 0; i < ARRAY_SIZE(fields); i++) {
		const char *rest = fields[i] + length;

		if (strncmp(fields[i], path, length) != 0 || !strchr(":.[", *rest))
			continue;
		if (*rest == ':')
			return rest[1];
		return (char)(*rest == '[' ? 'a' : rest[1] == '*' ? 'm' : 'o');
	}
	return 0;
}

/* Engines write out many fields that ask for nothing. */
/* NOLINTNEXTLINE(misc-no-recursion): jansson bounds the depth */
static bool asks_nothing(json_t *value)
{
	const char *key;
	json_t *member;

	json_object_foreach (value, key, member) {
		if (!asks_nothing(member))
			return false;
	}
	return !json_is_true(value) && !json_number_value(value) && !json_array_size(value) &&
	       !json_string_length(value);
}

static const char *wanted_type(char type, const json_t *value)
{
	switch (type) {
	case 's':
		return json_is_string(value) ? NULL : "a string";
	case 'n':
		return json_is_integer(value) ? NULL : "a whole number";
	case 'b':
		return json_is_boolean(value) ? NULL : "true or false";
	case 'a':
		return json_is_array(value) ? NULL : "an array";
	default:
		return json_is_object(value) ? NULL : "an object";
	}
}

/* NOLINTNEXTLINE(misc-no-recursion): the table bounds the depth */
static int check(const char *path, json_t *value, struct error *err)
{
	char type = type_of(path), below[256];
	const char *key, *wanted = wanted_type(type, value);
	json_t *member;

	if (!type && !strcmp(path, "process.apparmorProfile") && !asks_nothing(value))
		return json_is_string(value) && !strcmp(json_string_value(value), "unconfined")
			       ? 0
			       : error_set(err, ENOTSUP,
					   "%s cannot be honoured in a VM; run it unconfined",
					   path);
	if (!type)
		return asks_nothing(value)
			       ? 0
			       : error_set(err, ENOTSUP, "%s cannot be honoured in a VM", path);
	if (wanted)
		return error_set(err, EINVAL, "%s must be %s", path, wanted);
	snprintf(below, sizeof(below), "%s[]", path);
	for (size_t i = 0; i < json_array_size(value); i++) {
		if (check(below, json_array_get(value, i), err) < 0)
			return -1;
	}
	json_object_foreach (value, key, member) {
		snprintf(below, sizeof(below), "%s.%s", path, type == 'm' ? "*" : key);
		if ((type == 'm' || !json_is_null(member)) && check(below, member, err) < 0)
			return -1;
	}
	return 0;
}

int spec_check_process(const json_t *process, struct error *err)
{
	const char *cwd = member_text(process, "cwd");

	if (check("process", (json_t *)process, err) < 0)
		return -1;
	if (!json_array_size(json_object_get(process, "args")))
		return error_set(err, EINVAL, "process.args must not be empty");
	return cwd && *cwd == '/' ? 0
				  : error_set(err, EINVAL, "process.cwd must be an absolute path");
}

/* jansson's numbers are signed, so one past 2^63 is written as the negative one with its bits. */
static void wrap_large_numbers(const char *text, struct buf *out)
{
	for (size_t length; *text; text += length) {
		length = MAX(strspn(text, "0123456789"), 1);
		while (*text == '"' && text[length] && text[length] != '"')
			length += text[length] == '\\' && text[length + 1] ? 2 : 1;
		length += *text == '"' && text[length];
		errno = 0;
		uint64_t number = length >= 19 && *text != '"' ? strtoull(text, NULL, 10) : 0;

		if (number > INT64_MAX && !errno)
			buf_printf(out, "%" PRId64, (int64_t)number);
		else
			buf_put(out, text, length);
	}
}

json_t *json_read_file(const char *path, struct error *err)
{
	AUTO_BUF struct buf text = {0}, wrapped = {0};
	json_error_t why;

	if (io_read_file(AT_FDCWD, path, MAX_SPEC_BYTES, &text) < 0) {
		error_sys(err, "cannot read %s", path);
		return NULL;
	}
	wrap_large_numbers(buf_size(&text) ? (const char *)buf_data(&text) : "", &wrapped);
	json_t *value = json_loadb(buf_size(&wrapped) ? (const char *)buf_data(&wrapped) : "",
				   buf_size(&wrapped), 0, &why);

	if (!value)
		error_set(err, EINVAL, "%s is not JSON: line %d: %s", path, why.line, why.text);
	return value;
}

json_t *spec_at(const json_t *spec, const char *path)
{
	char key[64];

	for (size_t length; *path; path += length + (path[length] == '.')) {
		length = strcspn(path, ".");
		snprintf(key, sizeof(key), "%.*s", (int)length, path);
		spec = json_object_get(spec, key);
	}
	return json_is_null(spec) ? NULL : (json_t *)spec;
}

const json_t *spec_namespace(const json_t *spec, const char *type)
{
	const json_t *all = spec_at(spec, "linux.namespaces");

	for (size_t i = 0; i < json_array_size(all); i++) {
		const char *each = member_text(json_array_get(all, i), "type");

		if (each && !strcmp(each, type))
			return json_array_get(all, i);
	}
	return NULL;
}

static bool has_cri_type(const json_t *spec, const char *wanted)
{
	const char *type = member_text(spec_at(spec, "annotations"), CRI "container-type");

	return type && !strcmp(type, wanted);
}

const char *spec_pod(const json_t *spec)
{
	return has_cri_type(spec, "container")
		       ? member_text(spec_at(spec, "annotations"), CRI "sandbox-id")
		       : NULL;
}

bool spec_begins_pod(const json_t *spec)
{
	return has_cri_type(spec, "sandbox");
}

static int check_namespaces(const json_t *spec, struct error *err)
{
	static const char *const types[] = {"pid", "network", "ipc", "uts", "mount", "cgroup"};
	size_t known_count = 0;

	for (size_t i = 0; i < ARRAY_SIZE(types); i++) {
		const json_t *entry = spec_namespace(spec, types[i]);
		bool may_join = spec_pod(spec) ? i < 4 : !strcmp(types[i], "network");

		known_count += entry != NULL;
		if (!entry && strcmp(types[i], "cgroup") != 0)
			return error_set(
				err, ENOTSUP,
				"linux.namespaces lacks %s, and a VM cannot share the host's",
				types[i]);
		if (json_string_length(json_object_get(entry, "path")) && !may_join)
			return error_set(
				err, ENOTSUP,
				"linux.namespaces has a path for %s, which a VM cannot join",
				types[i]);
	}
	if (known_count < json_array_size(spec_at(spec, "linux.namespaces")))
		return error_set(
			err, ENOTSUP,
			"linux.namespaces can have each of pid, network, ipc, uts, mount and cgroup once, and no user or time");
	return 0;
}

json_t *spec_load(const char *bundle, struct error *err)
{
	char path[PATH_MAX + 16];
	const char *key;
	json_t *member;

	snprintf(path, sizeof(path), "%s/config.json", bundle);
	AUTO_JSON json_t *spec = json_read_file(path, err);
	const char *version = member_text(spec, "ociVersion");

	if (!spec)
		return NULL;
	if (!version || strncmp(version, "1.", 2) != 0 ||
	    !member_text(spec_at(spec, "root"), "path") || !spec_at(spec, "process")) {
		error_set(err, EINVAL, "%s needs root.path, process, and an ociVersion of 1", path);
		return NULL;
	}
	/* The specification has a runtime pass over what it does not define, such as other
	 * systems'. */
	json_object_foreach (spec, key, member) {
		if (type_of(key) && *key && !json_is_null(member) && check(key, member, err) < 0)
			return NULL;
	}
	if (spec_check_process(spec_at(spec, "process"), err) < 0 ||
	    check_namespaces(spec, err) < 0)
		return NULL;
	return json_incref(spec);
}

/* A pod's first container has the sums of all the others' limits as annotations. */
static int64_t limit_of(const json_t *spec, const char *path, const char *annotation)
{
	const char *text = member_text(spec_at(spec, "annotations"), annotation);

	return text ? strtoll(text, NULL, 10) : json_integer_value(spec_at(spec, path));
}

int spec_size_vm(const json_t *spec, tinyvm_config *config, struct error *err)
{
	int64_t limit_mib =
		limit_of(spec, RESOURCE "memory.limit", CRI "sandbox-memory") / (int64_t)MIB;
	int64_t quota = limit_of(spec, RESOURCE "cpu.quota", CRI "sandbox-cpu-quota");
	int64_t period = limit_of(spec, RESOURCE "cpu.period", CRI "sandbox-cpu-period");
	int64_t cpus =
		quota > 0 ? (quota - 1) / (period > 0 ? period : 100000) + 1 : MAX_DEFAULT_CPUS;
	char text[32];

	snprintf(text, sizeof(text), "%" PRId64,
		 MIN(MIN(cpus, MAX_CPUS), sysconf(_SC_NPROCESSORS_ONLN)));
	if (tinyvm_config_set(config, "cpus", text, err) < 0)
		return -1;
	/*
	 * The guest describes each page with 64 bytes. But the kubelet holds a pod to its limit and
	 * a fixed overhead, in which those and the host's page tables have no room.
	 */
	int64_t size_mib = GUEST_OWN_MIB + limit_mib +
			   (spec_begins_pod(spec) ? -limit_mib / 128 : limit_mib / 64);

	snprintf(text, sizeof(text), "%" PRId64 "M",
		 (MAX(size_mib, MIN_SIZE_MIB) + SIZE_STEP_MIB - 1) / SIZE_STEP_MIB * SIZE_STEP_MIB);
	if (limit_mib > 0 && tinyvm_config_set(config, "mem", text, err) < 0)
		return error_prefix(err, RESOURCE "memory.limit");
	return 0;
}

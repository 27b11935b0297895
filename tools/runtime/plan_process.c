/* Turns a process's user, rights, limits and arguments into the guest's steps. */
#include <sys/ioctl.h>

#include "tools/runtime/runtime.h"

void plan_stdio(struct buf *plan, const json_t *process)
{
	unsigned uid = (unsigned)json_integer_value(spec_at(process, "user.uid"));
	struct winsize size = {0};

	if (!member_is_true(process, "terminal")) {
		plan_add(plan, STEP_PIPES, "w", uid);
		return;
	}
	ioctl(STDIN_FILENO, TIOCGWINSZ, &size);
	plan_add(plan, STEP_TERMINAL, "whh", uid, size.ws_row, size.ws_col);
}

static int plan_limits(struct buf *plan, const json_t *limits, struct error *err)
{
	for (size_t i = 0; i < json_array_size(limits); i++) {
		const json_t *limit = json_array_get(limits, i);
		const char *type = member_text(limit, "type");
		const struct named *resource = named_find(limit_names, type);

		if (!resource)
			return error_set(err, EINVAL, "process.rlimits has the unknown type '%s'",
					 type ? type : "");
		plan_add(plan, STEP_LIMIT, "wqq", (unsigned)resource->value,
			 member_number(limit, "soft"), member_number(limit, "hard"));
	}
	return 0;
}

static int put_capabilities(struct buf *plan, const json_t *sets, struct error *err)
{
	static const char *const keys[CAPABILITY_SETS] = {"bounding", "effective", "permitted",
							  "inheritable", "ambient"};

	for (size_t set = 0; set < CAPABILITY_SETS; set++) {
		const json_t *names = json_object_get(sets, keys[set]);
		uint64_t bits = 0;

		for (size_t i = 0; i < json_array_size(names); i++) {
			const char *name = json_string_value(json_array_get(names, i));
			const struct named *capability = named_find(capability_names, name);

			if (!capability)
				return error_set(err, EINVAL,
						 "process.capabilities has the unknown %s", name);
			bits |= UINT64_C(1) << capability->value;
		}
		buf_put_u64(plan, bits);
	}
	return 0;
}

/* One that was cut to 32 bits could be root's. */
static int put_id(struct buf *plan, const json_t *id, struct error *err)
{
	buf_put_u32(plan, (uint32_t)json_integer_value(id));
	if ((uint64_t)json_integer_value(id) >= UINT32_MAX)
		return error_set(err, EINVAL, "process.user has an id that is out of range");
	return 0;
}

static int plan_user(struct buf *plan, const json_t *process, const json_t *capabilities,
		     struct error *err)
{
	const json_t *umask = spec_at(process, "user.umask"),
		     *groups = spec_at(process, "user.additionalGids");
	size_t begun = frame_begin(plan, STEP_USER);
	int result = put_id(plan, spec_at(process, "user.uid"), err)
			     ?: put_id(plan, spec_at(process, "user.gid"), err);

	buf_put_u32(plan, umask ? (uint32_t)json_integer_value(umask) : 022);
	result = result ?: put_capabilities(plan, capabilities, err);
	for (size_t i = 0; i < json_array_size(groups); i++)
		result = result ?: put_id(plan, json_array_get(groups, i), err);
	frame_end(plan, begun);
	return result;
}

static int plan_command(struct buf *plan, const json_t *process, struct error *err)
{
	const json_t *variables = spec_at(process, "env"), *words = spec_at(process, "args");

	for (size_t i = 0; i < json_array_size(variables); i++) {
		const char *variable = json_string_value(json_array_get(variables, i));

		if (*variable == '=' || !strchr(variable, '='))
			return error_set(err, EINVAL,
					 "process.env has an entry that is not NAME=VALUE");
		plan_add(plan, STEP_VARIABLE, "s", variable);
	}
	size_t begun = frame_begin(plan, STEP_FIND);

	for (size_t i = 0; i < json_array_size(words); i++)
		buf_put_string(plan, json_string_value(json_array_get(words, i)));
	frame_end(plan, begun);
	return 0;
}

/* A filter can be installed only with CAP_SYS_ADMIN, or after noNewPrivileges. Later is better. */
int plan_process(struct buf *plan, const json_t *spec, const json_t *process, struct error *err)
{
	const json_t *seccomp = spec_at(spec, "linux.seccomp");
	const json_t *capabilities =
		spec_at(process, "capabilities") ?: spec_at(spec, "process.capabilities");
	bool filters_last = member_is_true(process, "noNewPrivileges");

	if (plan_limits(plan, spec_at(process, "rlimits") ?: spec_at(spec, "process.rlimits"),
			err) < 0 ||
	    (!filters_last && plan_seccomp(plan, seccomp, err) < 0) ||
	    plan_user(plan, process, capabilities, err) < 0 || plan_command(plan, process, err) < 0)
		return -1;
	if (!filters_last)
		return 0;
	plan_add(plan, STEP_NO_NEW_PRIVILEGES, "");
	return plan_seccomp(plan, seccomp, err);
}

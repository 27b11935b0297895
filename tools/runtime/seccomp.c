/* Compiles linux.seccomp on the host, for the guest's kernel to install. */
#include <ctype.h>
#include <seccomp.h>
#include <sys/mman.h>

#include "tools/runtime/runtime.h"

#define MAX_CONDITIONS 6
#define MAX_PROGRAM_BYTES (64 * KIB)

static int refuse(const char *what, const char *name, struct error *err)
{
	return error_set(err, ENOTSUP, "linux.seccomp has the %s '%s', which cannot be honoured",
			 what, name ? name : "");
}

static int read_action(const json_t *object, const char *key, const char *errno_key,
		       uint32_t *action, struct error *err)
{
	const struct named *known = named_find(seccomp_actions, member_text(object, key));

	if (!known)
		return refuse("action", member_text(object, key), err);
	*action = (uint32_t)known->value;
	if (*action == SCMP_ACT_ERRNO(0) || *action == SCMP_ACT_TRACE(0))
		*action |= spec_at(object, errno_key) ? (uint16_t)member_number(object, errno_key)
						      : EPERM;
	return 0;
}

/* As in runc, several conditions on one argument are alternatives. */
static int add_call(scmp_filter_ctx filter, uint32_t action, int call,
		    const struct scmp_arg_cmp *conditions, unsigned count)
{
	unsigned seen = 0;
	int result = 0;

	for (unsigned i = 0; i < count; i++)
		seen |= 1U << conditions[i].arg % 32;
	if ((unsigned)__builtin_popcount(seen) == count)
		return seccomp_rule_add_array(filter, action, call, count, conditions);
	for (unsigned i = 0; i < count; i++)
		result = result ?: seccomp_rule_add_array(filter, action, call, 1, &conditions[i]);
	return result;
}

static int add_rule(scmp_filter_ctx filter, uint32_t fallback, const json_t *rule,
		    struct error *err)
{
	const json_t *names = json_object_get(rule, "names"),
		     *wanted = json_object_get(rule, "args");
	struct scmp_arg_cmp conditions[MAX_CONDITIONS];
	unsigned count = (unsigned)json_array_size(wanted);
	uint32_t action = 0;

	if (read_action(rule, "action", "errnoRet", &action, err) < 0)
		return -1;
	for (unsigned i = 0; i < count; i++) {
		const json_t *each = json_array_get(wanted, i);
		const struct named *operator=
			named_find(seccomp_operators, member_text(each, "op"));

		if (!operator|| i == MAX_CONDITIONS)
			return refuse("condition", member_text(each, "op"), err);
		conditions[i] = (struct scmp_arg_cmp){(unsigned)member_number(each, "index"),
						      (enum scmp_compare) operator->value,
						      (uint64_t)member_number(each, "value"),
						      (uint64_t)member_number(each, "valueTwo")};
	}
	/* Profiles list the calls of every architecture and kernel. */
	for (size_t i = 0; action != fallback && i < json_array_size(names); i++) {
		const char *name = json_string_value(json_array_get(names, i));
		int call = seccomp_syscall_resolve_name(name);

		if (call != __NR_SCMP_ERROR &&
		    add_call(filter, action, call, conditions, count) < 0)
			return refuse("rule for", name, err);
	}
	return 0;
}

static int add_architecture(scmp_filter_ctx filter, const char *name, struct error *err)
{
	char own[32];

	snprintf(own, sizeof(own), "%s", name + MIN(strlen(name), strlen("SCMP_ARCH_")));
	for (char *letter = own; *letter; letter++)
		*letter = (char)tolower((unsigned char)*letter);
	uint32_t architecture = seccomp_arch_resolve_name(own);
	/* The guest's kernel has no x32, and each architecture costs as much to compile as the
	 * first. */
	int result = architecture == SCMP_ARCH_X32 ? 0 : seccomp_arch_add(filter, architecture);

	return !architecture || (result < 0 && result != -EEXIST)
		       ? refuse("architecture", name, err)
		       : 0;
}

static int export(scmp_filter_ctx filter, const json_t *flag_names, struct buf *plan,
		  struct error *err)
{
	AUTO_CLOSE int fd = memfd_create("filter", MFD_CLOEXEC);
	size_t begun = frame_begin(plan, STEP_FILTER);
	uint32_t flags = 0;

	for (size_t i = 0; i < json_array_size(flag_names); i++) {
		const char *name = json_string_value(json_array_get(flag_names, i));
		const struct named *flag = named_find(seccomp_flags, name);

		if (!flag)
			return refuse("flag", name, err);
		flags |= (uint32_t)flag->value;
	}
	buf_put_u32(plan, flags);
	if (fd < 0 || seccomp_export_bpf(filter, fd) < 0 || lseek(fd, 0, SEEK_SET) < 0 ||
	    buf_read(plan, fd, MAX_PROGRAM_BYTES) <= 0)
		return error_set(err, EINVAL, "cannot compile linux.seccomp");
	frame_end(plan, begun);
	return 0;
}

int plan_seccomp(struct buf *plan, const json_t *seccomp, struct error *err)
{
	const json_t *architectures = json_object_get(seccomp, "architectures"),
		     *rules = json_object_get(seccomp, "syscalls");
	uint32_t fallback = 0;

	if (!json_object_size(seccomp))
		return 0;
	if (read_action(seccomp, "defaultAction", "defaultErrnoRet", &fallback, err) < 0)
		return -1;
	scmp_filter_ctx filter = seccomp_init(fallback);
	int result =
		filter ? 0 : refuse("default action", member_text(seccomp, "defaultAction"), err);

	for (size_t i = 0; i < json_array_size(architectures); i++)
		result = result
				 ?: add_architecture(
					    filter,
					    json_string_value(json_array_get(architectures, i)),
					    err);
	for (size_t i = 0; i < json_array_size(rules); i++)
		result = result ?: add_rule(filter, fallback, json_array_get(rules, i), err);
	result = result ?: export(filter, json_object_get(seccomp, "flags"), plan, err);
	seccomp_release(filter);
	return result;
}

/* The table of steps, and those that concern namespaces. */
#include <sched.h>

#include "tools/runtime/guest/pod.h"

static int step_unshare(struct reader *fields, struct error *err)
{
	return unshare((int)reader_u32(fields)) < 0 ? error_sys(err, "cannot make namespaces") : 0;
}

static int step_enter(struct reader *fields, struct error *err)
{
	(void)fields;
	if (setns(identity.pid_owner_fd,
		  CLONE_NEWNS | CLONE_NEWIPC | CLONE_NEWUTS | CLONE_NEWCGROUP) < 0)
		return error_sys(err, "cannot join container %s", identity.id);
	return 0;
}

static int step_write(struct reader *fields, struct error *err)
{
	const char *path = reader_string(fields), *text = reader_string(fields);

	return write_text(path, text) < 0
		       ? error_sys(err, "the guest cannot set %s to %s", path, text)
		       : 0;
}

static int step_names(struct reader *fields, struct error *err)
{
	const char *host = reader_string(fields), *domain = reader_string(fields);

	if ((*host && sethostname(host, strlen(host)) < 0) ||
	    (*domain && setdomainname(domain, strlen(domain)) < 0))
		return error_sys(err, "cannot set hostname or domainname");
	return 0;
}

static step_fn *const handlers[] = {
	[STEP_UNSHARE] = step_unshare,	   [STEP_ENTER] = step_enter,
	[STEP_WRITE] = step_write,	   [STEP_NAMES] = step_names,
	[STEP_ROOT] = step_root,	   [STEP_MOUNT] = step_mount,
	[STEP_BIND] = step_bind,	   [STEP_DEVICES] = step_devices,
	[STEP_READ_ONLY] = step_read_only, [STEP_MASK] = step_mask,
	[STEP_DIRECTORY] = step_directory, [STEP_PIVOT] = step_pivot,
	[STEP_TERMINAL] = step_terminal,   [STEP_PIPES] = step_pipes,
	[STEP_LIMIT] = step_limit,	   [STEP_FILTER] = step_filter,
	[STEP_USER] = step_user,	   [STEP_NO_NEW_PRIVILEGES] = step_no_new_privileges,
	[STEP_VARIABLE] = step_variable,   [STEP_FIND] = step_find,
	[STEP_NETLINK] = step_netlink,	   [STEP_DEVICE] = step_device,
};

int steps_take(struct reader steps, struct error *err)
{
	while (steps.size_bytes) {
		uint32_t size_bytes = reader_u32(&steps);
		uint16_t type = reader_u16(&steps), version = reader_u16(&steps);
		struct reader fields = {.data = reader_bytes(&steps, size_bytes),
					.size_bytes = size_bytes};

		if (steps.failed || version != FRAME_VERSION || type >= ARRAY_SIZE(handlers) ||
		    !handlers[type])
			return error_set(err, EPROTO,
					 "this pod's VM does not know step %u; start the pod again",
					 type);
		if (handlers[type](&fields, err) < 0)
			return -1;
	}
	return 0;
}

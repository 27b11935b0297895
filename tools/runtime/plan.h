/*
 * What tinyvm-runtime tells tinyvm-pod, the program that sets up and watches a container's process
 * in the guest. They talk in the frames of common/frame.h, over a session's stdin and stdout:
 *
 *	to the guest: PLAN, whose payload is steps;  back: DONE or FAILED
 *	to the guest: START, whose payload is steps; back: DONE or FAILED
 *
 * After that stdout and stderr are the process's. So is stdin, unless it has a terminal; then stdin
 * carries KEYS and WINDOW. The session's signals and status are the process's too.
 */
#pragma once

#include "common/frame.h"

#define POD_PROGRAM "/sbin/tinyvm-pod"
/* Where the guest has the host's mounts, and each container's cgroup. */
#define POD_SHARE "/mnt"
#define POD_GROUPS "/sys/fs/cgroup"
#define POD_MAX_PLAN_BYTES (8 * MIB)

enum {
	POD_PLAN = 1,
	POD_START,
	POD_DONE,
	POD_FAILED, /* a string */
	POD_KEYS,
	POD_WINDOW, /* u16 rows, u16 columns */
	POD_DATAGRAM,
};

/* `tinyvm-pod resolver` takes DNS messages at 127.0.0.11, and has them as DATAGRAM over vsock. */
#define RESOLVER_ADDRESS 0x7f00000b
#define RESOLVER_PORT 53
#define RESOLVER_VSOCK_PORT 53
#define RESOLVER_MAX_BYTES (4 * KIB)

/* With their fields, which are strings unless a type is given. A process takes them in order. */
enum step {
	/* The first: the container's id, that of the one whose pids it shares or "", u8 is an exec.
	 */
	STEP_IDENTITY = 1,
	STEP_UNSHARE,	/* u32 CLONE_ flags */
	STEP_ENTER,	/* joins the container's other namespaces */
	STEP_WRITE,	/* a path in /proc or /sys, and its new contents */
	STEP_NAMES,	/* host name, domain name */
	STEP_ROOT,	/* its path. Targets are within it from here on. */
	STEP_MOUNT,	/* target, source, type, u64 MS_ flags, options */
	STEP_BIND,	/* target, source, u64 MS_ flags */
	STEP_DEVICES,	/* fills /dev */
	STEP_READ_ONLY, /* target */
	STEP_MASK,	/* target */
	STEP_DIRECTORY, /* the working one, which is made if need be */
	STEP_PIVOT,	/* u8 read-only, u32 MS_ propagation. Lets go of all that is outside. */
	STEP_TERMINAL,	/* u32 uid, u16 rows, u16 columns */
	STEP_PIPES,	/* u32 uid, which gets stdin, stdout and stderr */
	STEP_LIMIT,	/* u32 resource, u64 soft, u64 hard */
	STEP_FILTER,	/* u32 flags, and a seccomp program */
	STEP_USER,	/* u32 uid, gid, umask; u64 for each of CAPABILITY_SETS; u32 more groups */
	STEP_NO_NEW_PRIVILEGES,
	STEP_VARIABLE, /* NAME=VALUE */
	STEP_FIND,     /* the arguments. Fails if there is no such program. */

	/* Those of START. */
	STEP_NETLINK, /* a request to rtnetlink, in which the guest's device is GUEST_DEVICE_INDEX
		       */
	STEP_DEVICE,  /* its name, u32 MTU, and six bytes of address */
};

#define GUEST_DEVICE_INDEX 0x7fffffff

enum {
	BOUNDING,
	EFFECTIVE,
	PERMITTED,
	INHERITABLE,
	AMBIENT,
	CAPABILITY_SETS
};

/*
 * What the keeper and the monitor say to each other, as structs on a SOCK_SEQPACKET socket. Both
 * ends come from one build. The monitor's warnings and fatal errors are lines on its stderr.
 */
#pragma once

#include "common/file_stamp.h"
#include "common/meter_counts.h"

#define MONITOR_SOCKET_FD 3
#define MONITOR_WARNING "warning: " /* starts a line that is not fatal */
#define MONITOR_MAX_CPUS 32
#define MONITOR_MAX_DISKS 9
#define MONITOR_CMDLINE_BYTES 1024
#define MONITOR_MARKER_BYTES 128
#define MONITOR_GUEST_CID 3 /* unless the user gives another */
#define MONITOR_COUNTERS_BYTES 4096
#define MONITOR_DEVICE_TREE_BYTES 12288
/* Where RAM starts in a memory file: past its header, and aligned for huge pages. */
#define MONITOR_MEMORY_OFFSET (2 * MIB)

/* Each *_fd is an index into the descriptors that come with the config, or -1. */
struct monitor_disk {
	int image_fd, layer_fd, frozen_fd;
	uint64_t size_bytes, added_bytes; /* the latter: how much of it lies past the image */
	struct file_stamp image_stamp;	  /* of an image that someone else could write */
	uint64_t quota_bytes;		  /* of its layer; or 0 */
	bool read_only, throwaway;
	bool has_copy; /* of the image, for use after MONITOR_READ_COPY */
	int copy_fd;
};

/* The first message. */
struct monitor_config {
	uint32_t cpu_count;
	uint64_t memory_bytes;
	int kvm_fd, kernel_fd, initrd_fd, console_fd, net_fd, fs_fd;
	int state_fd, memory_fd; /* of a saved machine, which takes the kernel's place */
	bool is_template;	 /* the saved one; its guest has yet to learn its disks' sizes */
	int sleep_fd;		 /* an empty file that takes the memory of an idle machine */
	uint64_t idle_ns;
	bool holds_writes;    /* to the root disk, until MONITOR_ALLOW_WRITES */
	bool holes_take_room; /* in the memory files, once they are mapped and read */
	int counts_fd; /* for METER_COUNT numbers. Without it, the limits on devices do not apply.
			*/
	struct meter_limits limits;
	uint32_t cpu_percent; /* of one CPU; or 0 */
	bool has_balloon;
	uint32_t vsock_cid; /* or 0 for no such device */
	uint8_t mac[6];
	uint16_t mtu;
	bool net_offloads;
	bool want_counters;
	bool want_device_tree; /* and no run */
	uint32_t disk_count;
	struct monitor_disk disks[MONITOR_MAX_DISKS];
	char kernel_name[256]; /* for messages */
	char cmdline[MONITOR_CMDLINE_BYTES];
	bool replaces_cmdline; /* the monitor then adds only where the devices are */
	char marker_text[MONITOR_MARKER_BYTES + 1];
};

enum monitor_type {
	/* To the monitor. */
	MONITOR_CONNECT,     /* guest_port, and a descriptor */
	MONITOR_DIAL_ANSWER, /* both ports, and a descriptor unless refused */
	MONITOR_PAUSE,
	MONITOR_RESUME,
	MONITOR_STOP,
	MONITOR_SAVE,  /* the descriptors of enum monitor_save_fd */
	MONITOR_GO_ON, /* after SAVED or RESTORED, until which the machine is held still */
	MONITOR_SLEEP, /* answers IDLE; value: how many vsock connections may be open */
	MONITOR_WAKE,
	MONITOR_ALLOW_WRITES,
	MONITOR_READ_COPY, /* in place of the root disk's image */
	/* From it. */
	MONITOR_DIAL, /* both ports */
	MONITOR_PAUSED,
	MONITOR_RESUMED,
	MONITOR_RESTORED,
	MONITOR_WRITE_HELD,
	MONITOR_SAVED, /* value: 0 or an errno value */
	MONITOR_IDLE,  /* it has done nothing for idle_ns */
	MONITOR_ASLEEP,
	MONITOR_AWAKE,
	MONITOR_BOOT_MARKER, /* value: the time */
	MONITOR_ENDED,	     /* a struct monitor_ended; the monitor exits when the socket closes */
};

struct monitor_message {
	uint32_t type;
	uint32_t host_port, guest_port;
	uint64_t value;
};

enum monitor_save_fd {
	MONITOR_SAVE_STATE,
	MONITOR_SAVE_MEMORY,
	MONITOR_SAVE_FROZEN, /* an empty layer; without one, the root disk is flushed instead */
	MONITOR_SAVE_FDS
};

enum monitor_end {
	MONITOR_END_NONE,
	MONITOR_END_STOPPED, /* by MONITOR_STOP */
	MONITOR_END_HALT,    /* poweroff looks the same */
	MONITOR_END_REBOOT,
	MONITOR_END_PANIC,
	MONITOR_END_TRIPLE_FAULT,
	MONITOR_END_ERROR, /* named on stderr */
};

/* No vCPU runs any more, and no disk I/O is in flight. Times are CLOCK_MONOTONIC. */
struct monitor_ended {
	struct monitor_message message;
	uint32_t reason;
	uint32_t lost_writes; /* why the host failed a write to a disk that is kept; or 0 */
	uint64_t created_ns, loaded_ns, first_instruction_ns;
	char counters[MONITOR_COUNTERS_BYTES];	 /* lines of "name value" */
	char cmdline[2 * MONITOR_CMDLINE_BYTES]; /* all that the kernel was given */
	uint32_t device_tree_bytes;
	uint8_t device_tree[MONITOR_DEVICE_TREE_BYTES];
};

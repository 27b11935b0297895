/* Reads the forms that settings' values take. */
#pragma once

#include <netinet/in.h>

#include "common/buf.h"
#include "sandbox/settings/context.h"

#define NAME_MAX_BYTES 63

struct value {
	const char *text;
	const tinyvm_context *context;
	const char *base_dir; /* for relative paths; NULL for the context's working directory */
	uint64_t number;
	/* If a parser writes here, this is stored in place of the text. It ends with a NUL. */
	struct buf canonical;
	bool omitted;	   /* there is nothing to store */
	bool reaches_host; /* it names a file, a variable, a device or an address of the host's */
};

/* The error says what is wrong and gives an example; the caller names the setting. */
typedef int value_parser(struct value *value, struct error *err);

value_parser value_switch, value_cpus, value_memory, value_duration, value_port, value_name,
	value_path, value_output, value_disk, value_image, value_kernel, value_env, value_workdir,
	value_net, value_address, value_address_with_prefix, value_window, value_keys, value_line,
	value_share, value_rule, value_secret, value_endpoint, value_publish, value_disk_size,
	value_offset, value_start_mode, value_checkpoint, value_label, value_rate, value_operations,
	value_cpu_share;

/* machine_values.c */
value_parser value_mac, value_vsock, value_cid, value_console_text, value_guest_port;
/* Of [ADDRESS:]PORT. The address is 0 if there is none, and the port is 0 if the text is bad. */
struct sockaddr_in guest_port_parse(const char *text);

/* The parts of HOST_DIR:GUEST_DIR[:ro]. `guest` is NULL if it has no such form. */
struct share {
	size_t host_length, guest_length;
	const char *guest;
	bool read_only;
};

struct share share_split(const char *text);

/* The parts of FILE[:ro]. */
struct disk {
	size_t path_length;
	bool read_only;
};

struct disk disk_split(const char *text);

#define NET_TAP_PREFIX "tap:"

#define MAX_PUBLISHED_PORTS 64

struct publication {
	char address[INET6_ADDRSTRLEN]; /* of either family; empty for both loopbacks */
	uint16_t host_port, guest_port;
};

int publication_parse(const char *text, struct publication *publication, struct error *err);

/* FNV-1a. Stored names are made from it, so it never changes. */
uint64_t text_hash(const char *text);

bool name_is_valid(const char *name);
/* Fails unless it can name a `what`, such as "sandbox". */
int name_check(const char *name, const char *what, struct error *err);
/* Whether IMAGE names a stored image rather than a file. */
bool image_is_name(const char *image);

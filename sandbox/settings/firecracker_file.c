/* Checks each field of a Firecracker configuration against a table, and turns it into settings. */
#include "sandbox/settings/firecracker_file.h"

#include <fcntl.h>
#include <jansson.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "common/io.h"

#define MAX_FILE_BYTES MIB
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define PLACE_BYTES 64
/* What Firecracker 1.16 gives a guest if the file does not say. */
#define DEFAULT_ARGUMENTS \
	"reboot=k panic=1 nomodule 8250.nr_uarts=0 i8042.noaux i8042.nomux i8042.dumbkbd swiotlb=noforce"
#define DEFAULT_CPUS 1
#define DEFAULT_MEMORY_MIB 128

enum kind {
	TEXT,
	NUMBER,
	SWITCH,
	OBJECT,
	LIST,
	LACKED, /* only null, false or something empty will do */
};

/* A table of them ends with a NULL name. */
struct field {
	const char *name;
	enum kind kind;
	bool is_required;
	const char *choices; /* of a text, each between spaces; or NULL */
	const char *lack;    /* why any other value is refused */
};

#define REQUIRED .is_required = true
#define NO_LIMITS .lack = "tinyvm has no rate limiter"

static const struct field top_fields[] = {
	{"boot-source", OBJECT, REQUIRED},
	{"drives", LIST, .is_required = false},
	{"machine-config", OBJECT, .is_required = false},
	{"network-interfaces", LIST, .is_required = false},
	{"vsock", OBJECT, .is_required = false},
	{"balloon", LACKED, .lack = "a bare machine has no balloon"},
	{"cpu-config", LACKED, .lack = "tinyvm has no CPU templates"},
	{"entropy", LACKED, .lack = "tinyvm has no entropy device"},
	{"logger", LACKED, .lack = "tinyvm writes no such log"},
	{"memory-hotplug", LACKED, .lack = "tinyvm has no virtio-mem device"},
	{"metrics", LACKED, .lack = "tinyvm has --timeline in its place"},
	{"mmds-config", LACKED, .lack = "tinyvm has no metadata service"},
	{"pmem", LACKED, .lack = "tinyvm has no pmem device"},
	{0},
};

static const struct field boot_fields[] = {
	{"kernel_image_path", TEXT, REQUIRED},
	{"initrd_path", TEXT, .is_required = false},
	{"boot_args", TEXT, .is_required = false},
	{0},
};

static const struct field machine_fields[] = {
	{"vcpu_count", NUMBER, REQUIRED},
	{"mem_size_mib", NUMBER, REQUIRED},
	{"smt", LACKED, .lack = "each of tinyvm's vCPUs is a core"},
	{"cpu_template", TEXT, .choices = " None ", .lack = "tinyvm has no CPU templates"},
	{"track_dirty_pages", LACKED, .lack = "tinyvm keeps no log of dirty pages"},
	{"huge_pages", TEXT, .choices = " None Transparent ",
	 .lack = "tinyvm uses transparent huge pages"},
	{"gdb_socket_path", LACKED, .lack = "tinyvm has no debugger's socket"},
	{0},
};

static const struct field drive_fields[] = {
	{"drive_id", TEXT, REQUIRED},
	{"is_root_device", SWITCH, REQUIRED},
	{"socket", LACKED, .lack = "tinyvm has no vhost-user disks"},
	{"path_on_host", TEXT, REQUIRED},
	{"is_read_only", SWITCH, .is_required = false},
	{"partuuid", TEXT, .is_required = false},
	{"cache_type", TEXT, .choices = " Unsafe Writeback ", .lack = "it is Unsafe or Writeback"},
	{"io_engine", TEXT, .choices = " Sync Async ", .lack = "it is Sync or Async"},
	{"rate_limiter", LACKED, NO_LIMITS},
	{0},
};

static const struct field interface_fields[] = {
	{"iface_id", TEXT, REQUIRED},
	{"host_dev_name", TEXT, REQUIRED},
	{"guest_mac", TEXT, .is_required = false},
	{"mtu", LACKED, .lack = "the guest gets the TAP device's own MTU"},
	{"rx_rate_limiter", LACKED, NO_LIMITS},
	{"tx_rate_limiter", LACKED, NO_LIMITS},
	{0},
};

static const struct field vsock_fields[] = {
	{"vsock_id", TEXT, .is_required = false},
	{"guest_cid", NUMBER, REQUIRED},
	{"uds_path", TEXT, REQUIRED},
	{0},
};

struct reading {
	ini_setting_fn *take;
	void *context;
	struct error *err;
	char place[PLACE_BYTES]; /* of the object at hand, with its dot, as in "drives[0]." */
};

/* NULL for JSON's null too. */
static const json_t *member(const json_t *object, const char *name)
{
	const json_t *value = json_object_get(object, name);

	return json_is_null(value) ? NULL : value;
}

static const char *text_of(const json_t *object, const char *name)
{
	return json_string_value(member(object, name));
}

/* An empty object asks for a device with its defaults, but an empty rate limiter limits nothing. */
static bool is_unused(const struct field *field, const json_t *value)
{
	const char *key;
	json_t *inner;

	if (!json_is_object(value))
		return json_is_false(value) || (json_is_array(value) && !json_array_size(value));
	json_object_foreach ((json_t *)value, key, inner) {
		if (!json_is_null(inner))
			return false;
	}
	return strstr(field->name, "rate_limiter");
}

static bool is_a_choice(const struct field *field, const char *text)
{
	char word[32];

	return !strchr(text, ' ') &&
	       snprintf(word, sizeof(word), " %s ", text) < (int)sizeof(word) &&
	       strstr(field->choices, word);
}

static int check_field(const struct reading *in, const struct field *field, const json_t *value)
{
	static const char *const kinds[] = {"a string", "a whole number", "true or false",
					    "an object", "a list"};
	const bool fits[] = {json_is_string(value), json_is_integer(value), json_is_boolean(value),
			     json_is_object(value), json_is_array(value),   true};

	if (!value)
		return field->is_required ? error_set(in->err, EINVAL, "%s%s is missing", in->place,
						      field->name)
					  : 0;
	if (!fits[field->kind])
		return error_set(in->err, EINVAL, "%s%s must be %s", in->place, field->name,
				 kinds[field->kind]);
	if (field->kind == LACKED ? !is_unused(field, value)
				  : field->choices && !is_a_choice(field, json_string_value(value)))
		return error_set(in->err, ENOTSUP, "%s%s cannot be honoured: %s; leave it out",
				 in->place, field->name, field->lack);
	return 0;
}

static const char *field_name(size_t index, void *fields)
{
	return ((const struct field *)fields)[index].name;
}

static int check_key(const struct reading *in, const struct field *fields, const char *key)
{
	for (const struct field *field = fields; field->name; field++) {
		if (!strcmp(field->name, key))
			return 0;
	}
	const char *nearest = text_nearest(key, field_name, (void *)fields);

	if (nearest)
		return error_set(in->err, EINVAL, "%s%.80s is not known; did you mean %s?",
				 in->place, key, nearest);
	return error_set(in->err, EINVAL, "%s%.80s is not known; leave it out", in->place, key);
}

/* Makes it the object at hand, and checks its fields. */
PRINTF_LIKE(4)
static int enter(struct reading *in, const json_t *object, const struct field *fields,
		 const char *format, ...)
{
	const char *key;
	json_t *value;
	va_list args;

	va_start(args, format);
	int length = vsnprintf(in->place, sizeof(in->place), format, args);

	va_end(args);
	if (!json_is_object(object))
		return error_set(in->err, EINVAL, "%.*s must be an object", length ? length - 1 : 2,
				 length ? in->place : "it");
	json_object_foreach ((json_t *)object, key, value) {
		if (check_key(in, fields, key) < 0)
			return -1;
	}
	for (const struct field *field = fields; field->name; field++) {
		if (check_field(in, field, member(object, field->name)) < 0)
			return -1;
	}
	return 0;
}

/* Sets `key` on account of a field of the object at hand. */
PRINTF_LIKE(4)
static int set(const struct reading *in, const char *field, const char *key, const char *format,
	       ...)
{
	AUTO_FREE char *text = NULL;
	va_list args;

	va_start(args, format);
	if (vasprintf(&text, format, args) < 0)
		text = NULL;
	va_end(args);
	if (!text)
		return error_set(in->err, ENOMEM, "out of memory");
	if (!*text)
		return error_set(in->err, EINVAL, "%s%s is empty", in->place, field);
	if (in->take(in->context, key, text, NULL, in->err) < 0)
		return error_prefix(in->err, "%s%s", in->place, field);
	return 0;
}

/* A bare name could be taken for a word such as "min" or "none". */
static int set_path(const struct reading *in, const json_t *object, const char *field,
		    const char *key, const char *ending)
{
	const char *path = text_of(object, field);

	if (!path)
		return 0;
	return set(in, field, key, "%s%s%s", *path && *path != '/' ? "./" : "", path,
		   *path ? ending : "");
}

static int read_machine(struct reading *in, const json_t *machine)
{
	json_int_t cpus = DEFAULT_CPUS, memory_mib = DEFAULT_MEMORY_MIB;

	if (machine) {
		if (enter(in, machine, machine_fields, "machine-config.") < 0)
			return -1;
		cpus = json_integer_value(member(machine, "vcpu_count"));
		memory_mib = json_integer_value(member(machine, "mem_size_mib"));
	}
	if (set(in, "vcpu_count", "cpus", "%" JSON_INTEGER_FORMAT, cpus) < 0)
		return -1;
	return set(in, "mem_size_mib", "mem", "%" JSON_INTEGER_FORMAT "M", memory_mib);
}

/* The root drive comes first, wherever it stands in the list. */
static int read_drives(struct reading *in, const json_t *drives, const json_t **root)
{
	const json_t *drive;
	size_t i;

	for (int wants_root = 1; wants_root >= 0; wants_root--) {
		json_array_foreach (drives, i, drive) {
			if (enter(in, drive, drive_fields, "drives[%zu].", i) < 0)
				return -1;
			if (json_is_true(member(drive, "is_root_device")) != wants_root)
				continue;
			if (wants_root && *root)
				return error_set(
					in->err, EINVAL,
					"%sis_root_device: another drive is the root already",
					in->place);
			*root = wants_root ? drive : *root;
			if (set_path(in, drive, "path_on_host", "disk",
				     json_is_true(member(drive, "is_read_only")) ? ":ro" : ":rw") <
			    0)
				return -1;
		}
	}
	return 0;
}

/* Firecracker puts its own arguments after the file's, but before any that are for init. */
static int read_boot_source(struct reading *in, const json_t *source, const json_t *root)
{
	AUTO_BUF struct buf added = {0};

	if (enter(in, source, boot_fields, "boot-source.") < 0 ||
	    set_path(in, source, "kernel_image_path", "kernel", "") < 0 ||
	    set_path(in, source, "initrd_path", "initrd", "") < 0)
		return -1;
	const char *given = text_of(source, "boot_args"), *uuid = text_of(root, "partuuid");
	const char *arguments = given ? given : DEFAULT_ARGUMENTS;
	const char *for_init = strstr(arguments, " -- ");

	buf_printf(&added, "%spci=off", *arguments ? " " : "");
	if (root)
		buf_printf(&added, " root=%s%s %s", uuid ? "PARTUUID=" : "/dev/vda",
			   uuid ? uuid : "",
			   json_is_true(member(root, "is_read_only")) ? "ro" : "rw");
	if (added.failed)
		return error_set(in->err, ENOMEM, "out of memory");
	return set(in, "boot_args", "replace-cmdline", "%.*s%s%s",
		   (int)(for_init ? (size_t)(for_init - arguments) : strlen(arguments)), arguments,
		   (const char *)buf_data(&added), for_init ? for_init : "");
}

static int read_interfaces(struct reading *in, const json_t *interfaces)
{
	const json_t *interface = json_array_get(interfaces, 0);
	const char *mac = text_of(interface, "guest_mac");

	if (json_array_size(interfaces) > 1)
		return error_set(
			in->err, ENOTSUP,
			"network-interfaces[1] cannot be honoured: tinyvm has one network device; leave it out");
	if (!interface)
		return 0;
	if (enter(in, interface, interface_fields, "network-interfaces[0].") < 0 ||
	    set(in, "host_dev_name", "net", "tap:%s", text_of(interface, "host_dev_name")) < 0)
		return -1;
	return mac ? set(in, "guest_mac", "mac", "%s", mac) : 0;
}

static int read_vsock(struct reading *in, const json_t *vsock)
{
	if (!vsock)
		return set(in, "vsock", "vsock", "none");
	if (enter(in, vsock, vsock_fields, "vsock.") < 0 ||
	    set_path(in, vsock, "uds_path", "vsock", "") < 0)
		return -1;
	return set(in, "guest_cid", "vsock-cid", "%" JSON_INTEGER_FORMAT,
		   json_integer_value(member(vsock, "guest_cid")));
}

static int read_text(struct reading *in, const char *text, size_t size_bytes)
{
	size_t mark_bytes = strncmp(text, BYTE_ORDER_MARK, 3) ? 0 : 3;
	const json_t *root = NULL;
	json_error_t fault;
	json_auto_t *top = json_loadb(text + mark_bytes, size_bytes - mark_bytes,
				      JSON_REJECT_DUPLICATES, &fault);

	if (!top && memchr(text, '\0', size_bytes))
		return error_set(in->err, EINVAL, "it is UTF-16, or not text; save it as UTF-8");
	if (!top)
		return error_set(in->err, EINVAL, "line %d is not JSON: %s", fault.line,
				 fault.text);
	if (enter(in, top, top_fields, "%s", "") < 0 ||
	    read_machine(in, member(top, "machine-config")) < 0 ||
	    read_drives(in, member(top, "drives"), &root) < 0 ||
	    read_boot_source(in, member(top, "boot-source"), root) < 0 ||
	    read_interfaces(in, member(top, "network-interfaces")) < 0)
		return -1;
	return read_vsock(in, member(top, "vsock"));
}

int firecracker_file_read(const char *path, ini_setting_fn *take, void *context, struct error *err)
{
	struct reading in = {take, context, err, ""};
	AUTO_BUF struct buf text = {0};

	if (io_read_file(AT_FDCWD, path, MAX_FILE_BYTES, &text) < 0)
		return error_sys(err, "cannot read %s", path);
	if (!buf_size(&text))
		return error_set(err, EINVAL, "%s is empty", path);
	if (read_text(&in, (const char *)buf_data(&text), buf_size(&text)) < 0)
		return error_prefix(err, "%s", path);
	return 0;
}

/* Reads the forms that settings' values take. */
#include "sandbox/settings/values.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <net/if.h>
#include <stdio.h>
#include <string.h>

#include "common/monitor_proto.h"
#include "contracts/rule.h"
#include "sandbox/settings/spec.h"

#define DIGITS "0123456789"
#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define MIN_SIZE_BYTES (64 * MIB)
#define MAX_MEMORY_BYTES (64 * GIB)
#define MAX_ROOT_BYTES (4096 * GIB)
#define MAX_OPERATIONS 100000000
#define MAX_LABEL_BYTES 1024
#define MAX_DURATION_MS (UINT64_C(3650) * 24 * 3600 * 1000)

struct unit {
	const char *names; /* each between spaces */
	uint64_t scale;
};

static bool is_one_of(const char *word, const char *names)
{
	size_t length = strlen(word);

	for (const char *at = names; at && !strchr(word, ' '); at = strchr(at + 1, ' ')) {
		if (!strncasecmp(at + 1, word, length) && at[1 + length] == ' ')
			return true;
	}
	return false;
}

/* A decimal number and a unit, whatever the locale. Too large a value gives UINT64_MAX. */
static bool parse_scaled(const char *text, const struct unit *units, uint64_t *result)
{
	double number = 0, place = 1;
	size_t digits = 0;

	for (; isdigit((unsigned char)*text); text++, digits++)
		number = number * 10 + (*text - '0');
	if (*text == '.') {
		for (text++; isdigit((unsigned char)*text); text++, digits++)
			number += (*text - '0') * (place /= 10);
	}
	text += strspn(text, " ");
	for (; digits && units->names; units++) {
		double scaled = number * (double)units->scale + 0.5;

		if (is_one_of(text, units->names)) {
			*result = scaled < 0x1p63 ? (uint64_t)scaled : UINT64_MAX;
			*result += !*result && number > 0;
			return true;
		}
	}
	return false;
}

static bool parse_whole(const char *text, const char *end, uint64_t low, uint64_t high,
			uint64_t *result)
{
	size_t digits = strspn(text, DIGITS);

	*result = strtoull(text, NULL, 10);
	return digits && text + digits == (end ? end : strchr(text, '\0')) && *result >= low &&
	       *result <= high;
}

int value_switch(struct value *value, struct error *err)
{
	value->number = is_one_of(value->text, " true yes on 1 ");
	if (!value->number && !is_one_of(value->text, " false no off 0 "))
		return error_set(err, EINVAL, "write true or false");
	buf_printf(&value->canonical, value->number ? "true" : "false");
	return 0;
}

static int whole_number(struct value *value, uint64_t high, const char *what, struct error *err)
{
	if (!parse_whole(value->text, NULL, 1, high, &value->number))
		return error_set(err, EINVAL, "give %s from 1 to %lu", what, (unsigned long)high);
	buf_printf(&value->canonical, "%lu", (unsigned long)value->number);
	return 0;
}

int value_cpus(struct value *value, struct error *err)
{
	return whole_number(value, MONITOR_MAX_CPUS, "a whole number", err);
}

int value_port(struct value *value, struct error *err)
{
	return whole_number(value, UINT16_MAX, "a port", err);
}

static int read_size(const char *text, uint64_t *size_bytes, struct error *err)
{
	static const struct unit units[] = {{" k kb kib ki ", KIB},
					    {" m mb mib mi ", MIB},
					    {" g gb gib gi ", GIB},
					    {" t tb tib ti ", 1024 * GIB},
					    {0}};

	if (!text[strspn(text, DIGITS ".")])
		return error_set(err, EINVAL, "a size needs a unit, as in 512M or 2G");
	if (!parse_scaled(text, units, size_bytes))
		return error_set(err, EINVAL, "that is not a size; write it as in 512M or 1.5G");
	return 0;
}

int value_rate(struct value *value, struct error *err)
{
	size_t length = strlen(value->text);
	AUTO_FREE char *size = strndup(
		value->text,
		length > 2 && !strcmp(value->text + length - 2, "/s") ? length - 2 : length);

	if (!size)
		return error_set(err, ENOMEM, "out of memory");
	if (read_size(size, &value->number, err) < 0)
		return -1;
	return value->number < KIB || value->number > 1024 * GIB
		       ? error_set(err, EINVAL, "give from 1K to 1T")
		       : 0;
}

int value_operations(struct value *value, struct error *err)
{
	return whole_number(value, MAX_OPERATIONS, "a whole number", err);
}

int value_cpu_share(struct value *value, struct error *err)
{
	const char *sign = strchr(value->text, '%');

	if (!sign || sign[1] ||
	    !parse_whole(value->text, sign, 1, (uint64_t)100 * MONITOR_MAX_CPUS, &value->number))
		return error_set(err, EINVAL,
				 "give a whole percentage of one CPU, as in 50%% or 200%%");
	return 0;
}

int value_label(struct value *value, struct error *err)
{
	if (*value->text == '=' || !strchr(value->text, '='))
		return error_set(err, EINVAL, "write KEY=VALUE");
	if (strlen(value->text) > MAX_LABEL_BYTES)
		return error_set(err, EINVAL, "a label has at most %d bytes", MAX_LABEL_BYTES);
	return value_line(value, err);
}

/* In whole MiB. */
static int size_up_to(struct value *value, uint64_t high, const char *range, struct error *err)
{
	if (read_size(value->text, &value->number, err) < 0)
		return -1;
	if (value->number < MIN_SIZE_BYTES || value->number > high)
		return error_set(err, EINVAL, "give from %s", range);
	value->number = ALIGN_UP(value->number, MIB);
	bool whole = value->number % GIB == 0;

	buf_printf(&value->canonical, "%lu%c", (unsigned long)(value->number / (whole ? GIB : MIB)),
		   whole ? 'G' : 'M');
	return 0;
}

int value_memory(struct value *value, struct error *err)
{
	return size_up_to(value, MAX_MEMORY_BYTES, "64M to 64G", err);
}

int value_disk_size(struct value *value, struct error *err)
{
	return size_up_to(value, MAX_ROOT_BYTES, "64M to 4T", err);
}

int value_checkpoint(struct value *value, struct error *err)
{
	return strcmp(value->text, "none")
		       ? size_up_to(value, MAX_ROOT_BYTES, "64M to 4T, or none", err)
		       : 0;
}

int value_duration(struct value *value, struct error *err)
{
	static const struct unit units[] = {
		{" ms ", 1},	      {"  s sec ", 1000},	 {" m min ", 60 * 1000},
		{" h ", 3600 * 1000}, {" d ", 24 * 3600 * 1000}, {0}};

	if (!parse_scaled(value->text, units, &value->number) || value->number > MAX_DURATION_MS)
		return error_set(err, EINVAL,
				 "that is not a duration; write it as in 30s, 5m or 1.5h");
	return 0;
}

bool name_is_valid(const char *name)
{
	return *name && strchr(LETTERS DIGITS, *name) && strlen(name) <= NAME_MAX_BYTES &&
	       !name[strspn(name, LETTERS DIGITS "._-")];
}

int value_offset(struct value *value, struct error *err)
{
	size_t length = strspn(value->text, DIGITS);

	value->number = strtoull(value->text, NULL, 10);
	return length > 19 || value->text[length]
		       ? error_set(err, EINVAL, "write a number of bytes, as in 4096")
		       : 0;
}

int value_name(struct value *value, struct error *err)
{
	if (name_is_valid(value->text))
		return 0;
	return error_set(
		err, EINVAL,
		"a name is up to %d letters, digits, '.', '_' and '-', and starts with a letter or digit",
		NAME_MAX_BYTES);
}

int name_check(const char *name, const char *what, struct error *err)
{
	if (value_name(&(struct value){.text = name}, err) < 0)
		return error_prefix(err, "'%.200s' cannot name a %s", name, what);
	return 0;
}

int value_path(struct value *value, struct error *err)
{
	const char *path = value->text, *base = value->base_dir;
	const char *home = context_variable(value->context, "HOME");
	char directory[PATH_MAX];

	value->reaches_host = true;
	if (*path == '/')
		return 0;
	if (!strncmp(path, "~/", 2) && home && *home == '/') {
		base = home;
		path += 2;
	}
	if (!base && context_directory(value->context, directory, err) < 0)
		return -1;
	if (!base)
		base = directory;
	buf_printf(&value->canonical, "%s/%s", strcmp(base, "/") ? base : "",
		   path + (strncmp(path, "./", 2) ? 0 : 2));
	return 0;
}

int value_output(struct value *value, struct error *err)
{
	return strcmp(value->text, "-") ? value_path(value, err) : 0;
}

int value_disk(struct value *value, struct error *err)
{
	if (!strcmp(value->text, ":ro") || !strcmp(value->text, ":rw"))
		return error_set(err, EINVAL, "name a file, as in data.img:ro");
	return value_path(value, err);
}

bool image_is_name(const char *image)
{
	return !strchr(image, '/') && strcspn(image, ".") >= strcspn(image, ":");
}

int value_image(struct value *value, struct error *err)
{
	return image_is_name(value->text) ? 0 : value_path(value, err);
}

int value_kernel(struct value *value, struct error *err)
{
	bool shipped = !strcmp(value->text, "default") || !strcmp(value->text, "min") ||
		       !strcmp(value->text, "containers");

	return shipped ? 0 : value_path(value, err);
}

int value_env(struct value *value, struct error *err)
{
	if (*value->text == '=' || strcspn(value->text, " \t\n\"'") < strcspn(value->text, "="))
		return error_set(err, EINVAL,
				 "write NAME=VALUE, or NAME to pass on your own value");
	if (strchr(value->text, '='))
		return 0;
	const char *own = context_variable(value->context, value->text);

	value->reaches_host = true;
	value->omitted = !own;
	if (own)
		buf_printf(&value->canonical, "%s=%s", value->text, own);
	return 0;
}

int value_workdir(struct value *value, struct error *err)
{
	return *value->text == '/' ? 0
				   : error_set(err, EINVAL, "give an absolute path in the guest");
}

int value_start_mode(struct value *value, struct error *err)
{
	static const char *const names[] = {
		[START_MODE_AUTO] = "auto", [START_MODE_COLD] = "cold", [START_MODE_WARM] = "warm"};

	for (value->number = 0; value->number < ARRAY_SIZE(names); value->number++) {
		if (!strcasecmp(value->text, names[value->number])) {
			buf_printf(&value->canonical, "%s", names[value->number]);
			return 0;
		}
	}
	return error_set(err, EINVAL, "write auto, cold or warm");
}

int value_net(struct value *value, struct error *err)
{
	const char *text = value->text;

	if (is_one_of(text, " public none ")) {
		buf_printf(&value->canonical, strcasecmp(text, "none") ? "public" : "none");
		return 0;
	}
	if (strncmp(text, NET_TAP_PREFIX, strlen(NET_TAP_PREFIX)) != 0)
		return error_set(err, EINVAL, "write public, none or tap:NAME");
	const char *device = text + strlen(NET_TAP_PREFIX);

	value->reaches_host = true;
	if (!*device || strlen(device) >= IFNAMSIZ || strpbrk(device, "/%: \t\n"))
		return error_set(err, EINVAL, "that is not the name of a network device");
	return 0;
}

int value_address(struct value *value, struct error *err)
{
	struct in_addr address;

	if (inet_pton(AF_INET, value->text, &address) == 1)
		return 0;
	return error_set(err, EINVAL, "give an IPv4 address, as in 192.0.2.1");
}

int value_address_with_prefix(struct value *value, struct error *err)
{
	const char *slash = strchr(value->text, '/');
	AUTO_FREE char *text = slash ? strndup(value->text, (size_t)(slash - value->text)) : NULL;

	if (text && value_address(&(struct value){.text = text}, err) == 0 &&
	    parse_whole(slash + 1, NULL, 1, 32, &value->number))
		return 0;
	return error_set(err, EINVAL, "give an IPv4 address and a prefix, as in 192.0.2.2/24");
}

/* The number is the rows times 65536, plus the columns. */
int value_window(struct value *value, struct error *err)
{
	const char *x = strchr(value->text, 'x');
	uint64_t rows, columns;

	if (!x || !parse_whole(value->text, x, 1, UINT16_MAX, &rows) ||
	    !parse_whole(x + 1, NULL, 1, UINT16_MAX, &columns))
		return error_set(err, EINVAL, "write ROWSxCOLUMNS, as in 24x80");
	value->number = rows << 16 | columns;
	return 0;
}

/* The number holds the keys' bytes, the first one lowest. */
int value_keys(struct value *value, struct error *err)
{
	const char *text = value->text;

	if (!strcasecmp(text, "none"))
		return 0;
	for (unsigned shift = 0; shift < 32 && *text; shift += 8) {
		bool control = !strncasecmp(text, "ctrl-", 5);
		const char *key = text + (control ? 5 : 0);

		if (!*key || !(control ? strchr(LETTERS "\\]^_", *key) != NULL
				       : isgraph((unsigned char)*key)))
			break;
		value->number |= (uint64_t)(control ? *key & 0x1f : *key) << shift;
		if (!key[1])
			return 0;
		text = key[1] == ',' ? key + 2 : "";
	}
	return error_set(err, EINVAL, "give up to four keys, as in ctrl-p,ctrl-q, or none");
}

int value_line(struct value *value, struct error *err)
{
	return strpbrk(value->text, "\r\n") ? error_set(err, EINVAL, "it must be one line") : 0;
}

struct disk disk_split(const char *text)
{
	size_t length = strlen(text);
	const char *mode = text + length - MIN(length, strlen(":ro"));
	bool read_only = !strcmp(mode, ":ro");

	return (struct disk){read_only || !strcmp(mode, ":rw") ? (size_t)(mode - text) : length,
			     read_only};
}

struct share share_split(const char *text)
{
	struct disk places = disk_split(text);
	struct share share = {.read_only = places.read_only};
	const char *colon = memrchr(text, ':', places.path_length);

	if (colon && colon > text && colon[1] == '/') {
		share.host_length = (size_t)(colon - text);
		share.guest = colon + 1;
		share.guest_length = places.path_length - share.host_length - 1;
	}
	return share;
}

int value_share(struct value *value, struct error *err)
{
	struct share share = share_split(value->text);

	if (!share.guest || strspn(share.guest, "/.") == share.guest_length)
		return error_set(
			err, EINVAL,
			"write HOST_DIR:GUEST_DIR[:ro], with an absolute GUEST_DIR other than /, as in .:/work");
	return value_path(value, err);
}

/* A name never leads to the host or its private networks, unless an address rule allows them. */
int value_rule(struct value *value, struct error *err)
{
	struct rule rule;

	if (rule_parse(&rule, value->text, err) < 0)
		return -1;
	value->reaches_host = !*rule.name;
	return 0;
}

int value_secret(struct value *value, struct error *err)
{
	return rule_parse_binding(&(struct rule_binding){0}, value->text, err);
}

int value_endpoint(struct value *value, struct error *err)
{
	struct rule_binding binding;

	if (rule_parse_binding(&binding, value->text, &(struct error){0}) < 0 ||
	    binding.host_count != 1 || binding.hosts[0].wildcard)
		return error_set(
			err, EINVAL,
			"write NAME@HOST: the variable that may hold a URL, and the one host that it replaces");
	return 0;
}

/* An IPv4 address, or an IPv6 one in brackets. */
static bool parse_host_address(const char *text, size_t length, char address[INET6_ADDRSTRLEN])
{
	bool is_ipv6 = length > 2 && *text == '[' && text[length - 1] == ']';
	struct in6_addr ignored;

	if (length - (is_ipv6 ? 2 : 0) >= INET6_ADDRSTRLEN)
		return false;
	snprintf(address, INET6_ADDRSTRLEN, "%.*s", (int)length - (is_ipv6 ? 2 : 0),
		 text + is_ipv6);
	return inet_pton(is_ipv6 ? AF_INET6 : AF_INET, address, &ignored) == 1;
}

int publication_parse(const char *text, struct publication *publication, struct error *err)
{
	const char *last = strrchr(text, ':');
	const char *after_address = last ? memrchr(text, ':', (size_t)(last - text)) : NULL;
	uint64_t host_port, guest_port;

	*publication = (struct publication){0};
	if ((after_address &&
	     !parse_host_address(text, (size_t)(after_address - text), publication->address)) ||
	    !parse_whole(after_address ? after_address + 1 : text, last, 0, UINT16_MAX,
			 &host_port) ||
	    !parse_whole(last ? last + 1 : text, NULL, 1, UINT16_MAX, &guest_port))
		return error_set(
			err, EINVAL,
			"write [[ADDRESS:]HOST_PORT:]GUEST_PORT, as in 8080:3000 or [::1]:8080:3000");
	publication->host_port = (uint16_t)host_port;
	publication->guest_port = (uint16_t)guest_port;
	return 0;
}

int value_publish(struct value *value, struct error *err)
{
	return publication_parse(value->text, &(struct publication){0}, err);
}

uint64_t text_hash(const char *text)
{
	uint64_t hash = UINT64_C(0xcbf29ce484222325);

	for (; *text; text++)
		hash = (hash ^ (uint8_t)*text) * UINT64_C(0x100000001b3);
	return hash;
}

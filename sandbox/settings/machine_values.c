/* The forms of the settings that only a bare machine has. */
#include <arpa/inet.h>
#include <netinet/ether.h>
#include <stdio.h>
#include <string.h>

#include "common/monitor_proto.h"
#include "sandbox/settings/values.h"

/* 0 unless it is all digits, and at most `high`. */
static uint64_t number_up_to(const char *text, uint64_t high)
{
	uint64_t number = strtoull(text, NULL, 10);

	return text[strspn(text, "0123456789")] || number > high ? 0 : number;
}

int value_mac(struct value *value, struct error *err)
{
	const char *text = value->text;
	struct ether_addr mac;

	if (strlen(text) != strlen("00:00:00:00:00:00") ||
	    text[strspn(text, "0123456789abcdefABCDEF:")] || !ether_aton_r(text, &mac))
		return error_set(err, EINVAL, "write it as in 06:00:ac:10:00:02");
	return 0;
}

int value_vsock(struct value *value, struct error *err)
{
	return strcmp(value->text, "none") ? value_path(value, err) : 0;
}

int value_cid(struct value *value, struct error *err)
{
	value->number = number_up_to(value->text, UINT32_MAX - 1);
	if (value->number < MONITOR_GUEST_CID)
		return error_set(err, EINVAL, "give a whole number from %d to %u",
				 MONITOR_GUEST_CID, UINT32_MAX - 1);
	return 0;
}

int value_console_text(struct value *value, struct error *err)
{
	if (strlen(value->text) > MONITOR_MARKER_BYTES)
		return error_set(err, EINVAL, "give at most %d bytes", MONITOR_MARKER_BYTES);
	return value_line(value, err);
}

struct sockaddr_in guest_port_parse(const char *text)
{
	const char *colon = strchr(text, ':');
	struct sockaddr_in place = {.sin_family = AF_INET};
	char address[INET_ADDRSTRLEN + 1];

	snprintf(address, sizeof(address), "%.*s", (int)strcspn(text, ":"), text);
	if (!colon || inet_pton(AF_INET, address, &place.sin_addr) == 1)
		place.sin_port =
			htons((uint16_t)number_up_to(colon ? colon + 1 : text, UINT16_MAX));
	return place;
}

int value_guest_port(struct value *value, struct error *err)
{
	if (!guest_port_parse(value->text).sin_port)
		return error_set(err, EINVAL, "write a port such as 22, or 172.16.0.2:22");
	return 0;
}

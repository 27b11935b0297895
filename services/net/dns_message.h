/* The little of the DNS wire format (RFC 1035, RFC 6891) that a forwarder must understand. */
#pragma once

#include "common/buf.h"

#define DNS_HEADER_BYTES 12
#define DNS_NAME_MAX_BYTES 255
#define DNS_QUESTION_MAX_BYTES (DNS_NAME_MAX_BYTES + 4)
/* The most that dns_write_query and dns_write_error make: a header, a question and an OPT. */
#define DNS_SHORT_MESSAGE_BYTES (DNS_HEADER_BYTES + DNS_QUESTION_MAX_BYTES + 11)
#define DNS_ADDRESS_RECORD_BYTES 16
/* A name with dots, and its NUL. */
#define DNS_NAME_TEXT_BYTES (DNS_NAME_MAX_BYTES - 1)

enum dns_code {
	DNS_IGNORE = -1, /* not a message to act on */
	DNS_NOERROR = 0,
	DNS_FORMERR = 1,
	DNS_SERVFAIL = 2,
	DNS_NXDOMAIN = 3,
	DNS_NOTIMP = 4,
	DNS_REFUSED = 5,
};

/* All that is kept of a guest's query. No other byte of it reaches a resolver. */
struct dns_query {
	uint16_t id, flags;
	uint8_t question[DNS_QUESTION_MAX_BYTES]; /* an uncompressed name, the type and the class */
	size_t question_bytes;
	uint16_t edns_udp_bytes; /* 0 without EDNS */
	bool wants_dnssec;
};

/* Returns DNS_NOERROR for a query to resolve, else the code for dns_write_error, or DNS_IGNORE. */
enum dns_code dns_parse_query(const uint8_t *message, size_t size_bytes, struct dns_query *query);

/* Each returns the size of the message. */
size_t dns_write_query(const struct dns_query *query, uint16_t id,
		       uint8_t out[DNS_SHORT_MESSAGE_BYTES]);
size_t dns_write_error(const struct dns_query *query, enum dns_code code,
		       uint8_t out[DNS_SHORT_MESSAGE_BYTES]);
/* Says that the name has this IPv4 address, in host byte order, and no other record. */
size_t dns_write_address(const struct dns_query *query, uint32_t address,
			 uint8_t out[DNS_SHORT_MESSAGE_BYTES + DNS_ADDRESS_RECORD_BYTES]);

/* Writes the question's name with dots. A dot or NUL inside a label becomes '?'. */
void dns_format_name(const struct dns_query *query, char text[DNS_NAME_TEXT_BYTES]);

/* The code of an answer to the query as it was sent with `id`. DNS_IGNORE for anything else. */
enum dns_code dns_check_answer(const struct dns_query *query, uint16_t id, const uint8_t *message,
			       size_t size_bytes);

static inline uint16_t dns_get_u16(const uint8_t *bytes)
{
	return (uint16_t)(bytes[0] << 8 | bytes[1]);
}

/* Returns the position after the value. */
static inline uint8_t *dns_put_u16(uint8_t *bytes, uint16_t value)
{
	bytes[0] = (uint8_t)(value >> 8);
	bytes[1] = (uint8_t)value;
	return bytes + 2;
}

/* Parses DNS queries, writes them afresh, and matches answers to them. */
#include "services/net/dns_message.h"

#include <ctype.h>
#include <string.h>

#define FLAG_RESPONSE 0x8000
#define FLAG_OPCODE 0x7800
#define FLAG_RECURSION_DESIRED 0x0100
#define FLAG_RECURSION_AVAILABLE 0x0080
#define FLAG_AUTHENTIC_DATA 0x0020
#define FLAG_CHECKING_DISABLED 0x0010
#define FLAG_CODE 0x000f
#define EDNS_FLAG_DNSSEC_OK 0x8000
#define EDNS_MIN_UDP_BYTES 512
#define EDNS_MAX_UDP_BYTES 4096
#define LABEL_MAX_BYTES 63
#define CLASS_INTERNET 1
#define ANSWER_COUNT_OFFSET 6
#define POINTER_TO_QUESTION (0xc000 | DNS_HEADER_BYTES)
#define ADDRESS_TTL_S 60

enum {
	TYPE_A = 1,
	TYPE_OPT = 41,
	TYPE_IXFR = 251,
	TYPE_AXFR = 252
};

struct header {
	uint16_t id, flags, questions, answers, authorities, additions;
};

static uint16_t take_u16(struct reader *reader)
{
	const uint8_t *bytes = reader_bytes(reader, 2);

	return bytes ? dns_get_u16(bytes) : 0;
}

static struct header take_header(struct reader *reader)
{
	struct header header;

	header.id = take_u16(reader);
	header.flags = take_u16(reader);
	header.questions = take_u16(reader);
	header.answers = take_u16(reader);
	header.authorities = take_u16(reader);
	header.additions = take_u16(reader);
	return header;
}

/* The first name in a message has nothing before it to point at, so compression is an error. */
static bool take_question(struct reader *reader, struct dns_query *query)
{
	const uint8_t *start = reader->data;

	for (uint8_t length; (length = reader_u8(reader));) {
		if (length > LABEL_MAX_BYTES)
			return false;
		reader_bytes(reader, length);
	}
	if (!reader_bytes(reader, 4) || reader->data - start > DNS_QUESTION_MAX_BYTES)
		return false;
	query->question_bytes = (size_t)(reader->data - start);
	memcpy(query->question, start, query->question_bytes);
	return true;
}

/* Its options are left behind. */
static bool take_edns(struct reader *reader, struct dns_query *query)
{
	if (reader_u8(reader) || take_u16(reader) != TYPE_OPT)
		return false;
	uint16_t udp_bytes = take_u16(reader);

	take_u16(reader); /* extended code and version */
	query->wants_dnssec = take_u16(reader) & EDNS_FLAG_DNSSEC_OK;
	query->edns_udp_bytes = MIN(MAX(udp_bytes, EDNS_MIN_UDP_BYTES), EDNS_MAX_UDP_BYTES);
	return reader_bytes(reader, take_u16(reader));
}

enum dns_code dns_parse_query(const uint8_t *message, size_t size_bytes, struct dns_query *query)
{
	struct reader reader = {.data = message, .size_bytes = size_bytes};
	struct header header = take_header(&reader);

	*query = (struct dns_query){.id = header.id};
	if (reader.failed || (header.flags & FLAG_RESPONSE))
		return DNS_IGNORE;
	query->flags = header.flags & (FLAG_OPCODE | FLAG_RECURSION_DESIRED | FLAG_AUTHENTIC_DATA |
				       FLAG_CHECKING_DISABLED);
	/* A resolver may trust the host with updates and zone transfers; the guest gets neither. */
	if (header.flags & FLAG_OPCODE)
		return DNS_NOTIMP;
	if (header.questions != 1 || !take_question(&reader, query))
		return DNS_FORMERR;
	uint16_t type = dns_get_u16(query->question + query->question_bytes - 4);

	if (type == TYPE_AXFR || type == TYPE_IXFR)
		return DNS_REFUSED;
	if (header.answers || header.authorities || header.additions > 1 ||
	    (header.additions && !take_edns(&reader, query)))
		return DNS_FORMERR;
	return DNS_NOERROR;
}

static size_t write_message(const struct dns_query *query, uint16_t id, uint16_t flags,
			    uint8_t *out)
{
	const uint16_t header[] = {id, flags, query->question_bytes != 0,
				   0,  0,     query->edns_udp_bytes != 0};
	const uint16_t edns[] = {TYPE_OPT, query->edns_udp_bytes, 0,
				 query->wants_dnssec ? EDNS_FLAG_DNSSEC_OK : 0, 0};
	uint8_t *end = out;

	for (size_t i = 0; i < ARRAY_SIZE(header); i++)
		end = dns_put_u16(end, header[i]);
	end = mempcpy(end, query->question, query->question_bytes);
	if (query->edns_udp_bytes) {
		*end++ = 0; /* the root name */
		for (size_t i = 0; i < ARRAY_SIZE(edns); i++)
			end = dns_put_u16(end, edns[i]);
	}
	return (size_t)(end - out);
}

size_t dns_write_query(const struct dns_query *query, uint16_t id,
		       uint8_t out[DNS_SHORT_MESSAGE_BYTES])
{
	return write_message(query, id, query->flags, out);
}

size_t dns_write_error(const struct dns_query *query, enum dns_code code,
		       uint8_t out[DNS_SHORT_MESSAGE_BYTES])
{
	int flags =
		(query->flags & ~FLAG_AUTHENTIC_DATA) | FLAG_RESPONSE | FLAG_RECURSION_AVAILABLE;

	return write_message(query, query->id, (uint16_t)(flags | code), out);
}

size_t dns_write_address(const struct dns_query *query, uint32_t address,
			 uint8_t out[DNS_SHORT_MESSAGE_BYTES + DNS_ADDRESS_RECORD_BYTES])
{
	const uint16_t record[] = {POINTER_TO_QUESTION,
				   TYPE_A,
				   CLASS_INTERNET,
				   0,
				   ADDRESS_TTL_S,
				   sizeof(address),
				   (uint16_t)(address >> 16),
				   (uint16_t)address};
	const uint8_t *kind = query->question + query->question_bytes - 4;
	size_t size_bytes = dns_write_error(query, DNS_NOERROR, out);
	size_t offset = DNS_HEADER_BYTES + query->question_bytes;

	if (dns_get_u16(kind) != TYPE_A || dns_get_u16(kind + 2) != CLASS_INTERNET)
		return size_bytes;
	/* The answer goes between the question and the OPT record. */
	memmove(out + offset + sizeof(record), out + offset, size_bytes - offset);
	for (size_t i = 0; i < ARRAY_SIZE(record); i++)
		dns_put_u16(out + offset + 2 * i, record[i]);
	dns_put_u16(out + ANSWER_COUNT_OFFSET, 1);
	return size_bytes + sizeof(record);
}

void dns_format_name(const struct dns_query *query, char text[DNS_NAME_TEXT_BYTES])
{
	char *end = text;

	for (const uint8_t *label = query->question; *label; label += *label + 1) {
		if (end != text)
			*end++ = '.';
		for (size_t i = 1; i <= *label; i++)
			*end++ = (char)(label[i] && label[i] != '.' ? label[i] : '?');
	}
	*end = '\0';
}

static bool is_same_question(const struct dns_query *query, const uint8_t *question)
{
	size_t name_bytes = query->question_bytes - 4;

	for (size_t i = 0; i < name_bytes; i++) {
		if (tolower(question[i]) != tolower(query->question[i]))
			return false;
	}
	return memcmp(question + name_bytes, query->question + name_bytes, 4) == 0;
}

enum dns_code dns_check_answer(const struct dns_query *query, uint16_t id, const uint8_t *message,
			       size_t size_bytes)
{
	struct reader reader = {.data = message, .size_bytes = size_bytes};
	struct header header = take_header(&reader);
	enum dns_code code = header.flags & FLAG_CODE;

	if (reader.failed || header.id != id || !(header.flags & FLAG_RESPONSE))
		return DNS_IGNORE;
	/* Some servers send an error with no question. */
	if (!header.questions && code != DNS_NOERROR && code != DNS_NXDOMAIN)
		return code;
	const uint8_t *question = reader_bytes(&reader, query->question_bytes);

	if (header.questions != 1 || !question || !is_same_question(query, question))
		return DNS_IGNORE;
	return code;
}

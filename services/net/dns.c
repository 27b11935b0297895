/* Takes the guest's DNS messages to a backend, and serves them over UDP. */
#include "services/net/dns.h"

#include "services/net/reply.h"

#define UDP_MAX_BYTES (GUEST_NET_MTU - sizeof(struct iphdr) - sizeof(struct udphdr))

void dns_answer_error(const struct dns_client *client, const struct dns_query *query,
		      enum dns_code code)
{
	uint8_t message[DNS_SHORT_MESSAGE_BYTES];

	client->answer(client, message, dns_write_error(query, code, message));
}

bool dns_serve(struct dns_backend *backend, const struct dns_client *client, const uint8_t *message,
	       size_t size_bytes)
{
	struct dns_query query;
	enum dns_code code = dns_parse_query(message, size_bytes, &query);

	if (code == DNS_NOERROR)
		backend->resolve(backend, &query, client);
	else if (code != DNS_IGNORE)
		dns_answer_error(client, &query, code);
	return code != DNS_IGNORE;
}

static void answer_udp(const struct dns_client *client, const uint8_t *message, size_t size_bytes)
{
	struct udphdr header = {.source = htons(DNS_PORT), .dest = (uint16_t)client->key};

	reply_udp(client->transport, NET_DNS, header, message, MIN(size_bytes, UDP_MAX_BYTES));
}

void dns_serve_udp(struct dns_backend *backend, struct link *link, const struct packet *packet)
{
	struct dns_client client = {answer_udp, link, packet->udp.source, false};

	dns_serve(backend, &client, packet->payload, packet->payload_bytes);
}

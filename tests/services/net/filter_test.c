/* The frame filter, and the refusals that follow from it. */
#include "services/net/reply.h"
#include "tests/services/net/fake_guest.h"

static const uint8_t protocols[] = {IPPROTO_TCP, IPPROTO_UDP, IPPROTO_ICMP};

static enum verdict verdict_on(struct frame frame)
{
	struct packet packet;

	return frame_filter(&frame, &packet);
}

/* Returns false if the guest hears nothing. */
static bool refuse(struct frame frame, struct frame *reply)
{
	static struct link link;
	AUTO_CLOSE int guest = fake_guest_connect(&link);
	struct packet packet;

	assert_int_equal(frame_filter(&frame, &packet), VERDICT_REFUSE);
	reply_refusal(&link, &packet);
	bool answered = fake_guest_receive(guest, reply);

	close(link.fd);
	return answered;
}

static void only_public_addresses_are_forwarded(void **state)
{
	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(protocols); i++) {
		assert_int_equal(verdict_on(frame_to(PUBLIC_ADDRESS, protocols[i], 53)),
				 VERDICT_FORWARD);
		assert_int_equal(verdict_on(frame_to(NET_GATEWAY, protocols[i], 53)),
				 VERDICT_REFUSE);
		assert_int_equal(verdict_on(frame_to(NET_DNS, protocols[i], 54)), VERDICT_REFUSE);
	}
}

static void dns_is_ours_on_udp_and_tcp(void **state)
{
	(void)state;
	assert_int_equal(verdict_on(frame_to(NET_DNS, IPPROTO_UDP, 53)), VERDICT_DNS);
	assert_int_equal(verdict_on(frame_to(NET_DNS, IPPROTO_TCP, 53)), VERDICT_DNS);
	assert_int_equal(verdict_on(frame_to(NET_DNS, IPPROTO_ICMP, 53)), VERDICT_REFUSE);
}

static void dhcp_and_tftp_never_reach_libslirp(void **state)
{
	(void)state;
	assert_int_equal(verdict_on(frame_to(INADDR_BROADCAST, IPPROTO_UDP, 67)), VERDICT_DROP);
	assert_int_equal(verdict_on(frame_to(NET_GATEWAY, IPPROTO_UDP, 67)), VERDICT_REFUSE);
	assert_int_equal(verdict_on(frame_to(NET_GATEWAY, IPPROTO_UDP, 69)), VERDICT_REFUSE);
}

#define ASSERT_VERDICT_WITH(field, value, verdict) \
	do { \
		struct frame changed = frame_to(PUBLIC_ADDRESS, IPPROTO_TCP, 80); \
		changed.field = (value); \
		assert_int_equal(verdict_on(changed), verdict); \
	} while (0)

static void fragments_options_urgent_data_and_other_protocols_are_refused(void **state)
{
	(void)state;
	ASSERT_VERDICT_WITH(ip.frag_off, htons(IP_DF), VERDICT_FORWARD);
	ASSERT_VERDICT_WITH(ip.frag_off, htons(IP_MF), VERDICT_REFUSE);
	ASSERT_VERDICT_WITH(ip.ihl, 6, VERDICT_REFUSE);
	ASSERT_VERDICT_WITH(tcp.th_flags, TH_ACK | TH_URG, VERDICT_REFUSE);
	ASSERT_VERDICT_WITH(ip.protocol, IPPROTO_GRE, VERDICT_REFUSE);
}

static void spoofed_foreign_and_broken_frames_are_dropped(void **state)
{
	(void)state;
	ASSERT_VERDICT_WITH(ip.saddr, htonl(NET_GUEST + 1), VERDICT_DROP);
	ASSERT_VERDICT_WITH(ethernet.ether_type, htons(ETHERTYPE_IPV6), VERDICT_DROP);
	ASSERT_VERDICT_WITH(ethernet.ether_type, htons(ETHERTYPE_VLAN), VERDICT_DROP);
	ASSERT_VERDICT_WITH(ip.frag_off, htons(1), VERDICT_DROP);
	ASSERT_VERDICT_WITH(ip.ihl, 4, VERDICT_DROP);
	ASSERT_VERDICT_WITH(ip.tot_len, htons(sizeof(struct frame)), VERDICT_DROP);
	ASSERT_VERDICT_WITH(tcp.th_off, 4, VERDICT_DROP);
	ASSERT_VERDICT_WITH(tcp.th_off, 6, VERDICT_DROP);
}

static void arp_is_answered_for_every_address_but_the_guests(void **state)
{
	struct ether_arp arp = {
		.ea_hdr = {htons(ARPHRD_ETHER), htons(ETHERTYPE_IP), 6, 4, htons(ARPOP_REQUEST)},
		.arp_spa = {10, 0, 2, 15},
		.arp_tpa = {10, 0, 2},
	};
	struct frame frame = {.ethernet.ether_type = htons(ETHERTYPE_ARP)};

	(void)state;
	for (int host = 0; host < 256; host++) {
		arp.arp_tpa[3] = host;
		memcpy((uint8_t *)&frame + ETH_HLEN, &arp, sizeof(arp));
		assert_int_equal(verdict_on(frame), host == 15 ? VERDICT_DROP : VERDICT_ARP);
	}
}

static void a_denied_syn_is_reset_and_a_reset_is_not_answered(void **state)
{
	struct frame frame = frame_to(NET_GATEWAY, IPPROTO_TCP, 80), reply;

	(void)state;
	frame.tcp.th_seq = htonl(99);
	assert_true(refuse(frame, &reply));
	assert_int_equal(reply.tcp.th_flags, TH_RST | TH_ACK);
	assert_int_equal(ntohl(reply.tcp.th_ack), 100);
	assert_int_equal(ntohs(reply.tcp.th_dport), GUEST_PORT);
	frame.tcp.th_flags = TH_RST;
	assert_false(refuse(frame, &reply));
}

static void a_denied_datagram_gets_an_icmp_error(void **state)
{
	struct frame reply;

	(void)state;
	assert_true(refuse(frame_to(NET_GATEWAY, IPPROTO_UDP, 80), &reply));
	assert_int_equal(reply.icmp.type, ICMP_DEST_UNREACH);
	assert_int_equal(reply.icmp.code, ICMP_PKT_FILTERED);
}

static void datagrams_come_in_only_from_allowed_addresses(void **state)
{
	const struct policy policy = {.knows_host = true};
	struct iphdr ip = {.protocol = IPPROTO_UDP, .saddr = htonl(PUBLIC_ADDRESS)};

	(void)state;
	assert_true(filter_admits(&policy, (const uint8_t *)&ip, sizeof(ip)));
	ip.saddr = htonl(NET_GATEWAY);
	assert_false(filter_admits(&policy, (const uint8_t *)&ip, sizeof(ip)));
}

/* Checks the raw bytes, as libslirp would read them, rather than the filter's own parse. */
static void whatever_is_forwarded_is_plain_and_allowed(void **state)
{
	const struct policy policy = {.knows_host = true};
	size_t forwarded = 0;

	(void)state;
	for (int round = 0; round < 300000; round++) {
		struct frame frame = frame_to(random_u32(), protocols[round % 3], 80);
		size_t size_bytes = ETH_HLEN + ntohs(frame.ip.tot_len);
		AUTO_FREE uint8_t *bytes = random_damage(&frame, &size_bytes);
		struct packet packet;

		if (filter_frame(&policy, bytes, size_bytes, &packet) != VERDICT_FORWARD)
			continue;
		const uint8_t *ip = bytes + ETH_HLEN;

		forwarded++;
		assert_memory_equal(ip - 2, "\x08\0\x45", 3);
		assert_true(!(ip[6] & ~0x40) && !ip[7]);
		assert_int_equal(IPV4(ip[12], ip[13], ip[14], ip[15]), NET_GUEST);
		assert_true(policy_allows(&policy, IPV4(ip[16], ip[17], ip[18], ip[19])));
		assert_true(ip[9] == IPPROTO_UDP || (ip[9] == IPPROTO_TCP && !(ip[33] & TH_URG)) ||
			    (ip[9] == IPPROTO_ICMP && ip[20] == ICMP_ECHO));
		assert_true(packet.payload + packet.payload_bytes <= bytes + size_bytes);
	}
	assert_true(forwarded > 50000);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(only_public_addresses_are_forwarded),
		cmocka_unit_test(dns_is_ours_on_udp_and_tcp),
		cmocka_unit_test(dhcp_and_tftp_never_reach_libslirp),
		cmocka_unit_test(fragments_options_urgent_data_and_other_protocols_are_refused),
		cmocka_unit_test(spoofed_foreign_and_broken_frames_are_dropped),
		cmocka_unit_test(arp_is_answered_for_every_address_but_the_guests),
		cmocka_unit_test(a_denied_syn_is_reset_and_a_reset_is_not_answered),
		cmocka_unit_test(a_denied_datagram_gets_an_icmp_error),
		cmocka_unit_test(datagrams_come_in_only_from_allowed_addresses),
		cmocka_unit_test(whatever_is_forwarded_is_plain_and_allowed),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

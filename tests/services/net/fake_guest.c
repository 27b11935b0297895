/* Builds and reads frames for the network tests. */
#include "tests/services/net/fake_guest.h"

#include <sys/socket.h>

struct frame frame_to(uint32_t destination, uint8_t protocol, uint16_t port)
{
	size_t header_bytes =
		protocol == IPPROTO_TCP ? sizeof(struct tcphdr) : sizeof(struct udphdr);
	struct frame frame = {
		.ethernet.ether_type = htons(ETHERTYPE_IP),
		.ip = {.version = IPVERSION,
		       .ihl = 5,
		       .tot_len = htons(sizeof(struct iphdr) + header_bytes),
		       .protocol = protocol,
		       .saddr = htonl(NET_GUEST),
		       .daddr = htonl(destination)},
		.tcp = {.th_sport = htons(GUEST_PORT),
			.th_dport = htons(port),
			.th_off = 5,
			.th_flags = TH_SYN},
	};

	if (protocol == IPPROTO_UDP)
		frame.udp.len = htons(header_bytes);
	if (protocol == IPPROTO_ICMP)
		frame.icmp.type = ICMP_ECHO;
	return frame;
}

enum verdict frame_filter(const struct frame *frame, struct packet *packet)
{
	static const struct policy policy = {.knows_host = true};

	return filter_frame(&policy, (const uint8_t *)frame, sizeof(*frame), packet);
}

int fake_guest_connect(struct link *link)
{
	int ends[2];

	assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, ends), 0);
	*link = (struct link){.fd = ends[0]};
	return ends[1];
}

static uint32_t sum_words(const uint8_t *bytes, size_t size_bytes)
{
	uint32_t sum = 0;

	for (size_t i = 0; i < size_bytes; i += 2)
		sum += bytes[i] << 8 | bytes[i + 1];
	return sum;
}

bool fake_guest_receive(int fd, struct frame *frame)
{
	struct virtio_net_hdr_v1 virtio;
	struct iovec parts[] = {{&virtio, sizeof(virtio)}, {frame, sizeof(*frame)}};
	const uint8_t *ip = (const uint8_t *)frame + ETH_HLEN;

	*frame = (struct frame){0};
	if (readv(fd, parts, ARRAY_SIZE(parts)) < 0)
		return false;
	assert_int_equal(virtio.flags, VIRTIO_NET_HDR_F_DATA_VALID);
	if (ntohs(frame->ethernet.ether_type) != ETHERTYPE_IP)
		return true;
	size_t size_bytes = ntohs(frame->ip.tot_len) - sizeof(struct iphdr);
	uint32_t sum = sum_words(ip + sizeof(struct iphdr), size_bytes);

	if (frame->ip.protocol != IPPROTO_ICMP)
		sum += sum_words(ip + offsetof(struct iphdr, saddr), 8) + frame->ip.protocol +
		       size_bytes;
	assert_int_equal(sum % 0xffff, 0);
	assert_int_equal(sum_words(ip, sizeof(struct iphdr)) % 0xffff, 0);
	return true;
}

uint32_t random_u32(void)
{
	static unsigned short state[3] = {1, 2, 3};

	return (uint32_t)jrand48(state);
}

uint8_t *random_damage(const void *bytes, size_t *size_bytes)
{
	if (random_u32() % 4 == 0)
		*size_bytes = 1 + random_u32() % *size_bytes;
	uint8_t *copy = malloc(*size_bytes);

	memcpy(copy, bytes, *size_bytes);
	for (uint32_t changes = random_u32() % 4; changes; changes--)
		copy[random_u32() % *size_bytes] = (uint8_t)random_u32();
	return copy;
}

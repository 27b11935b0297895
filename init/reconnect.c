/*
 * A restored guest has a new tinyvm-net, which resets an old connection as soon as it hears of it.
 * A program that only reads would never make that happen. So each connection is shown a SYN in its
 * peer's name, which the kernel answers with an ACK to that peer (RFC 5961, 4.2). That needs no
 * kernel option, and does no harm to a connection that is alive.
 */
#include "init/reconnect.h"

#include <arpa/inet.h>
#include <dirent.h>
#include <fcntl.h>
#include <netinet/ip.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "common/io.h"
#include "init/init.h"

#define MAX_TABLE_BYTES (16 * MIB)
#define ADDRESS_DIGITS 8
/* How /proc/net/tcp6 begins an IPv4 address, on a little-endian CPU. */
#define MAPPED_PREFIX "0000000000000000FFFF0000"
/* A burst can overflow a queue, and the kernel answers such a SYN only twice a second. */
#define ROUNDS 3

struct endpoint {
	in_addr_t address;
	uint16_t port;
};

static bool parse_endpoint(const char *text, struct endpoint *endpoint)
{
	char *end;

	if (!strncmp(text, MAPPED_PREFIX, strlen(MAPPED_PREFIX)))
		text += strlen(MAPPED_PREFIX);
	endpoint->address = (in_addr_t)strtoul(text, &end, 16);
	if (end != text + ADDRESS_DIGITS || *end != ':')
		return false;
	endpoint->port = htons((uint16_t)strtoul(end + 1, NULL, 16));
	return true;
}

/* RFC 9293, 3.1. The kernel fills in the IP header's length and checksum. */
static void send_syn(int raw_fd, struct endpoint from, struct endpoint to)
{
	struct {
		struct iphdr ip;
		struct tcphdr tcp;
	} packet = {
		{.version = IPVERSION,
		 .ihl = sizeof(packet.ip) / 4,
		 .ttl = IPDEFTTL,
		 .protocol = IPPROTO_TCP,
		 .saddr = from.address,
		 .daddr = to.address},
		{.source = from.port, .dest = to.port, .doff = sizeof(packet.tcp) / 4, .syn = 1},
	};
	struct sockaddr_in target = {.sin_family = AF_INET, .sin_addr = {to.address}};
	uint16_t words[sizeof(packet) / 2];
	uint32_t sum = IPPROTO_TCP + sizeof(packet.tcp);

	memcpy(words, &packet, sizeof(packet));
	for (size_t i = offsetof(struct iphdr, saddr) / 2; i < ARRAY_SIZE(words); i++)
		sum += ntohs(words[i]);
	while (sum >> 16)
		sum = (sum >> 16) + (sum & 0xffff);
	packet.tcp.check = htons((uint16_t)~sum);
	sendto(raw_fd, &packet, sizeof(packet), 0, (struct sockaddr *)&target, sizeof(target));
}

static bool may_be_waited_on(unsigned long state)
{
	return state == TCP_ESTABLISHED || state == TCP_CLOSE_WAIT || state == TCP_FIN_WAIT1 ||
	       state == TCP_FIN_WAIT2;
}

/* The table is read whole first, since it skips entries if others vanish meanwhile. */
static size_t probe_table(int raw_fd, const char *path)
{
	AUTO_BUF struct buf table = {0};
	size_t count = 0;

	if (io_read_file(AT_FDCWD, path, MAX_TABLE_BYTES, &table) < 0)
		return 0;
	for (char *rest = (char *)buf_data(&table), *line; (line = strsep(&rest, "\n"));) {
		char own_text[40], peer_text[40], state[3];
		struct endpoint own, peer;

		if (sscanf(line, "%*s %39s %39s %2s", own_text, peer_text, state) == 3 &&
		    may_be_waited_on(strtoul(state, NULL, 16)) && parse_endpoint(own_text, &own) &&
		    parse_endpoint(peer_text, &peer) &&
		    ntohl(peer.address) >> IN_CLASSA_NSHIFT != IN_LOOPBACKNET) {
			send_syn(raw_fd, peer, own);
			count++;
		}
	}
	return count;
}

static size_t probe_namespace(void)
{
	AUTO_CLOSE int raw_fd = socket(AF_INET, SOCK_RAW, IPPROTO_RAW);

	return probe_table(raw_fd, "/proc/self/net/tcp") +
	       probe_table(raw_fd, "/proc/self/net/tcp6");
}

static bool enter_unless_seen(const char *pid, struct buf *seen)
{
	char path[NAME_MAX + sizeof("/proc//ns/net")];
	struct stat st;

	snprintf(path, sizeof(path), "/proc/%s/ns/net", pid);
	AUTO_CLOSE int fd = open(path, O_RDONLY);

	if (fd < 0 || fstat(fd, &st) < 0)
		return false;
	for (struct reader list = {buf_data(seen), buf_size(seen), false}; list.size_bytes;) {
		if (reader_u64(&list) == st.st_ino)
			return false;
	}
	buf_put_u64(seen, st.st_ino);
	return !seen->failed && setns(fd, CLONE_NEWNET) == 0;
}

/* Containers have tables of their own. A kernel without namespaces has just the one. */
static size_t probe_all(void)
{
	AUTO_BUF struct buf seen = {0};
	DIR *processes = opendir("/proc");
	size_t count = 0;

	for (const struct dirent *entry; processes && (entry = readdir(processes));) {
		if (strtoul(entry->d_name, NULL, 10) && enter_unless_seen(entry->d_name, &seen))
			count += probe_namespace();
	}
	if (processes)
		closedir(processes);
	return buf_size(&seen) ? count : probe_namespace();
}

static bool has_been_silent(void)
{
	AUTO_BUF struct buf sent = {0};

	return io_read_file(AT_FDCWD, "/sys/class/net/eth0/statistics/tx_packets", 32, &sent) ==
		       0 &&
	       !strcmp((char *)buf_data(&sent), "0\n");
}

void network_restored(void)
{
	if (!setup_get("net", 0) || has_been_silent() || fork_worker(STDIN_FILENO))
		return;
	for (int round = 1; probe_all() && round < ROUNDS; round++)
		sleep(1);
	_exit(0);
}

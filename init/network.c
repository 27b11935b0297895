/* Brings up the loopback and the network device, with the address that the keeper chose. */
#include <arpa/inet.h>
#include <fcntl.h>
#include <net/if.h>
#include <net/route.h>
#include <netinet/ether.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>

#include "common/io.h"
#include "init/init.h"

#define DEVICE "eth0"

static struct sockaddr socket_address(in_addr_t address)
{
	union {
		struct sockaddr_in inet;
		struct sockaddr any;
	} both = {.inet = {.sin_family = AF_INET, .sin_addr.s_addr = address}};

	return both.any;
}

static int bring_up(int fd, const char *name)
{
	struct ifreq request = {.ifr_flags = IFF_UP | IFF_MULTICAST};

	snprintf(request.ifr_name, sizeof(request.ifr_name), "%s", name);
	return ioctl(fd, SIOCSIFFLAGS, &request);
}

static int set_address(int fd, const char *address, const char *prefix_bits)
{
	struct ifreq request = {.ifr_name = DEVICE, .ifr_addr = socket_address(inet_addr(address))};
	uint64_t mask = UINT64_C(0xffffffff00000000) >> MIN(strtoul(prefix_bits, NULL, 10), 32);

	if (ioctl(fd, SIOCSIFADDR, &request) < 0)
		return -1;
	request.ifr_netmask = socket_address(htonl((uint32_t)mask));
	return ioctl(fd, SIOCSIFNETMASK, &request);
}

static int set_gateway(int fd, const char *gateway)
{
	struct rtentry route = {.rt_dst = socket_address(INADDR_ANY),
				.rt_genmask = socket_address(INADDR_ANY),
				.rt_gateway = socket_address(inet_addr(gateway)),
				.rt_flags = RTF_UP | RTF_GATEWAY};

	return ioctl(fd, SIOCADDRT, &route);
}

/* Without it the guest sends nothing until a program does, and tinyvm-net need not start. */
static void turn_off_ipv6(void)
{
	AUTO_CLOSE int fd =
		open("/proc/sys/net/ipv6/conf/" DEVICE "/disable_ipv6", O_WRONLY | O_CLOEXEC);

	io_write_all(fd, "1", 1);
}

/* A boot has it from the device. A template's device has no sandbox's. */
static int set_mac(int fd, const char *text)
{
	struct ifreq request = {.ifr_name = DEVICE, .ifr_hwaddr.sa_family = ARPHRD_ETHER};
	struct ether_addr mac = {0};

	ether_aton_r(text, &mac);
	memcpy(request.ifr_hwaddr.sa_data, &mac, sizeof(mac));
	return ioctl(fd, SIOCSIFHWADDR, &request);
}

int network_prepare(struct error *err)
{
	AUTO_CLOSE int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);

	/* The kernel may have no IP. */
	if (fd >= 0 && bring_up(fd, "lo") < 0)
		return error_sys(err, "the guest cannot bring up its loopback");
	return 0;
}

int network_configure(struct error *err)
{
	const char *mode = setup_get("net", 0), *gateway = setup_get("gateway", 0);
	const char *address = setup_get("address", 0), *prefix_bits = setup_get("prefix", 0);
	const char *mac = setup_get("mac", 0);

	if (!mode)
		return 0;
	AUTO_CLOSE int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);

	if (ioctl(fd, SIOCGIFINDEX, &(struct ifreq){.ifr_name = DEVICE}) < 0)
		return error_set(
			err, ENODEV,
			"the guest's kernel has no network device; add --net none, or use a kernel with CONFIG_INET and CONFIG_VIRTIO_NET");
	if (strcmp(mode, "tap") != 0)
		turn_off_ipv6();
	if ((mac && set_mac(fd, mac) < 0) ||
	    (address && prefix_bits && set_address(fd, address, prefix_bits) < 0) ||
	    bring_up(fd, DEVICE) < 0)
		return error_sys(err, "the guest cannot bring up " DEVICE);
	if (gateway && set_gateway(fd, gateway) < 0)
		return error_sys(err, "the guest cannot use %s as its gateway; check --ip",
				 gateway);
	return 0;
}

/* Gives the monitor a descriptor for the guest's frames: a TAP device, or a socket to tinyvm-net.
 */
#include <fcntl.h>
#include <net/if.h>
#include <netinet/ether.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <linux/if_tun.h>
#include <linux/virtio_net.h>

#include "contracts/guest_net.h"
#include "sandbox/keeper/keeper.h"

#define STRINGIFY(number) #number
#define TEXT_OF(macro) STRINGIFY(macro)

static struct child helper;
static int helper_end = -1, broker_end = -1;

static enum net_mode mode(void)
{
	bool off_by_default = keeper_is_bare() || !strcmp(keeper.spec.kernel, "min");

	return off_by_default && !spec_has(&keeper.spec, SETTING(net)) ? NET_NONE
								       : keeper.spec.net_mode;
}

/* The guest's first frame starts tinyvm-net, so a command that needs no network does not pay for
 * it. */
static void on_first_frame(void *context, uint32_t events)
{
	AUTO_BUF struct buf words = {0};
	struct error err;

	(void)context;
	if (egress_net_option())
		buf_put_string(&words, egress_net_option());
	if (!(events & EPOLLHUP) && keeper.state != STATE_ENDED &&
	    child_start(&helper, "tinyvm-net", &words, (int[]){helper_end, broker_end},
			broker_end < 0 ? 1 : 2, &err) < 0)
		machine_halt("failed", &err);
	close_fd(&broker_end);
	loop_close(&keeper.loop, &helper_end);
}

int network_probe(uint16_t port, int report_fd, struct error *err)
{
	AUTO_BUF struct buf words = {0};

	buf_printf(&words, GUEST_NET_PROBE_OPTION "%u", port);
	buf_put_u8(&words, '\0');
	int result =
		child_start(&helper, "tinyvm-net", &words, (int[]){helper_end, report_fd}, 2, err);

	close_fd(&report_fd);
	loop_close(&keeper.loop, &helper_end);
	return result;
}

static int open_helper_socket(struct monitor_config *config, struct error *err)
{
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends) < 0 ||
	    loop_watch(&keeper.loop, ends[1], EPOLLIN, on_first_frame, NULL) < 0)
		return error_sys(err, "cannot set up the network");
	helper_end = ends[1];
	config->mtu = GUEST_NET_MTU;
	return ends[0];
}

static int open_tap(const char *name, struct monitor_config *config, struct error *err)
{
	struct ifreq request = {0};
	AUTO_CLOSE int query_fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);

	snprintf(request.ifr_name, sizeof(request.ifr_name), "%s", name);
	/* Root would otherwise make a new device, wired to nothing, out of a typing mistake. */
	if (ioctl(query_fd, SIOCGIFMTU, &request) < 0)
		return error_set(
			err, ENOENT,
			"there is no network device %s; make it with: sudo ip tuntap add %s mode tap user $USER",
			name, name);
	AUTO_CLOSE int fd = open("/dev/net/tun", O_RDWR | O_CLOEXEC | O_NONBLOCK);

	config->mtu = (uint16_t)MIN(request.ifr_mtu, UINT16_MAX);
	config->net_offloads = true;
	request.ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR;
	if (fd < 0 || ioctl(fd, TUNSETIFF, &request) < 0 || ioctl(fd, TUNSETOFFLOAD, 0) < 0 ||
	    ioctl(fd, TUNSETVNETHDRSZ, &(int){sizeof(struct virtio_net_hdr_v1)}) < 0)
		return error_set(
			err, errno,
			"cannot use %s: %s; it must be a TAP device of your own that no other VM is using",
			name, strerror(errno));
	return take_fd(&fd);
}

/* Locally administered, and the same at every start of a named sandbox. */
static void choose_mac(uint8_t mac[6])
{
	uint64_t hash = text_hash(keeper.store.name);

	memcpy(mac, &hash, 6);
	mac[0] = 0x02;
	if (keeper_is_bare() && keeper.spec.mac)
		ether_aton_r(keeper.spec.mac, (struct ether_addr *)mac);
}

static void describe_mac(struct buf *setup)
{
	struct ether_addr mac;

	choose_mac(mac.ether_addr_octet);
	put_pair(setup, "mac", ether_ntoa(&mac));
}

static int check_settings(struct error *err)
{
	const struct option_entry *const tap_only[] = {SETTING(ip), SETTING(gateway), SETTING(dns)};

	for (size_t i = 0; mode() != NET_TAP && !keeper_is_restart() && i < ARRAY_SIZE(tap_only);
	     i++) {
		if (spec_has(&keeper.spec, tap_only[i]))
			return error_set(err, EINVAL, "--%s goes with --net tap:NAME",
					 tap_only[i]->option.name);
	}
	if (!egress_net_option() || (!keeper_is_bare() && mode() == NET_PUBLIC))
		return 0;
	const char *named_mode = mode() == NET_NONE ? "none" : keeper.spec.net;

	return error_set(err, EINVAL,
			 "--allow and --secret work only with `run` and --net public, not with %s",
			 keeper_is_bare() ? "`boot`" : named_mode);
}

int network_attach(struct launch *launch, struct error *err)
{
	struct monitor_config *config = &launch->config;

	if (check_settings(err) < 0 || egress_attach(&broker_end, err) < 0)
		return -1;
	config->net_fd = -1;
	if (mode() == NET_NONE)
		return 0;
	choose_mac(config->mac);
	config->net_fd = launch_add_fd(launch, mode() == NET_TAP
						       ? open_tap(keeper.spec.tap_name, config, err)
						       : open_helper_socket(config, err));
	return config->net_fd < 0 ? -1 : 0;
}

void network_describe(struct buf *setup)
{
	const char *ip = keeper.spec.ip;
	AUTO_FREE char *address = ip ? strndup(ip, strcspn(ip, "/")) : NULL;

	if (keeper.is_warm)
		describe_mac(setup);
	if (mode() == NET_TAP) {
		put_pair(setup, "net", "tap");
		put_pair(setup, "address", address);
		put_pair(setup, "prefix", address ? ip + strlen(address) + 1 : NULL);
		put_pair(setup, "gateway", keeper.spec.gateway);
		put_pairs(setup, "dns", keeper.spec.dns);
	} else if (mode() == NET_PUBLIC) {
		put_pair(setup, "net", "helper");
		put_pair(setup, "address", GUEST_NET_ADDRESS);
		put_pair(setup, "prefix", TEXT_OF(GUEST_NET_PREFIX_BITS));
		put_pair(setup, "gateway", GUEST_NET_GATEWAY);
		put_pair(setup, "dns", GUEST_NET_DNS);
	}
}

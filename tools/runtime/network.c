/* Gives the guest the engine's network device: tc redirects all frames between that and a TAP
 * device. */
#include <arpa/inet.h>
#include <fcntl.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

/* After net/if.h, so that they leave out what that has. */
#include <linux/if_tun.h>
#include <linux/pkt_cls.h>
#include <linux/pkt_sched.h>
#include <linux/tc_act/tc_mirred.h>

#include "common/io.h"
#include "tools/runtime/netlink.h"
#include "tools/runtime/runtime.h"

/* The guest's device can have no larger one than this had when the VM started. */
#define TAP_MTU 65520
#define INGRESS_HANDLE 0xffff0000

static const char *namespace_path(const json_t *spec)
{
	const char *path = member_text(spec_namespace(spec, "network"), "path");

	return path && *path ? path : NULL;
}

static int bring_up(const char *name, uint32_t mtu)
{
	struct ifinfomsg head = {
		.ifi_index = (int)if_nametoindex(name), .ifi_flags = IFF_UP, .ifi_change = IFF_UP};
	AUTO_BUF struct buf request = {0};

	netlink_begin(&request, RTM_SETLINK, 0, &head, sizeof(head));
	if (mtu)
		netlink_add(&request, IFLA_MTU, &mtu, sizeof(mtu));
	return netlink_ask(&request, NULL);
}

int network_enter(const json_t *spec, struct error *err)
{
	const char *path = namespace_path(spec);
	AUTO_CLOSE int fd = path ? open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK) : -1;
	struct stat named, own;

	/* Docker names the host's own for --network host. The VM would take the host's device. */
	if (fstat(fd, &named) == 0 && stat("/proc/self/ns/net", &own) == 0 &&
	    named.st_dev == own.st_dev && named.st_ino == own.st_ino)
		return error_set(
			err, ENOTSUP,
			"linux.namespaces names the host's network, which a VM cannot share");
	if ((path ? setns(fd, CLONE_NEWNET) : unshare(CLONE_NEWNET)) < 0 || bring_up("lo", 0) < 0)
		return error_sys(err, "cannot enter the network namespace %s",
				 path ? path : "that it has made");
	return 0;
}

int network_make_tap(struct error *err)
{
	struct ifreq request = {.ifr_name = TAP_NAME,
				.ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR};
	AUTO_CLOSE int fd = open("/dev/net/tun", O_RDWR | O_CLOEXEC);

	if (fd < 0 || ioctl(fd, TUNSETIFF, &request) < 0 || ioctl(fd, TUNSETPERSIST, 1) < 0)
		return errno == EBUSY
			       ? error_set(
					 err, EBUSY,
					 "linux.namespaces names a network that another VM has; only the containers of a Kubernetes pod can share one")
			       : error_sys(err, "cannot make a TAP device");
	/* The host has nothing to say on it. */
	AUTO_CLOSE int switch_fd =
		open("/proc/sys/net/ipv6/conf/" TAP_NAME "/disable_ipv6", O_WRONLY | O_CLOEXEC);

	io_write_all(switch_fd, "1", 1);
	return bring_up(TAP_NAME, TAP_MTU) < 0 ? error_sys(err, "cannot set up " TAP_NAME) : 0;
}

static int change_ingress(int index, uint16_t type)
{
	struct tcmsg head = {
		.tcm_ifindex = index, .tcm_handle = INGRESS_HANDLE, .tcm_parent = TC_H_INGRESS};
	AUTO_BUF struct buf request = {0};

	netlink_begin(&request, type, type == RTM_NEWQDISC ? NLM_F_CREATE | NLM_F_EXCL : 0, &head,
		      sizeof(head));
	netlink_add(&request, TCA_KIND, "ingress", sizeof("ingress"));
	return netlink_ask(&request, NULL);
}

/* As: tc filter add dev FROM ingress protocol all u32 match u8 0 0 action mirred egress redirect
 * dev TO */
static int redirect(int from, int to)
{
	struct tcmsg head = {
		.tcm_ifindex = from, .tcm_parent = INGRESS_HANDLE, .tcm_info = htons(ETH_P_ALL)};
	struct tc_mirred mirror = {
		.action = TC_ACT_STOLEN, .eaction = TCA_EGRESS_REDIR, .ifindex = (uint32_t)to};
	AUTO_BUF struct buf request = {0};
	size_t nests[4];

	netlink_begin(&request, RTM_NEWTFILTER, NLM_F_CREATE | NLM_F_EXCL, &head, sizeof(head));
	netlink_add(&request, TCA_KIND, "u32", sizeof("u32"));
	nests[0] = netlink_add(&request, TCA_OPTIONS, "", 0);
	netlink_add(&request, TCA_U32_SEL, &(struct tc_u32_sel){.flags = TC_U32_TERMINAL},
		    sizeof(struct tc_u32_sel));
	nests[1] = netlink_add(&request, TCA_U32_ACT, "", 0);
	nests[2] = netlink_add(&request, 1, "", 0);
	netlink_add(&request, TCA_ACT_KIND, "mirred", sizeof("mirred"));
	nests[3] = netlink_add(&request, TCA_ACT_OPTIONS, "", 0);
	netlink_add(&request, TCA_MIRRED_PARMS, &mirror, sizeof(mirror));
	for (size_t i = 0; i < ARRAY_SIZE(nests); i++)
		netlink_end_nest(&request, nests[i]);
	/* An earlier VM in this namespace may have left its own. */
	change_ingress(from, RTM_DELQDISC);
	return change_ingress(from, RTM_NEWQDISC) < 0 ? -1 : netlink_ask(&request, NULL);
}

static int dump(uint16_t type, struct buf *messages)
{
	AUTO_BUF struct buf request = {0};

	netlink_begin(&request, type, NLM_F_DUMP, &(struct ifinfomsg){0}, sizeof(struct rtgenmsg));
	return netlink_ask(&request, messages);
}

/* The index of the engine's device, or 0 if it has made none. */
static int find_device(struct buf *steps, struct error *err)
{
	AUTO_BUF struct buf links = {0};
	int found = 0;

	if (dump(RTM_GETLINK, &links) < 0)
		return error_sys(err, "cannot list the container's network devices");
	for (struct nlmsghdr *message; (message = netlink_next(&links));) {
		const struct ifinfomsg *link = NLMSG_DATA(message);
		const char *name = netlink_find(message, sizeof(*link), IFLA_IFNAME);

		if (!(link->ifi_flags & IFF_UP) || link->ifi_flags & IFF_LOOPBACK ||
		    !strcmp(name, TAP_NAME))
			continue;
		if (found || link->ifi_type != ARPHRD_ETHER)
			return error_set(
				err, ENOTSUP,
				"a VM can have one Ethernet device of its network namespace, and not also %s",
				name);
		found = link->ifi_index;
		size_t begun = frame_begin(steps, STEP_DEVICE);

		buf_put_string(steps, name);
		buf_put(steps, netlink_find(message, sizeof(*link), IFLA_MTU), sizeof(uint32_t));
		buf_put(steps, netlink_find(message, sizeof(*link), IFLA_ADDRESS), ETH_ALEN);
		frame_end(steps, begun);
	}
	return found;
}

/* Each of these three gives the place of the device's index in a message that the guest needs, or
 * NULL. */

static void *prepare_address(struct nlmsghdr *message)
{
	struct ifaddrmsg *address = NLMSG_DATA(message);
	uint32_t *flags = netlink_find(message, sizeof(*address), IFA_FLAGS);

	/* A plug-in may have replaced the route that comes with the address. */
	if (flags)
		*flags = IFA_F_NOPREFIXROUTE | IFA_F_NODAD;
	return &address->ifa_index;
}

static void *prepare_neighbour(struct nlmsghdr *message)
{
	struct ndmsg *neighbour = NLMSG_DATA(message);

	return neighbour->ndm_state & NUD_PERMANENT ? &neighbour->ndm_ifindex : NULL;
}

static void *prepare_route(struct nlmsghdr *message)
{
	struct rtmsg *route = NLMSG_DATA(message);

	route->rtm_flags &= RTNH_F_ONLINK;
	return route->rtm_table == RT_TABLE_MAIN ? netlink_find(message, sizeof(*route), RTA_OIF)
						 : NULL;
}

static void *prepare_direct_route(struct nlmsghdr *message)
{
	return netlink_find(message, sizeof(struct rtmsg), RTA_GATEWAY) ? NULL
									: prepare_route(message);
}

static void *prepare_gateway_route(struct nlmsghdr *message)
{
	return netlink_find(message, sizeof(struct rtmsg), RTA_GATEWAY) ? prepare_route(message)
									: NULL;
}

/* What the kernel lists, it also takes as a request. */
static int copy_to_guest(struct buf *steps, int device, uint16_t type,
			 void *(*prepare)(struct nlmsghdr *message))
{
	AUTO_BUF struct buf messages = {0};

	if (dump(type, &messages) < 0)
		return -1;
	for (struct nlmsghdr *message; (message = netlink_next(&messages));) {
		int *index = prepare(message);

		if (!index || *index != device)
			continue;
		*index = GUEST_DEVICE_INDEX;
		*message = (struct nlmsghdr){message->nlmsg_len, message->nlmsg_type,
					     NLM_F_REQUEST | NLM_F_ACK | NLM_F_CREATE | NLM_F_EXCL,
					     0, 0};
		frame_put(steps, STEP_NETLINK, message, NLMSG_ALIGN(message->nlmsg_len));
	}
	return 0;
}

int network_connect(struct buf *steps, struct error *err)
{
	int device = find_device(steps, err), tap = (int)if_nametoindex(TAP_NAME);

	if (!device)
		plan_add(steps, STEP_DEVICE, "sw", "", 0);
	if (device <= 0)
		return device;
	if (redirect(device, tap) < 0 || redirect(tap, device) < 0)
		return error_sys(
			err,
			"cannot redirect the container's frames; the host needs sch_ingress, cls_u32 and act_mirred");
	if (copy_to_guest(steps, device, RTM_GETADDR, prepare_address) < 0 ||
	    copy_to_guest(steps, device, RTM_GETNEIGH, prepare_neighbour) < 0 ||
	    copy_to_guest(steps, device, RTM_GETROUTE, prepare_direct_route) < 0 ||
	    copy_to_guest(steps, device, RTM_GETROUTE, prepare_gateway_route) < 0)
		return error_sys(err, "cannot read the container's addresses and routes");
	return 0;
}

void network_clean(const json_t *spec)
{
	AUTO_CLOSE int own_fd = open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC);
	AUTO_CLOSE int tap_fd = -1;
	AUTO_BUF struct buf unused = {0};
	struct ifreq request = {.ifr_name = TAP_NAME,
				.ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR};
	struct error ignored;

	if (!namespace_path(spec) || network_enter(spec, &ignored) < 0)
		return;
	/* Taking the device fails if another VM has it. */
	if (if_nametoindex(TAP_NAME) && (tap_fd = open("/dev/net/tun", O_RDWR | O_CLOEXEC)) >= 0 &&
	    ioctl(tap_fd, TUNSETIFF, &request) == 0 && ioctl(tap_fd, TUNSETPERSIST, 0) == 0)
		change_ingress(find_device(&unused, &ignored), RTM_DELQDISC);
	setns(own_fd, CLONE_NEWNET);
}

/* Makes the guest's network device look like the one that the engine has made. */
#include <net/if.h>

#include "tools/runtime/guest/pod.h"
#include "tools/runtime/netlink.h"

#define ADDRESS_BYTES 6

static int device_index;

/* IPv6 takes its link-local address from the one that the device has when it comes up. */
int step_device(struct reader *fields, struct error *err)
{
	const char *name = reader_string(fields);
	uint32_t mtu = reader_u32(fields);
	struct ifinfomsg head = {.ifi_index = (int)if_nametoindex("eth0"), .ifi_change = IFF_UP};
	AUTO_BUF struct buf down = {0}, up = {0};

	device_index = head.ifi_index;
	netlink_begin(&down, RTM_SETLINK, 0, &head, sizeof(head));
	head.ifi_flags = IFF_UP;
	netlink_begin(&up, RTM_SETLINK, 0, &head, sizeof(head));
	netlink_add(&up, IFLA_IFNAME, name, strlen(name) + 1);
	netlink_add(&up, IFLA_MTU, &mtu, sizeof(mtu));
	netlink_add(&up, IFLA_ADDRESS, fields->data, MIN(fields->size_bytes, ADDRESS_BYTES));
	if (netlink_ask(&down, NULL) < 0 || (*name && netlink_ask(&up, NULL) < 0))
		return error_sys(err, "the guest cannot set up its network device");
	return 0;
}

int step_netlink(struct reader *fields, struct error *err)
{
	AUTO_BUF struct buf request = {0};

	/* Both an index and an address are four aligned bytes, and no address is this one. */
	while (fields->size_bytes >= sizeof(uint32_t)) {
		uint32_t word = reader_u32(fields);

		buf_put_u32(&request, word == GUEST_DEVICE_INDEX ? (uint32_t)device_index : word);
	}
	if (netlink_ask(&request, NULL) < 0 && errno != EEXIST)
		return error_sys(
			err,
			"the guest cannot take an address, a route or a neighbour of the container's");
	return 0;
}

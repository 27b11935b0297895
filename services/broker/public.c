/* Shares the address policy among threads, and brings it up to date when it is asked. */
#include "services/broker/public.h"

#include "contracts/host_networks.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct loop loop;
static struct policy policy;
static struct host_networks host;

int public_start(struct error *err)
{
	return loop_init(&loop, err) < 0 ? -1 : host_networks_start(&host, &loop, &policy, err);
}

bool public_includes(const struct in6_addr *address)
{
	pthread_mutex_lock(&lock);
	loop_run_once(&loop, 0);
	bool included = IN6_IS_ADDR_V4MAPPED(address) &&
			policy_allows(&policy, ntohl(address->s6_addr32[3]));

	pthread_mutex_unlock(&lock);
	return included;
}

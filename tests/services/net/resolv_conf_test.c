/* Reading name servers out of resolv.conf. */
#include "services/net/resolv_conf.h"
#include "tests/services/net/fake_guest.h"

static void the_first_three_good_lines_count(void **state)
{
	char text[] = "#nameserver 192.0.2.9\nsearch test\n\nnameserver\nnameserver nonsense\n"
		      "nameserver\t192.0.2.1\r\nnameserver 2001:db8::1 # note\n"
		      "nameserver fe80::1%7\nnameserver 192.0.2.4";
	struct resolvers resolvers = resolv_conf_parse(text);

	(void)state;
	assert_int_equal(resolvers.count, 3);
	assert_int_equal(ntohl(resolvers.addresses[0].v4.sin_addr.s_addr), IPV4(192, 0, 2, 1));
	assert_int_equal(resolvers.addresses[1].any.sa_family, AF_INET6);
	assert_int_equal(ntohs(resolvers.addresses[1].v6.sin6_port), 53);
	assert_int_equal(resolvers.addresses[2].v6.sin6_scope_id, 7);
}

static void no_file_means_the_local_resolver(void **state)
{
	struct resolvers resolvers = resolv_conf_parse(NULL);

	(void)state;
	assert_int_equal(resolvers.count, 1);
	assert_int_equal(ntohl(resolvers.addresses[0].v4.sin_addr.s_addr), INADDR_LOOPBACK);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_first_three_good_lines_count),
		cmocka_unit_test(no_file_means_the_local_resolver),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

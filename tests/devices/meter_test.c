/* The throttle, on a clock of the test's own. */
#include "devices/meter.h"
#include "tests/support/check.h"

TEST(a_greedy_guest_gets_its_rate_and_one_burst_and_no_more)
{
	FOR_SEEDS (100) {
		struct throttle throttle = {.rate = 1000 + random_below(100000000)};
		uint64_t start_ns = 1000 * NS_PER_S, time_ns = start_ns, passed = 0,
			 largest = throttle.rate / 10;

		while (time_ns < start_ns + 10 * NS_PER_S) {
			uint64_t amount = 1 + random_below(largest);

			assert_int_equal(throttle_wait_ns(&throttle, time_ns), 0);
			throttle_charge(&throttle, amount, time_ns);
			passed += amount;
			time_ns += throttle_wait_ns(&throttle, time_ns);
		}
		double earned =
			(double)throttle.rate * (double)(time_ns - start_ns + METER_BURST_NS) / 1e9;

		assert_in_range(passed, earned * 0.999, earned * 1.001);
	}
}

TEST(without_a_rate_nothing_waits_and_a_vast_amount_does_not_wrap)
{
	struct throttle none = {0}, slow = {.rate = 1};

	throttle_charge(&none, UINT64_MAX, NS_PER_S);
	throttle_charge(&slow, UINT64_MAX, NS_PER_S);
	assert_int_equal(throttle_wait_ns(&none, NS_PER_S), 0);
	assert_true(throttle_wait_ns(&slow, NS_PER_S) > 1000000 * NS_PER_S);
}

int main(void)
{
	return check_run(NULL, NULL);
}

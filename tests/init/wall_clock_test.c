/* The guest's wall clock, against a host whose readings are late by any amount. */
#include "init/wall_clock.h"

#include "common/util.h"
#include "tests/support/check.h"

#define TODAY_NS (1800000000 * NS_PER_S)

static int64_t random_ns(uint32_t limit_ms)
{
	return (int64_t)(random_below(limit_ms) * NS_PER_MS);
}

/* Returns the clock's error once it asks no more. Only the first reading is slower than `limit_ms`.
 */
static int64_t settle(int64_t error_ns, uint32_t limit_ms)
{
	int64_t true_ns = TODAY_NS, asked_ns = 0;

	for (int round = 0;; round++) {
		int64_t host_ns = true_ns += random_ns(limit_ms);

		true_ns += random_ns(round ? limit_ms : 60000);
		struct clock_verdict verdict =
			wall_clock_judge(true_ns + error_ns, host_ns, asked_ns);

		assert_true(llabs(error_ns + verdict.step_ns) <= llabs(error_ns));
		error_ns += verdict.step_ns;
		if (!verdict.ask_again)
			return error_ns;
		assert_true(round < 100);
		asked_ns = true_ns + error_ns;
	}
}

TEST(no_delay_moves_a_clock_that_is_right)
{
	FOR_SEEDS (200)
		assert_int_equal(settle(0, 60000), 0);
}

TEST(a_late_reading_is_made_good_by_the_next)
{
	FOR_SEEDS (200) {
		int64_t error_ns = 100 * (int64_t)NS_PER_S + random_ns(UINT32_MAX);

		assert_true(llabs(settle(error_ns, 10)) <= 260 * (int64_t)NS_PER_MS);
		assert_true(llabs(settle(-error_ns, 10)) <= 260 * (int64_t)NS_PER_MS);
	}
}

TEST(a_clock_that_leads_is_never_behind_and_is_not_set_back)
{
	FOR_SEEDS (500) {
		int64_t error_ns = random_ns(250) - 250 * (int64_t)NS_PER_MS, true_ns = TODAY_NS;

		for (int round = 0; round < 5; round++) {
			int64_t asked_ns = true_ns + error_ns, host_ns = true_ns += random_ns(100);

			true_ns += random_ns(100);
			assert_true(
				wall_clock_judge(true_ns + error_ns, host_ns, asked_ns).step_ns >=
				0);
			error_ns += wall_clock_lead(true_ns + error_ns, host_ns, asked_ns).step_ns;
			assert_in_range(error_ns, 0, 250 * NS_PER_MS);
		}
	}
}

int main(void)
{
	return check_run(NULL, NULL);
}

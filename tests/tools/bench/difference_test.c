/* The difference between unpaired samples, against a list of all pairs and the Mann-Whitney table.
 */
#include <math.h>

#include "tests/support/check.h"
#include "tools/bench/stats.h"

#define MAX_SAMPLES 20

/* Its differences are 1 to count * count, so each is its own rank. */
static struct summary of_ranks(size_t count)
{
	double before[MAX_SAMPLES], after[MAX_SAMPLES];

	for (size_t i = 0; i < count; i++) {
		before[i] = -(double)(i + 1);
		after[i] = (double)(i * count);
	}
	return stats_difference(before, count, after, count);
}

TEST(the_interval_is_no_narrower_than_that_of_the_table)
{
	/* The size of both samples, and the test's critical value at 5% plus one. */
	static const double table[][2] = {{4, 1}, {5, 3}, {6, 6}, {10, 24}, {15, 65}, {20, 128}};

	assert_true(isnan(of_ranks(3).low));
	for (size_t i = 0; i < ARRAY_SIZE(table); i++) {
		struct summary all = of_ranks((size_t)table[i][0]);

		assert_in_range(lround(all.low), MAX(lround(table[i][1]) - 1, 1),
				lround(table[i][1]));
		assert_int_equal(lround(all.low + all.high), all.count + 1);
	}
}

TEST(the_estimate_is_the_median_of_all_pairs)
{
	FOR_SEEDS (200) {
		double before[MAX_SAMPLES], after[MAX_SAMPLES], pairs[MAX_SAMPLES * MAX_SAMPLES];
		size_t before_count = 1 + random_below(MAX_SAMPLES),
		       after_count = 1 + random_below(MAX_SAMPLES);

		for (size_t i = 0; i < MAX_SAMPLES; i++) {
			before[i] = random_below(30);
			after[i] = random_below(30);
		}
		for (size_t i = 0; i < before_count * after_count; i++)
			pairs[i] = after[i % after_count] - before[i / after_count];
		double expected = stats_summarize(pairs, before_count * after_count).median;

		assert_true(fabs(stats_difference(before, before_count, after, after_count).median -
				 expected) < 1e-9);
	}
}

TEST(equal_samples_have_a_ratio_of_exactly_one)
{
	double before[] = {7, 7, 9, 7, 7, 7, NAN}, after[] = {7, 7, 7, 5, 7, 7};
	struct summary ratio = stats_ratio(before, ARRAY_SIZE(before), after, ARRAY_SIZE(after));

	assert_int_equal(ratio.count, 36);
	assert_true(ratio.median == 1 && ratio.high == 1);
}

int main(void)
{
	return check_run(NULL, NULL);
}

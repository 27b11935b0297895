/* The statistics, against values from the binomial table. */
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "tools/bench/bench.h"

/* Of the numbers 1 to count, given in descending order. */
static struct summary of_ranks(size_t count)
{
	static double samples[BENCH_MAX_RUNS];

	for (size_t i = 0; i < count; i++)
		samples[i] = (double)(count - i);
	return stats_summarize(samples, count);
}

static void the_median_is_the_middle_or_between_the_middle_two(void **state)
{
	(void)state;
	assert_true(of_ranks(1).median == 1);
	assert_true(of_ranks(5).median == 3);
	assert_true(of_ranks(6).median == 3.5);
}

static void percentiles_are_times_that_a_run_took(void **state)
{
	(void)state;
	assert_true(of_ranks(100).p95 == 95 && of_ranks(100).p99 == 99);
	assert_true(of_ranks(20).p95 == 19 && of_ranks(20).p99 == 20);
	assert_true(of_ranks(1).p95 == 1 && of_ranks(1).p99 == 1);
}

static void the_interval_has_the_ranks_of_the_sign_test(void **state)
{
	static const size_t table[][3] = {{6, 1, 6},	 {9, 2, 8},	   {20, 6, 15},
					  {100, 40, 61}, {1000, 469, 532}, {100000, 49690, 50311}};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(table); i++) {
		assert_int_equal((size_t)of_ranks(table[i][0]).low, table[i][1]);
		assert_int_equal((size_t)of_ranks(table[i][0]).high, table[i][2]);
	}
}

static void five_runs_give_no_interval(void **state)
{
	(void)state;
	assert_true(isnan(of_ranks(5).low) && isnan(of_ranks(5).high));
}

static void what_was_not_measured_is_left_out(void **state)
{
	double samples[] = {NAN, 9, NAN, 1, 2};
	struct summary summary = stats_summarize(samples, ARRAY_SIZE(samples));

	(void)state;
	assert_int_equal(summary.count, 3);
	assert_true(summary.min == 1 && summary.median == 2 && summary.max == 9 &&
		    summary.mean == 4);
	assert_true(isnan(of_ranks(0).median));
}

static void a_ratio_pairs_the_runs_of_a_round(void **state)
{
	struct sample fast[] = {{{10}}, {{100}}, {{40}}}, slow[] = {{{20}}, {{200}}, {{400}}};
	struct series series[] = {{.samples = fast}, {.samples = slow, .baseline = series}};
	struct bench bench = {{.runs = 3}, .series = series, .series_count = 2, .rounds_done = 3};
	struct error err;

	(void)state;
	assert_int_equal(measures_summarize(&bench, &err), 0);
	assert_true(series[1].ratio.median == 2);
	assert_int_equal(series[0].ratio.count, 0);
}

static void add_timeline(struct sample *sample, int origin_ns, int init_ns, int exits)
{
	json_auto_t *timeline = json_pack("{si s{si} s{si}}", "origin_ns", origin_ns, "phases_ns",
					  "init", init_ns, "counters", "exits", exits);

	sample_clear(sample);
	sample_read_timeline(sample, timeline, 1000);
}

static void phases_count_from_the_spawn_to_the_last_copy_or_if_paced_to_the_median_one(void **state)
{
	struct sample sample, each[2];
	struct error err;

	(void)state;
	add_timeline(&each[0], 1010, 50, 3);
	add_timeline(&each[1], 1020, 30, 4);
	assert_int_equal(
		sample_combine(&sample, each, &(struct series){.count = 2, .concurrency = 1}, &err),
		0);
	assert_true(sample.values[MEASURE_INIT] == 55);
	assert_int_equal(
		sample_combine(&sample, each, &(struct series){.count = 2, .concurrency = 2}, &err),
		0);
	assert_true(sample.values[MEASURE_INIT] == 60);
	assert_true(sample.values[MEASURE_VM_EXITS] == 7);
	assert_true(isnan(sample.values[MEASURE_BOOT_MARKER]));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_median_is_the_middle_or_between_the_middle_two),
		cmocka_unit_test(percentiles_are_times_that_a_run_took),
		cmocka_unit_test(the_interval_has_the_ranks_of_the_sign_test),
		cmocka_unit_test(five_runs_give_no_interval),
		cmocka_unit_test(what_was_not_measured_is_left_out),
		cmocka_unit_test(a_ratio_pairs_the_runs_of_a_round),
		cmocka_unit_test(
			phases_count_from_the_spawn_to_the_last_copy_or_if_paced_to_the_median_one),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

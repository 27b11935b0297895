/* Order statistics. None assumes a distribution, since boot times are skewed. */
#pragma once

#include <stddef.h>

/* What cannot be told from the samples is NAN. */
struct summary {
	size_t count;
	double min, median, p95, p99, max, mean;
	double low, high; /* holds the true median with at least 95% confidence; needs 6 samples */
};

/* Skips samples that are NAN. Sorts the array, and leaves the `count` others at its start. */
struct summary stats_summarize(double *samples, size_t count);

/*
 * How much larger `after` is than `before`, for samples that have no pairs: the median of the
 * differences of all pairs (Hodges and Lehmann), with the interval of the Mann-Whitney test. It
 * needs four of each for that. Only the count, median, low and high are set. Both arrays are
 * sorted.
 */
struct summary stats_difference(double *before, size_t before_count, double *after,
				size_t after_count);
/* The same of their ratios. Both arrays are overwritten. Samples that are not above 0 are skipped.
 */
struct summary stats_ratio(double *before, size_t before_count, double *after, size_t after_count);

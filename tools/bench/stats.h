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

/* Summarizes samples by their order. */
#include "tools/bench/stats.h"

#include <math.h>
#include <stdlib.h>

#define TAIL_PROBABILITY 0.025

static int ascending(const void *left, const void *right)
{
	double a = *(const double *)left, b = *(const double *)right;

	return isnan(a) || isnan(b) ? !!isnan(a) - !!isnan(b) : (a > b) - (a < b);
}

/* By nearest rank, so it is always a time that some run took. */
static double percentile(const double *sorted, size_t count, size_t percent)
{
	return sorted[(count * percent + 99) / 100 - 1];
}

/*
 * The number of samples below the true median is binomial. This is the largest rank that lies above
 * the median no more often than TAIL_PROBABILITY, or 0 if even the first does.
 */
static size_t interval_rank(size_t count)
{
	double n = (double)count, tail = 0;

	for (size_t rank = 0;; rank++) {
		double k = (double)rank;

		tail += exp(lgamma(n + 1) - lgamma(k + 1) - lgamma(n - k + 1) - n * M_LN2);
		if (tail > TAIL_PROBABILITY)
			return rank;
	}
}

struct summary stats_summarize(double *samples, size_t count)
{
	double sum = 0;

	qsort(samples, count, sizeof(*samples), ascending);
	while (count && isnan(samples[count - 1]))
		count--;
	if (!count)
		return (struct summary){0, NAN, NAN, NAN, NAN, NAN, NAN, NAN, NAN};
	for (size_t i = 0; i < count; i++)
		sum += samples[i];
	size_t rank = interval_rank(count);

	return (struct summary){
		.count = count,
		.min = samples[0],
		.median = (samples[(count - 1) / 2] + samples[count / 2]) / 2,
		.p95 = percentile(samples, count, 95),
		.p99 = percentile(samples, count, 99),
		.max = samples[count - 1],
		.mean = sum / (double)count,
		.low = rank ? samples[rank - 1] : NAN,
		.high = rank ? samples[count - rank] : NAN,
	};
}

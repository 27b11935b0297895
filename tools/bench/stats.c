/* Summarizes samples by their order. */
#include "tools/bench/stats.h"

#include <math.h>
#include <stdlib.h>

#define TAIL_PROBABILITY 0.025
#define NORMAL_TAIL 1.959964 /* so many standard deviations leave that tail */
#define BISECTIONS 80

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

struct pairs {
	const double *before, *after; /* sorted */
	size_t before_count, after_count;
};

/* How many of the differences are at most `limit`. */
static size_t count_up_to(const struct pairs *pairs, double limit)
{
	size_t count = 0, first = 0;

	for (size_t i = 0; i < pairs->after_count; i++) {
		while (first < pairs->before_count &&
		       pairs->after[i] - pairs->before[first] > limit)
			first++;
		count += pairs->before_count - first;
	}
	return count;
}

/* The rank-th smallest difference, from 1. There are too many to list, so it is found by halving.
 */
static double difference_at(const struct pairs *pairs, size_t rank)
{
	double low = pairs->after[0] - pairs->before[pairs->before_count - 1];
	double high = pairs->after[pairs->after_count - 1] - pairs->before[0];

	if (count_up_to(pairs, low) >= rank)
		return low;
	for (int i = 0; i < BISECTIONS; i++) {
		double middle = (low + high) / 2;

		*(count_up_to(pairs, middle) >= rank ? &high : &low) = middle;
	}
	/* Halving only comes close to zero. */
	return low < 0 && high >= 0 ? 0 : high;
}

struct summary stats_difference(double *before, size_t before_count, double *after,
				size_t after_count)
{
	struct pairs pairs = {before, after,
			      before_count ? stats_summarize(before, before_count).count : 0,
			      after_count ? stats_summarize(after, after_count).count : 0};
	size_t count = pairs.before_count * pairs.after_count;
	struct summary result = {count, NAN, NAN, NAN, NAN, NAN, NAN, NAN, NAN};
	double deviation =
		sqrt((double)count * (double)(pairs.before_count + pairs.after_count + 1) / 12);
	double rank = floor((double)count / 2 - NORMAL_TAIL * deviation + 0.5);

	if (!count)
		return result;
	result.median =
		(difference_at(&pairs, (count + 1) / 2) + difference_at(&pairs, count / 2 + 1)) / 2;
	if (pairs.before_count >= 4 && pairs.after_count >= 4) {
		result.low = difference_at(&pairs, (size_t)rank);
		result.high = difference_at(&pairs, count + 1 - (size_t)rank);
	}
	return result;
}

static void take_logarithms(double *samples, size_t count)
{
	for (size_t i = 0; i < count; i++)
		samples[i] = samples[i] > 0 ? log(samples[i]) : NAN;
}

struct summary stats_ratio(double *before, size_t before_count, double *after, size_t after_count)
{
	take_logarithms(before, before_count);
	take_logarithms(after, after_count);
	struct summary result = stats_difference(before, before_count, after, after_count);

	result.median = exp(result.median);
	result.low = exp(result.low);
	result.high = exp(result.high);
	return result;
}

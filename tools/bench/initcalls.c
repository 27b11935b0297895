/* Collects the time of each initcall over all VMs, and finds those that differ most between series.
 */
#include <math.h>
#include <string.h>

#include "tools/bench/bench.h"

/* A kernel that lacks an initcall spends no time in it, as surely as it is ever measured. */
#define ABSENT_SAMPLES 64

void initcalls_add(struct series *series, const json_t *timeline)
{
	const char *name;
	json_t *time_us;

	json_object_foreach (json_object_get(timeline, "initcalls_us"), name, time_us) {
		if (!series->initcalls)
			series->initcalls = json_object();
		if (!json_object_get(series->initcalls, name))
			json_object_set_new(series->initcalls, name, json_array());
		json_array_append(json_object_get(series->initcalls, name), time_us);
	}
}

/* free(3) it. */
static double *to_numbers(const json_t *samples, size_t *count)
{
	*count = samples ? json_array_size(samples) : ABSENT_SAMPLES;
	double *numbers = calloc(*count + 1, sizeof(*numbers));

	for (size_t i = 0; numbers && i < *count; i++)
		numbers[i] = json_number_value(json_array_get(samples, i));
	*count = numbers ? *count : 0;
	return numbers;
}

struct summary initcalls_summarize(const json_t *samples)
{
	size_t count;
	AUTO_FREE double *numbers = to_numbers(samples, &count);

	return stats_summarize(numbers ? numbers : &(double){0}, count);
}

static struct initcall_change measure(const char *name, const json_t *before, const json_t *after)
{
	size_t before_count, after_count;
	AUTO_FREE double *old = to_numbers(before, &before_count),
			 *new = to_numbers(after, &after_count);

	return (struct initcall_change){name, initcalls_summarize(before).median,
					initcalls_summarize(after).median,
					stats_difference(old, before_count, new, after_count)};
}

/* Keeps the list in order, and drops what falls off its end. */
static void insert(struct initcall_change call, struct initcall_change *top, size_t *count,
		   size_t room)
{
	size_t at = *count;

	if (!(fabs(call.change.median) >= 1))
		return;
	for (; at && fabs(top[at - 1].change.median) < fabs(call.change.median); at--) {
		if (at < room)
			top[at] = top[at - 1];
	}
	if (at < room)
		top[at] = call;
	*count = MIN(*count + 1, room);
}

size_t initcalls_rank(const struct series *series, struct initcall_change *top, size_t room)
{
	json_t *before = series->baseline ? series->baseline->initcalls : NULL, *samples;
	const char *name;
	size_t count = 0;

	if (!series->initcalls || series->failure.code || (series->baseline && !before))
		return 0;
	json_object_foreach (series->initcalls, name, samples)
		insert(measure(name, json_object_get(before, name), samples), top, &count, room);
	json_object_foreach (before, name, samples) {
		if (!json_object_get(series->initcalls, name))
			insert(measure(name, samples, NULL), top, &count, room);
	}
	return count;
}

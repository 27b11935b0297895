/* Names what is measured, reads it from a timeline, and summarizes it over the rounds. */
#include <math.h>
#include <string.h>

#include "tools/bench/bench.h"

const struct measure_names measure_names[MEASURE_COUNT] = {
	{"exit_ns", NULL, "exit"},
	{"last_process_gone_ns", NULL, "last process gone"},
	{"process_start_ns", "process_start", "process start"},
	{"vm_created_ns", "vm_created", "VM created"},
	{"kernel_loaded_ns", "kernel_loaded", "kernel loaded"},
	{"first_instruction_ns", "first_instruction", "first instruction"},
	{"boot_marker_ns", "boot_marker", "boot marker"},
	{"init_ns", "init", "init"},
	{"root_mounted_ns", "root_mounted", "root mounted"},
	{"agent_ready_ns", "agent_ready", "agent ready"},
	{"command_started_ns", "command_started", "command started"},
	{"status_returned_ns", "status_returned", "status returned"},
	{"vm_exits", "exits", "VM exits"},
	{"page_faults", "page_faults", "page faults"},
	{"peak_memory_bytes", "peak_memory_bytes", "peak memory"},
};

const struct measure_names vm_measure_names[VM_MEASURE_COUNT] = {
	{"start_ns", NULL, "start"},
	{"exit_ns", NULL, "exit"},
	{"boot_marker_ns", NULL, "boot marker"},
};

void sample_clear(struct sample *sample)
{
	for (size_t i = 0; i < MEASURE_COUNT; i++)
		sample->values[i] = NAN;
}

/* It stands in one of the timeline's groups, under a name that no other group uses. */
static const json_t *find_number(const json_t *timeline, const char *key)
{
	static const char *const groups[] = {"phases_ns", "counters", "usage"};
	const json_t *number = NULL;

	for (size_t i = 0; !number && i < ARRAY_SIZE(groups); i++)
		number = json_object_get(json_object_get(timeline, groups[i]), key);
	return json_is_integer(number) ? number : NULL;
}

void sample_read_timeline(struct sample *sample, const json_t *timeline, uint64_t spawned_ns)
{
	json_int_t origin_ns = json_integer_value(json_object_get(timeline, "origin_ns"));

	for (size_t i = MEASURE_FIRST_PHASE; origin_ns && i < MEASURE_COUNT; i++) {
		const json_t *found = find_number(timeline, measure_names[i].timeline_key);
		json_int_t shift = i <= MEASURE_LAST_PHASE ? origin_ns - (json_int_t)spawned_ns : 0;

		if (found)
			sample->values[i] = (double)(json_integer_value(found) + shift);
	}
}

int sample_combine(struct sample *sample, const struct sample *each, const struct series *series,
		   struct error *err)
{
	AUTO_FREE double *scratch = calloc(series->count, sizeof(*scratch));

	if (!scratch)
		return error_set(err, ENOMEM, "out of memory");
	for (size_t measure = 0; measure < MEASURE_COUNT; measure++) {
		for (size_t i = 0; i < series->count; i++)
			scratch[i] = each[i].values[measure];
		struct summary all = stats_summarize(scratch, series->count);

		sample->values[measure] = series_is_paced(series) ? all.median
					  : measure <= MEASURE_LAST_PHASE
						  ? all.max
						  : all.mean * (double)all.count;
	}
	return 0;
}

double *measures_of_vms(const struct series *series, size_t rounds, enum vm_measure measure)
{
	double *values = calloc(rounds * series->count + 1, sizeof(*values));

	for (size_t i = 0; values && i < rounds * series->count; i++)
		values[i] = series->vms[i].values[measure];
	return values;
}

/* VMs that did not start in turns have no pairs. */
static struct summary compare_vms(const struct series *series, size_t rounds,
				  enum vm_measure measure)
{
	AUTO_FREE double *before = measures_of_vms(series->baseline, rounds, measure);
	AUTO_FREE double *after = measures_of_vms(series, rounds, measure);

	return stats_ratio(before, before ? rounds * series->baseline->count : 0, after,
			   after ? rounds * series->count : 0);
}

/* Pairing by round cancels whatever drift both suffered. */
static struct summary compare(const struct series *series, size_t rounds, double *scratch)
{
	const struct series *baseline = series->baseline;

	if (!baseline || baseline->failure.code)
		return stats_summarize(scratch, 0);
	bool is_alike = series->headline == baseline->headline;
	enum measure common = is_alike ? series->headline : MEASURE_EXIT;

	if (series_is_paced(series) || series_is_paced(baseline))
		return compare_vms(series, rounds, is_alike ? series_vm_headline(series) : VM_EXIT);
	for (size_t round = 0; round < rounds; round++)
		scratch[round] = series->samples[round].values[common] /
				 baseline->samples[round].values[common];
	return stats_summarize(scratch, rounds);
}

int measures_summarize(struct bench *bench, struct error *err)
{
	AUTO_FREE double *scratch = calloc(bench->request.runs, sizeof(*scratch));

	if (!scratch)
		return error_set(err, ENOMEM, "out of memory");
	for (size_t i = 0; i < bench->series_count; i++) {
		struct series *series = &bench->series[i];
		size_t rounds = series->failure.code ? 0 : bench->rounds_done;

		for (size_t measure = 0; measure < MEASURE_COUNT; measure++) {
			for (size_t round = 0; round < rounds; round++)
				scratch[round] = series->samples[round].values[measure];
			series->summaries[measure] = stats_summarize(scratch, rounds);
		}
		for (enum vm_measure measure = 0; measure < VM_MEASURE_COUNT; measure++) {
			AUTO_FREE double *values = measures_of_vms(series, rounds, measure);

			if (!values)
				return error_set(err, ENOMEM, "out of memory");
			series->vm_summaries[measure] =
				stats_summarize(values, rounds * series->count);
		}
		series->ratio = compare(series, rounds, scratch);
	}
	return 0;
}

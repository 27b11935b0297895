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

void sample_clear(struct sample *sample)
{
	for (size_t i = 0; i < MEASURE_COUNT; i++)
		sample->values[i] = NAN;
}

/* A timeline's members are whole numbers under names that it uses once, so a search will do. */
static bool find_number(const char *json, const char *key, uint64_t *number)
{
	char pattern[64];
	int length = snprintf(pattern, sizeof(pattern), "\"%s\":", key);
	const char *found = strstr(json, pattern);

	*number = found ? strtoull(found + length, NULL, 10) : 0;
	return found;
}

void sample_add_timeline(struct sample *sample, const char *json, uint64_t spawned_ns)
{
	uint64_t origin_ns, number;

	if (!find_number(json, "origin_ns", &origin_ns))
		return;
	for (size_t i = MEASURE_FIRST_PHASE; i < MEASURE_COUNT; i++) {
		double *value = &sample->values[i];

		if (!find_number(json, measure_names[i].timeline_key, &number))
			continue;
		if (i <= MEASURE_LAST_PHASE)
			*value = fmax(*value, (double)(origin_ns + number - spawned_ns));
		else
			*value = fmax(*value, 0) + (double)number;
	}
}

/* Pairing by round cancels whatever drift both suffered. */
static struct summary compare(const struct series *series, size_t rounds, double *scratch)
{
	const struct series *baseline = series->baseline;

	if (!baseline || baseline->failure.code)
		return stats_summarize(scratch, 0);
	enum measure common =
		series->headline == baseline->headline ? series->headline : MEASURE_EXIT;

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
		series->ratio = compare(series, rounds, scratch);
	}
	return 0;
}

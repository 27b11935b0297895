/* The report for a program: every statistic and every sample. */
#include <math.h>

#include "tools/bench/bench.h"

#define FORMAT_VERSION 1
#define RATIO_STEPS 10000 /* so four decimals */
#define RATIO_DIGITS 12

typedef json_t *number_fn(double value);

static json_t *whole_number(double value)
{
	return isfinite(value) ? json_integer(llround(value)) : json_null();
}

static json_t *ratio_number(double value)
{
	return isfinite(value) ? json_real(round(value * RATIO_STEPS) / RATIO_STEPS) : json_null();
}

static json_t *summary_json(const struct summary *summary, number_fn *number)
{
	return json_pack("{so so so so so so so so}", "median", number(summary->median), "ci95_low",
			 number(summary->low), "ci95_high", number(summary->high), "p95",
			 number(summary->p95), "p99", number(summary->p99), "min",
			 number(summary->min), "max", number(summary->max), "mean",
			 number(summary->mean));
}

static json_t *measures_json(const struct series *series, size_t rounds)
{
	json_t *measures = json_object();

	for (size_t i = 0; i < MEASURE_COUNT; i++) {
		if (!series->summaries[i].count)
			continue;
		json_t *measure = summary_json(&series->summaries[i], whole_number),
		       *samples = json_array();

		for (size_t round = 0; round < rounds; round++)
			json_array_append_new(samples,
					      whole_number(series->samples[round].values[i]));
		json_object_set_new(measure, "samples", samples);
		json_object_set_new(measures, measure_names[i].key, measure);
	}
	return measures;
}

static json_t *vms_json(const struct series *series, size_t rounds)
{
	json_t *measures = json_object();

	for (size_t i = 0; i < VM_MEASURE_COUNT; i++) {
		if (!series->vm_summaries[i].count)
			continue;
		json_t *measure = summary_json(&series->vm_summaries[i], whole_number),
		       *samples = json_array();

		for (size_t vm = 0; vm < rounds * series->count; vm++)
			json_array_append_new(samples, whole_number(series->vms[vm].values[i]));
		json_object_set_new(measure, "samples", samples);
		json_object_set_new(measures, vm_measure_names[i].key, measure);
	}
	return measures;
}

static json_t *initcalls_json(const struct series *series)
{
	json_t *calls = json_object(), *samples;
	const char *name;

	json_object_foreach (series->initcalls, name, samples) {
		struct summary summary = initcalls_summarize(samples);
		json_t *call = summary_json(&summary, whole_number);

		json_object_set(call, "samples", samples);
		json_object_set_new(calls, name, call);
	}
	return calls;
}

static void set_text(json_t *object, const char *key, const char *text)
{
	json_object_set_new(object, key, text && *text ? json_of_text(text) : json_null());
}

static void set_files(json_t *object, const struct series *series)
{
	char key[32];

	for (size_t i = 0; i < FILE_KIND_COUNT; i++) {
		snprintf(key, sizeof(key), "%s_sha256", file_keys[i]);
		set_text(object, file_keys[i], series->files[i].path);
		set_text(object, key, series->files[i].sha256);
	}
}

static void set_count(json_t *object, const char *key, uint64_t count)
{
	json_object_set_new(object, key, json_integer((json_int_t)count));
}

static json_t *series_json(const struct bench *bench, const struct series *series)
{
	json_t *command = json_array();
	const char *word;

	for (size_t i = 0; (word = record_get(&series->words, "word", i)); i++)
		json_array_append_new(command, json_of_text(word));
	json_t *object =
		json_pack("{so so}", "label", json_of_text(series->label), "command", command);

	set_count(object, "concurrency", series->concurrency);
	set_count(object, "count", series->count);
	json_object_set_new(object, "rate",
			    series->rate > 0 ? json_real(series->rate) : json_null());
	set_text(object, "headline", measure_names[series->headline].key);
	if (series->config) {
		set_count(object, "cpus", tinyvm_config_number(series->config, "cpus"));
		set_count(object, "memory_bytes", tinyvm_config_number(series->config, "mem"));
		set_files(object, series);
		set_text(object, "cmdline", series->cmdline);
	}
	if (series->failure.code)
		json_object_set_new(object, "error", json_of_text(series->failure.text));
	if (series->ratio.count) {
		json_t *ratio = summary_json(&series->ratio, ratio_number);

		set_count(ratio, "to_series", (uint64_t)(series->baseline - bench->series));
		json_object_set_new(object, "ratio", ratio);
	}
	json_object_set_new(object, "measures", measures_json(series, bench->rounds_done));
	json_object_set_new(object, "vms", vms_json(series, bench->rounds_done));
	if (series->initcalls)
		json_object_set_new(object, "initcalls_us", initcalls_json(series));
	return object;
}

void report_json(const struct bench *bench, struct buf *out)
{
	json_auto_t *report =
		json_pack("{ss si}", "format", "tinyvm-bench", "version", FORMAT_VERSION);
	struct error ignored;
	json_t *all_series = json_array();

	json_object_update_new(report, json_of_record(&bench->host, &ignored));
	set_count(report, "runs", bench->rounds_done);
	set_count(report, "warmups", bench->request.warmups);
	for (size_t i = 0; i < bench->series_count; i++)
		json_array_append_new(all_series, series_json(bench, &bench->series[i]));
	json_object_set_new(report, "series", all_series);
	AUTO_FREE char *text = json_dumps(report, JSON_STYLE | JSON_REAL_PRECISION(RATIO_DIGITS));

	if (text)
		buf_printf(out, "%s\n", text);
	else
		out->failed = true;
}

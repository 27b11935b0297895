/* Runs the rounds. Watching a run slows it, so each sample has a plain run and a watched one. */
#include <fcntl.h>
#include <math.h>
#include <string.h>

#include "common/io.h"
#include "tools/bench/bench.h"
#include "tools/bench/trial.h"

#define TIMELINE_OPTION "--timeline="
#define PROGRESS_LINES 10

/* One run of a series. A warm-up starts no more VMs than run at once. */
struct run {
	const struct request *request;
	struct series *series;
	size_t count;
	struct trial_times times;
	struct copy_times *copies;
	struct sample *each; /* for each VM */
	char ***argvs;
};

static int prepare_and_run(struct run *run, bool watch_kvm, struct error *err)
{
	const struct request *request = run->request;
	const struct series *series = run->series;
	AUTO_FREE char **argv = words_to_argv(&request->prepare);
	int result = argv ? 0 : error_set(err, ENOMEM, "out of memory");
	struct trial trial = {run->argvs,
			      run->count,
			      request->timeout_ms,
			      watch_kvm,
			      series->concurrency,
			      series->rate > 0 ? (uint64_t)(1e9 / series->rate) : 0,
			      series->config ? NULL : request->until_console};

	if (argv && *argv)
		result = trial_run(&(struct trial){&argv, 1, .timeout_ms = request->timeout_ms},
				   &run->times, run->copies, err);
	if (result < 0)
		return error_prefix(err, "--prepare");
	return result ? result : trial_run(&trial, &run->times, run->copies, err);
}

static int run_same(struct run *run, bool watch_kvm, struct error *err)
{
	AUTO_FREE char **argv = words_to_argv(&run->series->words);

	if (!argv)
		return error_set(err, ENOMEM, "out of memory");
	for (size_t i = 0; i < run->count; i++)
		run->argvs[i] = argv;
	return prepare_and_run(run, watch_kvm, err);
}

/* Returns the series' command line with `option` after the subcommand. */
static char **argv_with(const struct series *series, char *option)
{
	char **argv = words_to_argv(&series->words);

	for (size_t i = 2; argv && option; i++) {
		char *displaced = argv[i];

		argv[i] = option;
		option = displaced;
	}
	return argv;
}

/* The VM's phases are since its own spawn. */
static void take_timeline(struct run *run, size_t index, const char *path)
{
	json_auto_t *timeline = json_load_file(path, 0, NULL);
	const char *cmdline = json_string_value(json_object_get(timeline, "cmdline"));

	sample_read_timeline(&run->each[index], timeline, run->copies[index].spawned_ns);
	initcalls_add(run->series, timeline);
	if (cmdline && !run->series->cmdline)
		run->series->cmdline = strdup(cmdline);
	unlink(path);
}

static int run_with_timelines(struct run *run, struct error *err)
{
	const char *parent = getenv("TMPDIR");
	char folder[PATH_MAX];
	int result = 0;

	snprintf(folder, sizeof(folder), "%s/tinyvm-bench.XXXXXX",
		 parent && *parent ? parent : "/tmp");
	size_t option_bytes = strlen(folder) + 64;
	AUTO_FREE char *options = calloc(run->count, option_bytes);

	if (!options || !mkdtemp(folder))
		return error_sys(err, "cannot make %s; set TMPDIR to a place you own", folder);
	for (size_t i = 0; i < run->count; i++) {
		char *option = options + i * option_bytes;

		snprintf(option, option_bytes, TIMELINE_OPTION "%s/%zu", folder, i);
		if (!(run->argvs[i] = argv_with(run->series, option)))
			result = error_set(err, ENOMEM, "out of memory");
	}
	if (!result)
		result = prepare_and_run(run, false, err);
	for (size_t i = 0; i < run->count; i++) {
		take_timeline(run, i, options + i * option_bytes + strlen(TIMELINE_OPTION));
		free(run->argvs[i]);
	}
	rmdir(folder);
	return result;
}

static double since(uint64_t time_ns, uint64_t origin_ns)
{
	return time_ns ? (double)(time_ns - origin_ns) : NAN;
}

/* VMs that start together are timed as one, so their phases count from the first spawn. */
static void take_vms(struct run *run, struct vm_sample *vms)
{
	for (size_t i = 0; i < run->count; i++) {
		double *values = run->each[i].values;
		double start_ns = since(run->copies[i].spawned_ns, run->times.spawned_ns);

		vms[i].values[VM_BOOT_MARKER] = values[MEASURE_BOOT_MARKER];
		for (size_t phase = MEASURE_FIRST_PHASE;
		     !series_is_paced(run->series) && phase <= MEASURE_LAST_PHASE; phase++)
			values[phase] += start_ns;
	}
}

static void take_plain_run(struct run *run, struct vm_sample *vms)
{
	bool is_paced = series_is_paced(run->series);

	for (size_t i = 0; i < run->count; i++) {
		const struct copy_times *copy = &run->copies[i];
		double *values = run->each[i].values;

		sample_clear(&run->each[i]);
		vms[i].values[VM_START] = since(copy->spawned_ns, run->times.spawned_ns);
		vms[i].values[VM_EXIT] = since(copy->exited_ns, copy->spawned_ns);
		values[MEASURE_EXIT] = is_paced ? vms[i].values[VM_EXIT]
						: since(copy->exited_ns, run->times.spawned_ns);
		values[MEASURE_GONE] =
			is_paced ? NAN : since(run->times.gone_ns, run->times.spawned_ns);
		values[MEASURE_BOOT_MARKER] = since(copy->printed_ns, copy->spawned_ns);
	}
}

static int watch_run(struct run *run, struct error *err)
{
	if (run->series->config)
		return run_with_timelines(run, err);
	if (run->count > 1 || run->request->until_console)
		return 0;
	int result = run_same(run, true, err);

	run->each[0].values[MEASURE_FIRST_INSTRUCTION] =
		since(run->times.kvm_run_ns, run->times.spawned_ns);
	return result;
}

static int take_sample(const struct bench *bench, struct series *series, bool warmup,
		       struct error *err)
{
	const struct request *request = &bench->request;
	AUTO_FREE struct copy_times *copies = calloc(series->count, sizeof(*copies));
	AUTO_FREE struct sample *each = calloc(series->count, sizeof(*each));
	AUTO_FREE char ***argvs = calloc(series->count, sizeof(*argvs));
	struct vm_sample *vms = &series->vms[bench->rounds_done * series->count];
	struct run run = {request, series, series->count, {0}, copies, each, argvs};

	if (!copies || !each || !argvs)
		return error_set(err, ENOMEM, "out of memory");
	if (warmup)
		run.count = series->rate > 0 ? 1 : series->concurrency;
	int result = run_same(&run, false, err);

	if (result || warmup)
		return result;
	take_plain_run(&run, vms);
	if (!request->no_phases && (result = watch_run(&run, err)))
		return result;
	take_vms(&run, vms);
	if (sample_combine(&series->samples[bench->rounds_done], each, series, err) < 0)
		return -1;
	if (isnan(series->samples[bench->rounds_done].values[series->headline]))
		return error_set(err, EPROTO, "the guest ended without the boot marker");
	if (!request->no_phases || !series->config || bench->rounds_done ||
	    !request_has_export(request))
		return 0;
	/* Only to learn the kernel's command line. */
	run.count = 1;
	return run_with_timelines(&run, err);
}

/* A terminal gets one line that changes, and a log a few lines in all. `series` is NULL at the end.
 */
static void show_progress(const struct request *request, size_t round, const struct series *series,
			  bool first_of_round)
{
	bool warmup = round < request->warmups;
	size_t index = warmup ? round : round - request->warmups;
	size_t total = warmup ? request->warmups : request->runs;
	const char *kind = warmup ? "warm-up" : "run";

	if (request->quiet)
		return;
	if (isatty(STDERR_FILENO) && series)
		fprintf(stderr, "\r%s %zu of %zu: %.50s\033[K", kind, index + 1, total,
			series->label);
	else if (isatty(STDERR_FILENO))
		fputs("\r\033[K", stderr);
	else if (first_of_round && index % ((total + PROGRESS_LINES - 1) / PROGRESS_LINES) == 0)
		fprintf(stderr, "%s %zu of %zu\n", kind, index + 1, total);
}

/* Each round starts one series later, so that none always runs first. */
static int run_round(struct bench *bench, size_t round, struct error *err)
{
	const struct request *request = &bench->request;
	bool warmup = round < request->warmups;
	size_t failures = 0;

	for (size_t turn = 0; turn < bench->series_count; turn++) {
		struct series *series = &bench->series[(round + turn) % bench->series_count];
		int result = -1;

		show_progress(request, round, series, !turn);
		if (series->failure.code)
			*err = series->failure;
		else
			result = take_sample(bench, series, warmup, err);
		if (result > 0)
			return result;
		if (!result)
			continue;
		series->failure = *err;
		if (++failures == bench->series_count || !request->keep_going)
			return error_prefix(err, "cannot time '%.80s'", series->label);
	}
	bench->rounds_done += !warmup;
	return 0;
}

int rounds_run(struct bench *bench, struct error *err)
{
	sigset_t signals, before;
	int result = 0;

	trial_signals(&signals);
	signal(SIGCHLD, SIG_DFL);
	sigprocmask(SIG_BLOCK, &signals, &before);
	for (size_t round = 0; !result && bench->rounds_done < bench->request.runs; round++)
		result = run_round(bench, round, err);
	show_progress(&bench->request, 0, NULL, false);
	sigprocmask(SIG_SETMASK, &before, NULL);
	return result;
}

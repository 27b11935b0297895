/* Runs the rounds. Watching a run slows it, so each sample has a plain run and a watched one. */
#include <fcntl.h>
#include <math.h>
#include <string.h>

#include "common/io.h"
#include "tools/bench/bench.h"
#include "tools/bench/trial.h"

#define TIMELINE_OPTION "--timeline="
#define PROGRESS_LINES 10

static int prepare_and_run(const struct request *request, const struct trial *trial,
			   struct trial_times *times, struct error *err)
{
	AUTO_FREE char **argv = words_to_argv(&request->prepare);
	int result = argv ? 0 : error_set(err, ENOMEM, "out of memory");

	if (argv && *argv)
		result = trial_run(&(struct trial){&argv, 1, .timeout_ms = request->timeout_ms},
				   times, err);
	if (result < 0)
		return error_prefix(err, "--prepare");
	return result ? result : trial_run(trial, times, err);
}

static int run_same(const struct bench *bench, const struct series *series, bool watch_kvm,
		    struct trial_times *times, struct error *err)
{
	AUTO_FREE char **argv = words_to_argv(&series->words);
	AUTO_FREE char ***argvs = calloc(series->concurrency, sizeof(*argvs));

	if (!argv || !argvs)
		return error_set(err, ENOMEM, "out of memory");
	for (size_t i = 0; i < series->concurrency; i++)
		argvs[i] = argv;
	return prepare_and_run(
		&bench->request,
		&(struct trial){argvs, series->concurrency, bench->request.timeout_ms, watch_kvm},
		times, err);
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

static void take_timeline(const char *path, uint64_t spawned_ns, struct sample *sample)
{
	json_auto_t *timeline = json_load_file(path, 0, NULL);

	sample_add_timeline(sample, timeline, spawned_ns);
	unlink(path);
}

static int run_with_timelines(const struct bench *bench, const struct series *series,
			      struct sample *sample, struct error *err)
{
	AUTO_FREE char(*options)[PATH_MAX + 64] = calloc(series->concurrency, sizeof(*options));
	AUTO_FREE char ***argvs = calloc(series->concurrency, sizeof(*argvs));
	struct trial trial = {argvs, series->concurrency, .timeout_ms = bench->request.timeout_ms};
	const char *parent = getenv("TMPDIR");
	struct trial_times times = {0};
	char folder[PATH_MAX];
	int result = 0;

	snprintf(folder, sizeof(folder), "%s/tinyvm-bench.XXXXXX",
		 parent && *parent ? parent : "/tmp");
	if (!options || !argvs || !mkdtemp(folder))
		return error_sys(err, "cannot make %s; set TMPDIR to a place you own", folder);
	for (size_t i = 0; i < trial.count; i++) {
		snprintf(options[i], sizeof(options[i]), TIMELINE_OPTION "%s/%zu", folder, i);
		if (!(argvs[i] = argv_with(series, options[i])))
			result = error_set(err, ENOMEM, "out of memory");
	}
	if (!result)
		result = prepare_and_run(&bench->request, &trial, &times, err);
	for (size_t i = 0; i < trial.count; i++) {
		take_timeline(options[i] + strlen(TIMELINE_OPTION), times.spawned_ns, sample);
		free(argvs[i]);
	}
	rmdir(folder);
	if (!result && isnan(sample->values[series->headline]))
		return error_set(
			err, EPROTO,
			"the guest ended without the boot marker; have it write the byte 123 to the physical address 0xc0000000");
	return result;
}

static int take_sample(const struct bench *bench, const struct series *series, bool warmup,
		       struct sample *sample, struct error *err)
{
	struct trial_times times;
	int result = run_same(bench, series, false, &times, err);

	if (result)
		return result;
	sample_clear(sample);
	sample->values[MEASURE_EXIT] = (double)(times.exited_ns - times.spawned_ns);
	sample->values[MEASURE_GONE] = (double)(times.gone_ns - times.spawned_ns);
	if (warmup || bench->request.no_phases)
		return 0;
	if (series->config)
		return run_with_timelines(bench, series, sample, err);
	if (series->concurrency == 1 && !(result = run_same(bench, series, true, &times, err)) &&
	    times.kvm_run_ns)
		sample->values[MEASURE_FIRST_INSTRUCTION] =
			(double)(times.kvm_run_ns - times.spawned_ns);
	return result;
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
			result = take_sample(bench, series, warmup,
					     &series->samples[bench->rounds_done], err);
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

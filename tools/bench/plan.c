/* Turns a request into series: each point of the sweep, times each contender. */
#include <string.h>

#include "tools/bench/bench.h"

#define DEFAULT_IMAGE "busybox"

/* The last varies fastest. The first PACE_AXES are the benchmark's own, and no settings. */
static const char *const axes[] = {"concurrency", "rate", "kernel", "initrd", "replace-cmdline",
				   "cmdline",	  "from", "start",  "cpus",   "mem"};
#define PACE_AXES 2

static bool is_boot(const struct request *request)
{
	return request->boot || request->until_console;
}

static size_t axis_size(const struct request *request, const char *axis)
{
	size_t size = 0;

	while (record_get(&request->sweep, axis, size))
		size++;
	return size;
}

/* False after the last point. */
static bool point_at(const struct request *request, size_t index, struct record *point)
{
	for (size_t i = ARRAY_SIZE(axes); i--;) {
		size_t size = axis_size(request, axes[i]);

		if (!size)
			continue;
		record_add(point, RECORD_TEXT, axes[i],
			   record_get(&request->sweep, axes[i], index % size));
		index /= size;
	}
	return !index;
}

static struct series *add_series(struct bench *bench, const struct record *point, struct error *err)
{
	if (bench->series_count == BENCH_MAX_SERIES) {
		error_set(err, E2BIG, "that makes more than %d series; sweep over fewer values",
			  BENCH_MAX_SERIES);
		return NULL;
	}
	struct series *series = &bench->series[bench->series_count++];

	const struct request *request = &bench->request;

	series->rate = strtod(record_text(point, "rate"), NULL);
	series->concurrency =
		series->rate > 0 ? request->count : MAX(record_number(point, "concurrency"), 1);
	series->count = request->count ? request->count : series->concurrency;
	if (series->count < series->concurrency) {
		error_set(err, EINVAL, "--count is less than --concurrency; give at least %zu",
			  series->concurrency);
		return NULL;
	}
	if (series->count * request->runs > BENCH_MAX_VMS) {
		error_set(err, E2BIG, "that makes more than %d VMs in a series; give fewer runs",
			  BENCH_MAX_VMS);
		return NULL;
	}
	series->samples = calloc(request->runs, sizeof(*series->samples));
	series->vms = calloc(request->runs * series->count + 1, sizeof(*series->vms));
	if (series->samples && series->vms)
		return series;
	error_set(err, ENOMEM, "out of memory");
	return NULL;
}

/* The name, then whatever the sweep varies. */
static void set_label(struct series *series, const struct request *request, const char *name,
		      const struct record *point)
{
	size_t room = sizeof(series->label);

	snprintf(series->label, room, "%s", name);
	for (size_t i = 0; i < ARRAY_SIZE(axes); i++) {
		const char *value = record_text(point, axes[i]);
		size_t used = strlen(series->label);

		if (axis_size(request, axes[i]) > 1 && (series->config || i < PACE_AXES))
			snprintf(series->label + used, room - used, "%s%s=%s", used ? " " : "",
				 axes[i], value);
	}
	text_make_printable(series->label, strlen(series->label));
}

static int check_setting(const struct request *request, const char *key, struct error *err)
{
	if (!strcmp(key, "detach") || !strcmp(key, "timeline"))
		return error_set(err, EINVAL, "--%s would spoil the timing; leave it out", key);
	if (tinyvm_option_named(key)->flags & (is_boot(request) ? TINYVM_FOR_BOOT : TINYVM_FOR_RUN))
		return 0;
	return error_set(err, EINVAL, "--%s works only %s --boot", key,
			 is_boot(request) ? "without" : "with");
}

/* Files go first, since options beat them wherever they stand. */
static int add_settings(struct series *series, const struct request *request,
			const struct record *settings, struct error *err)
{
	struct record_entry entry;

	for (int pass = 0; pass < 2; pass++) {
		for (struct reader all = record_reader(settings); record_next(&all, &entry);) {
			if (!tinyvm_option_named(entry.key) || setting_is_file(entry.key) == pass)
				continue;
			if (check_setting(request, entry.key, err) < 0)
				return -1;
			if (tinyvm_config_set(series->config, entry.key, entry.value, err) < 0)
				return pass ? error_set(err, err->code, "--%s", err->text) : -1;
			record_add_text(&series->words, "word", "--%s=%s", entry.key, entry.value);
		}
	}
	return 0;
}

static int add_operands(struct series *series, const struct request *request, const char *image,
			struct error *err)
{
	if (!image && !is_boot(request) && !tinyvm_config_get(series->config, "image", 0) &&
	    !tinyvm_config_get(series->config, "from", 0))
		image = DEFAULT_IMAGE;
	if (image && tinyvm_config_get(series->config, "from", 0))
		return error_set(err, EINVAL,
				 "a snapshot has its own image; leave out %.200s, or use --versus",
				 image);
	if (image && tinyvm_config_set(series->config, "image", image, err) < 0)
		return -1;
	if (image)
		record_add(&series->words, RECORD_TEXT, "word", image);
	record_add(&series->words, RECORD_TEXT, "word", is_boot(request) ? "--until-marker" : "--");
	for (char **word = request->command; *word; word++)
		record_add(&series->words, RECORD_TEXT, "word", *word);
	if (!is_boot(request) && !*request->command)
		record_add(&series->words, RECORD_TEXT, "word", "true");
	return 0;
}

/* `versus` may be NULL. */
static int add_tinyvm(struct bench *bench, const struct record *point,
		      const struct contender *versus, struct error *err)
{
	const struct request *request = &bench->request;
	const struct contender *named = versus ? versus : &request->base;
	struct series *series = add_series(bench, point, err);
	AUTO_RECORD struct record settings = {0};

	if (!series || !(series->config = tinyvm_config_new(err)))
		return -1;
	record_add_text(&series->words, "word", "%s/bin/tinyvm", bench->prefix);
	record_add(&series->words, RECORD_TEXT, "word", is_boot(request) ? "boot" : "run");
	record_add_all(&settings, "", record_reader(&request->base.settings));
	record_add_all(&settings, "", record_reader(point));
	const char *image = named->image ? named->image : request->base.image;

	/* A rival that restores a snapshot drops what belongs to a boot, and the other way round.
	 */
	if (versus && record_get(&versus->settings, "from", 0)) {
		record_remove(&settings, "start");
		image = versus->image;
	} else if (versus && (versus->image || record_get(&versus->settings, "start", 0))) {
		record_remove(&settings, "from");
	}
	if (versus)
		record_add_all(&settings, "", record_reader(&versus->settings));
	if (request->until_console)
		record_add(&settings, RECORD_TEXT, "until-console", request->until_console);
	if (add_settings(series, request, &settings, err) < 0)
		return -1;
	bool is_restore = tinyvm_config_get(series->config, "from", 0);

	if (is_restore && tinyvm_config_get(series->config, "start", 0))
		return error_set(
			err, EINVAL,
			"a restore is neither cold nor warm; compare them with --versus '--from NAME', and no --start");
	if ((is_boot(request) || tinyvm_config_number(series->config, "initcalls")) &&
	    request->no_phases)
		return error_set(
			err, EINVAL,
			"the marker and the initcalls come from the watched run; leave out --no-phases");
	/* A boot time is that of a cold start, unless the user asks for another. */
	if (!is_boot(request) && !is_restore && !tinyvm_config_get(series->config, "start", 0))
		record_add(&series->words, RECORD_TEXT, "word", "--start=cold");
	if (add_operands(series, request, image, err) < 0)
		return -1;
	series->headline = is_boot(request) ? MEASURE_BOOT_MARKER : MEASURE_EXIT;
	set_label(series, request,
		  named->label ? named->label
		  : versus     ? versus->given
			       : "tinyvm",
		  point);
	return 0;
}

static int add_command(struct bench *bench, const struct record *point,
		       const struct contender *rival, struct error *err)
{
	struct series *series = add_series(bench, point, err);

	if (!series)
		return -1;
	if (split_words(rival->command_line, &series->words, err) < 0)
		return error_prefix(err, "--command");
	if (!*record_text(&series->words, "word"))
		return error_set(err, EINVAL, "--command is empty; name a program");
	series->headline = bench->request.until_console ? MEASURE_BOOT_MARKER : MEASURE_EXIT;
	set_label(series, &bench->request, rival->label ? rival->label : rival->command_line,
		  point);
	return 0;
}

/* Whether anything but --command was given that says what to run. */
static bool wants_tinyvm(const struct request *request)
{
	bool wanted = !request->rival_count || request->boot || request->base.image ||
		      *request->command || buf_size(&request->base.settings.entries);

	for (size_t i = PACE_AXES; i < ARRAY_SIZE(axes); i++)
		wanted |= axis_size(request, axes[i]) > 0;
	for (size_t i = 0; i < request->rival_count; i++)
		wanted |= request->rivals[i].given != NULL;
	return wanted;
}

/* A rival is compared with the first series of its point, and that with the first of all. */
static int add_point(struct bench *bench, const struct record *point, bool with_commands,
		     struct error *err)
{
	const struct request *request = &bench->request;
	size_t first = bench->series_count;

	if (wants_tinyvm(request) && add_tinyvm(bench, point, NULL, err) < 0)
		return -1;
	for (size_t i = 0; i < request->rival_count; i++) {
		const struct contender *rival = &request->rivals[i];

		if (rival->given ? add_tinyvm(bench, point, rival, err) < 0
				 : with_commands && add_command(bench, point, rival, err) < 0)
			return -1;
	}
	for (size_t i = MAX(first, 1); i < bench->series_count; i++)
		bench->series[i].baseline = &bench->series[i == first ? 0 : first];
	return 0;
}

int plan_make(struct bench *bench, struct error *err)
{
	size_t shapes = 1;

	bench->series = calloc(BENCH_MAX_SERIES, sizeof(*bench->series));
	if (!bench->series)
		return error_set(err, ENOMEM, "out of memory");
	for (size_t i = PACE_AXES; i < ARRAY_SIZE(axes); i++) {
		size_t size = axis_size(&bench->request, axes[i]);

		shapes *= MAX(size, 1);
	}
	for (size_t index = 0;; index++) {
		AUTO_RECORD struct record point = {0};

		if (!point_at(&bench->request, index, &point))
			return 0;
		/* Of the axes, only the pace means anything to another program. */
		if (add_point(bench, &point, index % shapes == 0, err) < 0)
			return -1;
	}
}

void plan_free(struct bench *bench)
{
	for (size_t i = 0; i < bench->series_count; i++) {
		record_clear(&bench->series[i].words);
		tinyvm_config_free(bench->series[i].config);
		free(bench->series[i].samples);
		free(bench->series[i].vms);
		free(bench->series[i].cmdline);
		json_decref(bench->series[i].initcalls);
	}
	free(bench->series);
}

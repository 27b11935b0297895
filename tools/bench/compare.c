/* `tinyvm bench compare`: the ratios between two JSON reports, and a status for a regression. */
#include <fcntl.h>
#include <getopt.h>
#include <math.h>
#include <string.h>

#include "common/io.h"
#include "tools/bench/bench.h"

#define MAX_REPORT_BYTES GIB
#define STATUS_REGRESSION 1
#define USAGE \
	"tinyvm bench compare [--fail-above PERCENT] [--measure KEY] [--json] OLD.json NEW.json"

struct comparison {
	const char *measure; /* or NULL for each series' headline */
	double limit;	     /* the highest ratio that passes, or NAN */
	bool as_json;
	const char *paths[2];
	json_t *reports[2];
	json_t *rows;
};

static const char *text_at(const json_t *object, const char *key)
{
	const char *text = json_string_value(json_object_get(object, key));

	return text ? text : "";
}

static int parse_limit(const char *text, double *limit, struct error *err)
{
	char *end;
	double percent = strtod(text, &end);

	if (end == text || (*end && strcmp(end, "%") != 0) || !(percent >= 0 && percent <= 1e6))
		return error_set(err, EINVAL,
				 "--fail-above %.80s: give a percentage, as in 5 or 2.5%%", text);
	*limit = 1 + percent / 100;
	return 0;
}

/* Returns 1 for --help. */
static int parse_arguments(char **argv, struct comparison *what, struct error *err)
{
	static const struct option options[] = {{"fail-above", required_argument, NULL, 'f'},
						{"measure", required_argument, NULL, 'm'},
						{"json", no_argument, NULL, 'j'},
						{"help", no_argument, NULL, 'h'},
						{0}};
	int count = 0, letter;

	while (argv[count])
		count++;
	opterr = optind = 0;
	/* getopt skips the first word, which here is "compare". */
	while ((letter = getopt_long(count + 1, argv - 1, "h", options, NULL)) != -1) {
		if (letter == 'h')
			return 1;
		if (letter == '?')
			return error_set(err, EINVAL, "cannot use %.80s; usage: " USAGE,
					 argv[MAX(optind, 2) - 2]);
		if (letter == 'f' && parse_limit(optarg, &what->limit, err) < 0)
			return -1;
		what->measure = letter == 'm' ? optarg : what->measure;
		what->as_json |= letter == 'j';
	}
	if (count + 1 - optind != 2)
		return error_set(err, EINVAL, "give two reports; usage: " USAGE);
	memcpy(what->paths, argv + optind - 1, sizeof(what->paths));
	return 0;
}

static json_t *load(const char *path, struct error *err)
{
	AUTO_BUF struct buf text = {0};
	json_error_t fault;

	if (io_read_file(AT_FDCWD, path, MAX_REPORT_BYTES, &text) < 0) {
		error_sys(err, "cannot read %s", path);
		return NULL;
	}
	if (buf_size(&text) >= 3 && !memcmp(buf_data(&text), "\xef\xbb\xbf", 3))
		buf_consume(&text, 3);
	json_auto_t *report = json_loadb(buf_size(&text) ? (char *)buf_data(&text) : "",
					 buf_size(&text), 0, &fault);

	if (!report)
		error_set(err, EINVAL,
			  "%s is not JSON in UTF-8 (line %d: %s); write it with bench --json=FILE",
			  path, fault.line, fault.text);
	else if (strcmp(text_at(report, "format"), "tinyvm-bench") != 0 ||
		 !json_array_size(json_object_get(report, "series")))
		error_set(err, EINVAL,
			  "%s is no report of the benchmark; write it with bench --json=FILE",
			  path);
	else if (json_integer_value(json_object_get(report, "version")) != 1)
		error_set(err, ENOTSUP, "%s is from a later release; compare with that one", path);
	else
		return json_incref(report);
	return NULL;
}

/* Reports of the first release do not name it. Only theirs of `boot` have a marker and a kernel. */
static const char *headline_of(const json_t *series)
{
	const char *subcommand =
		json_string_value(json_array_get(json_object_get(series, "command"), 1));
	bool is_boot =
		json_object_get(series, "kernel") && subcommand && !strcmp(subcommand, "boot");

	if (*text_at(series, "headline"))
		return text_at(series, "headline");
	return measure_names[is_boot ? MEASURE_BOOT_MARKER : MEASURE_EXIT].key;
}

/* A paced series has a sample for each VM. free(3) the result. */
static double *samples_of(const json_t *series, const char *key, size_t *count)
{
	const json_t *vms = json_object_get(json_object_get(series, "vms"), key);
	bool is_paced = json_is_number(json_object_get(series, "rate")) ||
			!json_equal(json_object_get(series, "count"),
				    json_object_get(series, "concurrency"));
	const json_t *samples = json_object_get(
		vms && is_paced ? vms : json_object_get(json_object_get(series, "measures"), key),
		"samples");
	double *numbers = calloc(json_array_size(samples) + 1, sizeof(*numbers));

	*count = numbers ? json_array_size(samples) : 0;
	for (size_t i = 0; i < *count; i++) {
		const json_t *sample = json_array_get(samples, i);

		numbers[i] = json_is_number(sample) ? json_number_value(sample) : NAN;
	}
	return numbers;
}

static json_t *number_or_null(double value)
{
	return isfinite(value) ? json_real(value) : json_null();
}

static void list_differences(json_t *list, const json_t *old, const json_t *new,
			     const char *const *keys)
{
	for (; *keys; keys++) {
		const json_t *before = json_object_get(old, *keys),
			     *after = json_object_get(new, *keys);

		if (before && after && !json_equal(before, after))
			json_array_append_new(list, json_string(*keys));
	}
}

static json_t *differences(const struct comparison *what, const json_t *old, const json_t *new)
{
	static const char *const of_host[] = {"host_cpu",	 "host_cpus",	   "host_kernel",
					      "host_huge_pages", "tinyvm_version", NULL};
	static const char *const of_series[] = {"kernel_sha256", "initrd_sha256", "image_sha256",
						"cmdline",	 "cpus",	  "memory_bytes",
						"concurrency",	 "rate",	  NULL};
	json_t *list = json_array();

	list_differences(list, what->reports[0], what->reports[1], of_host);
	list_differences(list, old, new, of_series);
	return list;
}

static int add_row(struct comparison *what, const json_t *old, const json_t *new, struct error *err)
{
	const char *label = text_at(old, "label"),
		   *key = what->measure ? what->measure : headline_of(old);
	size_t counts[2];
	AUTO_FREE double *before = samples_of(old, key, &counts[0]),
			 *after = samples_of(new, key, &counts[1]);

	if (!before || !after)
		return error_set(err, ENOMEM, "out of memory");
	double medians[] = {stats_summarize(before, counts[0]).median,
			    stats_summarize(after, counts[1]).median};
	struct summary ratio = stats_ratio(before, counts[0], after, counts[1]);
	const char *verdict = !new		       ? "missing"
			      : *text_at(new, "error") ? "failed"
			      : *text_at(old, "error") ? "failed before"
			      : isnan(ratio.low)       ? "too few runs"
			      : ratio.low > 1	       ? "higher"
			      : ratio.high < 1	       ? "lower"
						       : "no clear change";
	bool is_broken = !new || *text_at(new, "error");

	if (!is_broken && !*text_at(old, "error") && !ratio.count)
		return error_set(
			err, EINVAL,
			"series '%.80s' has no %.80s in %s; choose a key of its \"measures\"",
			label, key, what->paths[!isnan(medians[0])]);
	if (!isnan(what->limit) && ratio.count && isnan(ratio.low))
		return error_set(
			err, EINVAL,
			"series '%.80s' has too few runs for --fail-above; measure at least 4",
			label);
	json_array_append_new(
		what->rows,
		json_pack("{ss ss so so so so so ss sb so}", "label", label, "measure", key, "old",
			  number_or_null(medians[0]), "new", number_or_null(medians[1]), "ratio",
			  number_or_null(ratio.median), "ci95_low", number_or_null(ratio.low),
			  "ci95_high", number_or_null(ratio.high), "verdict", verdict, "regression",
			  !isnan(what->limit) && (is_broken || ratio.low > what->limit), "differs",
			  differences(what, old, new)));
	return 0;
}

/* By label, and among equal labels in order. Two reports of one series each need no labels. */
static const json_t *partner_of(const json_t *olds, size_t index, const json_t *news)
{
	const char *label = text_at(json_array_get(olds, index), "label");
	size_t earlier = 0;

	if (json_array_size(olds) == 1 && json_array_size(news) == 1)
		return json_array_get(news, 0);
	for (size_t i = 0; i < index; i++)
		earlier += !strcmp(text_at(json_array_get(olds, i), "label"), label);
	for (size_t i = 0; i < json_array_size(news); i++) {
		if (!strcmp(text_at(json_array_get(news, i), "label"), label) && !earlier--)
			return json_array_get(news, i);
	}
	return NULL;
}

static int add_rows(struct comparison *what, struct error *err)
{
	const json_t *olds = json_object_get(what->reports[0], "series");
	const json_t *news = json_object_get(what->reports[1], "series");
	const char *clocks[] = {text_at(what->reports[0], "clock"),
				text_at(what->reports[1], "clock")};
	size_t matched = 0;

	if (strcmp(clocks[0], clocks[1]) != 0)
		return error_set(
			err, EINVAL,
			"one report is in %.40s and the other in %.40s; measure both on one clock",
			clocks[0], clocks[1]);
	for (size_t i = 0; i < json_array_size(olds); i++) {
		const json_t *partner = partner_of(olds, i, news);

		matched += partner != NULL;
		if (add_row(what, json_array_get(olds, i), partner, err) < 0)
			return -1;
	}
	return matched ? 0
		       : error_set(
				 err, EINVAL,
				 "the reports have no series in common; give them the same --label");
}

static void put_number(struct buf *out, const json_t *row, const char *key, const char *before,
		       double unit)
{
	const json_t *number = json_object_get(row, key);

	if (json_is_number(number))
		buf_printf(out, "%s%.3f", before, json_number_value(number) / unit);
}

static void put_row(struct buf *out, const json_t *row)
{
	const char *key = text_at(row, "measure");
	bool is_time = strlen(key) > 3 && !strcmp(key + strlen(key) - 3, "_ns");
	const json_t *differs = json_object_get(row, "differs");
	size_t start = buf_size(out);

	buf_printf(out, "%s: %.*s%s", text_at(row, "label"), (int)strlen(key) - (is_time ? 3 : 0),
		   key, is_time ? " in ms" : "");
	if (!out->failed)
		text_make_printable((char *)buf_data(out) + start, buf_size(out) - start);
	put_number(out, row, "old", " ", is_time ? 1e6 : 1);
	put_number(out, row, "new", " -> ", is_time ? 1e6 : 1);
	put_number(out, row, "ratio", ", ratio ", 1);
	put_number(out, row, "ci95_low", ", 95% interval ", 1);
	put_number(out, row, "ci95_high", " to ", 1);
	buf_printf(out, ": %s%s\n", text_at(row, "verdict"),
		   json_is_true(json_object_get(row, "regression")) ? ", a regression" : "");
	for (size_t i = 0; i < json_array_size(differs); i++)
		buf_printf(out, "%s%s%s", i ? ", " : "    they differ in ",
			   json_string_value(json_array_get(differs, i)),
			   i + 1 == json_array_size(differs) ? "\n" : "");
}

static int report(const struct comparison *what, struct error *err)
{
	json_auto_t *whole = json_pack("{ss sO}", "clock", text_at(what->reports[0], "clock"),
				       "series", what->rows);
	AUTO_FREE char *json =
		what->as_json ? json_dumps(whole, JSON_STYLE | JSON_REAL_PRECISION(12)) : NULL;
	AUTO_BUF struct buf out = {0};
	int status = 0;

	if (json) {
		buf_printf(&out, "%s\n", json);
	} else {
		buf_printf(&out, "New against old, in %.40s", text_at(whole, "clock"));
		if (!out.failed)
			text_make_printable((char *)buf_data(&out), buf_size(&out));
		buf_printf(&out, "\n");
	}
	for (size_t i = 0; i < json_array_size(what->rows); i++) {
		const json_t *row = json_array_get(what->rows, i);

		if (!what->as_json)
			put_row(&out, row);
		if (json_is_true(json_object_get(row, "regression")))
			status = STATUS_REGRESSION;
	}
	if (out.failed || (what->as_json && !json))
		return error_set(err, ENOMEM, "out of memory");
	if (io_write_all(STDOUT_FILENO, buf_data(&out), buf_size(&out)) < 0)
		return error_sys(err, "cannot write to stdout");
	return status;
}

int compare_run(char **argv, struct error *err)
{
	json_auto_t *rows = json_array(), *old = NULL, *new = NULL;
	struct comparison what = {.limit = NAN, .rows = rows};
	int result = parse_arguments(argv, &what, err);

	if (result > 0)
		puts("Usage: " USAGE "\n\n"
		     "Give the ratio of each series in NEW to the one of the same label in OLD.\n\nOptions:\n"
		     "      --fail-above PERCENT  Exit with 1 if a ratio's whole interval is higher by more than this,\n"
		     "                            or a series has failed or is missing\n"
		     "      --measure KEY         Compare this, such as init_ns or vm_exits, and not the headline\n"
		     "      --json                Answer in JSON");
	if (result)
		return MIN(result, 0);
	old = load(what.paths[0], err);
	new = old ? load(what.paths[1], err) : NULL;
	what.reports[0] = old;
	what.reports[1] = new;
	if (!new || add_rows(&what, err) < 0)
		return -1;
	return report(&what, err);
}

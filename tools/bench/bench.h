/*
 * tinyvm-bench, and the map of its files. A request (the options) becomes a list of series (one
 * command line each). Each round runs every series once and gives it a sample. A run may start
 * many VMs, and each of those has a sample too.
 */
#pragma once

#include <limits.h>
#include <stdio.h>

#include "common/json.h"
#include "tools/bench/stats.h"
#include "tools/front.h"

#define BENCH_MAX_RUNS 100000
#define BENCH_MAX_CONCURRENCY 1000
#define BENCH_MAX_VMS 1000000 /* of one series, in all its runs */
#define BENCH_MAX_SERIES 256
#define BENCH_MAX_RIVALS 32
#define BENCH_TEXT_BYTES 256

/* Times are nanoseconds since the spawn. */
enum measure {
	/* From the run that nothing watches. */
	MEASURE_EXIT,
	MEASURE_GONE,
	/* From the watched run: the phases, in order, then counts. */
	MEASURE_PROCESS_START,
	MEASURE_VM_CREATED,
	MEASURE_KERNEL_LOADED,
	MEASURE_FIRST_INSTRUCTION,
	MEASURE_BOOT_MARKER,
	MEASURE_INIT,
	MEASURE_ROOT_MOUNTED,
	MEASURE_AGENT_READY,
	MEASURE_COMMAND_STARTED,
	MEASURE_STATUS_RETURNED,
	MEASURE_VM_EXITS,
	MEASURE_PAGE_FAULTS,
	MEASURE_PEAK_MEMORY,
	MEASURE_COUNT,
	MEASURE_FIRST_PHASE = MEASURE_PROCESS_START,
	MEASURE_LAST_PHASE = MEASURE_STATUS_RETURNED,
};

struct measure_names {
	const char *key;	  /* in CSV and JSON */
	const char *timeline_key; /* in the JSON of --timeline, or NULL */
	const char *title;
};

/* What was not measured is NAN. */
struct sample {
	double values[MEASURE_COUNT];
};

enum vm_measure {
	VM_START, /* since the first of its run; the others are since this */
	VM_EXIT,
	VM_BOOT_MARKER,
	VM_MEASURE_COUNT,
};

struct vm_sample {
	double values[VM_MEASURE_COUNT];
};

enum file_kind {
	FILE_KERNEL,
	FILE_INITRD,
	FILE_IMAGE,
	FILE_KIND_COUNT,
};

/* Both are "" if there is no such file. */
struct hashed_file {
	char path[PATH_MAX + 64], sha256[65];
};

/* What one kind of series is to run. */
struct contender {
	const char *label, *image, *command_line; /* each may be NULL */
	const char *given;			  /* the text of --versus */
	struct record words;			  /* that text, split */
	struct record settings;
};

enum format {
	FORMAT_TABLE,
	FORMAT_JSON,
	FORMAT_CSV,
	FORMAT_SVG,
	FORMAT_CDF,
	FORMAT_VM_CSV,
	FORMAT_COUNT,
};

struct request {
	size_t runs, warmups;
	size_t count; /* of VMs in a run; 0 for as many as start at once */
	uint64_t timeout_ms;
	const char *until_console; /* or NULL */
	bool boot, no_phases, no_image_hash, keep_going, quiet;
	const char *outputs[FORMAT_COUNT]; /* a path, "-" for stdout, or NULL */
	struct record sweep;		   /* the values of each option that is swept */
	struct record prepare;		   /* the words of --prepare */
	struct contender base, rivals[BENCH_MAX_RIVALS];
	size_t rival_count;
	char **command; /* NULL-terminated, perhaps empty */
};

struct series {
	char label[BENCH_TEXT_BYTES];
	struct record words;	       /* its command line */
	tinyvm_config *config;	       /* NULL for another program's */
	size_t count;		       /* of VMs in a run */
	size_t concurrency;	       /* the most that run at once */
	double rate;		       /* of starts, each second; or 0 */
	const struct series *baseline; /* what it is compared with, or NULL */
	enum measure headline;
	struct hashed_file files[FILE_KIND_COUNT];
	char *cmdline;		/* the kernel's, once a run has told it */
	struct sample *samples; /* one for each round */
	struct vm_sample *vms;	/* `count` for each round */
	json_t *initcalls;	/* for each name, its microseconds in every VM */
	struct summary summaries[MEASURE_COUNT], vm_summaries[VM_MEASURE_COUNT];
	struct summary ratio; /* to the baseline */
	struct error failure; /* if its code is set, the series has no figures */
};

/* Its VMs do not all start together. A run's sample is then that of its median VM. */
static inline bool series_is_paced(const struct series *series)
{
	return series->rate > 0 || series->count != series->concurrency;
}

static inline enum vm_measure series_vm_headline(const struct series *series)
{
	return series->headline == MEASURE_BOOT_MARKER ? VM_BOOT_MARKER : VM_EXIT;
}

struct bench {
	struct request request;
	const char *prefix;
	struct series *series;
	size_t series_count, rounds_done;
	struct record host; /* text about the machine, the clock and the date */
};

/* request.c. Returns 1 if --help was asked for. The request points into argv. */
int request_parse(struct request *request, char **argv, struct error *err);
void request_free(struct request *request);
void request_print_help(void);
/* Whether it asks for any report but the table. */
bool request_has_export(const struct request *request);
/* Splits as a shell would, into entries of `words`, but runs no command. */
int split_words(const char *line, struct record *words, struct error *err);
/* A NULL-terminated array that points into the record, with room for one more. free(3) it. */
char **words_to_argv(const struct record *words);

/* plan.c: makes the series from the request and the prefix. */
int plan_make(struct bench *bench, struct error *err);
void plan_free(struct bench *bench);

/* host.c */
void host_describe(struct record *host);

/* files.c: finds and hashes what each series boots. */
extern const char *const file_keys[FILE_KIND_COUNT];
int files_hash(struct bench *bench, struct error *err);

/* rounds.c. Returns the signal that cut it short, 0 or -1. */
int rounds_run(struct bench *bench, struct error *err);

/* measures.c */
extern const struct measure_names measure_names[MEASURE_COUNT];
extern const struct measure_names vm_measure_names[VM_MEASURE_COUNT];
void sample_clear(struct sample *sample);
/* Takes the phases and counts of one VM. */
void sample_read_timeline(struct sample *sample, const json_t *timeline, uint64_t spawned_ns);
/* Of a run's VMs: the median of each measure, or the latest of each phase and the sum of each
 * count. */
int sample_combine(struct sample *sample, const struct sample *each, const struct series *series,
		   struct error *err);
/* One measure of all of a series' VMs. free(3) it. */
double *measures_of_vms(const struct series *series, size_t rounds, enum vm_measure measure);
/* Fills in every summary and ratio. */
int measures_summarize(struct bench *bench, struct error *err);

/* initcalls.c */

/* Medians in microseconds. An initcall that a kernel lacks takes none. */
struct initcall_change {
	const char *name;
	double before, after;
	struct summary change;
};

/* Adds one VM's. */
void initcalls_add(struct series *series, const json_t *timeline);
/* The median and its interval, of one name's samples. */
struct summary initcalls_summarize(const json_t *samples);
/* Fills in the largest changes against the baseline, or without one the slowest. Returns how many.
 */
size_t initcalls_rank(const struct series *series, struct initcall_change *top, size_t room);

/* table.c, json.c, csv.c, svg.c, cdf.c */
typedef void report_fn(const struct bench *bench, struct buf *out);
report_fn report_table, report_json, report_csv, report_vm_csv, report_svg, report_cdf;

/* compare.c: `tinyvm bench compare`. Returns the exit status, or -1. */
int compare_run(char **argv, struct error *err);

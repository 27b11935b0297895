/*
 * tinyvm-bench, and the map of its files. A request (the options) becomes a list of series (one
 * command line each). Each round runs every series once and gives it a sample.
 */
#pragma once

#include <limits.h>
#include <stdio.h>

#include "common/json.h"
#include "tools/bench/stats.h"
#include "tools/front.h"

#define BENCH_MAX_RUNS 100000
#define BENCH_MAX_CONCURRENCY 1000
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
	FORMAT_COUNT,
};

struct request {
	size_t runs, warmups;
	uint64_t timeout_ms;
	bool boot, no_phases, keep_going, quiet;
	const char *outputs[FORMAT_COUNT]; /* a path, "-" for stdout, or NULL */
	struct record sweep;		   /* the values of kernel, cpus, mem and concurrency */
	struct record prepare;		   /* the words of --prepare */
	struct contender base, rivals[BENCH_MAX_RIVALS];
	size_t rival_count;
	char **command; /* NULL-terminated, perhaps empty */
};

struct series {
	char label[BENCH_TEXT_BYTES];
	struct record words;   /* its command line */
	tinyvm_config *config; /* NULL for another program's */
	size_t concurrency;
	const struct series *baseline; /* what it is compared with, or NULL */
	enum measure headline;
	char kernel[PATH_MAX + 64], kernel_sha256[65];
	struct sample *samples; /* one for each round */
	struct summary summaries[MEASURE_COUNT];
	struct summary ratio; /* to the baseline, round by round */
	struct error failure; /* if its code is set, the series has no figures */
};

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
/* Splits as a shell would, into entries of `words`, but runs no command. */
int split_words(const char *line, struct record *words, struct error *err);
/* A NULL-terminated array that points into the record, with room for one more. free(3) it. */
char **words_to_argv(const struct record *words);

/* plan.c: makes the series from the request and the prefix. */
int plan_make(struct bench *bench, struct error *err);
void plan_free(struct bench *bench);

/* host.c */
void host_describe(struct record *host);
int host_hash_kernels(struct bench *bench, struct error *err);

/* rounds.c. Returns the signal that cut it short, 0 or -1. */
int rounds_run(struct bench *bench, struct error *err);

/* measures.c */
extern const struct measure_names measure_names[MEASURE_COUNT];
void sample_clear(struct sample *sample);
/* Takes the later time of each phase, and adds up the counts. */
void sample_add_timeline(struct sample *sample, const json_t *timeline, uint64_t spawned_ns);
/* Fills in every summary and ratio. */
int measures_summarize(struct bench *bench, struct error *err);

/* table.c, json.c, csv.c, svg.c */
typedef void report_fn(const struct bench *bench, struct buf *out);
report_fn report_table, report_json, report_csv, report_svg;

/* Plans, measures and reports, and turns an error into one line and status 125. */
#include <fcntl.h>
#include <string.h>

#include "common/agent_proto.h"
#include "common/io.h"
#include "tools/bench/bench.h"

static report_fn *const reports[FORMAT_COUNT] = {report_table, report_json, report_csv,
						 report_svg,   report_cdf,  report_vm_csv};

/* So that a bad path stops a long benchmark before it starts. No file changes yet. */
static int check_outputs(const struct request *request, struct error *err)
{
	for (size_t i = 0; i < FORMAT_COUNT; i++) {
		const char *path = request->outputs[i];

		if (!path || !strcmp(path, "-"))
			continue;
		AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);

		if (fd >= 0)
			unlink(path);
		else if (errno != EEXIST || access(path, W_OK) < 0)
			return error_sys(err, "cannot write %s", path);
	}
	return 0;
}

static int write_report(const struct bench *bench, enum format format, struct error *err)
{
	const char *path = bench->request.outputs[format];
	bool to_stdout = !strcmp(path, "-");
	AUTO_BUF struct buf text = {0};

	reports[format](bench, &text);
	if (text.failed)
		return error_set(err, ENOMEM, "out of memory");
	AUTO_CLOSE int fd = to_stdout ? dup(STDOUT_FILENO)
				      : open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);

	if (fd < 0 || io_write_all(fd, buf_data(&text), buf_size(&text)) < 0)
		return error_sys(err, "cannot write %s", to_stdout ? "to stdout" : path);
	return 0;
}

/* After a signal, it reports the rounds that were complete. */
static int run(struct bench *bench, char **argv, struct error *err)
{
	int result = request_parse(&bench->request, argv, err);

	if (result > 0)
		request_print_help();
	if (result)
		return MIN(result, 0);
	if (!(bench->prefix = tinyvm_prefix(err)) || plan_make(bench, err) < 0 ||
	    check_outputs(&bench->request, err) < 0 || files_hash(bench, err) < 0)
		return -1;
	host_describe(&bench->host);
	int signal = rounds_run(bench, err);

	if (signal < 0 || measures_summarize(bench, err) < 0)
		return -1;
	/* Backwards, so that files are written even if the reader of the table has gone. */
	for (enum format format = FORMAT_COUNT; bench->rounds_done && format--;) {
		if (bench->request.outputs[format] && write_report(bench, format, err) < 0)
			result = -1;
	}
	return result ? result : signal ? STATUS_SIGNAL_BASE + signal : 0;
}

int main(int argc, char **argv)
{
	static struct bench bench;
	char text[ERROR_LINE_BYTES];
	struct error err;
	int status = argc > 1 && !strcmp(argv[1], "compare")
			     ? compare_run(argv + 2, &err)
			     : run(&bench, argv + MIN(argc, 1), &err);

	if (status < 0)
		fprintf(stderr, "tinyvm: %s\n", error_for_user(&err, text));
	plan_free(&bench);
	request_free(&bench.request);
	record_clear(&bench.host);
	return status < 0 ? STATUS_FAILED : status;
}

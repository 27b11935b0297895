/* From options to the command lines that are timed. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "tools/bench/bench.h"
#include "tools/bench/escape.h"

static struct bench bench = {.prefix = ""};
static struct error err;

static int forget(void **state)
{
	(void)state;
	plan_free(&bench);
	request_free(&bench.request);
	bench = (struct bench){.prefix = ""};
	return 0;
}

static int plan(char **argv)
{
	forget(NULL);
	return request_parse(&bench.request, argv, &err) < 0 ? -1 : plan_make(&bench, &err);
}

#define ARGUMENTS(...) ((char *[]){__VA_ARGS__, NULL})

static void assert_series(size_t index, const char *label, const char *command)
{
	AUTO_BUF struct buf line = {0};

	assert_true(index < bench.series_count);
	escape_shell(&line, &bench.series[index].words);
	assert_string_equal(bench.series[index].label, label);
	assert_string_equal(buf_data(&line), command);
}

static void assert_refused(char **argv, const char *phrase)
{
	assert_int_equal(plan(argv), -1);
	if (!strstr(err.text, phrase))
		fail_msg("'%s' lacks '%s'", err.text, phrase);
}

static void with_no_arguments_it_times_true_in_busybox(void **state)
{
	(void)state;
	assert_int_equal(plan(ARGUMENTS(NULL)), 0);
	assert_int_equal(bench.series_count, 1);
	assert_series(0, "tinyvm", "/bin/tinyvm run --start=cold busybox -- true");
	assert_string_equal(bench.request.outputs[FORMAT_TABLE], "-");
}

static void other_options_and_the_command_go_to_the_sandbox(void **state)
{
	(void)state;
	assert_int_equal(plan(ARGUMENTS("-n3", "a.img", "-e", "A=b c", "--json", "--", "ls", "-n")),
			 0);
	assert_series(0, "tinyvm", "/bin/tinyvm run '--env=A=b c' --start=cold a.img -- ls -n");
	assert_int_equal(bench.request.runs, 3);
	assert_null(bench.request.outputs[FORMAT_TABLE]);
}

static void a_sweep_has_every_combination_named_by_what_varies(void **state)
{
	(void)state;
	assert_int_equal(plan(ARGUMENTS("--cpus=1,2", "-m", "128M", "--memory=1G", "--kernel=min")),
			 0);
	assert_int_equal(bench.series_count, 4);
	assert_series(
		2, "tinyvm cpus=2 mem=128M",
		"/bin/tinyvm run --mem=128M --cpus=2 --kernel=min --start=cold busybox -- true");
}

static void a_rival_is_compared_at_the_same_point_of_the_sweep(void **state)
{
	(void)state;
	assert_int_equal(plan(ARGUMENTS("--cpus=1,2", "--versus", "--net none b.img", "--label=B")),
			 0);
	assert_series(3, "B cpus=2",
		      "/bin/tinyvm run --cpus=2 --net=none --start=cold b.img -- true");
	assert_ptr_equal(bench.series[3].baseline, &bench.series[2]);
	assert_ptr_equal(bench.series[2].baseline, &bench.series[0]);
}

static void another_program_is_swept_only_over_concurrency(void **state)
{
	(void)state;
	assert_int_equal(plan(ARGUMENTS("--cpus=1,2", "--concurrency=1,8", "--command=peer")), 0);
	assert_int_equal(bench.series_count, 6);
	assert_series(4, "peer concurrency=8", "peer");
	assert_int_equal(bench.series[4].concurrency, 8);
}

static void commands_alone_boot_no_sandbox(void **state)
{
	(void)state;
	assert_int_equal(plan(ARGUMENTS("--command", "a 'b c'", "--command", "d")), 0);
	assert_int_equal(bench.series_count, 2);
	assert_series(0, "a 'b c'", "a 'b c'");
}

static void a_bare_machine_is_timed_to_the_marker(void **state)
{
	(void)state;
	assert_int_equal(plan(ARGUMENTS("--initrd=/i", "--boot")), 0);
	assert_series(0, "tinyvm", "/bin/tinyvm boot --initrd=/i --until-marker");
	assert_int_equal(bench.series[0].headline, MEASURE_BOOT_MARKER);
}

static void command_lines_sweep_by_repetition_and_keep_their_commas(void **state)
{
	(void)state;
	assert_int_equal(plan(ARGUMENTS("--initrd=/a,/b", "--cmdline=", "--cmdline", "x=1,2")), 0);
	assert_int_equal(bench.series_count, 4);
	assert_series(3, "tinyvm initrd=/b cmdline=x=1,2",
		      "/bin/tinyvm run --cmdline=x=1,2 --initrd=/b --start=cold busybox -- true");
}

static void a_snapshot_needs_no_image_and_can_stand_against_a_boot(void **state)
{
	(void)state;
	assert_int_equal(plan(ARGUMENTS("--from=s", "--versus=--start warm")), 0);
	assert_series(0, "tinyvm", "/bin/tinyvm run --from=s -- true");
	assert_series(1, "--start warm", "/bin/tinyvm run --start=warm busybox -- true");
	assert_int_equal(plan(ARGUMENTS("--start=warm", "a.img", "--versus=--from s")), 0);
	assert_series(1, "--from s", "/bin/tinyvm run --from=s -- true");
}

static void with_a_rate_alone_the_runs_are_the_vms(void **state)
{
	(void)state;
	assert_int_equal(plan(ARGUMENTS("-n", "30", "--rate=5/s,10")), 0);
	assert_int_equal(bench.request.runs, 1);
	assert_int_equal(bench.series[1].count, 30);
	assert_true(bench.series[0].rate == 5 && bench.series[1].rate == 10);
}

static void bad_options_are_refused_with_the_way_out(void **state)
{
	(void)state;
	assert_refused(ARGUMENTS("--runs=0"), "from 1 to");
	assert_refused(ARGUMENTS("--runs", "-1"), "from 1 to");
	assert_refused(ARGUMENTS("--runs"), "needs a value");
	assert_refused(ARGUMENTS("--warmups=1"), "did you mean --warmup?");
	assert_refused(ARGUMENTS("--mem=128M,256"), "needs a unit");
	assert_refused(ARGUMENTS("--cpus=1,,2"), "empty");
	assert_refused(ARGUMENTS("--concurrency=1,x"), "whole number");
	assert_refused(ARGUMENTS("--timeout=soon"), "--timeout 'soon'");
	assert_refused(ARGUMENTS("--json", "--csv"), "--csv=FILE");
	assert_refused(ARGUMENTS("--detach"), "leave it out");
	assert_refused(ARGUMENTS("--vsock=none"), "only with --boot");
	assert_refused(ARGUMENTS("--from=s", "a.img"), "its own image");
	assert_refused(ARGUMENTS("--from=s", "--start=warm"), "neither cold nor warm");
	assert_refused(ARGUMENTS("--rate=fast"), "starts a second");
	assert_refused(ARGUMENTS("--rate=5", "--concurrency=2"), "leave out --concurrency");
	assert_refused(ARGUMENTS("--count=2", "--concurrency=3"), "at least 3");
	assert_refused(ARGUMENTS("--count=100000", "--runs=11"), "fewer runs");
	assert_refused(ARGUMENTS("--initcalls", "--no-phases"), "leave out --no-phases");
	assert_refused(ARGUMENTS("--boot", "--", "ls"), "runs no command");
	assert_refused(ARGUMENTS("--versus=--runs 3"), "outside --versus");
	assert_refused(ARGUMENTS("--versus=a.img ls"), "use --command");
	assert_refused(ARGUMENTS("--command=a | b"), "sh -c");
	assert_refused(ARGUMENTS("--command= "), "name a program");
	assert_refused(ARGUMENTS("--cpus=1,2,3,4,5,6,7", "--concurrency=1,2,3,4,5,6,7",
				 "--mem=1G,2G,3G,4G,5G,6G,7G"),
		       "fewer values");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(with_no_arguments_it_times_true_in_busybox),
		cmocka_unit_test(other_options_and_the_command_go_to_the_sandbox),
		cmocka_unit_test(a_sweep_has_every_combination_named_by_what_varies),
		cmocka_unit_test(a_rival_is_compared_at_the_same_point_of_the_sweep),
		cmocka_unit_test(another_program_is_swept_only_over_concurrency),
		cmocka_unit_test(commands_alone_boot_no_sandbox),
		cmocka_unit_test(a_bare_machine_is_timed_to_the_marker),
		cmocka_unit_test(command_lines_sweep_by_repetition_and_keep_their_commas),
		cmocka_unit_test(a_snapshot_needs_no_image_and_can_stand_against_a_boot),
		cmocka_unit_test(with_a_rate_alone_the_runs_are_the_vms),
		cmocka_unit_test(bad_options_are_refused_with_the_way_out),
	};

	return cmocka_run_group_tests(tests, NULL, forget);
}

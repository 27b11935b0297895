/* The command line: options, operands and the guest's command. */
#include "tests/support/check.h"
#include "tools/tinyvm/cli.h"

static const struct own_option own[] = {{'f', "force", NULL, "Force"}, {0}};
static const struct subcommand run = {"run", "IMAGE", .min_operands = 1, 1, TINYVM_FOR_RUN, true};
static const struct subcommand rm = {"rm", "NAME...", .min_operands = 1, 2, .own_options = own};
static struct invocation call;

static void teardown(void)
{
	tinyvm_config_free(call.config);
	record_clear(&call.own);
	record_clear(&call.settings);
	free(call.operands);
	call = (struct invocation){0};
}

/* Words are cut at each space. */
static int parse(const struct subcommand *subcommand, const char *line)
{
	static char text[256], *words[32];
	size_t count = 0;

	teardown();
	call = (struct invocation){subcommand, .config = tinyvm_config_new(&check_err)};
	snprintf(text, sizeof(text), "%s", line);
	for (char *rest = text; (words[count] = strsep(&rest, " "));)
		count++;
	return args_parse(&call, words, &check_err);
}

TEST(every_spelling_of_an_option_means_the_same_before_or_after_the_image)
{
	static const char *const lines[] = {"--mem 2G -t img", "img --mem=2G --tty", "-tm2G img",
					    "-m=2G img -it", "--memory 1G -tm 2G img --"};

	for (size_t i = 0; i < ARRAY_SIZE(lines); i++) {
		assert_ok(parse(&run, lines[i]));
		assert_string_equal(tinyvm_config_get(call.config, "mem", 0), "2G");
		assert_true(tinyvm_config_number(call.config, "tty"));
		assert_string_equal(call.operands[0], "img");
		assert_null(call.command[0]);
	}
}

TEST(the_command_is_passed_on_untouched)
{
	assert_ok(parse(&run, "img -- --help  --"));
	assert_string_equal(call.command[0], "--help");
	assert_string_equal(call.command[1], "");
	assert_string_equal(call.command[2], "--");
	assert_int_equal(parse(&run, "img ls -h"), 0);
	assert_string_equal(call.command[1], "-h");
	assert_int_equal(parse(&run, "img -h"), 1);
}

TEST(an_optional_value_is_taken_only_when_attached)
{
	assert_ok(parse(&run, "--timeline img"));
	assert_string_equal(tinyvm_config_get(call.config, "timeline", 0), "-");
}

TEST(options_beat_a_config_file_wherever_it_stands)
{
	file_put("vm.ini", "[sandbox]\ncpus = 2\ntty = true\nenv = A=1\n");
	assert_ok(parse(&run, "--cpus 4 -T -e A=2 --config vm.ini img"));
	assert_int_equal(tinyvm_config_number(call.config, "cpus"), 4);
	assert_string_equal(tinyvm_config_get(call.config, "tty", 0), "false");
	assert_string_equal(tinyvm_config_get(call.config, "env", 1), "A=2");
}

TEST(after_two_dashes_an_operand_may_look_like_an_option)
{
	assert_ok(parse(&rm, "a -f -- -f"));
	assert_true(args_has(&call, "force"));
	assert_string_equal(call.operands[1], "-f");
}

TEST(a_mistake_gets_one_line_with_the_way_out)
{
	assert_fails(parse(&run, "--cpu 2 img"), "unknown option --cpu; did you mean --cpus?");
	assert_fails(parse(&run, "--grace 1s img"), "run has no option --grace");
	assert_fails(parse(&run, "-Z img"), "run has no option -Z");
	assert_fails(parse(&run, "img --mem -- ls"), "--mem needs a value: --mem SIZE");
	assert_fails(parse(&run, "img --mem 512"), "--mem '512': a size needs a unit");
	assert_fails(parse(&rm, "--force=no a"), "--force takes no value");
	assert_fails(parse(&rm, "-f"), "too few arguments; usage: tinyvm rm NAME...");
	assert_fails(parse(&rm, "a b c"), "too many");
}

int main(void)
{
	return check_run(NULL, teardown);
}

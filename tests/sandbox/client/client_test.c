/* The library's handles and commands, against a fake keeper. */
#include <poll.h>
#include <sys/epoll.h>

#include "common/agent_proto.h"
#include "common/rule.h"
#include "tests/sandbox/client/fake_keeper.h"

#define PATIENCE_MS 600000

static tinyvm *vm;

static void setup(void)
{
	fake_keeper_store(&(tinyvm_record){0});
	vm = tinyvm_open("box", &check_err);
	assert_non_null(vm);
}

static void teardown(void)
{
	tinyvm_close(vm);
	fake_keepers_kill();
}

static tinyvm_command *start_command(const char *timeout)
{
	tinyvm_config *config = tinyvm_config_new(&check_err);

	assert_ok(tinyvm_config_set(config, "timeout", timeout, &check_err));
	tinyvm_command *command = tinyvm_exec(vm, NULL, config, &check_err);

	tinyvm_config_free(config);
	assert_non_null(command);
	return command;
}

/* Returns the status, or -1. */
static int finish(tinyvm_command *command, int stdout_fd)
{
	int status = tinyvm_command_finish(command, stdout_fd, -1, &check_err);

	tinyvm_command_close(command);
	return status;
}

TEST(a_late_reader_gets_a_command_that_ended_in_time_but_a_flood_or_silence_times_out)
{
	AUTO_CLOSE int fd = open("output", O_WRONLY | O_CREAT, 0600);

	fake_keeper_start(
		&(struct fake_keeper){.commands = {FAKE_ANSWER, FAKE_FLOOD, FAKE_SILENT}});
	tinyvm_command *ended = start_command("1ms"), *flood = start_command("1ms");

	/* It started last, so when its time is up the others' is too. */
	assert_int_equal(finish(start_command("1ms"), -1), STATUS_TIMED_OUT);
	assert_int_equal(finish(ended, fd), 3);
	assert_string_equal(file_text("output"), "answer");
	assert_int_equal(finish(flood, -1), STATUS_TIMED_OUT);
}

TEST(a_command_gets_the_reason_of_its_own_run_while_an_earlier_keeper_lingers)
{
	fake_keeper_start(&(struct fake_keeper){"the first reason", .commands = {FAKE_END_OF_RUN}});
	tinyvm_command *unread = start_command("");

	assert_int_equal(
		poll(&(struct pollfd){tinyvm_fd(vm, &check_err), POLLIN, 0}, 1, PATIENCE_MS), 1);
	tinyvm_command_close(unread);
	fake_keeper_start(
		&(struct fake_keeper){"the second reason", .commands = {FAKE_END_OF_RUN}});
	assert_fails(finish(start_command(""), -1), "the second reason");
}

TEST(the_handles_descriptor_stays_in_an_epoll_set_across_runs)
{
	struct epoll_event event = {.events = EPOLLIN};
	AUTO_CLOSE int set_fd = epoll_create1(0);

	for (int run = 0; run < 2; run++) {
		fake_keeper_start(
			&(struct fake_keeper){"over", .commands = {FAKE_ANSWER, FAKE_END_OF_RUN}});
		assert_int_equal(finish(start_command(""), -1), 3);
		if (!run)
			assert_int_equal(
				epoll_ctl(set_fd, EPOLL_CTL_ADD, tinyvm_fd(vm, &check_err), &event),
				0);
		assert_int_equal(epoll_wait(set_fd, &event, 1, 0), 0);
		tinyvm_command_close(start_command(""));
		assert_int_equal(epoll_wait(set_fd, &event, 1, PATIENCE_MS), 1);
		assert_int_equal(tinyvm_wait(vm, TINYVM_ENDED, 0, &check_err), 1);
	}
}

TEST(a_command_does_not_start_if_the_run_cannot_be_followed)
{
	fake_keeper_start(&(struct fake_keeper){.watch_answer = "ERR 24 too many files\n"});
	assert_null(tinyvm_exec(vm, NULL, NULL, &check_err));
	assert_int_equal(check_err.code, EMFILE);
}

TEST(a_refusal_has_the_keepers_code_or_that_of_an_older_keeper)
{
	fake_keeper_start(&(struct fake_keeper){.answer = "ERR 98 the port is taken\n"});
	assert_null(tinyvm_publish(vm, "80", &check_err));
	assert_int_equal(check_err.code, EADDRINUSE);
	assert_string_equal(check_err.text, "sandbox 'box': the port is taken");
	fake_keeper_start(&(struct fake_keeper){.answer = "ERR the port is taken\n"});
	assert_null(tinyvm_publish(vm, "80", &check_err));
	assert_int_equal(check_err.code, ECONNREFUSED);
	assert_string_equal(check_err.text, "sandbox 'box': the port is taken");
}

TEST(a_stopped_sandbox_takes_no_more_rules_than_its_broker_would)
{
	AUTO_RECORD tinyvm_record settings = {0};
	char rule[32];

	record_add(&settings, RECORD_LITERAL, "allow-list", "true");
	for (int i = 1; i < RULE_MAX_COUNT; i++) {
		snprintf(rule, sizeof(rule), "host%d.test", i);
		record_add(&settings, RECORD_ITEM, "allow", rule);
	}
	fake_keeper_store(&settings);
	assert_ok(tinyvm_allow(vm, "last.test", &check_err));
	assert_fails(tinyvm_allow(vm, "more.test", &check_err), "1024 rules");
	assert_ok(tinyvm_allow(vm, "last.test", &check_err));
	assert_ok(tinyvm_allow(vm, "host1.test", &check_err));
}

int main(void)
{
	return check_run(setup, teardown);
}

/* The library's handles and commands, against a fake keeper. */
#include <poll.h>
#include <sys/epoll.h>

#include "common/agent_proto.h"
#include "common/refusals.h"
#include "contracts/rule.h"
#include "tests/sandbox/client/fake_keeper.h"

#define PATIENCE_MS 600000

static tinyvm *vm;

static void setup(void)
{
	fake_keeper_store(&(struct record){0});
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
	AUTO_RECORD struct record settings = {0};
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

TEST(only_the_commands_own_hint_names_a_command)
{
	assert_fails(tinyvm_pause(vm, &check_err), "sandbox 'box' is not running; start it");
	assert_int_equal(tinyvm_error_message_length(&check_err),
			 strlen("sandbox 'box' is not running"));
	assert_string_equal(tinyvm_error_hint(&check_err), "start it");
	assert_string_equal(tinyvm_error_command_hint(&check_err), "`tinyvm start box` starts it");
	fake_keeper_start(
		&(struct fake_keeper){.answer = "ERR 28 it is full\tmake room\trun this\n"});
	assert_fails(tinyvm_pause(vm, &check_err), "sandbox 'box': it is full; make room");
	assert_string_equal(tinyvm_error_command_hint(&check_err), "run this");
}

static const char *rules_in_force(void)
{
	static char list[256];
	tinyvm_record *facts = tinyvm_inspect(vm, &check_err);
	const char *rule;

	*list = '\0';
	for (size_t i = 0; (rule = tinyvm_record_get(facts, "rules", i)); i++)
		snprintf(strchr(list, '\0'), 32, "%s ", rule);
	tinyvm_record_free(facts);
	return list;
}

TEST(a_stopped_sandboxs_rules_are_replaced_whole_or_not_at_all_if_one_is_bad)
{
	AUTO_RECORD struct record settings = {0};

	assert_fails(tinyvm_replace_rules(vm, (const char *[]){NULL}, &check_err), "no allow-list");
	record_add_switch(&settings, "allow-list", true);
	record_add(&settings, RECORD_ITEM, "allow", "old.test");
	record_add(&settings, RECORD_ITEM, "allow", "kept.test");
	fake_keeper_store(&settings);
	assert_fails(tinyvm_replace_rules(vm, (const char *[]){"new.test", "http://bad", NULL},
					  &check_err),
		     "URL");
	assert_string_equal(rules_in_force(), "old.test kept.test ");
	assert_ok(tinyvm_replace_rules(vm, (const char *[]){"KEPT.test", "new.test", NULL},
				       &check_err));
	assert_string_equal(rules_in_force(), "kept.test new.test ");
	assert_fails(tinyvm_deny(vm, "old.test", &check_err), "has no rule old.test");
}

TEST(a_call_that_an_older_keeper_or_agent_lacks_has_a_code_of_its_own)
{
	struct fake_keeper old = {.answer = "ERR " REFUSAL_UNKNOWN_VERB "\n",
				  .commands = {FAKE_FRAMES}};

	frame_put(&old.frames, AGENT_ERROR, "\x7d\0\0\0what?", sizeof("\x7d\0\0\0what?"));
	fake_keeper_start(&old);
	buf_free(&old.frames);
	assert_fails(tinyvm_deny(vm, "a.test", &check_err), "older tinyvm");
	assert_int_equal(check_err.code, ENOTSUP);
	assert_fails(tinyvm_file_mkdir(vm, "/new", 0, NULL, &check_err), "older tinyvm");
	assert_int_equal(check_err.code, ENOTSUP);
}

TEST(a_stream_to_a_port_loses_no_byte_that_came_behind_the_agents_answer)
{
	struct fake_keeper keeper = {.commands = {FAKE_FRAMES}};
	char banner[8] = "";

	frame_put(&keeper.frames, AGENT_DONE, "later fields", strlen("later fields"));
	buf_printf(&keeper.frames, "SSH-2.0");
	fake_keeper_start(&keeper);
	buf_free(&keeper.frames);
	AUTO_CLOSE int fd = tinyvm_connect_tcp(vm, 22, &check_err);

	assert_int_equal(read(fd, banner, sizeof(banner) - 1), sizeof(banner) - 1);
	assert_string_equal(banner, "SSH-2.0");
}

TEST(a_guest_that_says_nothing_or_never_stops_fails_a_file_call)
{
	tinyvm_config *config = tinyvm_config_new(&check_err);

	assert_ok(tinyvm_config_set(config, "timeout", "1ms", &check_err));
	fake_keeper_start(&(struct fake_keeper){.commands = {FAKE_SILENT, FAKE_FLOOD}});
	for (int i = 0; i < 2; i++) {
		assert_null(tinyvm_file_stat(vm, "/", 0, config, &check_err));
		assert_int_equal(check_err.code, ETIMEDOUT);
	}
	tinyvm_config_free(config);
}

int main(void)
{
	return check_run(setup, teardown);
}

/* Tests what the keeper is told. */
#include "services/broker/report.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#include <cmocka.h>

#define TIME_BYTES sizeof("2000-01-01T00:00:00Z")

static struct report report;

static int open_keeper(void)
{
	int ends[2];

	assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends), 0);
	report = (struct report){.fd = ends[0]};
	return ends[1];
}

/* NULL if there is no message. */
static const char *next_text(int keeper)
{
	static char message[BROKER_MESSAGE_MAX_BYTES + 1];
	ssize_t got = recv(keeper, message, BROKER_MESSAGE_MAX_BYTES, MSG_DONTWAIT);

	if (got <= 0)
		return NULL;
	message[got] = '\0';
	return message + 1 + (message[0] == BROKER_LOG ? TIME_BYTES : 0);
}

static void guest_text_forges_neither_lines_nor_fields(void **state)
{
	AUTO_CLOSE int keeper = open_keeper();

	(void)state;
	report_decision(&report, REPORT_DENY, "a b\n\033", 80, "c\r\nd\377");
	assert_string_equal(next_text(keeper), "deny a?b??:80 c??d?");
}

static void a_flood_is_counted_and_hides_no_denial(void **state)
{
	AUTO_CLOSE int keeper = open_keeper();
	int lines = 0;

	(void)state;
	for (int i = 0; i < 10 * REPORT_BURST_LINES; i++) {
		report_decision(&report, REPORT_ALLOW, "a.test", 443, "TLS");
		while (next_text(keeper))
			lines++;
	}
	assert_in_range(lines, REPORT_BURST_LINES, 2 * REPORT_BURST_LINES);
	report.dropped = 7;
	report_decision(&report, REPORT_DENY, "b.test", 0, "why");
	assert_string_equal(next_text(keeper), "skip - 7 decisions were not logged");
	assert_string_equal(next_text(keeper), "deny b.test why");
}

static void hints_are_few_and_not_repeated(void **state)
{
	AUTO_CLOSE int keeper = open_keeper();
	int hints = 0;

	(void)state;
	for (uint16_t i = 0; i < 1000; i++)
		report_hint(&report, "a.test", i / 2);
	assert_string_equal(next_text(keeper), "a.test");
	assert_string_equal(next_text(keeper), "a.test:1");
	while (next_text(keeper))
		hints++;
	assert_int_equal(hints, BROKER_MAX_HINTS - 2);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(guest_text_forges_neither_lines_nor_fields),
		cmocka_unit_test(a_flood_is_counted_and_hides_no_denial),
		cmocka_unit_test(hints_are_few_and_not_repeated),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

/* Tests the file of stand-in addresses. */
#include "services/broker/state.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include <cmocka.h>

static struct state stored;

static uint32_t stand_in(const char *name, size_t max_names)
{
	struct in_addr address = {0};
	struct error err;

	return state_stand_in(&stored, name, max_names, &address, &err) < 0 ? 0
									    : ntohl(address.s_addr);
}

static int reopen(int fd)
{
	struct error err;

	state_close(&stored);
	return state_open(&stored, fd, &err);
}

static void a_name_keeps_its_address_after_a_torn_write(void **state)
{
	AUTO_CLOSE int fd = memfd_create("state", 0);

	(void)state;
	assert_int_equal(reopen(fd), 0);
	assert_int_equal(stand_in("a.test", 9), BROKER_STAND_IN_NETWORK + 1);
	assert_int_equal(stand_in("a-long-name.test", 9), BROKER_STAND_IN_NETWORK + 2);
	assert_int_equal(ftruncate(fd, (off_t)stored.size_bytes - 1), 0);
	assert_int_equal(reopen(fd), 0);
	assert_int_equal(stand_in("b", 9), BROKER_STAND_IN_NETWORK + 2);
	assert_int_equal(reopen(fd), 0);
	assert_string_equal(
		state_name_of(&stored, (struct in_addr){htonl(BROKER_STAND_IN_NETWORK + 1)}),
		"a.test");
	assert_null(state_name_of(&stored, (struct in_addr){htonl(BROKER_STAND_IN_NETWORK)}));
	assert_int_equal(stored.name_count, 2);
}

static void a_full_table_still_answers_for_old_names(void **state)
{
	AUTO_CLOSE int fd = memfd_create("state", 0);

	(void)state;
	assert_int_equal(reopen(fd), 0);
	assert_true(stand_in("a.test", 1));
	assert_false(stand_in("b.test", 1));
	assert_true(stand_in("a.test", 1));
}

static void another_magic_or_version_is_refused(void **state)
{
	(void)state;
	for (off_t offset = 0; offset < 12; offset++) {
		AUTO_CLOSE int fd = memfd_create("state", 0);

		assert_int_equal(reopen(fd), 0);
		assert_int_equal(pwrite(fd, "?", 1, offset), 1);
		assert_int_equal(reopen(fd), -1);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_name_keeps_its_address_after_a_torn_write),
		cmocka_unit_test(a_full_table_still_answers_for_old_names),
		cmocka_unit_test(another_magic_or_version_is_refused),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

/* Signals' names, as a user or an image's StopSignal gives them. */
#include "common/signal_name.h"

#include <signal.h>

#include "tests/support/check.h"

TEST(a_signal_is_a_number_or_a_name_with_or_without_sig)
{
	assert_int_equal(signal_of_name("9"), SIGKILL);
	assert_int_equal(signal_of_name("quit"), SIGQUIT);
	assert_int_equal(signal_of_name("SIGWINCH"), SIGWINCH);
	assert_int_equal(signal_of_name("SIGRTMIN+3"), SIGRTMIN + 3);
	assert_int_equal(signal_of_name("RTMAX"), SIGRTMAX);
}

TEST(anything_else_is_none)
{
	static const char *const texts[] = {"",	  "SIG",     "65",	"9x",
					    "-9", "RTMAX+1", "RTMINUS", "TERMINATE"};

	for (size_t i = 0; i < ARRAY_SIZE(texts); i++)
		assert_int_equal(signal_of_name(texts[i]), -1);
}

int main(void)
{
	return check_run(NULL, NULL);
}

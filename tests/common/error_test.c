/* Error texts are one printable line that keeps its cause. */
#include "tests/support/check.h"

TEST(context_goes_in_front_and_the_code_is_kept)
{
	errno = ENOSPC;
	error_format_errno(&check_err, "cannot write %s", "x");
	error_format_prefix(&check_err, "disk %d", 1);
	assert_string_equal(check_err.text, "disk 1: cannot write x: No space left on device");
	assert_int_equal(check_err.code, ENOSPC);
}

TEST(outside_text_cannot_drive_a_terminal)
{
	error_format(&check_err, EINVAL, "%s",
		     "\033[2J\n\x7f \xc2\x9b \xc0\x80 \xed\xa0\x80 é€ \xe2\x82");
	assert_string_equal(check_err.text, "?[2J?"
					    "? ?? ?? ??? é€ ??");
}

TEST(a_very_long_name_does_not_push_out_the_cause)
{
	errno = EACCES;
	error_format_errno(&check_err, "cannot read %3000s", "");
	assert_contains(check_err.text, "cannot read ");
	assert_contains(check_err.text, "...");
	assert_contains(check_err.text, ": Permission denied");
	error_format_prefix(&check_err, "outer");
	assert_contains(check_err.text, "outer: cannot read ");
	assert_contains(check_err.text, "Permission denied");
}

int main(void)
{
	return check_run(NULL, NULL);
}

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

TEST(the_hint_is_what_follows_the_formats_first_semicolon_and_never_a_names)
{
	struct error err;

	error_set(&err, ENOENT, "there is no %s; make %s; or not", "a; b", "one");
	error_prefix(&err, "first; second");
	assert_string_equal(err.text, "first; second: there is no a; b; make one; or not");
	assert_string_equal(error_hint(&err), "make one; or not");
	error_for_command(&err, "run %s", "this");
	error_set(&err, ENOENT, "there is no %s", "a; b");
	assert_string_equal(error_hint(&err), "");
	assert_string_equal(err.command_hint, "");
	assert_int_equal(error_message_bytes(&err), strlen(err.text));
}

static const char *random_text(char *text, size_t max_bytes)
{
	size_t length = random_below(2) ? random_below(4) : random_below(max_bytes);

	for (size_t i = 0; i < length; i++)
		text[i] = "a ;\t\n1\xff"[random_below(7)];
	text[length] = '\0';
	return text;
}

TEST(any_error_comes_back_from_its_line_as_it_was)
{
	char message[2000], hint[600], command[300], line[ERROR_LINE_BYTES];
	struct error sent, received;

	FOR_SEEDS (500) {
		error_set(&sent, (int)random_below(134), "%s; %s",
			  random_text(message, sizeof(message)), random_text(hint, sizeof(hint)));
		error_for_command(&sent, "%s", random_text(command, sizeof(command)));
		assert_null(strchr(error_encode(&sent, line), '\n'));
		error_decode(&received, line, EIO);
		assert_int_equal(received.code, sent.code);
		assert_string_equal(received.text, sent.text);
		assert_string_equal(error_hint(&received), error_hint(&sent));
		assert_string_equal(received.command_hint, sent.command_hint);
	}
}

TEST(a_plain_line_is_a_message_and_a_guest_cannot_say_that_the_sandbox_has_ended)
{
	struct error err;

	error_decode(&err, "free(): invalid pointer\033", EIO);
	assert_int_equal(err.code, EIO);
	assert_string_equal(err.text, "free(): invalid pointer?");
	error_decode_untrusted(&err, "2 missing", EREMOTEIO);
	assert_int_equal(err.code, ENOENT);
	for (const char *const *line =
		     (const char *[]){"0 fine", "3 stopped", "104 ended", "-1 x", NULL};
	     *line; line++) {
		error_decode_untrusted(&err, *line, EREMOTEIO);
		assert_int_equal(err.code, EREMOTEIO);
	}
}

int main(void)
{
	return check_run(NULL, NULL);
}

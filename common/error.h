/*
 * The one error form: a code, a message and a hint. A function that can fail takes a struct error
 * last, and on failure fills it and returns -1 (or NULL). Callers branch on the code alone.
 */
#pragma once

#include "common/text.h"

#define ERROR_TEXT_BYTES 800
#define ERROR_COMMAND_HINT_BYTES 222
#define ERROR_LINE_BYTES (ERROR_TEXT_BYTES + ERROR_COMMAND_HINT_BYTES + 16)

struct error {
	int code; /* an errno value that classes the failure */
	/* One line: the message, which has the thing and the cause, and then "; " and the hint. */
	char text[ERROR_TEXT_BYTES];
	/* What tinyvm(1) says in place of the hint, or "". Only this may name its subcommands. */
	char command_hint[ERROR_COMMAND_HINT_BYTES];
	uint16_t hint_bytes; /* how much of the end of the text is the hint */
};

/* It is the library's public error too, whose text[1024] covers the three fields after the code. */
#define TINYVM_ERROR_DEFINED
typedef struct error tinyvm_error;
_Static_assert(sizeof(struct error) == sizeof(int) + 1024, "as tinyvm.h declares it");

void error_format(struct error *err, int code, const char *format, ...) PRINTF_LIKE(3);
void error_format_errno(struct error *err, const char *format, ...) PRINTF_LIKE(2);
void error_format_prefix(struct error *err, const char *format, ...) PRINTF_LIKE(2);
void error_format_command_hint(struct error *err, const char *format, ...) PRINTF_LIKE(2);

static inline int error_result(void)
{
	return -1;
}

/*
 * Each is an expression worth -1. Control characters in the result become '?'. In the format of
 * error_set, what follows the first "; " is the hint.
 */
#define error_set(...) (error_format(__VA_ARGS__), error_result())
/* Takes the code from errno and appends ": " and its description. */
#define error_sys(...) (error_format_errno(__VA_ARGS__), error_result())
/* Puts context and ": " in front of an error that is already set. */
#define error_prefix(...) (error_format_prefix(__VA_ARGS__), error_result())
/* Gives an error that is already set the hint for users of tinyvm(1). */
#define error_for_command(...) (error_format_command_hint(__VA_ARGS__), error_result())

size_t error_message_bytes(const struct error *err);
/* "" if it has none. */
const char *error_hint(const struct error *err);

/*
 * An error crosses every process boundary as one line, without its newline: the code, a space and
 * the message, and then the hint and the command's hint, each behind a tab, if it has them.
 */
const char *error_encode(const struct error *err, char line[ERROR_LINE_BYTES]);
/* Writes that line to stderr, which is how a helper tells the keeper why it gives up. */
void error_print(const struct error *err);
/* Any other line, such as a crashed program's, becomes the message of `plain_code`. Returns -1. */
int error_decode(struct error *err, const char *line, int plain_code);
/*
 * The same for a line from the guest or from a confined helper. Codes that speak of the sandbox
 * itself, such as "it has ended", are not theirs to give, and become `plain_code` too.
 */
int error_decode_untrusted(struct error *err, const char *line, int plain_code);

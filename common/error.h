/*
 * The one error convention: a function that can fail takes a struct error last, and on failure
 * fills it and returns -1 (or NULL). The text is one line for the user: the thing, the cause and
 * the way out.
 */
#pragma once

#include "common/util.h"

#define ERROR_TEXT_BYTES 1024

struct error {
	int code; /* an errno value that classes the failure */
	char text[ERROR_TEXT_BYTES];
};

void error_format(struct error *err, int code, const char *format, ...) PRINTF_LIKE(3);
void error_format_errno(struct error *err, const char *format, ...) PRINTF_LIKE(2);
void error_format_prefix(struct error *err, const char *format, ...) PRINTF_LIKE(2);

static inline int error_result(void)
{
	return -1;
}

/* Each is an expression worth -1. Control characters in the result become '?'. */
#define error_set(...) (error_format(__VA_ARGS__), error_result())
/* Takes the code from errno and appends ": " and its description. */
#define error_sys(...) (error_format_errno(__VA_ARGS__), error_result())
/* Puts context and ": " in front of an error that is already set. */
#define error_prefix(...) (error_format_prefix(__VA_ARGS__), error_result())

/* Replaces control characters and bytes that are not UTF-8, so that text cannot drive a terminal.
 */
void text_make_printable(char *text, size_t size_bytes);

/* The length of the well-formed UTF-8 character at text, or 0 if there is none. */
size_t text_utf8_length(const char *text, size_t size_bytes);

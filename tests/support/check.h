/* What unit tests share: cmocka, a scratch directory for each test, and seeded randomness. */
#pragma once

#include <fcntl.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "common/buf.h"
#include "common/error.h"

#include <cmocka.h>

/* The analyser cannot see that a failed assertion leaves the test. */
#ifdef __clang_analyzer__
#undef assert_non_null
#undef assert_true
#define assert_non_null(pointer) ((pointer) ? (void)0 : abort())
#define assert_true(condition) ((condition) ? (void)0 : abort())
#endif

/* Defines a test and lists it, so that none can be forgotten. */
#define TEST(name) \
	static void name(void **state); \
	__attribute__((constructor)) static void list_##name(void) \
	{ \
		check_list(#name, name); \
	} \
	static void name(void **state __attribute__((unused)))

void check_list(const char *name, CMUnitTestFunction test);
/* Runs each test in an empty working directory, between the two functions, which may be NULL. */
int check_run(void (*setup)(void), void (*teardown)(void));

/* For calls that take an error. */
extern struct error check_err;

#define assert_ok(call) assert_string_equal((call) < 0 ? check_err.text : "ok", "ok")
#define assert_contains(text, part) assert_string_equal(check_find(text, part), part)
#define assert_fails(call, part) assert_contains((call) < 0 ? check_err.text : "it succeeded", part)
/* `part` if the text has it, and otherwise the text, for the report. */
const char *check_find(const char *text, const char *part);

/* A count or a size: the small one in `make test`, the whole one in `make soak`. */
static inline unsigned scaled(unsigned quick, unsigned full)
{
	return getenv("TINYVM_SOAK") ? full : quick;
}

/* Runs the statement with seeds 1 to count. A failure or a sanitizer's report prints the seed. */
#define FOR_SEEDS(count) for (check_seed_next(0); check_seed_next(count);)
bool check_seed_next(unsigned count);
uint32_t random_below(uint64_t limit);
void random_fill(void *bytes, size_t size_bytes);

void file_put_bytes(const char *path, const void *bytes, size_t size_bytes);
void file_put(const char *path, const char *text);
/* These two results last until the next call. */
const char *file_text(const char *path);
const char *scratch_path(const char *name);
/* A non-blocking pair of Unix sockets. */
void socket_pair(int type, int *one, int *other);

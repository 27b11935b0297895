/*
 * What fuzzers share. Each is a file NAME_fuzz.c that defines the first two functions.
 *
 * A fuzzer runs confined to its own folders, with no capabilities and no TCP, so that a flaw which
 * it finds can harm nothing. It replaces a function of the product by defining __wrap_FUNCTION.
 */
#pragma once

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "common/buf.h"
#include "common/error.h"

/* Runs once, in an empty working directory. It calls fuzz_seed. */
void fuzz_set_up(void);
/* Runs one input, and leaves no descriptor open and no memory lost. */
void fuzz_run(struct reader *input);

/* A broken rule is a finding. */
#define REQUIRE(condition) ((condition) ? (void)0 : fuzz_fail(#condition, __FILE__, __LINE__))
_Noreturn void fuzz_fail(const char *condition, const char *file, int line);
#define REQUIRE_OK(call) ((call) >= 0 ? (void)0 : fuzz_fail(fuzz_err.text, __FILE__, __LINE__))

extern struct error fuzz_err;
/* Takes the result of a call that may fail, and requires its error to be one printable line. */
int fuzz_may_fail(int result);
bool fuzz_is_printable(const char *text, size_t size_bytes);

static inline bool fuzz_has_more(const struct reader *input)
{
	return input->size_bytes && !input->failed;
}

/* A piece is a u16 size and that many bytes, or else the rest of the input. */
struct reader fuzz_piece(struct reader *input);
/* Overwrites a few bytes of a sound message, or none, so that most inputs get past its checks. */
void fuzz_damage(struct reader *input, void *bytes, size_t size_bytes);
#define FUZZ_PICK(input, choices) ((choices)[reader_u8(input) % ARRAY_SIZE(choices)])
/* On the heap, so that a read past the end is seen. The text has a NUL added. */
void *fuzz_copy(struct reader bytes);
char *fuzz_text(struct reader bytes);

/* Builds a first input: bytes and pieces are appended to fuzz_draft, and fuzz_seed stores it. */
extern struct buf fuzz_draft;
void fuzz_draft_piece(uint8_t tag, const void *bytes, size_t size_bytes);
#define FUZZ_DRAFT(literal) buf_put(&fuzz_draft, literal, sizeof(literal) - 1)
#define FUZZ_DRAFT_PIECE(tag, literal) fuzz_draft_piece(tag, literal, sizeof(literal) - 1)
void fuzz_seed(void);

/* Non-blocking Unix sockets. */
void fuzz_socket_pair(int type, int *one, int *other);
void fuzz_send(int fd, struct reader bytes);
void fuzz_drain(int fd);
/* Makes or replaces a file, and returns it open. */
int fuzz_file(const char *path, struct reader bytes);
/* Deletes all that is in a directory, whatever its modes and depth. */
void fuzz_empty(int parent_fd, const char *name);
/* A number that changes when a file's contents, names or attributes do. */
uint64_t fuzz_stamp(const char *path);
void fuzz_ignore_interrupt(void *context, uint32_t line);

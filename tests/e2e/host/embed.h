/* What the programs that embed libtinyvm share. Each exits with a message at the first surprise. */
#pragma once

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tinyvm.h>
#include <unistd.h>

static _Thread_local tinyvm_error err;

#define MUST(condition) \
	do { \
		if (!(condition)) { \
			fprintf(stderr, "%s:%d: %s; last error: %s\n", __FILE__, __LINE__, \
				#condition, err.text); \
			exit(EXIT_FAILURE); \
		} \
	} while (0)
#define MUST_FAIL(failure, expected_code) MUST((failure) && err.code == (expected_code))
#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* From keys and values. */
static inline tinyvm_config *configure(const char *const *pairs)
{
	tinyvm_config *config = tinyvm_config_new(&err);

	MUST(config);
	for (; *pairs; pairs += 2)
		MUST(tinyvm_config_set(config, pairs[0], pairs[1], &err) == 0);
	return config;
}

static inline tinyvm_command *start_script(tinyvm *vm, const char *script)
{
	tinyvm_command *command = tinyvm_exec(vm, WORDS("sh", "-c", script), NULL, &err);

	MUST(command);
	return command;
}

/* Skips events of other types. */
static inline const tinyvm_event *await(tinyvm_command *command, tinyvm_event_type type)
{
	const tinyvm_event *event;

	do
		MUST(tinyvm_command_read(command, &event, -1, &err) == 1);
	while (event->type != type);
	return event;
}

/* Reads to the end, checks what is left of the output and the status, and closes the command. */
static inline void expect_end(tinyvm_command *command, const char *output, int status)
{
	const tinyvm_event *event;

	do {
		MUST(tinyvm_command_read(command, &event, -1, &err) == 1);
		if (event->type != TINYVM_STDOUT)
			continue;
		MUST(event->size <= strlen(output) && !memcmp(event->data, output, event->size));
		output += event->size;
	} while (event->type != TINYVM_EXITED);
	MUST(!*output && event->status == status);
	tinyvm_command_close(command);
}

/* Prints a line, and lets the test look around until it answers with one. 0 at the end of stdin. */
static inline int report(const char *line)
{
	char answer[16];

	MUST(puts(line) >= 0 && fflush(stdout) == 0);
	return fgets(answer, sizeof(answer), stdin) != NULL;
}

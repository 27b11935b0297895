/* A file server whose share 0 is a project, with the state of a sandbox called "box" behind it. */
#pragma once

#include "common/error.h"
#include "sandbox/tinyvm.h"
#include "tests/services/fs/client.h"

/* Ends the last run, if there was one, and begins another. `option` and `value` may be NULL. */
void project_run(const char *option, const char *value);
/* Ends the run, and returns the sandbox. It lasts until project_teardown. */
tinyvm *project_stop(void);
int project_teardown(void **state);
#define PROJECT_TEST(test) cmocka_unit_test_setup_teardown(test, fuse_setup, project_teardown)

/* As a shell's > does. */
int guest_put(const char *path, const char *text);
/* NULL if it cannot be read. It lasts until the next request. */
const char *guest_text(const char *path);

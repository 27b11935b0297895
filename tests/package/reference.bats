#!/usr/bin/env bats
# The command reference is made from --help, and must not fall behind it.

@test "the command reference has today's options; make reference mends it" {
	cd "$BATS_TEST_DIRNAME/../.."
	tools/dev/package/reference.sh build/bin/tinyvm docs/command.md | diff docs/command.md -
}

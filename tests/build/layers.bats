#!/usr/bin/env bats
# The check of the layout, on a small tree of its own.

load build

setup() {
	cd "$BATS_TEST_TMPDIR" || return
	mkdir -p common sandbox/{settings,client} tools/front
	echo '{{"mem", 0},' >sandbox/settings/options.c
	echo 'void high(void); void low(void) {}' >sandbox/settings/low.c
	printf '#include "sandbox/settings/low.h"\nvoid low(void); void high(void) { low(); }\n' >sandbox/client/high.c
	touch sandbox/settings/low.h
	printf '#include "sandbox/tinyvm.h"\ntinyvm_config_get(config, "mem", 0);\n' >tools/front/main.c
	check
}

check() {
	cc -I. -c sandbox/settings/low.c sandbox/client/high.c
	"$TOOLS/dev/build/layers.sh" low.o high.o
}

@test "an include that points the wrong way is named" {
	echo '#include "sandbox/client/high.h"' >sandbox/settings/other.h
	echo '#include "sandbox/settings/low.h"' >>tools/front/main.c
	run -1 check
	[[ $output == *'sandbox/settings/other.h may not include sandbox/client/high.h'* ]]
	[[ $output == *'tools/front/main.c may not include sandbox/settings/low.h'* ]]
}

@test "files that call each other are named" {
	echo 'void again(void) { high(); }' >>sandbox/settings/low.c
	run -1 check
	[[ $output == *'call each other in a circle'*low.o* ]]
}

@test "a misspelt setting is named" {
	echo 'tinyvm_config_number(call->config, "memroy");' >>tools/front/main.c
	run -1 check
	[[ $output == *"'memroy', which is no setting"* ]]
}

@test "a monitor that has grown too large is named" {
	seq 12000 >common/large.c
	run -1 check
	[[ $output == *'12000 lines'* ]]
}

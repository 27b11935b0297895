/*
 * Prints, as a C header, the seccomp filter for the list of calls that the macro RULES names.
 * It is built once for each list, so that the C compiler resolves the list's constants.
 */
#include <fcntl.h>
#include <linux/falloc.h>
#include <linux/fs.h>
#include <linux/if_tun.h>
#include <linux/kvm.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <seccomp.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include "common/confine.h"

#ifndef RULES
#define RULES "common/syscalls.def"
#endif

/* In a cross build the preprocessor is the target's. */
#ifdef __aarch64__
#define TARGET SCMP_ARCH_AARCH64
#else
#define TARGET SCMP_ARCH_X86_64
#endif

#define MAX_CHECKS 6
#define CALL_NUMBER_END 512
#define OPTIMIZE_AS_TREE 2

struct rule {
	const char *call;
	uint32_t action;
	struct scmp_arg_cmp checks[MAX_CHECKS]; /* up to the first without an operator */
};

/* clang-format off */
#define ALLOW(name) {.call = #name, .action = SCMP_ACT_ALLOW},
#define ALLOW_IF(name, ...) {#name, SCMP_ACT_ALLOW, {__VA_ARGS__}},
#define FAIL(name, code) {.call = #name, .action = SCMP_ACT_ERRNO(code)},
#define FAIL_IF(name, code, ...) {#name, SCMP_ACT_ERRNO(code), {__VA_ARGS__}},
#define IS(argument, value) {argument, SCMP_CMP_EQ, (scmp_datum_t)(value), 0}
#define MASKED(argument, mask, value) {argument, SCMP_CMP_MASKED_EQ, (scmp_datum_t)(mask), value}
#define LACKS(argument, bits) MASKED(argument, bits, 0)
#define OWN_PID CONFINE_OWN_PID
/* clang-format on */

static const struct rule rules[] = {
#include RULES
};

static unsigned check_count(const struct rule *rule)
{
	unsigned count = 0;

	while (count < MAX_CHECKS && rule->checks[count].op)
		count++;
	return count;
}

/* libseccomp would keep the rule that has no checks and drop the other in silence. */
static bool hides_another(const struct rule *rule)
{
	for (size_t i = 0; !check_count(rule) && i < ARRAY_SIZE(rules); i++) {
		if (strcmp(rules[i].call, rule->call) == 0 &&
		    (check_count(&rules[i]) || rules[i].action != rule->action))
			return true;
	}
	return false;
}

/* Returns what is wrong with the rule, or NULL. */
static const char *add_rule(scmp_filter_ctx filter, const struct rule *rule)
{
	int number = seccomp_syscall_resolve_name(rule->call);

	if (number == __NR_SCMP_ERROR)
		return "libseccomp knows no such call";
	if (hides_another(rule))
		return "a rule without checks hides another rule for this call";
	if (seccomp_syscall_resolve_name_arch(TARGET, rule->call) < 0)
		return NULL;
	int result = seccomp_rule_add_exact_array(filter, rule->action, number, check_count(rule),
						  rule->checks);

	return result < 0 ? strerror(-result) : NULL;
}

static int print_header(scmp_filter_ctx filter)
{
	AUTO_CLOSE int fd = memfd_create("filter", MFD_CLOEXEC);
	struct sock_filter step;
	size_t count = 0;

	if (fd < 0 || seccomp_export_bpf(filter, fd) < 0 || lseek(fd, 0, SEEK_SET) < 0)
		return -1;
	printf("/* Generated from " RULES ". */\n#pragma once\n\n#include \"common/confine.h\"\n\n"
	       "static struct sock_filter syscall_filter_steps[] = {\n");
	for (; read(fd, &step, sizeof(step)) == sizeof(step); count++)
		printf("\t{0x%02x, %u, %u, 0x%08x},\n", step.code, step.jt, step.jf, step.k);
	printf("};\n\nstatic const struct confine_filter syscall_filter = {\n"
	       "\t.program = {%zu, syscall_filter_steps},\n\t.call_names = \"",
	       count);
	for (int number = 0; number < CALL_NUMBER_END; number++) {
		AUTO_FREE char *name = seccomp_syscall_resolve_num_arch(TARGET, number);

		printf("%s ", name ? name : "?");
	}
	printf("\",\n};\n");
	return fflush(stdout);
}

static int choose_target(scmp_filter_ctx filter)
{
	if (seccomp_arch_native() == TARGET)
		return 0;
	return seccomp_arch_add(filter, TARGET) < 0 ? -1
						    : seccomp_arch_remove(filter, SCMP_ARCH_NATIVE);
}

int main(void)
{
	scmp_filter_ctx filter = seccomp_init(SCMP_ACT_TRAP);

	/* The kernel runs a new filter once for every call number, so a tree also installs faster.
	 */
	if (!filter || choose_target(filter) < 0 ||
	    seccomp_attr_set(filter, SCMP_FLTATR_CTL_OPTIMIZE, OPTIMIZE_AS_TREE) < 0 ||
	    seccomp_attr_set(filter, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_KILL_PROCESS) < 0) {
		fprintf(stderr, RULES ": cannot set up libseccomp\n");
		return 1;
	}
	for (size_t i = 0; i < ARRAY_SIZE(rules); i++) {
		const char *fault = add_rule(filter, &rules[i]);

		if (fault) {
			fprintf(stderr, RULES ": %s: %s\n", rules[i].call, fault);
			return 1;
		}
	}
	if (print_header(filter) < 0) {
		perror(RULES ": cannot write the filter");
		return 1;
	}
	seccomp_release(filter);
	return 0;
}

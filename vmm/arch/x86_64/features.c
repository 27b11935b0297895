/* Decides whether a saved guest can run on this host's CPU. */
#include <string.h>

#include "vmm/arch/x86_64/x86.h"

#define VENDOR_BYTES 12

/* The registers that list features. Ignored bits mirror the guest's own settings, or are hints. */
static const struct {
	uint32_t leaf, index, reg, ignored;
} words[] = {
	{1, 0, X86_ECX, 1U << 27},
	{1, 0, X86_EDX, 1U << 9},
	{7, 0, X86_EBX, 0},
	{7, 0, X86_ECX, 1U << 4},
	{7, 0, X86_EDX, 0},
	{7, 1, X86_EAX, 0},
	{7, 1, X86_EDX, 0},
	{0xd, 0, X86_EAX, 0},
	{0xd, 0, X86_EDX, 0},
	{0xd, 1, X86_EAX, 0},
	{0x40000001, 0, X86_EAX, 0},
	{0x80000001, 0, X86_ECX, 0},
	{0x80000001, 0, X86_EDX, 1U << 9},
	{0x80000008, 0, X86_EBX, 0},
};

static const char *vendor(const struct x86_cpuid *cpuid, char text[VENDOR_BYTES + 1])
{
	const uint32_t parts[] = {x86_cpuid_word(cpuid, 0, 0, X86_EBX),
				  x86_cpuid_word(cpuid, 0, 0, X86_EDX),
				  x86_cpuid_word(cpuid, 0, 0, X86_ECX)};

	text[VENDOR_BYTES] = '\0';
	return memcpy(text, parts, VENDOR_BYTES);
}

int x86_check_features(const struct x86_cpuid *saved, const struct x86_cpuid *here,
		       struct error *err)
{
	char theirs[VENDOR_BYTES + 1], ours[VENDOR_BYTES + 1];

	if (strcmp(vendor(saved, theirs), vendor(here, ours)) != 0)
		return error_set(
			err, ENOTSUP,
			"the machine was saved on a CPU by %s, and this host's is by %s; restore it on one like the first",
			theirs, ours);
	for (size_t i = 0; i < ARRAY_SIZE(words); i++) {
		uint32_t leaf = words[i].leaf, index = words[i].index, reg = words[i].reg;
		/* An earlier release may have shown the guest a feature that is now withheld. */
		uint32_t ignored = words[i].ignored | x86_withheld_bits(leaf, index, reg);
		uint32_t lacking = x86_cpuid_word(saved, leaf, index, reg) &
				   ~x86_cpuid_word(here, leaf, index, reg) & ~ignored;

		if (lacking)
			return error_set(
				err, ENOTSUP,
				"this host's CPU lacks a feature of the saved machine (CPUID %#x.%u E%cX bit %d); restore it on one like the first",
				leaf, index, (char)('A' + reg), __builtin_ctz(lacking));
	}
	return 0;
}

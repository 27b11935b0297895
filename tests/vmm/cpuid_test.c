/* What a guest is told of CPUs that the lab does not have, and which saved guests they can run. */
#include "tests/support/check.h"
#include "vmm/arch/x86_64/x86.h"

#define AMX_TILE (1U << 24)
#define AVX512_STATE 0xe0U
#define TILE_CONFIG_STATE (1U << 17)
#define VMX (1U << 5)

static struct x86_cpuid host, guest;

static void add(uint32_t leaf, uint32_t index, uint32_t eax, uint32_t others)
{
	host.leaves[host.list.nent++] = (struct kvm_cpuid_entry2){.function = leaf,
								  .index = index,
								  .eax = eax,
								  .ebx = others,
								  .ecx = others,
								  .edx = others};
}

/* A KVM that offers everything, with the XSAVE components of Linux 6.1 on Sapphire Rapids. */
static void setup(void)
{
	static const uint32_t leaves[] = {1,	7,	    0xa,	0x1d,
					  0x1e, 0x80000001, 0x80000007, 0x80000022};

	host.list.nent = 0;
	for (size_t i = 0; i < ARRAY_SIZE(leaves); i++)
		add(leaves[i], 0, UINT32_MAX, UINT32_MAX);
	add(7, 1, UINT32_MAX, UINT32_MAX);
	add(0xd, 0, 0x207 | AVX512_STATE | TILE_CONFIG_STATE, 0);
	add(0xd, 17, 64, 2);
	guest = host;
	x86_describe_cpu(&guest, 0, 1);
}

static bool sees(uint32_t leaf, uint32_t index, enum x86_register reg, unsigned bit)
{
	assert_true(x86_cpuid_word(&host, leaf, index, reg) >> bit & 1);
	return x86_cpuid_word(&guest, leaf, index, reg) >> bit & 1;
}

TEST(the_tsc_is_not_called_invariant)
{
	assert_false(sees(0x80000007, 0, X86_EDX, 8));
}

TEST(no_part_of_amx_is_offered_and_avx512_is)
{
	assert_int_equal(x86_cpuid_word(&guest, 0xd, 0, X86_EAX), 0x207 | AVX512_STATE);
	assert_false(sees(7, 0, X86_EDX, 22) || sees(7, 0, X86_EDX, 24) || sees(7, 0, X86_EDX, 25));
	assert_false(sees(7, 1, X86_EAX, 21) || sees(7, 1, X86_EDX, 8));
	assert_false(sees(0xd, 17, X86_EAX, 6) || sees(0x1d, 0, X86_EAX, 0) ||
		     sees(0x1e, 0, X86_EBX, 0));
	assert_true(sees(7, 0, X86_EBX, 16) && sees(7, 0, X86_EDX, 23));
}

TEST(neither_vendors_counters_nor_nested_virtualization_are_offered)
{
	assert_false(sees(0xa, 0, X86_EAX, 0) || sees(1, 0, X86_ECX, 15) ||
		     sees(1, 0, X86_EDX, 21));
	assert_false(sees(0x80000001, 0, X86_ECX, 23) || sees(0x80000022, 0, X86_EAX, 0));
	assert_false(sees(1, 0, X86_ECX, 5) || sees(0x80000001, 0, X86_ECX, 2));
}

TEST(each_vcpu_gets_its_own_id_and_the_list_does_not_grow)
{
	uint32_t count = guest.list.nent;

	for (uint32_t id = 0; id < 32; id++) {
		x86_describe_cpu(&guest, id, 32);
		assert_int_equal(guest.list.nent, count);
		assert_int_equal(x86_cpuid_word(&guest, 1, 0, X86_EBX) >> 24, id);
		assert_int_equal(x86_cpuid_word(&guest, 0xb, 1, X86_EDX), id);
	}
}

TEST(a_guest_that_an_earlier_release_showed_amx_still_restores_but_one_with_vmx_does_not)
{
	struct x86_cpuid saved = guest;

	saved.leaves[1].edx |= AMX_TILE;
	assert_ok(x86_check_features(&saved, &guest, &check_err));
	saved.leaves[0].ecx |= VMX;
	assert_fails(x86_check_features(&saved, &guest, &check_err), "CPUID 0x1.0 ECX bit 5");
}

TEST(memory_must_fit_the_cpus_address_bits)
{
	add(0x80000008, 0, 48 << 8 | 36, 0);
	assert_ok(x86_check_memory(&host, 63 * GIB, &check_err));
	assert_fails(x86_check_memory(&host, 63 * GIB + MIB, &check_err),
		     "36 address bits; give a --mem of at most 63G");
	host.leaves[host.list.nent - 1].eax++;
	assert_ok(x86_check_memory(&host, 64 * GIB, &check_err));
}

int main(void)
{
	return check_run(setup, NULL);
}

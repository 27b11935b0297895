/* KVM's GICv3 (Linux's Documentation/virt/kvm/devices/arm-vgic-v3.rst). */
#include <sys/ioctl.h>

#include "vmm/arch/arm64/kvm.h"

/* The fewest that KVM allows, since the guest sets up each with several exits. */
#define IRQ_COUNT 64
#define PRIVATE_IRQ_COUNT ARM64_FIRST_SHARED_IRQ
#define GICV2_MAX_CPUS 8

_Static_assert(PRIVATE_IRQ_COUNT + ARM64_VIRTIO_IRQ + VM_MAX_DEVICES <= IRQ_COUNT,
	       "every device needs an interrupt");

/* A redistributor's second page has, for private interrupts, what the distributor has for others.
 */
#define PRIVATE_PAGE 0x10000
#define CLEAR_ENABLE 0x180
#define CPU_INTERFACE(crn, crm, op2) \
	(ARM64_SYS_REG(3, 0, crn, crm, op2) & KVM_DEV_ARM_VGIC_SYSREG_INSTR_MASK)
#define ACTIVE_PRIORITY_REGISTERS 4

/* The arrays that have a field for each interrupt (Arm IHI 0069, 12.8). */
static const struct {
	uint32_t offset, field_bits;
} arrays[] = {
	{0x080, 1}, /* group */
	{0xc00, 2}, /* trigger */
	{0x400, 8}, /* priority */
	{0x100, 1}, /* enabled */
	{0x200, 1}, /* pending */
	{0x300, 1}, /* active */
};

/* Saving and restoring go through the same registers in the same order. */
struct walk {
	struct buf *out;
	struct reader *in;
	int failure;
};

static int gic_fd;

static int transfer(unsigned long request, uint32_t group, uint64_t attribute, void *value)
{
	return ioctl(gic_fd, request,
		     &(struct kvm_device_attr){0, group, attribute, (uintptr_t)value});
}

/* Asking a machine what it can create would cost a machine, but the limit on vCPUs tells too. */
int arch_check_host(int kvm_fd, struct error *err)
{
	if (ioctl(kvm_fd, KVM_GET_API_VERSION, 0) != KVM_API_VERSION)
		return error_set(err, ENODEV, "/dev/kvm is not a KVM device; use a host with KVM");
	if (ioctl(kvm_fd, KVM_CHECK_EXTENSION, KVM_CAP_IRQCHIP) <= 0 ||
	    ioctl(kvm_fd, KVM_CHECK_EXTENSION, KVM_CAP_MAX_VCPUS) <= GICV2_MAX_CPUS)
		return error_set(
			err, ENODEV,
			"this machine's interrupt controller is not a GICv3; use a host that has one");
	return 0;
}

int arch_create_platform(struct vm *vm, struct error *err)
{
	struct kvm_create_device gic = {.type = KVM_DEV_TYPE_ARM_VGIC_V3};

	if (ioctl(vm->fd, KVM_CREATE_DEVICE, &gic) < 0)
		return error_sys(err, "KVM cannot create a GICv3");
	gic_fd = (int)gic.fd;
	return 0;
}

int arm64_start_gic(struct error *err)
{
	if (transfer(KVM_SET_DEVICE_ATTR, KVM_DEV_ARM_VGIC_GRP_ADDR, KVM_VGIC_V3_ADDR_TYPE_DIST,
		     &(uint64_t){ARM64_GIC_DISTRIBUTOR}) < 0 ||
	    transfer(KVM_SET_DEVICE_ATTR, KVM_DEV_ARM_VGIC_GRP_ADDR, KVM_VGIC_V3_ADDR_TYPE_REDIST,
		     &(uint64_t){ARM64_GIC_REDISTRIBUTORS}) < 0 ||
	    transfer(KVM_SET_DEVICE_ATTR, KVM_DEV_ARM_VGIC_GRP_NR_IRQS, 0, &(uint32_t){IRQ_COUNT}) <
		    0 ||
	    transfer(KVM_SET_DEVICE_ATTR, KVM_DEV_ARM_VGIC_GRP_CTRL, KVM_DEV_ARM_VGIC_CTRL_INIT,
		     NULL) < 0)
		return error_sys(err, "KVM cannot set up the interrupt controller");
	return 0;
}

/* KVM moves only 32 bits of a register that is in memory: the low ones, on a little-endian CPU. */
static void visit(struct walk *walk, uint32_t group, uint64_t attribute, bool optional)
{
	uint64_t value = walk->in ? reader_u64(walk->in) : 0;

	if (transfer(walk->in ? KVM_SET_DEVICE_ATTR : KVM_GET_DEVICE_ATTR, group, attribute,
		     &value) < 0 &&
	    (!optional || value))
		walk->failure = errno;
	if (walk->out)
		buf_put_u64(walk->out, value);
}

static void visit_arrays(struct walk *walk, uint32_t group, uint64_t base, uint32_t first,
			 uint32_t end)
{
	for (size_t i = 0; i < ARRAY_SIZE(arrays); i++) {
		uint32_t bits = arrays[i].field_bits;

		for (uint32_t at = first * bits / 8; at < end * bits / 8; at += sizeof(uint32_t))
			visit(walk, group, base + arrays[i].offset + at, false);
	}
}

static void visit_distributor(struct walk *walk)
{
	/* KVM ignores writes to the groups until its revision has been written back. */
	const uint32_t revision = 0x8, control = 0x0, routes = 0x6000;

	visit(walk, KVM_DEV_ARM_VGIC_GRP_DIST_REGS, revision, false);
	visit(walk, KVM_DEV_ARM_VGIC_GRP_DIST_REGS, control, false);
	for (uint32_t irq = PRIVATE_IRQ_COUNT; irq < IRQ_COUNT; irq++)
		visit(walk, KVM_DEV_ARM_VGIC_GRP_DIST_REGS, routes + irq * sizeof(uint64_t), false);
	visit_arrays(walk, KVM_DEV_ARM_VGIC_GRP_DIST_REGS, 0, PRIVATE_IRQ_COUNT, IRQ_COUNT);
}

static void visit_cpu(struct walk *walk, const struct vcpu *vcpu)
{
	static const uint64_t registers[] = {
		CPU_INTERFACE(12, 12, 5), CPU_INTERFACE(12, 12, 4), /* SRE, CTLR */
		CPU_INTERFACE(12, 12, 6), CPU_INTERFACE(12, 12, 7), /* IGRPEN0, IGRPEN1 */
		CPU_INTERFACE(12, 8, 3),  CPU_INTERFACE(12, 12, 3), /* BPR0, BPR1 */
		CPU_INTERFACE(4, 6, 0),				    /* PMR */
	};
	uint64_t cpu = (uint64_t)arm64_affinity(vcpu) << KVM_DEV_ARM_VGIC_V3_MPIDR_SHIFT;

	/* Some start out enabled, and writing the array can only enable more. */
	if (walk->in && transfer(KVM_SET_DEVICE_ATTR, KVM_DEV_ARM_VGIC_GRP_REDIST_REGS,
				 cpu + PRIVATE_PAGE + CLEAR_ENABLE, &(uint32_t){UINT32_MAX}) < 0)
		walk->failure = errno;
	visit_arrays(walk, KVM_DEV_ARM_VGIC_GRP_REDIST_REGS, cpu + PRIVATE_PAGE, 0,
		     PRIVATE_IRQ_COUNT);
	for (size_t i = 0; i < ARRAY_SIZE(registers); i++)
		visit(walk, KVM_DEV_ARM_VGIC_GRP_CPU_SYSREGS, cpu + registers[i], false);
	/* How many of these exist depends on how many priorities the host has. */
	for (uint64_t i = 0; i < ACTIVE_PRIORITY_REGISTERS; i++) {
		visit(walk, KVM_DEV_ARM_VGIC_GRP_CPU_SYSREGS, cpu + CPU_INTERFACE(12, 8, 4) + i,
		      i > 0);
		visit(walk, KVM_DEV_ARM_VGIC_GRP_CPU_SYSREGS, cpu + CPU_INTERFACE(12, 9, 0) + i,
		      i > 0);
	}
}

static int visit_all(const struct vm *vm, struct walk walk)
{
	visit_distributor(&walk);
	for (uint32_t i = 0; i < vm->vcpu_count; i++)
		visit_cpu(&walk, &vm->vcpus[i]);
	errno = walk.failure;
	return walk.failure ? -1 : 0;
}

int arm64_save_gic(const struct vm *vm, struct buf *state)
{
	return visit_all(vm, (struct walk){.out = state});
}

int arm64_restore_gic(const struct vm *vm, struct reader *state)
{
	return visit_all(vm, (struct walk){.in = state});
}

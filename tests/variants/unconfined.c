/* Leaves a program unconfined, since ThreadSanitizer makes calls that no filter of ours allows. */
#include "common/confine.h"

int __wrap_confine(const struct confinement *confinement, struct error *err)
{
	(void)confinement;
	(void)err;
	return 0;
}

int __wrap_confine_further(const struct confinement *confinement, struct error *err)
{
	return __wrap_confine(confinement, err);
}

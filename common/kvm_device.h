/* Opens /dev/kvm, or says why not and what mends it. */
#pragma once

#include "common/error.h"

int kvm_open(struct error *err);

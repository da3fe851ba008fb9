/* One seed of the fault simulation: a configuration, a workload and a storm of faults; then a calm, in which all work
 * must finish and the fleet must reach its minimum and stay there. */
#pragma once

#include "tests/unit/world/world.h"

/* The world as the trial left it, with its `failure` set if there was one. The caller frees it with talloc_free. */
struct world *trial_run(uint64_t seed, bool narrates);

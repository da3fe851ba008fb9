#pragma once

#include <stdbool.h>

#include "common/array.h"

/* Those in CUDA_VISIBLE_DEVICES if that is set, and otherwise those that nvidia-smi lists, if it is installed. */
struct strings gpus_find(TALLOC_CTX *arena);

/* CUDA_VISIBLE_DEVICES for whoever holds the slots marked in `held`, or NULL if there is nothing to divide.
 * Slots share GPUs only if there are more slots than GPUs. */
char *gpus_for(TALLOC_CTX *arena, const struct strings *gpus, const bool *held, size_t slot_count);

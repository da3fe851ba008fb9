/* The parts of a report that `plan` and `status` print alike. */
#pragma once

#include "common/json.h"

/* Its machines, its demand and its supply. */
void summary_print_sums(const cJSON *pool);
/* What blocks it, and the notes on it. */
void summary_print_obstacles(const cJSON *pool);
/* Conditions that no pool's obstacles already tell of. */
void summary_print_conditions(const cJSON *report);

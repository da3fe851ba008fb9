/* Indexes of a survey, so that a listing takes one look-up for each machine. */
#pragma once

#include "common/map.h"
#include "providers/provider.h"

/* From the name of each known machine to its struct machine_ref. */
struct map *survey_known(TALLOC_CTX *arena, const struct survey *survey);
/* The machines to report although they bear no mark: from each id or name by which the survey has one, to its name
 * as `instances` spells it. */
struct map *survey_borrowed(TALLOC_CTX *arena, const struct survey *survey);

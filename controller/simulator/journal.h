/* A finished replay as CSV: when each machine was rented, and where and when each job ran. */
#pragma once

#include <stdio.h>

#include "controller/simulator/world.h"

void journal_write(FILE *file, const struct world *world);

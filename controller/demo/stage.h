/* What the demo runs on: a temporary folder, a database in it, and controllers. */
#pragma once

#include <sys/types.h>

#include "common/pg.h"
#include "controller/config/config.h"

struct stage {
    char *folder;
    const struct config *config;
    struct pg *pg;
    bool has_dashboard; /* for the caller to set */
    bool interrupted;
};

/* `stage` is an arena. From here on Ctrl-C and its like only cut stage_rest short, and freeing the
 * stage ends every descendant of this process and removes the folder, whether this succeeds or not. */
bool stage_open(struct stage *stage, struct error *err);
/* It is a child of this process. */
bool stage_start_controller(struct stage *stage, pid_t *out, struct error *err);
/* False if a signal has asked us to end. */
bool stage_rest(struct stage *stage, int ms, struct error *err);
/* The address of the dashboard of the latest controller, once it has started; otherwise NULL. */
char *stage_dashboard(struct stage *stage);
/* What the controllers have logged; NULL if none has run. */
char *stage_log(struct stage *stage);

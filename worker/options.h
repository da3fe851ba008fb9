#pragma once

#include <stdint.h>

#include "common/secret.h"

/* With --exec and --serve a slot takes four descriptors, and 1024 is the usual allowance. */
enum { MOST_JOB_SLOTS = 128 };

/* A flag that was not given, and has no default, is NULL or 0. Exactly one of exec, serve and supervise is set. */
struct options {
    bool help, version, json;
    struct secret database;
    const char *pool, *machine, *name;
    int64_t slots;
    const char *exec, *serve, *supervise;
    const char *ready_check, *health_check, *busy_check, *busy_files;
    int64_t check_interval_ms, check_timeout_ms;
    int drain_signal;
    const char *cleanup;
    const char *spot_notice;
    int64_t dead_man_after_ms;
    const char *dead_man_command;
};

/* Wipes the database string from `argv` and unsets GPUSCALE_DATABASE, so call it before any thread starts. */
bool options_parse(TALLOC_CTX *arena, char **argv, struct options *out, struct error *err);

struct flag_help {
    const char *term, *doc; /* as in "--slots N" and "how much it can run at once" */
};

extern const char options_usage[], options_doc[];
/* Ends with { 0 }. */
const struct flag_help *options_help(TALLOC_CTX *arena);
void options_print_help(TALLOC_CTX *arena);

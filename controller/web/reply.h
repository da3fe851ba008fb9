#pragma once

#define PLAIN_TEXT "text/plain; charset=utf-8"

struct reply {
    unsigned status;
    const char *type, *body;
};

#include "common/log.h"

#include <stdarg.h>
#include <stdio.h>

#include "common/clock.h"
#include "common/text.h"

const char *log_level_name(enum log_level level)
{
    static const char *const names[] = {
        [LOG_LEVEL_INFO] = "info",
        [LOG_LEVEL_WARNING] = "warning",
        [LOG_LEVEL_ERROR] = "error",
    };

    return names[level];
}

void log_write(enum log_level level, const char *format, ...)
{
    char message[2048];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    text_flatten(message);
    fprintf(stderr, "%s %-7s %s\n", timestamp_format(clock_wall_ms()).text, log_level_name(level), message);
}

/* An alert as a mail message. */
#pragma once

#include "controller/channels/alert.h"

/* Whether it is bare, as in ops@example.com, and can stand in a header or an SMTP command as it is. */
bool letter_is_address(const char *text);
/* ASCII throughout, with CRLF line ends. The addresses must have passed the test above. */
char *letter_write(TALLOC_CTX *arena, const char *from, const struct strings *to, const struct alert *alert);

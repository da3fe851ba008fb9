/* What a job prints. The pieces are the reads in which it arrives. */
#include <string.h>

#include "common/json.h"
#include "tests/fuzz/outside.h"
#include "worker/capture.h"
#include "worker/result.h"

void fuzz(TALLOC_CTX *arena)
{
    struct capture *capture = capture_new(arena);
    struct attempt *attempt = ARENA_NEW(arena, struct attempt);
    struct error err;

    for (const char *piece; (piece = outside_next(arena));)
        capture_append(capture, piece, strlen(piece));
    attempt->job = 41;
    attempt->output = capture_text(attempt, capture);
    attempt->output_size = capture->total;
    attempt->is_answer = result_read_answer(attempt, attempt->output);
    assert(!attempt->is_answer || strchr(attempt->output, '{'));
    for (enum result_form form = RESULT_JSON; form <= RESULT_NONE; form++) {
        const char *result = result_as(arena, attempt, form);

        assert(!result || json_parse(arena, result, &err));
    }
}

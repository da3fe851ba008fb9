#include "providers/gcp/jwt.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <string.h>

static char *base64url(TALLOC_CTX *arena, const void *bytes, size_t size)
{
    char *text = ARENA_ARRAY(arena, char, size / 3 * 4 + 5);

    EVP_EncodeBlock((unsigned char *)text, bytes, (int)size);
    for (char *special = text; (special = strpbrk(special, "+/"));)
        *special = *special == '+' ? '-' : '_';
    text[strcspn(text, "=")] = '\0';
    return text;
}

static char *encode_json(TALLOC_CTX *arena, const cJSON *json)
{
    const char *text = json_print(arena, json);

    return base64url(arena, text, strlen(text));
}

/* NULL unless `pem` is an RSA private key. */
static char *sign(TALLOC_CTX *arena, const char *message, const char *pem)
{
    char no_passphrase[] = ""; /* or OpenSSL would ask the terminal for one */
    BIO *source = must_allocate(BIO_new_mem_buf(pem, -1));
    EVP_PKEY *key = PEM_read_bio_PrivateKey(source, NULL, NULL, no_passphrase);
    EVP_MD_CTX *context = must_allocate(EVP_MD_CTX_new());
    unsigned char signature[1024];
    size_t size = sizeof signature;
    bool done = key && EVP_PKEY_is_a(key, "RSA") && EVP_DigestSignInit(context, NULL, EVP_sha256(), NULL, key) == 1 &&
                EVP_DigestSign(context, signature, &size, (const unsigned char *)message, strlen(message)) == 1;

    EVP_MD_CTX_free(context);
    EVP_PKEY_free(key);
    BIO_free(source);
    ERR_clear_error(); /* this thread's next TLS connection would trip over what is left */
    return done ? base64url(arena, signature, size) : NULL;
}

char *jwt_sign(TALLOC_CTX *arena, const cJSON *claims, const char *key_id, const char *private_key_pem,
               struct error *err)
{
    cJSON *header = json_object_new(arena);

    json_add_string(header, "alg", "RS256");
    json_add_string(header, "typ", "JWT");
    if (key_id)
        json_add_string(header, "kid", key_id);

    const char *message = arena_printf(arena, "%s.%s", encode_json(arena, header), encode_json(arena, claims));
    const char *signature = sign(arena, message, private_key_pem);

    if (signature)
        return arena_printf(arena, "%s.%s", message, signature);
    error_set(err, ERR_DENIED, "its private_key is not an RSA key in PEM form");
    return NULL;
}

/* Names of images: what is accepted is what the grammar accepts, and has one stored name. */
#include "rootfs/images.h"
#include "tests/fuzz/fuzz.h"

#include <regex.h>
#include <string.h>

#define LABEL "[a-zA-Z0-9]([a-zA-Z0-9-]*[a-zA-Z0-9])?"
#define HOST LABEL "(\\." LABEL ")*(:[0-9]+)?"
#define WORD "[a-z0-9]+((\\.|_|__|-+)[a-z0-9]+)*"
#define GRAMMAR \
    "^(" HOST "/)?" WORD "(/" WORD ")*(:[a-zA-Z0-9_][a-zA-Z0-9_.-]*)?(@sha256:[0-9a-f]{64})?$"

static bool fits_grammar(const char *text)
{
    static regex_t grammar;
    static bool is_compiled;
    if (!is_compiled)
        require(regcomp(&grammar, GRAMMAR, REG_EXTENDED | REG_NOSUB) == 0);
    is_compiled = true;
    return regexec(&grammar, text, 0, NULL, 0) == 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *text = xcalloc(size + 1, 1);
    memcpy(text, data, size);
    struct reference parsed;
    struct error error;
    if (reference_parse(text, &parsed, &error) < 0) {
        /* The grammar knows no lengths, and would let a first word with a dot be no host. */
        require(!fits_grammar(text) || strlen(text) > 128 || strstr(error.text, "host name"));
        return 0;
    }
    require(fits_grammar(text));

    AUTO_FREE char *stored = image_stored_name(text);
    AUTO_FREE char *again = image_stored_name(stored);
    struct reference same;
    require(strcmp(stored, again) == 0);
    require(reference_parse(stored, &same, &error) == 0);
    require(strcmp(same.registry, parsed.registry) == 0);
    require(strcmp(same.repository, parsed.repository) == 0);
    require(strcmp(same.digest, parsed.digest) == 0);
    require(*parsed.digest || strcmp(same.tag, parsed.tag) == 0);
    return 0;
}

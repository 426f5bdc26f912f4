/* Feeds the supervisor's parsers damaged copies of real text, and random socket addresses. Each
 * input has a heap block of its exact size, so that ASan sees a read past its end. */
#include "supervisor/supervisor.h"

#include <assert.h>

enum { ROUNDS = 200000 };

static char *damaged(const char *sample)
{
    static const char likely[] = "\n\t :-09AFx";
    size_t size = strlen(sample);
    if (rand() % 4 == 0)
        size = (size_t)rand() % size + 1;
    char *text = strndup(sample, size);
    for (int changes = rand() % 8; changes > 0; changes--) {
        size_t at = (size_t)rand() % size, run = rand() % 8 ? 1 : (size_t)rand() % (size - at);
        memset(text + at, rand() % 2 ? likely[rand() % (sizeof likely - 1)] : rand(), run);
    }
    return text;
}

static void try_address(void)
{
    static const sa_family_t families[] = {AF_UNSPEC, AF_UNIX, AF_INET, AF_INET6};
    struct sv_address *address = calloc(1, sizeof *address);
    struct sv_endpoint endpoint, again;
    address->size = (socklen_t)rand() % (sizeof(struct sockaddr_storage) + 1);
    for (size_t i = 0; i < address->size; i++)
        address->bytes[i] = (char)(rand() % 16 ? rand() : 0);
    address->any.sa_family = families[rand() % 4];
    if (sv_unix_path(address))
        assert(strlen(sv_unix_path(address)) < address->size);
    if (sv_endpoint_of(address, &endpoint)) {
        *address = sv_address_for(address->any.sa_family, &endpoint);
        assert(sv_endpoint_of(address, &again) && again.port == endpoint.port);
        assert(IN6_ARE_ADDR_EQUAL(&again.address, &endpoint.address));
    }
    free(address);
}

int main(int argc, char **argv)
{
    static char status_text[8192];
    const char *line = "   0: 0000000000000000FFFF00000100007F:1F90 "
                       "00000000000000000000000000000000:0000 0A 00000000:00000000 "
                       "00:00000000 00000000     0        0 4242 1 0000000000000000 100 0\n";
    struct sv_status status;
    struct sv_endpoint endpoint;
    ino_t inode;
    assert(argc == 2 && read(open("/proc/self/status", O_RDONLY), status_text, 8191) > 0);
    assert(sv_parse_status(status_text, &status) && status.process == getpid());
    assert(sv_parse_listener(line, &endpoint, &inode) && endpoint.port == 8080 && inode == 4242);
    assert(sv_is_loopback(&endpoint.address));
    srand((unsigned)atoi(argv[1]));
    for (int round = 0; round < ROUNDS; round++) {
        char *text = damaged(status_text);
        if (sv_parse_status(text, &status))
            assert(status.groups >= text && status.groups <= text + strlen(text));
        free(text);
        sv_parse_listener(text = damaged(line), &endpoint, &inode);
        free(text);
        try_address();
    }
    printf("The parsers took %d inputs each.\n", ROUNDS);
}

/* What an exec would take from a child of the fork server, and a fork does not.
 *
 * A program that is not trusted must not reach the server, or a later child, through the
 * files and the shared memory that preloaded modules have opened. Nor may it read a variable that
 * its caller has withheld. */
#include "server.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* ---- Descriptors ---- */

struct replacement {
    int listing, dead;
    long result;
};

static int belongs_to_the_call(int fd)
{
    for (int i = 0; i < ac_server.received_count; i++)
        if (ac_server.received[i] == fd)
            return 1;
    return 0;
}

static void replace(int fd, void *context)
{
    struct replacement *state = context;
    if (fd <= 2 || fd == state->listing || fd == state->dead || belongs_to_the_call(fd))
        return;
    long result = RAW(SYS_dup3, state->dead, fd, O_CLOEXEC);
    if (result < 0)
        state->result = result;
}

/* Each becomes an empty epoll set, which can be neither read nor written. If the number were
 * closed, the object that still owns it would write to whatever the program opens next. */
long ac_disable_inherited_descriptors(void)
{
    struct replacement state = {(int)ac_open("/proc/self/fd", O_RDONLY | O_DIRECTORY), -1, 0};
    if (state.listing < 0)
        return state.listing;
    long result = state.dead = ac_set_new();
    if (result >= 0) {
        result = ac_each_number(state.listing, replace, &state);
        close(state.dead);
    }
    close(state.listing);
    return result < 0 ? result : state.result;
}

/* ---- The environment ---- */

static char **startup_variables;

/* In the server, before anything drops a variable from `environ`. Its text would stay. */
void ac_note_startup_variables(void)
{
    size_t count = 1;
    while (environ[count - 1])
        count++;
    if ((startup_variables = malloc(count * sizeof *environ)))
        memcpy(startup_variables, environ, count * sizeof *environ);
}

/* In a child. `kept` is strings, each with its zero byte. */
void ac_erase_startup_variables(const char *kept, size_t size)
{
    for (char **entry = startup_variables ? startup_variables : environ; *entry; entry++) {
        const char *at = kept;
        while (at < kept + size && strcmp(at, *entry))
            at = ac_next_string(at);
        if (at >= kept + size)
            memset(*entry, 0, strlen(*entry));
    }
}

/* ---- Shared memory ---- */

struct mapping {
    char *start;
    size_t size;
    int protection;
};

static struct mapping *shared;
static size_t shared_count;
static long listing_error;

static long note_mapping(struct mapping mapping)
{
    struct mapping *longer = realloc(shared, (shared_count + 1) * sizeof *shared);
    if (!longer)
        return -ENOMEM;
    shared = longer;
    shared[shared_count++] = mapping;
    return 0;
}

/* In the server, after its imports. The flag "sh" marks a mapping that is writable or can be
 * made so, and whose changes others see. A file that was opened for reading does not have it. */
void ac_find_shared_memory(void)
{
    FILE *maps = fopen("/proc/self/smaps", "re");
    shared_count = 0;
    listing_error = maps ? 0 : -errno;
    if (!maps)
        return;
    struct mapping mapping = {0};
    char *line = NULL, rights[5];
    size_t capacity = 0;
    while (!listing_error && getline(&line, &capacity, maps) > 0) {
        unsigned long start, end;
        if (sscanf(line, "%lx-%lx %4s", &start, &end, rights) == 3) {
            int protection = (rights[0] == 'r' ? PROT_READ : 0) |
                             (rights[1] == 'w' ? PROT_WRITE : 0) |
                             (rights[2] == 'x' ? PROT_EXEC : 0);
            mapping = (struct mapping){(char *)start, end - start, protection};
        } else if (!strncmp(line, "VmFlags:", 8) && strstr(line, " sh") && !strstr(line, " dc")) {
            listing_error = note_mapping(mapping); /* "dc" is not copied by a fork */
        }
    }
    free(line);
    fclose(maps);
}

/* In a child: puts a private copy in the place of each. */
long ac_unshare_memory(void)
{
    for (size_t i = 0; i < shared_count; i++) {
        const struct mapping *old = &shared[i];
        char *copy = ac_map(old->size);
        if (!copy)
            return -ENOMEM;
        if (old->protection & PROT_READ)
            memcpy(copy, old->start, old->size);
        if (mprotect(copy, old->size, old->protection) < 0 ||
            mremap(copy, old->size, old->size, MREMAP_MAYMOVE | MREMAP_FIXED, old->start) ==
                MAP_FAILED)
            return -errno;
    }
    return listing_error;
}

/* What the host needs for a shell session: see api/session.h. */
#include "native.h"

int ac_memory_file(const char *name)
{
    enum { CLOSE_ON_EXEC = 0x1, SEALABLE = 0x2, EXECUTABLE = 0x10 };
    long fd = RAW(SYS_memfd_create, name, CLOSE_ON_EXEC | SEALABLE | EXECUTABLE);
    /* Before Linux 6.3 each one is executable, and the flag is unknown. */
    return (int)(fd == -EINVAL ? RAW(SYS_memfd_create, name, CLOSE_ON_EXEC | SEALABLE) : fd);
}

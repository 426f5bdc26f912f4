/* Finding and executing the program. The rules of child.c apply. */
#include "native.h"

/* The kernel's PATH_MAX. Freestanding, clang's <limits.h> lacks it. */
enum { LONGEST_PATH = 4096 };

/* Fills `list` with the strings of a record and then NULL. Returns the end of the list. */
static const char **list_strings(const char **list, const char *body)
{
    for (const char *at = body; at && at < body + ac_body_size(body); at = ac_next_string(at))
        *list++ = at;
    *list++ = 0;
    return list;
}

/* Writes the next place to try into `path`, and moves `*search` on (to NULL at
 * the end). Returns 0 if that place is too long to exist. */
static int next_candidate(char *path, const char **search, const char *program)
{
    size_t size = 0;
    const char *at = *search;
    for (; *at && *at != ':'; at++)
        if (size < LONGEST_PATH)
            path[size++] = *at;
    *search = *at ? at + 1 : 0;
    if (size && size < LONGEST_PATH)
        path[size++] = '/';
    while (size < LONGEST_PATH)
        if (!(path[size++] = *program++))
            return 1;
    return 0;
}

/* A file that was just written may still be open in some other fork. */
static long exec_once_written(const char *path, const char **argv, const char **envp)
{
    long result = RAW(SYS_execve, path, argv, envp);
    for (int tries = 0; result == -ETXTBSY && tries < 100; tries++) {
        ac_sleep_us(tries < 10 ? 1000 : 10000);
        result = RAW(SYS_execve, path, argv, envp);
    }
    return result;
}

/* execve said ENOENT of a file that exists, so what is missing is its interpreter. */
static _Noreturn void blame_interpreter(struct ac_block *block, const char *path)
{
    char head[sizeof block->report.detail], *out = block->report.detail;
    long fd = ac_open(path, O_RDONLY | O_NONBLOCK);
    long size = fd < 0 ? 0 : RAW(SYS_read, fd, head, sizeof head);
    if (size > 2 && head[0] == '#' && head[1] == '!') {
        long at = 2;
        while (at < size && (head[at] == ' ' || head[at] == '\t'))
            at++;
        while (at < size && head[at] != ' ' && head[at] != '\t' && head[at] != '\n')
            *out++ = head[at++];
    }
    *out = 0;
    ac_fail(block, AC_STEP_INTERPRETER, -ENOENT, 0);
}

_Noreturn void ac_exec(struct ac_block *block)
{
    const char *program = ac_record(block, AC_RECORD_PROGRAM);
    const char *search = ac_record(block, AC_RECORD_SEARCH);
    if (!search)
        search = ""; /* one candidate: the program as it is named */
    const char **argv = ac_scratch(block);
    const char **envp = list_strings(argv, ac_record(block, AC_RECORD_ARGUMENTS));
    list_strings(envp, ac_record(block, AC_RECORD_ENVIRONMENT));

    char path[LONGEST_PATH];
    long error = -ENOENT;
    for (const char *rest = search; rest;) {
        long result = -ENAMETOOLONG;
        if (next_candidate(path, &rest, program))
            result = exec_once_written(path, argv, envp);
        int absent = result == -ENOENT || result == -ENOTDIR || result == -ELOOP ||
                     result == -ENAMETOOLONG || result == -ESTALE;
        /* Keep the most telling error. An unreadable directory in PATH says little. */
        if (!*search || (!absent && (error == -ENOENT || error == -EACCES)))
            error = result;
    }
    for (const char *rest = search; rest && error == -ENOENT;)
        if (next_candidate(path, &rest, program) && RAW(SYS_faccessat, AT_FDCWD, path, F_OK) == 0)
            blame_interpreter(block, path);
    ac_fail(block, AC_STEP_EXEC, error, 0);
}

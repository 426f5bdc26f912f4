/* The floor: spawns and waits, with no pipes, no timeout and no Python.
 *
 *     floor WIDTH COUNT
 *
 * Each of WIDTH threads has one child at a time, so no core idles behind a vfork. */
#include <pthread.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>

extern char **environ;
static int left;

static void *work(void *unused)
{
    char *argv[] = {"/bin/true", NULL};
    while (__atomic_fetch_sub(&left, 1, __ATOMIC_RELAXED) > 0) {
        pid_t pid;
        if (posix_spawn(&pid, argv[0], NULL, NULL, argv, environ) || waitpid(pid, NULL, 0) < 0)
            exit(1);
    }
    return unused;
}

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec * 1e6 + (double)time.tv_nsec / 1e3;
}

int main(int argc, char **argv)
{
    if (argc != 3)
        return 2;
    int width = atoi(argv[1]), count = left = atoi(argv[2]);
    pthread_t threads[width];
    double began = now();
    for (int i = 0; i < width; i++)
        if (pthread_create(&threads[i], NULL, work, NULL))
            return 1;
    for (int i = 0; i < width; i++)
        pthread_join(threads[i], NULL);
    printf("{\"µs\": %f}\n", (now() - began) / count);
    return 0;
}

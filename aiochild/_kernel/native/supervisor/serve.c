/* The supervisor's loop: it receives a call, runs its handler, and replies. A call that would
 * block is parked, and its handler is run again until the call ends or its caller stops waiting. */
#include "supervisor.h"

#include <poll.h>
#include <time.h>

/* From <linux/seccomp.h>, which musl lacks. */
struct notification {
    uint64_t id;
    uint32_t thread, flags;
    int32_t number;
    uint32_t abi;
    uint64_t instruction, arguments[6];
};

struct response {
    uint64_t id;
    int64_t value;
    int32_t error;
    uint32_t flags;
};

struct new_descriptor {
    uint64_t id;
    uint32_t flags, source, target, target_flags;
};

#define RECEIVE 0xC0502100
#define RESPOND 0xC0182101
#define IS_VALID 0x40082102
#define ADD_DESCRIPTOR 0x40182103
#define SET_FLAGS 0x40082104
enum { LET_CONTINUE = 1, AND_RESPOND = 2, WAKE_ON_THIS_CPU = 1 };

enum { MOST_PARKED = 1024, RETRY_MS = 5, SWEEP_MS = 250 };

static int listener;
static struct sv_call parked[MOST_PARKED];
static int parked_count;

/* While this is true, the thread's number still means the thread that made the call. */
bool sv_is_waiting(const struct sv_call *call)
{
    return RAW(SYS_ioctl, listener, IS_VALID, &call->id) == 0;
}

/* It fails only if the caller has been killed or interrupted, and then nobody needs a reply. */
void sv_reply(const struct sv_call *call, long result)
{
    struct response response = {.id = call->id};
    if (result == SV_CONTINUE)
        response.flags = LET_CONTINUE;
    else if (result < 0)
        response.error = (int32_t)result;
    else
        response.value = result;
    RAW(SYS_ioctl, listener, RESPOND, &response);
}

/* Gives the caller a copy of `fd` as the result of its call. Returns the copy's number, or an
 * error, such as EMFILE, that the caller has yet to be told. */
long sv_reply_with_descriptor(const struct sv_call *call, int fd, bool close_on_exec)
{
    struct new_descriptor request = {
        .id = call->id,
        .flags = AND_RESPOND,
        .source = (uint32_t)fd,
        .target_flags = close_on_exec ? O_CLOEXEC : 0,
    };
    return RAW(SYS_ioctl, listener, ADD_DESCRIPTOR, &request);
}

/* Once we have received a call, only a fatal signal wakes its caller. A call that blocks must
 * still give way to a handler, as it would in the kernel. Returns the error for that, or 0. */
static long interruption(struct sv_call *call)
{
    enum { RESTART_IF_ASKED = 512 }; /* ERESTARTSYS: EINTR, unless the handler has SA_RESTART */
    const struct sv_status *status = sv_status_of(call);
    if (!status)
        return 0;
    bool for_process = status->pending_for_process & ~status->blocked;
    if (status->pending & ~status->blocked || (for_process && status->threads == 1))
        return -RESTART_IF_ASKED;
    /* Another thread may yet take the signal, and the caller would then see the 512 itself. */
    return for_process && call->thread == status->process ? -EINTR : 0;
}

static long begin(struct sv_call *call)
{
    SV_INSPECTING;
    long result = sv_open_caller(call);
    return result < 0 ? result : sv_become_caller(call);
}

/* Returns whether the call is over. */
static bool attempt(struct sv_call *call, bool may_park)
{
    long result = begin(call);
    if (result == 0)
        result = sv_handle(call);
    if (result == SV_AGAIN) {
        long error = may_park ? interruption(call) : -EAGAIN;
        result = error ? error : SV_AGAIN;
    }
    if (result != SV_AGAIN && result != SV_ANSWERED)
        sv_reply(call, result);
    sv_close_caller(call);
    if (result != SV_AGAIN)
        sv_close(&call->kept);
    call->is_repeat = true;
    return result != SV_AGAIN;
}

static void receive(void)
{
    struct notification notification = {0};
    if (RAW(SYS_ioctl, listener, RECEIVE, &notification) < 0)
        return; /* the caller has stopped waiting */
    struct sv_call call = {
        .id = notification.id,
        .thread = (int)notification.thread,
        .number = notification.number,
        .kept = -1,
    };
    memcpy(call.arguments, notification.arguments, sizeof call.arguments);
    if (!attempt(&call, parked_count < MOST_PARKED))
        parked[parked_count++] = call;
}

static void retry_parked(void)
{
    int left = 0;
    for (int i = 0; i < parked_count; i++)
        if (!attempt(&parked[i], true))
            parked[left++] = parked[i];
    parked_count = left;
}

static int64_t now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

/* Returns when no process is left that could call. */
void sv_serve(int fd)
{
    listener = fd;
    /* The caller and the supervisor take turns, so they need no second CPU. Since Linux 6.6. */
    RAW(SYS_ioctl, listener, SET_FLAGS, WAKE_ON_THIS_CPU);
    struct pollfd watched[] = {{listener, POLLIN, 0}, {sv_connecting_set(), POLLIN, 0}};
    for (int64_t next_retry = 0, next_sweep = 0;;) {
        poll(watched, 2, parked_count ? RETRY_MS : sv_holds_sockets() ? SWEEP_MS : -1);
        if (watched[1].revents)
            sv_release_connected(retry_parked);
        if (watched[0].revents & POLLIN)
            receive();
        else if (watched[0].revents)
            return;
        if (parked_count && now_ms() >= next_retry) {
            retry_parked();
            /* Many parked calls must not take all of our time. */
            next_retry = now_ms() + RETRY_MS + parked_count / 4;
        }
        if (sv_holds_sockets() && now_ms() >= next_sweep) {
            sv_release_closed(1);
            next_sweep = now_ms() + SWEEP_MS;
        }
    }
}

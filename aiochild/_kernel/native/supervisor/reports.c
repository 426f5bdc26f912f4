/* Tells the host what was refused, and hands it connections for its relay. */
#include "supervisor.h"

#include <arpa/inet.h>
#include <poll.h>

enum { MOST_DENIALS = 100 };

struct report {
    struct ac_notice notice;
    char text[PATH_MAX + NAME_MAX + 2];
};

static size_t size_of(const struct report *report)
{
    return offsetof(struct report, text) + strlen(report->text);
}

/* The channel shows as writable only while it is mostly empty. So waiting for that leaves room
 * for the keeper's messages, and a host that is slow to read holds back only the tree's calls. */
static long send_report(const struct report *report, const int *fds, size_t count)
{
    struct pollfd room = {sv_policy.channel, POLLOUT, 0};
    poll(&room, 1, -1);
    long result = ac_send_rights(room.fd, report, size_of(report), fds, count);
    return result < 0 ? result : 0;
}

static int is_to_forget; /* the keeper's own thread sets it */

void ac_supervisor_forget_denials(void)
{
    __atomic_store_n(&is_to_forget, 1, __ATOMIC_RELAXED);
}

/* Sends each denial once, and no more of them than a Result holds. */
static void send_denial(const struct report *report)
{
    static struct report sent[MOST_DENIALS];
    static int count;
    if (__atomic_exchange_n(&is_to_forget, 0, __ATOMIC_RELAXED))
        count = 0;
    if (count == MOST_DENIALS)
        return;
    for (int i = 0; i < count; i++)
        if (!memcmp(&sent[i], report, size_of(report) + 1))
            return;
    memcpy(&sent[count++], report, size_of(report) + 1);
    send_report(report, NULL, 0);
}

void sv_report_file(int kind, const struct sv_place *place)
{
    if (!sv_has_duty(AC_SUPERVISE_AUDIT))
        return;
    struct report report = {.notice.kind = kind};
    long size = sv_path_of(place->file >= 0 ? place->file : place->folder, report.text);
    if (size < 0)
        return;
    if (place->file < 0) {
        char *end = report.text + (size == 1 ? 0 : size); /* "/" has its slash already */
        snprintf(end, NAME_MAX + 2, "/%.*s", (int)strcspn(place->name, "/"), place->name);
    }
    send_denial(&report);
}

/* An abstract socket's name is shown as ss(8) shows it, with "@" for each NUL. */
void sv_report_abstract(const char *name, size_t size)
{
    struct report report = {.notice.kind = AC_DENIED_SOCKET};
    for (size_t i = 0; i < size; i++)
        report.text[i] = name[i] ? name[i] : '@';
    if (sv_has_duty(AC_SUPERVISE_AUDIT))
        send_denial(&report);
}

static struct report about(int kind, const struct sv_endpoint *endpoint)
{
    struct report report = {.notice = {kind, endpoint->port}};
    if (IN6_IS_ADDR_V4MAPPED(&endpoint->address))
        inet_ntop(AF_INET, endpoint->address.s6_addr + 12, report.text, INET6_ADDRSTRLEN);
    else
        inet_ntop(AF_INET6, &endpoint->address, report.text, INET6_ADDRSTRLEN);
    return report;
}

void sv_report_endpoint(const struct sv_endpoint *endpoint)
{
    struct report report = about(AC_DENIED_ADDRESS, endpoint);
    if (sv_has_duty(AC_SUPERVISE_ADDRESSES))
        send_denial(&report);
}

long sv_pass_connection(const struct sv_endpoint *endpoint, int fd)
{
    struct report report = about(AC_CONNECTION, endpoint);
    return send_report(&report, &fd, 1);
}

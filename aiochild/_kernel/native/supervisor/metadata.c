/* Changes a file's mode, owner, times, extended attributes or flags, if it lies within `write`.
 * Landlock sees none of these calls, so they continue only where read-only mounts guard them,
 * and we watch for `audit`. */
#include "supervisor.h"

#include <sys/xattr.h>

enum { LONGEST_NAME = 255, LARGEST_VALUE = 65536 }; /* of an extended attribute */

static bool may_change(struct sv_call *call, const struct sv_place *place)
{
    int rights = sv_rights(place);
    if (rights & SV_WRITE || place->status.st_nlink == 0 || sv_is_own_terminal(call, place))
        return true;
    /* A pipe or a socket with no name. Programs set a socket's mode before they bind it. */
    char path[PATH_MAX];
    return (S_ISFIFO(place->status.st_mode) || S_ISSOCK(place->status.st_mode)) &&
           sv_path_of(place->file, path) > 0 && path[0] != '/';
}

/* Pins the file that we are to change, and returns 0. Or else it returns the call's answer. */
static long pin(struct sv_call *call, struct sv_path path, struct sv_place *place)
{
    long result = sv_find(call, path, place);
    if (result == 0 && place->file < 0)
        result = -ENOENT;
    if (result == 0 && !may_change(call, place)) {
        sv_report_file(AC_DENIED_WRITE, place);
        result = -EACCES;
    }
    return sv_has_duty(AC_SUPERVISE_METADATA) ? result : SV_CONTINUE;
}

long sv_chmod(struct sv_call *call, struct sv_path path, mode_t mode)
{
    SV_PLACE(place);
    long result = pin(call, path, &place);
    if (result < 0)
        return result;
    if (S_ISLNK(place.status.st_mode))
        return -EOPNOTSUPP;
    return sv_result(chmod(sv_link_to(place.file).path, mode));
}

long sv_chown(struct sv_call *call, struct sv_path path, uid_t user, gid_t group)
{
    SV_PLACE(place);
    long result = pin(call, path, &place);
    return result < 0 ? result : sv_result(fchownat(place.file, "", user, group, AT_EMPTY_PATH));
}

static long read_times(struct sv_call *call, uint64_t address, enum sv_time_format format,
                       struct timespec times[2])
{
    int64_t words[4];
    long result = sv_read(call, address, words, (format == SV_SECONDS ? 2 : 4) * sizeof *words);
    for (int i = 0; i < 2 && result == 0; i++) {
        if (format == SV_SECONDS)
            times[i] = (struct timespec){words[i], 0};
        else if (format == SV_NANOSECONDS)
            times[i] = (struct timespec){words[2 * i], words[2 * i + 1]};
        else if (words[2 * i + 1] >= 0 && words[2 * i + 1] < 1000000)
            times[i] = (struct timespec){words[2 * i], words[2 * i + 1] * 1000};
        else
            result = -EINVAL;
    }
    return result;
}

/* A null `address` means now. */
long sv_set_times(struct sv_call *call, struct sv_path path, uint64_t address,
                  enum sv_time_format format)
{
    struct timespec times[2];
    SV_PLACE(place);
    long result = pin(call, path, &place);
    if (result < 0 || (address && (result = read_times(call, address, format, times)) < 0))
        return result;
    return sv_result(utimensat(place.file, "", address ? times : NULL, AT_EMPTY_PATH));
}

static long read_name(struct sv_call *call, uint64_t address, char name[LONGEST_NAME + 1])
{
    long result = sv_read_string(call, address, name, LONGEST_NAME + 1);
    return result == -ENAMETOOLONG ? -ERANGE : result;
}

long sv_set_attribute(struct sv_call *call, struct sv_path path, uint64_t name_address,
                      struct sv_attribute attribute)
{
    static char value[LARGEST_VALUE];
    char name[LONGEST_NAME + 1];
    SV_PLACE(place);
    long result = attribute.size > sizeof value ? -E2BIG : pin(call, path, &place);
    if (result < 0 || (result = read_name(call, name_address, name)) < 0 ||
        (result = sv_read(call, attribute.value, value, attribute.size)) < 0)
        return result;
    const struct sv_link link = sv_link_to(place.file);
    return sv_result(setxattr(link.path, name, value, attribute.size, (int)attribute.flags));
}

long sv_remove_attribute(struct sv_call *call, struct sv_path path, uint64_t name_address)
{
    char name[LONGEST_NAME + 1];
    SV_PLACE(place);
    long result = pin(call, path, &place);
    if (result < 0 || (result = read_name(call, name_address, name)) < 0)
        return result;
    return sv_result(removexattr(sv_link_to(place.file).path, name));
}

/* file_setattr, the newer form of the ioctls below. The kernel checks the struct's contents. */
long sv_set_file_attributes(struct sv_call *call, struct sv_path path, uint64_t address,
                            uint64_t size)
{
    uint64_t copy[512];
    SV_PLACE(place);
    long result = size > sizeof copy ? -E2BIG : pin(call, path, &place);
    if (result < 0 || (result = sv_read(call, address, copy, size)) < 0)
        return result;
    return RAW(SV_SYS_FILE_SETATTR, AT_FDCWD, sv_link_to(place.file).path, copy, size, 0);
}

/* The ioctls of chattr(1), whose argument is a struct of `size` bytes. */
long sv_set_file_flags(struct sv_call *call, struct sv_path path, size_t size)
{
    uint64_t flags[4] = {0};
    SV_PLACE(place);
    long result = pin(call, path, &place);
    if (result < 0 || (result = sv_read(call, call->arguments[2], flags, size)) < 0)
        return result;
    if (!S_ISREG(place.status.st_mode) && !S_ISDIR(place.status.st_mode))
        return -ENOTTY; /* and to open a device may have effects */
    SV_OWNED file = open(sv_link_to(place.file).path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    return file < 0 ? -errno : RAW(SYS_ioctl, file, (uint32_t)call->arguments[1], flags);
}

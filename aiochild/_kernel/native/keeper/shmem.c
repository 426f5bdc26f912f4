/* The shared memory that the tree has made: shared anonymous mappings, memfds, System V segments
 * and files in a tmpfs. The kernel calls all of these shmem, and keeps each as a file.
 *
 * Their pages stay when the process that filled them ends, so no process's size has them. Nor
 * does the kernel record who made a page, outside a cgroup. So we find the files that members
 * hold for writing, and charge what those gain. What was there before is free, as in a cgroup.
 *
 * Only the machine's root may ask for the size of a file that is mapped and not open. For others
 * we estimate: the machine's shmem grew while the tree took page faults, and had room for it. */
#include "watch.h"

#include <sys/stat.h>

enum { MOST_FILES = 2048, MOST_DEVICES = 64 };

struct file {
    uint32_t device; /* the minor number; a file system in memory has the major number 0 */
    uint64_t inode;
    int64_t size, charge; /* in bytes that are really allocated */
    /* What this measurement has found: */
    int has_size;
    int64_t room; /* how far the mappings reach, if there is no size */
    char path[200]; /* to follow the file once it is closed */
};

/* The kernel's struct statx. */
struct facts {
    uint32_t unused[7];
    uint16_t mode;
    uint64_t inode, length, blocks, more[10];
    uint32_t major, minor;
    uint64_t spare[14];
};

static struct file files[MOST_FILES];
static int file_count, files_overflowed;
/* The machine's new shmem that the tree may have made: in any way, since the last measurement;
 * and by page faults, ever. */
static int64_t unclaimed, by_faults;

/* ---- The machine's shmem ---- */

/* Takes the machine's figure, and what the tree has done since the last call: the bytes that its
 * faults can have filled, and its CPU time. Returns by how much the figure has changed. */
int64_t ac_note_shmem(int64_t on_machine, int64_t faulted, int64_t cpu_us)
{
    enum { BYTES_PER_US = 4096 }; /* about the fastest that one CPU fills pages */
    enum { LAG = 1 << 20 };       /* each CPU adds to the machine's figure in batches */
    static int64_t before = -1, lowest, spare_faults;
    if (before < 0)
        before = lowest = on_machine;
    int64_t change = on_machine - before, growth = ac_larger(change, 0);
    before = on_machine;
    lowest = ac_smaller(lowest, on_machine);

    unclaimed += ac_smaller(growth, cpu_us * BYTES_PER_US);
    spare_faults = ac_smaller(spare_faults, LAG) + faulted;
    int64_t explained = ac_smaller(growth, spare_faults);
    spare_faults -= explained;
    by_faults = ac_smaller(by_faults + explained, on_machine - lowest);
    return change;
}

/* How much of the shmem that members map can be of their own making. */
int64_t ac_shmem_faulted(void)
{
    return by_faults;
}

/* ---- Which files are in memory ---- */

/* It does not wait for a network or FUSE file system, which would leave the tree unwatched. */
static int read_facts(int directory, const char *path, int flags, struct facts *facts)
{
    enum { DO_NOT_SYNC = 0x4000, BASIC = 0x7ff };
    return RAW(SYS_statx, directory, path, flags | DO_NOT_SYNC, BASIC, facts) == 0;
}

/* Reads a number, and steps over the character that ends it. */
static uint64_t take_number(const char **text, unsigned base)
{
    uint64_t value = 0;
    for (char digit; (digit = **text) && (++*text, 1);) {
        if (digit >= '0' && digit <= '9')
            value = value * base + (unsigned)(digit - '0');
        else if (base == 16 && digit >= 'a' && digit <= 'f')
            value = value * base + (unsigned)(digit - 'a' + 10);
        else
            break;
    }
    return value;
}

static int starts_with(const char *text, const char *start)
{
    while (*start && *text == *start)
        text++, start++;
    return !*start;
}

/* The device of the kernel's own tmpfs, which is mounted nowhere and has all but named files. */
static int is_unnamed(uint32_t device)
{
    static struct facts memfd;
    if (!memfd.inode) {
        long fd = RAW(SYS_memfd_create, "", 0);
        read_facts((int)fd, "", AT_EMPTY_PATH, &memfd);
        RAW(SYS_close, fd);
    }
    return device == memfd.minor;
}

struct device {
    uint32_t number;
    int is_tmpfs;
};

/* "36 25 0:21 / /dev/shm rw,nosuid - tmpfs shm rw" */
static void check_mount(const char *line, void *context)
{
    struct device *device = context;
    take_number(&line, 10);
    take_number(&line, 10);
    if (take_number(&line, 10) != 0 || take_number(&line, 10) != device->number)
        return;
    for (; *line; line++)
        device->is_tmpfs |= starts_with(line, " - tmpfs ");
}

static int is_in_memory(uint32_t major, uint32_t minor, int pid)
{
    static struct device known[MOST_DEVICES];
    if (major != 0)
        return 0;
    struct device *device = &known[minor % MOST_DEVICES];
    if (device->number != minor) {
        device->number = minor;
        device->is_tmpfs = is_unnamed(minor);
        if (!device->is_tmpfs)
            ac_each_line(pid, "mountinfo", check_mount, device);
    }
    return device->is_tmpfs;
}

/* ---- The files that members hold ---- */

static struct file *find_or_add(uint32_t device, uint64_t inode)
{
    for (int i = 0; i < file_count; i++)
        if (files[i].inode == inode && files[i].device == device)
            return &files[i];
    if (file_count == MOST_FILES) {
        files_overflowed = 1;
        return 0;
    }
    struct file *file = &files[file_count++];
    ac_clear(file, sizeof *file);
    file->device = device;
    file->inode = inode;
    file->size = -1;
    return file;
}

static void note_size(struct file *file, const struct facts *facts)
{
    int64_t size = (int64_t)facts->blocks * 512;
    /* A file that is new to us may be old, or another program's. */
    int64_t gained = file->size < 0 ? ac_smaller(size, unclaimed) : ac_excess(size, file->size);
    unclaimed = ac_excess(unclaimed, gained);
    file->charge = ac_smaller(file->charge + gained, size);
    file->size = size;
    file->has_size = 1;
}

struct descriptors {
    int pid, directory;
};

static void check_descriptor(int number, void *context)
{
    const struct descriptors *of = context;
    struct facts facts, link;
    char name[16];
    *ac_format_number(name, number) = 0;
    /* The mode of the link in /proc says how the descriptor was opened. */
    if (!read_facts(of->directory, name, 0, &facts) || !S_ISREG(facts.mode) ||
        !is_in_memory(facts.major, facts.minor, of->pid) ||
        !read_facts(of->directory, name, AT_SYMLINK_NOFOLLOW, &link) || !(link.mode & S_IWUSR))
        return;
    struct file *file = find_or_add(facts.minor, facts.inode);
    if (!file)
        return;
    note_size(file, &facts);
    long size = RAW(SYS_readlinkat, of->directory, name, file->path, sizeof file->path - 1);
    file->path[size < 0 || is_unnamed(facts.minor) ? 0 : size] = 0;
}

/* "7f0000-7f4000 rw-s 00000000 00:01 1042 /dev/zero (deleted)" */
static void check_mapping(const char *line, void *context)
{
    const int pid = *(int *)context;
    const char *next = line;
    uint64_t start = take_number(&next, 16), end = take_number(&next, 16);
    const char *rights = next;
    if (rights[3] != 's')
        return;
    next += 5;
    uint64_t offset = take_number(&next, 16);
    uint32_t major = (uint32_t)take_number(&next, 16), minor = (uint32_t)take_number(&next, 16);
    if (!is_in_memory(major, minor, pid) || (rights[1] != 'w' && !is_unnamed(minor)))
        return;
    struct file *file = find_or_add(minor, take_number(&next, 10));
    if (!file || file->has_size)
        return;

    char path[96], *range = ac_proc_path(path, pid, "map_files/");
    struct facts facts;
    ac_copy(range, line, (size_t)(rights - line));
    range[rights - line - 1] = 0;
    if (read_facts(AT_FDCWD, path, 0, &facts) && facts.inode == file->inode)
        note_size(file, &facts);
    else
        ac_raise(&file->room, (int64_t)(offset + end - start));
}

/* A measurement calls this for each member, and then `ac_charge_shmem`. */
void ac_find_shmem(const struct ac_member *member)
{
    char path[64];
    int pid = member->stat.thread;
    ac_proc_path(path, pid, "fd");
    struct descriptors descriptors = {pid, (int)ac_open(path, O_RDONLY | O_DIRECTORY)};
    if (descriptors.directory >= 0) {
        ac_each_number(descriptors.directory, check_descriptor, &descriptors);
        RAW(SYS_close, descriptors.directory);
    }
    ac_each_line(pid, "maps", check_mapping, &pid);
}

/* Returns the bytes of shmem to charge. `mapped` is the members' share of what they map. */
int64_t ac_charge_shmem(int64_t mapped)
{
    int64_t charged = 0, room = files_overflowed ? mapped : 0;
    int kept = 0;
    for (int i = 0; i < file_count; i++) {
        struct file *file = &files[i];
        struct facts facts;
        /* By its path, since a descriptor of ours would keep a deleted file's pages in use. */
        if (!file->has_size && read_facts(AT_FDCWD, file->path, AT_SYMLINK_NOFOLLOW, &facts) &&
            facts.inode == file->inode && facts.minor == file->device)
            note_size(file, &facts);
        if (file->has_size) {
            charged += file->charge;
            mapped -= file->size - file->charge;
            file->has_size = 0;
            file->room = 0;
            if (kept++ != i)
                ac_copy(&files[kept - 1], file, sizeof *file);
        } else {
            room += file->room;
        }
    }
    file_count = kept;
    files_overflowed = 0;
    unclaimed = 0;
    by_faults = ac_smaller(by_faults, charged + room);
    return ac_larger(charged, ac_smaller(ac_larger(by_faults, mapped), charged + room));
}

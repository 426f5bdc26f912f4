/* The most memory that the tree has held.
 *
 * A measurement makes the kernel walk every page, so each sample first works out a ceiling from
 * cheap figures. The tree is measured only when that ceiling is above the peak so far.
 *
 * A peak that came and went between two samples shows only in one process's highest resident
 * size. That includes the pages of files, which are free, so page faults have to bear it out. */
#include "watch.h"

#include <time.h>

enum {
    /* Pauses between measurements, as multiples of the CPU time that the last one took. */
    PAUSE_BELOW_LIMIT = 39,
    PAUSE_NEAR_LIMIT = 4,
    PAUSE_PAST_LIMIT = 1,
    /* The ceiling misses what changes with no fault, such as a lazily freed page that is used
     * again. So it is trusted for only this long. */
    CEILING_LASTS_US = 1000000,
    PROGRAM_TEXT = 8 << 20 /* the pages of files that a process may map unseen, just to start */
};

struct ac_memory ac_memory;

static const struct ac_limits *limits;
static int64_t inherited; /* what an adopted child shares with the fork server */

/* One sample's cheap figures, in bytes. */
struct sizes {
    int64_t faulted;    /* what the faults since the last sample can have filled */
    int64_t new_shmem;  /* on the whole machine, since the last sample */
    int64_t mapped;     /* the members' sizes, with a shared page in each */
    int64_t gained;     /* by how much those sizes have grown */
    int64_t largest;    /* the largest process: the tree holds at least this */
    int64_t with_shmem; /* the same, with the shmem that the process may have made */
    int64_t highest;    /* the highest resident size that any process has reached */
};

/* The most pages that one process was seen to have resident, and that cost the tree nothing. */
static int64_t most_free;

/* Works out what the tree's new page faults can have filled, and notes the machine's shmem. */
static void read_faults(struct sizes *sizes)
{
    static int64_t faults_before, cpu_us_before, huge_before;
    static char text[16384];
    const int64_t page = limits->page_size, huge_page = page * page / 8;
    ac_read_text(AT_FDCWD, "/proc/vmstat", text, sizeof text);
    int64_t faults = ac_totals[AC_FAULTS] - faults_before;
    /* One fault can fill a huge page. The kernel counts those only for the whole machine. */
    int64_t huge = ac_value_after(text, "thp_fault_alloc ");
    sizes->faulted = faults * page + ac_smaller(ac_excess(huge, huge_before), faults) * huge_page;
    int64_t shmem = ac_larger(ac_value_after(text, "nr_shmem "), 0) * page;
    int64_t change = ac_note_shmem(shmem, sizes->faulted, ac_totals[AC_CPU_US] - cpu_us_before);
    sizes->new_shmem = ac_larger(change, 0);
    /* What another program has freed can hide from the ceiling what the tree has made. */
    ac_memory.is_in_doubt |= change != 0;
    faults_before += faults;
    cpu_us_before = ac_totals[AC_CPU_US];
    huge_before = huge;
}

/* Returns how much of the member's resident shmem is not free. */
static int64_t note_free_pages(const struct ac_member *member)
{
    int64_t others_shmem = ac_excess(member->resident.shmem, ac_shmem_faulted());
    ac_raise(&most_free, member->resident.files + others_shmem + member->lazily_freed);
    return member->resident.shmem - others_shmem;
}

static void read_sizes(struct sizes *sizes)
{
    for (int i = 0; i < ac_tree.count; i++) {
        struct ac_member *member = &ac_tree.members[i];
        const struct ac_resident *resident = &member->resident;
        int64_t mapped = resident->anonymous + resident->page_tables + resident->shmem;
        sizes->mapped += mapped;
        sizes->gained += ac_excess(mapped, member->mapped_before);
        member->mapped_before = mapped;
        if (!member->least_anonymous || resident->anonymous < member->least_anonymous)
            member->least_anonymous = resident->anonymous;
        int64_t own = ac_excess(resident->anonymous, inherited + member->lazily_freed);
        ac_raise(&sizes->largest, own + resident->page_tables);
        ac_raise(&sizes->with_shmem, own + note_free_pages(member));
        ac_raise(&sizes->highest, resident->highest);
    }
}

/* Returns the most that any one process can have held, by the faults that the tree has taken. */
static int64_t follow_faults(const struct sizes *sizes)
{
    /* Two samples, since the faults of a process that ends may reach the total one sample late. */
    static int64_t reach, last, last_but_one;
    ac_raise(&reach, ac_larger(last, last_but_one) + sizes->faulted);
    last_but_one = last;
    last = ac_smaller(sizes->with_shmem, ac_memory.ceiling);
    return reach;
}

/* The peak of a single process, seen or not. If the faults cannot explain its highest resident
 * size, that was a mapped file, and says nothing. */
static int64_t peak_of_one(int64_t highest, int64_t reach)
{
    int64_t claimed = highest - most_free - inherited;
    return claimed > reach + PROGRAM_TEXT ? 0 : ac_smaller(claimed, reach);
}

void ac_peak_begin(const struct ac_limits *wanted, int adopted)
{
    struct sizes unused;
    struct ac_resident resident;
    limits = wanted;
    read_faults(&unused);
    if (adopted) {
        ac_read_resident(adopted, &resident);
        inherited = resident.anonymous;
    }
}

/* Call it after the members and the totals are brought up to date. `largest_reaped` is the highest
 * resident size among the processes that we have reaped, and their descendants. */
void ac_update_peak(int64_t largest_reaped, enum ac_urgency urgency)
{
    static int64_t shmem_ceiling, measured_us, cost_us;
    static int has_run; /* since the last measurement */
    const int64_t limit = limits->max_memory ? (int64_t)limits->max_memory : INT64_MAX;
    struct ac_memory *memory = &ac_memory;
    struct sizes sizes;
    ac_clear(&sizes, sizeof sizes);
    sizes.highest = largest_reaped;
    has_run |= ac_tree.is_active;
    if (ac_tree.is_active || urgency == AC_AT_ONCE)
        read_faults(&sizes);
    read_sizes(&sizes);

    /* A write to a page shared since a fork is a fault, but changes no size. */
    int64_t grown = memory->ceiling + ac_larger(sizes.faulted, sizes.gained) + sizes.new_shmem;
    shmem_ceiling += sizes.new_shmem;
    int64_t mapped = sizes.mapped + shmem_ceiling;
    int64_t waited_us = ac_clock_us(CLOCK_MONOTONIC) - measured_us;
    memory->ceiling = has_run && waited_us > CEILING_LASTS_US ? mapped : ac_smaller(grown, mapped);

    /* These two may include pages that were lazily freed since the last measurement. So they can
     * raise the peak, but it takes a measurement to pass the limit. */
    int64_t reach = follow_faults(&sizes);
    int64_t likely = ac_larger(sizes.largest, peak_of_one(sizes.highest, reach));
    if (likely <= limit)
        ac_raise(&memory->peak, likely);

    int64_t most = ac_larger(memory->ceiling, likely), pause = PAUSE_BELOW_LIMIT;
    if (urgency == AC_AT_ONCE && (most > limit || !ac_tree.count))
        pause = 0;
    else if (most > limit)
        pause = grown - limit < limit / 8 ? PAUSE_NEAR_LIMIT : PAUSE_PAST_LIMIT;
    memory->is_in_doubt |= most > memory->peak;
    if (urgency == AC_NOT_NOW || !memory->is_in_doubt || waited_us < pause * cost_us)
        return;

    struct ac_held held;
    int64_t began_us = ac_clock_us(CLOCK_THREAD_CPUTIME_ID);
    ac_measure_memory(&held, limits->page_size, inherited);
    cost_us = ac_clock_us(CLOCK_THREAD_CPUTIME_ID) - began_us;
    measured_us = ac_clock_us(CLOCK_MONOTONIC);
    has_run = memory->is_in_doubt = 0;
    memory->ceiling = held.total;
    shmem_ceiling = held.shmem;
    for (int i = 0; i < ac_tree.count; i++)
        note_free_pages(&ac_tree.members[i]);
    ac_raise(&memory->peak, ac_larger(held.total, peak_of_one(sizes.highest, reach)));
}

/* The processes of the tree, which are the keeper's descendants, and their descriptors. */
#include "supervisor.h"

enum { DEEPEST = 4096 };

/* `pid` may also be a thread's number. */
bool sv_is_member(int pid)
{
    int keeper = getpid();
    SV_INSPECTING;
    for (int steps = 0, ancestor = pid; steps < DEEPEST; steps++) {
        int parent = ac_parent_of(ancestor);
        if (parent == keeper)
            return true;
        if (parent == 0 || (parent < 0 && ancestor == pid))
            return false;
        ancestor = parent < 0 ? pid : parent; /* one has just ended, so the chain is new */
    }
    return false;
}

struct search {
    sv_descriptor_visitor *visit;
    void *context;
    int pid, folder;
};

static void visit_descriptor(int fd, void *context)
{
    struct search *search = context;
    char name[16];
    struct stat file;
    snprintf(name, sizeof name, "%d", fd);
    if (fstatat(search->folder, name, &file, 0) == 0)
        search->visit(search->pid, fd, &file, search->context);
}

void sv_each_descriptor_of(int pid, sv_descriptor_visitor *visit, void *context)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/%d/fd", pid);
    SV_INSPECTING;
    SV_OWNED folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct search search = {visit, context, pid, folder};
    if (folder >= 0)
        ac_each_number(folder, visit_descriptor, &search);
}

struct queue {
    int *pids;
    size_t count, capacity;
};

static void enqueue(int pid, void *context)
{
    struct queue *queue = context;
    if (queue->count == queue->capacity) {
        int *larger = realloc(queue->pids, (2 * queue->capacity + 64) * sizeof(int));
        if (!larger)
            return;
        queue->pids = larger;
        queue->capacity = 2 * queue->capacity + 64;
    }
    queue->pids[queue->count++] = pid;
}

static void enqueue_if_member(int pid, void *queue)
{
    if (sv_is_member(pid))
        enqueue(pid, queue);
}

/* A process comes before its children are listed, so a descriptor that it hands to a new child
 * and then closes is seen in one or the other. */
void sv_each_descriptor(sv_descriptor_visitor *visit, void *context)
{
    enum { MOST_PROCESSES = 65536 }; /* a fork storm must not keep us here */
    struct queue queue = {0};
    SV_INSPECTING;
    bool lists_children = ac_each_child(getpid(), 1, enqueue, &queue) == 0;
    if (!lists_children)
        ac_each_process(enqueue_if_member, &queue);
    for (size_t i = 0; i < queue.count && i < MOST_PROCESSES; i++) {
        sv_each_descriptor_of(queue.pids[i], visit, context);
        if (lists_children)
            ac_each_child(queue.pids[i], 0, enqueue, &queue);
    }
    free(queue.pids);
}

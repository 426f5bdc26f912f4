/* What the plain keeper has in place of libc's start-up code and the supervisor. The second
 * build of the keeper, aiochild-supervisor, has those two and leaves this file out. */
#include "keeper.h"

void ac_supervisor_prepare(struct ac_block *block)
{
    ac_keeper_need(AC_STEP_SUPERVISOR, ac_record(block, AC_RECORD_SUPERVISOR) ? -ENOSYS : 0, 0);
}

void ac_supervisor_start(struct ac_block *block)
{
    (void)block;
}

void ac_supervisor_forget_denials(void)
{
}

#if AC_TRAMPOLINE
int main(int argc, char **argv);

__attribute__((used)) static void enter(long *stack)
{
    ac_exit_now(main((int)stack[0], (char **)(stack + 1)));
}

#ifdef __x86_64__
__asm__(".text\n.globl _start\n_start: xor %ebp, %ebp\nmov %rsp, %rdi\ncall enter\n");
#else
__asm__(".text\n.globl _start\n_start: mov x29, xzr\nmov x0, sp\nbl enter\n");
#endif
#endif

/*
 * These stubs perform EENTER and EEXIT without a trap. Gramine keeps nothing in R8 to R11 or the
 * flags across either.
 *
 * Each stub has two halves, split by the one instruction that counts the transition. The first
 * half changes no operand, so a signal handler can redo the transition from the start. The second
 * keeps the thread in R11, so a handler can finish it. UD2 asks the handler to do just that.
 */
#include "layout.h"

    .text
    .globl fast_eenter, fast_eenter_counted, fast_eexit, fast_eexit_counted, fast_end
    .hidden fast_eenter, fast_eenter_counted, fast_eexit, fast_eexit_counted, fast_end

fast_eenter:                            /* RBX = TCS, RCX = AEP */
    mov TCS_THREAD(%rbx), %r11
    test %r11, %r11
    jz 1f
    cmpl $0, THREAD_FAST(%r11)
    jne 2f
1:  ud2
2:  rdfsbase %rax
    mov %rax, THREAD_HOST_FS(%r11)
    rdgsbase %rax
    mov %rax, THREAD_HOST_GS(%r11)
    mov %rcx, THREAD_AEP(%r11)
    mov %rdi, THREAD_RESULT(%r11)
    mov THREAD_GPR(%r11), %rax
    mov %rsp, GPR_URSP(%rax)
    mov %rbp, GPR_URBP(%rax)
    mov %rdx, %r8                       /* RDTSC overwrites RDX */
    mov counters(%rip), %rax
    lock incq COUNTER_EENTER(%rax)
fast_eenter_counted:
    mov THREAD_FS(%r11), %rax
    wrfsbase %rax
    mov THREAD_GS(%r11), %rax
    wrgsbase %rax
    mov profile(%rip), %r9              /* profile.transition: the price of the round trip */
    add THREAD_SURCHARGE(%r11), %r9
    jz 4f
    movq $0, THREAD_SURCHARGE(%r11)
    rdtsc
    mov counters(%rip), %r10
    lock add %r9, COUNTER_OWN_TICKS(%r10)
    shl $32, %rdx
    add %rdx, %r9
    add %rax, %r9
3:  rdtsc
    shl $32, %rdx
    or %rdx, %rax
    cmp %r9, %rax
    jb 3b
4:  mov %r8, %rdx
    mov THREAD_CSSA(%r11), %eax
    mov THREAD_RETURN(%r11), %rcx
    jmp *THREAD_ENTRY(%r11)

fast_eexit:                             /* RBX = target, RDI = OCALL number */
    rdgsbase %r8
    mov %r8, %r9
    shr $12, %r9
    lea thread_table(%rip), %r10
1:  and $(THREAD_SLOTS - 1), %r9
    mov (%r10, %r9, 8), %r11
    inc %r9
    cmp THREAD_GS(%r11), %r8
    jne 1b
    cmp THREAD_RETURN(%r11), %rbx
    jne 2f
    cmpl $0, THREAD_CSSA(%r11)          /* not an OCALL: the end of a signal or of the ECALL */
    jne fast_eexit_counted
    ud2
2:  cmp $OCALL_CPUID, %rdi
    jne 3f
    ud2
3:  mov %edi, %r9d
    and $(OCALL_KINDS - 1), %r9d
    lea ocall_surcharges(%rip), %rax
    mov (%rax, %r9, 8), %rax
    mov %rax, THREAD_SURCHARGE(%r11)
    mov counters(%rip), %rax
    lock incq COUNTER_OCALLS(%rax, %r9, 8)
fast_eexit_counted:
    mov THREAD_HOST_FS(%r11), %rax
    wrfsbase %rax
    mov THREAD_HOST_GS(%r11), %rax
    wrgsbase %rax
    mov THREAD_AEP(%r11), %rcx
    cmpb $0, recording(%rip)
    jne recorded_exit
    jmp *%rbx
fast_end:

/* This runs on the host's side, so a signal here needs no care. R11 = thread, RBX = target. */
    .globl recorded_exit
    .hidden recorded_exit
recorded_exit:
    push %rbp
    mov %rsp, %rbp
    .irp register, rax, rcx, rdx, rsi, rdi
    push %\register
    .endr
    and $-16, %rsp
    mov %rbx, %rcx
    mov %rsi, %rdx
    mov %rdi, %rsi
    mov %r11, %rdi
    call record_exit
    lea -40(%rbp), %rsp
    .irp register, rdi, rsi, rdx, rcx, rax, rbp
    pop %\register
    .endr
    jmp *%rbx

    .section .note.GNU-stack, "", @progbits

/*
 * A system call arrives with its number in %rax, its arguments where Linux wants them, and the
 * address to return to in %rcx. It may change only %rax, %rcx, %r11 and the vector registers.
 */
#include <sys/syscall.h>

#include "entry.h"

#define RED_ZONE 128
#define FUNCTION(name) .globl name; .hidden name; .type name, @function; name: .cfi_startproc
#define END(name) .cfi_endproc; .size name, . - name

    .lcomm gramine_entry, 8
    .text

FUNCTION(start_intercepting)
    mov ENTRY_SLOT, %r11
    mov %r11, gramine_entry(%rip)
    lea intercept(%rip), %r11
    mov %r11, ENTRY_SLOT
    ret
END(start_intercepting)

FUNCTION(stop_intercepting)
    mov gramine_entry(%rip), %rax
    mov %rax, ENTRY_SLOT
    ret
END(stop_intercepting)

FUNCTION(call_gramine)
    mov %rdi, %rax
    mov 40(%rsi), %r9
    mov 32(%rsi), %r8
    mov 24(%rsi), %r10
    mov 16(%rsi), %rdx
    mov (%rsi), %rdi
    mov 8(%rsi), %rsi
    lea 1f(%rip), %rcx
    jmp *gramine_entry(%rip)
1:  ret
END(call_gramine)

/* The .cfi lines let profilers and debuggers walk from the helper to the program. */
FUNCTION(intercept)
    .cfi_def_cfa %rsp, 0
    .cfi_register %rip, %rcx
    cmp $SYS_clone, %rax
    je .Lclone
    cmp $SYS_fork, %rax
    je .Lfork
    cmp $SYS_vfork, %rax
    je .Lfork
    cmp $CALL_NUMBERS, %rax
    jae 1f
    lea is_handled(%rip), %r11
    cmpb $0, (%r11, %rax)
    jne 2f
1:  jmp *gramine_entry(%rip)

2:  sub $RED_ZONE, %rsp
    .cfi_adjust_cfa_offset RED_ZONE
    push %rcx
    push %rbp
    mov %rsp, %rbp
    .cfi_def_cfa %rbp, RED_ZONE + 16
    .cfi_offset %rip, -(RED_ZONE + 8)
    .cfi_offset %rbp, -(RED_ZONE + 16)
    .irp argument, r9, r8, r10, rdx, rsi, rdi
    push %\argument
    .endr
    mov %rax, %rdi
    mov %rsp, %rsi
    and $-16, %rsp
    call handle_call
    lea -48(%rbp), %rsp
    .irp argument, rdi, rsi, rdx, r10, r8, r9
    pop %\argument
    .endr
    pop %rbp
    .cfi_def_cfa %rsp, RED_ZONE + 8
    .cfi_restore %rbp
    pop %rcx
    .cfi_adjust_cfa_offset -8
    .cfi_register %rip, %rcx
    add $RED_ZONE, %rsp
    .cfi_adjust_cfa_offset -RED_ZONE
    jmp *%rcx

/*
 * Gramine resets the slot in a new thread or process, so both sides of the call return here
 * first. Each finds the caller's %rcx and %rsi on its stack, which %rsi names for a new thread.
 */
.Lclone:
    .cfi_undefined %rip
    test %rsi, %rsi
    jz .Lfork
    mov %rcx, -(RED_ZONE + 8)(%rsi)
    mov %rsi, -(RED_ZONE + 16)(%rsi)
    sub $RED_ZONE, %rsp
    push %rcx
    push %rsi
    sub $(RED_ZONE + 16), %rsi
    jmp 3f
.Lfork:
    sub $RED_ZONE, %rsp
    push %rcx
    push %rsi
3:  lea 4f(%rip), %rcx
    jmp *gramine_entry(%rip)
4:  test %rax, %rax
    jnz 5f
    call start_intercepting /* in a new enclave, Gramine's entry has another address */
5:  pop %rsi
    pop %rcx
    add $RED_ZONE, %rsp
    jmp *%rcx
END(intercept)

    .section .note.GNU-stack, "", @progbits

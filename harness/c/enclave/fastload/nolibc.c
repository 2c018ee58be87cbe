/*
 * The helper starts before libc is loaded, and runs in the middle of libc's own functions. So it
 * links no libc, and this file has the little that it and OpenSSL's assembly code need.
 */
#undef _FORTIFY_SOURCE
#include <cpuid.h>
#include <string.h>

void* memcpy(void* to, const void* from, size_t count) {
    void* start = to;
    __asm__ volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(count) : : "memory");
    return start;
}

void* memset(void* to, int byte, size_t count) {
    void* start = to;
    __asm__ volatile("rep stosb" : "+D"(to), "+c"(count) : "a"(byte) : "memory");
    return start;
}

int memcmp(const void* left, const void* right, size_t count) {
    const unsigned char *a = left, *b = right;
    for (size_t i = 0; i < count; i++)
        if (a[i] != b[i])
            return a[i] - b[i];
    return 0;
}

size_t strlen(const char* text) {
    size_t length = 0;
    while (text[length])
        length++;
    return length;
}

_Noreturn void __stack_chk_fail(void) {
    __builtin_trap();
}

/*
 * Replaces OpenSSL's own survey of the CPU, in which each CPUID is an exit. Every CPU with SGX
 * has SSSE3 and AES-NI. A host that lies about the SHA instructions can only stop the program.
 */
extern unsigned int OPENSSL_ia32cap_P[];
__attribute__((constructor)) void OPENSSL_cpuid_setup(void) {
    unsigned int eax, ebx, ecx, edx;
    __cpuid_count(7, 0, eax, ebx, ecx, edx);
    OPENSSL_ia32cap_P[1] = bit_SSSE3 | bit_AES;
    OPENSSL_ia32cap_P[2] = ebx & bit_SHA;
}

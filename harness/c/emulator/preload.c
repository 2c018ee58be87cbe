/*
 * The emulator stands in for SGX and its Linux driver, in user space. It gives no security: enclave
 * memory is ordinary memory, and every key is public.
 *
 * It starts here, by wrapping main() of Gramine's SGX loader. It leaves other programs alone.
 * Each part has a header that says what it does, and uses only parts on the lines below its own:
 *
 *   preload
 *   traps
 *   filter
 *   driver, enclu, signals
 *   edmm, fastpath, paging
 *   transitions
 *   stubs, timer
 *   record
 *   owners
 *   descriptors, sharing
 *   gramine, peek, record_file
 *   epc, keys, threads
 *   aesm, pages, profile, sigstruct
 *   counters, crypto
 *   host
 */
#include <dlfcn.h>
#include <elf.h>
#include <stdlib.h>
#include <sys/auxv.h>

#include "aesm.h"
#include "counters.h"
#include "fastpath.h"
#include "filter.h"
#include "gramine.h"
#include "host.h"
#include "profile.h"
#include "record.h"
#include "traps.h"

#define PREFIX "EXITCOST_EMULATOR_"
#define PRELOAD "LD_PRELOAD="
#define HWCAP2_HAS_FSGSBASE 2

typedef int main_function(int, char**, char**);
static main_function* loader_main;

/* Returns the variable as it was without us, or NULL. Our part of LD_PRELOAD ends at a colon. */
static const char* original(char* variable) {
    if (!strncmp(variable, PREFIX, strlen(PREFIX)))
        return NULL;
    if (strncmp(variable, PRELOAD, strlen(PRELOAD)))
        return variable;
    const char* others = strchr(variable, ':');
    char* copy = others ? strdup(variable) : NULL;
    if (copy)
        strcpy(copy + strlen(PRELOAD), others + 1);
    return copy;
}

/*
 * The loader hands main()'s `envp` to the program but `environ` to child loaders, so cleaning the
 * first hides us while the second carries us along. The loader expects the kernel's layout:
 * adjacent strings, and the auxiliary vector after the pointers.
 */
static char** without_us(char** envp) {
    size_t variables = 0, bytes = 1, entries = 1;
    for (; envp[variables]; variables++)
        bytes += strlen(envp[variables]) + 1;
    const Elf64_auxv_t* auxv = (const void*)(envp + variables + 1);
    while (auxv[entries - 1].a_type != AT_NULL)
        entries++;
    char** clean = malloc((variables + 1) * sizeof(*clean) + entries * sizeof(*auxv));
    char* text = malloc(bytes);
    if (!clean || !text)
        die("out of memory");
    char** next = clean;
    for (size_t i = 0; i < variables; i++) {
        const char* variable = original(envp[i]);
        if (variable) {
            *next++ = text;
            text = stpcpy(text, variable) + 1;
        }
    }
    *next++ = NULL;
    memcpy(next, auxv, entries * sizeof(*auxv));
    return clean;
}

static int emulated_main(int argc, char** argv, char** envp) {
    if (!(getauxval(AT_HWCAP2) & HWCAP2_HAS_FSGSBASE))
        die("this host lacks FSGSBASE; it takes Linux 5.9 or later on a CPU from 2013 or later");
    if ((uint64_t)loader_main < ENCLAVE_LIMIT)
        die("this loader is not position-independent, so it is not one that the emulator knows");
    profile_load(getenv(PREFIX "PROFILE") ?: "");
    /* This comes first: a child has the filter already, and glibc's mkostemp can block signals. */
    traps_start();
    if (getenv(PREFIX "COUNTS")) {
        counters_open(getenv(PREFIX "COUNTS"));
        record_open(getenv(PREFIX "COUNTS"), !strcmp(argv[2], "child"));
    }
    aesm_start(getenv(PREFIX "QUOTING"));
    gramine_trap_cpuid();
    size_t code_size;
    uint8_t* code = gramine_code(&code_size);
    fastpath_patch_loader(code, code_size);
    filter_install();
    return loader_main(argc, argv, without_us(envp));
}

__attribute__((visibility("default"))) int __libc_start_main(main_function* main, int argc,
                                                             char** argv, void* init, void* fini,
                                                             void* rtld_fini, void* stack_end) {
    __typeof__(__libc_start_main)* start = dlsym(RTLD_NEXT, "__libc_start_main");
    loader_main = main;
    return start(gramine_is_loader(argc, argv) ? emulated_main : main, argc, argv, init, fini,
                 rtld_fini, stack_end);
}

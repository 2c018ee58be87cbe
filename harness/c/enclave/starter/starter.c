/*
 * The first program in a production enclave. It reads the program's variables from an encrypted
 * file and then becomes the program, with the same arguments.
 *
 * Gramine cannot do this itself, because it reads loader.env_src_file before there is a key. The
 * starter is linked dynamically so that Gramine's provisioning library can be preloaded into it
 * and fetch the key before main. The key outlasts exec and fork, so the program, which may be
 * static, never loads that library.
 *
 * The manifest gives the starter these variables, which the program does not see:
 *   EXITCOST_PROGRAM    the file to execute
 *   EXITCOST_VARIABLES  the encrypted file
 *   EXITCOST_PRIVATE    the files that are encrypted mounts of their own, one on each line
 *   EXITCOST_PRELOAD    the program's LD_PRELOAD, if it has one
 *
 * The file holds NAME=VALUE entries, each ended by a zero byte, and then one more zero byte.
 * Gramine refuses a file that was changed, but it takes an empty file for a new one, so the last
 * byte is what shows that the host did not empty it. A signed variable wins over an entry.
 */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* As env(1) does when it cannot start a program. */
#define NOT_STARTED 125

static const char* const OWN_VARIABLES[] = {
    "EXITCOST_PROGRAM",
    "EXITCOST_VARIABLES",
    "EXITCOST_PRIVATE",
    "EXITCOST_PRELOAD",
    "LD_PRELOAD",
    "SECRET_PROVISION_CONSTRUCTOR",
    "SECRET_PROVISION_SET_KEY",
    "SECRET_PROVISION_SERVERS",
    "SECRET_PROVISION_CA_CHAIN_PATH",
};

/* The host reads this message, so it never quotes the file. */
static _Noreturn void stop(const char* what, const char* why) {
    fprintf(stderr, "starter: %s: %s. The program was not started.\n", what, why);
    exit(NOT_STARTED);
}

static void set_unless_signed(const char* name, const char* value) {
    if (setenv(name, value, /*overwrite=*/0) != 0)
        stop("cannot set a variable", strerror(errno));
}

static void load_variables(const char* path) {
    const char* problem = "the encrypted variables are missing, changed or under another key";
    FILE* file = fopen(path, "re");
    if (!file)
        stop(problem, strerror(errno));

    char* entry = NULL;
    size_t capacity = 0;
    for (;;) {
        ssize_t length = getdelim(&entry, &capacity, '\0', file);
        if (length <= 0 || entry[length - 1] != '\0')
            stop(problem, ferror(file) ? strerror(errno) : "the file ends early");
        if (length == 1)
            break;
        char* equals = strchr(entry, '=');
        if (!equals)
            stop(problem, "an entry has no value");
        *equals = '\0';
        set_unless_signed(entry, equals + 1);
    }
    free(entry);
    fclose(file);
}

/* Gramine lists such a file in its folder, where Python looks for modules, only after a lookup. */
static void look_up(char* paths) {
    struct stat status;
    for (char* path = strtok(paths, "\n"); path; path = strtok(NULL, "\n"))
        if (stat(path, &status) != 0)
            stop(path, strerror(errno));
}

int main(int argc, char** argv) {
    (void)argc;
    /* unsetenv frees nothing, so these stay valid. */
    const char* program = getenv("EXITCOST_PROGRAM");
    const char* variables = getenv("EXITCOST_VARIABLES");
    const char* preload = getenv("EXITCOST_PRELOAD");
    char* private_files = getenv("EXITCOST_PRIVATE");
    if (!program || !variables)
        stop("the manifest is incomplete", "it needs EXITCOST_PROGRAM and EXITCOST_VARIABLES");

    for (size_t i = 0; i < sizeof(OWN_VARIABLES) / sizeof(*OWN_VARIABLES); i++)
        unsetenv(OWN_VARIABLES[i]);
    if (preload)
        set_unless_signed("LD_PRELOAD", preload);
    load_variables(variables);
    if (private_files)
        look_up(private_files);

    execv(program, argv);
    stop(program, strerror(errno));
}

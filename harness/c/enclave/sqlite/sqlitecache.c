/*
 * Gives every SQLite connection a page cache of SQLITECACHE_KIB, as `PRAGMA cache_size` would.
 * SQLite's default of 2 MB counts on the kernel's cache, which is an exit away from an enclave.
 * It reaches programs that use the shared libsqlite3, and a pragma of their own still overrides it.
 */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct sqlite3 sqlite3;

/* A library that a plug-in brought, as Python's module does, is not among those after ours. */
static void* theirs(const char* name) {
    void* function = dlsym(RTLD_NEXT, name);
    void* library = function ? NULL : dlopen("libsqlite3.so.0", RTLD_LAZY | RTLD_NOLOAD);
    return library ? dlsym(library, name) : function;
}

static int enlarged(int status, sqlite3** connection) {
    int (*execute)(sqlite3*, const char*, void*, void*, char**) = theirs("sqlite3_exec");
    const char* setting = getenv("SQLITECACHE_KIB");
    if (!status && setting && execute) {
        char pragma[64];
        snprintf(pragma, sizeof(pragma), "PRAGMA cache_size=-%lu", strtoul(setting, NULL, 10));
        if (execute(*connection, pragma, NULL, NULL, NULL))
            execute(*connection, "", NULL, NULL, NULL); /* clears the error, which is not theirs */
    }
    return status;
}

#define SQLITE_ERROR 1

int sqlite3_open(const char* path, sqlite3** connection) {
    __typeof__(&sqlite3_open) open = theirs("sqlite3_open");
    *connection = NULL;
    return open ? enlarged(open(path, connection), connection) : SQLITE_ERROR;
}

int sqlite3_open_v2(const char* path, sqlite3** connection, int flags, const char* vfs) {
    __typeof__(&sqlite3_open_v2) open = theirs("sqlite3_open_v2");
    *connection = NULL;
    return open ? enlarged(open(path, connection, flags, vfs), connection) : SQLITE_ERROR;
}

/*
 * The inputs that the helper serves. FAST_LOAD_FILES has their absolute paths, with colons
 * between. For the input number 07, the manifest has three mounts in /exitcost/fast_load:
 *
 *   07.index  its index, which Gramine checks as a trusted or an encrypted file
 *   07.host   the host's copy, which can be mapped but not read
 *   07        an empty folder, which the program gets when it opens the input
 *
 * That folder is the input's stand-in. Gramine keeps its position, and takes it through dup, fork
 * and exec like any descriptor. Whoever reads it without the helper gets EISDIR.
 */
#pragma once
#include <sys/stat.h>

#include "chunks.h"

struct input {
    const char* path;
    const char* name; /* the last part of `path` */
    char stand_in[sizeof("/exitcost/fast_load/00")];
    ino_t stand_in_inode;
    struct loaded* _Atomic loaded;
};

/* Reads FAST_LOAD_FILES, and returns whether it names any input. */
bool find_inputs(char** environment);

/* Each of these returns NULL if its arguments describe no input. */
struct input* input_at(int folder, const char* path);
struct input* input_with(const struct stat* stand_in);
struct input* input_open_as(int descriptor);

/* Loads the index at its first use in this process. Returns NULL if that fails. */
const struct chunks* chunks_of(struct input* input);

/* Works like pread. */
long read_input(struct input* input, void* to, uint64_t count, uint64_t offset);

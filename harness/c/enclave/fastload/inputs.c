#include "inputs.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>

#include "entry.h"

#define MOST_INPUTS 100

struct loaded {
    struct chunks chunks;
    unsigned char index[];
};

static struct input inputs[MOST_INPUTS];
static struct input* end = inputs;

static bool is_equal(const char* a, const char* b) {
    return !memcmp(a, b, strlen(b) + 1); /* ours stops at the first difference */
}

static const char* last_part(const char* path) {
    const char* part = path;
    for (; *path; path++)
        if (*path == '/')
            part = path + 1;
    return part;
}

/* Writes `number` with this many digits, which end just before `after`. */
static void write_digits(char* after, long number, int digits) {
    for (; digits > 0; digits--, number /= 10)
        *--after = '0' + number % 10;
}

static long allocate(size_t size) {
    return GRAMINE(mmap, 0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
}

static void add_input(const char* path) {
    struct stat status;
    *end = (struct input){path, last_part(path), "/exitcost/fast_load/00", 0, NULL};
    write_digits(end->stand_in + strlen(end->stand_in), end - inputs, 2);
    if (!GRAMINE(stat, (long)end->stand_in, (long)&status))
        end->stand_in_inode = status.st_ino;
    end++;
}

bool find_inputs(char** environment) {
    static const char prefix[] = "FAST_LOAD_FILES=";
    while (*environment && memcmp(*environment, prefix, strlen(prefix)))
        environment++;
    if (!*environment)
        return false;
    /* A copy, as servers overwrite their environment to change their title. */
    const char* listed = *environment + strlen(prefix);
    size_t size = strlen(listed) + 1;
    long copy = allocate(size);
    if (copy < 0)
        return false;
    char* paths = memcpy((char*)copy, listed, size);
    for (size_t start = 0, i = 0; i < size && end < inputs + MOST_INPUTS; i++) {
        if (paths[i] == ':' || !paths[i]) {
            paths[i] = '\0';
            add_input(paths + start);
            start = i + 1;
        }
    }
    return true;
}

/* Has Gramine turn a path into an absolute one without dots. `whole` holds PATH_MAX bytes. */
static bool resolve(int folder, const char* path, char* whole) {
    long descriptor = GRAMINE(openat, folder, (long)path, O_PATH | O_CLOEXEC);
    if (descriptor < 0)
        return false;
    char link[32] = "/proc/self/fd/";
    int digits = 1;
    for (long rest = descriptor; rest >= 10; rest /= 10)
        digits++;
    write_digits(link + strlen(link) + digits, descriptor, digits);
    long length = GRAMINE(readlink, (long)link, (long)whole, PATH_MAX - 1);
    GRAMINE(close, descriptor);
    if (length >= 0)
        whole[length] = '\0';
    return length >= 0;
}

struct input* input_at(int folder, const char* path) {
    if (!path)
        return NULL;
    const char* name = last_part(path);
    struct input* input = inputs;
    while (input < end && !is_equal(name, input->name))
        input++;
    char whole[PATH_MAX];
    if (input == end || !resolve(folder, path, whole))
        return NULL;
    for (; input < end; input++)
        if (is_equal(whole, input->path))
            return input;
    return NULL;
}

struct input* input_with(const struct stat* stand_in) {
    for (struct input* input = inputs; S_ISDIR(stand_in->st_mode) && input < end; input++)
        if (input->stand_in_inode == stand_in->st_ino)
            return input;
    return NULL;
}

struct input* input_open_as(int descriptor) {
    struct stat status;
    return GRAMINE(fstat, descriptor, (long)&status) ? NULL : input_with(&status);
}

/* Tells the user once, as programs seldom say more than "Input/output error". */
static void complain(const struct input* input) {
    static bool complained;
    const char* parts[] = {"fast_load: cannot load ", input->path,
                           ": it does not match its index, or the enclave is out of memory.\n"};
    if (!__atomic_test_and_set(&complained, __ATOMIC_RELAXED))
        for (size_t i = 0; i < sizeof(parts) / sizeof(*parts); i++)
            GRAMINE(write, 2, (long)parts[i], strlen(parts[i]));
}

/* Opens the input's mount with this suffix, and sets `size`. */
static long open_mount(const struct input* input, const char* suffix, uint64_t* size) {
    char path[sizeof(input->stand_in) + sizeof(".index")];
    memcpy(path, input->stand_in, sizeof(input->stand_in));
    memcpy(path + strlen(path), suffix, strlen(suffix) + 1);
    struct stat status;
    if (GRAMINE(stat, (long)path, (long)&status))
        return -EIO;
    *size = status.st_size;
    return GRAMINE(open, (long)path, O_RDONLY | O_CLOEXEC);
}

/* The size comes from the host. It is compared only so that a short copy causes no SIGBUS. */
static bool map_host_copy(const struct input* input, struct chunks* chunks) {
    uint64_t size;
    long descriptor = open_mount(input, ".host", &size), address = -EIO;
    if (descriptor < 0)
        return false;
    if (size == chunks->size)
        address = size ? GRAMINE(mmap, 0, size, PROT_READ, MAP_SHARED, descriptor) : 0;
    GRAMINE(close, descriptor);
    chunks->host = (const unsigned char*)address;
    return address >= 0;
}

/*
 * A lock could deadlock in a signal handler or after fork. So threads that get here at once each
 * load the input, and all then use the first one's.
 */
static void load(struct input* input) {
    uint64_t size;
    long descriptor = open_mount(input, ".index", &size);
    if (descriptor < 0)
        return;
    long memory = allocate(sizeof(struct loaded) + size);
    if (memory >= 0) {
        struct loaded *loaded = (struct loaded*)memory, *none = NULL;
        if (GRAMINE(read, descriptor, (long)loaded->index, size) != (long)size ||
            !parse_index(&loaded->chunks, loaded->index, size) ||
            !map_host_copy(input, &loaded->chunks) ||
            !atomic_compare_exchange_strong(&input->loaded, &none, loaded))
            GRAMINE(munmap, memory, sizeof(struct loaded) + size);
    }
    GRAMINE(close, descriptor);
}

const struct chunks* chunks_of(struct input* input) {
    if (!input->loaded)
        load(input);
    if (input->loaded)
        return &input->loaded->chunks;
    complain(input);
    return NULL;
}

long read_input(struct input* input, void* to, uint64_t count, uint64_t offset) {
    const struct chunks* chunks = chunks_of(input);
    long result = chunks ? read_chunks(chunks, to, count, offset) : -EIO;
    if (result < 0)
        complain(input);
    return result;
}

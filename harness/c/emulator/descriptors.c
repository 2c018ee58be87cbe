#include "descriptors.h"

#include <limits.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include "../tools/stacks/stacks.h"
#include "host.h"
#include "layout.h"

#define BIT(ocall) (1UL << (ocall))
#define OCALL_CLOSE 5
#define OCALL_ACCEPT 28
#define OCALL_CONNECT_SIMPLE 30
/* open, mkdir, rename and delete */
#define TAKE_A_PATH (BIT(OCALL_OPEN) | BIT(16) | BIT(38) | BIT(39))
/* close to ftruncate, getdents, bind, listen, accept, and connect to shutdown */
#define TAKE_AN_FD \
    ((BIT(16) - BIT(OCALL_CLOSE)) | BIT(17) | BIT(25) | BIT(26) | BIT(OCALL_ACCEPT) | \
     (BIT(35) - BIT(OCALL_CONNECT_SIMPLE)))

enum file_kind { FILE_PATH, FILE_PIPE, FILE_PORT, FILE_PEER };

static entry_id files[65536];
static uint8_t listening[65536 / 8];

static entry_id name(enum file_kind kind, const void* bytes, size_t size) {
    entry_id text = table_text(bytes, size);
    return text ? table_child(0, ENTRY_FILE, text, kind) : 0;
}

static entry_id name_path(int fd) {
    char link[32], path[PATH_MAX];
    descriptor_path(fd, link);
    long size = host_call(SYS_readlink, (long)link, (long)path, sizeof(path), 0, 0);
    if (size > 0 && path[0] != '/') /* a pipe or eventfd of the host's: leave out its inode */
        size = (char*)(memchr(path, ':', size) ?: path + size) - path;
    return size > 0 ? name(FILE_PATH, path, size) : 0;
}

static bool address_of(long call, int fd, struct sockaddr_in6* address) {
    socklen_t size = sizeof(*address);
    *address = (struct sockaddr_in6){0};
    return !host_call(call, fd, (long)address, (long)&size, 0, 0);
}

/* A connection is named by its server's end, so that all connections to it share a name. */
static entry_id name_descriptor(int fd, bool accepts) {
    struct sockaddr_in6 address; /* IPv4 has its family and port in the same places */
    if (!address_of(SYS_getsockname, fd, &address))
        return name_path(fd);
    if (address.sin6_family == AF_UNIX) /* Gramine makes its pipes of these */
        return name(FILE_PIPE, "", 0);
    uint16_t port = address.sin6_port;
    listening[port / 8] |= accepts << port % 8;
    if (listening[port / 8] >> port % 8 & 1)
        return name(FILE_PORT, &port, sizeof(port));
    return address_of(SYS_getpeername, fd, &address) ? name(FILE_PEER, &address, sizeof(address))
                                                     : 0;
}

void file_opened(long fd, entry_id file) {
    if ((uint64_t)fd < COUNT_OF(files))
        files[fd] = file;
}

entry_id file_of_ocall(uint64_t ocall, uint64_t arguments) {
    if (ocall >= OCALL_KINDS || !(BIT(ocall) & (TAKE_A_PATH | TAKE_AN_FD)))
        return 0;
    if (BIT(ocall) & TAKE_A_PATH) {
        const char* path = *(const char**)arguments;
        return name(FILE_PATH, path, strnlen(path, PATH_MAX));
    }
    int fd = *(const int*)arguments;
    if ((unsigned)fd >= COUNT_OF(files))
        return 0;
    entry_id file = files[fd] ?: name_descriptor(fd, ocall == OCALL_ACCEPT);
    files[fd] = ocall == OCALL_CLOSE ? 0 : file;
    return file;
}

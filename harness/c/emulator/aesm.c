#include "aesm.h"

#include <fcntl.h>
#include <sys/socket.h>

#include "counters.h"

static const char* service_path;

void aesm_start(const char* service) {
    service_path = service;
}

bool aesm_is_address(const struct sockaddr_un* address) {
    static const char ABSTRACT[] = "\0sgx_aesm_socket_base", FILE[] = "/var/run/aesmd/aesm.socket";
    return address->sun_family == AF_UNIX &&
           (!memcmp(address->sun_path, ABSTRACT, sizeof(ABSTRACT)) ||
            !memcmp(address->sun_path, FILE, sizeof(FILE)));
}

/* A socket's address holds only 107 bytes, so we name the service by a descriptor of its file. */
long aesm_connect(long fd) {
    counters->warn_attestation = 1;
    long file = host_call(SYS_open, (long)service_path, O_PATH | O_CLOEXEC, 0, 0, 0);
    long result = file;
    if (file >= 0) {
        struct sockaddr_un address = {.sun_family = AF_UNIX};
        descriptor_path(file, address.sun_path);
        result = host_call(SYS_connect, fd, (long)&address, sizeof(address), 0, 0);
        host_call(SYS_close, file, 0, 0, 0, 0);
    }
    if (result < 0)
        say("cannot reach its quoting service, which lasts only as long as the command that "
            "exitcost started; keep that command in the foreground");
    return result;
}

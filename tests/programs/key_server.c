/* Serves a key with Gramine's library, which checks the RA_TLS_* variables. It prints its port. */
#include <netinet/in.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

int secret_provision_start_server(const void* secret, size_t size, const char* port,
                                  const char* certificate, const char* key, void* on_measurements,
                                  void* on_connection);

/* The library would listen on every address. This replaces its bind(), to keep it on loopback. */
int bind_to_loopback(int fd) __asm__("bind");
int bind_to_loopback(int fd) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof(address);
    if (syscall(SYS_bind, fd, &address, size) || listen(fd, 8) ||
        getsockname(fd, (struct sockaddr*)&address, &size))
        return -1;
    printf("%d\n", ntohs(address.sin_port));
    return fflush(stdout);
}

int main(void) {
    return secret_provision_start_server("0123456789abcdef", 16, "0", "server.crt", "server.key",
                                         NULL, NULL);
}

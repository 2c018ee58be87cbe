/*
 * A key server that gives one key to one enclave. `make key-server` builds and starts it.
 *
 *   key-server MRENCLAVE KEY CERTIFICATE CERTIFICATE_KEY ADDRESS PORT
 *
 * Gramine's secret provisioning library does the TLS, has Intel's library verify the quote, refuses
 * a debug enclave, and compares the measurement. This file only tells it what to expect and where
 * to listen. It passes no callback for the measurement, since one would replace Gramine's check.
 */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <dlfcn.h>
#include <errno.h>
#include <netdb.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/time.h>

#define KEY_SIZE 16
#define MRENCLAVE_DIGITS 64
/* The library serves one handshake at a time, so a silent client holds up the others this long. */
#define SILENCE_SECONDS 30

/* Gramine's secret_prov.h declares this. Not every installation has that header on the path. */
int secret_provision_start_server(uint8_t* secret, size_t size, const char* port,
                                  const char* certificate, const char* certificate_key,
                                  int (*check_measurements)(const char*, const char*, const char*,
                                                            const char*),
                                  int (*after_sending)(void* connection));

static const char* mrenclave;
static const char* address;
static bool address_was_used;

static _Noreturn void stop(const char* what, const char* why) {
    fprintf(stderr, "key-server: %s: %s.\n", what, why);
    exit(1);
}

/* The library asks for every address of this machine. It gets only the one that the user named. */
int getaddrinfo(const char* host, const char* port, const struct addrinfo* hints,
                struct addrinfo** found) {
    __typeof__(getaddrinfo)* original = dlsym(RTLD_NEXT, "getaddrinfo");
    if (!host) {
        host = address;
        address_was_used = true;
    }
    return original(host, port, hints, found);
}

/* The library calls this once it has its socket, which is the moment to say where it listens. */
int listen(int fd, int backlog) {
    if (!address_was_used)
        stop("not listening", "this version of Gramine's library ignored the address");

    /* Every accepted connection inherits the timeout. */
    struct timeval silence = {.tv_sec = SILENCE_SECONDS};
    struct sockaddr_storage bound;
    socklen_t size = sizeof(bound);
    char host[NI_MAXHOST], port[NI_MAXSERV];
    __typeof__(listen)* original = dlsym(RTLD_NEXT, "listen");
    if (setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &silence, sizeof(silence)) != 0 ||
        getsockname(fd, (struct sockaddr*)&bound, &size) != 0 ||
        getnameinfo((struct sockaddr*)&bound, size, host, sizeof(host), port, sizeof(port),
                    NI_NUMERICHOST | NI_NUMERICSERV) != 0 ||
        original(fd, backlog) != 0)
        return -1;
    printf("key-server: listening on %s port %s, for the enclave %s\n", host, port, mrenclave);
    return 0;
}

static int report_key_given(void* connection) {
    (void)connection;
    printf("key-server: gave the key to the enclave %s\n", mrenclave);
    return 0;
}

static void read_key(const char* path, uint8_t* key) {
    FILE* file = fopen(path, "re");
    if (!file)
        stop(path, strerror(errno));
    if (fread(key, 1, KEY_SIZE, file) != KEY_SIZE || fgetc(file) != EOF)
        stop(path, "this is not a key of 16 bytes, such as `make key` writes");
    fclose(file);
}

/* Gramine reads what to accept from these variables. The caller's values must not count. */
static void expect_only(const char* measurement) {
    if (strlen(measurement) != MRENCLAVE_DIGITS ||
        strspn(measurement, "0123456789abcdefABCDEF") != MRENCLAVE_DIGITS)
        stop("MRENCLAVE", "give the 64 hexadecimal digits that `make` printed");
    /* The measurement covers the manifest, and with it the product id and the security version. */
    if (setenv("RA_TLS_MRENCLAVE", measurement, 1) != 0 ||
        setenv("RA_TLS_MRSIGNER", "any", 1) != 0 ||
        setenv("RA_TLS_ISV_PROD_ID", "any", 1) != 0 ||
        setenv("RA_TLS_ISV_SVN", "any", 1) != 0 ||
        unsetenv("RA_TLS_ALLOW_DEBUG_ENCLAVE_INSECURE") != 0)
        stop("cannot set a variable", strerror(errno));
}

int main(int argc, char** argv) {
    if (argc != 7)
        stop("usage", "key-server MRENCLAVE KEY CERTIFICATE CERTIFICATE_KEY ADDRESS PORT");
    mrenclave = argv[1];
    address = argv[5];
    setvbuf(stdout, NULL, _IOLBF, 0);

    uint8_t key[KEY_SIZE];
    expect_only(mrenclave);
    read_key(argv[2], key);
    secret_provision_start_server(key, sizeof(key), argv[6], argv[3], argv[4],
                                  /*check_measurements=*/NULL, report_key_given);
    stop("cannot start", "check the certificate, its key, the address and the port");
}

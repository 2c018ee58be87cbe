/*
 * This is a test stand-in for Intel's libsgx_dcap_quoteverify, with the two functions that
 * Gramine's verifiers call. It accepts only quotes under the emulator's test root, whose key is
 * public, so it must never be shipped.
 *
 * `exitcost emulate` preloads it, and the run's quoting service (exitcost/emulation/quoting.py)
 * does the checking. Without that service it accepts nothing.
 */
#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

/* These are Intel's values for what a call returns, and for its verdict on a quote. */
enum { SGX_QL_SUCCESS = 0, SGX_QL_ERROR_UNEXPECTED = 0xe001 };
enum { QV_OK = 0, QV_INVALID_SIGNATURE = 0xa004, QV_UNSPECIFIED = 0xa006 };

/* Returns a connection to the quoting service, or -1. Its path may be too long for an address. */
static int connect_to_service(void) {
    const char* path = getenv("EXITCOST_EMULATOR_QUOTING");
    int file = path ? open(path, O_PATH | O_CLOEXEC) : -1;
    if (file < 0)
        return -1;
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof(address.sun_path), "/proc/self/fd/%d", file);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd >= 0 && TEMP_FAILURE_RETRY(connect(fd, (void*)&address, sizeof(address))) < 0) {
        close(fd);
        fd = -1;
    }
    close(file);
    return fd;
}

static bool send_whole(int fd, const void* data, size_t size) {
    return TEMP_FAILURE_RETRY(send(fd, data, size, MSG_NOSIGNAL)) == (ssize_t)size;
}

/* The request is a length, a zero byte and the quote. The answer is a length and one byte. */
static int verdict_on(const uint8_t* quote, uint32_t size) {
    int fd = connect_to_service();
    if (fd < 0)
        return QV_UNSPECIFIED;
    uint32_t length = 1 + size;
    uint8_t answer[5];
    bool answered = send_whole(fd, &length, sizeof(length)) && send_whole(fd, "", 1) &&
                    send_whole(fd, quote, size) &&
                    TEMP_FAILURE_RETRY(recv(fd, answer, 5, MSG_WAITALL)) == 5;
    close(fd);
    if (!answered)
        return QV_UNSPECIFIED;
    return answer[4] == 'y' ? QV_OK : QV_INVALID_SIGNATURE;
}

/* There is no supplemental data, but callers allocate this much and take NULL for a failure. */
int sgx_qv_get_quote_supplemental_data_size(uint32_t* size) {
    *size = 1;
    return SGX_QL_SUCCESS;
}

int sgx_qv_verify_quote(const uint8_t* quote, uint32_t size, void* collateral, time_t date,
                        uint32_t* collateral_expired, int* verdict, void* report_info,
                        uint32_t supplemental_size, uint8_t* supplemental) {
    (void)collateral, (void)date, (void)report_info, (void)supplemental_size, (void)supplemental;
    *collateral_expired = 0;
    *verdict = verdict_on(quote, size);
    if (*verdict == QV_UNSPECIFIED) {
        fputs("exitcost emulator: the test verifier got no answer from its quoting service; it "
              "works only while `exitcost emulate` runs\n", stderr);
        return SGX_QL_ERROR_UNEXPECTED;
    }
    if (*verdict == QV_OK)
        fputs("exitcost emulator: accepted a quote under the test root, which anyone can forge\n",
              stderr);
    return SGX_QL_SUCCESS;
}

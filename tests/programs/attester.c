/*
 * Each argument is a step. ">PATH=TEXT" writes a file, "<PATH" prints one in hexadecimal, "~PATH"
 * reads one if it can, "@" aims local reports at this enclave, and "fork" goes on in a child.
 */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static unsigned char data[8192];

static ssize_t get(const char* path) {
    int fd = open(path, O_RDONLY);
    ssize_t size = read(fd, data, sizeof(data));
    close(fd);
    return size;
}

static void put(const char* path, const void* content, ssize_t size) {
    int fd = open(path, O_WRONLY | O_CREAT, 0600);
    if (write(fd, content, size) != size || close(fd))
        exit(4);
}

int main(int argc, char** argv) {
    for (int i = 1; i < argc; i++) {
        char* path = argv[i] + 1;
        if (*argv[i] == '>') {
            char* text = strchr(path, '=');
            *text++ = 0;
            put(path, text, strlen(text));
        } else if (*argv[i] == '<') {
            ssize_t size = get(path);
            if (size < 0)
                return 3;
            for (ssize_t n = 0; n < size; n++)
                printf("%02x", data[n]);
            putchar('\n');
            fflush(stdout);
        } else if (*argv[i] == '~') {
            get(path);
        } else if (*argv[i] == '@') {
            put("/dev/attestation/target_info", data, get("/dev/attestation/my_target_info"));
        } else if (fork()) {
            int status;
            wait(&status);
            return WEXITSTATUS(status);
        }
    }
    return 0;
}

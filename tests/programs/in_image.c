/* Checks what it finds in an image. Each step is a word and its argument; a failed one exits with 1. */
#include <arpa/inet.h>
#include <dirent.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static int holds(FILE* file, const char* expected) {
    char text[256] = "";
    return file && fgets(text, sizeof text, file) && !strcmp(text, expected);
}

static int append(const char* path) {
    FILE* file = fopen(path, "a");
    return file && fputs("line\n", file) >= 0 && !fclose(file);
}

static int list(const char* path) {
    struct dirent** names;
    int count = scandir(path, &names, NULL, alphasort);
    for (int i = 0; i < count; i++)
        puts(names[i]->d_name);
    return count > 0;
}

static int forks(void) {
    int status;
    if (!fork())
        _exit(7);
    return wait(&status) > 0 && WEXITSTATUS(status) == 7;
}

/* Like the server of most images, it listens on every address, but only if all are loopback. */
static int serve(int port) {
    struct ifaddrs* device;
    if (getifaddrs(&device))
        return 0;
    for (; device; device = device->ifa_next) {
        if ((device->ifa_flags & IFF_UP) && !(device->ifa_flags & IFF_LOOPBACK))
            return 0;
    }
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(port)};
    int listener = socket(AF_INET, SOCK_STREAM, 0), on = 1;
    setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    if (bind(listener, (struct sockaddr*)&address, sizeof address) || listen(listener, 8))
        return 0;
    for (;;) {
        int client = accept(listener, NULL, NULL);
        dprintf(client, "hello\n");
        close(client);
    }
}

static int step(const char* word, char* argument) {
    char folder[256], *expected = strchr(argument, '=');
    if (expected)
        *expected++ = 0;
    if (!strcmp(word, "file"))
        return holds(fopen(argument, "r"), expected);
    if (!strcmp(word, "input"))
        return holds(stdin, argument);
    if (!strcmp(word, "absent"))
        return access(argument, F_OK) != 0;
    if (!strcmp(word, "variable"))
        return getenv(argument) && (!expected || !strcmp(getenv(argument), expected));
    if (!strcmp(word, "unset"))
        return !getenv(argument);
    if (!strcmp(word, "folder"))
        return getcwd(folder, sizeof folder) && !strcmp(folder, argument);
    if (!strcmp(word, "user"))
        return (int)getuid() == atoi(argument) && (int)getgid() == atoi(expected);
    if (!strcmp(word, "append"))
        return append(argument);
    if (!strcmp(word, "locked"))
        return !append(argument);
    if (!strcmp(word, "list"))
        return list(argument);
    if (!strcmp(word, "fork"))
        return forks();
    return !strcmp(word, "serve") && serve(atoi(argument));
}

int main(int argc, char** argv) {
    for (int i = 1; i + 1 < argc; i += 2) {
        if (!step(argv[i], argv[i + 1])) {
            fprintf(stderr, "failed: %s %s\n", argv[i], argv[i + 1]);
            return 1;
        }
    }
    return argc < 3;
}

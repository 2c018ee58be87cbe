/* Answers every request with the same line. */
#include <netinet/in.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

int main(void) {
    const char* answer = "HTTP/1.0 200 OK\r\nContent-Length: 6\r\n\r\nhello\n";
    struct sockaddr_in address = {
        .sin_family = AF_INET,
        .sin_port = htons(18080),
        .sin_addr.s_addr = htonl(INADDR_LOOPBACK),
    };
    int server = socket(AF_INET, SOCK_STREAM, 0), yes = 1;
    setsockopt(server, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof(yes));
    if (bind(server, (struct sockaddr*)&address, sizeof(address)) != 0 || listen(server, 64) != 0) {
        perror("cannot listen");
        return 1;
    }
    signal(SIGPIPE, SIG_IGN);
    for (;;) {
        char request[4096];
        int client = accept(server, NULL, NULL);
        if (read(client, request, sizeof(request)) > 0 && write(client, answer, strlen(answer)) < 0)
            perror("cannot answer");
        close(client);
    }
}

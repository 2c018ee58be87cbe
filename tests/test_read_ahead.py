"""`socket_read_ahead` saves exits, and hides no byte from a program however it waits."""

import subprocess

import pytest

from exitcost.host.compiler import shared_library
from helpers import ROOT, answer, write

# One thread plays both ends of a connection, so that the order of all calls is fixed.
BOTH_ENDS = r"""
#include <arpa/inet.h>
#include <poll.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <unistd.h>

static int client, server;
static char text[64];

static int ready(int timeout) { return poll(&(struct pollfd){server, POLLIN, 0}, 1, timeout); }
static long take(int size) { return recv(server, text, size, MSG_DONTWAIT); }
static void reply(void) { send(server, "!", 1, 0); read(client, text + 32, 1); }

static long request(const char* bytes, int size) {
    long early = take(4);
    write(client, bytes, size);
    ready(5000);
    return early + take(4) + take(4);
}

int main(int count, char** words) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof(address);
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    bind(listener, (void*)&address, size);
    listen(listener, 1);
    getsockname(listener, (void*)&address, &size);
    client = socket(AF_INET, SOCK_STREAM, 0);
    connect(client, (void*)&address, size);
    server = accept(listener, NULL, NULL);

    long total = 0;
    for (int i = 0; i < 1000; i++, reply())
        total += request("headbody", 8);
    printf("%ld bytes\n", total);

    request("headbodyHEADBODY", 16); /* The second request is there before the first is answered. */
    reply();
    int waiting = 0, is_ready = ready(5000);
    if (count > 1)
        ioctl(server, FIONREAD, &waiting);
    long got = read(server, text, 8);
    printf("pipelined: %d, %d, %.*s\n", is_ready, waiting, (int)got, text);
    take(4);

    write(client, "stop", 4); /* A sender that only checks for a message must come to see it. */
    usleep(100000);
    int sends = 0;
    do reply(); while (take(4) < 0 && ++sends < 10);
    printf("checking: %s, %.4s\n", sends < 10 ? "seen" : "missed", text);

    int epoll = epoll_create1(0);
    struct epoll_event event = {.events = EPOLLIN};
    epoll_ctl(epoll, EPOLL_CTL_ADD, server, &event);
    request("headbodyHEADBODY", 16);
    printf("epoll: %d\n", epoll_wait(epoll, &event, 1, 5000));
    take(8);
    close(client);
    ready(5000);
    printf("end: %ld\n", take(4));
}
"""
RIGHT = "7000 bytes\npipelined: 1, {}, HEADBODY\nchecking: seen, stop\nepoll: 1\nend: 0\n"


@pytest.fixture
def program():
    subprocess.run(["cc", "-w", write("ends.c", BOTH_ENDS), "-o", "ends"], check=True)
    return "./ends"


def test_every_byte_is_seen_natively(program):
    library = shared_library(ROOT / "harness/c/enclave/sockets", "libreadahead.so")
    for env in ({}, {"LD_PRELOAD": str(library)}):
        printed = subprocess.check_output([program], env=env, text=True, timeout=60)
        assert printed == RIGHT.format(0)


@pytest.mark.gramine
def test_a_request_takes_two_exits_less_and_gives_the_native_output(program):
    assert subprocess.check_output([program, "count"], text=True) == RIGHT.format(8)
    options = ("--mode", "sgx", "--sgx", "emulator", "--runs", "1")
    setting = ("--set", "socket_read_ahead=false,true")
    rows = answer("sweep", *options, *setting, "--", program, "count")["results"]
    plain, helped = sorted(rows, key=lambda row: row["settings"]["socket_read_ahead"])
    assert plain["output_matches"] and helped["output_matches"]
    assert 1800 < plain["eexit"] - helped["eexit"] < 2100

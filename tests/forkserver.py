"""A server that imports exitcost once, and forks a fresh copy of itself for each command.

Most of the time of a short command goes into imports, and the tests run hundreds of commands.
`forkserver.py serve SOCKET` is the server. `forkserver.py run SOCKET ARGUMENT...` stands in for
`exitcost ARGUMENT...`: it hands over its streams, folder, umask and variables, and exits with the
command's code. The server itself never runs a command, so no state passes between commands.
"""

import marshal
import os
import socket
import sys

_LARGEST_REQUEST = 1 << 20


def run(address, arguments):
    request = (arguments, os.getcwd(), os.umask(0), dict(os.environ))
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as server:
        server.connect(address)
        socket.send_fds(server, [marshal.dumps(request)], [0, 1, 2])
        sys.exit(int(server.recv(16)))


def import_everything():
    import gc
    import importlib
    import pkgutil

    import exitcost
    from exitcost.core.frozen import FrozenModel

    for module in pkgutil.walk_packages(exitcost.__path__, "exitcost."):
        importlib.import_module(module.name)
    for model in FrozenModel.__subclasses__():
        model.model_rebuild()
    gc.freeze()  # or each copy would touch, and so copy, every page


def serve(address):
    """Wait for commands, and return only in a copy that is ready to run one."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(address)
        listener.listen()
        import_everything()
        print("ready", flush=True)
        while True:
            with listener.accept()[0] as client:
                request, streams, *_ = socket.recv_fds(client, _LARGEST_REQUEST, 3)
                if not (copy := os.fork()):
                    break
                for stream in streams:
                    os.close(stream)
                code = os.waitstatus_to_exitcode(os.waitpid(copy, 0)[1])
                client.send(b"%d" % code)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    sys.argv[1:], folder, umask, variables = marshal.loads(request)
    os.chdir(folder)
    os.umask(umask)
    os.environ.clear()
    os.environ.update(variables)


if __name__ == "__main__":
    if sys.argv[1] == "run":
        run(sys.argv[2], sys.argv[3:])
    serve(sys.argv[2])
    from exitcost.__main__ import main

    main()

"""The words of each piece of advice, shared by the rules for rows and those for logs."""

from dataclasses import dataclass

REMEDIES = {
    "stats_refused": (
        "This build of Gramine refuses statistics",
        "Remove sgx.enable_stats and let exitcost count, or name a debug build with "
        "--debug-gramine.",
    ),
    "reopened_file": (
        "A file is opened again and again",
        "Read it once and keep what it holds, or keep it open.",
    ),
    "small_writes": (
        "Many small writes",
        "Buffer them: 64 KB at a time, or one write for each answer.",
    ),
    "small_reads": ("Many small reads", "Read 64 KB at a time, or keep more of it in memory."),
    "sendfile": (
        "sendfile spares no copy in an enclave",
        "Gramine reads the file and sends it, each with its own exit. Turn sendfile off so that "
        "header and body go in one write, and keep small files in memory.",
    ),
    "hashed_file": (
        "Hashing one file takes long",
        "Gramine hashes all of a trusted file when a process first opens it, and again as it is "
        "read. Make it smaller, read it once, or let `exitcost tune` try other protection.",
    ),
    "frequent_call": ("One system call is made very often", "Make it less often, or in batches."),
    "startup": (
        "Start-up dominates the figures",
        "Judge the work apart from start-up, give each enclave more work, or keep one running.",
    ),
    "request_exits": (
        "Every request leaves the enclave",
        "Keep connections open, pipeline or batch requests, answer in one write, and buffer logs. "
        "Exitless can help where there are spare cores.",
    ),
    "cold_server": (
        "The figures include the server's first requests",
        "They pay once for memory and files, and weigh on a short load. Use --warm-up, or a "
        "longer load.",
    ),
    "small_io": (
        "Small reads and writes",
        "Each one leaves the enclave. Use larger buffers; for stdio, try --set stdio_buffer=256K.",
    ),
    "many_exits": (
        "Many exits",
        "Batch small reads, writes and sends. `exitcost run --manifest` shows which calls "
        "they are.",
    ),
    "fork": (
        "Each fork builds a whole enclave",
        "Use threads or long-lived workers, `exec` in shell wrappers, and a small enclave or EDMM.",
    ),
    "raw_syscalls": (
        "Raw system calls",
        "They bypass Gramine's libc. For OpenMP use Gramine's patched libgomp or libiomp; for Go, "
        "gccgo; link other programs dynamically.",
    ),
    "clock": (
        "Reading the clock leaves the enclave",
        "Read it less often, or use Ice Lake or later, but not under Hyper-V as on Azure. In a "
        "QEMU guest, turn on invtsc and vmware-cpuid-freq.",
    ),
    "paging": (
        "The working set exceeds the EPC",
        "Work on smaller pieces at a time, improve locality, or use a machine with a larger EPC.",
    ),
    "many_aex": (
        "Many asynchronous exits",
        "Beyond 250 a second for each thread, they are first touches or paging. Try "
        "sgx.preheat_enclave for a server, and compare the working set with the EPC.",
    ),
    "small_epc": (
        "The enclave is far larger than the EPC",
        "Every page is added and swapped out before the program starts, which can look like a "
        "hang. Lower sgx.enclave_size, or use a newer server.",
    ),
    "slow_load": (
        "The enclave is slow to load",
        "Load time grows with sgx.enclave_size. Lower it, or try sgx.edmm_enable.",
    ),
    "trusted_files": (
        "Trusted files are hashed again and again",
        "Each process hashes a whole file on first sight and 16 KB for every read. Read in large "
        "pieces, split large files, or start fewer processes.",
    ),
    "encrypted_files": (
        "Encrypted files cost an exit and a cipher pass for every 4 KB",
        "Keep hot data in memory or tmpfs, and avoid rewriting files.",
    ),
    "few_rpc_threads": (
        "Too few RPC threads",
        "Gramine's helpers and each blocked call hold one. Use as many as sgx.max_threads, "
        "or none.",
    ),
    "exitless_slower": (
        "Exitless makes it slower",
        "It needs dense calls and a free core for each busy thread. Turn it off.",
    ),
    "lock_contention": (
        "Threads wait for each other",
        "Each wait passes through Gramine's futex code and leaves the enclave, and Exitless does "
        "not cover it. Use fewer threads, or hand over work in batches.",
    ),
    "few_cores": (
        "More busy threads than cores",
        "That hurts far more under Gramine than natively. Give it more cores or fewer threads.",
    ),
    "malloc_arenas": (
        "The enclave has no room for malloc's arenas",
        "glibc wants 64 MB for each thread and retries on every allocation. Set "
        "MALLOC_ARENA_MAX=1, or raise sgx.enclave_size.",
    ),
    "thread_churn": (
        "Threads are started over and over",
        "Each costs Gramine dozens of exits and a TLS handshake. Keep a fixed pool.",
    ),
    "thread_slots": (
        "Out of thread slots",
        "Raise sgx.max_threads to the program's threads plus three, or turn on sgx.edmm_enable.",
    ),
    "memory": ("The enclave is too small", "Double sgx.enclave_size."),
    "cpu_count": (
        "Its threads may follow the number of CPUs",
        "Then a larger machine needs more thread slots and memory. Fix the number, with "
        "OMP_NUM_THREADS, GOMAXPROCS or the program's own option.",
    ),
    "edmm": (
        "EDMM moves the cost of pages into the run",
        "Turn sgx.edmm_enable off for a program that allocates much or runs long.",
    ),
    "no_aes_ni": (
        "Encryption may be missing AES-NI",
        "Remove any OPENSSL_ia32cap mask and disabled sgx.cpu_features, and compare "
        "`openssl speed`.",
    ),
    "store_bypass": (
        "Enclave code runs without speculative store bypass",
        "Loads then wait for the addresses of earlier stores, and no setting changes that. In hot "
        "loops such as histograms and hash inserts, unroll, and work out several addresses before "
        "the first store.",
    ),
    "memory_encryption": (
        "Scattered accesses pay for memory encryption",
        "Partition the data into pieces that fit the cache, sort accesses by address, or use a "
        "denser structure. Scans cost almost nothing.",
    ),
    "debug_build": ("Gramine's debug hooks run on every exit", "Take times on a release build."),
    "logging": ("Logging is on", 'Each line is an exit. Set loader.log_level = "error".'),
}


@dataclass(frozen=True)
class Advice:
    """`sign` is what was seen, and `evidence` what that rests on."""

    id: str
    title: str
    sign: str
    action: str
    evidence: str


def advice(name: str, sign: str, evidence: str, saving: str = "") -> Advice:
    """The advice called `name`, for this occasion."""
    title, action = REMEDIES[name]
    return Advice(str(name), title, sign, f"{action} {saving}".rstrip(), evidence)

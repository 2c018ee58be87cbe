"""The terms that a report explains, each under the part of the page where it first appears."""

import re
from typing import NamedTuple


class Term(NamedTuple):
    """`pattern` finds the term in a text, and is the name itself if it is left out."""

    name: str
    meaning: str
    pattern: str = ""


TERMS = [
    Term(
        "SGX enclave",
        "Memory that an Intel processor protects from the rest of the machine, even its kernel.",
        "SGX|enclaves?",
    ),
    Term(
        "Predicted",
        "Worked out for the machine named, from runs on this host and that machine's published "
        "costs. The range covers the model's error.",
    ),
    Term(
        "Emulated",
        "Run by the real gramine-sgx on an emulated device, which charges the costs of the machine "
        "named. It gives no security, and leaves out memory encryption.",
    ),
    Term("Estimated", "Worked out from a trace of a native run. No enclave ran."),
    Term("Measured", "Timed under gramine-sgx on SGX hardware.", r"measured(?=[,;.)]|\s*$)"),
    Term("Native", "Run as an ordinary Linux process.", "native(ly)?"),
    Term(
        "Gramine",
        "The library OS, which serves the program's system calls inside the enclave.",
        "Gramine|library OS",
    ),
    Term("Direct", "Run by gramine-direct, which is Gramine without an enclave."),
    Term("Manifest", "The file that gives Gramine an enclave's settings and files.", "manifests?"),
    Term(
        "Transition",
        "Leaving the enclave and entering it again, as most system calls must.",
        "transitions?|exits",
    ),
    Term("EEXIT", "The instruction by which a program leaves the enclave to call the host."),
    Term("EENTER", "The instruction that enters the enclave."),
    Term("AEX", "An exit that an interrupt or a fault forces on the enclave."),
    Term("OCALL", "A call from the enclave to the host. Each is one transition.", "OCALLs?"),
    Term(
        "EPC",
        "The enclave page cache: the memory that a machine sets aside for enclaves. What does not "
        "fit is paged out, at a high cost.",
    ),
    Term("First touch", "The page fault at the first use of each page of the enclave's memory."),
    Term("EDMM", "Adding pages to an enclave on demand, and not all at start-up.", r"EDMM\w*"),
    Term(
        "Exitless",
        "A Gramine option in which RPC threads outside the enclave make its calls to the host, so "
        "that it need not leave.",
        "Exitless|RPC.threads",
    ),
    Term(
        "Trusted file",
        "A file whose hash is in the manifest. Gramine hashes what is read from it, to check it.",
        "trusted files?|file hashing|storage=trusted",
    ),
    Term(
        "Allowed file",
        "A file that Gramine neither checks nor encrypts.",
        "allowed files?|storage=allowed",
    ),
    Term(
        "Store bypass",
        "A speculative shortcut of the processor's that is off in an enclave, which slows some "
        "code down.",
    ),
    Term("p50", "The latency that half of the requests stay under."),
    Term("p99", "The latency that 99% of the requests stay under."),
]


class Glossary:
    """Remembers which terms one page has explained so far."""

    def __init__(self) -> None:
        self._left = list(TERMS)

    def new_in(self, text: str) -> list[Term]:
        """Return the terms in this text that no earlier text had, and any that explain them."""
        found = [
            term
            for term in self._left
            if re.search(rf"\b({term.pattern or term.name})\b", text, re.IGNORECASE)
        ]
        self._left = [term for term in self._left if term not in found]
        if found:
            found += self.new_in(" ".join(term.meaning for term in found))
        return found

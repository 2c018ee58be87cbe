"""Compiling and signing on all cores, while nothing is timed."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import partial

from exitcost.core.terms import Evidence, Mode
from exitcost.emulation.emulator import emulator_library
from exitcost.host.machine import usable_cores
from exitcost.host.speed import probes
from exitcost.running.launcher import Launcher, Variant

_MOST_AT_ONCE = 8


def _together(tasks: Iterable[Callable[[], object]]) -> None:
    pool = ThreadPoolExecutor(min(usable_cores(), _MOST_AT_ONCE))
    try:
        # Each thread gets a copy of our context, which holds any time limit.
        for future in [pool.submit(copy_context().run, task) for task in tasks]:
            future.result()
    finally:
        pool.shutdown(cancel_futures=True)


def _longest_first(variants: Iterable[Variant]) -> list[Variant]:
    return sorted(variants, key=lambda variant: variant.mode != Mode.SGX)


def build_for_warm_up(launcher: Launcher, variants: Sequence[Variant]) -> None:
    """Build our C helpers and an enclave for each mode, all of which an empty cache lacks."""
    gramine, evidence = launcher.toolchain.gramine, launcher.toolchain.device.evidence
    firsts = {variant.mode: variant for variant in reversed(variants)}
    in_sgx = Mode.SGX in firsts
    if evidence == Evidence.ESTIMATED:
        firsts.pop(Mode.SGX, None)
    built = _longest_first(v for v in firsts.values() if gramine and gramine.supports(v.mode))
    tasks: list[Callable[[], object]] = [partial(launcher.build_ahead, v, False) for v in built]
    if in_sgx and evidence == Evidence.EMULATED:
        tasks.insert(0, emulator_library)
    if in_sgx and evidence != Evidence.MEASURED:
        tasks.append(probes)
    _together(tasks)


def build_for_rounds(launcher: Launcher, variants: Sequence[Variant], idle: bool) -> None:
    """Build each variant's enclave, and with `idle` also the one that times its start-up."""
    work = [(variant, kind) for variant in _longest_first(variants) for kind in {False, idle}]
    _together(partial(launcher.build_ahead, *each) for each in work)

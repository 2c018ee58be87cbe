"""The checks that a production folder must pass before a release, in their order."""

import os
import shutil
import socket
import stat
import tomllib
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import tomli_w

from exitcost.core import settings as keys
from exitcost.core.settings import Settings
from exitcost.core.terms import Evidence
from exitcost.emulation.emulator import emulated_environment
from exitcost.errors import ExitcostError
from exitcost.execution.command import Execution
from exitcost.host.gramine import MISSING, Gramine, find_gramine
from exitcost.images.namespaces import private_network
from exitcost.manifests import fast_load, risks
from exitcost.manifests.encrypted import VARIABLES_FILE
from exitcost.manifests.fast_load_pack import CHUNK
from exitcost.manifests.files import is_code
from exitcost.manifests.tables import put
from exitcost.options import Options
from exitcost.production.design import PRIVATE_FILES
from exitcost.production.record import FolderRecord
from exitcost.running.device import Device, choose_device
from exitcost.running.starting import work_folder
from exitcost.support.cache import cache_in_use
from exitcost.support.files import discard, is_within
from exitcost.support.process import capture
from exitcost.support.search import file_has_word
from exitcost.verification.engine import own_engine, require_engine
from exitcost.verification.folder_copy import CheckFailed, FolderCopy, read_measurement
from exitcost.verification.image_runs import ImageRuns, require_image
from exitcost.verification.key_server import KeyServer, key_server
from exitcost.verification.layers import forbidden, search_image
from exitcost.verification.native import files_in
from exitcost.verification.runs import ProgramRuns, Replacement
from exitcost.workloads.staging import LOOPBACK

Status = Literal["passed", "failed", "not needed", "not run"]
_ELSEWHERE = {"TZ": "Pacific/Auckland", "LANG": "C", "USER": "other", "LOGNAME": "other"}
_NO_KEY = "Nothing is encrypted, so the enclave needs no key and does not attest."
_SEALED_BYTE = 200
"""An encrypted file has its size and name from about here on, under the authentication tag."""


class _NotNeeded(Exception):
    """The folder has nothing that a check applies to."""


@dataclass(frozen=True)
class GateCheck:
    """What one check found, in a sentence or two."""

    name: str
    status: Status
    detail: str


@dataclass(frozen=True)
class Verification:
    """The outcome of `exitcost verify`. `mrenclave` is that of the release, if it can be built."""

    evidence: Evidence
    mrenclave: str | None
    checks: list[GateCheck]
    notes: list[str]
    unprotected: list[str]

    @property
    def failure(self) -> GateCheck | None:
        """Return the check that failed, if one did."""
        return next((check for check in self.checks if check.status == "failed"), None)


def _free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as probe:
        return int(probe.getsockname()[1])


def _unprotected(manifest: Settings, keyed: bool) -> list[str]:
    found = [risks.OPEN_SOCKETS, risks.OPEN_STREAMS, risks.OLD_FILES]
    found.append("The host can read the code, other trusted files and the arguments.")
    if f"/{PRIVATE_FILES}/" in str(manifest.entries("fs.mounts")):
        found.append("The MRENCLAVE does not cover the files from private/, even if they are code.")
    if not keyed:
        found.append(risks.NO_ATTESTATION)
    return found + risks.concessions(manifest)


class _Gate:
    """Each check is a method, which returns what it saw or raises `CheckFailed`.

    Later checks use what earlier ones have set up.
    """

    _release: FolderCopy
    """The copy that is built with the user's own settings."""
    _trial: FolderCopy
    """The same copy, with throwaway keys and a key server on loopback."""
    _runs: ProgramRuns
    _server: KeyServer
    _good_run: Execution

    def __init__(
        self,
        folder: Path,
        settings: Mapping[str, str],
        record: FolderRecord,
        stdin: Path | None,
        gramine: Gramine,
        device: Device,
        scratch: Path,
    ) -> None:
        self._folder, self._settings, self._record, self._stdin = folder, settings, record, stdin
        self._gramine, self._device, self._scratch = gramine, device, scratch
        self._env = gramine.tool_environment()
        for name in ("MAKEFLAGS", "MAKELEVEL"):  # The user's own make may be our parent.
            self._env.pop(name, None)
        self._measured = ""
        self.servers, self.engines = ExitStack(), ExitStack()
        self.keyed, self.manifest = False, Settings()
        self.mrenclave: str | None = None
        self.notes: list[str] = []

    def checks(self) -> dict[str, Callable[[], str]]:
        """Return the checks in their order, by the names that --json gives them."""
        of_image = {"image": self._image, "container": self._container}
        return {
            "build": self._build,
            "safe_manifest": self._safe_manifest,
            "same_measurement": self._same_measurement,
            "attestation": self._attestation,
            "output": self._output,
            **(of_image if self._record.image else {}),
            "changed_code": self._changed_code,
            "changed_data": self._changed_data,
            "other_enclave": self._other_enclave,
            "debug_enclave": self._debug_enclave,
        }

    def _build(self) -> str:
        copy = FolderCopy.of(self._folder, self._scratch / "copy", self._settings, self._env)
        self._release, self.keyed = copy, bool(copy.setting("ENCRYPTED"))
        self._trial = copy.having(SIGNING_KEY=str(self._scratch / "signing.pem"))
        certificate = copy.setting("CA_CERT")
        if self.keyed:
            self._trial = self._trial.having(
                KEY=str(self._scratch / "files.key"),
                KEY_SERVERS=f"{LOOPBACK}:{_free_port()}",
                CA_CERT=str(self._scratch / "server.crt"),
                SERVER_KEY=str(self._scratch / "server.key"),
                SERVER_CERT="",
                LISTEN=LOOPBACK,
                MRENCLAVE="",
                ENCRYPTED="encrypted",
            )
            self._trial.make("key", "certificate")
            self.notes.append(
                "The enclave that ran had throwaway keys and a key server on this machine, so its "
                "MRENCLAVE is not that of your release."
            )
        if (
            self.keyed
            and "CA_CERT" not in self._settings
            and not (copy.path / certificate).exists()
        ):
            self._release = copy.having(CA_CERT=self._trial.settings["CA_CERT"])
            self.notes.append(
                f"Your release has no MRENCLAVE until the key server's {certificate} is there. "
                "`make certificate` writes it."
            )
        self._measured = self._release.measure()
        self.manifest = self._release.manifest()
        if self._release is copy:
            self.mrenclave = self._measured
        return "The folder builds with Gramine's own tools."

    def _safe_manifest(self) -> str:
        found = [f"{risk.key}: {risk.danger}" for risk in risks.risks(self.manifest)]
        if names := risks.passed_through(self.manifest):
            found.append(f"The host chooses the value of {', '.join(names)}.")
        if self.keyed and f"{keys.ENV}SECRET_PROVISION_SERVERS" not in self.manifest:
            found.append("It names no key server, so it never gets its key. Set KEY_SERVERS.")
        if found:
            raise CheckFailed(f"The manifest is unfit for a release. {' '.join(found)}")
        return "The manifest has no unsafe setting."

    def _same_measurement(self) -> str:
        path = self._scratch / "another folder" / "release"
        other = FolderCopy.of(self._folder, path, self._release.settings, self._env | _ELSEWHERE)
        if other.measure() != self._measured:
            first, second = self.manifest, other.manifest()
            differing = sorted(
                key for key in {*first, *second} if first.get(key) != second.get(key)
            )
            raise CheckFailed(
                "A build in another folder and environment has another MRENCLAVE, because "
                f"{', '.join(differing) or 'the manifest'} differs."
            )
        discard(path)
        same = "A build in another folder and environment has the same MRENCLAVE."
        if not (signature := self._folder / "app.sig").is_file():
            return same
        if read_measurement(signature) != self._measured:
            raise CheckFailed(
                "The folder's app.sig is for another enclave than its files now give. Run make "
                "again, or give verify the same NAME=VALUE settings that you gave make."
            )
        return f"{same} So has app.sig."

    def _start_key_server(self) -> None:
        """End any earlier key server, and start one for the enclave that was signed last."""
        self.servers.close()
        folder, env = self._runs.new_folder(), self._env
        if self._device.evidence == Evidence.EMULATED:
            env = emulated_environment(env, self._device.profile, folder, test_verifier=True)
        self._server = self.servers.enter_context(key_server(self._trial, env, folder / "log"))

    def _encrypt_afresh(self) -> None:
        if self.keyed:
            discard(self._trial.path / "encrypted")
            self._trial.make("encrypt")

    def _attestation(self) -> str:
        capture([self._gramine.tool("sgx-gen-private-key"), "signing.pem"], cwd=self._scratch)
        if self._trial.setting("PORT"):
            self._trial = self._trial.having(PORT=str(_free_port()))
        self._trial.make("all")
        self._encrypt_afresh()
        runs = ImageRuns if self._record.image else ProgramRuns
        self._runs = runs(self._trial, self._record, self._device, self._scratch, self._stdin)
        if self.keyed:
            self._start_key_server()
        self._good_run = self._runs.in_enclave()
        if not self.keyed:
            raise _NotNeeded(_NO_KEY)
        if not self._server.keys_given and (complaint := self._server.complaint):
            raise CheckFailed(f"The key server refused the enclave: {complaint}.")
        if not self._server.keys_given:
            raise self._runs.failure("The enclave did not reach the key server", self._good_run)
        if self._server.keys_given > 1:
            raise CheckFailed(f"One run attested {self._server.keys_given} times, and not once.")
        return "The enclave attests once, and gets its key from the key server."

    def _output(self) -> str:
        return self._runs.compare(self._good_run, self._gramine.runtime)

    def _image(self) -> str:
        assert isinstance(self._runs, ImageRuns)
        engine = self.engines.enter_context(own_engine(self._runs.new_folder()))
        self._trial = self._trial.having(**engine.settings)
        self._trial.make("image")
        engine.export(layout := self._runs.new_folder())
        notes = search_image(layout, forbidden(self._trial, self._runs.private_variables()))
        discard(layout)
        self.notes += notes
        return (
            "The Dockerfile builds an image with the same MRENCLAVE. Its layers and its history "
            "hold no key, no plain copy, no private variable and nothing of the emulator."
        )

    def _container(self) -> str:
        assert isinstance(self._runs, ImageRuns)
        self._encrypt_afresh()
        run = self._runs.in_container(self._trial)
        return f"podman runs the image. {self._runs.compare(run, self._gramine.runtime)}"

    def _stops(self, replacement: Replacement | None = None) -> bool:
        """Run the enclave again, and tell whether it now fails."""
        run = self._runs.in_enclave(replacement)
        if run.exit_code is None:
            raise self._runs.failure("After a change, the enclave neither ran nor stopped", run)
        return bool(run.problem) or run.exit_code != self._good_run.exit_code

    def _replacement(self, path: str, added: bytes) -> Replacement:
        """Copy a file, and add some bytes to the copy."""
        changed = Path(shutil.copy(path, self._runs.new_folder()))
        changed.chmod(changed.stat().st_mode | stat.S_IWUSR)
        with changed.open("ab") as file:
            file.write(added)
        return Replacement(path, changed)

    def _code_file(self) -> str:
        """Choose trusted code that every run loads: the user's script, or else the program."""
        program, entrypoint = self._runs.program, self.manifest["libos.entrypoint"]
        binary = self.manifest.get(f"{keys.ENV}EXITCOST_PROGRAM", entrypoint)
        trusted = set(program.trusted)
        for name in (*program.enclave_argv[1:2], str(binary), str(entrypoint)):
            path = program.host_path(name)
            if path in trusted and is_code(path):
                return path
        raise CheckFailed("The program is not a trusted file.")

    def _changed_code(self) -> str:
        name = Path(path := self._code_file()).name
        # Without this control, an enclave that stops for any other reason would pass.
        self._encrypt_afresh()
        if self._stops(self._replacement(path, b"")):
            raise CheckFailed(f"A second run fails even with an exact copy of {name}.")
        self._encrypt_afresh()
        if not self._stops(self._replacement(path, b"\n")):
            raise CheckFailed(f"The enclave still runs when {name} is changed.")
        return f"Changed code is refused: a byte added to {name} stops the run."

    def _stops_with_damage(self, wanted: Callable[[Path], bool]) -> bool:
        """Flip a bit in some encrypted files, and tell whether the enclave then fails."""
        self._encrypt_afresh()
        paths = list(filter(wanted, files_in(self._trial.path / "encrypted")))
        for path in paths:
            with path.open("r+b") as file:
                start = bytearray(file.read(_SEALED_BYTE + 1))
                start[-1] ^= 1
                file.seek(0)
                file.write(start)
        return bool(paths) and self._stops()

    def _refuses_changed_chunks(self, served: fast_load.FastMounts) -> None:
        """Flip a bit in each chunk of a file of `fast_load`, which keeps its size."""
        self._encrypt_afresh()
        replacement = self._replacement(os.path.normpath(self._trial.path / served.host_copy), b"")
        with replacement.changed.open("r+b") as file:
            for start in range(0, replacement.changed.stat().st_size, CHUNK):
                byte = os.pread(file.fileno(), 1, start)[0]
                os.pwrite(file.fileno(), bytes([byte ^ 1]), start)
        run = self._runs.in_enclave(replacement)
        reported = any(file_has_word(log, "fast_load:") for log in (run.stdout, run.stderr))
        if not reported and run.exit_code == self._good_run.exit_code:
            name = Path(served.host_copy).name
            raise CheckFailed(f"The enclave still runs when the chunks of {name} are changed.")

    def _changed_data(self) -> str:
        if served := list(fast_load.served_mounts(self.manifest).values()):
            self._refuses_changed_chunks(served[0])
            self.notes.append(
                "With fast_load, a helper in the enclave checks some files in place of Gramine. It "
                "refused a copy whose chunks were changed."
            )
        inputs = self._trial.path / (self._trial.setting("INPUT") or "input")
        if hashed := [path for path in self._runs.program.trusted if is_within(path, inputs)]:
            self._encrypt_afresh()
            if any(self._stops(self._replacement(path, b"\n")) for path in hashed[:3]):
                return "Changed data is refused: a byte added to an input stops the run."
        if self._stops_with_damage(lambda path: path.name != VARIABLES_FILE):
            return "Changed data is refused: a bit flipped in each input stops the run."
        if hashed or len(files_in(self._trial.path / "encrypted")) > 1:
            self.notes.append(
                "The program ends as usual when its inputs are changed. Either it does not read "
                "them, or it ignores the error that Gramine gives it."
            )
        if not self.keyed:
            raise _NotNeeded("There is no data whose change would stop the program.")
        if not self._stops_with_damage(lambda path: path.name == VARIABLES_FILE):
            raise CheckFailed("The enclave still runs when its encrypted variables are changed.")
        return "Changed data is refused: a bit flipped in the variables stops the run."

    def _require_refusal(self, what: str, reason: str) -> None:
        """Run the enclave that was signed last, which the key server must refuse for `reason`."""
        given = self._server.keys_given
        run = self._runs.in_enclave()
        if self._server.keys_given > given:
            raise CheckFailed(f"The key server gave the key to {what}.")
        if not self._server.count(reason):
            raise self._runs.failure(f"The key server never got to judge {what}", run)

    def _sign_with(self, key: str, value: object) -> None:
        """Sign an enclave whose manifest differs in one key."""
        if not self.keyed:
            raise _NotNeeded(_NO_KEY)
        path = self._trial.path / "app.manifest"
        put(table := tomllib.loads(path.read_text("utf-8")), key, value)
        path.write_text(tomli_w.dumps(table), "utf-8")
        self._trial.make("sign")

    def _other_enclave(self) -> str:
        self._sign_with(f"{keys.ENV}EXITCOST_ANOTHER_ENCLAVE", "1")
        self._require_refusal("another enclave", "mr_enclave doesn't match")
        return "Another enclave gets no key, even from the same signer."

    def _debug_enclave(self) -> str:
        self._sign_with("sgx.debug", True)
        self._start_key_server()
        self._require_refusal("a debug enclave", "DEBUG bit")
        return "A debug enclave gets no key, even with the expected MRENCLAVE."


def _run_checks(gate: _Gate, options: Options) -> list[GateCheck]:
    """Run the checks in order, up to the first that fails."""
    results: list[GateCheck] = []
    for name, check in gate.checks().items():
        if any(result.status == "failed" for result in results):
            results.append(GateCheck(name, "not run", "An earlier check failed."))
            continue
        options.progress(f"checking: {name.replace('_', ' ')}")
        try:
            results.append(GateCheck(name, "passed", check()))
        except _NotNeeded as reason:
            results.append(GateCheck(name, "not needed", str(reason)))
        except CheckFailed as failure:
            detail = options.with_log(str(failure).rstrip("."), name, failure.log)
            results.append(GateCheck(name, "failed", f"{detail}."))
    return results


def verify(
    folder: Path, settings: Mapping[str, str], stdin: Path | None, options: Options
) -> Verification:
    """Check a production folder, which stays as it is. `settings` are for its Makefile."""
    record = FolderRecord.read(folder)
    stdin = stdin or record.stdin
    if (record.reads_stdin or stdin) and not (stdin and stdin.is_file()):
        raise ExitcostError("The program reads standard input. Give a file for it with --stdin.")
    if not (gramine := find_gramine()):
        raise ExitcostError(f"{MISSING}.")
    if not shutil.which("make"):
        raise ExitcostError("GNU make is not installed. Install the package make.")
    device = choose_device(options.sgx, gramine, options.profile)
    if device.evidence == Evidence.ESTIMATED:
        raise ExitcostError(f"No enclave can run here: {device.reason}. See `exitcost doctor`.")
    with work_folder() as (scratch, problem), ExitStack() as for_image:
        if problem:
            raise ExitcostError(problem)
        if record.image:
            require_engine()
            for_image.enter_context(cache_in_use())
            require_image(record)
            # The server of an image may listen on every address.
            for_image.enter_context(private_network())
        gate = _Gate(folder.resolve(), settings, record, stdin, gramine, device, scratch.resolve())
        with gate.servers, gate.engines:
            checks = _run_checks(gate, options)
    unprotected = _unprotected(gate.manifest, gate.keyed)
    return Verification(device.evidence, gate.mrenclave, checks, gate.notes, unprotected)

"""Getting Gramine's binary package from its makers' apt repository.

apt fetches the package and checks its signature, with settings of ours that leave the system's
sources and keys alone. The package is then unpacked for this user, or installed for everyone.
"""

import os
import platform
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote, urlsplit

from exitcost.errors import ExitcostError
from exitcost.host.gramine import INSTALL_PAGE, data_folder, find_gramine, unpacked_folder
from exitcost.host.survey import distribution, read_text
from exitcost.host.unpacking import unpack
from exitcost.support.files import digest
from exitcost.support.process import Captured, capture

REPOSITORY = "https://packages.gramineproject.io"
_BY_HAND = f"To install it by hand, see {INSTALL_PAGE}"
_FALLBACK = "bookworm"
"""Gramine needs little of the system, so a release without a package gets Debian 12's."""
_ANSWER_S, _DOWNLOAD_S = 5, 900
_APT_HELPER = "/usr/lib/apt/apt-helper"
# The system's proxy still applies. Only root would switch to another user, who cannot read `work`.
_APT_SETTINGS = """\
#clear APT::Update;
Dir::Etc {{ SourceList "{work}/sources.list"; SourceParts "{work}/none"; }};
Dir::Etc {{ Preferences "/dev/null"; PreferencesParts "{work}/none"; }};
Dir::State {{ Lists "{work}/lists"; status "/dev/null"; }};
Dir::Cache "{work}";
APT {{ Sandbox::User "root"; Update::Error-Mode "any"; Get::AllowUnauthenticated "false"; }};
Acquire {{ AllowInsecureRepositories "false"; Retries "0"; http::Timeout "20"; }};
"""
Say = Callable[[str], None]


class _Repository:
    """This fetches from one repository into the empty folder `work`."""

    def __init__(self, url: str, work: Path) -> None:
        self._url, self._work = url.rstrip("/"), work
        if not re.fullmatch(r"(https?|file)://[^\s\[\]#]+", url):
            raise ExitcostError("The repository is not a URL. Give one such as https://HOST/PATH.")
        self.name = urlsplit(url).hostname or url  # without any password
        for folder in ("lists/partial", "none"):
            (work / folder).mkdir(parents=True)
        (work / "apt.conf").write_text(_APT_SETTINGS.format(work=work))

    def _apt(self, program: str, *arguments: str, timeout: float) -> Captured:
        argv = [program, "--quiet", "--config-file", str(self._work / "apt.conf"), *arguments]
        return capture(argv, cwd=self._work, env=os.environ | {"LC_ALL": "C"}, timeout=timeout)

    def _has(self, name: str) -> bool:
        """Fetch a small file. Give up soon, as a firewall may drop the request without a word."""
        target = str(self._work / Path(name).name)
        url = f"{self._url}/{name}".replace("file:", "copy:", 1)
        done = self._apt(_APT_HELPER, "download-file", url, target, timeout=_ANSWER_S)
        if done.code != 0 and not re.search(rb"\b404 |No such file", done.stderr):
            raise ExitcostError(f"Cannot reach {self.name}: {_apt_error(done)}. {_BY_HAND}")
        return done.code == 0

    def _release(self) -> str:
        """Return the release whose package suits this machine, once its key is in `work`."""
        for release in dict.fromkeys([distribution() or _FALLBACK, _FALLBACK]):
            if self._has(f"gramine-keyring-{release}.gpg") and self._has(
                f"dists/{release}/Release"
            ):
                return release
        raise ExitcostError(f"{self.name} has no package for {distribution()}. {_BY_HAND}")

    def download(self, say: Say) -> Path:
        """Return the package, which matches a list that the repository's key has signed."""
        release = self._release()
        say(f"Fetching Gramine's package for {release} from {self.name}.")
        key = self._work / f"gramine-keyring-{release}.gpg"
        source = f"deb [arch=amd64 signed-by={quote(str(key))}] {self._url}/ {release} main\n"
        (self._work / "sources.list").write_text(source)
        for arguments in (["update"], ["download", "gramine"]):
            done = self._apt("apt-get", *arguments, timeout=_DOWNLOAD_S)
            if done.code != 0:
                raise ExitcostError(
                    f"The package from {self.name} was not used: {_apt_error(done)}. "
                    "Try again later, or name another --repository."
                )
        return next(self._work.glob("gramine_*.deb"))


def _apt_error(done: Captured) -> str:
    """Return the cause of a failure, which apt gives first and may spread over many lines."""
    if done.code is None:
        return "it did not answer in time"
    text = done.stderr.decode(errors="replace")
    if re.search(r"is not signed|GPG error|signature verification", text):
        return "its signature is missing, or does not match the repository's key"
    if re.search(r"Hash Sum mismatch|unexpected size", text):
        return "it differs from what the repository's key has signed"
    first = re.search(r"^E: (?:Failed to fetch \S+ +)?(.*)", text, re.MULTILINE)
    return first[1].rstrip(". ") if first else done.last_words


def _install_for_everyone(package: Path, say: Say) -> None:
    """Run apt on our own terminal, where sudo can ask for a password."""
    sudo = [] if os.geteuid() == 0 else ["sudo"]
    install = ["install", "--yes", "--no-install-recommends", str(package)]
    # One broken source of the user's makes the update fail, and leaves the others usable.
    for arguments, must_work in ((["update"], False), (install, True)):
        argv = [*sudo, "apt-get", *arguments]
        say(f"$ {shlex.join(argv)}")
        try:
            subprocess.run(argv, check=must_work, timeout=1800, stdout=2)
        except (OSError, subprocess.SubprocessError):
            raise ExitcostError(
                f"`{shlex.join(argv)}` failed. Leave out --system to install without root."
            ) from None


def install_gramine(repository: str, say: Say, *, system: bool = False) -> None:
    """Unpack Gramine for this user, or with `system` have apt install it for everyone."""
    found = find_gramine()
    if found and found.supports("sgx") and not (system and found.bin.is_relative_to(data_folder())):
        say(f"Gramine is installed already: {found.tool('sgx')}.")
        return
    if not shutil.which("apt-get") or platform.machine() != "x86_64":
        raise ExitcostError(f"Gramine's package is for Debian and Ubuntu on x86-64. {_BY_HAND}")
    with tempfile.TemporaryDirectory(prefix="exitcost-") as work:
        package = _Repository(repository, Path(work)).download(say)
        if system:
            _install_for_everyone(package, say)
        else:
            unpack(package, unpacked_folder(), say)
            say(f"Gramine is ready, and exitcost finds its commands in {unpacked_folder()}/bin.")


def _failure_mark() -> Path:
    return data_folder() / f"no-gramine-{distribution()}"


def failed_before() -> bool:
    """Tell whether set-up has tried to get Gramine, and could not."""
    return _failure_mark().exists()


def set_up(repository: str, link_into: Path, say: Say) -> None:
    """Link Gramine's commands into a folder, after unpacking it if that is needed and possible.

    A failure costs one line, and is remembered so that the next command does not wait for it.
    """
    mark = _failure_mark()
    if not find_gramine() and read_text(mark) != digest(repository):
        try:
            install_gramine(repository, say)
        except ExitcostError as error:
            cause = str(error).rpartition(". ")[0]  # without the advice, which is for that command
            say(f"Going on without Gramine. {cause}. `make install-gramine` tries again.")
            with suppress(OSError):
                mark.parent.mkdir(parents=True, exist_ok=True)
                mark.write_text(digest(repository))
    for command in (unpacked_folder() / "bin").glob("gramine-*"):
        with suppress(FileExistsError):
            (link_into / command.name).symlink_to(command)

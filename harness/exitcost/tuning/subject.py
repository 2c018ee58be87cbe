"""What is being tuned, as far as the choice of moves depends on it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from exitcost.core import settings as keys
from exitcost.core.settings import Settings, Value
from exitcost.core.terms import Mode
from exitcost.experiments.bench import Bench
from exitcost.host.compiler import find_compiler
from exitcost.manifests.additions import has_patched_libgomp
from exitcost.manifests.sizing import safe_size
from exitcost.manifests.source import Protection
from exitcost.manifests.trimming import large_folders
from exitcost.running.launcher import Variant
from exitcost.support.elf import dynamic_linker
from exitcost.support.files import is_within
from exitcost.support.sizes import format_size
from exitcost.support.text import flatten, parse_toml
from exitcost.tracing.footprint import Footprint


@dataclass(frozen=True)
class Subject:
    """A program, and the manifest that tuning starts from."""

    footprint: Footprint
    fitted: int
    """The enclave size that the trace asks for."""
    directory: Path = Path("/")
    left_behind: Mapping[str, int] = field(default_factory=dict)
    """The sizes of the files that a native run wrote and did not remove."""
    protection: Protection = field(default_factory=Protection)
    variables: Mapping[str, object] = field(default_factory=dict)
    """Those of the manifest."""
    tmpfs: frozenset[str] = frozenset()
    large_folders: tuple[str, ...] = ()
    """Of code, which the manifest trusts whole."""
    can_preload: bool = False
    has_patched_libgomp: bool = False
    secret_key: bool = False
    """Whether encrypted files get a provisioned key, and so are as safe as trusted ones."""
    mask: Callable[[str], str] = str

    @classmethod
    def of(cls, bench: Bench, base: Settings, *, secret_key: bool = False) -> Self:
        """With the settings that tuning starts from."""
        program, launcher = bench.program, bench.launcher
        source, settings = launcher.source, launcher.settings(Variant(Mode.SGX, base))
        manifest = Settings(flatten(parse_toml(source.text(settings), "The manifest")))
        directory = source.directory or program.staged.directory
        mounts = (m for m in manifest.entries("fs.mounts") if isinstance(m, dict))
        return cls(
            program.footprint,
            program.sizes.enclave_size,
            directory,
            {path: kept.lstat().st_size for path, kept in program.reference.first.written.items()},
            source.protection(settings, program.footprint),
            {
                key.removeprefix(keys.ENV).partition(".")[0]: value
                for key, value in manifest.items()
                if key.startswith(keys.ENV)
            },
            frozenset(str(mount.get("path")) for mount in mounts if mount.get("type") == "tmpfs"),
            tuple(large_folders(manifest.entries("sgx.trusted_files"), directory)),
            bool(find_compiler()) and any(map(dynamic_linker, program.footprint.programs)),
            has_patched_libgomp(launcher.toolchain.gramine),
            secret_key,
            program.staged.mask,
        )

    def short(self, path: str) -> str:
        """As a setting names it, with `$NAME` in place of the value of a variable."""
        within = self.directory != Path("/") and is_within(path, self.directory)
        return self.mask(str(Path(path).relative_to(self.directory)) if within else path)

    def room_for(self, more: int, settings: Settings) -> dict[str, Value]:
        """A larger enclave, if this much more memory calls for one."""
        size = safe_size(self.footprint, saved=-more)
        return {keys.ENCLAVE_SIZE: format_size(size)} if size > settings.enclave_size else {}

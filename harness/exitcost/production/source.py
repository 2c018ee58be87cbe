"""exitcost runs and tunes the production folder's own template, with a test key."""

import os
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace

import jinja2

from exitcost.core import settings as keys
from exitcost.core.settings import Settings, Storage
from exitcost.errors import ExitcostError
from exitcost.manifests.checks import EDMM_MIN_SIZE
from exitcost.manifests.derived import DerivedManifest
from exitcost.manifests.encrypted import PUBLIC_KEY, EncryptedFiles, encrypted_folder
from exitcost.manifests.render import hide_jinja
from exitcost.manifests.risks import FLOCK, risks
from exitcost.manifests.source import Protection
from exitcost.production.design import PORTABLE_WORK, PRIVATE_FILES, Design, design
from exitcost.production.environment import without_users_values
from exitcost.production.fast_files import with_fast_load
from exitcost.production.headroom import roomy_settings
from exitcost.production.texts import template
from exitcost.support.files import is_within
from exitcost.support.search import file_has_word
from exitcost.tracing.footprint import Footprint
from exitcost.workloads.model import Workload

_USER, _GROUP = "loader.uid", "loader.gid"
_NOBODY = 65534


def traced_identity() -> Settings:
    """Return the settings under which a program has the user and the folder of its trace.

    Without them it has the same ones wherever it was traced, and so the same measurement.
    """
    return Settings({_USER: os.getuid(), _GROUP: os.getgid()})


def production_settings(workload: Workload, given: Settings) -> Settings:
    """Refuse what is unsafe, and return `given` with its storage, by default encrypted."""
    chosen = "storage" in workload.model_fields_set and workload.storage == Storage.TRUSTED
    storage = (workload.manifest | given).storage or (workload.storage if chosen else None)
    if given.storage == Storage.ALLOWED:
        raise ExitcostError(
            "--production has no allowed files. Give --storage encrypted, or trusted for inputs "
            "that are not secret."
        )
    for risk in risks(workload.manifest | given):
        if risk.key != FLOCK:  # which some programs cannot do without
            raise ExitcostError(
                f"{risk.key} is unfit for --production. {risk.danger} Leave it out."
            )
    stated = workload.manifest | given
    too_small = keys.ENCLAVE_SIZE in stated and stated.enclave_size < EDMM_MIN_SIZE
    if (too_small or stated.preheat) and keys.EDMM not in stated:
        given |= {keys.EDMM: False}
    trusted = storage == Storage.TRUSTED
    return given | {keys.STORAGE: (Storage.TRUSTED if trusted else Storage.ENCRYPTED).value}


@dataclass(frozen=True)
class ProductionManifest:
    """`results` are the real paths of the files that a native run leaves behind.

    With allowed storage, which a tuner may put a price on, it is the derived manifest.
    """

    derived: DerivedManifest
    results: frozenset[str]
    edmm: bool = False
    """This is true if the target machine has EDMM."""
    directory: None = None
    files_key: None = None
    _designs: dict[tuple[Settings, bool], Design] = field(default_factory=dict, init=False)

    @property
    def arguments(self) -> list[str]:
        """The list is empty, because the arguments are part of the manifest."""
        return []

    def defaults(self) -> Settings:
        """Return the derived settings with headroom, and none in Gramine's banner unasked."""
        derived = self.derived.defaults()
        given = self.derived.staged.workload.manifest
        roomy = roomy_settings(self.derived.footprint, self.derived.version, edmm=self.edmm)
        return Settings({k: v for k, v in derived.items() if k != FLOCK}) | roomy | given

    @cached_property
    def _names_its_folder(self) -> bool:
        """This is true if a variable or a file holds the path of the working folder."""
        staged, footprint = self.derived.staged, self.derived.footprint
        work = str(staged.directory)
        if any(work in value for name, value in staged.variables.items() if name != "PATH"):
            return True
        files = (p for p in footprint.read | footprint.changed if "/__pycache__/" not in p)
        return any(file_has_word(path, work) for path in files)

    def design(self, settings: Settings, *, idle: bool = False) -> Design:
        """Return the design that the folder is made from."""
        if (settings, idle) not in self._designs:
            staged, work, full = self.derived.staged, PORTABLE_WORK, settings
            # Only a run under Gramine can show that the program does without its own identity.
            # An image names its user and its folder itself.
            as_traced = _USER in settings or not self.derived.gramine or bool(staged.image)
            if not as_traced:
                full = Settings({_USER: _NOBODY, _GROUP: _NOBODY}) | settings
            if as_traced or staged.inputs or self._names_its_folder:
                work = str(staged.directory)
            plain = design(self.derived, full | {keys.FAST_LOAD: []}, self.results, work, idle=idle)
            self._designs[settings, idle] = with_fast_load(plain, settings, self.derived)
        return self._designs[settings, idle]

    def protection(self, settings: Settings, footprint: Footprint) -> Protection:
        """Whatever is not in an encrypted mount or in tmpfs is trusted."""
        if settings.storage == Storage.ALLOWED:
            return self.derived.protection(settings, footprint)
        plan = self.design(settings)
        areas = [area for area in plan.layout.names if area != plan.work]
        passing = {p for p in footprint.whole.files if any(is_within(p, area) for area in areas)}
        code = self.derived.plan(settings | {keys.STORAGE: Storage.TRUSTED.value}).code
        trusted = {*footprint.read, *footprint.programs, *code}
        trusted -= {*plan.secret, *plan.private, "/etc/ld.so.cache"}
        encrypted = {*plan.secret, *plan.private, *passing - trusted}
        return Protection.of(trusted, encrypted, [*plan.checked, *plan.readable]).without(plan.fast)

    def encrypted_files(self, settings: Settings) -> EncryptedFiles | None:
        """Return the encrypted copies, or None if nothing is encrypted."""
        staged, gramine = self.derived.staged, self.derived.gramine
        if settings.storage == Storage.ALLOWED:
            return self.derived.encrypted_files(settings)
        if not (gramine and (plan := self.design(settings)).keyed):
            return None
        private = {path: f"{PRIVATE_FILES}/{name}" for path, name in plan.private.items()}
        # All of them, so that one file serves any settings: a signed variable wins in the enclave.
        names = without_users_values(staged, self.derived.footprint).passthrough
        return EncryptedFiles(
            staged,
            gramine,
            [*plan.secret, *private],
            plan.layout.names | private,
            plan.layout.folders,
            {name: staged.environment[name] for name in names},
            fast=[path for path, index in plan.fast.items() if not index],
        )

    def text(self, settings: Settings, *, idle: bool = False) -> str:
        """Return the template as `make try` expands it, but with the files in place."""
        if settings.storage == Storage.ALLOWED:
            return self.derived.text(settings, idle=idle)
        plan, staged = self.design(settings, idle=idle), self.derived.staged
        text = template(replace(plan, helpers={}), scratch=False, in_place=True)
        expanded = jinja2.Template(text, undefined=jinja2.StrictUndefined).render(
            gramine=SimpleNamespace(
                runtimedir=lambda: plan.runtime, libos=plan.libos, pkglibdir=Path()
            ),
            app_dir=plan.work,
            port=staged.port,
            encrypted_dir=str(encrypted_folder(staged)),
            test_key=PUBLIC_KEY.hex(),
        )
        return hide_jinja(expanded)

    def export(self, settings: Settings, folder: Path) -> str:
        """Return the folder's template."""
        return template(self.design(settings), scratch=bool(self.derived.staged.inputs))

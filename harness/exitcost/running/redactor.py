"""What results may say of a program's files, settings and manifest.

Results are shared, so they hold no value of a variable and no byte of a program's input or
output. docs/privacy.md gives the rule.
"""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from functools import cache, cached_property
from typing import Any

import tomli_w

from exitcost.core.attribution import Attribution, Lifetime
from exitcost.core.settings import ENV, HIDDEN, PATH_LISTS, Settings, Value
from exitcost.manifests.files import is_code
from exitcost.support.files import is_within
from exitcost.support.search import file_has_word
from exitcost.support.text import parse_toml
from exitcost.tracing.footprint import Footprint
from exitcost.workloads.staging import StagedWorkload

_WORD = re.compile(r"\$\{?\w+|[^\W_]+")
_MOST_MISSES = 300
"""A search in vain reads all of the program's code, so further words are hidden without one."""


class Redactor:
    """Gives the public form of any text that may hold a secret of one program."""

    def __init__(self, staged: StagedWorkload, footprint: Footprint) -> None:
        self._footprint = footprint
        self._missed: set[str] = set()
        self.hide(staged)

    def hide(self, staged: StagedWorkload) -> None:
        """Hide the variables of this workload from now on."""
        self._staged = staged
        self._mask = cache(staged.mask)
        self.manifest = cache(self._manifest)
        footprint, typed = self._footprint, staged.workload.model_dump(exclude={"env", "manifest"})
        inputs = (path for path in footprint.read | footprint.programs if not self.is_written(path))
        shown = [str(typed), *staged.argv, *map(self._mask, inputs)]
        self._public_words = set(_WORD.findall(" ".join(shown)))

    @cached_property
    def _code(self) -> list[str]:
        footprint = self._footprint
        return sorted(footprint.programs | set(filter(is_code, footprint.read - footprint.written)))

    def _public_word(self, match: re.Match[str]) -> str:
        word = match[0]
        if word in self._public_words or word.lstrip("${") in self._staged.variables:
            return word
        if word in self._missed or len(self._missed) >= _MOST_MISSES:
            return "*"
        if any(file_has_word(path, word, rb"[^\W_]") for path in self._code):
            self._public_words.add(word)
            return word
        self._missed.add(word)
        return "*"

    def output_name(self, name: str) -> str:
        """Hide each word of a name or a command line that the program chose.

        A word stays if it is in the typed command, in the code, or in the name of an input.
        """
        return _WORD.sub(self._public_word, self._mask(name))

    def is_written(self, path: str) -> bool:
        """Return whether the program wrote this file, or made a folder that holds it."""
        made = self._footprint.folders_made
        return path in self._footprint.written or any(is_within(path, folder) for folder in made)

    def path(self, path: str) -> str:
        """Return the public name of any file. The workload's folder is shown, as arguments are."""
        folder = ""
        is_input = os.path.lexists(path) and not self.is_written(path)
        if path.startswith("/") and is_within(os.path.dirname(path), self._staged.directory):
            folder = os.path.join(self._staged.directory, "")
        name = path.removeprefix(folder)
        if is_input or not path.startswith("/"):  # a profile has words for sockets and pipes
            return folder + self._mask(name)
        return folder + self.output_name(name)

    def text(self, text: str) -> str:
        """Hide the values of variables in a text that is otherwise public, such as a command."""
        return self._mask(text)

    def settings(self, settings: Settings) -> Settings:
        """Hide each variable that has the user's value. One that we chose or sweep is shown."""
        variables, public = self._staged.variables, dict[str, Value](settings)
        for key, value in settings.items():
            if key.startswith(ENV) and variables.get(key.removeprefix(ENV)) == value:
                public[key] = HIDDEN
            elif key in PATH_LISTS:
                public[key] = [self._mask(str(name)) for name in settings.entries(key)]
        return Settings(public)

    def _public_strings(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._public_strings(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(self._public_strings, value))
        if isinstance(value, str) and value.startswith("file:"):
            return "file:" + self.path(value.removeprefix("file:"))
        return self._mask(value) if isinstance(value, str) else value

    def _manifest(self, text: str) -> str:
        """Return a manifest without keys or the values of variables. It can be read but not run."""
        table = parse_toml(text, "The manifest")
        for secrets in (
            table.get("loader", {}).get("env"),
            table.get("fs", {}).get("insecure__keys"),
        ):
            for name, value in (secrets or {}).items():
                if value != {"passthrough": True}:
                    secrets[name] = HIDDEN
        return tomli_w.dumps(self._public_strings(table))

    def attribution(self, found: Attribution) -> Attribution:
        """Return the profile with the public form of each command line, file and module."""
        # The costliest files come first, so that the limited searches go to them.
        costliest = sorted(found.sites, key=lambda site: -site.time_s)
        files = dict.fromkeys(site.file for site in costliest if site.file)
        paths = {file: self.path(file) for file in files}
        processes = dict.fromkeys(site.process for site in costliest)
        commands = {command: self._command(command) for command in processes}
        sites = [
            site._replace(
                process=commands[site.process],
                file=site.file and paths[site.file],
                frames=tuple(f._replace(module=self._mask(f.module)) for f in site.frames),
            )
            for site in found.sites
        ]
        return replace(found, sites=sites, lifetimes=self.lifetimes(found.lifetimes))

    def _command(self, command: str) -> str:
        is_ours = command.startswith("(")  # such as "(an unknown program)"
        return command if is_ours else self.output_name(command)

    def lifetimes(self, by_command: Mapping[str, Lifetime]) -> dict[str, Lifetime]:
        """Hide the arguments that the program chose, and add up the stages that then look alike."""
        public: dict[str, Lifetime] = {}
        for command, life in by_command.items():
            name = self._command(command)
            public[name] = public[name].plus(life) if name in public else life
        return public

"""What a command stores for its report: a manifest that may be shared, and whose targets it had."""

import json
import re
import tomllib
from pathlib import Path

import jinja2
import pytest

from exitcost.experiments.opening import open_bench
from exitcost.manifests.render import toml_value
from exitcost.options import Options
from exitcost.report_page.report import write_report
from exitcost.results.targets import keep_targets
from exitcost.running.shareable import ShareableTemplates
from exitcost.workloads.catalog import load_workload
from helpers import write
from records import runs, save, summaries

KEY, OUTPUT = "00112233445566778899aabbccddeeff", "xkqzvwjmp"
VARIABLES = {
    "TOKEN": 'ghjk"mn\\p{{ 1 }}\nqrstv\U0001f511',
    "keys": "wxzvtsrq",
    "DATA": "pqzkxw",
    "ONE": "1",
}


@pytest.mark.needs("strace")
def test_a_shared_manifest_holds_no_secret_and_builds_to_the_private_one():
    write("in.txt", OUTPUT)
    write("pqzkxw.csv", "")
    write("libz.so.1", "")
    env = "".join(f"env.{name} = {toml_value(value)}\n" for name, value in VARIABLES.items())
    job = write("job.toml", f'command = ["sh", "-c", ": > $(cat in.txt).log"]\n{env}')
    with open_bench(load_workload(str(job)), Options(Path("out")), for_real=False) as bench:
        public = ShareableTemplates(bench.program.redactor, bench.program.staged.variables)
        output = f"{Path.cwd()}/{OUTPUT}.log"
        private = {
            "loader": {
                "argv": ["sh", "echo $TOKEN {{ 2 }} {pqzkxw"],
                "env": VARIABLES | {"OPEN": {"passthrough": True}, "OURS": "/lib:wxzvtsrq"},
            },
            "sgx": {
                "trusted_files": [f"file:{Path.cwd()}/{n}" for n in ("pqzkxw.csv", "libz.so.1")],
                "allowed_files": [f"file:{output}"],
            },
            "fs": {"insecure__keys": {"default": KEY}, "mounts": [{"path": output}]},
        }
        text = "".join(f"{name} = {toml_value(table)}\n" for name, table in private.items())
        shared = public.template(f"# A comment names {output}.\n{text}")
    assert not re.search(f"ghjk|qrstv|wxzvtsrq|pqzkxw|{KEY}|{OUTPUT}", shared)
    assert "-Dpath_1=..., the path" in shared and "*.log" in shared and 'libz.so.1"' in shared
    template = jinja2.Template(shared, undefined=jinja2.StrictUndefined)
    built = template.render(env=VARIABLES, key_default=KEY, path_1=output)
    assert tomllib.loads(built) == json.loads(json.dumps(private))


def test_each_workload_of_a_folder_is_judged_by_its_own_targets():
    def workload(name):
        same = {"app": "sh", "command": f"sh {name}", "series": name}
        yield from runs("native", [1] * 5, config=f"n{name}", **same)
        yield from runs("sgx", [2] * 5, config=f"s{name}", **same)

    folder = Path(save("o", workload("a"), workload("b"), workload("c")))
    keep_targets(folder, ["slowdown<=9"], summaries(workload("a")))
    keep_targets(folder, ["slowdown<=3"], summaries(workload("b")))
    keep_targets(folder, ["slowdown<=1.5"], summaries(workload("a")))
    page = write_report([folder], None).with_suffix(".md").read_text()
    judged = re.findall(
        r"## Targets of (.*)\n\n.*\n.*\n\| slowdown&lt;=(\S+) .*\| (met|missed)", page
    )
    assert judged == [("sh a", "1.5", "missed"), ("sh b", "3", "met")]
    assert (page.count("**met**"), page.count("**missed**")) == (1, 1)

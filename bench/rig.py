"""A scratch project beside a stand-in provider in a process of its own, and a stopwatch."""

import json
import os
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from tests import filler
from tests.workspace import Folder

ROOT = Path(__file__).parent.parent
MHB = str(Path(sys.executable).with_name("mhb"))
FULL_SIZE = 1215
SEED = int(os.environ.get("SEED", "7"))


class Timing(NamedTuple):
    seconds: float
    megabytes: int

    def __str__(self):
        return f"{self.seconds:.{2 if self.seconds < 10 else 1}f} s, {self.megabytes} MB"


class Rig(Folder):
    def stats(self):
        with urllib.request.urlopen(f"{self.url.removesuffix('/v1')}/stats") as page:
            return Counter(json.load(page))

    def timed(self, *command, allowed=(0,), env=None):
        # A child's peak memory starts from its parent's, so a small process starts the command and measures it.
        measure = "import os,sys; p=os.spawnvp(os.P_NOWAIT,sys.argv[1],sys.argv[1:]); _,s,u=os.wait4(p,0); "
        measure += "print('\\n',os.waitstatus_to_exitcode(s),u.ru_maxrss,file=sys.stderr)"
        started = time.monotonic()
        done = subprocess.run(
            [sys.executable, "-S", "-c", measure, *map(str, command)],
            cwd=self.path,
            env=os.environ | (env or {}),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        )
        status, peak = map(int, done.stderr.split()[-2:])
        if status not in allowed:
            sys.exit(f"{command} exited {status}:\n{done.stderr[-2000:]}")
        return Timing(time.monotonic() - started, peak // 1024)

    def mhb(self, *words, allowed=(0,)):
        return self.timed(MHB, *words, allowed=allowed)

    def baseline(self):
        prompt = ROOT / "mhb_dagster/benchmarks/prompts/mentalhealthbench.txt"
        return self.timed(sys.executable, ROOT / "bench/baseline.py", "tasks.jsonl", self.url, prompt)


@contextmanager
def rig(tasks, *provider_options):
    command = [sys.executable, "-m", "tests.standin", *provider_options]
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as provider,
    ):
        try:
            made = Rig(Path(folder), f"{provider.stdout.readline().strip()}/v1", filler.tasks(tasks, SEED, long=True))
            made.grader["dialect"] = "openai"
            made.save()
            yield made
        finally:
            provider.kill()


def row(measure, result):
    print(f"| {measure} | {result} |", flush=True)

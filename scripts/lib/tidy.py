"""Runs clang-tidy on the given files, from the top of the checkout, and quickly.

Nearly all of clang-tidy's time goes to walking the same system headers for each file. So files
are checked in batches, each one translation unit, and a file is not checked again until it, a
header that it includes or the settings change.
"""

import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path.cwd()
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "shardtune-lint"
FILES_PER_BATCH = 24
ENTRY_POINTS = ("main", "LLVMFuzzerTestOneInput")  # renamed, so that programs can share a batch

INCLUDE = re.compile(r'^#include "(.+)"', re.MULTILINE)
UNNAMED_NAMESPACE = re.compile(r"^namespace \{$(.*?)^\}  // namespace$", re.MULTILINE | re.DOTALL)
DEFINITION = re.compile(
    r"^(?!using |namespace )"  # which may repeat
    r"(?:(?:struct|class|enum class) (\w+)|(?=[\w[])[^=({\n]*?(\w+)(?:\(|\{| =|;))",
    re.MULTILINE,
)
FINDING = re.compile(r"^(?:(\S+?):\d+:\d+: )?(?:fatal )?error: .*$", re.MULTILINE)


def read_build() -> tuple[set[Path], list[str]]:
    """The C++ files that the build compiles, and flags that suit every one of them."""
    database = ROOT / "build" / "compile_commands.json"
    if not database.exists():
        sys.exit("clang-tidy needs a configured build; run scripts/build first")
    files: set[Path] = set()
    flags = dict.fromkeys(["-std=c++20", "-fopenmp", "-w", "-ferror-limit=0"])
    for entry in json.loads(database.read_text()):
        path = Path(entry["file"]).resolve()
        if path.parent.name == "Unity":
            files |= {Path(name).resolve() for name in INCLUDE.findall(text_of(path))}
        elif path.suffix == ".cpp":
            files.add(path)
        else:
            continue
        words = shlex.split(entry["command"].replace("-isystem ", "-isystem"))
        flags |= dict.fromkeys(word for word in words if word.startswith(("-I", "-D", "-isystem")))
    return files, list(flags)


@functools.cache
def text_of(path: Path) -> str:
    return path.read_text(errors="replace")


@functools.cache
def headers_of(path: Path) -> frozenset[Path]:
    """The project's headers that a file includes, directly or not."""
    found: set[Path] = set()
    for name in INCLUDE.findall(text_of(path)):
        places = (path.parent, ROOT / "src", ROOT / "tests", ROOT / "include", ROOT)
        if header := next((place / name for place in places if (place / name).is_file()), None):
            found |= {header} | headers_of(header)
    return frozenset(found)


def stamp_of(path: Path, settings: str) -> Path:
    """The file whose presence says that `path`, as it is now, has no findings."""
    texts = [settings, *(text_of(each) for each in [path, *sorted(headers_of(path))])]
    return CACHE / hashlib.sha256("\0".join(texts).encode()).hexdigest()


def private_names(path: Path) -> set[str]:
    """Roughly the names that a file keeps to itself, which another file may use too."""
    bodies = UNNAMED_NAMESPACE.findall(text_of(path))
    names = {kind or other for body in bodies for kind, other in DEFINITION.findall(body)}
    return names - {"TEST", "TEST_F", "TEST_P", "INSTANTIATE_TEST_SUITE_P", "static_assert"}


def make_batches(files: list[Path], most: int) -> list[list[Path]]:
    """Groups neighbours, which share headers, unless their private names would collide."""
    batches: list[tuple[list[Path], set[str]]] = []
    for path in sorted(files):
        names = private_names(path)
        for batch, taken in batches:
            if len(batch) < most and not names & taken:
                batch.append(path)
                taken |= names
                break
        else:
            batches.append(([path], names))
    return [batch for batch, _ in batches]


def run_tidy(batch: list[Path], flags: list[str]) -> tuple[bool, str]:
    with tempfile.NamedTemporaryFile("w", suffix=".cpp") as unit:
        for index, path in enumerate(batch):
            for name in ENTRY_POINTS:
                unit.write(f"#undef {name}\n#define {name} entry_point_{index}\n")
            unit.write(f'#include "{path}"\n')
        unit.flush()
        command = ["clang-tidy", "--quiet", "--config-file=.clang-tidy", unit.name, "--", *flags]
        result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    return result.returncode == 0, result.stdout or result.stderr


def files_behind(findings: list[re.Match[str]], batch: list[Path]) -> list[Path]:
    """The files that hold any of the findings, themselves or in a header."""
    places = {Path(found[1] or "") for found in findings}
    return [path for path in batch if places & (headers_of(path) | {path})]


def check(batch: list[Path], flags: list[str]) -> list[Path]:
    """Prints a batch's findings, and returns the files that have none."""
    clean, output = run_tidy(batch, flags)
    if clean:
        return batch
    findings = list(FINDING.finditer(output))
    errors = [found for found in findings if "clang-diagnostic-error" in found[0]]
    if len(batch) > 1 and (errors or not findings):
        # Files that compile alone may not together. Those with errors go to a batch of their own.
        broken = files_behind(errors, batch)
        if len(broken) in (0, len(batch)):
            broken = batch[len(batch) // 2 :]
        rest = [path for path in batch if path not in broken]
        return check(rest, flags) + check(broken, flags)

    print(output.replace(f"{ROOT}/", ""), flush=True)
    blamed = files_behind(findings, batch)
    return [path for path in batch if path not in blamed] if blamed else []


def main() -> int:
    compiled, flags = read_build()
    asked = {Path(name).resolve() for name in sys.argv[1:]}
    if unbuilt := sorted(path for path in asked - compiled if path.suffix == ".cpp"):
        print("not in this build:", *(path.relative_to(ROOT) for path in unbuilt))

    version = subprocess.check_output(["clang-tidy", "--version"], text=True)
    settings = version + text_of(ROOT / ".clang-tidy") + " ".join(flags).replace(str(ROOT), "")
    stamps = {path: stamp_of(path, settings) for path in asked & compiled}
    due = [path for path, stamp in stamps.items() if not stamp.exists()]

    CACHE.mkdir(parents=True, exist_ok=True)
    passed = 0
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        batches = make_batches(due, FILES_PER_BATCH)
        for clean in pool.map(lambda batch: check(batch, flags), batches):
            for path in clean:
                stamps[path].touch()
            passed += len(clean)
    return 0 if passed == len(due) else 1


if __name__ == "__main__":
    sys.exit(main())

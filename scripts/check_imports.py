"""Fails if the modules of any crate import each other in a cycle.

Usage: python scripts/check_imports.py

A module is a file or a folder directly under `src`, or under the command line's `src/cli`. A name that the
crate's root re-exports counts for the module that defines it. Comments and unit tests are left out.
"""

import re
import sys
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path


def code_of(path: Path) -> str:
    text = re.split(r"#\[cfg\(test\)\]\s*mod \w+ \{", path.read_text())[0]
    return re.sub(r"//.*", "", text)


def first_names(code: str, start: str) -> Iterator[str]:
    """The first name of each path that follows `start`, also within braces."""
    for single, group in re.findall(rf"\b{start}::(?:(\w+)|\{{([^;]*)\}};)", code):
        outer = re.sub(r"\{[^{}]*\}", "", group)
        yield from [single] if single else re.findall(r"(?:^|,)\s*(\w+)", outer)


def imports(root: Path) -> dict[str, set[str]]:
    """For each module beside the file `root`, the others that it imports."""
    folder, code = root.parent, code_of(root)
    modules = set(re.findall(r"\bmod (\w+);", code)) - {"tests"}
    owners = {module: module for module in modules}
    for module, names in re.findall(r"\buse (?:self::|crate::)?(\w+)::([^;]+);", code):
        owners |= {name: module for name in re.findall(r"\w+", names) if module in modules}
    graph: dict[str, set[str]] = {}
    start = f"crate::{folder.name}" if root.name == "mod.rs" else "crate"
    for module in modules:
        graph[module] = set()
        for path in [*folder.glob(f"{module}.rs"), *folder.glob(f"{module}/**/*.rs")]:
            is_outermost = folder in (path.parent, path.parent.parent if path.name == "mod.rs" else None)
            names = first_names(code_of(path), f"(?:{start}|super)" if is_outermost else start)
            graph[module] |= {owners[name] for name in names if name in owners and path.name != "tests.rs"}
        graph[module].discard(module)
    return graph


def main() -> None:
    top = Path(__file__).parent.parent
    patterns = ["crates/*/src/lib.rs", "crates/*/src/cli/mod.rs", "python/src/lib.rs"]
    roots, cycles = sorted(root for pattern in patterns for root in top.glob(pattern)), 0
    for root in roots:
        try:
            TopologicalSorter(imports(root)).prepare()
        except CycleError as error:
            cycles += 1
            print(f"{root.relative_to(top)}: {' imports '.join(reversed(error.args[1]))}")
    print(f"{cycles} of {len(roots)} crate roots have an import cycle")
    sys.exit(cycles > 0)


if __name__ == "__main__":
    main()

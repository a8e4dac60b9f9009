"""Which units clang-tidy is given, and when a clean result may be reused."""

import dataclasses
import os
import shlex

import pytest

from tools.lint.cache import CleanResults, unit_key
from tools.lint.tidy import select_units
from tools.lint.units import parse_command

FILES = {
    ".clang-tidy": "Checks: bugprone-*",
    "runtime/a.cc": '#include <vector>\n#include "runtime/a.h"\n',
    "runtime/a.h": '#include "b.h"\n#include "proto/wire.pb.h"\n',
    "runtime/b.h": '#include "runtime/a.h"\n#define HWY_TARGET_INCLUDE "runtime/kernel.h"\n',
    "runtime/kernel.h": "",
    "runtime/user.cc": '#include "runtime/b.h"\n',
    "runtime/unused.h": "",
    "build/release/generated/proto/wire.pb.h": "",
}


def checkout(root):
    for name, text in FILES.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def unit_of(root, name="runtime/a.cc"):
    words = ["/env/bin/g++", f"-I{root}", "-isystem", f"{root}/build/release/generated", "-O2"]
    return parse_command(root / name, shlex.join([*words, "-o", "a.o", "-c", str(root / name)]))


def key_of(root):
    return unit_key(unit_of(root), root, "clang-tidy 22")


@pytest.fixture
def root(tmp_path):
    return checkout(tmp_path / "first")


def test_key_ignores_where_the_checkout_is(root, tmp_path):
    assert key_of(root) == key_of(checkout(tmp_path / "deeper/second clone"))


@pytest.mark.parametrize("name", FILES)
def test_key_follows_exactly_the_files_that_the_unit_reads(root, name):
    before = key_of(root)
    (root / name).write_text(FILES[name] + "\n")
    assert (key_of(root) == before) == (name in {"runtime/user.cc", "runtime/unused.h"})


def test_key_follows_a_nested_config(root):
    before = key_of(root)
    (root / "runtime/.clang-tidy").write_text("Checks: misc-*")
    assert key_of(root) != before


def test_key_follows_the_tool_the_flags_and_the_environment(root):
    unit = unit_of(root)
    keys = {
        key_of(root),
        unit_key(unit, root, "clang-tidy 23"),
        unit_key(dataclasses.replace(unit, flags=(*unit.flags, "-DX")), root, "clang-tidy 22"),
        unit_key(dataclasses.replace(unit, compiler="/other/bin/g++"), root, "clang-tidy 22"),
    }
    assert len(keys) == 4


def test_results_last_until_they_go_unused(tmp_path):
    results = CleanResults(tmp_path)
    results.keep("old")
    results.keep("new")
    os.utime(tmp_path / "old", (0, 0))
    results.prune()
    assert "new" in CleanResults(tmp_path)
    assert "old" not in results


def test_outputs_are_dropped_and_the_precompiled_header_is_set_apart(root):
    source = root / "a.cc"
    command = f"g++ -O2 -Winvalid-pch -include /b/cmake_pch.hxx -DX -o a.o -c {source}"
    unit = parse_command(source, command)
    assert (unit.flags, str(unit.precompiled)) == (("-O2", "-DX"), "/b/cmake_pch.hxx")


@pytest.mark.parametrize(
    ("given", "parsed"),
    [
        (["a.h"], ["a.cc"]),
        (["a.h", "b.h", "user.cc"], ["user.cc"]),
        (["unused.h"], ["unused.h"]),
    ],
)
def test_headers_are_covered_by_few_units(root, given, parsed):
    units = [unit_of(root, "runtime/user.cc"), unit_of(root, "runtime/a.cc")]
    files = [root / "runtime" / name for name in given]
    selected = select_units(root, files, {unit.source: unit for unit in units})
    assert [unit.source.name for unit in selected] == parsed

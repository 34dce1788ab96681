"""Our small headers, held against NVIDIA's."""

import re
import subprocess

import pytest

from tests.support.native import NATIVE, NVIDIA, TOOLKIT, cc, listed_functions

GENERIC = {"stubs.c", "exports.c"}  # these define every function with one argument list


def facts_in(header):
    """A C expression for each constant, size and offset that our header states."""
    text = re.sub(r"/\*.*?\*/", "", (NATIVE / "abi" / header).read_text(), flags=re.S)
    facts = set(
        re.findall(
            r"\b(?:CU_|CUDA_SUCCESS|CUDA_ARRAY3D_(?!DESC)|CUDA_GRAPH_INSTANTIATE_(?!PARAMS)|CUDA_ERROR_|NVML_(?!NO_)|nvml[A-Z]\w+_v2\b)\w*",
            text,
        )
    )
    for body, names in re.findall(r"typedef struct \{(.*?)\} ([^;]+);", text, re.S):
        members = re.findall(r"(\w+)(?:\[\d+\])?[,;]", body)
        for name in names.split(", "):
            facts.add(f"sizeof({name})")
            facts |= {f"offsetof({name}, {member})" for member in members if member != "opaque"}
    return sorted(facts | {f"sizeof({name})" for name in re.findall(r"\} (\w+);", text)})


@pytest.mark.parametrize("header", ["cuda_abi.h", "nvml_abi.h"])
def test_values_and_layouts_are_nvidias(header, tmp_path):
    facts = facts_in(header)
    prints = "".join(f'printf("{fact} = %lld\\n", (long long)({fact}));\n' for fact in facts)
    source = (
        f'#include <stddef.h>\n#include <stdio.h>\n#include "{header}"\nint main() {{{prints}}}'
    )

    def printed(*flags):
        cc("-", *flags, "-o", tmp_path / "facts", source=source)
        return subprocess.check_output(tmp_path / "facts", text=True).splitlines()

    assert len(facts) > 20
    for ours, theirs in zip(printed(), printed(*NVIDIA), strict=True):
        if "PROFILE_COUNT" in ours:  # each new card adds some
            assert int(ours.split()[-1]) <= int(theirs.split()[-1])
        else:
            assert ours == theirs


@pytest.mark.parametrize("part", ["gate", "nvml_view", "simgpu"])
def test_functions_written_by_hand_have_nvidias_prototypes(part):
    sources = [path for path in (NATIVE / part).glob("*.c") if path.name not in GENERIC]
    assert cc("-fsyntax-only", *NVIDIA, *sources) == ""


@pytest.fixture(scope="module")
def prototypes():
    header = cc("-E", "-P", *NVIDIA, "-", source='#include "cuda_abi.h"')
    found = re.findall(r"\bCUresult\s+(cu\w+)\s*\(([^;{]*)\)\s*;", header)
    assert len(found) > 500
    return {
        name: [p for p in parameters.split(",") if p.strip() != "void"]
        for name, parameters in found
    }


def test_every_function_of_the_header_is_listed(prototypes):
    assert prototypes.keys() - listed_functions().keys() == set()


def test_the_nvml_proxy_exports_every_function_of_the_header():
    declared = re.findall(
        r"DECLDIR\s*\*?\s*(nvml\w+)\s*\(", (TOOLKIT / "include/nvml.h").read_text()
    )
    listed = re.findall(r"\((nvml\w+)\)", (NATIVE / "nvml_view/functions.def").read_text())
    assert len(declared) > 300
    assert set(declared) - set(listed) == set()


def test_each_question_has_the_shape_of_nvidias_prototype(prototypes):
    rows = re.findall(
        r'^QUESTION\((\w+), \w+, "(\w+)"', (NATIVE / "gate/questions.def").read_text(), re.M
    )
    answered = {name for name, (*_, kind) in listed_functions().items() if kind == "ANSWERED"}
    assert {name.removesuffix("_ptsz") for name in answered} <= dict(rows).keys()
    checks = ['#include "cuda_abi.h"']
    for name, shape in rows:
        for letter, parameter in zip(shape, prototypes[name], strict=True):
            member = (
                f"((struct {{ {parameter}; }} *)0)->{re.findall(r'[A-Za-z0-9_]+', parameter)[-1]}"
            )
            assert ("*" in parameter) == (letter in "o48tzA"), f"{name}: {parameter}"
            if letter in "48":
                checks.append(f'_Static_assert(sizeof *{member} == {letter}, "{name}");')
            elif letter not in "ot":
                size = 4 if letter in "adDin" else 8
                checks.append(f'_Static_assert(sizeof {member} == {size}, "{name}");')
    cc("-fsyntax-only", *NVIDIA, "-", source="\n".join(checks))


def test_no_function_has_more_arguments_than_a_stub_forwards(prototypes):
    checks = ['#include "cuda_abi.h"']
    for name, parameters in prototypes.items():
        words = " + ".join(f"(sizeof(struct {{ {p}; }}) + 7) / 8" for p in parameters) or 0
        checks.append(f'_Static_assert({words} <= 16, "{name}");')
        assert sum(bool(re.fullmatch(r"\s*(float|double) \w+\s*", p)) for p in parameters) <= 2
    cc("-fsyntax-only", *NVIDIA, "-", source="\n".join(checks))

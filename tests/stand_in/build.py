"""Compiles the stand-ins for NVIDIA's libraries, against NVIDIA's headers.

Each one has the name, the symbol version and all the exports of the library that it replaces. An
export that is not implemented says so and fails. Left out, it could bind to NVIDIA's own copy, which
the frameworks also load.
"""

import os
import shlex
import subprocess
from dataclasses import dataclass
from pathlib import Path

SOURCE = Path(__file__).parent
FLAGS = [
    *("-std=gnu11", "-D_GNU_SOURCE", "-O2", "-shared", "-fPIC", "-pthread"),
    *("-Wall", "-Wextra", "-Werror", "-Wno-unused-parameter", "-Wno-attribute-alias"),
    *("-Wl,-Bsymbolic", "-Wl,-z,nodelete", "-Wl,-z,defs", "-Wl,-rpath,$ORIGIN"),
]
REFUSAL = """
__attribute__((weak)) int {name}(void) {{
    dprintf(2, "The stand-in for {library} does not implement {name}.\\n");
    return {status};
}}
"""


@dataclass(frozen=True)
class Library:
    name: str
    sources: str
    not_supported: str  # what its refusals return, in C


RUNTIME = Library("libcudart.so.13", "cudart/*.c", "noted(801)")
LIBRARIES = [
    RUNTIME,
    Library("libcublasLt.so.13", "cublas_lt.c", "15"),
    Library("libcublas.so.13", "cublas.c", "15"),
    Library("libcudnn.so.9", "cudnn.c", "3000"),
]


def exported_functions(library: Path) -> list[str]:
    listing = subprocess.check_output(["nm", "--dynamic", "--defined-only", library], text=True)
    symbols = (line.split() for line in listing.splitlines())
    return [name.partition("@")[0] for _, kind, name in symbols if kind == "T"]


def build(nvidia: Path, output: Path) -> None:
    """Builds them in `output`. `nvidia` is the folder in which pip put NVIDIA's packages."""
    output.mkdir(parents=True, exist_ok=True)
    compiler = shlex.split(os.environ.get("CC", "cc"))
    headers = [f"-isystem{nvidia / package / 'include'}" for package in ("cu13", "cudnn")]
    for library in LIBRARIES:
        (original,) = nvidia.glob(f"*/lib/{library.name}")
        names = exported_functions(original)
        refusals = output / f"{library.name}.refusals.c"
        refusals.write_text(
            "#include <stdio.h>\nint noted(int);\n"
            + "".join(
                REFUSAL.format(name=name, library=library.name, status=library.not_supported)
                for name in names
            )
        )
        versions = output / f"{library.name}.versions"
        versions.write_text(f"{library.name} {{ global: {'; '.join(names)}; local: *; }};")
        inputs = [*sorted(SOURCE.glob(library.sources)), refusals]
        inputs.append("-ldl" if library is RUNTIME else output / RUNTIME.name)
        linking = [f"-Wl,-soname,{library.name}", f"-Wl,--version-script={versions}"]
        # Replace the file, never rewrite it: running programs have it mapped.
        fresh = output / f"{library.name}.new"
        subprocess.run([*compiler, *FLAGS, *headers, *linking, "-o", fresh, *inputs], check=True)
        fresh.replace(output / library.name)

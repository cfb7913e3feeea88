"""Builds the pure wheel `leasehold`, and a wheel `leasehold-bin` for each Linux binary that it is given.

A marker can tell the processor, but not the C library. So there is also a `leasehold-bin` with no program
in it, which pip takes only where no other fits, as on a system with an older glibc.
"""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from elftools.common.exceptions import ELFError
from elftools.elf.dynamic import DynamicSection
from elftools.elf.elffile import ELFFile
from elftools.elf.gnuversions import GNUVerNeedSection

SDK = Path(__file__).resolve().parent.parent
LICENSES = sorted(SDK.parent.parent.glob("LICENSE-*"))
MACHINES = {"EM_X86_64": "x86_64", "EM_AARCH64": "aarch64"}
# The libraries that every system with a `manylinux` tag has.
ALWAYS_THERE = re.compile(r"(libc|libm|libdl|librt|libutil|libpthread|libgcc_s|ld-linux[-\w]*)\.so\.\d+")
OLDEST_GLIBC = (2, 17)


def platform_of(binary: Path) -> tuple[str, str]:
    """The processor, and the tag that the binary's own needs allow."""
    libraries, versions = [], [OLDEST_GLIBC]
    with binary.open("rb") as file:
        elf = ELFFile(file)
        if elf["e_machine"] not in MACHINES:
            raise ELFError(f"its processor is {elf['e_machine']}")
        machine = MACHINES[elf["e_machine"]]
        for section in elf.iter_sections():
            if isinstance(section, DynamicSection):
                libraries += [vars(tag)["needed"] for tag in section.iter_tags("DT_NEEDED")]
            elif isinstance(section, GNUVerNeedSection):
                names = [need.name for _, needs in section.iter_versions() for need in needs]
                found = [re.match(r"GLIBC_(\d+)\.(\d+)", name) for name in names]
                versions += [(int(match[1]), int(match[2])) for match in found if match]
    if not libraries:
        return machine, f"manylinux_2_17_{machine}.musllinux_1_1_{machine}"
    if not all(map(ALWAYS_THERE.fullmatch, libraries)):
        return machine, f"linux_{machine}"
    return machine, "manylinux_{}_{}_{}".format(*max(versions), machine)


def build_binary_wheel(binary: Path | None, platform: str, version: str, out: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        info = Path(folder, f"leasehold_bin-{version}.dist-info")
        (info / "licenses").mkdir(parents=True)
        for license in LICENSES:
            shutil.copy(license, info / "licenses")
        (info / "METADATA").write_text(
            f"Metadata-Version: 2.4\nName: leasehold-bin\nVersion: {version}\n"
            "Summary: The program `leasehold`, for the Python package of that name\n"
            "License-Expression: MIT OR Apache-2.0\nRequires-Python: >=3.10\n"
            + "".join(f"License-File: {license.name}\n" for license in LICENSES)
        )
        (info / "WHEEL").write_text(
            f"Wheel-Version: 1.0\nGenerator: leasehold\nRoot-Is-Purelib: {str(binary is None).lower()}\n"
            + "".join(f"Tag: py3-none-{tag}\n" for tag in platform.split("."))
        )
        if binary is not None:
            package = Path(folder, "leasehold_bin")
            package.mkdir()
            shutil.copy(SDK / "packaging" / "launcher.py", package / "__init__.py")
            Path(shutil.copy(binary, package / "leasehold")).chmod(0o755)
            (info / "entry_points.txt").write_text("[console_scripts]\nleasehold = leasehold_bin:main\n")
        subprocess.run([sys.executable, "-m", "wheel", "pack", "--dest-dir", out, folder], check=True)


def build_pure_wheel(machines: set[str], version: str, out: Path) -> None:
    processors = " or ".join(f"platform_machine == '{machine}'" for machine in sorted(machines))
    requirement = f"leasehold-bin=={version}; sys_platform == 'linux' and ({processors})"
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(SDK / "src", Path(folder, "src"), ignore=shutil.ignore_patterns("__pycache__"))
        for file in (SDK / "README.md", *LICENSES):
            shutil.copy(file, folder)
        project = (SDK / "pyproject.toml").read_text()
        project = project.replace("dependencies = []", f'dependencies = ["{requirement}"]')
        Path(folder, "pyproject.toml").write_text(project)
        command = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", str(out)]
        subprocess.run(command, cwd=folder, check=True)


def version_in(file: Path, name: str) -> str:
    return str(re.findall(rf'^{name} = "(.+)"$', file.read_text(), re.MULTILINE)[0])


def main() -> None:
    parser = argparse.ArgumentParser(prog="build-wheels", description=__doc__)
    parser.add_argument("binaries", metavar="BINARY", type=Path, nargs="+")
    parser.add_argument("--out", metavar="DIR", type=Path, default=SDK / "dist")
    options = parser.parse_args()
    version = version_in(SDK / "src" / "leasehold" / "__init__.py", "__version__")
    if version != (wanted := version_in(SDK.parent.parent / "Cargo.toml", "version")):
        sys.exit(
            f"error: the SDK's `__version__` is {version}, and the program's is {wanted}: make them agree"
        )
    platforms = {}
    for binary in options.binaries:
        try:
            platforms[binary] = platform_of(binary)
        except (OSError, ELFError) as error:
            sys.exit(f"error: {binary} is no Linux program for x86_64 or aarch64: {error}")
    out = options.out.resolve()
    out.mkdir(parents=True, exist_ok=True)
    for binary, (_, tag) in platforms.items():
        build_binary_wheel(binary, tag, version, out)
    build_binary_wheel(None, "any", version, out)
    build_pure_wheel({machine for machine, _ in platforms.values()}, version, out)


if __name__ == "__main__":
    main()

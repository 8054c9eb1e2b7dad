"""Installs a conda-forge package into a folder, on a machine that has no conda."""

import argparse
import asyncio
import json
import os
import shutil
from pathlib import Path

import rattler


async def install(folder: str, requirement: str, alone: bool) -> None:
    records = await rattler.solve(
        ["conda-forge"], [requirement], virtual_packages=rattler.VirtualPackage.detect()
    )
    if alone:
        records = [each for each in records if each.name.normalized == requirement.split()[0]]
    await rattler.install(records, folder, show_progress=False)


def copy_licences(folder: str) -> None:
    """They stay in conda's cache, where each package is unpacked."""
    for record in Path(folder, "conda-meta").glob("*.json"):
        package = Path(json.loads(record.read_text())["extracted_package_dir"])
        shutil.copytree(package / "info/licenses", Path(folder, "licenses"), dirs_exist_ok=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("requirement", help="such as 'llama.cpp >=9222 cpu*'")
    parser.add_argument("--to-bundle", action="store_true", help="alone, and with its licences")
    args = parser.parse_args()
    asyncio.run(install(args.folder, args.requirement, args.to_bundle))
    if args.to_bundle:
        copy_licences(args.folder)
    os._exit(0)  # rattler's threads can crash an interpreter that is shutting down


if __name__ == "__main__":
    main()

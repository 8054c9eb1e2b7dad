"""Installs a conda-forge package into a folder, on a machine that has no conda."""

import argparse
import asyncio
import os

import rattler


async def install(folder: str, requirement: str, alone: bool) -> None:
    records = await rattler.solve(
        ["conda-forge"], [requirement], virtual_packages=rattler.VirtualPackage.detect()
    )
    if alone:
        records = [each for each in records if each.name.normalized == requirement.split()[0]]
    await rattler.install(records, folder, show_progress=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("requirement", help="such as 'llama.cpp >=9222 cpu*'")
    parser.add_argument("--alone", action="store_true", help="without what it depends on")
    args = parser.parse_args()
    asyncio.run(install(args.folder, args.requirement, args.alone))
    os._exit(0)  # rattler's threads can crash an interpreter that is shutting down


if __name__ == "__main__":
    main()

"""Compiles protos/*.proto into the committed descriptor set. Run it after changing one."""

import subprocess
import sys
from pathlib import Path

FOLDER = Path(__file__).parent


def compile_descriptors(destination: Path) -> None:
    sources = sorted(path.name for path in FOLDER.glob("*.proto"))
    protoc = [sys.executable, "-m", "grpc_tools.protoc", "--proto_path=.", "--include_imports"]
    subprocess.run(
        [*protoc, f"--descriptor_set_out={destination.resolve()}", *sources], cwd=FOLDER, check=True
    )


if __name__ == "__main__":
    compile_descriptors(FOLDER / "descriptors.binpb")

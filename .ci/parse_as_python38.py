"""Fail unless the code that flies parses as Python 3.8, which JetPack 5 has."""

import ast
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

files = [*ROOT.glob("hstr_ros/**/*.py"), *ROOT.glob("launch/*.py"), *ROOT.glob("scripts/*")]
for file in files:
    ast.parse(file.read_bytes(), str(file), feature_version=(3, 8))
print(f"{len(files)} files parse as Python 3.8")

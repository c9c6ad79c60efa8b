"""Record the keys of axolotl's config schema, with their defaults, for the tests of internal/config.

The one argument is axolotl's wheel, which is read but not installed: `pip download --no-deps axolotl`.
"""

import ast
import json
import sys
import zipfile
from pathlib import Path

OUTPUT = Path("internal/config/testdata/axolotl_keys.json")

Classes = dict[str, ast.ClassDef]


def read_classes(wheel: zipfile.ZipFile, folder: str, suffix: str) -> Classes:
    """Return the classes, by name, of the files under folder whose names end in suffix."""
    files = [name for name in wheel.namelist() if name.startswith(folder) and name.endswith(suffix)]
    nodes = [node for name in files for node in ast.parse(wheel.read(name)).body]
    return {node.name: node for node in nodes if isinstance(node, ast.ClassDef)}


def default_of(value: ast.expr | None) -> object:
    """Return a field's default if it is a literal, and otherwise None."""
    if isinstance(value, ast.Call):
        value = next(iter([k.value for k in value.keywords if k.arg == "default"] + value.args), None)
    return value.value if isinstance(value, ast.Constant) else None


def fields_of(classes: Classes, name: str) -> dict[str, object]:
    """Return the fields of a pydantic model, inherited ones included."""
    fields: dict[str, object] = {}
    for base in map(ast.unparse, classes[name].bases):
        if base in classes:
            fields |= fields_of(classes, base)
    for line in classes[name].body:
        if isinstance(line, ast.AnnAssign) and not ast.unparse(line.annotation).startswith("ClassVar"):
            fields[ast.unparse(line.target)] = default_of(line.value)
    return fields


def main() -> None:
    """Write a map of keys for each place in a config that takes them."""
    with zipfile.ZipFile(sys.argv[1]) as wheel:
        schemas = read_classes(wheel, "axolotl/utils/schemas/", ".py")
        plugins = read_classes(wheel, "axolotl/integrations/", "/args.py")
    top = fields_of(schemas, "AxolotlConfigWCapabilities")
    for name in plugins:
        if name == "SwanLabConfig" or (name.endswith("Args") and name != "CompressionArgs"):
            top |= dict.fromkeys(fields_of(plugins, name))  # their defaults hold only with the plugin
    entry: dict[str, object] = {}
    for name in ("DPODataset", "KTODataset", "StepwiseSupervisedDataset", "SyntheticDataset", "SFTDataset"):
        entry |= dict.fromkeys(fields_of(schemas, name))
    places = {
        "": top,
        "datasets": entry,
        "pretraining_dataset": fields_of(schemas, "PretrainingDataset"),
        "fsdp_config": fields_of(schemas, "FSDPConfig"),
        "trl": fields_of(schemas, "TRLConfig"),
        "type": fields_of(schemas, "UserDefinedPrompterType"),
    }
    OUTPUT.write_text(json.dumps(places, indent=1, sort_keys=True) + "\n")


if __name__ == "__main__":
    main()

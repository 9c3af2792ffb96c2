"""The API reference against the code."""

import ast
import inspect
import re
from importlib import import_module
from operator import attrgetter
from pathlib import Path

import pytest

import banasdr
from banasdr.diagnostics.comparison import Comparison

PAGE = (Path(__file__).parents[2] / "docs" / "api.md").read_text(encoding="utf-8")
SECTIONS = dict(re.findall(r"^## `([\w.]+)`\n(.*?)(?=^## |\Z)", PAGE, re.M | re.S))
CLASSES = {"Result": banasdr.Result, "Stream": banasdr.Stream, "Comparison": Comparison}


def listed(section):
    table = re.search(r"^\| Name .*?(?=\n\n|\Z)", SECTIONS[section], re.M | re.S)[0]
    return [entry for row in table.splitlines() for entry in re.findall(r"`([\w.]+)(\(.*?\))?`", row.split("|")[1])]


@pytest.mark.parametrize("section", SECTIONS)
def test_listed_names_exist_with_their_signatures(section):
    home = CLASSES.get(section) or import_module(section)
    for name, signature in listed(section):
        if "." in name:
            import_module(f"{section}.{name.rpartition('.')[0]}")
        if name in getattr(home, "__dataclass_fields__", ()):
            continue
        target = attrgetter(name)(home)
        if signature:
            parameters = inspect.signature(target).parameters.values()
            bare = inspect.Signature(
                [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
            )
            actual = re.sub(r"<function (\w+) at \w+>", r"\1", str(bare))
            assert ast.dump(ast.parse(f"def f{signature}: 0")) == ast.dump(ast.parse(f"def f{actual}: 0")), (
                name + actual
            )


@pytest.mark.parametrize("section", ["banasdr", "banasdr.diagnostics", "banasdr.simulate", "banasdr.models"])
def test_every_public_name_is_listed(section):
    module = import_module(section)
    modules = [name for name in dir(module) if inspect.ismodule(getattr(module, name))]
    assert set(getattr(module, "__all__", dir(module))) - {name for name, _ in listed(section)} <= {*CLASSES, *modules}

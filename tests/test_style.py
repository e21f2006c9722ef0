"""The source follows the rules for readers that a program can check."""

import ast

import pytest
from staging import CHECKOUT

FOLDERS = ["src/breakeven", "kernels"]
# A docstring that starts with one of these is a fragment, such as "Of one launch."
FRAGMENT_STARTS = ("Of ", "Or ", "And ", "So ", "Likewise")


def nodes(folder, kinds):
    paths = sorted((CHECKOUT / folder).rglob("*.py"))
    assert paths
    for path in paths:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, kinds):
                yield f"{path.relative_to(CHECKOUT)}:{getattr(node, 'lineno', 1)}", node


def is_sentence(docstring):
    return bool(docstring) and docstring.endswith((".", "?")) and not docstring.startswith(FRAGMENT_STARTS)


@pytest.mark.parametrize("folder", FOLDERS)
def test_every_module_and_class_has_a_docstring_in_sentences(folder):
    found = nodes(folder, (ast.Module, ast.ClassDef))

    assert [place for place, node in found if not is_sentence(ast.get_docstring(node))] == []


@pytest.mark.parametrize("folder", FOLDERS)
def test_no_function_has_a_fragment_for_a_docstring(folder):
    docstrings = {place: ast.get_docstring(node) for place, node in nodes(folder, ast.FunctionDef)}

    assert [place for place, text in docstrings.items() if text and not is_sentence(text)] == []


def is_boolean(node):
    name = getattr(node, "id", None) or getattr(node, "attr", "")
    is_negation = isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not)
    is_conversion = isinstance(node, ast.Call) and getattr(node.func, "id", "") in ("bool", "any", "all")
    return isinstance(node, ast.Compare) or is_negation or is_conversion or name.startswith(("is_", "has_"))


@pytest.mark.parametrize("folder", FOLDERS)
def test_nothing_is_multiplied_by_a_boolean(folder):
    products = [(place, node) for place, node in nodes(folder, ast.BinOp) if isinstance(node.op, ast.Mult)]

    assert [place for place, node in products if is_boolean(node.left) or is_boolean(node.right)] == []

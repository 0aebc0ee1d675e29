"""`help` describes every public name, and each parameter that it takes."""

import enum
import inspect
import re

import pytest

import cvxmetric as cm

SECTION = re.compile(r"^(\w[\w ]*)\n-{3,}\n", re.MULTILINE)
ENTRY = re.compile(r"^(\S.*?)(?: : .*)?$", re.MULTILINE)
CONSTRUCTORS = ("from_doublets", "variant", "published")  # the methods that build another object


def public(module):
    for name in module.__all__:
        thing = getattr(module, name)
        if inspect.ismodule(thing):
            yield from public(thing)
        else:
            yield f"{module.__name__}.{name}", thing
            for method in sorted(vars(thing).keys() & CONSTRUCTORS):
                yield f"{name}.{method}", getattr(thing, method)


PUBLIC = dict(public(cm))


def entries(text, title):
    _, *parts = SECTION.split(text)
    section = dict(zip(parts[::2], parts[1::2], strict=True)).get(title, "")
    return {name.strip(" *") for names in ENTRY.findall(section) for name in names.split(",")}


def parameters(thing):
    if inspect.isclass(thing) and issubclass(thing, BaseException | enum.Enum):
        return set()
    names = inspect.signature(thing).parameters
    return {name for name in names if name != "self" and not name.startswith("_")}


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_name_describes_its_parameters_and_no_others(name):
    thing = PUBLIC[name]
    text = inspect.cleandoc(thing.__doc__ or "")  # its own, not a base class's
    assert text
    assert not text.startswith(f"{thing.__name__}(")  # what a dataclass without one is given
    # A result is not built by hand, so its fields are described as attributes.
    described = entries(text, "Parameters") or entries(text, "Attributes") & parameters(thing)
    assert described == parameters(thing)

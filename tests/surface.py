"""The public surface as plain data, so that a release's can be held against today's."""

import dataclasses
import importlib
import inspect

import click

from cachelaw.cli import main


def parameters(function):
    """Each parameter as `name kind [default]`. Only a plain default is written out."""
    try:
        listed = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return None
    former = {new: old for old, new in getattr(function, "__former_names__", {}).items()}
    return [
        f"{former.get(each.name, each.name)} {each.kind.name}{_default(each)}" for each in listed
    ]


def _default(parameter):
    if parameter.default is parameter.empty:
        return ""
    plain = isinstance(parameter.default, int | float | str | None)
    return f" {parameter.default!r}" if plain else " ..."


def members(kind):
    """The public attributes that this project gives a class, with each method's parameters."""
    ours = [base for base in kind.__mro__ if base.__module__.startswith("cachelaw")]
    names = {name for base in ours for name in vars(base) if not name.startswith("_")}
    if dataclasses.is_dataclass(kind):
        names |= {field.name for field in dataclasses.fields(kind)}
    found = {name: getattr(kind, name, None) for name in sorted(names)}
    return {
        name: parameters(value) if inspect.isroutine(value) else None
        for name, value in found.items()
    }


def describe(value):
    """A name's call under "", and the members of a class under their names."""
    if inspect.isclass(value):
        return {"": parameters(value), **members(value)}
    return {"": parameters(value) if inspect.isroutine(value) else None}


def lookup(path):
    module, name = path.split(":")
    return getattr(importlib.import_module(module), name)


def flags(command=main, path="cachelaw"):
    """For each command, its options and their choices."""
    context = click.Context(command)
    own = [
        " ".join(filter(None, (flag, choice)))
        for each in command.params
        for flag in (*each.opts, *each.secondary_opts)
        if isinstance(each, click.Option)
        for choice in map(str, getattr(each.type, "choices", [""]))
    ]
    found = {path: own}
    for name in command.list_commands(context) if isinstance(command, click.Group) else ():
        found |= flags(command.get_command(context, name), f"{path} {name}")
    return found

"""A radix tree of cached pages, with what its eviction policies remember.

A page is named by the whole prefix that it ends. A node is a run of pages that was entered
together and has not been split since. Eviction takes whole nodes, and only leaves.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from cachelaw_spec.copying import replace
from cachelaw_spec.frozen import FrozenMap
from cachelaw_spec.kv import Prompt


@dataclass(frozen=True)
class Page:
    block: int
    parent: Prompt | None
    created: int
    used: int = 0
    hits: int = 0
    """How many requests have entered it, a preempted one again after each resumption."""
    priority: int = 0
    ends_node: bool = False


Rank = Callable[[Page], tuple[int, ...]]
"""A policy: of the leaves that nobody holds, the one with the lowest rank goes first."""


@dataclass(frozen=True)
class Tree:
    pages: FrozenMap[Prompt, Page] = field(default_factory=FrozenMap)
    clock: int = 0


def match(tree: Tree, path: list[Prompt]) -> tuple[Tree, tuple[int, ...]]:
    """The blocks of the cached start of a path, which counts as used.

    If that ends inside a node, the node is split there, and its tail counts as used just before.
    """
    found = [prefix for prefix in path if prefix in tree.pages]
    changed = {prefix: replace(tree.pages[prefix], used=tree.clock + 2) for prefix in found}
    if found and not tree.pages[tail := found[-1]].ends_node:
        changed[tail] = replace(changed[tail], ends_node=True)
        child_of = {page.parent: prefix for prefix, page in tree.pages.items()}
        while not tree.pages[tail].ends_node:
            tail = child_of[tail]
        changed[tail] = replace(tree.pages[tail], used=tree.clock + 1)
    blocks = tuple(tree.pages[prefix].block for prefix in found)
    return Tree(tree.pages.updated(changed), tree.clock + 2), blocks


def insert(
    tree: Tree, path: list[Prompt], table: tuple[int, ...], priority: int, counted: int
) -> Tree:
    """Enter a request's pages, unless they are there. Its first `counted` have had their hit."""
    tree, _ = match(tree, path)
    pages = {}
    for index, prefix in enumerate(path):
        parent, last = path[index - 1] if index else None, index == len(path) - 1
        new = Page(table[index], parent, tree.clock, tree.clock, 0, priority, ends_node=last)
        page = tree.pages.get(prefix, new)
        hits = page.hits + (index >= counted)
        pages[prefix] = replace(page, hits=hits, priority=max(page.priority, priority))
    return replace(tree, pages=tree.pages.updated(pages))


def evict(tree: Tree, rank: Rank, held: Collection[int]) -> tuple[Tree, tuple[int, ...]]:
    """Remove the next victim, and return its blocks in order: none if all that is left is held."""
    parents = {page.parent for page in tree.pages.values()}
    leaves = [p for p, page in tree.pages.items() if p not in parents and page.block not in held]
    if not leaves:
        return tree, ()
    node = [min(leaves, key=lambda prefix: rank(tree.pages[prefix]))]
    while (parent := tree.pages[node[0]].parent) and not tree.pages[parent].ends_node:
        node.insert(0, parent)
    blocks = tuple(tree.pages[prefix].block for prefix in node)
    return replace(tree, pages=tree.pages.without(node)), blocks

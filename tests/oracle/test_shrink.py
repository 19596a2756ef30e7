"""The shrinker alone, on a cache that raises at an operation of the test's choice."""

from cachelaw_oracle.core.checker import begin, perform
from cachelaw_oracle.search.shrink import shrink
from cachelaw_spec.encoder import Admit, Arrive, Config, EndStep, Item
from caches.wrong_encoder import Plain, adapter_for
from support import subject_of


def shrunk(is_fatal, *operations, **limits):
    class Fragile(Plain):
        def arrive(self, operation):
            if is_fatal(operation):
                raise RuntimeError
            return super().arrive(operation)

    subject = subject_of(adapter_for(Fragile))
    [finding] = perform(subject, begin(subject, Config(40)), operations).findings.values()
    return shrink(subject, finding, **limits).history


def test_steps_and_numbers_go_down_to_what_the_fault_needs():
    before = Arrive("r", (Item("a"),)), Admit("r"), EndStep()
    fatal = Arrive("s", (Item("b", 2), Item("c", 30)))
    history = shrunk(lambda o: any(item.size > 6 for item in o.items), *before, fatal)
    [arrival] = history.operations
    assert [item.size for item in arrival.items] == [7]
    assert history.config.capacity_embeds <= 7


def test_a_tuple_is_cut_short_where_no_single_item_can_go():
    history = shrunk(lambda o: len(o.items) % 2, Arrive("r", tuple(map(Item, "abcde"))))
    assert [len(arrival.items) for arrival in history.operations] == [1]


def test_it_keeps_the_best_so_far_when_its_steps_are_spent():
    arrivals = [Arrive(name, (Item(name),)) for name in "abcdefgh"]
    lengths = [
        len(shrunk(lambda o: o.request == "h", *arrivals, steps=steps).steps) for steps in (1, 100)
    ]
    assert lengths == [4, 1]

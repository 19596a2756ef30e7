"""What the contract does not reach in our mirrored pair: its edges, threads and policies."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from random import Random
from threading import Lock

import pytest

from cachelaw.engines.reference.media import ADAPTERS, MirroredMedia
from cachelaw_impl.media import MissingPayloadError, Parcel, Processed, Receiver, Sender
from cachelaw_impl.policy import Arc, S3Fifo
from cachelaw_oracle import search
from support import subject_of


def process(keys):
    return [Processed(key.upper(), 1, f"notes on {key}") for key in keys]


def through(sender, receiver, keys):
    shipment = sender.send(list(keys), process)
    payloads = receiver.receive(Parcel(*json.loads(json.dumps(shipment.parcel))))
    sender.delivered(shipment)
    assert payloads == list(keys.upper())
    return "".join(shipment.parcel.payloads)


@pytest.mark.parametrize("policy", [Arc, S3Fifo])
def test_the_laws_hold_under_another_policy(policy):
    def open_pair(config):
        pair = MirroredMedia(config)
        pair.sender = Sender(config.capacity, policy)
        return pair

    adapter = replace(ADAPTERS[0], open=open_pair, profile=None)
    assert search(subject_of(adapter), effort="quick").findings == {}


@pytest.mark.parametrize(
    ("processor", "error", "message"),
    [
        (lambda keys: 1 / 0, ZeroDivisionError, "division"),
        (lambda keys: [], ValueError, "0 items for 1 keys"),
        (lambda keys: [("B", 1)], TypeError, "a Processed for 'b'"),
        (lambda keys: [Processed("B", 0)], ValueError, "the size of 'b'"),
    ],
)
def test_a_failing_processor_leaves_nothing_pinned(processor, error, message):
    sender, receiver = Sender(1), Receiver()
    through(sender, receiver, "a")
    with pytest.raises(error, match=message):
        sender.send(["a", "b"], processor)
    assert [through(sender, receiver, keys) for keys in "acc"] == ["", "c", ""]


@pytest.mark.parametrize("keys", ["ab", [1]])
def test_keys_are_a_list_of_strings(keys):
    with pytest.raises(TypeError, match="a list of strings"):
        Sender(1).send(keys, process)


def test_a_shipment_is_settled_once():
    sender = Sender(1)
    sender.cancel(shipment := sender.send(["a"], process))
    with pytest.raises(ValueError, match="settled already"):
        sender.delivered(shipment)
    assert sender.used == 0


def test_a_caller_may_use_a_shipment_up_before_settling_it():
    sender, receiver = Sender(1), Receiver()
    receiver.receive((shipment := sender.send(["a"], process)).parcel)
    shipment.notes.pop()
    shipment.parcel.payloads.clear()
    sender.delivered(shipment)
    assert [through(sender, receiver, keys) for keys in "abb"] == ["", "b", ""]


def test_a_parcel_that_was_cancelled_after_it_arrived_is_dropped():
    sender, receiver = Sender(1), Receiver()
    receiver.receive((shipment := sender.send(["a"], process)).parcel)
    sender.cancel(shipment)
    through(sender, receiver, "b")
    assert list(receiver) == ["b"]


def test_what_is_processed_across_a_reset_is_not_kept():
    sender, receiver = Sender(1), Receiver()
    shipment = sender.send(["a"], lambda keys: sender.reset() or process(keys))
    assert receiver.receive(shipment.parcel) == ["A"]
    sender.delivered(shipment)
    assert through(sender, receiver, "a") == "a"


def test_a_new_receiver_says_what_it_lacks_and_a_reset_mends_that():
    sender, receiver = Sender(2), Receiver()
    through(sender, Receiver(), "a")
    shipment = sender.send(["b", "a", "a"], process)
    with pytest.raises(MissingPayloadError, match="lacks") as caught:
        receiver.receive(shipment.parcel)
    assert (caught.value.keys, list(receiver)) == (["a"], [])
    sender.cancel(shipment)
    sender.reset()
    assert through(sender, receiver, "baa") == "ba"


def test_two_requests_that_process_one_item_at_once_share_its_room():
    sender, receiver = Sender(2), Receiver()
    shipment = sender.send(["a"], lambda keys: through(sender, receiver, "a") and process(keys))
    receiver.receive(shipment.parcel)
    sender.delivered(shipment)
    assert (sender.used, list(receiver)) == (1, ["a"])


def test_threads_share_a_sender():
    sender, receiver, one_at_a_time = Sender(3), Receiver(), Lock()

    def front_end(seed):
        random = Random(seed)
        for _ in range(500):
            keys = random.choices("abcde", k=2)
            shipment = sender.send(keys, process)
            with one_at_a_time:
                assert receiver.receive(shipment.parcel) == [key.upper() for key in keys]
                assert len(list(receiver)) <= 3
            sender.delivered(shipment)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(front_end, range(4)))
    assert sender.used == 3

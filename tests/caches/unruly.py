"""Adapters for the tests of the command line: engines and adapters that misbehave."""

import os
import signal
import sys
import time
from dataclasses import replace
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

from cachelaw import Adapter
from caches import toy, wrong_policy, wrong_prefix
from caches.wrong_policy import IsReallyFifo, ListLru


class Engine:
    """Not the adapter's class, so what it raises is a finding."""

    def logged(method):
        return lambda *arguments, **options: method(*arguments, **options)

    @logged
    def fail(self):
        raise KeyError("[bold]engine\x1b[31m trouble")


class HangsOnRemoveAndIsFifo(IsReallyFifo):
    def remove(self, op):
        if self.capacity == 8 and len(self.keys) > 2:
            time.sleep(1000)
        return super().remove(op)


class Crashes(ListLru):
    def evict(self, op):
        if len(self.keys) == 8:
            os.kill(os.getpid(), signal.SIGKILL)
        return super().evict(op)


class CrashesOnce(ListLru):
    def evict(self, op):
        if not Path("crashed").exists():
            Path("crashed").touch()
            os._exit(7)
        return super().evict(op)


class Spins(ListLru):
    def access(self, op):
        Path(f"pids {os.getpid()} {os.getppid()}").touch()
        time.sleep(60)


class RaisesAndChatters(ListLru):
    def remove(self, op):
        print('{"reply": "opened"}', flush=True)
        return Engine().fail()


class CallsAChangedApi(ListLru):
    def evict(self, op):
        return Engine().fail(gone=True)


class IsFifoAndErrsLate(IsReallyFifo):
    def evict(self, op):
        if len(self.keys) == 6:
            raise NameError("a slip in a rare branch")
        return super().evict(op)


class LacksACall(ListLru):
    evict = None


class ReturnsNothing(ListLru):
    def access(self, op):
        pass


class ReturnsAWrongType(ListLru):
    def access(self, op):
        return replace(super().access(op), hit="yes")


class HangsOnReset(toy.Toy):
    def reset(self):
        if self.num_blocks == 8 and not self.busy():
            time.sleep(1000)
        return super().reset()


class TwoFaults(wrong_prefix.LoraKeyedByName, wrong_prefix.MediaOffsetIgnored):
    profile = None


class LoraFaultOnly(wrong_prefix.LoraKeyedByName):
    profile = None


class Fixed(toy.Toy):
    profile = None


lru = wrong_policy.adapter_for(ListLru)
hangs = wrong_policy.adapter_for(HangsOnRemoveAndIsFifo)
crashes = wrong_policy.adapter_for(Crashes)
crashes_once = wrong_policy.adapter_for(CrashesOnce)
spins = [replace(wrong_policy.adapter_for(Spins), subject=name) for name in "ab"]
errs_late = wrong_policy.adapter_for(IsFifoAndErrsLate)
raises = wrong_policy.adapter_for(RaisesAndChatters)
changed_api = wrong_policy.adapter_for(CallsAChangedApi)
lacks_a_call = wrong_policy.adapter_for(LacksACall)
returns_nothing = wrong_policy.adapter_for(ReturnsNothing)
wrong_type = wrong_policy.adapter_for(ReturnsAWrongType)
cannot_open = Adapter("policy", lambda config: ListLru())
twice = [raises, crashes]
hangs_on_reset = toy.adapter_for(HangsOnReset)
two_faults = toy.adapter_for(TwoFaults)
lora_fault = toy.adapter_for(LoraFaultOnly)
lora_fault_later = toy.adapter_for(LoraFaultOnly, version="2.0")
fixed = toy.adapter_for(Fixed)
several = [
    replace(adapter, subject=name, engine="toy", version="1.0")
    for name, adapter in {
        "lru": lru,
        "raises": raises,
        "raises too": raises,
        "changed": changed_api,
        "fixed": fixed,
    }.items()
]

"""Generated traffic for judging eviction. Each workload is a list of prompts, in order of arrival.

A prompt is a tuple of pieces, each a token and how often it is repeated, so a list stays small.
"""

import random
from itertools import accumulate, count

import numpy as np


class Traffic:
    """Sessions of several kinds, which arrive at random within a span of seconds."""

    def __init__(self, seed):
        self.rng, self.tokens, self.arrivals = random.Random(seed), count(), []

    def piece(self, median, spread=0.8):
        length = median * self.rng.lognormvariate(0, spread)
        return next(self.tokens), max(1, min(int(length), 60_000))

    def sessions(self, number, span, stems, first, more, turns, pause):
        """Each turn repeats the last prompt with `more` after it. Lengths and pauses are medians,
        and `turns` is a mean. Sessions differ in how long they go on, and in their pace."""
        rng = self.rng
        for _ in range(number):
            time, prompt = rng.uniform(*span), (rng.choice(stems), self.piece(first))
            stops, pace = 1 / (1 + rng.expovariate(1 / (turns - 1))), rng.lognormvariate(0, 0.5)
            while time < span[1]:
                self.arrivals.append((time, prompt))
                if rng.random() < stops:
                    break
                if sum(length for _, length in prompt) > 50_000:  # The context is summarised.
                    prompt = (*prompt[:2], self.piece(1500))
                prompt += (self.piece(more, 1.0),)
                time += pause * pace * rng.lognormvariate(0, 1.0)

    def chats(self, number, span):
        self.sessions(number, span, [self.piece(300) for _ in range(3)], 2500, 500, 3, 40)

    def agents(self, number, span):
        stems = [self.piece(4000, 0.4) for _ in range(4)]  # Instructions and tools.
        self.sessions(number, span, stems, 700, 700, 16, 8)

    def questions(self, number, span):
        stem, texts = self.piece(200), [self.piece(8000) for _ in range(1500)]
        zipf = list(accumulate(rank**-0.9 for rank in range(1, len(texts) + 1)))
        for text in self.rng.choices(texts, cum_weights=zipf, k=number):
            self.arrivals.append((self.rng.uniform(*span), (stem, text, self.piece(150))))

    def one_offs(self, number, span):
        self.arrivals += [
            (self.rng.uniform(*span), (self.piece(25_000, 0.4),)) for _ in range(number)
        ]

    def prompts(self):
        return [prompt for _, prompt in sorted(self.arrivals)]


def agent_loops(seed):
    """Long loops of tool calls, behind a few large system prompts."""
    (traffic := Traffic(seed)).agents(450, (0, 900))
    return traffic.prompts()


def shared_documents(seed):
    """Documents of very unequal popularity, each time with a question that never comes again."""
    (traffic := Traffic(seed)).questions(6000, (0, 1200))
    return traffic.prompts()


def bursts(seed):
    """Chats, and twice a minute's flood of long prompts that never come again."""
    (traffic := Traffic(seed)).chats(2000, (0, 1200))
    traffic.one_offs(400, (400, 460))
    traffic.one_offs(400, (850, 910))
    return traffic.prompts()


def change_halfway(seed):
    """Documents, whose endings are worthless, and then agents, whose endings all come back."""
    (traffic := Traffic(seed)).questions(3000, (0, 600))
    traffic.agents(270, (600, 1200))
    return traffic.prompts()


WORKLOADS = (agent_loops, shared_documents, bursts, change_halfway)


def tokens_of(prompt):
    tokens, lengths = zip(*prompt, strict=True)
    return np.repeat(np.array(tokens, np.int32), lengths)

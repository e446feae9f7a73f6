"""Toy languages that a small network learns in seconds."""

import itertools
import random

COLOURS = {"red": "빨간", "blue": "파란", "green": "초록", "black": "검은", "white": "하얀"}
ANIMALS = {"dog": "개", "cat": "고양이", "horse": "말", "bird": "새", "Kim": "김", "fox": "여우"}
VERBS = {"sees": "본다", "follows": "따른다", "likes": "좋아한다"}
SOUNDS = {"dog": "barks", "cat": "purrs", "horse": "neighs", "bird": "sings", "cow": "moos"}
PLACES = ("farm", "hill", "road", "field", "barn", "river", "gate", "yard")
TIMES = ("today", "again", "often", "now", "sometimes", "loudly")


def pairs(count=700, seed=0):
    """English and a made-up Korean, with the verb last, so that words must change places."""
    every = list(itertools.product(COLOURS, ANIMALS, VERBS, COLOURS, ANIMALS, ".!"))
    return [
        (
            f"The {a} {b} {verb} the {c} {d}{mark}",
            f"{COLOURS[a]} {ANIMALS[b]} {COLOURS[c]} {ANIMALS[d]} {VERBS[verb]}{mark}",
        )
        for a, b, verb, c, d, mark in random.Random(seed).sample(every, count)
    ]


def new_pairs():
    """Pairs whose words are in none of `pairs()`."""
    known = {source[:-1] for source, _ in pairs()}
    return [pair for pair in pairs(40, seed=1) if pair[0][:-1] not in known]


def noises(count=600, seed=0):
    """The sound depends on the animal, which stands five words before it."""
    every = list(itertools.product(COLOURS, SOUNDS, PLACES, TIMES))
    return [
        f"The {colour} {animal} by the {place} {time} {SOUNDS[animal]}."
        for colour, animal, place, time in random.Random(seed).sample(every, count)
    ]


def chases(count=800, seed=0):
    """Texts, and who comes first in each. Which words occur says little about that."""
    every = itertools.product(itertools.permutations(SOUNDS, 2), PLACES, TIMES)
    drawn = random.Random(seed).sample(list(every), count)
    texts = [f"By the {place} the {a} chases a {b} {time}" for (a, b), place, time in drawn]
    return texts, [a for (a, _), _, _ in drawn]

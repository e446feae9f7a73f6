"""Recognising a short list of people's names, which has the shape of a list of cities or teams."""

import re
import unicodedata
from collections.abc import Sequence

# Common given names, without accents, less those that are also places, brands, months or words.
_GIVEN_NAMES = """
aaron adam ahmed ahmet aisha alan albert alberto alejandro alessandro alex alexander ali alice
alicia amanda amelia amir amit amy ana anders andrea andreas andrew andy angela anil anita ann anna
anne anthony antoine antonio arjun ashley barbara ben benjamin beth betty bob brenda brian bruno
camille carl carla carlos carmen carol caroline catherine charles chiara chloe chris christina
christine christopher claire clara claudia cynthia dan daniel daniela dave david deborah dennis
diana diane diego dmitri donald donna dorothy edward elena elizabeth ella ellen emily emma eric erik
ethan eva fatima felix fernando fiona francesca francesco francisco frank gabriel gary george
giovanni giulia giuseppe grace greg hannah hans harry hassan heather helen henry hiroshi hugo ian
igor ines ingrid irina isabel isabella ivan jack jacob james jane janet jason javier jean jeff
jeffrey jennifer jessica jim joao joe johan john jonas jonathan jorge jose joseph joshua juan julia
julie jurgen justin karen karl kate katherine kathleen kelly ken kenji kenneth kevin kimberly klaus
larry lars laura lauren lea lena leo liam linda lisa luca lucas lucia lucy luis lukas luke manuel
marc marco margaret maria marie mario mark markus marta martha martin mary matt matteo matthew
mehmet melissa mia michael michel michelle miguel mike mohamed mohammed monica muhammad nancy
natalia nathalie nathan nicholas nick nicolas nicole nina noah nora olga oliver olivia omar oscar
pablo pamela paolo patricia patrick paul paula pedro peter petra philip philippe pierre piotr priya
rachel rafael rahul raj ravi rebecca ricardo richard robert roberto ronald ruth ryan sabine sam
samantha samuel sandra sanjay sara sarah scott sean sebastian sergei sergio sharon simon sophia
sophie stefan stephanie stephen steve steven susan susanne sven tatiana teresa thomas tim timothy
tina tom tony tyler victor vikram vincent walter wei william wolfgang yuki yusuf zoe
александр алексей андрей анна дмитрий екатерина елена иван ирина мария михаил наталья ольга сергей
"""
_TITLES = "mr mrs ms miss dr prof herr frau mme mlle sr sra"
_KOREAN_NAME = re.compile(
    "[김이박최정강조윤장임한오서신권황안송류전홍고문양손배백허유남심노하곽성차주우구민진나][가-힣]{2}"
)
_CHINESE_NAME = re.compile(
    "[王李张張刘劉陈陳杨楊黄黃赵趙吴吳周徐孙孫马馬朱胡郭何林罗羅郑鄭梁谢宋唐][一-鿿]{1,2}"
)
_JAPANESE_NAME = re.compile(
    "(佐藤|鈴木|高橋|田中|伊藤|渡辺|山本|中村|小林|加藤|吉田|山田|佐々木|松本|井上|木村|斎藤|清水)"
    r" ?\w{0,3}"
)
_MIN_GIVEN_NAME_FRACTION = 1 / 3  # the list covers about half of the people in Europe and America
_MIN_SURNAME_FRACTION, _MIN_SURNAME_COUNT = 0.75, 4  # one word in six starts like a surname


def _remove_accents(text: str) -> str:
    return re.sub(r"[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text))


_KNOWN_NAMES = frozenset(_remove_accents(_GIVEN_NAMES).split())


def are_person_names(texts: Sequence[str]) -> bool:
    """Whether enough of the distinct `texts` have a title, a common given name or a surname."""
    known_count = sum(map(_has_known_name, texts))
    if known_count >= max(2, _MIN_GIVEN_NAME_FRACTION * len(texts)):
        return True
    names = [t for t in texts if _KOREAN_NAME.fullmatch(t) or _CHINESE_NAME.fullmatch(t)]
    has_common_suffix = 2 * len({name[-1] for name in names}) <= len(names) < 20  # as districts do
    min_count = max(_MIN_SURNAME_COUNT, _MIN_SURNAME_FRACTION * len(texts))
    return len(names) >= min_count and not has_common_suffix


def _has_known_name(text: str) -> bool:
    """Such as `Anna Berg`, `Berg, Anna`, `anna.berg` or `Dr. Berg`, but not `San Jose`."""
    words = re.findall(r"\w+", _remove_accents(text.rpartition(",")[2]).lower())
    has_title = len(words) > 1 and words[0] in _TITLES.split()
    is_known = 0 < len(words) <= 4 and (has_title or words[0] in _KNOWN_NAMES)
    return is_known or bool(_JAPANESE_NAME.fullmatch(text))

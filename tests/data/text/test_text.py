import gzip
import pickle

import numpy as np
import pandas as pd
import pytest

from heedful.data.text.corpus import Corpus, align_answers, read_lines, split_sentences
from heedful.data.text.sequences import Sequences, batch_by_length
from heedful.data.text.text_columns import extract_pairs, select_label_column, select_text_column
from heedful.data.text.text_tables import read_text_column, read_text_table
from heedful.data.text.tokens import SPECIAL, Vocabulary
from heedful.errors import DataError

PAIRS = [('"Run," he said.', '"Lauf", sagte er.'), ("Go.", "Geh; los, 007."), ("I see.", "Aha.")]
TYPED = "".join(f"{source}\t{target}\n" for source, target in PAIRS)
FRAME = pd.DataFrame(PAIRS, columns=["en", "de"])


def read_pairs(path, source=None, target=None):
    corpus = extract_pairs(read_text_table(path), source, target)
    return list(zip(corpus.texts, corpus.answers, strict=True))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.tsv", TYPED),
        ("a.txt", TYPED.replace("\n", "\r\n")),
        ("a.txt", TYPED.replace("\n", "\r")),
        ("a.tsv", "\ufeffEnglish\tGerman\n\n" + TYPED + "\t\n"),
        ("a.tsv", "My pairs\n\n" + TYPED),
        ("a.tsv", TYPED.replace("\n", "\tCC-BY, no. 5\n")),
        ("a.tsv.gz", gzip.compress(TYPED.encode())),
        ("a.tsv", FRAME.to_csv(sep="\t")),
        ("a.tsv", FRAME.to_csv(sep="\t", index=False, quoting=1)),
        ("a.csv", FRAME.to_csv(index=False)),
        ("a.csv", FRAME.to_csv(index=False, header=False)),
        ("a.csv", FRAME.to_csv(sep=";", index_label="id")),
        ("a.tsv", FRAME.to_csv(index=False)),
        ("a.jsonl", FRAME.to_json(orient="records", lines=True)),
    ],
    ids=range(14),
)
def test_pairs_as_people_save_them(write, name, content):
    assert read_pairs(write(content, name)) == PAIRS


@pytest.mark.parametrize("quoted", ['"Hi."', '"Unclosed', 'ends"', '""'])
def test_a_sentences_own_quotation_marks_are_kept(write, quoted):
    rows = [("A b.", "C d."), (quoted, "x"), ("y", 'z"'), ("Last one.", "Letzter.")]
    assert read_pairs(write("".join(f"{a}\t{b}\n" for a, b in rows), "a.tsv")) == rows


def test_a_word_list_has_no_header(write):
    assert len(read_pairs(write("dog\tHund\ncat\tKatze\ncow\tKuh\n", "a.tsv"))) == 3


@pytest.mark.parametrize(
    ("name", "content", "names", "rows"),
    [
        ("a.tsv", "The cat sat.\ten\nDie Katze.\tde\nA dog ran.\ten\n", "column_1", 3),
        ("a.tsv", "17\tseventeen\n4\tfour\n", "column_1", 2),
        ("a.tsv", "a\tb\n", "column_1", 1),
        ("a.csv", "no,What did you think of it?\n1,Fine.\n2,It was late.\n", "no", 2),
        ("a.csv", "product,department\n" + "saw,tools\npen,office\n" * 10, "product", 20),
        ("a.csv", "text,label\nOne.,a\nTwo.,b\nTotal,a\n", "text", 3),
    ],
)
def test_a_header_is_told_from_data(write, name, content, names, rows):
    table = read_text_table(write(content, name))
    assert (table.names[0], len(table.frame), table.notes) == (names, rows, [])


def test_a_doubtful_header_is_named_and_can_be_overruled(write):
    path = write("Good morning\tGuten Morgen\n" + TYPED, "a.tsv")
    assert "--no-header" in read_text_table(path).notes[0]
    assert len(read_text_table(path, header=False).frame) == 4


@pytest.mark.parametrize("name", ["text", "what was said"])
def test_one_column_with_separators_in_its_sentences(write, name):
    texts = ["I want my card", "where is it; tell me", "", 'Well, "now"', "Where is my money"]
    assert read_text_column(write(pd.DataFrame({name: texts}).to_csv(index=False))).texts == texts


def test_a_cell_can_be_a_long_document(write):
    texts = ["A line.\n" * 20_000 + "End.", "Short."]
    assert (
        read_text_column(write(pd.DataFrame({"document": texts}).to_csv(index=False))).texts
        == texts
    )


def test_a_column_of_sources_is_not_the_text(write):
    assert (
        read_text_column(write("source,headline\nAP,The river rose again.\n")).texts[0][:3] == "The"
    )


def test_sentences():
    parts = ["Dr. J. Lee paid 3.5 euros, e.g. for tea.", "Why?", "我不知道。", "好"]
    assert split_sentences(f"{parts[0]}  {parts[1]} {parts[2]}{parts[3]}") == parts


def test_usual_names_settle_the_direction():
    assert read_pairs(FRAME.set_axis(["target", "source"], axis=1))[0] == PAIRS[0][::-1]


def test_only_case_and_punctuation_make_texts_the_same():
    assert (
        len(
            set(
                Corpus.from_texts(
                    ["दिल", "दाल", "12+3", "12-3", "1.5", "15", "C++", "C#"]
                ).hash_texts()
            )
        )
        == 8
    )
    assert len(set(Corpus.from_texts(['"Go, now!"', "go  now", "Go now ."]).hash_texts())) == 1


def test_naming_one_column_turns_the_pairs_round():
    assert read_pairs(FRAME, source="DE") == [pair[::-1] for pair in PAIRS]


def test_a_stray_tab_is_named_by_line(write):
    with pytest.raises(DataError, match="line 4 has 3 cells"):
        read_pairs(write(TYPED + "One\ttwo.\tEins zwei.\n", "a.tsv"))


@pytest.mark.parametrize("inside", ["\r", "\u2028", "\x85", "\x0c"])
def test_only_a_line_feed_ends_a_line(write, inside):
    assert read_lines(write(f"a{inside}b\r\n\nc", "a.txt")).texts == [f"a{inside}b", "", "c"]


def test_unequal_files_give_both_counts():
    with pytest.raises(DataError, match=r"a\.txt has 3 lines and b\.txt has 2, so line 3 has no"):
        align_answers(Corpus.from_texts(["a", "b", "c"], "a.txt"), ["x", "y"], "b.txt")


@pytest.mark.parametrize("content", ["", "\n \n"])
def test_an_empty_file(write, content):
    with pytest.raises(DataError, match=r"is empty.*line 1"):
        read_lines(write(content, "a.txt"))


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        ("id,queue,note\n1,a,Please help me.\n2,b,Where is it?\n3,a,Thanks.\n", ("note", "queue")),
        ("ham\tSee you there\nspam\tWin a prize now\nham\tOk\n", ("column_2", "column_1")),
    ],
)
def test_the_columns_of_labelled_text_are_found(write, content, columns):
    table = read_text_table(write(content))
    text = select_text_column(table, None, None)
    assert (text, select_label_column(table, None, text), len(table.frame)) == (*columns, 3)


@pytest.mark.parametrize("subwords", [True, False])
def test_tokens_give_the_text_back_and_are_readable(subwords):
    texts = ["Hello,  World!\n", "안녕하세요 👩\u200d🔬 ▁x\t[END] [MASK]"] * 3
    vocabulary = pickle.loads(pickle.dumps(Vocabulary.train_bpe(texts, subwords=subwords)))
    encoded = vocabulary.encode(texts)
    assert [vocabulary.decode(encoded[row]) for row in range(6)] == texts
    assert "".join(vocabulary.decode_each_token(encoded[1])) == texts[1]
    assert encoded.tokens.min() >= len(SPECIAL)
    assert (encoded.lengths[0] < len(texts[0])) == subwords


def test_curly_marks_are_read_as_the_plain_ones_that_were_learned():
    vocabulary = Vocabulary.train_bpe(['"It\'s"'])
    assert vocabulary.decode(vocabulary.encode(["\u201cIt\u2019s\u201d"])[0]) == '"It\'s"'


def test_unknown_characters_are_named():
    (note,) = Vocabulary.train_bpe(["abc"]).describe_unknown_characters(
        Corpus.from_texts(["cab", "a한"])
    )
    assert "line 2: the model cannot read '한'" in note


def test_windows_lose_no_token():
    windows, owners = Sequences.from_rows([range(7), [], [7]]).split_into_windows(3)
    assert [windows[row] for row in range(4)] == [[0, 1], [2, 3], [4, 5, 6], [7]]
    assert owners.tolist() == [0, 0, 0, 2]


def test_batches_hold_each_row_once_and_little_padding():
    generator = np.random.default_rng(0)
    lengths = generator.integers(1, 40, 2000)
    batches = batch_by_length([lengths], 500, generator)
    assert sorted(np.concatenate(batches)) == list(range(2000))
    assert sum(len(rows) * lengths[rows].max() for rows in batches) < 1.03 * lengths.sum()


def test_a_column_with_a_name_and_no_cells(write):
    table = read_text_table(write("file,note\na.png,\nb.png,\n"))
    assert table.frame.iloc[-1].tolist() == ["b.png", ""]

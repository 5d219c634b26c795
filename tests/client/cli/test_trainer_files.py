"""A file as people save it trains as a clean one does, and a broken one is named with its line."""

import csv
import gzip
import io

import pytest
from support.trainer import gradserve, predict, reviews, train

ROWS = reviews()
HEADER = ("text", "label")
QUICK = ("--passes", 3, "--batch", 8)
LIBSVM = "".join(f"{i % 2} 1:{i % 2 + i / 100} {2 + i % 5}:1 9:0.5\n" for i in range(60))


def table(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows(rows)
    return text.getvalue()


CLEAN = table([HEADER, *ROWS])


def save(directory, content, name="rows"):
    (directory / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return directory / name


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    directory = tmp_path_factory.mktemp("clean")
    model = directory / "model"
    report = train(save(directory, CLEAN), *QUICK, "--model", model)
    assert report["test_accuracy"] == 1
    return report, model


def stray_quote(index, text):
    """Opens a quote in one row, and closes it in the next."""
    text = text.replace('"', "")
    return f'{text}"' if index % 2 else f'"{text}'


TEXT_FORMS = {
    "windows": ("\ufeff" + CLEAN.replace("\n", "\r\n"),),
    "old mac": (CLEAN.replace("\n", "\r"),),
    "no last newline": (CLEAN[:-1],),
    "gzip": (gzip.compress(CLEAN.encode()),),
    "semicolons": (table([HEADER, *ROWS], delimiter=";"),),
    "sep line": ("sep=|\n" + table([HEADER, *ROWS], delimiter="|"),),
    "tabs": (table([HEADER, *ROWS], delimiter="\t"),),
    "stray quotes": (
        "".join(f"{stray_quote(i, t)}\t{label}\n" for i, (t, label) in enumerate(ROWS)),
    ),
    "a line break in a middle cell": (
        table(
            [
                ("id", *HEADER),
                *(
                    (i, t.replace(";", ",").replace(" ", "\n", 1), y)
                    for i, (t, y) in enumerate(ROWS)
                ),
            ],
            delimiter=";",
        ),
    ),
    "all quoted": (table([HEADER, *ROWS], quoting=csv.QUOTE_ALL),),
    "line breaks": (table([HEADER, *((text.replace(" ", "\n"), label) for text, label in ROWS)]),),
    "upper case": (CLEAN.upper(),),
    "mixed case": (CLEAN.replace("good\n", "Good\n", 9),),
    "decomposed": (CLEAN.replace("ö", "o\u0308", 5),),
    "titles": ("Reviews,\nby month, 2020\n,\n" + CLEAN,),
    "empty rows": (CLEAN.replace("\n", "\n\n,\n"),),
    "padded": (table([("", f" {text} ", f" {label} ", "") for text, label in [HEADER, *ROWS]]),),
    "no header": (table(ROWS),),
    "label first": (table([row[::-1] for row in ROWS]),),
    "other names": (table([("Kritik", "Urteil"), *ROWS]),),
    "joined": (table([HEADER, *ROWS[:50], HEADER, *ROWS[50:]]),),
    "joined with marks": (
        "\ufeff" + table([HEADER, *ROWS[:50]]) + "\ufeff" + table([HEADER, *ROWS[50:]]),
    ),
    "tabs and breaks inside": (
        table(
            [
                HEADER,
                *((t.replace(" ", "\t\t", 1).replace(" ", "\n", 1), label) for t, label in ROWS),
            ],
            delimiter="\t",
        ),
    ),
    "index column": (table([("", *HEADER), *((i, *row) for i, row in enumerate(ROWS))]),),
    "named": (
        table([("a", "My_Text", "c"), *((0, *row) for row in ROWS)]),
        "--text",
        "my text",
        "--label",
        "C",
    ),
    "numbered": (table([(0, *row) for row in ROWS]), "--text", 2, "--label", 3),
    "utf-16": (CLEAN.encode("utf-16"), "--encoding", "utf-16"),
    "windows-1252": (CLEAN.encode("cp1252"), "--encoding", "windows-1252"),
}


@pytest.mark.parametrize("form", TEXT_FORMS.values(), ids=TEXT_FORMS)
def test_text_in_any_form_gives_the_same_result(tmp_path, clean, form):
    file = save(tmp_path, form[0])
    assert train(file, *QUICK, *form[1:]) == clean[0]
    assert predict(clean[1], file, *form[1:]) == [label for _, label in ROWS]


UNLABELLED = {
    "header": table([["Text"], *([text] for text, _ in ROWS)]),
    "id column": table([("id", "text"), *enumerate(text for text, _ in ROWS)]),
    "empty labels": table([HEADER, *((text, "") for text, _ in ROWS)]),
    "plain lines": "".join(f"{text}\n" for text, _ in ROWS),
    "plain lines with commas": "".join(f"{text.replace(',', '')}, so, so\n" for text, _ in ROWS),
}


@pytest.mark.parametrize("content", UNLABELLED.values(), ids=UNLABELLED)
def test_predict_needs_no_labels(tmp_path, clean, content):
    assert predict(clean[1], save(tmp_path, content)) == [label for _, label in ROWS]


def test_predict_gives_a_line_for_each_plain_line_and_each_quoted_text(tmp_path, clean):
    lines = predict(clean[1], save(tmp_path, '"so awful\n\nText\nsuperb, at 32"\n'))
    assert (len(lines), lines[0], lines[3]) == (4, "bad", "good")
    assert len(predict(clean[1], save(tmp_path, table([["text"], ["dull"], [""], ["great"]])))) == 3


def test_two_stray_quotes_do_not_swallow_the_rows_between_them(tmp_path):
    rows = [f"{'ab'[i % 2]},word{i % 2}\n" for i in range(40)]
    rows[5], rows[30] = 'b,"word1\n', 'a,word0"\n'
    assert train(save(tmp_path, "label,text\n" + "".join(rows)), "--holdout", 0)["train_rows"] == 40


def test_quoted_line_breaks_may_straddle_the_pieces_of_a_large_file(tmp_path):
    rows = [HEADER, *(("x\r\n" * 400 + text, label) for text, label in ROWS * 25)]
    large = train(save(tmp_path, table(rows, lineterminator="\r\n")), *QUICK)
    small = [HEADER, *(("x x " + text, label) for text, label in ROWS * 25)]
    assert large == train(save(tmp_path, table(small)), *QUICK)
    broken = gradserve(
        "train", save(tmp_path, table([*rows, ("a", "b", "c")], lineterminator="\r\n"))
    )
    assert f"rows:{401 * 3000 + 2}: " in broken.stderr


def test_words_need_no_spaces_and_their_order_counts(tmp_path):
    rows = [("我很喜欢", "a"), ("真讨厌", "b"), ("dog bites man", "a"), ("man bites dog", "b")]
    train(save(tmp_path, table([HEADER, *rows])), "--holdout", 0, "--model", tmp_path / "model")
    new = save(tmp_path, "喜欢吗\n讨厌吗\nDog bites.\nMan bites!\n")
    assert predict(tmp_path / "model", new) == [*"abab"]


def test_a_decimal_comma_between_semicolons_is_a_number(tmp_path):
    rows = [HEADER, *((text, f"{i % 5}.5") for i, (text, _) in enumerate(ROWS))]
    pointed = train(save(tmp_path, table(rows)), *QUICK)
    assert pointed["task"] == "regression"
    assert train(save(tmp_path, table(rows, delimiter=";").replace(".", ",")), *QUICK) == pointed


LIBSVM_FORMS = {
    "windows": "\ufeff" + LIBSVM.replace("\n", " \r\n"),
    "gzip": gzip.compress(LIBSVM[:99].encode()) + gzip.compress(LIBSVM[99:].encode()),
    "comments": "# made by hand\n\n" + LIBSVM.replace("\n", " # a, b\n\n"),
    "tabs": LIBSVM.replace(" ", "\t "),
    "qid": LIBSVM.replace(" 1:", " qid:4 1:"),
    "unsorted and repeated": LIBSVM.replace(" 1:", " 9:0.25 1:").replace("9:0.5", "9:+2.5E-1"),
    "zeros": LIBSVM.replace("\n", " 12:0\n"),
    "spelled labels": LIBSVM.replace("\n1 ", "\n+1.0 ", 9),
}


@pytest.mark.parametrize("content", LIBSVM_FORMS.values(), ids=LIBSVM_FORMS)
def test_libsvm_in_any_form_gives_the_same_result(tmp_path, content):
    assert train(save(tmp_path, content), *QUICK) == train(save(tmp_path, LIBSVM), *QUICK)


def test_a_pipe_is_a_file(tmp_path):
    assert train("/dev/stdin", *QUICK, input=LIBSVM, stdin=None) == train(
        save(tmp_path, LIBSVM), *QUICK
    )


BROKEN = [
    (LIBSVM + "yes 1:1\n", 'rows:61: the label "yes" is not a number'),
    (LIBSVM + "1,2 1:1\n", 'rows:61: the label "1,2" has a comma'),
    (LIBSVM + "1:1 2:1\n", "rows:61: the row has no label"),
    (LIBSVM + "1 1:nan\n", 'rows:61: the value in "1:nan" is not a number'),
    (LIBSVM + "1 1:0,5\n", "write decimals with a point"),
    (LIBSVM + "1 -3:1\n", 'rows:61: cannot read "-3:1"'),
    (LIBSVM + "1 3:1 4", 'rows:61: cannot read "4"'),
    (gzip.compress(LIBSVM.encode())[:-20], "rows: the gzip data is damaged or cut short"),
    (CLEAN + "one, two,good\n", "rows:122: the row has 3 fields; expected 2"),
    (CLEAN + '"never closed\n', "rows:122: the row has 1 field; expected 2"),
    (CLEAN + "some text,\n", "rows:122: the row has no label"),
    (CLEAN.encode("utf-16"), "rows:1: there is a NUL byte, so this is not UTF-8 text"),
    (b"text,label\nfine,a\nsch\xf6n,b\n", "rows:3: this is not UTF-8 text"),
    ("a,b,c\n1,2,3\n", 'name them with --label and --text, or number them from 1 (line 1 has "a"'),
    ("text,class,topic\nx,y,z\n", "name them with --label"),
    ("text,label\na,1.5\nb,2\nc,3\nd,n/a\n", 'rows:5: the label "n/a" is not a plain number'),
    ("text,label\na,x\nb,x\n", 'every row has the label "x"'),
    (CLEAN + "Total,120\n", 'rows:122: no other row has the label "120"'),
    ("text,label\n,a\n...,b\n", "no row has a feature or a word"),
    ("what a very long text this is\tNaN\na\t0\nb\t1\n", 'rows:1: the label "NaN" is not a plain'),
    (table([("id", "text"), *enumerate(text for text, _ in ROWS)]), "cannot tell which column"),
    ("x,y\n1.5,2\n2.5,4\n3.5,2\n", "cannot tell which column is which; name them"),
    ("just\nwords\n", "expected LIBSVM rows, or a label and a text"),
    ("text,label\n", "rows: there are no rows in it"),
    ("", "rows: there are no rows in it"),
]


@pytest.mark.parametrize(("content", "message"), BROKEN, ids=[message for _, message in BROKEN])
def test_a_broken_file_gets_one_line_with_the_cause(tmp_path, content, message):
    result = gradserve("train", save(tmp_path, content))
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert message in result.stderr


def test_a_test_file_that_spells_its_labels_otherwise_is_refused(tmp_path):
    test = save(tmp_path, LIBSVM.replace("\n0 ", "\n-1 "), "test")
    result = gradserve("train", save(tmp_path, LIBSVM), "--test", test)
    assert result.returncode == 2
    assert 'test:3: no training row has the label "-1"' in result.stderr


def test_a_lone_header_below_a_title_is_pointed_out(clean, tmp_path):
    result = gradserve("predict", clean[1], save(tmp_path, "Reviews\n\nText\ngreat film\n"))
    assert ":3: taken as a text; if it is the header" in result.stderr

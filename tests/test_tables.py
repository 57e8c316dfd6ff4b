import csv
import json

import pytest

from amortized_nmt.errors import UserError
from corpora import as_csv, lines_of, read, saved

PAIRS = [("Ja, gut.", "Yes, fine."), ('Er sagt "nein".', 'He says "no".'), ("Wo?", "Where?")]


def rows(pattern):
    return "".join(f"{pattern.format(n=n, de=de, en=en)}\n" for n, (de, en) in enumerate(PAIRS))


GERMAN_FIRST, ENGLISH_FIRST = rows("{de}\t{en}"), rows("{en}\t{de}")
READABLE = {
    "title": ("c.tsv", f"My corpus\n\nEN\tDE\n{ENGLISH_FIRST}", {}),
    "excel": ("c.csv", f"sep=;\n{as_csv(PAIRS, delimiter=';')};;\n;;\n", {}),
    "native names": ("c.csv", as_csv(PAIRS, ("id", "Englisch", "Deutsch")), {}),
    "worded titles": ("c.csv", as_csv(PAIRS, ("en_id", "English text ", "sentence_de")), {}),
    "regions": ("c.csv", as_csv(PAIRS, ("", "English (US)", "deu_Latn")), {}),
    "commas in a tsv": ("c.tsv", as_csv(PAIRS), {}),
    "tsv from pandas": ("c.tsv", as_csv(PAIRS, delimiter="\t"), {}),
    "tsv from R": ("c.txt", as_csv(PAIRS, delimiter="\t", quoting=csv.QUOTE_ALL), {}),
    "no header": ("c.tsv", GERMAN_FIRST, {}),
    "semicolons alone": (
        "c.csv",
        'Ja, gut.;Yes, fine.\n"Er sagt ""nein"".";"He says ""no""."\nWo?;Where?',
        {},
    ),
    "order in the name": ("c.eng-deu.txt", ENGLISH_FIRST, {}),
    "credits": ("c.tsv", rows("{de}\t{en}\tCC-BY 2.0 #{n} (a name)"), {}),
    "roles": ("c.tsv", f"target\tsource\n{ENGLISH_FIRST}", {}),
    "numbered": ("c.tsv", rows("{n}\t{en}\tother\t{de}"), {"columns": [4, 2]}),
    "numbered under a header": ("c.tsv", f"a\tb\n{ENGLISH_FIRST}", {"columns": [2, 1], "header": True}),
    "by title": ("c.csv", as_csv(PAIRS, ("de", "b", "a")), {"columns": ["A", "b"]}),
    "fast_align": ("c.de-en", rows("{de} ||| {en}"), {"separator": " ||| "}),
    "marks are text": ("c.csv", rows("{de};{en}"), {"quoted": False, "separator": ";"}),
}


@pytest.mark.parametrize("case", READABLE)
def test_tables_as_people_save_them(tmp_path, case):
    name, content, options = READABLE[case]
    assert read({"path": saved(tmp_path, name, content), **options}) == PAIRS


DOUBTFUL = {
    "other languages": ("c.tsv", f"fr\tit\n{GERMAN_FIRST}", {}, "line 1: found no columns for de and en"),
    "one language": ("c.tsv", f"de\tnotes\n{GERMAN_FIRST}", {}, "line 1: found no columns"),
    "twice": ("c.csv", as_csv(PAIRS, ("German", "en", "de")), {}, "'German' and 'de' could each be de"),
    "ids": ("c.csv", as_csv(PAIRS, ("de", "en", "text")), {}, "column 1 holds numbers"),
    "index": ("c.tsv", rows("{n}\t{de}"), {}, "column 1 holds numbers"),
    "three texts": ("c.tsv", rows("talk\t{de}\t{en}"), {}, "3 columns of text and no header"),
    "title": ("c.tsv", f"My corpus\t\n{GERMAN_FIRST}", {}, "line 1: .* may be a title"),
    "tatoeba": ("deu.txt", ENGLISH_FIRST, {}, "give the order of de and en"),
    "another pair": ("c.fr-en.tsv", GERMAN_FIRST, {}, "give the order of de and en"),
    "one side": ("c.de", "Ja, gut.\nNein, danke.\n", {}, "cannot tell what separates"),
    "two separators": ("c.csv", "a,b;c\nd,e;f\n", {}, "cannot tell what separates"),
    "separator in a sentence": ("c.csv", "de,en\nJa, gut,Yes\n", {}, "line 2: has 3 cells, not 2"),
    "decimal comma": ("c.csv", "en,de\nIt is 1.5,Es ist 1,5\n", {}, "line 2: has 3 cells, not 2"),
    "open quote": ("c.csv", 'de,en\n"Ja,Yes\nNein,No\n', {}, "line 2: a quoted cell is not closed"),
    "cell of two lines": ("c.tsv", 'de\ten\n"Ja\ngut"\tYes\n', {}, "line 2: may have cells in quotation"),
    "late quoting": ("c.tsv", "de\ten\n" + "Ja\tYes\n" * 300 + 'a\t"b ""c"""\n', {}, "line 302: may have"),
    "header or not": ("c.tsv", f"de\ten\n{GERMAN_FIRST}", {"columns": [1, 2]}, "may be a header"),
    "no such column": ("c.tsv", GERMAN_FIRST, {"columns": [1, 3]}, "there is no column 3"),
    "no such title": ("c.tsv", GERMAN_FIRST, {"columns": ["a", "b"]}, "found no columns for a and b"),
    "idle option": ("c.tsv", GERMAN_FIRST, {"translator": "A"}, "has no `translator`"),
    "codes": ("c.tsv", "deu\teng\tJa\tYes\ndeu\teng\tNein\tNo\n", {}, "columns 1 and 2 hold the codes"),
    "titled codes": (
        "c.csv",
        "source_lang,target_lang,source,target\nen,de,Yes,Ja\nen,de,No,Nein\n",
        {"header": True},
        "columns 1 and 2 hold the codes",
    ),
    "turned": ("c.tsv", f"de\ten\n{GERMAN_FIRST}en\tde\n{ENGLISH_FIRST}", {}, "line 5: is the header in"),
    "no pair": ("c.tsv", "lp\tsource\ttarget\nde-en\tJa\tYes\n\tWo\tWhere\n", {}, "line 3: has no pair"),
    "header alone": ("c.tsv", "de\ten\n", {}, "has no sentences"),
    "workbook": ("c.xlsx", "PK", {}, "Save it as TSV or CSV"),
}


@pytest.mark.parametrize("case", DOUBTFUL)
def test_a_doubt_is_named(tmp_path, case):
    name, content, options, message = DOUBTFUL[case]
    with pytest.raises(UserError, match=f"{name}.*{message}"):
        read({"path": saved(tmp_path, name, content), **options})


def test_what_is_assumed_or_skipped_is_said(tmp_path, caplog):
    read(saved(tmp_path, "c.tsv", GERMAN_FIRST))
    assert "'Ja, gut.' as de and 'Yes, fine.' as en" in caplog.text
    joined = saved(tmp_path, "c.tsv", "de\ten\na\tb\n\nde\ten\nc\nd\te\n")
    assert read(joined) == [("a", "b"), ("", ""), ("c", ""), ("d", "e")]
    assert "line 4, is skipped" in caplog.text
    assert "missing in 1 of its records, first on line 5" in caplog.text


def test_cells_are_split_before_they_are_normalised_or_joined(tmp_path):
    file = saved(tmp_path, "c.csv", 'el;en\nΤι\u037e;"What,\r\nnow?"\n')
    assert read(file, "el") == [("Τι;", "What, now?")]


def test_sentences_in_quotation_marks_keep_them(tmp_path):
    assert read(saved(tmp_path, "c.tsv", 'de\ten\n"Ja"\t"Yes"\n')) == [('"Ja"', '"Yes"')]


def test_a_first_row_with_codes_of_languages_is_no_header(tmp_path):
    table = saved(tmp_path, "c.tsv", "deu\teng\tJa.\tYes.\ndeu\teng\tNein.\tNot so.\n")
    assert read({"path": table, "columns": [3, 4]}) == [("Ja.", "Yes."), ("Nein.", "Not so.")]


@pytest.mark.parametrize("name", ["c.tsv", "c.jsonl"])
def test_each_record_is_read_in_the_direction_that_it_states(tmp_path, name):
    titles = "lp", "source", "target"
    records = [("hsb-en", "Haj.", "Yes."), ("en-de_DE", "Yes.", "Ja."), ("DE-EN", "Wo?", "Where?")]
    records.append(("de_DE-de_CH", "Fuß", "Fuss"))
    table = lines_of(map("\t".join, [titles, *records]))
    objects = lines_of(json.dumps(dict(zip(titles, each, strict=True))) for each in records)
    file = saved(tmp_path, name, table if name == "c.tsv" else objects)
    assert read(file, "de_DE") == [("", "Yes."), ("Ja.", "Yes."), ("Wo?", "Where?"), ("Fuß", "")]
    assert read(file, "de_CH", "de_DE")[-1] == ("Fuss", "Fuß")
    assert read(file, "src", "tgt") == [record[1:] for record in records]


@pytest.mark.parametrize(
    "write",
    [
        lambda lines: json.dumps(lines, indent=2),
        lambda lines: json.dumps(lines),
        lambda lines: json.dumps(dict(enumerate(lines)), indent=2),
        lambda lines: lines_of(map(json.dumps, lines)),
    ],
)
def test_json_is_not_taken_for_the_lines_of_one_side(tmp_path, write):
    sides = zip(("de.json", "en.json"), zip(*PAIRS, strict=True), strict=True)
    with pytest.raises(UserError, match=r"de\.json.*format: text"):
        read([saved(tmp_path, name, write(lines)) for name, lines in sides])

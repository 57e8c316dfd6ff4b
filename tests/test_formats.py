"""What holds in every reader, and then what is particular to each kind of markup."""

import bz2
import gzip
import lzma
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from amortized_nmt.corpus.reading import read_lines_or_segments
from amortized_nmt.errors import UserError
from corpora import (
    DOCTYPE,
    WRITERS,
    as_sgml,
    as_tags,
    as_tmx,
    read,
    saved,
    segments,
    tmx_of,
    written,
    xliff2_of,
    xliff_of,
)

PAIRS = [
    ("Ein Mädchen läuft.", "A girl runs."),
    ('"Offen, sagte er; dann', 'a 5" nail'),
    ("null", "NA"),
    ("1.0", "007"),
    ("<unk> </s> <pad> ||| ge@@ ▁a", "<script> & &amp; % \\n =SUM(A1)"),
    ("½ … ² a\u00a0b", "日本語 🙂"),
    ("a\u2028b\u0085c", "</seg> ]]> <!-- x"),
]
XML = {"tmx", "xliff", "xliff2", "wmt_xml"}
every_format = pytest.mark.parametrize("form", WRITERS)


@every_format
def test_every_way_to_save_a_file_gives_the_same_pairs(tmp_path, form):
    for encode, suffix in [
        (str.encode, ""),
        (lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"), ""),
        (lambda text: unicodedata.normalize("NFD", text[:-1]).encode(), ""),
        (lambda text: gzip.compress(text.encode()), ".gz"),
        (lambda text: lzma.compress(text.encode(), preset=0), ".xz"),
        (lambda text: bz2.compress(text.encode()), ".bz2"),
    ]:
        assert read(written(tmp_path, form, PAIRS, encode, suffix)) == PAIRS


_SENTENCES = st.text(
    st.sampled_from("\"',;|<>&\\ ab") | st.characters(exclude_categories=["C", "M"]), min_size=1, max_size=12
).map(lambda text: unicodedata.normalize("NFC", text.strip()) or "a")


@every_format
@settings(max_examples=20)
@given(st.lists(st.tuples(_SENTENCES, _SENTENCES), max_size=4))
def test_any_sentences_come_back(tmp_path_factory, form, drawn):
    pairs = [*PAIRS[:2], *drawn]
    assert read(written(tmp_path_factory.getbasetemp(), form, pairs)) == pairs


@every_format
def test_no_other_character_ends_a_line_and_an_empty_side_keeps_its_place(tmp_path, form):
    # XML forbids the two feeds, and reads CR as a line break. WMT's has no segment without a reference.
    odd = "a\rb" if form in XML else "a\rb\fc\vd" + "\te" * (form != "tsv")
    pairs = [PAIRS[0], (odd, "x"), ("", "y"), ("z", "z" * (form == "wmt_xml")), PAIRS[0]]
    expected = [pairs[0], ("a b" if form in XML else odd, "x"), *pairs[2:]]
    assert read(written(tmp_path, form, pairs)) == expected


@pytest.mark.parametrize("form", sorted(set(WRITERS) - {"jsonl"}))  # which is ASCII
def test_another_encoding_is_named_and_can_be_set(tmp_path, form):
    pairs = [("gut", "good"), ("sehr gut", "very good"), ("schön", "fine")]
    files = written(tmp_path, form, pairs, lambda text: text.encode("cp1252"))
    line = files[0].read_bytes().partition(b"\xf6")[0].count(b"\n") + 1
    with pytest.raises(UserError, match=rf"{files[0].name}, line {line}\b.*corpus\.encoding"):
        read(files)
    assert read(files, encoding="cp1252") == pairs
    assert read([{"path": file, "encoding": "cp1252"} for file in files], encoding="utf-16") == pairs


@every_format
def test_long_lines_and_cut_files_are_refused(tmp_path, form):
    for size in (100_001, 10**7):
        with pytest.raises(UserError, match=r"line \d+.* the limit of (100,000 characters|5,000,000 bytes)"):
            read(written(tmp_path, form, [*PAIRS, ("x" * size, "y")]))
    with pytest.raises(UserError, match="damaged or cut short"):
        read(written(tmp_path, form, PAIRS, lambda text: gzip.compress(text.encode())[:-9], ".gz"))


@pytest.mark.parametrize("form", [*sorted(XML), "sgml", "iwslt_xml"])
def test_markup_that_stops_early_or_declares_entities_is_refused(tmp_path, form):
    with pytest.raises(UserError, match=r"line \d+: (is not valid XML|.*cut short)"):
        read(written(tmp_path, form, PAIRS, lambda text: "".join(text.splitlines(True)[:-2]).encode()))
    entities = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))

    def with_entities(text):
        body = text.replace(DOCTYPE, "").split("?>\n")[-1].replace("null", "&e9;")
        return f'<!DOCTYPE x [<!ENTITY e0 "ha">{entities}]>\n{body}'.encode()

    with pytest.raises(UserError, match="line 1: declares entities"):
        read(written(tmp_path, form, PAIRS, with_entities))


@pytest.mark.parametrize("form", [*sorted(XML), "tsv", "csv", "jsonl", "hugging_face"])
def test_two_bilingual_files_are_no_source_and_target(tmp_path, form):
    (file,) = written(tmp_path, form, PAIRS)
    with pytest.raises(UserError, match=rf"write \[\[{file.name}\], \[{file.name}\]\]"):
        read([file, file])
    assert read([[file], [file]]) == PAIRS * 2
    assert read(file, "en", "de") == [pair[::-1] for pair in PAIRS]
    with pytest.raises(UserError, match=r"fr and en.*`columns`"):
        read(file, "fr")


@pytest.mark.parametrize("suffix", ["csv", "tsv", "json", "xml", "sgm", "tmx", "txt"])
def test_two_files_of_sentences_are_text_whatever_their_names(tmp_path, suffix):
    pairs = [("Ja, so", "No; it"), *PAIRS]  # four codes of languages
    texts = WRITERS["text"](pairs).values()
    assert read([saved(tmp_path, f"train.{n}.{suffix}", text) for n, text in enumerate(texts)]) == pairs


@pytest.mark.parametrize(
    ("suffix", "row"),
    [
        ("csv", "Satz {0},sentence {0}"),
        ("csv", "{0};Satz"),
        ("csv", '"Ja, Satz {0}"'),
        ("txt", "Satz {0}\tsentence"),
    ],
)
def test_two_tables_without_headers_are_no_source_and_target(tmp_path, suffix, row):
    rows = [row.format(number) for number in range(5)]
    files = [saved(tmp_path, f"{name}.{suffix}", "\n".join(rows)) for name in "ab"]
    with pytest.raises(UserError, match=r"reads as [ct]sv"):
        read(files)
    assert read([{"path": file, "format": "text"} for file in files]) == list(zip(rows, rows, strict=True))


@pytest.mark.parametrize(
    "name",
    [
        "c.en2de.tsv",
        "c.en_de",
        "c.en-US_de-DE.tsv",
        "c_EN-DE.tsv",
        "c.en-DE.tsv",
        "my_EN-DE.tsv",
        "en-EU_de-DE.tsv",
        "c.en-CA_de.tsv",
        "corpus_EN-US_DE-AT.tsv",
        "enUS-deDE.tsv",
        "en-us_to_de-de.tsv",
        "EN_to_DE.tsv",
        "en-US_to_DE.tsv",
        "IT_en-DE.tsv",
        "en-DE_no_dups.tsv",
        "c.en_US_de_DE",
        "c.eng_Latn-deu_Latn.tsv",
    ],
)
def test_other_spellings_of_an_order_are_followed(tmp_path, name):
    assert read(saved(tmp_path, name, "Good day\tGuten Tag\n")) == [("Guten Tag", "Good day")]


@pytest.mark.parametrize(
    ("name", "first"),
    [
        ("c.tsv", "lang_en\tlang_de"),
        ("c.tsv", "English words/sentences\tGerman words/sentences"),
        ("c.tsv", "EN sentences\tDE sentences"),
        ("c.tsv", "en sentences\tde sentences"),
        ("c.tsv", "Original (en)\tÜbersetzung (de)"),
        ("c.tsv", "Text ENG\tSatz DEU"),
        ("c.tsv", "sentences\ttranslations"),
        ("wmt14engdeu.tsv", "Hi\tHallo"),
        ("c.ende.tsv", "Hi\tHallo"),
        ("translated_to_de.tsv", "Hi\tHallo"),
    ],
)
def test_a_hint_of_the_other_order_is_not_passed_over(tmp_path, name, first):
    with pytest.raises(UserError, match="as `columns`"):
        read(saved(tmp_path, name, f"{first}\nGood day\tGuten Tag\n"))


@pytest.mark.parametrize(
    "pair",
    [
        ("Ich spreche Deutsch.", "Hablo Spanish."),
        ("Es regnet", "Llueve de nuevo"),
        ("ES REGNET", "LLUEVE DE NUEVO"),
        ("Sources", "Sources"),
    ],
)
def test_a_first_sentence_may_name_languages(tmp_path, pair):
    assert read(saved(tmp_path, "c.tsv", "\t".join(pair)), "de", "es") == [pair]


@pytest.mark.parametrize("name", ["c.tmx", "c.xml"])
def test_bilingual_markup_is_not_scored_line_by_line(tmp_path, name):
    with pytest.raises(UserError, match=f"{name} is tmx, which holds both languages"):
        read_lines_or_segments([saved(tmp_path, name, as_tmx(PAIRS))] * 2, "utf-8", "--encoding")


def test_two_regions_of_one_language_give_the_order_only_if_they_are_the_studys(tmp_path):
    table = saved(tmp_path, "c.pt-PT_pt-BR.tsv", "comboio\ttrem\n")
    assert read(table, "pt-BR", "pt-PT") == [("trem", "comboio")]
    with pytest.raises(UserError, match="as `columns`"):
        read(table, "pt-AO", "pt-PT")


@pytest.mark.parametrize(
    ("name", "source"),
    [("strings_de_DE.tsv", "de"), ("ui-pt-BR.tsv", "pt"), ("ca-ES_en-GB.tsv", "es"), ("fr-CA_en.tsv", "ca")],
)
def test_a_name_with_one_locale_or_with_other_languages_gives_no_order(tmp_path, name, source):
    with pytest.raises(UserError, match="as `columns`"):
        read(saved(tmp_path, name, "Yes, please\tJa, bitte\n"), source, "en")


def test_to_is_tongan_in_a_study_of_tongan(tmp_path):
    assert read(saved(tmp_path, "en-to_MT.tsv", "Thanks\tMālō\n"), "to", "en") == [("Mālō", "Thanks")]


def test_parts_follow_in_order_with_their_own_replacements(tmp_path):
    plain = written(tmp_path, "text", [("geht’s", "it’s")])
    (table,) = written(tmp_path, "tsv", [("war’s", "that’s")])
    split = [{"path": table, "replace": {"’": "'"}}, plain, [table]]
    assert read(split) == [("war's", "that's"), ("geht’s", "it’s"), ("war’s", "that’s")]


def test_tmx_drops_formatting_codes_and_counts_missing_languages(tmp_path, caplog):
    marked = "<bpt>&lt;b&gt;</bpt>Sehr<ept>&lt;/b&gt;</ept> <hi>gut</hi>.<ph>&lt;br/&gt;</ph>Ja<!-- no -->!"
    units = [
        {"de": marked, "fr": "Non", "en": "\n  Very\n  good\n"},
        {"en": "Alone"},
        {"en": "a <ph/> b", "de": "c"},
    ]
    file = saved(tmp_path, "c.tmx", tmx_of(*units).encode("utf-16"))
    assert read(file) == [("Sehr gut. Ja!", "Very good"), ("", "Alone"), ("c", "a b")]
    assert "missing in 1 of its records, first on line 7" in caplog.text


def test_regions_are_told_apart_or_the_doubt_is_named(tmp_path):
    file = saved(tmp_path, "c.tmx", tmx_of({"de": "Farbe", "en-GB": "colour", "en-US": "color"}))
    assert read(file, "en_us", "en-GB") == [("color", "colour")]
    assert read({"path": file, "columns": ["de", "en-US"]}) == [("Farbe", "color")]
    with pytest.raises(UserError, match="line 3: 'en-GB' and 'en-US' could each be en"):
        read(file)
    with pytest.raises(UserError, match="Its languages are: de, en-GB, en-US"):
        read(file, "de", "en-AU")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("<hi>" * 300 + "</hi>" * 300, "line 4: elements are nested past the limit of 256"),
        ("a&nbsp;b", "line 4: .*nbsp"),
        ("a & b", "line 4: is not valid XML"),
    ],
)
def test_xml_is_never_repaired(tmp_path, text, message):
    content = tmx_of({"de": "a", "en": "b"}, {"de": text, "en": "c"}, *[{"de": "a", "en": "b"}] * 1000)
    for variant in (content, content.replace(DOCTYPE, "")):
        with pytest.raises(UserError, match=message):
            read(saved(tmp_path, "c.tmx", variant))


def test_a_file_of_many_chunks_loses_no_unit(tmp_path):
    pairs = [(f"Größe {number}", f"size {number}") for number in range(3000)]
    assert read(saved(tmp_path, "c.tmx", as_tmx(pairs))) == pairs


def test_xliff_gives_only_finished_translations(tmp_path):
    def marks(*texts):
        return " ".join(f'<mrk mtype="seg" mid="{n}">{text}</mrk>' for n, text in enumerate(texts))

    units = [
        '<source><g id="1">Go</g><x id="2"/>on</source><target>Los</target>',
        "<source>New</source><alt-trans><target>No</target></alt-trans>",
        '<source>Copy</source><target state="needs-translation">Copy</target>',
        f"<source>A. B.</source><seg-source>{marks('A.', 'B.')}</seg-source>"
        f"<target>{marks('C.', 'D.')}</target>",
    ]
    expected = [("Los", "Go on"), ("", "New"), ("", "Copy"), ("C.", "A."), ("D.", "B.")]
    assert read(saved(tmp_path, "c.xlf", xliff_of(units))) == expected
    second = xliff2_of(['<source><pc id="1">a</pc><cp hex="000C"/>b</source><target><sc/>c<ec/></target>'])
    assert read(saved(tmp_path, "c.xliff", second)) == [("c", "a\fb")]


@pytest.mark.parametrize(
    ("deleted", "added"),
    [
        ('mtype="x-sdl-deleted"', 'mtype="x-sdl-added"'),
        tuple(f'xmlns:mq="MQXliff" mtype="x-mq-tc" mq:tctype="{kind}"' for kind in ("del", "ins")),
    ],
)
def test_tracked_changes_are_read_as_accepted(tmp_path, deleted, added):
    unit = f"<source>A dog.</source><target>Ein <mrk {deleted}>Kater</mrk><mrk {added}>Hund</mrk>.</target>"
    assert read(saved(tmp_path, "c.xlf", xliff_of([unit]))) == [("Ein Hund.", "A dog.")]


def test_xliff_says_when_it_assumes_the_target_language(tmp_path, caplog):
    content = xliff_of(["<source>Yes</source><target>Ja</target>"], 'source-language="en"')
    assert read(saved(tmp_path, "c.xlf", content)) == [("Ja", "Yes")]
    assert "taken for de" in caplog.text


def test_wmts_xml_needs_a_choice_among_references(tmp_path, caplog):
    source = f'<src lang="de">{segments(["Ja", "Nein"])}</src>'
    first, second = f'<ref lang="en" translator="A">{segments(["Yes", "No"])}</ref>', segments(["Aye"])
    docs = f'<doc>{source}{first}<ref lang="en" translator="B">{second}</ref></doc>'
    docs += f'<doc testsuite="x">{source}{first}</doc>'
    file = saved(tmp_path, "c.xml", f"<dataset>{docs}</dataset>")
    with pytest.raises(UserError, match=r"references by A, B\. Choose one as `translator`"):
        read(file)
    assert read({"path": file, "translator": "A"}) == [("Ja", "Yes"), ("Nein", "No")]
    assert read({"path": file, "translator": "B"}) == [("Ja", "Aye")]
    assert "left out 3 segments" in caplog.text


def test_sgml_keeps_what_is_not_an_escape(tmp_path):
    text = "S & P cut&copy <unk> <script> &quot;a&#228;&#xE4;&quot; <![CDATA[&lt;]]>\n  on"
    file = saved(tmp_path, "c.sgm", as_sgml(["X"]).replace("X", text))
    assert read([file, saved(tmp_path, "c.en", "a\n")]) == [
        ('S & P cut&copy <unk> <script> "aää" &lt; on', "a")
    ]


@pytest.mark.parametrize(
    ("name", "left", "right", "message"),
    [
        ("c.{}.sgm", as_sgml("ab"), as_sgml("a"), "has 2 segments but .* has 1"),
        (
            "c.{}.sgm",
            as_sgml("a"),
            as_sgml("a", "b"),
            "line 4: has segment 1 of document a, but .* document b",
        ),
        ("c.{}.sgm", as_sgml("ab").replace("</seg>", "", 1), as_sgml("a"), "line 4: a <seg> is not closed"),
        ("train.tags.{}", as_tags("abc"), as_tags("abc", 8), "line 4: has talk 7, but .* talk 8"),
    ],
    ids=["count", "order", "unclosed", "talk"],
)
def test_misaligned_markup_is_refused(tmp_path, name, left, right, message):
    with pytest.raises(UserError, match=message):
        read([saved(tmp_path, name.format("de"), left), saved(tmp_path, name.format("en"), right)])


def test_json_lines_may_state_their_languages_and_ids_are_no_indonesian(tmp_path):
    line = '{{"source": "{}", "target": "{}", "source_lang": "{}", "target_lang": "{}"}}\n'.format
    lines = line("Yes", "Ja", "en", "de") + line("Nein", "No", "de", "en") + line("Oui", "Yes", "fr", "en")
    assert read(saved(tmp_path, "c.jsonl", lines)) == [("Ja", "Yes"), ("Nein", "No"), ("", "Yes")]
    numbered = saved(tmp_path, "n.jsonl", '{"id": 1, "text": "Ya", "en": "Yes"}\n' * 3)
    with pytest.raises(UserError, match="the key for id holds numbers"):
        read(numbered, "id")


def test_json_values_are_text_as_spelt(tmp_path):
    lines = '{"sw": 1.50, "en": "a\\nb"}\n\n{"swa": null, "en": "c"}\n{"English": "d", "Swahili": NaN}\n\n'
    assert read(saved(tmp_path, "c.jsonl", lines), "sw") == [("1.50", "a b"), ("", ""), ("", "c"), ("", "d")]
    named = saved(tmp_path, "c.en-de.jsonl", '{"source": "Yes", "target": "Ja", "text": "Doch"}')
    assert read(named) == [("Ja", "Yes")]
    assert read({"path": named, "columns": ["text", "source"]}) == [("Doch", "Yes")]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"de": "a", "en": ["b"]}', "should be strings"),
        ('{"de": "a", "en": "b", "de": "c"}', "a key appears twice"),
        ('{"de": "a", "en": "\\ud800"}', "U.D800"),
        ('{"de": "a", "en"', "one whole object"),
        ('[{"de": "a", "en": "b"}]', "jq -c"),
        ("[" + '{"de": "a", "en": "b"}, ' * 5000, "100,000 characters.*jq -c"),
        ("[" * 50_000, "nested past the limit"),
    ],
    ids=range(7),
)
def test_json_mistakes_name_their_line(tmp_path, line, message):
    with pytest.raises(UserError, match=rf"c\.json, line 2.*{message}"):
        read(saved(tmp_path, "c.json", f'{{"de": "a", "en": "b"}}\n{line}\n'))


def test_xliff_leaves_out_what_is_marked_as_no_translation(tmp_path):
    units = ["<source>OK</source><target>OK</target>", "<source>Yes</source><target>Ja</target>"]
    second = xliff2_of(units).replace("<segment", '<segment state="initial"')
    assert read(saved(tmp_path, "c.xliff", second)) == [("", "OK"), ("Ja", "Yes")]
    first = xliff_of(units).replace("<trans-unit", '<trans-unit translate="no"', 1)
    assert read(saved(tmp_path, "c.xlf", first)) == [("", "OK"), ("Ja", "Yes")]


@pytest.mark.parametrize("tag", ["ph", "it", "ut"])
def test_a_code_between_words_keeps_them_apart(tmp_path, tag):
    content = tmx_of({"de": f"eins<{tag}>&lt;br&gt;</{tag}>zwei", "en": "one"})
    assert read(saved(tmp_path, "c.tmx", content)) == [("eins zwei", "one")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Ja,Yes\nNein,No\nDeutsch,English\nGut,Good\n", "line 3: may be a header"),
        ("de,en\nJa,Yes\nNa, gut,\nNein,No\n", "line 3: has 3 cells"),
    ],
)
def test_a_table_that_could_be_misread_is_refused(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        read(saved(tmp_path, "c.csv", content))

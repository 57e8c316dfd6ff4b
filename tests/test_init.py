import pytest

from amortized_nmt.cli.init import init_study
from amortized_nmt.corpus.dictionaries import write_dictionaries
from amortized_nmt.corpus.segmenters import Merges
from amortized_nmt.errors import UserError
from amortized_nmt.settings.architecture import Architecture
from amortized_nmt.settings.loading import load_study
from amortized_nmt.stored.model_folder import VOCABULARY, WEIGHTS, ModelDescription, write_description
from amortized_nmt.stored.resume import file_checksum
from corpora import as_tmx, lines_of, saved, written
from tiny import assert_refused, command

PAIRS = [(f"Satz {number}", f"sentence {number}") for number in range(30)]
NOT_GIVEN = dict.fromkeys(
    ["preset", "source", "target", "train", "valid", "test", "monolingual", "forward", "reverse"]
)


def initialised(folder, **options):
    init_study(folder / "new", **NOT_GIVEN | options, encoding="utf-8")
    return load_study([folder / "new" / "config.yaml"])


def teacher(folder, source, target):
    model = folder / f"{source}-{target}"
    model.mkdir()
    write_dictionaries(model / VOCABULARY, Merges(b"#version: 0.2\na b\n"), None, {"de": ["a"], "en": ["b"]})
    checksum, form = file_checksum(model / VOCABULARY), Architecture(width=48).model_dump()
    write_description(model, ModelDescription(source, target, 250, checksum, [], form, {}))
    saved(model, WEIGHTS, "")
    return model


def test_training_data_alone_is_enough(tmp_path, caplog):
    caplog.set_level("INFO")
    memory, pair = saved(tmp_path, "my.corpus.en-de.tmx", as_tmx(PAIRS)), written(tmp_path, "text", PAIRS)
    study = initialised(tmp_path, source="de", train=[[memory], pair], monolingual=pair[:1])
    assert "60 training pairs from de to en: using the preset small" in caplog.text
    assert [[file.path for file in part] for part in study.corpus.parts["train"]] == [
        [str(memory)],
        [*map(str, pair)],
    ]
    assert (study.corpus.drawn_splits, study.corpus.monolingual) == (["valid", "test"], [str(pair[0])])
    assert study.systems[-2:] == ["rl", "kd_int8"]


@pytest.mark.parametrize("given", ["nothing", "monolingual", "teachers"])
def test_rl_has_synthetic_sources_only_with_the_presets_model_and_no_other_text(tmp_path, given):
    pair = written(tmp_path, "text", PAIRS)
    teachers = {"forward": teacher(tmp_path, "de", "en"), "reverse": teacher(tmp_path, "en", "de")}
    options = {"nothing": {}, "monolingual": {"monolingual": pair[:1]}, "teachers": teachers}[given]
    study = initialised(tmp_path, train=[pair], **options)
    (rl,) = study.grid("rl").values()
    expected = ("soap", 0.9, 3.5e-4) if given == "nothing" else ("adam", 0, 1e-4)
    assert (rl.optimiser, rl.synthetic_share, rl.training.learning_rate) == expected
    assert study.pseudo_corpus.shards == 4


def test_a_repeated_option_never_turns_into_a_source_and_a_target(tmp_path):
    table = saved(tmp_path, "c.tsv", "".join(f"x\t{english}\t{german}\n" for german, english in PAIRS))
    corpus = initialised(
        tmp_path, source="de", target="en", train=[[table], [table]], columns=["3", "2"]
    ).corpus
    assert [[file.columns for file in part] for part in corpus.parts["train"]] == [[[3, 2]]] * 2


def test_a_format_of_one_language_goes_to_the_pairs_of_files(tmp_path):
    pair = [
        saved(tmp_path, f"{name}.txt", lines_of(f"{n}\t{name}" for n in range(30))) for name in ("de", "en")
    ]
    given = {"source": "de", "target": "en", "train": [pair], "test": [written(tmp_path, "tsv", PAIRS)]}
    with pytest.raises(UserError, match="reads as tsv"):
        initialised(tmp_path, **given)
    with pytest.raises(UserError, match="seem swapped"):
        initialised(tmp_path, **given | {"train": [pair[::-1]]}, format="text")
    corpus = initialised(tmp_path, **given, monolingual=pair[:1], format="text").corpus
    assert [file.format for _, file in corpus.keyed_files()] == ["text", "text", None, "text"]


@pytest.mark.parametrize(
    "name",
    [
        "ui.fr-FR_fr-CA.tsv",
        "tm.pt-PT_pt-BR.tsv",
        "tm.pt-BR_pt-PT.tsv",
        "es-ES_es-AR.tsv",
        "a.pt-BR.tsv",
        "a.nl_BE.tsv",
        "my_DE-EN.tsv",
        "gsw-CH_de-CH.tsv",
        "en-FR_no_dups.tsv",
    ],
)
def test_a_region_is_not_taken_for_a_language(tmp_path, name):
    with pytest.raises(UserError, match="name the languages"):
        initialised(tmp_path, train=[[saved(tmp_path, name, "comboio\ttrem\n")]])


@pytest.mark.parametrize("name", ["tm_en-US_de-DE.tmx", "tm.en-de_DE.tmx"])
def test_a_name_with_regions_gives_the_languages(tmp_path, name):
    corpus = initialised(tmp_path, train=[[saved(tmp_path, name, as_tmx(PAIRS))]]).corpus
    assert (corpus.source, corpus.target) == ("en", "de")


@pytest.mark.parametrize(
    ("names", "given", "languages"),
    [
        (["a.fr-CA_en.tsv"], {}, ("fr", "en")),
        (["a.de-EN.tsv"], {}, ("de", "en")),
        (["EN_to_DE.tsv"], {}, ("en", "de")),
        (["en-us_fr-ca.tsv"], {}, ("en", "fr")),
        (["EN-US_PT-BR.tsv"], {"source": "pt"}, ("pt", "en")),
        (["tm_DE-FR.tsv"], {}, ("de", "fr")),
        (["a.eng-Thai.tsv"], {}, ("eng", "thai")),
        (["a.en_XX-de_DE.tsv"], {}, ("en", "de")),
        (["a.fr-CA_en-US.tsv"], {"target": "fr-CA"}, ("en", "fr-CA")),
        (["a.zho_Hans-eng_Latn.tsv"], {"source": "en"}, ("en", "zho")),
        (["a.en-US", "a.fr-CA"], {}, ("en-US", "fr-CA")),
        (["a.pt-BR", "a.pt-PT"], {"source": "pt-BR"}, ("pt-BR", "pt-PT")),
    ],
)
def test_a_script_or_a_region_stays_with_its_language(tmp_path, names, given, languages):
    columns = [PAIRS] if len(names) == 1 else [[pair[side : side + 1] for pair in PAIRS] for side in (0, 1)]
    files = [
        saved(tmp_path, name, lines_of(map("\t".join, rows)))
        for name, rows in zip(names, columns, strict=True)
    ]
    corpus = initialised(tmp_path, train=[files], **given).corpus
    assert (corpus.source, corpus.target) == languages


@pytest.mark.parametrize(
    ("names", "given"),
    [
        (["a.en", "a.de-CH"], {"source": "de-DE"}),
        (["a.cmn_Hans", "a.eng_Latn"], {"target": "zh"}),
        (["a.ca-ES", "a.es-ES"], {"source": "es"}),
        (["a.fr-CA", "a.fr-FR"], {"source": "fr-FR"}),
        (["a.es-ES", "a.ca-ES"], {"source": "ca", "target": "es"}),
    ],
)
def test_swapped_files_with_a_script_or_a_region_are_refused(tmp_path, names, given):
    with pytest.raises(UserError, match="seem swapped"):
        initialised(tmp_path, train=[[saved(tmp_path, name, "Hola\n") for name in names]], **given)


def test_a_role_with_a_script_is_no_language(tmp_path):
    with pytest.raises(UserError, match="name the languages"):
        initialised(
            tmp_path, train=[[saved(tmp_path, name, "Da\n") for name in ("a.src_Cyrl", "a.tgt_Latn")]]
        )


def test_one_file_may_name_the_language_that_is_not_given(tmp_path):
    files = [
        saved(tmp_path, name, lines_of(column))
        for name, column in zip(["a.src", "a.en"], zip(*PAIRS, strict=True), strict=True)
    ]
    assert initialised(tmp_path, train=[files], source="de").corpus.target == "en"


def test_teachers_give_the_languages_and_the_architecture(tmp_path):
    forward, reverse = teacher(tmp_path, "en", "de"), teacher(tmp_path, "de", "en")
    study = initialised(tmp_path, train=[written(tmp_path, "tsv", PAIRS)], forward=forward, reverse=reverse)
    assert (study.corpus.source, study.teachers.reverse, study.model.width) == ("en", str(reverse), 48)
    assert study.training.batch_tokens == 2048


def test_mistakes_leave_no_folder(tmp_path):
    pair, table, forward = (
        written(tmp_path, "text", PAIRS),
        written(tmp_path, "tsv", PAIRS),
        teacher(tmp_path, "de", "en"),
    )
    for options, message in [
        ({"train": None, "valid": [pair]}, "needs --train"),
        ({"train": [table]}, "name the languages"),
        ({"train": [pair[:1]], "source": "de", "target": "en"}, "as a pair"),
        ({"train": [pair, [*table, saved(tmp_path, "d.tsv", table[0].read_text())]]}, "repeat the option"),
        ({"train": [pair + table]}, "a sentence has one reference"),
        ({"train": [[saved(tmp_path, "few.de-en.tsv", "Ja\tYes\n")]]}, "too few different pairs"),
        ({"test": [[saved(tmp_path, "blank.csv", "de,en\nJa,\n")]]}, "--test: no pair"),
        ({"monolingual": pair[1:]}, "in the source language"),
        ({"monolingual": [saved(tmp_path, "old.de", b"sch\xf6n\n")]}, "line 1, .*--encoding"),
        ({"valid": [pair[::-1]]}, "seem swapped"),
        ({"source": "en"}, "seem swapped"),
        ({"columns": ["1", "2"]}, "--columns is for a file that holds both"),
        ({"valid": [[tmp_path]]}, "is a folder or a pipe"),
        ({"forward": forward}, "go together"),
        ({"forward": forward, "reverse": forward}, "should do the opposite"),
        ({"forward": forward, "reverse": teacher(tmp_path, "en", "de"), "source": "en"}, "swap the models"),
    ]:
        with pytest.raises(UserError, match=message):
            initialised(tmp_path, **{"train": [pair]} | options)
    assert not (tmp_path / "new").exists()


def test_a_preset_brings_the_papers_grids_along(tmp_path):
    study = initialised(tmp_path, preset="wmt16_ro_en")
    assert (len(study.il), len(study.q), study.seeds) == (300, 240, [1, 2, 3])


def test_a_doubt_about_a_file_can_be_settled_by_an_option(tmp_path):
    table = saved(
        tmp_path, "c.tsv", "de\ten\n" + "".join(f"{german}\t{english}\n" for german, english in PAIRS)
    )
    words = [
        "init",
        tmp_path / "study",
        "--train",
        table,
        "--source",
        "de",
        "--target",
        "en",
        "--columns",
        1,
        2,
    ]
    assert_refused(command("amortized-nmt", *words), "Set `header`")
    assert f"{len(PAIRS)} training pairs" in command("amortized-nmt", *words, "--header").stderr

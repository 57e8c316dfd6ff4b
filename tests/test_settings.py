import json
import re
import shutil
from itertools import product
from pathlib import Path

import pytest
from snakemake.cli import parse_config

from amortized_nmt.errors import UserError
from amortized_nmt.evaluation.metrics import text_metrics
from amortized_nmt.settings.checks import check_files
from amortized_nmt.settings.corpus import require_corpus_files
from amortized_nmt.settings.described import described, packed, unpacked
from amortized_nmt.settings.loading import load_study, valid_keys
from amortized_nmt.settings.teachers import Polish
from tiny import ROOT

CORPUS = "corpus: {source: de, target: en, train: [a, b], valid: [c, d], test: [e, f]}\n"
BASE = f"study: mine\n{CORPUS}"


def load(tmp_path, text, overrides=None, encoding="utf-8"):
    (tmp_path / "config.yaml").write_bytes(text.encode(encoding))
    return load_study([tmp_path / "config.yaml"], overrides)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_what_yaml_misreads_just_works(tmp_path, encoding):
    text = (
        BASE.replace("source: de", "source: no").replace("mine", "2016")
        + "training:\n  learning_rate: 5e-4\n"
    )
    study = load(tmp_path, text.replace("\n", "\r\n"), encoding=encoding)
    assert (study.study, study.corpus.source, study.training.learning_rate) == ("2016", "no", 0.0005)


@pytest.mark.parametrize("name", ["012345", "2023_045", "2024-01-15", "0x1F"])
def test_a_name_made_of_digits_stays_as_typed(tmp_path, name):
    study = load(tmp_path, f"study: {name}\n{CORPUS}slurm: {{account: {name}}}")
    assert study.study == study.slurm.account == name


def test_the_encoders_own_size_is_inherited_until_feed_forward_changes(tmp_path):
    study = load(
        tmp_path,
        BASE + "model: {feed_forward: 64, encoder_feed_forward: 256}\nreverse: {model: {feed_forward: 32}}\n"
        "kd: {model: [deep_shallow, {heads: 2}, {feed_forward: 16, encoder_feed_forward: 48}]}\n",
    )
    for each in (study, unpacked(packed(study))):
        forms = [each.model, each.reverse.model, each.nat.model, *(point.model for point in each.kd)]
        sizes = [(form.feed_forward_of("encoder"), form.feed_forward_of("decoder")) for form in forms]
        assert sizes == [(256, 64), (32, 32), (256, 64), (256, 64), (256, 64), (48, 16)]


def test_a_mistake_is_placed_in_what_replaced_a_list(tmp_path):
    with pytest.raises(UserError, match=r"^--config: rerank\.gamma"):
        load(tmp_path, BASE + "rerank: {gamma: [0.1, 0.3]}", {"rerank": {"gamma": "0.1,0.3"}})


def test_moses_may_be_a_switch(tmp_path):
    texts = [f"subwords: {{algorithm: subword_nmt, moses: {value}}}" for value in ("true", "{}", "false")]
    on, plain, off = (load(tmp_path, BASE + text).subwords.moses for text in texts)
    assert on == plain and on.escape and off is None


def test_numbers_are_decimal_however_they_are_grouped(tmp_path):
    study = load(tmp_path, BASE + "training: {max_updates: 100_000, patience: 010, clip_norm: 1_000}")
    assert (study.training.max_updates, study.training.patience, study.training.clip_norm) == (
        100_000,
        10,
        1000,
    )


@pytest.mark.parametrize("target", ["zh", "zh-TW", "zho_Hans", "cmn", "Chinese"])
def test_chinese_is_scored_by_characters_under_any_of_its_names(tmp_path, target):
    metrics = text_metrics(load(tmp_path, BASE, {"corpus": {"target": target}}).scoring)
    assert metrics["bleu"].tokenizer_signature == "zh"
    assert metrics["ter"].sentence_score("我想去北京", ["我想去上海"]).score == pytest.approx(40)


@pytest.mark.parametrize(
    ("target", "tokenizer", "line", "warns"),
    [
        ("th", None, "ฉันอยากไปเชียงใหม่ พรุ่งนี้ตอนเช้า", True),
        ("th", "char", "ฉันอยากไปเชียงใหม่ พรุ่งนี้ตอนเช้า", False),
        ("chinois", None, "我明天早上想去北京。", True),
        ("chinois", None, "我 明天 早上 想 去 北京 。", False),
        ("zh", None, "我明天早上想去北京。", False),
        ("de", None, "Donaudampfschifffahrtsgesellschaft", False),
    ],
)
def test_bleu_warns_of_references_that_it_cannot_split(tmp_path, caplog, target, tokenizer, line, warns):
    changes = {"corpus": {"source": "fr", "target": target}, "bleu": {"tokenizer": tokenizer}}
    text_metrics(load(tmp_path, BASE, changes).scoring, [line])
    assert ("no spaces between words" in caplog.text) == warns


def test_scoring_has_what_no_model_trains_on(tmp_path):
    moses = {"algorithm": "subword_nmt", "moses": {"strip_diacritics": ["de"]}}
    plain = load(tmp_path, BASE)
    changed = load(tmp_path, BASE, {"subwords": moses, "bleu": {"ter_normalised": True}})
    assert changed.scoring.source_lacks_diacritics and changed.bleu_into("en") == plain.bleu_into("en")
    ters = [text_metrics(each.scoring)["ter"] for each in (plain, changed)]
    assert [ter.sentence_score("yes, so", ["Yes , so"]).score > 0 for ter in ters] == [True, False]


def test_ter_follows_a_tokenizer_that_names_the_script(tmp_path):
    study = load(tmp_path, BASE, {"corpus": {"target": "tgt"}, "bleu": {"tokenizer": "zh"}})
    assert text_metrics(study.scoring)["ter"].sentence_score("我想去北京", ["我想去上海"]).score == 40


@pytest.mark.parametrize(
    ("moses", "bleu", "warning"),
    [
        ("{strip_diacritics: [en]}", "{}", "will write en without diacritics"),
        ("{lowercase: true}", "{lowercase: true}", "chrF will compare"),
        ("{lowercase: true}", "{lowercase: true, chrf_lowercase: false}", None),
    ],
)
def test_references_that_no_output_can_equal_get_a_warning(tmp_path, caplog, moses, bleu, warning):
    text = f"study: s\ncorpus: {{source: de, target: en, synthetic: {{}}}}\nbleu: {bleu}\n"
    check_files(load(tmp_path, text + f"subwords: {{algorithm: subword_nmt, moses: {moses}}}"))
    assert warning in caplog.text if warning else not caplog.text


def test_diacritics_of_another_language_get_a_warning(tmp_path, caplog):
    text = "study: s\ncorpus: {source: de, target: en, synthetic: {}}\n"
    check_files(
        load(tmp_path, text + "subwords: {algorithm: subword_nmt, moses: {strip_diacritics: [de, ro]}}")
    )
    assert [each.message.split(": ")[-1] for each in caplog.records] == [
        "ro is neither the source nor the target"
    ]


@pytest.mark.parametrize(
    ("limit", "minutes"),
    [
        ("'90'", 90),
        ("4:30", 270),
        ("12:00:00", 720),
        ("23:59:59", 1439),
        ("14-0", 20160),
        ("1-01:05:00", 1505),
    ],
)
def test_a_time_limit_may_be_in_hours_or_days(tmp_path, limit, minutes):
    study = load(
        tmp_path, BASE + f"resources: {{training_minutes: {limit}}}\nslurm: {{most_minutes: {limit}}}"
    )
    assert study.resources.training_minutes == study.slurm.most_minutes == minutes


@pytest.mark.parametrize("off", ["false", "off", "null"])
def test_off_turns_nothing_on(tmp_path, off):
    text = f"reverse: {off}\nnat: {off}\npolish: {off}\nlanguage_model: {off}\nslurm: {{qos: {off}}}\n"
    text += f"evaluation: {{comet: {off}, bleurt: none}}"
    assert load(tmp_path, BASE + text) == load(tmp_path, BASE)


@pytest.mark.parametrize("on", ["", "true", "{}", "{training: }"])
def test_polishing_may_be_a_switch_and_survives_the_way_to_a_job(tmp_path, on):
    study, plain = load(tmp_path, f"{BASE}polish: {on}"), load(tmp_path, BASE)
    assert study.polish == Polish()
    assert [unpacked(packed(each)) for each in (study, plain)] == [study, plain]
    assert described(study).keys() - described(plain).keys() == {"polish"}


def test_an_empty_heading_keeps_an_earlier_block_and_null_clears_it(tmp_path):
    blocks = (
        "model: {width: 64}\nq: [{form: plain}]\nkd: {training: {patience: 2}}\nnat:\nlanguage_model: true\n"
    )
    (tmp_path / "base.yaml").write_text(BASE + blocks)
    headings = "model:\n  # width: 32\nq:\nkd:\n  training:\n"
    assert load(tmp_path, f"extends: base.yaml\n{headings}") == load(tmp_path, BASE + blocks)
    cleared = "model: null\nq: ~\nkd: {training: null}\nnat: null\nlanguage_model: null"
    assert load(tmp_path, f"extends: base.yaml\n{cleared}") == load(tmp_path, BASE)
    variant = load(tmp_path, BASE + "nat: {mrt: {training: {patience: 2}}, variants: {a: {training: }}}").nat
    assert variant.variants["a"].training.patience == 2


def test_values_on_the_command_line_mean_what_they_do_in_a_file(tmp_path):
    lines = {
        "language_model": "true",
        "evaluation": "{comet: off, bleurt: ~}",
        "cleaning": "{max_length_ratio: null, drop_duplicates: true}",
        "corpus": "{valid: {path: a.csv, columns: [2, 1], replace: {x: 'null'}}, folder: 7}",
    }
    (tmp_path / "base.yaml").write_text(BASE + "cleaning: {max_length_ratio: 2}")
    overrides = parse_config([f"{key}={value}" for key, value in lines.items()])
    in_a_file = "".join(f"{key}: {value}\n" for key, value in lines.items())
    assert load(tmp_path, "extends: base.yaml", overrides) == load(
        tmp_path, f"extends: base.yaml\n{in_a_file}"
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "training:\n  learning_rat: 1",
            "line 4: training.learning_rat: .* nearest is training.learning_rate",
        ),
        ("training:\n  lr: 5e-4", "line 4: training.lr: .* nearest is training.learning_rate"),
        ("gamma: 0.5", "line 3: gamma: .* nearest is rerank.gamma"),
        ("rerank:\n  gamma: 0,5", "line 4: rerank.gamma.*'0,5'"),
        ("rerank:\n  beam: [5, 5]", "line 4: rerank.beam: lists 5 twice"),
        ("rerank:\n  beam: 5000", "line 4: rerank.beam.*1000"),
        ("model:\n  heads: 3", r"line 3: model: width \(512\) must be"),
        ("reverse:\n  model: {heads: 3}", r"line 4: reverse\.model: width \(512\) must be"),
        ("reverse:\n  width: 64", r"line 4: reverse\.width: .* nearest is reverse\.model\.width"),
        ("reverse: true", "line 3: reverse: should be a section"),
        ("reverse: {training: {batch_tokens: 100}}", "reverse.training.batch_tokens .* too few"),
        ("reverse: {model: {learned_positions: 50}}", "reverse.model has 50 learned positions"),
        ("model: {width: 0}\nreverse: {training: {dropout: 0}}", r"line 3: model\.width: [^\n]*$"),
        ("resources: {training_minutes: 0:30:70}", "line 3: resources.training_minutes: .*12:00:00"),
        ("resources: {training_minutes: 2h}", "line 3: resources.training_minutes: should be minutes"),
        ("teachers: {forward: ~no-such-user/f, reverse: r}", "line 3: teachers.forward: ~no-such-user/f"),
        ("seeds: [0]", "line 3: seeds"),
        ("systems: [greedy, bsrr]", "line 3: systems: has no system bsrr"),
        ("training:\n  dropout: .nan", "line 4: training.dropout"),
        ("training:\n  batch_tokens: 100", "too few for a sentence"),
        ("il:\n  p: 1.5", r"line 4: il\.p: .*less than or equal to 1"),
        ("il:\n  p: [0.1, -0.1]", r"line 4: il\.p: .*-0\.1"),
        ("il:\n  p: []", "line 3: il: p is an empty list"),
        (
            "il:\n  training:\n    lr: [1e-5, 3e-5]",
            "line 5: il.training.lr: .* nearest is il.training.learning_rate",
        ),
        ("q:\n  shares:\n    bsr: 0.2", r"line 4: q\.shares: should sum to 1, not 1\.2: .*bsr 0\.2"),
        ("q:\n  buffer_trajectories: 10", "line 3: q: buffer_trajectories should be at least"),
        (f"q: {{wide_beam: {list(range(1, 41))}, replays: {list(range(1, 41))}}}", "1,600 points"),
        ("nat:\n  variants:\n    a: {risk: comet}", r"line 5: nat\.variants\.a\.risk: .*'chrf\+\+'.*'comet'"),
        ("nat:\n  variants:\n    a: {alpha: 1.5}", r"line 5: nat\.variants\.a\.alpha: .*equal to 1"),
        ("nat:\n  mrt: {alpha: -0.1}\n  variants: {a: {}}", r"line 4: nat\.mrt\.alpha: .*-0\.1\)$"),
        ("nat:\n  variants:\n    a: {alfa: 1}", r"line 5: .*nearest is nat\.variants\.a\.alpha"),
        ("nat:\n  variants:\n    a: {baseline: others, hypotheses: 1}", "line 5: .*needs 2 or more"),
        ("nat:\n  variants:\n    a: {risk: constant, baseline: critic}", "line 5: .*cancels the constant"),
        ("nat:\n  variants:\n    p4: {}", "line 5: .*cannot end in p and a number"),
        ("nat:\n  variants: [a, b]", r"line 4: nat\.variants"),
        ("slurm: {gpu_type: a100-80gb}", r"line 3: slurm\.gpu_type: Snakemake takes only"),
        ("systems: [nat_bleu]", "line 3: systems: has no system nat_bleu"),
        ("systems: [nat_p999]", "line 3: systems: nat_p999 is past the limit"),
        ("extends: nothing.yaml", "line 3: extends: should be the path"),
        ("extends: config.yaml", "line 3: extends: config.yaml leads back"),
        ("seeds: [1]\nseeds: [2]", "line 4: seeds is already set on line 3"),
        ("seeds:\xa0[1]\nsystems: kd", "Line 3 has a no-break space"),
        ("training:\n\tdropout: 0", "line 4: not valid YAML"),
    ],
)
def test_mistakes_name_their_file_line_and_key(tmp_path, text, message):
    with pytest.raises(UserError, match=rf"config\.yaml.*{message}"):
        load(tmp_path, BASE + text)


@pytest.mark.parametrize("name", ["published", "../up", "two words"])
def test_names_that_cannot_be_a_results_folder(tmp_path, name):
    with pytest.raises(UserError, match="line 1: study"):
        load(tmp_path, f"study: {name}\n{CORPUS}")


@pytest.mark.parametrize("change", [{"folder": "run{1}"}, {"more_tests": {"news": ["run{1}.de", "news.en"]}}])
def test_braces_in_a_path_are_refused(tmp_path, change):
    with pytest.raises(UserError, match=r"corpus: .*braces in run\{1\}"):
        load(tmp_path, BASE, {"corpus": change})


@pytest.mark.parametrize("folder", ["nowhere", "~no-such-user"])
def test_a_missing_corpus_file_is_named(tmp_path, folder):
    path = re.escape(str(Path.cwd() / folder / "a"))
    with pytest.raises(UserError, match=rf"corpus\.train: there is no file {path}$"):
        require_corpus_files(load(tmp_path, BASE, {"corpus": {"folder": folder}}).corpus)


def test_students_inherit_training_and_overrides_merge(tmp_path):
    text = BASE + "training: {dropout: 0.2, patience: 3}\nkd: {training: {dropout: 0}}"
    study = load(tmp_path, text, {"training": {"max_updates": 7}, "systems": ["kd", "greedy"]})
    student = study.kd[0].training
    assert (study.training.dropout, student.dropout, student.patience, student.max_updates) == (0.2, 0, 3, 7)
    assert study.systems == ["greedy", "kd"]


def test_the_reverse_teacher_inherits_what_it_does_not_change(tmp_path):
    shared = BASE + "model: {heads: 8}\ntraining: {patience: 3}\n"
    plain, own = (load(tmp_path, shared + more) for more in ("", "reverse: {model: {width: 64}}"))
    assert plain.teacher("reverse") == plain.teacher("forward") == own.teacher("forward")
    form, training = own.teacher("reverse").model, own.teacher("reverse").training
    assert (form.width, form.heads, training) == (64, 8, plain.training)
    assert described(own).keys() - described(plain).keys() == {"reverse"}


def test_nat_joins_the_systems_only_with_its_block(tmp_path):
    assert load(tmp_path, BASE).systems == ["greedy", "beam", "bsr", "kd", "kd_beam", "il", "q"]
    assert load(tmp_path, BASE + "nat:").systems[7:] == ["nat"]
    text = BASE + "nat: {variants: {b: , a: {}}}"
    assert load(tmp_path, text).systems[7:] == ["nat", "nat_b", "nat_a"]
    narrowed = load(tmp_path, text, {"systems": ["nat_a_p2", "nat_p10", "nat_p4", "nat", "greedy"]})
    assert narrowed.systems == ["greedy", "nat", "nat_p4", "nat_p10", "nat_a_p2"]


def test_a_student_from_beyond_the_paper_counts_only_in_a_study_that_names_it(tmp_path):
    text = BASE + "rl: {training: {batch_tokens: 100}}"
    assert described(load(tmp_path, text)).keys() & {"q", "rl"} == {"q"}
    assert described(load(tmp_path, BASE, {"systems": ["rl_int8"]})).keys() >= {"q", "rl"}
    with pytest.raises(UserError, match=r"rl\.training\.batch_tokens .* too few for a sentence"):
        load(tmp_path, text, {"systems": ["rl"]})


def test_nat_inherits_and_its_controls_are_trained_alike(tmp_path):
    text = """
model: {width: 64}
training: {dropout: 0.2}
nat:
  model: {decoder_layers: 2}
  mrt: {baseline: others, select: Top-K, training: {max_updates: 700, dropout: 0.1}}
  variants:
    long: {alpha: 0, training: {max_updates: 900}}
    mlm: {alpha: 0}
    flat: {risk: constant}
    real: {risk: chrF++, data: references}
"""
    nat = load(tmp_path, BASE + text).nat
    assert (nat.model.width, nat.model.decoder_layers, nat.training.dropout) == (64, 2, 0.2)
    assert (nat.variants["long"].training.max_updates, nat.variants["long"].training.dropout) == (900, 0.1)
    assert [each.baseline for each in nat.variants.values()] == ["others", "others", "none", "others"]
    controls = [nat.controls_of(name, nat.models) for name in nat.models]
    assert controls == [[], ["nat"], ["nat"], ["nat", "nat_mlm"], ["nat"]]


def test_every_combination_is_a_point_whose_name_outlives_a_larger_grid(tmp_path):
    small = load(tmp_path, BASE + "il: {p: [0, 0.5], training: {learning_rate: 1e-5}}").grid("il")
    large = load(tmp_path, BASE + "il: {p: [1, 0.5, 0], training: {learning_rate: [3e-5, 1e-5]}}").grid("il")
    found = {(point.p, point.training.learning_rate) for point in large.values()}
    assert found == set(product([0, 0.5, 1], [1e-5, 3e-5]))
    assert len(small) == 2
    assert small.items() <= large.items()


def test_a_list_of_blocks_gives_chosen_points(tmp_path):
    study = load(tmp_path, BASE + "q: [{form: plain}, {form: dueling, trace_decay: [0, 0.5]}]")
    assert [(each.form, each.trace_decay) for each in study.q] == [
        ("plain", 0),
        ("dueling", 0),
        ("dueling", 0.5),
    ]


@pytest.mark.parametrize(
    "grid",
    [
        "{form: [plain, dueling], trace_decay: [0, 0.5]}",
        "[{form: plain}, {form: dueling, trace_decay: [0, 0.5]}]",
    ],
)
def test_a_described_grid_has_the_points_that_were_trained(tmp_path, grid):
    study = load(tmp_path, f"{BASE}q: {grid}")
    assert set(load(tmp_path, f"{BASE}q: {json.dumps(described(study)['q'])}").q) == set(study.q)


def test_a_grid_that_only_serves_another_student_is_compared_too(tmp_path):
    text = BASE + "kd: {training: {dropout: [0, 0.1]}}\nq: {form: [plain, anchored]}"
    assert load(tmp_path, text, {"systems": ["il", "q_bsr"]}).grids == ["kd", "q"]
    assert load(tmp_path, text, {"systems": ["kd_beam", "rl"]}).grids == ["kd_beam"]


def test_a_synthetic_corpus_at_its_defaults_is_described_as_one(tmp_path):
    study = load(tmp_path, "study: s\ncorpus: {source: de, target: en, synthetic: {}}")
    assert described(study)["corpus"]["synthetic"]["train"] == 8000


@pytest.mark.parametrize("preset", sorted(ROOT.glob("studies/**/*.yaml")), ids=lambda path: path.stem)
def test_presets_are_valid(tmp_path, preset):
    shutil.copytree(ROOT / "studies", tmp_path, dirs_exist_ok=True)  # presets extend each other
    own_corpus = "" if preset.parent.name == "studies" else BASE
    assert load(tmp_path, own_corpus + preset.read_text()).study in ("mine", preset.stem)


def test_the_papers_grids_override_a_studys_own_choices():
    study = load_study([ROOT / "studies/multi30k.yaml", ROOT / "studies/grids/paper.yaml"])
    assert (len(study.il), len(study.q)) == (300, 240)
    assert {(each.form, each.shares.q_sample, each.shares.bsr) for each in study.q} == {("plain", 0.3, 0)}


@pytest.mark.parametrize("page", ["config.yaml", "docs/settings.md"])
def test_every_setting_is_documented(page):
    words = set(re.findall(r"\w+", (ROOT / page).read_text()))
    assert [key for key in valid_keys() if key[-1] not in words] == []


def test_a_misspelt_block_on_the_command_line_is_not_blamed_on_the_file():
    with pytest.raises(UserError, match=r"^--config: trainig: no such setting"):
        load_study([ROOT / "studies" / "smoke.yaml"], {"trainig": {"dropout": 0.1}})

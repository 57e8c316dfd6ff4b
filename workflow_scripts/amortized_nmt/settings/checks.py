"""What can be refused before any job starts, beyond the schema. It imports nothing slow."""

import re

from amortized_nmt.errors import UserError
from amortized_nmt.progress import log
from amortized_nmt.settings.corpus import require_corpus_files
from amortized_nmt.settings.schema import Study
from amortized_nmt.stored.model_folder import read_description, writes_lower_case
from amortized_nmt.tokens import length_cap, longest_source


def check_files(study: Study) -> None:
    require_corpus_files(study.corpus)
    outside = [(system, path) for system, files in study.outside_files.items() for path in files.values()]
    for system, path in outside:
        if not path.is_file():
            raise UserError(f"{system.replace('_', '.', 1)}: there is no file {path.absolute()}")
    for _, path in [*outside, *study.given_models.items()]:
        if re.search(r"\{.*\}", str(path)):
            raise UserError(f"Snakemake takes the braces in {path} for a wildcard: rename it or link to it")
    _check_given_models(study)
    moses = study.subwords.moses
    for language in set(moses.strip_diacritics if moses else ()) - {study.corpus.source, study.corpus.target}:
        log.warning(
            f"warning: subwords.moses.strip_diacritics: {language} is neither the source nor the target"
        )
    if moses and study.corpus.target in moses.strip_diacritics:
        log.warning(
            f"warning: subwords.moses.strip_diacritics: the models will write {study.corpus.target} without "
            "diacritics, and lose score for each one in the references"
        )
    lower = models_write_lower_case(study)
    if lower and "lowercase" not in study.bleu.model_fields_set:
        raise UserError(
            "this study's models write lower case, and BLEU would compare that with cased references: "
            "set `bleu: {lowercase: true, chrf_lowercase: true}`, or `lowercase: false` if you mean it"
        )
    if lower and study.bleu.lowercase and "chrf_lowercase" not in study.bleu.model_fields_set:
        log.warning(
            "warning: this study's models write lower case, and chrF will compare that with cased "
            "references: set bleu.chrf_lowercase to true, or to false if you mean it"
        )


def models_write_lower_case(study: Study) -> bool:
    if study.teachers:
        return writes_lower_case(study.given_models["forward"])
    return bool(study.subwords.moses and study.subwords.moses.lowercase)


def _check_given_models(study: Study) -> None:
    source, target, longest = study.corpus.source, study.corpus.target, study.cleaning.max_length
    roles = {
        "forward": ("teachers.forward", "autoregressive", (source, target)),
        "reverse": ("teachers.reverse", "autoregressive", (target, source)),
        "lm": ("language_model.folder", "language", (target, target)),
    }
    for name, folder in study.given_models.items():
        (key, kind, languages), given = roles[name], read_description(folder)
        if given.kind != kind:
            raise UserError(f"{key}: {folder} is a model of the kind {given.kind}, not {kind}")
        if (given.source, given.target) != languages:
            raise UserError(
                f"{key}: {folder} is a model from {given.source} to {given.target}, "
                f"and this study needs one from {languages[0]} to {languages[1]}"
            )
        positions, needed = given.architecture.get("learned_positions"), length_cap(longest) + 2
        if (positions or needed) < needed:
            raise UserError(
                f"{key}: {folder} has {positions} learned positions, and a translation may need {needed}: "
                f"lower cleaning.max_length to {longest_source(positions or 0)}"
            )

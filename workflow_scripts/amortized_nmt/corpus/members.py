"""The documents that a corpus's files stand for. An archive needs no `member` where the choice is plain."""

from dataclasses import replace
from pathlib import Path

from amortized_nmt.corpus.archives import Archive
from amortized_nmt.corpus.formats.document import Document
from amortized_nmt.corpus.formats.recognition import may_hold_both
from amortized_nmt.corpus.languages import Languages
from amortized_nmt.errors import UserError
from amortized_nmt.settings.corpus_files import CorpusFile, Part

_PAPERWORK = ("readme", "license", "licence", "copying", "citation", "_about")


class Documents:
    """Lists each archive once, however many of its members are read."""

    def __init__(self, languages: Languages, encoding: str, encoding_option: str) -> None:
        self._languages, self._encoding, self._encoding_option = languages, encoding, encoding_option
        self._archives: dict[Path, Archive] = {}

    def of_part(self, part: Part) -> list[Document]:
        """One that holds both languages, or the source's and the target's."""
        if len(part) == 2:
            return [self.of_side(file, side) for side, file in enumerate(part)]
        candidates = self._candidates(part[0])
        if len(candidates) == 1:
            return candidates
        sources, targets = (self._named_for(side, candidates) for side in (0, 1))
        others = [each for each in candidates if may_hold_both(each) and each not in sources + targets]
        # Beside its two text files, OPUS packs an XML file of their alignment.
        if len(sources) == len(targets) == 1 and all(each.suffix == ".xml" for each in others):
            return sources + targets
        if len(others) == 1 and not (sources and targets):
            return others
        raise self._doubt(part[0])

    def of_side(self, file: CorpusFile, side: int) -> Document:
        candidates = self._candidates(file)
        if len(candidates) != 1 and len(candidates := self._named_for(side, candidates)) != 1:
            raise self._doubt(file)
        return candidates[0]

    def _candidates(self, file: CorpusFile) -> list[Document]:
        option = "its `encoding`" if file.encoding else f"{self._encoding_option}, if all the files have it"
        whole = Document(file, file.encoding or self._encoding, option)
        if not file.is_archive:
            return [whole]
        archive = self._archive(file)
        if file.member:
            return [replace(whole, archive=archive, member=file.member)]
        members = (replace(whole, archive=archive, member=name) for name in archive.names)
        return [each for each in members if not each.file_name.lower().startswith(_PAPERWORK)]

    def _archive(self, file: CorpusFile) -> Archive:
        path = Path(str(file.path))
        return self._archives.setdefault(path, Archive(path))

    def _named_for(self, side: int, candidates: list[Document]) -> list[Document]:
        return [each for each in candidates if self._languages.side_of_file(each.file_name) == side]

    def _doubt(self, file: CorpusFile) -> UserError:
        return UserError(
            f"{file.path}: cannot tell which of its files to read for {self._languages}. "
            f"Name each as {{path: ..., member: ...}}. It holds {self._archive(file).listing()}"
        )

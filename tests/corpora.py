"""Write pairs in each format, with libraries other than the readers' where there is one, and read them."""

import csv
import functools
import http.server
import io
import json
import tarfile
import threading
import zipfile
from contextlib import contextmanager
from xml.sax.saxutils import escape

from amortized_nmt.corpus.reading import read_split
from amortized_nmt.settings.corpus import Corpus
from amortized_nmt.settings.corpus_files import Reading

DECLARATION = '<?xml version="1.0"?>\n'
DOCTYPE = '<!DOCTYPE tmx SYSTEM "tmx14.dtd">'


def read(split, source="de", target="en", encoding="utf-8"):
    """`split` is as a user writes it in the settings, but may have Paths."""
    corpus = Corpus(source=source, target=target, train=json.loads(json.dumps(split, default=str)))
    return list(
        read_split(Reading(source=source, target=target, encoding=encoding, parts=corpus.parts["train"]))
    )


def saved(folder, name, content):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / name


def lines_of(sentences):
    return "".join(f"{sentence}\n" for sentence in sentences)


def segments(sentences):
    return lines_of(f'<seg id="{number}">{escape(each)}</seg>' for number, each in enumerate(sentences, 1))


def as_sgml(sentences, docid="a"):
    return (
        f'<refset trglang="any">\n<DOC docid="{docid}">\n<p>\n{segments(sentences)}</p>\n</DOC>\n</refset>\n'
    )


def as_iwslt_xml(sentences):
    padded = segments(f" {each} " for each in sentences)
    talk = f'<doc docid="1">\n<title>No</title>\n{padded}</doc>\n'
    return f"{DECLARATION}<mteval><srcset>\n{talk}</srcset></mteval>\n"


def as_tags(sentences, talk=7):
    title, description, *others = sentences
    metadata = ["<url>http://talks.invalid</url>", "<keywords>a, b</keywords>", f"<talkid>{talk}</talkid>"]
    return lines_of(
        [*metadata, f"<title>{title}</title>", f"<description>{description}</description>", *others]
    )


def as_csv(pairs, header=("", "English", "German"), **dialect):
    text = io.StringIO()
    rows = [(number, english, german) for number, (german, english) in enumerate(pairs)]
    csv.writer(text, **dialect).writerows([header, *rows])
    return text.getvalue().replace("\r\n", "\n")


def tmx_of(*units):
    body = lines_of(
        "<tu><note>No</note>"
        + "".join(f'<tuv xml:lang="{language}"><seg>{text}</seg></tuv>' for language, text in unit.items())
        + "</tu>"
        for unit in units
    )
    return f'{DECLARATION}{DOCTYPE}<tmx version="1.4"><header/><body>\n{body}</body></tmx>\n'


def as_tmx(pairs, languages=("de-DE", "EN")):
    return tmx_of(*(dict(zip(languages[::-1], map(escape, pair[::-1]), strict=True)) for pair in pairs))


def xliff_of(units, languages='source-language="en-US" target-language="de"'):
    body = lines_of(f"<trans-unit>{unit}</trans-unit>" for unit in units)
    root = '<xliff version="1.2" xmlns="urn:oasis:names:tc:xliff:document:1.2">'
    return f"{DECLARATION}{root}<file {languages}><body><group>\n{body}</group></body></file></xliff>\n"


def xliff2_of(units):
    body = lines_of(
        f"<unit><segment>{unit}</segment><ignorable><source> </source></ignorable></unit>" for unit in units
    )
    root = '<xliff version="2.0" xmlns="urn:oasis:names:tc:xliff:document:2.0" srcLang="en" trgLang="de">'
    return f"{DECLARATION}{root}<file>\n{body}</file></xliff>\n"


def _xliff_units(pairs):
    return [
        f"<source>{escape(english)}</source><target>{escape(german)}</target>" for german, english in pairs
    ]


def _each_side(pattern, write):
    return lambda pairs: {
        pattern.format(language): write(side)
        for language, side in zip(("de", "en"), zip(*pairs, strict=True), strict=True)
    }


def _json_lines(pairs, wrap, **options):
    return lines_of(json.dumps(wrap(german, english), **options) for german, english in pairs)


def _wmt_xml(pairs):
    german, english = map(segments, zip(*pairs, strict=True))
    versions = (
        f'<src lang="de"><p>\n{german}</p></src><ref lang="en"><p>\n{english}</p></ref><hyp>{german}</hyp>'
    )
    return f"{DECLARATION}<dataset><collection><doc>{versions}</doc></collection></dataset>\n"


# From German-English pairs to the content of each file.
WRITERS = {
    "text": _each_side("c.{}", lines_of),
    "sgml": _each_side("c.{}.sgm", as_sgml),
    "iwslt_xml": _each_side("c.{}.xml", as_iwslt_xml),
    "iwslt_tags": _each_side("train.tags.de-en.{}", as_tags),
    "tsv": lambda pairs: {
        "c.tsv": lines_of(["eng\tdeu", *(f"{english}\t{german}" for german, english in pairs)])
    },
    "csv": lambda pairs: {"c.csv": as_csv(pairs)},
    "semicolons": lambda pairs: {"c.csv": as_csv(pairs, delimiter=";")},
    "jsonl": lambda pairs: {"c.jsonl": _json_lines(pairs, lambda de, en: {"id": 1, "en": en, "de": de})},
    "hugging_face": lambda pairs: {
        "c.json": _json_lines(pairs, lambda de, en: {"translation": {"de": de, "en": en}}, ensure_ascii=False)
    },
    "tmx": lambda pairs: {"c.tmx": as_tmx(pairs)},
    "xliff": lambda pairs: {"c.xlf": xliff_of(_xliff_units(pairs))},
    "xliff2": lambda pairs: {"c.xml": xliff2_of(_xliff_units(pairs))},
    "wmt_xml": lambda pairs: {"c.xml": _wmt_xml(pairs)},
}


def written(folder, form, pairs, encode=str.encode, suffix=""):
    return [saved(folder, name + suffix, encode(text)) for name, text in WRITERS[form](pairs).items()]


def packed(path, members):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w") as archive:
            for name, text in members.items():
                archive.writestr(name, text)
        return path
    with tarfile.open(path, "w:gz") as archive:
        for name, text in members.items():
            entry, content = tarfile.TarInfo(name), text.encode() if isinstance(text, str) else text
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return path


@contextmanager
def serving(folder):
    """The address of a server of `folder` on loopback."""
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()

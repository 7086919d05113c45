import gzip
import io
import json
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bert_jax.config import TextConfig
from bert_jax.data.readers import ReadContext, find_sources, pages, warc
from bert_jax.data.readers.crawl import read_crawl
from bert_jax.data.readers.names import CRAWL_SUFFIXES
from bert_jax.errors import InputError
from tests.fakes.crawl import html, pdf, prose, response, warc_record

TEXTS = prose(5, paragraphs=1)
RECORDS = [response(html(text), f"p{n}") for n, text in enumerate(TEXTS)]
PACKINGS = {
    "a.warc": b"".join,
    "each.warc.gz": lambda records: b"".join(map(gzip.compress, records)),
    "whole.WARC.GZ": lambda records: gzip.compress(b"".join(records)),
    "unnamed": lambda records: b"".join(map(gzip.compress, records)),
}


@pytest.fixture(scope="module")
def crawl(tmp_path_factory):
    folder = tmp_path_factory.mktemp("crawl")

    def documents(name, content):
        (folder / name).write_bytes(content)
        (source,) = find_sources(folder / name, also=CRAWL_SUFFIXES)
        documents.tally = (context := ReadContext(TextConfig())).tally
        return [document.extracted() for document in read_crawl(source, context)]

    return documents


def outcomes(documents):
    return [document.reason or document.text for document in documents]


@pytest.mark.parametrize("name", PACKINGS)
def test_a_warc_file_gives_the_main_text_of_its_pages(crawl, name):
    others = [
        warc_record("warcinfo", b"software: wget", media="application/warc-fields"),
        warc_record("request", b"GET / HTTP/1.1\r\n\r\n", media="application/http; msgtype=request"),
        response(html("Not found"), status="404 Not Found"),
        response(b"\x89PNG", headers="Content-Type: image/png"),
    ]
    documents = crawl(name, PACKINGS[name](others + RECORDS))
    assert outcomes(documents) == TEXTS
    assert (documents[1].id, documents[1].url, documents[1].line) == ("<urn:p1>", "http://example.org/p1", 6)
    assert crawl.tally.formats[warc.NO_PAGE] == 2


def test_pages_are_decoded_as_the_server_sent_them(crawl):
    russian, quoting = "Съешь ещё этих мягких французских булок.", f"<pre>{RECORDS[0].decode()[:90]}</pre>"
    zipped = gzip.compress(html(TEXTS[0]))
    records = [
        response(f"<p>{russian}".encode("koi8-r"), headers="Content-Type: text/html; charset=KOI8-R"),
        response(f"<meta charset=windows-1251><p>{russian}".encode("cp1251")),
        response(
            b"%x\r\n%s\r\n0\r\n\r\n" % (len(zipped), zipped),
            headers="Content-Type: text/html\r\nContent-Encoding: gzip\r\nTransfer-Encoding: chunked",
        ),
        response(pdf(TEXTS[1][:60]), headers="Content-Type: application/pdf"),
        warc_record("conversion", f"Menu\r\n{russian}".encode(), media="text/plain"),
        response(quoting.encode()),
    ]
    *found, quoted = outcomes(crawl("a.warc", b"".join(records)))
    assert found == [russian, russian, TEXTS[0], TEXTS[1][:60].strip(), f"Menu\n{russian}"]
    assert quoted.startswith("WARC/1.0")


@pytest.mark.parametrize("name", PACKINGS)
@pytest.mark.parametrize(
    "broken",
    [
        b"\0\1 no record at all\r\n\r\n",
        RECORDS[0][:40],
        RECORDS[0][:-100],
        response(html("Too short"), length=50),
        response(html("Too long"), length=10**6),
        response(html("No number"), length="many"),
        response(b"no gzip", headers="Content-Type: text/html\r\nContent-Encoding: gzip"),
        warc_record("response", b"no HTTP"),
    ],
    ids=range(8),
)
def test_a_broken_record_costs_only_itself(crawl, name, broken):
    found = outcomes(crawl(name, PACKINGS[name]([*RECORDS[:2], broken, *RECORDS[2:]])))
    assert found == [*TEXTS[:2], "broken", *TEXTS[2:]]


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 4), st.floats(0, 0.999), st.booleans())
def test_damage_to_one_gzip_member_is_counted_and_spares_the_others(crawl, which, place, is_cut):
    members = [bytearray(gzip.compress(record)) for record in RECORDS]
    at = 10 + int(place * (len(members[which]) - 10))  # Its header holds a date, which nothing checks.
    if is_cut:
        del members[which][at:]
    else:
        members[which][at] ^= 0x55
    found = outcomes(crawl("a.warc.gz", b"".join(members)))
    assert found[:which] + found[which + 1 :] == TEXTS[:which] + TEXTS[which + 1 :]
    assert found[which] in ("broken", TEXTS[which])


def test_a_member_cut_at_any_byte_spares_the_last_one(crawl):
    """So near the end, the decoder may take the rest of the file for its own data and raise no error."""
    cut, last = (gzip.compress(record, mtime=0) for record in RECORDS[3:])
    for at in range(10, len(cut)):
        assert outcomes(crawl("a.warc.gz", cut[:at] + last)) == ["broken", TEXTS[4]]


def test_a_download_that_stopped_keeps_its_whole_records(crawl):
    found = outcomes(crawl("a.warc.gz", gzip.compress(b"".join(RECORDS), 0)[: -len(RECORDS[-1]) // 2]))
    assert found == [*TEXTS[:4], "broken"]


def test_damage_that_takes_many_records_gets_a_warning(crawl):
    records = [response(html(text)) for text in prose(200)]
    assert outcomes(crawl("a.warc.gz", gzip.compress(b"".join(records))[:-8] + bytes(8))) == ["broken"]
    assert any("more are lost" in message for _, message in crawl.tally.notes.values())


def test_a_page_past_a_limit_is_not_parsed(crawl, monkeypatch):
    monkeypatch.setattr(pages, "MOST_MEGABYTES", limits := {"HTML": 1, "WARC": 1})
    monkeypatch.setattr(warc, "MOST_MEGABYTES", limits)
    large = html("word " * 250_000)
    bomb = response(gzip.compress(large), headers="Content-Type: text/html\r\nContent-Encoding: gzip")
    film = response(large, headers="Content-Type: video/mp4")
    records = [response(large), bomb, film, response(b"<div>" * 100_000 + b"Deep"), RECORDS[0]]
    for name in "a.warc", "each.warc.gz":
        assert outcomes(crawl(name, PACKINGS[name](records))) == ["too_large"] * 3 + TEXTS[:1]
    assert outcomes(crawl("a.html", large)) == ["too_large"]


def test_single_pages_and_archives_of_them(crawl):
    assert outcomes(crawl("a.html.gz", gzip.compress(html(TEXTS[0])))) == TEXTS[:1]
    assert outcomes(crawl("a.html.gz", gzip.compress(html(TEXTS[0]))[:-20])) == ["broken"]
    assert outcomes(crawl("index.php", html(TEXTS[0]))) == TEXTS[:1]
    with zipfile.ZipFile(stored := io.BytesIO(), "w") as archive:
        files = {
            "1.htm": html(TEXTS[0]),
            "2.pdf": pdf("One.", "Two."),
            "3.pdf": b"%PDF-1.4",
            "4.pdf": pdf(""),
        }
        for name, content in (files | {"5.html": bytes(100), "6.txt": b"Plain."}).items():
            archive.writestr(name, content)
    found = outcomes(crawl("a.zip", stored.getvalue()))
    assert found == [TEXTS[0], "One.\nTwo.", "broken", "no_text", "broken", "Plain."]


def test_text_keeps_its_ids_and_lines(crawl):
    import pyarrow
    import pyarrow.parquet

    def origins(name, content):
        return [(x.id, x.line, x.reason or x.text) for x in crawl(name, content)]

    lines = [json.dumps({"id": 0, "text": "A."}), "", "{cut", json.dumps({"text": "B.", "URL": "b"}), "7"]
    expected = [(0, 1, "A."), (None, 3, "broken"), ("b", 4, "B."), (None, 5, "broken")]
    assert origins("a.jsonl", "\n".join(lines).encode()) == expected
    assert origins("b.jsonl", b'{"id": "x", "text": " "}\n{"text": "A."}') == [
        ("x", 1, "empty"),
        (None, 2, "A."),
    ]
    assert origins("a.txt", b"\nA.\nB.\n\n\nC.") == [(None, 2, "A.\nB."), (None, 6, "C.")]
    assert origins("a.csv", b"id,text\nx,A.\ny,B.\n") == [("x", 2, "A."), ("y", 3, "B.")]
    pyarrow.parquet.write_table(pyarrow.table({"text": ["A.", "B."], "id": ["x", "y"]}), file := io.BytesIO())
    assert origins("a.parquet", file.getvalue()) == [("x", 1, "A."), ("y", 2, "B.")]


def test_without_cleaning_or_its_libraries_the_message_says_what_to_do(read, crawl, monkeypatch):
    for name, content in {"a.warc": RECORDS[0], "a.html": html("A."), "a.pdf": pdf("A.")}.items():
        with pytest.raises(InputError, match="prepare --clean"):
            read.file(name, content)
    monkeypatch.setattr(pages, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"\[documents\]"):
        crawl("a.warc", RECORDS[0])

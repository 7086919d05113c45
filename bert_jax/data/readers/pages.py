"""The text of HTML and PDF files, through the libraries of the `documents` extra."""

from dataclasses import dataclass
from importlib.util import find_spec

from bert_jax.data.readers import names
from bert_jax.data.readers.context import ReadContext
from bert_jax.data.readers.streams import Content
from bert_jax.installs import how_to_install

PAGE_BREAK = "\f"
MOST_MEGABYTES = {"HTML": 32, "PDF": 512, "WARC": 32}  # For a WARC file, that is of one record.
MAX_DEPTH = 1000  # Finding the main text takes time in the square of the depth.
BROKEN, TOO_LARGE = "broken", "too_large"


class UnreadableError(Exception):
    """The message continues a sentence that starts with the page's name."""

    def __init__(self, problem: str, reason: str = BROKEN) -> None:
        super().__init__(problem)
        self.reason = reason


@dataclass(frozen=True)
class Page:
    """What is stored of a page. Extraction is the slow part of reading, so it is left to a worker."""

    kind: str  # HTML, PDF or text.
    stored: bytes
    charset: str | None = None  # What the server said.

    def __len__(self) -> int:
        return len(self.stored)

    def main_text(self) -> str:
        """Without menus, sidebars and footers."""
        from resiliparse.extract.html2text import extract_plain_text
        from resiliparse.parse.html import HTMLTree

        if self.kind == "PDF":
            return _pdf_text(self.stored).replace(PAGE_BREAK, "")
        if self.kind == "text":
            return _decoded(self.stored, self.charset or "utf-8")
        tree = HTMLTree.parse(_decoded(self.stored, self.charset))
        if tree.body is not None and tree.body.query_selector(">".join("*" * MAX_DEPTH)) is not None:
            raise UnreadableError(f"is past the limit of {MAX_DEPTH:,} nested elements.", TOO_LARGE)
        return str(extract_plain_text(tree, main_content=True, list_bullets=False, alt_texts=False))


def can_be_read() -> bool:
    return all(map(find_spec, ("resiliparse", "pypdfium2")))


def require_libraries(context: ReadContext, kind: str) -> None:
    if not can_be_read():
        raise context.refusal(f"is {kind}. To read it, {how_to_install('documents')}")


def read_page(kind: str, content: Content) -> Page:
    limit = MOST_MEGABYTES[kind]
    if len(stored := content.stream.read((limit << 20) + 1)) > limit << 20:
        raise UnreadableError(f"is past the limit of {limit} MB for one {kind} file. Split it.", TOO_LARGE)
    return Page(kind, stored)


def text_of(context: ReadContext, content: Content) -> str:
    kind = "PDF" if names.suffix(context.name) == "pdf" else "HTML"
    require_libraries(context, kind)
    try:
        stored = read_page(kind, content).stored
        return _pdf_text(stored) if kind == "PDF" else _html_text(stored)
    except UnreadableError as error:
        raise context.refusal(str(error)) from error


def _html_text(stored: bytes) -> str:
    """All that a reader sees. Keeping only the main text would make the rest impossible to find."""
    from resiliparse.extract.html2text import extract_plain_text
    from resiliparse.parse.encoding import detect_encoding
    from resiliparse.parse.html import HTMLTree

    tree = HTMLTree.parse_from_bytes(stored, detect_encoding(stored, from_html_meta=True) or "utf-8")
    title, body = (tree.title or "").strip(), extract_plain_text(tree, list_bullets=False)
    return body if body.startswith(title) else f"{title}\n{body}"


def _decoded(stored: bytes, charset: str | None) -> str:
    from resiliparse.parse.encoding import bytes_to_str, detect_encoding, map_encoding_to_html5

    stated = charset and map_encoding_to_html5(charset, fallback_utf8=False)
    encoding = stated or detect_encoding(stored, from_html_meta=True) or "utf-8"
    # Crawlers cut long pages in the middle of a character, which is no reason to try another encoding.
    text = str(bytes_to_str(stored, encoding, errors="replace", fallback_encodings=()))
    if text.count("\0", 0, 1000) > 2:
        raise UnreadableError("is binary, and no page.")
    return text


def _pdf_text(stored: bytes) -> str:
    import pypdfium2

    try:
        with pypdfium2.PdfDocument(stored) as document:
            pages = [page.get_textpage().get_text_bounded() for page in document]
    except pypdfium2.PdfiumError as error:
        raise UnreadableError(f"is damaged or has a password ({error}) Save it as a PDF again.") from error
    # PDFium marks a hyphen that only breaks a word across lines.
    text = f"\n{PAGE_BREAK}".join(page.replace(PAGE_BREAK, "\n") for page in pages)
    return text.replace("\r\n", "\n").replace("\x02", "").replace("\ufffe", "")

"""The text of HTML and PDF files, through the libraries of the `documents` extra."""

from importlib.util import find_spec

from bert_jax.data.readers import names
from bert_jax.data.readers.context import ReadContext
from bert_jax.data.readers.streams import Content

INSTALL = "install the `documents` extra: pip install 'bert-jax[documents]'"
PAGE_BREAK = "\f"
_MOST_MEGABYTES = {"HTML": 32, "PDF": 512}


def can_be_read() -> bool:
    return all(map(find_spec, ("resiliparse", "pypdfium2")))


def text_of(context: ReadContext, content: Content) -> str:
    kind = "PDF" if names.suffix(context.name) == "pdf" else "HTML"
    if not can_be_read():
        raise context.refusal(f"is {kind}. To read it, {INSTALL}")
    limit = _MOST_MEGABYTES[kind]
    if len(stored := content.stream.read((limit << 20) + 1)) > limit << 20:
        raise context.refusal(f"is past the limit of {limit} MB for one {kind} file. Split it.")
    return _pdf_text(context, stored) if kind == "PDF" else _html_text(stored)


def _html_text(stored: bytes) -> str:
    """All that a reader sees. Keeping only the main text would make the rest impossible to find."""
    from resiliparse.extract.html2text import extract_plain_text
    from resiliparse.parse.encoding import detect_encoding
    from resiliparse.parse.html import HTMLTree

    tree = HTMLTree.parse_from_bytes(stored, detect_encoding(stored, from_html_meta=True) or "utf-8")
    title, body = (tree.title or "").strip(), extract_plain_text(tree, list_bullets=False)
    return body if body.startswith(title) else f"{title}\n{body}"


def _pdf_text(context: ReadContext, stored: bytes) -> str:
    import pypdfium2

    try:
        with pypdfium2.PdfDocument(stored) as document:
            pages = [page.get_textpage().get_text_bounded() for page in document]
    except pypdfium2.PdfiumError as error:
        raise context.refusal(f"is damaged or has a password ({error}) Save it as a PDF again.") from error
    # PDFium marks a hyphen that only breaks a word across lines.
    text = f"\n{PAGE_BREAK}".join(page.replace(PAGE_BREAK, "\n") for page in pages)
    return text.replace("\r\n", "\n").replace("\x02", "").replace("\ufffe", "")

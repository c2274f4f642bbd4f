"""Text that is safe to encode."""


def valid_text(text: str) -> str:
    """The text with lone surrogates, which UTF-8 cannot hold, written as escapes."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()

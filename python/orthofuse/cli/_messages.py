"""Text for standard error."""


def escape_control_characters(text: str) -> str:
    """Make the line breaks and terminal escape codes of `text`, which may quote a file, inert."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)

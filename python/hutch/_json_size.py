"""Bounds hostile JSON before it is parsed: small values take twenty times their text's size."""


def has_more_values(text: bytes, most: int) -> bool:
    if len(text) <= most:
        return False
    plain = text.replace(b"\\\\", b"").replace(b'\\"', b"")
    if plain.count(b'"') > 4 * most:
        return True
    outside_strings = b"".join(plain.split(b'"')[::2])
    return sum(outside_strings.count(mark) for mark in b",[{") > most

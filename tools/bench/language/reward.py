"""A cheap reward that differs between completions, so that every one of them is trained on."""

import zlib


def noise(completion: str, reference: object = None) -> float:
    return zlib.crc32(completion.encode()) / 2**32

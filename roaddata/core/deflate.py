"""Deflate through ISA-L, which is some twenty times faster than zlib on labels."""

import struct

from isal import isal_zlib


def deflated(head: bytes, body: memoryview) -> bytes:
    """One raw stream of both. `head`, of under 64 KB, is stored as it is.

    When ISA-L starts with no history, its bytes depend on its own address in memory, for about
    one large array in 4,000.
    """
    rest = isal_zlib.compressobj(1, wbits=-15, zdict=head)
    stored_block = struct.pack("<xHH", len(head), len(head) ^ 0xFFFF) + head
    return stored_block + rest.compress(body) + rest.flush()

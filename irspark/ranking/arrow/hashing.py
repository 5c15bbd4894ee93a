"""Vectorised hashing of id arrays.

No result depends on a hash: wherever two hashes match, the ids themselves are compared.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from irspark.datasets import LIST_KEY_SEPARATOR

_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_MAX_WIDTH = 64  # For a longer id, this many bytes from each end are hashed.
_CHUNK_SIZE = 1 << 18  # The number of strings hashed at once, which bounds the temporary arrays.
_WORD_FACTORS = np.cumprod(np.full(_MAX_WIDTH // 8, _MULTIPLIER))
# _MASKS[width][length] has `width` bytes, of which the first `length` are 0xFF and the rest are 0.
_MASKS = {
    width: (np.tri(width + 1, width, -1, np.uint8) * np.uint8(255)).view(f"V{width}").ravel()
    for width in range(8, _MAX_WIDTH + 1, 8)
}


def hash_text(texts: pa.Array) -> np.ndarray:
    """Return a 64-bit hash of each string in `texts`. Null is hashed as the empty string."""
    if len(texts) > _CHUNK_SIZE:
        starts = range(0, len(texts), _CHUNK_SIZE)
        return np.concatenate([hash_text(texts[start : start + _CHUNK_SIZE]) for start in starts])
    texts = (texts.fill_null("") if texts.null_count else texts).cast(pa.string())
    _, offset_buffer, data_buffer = texts.buffers()
    buffer_offsets = np.frombuffer(offset_buffer, np.int32, len(texts) + 1, 4 * texts.offset)
    byte_count = int(buffer_offsets[-1] - buffer_offsets[0])
    data = np.empty(byte_count + _MAX_WIDTH, np.uint8)
    if byte_count:
        data[:byte_count] = np.frombuffer(data_buffer, np.uint8, byte_count, buffer_offsets[0])
    offsets = np.subtract(buffer_offsets, buffer_offsets[0], dtype=np.intp)
    lengths = np.diff(offsets)
    hashes = _sum_words(data, offsets[:-1], lengths)
    if lengths.max(initial=0) > _MAX_WIDTH:
        long_indices = np.flatnonzero(lengths > _MAX_WIDTH)
        suffix_starts = offsets[1:][long_indices] - _MAX_WIDTH
        hashes[long_indices] += mix_hash(_sum_words(data, suffix_starts, lengths[long_indices]))
    return mix_hash(hashes)


def mix_hash(values: np.ndarray) -> np.ndarray:
    """Apply the hash finaliser to `values` in place, and return them."""
    values ^= values >> np.uint64(32)
    values *= _MULTIPLIER
    return values


def _sum_words(data: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return a weighted sum of each string's 64-bit words.

    Padding adds 0, so the sum does not depend on the other strings in the batch.
    """
    max_length = int(lengths.max(initial=1))
    width = min((max_length + 7) // 8 * 8, _MAX_WIDTH)
    sliding_view = np.ndarray(len(data) - width + 1, f"V{width}", data, strides=(1,))
    words = sliding_view[starts].view(np.uint64)
    if lengths.min(initial=width) < width:
        words &= _MASKS[width].take(lengths, mode="clip").view(np.uint64)
    columns = words.reshape(-1, width // 8).T
    hashes: np.ndarray = columns[0] * _WORD_FACTORS[0]
    for column, factor in zip(columns[1:], _WORD_FACTORS[1:], strict=False):
        hashes += column * factor
    return hashes


def extract_queries(list_keys: pa.Array, has_requests: bool) -> pa.Array:
    """Return the query id in each list key. With requests, it follows the first SEPARATOR."""
    if not has_requests:
        return list_keys
    return pc.list_element(pc.split_pattern(list_keys, LIST_KEY_SEPARATOR, max_splits=1), 1)

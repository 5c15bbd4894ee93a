"""A Bloom filter of judged (query, doc) pairs, so that ranking can drop most unjudged documents."""

from itertools import combinations

import numpy as np
import pyarrow as pa

from irspark.ranking.arrow.grouped_batch import GroupedBatch
from irspark.ranking.arrow.hashing import hash_text, mix_hash

# Each pair sets three bits of one word of the filter, so a lookup costs one memory access.
_BIT_MASKS = np.array(
    [sum(1 << bit for bit in bits) for bits in combinations(range(32), 3)], np.uint32
)
_WORDS_PER_QUERY = 256  # A query's pairs share these consecutive words, which stay in CPU cache.
# The filter takes from 4 KiB to 64 MiB, whatever the number of judgments.
_MIN_INDEX_BITS = 10
_MAX_INDEX_BITS = 24


class BloomFilter:
    """Matches every pair that was added, and about 1% of other pairs."""

    def __init__(self, pair_count: int) -> None:
        index_bits = min(max((pair_count // 2).bit_length(), _MIN_INDEX_BITS), _MAX_INDEX_BITS)
        self.words = np.zeros((1 << index_bits) + _WORDS_PER_QUERY, np.uint32)

    def add(self, judgments: GroupedBatch) -> None:
        doc_hashes = hash_text(judgments.rows["doc"])
        self._set_bits(*self._locate_bits(judgments.queries, judgments.sizes, doc_hashes))

    def contains_all(self, judgments: GroupedBatch) -> bool:
        doc_hashes = hash_text(judgments.rows["doc"])
        return bool(self.may_contain(judgments.queries, judgments.sizes, doc_hashes).all())

    def may_contain(
        self, queries: pa.Array, sizes: np.ndarray, doc_hashes: np.ndarray
    ) -> np.ndarray:
        """Return whether each row may be judged. `queries` and `sizes` have one value per group."""
        word_indices, masks = self._locate_bits(queries, sizes, doc_hashes)
        matches: np.ndarray = (self.words.take(word_indices) & masks) == masks
        return matches

    def _locate_bits(
        self, queries: pa.Array, sizes: np.ndarray, doc_hashes: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the word index and the bit mask of each row."""
        shift = 65 - (len(self.words) - _WORDS_PER_QUERY).bit_length()
        # The hashes are mixed again, because the queries of one bucket share their top bits.
        word_indices = np.repeat(mix_hash(hash_text(queries)) >> np.uint64(shift), sizes)
        word_indices += doc_hashes >> np.uint64(65 - _WORDS_PER_QUERY.bit_length())
        mask_indices = (doc_hashes.view(np.int64) >> 40) & 4095
        return word_indices.view(np.int64), _BIT_MASKS.take(mask_indices)

    def _set_bits(self, word_indices: np.ndarray, masks: np.ndarray) -> None:
        # Of several indexed writes to one word, only the last takes effect, so the others are
        # retried. That is several times faster than bitwise_or.at, which handles the remainder.
        for _ in range(2):
            self.words[word_indices] |= masks
            is_unset = (self.words.take(word_indices) & masks) != masks
            word_indices, masks = word_indices[is_unset], masks[is_unset]
        np.bitwise_or.at(self.words, word_indices, masks)

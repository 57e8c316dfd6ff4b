"""fairseq's batches, read from its memory-mapped files a batch at a time and not a sentence at a time."""

from typing import Any

import numpy
import torch
from fairseq.data import LanguagePairDataset, MonolingualDataset
from fairseq.data.iterators import CountingIterator, EpochBatchIterator
from torch import Tensor

from amortized_nmt.tokens import EOS, PAD


class DirectEpochs(EpochBatchIterator):
    """Without torch's `DataLoader`, which pins every tensor and so refuses a batch that is on a GPU."""

    def _get_iterator_for_epoch(
        self, epoch: int, shuffle: bool, fix_batches_to_gpus: bool = False, offset: int = 0
    ) -> CountingIterator | None:
        batches = self.ordered_batches(epoch, fix_batches_to_gpus, shuffle)
        if offset and offset >= len(batches):
            return None
        collated = (collate(self.dataset, indices) for indices in batches[offset:])
        return CountingIterator(collated, start=offset, total=len(batches))


def collate(dataset: Any, indices: Any) -> dict[str, Any]:
    """What `dataset.collater` makes of these items."""
    if type(dataset) not in (LanguagePairDataset, MonolingualDataset):
        return dataset.collater([dataset[index] for index in indices])
    ids = numpy.array(indices, numpy.int64)
    if isinstance(dataset, MonolingualDataset):  # of blocks, each of which is one line
        target, lengths = _read(dataset.dataset.dataset, ids)
        inputs = {"src_tokens": _prefixes(target), "src_lengths": lengths}
    else:
        sizes = torch.from_numpy(dataset.src_sizes[ids].astype(numpy.int64))
        ids = ids[sizes.sort(descending=True).indices.numpy()]  # torch's order of ties, as in fairseq
        sources, source_lengths = _read(dataset.src, ids, dataset.left_pad_source)
        target, lengths = _read(dataset.tgt, ids)
        inputs = {
            "src_tokens": sources,
            "src_lengths": source_lengths,
            "prev_output_tokens": _prefixes(target),
        }
    sizes_of_batch = {"nsentences": len(ids), "ntokens": int(lengths.sum())}
    return {"id": torch.from_numpy(ids), **sizes_of_batch, "net_input": inputs, "target": target}


def _read(lines: Any, ids: numpy.ndarray, pad_left: bool = False) -> tuple[Tensor, Tensor]:
    """Padded tokens, and their counts."""
    tokens = numpy.frombuffer(lines._bin_buffer, lines._index.dtype)
    starts, lengths = lines._index._pointers[ids] // tokens.itemsize, lines.sizes[ids].astype(numpy.int64)
    places = numpy.arange(lengths.max()) - (lengths.max() - lengths[:, None]) * pad_left
    real = (places >= 0) & (places < lengths[:, None])
    padded = numpy.where(real, tokens[starts[:, None] + places * real].astype(numpy.int64), PAD)
    return torch.from_numpy(padded), torch.from_numpy(lengths)


def _prefixes(target: Tensor) -> Tensor:
    prefixes = target.roll(1, dims=1).masked_fill_(target == PAD, PAD)
    prefixes[:, 0] = EOS
    return prefixes

"""``DataLoader``."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Iterable, Iterator
from types import GenericAlias
from typing import Any, NamedTuple

import numpy as np

from nnfront._state.frames import thread

from ..._core.tensor import Tensor, wrap
from ..._tables import FUNCTIONS
from ._collation import default_collate, default_convert
from ._datasets import IterableDataset, TensorDataset
from ._samplers import BatchSampler, RandomSampler, SequentialSampler, require_count
from ._workers import Worker

_END = object()


class _Fetcher:
    """Makes batches: of the indices that it is given or, from a stream, of the next samples."""

    def __init__(self, loader: DataLoader, dataset: Any) -> None:
        self._dataset, self._collate = dataset, loader.collate_fn
        self._batching: tuple[Any, bool] = loader.batch_size, loader.drop_last
        self._is_batched = loader.batch_sampler is not None
        self._stream: Iterator[Any] | None = None

    def fetch(self, indices: Any) -> Any:
        dataset = self._dataset
        if isinstance(dataset, IterableDataset):
            if self._stream is None:
                self._stream = iter(
                    BatchSampler(dataset, *self._batching) if self._is_batched else dataset
                )
            samples: Any = next(self._stream, _END)
            return _END if samples is _END else self._collate(samples)
        if not self._is_batched:
            return self._collate(dataset[indices])
        if type(dataset) is TensorDataset and self._collate is default_collate:
            rows = wrap(np.array(indices))
            if rows.ndim == 1 and all(isinstance(x, Tensor) for x in dataset.tensors):
                return list(dataset[rows])
        if callable(getattr(dataset, "__getitems__", None)):
            return self._collate(dataset.__getitems__(indices))
        return self._collate([dataset[index] for index in indices])


class _Iterator:
    """One pass over a loader."""

    def __init__(self, loader: DataLoader) -> None:
        self._loader = loader
        self._batches = _prefetched(loader) if loader.num_workers else _fetched(loader)

    def __iter__(self) -> _Iterator:
        return self

    def __next__(self) -> Any:
        if thread.frame is not None and thread.frame.compiling is not None:
            raise RuntimeError("A compiled function cannot take a batch from a loader. Pass it in.")
        batch = next(self._batches)
        if isinstance(batch, _Failure):
            raise batch.error
        return batch

    next = __next__

    def __len__(self) -> int:
        return len(self._loader)


class _Failure(NamedTuple):
    """A batch's error, after which the pass can go on, as in torch."""

    error: Exception


def _attempt(fetcher: _Fetcher, indices: Any) -> Any:
    try:
        return fetcher.fetch(indices)
    except StopIteration:  # A dataset's way to end the pass early.
        return _END
    except Exception as error:
        return _Failure(error)


def _orders(loader: DataLoader) -> Iterator[Any]:
    if isinstance(loader.dataset, IterableDataset):
        return itertools.repeat(None)
    order: Iterable[Any] = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
    return iter(order)


def _fetched(loader: DataLoader) -> Iterator[Any]:
    fetcher = _Fetcher(loader, loader.dataset)
    batches = (_attempt(fetcher, indices) for indices in _orders(loader))
    return itertools.takewhile(lambda batch: batch is not _END, batches)


def _workers_of(loader: DataLoader) -> list[Worker]:
    if loader._workers:
        return loader._workers
    seed, count = (
        int(FUNCTIONS["randint"](2**62, (), generator=loader.generator)),
        loader.num_workers,
    )
    workers = [Worker(loader.dataset, number, count, seed + number) for number in range(count)]
    for worker in workers if loader.worker_init_fn else ():
        worker.in_turn(loader.worker_init_fn, worker.info.id, is_start=True)
    loader._workers = workers if loader.persistent_workers else []
    return workers


def _prefetched(loader: DataLoader) -> Iterator[Any]:
    """As in torch, the workers get batches in turn, and those come back in that order."""
    orders, workers = _orders(loader), _workers_of(loader)
    fetchers = {worker: _Fetcher(loader, worker.info.dataset) for worker in workers}
    # Each worker with its indices and, once it has begun, with the future of its batch.
    waiting: deque[list[Any]] = deque()

    def order_from(worker: Worker) -> None:
        waiting.extend([worker, indices, None] for indices in itertools.islice(orders, 1))

    def result(worker: Worker, indices: Any, future: Any) -> Any:
        if future is None:
            return worker.in_turn(_attempt, fetchers[worker], indices)
        try:
            return future.result(loader.timeout or None)
        except TimeoutError:
            raise RuntimeError(f"DataLoader timed out after {loader.timeout} seconds") from None

    for worker in workers * (loader.prefetch_factor or 2):
        order_from(worker)
    try:
        # The first batch is made in this thread, and shows whether the others can be made ahead.
        while waiting:
            worker = waiting[0][0]
            if (batch := result(*waiting.popleft())) is not _END:
                order_from(worker)
            elif not isinstance(loader.dataset, IterableDataset):
                return
            for job in waiting if not any(x.needs_turns for x in workers) else ():
                job[2] = job[2] or job[0].ahead(_attempt, fetchers[job[0]], job[1])
            if batch is not _END:
                yield batch
    finally:
        for _, _, future in waiting:
            if future is not None:
                future.cancel()


class DataLoader:
    """Batches of a dataset's samples. ``pin_memory`` is met: JAX stages its own transfers."""

    __class_getitem__: Any = classmethod(GenericAlias)

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Any = None,
        batch_sampler: Any = None,
        num_workers: int = 0,
        collate_fn: Any = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Any = None,
        multiprocessing_context: Any = None,
        generator: Any = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
    ) -> None:
        require_count("num_workers", num_workers, least=0)
        if prefetch_factor is not None:
            require_count("prefetch_factor", prefetch_factor)
        is_stream = isinstance(dataset, IterableDataset)
        ways = [is_stream, bool(shuffle), sampler is not None, batch_sampler is not None]
        if sum(ways) > 1:
            raise ValueError(
                "An IterableDataset, shuffle, sampler and batch_sampler each set the order. "
                "Give only one."
            )
        if (batch_sampler is not None and batch_size != 1) or (
            drop_last and (ways[3] or batch_size is None)
        ):
            raise ValueError(
                "batch_sampler excludes batch_size and drop_last, which needs a batch_size."
            )
        if sampler is None:
            sampler = (
                RandomSampler(dataset, generator=generator)
                if shuffle
                else SequentialSampler(dataset)
            )
        if batch_sampler is not None:
            batch_size = None
        elif batch_size is not None:
            batch_sampler = BatchSampler(sampler, batch_size, drop_last)
        self.dataset, self.sampler, self.batch_sampler = dataset, sampler, batch_sampler
        self.batch_size, self.drop_last, self.generator = batch_size, drop_last, generator
        self.collate_fn = collate_fn or (
            default_convert if batch_sampler is None else default_collate
        )
        self.num_workers, self.worker_init_fn, self.timeout = num_workers, worker_init_fn, timeout
        self.prefetch_factor, self.persistent_workers = prefetch_factor, persistent_workers
        self.pin_memory = pin_memory
        self._workers: list[Worker] = []

    def __iter__(self) -> _Iterator:
        return _Iterator(self)

    def __len__(self) -> int:
        return len(self.sampler if self.batch_sampler is None else self.batch_sampler)

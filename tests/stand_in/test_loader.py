import gc
import io
import random
import threading
import time

import numpy as np
import pytest

from tests.stand_in import torch

data = torch.utils.data


class Noisy(data.Dataset):
    def __len__(self):
        return 8

    def __getitem__(self, index):
        return index, torch.rand(())


def test_a_seed_repeats_the_order_and_the_workers_draws():
    def epochs():
        torch.manual_seed(1)
        loader = data.DataLoader(Noisy(), 2, shuffle=True, num_workers=3)
        return [[(i.tolist(), x.tolist()) for i, x in loader] for _ in range(2)]

    first, second = epochs()
    assert [first, second] == epochs() and first != second
    assert sorted(i for indices, _ in first for i in indices) == list(range(8))
    assert len({x for _, draws in first + second for x in draws}) == 16


def test_workers_fetch_at_the_same_time_and_then_stop():
    together = threading.Barrier(2, timeout=30)

    class Meeting(Noisy):
        def __getitem__(self, index):
            if 0 < index < 7:
                together.wait()
            return data.get_worker_info().id

    assert [x.item() for x in data.DataLoader(Meeting(), num_workers=2)] == [0, 1] * 4
    next(iter(data.DataLoader(Noisy(), num_workers=2)))
    gc.collect()
    workers = [x for x in threading.enumerate() if x.name.startswith("DataLoader")]
    for worker in workers:
        worker.join(30)
    assert not any(worker.is_alive() for worker in workers)


def test_each_worker_has_its_own_stream_and_its_seed_spares_the_programs():
    class Counting(data.IterableDataset):
        def __iter__(self):
            return iter(range(self.start, 5, 2))

    def start(number):
        data.get_worker_info().dataset.start = number
        np.random.seed(0)

    np.random.seed(1)
    loader = data.DataLoader(
        Counting(), 2, num_workers=2, worker_init_fn=start, persistent_workers=True
    )
    for _ in range(2):
        assert [x.tolist() for x in loader] == [[0, 2], [1, 3], [4]]
    assert np.random.rand() == np.random.RandomState(1).rand()


def test_a_workers_error_and_a_timeout_reach_the_loop():
    class Broken(Noisy):
        def __getitem__(self, index):
            time.sleep(0.3 * (index == 2))
            return 1 // (index - 1)

    batches = iter(data.DataLoader(Broken(), num_workers=1))
    assert batches.next().item() == -1
    with pytest.raises(ZeroDivisionError):
        next(batches)
    with pytest.raises(RuntimeError, match="timed out"):
        list(data.DataLoader(Broken(), sampler=[0, 2], num_workers=1, timeout=0.01))


def test_workers_share_no_generator_scratch_array_or_file():
    class Paired(Noisy):
        def __getitem__(self, index):
            seed, draws = np.random.randint(10**6), []
            for _ in "ab":
                random.seed(seed)
                time.sleep(0.002)
                draws.append(random.random())
            return draws

    class Scratch(Noisy):
        space = None

        def __getitem__(self, index):
            self.space[:] = index
            time.sleep(0.002)
            return int(self.space[0])

    class Reading(Noisy):
        def __getitem__(self, index):
            self.file.seek(index)
            time.sleep(0.002)
            return self.file.read(1)[0]

    random.seed(1)
    pairs = [(a.item(), b.item()) for a, b in data.DataLoader(Paired(), num_workers=2)]
    assert all(a == b for a, b in pairs) and len(set(pairs)) == 8
    assert random.random() == random.Random(1).random()
    scratch, reading = Scratch(), Reading()
    scratch.space, reading.file = np.zeros(1), io.BytesIO(bytes(range(8)))
    for dataset in scratch, reading:
        assert [x.item() for x in data.DataLoader(dataset, num_workers=3)] == list(range(8))


def test_samplers():
    assert set(data.WeightedRandomSampler([0, 1, 3], 50)) == {1, 2}
    assert sorted(data.SubsetRandomSampler([5, 7])) == [5, 7]
    assert sorted(data.RandomSampler("ab", num_samples=4)) == [0, 0, 1, 1]
    shares = [list(data.DistributedSampler("abcde", 2, rank)) for rank in (0, 1)]
    assert set(shares[0] + shares[1]) == set(range(5)) and len(shares[1]) == 3
    with pytest.raises(ValueError, match="Give only one"):
        data.DataLoader("ab", shuffle=True, sampler=[0])

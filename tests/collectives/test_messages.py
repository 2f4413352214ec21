import random
from concurrent.futures import ThreadPoolExecutor

import torch
import torch.distributed as dist
from support.values import Elsewhere, plain, same, sample, strided

COUNTS = [0, 1, 16_384, 16_385, 700_001]  # Around the largest letter, and several frames.


def test_a_ring_of_sends_and_receives_in_one_batch(ranks):
    def check(rank):
        size = dist.get_world_size()
        ahead, behind = (rank + 1) % size, (rank - 1) % size
        for form in (lambda t: t, strided, Elsewhere):
            boxes = [form(torch.zeros(count)) for count in COUNTS]
            batch = [dist.P2POp(dist.isend, form(sample(rank, count)), ahead) for count in COUNTS]
            batch += [dist.P2POp(dist.irecv, box, behind) for box in boxes]
            for work in dist.batch_isend_irecv(batch):
                work.wait()
            same([plain(box) for box in boxes], [sample(behind, count) for count in COUNTS])

    ranks.run(check)


def test_tags_are_matched_in_any_order_and_beside_collectives(native):
    def check(rank):
        tags = list(range(40))
        random.Random(rank).shuffle(tags)
        if rank == 0:
            works = [dist.isend(sample(tag, COUNTS[tag % 5]), 1, tag=tag) for tag in tags]
        dist.all_reduce(torch.ones(100_000))
        if rank == 0:
            assert all(work.wait() for work in works)
        elif rank == 1:
            for tag in tags:
                dist.recv(box := torch.zeros(COUNTS[tag % 5]), 0, tag=tag)
                same(box, sample(tag, len(box)))

    native.run(check)


def test_messages_keep_their_order_past_what_a_receiver_holds(native):
    def check(rank):
        numbers = range(400)  # 25 MiB
        if rank == 0:
            works = [dist.isend(torch.full((16_384,), number), 1) for number in numbers]
        dist.barrier()
        if rank == 0:
            assert all(work.wait() for work in works)
        elif rank == 1:
            for number in numbers:
                dist.recv(box := torch.zeros(16_384, dtype=torch.int64), 0)
                assert (box == number).all()

    native.run(check)


def test_a_receive_from_any_rank_names_the_sender(shared):
    def check(rank):
        seen = []
        for count in (1, 100_000):
            if rank > 0:
                dist.send(torch.full((count,), float(rank)), 0, tag=count)
                continue
            for _ in range(dist.get_world_size() - 1):
                seen.append(dist.recv(box := torch.zeros(count), tag=count))
                assert (box == seen[-1]).all()
        return sorted(seen)

    assert shared("hosts-5").run(check)[0] == [1, 1, 2, 2, 3, 3, 4, 4]


def test_threads_may_share_a_group(native):
    def check(rank):
        def converse(tag):
            box = torch.zeros(1 + 9000 * tag)
            for turn in range(100):
                if turn % 2 == rank:
                    dist.send(box + 1, 1 - rank, tag=tag)
                else:
                    dist.recv(box, 1 - rank, tag=tag)
            return box[-1].item()

        with ThreadPoolExecutor() as pool:
            results = pool.map(converse, range(4) if rank < 2 else [])
            for _ in range(100):
                dist.all_reduce(tensor := torch.ones(5000), async_op=True).wait()
                assert (tensor == dist.get_world_size()).all()
            return list(results)

    assert native.run(check)[:2] == [[100] * 4, [99] * 4]

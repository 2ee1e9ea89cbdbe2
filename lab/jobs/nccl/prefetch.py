"""A learner posts the receives for all of an actor's rollouts ahead. A third rank only waits for the end."""

import gpus
import torch
import torch.distributed as dist

ACTOR, LEARNER = 0, 1


def act(rollouts):
    for index, rollout in enumerate(rollouts):
        gpus.work(12 if index == 2 else 0.01)
        torch.cuda.synchronize()
        dist.send(rollout, LEARNER)


def learn(rollouts):
    requests = [dist.irecv(rollout, ACTOR) for rollout in rollouts]
    for index, request in enumerate(requests):
        request.wait()
        print(f"rollout {index} begins with {rollouts[index][0].item()}", flush=True)


def main():
    gpus.take_one()
    dist.init_process_group("nccl")
    rollouts = [torch.zeros(1 << 20, device="cuda") for _ in range(5)]
    dist.barrier()
    if dist.get_rank() == ACTOR:
        act(rollouts)
    elif dist.get_rank() == LEARNER:
        learn(rollouts)
    dist.barrier()
    dist.destroy_process_group()


main()

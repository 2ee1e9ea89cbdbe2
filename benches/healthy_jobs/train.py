"""A silent training loop with loader workers. Under torchrun, rank 0 also evaluates while the others wait."""

import os

import torch
import torch.distributed as dist

is_distributed = "RANK" in os.environ
model: torch.nn.Module = torch.nn.Sequential(torch.nn.Linear(256, 1024), torch.nn.ReLU(), torch.nn.Linear(1024, 1))
network = model
if is_distributed:
    dist.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(model)
data = torch.utils.data.TensorDataset(torch.randn(40_000, 256), torch.randn(40_000, 1))
optimiser = torch.optim.Adam(model.parameters())
for inputs, targets in torch.utils.data.DataLoader(data, batch_size=128, num_workers=1):
    optimiser.zero_grad()
    torch.autograd.backward(torch.nn.functional.mse_loss(model(inputs), targets))
    optimiser.step()
if os.environ.get("RANK", "0") == "0":
    with torch.no_grad():
        for _ in range(10):
            network(data.tensors[0])
if is_distributed:
    dist.barrier()
    dist.destroy_process_group()

"""A model that uses every torch layer and operator. Run as a script, it is one rank of DDP."""

import sys

import torch

import isokern as ik
import isokern.torch as ikt


class Everything(torch.nn.Module):
    """Rows of 12 numbers to a score each, with no row depending on another. The chain magnifies
    rounding a thousandfold, so it is compared in float64."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        circuit = ik.quantum.Circuit(3).angle_embedding().strongly_entangling_layers(2)
        self.quantum = ikt.QuantumLayer(circuit.expval("Z0", "X1", "Z1 Z2"))
        self.attention, self.recurrent = (
            ikt.CausalLinearAttention(3),
            ikt.RecurrentLinearAttention(3),
        )
        self.mix = torch.nn.Linear(3, 3)
        self.loc, self.decay = (
            torch.nn.Parameter(torch.randn(2, 3)),
            torch.nn.Parameter(torch.zeros(1)),
        )

    def forward(self, rows):
        tokens = self.mix(rows.view(-1, 4, 1, 3))
        tokens = tokens + self.attention(tokens, tokens, tokens)
        tokens = ikt.linear_attention(tokens, tokens, tokens, log_decay=-self.decay.exp())[0]
        tokens = 0.1 * ikt.causal_dot_product(*[tokens.transpose(1, 2)] * 3)[:, :, -1]
        features = self.quantum(self.recurrent(tokens, tokens, tokens)[0][:, 0])
        order = ikt.randperm(3, ikt.Generator(1), rows.device)
        features = features[:, order] + ikt.randn(3, generator=ikt.Generator(2), device=rows.device)
        tril = torch.eye(3).to(rows).expand(2, 3, 3)
        weights = ik.gp.kernel_matmul(rows, tril.new_ones(1, 12), tril.new_ones(1), lengthscale=9.0)
        normal = ikt.MultivariateNormal(self.loc[0], scale_tril=tril[0])
        mixture = ikt.mixture_log_prob(features, self.loc[:, 0], self.loc, tril)
        return weights * normal.log_prob(features) + mixture


def rows_and_expected():
    """24 rows, their scores and the gradient of the mean score, on the CPU in one piece."""
    model = Everything().double()
    rows = torch.randn(24, 12).double()
    scores = model(rows)
    scores.mean().backward()
    return rows, scores.detach(), gradient_of(model)


def gradient_of(model):
    return torch.cat([parameter.grad.flatten() for parameter in model.parameters()]).cpu()


if __name__ == "__main__":
    backend, folder, rank, count = *sys.argv[1:3], *map(int, sys.argv[3:])
    torch.distributed.init_process_group(backend, f"file://{folder}/store", None, count, rank)
    device = f"cuda:{rank}" if backend == "nccl" else "cpu"
    rows, _, expected = rows_and_expected()
    model = torch.nn.parallel.DistributedDataParallel(Everything().to(device).double())
    for _ in range(2):
        model.zero_grad()
        model(rows[list(ikt.DistributedSampler(rows))].to(device)).mean().backward()
    assert (gradient_of(model) - expected).norm() < 1e-10 * expected.norm()
    torch.distributed.destroy_process_group()

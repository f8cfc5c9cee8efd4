"""Eager code that torch's fake tensors alone cannot run. Each function asserts what a GPU would give.

Tests find lines by the comments at their ends.
"""

import ctypes
import sys

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence


def unknown(*shape, **options):
    return torch.randn(shape, device="cuda", **options)


def products_in_another_type():
    total, x = unknown(3, 64, 64), unknown(3, 64, 64, dtype=torch.bfloat16)
    assert torch.baddbmm(total, x, x, out_dtype=torch.float32).dtype == torch.float32
    assert torch.addmm(total[0, 0], x[0, :8], x[0], out_dtype=torch.float32, alpha=2).shape == (8, 64)
    first = total[0]
    assert torch.addmm(first, x[0], x[0], out_dtype=torch.float32, out=first) is first


def ctc():
    scores, labels = unknown(50, 4, 32, requires_grad=True), torch.randint(1, 32, (4, 20), device="cuda")
    frames, lengths = torch.full((4,), 50), torch.tensor([20, 3, 7, 9])
    for given in ((frames, lengths), (frames.cuda(), lengths.cuda()), (frames.tolist(), lengths.tolist())):
        nn.CTCLoss(zero_infinity=True)(scores, labels, *given).backward()
    assert scores.grad.shape == scores.shape
    assert F.ctc_loss(scores, labels, frames, lengths, reduction="none").shape == (4,)


def packed_sequences():
    lengths = torch.tensor([4, 5, 2, 3])
    packed = pack_padded_sequence(unknown(5, 4, 8), lengths, enforce_sorted=False)
    outputs, restored = pad_packed_sequence(nn.GRU(8, 16).cuda()(packed)[0])
    assert outputs.shape == (5, 4, 16) and restored.tolist() == [4, 5, 2, 3]
    outputs.sum().backward()


def filled_in_pieces():
    starts = torch.empty(4, dtype=torch.int32, device="cuda")
    starts[1:] = torch.tensor([3, 5, 2], device="cuda").cumsum(0)
    assert starts[0].item() > 200  # partly
    starts[0] = 0
    assert starts.tolist() == [0, 3, 8, 10]


def fetched_results():
    fetched = unknown(6).cpu()
    assert fetched.tolist() == [1.5] * 6  # fetched
    guesses = unknown(6, 10).argmax(-1).cpu()
    assert guesses.unique().tolist() == [5] and len(fetched[guesses == 5]) == 6


def checks_inside_torch():
    window = torch.hann_window(512, device="cuda")
    spectrum = torch.stft(unknown(2, 16000), 512, window=window, return_complex=True)
    assert torch.istft(spectrum, 512, window=window).shape == (2, 16000)
    image, grid = unknown(2, 3, 8, 8, requires_grad=True), unknown(2, 5, 6, 2)
    F.grid_sample(image, grid, align_corners=True).view(2, 3, 5, 6).sum().backward()
    torch.cov(unknown(4, 100, requires_grad=True)).sum().backward()


def padded_encoder():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(64, 4, batch_first=True), 1).cuda().eval()
    padding = (torch.arange(8) >= torch.tensor([[8], [5]])).cuda()
    with torch.no_grad():
        assert encoder(unknown(2, 8, 64), src_key_padding_mask=padding).shape == (2, 8, 64)  # encoder
    assert torch.backends.mha.get_fastpath_enabled()


def no_fake_kernel():
    @torch.library.custom_op("own::halves", mutates_args=())
    def halves(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        return x[:, ::2].clone(), x.sum(1).half()

    @torch.library.custom_op("own::native", mutates_args=())
    def native(x: torch.Tensor) -> torch.Tensor:
        result = x.new_empty(x.shape[1], 3, x.shape[0])
        ctypes.memset(result.data_ptr(), 0, result.nbytes)
        return result

    terabyte = unknown(1 << 20, 1 << 18)
    first, second = halves(terabyte)  # python
    assert (first.shape, second.shape, second.dtype) == ((1 << 20, 1 << 17), (1 << 20,), torch.half)
    assert native(terabyte).shape == (1 << 18, 3, 1 << 20)  # native
    assert torch.geqrf(terabyte).tau.shape == (1 << 18,)
    assert torch.linalg.lstsq(unknown(90, 7), unknown(90, 2)).solution.shape == (7, 2)
    try:
        halves(unknown(8))
    except IndexError:
        return
    raise AssertionError("an operator took arguments that it would refuse on a GPU")


def sparse_matrices():
    edges, x = torch.randint(0, 100, (2, 500)), unknown(100, 16, requires_grad=True)
    torch.sparse.mm(torch.sparse_coo_tensor(edges, torch.ones(500), (100, 100)).cuda(), x).sum().backward()
    matrix = torch.sparse_coo_tensor(edges.cuda(), unknown(500), (100, 100)).coalesce()
    assert (matrix @ x).shape == x.grad.shape == (100, 16)


def lazy_modules():
    model = nn.Sequential(nn.LazyLinear(1 << 20), nn.LazyBatchNorm1d(device="cuda")).cuda().half()
    optimizer = torch.optim.SGD(model.parameters())
    model(unknown(4, 1 << 20, dtype=torch.half)).sum().backward()
    weight = optimizer.param_groups[0]["params"][0]
    assert weight.grad.shape == (1 << 20, 1 << 20) and weight.is_cuda and model[1].running_mean.is_cuda


def parameters_of_the_same_class():
    old = nn.Linear(8, 8).cuda().weight
    new = type(old)(old.data.half(), requires_grad=False)
    assert isinstance(new, nn.Parameter) and (new.dtype, new.requires_grad) == (torch.half, False)


def exchanges():
    dist.init_process_group("nccl")
    counts, received = torch.arange(4, device="cuda"), torch.empty(4, dtype=torch.long, device="cuda")
    dist.all_to_all_single(received, counts)
    assert received.tolist() == functional.all_to_all_single(counts, None, None, dist.group.WORLD).tolist()
    assert received.tolist() == [0, 1, 0, 1]
    assert functional.all_reduce(counts, "sum", dist.group.WORLD).tolist() == [0, 2, 4, 6]
    shapes = [None]
    dist.send_object_list([(8, 64)], dst=1)
    dist.recv_object_list(shapes, src=1)
    assert shapes == [(8, 64)]


def compiled_blocks_under_ddp():
    blocks = [torch.compile(nn.Sequential(nn.Linear(1024, 1024), nn.Linear(1024, 1024))) for _ in range(2)]
    model = nn.parallel.DistributedDataParallel(nn.Sequential(*blocks).cuda(), bucket_cap_mb=1)
    with torch.autocast("cuda", torch.bfloat16):
        model(unknown(2, 8, 1024)).sum().backward()
    assert all(parameter.grad is not None for parameter in model.parameters())
    assert not model._get_ddp_logging_data().get("can_set_static_graph")  # as Lightning asks


if __name__ == "__main__":
    for name in sys.argv[1:]:
        globals()[name]()

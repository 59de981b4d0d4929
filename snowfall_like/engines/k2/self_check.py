"""For `doctor`. Importing this raises k2's own error, where `loading` gives advice."""

import importlib.metadata

import torch

# isort: split
import k2  # after torch, whose libraries it links against


def self_check(device: str) -> str:
    """k2's version, once it has counted the four paths of two frames on `device`."""
    graph = k2.create_fsa_vec([k2.ctc_topo(1)]).to(device)
    segments = torch.tensor([[0, 0, 2]], dtype=torch.int32)
    scores = k2.DenseFsaVec(torch.zeros(1, 2, 2, device=device), segments)
    paths = k2.intersect_dense(graph, scores, 10.0).get_tot_scores(True, True).exp()
    if round(float(paths)) != 4:
        raise RuntimeError("a test intersection gave the wrong total")
    return getattr(k2, "__version__", None) or importlib.metadata.version("k2")

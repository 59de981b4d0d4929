"""MmiMbrLoss in a plain PyTorch loop, on made-up features. Run: python plain_pytorch_loop.py"""

import torch
from torch import nn

from snowfall_like import GraphCompiler, Lexicon, LossConfig, MmiMbrLoss

lexicon = Lexicon.from_entries(  # or Lexicon.read("lexicon.txt")
    [("YES", ["Y", "EH", "S"]), ("NO", ["N", "OW"]), ("SO", ["S", "OW"])]
)
texts = ["YES", "NO NO", "SO YES NO", "YES SO"]
num_tokens = len(lexicon.tokens)  # the blank is token 0


def fake_features(text: str) -> torch.Tensor:
    """Three noisy frames for each phone, where a real loop has filter banks."""
    tokens = [token for word in text.split() for token in lexicon.pronunciations(word)[0].tokens]
    frames = nn.functional.one_hot(torch.tensor(tokens).repeat_interleave(3), num_tokens)
    return frames + 0.1 * torch.randn(frames.shape)


torch.manual_seed(0)
model = nn.Sequential(
    nn.Linear(num_tokens, 32), nn.ReLU(), nn.Linear(32, num_tokens), nn.LogSoftmax(dim=-1)
)
criterion = MmiMbrLoss(GraphCompiler(lexicon, texts), LossConfig(mbr_weight=0.1))
# The loss has parameters too: the token bigram P is learned.
parameters = [*model.parameters(), *criterion.parameters()]
optimizer = torch.optim.Adam(parameters, lr=0.02)

for step in range(61):
    utterances = [fake_features(text) for text in texts]
    lengths = torch.tensor([len(frames) for frames in utterances])
    log_probs = model(nn.utils.rnn.pad_sequence(utterances, batch_first=True))  # (N, T, V)

    out = criterion(log_probs, lengths, texts)  # sums over the batch
    frames = max(out.frames, 1)
    optimizer.zero_grad()
    (out.total / frames).backward()
    nn.utils.clip_grad_value_(parameters, 5.0)
    optimizer.step()
    if step % 20 == 0:
        print(f"step {step} mmi {out.mmi.item() / frames:.3f} mbr {out.mbr.item() / frames:.3f}")

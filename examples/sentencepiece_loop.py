"""MmiLoss in a plain loop over SentencePiece ids, on made-up features.

Run: python sentencepiece_loop.py
"""

import io
import random

import sentencepiece
import torch
from torch import nn

from snowfall_like import Decoder, Lang, MmiLoss

random.seed(0)
torch.manual_seed(0)
words = ["the", "cat", "hat", "sat", "on", "a", "mat", "that", "rat", "ran", "and", "then"]
texts = [" ".join(random.choices(words, k=random.randint(2, 6))) for _ in range(220)]
train, test = texts[:200], texts[200:]

pieces = io.BytesIO()
sentencepiece.SentencePieceTrainer.train(
    sentence_iterator=iter(train),
    model_writer=pieces,
    model_type="bpe",
    vocab_size=24,
    minloglevel=2,
)
tokenizer = sentencepiece.SentencePieceProcessor(model_proto=pieces.getvalue())
blank = tokenizer.vocab_size()  # after the pieces, as in NeMo; icefall would have 0
size = blank + 1


def features(targets: list[list[int]]) -> tuple[torch.Tensor, list[int]]:
    """(T, N, size) and lengths: three noisy frames a piece, where a real loop has filter banks."""
    ids = [torch.tensor([[token, token, blank] for token in row]).flatten() for row in targets]
    frames = nn.functional.one_hot(nn.utils.rnn.pad_sequence(ids), size)
    return frames + 0.1 * torch.randn(frames.shape), [len(row) for row in ids]


model = nn.Sequential(nn.Linear(size, 64), nn.ReLU(), nn.Linear(64, size), nn.LogSoftmax(2))
optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
criterion = MmiLoss(size, tokenizer.encode(train), blank=blank)  # was nn.CTCLoss(blank=blank)

for step in range(121):
    targets = tokenizer.encode(random.sample(train, 16))
    inputs, lengths = features(targets)
    flat = torch.tensor([token for row in targets for token in row])
    loss = criterion(model(inputs), flat, lengths, [len(row) for row in targets])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 40 == 0:
        print(f"step {step} loss {loss.item():.3f}")

inputs, lengths = features(tokenizer.encode(test))
log_probs = model(inputs).detach().transpose(0, 1)
best = [row[:n].argmax(1).unique_consecutive() for row, n in zip(log_probs, lengths, strict=True)]
greedy = tokenizer.decode([row[row != blank].tolist() for row in best])
decoded = Decoder(Lang.build(tokenizer, train, blank=blank)).decode(log_probs, lengths)
for name, found in ("greedy", greedy), ("with the LM", [each.text for each in decoded]):
    print(f"{name}: {sum(map(str.__eq__, found, test))} of {len(test)} sentences right")
